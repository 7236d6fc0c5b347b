"""The likelihood of a regression with ARIMA errors, in working parameters."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from ...numerics import Array, Expansion, finite_expansion
from ...numerics.multistart import scout
from ..base import Block, Likelihood, NullModel, log_scale
from ..gaussian import LinearLikelihood
from .arma import ArmaRegression
from .arma_maximum import cancelling_pairs, rivals


def arma_likelihood(regression: ArmaRegression, params: Array) -> Likelihood:
    """The likelihood around the free `params`; that of least squares if the errors are white."""
    process, first = regression.process, regression.mean.free.sum()
    correlated = any(len(factor.fixed) > 1 for factor in regression.factors)
    if correlated or regression.known_scale or (process.order and len(process.missing)):
        return ArmaLikelihood(regression, params[first : first + len(regression.estimate)])
    columns = regression.columns[:, process.rows - process.order]
    response = columns[0] + regression.centre @ columns[1:]
    design = columns[1:].T @ regression.coefficients.from_user
    return LinearLikelihood(response, design, regression.coefficients.names)


class ArmaLikelihood(Likelihood):
    """The mean's coefficients, each factor's working values, then the log innovation variance.

    Parameters
    ----------
    regression : ArmaRegression
    estimate : ndarray
        The user's ARMA coefficients at the maximum.
    """

    by_mean = False

    def __init__(self, regression: ArmaRegression, estimate: Array) -> None:
        self.regression, self.estimate = regression, estimate
        self.coefficients = regression.coefficients
        self.shape = slice(self.coefficients.size, self.coefficients.size + len(estimate))
        self.located = regression.located
        self.has_ridges = any(
            ar.size + ma.size > 4 for (ar, _), (ma, _) in cancelling_pairs(regression)
        )
        scale = [log_scale("sigma2")] if regression.known_scale is None else []
        self.blocks = [*self._arma_blocks(), *scale]

    def under_g_prior(self) -> Likelihood:
        return SteadyMeanLikelihood(self.regression, self.estimate)

    def null_model(self) -> NullModel:
        return self.regression.null_model()

    @cached_property
    def start(self) -> Array:  # type: ignore[override]
        return self._completed(self._to_working(self.estimate)[None])[0]

    @cached_property
    def other_starts(self) -> list[Array]:  # type: ignore[override]
        """Along the ridge of one shared root, or from a search if there may be several."""
        regression, size = self.regression, len(self.estimate)

        def density(working: Array) -> Array:
            priors = (factor.log_prior(working[:, place]) for factor, place in self.located)
            return sum(priors, regression.profile(self._to_user(working))[0])

        if any(ar.size + ma.size > 2 for (ar, _), (ma, _) in cancelling_pairs(regression)):
            starts = 8 if size < 4 else 16 if size < 6 else 32
            others = list(scout(density, size, starts, regression.n))
        else:
            others = [self._to_working(rival) for rival in rivals(regression, self.estimate)]
        return list(self._completed(np.array(others))) if others else []

    def loglike(self, points: Array) -> Array:
        regression = self.regression
        usable = np.abs(points).sum(axis=1) < 1e100
        points = np.where(usable[:, None], points, self.start)
        polynomials = regression.polynomials(self._to_user(points[:, self.shape]))
        mix = self._mix(points[:, : self.shape.start]) * self._stretch(*polynomials[:2])
        log_det, gram = regression.products(polynomials, mix[:, None], self.by_mean)
        return np.where(
            usable, regression.llf(log_det, gram[:, 0, 0], self._scales(points)), -np.inf
        )

    def expand(self, point: Array) -> Expansion:
        """Exact in the mean and the scale, by differences in the ARMA terms."""
        regression, shape = self.regression, self.shape
        size, count = shape.start + 1, shape.stop - shape.start
        mix, scales = self._mix(point[None, : shape.start])[0], self._scales(point[None])
        precision = 1 / regression.known_scale if regression.known_scale else np.exp(-point[-1])
        grams = []

        def density(working: Array) -> Array:
            polynomials = regression.polynomials(self._to_user(working))
            axes = np.eye(size) * self._stretch(*polynomials[:2])[:, None]
            log_det, gram = regression.products(polynomials, axes, self.by_mean)
            grams.append(gram * precision)
            return regression.llf(log_det, gram @ mix @ mix, scales)

        step = 0.01 / np.sqrt(regression.n)
        inner = finite_expansion(density, point[shape], np.full(count, step))
        pulls = grams[0] @ mix
        scores = np.column_stack([pulls[:, 1:], (pulls @ mix - regression.n) / 2])
        up, down = scores[1:].reshape(2, -1, size)[:, :count]
        linear = np.append(np.arange(shape.start), shape.stop)
        gradient, curvature = np.empty(shape.stop + 1), np.empty((shape.stop + 1,) * 2)
        gradient[linear], gradient[shape] = scores[0], inner.gradient
        curvature[shape, shape] = inner.curvature
        curvature[: shape.start, : shape.start] = grams[0][0, 1:, 1:]
        curvature[-1, linear] = curvature[linear, -1] = np.append(pulls[0, 1:], pulls[0] @ mix / 2)
        curvature[shape, linear] = (down - up) / (2 * step)
        curvature[linear, shape] = curvature[shape, linear].T
        kept = slice(len(point))  # a known scale has no place
        return Expansion(inner.value, gradient[kept], curvature[kept, kept])

    def _arma_blocks(self) -> list[Block]:
        return [factor.block() for factor, _ in self.located if factor.size]

    def _stretch(self, ar: Array, ma: Array) -> Array:
        """What each of the regression's columns is multiplied by."""
        return np.ones((len(ar), self.shape.start + 1))

    def _mix(self, working: Array) -> Array:
        """The combination of the regression's columns that gives the residuals."""
        return np.column_stack([np.ones(len(working)), self.regression.centre - working])

    def _scales(self, points: Array) -> Array | None:
        return points[:, -1] if self.regression.known_scale is None else None

    def _to_user(self, working: Array) -> Array:
        parts = [factor.to_user(working[:, place]) for factor, place in self.located]
        return np.hstack([working[:, :0], *parts])

    def _to_working(self, estimate: Array) -> Array:
        limit = 1 - 1 / (self.regression.n + 20)
        parts = [factor.to_working(estimate[place], limit) for factor, place in self.located]
        return np.concatenate([estimate[:0], *parts])

    def _completed(self, working: Array) -> Array:
        """Whole points with the best mean and scale for these ARMA values."""
        regression, coefficients = self.regression, self._to_user(working)
        _, mean, scale = regression.profile(coefficients, self.by_mean)
        stretch = self._stretch(*regression.polynomials(coefficients)[:2])[:, 1:]
        mean = regression.centre + (mean - regression.centre) / stretch
        return np.column_stack([mean, working, np.log(scale)])[:, : regression.k]


