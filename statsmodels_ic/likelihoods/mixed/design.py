"""The sparse design Z of the random effects, ordered so that its equations solve quickly.

The grouping factor with the most effects comes first, and its part of ``Z'WZ`` is block-diagonal.
The other effects fall into sets that share no row, directly or through the first factor. Each set
has one dense block: many small ones if the factors are nested, and one large one if crossed.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from ...errors import ICError
from ...numerics import Array

MAX_BLOCK = 5000
"""The most effects in one dense block."""
MAX_CELLS = 100_000_000
"""The most numbers that the dense blocks, or their links to the first factor, may take."""
MAX_PAIRED_SLOTS = 8
"""With more effects than this in a row, a sparse product beats listing each row's pairs."""


class Effects(NamedTuple):
    """Random effects that have one covariance matrix, and are independent between levels.

    Attributes
    ----------
    codes : ndarray
        The levels of each row, shape (rows, slots). A grouping factor has one slot. With several
        effects a level, every level from 0 to the last must occur.
    columns : ndarray
        What the effects of those levels multiply, shape (rows, slots, effects).
    """

    codes: Array
    columns: Array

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
        return Effects(renumbered[codes], self.columns[rows])


class BlockStack(NamedTuple):
    """Dense blocks of one padded size: the places of their `effects` and of their `cells`."""

    blocks: int
    size: int
    effects: slice
    cells: slice


class Links(NamedTuple):
    """Dense tiles of one padded shape, in the part of ``Z'WZ`` that joins first and other effects.

    Attributes
    ----------
    levels : ndarray
        Each tile's levels of the first factor, shape (tiles, levels).
    rows : ndarray
        The effects of those levels.
    effects : ndarray
        Each tile's other effects, shape (tiles, effects).
    pairs : ndarray
        The cell of each pair of those in the dense blocks.
    cells : slice
        The place of the tiles among the cross-products.
    """

    levels: Array
    rows: Array
    effects: Array
    pairs: Array
    cells: slice


class CrossProducts(NamedTuple):
    """``Z'WZ``, with a leading axis over weights.

    Attributes
    ----------
    first : ndarray
        Shape (batch, effects, effects, levels).
    links : list of ndarray
        For each `Links`, shape (batch, tiles, rows, effects).
    blocks : ndarray
        The cells of all dense blocks.
    """

    first: Array
    links: list[Array]
    blocks: Array


