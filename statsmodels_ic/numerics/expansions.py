"""Log densities to second order, and how to expand one by finite differences."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from .arrays import TINY, Array, LogDensity

STEP_WIDTHS = 0.02
"""The step of a central difference, as a share of the density's width."""


class Expansion(NamedTuple):
    """A log density to second order. `curvature` is minus the Hessian.

    For a batch of points, each field has a leading axis that runs over them.
    """

    value: Any
    gradient: Array
    curvature: Array

    @classmethod
    def stack(cls, expansions: Iterable[Expansion]) -> Expansion:
        """The batch of some single expansions."""
        return cls(*map(np.array, zip(*expansions, strict=True)))

    def as_batch(self) -> Expansion:
        """A single expansion as a batch of one."""
        return Expansion(
            np.array([self.value], dtype=float), self.gradient[None], self.curvature[None]
        )

    def take(self, members: Any) -> Expansion:
        """Some members of a batch, or one."""
        return Expansion(self.value[members], self.gradient[members], self.curvature[members])

    def put(self, members: Any, new: Expansion) -> None:
        """Replace some members of a batch, in place."""
        self.value[members], self.gradient[members], self.curvature[members] = new

    def plus(self, other: Expansion) -> Expansion:
        return Expansion(self[0] + other[0], self[1] + other[1], self[2] + other[2])

    def is_finite(self) -> Any:
        """Whether all the numbers are finite, for each member of a batch."""
        if self.gradient.ndim == 1:
            return math.isfinite(self.value + self.gradient.sum() + self.curvature.sum())
        return np.isfinite(self.value + self.gradient.sum(-1) + self.curvature.sum((-1, -2)))


def difference_steps(density: LogDensity, point: Array, guess: Array | None = None) -> Array:
    """Steps of about `STEP_WIDTHS` along each axis, whatever its units.

    On level ground beside a steep fall, as for the logit of a probability near 1, a slightly longer
    step is far too long. So a step that has grown is tried again, and stays below any that failed.
    """
    too_long = np.full(len(point), np.inf)
    steps = 1e-3 * np.where(point == 0, 1.0, np.abs(point)) if guess is None else guess
    for _ in range(30):
        values = density(np.vstack([point, point + np.diag(steps), point - np.diag(steps)]))
        with np.errstate(invalid="ignore"):
            drop = np.abs(2 * values[0] - values[1:].reshape(2, -1).sum(axis=0))
        factor = (STEP_WIDTHS / np.sqrt(np.nan_to_num(drop, nan=np.inf) + TINY)).clip(0.01, 100)
        too_long = np.where(factor < 1 / 7, steps, too_long)
        steps = np.minimum(steps * factor, np.sqrt(steps * too_long))
        if ((factor > 1 / 7) & (factor < 2)).all():
            break
    return steps


def central_slopes(function: LogDensity, points: Array, axes: Array, steps: Any) -> Array:
    """The derivatives of `function` along the rows of `axes`, at one point or at each of a batch.

    It maps each row of its argument to a vector. The result has the shape (..., axes, vector).
    """
    steps = np.asarray(steps)[..., None]
    moved = points[..., None, :] + np.vstack([steps * axes, -steps * axes])
    values = function(moved.reshape(math.prod(moved.shape[:-1]), moved.shape[-1]))
    up, down = np.split(values.reshape(*moved.shape[:-1], values.shape[-1]), 2, axis=-2)
    return (up - down) / (2 * steps)


def finite_expansion(density: LogDensity, point: Array, steps: Array) -> Expansion:
    """Expand `density` by central differences, from one call on ``K^2 + K + 1`` points.

    If it gives an array for each point, the axes of that array lead those of the result.
    """
    size, (moves, slots, factors) = len(point), _stencil(len(point))
    values, count = density(point + moves * steps), len(moves) // 2
    values = values.transpose(*range(1, values.ndim), 0)
    up, down = values[..., 1 : count + 1], values[..., count + 1 :]
    with np.errstate(invalid="ignore"):
        drop = 2 * values[..., :1] - up - down
        cross = drop.take(slots, axis=-1) - (drop[..., :size, None] + drop[..., None, :size])
        gradient = (up - down)[..., :size] / (2 * steps)
    return Expansion(values[..., 0][()], gradient, cross * (factors / (steps[:, None] * steps)))


@lru_cache(maxsize=32)
def _stencil(size: int) -> tuple[Array, Array, Array]:
    """The moves in steps; then for each entry of the curvature, its move and its factor."""
    axes, (first, second) = np.eye(size, dtype=np.int8), np.triu_indices(size, 1)
    moves, slots = np.vstack([axes, axes[first] + axes[second]]), np.diag(np.arange(size))
    slots[first, second] = slots[second, first] = np.arange(size, len(moves))
    return np.vstack([np.zeros((1, size), np.int8), moves, -moves]), slots, 0.5 - 1.5 * axes
