"""The likelihood of a statsmodels model that maps free values to its own parameters."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ...likelihoods.base import Block, Coefficients, Likelihood
from ...numerics import Array, finite
from .base import Maximum, climb


class TransformedLikelihood(Likelihood):
    """Works in the optimiser's own parameters, one point at a time, with no default prior.

    Parameters
    ----------
    model : model
        A private copy.
    evaluate : callable
        The log-likelihood of all the user's parameters.
    estimate, free : ndarray
        Those parameters as stored, and which of them were estimated.
    """

    def __init__(
        self, model: Any, evaluate: Callable[[Array], float], estimate: Array, free: Array
    ) -> None:
        self.model, self.evaluate, self.estimate, self.free = model, evaluate, estimate, free
        names = [name for name, is_free in zip(model.param_names, free, strict=True) if is_free]
        self.coefficients = Coefficients.plain([])
        self.blocks = [Block(names, self._free_params, None)] if names else []
        self.move_start(estimate)

    def move_start(self, params: Array) -> None:
        """Start at the user's `params`."""
        self.unconstrained = np.nan_to_num(
            self.model.untransform_params(params), nan=0.0, posinf=30.0, neginf=-30.0
        )
        self.start = self.unconstrained[self.free]

    def all_params(self, point: Array) -> Array:
        """The user's parameters at one point, the fixed ones included."""
        unconstrained = self.unconstrained.copy()
        unconstrained[self.free] = point
        return np.where(self.free, self.model.transform_params(unconstrained), self.estimate)

    def loglike(self, points: Array) -> Array:
        values = np.full(len(points), -np.inf)
        for draw, point in enumerate(points):
            try:
                values[draw] = self.evaluate(self.all_params(point))
            except (np.linalg.LinAlgError, RuntimeError):  # no stationary start exists there
                continue
        return finite(values)

    def maximum(self) -> Maximum:
        """Climb from the stored estimate."""
        point, llf = climb(self.loglike, self.expand, self.start)
        return Maximum(llf, self.all_params(point), llf - self.evaluate(self.estimate))

    def _free_params(self, points: Array) -> Array:
        return np.array([self.all_params(point)[self.free] for point in points])


class LogVarianceLikelihood(TransformedLikelihood):
    """Variances on the log scale: statsmodels squares them, which would count each twice."""

    def move_start(self, params: Array) -> None:
        super().move_start(params)
        names = self.blocks[0].names if self.blocks else []
        self.variances = np.array([name.startswith(("sigma2", "var.")) for name in names], bool)
        variances = params[self.free][self.variances]
        self.start[self.variances] = np.log(variances + 1e-4 * variances.max(initial=0))

    def all_params(self, point: Array) -> Array:
        return super().all_params(np.where(self.variances, np.exp(point / 2), point))
