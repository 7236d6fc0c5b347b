"""The compound Poisson-gamma family, with its costly series summed once for all rows."""

from __future__ import annotations

from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from scipy import special

from ..numerics import Array
from .links import Link
from .scale_families import NumericalScaleFamily

LOWEST, HIGHEST = -18.0, 13.0
"""Outside this range of the log number of jumps, the series is linear in it."""


class Tweedie(NumericalScaleFamily):
    """Tweedie with `power` between 1 and 2."""

    def __init__(
        self, response: Array, link: Link, precision: Array, frequency: Array, power: float
    ) -> None:
        super().__init__(response, link, precision, frequency)
        self.power = power

    def constant(self, scale: Array) -> Array:
        return _extended(self._spline, -np.log(scale))

    def row_constants(self, scale: Array | float) -> Array:
        from scipy.interpolate import CubicSpline

        (step, table), two = _series_table(self.power), 2 - self.power
        log_response = np.log(np.where(self.response > 0, self.response, 1.0))
        log_jumps = two * log_response + np.log(self.precision / (two * scale))
        spline = CubicSpline(LOWEST + step * np.arange(len(table)), table)
        series = _extended(spline, log_jumps)
        return np.where(self.response > 0, self.frequency * (series - log_response), 0.0)

    def on_boundary(self) -> Array:
        return self.response == 0

    @cached_property
    def _spline(self) -> Any:
        """The constant as a spline in minus the log scale.

        A row's series depends only on its log number of jumps, which the scale shifts alike in
        every row. So the rows are spread over a grid, and all shifts follow from one correlation.
        """
        from scipy.interpolate import CubicSpline

        positive, two = self.response > 0, 2 - self.power
        log_response, frequency = np.log(self.response[positive]), self.frequency[positive]
        log_jumps = two * log_response + np.log(self.precision[positive] / two)
        step, table = _series_table(self.power)
        origin = log_jumps.min() - step
        cell, t = np.divmod((log_jumps - log_jumps.min()) / step, 1.0)
        cubic = np.array(
            [
                t * (t - 1) * (2 - t),
                3 * (t * t - 1) * (t - 2),
                3 * t * (t + 1) * (2 - t),
                t * (t * t - 1),
            ]
        )
        nodes = cell.astype(int) + np.arange(4)[:, None]
        mass = np.bincount(nodes.ravel(), (cubic * frequency / 6).ravel())

        margin = step * np.arange(1, len(mass))
        below, above = table[0] - margin[::-1] / (self.power - 1), table[-1] + margin / 2
        totals = np.correlate(np.concatenate([below, table, above]), mass)
        shifts = LOWEST - margin[-1] - origin + step * np.arange(len(totals))
        return CubicSpline(shifts, totals - frequency @ log_response)

    def _row_kernel(self, mean: Array, eta: Array) -> Array:
        one, two = 1 - self.power, 2 - self.power
        floor = np.where(mean >= 0, np.maximum(mean, 1e-300), np.nan)
        falling = floor**one
        return falling * (self.response / one - floor / two) - self._saturated

    @cached_property
    def _saturated(self) -> Array:
        return self.response ** (2 - self.power) / ((1 - self.power) * (2 - self.power))


def _extended(spline: Any, x: Array) -> Array:
    """A spline that goes on in straight lines beyond its knots."""
    edge = np.clip(x, spline.x[0], spline.x[-1])
    return spline(edge) + spline(edge, 1) * (x - edge)


@lru_cache(maxsize=16)
def _series_table(power: float) -> tuple[float, Array]:
    """A grid step, and ``log(y f(y))`` at a mean of y for each log number of jumps on the grid."""
    shape = (2 - power) / (power - 1)
    step = max(0.03 / (1 + shape), 0.002)
    log_jumps = np.arange(LOWEST, HIGHEST, step)[:, None]
    jumps = np.exp(log_jumps)
    # The terms form a smooth bump, so every few of them give the sum to full precision.
    stride = np.maximum(np.floor(np.sqrt(jumps / (1 + shape)) / 1.5), 1.0)
    counts = np.maximum(np.round(jumps) - 24 * stride, 1.0) + stride * np.arange(56)
    terms = counts * ((1 + shape) * log_jumps + shape * np.log(shape)) - (1 + shape) * jumps
    terms -= special.gammaln(counts + 1) + special.gammaln(counts * shape)
    return step, special.logsumexp(terms + np.log(stride), axis=1)
