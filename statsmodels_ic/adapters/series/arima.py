"""ARIMA and SARIMAX."""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from statsmodels.tsa.arima.model import ARIMA, ARIMAResults
from statsmodels.tsa.statespace.sarimax import SARIMAX, SARIMAXResults
from statsmodels.tsa.statespace.tools import diff, prepare_trend_spec

from ..._compat import altered, arima_trend_offset
from ...data.frames import take
from ...errors import DegenerateFitError
from ...likelihoods.base import Likelihood
from ...likelihoods.series.arma import ArmaRegression, Mean, arma_forecast
from ...likelihoods.series.arma_likelihood import arma_likelihood
from ...likelihoods.series.arma_maximum import arma_maximum
from ...likelihoods.series.polynomial import Factor
from ...likelihoods.series.process import Process, differencing
from ...numerics import Array
from ...numerics.newton import Optimum
from ...registry import adapts
from ..core.base import Adapter
from ..core.estimates import Group, InformationRule, Moments, outer_product_information
from .base import constant_group, require_found
from .state_space import ComponentsAdapter, StateSpaceAdapter, start_blocks

FACTORS = ("ar", "ma", "seasonal_ar", "seasonal_ma")


class ArimaForm(NamedTuple):
    """Which ARIMA model it is.

    Attributes
    ----------
    lags : tuple of tuple
        Those of each of the `FACTORS`, in rows.
    differences : tuple of int
        d, D and the period.
    powers : tuple of int
        The powers of time in the trend.
    diffuse : bool
        Whether the ARMA state starts with a flat prior, and not from its stationary one.
    burn : int
        How many leading rows of the series are conditioned on, at least.
    """

    lags: tuple[tuple[int, ...], ...]
    differences: tuple[int, int, int]
    powers: tuple[int, ...]
    diffuse: bool
    burn: int

    @property
    def differenced(self) -> int:
        """How many rows differencing takes."""
        return self.differences[0] + self.differences[1] * self.differences[2]


@adapts(SARIMAXResults, ARIMAResults)
class ExtendedSARIMAXAdapter(ComponentsAdapter):
    """SARIMAX with measurement error, coefficients in the state or a start of the user's own."""

    models = (SARIMAX, ARIMA)

    @cached_property
    def form(self) -> ArimaForm:
        model = self.model
        polynomials = (getattr(model, f"polynomial_{name}") for name in FACTORS)
        return ArimaForm(
            tuple(tuple(np.flatnonzero(terms)[1:].tolist()) for terms in polynomials),
            (model.k_diff, model.k_seasonal_diff, model.seasonal_periods),
            tuple(np.flatnonzero(prepare_trend_spec(model.trend)[0]).tolist()),
            _start_of(model) == "diffuse",
            len(self.series) - len(model.endog) + self._burn,
        )

    @cached_property
    def regressors(self) -> Any:
        model, given = self.model, self.model.data.orig_exog
        if type(model) is not ARIMA or given is None:
            return given
        own = range(model.k_trend, model.k_trend + model.k_exog)  # its trend comes first
        return take(given, slice(None), own) if len(own) else None

    def traces(self) -> list[tuple[Array, Array]]:
        model, given = self.model, np.column_stack([self.series, self.main_design.matrix])
        given = diff(given, *self.form.differences) if self._trimmed else given
        traces = [(given[:, 0], model.endog)]
        if count := given.shape[1] - 1:
            traces.append((given[:, 1:], model.exog[:, -count:]))
        return traces

    @property
    def meaning(self) -> str:
        d, seasonal_d, _ = self.form.differences
        after = f", with d={d} and D={seasonal_d}" if d or seasonal_d else ""
        if self.kind == "ARIMA":
            return f"effects on the mean through the identity link{after}"
        return f"parameters of {self.kind}, whose trend is inside the recursion{after}"

    def param_groups(self) -> list[Group]:
        """A lag that a model lacks has the coefficient zero."""
        if self.model.state_regression:
            return super().param_groups()
        powers, columns, groups = self.form.powers, len(self.main_design.names), []
        count = len(powers) + columns + sum(map(len, self.form.lags))
        for place, name in enumerate(self.param_names[:count]):
            if place < len(powers) and self.kind == "ARIMA":
                power = powers[place]
                groups.append(
                    Group.single(f"trend.{power}", place) if power else constant_group(place)
                )
            elif 0 <= (column := place - len(powers)) < columns:
                groups.append(self.regressor(self.main_design.names[column], place, column))
            else:
                groups.append(Group.single(name, place))
        return groups

    def estimate(self, c_hat: float | None = None) -> Moments:
        return Adapter.estimate(self, c_hat)

    def forecast_at(self, params: Array, exog: Array) -> tuple[Array, Array | str]:
        if self._trimmed:
            raise self.unsupported(
                "forecast with simple_differencing=True and a state of this kind",
                "It would be of the differences. Fit without that option.",
            )
        return super().forecast_at(params, exog)

    @property
    def lost_options(self) -> dict[str, Any]:
        if type(self.model) is ARIMA:
            return {"trend_offset": arima_trend_offset(self.model)}
        return super().lost_options


