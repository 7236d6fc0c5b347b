"""What to tell the user about the maximum of a mixed model."""

from __future__ import annotations

import math

import numpy as np

from ...numerics.tolerances import LEAST_EXCESS
from ..links import LOGISTIC, MAXIMUM, MINIMUM, NORMAL
from .covariance import from_roots
from .laplace import LaplaceLikelihood
from .likelihood import MixedLikelihood
from .linear import LinearMixedLikelihood
from .quadrature import quadrature_gap, takes_quadrature
from .responses import OverdispersedResponse

NOTABLE_GAP = 1.0
"""A change in llf, from Laplace's approximation to quadrature, that the user is told of."""
LATENT_VARIANCES = {
    LOGISTIC: math.pi**2 / 3,
    NORMAL: 1.0,
    MINIMUM: math.pi**2 / 6,
    MAXIMUM: math.pi**2 / 6,
}


def remarks(likelihood: MixedLikelihood) -> tuple[str, ...]:
    """Notes on separation, on boundaries, and on a poor approximation."""
    point, notes = likelihood.maximum.point, []
    if likelihood.separation:
        notes.append(f"separation by {likelihood.separation}: llf is its supremum")
    for covariance, singular in zip(
        likelihood.covariances, likelihood.singular(point), strict=True
    ):
        names = np.array(covariance.names)[covariance.diagonal].tolist()
        if singular and len(names) == 1:
            notes.append(f"{names[0]} is zero")
        elif singular:
            notes.append(
                f"singular fit: of {', '.join(names)}, one is zero or a correlation is 1 or -1"
            )
    if isinstance(likelihood, LaplaceLikelihood):
        if isinstance(likelihood.response, OverdispersedResponse) and point[-1] == 0:
            notes.append("alpha is on its boundary")
        gap, nodes = quadrature_gap(likelihood) if takes_quadrature(likelihood) else (0.0, 0)
        if abs(gap) > NOTABLE_GAP:
            notes.append(f"quadrature with n_quad={nodes} would move llf by about {gap:+.1f}")
    return tuple(notes)


def variance_shares(
    likelihood: MixedLikelihood, point: np.ndarray | None = None
) -> tuple[float, float]:
    """The marginal and conditional R^2, at the maximum or another `point`.

    On the scale of the link they are the shares of the fixed effects, and of those with the random
    ones. The residual variance there is the latent one for binomial data, that of a lognormal
    with the same mean and variance under the log link, and else by the delta method.
    """
    point = likelihood.maximum.point if point is None else point
    size, weights = likelihood.coefficients.size, getattr(likelihood, "root_weights", 1.0)
    fixed = np.var(likelihood.independent.basis.columns @ point[:size] / weights, ddof=1)
    random = _random_variance(likelihood, point)
    if isinstance(likelihood, LinearMixedLikelihood):
        residual = math.exp(point[-1])
        random *= residual
    else:
        assert isinstance(likelihood, LaplaceLikelihood)
        residual = _residual_variance(likelihood, point[None, likelihood.root_slice.stop :])
    total = fixed + random + residual
    return float(fixed / total), float((fixed + random) / total)


def point_at(likelihood: MixedLikelihood, params: np.ndarray) -> np.ndarray:
    """The working point at which the user's parameters, in the order of `names`, are these."""
    stop = len(likelihood.coefficients.names)
    parts = [likelihood.coefficients.from_user @ params[:stop]]
    for covariance in likelihood.covariances:
        matrix = np.zeros((covariance.size,) * 2)
        values = params[stop : (stop := stop + len(covariance.names))]
        matrix[covariance.triangle] = matrix.T[covariance.triangle] = values
        parts.append(from_roots(covariance.roots_of(matrix)))
    if isinstance(response := getattr(likelihood, "response", None), OverdispersedResponse):
        excess = np.maximum(params[stop:] * response.typical - LEAST_EXCESS, 0.0)
        return np.concatenate([*parts, from_roots(np.sqrt(excess))])
    return np.concatenate([*parts, np.log(params[stop:])])


def _random_variance(likelihood: MixedLikelihood, point: np.ndarray) -> float:
    """The mean over the rows of the variance that the random effects give the linear predictor."""
    roots, weights = likelihood.roots(point[None]), getattr(likelihood, "root_weights", 1.0)
    covariances = zip(likelihood.covariances, likelihood.covariances.places, strict=True)
    random = 0.0
    for (covariance, place), term in zip(covariances, likelihood.design.terms, strict=True):
        loads = term.columns @ covariance.factors(roots[:, place])[0]
        random += float(np.mean(np.sum(loads**2, axis=(1, 2)) / weights**2))
    return random


def _residual_variance(likelihood: LaplaceLikelihood, extra: np.ndarray) -> float:
    response, family = likelihood.response, likelihood.response.family
    if family.link.latent in LATENT_VARIANCES:
        return LATENT_VARIANCES[family.link.latent] / float(family.precision.mean())
    eta = family.link(np.array([[np.average(family.response, weights=family.weights)]]))
    if family.link.power == 0 and not family.has_scale and likelihood.null_point is not None:
        null = likelihood.null_point  # counts take the mean of the model without slopes
        eta = np.log(np.exp(likelihood.predictor(null[None])).mean(keepdims=True))
        eta += _random_variance(likelihood, null) / 2
    variance = 1 / float(np.mean(response.information(eta, extra)))
    return math.log1p(variance) if family.link.power == 0 else variance
