"""Posteriors under priors that the user states in the parameters' own units."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg, special

from ..errors import DegenerateFitError, ICError, UnsupportedModelError
from ..likelihoods.base import Likelihood
from ..likelihoods.gaussian import LinearLikelihood
from ..numerics import (
    LOG_2PI,
    Array,
    Expansion,
    central_slopes,
    difference_steps,
    finite,
    finite_expansion,
    invert_root,
    log_determinant,
    positive_definite,
)
from ..numerics.linalg import block_diagonal
from ..numerics.newton import maximise
from ..priors import Flat, Independent, Normal, NormalGamma, Prior
from .mixture import sum_exp
from .posterior import Mode, Posterior, blocks_log_prior, default_prior, expand_blocks_prior

NEAR = 6.0
"""A prior must have mass within this many standard errors of the estimate."""
JACOBIAN_STEP = 1e-4
"""For differences of a block's parameters in its working ones."""


def explicit_posterior(likelihood: Likelihood, prior: Prior) -> Posterior:
    """Check `prior` against the model, and join them."""
    if isinstance(prior, Flat):
        return FlatPosterior(likelihood)
    if isinstance(prior, Normal):
        return NormalPosterior(likelihood, prior)
    if isinstance(prior, NormalGamma):
        return NormalGammaPosterior(likelihood, prior)
    if not isinstance(prior, Independent):
        raise ICError(f"Unknown prior {prior!r}. Use one from statsmodels_ic.priors.")
    given, names = prior.distributions, list(likelihood.coefficients.names)
    required = names + [
        name
        for block, _ in likelihood.block_slices
        if block.log_prior is None or given.keys() & set(block.names)
        for name in block.names
    ]
    if missing := [name for name in required if name not in given]:
        raise ICError(
            f"Independent has no distribution for {missing}; it names {list(given)}, and the "
            f"model's parameters are {likelihood.names}. Give one for each that is missing."
        )
    errors = _require_mass(likelihood, given)
    if required == names and all(given[name].dist.name == "norm" for name in names):
        means, sds = [given[name].mean() for name in names], [given[name].std() for name in names]
        return NormalPosterior(likelihood, Normal(means, sd=sds))
    return IndependentPosterior(likelihood, given, errors)


class ExplicitPosterior(Posterior):
    """By default the coefficients' log prior is a quadratic, and the blocks keep their own.

    Attributes
    ----------
    mean, whitener : ndarray
        ``whitener @ (coefficients - mean)`` is standard normal.
    log_height : float
        The coefficients' log prior at `mean`.
    """

    def __init__(self, likelihood: Likelihood) -> None:
        self.likelihood, self.size = likelihood, likelihood.coefficients.size
        if self.size == len(likelihood.coefficients.names):
            self.log_units = log_determinant(likelihood.coefficients.from_user)
        self.mean, self.whitener = np.zeros(self.size), np.empty((0, self.size))
        self.log_height = -self.log_units

    def log_prior(self, points: Array) -> Array:
        others = blocks_log_prior(self.likelihood, points)
        return self.log_height - self._distance(points) / 2 + others

    def find_mode(self, start: Array) -> Mode:
        def expand(point: Array) -> Expansion:
            data, prior = self._expand_likelihood(point), self._expand_prior(point)
            if not prior.is_finite():  # at the edge of the prior's support
                return data._replace(value=data.value + prior.value)
            return data.plus(prior)

        optimum = maximise(self.log_density, expand, self.coordinates(start))
        if not optimum.expansion.is_finite():
            raise DegenerateFitError(
                "The posterior has no finite curvature near the estimate: the prior has no mass "
                "there, or the estimate is on the edge of its range. Use a wider prior."
            )
        return Mode.at(optimum, float(self.log_prior(optimum.point[None])[0]))

    def exact(self, mode: Mode) -> Any:
        if isinstance(self.likelihood, LinearLikelihood) and self.gaussian_prior:
            return self._linear_evidence(self.likelihood) + self.likelihood.log_jacobian, None
        return super().exact(mode)

    def _linear_evidence(self, likelihood: LinearLikelihood) -> float:
        """The log evidence of a Gaussian linear model's whitened data."""
        raise NotImplementedError

    def _expand_likelihood(self, point: Array) -> Expansion:
        return self.likelihood.expand(point)

    def _expand_prior(self, point: Array) -> Expansion:
        _, gradient, curvature = expand_blocks_prior(self.likelihood, point)
        precision, value = self.whitener.T @ self.whitener, self.log_prior(point[None])[0]
        gradient = np.append(precision @ (self.mean - point[: self.size]), gradient)
        return Expansion(value, gradient, block_diagonal(precision, curvature))

    def _distance(self, points: Array) -> Array:
        return np.square((points[:, : self.size] - self.mean) @ self.whitener.T).sum(axis=1)

    def _require_full_rank(self, prior: str) -> None:
        if self.size < len(self.likelihood.coefficients.names):
            raise DegenerateFitError(
                f"The design is rank-deficient, so {prior} does not say what prior its distinct "
                "columns have. Drop the redundant column, or use Normal or the default prior."
            )


