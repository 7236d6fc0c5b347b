"""The posterior under one scipy distribution for each parameter."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from ..errors import ICError
from ..likelihoods.base import Coefficients, Likelihood
from ..numerics import Array, Expansion, finite, positive_definite
from ..priors import Independent, Normal
from .explicit_posterior import ExplicitPosterior, NormalPosterior
from .posterior import Posterior, default_prior

NEAR = 6.0
"""A prior must have mass within this many standard errors of the estimate."""


def independent_posterior(likelihood: Likelihood, prior: Independent) -> Posterior:
    """Check `prior` against the model, and join them."""
    given, names = prior.distributions, list(likelihood.coefficients.names)
    required = names + [
        name
        for block, _ in likelihood.block_slices
        if block.log_prior is None or given.keys() & set(block.names)
        for name in block.names
    ]
    missing = [name for name in required if name not in given]
    if missing:
        raise ICError(
            f"Independent has no distribution for {missing}; it names {list(given)}, and the "
            f"model's parameters are {likelihood.names}. Give one for each that is missing."
        )
    to_user, size = likelihood.coefficients.to_user, likelihood.coefficients.size
    curvature = positive_definite(likelihood.expand(likelihood.start).curvature)
    errors = np.sqrt(np.diag(to_user @ np.linalg.inv(curvature)[:size, :size] @ to_user.T))
    estimate = to_user @ likelihood.start[:size]
    for name, centre, error in zip(names, estimate, errors, strict=True):
        ends = centre + NEAR * error * np.array([-1.0, 1.0])
        empty = np.ptp(given[name].cdf(ends)) == 0 and np.ptp(given[name].sf(ends)) == 0
        if empty and not likelihood.separation and size == len(names):
            raise ICError(
                f"The prior for {name!r} has no mass near its estimate, {centre:.4g} (standard "
                f"error {error:.2g}). Check its units, or widen it."
            )
    if required == names and all(given[name].dist.name == "norm" for name in names):
        means, sds = zip(*((given[name].mean(), given[name].std()) for name in names), strict=True)
        return NormalPosterior(likelihood, Normal(means, sd=sds))
    return IndependentPosterior(likelihood, given, errors)


class Unbounded(Likelihood):
    """A likelihood whose coefficients are the user's, mapped from their supports onto the line."""

    def __init__(self, inner: Likelihood, distributions: list[Any], errors: Array) -> None:
        self.inner, self.size = inner, inner.coefficients.size
        self.coefficients = Coefficients.plain(inner.coefficients.names)
        self.blocks, self.separation = inner.blocks, inner.separation
        self.low, self.high = np.array([d.support() for d in distributions]).reshape(-1, 2).T
        self.above, self.below = np.isfinite(self.low), np.isfinite(self.high)

        margin = np.minimum(errors / 2, (self.high - self.low) / 4)
        estimate = inner.coefficients.to_user @ inner.start[: self.size]
        inside = np.clip(estimate, self.low + margin, self.high - margin)
        free = np.where(self.above, np.log(inside - self.low), 0.0)
        free -= np.where(self.below, np.log(self.high - inside), 0.0)
        free = np.where(self.above | self.below, free, inside)
        self.start = np.append(free, inner.start[self.size :])

    def bound(self, points: Array) -> tuple[Array, Array, Array]:
        """The user's coefficients, with their first and second derivatives."""
        free = points[..., : self.size]
        share, width, up, down = (
            special.expit(free),
            self.high - self.low,
            np.exp(free),
            np.exp(-free),
        )
        slope = width * share * (1 - share)
        cases = [self.above & self.below, self.above, self.below]
        return (
            np.select(cases, [self.low + width * share, self.low + up, self.high - down], free),
            np.select(cases, [slope, up, down], 1.0),
            np.select(cases, [slope * (1 - 2 * share), up, -down], 0.0),
        )

    def loglike(self, points: Array) -> Array:
        return self.inner.loglike(self._inward(points))

    def expand(self, point: Array) -> Expansion:
        value, gradient, curvature = self.inner.expand(self._inward(point[None])[0])
        _, slope, bend = self.bound(point)
        size, from_user = self.size, self.inner.coefficients.from_user
        jacobian = np.eye(len(point))
        jacobian[:size, :size] = from_user * slope
        curvature = jacobian.T @ curvature @ jacobian
        curvature[:size, :size] -= np.diag(gradient[:size] @ from_user * bend)
        return Expansion(value, gradient @ jacobian, curvature)

    def params(self, points: Array) -> Array:
        return self.inner.params(self._inward(points))

    def _inward(self, points: Array) -> Array:
        working = self.bound(points)[0] @ self.inner.coefficients.from_user.T
        return np.hstack([working, points[:, self.size :]])


class IndependentPosterior(ExplicitPosterior):
    """Blocks of parameters that the prior does not name keep their default."""

    gaussian_prior = False
    likelihood: Unbounded

    def __init__(self, likelihood: Likelihood, given: dict[str, Any], errors: Array) -> None:
        super().__init__(likelihood)
        self._require_full_rank("Independent")
        self.given, self.log_units = given, 0.0
        distributions = [given[name] for name in likelihood.coefficients.names]
        self.likelihood = Unbounded(likelihood, distributions, errors)

    def log_prior(self, points: Array) -> Array:
        likelihood = self.likelihood
        values, slopes, _ = likelihood.bound(points)
        total = np.log(slopes).sum(axis=1) + self._log_pdf(likelihood.coefficients.names, values)
        for block, where in likelihood.block_slices:
            if block.names[0] in self.given:
                total += self._log_pdf(block.names, likelihood.params(points)[:, where])
                total += self._log_jacobian(points, where)
            else:
                total += default_prior(block)(points[:, where])
        return finite(total)

    def _log_pdf(self, names: Any, values: Array) -> Array:
        columns = zip(names, values.T, strict=True)
        return np.sum([self.given[name].logpdf(column) for name, column in columns], axis=0)

    def _log_jacobian(self, points: Array, where: slice) -> Array:
        params, step = self.likelihood.params, 1e-4
        moves = step * np.eye(points.shape[1])[where]
        columns = [(params(points + move) - params(points - move))[:, where] for move in moves]
        return np.linalg.slogdet(np.stack(columns, axis=-1) / (2 * step))[1]
