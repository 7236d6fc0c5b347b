"""Regression with Student t errors."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from ..numerics import LOG_2PI, Array, LogDensity, jets
from ..numerics.jets import Value
from .base import NullFit, flat_log_scale
from .count_distributions import log_rising
from .extras import Extra
from .gaussian import LinearLikelihood
from .links import LOGISTIC
from .objective import Index, Rows, RowSum
from .regression import RegressionLikelihood

NATIVE_DF = 1e6
"""The most degrees of freedom at which statsmodels' own formula keeps its digits."""


class Freedom(Extra):
    """The degrees of freedom, as ``-log(df - least)``, which vanishes at the Gaussian.

    The prior needs a `least` of 1. It makes ``1 / df`` uniform, from the Gaussian to the Cauchy.
    """

    vanishes = True
    remark = "the errors are Gaussian"

    def __init__(self, least: float) -> None:
        super().__init__(["df"], [math.log(0.2)])
        self.least, self.log_prior = least, self._uniform if least == 1 else None

    def to_user(self, values: Array) -> Array:
        return self.least + np.exp(-values)

    def from_params(self, params: Array) -> Array:
        return -np.log(params - self.least)

    def to_params(self, point: Array) -> Array:
        return np.minimum(self.to_user(point), NATIVE_DF)

    @staticmethod
    def _uniform(values: Array) -> Array:
        return LOGISTIC.log_pdf(values[:, 0])


class SquaredScale(Extra):
    """The scale of the errors, as the log of its square. It is flat, as for Gaussian errors."""

    is_scale, log_prior = True, staticmethod(flat_log_scale)

    def to_user(self, values: Array) -> Array:
        return np.exp(values / 2)

    def from_params(self, params: Array) -> Array:
        return np.log(params**2)


class StudentLikelihood(RegressionLikelihood):
    """The regression of `gaussian` with t errors. Unless it is fixed, df is above `least_df`."""

    discrete = False

    def __init__(
        self, gaussian: LinearLikelihood, fixed_df: float | None, least_df: float = 0.0
    ) -> None:
        self.gaussian, self.fixed_df, self.size = gaussian, fixed_df, gaussian.n
        # The coefficients are in units of the typical residual, so that their curvature has none.
        response, estimate = gaussian.response[:, 0], gaussian.start[:-1]
        sizes = np.abs(response - gaussian.basis.columns @ estimate)
        self.unit = unit = float(np.median(sizes[sizes > 0]))
        basis = gaussian.basis.scaled(unit)
        self.coefficients = basis.coefficients(gaussian.coefficient_names)
        self.coefficient_guess = estimate / unit
        scale = SquaredScale(["scale"], [2 * math.log(1.4 * unit)])
        self.blocks = [scale] if fixed_df else [Freedom(least_df), scale]
        others = (Index.scalar(where.start) for _, where in self.block_slices)
        log_pdf = partial(_log_pdf, fixed_df or least_df)
        indices, places = [Index.of(basis.columns), *others], np.arange(len(response))
        self.objective = RowSum(Rows(log_pdf, response, indices, places))

    def information(self, point: Array) -> Array:
        """That of Gaussian errors, from which the tails take little."""
        return self.gaussian.information(point) * self.unit**2

    def null_fit(self, flat: Array | None = None) -> NullFit:
        """The Gaussian null, so that the evidence lines up with that of least squares."""
        null, point = self.gaussian.null_fit(flat), self.guess.copy()
        point[: self.coefficients.size], point[-1] = null.point[:-1] / self.unit, null.point[-1]
        count = self.coefficients.intercepts if flat is None else flat.shape[1]
        height = null.log_height + count * math.log(self.unit)
        return null._replace(point=point, information=self.information(point), log_height=height)

    def slope_variance(self, null: NullFit) -> tuple[Array, LogDensity]:
        return null.information, self._log_dispersion

    def _log_dispersion(self, points: Array) -> Array:
        """A row's information about its mean is ``(df + 1) / (df + 3)`` over the squared scale."""
        df = self.fixed_df or self.blocks[0].to_user(points[:, -2])
        return points[:, -1] + np.log1p(2 / (1 + df))

    def inward(self, points: Array) -> Array:
        moved = points.copy()
        if not self.fixed_df:
            moved[:, -2] = -np.log(self.blocks[0].to_user(points[:, -2]))
        return moved

    def for_integration(self) -> StudentLikelihood:
        if self.fixed_df:
            return self
        bounded, start = StudentLikelihood(self.gaussian, None, 1.0), self.optimum.point.copy()
        start[-2] = -np.log(np.clip(np.exp(-start[-2]) - 1, 0.1, 20))
        bounded.stored_point = bounded.start = start
        bounded.separation = bounded.stored = None
        return bounded


def _log_pdf(df: Value, response: Array, eta: Value, *others: Value) -> Value:
    """`others` are minus the log of any addition to `df`, then the log squared scale."""
    df, log_scale = df + sum(jets.exp(-x) for x in others[:-1]), others[-1]
    log_df, residual = jets.log(df), response - eta
    kernel = jets.log1p(residual * residual * jets.exp(-log_scale - log_df))
    constant = log_rising(0.5, log_df - math.log(2)) - (log_scale + LOG_2PI) * 0.5
    return kernel * ((df + 1) * -0.5) + constant
