"""The penalised equations ``H = I + L'Z'WZL`` of standard normal effects, for a batch of L.

The first factor is eliminated level by level, which leaves the dense blocks of a Schur complement.
Vectors of effects have the shape (batch, right-hand sides, effects).
"""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from ...numerics import Array
from .design import Products, RandomDesign, Tiles

SMALL_BLOCK = 12
"""Up to this size, elimination on a whole stack beats LAPACK on one matrix at a time."""


class Roots:
    """The block-diagonal matrix L, for each row of `roots`."""

    def __init__(self, design: RandomDesign, roots: Array) -> None:
        self.design, self.numbered = design, np.zeros((len(roots), design.root_count + 1))
        self.numbered[:, 1:] = roots
        self.factors = [self.numbered[:, numbers] for _, numbers in design.parts]

    def times(self, effects: Array, transposed: bool = False) -> Array:
        """``L u``, or ``L' u``."""
        parts = []
        for factor, own in zip(self.factors, _by_part(self.design, effects), strict=True):
            product = _times(factor.swapaxes(1, 2) if transposed else factor, own)
            parts.append(_joined(product))
        return np.concatenate(parts, axis=2) if len(parts) > 1 else parts[0]

    def slopes(self, left: Array, right: Array) -> Array:
        """The gradient of ``left' L right`` in the roots, summed over the right-hand sides."""
        design, slopes = self.design, np.empty(self.numbered.shape)
        sides = zip(_by_part(design, left), _by_part(design, right), strict=True)
        for (_, numbers), pair in zip(design.parts, sides, strict=True):
            slopes[:, numbers] = np.einsum("brig,brjg->bij", *pair)
        return slopes[:, 1:]


