"""Time series, which forecast."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy import special

from ...data.formula import Term
from ...data.new_data import NewRows
from ...data.quiet import quietly
from ...numerics import Array
from ...numerics.tolerances import LLF_TOLERANCE
from ..core.base import CLASSICAL, Adapter
from ..core.estimates import Group, ModelPrediction, Moments
from ..core.prediction import IDENTITY
from ..series.state_space import private_copy

PATHS = 10_000
"""How many paths give the variance of a forecast that has no formula for it."""


class SeriesPredictor(Adapter):
    """A model that forecasts with its parameters taken as known, as statsmodels does.

    Its `design` holds the user's regressors alone. The base class has no coefficients to average.
    """

    serial = True

    @cached_property
    def param_names(self) -> list[str]:
        names = getattr(self.model, "param_names", None)
        return [] if names is None else [str(name) for name in names]

    @cached_property
    def has_named_columns(self) -> bool:
        return not isinstance(self.regressors, np.ndarray | list)

    @property
    def outcomes(self) -> Sequence[Hashable] | None:
        several = np.ndim(self.model.endog) == 2 and self.model.endog.shape[1] > 1
        return list(self.model.endog_names) if several else None

    def param_groups(self) -> list[Group]:
        raise self.unsupported(
            "average of coefficients",
            "Its parameters change their meaning from model to model; use forecast(steps).",
        )

    @property
    def robust(self) -> str | None:
        cov_type = str(getattr(self, "cov_type", getattr(self.results, "cov_type", "nonrobust")))
        return None if cov_type.lower() in CLASSICAL else cov_type

    def interval_df(self) -> float:
        return np.inf

    def estimate(self, c_hat: float | None = None) -> Moments:
        if not self.param_names:
            return Moments(np.empty((1, 0)), np.empty((1, 0, 0)), np.ones(1), np.full(1, np.inf))
        moments, maximum = self.stored_estimate(c_hat), getattr(self, "maximum", None)
        if maximum is not None and maximum.llf_gap > LLF_TOLERANCE:  # the fit was scored there
            return moments._replace(mean=np.asarray(maximum.params, dtype=float)[None])
        return moments

    def from_posterior(self, mean: pd.Series, cov: pd.DataFrame) -> Moments:
        stored = pd.Series(self._stored, index=self.param_names)
        fixed = stored[~stored.index.isin(mean.index)]
        if len(fixed):
            mean = pd.concat([mean, fixed])
            cov = cov.reindex(index=mean.index, columns=mean.index, fill_value=0.0)
        return super().from_posterior(mean, cov)

    def predict(self, moments: Moments, data: NewRows) -> ModelPrediction:
        raise self.unsupported(
            "prediction for given rows", "It is a time series: use forecast(steps)."
        )

    def forecast(self, moments: Moments, data: NewRows) -> ModelPrediction:
        exog = data.matrix if self.main_design.names else None
        if exog is not None and np.isnan(exog).any():
            raise self.unsupported("forecast through a missing cell of exog", "Fill it in.")
        twin = copy.deepcopy(self.fit)  # forecasting writes to the model
        with quietly():  # statsmodels warned about the index at the fit
            if self.param_names and not np.array_equal(moments.mean[0], self._stored):
                twin = self.at(twin, moments.mean[0])
            _count_by_position(twin.model)
            mean, variance = self.ahead(twin, data.size, exog)
        shape = (1, data.size, -1)[: 2 + (self.outcomes is not None)]
        times, mean = getattr(mean, "index", None), np.reshape(np.asarray(mean), shape)
        noise: Any = f"{self.kind} gives no variance for a forecast; ETSModel does"
        if variance is not None:
            noise = np.reshape(np.asarray(variance), shape)
        return ModelPrediction(mean, lambda: np.zeros_like(mean), noise, None, times)

    def at(self, twin: Any, params: Array) -> Any:
        """The results at other `params`. `twin` is a copy of the fit."""
        return twin.model.smooth(params)

    def ahead(self, twin: Any, steps: int, exog: Array | None) -> tuple[Any, Any]:
        """The forecasts, and their variances or None."""
        raise NotImplementedError

    def regressor(self, label: str, place: int, column: int, lag: str = "0") -> Group:
        """The coefficient of one of the user's regressors."""
        factors = self.main_design.terms[column].factors
        if lag != "0":
            factors = frozenset(f"{name} at lag {lag}" for name in factors)
        term = Term(label, factors, (column,))
        return Group(term, (label,), (place,), "", None, lag)

    @property
    def _stored(self) -> Array:
        return np.ravel(self.results.params, order="F")


