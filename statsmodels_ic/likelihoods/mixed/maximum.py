"""The search for the highest maximum of a mixed model, from exact gradients."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...errors import exact_fit
from ...flags import FitFlag
from ...numerics import Array, Expansion, positive_definite
from ...numerics.newton import Optimum, best_optimum, maximise, newton_step
from ...numerics.tolerances import (
    FURTHER_START_GAIN,
    LEVEL_GAIN,
    NEAR_ZERO_LOSS,
    REGRESSION_GAIN,
    RIDGE,
    SMALL_ROOT,
    ZERO_START,
)
from .covariance import from_roots, to_roots
from .profiles import slopes_conflict

STEP = 1e-5
"""For differences of exact gradients, in coordinates of order 1."""
LONGEST_STEP = 1.5
"""In the coordinates of the roots. Where the likelihood is not concave, Newton's are far longer."""
MULTIPLES = np.array([0.0, 0.25, 4.0, 16.0])
"""At these multiples of each covariance's roots, a maximum is tested for a higher one."""
ENOUGH_LEVELS = 20
"""With as many levels of every factor, that test is spared."""
WIDE_ROOT, SPARSE_ROWS = 2.0, 100
"""A start for large variances, and the most rows with which it is tried."""
ENOUGH_ROWS = 5000
"""With fewer rows, a maximum with no random effects is sought too: see `NEAR_ZERO_LOSS`."""
DOUBTED_ROOT = 1e3
"""An earlier estimate beyond this is no start: statsmodels ends there beside large units."""
UNBOUNDED = 1e12
"""A variance ratio above this means that the residual variance is rounding error."""

Gradient = Callable[[Array], Sequence[Array]]
"""Maps points to their values and gradients, and perhaps to more."""


def highest_maximum(likelihood: Any) -> Optimum:
    """The best of several runs of a `MixedLikelihood`, with roots near zero set to it."""
    start = likelihood.known_roots
    if start is None or np.abs(start).max(initial=0) > DOUBTED_ROOT:
        start = likelihood.first_roots()
    best = likelihood.maximise_from(start, REGRESSION_GAIN)
    starts = [(roots, None) for roots in _further_roots(likelihood, best)]
    starts += [(likelihood.roots(point), point) for point in _other_modes(likelihood, best)]
    for roots, point in starts:
        rough = likelihood.maximise_from(roots, FURTHER_START_GAIN, point)
        if not best.converged or rough.value > best.value + FURTHER_START_GAIN:
            near = likelihood.roots(rough.point)
            near = near if near.any() else likelihood.widened(near, ZERO_START)
            further = likelihood.maximise_from(near, REGRESSION_GAIN, rough.point)
            best = best_optimum(further, best)
    return _on_boundary(likelihood, best)


def require_bounded(ratios: Array) -> None:
    """Refuse roots that are vast beside the spread of a row."""
    if not np.abs(ratios).max(initial=0) ** 2 < UNBOUNDED:
        raise exact_fit()


def _other_modes(likelihood: Any, first: Optimum) -> Array:
    """The starts that the likelihood's `profiles` show beside the `first` maximum."""
    held, profiles = np.ones((1, len(first.point)), dtype=bool), None
    is_doubtful = likelihood.size <= SPARSE_ROWS or _is_small(likelihood) or not first.converged
    if likelihood.has_profiles and (is_doubtful or slopes_conflict(likelihood, first.point)):
        profiles = likelihood.profiles(np.eye(held.size), held[0], first.point)
    return profiles(held, first.point[None], np.array([first.value]))[1] if profiles else held[:0]


def _further_roots(likelihood: Any, first: Optimum) -> Iterator[Array]:
    """Small or unbalanced data may have maxima both on a boundary and inside it."""
    roots, covariances = likelihood.roots(first.point), likelihood.covariances
    if not first.converged or (np.abs(roots[covariances.diagonal]) < SMALL_ROOT).any():
        yield 3 * likelihood.first_roots()
    if not first.converged:
        yield likelihood.first_roots() / 5
        return
    if not len(roots) or not (factors := trial_factors(likelihood, MULTIPLES)):
        return
    yield from wide_roots(likelihood)
    trials = [own * roots for own in factors]
    points = np.tile(first.point, (len(trials), 1))
    points[:, likelihood.root_slice] = from_roots(np.array(trials))
    at_zero, *gains = likelihood.best_values(points) - first.value
    if at_zero > -NEAR_ZERO_LOSS and np.abs(roots).max() >= ZERO_START:
        yield 0 * roots  # no step leaves it, so it is quickly judged
    if max(gains, default=0.0) > FURTHER_START_GAIN:
        yield likelihood.widened(trials[1 + np.argmax(gains)], ZERO_START)


