"""Exponential families with a scale. Their kernel is minus half the deviance."""

from __future__ import annotations

from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from scipy import special

from ..errors import exact_fit
from ..numerics import LOG_2PI, TINY, Array, blocks
from ..numerics.newton import maximise_numerically
from ..numerics.tolerances import EXACT_DEVIANCE, EXACT_SQUARES, NEWTON_GAIN
from .families import SCALE_STEP, Family
from .links import Link


class ScaleFamily(Family):
    """A family whose variance is ``scale * mean**power / precision``."""

    has_scale = True
    power: float

    def constant(self, scale: Array) -> Array:
        """The saddlepoint form, which is exact for the Gaussian and the inverse Gaussian."""
        return self._saddlepoint_at_one - self.size / 2 * np.log(scale)

    def row_constants(self, scale: Array | float) -> Array:
        shape = special.xlogy(self.power, np.abs(self.response))
        return self.frequency * (np.log(self.precision) - shape - LOG_2PI - np.log(scale)) / 2

    def best_scale(self, kernel: float) -> float:
        """The scale that maximises the likelihood at this value of the kernel."""
        return -2 * kernel / self.size

    def require_residuals(self, kernel: float) -> None:
        """Raise `DegenerateFitError` if the deviance at this value of the kernel is rounding."""
        magnitude = self.weights @ np.abs(self.response) ** (2 - self.power)
        if -kernel <= (EXACT_SQUARES if self.power in (0, 3) else EXACT_DEVIANCE) * magnitude:
            raise exact_fit()

    def log_scale_information(self, scale: float) -> float:
        """One observation's information on the log scale, where `scale` is its ML value."""
        return 0.5

    def on_boundary(self) -> Array:
        return np.zeros(len(self.response), dtype=bool)

    @cached_property
    def _saddlepoint_at_one(self) -> float:
        return float(ScaleFamily.row_constants(self, 1.0).sum())

    def _variance(self, mean: Array) -> tuple[Array, Any]:
        return mean**self.power, self.power * mean ** (self.power - 1) if self.power else 0.0


class Gaussian(ScaleFamily):
    """Gaussian with any link."""

    power = 0

    def plateau(self) -> float | None:
        if self.link.power is None or self.link.power > 0:
            return None
        return -0.5 * float(self.weights @ self.response**2)

    def _row_kernel(self, mean: Array, eta: Array) -> Array:
        return -0.5 * (self.response - mean) ** 2


class InverseGaussian(ScaleFamily):
    """Inverse Gaussian with any link."""

    power = 3

    def cdf(self, values: Array, mean: Array, scale: Array) -> Array:
        from scipy.stats import invgauss

        return invgauss.cdf(values, mean * scale, scale=1 / scale)

    def plateau(self) -> float | None:
        if self.link.power is None or self.link.power < 0:
            return None
        return -0.5 * float(self.weights @ (1 / self.response))

    def _row_kernel(self, mean: Array, eta: Array) -> Array:
        return np.where(mean > 0, -0.5 * (self.response / mean - 1) ** 2 / self.response, -np.inf)


class NumericalScaleFamily(ScaleFamily):
    """A family whose ML scale has no closed form."""

    def best_scale(self, kernel: float) -> float:
        def density(points: Array) -> Array:
            return kernel * np.exp(-points[:, 0]) + self.constant(np.exp(points[:, 0]))

        start = np.log([self._rough_scale(super().best_scale(kernel))])
        return float(np.exp(maximise_numerically(density, start, SCALE_STEP, NEWTON_GAIN).point[0]))

    def log_scale_information(self, scale: float) -> float:
        step = 0.01
        down, middle, up = self.constant(scale * np.exp([-step, 0.0, step]))
        # At the ML scale, kernel / scale equals the slope of the constant.
        return float((2 * middle - up - down) / step**2 - (up - down) / (2 * step)) / self.size

    def _rough_scale(self, mean_deviance: float) -> float:
        return mean_deviance


class Gamma(NumericalScaleFamily):
    """Gamma with any link; the shape is ``precision / scale``."""

    power = 2

    def cdf(self, values: Array, mean: Array, scale: Array) -> Array:
        return special.gammainc(1 / scale, np.maximum(values, 0) / (scale * mean))

    def constant(self, scale: Array) -> Array:
        precisions, counts = self._distinct_precisions
        parts = blocks(len(scale), len(counts))
        errors = [_stirling_error(precisions / scale[part, None]) @ counts for part in parts]
        return super().constant(scale) - np.concatenate(errors)

    def row_constants(self, scale: Array | float) -> Array:
        errors = _stirling_error(self.precision / scale)
        return super().row_constants(scale) - self.frequency * errors

    def _rough_scale(self, mean_deviance: float) -> float:
        """Solve for the scale with two terms of Stirling's series, by fixed-point steps."""
        precisions, counts = self._distinct_precisions
        first, second = (float(counts @ precisions**-power) / self.size for power in (1.0, 3.0))
        scale = mean_deviance
        for _ in range(8 if scale * first < 1 and scale**3 * second < 1 else 0):
            scale = mean_deviance / (1 + first * scale / 6 - second * scale**3 / 60)
        return scale

    @cached_property
    def _distinct_precisions(self) -> tuple[Array, Array]:
        if not self.is_weighted and (self.precision == 1).all():
            return np.ones(1), np.array([self.size])
        precisions, which = np.unique(self.precision, return_inverse=True)
        return precisions, np.bincount(which, self.frequency)

    def _row_kernel(self, mean: Array, eta: Array) -> Array:
        ratio = self.response / mean
        return np.log(ratio) - (ratio - 1)


def _stirling_error(shape: Array) -> Array:
    """The log gamma function less Stirling's formula."""
    direct = special.gammaln(shape) - (shape - 0.5) * np.log(shape) + shape - LOG_2PI / 2
    return np.where(shape > 1e3, 1 / (12 * shape), direct)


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
        two = 2 - self.power
        log_response = np.log(np.where(self.response > 0, self.response, 1.0))
        log_jumps = two * log_response + np.log(self.precision / (two * scale))
        series = _extended(_series_spline(self.power), log_jumps)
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
        floor = np.where(mean >= 0, np.maximum(mean, TINY), np.nan)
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
def _series_spline(power: float) -> Any:
    """The `_series_table` as a spline in the log number of jumps."""
    from scipy.interpolate import CubicSpline

    step, table = _series_table(power)
    return CubicSpline(LOWEST + step * np.arange(len(table)), table)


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
