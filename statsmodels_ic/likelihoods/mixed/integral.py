"""The integral over the random effects, by Laplace's method or by adaptive quadrature."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ...numerics import Array
from ...numerics.tolerances import EXACT_MODE_STEP, MODE_LOSS
from .design import Products, RandomDesign, RowMatrix
from .equations import Equations, Roots
from .responses import ConditionalResponse

MAX_MODE_STEPS = 80
LONGEST_MOVE = 4.0
"""How far a first step towards the modes may move a predictor."""


class Given(NamedTuple):
    """For a batch of points: the fixed effects' predictor, the roots, and any dispersion."""

    fixed: Array
    roots: Array
    extra: Array


class Linearised(NamedTuple):
    """Each row's score near one predictor, as ``pull - weights * eta``; and ``Z'WZ``."""

    pull: Array
    weights: Array
    products: Products


class _State(NamedTuple):
    """The joint density of the data and some standard normal effects, to second order in those."""

    effects: Array
    value: Array  # the response's kernel, less half their sum of squares
    eta: Array
    extra: Array
    score: Array
    observed: Array
    pull: Array  # Z' score
    equations: Equations


class _Slopes(NamedTuple):
    """The derivatives of an approximate integral while the modes and their curvature stay put.

    Attributes
    ----------
    eta, roots, extra, effects : ndarray
        In each row's predictor, the roots, each row's dispersion, and the modes.
    log_det : ndarray
        Minus twice the derivative in the log determinant of the effects that each row has.
    """

    eta: Array
    roots: Array
    extra: Any
    effects: Array | float = 0.0
    log_det: Array | float = 1.0


