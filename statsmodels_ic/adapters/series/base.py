"""What the time-series adapters share: rows in time order, refits, maxima and forecasts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..._compat import time_index
from ...data.formula import Design, Term
from ...data.frames import as_numbers, take
from ...data.model_data import ModelData, require_data
from ...data.quiet import quietly
from ...data.sample import Sample
from ...errors import DegenerateFitError, NotComparableError, exact_fit, not_at_maximum
from ...flags import FitFlag
from ...likelihoods.base import Likelihood
from ...numerics import Array
from ...numerics.arrays import require_finite
from ...numerics.newton import Optimum
from ...numerics.tolerances import IN_SPAN, LLF_TOLERANCE
from ..core.base import Adapter
from ..core.convergence import LEAST_MAXITER, llf_gap_notes, was_cut_short
from ..core.estimates import Group, ModelPrediction, Moments
from ..core.reader import Facts
from ..core.rows import NewRows


class SeriesAdapter(Adapter):
    """A model of one or several series. Its rows are those of the user's whole series.

    Its `design` holds the user's regressors alone. It forecasts with its parameters taken as
    known, as statsmodels does.

    Attributes
    ----------
    held_back : int
        How many leading rows are only conditioned on.
    is_of_differences : bool
        Whether the likelihood sees only the differences, and so forecasts no level.
    skips_gaps : bool
        Whether the series may have missing values.
    forecasts_sub_models : bool
        Whether a search's estimates, with zeros for absent regressors, give its models' forecasts.
    why_no_evidence : str
        For a class that has no `likelihood`.
    """

    serial, skips_gaps, why_no_evidence = True, False, ""
    forecasts_sub_models = False
    information_rule: Any = None
    held_back: Any = 0
    is_of_differences: Any = False
    traits = (
        *("order", "seasonal_order", "ar_lags", "dl_lags", "k_ar_diff", "coint_rank", "k_factors"),
        *("factor_order", "k_regimes", "trend", "trend_specification", "error", "seasonal"),
        *("seasonal_periods", "damped_trend", "deterministic"),
    )

    @cached_property
    def series(self) -> Array:
        """The whole series in levels: shape (rows,), or (rows, series) for several."""
        values = as_numbers(self.model.data.orig_endog, "endog")
        return values[:, 0] if values.shape[1:] == (1,) else values

    @property
    def responses(self) -> int:
        return 1 if self.series.ndim == 1 else self.series.shape[1]

    @property
    def outcomes(self) -> list[str] | None:
        return list(self.model.endog_names) if self.responses > 1 else None

    @property
    def rows(self) -> Array:
        """The rows that enter the likelihood."""
        return np.arange(self.held_back, len(self.series))

    @property
    def n(self) -> float:
        return len(self.rows)

    @property
    def notes(self) -> tuple[str, ...]:
        return llf_gap_notes(self.llf_gap)

    @property
    def regressors(self) -> Any:
        """The exogenous regressors as the user gave them, or None."""
        return self.model.data.orig_exog

    @property
    def has_named_columns(self) -> bool:
        return not isinstance(self.regressors, np.ndarray | list)

    def check(self) -> None:
        require_data(self.model)
        self.require_usable_values()
        self.require_unedited()

    def require_usable_values(self) -> None:
        """Refuse data that are not finite, and a series that never changes."""
        series = self.series
        require_finite(series[~np.isnan(series)] if self.skips_gaps else series, "endog")
        require_finite(self.main_design.matrix, "exog")
        if not (len(series) and np.all(np.fmax.reduce(series) > np.fmin.reduce(series))):
            raise DegenerateFitError(
                "The series is constant or all missing, so any model fits it exactly, and is "
                "degenerate. A constant is its own forecast."
            )

    def likelihood(self) -> Likelihood:
        raise self.unsupported("evidence", f"{self.why_no_evidence}. Rank on AICc or BIC.")

    def sample(self) -> Sample:
        rows = self.rows
        return Sample(self.series[rows], "density", rows, serial=True, held_back=self.held_back)

    def source(self) -> ModelData:
        given, data = self.model.data.orig_endog, ModelData.of(self.model, len(self.series))
        labelled = isinstance(given, pd.Series | pd.DataFrame)
        return replace(data, labels=given.index if labelled else None, frame=None)

    def design(self) -> Design:
        if (regressors := self.regressors) is None:
            return Design(np.empty((len(self.series), 0)), [], [], None)
        matrix = as_numbers(regressors, "exog").reshape(len(self.series), -1)
        names = [f"x{column + 1}" for column in range(matrix.shape[1])]
        if self.has_named_columns:
            names = [str(name) for name in pd.DataFrame(regressors).columns.tolist()]
        return Design.of(matrix, names)

    # Refits

    def refit(self, rows: Array | None = None, *, columns: Any = None, **formula: Any) -> Any:
        if formula.get("formula") is not None:
            raise self.unsupported("refit from a formula", "Fit that model yourself, and pass it.")
        self.check_once()
        rows = self.entering(rows)
        with quietly(), np.errstate(all="ignore"):
            try:
                return self.refit_rows(rows, columns)
            except ValueError as error:  # statsmodels' answer to a series that is too short
                if type(error) is not ValueError:
                    raise
                raise self.cannot_cover(str(error).rstrip(".")) from error

    def refit_rows(self, rows: Array, columns: Sequence[int] | None) -> Any:
        """Fit a new model whose likelihood is of `rows`, with these `columns` of `design`."""
        raise NotImplementedError

    def entering(self, rows: Array | None) -> Array:
        """The `rows` that a refit is asked for, checked; by default this fit's own."""
        rows = self.rows if rows is None else np.asarray(rows)
        if not len(rows) or not np.isin(rows, self.rows).all():
            raise self.cannot_cover("it has no likelihood for some of them")
        return rows

    def window(self, rows: Array) -> slice:
        """`rows` with the `held_back` before them, for a model that cannot skip a time point."""
        if rows[-1] - rows[0] >= len(rows):
            raise self.cannot_cover("they have gaps, and it cannot skip a time point")
        return slice(int(rows[0]) - self.held_back, int(rows[-1]) + 1)

    def arrays(self, rows: slice, columns: Sequence[int] | None = None) -> tuple[Any, Any]:
        """Copies of the user's series and regressors; None for the second if no column is left."""
        regressors = self.regressors if columns is None or len(columns) else None
        return take(self.model.data.orig_endog, rows), take(regressors, rows, columns)

    def dates(self, rows: slice) -> pd.Index | None:
        """The dates of some rows, which the user may have given apart from the series."""
        index = time_index(self.model)
        return index[rows] if isinstance(index, pd.DatetimeIndex | pd.PeriodIndex) else None

    def cannot_cover(self, reason: str) -> NotComparableError:
        """The error for rows on which this model cannot be fitted."""
        return NotComparableError(
            f"{self.kind} cannot be refitted on the shared rows: {reason}. Fit every model to one "
            "unbroken stretch of the series, or leave this one out."
        )

    # Averages and forecasts

    @cached_property
    def param_names(self) -> list[str]:
        return [str(name) for name in getattr(self.model, "param_names", ())]

    def param_groups(self) -> list[Group]:
        raise self.unsupported(
            "average of coefficients",
            "Its parameters change their meaning from model to model; use forecast(steps).",
        )

    def regressor(self, label: str, place: int, column: int, lag: int = 0) -> Group:
        """The coefficient of one of the user's regressors."""
        factors = self.main_design.terms[column].factors
        if lag:
            factors = frozenset(f"{name} at lag {lag}" for name in factors)
        return Group(Term(label, factors, (column,)), (label,), (place,), lag=str(lag))

    def interval_df(self) -> float:
        return np.inf

    def predict(self, moments: Moments, rows: NewRows) -> ModelPrediction:
        raise self.unsupported("prediction for given rows", "For a series, use forecast(steps).")

    def forecast(self, moments: Moments, rows: NewRows) -> ModelPrediction:
        exog = rows.matrix if self.main_design.names else np.empty((rows.size, 0))
        if not np.isfinite(exog).all():
            what = "forecast through an infinite or missing cell of exog"
            raise self.unsupported(what, "Fill it in.")
        with np.errstate(all="ignore"):
            mean, noise = self.forecast_each(moments, exog)
            if (null := rows.fitted.unidentified_params) is not None:
                sizes = np.nanmax(np.abs(self.series), axis=0)  # its columns go series by series
                steps = np.repeat(sizes, -(-null.shape[1] // self.responses))[: null.shape[1]]
                moves = np.vstack([0 * null[:, 0], (null * steps).T])[:, None]
                moved = (moments._replace(mean=x) for x in self.as_identified(moments.mean) + moves)
                first, *others = (np.asarray(self.forecast_each(x, exog)[0]) for x in moved)
                mean = rows.data.unless((abs(others - first) > IN_SPAN * sizes).any(axis=0), mean)
        mean = np.reshape(mean, (-1, rows.size, *self.series.shape[1:]))
        noise = noise if isinstance(noise, str) else np.reshape(noise, mean.shape)
        return ModelPrediction(mean, lambda: 0 * mean, noise, times=self._times(rows.size))

    def as_identified(self, params: Array) -> Array:
        """The nearest to these `params` at which the `unidentified_params` change no fit."""
        return params

    def forecast_each(self, moments: Moments, exog: Array) -> tuple[Array, Array | str]:
        """`forecast_at` for a batch, which is of one model unless it `forecasts_sub_models`."""
        return self.forecast_at(moments.mean[0], exog)

    def forecast_at(self, params: Array, exog: Array) -> tuple[Array, Array | str]:
        """The forecasts for the next rows of regressors, with their variances or why not."""
        raise self.unsupported("forecast", "statsmodels has none for it; leave it out of the set.")

    def _times(self, steps: int) -> pd.Index | None:
        """The labels that continue the series, or else its positions if it has labels."""
        index, size = time_index(self.model), len(self.series)
        labels = getattr(self.model.data.orig_endog, "index", None)
        if isinstance(index, pd.PeriodIndex):
            return pd.period_range(index[-1] + 1, periods=steps)
        if isinstance(index, pd.DatetimeIndex):
            return pd.date_range(index[-1], periods=steps + 1, freq=index.freq)[1:]
        if not isinstance(labels, pd.Index):
            return None
        last, step = (size - 1, 1) if index is None else (labels[-1], labels[-1] - labels[-2])
        return pd.RangeIndex(last + step, last + (steps + 1) * step, step)


class IterativeAdapter(SeriesAdapter):
    """A model whose estimate comes from an optimiser or a shortcut, and is finished here."""

    def find_maximum(self) -> Optimum:
        """The maximum above the stored estimate. Its point holds all the `param_names`."""
        raise NotImplementedError

    def stored_llf(self) -> float:
        """The log-likelihood that is maximised, at the `stored` parameters."""
        raise NotImplementedError

    @property
    def stored(self) -> Array:
        """The fit's own values of the `param_names`."""
        return np.asarray(self.results.params, dtype=float)

    @property
    def scored(self) -> Array:
        """Their values at the maximum."""
        return self.maximum.point if self.llf_gap > LLF_TOLERANCE else self.stored

    @property
    def maximum(self) -> Optimum:
        with np.errstate(all="ignore"):
            return self.remember("maximum", self.find_maximum)

    @property
    def llf(self) -> float:
        return self.maximum.value

    @property
    def llf_gap(self) -> float:
        with np.errstate(all="ignore"):
            return self.maximum.value - self.remember("stored llf", self.stored_llf)

    @cached_property
    def facts(self) -> Facts:
        facts = self.remember("facts", self._read_facts)  # super().facts would outlast a refusal
        self.require_fair_budget()
        return facts

    def stored_covariance(self, scale: float) -> Array | None:
        """The default covariance of a state-space fit is from the scores, not from the Hessian."""
        if hasattr(type(self.results), "cov_params_approx"):
            return np.asarray(self.results.cov_params_approx)
        return super().stored_covariance(scale)

    def require_fair_budget(self) -> None:
        """Raise `DegenerateFitError` if the user stopped the optimiser below the maximum."""
        # Some versions keep the report on the wrapper alone, so this result is not remembered.
        if _was_stopped(self.fit) and self.llf_gap > LLF_TOLERANCE:
            raise not_at_maximum(self.llf_gap)

    def entering(self, rows: Array | None) -> Array:
        self.require_fair_budget()  # a refit would be stopped in the same way
        return super().entering(rows)

    def estimate(self, c_hat: float | None = None) -> Moments:
        """Enough for a forecast. A model whose coefficients are averaged gives their errors too."""
        return moments_of(self.scored)

    def from_posterior(self, mean: pd.Series, cov: pd.DataFrame) -> Moments:
        """What the likelihood holds fixed keeps its value."""
        names = pd.Index(self.param_names)
        places = mean.index.get_indexer(names)
        picked = cov.to_numpy()[np.ix_(places, places)] * np.outer(places >= 0, places >= 0)
        values = np.where(places >= 0, mean.to_numpy()[places], self.scored)
        return moments_of(values, np.nan_to_num(picked))


def after_trend(model: Any) -> Any:
    """The user's regressors, if any, of a model that puts its trend's columns before them."""
    exog, own = model.data.orig_exog, slice(model.k_trend, model.k_trend + model.k_exog)
    return getattr(exog, "iloc", exog)[:, own] if model.k_exog else None


def moments_of(params: Array, cov: Array | None = None, scale: float = 1.0) -> Moments:
    """The moments of one model. Without a `cov`, its parameters are taken as known."""
    cov = np.zeros((len(params), len(params))) if cov is None else cov
    return Moments(params[None], cov[None], np.full(1, scale), np.full(1, np.inf))


def single_group(name: str, place: int) -> Group:
    """One parameter. The intercept is the term that every class of model has."""
    factors = frozenset([name]) - {"const"}
    return Group(Term(name, factors, ()), (name,), (place,))


def require_found(optimum: Optimum) -> Optimum:
    """`optimum`, unless the fit is exact or has no likelihood at all."""
    if optimum.flags & FitFlag.EXACT:
        raise exact_fit()
    if optimum.flags & FitFlag.FAILED:
        raise not_at_maximum()
    return optimum


def _was_stopped(fit: Any) -> bool:
    """Whether the optimiser ran out of a smaller ``maxiter`` than the default."""
    if hasattr(fit, "mle_settings"):
        return was_cut_short(fit)
    report = getattr(fit, "mle_retvals", None) or {}  # Holt-Winters keeps only scipy's report
    ran_out = report.get("status") in (1, 9) and not report.get("success")  # L-BFGS-B, SLSQP
    return ran_out and report.get("nit", 0) < LEAST_MAXITER
