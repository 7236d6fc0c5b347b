"""The posteriors of a batch of models under a g-prior. One model is a batch of one."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ..errors import DegenerateFitError
from ..numerics import (
    LOG_2PI,
    Array,
    Expansion,
    blocks,
    cholesky,
    eigen,
    finite_expansion,
    invert_root,
    positive_definite,
)
from ..numerics.newton import maximise_batch
from ..numerics.tolerances import MODE_GAIN, STALLED_GAIN
from .mixture import OverG, Spectrum
from .null import SlopePrior
from .posterior import GivenG, Mode, Posterior, blocks_log_prior

STEADY_G, NEAR_G = 0.01, 0.15
"""Where g acts on a dispersion, its log must change by less between the last steps; or for the
expansion at the previous g to give the next step."""
PRIOR_STEP = 1e-3
"""For differences of the prior in the working parameters of the blocks, which are of order 1."""
ALL = slice(None)
Members = Any
"""Which models: `ALL`, for which a view is faster, or their numbers."""


class _QuadraticInG(NamedTuple):
    """Expansions in which the slopes are diagonal, and all else is integrated out."""

    spectrum: Spectrum
    axes: Array  # whitened for the other parameters; then those of the spectrum
    step: Array  # of the other parameters
    log_root: Array  # half the log determinant of J
    over_g: OverG
    g: Array
    move: Array  # of the slopes, to the mode at that g
    precision: Array  # of the slopes there


class GPosterior(Posterior):
    """Equally wide models, each a subspace of one likelihood's working parameters.

    The coordinates are the flat coefficients, the blocks' parameters, then the slopes.

    Parameters
    ----------
    slope_prior : SlopePrior
    axes : ndarray
        Each model's coordinates as working directions, shape (models, K, width).
    slopes : int
        How many of them are slopes.
    """

    def __init__(self, slope_prior: SlopePrior, axes: Array, slopes: int) -> None:
        self.slope_prior, self.likelihood = slope_prior, slope_prior.likelihood
        self.axes, self.count, self.first = axes, slopes, axes.shape[2] - slopes
        self.extras = slice(slope_prior.flat.shape[1], self.first)
        self.has_extras = self.extras.start < self.extras.stop
        self._slope_axes = own = axes[:, : len(slope_prior.information), self.first :]
        self.information = own.swapaxes(1, 2) @ slope_prior.information @ own
        self.root = cholesky(self.information)
        self.log_root = _log_diagonals(self.root)
        self._whitener = invert_root(self.root).swapaxes(1, 2)

    @classmethod
    def of_one(cls, slope_prior: SlopePrior) -> GPosterior:
        """The posterior of the whole model."""
        slope_prior.require_overlap()
        (count, flat), size = slope_prior.flat.shape, len(slope_prior.origin)
        rest, slopes = flat + size - count, slope_prior.tested.shape[1]
        axes = np.zeros((size, rest + slopes))
        axes[:count, :flat], axes[:count, rest:] = slope_prior.flat, slope_prior.tested
        axes[count:, flat:rest].flat[:: size - count + 1] = 1.0
        return cls(slope_prior, axes[None], slopes)

    def working(self, points: Array) -> Array:
        return self.slope_prior.origin + points @ self.axes[0].T

    def coordinates(self, working: Array) -> Array:
        return working @ self.axes[0]

    def working_moves(self, moves: Array) -> Array:
        return self.axes[0] @ moves

    def log_prior(self, points: Array) -> Array:
        prior, runs = self.slope_prior, blocks(len(points), self.count**2 // 16)
        parts = np.concatenate([self._prior_parts(points[run, None], ALL)[:, 0] for run in runs])
        if not self.count:
            return parts[:, 0]
        distance = np.einsum("dp,dp->d", parts[:, 1:], points[:, self.first :])
        return parts[:, 0] + prior.prior.log_kernel(distance, prior.size, self.count)

    def frame(self, mode: Mode) -> Array:
        """Axes that no change of units, order or coding of the columns can turn."""
        root = self.root[0].T @ mode.root[self.first :, self.first :]
        variances = (root * root).sum(axis=0)
        effect = mode.point[self.first :] @ self.root[0] @ root / np.sqrt(variances)
        effect /= math.sqrt(effect @ effect) + 1e-300
        # The estimate's direction splits tied eigenvalues, and fixes the signs.
        matrix, frame = effect[:, None] * effect, np.eye(len(mode.point))
        matrix.flat[:: self.count + 1] += variances / variances.sum()
        axes = eigen(matrix)[1]
        frame[self.first :, self.first :] = np.where(effect @ axes < 0, -axes, axes)
        return frame

    def find_mode(self, start: Array) -> Mode:
        likelihood, known = self.likelihood, None
        if self.slope_prior.null.free.size:
            count = likelihood.coefficients.size
            start = np.append(self.slope_prior.null.point[:count], start[count:])
        elif start is likelihood.start and likelihood.stored is not None:
            known = self._in_coordinates(likelihood.stored.as_batch(), self.axes)
        mode = self.find_modes(self.coordinates(start)[None], 100, known).take(0)
        if not math.isfinite(mode.log_integral):
            raise DegenerateFitError(
                "The likelihood has no finite curvature near the estimate, which lies on the "
                "edge of its range. Use another link or model, or rank on AICc or BIC."
            )
        return mode

    def find_modes(
        self,
        starts: Array,
        max_steps: int,
        known: Expansion | None = None,
        tolerance: float = MODE_GAIN,
    ) -> Mode:
        """Alternate between the best g and a Newton step at that g. A failure leaves NaN."""
        points, every = starts.copy(), np.arange(len(starts))
        data = known or self._expand(points, ALL)
        failed = ~data.is_finite()
        if np.count_nonzero(failed):
            points[failed], data.gradient[failed] = 0.0, 0.0
            data.curvature[failed] = np.eye(points.shape[1])
        parts, active = self._expand_parts(points, ALL), ALL
        distance = (parts.value[:, 1:] * points[:, self.first :]).sum(axis=1)
        g = (self.slope_prior.size + distance) / (self.count + 1)
        converged, stuck, limits = ~failed, failed.copy(), np.full(len(points), tolerance)
        for remaining in range(max_steps, -1, -1):
            states = points[active], data.take(active), parts.take(active)
            found = self._reduce(*states, g[active], active)
            step = np.concatenate([found.step, found.move * np.sqrt(found.precision)], axis=1)
            gain = 0.5 * (step * step).sum(axis=1)
            converged[active] = settled = gain < limits[active]
            drift = abs(np.log(found.g / g[active])) if self.has_extras else np.zeros(len(gain))
            if self.has_extras:
                settled = settled & (drift < STEADY_G)
            going, g[active] = ~(settled | stuck[active]), found.g
            if not (remaining and (count := np.count_nonzero(going))):
                break
            active = active if count == len(going) else every[active][going]
            far = gain.max() > 1
            if not far and drift.max() < NEAR_G:
                moves = found.axes @ np.concatenate([found.step, found.move], axis=1)[..., None]
                if self._accept(points, data, parts, g, active, moves[going, :, 0]):
                    continue
            moved = self._advance(points, data, parts, g, every[active], far)
            stuck[active] = ~moved & (drift[going] < STEADY_G)
            limits[stuck] = STALLED_GAIN
        if active is not ALL:
            found = self._reduce(points, data, parts, g, ALL)
        data.value[failed] = np.nan
        return self._modes(points, data, parts, found, converged & ~failed)

    def _working(self, points: Array, members: Members) -> Array:
        """The working parameters of points (..., members, width)."""
        axes = self.axes[members]
        moves = points @ axes[0].T if len(axes) == 1 else (axes @ points[..., None])[..., 0]
        return self.slope_prior.origin + moves

    def _expand(self, points: Array, members: Members) -> Expansion:
        working, expand = self._working(points, members), self.likelihood.expand
        found = expand(working[0]).as_batch() if len(working) == 1 else expand(working)
        return self._in_coordinates(found, self.axes[members])

    @staticmethod
    def _in_coordinates(expansion: Expansion, axes: Array) -> Expansion:
        value, gradient, curvature = expansion
        curvature = axes.swapaxes(1, 2) @ curvature @ axes
        return Expansion(value, (gradient[:, None] @ axes)[:, 0], curvature)

    def _information(self, working: Array, members: Members) -> tuple[Array | None, Array]:
        """J at working points (..., members, K) if it changes shape, and the log of its divisor."""
        prior, points = self.slope_prior, working.reshape(-1, working.shape[-1])
        log_dispersion = prior.log_dispersion(points).reshape(working.shape[:-1])
        if (matrices := prior.own_information(points)) is None:
            return None, log_dispersion
        matrices = matrices.reshape(*working.shape[:-1], *matrices.shape[1:])
        own = self._slope_axes[members]
        return own.swapaxes(1, 2) @ matrices @ own, log_dispersion

    def _prior_parts(self, points: Array, members: Members) -> Array:
        """For points (..., members, width): the log prior less its factors in g, then ``J b``."""
        parts, slopes = np.empty((*points.shape[:-1], self.count + 1)), points[..., self.first :]
        base: Any = self.slope_prior.log_height - self.count / 2 * LOG_2PI
        matrices = None
        if self.has_extras:
            working = self._working(points, members)
            matrices, log_dispersion = self._information(working, members)
            others = blocks_log_prior(self.likelihood, working.reshape(-1, working.shape[-1]))
            base = base + others.reshape(log_dispersion.shape) - self.count / 2 * log_dispersion
            slopes = slopes * np.exp(-log_dispersion)[..., None]
        if matrices is None:
            parts[..., 0] = base + self.log_root[members]
            parts[..., 1:] = (slopes.swapaxes(0, -2) @ self.information[members]).swapaxes(0, -2)
        else:
            parts[..., 0] = base + np.linalg.slogdet(matrices)[1] / 2
            parts[..., 1:] = (matrices @ slopes[..., None])[..., 0]
        return parts

    def _expand_parts(self, points: Array, members: Members) -> Expansion:
        """`_prior_parts` with their derivatives in the blocks' parameters."""
        extras = self.extras
        if not self.has_extras:
            parts = self._prior_parts(points[None], members)[0]
            return Expansion(parts, np.empty((*parts.shape, 0)), np.empty((*parts.shape, 0, 0)))

        def moved_parts(moves: Array) -> Array:
            moved = points[None].repeat(len(moves), axis=0)
            moved[..., extras] += moves[:, None]
            return self._prior_parts(moved, members)

        size = extras.stop - extras.start
        return finite_expansion(moved_parts, np.zeros(size), np.full(size, PRIOR_STEP))

    def _with_prior(self, points: Array, data: Expansion, parts: Expansion, g: Array) -> Expansion:
        """Add the derivatives of the log prior at `g`, but not those in the slopes alone."""
        extras, slopes = self.extras, slice(self.first, None)
        mix = np.ones((len(g), self.count + 1))
        mix[:, 1:] = points[:, slopes] / (-2 * g[:, None])
        gradient, curvature = data.gradient.copy(), data.curvature.copy()
        gradient[:, extras] += (mix[:, None] @ parts.gradient)[:, 0]
        curvature[:, extras, extras] += (mix[..., None, None] * parts.curvature).sum(axis=1)
        curvature[:, slopes, extras] += parts.gradient[:, 1:] / g[:, None, None]
        curvature[:, extras, slopes] = curvature[:, slopes, extras].swapaxes(1, 2)
        return Expansion(data.value, gradient, curvature)

    def _height(self, points: Array, log_likelihood: Array, parts: Array, g: Array) -> Array:
        """The log posterior at `g`, but for its terms in g alone."""
        distance = (parts[:, 1:] * points[:, self.first :]).sum(axis=1)
        return log_likelihood + parts[:, 0] - distance / (2 * g)

    def _slope_root(self, points: Array, members: Members) -> tuple[Array, Array, Array]:
        """The Cholesky factor of J at `points`, its inverse transposed, and its log determinant."""
        fixed = self.root[members], self._whitener[members], self.log_root[members]
        if not (self.has_extras and self.count):
            return fixed
        matrices, log_dispersion = self._information(self._working(points, members), members)
        if matrices is not None:
            root = cholesky(_positive_definite(matrices))
            fixed = root, invert_root(root).swapaxes(1, 2), _log_diagonals(root)
        spread = np.exp(log_dispersion / 2)[:, None, None]
        return fixed[0] / spread, fixed[1] * spread, fixed[2] - self.count / 2 * log_dispersion

    def _accept(
        self,
        points: Array,
        data: Expansion,
        parts: Expansion,
        g: Array,
        active: Members,
        moves: Array,
    ) -> bool:
        """Make the `moves`, in place, if all lead higher. This spares the solver short steps."""
        trials, g = points[active] + moves, g[active]
        found, own = self._expand(trials, active), self._expand_parts(trials, active)
        before = self._height(points[active], data.value[active], parts.value[active], g)
        if not (
            found.is_finite() & (self._height(trials, found.value, own.value, g) > before)
        ).all():
            return False
        points[active] = trials
        data.put(active, found)
        parts.put(active, own)
        return True

    def _advance(
        self, points: Array, data: Expansion, parts: Expansion, g: Array, active: Array, far: bool
    ) -> Array:
        """Take one damped Newton step at each fixed g, in place. Give those that moved."""
        trial = [data.take(active), parts.take(active)]

        def posterior(at: Array, own: Array) -> Expansion:
            here, members = [state.take(own) for state in trial], active[own]
            _, gradient, curvature = self._with_prior(at, here[0], here[1], g[members])
            value = self._height(at, here[0].value, here[1].value, g[members])
            root = self._slope_root(at, members)[0] / np.sqrt(g[members, None, None])
            gradient[:, self.first :] -= here[1].value[:, 1:] / g[members, None]
            curvature[:, self.first :, self.first :] += root @ root.swapaxes(1, 2)
            return Expansion(value, gradient, curvature)

        def expand(at: Array, own: Array) -> Expansion:
            found = self._expand(at, active[own]), self._expand_parts(at, active[own])
            for state, new in zip(trial, found, strict=True):
                state.put(own, new)
            return posterior(at, own)

        def density(at: Array, own: Array) -> Array:
            members = active[own]
            values = self.likelihood.loglike(self._working(at, members))
            return self._height(at, values, self._prior_parts(at[None], members)[0], g[members])

        starts = points[active]
        first = posterior(starts, np.arange(len(active)))
        optimum = maximise_batch(
            density if far else None, expand, starts, tolerance=MODE_GAIN, max_steps=1, first=first
        )
        moved = (optimum.point != starts).any(axis=1) & optimum.expansion.is_finite()
        points[active[moved]] = optimum.point[moved]
        for state, new in zip((data, parts), trial, strict=True):
            state.put(active[moved], new.take(moved))
        return moved

    def _reduce(
        self, points: Array, data: Expansion, parts: Expansion, g: Array, members: Members
    ) -> _QuadraticInG:
        """Integrate all but the slopes out, and diagonalise the slopes against J."""
        _, gradient, curvature = (
            self._with_prior(points, data, parts, g) if self.has_extras else data
        )
        curvature, first = _positive_definite(curvature), self.first
        rest = invert_root(cholesky(curvature[:, :first, :first]))
        cross = rest @ curvature[:, :first, first:]
        root, whitener, log_root = self._slope_root(points, members)
        left = curvature[:, first:, first:] - cross.swapaxes(1, 2) @ cross
        values, vectors = eigen(whitener.swapaxes(1, 2) @ left @ whitener)
        axes = np.zeros(curvature.shape)
        axes[:, :first, :first] = rest = rest.swapaxes(1, 2)
        axes[:, first:, first:] = whitener = whitener @ vectors
        axes[:, :first, first:] = -rest @ cross @ whitener
        gradient = (gradient[:, None] @ axes)[:, 0]
        position = (points[:, None, first:] @ root @ vectors)[:, 0]
        spectrum = Spectrum(position, gradient[:, first:], np.maximum(values, 1e-30))
        over_g = spectrum.integrate(self.slope_prior.prior, self.slope_prior.size)
        g = over_g.best
        move = spectrum.step(g[:, None])
        return _QuadraticInG(spectrum, axes, gradient[:, :first], log_root, over_g, g, *move)

    def _modes(
        self,
        points: Array,
        data: Expansion,
        parts: Expansion,
        found: _QuadraticInG,
        converged: Array,
    ) -> Mode:
        unit, root, g = np.sqrt(found.precision), found.axes, found.g
        step = np.concatenate([found.step, found.move * unit], axis=1)
        root[:, :, self.first :] /= unit[:, None]
        base, distance = parts.value[:, 0], (found.spectrum.position**2).sum(axis=1)
        log_prior = base - 0.5 * (self.count * np.log(g) + distance / g)
        rest = _log_diagonals(root[:, : self.first, : self.first]) + 0.5 * (found.step**2).sum(
            axis=1
        )
        constant = base + rest - found.log_root + points.shape[1] / 2 * LOG_2PI

        def given_g() -> GivenG:
            nodes = np.exp(found.over_g.log_g)
            spectrum = Spectrum(*(part[:, None] for part in found.spectrum))
            moves, precisions = spectrum.step(nodes[:, None])
            means = np.repeat(step[:, None], len(nodes), axis=1)
            variances = np.ones_like(means)
            means[..., self.first :] = moves * unit[:, None]
            variances[..., self.first :] = unit[:, None] ** 2 / precisions
            return GivenG(found.over_g.weights, nodes / g[:, None], means, variances)

        log_integral = data.value + constant + found.over_g.log_integral
        return Mode(points, root, step, data.value, log_prior, log_integral, converged, given_g)


def _log_diagonals(stack: Array) -> Array:
    return np.log(stack.diagonal(axis1=1, axis2=2)).sum(axis=1)


def _positive_definite(stack: Array) -> Array:
    return positive_definite(stack if math.isfinite(stack.sum()) else np.nan_to_num(stack))
