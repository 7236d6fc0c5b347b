"""The likelihood of an ETS model, in working parameters."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special

from ...numerics import LOG_2PI, Array, blocks, finite, normal_log_density
from ..base import Block, Coefficients, Likelihood, NullFit, log_scale
from ..basis import standardise
from ..gaussian import CorrelatedLikelihood, gaussian_null
from .base import LEVEL, SEASONS, TREND, SeriesLikelihood, standard_normal
from .smoother import Smoother


class SmoothingLikelihood(SeriesLikelihood):
    """The initial states, the normal score of each weight within its range, the log variance.

    Parameters
    ----------
    smoother : Smoother
    estimate : ndarray
        The smoother's point at the maximum.
    names : sequence of str
        One for each place in that point.
    """

    def __init__(self, smoother: Smoother, estimate: Array, names: Sequence[str]) -> None:
        self.smoother, self.estimate, self.place_names = smoother, estimate, names
        self.n, count = len(smoother.series), len(smoother.states)
        self.weights = slice(count, count + len(smoother.weights))
        self.coefficients = Coefficients.plain([names[place] for place in smoother.states])
        self.origin = np.zeros(count)  # the states at working values of zero
        # The variance of relative errors is put in the series' units, like that of plain ones.
        self.log_unit = np.log(smoother.series.mean() ** 2) if smoother.relative else 0.0
        weights = Block([names[i] for i in smoother.weights], self._user_weights, standard_normal)
        scale = replace(log_scale(), to_user=self._variance)
        self.blocks: list[Block] = [weights, scale] if weights.names else [scale]

    @cached_property
    def start(self) -> Array:  # type: ignore[override]
        edge, point = min(0.05, 2 / self.n), self.estimate.copy()
        point[:LEVEL] = np.clip(point[:LEVEL], edge, 1 - edge)
        return self._working(self.smoother.with_best_states(point[None])[0][0])

    @cached_property
    def other_starts(self) -> list[Array]:  # type: ignore[override]
        """The modes of mass. A broad one may outweigh the maximum, and be no maximum itself."""
        smoother = self.smoother
        nodes, llf, log_volume = smoother.grid(self.estimate, min(0.05, 2 / self.n))
        mass = llf + log_volume + standard_normal(special.ndtri(nodes[:, smoother.weights]))
        points = [self._working(nodes[place]) for place in smoother.grid_maxima(finite(mass))]
        return [point for point in points if (np.abs(point - self.start)[self.weights] > 1).any()]

    def head(self, count: int) -> SmoothingLikelihood:
        head = copy.copy(self)
        head.n, head.smoother = count, self.smoother._replace(series=self.smoother.series[:count])
        head.estimate = head.smoother.maximum(self.estimate).point
        head.start = head._working(head.estimate)
        return head

    def predictive(self, points: Array, horizon: int = 1, rows: Any = slice(None)) -> Array:
        smoother, params = self.smoother, self._vectors(points)
        variances, rows = self._variance(points[:, -1:]), np.arange(self.n)[rows]
        forecasts = smoother.run(params)[0][:, rows]
        spreads = variances * (forecasts**2 if smoother.relative else np.ones(len(rows)))
        for place, row in enumerate(rows if horizon > 1 else ()):
            origin = max(row + 1 - horizon, 0)
            for draw, moved in enumerate(smoother.run(params, origin)[1]):
                mean, spread = smoother.forecast(moved, row + 1 - origin, variances[draw, 0])
                forecasts[draw, place], spreads[draw, place] = mean[-1], spread[-1]
        return normal_log_density(smoother.series[rows] - forecasts, spreads)

    def under_g_prior(self) -> Likelihood:
        is_linear = self._has_moving_seasons and self.smoother.is_additive
        kind = SeasonalLikelihood if is_linear else LinearisedLikelihood
        likelihood = kind(self.smoother, self.estimate, self.place_names)
        likelihood.evidence_tolerance = self.evidence_tolerance
        return likelihood

    def loglike(self, points: Array) -> Array:
        squares, log_unit = np.empty((2, len(points)))
        for part in blocks(len(points), self.n):
            squares[part], log_unit[part] = self.smoother.squares(self._vectors(points[part]))
        log_variance = points[:, -1] - self.log_unit
        log_terms = self.n * (LOG_2PI + log_variance + 2 * log_unit)
        return finite(-0.5 * (squares * np.exp(-log_variance) + log_terms))

    def params(self, points: Array) -> Array:
        params = super().params(points)
        params[:, : self.weights.start] += self.origin
        return params

    @property
    def _has_moving_seasons(self) -> bool:
        return bool(self.smoother.free[SEASONS:].any() and len(self.smoother.weights))

    def _vectors(self, points: Array) -> Array:
        """The smoother's vectors of parameters."""
        vectors = self.smoother.params(self._with_scores(points[:, self.weights]))
        states = points[:, : self.weights.start] @ self.coefficients.to_user.T
        vectors[:, self.smoother.states] = self.origin + states
        return vectors

    def _with_scores(self, scores: Array) -> Array:
        """The smoother's points with these weights, and the states of the maximum."""
        points = np.tile(self.estimate, (len(scores), 1))
        points[:, self.smoother.weights] = special.ndtr(scores)
        return points

    def _working(self, point: Array) -> Array:
        smoother, params = self.smoother, self.smoother.params(point[None])
        states = self.coefficients.from_user @ (params[0, smoother.states] - self.origin)
        log_variance = np.log(smoother.squares(params)[0] / self.n) + self.log_unit
        scores = special.ndtri(np.clip(point[smoother.weights], 1e-6, 1 - 1e-6))
        return np.r_[states, scores, log_variance]

    def _user_weights(self, working: Array) -> Array:
        return self.smoother.params(self._with_scores(working))[:, self.smoother.weights]

    def _variance(self, working: Array) -> Array:
        return np.exp(working - self.log_unit)