@adapts(SARIMAXResults, ARIMAResults)
class ARIMAAdapter(ExtendedSARIMAXAdapter):
    """Regression with seasonal ARIMA errors, by its exact likelihood."""

    evidence_support = "default prior"
    _also_from: Array | None = None

    @classmethod
    def accepts(cls, results: Any) -> bool:
        if not super().accepts(results):
            return False
        return results.model.endog is None or is_plain_arima(results.model)  # `check` explains

    @property
    def k(self) -> float:
        return self.regression.k

    @property
    def notes(self) -> tuple[str, ...]:
        first = self.start[0]
        if np.isnan(self.series[self._trimmed : first]).all():
            return super().notes
        return (*super().notes, f"early gaps: the first {first} rows are left out")

    @property
    def rows(self) -> Array:
        return self.start[0] + self.start[1].rows

    @property
    def held_back(self) -> int:
        return max(self.form.burn, self.start[0] + self.start[1].lost)

    @property
    def is_of_differences(self) -> bool:
        return bool(self._trimmed)

    def find_maximum(self) -> Optimum:
        found = require_found(arma_maximum(self.regression, self.stored_llf(), self._trend))
        params = self.stored.copy()
        params[self.free] = found.point[: self.free.sum()]
        return found._replace(point=params)

    def stored_llf(self) -> float:
        return self.regression.stored_llf(None if self.model.concentrate_scale else self.stored[-1])

    def likelihood(self) -> Likelihood:
        return arma_likelihood(self.regression, self.maximum.point[self.free], self._trend)

    @property
    def information_rule(self) -> InformationRule | None:
        is_opg = getattr(self.results, "cov_type", None) == "opg"
        return outer_product_information if is_opg else super().information_rule

    def forecast_at(self, params: Array, exog: Array) -> tuple[Array, Array | str]:
        """Of the levels, also after simple differencing."""
        steps, unknown = len(exog), np.zeros(len(params), dtype=bool)
        levels = np.append(self.series, np.full(steps, np.nan))
        first, process = self._start(levels, 0)
        parts = self._parts(np.vstack([self.main_design.matrix, exog]), first, params, unknown)
        mean, variances = arma_forecast(levels[first:], *parts, process)
        scale, rows = params[-1:], process.rows - process.lost
        if self.model.concentrate_scale:
            scale = np.mean((levels[first + process.rows] - mean[rows]) ** 2 / variances[rows])
        return mean[-steps:], scale * variances[-steps:]

    @cached_property
    def start(self) -> tuple[int, Process]:
        """The row from which the series counts, and the roles of the rows from there."""
        return self._start(self._levels(self.series), self._trimmed)

    @cached_property
    def regression(self) -> ArmaRegression:
        return self.regression_at(self.stored, self.free)

    def regression_at(self, params: Array, free: Array) -> ArmaRegression:
        """The likelihood's data, with these values of all the parameters."""
        first, process = self.start
        parts = self._parts(self._levels(self.main_design.matrix), first, params, free)
        known_scale = None if self.model.concentrate_scale or free[-1] else params[-1]
        return ArmaRegression(self._levels(self.series)[first:], *parts, process, known_scale)

    def starting_at(self, params: Array) -> ARIMAAdapter:
        return altered(self, _also_from=params)

    def starts(self, model: Any) -> list[Array]:
        starts = [self.carried_over(model)]  # `find_maximum` looks at the other maxima
        free = np.flatnonzero([name not in self.results.fixed_params for name in model.param_names])
        if self._also_from is not None and np.isfinite(self._also_from).all():
            starts.append(starts[0].copy())
            starts[-1][free] = self._also_from[: len(free)]
        return starts

    def hold(self, model: Any, params: Array, cov_type: str | None) -> Any:
        """With a stand-in for a diffuse start that suits the series' units."""
        if not self.model.concentrate_scale:
            large = 1e6 * max(params[-1], np.sqrt(params[-1]) * np.nanmax(np.abs(model.endog)))
            for part, _ in start_blocks(model.ssm.initialization):
                part.approximate_diffuse_variance = large
            model.ssm.tolerance *= min(params[-1], 1) ** 2  # of its test for a steady state
        return StateSpaceAdapter.hold(self, model, params, cov_type)

    @property
    def _trend(self) -> list[int]:
        return np.flatnonzero(self.free[: len(self.form.powers)]).tolist()

    @property
    def _trimmed(self) -> int:
        return self.form.differenced if self.model.simple_differencing else 0

    def _levels(self, values: Array) -> Array:
        """What the filter takes for levels: the differences, if the model takes them first."""
        if not self._trimmed:
            return values
        return np.concatenate([values[: self._trimmed], diff(values, *self.form.differences)])

    def _start(self, levels: Array, first: int) -> tuple[int, Process]:
        """After the `first` rows, if they were differenced away. A diffuse start needs no gaps."""
        form, settling = self.form, 0
        difference = np.ones(1) if first else differencing(*form.differences)
        if form.diffuse:
            ar, ma = (sum(max(lags, default=0) for lags in form.lags[i::2]) for i in (0, 1))
            settling = max(ar, ma + 2 - len(difference))
        if settling:
            run, seen = settling + len(difference) - 1, np.cumsum(~np.isnan(levels[first:]))
            starts = np.flatnonzero(seen[run - 1 :] - np.append(0, seen)[:-run] == run)
            if not len(starts):
                raise DegenerateFitError(
                    f"Without a stationary start, this model needs {run} values in a row to be "
                    "observed. Use enforce_stationarity=True, or fewer lags."
                )
            first += int(starts[0])
        observed = ~np.isnan(levels[first:])
        return first, Process.of(observed, difference, settling, max(form.burn - first, 0))

    def _parts(
        self, exog: Array, first: int, params: Array, free: Array
    ) -> tuple[Mean, list[Factor]]:
        """The mean from the `first` row on, and the factors."""
        names, powers, time = self.param_names, np.array(self.form.powers), np.arange(len(exog))
        if self.kind == "ARIMA":
            trend = (time[:, None] + float(arima_trend_offset(self.model))) ** powers
            drive, exog = trend[:, :0], np.hstack([trend, exog])
        else:  # the trend of one period reaches the series in the next
            time = np.maximum(time - self._trimmed - 1, 0)
            drive = (time[:, None] + float(self.model.trend_offset)) ** powers
        stop, factors = drive.shape[1] + exog.shape[1], []
        mean = Mean(drive[first:], exog[first:], names[:stop], params[:stop], free[:stop])
        for kind, lags in zip(FACTORS, self.form.lags, strict=True):
            part, stop = slice(stop, stop + len(lags)), stop + len(lags)
            if lags:
                is_ar = kind.endswith("ar")
                factors.append(Factor(names[part], np.array(lags), params[part], free[part], is_ar))
        return mean, factors


def is_plain_arima(model: Any) -> bool:
    """Whether a SARIMAX model is a regression with ARIMA errors, and starts as one."""
    start = _start_of(model)
    if model.measurement_error or model.state_regression or model.ssm.timing_init_filtered:
        return False
    if model.hamilton_representation and (start == "diffuse" or len(model.polynomial_trend) > 1):
        return False
    return start is not None


def _start_of(model: Any) -> str | None:
    """How all the ARMA states start, if the levels are diffuse: stationary, diffuse, or None."""
    kinds = np.full(model.k_states, "", dtype=object)
    for part, first in start_blocks(model.ssm.initialization):
        kinds[first : first + part.k_states] = part.initialization_type.rpartition("_")[2]
    count = model.k_diff + model.k_seasonal_diff * model.seasonal_periods
    levels, arma = np.split(kinds, [0 if model.simple_differencing else count])
    known = (levels == "diffuse").all() and set(arma) in ({"stationary"}, {"diffuse"})
    return arma[0] if known else None
