"""Generalised additive models with penalised splines."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
from statsmodels.base._penalized import PenalizedMixin
from statsmodels.discrete import discrete_model as discrete
from statsmodels.gam.generalized_additive_model import GLMGam, GLMGamResults, LogitGam
from statsmodels.genmod.generalized_linear_model import GLM, GLMResults

from ...errors import DegenerateFitError
from ...numerics import Array, Expansion, newton_step
from ...numerics.tolerances import LLF_TOLERANCE
from ...registry import adapts
from ..core.base import Adapter
from ..core.native import altered
from .base import PenalisedAdapter, effective_df, plain_adapter

ORDINARY = {GLMGam: GLM, LogitGam: discrete.Logit}


@adapts(
    GLMGamResults,
    GLMResults,
    discrete.LogitResults,
    discrete.ProbitResults,
    discrete.PoissonResults,
)
class SmoothAdapter(PenalisedAdapter):
    """GLMGam and LogitGam. Other models with a `PenalizedMixin` are refused here."""

    models = (GLMGam, LogitGam)

    @classmethod
    def accepts(cls, results: Any) -> bool:
        return isinstance(results.model, PenalizedMixin)

    @property
    def k(self) -> float:
        return effective_df(self.point.information, self._penalty) + (self.point.scale is not None)

    @property
    def notes(self) -> tuple[str, ...]:
        return ("k is the effective degrees of freedom",)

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
