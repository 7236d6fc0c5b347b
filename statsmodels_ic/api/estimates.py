"""What a table or a map shows of each model's own fit: its coefficient for each term.

A search gives them without fitting any model.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..adapters.core.base import Adapter
from ..adapters.core.estimates import Group
from ..adapters.core.rows import FittedRows
from ..averaging.coefficients import has_levels
from ..averaging.presentation import nuisance_terms
from ..errors import ICError
from ..flags import FitFlag
from ..numerics import Array
from ..selection.ranking import Ranking
from ..selection.scores import NO_WEIGHT
from ..selection.scoring import PLAIN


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
    """Those of the `top` listed models."""
    every = ranking.membership()
    held, nuisance = every.iloc[:top], None
    values = np.full((len(held), len(held.columns) + 1), np.nan)
    for rows, adapter, params in described_rows(ranking, top, NO_WEIGHT | FitFlag.COLLINEAR):
        with suppress(ICError):  # as for a time series, whose terms are orders
            groups = list(_term_groups(adapter, held.columns))
            if groups and nuisance is None:
                named, kept = [(g.term, g.labels[0]) for g in groups], ranking.space.kept_terms()
                everywhere = held.columns[every.all()]
                nuisance = nuisance_terms(named, kept, everywhere, adapter.main_design)
            if groups and (params is not None or _is_identified(adapter)):
                own = ranking.space.own_terms(ranking.listed.models[rows[0]])
                params = adapter.estimate().mean if params is None else params
                values[rows] = _by_term(groups, params, [own.get(term, term) for term in held])
    slopes = pd.DataFrame(values[:, :-1], held.index, held.columns).where(held)
    return TermEstimates(held, slopes, pd.Series(values[:, -1], held.index), nuisance or [])


def described_rows(
    ranking: Ranking, top: int | None, unusable: FitFlag
) -> Iterator[tuple[Array, Adapter, Array | None]]:
    """Rows of the table with the adapter that describes them.

    The rows of a search come together, with their ML values of the full fit's `param_names`.
    """
    space, rows = ranking.space, np.flatnonzero(~ranking.listed.scores.has(unusable)[:top])
    models = ranking.listed.models[rows]
    with suppress(ICError):
        if len(rows) and (found := space.moments(models, PLAIN)) is not None:
            full = space.largest()[1]
            yield rows, full, found.mean[:, full.places_among(found.names or full.design().names)]
            return
    for row, model in zip(rows[:, None], models, strict=True):
        with suppress(ICError):
            yield row, space.adapter(model), None


def _is_identified(adapter: Adapter) -> bool:
    fitted = FittedRows(adapter)
    return fitted.unidentified is None and fitted.unidentified_params is None


def _term_groups(adapter: Adapter, terms: Collection[str]) -> Iterator[Group]:
    """The parameters that multiply the main design as it is, or a searched second part's term."""
    second, names = adapter.second_part(), {}
    if second is not None:
        names = {c: f"{second.label}({t.name})" for t in second.design.terms for c in t.columns}
    for group in (g for g in adapter.param_groups() if g.term.columns and g.lag == "0"):
        if group.part and (name := names.get(group.term.columns[0], "")) in terms:
            yield group._replace(term=replace(group.term, name=name))
        elif group.matrix is None:
            yield group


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
