"""Gaussian linear models under a g-prior, where only the integral over g is numerical."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property
from operator import attrgetter
from typing import Any

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.special import multigammaln

from ..errors import DegenerateFitError
from ..likelihoods.base import unused_name
from ..likelihoods.gaussian import LeastSquares, LinearLikelihood
from ..numerics import LOG_2PI, Array, cholesky, eigen, log_determinant, solve
from ..numerics.linalg import block_diagonal
from ..priors import G, GPrior
from .mixture import OverG, equal_runs, over_g
from .null import NullTerms
from .record import Integral, Terms

STEP = 0.05
"""The spacing of the splines' knots."""


def linear_over_g(prior: GPrior, n: float, df: float, slopes: int, unexplained: Array) -> OverG:
    """Bayes factors against the null, which leaves `df` degrees of freedom.

    `unexplained` is ``1 - R^2``. Its last axis runs over the responses, for several of which the
    Bayes factor is a product over their canonical correlations.
    """
    responses = unexplained.shape[-1]

    def log_factor(g: Array) -> Array:
        return given_g_factor(g, df, slopes, unexplained[..., None]).sum(axis=-2)

    return over_g(prior, n, slopes * responses, n * responses / unexplained, log_factor)


def given_g_factor(g: Array, df: float, slopes: Array | int, unexplained: Array) -> Array:
    """The log Bayes factor at a fixed g."""
    return df / 2 * np.log((1 + g) / (1 + g * unexplained)) - slopes / 2 * np.log1p(g)


def _loss_moments(mixture: OverG) -> Array:
    """The posterior means of ``1 / (1 + g)``, the share of a slope that is lost, and its square."""
    loss = 1 / (1 + np.exp(mixture.log_g))
    return np.array([mixture.weights @ loss, mixture.weights @ loss**2])


def null_log_evidence(log_det: float, n: float, rank: int, responses: int = 1) -> float:
    """The evidence of whitened data under flat priors at their unit-information heights.

    The null model has `rank` columns, and `log_det` is that of its residual sum of squares.
    """
    df, variances = n - rank, responses * (responses + 1) / 2
    heights = responses * math.log(2) + variances * LOG_2PI + rank * (log_det + responses * LOG_2PI)
    gamma = math.lgamma(df / 2) if responses == 1 else multigammaln(df / 2, responses)
    return float(gamma - (heights + df * (log_det + responses * math.log(math.pi))) / 2)


def _fit_null(likelihood: LinearLikelihood, null: NullTerms) -> LeastSquares:
    """Least squares on the null terms alone, in the coefficients of the whole design."""
    solution, width = likelihood.solution, len(likelihood.solution.params)
    ones = solution.ones if null.constant else None
    mix = np.zeros((width, 0)) if ones is None else ones[:, None]
    if null.places:
        mix = np.hstack([mix, np.eye(width)[:, [place for place in null.places if place < width]]])
        design = likelihood.design @ mix
        design[:, : int(ones is not None)] = likelihood.constant[:, None]
        own = LinearLikelihood(
            likelihood.response, design, [], constant=likelihood.constant, n=likelihood.n
        ).solution
        return own._replace(params=mix @ own.params, inverse_gram=mix @ own.inverse_gram @ mix.T)
    rss = likelihood.tss if ones is solution.ones else likelihood.response.T @ likelihood.response
    params = mix @ likelihood.level[None][: mix.shape[1]]
    return LeastSquares(params, mix @ mix.T / likelihood.constant_norm, ones, mix.shape[1], rss)


def textbook_terms(likelihood: LinearLikelihood, prior: GPrior, null_terms: NullTerms) -> Terms:
    """Laplace's formula at the ML estimate, for standardised coefficients of several responses."""
    solution, n, count = likelihood.solution, likelihood.n, likelihood.responses
    null = _fit_null(likelihood, null_terms)
    slopes, covariance = (solution.rank - null.rank) * count, solution.rss / n
    log_det, variances = log_determinant(covariance), count * (count + 1) / 2
    widths = LOG_2PI * (solution.rank * count + variances) + count * math.log(2)
    log_volume = (widths + solution.rank * log_det - likelihood.k * math.log(n)) / 2
    log_prior = slopes * math.log(n) - widths - (solution.rank - null.rank) * log_det
    log_prior = (log_prior - null.rank * log_determinant(null.rss / n)) / 2
    if slopes:
        distance = solve(covariance, null.rss - solution.rss).trace()
        log_prior += float(prior.log_kernel(np.array([distance]), n, slopes)[0])
    names, upper = _names(likelihood)
    numbers = likelihood.llf, log_prior, log_volume
    mode = np.append(solution.params.ravel(order="F"), covariance[upper])
    return Terms(sum(numbers), *numbers, mode, names, "stored")


