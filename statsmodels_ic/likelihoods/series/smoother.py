"""An exponential smoothing recursion with its free parameters, and its least-squares maximum."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import ndimage, optimize

from ...adapters.series.base import Maximum
from ...errors import exact_fit, not_at_maximum
from ...numerics import Array, blocks
from ...numerics.tolerances import LLF_TOLERANCE
from ..gaussian import gaussian_llf

ALPHA, BETA, GAMMA, PHI, LEVEL, TREND, SEASONS = range(7)
"""Places in a vector of parameters. The initial seasons run from the last place on."""
GRID = ((0.05, 0.15, 0.35, 0.65, 0.95), (0.1, 0.7), (0.3, 0.8), ())
"""Each weight's shares of its range at which to look for peaks, besides one near the edge."""


class Piece(NamedTuple):
    """The one-step forecasts of some draws (rows) at some times (columns)."""

    draws: slice
    times: slice
    forecasts: Array


@dataclass(frozen=True)
class Smoother:
    """A recursion whose one-step errors are independent and Gaussian.

    Attributes
    ----------
    series : ndarray
    forecast : callable
        Maps vectors of parameters, shape (draws, places), to forecasts of `series`, in pieces.
    relative : bool
        Whether the errors are proportional to the forecasts.
    estimate, free, ratio : ndarray
        For each place: the stored value, whether it is estimated, and whether it is a ratio.
    low, high : ndarray
        Bounds.
    capped : ndarray
        For the four weights: whether beta must stay below alpha, and gamma below 1 - alpha.
    margin : ndarray
        For the four weights: the share of the range that is barred at each end.
    """

    series: Array
    forecast: Callable[[Array], Iterable[Piece]]
    relative: bool
    estimate: Array
    free: Array
    ratio: Array
    low: Array
    high: Array
    capped: Array
    margin: Array

    @property
    def weights(self) -> Array:
        """The places of the free smoothing and damping weights."""
        return np.flatnonzero(self.free[:LEVEL])

    @property
    def states(self) -> Array:
        """The places of the free initial states."""
        return LEVEL + np.flatnonzero(self.free[LEVEL:])

    def params(self, shares: Array, states: Array) -> Array:
        """Whole vectors, from the free states and each free weight's share of its range."""
        params = np.tile(self.estimate, (len(shares), 1))
        params[:, self.states] = states
        for place, share in zip(self.weights, shares.T, strict=True):
            low, width = self._range(place, params[:, ALPHA])
            params[:, place] = low + share * width
        return params

    def shares(self, params: Array) -> Array:
        """Where the free weights of one vector lie in their ranges."""
        ranges = np.array([self._range(place, params[ALPHA]) for place in self.weights])
        low, width = ranges.reshape(-1, 2).T
        return np.clip((params[self.weights] - low) / np.maximum(width, 1e-300), 0, 1)

    def squares(self, params: Array) -> tuple[Array, Array]:
        """The sum of squared one-step errors, and the mean log of what they were divided by."""
        squares, log_unit = np.zeros((2, len(params)))
        for piece in self.forecast(params):
            errors, logs = self._errors(piece)
            squares[piece.draws] += np.einsum("dn,dn->d", errors, errors)
            log_unit[piece.draws] += logs
        return squares, log_unit

    def residuals(self, params: Array) -> Array:
        """Errors in the series' units, whose sum of squares gives the likelihood."""
        errors, log_unit = np.empty((len(params), len(self.series))), np.zeros(len(params))
        for piece in self.forecast(params):
            errors[piece.draws, piece.times], logs = self._errors(piece)
            log_unit[piece.draws] += logs
        return errors * np.exp(log_unit)[:, None] if self.relative else errors

    def llf(self, params: Array) -> Array:
        """The log-likelihood of each vector at its best variance; -inf if it overflows."""
        llf = gaussian_llf(np.log(self._rss(params)), len(self.series))
        return np.where(np.isnan(llf), -np.inf, llf)

    def with_best_states(self, shares: Array, near: Array) -> tuple[Array, Array]:
        """Whole vectors, by one Gauss-Newton step from the states of `near`: exact if additive.

        With each comes the log volume of its states' uncertainty, up to a constant.
        """
        states, steps = self.states, 1e-3 * self._units(self._spread(near))
        vectors, log_volumes = self.params(shares, near[states]), np.zeros(len(shares))
        count, identity = len(states), np.eye(len(states))
        for part in blocks(len(shares), len(self.series) * count // 16) if count else ():
            moved = np.repeat(vectors[part, None], count + 1, axis=1)
            moved[:, 1:, states] += np.diag(steps)
            residuals = self.residuals(np.concatenate(moved)).reshape(len(moved), count + 1, -1)
            slopes = residuals[:, 1:] - residuals[:, :1]
            gram = slopes @ slopes.transpose(0, 2, 1)
            size = np.trace(gram, axis1=1, axis2=2)[:, None, None]
            gram = np.where((size > 0) & (size < np.inf), gram + 1e-12 * size * identity, identity)
            moves = np.linalg.solve(gram, slopes @ residuals[:, 0, :, None])[..., 0]
            vectors[part, states] -= steps * moves
            log_volumes[part] = -np.linalg.slogdet(gram)[1] / 2
        return vectors, log_volumes

    def grid(self, edge: float) -> Array:
        """Coarse shares for the free weights, the smallest of which is `edge`.

        A fixed and a wandering pattern may both fit, with a valley between them.
        """
        edges = (edge, edge, edge, 0.6)
        return np.array([*product(*((edges[place], *GRID[place]) for place in self.weights))])

    def grid_peaks(self, values: Array) -> Array:
        """The positions of the highest few peaks among `values` on the `grid`, best first."""
        grid = values.reshape([len(GRID[place]) + 1 for place in self.weights] or 1)
        found = np.flatnonzero((grid == ndimage.maximum_filter(grid, 3)) & (grid > grid.max() - 8))
        return found[np.argsort(-values[found])][:3]

    def maximum(self) -> Maximum:
        """The best of the climbs from the stored estimate and from the grid's peaks."""
        n, stored = len(self.series), self.llf(self.estimate[None])[0]
        if stored == -np.inf:
            raise not_at_maximum()
        floor = max(1e-14 * n * self.series.var(), 1e-24 * (self.series @ self.series))
        if self._rss(self.estimate[None])[0] < floor:
            raise exact_fit()
        top = self._climb(self.estimate)
        starts = self.with_best_states(self.grid(min(0.01, 1 / n)), top)[0]
        tops = np.array([top, *map(self._climb, starts[self.grid_peaks(self.llf(starts))])])
        if (self._rss(tops) < floor).any():
            raise exact_fit()
        llf = self.llf(tops)
        return Maximum(float(llf.max()), tops[llf.argmax()], float(llf.max() - stored))

    def _climb(self, start: Array) -> Array:
        """Bounded least squares, in parameters that are free of units."""
        n, count, states = len(self.series), len(self.weights), self.states
        spread = self._spread(start)
        if not (self.free.any() and 0 < spread < np.inf):
            return start
        units = self._units(spread)

        def params(points: Array) -> Array:
            return self.params(points[:, :count], start[states] + units * points[:, count:])

        def residuals(point: Array) -> Array:
            return self.residuals(params(point[None]))[0] / spread

        def jacobian(point: Array) -> Array:
            steps = np.where(point > 0.5, -1e-6, 1e-6)
            values = self.residuals(params(np.vstack([point, point + np.diag(steps)])))
            return np.nan_to_num((values[1:] - values[0]).T / (steps * spread))

        low, high = ((ends - start)[states] / units for ends in (self.low, self.high))
        bounds = np.append(np.zeros(count), low), np.append(np.ones(count), high)
        point = np.clip(np.append(self.shares(start), np.zeros(len(states))), *bounds)
        cost = n / 2
        for _ in range(10):  # a fresh trust region gets past a stall at a bound
            result = optimize.least_squares(
                residuals, point, jacobian, bounds, method="dogbox", ftol=1e-5 / n, max_nfev=50
            )
            gain, point, cost = n / 2 * np.log(cost / result.cost), result.x, result.cost
            if not gain > LLF_TOLERANCE / 20 or cost < 1e-20 * n:
                return params(point[None])[0]
        raise not_at_maximum()

    def _spread(self, params: Array) -> float:
        return float(np.sqrt(self._rss(params[None])[0] / len(self.series)))

    def _units(self, spread: float) -> Array:
        """The change in each free state that moves a forecast by about `spread`."""
        return np.where(self.ratio[self.states], spread / np.abs(self.series).mean(), spread)

    def _range(self, place: int, alpha: Array) -> tuple[Array, Array]:
        high = self.high[place]
        if self.capped[place]:
            high = np.minimum(high, alpha if place == BETA else 1 - alpha)
        width = np.maximum(high - self.low[place], 0.0)
        return self.low[place] + self.margin[place] * width, (1 - 2 * self.margin[place]) * width

    def _errors(self, piece: Piece) -> tuple[Array, Array | float]:
        values, forecasts = self.series[piece.times], piece.forecasts
        if not self.relative:
            return values - forecasts, 0.0
        return values / forecasts - 1, np.log(np.abs(forecasts)).sum(axis=1) / len(self.series)

    def _rss(self, params: Array) -> Array:
        squares, log_unit = self.squares(params)
        return squares * np.exp(2 * log_unit)
