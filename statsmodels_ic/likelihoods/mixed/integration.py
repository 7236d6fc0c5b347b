"""A mixed likelihood in the logs of its variances, in which the posterior is integrated."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ...numerics import Array, Expansion
from ..base import Likelihood, NullFit
from ..gaussian import CorrelatedLikelihood
from .covariance import Covariance, from_roots, to_roots
from .responses import OverdispersedResponse

if TYPE_CHECKING:
    from .likelihood import MixedLikelihood

STEP = 1e-4
"""For differences of the change of coordinates."""
LEAST_VARIANCE = 0.02
"""Added to the ML variances, to start inside the parameter space."""


class InLogs(Likelihood):
    """Fixed effects, each `Covariance`'s values of integration, the log of any dispersion."""

    own_information = True

    def __init__(self, inner: MixedLikelihood) -> None:
        self.inner: Any = inner
        self.coefficients, self.size, self.places = inner.coefficients, inner.size, inner.root_slice
        self.separation, self.completely_separated = inner.separation, inner.completely_separated
        covariances, response = inner.covariances, getattr(inner, "response", None)
        self.start = inner.start.copy()
        roots = covariances.each(Covariance.widened, inner.roots(self.start), LEAST_VARIANCE)
        self.start[self.places] = covariances.each(Covariance.to_logs, roots)
        self.blocks = [
            *(covariance.log_block() for covariance in covariances),
            *inner.dispersion_blocks,
        ]
        self._has_alpha = isinstance(response, OverdispersedResponse)
        if isinstance(response, OverdispersedResponse):
            self.start[-1], self.blocks[-1] = (
                np.log(to_roots(self.start[-1]) ** 2),
                response.prior.block(),
            )

    def roots(self, logs: Array) -> Array:
        """The roots for these values of the covariances."""
        return self.inner.covariances.each(Covariance.from_logs, logs)

    def inward(self, points: Array) -> Array:
        """The coordinates in `inner` of `points`, shape (draws, K)."""
        moved = points.copy()
        moved[:, self.places] = from_roots(self.roots(points[:, self.places]))
        if self._has_alpha:
            moved[:, -1] = from_roots(np.exp(points[:, -1] / 2))
        return moved

    def loglike(self, points: Array) -> Array:
        return self.inner.loglike(self.inward(points))

    def gradient(self, points: Array) -> tuple[Array, Array]:
        values, gradients = self.inner.gradient(self.inward(points))
        return values, (self._jacobians(points) @ gradients[:, :, None])[:, :, 0]

    def expand(self, point: Array) -> Expansion:
        points, first = np.atleast_2d(point), self.places.start
        values, gradients, curvatures = self.inner.expand(self.inward(points))
        jacobians = self._jacobians(points)
        curvatures = jacobians @ curvatures @ jacobians.swapaxes(1, 2)
        for place, move in enumerate(STEP * np.eye(points.shape[1])[first:], first):
            bend = (self._jacobians(points + move) - self._jacobians(points - move)) / (2 * STEP)
            curvatures[:, place] -= (bend @ gradients[:, :, None])[:, :, 0]
        expansion = Expansion(values, (jacobians @ gradients[:, :, None])[:, :, 0], curvatures)
        return expansion if point.ndim > 1 else expansion.take(0)

    def information(self, point: Array) -> Array:
        return self.inner.information(self.inward(np.atleast_2d(point)).reshape(point.shape))

    def null_fit(self, flat: Array | None = None) -> NullFit:
        null, size = self.inner.null_fit(flat), self.coefficients.size
        return null._replace(point=np.append(null.point[:size], self.start[size:]))

    def params(self, points: Array) -> Array:
        return self.inner.params(self.inward(points))

    def _jacobians(self, points: Array) -> Array:
        """For each point, the change in the inner coordinates (columns) along each of these."""
        (count, size), first = points.shape, self.places.start
        moves = STEP * np.eye(size)[first:]
        up, down = (self.inward((points[:, None] + x).reshape(-1, size)) for x in (moves, -moves))
        jacobians = np.tile(np.eye(size), (count, 1, 1))
        jacobians[:, first:] = (up - down).reshape(count, -1, size) / (2 * STEP)
        return jacobians


class LinearInLogs(CorrelatedLikelihood, InLogs):
    """Its scale is the total variance: the residual one plus the effects' mean over the rows."""

    def __init__(self, inner: Any) -> None:
        super().__init__(inner)
        self.n, self.centre = inner.size, inner.centre
        self.start[-1] += _log_inflation(self.roots(self.start[None, self.places]))[0]

    def inward(self, points: Array) -> Array:
        moved = super().inward(points)
        moved[:, -1] -= _log_inflation(to_roots(moved[:, self.places]))
        return moved

    def cross_products(self, shapes: Array) -> tuple[Array, Array]:
        roots = self.roots(shapes)
        (log_det, gram), inflation = self.inner.cross_products(roots), _log_inflation(roots)
        log_det -= self.n * inflation + 2 * self.inner.independent.log_jacobian
        return log_det, gram * np.exp(inflation)[:, None, None]


def _log_inflation(roots: Array) -> Array:
    return np.log1p(np.sum(roots**2, axis=1))
