"""A regression with exact derivatives: the meaning of its coordinates, its maximum and its null."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import linalg

from ..errors import DegenerateFitError
from ..flags import FitFlag
from ..numerics import Array, Expansion, LogDensity, eigen, finite, newton_step, weighted_gram
from ..numerics.linalg import block_diagonal
from ..numerics.newton import Optimum
from ..numerics.tolerances import (
    EQUAL_MAXIMA,
    FLAT_LOADING,
    FLAT_MARGIN,
    PERFECT_ROW,
    PLATEAU_MARGIN,
    SAME_PREDICTOR,
)
from .base import Block, Coefficients, Likelihood, NullFit, flat_height
from .basis import Basis
from .maximum import (
    BOUNDARY,
    VAGUE,
    Restart,
    flat_directions,
    is_flat,
    maximise_within,
    separating_terms,
    standard_errors,
)
from .objective import Index, Objective, RowSum

TYPICAL_ROWS = 16
"""How many weighted quantiles of a predictor stand for all its rows."""


class RegressionLikelihood(Likelihood):
    """A model's likelihood, read from its data alone: no fit is needed, and no finite maximum.

    Attributes
    ----------
    objective : Objective
    blocks : sequence of Extra
    coefficient_guess : ndarray
    order : ndarray or slice
        Where the parameters of `coefficients` and `blocks` sit in statsmodels' ``params``.
    discrete : bool
        Whether the likelihood is a probability, so that a log-likelihood of 0 is a perfect fit.
    guess_is_null : bool
        Whether `guess` is the maximum with all slopes at zero.
    stored_point : ndarray or None
        A fit's estimate. If it is near a regular maximum, no other is looked for.
    further_starts : sequence of ndarray
        Where else to look for the maximum. Set both before `optimum` is first read.
    floor : float
        A value that is no higher counts as outside the support.
    """

    objective: Objective
    blocks: Sequence[Any] = ()
    coefficient_guess: Array
    order: Array | slice = slice(None)
    discrete = True
    guess_is_null = False
    stored_point: Array | None = None
    further_starts: Sequence[Array] = ()
    floor = -np.inf

    # Values and derivatives

    def loglike(self, points: Array) -> Array:
        values = self.objective.evaluate(points, 0).value
        return np.where((values > self.floor) & (values < np.inf), values, -np.inf)

    def gradient(self, points: Array) -> tuple[Array, Array]:
        values, gradients, _ = self.objective.evaluate(points, 1)
        return finite(values), gradients

    def expand(self, point: Array) -> Expansion:
        return self.objective.expand(point)

    @property
    def row_sum(self) -> RowSum | None:  # type: ignore[override]
        return self.objective if isinstance(self.objective, RowSum) else None

    def row_scores(self, point: Array, rows: int) -> Array:
        """What each of the model's `rows` adds to the gradient, for a sandwich."""
        row_sum = self._independent_rows()
        jets = (part.densities(point, 1) for part in row_sum.parts)
        return row_sum.scores(jets, (len(point), rows)).T

    # Coordinates

    @cached_property
    def guess(self) -> Array:
        return np.concatenate([self.coefficient_guess, *(block.guess for block in self.blocks)])

    def to_point(self, params: Array) -> Array:
        """The coordinates of statsmodels' ``params``."""
        ordered, stop = params[self.order], len(self.coefficients.names)
        parts = [self.coefficients.from_user @ ordered[:stop]]
        for block in self.blocks:
            start, stop = stop, stop + len(block.param_names)
            parts.append(block.from_params(ordered[start:stop]))
        return np.concatenate(parts)

    def to_params(self, point: Array) -> Array:
        """The ``params`` that statsmodels would store for these coordinates."""
        main = self.coefficients.to_user @ point[: self.coefficients.size]
        pairs = zip(self.blocks, self.block_slices, strict=True)
        others = (block.to_params(point[where]) for block, (_, where) in pairs)
        params = np.concatenate([main, *others])
        params[self.order] = params.copy()
        return params

    def loglike_at(self, params: Array) -> float:
        """The log-likelihood at statsmodels' ``params``."""
        return float(self.loglike(self.to_point(params)[None])[0])

    # The maximum

    @cached_property
    def optimum(self) -> Optimum:
        with np.errstate(all="ignore"):
            start, first = self.stored_point, self.stored_expansion
            if start is None or first is None:
                start, first = self.guess, self.objective.expand(self.guess)
            if not len(self.further_starts) and (near := self._only_maximum(start, first)):
                return near
            found = maximise_within(
                self, None, start[None], first=first.as_batch(), further=self.further_starts
            )
            return self.finish(found.take(0))

    def finish(self, optimum: Optimum) -> Optimum:
        """Complete the record of the maximum that Newton's method has found."""
        return optimum._replace(flat=flat_directions(optimum.curvature, self.size))

    def restarts(self, points: Array, values: Array, errors: Any) -> Iterator[Restart]:
        """Where the data say little about a parameter that may be zero, there can be more maxima.

        So look again from the models nested in this one: without that parameter or, if it has a
        regression of its own, without the main slopes.
        """
        for block, where in self.block_slices:
            if not (block.vanishes and (is_vague := errors[:, where].max(axis=1) > VAGUE).any()):
                continue
            starts = points.copy()
            if len(block.names) == 1:
                is_vague &= points[:, where.start] > BOUNDARY / 2
                starts[:, where] = BOUNDARY
            elif self.coefficients.size > self.coefficients.intercepts:
                starts[:] = self._without_slopes
            else:
                continue
            yield np.flatnonzero(is_vague), starts[is_vague]

    @cached_property
    def may_have_several(self) -> bool:
        has_regression = any(block.vanishes and len(block.names) > 1 for block in self.blocks)
        point, (value, _, curvature) = self.optimum[:2]
        if has_regression:  # the errors of a sub-model may well be twice as large
            return self.optimum.flat.size > 0 or self._has_restarts(point, value, curvature / 4)
        return self.hidden_modes

    @cached_property
    def stored_expansion(self) -> Expansion | None:
        """At `stored_point`, if there is one and it lies inside the support."""
        found = None if self.stored_point is None else self.objective.expand(self.stored_point)
        return found if found and np.isfinite(found.value) else None

    @cached_property
    def llf_gap(self) -> float:
        """How far `stored_point` is below the maximum."""
        highest, stored = float(self.optimum.value), self.stored_expansion
        return np.inf if stored is None else max(highest - stored.value, 0.0)

    @cached_property
    def separation(self) -> str | None:  # type: ignore[override]
        if FitFlag.SEPARATED not in self.optimum.flags:
            return None
        return separating_terms(self.coefficients, self.optimum.flat[: self.coefficients.size])

    @property
    def completely_separated(self) -> bool:  # type: ignore[override]
        return bool(self.separation and not self.informative_rows(self.optimum.point).any())

    @property
    def far_point(self) -> Array | None:
        return self.optimum.point if self.separation else None

    def informative_rows(self, point: Array) -> Array:
        """The rows not predicted perfectly at `point`; one entry if they are not independent."""
        rows = self.loglike(point[None]) if self.row_sum is None else self.pointwise(point[None])[0]
        return (rows < -PERFECT_ROW) | (not self.discrete)

    @cached_property
    def start(self) -> Array:  # type: ignore[override]
        optimum = self.optimum
        if optimum.is_flat(slice(self.coefficients.size)):
            return self.guess
        point = optimum.point.copy()
        for _, where in self.block_slices:
            if optimum.is_flat(where):
                point[where] = self.guess[where]
        return point

    @cached_property
    def stored(self) -> Expansion | None:  # type: ignore[override]
        return None if self.optimum.flat.size else self.optimum.expansion

    def _only_maximum(self, point: Array, expansion: Expansion) -> Optimum | None:
        """The maximum, if it is a tiny step from `point` and nothing suggests another start."""
        value, gradient, curvature = expansion
        if not expansion.is_finite() or is_flat(curvature, FLAT_MARGIN * self.size):
            return None
        step, gain = newton_step(expansion)
        if not gain < EQUAL_MAXIMA or self._has_restarts(point, value, curvature):
            return None
        if gain < self.tolerance:
            return Optimum(point, expansion)
        return Optimum(point + step, Expansion(value + gain, 0 * gradient, curvature))

    def _has_restarts(self, point: Array, value: float, curvature: Array) -> bool:
        if not any(block.vanishes for block in self.blocks):
            return False
        return any(self.restarts(point[None], np.array([value]), standard_errors(curvature[None])))

    @cached_property
    def _without_slopes(self) -> Array:
        return self.null_optimum(None)[1]

    # The null model

    def restricted(self, directions: Array) -> RegressionLikelihood:
        """The model whose coefficients lie in the span of orthonormal working `directions`."""
        axes = block_diagonal(directions, np.eye(len(self.guess) - len(directions)))
        objective = self.objective.along(axes)
        return plain_regression(objective, self.guess @ axes, self.size, self.blocks)

    def null_fit(self, flat: Array | None = None) -> NullFit | None:
        flat, point, free = self.null_optimum(flat)
        rows = self.informative_rows(point) if free.size and self.row_sum else None
        size = self.size if rows is None else float(rows.sum())
        information = self.information(point)
        return NullFit(point, information, size, null_height(flat, free, information, size), free)

    def null_optimum(self, flat: Array | None) -> tuple[Array, Array, Array]:
        """The null's directions, its estimate, and the directions in which that is at infinity."""
        intercepts = np.eye(self.coefficients.size, self.coefficients.intercepts)
        flat = intercepts if flat is None else flat
        if self.guess_is_null and (flat is intercepts or np.array_equal(flat, intercepts)):
            return flat, self.guess, flat[:, :0]
        optimum, count = self.restricted(flat).optimum, flat.shape[1]
        free = flat[:, :0]
        if optimum.is_flat(slice(count)):
            free = flat @ linalg.orth(optimum.flat[:count], FLAT_LOADING)
        return flat, np.append(flat @ optimum.point[:count], optimum.point[count:]), free

    # A flat intercept has no integral over a plateau

    @property
    def plateau(self) -> float:
        """The log-likelihood's limit as the intercept goes to infinity, if that is finite."""
        return -np.inf

    def levels_off(self) -> bool:
        return self.plateau > -np.inf

    def under_g_prior(self) -> RegressionLikelihood:
        """Keep to the maximum above any plateau."""
        if not self.levels_off():
            return self
        require_maximum_above_plateau(self.optimum.value - self.plateau, "p=2")
        raised = copy.copy(self)
        raised.floor = self.plateau + 0.1
        return raised


