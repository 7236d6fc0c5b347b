"""Generalised additive models with penalised splines."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
from statsmodels.discrete import discrete_model as discrete
from statsmodels.gam.generalized_additive_model import GLMGam, GLMGamResults, LogitGam
from statsmodels.genmod.generalized_linear_model import GLM, GLMResults

from .._compat import altered, is_penalised
from ..data.formula import Design, spec_terms
from ..data.frames import missing_rows
from ..errors import DegenerateFitError, ICError
from ..numerics import Array, Expansion, newton_step
from ..numerics.tolerances import LLF_TOLERANCE
from ..registry import adapts
from .core.base import Adapter
from .core.estimates import Group, ModelPrediction, Moments
from .core.prediction import predict_through_link
from .core.rows import NewRows
from .glm import DISCRETE_RESULTS
from .penalised import PenalisedAdapter, effective_df, plain_adapter

ORDINARY = {GLMGam: GLM, LogitGam: discrete.Logit}


@adapts(GLMGamResults, GLMResults, *DISCRETE_RESULTS)
class SmoothAdapter(PenalisedAdapter):
    """GLMGam and LogitGam. Other models with a `PenalizedMixin` are refused here."""

    models = (GLMGam, LogitGam)
    notes = ("k is the effective degrees of freedom",)

    @property
    def known_options(self) -> tuple[str, ...] | None:
        if not self.knows_model(self.results):
            return None
        return (*(self.plain.known_options or ()), "penal", "pen_weight")

    @classmethod
    def accepts(cls, results: Any) -> bool:
        return is_penalised(results.model)

    @property
    def k(self) -> float:
        return effective_df(self.point.information, self._penalty) + (self.point.scale is not None)

    def check(self) -> None:
        if not self.knows_model(self.results) or hasattr(self.results, "k_constr"):
            raise self.unsupported(
                "count of degrees of freedom",
                "It depends on the penalty and on any constraint. Use fit_regularized on the "
                "plain model, or an unconstrained GLMGam.",
            )
        super().check()

    @cached_property
    def plain(self) -> Adapter:
        model = altered(self.model, __class__=ORDINARY[type(self.model)])
        return plain_adapter(self.results, model=model)

    @property
    def formula_spec(self) -> Any:
        """That of the linear part, which GLMGam keeps under other names."""
        model = self.model
        return getattr(model, "model_spec_linear", getattr(model, "design_info_linear", None))

    @cached_property
    def main_design(self) -> Design:
        model, size = self.model, getattr(self.model, "k_exog_linear", 0)
        matrix, names = model.exog[:, :size], [str(name) for name in model.exog_names[:size]]
        if not size or (formula := getattr(model, "formula_linear", None)) is None:
            return Design.of(matrix, names)
        return Design(matrix, names, spec_terms(self.formula_spec, names), formula)

    @property
    def meaning(self) -> str:
        return f"{self.plain.meaning}, beside smooths of {', '.join(self._smoothed)}"

    def param_groups(self) -> list[Group]:
        return self.term_groups()

    def covariance(self) -> Array:
        return self.results.cov_params()

    def predict(self, moments: Moments, rows: NewRows) -> ModelPrediction:
        smoother, plain = self.model.smoother, self.plain
        values = rows.side_matrix("exog_smooth", self._smoothed, smoother.x)
        complete = ~missing_rows(values)[:, None]
        try:
            basis = smoother.transform(np.where(complete, values, np.asarray(smoother.x)[0]))
        except NotImplementedError:
            raise ICError("A smooth cannot be extended beyond the range that was fitted.") from None
        matrix = np.column_stack([rows.matrix, np.where(complete, basis, np.nan)])
        noise, cdf = plain.noise(moments, rows), plain.response_cdf(moments)
        return predict_through_link(self.mean_link, moments, matrix, rows.shift, noise, cdf)

    @property
    def _smoothed(self) -> list[str]:
        return [str(name) for name in self.model.smoother.variable_names]

    @cached_property
    def _penalty(self) -> Array:
        """The penalty's curvature, once the estimate is seen to be the maximum under it."""
        point = self.point
        penalty = self.model.pen_weight * self.model.penal.deriv2(self.params)
        penalised = Expansion(0.0, point.score - penalty @ self.params, point.information + penalty)
        if not newton_step(penalised)[1] <= LLF_TOLERANCE * (point.scale or 1.0):
            raise DegenerateFitError(
                "The estimate is not the penalised maximum: the fit did not converge, its alpha "
                "or data were changed afterwards, or it has weights or binomial trials, which "
                "statsmodels' default method ignores. Refit it with method='newton'."
            )
        return np.asarray(penalty)
