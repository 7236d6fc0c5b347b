"""Distributions of counts, as functions of the log mean and at most one dispersion coordinate."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import special

from ..numerics import Array, jets
from ..numerics.jets import Value
from ..numerics.tolerances import CORNER, NATIVE_CLIP, TAIL_DIGITS, WHOLE_NUMBER
from .extras import Dispersion, Extra, Overdispersion

OVERDISPERSION_SCALE = math.sqrt(4 * math.pi)
"""Gives the prior, at the Poisson end, the height ``sqrt(i / 2 pi)`` with information i = 1/2."""
LARGEST_LOG_MEAN = 300.0
"""Here a count is surely above any limit, and further on the derivatives would overflow."""
LARGE_LOG_SIZE = math.log(1e5)
"""Beyond it, a difference of log gammas loses more digits than Stirling's series."""


def why_not_counts(response: Array) -> str | None:
    """Why a count model of `response` has only a quasi-likelihood, if so."""
    whole = np.abs(response - np.round(response)).max() < WHOLE_NUMBER
    return None if whole else "its response is not made of whole counts"


class Counts:
    """Observed counts, with what every evaluation needs of them."""

    def __init__(self, values: Array) -> None:
        self.values = values

    def __getitem__(self, rows: Array | slice) -> Counts:
        return Counts(self.values[rows])

    @cached_property
    def log_factorials(self) -> Array:
        return jets.gammaln(self.values + 1)

    @cached_property
    def distinct(self) -> tuple[Array, Array]:
        """The distinct counts, and which one each row has."""
        return np.unique(self.values, return_inverse=True)


class CountDistribution:
    """The Poisson distribution, and the base of those that add a dispersion.

    Parameters
    ----------
    power : float
        The p of statsmodels: the dispersion acts through ``alpha * mean ** (p - 1)``.
    typical : float
        The mean at which the dispersion coordinate is measured, which frees it of units.
    """

    def __init__(self, power: float = 1.0, typical: float = 1.0) -> None:
        self.power, self.unit = power, typical ** (power - 1)

    def extras(self, name: str, alpha: float, scale: float = OVERDISPERSION_SCALE) -> list[Extra]:
        """The dispersion parameter, if there is one. `alpha` is a guess by moments."""
        return []

    def log_pmf(self, counts: Counts, eta: Value, *shape: Value) -> Value:
        """The log probability of each count."""
        return self.kernel(counts.values, eta, *shape) + self.constant(counts, *shape)

    def kernel(self, counts: Array, eta: Value, *shape: Value) -> Value:
        """The part of `log_pmf` that depends on the mean."""
        return counts * eta - jets.exp(eta)

    def constant(self, counts: Counts, *shape: Value) -> Value:
        """The rest of it."""
        return -counts.log_factorials

    def log_zero(self, eta: Value, *shape: Value) -> Value:
        """The log probability of a zero."""
        return -jets.exp(eta)

    def variance(self, eta: Array, *shape: Array) -> Array:
        """The variance of a count."""
        return np.exp(eta)

    def pmf(self, count: int, eta: Value, *shape: Value) -> Value:
        """The probability of one `count`, which is 0 beyond the support."""
        values = self.log_pmf(Counts(np.array([float(count)])), eta, *shape)
        return jets.where(np.isfinite(jets.plain(values)), jets.exp(values), 0.0)

    def log_above(self, limit: int, eta: Value, *shape: Value) -> Value:
        """The log probability of a count above `limit`."""
        if limit < 0:
            return 0.0
        if np.max(jets.plain(eta), initial=0.0) > LARGEST_LOG_MEAN:
            eta = jets.where(jets.plain(eta) < LARGEST_LOG_MEAN, eta, LARGEST_LOG_MEAN)
        log_positive = jets.log_complement(self.log_zero(eta, *shape))
        if limit == 0:
            return log_positive
        positive = jets.exp(log_positive)
        above = positive - self._mass(range(1, limit + 1), eta, *shape)
        exact = jets.plain(above) > TAIL_DIGITS * jets.plain(positive)
        if not exact.all():  # the difference has lost its digits, so sum the tail itself
            tail = self._mass(range(limit + 1, 2 * limit + 20), eta, *shape)
            above = jets.where(exact, above, tail)
        return jets.log(above)

    def moments_above(self, limit: int, eta: Array, *shape: Array) -> tuple[Array, Array]:
        """The mean and the mean square of a count that is above `limit`."""
        mean = np.exp(eta)
        square = self.variance(eta, *shape) + mean**2
        for count in range(1, limit + 1):
            mass = self.pmf(count, eta, *shape)
            mean, square = mean - count * mass, square - count**2 * mass
        share = np.exp(self.log_above(limit, eta, *shape))
        return mean / share, square / share

    def cdf(self, values: Array, eta: Array, *shape: Array) -> Array:
        """The probability of a count of at most `values`."""
        return np.where(values < 0, 0.0, special.pdtr(np.floor(values), np.exp(eta)))

    def shape(self, alpha: Array) -> list[Array]:
        """The dispersion coordinate, if there is one, for statsmodels' `alpha`."""
        return [extra.from_params(alpha) for extra in self.extras("alpha", 1.0)]

    def _mass(self, counts: Sequence[int], eta: Value, *shape: Value) -> Value:
        return sum(self.pmf(count, eta, *shape) for count in counts)


