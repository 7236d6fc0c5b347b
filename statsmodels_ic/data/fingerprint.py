"""Cheap numbers that tell columns of data apart."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from ..numerics import Array
from .scope import same_values


def fingerprints(matrix: Array) -> list[float]:
    """One number a column, which changes with its values and their order.

    Equal columns give equal numbers but for rare rounding: settle a mismatch with `same_values`.
    """
    if not len(matrix):
        return [0.0] * matrix.shape[1]
    first = matrix[0]  # taken out, so that a large mean does not drown the variation
    spread = (_probe(len(matrix)) @ (matrix - first)).astype(np.float32)
    return (spread + first * 0.6180339887).tolist()


def find_column(column: Array, matrix: Array) -> int | None:
    """The first column of `matrix` that has the same values, if any."""
    return next((i for i, other in enumerate(matrix.T) if same_values(other, column)), None)


@lru_cache(maxsize=2)
def _probe(rows: int) -> Array:
    return np.random.default_rng(0).normal(size=rows)
