"""The space of models that the user gave one by one."""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from ..adapters.core.base import Adapter
from ..adapters.core.native import is_numbered
from ..bayes.evidence import evidence_terms, require_known_names
from ..bayes.null import is_test_of_mean, with_null
from ..bayes.submodels import evidence_together
from ..data.formula import Term
from ..data.margins import needs_matrix
from ..data.model_data import require_data
from ..data.syntax import canonical, term_key
from ..errors import DegenerateFitError
from ..flags import FitFlag
from ..numerics import Array
from ..priors import Prior
from ..report.progress import with_progress
from .candidates import Candidate, ResponseTransform
from .model_space import ListedSpace, has_poisson_variance
from .robust import Adjustment, adjust
from .scores import Scores
from .scoring import Scoring

HIGHER_MAXIMUM = 0.5
"""A posterior mode whose log-likelihood is this far above llf is noted."""


class GivenSpace(ListedSpace):
    """Candidates that are known to be comparable."""

    how = "given"

    def __init__(self, candidates: Sequence[Candidate], notes: Sequence[str] = ()) -> None:
        self.candidates, self.notes = tuple(candidates), tuple(notes)
        self.scored = scored = [candidate for candidate in candidates if not candidate.problem]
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
        self.quasi = next((f"{c.name!r}: {c.quasi}" for c in scored if c.quasi), None)
        self.responses = scored[0].adapter.responses
        self.is_dependent = any(c.adapter.declares_dependence for c in scored)
        self._nobs = np.array([c.n for c in candidates], dtype=float)
        self._is_quasi = np.array([bool(c.quasi) for c in candidates])

    def fit(self, model: int) -> Any:
        candidate = self.candidates[model]
        if candidate.adapter is None:
            raise DegenerateFitError(f"{candidate.name!r} has no fit. {candidate.problem}")
        return candidate.adapter.fit

    def adapter(self, model: int) -> Adapter:
        return self.candidates[model].adapter or super().adapter(model)

    def row_order(self, model: int) -> Array | None:
        return self.candidates[model].row_order

    def transform(self, model: int) -> ResponseTransform:
        return self.candidates[model].transform

    def nobs(self, models: Array) -> Array:
        return self._nobs[models]

    def is_quasi(self, models: Array) -> Array:
        return self._is_quasi[models]

    def is_poisson(self) -> bool:
        return all(has_poisson_variance(candidate.adapter) for candidate in self.scored)

    def prints_evidence(self, scoring: Scoring) -> bool:
        return True

    def default_criterion(self) -> str:
        """Dependent rows with no reference to adjust by are cross-validated."""
        criterion = super().default_criterion()
        return "cv" if self.is_dependent and criterion == "aicc" else criterion

    def resolve_prior(self, prior: Prior) -> Prior:
        """The intercept is under test only if one model has nothing else, and another nothing."""
        is_pair = len(self.candidates) == len(self.scored) == 2 and not self.is_dependent
        is_tested = is_pair and is_test_of_mean([c.adapter for c in self.scored])
        return with_null(prior, "0" if is_tested else "1")

    def adjustment(self) -> Adjustment:
        return self._adjusted[0]

    @cached_property
    def _adjusted(self) -> tuple[Adjustment, Array]:
        values = np.full(len(self.candidates), np.nan)
        reference, values[~self.scores.has(FitFlag.FAILED)] = adjust(self.scored)
        return reference.adjustment(), values

    def score(self, models: Array, scoring: Scoring) -> Scores:
        scores = self.scores.take(models)
        if self.adjusts(scoring):
            scores.quasi_llf[:] = self._adjusted[1][models]
        if not scoring.is_bayesian:
            return scores
        rows = np.flatnonzero(~scores.has(FitFlag.FAILED) & ~self.is_quasi(models)).tolist()
        chosen, names = {row: self.candidates[models[row]] for row in rows}, []
        if scoring.method in (None, "laplace"):
            adapters = {row: candidate.adapter for row, candidate in chosen.items()}
            batch = evidence_together(adapters, scoring.parameter_prior)
            scores.log_evidence[list(batch)] = list(batch.values())
        for row, c in with_progress(chosen.items(), len(rows), "evidence", self.progress):
            with scores.refusing_evidence(row):
                require_data(c.adapter.model, c.name)
                c.adapter.require_unedited()
                if np.isnan(scores.log_evidence[row]):
                    terms = evidence_terms(c.adapter, *scoring.evidence_options)
                    scores.log_evidence[row] = terms.log_evidence
                    scores.add_note(row, _higher_maximum(terms.log_likelihood, c.adapter))
                    names.append(terms.names)
                scores.log_evidence[row] += c.evidence_shift
        if len(names) == len(self.candidates):
            require_known_names(scoring.prior, chain(*names))
        return scores

    # Terms

    @cached_property
    def membership(self) -> pd.DataFrame:
        held = [[key in own for key in self._terms] for own in self._own_terms]
        columns = pd.Index([term.name for term in self._terms.values()], name="term")
        return pd.DataFrame(held, self.index, columns, dtype=bool)

    def needs(self) -> Array:
        adapters = [c.adapter for c in self.candidates if not c.problem]
        constants = dict(pair for own in adapters for pair in own.data.constants().items())
        designs = (own.main_design for own in adapters)
        return needs_matrix(list(self._terms.values()), *designs, constants=constants)

    def own_terms(self, model: int) -> dict[str, str]:
        return {self._terms[key].name: term.name for key, term in self._own_terms[model].items()}

    @cached_property
    def _own_terms(self) -> list[dict[Hashable, Term]]:
        return [_keyed_terms(c) if c.adapter else {} for c in self.candidates]

    @cached_property
    def _terms(self) -> dict[Hashable, Term]:
        """Each term as the first model that holds it has it, under a name of its own."""
        terms: dict[Hashable, Term] = {}
        for candidate, own in zip(self.candidates, self._own_terms, strict=True):
            taken = {term.name for term in terms.values()}
            for key, term in own.items():
                name = f"{term.name} of {candidate.name}" if term.name in taken else term.name
                terms.setdefault(key, replace(term, name=name))
        return terms


def _higher_maximum(llf_at_mode: float, adapter: Adapter) -> str:
    """A note, if the posterior's mode shows that the fit is at a lower maximum."""
    rise = llf_at_mode - adapter.facts.llf
    return bool(rise > HIGHER_MAXIMUM) * (
        f"the likelihood has a maximum at least {rise:.3g} above llf, which only bic_laplace "
        "counts: refit with start_params=fit.evidence().mode"
    )


def _keyed_terms(candidate: Candidate) -> dict[Hashable, Term]:
    """A model's terms, by a key that is the same in every model: ``a:b`` is ``b:a``."""
    require_data(candidate.adapter.model, candidate.name)
    design = candidate.adapter.design()

    def key(term: Term) -> Hashable:
        if design.formula is None and is_numbered(term.name):
            # statsmodels numbers unnamed columns, so that only their values identify them.
            return hash(design.matrix[:, term.columns].tobytes())
        return term_key(_as_levels(code, design.names[term.columns[0]]) for code in term.factors)

    return {key(term): term for term in design.terms if term.factors}


def _as_levels(code: str, column: str) -> str:
    """A categorical variable in one spelling, whether or not ``C`` names it and its contrasts."""
    if coded := re.fullmatch(r"C\(\s*(\w+|Q\([^)]*\)|`[^`]*`)\s*(,.*)?\)", code):
        return f"levels of {canonical(coded[1])}"
    has_levels = any(part.startswith(f"{code.strip('`')}[") for part in column.split(":"))
    return f"levels of {canonical(code)}" if has_levels else code