class FlatPosterior(ExplicitPosterior):
    """Density 1 for each of the user's coefficients."""

    def __init__(self, likelihood: Likelihood) -> None:
        super().__init__(likelihood)
        self._require_full_rank("Flat()")
        if likelihood.separation:
            raise DegenerateFitError(
                f"The data are separated by {likelihood.separation}, so a flat prior has an "
                "infinite evidence. Use a proper prior, such as priors.G()."
            )

    def _linear_evidence(self, likelihood: LinearLikelihood) -> float:
        df, rss = likelihood.n - self.size, likelihood.solution.rss[0, 0]
        height = self.log_prior(likelihood.start[None])[0] - log_determinant(likelihood.gram) / 2
        return height + math.lgamma(df / 2) - df / 2 * math.log(math.pi * rss)


class NormalPosterior(ExplicitPosterior):
    """A normal prior on the user's coefficients, and so on the combinations that matter."""

    def __init__(self, likelihood: Likelihood, prior: Normal | NormalGamma) -> None:
        super().__init__(likelihood)
        names, from_user = likelihood.coefficients.names, likelihood.coefficients.from_user
        if misplaced := [name for name in prior.named if name in likelihood.names[len(names) :]]:
            raise ICError(
                f"{type(prior).__name__} covers only the coefficients, not {misplaced}. Leave "
                "them out, or use Independent."
            )
        mean, cov = prior.moments(list(names))
        self.root = linalg.qr((from_user @ np.linalg.cholesky(cov)).T, mode="economic")[1].T
        self.mean, self.whitener = from_user @ mean, invert_root(self.root)
        self.log_height = -np.log(abs(self.root.diagonal())).sum() - self.size / 2 * LOG_2PI

    def _linear_evidence(self, likelihood: LinearLikelihood) -> float:
        """Given the variance the integral is Gaussian, which leaves one quadrature."""
        spread, gap = self._conflict(likelihood)
        n, df, rss = likelihood.n, likelihood.n - self.size, likelihood.solution.rss[0, 0]
        step, low = 0.4 * math.sqrt(2 / n), math.log(rss / n) - 10 * math.sqrt(2 / n)
        high = math.log((rss + gap.sum()) / df) + 10 * math.sqrt(2 / df) + 50 / df
        log_variance = np.arange(low, high, step)
        total = np.exp(log_variance)[:, None] + spread
        deviance = n * LOG_2PI + df * log_variance + rss * np.exp(-log_variance)
        deviance += np.sum(np.log(total) + gap / total, axis=1)
        height = blocks_log_prior(likelihood, likelihood.start[None])[0]
        return sum_exp(-deviance / 2)[0] + math.log(step) + height

    def _conflict(self, likelihood: LinearLikelihood) -> tuple[Array, Array]:
        """Along axes of unit sampling variance: the prior's variance and squared miss."""
        design_root = np.linalg.cholesky(likelihood.gram).T
        axes, singular, _ = np.linalg.svd(design_root @ self.root)
        return singular**2, (axes.T @ design_root @ (likelihood.start[:-1] - self.mean)) ** 2


class NormalGammaPosterior(NormalPosterior):
    """The conjugate prior of a Gaussian linear model."""

    def __init__(self, likelihood: Likelihood, prior: NormalGamma) -> None:
        if not isinstance(likelihood, LinearLikelihood):
            raise UnsupportedModelError(
                "NormalGamma is a prior for Gaussian linear models only. Use Normal instead."
            )
        super().__init__(likelihood, prior)
        self.shape, self.rate = prior.shape, prior.rate
        self.log_constant = self.shape * math.log(self.rate) - math.lgamma(self.shape)

    def log_prior(self, points: Array) -> Array:
        rate, shape = self.rate + self._distance(points) / 2, self.shape + self.size / 2
        log_kernel = -shape * points[:, -1] - rate * np.exp(-points[:, -1])
        return self.log_height + self.log_constant + log_kernel

    def _expand_prior(self, point: Array) -> Expansion:
        (value, pull, precision), unit = super()._expand_prior(point), np.exp(-point[-1])
        gradient, curvature = unit * pull, unit * precision
        curvature[-1] = curvature[:, -1] = gradient
        curvature[-1, -1] = unit * (self.rate + self._distance(point[None])[0] / 2)
        gradient[-1] = curvature[-1, -1] - self.shape - self.size / 2
        return Expansion(value, gradient, curvature)

    def _linear_evidence(self, likelihood: LinearLikelihood) -> float:
        (spread, gap), shape = self._conflict(likelihood), self.shape + likelihood.n / 2
        rate = self.rate + (likelihood.solution.rss[0, 0] + np.sum(gap / (1 + spread))) / 2
        gaussian = -(likelihood.n * LOG_2PI + np.log1p(spread).sum()) / 2
        return gaussian + self.log_constant + math.lgamma(shape) - shape * math.log(rate)


