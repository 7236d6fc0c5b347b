"""TLinearModel: regression with Student t errors."""

from __future__ import annotations

import contextlib
import io
from functools import cached_property
from typing import Any

import numpy as np
from statsmodels.base.model import GenericLikelihoodModelResults
from statsmodels.miscmodels.tmodel import TLinearModel

from ...data.formula import column_names
from ...data.new_data import NewRows
from ...data.quiet import quietly
from ...likelihoods.function import nearby_peak
from ...likelihoods.gaussian import LinearLikelihood
from ...likelihoods.student import InverseRoot, StudentLikelihood
from ...numerics import Peak
from ...registry import adapts
from ..core.estimates import ModelPrediction, Moments
from ..core.prediction import IDENTITY
from .adapter import GenericAdapter

NATIVE_DF = 1e6
"""The most degrees of freedom at which statsmodels' own formula keeps its digits."""


@adapts(GenericLikelihoodModelResults)
class StudentAdapter(GenericAdapter):
    """Student t regression, with the degrees of freedom estimated or fixed."""

    models = (TLinearModel,)
    evidence_support = "default prior"
    known_options = ("fix_df",)
    mean_link = IDENTITY

    def predict(self, moments: Moments, rows: NewRows) -> ModelPrediction:
        if (self.model.fix_df or self._peak.point[-2]) <= 1:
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
        return StudentLikelihood(gaussian, self._params, float(model.fix_df) or None)

    @cached_property
    def _stored_llf(self) -> float:
        """Recomputed, since statsmodels' formula is rounding noise once df is in the billions."""
        likelihood = self.likelihood()
        df = np.array([likelihood.fixed_df or self._params[-2]])
        return float(likelihood.at_df(likelihood.start[None], df)[0])

    @cached_property
    def _peak(self) -> Peak:
        likelihood = self._likelihood
        if likelihood.fixed_df:
            peak = nearby_peak(likelihood, likelihood.start)
            return peak._replace(point=likelihood.params(peak.point[None])[0])
        start = likelihood.start.copy()
        start[-2] = max(self._params[-2] ** -0.5, 0.05)
        peak = nearby_peak(InverseRoot(likelihood), start)
        params = likelihood.params(peak.point[None])[0]
        params[-2] = 1 / max(peak.point[-2] ** 2, 1 / NATIVE_DF)
        return peak._replace(point=params)

    def _build(self, make: Any, *args: Any, **options: Any) -> Any:
        with quietly(), contextlib.redirect_stdout(io.StringIO()):  # the constructor prints a line
            return make(*args, **options)
