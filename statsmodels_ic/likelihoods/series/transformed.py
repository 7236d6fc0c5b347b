"""The likelihood of a statsmodels model that maps free values to its own parameters."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from ...errors import not_at_maximum
from ...numerics import Array, finite
from ...numerics.newton import Optimum, maximise
from ...numerics.tolerances import LLF_TOLERANCE, NUMERICAL_GAIN
from ..base import Block, Coefficients, Likelihood
from .base import optimum_at

VARIANCES = ("sigma2", "var.")
"""How their names begin."""
LEAST_GAIN = LLF_TOLERANCE / 20
"""A run of steps that adds less to the log-likelihood has found level ground."""
UPWARDS = 1e-3
"""An eigenvalue of the scaled curvature that is this far below zero marks a saddle."""


@dataclass(eq=False)
class TransformedLikelihood(Likelihood):
    """Works in the optimiser's own parameters, one point at a time, with no default prior.

    Parameters
    ----------
    model : model
        A private copy.
    evaluate : callable
        The log-likelihood of all the user's parameters.
    estimate, free : ndarray
        Those parameters at the `start`, and which of them are estimated.
    log_variances : bool
        For an integral: statsmodels squares its variances, which would count each twice.
    """

    model: Any
    evaluate: Callable[[Array], float]
    estimate: Array
    free: Array
    log_variances: bool = False

    def __post_init__(self) -> None:
        names = list(compress(self.model.param_names, self.free))
        self.coefficients = Coefficients.plain([])
        self.blocks = [Block(names, self._free_params, None)] if names else []
        self.logged = self.log_variances & np.array([n.startswith(VARIANCES) for n in names], bool)
        own = self.model.untransform_params(self.estimate)
        self.own = np.nan_to_num(own, posinf=30, neginf=-30)
        self.start, variances = self.own[self.free], self.estimate[self.free][self.logged]
        self.start[self.logged] = np.log(variances + 1e-4 * variances.max(initial=0))

    def all_params(self, point: Array) -> Array:
        """The user's parameters at one point, the fixed ones included."""
        own = self.own.copy()
        own[self.free] = np.exp(point / 2, out=point.copy(), where=self.logged)
        return np.where(self.free, self.model.transform_params(own), self.estimate)

    def loglike(self, points: Array) -> Array:
        values = np.full(len(points), -np.inf)
        for draw, point in enumerate(points):
            with suppress(np.linalg.LinAlgError, RuntimeError):  # no stationary start exists there
                values[draw] = self.evaluate(self.all_params(point))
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
            level = found.converged or not found.value - first.value > LEAST_GAIN
            point, first = (self._higher_point(found), None) if level else found[:2]
            if point is None:
                return optimum_at(self.all_params(found.point), found.value)
        raise not_at_maximum()

    def _higher_point(self, found: Optimum) -> Any:
        """A higher point along one axis or the direction that curves up most, or None.

        statsmodels squares its variances, so that zero is stationary even where it is no maximum.
        And one parameter near its bound can spoil Newton's step for all.
        """
        if not found.expansion.is_finite():
            return None
        unit = np.sqrt(np.abs(found.curvature.diagonal()))
        unit[unit == 0] = np.inf  # a parameter with no effect stays where it is
        values, vectors = np.linalg.eigh(found.curvature / np.outer(unit, unit))
        pulls = found.expansion.gradient / unit
        moves = [*np.diag(pulls)[pulls**2 / 2 > LEAST_GAIN]]
        moves += [*np.outer([-1, -0.2, 0.2, 1], vectors[:, 0])] * bool(values[0] < -UPWARDS)
        trials = found.point + np.reshape(moves, (-1, len(unit))) / unit
        gains = self.loglike(trials) - found.value
        return trials[gains.argmax()] if (gains > LEAST_GAIN).any() else None

    def _free_params(self, points: Array) -> Array:
        return np.array([self.all_params(point)[self.free] for point in points])
