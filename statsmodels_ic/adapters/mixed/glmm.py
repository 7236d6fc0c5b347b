"""The package's own generalised linear mixed models."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import softmax

from ...data.glm_data import GLMData
from ...data.model_data import require_data
from ...data.sample import Sample
from ...errors import DegenerateFitError, ICError
from ...likelihoods.count_distributions import NegativeBinomial
from ...likelihoods.mixed.likelihood import MixedLikelihood
from ...models.formulas import complete_rows
from ...models.glmm import GLMM
from ...models.results import GLMMResults
from ...numerics import Array
from ...registry import adapts
from ..core.estimates import ModelPrediction, Moments
from ..core.prediction import LOG, LOGIT
from ..core.refit import Recipe
from ..core.rows import NewRows
from .base import LAPLACE, RandomEffectsAdapter, unit_variances

SCORES = np.linspace(-4.5, 4.5, 61)
NODES = list(zip(SCORES, softmax(-(SCORES**2) / 2), strict=True))
"""Over a new group's effect. They are evenly spaced, since a count's distribution can be steep."""


@adapts(GLMMResults)
class GLMMAdapter(RandomEffectsAdapter):
    """Gaussian, binomial, count and gamma responses with random effects."""

    models = (GLMM,)
    by_row = ("var_weights", "offset", "exposure")

    @property
    def n(self) -> float:
        return self.results.nobs

    @property
    def notes(self) -> tuple[str, ...]:
        return self.results.notes

    def check(self) -> None:
        require_data(self.model)
        if not self.results.converged:
            raise DegenerateFitError(self.results.failure)

    def pearson_chi2(self) -> float:
        if self.has_scale:
            return super().pearson_chi2()
        return float(np.sum(self.results.resid_pearson**2))

    def sample(self) -> Sample:
        way = LAPLACE if self.results.n_quad == 1 else "quadrature"
        exact = self.model.is_linear or not self.model.random_terms
        return replace(self.glm_data.sample(), approximation=None if exact else way)

    def likelihood(self) -> MixedLikelihood:
        return self.results.likelihood

    def recipe(self) -> Recipe:
        rows = self.model.row_options | {"kept": np.arange(len(self.model.endog))}
        return Recipe(
            self._from_arrays,
            self._from_formula,
            self._fit,
            {"family": self.model.given_family},
            rows,
        )

    @cached_property
    def glm_data(self) -> GLMData:
        return self.model.glm_data

    @property
    def mean_link(self) -> Any:
        return self.model.family.link

    @property
    def interval_link(self) -> Any:
        link = self.glm_data.family.link
        if self.glm_data.is_binomial:
            return self.mean_link if link.latent else LOGIT
        return None if self.glm_data.power == 0 and link.power != 0 else LOG

    @property
    def has_scale(self) -> bool:
        return self.glm_data.family.has_scale

    def unit_variances(self, rows: NewRows) -> Array | str:
        new, parts = rows.data.new, [np.empty((0, rows.size))]
        for term in self.model.random_terms:
            try:
                columns = (
                    rows.fitted.aligned(term.columns)
                    if new is None
                    else term.new_columns(self.data, new)
                )
            except ICError as error:
                return str(error)
            parts += [unit_variances(columns[:, own]) for own in term.sets]
        return np.vstack(parts)

    def noise(self, moments: Moments, rows: NewRows) -> Array | str:
        """The variance of an observation in a new group."""
        if not self.model.is_linear:
            return super().noise(moments, rows)
        residual = rows.over_weights(moments.scale, self.model.var_weights)
        if isinstance(residual, str):
            return residual
        groups = self.group_variance(moments, rows)
        return groups if isinstance(groups, str) else residual + groups

    def predict(self, moments: Moments, rows: NewRows) -> ModelPrediction:
        """The mean of a typical group, and the distribution of an observation in a new one."""
        found, family = super().predict(moments, rows), self.glm_data.family
        if self.model.is_linear or not family.cdf or family.is_weighted or family.link.power != 0:
            return found
        if isinstance(groups := self.group_variance(moments, rows), str):
            return found._replace(noise=groups)

        def given(values: Array, mean: Array) -> Array:
            if not self.model.overdispersed:
                return family.cdf(values, mean, moments.scale[:, None])
            return NegativeBinomial(2).cdf(values, np.log(mean), np.log(moments.mean[:, -1:]))

        def cdf(values: Array) -> Array:
            spread = np.sqrt(groups + found.variance() / found.mean**2)
            parts = (
                mass * given(values, found.mean * np.exp(node * spread)) for node, mass in NODES
            )
            return sum(parts, np.zeros(found.mean.shape))

        return found._replace(cdf=cdf)

    def _from_arrays(self, endog: Any, exog: Any, kept: Array, **options: Any) -> GLMM:
        model = GLMM(endog, exog, [term.take(kept) for term in self.model.random_terms], **options)
        model.formula_names = getattr(self.model, "formula_names", {})
        return model

    def _from_formula(
        self, formula: str, frame: Any, eval_env: Any, kept: Array, **options: Any
    ) -> GLMM:
        """The fit's own random terms are kept as they were fitted, whatever became of the frame."""
        source = complete_rows(formula, frame, None, eval_env, "raise", {})
        known = [term.take(kept) for term in self.model.random_terms]
        return GLMM.on_rows(formula, source, known, **options)

    def _fit(self, model: GLMM, rows: Array) -> Any:
        return model.fit(self.results.n_quad)
