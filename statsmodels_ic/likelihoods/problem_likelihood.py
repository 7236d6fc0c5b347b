"""A climbed `Problem` in the form that the evidence needs."""

from __future__ import annotations

import numpy as np

from ..numerics import Array, Expansion
from .base import Block, Likelihood, NullModel
from .coupling import CoupledSurface
from .extras import Extra
from .problem import Problem, Summit
from .single_index import require_peak_above_plateau
from .warps import Warp, exponential_warp, gamma_warp, truncated_normal_warp

SHARP = 0.25
"""Below this standard error, the log of a parameter is near Gaussian as it is."""


class ProblemLikelihood(Likelihood):
    """The problem's surface, with some coordinates warped towards a Gaussian posterior."""

    def __init__(self, problem: Problem, summit: Summit) -> None:
        self.problem, self.summit, self.surface = problem, summit, problem.surface
        self.coefficients = problem.coefficients
        self.separation = problem.separation(summit)
        perfect = problem.discrete and summit.expansion.value > -1e-4
        self.completely_separated = bool(self.separation and perfect)
        self._floor = -np.inf
        self._warps: list[tuple[slice, Warp]] = []

        point = summit.point.copy()
        if summit.is_flat(slice(self.coefficients.size)):
            point = problem.guess
        for extra, where in problem.located:
            if summit.is_flat(where):
                point[where] = extra.guess
        located = self._couple(point)
        self.blocks = [self._block(extra, where, point) for extra, where in located]
        self.start = point.copy()
        for where, warp in self._warps:
            self.start[where] = warp.inverse(point[where])
        if self.surface is problem.surface and np.array_equal(point, summit.point):
            self.stored = self._warped(summit.expansion, self.start)

    def loglike(self, points: Array) -> Array:
        values = self.surface.values(self._unwarp(points))
        return np.where(values > self._floor, values, -np.inf)

    def expand(self, point: Array) -> Expansion:
        return self._warped(self.surface.expand(self._unwarp(point)), point)

    def null_model(self) -> NullModel | None:
        null = self.problem.null_model()
        plateau = self.problem.plateau()
        require_peak_above_plateau(self.summit.expansion.value - plateau, "p=2")
        self._floor = plateau + 0.1
        return null

    def _couple(self, point: Array) -> list[tuple[Extra, slice]]:
        """The extras and their places. If a coupling helps, `surface` and `point` move to it."""
        located, coupling = self.problem.located, self.problem.coupling()
        if coupling is None:
            return located
        where = slice(len(point) - len(coupling.guess), len(point))
        if self._is_sharp(where.start):
            return located
        self.surface = CoupledSurface(self.surface, coupling)
        point[where] = coupling.straighten(point[where])
        return [*located[: -len(coupling.parts)], (coupling, where)]

    def _block(self, extra: Extra, where: slice, point: Array) -> Block:
        """Describe `extra` in working parameters. This may move `point` off a boundary."""
        part, log_prior = slice(0, len(extra.guess)), extra.log_prior
        warp = gamma_warp(point[where]) if extra.positive else None
        if extra.vanishes and not self._is_sharp(where.start):
            point[where.start] = self._likeliest_level(extra, where, point)
            warp, part = self._boundary_warp(point, where.start), slice(0, 1)
        if warp is not None:
            self._warps.append((slice(where.start, where.start + part.stop), warp))

        def unwarp(values: Array) -> tuple[Array, Array | float]:
            if warp is None:
                return values, 0.0
            moved = values.copy()
            moved[:, part], slope, _ = warp.forward(values[:, part])
            return moved, np.log(slope).sum(axis=1)

        def working_prior(values: Array) -> Array:
            assert log_prior is not None
            moved, log_jacobian = unwarp(values)
            return log_prior(moved) + log_jacobian

        free = extra.free
        return Block(
            [extra.names[i] for i in free],
            lambda values: extra.to_user(unwarp(values)[0])[:, free],
            None if log_prior is None else working_prior,
        )

    def _is_sharp(self, position: int) -> bool:
        if self.summit.flat.size:
            return False
        return bool(np.linalg.inv(self.summit.expansion.curvature)[position, position] < SHARP**2)

    def _likeliest_level(self, extra: Extra, where: slice, point: Array) -> float:
        """Roughly the posterior mode of the extra's first coordinate, given all the others."""
        assert extra.log_prior is not None
        levels = np.append(point[where.start], np.linspace(-np.log(self.problem.size) - 1, 1, 9))
        trials = np.tile(point, (len(levels), 1))
        trials[:, where.start] = levels
        posterior = self.surface.values(trials) + extra.log_prior(trials[:, where])
        return float(levels[np.argmax(posterior)])

    def _boundary_warp(self, point: Array, position: int) -> Warp:
        """Use the likelihood's parabola in the parameter itself, if it holds three widths on."""
        surface, here = self.surface, np.exp(point[position])
        value, gradient, curvature = surface.expand(point)
        slope = gradient[position] / here
        bend = (curvature[position, position] + gradient[position]) / here**2
        if bend > 0:
            move, far = 3 / max(np.sqrt(bend), -slope), point.copy()
            far[position] = np.log(here + move)
            miss = surface.values(far[None])[0] - value - move * (slope - bend * move / 2)
            if abs(miss) < 1.5:
                return truncated_normal_warp(slope + bend * here, bend)
        return exponential_warp(point[position])

    def _unwarp(self, points: Array) -> Array:
        moved = points.copy()
        for where, warp in self._warps:
            moved[..., where] = warp.forward(points[..., where])[0]
        return moved

    def _warped(self, expansion: Expansion, point: Array) -> Expansion:
        """Carry an expansion of the surface over to the working parameters at `point`."""
        slope, bend = np.ones(len(point)), np.zeros(len(point))
        for where, warp in self._warps:
            _, slope[where], bend[where] = warp.forward(point[where])
        value, gradient, curvature = expansion
        curvature = curvature * np.outer(slope, slope) - np.diag(gradient * bend)
        return Expansion(value, gradient * slope, curvature)
