"""The likelihood of a generalised linear model: a regression with a fast pass of its own."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator, Sequence
from functools import cached_property, partial

import numpy as np

from ..errors import DegenerateFitError, not_at_maximum
from ..flags import FitFlag
from ..numerics import Array, Expansion, LogDensity, eigen, row_runs, weighted_gram
from ..numerics.linalg import cholesky_solve
from ..numerics.newton import Optimum, best_optimum, maximise
from ..numerics.tolerances import (
    FLAT_MARGIN,
    NEWTON_GAIN,
    NO_VARIATION,
    PERFECT_SCORE,
    STORED_HESSIAN,
    WELL_CONDITIONED,
)
from .base import Block, NullFit, flat_height
from .basis import Basis, standardise
from .families import SCALE_STEP, Family
from .links import CAUCHY
from .maximum import is_flat
from .objective import Index, Objective, Rows, RowSum, Terms, zero_expansions
from .regression import RegressionLikelihood, null_height, require_maximum_above_plateau
from .scale_families import ScaleFamily

LARGE = 10_000
"""From this many rows on, it pays to test whether a pass over them can be spared."""
BARRIERS = 10.0 ** -np.arange(1, 10)
"""The shares by which responses are moved off the edge of their range, in turn."""


class KernelRows(Rows):
    """`Family.kernel` as a function of the coefficients, in the family's own fast pass."""

    def __init__(self, _: object, family: Family, indices: Sequence[Index], places: range) -> None:
        super().__init__(Family.row_kernel, family, indices, places)
        self.family, self.columns, self.predictor = family, indices[0].columns, indices[0].at

    def runs(self) -> Iterator[slice]:
        return row_runs(*self.columns.shape)

    def terms(self, points: Array, order: int, weights: Array | None) -> Terms:
        value, *derivatives = self.family.expand(self.predictor(points), order)
        return value, dict(zip([0], derivatives)), dict(zip([(0, 0)], derivatives[1:]))  # noqa: B905


class ScaledKernel(Objective):
    """``kernel / scale + constant(scale)``. An unknown scale is the last coordinate, as a log.

    A kernel that is no higher than `floor` counts as outside the support.
    """

    floor: float | None = None

    def __init__(self, family: Family, index: Index, known_scale: float | None) -> None:
        self.family, self.known_scale, self.size = family, known_scale, index.columns.shape[1]
        self.kernel = RowSum(KernelRows(None, family, [index], range(len(family.response))))

    @cached_property
    def constant(self) -> float:
        """At the known scale."""
        return float(self.family.constant(np.array([self.known_scale]))[0])

    def evaluate(self, points: Array, order: int) -> Expansion:
        value, gradient, curvature = self.kernel.evaluate(points[:, : self.size], order)
        if self.floor is not None:
            value[value <= self.floor] = -np.inf
        if scale := self.known_scale:
            return Expansion(value / scale + self.constant, gradient / scale, curvature / scale)
        scales = np.exp(points[:, -1:] + SCALE_STEP * np.array([0, -1, 1][: 3 if order else 1]))
        middle, *sides = self.family.constant(scales.ravel()).reshape(scales.shape).T
        total, value = zero_expansions(points, order), value / scales[:, 0]
        if order:
            total.gradient[:, :-1] = gradient / scales[:, :1]
            total.gradient[:, -1] = (sides[1] - sides[0]) / (2 * SCALE_STEP) - value
        if order > 1:
            total.curvature[:, :-1, :-1] = curvature / scales[:, :1, None]
            total.curvature[:, -1] = total.curvature[:, :, -1] = total.gradient
            total.curvature[:, -1, -1] = (2 * middle - sum(sides)) / SCALE_STEP**2 - value
        return total._replace(value=value + middle)


