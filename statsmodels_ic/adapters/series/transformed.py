"""The likelihood of a statsmodels model that maps free values to its own parameters."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ...errors import not_at_maximum
from ...likelihoods.base import Block, Coefficients, Likelihood
from ...likelihoods.series.base import optimum_at
from ...numerics import Array, finite
from ...numerics.newton import Optimum, maximise
from ...numerics.tolerances import LLF_TOLERANCE, NUMERICAL_GAIN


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

    def maximum(self) -> Optimum:
        """The maximum above `start`, in the user's parameters. It may be a ridge or at infinity."""
        point, first = self.start, None
        if not len(point):
            return optimum_at(self.estimate, self.evaluate(self.estimate))
        for _ in range(30):
            first = first or self.expand(point)
            found = maximise(
                self.loglike, self.expand, point, tolerance=NUMERICAL_GAIN, max_steps=4, first=first
            )
            level = found.converged or not found.value - first.value > LLF_TOLERANCE / 20
            point, first = (self._off_saddle(found), None) if level else found[:2]
            if point is None:
                return optimum_at(self.all_params(found.point), found.value)
        raise not_at_maximum()

    def _off_saddle(self, found: Optimum) -> Any:
        """A higher point along the direction that curves up most, or None.

        statsmodels squares its variances, so that zero is stationary even where it is no maximum.
        """
        if not found.expansion.is_finite():
            return None
        unit = np.sqrt(np.abs(found.curvature.diagonal())) + 1e-150
        values, vectors = np.linalg.eigh(found.curvature / np.outer(unit, unit))
        if values[0] > -1e-3:
            return None
        trials = found.point + np.outer([-1, -0.2, 0.2, 1], vectors[:, 0] / unit)
        gains = self.loglike(trials) - found.value
        return trials[gains.argmax()] if gains.max() > LLF_TOLERANCE / 20 else None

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
