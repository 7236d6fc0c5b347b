"""The ranking of models that the user gave one by one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..adapters.core.base import require_data
from ..bayes.evidence import evidence_terms, require_known_names
from ..errors import DegenerateFitError, ICError, UnsupportedModelError
from ..information import CRITERIA, QUASI_CRITERIA, score
from ..numerics import Array
from ..priors import Uniform
from .candidates import Candidate
from .ranking import Ranking, ResponseTransform, require_model_name
from .scoring import Scoring
from .terms import membership, model_index, stated_log_prior

NEGLIGIBLE = 1e-3
"""A model without an evidence may be left out if it could not get more weight than this."""


class _Evidence(NamedTuple):
    """A log evidence on the set's scale, its parameters, and how far its mode lies above llf."""

    value: float
    names: list[str]
    rise: float


class GivenRanking(Ranking):
    """Comparable candidates under one scoring. The evidence is computed only when needed."""

    how = "given"

    def __init__(
        self, candidates: Sequence[Candidate], scoring: Scoring, notes: Sequence[str] = ()
    ) -> None:
        self.candidates, self.scoring = tuple(candidates), scoring
        self.n_models = len(candidates)
        self.notes = self._given_notes = tuple(notes)
        self.model_prior = scoring.model_prior_or(Uniform())
        if isinstance(self.model_prior, Mapping):
            self.model_prior = dict(self.model_prior)
        self._places = {candidate.name: i for i, candidate in enumerate(candidates)}
        self._scored = [candidate for candidate in candidates if not candidate.problem]
        if not self._scored:
            reasons = " ".join(f"{c.name!r}: {c.problem}" for c in candidates[:3])
            raise DegenerateFitError(f"No model can be weighed. {reasons}")
        if scoring.criterion in QUASI_CRITERIA:
            self._settle_c_hat()
        elif quasi := [candidate for candidate in candidates if candidate.quasi]:
            raise UnsupportedModelError(
                f"{quasi[0].name!r} has only a quasi-likelihood ({quasi[0].quasi}), so it has no "
                f"{scoring.criterion}. Rank on QAICc, with criterion='qaicc'."
            )
        self._log_weights = logs = self._weigh()
        self._order = sorted(range(len(logs)), key=lambda i: (-logs[i], str(candidates[i].name)))

    def weights(self) -> pd.Series:
        return pd.Series(np.exp(self._log_weights[self._order]), index=self._index)

    def log_weights(self, names: Sequence[str]) -> Array:
        return self._log_weights[[self._place(name) for name in names]]

    def scores(self) -> pd.DataFrame:
        criteria = dict.fromkeys(["aic", "aicc", "bic", "bic_laplace", self.scoring.criterion])
        columns = {name: self._column(name) for name in ("k", "n", "llf")}
        columns |= {name: self._values(name) for name in criteria}
        notes = map(_note, self.candidates, self._evidence)
        columns["note"] = np.array(list(notes), dtype=object)
        return pd.DataFrame({n: v[self._order] for n, v in columns.items()}, index=self._index)

    def score(self, name: str, criterion: str) -> float:
        place = self._place(name)
        if criterion == "bic_laplace" and isinstance(error := self._evidence[place], ICError):
            raise type(error)(f"{name!r} has no evidence. {error}")
        return float(self._values(criterion)[place])

    def fit(self, name: str) -> Any:
        candidate = self.candidates[self._place(name)]
        if candidate.fit is None:
            raise DegenerateFitError(f"{name!r} has no fit. {candidate.problem}")
        return candidate.fit

    def inclusion(self) -> pd.Series:
        return (self.weights() @ self.membership().astype(float)).clip(upper=1).rename("inclusion")

    def membership(self) -> pd.DataFrame:
        return self._membership.iloc[self._order]

    def sizes(self) -> pd.DataFrame:
        logs = {"prior": _normalise(self._log_prior()), "posterior": self._log_weights}
        sizes = pd.Index(self._membership.sum(axis=1).to_numpy(), name="terms")
        return np.exp(pd.DataFrame(logs, index=sizes)).groupby("terms").sum()

    def rescored(self, scoring: Scoring) -> Ranking:
        return GivenRanking(self.candidates, scoring, self._given_notes)

    def row_order(self, name: str) -> Array | None:
        return self.candidates[self._place(name)].row_order

    def transform(self, name: str) -> ResponseTransform:
        return self.candidates[self._place(name)].transform

    @cached_property
    def _index(self) -> pd.Index:
        return model_index([self.candidates[i] for i in self._order])

    @cached_property
    def _membership(self) -> pd.DataFrame:
        return membership(self.candidates)

    @cached_property
    def _evidence(self) -> list[_Evidence | ICError]:
        """For each model its evidence, or the refusal."""
        found = [_evidence(candidate, self.scoring) for candidate in self.candidates]
        known = [value for value in found if isinstance(value, _Evidence)]
        if len(known) == len(found):
            require_known_names(self.scoring.prior, [name for v in known for name in v.names])
        return found

    def _place(self, name: str) -> int:
        require_model_name(name, self._places)
        return self._places[name]

    def _column(self, field: str) -> Array:
        return np.array([getattr(candidate, field) for candidate in self.candidates], dtype=float)

    def _values(self, criterion: str) -> Array:
        if criterion == "bic_laplace":
            return -2 * np.array([getattr(found, "value", np.nan) for found in self._evidence])
        llf, k, n = map(self._column, ("llf", "k", "n"))
        values = score(criterion, llf, k, n, self.c_hat)
        if criterion in CRITERIA:
            values[[bool(candidate.quasi) for candidate in self.candidates]] = np.nan
        return values

    def _log_prior(self) -> Array:
        if isinstance(self.model_prior, Mapping):
            logs = stated_log_prior(self.model_prior, list(self._places))
        elif isinstance(self.model_prior, Uniform):
            logs = np.zeros(self.n_models)
        else:
            held = self._membership.to_numpy()
            weighed = held[[not candidate.problem for candidate in self.candidates]]
            free = weighed.any(axis=0) & ~weighed.all(axis=0)
            logs = self.model_prior.log_weight(held[:, free].sum(axis=1), int(free.sum()))
        return np.where([bool(candidate.problem) for candidate in self.candidates], -np.inf, logs)

    def _weigh(self) -> Array:
        log_prior, criterion = self._log_prior(), self.scoring.criterion
        values = self._values(criterion)
        logs = log_prior + np.where(np.isfinite(values), -values / 2, -np.inf)
        if self.scoring.is_bayesian:
            # An average of the likelihood over a prior cannot exceed its maximum.
            ceiling = log_prior + self._column("llf")
            for i in np.flatnonzero(np.isnan(values) & (ceiling > logs.max() + np.log(NEGLIGIBLE))):
                raise _no_weights(self.candidates[i], self._evidence[i])
        if logs.max() == -np.inf:
            raise DegenerateFitError(
                f"No model can be weighed: none has both a finite {criterion} and a prior "
                "probability. AICc needs n > k + 1; use smaller models or another criterion."
            )
        return _normalise(logs)

    def _settle_c_hat(self) -> None:
        origin = "as given"
        self.c_hat = self.scoring.c_hat
        if self.c_hat is None:
            largest = max(self._scored, key=lambda candidate: (candidate.k, candidate.llf))
            facts, chi2 = largest.adapter.facts, largest.adapter.pearson_chi2()
            if facts.n <= facts.k or not 1e-8 < chi2 < np.inf:
                raise DegenerateFitError(
                    f"c-hat cannot be estimated: the largest model, {largest.name!r}, leaves no "
                    "residual variation. Pass c_hat=, or leave that model out."
                )
            self.c_hat, origin = chi2 / (facts.n - facts.k), f"from {largest.name}"
        self.notes += (f"c-hat = {self.c_hat:.5g}, {origin}, counts as one more parameter.",)


