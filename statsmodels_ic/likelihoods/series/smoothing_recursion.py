"""The recursions of exponential smoothing as statsmodels defines them, compiled."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...numerics import Array
from ...numerics.least_squares import compiled, inner, least_squares
from .base import ALPHA, BETA, GAMMA, LEVEL, PHI, SEASONS, TREND

LARGE = 1e150
"""A running product is moved into its logarithm before it can overflow."""


@compiled
def maximise(smoother: Any, points: Array, moving: Array, damping: float, max_steps: int) -> Array:
    """Move each of `points` to a maximum. Its row of the result is what `least_squares` gives."""
    found, n = np.empty((len(points), 2)), len(smoother.series)
    bounds = np.empty((2, points.shape[1]))
    for place in range(points.shape[1]):
        low, high, unit = 0.0, 1.0, smoother.units[place]
        if place >= LEVEL:
            low = (smoother.low[place] - smoother.ratio[place]) / unit
            high = (smoother.high[place] - smoother.ratio[place]) / unit
        bounds[0, place], bounds[1, place] = low, high
        for draw in range(len(points)):
            points[draw, place] = min(max(points[draw, place], low), high)
    for draw in range(len(points)):
        found[draw, 0], found[draw, 1] = least_squares(
            _residuals, smoother, points[draw], moving, bounds, (n, n), damping, max_steps
        )
    return found


@compiled
def to_params(smoother: Any, points: Array) -> Array:
    """The parameters of `points`, transposed to shape (places, draws)."""
    params = np.empty((points.shape[1], len(points)))
    for place in range(len(params)):
        for draw in range(len(points)):
            value = points[draw, place]
            if not smoother.free[place]:
                value = smoother.estimate[place]
            elif place >= LEVEL:
                value = smoother.ratio[place] + smoother.units[place] * value
            else:
                low, high = smoother.low[place], smoother.high[place]
                if smoother.capped[place]:
                    alpha = params[ALPHA, draw]
                    high = min(high, alpha if place == BETA else 1 - alpha)
                share = value + smoother.margin[place] * (1 - 2 * value)
                value = low + max(high - low, 0.0) * share
            params[place, draw] = value
    return params


@compiled
def run(smoother: Any, params: Array, out: Array, simulate: bool) -> None:
    """Fill `out`, shape (times, draws), with the one-step forecasts of the series.

    To `simulate`, `out` holds errors, and gets the values that they lead to. The states in
    `params`, shape (places, draws), move on, and each season stays in its place.
    """
    trend_ratio, season_ratio = smoother.ratio[TREND], smoother.ratio[SEASONS]
    classic, period, draws = smoother.holt_winters, len(params) - SEASONS, params.shape[1]
    gains = np.empty((2, draws))
    for draw in range(draws):
        alpha, beta, gamma = params[ALPHA, draw], params[BETA, draw], params[GAMMA, draw]
        gains[0, draw] = beta if classic or not beta else beta / alpha
        gains[1, draw] = gamma if classic or not gamma else gamma / (1 - alpha)
    for time in range(len(out)):
        seasons = params[len(params) - 1 - time % period]  # the last acts first
        observed = 0.0 if simulate else smoother.series[time]
        for draw in range(draws):
            level, trend, phi = params[LEVEL, draw], params[TREND, draw], params[PHI, draw]
            season, value = seasons[draw], observed
            if trend_ratio:
                trend = trend if phi == 1 else np.exp(phi * np.log(trend))
                expected = level * trend
            else:
                trend *= phi
                expected = level + trend
            forecast = expected * season if season_ratio else expected + season
            if simulate:
                value = forecast + out[time, draw] * (forecast if smoother.relative else 1.0)
            out[time, draw] = value if simulate else forecast
            adjusted = value / season if season_ratio else value - season
            change = params[ALPHA, draw] * (adjusted - expected)
            growth = change / level if trend_ratio else change
            params[TREND, draw] = trend + gains[0, draw] * growth
            params[LEVEL, draw] = expected + change
            base = expected if classic else expected + change
            seen = value / base if season_ratio else value - base
            seasons[draw] = season + gains[1, draw] * (seen - season)


@inner
def _residuals(smoother: Any, points: Array, out: Array) -> None:
    """Errors in the series' units, whose sum of squares gives the likelihood."""
    series = smoother.series
    forecasts = np.empty((len(series), len(points)))
    run(smoother, to_params(smoother, points), forecasts, np.bool_(False))
    for draw in range(len(points)):
        errors, log_unit, product = out[draw], 0.0, 1.0
        for time in range(len(series)):
            errors[time] = series[time] - forecasts[time, draw]
            if smoother.relative:
                errors[time] /= forecasts[time, draw]
                product *= abs(forecasts[time, draw])
                if not 1 / LARGE < product < LARGE:
                    log_unit, product = log_unit + np.log(product), 1.0
        unit = np.exp((log_unit + np.log(product)) / len(series))
        for time in range(len(series)):
            errors[time] *= unit
