"""Types, checks, and passes over large arrays in pieces that stay in the processor's cache."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import DegenerateFitError

Array = NDArray[Any]
LogDensity = Callable[[Array], Array]
"""Maps points, shape (draws, K), to values, shape (draws,); -inf outside the support."""

LOG_2PI = float(np.log(2 * np.pi))
TINY = 1e-300
"""Keeps a divisor or the argument of a log from being zero."""
BLOCK_CELLS = 1 << 16
"""Size of a temporary array that stays in the processor's cache."""
WIDE = 64
"""With more columns, the arithmetic of a Gram matrix costs more than the pass over the rows."""


def blocks(count: int, width: int, cells: int | None = None) -> Iterator[slice]:
    """Cut `count` items of `width` cells each into slices of about `cells`, or `BLOCK_CELLS`."""
    step = max(1, (cells or BLOCK_CELLS) // max(width, 1))
    return (slice(start, start + step) for start in range(0, count, step))


def finite(values: Array) -> Array:
    """Log densities, with -inf wherever they overflowed or left the support."""
    return np.where(np.isfinite(values), values, -np.inf)


def row_runs(rows: int, width: int) -> Iterator[slice]:
    """Like `blocks`, but short enough for several temporaries to be small beside the design."""
    return blocks(rows, max(min(width, 32), BLOCK_CELLS // max(rows // 8, 2048)))


def weighted_gram(columns: Array, weights: Array) -> Array:
    """``columns.T @ diag(weights) @ columns``, for one vector of `weights` or for a batch."""
    if weights.ndim > 1:
        return Gram(columns, columns, len(weights))(weights)
    gram = np.zeros((columns.shape[1],) * 2)
    for rows in blocks(len(columns), min(columns.shape[1], WIDE)):
        gram += _product(own := columns[rows], own, weights[rows])
    return gram


def weighted_sum(columns: Array, weights: Array) -> Array:
    """``weights @ columns``, where one row of `columns` may stand for all rows."""
    return weights @ columns if len(columns) > 1 else weights.sum(-1, keepdims=True) * columns[0]


class Gram:
    """``left.T @ diag(weights) @ right``, for `count` vectors of weights in all.

    For many vectors, one product with the columns' pairwise products gives them all. One row of
    `left` or of `right` may stand for all rows.
    """

    def __init__(self, left: Array, right: Array, count: int) -> None:
        self.left, self.right, self.pairs = left, right, None
        shape = left.shape[1], right.shape[1]
        small = len(left) * shape[0] * shape[1] <= 64 * BLOCK_CELLS
        if count >= 6 + sum(shape) and small and min(len(left), len(right)) > 1:
            first, second, self.slots = _pairs(*shape, left is right)
            self.pairs = (left.T[first] * right.T[second]).T

    def __call__(self, weights: Array) -> Array:
        left, right = self.left, self.right
        if self.pairs is not None:
            return (weights @ self.pairs).take(self.slots, axis=-1)
        if len(right) == 1:
            return weighted_sum(left, weights)[..., None] * right
        if len(left) == 1:
            return left.T * (weights @ right)[..., None, :]
        if weights.ndim == 1:
            return _product(left, right, weights)
        return np.array([_product(left, right, own) for own in weights])


def _product(left: Array, right: Array, weights: Array) -> Array:
    if left is right and left.shape[1] > WIDE and weights.min() >= 0:
        rooted = left.T * np.sqrt(weights)
        return rooted @ rooted.T  # a symmetric product takes half the work
    return (left.T * weights) @ right


@cache
def _pairs(height: int, width: int, symmetric: bool) -> tuple[Array, Array, Array]:
    """The rows and columns of a matrix's distinct entries, and which of those each entry is."""
    first, second = np.indices((height, width))
    if symmetric:
        first, second = np.minimum(first, second), np.maximum(first, second)
    codes, slots = np.unique(first * width + second, return_inverse=True)
    return codes // width, codes % width, slots.reshape(height, width)


def require_finite(values: Array, name: str) -> None:
    """Raise `DegenerateFitError` if numeric `values` hold NaN or inf."""
    values = np.asarray(values)
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise DegenerateFitError(
            f"The model's {name} holds {np.sum(~np.isfinite(values))} missing (NaN) or infinite "
            "values. Drop those rows, or build the model with missing='drop'."
        )


def require_weights(weights: Array) -> None:
    """Raise `DegenerateFitError` unless `weights` are finite, none negative and some positive."""
    require_finite(weights, "weights")
    if weights.min() < 0 or not weights.any():
        raise DegenerateFitError("Weights must not be negative or all zero. Fix them.")


def normal_log_density(errors: Array, variances: Array) -> Array:
    """The log density of Gaussian errors."""
    return -0.5 * (LOG_2PI + np.log(variances) + errors**2 / variances)
