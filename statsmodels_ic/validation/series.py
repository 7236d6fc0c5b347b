"""Held-out densities of a time series, each given its past."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..errors import DegenerateFitError, ICError
from ..likelihoods.series.base import SeriesLikelihood, normal_log_density
from ..numerics import Array
from ..registry import adapter_for
from .folds import Folds


def require_past(folds: Folds) -> None:
    """Refuse folds that train on anything but the start of the series."""
    for fold in () if folds.is_window else range(len(folds)):
        train = folds.train(fold)
        is_start = np.array_equal(train, np.arange(len(train)))
        if not (is_start and folds.rows[folds.span(fold)].min() >= len(train)):
            raise ICError(
                "A time series is predicted from its past, so each fold must train on all the "
                "rows up to some time, and on no later one. Leave cv= out for an expanding "
                "window, which initial= and horizon= shape."
            )


def held_out_series(likelihood: SeriesLikelihood, folds: Folds) -> Array:
    """The log density of each of ``folds.rows``, at the maximum of its window."""
    values = np.empty(len(folds.rows))
    for fold in range(len(folds)):
        count, span = len(folds.train(fold)), folds.span(fold)
        _require_enough(len(likelihood.start), count)
        point = likelihood.head(count).start[None]
        values[span] = likelihood.predictive(point, folds.horizon, folds.rows[span])[0]
    return values


def held_out_by_refits(adapter: Any, folds: Folds) -> Array:
    """The same from a new fit to each window: its own densities, or its Gaussian forecasts."""
    rows, exog, values = adapter.rows, adapter.main_design.matrix, np.empty(len(folds.rows))
    for fold in range(len(folds)):
        train, span = rows[folds.train(fold)], folds.span(fold)
        _require_enough(adapter.facts.k / adapter.responses, len(train))
        window: Any = adapter_for(adapter.refit(train))
        times, params = rows[folds.rows[span]], window.estimate().mean[0]
        if folds.horizon == 1 and hasattr(adapter, "densities_given_past"):
            values[span] = adapter.densities_given_past(window)[times]
            continue
        if adapter.responses > 1 or len(times) > 1:
            raise adapter.unsupported(
                "joint density of a forecast", "Use an expanding window with horizon=1, or AICc."
            )
        mean, variance = window.forecast_at(params, exog[train[-1] + 1 : times[0] + 1])
        if isinstance(variance, str):
            raise adapter.unsupported("density of a forecast", f"{variance}.")
        values[span] = normal_log_density(adapter.series[times] - mean[-1], variance[-1])
    return values


def _require_enough(parameters: float, count: int) -> None:
    if count <= parameters:
        raise DegenerateFitError(
            f"A window of {count} rows is too short for {parameters:g} parameters. Raise "
            "initial=, or use a smaller model."
        )
