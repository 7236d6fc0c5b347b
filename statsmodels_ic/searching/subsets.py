"""The sub-models of one fit as a space of models, which its engines score."""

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
from ..adapters.core.estimates import InformationRule
from ..adapters.mixed.base import RandomEffectsAdapter
from ..bayes.null import null_columns, with_null
from ..bayes.paired import LIGHT_ERROR
from ..data.formula import caller
from ..data.model_data import require_data
from ..errors import DegenerateFitError, ICError, ICWarning, WorkLimitError
from ..numerics import Array
from ..numerics.tolerances import LLF_TOLERANCE
from ..priors import BetaBinomial, GPrior, Prior
from ..registry import adapter_for
from ..selection.model_space import ModelSpace, has_poisson_variance, stated_log_prior
from ..selection.robust import Adjustment
from ..selection.scores import NO_WEIGHT, ModelMoments, Scores
from ..selection.scoring import PLAIN, PriorOnModels, Scoring
from .adjusted import SubsetTests
from .batched import LikelihoodEngine, likelihood_engine
from .columns import Coding, find_coding
from .engine import SHORT_TABLE, Engine, Scorer, listed_tolerances
from .linear import LinearEngine
from .refits import RefitEngine
from .space import SubsetPrior, keys, pack
from .term_set import TermSet
from .workers import SearchOptions

UNNAMED_COLUMNS = (
    "The columns of the second regression have no names, so each is searched alone, even one of a "
    "factor or an interaction. Give them as dmatrix(..., return_type='dataframe')."
)
KEPT_FITS = 16
"""How many sub-models' statsmodels results are remembered."""


