"""The term after Laplace's, for a batch of models with one linear predictor."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple, TypeGuard

import numpy as np

from ..likelihoods.base import Likelihood
from ..likelihoods.single_index import LARGE, SingleIndexLikelihood
from ..numerics import Array, blocks

TRUSTED = 0.6
"""The largest `NextTerm.size` at which the expansion is used as it is."""
WIDE_VARIANCE, WIDE_SHARE = 2.0, 0.25
"""Rows whose predictors have a larger posterior variance may hold this share of one dimension."""
STEP = 1e-3
"""For differences in the predictor, which has no units under a link that admits any value."""
NEGLIGIBLE, PARTIAL_SIZE = 0.05, 0.07
"""Below this bound the term is left out; and up to this size, most of its third-order tensor."""
PARTIAL_ROWS = 100
"""With fewer rows the whole tensor is cheap, and one row's square is a poor stand-in for it."""
TENSOR_WORK, SIGN_PAIRS = 2e8, 256
"""Past so many products, the tensor's norm is estimated from its action on pairs of fixed signs."""


class NextTerm(NamedTuple):
    """What third and fourth derivatives add. The first axis runs over the models.

    Attributes
    ----------
    value : ndarray
        To the log evidence.
    size : ndarray
        The sum of the magnitudes of its parts, which may cancel in `value`. It is raised for
        small models, where the same sum means more skew in each direction.
    is_wide : ndarray
        Whether some direction rests on rows whose predictors the data hardly fix.
    shift : ndarray
        To the posterior mean, in whitened coordinates.
    """

    value: Array
    size: Array
    is_wide: Array
    shift: Array


def has_next_term(likelihood: Likelihood) -> TypeGuard[SingleIndexLikelihood]:
    """Whether it is a GLM with a known scale, whose link admits any predictor."""
    if not isinstance(likelihood, SingleIndexLikelihood):
        return False
    return likelihood.known_scale is not None and likelihood.family.unbounded


def next_term(likelihood: SingleIndexLikelihood, points: Array, roots: Array) -> NextTerm:
    """At working `points`, where `roots` map whitened coordinates to working moves."""
    count, rows, width = len(points), len(likelihood.offset), roots.shape[2]
    term = NextTerm(
        np.zeros(count), np.zeros(count), np.zeros(count, dtype=bool), np.zeros((count, width))
    )
    members = np.arange(count if width else 0)
    if rows > LARGE and width:  # K times the largest variance of a predictor bounds the term
        largest = np.linalg.eigvalsh(roots.swapaxes(1, 2) @ roots)[:, -1]
        members = members[width * likelihood.reach**2 * largest >= NEGLIGIBLE]
    for complete in (rows < max(5 * width**2, PARTIAL_ROWS), True):
        for run in blocks(len(members), width * len(likelihood.kernel.parts[0].columns)):
            found = _contract(likelihood, points[members[run]], roots[members[run]], complete)
            for field, values in zip(term, found, strict=True):
                field[members[run]] = values
        if complete:
            break
        members = members[term.size[members] > PARTIAL_SIZE]
    return term


def _contract(
    likelihood: SingleIndexLikelihood, points: Array, roots: Array, complete: bool
) -> NextTerm:
    """Contract the derivatives with the posterior covariance.

    Unless `complete`, the third-order tensor keeps only its entries with a repeated index, and
    each row's own square stands in for the rest.
    """
    count, _, width = roots.shape
    moves = roots.swapaxes(1, 2).reshape(count * width, -1)
    signs, scale = None, likelihood.scale
    if complete and len(likelihood.offset) * width**3 > TENSOR_WORK:
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (2, SIGN_PAIRS, width))
    kurtosis = shift = tensor = own = wide = np.float64(0)
    for part in likelihood.kernel.parts:
        third, fourth = part.family.higher_derivatives(part.predictor(points), STEP)
        third = third / scale
        rows = (moves @ part.columns.T).reshape(count, width, -1)
        squares, skewed = rows * rows, (rows * third[:, None]).swapaxes(1, 2)
        variance = squares.sum(axis=1)
        kurtosis = kurtosis + (fourth * variance * variance).sum(axis=1) / (8 * scale)
        shift = shift + (variance[:, None] @ skewed)[:, 0] / 2
        if variance.max() > WIDE_VARIANCE:
            wide = wide + np.sum(abs(third) * variance, axis=1, where=variance > WIDE_VARIANCE)
        if signs is not None:
            tensor = tensor + (signs[0] @ rows * (signs[1] @ rows)) @ skewed
        elif complete:
            products = (rows[:, k:] * rows[:, k, None] for k in range(width))
            tensor = tensor + np.concatenate([pairs @ skewed for pairs in products], axis=1)
        else:
            tensor = tensor + squares @ skewed
            own = own + ((third * variance) ** 2 * variance).sum(axis=1)
    repeats = _repeats(width, complete)
    if signs is not None:
        repeats = np.array(1 / SIGN_PAIRS)
    skew = ((repeats * tensor**2).sum(axis=(1, 2)) + own) / 12 + (shift**2).sum(axis=1) / 2
    size = (np.abs(kurtosis) + skew) * (1 + 3 / width)
    return NextTerm(kurtosis + skew, size, np.asarray(wide > WIDE_SHARE), np.asarray(shift))


@cache
def _repeats(width: int, complete: bool) -> Array:
    """How often each entry that is kept stands in the whole tensor."""
    return 2.0 - np.equal(*np.triu_indices(width))[:, None] if complete else 3 - 2 * np.eye(width)
