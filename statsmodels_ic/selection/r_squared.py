"""R^2 for the rows of a table, from their log-likelihoods and estimates."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from ..adapters.core.base import Adapter
from ..adapters.mixed.base import RandomEffectsAdapter
from ..errors import ICError
from ..flags import FitFlag
from ..likelihoods.gaussian import gaussian_llf
from ..likelihoods.mixed.remarks import point_at, variance_shares
from ..likelihoods.regression import RegressionLikelihood
from ..numerics import Array
from ..registry import adapter_for
from .estimates import searched_params
from .ranking import Ranking

KINDS = ("r2", "r2_nagelkerke", "r2_marginal", "r2_conditional")
R2 = "R\N{SUPERSCRIPT TWO}"
NOTES = {
    "r2": f"{R2} is 1 - exp(-2 (log L - log L0) / n), where L0 is the likelihood of an intercept "
    f"alone: the ordinary {R2} of a linear model, and Cox and Snell's of any other.",
    "r2_nagelkerke": f"Nagelkerke's {R2} (N) is Cox and Snell's over the most that it can reach.",
    "r2_marginal": f"The marginal {R2} (m) is the share of the variance, on the scale of the link, "
    "that is due to the fixed effects.",
    "r2_conditional": f"The conditional {R2} (c) adds the share of the random effects.",
}


def r_squared(ranking: Ranking, top: int | None) -> dict[str, Array]:
    """Each of the `KINDS` for the `top` listed models; NaN where a model has none of that kind."""
    space, fit = ranking.space, ranking.full_fit()
    models, scores = ranking.listed.models[:top], ranking.listed.scores.take(slice(top))
    values = np.full((len(models), len(KINDS)), np.nan)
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
    return dict(zip(KINDS, values.T, strict=True))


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
