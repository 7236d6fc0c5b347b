"""Directions in which the posterior of a GLM is far from Gaussian, integrated one at a time.

A level with few events or none makes one such direction, and only its own rows move along it.
Those rows' log-likelihood is integrated along it at each g, by quadrature. What ties the direction
to the others is small, and the next term of the expansion covers it.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse

from ..likelihoods.single_index import SingleIndexLikelihood
from ..numerics import LOG_2PI, Array, blocks
from ..numerics.tolerances import LIGHT_NODE, NO_SKEW
from .mixture import sum_exp
from .next_term import STEP
from .posterior import GivenG

LEAST_VARIANCE = 0.04
"""A row whose predictor has a smaller posterior variance is left to the expansion."""
WIDEST = 1e4
"""The largest multiple of its variance at the mode that a direction's prior is given."""
_STRETCH = np.arange(-27, 28) * 0.25
NODES, LOG_WIDTHS = np.sinh(_STRETCH), np.log(0.25 * np.cosh(_STRETCH))
"""Along a direction, in posterior widths at the mode."""


class Separately(NamedTuple):
    """What the directions add to Laplace's value and to the next term, and whitened moments.

    `error` is a rough size for what is still left out.
    """

    value: float
    error: float
    mean: Array
    cov: Array


def integrate_separately(
    likelihood: SingleIndexLikelihood, point: Array, root: Array, given: GivenG
) -> Separately:
    """For one model, at the working `point`; `root` maps whitened coordinates to working moves."""
    family, predictor, rows = (
        likelihood.family,
        likelihood.predictor(point),
        likelihood.basis.columns,
    )
    variance = np.concatenate(
        [np.square(part.columns @ root).sum(axis=1) for part in likelihood.kernel.parts]
    )
    third, fourth = np.divide(family.higher_derivatives(predictor, STEP), likelihood.scale)
    wide = np.flatnonzero((variance > LEAST_VARIANCE) & (abs(third) + abs(fourth) > NO_SKEW))
    score, observed = (part[wide] / likelihood.scale for part in family.derivatives(predictor))
    directions, sums, loading = _directions(rows[wide] @ root, abs(observed))
    own = np.zeros(len(variance))
    own[wide] = loading**2
    error = (abs(third) + abs(fourth)) / 16 * (variance**2 - own**2) @ np.minimum(variance, 1)

    slope, curvature, skew, kurtosis = (
        sums @ (derivative * loading**order)
        for order, derivative in enumerate([score, observed, third[wide], fourth[wide]], 1)
    )
    change = np.zeros((len(directions), len(NODES)))
    for run in blocks(len(wide), len(NODES)):
        part, eta = family.part(wide[run]), predictor[wide[run]]
        moved = part.log_density(eta + NODES[:, None] * loading[run]) - part.log_density(eta)
        change += sums[:, run] @ np.fmax(moved, -1e100).T / likelihood.scale

    # At each g: the Gaussian along each direction, less the part that its own rows make.
    nodes = given.weights * given.ratios > LIGHT_NODE
    weights, ratios, means, variances = (part[nodes] for part in given)
    mean, spread = means @ directions.T, variances @ (directions**2).T
    floor = np.maximum(1 - curvature, 0) / np.clip(ratios, 1, WIDEST)[:, None]
    precision, pull = np.maximum(1 / spread - curvature, floor), mean / spread - slope
    log_mass, first, second = np.empty((3, *mean.shape))
    for node in range(len(weights)):
        tilt = (pull[node, :, None] - precision[node, :, None] / 2 * NODES) * NODES
        log_mass[node], shares = sum_exp(change + tilt + LOG_WIDTHS)
        first[node], second[node] = shares @ NODES, shares @ NODES**2
    total = precision + curvature
    gaussian = 0.5 * (LOG_2PI - np.log(total) + (pull + slope) ** 2 / total)
    resolved = spread > 0.02  # a narrower Gaussian slips between the nodes, and has no skew
    gains = np.where(resolved, log_mass - gaussian, 0.0).sum(axis=1)
    value, weights = sum_exp(np.log(weights) + gains)

    means = means + np.where(resolved, first - mean, 0.0) @ directions
    mean, cov = GivenG(weights, ratios, means, variances).moments()
    cov += (
        directions.T * (weights @ np.where(resolved, second - first**2 - spread, 0.0)) @ directions
    )
    counted = np.sum(kurtosis / 8 + 5 / 24 * skew**2)
    return Separately(float(value - counted), float(error), mean - skew / 2 @ directions, cov)


def _directions(rows: Array, weights: Array) -> tuple[Array, Any, Array]:
    """Orthonormal directions that whitened `rows` lie along, who lies along which, and how far.

    Each direction starts at the widest row that is left, and moves to the weighted mean of the
    rows that are nearest to it.
    """
    directions, places = rows[:0], np.arange(len(rows))
    if not len(rows):
        return directions, sparse.csc_array((0, 0)), weights
    axes, triangle, _ = linalg.qr(rows.T, mode="economic", pivoting=True, check_finite=False)
    directions = axes.T[triangle.diagonal() ** 2 > LEAST_VARIANCE * 0.999]
    del triangle  # as large as the design
    owner, loading = np.zeros(len(rows), dtype=int), np.zeros(len(rows))
    for refine in (True, False):
        for run in blocks(len(rows), len(directions)):
            loadings = rows[run] @ directions.T
            owner[run] = np.abs(loadings).argmax(axis=1)
            loading[run] = np.take_along_axis(loadings, owner[run, None], axis=1)[:, 0]
        sums = sparse.csc_array((np.ones(len(rows)), (owner, places)), (len(directions), len(rows)))
        if refine:
            means = (sums * (weights * loading)).tocsr()[np.unique(owner)] @ rows
            left, _, right = np.linalg.svd(means / np.linalg.norm(means, axis=1)[:, None], False)
            directions = left @ right
    return directions, sums, loading