class SwitchingPredictor(SeriesPredictor):
    """Markov switching, whose regimes have no fixed order."""

    reads = ("MarkovSwitching",)

    def forecast(self, moments: Moments, data: NewRows) -> ModelPrediction:
        raise self.unsupported("forecast", "statsmodels has none for it; leave it out of the set.")


class StateSpacePredictor(SeriesPredictor):
    """Any state-space model."""

    reads: ClassVar[tuple[str, ...]] = ("MLEModel",)

    def at(self, twin: Any, params: Array) -> Any:
        return private_copy(self.model).smooth(params)  # a plain copy filters with stale matrices

    def ahead(self, twin: Any, steps: int, exog: Array | None) -> tuple[Any, Any]:
        forecast = twin.get_forecast(steps, exog=exog)
        return forecast.predicted_mean, np.asarray(forecast.se_mean) ** 2


class ARMAPredictor(StateSpacePredictor):
    """Regression with ARIMA errors. A lag that a model lacks has the coefficient zero."""

    reads = ("ARIMA", "SARIMAX")

    @property
    def meaning(self) -> str:
        if self.kind == "ARIMA":
            return "effects on the mean through the identity link"
        return f"parameters of {self.kind}, whose trend is inside the recursion"

    def ahead(self, twin: Any, steps: int, exog: Array | None) -> tuple[Any, Any]:
        model = twin.model
        if model.simple_differencing:  # it would forecast the differences
            levels = model.clone(model.orig_endog, exog=model.orig_exog, simple_differencing=False)
            _count_by_position(levels)
            twin = levels.smooth(twin.params)
        return super().ahead(twin, steps, exog)

    def param_groups(self) -> list[Group]:
        model = self.model
        if model.state_regression:
            return super().param_groups()
        powers = list(model._spec_arima.trend_terms) if self.kind == "ARIMA" else []
        first = len(powers) if self.kind == "ARIMA" else model._k_trend
        groups = [
            Group.single(f"trend.{power}", place) if power else _constant(place)
            for place, power in enumerate(powers)
        ]
        for place, name in enumerate(self.param_names[len(powers) :], len(powers)):
            if first <= place < first + len(self.main_design.names):
                groups.append(self.regressor(name, place, place - first))
            elif place < first or name.startswith(("ar.", "ma.")):
                groups.append(Group.single(name, place))
        return groups


class ETSPredictor(SeriesPredictor):
    """Exponential smoothing with a likelihood."""

    reads = ("ETSModel",)

    def ahead(self, twin: Any, steps: int, exog: Array | None) -> tuple[Any, Any]:
        if not self.model.use_pandas:  # get_prediction needs an index
            options = self.model._get_init_kwds()
            twin = type(self.model)(pd.Series(np.ravel(self.model.endog)), **options).smooth(
                twin.params
            )
        start = len(self.model.endog)
        errors = np.random.default_rng(0).normal(0, np.sqrt(twin.mse), (steps, PATHS))
        options = {"simulate_repetitions": PATHS, "random_errors": errors}
        forecast = twin.get_prediction(start, start + steps - 1, **options)
        mean = forecast.predicted_mean
        return mean if self.model.use_pandas else np.asarray(mean), forecast.forecast_variance


class HoltWintersPredictor(SeriesPredictor):
    """Exponential smoothing without one."""

    reads = ("ExponentialSmoothing",)

    def ahead(self, twin: Any, steps: int, exog: Array | None) -> tuple[Any, Any]:
        return twin.forecast(steps), None


class LagPredictor(SeriesPredictor):
    """Regression on earlier values of the response, and of regressors."""

    reads = ("AutoReg", "ARDL")

    @cached_property
    def param_names(self) -> list[str]:
        return [str(name) for name in self.model.exog_names]

    @property
    def meaning(self) -> str:
        levels = self.model.seasonal and "const" not in self.param_names
        season = " and a mean for each season" if levels else ""
        return f"effects given the earlier values of the series{season}"

    def param_groups(self) -> list[Group]:
        if self.kind not in self.reads:  # an error-correction form
            return super().param_groups()
        own, groups = f"{self.model.endog_names}.L", []
        columns = self.main_design.names
        if self.kind == "ARDL" and not self.has_named_columns:
            columns = [f"x{key}" for key in self.model.dl_lags]
        for place, name in enumerate(self.param_names):
            base, _, lag = name.rpartition(".L") if self.kind == "ARDL" else (name, "", "0")
            if name.startswith(own):
                term = Term(name, frozenset([name.replace(own, "own lag ")]), ())
                groups.append(Group(term, (name,), (place,)))
            elif base in columns:
                groups.append(self.regressor(name, place, columns.index(base), lag))
            else:
                groups.append(_constant(place) if name == "const" else Group.single(name, place))
        return groups

    def at(self, twin: Any, params: Array) -> Any:
        twin._results._params = params
        return twin

    def ahead(self, twin: Any, steps: int, exog: Array | None) -> tuple[Any, Any]:
        if self.kind not in self.reads or getattr(self.model, "_fixed_names", None):
            raise self.unsupported("averaged forecast", "Use ARDL, with every regressor in exog.")
        if self.kind == "ARDL" and (given := self.model.data.orig_exog) is not None:
            # It wants every column that it was given, even one that it has no lag of.
            used = pd.DataFrame(exog, range(steps), list(self.model.dl_lags))
            exog = used.reindex(columns=pd.DataFrame(given).columns, fill_value=0.0)
        start = len(self.model.endog)
        forecast = twin.get_prediction(start, start + steps - 1, exog_oos=exog)
        return forecast.predicted_mean, np.asarray(forecast.se_mean) ** 2


