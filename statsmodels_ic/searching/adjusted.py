"""The adjustment of sub-models' scores for cluster, panel or HAC errors, in batches."""

from __future__ import annotations

from functools import partial

import numpy as np

from ..adapters.core.base import Adapter
from ..adapters.core.dependence import read_dependence
from ..numerics import Array, blocks
from ..numerics.tolerances import IN_SPAN
from ..selection.robust import NoReferenceError, Reference, column_lengths, quasi_llf
from ..selection.scores import Scores
from ..selection.scoring import Criterion
from .columns import Coding
from .engine import LeastSquaresWeights
from .term_set import TermSet


class SubsetTests:
    """The Wald tests of a full fit's free terms, in coordinates without the kept ones.

    Attributes
    ----------
    spans : ndarray or None
        Each free column in those coordinates; None if the columns are the coordinates.
    owner : ndarray
        The free term of each of those columns.
    """

    def __init__(self, full: Adapter, term_set: TermSet, coding: Coding | None) -> None:
        dependence = read_dependence(full)
        if dependence is None or coding is None:
            raise NoReferenceError(
                "the fit does not record the options of its cov_type, or some sub-model is not "
                "nested in it"
            )
        reference = Reference(full, dependence, full.sample().index())
        columns = coding.extended(np.eye(len(coding.names)))
        kept = np.isin(coding.terms, np.flatnonzero(term_set.kept))
        kept[list(term_set.intercept.columns if term_set.intercept else ())] = True
        free = np.isin(coding.terms, term_set.free)
        matrix = coding.extended(reference.matrix)
        restrictions = reference.restrictions(matrix[:, kept])
        self.owner = np.searchsorted(term_set.free, coding.terms[free])
        spans = restrictions @ columns[:, free]
        self.spans: Array | None = spans / column_lengths(matrix[:, free])
        if len(spans) == len(self.owner):
            restrictions, self.spans = np.linalg.solve(self.spans, restrictions), None
        # Every other model lacks a part of what the smallest lacks, so one check covers them all.
        self.contrasts = reference.test(restrictions, "the smallest model")
        self.adjustment, self.independent = reference.adjustment(), dependence.independent
        self.llf, self.k, self.equations = reference.llf, reference.k, reference.equations

    def adjusted(self, models: Array, scores: Scores) -> Scores:
        """Fill in `Scores.quasi_llf`, from the ratios of robust to classical Wald statistics."""
        ratios, size = np.ones(len(models)), len(self.contrasts.estimate)
        for part in blocks(len(models), 4 * size**2 + 1):
            axes, counts = self._lacking(models[part][:, self.owner])
            for count in np.unique(counts[counts > 0]):
                rows = np.flatnonzero(counts == count)
                lacking = np.kron(np.eye(self.equations), axes[rows, -count:])
                ratios[part][rows] = self.contrasts.combined(lacking).ratio(self.independent)
        scores.quasi_llf[:] = quasi_llf(self.llf, scores.llf, ratios)
        scores.error[:] *= np.maximum(ratios, 1.0)
        return scores

    def least_squares_weights(self, criterion: Criterion) -> LeastSquaresWeights | None:
        """Those in which the robust Wald statistic stands in for the adjusted deviance."""
        if self.spans is not None or self.contrasts.frame is not None:
            return None
        order = np.argsort(owner := np.tile(self.owner, self.equations), kind="stable")
        precision = np.linalg.inv(self.contrasts.robust[np.ix_(order, order)])
        sides = np.diag(precision.diagonal() ** -0.5)
        sides = np.column_stack([sides, self.contrasts.estimate[order]])
        by_columns = criterion.log_fit(0.0, self.k - np.arange(len(owner), -1, -1))
        gram, log_fit = sides.T @ precision @ sides, partial(_log_fit, len(owner), self.independent)
        return LeastSquaresWeights(gram, owner[order], criterion.n, by_columns, log_fit)

    def _lacking(self, held: Array) -> tuple[Array, Array]:
        """For each model orthonormal rows, and how many of the last of them it sets to zero."""
        if self.spans is None:
            return np.eye(held.shape[1])[np.argsort(~held, axis=1)], np.sum(~held, axis=1)
        axes, sizes, _ = np.linalg.svd(self.spans * held[:, None, :])
        return axes.swapaxes(1, 2), len(self.spans) - np.sum(sizes > IN_SPAN, axis=1)


def _log_fit(width: int, clusters: float, columns: Array, wald: Array) -> Array:
    """Minus half of a quick approximation to `corrected_wald`."""
    return -(clusters - 1 - (width - columns) / 2) / 2 * np.log1p(np.abs(wald) / (clusters - 1))
