"""The likelihood of a generalised linear model."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ..errors import DegenerateFitError
from ..flags import FitFlag
from ..numerics import Array, Expansion, LogDensity, eigen, weighted_gram
from ..numerics.arrays import weighted_grams
from ..numerics.linalg import cholesky_solve
from ..numerics.newton import Optimum
from ..numerics.tolerances import (
    NEWTON_GAIN,
    NO_VARIATION,
    PERFECT_SCORE,
    STORED_CONDITION,
    STORED_HESSIAN,
)
from .base import Block, NullFit, log_scale
from .basis import Basis, standardise
from .families import Family
from .kernel import ScaledKernel
from .kernel_maximum import FLAT_MARGIN, KernelMaximiser
from .links import CAUCHY
from .maximum import is_flat
from .objective import Index, Rows, RowSum
from .regression import RegressionLikelihood, require_maximum_above_plateau
from .scale_families import ScaleFamily

LARGE = 10_000
"""From this many rows on, it pays to test whether a pass over them can be spared."""


class SingleIndexLikelihood(RegressionLikelihood):
    """A family, a link and one linear predictor; then the log scale, if that is estimated.

    The maximum is found on the kernel, since it does not depend on the scale.

    Parameters
    ----------
    family : Family
    design : ndarray or Basis
    offset : ndarray
    names : sequence of str
    params : ndarray, optional
        The stored estimate.
    covariance : ndarray, optional
        The stored inverse Hessian at scale 1; never a robust one.
    known_scale : float or None
        None if the scale is estimated.
    """

    objective: ScaledKernel

    def __init__(
        self,
        family: Family,
        design: Array | Basis,
        offset: Array,
        names: Sequence[str],
        params: Array | None = None,
        covariance: Array | None = None,
        known_scale: float | None = 1.0,
    ) -> None:
        self.family, self.offset, self.known_scale = family, offset, known_scale
        self.basis = design if isinstance(design, Basis) else standardise(design)
        self.coefficients, self.size = self.basis.coefficients(names), family.size
        self.hidden_modes = family.link.latent is CAUCHY  # it can discount any row
        self.stored_point = None if params is None else self.basis.from_user @ params
        self.index = Index.of(self.basis.columns, offset=offset)
        self.guess_is_null = not (self.index.has_offset and (offset != offset[0]).any())
        self._maximiser = KernelMaximiser(family, self.index, known_scale)
        self.kernel = self._maximiser.kernel
        self.objective = ScaledKernel(self.kernel, family, known_scale)
        self._covariance = covariance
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

    @cached_property
    def llf_gap(self) -> float:
        with np.errstate(all="ignore"):
            gap = float(self._kernel_optimum.value) - self._stored_expansion.value
        return max(gap, 0.0) / self.scale

    @cached_property
    def reach(self) -> float:
        """The most that any predictor moves for a unit move of the coefficients."""
        norms = (np.einsum("nk,nk->n", x.columns, x.columns).max() for x in self.kernel.parts)
        return math.sqrt(max(norms))

    def predictor(self, coefficients: Array) -> Array:
        """The linear predictor, with rows on the last axis."""
        return self.index.at(coefficients)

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
        return weighted_grams(self.basis.columns, self.row_information(point))

    def row_information(self, point: Array) -> Array:
        """Each row's expected information about its predictor; an unknown scale is taken as 1."""
        return self.family.information(self.predictor(point)) / (self.known_scale or 1.0)

    @cached_property
    def row_sum(self) -> RowSum:  # type: ignore[override]
        scale = Index.scalar(self.basis.rank)
        if self.known_scale:
            scale = Index.of(
                np.empty((1, 0)), offset=np.full(len(self.offset), np.log(self.known_scale))
            )
        places = np.arange(len(self.offset))
        return RowSum(Rows(Family.log_density, self.family, [self.index, scale], places))

    def informative_rows(self, point: Array) -> Array:
        score = self.family.derivatives(self.predictor(point))[0]
        scale = self.known_scale or math.exp(point[-1])
        return ~(self.family.on_boundary() & (np.abs(score) < PERFECT_SCORE * scale))

    def to_point(self, params: Array) -> Array:
        return self._with_scale(self.basis.from_user @ params)

    # The maximum

    @cached_property
    def coefficient_guess(self) -> Array:  # type: ignore[override]
        """All slopes at zero, and the intercept that gives the mean response."""
        family, guess = self.family.null_family(), np.zeros(self.basis.rank)
        if self.basis.has_constant:
            mean = family.weights @ family.response / family.weights.sum()
            level = family.link(np.array([0.5 if self._never_varies else mean]))[0]
            guess[0] = level - self.offset[0]
            if not self.guess_is_null:
                trials = level - np.array([f(self.offset) for f in (np.min, np.mean, np.max)])
                guess[0] = max(trials, key=lambda trial: float(family.kernel(trial + self.offset)))
        return guess

    @cached_property
    def guess(self) -> Array:
        with np.errstate(all="ignore"):
            return self._with_scale(self.coefficient_guess)

    @cached_property
    def optimum(self) -> Optimum:
        with np.errstate(all="ignore"):
            point, kernel, flags, flat = self._kernel_optimum
            point = self._with_scale(point, kernel.value)
            expansion = self.objective.scaled(kernel, point)
            if flat.size:  # at infinity only if no informative row resists the move
                gram = weighted_gram(self.basis.columns, self.informative_rows(point))
                values, vectors = eigen(gram / len(self.offset))
                flat = np.eye(len(point), len(values)) @ vectors[:, values < NO_VARIATION]
        return Optimum(point, expansion, flags | FitFlag.SEPARATED if flat.size else flags, flat)

    @cached_property
    def start(self) -> Array:  # type: ignore[override]
        if not self.separation:
            return self.optimum.point
        return np.append(self.coefficient_guess, self.optimum.point[self.basis.rank :])

    @cached_property
    def _kernel_optimum(self) -> Optimum:
        stored, first = self.stored_point, self._stored_expansion
        near = None if stored is None else self._maximiser.near(stored, first)
        if near is not None and self._maximiser.is_regular(near, first):
            return near
        return self._maximiser.best(self.coefficient_guess, near)

    @cached_property
    def _stored_expansion(self) -> Expansion:
        """Of the kernel. The curvature is the fit's where that saves time and one entry agrees."""
        stored, covariance = self.stored_point, self._covariance
        if stored is None:
            return Expansion(-np.inf, np.zeros(0), np.zeros((0, 0)))
        if self._reuses_hessian and covariance is not None and len(covariance) == len(stored):
            working = self.basis.from_user @ covariance @ self.basis.from_user.T
            values, vectors = eigen(np.nan_to_num(working, posinf=0.0, neginf=0.0))
            if values[0] > STORED_CONDITION * values[-1]:
                curvature, corner = vectors / values @ vectors.T, self.kernel.expand(stored, 1)
                if math.isclose(curvature[0, 0], corner.curvature[0, 0], rel_tol=STORED_HESSIAN):
                    return corner._replace(curvature=curvature)
        expansion = self.kernel.expand(stored)
        return expansion if math.isfinite(expansion.value) else expansion._replace(value=-np.inf)

    def _with_scale(self, coefficients: Array, kernel: float | None = None) -> Array:
        """The working point of these `coefficients`, at their best scale if that is estimated."""
        if self.known_scale:
            return coefficients
        assert isinstance(self.family, ScaleFamily)
        kernel = float(self.kernel.values(coefficients[None])[0]) if kernel is None else kernel
        if not np.isfinite(kernel):
            return np.append(coefficients, 0.0)
        self.family.require_residuals(kernel)
        return np.append(coefficients, math.log(self.family.best_scale(kernel)))

    # The null model

    def restricted(self, directions: Array) -> SingleIndexLikelihood:
        unit = np.eye(directions.shape[1])
        basis = Basis(self.basis.columns @ directions, unit, unit, False)
        family, names = self.family.null_family(), [""] * len(unit)
        null = SingleIndexLikelihood(
            family, basis, self.offset, names, None, None, self.known_scale
        )
        null.coefficient_guess = self.coefficient_guess @ directions
        return null

    def null_fit(self, flat: Array | None = None, counted: Array | None = None) -> NullFit:
        """Only the `counted` rows add information, if these are given."""
        if self.coefficients.intercepts and self._never_varies and (flat is None or flat.size):
            raise DegenerateFitError(
                "The response never varies, so the null model behind the default prior does not "
                "exist. Give a proper prior, such as prior=Normal(0, sd=2.5)."
            )
        family = self.family.null_family()
        flat, point, free = self._null_optimum(flat)
        rows = self.informative_rows(point) if free.size else None
        if rows is not None:
            counted = rows if counted is None else rows & counted
        slopes = point[self.coefficients.intercepts : self.basis.rank]
        if counted is None and self.guess_is_null and not (family.is_weighted or slopes.any()):
            eta = self.basis.columns[:1] @ point[: self.basis.rank] + self.offset[:1]
            weights = family.information(eta)[:1]  # every row has the same
            information = weights[0] * len(self.offset) * np.eye(self.basis.rank)
        else:
            weights = family.information(self.predictor(point))
            weights = weights if counted is None else np.where(counted, weights, 0.0)
            information = weighted_gram(self.basis.columns, weights)
        size = self.size if counted is None else family.part(counted).size
        if size and not (0 < weights.sum() < np.inf and weights.min() >= 0):
            raise _no_null_mean()
        information /= self.known_scale or 1.0
        scale = 1.0 if self.known_scale else math.exp(point[-1])
        return self._null_record(flat, point, information, size, rows, free, scale)

    def slope_variance(self, null: NullFit) -> tuple[Array, LogDensity]:
        information, log_dispersion = super().slope_variance(null)
        if self.family.null_family() is not self.family:
            information = self.information(null.point)
        return information, log_dispersion

    def given_dispersion(self, point: Array) -> SingleIndexLikelihood:
        names, scale = self.coefficients.names, math.exp(point[-1])
        return SingleIndexLikelihood(self.family, self.basis, self.offset, names, known_scale=scale)

    def _null_optimum(self, flat: Array | None) -> tuple[Array, Array, Array]:
        count = self.coefficients.intercepts if flat is None else flat.shape[1]
        if not count:
            none = np.empty((self.basis.rank, 0))
            return none, self._with_scale(np.zeros(self.basis.rank)), none
        return super()._null_optimum(flat)

    @property
    def blocks(self) -> Sequence[Block]:  # type: ignore[override]
        if self.known_scale:
            return ()
        assert isinstance(self.family, ScaleFamily)
        return [log_scale(unit_information=self.family.log_scale_information(self._null_scale))]

    @cached_property
    def _null_scale(self) -> float:
        point = self._null_optimum(None)[1]
        return math.exp(point[-1]) if np.isfinite(self.loglike(point[None])[0]) else self.scale

    @cached_property
    def _never_varies(self) -> bool:
        """Whether every response is at the same edge of its range."""
        response = self.family.response
        return bool((response == response[0]).all() and self.family.on_boundary()[0])

    def levels_off(self) -> bool:
        return self.family.plateau() is not None

    def under_g_prior(self) -> SingleIndexLikelihood:
        if (plateau := self.family.plateau()) is None or not self.basis.has_constant:
            return self
        kernel = self._kernel_optimum.value
        if self.known_scale is None:
            margin = self.size / 2 * np.log(plateau / kernel)
        else:
            margin = (kernel - plateau) / self.scale
        require_maximum_above_plateau(margin, "another link")
        raised = copy.copy(self)
        raised.objective = copy.copy(self.objective)
        raised.objective.floor = 0.999 * plateau
        return raised


def _no_null_mean() -> DegenerateFitError:
    return DegenerateFitError(
        "With all slopes at zero the mean is outside its range, so the default prior does not "
        "exist. Add an intercept, or give a prior such as prior=Normal(0, sd=1)."
    )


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
