"""ARIMA and SARIMAX."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
from numpy.polynomial.polynomial import polymul, polypow
from statsmodels.tsa.arima.model import ARIMA, ARIMAResults
from statsmodels.tsa.statespace.sarimax import SARIMAX, SARIMAXResults
from statsmodels.tsa.statespace.tools import diff

from ...errors import DegenerateFitError
from ...likelihoods.base import Likelihood
from ...likelihoods.series.arma import ArmaRegression, Mean
from ...likelihoods.series.arma_likelihood import arma_likelihood
from ...likelihoods.series.arma_maximum import arma_maximum
from ...likelihoods.series.banded import Process
from ...likelihoods.series.polynomial import Factor
from ...numerics import Array
from ...registry import adapts
from .base import Maximum, as_floats
from .state_space import ComponentsAdapter, start_blocks


@adapts(SARIMAXResults, ARIMAResults)
class ExtendedSARIMAXAdapter(ComponentsAdapter):
    """SARIMAX with measurement error, coefficients in the state or a start of the user's own."""

    models = (SARIMAX, ARIMA)

    @property
    def regressors(self) -> Any:
        if type(self.model) is not ARIMA:
            return self.model.data.orig_exog
        return self.model._input_exog if self.model.k_exog else None

    def traces(self) -> list[tuple[Array, Array]]:
        model, given = self.model, np.column_stack([self.series, self.design().matrix])
        if self._trimmed:
            given = diff(given, model.k_diff, model.k_seasonal_diff, model.seasonal_periods)
        traces = [(given[:, 0], model.endog)]
        if count := given.shape[1] - 1:
            traces.append((given[:, 1:], model.exog[:, -count:]))
        return traces

    @property
    def _lost_options(self) -> dict[str, Any]:
        if type(self.model) is ARIMA:
            return {"trend_offset": self.model._spec_arima.trend_offset}
        return super()._lost_options


@adapts(SARIMAXResults, ARIMAResults)
class ARIMAAdapter(ExtendedSARIMAXAdapter):
    """Regression with seasonal ARIMA errors, by its exact likelihood."""

    evidence_support = "default prior"

    @classmethod
    def accepts(cls, results: Any) -> bool:
        if not super().accepts(results):
            return False
        model = results.model
        if model.endog is None:  # `check` explains
            return True
        diffuse = _settling_rows(model)
        if model.measurement_error or model.state_regression or diffuse is None:
            return False
        return not model.hamilton_representation or not (diffuse or len(model.polynomial_trend) > 1)

    @property
    def k(self) -> float:
        return self._regression.k

    @property
    def notes(self) -> tuple[str, ...]:
        if np.isnan(self.model.endog[: self._first]).all():
            return super().notes
        return (*super().notes, f"early gaps: the first {self._first} rows are left out")

    def find_maximum(self) -> Maximum:
        regression, concentrated = self._regression, self.model.concentrate_scale
        params = as_floats(self.results.params).copy()
        maximum = arma_maximum(regression, None if concentrated else params[-1])
        params[self.free] = maximum.params[: self.free.sum()]
        return maximum._replace(params=params)

    def likelihood(self) -> Likelihood:
        return arma_likelihood(self._regression, self.maximum.params[self.free])

    def _starts(self, model: Any) -> list[Array]:
        return [self._carried_over(model)]  # `find_maximum` looks at the other peaks

    @property
    def _entering(self) -> tuple[Array, int]:
        return self._first + self._process.rows, self._first + self._process.held_back

    @cached_property
    def _first(self) -> int:
        """Where the series counts from. A diffuse start needs an unbroken run to settle it."""
        if not (settling := _settling_rows(self.model)):
            return 0
        run = settling + self.model._k_states_diff
        seen = np.append(0, np.cumsum(~np.isnan(self.model.endog[:, 0])))
        starts = np.flatnonzero(seen[run:] - seen[:-run] == run)
        if not len(starts):
            raise DegenerateFitError(
                f"Without a stationary start, this model needs {run} values in a row to be "
                "observed. Use enforce_stationarity=True, or fewer lags."
            )
        return int(starts[0])

    @cached_property
    def _process(self) -> Process:
        model = self.model
        season = np.zeros(model.seasonal_periods + 1)
        season[-1], season[0] = -1.0, 1.0
        difference = polymul(
            polypow([1, -1], model._k_diff), polypow(season, model._k_seasonal_diff)
        )
        observed = ~np.isnan(model.endog[self._first :, 0])
        burn = self.results.loglikelihood_burn - self._first
        return Process(observed, difference, _settling_rows(model) or 0, burn)

    @cached_property
    def _regression(self) -> ArmaRegression:
        model, free = self.model, self.free
        names, params = model.param_names, as_floats(self.results.params)
        size = len(model.endog)
        # The trend of one period reaches the series in the next.
        drive = model._trend_data.reshape(size, -1)[np.maximum(np.arange(size) - 1, 0)]
        exog = np.empty((size, 0)) if model.exog is None else as_floats(model.exog)
        stop = drive.shape[1] + exog.shape[1]
        kept = slice(self._first, None)
        mean, factors = Mean(drive[kept], exog[kept], names[:stop], params[:stop], free[:stop]), []
        for kind in ("ar", "ma", "seasonal_ar", "seasonal_ma"):
            lags = np.flatnonzero(getattr(model, f"polynomial_{kind}"))[1:]
            part, stop = slice(stop, stop + len(lags)), stop + len(lags)
            if len(lags):
                is_ar = kind.endswith("ar")
                factors.append(Factor(names[part], lags, params[part], free[part], is_ar))
        known_scale = None if model.concentrate_scale or free[-1] else params[-1]
        return ArmaRegression(model.endog[kept, 0], mean, factors, self._process, known_scale)


def _settling_rows(model: Any) -> int | None:
    """How many differences settle the ARMA states; None unless all are stationary or diffuse."""
    kinds = np.full(model.k_states, "", dtype=object)
    for part, first in start_blocks(model.ssm.initialization):
        kinds[first : first + part.k_states] = part.initialization_type.rpartition("_")[2]
    levels, arma = kinds[: model._k_states_diff], set(kinds[model._k_states_diff :])
    if (levels != "diffuse").any() or arma not in ({"stationary"}, {"diffuse"}):
        return None
    if arma == {"stationary"}:
        return 0
    return int(max(model._k_order - model._k_states_diff, model.k_ar + model.k_seasonal_ar))
