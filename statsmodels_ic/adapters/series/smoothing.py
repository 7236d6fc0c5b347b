"""ETSModel and Holt-Winters."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from functools import cached_property, partial
from itertools import compress
from typing import Any

import numpy as np
from scipy import special
from statsmodels.tsa.exponential_smoothing.ets import ETSModel, ETSResults
from statsmodels.tsa.holtwinters import ExponentialSmoothing, Holt, SimpleExpSmoothing
from statsmodels.tsa.holtwinters.results import HoltWintersResults

from ..._compat import holt_winters_bounds, holt_winters_options
from ...data.quiet import quietly
from ...likelihoods.base import Likelihood
from ...likelihoods.series.base import (
    ALPHA,
    BETA,
    GAMMA,
    LEVEL,
    PHI,
    SEASONS,
    TREND,
)
from ...likelihoods.series.smoother import Smoother, SmoothingForm
from ...likelihoods.series.smoothing_likelihood import SmoothingLikelihood
from ...numerics import Array, normal_log_density
from ...numerics.newton import Optimum
from ...numerics.tolerances import LLF_TOLERANCE, SAME_VALUE
from ...registry import adapts
from .base import IterativeAdapter, require_found

WEIGHTS = ("smoothing_level", "smoothing_trend", "smoothing_seasonal", "damping_trend")
STATES = ("initial_level", "initial_trend", "initial_seasonal")
USUAL_POWERS = (0, 0.5, -0.5, 1, -1, 2)
"""Any other Box-Cox power counts as estimated."""


class SmoothingAdapter(IterativeAdapter):
    """Exponential smoothing. Initial states that a heuristic took from the data are estimates.

    Its `param_names` are those of the smoother's places, whether or not the model uses them.
    """

    smoother: Smoother

    @cached_property
    def form(self) -> SmoothingForm:
        model = self.model
        error, period = getattr(model, "error", "add"), model.seasonal_periods or 1
        return SmoothingForm(error, model.trend, model.damped_trend, model.seasonal, period)

    @cached_property
    def param_names(self) -> list[str]:
        seasons = range(self.form.seasonal_periods if self.form.seasonal else 1)
        return [*WEIGHTS, *STATES[:2], *(f"initial_seasonal.{season}" for season in seasons)]

    @property
    def k(self) -> float:
        return self.smoother.free.sum() + 1

    @property
    def stored(self) -> Array:
        return self.smoother.estimate

    def stored_llf(self) -> float:
        return self.smoother.llf(self.stored)

    @cached_property
    def found(self) -> Optimum:
        """The maximum among the smoother's points."""
        return self.smoother.maximum(self.smoother.point(self.stored))

    def find_maximum(self) -> Optimum:
        return _in_params(self.smoother, self.found)

    def traces(self) -> list[tuple[Array, Array]]:
        fitted, errors = np.ravel(self.results.fittedvalues), np.ravel(self.results.resid)
        return [(self.series, fitted + errors * (fitted if self.form.error == "mul" else 1))]

    def later_series(self, rows: Array) -> tuple[Any, dict[str, Any]]:
        """The series from the first of `rows` on, with the options of a model like this one."""
        given = (self._used & ~self.smoother.free)[LEVEL:].sum() - self._has_spare_season
        if rows[0] and given:
            raise self.cannot_cover("its given initial states belong to the first row")
        window = self.window(rows)
        options = self.form._asdict() | {"dates": self.dates(window)}
        if not self.form.seasonal:
            options["seasonal_periods"] = None
        return self.arrays(window)[0], options

    @property
    def _used(self) -> Array:
        """Which places this model has a parameter for."""
        used = Smoother.of(self.series, self.form).free
        used[-1] = used[GAMMA]
        return used

    @property
    def _has_spare_season(self) -> bool:
        free = self.smoother.free
        return bool(self.form.seasonal and free[SEASONS:-1].all() and not free[-1])


