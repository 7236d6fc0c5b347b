"""The Bayes factors of a ranking: between two models, and for each term."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from ..errors import DegenerateFitError, ICError, UnsupportedModelError
from ..information import QUASI_CRITERIA
from ..numerics import Array
from ..report.options import require_switches
from .ranking import Ranking
from .scores import model_notes

EXACT_MODELS = 128
"""On each side of a Bayes factor, this many of the best models get their final scores."""


def on_bayes_factors(ranking: Ranking) -> Ranking:
    """The same models under a criterion that is -2 times a log evidence, or approximates it.

    The evidence ignores overdispersion and dependent rows, so QBIC stands in for it there.
    """
    criterion = ranking.scoring.criterion
    if criterion in ("bic", "qbic", "bic_laplace"):
        return ranking
    is_dependent = ranking.scoring.is_validated and ranking.space.is_dependent
    other = "qbic" if criterion in QUASI_CRITERIA or is_dependent else "bic_laplace"
    return ranking.rescored(replace(ranking.asked, criterion=other))


def log_evidence(ranking: Ranking, name: Any) -> float:
    """Minus half of one model's ranking criterion, or the reason why it has none."""
    models = ranking.find([name])
    scores = ranking.space.score(models, ranking.scoring)
    if np.isnan(value := ranking.values(models, scores)[0]):
        reason = model_notes(scores, np.zeros(1), np.zeros(1))[0]
        unsupported = isinstance(scores.refusal[0], UnsupportedModelError)
        kind = UnsupportedModelError if unsupported else DegenerateFitError
        what = "evidence" if ranking.scoring.is_bayesian else ranking.scoring.criterion
        raise kind(f"{name!r} has no {what}: {reason}")
    return -float(value) / 2


def inclusion_table(ranking: Ranking, matched: bool) -> pd.DataFrame:
    """See `Comparison.inclusion_table`."""
    require_switches(matched=matched)
    ranking = on_bayes_factors(ranking)
    needs = ranking.space.needs()
    needs = needs if matched else np.zeros_like(needs)
    is_searched, whole = ranking.how != "given", np.ones(len(needs), dtype=bool)
    is_narrowed = matched and is_searched and ranking.name_holding(whole) is None
    if (every := ranking.every_model()) is not None:
        prior, posterior = _sum_sides(ranking, *every, needs, is_narrowed)
    elif needs.any() or is_narrowed:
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
    table["log_bayes_factor"] = factor
    return table.sort_values("log_bayes_factor", ascending=False, kind="stable")


def _sum_sides(
    ranking: Ranking, models: Array, logs: Array, needs: Array, is_narrowed: bool
) -> tuple[Array, Array]:
    """The log prior and log posterior (first axis) with and without (second) each term.

    If the search `is_narrowed`, a model counts as without a term only if it could take it.
    """
    held, sides = ranking.space.held(models), []
    for term, has_term in enumerate(held.T):
        matching = ~held[:, needs[:, term]].any(axis=1)
        margins = held[:, needs[term]].all(axis=1)
        if is_narrowed:
            rest = np.packbits(np.delete(held, term, axis=1), axis=1)
            codes = np.unique(rest, axis=0, return_inverse=True)[1].ravel()
            margins &= np.isin(codes, codes[has_term])
        sides += [matching & has_term, matching & margins & ~has_term]
    if ranking.how != "given":  # a search scores models of little weight only roughly
        order, logs = np.argsort(-logs), logs.copy()
        best = [order[side[order]][:EXACT_MODELS] for side in sides]
        rows = np.unique(np.concatenate([order[:1], *best]))
        logs[rows] = ranking.final_log_shares(models[rows])
    log_prior = ranking.log_prior(models)

    def shares(weights: Array) -> Array:
        sums = [logsumexp(weights[side]) if side.any() else -np.inf for side in sides]
        return np.reshape(sums, (-1, 2)).T - logsumexp(weights)

    return shares(np.where(logs > -np.inf, log_prior, -np.inf)), shares(logs)
