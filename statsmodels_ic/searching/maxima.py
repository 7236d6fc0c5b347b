"""The maxima of a batch of sub-models of any likelihood.

Most are found from a `Quadratic`. The others, and those that leave a boundary or may have several
maxima, go on by Newton's method.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy import linalg

from ..errors import DegenerateFitError
from ..flags import FitFlag
from ..likelihoods.base import Likelihood
from ..likelihoods.maximum import BOUNDARY, LEVELS, VAGUE, is_flat
from ..numerics import Array, Expansion, stacks
from ..numerics.newton import Optimum, maximise_batch
from ..numerics.tolerances import (
    EQUAL_MAXIMA,
    FURTHER_START_GAIN,
    LEVEL_GAIN,
    NEAR_ZERO_LOSS,
    REGRESSION_GAIN,
    RIDGE,
    SMALL_ROOT,
)
from .quadratic import Maxima, Quadratic
from .subspaces import Subspaces

OTHER_MAXIMUM_ERROR = 0.05
"""Marks a model that may have other maxima, so that it is refitted if it is listed."""
ROUGH_LEVELS = np.array([-7.0, -2.0])
"""The `LEVELS` that suffice to see whether a parameter leaves its boundary."""


class Maximiser:
    """Finds the maxima of sub-models.

    Attributes
    ----------
    optimum : Optimum or None
        That of the full model, if it is a fair guide to the others.
    may_separate : bool
        No sub-model is separated unless the full model is.
    may_have_several : bool
        Whether sub-models are likely to have several maxima, so that each gets further starts.
    further_starts : dict
        By the bytes of a model's coordinates, one more point from which it starts.
    """

    def __init__(self, likelihood: Likelihood, subspaces: Subspaces, size: float) -> None:
        self.likelihood, self.subspaces, self.size = likelihood, subspaces, size
        located = [(block, subspaces.first[at.start]) for block, at in likelihood.block_slices]
        self.vanishing = [(block, place) for block, place in located if block.vanishes]
        self._inflation = np.zeros(len(subspaces.basis), dtype=bool)
        for block, where in likelihood.block_slices:
            self._inflation[where] = block.vanishes and len(block.names) > 1
        self.optimum: Optimum | None = None
        self.further_starts: dict[bytes, Array] = {}
        self.may_separate, self.may_have_several = True, likelihood.hidden_modes
        try:
            optimum = likelihood.optimum
        except DegenerateFitError:  # the full model may be exact, where its sub-models are not
            return
        self.may_separate = bool(optimum.flags & FitFlag.SEPARATED or not optimum.converged)
        is_usable = optimum.converged and optimum.expansion.is_finite()
        if is_usable and not likelihood.completely_separated:
            self.optimum = optimum
            if self._inflation.any():
                axes = np.eye(len(optimum.point))[None]
                self.may_have_several |= self._spreads(axes, optimum.curvature[None])[0] > VAGUE / 2

    def __call__(self, held: Array, rough: bool = False, tails: Array | None = None) -> Maxima:
        """Maximise the models that hold these coordinates.

        If `rough`, one that lies far below the full model has little weight, and gets less care.
        So does one with a small one of the `tails` of `Engine.estimates`.
        """
        rough = rough and self.optimum is not None
        if self.quadratic is None:
            never = np.full(len(held), np.inf)
            found = Maxima(np.zeros(held.shape), -never, never, np.zeros(len(held), dtype=np.int32))
        else:
            found = self.quadratic.maximise(held, rough, tails)
        unsettled = ~np.isfinite(found.errors) | self.may_have_several
        unsettled |= self._leave_boundaries(found, ROUGH_LEVELS if rough else LEVELS)
        unsettled |= self._is_on_plateau(found)
        if self.may_separate and self.optimum is not None:
            found.flags[self._holds_flat_direction(held)] |= FitFlag.SEPARATED.value
        if len(rows := np.flatnonzero(unsettled)):
            found.put(rows, self._newton(held[rows], found.points[rows], found.values[rows]))
        self._try_zero_variances(held, found, 0.0 if rough else NEAR_ZERO_LOSS)
        if self.likelihood.levels_off() and not rough:  # it is not concave
            self._keep_higher(held, found, np.arange(len(held)), self._guesses(held)[0])
        if self.further_starts:
            self._try_further_starts(held, found)
        for _, place in self.vanishing:
            found.flags[found.points[:, place] < BOUNDARY / 2] |= FitFlag.BOUNDARY.value
        return found

    @cached_property
    def quadratic(self) -> Quadratic | None:
        """Around the full model's maximum, or else around that of the smallest model."""
        likelihood, optimum = self.likelihood, self.optimum
        if optimum is None:
            point = self.subspaces.basis @ self._smallest
        elif optimum.flags & FitFlag.BOUNDARY and not self.vanishing:
            point = likelihood.start  # a variance of zero is level ground, which no step leaves
        else:
            # Near its boundary a log has no curvature, and a step would throw it anywhere.
            curvature = optimum.curvature.copy()
            for block, where in likelihood.block_slices:
                if block.vanishes and optimum.curvature[where.start, where.start] < 1:
                    curvature[where, where] += np.eye(len(block.names))
            expansion = optimum.expansion._replace(curvature=curvature)
            return Quadratic(likelihood, self.subspaces, optimum.point, expansion, optimum.value)
        expansion = likelihood.expand(point)
        if not expansion.is_finite():
            return None
        highest = None if optimum is None else optimum.value
        return Quadratic(likelihood, self.subspaces, point, expansion, highest)

    def _try_further_starts(self, held: Array, found: Maxima) -> None:
        rows = np.flatnonzero([model.tobytes() in self.further_starts for model in held])
        starts = np.array([self.further_starts[model.tobytes()] for model in held[rows]])
        self._keep_higher(held, found, rows, starts)

    def _leave_boundaries(self, found: Maxima, levels: Array) -> Array:
        """Try other levels of the logs that are near minus infinity, where no step moves them.

        Says which models have moved.
        """
        moved = np.zeros(len(found.values), dtype=bool)
        for block, place in self.vanishing:
            rows = np.flatnonzero(found.points[:, place] < LEVELS[-2])
            start, basis = found.points[rows], self.subspaces.basis
            # With slopes beside it, an intercept sent to the boundary would never come back.
            for level in levels[(levels > BOUNDARY) | (len(block.names) == 1)] if len(rows) else ():
                start[:, place] = level
                values = self.likelihood.loglike(start @ basis.T)
                better = values > found.values[rows] + LEVEL_GAIN
                found.points[rows[better]], found.values[rows[better]] = (
                    start[better],
                    values[better],
                )
                moved[rows[better]] = True
        return moved

    def _try_zero_variances(self, held: Array, found: Maxima, margin: float) -> None:
        """A model that left the full model's zero variances may have a higher maximum there.

        It is sought if the value at those variances is less than `margin` below the model's own.
        """
        optimum, others = self.optimum, slice(self.subspaces.coefficients, None)
        if optimum is None or not optimum.flags & FitFlag.BOUNDARY or self.vanishing:
            return
        basis = self.subspaces.basis
        has_left = np.abs(found.points @ basis[optimum.point == 0].T) > SMALL_ROOT
        if len(rows := np.flatnonzero(has_left.any(axis=1))):
            trials = found.points[rows]
            trials[:, others] = np.linalg.lstsq(basis, optimum.point, rcond=None)[0][others]
            is_near = self.likelihood.loglike(trials @ basis.T) > found.values[rows] - margin
            self._keep_higher(held, found, rows[is_near], trials[is_near])

    def _keep_higher(self, held: Array, found: Maxima, rows: Array, starts: Array) -> None:
        if len(rows):
            again = self._newton_from(held[rows], starts)
            better = ~(again.values < found.values[rows]) & np.isfinite(again.values)
            found.put(rows[better], Maxima(*(field[better] for field in again)))

    def _is_on_plateau(self, found: Maxima) -> Array:
        """Where the likelihood levels off, steps may stall below even the smallest model."""
        if not self.likelihood.levels_off():
            return np.zeros(len(found.values), dtype=bool)
        least = self.likelihood.loglike((self.subspaces.basis @ self._smallest)[None])[0]
        return found.values < least - FURTHER_START_GAIN

    def _newton(self, held: Array, points: Array, values: Array) -> Maxima:
        """From `points` if their `values` beat a safe start; from that too where in doubt."""
        guesses, guessed = self._guesses(held)
        is_good = values > np.where(self.may_have_several, -np.inf, guessed)
        found = self._newton_from(held, np.where(is_good[:, None], points, guesses))
        # A slope at infinity is in no doubt, unless other parameters could take its place.
        doubts = ~FitFlag.SEPARATED.value if self.subspaces.coefficients == held.shape[1] else -1
        rows = np.flatnonzero(is_good & ((found.flags & doubts != 0) | self.may_have_several))
        starts = [guesses[rows], np.tile(self._smallest, (len(rows), 1))] if len(rows) else []
        for start in starts[: 1 + self.may_have_several]:
            again = self._newton_from(held[rows], start)
            better = ~(again.values < found.values[rows] + EQUAL_MAXIMA) & np.isfinite(again.values)
            found.put(rows[better], Maxima(*(field[better] for field in again)))
        return found

    @cached_property
    def _smallest(self) -> Array:
        """The maximum of the model with no free terms."""
        held = self.subspaces.always[None]
        return np.nan_to_num(self._newton_from(held, self._guesses(held)[0]).points[0])

    def _guesses(self, held: Array) -> tuple[Array, Array]:
        """Each model's point that is nearest to the likelihood's guess, and the value there."""
        basis, index = self.subspaces.basis, stacks.padded_index(held)
        factor = stacks.submatrices(stacks.bordered(basis.T @ basis), index)
        stacks.cholesky(factor)
        own = stacks.solve(factor, stacks.bordered(self.likelihood.guess @ basis)[index])
        points = stacks.scattered(index, own, held.shape[1])
        return points, self.likelihood.loglike(points @ basis.T)

    def _newton_from(self, held: Array, points: Array) -> Maxima:
        """Newton's method crawls towards a boundary, so between runs it tries other levels."""
        found = self._newton_run(held, points, 5 if self.vanishing else 100)
        for _ in range(3 * bool(self.vanishing)):
            moved = self._leave_boundaries(found, LEVELS)
            if not len(rows := np.flatnonzero(moved | np.isinf(found.errors))):
                break
            found.put(rows, self._newton_run(held[rows], found.points[rows], 60))
        failed = np.isinf(found.errors)
        found.values[failed], found.flags[failed] = np.nan, FitFlag.FAILED.value
        return found

    def _newton_run(self, held: Array, points: Array, steps: int) -> Maxima:
        count, size = len(held), len(self.subspaces.basis)
        found = Maxima(points.copy(), np.zeros(count), np.zeros(count), np.zeros(count, np.int32))
        for rows, index in stacks.by_width(held, size + size**2 // 16):
            axes, upper = np.linalg.qr(self.subspaces.basis.T[index].swapaxes(1, 2))

            def expand(at: Array, members: Array, axes: Array = axes) -> Expansion:
                own = axes[members]
                value, gradient, curvature = self.likelihood.expand((own @ at[..., None])[..., 0])
                curvature = own.swapaxes(1, 2) @ curvature @ own + RIDGE * np.eye(at.shape[1])
                return Expansion(value, (gradient[:, None] @ own)[:, 0], curvature)

            starts = (upper @ np.take_along_axis(points[rows], index, 1)[..., None])[..., 0]
            best = maximise_batch(None, expand, starts, tolerance=REGRESSION_GAIN, max_steps=steps)
            ends = np.linalg.solve(upper, best.point[..., None])[..., 0]
            found.points[rows] = stacks.scattered(index.T, ends.T, held.shape[1])
            found.values[rows], found.errors[rows] = best.value, np.where(best.converged, 0, np.inf)
            if self.may_have_several:
                vague = self._spreads(axes, best.curvature) > VAGUE
                found.errors[rows] += OTHER_MAXIMUM_ERROR * (vague | self.likelihood.hidden_modes)
            flat = np.flatnonzero(best.converged & is_flat(best.curvature, self.size))
            if len(flat) and (self.may_separate or self.vanishing):
                found.flags[rows[flat]] = self._flat_flags(axes[flat], best.curvature[flat])
        return found

    def _spreads(self, axes: Array, curvatures: Array) -> Array:
        """The largest standard error in a regression for a share that may vanish."""
        values, vectors = np.linalg.eigh(np.nan_to_num(curvatures))
        loadings = axes[:, self._inflation] @ vectors
        variances = np.sum(loadings**2 / np.maximum(values, RIDGE)[:, None], axis=2)
        return np.sqrt(variances.max(axis=1, initial=0.0))

    def _flat_flags(self, axes: Array, curvatures: Array) -> Array:
        """Whether slopes run off to infinity, or other parameters."""
        values, vectors = np.linalg.eigh(curvatures)
        flat = is_flat(values.reshape(-1, 1, 1), self.size).reshape(values.shape)
        moves = np.sum((axes @ vectors * flat[:, None]) ** 2, axis=2)
        main = self.likelihood.coefficients
        slopes = (moves[:, main.intercepts : main.size].sum(axis=1) > 0.05**2) & self.may_separate
        others = moves[:, main.size :].sum(axis=1) > 0.05**2
        return slopes * FitFlag.SEPARATED.value | others * FitFlag.BOUNDARY.value

    def _holds_flat_direction(self, held: Array) -> Array:
        """Which models can follow the full one to infinity."""
        if (gram := self._beside_flat) is None:
            return np.ones(len(held), dtype=bool)
        index = stacks.padded_index(held[:, self.subspaces.owner >= 0])
        return stacks.cholesky(stacks.submatrices(gram, index)) <= 0

    @cached_property
    def _beside_flat(self) -> Array | None:
        """A form that is negative only along flat directions; None if every model holds one."""
        assert self.optimum is not None
        basis, size = self.subspaces.basis, self.likelihood.coefficients.size
        along = linalg.orth(self.optimum.flat[:size], 0.05).T @ basis[:size]
        form = basis.T @ basis - (1 + 1e-6) * along.T @ along
        always, free = self.subspaces.always, self.subspaces.owner >= 0
        corner, cross = form[np.ix_(always, always)], form[np.ix_(always, free)]
        if (np.linalg.eigvalsh(corner) <= 0).any():
            return None
        return stacks.bordered(form[np.ix_(free, free)] - cross.T @ np.linalg.solve(corner, cross))