class SingleIndexLikelihood(RegressionLikelihood):
    """A family, a link and one linear predictor; then the log scale, unless that is known.

    The coefficients are measured in `Family.unit`, and a given `Basis` must be in it already.

    Attributes
    ----------
    design : ndarray or None
        The user's columns, unless a basis was given.
    stored_covariance : ndarray or None
        A fit's inverse Hessian at scale 1; never a robust one. On large data it spares a pass.
    """

    objective: ScaledKernel
    stored_covariance: Array | None = None
    tolerance = NEWTON_GAIN
    ridge = 0.0  # it would slow the way to infinity under separation

    def __init__(
        self,
        family: Family,
        design: Array | Basis,
        offset: Array,
        names: Sequence[str],
        known_scale: float | None = 1.0,
    ) -> None:
        self.family, self.offset, self.known_scale = family, offset, known_scale
        basis = design if isinstance(design, Basis) else standardise(design).scaled(family.unit)
        self.design = None if isinstance(design, Basis) else design
        self.basis, self.coefficients, self.size = basis, basis.coefficients(names), family.size
        self.hidden_modes = family.link.latent is CAUCHY  # it can discount any row
        self.index = Index.of(self.basis.columns, offset=offset)
        self.guess_is_null = not (self.index.has_offset and (offset != offset[0]).any())
        self.objective = ScaledKernel(family, self.index, known_scale)
        self.kernel, self.predictor = self.objective.kernel, self.index.at
        self._reuses_hessian = family.canonical and len(offset) > LARGE

    @property
    def estimate(self) -> Array:
        """The ML coefficients; under separation, a point where the llf has levelled off."""
        return self.optimum.point[: self.basis.rank]

    @property
    def scale(self) -> float:
        """The known scale, or the ML one."""
        return self.known_scale or math.exp(self.optimum.point[-1])

    @property
    def llf(self) -> float:
        return float(self.optimum.value)

    @property
    def is_concave(self) -> bool:  # type: ignore[override]
        is_plain = self.family.unbounded and not (self.hidden_modes or self.levels_off())
        return is_plain and self.known_scale is not None

    @cached_property
    def reach(self) -> float:
        """The most that any predictor moves for a unit move of the coefficients."""
        norms = (np.einsum("nk,nk->n", x.columns, x.columns).max() for x in self.kernel.parts)
        return math.sqrt(max(norms))

    def expand(self, point: Array) -> Expansion:
        known = self._reuses_hessian and point.ndim == 1 and "optimum" in vars(self)
        if known and not self.separation:
            # On large data the prior barely moves the mode, and the stored Hessian still holds.
            move, (value, gradient, curvature) = point - self.estimate, self.optimum.expansion
            limit = STORED_HESSIAN / len(point)
            size = math.sqrt(move @ move)  # `reach` takes a pass, and is at least the root of K
            if size * math.sqrt(len(point)) < limit and size * self.reach < limit:
                change = curvature @ move
                value += (gradient - change / 2) @ move
                return Expansion(value, gradient - change, curvature)
        return self.objective.expand(point)

    def information(self, point: Array) -> Array:
        weights = self.family.information(self.predictor(point))
        return weighted_gram(self.basis.columns, weights) / (self.known_scale or 1.0)

    @cached_property
    def row_sum(self) -> RowSum:  # type: ignore[override]
        places, scale = np.arange(len(self.offset)), Index.scalar(self.basis.rank)
        if self.known_scale:
            density = partial(Family.log_density, log_scale=math.log(self.known_scale))
            return RowSum(Rows(density, self.family, [self.index], places))
        return RowSum(Rows(Family.log_density, self.family, [self.index, scale], places))

    def informative_rows(self, point: Array) -> Array:
        score = self.family.derivatives(self.predictor(point))[0]
        scale = self.known_scale or math.exp(point[-1])
        return ~(self.family.on_boundary() & (np.abs(score) < PERFECT_SCORE * scale))

    # Coordinates

    def to_point(self, params: Array) -> Array:
        return self._with_scale(self.basis.from_user @ params)

    def to_params(self, point: Array) -> Array:
        return self.basis.to_user @ point[: self.basis.rank]

    @property
    def blocks(self) -> Sequence[Block]:  # type: ignore[override]
        return () if self.known_scale else [Block(["scale"], np.exp, self._scale_prior, True)]

    @cached_property
    def guess(self) -> Array:
        """All slopes at zero, and the intercept that gives the mean response."""
        family, guess = self.family, np.zeros(self.basis.rank)
        with np.errstate(all="ignore"):
            if self.basis.has_constant:
                mean = family.weights @ family.response / family.weights.sum()
                level = family.link(np.array([0.5 if self._never_varies() else mean]))[0]
                guess[0] = level - self.offset[0]
                if not self.guess_is_null:
                    trials = level - np.array([f(self.offset) for f in (np.min, np.mean, np.max)])
                    guess[0] = max(trials, key=lambda x: float(family.kernel(x + self.offset)))
            return self._with_scale(guess / family.unit)

    def _with_scale(self, coefficients: Array) -> Array:
        """The working point of these `coefficients`, at their best scale if that is estimated."""
        if self.known_scale:
            return coefficients
        assert isinstance(self.family, ScaleFamily)
        if (kernel := float(self.kernel.values(coefficients[None])[0])) == -np.inf:
            return np.append(coefficients, 0.0)
        self.family.require_residuals(kernel)
        return np.append(coefficients, math.log(self.family.best_scale(kernel)))

    # The maximum

    @cached_property
    def stored_expansion(self) -> Expansion | None:
        """The curvature is the fit's where that saves time and its first entry agrees."""
        point, covariance, axes = self.stored_point, self.stored_covariance, self.basis.from_user
        if self._reuses_hessian and covariance is not None and len(covariance) == self.basis.rank:
            values, vectors = eigen(np.nan_to_num(axes @ covariance @ axes.T, posinf=0, neginf=0))
            if point is not None and values[0] > WELL_CONDITIONED * values[-1]:
                llf, gradient, entry = self.objective.constant, np.zeros(len(point)), 0.0
                for part in self.kernel.parts:
                    value, score, observed = part.family.expand(part.predictor(point), 2)
                    llf, gradient = llf + value, gradient + score @ part.columns
                    entry += observed @ part.columns[:, 0] ** 2
                curvature = vectors / values @ vectors.T
                if math.isclose(curvature[0, 0], entry, rel_tol=STORED_HESSIAN):
                    return Expansion(llf, gradient, curvature)
        return super().stored_expansion

    def finish(self, optimum: Optimum) -> Optimum:
        """A flat direction leads to infinity only if no informative row resists the move."""
        if not (optimum.converged or self.family.unbounded) and self.family.on_boundary().any():
            optimum = best_optimum(optimum, self._maximum_at_edge())
        if not np.isfinite(optimum.value):
            raise not_at_maximum()
        point, flags, rank = optimum.point, optimum.flags & FitFlag.UNCONVERGED, self.basis.rank
        if not self.known_scale:
            assert isinstance(self.family, ScaleFamily)
            self.family.require_residuals(float(self.kernel.values(point[None, :rank])[0]))
        flat = np.empty((len(point), 0))
        if is_flat(optimum.curvature, FLAT_MARGIN * self.size):
            gram = weighted_gram(self.basis.columns, self.informative_rows(point))
            values, vectors = eigen(gram / len(self.offset))
            flat = np.eye(len(point), rank) @ vectors[:, values < NO_VARIATION]
        return optimum._replace(flags=flags | FitFlag.SEPARATED if flat.size else flags, flat=flat)

    def _maximum_at_edge(self) -> Optimum:
        """A maximum where a mean is at the edge of its range, which plain steps cannot reach.

        Responses that are moved off that edge act as a log barrier, which is then reduced to none.
        """
        point, scale = self.guess[: self.basis.rank], self.known_scale or math.exp(self.guess[-1])
        for share in BARRIERS:
            barrier = ScaledKernel(self.family.softened(share), self.index, scale).kernel
            found = maximise(barrier.values, barrier.expand, point, tolerance=NEWTON_GAIN * scale)
            point = found.point
        point = self._with_scale(point)
        return Optimum(point, self.objective.expand(point), found.flags)

    # The null model

    def restricted(self, directions: Array) -> SingleIndexLikelihood:
        unit = np.eye(directions.shape[1])
        basis = Basis(self.basis.columns @ directions, unit, unit, False)
        null = SingleIndexLikelihood(self.family, basis, self.offset, "", self.known_scale)
        null.guess = null._with_scale(self.guess[: self.basis.rank] @ directions)
        return null

    def null_fit(self, flat: Array | None = None, counted: Array | None = None) -> NullFit:
        """Only the `counted` rows add information, if these are given."""
        family, rank = self.family, self.basis.rank
        if family.null_family() is not family:
            return self._with(family.null_family(), self.known_scale).null_fit(flat)
        if self.basis.has_constant and self._never_varies() and (flat is None or flat.size):
            raise DegenerateFitError(
                "The response never varies, so the null model behind the default prior does not "
                "exist. Give a proper prior, such as prior=Normal(0, sd=2.5)."
            )
        flat, point, free = self.null_optimum(flat)
        if free.size:
            counted = self.informative_rows(point) & (True if counted is None else counted)
        has_slopes = point[self.coefficients.intercepts : rank].any()
        if counted is None and self.guess_is_null and not (family.is_weighted or has_slopes):
            weights = family.information(self.index.on(slice(1)).at(point))[:1]  # as in every row
            information = weights[0] * len(self.offset) * family.unit**2 * np.eye(rank)
        else:
            weights = family.information(self.predictor(point))
            weights = weights if counted is None else np.where(counted, weights, 0.0)
            information = weighted_gram(self.basis.columns, weights)
        size = self.size if counted is None else family.part(counted).size
        if size and not (0 < weights.sum() < np.inf and weights.min() >= 0):
            raise DegenerateFitError(
                "With all slopes at zero the mean is outside its range, so the default prior does "
                "not exist. Add an intercept, or give a prior such as prior=Normal(0, sd=1)."
            )
        scale = self.known_scale or math.exp(point[-1])
        height = null_height(flat, free, information / scale, size)
        return NullFit(point, information / (self.known_scale or 1.0), size, height, free)

    def null_optimum(self, flat: Array | None) -> tuple[Array, Array, Array]:
        if self.basis.has_constant if flat is None else flat.size:
            return super().null_optimum(flat)
        none = np.empty((self.basis.rank, 0))  # the origin need not give valid means
        return none, self._with_scale(np.zeros(self.basis.rank)), none

    def slope_variance(self, null: NullFit) -> tuple[Array, LogDensity]:
        information, log_dispersion = super().slope_variance(null)
        is_own = self.family.null_family() is self.family
        return information if is_own else self.information(null.point), log_dispersion

    def given_dispersion(self, point: Array) -> SingleIndexLikelihood:
        return self._with(self.family, math.exp(point[-1]))

    def levels_off(self) -> bool:
        return self.family.plateau() is not None

    def under_g_prior(self) -> SingleIndexLikelihood:
        if (plateau := self.family.plateau()) is None or not self.basis.has_constant:
            return self
        kernel = self.kernel.values(self.estimate[None])[0]
        if self.known_scale:
            margin = (kernel - plateau) / self.known_scale
        else:
            margin = self.size / 2 * np.log(plateau / kernel)
        require_maximum_above_plateau(margin, "another link")
        raised = copy.copy(self)
        raised.objective = copy.copy(self.objective)
        raised.objective.floor = 0.999 * plateau
        return raised

    def _with(self, family: Family, known_scale: float | None) -> SingleIndexLikelihood:
        names = self.coefficients.names
        return SingleIndexLikelihood(family, self.basis, self.offset, names, known_scale)

    def _never_varies(self) -> bool:
        """Whether every response is at the same edge of its range."""
        response = self.family.response
        return bool((response == response[0]).all() and self.family.on_boundary()[0])

    def _scale_prior(self, values: Array) -> Array:
        return np.full(len(values), self._scale_height)

    @cached_property
    def _scale_height(self) -> float:
        """Of the flat prior on the log scale, from its information at the null fit."""
        assert isinstance(self.family, ScaleFamily)
        point = self._without_slopes
        scale = math.exp(point[-1]) if np.isfinite(self.loglike(point[None])[0]) else self.scale
        return flat_height(np.array([[self.family.log_scale_information(scale)]]))


def are_regular_maxima(found: Expansion, axes: Array, held: Array, size: float) -> Array:
    """Which sub-models are at a regular maximum, from the whole model's expansion at each.

    `held` says which of the independent `axes` (columns) each has, and `size` is the sum of the
    weights. Where the whole model's curvature is not flat, neither is that of a sub-model.
    """
    own = axes.T @ found.curvature @ axes * (held[:, None] & held[..., None])
    gradient = found.gradient @ axes * held
    steps, regular = cholesky_solve(own + np.eye(len(axes)) * ~held[:, None], gradient)
    regular &= 0.5 * (gradient * steps).sum(axis=1) < NEWTON_GAIN
    return regular & found.is_finite() & ~is_flat(found.curvature, FLAT_MARGIN * size)
