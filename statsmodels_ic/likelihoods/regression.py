"""A regression with exact derivatives: the meaning of its coordinates, its maximum and its null."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from scipy import linalg

from ..errors import DegenerateFitError
from ..flags import FitFlag
from ..numerics import Array, Expansion, eigen, finite, positive_definite, solve
from ..numerics.linalg import block_diagonal
from ..numerics.newton import Optimum, best_optimum, maximise
from ..numerics.tolerances import (
    LEVEL_GAIN,
    PERFECT_ROW,
    PLATEAU_MARGIN,
    REGRESSION_GAIN,
    RIDGE,
    STALLED_GAIN,
)
from .base import Block, Coefficients, Likelihood, NullFit, flat_height
from .coupling import Coupling
from .extras import BOUNDARY, Extra
from .maximum import flat_directions, separating_terms
from .objective import Objective, RowSum
from .warped import WarpedLikelihood

LEVELS = np.array([BOUNDARY, -9.0, -7.0, -5.0, -3.5, -2.0, -0.5])
"""Values to try for the log of a parameter that may be zero."""
VAGUE = 0.7
"""From this standard error on, the data say little about such a log."""


class RegressionLikelihood(Likelihood):
    """A model's likelihood, read from its data alone: no fit is needed, and no finite maximum.

    The coordinates are the standardised `coefficients`, then each of the `extras`.

    Attributes
    ----------
    objective : Objective
    extras : sequence of Extra
    coefficient_guess : ndarray
    size : float
        How many observations carry information.
    order : ndarray or slice
        Where the parameters of `coefficients` and `extras` sit in statsmodels' ``params``.
    discrete : bool
        Whether the likelihood is a probability, so that a log-likelihood of 0 is a perfect fit.
    guess_is_null : bool
        Whether `guess` is the maximum with all slopes at zero.
    stored_point : ndarray or None
        A fit's estimate. If it is near a regular maximum, no other is looked for.
    further_starts : sequence of ndarray
        Where else to look for the maximum. Set both before `optimum` is first read.
    """

    objective: Objective
    extras: Sequence[Extra] = ()
    coefficient_guess: Array
    size: float
    order: Array | slice = slice(None)
    discrete = True
    guess_is_null = False
    stored_point: Array | None = None
    further_starts: Sequence[Array] = ()
    floor = -np.inf

    def plateau(self) -> float:
        """The log-likelihood's limit as the intercept goes to infinity, if that is finite."""
        return -np.inf

    def levels_off(self) -> bool:
        return self.plateau() > -np.inf

    def coupling(self) -> Coupling | None:
        """Better coordinates for the last extras, for use where the first of them is vague."""
        return None

    def remarks(self, point: Array) -> tuple[str, ...]:
        """Notes on the maximum at `point`. Raises `DegenerateFitError` if it cannot be scored."""
        return ()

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

    # Coordinates

    @property
    def guess(self) -> Array:
        return np.concatenate([self.coefficient_guess, *(extra.guess for extra in self.extras)])

    @property
    def blocks(self) -> Sequence[Block]:  # type: ignore[override]
        return [extra.block() for extra in self.extras]

    @property
    def located(self) -> list[tuple[Extra, slice]]:
        """Each extra with its place among the coordinates."""
        located, stop = [], self.coefficients.size
        for extra in self.extras:
            located.append((extra, slice(stop, stop := stop + len(extra.guess))))
        return located

    def to_point(self, params: Array) -> Array:
        """The coordinates of statsmodels' ``params``."""
        ordered, stop = params[self.order], len(self.coefficients.names)
        parts = [self.coefficients.from_user @ ordered[:stop]]
        for extra in self.extras:
            parts.append(extra.from_user(ordered[stop : (stop := stop + len(extra.names))]))
        return np.concatenate(parts)

    def to_params(self, point: Array) -> Array:
        """The ``params`` that statsmodels would store for these coordinates."""
        main = self.coefficients.to_user @ point[: self.coefficients.size]
        ordered = np.concatenate([main, *(x.to_user(point[where]) for x, where in self.located)])
        params = np.empty(len(ordered))
        params[self.order] = ordered
        return params

    def loglike_at(self, params: Array) -> float:
        """The log-likelihood at statsmodels' ``params``."""
        return float(self.loglike(self.to_point(params)[None])[0])

    # The maximum

    @cached_property
    def optimum(self) -> Optimum:
        with np.errstate(all="ignore"):
            optimum = self._find_optimum()
        main, flags = self.coefficients, optimum.flags
        if optimum.is_flat(slice(main.intercepts, main.size)):
            flags |= FitFlag.SEPARATED
        if optimum.is_flat(slice(main.size, None)):
            flags |= FitFlag.BOUNDARY
        return optimum._replace(flags=flags)

    @cached_property
    def llf_gap(self) -> float:
        """How far `stored_point` is below the maximum."""
        return max(float(self.optimum.value) - self._stored_expansion.value, 0.0)

    @cached_property
    def separation(self) -> str | None:  # type: ignore[override]
        if not self.optimum.flags & FitFlag.SEPARATED:
            return None
        return separating_terms(self.coefficients, self.optimum.flat[: self.coefficients.size])

    @property
    def completely_separated(self) -> bool:  # type: ignore[override]
        return bool(self.separation and not self.informative_rows(self.optimum.point).any())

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
        for extra, where in self.located:
            if optimum.is_flat(where):
                point[where] = extra.guess
        return point

    @cached_property
    def stored(self) -> Expansion | None:  # type: ignore[override]
        return None if self.optimum.flat.size else self.optimum.expansion

    def maximise_from(self, start: Array, first: Expansion | None = None) -> Optimum:
        """Newton's method from `start`, where the expansion is `first`.

        The method is slow near a boundary and cannot leave one, so between runs each parameter
        that may be zero is tried at several levels.
        """
        optimum = self._newton(start, 4, first)
        for _ in range(4):
            if optimum.converged and not optimum.flat.size:
                break
            point = optimum.point
            for extra, where in self.located:
                if extra.vanishes:
                    point = self._best_level(point, where)
            if optimum.converged and point is optimum.point:
                break
            previous, optimum = optimum, self._newton(point, 100)
            gain = optimum.value - previous.value
            if not gain > STALLED_GAIN:  # converged, levelled off along a ridge, or stuck
                levelled = gain > 0 and optimum.flat.size > 0
                return optimum._replace(flags=FitFlag(0)) if levelled else optimum
        return optimum

    def _find_optimum(self) -> Optimum:
        first = self._stored_expansion

        def is_settled(optimum: Optimum) -> bool:
            """Whether this is a true maximum rather than, perhaps, a plateau far below it."""
            sure = (
                x.vanishes and len(x.guess) == 1 for x, at in self.located if optimum.is_flat(at)
            )
            regular = not optimum.is_flat(slice(self.coefficients.size)) and all(sure)
            near = optimum.value - first.value < 1
            return optimum.converged and regular and near and not len(self.further_starts)

        def attempts() -> Iterator[Optimum]:
            if self.stored_point is not None and first.value > -np.inf:
                yield self.maximise_from(self.stored_point, first)
            yield from map(self.maximise_from, [*self.further_starts, self.guess])

        best = best_optimum(attempts(), is_settled)
        for start in self._nested_starts(best):
            other = self.maximise_from(start)
            if other.converged and other.value > best.value + STALLED_GAIN:
                best = other
        return best

    def _nested_starts(self, optimum: Optimum) -> Iterator[Array]:
        """Where the data say little about a parameter that may be zero, there can be more maxima.

        So look again from the models nested in this one: without that parameter or, if it has a
        regression of its own, without the main slopes.
        """
        vanishing = [where for extra, where in self.located if extra.vanishes]
        if not (vanishing and optimum.expansion.is_finite()):
            return
        main, ridge = self.coefficients, RIDGE * np.eye(len(optimum.point))
        variances = solve(
            positive_definite(optimum.curvature + ridge), np.eye(len(ridge))
        ).diagonal()
        for where in (where for where in vanishing if variances[where].max() > VAGUE**2):
            if where.stop - where.start > 1:
                if main.size > main.intercepts:
                    yield self._null_optimum(None)[1]
            elif not optimum.is_flat(where):
                yield np.where(np.arange(len(ridge)) == where.start, BOUNDARY, optimum.point)

    @cached_property
    def _stored_expansion(self) -> Expansion:
        """Its value is -inf if there is no `stored_point`, or that is outside the support."""
        if self.stored_point is None:
            return Expansion(-np.inf, np.zeros(0), np.zeros((0, 0)))
        expansion = self.objective.expand(self.stored_point)
        return expansion._replace(value=float(finite(expansion.value)))

    def _newton(self, start: Array, max_steps: int, first: Expansion | None = None) -> Optimum:
        ridge = Expansion(0.0, np.zeros(len(start)), RIDGE * np.eye(len(start)))
        point, expansion, flags, _ = maximise(
            self.objective.values,
            lambda point: self.objective.expand(point).plus(ridge),
            start,
            tolerance=REGRESSION_GAIN,
            max_steps=max_steps,
            first=first and first.plus(ridge),
        )
        exact = expansion._replace(curvature=expansion.curvature - ridge.curvature)
        return Optimum(point, exact, flags, flat_directions(exact.curvature, self.size))

    def _best_level(self, point: Array, where: slice) -> Array:
        # With slopes beside it, an intercept sent to the boundary would never come back.
        levels = LEVELS if where.stop - where.start == 1 else LEVELS[1:]
        trials = np.tile(point, (len(levels) + 1, 1))
        trials[1:, where.start] = levels
        values = self.objective.values(trials)
        best = np.argmax(values)
        return trials[best] if values[best] > values[0] + LEVEL_GAIN else point

    # The null model, and coordinates for the evidence

    def restricted(self, directions: Array) -> RegressionLikelihood:
        """The model whose coefficients lie in the span of orthonormal working `directions`."""
        others = np.eye(len(self.guess) - self.coefficients.size)
        objective = self.objective.along(block_diagonal(directions, others))
        guess = self.coefficient_guess @ directions
        return plain_regression(objective, guess, self.size, self.extras)

    def null_fit(self, flat: Array | None = None) -> NullFit | None:
        flat, point, free = self._null_optimum(flat)
        rows = self.informative_rows(point) if free.size and self.row_sum else None
        size = self.size if rows is None else float(rows.sum())
        return self._null_record(flat, point, self.information(point), size, rows, free)

    def _null_optimum(self, flat: Array | None) -> tuple[Array, Array, Array]:
        """The null's directions, its estimate, and the directions in which that is at infinity."""
        main = self.coefficients
        intercepts = np.eye(main.size, main.intercepts)
        flat = intercepts if flat is None else flat
        if self.guess_is_null and (flat is intercepts or np.array_equal(flat, intercepts)):
            return flat, self.guess, flat[:, :0]
        optimum, count = self.restricted(flat).optimum, flat.shape[1]
        free = (
            flat @ linalg.orth(optimum.flat[:count], 0.05)
            if optimum.is_flat(slice(count))
            else flat[:, :0]
        )
        return flat, np.append(flat @ optimum.point[:count], optimum.point[count:]), free

    @staticmethod
    def _null_record(
        flat: Array,
        point: Array,
        information: Array,
        size: float,
        rows: Array | None,
        free: Array,
        scale: float = 1.0,
    ) -> NullFit:
        if not size:
            raise DegenerateFitError(
                "The null terms predict every row perfectly, so no other term can be tested. Keep "
                "fewer terms."
            )
        if free.size:
            flat = flat @ eigen(flat.T @ free @ free.T @ flat)[1][:, : -free.shape[1]]
        height = flat_height(flat.T @ information @ flat / (size * scale))
        return NullFit(point, information, size, height, rows, free)

    def for_integration(self) -> Likelihood:
        warped = any(extra.vanishes or extra.positive for extra in self.extras)
        return WarpedLikelihood(self) if warped else self

    def under_g_prior(self) -> RegressionLikelihood:
        """A flat intercept has no integral over a plateau, so keep to the maximum above it."""
        if (plateau := self.plateau()) == -np.inf:
            return self
        require_maximum_above_plateau(self.optimum.value - plateau, "p=2")
        raised = copy.copy(self)
        raised.floor = plateau + 0.1
        return raised


def plain_regression(
    objective: Objective, guess: Array, size: float, extras: Sequence[Extra] = ()
) -> RegressionLikelihood:
    """A likelihood that is needed only for its maximum; `guess` is that of the coefficients."""
    plain = RegressionLikelihood()
    plain.objective, plain.coefficient_guess, plain.size = objective, guess, size
    plain.coefficients, plain.extras = Coefficients.plain([""] * len(guess), len(guess)), extras
    return plain


def require_maximum_above_plateau(margin: float, other_model: str) -> None:
    """Refuse the default evidence if the llf levels off in the intercept too near its maximum."""
    if not margin >= PLATEAU_MARGIN:
        raise DegenerateFitError(
            f"The likelihood levels off in the intercept only {max(margin, 0):.1f} below its "
            f"maximum, so a flat intercept gives no evidence. Use {other_model}, or a proper prior "
            "such as prior=Normal(0, sd=10)."
        )
