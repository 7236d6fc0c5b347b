"""The ranking of models that are few enough to score one and all."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from ..flags import FitFlag
from ..numerics import Array
from .model_space import ListedSpace, require_evidence, require_model_name, stated_log_prior
from .ranking import Listed, Ranking, Totals
from .scores import Scores, no_weights, set_notes
from .scoring import Scoring

SLOW_EVIDENCE = "The evidence is left out, as it is slow: .rank('bic_laplace') gives it."


class ListedRanking(Ranking):
    """Scores each of its `models` and keeps the scores: all of a `ListedSpace`, or some of any.

    Those of a subset keep the priors, the c-hat and the reference of their whole space.
    """

    advice = (SLOW_EVIDENCE,)

    def __init__(
        self, space: Any, scoring: Scoring, models: Array | None = None, choices: Sequence[str] = ()
    ) -> None:
        super().__init__(space, scoring)
        self.models = np.arange(len(space.labels)) if models is None else models
        self.names = space.index if models is None else space.names(models)
        self.choices = tuple(choices)
        self._whole: ListedSpace | None = None if choices or space.how == "given" else space
        self._places = {name: place for place, name in enumerate(self.names.tolist())}

    def rescored(self, scoring: Scoring) -> Ranking:
        return ListedRanking(self.space, scoring, self.models, self.choices)

    def find(self, names: Sequence[Any]) -> Array:
        models = self.space.find(names)
        for name in self.space.names(models) if self.choices else ():
            require_model_name(name, self._places)
        return models

    def places(self, models: Array) -> Array:
        """Where some of the `models` stand among them all."""
        return np.array([self._places[name] for name in self.space.names(models)], dtype=int)

    def log_prior(self, models: Array) -> Array:
        prior = self.model_prior
        if self.choices and isinstance(prior, Mapping) and len(prior) <= len(self.names):
            return stated_log_prior(prior, self._places)[self.places(models)]
        return super().log_prior(models)

    @cached_property
    def all_scores(self) -> Scores:
        """Those of every model, listed or not."""
        return self.space.score(self.models, self.scoring)

    @cached_property
    def log_weights(self) -> Array:
        """Those of every model, up to a constant."""
        models, scores = self.models, self.all_scores
        logs = self.log_odds(models, scores)
        if self.scoring.is_bayesian:
            require_evidence(self.space, models, scores, self.log_prior(models), logs.max())
        return logs

    @cached_property
    def totals(self) -> Totals:
        logs, whole, notes = self.log_weights, self._whole, {}
        if (best := logs.max()) == -np.inf:
            raise no_weights(self.scoring.criterion, self.all_scores)
        if whole:
            notes = set_notes(self.all_scores.take(~whole.set_aside).counts(), len(logs))
        if not (self.space.lists_evidence or self.scoring.is_bayesian):
            notes[SLOW_EVIDENCE] = False
        log_total = best + np.log(np.sort(np.exp(logs - best)).sum())
        return Totals(whole.how if whole else "given", len(logs), float(log_total), notes)

    def doubts(self) -> list[str]:
        """The user chose each given model, so each that failed is named."""
        doubts, scores = super().doubts(), self.all_scores
        failed = () if self._whole else np.flatnonzero(scores.has(FitFlag.FAILED))
        return [f"{self.names[i]!r} gets no weight. {scores.refusal[i]}" for i in failed] + doubts

    @cached_property
    def listed(self) -> Listed:
        return self._rows(self._order(-self.log_weights)[: self._whole and self._whole.top])

    def listing(self, models: Array) -> Listed:
        return self._rows(self.places(models))

    def every_model(self) -> tuple[Array, Array]:
        return self.models, self.log_weights - self.totals.log_total

    def best_models(self, share: float, limit: int | None) -> tuple[Array, Array]:
        (models, log_shares), order = self.every_model(), self._order(-self.log_weights)
        return models[order], log_shares[order]

    def name_holding(self, terms: Array) -> Any:
        models = self.best_models(1.0, None)[0]
        matches = models[(self.space.held(models) == terms).all(axis=1)]
        return self.space.names(matches).tolist()[0] if len(matches) else None

    def inclusion(self) -> pd.Series:
        shares = np.exp(self.every_model()[1]) @ self.space.held(self.models)
        return pd.Series(np.minimum(shares, 1.0), self.space.terms, name="inclusion")

    def sizes(self) -> pd.DataFrame:
        sizes = self._whole.sizes()[0] if self._whole else self.space.held(self.models).sum(axis=1)
        prior, posterior = softmax(self.log_prior(self.models)), np.exp(self.every_model()[1])
        shares = pd.DataFrame({"terms": sizes, "prior": prior, "posterior": posterior})
        return shares.groupby("terms").sum()

    def _order(self, keys: Array) -> Array:
        """The places by rising keys. Ties go by name, so that the given order changes nothing."""
        return np.lexsort((list(map(str, self._places)), keys))

    def _rows(self, places: Array) -> Listed:
        models, log_shares = self.every_model()
        scores = self.all_scores.take(places)
        return Listed(self.names[places], models[places], scores, log_shares[places])
