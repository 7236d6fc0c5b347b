"""Correlated Gaussian errors under a g-prior: only the covariance's shape is integrated over.

With few groups the joint posterior is a curved funnel that no Gaussian fits. Integrating out the
coefficients, the scale and g exactly leaves a smooth density in a few dimensions.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ..errors import DegenerateFitError
from ..likelihoods.correlated import CorrelatedLikelihood
from ..numerics import (
    Array,
    Expansion,
    Peak,
    blocks,
    finite,
    maximise_numerically,
    positive_definite,
)
from ..priors import GPrior
from . import importance
from .g_posterior import GPosterior
from .mixture import sum_exp
from .posterior import log_volume
from .proposal import Component, Proposal
from .record import Integral, Terms

DEFAULT_PRECISION = 0.015
"""The Monte Carlo error at which sampling stops unless ``method="importance"`` was asked for."""
STRETCH = np.linspace(-5.5, 5.5, 89)
"""For one shape parameter, the nodes are the sinh of these, in posterior widths from the mode."""


class _Given(NamedTuple):
    """The linear model at each shape (first axis), along axes that separate its slopes."""

    log_marginal: Array
    g_weights: Array  # (shapes, nodes)
    variance: Array  # the posterior mean of the scale, (shapes, nodes)
    shrinkage: Array  # (shapes, nodes, slopes)
    estimate: Array  # (shapes, slopes)
    information: Array  # (shapes, slopes)
    axes: Array  # (shapes, coefficients, slopes)
    level: Array  # the intercepts with all slopes at zero, (shapes, intercepts)
    level_cov: Array  # at scale 1


def integrate(likelihood: CorrelatedLikelihood, prior: GPrior, method: str, seed: int) -> Integral:
    """Quadrature over one shape parameter, and importance sampling over several."""
    joint = GPosterior(likelihood, prior)
    marginal = _Marginal(likelihood, joint)
    mode = joint.find_mode(marginal.best_start)
    terms = Terms(
        math.nan,
        mode.log_likelihood,
        mode.log_prior,
        log_volume(mode.curvature),
        likelihood.params(mode.point[None])[0],
        likelihood.names,
    )
    if len(marginal.centre) == len(marginal.components) == 1 and method != "importance":
        shapes = marginal.shapes(np.sinh(STRETCH)[:, None])
        widths = np.cosh(STRETCH) * (STRETCH[1] - STRETCH[0]) * marginal.root[0, 0]
        value, weights = sum_exp(marginal.log_density(shapes) + np.log(widths))
        terms = terms._replace(log_evidence=float(value))
        return Integral(terms, lambda: marginal.moments(shapes, weights))

    def moments() -> tuple[Array, Array]:
        draws = marginal.sample(0.009, seed)
        return marginal.moments(marginal.shapes(draws.points), draws.weights)

    precision = importance.PRECISION if method == "importance" else DEFAULT_PRECISION
    draws = marginal.sample(precision, seed)
    terms = terms._replace(
        log_evidence=draws.log_integral,
        method="importance",
        mc_error=draws.mc_error,
        pareto_k=draws.pareto_k,
    )
    return Integral(terms, moments)


class _Marginal:
    """The unnormalised posterior of the shape, whitened by the Gaussian at its highest mode."""

    def __init__(self, likelihood: CorrelatedLikelihood, joint: GPosterior) -> None:
        self.likelihood, self.joint = likelihood, joint
        climbs = [
            (self._climb(start), start) for start in (likelihood.start, *likelihood.other_starts)
        ]
        climbs = [climb for climb in climbs if climb[0].expansion.is_finite()]
        if not climbs:
            raise DegenerateFitError(
                "The posterior has no finite curvature near the estimate. Rank on AICc or BIC."
            )
        climbs.sort(key=lambda climb: -climb[0].expansion.value)
        (self.centre, top, _), self.best_start = climbs[0]
        self.root = _root(top)
        self.components: list[Component] = []
        for (point, peak, _), _ in climbs:
            root = np.linalg.solve(self.root, _root(peak))
            centre = np.linalg.solve(self.root, point - self.centre)
            log_share = peak.value - top.value + np.linalg.slogdet(root)[1]
            apart = all(known.log_radius(centre[None])[0] > -0.5 for known in self.components)
            if apart and log_share > -6:
                share = math.exp(np.clip(log_share, -2.3, 2.3))
                self.components.append(Component.like_normal(share, centre, root))

    def shapes(self, whitened: Array) -> Array:
        return self.centre + whitened @ self.root.T

    def log_density(self, shapes: Array) -> Array:
        values = np.concatenate([self._given(shapes[p]).log_marginal for p in self._runs(shapes)])
        points = self._points(shapes)
        for log_prior, where in self.joint.block_priors:
            values += log_prior(points[:, where])
        return finite(values)

    def sample(self, precision: float, seed: int) -> importance.Sampled:
        log_det = np.log(self.root.diagonal()).sum()
        return importance.sample(
            lambda points: self.log_density(self.shapes(points)) + log_det,
            Proposal(self.components),
            precision,
            seed,
        )

    def moments(self, shapes: Array, weights: Array) -> tuple[Array, Array]:
        """The posterior mean and covariance. The scale's own (co)variance is left NaN."""
        shapes, weights = shapes[weights > 1e-14], weights[weights > 1e-14]
        coefficients = self.likelihood.coefficients
        points, within = self._points(shapes), np.zeros((coefficients.size,) * 2)
        flat = slice(coefficients.intercepts)
        for part in self._runs(shapes):
            given = self._given(shapes[part])
            mass, spread = given.g_weights[:, :, None], given.variance[:, :, None]
            slopes = given.shrinkage * given.estimate[:, None]
            mean = np.sum(mass * slopes, axis=1)
            gaps = slopes - mean[:, None]
            noise = np.sum(mass * spread * given.shrinkage, axis=1) / given.information
            cov = np.swapaxes(mass * gaps, 1, 2) @ gaps + noise[:, None] * np.eye(mean.shape[1])
            cov = given.axes @ cov @ np.swapaxes(given.axes, 1, 2)
            variance = np.sum(given.g_weights * given.variance, axis=1)
            cov[:, flat, flat] += variance[:, None, None] * given.level_cov
            within += np.tensordot(weights[part], cov, 1)
            points[part, : coefficients.size] = (given.axes @ mean[:, :, None])[:, :, 0]
            points[part, flat] += given.level
            points[part, -1] = np.log(variance)
        params = self.likelihood.params(points)
        mean = weights @ params
        cov = (params - mean).T * weights @ (params - mean)
        named = slice(len(coefficients.names))
        cov[named, named] += coefficients.to_user @ within @ coefficients.to_user.T
        cov[-1] = cov[:, -1] = np.nan
        return mean, cov

    def _climb(self, start: Array) -> Peak:
        shape = start[self.likelihood.coefficients.size : -1]
        return maximise_numerically(self.log_density, shape, step=1e-2, tolerance=1e-3)

    def _points(self, shapes: Array) -> Array:
        points = np.zeros((len(shapes), len(self.likelihood.start)))
        points[:, self.likelihood.coefficients.size : -1] = shapes
        return points

    def _runs(self, shapes: Array) -> list[slice]:
        return list(blocks(len(shapes), 64 * (self.joint.count + 1)))

    def _given(self, shapes: Array) -> _Given:
        likelihood, joint = self.likelihood, self.joint
        log_det, gram = likelihood.cross_products(shapes)
        valid = np.isfinite(gram).all(axis=(1, 2)) & (np.linalg.slogdet(gram)[0] > 0)
        gram[~valid] = np.eye(gram.shape[1])

        count, centre = joint.slopes.start, likelihood.centre
        level_cov = np.linalg.inv(gram[:, :count, :count])
        pull = level_cov @ gram[:, :count, count:]
        rest = gram[:, count:, count:] - gram[:, count:, :count] @ pull
        whitened = joint.inverse_root @ rest[:, :-1, :-1] @ joint.inverse_root.T
        information, vectors = np.linalg.eigh(whitened)
        axes = joint.inverse_root.T @ vectors
        step = (rest[:, -1:, :-1] @ axes)[:, 0] / information
        estimate = centre[count:] @ joint.root @ vectors + step
        rss = rest[:, -1, -1] - np.sum(information * step**2, axis=1)
        valid &= (rss > 0) & (information > 0).all(axis=1)

        log_g, log_mass = np.zeros(1), np.zeros(1)
        if joint.count:
            signal = likelihood.n * np.sum(estimate**2, axis=1) / rss + np.sum(1 / information, 1)
            largest = min(np.max(signal, initial=0.0, where=valid), 1e60)
            log_g, log_mass = joint.prior.grid(joint.null.size, joint.count, largest)
        growth = 1 + np.exp(log_g)[:, None] * information[:, None]
        total = rss[:, None] + ((1 / growth) @ (information * estimate**2)[:, :, None])[:, :, 0]
        df = likelihood.n - count
        over_g, g_weights = sum_exp(log_mass - (df * np.log(total) + np.log(growth).sum(2)) / 2)
        constant = joint.null.log_height + math.lgamma(df / 2) - df / 2 * math.log(math.pi)
        log_marginal = constant + over_g + (np.linalg.slogdet(level_cov)[1] - log_det) / 2
        return _Given(
            np.where(valid, log_marginal, -np.inf),
            g_weights,
            total / (df - 2),
            1 - 1 / growth,
            estimate,
            information,
            np.concatenate([-pull[:, :, :-1] @ axes, axes], axis=1),
            centre[:count] + pull @ np.append(centre[count:], 1.0),
            level_cov,
        )


def _root(peak: Expansion) -> Array:
    """A Cholesky factor of the covariance of the Gaussian at a peak."""
    return np.linalg.cholesky(np.linalg.inv(positive_definite(peak.curvature)))