def _names(likelihood: LinearLikelihood) -> tuple[list[str], Any]:
    """Of all the parameters, with the places of the last ones in the errors' covariance."""
    count, coefficients = likelihood.responses, likelihood.coefficient_names
    upper = np.triu_indices(count) if count > 1 else ([0], [0])
    scales = [f"cov({i},{j})" for i, j in zip(*upper, strict=True)] if count > 1 else ["scale"]
    return [*coefficients, *(unused_name(name, coefficients) for name in scales)], upper


def integrate(likelihood: LinearLikelihood, prior: GPrior, null_terms: NullTerms) -> Integral:
    """The exact evidence, split into Laplace's terms at the best g."""
    solution, n, count = likelihood.solution, likelihood.n, likelihood.responses
    if n - solution.rank < count:
        raise DegenerateFitError("There are too few observations for an evidence. Use fewer terms.")
    null = _fit_null(likelihood, null_terms)
    slopes, df, null_log_det = solution.rank - null.rank, n - null.rank, log_determinant(null.rss)
    root = solve(cholesky(null.rss), np.eye(count))
    unexplained = np.minimum(eigen(root @ solution.rss @ root.T)[0], 1.0)
    mixture = linear_over_g(prior, n, df, slopes, unexplained)

    g = float(mixture.best)
    effect, explained = solution.params - null.params, null.rss - solution.rss
    covariance = (solution.rss + explained / (1 + g)) / (n + slopes)
    log_det = log_determinant(covariance)
    penalty = float(solve(covariance, explained).trace()) * g / (1 + g) ** 2
    variances = count * (count + 1) / 2
    log_likelihood = likelihood.log_jacobian - 0.5 * (
        n * (count * LOG_2PI + log_det) + (n + slopes) * count - penalty
    )
    # Standardised slopes have J = n I, and a log variance has information 1/2.
    variance_width = variances * LOG_2PI + count * math.log(2)
    slope_width = count * (LOG_2PI + math.log(g / n)) + log_det
    log_prior = -0.5 * (slopes * slope_width + penalty + variance_width)
    log_volume = 0.5 * slopes * (slope_width - count * math.log1p(g))
    log_volume += 0.5 * (variance_width - variances * math.log(n + slopes))
    log_prior -= null.rank / 2 * (null_log_det + count * (LOG_2PI - math.log(n)))
    log_volume += null.rank / 2 * (log_det + count * (LOG_2PI - math.log(n)))

    names, upper = _names(likelihood)
    mode = np.append((null.params + effect * g / (1 + g)).ravel(order="F"), covariance[upper])

    def moments() -> tuple[Array, Array]:
        """The variances' own variances are to first order, and their covariances are zero."""
        (loss, square), divisor = _loss_moments(mixture), df - count - 1
        divisor = divisor if divisor > 0 else np.nan
        plain = (solution.rss + loss * explained) / divisor
        shrunk = plain - (loss * solution.rss + square * explained) / divisor
        flat = effect.ravel(order="F")
        cov = np.kron(shrunk, solution.inverse_gram - null.inverse_gram)
        cov += np.kron(plain, null.inverse_gram) + (square - loss**2) * np.outer(flat, flat)
        spread = (plain**2 + np.outer(plain.diagonal(), plain.diagonal()))[upper] / df
        cov = block_diagonal(cov, np.diag(spread))
        return np.append(null.params.ravel(order="F") + (1 - loss) * flat, plain[upper]), cov

    log_evidence = null_log_evidence(null_log_det, n, null.rank, count) + float(
        mixture.log_integral
    )
    log_evidence += likelihood.log_jacobian
    terms = Terms(log_evidence, log_likelihood, log_prior, log_volume, mode, names)
    return Integral(terms, moments)


