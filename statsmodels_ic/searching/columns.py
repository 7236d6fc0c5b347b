"""Well-conditioned working columns whose subsets span the sub-models."""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.linalg import lapack

from ..adapters.core.base import Adapter
from ..data.formula import Design
from ..numerics import TINY, Array, stacks
from ..numerics.linalg import triangle
from ..numerics.tolerances import DEPENDENT_COLUMN, EXACT_COMBINATION, ROUNDING
from ..registry import adapter_for
from .term_set import TermSet

INTERCEPT, UNUSED, UNSEARCHED = -1, -2, -3
"""In place of a term: a column that all models share, one that none holds, and a slope that
belongs to no term and so stays, as the lag of an autoregression does."""


class Coding(NamedTuple):
    """Columns for each term that, with its margins, span it in any model.

    Attributes
    ----------
    names : list of str
        The design's.
    terms : ndarray
        The term of each of the design's columns, then of the `extra` ones.
    extra : ndarray
        Further columns, as combinations of the design's. There are none if every sub-model is
        a slice of the design.
    overlaps : bool
        Whether the design has full rank, so that only the `extra` columns repeat others.
    """

    names: list[str]
    terms: Array
    extra: Array
    overlaps: bool

    def extended(self, matrix: Array) -> Array:
        """A matrix with the design's columns, with the `extra` ones added."""
        return np.hstack([matrix, matrix @ self.extra]) if self.extra.size else matrix


def find_coding(adapter: Adapter, design: Design, term_set: TermSet) -> Coding | None:
    """Recode the terms that lean on one that they do not need, as h does in ``0 + f + h``.

    None if some sub-model reaches outside the span of the full one.
    """
    terms, names = np.full(len(design.names), INTERCEPT), design.names
    extra, rank = np.empty((len(names), 0)), -1
    present = {term.factors for term in design.terms}
    # A kept term is always there to lean on.
    free = [term_set.terms[place] for place in term_set.free if place < term_set.main_count]
    wide = [term.factors for term in free if len(term.columns) > 1]
    for place, term in enumerate(term_set.terms[: term_set.main_count]):
        terms[list(term.columns)] = place
        is_number = [names[column] for column in term.columns] == [term.name]
        if is_number or all(term.factors & other in present for other in wide):
            continue
        least = term_set.needs[place] | term_set.kept | (np.arange(len(term_set.terms)) == place)
        alone = adapter_for(term_set.refit(adapter, least)).design()
        own = next(list(t.columns) for t in alone.terms if t.factors == term.factors)
        if [alone.names[column] for column in own] == [names[c] for c in term.columns]:
            continue
        sizes = np.linalg.norm(design.matrix, axis=0) + TINY
        wanted = alone.matrix[:, own]
        mixture, _, rank, _ = np.linalg.lstsq(design.matrix / sizes, wanted, rcond=None)
        mixture /= sizes[:, None]
        if (
            np.abs(design.matrix @ mixture - wanted).max()
            > EXACT_COMBINATION * np.abs(wanted).max()
        ):
            return None
        if len(term.factors) == 1 and adapter.level_without_intercept() is not None:
            continue  # one more level adds only a constant, which this likelihood ignores
        terms = np.append(np.where(terms == place, UNUSED, terms), [place] * len(own))
        extra = np.hstack([extra, mixture])
    if extra.size and term_set.second:
        return None
    return Coding(names, terms, extra, bool(rank == len(names)))


