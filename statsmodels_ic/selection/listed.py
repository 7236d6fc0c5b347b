"""The ranking of models that are few enough to score one and all."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..flags import FitFlag
from ..numerics import Array
from .model_space import ListedSpace, require_evidence
from .ranking import Listed, Ranking, Totals
from .scores import Scores, no_weights, set_notes

SLOW_EVIDENCE = "The evidence is left out, as it is slow: .rank('bic_laplace') gives it."


class ListedRanking(Ranking):
    """The ranking of a `ListedSpace`, which scores every model and keeps the scores."""

    space: ListedSpace
    advice = (SLOW_EVIDENCE,)

    @cached_property
    def totals(self) -> Totals:
        space, (scores, logs) = self.space, self._weighed
        if space.how == "given":  # the user chose each of them, so each is named
            failed = np.flatnonzero(scores.has(FitFlag.FAILED))
            notes = {
                f"{space.labels[i]!r} gets no weight. {scores.refusal[i]}": True for i in failed
            }
        else:
            notes = set_notes(scores.take(~space.set_aside).counts(), len(logs))
        if not (space.lists_evidence or self.scoring.is_bayesian):
            notes[SLOW_EVIDENCE] = False
        log_total = logs.max() + np.log(np.sort(np.exp(logs - logs.max())).sum())
        return Totals(space.how, len(logs), float(log_total), notes)

    @property
    def notes(self) -> tuple[str, ...]:
        in_the_table = self.totals.notes if self.how == "given" else ()
        return tuple(note for note in super().notes if note not in in_the_table)

    @cached_property
    def listed(self) -> Listed:
        models, log_shares = (part[: self.space.top] for part in self.best_models(1.0, None))
        return Listed(self.space.names(models), models, self._weighed[0].take(models), log_shares)

    def final_log_shares(self, models: Array) -> Array:
        return self._log_shares[models]

    def every_model(self) -> tuple[Array, Array]:
        return self._models, self._log_shares

    def lowest_log_prior(self) -> float:
        return float(self._log_prior[self._log_prior > -np.inf].min())

    def name_holding(self, terms: Array) -> Any:
        models = self.best_models(1.0, None)[0]
        matches = models[(self.space.held(models) == terms).all(axis=1)]
        return self.space.labels[matches[0]] if len(matches) else None

    def inclusion(self) -> pd.Series:
        shares = np.exp(self._log_shares) @ self.space.held(self._models)
        return pd.Series(np.minimum(shares, 1.0), self.space.terms, name="inclusion")

    def sizes(self) -> pd.DataFrame:
        prior = np.exp(self._log_prior - self._log_prior.max())
        shares = {"prior": prior / prior.sum(), "posterior": np.exp(self._log_shares)}
        sizes = pd.Index(self.space.sizes()[0], name="terms")
        return pd.DataFrame(shares, index=sizes).groupby("terms").sum()

    def best_models(self, share: float, limit: int | None) -> tuple[Array, Array]:
        logs, names = self._log_shares, list(map(str, self.space.labels))
        order = np.array(sorted(self._models, key=lambda i: (-logs[i], names[i])))
        return order, logs[order]

    @property
    def _models(self) -> Array:
        return np.arange(len(self.space.labels))

    @property
    def _log_shares(self) -> Array:
        return self._weighed[1] - self.totals.log_total

    @cached_property
    def _log_prior(self) -> Array:
        return self.space.log_prior(self._models, self.model_prior)

    @cached_property
    def all_scores(self) -> Scores:
        """Those of every model, listed or not."""
        return self.space.score(self._models, self.scoring)

    @cached_property
    def _weighed(self) -> tuple[Scores, Array]:
        """Every model's scores and log weight."""
        scores = self.all_scores
        logs = self._for(self._models).log_weights(self._log_prior, scores)
        require_evidence(self.space, self._models, scores, self._log_prior, logs.max())
        if logs.max() == -np.inf:
            raise no_weights(self.scoring.criterion, scores)
        return scores, logs
