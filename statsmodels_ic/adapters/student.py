"""TLinearModel: regression with Student t errors."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Mapping
from typing import Any

from statsmodels.base.model import GenericLikelihoodModelResults
from statsmodels.miscmodels.tmodel import TLinearModel

from ..data.formula import column_names
from ..likelihoods.gaussian import LinearLikelihood
from ..likelihoods.student import StudentLikelihood
from ..registry import adapts
from .core.estimates import ModelPrediction, Moments
from .core.prediction import IDENTITY
from .core.regression import RegressionAdapter
from .core.rows import NewRows
from .generic import require_unconstrained


def read_student(model: Any) -> StudentLikelihood:
    """Of TLinearModel."""
    gaussian = LinearLikelihood(model.endog, model.exog, column_names(model))
    return StudentLikelihood(gaussian, float(model.fix_df) or None)


@adapts(GenericLikelihoodModelResults)
class StudentAdapter(RegressionAdapter):
    """Student t regression, with the degrees of freedom estimated or fixed."""

    models = (TLinearModel,)
    describe = read_student
    known_options = ("fix_df",)
    mean_link = IDENTITY

    def check(self) -> None:
        super().check()
        require_unconstrained(self)

    def options(self) -> Mapping[str, Any]:
        return {"fix_df": self.model.fix_df} if self.model.fix_df else {}

    def build(self, endog: Any, exog: Any, **options: Any) -> TLinearModel:
        with contextlib.redirect_stdout(io.StringIO()):  # the constructor prints a line
            return TLinearModel(endog, exog, **options)

    def predict(self, moments: Moments, rows: NewRows) -> ModelPrediction:
        if (self.model.fix_df or self.regression.to_params(self.optimum.point)[-2]) <= 1:
            raise self.unsupported("mean", "Its errors have at most one degree of freedom.")
        return super().predict(moments, rows)
