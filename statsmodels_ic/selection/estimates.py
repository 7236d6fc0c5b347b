"""Each model's own coefficient for each term: what a grid of terms or a map of models shows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..adapters.core.base import Adapter
from ..adapters.core.estimates import Group
from ..adapters.core.rows import FittedRows
from ..averaging.presentation import has_levels, nuisance_terms
from ..errors import ICError
from ..flags import FitFlag
from ..numerics import Array
from ..registry import adapter_for
from .ranking import Ranking
from .scoring import Scoring

INTERCEPT = "Intercept"


class TermEstimates(NamedTuple):
    """Frames of models (rows) by terms (columns).

    Attributes
    ----------
    held : DataFrame
        Which terms each model holds.
    values : DataFrame
        The ML estimates. NaN for a factor, and wherever no single number stands for the term.
    intercept : Series
        Likewise.
    nuisance : list of str
        See `nuisance_terms`.
    """

    held: pd.DataFrame
    values: pd.DataFrame
    intercept: pd.Series
    nuisance: list[str]


def term_estimates(ranking: Ranking, top: int | None) -> TermEstimates:
    """Those of the `top` listed models. A search gives them without fitting any."""
    space, held = ranking.space, ranking.membership().iloc[:top]
    models, scores = ranking.listed.models[:top], ranking.listed.scores.take(slice(top))
    unusable = FitFlag.FAILED | FitFlag.EXACT | FitFlag.COLLINEAR
    rows, terms = np.flatnonzero(~scores.has(unusable)), list(held.columns)
    values, groups = np.full((len(models), len(terms) + 1), np.nan), []
    if len(rows) and (batch := searched_params(ranking, models[rows])):
        adapter, groups = batch[0], _groups(batch[0])
        values[rows] = _by_term(groups, batch[1], terms)
    else:
        for row in rows:
            with suppress(ICError):  # as for a time series, whose terms are orders
                adapter, own = space.adapter(models[row]), space.own_terms(models[row])
                if found := _groups(adapter):
                    params = _params(adapter)
                    values[row] = _by_term(found, params, [own.get(term, term) for term in terms])
                    groups = groups or found
    nuisance = []
    if groups:
        everywhere = held.columns[ranking.membership().all()]
        named = [(group.term, group.labels[0]) for group in groups]
        nuisance = nuisance_terms(named, space.kept_terms(), everywhere, adapter.main_design)
    slopes = pd.DataFrame(values[:, :-1], held.index, held.columns).where(held)
    return TermEstimates(held, slopes, pd.Series(values[:, -1], held.index), nuisance)


def searched_params(ranking: Ranking, models: Array) -> tuple[Adapter, Array] | None:
    """The adapter of a searched fit, and these models' ML values of its `param_names`."""
    if (fit := ranking.full_fit()) is None:
        return None
    with suppress(ICError):
        if (batch := ranking.space.moments(models, Scoring("aic"))) is not None:
            adapter = adapter_for(fit)
            return adapter, batch.mean[
                :, adapter.places_among(batch.names or adapter.design().names)
            ]
    return None


def _groups(adapter: Adapter) -> list[Group]:
    """The parameters that multiply the columns of the main design, as they are."""
    with suppress(ICError):
        groups = adapter.param_groups()
        return [g for g in groups if g.term.columns and g.matrix is None and g.lag == "0"]
    return []


def _params(adapter: Adapter) -> Array:
    params = adapter.estimate().mean
    return params if FittedRows(adapter).unidentified is None else np.full(params.shape, np.nan)


def _by_term(groups: Sequence[Group], params: Array, terms: Sequence[str]) -> Array:
    """A column for each of the `terms`, and a last one for the intercept."""
    places: dict[str | None, list[int]] = defaultdict(list)
    for group in groups:
        if not has_levels(group.term, group.labels[0]):
            places[group.term.name if group.term.factors else None] += group.places
    values = np.full((len(params), len(terms) + 1), np.nan)
    for column, term in enumerate([*terms, None]):
        if len(places[term]) == 1:
            values[:, column] = params[:, places[term][0]]
    return values
