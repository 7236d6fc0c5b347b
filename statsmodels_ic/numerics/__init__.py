"""Newton's method, linear algebra and derivatives for log densities of many points at once."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from . import newton
from .arrays import BLOCK_CELLS, LOG_2PI, Array, LogDensity, blocks, finite, row_runs, weighted_gram
from .expansions import Expansion, difference_steps, finite_expansion
from .linalg import cholesky, eigen, log_determinant, positive_definite, solve
from .newton import backtrack, newton_step

__all__ = [
    "BLOCK_CELLS",
    "LOG_2PI",
    "Array",
    "Expansion",
    "LogDensity",
    "backtrack",
    "blocks",
    "cholesky",
    "difference_steps",
    "eigen",
    "finite",
    "finite_expansion",
    "log_determinant",
    "newton_step",
    "positive_definite",
    "row_runs",
    "solve",
    "weighted_gram",
]


class Peak(NamedTuple):
    """Where Newton's method stopped."""

    point: Array
    expansion: Expansion
    converged: bool


def maximise(
    density: LogDensity,
    expand: Callable[[Array], Expansion],
    start: Array,
    *,
    tolerance: float = 1e-9,
    max_steps: int = 200,
) -> Peak:
    """`newton.maximise`, without the flags."""
    optimum = newton.maximise(density, expand, start, tolerance=tolerance, max_steps=max_steps)
    return Peak(optimum.point, optimum.expansion, optimum.converged)


def maximise_numerically(density: LogDensity, start: Array, step: float, tolerance: float) -> Peak:
    """`maximise` by central differences of one `step`, for coordinates of order 1."""
    steps = np.full(len(start), step)
    return maximise(
        density, lambda point: finite_expansion(density, point, steps), start, tolerance=tolerance
    )
