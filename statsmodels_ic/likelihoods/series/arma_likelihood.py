"""The likelihood of a regression with ARIMA errors, in working parameters."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
from scipy import special
from scipy.stats import qmc

from ...numerics import Array, Expansion, central_slopes, normal_log_density
from ..base import Block, Likelihood, NullFit, log_scale
from ..gaussian import CorrelatedLikelihood, gaussian_null
from .arma import ArmaRegression
from .arma_maximum import arma_maximum, highest_maximum
from .base import ENTERS, GIVEN, MISSING, SeriesLikelihood
from .process import Factor

RIDGE_GAP = 20.0
"""One AR and one MA term that gain this much llf leave no mass where they cancel."""
CLEAR_MA, CLEAR_ROWS = 0.8, 100
"""With a larger MA coefficient or fewer rows, a sub-model may have a maximum at the unit root."""
PRIOR_POWER = 0.85
"""The density of a partial autocorrelation's normal score is nearly this power of ``1 - r^2``."""
NEARLY_ONE = 0.9999999
"""A partial autocorrelation that stands for one on the boundary."""
MODE_GAP, MODE_DISTANCE, MAX_MODES = 6.0, 0.3, 6
"""A further mode counts if it is this near in log density to the highest, and this far from it."""


def arma_likelihood(regression: ArmaRegression, params: Array) -> Likelihood:
    """The likelihood around all the `params`; that of least squares if the errors are white."""
    is_white = all(len(factor.stored) == 1 for factor in regression.factors)
    spans_gaps = len(regression.process.difference) > 1 and np.isnan(regression.levels).any()
    if is_white and not spans_gaps and regression.known_scale is None:
        return regression.null
    return ArmaLikelihood(regression, params[regression.arma_places])


