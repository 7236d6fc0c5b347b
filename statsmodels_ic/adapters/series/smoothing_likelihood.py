"""The likelihood of an ETS model, in working parameters."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import ndimage, special

from ...numerics import LOG_2PI, Array, blocks
from ..core.basis import standardise
from ..core.likelihood import Block, Coefficients, Likelihood, NullModel, log_scale
from .base import standard_normal
from .smoother import ALPHA, BETA, GAMMA, LEVEL, PHI, SEASONS, Smoother


class SmoothingLikelihood(Likelihood):
    """The initial states, the normal score of each weight's share of its range, then the log variance.

    Parameters
    ----------
    smoother : Smoother
    estimate : ndarray
        The vector of parameters at the maximum.
    names : sequence of str
        One for each place in that vector.
    """

    def __init__(self, smoother: Smoother, estimate: Array, names: Sequence[str]) -> None:
        self.smoother, self.estimate, self.place_names = smoother, estimate, names
        self.n, count = len(smoother.series), len(smoother.states)
        self.level = float(np.abs(smoother.series.mean()))
        self.weights = slice(count, count + len(smoother.weights))
        self._set_coefficients([names[place] for place in smoother.states])
        scale = log_scale()
        # The variance of relative errors is put in the series' units, like that of plain ones.
        self.log_unit = 2 * np.log(self.level) if smoother.relative else 0.0
        self.blocks = [Block(scale.names, self._variance, scale.log_prior, is_scale=True)]
        if len(smoother.weights):
            weights = [names[place] for place in smoother.weights]
            self.blocks.insert(0, Block(weights, self._user_weights, standard_normal))

    @cached_property
    def start(self) -> Array:  # type: ignore[override]
        edge = min(0.05, 2 / self.n)
        shares = np.clip(self.smoother.shares(self.estimate), edge, 1 - edge)
        return self._completed(shares[None])[0][0]

    @cached_property
    def other_starts(self) -> list[Array]:  # type: ignore[override]
        """The other peaks of a coarse grid: a fixed and a wandering pattern may both fit."""
        smoother, edge = self.smoother, min(0.01, 1 / self.n)
        levels = {
            ALPHA: [edge, 0.05, 0.15, 0.35, 0.65, 0.95],
            BETA: [edge, 0.1, 0.7],
            GAMMA: [edge, 0.3],
            PHI: [0.6],
        }
        axes = [np.array(levels[place]) for place in smoother.weights]
        if not axes:
            return []
        shares = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
        points, values = self._completed(shares.reshape(-1, len(axes)))
        grid = values.reshape(shares.shape[:-1])
        peaks = np.flatnonzero((grid == ndimage.maximum_filter(grid, 3)) & (grid > grid.max() - 8))
        nearest = np.abs(points[peaks, self.weights] - self.start[self.weights]).max(axis=1)
        return list(points[peaks[nearest > 1]])

    def under_g_prior(self) -> Likelihood:
        return LinearisedLikelihood(self.smoother, self.estimate, self.place_names)

    def loglike(self, points: Array) -> Array:
        values = np.empty(len(points))
        params = self.smoother.params(special.ndtr(points[:, self.weights]), self._states(points))
        log_variance = points[:, -1] - self.log_unit
        for part in blocks(len(points), self.n // 8):
            errors, log_unit = self.smoother.errors(params[part])
            squares = np.einsum("dn,dn->d", errors, errors) * np.exp(-log_variance[part])
            values[part] = -0.5 * (squares + self.n * (LOG_2PI + log_variance[part] + 2 * log_unit))
        return np.where(np.isfinite(values), values, -np.inf)

    def params(self, points: Array) -> Array:
        params = super().params(points)
        params[:, : self.weights.start] = self._states(points)
        return params

    def _completed(self, shares: Array) -> tuple[Array, Array]:
        """Whole points with good states and variance for these shares, and their llf."""
        params = self.smoother.with_best_states(shares, self.estimate)
        linear = (params[:, self.smoother.states] - self.origin) / self.unit
        log_variance = np.log(np.mean(self.smoother.errors(params)[0] ** 2, axis=1)) + self.log_unit
        points = np.c_[linear @ self.coefficients.from_user.T, special.ndtri(shares), log_variance]
        return points, self.loglike(points)

    def _set_coefficients(self, names: list[str]) -> None:
        self.coefficients = Coefficients.plain(names)
        self.origin, self.unit = np.zeros(len(names)), np.ones(len(names))

    def _states(self, points: Array) -> Array:
        linear = points[:, : self.weights.start] @ self.coefficients.to_user.T
        return self.origin + self.unit * linear

    def _user_weights(self, working: Array) -> Array:
        smoother = self.smoother
        params = smoother.params(special.ndtr(working), self.estimate[smoother.states])
        return params[:, smoother.weights]

    def _variance(self, working: Array) -> Array:
        return np.exp(working - self.log_unit)


class LinearisedLikelihood(SmoothingLikelihood):
    """The form for g-priors: with no smoothing, the initial states are regression coefficients.

    The level is the intercept, and the trend and seasons are slopes on time and on dummies. A
    ratio r stands for the additive effect ``(r - 1) * mean``.
    """

    def under_g_prior(self) -> Likelihood:
        return self

    def null_model(self) -> NullModel:
        information = self.n * np.eye(self.coefficients.size)
        scale = float(self.smoother.series.var())
        return NullModel.from_information(information, self.coefficients.intercepts, self.n, scale)

    def _set_coefficients(self, names: list[str]) -> None:
        smoother, time = self.smoother, np.arange(self.n)
        period = len(smoother.estimate) - SEASONS
        seasons = time[:, None] % period == np.arange(period)[::-1]  # the last acts first
        design = np.column_stack([np.ones(self.n), time + 1, seasons])
        self.coefficients = standardise(design[:, smoother.states - LEVEL]).coefficients(names)
        ratio = smoother.ratio[smoother.states]
        self.origin, self.unit = 1.0 * ratio, np.where(ratio, 1 / self.level, 1.0)
