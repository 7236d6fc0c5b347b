"""ETSModel and Holt-Winters."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import special
from statsmodels.tsa.exponential_smoothing.ets import ETSModel, ETSResults
from statsmodels.tsa.holtwinters import model as holtwinters
from statsmodels.tsa.holtwinters.results import HoltWintersResults

from ...likelihoods.base import Likelihood
from ...likelihoods.series.recursion import ets_forecasts, run
from ...likelihoods.series.smoother import (
    ALPHA,
    BETA,
    GAMMA,
    LEVEL,
    PHI,
    SEASONS,
    TREND,
    Piece,
    Smoother,
)
from ...likelihoods.series.smoothing_likelihood import SmoothingLikelihood
from ...numerics import Array
from ...numerics.tolerances import LLF_TOLERANCE
from ...registry import adapts
from .base import IterativeAdapter, Maximum, as_floats

USUAL_POWERS = (0, 0.5, -0.5, 1, -1, 2)
"""Any other Box-Cox power counts as estimated."""


class SmoothingAdapter(IterativeAdapter):
    """Exponential smoothing. Initial states that a heuristic took from the data are estimates."""

    _smoother: Smoother

    @property
    def k(self) -> float:
        return self._smoother.free.sum() + 1

    def find_maximum(self) -> Maximum:
        return self._smoother.maximum()

    def _options(self) -> dict[str, Any]:
        return {
            "trend": self.model.trend,
            "damped_trend": self.model.damped_trend,
            "seasonal": self.model.seasonal,
            "seasonal_periods": self.model.seasonal_periods if self.model.seasonal else None,
        }

    def _later_series(self, rows: Array) -> Any:
        """The series from the first of `rows` on; its initial states are estimated afresh."""
        used = self._used(len(self._smoother.free))
        given = (used & ~self._smoother.free)[LEVEL:].sum() - self._has_spare_season
        if rows[0] and given:
            raise self.cannot_cover("its given initial states belong to the first row")
        return self.series_and_regressors(self.window(rows))[0]

    def _used(self, size: int) -> Array:
        """Which places this model has a parameter for."""
        model, used = self.model, np.ones(size, dtype=bool)
        used[[BETA, TREND]], used[PHI] = model.has_trend, model.damped_trend
        used[GAMMA] = used[SEASONS:] = model.has_seasonal
        return used

    def _ratios(self, size: int) -> Array:
        ratio = np.zeros(size, dtype=bool)
        ratio[TREND], ratio[SEASONS:] = self.model.trend == "mul", self.model.seasonal == "mul"
        return ratio

    @property
    def _has_spare_season(self) -> bool:
        free = self._smoother.free
        return bool(self.model.has_seasonal and free[SEASONS:-1].all() and not free[-1])


@adapts(ETSResults)
class ETSAdapter(SmoothingAdapter):
    """Error, trend and season, each additive or multiplicative."""

    models = (ETSModel,)

    def traces(self) -> list[tuple[Array, Array]]:
        fitted, errors = as_floats(self.results.fittedvalues), as_floats(self.results.resid)
        return [(self.series, fitted + errors * (fitted if self.model.error == "mul" else 1))]

    def likelihood(self) -> Likelihood:
        smoother = self._smoother
        if np.isfinite([smoother.low[smoother.states], smoother.high[smoother.states]]).any():
            raise self.unsupported(
                "evidence with bounded initial states", "Drop those bounds, or rank on AICc."
            )
        return SmoothingLikelihood(smoother, self.maximum.params, self._names)

    def refit_rows(self, rows: Array, columns: Sequence[int] | None) -> Any:
        old, endog = self.model, self._later_series(rows)
        options = self._options() | {"error": old.error}
        if old.initialization_method == "known":
            states = ("initial_level", "initial_trend", "initial_seasonal")
            options |= {name: getattr(old, name) for name in states}
            options["initialization_method"] = "known"
        bounds = {name: list(ends) for name, ends in self._bounds.items()}
        model = ETSModel(endog, bounds=bounds, **options)
        start = self._moved_on(self.maximum.params, int(rows[0]))
        fixed = {name: start[self._names.index(name)] for name in self.results.fixed_params}
        with model.fix_params(fixed) if fixed else nullcontext():
            best = ETSAdapter(model.smooth(model._model_params(start))).maximum.params
            return model.smooth(model._model_params(best))

    def _moved_on(self, params: Array, steps: int) -> Array:
        """`params` with the states that they lead to after some steps."""
        if not steps:
            return params
        params = params.copy()
        params[LEVEL:] = run(self.model, self.series[:steps].copy(), params)[1][-1]
        return self._pinned(params)

    def _pinned(self, params: Array) -> Array:
        """`params` with the last season moved into the level, as statsmodels estimates them."""
        params, last = params.copy(), params[-1]
        if self.model.seasonal == "mul":
            params[SEASONS:] /= last
            params[[LEVEL, TREND] if self.model.trend == "add" else LEVEL] *= last
        else:
            params[SEASONS:] -= last
            params[LEVEL] += last
        return params

    @property
    def _names(self) -> list[str]:
        return list(self.model._internal_param_names)

    @property
    def _bounds(self) -> dict[str, Any]:
        """The user's bounds. Each fit adds ones of no width to its model, for what it fixes."""
        stored = dict(zip(self.model.param_names, self.results.params, strict=True))
        return {
            name: ends
            for name, ends in self.model.bounds.items()
            if name in stored and ends[0] <= stored[name] <= ends[1]
        }

    @cached_property
    def _smoother(self) -> Smoother:  # type: ignore[override]
        model, names = self.model, self._names
        estimate = model._internal_params(as_floats(self.results.params))
        size = len(estimate)
        low, high = np.full(size, -np.inf), np.full(size, np.inf)
        low[:LEVEL], high[:LEVEL] = [0, 0, 0, 0.8], [1, 1, 1, 0.98]
        capped, margin = np.array([False, True, True, False]), np.array([1e-4, 1e-4, 1e-4, 0])
        for name, ends in self._bounds.items():
            place = names.index(name)
            low[place], high[place] = ends
            if place < LEVEL:
                capped[place], margin[place] = False, 0.0
        free = self._used(size) & (low < high) & ~np.isin(names, self.results.fixed_params)
        if model.initialization_method == "known":
            free[LEVEL:] = False
        elif names[-1] not in self._bounds:
            estimate, free[-1] = self._pinned(estimate), False
        series = np.array(self.series)
        forecast = partial(ets_forecasts, model, series)
        relative, ratio = model.error == "mul", self._ratios(size)
        return Smoother(
            series, forecast, relative, estimate, free, ratio, low, high, capped, margin
        )