def wide_roots(likelihood: Any) -> list[Array]:
    """With very little data, a second maximum may fit the rows within their groups closely."""
    is_sparse = likelihood.size <= SPARSE_ROWS and _is_small(likelihood)
    return [WIDE_ROOT * likelihood.covariances.diagonal] * is_sparse


def _is_small(likelihood: Any) -> bool:
    """Whether some factor has so few levels that its variance may have several maxima."""
    is_short = any(term.levels < ENOUGH_LEVELS for term in likelihood.design.terms)
    return is_short and likelihood.is_cheap(1)


def trial_factors(likelihood: Any, multiples: Any) -> list[Array]:
    """Factors on the roots: 0 for all; with few levels, these `multiples` for each covariance."""
    owner = likelihood.covariances.owner
    if not _is_small(likelihood):
        return [0.0 * owner] * (likelihood.size < ENOUGH_ROWS)
    each = (np.where(owner == own, x, 1.0) for own in np.unique(owner) for x in multiples)
    return [0.0 * owner, *each]


def _on_boundary(likelihood: Any, found: Optimum) -> Optimum:
    """Set to zero each root that the data cannot tell from it."""
    places = likelihood.vanishing
    for place in places[np.abs(to_roots(found.point[places])) < SMALL_ROOT]:
        trial = np.where(np.arange(len(found.point)) == place, 0.0, found.point)
        if likelihood.loglike(trial[None])[0] > found.value - LEVEL_GAIN:
            found = found._replace(point=trial, flags=found.flags | FitFlag.BOUNDARY)
    return found


def quasi_newton(
    likelihood: Any, gradient: Gradient, start: Array, tolerance: float, **options: Any
) -> Any:
    """The maximum of a function that has exact gradients, and what more it gave there.

    The `options` are those of `_Secant`.
    """
    expand = _Secant(gradient, 0 if likelihood.is_cheap(len(start)) else len(start) + 6, **options)
    found = maximise(None, expand, start, tolerance=tolerance, max_steps=likelihood.max_steps)
    return found, expand.more


def by_differences(gradient: Gradient, points: Array, axes: Array | None = None) -> list[Array]:
    """The values, gradients and curvatures at `points`, and what more the `gradient` gives.

    The differences are along the orthonormal rows of `axes`, by default the coordinates. Each point
    may have its own, and fewer: its curvature then holds only along those.
    """
    size = points.shape[1]
    axes = np.eye(size) if axes is None else axes
    moved = points[:, None] + STEP * np.insert(axes, 0, 0.0, axis=-2)
    found = gradient(np.concatenate(moved))
    gradients = found[1].reshape(moved.shape)
    half = axes.swapaxes(-1, -2) @ (gradients[:, :1] - gradients[:, 1:]) / (2 * STEP)
    values, slopes, *more = (part[:: moved.shape[1]] for part in found)
    return [values, slopes, half + half.swapaxes(1, 2), *more]


@dataclass
class _Secant:
    """Expands by differences along any `axes`, and in between so many times by the BFGS update.

    A `rough` curvature spares the first differences. The curvature is raised where a step would be
    too long in the `roots`, by default all the coordinates. It keeps the best `point` so far, its
    `expansion`, and what `more` the gradient gave there.
    """

    gradient: Gradient
    updates: int
    rough: Any = None
    axes: Array | None = None
    roots: Any = ...
    left: int = 0
    more: Any = None
    expansion: Any = None

    def __call__(self, point: Array) -> Expansion:
        if self.left or (self.more is None and self.rough is not None):
            value, slopes, *more = (part[0] for part in self.gradient(point[None]))
            bend, left = self._updated(point, slopes) if self.left else (self.rough, self.updates)
        else:
            parts = by_differences(self.gradient, point[None], self.axes)
            value, slopes, bend, *more = (part[0] for part in parts)
            bend, left = bend + RIDGE * np.eye(len(point)), self.updates
        found = Expansion(value, slopes, bend)
        if self.more is None or (value > self.expansion.value and found.is_finite()):
            self.point, self.expansion, self.left, self.more = point, found, left, more
        longest = (
            np.abs(newton_step(found)[0][self.roots]).max(initial=0) if found.is_finite() else 0
        )
        if longest > LONGEST_STEP:
            return found._replace(curvature=positive_definite(bend) * longest / LONGEST_STEP)
        return found

    def _updated(self, point: Array, gradient: Array) -> tuple[Array, int]:
        """The curvature, and how many updates may follow: none if the step was not concave."""
        move, change = point - self.point, self.expansion.gradient - gradient
        curvature = positive_definite(self.expansion.curvature)
        if not move @ change > 0:
            return curvature, 0
        pull = curvature @ move
        update = np.outer(change, change) / (move @ change) - np.outer(pull, pull) / (move @ pull)
        return curvature + update, self.left - 1
