"""Held-out densities of a likelihood that is a sum over rows, with exact derivatives."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from ..errors import DegenerateFitError
from ..likelihoods.maximum import LEVELS
from ..likelihoods.objective import RowSum
from ..likelihoods.regression import RegressionLikelihood, plain_regression
from ..numerics import TINY, Array, Expansion, blocks
from ..numerics.jets import Jet
from ..numerics.tolerances import (
    CV_ERROR,
    FLAT_FOLD,
    LEVEL_GAIN,
    REGRESSION_GAIN,
    REGULAR_FOLD,
    RIDGE,
    SETTLED_DENSITY,
)
from .folds import BATCH_CELLS, Folds, exceeds
from .refits import FIRST_BATCH, risk, solve_folds, solve_riskiest, whitening

SMALL_SAMPLE = 150
"""With no more rows than this, exact solutions of all folds cost little more than steps."""
STEP_ROWS = 1 << 14
"""So many held-out rows take their first step together, which keeps them in the cache."""
SHORT_STEP = 0.2
"""A second step is trusted if it is no longer than this share of the first."""


class HeldOutRows:
    """The held-out rows of some folds. Points are one for all the folds, or one for each."""

    def __init__(self, row_sum: RowSum, folds: Folds) -> None:
        is_whole = folds.is_by_row and np.array_equal(folds.rows, np.arange(row_sum.size))
        self.row_sum = row_sum if is_whole else _take(row_sum, folds.rows)
        self.folds, self.parts = folds, self.row_sum.parts

    def values(self, points: Array) -> Array:
        """Each row's log density."""
        values = np.zeros(len(self.folds.rows))
        for part, densities in zip(self.parts, self.jets(points, 0), strict=True):
            values[part.span] += densities
        return values

    def jets(self, points: Array, order: int) -> list[Any]:
        """For each part, those with their derivatives in its predictors."""
        if points.ndim == 1:
            return [part.densities(points, order) for part in self.parts]
        found = []
        for part, moves in zip(self.parts, self.predictors(points), strict=True):
            etas = [move + index.offset for move, index in zip(moves, part.indices, strict=True)]
            variables = [
                Jet.variable(eta, i, order) if order else eta for i, eta in enumerate(etas)
            ]
            found.append(part.function(part.data, *variables))
        return found

    def predictors(self, points: Array) -> Iterator[list[Array]]:
        """For each part, without their offsets."""
        by_row = self.folds.by_row(points.T)
        for part in self.parts:
            own = by_row[:, part.span]
            yield [np.einsum("nk,kn->n", columns, own[where]) for columns, where, _ in part.indices]

    def scores(self, jets: list[Any], size: int) -> Array:
        """The gradient of each fold's total."""
        return self.folds.totals(self.row_sum.scores(jets, (size, len(self.folds.rows)))).T

    def curvatures(self, jets: list[Any], size: int) -> Array:
        """The curvature of each fold's total. This is for few folds."""
        total = np.zeros((len(self.folds), size, size))
        for part, jet in zip(self.parts, jets, strict=True):
            edges, ones = np.searchsorted(part.places, self.folds.starts), np.ones(len(part.places))
            for (i, j), second in jet.second.items():
                (left, rows, _), (right, columns, _) = part.indices[i], part.indices[j]
                left, right = left.T * (second * ones * (1 + (i != j))), right.T * ones
                spans = map(slice, edges, edges[1:])
                total[:, rows, columns] -= [left[:, own] @ right[:, own].T for own in spans]
        return (total + total.swapaxes(1, 2)) / 2

    def bends(
        self, jets: list[Any], moves: Iterable[list[Array]], term: Any = np.negative
    ) -> Array:
        """Each fold's curvature along these `moves` of the predictors; with ``abs``, a bound."""
        total = np.zeros(len(self.folds.rows))
        for part, jet, move in zip(self.parts, jets, moves, strict=True):
            for (i, j), second in jet.second.items():
                total[part.span] += term(second * move[i] * move[j] * (1 + (i != j)))
        return self.folds.totals(total)


