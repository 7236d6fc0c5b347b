"""The package's own generalised linear mixed models."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax
from statsmodels.genmod.families.links import CDFLink

from ...data.frames import new_column
from ...data.model_data import require_data
from ...data.new_design import for_new_rows
from ...data.sample import Sample
from ...errors import DegenerateFitError, ICError
from ...likelihoods.count_distributions import NegativeBinomial
from ...likelihoods.mixed.likelihood import MixedLikelihood
from ...models.glmm import GLMM
from ...models.random_terms import complete_rows
from ...models.results import GLMMResults
from ...numerics import Array, blocks
from ...registry import adapts
from ..core.estimates import ModelPrediction, Moments
from ..core.prediction import glm_interval_link
from ..core.refit import Recipe
from ..core.rows import FittedRows, NewData, NewRows
from .base import LAPLACE, RandomEffectsAdapter, unit_variances

GROUPS = {
    "typical": "for a typical group",
    "population": "over the population of groups",
    "known": "for the known groups",
}
SCALES = {"mean": "mean", "linear": "linear predictor"}
MEAN_NODES, CDF_NODES = np.linspace(-8, 8, 321), np.linspace(-4.5, 4.5, 61)
"""Over a normal effect. Even nodes follow a steep link or distribution better than Gauss's."""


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
        return replace(self.model.glm_data.sample(), approximation=None if exact else way)

    def likelihood(self) -> MixedLikelihood:
        return self.results.likelihood

    def recipe(self) -> Recipe:
        options, rows = {"family": self.model.given_family}, self.model.row_options | self.kept
        return Recipe(self._from_arrays, self._from_formula, self._fit, options, rows)

    @property
    def mean_link(self) -> Any:
        return self.model.family.link

    @property
    def interval_link(self) -> Any:
        return glm_interval_link(self.model.glm_data)

    @property
    def has_scale(self) -> bool:
        return self.model.glm_data.family.has_scale

    def unit_variances(self, rows: NewRows) -> list[Array]:
        parts, new = [], rows.data.new
        for term in self.model.random_terms:
            columns = term.new_columns(self.data, new)
            columns = rows.fitted.aligned(columns) if new is None else columns
            parts += [unit_variances(columns[:, own]) for own in term.sets]
        return parts

    def predict(self, moments: Moments, rows: NewRows) -> ModelPrediction:
        """The mean of a typical group, and the distribution of an observation in a new one."""
        found, family = super().predict(moments, rows), self.model.glm_data.family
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
            means = (found.mean * np.exp(node * spread) for node in CDF_NODES)
            pairs = zip(softmax(-(CDF_NODES**2) / 2), means, strict=True)
            return sum((mass * given(values, mean) for mass, mean in pairs), 0 * found.mean)

        return found._replace(cdf=cdf)

    def predict_groups(self, exog: Any, group: str, which: str, given: dict[str, Any]) -> Any:
        """See `GLMMResults.predict`. The offset and the exposure are `given`."""
        for name, value, known in (("group", group, GROUPS), ("which", which, SCALES)):
            if not (isinstance(value, str) and value in known):
                raise ICError(f"{name}= takes one of {list(known)}, not {value!r}.")
        require_data(self.model)
        results, fitted = self.results, FittedRows(self)
        fitted.order, fitted.is_template = None, True  # all rows, also those of no weight
        for name in (name for name in given if exog is None and isinstance(given[name], str)):
            given[name] = new_column(fitted.frame(), given[name], f"{name}=")
        data = NewData(exog, fitted, given)
        eta, new = data.matrix(fitted) @ results.params + data.shift(fitted), data.new
        for name in (name for name in data.options if fitted.row_values(name) is None):
            if name == "exposure" and self.model.glm_data.family.link.power != 0:
                raise ICError("exposure= needs the log link.")
            values = for_new_rows(name, given[name], new, data.size)
            eta = eta + (np.log(values) if name == "exposure" else values)
        variance = np.zeros(data.size)
        for number, term in enumerate(self.model.random_terms if group != "typical" else ()):
            columns = term.new_columns(self.data, new)
            if group == "population":
                variance += np.sum(columns @ results._cov_terms[number] * columns, axis=1)
            else:
                codes, effects = term.new_codes(self.data, new), results._effects_by_term[number]
                eta += np.where(codes < 0, np.nan, np.sum(effects.to_numpy()[codes] * columns, 1))
        values = eta + 0 * variance if which == "linear" else self._mean(eta, variance)
        index = self.data.labels if new is None else data.index
        return pd.Series(values, index, name=f"{SCALES[which]} {GROUPS[group]}")

    def _mean(self, eta: Array, variance: Array) -> Array:
        """The mean of the inverse link of a normal predictor."""
        link, inverse = self.model.glm_data.family.link, self.mean_link.inverse
        with np.errstate(over="ignore"):
            if link.power in (0, 1) or not np.any(variance):
                return inverse(eta + variance * (link.power == 0) / 2)
            if link.latent is None and not isinstance(self.mean_link, CDFLink):
                raise ICError(
                    "Under this link a normal effect can take the mean out of its range, so the "
                    "population has no mean. Use group='typical', or the log link."
                )
            masses, spread = softmax(-(MEAN_NODES**2) / 2), np.sqrt(variance)[:, None]
            for run in blocks(len(eta), len(MEAN_NODES)):
                eta[run] = inverse(eta[run, None] + spread[run] * MEAN_NODES) @ masses
        return eta

    def _from_arrays(self, endog: Any, exog: Any, kept: Array, **options: Any) -> GLMM:
        model = GLMM(endog, exog, [term.take(kept) for term in self.model.random_terms], **options)
        model.formula_names = self.model.formula_names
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
