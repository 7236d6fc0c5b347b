"""A likelihood in other coordinates of its blocks, in which the posterior is nearer a Gaussian.

A coupling changes several coordinates at once, and makes a curved ridge straight. A warp changes
each coordinate by itself, and removes a skew.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from ..numerics import Array, Expansion, LogDensity, central_slopes, finite_expansion
from .base import Block, Likelihood, NullFit
from .links import NORMAL
from .maximum import standard_errors

SHARP = 0.25
"""Below this standard error, the log of a parameter is near Gaussian as it is."""
STEP = 1e-4
"""For differences of a change of coordinates."""


class ChangedLikelihood(Likelihood):
    """The `inner` likelihood through a `change` of the coordinates in `moving`.

    A subclass sets `moving`, `start` and `blocks`, and defines `change`.
    """

    moving: slice

    def __init__(self, inner: Any) -> None:
        self.inner, self.coefficients, self.size = inner, inner.coefficients, inner.size
        self.separation, self.completely_separated = inner.separation, inner.completely_separated

    def change(self, points: Array) -> Array:
        """The coordinates in `inner` of `points`, shape (draws, K)."""
        raise NotImplementedError

    def inward(self, points: Array) -> Array:
        return self.inner.inward(self.change(points))

    def loglike(self, points: Array) -> Array:
        return self.inner.loglike(self.change(points))

    def gradient(self, points: Array) -> tuple[Array, Array]:
        values, gradients = self.inner.gradient(self.change(points))
        return values, self.chain(points, gradients)[0]

    def expand(self, point: Array) -> Expansion:
        points = np.atleast_2d(point)
        values, *derivatives = self.inner.expand(self.change(points))
        found = Expansion(values, *self.chain(points, *derivatives))
        return found if point.ndim > 1 else found.take(0)

    def chain(self, points: Array, gradients: Array, curvatures: Any = None) -> tuple[Array, Any]:
        """Carry derivatives over from `inner`. Those of the change are found by differences."""
        where, size = self.moving, points.shape[1]
        axes = np.eye(size)[where]

        def changed(moves: Array) -> Array:
            moved = points + (moves @ axes)[:, None]
            return self.change(moved.reshape(-1, size)).reshape(moved.shape)[..., where]

        steps, jacobians = np.full(len(axes), STEP), np.tile(np.eye(size), (len(points), 1, 1))
        jacobians[:, where, where] = central_slopes(self.change, points, axes, STEP)[..., where]
        if curvatures is not None:
            curvatures = jacobians @ curvatures @ jacobians.swapaxes(1, 2)
            curvatures[:, where, where] += finite_expansion(
                lambda moves: np.sum(changed(moves) * gradients[:, where], axis=2), 0 * steps, steps
            ).curvature
        return (jacobians @ gradients[..., None])[..., 0], curvatures

    def information(self, point: Array) -> Array:
        return self.inner.information(self.change(np.atleast_2d(point)).reshape(point.shape))

    def null_fit(self, flat: Array | None = None) -> NullFit | None:
        null = self.inner.null_fit(flat)
        return null and null._replace(point=self.with_coefficients(null.point))

    def levels_off(self) -> bool:
        return self.inner.levels_off()

    @property
    def far_point(self) -> Array | None:
        return self.with_coefficients(self.inner.far_point) if self.separation else None


class Change(NamedTuple):
    """New coordinates for those in `where`.

    `forward` maps rows of them to the old ones; it also gives their log Jacobians for a coupling,
    and two derivatives for a warp. `inverse` maps the old ones of one point.
    """

    where: slice
    forward: Callable[[Array], Any]
    inverse: Callable[[Array], Array]


class CoupledLikelihood(ChangedLikelihood):
    """A regression after some `changes`, with the same prior. `point` becomes the start."""

    def __init__(self, inner: Likelihood, point: Array, changes: Sequence[Change]) -> None:
        super().__init__(inner)
        self.changes, self.start = changes, point.copy()
        self.moving = slice(changes[0].where.start, changes[-1].where.stop)
        located = inner.block_slices
        for change in changes:
            self.start[change.where] = change.inverse(point[change.where])
            parts = [x for x in located if change.where.start <= x[1].start < change.where.stop]
            first = located.index(parts[0])
            joined = self._joined(parts, change), slice(change.where.start, parts[-1][1].stop)
            located = [*located[:first], joined, *located[first + len(parts) :]]
        self.blocks = [block for block, _ in located]

    def change(self, points: Array) -> Array:
        moved = points.copy()
        for where, forward, _ in self.changes:
            moved[:, where] = forward(points[:, where])[0]
        return moved

    def slope_variance(self, null: NullFit) -> tuple[Array, LogDensity]:
        information, log_dispersion = self.inner.slope_variance(null)
        return information, lambda points: log_dispersion(self.change(points))

    def given_dispersion(self, point: Array) -> Likelihood | None:
        return self.inner.given_dispersion(self.change(point[None])[0])

    def under_g_prior(self) -> Likelihood:
        raised = copy.copy(self)
        raised.inner = self.inner.under_g_prior()
        return raised

    def log_jacobians(self, derivatives: Sequence[Array]) -> Array:
        """From the rest of what a change's `forward` gives."""
        return derivatives[0]

    def _joined(self, parts: list[tuple[Block, slice]], change: Change) -> Block:
        """One block for those whose leading coordinates the `change` moves."""
        first, count = change.where.start, change.where.stop - change.where.start

        def shares(values: Array) -> tuple[list[tuple[Any, Array]], Array]:
            old = values.copy()
            old[:, :count], *derivatives = change.forward(values[:, :count])
            own = [(block, old[:, at.start - first : at.stop - first]) for block, at in parts]
            return own, self.log_jacobians(derivatives)

        def to_user(values: Array) -> Array:
            return np.hstack([block.to_user(own) for block, own in shares(values)[0]])

        def log_prior(values: Array) -> Array:
            own, log_jacobians = shares(values)
            return sum((block.log_prior(old) for block, old in own), log_jacobians)

        return Block([name for block, _ in parts for name in block.names], to_user, log_prior)


