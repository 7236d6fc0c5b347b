"""Exponential families as functions of the linear predictor.

For each, ``llf = kernel(eta) / scale + constant(scale)``. `eta` has rows on its last axis and may
carry leading axes, for draws or for models.
"""

from __future__ import annotations

import copy
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from ..numerics import TINY, Array, finite, jets
from ..numerics.jets import LARGEST_EXPONENT, Jet, Value
from . import count_distributions
from .count_distributions import CountDistribution, Counts
from .links import LOGISTIC, Link

SCALE_STEP = 1e-3
"""For differences in the log scale."""


class Family:
    """A response with its link and weights.

    Parameters
    ----------
    response : ndarray
        On the scale of the mean: a proportion for binomial data.
    link : Link
    precision : ndarray
        What divides each row's variance: variance weights, or binomial trials.
    frequency : ndarray
        How many times each row counts.

    Attributes
    ----------
    unit : float
        A change in the predictor that changes a typical mean by about its own size.
    """

    has_scale = False
    canonical = False  # whether the scale is 1 and the expected information is the observed one
    cdf: Any = None
    """If it is known, ``cdf(values, mean, scale)`` of an observation of precision 1."""

    def __init__(self, response: Array, link: Link, precision: Array, frequency: Array) -> None:
        self.response, self.link = response, link
        self.precision, self.frequency = precision, frequency
        self.weights = precision * frequency if np.count_nonzero(frequency != 1) else precision
        self.is_weighted = bool(np.count_nonzero(self.weights != 1))
        typical = link.power and np.abs(response).mean()
        self.unit = abs(link.power * typical**link.power) if link.power and typical else 1.0

    def part(self, rows: Array | slice) -> Family:
        """The same family on some of the rows, for all but `constant`."""
        part = copy.copy(self)
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray):
                setattr(part, name, value[rows])
        return part

    __getitem__ = part

    def softened(self, share: float) -> Family:
        """The same family with each response moved by this `share` of the way to their mean."""
        softened = copy.copy(self)
        softened.response = self.response + share * (self.response.mean() - self.response)
        return softened

    def expand(self, eta: Array, order: int) -> list[Array]:
        """`kernel`, then the first `order` of the `derivatives`. This overwrites `eta`."""
        rows, *derivatives = self._unit_terms(eta, order)
        return [rows @ self.weights, *map(self._weighted, derivatives)]

    def kernel(self, eta: Array) -> Array:
        """The part of the log-likelihood at scale 1 that depends on `eta`, summed over rows."""
        return finite(self.expand(np.array(eta, dtype=float), 0)[0])

    def row_kernel(self, eta: Array) -> Array:
        """Each row's share of `kernel`."""
        return self.row_terms(eta, 0)[0]

    def row_terms(self, eta: Array, order: int) -> list[Array]:
        """`row_kernel`, then the first `order` of the `derivatives`."""
        return list(map(self._weighted, self._unit_terms(eta, order)))

    def derivatives(self, eta: Array) -> tuple[Array, Array]:
        """Each row's score and observed information, at scale 1."""
        _, score, observed = self.expand(np.array(eta, dtype=float), 2)
        return score, observed

    def higher_derivatives(self, eta: Array, steps: Array | float) -> tuple[Array, Array]:
        """Each row's third and fourth derivative at scale 1, by differences of `steps`."""
        down, middle, up = (self.derivatives(at)[1] for at in (eta - steps, eta, eta + steps))
        return (down - up) / (2 * steps), (2 * middle - up - down) / steps**2

    def information(self, eta: Array) -> Array:
        """Each row's expected information, at scale 1."""
        mean = self.link.inverse(eta)
        return self.weights * self.link.slope(eta, mean) ** 2 / self._variance(mean)[0]

    def pearson_chi2(self, eta: Array) -> Any:
        """Pearson's statistic at scale 1."""
        mean = self.link.inverse(eta)
        variance = np.maximum(self._variance(mean)[0], TINY)
        return (self.response - mean) ** 2 / variance @ self.weights

    def constant(self, scale: Array) -> Array:
        """The rest of the log-likelihood, for each of the given scales."""
        return np.full(np.shape(scale), self._constant)

    def row_constants(self, scale: Array | float) -> Array:
        """Each row's share of `constant`. `scale` is broadcast against the rows."""
        raise NotImplementedError

    def log_density(self, eta: Value, log_scale: Value = 0.0) -> Value:
        """Each row's full log density, times its frequency. This takes jets."""
        order = 2 * isinstance(eta, Jet)
        rows, *derivatives = self.row_terms(jets.plain(eta), order)
        kernel = eta.chain(rows, derivatives[0], -derivatives[1]) if order else rows
        scale = np.exp(jets.plain(log_scale))
        constant: Value = self.row_constants(scale)
        if isinstance(log_scale, Jet):
            down, up = (self.row_constants(scale * np.exp(x)) for x in (-SCALE_STEP, SCALE_STEP))
            slope, second = (up - down) / (2 * SCALE_STEP), up + down - 2 * constant
            constant = log_scale.chain(constant, slope, second / SCALE_STEP**2)
        elif scale.shape == () and scale == 1:
            return kernel + constant
        return kernel * jets.exp(-log_scale) + constant

    def on_boundary(self) -> Array:
        """Which responses are fitted best by a mean at the edge of its range."""
        return self.response == 0

    def null_family(self) -> Family:
        """The family of the null model behind the default prior."""
        return self

    def plateau(self) -> float | None:
        """The kernel's finite limit as the intercept goes to infinity, if it has one."""
        return None

    @property
    def unbounded(self) -> bool:
        """Whether every linear predictor gives a valid mean."""
        return self.link.power == 0

    @property
    def size(self) -> float:
        """N of the default prior."""
        return float(self.frequency.sum())

    @cached_property
    def _constant(self) -> float:
        return float(self.row_constants(1.0).sum())

    def _weighted(self, rows: Array) -> Array:
        return rows * self.weights if self.is_weighted else rows

    def _unit_terms(self, eta: Array, order: int) -> list[Array]:
        """Each row's kernel and its first `order` derivatives, for a weight of 1."""
        mean = self.link.inverse(eta)
        terms = [self._row_kernel(mean, eta)]
        if order:
            slope, (variance, variance_slope) = self.link.slope(eta, mean), self._variance(mean)
            ratio, residual = slope / variance, self.response - mean
            terms.append(residual * ratio)
        if order > 1:
            second = self.link.second_derivative(eta, mean, slope)
            terms.append(ratio * slope - residual * (second / variance - ratio**2 * variance_slope))
        return terms

    def _row_kernel(self, mean: Array, eta: Array) -> Array:
        raise NotImplementedError

    def _variance(self, mean: Array) -> tuple[Array, Any]:
        """The variance function and its derivative."""
        raise NotImplementedError


