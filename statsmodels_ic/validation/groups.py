"""Held-out densities of a sum over groups or rows whose derivatives are finite differences."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ..numerics import Array, Expansion, difference_steps, finite_expansion
from ..numerics.newton import Optimum, maximise
from ..numerics.tolerances import FLAT_FOLD, NUMERICAL_GAIN, REGULAR_FOLD
from .folds import Folds, exceeds
from .steps import FIRST_BATCH, improve_riskiest, no_estimate, risk, whitening

Pointwise = Callable[[Array], Array]
"""Maps points, shape (draws, K), to the log density of each unit, shape (draws, units)."""
MOST_CELLS = 1 << 25
"""The most numbers in the expansions of all the units."""


def held_out_units(
    pointwise: Pointwise, point: Array, folds: Folds, refit: Callable[[int], Array] | None = None
) -> Array:
    """The log density of each of the units in ``folds.rows``.

    `point` is the maximum of their sum. `refit` gives that of one fold's training units.
    """
    size, values = len(point), np.empty(len(folds.rows))
    if not size:
        return pointwise(point[None])[0, folds.rows]
    steps = difference_steps(lambda points: pointwise(points).sum(axis=1), point) / 4
    refit = refit or _numerical_refit(pointwise, point, steps, folds)

    def improve(members: Array) -> Array:
        places, owner = folds.places(members)
        before = values[places]
        for fold in members:
            own = pointwise(refit(fold)[None])[0, folds.rows[folds.span(fold)]]
            if not np.isfinite(own).all():
                raise no_estimate(folds, fold)
            values[folds.span(fold)] = own
        return np.bincount(owner, values[places] - before, len(members))

    risks = np.full(len(folds), np.inf)
    is_worth = len(folds) > 2 * FIRST_BATCH and folds.size * size**2 < MOST_CELLS
    if folds.training is None and is_worth:
        values[:], risks = _step(finite_expansion(pointwise, point, steps), folds)
    improve_riskiest(risks, improve)
    return values


def _step(units: Expansion, folds: Folds) -> tuple[Array, Array]:
    """The densities after one Newton step, and the risk of each fold."""
    if not units.is_finite().all():
        return np.zeros(len(folds.rows)), np.full(len(folds), np.inf)
    axes = whitening(units.curvature.sum(axis=0))
    scores, bends = units.gradient @ axes, axes.T @ units.curvature @ axes
    total = scores.sum(axis=0), bends.sum(axis=0)
    scores, bends, identity = scores[folds.rows], bends[folds.rows], np.eye(len(axes))
    shares = np.add.reduceat(bends, folds.starts[:-1])
    is_regular = exceeds(total[1] - shares, REGULAR_FOLD)
    curvatures = np.where(is_regular[:, None, None], total[1] - shares, identity)
    pulls = total[0] - np.add.reduceat(scores, folds.starts[:-1])
    steps = np.linalg.solve(curvatures, pulls[..., None])[..., 0]
    moves = steps[folds.owner]
    change = np.sum(moves * (scores - np.einsum("nij,nj->ni", bends, moves) / 2), axis=1)
    risks = risk(np.sum(steps**2, axis=1), np.linalg.norm(shares, axis=(1, 2)))
    return units.value[folds.rows] + change, np.where(is_regular, risks, np.inf)


def _numerical_refit(
    pointwise: Pointwise, point: Array, steps: Array, folds: Folds
) -> Callable[[int], Array]:
    whole = finite_expansion(lambda points: pointwise(points).sum(axis=1), point, steps).curvature

    def refit(fold: int) -> Array:
        train = folds.train(fold)

        def density(points: Array) -> Array:
            return pointwise(points)[:, train].sum(axis=1)

        found = maximise(
            density,
            lambda at: finite_expansion(density, at, steps),
            point,
            tolerance=NUMERICAL_GAIN / 10,
            max_steps=40,
        )
        if not is_regular_maximum(found, whole):
            raise no_estimate(folds, fold)
        return found.point

    return refit


def is_regular_maximum(found: Optimum, whole: Array) -> bool:
    """Whether a fold has converged, and kept some of the `whole` curvature in every direction."""
    axes = whitening(whole)
    is_lost = not exceeds((axes.T @ found.curvature @ axes)[None], FLAT_FOLD)[0]
    return bool(found.converged) and not is_lost