def _normalise(logs: Array) -> Array:
    gaps = logs - logs.max()
    return gaps - np.log(np.sort(np.exp(gaps)).sum())


def _evidence(candidate: Candidate, scoring: Scoring) -> _Evidence | ICError:
    if candidate.problem:
        return DegenerateFitError(candidate.problem)
    adapter = candidate.adapter
    try:
        require_data(adapter.model, candidate.name)
        terms = evidence_terms(adapter, scoring.prior, scoring.method or "laplace", scoring.seed)
    except (UnsupportedModelError, DegenerateFitError) as error:
        return type(error)(str(error))  # without its traceback's arrays
    rise = terms.log_likelihood - adapter.facts.llf
    return _Evidence(terms.log_evidence + candidate.evidence_shift, terms.names, rise)


def _note(candidate: Candidate, evidence: _Evidence | ICError) -> str:
    notes = list(candidate.notes)
    if candidate.problem:
        notes.append(f"no weight: {candidate.problem}")
    elif candidate.quasi:
        notes.append("quasi-likelihood: no AIC, AICc, BIC or evidence")
    elif isinstance(evidence, ICError):
        notes.append(f"no bic_laplace: {evidence}")
    elif evidence.rise > 0.5:
        notes.append(
            f"the likelihood has a peak at least {evidence.rise:.3g} above llf, which only "
            "bic_laplace counts: refit with start_params=fit.evidence().mode"
        )
    if candidate.n <= candidate.k + 1:
        notes.append("AICc is infinite, as n <= k + 1")
    return "; ".join(notes)


def _no_weights(candidate: Candidate, error: Any) -> ICError:
    way_out = ""
    if isinstance(error, DegenerateFitError) and "G()" not in str(error):
        way_out = " Use a prior with light tails, such as prior=priors.G(), or rank on BIC."
    return type(error)(
        f"There are no weights under bic_laplace: {candidate.name!r} could hold real weight, "
        f"and its evidence is refused. {error}{way_out}"
    )