class EffectsIntegral(NamedTuple):
    """With more than one of the `nodes`, the design must have one effect for each row."""

    design: RandomDesign
    response: ConditionalResponse
    nodes: int

    def terms(self, given: Given, modes: Array) -> tuple[Array, Array, Array]:
        """The effects at the `modes`, and the log integral as a term a row and a term an effect."""
        state = self._state(given, modes)
        rows = self.response.kernels(state.eta, state.extra) + self.response.constants(state.extra)
        by_effect = self._integrate(state, 0)[0] - modes[:, 0] ** 2 / 2
        return state.equations.roots.times(modes)[:, 0], rows, by_effect

    def linearised(self, given: Given, modes: Array) -> Linearised:
        """At the `modes` of one point."""
        design = self.design
        eta = given.fixed + design.matrix.to_rows(Roots(design, given.roots).times(modes))[:, 0]
        _, score, observed = self.response.expand(eta, given.extra)
        return Linearised(
            score + abs(observed) * eta, abs(observed), design.cross_products(abs(observed))
        )

    def predicted_modes(self, given: Given, near: Linearised) -> Array:
        """The modes if the scores were linear."""
        roots = Roots(self.design, given.roots)
        pull = self.design.matrix.from_rows((near.pull - near.weights * given.fixed)[:, None])
        return np.nan_to_num(Equations(roots, near.products).solve(roots.times(pull, True)))

    def modes(self, given: Given, start: Array, tolerance: float) -> Array:
        """Damped Newton steps from the effects `start`, until one is shorter than the `tolerance`.

        A step that loses is cut back, and a `start` that has no density moves towards zero. The
        modes are NaN where this fails.
        """
        modes = np.full((len(given.roots), 1, self.design.width), np.nan)
        active: Any = np.arange(len(modes))
        floor: Any = np.full(len(modes), -1e300)
        trials = steps = start + np.zeros(modes.shape)
        for count in range(MAX_MODE_STEPS):
            values, newton, lengths = self._newton_step(given, trials, 1 + count / 2)
            if (lost := ~((values >= floor) & (lengths < np.inf))).any():
                trials, newton[lost] = trials - steps * lost[:, None, None], steps[lost] / 3
                is_long = np.abs(steps[lost]).max(axis=(1, 2)) > EXACT_MODE_STEP
                lengths[lost] = np.where(is_long, np.inf, np.nan)  # go on, or give up
            floor = np.where(lost, floor, values - MODE_LOSS * (100 + np.abs(values)))
            trials, steps = trials + newton, newton
            if not (going := lengths >= tolerance).all():
                modes[active[lengths < tolerance]] = trials[lengths < tolerance]
                if not going.any():
                    break
                active, floor, trials, steps = (x[going] for x in (active, floor, trials, steps))
                given = Given(*(part[going] for part in given))
        return modes

    def _newton_step(self, given: Given, effects: Array, limit: float) -> tuple[Array, ...]:
        """The values, steps that move no predictor by over `limit` times the usual, and lengths."""
        design, state = self.design, self._state(given, effects)
        equations, roots = state.equations, state.equations.roots
        if (convex := np.isnan(equations.log_det)[:, None]).any():
            weights = np.where(convex, np.abs(state.observed), state.observed)
            equations = Equations(roots, design.cross_products(weights))
        step = equations.solve(roots.times(state.pull, transposed=True) - state.effects)
        change = roots.times(step)
        length = np.maximum(np.abs(step), np.abs(change)).max(axis=(1, 2))
        if not length.max() < 0.5:
            moves = np.abs(design.matrix.to_rows(change)).max(axis=2, keepdims=True)
            step = step * np.minimum(limit * LONGEST_MOVE * self.response.unit / moves, 1.0)
        return state.value, step, length

    def evaluate(self, given: Given, modes: Array, order: int) -> list[Array]:
        """The log integrals and, with an `order` of 1, their gradients in each part of the `given`.

        The `modes`, and the curvature there, move with those.
        """
        effects, values, eta, extra, score, observed, pull, equations = state = self._state(
            given, modes
        )
        by_effect, slopes = self._integrate(state, order)
        values = values + by_effect.sum(axis=1) + self.response.constants(extra).sum(axis=-1)
        if slopes is None:
            return [values]
        matrix, roots = self.design.matrix, equations.roots
        half_variances = equations.variances() * (slopes.log_det / 2)
        skew = half_variances * self.response.third(eta, extra, observed)
        shift = equations.solve(roots.times(matrix.from_rows(skew[:, None]), True) + slopes.effects)
        move = matrix.to_rows(roots.times(shift))[:, 0]
        indirect = skew - observed * move
        by_roots = roots.slopes(matrix.from_rows(indirect[:, None]), effects)
        by_roots += roots.slopes(pull, shift) + slopes.roots
        by_extra = extra
        if extra.size:
            by_score, by_observed = self.response.log_slopes(eta, extra)
            rows = slopes.extra + move * score * by_score - half_variances * observed * by_observed
            by_extra = rows.sum(axis=1, keepdims=True)
        return [values, slopes.eta + indirect, by_roots, by_extra]

    def _integrate(self, state: _State, order: int) -> tuple[Array, _Slopes | None]:
        """What each effect adds to the value at the modes and, with an `order` of 1, the slopes."""
        equations = state.equations
        if self.nodes > 1:
            return self._quadrature(state, order)
        if not order:
            return -equations.log_pivots / 2, None
        extra = state.extra.size and self.response.density_slopes(state.eta, state.extra)
        roots = equations.roots.slopes(state.pull, state.effects) - equations.log_det_slopes() / 2
        return -equations.log_pivots / 2, _Slopes(state.score, roots, extra)

    def _quadrature(self, state: _State, order: int) -> tuple[Array, _Slopes | None]:
        """The nodes of each group are centred on its mode, and scaled by the curvature there."""
        design, response, equations, modes = (
            self.design,
            self.response,
            state.equations,
            state.effects[:, 0],
        )
        root, spread = equations.roots.factors[0][:, 0], np.exp(-equations.log_pivots / 2)
        add_up = RowMatrix.adding(design.codes, design.levels).from_rows
        at_mode = add_up(response.kernels(state.eta, state.extra)) - modes**2 / 2
        score, extra = np.zeros((2, *state.eta.shape))
        total, by_root, by_mode, by_spread = np.zeros((4, *modes.shape))
        for node, mass in zip(*np.polynomial.hermite_e.hermegauss(self.nodes), strict=True):
            effects = modes + node * spread
            eta = state.eta + design.matrix.to_rows(root * node * spread)
            logs = add_up(response.kernels(eta, state.extra)) + (node**2 - effects**2) / 2 - at_mode
            shares = np.nan_to_num(mass * np.exp(logs))  # zero outside the range of the mean
            total += shares
            if order:
                weights = shares.take(design.codes, axis=1)
                own = np.where(weights > 0, weights * response.expand(eta, state.extra)[1], 0.0)
                pull = design.matrix.from_rows(own)
                slope = root * pull - shares * effects
                score += own
                by_root += pull * effects
                by_mode += slope
                by_spread += slope * node
            if order and state.extra.size:
                slopes = response.density_slopes(eta, state.extra)
                extra += np.where(weights > 0, weights * slopes, 0.0)
        by_effect = np.log(total * spread / math.sqrt(2 * math.pi))
        if not order:
            return by_effect, None
        factor, by_row = 1 + spread * by_spread / total, total.take(design.codes, axis=1)
        by_root = by_root / total - factor * root * equations.products.first[:, 0, 0] * spread**2
        moving = by_root.sum(axis=1, keepdims=True), extra / by_row, (by_mode / total)[:, None]
        return by_effect, _Slopes(score / by_row, *moving, factor.take(design.codes, axis=1))

    def _state(self, given: Given, effects: Array) -> _State:
        design, roots = self.design, Roots(self.design, given.roots)
        eta = design.matrix.to_rows(roots.times(effects))[:, 0]
        eta += given.fixed
        kernel, score, observed = self.response.expand(eta, given.extra)
        value = kernel - np.einsum("brq,brq->b", effects, effects) / 2
        pull = design.matrix.from_rows(score[:, None])
        equations = Equations(roots, design.cross_products(observed))
        return _State(effects, value, eta, given.extra, score, observed, pull, equations)