class SubsetSpace(ModelSpace):
    """A model is a row of booleans, one for each free term of the fit.

    Attributes
    ----------
    space : Space
        Which of those rows are admissible.
    """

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
        self.quasi, self.progress = adapter.quasi, options.progress
        self.responses, self.is_dependent = adapter.responses, adapter.declares_dependence
        second = adapter.second_part() if both_parts else None
        if both_parts and (second is None or self.is_dependent):
            raise ICError(
                "both_parts=True needs a zero-inflated, hurdle or beta model whose errors are not "
                "clustered or autocorrelated."
            )
        if second and self.design.formula and second.has_unnamed_columns:
            warnings.warn(UNNAMED_COLUMNS, ICWarning, stacklevel=caller()[1])
        self.term_set = TermSet(self.design, adapter, keep, second)
        has_level = adapter.serial or adapter.level_without_intercept() is not None
        if not (self.term_set.has_formula or self.term_set.intercept or has_level):
            self.term_set.no_terms = "0"
        self.space = self.term_set.space(exclude, max_terms)
        self._engines: dict[bytes, Engine] = {}
        self._fits: dict[bytes, Any] = {}

    # The models

    @cached_property
    def terms(self) -> pd.Index:
        return pd.Index(self.term_set.names, name="term")

    @property
    def n(self) -> float:  # type: ignore[override]
        return self.engine(PLAIN).n  # the full fit may be exact, and then has no facts

    def names(self, models: Array) -> pd.Index:
        return pd.Index(list(map(self.term_set.formula, self.held(models).tolist())), name="model")

    def find(self, names: Sequence[Any]) -> Array:
        return self.term_set.parse(list(names), self.space)

    def held(self, models: Array) -> Array:
        return self.term_set.held(models)

    def needs(self) -> Array:
        return self.term_set.needs

    def kept_terms(self) -> list[str]:
        return list(self.terms[self.term_set.kept])

    def full_fit(self) -> Any:
        return self.full.fit

    def largest(self) -> tuple[str, Adapter]:
        return "the full model", self.full

    def is_poisson(self) -> bool:
        return has_poisson_variance(self.full)

    # Priors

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

    def log_prior(self, models: Array, prior: PriorOnModels) -> Array:
        return self.subset_prior(prior).of(pack(models))

    def subset_prior(self, prior: PriorOnModels) -> SubsetPrior:
        """A prior on models, as tables."""
        by_size = np.zeros(self.space.largest + 1)
        if not isinstance(prior, Mapping):
            return SubsetPrior(
                by_size + prior.log_weight(np.arange(len(by_size)), self.space.width)
            )
        models, count = keys(pack(self.find(list(prior)))).tolist(), self.space.count
        if not len(set(models)) == len(prior) == count:
            raise ICError(
                f"model_prior names {len(set(models))} different models in {len(prior)} entries, "
                f"but the search has {count or 'more'}. Give each a probability once, or use "
                "Bernoulli(p) or BetaBinomial(a, b)."
            )
        return SubsetPrior(by_size, dict(zip(models, stated_log_prior(prior, prior), strict=True)))

    # Engines

    def engine(self, scoring: Scoring) -> Engine:
        """The fastest engine that knows the model and, under ``bic_laplace``, the prior."""
        require_data(self.full.model)
        projected = self._null_terms(scoring) if scoring.is_bayesian else self.term_set.kept
        if projected is None or self._coding is None:
            return self._refits
        if (key := projected.tobytes()) not in self._engines:
            # A subclass that inherits `whitened` may score its fits in another way.
            whitened = vars(type(self.full)).get("whitened")
            if data := whitened and whitened(self.full):
                self._engines[key] = LinearEngine(data, self._coding, self.term_set, projected)
            else:
                self._engines[key] = likelihood_engine(self._refits, self._coding, projected)
        return self._engines[key]

    def scorer(self, scoring: Scoring) -> Scorer:
        """That engine, ready for work."""
        tests = self._tests if self.adjusts(scoring) else None
        return Scorer(self.engine(scoring), scoring, tests, self.space, self.options)

    def adjustment(self) -> Adjustment:
        return self._tests.adjustment

    def prints_evidence(self, scoring: Scoring) -> bool:
        return isinstance(self.engine(replace(scoring, criterion="bic_laplace")), LinearEngine)

    def _null_terms(self, scoring: Scoring) -> Array | None:
        """The terms of the prior's null; None if only refits can give the evidence."""
        prior = scoring.parameter_prior
        if not isinstance(prior, GPrior) or scoring.method not in (None, "laplace"):
            return None
        null = null_columns(prior, self.design.terms, self.design.names)
        flat = set(null.places)
        inside = [{column in flat for column in term.columns} for term in self.term_set.terms]
        is_whole = null.constant and {True, False} not in inside
        return np.array([True in own for own in inside], dtype=bool) if is_whole else None

    @cached_property
    def _coding(self) -> Coding | None:
        return find_coding(self.full, self.design, self.term_set)

    @cached_property
    def _refits(self) -> RefitEngine:
        return RefitEngine(self.full, self.term_set, self.progress)

    @cached_property
    def _tests(self) -> SubsetTests:
        return SubsetTests(self.full, self.term_set, self._coding)

    # Scores, fits and estimates of any models

    def score(self, models: Array, scoring: Scoring) -> Scores:
        """The models count as the first rows of the table, of which the top ones get most care."""
        self.full.require_unedited()
        scorer, packed, top = self.scorer(scoring), pack(models), self.options.top
        length = max(len(models), min(top, self.space.count or top))
        tolerances = listed_tolerances(length)[: len(models)]
        if scoring.asks_evidence:
            return scorer.score(packed, tolerances)
        scores = scorer.score_unasked(packed, tolerances, length <= SHORT_TABLE)
        rest = np.flatnonzero(scores.error > LIGHT_ERROR)
        scores.put(rest, self.scorer(PLAIN).score(packed[rest], 0.0))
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
        scores, start = self.score(model[None], PLAIN), self.engine(PLAIN).start(model)
        fit = self.term_set.refit(self.full, self.held(model[None])[0], start=start)
        if scores.has(NO_WEIGHT)[0]:
            return fit
        adapter = adapter_for(fit).at_maximum()
        gap = adapter.facts.llf - scores.llf[0]
        # A mixed model's refit takes no start, and so may also end at a lower maximum.
        may_differ = gap > 0 or isinstance(adapter, RandomEffectsAdapter)
        is_batched = isinstance(self.engine(PLAIN), LikelihoodEngine)
        if abs(gap) > LLF_TOLERANCE and may_differ and is_batched:
            side = (
                "above the search's, so its weight is too low" if gap > 0 else "below the search's"
            )
            message = (
                f"{self.names(model[None])[0]!r} has several maxima. This fit is at one whose "
                f"log-likelihood is {abs(gap):.3g} {side}."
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
        recoding: Array | None = None,
        meat: InformationRule | None = None,
        has_errors: bool = True,
    ) -> ModelMoments | None:
        engine, may_differ = self.engine(scoring), not (has_errors or scoring.is_bayesian)
        has_maxima = (
            may_differ and isinstance(engine, LikelihoodEngine) and engine.subspaces.is_sliced
        )
        if not (has_maxima or engine.has_estimates(scoring)):
            return None
        if recoding is None:  # a likelihood's estimates are the user's already
            to_user = None if isinstance(engine, LikelihoodEngine) else engine.to_user
        elif engine.has_exact_moments or not scoring.is_bayesian:
            to_user = recoding @ engine.to_user
        else:  # its covariances are rounded before they could be recoded
            return None
        count, size = len(models), len(engine.names)
        mean, cov = np.zeros((count, size)), np.zeros((count, size, size))
        scale, df, flags = np.ones(count), np.ones(count), np.zeros(count, dtype=int)
        estimates = engine.estimates
        if isinstance(engine, LikelihoodEngine):
            estimates = partial(engine.estimates, meat=meat)
        for run in estimates(models, scoring, shares) if count else ():
            mean[run.places], own = run.moments(to_user)
            cov[run.places] = own * c_hat if c_hat else own
            scale[run.places], df[run.places], flags[run.places] = run.scale, run.df, run.flags
        return ModelMoments(mean, cov, engine.held_names(models), scale, df, engine.names, flags)
