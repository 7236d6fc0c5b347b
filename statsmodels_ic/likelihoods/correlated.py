"""Gaussian regression whose error covariance depends on a few parameters."""

from __future__ import annotations

import numpy as np

from ..numerics import Array
from .base import Likelihood


class CorrelatedLikelihood(Likelihood):
    """Working parameters: coefficients, the parameters that shape the covariance, the log scale.

    Given the shape this is a linear model, so a g-prior leaves only the shape to integrate.

    Attributes
    ----------
    n : float
    centre : ndarray
        Working coefficients near the estimate.
    known_scale : float or None
        If the scale is known, it is not among the parameters.
    """

    n: float
    centre: Array
    known_scale: float | None = None
    own_information = True

    def cross_products(self, shapes: Array) -> tuple[Array, Array]:
        """``log det V`` and ``D' inv(V) D`` for each row of `shapes`; NaN where V is singular.

        V is the covariance at scale 1. D is the working design, then the residual at `centre`.
        """
        raise NotImplementedError

    @property
    def shape_slice(self) -> slice:
        """Where the shape is among the working parameters."""
        return slice(self.coefficients.size, len(self.start) - (self.known_scale is None))

    def information(self, point: Array) -> Array:
        gram = self.cross_products(np.atleast_2d(point)[:, self.shape_slice])[1][:, :-1, :-1]
        return (gram if point.ndim > 1 else gram[0]) / (self.known_scale or 1.0)
