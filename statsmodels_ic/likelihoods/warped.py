"""A regression's likelihood in coordinates in which its posterior is nearer to a Gaussian."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from ..numerics import Array, Expansion, LogDensity, finite_expansion, solve
from .base import Block, Likelihood, NullFit
from .coupling import Coupling
from .extras import Extra
from .warps import Warp, exponential_warp, gamma_warp, truncated_normal_warp

if TYPE_CHECKING:
    from .regression import RegressionLikelihood

SHARP = 0.25
"""Below this standard error, the log of a parameter is near Gaussian as it is."""
STEP = 1e-4
"""For differences of a change of coordinates."""


class WarpedLikelihood(Likelihood):
    """The `inner` likelihood with its extras coupled, then warped. The coefficients stay."""

    def __init__(self, inner: RegressionLikelihood) -> None:
        self.inner, self.coefficients = inner, inner.coefficients
        self.separation, self.completely_separated = inner.separation, inner.completely_separated
        self._coupling: Coupling | None = None
        self._warps: list[tuple[slice, Warp]] = []

        point = inner.start.copy()
        located = self._couple(point)
        self.blocks = [self._block(extra, where, point) for extra, where in located]
        self.start = point.copy()
        for where, warp in self._warps:
            self.start[where] = warp.inverse(point[where])
        if self._coupling is None and np.array_equal(point, inner.optimum.point):
            self.stored = self._warped(inner.optimum.expansion, self.start)

    def inward(self, points: Array) -> Array:
        """The coordinates in `inner` of `points`, shape (draws, K)."""
        return self._uncouple(self._unwarp(points))

    def loglike(self, points: Array) -> Array:
        return self.inner.loglike(self.inward(points))

    def gradient(self, points: Array) -> tuple[Array, Array]:
        values, gradients = self.inner.gradient(self.inward(points))
        return values, np.einsum("bk,bkj->bj", gradients, _jacobians(self.inward, points))

    def expand(self, point: Array) -> Expansion:
        if point.ndim > 1:
            return Expansion.stack(map(self.expand, point))
        return self._warped(self._coupled_expansion(self._unwarp(point)), point)

    def information(self, point: Array) -> Array:
        return self.inner.information(self.inward(np.atleast_2d(point)).reshape(point.shape))

    def null_fit(self, flat: Array | None = None) -> NullFit | None:
        null, size = self.inner.null_fit(flat), self.coefficients.size
        return null and null._replace(point=np.append(null.point[:size], self.start[size:]))

    def slope_variance(self, null: NullFit) -> tuple[Array, LogDensity]:
        information, log_dispersion = self.inner.slope_variance(null)
        return information, lambda points: log_dispersion(self.inward(points))

    def given_dispersion(self, point: Array) -> Likelihood | None:
        return self.inner.given_dispersion(self.inward(point[None])[0])

    def under_g_prior(self) -> WarpedLikelihood:
        twin = copy.copy(self)
        twin.inner = self.inner.under_g_prior()
        return twin

    def _couple(self, point: Array) -> list[tuple[Extra, slice]]:
        """The extras and their places. If a coupling helps, `point` moves to its coordinates."""
        located, coupling = self.inner.located, self.inner.coupling()
        if coupling is None:
            return located
        where = slice(len(point) - len(coupling.guess), len(point))
        if self._is_sharp(where.start):
            return located
        self._coupling, point[where] = coupling, coupling.from_parts(point[where])
        return [*located[: -len(coupling.parts)], (coupling, where)]

    def _block(self, extra: Extra, where: slice, point: Array) -> Block:
        """Describe `extra` in working parameters. This may move `point` off a boundary."""
        plain, part = extra.block(), slice(0, len(extra.guess))
        if extra.vanishes and not self._is_sharp(where.start):
            point[where.start] = self._likeliest_level(extra, where, point)
            warp, part = self._boundary_warp(point, where.start), slice(0, 1)
        elif extra.positive:
            warp = gamma_warp(point[where])
        else:
            return plain
        self._warps.append((slice(where.start, where.start + part.stop), warp))

        def unwarp(values: Array) -> tuple[Array, Array]:
            moved = values.copy()
            moved[:, part], slope, _ = warp.forward(values[:, part])
            return moved, np.log(slope).sum(axis=1)

        def log_prior(values: Array) -> Array:
            moved, log_jacobian = unwarp(values)
            return extra.log_prior(moved) + log_jacobian

        return Block(plain.names, lambda values: plain.to_user(unwarp(values)[0]), log_prior)

    def _is_sharp(self, position: int) -> bool:
        optimum = self.inner.optimum
        if optimum.flat.size:
            return False
        variances = solve(optimum.curvature, np.eye(len(optimum.point))).diagonal()
        return bool(variances[position] < SHARP**2)

    def _likeliest_level(self, extra: Extra, where: slice, point: Array) -> float:
        """Roughly the posterior mode of the extra's first coordinate, given all the others."""
        levels = np.append(point[where.start], np.linspace(-np.log(self.inner.size) - 1, 1, 9))
        trials = np.tile(point, (len(levels), 1))
        trials[:, where.start] = levels
        posterior = self.inner.loglike(self._uncouple(trials)) + extra.log_prior(trials[:, where])
        return float(levels[np.argmax(posterior)])

    def _boundary_warp(self, point: Array, position: int) -> Warp:
        """Use the likelihood's parabola in the parameter itself, if it holds three widths on."""
        here = np.exp(point[position])
        value, gradient, curvature = self._coupled_expansion(point)
        slope = gradient[position] / here
        second = (curvature[position, position] + gradient[position]) / here**2
        if second > 0:
            move, far = 3 / max(np.sqrt(second), -slope), point.copy()
            far[position] = np.log(here + move)
            there = self.inner.loglike(self._uncouple(far[None]))[0]
            miss = there - value - move * (slope - second * move / 2)
            if abs(miss) < 1.5:
                return truncated_normal_warp(slope + second * here, second)
        return exponential_warp(point[position])

    def _unwarp(self, points: Array) -> Array:
        moved = points.copy()
        for where, warp in self._warps:
            moved[..., where] = warp.forward(points[..., where])[0]
        return moved

    def _warped(self, expansion: Expansion, point: Array) -> Expansion:
        """Carry an expansion over to the working parameters at `point`."""
        if not self._warps:
            return expansion
        slope, second = np.ones(len(point)), np.zeros(len(point))
        for where, warp in self._warps:
            _, slope[where], second[where] = warp.forward(point[where])
        value, gradient, curvature = expansion
        curvature = curvature * (slope[:, None] * slope)
        curvature.flat[:: len(point) + 1] -= gradient * second
        return Expansion(value, gradient * slope, curvature)

    def _uncouple(self, points: Array) -> Array:
        if self._coupling is None:
            return points
        kept, coupled = np.split(points, [-len(self._coupling.guess)], axis=1)
        return np.hstack([kept, self._coupling.to_parts(coupled)[0]])

    def _coupled_expansion(self, point: Array) -> Expansion:
        """The chain rule, with the coupling's derivatives by differences."""
        expansion, coupling = self.inner.expand(self._uncouple(point[None])[0]), self._coupling
        if coupling is None:
            return expansion
        (value, gradient, curvature), where = expansion, slice(-len(coupling.guess), None)
        jacobian = _jacobians(self._uncouple, point[None])[0]
        change = finite_expansion(
            lambda values: coupling.to_parts(values)[0] @ gradient[where],
            point[where],
            np.full(len(coupling.guess), STEP),
        )
        curvature = jacobian.T @ curvature @ jacobian
        curvature[where, where] += change.curvature
        return Expansion(value, gradient @ jacobian, curvature)


def _jacobians(change: Callable[[Array], Array], points: Array) -> Array:
    """The derivatives of a `change` of coordinates at each of `points`, by differences."""
    count, size = points.shape
    up, down = (
        change((points[:, None] + x * np.eye(size)).reshape(-1, size)) for x in (STEP, -STEP)
    )
    return (up - down).reshape(count, size, size).swapaxes(1, 2) / (2 * STEP)
