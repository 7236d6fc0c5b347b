"""The likelihoods of statsmodels' models, fitted or not, read from their arrays."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special
from statsmodels.discrete import conditional_models as conditional

from ...data.formula import column_names
from ...errors import DegenerateFitError
from ...likelihoods.beta import BetaProblem
from ...likelihoods.categories import MultinomialProblem, OrderedProblem
from ...likelihoods.conditional import Subsets
from ...likelihoods.count_problems import (
    CountProblem,
    HurdleProblem,
    InflatedProblem,
    TruncatedProblem,
)
from ...likelihoods.risk_sets import RiskSets, WithinProblem, interval_sums, marks
from ...numerics import Array
from .glm_data import total_offset

read_beta, read_multinomial, read_ordered = BetaProblem, MultinomialProblem, OrderedProblem
read_counts, read_truncated = CountProblem, TruncatedProblem
read_inflated, read_hurdle = InflatedProblem, HurdleProblem


def group_codes(model: Any) -> Array:
    """Each row's group, from 0; -1 if it is missing."""
    return pd.factorize(np.asarray(model.groups))[0]


def read_conditional(model: Any) -> WithinProblem:
    """The conditional likelihood of the groups whose response varies: statsmodels fits no other."""
    response, groups = np.asarray(model.endog, dtype=float), group_codes(model)
    if groups.min() < 0:
        raise DegenerateFitError("Some rows have no group. Drop them, or give them one.")
    varies = pd.Series(response).groupby(groups).nunique().to_numpy() > 1
    rows = np.flatnonzero(varies[groups])
    rows = rows[np.argsort(groups[rows], kind="stable")]
    outcomes, groups = response[rows], np.unique(groups[rows], return_inverse=True)[1]
    data, totals = (outcomes, total_offset(model)[rows], groups), np.bincount(groups, outcomes)
    surface: Any
    if isinstance(model, conditional.ConditionalLogit):
        size = int(np.minimum(totals, np.bincount(groups) - totals).sum())
        surface = partial(Subsets, *data)
    else:  # given its total, a group's counts are multinomial
        size = len(rows)
        sums = sparse.eye_array(len(totals)), marks(groups, np.arange(size), len(totals), size)
        orderings = special.gammaln(totals + 1).sum() - special.gammaln(outcomes + 1).sum()
        surface = partial(RiskSets, *data, *sums, totals, orderings)
    design = np.asarray(model.exog, dtype=float)[rows]
    return WithinProblem(surface, design, column_names(model), groups, size)


def read_cox(model: Any) -> WithinProblem:
    """The partial likelihood. A row is at risk from its entry time to its time, both included."""
    status, strata, entry = event_status(model), stratum_codes(model), entry_times(model)
    if not (np.isin(status, (0, 1)).all() and status.any()):
        raise DegenerateFitError(
            "status must be 1 for an event and 0 for a censored time, with at least one event. "
            "Recode it."
        )
    # One integer clock runs through the strata in turn.
    moments, ranks = np.unique(np.concatenate([entry, model.endog]), return_inverse=True)
    entered, left = ranks.reshape(2, -1) + strata * len(moments)
    times, ties = np.unique(left[status == 1], return_counts=True)
    first, stop = np.searchsorted(times, entered), np.searchsorted(times, left, side="right")
    rows = np.flatnonzero(first < stop)
    rows = rows[np.argsort(stop[rows], kind="stable")]
    first, stop, status = first[rows], stop[rows], status[rows]

    outer, inner = interval_sums(first, stop, len(times))
    repeats = ties.astype(float)
    if model.ties == "efron" and ties.max() > 1:
        # The j-th of d tied events competes with the risk set less j/d of those events' risks.
        events = np.flatnonzero(status)
        time = stop[events] - 1
        shares = (np.arange(len(events)) - (np.cumsum(ties) - ties)[time]) / ties[time]
        discounts = marks(np.arange(len(events)), time, len(events), len(times), -shares)
        outer = sparse.hstack([outer[time], discounts], format="csr")
        inner = sparse.vstack([inner, marks(time, events, len(times), len(rows))], format="csr")
        repeats = np.ones(len(events))
    groups = np.unique(strata[rows], return_inverse=True)[1]
    surface = partial(RiskSets, status, total_offset(model)[rows], groups, outer, inner, repeats, 0)
    design = np.asarray(model.exog, dtype=float)[rows]
    return WithinProblem(surface, design, column_names(model), groups, int(status.sum()))


def event_status(model: Any) -> Array:
    """1 for an event and 0 for a censored time."""
    return np.asarray(model.status, dtype=float)


def entry_times(model: Any) -> Array:
    """When each row comes to be at risk."""
    return np.zeros(len(model.endog)) if model.entry is None else np.asarray(model.entry, float)


def stratum_codes(model: Any) -> Array:
    """Each row's stratum, from 0."""
    if model.strata is None:
        return np.zeros(len(model.endog), dtype=int)
    return np.unique(model.strata, return_inverse=True)[1]
