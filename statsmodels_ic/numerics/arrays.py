"""Types, and passes over large arrays in pieces that stay in the processor's cache."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
LogDensity = Callable[[Array], Array]
"""Maps points, shape (draws, K), to values, shape (draws,); -inf outside the support."""

LOG_2PI = float(np.log(2 * np.pi))
BLOCK_CELLS = 1 << 16
"""Size of a temporary array that stays in the processor's cache."""


def blocks(count: int, width: int) -> Iterator[slice]:
    """Cut `count` items of `width` cells each into slices of about `BLOCK_CELLS` cells."""
    step = max(1, BLOCK_CELLS // max(width, 1))
    return (slice(start, start + step) for start in range(0, count, step))


def finite(values: Array) -> Array:
    """Log densities, with -inf wherever they overflowed or left the support."""
    return np.where(np.isfinite(values), values, -np.inf)


def row_runs(rows: int, width: int) -> Iterator[slice]:
    """Like `blocks`, but short enough for several temporaries to be small beside the design."""
    return blocks(rows, max(min(width, 32), BLOCK_CELLS // max(rows // 8, 1024)))


def weighted_gram(columns: Array, weights: Array) -> Array:
    """``columns.T @ diag(weights) @ columns``, without a full-size temporary."""
    gram = np.zeros((columns.shape[1],) * 2)
    for rows in blocks(len(columns), min(columns.shape[1], 64)):
        gram += (columns[rows].T * weights[rows]) @ columns[rows]
    return gram
