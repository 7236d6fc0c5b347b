"""The maxima of a batch of sub-models of any likelihood.

Each model starts at the maximum, within its own subspace, of one quadratic approximation. It then
steps with that fixed Hessian, which the secant updates of limited-memory BFGS adapt to it, so that
a step costs one gradient. Those that do not settle, leave a boundary or may have several maxima go
on by Newton's method.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from ..errors import DegenerateFitError
from ..flags import FitFlag
from ..likelihoods.base import Block, Likelihood
from ..likelihoods.maximum import BOUNDARY, LEVELS, Restart
from ..numerics import Array, Expansion, cholesky, invert_root, positive_definite, stacks
from ..numerics.newton import Optimum, newton_step
from ..numerics.tolerances import (
    FURTHER_START_GAIN,
    LEVEL_GAIN,
    NEAR_ZERO_LOSS,
    REGRESSION_GAIN,
    RIDGE,
    ROUGH_GAIN,
)
from .space import remembered
from .subspaces import Subspaces

SECANT_STEPS = 12
"""The most steps before a model is handed to Newton's method."""
OTHER_MAXIMUM_ERROR = 0.06
"""Marks a model that may have maxima with no known start, so that it is refitted if listed."""
ROUGH_LEVELS = np.array([-7.0, -2.0])
"""The `LEVELS` that suffice to see whether a parameter leaves its boundary."""


class Maxima(NamedTuple):
    """One entry for each model.

    Attributes
    ----------
    points : ndarray
        In the coordinates of `Subspaces`, after the last step.
    values : ndarray
        The log-likelihood that this step promises; NaN if the model failed.
    errors : ndarray
        A generous bound on the error of that.
    flags : ndarray
    """

    points: Array
    values: Array
    errors: Any
    flags: Any

    @classmethod
    def unknown(cls, held: Array) -> Maxima:
        never = np.full(len(held), np.inf)
        return cls(np.zeros(held.shape), -never, never, np.zeros(len(held), dtype=np.int32))

    def put(self, rows: Any, other: Maxima) -> None:
        for field, values in zip(self, other, strict=True):
            field[rows] = values


