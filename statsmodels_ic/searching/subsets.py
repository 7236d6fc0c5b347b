"""The sub-models of one fit, as a space of models."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from ..adapters.core.base import Adapter
from ..bayes.null import null_columns, with_null
from ..data.formula import caller
from ..data.model_data import require_data
from ..errors import DegenerateFitError, ICError, ICWarning, WorkLimitError
from ..numerics import Array
from ..numerics.tolerances import LLF_TOLERANCE
from ..priors import BetaBinomial, Prior
from ..registry import adapter_for
from ..selection.model_space import PRINTED_ROWS, ModelSpace, has_poisson_variance, stated_log_prior
from ..selection.records import ModelMoments
from ..selection.robust import Adjustment
from ..selection.scores import NO_WEIGHT, Scores
from ..selection.scoring import PriorOnModels, Scoring
from .adjusted import AdjustedEngine, SubsetTests
from .anchors import find_shift, needing_refits
from .choice import Engines
from .engine import Engine
from .linear import LinearEngine
from .refits import fit_model
from .rule import subset_log_prior
from .space import keys, pack
from .term_set import TermSet
from .workers import SearchOptions

UNASKED_WORK = 1000
"""In a long table, the best rows are refitted for an evidence that is not ranked on, until their
squared numbers of parameters add up to this."""
KEPT_FITS = 16
"""How many sub-models' statsmodels results are remembered."""


