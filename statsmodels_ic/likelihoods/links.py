"""Inverse links with their derivatives, exact far into the tails where statsmodels clips."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special
from statsmodels.genmod.families import links

from ..numerics import LOG_2PI, Array


class Latent(NamedTuple):
    """The distribution behind a binary link, as functions of the linear predictor."""

    log_cdf: Callable[[Array], Array]
    log_sf: Callable[[Array], Array]
    log_pdf: Callable[[Array], Array]
    log_pdf_slope: Callable[[Array], Array]


def _bounded_exp(eta: Array) -> Array:
    return np.exp(np.minimum(eta, 300.0))


def _extreme_value_log_cdf(eta: Array) -> Array:
    return np.where(eta < -35, eta, np.log(-np.expm1(-np.exp(np.clip(eta, -35, 300)))))


LOGISTIC = Latent(
    special.log_expit,
    lambda eta: special.log_expit(-eta),
    lambda eta: 2 * special.log_expit(eta) - eta,
    lambda eta: -np.tanh(eta / 2),
)
NORMAL = Latent(
    special.log_ndtr,
    lambda eta: special.log_ndtr(-eta),
    lambda eta: -(eta**2 + LOG_2PI) / 2,
    np.negative,
)
MINIMUM = Latent(
    _extreme_value_log_cdf,
    lambda eta: -_bounded_exp(eta),
    lambda eta: np.minimum(eta, 300.0) - _bounded_exp(eta),
    lambda eta: 1 - _bounded_exp(eta),
)
MAXIMUM = Latent(
    lambda eta: MINIMUM.log_sf(-eta),
    lambda eta: MINIMUM.log_cdf(-eta),
    lambda eta: MINIMUM.log_pdf(-eta),
    lambda eta: -MINIMUM.log_pdf_slope(-eta),
)
CAUCHY = Latent(
    lambda eta: np.log(np.arctan2(1, -eta) / np.pi),
    lambda eta: np.log(np.arctan2(1, eta) / np.pi),
    lambda eta: -np.log(np.pi * (1 + eta**2)),
    lambda eta: -2 * eta / (1 + eta**2),
)
_LATENT = {
    "logit": LOGISTIC,
    "probit": NORMAL,
    "cloglog": MINIMUM,
    "loglog": MAXIMUM,
    "cauchy": CAUCHY,
}


def link_name(link: Any) -> str:
    """The lower-case name of one of statsmodels' own links; empty for a user's subclass."""
    return type(link).__name__.lower() if type(link).__module__ == links.__name__ else ""


def link_power(link: Any) -> float | None:
    """The exponent of a power link, 0 for the log link, None for any other."""
    if link_name(link) == "log":
        return 0.0
    return float(link.power) if link_name(link) and isinstance(link, links.Power) else None


def latent_distribution(link: Any) -> Latent | None:
    """The distribution whose quantile function `link` is, if it is a standard one."""
    name = link_name(link)
    if name == "cdflink" and getattr(link.dbn, "name", "") == "norm":
        name = "probit"
    return _LATENT.get(name)


def mean_derivatives(link: Any, eta: Array) -> tuple[Array, Array, Array]:
    """The mean and its first two derivatives in the linear predictor."""
    mean, power = link.inverse(eta), link_power(link)
    if power == 0:
        return mean, mean, mean
    if power == 1:
        return mean, np.ones_like(eta), np.zeros_like(eta)
    if power is not None:
        root = 1 / power
        return mean, root * eta ** (root - 1), root * (root - 1) * eta ** (root - 2)
    return mean, link.inverse_deriv(eta), link.inverse_deriv2(eta)