@adapts(HoltWintersResults)
class HoltWintersAdapter(SmoothingAdapter):
    """Holt-Winters, read as a model with additive Gaussian errors on its Box-Cox scale."""

    models = (holtwinters.ExponentialSmoothing, holtwinters.SimpleExpSmoothing, holtwinters.Holt)
    evidence_support = "none"

    @property
    def llf(self) -> float:
        if self._power is None:
            return self.maximum.llf
        return self.maximum.llf + (self._power - 1) * float(np.log(self.series).sum())

    @property
    def k(self) -> float:
        return super().k + (self._power not in (None, *USUAL_POWERS))

    @property
    def gave_up(self) -> bool:
        succeeded = (self.results.mle_retvals or {}).get("success", True)
        return not succeeded and self.llf_gap > LLF_TOLERANCE

    @property
    def notes(self) -> tuple[str, ...]:
        if self._power is None:
            return super().notes
        counted = "" if self._power in USUAL_POWERS else ", which counts as a parameter"
        return (*super().notes, f"Jacobian added for Box-Cox power {self._power:.3g}{counted}")

    def traces(self) -> list[tuple[Array, Array]]:
        fitted, errors = as_floats(self.results.fittedvalues), as_floats(self.results.resid)
        bias = errors.mean() * bool(self.results.params["remove_bias"])
        return [(self.series, fitted + errors - bias)]

    def likelihood(self) -> Likelihood:
        raise self.unsupported("evidence", "Fit the same model with ETSModel, or rank on AICc.")

    def refit_rows(self, rows: Array, columns: Sequence[int] | None) -> Any:
        old, smoother = self.model, self._smoother
        options = self._options() | {"bounds": old._bounds}
        if old._initialization_method == "known":
            states = ("initial_level", "initial_trend", "initial_seasonal")
            options |= {name: getattr(old, f"_{name}") for name in states}
            options["initialization_method"] = "known"
        power = False if self._power is None else self._power
        model = holtwinters.ExponentialSmoothing(
            self._later_series(rows), use_boxcox=power, **options
        )
        names = np.array(old._ordered_names())[self._order]
        given = self._used(len(names)) & ~smoother.free
        given[-1] &= not self._has_spare_season
        if "initial_level" in options:
            given[LEVEL:] = False
        fixed = dict(zip(names[given].tolist(), smoother.estimate[given], strict=True))
        weights = {name: fixed.pop(name) for name in names[:LEVEL] if name in fixed}
        with model.fix_params(fixed):
            fit = partial(model.fit, **weights, remove_bias=self.results.params["remove_bias"])
            draft = HoltWintersAdapter(fit())
            return draft.fit if draft.llf_gap <= LLF_TOLERANCE else fit(start_params=draft._start)

    @property
    def _start(self) -> Array:
        """The maximum, as the ``start_params`` of a fit."""
        shown = np.argsort(self._order)
        values = self.maximum.params[shown][self._used(len(shown))[shown]]
        return values[self.results.params_formatted["optimized"]]

    @property
    def _power(self) -> float | None:
        power = self.results.params["lamda"]
        return None if power is None else float(power)

    @property
    def _order(self) -> Array:
        """For each place, its position in statsmodels' own vector."""
        return np.r_[0, 1, 2, 5, 3, 4, SEASONS : SEASONS + self.model.seasonal_periods]

    @cached_property
    def _smoother(self) -> Smoother:  # type: ignore[override]
        model, table, order = self.model, self.results.params_formatted, self._order
        used, size = self._used(len(order)), len(order)
        shown = used[np.argsort(order)]
        estimate, free = np.zeros(size), np.zeros(size, dtype=bool)
        estimate[shown], free[shown] = table["param"], table["optimized"]
        estimate, free = estimate[order], free[order]
        if model.damped_trend:  # the table's initial trend has been damped once
            trend, phi = estimate[[TREND, PHI]]
            estimate[TREND] = trend ** (1 / phi) if model.trend == "mul" else trend / phi
        else:
            estimate[PHI] = 1.0
        if model._initialization_method != "known":
            level, trend, seasons = model.initial_values()
            guesses = np.r_[level, trend or 0.0, seasons if model.has_seasonal else []]
            free[LEVEL:] |= used[LEVEL:] & np.isclose(estimate[LEVEL:], guesses, 1e-9, 0)
        mixed = model.trend == "mul" and model.seasonal == "add"
        if model.has_seasonal and free[LEVEL] and free[SEASONS:].all() and not mixed:
            free[-1] = False  # the level can take over one season

        low, high = np.array(model._construct_bounds(), dtype=float)[order].T
        low, high = np.nan_to_num(low, nan=-np.inf), np.nan_to_num(high, nan=np.inf)
        if used[BETA] and not free[BETA] and estimate[ALPHA] >= estimate[BETA]:
            low[ALPHA] = max(low[ALPHA], min(estimate[BETA], 1 - 1e-9))
        if used[GAMMA] and not free[GAMMA] and estimate[ALPHA] <= 1 - estimate[GAMMA]:
            high[ALPHA] = min(high[ALPHA], 1 - estimate[GAMMA])
        power = self._power
        series = np.array(self.series if power is None else special.boxcox(self.series, power))
        recursion = holtwinters.SMOOTHERS[model.seasonal, model.trend]
        everything, period = np.ones(size, dtype=np.int64), model.seasonal_periods

        def forecast(params: Array) -> list[Piece]:
            work = holtwinters.HoltWintersArgs(
                everything, np.empty(size), np.empty((3, 2)), series, period, len(series)
            )
            vectors = np.ascontiguousarray(params[:, np.argsort(order)])
            errors = np.array([recursion(vector, work) for vector in vectors])
            return [Piece(slice(None), slice(None), series - errors)]

        capped, margin = np.array([False, True, True, False]), np.zeros(LEVEL)
        ratio = self._ratios(size)
        return Smoother(series, forecast, False, estimate, free, ratio, low, high, capped, margin)