class DispersedLikelihood(RegressionLikelihood):
    """A regression whose rows inform the slopes less as a dispersion grows.

    Attributes
    ----------
    basis : Basis
    indices : sequence of Index
        The predictor of the mean on the `basis`, then any of the dispersion.
    """

    basis: Basis
    indices: Sequence[Index]

    def row_information(self, eta: Array, *dispersion: Array) -> Array:
        """Each row's expected information about `eta`, from the values of the `indices`."""
        raise NotImplementedError

    def information(self, point: Array) -> Array:
        weights = self.row_information(*(index.at(point) for index in self.indices))
        return weighted_gram(self.basis.columns, weights)

    def slope_variance(self, null: NullFit) -> tuple[Array, LogDensity]:
        """The matrix is exact at the estimate of the dispersion.

        Elsewhere the rows' weights change nearly in proportion, exactly so if the null means are
        equal. The mean change in some typical rows then divides the matrix.
        """
        rank = self.basis.rank
        point = np.append(null.point[:rank], self.optimum.point[rank:])
        eta, *others = (index.at(point) for index in self.indices)
        weights = self.row_information(eta, *others)
        information = weighted_gram(self.basis.columns, weights)
        if not others:
            return information, super().slope_variance(null)[1]
        typical = eta[:1]
        if np.ptp(eta) > SAME_PREDICTOR:
            order, shares = np.argsort(eta), (np.arange(TYPICAL_ROWS) + 0.5) / TYPICAL_ROWS
            typical = eta[order[np.searchsorted(weights[order].cumsum(), shares * weights.sum())]]
        own = self.row_information(typical, point[rank, None])
        return information, partial(self._log_divisor, typical, own)

    def _log_divisor(self, eta: Array, own: Array, points: Array) -> Array:
        ratios = self.row_information(eta, points[:, self.basis.rank, None]) / own
        return -np.log(ratios.sum(axis=1) / len(eta))