class SubsetSpace(ModelSpace):
    """A model is a row of booleans, one for each free term of the fit.

    Attributes
    ----------
    space : Space
        Which of those rows are admissible.
    is_restarted : bool
        Whether a ranking has checked its best models against those nested in them.
    """

    is_restarted = False
    default_prior = BetaBinomial()  # a uniform one would let noise terms in

    def __init__(
        self,
        adapter: Adapter,
        keep: Any,
        exclude: Any,
        max_terms: int | None,
        options: SearchOptions,
        both_parts: bool = False,
    ) -> None:
        adapter.require_unedited()
        self.full, self.design, self.options = adapter, adapter.design(), options
        second = adapter.second_part() if both_parts else None
        if both_parts and (second is None or adapter.declares_dependence):
            raise ICError(
                "both_parts=True needs a zero-inflated, hurdle or beta model whose errors are not "
                "clustered or autocorrelated."
            )
        self.term_set = TermSet(self.design, adapter.model, keep, second)
        self.engines = Engines(adapter, self.design, self.term_set)
        self.space = self.term_set.space(exclude, max_terms)
        self.quasi, self.progress = adapter.quasi, options.progress
        self.responses = adapter.responses
        self.is_dependent = adapter.declares_dependence
        self._fits: dict[bytes, Any] = {}

    @cached_property
    def terms(self) -> pd.Index:
        return pd.Index(self.term_set.names, name="term")

    @property
    def n(self) -> float:  # type: ignore[override]
        return self.engine(Scoring("aic")).n  # the full fit may be exact, and then has no facts

    def resolve_prior(self, prior: Prior) -> Prior:
        """The kept terms are not under test, and no free term may count as such."""
        term_set, names = self.term_set, self.design.names
        kept = list(compress(term_set.terms[: term_set.main_count], term_set.kept))
        if term_set.has_formula or not kept:
            prior = with_null(prior, " + ".join(term.name for term in kept) or "1")
        else:
            prior = with_null(prior, [names[column] for term in kept for column in term.columns])
        flat = set(null_columns(prior, self.design.terms, names).places)
        for term in compress(term_set.terms, ~term_set.kept):
            if flat.intersection(term.columns):
                raise ICError(
                    f"The prior's null has the term {term.name!r}, which some sub-models lack. "
                    "Add it to keep=, or take it out of null."
                )
        return prior

    def prints_evidence(self, scoring: Scoring) -> bool:
        return isinstance(self.engine(replace(scoring, criterion="bic_laplace")), LinearEngine)

    def engine(self, scoring: Scoring) -> Engine:
        """The engine that scores the sub-models."""
        require_data(self.full.model)
        engine = self.engines.choose(scoring)
        return AdjustedEngine(engine, self._tests) if self.adjusts(scoring) else engine

    def adjustment(self) -> Adjustment:
        return self._tests.adjustment

    @cached_property
    def _tests(self) -> SubsetTests:
        return SubsetTests(self.full, self.term_set)

    def needs(self) -> Array:
        return self.term_set.needs

    def is_poisson(self) -> bool:
        return has_poisson_variance(self.full)

    def names(self, models: Array) -> pd.Index:
        return pd.Index(self.term_set.model_names(models), name="model")

    def find(self, names: Sequence[Any]) -> Array:
        return self.term_set.parse(list(names), self.space)

    def held(self, models: Array) -> Array:
        return self.term_set.held(models)

    def log_prior(self, models: Array, prior: PriorOnModels) -> Array:
        return subset_log_prior(models, *self.prior_tables(prior))

    def prior_tables(self, prior: PriorOnModels) -> tuple[Array, dict[bytes, float] | None]:
        """The `by_size` and `by_model` of a `Rule`."""
        sizes = np.arange(self.space.largest + 1)
        by_size = np.zeros(len(sizes))
        if not isinstance(prior, Mapping):
            return by_size + prior.log_weight(sizes, self.space.width), None
        models, count = keys(pack(self.find(list(prior)))).tolist(), self.space.count
        if not len(set(models)) == len(prior) == count:
            raise ICError(
                f"model_prior names {len(set(models))} different models in {len(prior)} entries, "
                f"but the search has {count or 'more'}. Give each a probability once, or use "
                "Bernoulli(p) or BetaBinomial(a, b)."
            )
        return by_size, dict(zip(models, stated_log_prior(prior, prior).tolist(), strict=True))

    def score(self, models: Array, scoring: Scoring) -> Scores:
        self.full.require_unedited()
        engine = self.engine(scoring)
        step = max(8, engine.limits.block >> 2)
        tasks = [models[start : start + step] for start in range(0, len(models), step)]
        allowed = engine.listed_error(len(models))
        if not (allowed and scoring.is_bayesian):
            work = partial(engine.score_within, scoring=scoring, error=allowed)
            return Scores.joined(list(self.options.run(work, tasks)))
        work = partial(engine.score, scoring=scoring, tier=1)
        scores = Scores.joined(list(self.options.run(work, tasks)))

        def refit(rows: Array) -> Scores:
            return engine.score(models[rows], scoring, 2)

        printed, rough = np.arange(PRINTED_ROWS), np.empty(0, dtype=int)
        if shift := find_shift(engine, scoring, scores, printed, refit):
            shift.apply(scores)
            if scoring.asks_evidence:
                rough = needing_refits(engine, scoring, shift, scores, printed)
        rough = np.union1d(rough, np.flatnonzero(scores.error > allowed))
        work_done = np.cumsum(scores.k[rough] ** 2)
        count = len(rough) if scoring.asks_evidence else int(np.sum(work_done <= UNASKED_WORK))
        first, rest = np.split(rough, [count])
        scores.put(first, refit(first))
        rest = rest[scores.error[rest] > engine.settled_error]
        scores.put(rest, engine.score_within(models[rest], Scoring("aic"), 0.0))
        reason = WorkLimitError("It needs a fit of its own. Read result[name].bic_laplace.")
        for row in rest:
            scores.refuse_evidence(row, reason)
        return scores

    def fit(self, model: Array) -> Any:
        if (key := model.tobytes()) not in self._fits:
            if len(self._fits) >= KEPT_FITS:
                self._fits.pop(next(iter(self._fits)), None)
            self._fits[key] = self._fit_as_scored(model)
        return self._fits[key]

    def _fit_as_scored(self, model: Array) -> Any:
        start, scores = self.engine(Scoring("aic")).start, self.score(model[None], Scoring("aic"))
        full = self.full if start is None else self.full.starting_at(start(model))
        fit = fit_model(full, self.term_set, model)
        if scores.has(NO_WEIGHT)[0]:
            return fit
        adapter = adapter_for(fit).at_maximum()
        if (gap := adapter.facts.llf - scores.llf[0]) > LLF_TOLERANCE and start is not None:
            message = (
                f"{self.names(model[None])[0]!r} has several maxima. This fit is at one whose "
                f"log-likelihood is {gap:.3g} above the search's, so its weight is too low."
            )
            warnings.warn(message, ICWarning, stacklevel=caller()[1])
        elif not abs(gap) <= LLF_TOLERANCE:
            raise DegenerateFitError(
                f"statsmodels' fit of {self.names(model[None])[0]!r} is not the model that was "
                f"scored: its log-likelihood differs by {gap:.3g}. Centre and scale the predictors."
            )
        return adapter.fit

    def moments(
        self,
        models: Array,
        scoring: Scoring,
        c_hat: float | None = None,
        shares: Array | None = None,
    ) -> ModelMoments | None:
        engine = self.engine(scoring)
        if not engine.has_estimates(scoring):
            return None
        to_user, count = engine.to_user, len(models)
        mean, cov = np.zeros((count, len(to_user))), np.zeros((count, len(to_user), len(to_user)))
        scale, df, flags = np.ones(count), np.ones(count), np.zeros(count, dtype=int)
        for run in engine.estimates(models, scoring, shares):
            own = to_user.T[run.columns]
            mean[run.places] = (run.mean[:, None] @ own)[:, 0]
            cov[run.places] = own.swapaxes(1, 2) @ run.cov @ own * (c_hat or 1.0)
            scale[run.places], df[run.places], flags[run.places] = run.scale, run.df, run.flags
        return ModelMoments(mean, cov, engine.held_names(models), scale, df, engine.names, flags)

    def full_fit(self) -> Any:
        return self.full.fit

    def kept_terms(self) -> list[str]:
        return list(self.terms[self.term_set.kept])

    def largest(self) -> tuple[str, Adapter]:
        return "the full model", self.full
