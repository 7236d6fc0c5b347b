"""The maxima of a batch of sub-models, and the test for those that lie at infinity.

A sub-model is given by its `axes`: orthonormal working directions, as columns, along which it may
move. They include the first coordinate of each block. One fit is a batch of one, with no axes.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from ..flags import FitFlag
from ..numerics import Array, Expansion, eigen
from ..numerics.linalg import cholesky_solve
from ..numerics.newton import Optimum, maximise_batch
from ..numerics.tolerances import (
    EQUAL_MAXIMA,
    FLAT_CURVATURE,
    FLAT_LOADING,
    LEVEL_GAIN,
    RIDGE,
    SEPARATING_SHARE,
    STALLED_GAIN,
)

if TYPE_CHECKING:
    from .base import Coefficients, Likelihood

BOUNDARY = -32.0
"""A log ratio at which a parameter that may vanish is zero for all purposes."""
LEVELS = np.array([BOUNDARY, -9.0, -7.0, -5.0, -3.5, -2.0, -0.5])
"""Values to try for the log of such a parameter, once it is below the last but one."""
VAGUE = 0.7
"""From this standard error on, the data say little about such a log."""
FIRST_STEPS, STEPS, RUNS = 4, 100, 4
"""Newton's method takes so many steps before levels are first tried, then so many in each run."""

Restart = tuple[Array, Array]
"""The numbers of some models, and a new start for each."""


def maximise_within(
    likelihood: Likelihood,
    axes: Array | None,
    starts: Array,
    thorough: bool = True,
    first: Expansion | None = None,
    further: Sequence[Array] = (),
    separated: bool = False,
) -> Optimum:
    """The maximum of each sub-model, with flags for those that lie at infinity.

    Parameters
    ----------
    likelihood : Likelihood
    axes : ndarray or None
        Shape (models, K, own coordinates).
    starts : ndarray
        Working points, shape (models, K).
    thorough : bool
        Whether to start again, wherever a maximum may not be the highest.
    first : Expansion, optional
        At `starts`, along the `axes`.
    further : sequence of ndarray
        Working points from which every model starts as well.
    separated : bool
        Whether the full model is, so that a sub-model's guess may be far out already.

    Returns
    -------
    Optimum
        Of working points. Their expansions are along the `axes`.
    """
    models, every = SubModels(likelihood, axes), np.arange(len(starts))
    guesses = likelihood.guesses(axes, len(starts)) if thorough else starts
    if thorough and separated:
        is_higher = likelihood.loglike(guesses) > likelihood.loglike(starts)
        starts = np.where(is_higher[:, None], guesses, starts)
    first = first or models.expand(models.coordinates(starts))
    found = models.nearest_maxima(starts, first)
    again = [(every, np.tile(start, (len(every), 1))) for start in further]
    if thorough:
        # Where it is not concave, only a fit's own estimate is a fair guide to the highest.
        is_rough = axes is not None and (likelihood.hidden_modes or likelihood.levels_off())
        members = every
        if not (is_rough or again):
            # A maximum that is flat, or far above its start, may be a plateau below the true one.
            is_near = found.converged & (found.value - first.value < 1)
            members = every[~(is_near & models.is_regular(found))]
        if len(members):
            members = members[~np.isclose(starts[members], guesses[members]).all(axis=1)]
            again.append((members, guesses[members]))
    models.keep_better(found, again, -EQUAL_MAXIMA)
    if thorough:
        errors = standard_errors(found.curvature, axes) if models.vanishing else 0 * found.point
        again = list(likelihood.restarts(found.point, found.value, errors))
        models.keep_better(found, again, STALLED_GAIN)
    main, loadings = likelihood.coefficients, models.flat_loadings(found)
    slopes, others = np.split(loadings, [main.intercepts, main.size], axis=1)[1:]
    found.flags[slopes.sum(axis=1) > FLAT_LOADING**2] |= FitFlag.SEPARATED.value
    found.flags[others.sum(axis=1) > FLAT_LOADING**2] |= FitFlag.BOUNDARY.value
    return found


