"""The information behind a fit's own kind of classical covariance, for a batch of estimates.

A rule takes the likelihood, working points and each one's residual degrees of freedom. It gives
the information, and the error variance or dispersion that goes with it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ...likelihoods.base import Likelihood
from ...likelihoods.single_index import SingleIndexLikelihood
from ...numerics import Array, blocks

InformationRule = Callable[[Likelihood, Array, Array], tuple[Array, Array]]
STEP = 1e-5
"""For differences in the working parameters."""


def observed_information(likelihood: Likelihood, points: Array, df: Array) -> tuple[Array, Array]:
    """Minus the Hessian."""
    has_scale = any(block.is_scale for block in likelihood.blocks)
    scale = likelihood.params(points)[:, -1] if has_scale else np.ones(len(points))
    return likelihood.expand(points).curvature, scale


def outer_product_information(likelihood: Any, points: Array, df: Array) -> tuple[Array, Array]:
    """The sum of the outer products of the scores of a series' one-step densities."""
    size = points.shape[1]
    moves, information = STEP * np.eye(size), np.empty((len(points), size, size))
    for part in blocks(len(points), size * likelihood.predictive(points[:1]).size):
        up, down = ((points[part, None] + sign * moves).reshape(-1, size) for sign in (1, -1))
        change = np.nan_to_num(likelihood.predictive(up) - likelihood.predictive(down))
        scores = change.reshape(len(points[part]), size, -1) / (2 * STEP)
        information[part] = scores @ scores.swapaxes(1, 2)
    return information, np.ones(len(points))


def glm_information(
    likelihood: Likelihood, points: Array, df: Array, *, expected: bool, by_deviance: bool
) -> tuple[Array, Array]:
    """The expected or observed information, at the scale from Pearson's statistic or deviance."""
    assert isinstance(likelihood, SingleIndexLikelihood)
    family, size = likelihood.family, likelihood.coefficients.size
    if expected and not family.canonical:
        information = likelihood.information(points[:, :size])
    else:
        information = likelihood.kernel.expand(points[:, :size]).curvature
        information /= likelihood.known_scale or 1.0
    if likelihood.known_scale:
        return information, np.full(len(points), likelihood.known_scale)
    scale = np.empty(len(points))
    for part in blocks(len(points), 4 * len(likelihood.offset)):
        eta = likelihood.predictor(points[part])
        scale[part] = -2 * family.kernel(eta) if by_deviance else family.pearson_chi2(eta)
    scale /= df
    whole = np.pad(information / scale[:, None, None], ((0, 0), (0, 1), (0, 1)))
    whole[:, -1, -1] = df / 2
    return whole, scale
