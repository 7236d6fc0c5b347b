"""Beta regression."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from ..errors import exact_fit
from ..numerics import Array, jets, weighted_gram
from ..numerics.jets import Value
from ..numerics.tolerances import EXACT_PRECISION
from .base import NullFit, flat_height
from .basis import standardise
from .extras import Regression
from .links import LOG, Link
from .objective import Index, Rows, RowSum
from .regression import DispersedLikelihood, plain_regression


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
        log_pdf = partial(_log_pdf, self.link, precision_link)
        return RowSum(Rows(log_pdf, self.logs, indices, np.arange(len(self.logs))))


def _log_pdf(link: Link, precision_link: Link, logs: Array, eta: Value, zeta: Value) -> Value:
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
