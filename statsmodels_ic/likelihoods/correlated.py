"""Gaussian regression whose error covariance depends on a few parameters."""

from __future__ import annotations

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
    """

    n: float
    centre: Array

    def cross_products(self, shapes: Array) -> tuple[Array, Array]:
        """``log det V`` and ``D' inv(V) D`` for each row of `shapes`; NaN where V is singular.

        V is the covariance at scale 1. D is the working design, then the residual at `centre`.
        """
        raise NotImplementedError
