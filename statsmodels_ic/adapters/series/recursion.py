"""The one-step forecasts of an ETS model, for many vectors of parameters at once."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...numerics import Array
from .smoother import LEVEL, SEASONS

MANY = 100
"""From this many vectors on, stepping them together beats statsmodels' compiled loop."""


def ets_forecasts(model: Any, series: Array, params: Array) -> Array:
    """Map `params`, shape (draws, places), to forecasts of `series`, shape (draws, n)."""
    if len(params) >= MANY:
        return _together(model, series, params)
    return np.array([run(model, series, vector)[0] for vector in params])


def run(model: Any, series: Array, vector: Array) -> tuple[Array, Array]:
    """The forecasts and the states of one vector, by statsmodels' own recursion."""
    forecasts, states = np.empty(len(series)), np.empty((len(series), len(vector) - LEVEL))
    fixed = np.zeros(len(vector), dtype=np.int64)
    model._smoothing_func(vector, series, forecasts, states, fixed, vector)
    return forecasts, states


def _together(model: Any, series: Array, params: Array) -> Array:
    columns = params.T.copy()
    alpha, beta, gamma, phi, level, trend = columns[:SEASONS]
    seasons = columns[SEASONS:][::-1]  # the last acts first
    trend_gain, season_gain = beta / alpha, gamma / (1 - alpha)
    join, part = (np.multiply, np.divide) if model.seasonal == "mul" else (np.add, np.subtract)
    forecasts = np.empty((len(series), len(params)))
    for time, value in enumerate(series):
        season = seasons[time % len(seasons)]
        trend = trend**phi if model.trend == "mul" else trend * phi
        expected = level * trend if model.trend == "mul" else level + trend
        join(expected, season, out=forecasts[time])
        change = alpha * (part(value, season) - expected)
        trend += trend_gain * (change / level if model.trend == "mul" else change)
        level = expected + change
        if model.has_seasonal:
            season += season_gain * (part(value, level) - season)
    return forecasts.T