class SteadyMeanLikelihood(ArmaLikelihood):
    """The form for g-priors, in which SARIMAX's trend is a trend in the mean.

    Near a unit root the data hardly fix the mean. The working intercept is therefore measured
    in rough units of its own standard error, which takes the funnel out of the posterior.
    """

    by_mean = True

    def under_g_prior(self) -> Likelihood:
        return self

    def params(self, points: Array) -> Array:
        regression, params = self.regression, super().params(points)
        ar, ma, _ = regression.polynomials(self._to_user(points[:, self.shape]))
        change = (self._mix(points[:, : self.shape.start]) * self._stretch(ar, ma))[:, 1:]
        mean = regression.mean_params(regression.centre - change, ar, True)
        params[:, : mean.shape[1]] = mean
        return params

    def _arma_blocks(self) -> list[Block]:
        names = [name for factor, _ in self.located for name in factor.names]
        return [Block(names, self._to_user, self._log_prior)] if names else []

    def _log_prior(self, working: Array) -> Array:
        total = sum(factor.log_prior(working[:, place]) for factor, place in self.located)
        if not self.coefficients.intercepts:
            return np.asarray(total)
        ar, ma, _ = self.regression.polynomials(self._to_user(working))
        jacobian = self._stretch(ar, ma)[:, 1]
        if self.regression.process.conditional:
            # Given the first values, a flat prior on the mean has no finite integral at a unit
            # root. As in AutoReg, it is the recursion's intercept that is flat.
            jacobian = jacobian * np.abs(ar.sum(axis=1))
        return total + np.log(jacobian)

    def _stretch(self, ar: Array, ma: Array) -> Array:
        stretch, regression = super()._stretch(ar, ma), self.regression
        if self.coefficients.intercepts and len(self.estimate):
            decay = np.maximum(np.abs(ar.sum(axis=1)), 1e-14)
            edge = 2 * decay / regression.n
            information = decay**2 + (0 if regression.process.conditional else edge)
            stretch[:, 1] = np.sqrt((ma.sum(axis=1) ** 2 + edge) / information)
        return stretch
