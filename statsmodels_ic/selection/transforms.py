"""Recognise, from the values alone, one response as a power or logarithm of another."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from ..numerics import Array
from ..numerics.tolerances import (
    EXACT_TRANSFORM,
    LEVEL_ROUNDING,
    LOOSEST_TRANSFORM,
    NAMED_POWER,
    POWER_ROOT,
    SINGLE_PRECISION,
    USUAL_BASE,
)
from .records import ResponseTransform

NAMED_POWERS = {
    1.0: "rescaled",
    0.0: "log",
    0.5: "square root",
    -1.0: "reciprocal",
    2.0: "square",
    -0.5: "reciprocal square root",
}
PROBES = 64


class Form(NamedTuple):
    """``level + slope * (y + shift) ** power``, with the logarithm for power 0."""

    power: float = 1.0
    shift: float = 0.0
    slope: float = 1.0
    level: float = 0.0

    def __call__(self, y: Array) -> Array:
        moved = y + self.shift if self.shift else y
        return self.level + self.slope * (moved**self.power if self.power else np.log(moved))

    @property
    def estimated(self) -> bool:
        """Whether the power is one that must have been chosen from the data."""
        return self.power not in NAMED_POWERS

    @property
    def label(self) -> str:
        name = NAMED_POWERS.get(self.power, f"Box-Cox (power {self.power:.4g})")
        return f"{name} (shifted by {self.shift:.4g})" if self.shift else name

    @property
    def transform(self) -> ResponseTransform:
        if not self.power:
            return ResponseTransform(0.0, self.shift, self.slope, self.level)
        factor, offset = self.slope * self.power, self.level + self.slope
        return ResponseTransform(self.power, self.shift, factor, offset)

    @property
    def cost(self) -> float:
        """How unusual the form is. The raw response is the one that makes the others plainest."""
        if self == Form():
            return 0.0
        if self.power:
            usual = [(1, 0), (1 / self.power, -1 / self.power)]
        else:
            usual = [(1 / math.log(base), 0) for base in (math.e, 2, 10)]
        plain = any(np.allclose((self.slope, self.level), pair, atol=USUAL_BASE) for pair in usual)
        oddities = 1.5 * (not plain) + bool(self.shift) + 0.5 * self.estimated
        return 1 + oddities + 0.2 * (abs(self.power) > 1)

    def log_slopes(self, y: Array) -> Array:
        """The log of the absolute derivative at each value."""
        return math.log(abs(self.transform.factor)) + special.xlogy(self.power - 1, y + self.shift)


def same_numbers(first: Array, second: Array) -> bool:
    """Whether two vectors agree, if only to single precision."""
    if np.array_equal(first, second):
        return True
    numeric = first.dtype.kind in "biuf" and second.dtype.kind in "biuf"
    if not numeric or first.shape != second.shape:
        return False
    first, second = first.astype(float, copy=False), second.astype(float, copy=False)
    if not np.allclose(first[:PROBES], second[:PROBES], rtol=1e-3, atol=1e-3, equal_nan=True):
        return False  # spares a pass over long vectors
    present = ~np.isnan(first)
    if not np.array_equal(present, ~np.isnan(second)):
        return False
    return _close(first[present], second[present], SINGLE_PRECISION)


def recognise(y: Array, response: Array) -> Form | None:
    """The form that turns `y` into `response`, if there is a recognised one."""
    if same_numbers(y, response):
        return Form()
    present = np.isfinite(response)
    if len(y) < 3 or not np.array_equal(present, np.isfinite(y)):
        return None
    if not present.all():
        y, response = y[present], response[present]
    probes = _probes(y)
    x, t = y[probes].astype(float), response[probes].astype(float)
    steps = np.diff(t)
    if len(x) < 2 or not ((steps >= 0).all() or (steps <= 0).all()) or t[0] == t[-1]:
        return None
    with np.errstate(all="ignore"):
        for precision in (EXACT_TRANSFORM, SINGLE_PRECISION):
            for power, shift in _shapes(x, t):
                form = _line_through(Form(power, shift), x, t)
                if _close(form(x), t, precision) and _close(form(y), response, precision):
                    return form
    return None


def _probes(y: Array) -> Array:
    """The places of a few distinct values, the extremes included, in ascending order."""
    places = np.r_[y.argmin(), y.argmax(), 0 : len(y) : max(len(y) // PROBES, 1)]
    chosen = places[np.unique(y[places], return_index=True)[1]]
    return chosen if len(chosen) >= 8 else np.unique(y, return_index=True)[1]


def _shapes(x: Array, t: Array) -> Iterator[tuple[float, float]]:
    """Powers and shifts to try, the plainest first. Each leaves the points a way to disagree."""
    yield 1.0, 0.0
    shifts = [shift for shift in (0.0, 1.0) if x[0] + shift >= 0] if len(x) >= 3 else []
    yield from ((power, shift) for shift in shifts for power in NAMED_POWERS if power != 1)
    if len(x) < 5:
        return
    middle = int(np.argmin(np.abs(t - (t[0] + t[-1]) / 2)[1:-1])) + 1
    share, rise = (t[middle] - t[0]) / (t[-1] - t[0]), x[[middle, -1]] - x[0]

    def misfit(power: float, lowest: float) -> float:
        """How far the middle point is off the curve whose shifted minimum is `lowest`."""
        part, whole = special.boxcox1p(rise / lowest, power)
        return float(part / whole - share)

    def misfit_of_shift(power: float, log_size: float) -> float:
        return misfit(power, rise[1] * math.exp(log_size))

    for shift in shifts:
        lowest = max(x[0] + shift, 1e-30 * rise[1])
        for power in _roots(partial(misfit, lowest=lowest), -10, 10):
            if min(abs(power - named) for named in NAMED_POWERS) > NAMED_POWER:
                yield power, shift
    for power in (0.0, 0.5, -1.0):
        for size in _roots(partial(misfit_of_shift, power), -40, 8):
            yield power, float(rise[1] * math.exp(size) - x[0])


def _roots(function: Callable[[float], float], low: float, high: float) -> list[float]:
    """The root of a monotone function, if it has one between the bounds."""
    if not function(low) * function(high) < 0:
        return []
    return [optimize.brentq(function, low, high, xtol=POWER_ROOT, disp=False)]


def _line_through(shape: Form, x: Array, t: Array) -> Form:
    """Least squares for the slope and level, in relative errors."""
    curve, weights = shape(x), (np.abs(t) / np.abs(t).max() + 1e-8) ** -1.0
    centre, mean = (values @ weights / weights.sum() for values in (curve, t))
    weighted = (curve - centre) * weights
    slope = weighted @ (t - mean) / (weighted @ (curve - centre))
    return shape._replace(slope=float(slope), level=float(mean - slope * centre))


def _close(found: Array, target: Array, precision: float) -> bool:
    size = np.abs(target)
    typical = size[:: max(len(size) // PROBES, 1)].mean()
    ceiling = LOOSEST_TRANSFORM * np.ptp(target) + LEVEL_ROUNDING * size.max()
    return bool((np.abs(found - target) <= np.minimum(precision * (size + typical), ceiling)).all())
