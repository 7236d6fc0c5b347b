"""Generalised linear mixed models, by Laplace's method or quadrature over the random effects."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from ...flags import FitFlag
from ...numerics import Array, blocks
from ...numerics.arrays import weighted_gram
from ...numerics.newton import Optimum, newton_step
from ...numerics.tolerances import EXACT_MODE_STEP, FURTHER_START_GAIN, MODE_LOSS, MODE_STEP
from ..base import Likelihood
from ..links import LOGISTIC, MAXIMUM, MINIMUM, NORMAL
from .covariance import InLogs, from_roots, root_slopes
from .design import Effects, RowMatrix
from .equations import Equations, Roots
from .likelihood import MixedLikelihood, by_differences
from .responses import ConditionalResponse, OverdispersedResponse

MAX_MODE_STEPS = 80
LONGEST_MOVE = 4.0
"""How far a first step towards the modes may move a predictor."""
MAX_NODES = 100
CHECK_NODES = 15
"""With how many nodes Laplace's approximation is checked. Quadrature is, with thrice its own."""
NOTABLE_GAP = 1.0
"""A change in llf, from Laplace's approximation to quadrature, that the user is told of."""
LATENT_VARIANCES = {LOGISTIC: math.pi**2 / 3, NORMAL: 1.0} | dict.fromkeys(
    [MINIMUM, MAXIMUM], math.pi**2 / 6
)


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


