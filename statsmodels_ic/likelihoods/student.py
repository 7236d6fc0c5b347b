"""Regression with Student t errors."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from ..numerics import LOG_2PI, Array, LogDensity, jets
from ..numerics.jets import Value
from .base import Coefficients, NullFit, flat_height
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

    names = ("df",)
    vanishes = True
    remark = "the errors are Gaussian"

    def __init__(self, least: float) -> None:
        self.least, self.has_prior, self.guess = least, least == 1, np.log([0.2])

    def log_prior(self, values: Array) -> Array:
        return LOGISTIC.log_pdf(values[:, 0])

    def to_user(self, values: Array) -> Array:
        return self.least + np.exp(-values)

    def from_user(self, params: Array) -> Array:
        return -np.log(params - self.least)


class SquaredScale(Extra):
    """The scale of the errors, as the log of its square. It is flat, as for Gaussian errors."""

    names = ("scale",)
    is_scale = True

    def __init__(self, guess: float) -> None:
        self.guess = np.array([guess])

    def log_prior(self, values: Array) -> Array:
        return np.full(len(values), flat_height(np.array([[0.5]])))

    def to_user(self, values: Array) -> Array:
        return np.exp(values / 2)

    def from_user(self, params: Array) -> Array:
        return np.log(params**2)


class StudentLikelihood(RegressionLikelihood):
    """The regression of `gaussian` with t errors. Unless it is fixed, df is above `least_df`."""

    discrete = False

    def __init__(
        self, gaussian: LinearLikelihood, fixed_df: float | None, least_df: float = 0.0
    ) -> None:
        self.gaussian, self.fixed_df, self.size = gaussian, fixed_df, gaussian.n
        # The coefficients are in units of the typical residual, so that their curvature has none.
        response, columns = gaussian.response[:, 0], gaussian.basis.columns
        sizes = np.abs(response - columns @ gaussian.start[:-1])
        self.unit = unit = float(np.median(sizes[sizes > 0]))
        plain = gaussian.coefficients
        self.coefficients = Coefficients(
            plain.names, plain.to_user * unit, plain.from_user / unit, plain.intercepts
        )
        self.coefficient_guess = gaussian.start[:-1] / unit
        scale = SquaredScale(2 * math.log(1.4 * unit))
        self.extras = [scale] if fixed_df else [Freedom(least_df), scale]
        indices = [Index.of(columns * unit), *(Index.scalar(at.start) for _, at in self.located)]
        log_pdf = partial(_log_pdf, fixed_df or least_df)
        self.objective = RowSum(Rows(log_pdf, response, indices, np.arange(len(response))))

    def information(self, point: Array) -> Array:
        """That of Gaussian errors, from which the tails take little."""
        return self.gaussian.information(point) * self.unit**2

    def to_params(self, point: Array) -> Array:
        params = super().to_params(point)
        if not self.fixed_df:
            params[-2] = min(params[-2], NATIVE_DF)
        return params

    def null_fit(self, flat: Array | None = None) -> NullFit:
        """The Gaussian null, so that the evidence lines up with that of least squares."""
        null, point = self.gaussian.null_fit(flat), self.guess
        point[: self.coefficients.size], point[-1] = null.point[:-1] / self.unit, null.point[-1]
        count = self.coefficients.intercepts if flat is None else flat.shape[1]
        height = null.log_height + count * math.log(self.unit)
        return null._replace(point=point, information=self.information(point), log_height=height)

    def slope_variance(self, null: NullFit) -> tuple[Array, LogDensity]:
        return null.information, self._log_dispersion

    def _log_dispersion(self, points: Array) -> Array:
        """A row's information about its mean is ``(df + 1) / (df + 3)`` over the squared scale."""
        df = self.fixed_df or self.extras[0].to_user(points[:, -2])
        return points[:, -1] + np.log1p(2 / (1 + df))

    def inward(self, points: Array) -> Array:
        """The coordinates of `points` where df may be any positive number."""
        moved = points.copy()
        moved[:, -2] = -np.log(self.extras[0].to_user(points[:, -2]))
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
    constant = log_rising(np.array([0.5]), log_df - math.log(2)) - (log_scale + LOG_2PI) * 0.5
    return kernel * ((df + 1) * -0.5) + constant
