"""The term after Laplace's, for a likelihood with one linear predictor."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from ..likelihoods.single_index import LARGE, SingleIndexLikelihood
from ..numerics import Array, blocks, eigen

TRUSTED = 0.6
"""The largest `NextTerm.size` at which the expansion is used; beyond it, sampling takes over."""
STEP = 1e-3
"""For differences in the predictor, which has no units under a link that admits any value."""


class NextTerm(NamedTuple):
    """What third and fourth derivatives add.

    Attributes
    ----------
    value : ndarray
        To the log evidence.
    size : ndarray
        The sum of the magnitudes of its parts, which may cancel in `value`. It is raised for
        small models, where the same sum means more skew in each direction.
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
    pieces = [(rows[..., p], third[..., p], fourth[..., p]) for p in blocks(count, 64)]
    return _contract(pieces, width, _affordable(width, count))


def next_term_at(
    likelihood: SingleIndexLikelihood, point: Array, curvature: Array
) -> tuple[NextTerm, Array]:
    """The next term at a mode, and the matrix that maps whitened coordinates to working ones."""
    values, vectors = eigen(curvature)
    root, count = vectors / np.sqrt(values), len(likelihood.offset)
    # No predictor's posterior variance exceeds reach^2 / values[0]; K times that bounds the term.
    bound = len(point) * likelihood.reach**2 / values[0] if count > LARGE / 4 else np.inf
    if count > LARGE and bound < 0.05:
        return NextTerm(np.zeros(()), np.zeros(()), np.zeros(len(point))), root

    def pieces() -> Iterator[tuple[Array, Array, Array]]:
        for part in likelihood.kernel.parts:
            third, fourth = part.family.higher_derivatives(part.predictor(point), STEP)
            yield root.T @ part.columns.T, third / likelihood.scale, fourth / likelihood.scale

    return _contract(pieces(), len(point), bound > 1 and _affordable(len(point), count)), root


def _affordable(width: int, count: int) -> bool:
    return count * width**3 <= 2e7


def _contract(pieces: Iterable[tuple[Array, Array, Array]], width: int, complete: bool) -> NextTerm:
    """Sum over runs of rows.

    Unless `complete`, the third-order tensor keeps only its entries with a repeated index, and
    each row's own square stands in for the rest.
    """
    first, second = _pairs(width)
    kurtosis = shift = tensor = own = np.zeros(())
    for rows, third, fourth in pieces:
        squares, skewed = rows * rows, (rows * third[..., None, :]).swapaxes(-1, -2)
        variance = squares.sum(axis=-2)
        kurtosis = kurtosis + (fourth * variance * variance).sum(axis=-1) / 8
        shift = shift + (variance[..., None, :] @ skewed)[..., 0, :] / 2
        if complete:
            products = (rows[..., k:, :] * rows[..., k, None, :] for k in range(width))
            tensor = tensor + np.concatenate([pairs @ skewed for pairs in products], axis=-2)
        else:
            tensor = tensor + squares @ skewed
            own = own + np.sum((third * variance) ** 2 * variance, axis=-1)
    repeats = (2.0 - (first == second))[:, None] if complete else 3.0 - 2 * np.eye(width)
    skew = ((repeats * tensor**2).sum(axis=(-1, -2)) + own) / 12 + (shift**2).sum(axis=-1) / 2
    return NextTerm(kurtosis + skew, (np.abs(kurtosis) + skew) * (1 + 3 / width), shift)


@cache
def _pairs(width: int) -> tuple[Array, ...]:
    return np.triu_indices(width)
