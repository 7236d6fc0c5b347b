"""Regression with ARIMA errors: its sums of squares for many draws at once, and its forecasts."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...errors import exact_fit
from ...numerics import LOG_2PI, Array, blocks
from ...numerics.tolerances import DIFFERENCED_AWAY, EXACT_RESIDUAL, UNSEEN_DIRECTION
from ..base import Coefficients
from ..basis import standardise
from ..gaussian import gaussian_llf
from .base import normal_log_density
from .polynomial import Factor, FactorTable
from .process import ENTERS, Process

WHITE = FactorTable.of([])


class Mean(NamedTuple):
    """The terms of the mean.

    Attributes
    ----------
    drive : ndarray
        Columns that enter the ARMA recursion itself, as SARIMAX's trend does.
    exog : ndarray
        Columns that are subtracted from the levels.
    names, estimate, free
        For the columns of both: the name, the stored coefficient, and whether it was estimated.
    """

    drive: Array
    exog: Array
    names: Sequence[str]
    estimate: Array
    free: Array

    def without(self, dropped: Sequence[int]) -> Mean:
        """The same with some columns left out."""
        kept, split = np.ones(len(self.names), dtype=bool), self.drive.shape[1]
        kept[list(dropped)] = False
        names = [name for name, keep in zip(self.names, kept, strict=True) if keep]
        drive, exog = self.drive[:, kept[:split]], self.exog[:, kept[split:]]
        return Mean(drive, exog, names, self.estimate[kept], self.free[kept])


class FilterColumns(NamedTuple):
    """What the filter is run on. A first axis of length 1 serves every draw.

    Attributes
    ----------
    values : ndarray
        Differenced, shape (draws, columns, rows).
    drive, loadings : ndarray
        The driving terms, shape (terms, all rows), and how much of each is in each column, shape
        (draws, columns, terms).
    by_mean : ndarray
        Whether a term is multiplied by the AR polynomial's sum, so that it measures the mean.
    """

    values: Array
    drive: Array
    loadings: Array
    by_mean: Array


class ArmaRegression:
    """A Gaussian model that is linear once its ARMA coefficients are given.

    Parameters
    ----------
    levels : ndarray
        The series, with NaN where it is missing.
    mean : Mean
    factors : sequence of Factor
    process : Process
    known_scale : float or None
        The innovations' variance, if it was not estimated.

    Attributes
    ----------
    columns : ndarray
        The differenced response less its least-squares fit, then the working regressors.
    centre : ndarray
        The working coefficients of that fit.
    """

    def __init__(
        self,
        levels: Array,
        mean: Mean,
        factors: Sequence[Factor],
        process: Process,
        known_scale: float | None = None,
    ) -> None:
        self.levels, self.mean, self.factors, self.process = levels, mean, factors, process
        self.known_scale, self.n = known_scale, len(process.rows)
        stops = np.cumsum([factor.size for factor in factors], dtype=int)
        self.located = [
            (f, slice(end - f.size, end)) for f, end in zip(factors, stops, strict=True)
        ]
        self.estimate = np.concatenate([np.empty(0), *(factor.estimate for factor in factors)])
        self.terms = FactorTable.of(factors, stationary=not process.diffuse)
        self.driven = mean.free[: mean.drive.shape[1]]
        if self.n < 2:
            raise exact_fit()

        levels = _filled(levels)
        differenced = process.differences(np.vstack([levels, mean.exog.T]))
        # A column that differencing removes must not come back as rounding error.
        sizes = np.abs(mean.exog).max(axis=0, initial=0)
        differenced[1:][
            np.abs(differenced[1:]).max(axis=1, initial=0) <= DIFFERENCED_AWAY * sizes
        ] = 0.0
        design = np.vstack([mean.drive[process.order :].T, differenced[1:]])
        offset = np.where(mean.free, 0.0, mean.estimate)
        self._standardise(differenced[0] - offset @ design, design[mean.free])
        self.columns[0] -= self.centre @ self.columns[1:]
        loadings = np.zeros((len(offset), len(self.columns)))
        loadings[mean.free, 1:] = self.coefficients.to_user
        loadings[:, 0] = -offset - loadings[:, 1:] @ self.centre
        loadings = loadings[: len(self.driven)].T
        undriven = self.columns - loadings @ design[: len(self.driven)]
        self._columns = _columns(undriven[None], mean.drive.T, loadings[None], self.driven)

        self.null_gram = self._null_products(self.columns)
        self.null_rss = float(self.null_gram[0, 0])
        if self.n <= len(self.centre) or self.null_rss <= EXACT_RESIDUAL**2 * (levels @ levels):
            raise exact_fit()

    @property
    def k(self) -> int:
        return len(self.centre) + len(self.estimate) + (self.known_scale is None)

    def head(self, count: int) -> ArmaRegression:
        """The same working columns, cut after `count` entering rows."""
        head, process = copy.copy(self), self.process
        stop = process.rows[count - 1] + 1 - process.lost
        head.process, head.n = process._replace(roles=process.roles[:stop]), count
        return head

    def innovations(
        self, coefficients: Array, mix: Array | None, by_mean: bool, roles: Array | None = None
    ) -> tuple[Array, Array]:
        """The one-step errors of ``mix @ columns`` and their variances, for each draw.

        `mix` has shape (draws, combinations, columns); None keeps the columns. With `by_mean`, a
        free driving term's coefficient measures the mean. `roles` replace those of the process.
        """
        values, drive, loadings, driven = self._columns
        if mix is not None:
            values, loadings = mix @ values[0], mix @ loadings[0]
        columns = _columns(values, drive, loadings, driven & by_mean)
        process = self.process if roles is None else self.process._replace(roles=roles)
        return _innovations(process, self.terms, coefficients, columns)

    def products(
        self, coefficients: Array, mix: Array | None, by_mean: bool
    ) -> tuple[Array, Array]:
        """The log determinant and the whitened products of the `innovations`; NaN if none exist."""
        count = len(self.columns) if mix is None else mix.shape[1]
        log_det, gram = np.empty(len(coefficients)), np.empty((len(coefficients), count, count))
        for part in blocks(len(coefficients), count * len(self.levels)):
            found = self.innovations(coefficients[part], mix if mix is None else mix[part], by_mean)
            log_det[part], gram[part] = self._whitened(*found)
        return log_det, gram

    def decay(self, coefficients: Array) -> Array:
        """The sum of the AR polynomial, for each draw."""
        sums = [f.polynomial(coefficients[:, at]).sum(axis=1) for f, at in self.located if f.is_ar]
        return np.prod([np.ones(len(coefficients)), *sums], axis=0)

    def llf(self, log_det: Array, rss: Array, log_scale: Array | None = None) -> Array:
        """The log-likelihood at the known scale, else at the given or the best one."""
        if self.known_scale is not None:
            log_scale = np.log(self.known_scale)
        elif log_scale is None:
            log_scale = np.log(rss / self.n)
        values = -0.5 * (log_det + self.n * (LOG_2PI + log_scale) + rss * np.exp(-log_scale))
        return np.where(np.isfinite(values) & (rss > 0), values, -np.inf)

    def profile(self, coefficients: Array, by_mean: bool = True) -> tuple[Array, Array, Array]:
        """For each row of ARMA coefficients: the best llf, working coefficients and scale."""
        size = len(self.columns)
        log_det, gram = self.products(coefficients, None, by_mean)
        gram[~np.isfinite(log_det)] = np.eye(size)
        ridge = 1e-15 * gram[:, 1:, 1:] * np.eye(size - 1) + 1e-300 * np.eye(size - 1)
        change = np.linalg.solve(gram[:, 1:, 1:] + ridge, gram[:, 1:, :1])[..., 0]
        rss = gram[:, 0, 0] - np.sum(change * gram[:, 0, 1:], axis=1)
        return self.llf(log_det, rss), self.centre + change, rss / self.n

    def maximise(self, starts: Array, moving: Array) -> tuple[Array, Array]:
        """The maximum above each row of ARMA coefficients, in the `moving` ones, and its llf."""
        from .arma_filter import maximise

        points, scale = np.array(starts, dtype=float, order="C"), float(self.known_scale or 0)
        squares = maximise((self.process, self.terms, self._columns, self.n, scale), points, moving)
        if scale:
            return points, -0.5 * (squares + self.n * np.log(2 * np.pi * scale))
        return points, np.asarray(gaussian_llf(np.log(squares), self.n))

    def mean_params(self, working: Array, coefficients: Array) -> Array:
        """The user's free coefficients of the mean, from working ones that measure the mean."""
        params = working @ self.coefficients.to_user.T
        if count := self.driven.sum():
            params[:, :count] *= self.decay(coefficients)[:, None]
        return params

    def params(self, coefficients: Array) -> Array:
        """The best free coefficients of the mean, these of ARMA, and the best scale."""
        _, working, scale = self.profile(coefficients[None])
        return np.r_[self.mean_params(working, coefficients[None])[0], coefficients, scale]

    def stored_llf(self, scale: float | None) -> float:
        """The log-likelihood at the stored estimate, with this scale or else the best one."""
        mix = self._mix(self.mean.estimate[self.mean.free][None])
        log_det, gram = self.products(self.estimate[None], mix, False)
        return float(self.llf(log_det, gram[:, 0, 0], None if scale is None else np.log(scale))[0])

    def opg_covariance(self, params: Array) -> Array:
        """The covariance of all the `params`, from the outer products of the rows' scores."""
        first, axes = self.mean.free.sum(), np.eye(len(params))[:, -1 - len(self.estimate) :]
        axes[-1, -1], to_user = params[-1], self.coefficients.to_user * np.sqrt(params[-1])
        axes = 1e-7 * np.hstack([np.pad(to_user, [(0, len(params) - first), (0, 0)]), axes]).T
        moved = np.vstack([params + axes, params - axes])
        errors, variances = self.innovations(moved[:, first:-1], self._mix(moved[:, :first]), False)
        densities = normal_log_density(errors[:, 0], variances * moved[:, -1:])
        scores = np.nan_to_num(np.subtract(*np.split(densities, 2)) / 2)[
            :, self.process.roles == ENTERS
        ]
        return axes.T @ np.linalg.pinv(scores @ scores.T, hermitian=True) @ axes

    def _mix(self, mean_params: Array) -> Array:
        """The combination of the columns that gives the residuals, for each row of the user's."""
        change = self.centre - mean_params @ self.coefficients.from_user.T
        return np.column_stack([np.ones(len(change)), change])[:, None]

    def _standardise(self, response: Array, design: Array) -> None:
        """Find the working regressors: those directions that the entering rows can tell apart."""
        basis, first = standardise(design.T), 0
        columns = np.vstack([response, basis.columns.T])
        if basis.has_constant:
            first, level = 1, response.mean()
            columns[0] -= level
        gram = self._null_products(columns)
        cross = gram[1 : 1 + first, 1 + first :]
        slopes = gram[1 + first :, 1 + first :] - cross.T @ (cross / gram[1 : 1 + first, 1:2])
        values, vectors = np.linalg.eigh(slopes)
        axes = np.eye(basis.rank)
        if (values < UNSEEN_DIRECTION * self.n).any():
            axes = np.hstack(
                [axes[:, :first], axes[:, first:] @ vectors[:, values >= UNSEEN_DIRECTION * self.n]]
            )
        self.centre = np.linalg.solve(axes.T @ gram[1:, 1:] @ axes, axes.T @ gram[1:, 0])
        if basis.has_constant:
            self.centre[0] += level
        self.columns = np.vstack([response, axes.T @ columns[1:]])
        names = [name for name, free in zip(self.mean.names, self.mean.free, strict=True) if free]
        to_user, from_user = basis.to_user @ axes, axes.T @ basis.from_user
        self.coefficients = Coefficients(names, to_user, from_user, first)

    def _null_products(self, values: Array) -> Array:
        columns = _columns(values[None], np.empty((0, 0)), np.empty((1, 0, 0)), np.empty(0, bool))
        return self._whitened(*_innovations(self.process, WHITE, np.empty((1, 0)), columns))[1][0]

    def _whitened(self, errors: Array, variances: Array) -> tuple[Array, Array]:
        enters = self.process.roles == ENTERS
        weighted = errors * (enters / variances)[:, None]
        return np.log(variances) @ enters, weighted @ errors.transpose(0, 2, 1)


