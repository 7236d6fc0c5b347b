"""The posteriors of a batch of models under a g-prior. One model is a batch of one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ..errors import DegenerateFitError
from ..numerics import (
    LOG_2PI,
    TINY,
    Array,
    Expansion,
    blocks,
    cholesky,
    eigen,
    finite_expansion,
    invert_root,
    newton_step,
    positive_definite,
)
from ..numerics.linalg import log_diagonals
from ..numerics.tolerances import MODE_GAIN, NEWTON_GAIN, STALLED_GAIN
from .mixture import Spectrum
from .null import SlopePrior
from .posterior import PRIOR_STEP, GivenG, Mode, Posterior, blocks_log_prior

MAX_STEPS = 100
FREE_STEPS, G_REACH = 8, 100.0
"""After so many steps g may change by this factor, then by ever less, so it cannot cycle."""
SHORT_GAIN = 0.5
"""A Newton step that promises less is taken unchecked."""
STEADY_G, G_ROUNDS = 0.04, 8
"""A guess of the best g is kept if its log is within so many posterior widths. Where g acts on a
dispersion, the two are updated in turn so many times at most."""


class GPosterior(Posterior):
    """Equally wide models, each a subspace of one likelihood's working parameters.

    The coordinates are the flat coefficients, the blocks' parameters (`extras`), then the slopes.

    Parameters
    ----------
    prior : SlopePrior
    axes : ndarray
        Each model's coordinates as working directions, shape (models, K, width).
    slopes : int
        How many of them are slopes.
    """

    def __init__(self, prior: SlopePrior, axes: Array, slopes: int) -> None:
        self.prior, self.likelihood, self.axes = prior, prior.likelihood, axes
        self.size, self.count, self.first = prior.null.size, slopes, axes.shape[2] - slopes
        self.extras = slice(prior.flat.shape[1], self.first)
        self.has_extras = self.extras.start < self.extras.stop
        self._slope_axes = own = axes[:, : len(prior.information), self.first :]
        self._information = own.swapaxes(1, 2) @ prior.information @ own
        self._root = cholesky(self._information)

    @classmethod
    def of_one(cls, prior: SlopePrior) -> GPosterior:
        """The posterior of the whole model."""
        prior.require_overlap()
        (count, flat), size = prior.flat.shape, len(prior.origin)
        first, slopes = flat + size - count, prior.tested.shape[1]
        axes = np.zeros((size, first + slopes))
        axes[:count, :flat], axes[:count, first:] = prior.flat, prior.tested
        axes[count:, flat:first] = np.eye(size - count)
        return cls(prior, axes[None], slopes)

    def take(self, members: Array) -> GPosterior:
        is_all = len(members) == len(self.axes)
        return self if is_all else GPosterior(self.prior, self.axes[members], self.count)

    def working(self, points: Array) -> Array:
        moves = self._by_model(points) @ self.axes.swapaxes(1, 2)
        return self.prior.origin + moves.reshape(len(points), len(self.prior.origin))

    def working_moves(self, moves: Array) -> Array:
        return self.axes @ moves

    def coordinates(self, working: Array) -> Array:
        return working @ self.axes[0]

    def log_prior(self, points: Array) -> Array:
        own, cells = self._by_model(points), len(self.axes) * self.count**2 // 16
        runs = [self._prior_parts(own[:, run]) for run in blocks(own.shape[1], cells)]
        parts = np.concatenate(runs, axis=1).reshape(len(points), -1)
        if not self.count:
            return parts[:, 0]
        distance = self._distance(points, parts)
        return parts[:, 0] + self.prior.on_g.log_kernel(distance, self.size, self.count)

    def given_g(self, modes: Mode) -> GivenG:
        spectrum = Spectrum(*modes.spectrum.swapaxes(0, 1))
        _, log_g, weights = spectrum.integrate(self.prior.on_g, self.size)
        g, own_precision = np.exp(log_g), spectrum.step(modes.g[:, None])[1][:, None]
        moves, precisions = Spectrum(*(part[:, None] for part in spectrum)).step(g[:, None])
        means = np.repeat(modes.step[:, None], len(g), axis=1)
        variances = np.ones_like(means)
        means[..., self.first :] = moves * np.sqrt(own_precision)
        variances[..., self.first :] = own_precision / precisions
        return GivenG(weights, g / modes.g[:, None], means, variances)

    def widest(self, modes: Mode) -> Array | float:
        if not (self.count and self.prior.on_g.heavy_tailed):
            return 1.0
        return 1 + 1 / (modes.spectrum[:, 2, 0] * modes.g)

    def gaussian(self, modes: Mode) -> tuple[Array, Array]:
        """Along axes that no change of units, order or coding of the columns can turn.

        So a model has the same random points in a batch as it has alone.
        """
        position, _, curvature = modes.spectrum.swapaxes(0, 1)
        variances = 1 / (curvature + 1 / modes.g[:, None])
        effect = position / (np.linalg.norm(position, axis=1, keepdims=True) + TINY)
        # The estimate's direction splits tied eigenvalues, and fixes the signs.
        matrix = effect[:, :, None] * effect[:, None]
        matrix += (variances / variances.sum(axis=1, keepdims=True))[:, None] * np.eye(self.count)
        axes, frame = eigen(matrix)[1], np.tile(np.eye(modes.root.shape[1]), (len(matrix), 1, 1))
        frame[:, self.first :, self.first :] = np.where(effect[:, None] @ axes < 0, -axes, axes)
        mean, cov = self.given_g(modes).moments()
        root = modes.root @ frame @ cholesky(positive_definite(frame.swapaxes(1, 2) @ cov @ frame))
        return modes.point + (modes.root @ mean[..., None])[..., 0], root

    def find_mode(self, start: Array) -> Mode:
        likelihood, null, known = self.likelihood, self.prior.null, None
        if null.free.size:
            start = np.append(null.point[: len(null.free)], start[len(null.free) :])
        elif start is likelihood.start and likelihood.stored is not None:
            known = likelihood.stored.as_batch()
        with suppress(np.linalg.LinAlgError):
            mode = self.find_modes(self.coordinates(start[None]), known)
            if math.isfinite(mode.log_integral[0]):
                return mode
        raise DegenerateFitError(
            "The likelihood has no finite curvature near the estimate, which lies on the edge of "
            "its range. Use another link or model, or rank on AICc or BIC."
        )

    def nearer(self, starts: Array, known: Expansion) -> tuple[Array, Array]:
        """The `starts` after a short step, and its g. The curvature `known` need only be rough."""
        data, parts = self._expand(starts, known)
        g = self._likely_g(starts, parts)
        return starts + self._short_steps(starts, data, parts, g), g

    def find_modes(self, starts: Array, known: Expansion | None = None, g: Any = None) -> Mode:
        """Alternate between the best g and a Newton step at that g, which is shortened if it fails.

        `known` is the likelihood's expansion at the `starts`, in working parameters. With a `g`,
        they come from `nearer`.
        """
        data, parts = self._expand(starts, known)
        if g is None:
            steps = self._short_steps(starts, data, parts, g := self._likely_g(starts, parts))
            if steps.any() and not np.isnan((new := self._expand(starts + steps))[0].value).any():
                starts, (data, parts) = starts + steps, new
        modes, is_valid = self._laplace(starts.copy(), data, parts, g), data.value > -np.inf
        lengths = np.ones(len(starts))
        for number in range(MAX_STEPS):
            gain = 0.5 * (modes.step * modes.step).sum(axis=1)
            limits = np.where(lengths < 1, STALLED_GAIN, MODE_GAIN)
            modes.converged[:] = is_valid & (gain < limits)
            (active,) = (is_valid & ~modes.converged & (lengths * gain > NEWTON_GAIN)).nonzero()
            if not len(active):
                break
            posterior, here = self.take(active), modes.take(active)
            steps = (here.root @ here.step[..., None])[..., 0]
            trials = here.point + lengths[active, None] * steps
            data, parts = posterior._expand(trials)
            value = data.value + posterior._log_prior_at(here.g, trials, parts.value)
            (better,) = (value > here.log_likelihood + here.log_prior).nonzero()
            lengths[active] /= 3
            reach = np.inf if number < FREE_STEPS else G_REACH ** (0.7 ** (number - FREE_STEPS))
            if len(better):
                own = better if len(better) < len(active) else slice(None)  # a view is faster
                state = trials[own], data.take(own), parts.take(own), here.g[own]
                modes.put(active[own], posterior.take(better)._laplace(*state, reach))
                lengths[active[own]] = 1.0
        return modes

    def information(self, points: Array) -> Array:
        """J for each model's slopes, at its one of the `points`."""
        if not self.has_extras:
            return self._information
        matrices, log_dispersion = self._moving_information(self.working(points))
        matrices = self._information if matrices is None else positive_definite(matrices[:, 0])
        return matrices * np.exp(-log_dispersion)[..., None]

    def _by_model(self, points: Array) -> Array:
        return points.reshape(len(self.axes), len(points) // len(self.axes), points.shape[1])

    def _moving_information(self, working: Array) -> tuple[Array | None, Array]:
        """By model and point: J if it moves by more than a factor, and the log of its divisor."""
        log_dispersion = self.prior.log_dispersion(working).reshape(len(self.axes), -1)
        if (matrices := self.prior.own_information(working)) is None:
            return None, log_dispersion
        matrices = matrices.reshape(*log_dispersion.shape, *matrices.shape[1:])
        own = self._slope_axes[:, None]
        return own.swapaxes(2, 3) @ matrices @ own, log_dispersion

    def _prior_parts(self, points: Array) -> Array:
        """For points (models, draws, width): the log prior less its factors in g, then ``J b``."""
        base: Any = self.prior.null.log_height - self.count / 2 * LOG_2PI
        parts, slopes = np.empty((*points.shape[:2], self.count + 1)), points[..., self.first :]
        matrices = None
        if self.has_extras:
            working = self.working(np.concatenate(points))
            matrices, log_dispersion = self._moving_information(working)
            base += blocks_log_prior(self.likelihood, working).reshape(log_dispersion.shape)
            base -= self.count / 2 * log_dispersion
            slopes = slopes * np.exp(-log_dispersion)[..., None]
        if matrices is None:
            parts[..., 0] = base + log_diagonals(self._root)[:, None]
            parts[..., 1:] = slopes @ self._information
        else:
            parts[..., 0] = base + np.linalg.slogdet(matrices)[1] / 2
            parts[..., 1:] = (matrices @ slopes[..., None])[..., 0]
        return parts

    def _distance(self, points: Array, parts: Array) -> Array:
        """``b' J b``."""
        return np.einsum("dp,dp->d", parts[:, 1:], points[:, self.first :])

    def _likely_g(self, points: Array, parts: Expansion) -> Array:
        return self.prior.on_g.likely_g(self.size, self.count, self._distance(points, parts.value))

    def _log_prior_at(self, g: Array, points: Array, parts: Array) -> Array:
        return parts[:, 0] - (self.count * np.log(g) + self._distance(points, parts) / g) / 2

    def _expand(self, points: Array, known: Expansion | None = None) -> tuple[Expansion, Expansion]:
        """The likelihood in all the coordinates, and `_prior_parts` in the extras.

        Where anything is not finite, the likelihood is NaN and the rest is made harmless.
        """
        working, axes, size = self.working(points), self.axes, self.first - self.extras.start
        expand = self.likelihood.expand
        known = known or (expand(working[0]).as_batch() if len(points) == 1 else expand(working))
        curvature = axes.swapaxes(1, 2) @ known.curvature @ axes
        data = Expansion(known.value, (known.gradient[:, None] @ axes)[:, 0], curvature)

        def moved_parts(moves: Array) -> Array:
            moved = np.repeat(points[:, None], len(moves), axis=1)
            moved[..., self.extras] += moves
            return self._prior_parts(moved).swapaxes(0, 1)

        if size:
            parts = finite_expansion(moved_parts, np.zeros(size), np.full(size, PRIOR_STEP))
            is_finite = data.is_finite() & parts.is_finite().all(axis=1)
        else:
            is_finite, none = data.is_finite(), points[:, :0]
            parts = Expansion(self._prior_parts(points[:, None])[:, 0], none, none)
        if not is_finite.all():
            for field in (*data, *parts):
                field[~is_finite] = 0.0
            data.value[~is_finite], curvature[~is_finite] = np.nan, np.eye(points.shape[1])
        return data, parts

    def _with_prior(self, points: Array, data: Expansion, parts: Expansion, g: Array) -> Expansion:
        """Add the derivatives of the log prior at `g`, but not those in the slopes alone."""
        if not self.has_extras:
            return data
        extras, slopes = self.extras, slice(self.first, None)
        mix = np.column_stack([np.ones(len(g)), points[:, slopes] / (-2 * g[:, None])])
        gradient, curvature = data.gradient.copy(), data.curvature.copy()
        gradient[:, extras] += (mix[:, None] @ parts.gradient)[:, 0]
        curvature[:, extras, extras] += np.einsum("bp,bpij->bij", mix, parts.curvature)
        curvature[:, slopes, extras] += parts.gradient[:, 1:] / g[:, None, None]
        curvature[:, extras, slopes] = curvature[:, slopes, extras].swapaxes(1, 2)
        return Expansion(data.value, gradient, curvature)

    def _short_steps(self, points: Array, data: Expansion, parts: Expansion, g: Array) -> Array:
        """Newton's steps at a guessed `g`, where they are short; most end at the mode."""
        value, gradient, curvature = map(np.copy, self._with_prior(points, data, parts, g))
        gradient[:, self.first :] -= parts.value[:, 1:] / g[:, None]
        curvature[:, self.first :, self.first :] += self.information(points) / g[:, None, None]
        steps, gains = newton_step(Expansion(value, gradient, curvature))
        return np.where(((gains > MODE_GAIN) & (gains < SHORT_GAIN))[:, None], steps, 0.0)

    def _laplace(
        self, points: Array, data: Expansion, parts: Expansion, g: Array, reach: float = np.inf
    ) -> Mode:
        """Integrate the expansions at `points` over all the parameters and g, from a guess `g`.

        The mode's g stays within a factor `reach` of that.
        """
        limits = (g / reach, g * reach) if reach < np.inf else None
        first, width = self.first, math.sqrt(2 / (self.count + 1))
        slope_root = cholesky(self.information(points)) if self.has_extras else self._root
        for rounds_left in reversed(range(G_ROUNDS)):
            _, gradient, curvature = self._with_prior(points, data, parts, g)
            root, values, vectors = diagonalised(positive_definite(curvature), slope_root)
            step = (gradient[:, None] @ root)[:, 0]
            position = (points[:, None, first:] @ slope_root @ vectors)[:, 0]
            spectrum = Spectrum(position, step[:, first:].copy(), np.maximum(values, 1e-30))
            over_g = spectrum.integrate(self.prior.on_g, self.size)
            best = over_g.best.clip(*limits) if limits else over_g.best
            is_steady = abs(np.log(best / g)) < STEADY_G * width
            # Far from the mode g may swing, and only the larger one gives a step that ascends.
            g = np.where(is_steady, g, np.maximum(g, best) if rounds_left == 1 else best)
            if not self.has_extras or is_steady.all():
                break
        log_integral = data.value + parts.value[:, 0] + over_g.log_integral
        log_integral += log_diagonals(root[:, :first, :first]) - log_diagonals(slope_root)
        log_integral += (points.shape[1] * LOG_2PI + (step[:, :first] ** 2).sum(axis=1)) / 2

        move, precision = spectrum.step(g[:, None])
        step[:, first:] = move * np.sqrt(precision)
        root[:, :, first:] /= np.sqrt(precision)[:, None]
        log_prior, converged = self._log_prior_at(g, points, parts.value), np.zeros(len(g), bool)
        numbers = data.value, log_prior, log_integral, converged
        return Mode(points, root, step, *numbers, g, np.array(spectrum).swapaxes(0, 1))


def find_together(
    posteriors: Sequence[GPosterior], starts: Sequence[Array], curvature: Array, at_maxima: bool
) -> list[Mode | None]:
    """`find_modes` of several batches, with one pass over the rows. None stands for a failure.

    The first step takes one rough `curvature`, and needs no gradient if it starts `at_maxima`.
    """
    likelihood, cuts = posteriors[0].likelihood, np.cumsum([0, *map(len, starts)])
    parts, near = list(map(slice, cuts[:-1], cuts[1:])), list(starts)
    g: list[Array | None] = [None] * len(parts)
    working = np.vstack(list(map(GPosterior.working, posteriors, starts)))
    values, gradients = (
        (np.zeros(len(working)), 0 * working) if at_maxima else likelihood.gradient(working)
    )
    for place, (posterior, part) in enumerate(zip(posteriors, parts, strict=True)):
        with suppress(np.linalg.LinAlgError):
            rough = Expansion(values[part], gradients[part], curvature[None])
            near[place], g[place] = posterior.nearer(starts[place], rough)
    known = likelihood.expand(np.vstack(list(map(GPosterior.working, posteriors, near))))
    found: list[Mode | None] = [None] * len(parts)
    for place, (posterior, part) in enumerate(zip(posteriors, parts, strict=True)):
        with suppress(np.linalg.LinAlgError):
            if (own := known.take(part)).is_finite().all():
                found[place] = posterior.find_modes(near[place], own, g[place])
            else:
                found[place] = posterior.find_modes(starts[place])
    return found


def diagonalised(curvature: Array, slope_root: Array) -> tuple[Array, Array, Array]:
    """Axes that whiten all but the slopes, and then make the slopes' curvature and J diagonal.

    With them, the eigenvalues of that curvature over J, and the vectors in ``b @ slope_root``.
    """
    first = curvature.shape[1] - slope_root.shape[1]
    rest = invert_root(cholesky(curvature[:, :first, :first]))
    cross, whitener = rest @ curvature[:, :first, first:], invert_root(slope_root)
    left = curvature[:, first:, first:] - cross.swapaxes(1, 2) @ cross
    values, vectors = eigen(whitener @ left @ whitener.swapaxes(1, 2))
    axes = np.zeros(curvature.shape)
    axes[:, :first, :first] = rest = rest.swapaxes(1, 2)
    axes[:, first:, first:] = slopes = whitener.swapaxes(1, 2) @ vectors
    axes[:, :first, first:] = -rest @ cross @ slopes
    return axes, values, vectors
