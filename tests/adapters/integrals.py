"""The default evidence by plain importance sampling, with nothing taken from the package."""

import numpy as np
from scipy import optimize, special, stats
from statsmodels.tools.numdiff import approx_hess


def cauchy(slopes, information, size):
    """The Zellner-Siow log prior: a normal mixed over g ~ InvGamma(1/2, N/2) is a Cauchy."""
    shape = size * np.linalg.inv(np.atleast_2d(information))
    return stats.multivariate_t(shape=shape, df=1).logpdf(slopes)


def flat(information):
    """The log height of a flat prior, from one observation's information."""
    return 0.5 * np.linalg.slogdet(np.atleast_2d(information) / (2 * np.pi))[1]


def centred_gram(columns):
    centred = columns - columns.mean(axis=0)
    return centred.T @ centred


def log_integral(loglike, log_prior, start, draws=2048):
    """`loglike` takes one point, as statsmodels' own does; `log_prior` takes one or many."""

    def loss(point):
        return -(loglike(point) + log_prior(point))

    mode = optimize.minimize(loss, start).x
    proposal = stats.multivariate_t(mode, 1.2 * np.linalg.inv(approx_hess(mode, loss)), 4, seed=1)
    points = proposal.rvs(draws).reshape(draws, -1)
    weights = np.array([loglike(point) for point in points])
    weights += log_prior(points.T) - proposal.logpdf(points)
    return special.logsumexp(np.where(np.isfinite(weights), weights, -np.inf)) - np.log(draws)


def refitted_t_integral(log_density, mean, cov, log2_draws):
    """By Sobol' points under a Student t that is refitted twice. `log_density` takes a batch."""
    for power in (log2_draws - 3, log2_draws - 2, log2_draws):
        uniforms = stats.qmc.Sobol(len(mean) + 1, seed=power).random_base2(power - 1) + 2.0**-31
        half = special.ndtri(uniforms[:, 1:]) / np.sqrt(stats.chi2.ppf(uniforms[:, :1], 4) / 4)
        standard, root = np.vstack([half, -half]), np.linalg.cholesky(cov)
        points = mean + standard @ root.T
        proposal = stats.multivariate_t(np.zeros(len(mean)), df=4).logpdf(standard)
        with np.errstate(all="ignore"):
            log_weights = log_density(points) - proposal + np.log(root.diagonal()).sum()
        weights = special.softmax(log_weights)
        mean, cov = weights @ points, np.atleast_2d(np.cov(points.T, aweights=weights))
    return special.logsumexp(log_weights) - np.log(len(points))
