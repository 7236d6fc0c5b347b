"""The ranking by cross-validation, whose weights are those of stacking."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..errors import DegenerateFitError, ICError, UnsupportedModelError
from ..flags import FitFlag
from ..numerics import Array
from ..report.progress import with_progress
from ..validation.stacking import stacking_weights, total_errors
from . import chosen
from .listed import ListedRanking
from .model_space import ListedSpace
from .ranking import Listed, Ranking
from .scores import NO_WEIGHT, Scores, no_weights
from .scoring import Criterion, Scoring
from .splitting import Entries, ModelRows, split_rows

CLEARLY = 2.0
"""The best model is clearly ahead of one whose delta is more than this many standard errors."""


class HeldOut(NamedTuple):
    """The held-out log densities of a set.

    Attributes
    ----------
    values : ndarray
        Shape (entries, models). NaN for a model that has none.
    units, counts : ndarray or None
        See `Entries`.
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


@dataclass(frozen=True)
class _WithCV(Criterion):
    cv: Array

    def values(self, name: str, scores: Scores) -> Array:
        return self.cv if name == "cv" else super().values(name, scores)


def listed_ranking(space: ListedSpace, scoring: Scoring) -> ListedRanking:
    """The ranking of the kind that the criterion needs."""
    return (StackedRanking if scoring.is_validated else ListedRanking)(space, scoring)


def reranked(ranking: Ranking, scoring: Scoring) -> Ranking:
    """The same models under another scoring. Of a search, ``cv`` takes the listed ones."""
    if not scoring.is_validated:
        return ranking.rescored(scoring)
    space = ranking.space
    if ranking.how != "given":
        models = ranking.listed.models[ranking.listed.log_shares > -np.inf]
        note = (
            f"These are the best {len(models):,} of {ranking.n_models:,} models by "
            f"{ranking.scoring.criterion}. They were chosen on the rows that now test them, so "
            "their cv is somewhat too low."
        )
        if len(models) == ranking.n_models:
            note = f"These are all the {len(models):,} models of a search."
        space = chosen.ChosenSpace(space, models, note)
    return StackedRanking(space, scoring)


class StackedRanking(ListedRanking):
    """Its table is in the order of ``cv``, and not of the weights."""

    def rescored(self, scoring: Scoring) -> Ranking:
        return listed_ranking(self.space, scoring)

    def require_probabilities(self, what: str) -> None:
        """Refuse something that would read the weights as probabilities."""
        raise UnsupportedModelError(
            f"There is no {what} under cv: stacking weights say how to mix predictions, and are "
            "not probabilities. Read delta beside cv_se, or use .rank('bic_laplace')."
        )

    @cached_property
    def held_out(self) -> HeldOut:
        """Validate every model. One with a fold that has no estimate fails in `all_scores`."""
        space, scores = self.space, self.all_scores
        usable, models = np.flatnonzero(~scores.has(NO_WEIGHT)), {}
        for model in usable:
            with _named(space.index[model]):
                adapter = space.adapter(model)
                adapter.require_unedited()
                models[model] = ModelRows(adapter, space.row_order(model))
        if not models:
            raise no_weights("cv", scores)
        entries = Entries.of(split := split_rows(list(models.values()), self.scoring))
        values = np.full((len(entries.index), len(space.index)), np.nan)
        for model in with_progress(usable, len(usable), "cross-validation", space.progress):
            with _named(space.index[model]):
                try:
                    values[:, model] = entries.densities(models[model], space.transform(model))
                except DegenerateFitError as error:
                    scores.fail(model, error)
        notes = {f"Held out: {split.words}. Stacking weights are not probabilities.": False}
        if not split.is_sound:
            notes[
                "These folds train on rows that the fits declare dependent on the held-out ones, "
                "so cv favours models that are too large. Leave cv= out."
            ] = True
        horizon = split.folds.horizon
        return HeldOut(entries.index, values, entries.units(), entries.counts(), horizon, notes)

    def pointwise(self) -> pd.DataFrame:
        """See `Comparison.pointwise`."""
        held_out, listed = self.held_out, self.listed
        return pd.DataFrame(held_out.values[:, listed.models], held_out.labels, listed.names)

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
    def listed(self) -> Listed:
        cv, names = np.nan_to_num(self.cv, nan=np.inf), list(map(str, self.space.index))
        order = np.array(sorted(self._models, key=lambda i: (round(cv[i], 9), names[i])))
        scores = self._weighed[0].take(order)
        return Listed(self.space.names(order), order, scores, self._log_shares[order])

    def listing(self, models: Array) -> Listed:
        scores = self._weighed[0].take(models)
        return Listed(self.space.names(models), models, scores, self._log_shares[models])

    def table(self, *arguments: Any, **options: Any) -> pd.DataFrame:
        table = super().table(*arguments, **options)
        errors = self.cv_errors[self.space.find(list(table.index))]
        table.insert(table.columns.get_loc("delta") + 1, "cv_se", errors)
        return table

    def weighed_names(self) -> pd.Index:
        return self.listed.names[np.isfinite(self.cv[self.listed.models])]

    def inclusion(self) -> pd.Series:
        return super().inclusion().rename("summed stacking weight")

    def best_by_size(self) -> Array:
        models = self.space.find(list(self.weighed_names()))
        return models[np.unique(self.space.held(models).sum(axis=1), return_index=True)[1]]

    def subset(self, delta: Any, level: Any, names: Any) -> StackedRanking:
        """See `Comparison.subset`. The models keep their folds and densities."""
        if level is not None:
            self.require_probabilities("subset by level=")
        space: Any = chosen.subset(self, delta, None, names).space
        ranking = StackedRanking(space, self.asked)
        ranking.all_scores = self._weighed[0].take(space.models)
        ranking.held_out = self.held_out._replace(values=self.held_out.values[:, space.models])
        return ranking

    @cached_property
    def _criterion_notes(self) -> dict[str, bool]:
        names, models = self.listed[:2]
        delta, errors = self.cv[models] - self.cv[models[0]], self.cv_errors[models]
        close = names[1:][(np.isfinite(delta) & ~(delta > CLEARLY * errors))[1:]]
        if not len(close):
            return self.held_out.notes
        others = f"{close[0]!r}" + f" and {len(close) - 1:,} more" * (len(close) > 1)
        remark = (
            f"The best model is not clearly ahead: for {others}, delta is within two standard "
            "errors (cv_se) of zero."
        )
        return self.held_out.notes | {remark: False}

    @cached_property
    def _weighed(self) -> tuple[Scores, Array]:
        usable, weights = np.isfinite(self.cv), np.zeros(len(self.cv))
        if not usable.any():
            raise no_weights("cv", self.all_scores)
        weights[usable] = stacking_weights(self.held_out.values[:, usable], self.held_out.counts)
        with np.errstate(divide="ignore"):
            return self.all_scores, np.log(weights)

    def _evidence(self, models: Array, asked: bool = True) -> Scores:
        scores, own = super()._evidence(models, asked), self._weighed[0].take(models)
        for row in () if asked else np.flatnonzero(own.has(FitFlag.FAILED)):
            scores.fail(row, own.refusal[row])
        return scores

    def _for(self, models: Array) -> Criterion:
        return _WithCV(**vars(super()._for(models)), cv=self.cv[models])


@contextmanager
def _named(name: Any) -> Iterator[None]:
    """Say which model a refusal is of."""
    try:
        yield
    except ICError as error:
        raise type(error)(f"{name!r} cannot be cross-validated. {error}") from None