def arma_forecast(
    levels: Array, mean: Mean, factors: Sequence[Factor], process: Process
) -> tuple[Array, Array]:
    """Each row's forecast from the past at the stored estimates, and its variance at scale 1.

    `levels` may end in missing values. The rows before the process's `roles` are left out.
    """
    split, filled = mean.drive.shape[1], _filled(levels)
    values = process.differences(filled - mean.exog @ mean.estimate[split:])
    loadings = -mean.estimate[None, None, :split]
    columns = _columns(values[None, None], mean.drive.T, loadings, np.zeros(split, dtype=bool))
    estimate = np.concatenate([np.empty(0), *(factor.estimate for factor in factors)])
    errors, variances = _innovations(process, FactorTable.of(factors), estimate[None], columns)
    return filled[process.lost :] - errors[0, 0], variances[0]


def _filled(levels: Array) -> Array:
    """Any filling of the gaps gives the same likelihood. A near one keeps rounding small."""
    time, observed = np.arange(len(levels)), ~np.isnan(levels)
    return np.interp(time, time[observed], levels[observed])


def _columns(*arrays: Array) -> FilterColumns:
    return FilterColumns(*(np.require(array, requirements=("C", "W")) for array in arrays))


def _innovations(
    process: Process, terms: FactorTable, coefficients: Array, columns: FilterColumns
) -> tuple[Array, Array]:
    from .arma_filter import innovations

    return innovations(process, terms, np.array(coefficients, dtype=float, order="C"), columns)
