"""ARIMA and SARIMAX."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from statsmodels.tsa.arima.model import ARIMA, ARIMAResults
from statsmodels.tsa.statespace.sarimax import SARIMAX, SARIMAXResults
from statsmodels.tsa.statespace.tools import diff, prepare_trend_spec

from ..._compat import altered, arima_trend_offset
from ...errors import DegenerateFitError
from ...likelihoods.base import Likelihood
from ...likelihoods.series.arma import ArmaRegression
from ...likelihoods.series.arma_likelihood import arma_likelihood
from ...likelihoods.series.arma_maximum import arma_maximum, highest_maximum
from ...likelihoods.series.process import Process
from ...numerics import Array
from ...numerics.linalg import scaled_pinv
from ...numerics.newton import Optimum
from ...registry import adapts
from ..core.base import Adapter
from ..core.estimates import (
    Group,
    InformationRule,
    Moments,
    observed_information,
    outer_product_information,
)
from .base import IterativeAdapter, after_trend, moments_of, require_found, single_group
from .diffuse import start_blocks
from .state_space import ComponentsAdapter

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
    def spans(self) -> list[int]:
        """Over how many rows each difference is taken."""
        return [1] * self.differences[0] + [self.differences[2]] * self.differences[1]


class ArmaAdapter(IterativeAdapter):
    """A model that is scored by the exact likelihood of its `regression`."""

    regression: ArmaRegression

    @property
    def k(self) -> float:
        return self.regression.k

    def stored_llf(self) -> float:
        return self.regression.stored_llf()

    @cached_property
    def found(self) -> Optimum:
        """The maximum among the ARMA coefficients."""
        stored_llf = self.remember("stored llf", self.stored_llf)
        return arma_maximum(self.regression, self.regression.estimate, stored_llf)

    def find_maximum(self) -> Optimum:
        return self.found._replace(point=self.regression.params(require_found(self.found).point))

    def likelihood(self) -> Likelihood:
        return arma_likelihood(self.regression, self.maximum.point)

    def unidentified_params(self) -> Array | None:
        """Regressors may repeat the trend, or vanish in the differences."""
        if not self.main_design.names:
            return None
        design = self.regression.null.design
        return self._null_among(design, np.flatnonzero(self.regression.free)[: design.shape[1]])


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
        return after_trend(self.model) if self.is_arima else self.model.data.orig_exog

    def traces(self) -> list[tuple[Array, Array]]:
        given = self._modelled(np.column_stack([self.series, self.main_design.matrix]))
        traces = [(given[self._trimmed :, 0], self.model.endog)]
        if count := given.shape[1] - 1:
            traces.append((given[self._trimmed :, 1:], self.model.exog[:, -count:]))
        return traces

    @property
    def meaning(self) -> str:
        d, seasonal_d, period = self.form.differences
        after = f", with d={d} and D={seasonal_d}" if d or seasonal_d else ""
        after += f" over {period} rows" * bool(seasonal_d)
        if self.is_arima:
            return f"effects on the mean through the identity link{after}"
        return f"parameters of {self.kind}, whose trend is inside the recursion{after}"

    def level_without_intercept(self) -> Array | None:
        return np.zeros(len(self.param_names)) if self.form.spans else None

    def param_groups(self) -> list[Group]:
        """A lag that a model lacks has the coefficient zero."""
        if self.model.state_regression:
            return super().param_groups()
        powers, columns = self.form.powers, self.main_design.names
        names = self.param_names[: len(powers) + len(columns) + sum(map(len, self.form.lags))]
        if self.is_arima:  # it numbers the columns of its trend
            names[: len(powers)] = [f"trend.{power}" if power else "const" for power in powers]
        groups = [single_group(name, place) for place, name in enumerate(names)]
        for place, name in enumerate(columns, len(powers)):
            groups[place] = self.regressor(name, place, place - len(powers))
        return groups

    def as_identified(self, params: Array) -> Array:
        """A trend inside the recursion offsets a regressor one for one only without AR terms."""
        return np.where(np.char.startswith(self.param_names, "ar."), 0.0, params)

    def deterministic(self) -> dict[str, Array]:
        terms = zip(self.param_groups(), self.form.powers, strict=False)
        return {group.labels[0]: (self.rows + self._origin) ** power for group, power in terms}

    @property
    def _origin(self) -> float:
        """The time of the first row, in the trend."""
        if self.is_arima:
            return float(arima_trend_offset(self.model))
        return float(self.model.trend_offset - self._trimmed)

    @cached_property
    def cov_type(self) -> str:
        return self.results.cov_type

    def estimate(self, c_hat: float | None = None) -> Moments:
        """The default covariance is found anew: statsmodels' loses its rank in large units."""
        if self.cov_type != "opg":
            return Adapter.estimate(self, c_hat)
        return moments_of(self.scored, (c_hat or 1.0) * self.opg_covariance(self.scored))

    def opg_covariance(self, params: Array) -> Array:
        """From the outer products of the rows' scores. Fixed parameters have none."""
        if not len(params):
            return np.empty((0, 0))
        scores = self._private.score_obs(params, includes_fixed=True)[self._entering[0]]
        free, cov = np.ix_(self.free, self.free), np.full((len(params), len(params)), np.nan)
        cov[free] = scaled_pinv((scores.T @ scores)[free], hermitian=True)
        return cov

    def forecast_at(self, params: Array, exog: Array, **_: Any) -> tuple[Array, Array | str]:
        if self._trimmed:
            raise self.unsupported(
                "forecast with simple_differencing=True and a state of this kind",
                "It would be of the differences. Fit without that option.",
            )
        # statsmodels would continue the trend of an ARIMA model as if it started at 1.
        future = {"trend_offset": int(self._origin) + len(self.series)}
        return super().forecast_at(params, exog, extend_kwargs=future)

    @property
    def lost_options(self) -> dict[str, Any]:
        if self.is_arima:
            return {"trend_offset": arima_trend_offset(self.model)}
        return super().lost_options

    @property
    def is_arima(self) -> bool:
        """Whether the trend is among the regressors, and not inside the recursion as in SARIMAX."""
        return type(self.model) is ARIMA

    @property
    def _regressor_places(self) -> Array:
        return len(self.form.powers) + np.arange(len(self.main_design.names))

    @property
    def _trimmed(self) -> int:
        return sum(self.form.spans) * self.model.simple_differencing

    def _modelled(self, values: Array) -> Array:
        """What the filter takes for levels: the differences, if the model takes them first."""
        if not self._trimmed:
            return values
        return np.concatenate([values[: self._trimmed], diff(values, *self.form.differences)])


