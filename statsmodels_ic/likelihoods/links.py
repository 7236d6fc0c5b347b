"""Links and their latent distributions, exact far into the tails where statsmodels clips."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from ..numerics import LOG_2PI, Array, jets
from ..numerics.jets import Value

STEP = 1e-3
"""For differences of a latent density."""


@dataclass(frozen=True, eq=False)
class Latent:
    """The distribution behind a binary link, as functions of the linear predictor.

    `source` is the name of a constant of this module, or a scipy distribution.
    """

    source: Any
    log_cdf: Callable[[Array], Array]
    log_sf: Callable[[Array], Array]
    log_pdf: Callable[[Array], Array]
    log_pdf_slope: Callable[[Array], Array]

    def __reduce__(self) -> Any:
        return self.source if isinstance(self.source, str) else (scipy_latent, (self.source,))

    def log_tails(self, x: Array) -> tuple[Array, Array]:
        """`log_cdf` and `log_sf`. The normal's are slow, so its smaller one gives both."""
        if self is not NORMAL:
            return self.log_cdf(x), self.log_sf(x)
        smaller = np.log(special.erfcx(abs(x) * 0.5**0.5) / 2) - x * x / 2
        larger, is_negative = np.log1p(-np.exp(np.maximum(smaller, -700.0))), x < 0
        return np.where(is_negative, smaller, larger), np.where(is_negative, larger, smaller)

    def log_below(self, x: Value) -> Value:
        """`log_cdf` for jets."""
        return -jets.softplus(-x) if self is LOGISTIC else self._log_tail(self.log_cdf, 1.0, x)

    def log_above(self, x: Value) -> Value:
        """`log_sf` for jets."""
        return -jets.softplus(x) if self is LOGISTIC else self._log_tail(self.log_sf, -1.0, x)

    def _log_tail(self, tail: Callable[[Array], Array], sign: float, x: Value) -> Value:
        return jets.smooth(
            tail,
            lambda at, value: sign * np.exp(self.log_pdf(at) - value),
            lambda at, _, hazard: hazard * (self.log_pdf_slope(at) - hazard),
        )(x)


def scipy_latent(distribution: Any) -> Latent:
    """The logs of a scipy distribution's functions, exact in the tails for the usual two."""
    if known := {"logistic": LOGISTIC, "norm": NORMAL}.get(getattr(distribution, "name", "")):
        return known

    def slope(x: Array) -> Array:
        change = distribution.logpdf(x + STEP) - distribution.logpdf(x - STEP)
        return np.nan_to_num(change / (2 * STEP))

    return Latent(distribution, distribution.logcdf, distribution.logsf, distribution.logpdf, slope)


def _bounded_exp(eta: Array) -> Array:
    return np.exp(np.minimum(eta, 300.0))


def _extreme_value_log_cdf(eta: Array) -> Array:
    return np.where(eta < -35, eta, np.log(-np.expm1(-np.exp(np.clip(eta, -35, 300)))))


LOGISTIC = Latent(
    "LOGISTIC",
    special.log_expit,
    lambda eta: special.log_expit(-eta),
    lambda eta: 2 * special.log_expit(eta) - eta,
    lambda eta: -np.tanh(eta / 2),
)
NORMAL = Latent(
    "NORMAL",
    special.log_ndtr,
    lambda eta: special.log_ndtr(-eta),
    lambda eta: -(eta**2 + LOG_2PI) / 2,
    np.negative,
)
MINIMUM = Latent(
    "MINIMUM",
    _extreme_value_log_cdf,
    lambda eta: -_bounded_exp(eta),
    lambda eta: np.minimum(eta, 300.0) - _bounded_exp(eta),
    lambda eta: 1 - _bounded_exp(eta),
)
MAXIMUM = Latent(
    "MAXIMUM",
    lambda eta: MINIMUM.log_sf(-eta),
    lambda eta: MINIMUM.log_cdf(-eta),
    lambda eta: MINIMUM.log_pdf(-eta),
    lambda eta: -MINIMUM.log_pdf_slope(-eta),
)
CAUCHY = Latent(
    "CAUCHY",
    lambda eta: np.log(np.arctan2(1, -eta) / np.pi),
    lambda eta: np.log(np.arctan2(1, eta) / np.pi),
    lambda eta: -np.log(np.pi * (1 + eta**2)),
    lambda eta: -2 * eta / (1 + eta**2),
)


@dataclass(frozen=True)
class Link:
    """A link function, with what is known of its form.

    Attributes
    ----------
    source : object
        Maps a mean to its predictor, and has ``inverse``, ``deriv``, ``inverse_deriv`` and
        ``inverse_deriv2``.
    power : float or None
        The exponent of a power link, 0 for the log link, None for any other.
    latent : Latent or None
        The distribution whose quantile function this is, if it is a standard one.
    """

    source: Any
    power: float | None = None
    latent: Latent | None = None

    def __call__(self, mean: Array) -> Array:
        return self.source(mean)

    def inverse(self, eta: Value) -> Value:
        """The mean, for jets too."""
        if self.power == 0:
            return jets.exp(eta)
        return jets.smooth(self.source.inverse, self.slope, self.second_derivative)(eta)

    def slope(self, eta: Array, mean: Array) -> Array:
        """The mean's derivative in the predictor."""
        if self.power is None:
            return mean * (1 - mean) if self.latent is LOGISTIC else self.source.inverse_deriv(eta)
        return mean if self.power == 0 else eta ** (1 / self.power - 1) / self.power

    def second_derivative(self, eta: Array, mean: Array, slope: Array) -> Array:
        """Of the mean in the predictor."""
        if self.power is None:
            logistic = self.latent is LOGISTIC
            return slope * (1 - 2 * mean) if logistic else self.source.inverse_deriv2(eta)
        if self.power in (0, 1):
            return mean if self.power == 0 else np.zeros_like(eta)
        return (1 / self.power - 1) / self.power * eta ** (1 / self.power - 2)


LOG = Link(np.log, 0.0)
"""The log link."""