class SubModels(NamedTuple):
    """A likelihood along the `axes` of each of some models."""

    likelihood: Likelihood
    axes: Array | None

    @property
    def vanishing(self) -> list[slice]:
        return [where for block, where in self.likelihood.block_slices if block.vanishes]

    def take(self, members: Array) -> SubModels:
        return self if self.axes is None else SubModels(self.likelihood, self.axes[members])

    def coordinates(self, points: Array) -> Array:
        return points if self.axes is None else (points[:, None] @ self.axes)[:, 0]

    def points(self, coordinates: Array) -> Array:
        return coordinates if self.axes is None else (self.axes @ coordinates[..., None])[..., 0]

    def expand(self, coordinates: Array) -> Expansion:
        value, gradient, curvature = self.likelihood.expand_within(
            self.points(coordinates), self.axes
        )
        if self.axes is not None:
            curvature = self.axes.swapaxes(1, 2) @ curvature @ self.axes
        return Expansion(value, self.coordinates(gradient), curvature)

    def newton(self, starts: Array, max_steps: int, first: Expansion | None = None) -> Optimum:
        """One run of Newton's method from working points."""
        own = self.coordinates(starts)
        ridge = Expansion(0.0, np.zeros(1), self.likelihood.ridge * np.eye(own.shape[1]))
        found = maximise_batch(
            lambda at, members: self.likelihood.loglike(self.take(members).points(at)),
            lambda at, members: self.take(members).expand(at).plus(ridge),
            own,
            tolerance=self.likelihood.tolerance,
            max_steps=max_steps,
            first=first and first.plus(ridge),
            eager=True,
        )
        found.curvature[:] -= ridge.curvature
        return found._replace(point=self.points(found.point))

    def nearest_maxima(self, starts: Array, first: Expansion | None = None) -> Optimum:
        """The method is slow near a boundary and cannot leave one, so it tries other `LEVELS`."""
        likelihood, size = self.likelihood, self.likelihood.size
        found = self.newton(starts, FIRST_STEPS if self.vanishing else STEPS, first)
        going = np.flatnonzero(~found.converged | bool(self.vanishing))
        for _ in range(RUNS if len(going) else 0):
            going = going[~found.converged[going] | is_flat(found.curvature[going], size)]
            moved, points = leave_boundaries(likelihood, found.point[going], found.value[going])
            moved |= ~found.converged[going]
            if not len(going := going[moved]):
                break
            again = self.take(going).newton(points[moved], STEPS)
            gain = again.value - found.value[going]
            is_stalled = ~(gain > STALLED_GAIN)  # converged, levelled off along a ridge, or stuck
            again.flags[is_stalled & (gain > 0) & is_flat(again.curvature, size)] = 0
            found.put(going, again)
            going = going[~is_stalled]
        return found

    def keep_better(self, found: Optimum, restarts: list[Restart], margin: float) -> None:
        """Follow the `restarts` in one batch, and keep the maxima that are better by the `margin`.

        One that must be higher must also have converged.
        """
        if not sum(counts := [len(members) for members, _ in restarts]):
            return
        members, starts = map(np.concatenate, zip(*restarts, strict=True))
        new = self.take(members).nearest_maxima(starts)
        ranks = np.where(new.converged | (margin < 0), new.rank - margin, -np.inf)
        for own in np.split(np.arange(len(members)), np.cumsum(counts[:-1], dtype=int)):
            better = own[ranks[own] > found.rank[members[own]]]
            found.put(members[better], new, better)

    def is_regular(self, found: Optimum) -> Array:
        """Whether nothing runs off to infinity, but single parameters that may vanish."""
        loadings = self.flat_loadings(found)
        loadings[:, [where.start for where in self.vanishing if where.stop == where.start + 1]] = 0
        return loadings.sum(axis=1) <= FLAT_LOADING**2

    def flat_loadings(self, found: Optimum) -> Array:
        """The squared part that each working coordinate has in the flat directions."""
        size, loadings = self.likelihood.size, np.zeros(found.point.shape)
        members = np.flatnonzero(is_flat(found.curvature, size) & found.expansion.is_finite())
        if len(members):
            values, squares = _spectrum(found.curvature[members], self.take(members).axes)
            loadings[members] = np.sum(squares, axis=2, where=values < _least_curvature(size))
        return loadings


