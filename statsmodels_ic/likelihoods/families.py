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

from ..numerics import Array, finite
from .links import Latent, latent_distribution, link_power, mean_derivatives


class Family:
    """A response with its link and weights.

    Parameters
    ----------
    response : ndarray
        On the scale of the mean: a proportion for binomial data.
    link : statsmodels link
    precision : ndarray
        What divides each row's variance: variance weights, or binomial trials.
    frequency : ndarray
        How many times each row counts.
    """

    has_scale = False
    canonical = False  # whether the scale is 1 and the expected information is the observed one

    def __init__(self, response: Array, link: Any, precision: Array, frequency: Array) -> None:
        self.response, self.link = response, link
        self.precision, self.frequency = precision, frequency
        self.weights = precision if (frequency == 1).all() else precision * frequency

    def part(self, rows: slice) -> Family:
        """The same family on some of the rows, for `kernel` and the derivatives."""
        if rows.start == 0 and rows.stop >= len(self.response):
            return self
        part = copy.copy(self)
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray):
                setattr(part, name, value[rows])
        return part

    def softened(self, share: float) -> Family:
        """The same family with each response moved by this `share` of the way to their mean."""
        softened = copy.copy(self)
        softened.response = self.response + share * (self.response.mean() - self.response)
        return softened

    def kernel(self, eta: Array) -> Array:
        """The part of the log-likelihood at scale 1 that depends on `eta`, summed over rows."""
        return finite(self._row_kernel(self.link.inverse(eta)) @ self.weights)

    def derivatives(self, eta: Array) -> tuple[Array, Array]:
        """Each row's score and observed information, at scale 1."""
        mean, slope, bend = mean_derivatives(self.link, eta)
        variance, variance_slope = self._variance(mean)
        ratio, residual = slope / variance, self.response - mean
        observed = ratio * slope - residual * (bend / variance - ratio**2 * variance_slope)
        return self.weights * residual * ratio, self.weights * observed

    def higher_derivatives(self, eta: Array, steps: Array | float) -> tuple[Array, Array]:
        """Each row's third and fourth derivative at scale 1, by differences of `steps`."""
        down, middle, up = (self.derivatives(at)[1] for at in (eta - steps, eta, eta + steps))
        return (down - up) / (2 * steps), (2 * middle - up - down) / steps**2

    def information(self, eta: Array) -> Array:
        """Each row's expected information, at scale 1."""
        mean, slope, _ = mean_derivatives(self.link, eta)
        return self.weights * slope**2 / self._variance(mean)[0]

    def pearson_chi2(self, eta: Array) -> float:
        """Pearson's statistic at scale 1."""
        mean = self.link.inverse(eta)
        variance = np.maximum(self._variance(mean)[0], 1e-300)
        return float(self.weights @ ((self.response - mean) ** 2 / variance))

    def constant(self, scale: Array) -> Array:
        """The rest of the log-likelihood, for each of the given scales."""
        raise NotImplementedError

    def on_boundary(self) -> Array:
        """Which responses are fitted best by a mean at the edge of its range."""
        return self.response == 0

    def null_family(self) -> Family:
        """The family of the null model behind the default prior."""
        return self

    def plateau(self) -> float | None:
        """The kernel's finite limit as the intercept runs away, if it has one."""
        return None

    @property
    def unbounded(self) -> bool:
        """Whether every linear predictor gives a valid mean, so that the likelihood has no wall."""
        return link_power(self.link) == 0

    @property
    def size(self) -> float:
        """N of the default prior."""
        return float(self.frequency.sum())

    def _row_kernel(self, mean: Array) -> Array:
        raise NotImplementedError

    def _variance(self, mean: Array) -> tuple[Array, Any]:
        """The variance function and its derivative."""
        raise NotImplementedError


class Binomial(Family):
    """Binomial with any link."""

    def constant(self, scale: Array) -> Array:
        return np.full(np.shape(scale), self._log_choices)

    def on_boundary(self) -> Array:
        return (self.response == 0) | (self.response == 1)

    @property
    def unbounded(self) -> bool:
        return latent_distribution(self.link) is not None

    @property
    def size(self) -> float:
        return float(self.weights.sum())

    @cached_property
    def _log_choices(self) -> float:
        mixed = ~self.on_boundary()
        if not mixed.any():
            return 0.0
        trials, share = self.precision[mixed], self.response[mixed]
        log_choose = -np.log1p(trials) - special.betaln(
            trials * share + 1, trials * (1 - share) + 1
        )
        return float(self.frequency[mixed] @ log_choose)

    def _row_kernel(self, mean: Array) -> Array:
        rows = special.xlogy(self.response, mean) + special.xlog1py(1 - self.response, -mean)
        return np.where((mean >= 0) & (mean <= 1), rows, -np.inf)

    def _variance(self, mean: Array) -> tuple[Array, Any]:
        return mean * (1 - mean), 1 - 2 * mean