class RowMatrix:
    """A sparse matrix with the same number of entries in each row, applied along the last axis."""

    def __init__(self, index: Array, values: Array, width: int) -> None:
        starts = np.arange(len(index) + 1) * (index.size // len(index))
        self.matrix = sparse.csr_array((values.ravel(), index.ravel(), starts), (len(index), width))
        self._transposed = self.matrix.T

    def to_rows(self, values: Array) -> Array:
        """The product with the matrix."""
        return self._apply(self.matrix, values)

    def from_rows(self, values: Array) -> Array:
        """The product with its transpose."""
        return self._apply(self._transposed, values)

    def squared_from_rows(self, weights: Array) -> Array:
        """The diagonal of ``M' diag(weights) M``, if no row names a column twice."""
        matrix = self.matrix
        squares = matrix.data.reshape(len(weights), -1) ** 2 * weights[:, None]
        return np.bincount(matrix.indices, squares.ravel(), matrix.shape[1])

    @staticmethod
    def _apply(matrix: Any, values: Array) -> Array:
        product = matrix @ values.reshape(-1, values.shape[-1]).T
        return np.ascontiguousarray(product.T).reshape(*values.shape[:-1], len(product))


class RandomDesign:
    """The design of some `Effects`, whose covariances are ``L L'`` for triangular roots L.

    A vector of roots holds the lower triangle of each L, row by row. A vector of effects holds
    those of the first factor, effect by effect, and then the others in the order of `stacks`.
    Padding adds effects that no row has.

    Attributes
    ----------
    matrix : RowMatrix
        Z.
    first_roots : ndarray
        The place among the roots of each entry of the first factor's L. One past the last is zero.
    other_roots : ndarray
        Likewise for the diagonals of the others' L: ``other_roots[d, j]`` is entry ``(j + d, j)``.
    places : list of ndarray
        For each term, the place of each effect in a vector of effects, shape (levels, effects).
    groups : ndarray
        For each row, its set of rows that share no effect with any other set.
    """

    def __init__(self, terms: Sequence[Effects], n: int) -> None:
        self.terms, self.n = terms, n
        sizes = [term.size for term in terms]
        self._starts = np.cumsum([0, *(size * (size + 1) // 2 for size in sizes)])
        self.root_count = int(self._starts[-1])
        self.places: list[Array] = [np.empty(0)] * len(terms)
        leading = _leading_terms(terms)
        others = [number for number in range(len(terms)) if number not in leading]

        self.codes = terms[(leading or [0])[0]].codes[:, 0] if terms else np.zeros(n, dtype=int)
        self.levels = int(self.codes.max()) + 1 + bool(others)  # the last pads the tiles
        columns = [terms[number].columns[:, 0] for number in leading] or [np.zeros((self.n, 1))]
        self.columns = np.concatenate(columns, axis=1)
        self.size = self.columns.shape[1]
        self.split = self.size * self.levels
        self.first_roots = np.full((self.size,) * 2, self.root_count)
        index, start = np.arange(self.split).reshape(self.size, -1).T, 0
        for number in leading:
            own = slice(start, start := start + sizes[number])
            self.first_roots[own, own] = self._root_places(number)
            self.places[number] = index[: terms[number].levels, own]

        self.stacks: list[BlockStack] = []
        self.links: list[Links] = []
        self.other_roots = np.empty((1, 0), dtype=int)
        self.groups, self.block_cells, self._cells = self.codes, 0, self.size * self.split
        self._index, self._values = np.empty((self.n, 0), dtype=int), np.empty((self.n, 0))
        link_cells = np.empty((self.n, self.size, 0), dtype=int)
        if others:
            link_cells = self._place_links(self._place_others(others))
        self.width = self.split + self.other_roots.shape[1]

        index, values = index[self.codes], np.hstack([self.columns, self._values])
        self.matrix = RowMatrix(np.hstack([index, self.split + self._index]), values, self.width)
        first_cells = index[:, None] + self.split * np.arange(self.size)[:, None]
        self._products = RowMatrix(
            np.concatenate([first_cells, link_cells], axis=2),
            self.columns[:, :, None] * values[:, None],
            self._cells,
        )
        unit = np.eye(self.root_count + 1)[:, :-1]
        self._to_roots = unit[self.first_roots.ravel()], unit[self.other_roots.ravel()]

    def take(self, rows: Array) -> RandomDesign:
        """The design of some of the rows."""
        return RandomDesign([term.take(rows) for term in self.terms], len(rows))

    @property
    def cells(self) -> int:
        """How many numbers a factorisation holds."""
        return self._cells + self.block_cells + sum(links.pairs.size for links in self.links)

    def cross_products(self, weights: Array) -> CrossProducts:
        """``Z'WZ`` for each row of `weights`."""
        count, cells = len(weights), self._products.from_rows(weights)
        first = cells[:, : self.size * self.split].reshape(count, self.size, self.size, -1)
        links = [cells[:, each.cells].reshape(count, *each.rows.shape, -1) for each in self.links]
        if not self.stacks:
            return CrossProducts(first, links, np.empty((count, 0)))
        if count > 1 or self._index.shape[1] <= MAX_PAIRED_SLOTS:
            return CrossProducts(first, links, self._other_products.from_rows(weights))
        others, blocks = self.matrix.matrix[:, self.split :], np.zeros((1, self.block_cells))
        product = (others.T @ others.multiply(weights.T)).tocoo()
        blocks[0, self._row_cell[product.row] + self._column[product.col]] = product.data
        return CrossProducts(first, links, blocks)

    def quadratic_forms(self, matrix: CrossProducts) -> Array:
        """``z' C z`` for each row, where C is given by its cells in the places of ``Z'WZ``."""
        parts = [matrix.first, *(2 * links for links in matrix.links)]
        forms = self._products.to_rows(np.hstack([part.reshape(len(part), -1) for part in parts]))
        return forms + self._other_products.to_rows(matrix.blocks) if self.stacks else forms

    def by_root(self, first: Array, others: Array) -> Array:
        """Add up derivatives in the entries of `first_roots` and `other_roots`, root by root."""
        total = first.reshape(len(first), -1) @ self._to_roots[0]
        return total + others.reshape(len(first), -1) @ self._to_roots[1] if self.stacks else total

    @cached_property
    def effect_groups(self) -> Array:
        """The one of `groups` to which each effect belongs; the first for one that no row has."""
        matrix, groups = self.matrix.matrix, np.zeros(self.width, dtype=int)
        groups[matrix.indices] = np.repeat(self.groups, np.diff(matrix.indptr))
        return groups

    @cached_property
    def _other_products(self) -> RowMatrix:
        index, values = self._index, self._values
        _require_memory(index.size * index.shape[1])
        cells = self._row_cell[index][:, :, None] + self._column[index][:, None]
        return RowMatrix(cells, values[:, :, None] * values[:, None], self.block_cells)

    def _root_places(self, number: int) -> Array:
        row, column = np.indices((self.terms[number].size,) * 2)
        places = self._starts[number] + row * (row + 1) // 2 + column
        return np.where(column <= row, places, self.root_count)

    def _place_others(self, numbers: list[int]) -> Array:
        """Sort the other effects into dense blocks. Return the block of each first level."""
        count, indices, terms = 0, [], [self.terms[number] for number in numbers]
        for number, term in zip(numbers, terms, strict=True):
            own = np.arange(count, count := count + term.levels * term.size)
            self.places[number] = own.reshape(-1, term.size)
            indices.append(self.places[number][term.codes].reshape(self.n, -1))
        index, nodes = np.hstack(indices), count + self.levels - 1
        edges = (np.repeat(count + self.codes, index.shape[1]), index.ravel())
        graph = sparse.csr_array((np.ones(index.size), edges), (nodes, nodes))
        block, level_block = np.split(connected_components(graph, directed=False)[1], [count])
        self.groups = np.unique(level_block, return_inverse=True)[1][self.codes]

        sizes = np.bincount(block)
        if sizes.max() > MAX_BLOCK:
            raise ICError(
                f"Beside the largest grouping factor, {sizes.max():,} random effects are crossed "
                f"or share one group, and the limit is {MAX_BLOCK:,}. Drop a random slope or a "
                "crossed factor, or merge its rare levels."
            )
        first_effect, first_cell, padded = np.empty((3, len(sizes)), dtype=int)
        width = 0
        for members in _similar_shapes(sizes, sizes):
            size, order = int(sizes[members].max()), np.arange(len(members))
            first_effect[members], padded[members] = width + size * order, size
            first_cell[members] = self.block_cells + size**2 * order
            effects = slice(width, width := width + size * len(members))
            cells = slice(self.block_cells, self.block_cells + size**2 * len(members))
            self.stacks.append(BlockStack(len(members), size, effects, cells))
            self.block_cells = cells.stop
        _require_memory(self.block_cells)

        rank = _rank_within(block)
        place = first_effect[block] + rank
        self._row_cell, self._column = np.zeros((2, width), dtype=int)
        self._row_cell[place], self._column[place] = first_cell[block] + rank * padded[block], rank
        self._index = place[index]
        self._values = np.hstack([term.columns.reshape(self.n, -1) for term in terms])
        self.other_roots = np.full((max(term.size for term in terms), width), self.root_count)
        for number, term in zip(numbers, terms, strict=True):
            own, roots = place[self.places[number]], self._root_places(number)
            for offset in range(term.size):
                self.other_roots[offset, own[:, : term.size - offset]] = roots.diagonal(-offset)
            self.places[number] = self.split + own
        self._block_sizes = sizes
        return level_block

    def _place_links(self, block: Array) -> Array:
        """Cover the links with tiles: one a level, or one a block where that is cheaper.

        Returns the cell of each row's product of a first and another effect.
        """
        width, sizes = self.other_roots.shape[1], self._block_sizes.astype(float)
        linked, which = np.unique(self.codes[:, None] * width + self._index, return_inverse=True)
        level, effect = np.divmod(linked, width)
        apart = np.bincount(block, np.bincount(level) ** 2 + 5.0, len(sizes))
        height = self.size * np.bincount(block, minlength=len(sizes))
        together = height * sizes * (1 + sizes / 100) + sizes**2 < apart
        owner = np.where(together[block], block, len(sizes) + np.arange(len(block)))
        tile = np.unique(owner, return_inverse=True)[1]
        linked, merged = np.unique(tile[level] * width + effect, return_inverse=True)
        column_tile, effect = np.divmod(linked, width)
        row, column = _rank_within(tile), _rank_within(column_tile)
        heights, widths = np.bincount(tile), np.bincount(column_tile)
        _require_memory(int(widths @ (widths + self.size * heights)))

        first_cell, row_step, effect_step, number = np.empty((4, len(heights)), dtype=int)
        for members in _similar_shapes(heights, widths):
            count, high, wide = len(members), heights[members].max(), widths[members].max()
            number[:], number[members] = -1, np.arange(count)
            levels, effects = np.full((count, high), self.levels - 1), np.zeros((count, wide), int)
            own = np.flatnonzero(number[tile] >= 0)
            levels[number[tile[own]], row[own]] = own
            own = np.flatnonzero(number[column_tile] >= 0)
            effects[number[column_tile[own]], column[own]] = effect[own]
            effects = np.where(np.arange(wide) < widths[members, None], effects, effects[:, :1])
            rows = (self.levels * np.arange(self.size)[:, None] + levels[:, None]).reshape(
                count, -1
            )
            pairs = self._row_cell[effects][:, :, None] + self._column[effects][:, None]
            cells = slice(self._cells, self._cells + int(rows.size * wide))
            self.links.append(Links(levels, rows, effects, pairs, cells))
            first_cell[members] = cells.start + self.size * high * wide * np.arange(count)
            row_step[members], effect_step[members], self._cells = wide, high * wide, cells.stop
        start = (first_cell[tile] + row * row_step[tile])[self.codes, None]
        start = start + effect_step[tile][self.codes, None] * np.arange(self.size)
        return start[:, :, None] + column[merged][which].reshape(self.n, 1, -1)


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


def _rank_within(owner: Array) -> Array:
    """For each item, how many earlier ones have the same owner."""
    order, counts = np.argsort(owner, kind="stable"), np.bincount(owner)
    rank = np.empty(len(owner), dtype=int)
    rank[order] = np.arange(len(owner)) - np.repeat(np.cumsum(counts) - counts, counts)
    return rank


def _similar_shapes(heights: Array, widths: Array) -> list[Array]:
    """Sort matrices into sets that can be padded to one shape with little waste."""
    padded = len(widths) * widths.max() * (widths.max() + heights.max())
    if padded <= 1.3 * (widths @ (widths + heights)) + 2048:
        return [np.arange(len(widths))]
    keys = np.ceil(2 * np.log(heights)) * 100 + np.ceil(5 * np.log(widths))
    return [np.flatnonzero(keys == key) for key in np.unique(keys)]


def _require_memory(cells: int) -> None:
    if cells > MAX_CELLS:
        raise ICError(
            f"The equations of these random effects need {cells:,} numbers, and the limit is "
            f"{MAX_CELLS:,}. Drop a random slope or a crossed factor, or merge its rare levels."
        )