class NegativeBinomial(CountDistribution):
    """Variance ``mean + alpha * mean ** p``. Exact however near to the Poisson."""

    def extras(self, name: str, alpha: float, scale: float = OVERDISPERSION_SCALE) -> list[Extra]:
        return [Overdispersion(name, self.unit, scale, alpha)]

    def kernel(self, counts: Array, eta: Value, *shape: Value) -> Value:
        log_size, log_excess = self._parts(eta, *shape)
        kernel = counts * eta - (jets.exp(log_size) + counts) * jets.softplus(log_excess)
        return kernel if self.power == 2 else kernel + log_rising(counts, log_size)

    def constant(self, counts: Counts, *shape: Value) -> Value:
        if self.power != 2:
            return -counts.log_factorials
        log_size = self._parts(0.0, *shape)[0]
        if np.shape(jets.plain(log_size))[-1:] > (1,):
            return log_rising(counts.values, log_size) - counts.log_factorials
        distinct, which = counts.distinct  # all rows share one size
        return jets.take(log_rising(distinct, log_size) - special.gammaln(distinct + 1), which)

    def log_zero(self, eta: Value, *shape: Value) -> Value:
        log_size, log_excess = self._parts(eta, *shape)
        return -jets.exp(log_size) * jets.softplus(log_excess)

    def variance(self, eta: Array, *shape: Array) -> Array:
        return np.exp(eta) * (1 + np.exp(self._parts(eta, *shape)[1]))

    def cdf(self, values: Array, eta: Array, *shape: Array) -> Array:
        log_size, log_excess = self._parts(eta, *shape)
        counts = np.floor(np.maximum(values, 0))
        above = special.betainc(counts + 1, np.exp(log_size), special.expit(log_excess))
        return np.where(values < 0, 0.0, 1 - above)

    def _parts(self, eta: Value, dispersion: Value) -> tuple[Value, Value]:
        """The logs of the size, and of the mean over the size."""
        log_alpha = dispersion - math.log(self.unit)
        if self.power == 2:
            return -log_alpha, log_alpha + eta
        log_excess = log_alpha if self.power == 1 else log_alpha + (self.power - 1) * eta
        return eta - log_excess, log_excess


class GeneralizedPoisson(CountDistribution):
    """Variance ``mean * (1 + alpha * mean ** (p - 1)) ** 2``, where alpha may be negative."""

    def extras(self, name: str, alpha: float, scale: float = OVERDISPERSION_SCALE) -> list[Extra]:
        return [Dispersion(name, self.unit, alpha)]

    def kernel(self, counts: Array, eta: Value, *shape: Value) -> Value:
        log_spread = self._log_spread(eta, *shape)
        log_rate = eta - log_spread
        total = jets.exp(log_rate) + (1 - jets.exp(-log_spread)) * counts
        if (jets.plain(total) < 0.01).any():
            # statsmodels clips a single count at the edge of the support. Rounded off, the corner
            # moves no value by more than `CORNER` and lets Newton's method converge.
            clipped = jets.softplus(total * (1 / CORNER)) * CORNER + NATIVE_CLIP
            total = jets.where(counts == 1, clipped, total)
        return log_rate + (counts - 1) * jets.log(total) - total

    def log_zero(self, eta: Value, *shape: Value) -> Value:
        return -jets.exp(eta - self._log_spread(eta, *shape))

    def variance(self, eta: Array, *shape: Array) -> Array:
        return np.exp(eta + 2 * self._log_spread(eta, *shape))

    def cdf(self, values: Array, eta: Array, *shape: Array) -> Array:
        raise NotImplementedError("it has no closed form")

    def excess_mass(self, eta: Array, *shape: Array) -> Array:
        """The log of each row's total probability, which underdispersion moves away from 1."""
        spread = np.exp(self._log_spread(eta, *shape))
        short = np.exp(eta) < 30 * (1 - spread)  # the support ends below 30
        excess = np.where(spread > 0.05, np.zeros(len(eta)), np.inf)  # a spike without bound
        if not short.any():
            return excess
        return excess + np.where(short, np.log(self._mass(range(30), eta, *shape)), 0.0)

    def _log_spread(self, eta: Value, dispersion: Value) -> Value:
        if self.power == 1:
            return dispersion
        alpha = (jets.exp(dispersion) - 1) * (1 / self.unit)
        return jets.log1p(alpha * jets.exp((self.power - 1) * eta))


def log_rising(counts: Array | float, log_size: Value) -> Value:
    """``log(gamma(size + count) / gamma(size) / size ** count)``."""
    logs = jets.plain(log_size)
    size, is_large = np.exp(logs), logs > LARGE_LOG_SIZE
    total = size + counts
    direct = jets.smooth(
        lambda _: jets.gammaln(total) - jets.gammaln(size) - counts * logs,
        lambda *_: size * (jets.digamma(total) - jets.digamma(size)) - counts,
        lambda _, __, slope: (
            slope + counts + size**2 * (jets.trigamma(total) - jets.trigamma(size))
        ),
    )
    if not np.count_nonzero(is_large):
        return direct(log_size)
    inverse = jets.exp(-log_size)  # the two log gammas would cancel, so take Stirling's series
    growth = jets.log1p(counts * inverse)
    remainder = inverse * (jets.exp(-growth) - 1) * (1 / 12)
    series = (jets.exp(log_size) + (counts - 0.5)) * growth - counts + remainder
    return series if is_large.all() else jets.where(is_large, series, direct(log_size))