class VectorPredictor(SeriesPredictor):
    """Vector autoregressions, equation by equation."""

    reads = ("VAR",)

    @cached_property
    def param_names(self) -> list[str]:
        return [f"{y}: {x}" for y in self.results.names for x in self.results.exog_names]

    def from_posterior(self, mean: pd.Series, cov: pd.DataFrame) -> Moments:
        labels = [*self.param_names, *mean.index[len(self.param_names) :]]
        return super().from_posterior(
            mean.set_axis(labels), cov.set_axis(labels).set_axis(labels, axis=1)
        )

    def covariance(self) -> Array:
        order = np.arange(len(self.param_names)).reshape(self.results.params.shape).ravel(order="F")
        return np.asarray(self.results.cov_params())[np.ix_(order, order)]

    def param_groups(self) -> list[Group]:
        return [Group.single(name, place) for place, name in enumerate(self.param_names)]

    def at(self, twin: Any, params: Array) -> Any:
        results = getattr(twin, "_results", twin)
        table = params.reshape(results.params.shape, order="F")
        fixed = len(table) - results.k_ar * results.neqs
        results.coefs_exog = table[:fixed].T
        results.coefs = table[fixed:].reshape(results.coefs.shape).swapaxes(1, 2)
        return twin

    def ahead(self, twin: Any, steps: int, exog: Array | None) -> tuple[Any, Any]:
        mean = twin.forecast(self.model.endog[-max(twin.k_ar, 1) :], steps, exog)
        return self.dated(mean, twin), twin.mse(steps).diagonal(0, 1, 2)

    def dated(self, mean: Array, twin: Any) -> Any:
        """Forecasts with the times that continue the data, if those were in pandas."""
        if self.model.data.row_labels is None:
            return mean
        start = len(self.model.endog)
        return pd.DataFrame(mean, twin.model._get_prediction_index(start, start + len(mean) - 1)[3])


class CointegratedPredictor(VectorPredictor):
    """Vector error-correction models."""

    reads = ("VECM",)
    param_names: list[str] = []  # noqa: RUF012
    param_groups = SeriesPredictor.param_groups

    def ahead(self, twin: Any, steps: int, exog: Array | None) -> tuple[Any, Any]:
        if twin.exog_coint is not None:
            raise self.unsupported("averaged forecast with exog_coint", "Forecast from each fit.")
        mean, _, upper = twin.predict(steps, alpha=0.05, exog_fc=exog)
        return self.dated(mean, twin), ((upper - mean) / special.ndtri(0.975)) ** 2


class GLSARPredictor(Adapter):
    """Regression with autoregressive errors, by feasible least squares."""

    reads = ("GLSAR",)
    mean_link = IDENTITY
    serial = True

    def estimate(self, c_hat: float | None = None) -> Moments:
        return self.stored_estimate(c_hat)

    def dispersion(self) -> float:
        return float(self.results.scale)

    def forecast(self, moments: Moments, data: NewRows) -> ModelPrediction:
        rho, regression = np.atleast_1d(self.model.rho), self.predict(moments, data)
        errors = list((self.model.endog - self.model.exog @ moments.mean[0])[-len(rho) :])
        response = [*np.zeros(len(rho) - 1), 1.0]
        for _ in range(data.size):
            for path in (errors, response):
                path.append(rho @ path[: -len(rho) - 1 : -1])
        noise = moments.scale[:, None] * np.cumsum(np.square(response[len(rho) - 1 : -1]))
        mean = regression.mean + errors[len(rho) :]
        return ModelPrediction(mean, lambda: np.zeros_like(mean), noise)


def _count_by_position(model: Any) -> None:
    """Let a private model forecast without labels, if its own cannot be continued."""
    if getattr(model, "_index_generated", False):
        model._index_none = True


def _constant(place: int) -> Group:
    return Group(Term("const", frozenset(), ()), ("const",), (place,))
