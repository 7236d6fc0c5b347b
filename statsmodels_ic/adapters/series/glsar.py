"""GLSAR: regression with autoregressive errors, conditional on the first rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from statsmodels.regression.linear_model import GLSAR, RegressionResults

from ...errors import not_at_maximum
from ...likelihoods.base import Likelihood
from ...likelihoods.series.arma import ArmaRegression, Mean, arma_forecast
from ...likelihoods.series.arma_likelihood import arma_likelihood
from ...likelihoods.series.arma_maximum import arma_maximum
from ...likelihoods.series.polynomial import Factor
from ...likelihoods.series.process import Process
from ...numerics import Array
from ...numerics.newton import Optimum
from ...numerics.tolerances import LLF_TOLERANCE
from ...registry import adapts
from ..core.base import Adapter
from ..core.estimates import ModelPrediction, Moments
from ..core.prediction import IDENTITY
from ..core.refit import Recipe, covariance_options
from ..core.rows import NewRows
from .base import IterativeAdapter, require_found


@adapts(RegressionResults)
class GLSARAdapter(IterativeAdapter):
    """`iterative_fit` is scored at the maximum over rho; `fit` takes rho as known."""

    models = (GLSAR,)
    known_options = ("rho", "sigma")
    mean_link = IDENTITY
    # Its design, its coefficients and its predictions are those of a regression.
    source, design, has_named_columns = Adapter.source, Adapter.design, Adapter.has_named_columns
    param_groups, interval_df, predict = Adapter.param_groups, Adapter.interval_df, Adapter.predict
    estimate, from_posterior = Adapter.estimate, Adapter.from_posterior

    @cached_property
    def param_names(self) -> list[str]:
        return self.main_design.names

    @property
    def held_back(self) -> int:
        return int(self.model.order)

    @property
    def k(self) -> float:
        return self._regression.k

    @property
    def notes(self) -> tuple[str, ...]:
        if self._iterated:
            return super().notes
        return ("rho is taken as known; iterative_fit() would estimate and count it",)

    def find_maximum(self) -> Optimum:
        found = require_found(arma_maximum(self._regression, stored := self.stored_llf()))
        if not self._iterated and found.value > stored + LLF_TOLERANCE:  # its rho has moved on
            raise not_at_maximum(found.value - stored)
        return found

    def stored_llf(self) -> float:
        return self._regression.stored_llf(None)

    def likelihood(self) -> Likelihood:
        return arma_likelihood(self._regression, self.maximum.point)

    def recipe(self) -> Recipe:
        def fit(model: Any, rows: Array) -> Any:
            options = covariance_options(self.results, rows[: len(rows) - self.held_back])
            if not self._iterated:
                return model.fit(**options)
            # Feasible least squares would settle beside the maximum.
            draft = GLSARAdapter(model.fit(history={"rho": [model.rho] * 2}))
            model.rho = draft.maximum.point[-1 - self.held_back : -1]
            vars(model).pop("pinv_wexog", None)  # of the columns as the old rho whitened them
            model.initialize()
            return model.fit(history={"params": [], "rho": [draft._rho, model.rho]}, **options)

        return Recipe(_build, GLSAR.from_formula, fit, {"rho": self._rho.copy()})

    def refit(
        self,
        rows: Array | None = None,
        *,
        columns: Sequence[int] | None = None,
        formula: str | None = None,
        namespace: Mapping[str, Any] | None = None,
    ) -> Any:
        window = self.window(self.entering(rows))
        rows = np.arange(window.start, window.stop)
        return Adapter.refit(self, rows, columns=columns, formula=formula, namespace=namespace)

    def dispersion(self) -> float:
        return float(self.results.scale)

    def forecast(self, moments: Moments, rows: NewRows) -> ModelPrediction:
        rho, regression = self._rho, self.predict(moments, rows).mean
        if self._iterated and self.llf_gap > LLF_TOLERANCE:
            rho = self.maximum.point[-1 - self.held_back : -1]
        errors = self.series - self.main_design.matrix @ moments.mean[0]
        errors = np.append(errors, np.full(rows.size, np.nan))
        parts = self._parts(errors, np.empty((len(errors), 0)), np.empty(0), rho)
        mean, variances = (values[-rows.size :] for values in arma_forecast(errors, *parts))
        noise = moments.scale[:, None] * variances
        return ModelPrediction(regression + mean, lambda: np.zeros_like(regression), noise)

    @property
    def _iterated(self) -> bool:
        return len(getattr(self.results, "history", {}).get("rho", ())) > 1

    @property
    def _rho(self) -> Array:
        return np.array(
            self.results.history["rho"][-1] if self._iterated else self.model.rho, float
        )

    @cached_property
    def _regression(self) -> ArmaRegression:
        parts = self._parts(self.series, self.main_design.matrix, self.stored, self._rho)
        return ArmaRegression(self.series, *parts)

    def _parts(
        self, levels: Array, design: Array, params: Array, rho: Array
    ) -> tuple[Mean, list[Factor], Process]:
        lags, names = np.arange(1, self.held_back + 1), self.param_names[: len(params)]
        mean = Mean(design[:, :0], design, names, params, np.ones(len(params), dtype=bool))
        free = np.full(len(lags), self._iterated)
        factors = [Factor([f"rho.L{lag}" for lag in lags], lags, rho, free, is_ar=True)]
        return mean, factors, Process.of(~np.isnan(levels), np.ones(1), self.held_back)


def _build(endog: Any, exog: Any, **options: Any) -> GLSAR:
    """A model with no column gets one of zeros, as statsmodels needs one."""
    return GLSAR(endog, exog if np.size(exog) else np.zeros((len(endog), 1)), **options)
