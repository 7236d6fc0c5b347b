"""The likelihood of a regression with ARIMA errors, in working parameters."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ...numerics import Array, Expansion
from ...numerics.newton import find_modes
from ..base import Block, Likelihood, NullFit, log_scale
from ..gaussian import CorrelatedLikelihood, LinearLikelihood, gaussian_null
from .arma import ArmaRegression
from .arma_maximum import arma_maximum, cancelling_pairs
from .base import SeriesLikelihood, normal_log_density
from .process import MISSING

RIDGE_GAP = 20.0
"""One AR and one MA term that gain this much llf leave no mass where they cancel."""


def arma_likelihood(
    regression: ArmaRegression, params: Array, trend: Sequence[int] = ()
) -> Likelihood:
    """The likelihood around the free `params`; that of least squares if the errors are white."""
    process, first = regression.process, regression.mean.free.sum()
    correlated = any(len(factor.fixed) > 1 for factor in regression.factors)
    if (
        correlated
        or regression.known_scale
        or (process.order and np.isnan(regression.levels).any())
    ):
        likelihood = ArmaLikelihood(regression, params[first : first + len(regression.estimate)])
        likelihood.trend = trend
        return likelihood
    columns = regression.columns[:, process.rows - process.order]
    response = columns[0] + regression.centre @ columns[1:]
    design = columns[1:].T @ regression.coefficients.from_user
    return LinearLikelihood(response, design, regression.coefficients.names)


class ArmaLikelihood(SeriesLikelihood, CorrelatedLikelihood):
    """The mean's coefficients, each factor's working values, then the log innovation variance.

    Parameters
    ----------
    regression : ArmaRegression
    estimate : ndarray
        The user's ARMA coefficients at the maximum.
    by_mean : bool
        Whether SARIMAX's trend is read as a trend in the mean, as g-priors read it.
    """

    trend: Sequence[int] = ()  # as for `arma_maximum`

    def __init__(self, regression: ArmaRegression, estimate: Array, by_mean: bool = False) -> None:
        self.regression, self.estimate, self.by_mean = regression, estimate, by_mean
        self.coefficients, self.centre = regression.coefficients, regression.centre
        self.n, self.known_scale, self.located = (
            regression.n,
            regression.known_scale,
            regression.located,
        )
        self.shape = slice(self.coefficients.size, self.coefficients.size + len(estimate))
        factors = regression.factors
        self.cancelling = max(
            (factors[ar].size + factors[ma].size for ar, ma in cancelling_pairs(factors)), default=0
        )
        self.has_ridges = self.cancelling > 4
        self.blocks = [factor.block() for factor in factors if factor.size]
        if by_mean and self.blocks:
            names = [name for factor in factors for name in factor.names]
            self.blocks = [Block(names, self._to_user, self._log_prior)]
        if self.known_scale is None:
            self.blocks = [*self.blocks, log_scale("sigma2")]

    def under_g_prior(self) -> Likelihood:
        likelihood = ArmaLikelihood(self.regression, self.estimate, by_mean=True)
        likelihood.evidence_tolerance = self.evidence_tolerance
        return likelihood

    def null_fit(self, flat: Array | None = None) -> NullFit:
        """Independent Gaussian errors of the differenced series."""
        gram, rss = self.regression.null_gram[1:, 1:], self.regression.null_rss
        flat = np.eye(len(gram), self.coefficients.intercepts) if flat is None else flat
        return gaussian_null(gram, self.centre, rss, self.n, flat, self.known_scale)

    @cached_property
    def start(self) -> Array:  # type: ignore[override]
        return self._near(self.estimate, 1 - 1 / (self.n + 20))

    @cached_property
    def other_starts(self) -> list[Array]:  # type: ignore[override]
        """The posterior may have several modes where AR and MA roots can cancel."""
        if not self.cancelling or (self.cancelling == 2 and self._ridge_gap() > RIDGE_GAP):
            return []

        def density(working: Array) -> Array:
            return self._log_prior(working) + self.regression.profile(self._to_user(working))[0]

        size = len(self.estimate)
        modes = find_modes(density, size, 8 if size < 4 else 16 if size < 6 else 32)
        return list(self._completed(modes)) if len(modes) else []

    def maximum_with(self, held: Array) -> Array | None:
        full = self.regression
        if all(factor.is_ar or not factor.size for factor in full.factors):
            return None
        mean = full.mean.without(np.flatnonzero(full.mean.free)[~held].tolist())
        own = ArmaRegression(full.levels, mean, full.factors, full.process, full.known_scale)
        own.estimate = self.estimate
        if (best := arma_maximum(own, -np.inf, self.trend)).value == -np.inf:
            return None
        likelihood = ArmaLikelihood(own, best.point[held.sum() : -1], self.by_mean)
        mean_part, rest = np.split(
            likelihood._near(likelihood.estimate, 1 - 1e-7), [len(own.centre)]
        )
        return np.append(
            self.coefficients.from_user[:, held] @ own.coefficients.to_user @ mean_part, rest
        )

    def cross_products(self, shapes: Array) -> tuple[Array, Array]:
        log_det, gram = self.regression.products(self._to_user(shapes), None, self.by_mean)
        return log_det, np.roll(gram, -1, axis=(1, 2))

    def loglike(self, points: Array) -> Array:
        usable = np.abs(points).sum(axis=1) < 1e100
        points = np.where(usable[:, None], points, self.start)
        log_det, gram = self.regression.products(*self._residual(points))
        llf = self.regression.llf(log_det, gram[:, 0, 0], self._log_scale(points))
        return np.where(usable, llf, -np.inf)

    def gradient(self, points: Array) -> tuple[Array, Array]:
        """Exact in the mean and the scale, by differences in the ARMA terms."""
        coefficients, mix, _ = self._residual(points)
        log_det, gram = self.regression.products(coefficients, None, self.by_mean)
        pulls, log_scale = (mix @ gram)[:, 0], self._log_scale(points)
        rss, precision = np.sum(pulls * mix[:, 0], axis=1), np.exp(-log_scale)
        moves = self._step * np.eye(points.shape[1])[self.shape]
        moved = points[:, None] + np.vstack([moves, -moves])
        up, down = np.split(self.loglike(np.concatenate(moved)).reshape(len(points), -1), 2, axis=1)
        parts = pulls[:, 1:] * precision[:, None], (up - down) / (2 * self._step)
        gradient = np.column_stack([*parts, (rss * precision - self.n) / 2])
        return self.regression.llf(log_det, rss, log_scale), gradient[:, : points.shape[1]]

    def expand(self, point: Array) -> Expansion:
        """By differences of the `gradient`."""
        if point.ndim > 1:
            return Expansion.stack(map(self.expand, point))
        steps = np.full(len(point), self._step)
        steps[: self.shape.start] *= np.exp(self._log_scale(point[None]) / 2)
        values, slopes = self.gradient(
            np.vstack([point, point - np.diag(steps), point + np.diag(steps)])
        )
        curvature = np.subtract(*np.split(slopes[1:], 2)) / (2 * steps[:, None])
        return Expansion(float(values[0]), slopes[0], (curvature + curvature.T) / 2)

    def params(self, points: Array) -> Array:
        params, first = super().params(points), self.shape.start
        if self.by_mean:
            mean = self.regression.mean_params(
                points[:, :first], self._to_user(points[:, self.shape])
            )
            params[:, : mean.shape[1]] = mean
        return params

    def head(self, count: int) -> ArmaLikelihood:
        regression, moving = self.regression.head(count), np.arange(len(self.estimate))
        estimate = regression.maximise(self.estimate[None], moving)[0][0]
        head = ArmaLikelihood(regression, estimate, self.by_mean)
        head.start = head._near(estimate, 1 - 1e-6)
        return head

    def predictive(self, points: Array, horizon: int = 1, rows: Array | None = None) -> Array:
        regression, process, residual = (
            self.regression,
            self.regression.process,
            self._residual(points),
        )
        times = (process.rows - process.lost)[slice(None) if rows is None else rows]
        errors, variances = regression.innovations(*residual)
        errors, variances = errors[:, 0, times], variances[:, times]
        for place, time in enumerate(times if horizon > 1 else ()):
            roles = process.roles[: time + 1].copy()
            unseen = roles[max(time + 1 - horizon, 0) : time]
            unseen[unseen < MISSING] = MISSING
            ahead = regression.innovations(*residual, roles)
            errors[:, place], variances[:, place] = ahead[0][:, 0, -1], ahead[1][:, -1]
        return normal_log_density(errors, variances * np.exp(self._log_scale(points))[:, None])

    @property
    def _step(self) -> float:
        return 0.01 / np.sqrt(self.n)

    def _ridge_gap(self) -> float:
        """The least loss in llf where an AR and an MA factor cancel whole."""
        pairs = cancelling_pairs(self.regression.factors)
        points = np.tile(self.estimate, (len(pairs) + 1, 1))
        for point, pair in zip(points[1:], pairs, strict=True):
            point[self.located[pair[0]][1]] = point[self.located[pair[1]][1]] = 0.0
        llf = self.regression.profile(points)[0]
        return float(llf[0] - llf[1:].max())

    def _residual(self, points: Array) -> tuple[Array, Array, bool]:
        """The arguments with which the regression filters the residuals of `points`."""
        mix = np.column_stack([np.ones(len(points)), self.centre - points[:, : self.shape.start]])
        return self._to_user(points[:, self.shape]), mix[:, None], self.by_mean

    def _log_scale(self, points: Array) -> Array:
        if self.known_scale is None:
            return points[:, -1]
        return np.full(len(points), np.log(self.known_scale))

    def _log_prior(self, working: Array) -> Array:
        total = sum(factor.log_prior(working[:, place]) for factor, place in self.located)
        if self.by_mean and self.coefficients.intercepts and self.regression.process.conditional:
            # Given the first values, a flat prior on the mean has no finite integral at a unit
            # root. As in AutoReg, it is the recursion's intercept that is flat.
            return total + np.log(np.abs(self.regression.decay(self._to_user(working))))
        return np.asarray(total)

    def _to_user(self, working: Array) -> Array:
        parts = [factor.to_user(working[:, place]) for factor, place in self.located]
        return np.hstack([working[:, :0], *parts])

    def _near(self, estimate: Array, limit: float) -> Array:
        """The point nearest to `estimate` whose partial autocorrelations stay below `limit`."""
        parts = [factor.to_working(estimate[place], limit) for factor, place in self.located]
        return self._completed(np.concatenate([estimate[:0], *parts])[None])[0]

    def _completed(self, working: Array) -> Array:
        """Whole points with the best mean and scale for these ARMA values."""
        _, mean, scale = self.regression.profile(self._to_user(working), self.by_mean)
        return np.column_stack([mean, working, np.log(scale)])[:, : self.regression.k]
