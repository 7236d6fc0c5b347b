"""Held-out densities of a likelihood that is a sum over rows, with exact derivatives.

Every fold takes a Newton step from the fit. Those whose error could matter take a second, and
those for which that is not enough are solved exactly, in a batch.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from ..errors import DegenerateFitError
from ..likelihoods.objective import Rows, RowSum, zero_expansions
from ..likelihoods.regression import LEVELS, RegressionLikelihood, plain_regression
from ..numerics import Array, Expansion
from ..numerics.jets import Jet
from ..numerics.newton import maximise_batch
from ..numerics.tolerances import (
    CV_ERROR,
    FLAT_FOLD,
    LEVEL_GAIN,
    REGRESSION_GAIN,
    REGULAR_FOLD,
    RIDGE,
    SETTLED_DENSITY,
)
from .folds import Folds, batches, exceeds, products_by_fold, times_by_fold
from .steps import FIRST_BATCH, improve_riskiest, no_estimate, risk, whitening

SMALL_SAMPLE = 150
"""With no more rows than this, exact solutions of all folds cost little more than steps."""


class HeldOutRows:
    """The held-out rows of some folds, each of which may be at a point of its own."""

    def __init__(self, row_sum: RowSum, folds: Folds, members: Array) -> None:
        self.places, self.owner = folds.places(members)
        self.rows, self.count = take_rows(row_sum, folds.rows[self.places]), len(members)

    def values(self, points: Array) -> Array:
        """Each row's log density at the point of its fold."""
        values = np.zeros(len(self.owner))
        for part in self.rows.parts:
            values[part.places] += part.function(part.data, *self._predictors(part, points))
        return values

    def totals(self, values: Array) -> Array:
        """The sums of `values` by fold."""
        return np.bincount(self.owner, values, self.count)

    def expand(self, points: Array, order: int) -> Expansion:
        """Each fold's total, to this `order`. One point may stand for those of all."""
        total = zero_expansions(np.empty((self.count, points.shape[-1])), order)
        for part in self.rows.parts:
            owner = self.owner[part.places]
            jet, rank = _jet(part, self._predictors(part, points), order), owner - owner[0]
            present, count = slice(owner[0], owner[-1] + 1), rank[-1] + 1
            columns = [_on_all(index.columns, len(owner)) for index in part.indices]
            for i, score in jet.first.items():
                terms = _on_all(np.reshape(score, (-1, 1)), len(owner))
                sums = products_by_fold(terms, columns[i], rank, count)
                total.gradient[present, part.indices[i].where] += sums[:, 0]
            for (i, j), second in (jet.second or {}).items() if order > 1 else ():
                left, right = part.indices[i], part.indices[j]
                terms = np.reshape(second, (-1, 1)) * columns[i]
                products = products_by_fold(terms, columns[j], rank, count)
                total.curvature[present, left.where, right.where] -= products
                if i != j:
                    total.curvature[present, right.where, left.where] -= products.swapaxes(1, 2)
        return total

    def _predictors(self, part: Rows, points: Array) -> list[Any]:
        if points.ndim == 1:
            return [index.at(points) for index in part.indices]
        owner = self.owner[part.places]
        return [
            offset
            + times_by_fold(_on_all(columns, len(owner)), points[:, where, None], owner)[:, 0]
            if columns.size
            else offset
            for columns, where, offset in part.indices
        ]


