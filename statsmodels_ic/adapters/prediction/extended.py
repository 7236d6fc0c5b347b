"""A linear predictor beside other parts: a precision, t errors, smooths or random effects."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from typing import Any, cast

import numpy as np

from ...data.formula import Design, read_design
from ...data.new_data import NewData
from ...errors import ICError
from ...numerics import Array
from .records import ModelPrediction, Moments
from .regression import LOGIT, GLMPredictor, IndexPredictor, quadratic_forms


class BetaPredictor(IndexPredictor):
    """Shares. Only the coefficients of the mean are averaged."""

    models = ("BetaModel",)
    link = LOGIT

    @property
    def mean_link(self) -> Any:
        return self.model.link


class StudentPredictor(IndexPredictor):
    """Regression with t errors. Only the coefficients of the mean are averaged."""

    models = ("TLinearModel",)

    def predict(self, moments: Moments, data: NewData) -> ModelPrediction:
        if (self.model.fix_df or self.results.params[-2]) <= 1:
            raise self.refuse("mean", "Its errors have at most one degree of freedom, and so none.")
        return super().predict(moments, data)


@dataclass(eq=False)
class _LinearPart:
    """What `read_design` needs of a model."""

    data: Any
    endog: Array
    exog: Array | None
    exog_names: list[str]
    formula: str | None


class SmoothPredictor(GLMPredictor):
    """A GLM with penalised smooths. Its `design` is the linear part, which alone is averaged."""

    models = ("GLMGam",)

    def covariance(self) -> Array:
        return self.results.cov_params()

    @cached_property
    def formula_model(self) -> Any:
        """The linear part as a model of its own. GLMGam keeps its formula under other names."""
        model, size = self.model, self.model.k_exog_linear
        spec = getattr(model, "model_spec_linear", getattr(model, "design_info_linear", None))
        formula = getattr(model, "formula_linear", None)
        return _LinearPart(
            data=SimpleNamespace(model_spec=formula and spec, orig_exog=None),
            endog=model.endog,
            exog=model.exog[:, :size] if size else None,
            exog_names=model.exog_names,
            formula=formula,
        )

    @cached_property
    def design(self) -> Design:
        return read_design(self.formula_model)

    @cached_property
    def names(self) -> list[str]:
        return [str(name) for name in self.model.exog_names]

    @property
    def meaning(self) -> str:
        return f"{super().meaning}, beside smooths of {', '.join(self._smoothed)}"

    def regressors(self, data: NewData) -> Array:
        smoother = self.model.smoother
        fitted = self.aligned(np.asarray(smoother.x, dtype=float))
        values = data.side_matrix("exog_smooth", self._smoothed, fitted)
        complete = ~np.isnan(values).any(axis=1, keepdims=True)
        try:
            basis = smoother.transform(np.where(complete, values, fitted[0]))
        except NotImplementedError:
            raise ICError("A smooth cannot be extended beyond the range that was fitted.") from None
        return np.column_stack([data.matrix(self), np.where(complete, basis, np.nan)])

    @property
    def _smoothed(self) -> list[str]:
        return [str(name) for name in self.model.smoother.variable_names]


class MixedPredictor(IndexPredictor):
    """Fixed effects, and the mean over the population of groups."""

    models = ("MixedLM",)

    def estimate(self, c_hat: float | None = None) -> Moments:
        likelihood: Any = self.adapter.likelihood()
        mean, cov, scale = likelihood.ml_estimate()  # also of a REML fit
        cov = cov * (c_hat or 1.0)
        return Moments(mean[None], cov[None], np.array([scale]), np.array([np.inf]))

    def noise(self, moments: Moments, data: NewData) -> Array | str:
        model, (scale, cov_re, vcomp) = self.model, cast(Any, self.adapter).variances
        noise = np.full(data.size, scale)
        if model.k_re:
            fitted, labels = self.aligned(model.exog_re), model.data.exog_re_names
            try:
                slopes = data.side_matrix("exog_re", labels, fitted)
            except ICError as error:
                return str(error)
            noise += quadratic_forms(cov_re[None], slopes)[0]
        for variance, matrices in zip(vcomp, model.exog_vc.mats, strict=True):
            loads = np.concatenate([np.ravel((_dense(m) ** 2).sum(axis=1)) for m in matrices])
            if np.ptp(loads) > 1e-9 * loads.max():
                return "a variance component differs from row to row"
            noise += variance * loads[0]
        return noise[None]


def _dense(matrix: Any) -> Array:
    return matrix.toarray() if hasattr(matrix, "toarray") else np.asarray(matrix)
