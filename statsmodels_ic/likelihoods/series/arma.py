"""Regression with ARIMA errors: its sums of squares for many draws at once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...errors import exact_fit
from ...numerics import LOG_2PI, Array, blocks
from ..base import Coefficients, NullModel
from ..basis import standardise
from ..gaussian import EXACT
from .banded import Process, multiply
from .polynomial import Factor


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
        self.mean, self.factors, self.process = mean, factors, process
        self.known_scale, self.n = known_scale, len(process.rows)
        stops = np.cumsum([factor.size for factor in factors], dtype=int)
        self.located = [
            (f, slice(end - f.size, end)) for f, end in zip(factors, stops, strict=True)
        ]
        self.estimate = np.concatenate([np.empty(0), *(factor.estimate for factor in factors)])
        self.driven = mean.free[: mean.drive.shape[1]]
        if self.n < 2:
            raise exact_fit()

        time, observed = np.arange(len(levels)), ~np.isnan(levels)
        levels = np.interp(time, time[observed], levels[observed])  # any filling will do
        differenced = process.differences(np.vstack([levels, mean.exog.T]))
        # A column that differencing removes must not come back as rounding error.
        sizes = np.abs(mean.exog).max(axis=0, initial=0)
        differenced[1:][np.abs(differenced[1:]).max(axis=1, initial=0) <= 1e-11 * sizes] = 0.0
        design = np.vstack([mean.drive[process.order :].T, differenced[1:]])
        offset = np.where(mean.free, 0.0, mean.estimate)
        response = differenced[0] - offset @ design
        self._standardise(response, design[mean.free])
        self.columns[0] -= self.centre @ self.columns[1:]
        loadings = np.zeros((len(offset), len(self.columns)))
        loadings[mean.free, 1:] = self.coefficients.to_user
        loadings[:, 0] = -offset - loadings[:, 1:] @ self.centre
        self._drive_loadings = loadings[: len(self.driven)]
        self._undriven = self.columns - self._drive_loadings.T @ design[: len(self.driven)]

        self.null_gram = self._null_products(self.columns)
        self.null_rss = float(self.null_gram[0, 0])
        if self.n <= len(self.centre) or self.null_rss <= EXACT**2 * (levels @ levels):
            raise exact_fit()

    @property
    def k(self) -> int:
        return len(self.centre) + len(self.estimate) + (self.known_scale is None)

    def null_model(self) -> NullModel:
        """Independent Gaussian errors of the differenced series."""
        gram, first = self.null_gram[1:, 1:], self.coefficients.intercepts
        if self.known_scale is not None:
            return NullModel.from_information(gram / self.known_scale, first, self.n)
        information = NullModel.from_information(gram, first, self.n).information
        total = self.null_rss + self.centre[first:] @ information @ self.centre[first:]
        return NullModel.from_information(gram, first, self.n, total / self.n)

    def polynomials(self, coefficients: Array) -> tuple[Array, Array, Array]:
        """The whole AR and MA polynomials, and whether each row is within the support."""
        ar = ma = np.ones((len(coefficients), 1))
        valid = np.abs(coefficients).sum(axis=1) < 1e6
        for factor, place in self.located:
            if factor.is_ar and not self.process.diffuse:
                valid &= factor.is_stable(coefficients[:, place])
            polynomial = factor.polynomial(np.where(valid[:, None], coefficients[:, place], 0.0))
            if factor.is_ar:
                ar = multiply(ar, polynomial)
            else:
                ma = multiply(ma, polynomial)
        return ar, ma, valid

    def products(
        self, polynomials: tuple[Array, Array, Array], mix: Array, by_mean: bool
    ) -> tuple[Array, Array]:
        """The log determinant and whitened products of ``mix @ columns``, for each draw.

        `mix` has shape (draws, combinations, columns). With `by_mean`, a free driving term's
        coefficient is divided by the AR polynomial's sum, so that it measures the mean.
        """
        ar, ma, valid = polynomials
        count = mix.shape[1]
        log_det, gram = np.empty(len(ar)), np.empty((len(ar), count, count))
        width = self.process.size * (count + max(ar.shape[1], ma.shape[1])) // 4
        for part in blocks(len(ar), width):
            filtered = self.process.filter(ar[part], mix[part] @ self._undriven)
            if len(self.driven):
                gain = self.drive_gain(ar[part], by_mean)[:, None]
                filtered += (mix[part] @ self._drive_loadings.T * gain) @ self._drive(ar[part])
            log_det[part], gram[part] = self.process.products(ar[part], ma[part], filtered)
        return np.where(valid, log_det, np.inf), gram

    def drive_gain(self, ar: Array, by_mean: bool) -> Array:
        """The user's coefficient of each driving term, for a unit of the working one."""
        return np.where(self.driven & by_mean, ar.sum(axis=1, keepdims=True), 1.0)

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
        mix = np.broadcast_to(np.eye(size), (len(coefficients), size, size))
        log_det, gram = self.products(self.polynomials(coefficients), mix, by_mean)
        gram[~np.isfinite(log_det)] = np.eye(size)
        ridge = 1e-15 * gram[:, 1:, 1:] * np.eye(size - 1) + 1e-300 * np.eye(size - 1)
        change = np.linalg.solve(gram[:, 1:, 1:] + ridge, gram[:, 1:, :1])[..., 0]
        rss = gram[:, 0, 0] - np.sum(change * gram[:, 0, 1:], axis=1)
        return self.llf(log_det, rss), self.centre + change, rss / self.n

    def mean_params(self, working: Array, ar: Array, by_mean: bool) -> Array:
        """The user's free coefficients of the mean."""
        params = working @ self.coefficients.to_user.T
        params[:, : self.driven.sum()] *= self.drive_gain(ar, by_mean)[:, self.driven]
        return params

    def stored_llf(self, scale: float | None) -> float:
        """The log-likelihood at the stored estimate, with this scale or else the best one."""
        working = self.coefficients.from_user @ self.mean.estimate[self.mean.free]
        mix = np.append(1.0, self.centre - working)[None, None]
        log_det, gram = self.products(self.polynomials(self.estimate[None]), mix, False)
        return float(self.llf(log_det, gram[:, 0, 0], None if scale is None else np.log(scale))[0])

    def _standardise(self, response: Array, design: Array) -> None:
        """Find the working regressors: those directions that the entering rows can tell apart."""
        basis, first = standardise(design.T), 0
        columns = np.vstack([response, basis.columns.T])
        if basis.has_constant:
            first, level = 1, response.mean()
            columns[0] -= level
        gram = self._null_products(columns)
        slopes = NullModel.from_information(gram[1:, 1:], first, self.n).information
        values, vectors = np.linalg.eigh(slopes)
        axes = np.eye(basis.rank)
        if (values < 1e-9 * self.n).any():
            axes = np.hstack(
                [axes[:, :first], axes[:, first:] @ vectors[:, values >= 1e-9 * self.n]]
            )
        self.centre = np.linalg.solve(axes.T @ gram[1:, 1:] @ axes, axes.T @ gram[1:, 0])
        if basis.has_constant:
            self.centre[0] += level
        self.columns = np.vstack([response, axes.T @ columns[1:]])
        names = [name for name, free in zip(self.mean.names, self.mean.free, strict=True) if free]
        to_user, from_user = basis.to_user @ axes, axes.T @ basis.from_user
        self.coefficients = Coefficients(names, to_user, from_user, first)

    def _null_products(self, columns: Array) -> Array:
        white = np.ones((1, 1))
        return self.process.products(white, white, self.process.filter(white, columns[None]))[1][0]

    def _drive(self, ar: Array) -> Array:
        """What each driving term adds to the filtered values: shape (draws, terms, values)."""
        process, drive = self.process, self.mean.drive
        added = np.tile(drive[process.lost :].T, (len(ar), 1, 1))
        if process.diffuse:
            return added
        # The first p values are not filtered, and the process starts at its first steady state.
        order = ar.shape[1] - 1
        count = min(order, process.size)
        steady = drive[0] / np.maximum(ar.sum(axis=1, keepdims=True), 1e-14)
        means = np.repeat(steady[..., None], order + process.order + count, axis=2)
        for time in range(process.order + count if np.ptp(drive, axis=0).any() else 0):
            past = means[..., time : time + order] * ar[:, None, :0:-1]
            means[..., time + order] = drive[time] - past.sum(axis=2)
        added[..., :count] = means[..., order + process.order :]
        return added
