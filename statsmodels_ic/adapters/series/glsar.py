"""GLSAR: regression with autoregressive errors, conditional on the first rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from statsmodels.regression.linear_model import GLSAR, RegressionResults

from ...data.formula import Design
from ...data.model_data import ModelData
from ...errors import not_at_maximum
from ...likelihoods.base import Likelihood
from ...likelihoods.series.arma import ArmaRegression, Mean
from ...likelihoods.series.arma_likelihood import arma_likelihood
from ...likelihoods.series.arma_maximum import arma_maximum
from ...likelihoods.series.banded import Process
from ...likelihoods.series.polynomial import Factor
from ...numerics import Array
from ...numerics.tolerances import LLF_TOLERANCE
from ...registry import adapts
from ..core.base import Adapter
from ..core.refit import Recipe, covariance_options
from .base import IterativeAdapter, Maximum, as_floats


@adapts(RegressionResults)
class GLSARAdapter(IterativeAdapter):
    """`iterative_fit` is scored at the maximum over rho; `fit` takes rho as known."""

    models = (GLSAR,)

    @property
    def held_back(self) -> int:
        return int(self.model.order)

    @property
    def k(self) -> float:
        return self._regression.k

    @property
    def llf_gap(self) -> float:
        return 0.0  # a refit is by feasible least squares too, and comes no nearer

    @property
    def notes(self) -> tuple[str, ...]:
        if self._iterated:
            return super().notes
        return ("rho is taken as known; iterative_fit() would estimate and count it",)

    def find_maximum(self) -> Maximum:
        maximum = arma_maximum(self._regression, None)
        if not self._iterated and maximum.llf_gap > LLF_TOLERANCE:  # the model's rho has moved on
            raise not_at_maximum(maximum.llf_gap)
        return maximum

    def likelihood(self) -> Likelihood:
        return arma_likelihood(self._regression, self.maximum.params)

    def source(self) -> ModelData:
        return Adapter.source(self)

    def design(self) -> Design:
        return Adapter.design(self)

    def recipe(self) -> Recipe:
        def fit(model: Any, rows: Array) -> Any:
            options = covariance_options(self.results, rows[: len(rows) - self.held_back])
            return model.iterative_fit(20, **options) if self._iterated else model.fit(**options)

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

    @property
    def _iterated(self) -> bool:
        return len(getattr(self.results, "history", {}).get("rho", ())) > 1

    @property
    def _rho(self) -> Array:
        return as_floats(self.results.history["rho"][-1] if self._iterated else self.model.rho)

    @cached_property
    def _regression(self) -> ArmaRegression:
        design, size, lags = self.design(), len(self.series), np.arange(1, self.held_back + 1)
        params = as_floats(self.results.params)
        mean = Mean(
            np.empty((size, 0)), design.matrix, design.names, params, np.ones(len(params), bool)
        )
        free = np.full(len(lags), self._iterated)
        factors = [Factor([f"rho.L{lag}" for lag in lags], lags, self._rho, free, is_ar=True)]
        process = Process(np.ones(size, dtype=bool), np.ones(1), self.held_back, 0)
        return ArmaRegression(self.series, mean, factors, process)


def _build(endog: Any, exog: Any, **options: Any) -> GLSAR:
    """A model with no column gets one of zeros, as statsmodels needs one."""
    return GLSAR(endog, exog if np.size(exog) else np.zeros((len(endog), 1)), **options)