@adapts(SARIMAXResults, ARIMAResults)
class ARIMAAdapter(ArmaAdapter, ExtendedSARIMAXAdapter):
    """Regression with seasonal ARIMA errors."""

    evidence_support = "default prior"
    _also_from: Array | None = None

    @classmethod
    def accepts(cls, results: Any) -> bool:
        if not super().accepts(results):
            return False
        return results.model.endog is None or is_plain_arima(results.model)  # `check` explains

    @property
    def notes(self) -> tuple[str, ...]:
        if np.isnan(self.series[self._trimmed : (first := self.start[0])]).all():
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

    @property
    def forecasts_sub_models(self) -> bool:  # type: ignore[override]
        """A trend inside the recursion cannot share a level with regressors one for one."""
        return not (self.regression.is_level_curved and self.unidentified_params() is not None)

    @property
    def information_rule(self) -> InformationRule | None:
        rules = {"opg": outer_product_information, "approx": observed_information}
        return rules.get(self.cov_type) if self.forecasts_sub_models else None

    def opg_covariance(self, params: Array) -> Array:
        if self.model.concentrate_scale or not self.free.all():
            return super().opg_covariance(params)
        return self.regression.opg_covariance(params)

    def forecast_each(self, moments: Moments, exog: Array) -> tuple[Array, Array | str]:
        """Of the levels, also after simple differencing."""
        levels = np.append(self.series, np.full(len(exog), np.nan))
        data = levels, np.vstack([self.main_design.matrix, exog]), *self._start(levels, 0)
        free = np.isin(np.arange(len(self.free)), self.regression.arma_places)
        return self._regression(*data, moments.mean[0], free).forecast(len(exog), moments.mean)

    def plug_in(self, moments: Moments) -> Moments:
        """An intercept in the recursion is a product, whose mean is no product of means."""
        if not (self.regression.is_level_curved and 0 in self.form.powers and self.free[0]):
            return moments
        return moments._replace(mean=self.regression.with_best_first_term(moments.mean))

    @cached_property
    def start(self) -> tuple[int, Process]:
        """The row from which the series counts, and the roles of the rows from there."""
        return self._start(self._modelled(self.series), self._trimmed)

    @cached_property
    def regression(self) -> ArmaRegression:  # type: ignore[override]
        levels, exog = self._modelled(self.series), self._modelled(self.main_design.matrix)
        return self._regression(levels, exog, *self.start, self.stored, self.free)

    def starting_at(self, params: Array) -> ARIMAAdapter:
        return altered(self, _also_from=params if np.isfinite(params).all() else None)

    def sub_likelihood(self, columns: Sequence[int]) -> Likelihood:
        own = self.regression.without(np.delete(self._regressor_places, list(columns)))
        start = self.maximum.point[own.arma_places]
        if self._also_from is None:
            best = arma_maximum(own, start)
        else:  # a search has looked at the other maxima
            given = self._also_from[len(own.null.coefficients.names) :][: len(own.estimate)]
            best = highest_maximum(own, own.orders, [given, start])
        return arma_likelihood(own, own.params(require_found(best).point))

    def other_starts(self, model: Any) -> list[Array]:
        """Only a given one, as `find_maximum` looks at the other maxima itself."""
        if self._also_from is None:
            return []
        start = self._carried_over(model)
        free = ~np.isin(model.param_names, list(self.results.fixed_params))
        start[free] = self._also_from[: free.sum()]
        return [start]

    def hold(self, model: Any, params: Array, cov_type: str | None) -> Any:
        """With a stand-in for a diffuse start that suits the series' units."""
        if not self.model.concentrate_scale:
            large = 1e6 * max(params[-1], np.sqrt(params[-1]) * np.nanmax(np.abs(model.endog)))
            for part, _ in start_blocks(model.ssm.initialization):
                part.approximate_diffuse_variance = large
            model.ssm.tolerance *= min(params[-1], 1) ** 2  # of its test for a steady state
        return super().hold(model, params, cov_type)

    def _start(self, levels: Array, first: int) -> tuple[int, Process]:
        """After the `first` rows, if they were differenced away. A diffuse start needs no gaps."""
        form, spans = self.form, [] if first else self.form.spans
        ar, ma = (sum(max(lags, default=0) for lags in form.lags[i::2]) for i in (0, 1))
        if settling := form.diffuse * max(ar, ma + 1 - sum(spans)):
            run, seen = settling + sum(spans), np.cumsum(~np.isnan(levels[first:]))
            starts = np.flatnonzero(seen[run - 1 :] - np.append(0, seen)[:-run] == run)
            if not len(starts):
                raise DegenerateFitError(
                    f"Without a stationary start, this model needs {run} values in a row to be "
                    "observed. Use enforce_stationarity=True, or fewer lags."
                )
            first += int(starts[0])
        return first, Process.of(levels[first:], spans, settling, max(form.burn - first, 0))

    def _regression(
        self, levels: Array, exog: Array, first: int, process: Process, params: Array, free: Array
    ) -> ArmaRegression:
        form, time = self.form, np.arange(first, len(levels), dtype=float)
        is_driven = not self.is_arima
        if is_driven:  # the trend of one period reaches the series in the next
            time = np.maximum(time - self._trimmed - 1, 0) + self.model.trend_offset
        else:
            time += arima_trend_offset(self.model)
        design = np.hstack([time[:, None] ** form.powers, exog[first:]])
        terms = form.lags, self.param_names, params, free, len(form.powers), is_driven
        return ArmaRegression(levels[first:], design, process, *terms)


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
    kinds = [""] * model.k_states
    for part, first in start_blocks(model.ssm.initialization):
        kind = part.initialization_type.removeprefix("approximate_")
        kinds[first : first + part.k_states] = [kind] * part.k_states
    count = model.k_diff + model.k_seasonal_diff * model.seasonal_periods
    count *= not model.simple_differencing
    is_known = set(kinds[:count]) <= {"diffuse"} and len(set(kinds[count:])) == 1
    return kinds[-1] if is_known and kinds[-1] in ("stationary", "diffuse") else None
