"""Gaussian linear models under a g-prior, where only the integral over g is numerical."""

from __future__ import annotations

import math

import numpy as np
from scipy.special import multigammaln

from ..errors import DegenerateFitError
from ..likelihoods.base import unused_name
from ..likelihoods.gaussian import LinearLikelihood
from ..numerics import LOG_2PI, Array, blocks
from ..priors import GPrior
from .mixture import best_log_g, sum_exp
from .record import Integral, Terms


def g_integrand(
    prior: GPrior, n: float, intercept: bool, slopes: int, unexplained: Array
) -> tuple[Array, Array]:
    """Nodes in log g, and at each the log of prior mass times Bayes factor against the null.

    `unexplained` is ``1 - R^2``, with any shape; the nodes are added as a last axis.
    """
    log_g, log_mass = prior.grid(n, slopes, n / float(np.min(unexplained)))
    return log_g, log_mass + _log_factor(log_g, n - intercept, slopes, unexplained)


def log_bayes_factor(
    prior: GPrior, n: float, intercept: bool, slopes: int, unexplained: Array
) -> Array:
    """Log Bayes factors against the null, for a vector of ``1 - R^2``."""
    parts = blocks(len(unexplained), 128)
    return np.concatenate(
        [sum_exp(g_integrand(prior, n, intercept, slopes, unexplained[p])[1])[0] for p in parts]
    )


def shrinkage_moments(
    log_g: Array, weights: Array, df: float, unexplained: Array
) -> tuple[Array, Array, Array, Array]:
    """``E[s]``, ``Var[s]``, ``E[s v]`` and ``E[v]``, for ``s = g / (1 + g)``.

    ``v`` is the error variance over the null's sum of squares, `weights` the posterior masses of
    the nodes (last axis), and `df` the observations less the intercept.
    """
    loss = 1 / (1 + np.exp(log_g))
    first, second = weights @ loss, weights @ loss**2
    divisor = df - 2 if df > 2 else np.nan
    variance = (unexplained + (1 - unexplained) * first) / divisor
    lost = (unexplained * first + (1 - unexplained) * second) / divisor
    return 1 - first, second - first**2, variance - lost, variance


def null_log_evidence(likelihood: LinearLikelihood) -> float:
    """The evidence of the null model, under flat priors at their unit-information heights."""
    n, count = likelihood.n, likelihood.responses
    df = n - likelihood.has_constant
    log_det = float(np.linalg.slogdet(likelihood.tss)[1])
    heights = -count * math.log(2) - count * (count + 1) / 2 * LOG_2PI
    if likelihood.has_constant:
        heights -= log_det + count * LOG_2PI
    integral = multigammaln(df / 2, count) - df / 2 * (log_det + count * math.log(math.pi))
    return float(heights / 2 + integral + likelihood.log_jacobian)


def integrate(likelihood: LinearLikelihood, prior: GPrior) -> Integral:
    """The exact evidence, split into Laplace's terms at the best g."""
    solution, n, count = likelihood.solution, likelihood.n, likelihood.responses
    intercept = likelihood.has_constant
    slopes, df = solution.rank - intercept, n - intercept
    if df - slopes < count:
        raise DegenerateFitError("There are too few observations for an evidence. Use fewer terms.")
    # With several responses the Bayes factor is a product over their canonical correlations.
    root = np.linalg.inv(np.linalg.cholesky(likelihood.tss))
    unexplained = np.minimum(np.linalg.eigvalsh(root @ solution.rss @ root.T), 1.0)
    log_g, log_mass = np.zeros(1), np.zeros(1)
    if slopes:
        log_g, log_mass = prior.grid(n, slopes * count, n * count / unexplained[0])
    integrand = log_mass + _log_factor(log_g, df, slopes, unexplained).sum(axis=0)
    log_factor, weights = sum_exp(integrand)

    g = math.exp(best_log_g(log_g, integrand))
    null_params = np.zeros_like(solution.params)
    if solution.ones is not None:
        null_params = np.outer(solution.ones, likelihood.level)
    effect, explained = solution.params - null_params, likelihood.tss - solution.rss
    covariance = (solution.rss + explained / (1 + g)) / (n + slopes)
    log_det = float(np.linalg.slogdet(covariance)[1])
    penalty = float(np.trace(np.linalg.solve(covariance, explained))) * g / (1 + g) ** 2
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
    if intercept:
        null_log_det = float(np.linalg.slogdet(likelihood.tss / n)[1])
        log_prior -= 0.5 * (null_log_det + count * LOG_2PI)
        log_volume += 0.5 * (log_det + count * (LOG_2PI - math.log(n)))

    upper = np.triu_indices(count) if count > 1 else ([0], [0])
    scales = [f"cov({i},{j})" for i, j in zip(*upper, strict=True)] if count > 1 else ["scale"]
    coefficients = likelihood.coefficient_names
    names = [*coefficients, *(unused_name(name, coefficients) for name in scales)]
    mode = np.append((null_params + effect * g / (1 + g)).ravel(order="F"), covariance[upper])

    def moments() -> tuple[Array, Array]:
        """The variances' own (co)variance is not worked out, and is left NaN."""
        share, spread, _, _ = shrinkage_moments(log_g, weights, df, np.zeros(()))
        parts = [shrinkage_moments(log_g, weights, df - count + 1, np.array(u)) for u in (1.0, 0.0)]
        shrunk, plain = (parts[0][i] * solution.rss + parts[1][i] * explained for i in (2, 3))
        level = np.zeros_like(solution.inverse_gram)
        if solution.ones is not None:
            level = np.outer(solution.ones, solution.ones) / likelihood.constant_norm
        flat = effect.ravel(order="F")
        cov = np.full((len(names),) * 2, np.nan)
        cov[: flat.size, : flat.size] = (
            np.kron(shrunk, solution.inverse_gram - level)
            + np.kron(plain, level)
            + spread * np.outer(flat, flat)
        )
        return np.append(null_params.ravel(order="F") + share * flat, plain[upper]), cov

    log_evidence = null_log_evidence(likelihood) + float(log_factor)
    terms = Terms(log_evidence, log_likelihood, log_prior, log_volume, mode, names)
    return Integral(terms, moments)


def _log_factor(log_g: Array, df: float, slopes: int, unexplained: Array) -> Array:
    """The log Bayes factor at each fixed g."""
    g = np.exp(log_g)
    explained = np.log((1 + g) / (1 + g * unexplained[..., None]))
    return df / 2 * explained - slopes / 2 * np.log1p(g)
