"""The penalised equations ``H = I + L'Z'WZL`` of standard normal effects, for a batch of L.

The first factor is eliminated level by level, which leaves the dense blocks of a Schur complement.
Vectors of effects have the shape (batch, right-hand sides, effects).
"""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from ...numerics import Array
from .design import BlockStack, CrossProducts, RandomDesign

SMALL_BLOCK = 12
"""Up to this size, elimination on a whole stack beats LAPACK on one matrix at a time."""


class Roots:
    """The block-diagonal matrix L, for each row of `roots`."""

    def __init__(self, design: RandomDesign, roots: Array) -> None:
        self.design = design
        padded = np.zeros((len(roots), design.root_count + 1))
        padded[:, :-1] = roots
        self.first = padded[:, design.first_roots]
        self.diagonals = padded.take(design.other_roots, axis=1)[:, :, None]

    def times(self, effects: Array, transposed: bool = False) -> Array:
        """``L u``, or ``L' u``."""
        first, others = _split(self.design, effects)
        first = _times(self.first.swapaxes(1, 2) if transposed else self.first, first)
        return _join(first, _banded(self.diagonals, others, transposed))

    def slopes(self, left: Array, right: Array) -> Array:
        """The gradient of ``left' L right`` in the roots, summed over the right-hand sides."""
        (left, left_others), (right, right_others) = (_split(self.design, x) for x in (left, right))
        others = np.zeros((len(left), *self.design.other_roots.shape))
        for offset in range(others.shape[1] if others.size else 0):
            stop = others.shape[2] - offset
            products = left_others[..., offset:] * right_others[..., :stop]
            others[:, offset, :stop] = products.sum(axis=1)
        return self.design.by_root(np.einsum("brig,brjg->bij", left, right), others)


