"""The term after Laplace's, for a likelihood with one linear predictor."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np

from ..adapters.core.single_index import SingleIndexLikelihood
from ..numerics import Array, blocks

TRUSTED = 0.6
"""The largest `NextTerm.size` at which the expansion is used; beyond it, sampling takes over."""


class NextTerm(NamedTuple):
    """What third and fourth derivatives add.

    Attributes
    ----------
    value : ndarray
        To the log evidence.
    size : ndarray
        The sum of the magnitudes of its parts, which may cancel in `value`.
    shift : ndarray
        To the posterior mean, in whitened coordinates.
    """

    value: Array
    size: Array
    shift: Array


def next_term(rows: Array, third: Array, fourth: Array) -> NextTerm:
    """Contract the derivatives with the posterior covariance. Leading axes may run over models.

    Parameters
    ----------
    rows : ndarray
        The design in coordinates where the posterior is standard normal, shape (..., K, n).
    third, fourth : ndarray
        Each observation's derivatives in its linear predictor, shape (..., n).
    """
    width, count = rows.shape[-2:]
    variance = np.einsum("...kn,...kn->...n", rows, rows)
    kurtosis = np.sum(fourth * variance**2, axis=-1) / 8
    shift = (rows @ (third * variance)[..., None])[..., 0] / 2

    # On large problems only the entries of the third-order tensor with a repeated index are kept.
    complete = count * width**3 <= 1e8
    first, second = _pairs(width) if complete else (np.arange(width),) * 2
    tensor = sum(
        (rows[..., first, part] * rows[..., second, part])
        @ np.swapaxes(rows[..., part] * third[..., None, part], -1, -2)
        for part in blocks(count, min(len(first), 256))
    )
    repeats = (2.0 - (first == second))[:, None] if complete else 3.0 - 2 * np.eye(width)
    skew = np.sum(repeats * tensor**2, axis=(-1, -2)) / 12 + np.sum(shift**2, axis=-1) / 2
    return NextTerm(kurtosis + skew, np.abs(kurtosis) + skew, shift)


def next_term_at(
    likelihood: SingleIndexLikelihood, point: Array, curvature: Array
) -> tuple[NextTerm, Array]:
    """The next term at a mode, and the matrix that maps whitened coordinates to working ones."""
    values, vectors = np.linalg.eigh(curvature)
    root, columns = vectors / np.sqrt(values), likelihood.basis.columns
    if columns.size * len(point) > 1e7:
        # No predictor's posterior variance exceeds this, and K times it bounds the term.
        largest = np.einsum("nk,nk->n", columns, columns).max() / values[0]
        if len(point) * largest < 0.1:
            return NextTerm(np.zeros(()), np.zeros(()), np.zeros(len(point))), root
    rows = root.T @ columns.T
    steps = 0.01 * np.sqrt(np.einsum("kn,kn->n", rows, rows)) + 1e-100
    return next_term(rows, *likelihood.higher_derivatives(point, steps)), root


@cache
def _pairs(width: int) -> tuple[Array, ...]:
    return np.triu_indices(width)