class WarpedLikelihood(CoupledLikelihood):
    """The same for warps, whose derivatives are known."""

    def __init__(self, inner: Likelihood, point: Array, changes: Sequence[Change]) -> None:
        super().__init__(inner, point, changes)
        if inner.stored is not None and np.array_equal(point, inner.start):
            values, *derivatives = inner.stored.as_batch()
            self.stored = Expansion(values, *self.chain(self.start[None], *derivatives)).take(0)

    def log_jacobians(self, derivatives: Sequence[Array]) -> Array:
        return np.log(derivatives[0]).sum(axis=1)

    def chain(self, points: Array, gradients: Array, curvatures: Any = None) -> tuple[Array, Any]:
        slopes, seconds = np.ones(points.shape), np.zeros(points.shape)
        for where, forward, _ in self.changes:
            _, slopes[:, where], seconds[:, where] = forward(points[:, where])
        if curvatures is not None:
            curvatures = curvatures * slopes[:, None] * slopes[..., None]
            np.einsum("bii->bi", curvatures)[...] -= gradients * seconds
        return gradients * slopes, curvatures


def near_boundaries(likelihood: Likelihood, coupling: Change | None) -> Likelihood:
    """Warp each log that may vanish and is vague, after any `coupling` that starts at one."""
    optimum, point, warps = likelihood.optimum, likelihood.start, []
    places = [where.start for block, where in likelihood.block_slices if block.vanishes]
    if places and not optimum.flat.size:
        errors = standard_errors(optimum.curvature[None])[0]
        places = [place for place in places if not errors[place] < SHARP]
    if coupling is not None and coupling.where.start in places:
        likelihood = CoupledLikelihood(likelihood, point, [coupling])
    point = likelihood.start.copy()
    for block, where in likelihood.block_slices:
        if (place := where.start) in places:
            # Start at about the posterior mode of this coordinate, given all the others.
            levels = np.append(point[place], np.linspace(-np.log(likelihood.size) - 1, 1, 9))
            trials = np.tile(point, (len(levels), 1))
            trials[:, place] = levels
            assert block.log_prior is not None
            posterior = likelihood.loglike(trials) + block.log_prior(trials[:, where])
            point = trials[np.argmax(posterior)]
            warps.append(_boundary_warp(likelihood, point, place))
    return WarpedLikelihood(likelihood, point, warps) if warps else likelihood


