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
from ..adapters.mixed.base import RandomEffectsAdapter
from ..averaging.coefficients import has_levels
from ..averaging.presentation import nuisance_terms
from ..errors import ICError
from ..flags import FitFlag
from ..likelihoods.gaussian import gaussian_llf
from ..likelihoods.mixed.remarks import point_at, variance_shares
from ..likelihoods.regression import RegressionLikelihood
from ..numerics import Array
from ..registry import adapter_for
from ..selection.ranking import Ranking
from ..selection.scoring import Scoring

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


R2_KINDS = ("r2", "r2_nagelkerke", "r2_marginal", "r2_conditional")

R2 = "R\N{SUPERSCRIPT TWO}"

R2_NOTES = {
    "r2": f"{R2} is 1 - exp(-2 (log L - log L0) / n), where L0 is the likelihood of an intercept "
    f"alone: the ordinary {R2} of a linear model, and Cox and Snell's of any other.",
    "r2_nagelkerke": f"Nagelkerke's {R2} (N) is Cox and Snell's over the most that it can reach.",
    "r2_marginal": f"The marginal {R2} (m) is the share of the variance, on the scale of the link, "
    "that is due to the fixed effects.",
    "r2_conditional": f"The conditional {R2} (c) adds the share of the random effects.",
}


def r_squared(ranking: Ranking, top: int | None) -> dict[str, Array]:
    """Each of the `R2_KINDS` for the `top` listed models; NaN where a model has none."""
    space, fit = ranking.space, ranking.full_fit()
    models, scores = ranking.listed.models[:top], ranking.listed.scores.take(slice(top))
    values = np.full((len(models), len(R2_KINDS)), np.nan)
    rows = np.flatnonzero(~scores.has(FitFlag.FAILED | FitFlag.EXACT))
    full = None if fit is None else adapter_for(fit)
    if full is not None and not isinstance(full, RandomEffectsAdapter):
        values[rows, :2] = _by_likelihood_ratio(full, scores.llf[rows], space.n)
    elif len(rows) and (batch := searched_params(ranking, models[rows])):
        assert isinstance(batch[0], RandomEffectsAdapter)
        mixed = batch[0].likelihood()
        values[rows, 2:] = [variance_shares(mixed, point_at(mixed, own)) for own in batch[1]]
    else:
        for row in rows:
            adapter = space.adapter(models[row])
            if isinstance(adapter, RandomEffectsAdapter):
                values[row, 2:] = variance_shares(adapter.likelihood())
            else:  # its own llf, without the Jacobian of a transformed response
                values[row, :2] = _by_likelihood_ratio(adapter, adapter.facts.llf, adapter.facts.n)
    return dict(zip(R2_KINDS, values.T, strict=True))


def _by_likelihood_ratio(adapter: Adapter, llf: Array | float, n: float) -> Array:
    """Cox and Snell's and Nagelkerke's, along a last axis. The second needs a probability."""
    null = np.nan
    with suppress(ICError), np.errstate(all="ignore"):
        null = _null_llf(adapter)
    plain = -np.expm1(-2 * (llf - null) / n)
    is_discrete = adapter.sample().measure in ("probability", "categories") and null < 0
    return np.stack([plain, plain / (-np.expm1(2 * null / n) if is_discrete else np.nan)], axis=-1)


def _null_llf(adapter: Adapter) -> float:
    """The maximum with an intercept alone, in every part of the model. Offsets stay."""
    if adapter.serial:  # white noise about a mean
        series = np.asarray(adapter.sample().response, dtype=float)
        if series.ndim > 1:
            return np.nan
        return float(gaussian_llf(np.log(series.var() * len(series)), len(series)))
    if data := hasattr(adapter, "whitened") and adapter.whitened():
        ones = data.constant
        centred = data.response - ones * (ones @ data.response) / (ones @ ones)
        return float(gaussian_llf(np.log(centred @ centred), data.n)) + data.log_jacobian
    likelihood = adapter.unverified_likelihood()
    main, second = likelihood.coefficients, adapter.second_part()
    family = getattr(likelihood, "family", None)
    if isinstance(likelihood, RegressionLikelihood) and second is None:
        needs_none = (
            adapter.level_without_intercept() is not None or adapter.sample().kind != "full"
        )
        if (main.intercepts or needs_none) and (family is None or family.null_family() is family):
            return float(likelihood.restricted(np.eye(main.size, main.intercepts)).optimum.value)
    constant = [term.columns[0] for term in adapter.design().terms if not term.factors]
    if not constant:
        return np.nan
    if second is not None:
        others = [term.columns[0] for term in second.design.terms if not term.factors]
        adapter = adapter.with_parts(constant, others)
    return adapter_for(adapter.refit(columns=constant)).facts.llf
