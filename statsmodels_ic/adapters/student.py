"""TLinearModel: regression with Student t errors."""

from __future__ import annotations

import contextlib
import io
from functools import cached_property
from typing import Any

import numpy as np
from statsmodels.base.model import GenericLikelihoodModelResults
from statsmodels.miscmodels.tmodel import TLinearModel

from ..data.formula import column_names
from ..data.quiet import quietly
from ..likelihoods.continuous import StudentLikelihood
from ..likelihoods.gaussian import LinearLikelihood
from ..numerics import Array
from ..registry import adapts
from .core.estimates import ModelPrediction, Moments
from .core.prediction import IDENTITY
from .core.rows import NewRows
from .generic import GenericAdapter


@adapts(GenericLikelihoodModelResults)
class StudentAdapter(GenericAdapter):
    """Student t regression, with the degrees of freedom estimated or fixed."""

    models = (TLinearModel,)
    evidence_support = "default prior"
    known_options = ("fix_df",)
    mean_link = IDENTITY

    def predict(self, moments: Moments, rows: NewRows) -> ModelPrediction:
        if (self.model.fix_df or self._maximum[-2]) <= 1:
            raise self.unsupported("mean", "Its errors have at most one degree of freedom.")
        return super().predict(moments, rows)

    def likelihood(self) -> StudentLikelihood:
        return self._likelihood

    @property
    def _declared(self) -> Any:
        return "density"

    @cached_property
    def _likelihood(self) -> StudentLikelihood:
        model = self.model
        gaussian = LinearLikelihood(model.endog, model.exog, column_names(model))
        likelihood = StudentLikelihood(gaussian, float(model.fix_df) or None)
        with np.errstate(all="ignore"):
            likelihood.stored_point = likelihood.to_point(self._params)
        return likelihood

    @cached_property
    def _stored_llf(self) -> float:
        """Recomputed, since statsmodels' formula is rounding noise once df is in the billions."""
        with np.errstate(all="ignore"):
            return self._likelihood.loglike_at(self._params)

    @cached_property
    def _maximum(self) -> Array:
        return self._likelihood.to_params(self._likelihood.optimum.point)

    @cached_property
    def _redundant(self) -> int:
        return self.model.exog.shape[1] - self._likelihood.coefficients.size

    @cached_property
    def _options(self) -> dict[str, Any] | None:
        fixed = {"fix_df": self.model.fix_df} if self.model.fix_df else {}
        return None if self._is_bounded else fixed

    def _build(self, make: Any, *args: Any, **options: Any) -> Any:
        with quietly(), contextlib.redirect_stdout(io.StringIO()):  # the constructor prints a line
            return make(*args, **options)
