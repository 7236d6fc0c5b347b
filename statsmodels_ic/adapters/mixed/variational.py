"""statsmodels' Bayesian mixed GLMs, scored at the maximum of their likelihood."""

from __future__ import annotations

import copy
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from statsmodels.genmod.bayes_mixed_glm import (
    BayesMixedGLMResults,
    BinomialBayesMixedGLM,
    PoissonBayesMixedGLM,
)
from statsmodels.genmod.generalized_linear_model import GLM

from ...data.glm_data import GLMData
from ...data.sample import Sample
from ...errors import DegenerateFitError
from ...likelihoods.mixed.laplace import LaplaceLikelihood
from ...numerics import TINY, Array
from ...registry import adapts
from ..core.refit import Recipe
from .base import LAPLACE, RandomEffectsAdapter, component_effects


@adapts(BayesMixedGLMResults)
class BayesMixedAdapter(RandomEffectsAdapter):
    """A variational or MAP fit gives the model alone: its priors and its estimate play no part."""

    models = (BinomialBayesMixedGLM, PoissonBayesMixedGLM)

    def __init__(self, fit: Any) -> None:
        super().__init__(fit)
        self.mean_link = self.interval_link = self.model.family.link
        if formula := getattr(self.model.data, "formula", None):  # only its data keep the formula
            self.model = copy.copy(self.model)
            self.model.formula = formula

    @property
    def k(self) -> float:
        likelihood = self.likelihood()
        return likelihood.coefficients.size + likelihood.identified(self._data.is_binomial)

    @property
    def notes(self) -> tuple[str, ...]:
        return ("Bayesian fit rescored by ML", *super().notes)

    def check(self) -> None:
        super().check()
        if not self._data.whole_counts:
            raise DegenerateFitError("The response is not made of whole counts. Use another model.")

    def sample(self) -> Sample:
        return replace(self._data.sample(), approximation=LAPLACE)

    def likelihood(self) -> LaplaceLikelihood:
        return self._likelihood

    def recipe(self) -> Recipe:
        return Recipe(self._from_arrays, self._from_formula, _ml_results, {}, self.kept)

    @cached_property
    def _data(self) -> GLMData:
        return GLMData(self.model, self.model.family)

    @cached_property
    def _likelihood(self) -> LaplaceLikelihood:
        return _read_likelihood(self.model)

    def _from_arrays(self, endog: Any, exog: Any, kept: Array) -> Any:
        old, names = self.model, ("ident", "vcp_p", "fe_p", "vcp_names", "vc_names")
        options = {name: getattr(old, name) for name in names}
        return type(old)(endog, exog, sparse.csr_matrix(old.exog_vc)[np.asarray(kept)], **options)

    def _from_formula(self, formula: str, frame: Any, eval_env: Any, kept: Array) -> Any:
        """The formulas of the components are not stored, so their columns are handed on."""
        plain = GLM.from_formula(formula, frame, eval_env=eval_env)
        model = self._from_arrays(plain.endog, plain.data.orig_exog, kept)
        model.data = plain.data
        return model


def _components(model: Any) -> list[tuple[Any, Array]]:
    """Each variance component's name and columns."""
    return [(name, np.flatnonzero(model.ident == i)) for i, name in enumerate(model.vcp_names)]


def _read_likelihood(model: Any) -> LaplaceLikelihood:
    matrix = sparse.csc_array(model.exog_vc)
    terms = [component_effects(matrix[:, own], name) for name, own in _components(model)]
    return LaplaceLikelihood(GLMData(model, model.family).likelihood(None, None, 1.0), terms)


def _ml_results(model: Any, rows: Array) -> BayesMixedGLMResults:
    """Results that hold the ML estimate. Only the fixed effects have standard errors."""
    likelihood, matrix = _read_likelihood(model), sparse.csc_array(model.exog_vc)
    point, to_user = likelihood.maximum.point, likelihood.coefficients.to_user
    fixed, variances = np.split(likelihood.params(point[None])[0], [len(to_user)])
    effects = np.zeros(model.k_vc)
    for (_, own), modes in zip(_components(model), likelihood.user_effects(), strict=True):
        used = own[abs(matrix[:, own]).sum(axis=0) > 0]
        effects[used] = modes[len(modes) - len(used) :, 0]
    params = np.concatenate([fixed, np.log(np.maximum(variances, TINY)) / 2, effects])
    spread = np.full(len(params), np.nan)
    spread[: len(fixed)] = likelihood.coefficient_cov.diagonal()
    return BayesMixedGLMResults(model, params, spread)