class Canonical(Family):
    """A kernel of ``response * eta - cumulant(eta)``, worked in place with one exponential."""

    canonical = True

    def expand(self, eta: Array, order: int) -> list[Array]:
        linear = eta @ self._weighted(self.response)
        cumulant, *moments = self._cumulant(eta, order)
        value = linear - cumulant @ self.weights
        if order:  # a Poisson's variance is the very array of its mean
            moments[0] = np.subtract(self.response, moments[0], out=None if order > 1 else eta)
        return [value, *map(self._weighted, moments)]

    def information(self, eta: Array) -> Array:
        return self._weighted(self._cumulant(np.array(eta, dtype=float), 2)[2])

    def _unit_terms(self, eta: Array, order: int) -> list[Array]:
        cumulant, *moments = self._cumulant(np.array(eta, dtype=float, ndmin=1), order)
        residuals = [self.response - mean for mean in moments[:1]]
        return [self.response * eta - cumulant, *residuals, *moments[1:]]

    def _cumulant(self, eta: Array, order: int) -> list[Array]:
        """The cumulant function and its first `order` derivatives. This overwrites `eta`."""
        raise NotImplementedError


class Binomial(Family):
    """Binomial with any link."""

    def row_constants(self, scale: Array | float) -> Array:
        constants, mixed = np.zeros(len(self.response)), ~self.on_boundary()
        if np.count_nonzero(mixed):
            trials, share = self.precision[mixed], self.response[mixed]
            log_beta = special.betaln(trials * share + 1, trials * (1 - share) + 1)
            constants[mixed] = -self.frequency[mixed] * (np.log1p(trials) + log_beta)
        return constants

    def on_boundary(self) -> Array:
        return (self.response == 0) | (self.response == 1)

    @property
    def unbounded(self) -> bool:
        return self.link.latent is not None

    @property
    def size(self) -> float:
        return float(self.weights.sum())

    def _row_kernel(self, mean: Array, eta: Array) -> Array:
        rows = special.xlogy(self.response, mean) + special.xlog1py(1 - self.response, -mean)
        return np.where((mean >= 0) & (mean <= 1), rows, -np.inf)

    def _variance(self, mean: Array) -> tuple[Array, Any]:
        return mean * (1 - mean), 1 - 2 * mean