class Shrinkage:
    """Integrals over g, by quadrature. Sizes and R^2 are counted beyond the `flat` columns."""

    def __init__(self, prior: GPrior, n: float, flat: int) -> None:
        self.prior, self.n, self.flat, self.df = prior, n, flat, n - flat

    def log_factor(self, slopes: Array, unexplained: Array) -> Array:
        """The log Bayes factors against the null."""
        if isinstance(self.prior, G):  # one node, whatever the size
            g = np.exp(self.prior.grid(self.n, 1, 1)[0])
            return given_g_factor(g, self.df, slopes, unexplained)
        return self._integrated(slopes, unexplained, attrgetter("log_integral"), 1)[0]

    def moments(self, slopes: Array, unexplained: Array) -> Array:
        """``E[s]``, ``E[s^2]``, ``E[s v]`` and ``E[v]``, as rows.

        Here ``s = g / (1 + g)``, and ``v`` is the error variance over the null's sum of squares.
        """
        (loss, square), explained = self._losses(slopes, unexplained), 1 - unexplained
        moments, both = np.empty((4, len(slopes))), loss - square
        np.subtract(1, loss, out=moments[0])
        np.subtract(moments[0], both, out=moments[1])
        np.add(unexplained * moments[0], explained * both, out=moments[2])
        np.add(unexplained, explained * loss, out=moments[3])
        moments[2:] *= 1 / (self.df - 2) if self.df > 2 else np.nan
        return moments

    def tabulated(self, most_slopes: int, least_unexplained: float) -> Shrinkage:
        """The same integrals for these ranges, at a few nanoseconds a model."""
        if isinstance(self.prior, G):
            return self
        return _Tabulated(self, most_slopes, least_unexplained)

    def _losses(self, slopes: Array, unexplained: Array) -> Any:
        if isinstance(self.prior, G):
            return _loss_moments(linear_over_g(self.prior, self.n, self.df, 1, np.ones(1)))
        return self._integrated(slopes, unexplained, _loss_moments, 2)

    def _integrated(
        self, slopes: Array, unexplained: Array, read: Callable[[OverG], Array], count: int
    ) -> Array:
        """The `count` rows that are `read` from the models' integrals over g."""
        values = np.empty((count, len(slopes)))
        for size, rows in equal_runs(slopes, 128):
            own = unexplained[rows, None]
            values[:, rows] = read(linear_over_g(self.prior, self.n, self.df, size, own))
        return values


class _Tabulated(Shrinkage):
    """One cubic spline for each size, in the log of ``z = -log(1 - R^2)``."""

    def __init__(self, exact: Shrinkage, most_slopes: int, least_unexplained: float) -> None:
        super().__init__(exact.prior, exact.n, exact.flat)
        self.shift, self.low = 0.5 / self.n, math.log(0.5 / self.n)
        high = np.log(self.shift - np.log(min(least_unexplained, 0.9)))
        self.knots = np.arange(max(int((high - self.low) / STEP) + 3, 4))
        z = np.tile(np.exp(self.low + STEP * self.knots) - self.shift, most_slopes + 1)
        self.grid = np.arange(most_slopes + 1).repeat(len(self.knots)), np.exp(-z)
        self.factors = self._spline(exact.log_factor(*self.grid) - self.df / 2 * z)

    def log_factor(self, slopes: Array, unexplained: Array) -> Array:
        z = -np.log(unexplained)
        factors = _read(self.factors, *self._locate(slopes, z))
        z *= self.df / 2
        return np.add(factors, z, out=factors)

    def _losses(self, slopes: Array, unexplained: Array) -> Any:
        where = self._locate(slopes, -np.log(unexplained))
        return [_read(table, *where) for table in self._loss_tables]

    @cached_property
    def _loss_tables(self) -> list[Array]:
        return [self._spline(values) for values in super()._losses(*self.grid)]

    def _spline(self, values: Array) -> Array:
        """From values on the `grid`, coefficients of the shape (4, sizes times intervals)."""
        pieces = CubicSpline(self.knots, values.reshape(-1, len(self.knots)), axis=1).c
        return np.ascontiguousarray(pieces.swapaxes(1, 2)).reshape(4, -1)

    def _locate(self, slopes: Array, z: Array) -> tuple[Array, Array]:
        position = z + self.shift
        np.log(position, out=position)
        position -= self.low
        position *= 1 / STEP
        interval = position.astype(np.intp)
        position -= interval
        interval += slopes * (len(self.knots) - 1)
        return interval, position


def _read(table: Array, interval: Array, position: Array) -> Array:
    values = table[0].take(interval, mode="clip")
    for coefficients in table[1:]:
        values *= position
        values += coefficients.take(interval, mode="clip")
    return values
