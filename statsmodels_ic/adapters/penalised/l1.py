"""The L1 fits of statsmodels' discrete models, which record their penalty."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from statsmodels.discrete import count_model, truncated_model
from statsmodels.discrete import discrete_model as discrete

from ...data.formula import column_names
from ...errors import ICError
from ...numerics import Array
from ...numerics.tolerances import TRIMMED
from ...registry import adapts
from ..core.refit import Recipe, covariance_options
from ..core.regression import RegressionAdapter
from ..counts import CountAdapter, TruncatedAdapter
from ..excess_zeros import HurdleAdapter, InflatedAdapter
from ..glm import DiscreteAdapter
from .base import PenalisedAdapter, not_converged

ORDINARY = (DiscreteAdapter, CountAdapter, InflatedAdapter, TruncatedAdapter, HurdleAdapter)
SETTINGS = ("maxiter", "trim_mode", "auto_trim_tol", "size_trim_tol", "qc_tol")


@adapts(
    discrete.L1BinaryResults,
    discrete.L1PoissonResults,
    discrete.L1NegativeBinomialResults,
    discrete.L1GeneralizedPoissonResults,
    discrete.L1MultinomialResults,
    count_model.L1ZeroInflatedPoissonResults,
    count_model.L1ZeroInflatedGeneralizedPoissonResults,
    count_model.L1ZeroInflatedNegativeBinomialResults,
    truncated_model.L1TruncatedLFGenericResults,
    truncated_model.L1HurdleCountResults,
)
class L1Adapter(PenalisedAdapter):
    """``fit_regularized`` of the discrete models."""

    models = (discrete.MNLogit, *(model for adapter in ORDINARY for model in adapter.models))

    @property
    def llf(self) -> float:
        if not isinstance(self.plain, RegressionAdapter):
            return super().llf
        return self.plain.regression.loglike_at(self.params)

    @property
    def k(self) -> float:
        # When its check of the optimum fails, statsmodels leaves its zeros as rounding noise.
        size, alpha = np.abs(self.params.ravel(order="F")), self._alpha.ravel(order="F")
        return int(np.sum((alpha == 0) | (size * np.maximum(alpha, 1) > TRIMMED)))

    @property
    def notes(self) -> tuple[str, ...]:
        return ("lasso: k counts the non-zero coefficients",)

    def check(self) -> None:
        super().check()
        if not np.all(self.results.mle_retvals["converged"]):
            raise not_converged()

    def recipe(self) -> Recipe:
        return replace(self.plain.recipe(), fit=self._fit)

    @property
    def _alpha(self) -> Array:
        return np.asarray(self.results.mle_settings["alpha"], dtype=float)

    def _fit(self, model: Any, rows: Array) -> Any:
        alpha, settings = self._alpha, self.results.mle_settings
        if column_names(model) != column_names(self.model):
            if np.ptp(alpha) > 0:
                raise ICError(
                    "This fit has an alpha for each parameter, which says nothing about other "
                    "terms. Fit each model yourself."
                )
            alpha = alpha.flat[0]
        options = {name: settings[name] for name in SETTINGS} | covariance_options(
            self.results, rows
        )
        return model.fit_regularized(method=settings["optimizer"], alpha=alpha, disp=0, **options)
