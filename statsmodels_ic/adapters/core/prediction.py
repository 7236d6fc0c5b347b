"""Means and their variances for a batch of models: through a link, or by any smooth function."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from statsmodels.genmod.families import links

from ...data.glm_data import GLMData, link_name, read_link
from ...numerics import TINY, Array, blocks, eigen
from .estimates import STEP, ModelPrediction, Moments

LOG, LOGIT, IDENTITY = links.Log(), links.Logit(), links.Identity()
NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(21)
MASSES = _WEIGHTS / _WEIGHTS.sum()
UNDETERMINED = 1e4
"""A linear predictor with a larger variance leaves its probability anywhere from 0 to 1."""

ResponseCdf = Callable[[Array, Array], Array]
"""The distribution function of an observation, at given values and means."""


def quadratic_forms(cov: Array, matrix: Array) -> Array:
    """``x' V x`` for each of the models' covariances and each row, shape (models, rows)."""
    if len(cov) == 1:
        return np.einsum("ji,ji->i", cov[0] @ matrix.T, matrix.T)[None]
    first, second = np.triu_indices(matrix.shape[1])
    packed = cov[:, first, second] * np.where(first == second, 1.0, 2.0)
    forms = np.empty((len(cov), len(matrix)))
    for rows in blocks(len(matrix), len(first)):
        np.matmul(packed, matrix.T[first, rows] * matrix.T[second, rows], out=forms[:, rows])
    return forms


def predict_through_link(
    link: Any,
    moments: Moments,
    matrix: Array,
    shift: Array | float,
    noise: Array | str,
    response_cdf: ResponseCdf | None = None,
) -> ModelPrediction:
    """The inverse `link` of `matrix` times the leading parameters, plus `shift`."""
    size = matrix.shape[1]
    eta = moments.mean[:, :size] @ matrix.T + shift
    identity, latent = read_link(link).power == 1, read_link(link).latent
    with np.errstate(over="ignore" if latent else None):  # a probability is then 0 or 1
        mean = eta if identity else link.inverse(eta)

    def eta_variance() -> Array:
        return np.maximum(quadratic_forms(moments.cov[:, :size, :size], matrix), 0)

    def variance() -> Array:
        spread = eta_variance()
        if identity:
            return spread
        if latent is None:
            return spread * link.inverse_deriv(eta) ** 2
        return np.where(spread > UNDETERMINED, 0.25, spread * np.exp(2 * latent.log_pdf(eta)))

    @cache
    def likely_means() -> list[Array]:
        spread = np.sqrt(eta_variance())
        return [np.maximum(link.inverse(eta + node * spread), TINY) for node in NODES]

    def cdf(values: Array) -> Array:
        assert response_cdf is not None
        return np.tensordot(MASSES, [response_cdf(values, m) for m in likely_means()], 1)

    return ModelPrediction(mean, variance, noise, response_cdf and cdf)


def predict_by_differences(
    means: Callable[[Array], Array], moments: Moments, noise: Array | str
) -> ModelPrediction:
    """Any smooth `means` of a batch of parameters, with the delta method's variance."""
    params, cov = moments.mean, moments.cov
    mean = means(params)

    def variance() -> Array:
        # Along uncorrelated axes nothing cancels, so the errors of the differences stay small.
        units = np.sqrt(np.abs(cov.diagonal(0, 1, 2)))[..., None] + np.sqrt(TINY)
        values, vectors = eigen(np.nan_to_num(cov / units / units.swapaxes(1, 2)))
        axes = units * vectors * np.sqrt(values.clip(0))[:, None]
        steps = STEP / np.max(np.abs(axes) / (np.abs(params[..., None]) + 1), axis=1, initial=1.0)
        total = np.zeros((len(params), mean[0].size))
        for place in np.flatnonzero((values > 0).any(axis=0) | np.isnan(units).any()):
            move = axes[..., place] * (step := steps[:, place, None])
            change = (means(params + move) - means(params - move)).reshape(total.shape)
            total += (change / (2 * step)) ** 2
        return total.reshape(mean.shape)

    return ModelPrediction(mean, variance, noise)


def glm_interval_link(data: GLMData) -> Any:
    """The scale on which intervals for a GLM's mean are symmetric, and so stay in its range."""
    link = read_link(data.source.link)
    if data.is_binomial:
        return data.source.link if link.latent else LOGIT
    return None if data.power == 0 and link.power != 0 else LOG


def describe_link(link: Any) -> str:
    """A name that two links share only if they are the same function."""
    name, power = link_name(link) or type(link).__name__, read_link(link).power
    if power is not None:
        return {0.0: "log", 1.0: "identity"}.get(power, f"power {power:g}")
    if name == "cdflink":
        return describe_distribution(link.dbn)
    return f"{name} (alpha {link.alpha:g})" if name == "negativebinomial" else name


def describe_distribution(distribution: Any) -> str:
    """The same for a scipy distribution, frozen or not."""
    family = getattr(distribution, "dist", distribution)
    name = str(getattr(family, "name", type(family).__name__))
    quantiles = distribution.ppf([0.1, 0.5, 0.8])
    if family is not distribution and (
        family.numargs or not np.allclose(quantiles, family.ppf([0.1, 0.5, 0.8]))
    ):
        return f"{name} (10%, 50% and 80% points {', '.join(f'{q:.6g}' for q in quantiles)})"
    return {"norm": "probit", "logistic": "logit"}.get(name, name)