class LatentBinomial(Binomial):
    """Binomial with a link that is a quantile function."""

    def __init__(
        self, response: Array, link: Any, precision: Array, frequency: Array, latent: Latent
    ) -> None:
        super().__init__(response, link, precision, frequency)
        self.latent = latent
        self.successes = self.weights * response
        self.failures = self.weights - self.successes

    def kernel(self, eta: Array) -> Array:
        return self.latent.log_cdf(eta) @ self.successes + self.latent.log_sf(eta) @ self.failures

    def derivatives(self, eta: Array) -> tuple[Array, Array]:
        up, down = self._hazards(eta)
        slope = self.latent.log_pdf_slope(eta)
        gain, loss = self.successes * up, self.failures * down
        return gain - loss, gain * (up - slope) + loss * (down + slope)

    def information(self, eta: Array) -> Array:
        up, down = self._hazards(eta)
        return self.weights * up * down

    def _hazards(self, eta: Array) -> tuple[Array, Array]:
        log_pdf = self.latent.log_pdf(eta)
        return np.exp(log_pdf - self.latent.log_cdf(eta)), np.exp(log_pdf - self.latent.log_sf(eta))


class LogitBinomial(Binomial):
    """Binomial with the logit link, in few passes over the data."""

    canonical = True

    def kernel(self, eta: Array) -> Array:
        size = np.abs(eta)
        linear = eta @ (self.weights * (self.response - 0.5)) - size @ self.weights / 2
        np.exp(np.negative(size, out=size), out=size)
        return linear - np.log(np.add(size, 1, out=size), out=size) @ self.weights

    def derivatives(self, eta: Array) -> tuple[Array, Array]:
        mean = 1 / (1 + np.exp(-eta))
        expected = self.weights * mean
        return self.weights * self.response - expected, expected - expected * mean

    def higher_derivatives(self, eta: Array, steps: Array | float) -> tuple[Array, Array]:
        mean = 1 / (1 + np.exp(-eta))
        variance = mean * (1 - mean)
        observed = self.weights * variance
        return observed * (2 * mean - 1), observed * (6 * variance - 1)

    def information(self, eta: Array) -> Array:
        return self.derivatives(eta)[1]


class Poisson(Family):
    """Poisson with any link. A row with precision w is a count of ``w * response``."""

    def constant(self, scale: Array) -> Array:
        return np.full(np.shape(scale), self._log_factorials)

    @cached_property
    def _log_factorials(self) -> float:
        counts = self.precision * self.response
        return float(
            self.frequency @ (counts * np.log(self.precision) - special.gammaln(counts + 1))
        )

    def _row_kernel(self, mean: Array) -> Array:
        return np.where(mean >= 0, special.xlogy(self.response, mean) - mean, -np.inf)

    def _variance(self, mean: Array) -> tuple[Array, Any]:
        return mean, 1.0


class LogPoisson(Poisson):
    """Poisson with the log link."""

    canonical = True

    def kernel(self, eta: Array) -> Array:
        return eta @ (self.weights * self.response) - np.exp(eta) @ self.weights

    def derivatives(self, eta: Array) -> tuple[Array, Array]:
        expected = self.information(eta)
        return self.weights * self.response - expected, expected

    def higher_derivatives(self, eta: Array, steps: Array | float) -> tuple[Array, Array]:
        return (-self.information(eta),) * 2

    def information(self, eta: Array) -> Array:
        return self.weights * np.exp(eta)


class NegativeBinomial(Family):
    """Negative binomial (NB2) with a known `alpha`."""

    def __init__(
        self, response: Array, link: Any, precision: Array, frequency: Array, alpha: float
    ) -> None:
        super().__init__(response, link, precision, frequency)
        self.alpha = alpha

    def null_family(self) -> Family:
        """All count models share the Poisson null, so that their flat priors cancel."""
        return Poisson(self.response, self.link, self.precision, self.frequency)

    def constant(self, scale: Array) -> Array:
        counts, size = self.response, 1 / self.alpha
        log_choose = -np.log(counts + size) - special.betaln(counts + 1, size)
        return np.full(np.shape(scale), self.weights @ (log_choose + counts * np.log(self.alpha)))

    def _row_kernel(self, mean: Array) -> Array:
        spread = (self.response + 1 / self.alpha) * np.log1p(self.alpha * mean)
        return np.where(mean >= 0, special.xlogy(self.response, mean) - spread, -np.inf)

    def _variance(self, mean: Array) -> tuple[Array, Any]:
        return mean * (1 + self.alpha * mean), 1 + 2 * self.alpha * mean
