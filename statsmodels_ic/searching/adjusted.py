"""The engine for fits with cluster, panel or HAC errors: another's scores, adjusted in batches."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from ..adapters.core.base import Adapter
from ..adapters.core.dependence import read_dependence
from ..numerics import Array, blocks
from ..numerics.tolerances import IN_SPAN
from ..selection.robust import NoReferenceError, Reference, quasi_llf
from ..selection.scores import Scores
from ..selection.scoring import Scoring
from .columns import find_coding
from .engine import Engine, Estimates, LeastSquaresWeights
from .rule import Rule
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

    def __init__(self, full: Adapter, term_set: TermSet) -> None:
        design = full.design()
        dependence, coding = read_dependence(full), find_coding(full, design, term_set)
        if dependence is None or coding is None:
            raise NoReferenceError(
                "the fit does not record the options of its cov_type, or some sub-model is not "
                "nested in it"
            )
        reference = Reference(full, dependence, full.sample().index())
        columns = coding.extended(np.eye(len(design.names)))
        kept = np.isin(coding.terms, np.flatnonzero(term_set.kept))
        kept[list(term_set.intercept.columns if term_set.intercept else ())] = True
        free = np.isin(coding.terms, term_set.free)
        restrictions = reference.restrictions(coding.extended(reference.matrix)[:, kept])
        self.owner = np.searchsorted(term_set.free, coding.terms[free])
        spans = restrictions @ columns[:, free]
        lengths = np.linalg.norm(coding.extended(reference.matrix)[:, free], axis=0)
        self.spans: Array | None = spans / np.where(lengths > 0, lengths, 1.0)
        if len(spans) == len(self.owner):
            restrictions, self.spans = np.linalg.solve(self.spans, restrictions), None
        # Every other model lacks a part of what the smallest lacks, so one check covers them all.
        self.contrasts = reference.test(restrictions, "the smallest model")
        self.adjustment, self.independent = reference.adjustment(), dependence.independent
        self.llf, self.k, self.equations = reference.llf, reference.k, reference.equations

    def ratios(self, models: Array) -> Array:
        """Each model's robust Wald statistic over its classical one."""
        ratios, size = np.ones(len(models)), len(self.contrasts.estimate)
        for part in blocks(len(models), 4 * size**2 + 1):
            axes, counts = self._lacking(models[part][:, self.owner])
            for count in np.unique(counts[counts > 0]):
                rows = np.flatnonzero(counts == count)
                lacking = np.kron(np.eye(self.equations), axes[rows, -count:])
                ratios[part][rows] = self.contrasts.combined(lacking).ratio(self.independent)
        return ratios

    def _lacking(self, held: Array) -> tuple[Array, Array]:
        """For each model orthonormal rows, and how many of the last of them it sets to zero."""
        if self.spans is None:
            return np.eye(held.shape[1])[np.argsort(~held, axis=1)], np.sum(~held, axis=1)
        axes, sizes, _ = np.linalg.svd(self.spans * held[:, None, :])
        return axes.swapaxes(1, 2), len(self.spans) - np.sum(sizes > IN_SPAN, axis=1)


class AdjustedEngine(Engine):
    """Adds `Scores.quasi_llf` to the scores of a `plain` engine."""

    def __init__(self, plain: Engine, tests: SubsetTests) -> None:
        self.plain, self.tests, self.n, self.limits = plain, tests, plain.n, plain.limits
        self.restart = plain.restart

    def score(self, models: Array, scoring: Scoring, tier: int) -> Scores:
        scores, ratios = self.plain.score(models, scoring, tier), self.tests.ratios(models)
        scores.quasi_llf[:] = quasi_llf(self.tests.llf, scores.llf, ratios)
        scores.error[:] *= np.maximum(ratios, 1.0)
        return scores

    @property
    def names(self) -> list[str]:  # type: ignore[override]
        return self.plain.names

    @property
    def to_user(self) -> Array:  # type: ignore[override]
        return self.plain.to_user

    def finds_higher_maxima(self, models: Array) -> bool:
        return self.plain.finds_higher_maxima(models)

    def has_estimates(self, scoring: Scoring) -> bool:
        return self.plain.has_estimates(scoring)

    def estimates(
        self, models: Array, scoring: Scoring, tails: Array | None = None
    ) -> Iterator[Estimates]:
        return self.plain.estimates(models, scoring, tails)

    def least_squares_weights(self, rule: Rule) -> LeastSquaresWeights | None:
        """Those in which the robust Wald statistic stands in for the adjusted deviance."""
        tests = self.tests
        if tests.spans is not None:
            return None
        owner = np.tile(tests.owner, tests.equations)
        order = np.argsort(owner, kind="stable")
        precision = np.linalg.inv(tests.contrasts.robust[np.ix_(order, order)])
        sides = np.diag(precision.diagonal() ** -0.5)
        sides = np.column_stack([sides, tests.contrasts.estimate[order]])
        by_columns = rule.log_fit(0.0, tests.k - np.arange(len(owner), -1, -1))
        log_fit = partial(_log_fit, len(owner), tests.independent)
        gram, by_term = sides.T @ precision @ sides, np.zeros(owner.max(initial=-1) + 1)
        return LeastSquaresWeights(
            gram, owner[order], self.n, rule.by_size, by_columns, log_fit, by_term
        )

    def held_names(self, models: Array) -> Array:
        return self.plain.held_names(models)


def _log_fit(width: int, clusters: float, columns: Array, wald: Array) -> Array:
    """Minus half of a quick approximation to `corrected_wald`."""
    return -(clusters - 1 - (width - columns) / 2) / 2 * np.log1p(np.abs(wald) / (clusters - 1))
