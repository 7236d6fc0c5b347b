"""Well-conditioned working columns whose subsets span the sub-models."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from ..adapters.core.base import Adapter
from ..data.formula import Design, Term
from ..likelihoods.basis import ROUNDING
from ..numerics import Array
from ..registry import adapter_for
from .term_set import TermSet


class Coding(NamedTuple):
    """Columns for each term that, with its margins, span it in any model.

    Attributes
    ----------
    terms : list of Term
    names : list of str
        Of the design's columns, then of the `extra` ones.
    extra : ndarray
        Further columns, as combinations of the design's. There are none if every sub-model is
        a slice of the design.
    overlaps : bool
        Whether the design has full rank, so that only the `extra` columns repeat others.
    """

    terms: list[Term]
    names: list[str]
    extra: Array
    overlaps: bool


def find_coding(adapter: Adapter, design: Design, term_set: TermSet) -> Coding | None:
    """Recode the terms that lean on one that they do not need, as h does in ``0 + f + h``.

    None if some sub-model reaches outside the span of the full one.
    """
    terms, names = list(term_set.terms), list(design.names)
    extra, rank = np.empty((len(names), 0)), -1
    present = {term.factors for term in design.terms}
    wide = [term.factors for term in terms if len(term.columns) > 1]
    for place, term in enumerate(terms):
        if all(term.factors & other in present for other in wide):
            continue
        least = term_set.needs[place] | term_set.kept | (np.arange(len(terms)) == place)
        alone = adapter_for(term_set.refit(adapter, least)).design()
        own = next(list(t.columns) for t in alone.terms if t.factors == term.factors)
        if [alone.names[column] for column in own] == [names[c] for c in term.columns]:
            continue
        sizes = np.linalg.norm(design.matrix, axis=0) + 1e-300
        wanted = alone.matrix[:, own]
        mixture, _, rank, _ = np.linalg.lstsq(design.matrix / sizes, wanted, rcond=None)
        mixture /= sizes[:, None]
        if np.abs(design.matrix @ mixture - wanted).max() > 1e-10 * np.abs(wanted).max():
            return None
        terms[place] = replace(term, columns=tuple(range(len(names), len(names) + len(own))))
        names += [alone.names[column] for column in own]
        extra = np.hstack([extra, mixture])
    return Coding(terms, names, extra, bool(rank == len(design.names)))


class Columns:
    """The slopes' columns: centred, freed of the terms that they need, and of length 1.

    Those of the kept terms come first. Taking out what is in the model anyway changes no span,
    and keeps raw polynomials well conditioned.

    Parameters
    ----------
    design : ndarray
        The entering rows, whitened.
    constant : ndarray
        A whitened column of ones.
    targets : ndarray
        Further columns, which are only centred. The last is the constant if there is no intercept.

    Attributes
    ----------
    owner : ndarray
        For each working column its free term, or -1.
    source : ndarray
        For each working column the column of `design` that it stands for.
    root, targets : ndarray
        The working columns and the targets in orthonormal axes.
    to_user : ndarray
        Maps the coefficients of the constant (if there is an intercept) and of the working
        columns to those of `design`.
    tolerance : float
        A column is dependent if no more than this is left of it; 0 if none ever is.
    least : float
        The least singular value of `root`.
    """

    def __init__(
        self, design: Array, constant: Array, targets: Array, coding: Coding, words: TermSet
    ) -> None:
        self.is_sliced, self.names = not coding.extra.size, coding.names
        self.design = design if self.is_sliced else np.hstack([design, design @ coding.extra])
        self.may_be_collinear = not coding.overlaps
        self.intercept = list(words.intercept.columns) if words.intercept else []
        order = np.lexsort((words.needs.sum(axis=1), ~words.kept))
        term = np.array([t for t in order for _ in coding.terms[t].columns], dtype=int)
        self.source = np.array([c for t in order for c in coding.terms[t].columns], dtype=int)
        self.owner = np.where(words.kept, -1, np.cumsum(~words.kept) - 1)[term]
        width = len(term)

        work = np.empty((len(design), width + targets.shape[1]), order="F")
        work[:, :width], work[:, width:] = self.design[:, self.source], targets
        sizes = np.sqrt(np.einsum("nk,nk->k", work, work))[:width]
        self.means = np.zeros(work.shape[1])
        for _ in range(2 * len(self.intercept)):  # the second pass removes the first's rounding
            shift = constant @ work / (constant @ constant)
            work -= np.multiply.outer(shift, constant).T
            self.means += shift
        reduced = triangle(work)
        self.root, self.targets = reduced[:, :width], reduced[:, width:]

        related = (words.needs | words.kept)[np.ix_(term, term)] | (term == term[:, None])
        self.transform = self._separate(np.tril(related, -1), sizes)
        self.noise = ROUNDING * sizes @ np.abs(self.transform)
        self._find_rank()
        self.to_user = np.zeros((len(self.names), len(self.intercept) + width))
        self.to_user[self.source, len(self.intercept) :] = self.transform
        for column in self.intercept:
            level = self.design[:, column] @ constant / (constant @ constant)
            self.to_user[column] = np.append(1.0, -self.means[:width] @ self.transform) / level

    def held(self, models: Array) -> Array:
        """Which working columns each model holds."""
        return np.column_stack([models, np.ones(len(models), dtype=bool)])[:, self.owner]

    def user_columns(self, held: Array) -> Array:
        """Which columns of `design` stand behind the `held` working columns."""
        user = np.zeros((len(held), len(self.names)), dtype=bool)
        user[:, self.source], user[:, self.intercept] = held, True
        return user

    @property
    def hides_constant(self) -> bool:
        """Whether there is no intercept, and yet some sub-model spans the constant."""
        if self.intercept:
            return False
        constant = self.targets[:, -1]
        miss = constant - self.root @ np.linalg.lstsq(self.root, constant, rcond=None)[0]
        return bool(miss @ miss < 1e-18 * (constant @ constant))

    def _separate(self, earlier: Array, sizes: Array) -> Array:
        lengths = np.linalg.norm(self.root, axis=0)
        transform = np.diag(1 / np.where(lengths > ROUNDING * sizes, lengths, np.inf))
        root = self.root = self.root * transform.diagonal()
        for j in np.flatnonzero(earlier.any(axis=1)):
            before = np.flatnonzero(earlier[j])
            share = np.linalg.lstsq(root[:, before], root[:, j], rcond=1e-9)[0]
            root[:, j] -= root[:, before] @ share
            transform[:, j] -= transform[:, before] @ share
            length = np.linalg.norm(root[:, j])
            factor = 1 / length if length > ROUNDING * sizes @ np.abs(transform[:, j]) else 0.0
            root[:, j] *= factor
            transform[:, j] *= factor
        return transform

    def _find_rank(self) -> None:
        rows, width = self.root.shape
        self.least, self.tolerance = float(rows >= width), 0.0
        deficient = rows < width
        if width and not deficient:
            _, singular, axes = np.linalg.svd(self.root, full_matrices=False)
            self.least = float(singular[-1])
            deficient = bool((singular <= np.abs(axes) @ self.noise + ROUNDING).any())
        if deficient:
            self.tolerance = float(np.clip(10 * self.noise.max(), 1e-11, 1e-5))


def triangle(matrix: Array) -> Array:
    """R of the QR decomposition, with no negative diagonal. `matrix` may be overwritten."""
    size = min(matrix.shape)
    if not size:
        return np.zeros((0, matrix.shape[1]))
    upper = np.triu(lapack.dgeqrt(min(size, 32), matrix, overwrite_a=True)[0][:size])
    return upper * np.where(upper.diagonal() < 0, -1.0, 1.0)[:, None]
