"""The estimates of the folds, by Newton's method from that of the fit.

Where there are many folds, each takes one step, and only those whose error could matter are solved.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from ..likelihoods.mixed.laplace import LaplaceLikelihood
from ..likelihoods.mixed.likelihood import MixedLikelihood
from ..likelihoods.mixed.maximum import by_differences
from ..likelihoods.risk_sets import CoxLikelihood
from ..numerics import TINY, Array, Expansion, blocks, difference_steps, eigen, finite_expansion
from ..numerics.newton import maximise_batch
from ..numerics.tolerances import (
    CV_ERROR,
    CV_RISK,
    FLAT_FOLD,
    NUMERICAL_GAIN,
    REGRESSION_GAIN,
    REGULAR_FOLD,
)
from .folds import BATCH_CELLS, Folds, exceeds

FIRST_BATCH = 16
"""How many folds are solved before the errors of the others are judged from theirs."""
MOST_CELLS = 1 << 25
"""The most numbers in the numerical expansions of all the units."""


def solve_folds(
    folds: Folds,
    expand: Callable[[Array, Array], Any],
    starts: Array,
    axes: Array,
    tolerance: float = REGRESSION_GAIN,
    max_steps: int = 40,
    least: float = FLAT_FOLD,
) -> tuple[Array, Array]:
    """Each fold's estimate, and whether it converged and kept the `least` share of the curvature.

    `expand` takes points, each with its own weights on the rows. `axes` are the `whitening` of the
    fit's curvature.
    """
    points, is_solved = starts + np.zeros((len(folds), 1)), np.zeros(len(folds), dtype=bool)
    for run in blocks(len(folds), folds.size + axes.size, BATCH_CELLS):
        weights = folds.take(run).weights()

        def expand_some(at: Array, members: Array, weights: Array = weights) -> Expansion:
            return Expansion(*expand(at, weights[members]))

        found = maximise_batch(
            None, expand_some, points[run], tolerance=tolerance, max_steps=max_steps
        )
        is_curved = exceeds(axes.T @ found.curvature @ axes, least)
        points[run], is_solved[run] = found.point, found.converged & is_curved
    return points, is_solved


def solve_riskiest(
    folds: Folds, values: Array, risks: Array, solve: Callable[[Folds], Array]
) -> Array:
    """Correct the `values` of the riskiest folds, until the errors so far show the rest is small.

    `solve` gives the densities of the `rows` of some folds.
    """
    if risks.sum() < CV_RISK:
        return values
    order, size = np.argsort(-risks), FIRST_BATCH
    first, stop = 0, int(np.isinf(risks).sum()) + size
    while first < len(order):
        some, places = folds.take(members := order[first:stop]), folds.places(members)
        before, values[places] = values[places], solve(some)
        # Of each fold and not of their sums, which one outlier would decide.
        ratios = (some.totals(values[places] - before) / risks[members])[-size:]
        bound = abs(ratios.mean()) + 2 * ratios.std() / np.sqrt(len(ratios))
        if (left := risks[order[stop:]].sum()) < CV_RISK / 2 or bound * left < 2 * CV_ERROR:
            break
        first, stop, size = stop, stop + 2 * size, 2 * size
    return values


def risk(drop: Array, leverage: Array) -> Array:
    """The order of a step's error, from the `drop` that it gives the held-out log density.

    The error is the third derivative along the step, which is large where few rows inform it.
    """
    risks = drop * (np.sqrt(drop * (drop + leverage)) + leverage**2)
    return np.where(np.isfinite(risks), risks, np.inf)


def whitening(curvature: Array) -> Array:
    """Axes, as columns, along which a curvature is the identity, but for its flat directions."""
    unit = np.sqrt(np.maximum(np.abs(curvature.diagonal()), TINY))
    values, vectors = eigen(curvature / unit / unit[:, None])
    return vectors / unit[:, None] / np.sqrt(np.maximum(np.abs(values), 1e-14))


def held_out_partial(likelihood: CoxLikelihood, folds: Folds) -> Array:
    """For each fold, the partial likelihood of its rows and its training rows, less the latter's.

    Both are at the training estimate. Its steps keep the fit's curvature for as long as they can.
    """
    point, whole = likelihood.optimum.point, likelihood.optimum.curvature

    def rough(points: Array, weights: Array) -> tuple[Array, ...]:
        return *likelihood.among(points, weights), weights.mean(axis=1)[:, None, None] * whole

    def exact(points: Array, weights: Array) -> list[Array]:
        weights = weights.repeat(len(point) + 1, axis=0)
        return by_differences(lambda near: likelihood.among(near, weights), points)

    # An entry's error is of first order in that of the estimate, but its slope is small.
    axes, values = whitening(whole), np.empty(len(folds))
    points, is_solved = solve_folds(folds, rough, point, axes, 10 * REGRESSION_GAIN, 6, 0.0)
    hard = np.flatnonzero(~is_solved)
    points[hard], is_solved[hard] = solve_folds(folds.take(hard), exact, points[hard], axes)
    for run in blocks(len(folds), folds.size):
        weights = (some := folds.take(run)).weights()
        trained, weights[some.owner, some.rows] = likelihood.among(points[run], weights)[0], 1.0
        values[run] = likelihood.among(points[run], weights)[0] - trained
    return np.where(is_solved, values, np.nan)


def held_out_mixed(likelihood: MixedLikelihood, folds: Folds) -> Array:
    """The joint log density of each of ``folds.rows``, which are groups."""
    fixed, may_separate = (
        slice(likelihood.coefficients.size),
        isinstance(likelihood, LaplaceLikelihood),
    )
    axes = whitening(likelihood.optimum.curvature[fixed, fixed])

    def refit(groups: Array) -> tuple[Array, bool]:
        found = likelihood.take(np.flatnonzero(np.isin(likelihood.groups, groups))).maximum
        if may_separate and axes.size and found.converged:
            return found.point, exceeds(
                axes.T @ found.curvature[None, fixed, fixed] @ axes, FLAT_FOLD
            )[0]
        return found.point, found.converged

    return held_out_units(likelihood.group_loglike, likelihood.maximum.point, folds, refit)


def held_out_units(
    pointwise: Callable[[Array], Array], point: Array, folds: Folds, refit: Any = None
) -> Array:
    """The log density of each of ``folds.rows``, for a sum over units with no exact derivatives.

    `pointwise` maps points to the units' densities, shape (draws, units), and `point` is the
    maximum of their sum. Any `refit` gives that of some units, and whether they have one.
    """
    size = len(point)
    if not size:
        return pointwise(point[None])[0, folds.rows]
    steps = difference_steps(lambda points: pointwise(points).sum(axis=1), point) / 4

    def expand_one(at: Array, weights: Array) -> Expansion:
        used = weights > 0
        return finite_expansion(lambda near: pointwise(near)[:, used] @ weights[used], at, steps)

    def expand(points: Array, weights: Array) -> Expansion:
        return Expansion.stack(map(expand_one, points, weights))

    @cache
    def axes() -> Array:
        return whitening(expand_one(point, np.ones(folds.size)).curvature)

    def solve(some: Folds) -> Array:
        if refit is None:
            points, is_solved = solve_folds(some, expand, point, axes(), NUMERICAL_GAIN / 10)
        else:
            found = zip(*map(refit, map(some.train, range(len(some)))), strict=True)
            points, is_solved = map(np.array, found)
        if not is_solved.all():
            raise some.no_estimate(int(is_solved.argmin()))
        return np.concatenate([pointwise(x[None])[0, some.held(f)] for f, x in enumerate(points)])

    if folds.training or len(folds) <= 2 * FIRST_BATCH or folds.size * size**2 > MOST_CELLS:
        return solve(folds)
    units = finite_expansion(pointwise, point, steps)
    if not units.is_finite().all():
        return solve(folds)
    return solve_riskiest(folds, *_step_of_units(units, folds), solve)


def _step_of_units(units: Expansion, folds: Folds) -> tuple[Array, Array]:
    """The densities after one Newton step, and the risk of each fold."""
    axes, firsts = whitening(units.curvature.sum(axis=0)), folds.starts[:-1]
    scores, bends = units.gradient @ axes, axes.T @ units.curvature @ axes
    pulls = scores.sum(axis=0) - np.add.reduceat(scores[folds.rows], firsts)
    shares = np.add.reduceat(bends[folds.rows], firsts)
    is_regular = exceeds(curvatures := bends.sum(axis=0) - shares, REGULAR_FOLD)
    curvatures[~is_regular] = np.eye(len(axes))
    steps = np.linalg.solve(curvatures, pulls[..., None])[..., 0]
    moves = steps[folds.owner]
    slopes = scores[folds.rows] - np.einsum("nij,nj->ni", bends[folds.rows], moves) / 2
    risks = risk(np.sum(steps**2, axis=1), np.linalg.norm(shares, axis=(1, 2)))
    values = units.value[folds.rows] + np.sum(moves * slopes, axis=1)
    return values, np.where(is_regular, risks, np.inf)
