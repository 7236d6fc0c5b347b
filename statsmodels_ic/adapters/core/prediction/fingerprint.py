"""Cheap numbers that tell columns of data apart."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from ....numerics import Array


def fingerprints(matrix: Array) -> list[float]:
    """One number a column, which changes with its values and their order.

    Equal columns give equal numbers but for rare rounding: settle a mismatch with `same_values`.
    """
    if not len(matrix):
        return [0.0] * matrix.shape[1]
    first = matrix[0]  # taken out, so that a large mean does not drown the variation
    spread = (_probe(len(matrix)) @ (matrix - first)).astype(np.float32)
    return (spread + first * 0.6180339887).tolist()


def same_values(first: Array | None, second: Array | None) -> bool:
    """Whether two arrays are equal up to rounding, column by column, or both None."""
    if first is None or second is None:
        return first is second
    if first.shape != second.shape:
        return False
    return bool((np.abs(first - second) <= 1e-12 * np.abs(first).max(axis=0, initial=0)).all())


def find_column(column: Array, matrix: Array) -> int | None:
    """The first column of `matrix` that has the same values, if any."""
    return next((i for i, other in enumerate(matrix.T) if same_values(other, column)), None)


@lru_cache(maxsize=2)
def _probe(rows: int) -> Array:
    return np.random.default_rng(0).normal(size=rows)
