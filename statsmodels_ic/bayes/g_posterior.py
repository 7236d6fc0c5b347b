"""The posterior under a g-prior: the mode at the best g, and the integral over g."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ..errors import DegenerateFitError
from ..likelihoods.base import Likelihood
from ..numerics import (
    LOG_2PI,
    Array,
    Expansion,
    backtrack,
    cholesky,
    eigen,
    positive_definite,
    solve,
)
from ..priors import GPrior
from .mixture import Spectrum, best_log_g, sum_exp
from .posterior import (
    Mode,
    Posterior,
    default_prior,
    expand_block_prior,
    log_volume,
    no_default_prior,
)

SETTLED = 1e-5
"""Stop when a Newton step promises less. Each correction allows for the step that is left."""


class _Quadratic(NamedTuple):
    """An expansion with all but the slopes integrated out, and what follows from it."""

    spectrum: Spectrum
    axes: Array  # working moves for a unit move along each axis of the spectrum
    rest_step: Array
    rest_cov: Array  # of the other parameters given the slopes, and zero for the slopes
    curvature: Array
    log_g: Array
    integrand: Array
    best_g: float


class GPosterior(Posterior):
    """Slopes are Normal(0, g * scale * J^-1); all else keeps its default prior."""

    def __init__(self, likelihood: Likelihood, prior: GPrior) -> None:
        null = likelihood.null_model()
        if null is None:
            raise no_default_prior(likelihood.names)
        if likelihood.completely_separated and prior.heavy_tailed:
            raise DegenerateFitError(
                f"The data are completely separated by {likelihood.separation}, so the posterior "
                f"keeps the heavy tails of {prior} and no evidence can be trusted. Use "
                "prior=statsmodels_ic.priors.G(), or rank on AICc or BIC."
            )
        self.likelihood, self.prior, self.null = likelihood, prior, null
        coefficients = likelihood.coefficients
        self.slopes = slice(coefficients.intercepts, coefficients.size)
        self.count = coefficients.size - coefficients.intercepts
        self.root = cholesky(null.information)
        self.inverse_root = solve(self.root, np.eye(self.count))
        # Columns that move the other parameters one by one, and the slopes by whitened units.
        axes, slopes = np.eye(len(likelihood.start)), self.slopes
        self.rest_axes = np.concatenate([axes[:, : slopes.start], axes[:, slopes.stop :]], axis=1)
        self.slope_axes = axes[:, slopes] @ self.inverse_root.T
        located = likelihood.block_slices
        self.block_priors = [(default_prior(block), where) for block, where in located]
        self.scale = next((where.start for block, where in located if block.is_scale), None)
        self.log_norm = float(np.log(self.root.diagonal()).sum()) - self.count / 2 * LOG_2PI

    def log_prior(self, points: Array) -> Array:
        distance, base = self._prior_parts(points)
        if not self.count:
            return base + np.zeros(len(points))
        return base + self.prior.log_kernel(distance, self.null.size, self.count)

    def frame(self, mode: Mode) -> Array:
        """Axes that no change of units, order or coding of the columns can turn."""
        curvature = self.slope_axes.T @ mode.curvature @ self.slope_axes
        effect = mode.point[self.slopes] @ self.root
        effect /= np.linalg.norm(effect) + 1e-300
        # The estimate's direction splits tied eigenvalues, and fixes the signs.
        axes = eigen(curvature / curvature.trace() + np.outer(effect, effect))[1]
        axes *= np.where(effect @ axes < 0, -1.0, 1.0)
        return np.hstack([self.rest_axes, self.slope_axes @ axes])

    def find_mode(self, start: Array) -> Mode:
        likelihood, point = self.likelihood, start
        stored = likelihood.stored if start is likelihood.start else None
        expansion, g, converged = stored or likelihood.expand(point), None, False
        for remaining in range(100, -1, -1):
            if not expansion.is_finite():
                raise DegenerateFitError(
                    "The likelihood has no finite curvature near the estimate, which lies on the "
                    "edge of its range. Use another link or model, or rank on AICc or BIC."
                )
            if g is None and self.scale is not None:
                g = self._reduce(point, expansion, None).best_g
            quadratic, previous = self._reduce(point, expansion, g), g
            g = quadratic.best_g
            move, precision = quadratic.spectrum.step(g)
            step = quadratic.rest_step + quadratic.axes @ move
            rest_gain = quadratic.rest_step @ quadratic.curvature @ quadratic.rest_step
            gain = 0.5 * float(rest_gain + precision @ move**2)
            steady = self.scale is None or abs(math.log(g / (previous or g))) < 1e-3
            if gain < SETTLED and expansion is not stored:
                converged = steady
                if steady or not remaining:
                    break
                continue
            moved = self._advance(point, expansion, step, gain, g) if remaining else None
            if moved is None and expansion is not stored:
                converged = gain < 1e-4
                break
            point, expansion = moved or (point, likelihood.expand(point))
        return self._mode(point, expansion, quadratic, step, converged)

    def _prior_parts(self, points: Array) -> tuple[Array, Array | float]:
        """The slopes' squared distance from zero, and the log prior less its factors in g."""
        distance = np.square(points[:, self.slopes] @ self.root).sum(axis=1)
        base: Array | float = self.null.log_height + self.log_norm
        for log_prior, where in self.block_priors:
            base = base + log_prior(points[:, where])
        if self.scale is None:
            return distance, base
        log_scale = points[:, self.scale]
        return distance * np.exp(-log_scale), base - self.count / 2 * log_scale

    def _log_prior_at(self, points: Array, g: float) -> Array:
        distance, base = self._prior_parts(points)
        return base - 0.5 * (self.count * math.log(g) + distance / g)

    def _advance(
        self, point: Array, expansion: Expansion, step: Array, gain: float, g: float
    ) -> tuple[Array, Expansion] | None:
        """Take a step that raises the posterior at this g, shortening it if need be."""
        here, there = self._log_prior_at(np.array([point, point + step]), g)
        value = expansion.value + here
        if gain < 1:  # a short step rarely fails, so spare the trial
            trial = self.likelihood.expand(point + step)
            if trial.is_finite() and trial.value + there > value:
                return point + step, trial

        def density(points: Array) -> Array:
            return self.likelihood.loglike(points) + self._log_prior_at(points, g)

        better = backtrack(density, point, value, step)
        if better is None or not (trial := self.likelihood.expand(better)).is_finite():
            return None
        return better, trial

    def _reduce(self, point: Array, expansion: Expansion, g: float | None) -> _Quadratic:
        """Add the priors that do not involve g, and diagonalise the slopes against J."""
        gradient, curvature = expansion.gradient.copy(), expansion.curvature.copy()
        slopes, rest, scale = self.slopes, self.rest_axes, self.scale
        for block, where in self.likelihood.block_slices:
            if where.start != scale:
                part = expand_block_prior(block, point[where])
                gradient[where] += part.gradient
                curvature[where, where] += part.curvature
        spread = 1.0 if scale is None else math.exp(point[scale] / 2)
        if scale is not None and g is not None:  # the slopes' prior also pulls on the scale
            pull = self.null.information @ point[slopes] / (g * spread**2)
            gradient[scale] += (pull @ point[slopes] - self.count) / 2
            curvature[scale, scale] += pull @ point[slopes] / 2
            curvature[scale, slopes] -= pull
            curvature[slopes, scale] -= pull
        curvature = positive_definite(curvature)

        rest_cov = rest @ solve(rest.T @ curvature @ rest, rest.T)
        axes = spread * (self.slope_axes - rest_cov @ curvature @ self.slope_axes)
        values, vectors = eigen(axes.T @ curvature @ axes)
        axes = axes @ vectors
        position = point[slopes] @ self.root @ vectors / spread
        spectrum = Spectrum(position, gradient @ axes, np.maximum(values, 1e-30))
        log_g = integrand = np.zeros(1)
        if self.count:
            log_g, integrand = spectrum.nodes(self.prior, self.null.size)
        best_g = math.exp(best_log_g(log_g, integrand))
        return _Quadratic(
            spectrum, axes, rest_cov @ gradient, rest_cov, curvature, log_g, integrand, best_g
        )

    def _mode(
        self,
        point: Array,
        expansion: Expansion,
        quadratic: _Quadratic,
        step: Array,
        converged: bool,
    ) -> Mode:
        g, spectrum, rest = quadratic.best_g, quadratic.spectrum, self.rest_axes
        scale = 1.0 if self.scale is None else math.exp(point[self.scale])
        curvature = quadratic.curvature.copy()
        curvature[self.slopes, self.slopes] += self.null.information / (g * scale)
        log_prior = float(self._log_prior_at(point[None], g)[0])
        slope_prior = self.log_norm - 0.5 * (
            self.count * math.log(g * scale) + spectrum.position @ spectrum.position / g
        )
        over_g, weights = sum_exp(quadratic.integrand)
        log_integral = (
            expansion.value
            + (log_prior - slope_prior)
            + log_volume(rest.T @ curvature @ rest)
            + 0.5 * quadratic.rest_step @ curvature @ quadratic.rest_step
            + over_g
        )

        def moments() -> tuple[Array, Array]:
            moves, precisions = spectrum.step(np.exp(quadratic.log_g)[:, None])
            move = weights @ moves
            spread = np.diag(weights @ (1 / precisions)) + (moves - move).T * weights @ (
                moves - move
            )
            cov = quadratic.axes @ spread @ quadratic.axes.T + quadratic.rest_cov
            return point + quadratic.rest_step + quadratic.axes @ move, cov

        value = expansion.value
        return Mode(
            point,
            curvature @ step,
            curvature,
            value,
            log_prior,
            float(log_integral),
            converged,
            moments,
        )
