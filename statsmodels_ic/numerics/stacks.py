"""Linear algebra on stacks of small matrices. The last axis runs over the models."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from .arrays import TINY, Array, blocks
from .tolerances import EPSILON

CHUNK_CELLS = 1 << 18
"""The most cells in a stack that is worked on at once."""
SMALL_STACK = 128
"""Up to this many models, the number of NumPy calls matters more than the arithmetic."""


def padded_index(held: Array) -> Array:
    """Each model's columns, shape (most columns, models), filled up with one past the last."""
    widths = held.sum(axis=1)
    index = np.full((len(held), widths.max(initial=0)), held.shape[1])
    index[np.arange(index.shape[1]) < widths[:, None]] = np.nonzero(held)[1]
    return np.ascontiguousarray(index.T)


def scattered(index: Array, values: Array, width: int) -> Array:
    """Rows of `width` zeros, one for each model, with its `values` at its `padded_index`."""
    dense = np.zeros((index.shape[1], width + 1), dtype=values.dtype)
    dense[np.arange(index.shape[1]), index] = values
    return dense[:, :width]


def gathered(index: Array, dense: Array) -> Array:
    """The inverse of `scattered`, with zeros where the index is filled up."""
    padded = np.zeros((len(dense), dense.shape[1] + 1))
    padded[:, :-1] = dense
    return padded[np.arange(len(dense)), index]


def bordered(values: Array) -> Array:
    """A vector or matrix with zeros for the place one past its last."""
    result = np.zeros([size + 1 for size in values.shape])
    result[(slice(-1),) * values.ndim] = values
    return result


def submatrices(matrix: Array, index: Array) -> Array:
    """The stack of a `bordered` ``matrix[index, index]``, filled up with the identity."""
    size = len(matrix)
    return fill_diagonal(matrix.take(index[:, None] * size + index), index == size - 1)


def fill_diagonal(stack: Array, where: Array) -> Array:
    """Add 1 to these entries of the diagonals, in place."""
    diagonals(stack)[...] += where
    return stack


def diagonals(stack: Array) -> Array:
    """A writable view of the diagonals, shape (size, models)."""
    return np.einsum("iib->ib", stack)


def cholesky(stack: Array) -> Array:
    """Factor in place into the lower triangles, and give each matrix's least relative pivot.

    A pivot that is lost in rounding is raised, so that one bad matrix does not stop the rest.
    """
    sizes = np.abs(diagonals(stack)) + TINY
    pivots = np.empty_like(sizes)
    for j in range(len(stack)):
        column = stack[j:, j]
        if j:
            column -= np.einsum("ikb,kb->ib", stack[j:, :j], stack[j, :j])
        pivots[j] = column[0]
        np.maximum(column[0], EPSILON * sizes[j], out=column[0])
        column /= np.sqrt(column[0])
    return (pivots / sizes).min(axis=0, initial=1.0)


def squared_pivots(stack: Array) -> Array:
    """The squared diagonals of the Cholesky factors. The stack may be overwritten."""
    if stack.shape[2] <= SMALL_STACK:
        with suppress(np.linalg.LinAlgError):
            return np.linalg.cholesky(stack.T).diagonal(axis1=1, axis2=2).T ** 2
    cholesky(stack)
    return diagonals(stack) ** 2


def solve(factor: Array, right: Array) -> Array:
    """Solve with the lower triangles that `cholesky` left."""
    solution = right.copy()
    for j in range(len(factor)):
        solution[j] /= factor[j, j]
        solution[j + 1 :] -= factor[j + 1 :, j] * solution[j]
    for j in reversed(range(len(factor))):
        solution[j] /= factor[j, j]
        solution[:j] -= factor[j, :j] * solution[j]
    return solution


def inverse_roots(factor: Array) -> Array:
    """The inverses of those lower triangles, for repeated use."""
    inverse = np.zeros_like(factor)
    for j in range(len(factor)):
        inverse[j, j] = 1 / factor[j, j]
        inverse[j, :j] = np.einsum("kb,kib->ib", factor[j, :j], inverse[:j, :j]) * -inverse[j, j]
    return inverse


def orthogonal_lengths(root: Array, index: Array, tolerance: float) -> Array:
    """The length of each indexed column of `root` beyond those before it, by Gram-Schmidt.

    A column no longer than `tolerance` is dependent, and takes nothing from the later ones.
    """
    columns = np.vstack([root.T, np.zeros(len(root))])
    lengths = np.empty(index.shape)
    for part in chunks(index.shape[1], len(index) * len(root)):
        stack = columns[index[:, part]]
        for j, column in enumerate(stack):
            lengths[j, part] = length = np.sqrt(np.einsum("br,br->b", column, column))
            column /= np.where(length > tolerance, length, np.inf)[:, None]
            stack[j + 1 :] -= np.einsum("kbr,br->kb", stack[j + 1 :], column)[..., None] * column
    return lengths


def chunks(count: int, cells: int) -> Iterator[slice]:
    """Cut `count` models of `cells` cells each into runs of about `CHUNK_CELLS` cells."""
    return blocks(count, cells, CHUNK_CELLS)


def by_size(sizes: Array) -> Iterator[tuple[int, Array]]:
    """Each size that occurs, ascending, with the places of its models."""
    for size in np.bincount(sizes).nonzero()[0].tolist():
        yield size, (sizes == size).nonzero()[0]


def by_similar_width(widths: Array) -> Iterator[Array]:
    """The places of runs of models that need little filling up to be equally wide."""
    classes = np.log2(np.maximum(widths, 16) - 1).astype(int) * (len(widths) > SMALL_STACK)
    for _, places in by_size(classes):
        for part in chunks(len(places), (widths[places].max() + 1) ** 2):
            yield places[part]


def by_width(held: Array, rows: int) -> Iterator[tuple[Array, Array]]:
    """Runs of models with equally many columns: their places, and their columns (models first)."""
    for width, places in by_size(held.sum(axis=1)):
        for run in (places[part] for part in chunks(len(places), width * rows)):
            yield run, held[run].nonzero()[1].reshape(len(run), width)