class LinearisedLikelihood(SmoothingLikelihood):
    """The form for g-priors: with no smoothing, the initial states are regression coefficients.

    The level is the intercept, and the trend and seasons are slopes on time and on dummies. A
    ratio r stands for the additive effect ``(r - 1) * mean``.
    """

    def __init__(self, smoother: Smoother, estimate: Array, names: Sequence[str]) -> None:
        super().__init__(smoother, estimate, names)
        time, period = np.arange(self.n), len(smoother.estimate) - SEASONS
        seasons = time[:, None] % period == np.arange(period)[::-1]  # the last acts first
        design = np.column_stack([np.ones(self.n), time + 1, seasons])[:, smoother.states - LEVEL]
        self.origin = 1.0 * smoother.ratio[smoother.states]
        design *= np.where(self.origin, abs(smoother.series.mean()), 1.0)
        self.coefficients = standardise(design).coefficients(self.coefficients.names)

    def guide(self) -> Likelihood | None:
        """The more the seasons wander, the less their first values matter: a funnel."""
        if not self._has_moving_seasons:
            return None

        def with_volume(scores: Array) -> Array:
            log_volume = self.smoother.with_best_states(self._with_scores(scores))[2]
            return standard_normal(scores) + log_volume

        guide = LinearisedLikelihood(self.smoother, self.estimate, self.place_names)
        guide.blocks[0] = replace(guide.blocks[0], log_prior=with_volume)
        guide.other_starts = self.other_starts
        return guide

    def null_fit(self, flat: Array | None = None) -> NullFit:
        size, variance = self.coefficients.size, float(self.smoother.series.var())
        flat = np.eye(size, self.coefficients.intercepts) if flat is None else flat
        return gaussian_null(self.n * np.eye(size), np.zeros(size), 0.0, self.n, flat, variance)


class SeasonalLikelihood(LinearisedLikelihood, CorrelatedLikelihood):
    """An additive model, linear in its many initial states, which are integrated out exactly."""

    own_information = False

    @cached_property
    def centre(self) -> Array:  # type: ignore[override]
        return self.start[: self.weights.start]

    def cross_products(self, shapes: Array) -> tuple[Array, Array]:
        smoother, n = self.smoother, self.n
        points = np.tile(self.start, (len(shapes), 1))
        points[:, self.weights] = shapes
        params = self._vectors(points)
        size = params.shape[1] - LEVEL
        step = np.sqrt(self._variance(self.start[-1:]))[0]
        # Each season acts as the one before it did, a step later: one impulse serves for all.
        moves = np.zeros((4, params.shape[1]))
        moves[[1, 2, 3], [LEVEL, TREND, -1]] = step
        gram = np.empty((len(shapes), size + 1, size + 1))
        for part in blocks(len(shapes), n * size // 16):
            moved = smoother.series - smoother.run(np.concatenate(params[part] + moves[:, None]))[0]
            errors, *others = moved.reshape(len(moves), -1, n)
            level, trend, season = (errors - others) / step
            delayed = sliding_window_view(np.pad(season, [(0, 0), (size - 3, 0)]), n, axis=1)
            columns = np.hstack([level[:, None], trend[:, None], delayed, errors[:, None]])
            gram[part] = columns @ columns.transpose(0, 2, 1)
        # Where the recursion explodes, these sums cancel to rounding error, and hold no mass.
        gram[gram[:, -1, -1] > 1e8 * n * step**2] = np.nan
        working = np.zeros((size + 1, len(self.centre) + 1))
        working[smoother.states - LEVEL, :-1], working[-1, -1] = self.coefficients.to_user, 1.0
        return np.zeros(len(shapes)), working.T @ gram @ working
