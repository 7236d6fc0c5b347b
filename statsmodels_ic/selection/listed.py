"""Rankings of models that are few enough to score one and all: by a criterion, or by stacking."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import softmax

from ..errors import DegenerateFitError, ICError
from ..flags import FitFlag
from ..information import OWN_AICC
from ..numerics import Array
from ..report.progress import with_progress
from ..validation.stacking import stacking_weights, total_errors
from .model_space import (
    ModelSpace,
    require_evidence,
    require_model_name,
    stated_log_prior,
)
from .ranking import Listed, Ranking, Totals
from .scores import NO_WEIGHT, Scores, no_weights, set_notes
from .scoring import Scoring
from .splitting import ModelRows, Split

SLOW_EVIDENCE = "The evidence is left out, as it is slow: .rank('bic_laplace') gives it."
UNSOUND_FOLDS = (
    "These folds train on rows that the fits declare dependent on the held-out ones, so cv favours "
    "models that are too large. Leave cv= out."
)
CLEARLY = 2.0
"""The best model is clearly ahead of one whose delta is more than this many standard errors."""


class ListedRanking(Ranking):
    """Scores each of its `models` and keeps the scores: all of a `ListedSpace`, or some of any.

    Those of a subset keep the priors, the c-hat and the reference of their whole space.
    """

    space: Any
    advice = (SLOW_EVIDENCE, OWN_AICC)

    def __init__(
        self, space: Any, scoring: Scoring, models: Array | None = None, choices: Sequence[str] = ()
    ) -> None:
        super().__init__(space, scoring)
        self.models = np.arange(len(space.labels)) if models is None else models
        self.names = space.labels if models is None else space.names(models).tolist()
        self.choices = tuple(choices)
        self._how = "given" if choices else space.how
        self._places = {name: place for place, name in enumerate(self.names)}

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
        logs, space, notes = self.log_weights, self.space, {}
        if (best := logs.max()) == -np.inf:
            raise no_weights(self.scoring.criterion, self.all_scores)
        if self._how != "given":
            notes = set_notes(self.all_scores.take(~space.set_aside).counts(), len(logs))
        if not (space.lists_evidence or self.scoring.is_bayesian):
            notes[SLOW_EVIDENCE] = False
        log_total = best + np.log(np.sort(np.exp(logs - best)).sum())
        return Totals(self._how, len(logs), float(log_total), notes)

    def doubts(self) -> list[str]:
        """The user chose each given model, so each that failed is named."""
        doubts, scores = super().doubts(), self.all_scores
        failed = scores.has(FitFlag.FAILED).nonzero()[0] if self._how == "given" else ()
        return [f"{self.names[i]!r} gets no weight. {scores.refusal[i]}" for i in failed] + doubts

    @cached_property
    def listed(self) -> Listed:
        return self._rows(self._order[: None if self.choices else self.space.top])

    def listing(self, models: Array) -> Listed:
        return self._rows(self.places(models))

    def every_model(self) -> tuple[Array, Array]:
        return self.models, self.log_weights - self.totals.log_total

    def best_models(self, share: float, limit: int | None) -> tuple[Array, Array]:
        return self.models[self._order], self.every_model()[1][self._order]

    def best_by_size(self) -> Array:
        models = self.models[self._order[np.isfinite(self._losses()[self._order])]]
        return models[np.unique(self.space.size(models), return_index=True)[1]]

    def name_holding(self, terms: Array) -> Any:
        matches = (self.space.held(self.models) == terms).all(axis=1)
        return next((self.names[place] for place in self._order if matches[place]), None)

    def inclusion(self) -> pd.Series:
        shares = np.exp(self.every_model()[1]) @ self.space.held(self.models)
        return pd.Series(np.minimum(shares, 1.0), self.space.terms, name="inclusion")

    def sizes(self) -> pd.DataFrame:
        models, log_shares = self.every_model()
        shares = {"prior": softmax(self.log_prior(models)), "posterior": np.exp(log_shares)}
        return pd.DataFrame(shares | {"terms": self.space.size(models)}).groupby("terms").sum()

    def _losses(self) -> Array:
        """What orders the table: lower is better."""
        return -self.log_weights

    @cached_property
    def _order(self) -> Array:
        """The places, best first. Ties go by name, so that the given order changes nothing."""
        return np.lexsort((np.array(list(map(str, self.names))), self._losses()))

    def _rows(self, places: Array) -> Listed:
        models, log_shares = (part[places] for part in self.every_model())
        return Listed(self.space.names(models), models, self.all_scores.take(places), log_shares)


class HeldOut(NamedTuple):
    """The held-out log densities of a set.

    Attributes
    ----------
    values : ndarray
        Shape (entries, models). NaN for a model that has none.
    units, counts : ndarray or None
        See `Split`.
    horizon : int
    notes : dict
        Remarks on the folds, and whether each deserves a warning.
    """

    labels: pd.Index
    values: Array
    units: Array | None
    counts: Array | None
    horizon: int
    notes: dict[str, bool]


class StackedRanking(ListedRanking):
    """Its table is in the order of ``cv``, and not of the weights."""

    @cached_property
    def held_out(self) -> HeldOut:
        """Validate every model. One with a fold that has no estimate fails in `all_scores`."""
        space, scores, rows = self.space, self.all_scores, {}
        for place in np.flatnonzero(~scores.has(NO_WEIGHT)):
            with _named(self.names[place]):
                (adapter := space.adapter(self.models[place])).require_unedited()
                rows[place] = ModelRows(adapter, space.row_order(self.models[place]))
        if not rows:
            raise no_weights("cv", scores)
        split = Split(list(rows.values()), self.scoring)
        values = np.full((len(split.index), len(self.models)), np.nan)
        for place in with_progress(rows, len(rows), "cross-validation", space.progress):
            with _named(self.names[place]):
                try:
                    transform = space.transform(self.models[place])
                    values[:, place] = split.densities(rows[place], transform)
                except DegenerateFitError as error:
                    scores.fail(place, error)
        notes = {f"Held out: {split.words}. Stacking weights are not probabilities.": False}
        if not split.is_sound():
            notes[UNSOUND_FOLDS] = True
        return HeldOut(
            split.index, values, split.units(), split.counts(), split.folds.horizon, notes
        )

    @cached_property
    def cv(self) -> Array:
        """For every model, minus twice the sum of its held-out log densities."""
        return -2 * self.held_out.values.sum(axis=0)

    @cached_property
    def cv_errors(self) -> Array:
        """For every model, the standard error of its distance from the best."""
        _, values, units, _, horizon, _ = self.held_out
        best = np.nanargmin(self.cv)
        errors = 2 * total_errors(values - values[:, [best]], units, horizon - 1)
        errors[best] = 0.0
        return errors

    @cached_property
    def log_weights(self) -> Array:
        usable, weights = np.isfinite(self.cv), np.zeros(len(self.cv))
        if usable.any():
            densities = self.held_out.values[:, usable]
            weights[usable] = stacking_weights(densities, self.held_out.counts)
        with np.errstate(divide="ignore"):
            return np.log(weights)

    def _losses(self) -> Array:
        return self.cv.round(9)

    def values(self, models: Array, scores: Scores) -> Array:
        return self.cv[self.places(models)]

    def table(self, *arguments: Any, **options: Any) -> pd.DataFrame:
        table = super().table(*arguments, **options)
        errors = self.cv_errors[[self._places[name] for name in table.index]]
        table.insert(table.columns.get_loc("delta") + 1, "cv_se", errors)
        return table

    def inclusion(self) -> pd.Series:
        return super().inclusion().rename(self.inclusion_name())

    @cached_property
    def criterion_notes(self) -> dict[str, bool]:
        delta = self.listed_values[1:] - self.listed_values[0]
        errors = self.cv_errors[self.places(self.listed.models[1:])]
        close = self.listed.names[1:][np.isfinite(delta) & ~(delta > CLEARLY * errors)]
        if not len(close):
            return self.held_out.notes
        others = f"{close[0]!r}" + f" and {len(close) - 1:,} more" * (len(close) > 1)
        remark = (
            f"The best model is not clearly ahead: for {others}, delta is within two standard "
            "errors (cv_se) of zero."
        )
        return self.held_out.notes | {remark: False}

    def _with_evidence(self, models: Array, scores: Scores) -> Scores:
        found = super()._with_evidence(models, scores)
        for row in np.flatnonzero(scores.has(FitFlag.FAILED)):  # as a fold may have failed
            found.fail(row, scores.refusal[row])
        return found


@contextmanager
def _named(name: Any) -> Iterator[None]:
    """Say which model a refusal is of."""
    try:
        yield
    except ICError as error:
        raise type(error)(f"{name!r} cannot be cross-validated. {error}") from None


def listed_ranking(
    space: ModelSpace, scoring: Scoring, models: Array | None = None, choices: Sequence[str] = ()
) -> ListedRanking:
    """The ranking of the kind that the criterion needs."""
    kind = StackedRanking if scoring.is_validated else ListedRanking
    return kind(space, scoring, models, choices)
