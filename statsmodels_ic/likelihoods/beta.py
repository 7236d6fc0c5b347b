"""Beta regression."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..errors import exact_fit
from ..numerics import Array, jets
from ..numerics.jets import Value
from .base import NullModel, flat_height
from .basis import Basis, standardise
from .extras import Regression
from .links import link_power, mean_derivatives
from .problem import Problem
from .surface import Index, Rows, RowSum, climb

EXACT = 1e11
"""A precision beyond which the residuals are mere rounding."""


class ConstantPrecision(Regression):
    """One precision, whose coordinate is its log whatever the user's `link`."""

    link: Any

    def to_user(self, values: Array) -> Array:
        return super().to_user(self.link(np.exp(values)))

    def from_user(self, params: Array) -> Array:
        return np.log(self.link.inverse(super().from_user(params)))


class BetaProblem(Problem):
    """Shares with one regression for their mean and one for their precision."""

    discrete = False

    def __init__(self, model: Any) -> None:
        response, self.link = np.asarray(model.endog, dtype=float), model.link
        if np.ptp(response) == 0:
            raise exact_fit()
        self.size, self.logs = len(response), np.array([np.log(response), np.log1p(-response)])
        self.basis = basis = standardise(np.asarray(model.exog, dtype=float))
        names, first = [str(name) for name in model.exog_names], model.exog.shape[1]
        self.coefficients = basis.coefficients(names[:first])

        self.level = self.link(response.mean(keepdims=True)) * basis.has_constant
        self.coefficient_guess = self.link(0.98 * response + 0.01) @ basis.columns / self.size
        means = self.link.inverse(basis.columns @ self.coefficient_guess)
        if not ((means > 0) & (means < 1)).all():  # a link that can leave the unit interval
            self.coefficient_guess = np.eye(1, basis.rank)[0] * self.level
            means = np.full(self.size, response.mean())
        self.null_guess = _moment_precision(response, response.mean())
        self.extras = [self._precision(model, names[first:], _moment_precision(response, means))]
        indices = [Index(basis.columns, np.arange(basis.rank)), self.extras[0].index(basis.rank)]
        self.rows = Rows(self.size, partial(self._log_pdf, self.logs, self.precision), indices)
        self.surface = RowSum(self.rows)

    def null_model(self) -> NullModel | None:
        """One mean and one precision. Both are flat, as an intercept and a log scale are."""
        intercepts = int(self.basis.has_constant)
        indices = [Index(np.ones((1, intercepts)), np.arange(intercepts)), Index.scalar(intercepts)]
        density = partial(self._log_pdf, self.logs.mean(axis=1, keepdims=True), jets.exp)
        start = np.append(self.level[:intercepts], np.log(self.null_guess))
        null = climb(RowSum(Rows(self.size, density, indices)), start)
        if not null.converged:
            return None
        mean, slope, _ = mean_derivatives(self.link, indices[0].at(null.point))
        precision = np.exp(null.point[-1])
        spread = jets.trigamma(precision * mean) + jets.trigamma(precision * (1 - mean))
        weight = float(((precision * slope) ** 2 * spread)[0])
        information = self.size * weight * np.eye(self.basis.rank - intercepts)
        return NullModel(information, self.size, flat_height(null.expansion.curvature / self.size))

    def remarks(self, point: Array) -> tuple[str, ...]:
        if self.precision(self.rows.indices[1].at(point)).max() > EXACT:
            raise exact_fit()
        return ()

    def _precision(self, model: Any, names: list[str], guess: float) -> Regression:
        """Describe the precision's coefficients, and set the function that gives its value."""
        link, basis = model.link_precision, standardise(np.asarray(model.exog_precision, float))
        self.precision: Callable[[Value], Value] = jets.exp
        if basis.has_constant and basis.rank == 1 and link_power(link) != 0:
            constant = ConstantPrecision(names, basis, np.log(guess), np.zeros_like, 0.5)
            constant.link = link
            return constant
        level = np.log(guess)
        if link_power(link) != 0:  # scaled so that a unit step changes the precision about e-fold
            unit = abs(float(link.deriv(np.array([guess]))[0])) * guess
            level, self.precision = float(link(np.array([guess]))[0]) / unit, _inverse(link)
            columns, to_user, from_user, has_constant = basis
            basis = Basis(columns * unit, to_user * unit, from_user / unit, has_constant)
        precision = Regression(names, basis, level, np.zeros_like, 0.5)
        if link_power(link) != 0 or not basis.has_constant:
            precision.log_prior = None
        return precision

    def _log_pdf(self, logs: Array, precision: Callable[[Value], Value], *indices: Value) -> Value:
        total = precision(indices[1])
        first = _inverse(self.link)(indices[0]) * total
        second = total - first
        log_beta = jets.log_gamma(first) + jets.log_gamma(second) - jets.log_gamma(total)
        values = first * logs[0] + second * logs[1] - log_beta - (logs[0] + logs[1])
        inside = (jets.plain(first) > 0) & (jets.plain(second) > 0)
        return values if inside.all() else jets.where(inside, values, -np.inf)


def _inverse(link: Any) -> Callable[[Value], Value]:
    return jets.smooth(link.inverse, lambda eta, _: mean_derivatives(link, eta)[1:])


def _moment_precision(response: Array, means: Any) -> float:
    ratio = np.mean(means * (1 - means)) / np.mean((response - means) ** 2)
    return float(np.clip(ratio - 1, 0.1, EXACT))
