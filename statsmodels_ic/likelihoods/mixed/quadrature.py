"""Adaptive Gauss-Hermite quadrature over one scalar random effect."""

from __future__ import annotations

import copy
from functools import cached_property

import numpy as np
from scipy import special

from ...numerics import Array, newton
from ...numerics.tolerances import MODE_STEP
from .design import RowMatrix
from .laplace import LaplaceLikelihood, Modes, Slopes

MAX_NODES = 100
CHECK_NODES = 15
"""With how many nodes Laplace's approximation is checked. Quadrature is, with thrice its own."""


class QuadratureLikelihood(LaplaceLikelihood):
    """The nodes of each group are centred on its mode, and scaled by the curvature there."""

    nodes: Array
    log_masses: Array

    @classmethod
    def of(cls, laplace: LaplaceLikelihood, count: int) -> QuadratureLikelihood:
        """The same model with `count` nodes."""
        new = copy.copy(laplace)
        new.__class__ = cls
        assert isinstance(new, cls)
        new.nodes, masses = np.polynomial.hermite_e.hermegauss(count)
        new.log_masses = np.log(masses / masses.sum()) + new.nodes**2 / 2
        return new

    def integrate(self, modes: Modes, order: int) -> tuple[Array, Slopes | None]:
        logs = self._log_terms(modes)
        total, equations = special.logsumexp(logs, axis=0), modes.equations
        value = total.sum(axis=1) - equations.log_det / 2 + 0 * modes.value
        if not order:
            return value, None
        design, root, spread = self.design, equations.roots.first[:, 0], self._spread(modes)
        score, extra = np.zeros((2, *modes.eta.shape))
        by_root, by_mode, by_spread = np.zeros((3, *total.shape))
        for node, shares in zip(self.nodes, np.exp(logs - total), strict=True):
            effects, eta = self._at(modes, node)
            row_shares = shares.take(design.codes, axis=1)
            own = _where_held(row_shares, self.response.expand(eta, modes.extra)[1])
            pull = design.matrix.from_rows(own)
            slope = root * pull - shares * effects
            score += own
            by_root += pull * effects
            by_mode += slope
            by_spread += slope * node
            if modes.extra.size:
                extra += _where_held(row_shares, self.response.density_slopes(eta, modes.extra))
        factor = 1 + spread * by_spread
        by_root -= factor * root * equations.products.first[:, 0, 0] * spread**2
        return value, Slopes(
            score,
            by_root.sum(axis=1, keepdims=True),
            extra if modes.extra.size else None,
            by_mode[:, None],
            factor.take(design.codes, axis=1),
        )

    def group_terms(self, points: Array) -> tuple[Array, Array]:
        modes = self.modes(points, self._known_modes, MODE_STEP)
        total = special.logsumexp(self._log_terms(modes), axis=0) + 0 * modes.value[:, None]
        rows = np.broadcast_to(self.response.constants(modes.extra), modes.eta.shape)
        return rows, total - modes.equations.log_pivots / 2

    @cached_property
    def _levels(self) -> RowMatrix:
        codes = self.design.codes[:, None]
        return RowMatrix(codes, np.ones(codes.shape), self.design.levels)

    def _spread(self, modes: Modes) -> Array:
        return np.exp(-modes.equations.log_pivots / 2)

    def _at(self, modes: Modes, node: float) -> tuple[Array, Array]:
        """The effects and the predictor at one node."""
        step = node * self._spread(modes)
        move = self.design.matrix.to_rows(modes.equations.roots.first[:, 0] * step)
        return modes.effects[:, 0] + step, modes.eta + move

    def _log_terms(self, modes: Modes) -> Array:
        """The log of each node's share in each group's integral, shape (nodes, batch, groups)."""
        logs = np.empty((len(self.nodes), *modes.effects[:, 0].shape))
        for own, node, log_mass in zip(logs, self.nodes, self.log_masses, strict=True):
            effects, eta = self._at(modes, node)
            own[:] = self._levels.from_rows(self.response.kernels(eta, modes.extra))
            own += log_mass - effects**2 / 2
        return np.where(np.isnan(logs), -np.inf, logs)


def takes_quadrature(likelihood: LaplaceLikelihood) -> bool:
    """Whether the model has one random effect for each row."""
    design = likelihood.design
    return design.root_count == 1 and not design.stacks


def quadrature_gap(likelihood: LaplaceLikelihood) -> tuple[float, int]:
    """About how far the maximum moves up under quadrature with more nodes, and their number."""
    count = max(CHECK_NODES, 3 * len(getattr(likelihood, "nodes", ())))
    optimum, finer = likelihood.optimum, QuadratureLikelihood.of(likelihood, min(count, MAX_NODES))
    (value,), (gradient,) = finer.gradient(optimum.point[None])
    gain = newton.newton_step(optimum.expansion._replace(gradient=gradient))[1]
    return float(value + np.nan_to_num(gain) * (not optimum.flags) - optimum.value), len(
        finer.nodes
    )


def _where_held(shares: Array, values: Array) -> Array:
    """The product, which is zero at a node outside the range of the mean."""
    return np.where(shares > 0, shares * values, 0.0)