class LaplaceLikelihood(MixedLikelihood):
    """Laplace's approximation with the observed curvature, and its exact gradient.

    Parameters
    ----------
    independent : Likelihood
        That of a GLM.
    terms : sequence of Effects
    has_alpha : bool
        Whether a Poisson family stands for the negative binomial with an unknown alpha.

    Attributes
    ----------
    nodes : int
        If above 1, adaptive Gauss-Hermite quadrature corrects the approximation. That needs a
        model which `is_scalar`.
    """

    nodes = 1

    def __init__(self, independent: Any, terms: Sequence[Effects], has_alpha: bool = False) -> None:
        kind = OverdispersedResponse if has_alpha else ConditionalResponse
        self.response: Any = kind(independent.family)
        super().__init__(independent, terms, self.response.unit)
        self.blocks = [*self.blocks, *([self.response.block] if has_alpha else independent.blocks)]
        self.columns, self.offset = independent.basis.columns, independent.offset
        self.has_alpha, self.is_scalar = has_alpha, len(terms) == 1 == self.design.root_count
        self.is_scalar &= not self.design.blocks
        # Differences along a direction of separation keep its tiny curvature free of their error.
        flat = independent.optimum.flat[: self.coefficients.size]
        self._flat = (
            np.eye(self.root_slice.start + sum(len(x.names) for x in self.blocks), len(flat)) @ flat
        )
        self._axes = np.linalg.qr(self._flat, "complete")[0].T if flat.size else None
        self.keep_rows(slice(None))

    def keep_rows(self, rows: Array | slice) -> None:
        self.response, self.cells = self.response.take(rows), self.design.cells + 2 * self.size
        self.columns, self.offset = self.columns[rows], self.offset[rows]
        # Every point starts from the modes at the highest maximum, whichever came before it.
        self._highest, self._known_modes = -np.inf, np.zeros((1, 1, self.design.width))
        self._known_size: Any = 0.0

    def evaluate(self, points: Array, order: int) -> Sequence[Array]:
        """Larger roots than the maximum's need smaller standard effects, or they start far out."""
        shrink = np.fmin(self._known_size / np.linalg.norm(self.roots(points), axis=1), 1.0)
        start = self._known_modes * shrink[:, None, None]
        return self._evaluate(points, start, order, MODE_STEP)[: order + 1]

    def expansions(self, points: Array) -> Sequence[Array]:
        gradient = partial(self._exact_gradient, self._known_modes, points.shape[1] + 1)
        return by_differences(gradient, points, self._axes)[:3]

    def information(self, point: Array) -> Array:
        """``X' inv(V) X``, for the covariance V of the working response at the fixed means."""
        points, design, found = np.atleast_2d(point), self.design, []
        fixed, extra = np.delete(points, self.root_slice, axis=1), points[:, self.root_slice.stop :]
        is_shared = (fixed == fixed[0]).all()  # then the weights need one pass over the rows
        width = self.coefficients.size * (design.width if is_shared else design.n)
        for run in blocks(len(points), design.cells + width):
            if not (is_shared and found):
                own = slice(1) if is_shared else run
                weights = self.response.information(self._predictor(points[own]), extra[own])
                products, gram = (
                    design.cross_products(weights),
                    weighted_gram(self.columns, weights),
                )
                pull = design.matrix.from_rows(weights[:, None] * self.columns.T)
            equations = Equations(Roots(design, self.roots(points[run])), products)
            right = equations.roots.times(pull, transposed=True)
            found.append(gram * (1 + 1e-12) - right @ equations.solve(right).swapaxes(1, 2))
        information = np.concatenate(found)
        if self.response.family.has_scale:
            information *= np.exp(extra[:, None])
        information[~(information.diagonal(0, 1, 2) > 1e-100).all(axis=1)] = np.nan  # far out
        return information if point.ndim > 1 else information[0]

    def for_integration(self) -> Likelihood:
        return InLogs(self) if self.covariances or self.has_alpha else self.independent

    def to_dispersion(self, values: Array) -> Array:
        return self.response.from_alpha(values) if self.has_alpha else np.log(values)

    def conditional(self, points: Array) -> tuple[Array, Array, Array]:
        state = self._state(points, self._modes(points, self._known_modes, EXACT_MODE_STEP))
        rows = self.response.kernels(state.eta, state.extra) + self.response.constants(state.extra)
        by_effect = self._integrate(state, 0)[0] - state.effects[:, 0] ** 2 / 2
        return state.equations.roots.times(state.effects)[:, 0], rows, by_effect

    # The maximum

    def first_roots(self) -> Array:
        eta = self._predictor(self.independent.estimate[None])
        extra = self.response.guess(eta[0])[None]
        score, weights = self.response.expand(eta, extra)[1], self.response.information(eta, extra)
        variances = self.moment_variances(score[0], weights[0]).clip(0.01, 20)
        return np.sqrt(np.log1p(variances)) * self.covariances.diagonal

    def maximise_from(self, roots: Array, tolerance: float) -> Optimum:
        coefficients, best = self.independent.estimate, [-np.inf, 0 * self._known_modes]

        def gradient(points: Array) -> Sequence[Array]:
            values, gradients, modes = self._exact_gradient(best[1], len(points), points)
            if values[0] > best[0]:
                best[:] = values[0], modes[:1]
            return values, gradients

        extra = self.response.guess(self._predictor(coefficients[None])[0])
        newton = partial(
            self.newton, gradient, tolerance=tolerance, axes=self._axes, roots=self.root_slice
        )
        found = newton(np.concatenate([coefficients, from_roots(roots), extra]))[0]
        if tolerance < FURTHER_START_GAIN and not self.is_cheap(len(found.point)):
            found = newton(found.point)[0]  # with the true curvature
        if found.value > self._highest:
            self._highest, self._known_modes = best
            self._known_size = np.linalg.norm(self.roots(found.point))
        flags = found.flags | (FitFlag.SEPARATED if self._flat.size else 0)
        return found._replace(flags=flags, flat=self._flat)

    def notes(self) -> Iterator[str]:
        """Also on about how far the maximum would move up with more nodes."""
        yield from super().notes()
        if self.is_scalar:
            optimum, finer = self.optimum, copy.copy(self)
            finer.nodes = min(max(CHECK_NODES, 3 * self.nodes), MAX_NODES)
            (value,), (gradient,) = finer.gradient(optimum.point[None])
            gain = newton_step(optimum.expansion._replace(gradient=gradient))[1]
            gap = value + np.nan_to_num(gain) * (not optimum.flags) - optimum.value
            if abs(gap) > NOTABLE_GAP:
                yield f"quadrature with n_quad={finer.nodes} would move llf by about {gap:+.1f}"

    def variances(self, point: Array) -> tuple[float, float, float]:
        """The residual variance is the latent one for binomial data.

        Under the log link it is that of a lognormal with the same mean and variance, and else it
        is by the delta method.
        """
        family, power = self.response.family, self.response.family.link.power
        fixed = np.var(self.columns @ point[: self.coefficients.size], ddof=1)
        random = self.random_variances(point).mean()
        if family.link.latent in LATENT_VARIANCES:
            return fixed, random, LATENT_VARIANCES[family.link.latent] / family.precision.mean()
        eta = family.link(np.array([[np.average(family.response, weights=family.weights)]]))
        if power == 0 and not family.has_scale and self._null_log_mean is not None:
            eta = self._null_log_mean
        residual = 1 / self.response.information(eta, point[None, self.root_slice.stop :]).mean()
        return fixed, random, np.log1p(residual) if power == 0 else residual

    @cached_property
    def _null_log_mean(self) -> Array | None:
        """The log of the mean count in the model without slopes, if that has a maximum."""
        point, main = self.maximum.point, self.coefficients
        free = np.delete(np.eye(len(point)), range(main.intercepts, main.size), axis=0)

        def gradient(values: Array) -> tuple[Array, Array]:
            value, slopes = self.gradient(values @ free)
            return value, slopes @ free.T

        found = self.newton(gradient, free @ point, FURTHER_START_GAIN / 1000)[0]
        typical = np.exp(self._predictor(found.point[None] @ free)).mean(keepdims=True)
        log_mean = np.log(typical) + self.random_variances(found.point @ free).mean() / 2
        return log_mean if main.intercepts and found.converged else None

    # The modes of the random effects

    def _predictor(self, points: Array) -> Array:
        """The linear predictor without the random effects."""
        return points[:, : self.coefficients.size] @ self.columns.T + self.offset

    def _state(self, points: Array, effects: Array) -> _State:
        design, extra = self.design, points[:, self.root_slice.stop :]
        roots, eta = Roots(design, self.roots(points)), self._predictor(points)
        eta += design.matrix.to_rows(roots.times(effects))[:, 0]
        kernel, score, observed = self.response.expand(eta, extra)
        value = kernel - np.einsum("brq,brq->b", effects, effects) / 2
        pull = design.matrix.from_rows(score[:, None])
        equations = Equations(roots, design.cross_products(observed))
        return _State(effects, value, eta, extra, score, observed, pull, equations)

    def _modes(self, points: Array, start: Array, tolerance: float) -> Array:
        """Damped Newton steps from the effects `start`, until one is shorter than the `tolerance`.

        A step that loses is cut back, and a `start` that has no density moves towards zero. The
        modes are NaN where this fails.
        """
        modes = np.full((len(points), 1, self.design.width), np.nan)
        active, floor = np.arange(len(points)), np.full(len(points), -1e300)
        trials = steps = start + np.zeros(modes.shape)
        for count in range(MAX_MODE_STEPS):
            values, newton, lengths = self._newton_step(points[active], trials, 1 + count / 2)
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
        return modes

    def _newton_step(self, points: Array, effects: Array, limit: float) -> tuple[Array, ...]:
        """The values, steps that move no predictor by over `limit` times the usual, and lengths."""
        design, state = self.design, self._state(points, effects)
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

    # The integral over them

    def _exact_gradient(self, start: Array, run: int, points: Array) -> list[Array]:
        """Values, gradients and modes. In each `run` of close points, the first starts the rest."""
        if run == 1 or self.is_cheap(len(points) - 1):
            return self.in_parts(lambda own: self._evaluate(own, start, 1, EXACT_MODE_STEP), points)
        modes, owners = self._modes(points[::run], start, MODE_STEP), np.arange(len(points)) // run
        return self.in_parts(
            lambda part, own: self._evaluate(part, modes[own], 1, MODE_STEP), points, owners
        )

    def _evaluate(self, points: Array, start: Array, order: int, tolerance: float) -> list[Array]:
        """Values, gradients and modes. The modes, and the curvature there, move with the points."""
        state = self._state(points, self._modes(points, start, tolerance))
        (effects, values, eta, extra, score, observed, pull, equations) = state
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
        by_roots *= root_slopes(points[:, self.root_slice])
        gradient = [(slopes.eta + indirect) @ self.columns, by_roots]
        if extra.size:
            by_score, by_observed = self.response.log_slopes(eta, extra)
            rows = slopes.extra + move * score * by_score - half_variances * observed * by_observed
            gradient.append(rows.sum(axis=1, keepdims=True))
        return [values, np.hstack(gradient), effects]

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
        design, response, equations, modes = self.design, self.response, state[-1], state[0][:, 0]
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
