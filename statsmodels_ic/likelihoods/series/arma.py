"""Regression with ARIMA errors: its one-step errors and sums of squares, for many draws at once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from scipy.signal import lfilter

from ..._compat import altered
from ...errors import exact_fit
from ...numerics import LOG_2PI, TINY, Array, blocks, central_slopes, finite, normal_log_density
from ...numerics.linalg import block_diagonal
from ...numerics.tolerances import DIFFERENCED_AWAY, EXACT_RESIDUAL
from ..gaussian import LinearLikelihood
from .base import ENTERS
from .process import Factor, Process, Recursion, spans_of

ARMA_STEP = 1e-7
MEAN_STEP = 1e-2
"""For the scores. A log density is quadratic in the mean, so that a long step there is exact."""


@dataclass(eq=False)
class ArmaRegression:
    """A Gaussian model that is linear once its ARMA coefficients are given.

    A *column* is what the filter is run on: how much it has of each term that drives the
    recursion, then its differenced values.

    Parameters
    ----------
    levels : ndarray
        The series, with NaN where it is missing.
    design : ndarray
        The terms of the mean, of which the first `trends` are powers of time.
    process : Process
    lags : sequence
        Those of the AR, MA, seasonal AR and seasonal MA factors.
    names, stored, free
        For the terms of the mean, those of ARMA, then the innovations' variance: the name, the
        value, and whether it was estimated. A variance that is left out is always the best one.
    trends : int
    is_driven : bool
        Whether the trend drives the recursion, and is not subtracted from the levels.

    Attributes
    ----------
    null : LinearLikelihood
        The same mean with white errors. Its working coefficients are this model's too.
    columns : ndarray
        The residuals of `null`, then the working regressors.
    estimate : ndarray
        The stored values of the free ARMA coefficients, which are at `arma_places`.
    signs : ndarray
        What turns those into the filter's coefficients, and back.
    """

    levels: Array
    design: Array
    process: Process
    lags: Sequence[Sequence[int]]
    names: Sequence[str]
    stored: Array
    free: Array
    trends: int = 0
    is_driven: bool = False

    def __post_init__(self) -> None:
        width, driving = self.design.shape[1], self.trends * self.is_driven
        if len(self.stored) == width + sum(map(len, self.lags)):
            self.stored, self.free = np.append(self.stored, np.nan), np.append(self.free, True)
        self.factors, first, stop = list[Factor](), 0, width
        for lags, is_ar in zip(self.lags, [True, False] * 2, strict=True):
            own, stop = slice(stop, stop + len(lags)), stop + len(lags)
            self.factors.append(Factor(lags, self.stored[own], self.free[own], is_ar, first))
            first = self.factors[-1].place.stop
        self.recursion = Recursion.of(self.factors, self.design[:, :driving].T, self.process)
        self.arma_places = width + self.free[width:-1].nonzero()[0]
        self.estimate = self.stored[self.arma_places]
        self.signs = np.array([f.sign for f in self.factors for _ in range(f.size)])
        self.known_scale = None if self.free[-1] else float(self.stored[-1])
        if self.n < 2:
            raise exact_fit()
        self._read_columns(driving)
        self._solve_null()

    def _read_columns(self, driving: int) -> None:
        """Those of the series and of each term as given; and whitened, with that of a constant."""
        # Any filling of the gaps gives the same likelihood. A near one keeps rounding small.
        time, observed = np.arange(len(self.levels)), ~np.isnan(self.levels)
        self.filled = np.interp(time, time[observed], self.levels[observed])
        values, difference = np.vstack([self.filled, self.design.T]), self.process.difference
        changes = lfilter(difference, [1.0, 0.0], values)[:, len(difference) - 1 :]
        changes[1 : 1 + driving] = 0.0
        self._given = np.hstack([np.eye(len(values), driving, -1), changes])
        constant = 1.0 * (np.arange(self._given.shape[1]) >= driving)
        plain = self.recursion._replace(polynomials=np.ones((4, 1)))
        columns = np.vstack([self._given, constant])[None]
        white = altered(self, recursion=plain, signs=[]).filter(np.empty((1, 0)), columns, True)[0]
        self._white = white[0][:, self.process.roles == ENTERS]
        # A term that differencing or a gap removes must not come back as rounding error.
        terms, rounding = self._white[1:-1], DIFFERENCED_AWAY * np.abs(values[1:]).max(axis=1)
        terms[(sizes := np.abs(terms).max(axis=1)) <= rounding] = 0.0
        # Nor may it part a term from the others, as the steps of a decimal year from a drift.
        noise = rounding / (sizes + rounding + TINY)
        order = np.argsort(noise, kind="stable")
        for rank in np.flatnonzero(noise[order] > 10 * DIFFERENCED_AWAY):
            place, others = order[rank], order[:rank]  # those with less rounding
            for _ in range(2):  # the second time without those that only fit rounding
                weights = np.linalg.lstsq(terms[others].T, terms[place], rcond=None)[0]
                fitted = weights @ terms[others]
                others = others[abs(weights) * sizes[others] > rounding[place]]
            if np.abs(terms[place] - fitted).max() <= rounding[place]:
                terms[place] = fitted

    def _solve_null(self) -> None:
        """Regress the series, less its fixed terms, on the free ones."""
        white, free = self._white, np.flatnonzero(self.free[: self.design.shape[1]])
        response = np.append(1.0, -self.stored[: self.design.shape[1]])
        response[1 + free], names = 0.0, [self.names[place] for place in free.tolist()]
        null = LinearLikelihood(response @ white[:-1], white[1 + free].T, names, constant=white[-1])
        self.null = null = null.in_residual_units()
        self.centre, self.null_rss = null.start[:-1], null.solution.rss[0, 0]
        if self.null_rss <= EXACT_RESIDUAL**2 * (self.filled @ self.filled):
            raise exact_fit()
        regressors = null.coefficients.to_user.T @ self._given[1 + free]
        self.columns = np.vstack([response @ self._given - self.centre @ regressors, regressors])

    @property
    def n(self) -> int:
        return int(np.count_nonzero(self.process.roles == ENTERS))

    @property
    def k(self) -> int:
        return len(self.centre) + len(self.estimate) + (self.known_scale is None)

    @property
    def orders(self) -> tuple[int, ...]:
        """How many coefficients of each factor are estimated."""
        return tuple(factor.size for factor in self.factors)

    @property
    def is_level_curved(self) -> bool:
        """Whether a trend in the recursion must offset the regressors' level, times the `decay`."""
        has_ar = any(factor.is_ar and factor.size for factor in self.factors)
        return has_ar and 0 < self.trends * self.is_driven < self.design.shape[1]

    def with_best_first_term(self, params: Array) -> Array:
        """A batch of the user's `params`, with the first at its best value given the others."""
        params, enters = params.copy(), self.process.roles == ENTERS
        for run in blocks(len(params), len(self.levels)):
            own, step = self._completed(params[run]), np.sqrt(self.null_rss)
            (errors, variances), moved = self.one_step(own), own + step * np.eye(own.shape[1])[0]
            slopes = (errors - self.one_step(moved)[0])[:, enters] / step
            pulls = slopes / variances[:, enters]
            params[run, 0] += np.sum(pulls * errors[:, enters], 1) / np.sum(pulls * slopes, 1)
        return params

    def _completed(self, params: Array) -> Array:
        """With NaN for a variance that is left out."""
        return np.hstack([params, np.tile(self.stored[params.shape[1] :], (len(params), 1))])

    def without(self, places: Array) -> ArmaRegression:
        """The same with these terms of the mean fixed at zero."""
        if not len(places):
            return self
        smaller = altered(self, stored=self.stored.copy(), free=self.free.copy())
        smaller.stored[places], smaller.free[places] = 0.0, False
        smaller._solve_null()
        return smaller

    def with_roles(self, roles: Array) -> ArmaRegression:
        """The same working columns, on as many rows as have `roles`."""
        return altered(self, process=self.process._replace(roles=roles))

    def by_mean(self) -> ArmaRegression:
        """The same, with working coefficients of the driving terms that measure the mean."""
        driven = self.free[: len(self.recursion.drive)].copy()
        return altered(self, recursion=self.recursion._replace(by_mean=driven))

    def filter(self, coefficients: Array, columns: Array, white: bool = False) -> tuple[Array, Any]:
        """The one-step errors of the `columns`, and their variances at scale 1.

        Each row of ARMA `coefficients` has its own columns, unless there is one set for all. If
        `white`, the errors are whitened, and come with the log determinant instead.
        """
        from .arma_filter import innovations

        arrays = map(np.ascontiguousarray, (coefficients * self.signs, columns))
        errors, variances, log_det = innovations(self.process, self.recursion, *arrays, white)
        return errors[:, : columns.shape[1], : variances.shape[1]], log_det if white else variances

    def products(self, coefficients: Array, mix: Array | None = None) -> tuple[Array, Array]:
        """For each draw: the log determinant, and the products of the whitened `columns`.

        With `mix`, shape (draws, 1, columns), each draw has just that combination of them.
        """
        count = len(self.columns) if mix is None else 1
        log_det, gram = np.empty(len(coefficients)), np.empty((len(coefficients), count, count))
        for part in blocks(len(coefficients), count * len(self.levels)):
            columns = self.columns[None] if mix is None else mix[part] @ self.columns
            errors, log_det[part] = self.filter(coefficients[part], columns, white=True)
            gram[part] = errors @ errors.swapaxes(1, 2)
        return log_det, gram

    def llf(self, log_det: Array, rss: Array, log_scale: Array) -> Array:
        """The log-likelihood from the `products`; -inf outside the support."""
        values = -0.5 * (log_det + self.n * (LOG_2PI + log_scale) + rss * np.exp(-log_scale))
        return np.where(np.isfinite(values) & (rss > 0), values, -np.inf)

    def profile(self, coefficients: Array) -> tuple[Array, Array, Array]:
        """For each row of ARMA coefficients: the best llf, working coefficients and log scale."""
        (log_det, gram), identity = self.products(coefficients), np.eye(len(self.columns))
        gram[~np.isfinite(log_det)] = identity
        ridged = gram + (1e-15 * gram + TINY) * identity  # a column may vanish at a unit root
        change = np.linalg.solve(ridged[:, 1:, 1:], gram[:, 1:, :1])[..., 0]
        rss = gram[:, 0, 0] - np.sum(change * gram[:, 0, 1:], axis=1)
        log_scale = np.log(np.full(len(rss), self.known_scale or rss / self.n))
        return self.llf(log_det, rss, log_scale), self.centre + change, log_scale

    def decay(self, coefficients: Array) -> Array:
        """The sum of the AR polynomial, for each draw."""
        first, second = (f.polynomial(coefficients[:, f.place]) for f in self.factors[::2])
        return first.sum(axis=1) * second.sum(axis=1)

    def mean_params(self, working: Array, coefficients: Array) -> Array:
        """The user's free coefficients of the mean, for each draw."""
        params = working @ self.null.coefficients.to_user.T
        if count := self.recursion.by_mean.sum():
            params[:, :count] *= self.decay(coefficients)[:, None]
        return params

    def params(self, coefficients: Array) -> Array:
        """All the user's parameters, with the best mean and variance for these of ARMA."""
        params, regression, draw = self.stored.copy(), self.by_mean(), coefficients[None]
        _, working, log_scale = regression.profile(draw)
        mean = regression.mean_params(working, draw)[0]
        params[self.free] = [*mean, *coefficients, *np.exp(log_scale)][: self.free.sum()]
        return params[: len(self.names)]

    def one_step(self, params: Array) -> tuple[Array, Array]:
        """The one-step errors and their variances, for each row of the user's `params`.

        At a missing row the error is that of the `filled` value, so a run of them gives forecasts.
        """
        residuals = self._given[0] - params[:, None, : self.design.shape[1]] @ self._given[1:]
        errors, variances = self.filter(params[:, self.arma_places], residuals)
        if np.isnan(scales := params[:, -1]).any():
            best = (errors[:, 0] ** 2 / variances)[:, self.process.roles == ENTERS].mean(axis=1)
            scales = np.where(np.isnan(scales), best, scales)
        return errors[:, 0], variances * scales[:, None]

    def densities(self, params: Array) -> Array:
        """The log density of each entering row, for each row of `params`."""
        return normal_log_density(*self.one_step(params))[:, self.process.roles == ENTERS]

    def stored_llf(self) -> float:
        """The log-likelihood at the `stored` values."""
        return float(finite(self.densities(self.stored[None]).sum(axis=1))[0])

    def forecast(self, steps: int, params: Array) -> tuple[Array, Array]:
        """By row of `params`: forecasts of the last rows, which are missing, and variances."""
        params = self._completed(params)
        runs = (self.one_step(params[run]) for run in blocks(len(params), len(self.levels)))
        errors, variances = np.hstack([np.array(run)[..., -steps:].copy() for run in runs])
        return self.filled[-steps:] - errors, variances

    def opg_covariance(self, params: Array) -> Array:
        """The covariance of `params`, all free, from the outer products of the rows' scores."""
        mean_axes = self.null.coefficients.to_user.T * np.sqrt(params[-1]) / self.null.unit
        axes = block_diagonal(mean_axes, np.eye(len(self.estimate)), params[None, -1:])
        steps = np.where(np.arange(len(axes)) < len(mean_axes), MEAN_STEP, ARMA_STEP)
        scores = np.nan_to_num(central_slopes(self.densities, params, axes, steps))
        return axes.T @ np.linalg.pinv(scores @ scores.T, hermitian=True) @ axes

    def maximise(self, starts: Array, moving: Array, power: float = 0.0) -> tuple[Array, Array]:
        """The maximum above each of `starts` in the `moving` coefficients, and its value.

        With a `power`, the likelihood is multiplied by that power of ``1 - r^2`` for each partial
        autocorrelation r, of the MA factors too.
        """
        from .arma_filter import maximise

        recursion, points = self.by_mean().recursion, starts * self.signs
        if power:
            recursion = recursion._replace(mapped=spans_of(self.factors))
        numbers = self.n, self.known_scale or 0.0, power
        values = maximise((self.process, recursion, self.columns[None], *numbers), points, moving)
        return points * self.signs, values

    def cancelling_pairs(self) -> list[tuple[int, int]]:
        """The numbers of each AR factor and MA factor whose roots are free to cancel."""
        first = [factor.lags[0] if factor.size else np.nan for factor in self.factors]
        return [(ar, ma) for ar, ma in product((0, 2), (1, 3)) if first[ar] == first[ma]]
