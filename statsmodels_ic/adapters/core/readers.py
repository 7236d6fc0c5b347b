"""The likelihoods of statsmodels' models, fitted or not, read from their arrays."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.discrete import conditional_models as conditional
from statsmodels.discrete import discrete_model as discrete

from ...data.formula import column_names
from ...data.glm_data import total_offset
from ...data.links import read_link
from ...likelihoods.beta import BetaLikelihood
from ...likelihoods.categories import MultinomialLikelihood, OrderedLikelihood
from ...likelihoods.conditional import conditional_likelihood
from ...likelihoods.count_distributions import (
    CountDistribution,
    GeneralizedPoisson,
    NegativeBinomial,
)
from ...likelihoods.counts import (
    CountLikelihood,
    Distribution,
    HurdleLikelihood,
    InflatedLikelihood,
)
from ...likelihoods.links import LOGISTIC, NORMAL, scipy_latent
from ...likelihoods.risk_sets import WithinLikelihood, cox_likelihood
from ...numerics import Array


def read_counts(model: Any) -> CountLikelihood:
    """Of a negative binomial or generalised Poisson model."""
    return CountLikelihood(*_arrays(model), _names(model), _distribution(model))


def read_truncated(model: Any) -> CountLikelihood:
    """Of counts that are seen only above a truncation point."""
    distribution = _distribution(model.model_main)
    return CountLikelihood(*_arrays(model), _names(model), distribution, math.floor(model.trunc))


def read_inflated(model: Any) -> InflatedLikelihood:
    """Of a zero-inflated model."""
    zero = _floats(model.exog_infl), LOGISTIC if model.inflation == "logit" else NORMAL
    return InflatedLikelihood(
        *_arrays(model), _names(model), _distribution(model.model_main), *zero
    )


def read_hurdle(model: Any) -> HurdleLikelihood:
    """Of a hurdle model."""
    names = [*(f"zm_{name}" for name in _names(model.model1)), *_names(model.model2)]
    distributions = _distribution(model.model2.model_main), _distribution(model.model1.model_main)
    response, design, offset = _arrays(model)
    zero, counts = (design * used for used in hurdle_columns(model))
    return HurdleLikelihood(response, counts, offset, names, *distributions, zero)


def hurdle_columns(model: Any) -> list[Array]:
    """Which columns a hurdle model's zero part uses, and its count part."""
    parts = (model.model1, slice(None)), (model.model2, np.asarray(model.endog) > 0)
    return [part.exog.any(axis=0) | ~model.exog[rows].any(axis=0) for part, rows in parts]


def read_multinomial(model: Any) -> MultinomialLikelihood:
    """Of MNLogit."""
    dummies = _floats(model.wendog)
    labels = [model._ynames_map[level] for level in range(dummies.shape[1])]
    return MultinomialLikelihood(dummies, _floats(model.exog), column_names(model), labels)


def read_ordered(model: Any) -> OrderedLikelihood:
    """Of OrderedModel."""
    codes = np.asarray(model.endog, dtype=int)
    exog = _floats(model.exog) if model.k_vars else np.empty((len(codes), 0))
    latent = scipy_latent(model.distr), model.distr.ppf
    return OrderedLikelihood(codes, exog, total_offset(model), _names(model), *latent)


def read_beta(model: Any) -> BetaLikelihood:
    """Of BetaModel."""
    arrays = map(_floats, (model.endog, model.exog, model.exog_precision))
    links = read_link(model.link), read_link(model.link_precision)
    return BetaLikelihood(*arrays, _names(model), *links)  # type: ignore[call-arg, arg-type]


def read_conditional(model: Any) -> WithinLikelihood:
    """Of ConditionalLogit or ConditionalPoisson."""
    (response, design, offset), groups = _arrays(model), group_codes(model)
    binary = isinstance(model, conditional.ConditionalLogit)
    return conditional_likelihood(response, groups, design, offset, column_names(model), binary)


def read_cox(model: Any) -> WithinLikelihood:
    """Of PHReg."""
    time, design, offset = _arrays(model)
    rows = event_status(model), entry_times(model), stratum_codes(model)
    return cox_likelihood(time, *rows, design, offset, column_names(model), model.ties == "efron")


def group_codes(model: Any) -> Array:
    """Each row's group, from 0; -1 if it is missing."""
    return pd.factorize(np.asarray(model.groups))[0]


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


def _floats(values: Any) -> Array:
    return np.asarray(values, dtype=float)


def _arrays(model: Any) -> tuple[Array, Array, Array]:
    return _floats(model.endog), _floats(model.exog), total_offset(model)


def _names(model: Any) -> list[str]:
    return [str(name) for name in model.exog_names]


def _distribution(model: Any) -> Distribution:
    """That of a plain count model."""
    if isinstance(model, discrete.NegativeBinomial):
        return partial(NegativeBinomial, 1 if model.loglike_method == "nb1" else 2)
    if isinstance(model, discrete.NegativeBinomialP):
        return partial(NegativeBinomial, model.parameterization)
    if isinstance(model, discrete.GeneralizedPoisson):
        return partial(GeneralizedPoisson, model.parameterization + 1)
    return partial(CountDistribution, 1.0)
