"""An exponential smoothing recursion with its free parameters: its maximum and its forecasts."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from ...flags import FitFlag
from ...numerics import TINY, Array, finite
from ...numerics.newton import Optimum
from ...numerics.tolerances import EXACT_RESIDUAL, EXACT_SMOOTHING, NEAR_MAXIMA
from ..gaussian import gaussian_llf
from .base import BETA, GAMMA, LEVEL, PHI, SEASONS, TREND, optimum_at

GRID = ((0.05, 0.15, 0.35, 0.65, 0.95), (0.1, 0.7), (0.3, 0.8), ())
"""Each weight's shares of its range at which to look for maxima, besides one near the edge."""
WIDEST_TAILS = 1.1
"""A forecast's standard error is at most this multiple of what its central 95% of paths imply."""
PATHS = 4000
"""How many paths give the variance of a forecast that is not linear in the errors."""
MAX_STEPS = 200


class SmoothingForm(NamedTuple):
    """Which components a model has, under the names of statsmodels' options."""

    error: str
    trend: str | None
    damped_trend: bool
    seasonal: str | None
    seasonal_periods: int


class Smoother(NamedTuple):
    """A recursion whose one-step errors are independent and Gaussian.

    A *point* has the places of a vector of parameters. For a weight it holds the share of its
    range, and for a state the distance from no effect in `units`. So a point of one form of model
    is a fair start for another.

    Attributes
    ----------
    series : ndarray
    relative : bool
        Whether the errors are proportional to the forecasts.
    holt_winters : bool
        Whether the weights and the seasonal step are those of Holt-Winters, not of ETSModel.
    estimate, free, ratio : ndarray
        For each place: the stored value, whether it is estimated, and whether it is a ratio.
    low, high : ndarray
        Bounds.
    capped : ndarray
        For the four weights: whether beta must stay below alpha, and gamma below 1 - alpha.
    margin : ndarray
        For the four weights: the share of the range that is barred at each end.
    units : ndarray
        The change in each state that moves a forecast by about one error.
    """

    series: Array
    relative: bool
    holt_winters: bool
    estimate: Array
    free: Array
    ratio: Array
    low: Array
    high: Array
    capped: Array
    margin: Array
    units: Array

    @classmethod
    def of(cls, series: Array, form: SmoothingForm) -> Smoother:
        """An ETS model with statsmodels' default bounds, whose first season the level replaces."""
        error, trend, damped, season, period = form
        series, size = np.array(series, dtype=float), SEASONS + (period if season else 1)
        free, ratio = np.ones(size, dtype=bool), np.zeros(size, dtype=bool)
        free[BETA] = free[TREND] = bool(trend)
        free[GAMMA] = free[SEASONS:] = bool(season)
        free[PHI], free[-1] = damped, False
        ratio[TREND], ratio[SEASONS:] = trend == "mul", season == "mul"
        estimate, low, high = 1.0 * ratio, np.full(size, -np.inf), np.full(size, np.inf)
        estimate[PHI], low[:LEVEL], high[:LEVEL] = 1.0, (0, 0, 0, 0.8), (1, 1, 1, 0.98)
        changes, first = series[1:] - series[:-1], np.abs(series[: max(period, 4)])
        spread = np.sqrt(changes @ changes / len(series)) or 1.0
        units = np.where(ratio, spread * len(first) / (first.sum() or 1.0), spread)
        capped, margin = np.array([False, True, True, False]), np.array([1e-4, 1e-4, 1e-4, 0])
        limits = low, high, capped, margin
        return cls(series, error == "mul", False, estimate, free, ratio, *limits, units)

    @property
    def weights(self) -> Array:
        """The places of the free smoothing and damping weights."""
        return self.free[:LEVEL].nonzero()[0]

    @property
    def states(self) -> Array:
        """The places of the free initial states."""
        return LEVEL + self.free[LEVEL:].nonzero()[0]

    @property
    def is_additive(self) -> bool:
        """Whether the forecasts are linear in the errors and the states."""
        return not (self.relative or self.ratio.any())

    def params(self, points: Array) -> Array:
        """The vector of parameters for each of `points`."""
        return _compiled().to_params(self, np.array(points, dtype=float, order="C")).T

    def point(self, params: Array) -> Array:
        """The nearest point to one vector of parameters."""
        point = (params - self.ratio) / self.units
        for place in self.weights:  # a range may depend on alpha, which comes first
            ends = np.array([point, point])
            ends[:, place] = 0, 1
            low, high = self.params(ends)[:, place]
            point[place] = np.clip((params[place] - low) / max(high - low, TINY), 0, 1)
        return point

    def widened(self, point: Any, zero: Sequence[int] = ()) -> Array:
        """A smaller model's point, with zeros in the places that it lacks and in `zero`."""
        wide = np.zeros(len(self.free))
        wide[: len(point)], wide[list(zero)] = point, 0.0
        return wide

    def run(self, params: Array, steps: int | None = None) -> tuple[Array, Array]:
        """The one-step forecasts of the first `steps` rows, and `params` with the states after."""
        steps, moved = len(self.series) if steps is None else steps, np.array(params.T, order="C")
        forecasts = np.empty((steps, len(params)))
        _compiled().run(self, moved, forecasts, False)
        moved[SEASONS:] = np.roll(moved[SEASONS:], steps, axis=0)
        return forecasts.T, moved.T

    def squares(self, params: Array) -> tuple[Array, Array]:
        """The sum of squared one-step errors, and the mean log of what they were divided by."""
        forecasts = self.run(params)[0]
        errors, log_unit = self.series - forecasts, np.zeros(len(params))
        if self.relative:
            errors, log_unit = errors / forecasts, np.log(np.abs(forecasts)).mean(axis=1)
        return np.einsum("dn,dn->d", errors, errors), log_unit

    def llf(self, params: Array) -> float:
        """The log-likelihood of one vector at its best variance; -inf if it overflows."""
        squares, log_unit = self.squares(params[None])
        return finite(np.asarray(gaussian_llf(np.log(squares) + 2 * log_unit, len(self.series))))[0]

    def simulate(self, params: Array, errors: Array) -> Array:
        """The paths from one vector of parameters, for `errors` of shape (steps, paths)."""
        paths = np.array(errors, dtype=float, order="C")
        _compiled().run(self, np.repeat(params[:, None], paths.shape[1], axis=1), paths, True)
        return paths

    def forecast(self, params: Array, steps: int, variance: float) -> tuple[Array, Array]:
        """The path with no errors from the states in `params`, and the variance about it."""
        errors = np.zeros((steps, 2))
        errors[0, 1] = np.sqrt(variance)
        mean, moved = self.simulate(params, errors).T
        if self.is_additive:
            return mean, np.cumsum((moved - mean) ** 2)
        # Each path has its mirror image, and the errors of each step have just this variance.
        errors = np.random.default_rng(0).normal(size=(steps, PATHS // 2))
        errors *= np.sqrt(variance / np.mean(errors**2, axis=1, keepdims=True))
        paths = self.simulate(params, np.hstack([errors, -errors]))
        # A trend ratio below zero ends a path, and a state near zero leaves no finite variance.
        low, high = np.nanquantile(paths, special.ndtr([-2, 2]), axis=1)
        return mean, np.fmin(np.nanvar(paths, axis=1), (WIDEST_TAILS * (high - low) / 4) ** 2)

    def grid(self, near: Array, edge: float) -> tuple[Array, Array, Array]:
        """Points with coarse shares, the smallest of which is `edge`, as `with_best_states` gives.

        A fixed and a wandering pattern may both fit, and those between them not.
        """
        shares = _grid(tuple(self.weights))[0]
        points = np.repeat(near[None], len(shares), axis=0)
        points[:, self.weights] = np.maximum(shares, edge)
        return self.with_best_states(points)

    def grid_maxima(self, values: Array) -> Array:
        """The positions of the highest few local maxima among `values` on the `grid`."""
        around = np.where(_grid(tuple(self.weights))[1], values, -np.inf).max(axis=1)
        found = ((values >= around) & (values > values.max() - 8)).nonzero()[0]
        return found[np.argsort(-values[found])][:3]

    def with_best_states(self, points: Array) -> tuple[Array, Array, Array]:
        """The `points` after one Gauss-Newton step in their states, which is exact if additive.

        With each come its llf, and the log volume of its states' uncertainty up to a constant.
        """
        return self._maximise(points, self.states, 1e-9, 1)

    def maximum(self, start: Array, nested: Sequence[tuple[float, Array]] = ()) -> Optimum:
        """The highest of the maxima above the point `start`, the grid and the `nested` models.

        Each of those is given as its llf and its point.
        """
        best = self._highest([start], optimum_at(start, -np.inf, FitFlag.FAILED))
        points, llf, _ = self.grid(best.point, min(0.01, 1 / len(self.series)))
        # The grid is coarse, so that neighbours that are nearly as high may lead elsewhere.
        near = np.argsort(-llf)[:4]
        nodes = {*self.grid_maxima(llf).tolist(), *near[llf[near] > llf[near[0]] - 2].tolist()}
        best = self._highest(points[sorted(nodes)], best)
        best = self._highest([at for value, at in nested if value > best.value + NEAR_MAXIMA], best)
        n, rounding = len(self.series), (10 * EXACT_RESIDUAL) ** 2 * (self.series @ self.series)
        floor = max(EXACT_SMOOTHING * n * self.units[LEVEL] ** 2, rounding)
        is_exact = best.value > gaussian_llf(np.log(floor), n)
        return optimum_at(best.point, -np.inf, FitFlag.EXACT) if is_exact else best

    def _highest(self, starts: Any, best: Optimum) -> Optimum:
        """The highest of the maxima above `starts`, unless `best` is as high."""
        if not len(starts):
            return best
        points, llf, _ = self._maximise(starts, self.free.nonzero()[0], 1.0, MAX_STEPS)
        return optimum_at(points[llf.argmax()], llf.max()) if llf.max() > best.value else best

    def _maximise(self, starts: Any, moving: Array, damping: float, steps: int) -> tuple[Any, ...]:
        points = np.array(starts, order="C")
        squares, log_det = _compiled().maximise(self, points, moving, damping, steps).T
        return points, gaussian_llf(np.log(squares), len(self.series)), -log_det / 2


@cache
def _grid(weights: tuple[int, ...]) -> tuple[Array, Array]:
    """The shares at each node, and which nodes are neighbours."""
    axes = [(0.6 if place == PHI else 0.0, *GRID[place]) for place in weights]
    steps = np.array([*product(*(range(len(axis)) for axis in axes))])
    return np.array([*product(*axes)]), (np.abs(steps[:, None] - steps) <= 1).all(axis=2)


def _compiled() -> Any:
    from . import smoothing_recursion

    return smoothing_recursion
