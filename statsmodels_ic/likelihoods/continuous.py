"""Continuous responses beyond the GLM: shares, and errors with heavy tails."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from ..errors import exact_fit
from ..numerics import LOG_2PI, Array, LogDensity, jets, weighted_gram
from ..numerics.jets import Value
from ..numerics.tolerances import EXACT_PRECISION
from .base import NullFit, flat_height, flat_log_scale
from .basis import standardise
from .count_distributions import log_rising
from .extras import Extra, Regression
from .gaussian import LinearLikelihood
from .links import LOG, LOGISTIC, Link
from .objective import Index, Rows, RowSum
from .regression import DispersedLikelihood, RegressionLikelihood, plain_regression

NATIVE_DF = 1e6
"""The most degrees of freedom at which statsmodels' own formula keeps its digits."""


class BetaLikelihood(DispersedLikelihood):
    """Shares with one regression for their mean and one for their precision.

    `names` are those of the columns of `design`, then of `precision_design`.
    """

    discrete = False

    def __init__(
        self,
        response: Array,
        design: Array,
        precision_design: Array,
        names: Sequence[str],
        link: Link,
        precision_link: Link,
    ) -> None:
        if np.ptp(response) == 0:
            raise exact_fit()
        self.size, self.link, first = len(response), link, design.shape[1]
        self.logs = np.array([np.log(response), np.log1p(-response)]).T
        self.basis = basis = standardise(design)
        self.coefficients = basis.coefficients(names[:first])

        mean = response.mean(keepdims=True)
        self.level = np.eye(1, basis.rank)[0] * link(mean) * basis.has_constant
        self.coefficient_guess = link(0.98 * response + 0.01) @ basis.columns / self.size
        means = link.inverse(basis.columns @ self.coefficient_guess)
        if not ((means > 0) & (means < 1)).all():  # a link that can leave the unit interval
            self.coefficient_guess, means = self.level, mean
        self.null_guess = _moment_precision(response, mean)
        precision, self.precision_link = _precision(
            names[first:], precision_design, precision_link, _moment_precision(response, means)
        )
        self.blocks = [precision]
        self.indices = [Index.of(basis.columns), precision.index(basis.rank)]
        self.objective = self._row_sum(self.indices, self.precision_link)

    def row_information(self, eta: Array, *dispersion: Array) -> Array:
        return self._information(eta, self.precision_link.inverse(dispersion[0]))

    def null_fit(self, flat: Array | None = None) -> NullFit | None:
        """It has one precision, which is flat too, as a log scale is."""
        rank = self.basis.rank
        flat = np.eye(rank, self.coefficients.intercepts) if flat is None else flat
        indices = [self.indices[0].along(flat), Index.scalar(flat.shape[1])]
        start = np.append(self.level @ flat, np.log(self.null_guess))
        null = plain_regression(self._row_sum(indices, LOG), start, self.size).optimum
        if not null.converged:
            return None
        weights = self._information(indices[0].at(null.point), np.exp(null.point[-1]))
        information = weighted_gram(self.basis.columns, weights * np.ones(len(self.logs)))
        point = np.append(flat @ null.point[:-1], self.guess[rank:])
        height = flat_height(null.curvature / self.size)
        return NullFit(point, information, self.size, height, flat[:, :0])

    def remarks(self, point: Array) -> tuple[str, ...]:
        if self.precision_link.inverse(self.indices[1].at(point)).max() > EXACT_PRECISION:
            raise exact_fit()
        return ()

    def _information(self, eta: Array, precision: Array) -> Array:
        mean = self.link.inverse(eta)
        spread = jets.trigamma(precision * mean) + jets.trigamma(precision * (1 - mean))
        return (precision * self.link.slope(eta, mean)) ** 2 * spread

    def _row_sum(self, indices: Sequence[Index], precision_link: Link) -> RowSum:
        log_pdf = partial(_beta_log_pdf, self.link, precision_link)
        return RowSum(Rows(log_pdf, self.logs, indices, np.arange(len(self.logs))))


def _beta_log_pdf(link: Link, precision_link: Link, logs: Array, eta: Value, zeta: Value) -> Value:
    total = precision_link.inverse(zeta)
    first = link.inverse(eta) * total
    second = total - first
    log_beta = jets.log_gamma(first) + jets.log_gamma(second) - jets.log_gamma(total)
    values = (first - 1) * logs[:, 0] + (second - 1) * logs[:, 1] - log_beta
    inside = (jets.plain(first) > 0) & (jets.plain(second) > 0)
    return values if inside.all() else jets.where(inside, values, -np.inf)


class ConstantPrecision(Regression):
    """One precision, whose coordinate is its log whatever the user's `link`."""

    link: Link

    def to_user(self, values: Array) -> Array:
        return super().to_user(self.link(np.exp(values)))

    def from_params(self, params: Array) -> Array:
        return np.log(self.link.inverse(super().from_params(params)))


def _precision(
    names: Sequence[str], design: Array, link: Link, guess: float
) -> tuple[Regression, Link]:
    """The precision's coefficients, and the link that holds in their coordinates."""
    basis, level = standardise(design), np.log(guess)
    if basis.has_constant and basis.rank == 1 and link.power != 0:
        constant = ConstantPrecision(names, basis, level, None, 0.5)
        constant.link = link
        return constant, LOG
    if link.power != 0:  # scaled so that a unit step changes the precision about e-fold
        unit = abs(float(link.source.deriv(np.array([guess]))[0])) * guess
        basis, level = basis.scaled(unit), float(link(np.array([guess]))[0]) / unit
    precision = Regression(names, basis, level, None, 0.5)
    if link.power != 0 or not basis.has_constant:
        precision.log_prior = None  # type: ignore[assignment]
    return precision, link


def _moment_precision(response: Array, means: Array) -> float:
    ratio = np.mean(means * (1 - means)) / np.mean((response - means) ** 2)
    return float(np.clip(ratio - 1, 0.1, EXACT_PRECISION))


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
        log_pdf = partial(_student_log_pdf, fixed_df or least_df)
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


def _student_log_pdf(df: Value, response: Array, eta: Value, *others: Value) -> Value:
    """`others` are minus the log of any addition to `df`, then the log squared scale."""
    df, log_scale = df + sum(jets.exp(-x) for x in others[:-1]), others[-1]
    log_df, residual = jets.log(df), response - eta
    kernel = jets.log1p(residual * residual * jets.exp(-log_scale - log_df))
    constant = log_rising(0.5, log_df - math.log(2)) - (log_scale + LOG_2PI) * 0.5
    return kernel * ((df + 1) * -0.5) + constant
