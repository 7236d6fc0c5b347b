"""Generalised linear mixed models, by Laplace's method over the random effects."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ...flags import FitFlag
from ...numerics import Array, Expansion, blocks, finite
from ...numerics.arrays import weighted_grams
from ...numerics.newton import Optimum
from ...numerics.tolerances import EXACT_MODE_STEP, FURTHER_START_GAIN, MODE_STEP
from ..base import Block, Likelihood
from ..single_index import SingleIndexLikelihood
from .covariance import Covariances, from_roots, root_slopes, standardised
from .design import Effects, RandomDesign
from .equations import Equations, Roots
from .integration import InLogs
from .likelihood import MixedLikelihood, by_differences, moment_variances
from .responses import ConditionalResponse, OverdispersedResponse, ScaledResponse

NEAR_MODE_STEP = 100 * EXACT_MODE_STEP
MAX_MODE_STEPS = 60
BACKTRACKS = (0.5,) * 4 + (0.9,) * 8
"""The shares of what is left of a step that are taken back in turn."""
LONGEST_MOVE = 4.0
"""How far a first step towards the modes may move a predictor."""


class Modes(NamedTuple):
    """The standard normal effects that are most probable given the data, and all at that point."""

    effects: Array
    value: Array  # the response's kernel, less half their sum of squares
    eta: Array
    extra: Array
    score: Array
    observed: Array
    pull: Array  # Z' score
    equations: Equations
    pending: Array  # the members that need more steps


class Slopes(NamedTuple):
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
    extra: Array | None
    effects: Array | float = 0.0
    log_det: Array | float = 1.0


class LaplaceLikelihood(MixedLikelihood):
    """Laplace's approximation with the observed curvature, and its exact gradient.

    Parameters
    ----------
    independent : SingleIndexLikelihood
    terms : sequence of (Effects, sequence of str)
        The random effects, each with the names of its variances and covariances.
    overdispersed : bool
        Whether a Poisson family stands for the negative binomial with an unknown alpha.
    """

    def __init__(
        self,
        independent: SingleIndexLikelihood,
        terms: Sequence[tuple[Effects, Sequence[str]]],
        overdispersed: bool = False,
    ) -> None:
        scaled = ScaledResponse if independent.known_scale is None else ConditionalResponse
        self.response = (OverdispersedResponse if overdispersed else scaled)(independent.family)
        pairs = [standardised(effects, names, self.response.unit) for effects, names in terms]
        design = RandomDesign([effects for effects, _ in pairs], len(independent.offset))
        super().__init__(independent, design, Covariances(covariance for _, covariance in pairs))
        self.columns, self.offset = independent.basis.columns, independent.offset

    @property
    def dispersion_blocks(self) -> Sequence[Block]:  # type: ignore[override]
        response = self.response
        return (
            [response.block()]
            if isinstance(response, OverdispersedResponse)
            else self.independent.blocks
        )

    @property
    def separation(self) -> str | None:  # type: ignore[override]
        """Random effects that have a proper distribution neither cause nor cure it."""
        return self.independent.separation

    @property
    def completely_separated(self) -> bool:  # type: ignore[override]
        return self.independent.completely_separated

    @property
    def cells(self) -> int:
        return self.design.cells + 2 * self.design.n

    def evaluate(self, points: Array, order: int) -> tuple[Array, Array]:
        return self._evaluate(points, order, self._known_modes, MODE_STEP)[:2]

    def expand(self, point: Array) -> Expansion:
        def gradient(points: Array) -> tuple[Array, Array]:
            found = self._exact_gradient(points, self._known_modes, points.shape[1] + 1)
            return found[0], found[1]

        with np.errstate(all="ignore"):
            expansion = by_differences(gradient, np.atleast_2d(point))
        return expansion if point.ndim > 1 else expansion.take(0)

    def information(self, point: Array) -> Array:
        """``X' inv(V) X``, for the covariance V of the working response at the fixed means."""
        points, size = np.atleast_2d(point), self.coefficients.size
        fixed = np.delete(points, self.root_slice, axis=1)
        found: list[Array] = []
        shared = bool((fixed == fixed[0]).all())  # then the weights need one pass over the rows
        width = self.design.cells + size * (self.design.width if shared else self.design.n)
        for run in blocks(len(points), width):
            if not (shared and found):
                own = points[:1] if shared else points[run]
                weights = self.response.information(self.predictor(own), self._extra(own))
                products, gram = (
                    self.design.cross_products(weights),
                    weighted_grams(self.columns, weights),
                )
                pull = self.design.matrix.from_rows(weights[:, None] * self.columns.T)
            equations = Equations(Roots(self.design, self.roots(points[run])), products)
            right = equations.roots.times(pull, transposed=True)
            found.append(gram * (1 + 1e-12) - right @ equations.solve(right).swapaxes(1, 2))
        information = np.concatenate(found) * self.response.scale(self._extra(points))[:, None]
        information[~(information.diagonal(0, 1, 2) > 1e-100).all(axis=1)] = np.nan  # far out
        return information if point.ndim > 1 else information[0]

    def for_integration(self) -> Likelihood:
        plain = not (self.covariances or isinstance(self.response, OverdispersedResponse))
        return self.independent if plain else InLogs(self)

    def predictor(self, points: Array) -> Array:
        """The linear predictor without the random effects."""
        return points[:, : self.coefficients.size] @ self.columns.T + self.offset

    def effects(self, point: Array) -> Array:
        with np.errstate(all="ignore"):
            modes = self.modes(point[None], self._known_modes, EXACT_MODE_STEP)
        return modes.equations.roots.times(modes.effects)[0, 0]

    def group_terms(self, points: Array) -> tuple[Array, Array]:
        modes = self.modes(points, self._known_modes, MODE_STEP)
        rows = self.response.kernels(modes.eta, modes.extra) + self.response.constants(modes.extra)
        return rows + 0 * modes.value[:, None], -(
            modes.effects[:, 0] ** 2 + modes.equations.log_pivots
        ) / 2

    def keep_rows(self, rows: Array) -> None:
        self.response = self.response.take(rows)
        self.columns, self.offset = self.columns[rows], self.offset[rows]

    # The maximum

    def first_roots(self) -> Array:
        eta = self.predictor(self.independent.estimate[None])
        extra = self.response.guess(eta[0])[None]
        score, weights = self.response.expand(eta, extra)[1], self.response.information(eta, extra)
        variances = np.nan_to_num(moment_variances(self.design, score[0], weights[0]))
        return np.sqrt(np.log1p(variances.clip(0.01, 20))) * self.covariances.diagonal

    def maximise_from(self, roots: Array, tolerance: float) -> Optimum:
        coefficients = self.independent.estimate
        extra = self.response.guess(self.predictor(coefficients[None])[0])
        latest: list[Any] = [-np.inf, np.zeros((1, 1, self.design.width))]

        def gradient(points: Array) -> tuple[Array, Array]:
            values, gradients, modes = self._exact_gradient(points, latest[1], len(points))
            if values[0] > latest[0]:
                latest[:] = values[0], modes[:1]
            return values, gradients

        start = np.concatenate([coefficients, from_roots(roots), extra])
        found = self.newton(gradient, start, tolerance)
        is_final = tolerance < FURTHER_START_GAIN
        if is_final and not self.is_cheap(len(start)):  # go on with the true curvature
            found = self.newton(gradient, found.point, tolerance)
        if found.value > self._best[0]:
            self._best = found.value, latest[1]
        flat = self.independent.optimum.flat[: len(coefficients)]
        flags = found.flags | (FitFlag.SEPARATED if flat.size else 0)
        return found._replace(flags=flags, flat=np.eye(len(found.point), len(flat)) @ flat)

    @cached_property
    def null_point(self) -> Array | None:
        """The maximum with every slope at zero, if there is one and the model has an intercept."""
        point, main = self.maximum.point, self.coefficients
        free = np.delete(np.eye(len(point)), range(main.intercepts, main.size), axis=0)

        def gradient(values: Array) -> tuple[Array, Array]:
            value, slopes = self.gradient(values @ free)
            return value, slopes @ free.T

        found = self.newton(gradient, free @ point, FURTHER_START_GAIN / 1000)
        return found.point @ free if main.intercepts and found.converged else None

    @cached_property
    def start(self) -> Array:  # type: ignore[override]
        point, size = self._off_boundary(), self.coefficients.size
        point[:size] = self.independent.start[:size] if self.separation else point[:size]
        if isinstance(self.response, OverdispersedResponse):
            point[-1] = max(abs(point[-1]), 1.0)
        return point

    def _vanishing(self) -> Array:
        alpha = [self.root_slice.stop] * isinstance(self.response, OverdispersedResponse)
        return np.append(super()._vanishing(), alpha).astype(int)

    @cached_property
    def _best(self) -> tuple[float, Array]:
        """The highest maximum so far, with its modes."""
        return -np.inf, np.zeros((1, 1, self.design.width))

    @property
    def _known_modes(self) -> Array:
        """Those at the maximum. Each point starts from them, whichever came before it."""
        if self._best[0] == -np.inf:
            _ = self.maximum
        return self._best[1]

    # The integral over the random effects

    def modes(self, points: Array, start: Array, tolerance: float, pending: int = 0) -> Modes:
        """Damped Newton steps from the effects `start`, until at most so many are `pending`.

        The value is NaN where they fail.
        """
        design, response, extra = self.design, self.response, self._extra(points)
        roots = Roots(design, self.roots(points))
        effects = np.broadcast_to(start, (len(points), 1, design.width)).copy()
        step, move = effects.copy(), design.matrix.to_rows(roots.times(effects))[:, 0]
        eta, best = self.predictor(points) + move, np.full(len(points), -1e300)
        failed, length = np.zeros(len(points), dtype=bool), np.full(len(points), np.inf)
        for count in range(MAX_MODE_STEPS):
            kernel, score, observed = response.expand(eta, extra)
            value, floor = kernel - _penalty(effects), best - 1e-12 * np.abs(best) - 1e-10
            for back in BACKTRACKS:
                if not len(worse := np.flatnonzero(~(value >= floor) & ~failed)):
                    break
                effects[worse] -= back * step[worse]
                eta[worse] -= back * move[worse]
                step[worse] *= 1 - back
                move[worse] *= 1 - back
                kernel, score[worse], observed[worse] = response.expand(eta[worse], extra[worse])
                value[worse] = kernel - _penalty(effects[worse])
            failed, best = failed | ~(value >= floor), value
            equations = concave = Equations(roots, design.cross_products(observed))
            if (convex := np.isnan(equations.log_det) & ~failed).any():
                concave = Equations(
                    roots, design.cross_products(np.where(convex[:, None], abs(observed), observed))
                )
            pull = design.matrix.from_rows(score[:, None])
            step = concave.solve(roots.times(pull, transposed=True) - effects)
            change, settled = roots.times(step), length < MODE_STEP
            length = np.maximum(np.abs(step), np.abs(change)).max(axis=(1, 2))
            failed |= ~np.isfinite(length)
            done = failed | settled | (length < tolerance)
            if len(done) - np.count_nonzero(done) <= pending:
                break
            move = design.matrix.to_rows(change)[:, 0]
            if count < 20 and not length.max() < 0.5:
                limit = LONGEST_MOVE * response.unit * (1 + count / 2)
                share = np.minimum(limit / np.abs(move).max(axis=1, keepdims=True), 1.0)
                step, move = step * share[:, None], move * share
            effects, eta = effects + step, eta + move
        value = np.where(done & ~failed, value, np.nan)
        return Modes(
            effects,
            value,
            eta,
            extra,
            score,
            observed,
            pull,
            equations,
            ~done & (count + 1 < MAX_MODE_STEPS),
        )

    def integrate(self, modes: Modes, order: int) -> tuple[Array, Slopes | None]:
        """The log integral less the response's constants and, with an `order` of 1, its slopes."""
        equations = modes.equations
        value = modes.value - equations.log_det / 2
        if not order:
            return value, None
        extra = self.response.density_slopes(modes.eta, modes.extra) if modes.extra.size else None
        roots = equations.roots.slopes(modes.pull, modes.effects) - equations.log_det_slopes() / 2
        return value, Slopes(modes.score, roots, extra)

    def _extra(self, points: Array) -> Array:
        return points[:, self.root_slice.stop :]

    def _exact_gradient(self, points: Array, start: Array, run: int) -> list[Array]:
        """Values, gradients and modes. In each `run` of close points, the first starts the rest."""
        if run == 1 or self.is_cheap(len(points) - 1):
            return self.in_parts(self._evaluate, points, 1, start, EXACT_MODE_STEP)
        values, gradients = np.empty(len(points)), np.empty(points.shape)
        places = np.arange(len(points)).reshape(-1, run)
        for part in (places[own] for own in blocks(len(places), self.cells)):
            first, rest = part[:, 0], part[:, 1:].ravel()
            values[first], gradients[first], modes = self._exact_gradient(points[first], start, 1)
            owners = np.repeat(np.arange(len(first)), run - 1)
            for own in blocks(len(rest), self.cells):  # one Newton step takes each to its modes
                near = points[rest[own]], 1, modes[owners[own]], NEAR_MODE_STEP
                values[rest[own]], gradients[rest[own]], _ = self._evaluate(*near)
        return [finite(values), gradients, modes]

    def _evaluate(
        self, points: Array, order: int, start: Array, tolerance: float
    ) -> tuple[Array, Array, Array]:
        """Values, gradients and modes. The slowest points of a batch go on by themselves."""
        modes = self.modes(
            points, start, tolerance, len(points) // 3 * (not self.is_cheap(len(points)))
        )
        values, gradients = self._differentiate(points, modes, order)
        if len(slow := np.flatnonzero(modes.pending)):
            found = self._evaluate(points[slow], order, modes.effects[slow], tolerance)
            values[slow], gradients[slow], modes.effects[slow] = found
        return values, gradients, modes.effects

    def _differentiate(self, points: Array, modes: Modes, order: int) -> tuple[Array, Array]:
        """The modes, and the curvature there, move with the parameters."""
        (effects, _, eta, extra, score, observed, pull, equations, _), matrix = (
            modes,
            self.design.matrix,
        )
        values, slopes = self.integrate(modes, order)
        values = values + self.response.constants(extra).sum(axis=-1)
        if slopes is None:
            return values, np.empty((len(points), 0))
        roots, half_variances = equations.roots, equations.variances() * (slopes.log_det / 2)
        skew = half_variances * self.response.third(eta, extra, observed)
        shift = equations.solve(roots.times(matrix.from_rows(skew[:, None]), True) + slopes.effects)
        move = matrix.to_rows(roots.times(shift))[:, 0]
        indirect = skew - observed * move
        by_roots = roots.slopes(matrix.from_rows(indirect[:, None]), effects)
        by_roots += roots.slopes(pull, shift) + slopes.roots
        parts = [
            (slopes.eta + indirect) @ self.columns,
            by_roots * root_slopes(points[:, self.root_slice]),
        ]
        if slopes.extra is not None:
            by_score, by_observed = self.response.slopes(eta, extra, score, observed)
            rows = slopes.extra + move * by_score - half_variances * by_observed
            parts.append(rows.sum(axis=1, keepdims=True))
        return values, np.hstack(parts)


def _penalty(effects: Array) -> Array:
    return np.einsum("brq,brq->b", effects, effects) / 2
