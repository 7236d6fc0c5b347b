"""Gaussian linear models under a g-prior, where only the integral over g is numerical."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy.special import multigammaln

from ..errors import DegenerateFitError
from ..likelihoods.base import unused_name
from ..likelihoods.gaussian import LeastSquares, LinearLikelihood
from ..numerics import LOG_2PI, Array, cholesky, eigen, log_determinant, solve
from ..priors import GPrior
from .mixture import OverG, over_g
from .null import NullTerms
from .record import Integral, Terms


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


def shrinkage_moments(
    log_g: Array, weights: Array, df: float, unexplained: Array
) -> tuple[Array, Array, Array, Array]:
    """``E[s]``, ``Var[s]``, ``E[s v]`` and ``E[v]``, for ``s = g / (1 + g)``.

    ``v`` is the error variance over the null's sum of squares, `weights` the posterior masses of
    the nodes (last axis), and `df` the observations less the null's rank.
    """
    loss = 1 / (1 + np.exp(log_g))
    first, second = weights @ loss, weights @ loss**2
    divisor = df - 2 if df > 2 else np.nan
    variance = (unexplained + (1 - unexplained) * first) / divisor
    lost = (unexplained * first + (1 - unexplained) * second) / divisor
    return 1 - first, second - first**2, variance - lost, variance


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
    log_factor, log_g, weights = mixture = linear_over_g(prior, n, df, slopes, unexplained)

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
        """The variances' own (co)variance is not worked out, and is left NaN."""
        share, spread, _, _ = shrinkage_moments(log_g, weights, df, np.zeros(()))
        parts = [shrinkage_moments(log_g, weights, df - count + 1, np.array(u)) for u in (1.0, 0.0)]
        shrunk, plain = (parts[0][i] * solution.rss + parts[1][i] * explained for i in (2, 3))
        flat = effect.ravel(order="F")
        cov = np.full((len(names),) * 2, np.nan)
        cov[: flat.size, : flat.size] = (
            np.kron(shrunk, solution.inverse_gram - null.inverse_gram)
            + np.kron(plain, null.inverse_gram)
            + spread * np.outer(flat, flat)
        )
        return np.append(null.params.ravel(order="F") + share * flat, plain[upper]), cov

    log_evidence = null_log_evidence(null_log_det, n, null.rank, count) + float(log_factor)
    log_evidence += likelihood.log_jacobian
    terms = Terms(log_evidence, log_likelihood, log_prior, log_volume, mode, names)
    return Integral(terms, moments)