class RowValidation:
    """The `values` of ``folds.rows``. `check` is given the folds that may be uninformed."""

    def __init__(
        self, likelihood: RegressionLikelihood, folds: Folds, check: Callable[[Array], None]
    ) -> None:
        assert likelihood.row_sum is not None
        if likelihood.completely_separated:
            raise DegenerateFitError(
                f"The rows are completely separated by {likelihood.separation}, and so are those "
                "of every fold: none has an estimate. Use fewer terms."
            )
        self.likelihood, self.folds, self.check = likelihood, folds, check
        self.row_sum, self.optimum = likelihood.row_sum, likelihood.optimum
        self.point, self.size = self.optimum.point, len(self.optimum.point)
        self.values, curvature = np.empty(len(folds.rows)), self.optimum.curvature.copy()
        self.edges = [
            w for x, w in likelihood.block_slices if x.vanishes and self.optimum.is_flat(w)
        ]
        for where in self.edges:  # on its boundary, a parameter's derivatives are rounding error
            curvature[where, where] += 1e-6 * np.eye(where.stop - where.start)
        self.curvature, self.axes = curvature, whitening(curvature)

    def run(self) -> Array:
        """Fill in the `values`."""
        folds, every = self.folds, np.arange(len(self.folds))
        if not self.size:
            return self.row_sum.pointwise(self.point[None])[0, folds.rows]
        if folds.training is not None or folds.size <= SMALL_SAMPLE:
            self._solve(every)
            return self.values
        if folds.is_by_row:
            risks = self._step_by_row()
        elif len(folds) <= 2 * FIRST_BATCH:
            risks = np.full(len(folds), np.inf)
        else:
            risks = np.concatenate([self._step(own) for own in self._batches(every)])
        risks[self._leaving_edge] = np.inf
        improve_riskiest(risks, self._improve)
        return self.values

    def _batches(self, members: Array) -> Iterator[Array]:
        return batches(members, self.size * (self.size + self.folds.sizes[members]))

    def _step_by_row(self) -> Array:
        """The first step of all rows, in their few predictors, by Woodbury's identity."""
        values, drop, leverage = np.zeros((3, self.folds.size))
        for part in self.row_sum.parts:  # the parts that share a row share no parameter
            predictors = [index.at(self.point) for index in part.indices]
            jet, count = _jet(part, predictors, 2), len(part.places)
            moving = list(jet.first)
            loads = [part.indices[i].columns @ self.axes[part.indices[i].where] for i in moving]
            scores = np.empty((len(moving), count))
            spread, bend = np.zeros((2, len(moving), len(moving), count))
            for a, i in enumerate(moving):
                scores[a] = jet.first[i]
                for b, j in enumerate(moving[: a + 1]):
                    spread[a, b] = spread[b, a] = np.einsum("nk,nk->n", loads[a], loads[b])
                    bend[a, b] = bend[b, a] = (jet.second or {}).get((min(i, j), max(i, j)), 0.0)
            share = -np.einsum("abn,bcn->acn", bend, spread)
            pull = _solve_each(np.eye(len(moving))[..., None] - share, scores)
            moves = np.einsum("abn,bn->an", spread, pull)
            for i, move in zip(moving, moves, strict=True):
                predictors[i] = predictors[i] - move
            values[part.places] += part.function(part.data, *predictors)
            drop[part.places] += np.einsum("an,an->n", moves, pull)
            leverage[part.places] += np.sqrt(np.abs(np.einsum("abn,ban->n", share, share)))
        self.values = values[self.folds.rows]
        is_regular = (leverage < 1 - REGULAR_FOLD) & np.isfinite(values)
        return np.where(is_regular, risk(drop, leverage), np.inf)[self.folds.rows]

    def _first_step(self, held: HeldOutRows) -> tuple[Array, Array, Array]:
        """Along the `axes`: each fold's step and curvature, and whether that is near the fit's."""
        _, scores, own = held.expand(self.point, 2)
        curvatures = np.eye(self.size) - self.axes.T @ own @ self.axes
        is_regular = exceeds(curvatures, REGULAR_FOLD)
        curvatures[~is_regular] = np.eye(self.size)
        scores = (self.optimum.expansion.gradient - scores) @ self.axes * is_regular[:, None]
        return np.linalg.solve(curvatures, scores[..., None])[..., 0], curvatures, is_regular

    def _step(self, members: Array) -> Array:
        """The first step of some folds. Gives their risks."""
        held = HeldOutRows(self.row_sum, self.folds, members)
        steps, curvatures, is_regular = self._first_step(held)
        self.values[held.places] = values = held.values(self.point + steps @ self.axes.T)
        leverage = np.linalg.norm(np.eye(self.size) - curvatures, axis=(1, 2))
        is_regular &= np.isfinite(held.totals(values))
        return np.where(is_regular, risk(np.sum(steps**2, axis=1), leverage), np.inf)

    def _improve(self, members: Array) -> Array:
        """A second step with the same curvature, and then the exact solution if it is needed."""
        places, owner = self.folds.places(members)
        before, errors, starts = self.values[places], [], []
        for batch in self._batches(members):
            held = HeldOutRows(self.row_sum, self.folds, batch)
            first, curvatures, is_regular = self._first_step(held)
            points = self.point + first @ self.axes.T
            scores = self.likelihood.gradient(points)[1] - held.expand(points, 1).gradient
            second = np.linalg.solve(curvatures, (scores @ self.axes)[..., None])[..., 0]
            # The ratio of these two steps gives the part of a third that lies along the first.
            size = np.sum(second**2, axis=1)
            ratio = size / np.maximum(np.sum(first**2, axis=1), 1e-300)
            is_regular &= (ratio < 0.04) | (size < REGRESSION_GAIN)
            points += (second + 2 * ratio.clip(max=0.04)[:, None] * first) @ self.axes.T
            self.values[held.places] = values = held.values(points)
            is_regular &= np.isfinite(held.totals(values)) & ~self._leaving_edge[batch]
            errors.append(np.where(is_regular, size * (1 + 6 * np.sqrt(ratio)) / 2, np.inf))
            starts.append(np.where(is_regular[:, None], points, self.point))
        error = np.fmin(np.concatenate(errors), np.inf)  # NaN becomes infinite
        order = np.argsort(error)
        hard = np.sort(order[np.cumsum(error[order]) > CV_ERROR])
        if len(hard):
            self._solve(members[hard], np.concatenate(starts)[hard])
        return np.bincount(owner, self.values[places] - before, len(members))

    @cached_property
    def _leaving_edge(self) -> Array:
        """The folds whose training rows would move a parameter off its boundary."""
        folds, leaving = self.folds, np.zeros(len(self.folds), dtype=bool)
        for where in self.edges if folds.training is None else ():
            base = self.row_sum.pointwise(self.point[None])[0]
            for level in LEVELS[1:]:
                trial = self.point.copy()
                trial[where], trial[where.start] = 0.0, level
                gains = self.row_sum.pointwise(trial[None])[0] - base
                own = np.add.reduceat(gains[folds.rows], folds.starts[:-1])
                # The other parameters move too, so a near miss counts.
                leaving |= gains.sum() - own > min(LEVEL_GAIN, 0.2 * gains.sum())
        return leaving | bool(self.edges and folds.training is not None)

    def _solve(self, members: Array, starts: Array | None = None) -> None:
        """Solve some folds together. Any that might have a better maximum is then solved alone."""
        ridge = 1e-3 * RIDGE * np.diag(np.abs(self.curvature.diagonal()))
        ridge += self.curvature - self.optimum.curvature
        least = REGULAR_FOLD / 2 if self.optimum.flat.size else FLAT_FOLD
        starts = np.tile(self.point, (len(members), 1)) if starts is None else starts
        is_settled = np.zeros(len(members), dtype=bool)
        together = np.flatnonzero(~self._leaving_edge[members])
        for batch in batches(together, self.folds.size + self.size**2):
            weights = self.folds.weights(members[batch])

            def expand(points: Array, own: Array, weights: Array = weights) -> Expansion:
                found = self.likelihood.weighted(points, weights[own])
                return found._replace(curvature=found.curvature + ridge)

            found = maximise_batch(
                None, expand, starts[batch], tolerance=REGRESSION_GAIN, max_steps=12
            )
            held = HeldOutRows(self.row_sum, self.folds, members[batch])
            self.values[held.places] = values = held.values(found.point)
            is_settled[batch] = (
                found.converged
                & exceeds(self.axes.T @ found.curvature @ self.axes, least)
                & np.isfinite(held.totals(values))
            )
        if len(alone := np.sort(members[~is_settled])):
            self.check(alone)
            for fold in alone:
                self.values[self.folds.span(fold)] = self._solve_alone(fold)

    def _solve_alone(self, fold: int) -> Array:
        """As a new fit would: where the maximum is at infinity, no held-out row may lead to it."""
        likelihood, count = self.likelihood, self.likelihood.coefficients.size
        units, scale = np.ones(self.size), self.curvature.diagonal()[:count].max(initial=0.0)
        if scale > 0:  # a link may give the coefficients the units of the response
            units[:count] = np.sqrt(likelihood.size / scale)
        train = take_rows(self.row_sum, self.folds.train(fold)).along(np.diag(units))
        guess = likelihood.guess / units
        alone = plain_regression(train, guess, likelihood.size, likelihood.blocks)
        alone.further_starts = [likelihood.start / units]
        point, _, _, flat = optimum = alone.optimum
        held, flat = HeldOutRows(self.row_sum, self.folds, np.array([fold])), flat * units[:, None]
        values, (_, scores, bends) = held.values(units * point[None]), held.expand(units * point, 2)
        moves = np.abs(np.append(scores @ flat, flat.T @ bends @ flat))
        if not (
            optimum.converged and np.isfinite(values).all() and (moves < SETTLED_DENSITY).all()
        ):
            raise no_estimate(self.folds, fold)
        return values


def take_rows(row_sum: RowSum, rows: Array) -> RowSum:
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


def _jet(part: Rows, predictors: list[Any], order: int) -> Jet:
    """The rows' densities, with their derivatives in the predictors that have parameters."""
    variables = [
        Jet.variable(eta, i, order) if index.columns.shape[1] else eta
        for i, (eta, index) in enumerate(zip(predictors, part.indices, strict=True))
    ]
    found = part.function(part.data, *variables)
    return found if isinstance(found, Jet) else Jet(found, {}, {})


def _on_all(columns: Array, count: int) -> Array:
    """One row of `columns` may stand for all."""
    return columns if len(columns) == count else columns.repeat(count, axis=0)


def _solve_each(matrices: Array, right: Array) -> Array:
    """Solve small systems near the identity, which run along the last axis, without pivots."""
    matrices, right = matrices.copy(), right.copy()
    for j in range(len(right)):
        right[j] /= matrices[j, j]
        matrices[j] = matrices[j] / matrices[j, j]
        for i in (i for i in range(len(right)) if i != j):
            right[i] -= matrices[i, j] * right[j]
            matrices[i] = matrices[i] - matrices[i, j] * matrices[j]
    return right
