"""The ranking by cross-validation, whose weights are those of stacking."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..errors import DegenerateFitError, ICError
from ..flags import FitFlag
from ..numerics import Array
from ..report.progress import with_progress
from ..validation.stacking import stacking_weights, total_errors
from .listed import ListedRanking
from .model_space import ModelSpace
from .ranking import Listed
from .scores import NO_WEIGHT, Scores, no_weights
from .scoring import Scoring
from .splitting import ModelRows, Split

UNSOUND_FOLDS = (
    "These folds train on rows that the fits declare dependent on the held-out ones, so cv favours "
    "models that are too large. Leave cv= out."
)
CLEARLY = 2.0
"""The best model is clearly ahead of one whose delta is more than this many standard errors."""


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


def listed_ranking(
    space: ModelSpace, scoring: Scoring, models: Array | None = None, choices: Sequence[str] = ()
) -> ListedRanking:
    """The ranking of the kind that the criterion needs."""
    kind = StackedRanking if scoring.is_validated else ListedRanking
    return kind(space, scoring, models, choices)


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

    @cached_property
    def listed(self) -> Listed:
        return self._rows(self._order(self.cv.round(9)))

    def values(self, models: Array, scores: Scores) -> Array:
        return self.cv[self.places(models)]

    def table(self, *arguments: Any, **options: Any) -> pd.DataFrame:
        table = super().table(*arguments, **options)
        errors = self.cv_errors[[self._places[name] for name in table.index]]
        table.insert(table.columns.get_loc("delta") + 1, "cv_se", errors)
        return table

    def inclusion(self) -> pd.Series:
        return super().inclusion().rename(self.inclusion_name())

    def best_by_size(self) -> Array:
        models = self.listed.models[np.isfinite(self.listed_values)]
        return models[np.unique(self.space.held(models).sum(axis=1), return_index=True)[1]]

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