def _boundary_warp(likelihood: Likelihood, point: Array, place: int) -> Change:
    """Use the likelihood's parabola in the parameter itself, if it holds three widths on."""
    where, here = slice(place, place + 1), np.exp(point[place])
    value, gradient, curvature = likelihood.expand(point)
    slope = gradient[place] / here
    second = (curvature[place, place] + gradient[place]) / here**2
    if second > 0:
        move, far = 3 / max(np.sqrt(second), -slope), point.copy()
        far[place] = np.log(here + move)
        miss = likelihood.loglike(far[None])[0] - value - move * (slope - second * move / 2)
        if abs(miss) < 1.5:
            return _truncated_normal_warp(where, slope + second * here, second)
    return _exponential_warp(where, point[place])


def _exponential_warp(where: slice, log_mean: Array | float) -> Change:
    """Make the log of an exponential variable standard normal.

    The posterior of a parameter that may be zero is roughly exponential, so its log has a long
    left tail.
    """

    def forward(working: Array) -> tuple[Array, Array, Array]:
        size = -special.log_ndtr(-working)
        hazard = np.exp(NORMAL.log_pdf(working) + size)
        slope = hazard / size
        return log_mean + np.log(size), slope, slope * (hazard - working - slope)

    return Change(where, forward, lambda value: -special.ndtri_exp(-np.exp(value - log_mean)))


def _truncated_normal_warp(where: slice, slope: float, curvature: float) -> Change:
    """Make log d standard normal, if d > 0 has log density ``slope d - curvature d^2 / 2``."""
    width = 1 / math.sqrt(curvature)
    if (centre := slope * width) < -10:  # as good as exponential, and the formulas would cancel
        return _exponential_warp(where, -math.log(-slope))
    log_mass = special.log_ndtr(centre)

    def forward(working: Array) -> tuple[Array, Array, Array]:
        score = -special.ndtri_exp(special.log_ndtr(-working) + log_mass)
        stretch = np.exp(log_mass + (score**2 - working**2) / 2)
        rate = stretch / (centre + score)
        return np.log(width * (centre + score)), rate, rate * (score * stretch - working - rate)

    def inverse(value: Array) -> Array:
        return -special.ndtri_exp(special.log_ndtr(centre - np.exp(value) / width) - log_mass)

    return Change(where, forward, inverse)


def gamma_warp(where: slice, modes: Array) -> Change:
    """For positive coordinates, not their logs. Near `modes` it acts like the cube root."""
    logs = _exponential_warp(where, np.log(modes))

    def forward(working: Array) -> tuple[Array, Array, Array]:
        log_value, slope, second = logs.forward(working)
        value = np.exp(log_value)
        return value, value * slope, value * (second + slope**2)

    return Change(where, forward, lambda value: logs.inverse(np.log(value)))


def hurdle_coupling(where: slice) -> Change:
    """Log alpha, then the coefficients of the Poisson zero model that is locally the same.

    The zeros say little about alpha, and the NB2 coefficients that fit them grow along with it.
    """

    def forward(values: Array) -> tuple[Array, Array]:
        log_alpha, intercept, slopes = np.split(values, [1, 2], axis=1)
        excess = np.exp(log_alpha + intercept)  # log(1 + alpha * mean)
        stretch = excess / -np.expm1(-excess)
        old = np.hstack([log_alpha, intercept + excess - np.log(stretch), slopes * stretch])
        return old, (1 + slopes.shape[1]) * np.log(stretch[:, 0])

    def inverse(point: Array) -> Array:
        excess = np.logaddexp(0, point[0] + point[1])
        slopes = point[2:] * -np.expm1(-excess) / excess
        return np.concatenate([[point[0], np.log(excess) - point[0]], slopes])

    return Change(where, forward, inverse)


def inflation_coupling(where: slice, width: float) -> Change:
    """Roughly the predictor that gives the mean share of inflation, then the slopes.

    Where there is no inflation, steeper slopes need a lower intercept to keep that share small:
    most of it lies in rows two standard deviations out. `width` is about the standard deviation
    of the link's latent distribution.
    """

    def shift(values: Array) -> Array:
        spread = np.linalg.norm(values[..., 1:], axis=-1, keepdims=True)
        return 2 * (np.hypot(width, spread) - width) * np.eye(1, values.shape[-1])[0]

    return Change(where, lambda new: (new - shift(new), 0.0), lambda old: old + shift(old))