class ArmaLikelihood(SeriesLikelihood, CorrelatedLikelihood):
    """The mean's coefficients, each factor's working values, then the log innovation variance.

    Parameters
    ----------
    regression : ArmaRegression
    estimate : ndarray
        The user's ARMA coefficients at the maximum.
    """

    def __init__(self, regression: ArmaRegression, estimate: Array) -> None:
        self.regression, self.estimate, self.n = regression, estimate, regression.n
        self.coefficients, self.centre = regression.null.coefficients, regression.centre
        self.known_scale, self._step = regression.known_scale, 0.01 / np.sqrt(self.n)
        self._inside = 1 - 1 / (self.n + 20)  # the largest partial autocorrelation of a start
        self.shape = slice(len(self.centre), len(self.centre) + len(estimate))
        self.factors = [factor for factor in regression.factors if factor.size]
        self.pairs = [[regression.factors[i] for i in two] for two in regression.cancelling_pairs()]
        self.has_ridges = any(ar.size + ma.size > 4 for ar, ma in self.pairs)
        names = [regression.names[place] for place in regression.arma_places]
        self.blocks = [Block(names[f.place], f.to_user, f.log_prior) for f in self.factors]
        self.blocks += [log_scale("sigma2")] * (self.known_scale is None)

    def under_g_prior(self) -> Likelihood:
        """SARIMAX's trend is read as a trend in the mean."""
        own = ArmaLikelihood(self.regression.by_mean(), self.estimate)
        own.evidence_tolerance = self.evidence_tolerance
        if self.factors and self.coefficients.intercepts and self._is_conditional:
            names = self.names[len(self.coefficients.names) :][: len(self.estimate)]
            block = Block(names, self._to_user, self._log_prior_given_start)
            own.blocks = [block, *own.blocks[len(self.factors) :]]
        return own

    def fixed_shape(self, params: Array) -> Array | None:
        """Given the first values, a mean or a trend grows without bound towards a unit root."""
        if not (self._is_conditional and any(factor.is_ar for factor in self.factors)):
            return None
        first = len(self.coefficients.names)
        return self._to_working(params[first : first + len(self.estimate)], NEARLY_ONE)

    @property
    def _is_conditional(self) -> bool:
        return bool(self.regression.process.diffuse or GIVEN in self.regression.process.roles)

    def null_fit(self, flat: Array | None = None) -> NullFit:
        """Independent Gaussian errors of the differenced series."""
        gram, rss = self.regression.null.gram, self.regression.null_rss
        flat = np.eye(len(gram), self.coefficients.intercepts) if flat is None else flat
        return gaussian_null(gram, self.centre, rss, self.n, flat, self.known_scale)

    @cached_property
    def start(self) -> Array:  # type: ignore[override]
        return self.near_estimate(self._inside)

    @cached_property
    def other_starts(self) -> list[Array]:  # type: ignore[override]
        """The posterior may have several modes where AR and MA roots can cancel."""
        if not any(self._may_cancel(*pair) for pair in self.pairs):
            return []
        size, modes = len(self.estimate), np.empty((0, len(self.estimate)))
        shares = qmc.Sobol(size, seed=0).random(8 if size < 4 else 16 if size < 6 else 32)
        starts = self._to_user(special.ndtri(shares))
        points, values = self.regression.maximise(starts, np.arange(size), PRIOR_POWER)
        for point in points[np.argsort(-values)[: np.sum(values > values.max() - MODE_GAP)]]:
            working = self._to_working(point, self._inside)
            if (np.abs(modes - working).max(axis=1) > MODE_DISTANCE).all():
                modes = np.vstack([modes, working])
        return list(self._completed(modes[:MAX_MODES]))

    @cached_property
    def has_clear_maximum(self) -> bool:  # type: ignore[override]
        """One AR and one MA term that neither cancel nor come near an MA unit root."""
        is_pair = self.pairs and len(self.estimate) == 2 and self.n >= CLEAR_ROWS
        if not is_pair or self.regression.is_level_curved:
            return False
        ar, ma = self.pairs[0]
        return abs(self.estimate[ma.place.start]) < CLEAR_MA and not self._may_cancel(ar, ma)

    def maximum_with(self, held: Array) -> Array | None:
        if all(factor.is_ar for factor in self.factors) and not self.regression.is_level_curved:
            return None
        own = self.regression.without(np.flatnonzero(self.regression.free)[: len(held)][~held])
        if (best := arma_maximum(own, self.estimate)).value == -np.inf:
            return None
        point, size = ArmaLikelihood(own, best.point).near_estimate(NEARLY_ONE), len(own.centre)
        params = own.null.coefficients.to_user @ point[:size]
        return np.append(self.coefficients.from_user[:, held] @ params, point[size:])

    def cross_products(self, shapes: Array) -> tuple[Array, Array]:
        log_det, gram = self.regression.products(self._to_user(shapes))
        return log_det, np.roll(gram, -1, axis=(1, 2))

    def loglike(self, points: Array) -> Array:
        usable = np.abs(points).sum(axis=1) < 1e100
        coefficients, mix, log_scale = self._split(np.where(usable[:, None], points, self.start))
        log_det, gram = self.regression.products(coefficients, mix)
        return np.where(usable, self.regression.llf(log_det, gram[:, 0, 0], log_scale), -np.inf)

    def gradient(self, points: Array) -> tuple[Array, Array]:
        """Exact in the mean and the scale, by differences in the ARMA terms."""
        coefficients, mix, log_scale = self._split(points)
        log_det, gram = self.regression.products(coefficients)
        pulls, precision = (mix @ gram)[:, 0], np.exp(-log_scale)
        rss, moves = np.sum(pulls * mix[:, 0], axis=1), np.eye(points.shape[1])[self.shape]
        slopes = central_slopes(lambda at: self.loglike(at)[:, None], points, moves, self._step)
        parts = pulls[:, 1:] * precision[:, None], slopes[..., 0]
        gradient = np.column_stack([*parts, (rss * precision - self.n) / 2])
        return self.regression.llf(log_det, rss, log_scale), gradient[:, : points.shape[1]]

    def expand(self, point: Array) -> Expansion:
        """By differences of the `gradient`."""
        if point.ndim > 1:
            return Expansion.stack(map(self.expand, point))
        steps = np.full(len(point), self._step)
        spread = np.sqrt(self.known_scale or np.exp(point[-1]))
        steps[: self.shape.start] *= spread / self.regression.null.unit
        moves = np.vstack([0 * steps, -np.diag(steps), np.diag(steps)])
        values, slopes = self.gradient(point + moves)
        curvature = np.subtract(*np.split(slopes[1:], 2)) / (2 * steps[:, None])
        return Expansion(float(values[0]), slopes[0], (curvature + curvature.T) / 2)

    def params(self, points: Array) -> Array:
        params, first = super().params(points), len(self.coefficients.names)
        coefficients = params[:, first : first + len(self.estimate)]
        params[:, :first] = self.regression.mean_params(points[:, : self.shape.start], coefficients)
        return params

    def head(self, count: int) -> ArmaLikelihood:
        roles, key = self.regression.process.roles, self.regression.orders
        regression = self.regression.with_roles(roles[np.cumsum(roles == ENTERS) <= count])
        head = ArmaLikelihood(regression, highest_maximum(regression, key, [self.estimate]).point)
        head.start = head.near_estimate(NEARLY_ONE)
        return head

    def predictive(self, points: Array, horizon: int = 1, rows: Any = slice(None)) -> Array:
        regression, (coefficients, mix, log_scale) = self.regression, self._split(points)
        times = np.flatnonzero(regression.process.roles == ENTERS)[rows]
        errors, variances = regression.filter(coefficients, residuals := mix @ regression.columns)
        errors, variances = errors[:, 0, times], variances[:, times]
        for place, time in enumerate(times if horizon > 1 else ()):
            roles = regression.process.roles[: time + 1].copy()
            unseen = roles[max(time + 1 - horizon, 0) : time]
            unseen[unseen < MISSING] = MISSING
            ahead = regression.with_roles(roles).filter(coefficients, residuals)
            errors[:, place], variances[:, place] = ahead[0][:, 0, -1], ahead[1][:, -1]
        return normal_log_density(errors, variances * np.exp(log_scale)[:, None])

    def near_estimate(self, limit: float) -> Array:
        """The point nearest to the `estimate` whose partial autocorrelations stay below `limit`."""
        return self._completed(self._to_working(self.estimate, limit)[None])[0]

    def _may_cancel(self, ar: Factor, ma: Factor) -> bool:
        """Unless they are single terms, which lose the `RIDGE_GAP` where they cancel whole."""
        if ar.size + ma.size > 2:
            return True
        points = np.array([self.estimate, self.estimate])
        points[1, ar.place] = points[1, ma.place] = 0.0
        best, cancelled = self.regression.profile(points)[0]
        return best - cancelled <= RIDGE_GAP

    def _split(self, points: Array) -> tuple[Array, Array, Array]:
        """The ARMA coefficients, the mix of columns that gives the residuals, and the log scale."""
        mix = np.column_stack([np.ones(len(points)), self.centre - points[:, : self.shape.start]])
        log_scale = np.log(self.known_scale) if self.known_scale else points[:, -1]
        return self._to_user(points[:, self.shape]), mix[:, None], np.full(len(points), log_scale)

    def _log_prior(self, working: Array) -> Array:
        return np.sum([f.log_prior(working[:, f.place]) for f in self.factors], axis=0)

    def _log_prior_given_start(self, working: Array) -> Array:
        """Given the first values, a flat prior on the mean has no finite integral at a unit root.

        As in AutoReg, it is the recursion's intercept that is flat.
        """
        decay = self.regression.decay(self._to_user(working))
        return self._log_prior(working) + np.log(np.abs(decay))

    def _to_user(self, working: Array) -> Array:
        return np.hstack([working[:, :0], *(f.to_user(working[:, f.place]) for f in self.factors)])

    def _to_working(self, point: Array, limit: float) -> Array:
        return np.concatenate([[], *(f.to_working(point[f.place], limit) for f in self.factors)])

    def _completed(self, working: Array) -> Array:
        """Whole points with the best mean and scale for these ARMA values."""
        _, mean, log_scale = self.regression.profile(self._to_user(working))
        return np.column_stack([mean, working, log_scale])[:, : self.regression.k]