def standard_errors(curvatures: Array, axes: Array | None = None) -> Array:
    """Of the working parameters, from a stack of curvatures along `axes`. A flat one is vast."""
    values, squares = _spectrum(curvatures, axes)
    return np.sqrt(np.sum(squares / np.maximum(abs(values), RIDGE), axis=2))


def _spectrum(curvatures: Array, axes: Array | None) -> tuple[Array, Array]:
    """The eigenvalues, and the squared working coordinates of the eigenvectors."""
    values, vectors = eigen(np.where(np.isfinite(curvatures), curvatures, 0.0))
    return values[:, None], (vectors if axes is None else axes @ vectors) ** 2


def leave_boundaries(
    likelihood: Likelihood, points: Array, values: Array, levels: Array = LEVELS
) -> tuple[Array, Array]:
    """Try other `levels` of the logs that are near minus infinity, where no step moves them.

    Gives which of the `points` have moved to a higher value, and all the points.
    """
    moved, points, values = np.zeros(len(points), dtype=bool), points.copy(), values.copy()
    for block, where in likelihood.block_slices:
        if block.vanishes and len(rows := np.flatnonzero(points[:, where.start] < LEVELS[-2])):
            # With slopes beside it, an intercept sent to the boundary would never come back.
            own = levels[(levels > BOUNDARY) | (len(block.names) == 1)]
            trials = np.repeat(points[rows, None], len(own), axis=1)
            trials[:, :, where.start] = own
            tried = likelihood.loglike(np.concatenate(trials)).reshape(len(rows), -1)
            gains = tried.max(axis=1) > values[rows] + LEVEL_GAIN
            rows, tried = rows[gains], tried[gains]
            points[rows, where.start], values[rows] = own[tried.argmax(axis=1)], tried.max(axis=1)
            moved[rows] = True
    return moved, points


def is_flat(curvature: Array, size: float) -> Any:
    """Whether a log-likelihood of `size` observations has almost no curvature in some direction.

    `curvature` is in standardised coordinates, and may be a stack. Where Newton's method has
    converged on separated data it is flat, so a model that is not flat is not separated.
    """
    if curvature.ndim > 2 and len(curvature) <= curvature.shape[1]:
        return np.array([is_flat(one, size) for one in curvature], dtype=bool)
    reduced = curvature - _least_curvature(size) * np.eye(curvature.shape[-1])
    if curvature.ndim > 2:
        return ~cholesky_solve(reduced, np.zeros(curvature.shape[:-1]))[1]
    return bool(curvature.size and lapack.dpotrf(reduced)[1])


def flat_directions(curvature: Array, size: float) -> Array:
    """The directions in which `is_flat` holds, as orthonormal columns."""
    if not (is_flat(curvature, size) and np.isfinite(curvature).all()):
        return np.empty((len(curvature), 0))
    values, vectors = eigen(curvature)
    return vectors[:, values < _least_curvature(size)]


def separating_terms(coefficients: Coefficients, directions: Array) -> str:
    """Name the columns that move along working `directions`, shape (coefficients, count)."""
    spread = np.linalg.norm(coefficients.from_user[coefficients.intercepts :], axis=0)
    movement = np.linalg.norm(coefficients.to_user @ directions, axis=1) * spread
    moving = np.flatnonzero(movement > SEPARATING_SHARE * movement.max()).tolist()
    return ", ".join(coefficients.names[column] for column in moving) or "the intercept"


def _least_curvature(size: float) -> float:
    return FLAT_CURVATURE * max(size, 100)
