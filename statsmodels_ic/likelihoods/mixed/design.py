"""The sparse design Z of the random effects, and the places of the cells of ``Z'WZ``.

The grouping factor with the most effects comes first, and its part of ``Z'WZ`` is block-diagonal.
The other effects fall into sets that share no row, directly or through the first factor. Each set
has one dense block: many small ones if the factors are nested, and one large one if crossed. The
links between the first and the other effects are covered by dense tiles.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from ...errors import ICError
from ...numerics import Array
from ...numerics.linalg import block_diagonal

MAX_BLOCK = 5000
"""The most effects in one dense block."""
MAX_CELLS = 100_000_000
"""The most numbers that the dense blocks, or their links to the first factor, may take."""
MAX_PAIRED_SLOTS = 8
"""With more effects than this in a row, a sparse product beats listing each row's pairs."""


@lru_cache
def lower(size: int, offset: int = 0) -> tuple[Array, Array]:
    """The indices of a lower triangle, row by row."""
    return np.tril_indices(size, offset)


class Effects(NamedTuple):
    """Random effects that have one covariance matrix, and are independent between levels.

    Attributes
    ----------
    codes : ndarray
        The levels of each row, shape (rows, slots). A grouping factor has one slot. With several
        effects a level, every level from 0 to the last must occur.
    columns : ndarray
        What the effects of those levels multiply, shape (rows, slots, effects).
    names : sequence of str
        The user's names for the lower triangle of the covariance.
    """

    codes: Array
    columns: Array
    names: Sequence[str] = ()

    @property
    def levels(self) -> int:
        return int(self.codes.max()) + 1

    @property
    def size(self) -> int:
        return self.columns.shape[2]

    def take(self, rows: Array) -> Effects:
        """The same effects on some of the rows."""
        codes = self.codes[rows]
        renumbered = np.cumsum(np.bincount(codes.ravel()) > 0) - 1
        return Effects(renumbered[codes], self.columns[rows], self.names)


class Tiles(NamedTuple):
    """Dense parts of a sparse matrix, padded to one shape with zeros that belong to effect 0.

    Attributes
    ----------
    rows, columns : ndarray
        Each tile's effects, shape (tiles, height) and (tiles, width).
    cells : slice
        The place of the tiles in a vector of cells.
    """

    rows: Array
    columns: Array
    cells: slice

    def of(self, cells: Array) -> Array:
        """A view of a batch of `cells`, shape (batch, tiles, height, width)."""
        return cells[:, self.cells].reshape(len(cells), *self.rows.shape, -1)


class Products(NamedTuple):
    """A batch of symmetric matrices with the pattern of ``Z'WZ``.

    Attributes
    ----------
    first : ndarray
        The first factor's part, shape (batch, effects, effects, levels).
    links, blocks : ndarray
        The cells of the design's tiles of those names, shape (batch, cells).
    """

    first: Array
    links: Array
    blocks: Array