class Columns:
    """Working columns: orthonormal axes for what all models share, then the others.

    The others are freed of the shared columns and of the terms that they need, and have length 1.
    Taking out what is in the model anyway changes no span, and keeps raw polynomials well
    conditioned. The shared columns are taken out once, so that they cost a model nothing.

    Parameters
    ----------
    matrix : ndarray
        The user's columns, in any orthonormal axes.
    terms : ndarray
        The term of each, as in `Coding`.
    term_set : TermSet
    projected : ndarray
        Which terms count as shared. They must be kept ones.
    targets : ndarray, optional
        Further columns, which are only freed of the shared ones.
    sizes : ndarray, optional
        The size against which each column's rounding is judged, if it exceeds its length.

    Attributes
    ----------
    shared : int
        The rank of the shared columns.
    owner : ndarray
        For each other working column its free term, or -1 for a kept one. These come first.
    source : ndarray
        For each of them the column of `matrix` that it stands for.
    user_owner : ndarray
        Like `owner`, for the columns of `matrix`.
    root, targets : ndarray
        The other working columns and the targets, in orthonormal axes.
    levels : ndarray
        The targets' coefficients on the shared axes.
    tolerance : float
        A column is dependent if no more than this is left of it; 0 if none ever is.
    least : float
        The least singular value of `root`.
    """

    def __init__(
        self,
        matrix: Array,
        terms: Array,
        term_set: TermSet,
        projected: Array,
        targets: Array | None = None,
        sizes: Array | None = None,
    ) -> None:
        targets = matrix[:, :0] if targets is None else targets
        # The three codes index these arrays from their ends.
        kept = np.append(term_set.kept, [True, False, True])
        is_shared = np.append(projected, [False, False, True])[terms]
        needs = np.zeros((len(kept), len(kept)), dtype=bool)
        needs[:-3, :-3] = term_set.needs
        comes_later = ~kept[terms], ~is_shared, terms != INTERCEPT, terms == UNUSED
        order = np.lexsort((terms, needs.sum(axis=1)[terms], *comes_later))
        used, count = order[: np.count_nonzero(terms != UNUSED)], np.count_nonzero(is_shared)
        self.common, self.source = used[:count], used[count:]
        self.user_owner = np.where(kept, -1, np.cumsum(~kept) - 1)[terms]
        self.owner, term, width = self.user_owner[self.source], terms[self.source], len(self.source)

        work = np.empty((len(matrix), len(used) + targets.shape[1]), order="F")
        work[:, : len(used)], work[:, len(used) :] = matrix[:, used], targets
        lengths = np.sqrt(np.einsum("nk,nk->k", work, work))[: len(used)]
        sizes = lengths if sizes is None else np.maximum(lengths, sizes[used])
        reduced = self._take_out_shared(work, sizes[:count])
        above, below = reduced[: self.shared, count:], reduced[self.shared :, count:]
        self._loadings, self.levels = above[:, :width], above[:, width:]
        self.root, self.targets = below[:, :width], below[:, width:]

        related = (needs | kept)[term][:, term] | (term == term[:, None])
        self.transform = self._separate(related & np.tri(width, k=-1, dtype=bool), sizes[count:])
        self.noise = ROUNDING * sizes[count:] @ np.abs(self.transform)
        self._find_rank()

    @cached_property
    def to_user(self) -> Array:
        """Maps the coefficients of all the working columns to those of the user's."""
        to_user = np.zeros((len(self.user_owner), self.shared + len(self.source)))
        to_user[self.source, self.shared :] = self.transform
        if self.shared:
            right = np.hstack([np.eye(self.shared), -self._loadings @ self.transform])
            to_user[self.common[self._pivots]] = lapack.dtrtrs(self._corner, right)[0]
        return to_user

    @property
    def redundant(self) -> int:
        """How many of the shared columns depend on the others."""
        return len(self.common) - self.shared

    def independent(self, held: Array) -> tuple[Array, Array]:
        """The `held` columns less those that depend on earlier ones; and the least length left."""
        index = stacks.padded_index(held)
        lengths = stacks.orthogonal_lengths(self.root, index, self.tolerance)
        kept = lengths > self.tolerance
        return stacks.scattered(index, kept, len(self.owner)), lengths.min(0, initial=1, where=kept)

    def _take_out_shared(self, work: Array, sizes: Array) -> Array:
        """The columns in axes of which the first span the shared ones."""
        count = len(sizes)
        if count and (length := np.linalg.norm(work[:, 0])):
            # Subtracting a multiple of the intercept loses no digits, where a reflection would.
            first, rest, shifts = work[:, 0], work[:, 1:], np.zeros(work.shape[1] - 1)
            for _ in range(2):  # the second pass removes the first's rounding
                shift = first @ rest / length**2
                rest -= np.multiply.outer(shift, first).T
                shifts += shift
            reduced = np.zeros((min(rest.shape) + 1, work.shape[1]))
            reduced[0], reduced[1:, 1:] = length * np.append(1.0, shifts), triangle(rest)
        else:
            reduced = triangle(work)
        self._pivots, diagonal = np.arange(count), reduced.diagonal()[:count]
        if len(diagonal) < count or (diagonal <= DEPENDENT_COLUMN * sizes).any():
            scaled = reduced[:count, :count] / (sizes + TINY)
            axes, upper, pivots = linalg.qr(scaled, pivoting=True)
            self._pivots = pivots[: np.sum(np.abs(upper.diagonal()) > 10 * ROUNDING)]
            reduced[:count] = axes.T @ reduced[:count]
        self.shared = len(self._pivots)
        self._corner = reduced[: self.shared, self._pivots]
        return reduced

    def _separate(self, earlier: Array, sizes: Array) -> Array:
        """Orthogonalise each column against those that every model with it holds."""
        lengths = np.linalg.norm(self.root, axis=0)
        transform = np.diag(1 / np.where(lengths > ROUNDING * sizes, lengths, np.inf))
        root = self.root = self.root * transform.diagonal()
        # Whether a column and all those before it are orthonormal, as within a term with no needs.
        orthonormal: Array = earlier.sum(axis=1) == 0
        for j in np.flatnonzero(~orthonormal):
            before = np.flatnonzero(earlier[j])
            last, others = before[-1], root[:, before]
            orthonormal[j] = orthonormal[last] and earlier[last, before[:-1]].all()
            if orthonormal[j]:
                share = root[:, j] @ others
                share += (root[:, j] - others @ share) @ others
            else:
                share = np.linalg.lstsq(others, root[:, j], rcond=DEPENDENT_COLUMN)[0]
            root[:, j] -= others @ share
            transform[:, j] -= transform[:, before] @ share
            length = np.linalg.norm(root[:, j])
            factor = 1 / length if length > ROUNDING * sizes @ np.abs(transform[:, j]) else 0.0
            root[:, j] *= factor
            transform[:, j] *= factor
        return transform

    def _find_rank(self) -> None:
        rows, width = self.root.shape
        self.least, is_deficient = float(rows >= width), rows < width
        if width and not is_deficient:
            _, singular, axes = np.linalg.svd(self.root, full_matrices=False)
            self.least = float(singular[-1])
            is_deficient = (singular <= np.abs(axes) @ self.noise + ROUNDING).any()
        self.tolerance = float(np.clip(10 * self.noise.max(), 1e-11, 1e-5)) if is_deficient else 0.0


def held_by(models: Array, owner: Array) -> Array:
    """Which of some columns each model holds, given their free terms; or with what share."""
    return np.concatenate([models, np.ones((len(models), 1), dtype=models.dtype)], axis=1)[:, owner]
