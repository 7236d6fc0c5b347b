"""The space of models that the user gave one by one."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..adapters.core.base import Adapter
from ..bayes.evidence import DEFAULT_PRIOR, evidence_terms, require_known_names
from ..bayes.null import is_test_of_mean, with_null
from ..bayes.together import evidence_together
from ..data.formula import Term, needs_matrix
from ..data.model_data import require_data
from ..errors import DegenerateFitError
from ..flags import FitFlag
from ..numerics import Array
from ..priors import Prior
from .candidates import Candidate
from .model_space import ListedSpace, has_poisson_variance
from .nesting import adjust
from .records import ResponseTransform
from .robust import Adjustment
from .scores import Scores
from .scoring import Scoring
from .terms import membership

HIGHER_MAXIMUM = 0.5
"""A posterior mode whose log-likelihood is this far above llf is noted."""


class GivenSpace(ListedSpace):
    """Candidates that are known to be comparable."""

    how = "given"

    def __init__(self, candidates: Sequence[Candidate], notes: Sequence[str] = ()) -> None:
        scored = [candidate for candidate in candidates if not candidate.problem]
        if not scored:
            reasons = " ".join(f"{c.name!r}: {c.problem}" for c in candidates[:3])
            raise DegenerateFitError(f"No model can be weighed. {reasons}")
        scores = Scores.blank(len(candidates))
        for row, candidate in enumerate(candidates):
            scores.llf[row], scores.k[row] = candidate.llf, candidate.k
            scores.note[row] = "; ".join(candidate.notes)
            if candidate.problem:
                scores.fail(row, candidate.problem)
        super().__init__([c.name for c in candidates], scores, max(c.n for c in scored))
        self.candidates, self.notes = tuple(candidates), tuple(notes)
        self.quasi = next((f"{c.name!r}: {c.quasi}" for c in candidates if c.quasi), None)
        self.responses = scored[0].adapter.responses
        self.is_dependent = any(c.adapter.declares_dependence for c in scored)
        self._together: tuple[Scoring | None, dict[int, float]] = None, {}
        self._parameters: dict[int, list[str]] = {}

    @property
    def membership(self) -> pd.DataFrame:
        return self._terms[0]

    def needs(self) -> Array:
        return needs_matrix(self._terms[1])

    def own_terms(self, model: int) -> dict[str, str]:
        return self._terms[2][model]

    @cached_property
    def _terms(self) -> tuple[pd.DataFrame, list[Term], list[dict[str, str]]]:
        return membership(self.candidates)

    def fit(self, model: int) -> Any:
        candidate = self.candidates[model]
        if candidate.fit is None:
            raise DegenerateFitError(f"{candidate.name!r} has no fit. {candidate.problem}")
        return candidate.fit

    def adapter(self, model: int) -> Adapter:
        return self.candidates[model].adapter

    def resolve_prior(self, prior: Prior) -> Prior:
        """The intercept is under test only if one model has nothing else, and another nothing."""
        adapters = [candidate.adapter for candidate in self.candidates if not candidate.problem]
        is_pair = len(self.candidates) == len(adapters) == 2 and not self.is_dependent
        return with_null(prior, "0" if is_pair and is_test_of_mean(adapters) else "1")

    def nobs(self, models: Array) -> Array:
        return np.array([self.candidates[model].n for model in models], dtype=float)

    def is_quasi(self, models: Array) -> Array:
        return np.array([bool(self.candidates[model].quasi) for model in models], dtype=bool)

    def prints_evidence(self, scoring: Scoring) -> bool:
        return True

    def default_criterion(self) -> str:
        """Dependent rows with no reference to adjust by are cross-validated."""
        criterion = super().default_criterion()
        return "cv" if self.is_dependent and criterion == "aicc" else criterion

    def is_poisson(self) -> bool:
        return all(has_poisson_variance(c.adapter) for c in self.candidates if not c.problem)

    def adjustment(self) -> Adjustment:
        return self._adjusted[0]

    @cached_property
    def _adjusted(self) -> tuple[Adjustment, Array]:
        scored, values = ~self.scores.has(FitFlag.FAILED), np.full(len(self.labels), np.nan)
        reference, values[scored] = adjust([c for c in self.candidates if not c.problem])
        return reference.adjustment(), values

    def row_order(self, model: int) -> Array | None:
        return self.candidates[model].row_order

    def transform(self, model: int) -> ResponseTransform:
        return self.candidates[model].transform

    def log_evidence(self, model: int, scoring: Scoring) -> tuple[float, str]:
        candidate, note = self.candidates[model], ""
        require_data(candidate.adapter.model, candidate.name)
        candidate.adapter.require_unedited()
        batch_scoring, known = self._together
        if scoring is batch_scoring and model in known:
            return known[model] + candidate.evidence_shift, note
        terms = evidence_terms(candidate.adapter, *scoring.evidence_options)
        self._parameters[model] = terms.names
        if (rise := terms.log_likelihood - candidate.adapter.facts.llf) > HIGHER_MAXIMUM:
            note = (
                f"the likelihood has a maximum at least {rise:.3g} above llf, which only "
                "bic_laplace counts: refit with start_params=fit.evidence().mode"
            )
        return terms.log_evidence + candidate.evidence_shift, note

    def score(self, models: Array, scoring: Scoring) -> Scores:
        prior, method = scoring.evidence_options[:2]
        if scoring.is_bayesian and method == "laplace":
            usable = ~self.scores.has(FitFlag.FAILED)[models] & ~self.is_quasi(models)
            adapters = {int(model): self.adapter(model) for model in models[usable]}
            self._together = scoring, evidence_together(adapters, prior or DEFAULT_PRIOR)
        scores = super().score(models, scoring)
        if self.adjusts(scoring):
            scores.quasi_llf[:] = self._adjusted[1][models]
        if scoring.is_bayesian and len(self._parameters) == len(self.candidates):
            names = [name for own in list(self._parameters.values()) for name in own]
            require_known_names(scoring.prior, names)
        return scores