class Maximiser:
    """Finds the maxima of sub-models, and remembers them: they serve every criterion and prior.

    Attributes
    ----------
    optimum : Optimum or None
        That of the full model, if it is a fair guide to the others.
    may_separate : bool
        No sub-model is separated unless the full model is.
    vanishing : list
        Each block that may vanish, with the weights of the coordinates in its first parameter.
    unbounded : list of Block
        The second regressions that have no finite estimate in the full model, and so may have none
        in others.
    further_starts : dict
        By the bytes of a model's coordinates, one more working point from which it starts.
    """

    def __init__(self, likelihood: Likelihood, subspaces: Subspaces) -> None:
        self.likelihood, self.subspaces = likelihood, subspaces
        located, basis = likelihood.block_slices, subspaces.basis
        self.vanishing = [(block, basis[where.start]) for block, where in located if block.vanishes]
        self.unbounded: list[Block] = []
        self.further_starts: dict[bytes, Array] = {}
        self._known: dict[bool, dict[bytes, Array]] = {}
        self.optimum: Optimum | None = None
        self._is_separated = False
        self.may_separate, self.may_have_several = True, likelihood.hidden_modes
        try:
            optimum = likelihood.optimum
        except DegenerateFitError:  # the full model may be exact, where its sub-models are not
            return
        self._is_separated = bool(likelihood.separation)
        self.unbounded = [x for x, where in located if x.coefficients and optimum.is_flat(where)]
        self.may_separate = bool(optimum.flags & FitFlag.SEPARATED or not optimum.converged)
        is_usable = optimum.converged and optimum.expansion.is_finite()
        if is_usable and not likelihood.completely_separated:
            self.optimum, self.may_have_several = optimum, bool(likelihood.may_have_several)

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name != "_profiles"}
        return state | {"_known": {}}  # a worker's copy serves one task

    def __call__(self, held: Array, rough: bool = False) -> Maxima:
        """Maximise the models that hold these coordinates.

        If `rough`, one that lies far below the full model has little weight, and gets less care.
        """
        rough = rough and self.optimum is not None
        table = remembered(self._known.setdefault(rough, {}), held, partial(self._table, rough))
        return Maxima(table[:, :-3], table[:, -3], table[:, -2], table[:, -1].astype(np.int32))

    def start_also(self, held: Array, nested: Array) -> None:
        """From here on, start each of some models also at the maximum of one nested in it."""
        starts = (self(nested).points * held) @ self.subspaces.basis.T
        self.further_starts.update(zip(map(np.ndarray.tobytes, held), starts, strict=True))
        self._known.clear()

    @cached_property
    def quadratic(self) -> Quadratic | None:
        """Around the full model's maximum, or else around that of the smallest model."""
        likelihood, optimum = self.likelihood, self.optimum
        if optimum is None or self._has_zero_variance:  # no step leaves a variance of zero
            point = likelihood.start if optimum else self.subspaces.basis @ self._smallest.points[0]
            expansion = likelihood.expand(point)
        else:
            point, expansion = optimum.point, optimum.expansion
            expansion = expansion._replace(curvature=expansion.curvature.copy())
            # Near its boundary a log has no curvature, and a step would throw it anywhere.
            for block, where in likelihood.block_slices:
                if block.vanishes and optimum.curvature[where.start, where.start] < 1:
                    expansion.curvature[where, where] += np.eye(len(block.names))
        if not expansion.is_finite():
            return None
        return Quadratic(likelihood, self.subspaces, point, expansion, optimum and optimum.value)

    @np.errstate(all="ignore")
    def _table(self, rough: bool, held: Array) -> Array:
        """The fields of `Maxima`, side by side."""
        found = self.quadratic.maximise(held, rough) if self.quadratic else Maxima.unknown(held)
        unsettled, basis = ~np.isfinite(found.errors) | self.may_have_several, self.subspaces.basis
        unsettled |= self.subspaces.nearly_dependent(held)  # it needs its own axes
        if self.vanishing:
            levels, working = ROUGH_LEVELS if rough else LEVELS, found.points @ basis.T
            unsettled |= self.likelihood.leave_boundaries(working, found.values, levels)[0]
        unsettled |= self.likelihood.levels_off() and not rough  # it is not concave
        unsettled |= bool(self.unbounded) and not rough  # only Newton's method finds that out
        if rough and (self.may_separate or not self.likelihood.is_concave):
            # Steps may stall, as on a plateau, below even the smallest model.
            unsettled |= found.values + found.errors < self._smallest.values - FURTHER_START_GAIN
        if self.may_separate and self.optimum is not None:
            found.flags[self._holds_flat_direction(held)] |= FitFlag.SEPARATED.value
        if len(rows := np.flatnonzero(unsettled)):
            starts, smallest = found.points[rows] @ basis.T, self._smallest.points @ basis.T
            least = -np.inf if self.may_have_several else self._smallest.values
            starts[~(found.values[rows] > least)] = smallest
            found.put(rows, self._newton(held[rows], starts, smallest[: self.may_have_several]))
        if self._has_zero_variance or not (rough or self.optimum is None):
            # A rough maximum is given up only for a start that is higher already.
            working, values = found.points @ basis.T, found.values + NEAR_ZERO_LOSS * rough
            for rows, starts in self.likelihood.restarts(
                working, values, None if rough else 0 * working
            ):
                self._keep_higher(held, found, rows, starts, plain=True)
        if self._profiles:
            rows, starts = self._profiles(held, found.points @ basis.T, found.values + found.errors)
            self._keep_higher(held, found, rows, starts, plain=True)
        if self.further_starts:
            rows = np.flatnonzero([model.tobytes() in self.further_starts for model in held])
            starts = np.array([self.further_starts[model.tobytes()] for model in held[rows]])
            self._keep_higher(held, found, rows, starts)
        for _, loadings in self.vanishing:
            found.flags[found.points @ loadings < BOUNDARY / 2] |= FitFlag.BOUNDARY.value
        return np.column_stack(found)

    def _newton(self, held: Array, starts: Array, further: Any = (), plain: bool = False) -> Maxima:
        """The likelihood's own method, from working points. If `plain`, it never starts again."""
        likelihood, basis, found = self.likelihood, self.subspaces.basis, Maxima.unknown(held)
        main = likelihood.coefficients.size
        # A slope at infinity is in no doubt, unless other parameters could take its place.
        thorough = main < len(basis) or likelihood.levels_off() or self.may_have_several
        for rows, index in stacks.by_width(held, len(basis) + len(basis) ** 2 // 16):
            axes, upper = self.subspaces.orthonormal(index)
            best = likelihood.maximise_within(
                axes,
                starts[rows],
                thorough and not plain,
                further=further,
                separated=self._is_separated,
            )
            ends = np.linalg.solve(upper, axes.swapaxes(1, 2) @ best.point[..., None])[..., 0]
            found.points[rows] = stacks.scattered(index.T, ends.T, held.shape[1])
            found.values[rows] = np.where(best.converged, best.value, np.nan)
            found.errors[rows], found.flags[rows] = np.where(best.converged, 0, np.inf), best.flags
        found.errors[:] += OTHER_MAXIMUM_ERROR * likelihood.hidden_modes
        possible = FitFlag.SEPARATED.value * self.may_separate
        has_boundary = bool(possible or self.vanishing or self.unbounded)
        found.flags[:] &= possible | FitFlag.BOUNDARY.value * has_boundary
        return found

    @cached_property
    def _profiles(self) -> Callable[..., Restart] | None:
        subspaces = self.subspaces
        return self.optimum and self.likelihood.profiles(subspaces.basis, subspaces.always)

    @cached_property
    def _smallest(self) -> Maxima:
        """That of the model with no free terms."""
        found = self._newton(self.subspaces.always[None], self.likelihood.guess[None])
        return found._replace(points=np.nan_to_num(found.points))

    def _keep_higher(
        self, held: Array, found: Maxima, rows: Array, starts: Array, plain: bool = False
    ) -> None:
        if len(rows):
            again = self._newton(held[rows], starts, plain=plain)
            better = ~(again.values < found.values[rows]) & np.isfinite(again.values)
            order = np.flatnonzero(better)[np.argsort(again.values[better])]  # the highest last
            found.put(rows[order], Maxima(*(field[order] for field in again)))

    @property
    def _has_zero_variance(self) -> bool:
        return bool(self.optimum and self.optimum.flags & FitFlag.BOUNDARY and not self.vanishing)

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


class Quadratic:
    """A likelihood to second order, with what every model holds taken out once.

    Parameters
    ----------
    highest : float or None
        The full model's maximum, if the `expansion` is at or near it.

    Attributes
    ----------
    axes : ndarray
        Maps new coordinates to those of the subspaces. The first `count` are in every model, have
        the identity as their curvature, and are uncorrelated with the free ones.
    gram, pull : ndarray
        For the free coordinates, `stacks.bordered`: the curvature, and the gradient at zero.
    centre : ndarray
        The best values of the first coordinates.
    explained : float
        Twice the rise from the model with no free terms to the full one.
    scale : tuple or None
        If there is a log scale: its curvature, and its direction in the first coordinates.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        subspaces: Subspaces,
        point: Array,
        expansion: Expansion,
        highest: Any,
    ) -> None:
        self.likelihood, self.highest, basis = likelihood, highest, subspaces.basis
        always, free = np.flatnonzero(subspaces.always), np.flatnonzero(subspaces.owner >= 0)
        self.count, self.free = len(always), free
        curvature = positive_definite(expansion.curvature + RIDGE * np.eye(len(point)))
        at_zero = Expansion(0.0, curvature @ point + expansion.gradient, curvature)
        own, pull = basis.T @ curvature @ basis, at_zero.gradient @ basis
        inverse = invert_root(root := cholesky(positive_definite(own[always][:, always])))
        cross = inverse @ own[always][:, free]
        self.axes = np.zeros((len(own), self.count + len(free)))
        self.axes[always] = np.concatenate([inverse, -cross.T @ inverse]).T
        self.axes[free, self.count :] = np.eye(len(free))
        self.basis, self.centre = basis @ self.axes, inverse @ pull[always]
        self.gram = stacks.bordered(own[free][:, free] - cross.T @ cross)
        self.pull = stacks.bordered(pull[free] - self.centre @ cross)
        self.explained = max(2 * newton_step(at_zero)[1] - self.centre @ self.centre, 0.0)
        self.is_coefficient = np.concatenate([always, free]) < subspaces.coefficients
        self.scale = None
        for block, where in likelihood.block_slices:
            if block.is_scale and highest is not None:
                place = basis[where.start].argmax()
                self.scale = own[place, place], root[always == place].T

    def maximise(self, held: Array, rough: bool) -> Maxima:
        """Step as `Maximiser` asks. A model that does not settle has an infinite error."""
        places, point, factor, spread, promise = self._starts(held)  # the models on the last axis
        found, ends, width = Maxima.unknown(held), point.copy(), self.axes.shape[1]
        is_plain = self.is_coefficient.all()  # a dispersion can absorb a gap of any size
        # Without a full maximum: no separated model comes this near in `SECANT_STEPS`.
        tolerance = REGRESSION_GAIN / 100 if self.highest is None else REGRESSION_GAIN
        active, own, value, last = np.arange(len(held)), places, found.values.copy(), self.highest
        step = gradient = np.zeros_like(point)
        pairs: list[tuple[Array, Array, Array]] = []
        for number in range(SECANT_STEPS):
            trial = stacks.scattered(own, point + step, width) @ self.basis.T
            there, slope = self.likelihood.gradient(trial)
            slope = stacks.gathered(own, slope @ self.basis)
            better = (there >= value - LEVEL_GAIN) & np.isfinite(there + slope.sum(axis=0))
            point, value = point + step * better, np.where(better, there, value)
            previous, gradient = gradient, np.where(better, slope, gradient)
            if number:
                bend = np.einsum("kb,kb->b", step, change := previous - gradient)
                pairs.append((step, change, np.where(bend > 0, 1 / bend, 0.0)))
            move = _secant_step(gradient, pairs, factor, spread)
            gain, step = np.einsum("kb,kb->b", move, gradient) / 2, np.where(better, move, step / 4)
            if rough:  # a promise is believed only if the last one came true
                is_steady = is_plain | (np.abs(there - last - promise) < np.abs(promise) / 2)
                gap = np.abs(self.highest - value) * is_steady
                tolerance = np.minimum(ROUGH_GAIN * np.exp(gap / 2), ROUGH_GAIN + 0.02 * gap)
            done, promise = better & (gain < tolerance), np.where(better, gain, 0.0)
            ends[:, active], found.values[active] = point + step * done, value + promise * done
            found.errors[active[done]] = gain[done] * (4 if is_plain else 32)
            if not len(going := np.flatnonzero(~done & (value > -np.inf))):
                break
            if len(going) < len(active):
                active, own, value, promise, point, step, gradient, factor, spread = (
                    part.take(going, axis=-1)
                    for part in (active, own, value, promise, point, step, gradient, factor, spread)
                )
                pairs = [(s[:, going], y[:, going], rho[going]) for s, y, rho in pairs]
            last = value
        return found._replace(points=stacks.scattered(places, ends, width) @ self.axes.T)

    def _starts(self, held: Array) -> tuple[Array, Array, Array, Array, Array]:
        """Each model's coordinates, its maximum on the quadratic, and its curvature's inverse root.

        A scale grows with what the model loses. So the last two results are the factors by which
        its standard errors grow, and its log-likelihood less the full model's. For a Gaussian
        these are exact.
        """
        index, first, count = stacks.padded_index(held[:, self.free]), self.count, len(held)
        stacks.cholesky(factor := stacks.submatrices(self.gram, index))
        factor, pull = stacks.inverse_roots(factor), self.pull[index]
        slopes = _solve(factor, pull)
        point = np.concatenate([self.centre[:, None].repeat(count, axis=1), slopes])
        places = np.concatenate([np.arange(first)[:, None].repeat(count, axis=1), index + first])
        lost = np.maximum(self.explained - np.einsum("kb,kb->b", slopes, pull), 0.0) / 2
        if self.scale is None:
            return places, point, factor, np.ones((1, count)), -lost
        curvature, direction = self.scale
        growth = np.log1p(lost / curvature)
        point[:first] += direction * growth
        spread = np.where(np.append(self.is_coefficient, True)[places], np.exp(growth / 2), 1.0)
        return places, point, factor, spread, -curvature * growth


def _solve(inverse_root: Array, right: Array) -> Array:
    return np.einsum("jib,jb->ib", inverse_root, np.einsum("ijb,jb->ib", inverse_root, right))


def _secant_step(
    gradient: Array, pairs: list[tuple[Array, Array, Array]], factor: Array, spread: Array
) -> Array:
    """The two-loop recursion. The first curvature is the identity, then that of `factor`."""
    step, shares = gradient.copy(), []
    for move, change, inverse in reversed(pairs):
        shares.append(inverse * np.einsum("kb,kb->b", move, step))
        step -= shares[-1] * change
    step *= spread
    step[len(step) - len(factor) :] = _solve(factor, step[len(step) - len(factor) :])
    step *= spread
    for (move, change, inverse), share in zip(pairs, reversed(shares), strict=True):
        step += (share - inverse * np.einsum("kb,kb->b", change, step)) * move
    return step
