"""The one-step forecasts of an ETS model, for many vectors of parameters at once."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ...numerics import Array, blocks
from .smoother import LEVEL, SEASONS, Piece

MANY = 200
"""From this many vectors on, stepping them together beats statsmodels' compiled loop."""


def ets_forecasts(model: Any, series: Array, params: Array) -> Iterator[Piece]:
    """The forecasts of `series` for `params` of shape (draws, places)."""
    if len(params) >= MANY:
        yield from _together(model, series, params)
        return
    for draws in blocks(len(params), len(series)):
        forecasts = [run(model, series, vector)[0] for vector in params[draws]]
        yield Piece(draws, slice(None), np.array(forecasts))


def run(model: Any, series: Array, vector: Array) -> tuple[Array, Array]:
    """The forecasts and the states of one vector, by statsmodels' own recursion."""
    forecasts, states = np.empty(len(series)), np.empty((len(series), len(vector) - LEVEL))
    fixed = np.zeros(len(vector), dtype=np.int64)
    model._smoothing_func(vector, series, forecasts, states, fixed, vector)
    return forecasts, states


def _together(model: Any, series: Array, params: Array) -> Iterator[Piece]:
    columns = params.T.copy()
    alpha, beta, gamma, phi, level, trend = columns[:SEASONS]
    seasons = columns[SEASONS:][::-1]  # the last acts first
    trend_gain, season_gain = beta / alpha, gamma / (1 - alpha)
    join, part = (np.multiply, np.divide) if model.seasonal == "mul" else (np.add, np.subtract)
    for times in blocks(len(series), len(params)):
        forecasts = np.empty((len(series[times]), len(params)))
        for time, (value, forecast) in enumerate(
            zip(series[times], forecasts, strict=True), times.start
        ):
            season = seasons[time % len(seasons)]
            trend = trend**phi if model.trend == "mul" else trend * phi
            expected = level * trend if model.trend == "mul" else level + trend
            join(expected, season, out=forecast)
            change = alpha * (part(value, season) - expected)
            trend += trend_gain * (change / level if model.trend == "mul" else change)
            level = expected + change
            if model.has_seasonal:
                season += season_gain * (part(value, level) - season)
        yield Piece(slice(None), times, forecasts.T)
