"""Grouped Gaussian data, reduced once so that each covariance costs a few small matrices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from ...numerics import Array, blocks

LARGE = 20
"""Above this many rows, LAPACK on one matrix at a time beats elimination on the whole stack."""


class Batch(NamedTuple):
    """Groups of one shape. Every array is (groups, rows, columns).

    Attributes
    ----------
    data : ndarray
        The fixed effects' columns and the response.
    correlated : sequence of ndarray
        For each set of correlated random effects, its columns.
    components : sequence of ndarray
        For each variance component, its columns.
    """

    data: Array
    correlated: Sequence[Array]
    components: Sequence[Array]


class Groups:
    """Data whose covariance, in each group, is the identity plus ``sum(ratio * term)``.

    The ratios are the lower triangle of each correlated set, row by row, and then one for each
    component. A rotation confines the terms to as many rows as a group has random effects.
    """

    def __init__(self, batches: Sequence[Batch]) -> None:
        self.within = np.zeros((batches[0].data.shape[2],) * 2)
        by_size: dict[int, list[tuple[Array, Array]]] = {}
        for batch in batches:
            terms, data, rest = _rotate(batch)
            self.within += rest.T @ rest
            by_size.setdefault(len(data), []).append((terms, data))
        self._stacks = [
            tuple(np.concatenate(arrays, axis=-1) for arrays in zip(*pieces, strict=True))
            for size, pieces in by_size.items()
            if size
        ]

    def products(self, ratios: Array, combinations: Array) -> tuple[Array, Array]:
        """``log det V`` and ``C' D' inv(V) D C`` for each row of `ratios`; NaN if V is singular.

        `combinations` is C, of shape (draws, columns of the data, any).
        """
        log_det = np.zeros(len(ratios))
        gram = np.swapaxes(combinations, 1, 2) @ self.within @ combinations
        for terms, data in self._stacks:
            size, _, groups = data.shape
            whiten = _whiten_each if size > LARGE else _whiten_stack
            for part in blocks(len(ratios), groups * size * (size + gram.shape[1]) // 2):
                count = len(ratios[part])
                cov = (ratios[part] @ terms.reshape(len(terms), -1)).reshape(count, size, size, -1)
                cov[:, range(size), range(size)] += 1.0
                white = np.swapaxes(combinations[part], 1, 2)[:, None] @ data
                log_det[part] += whiten(cov, white)
                white = np.swapaxes(white, 1, 2).reshape(count, gram.shape[1], -1)
                gram[part] += white @ np.swapaxes(white, 1, 2)
        return log_det, gram

    def identified(self, n: int) -> int:
        """How many of the ratios the design can tell from each other and from the scale."""
        gram = traces = 0.0
        for terms, _ in self._stacks:
            flat = terms.reshape(len(terms), -1)
            gram, traces = gram + flat @ flat.T, traces + np.einsum("tiig->t", terms)
        sizes = np.sqrt(np.maximum(np.diagonal(np.atleast_2d(gram)), 1e-12))
        apart = (gram - np.outer(traces, traces) / n) / np.outer(sizes, sizes)
        return int(np.sum(np.linalg.eigvalsh(apart) > 1e-11))


def _rotate(batch: Batch) -> tuple[Array, Array, Array]:
    """The terms and data of the leading rows, groups last, and the rows that no term reaches."""
    effects = [*batch.correlated, *batch.components]
    edges = np.cumsum([0, *(columns.shape[2] for columns in effects)])
    triangle = np.asarray(np.linalg.qr(np.concatenate([*effects, batch.data], axis=2), mode="r"))
    *loadings, data = np.split(triangle[:, : edges[-1]], edges[1:], axis=2)
    terms = []
    for columns in loadings[: len(batch.correlated)]:
        for i, j in zip(*np.tril_indices(columns.shape[2]), strict=True):
            outer = columns[:, :, i, None] * columns[:, None, :, j]
            terms.append(outer if i == j else outer + np.swapaxes(outer, 1, 2))
    terms += [columns @ np.swapaxes(columns, 1, 2) for columns in loadings[len(batch.correlated) :]]
    rest = triangle[:, edges[-1] :, edges[-1] :].reshape(-1, data.shape[2])
    return np.moveaxis(np.array(terms), 1, -1), np.moveaxis(data, 0, -1), rest


def _whiten_stack(cov: Array, values: Array) -> Array:
    """Whiten `values` in place and return log determinants. Axes: draw, row, column, group."""
    log_det = np.zeros(len(cov))
    for row in range(cov.shape[1]):
        root = np.sqrt(cov[:, row, None, row])
        log_det += 2 * np.log(root[:, 0]).sum(axis=1)
        values[:, row] /= root
        below = slice(row + 1, None)
        column = cov[:, row, below] / root
        values[:, below] -= column[:, :, None] * values[:, row, None]
        cov[:, below, below] -= column[:, :, None] * column[:, None]
    return log_det


def _whiten_each(cov: Array, values: Array) -> Array:
    """`_whiten_stack`, one matrix at a time."""
    log_det = np.zeros(len(cov))
    for draw, group in np.ndindex(len(cov), cov.shape[-1]):
        root, failed = lapack.dpotrf(cov[draw, :, :, group].T, lower=1, clean=0, overwrite_a=1)
        log_det[draw] += np.nan if failed else 2 * np.log(root.diagonal()).sum()
        values[draw, :, :, group] = lapack.dtrtrs(root, values[draw, :, :, group], lower=1)[0]
    return log_det
