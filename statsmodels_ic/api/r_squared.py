"""Each family's usual R^2, for the rows of a table. A search gives it without fitting any model."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from ..adapters.core.base import Adapter
from ..adapters.mixed.base import RandomEffectsAdapter
from ..errors import ICError
from ..likelihoods.gaussian import gaussian_llf
from ..likelihoods.regression import RegressionLikelihood
from ..numerics import Array
from ..registry import adapter_for
from ..selection.ranking import Ranking
from ..selection.scores import NO_WEIGHT
from .estimates import described_rows

R2 = "R\N{SUPERSCRIPT TWO}"
R2_NOTES = {
    "r2": f"{R2} is 1 - exp(-2 (log L - log L0) / n), where L0 is the likelihood of an intercept "
    f"alone: the ordinary {R2} of a linear model, and Cox and Snell's of any other.",
    "r2_nagelkerke": f"Nagelkerke's {R2} (N) is Cox and Snell's over the most that it can reach.",
    "r2_marginal": f"The marginal {R2} (m) is the share of the variance, on the scale of the link, "
    "that is due to the fixed effects.",
    "r2_conditional": f"The conditional {R2} (c) adds the share of the random effects.",
}
"""Each kind of R^2, with its definition."""


def r_squared(ranking: Ranking, top: int | None) -> dict[str, Array]:
    """Each kind of R^2 for the `top` listed models; NaN where a model has none."""
    space, scores = ranking.space, ranking.listed.scores.take(slice(top))
    values = np.full((len(scores.llf), len(R2_NOTES)), np.nan)
    full = None if space.full_fit() is None else space.largest()[1]
    if full and not isinstance(full, RandomEffectsAdapter):
        rows = ~scores.has(NO_WEIGHT)
        values[rows, :2] = _by_likelihood_ratio(full, scores.llf[rows], space.n)
    else:
        for rows, adapter, params in described_rows(ranking, top, NO_WEIGHT):
            if isinstance(adapter, RandomEffectsAdapter):
                mixed = adapter.likelihood()
                points = [None] if params is None else [mixed.to_point(own) for own in params]
                values[rows, 2:] = [mixed.variance_shares(point) for point in points]
            else:  # its own llf, without the Jacobian of a transformed response
                values[rows, :2] = _by_likelihood_ratio(adapter, adapter.facts.llf, adapter.facts.n)
    return dict(zip(R2_NOTES, values.T, strict=True))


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
        has_level = main.intercepts or adapter.level_without_intercept() is not None
        is_own_null = family is None or family.null_family() is family
        if is_own_null and (has_level or adapter.sample().kind != "full"):
            return float(likelihood.restricted(np.eye(main.size, main.intercepts)).optimum.value)
    constant = [term.columns[0] for term in adapter.design().terms if not term.factors]
    if not constant:
        return np.nan
    if second is not None:
        others = [term.columns[0] for term in second.design.terms if not term.factors]
        adapter = adapter.with_parts(constant, others)
    return adapter_for(adapter.refit(columns=constant)).facts.llf
