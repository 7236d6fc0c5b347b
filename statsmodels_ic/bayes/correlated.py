"""Correlated Gaussian errors under a g-prior: only the covariance's shape is integrated over.

Given the shape, this is least squares on whitened data. Integrating out the coefficients, the scale
and g exactly leaves a smooth density in a few dimensions, where the joint one is a curved funnel.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from ..errors import DegenerateFitError
from ..likelihoods.gaussian import CorrelatedLikelihood
from ..numerics import LOG_2PI, Array, blocks, cholesky, finite, invert_root, log_determinant
from ..numerics.linalg import block_diagonal
from ..numerics.newton import maximise_numerically
from ..numerics.tolerances import NEGLIGIBLE_NODE
from .mixture import OverG, over_g, sum_exp
from .null import SlopePrior
from .posterior import Mode, Moments, Posterior, blocks_log_prior, log_volume, weighted_moments
from .record import Terms

RULES_AGREE = 3e-4
"""Two rules of quadrature whose log integrals differ by less are taken to be exact."""


def _hermite(count: int) -> tuple[Array, Array]:
    nodes, weights = hermegauss(count)
    return nodes, np.log(weights) + nodes**2 / 2


def stretched_rule(half: int, step: float) -> tuple[Array, Array]:
    """The nodes and log widths of the trapezoid rule after a sinh map."""
    even = np.arange(-half, half + 1) * step
    return np.sinh(even), np.log(step * np.cosh(even))


RULES = _hermite(4), _hermite(7), stretched_rule(44, 0.125)
"""For one shape parameter: nodes in posterior widths from the mode, and their log widths."""


class _Regressions(NamedTuple):
    """The linear model at each shape (first axis), along axes that separate its slopes."""

    rss: Array
    estimate: Array  # (shapes, slopes)
    information: Array  # over J; (shapes, slopes), or (shapes, 1) where J is the model's own
    axes: Array  # (shapes, coefficients, slopes)
    level: Array  # the flat coefficients with all slopes at zero
    level_cov: Array  # at scale 1
    gram: Array  # of the slopes' columns and the residual, with the flat ones taken out
    log_volume: Array  # half the log determinant of `level_cov` over that of V; -inf if singular

    def at(self, g: Array) -> tuple[Array, Array]:
        """By shape and g: the share of each estimate that is lost, and the sum of squares."""
        lost = 1 / (1 + g[:, None] * self.information[:, None])
        squares = self.information * self.estimate**2
        if self.information.shape[1] == 1:
            squares = squares.sum(axis=1, keepdims=True)
        return lost, self.rss[:, None] + (lost @ squares[:, :, None])[:, :, 0]


class ShapePosterior(Posterior):
    """The marginal posterior of the parameters that shape a `CorrelatedLikelihood`'s covariance.

    The coefficients are zero in any direction that the `prior` leaves out.
    """

    likelihood: CorrelatedLikelihood
    holds_coefficients = False

    def __init__(self, prior: SlopePrior) -> None:
        likelihood: Any = prior.likelihood
        self.likelihood, self.prior, self.shape = likelihood, prior, likelihood.shape_slice
        self.flat, self.count = prior.flat.shape[1], prior.tested.shape[1]
        self.scale, self.n, self.df = likelihood.known_scale, likelihood.n, likelihood.n - self.flat
        self.rotation = np.hstack([prior.flat, prior.tested])
        self.centre = likelihood.centre @ self.rotation
        self.precision = 0.03 if len(likelihood.other_starts) or likelihood.has_ridges else 0.015
        self._turn = block_diagonal(self.rotation, np.ones((1, 1)))
        self._turn[:-1, -1] = likelihood.centre - self.rotation @ self.centre
        self._root = cholesky(prior.tested.T @ prior.information @ prior.tested)
        self._whitener = invert_root(self._root).T

    def working(self, points: Array) -> Array:
        working = np.zeros((len(points), len(self.prior.origin)))
        working[:, self.shape] = points
        return working

    def log_prior(self, points: Array) -> Array:
        return blocks_log_prior(self.likelihood, self.working(points)) + self.prior.null.log_height

    def log_density(self, points: Array) -> Array:
        fits = (self.regressions(points[run]) for run in self._runs(points))
        values = np.concatenate([own.log_volume + self._over_g(own).log_integral for own in fits])
        return finite(values + self.log_prior(points))

    def find_mode(self, start: Array) -> Mode:
        optimum = maximise_numerically(self.log_density, start[self.shape], 1e-2, 1e-3)
        if not optimum.expansion.is_finite():
            raise DegenerateFitError(
                "The posterior has no finite curvature near the estimate. Rank on AICc or BIC."
            )
        return Mode.at(optimum, 0.0)

    def exact(self, mode: Mode) -> Any:
        if mode.point.size != 1:
            return super().exact(mode)
        previous, width = math.inf, mode.root[0, 0, 0]
        for nodes, log_widths in RULES:
            shapes = mode.point + (mode.step + nodes[:, None]) * width
            value, weights = sum_exp(self.log_density(shapes) + log_widths)
            if abs(value - previous) < RULES_AGREE:
                break
            previous = float(value)
        used = weights > NEGLIGIBLE_NODE
        return value + math.log(width), partial(self.moments, shapes[used], weights[used])

    def moments(self, points: Array, weights: Array, products: Sequence[Array] = ()) -> Moments:
        """Given the shape, the scale's variance is to first order, and its covariances are zero.

        `products` are the likelihood's `cross_products` at the `points`, if they are known.
        """
        flat, size, params = slice(self.flat), self.shape.start, self.likelihood.params
        means, within = [], 0.0
        for run in self._runs(points):
            fits = self.regressions(points[run], [part[run] for part in products])
            _, log_g, mass = self._over_g(fits)
            lost, total = fits.at(np.exp(log_g))
            scales = mass * (self.scale or total / (self.df - 2))
            slopes = (1 - lost) * fits.estimate[:, None]
            mean = (mass[:, None] @ slopes)[:, 0]
            gaps = slopes - mean[:, None]
            noise = (scales[:, None] @ (1 - lost)) / fits.information[:, None]
            cov = gaps.swapaxes(1, 2) * mass[:, None] @ gaps + noise * np.eye(self.count)
            cov = fits.axes @ cov @ fits.axes.swapaxes(1, 2)
            cov[:, flat, flat] += scales.sum(axis=1)[:, None, None] * fits.level_cov
            means.append(params(working := self._complete(points[run], fits, mean, scales.sum(1))))
            # Given the shape, the user's parameters are linear in the coefficients.
            moved = np.repeat(working[:, None], len(self.centre) + 1, axis=1)
            moved[:, :, :size] = np.vstack([np.zeros(size), self.rotation.T])
            moved = params(np.concatenate(moved)).reshape(*moved.shape[:2], -1)
            moves = moved[:, 1:] - moved[:, :1]
            within = within + np.tensordot(weights[run], moves.swapaxes(1, 2) @ cov @ moves, 1)
        mean, cov = weighted_moments(np.concatenate(means), weights)
        if not self.scale:
            cov[-1, -1] += 2 * mean[-1] ** 2 / self.df
        cov += within
        if len(points) > 1 and (shape := self.likelihood.fixed_shape(mean)) is not None:
            given_mean, given_cov = self.moments(shape[None], np.ones(1))
            own = slice(len(self.likelihood.coefficients.names))
            mean[own], cov[own], cov[:, own] = given_mean[own], given_cov[own], given_cov[:, own]
        return mean, cov

    def terms(self, mode: Mode, log_evidence: float) -> Terms:
        """At the mode of the shape and the best g, with the other parameters at their mode."""
        g, count = self._over_g(fit := self.regressions(mode.point)).best, self.count
        lost, total = (part[0, 0] for part in fit.at(g))
        scale, slopes = self.scale or total / (self.n + count), (1 - lost) * fit.estimate
        penalty = np.sum(slopes**2) / (g[0] * scale)
        log_width = count / 2 * (LOG_2PI + math.log(g[0] * scale))
        log_width += log_determinant(fit.axes[0, self.flat :])
        log_level = log_determinant(fit.level_cov[0]) / 2
        volume = log_volume(mode.root[0]) + log_width + count / 2 * np.log(lost).mean()
        volume += log_level + self.flat / 2 * (LOG_2PI + math.log(scale))
        volume += 0.0 if self.scale else math.log(4 * math.pi / (self.n + count)) / 2
        deviance = self.n * (LOG_2PI + math.log(scale)) + total / scale - penalty
        log_likelihood = fit.log_volume[0] - log_level - deviance / 2
        log_prior = self.log_prior(mode.point)[0] - log_width - penalty / 2
        params = self.likelihood.params(self._complete(mode.point, fit, slopes, scale))[0]
        numbers = float(log_likelihood), float(log_prior), float(volume)
        return Terms(log_evidence, *numbers, params, self.likelihood.names)

    def regressions(self, shapes: Array, products: Sequence[Array] = ()) -> _Regressions:
        """Least squares on the data that each of the `shapes` whitens."""
        log_det, gram = products or self.likelihood.cross_products(shapes)
        gram, flat = self._turn.T @ gram @ self._turn, self.flat
        valid = np.isfinite(log_det) & (np.linalg.slogdet(np.nan_to_num(gram, posinf=0))[0] > 0)
        gram[~valid] = np.eye(gram.shape[1])
        level_cov = np.linalg.inv(gram[:, :flat, :flat])
        pull = level_cov @ gram[:, :flat, flat:]
        rest = gram[:, flat:, flat:] - gram[:, flat:, :flat] @ pull
        whitener = self._whitener
        information, vectors = np.linalg.eigh(whitener.T @ rest[:, :-1, :-1] @ whitener)
        axes = whitener @ vectors
        step = (rest[:, -1:, :-1] @ axes)[:, 0] / information
        estimate = self.centre[flat:] @ self._root @ vectors + step
        rss = rest[:, -1, -1] - np.sum(information * step**2, axis=1)
        valid &= (rss > 0) & (information > 0).all(axis=1)
        if self.likelihood.own_information or not self.count:
            axes, estimate = axes / np.sqrt(information[:, None]), estimate * np.sqrt(information)
            information = np.ones((len(shapes), 1))
        axes = np.concatenate([-pull[:, :, :-1] @ axes, axes], axis=1)
        level = self.centre[:flat] + pull @ np.append(self.centre[flat:], 1.0)
        volume = np.where(valid, (np.linalg.slogdet(level_cov)[1] - log_det) / 2, -np.inf)
        return _Regressions(rss, estimate, information, axes, level, level_cov, rest, volume)

    def _over_g(self, fits: _Regressions) -> OverG:
        """The integrals over the coefficients, the scale and g, but for their `log_volume`."""
        scale, df = self.scale, self.df

        def log_factor(g: Array) -> Array:
            lost, total = fits.at(g)
            if scale:
                misfit = total / scale + df * (LOG_2PI + math.log(scale))
            else:
                misfit = df * np.log(math.pi * total) - 2 * math.lgamma(df / 2)
            return (self.count * np.log(lost).mean(axis=2) - misfit) / 2

        signal = np.sum(fits.estimate**2, axis=1) / (scale or fits.rss / df)
        signal = (signal + np.sum(1 / fits.information, axis=1))[fits.log_volume > -np.inf]
        return over_g(self.prior.on_g, self.prior.null.size, self.count, signal, log_factor)

    def _complete(self, shapes: Array, fits: _Regressions, slopes: Array, scales: Any) -> Array:
        """The working points with these `shapes`, `slopes` and `scales`."""
        working, coefficients = self.working(shapes), (fits.axes @ slopes[:, :, None])[:, :, 0]
        coefficients[:, : self.flat] += fits.level
        working[:, : self.shape.start] = coefficients @ self.rotation.T
        if not self.scale:
            working[:, -1] = np.log(scales)
        return working

    def _runs(self, shapes: Array) -> list[slice]:
        return list(blocks(len(shapes), 16 * (self.count + 1) + self.shape.start**2 // 8))
