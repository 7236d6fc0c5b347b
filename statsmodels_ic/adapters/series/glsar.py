"""GLSAR: regression with autoregressive errors, conditional on the first rows."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
from statsmodels.regression.linear_model import GLSAR, RegressionResults

from ...errors import not_at_maximum
from ...likelihoods.base import Likelihood
from ...likelihoods.series.arma import ArmaRegression
from ...likelihoods.series.arma_likelihood import ArmaLikelihood
from ...likelihoods.series.process import Process
from ...numerics import Array
from ...numerics.newton import Optimum
from ...numerics.tolerances import LLF_TOLERANCE
from ...registry import adapts
from ..core.base import Adapter
from ..core.estimates import (
    Moments,
)
from ..core.prediction import IDENTITY
from ..core.refit import Recipe, covariance_options
from .arima import ArmaAdapter


@adapts(RegressionResults)
class GLSARAdapter(ArmaAdapter):
    """AR errors given the first rows. `iterative_fit` estimates rho; `fit` takes it as known."""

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
    def notes(self) -> tuple[str, ...]:
        known = ("rho is taken as known; iterative_fit() would estimate and count it",)
        return super().notes if self._iterated else known

    def find_maximum(self) -> Optimum:
        found = super().find_maximum()
        if not self._iterated and (gap := found.value - self.stored_llf()) > LLF_TOLERANCE:
            raise not_at_maximum(gap)  # its model's rho has moved on
        return found

    @cached_property
    def regression(self) -> ArmaRegression:  # type: ignore[override]
        params = [*self.stored, *self._rho]
        return self._regression(self.series, self.main_design.matrix, params, self._iterated)

    def likelihood(self) -> Likelihood:
        """That of a series, even where rho is known to be zero."""
        return ArmaLikelihood(self.regression, self.maximum.point[self.regression.arma_places])

    def recipe(self) -> Recipe:
        def fit(model: Any, rows: Array) -> Any:
            options = covariance_options(self.results, rows[: len(rows) - self.held_back])
            if not self._iterated:
                return model.fit(**options)
            # Feasible least squares would settle beside the maximum.
            draft = GLSARAdapter(model.fit(history={"rho": [model.rho] * 2}))
            model.rho = draft.maximum.point[len(draft.stored) :]
            vars(model).pop("pinv_wexog", None)  # of the columns as the old rho whitened them
            model.initialize()
            return model.fit(history={"params": [], "rho": [draft._rho, model.rho]}, **options)

        return Recipe(GLSAR, GLSAR.from_formula, fit, {"rho": self._rho})

    def refit(self, rows: Array | None = None, **options: Any) -> Any:
        whole = np.arange(len(self.series))[self.window(self.entering(rows))]
        return Adapter.refit(self, whole, **options)

    def dispersion(self) -> float:
        return float(self.results.scale)

    def unreported(self) -> list[str]:
        return [f"ar.L{lag + 1}" for lag in range(self.held_back)]

    def forecast_each(self, moments: Moments, exog: Array) -> tuple[Array, Array | str]:
        rho = self.maximum.point[len(self.stored) :] if self.llf_gap > LLF_TOLERANCE else self._rho
        errors = self.series - self.main_design.matrix @ moments.mean[0]
        errors = np.append(errors, np.full(len(exog), np.nan))
        ahead = self._regression(errors, np.empty((len(errors), 0)), [*rho, *moments.scale], False)
        mean, noise = ahead.forecast(len(exog), ahead.stored[None])
        return mean + moments.mean @ exog.T, noise

    @property
    def _iterated(self) -> bool:
        return len(getattr(self.results, "history", {}).get("rho", ())) > 1

    @property
    def _rho(self) -> Array:
        rho = self.results.history["rho"][-1] if self._iterated else self.model.rho
        return np.array(rho, dtype=float)

    def _regression(self, levels: Array, exog: Array, params: Any, moves: bool) -> ArmaRegression:
        """With the coefficients of `exog` free, and the rest of `params` only if rho `moves`."""
        lags, process = range(1, self.held_back + 1), Process.of(levels, (), self.held_back)
        names = [*self.param_names, *(f"rho.L{lag}" for lag in lags)]
        params, free = np.array(params), moves | (np.arange(len(params)) < exog.shape[1])
        return ArmaRegression(levels, exog, process, (lags, (), (), ()), names, params, free)
