"""Some of a ranking's models, as a space of their own."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ..adapters.core.base import Adapter
from ..errors import ICError
from ..numerics import Array
from ..numerics.tolerances import LISTED_SHARE, SAME_SCORE
from ..priors import Prior
from .listed import ListedRanking
from .model_space import ListedSpace, ModelSpace, PriorOnModels
from .ranking import Ranking
from .records import ModelMoments, ResponseTransform
from .robust import Adjustment
from .scores import Scores
from .scoring import Scoring

MOST_CHOSEN = 1 << 14
"""The most models in a subset. Each keeps its name and scores."""


class ChosenSpace(ListedSpace):
    """Models that keep the priors, the c-hat and the reference of the `whole` space."""

    how = "given"

    def __init__(self, whole: ModelSpace, models: Array, note: str) -> None:
        scores = whole.score(models, Scoring("aic"))
        super().__init__(list(whole.names(models)), scores, whole.n)
        self.whole, self.models, self.notes = whole, models, (*whole.notes, note)
        self.quasi, self.is_dependent = whole.quasi, whole.is_dependent
        self.responses, self.default_prior = whole.responses, whole.default_prior
        self.lists_evidence, self.progress = whole.lists_evidence, whole.progress

    @cached_property
    def membership(self) -> pd.DataFrame:
        return pd.DataFrame(self.whole.held(self.models), self.index, self.whole.terms)

    def needs(self) -> Array:
        return self.whole.needs()

    def log_prior(self, models: Array, prior: PriorOnModels) -> Array:
        if isinstance(prior, Mapping) and len(prior) <= len(self.index):
            return super().log_prior(models, prior)
        return self.whole.log_prior(self.models[models], prior)

    def score(self, models: Array, scoring: Scoring) -> Scores:
        if scoring.is_bayesian or self.adjusts(scoring):
            return self.whole.score(self.models[models], scoring)
        return self.scores.take(models)

    def fit(self, model: int) -> Any:
        return self.whole.fit(self.models[model])

    def adapter(self, model: int) -> Adapter:
        return self.whole.adapter(self.models[model])

    def full_fit(self) -> Any:
        return self.whole.full_fit()

    def moments(
        self,
        models: Array,
        scoring: Scoring,
        c_hat: float | None = None,
        shares: Array | None = None,
    ) -> ModelMoments | None:
        return self.whole.moments(self.models[models], scoring, c_hat, shares)

    def kept_terms(self) -> list[str]:
        return self.whole.kept_terms()

    def own_terms(self, model: int) -> dict[str, str]:
        return self.whole.own_terms(self.models[model])

    def largest(self) -> tuple[str, Adapter]:
        return self.whole.largest()

    def adjustment(self) -> Adjustment:
        return self.whole.adjustment()

    def resolve_prior(self, prior: Prior) -> Prior:
        return self.whole.resolve_prior(prior)

    def prints_evidence(self, scoring: Scoring) -> bool:
        return self.whole.prints_evidence(scoring)

    def nobs(self, models: Array) -> Array:
        return self.whole.nobs(self.models[models])

    def is_quasi(self, models: Array) -> Array:
        return self.whole.is_quasi(self.models[models])

    def evidence_bound(self, models: Array, scores: Scores) -> Array:
        return self.whole.evidence_bound(self.models[models], scores)

    def row_order(self, model: int) -> Array | None:
        return self.whole.row_order(self.models[model])

    def transform(self, model: int) -> ResponseTransform:
        return self.whole.transform(self.models[model])


def subset(ranking: Ranking, delta: Any, level: Any, names: Any) -> Ranking:
    """See `Comparison.subset`."""
    given = {"delta": delta, "level": level, "names": names}
    if sum(value is not None for value in given.values()) != 1:
        raise ICError("subset takes exactly one of delta=, level= and names=.")
    if names is not None:
        names = (
            list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
        )
        if not names:
            raise ICError("names= is empty. Name at least one model.")
        models, how = np.unique(ranking.space.find(names), axis=0), "that were named"
    elif level is not None:
        models, how = _holding(ranking, level), f"that hold {level:.4g} of the weight"
    else:
        models, how = _within(ranking, delta), f"with a delta of at most {delta:g}"
    note = f"These are the {len(models):,} of {ranking.n_models:,} models {how}, weighed afresh."
    return ListedRanking(ChosenSpace(ranking.space, models, note), ranking.asked)


def require_level(level: Any) -> None:
    """Raise `ICError` unless `level` is a share of the weight."""
    if not (isinstance(level, Real) and 0 < float(level) <= 1):
        raise ICError(f"level must be a share above 0 and at most 1, not {level!r}.")


def _holding(ranking: Ranking, level: float) -> Array:
    require_level(level)
    weights = ranking.heaviest(level, MOST_CHOSEN)
    if weights.sum() < level - LISTED_SHARE:
        raise _over_limit(
            f"The best {len(weights):,} models hold {weights.sum():.3g} of the weight"
        )
    return ranking.space.find(list(weights.index))


def _within(ranking: Ranking, delta: float) -> Array:
    if not (isinstance(delta, Real) and float(delta) >= 0):
        raise ICError(f"delta must be a number that is not negative, not {delta!r}.")
    highest = np.nanmin(ranking.values()) + delta
    if ranking.scoring.is_validated:  # its weights do not follow delta, but it lists every model
        return ranking.listed.models[ranking.values() <= highest + SAME_SCORE]
    # The least weight of such a model, less a margin for scores that are not yet final.
    floor = ranking.lowest_log_prior() - highest / 2 - ranking.totals.log_total - 1.0
    for limit in (len(ranking.listed.models), MOST_CHOSEN // 16, MOST_CHOSEN + 1):
        models, log_shares = ranking.best_models(1.0, limit)
        if log_shares[-1] < floor:
            break
    models = models[log_shares >= floor]
    models = models[ranking.values(models) <= highest + SAME_SCORE]
    if len(models) > MOST_CHOSEN:
        raise _over_limit(f"More models than that have a delta of at most {delta:g}")
    return models


def _over_limit(what: str) -> ICError:
    return ICError(
        f"A subset holds at most {MOST_CHOSEN:,} of the models found. {what}. Choose fewer, or "
        "use all the models: the weights, inclusion and averages of a search cover them."
    )