class LatentBinomial(Binomial):
    """Binomial with a link that is a quantile function."""

    @property
    def latent(self) -> Any:
        return self.link.latent

    def information(self, eta: Array) -> Array:
        below, above = self.latent.log_tails(eta)
        return self.weights * np.exp(2 * self.latent.log_pdf(eta) - below - above)

    def _unit_terms(self, eta: Array, order: int) -> list[Array]:
        latent, successes, failures = self.latent, self.response, 1 - self.response
        below, above = latent.log_tails(eta)
        terms = [successes * below + failures * above]
        if order:
            log_pdf = latent.log_pdf(eta)
            up, down = np.exp(log_pdf - below), np.exp(log_pdf - above)
            gain, loss = successes * up, failures * down
            terms.append(gain - loss)
        if order > 1:
            slope = latent.log_pdf_slope(eta)
            terms.append(gain * (up - slope) + loss * (down + slope))
        return terms


class LogitBinomial(Canonical, Binomial):
    """Binomial with the logit link."""

    def higher_derivatives(self, eta: Array, steps: Array | float) -> tuple[Array, Array]:
        mean = 1 / (1 + np.exp(-eta))
        variance = mean * (1 - mean)
        observed = self._weighted(variance)
        return observed * (2 * mean - 1), observed * (6 * variance - 1)

    def _cumulant(self, eta: Array, order: int) -> list[Array]:
        excess = None
        if not eta.max(initial=0.0) < LARGEST_EXPONENT:
            excess = np.maximum(eta - LARGEST_EXPONENT, 0.0)
            np.minimum(eta, LARGEST_EXPONENT, out=eta)
        odds = np.exp(eta, out=eta)
        total = odds + 1
        moments = [np.divide(odds, total, out=odds)] if order else []
        if order > 1:
            moments.append(moments[0] / total)
        cumulant = np.log(total, out=total)
        return [cumulant if excess is None else cumulant + excess, *moments]


def binomial(response: Array, link: Link, precision: Array, frequency: Array) -> Binomial:
    """The binomial family, in the form that suits its link."""
    kind = LogitBinomial if link.latent is LOGISTIC else LatentBinomial if link.latent else Binomial
    return kind(response, link, precision, frequency)


class Poisson(Family):
    """Poisson with any link. A row with precision w is a count of ``w * response``."""

    distribution = CountDistribution()
    shape: tuple[float, ...] = ()

    def row_constants(self, scale: Array | float) -> Array:
        counts = self.precision * self.response
        constants = self.distribution.constant(Counts(counts), *map(np.atleast_1d, self.shape))
        if np.count_nonzero(self.precision != 1):
            constants = constants + counts * np.log(self.precision)
        return self.frequency * constants

    def cdf(self, values: Array, mean: Array, scale: Array) -> Array:
        return self.distribution.cdf(values, np.log(mean), *map(np.asarray, self.shape))

    def _row_kernel(self, mean: Array, eta: Array) -> Array:
        if self.link.power != 0:  # a mean of exactly 0 suits a count of 0
            eta = np.log(np.where((mean == 0) & (self.response == 0), TINY, mean))
        return self.distribution.kernel(self.response, eta, *self.shape)

    def _variance(self, mean: Array) -> tuple[Array, Any]:
        return mean, 1.0


class LogPoisson(Canonical, Poisson):
    """Poisson with the log link."""

    def higher_derivatives(self, eta: Array, steps: Array | float) -> tuple[Array, Array]:
        return (-self.information(eta),) * 2

    def _cumulant(self, eta: Array, order: int) -> list[Array]:
        return [np.exp(eta, out=eta)] * (order + 1)


def poisson(response: Array, link: Link, precision: Array, frequency: Array) -> Poisson:
    """The Poisson family, in the form that suits its link."""
    return (LogPoisson if link.power == 0 else Poisson)(response, link, precision, frequency)


class FixedNegativeBinomial(Poisson):
    """Negative binomial (NB2) with a known `alpha`, and a precision of 1."""

    distribution = count_distributions.NegativeBinomial(2)

    def __init__(
        self, response: Array, link: Link, precision: Array, frequency: Array, alpha: float
    ) -> None:
        super().__init__(response, link, precision, frequency)
        self.alpha, self.shape = alpha, (float(np.log(alpha)),)

    def null_family(self) -> Family:
        """All count models share the Poisson null, so that their flat priors cancel."""
        return poisson(self.response, self.link, self.precision, self.frequency)

    def _variance(self, mean: Array) -> tuple[Array, Any]:
        return mean * (1 + self.alpha * mean), 1 + 2 * self.alpha * mean
