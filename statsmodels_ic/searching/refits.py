"""The engine for any supported class: one statsmodels fit for each model."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from ..adapters.core.base import Adapter
from ..bayes.evidence import evidence_terms
from ..bayes.null import NullTerms, null_columns
from ..errors import DegenerateFitError, ICError
from ..flags import FitFlag
from ..likelihoods.base import Likelihood
from ..numerics import TINY, Array
from ..registry import adapter_for
from ..selection.scores import Scores
from ..selection.scoring import Scoring
from .columns import find_coding
from .engine import Engine, Limits, Tier
from .term_set import TermSet


class RefitEngine(Engine):
    """Refits through the adapter, and remembers the scores."""

    limits = Limits(chosen=1 << 12, allowed=1 << 16, block=8, chains=8, steps=1000)
    progress: bool | None = False  # in a worker's copy

    def __init__(self, adapter: Adapter, term_set: TermSet, progress: bool | None) -> None:
        if not adapter.refittable:
            raise ICError(
                f"A search must refit sub-models, and this {type(adapter.model).__name__} fit "
                "does not record how it was made. Fit the models yourself, and use compare."
            )
        self.adapter, self.fit, self.term_set, self.n = adapter, adapter.fit, term_set, adapter.n
        self.by_columns, self.column_names = not term_set.has_formula, adapter.design().names
        self._known: dict[tuple[bytes, Any], Scores] = {}
        self.progress = progress

    def __getstate__(self) -> dict[str, Any]:
        kept = "fit", "term_set", "n", "by_columns", "column_names"
        state = {name: vars(self)[name] for name in kept}
        return {**state, "_known": {}, **self._portable}

    @cached_property
    def adapter(self) -> Adapter:
        return adapter_for(self.fit)

    @cached_property
    def _portable(self) -> dict[str, Any]:
        """The fit as arrays if they will do, since a worker may lack the formula's functions."""
        adapter, design = self.adapter, self.adapter.design()
        coding = None if self.by_columns else find_coding(adapter, design, self.term_set)
        if coding is None or coding.extra.size or self.term_set.second:
            return {}
        return {"fit": adapter.refit(columns=range(len(design.names))), "by_columns": True}

    def score(self, models: Array, scoring: Scoring, tier: Tier, tolerances: Array) -> Scores:
        if tier < Tier.REFIT and not scoring.asks_evidence:  # so that the table can stop early
            return Scores.blank(len(models))._replace(error=np.full(len(models), np.inf))
        return self.score_from(models, scoring, self.start)

    def score_from(
        self,
        models: Array,
        scoring: Scoring,
        start: Callable[[Array], Any],
        by_columns: bool = False,
    ) -> Scores:
        """`start` is another engine's `Engine.start`. Refits `by_columns` evaluate no formula."""
        by_columns = by_columns or self.by_columns
        scores = Scores.blank(len(models))
        wanted = scoring.evidence_options
        for row, model in enumerate(models):
            plain = model.tobytes(), None
            key = (plain[0], repr(wanted)) if scoring.is_bayesian else plain
            if key not in self._known:
                self._known[key] = self._score(model, scoring, start(model), by_columns)
                if not self._known[key].has(FitFlag.NO_EVIDENCE).any():
                    self._known.setdefault(plain, self._known[key])
            scores.put([row], self._known[key])
        return scores

    def likelihood(self, model: Array, start: Array | None = None) -> Likelihood:
        """See `TermSet.likelihood`."""
        return self.term_set.likelihood(self.adapter, self.term_set.held(model[None])[0], start)

    def _score(
        self, model: Array, scoring: Scoring, start: Array | None, by_columns: bool
    ) -> Scores:
        scores, held = Scores.blank(1), self.term_set.held(model[None])[0]
        try:
            adapter = adapter_for(self.term_set.refit(self.adapter, held, by_columns, start))
            facts = adapter.facts
        except (ValueError, ArithmeticError) as error:  # numpy's LinAlgError is a ValueError
            if isinstance(error, ICError) and not isinstance(error, DegenerateFitError):
                raise
            scores.fail(0, error)
            return scores
        if facts.n != self.n:
            scores.fail(0, f"it has {facts.n:g} observations, not {self.n:g}")
            return scores
        scores.llf[0], scores.k[0], scores.note[0] = facts.llf, facts.k, "; ".join(facts.notes)
        scores.flag(0, facts.flags & (FitFlag.SEPARATED | FitFlag.BOUNDARY))
        design = adapter.design()
        matrix = design.matrix if design.terms else design.matrix[:, :0]
        sizes = np.linalg.norm(matrix, axis=0) + TINY
        if matrix.size and np.linalg.matrix_rank(matrix / sizes) < matrix.shape[1]:
            scores.flag(0, FitFlag.COLLINEAR)
        if scoring.is_bayesian:
            try:
                null = self._null(held, scoring) if by_columns else None
                terms = evidence_terms(adapter, *scoring.evidence_options, null=null)
                scores.log_evidence[0] = terms.log_evidence
            except DegenerateFitError as error:
                scores.refuse_evidence(0, error)
        return scores

    def _null(self, held: Array, scoring: Scoring) -> NullTerms:
        """The prior's null among the columns of one model, which may have lost their names."""
        terms = [*self.term_set.terms, *filter(None, [self.term_set.intercept])]
        null = null_columns(scoring.parameter_prior, terms, self.column_names)
        return null._replace(places=tuple(map(self.term_set.columns(held).index, null.places)))