@adapts(ETSResults)
class ETSAdapter(SmoothingAdapter):
    """Error, trend and season, each additive or multiplicative."""

    models = (ETSModel,)

    def likelihood(self) -> Likelihood:
        smoother = self.smoother
        if np.isfinite([smoother.low[smoother.states], smoother.high[smoother.states]]).any():
            raise self.unsupported(
                "evidence with bounded initial states", "Drop those bounds, or rank on AICc."
            )
        return SmoothingLikelihood(smoother, smoother.point(self.maximum.point), self.param_names)

    def forecast_at(self, params: Array, exog: Array) -> tuple[Array, Array | str]:
        smoother = self.smoother
        variance = smoother.squares(params[None])[0][0] / len(self.series)
        return smoother.forecast(smoother.run(params[None])[1][0], len(exog), variance)

    def refit_rows(self, rows: Array, columns: Sequence[int] | None) -> Any:
        (endog, options), best = self.later_series(rows), self.maximum
        if self.model.initialization_method == "known":
            options |= {name: getattr(self.model, name) for name in STATES}
            options["initialization_method"] = "known"
        bounds = {name: list(ends) for name, ends in self.bounds.items()}
        model = ETSModel(endog, bounds=bounds, **options)
        if len(rows) < len(self.series):
            start = self._pinned(self.smoother.run(best.point[None], rows[0])[1][0])
            smoother = self.smoother._replace(series=self.series[rows])
            best = _in_params(smoother, smoother.maximum(smoother.point(start)))
        values = dict(zip(self.param_names, best.point, strict=True))
        fixed = {name: values[name] for name in self.fixed}
        with model.fix_params(fixed) if fixed else nullcontext():
            result = model.smooth(np.array([values[name] for name in model.param_names]))
        ETSAdapter(result).remember("maximum", lambda: best)
        return result

    @cached_property
    def fixed(self) -> list[str]:
        """The names of the parameters that the user fixed."""
        return list(self.results.fixed_params)

    @cached_property
    def bounds(self) -> dict[str, Any]:
        """The user's bounds. Each fit adds ones of no width to its model, for what it fixes."""
        stored = dict(zip(self.model.param_names, self.results.params, strict=True))
        given = ((name, ends) for name, ends in self.model.bounds.items() if name in stored)
        return {name: ends for name, ends in given if ends[0] <= stored[name] <= ends[1]}

    def bounded(self) -> Smoother:
        """The smoother of this form, with the user's `bounds`."""
        smoother = Smoother.of(self.series, self.form)
        for name, (low, high) in self.bounds.items():
            place = self.param_names.index(name)
            smoother.low[place], smoother.high[place], smoother.free[place] = low, high, low < high
            smoother.estimate[place] = low
            if place < LEVEL:
                smoother.capped[place], smoother.margin[place] = False, 0.0
        return smoother

    @cached_property
    def smoother(self) -> Smoother:  # type: ignore[override]
        smoother, results, names = self.bounded(), self.results, self.param_names
        for place in np.flatnonzero(self._used[:SEASONS]):
            smoother.estimate[place] = getattr(results, names[place])
        if self.form.seasonal:
            smoother.estimate[SEASONS:] = np.asarray(results.initial_seasonal)[::-1]
        smoother.free[np.isin(names, self.fixed)] = False
        if self.model.initialization_method == "known":
            smoother.free[LEVEL:] = False
        elif self.model.initialization_method == "heuristic":
            smoother.estimate[:] = self._pinned(smoother.estimate)
        return smoother

    def _pinned(self, params: Array) -> Array:
        """`params` with the last season moved into the level, as statsmodels estimates them."""
        params, last = params.copy(), params[-1]
        if self.form.seasonal == "mul":
            params[SEASONS:] /= last
            params[[LEVEL, TREND] if self.form.trend == "add" else LEVEL] *= last
        else:
            params[SEASONS:] -= last
            params[LEVEL] += last
        return params


