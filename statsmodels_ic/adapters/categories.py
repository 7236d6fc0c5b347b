"""Multinomial and ordered responses."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import special
from statsmodels.discrete import discrete_model as discrete
from statsmodels.miscmodels import ordinal_model

from .._compat import category_labels
from ..data.formula import column_names
from ..data.glm_data import total_offset
from ..likelihoods.categories import MultinomialLikelihood, OrderedLikelihood
from ..likelihoods.links import scipy_latent
from ..numerics import Array
from ..registry import adapts
from .core.estimates import Group, ModelPrediction, Moments
from .core.prediction import LOGIT, describe_distribution, quadratic_forms
from .core.regression import RegressionAdapter, as_floats, exog_names
from .core.rows import NewRows


def read_multinomial(model: Any) -> MultinomialLikelihood:
    """Of MNLogit."""
    dummies, labels = as_floats(model.wendog), category_labels(model)
    return MultinomialLikelihood(dummies, as_floats(model.exog), column_names(model), labels)


def read_ordered(model: Any) -> OrderedLikelihood:
    """Of OrderedModel."""
    codes = np.asarray(model.endog, dtype=int)
    exog = as_floats(model.exog) if model.k_vars else np.empty((len(codes), 0))
    latent = scipy_latent(model.distr), model.distr.ppf
    return OrderedLikelihood(codes, exog, total_offset(model), exog_names(model), *latent)


@adapts(discrete.MultinomialResults)
class MultinomialAdapter(RegressionAdapter):
    """The multinomial logit."""

    models = (discrete.MNLogit,)
    describe, measure, interval_link = read_multinomial, "categories", LOGIT
    known_options = ()
    meaning = "log odds against the first category"
    ratio_name = "odds ratio"

    @property
    def outcomes(self) -> list[Any]:
        return category_labels(self.model)

    @cached_property
    def param_names(self) -> list[str]:
        names = self.main_design.names
        return [f"{label}: {name}" for label in self.outcomes[1:] for name in names]

    @property
    def posterior_names(self) -> list[str]:
        names = self.main_design.names
        return [f"{name}[{label}]" for label in self.outcomes[1:] for name in names]

    def param_groups(self) -> list[Group]:
        size, equations = len(self.main_design.names), range(len(self.outcomes) - 1)
        return [group for i in equations for group in self.term_groups(i * size, f"equation {i}")]

    def means(self, params: Array, rows: NewRows) -> Array:
        table = params.reshape(len(params), len(self.outcomes) - 1, -1)
        scores = np.insert(rows.matrix @ table.swapaxes(1, 2), 0, 0.0, axis=2)
        return special.softmax(scores + np.reshape(rows.shift, (-1, 1)), axis=2)

    def predict(self, moments: Moments, rows: NewRows) -> ModelPrediction:
        found, count = super().predict(moments, rows), len(self.outcomes) - 1
        cov = moments.cov.reshape(
            len(moments.cov), count, size := rows.matrix.shape[1], count, size
        )

        def variance() -> Array:
            """A log probability is its own predictor less the expected one."""
            p, scores = found.mean, np.zeros((count + 1, count + 1, *found.mean.shape[:2]))
            for i, j in zip(*np.triu_indices(count), strict=True):
                block = (cov[:, i, :, j] + cov[:, j, :, i]) / 2
                scores[i + 1, j + 1] = scores[j + 1, i + 1] = quadratic_forms(block, rows.matrix)
            cross = np.einsum("ijmr,mrj->mri", scores, p)
            spread = scores.diagonal() - 2 * cross + np.sum(p * cross, axis=2, keepdims=True)
            return p**2 * np.maximum(spread, 0)

        return found._replace(variance=variance)


@adapts(ordinal_model.OrderedResults)
class OrderedAdapter(RegressionAdapter):
    """Ordered logit and probit, and cumulative models with any other latent distribution."""

    models = (ordinal_model.OrderedModel,)
    describe, measure, interval_link = read_ordered, "categories", LOGIT
    known_options = by_row = ("offset",)
    keeps_params = needs_column = False

    def options(self) -> Mapping[str, Any]:
        return {"distr": self.model.distr, "hasconst": False}

    @property
    def outcomes(self) -> list[Any]:
        return list(self.model.labels)

    @property
    def meaning(self) -> str:
        return (
            f"effects on the latent variable of a {describe_distribution(self.model.distr)} model"
        )

    def param_groups(self) -> list[Group]:
        names, first = self.param_names, self.model.k_vars
        cuts = [Group.single(names[i], i, "thresholds") for i in range(first, len(names))]
        return self.term_groups() + cuts

    @property
    def ratio_name(self) -> str:
        return "odds ratio" if describe_distribution(self.model.distr) == "logit" else "exp(coef)"

    def level_without_intercept(self) -> Array:
        return -1.0 * (np.arange(len(self.param_names)) >= self.model.k_vars)

    def from_params(self, moments: Moments) -> Moments:
        """The thresholds themselves, where statsmodels has the logs of their increments."""
        first, size = self.model.k_vars, moments.mean.shape[1]
        sums = np.eye(size)
        sums[first:, first:] = np.tri(size - first)
        steps, slopes = moments.mean.copy(), np.ones_like(moments.mean)
        steps[:, first + 1 :] = slopes[:, first + 1 :] = np.exp(steps[:, first + 1 :])
        jacobian = sums * slopes[:, None]
        cov = jacobian @ moments.cov @ jacobian.swapaxes(1, 2)
        return moments._replace(mean=steps @ sums.T, cov=cov)

    def means(self, params: Array, rows: NewRows) -> Array:
        slopes, cuts = np.split(params, [self.model.k_vars], axis=1)
        eta = slopes @ rows.matrix.T + rows.shift
        below = self.model.distr.cdf(cuts[:, None] - eta[..., None])
        return np.diff(below, axis=2, prepend=0.0, append=1.0)

    def predict(self, moments: Moments, rows: NewRows) -> ModelPrediction:
        first, cov, matrix = self.model.k_vars, moments.cov, rows.matrix

        def variance() -> Array:
            """Of the difference of two cumulative probabilities."""
            eta = moments.mean[:, :first] @ matrix.T + rows.shift
            slopes = self.model.distr.pdf(moments.mean[:, None, first:] - eta[..., None])
            half = quadratic_forms(cov[:, :first, :first], matrix)[..., None] / 2
            half, cuts = half - matrix @ cov[:, :first, first:], cov[:, None, first:, first:]
            own = slopes**2 * (cuts.diagonal(0, 2, 3) + 2 * half)
            shared = cuts.diagonal(1, 2, 3) + half[..., 1:] + half[..., :-1]
            inner = own[..., 1:] + own[..., :-1] - 2 * slopes[..., 1:] * slopes[..., :-1] * shared
            return np.maximum(np.concatenate([own[..., :1], inner, own[..., -1:]], axis=2), 0)

        return super().predict(moments, rows)._replace(variance=variance)

    def build(self, endog: Any, exog: Any, **options: Any) -> Any:
        """Build a model even with no columns, or from the indicators of a Categorical."""
        response = endog
        if np.ndim(endog) > 1 and endog.shape[1] > 1:
            codes = np.asarray(endog).argmax(axis=1)
            grades = pd.Categorical.from_codes(codes, self.model.labels, ordered=True)
            response = pd.Series(grades, endog.index, name=self.model.endog_names)
        model = super().build(response, exog if np.size(exog) else None, **options)
        if not np.size(exog):  # older NumPy cannot take its rank
            model.exog = model.data.exog = np.empty((len(endog), 0))
            model.data.orig_exog = exog
        if response is not endog:
            model.data.orig_endog, model.data.ynames = endog, response.name
        return model