class IndependentPosterior(ExplicitPosterior):
    """The coordinates are the user's coefficients, mapped from their supports onto the line.

    Blocks of parameters that the prior does not name keep their default.
    """

    gaussian_prior = False

    def __init__(self, likelihood: Likelihood, given: dict[str, Any], errors: Array) -> None:
        super().__init__(likelihood)
        self._require_full_rank("Independent")
        supports = [given[name].support() for name in likelihood.coefficients.names]
        self.low, self.high = np.reshape(supports, (-1, 2)).T
        self.above, self.below = np.isfinite(self.low), np.isfinite(self.high)
        self.given, self.log_units = given, 0.0
        self.has_long_tails = bool((self.above | self.below).any())
        self.margin = np.minimum(errors / 2, (self.high - self.low) / 4)

    def working(self, points: Array) -> Array:
        return self._with_values(points, self._bounded(points)[0])

    def coordinates(self, working: Array) -> Array:
        """Of a point that is moved well inside the support."""
        estimate = self.likelihood.coefficients.to_user @ working[: self.size]
        inside = np.clip(estimate, self.low + self.margin, self.high - self.margin)
        free = np.where(self.above, np.log(inside - self.low), 0.0)
        free -= np.where(self.below, np.log(self.high - inside), 0.0)
        return np.append(np.where(self.above | self.below, free, inside), working[self.size :])

    def log_prior(self, points: Array) -> Array:
        likelihood, (values, slopes, _) = self.likelihood, self._bounded(points)
        named = dict(zip(likelihood.coefficients.names, values.T, strict=True))
        total, working = np.log(slopes).sum(axis=1), self._with_values(points, values)
        for block, where in likelihood.block_slices:
            if block.names[0] not in self.given:
                total += default_prior(block)(points[:, where])
                continue
            named.update(zip(block.names, likelihood.params(working)[:, where].T, strict=True))
            axes = np.eye(points.shape[1])[where]
            jacobians = central_slopes(likelihood.params, working, axes, JACOBIAN_STEP)
            total += np.linalg.slogdet(jacobians[..., where])[1]
        return finite(total + sum(self.given[name].logpdf(named[name]) for name in named))

    def _with_values(self, points: Array, values: Array) -> Array:
        """The working points, given the user's coefficients there."""
        coefficients = values @ self.likelihood.coefficients.from_user.T
        return np.hstack([coefficients, points[..., self.size :]])

    def _bounded(self, points: Array) -> tuple[Array, Array, Array]:
        """The user's coefficients, with their first and second derivatives."""
        free, width = points[..., : self.size], self.high - self.low
        share, up, down = special.expit(free), np.exp(free), np.exp(-free)
        slope = width * share * (1 - share)
        cases = [self.above & self.below, self.above, self.below]
        return (
            np.select(cases, [self.low + width * share, self.low + up, self.high - down], free),
            np.select(cases, [slope, up, down], 1.0),
            np.select(cases, [slope * (1 - 2 * share), up, -down], 0.0),
        )

    def _expand_likelihood(self, point: Array) -> Expansion:
        (user, slope, bend), from_user = (
            self._bounded(point),
            self.likelihood.coefficients.from_user,
        )
        value, gradient, curvature = self.likelihood.expand(self._with_values(point, user))
        jacobian, own = np.eye(len(point)), slice(self.size)
        jacobian[own, own] = from_user * slope
        curvature = jacobian.T @ curvature @ jacobian
        curvature[own, own] -= np.diag(gradient[own] @ from_user * bend)
        return Expansion(value, gradient @ jacobian, curvature)

    def _expand_prior(self, point: Array) -> Expansion:
        return finite_expansion(self.log_prior, point, self._steps)

    @cached_property
    def _steps(self) -> Array:
        return difference_steps(self.log_density, self.coordinates(self.likelihood.start))


def _require_mass(likelihood: Likelihood, given: dict[str, Any]) -> Array:
    """Refuse a distribution that is far from its coefficient; else give the standard errors."""
    main, start = likelihood.coefficients, likelihood.start
    cov = np.linalg.inv(positive_definite(likelihood.expand(start).curvature))
    errors = np.sqrt(np.diag(main.to_user @ cov[: main.size, : main.size] @ main.to_user.T))
    if likelihood.separation or main.size < len(main.names):
        return errors
    for name, centre, error in zip(
        main.names, main.to_user @ start[: main.size], errors, strict=True
    ):
        ends = centre + NEAR * error * np.array([-1.0, 1.0])
        if np.ptp(given[name].cdf(ends)) == 0 and np.ptp(given[name].sf(ends)) == 0:
            raise ICError(
                f"The prior for {name!r} has no mass near its estimate, {centre:.4g} (standard "
                f"error {error:.2g}). Check its units, or widen it."
            )
    return errors