def plain_regression(
    objective: Objective, guess: Array, size: float, blocks: Sequence[Block] = ()
) -> RegressionLikelihood:
    """A likelihood that is needed only for its maximum. `guess` covers the `blocks` too."""
    plain, count = RegressionLikelihood(), len(guess) - sum(len(x.names) for x in blocks)
    plain.objective, plain.guess, plain.size = objective, guess, size
    plain.coefficients, plain.blocks = Coefficients.plain([""] * count, count), blocks
    return plain


def null_height(flat: Array, free: Array, information: Array, size: float) -> float:
    """The log density of the flat prior along `flat`, but for the `free` directions."""
    if not size:
        raise DegenerateFitError(
            "The null terms predict every row perfectly, so no other term can be tested. Keep "
            "fewer terms."
        )
    if free.size:
        flat = flat @ eigen(flat.T @ free @ free.T @ flat)[1][:, : -free.shape[1]]
    return flat_height(flat.T @ information @ flat / size)


def require_maximum_above_plateau(margin: float, other_model: str) -> None:
    """Refuse the default evidence if the llf levels off in the intercept too near its maximum."""
    if not margin >= PLATEAU_MARGIN:
        raise DegenerateFitError(
            f"The likelihood levels off in the intercept only {max(margin, 0):.1f} below its "
            f"maximum, so a flat intercept gives no evidence. Use {other_model}, or a proper prior "
            "such as prior=Normal(0, sd=10)."
        )
