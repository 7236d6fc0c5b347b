"""The likelihood of a generalised linear model."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ..errors import DegenerateFitError
from ..numerics import Array, Expansion, eigen, maximise, weighted_gram
from .base import Block, Likelihood, NullModel, log_scale
from .basis import standardise
from .families import Family
from .kernel import Kernel
from .links import CAUCHY, latent_distribution
from .scale_families import ScaleFamily
from .separation import free_directions, informative_rows, separating_terms

PLATEAU_MARGIN = 10.0
"""How far a plateau of the log-likelihood must lie below its peak to be left out."""
LARGE = 10_000
"""From this many rows on, it pays to test whether a pass over them can be spared."""


class SingleIndexLikelihood(Likelihood):
    """A family, a link and one linear predictor, taken to its maximum from a stored estimate.

    Parameters
    ----------
    family : Family
    design, offset : ndarray
    names : sequence of str
    params : ndarray
        The stored estimate.
    covariance : ndarray or None
        The stored inverse Hessian at scale 1; never a robust one.
    known_scale : float or None
        None if the scale is estimated.

    Attributes
    ----------
    estimate : ndarray
        The ML coefficients of `basis`; under separation, a point where the llf has levelled off.
    scale, llf : float
        At the maximum.
    llf_gap : float
        How far the stored estimate is below `llf`.
    settled : bool
        Whether the climb is known to have reached the maximum.
    """

    def __init__(
        self,
        family: Family,
        design: Array,
        offset: Array,
        names: Sequence[str],
        params: Array,
        covariance: Array | None = None,
        known_scale: float | None = 1.0,
    ) -> None:
        self.family, self.offset, self.known_scale = family, offset, known_scale
        self.basis = standardise(design)
        self.coefficients = self.basis.coefficients(names)
        self.hidden_modes = latent_distribution(family.link) is CAUCHY  # it can discount any row
        self._floor = -np.inf
        self._reuses_hessian = family.canonical and len(offset) > LARGE
        self._offset_varies = bool((offset != offset[0]).any())
        self.kernel = Kernel(family, self.basis.columns, offset, known_scale)

        stored = self.basis.from_user @ params
        first = self._stored_expansion(stored, covariance)
        peak, flat = self.kernel.climb(stored, first, lambda: self._null_estimate)
        self.estimate, self._peak, self.settled = peak
        self.scale = known_scale or self._best_scale(self._peak.value)
        self.llf = self._peak.value / self.scale + float(family.constant(np.array([self.scale]))[0])
        self.llf_gap = max(self._peak.value - first.value, 0.0) / self.scale
        if flat:
            self._find_separation()

        self.start = self._null_estimate if self.separation else self.estimate
        if known_scale is None:
            self.start = np.append(self.start, np.log(self.scale))
        if not self.separation:
            self.stored = self._with_scale(self._peak, self.start)

    @cached_property
    def blocks(self) -> Sequence[Block]:  # type: ignore[override]
        if self.known_scale is not None:
            return ()
        assert isinstance(self.family, ScaleFamily)
        return [log_scale(unit_information=self.family.log_scale_information(self._null_scale))]

    def predictor(self, coefficients: Array) -> Array:
        """The linear predictor, with rows on the last axis."""
        return coefficients @ self.basis.columns.T + self.offset

    def loglike(self, points: Array) -> Array:
        kernel = self.kernel.values(points[:, : self.basis.rank])
        kernel = np.where(kernel > self._floor, kernel, -np.inf)
        if self.known_scale is not None:
            return (kernel - self._peak.value) / self.scale + self.llf
        scale = np.exp(points[:, -1])
        return kernel / scale + self.family.constant(scale)

    @cached_property
    def reach(self) -> float:
        """The most that any predictor moves for a unit move of the coefficients."""
        norms = (
            np.einsum("nk,nk->n", part.columns, part.columns).max() for part in self.kernel.parts
        )
        return math.sqrt(max(norms))

    def expand(self, point: Array) -> Expansion:
        if self._reuses_hessian and not self.separation:
            # On large data the prior barely moves the mode, and the stored Hessian still holds.
            move, (value, gradient, curvature) = point - self.estimate, self._peak
            if len(point) * np.linalg.norm(move) < 1e-3 / self.reach:
                pull = curvature @ move
                near = Expansion(value + (gradient - pull / 2) @ move, gradient - pull, curvature)
                return self._with_scale(near, point)
        return self._with_scale(self.kernel.expand(point[: self.basis.rank]), point)

    def null_model(self) -> NullModel:
        family, intercepts = self.family.null_family(), self.coefficients.intercepts
        if intercepts and self._never_varies:
            raise DegenerateFitError(
                "The response never varies, so the null model behind the default prior does not "
                "exist. Give a proper prior, such as prior=Normal(0, sd=2.5)."
            )
        self._cut_off_plateau()
        uniform = not self._offset_varies and (family.weights == family.weights[0]).all()
        rows = slice(0, 1 if uniform and len(self.offset) > LARGE else len(self.offset))
        weights = family.part(rows).information(self._null_level + self.offset[rows])
        if not (0 < weights.sum() < np.inf and weights.min() >= 0):
            raise DegenerateFitError(
                "With all slopes at zero the mean is outside its range, so the default prior does "
                "not exist. Add an intercept, or give a prior such as prior=Normal(0, sd=1)."
            )
        if uniform:
            information = weights[0] * len(self.offset) * np.eye(self.basis.rank)
        else:
            information = weighted_gram(self.basis.columns, weights)
        if self.known_scale is not None:
            return NullModel.from_information(information / self.scale, intercepts, family.size)
        return NullModel.from_information(information, intercepts, family.size, self._null_scale)

    def _stored_expansion(self, stored: Array, covariance: Array | None) -> Expansion:
        """Take the curvature from the fit where that saves time, if one entry bears it out."""
        if self._reuses_hessian and covariance is not None and len(covariance) == len(stored):
            working = self.basis.from_user @ covariance @ self.basis.from_user.T
            values, vectors = eigen(np.nan_to_num(working, posinf=0.0, neginf=0.0))
            if values[0] > 1e-6 * values[-1]:
                curvature, corner = vectors / values @ vectors.T, self.kernel.expand(stored, 1)
                if math.isclose(curvature[0, 0], corner.curvature[0, 0], rel_tol=1e-3):
                    return corner._replace(curvature=curvature)
        return self.kernel.expand(stored)

    def _best_scale(self, kernel: float) -> float:
        assert isinstance(self.family, ScaleFamily)
        self.family.require_residuals(kernel)
        return self.family.best_scale(kernel)

    def _with_scale(self, kernel: Expansion, point: Array) -> Expansion:
        """Turn an expansion of the kernel into one of the log-likelihood."""
        if self.known_scale is not None:
            value = (kernel.value - self._peak.value) / self.scale + self.llf
            return Expansion(value, kernel.gradient / self.scale, kernel.curvature / self.scale)
        scale, step = np.exp(point[-1]), 1e-3
        down, middle, up = self.family.constant(scale * np.exp([-step, 0.0, step]))
        fit, score = kernel.value / scale, kernel.gradient / scale
        curvature = np.empty((len(point),) * 2)
        curvature[:-1, :-1] = kernel.curvature / scale
        curvature[-1] = curvature[:, -1] = np.append(
            score, (2 * middle - up - down) / step**2 - fit
        )
        return Expansion(fit + middle, np.append(score, (up - down) / (2 * step) - fit), curvature)

    @cached_property
    def _never_varies(self) -> bool:
        """Whether every response is at the same edge of its range."""
        response = self.family.response
        return bool((response == response[0]).all() and self.family.on_boundary()[0])

    @cached_property
    def _null_estimate(self) -> Array:
        family, estimate = self.family.null_family(), np.zeros(self.basis.rank)
        if not self.basis.has_constant:
            return estimate
        mean = family.weights @ family.response / family.weights.sum()
        if self._never_varies:
            mean = 0.5
        estimate[0] = family.link(np.array([mean]))[0] - self.offset[0]
        if self._offset_varies:

            def expand(point: Array) -> Expansion:
                score, observed = family.derivatives(point + self.offset)
                value = float(family.kernel(point + self.offset))
                return Expansion(value, score.sum()[None], observed.sum()[None, None])

            def density(points: Array) -> Array:
                return family.kernel(points + self.offset)

            levels = np.array([self.offset.min(), self.offset.mean(), self.offset.max()])
            starts = (estimate[0] + self.offset[0] - levels)[:, None]
            start = starts[np.argmax(density(starts))]
            estimate[0] = maximise(density, expand, start, tolerance=1e-13).point[0]
        return estimate

    @property
    def _null_level(self) -> float:
        return self._null_estimate[0] if self.basis.has_constant else 0.0

    @cached_property
    def _null_scale(self) -> float:
        kernel = float(self.kernel.values(self._null_estimate[None])[0])
        return self._best_scale(kernel) if np.isfinite(kernel) else self.scale

    def _cut_off_plateau(self) -> None:
        """A flat intercept has no integral over a plateau, so keep to the peak above it."""
        plateau = self.family.plateau()
        if plateau is None or not self.basis.has_constant:
            return
        if self.known_scale is None:
            margin = self.family.size / 2 * np.log(plateau / self._peak.value)
        else:
            margin = (self._peak.value - plateau) / self.scale
        require_peak_above_plateau(margin, "another link")
        self._floor = 0.999 * plateau

    def _find_separation(self) -> None:
        """The estimate is at infinity if the rows not fitted perfectly leave a direction free."""
        informative = informative_rows(self.family, self.predictor(self.estimate), self.scale)
        free = free_directions(self.basis.columns, informative)
        if free.size:
            self.separation = separating_terms(self.coefficients, free)
            self.completely_separated = not informative.any()


def require_peak_above_plateau(margin: float, other_model: str) -> None:
    """Refuse the default evidence if the llf levels off in the intercept too near its peak."""
    if not margin >= PLATEAU_MARGIN:
        raise DegenerateFitError(
            f"The likelihood levels off in the intercept only {max(margin, 0):.1f} below its peak, "
            f"so a flat intercept gives no evidence. Use {other_model}, or a proper prior such as "
            "prior=Normal(0, sd=10)."
        )