class Equations:
    """H, factorised. Where it is not positive definite, all that follows from it is NaN.

    Attributes
    ----------
    log_pivots : ndarray
        The share of each effect in `log_det`.
    log_det : ndarray
        One for each member of the batch.
    """

    def __init__(self, roots: Roots, products: Products) -> None:
        self.roots, self.products, self.design = roots, products, roots.design
        design, transposed = self.design, roots.factors[0].swapaxes(1, 2)
        self._inverse = _times(transposed, _times(transposed, products.first).swapaxes(1, 2))
        self._inverse += np.eye(design.size)[:, :, None]
        self.log_pivots = np.empty((len(transposed), design.width))
        first_pivots = invert_each(self._inverse)
        if design.blocks:
            self._invert_schur()
        self.log_pivots[:, : design.split] = first_pivots.reshape(len(transposed), -1)
        self.log_det = self.log_pivots.sum(axis=1)

    def solve(self, right: Array) -> Array:
        """``inv(H) @ right``."""
        design, roots, split = self.design, self.roots, self.design.split
        first = _each(self._inverse, _by_part(design, right)[0])
        if not design.blocks:
            return _joined(first)
        links = [tiles.of(self.products.links) for tiles in design.links]
        pull = _apply(design, design.links, links, _joined(_times(roots.factors[0], first)))
        solution = _apply(design, design.blocks, self._inverses, right - roots.times(pull, True))
        pull = _apply(design, design.links, links, roots.times(solution), to_rows=True)
        first = first - _each(self._inverse_root, _by_part(design, pull)[0])
        solution[..., :split] = _joined(first)
        return solution

    def log_det_slopes(self) -> Array:
        """The gradient of `log_det` in the roots."""
        design, weights = self.design, self.products.first
        slopes = np.zeros(self.roots.numbered.shape)
        if design.blocks:
            shared = self._through_others[0]
            weights = weights + _each(shared, _each(self._first_cov, weights)) - shared
            for tiles, half, inverse in zip(
                design.blocks, self._halves, self._inverses, strict=True
            ):
                for offset, band in enumerate(design.bands[: half.shape[2], tiles.rows]):
                    stop = half.shape[2] - offset  # a diagonal of S L inverse
                    own = np.einsum("bcjk,bcjk->bcj", half[:, :, offset:], inverse[:, :, :stop])
                    _add_at(slopes, band[:, :stop], own)
        slopes[:, design.parts[0][1]] = np.einsum("bikg,bjkg->bij", weights, self._inverse_root)
        return 2 * slopes[:, 1:]

    def variances(self) -> Array:
        """For each row, the conditional variance ``z' L inv(H) L' z`` of its effects."""
        design, first = self.design, self._first_cov
        links = others = self.log_pivots[:, :0]
        if design.blocks:
            shared, halves, others = self._through_others
            links = -_cells(list(map(self._first_cov_times, design.links, halves)))
            first = first + _each(first, _each(shared, first))
        return design.quadratic_forms(Products(first, links, others))

    def _invert_schur(self) -> None:
        """Invert each block ``I + L'SL`` of the Schur complement S, and keep ``S L``."""
        design, (_, links, blocks) = self.design, self.products
        schur = np.repeat(blocks, len(self._inverse) // len(blocks), axis=0)
        for tiles, pairs in zip(design.links, design.pairs, strict=True):
            own = tiles.of(links)
            _add_at(schur, pairs, own.swapaxes(2, 3) @ -self._first_cov_times(tiles, own))
        self._halves, self._inverses = [], []
        for tiles in design.blocks:
            self._halves.append(self._banded(tiles, tiles.of(schur), True))
            matrices = self._banded(tiles, self._halves[-1].swapaxes(2, 3), True).swapaxes(2, 3)
            np.einsum("bcii->bci", matrices)[...] += 1.0
            inverse, self.log_pivots[:, tiles.rows] = _invert_blocks(matrices)
            self._inverses.append(inverse)

    def _banded(self, tiles: Tiles, values: Array, transposed: bool = False) -> Array:
        """The L of some blocks, or its transpose, times the last axis of their `values`."""
        bands = self.roots.numbered[:, self.design.bands[:, tiles.rows[:, None]]]
        product = bands[:, 0] * values
        for offset in range(1, bands.shape[1]):
            band = bands[:, offset, ..., :-offset]
            if transposed:
                product[..., :-offset] += band * values[..., offset:]
            else:
                product[..., offset:] += band * values[..., :-offset]
        return product

    @cached_property
    def _inverse_root(self) -> Array:
        """The inverse of each first level's block, times L'."""
        return _times(self.roots.factors[0], self._inverse)

    @cached_property
    def _first_cov(self) -> Array:
        """The covariance of each first level's effects, given the data and the other effects."""
        return _times(self.roots.factors[0], self._inverse_root.swapaxes(1, 2))

    def _first_cov_times(self, tiles: Tiles, values: Array) -> Array:
        size = self.design.size
        cov = self._first_cov.take(tiles.rows[:, ::size], axis=3)
        product = np.einsum("bijtr,btrjk->btrik", cov, _by_level(values, size))
        return product.reshape(len(cov), *values.shape[1:])

    @cached_property
    def _through_others(self) -> tuple[Array, list[Array], Array]:
        """``M C M'`` by level, ``M C`` by tile, and C: for links M and the others' covariance C."""
        design, size = self.design, self.design.size
        covs = [
            self._banded(tiles, self._banded(tiles, inverse).swapaxes(2, 3)).swapaxes(2, 3)
            for tiles, inverse in zip(design.blocks, self._inverses, strict=True)
        ]
        cov, shared, halves = _cells(covs), np.zeros(self._inverse.shape), []
        for tiles, pairs in zip(design.links, design.pairs, strict=True):
            own = tiles.of(self.products.links)
            halves.append(own @ cov.take(pairs, axis=1))
            both = _by_level(halves[-1], size), _by_level(own, size)
            _add_at(shared, tiles.rows[:, ::size], np.einsum("btrik,btrjk->bijtr", *both))
        return shared, halves, cov


def multiply(design: RandomDesign, products: Products, effects: Array) -> Array:
    """``Z'WZ @ effects``."""
    first = _joined(_each(products.first, _by_part(design, effects)[0]))
    if not design.blocks:
        return first
    links = [tiles.of(products.links) for tiles in design.links]
    blocks = [tiles.of(products.blocks) for tiles in design.blocks]
    product = _apply(design, design.links + design.blocks, links + blocks, effects)
    product[..., : design.split] += first
    return product + _apply(design, design.links, links, effects, to_rows=True)


def invert_each(matrices: Array) -> Array:
    """Invert matrices of shape (batch, size, size, many) in place. Return their log pivots."""
    size, pivots = matrices.shape[1], np.empty(matrices[:, 0].shape)
    for k in range(size):
        pivots[:, k] = matrices[:, k, k]
        inverse = 1 / pivots[:, k, None]
        if size > 1:
            row, column = matrices[:, k] * inverse, matrices[:, :, k].copy()
            matrices -= column[:, :, None] * row[:, None]
            matrices[:, k], matrices[:, :, k] = row, column * -inverse
        matrices[:, k, k] = inverse[:, 0]
    return np.log(pivots, out=pivots)


def _invert_blocks(matrices: Array) -> tuple[Array, Array]:
    """The inverses and log pivots of matrices of shape (batch, blocks, size, size)."""
    count, blocks, size, _ = matrices.shape
    if size <= SMALL_BLOCK and count * blocks > 2 * size:
        stack = np.ascontiguousarray(matrices.transpose(2, 3, 0, 1)).reshape(1, size, size, -1)
        pivots = invert_each(stack)[0].T.reshape(count, blocks, size)
        return np.ascontiguousarray(stack[0].T).reshape(matrices.shape), pivots
    upper, roots = np.ascontiguousarray(matrices), np.empty((count, blocks, size))
    for matrix, root in zip(upper.reshape(-1, size, size), roots.reshape(-1, size), strict=True):
        if lapack.dpotrf(matrix.T, lower=1, overwrite_a=1)[1]:
            matrix[:] = np.nan
        root[:] = matrix.diagonal()
        lapack.dpotri(matrix.T, lower=1, overwrite_c=1)
    inverse = upper + upper.swapaxes(2, 3)
    np.einsum("bcii->bci", inverse)[...] /= 2
    return inverse, 2 * np.log(roots)


def _apply(
    design: RandomDesign, stacks: list[Tiles], values: list[Array], x: Array, to_rows: bool = False
) -> Array:
    """``x @ M`` for the matrix M whose tiles have these `values`; or ``M @ x``, `to_rows`."""
    total = np.zeros((max(len(x), len(values[0])), x.shape[1], design.width))
    for (rows, columns, _), own in zip(stacks, values, strict=True):
        if to_rows:
            rows, columns, own = columns, rows, own.swapaxes(2, 3)
        _add_at(total, columns, (x.take(rows, axis=2).swapaxes(1, 2) @ own).swapaxes(1, 2))
    return total


def _by_part(design: RandomDesign, effects: Array) -> list[Array]:
    """The parts of vectors of effects, each of shape (batch, sides, effects, levels)."""
    return [
        effects[..., own].reshape(
            *effects.shape[:2], len(roots), (own.stop - own.start) // len(roots)
        )
        for own, roots in design.parts
    ]


def _joined(part: Array) -> Array:
    return part.reshape(*part.shape[:2], part.shape[2] * part.shape[3])


def _by_level(tiles: Array, size: int) -> Array:
    return tiles.reshape(*tiles.shape[:2], -1, size, tiles.shape[3])


def _cells(stacks: list[Array]) -> Array:
    flat = [tiles.reshape(len(tiles), -1) for tiles in stacks]
    return np.hstack(flat) if len(flat) > 1 else flat[0]


def _times(matrix: Array, part: Array) -> Array:
    """One `matrix` a member of the batch, times the effects of each level."""
    return matrix[:, None] * part if matrix.shape[1] == 1 else matrix[:, None] @ part


def _each(matrices: Array, part: Array) -> Array:
    """Each level's own matrix, times its effects."""
    if matrices.shape[1] == 1:
        return matrices * part
    return np.einsum("bijg,brjg->brig", matrices, part)


def _add_at(total: Array, index: Array, values: Array) -> None:
    """Add `values` to the entries `index` of the last axis of `total`, which may repeat."""
    index = index.ravel()
    if total.size != total.shape[-1]:
        index = (np.arange(0, total.size, total.shape[-1])[:, None] + index).ravel()
    np.add.at(total.reshape(-1), index, values.ravel())
