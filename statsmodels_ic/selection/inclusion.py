"""What the weights say of each term: its Bayes factor, and the median model."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from ..errors import ICError, UnknownNameError
from ..information import QUASI_CRITERIA
from ..numerics import Array
from .ranking import Ranking

EXACT_MODELS = 128
"""On each side of a Bayes factor, this many of the best models get their final scores."""


def on_bayes_factors(ranking: Ranking) -> Ranking:
    """The same models under a criterion whose differences are log Bayes factors."""
    criterion = ranking.scoring.criterion
    if criterion in ("bic", "qbic", "bic_laplace"):
        return ranking
    is_dependent = ranking.scoring.is_validated and ranking.space.is_dependent
    other = "qbic" if criterion in QUASI_CRITERIA or is_dependent else "bic_laplace"
    return ranking.rescored(replace(ranking.asked, criterion=other))


def inclusion_table(ranking: Ranking, matched: bool) -> pd.DataFrame:
    """See `Comparison.inclusion_table`."""
    if not isinstance(matched, bool | np.bool_):
        raise ICError(f"matched must be True or False, not {matched!r}.")
    ranking = on_bayes_factors(ranking)
    needs = ranking.space.needs()
    needs = needs if matched else np.zeros_like(needs)
    if (every := ranking.every_model()) is not None:
        prior, posterior = _sum_sides(ranking, *every, needs)
    elif needs.any():
        raise ICError(
            "matched=True needs every model, and these are too many, or were sampled. Narrow the "
            "search with keep= or max_terms=, or leave matched out."
        )
    else:
        prior, posterior = ranking.log_inclusion()
    with np.errstate(invalid="ignore"):  # a term with no model on one side has no Bayes factor
        factor = (posterior[0] - posterior[1]) - (prior[0] - prior[1])
    columns = {"prior": np.exp(prior[0]), "posterior": np.exp(posterior[0])}
    table = pd.DataFrame(columns, index=ranking.space.terms).clip(upper=1.0)
    return table.assign(log_bayes_factor=factor).sort_values(
        ["log_bayes_factor"], ascending=False, kind="stable"
    )


def _sum_sides(ranking: Ranking, models: Array, logs: Array, needs: Array) -> tuple[Array, Array]:
    """The log prior and log posterior (first axis) with and without (second) each term."""
    held, sides = ranking.space.held(models), []
    for term, has_term in enumerate(held.T):
        matching = ~held[:, needs[:, term]].any(axis=1)
        margins = held[:, needs[term]].all(axis=1)
        sides += [matching & has_term, matching & margins & ~has_term]
    if ranking.how != "given":  # a search scores models of little weight only roughly
        order, logs = np.argsort(-logs), logs.copy()
        best = [order[side[order]][:EXACT_MODELS] for side in sides]
        rows = np.unique(np.concatenate([order[:1], *best]))
        logs[rows] = ranking.final_log_shares(models[rows])
    log_prior = ranking.space.log_prior(models, ranking.model_prior)

    def shares(weights: Array) -> Array:
        sums = [logsumexp(weights[side]) if side.any() else -np.inf for side in sides]
        return np.reshape(sums, (-1, 2)).T - logsumexp(weights)

    return shares(np.where(logs > -np.inf, log_prior, -np.inf)), shares(logs)


def median_model(ranking: Ranking) -> Any:
    """See `Comparison.median_model`."""
    wanted = (ranking.inclusion() > 0.5).to_numpy()
    if (name := ranking.name_holding(wanted)) is None:
        raise UnknownNameError(
            f"No model holds just the terms above one half, {list(ranking.space.terms[wanted])}. "
            "Add that model to the set, or search with fewer constraints."
        )
    return name