class RowMatrix:
    """A sparse matrix with the same number of entries in each row, applied along the last axis."""

    def __init__(self, index: Array, values: Array, width: int) -> None:
        starts = np.arange(len(index) + 1) * (index.size // len(index))
        entries = values.ravel(), index.ravel(), starts
        self._transposed = sparse.csc_array(entries, (width, len(index)))

    @cached_property
    def matrix(self) -> Any:
        return self._transposed.T

    @classmethod
    def adding(cls, codes: Array, count: int) -> RowMatrix:
        """The matrix whose `from_rows` adds up the rows of each of `count` codes."""
        return cls(codes, np.ones(len(codes)), count)

    def to_rows(self, values: Array) -> Array:
        """The product with the matrix."""
        return self._apply(self.matrix, values)

    def from_rows(self, values: Array) -> Array:
        """The product with its transpose."""
        return self._apply(self._transposed, values)

    @staticmethod
    def _apply(matrix: Any, values: Array) -> Array:
        product = matrix @ values.reshape(-1, values.shape[-1]).T
        return np.ascontiguousarray(product.T).reshape(*values.shape[:-1], len(product))


class RandomDesign:
    """The design of some `Effects`, whose covariances are ``L L'`` for triangular roots L.

    A vector of roots holds the lower triangle of each L, row by row. A vector of effects has a
    part for the first factor and one for each other term. Each part runs effect by effect.

    Attributes
    ----------
    matrix : RowMatrix
        Z.
    places : list of ndarray
        For each term, the place of each effect in a vector of effects, shape (levels, effects).
    parts : list of (slice, ndarray)
        Each part's place, and for each entry of its L the number of its root, from 1. 0 is zero.
    blocks, links : list of Tiles
        The rows of a link are whole levels of the first factor.
    pairs : list of ndarray
        For each of the `links`, the cell among the `blocks` of each pair of its columns.
    bands : ndarray
        The numbers of the roots on the diagonals of the others' L: ``bands[d, j]`` is that of
        the entry which lies d places below effect j within its block.
    groups : ndarray
        For each row, its set of rows that share no effect with any other set.
    """

    def __init__(self, terms: Sequence[Effects], n: int) -> None:
        self.terms, self.n, self.root_count = terms, n, 0
        roots = [self._number_roots(term.size) for term in terms]
        leading = _leading_terms(terms)
        others = [number for number in range(len(terms)) if number not in leading]
        if leading:
            columns = np.concatenate([terms[number].columns for number in leading], axis=2)
            first = Effects(terms[leading[0]].codes, columns)
            first_roots = block_diagonal(*(roots[number] for number in leading)).astype(int)
        else:  # no term is a grouping factor, so effects that multiply zero stand in for one
            codes = terms[0].codes[:, :1] if terms else np.zeros((n, 1), dtype=int)
            first, first_roots = Effects(codes, np.zeros((n, 1, 1))), np.zeros((1, 1), dtype=int)
        self.codes, self.levels, self.size = first.codes[:, 0], first.levels, first.size
        self.split, self.groups = self.size * self.levels, self.codes

        self.parts, self.width, grids, index, values = [], 0, [], [], []
        for term, own in [(first, first_roots), *((terms[i], roots[i]) for i in others)]:
            start, self.width = self.width, self.width + term.size * term.levels
            self.parts.append((slice(start, self.width), own))
            grids.append(np.arange(start, self.width).reshape(term.size, -1).T)
            index.append(grids[-1][term.codes].reshape(n, -1))
            values.append(term.columns.reshape(n, -1))
        shared = np.split(grids[0], np.cumsum([terms[i].size for i in leading]), axis=1)[:-1]
        places = dict(zip(leading + others, shared + grids[1:], strict=True))
        self.places = [places[number] for number in range(len(terms))]
        self._index, self._values = np.hstack(index), np.hstack(values)
        self.matrix = RowMatrix(self._index, self._values, self.width)

        self.blocks: list[Tiles] = []
        self.links: list[Tiles] = []
        self.pairs: list[Array] = []
        cells = self.split * np.arange(self.size)[:, None] + index[0][:, None]
        self._first_cells, self._link_cells, self._block_cells = self.size * self.split, 0, 0
        if others:
            link_cells = self._place_others(grids)
            cells = np.concatenate([cells, self._first_cells + link_cells], axis=2)
        products = values[0][:, :, None] * self._values[:, None]
        self._with_first = RowMatrix(cells, products, self._first_cells + self._link_cells)

    def take(self, rows: Array) -> RandomDesign:
        """The design of some of the rows."""
        return RandomDesign([term.take(rows) for term in self.terms], len(rows))

    @cached_property
    def cells(self) -> int:
        """How many numbers a factorisation holds."""
        pairs = sum(pairs.size for pairs in self.pairs)
        return self._first_cells + self._link_cells + self._block_cells + pairs

    def cross_products(self, weights: Array) -> Products:
        """``Z'WZ`` for each row of `weights`."""
        cells, blocks = self._with_first.from_rows(weights), weights[:, :0]
        if len(weights) == 1 and self._index.shape[1] - self.size > MAX_PAIRED_SLOTS:
            others, blocks = self.matrix.matrix[:, self.split :], np.zeros((1, self._block_cells))
            product = (others.T @ others.multiply(weights.T)).tocoo()
            rows, columns = self.split + product.row, self.split + product.col
            blocks[0, self._row_cell[rows] + self._column[columns]] = product.data
        elif self.blocks:
            blocks = self._among_others.from_rows(weights)
        first = cells[:, : self._first_cells].reshape(len(cells), self.size, self.size, -1)
        return Products(first, cells[:, self._first_cells :], blocks)

    def quadratic_forms(self, matrix: Products) -> Array:
        """``z' C z`` for each row z of the design, where C is the `matrix`."""
        cells = np.hstack([matrix.first.reshape(len(matrix.first), -1), 2 * matrix.links])
        forms = self._with_first.to_rows(cells)
        return forms + self._among_others.to_rows(matrix.blocks) if self.blocks else forms

    def diagonal(self, weights: Array) -> Array:
        """The diagonal of ``Z'WZ`` for one vector of `weights`, if no row has an effect twice."""
        squares = self._values**2 * weights[:, None]
        return np.bincount(self._index.ravel(), squares.ravel(), self.width)

    @cached_property
    def effect_groups(self) -> Array:
        """The one of `groups` to which each effect belongs."""
        groups = np.zeros(self.width, dtype=int)
        groups[self._index] = self.groups[:, None]
        return groups

    @cached_property
    def _among_others(self) -> RowMatrix:
        index, values = self._index[:, self.size :], self._values[:, self.size :]
        _require_memory(index.size * index.shape[1])
        products = values[:, :, None] * values[:, None]
        return RowMatrix(self._block_cells_of(index), products, self._block_cells)

    def _block_cells_of(self, effects: Array) -> Array:
        """For each row of `effects`, the cell of each pair of them."""
        return self._row_cell[effects][:, :, None] + self._column[effects][:, None]

    def _number_roots(self, size: int) -> Array:
        numbers, count = np.zeros((size, size), dtype=int), size * (size + 1) // 2
        numbers[lower(size)] = self.root_count + 1 + np.arange(count)
        self.root_count += count
        return numbers

    def _place_others(self, grids: list[Array]) -> Array:
        """Lay out the blocks and links. Give the cells of each row's links.

        Within a tile, effects run level by level, so that L has only a few diagonals there.
        """
        order = np.concatenate([grid.ravel() for grid in grids]).argsort()
        self.bands = np.zeros((max(grid.shape[1] for grid in grids[1:]), self.width), dtype=int)
        for grid, (_, roots) in zip(grids[1:], self.parts[1:], strict=True):
            for offset in range(len(roots)):
                self.bands[offset, grid[:, : len(roots) - offset]] = roots.diagonal(-offset)

        keys = self.codes[:, None] * self.width + self._index[:, self.size :]
        keys, link_of_slot = np.unique(keys, return_inverse=True)
        level, effect = np.divmod(keys, self.width)
        graph = sparse.csr_array((np.ones(len(keys)), (level, effect)), (self.width,) * 2)
        component = connected_components(graph, directed=False)[1]
        others, level_block = np.arange(self.split, self.width), component[: self.levels]
        self.groups, sizes = level_block[self.codes], np.bincount(component[others])
        if sizes.max() > MAX_BLOCK:
            raise ICError(
                f"Beside the largest grouping factor, {sizes.max():,} random effects are crossed "
                f"or share one group, and the limit is {MAX_BLOCK:,}. Drop a random slope or a "
                "crossed factor, or merge its rare levels."
            )
        self.blocks, cells, column = _lay_out(component[others], others, others, order)
        self._row_cell, self._column = np.zeros((2, self.width), dtype=int)
        self._row_cell[others], self._column[others] = cells - column, column

        tile = _tile_of_levels(level_block, np.bincount(level), sizes, self.size)[level]
        tile, effect = tile.repeat(self.size), effect.repeat(self.size)
        self.links, cells, _ = _lay_out(tile, grids[0][level].ravel(), effect, order)
        self.pairs = [self._block_cells_of(links.columns) for links in self.links]
        self._link_cells, self._block_cells = self.links[-1].cells.stop, self.blocks[-1].cells.stop
        return cells.reshape(-1, self.size)[link_of_slot.reshape(self.n, -1)].swapaxes(1, 2)


def _leading_terms(terms: Sequence[Effects]) -> list[int]:
    """The terms of the grouping factor that has the most effects."""
    factors = [
        [number for number, other in enumerate(terms) if np.array_equal(other.codes, term.codes)]
        for term in terms
        if term.codes.shape[1] == 1
    ]
    return max(
        factors, key=lambda own: terms[own[0]].levels * sum(terms[i].size for i in own), default=[]
    )


def _tile_of_levels(block: Array, links: Array, block_sizes: Array, size: int) -> Array:
    """Give each first level a tile of its own, or one for its whole `block` if that is cheaper."""
    heights = size * np.bincount(block)
    widths = block_sizes[: len(heights)].astype(float)
    cost_together = heights * widths * (1 + widths / 100) + widths**2
    is_shared = (cost_together < np.bincount(block, links**2 + 5.0))[block]
    return np.where(is_shared, block, len(heights) + np.arange(len(block)))


def _lay_out(
    tile: Array, rows: Array, columns: Array, order: Array
) -> tuple[list[Tiles], Array, Array]:
    """Cover some entries of a matrix with tiles, each given its `tile`, in the effects' `order`.

    Returns the tiles, and each entry's cell and its column within its tile.
    """
    (row, heights), (column, widths) = _ranks(tile, order[rows]), _ranks(tile, order[columns])
    _require_memory(int(widths @ np.maximum(widths, heights)))
    stacks, cells, stop = [], np.empty(len(tile), dtype=int), 0
    shapes = _shape_classes(heights, widths)
    for shape in np.unique(shapes[tile]):
        members = (shapes == shape) & (widths > 0)
        own, count = np.flatnonzero(members[tile]), int(members.sum())
        number = (np.cumsum(members) - 1)[tile[own]]
        high, wide = int(heights[members].max()), int(widths[members].max())
        start, stop = stop, stop + count * high * wide
        tiles = Tiles(
            np.zeros((count, high), int), np.zeros((count, wide), int), slice(start, stop)
        )
        tiles.rows[number, row[own]], tiles.columns[number, column[own]] = rows[own], columns[own]
        cells[own] = start + (number * high + row[own]) * wide + column[own]
        stacks.append(tiles)
    return stacks, cells, column


def _ranks(owner: Array, items: Array) -> tuple[Array, Array]:
    """Each item's rank among the distinct ones of its owner, and how many each owner has."""
    base = items.max() + 1
    keys, place = np.unique(owner * base + items, return_inverse=True)
    counts = np.bincount(keys // base)
    return place - (np.cumsum(counts) - counts)[owner], counts


def _shape_classes(heights: Array, widths: Array) -> Array:
    """Sort matrices into classes that can be padded to one shape with little waste."""
    padded = np.count_nonzero(widths) * widths.max() * (widths.max() + heights.max())
    if padded <= 1.3 * (widths @ (widths + heights)) + 2048:
        return np.zeros(len(widths))
    return np.ceil(2 * np.log(heights.clip(1))) * 100 + np.ceil(5 * np.log(widths.clip(1)))


def _require_memory(cells: int) -> None:
    if cells > MAX_CELLS:
        raise ICError(
            f"The equations of these random effects need {cells:,} numbers, and the limit is "
            f"{MAX_CELLS:,}. Drop a random slope or a crossed factor, or merge its rare levels."
        )
