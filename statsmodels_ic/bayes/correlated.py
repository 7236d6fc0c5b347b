"""Correlated Gaussian errors under a g-prior: only the covariance's shape is integrated over.

Given the shape, this is least squares on whitened data. Integrating out the coefficients, the scale
and g exactly leaves a smooth density in a few dimensions, where the joint one is a curved funnel.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.linalg import block_diag

from ..errors import DegenerateFitError
from ..likelihoods.gaussian import CorrelatedLikelihood
from ..numerics import LOG_2PI, Array, blocks, finite
from ..numerics.newton import maximise_numerically
from ..numerics.tolerances import NEGLIGIBLE_NODE
from .mixture import OverG, over_g, sum_exp
from .null import SlopePrior
from .posterior import Mode, Posterior, blocks_log_prior, log_volume, weighted_moments
from .record import Terms

RULES_AGREE = 3e-4
"""Two Gauss-Hermite rules whose log integrals differ by less are taken to be exact."""


def _hermite(count: int) -> tuple[Array, Array]:
    nodes, weights = hermegauss(count)
    return nodes, np.log(weights) + nodes**2 / 2


_STRETCH = np.linspace(-5.5, 5.5, 89)
RULES = _hermite(4), _hermite(7), (np.sinh(_STRETCH), np.log(np.cosh(_STRETCH) / 8))
"""For one shape parameter: nodes in posterior widths from the mode, and their log widths."""


class _Given(NamedTuple):
    """The linear model at each shape (first axis), along axes that separate its slopes."""

    log_marginal: Array
    over_g: OverG
    log_det: Array  # of V
    rss: Array
    estimate: Array  # (shapes, slopes)
    information: Array  # over J; (shapes, slopes), or (shapes, 1) where J is the model's own
    axes: Array  # (shapes, coefficients, slopes)
    level: Array  # the flat coefficients with all slopes at zero
    level_cov: Array  # at scale 1

    def at(self, g: Array) -> tuple[Array, Array]:
        """By shape and g: the share of each estimate that is lost, and the sum of squares."""
        lost = 1 / (1 + g[:, None] * self.information[:, None])
        squares = self.information * self.estimate**2
        if self.information.shape[1] == 1:
            squares = squares.sum(axis=1, keepdims=True)
        return lost, self.rss[:, None] + (lost @ squares[:, :, None])[:, :, 0]


class ShapePosterior(Posterior):
    """The marginal posterior of the parameters that shape the covariance."""

    likelihood: CorrelatedLikelihood

    def __init__(self, likelihood: CorrelatedLikelihood, slope_prior: SlopePrior) -> None:
        self.likelihood, self.slope_prior = likelihood, slope_prior
        self.flat, self.count = slope_prior.flat.shape[1], slope_prior.tested.shape[1]
        self.has_scale, self.df = likelihood.known_scale is None, likelihood.n - self.flat
        self.shape = likelihood.shape_slice
        self.rotation = np.hstack([slope_prior.flat, slope_prior.tested])
        self.centre, self._turn = likelihood.centre @ self.rotation, block_diag(self.rotation, 1.0)
        self.precision = 0.03 if len(likelihood.other_starts) or likelihood.has_ridges else 0.015

    def working(self, points: Array) -> Array:
        working = np.zeros((len(points), len(self.likelihood.start)))
        working[:, self.shape] = points
        return working

    def log_prior(self, points: Array) -> Array:
        return blocks_log_prior(self.likelihood, self.working(points))

    def log_density(self, points: Array) -> Array:
        values = np.concatenate(
            [self._given(points[run]).log_marginal for run in self._runs(points)]
        )
        return finite(values + self.log_prior(points))

    def find_mode(self, start: Array) -> Mode:
        optimum = maximise_numerically(self.log_density, start[self.shape], 1e-2, 1e-3)
        if not optimum.expansion.is_finite():
            raise DegenerateFitError(
                "The posterior has no finite curvature near the estimate. Rank on AICc or BIC."
            )
        return Mode.at(optimum, 0.0)

    def nodes(self, mode: Mode) -> tuple[float, Array, Array] | None:
        if len(mode.point) > 1:
            return None
        previous = math.inf
        for nodes, log_widths in RULES:
            shapes = mode.point + (mode.step + nodes[:, None]) * mode.root[0]
            value, weights = sum_exp(self.log_density(shapes) + log_widths)
            if abs(value - previous) < RULES_AGREE:
                break
            previous = float(value)
        used = weights > NEGLIGIBLE_NODE
        return float(value) + math.log(mode.root[0, 0]), shapes[used], weights[used]

    def moments(self, points: Array, weights: Array) -> tuple[Array, Array]:
        """The scale's own variance and covariances are left NaN."""
        flat = slice(self.flat)
        working, within = self.working(points), np.zeros((len(self.likelihood.names),) * 2)
        for run in self._runs(points):
            given = self._given(points[run])
            mass, (lost, total) = given.over_g.weights, given.at(np.exp(given.over_g.log_g))
            scales = mass * (
                total / (self.df - 2) if self.has_scale else self.likelihood.known_scale
            )
            slopes = (1 - lost) * given.estimate[:, None]
            mean = (mass[:, None] @ slopes)[:, 0]
            gaps = slopes - mean[:, None]
            noise = (scales[:, None] @ (1 - lost)) / given.information[:, None]
            cov = gaps.swapaxes(1, 2) * mass[:, None] @ gaps + noise * np.eye(self.count)
            cov = given.axes @ cov @ given.axes.swapaxes(1, 2)
            cov[:, flat, flat] += scales.sum(axis=1)[:, None, None] * given.level_cov
            self._complete(working[run], given, mean, scales.sum(axis=1))
            # Given the shape, the user's parameters are linear in the coefficients.
            moved = np.repeat(working[run, None], self.shape.start + 1, axis=1)
            moved[:, :, : self.shape.start] = np.vstack(
                [np.zeros(self.shape.start), self.rotation.T]
            )
            params = self.likelihood.params(np.concatenate(moved)).reshape(*moved.shape[:2], -1)
            moves = params[:, 1:] - params[:, :1]
            within += np.tensordot(weights[run], moves.swapaxes(1, 2) @ cov @ moves, 1)
        mean, cov = weighted_moments(self.likelihood.params(working), weights)
        cov += within
        if self.has_scale:
            cov[-1] = cov[:, -1] = np.nan
        return mean, cov

    def terms(self, mode: Mode, log_evidence: float) -> Terms:
        """At the mode of the shape and the best g, with the other parameters at their mode."""
        likelihood, count, point = self.likelihood, self.count, self.working(mode.point[None])
        given = self._given(mode.point[None])
        g = given.over_g.best
        lost, total = (part[0, 0] for part in given.at(g))
        scale = likelihood.known_scale or total / (likelihood.n + count)
        slopes = (1 - lost) * given.estimate
        self._complete(point, given, slopes, np.array([scale]))
        penalty = np.sum(slopes**2) / (g[0] * scale)
        log_width = count / 2 * (LOG_2PI + math.log(g[0] * scale))
        log_width += np.linalg.slogdet(given.axes[0, self.flat :])[1]
        volume = log_volume(mode.root) + log_width + count / 2 * np.log(lost).mean()
        volume += np.linalg.slogdet(2 * math.pi * scale * given.level_cov[0])[1] / 2
        volume += self.has_scale * math.log(4 * math.pi / (likelihood.n + count)) / 2
        deviance = likelihood.n * (LOG_2PI + math.log(scale)) + given.log_det[0] + total / scale
        log_prior = self.slope_prior.log_height + self.log_prior(mode.point[None])[0]
        return Terms(
            log_evidence,
            float(penalty - deviance) / 2,
            float(log_prior - log_width - penalty / 2),
            float(volume),
            likelihood.params(point)[0],
            likelihood.names,
        )

    def _complete(self, working: Array, given: _Given, slopes: Array, scales: Array) -> None:
        """Fill in the coefficients and the scale of `working` points."""
        coefficients = (given.axes @ slopes[:, :, None])[:, :, 0]
        coefficients[:, : self.flat] += given.level
        working[:, : self.shape.start] = coefficients @ self.rotation.T
        if self.has_scale:
            working[:, -1] = np.log(scales)

    def _runs(self, shapes: Array) -> list[slice]:
        return list(blocks(len(shapes), 16 * (self.count + 1) + self.shape.start**2 // 8))

    def _given(self, shapes: Array) -> _Given:
        likelihood, prior, flat, df = self.likelihood, self.slope_prior, self.flat, self.df
        log_det, gram = likelihood.cross_products(shapes)
        gram = self._turn.T @ gram @ self._turn
        valid = np.isfinite(log_det + gram.sum(axis=(1, 2)))
        gram[~valid] = np.eye(gram.shape[1])
        valid &= np.linalg.slogdet(gram)[0] > 0
        gram[~valid] = np.eye(gram.shape[1])

        level_cov = np.linalg.inv(gram[:, :flat, :flat])
        pull = level_cov @ gram[:, :flat, flat:]
        rest = gram[:, flat:, flat:] - gram[:, flat:, :flat] @ pull
        root = np.linalg.cholesky(prior.tested.T @ prior.information @ prior.tested)
        whitener = np.linalg.inv(root).T
        information, vectors = np.linalg.eigh(whitener.T @ rest[:, :-1, :-1] @ whitener)
        axes = whitener @ vectors
        step = (rest[:, -1:, :-1] @ axes)[:, 0] / information
        estimate = self.centre[flat:] @ root @ vectors + step
        rss = rest[:, -1, -1] - np.sum(information * step**2, axis=1)
        valid &= (rss > 0) & (information > 0).all(axis=1)
        if likelihood.own_information or not self.count:
            axes, estimate = axes / np.sqrt(information[:, None]), estimate * np.sqrt(information)
            information = np.ones((len(shapes), 1))
        given = _Given(
            log_det,
            OverG(*np.zeros((3, 1))),
            log_det,
            rss,
            estimate,
            information,
            np.concatenate([-pull[:, :, :-1] @ axes, axes], axis=1),
            self.centre[:flat] + pull @ np.append(self.centre[flat:], 1.0),
            level_cov,
        )
        scale = likelihood.known_scale

        def log_factor(g: Array) -> Array:
            lost, total = given.at(g)
            misfit = df * np.log(math.pi * total) if scale is None else total / scale
            return (self.count * np.log(lost).mean(axis=2) - misfit) / 2

        signal = np.sum(estimate**2, axis=1) / (scale or rss / df) + np.sum(1 / information, axis=1)
        mixture = over_g(prior.prior, prior.size, self.count, signal[valid], log_factor)
        constant = math.lgamma(df / 2) if scale is None else -df / 2 * (LOG_2PI + math.log(scale))
        log_marginal = mixture.log_integral + (np.linalg.slogdet(level_cov)[1] - log_det) / 2
        log_marginal = np.where(valid, log_marginal + constant + prior.log_height, -np.inf)
        return given._replace(log_marginal=log_marginal, over_g=mixture)