class RowValidation:
    """Every fold takes a step from the fit. Those whose error could matter take a second.

    Where that is not enough they are solved in a batch, and any that might have a better maximum
    alone. `check` is given the folds that may be uninformed.
    """

    def __init__(self, likelihood: RegressionLikelihood, check: Callable[[Folds], None]) -> None:
        if likelihood.completely_separated:
            raise DegenerateFitError(
                f"The rows are completely separated by {likelihood.separation}, and so are those "
                "of every fold: none has an estimate. Use fewer terms."
            )
        self.likelihood, self.check, self.optimum = likelihood, check, likelihood.optimum
        self.row_sum: Any = likelihood.row_sum
        self.point, self.size = self.optimum.point, len(self.optimum.point)
        vanishing = (where for block, where in likelihood.block_slices if block.vanishes)
        self.edges = list(filter(self.optimum.is_flat, vanishing))
        self.ridge = np.diag(1e-3 * RIDGE * np.abs(self.optimum.curvature.diagonal()))
        for where in self.edges:  # on its boundary, a parameter's derivatives are rounding error
            self.ridge[where, where] += 1e-6 * np.eye(where.stop - where.start)
        self.axes = whitening(self.optimum.curvature + self.ridge)

    def held_out(self, folds: Folds) -> Array:
        """The log density of each of ``folds.rows``."""
        if not self.size:
            return self.row_sum.pointwise(self.point[None])[0, folds.rows]
        if folds.training is not None or folds.size <= SMALL_SAMPLE:
            return self._solve(folds, self.point)
        if len(folds) <= 2 * FIRST_BATCH:
            return self._two_steps(folds)
        runs = blocks(len(folds), len(folds.rows) // len(folds), STEP_ROWS)
        parts = [folds] if len(folds.rows) <= STEP_ROWS else map(folds.take, runs)
        values, risks = map(np.concatenate, zip(*map(self._one_step, parts), strict=True))
        risks[self._leave_edges(folds)] = np.inf
        return solve_riskiest(folds, values, risks, self._two_steps)

    def _one_step(self, folds: Folds) -> tuple[Array, Array]:
        """The densities and the folds' risks, in time that is linear in the rows.

        A step has the direction that the fit's curvature gives it, and the length that the fold's
        own does. For one row with one predictor, that is the whole of Newton's step.
        """
        held, axes = HeldOutRows(self.row_sum, folds), self.axes
        jets = held.jets(self.point, 2)
        loads = ((axes[where].T @ x.T for x, where, _ in part.indices) for part in held.parts)
        errors = ([np.sqrt(np.einsum("kn,kn->n", x, x)) for x in own] for own in loads)
        leverage, scores = held.bends(jets, errors, np.abs), axes.T @ held.scores(jets, self.size).T
        directions, drop = axes @ scores, np.einsum("kn,kn->n", scores, scores)
        stretch = 1 / (1 - held.bends(jets, held.predictors(directions.T)) / (drop + TINY))
        values = held.values((self.point[:, None] - directions * stretch).T)
        is_regular = (leverage < 1 - REGULAR_FOLD) & np.isfinite(folds.totals(values))
        return values, np.where(is_regular, risk(drop * stretch**2, leverage), np.inf)

    def _two_steps(self, folds: Folds) -> Array:
        """Both have each fold's own curvature. The folds with the largest errors are solved."""
        runs = blocks(len(folds), self.size**2, BATCH_CELLS)
        found = map(self._second_step, map(folds.take, runs))
        points, values, errors = map(np.concatenate, zip(*found, strict=True))
        order = np.argsort(errors := np.where(self._leave_edges(folds), np.inf, errors))
        if len(hard := np.sort(order[~(np.cumsum(errors[order]) <= CV_ERROR)])):
            starts = np.where(np.isfinite(errors[hard, None]), points[hard], self.point)
            values[folds.places(hard)] = self._solve(folds.take(hard), starts)
        return values

    def _second_step(self, folds: Folds) -> tuple[Array, Array, Array]:
        """The points, the densities there, and the error of each fold's total."""
        held, axes, identity = HeldOutRows(self.row_sum, folds), self.axes, np.eye(self.size)
        jets = held.jets(self.point, 2)
        curvatures = identity - axes.T @ held.curvatures(jets, self.size) @ axes
        curvatures[~(is_regular := exceeds(curvatures, REGULAR_FOLD))] = identity

        def step(gradients: Array, jets: list[Any]) -> Array:
            scores = (gradients - held.scores(jets, self.size)) @ axes * is_regular[:, None]
            return np.linalg.solve(curvatures, scores[..., None])[..., 0]

        first = step(self.optimum.expansion.gradient, jets)
        points = self.point + first @ axes.T
        second = step(self.likelihood.gradient(points)[1], held.jets(points, 1))
        # The ratio of these two steps gives the part of a third that lies along the first.
        squares = np.sum(second**2, axis=1)
        ratio = np.sqrt(squares / (np.sum(first**2, axis=1) + TINY))
        points += (second + 2 * ratio.clip(max=SHORT_STEP)[:, None] ** 2 * first) @ axes.T
        values = held.values(points)
        is_regular &= (ratio < SHORT_STEP) | (squares < REGRESSION_GAIN)
        is_regular &= np.isfinite(folds.totals(values))
        return points, values, np.where(is_regular, squares * (1 + 6 * ratio) / 2, np.inf)

    def _leave_edges(self, folds: Folds) -> Array:
        """The folds whose training rows would move a parameter off its boundary."""
        if self.edges and folds.training:
            return np.ones(len(folds), dtype=bool)
        leaves = np.zeros(len(folds), dtype=bool)
        for gains, total in self._edge_gains:
            # The other parameters move too, so a near miss counts.
            leaves |= total - folds.totals(gains[folds.rows]) > min(LEVEL_GAIN, 0.2 * total)
        return leaves

    @cached_property
    def _edge_gains(self) -> list[tuple[Array, float]]:
        """For each level of each parameter on a boundary: what each row gains there, and all do."""
        found, base = [], self.edges and self.row_sum.pointwise(self.point[None])[0]
        for where, level in product(self.edges, LEVELS[1:]):
            trial = self.point.copy()
            trial[where], trial[where.start] = 0.0, level
            gains = self.row_sum.pointwise(trial[None])[0] - base
            found.append((gains, gains.sum()))
        return found

    def _solve(self, folds: Folds, starts: Array) -> Array:
        def expand(points: Array, weights: Array) -> Expansion:
            found = self.likelihood.weighted(points, weights)
            return found._replace(curvature=found.curvature + self.ridge)

        least = REGULAR_FOLD / 2 if self.optimum.flat.size else FLAT_FOLD
        points, is_solved = solve_folds(folds, expand, starts, self.axes, max_steps=12, least=least)
        values = HeldOutRows(self.row_sum, folds).values(points)
        is_solved &= np.isfinite(folds.totals(values)) & ~self._leave_edges(folds)
        if len(alone := np.flatnonzero(~is_solved)):
            self.check(folds.take(alone))
            for fold in alone.tolist():
                values[folds.span(fold)] = self._solve_alone(folds, fold)
        return values

    def _solve_alone(self, folds: Folds, fold: int) -> Array:
        """As a new fit would: where the maximum is at infinity, no held-out row may lead to it."""
        whole, count, units = self.likelihood, self.likelihood.coefficients.size, np.ones(self.size)
        if (scale := self.optimum.curvature.diagonal()[:count].max(initial=0.0)) > 0:
            units[:count] = np.sqrt(whole.size / scale)  # a link may give them any units
        train = _take(self.row_sum, folds.train(fold)).along(np.diag(units))
        held = _take(self.row_sum, folds.held(fold)).along(np.diag(units))
        alone = plain_regression(train, whole.guess / units, whole.size, whole.blocks)
        alone.further_starts = [whole.start / units]
        point, _, _, flat = optimum = alone.optimum
        values, (_, scores, bends) = held.pointwise(point[None])[0], held.expand(point)
        is_settled = np.abs(np.append(scores @ flat, flat.T @ bends @ flat)) < SETTLED_DENSITY
        if not (optimum.converged and np.isfinite(values).all() and is_settled.all()):
            raise folds.no_estimate(fold)
        return values


def _take(row_sum: RowSum, rows: Array) -> RowSum:
    """The sum over some of the `rows`, which may repeat, numbered in their given order."""
    groups = []
    for group in row_sum.groups:
        found, present = rows, np.arange(len(rows))
        if len(row_sum.groups) > 1:
            found = np.searchsorted(group.places, rows).clip(max=len(group.places) - 1)
            found = found[present := np.flatnonzero(group.places[found] == rows)]
        groups.append(group.take(found))
        groups[-1].places = present
    return RowSum(*groups)
