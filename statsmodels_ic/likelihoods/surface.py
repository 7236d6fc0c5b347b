"""Log-likelihoods as functions of standardised coefficients, and Newton's method on them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..numerics import Array, Expansion, Peak, blocks, finite, maximise
from ..numerics.jets import Jet, Value

RIDGE = 1e-9
"""Added to the curvature while climbing, so that rounding cannot steer along flat directions."""


class Surface(Protocol):
    """A log-likelihood with exact derivatives."""

    def values(self, points: Array) -> Array:
        """The value at each of `points`, shape (draws, K); -inf outside the support."""

    def expand(self, point: Array) -> Expansion:
        """The value, score and observed information at one point."""


class Index(NamedTuple):
    """A linear predictor. `columns` may have one row, which then stands for all rows."""

    columns: Array
    where: Array
    offset: Any = 0.0

    @classmethod
    def scalar(cls, position: int) -> Index:
        """One parameter that all rows share."""
        return cls(np.ones((1, 1)), np.array([position]))

    def on(self, rows: Array) -> Index:
        """The same predictor for some of the rows."""
        columns = self.columns if len(self.columns) == 1 else self.columns[rows]
        return Index(
            columns, self.where, self.offset[rows] if np.ndim(self.offset) else self.offset
        )

    def at(self, points: Array) -> Array:
        """The predictor, with rows on the last axis."""
        values = points[..., self.where] @ self.columns.T
        return values + self.offset if np.ndim(self.offset) else values


class Rows(NamedTuple):
    """Observations whose log-likelihoods are one `function` of a few linear predictors."""

    size: int
    function: Callable[..., Value]
    indices: Sequence[Index]


class RowSum:
    """A sum over groups of `Rows`. Derivatives in the predictors become weighted Gram products."""

    def __init__(self, *groups: Rows) -> None:
        self.groups = [group for group in groups if group.size]

    def values(self, points: Array) -> Array:
        total = np.zeros(len(points))
        for size, function, indices in self.groups:
            for draws in blocks(len(points), 4 * size):
                rows = function(*(index.at(points[draws]) for index in indices))
                total[draws] += rows.sum(axis=1) * (size // rows.shape[1])
        return finite(total)

    def expand(self, point: Array) -> Expansion:
        value, gradient, curvature = 0.0, np.zeros(len(point)), np.zeros((len(point),) * 2)
        for size, function, indices in self.groups:
            rows = function(*(Jet.variable(x.at(point), i) for i, x in enumerate(indices)))
            ones = np.ones(size)
            columns = [
                x.columns if len(x.columns) == size else np.outer(ones, x.columns) for x in indices
            ]
            value += float((rows.value * ones).sum())
            for i, score in rows.first.items():
                gradient[indices[i].where] += (score * ones) @ columns[i]
            for (i, j), bend in rows.second.items():
                gram = (columns[i].T * bend) @ columns[j]
                left, right = indices[i].where, indices[j].where
                curvature[left[:, None], right] -= gram
                if i != j:
                    curvature[right[:, None], left] -= gram.T
        return Expansion(value, gradient, curvature)


def climb(surface: Surface, start: Array, max_steps: int = 200) -> Peak:
    """Climb to a maximum, or until the surface has levelled off towards its supremum."""
    ridge = RIDGE * np.eye(len(start))

    def expand(point: Array) -> Expansion:
        value, gradient, curvature = surface.expand(point)
        return Expansion(value, gradient, curvature + ridge)

    peak = maximise(surface.values, expand, start, tolerance=1e-8, max_steps=max_steps)
    exact = peak.expansion._replace(curvature=peak.expansion.curvature - ridge)
    return peak._replace(expansion=exact)