class Equations:
    """H, factorised. Where it is not positive definite, all that follows from it is NaN.

    Attributes
    ----------
    log_det : ndarray
        One for each member of the batch.
    """

    def __init__(self, roots: Roots, products: CrossProducts) -> None:
        self.roots, self.products, self.design = roots, products, roots.design
        design, transposed = self.design, roots.first.swapaxes(1, 2)
        matrix = _times(transposed, _times(transposed, products.first).swapaxes(1, 2))
        for effect in range(design.size):
            matrix[:, effect, effect] += 1.0
        self._log_pivots = invert_each(matrix)
        self._inverse, self.log_det = matrix, self._log_pivots.sum(axis=(1, 2))
        self._blocks: list[_Blocks] = []
        if not design.stacks:
            return
        schur = np.repeat(products.blocks, len(matrix) // len(products.blocks), axis=0)
        for links, tiles in zip(design.links, products.links, strict=True):
            weighted = self._first_cov_times(links.levels, tiles)
            _add_at(schur, links.pairs, tiles.swapaxes(2, 3) @ np.negative(weighted, out=weighted))
        for stack in design.stacks:
            self._blocks.append(blocks := _Blocks(stack, schur, roots.diagonals))
            self.log_det = self.log_det + blocks.log_pivots.sum(axis=1)

    @property
    def log_pivots(self) -> Array:
        """The share of each effect in `log_det`."""
        first = self._log_pivots.reshape(len(self.log_det), -1)
        return np.hstack([first, *(blocks.log_pivots for blocks in self._blocks)])

    def solve(self, right: Array) -> Array:
        """``inv(H) @ right``."""
        design, root, diagonals = self.design, self.roots.first, self.roots.diagonals
        first, others = _split(design, right)
        first = _each(self._inverse, first)
        if not self._blocks:
            return _join(first, others)
        pull = _to_others(design, self.products, _times(root, first))
        others = others - _banded(diagonals, pull, transposed=True)
        for blocks in self._blocks:
            blocks.solve(others)
        pull = _to_first(design, self.products, _banded(diagonals, others))
        return _join(first - _each(self._inverse_root, pull), others)

    def log_det_slopes(self) -> Array:
        """The gradient of `log_det` in the roots."""
        weights = self.products.first
        others = np.zeros((len(self.log_det), *self.design.other_roots.shape))
        if self._blocks:
            shared = self._through_others[0]
            weights = weights + _each(shared, _each(self._first_cov, weights)) - shared
            for blocks in self._blocks:
                blocks.log_det_slopes(others)
        first = np.einsum("bikg,bjkg->bij", weights, self._inverse_root)
        return 2 * self.design.by_root(first, others)

    def variances(self) -> Array:
        """For each row, the conditional variance ``z' L inv(H) L' z`` of its effects."""
        first = self._first_cov
        if not self._blocks:
            return self.design.quadratic_forms(CrossProducts(first, [], np.empty(0)))
        shared, halves, others = self._through_others
        links = [
            -self._first_cov_times(links.levels, half)
            for links, half in zip(self.design.links, halves, strict=True)
        ]
        first = first + _each(first, _each(shared, first))
        return self.design.quadratic_forms(CrossProducts(first, links, others))

    @cached_property
    def _inverse_root(self) -> Array:
        """The inverse of each first level's block, times L'."""
        return _times(self.roots.first, self._inverse)

    @cached_property
    def _first_cov(self) -> Array:
        """The covariance of each first level's effects, given the data and the other effects."""
        return _times(self.roots.first, self._inverse_root.swapaxes(1, 2))

    def _first_cov_times(self, levels: Array, tiles: Array) -> Array:
        cov, shape = self._first_cov.take(levels, axis=3), tiles.shape[1:]
        tiles = tiles.reshape(len(tiles), len(levels), self.design.size, -1, shape[2])
        return np.einsum("bijtr,btjrk->btirk", cov, tiles).reshape(len(cov), *shape)

    @cached_property
    def _through_others(self) -> tuple[Array, list[Array], Array]:
        """``M C M'`` by level, ``M C`` by tile, and C: for links M and the others' covariance C."""
        design, covs = self.design, [blocks.cov() for blocks in self._blocks]
        cov = covs[0] if len(covs) == 1 else np.hstack(covs)
        shared, halves = np.zeros(self._inverse.shape), []
        for links, tiles in zip(design.links, self.products.links, strict=True):
            halves.append(tiles @ cov.take(links.pairs, axis=1))
            shape = (len(links.levels), design.size, -1, tiles.shape[3])
            both = (each.reshape(len(each), *shape) for each in (halves[-1], tiles))
            shared[..., links.levels] = np.einsum("btirk,btjrk->bijtr", *both)
        return shared, halves, cov


class _Blocks:
    """The factorised blocks ``I + L'SL`` of one `BlockStack` of the Schur complement S."""

    def __init__(self, stack: BlockStack, schur: Array, diagonals: Array) -> None:
        count, size, self.stack = len(schur), stack.size, stack
        self.shape = (count, stack.blocks, size, size)
        own = diagonals[:, :size, 0, stack.effects]
        self.diagonals = own.reshape(count, -1, stack.blocks, 1, size)
        self.half = _banded(self.diagonals, schur[:, stack.cells].reshape(self.shape), True)
        matrices = _banded(self.diagonals, self.half.swapaxes(2, 3), True).swapaxes(2, 3)
        matrices = np.ascontiguousarray(matrices).reshape(-1, size, size)
        matrices.reshape(len(matrices), -1)[:, :: size + 1] += 1.0
        self._factors: Array | None = None
        if size <= SMALL_BLOCK and len(matrices) > 2 * size:
            inverse = np.ascontiguousarray(matrices.transpose(1, 2, 0))[None]
            self.log_pivots = invert_each(inverse)[0].T.reshape(count, -1)
            self._inverse = np.ascontiguousarray(inverse[0].transpose(2, 0, 1)).reshape(self.shape)
            return
        for matrix in matrices:
            if lapack.dpotrf(matrix.T, lower=1, overwrite_a=1)[1]:
                matrix[:] = np.nan
        self._factors = matrices
        self.log_pivots = 2 * np.log(matrices.diagonal(0, 1, 2)).reshape(count, -1)

    def solve(self, effects: Array) -> None:
        """Solve for this stack's part of `effects`, in place."""
        own = effects[:, :, self.stack.effects]
        right = own.reshape(*own.shape[:2], self.stack.blocks, -1).swapaxes(1, 2)
        if self._factors is None:
            right = right @ self._inverse
        else:
            right = right.copy()
            sides = right.reshape(-1, *right.shape[2:])
            for factor, side in zip(self._factors, sides, strict=True):
                lapack.dpotrs(factor.T, side.T, lower=1, overwrite_b=1)
        own[:] = right.swapaxes(1, 2).reshape(own.shape)

    def inverse(self) -> Array:
        if self._factors is not None:
            upper, self._factors = self._factors, None
            for factor in upper:
                lapack.dpotri(factor.T, lower=1, overwrite_c=1)
            full = upper + upper.swapaxes(1, 2)
            full.reshape(len(full), -1)[:, :: self.stack.size + 1] /= 2
            self._inverse = full.reshape(self.shape)
        return self._inverse

    def cov(self) -> Array:
        """The cells of ``L inverse L'``."""
        cov = _banded(self.diagonals, _banded(self.diagonals, self.inverse()).swapaxes(2, 3))
        return cov.swapaxes(2, 3).reshape(len(cov), -1)

    def log_det_slopes(self, slopes: Array) -> None:
        """Write the diagonals of ``S L inverse`` into this stack's part of `slopes`."""
        for offset in range(self.diagonals.shape[1]):
            own, stop = np.zeros(self.shape[:3]), self.stack.size - offset
            pair = self.half[:, :, offset:], self.inverse()[:, :, :stop]
            own[..., :stop] = np.einsum("bcjk,bcjk->bcj", *pair)
            slopes[:, offset, self.stack.effects] = own.reshape(len(own), -1)


def multiply(design: RandomDesign, products: CrossProducts, effects: Array) -> Array:
    """``Z'WZ @ effects``."""
    first, others = _split(design, effects)
    product = _each(products.first, first)
    if not design.stacks:
        return _join(product, others)
    rest = _to_others(design, products, first)
    for stack in design.stacks:
        own = others[:, :, stack.effects].reshape(*others.shape[:2], stack.blocks, -1)
        blocks = products.blocks[:, stack.cells].reshape(-1, stack.blocks, stack.size, stack.size)
        own = (own.swapaxes(1, 2) @ blocks).swapaxes(1, 2)
        rest[:, :, stack.effects] += own.reshape(*others.shape[:2], -1)
    return _join(product + _to_first(design, products, others), rest)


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


def _split(design: RandomDesign, effects: Array) -> tuple[Array, Array]:
    first = effects[..., : design.split].reshape(*effects.shape[:2], design.size, design.levels)
    return first, effects[..., design.split :]


def _join(first: Array, others: Array) -> Array:
    first = first.reshape(*first.shape[:2], first.shape[2] * first.shape[3])
    return np.concatenate([first, others], axis=2) if others.shape[2] else first


def _times(matrix: Array, first: Array) -> Array:
    """One `matrix` a member of the batch, times the effects of each level."""
    return matrix[:, None] * first if matrix.shape[1] == 1 else matrix[:, None] @ first


def _each(matrices: Array, first: Array) -> Array:
    """Each level's own matrix, times its effects."""
    if matrices.shape[1] == 1:
        return matrices * first
    return np.einsum("bijg,brjg->brig", matrices, first)


def _banded(diagonals: Array, values: Array, transposed: bool = False) -> Array:
    """A lower triangular matrix, given by its `diagonals`, times the last axis of `values`."""
    product = diagonals[:, 0] * values
    for offset in range(1, diagonals.shape[1]):
        band = diagonals[:, offset, ..., :-offset]
        if transposed:
            product[..., :-offset] += band * values[..., offset:]
        else:
            product[..., offset:] += band * values[..., :-offset]
    return product


def _to_others(design: RandomDesign, products: CrossProducts, first: Array) -> Array:
    first = first.reshape(*first.shape[:2], design.split)
    total = np.zeros((*first.shape[:2], design.width - design.split))
    for links, tiles in zip(design.links, products.links, strict=True):
        product = first.take(links.rows, axis=2).swapaxes(1, 2) @ tiles
        _add_at(total, links.effects, product.swapaxes(1, 2))
    return total


def _to_first(design: RandomDesign, products: CrossProducts, others: Array) -> Array:
    total = np.zeros((*others.shape[:2], design.split))
    for links, tiles in zip(design.links, products.links, strict=True):
        product = others.take(links.effects, axis=2).swapaxes(1, 2) @ tiles.swapaxes(2, 3)
        total[:, :, links.rows] = product.swapaxes(1, 2)
    return total.reshape(*others.shape[:2], design.size, design.levels)


def _add_at(total: Array, index: Array, values: Array) -> None:
    """Add `values` to the entries `index` of the last axis of `total`, which may repeat."""
    index = index.ravel()
    if total.size > total.shape[-1]:
        index = (np.arange(0, total.size, total.shape[-1])[:, None] + index).ravel()
    np.add.at(total.reshape(-1), index, values.ravel())
