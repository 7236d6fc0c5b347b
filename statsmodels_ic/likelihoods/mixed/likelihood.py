"""The likelihood of a linear mixed model, and its maximum."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from ...errors import exact_fit, not_at_maximum
from ...numerics import LOG_2PI, Array, Expansion, finite, finite_expansion, maximise_numerically
from ..base import Block, NullFit, log_scale
from ..correlated import CorrelatedLikelihood
from ..gaussian import LinearLikelihood, gaussian_llf
from .covariance import Covariance
from .groups import Groups

ROOT_UNIT = 0.1
"""The search is linear in Cholesky factors below this size, and logarithmic above it."""
UNBOUNDED = 1e12
"""A variance ratio above this means that the residual variance is rounding error."""


class MixedLikelihood(CorrelatedLikelihood):
    """Working parameters: fixed effects, each `Covariance`, and the log of the total variance.

    The total is the residual variance plus the random effects' mean variance over the rows.

    Parameters
    ----------
    independent : LinearLikelihood
        The same fixed effects with no random ones.
    groups : Groups
        Its data are the basis of `independent`, then its residuals.
    covariances : sequence of Covariance
    stored : ndarray
        The fit's own ratios.
    """

    def __init__(
        self,
        independent: LinearLikelihood,
        groups: Groups,
        covariances: Sequence[Covariance],
        stored: Array,
    ) -> None:
        self.independent, self.groups, self.covariances = independent, groups, covariances
        self.coefficients, self.n = independent.coefficients, independent.n
        self.centre, self.stored_ratios = independent.start[:-1], stored
        self._diagonal = np.concatenate([covariance.diagonal for covariance in covariances])
        edges = np.cumsum([0, *(covariance.count for covariance in covariances)])
        self._places = list(map(slice, edges[:-1], edges[1:]))

    @cached_property
    def blocks(self) -> Sequence[Block]:  # type: ignore[override]
        return [*(covariance.block() for covariance in self.covariances), log_scale()]

    @cached_property
    def maximum(self) -> tuple[Array, float]:
        """The ML ratios and the llf there."""
        return self.summit(reml=False)

    def summit(self, reml: bool) -> tuple[Array, float]:
        """Climb `profile` from the stored ratios, and from any better guess."""

        def density(points: Array) -> Array:
            return self.profile(self._from_roots(points), reml)

        roots = [self.each(Covariance.root, self.stored_ratios, 1e-9)]
        roots += [np.exp(level) * self._diagonal for level in np.arange(-3.0, 8.0, 0.5)]
        starts = np.arcsinh(np.array(roots) / ROOT_UNIT)
        with np.errstate(all="ignore"):  # a step too far has no likelihood, and is taken back
            places = {0, int(density(starts).argmax())}
            peaks = [maximise_numerically(density, starts[place], 1e-3, 1e-8) for place in places]
        best = max(peaks, key=lambda peak: peak.value)
        point, peak, converged = best.point, best.expansion, best.converged
        ratios = self._from_roots(point[None])[0]
        if not ratios.max() < UNBOUNDED:
            raise exact_fit()
        if not converged:
            raise not_at_maximum()
        return ratios, peak.value

    @cached_property
    def start(self) -> Array:  # type: ignore[override]
        working = self.each(Covariance.working, self.maximum[0], 0.02)
        ratios = self.each(Covariance.ratios, working[None])
        estimate, _, scale = self._least_squares(ratios[0])
        return np.concatenate([estimate, working, np.log(scale) + self._log_inflation(ratios)])

    def ml_estimate(self) -> tuple[Array, Array, float]:
        """The user's fixed effects at `maximum`, their covariance, and the residual variance."""
        estimate, inverse, scale = self._least_squares(self.maximum[0])
        to_user = self.coefficients.to_user
        return to_user @ estimate, scale * to_user @ inverse @ to_user.T, scale

    def scale(self, ratios: Array, reml: bool) -> float:
        """The best residual variance at `ratios`."""
        return self._least_squares(ratios)[2] * self.n / (self.n - reml * len(self.centre))

    def each(self, method: Callable[..., Array], values: Array, *arguments: float) -> Array:
        """Apply a `method` of each covariance to its share of the last axis of `values`."""
        pairs = zip(self.covariances, self._places, strict=True)
        parts = [method(covariance, values[..., place], *arguments) for covariance, place in pairs]
        return np.concatenate(parts, axis=-1)

    def user_ratios(self, ratios: Array) -> list[Array]:
        """Each covariance as a matrix in the user's units, just inside any boundary."""
        pairs = zip(self.covariances, self._places, strict=True)
        return [covariance.in_user_units(ratios[place]) for covariance, place in pairs]

    def profile(self, ratios: Array, reml: bool = False) -> Array:
        """The llf at each row of `ratios`, with the fixed effects and the scale at their best."""
        log_det, gram = self._products(ratios)
        fixed = np.linalg.slogdet(gram[:, :-1, :-1])[1]
        log_rss, df = np.linalg.slogdet(gram)[1] - fixed, self.n - reml * len(self.centre)
        return finite(gaussian_llf(log_rss, df) - (log_det + reml * fixed) / 2)

    def llf_gap(self, fe_params: Array) -> float:
        """How far the llf at the user's `fe_params` and the stored ratios is below `maximum`."""
        residual = self._residual((self.coefficients.from_user @ fe_params)[None])
        log_det, rss = self.groups.products(self.stored_ratios[None], residual[:, :, None])
        return self.maximum[1] - float(gaussian_llf(np.log(rss[0, 0, 0]), self.n) - log_det[0] / 2)

    def loglike(self, points: Array) -> Array:
        ratios, log_variance = self._variances(points)
        log_det, rss = self.groups.products(ratios, self._residual(points)[:, :, None])
        return self._value(log_det, rss[:, 0, 0], log_variance)

    def expand(self, point: Array) -> Expansion:
        """Exact in the fixed effects, and by differences in the few variance parameters."""
        if point.ndim > 1:
            return super().expand(point)
        size, step, residual = self.coefficients.size, 1e-3, self._residual(point[None])[0]
        moved = {}

        def density(variances: Array) -> Array:
            ratios, log_variance = self._variances(variances)
            log_det, gram = self._products(ratios)
            moved["gram"] = gram * np.exp(-log_variance)[:, None, None]
            return self._value(log_det, gram @ residual @ residual, log_variance)

        count = len(point) - size
        value, gradient, curvature = finite_expansion(density, point[size:], np.full(count, step))
        scores = moved["gram"][:, :-1] @ residual
        up, down = (half[:count] for half in np.split(scores[1:], 2))
        cross = (down - up) / (2 * step)
        curvature = np.block([[moved["gram"][0, :-1, :-1], cross.T], [cross, curvature]])
        return Expansion(value, np.concatenate([scores[0], gradient]), curvature)

    def cross_products(self, shapes: Array) -> tuple[Array, Array]:
        ratios = self.each(Covariance.ratios, shapes)
        (log_det, gram), inflation = self._products(ratios), self._log_inflation(ratios)
        return log_det - self.n * inflation, gram * np.exp(inflation)[:, None, None]

    def null_fit(self, flat: Array | None = None) -> NullFit:
        return self.independent.null_fit(flat)

    def params(self, points: Array) -> Array:
        params = super().params(points)
        params[:, -1] = np.exp(self._variances(points)[1])  # statsmodels' scale is the residual one
        return params

    def _least_squares(self, ratios: Array) -> tuple[Array, Array, float]:
        """The working fixed effects, the inverse of their information at scale 1, and the scale."""
        gram = self._products(ratios[None])[1][0]
        inverse = np.linalg.inv(gram[:-1, :-1])
        step = inverse @ gram[:-1, -1]
        return self.centre + step, inverse, float(gram[-1, -1] - step @ gram[:-1, -1]) / self.n

    def _variances(self, points: Array) -> tuple[Array, Array]:
        """The ratios and the log residual variance, from the last columns of `points`."""
        ratios = self.each(Covariance.ratios, points[:, -1 - len(self._diagonal) : -1])
        return ratios, points[:, -1] - self._log_inflation(ratios)

    def _log_inflation(self, ratios: Array) -> Array:
        return np.log1p(ratios[:, self._diagonal].sum(axis=1))

    def _residual(self, points: Array) -> Array:
        """The combination of the data's columns that is the residual at each point."""
        gap = self.centre - points[:, : self.coefficients.size]
        return np.column_stack([gap, np.ones(len(points))])

    def _value(self, log_det: Array, rss: Array, log_variance: Array) -> Array:
        deviance = self.n * (LOG_2PI + log_variance) + log_det + rss * np.exp(-log_variance)
        return finite(-deviance / 2)

    def _products(self, ratios: Array) -> tuple[Array, Array]:
        identity = np.eye(self.coefficients.size + 1)
        return self.groups.products(ratios, np.tile(identity, (len(ratios), 1, 1)))

    def _from_roots(self, points: Array) -> Array:
        """Ratios from stretched Cholesky factors, in which a zero variance is an ordinary point."""
        return self.each(Covariance.squared, ROOT_UNIT * np.sinh(points))