@adapts(HoltWintersResults)
class HoltWintersAdapter(SmoothingAdapter):
    """Holt-Winters, read as a model with additive Gaussian errors on its Box-Cox scale."""

    models = (ExponentialSmoothing, SimpleExpSmoothing, Holt)
    evidence_support = "none"
    why_no_evidence = "ETSModel has one for the same model"

    @cached_property
    def param_names(self) -> list[str]:
        names = super().param_names
        return [*names[:SEASONS], *names[: SEASONS - 1 : -1]]  # its first season acts first

    @property
    def llf(self) -> float:
        return super().llf + float(np.sum(self._log_jacobian))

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
        bias = np.mean(self.results.resid) * self._removes_bias
        return [(self.series, super().traces()[0][1] - bias)]

    def densities_given_past(self, window: Any) -> Array:
        """For each row of the series, its log density at the maximum of a refit's adapter."""
        errors = self.smoother.series - self.smoother.run(window.maximum.point[None])[0][0]
        densities = normal_log_density(errors, np.mean(errors[: len(window.series)] ** 2))
        return densities + self._log_jacobian

    def forecast_at(self, params: Array, exog: Array) -> tuple[Array, Array | str]:
        """By its own method, which undoes the Box-Cox transform and removes any bias."""
        values = dict(compress(zip(self.param_names, params, strict=True), self._used[:SEASONS]))
        states = {name: values.pop(name, None) for name in STATES[:2]}
        states[STATES[2]] = params[: SEASONS - 1 : -1] if self.form.seasonal else None
        options = self.later_series(self.rows)[1] | {"dates": None, **states}
        with quietly():
            model = self._model(self.series, options | {"initialization_method": "known"})
            fit = model.fit(**values, optimized=False, remove_bias=self._removes_bias)
        no_variance = f"{self.kind} gives no variance for a forecast; ETSModel does"
        return fit.forecast(len(exog)), no_variance

    def refit_rows(self, rows: Array, columns: Sequence[int] | None) -> Any:
        endog, options = self.later_series(rows)
        options |= holt_winters_options(self.model)
        model, given = self._model(endog, options), self._used & ~self.smoother.free
        given[-1] &= not self._has_spare_season
        given[LEVEL:] &= "initial_level" not in options
        fixed = {self.param_names[place]: self.stored[place] for place in np.flatnonzero(given)}
        weights = {name: fixed.pop(name) for name in WEIGHTS if name in fixed}
        with model.fix_params(fixed):
            fit = partial(model.fit, **weights, remove_bias=self._removes_bias)
            draft = HoltWintersAdapter(fit())
            if draft.llf_gap <= LLF_TOLERANCE:
                return draft.fit
            return fit(start_params=draft.maximum.point[draft._table.query("optimized")["place"]])

    def _model(self, endog: Any, options: dict[str, Any]) -> ExponentialSmoothing:
        del options["error"]
        power = False if self._power is None else self._power
        return ExponentialSmoothing(endog, use_boxcox=power, **options)

    @property
    def _removes_bias(self) -> bool:
        return bool(self.results.params["remove_bias"])

    @property
    def _power(self) -> float | None:
        power = self.results.params["lamda"]
        return None if power is None else float(power)

    @property
    def _log_jacobian(self) -> Array | float:
        return 0.0 if self._power is None else (self._power - 1) * np.log(self.series)

    @cached_property
    def _table(self) -> Any:
        """The fit's table of parameters, with the place of each."""
        table = self.results.params_formatted
        names = table.index.str.replace("seasons", "seasonal")
        return table.assign(place=[self.param_names.index(name) for name in names])

    @cached_property
    def smoother(self) -> Smoother:  # type: ignore[override]
        model, table, used, power = self.model, self._table, self._used, self._power
        series = self.series if power is None else special.boxcox(self.series, power)
        smoother = Smoother.of(series, self.form)._replace(holt_winters=True)
        estimate, free, low, high = smoother.estimate, smoother.free, smoother.low, smoother.high
        estimate[table["place"]], free[table["place"]] = table["param"], table["optimized"]
        if model.damped_trend:  # the table's initial trend has been damped once
            trend, phi = estimate[[TREND, PHI]]
            estimate[TREND] = trend ** (1 / phi) if model.trend == "mul" else trend / phi
        if "initial_level" not in holt_winters_options(model):
            level, trend, seasons = model.initial_values()
            guesses = np.r_[level, trend or 0.0, seasons[::-1] if model.has_seasonal else 0.0]
            free[LEVEL:] |= used[LEVEL:] & np.isclose(estimate[LEVEL:], guesses, 10 * SAME_VALUE, 0)
        mixed = model.trend == "mul" and model.seasonal == "add"
        if model.has_seasonal and free[LEVEL] and free[SEASONS:].all() and not mixed:
            free[-1] = False  # the level can take over one season

        smoother.margin[:] = 0.0
        for name, ends in holt_winters_bounds(model).items():
            place = self.param_names.index(name)
            low[place], high[place] = np.where(np.isnan(ends), [-np.inf, np.inf], ends)
        if used[BETA] and not free[BETA] and estimate[ALPHA] >= estimate[BETA]:
            low[ALPHA] = max(low[ALPHA], min(estimate[BETA], 1 - 1e-9))
        if used[GAMMA] and not free[GAMMA] and estimate[ALPHA] <= 1 - estimate[GAMMA]:
            high[ALPHA] = min(high[ALPHA], 1 - estimate[GAMMA])
        return smoother


def _in_params(smoother: Smoother, found: Optimum) -> Optimum:
    return found._replace(point=smoother.params(require_found(found).point[None])[0])
