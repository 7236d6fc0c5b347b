"""A likelihood as a function of unconstrained working parameters, and their roles."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from ..errors import UnsupportedModelError
from ..numerics import (
    LOG_2PI,
    Array,
    Expansion,
    LogDensity,
    difference_steps,
    finite_expansion,
    log_determinant,
)
from ..numerics.newton import Optimum, maximise
from ..numerics.tolerances import NUMERICAL_GAIN, REGRESSION_GAIN, RIDGE
from . import maximum
from .maximum import Restart
from .objective import RowSum


class NullFit(NamedTuple):
    """The fit of the terms that are not under test, from which the default prior is built.

    Attributes
    ----------
    point : ndarray
        Its working parameters. A count model's coefficients are those of the Poisson fit.
    information : ndarray
        The expected information of all the working coefficients there, at scale 1.
    size : float
        N: the number of observations (Bernoulli trials for binomial data).
    log_height : float
        The log density of the flat prior on those terms, but for the `free` directions.
    free : ndarray
        As orthonormal columns, the moves of the coefficients in which that fit is at infinity.
    """

    point: Array
    information: Array
    size: float
    log_height: float
    free: Array


def flat_height(unit_information: Array) -> float:
    """``log sqrt(det(i / 2 pi))`` for one observation's information ``i``."""
    return 0.5 * (log_determinant(unit_information) - len(unit_information) * LOG_2PI)


@dataclass(frozen=True)
class Coefficients:
    """The leading working parameters: intercepts, then slopes.

    They are a linear image of the user's coefficients, with redundant columns removed.

    Attributes
    ----------
    names : sequence of str
        The user's names.
    to_user, from_user : ndarray
        The matrices that map working values to the user's, and back.
    intercepts : int
        How many working coefficients are intercepts.
    """

    names: Sequence[str]
    to_user: Array
    from_user: Array
    intercepts: int = 0

    @classmethod
    def plain(cls, names: Sequence[str], intercepts: int = 0) -> Coefficients:
        """Working coefficients that are the user's own."""
        return cls(names, np.eye(len(names)), np.eye(len(names)), intercepts)

    @property
    def size(self) -> int:
        return self.to_user.shape[1]

    @property
    def projection(self) -> Array:
        """Maps any user's values to those with the same fit that `to_user` gives."""
        return self.to_user @ self.from_user


@dataclass(frozen=True)
class Embedding:
    """All the coefficients of a constrained fit, as ``matrix @ free + shift``."""

    names: Sequence[str]
    matrix: Array
    shift: Array


@dataclass(eq=False)
class Block:
    """A run of working parameters that are not coefficients, one for each name.

    Attributes
    ----------
    names : sequence of str
        The user's names.
    to_user : callable
        Maps working values, shape (draws, len(names)), to the user's.
    log_prior : callable or None
        The default log prior of the working values, Jacobian included. None if there is no
        default, so that the user must give one.
    is_scale : bool
        Whether this is the log of the scale that multiplies the slopes' prior variance.
    vanishes : bool
        Whether the first of them is the log of something that may well be zero.
    remark : str
        What to tell the user if the maximum lies at infinity in these parameters.
    coefficients : Coefficients or None
        If they are those of a second linear predictor.
    """

    names: Sequence[str]
    to_user: Callable[[Array], Array]
    log_prior: LogDensity | None
    is_scale: bool = False
    vanishes: bool = False
    remark: str = ""
    coefficients: Coefficients | None = None


def log_scale(name: str = "scale") -> Block:
    """The log scale with its flat prior. A Gaussian observation carries information 1/2."""
    return Block([name], np.exp, flat_log_scale, is_scale=True)


def flat_log_scale(values: Array) -> Array:
    """That prior."""
    return np.full(len(values), (math.log(0.5) - LOG_2PI) / 2)


def _sum_of(places: list[int], points: Array) -> Array:
    return sum((points[:, place] for place in places), np.zeros(len(points)))


class Likelihood:
    """A log-likelihood over working parameters: the `coefficients`, then each of the `blocks`.

    A subclass sets the attributes and defines `loglike`. The rest is optional.

    Attributes
    ----------
    coefficients : Coefficients
    blocks : sequence of Block
    start : ndarray
        The stored estimate, moved inside the parameter space if it is on a boundary.
    other_starts : sequence of ndarray
        Where else to look for modes, if the posterior may have several.
    stored : Expansion or None
        The likelihood's expansion at `start`, if it comes cheaply from the fit.
    separation : str or None
        The names of the separating terms, if the estimate is at infinity.
    completely_separated : bool
        Whether those terms predict every observation perfectly.
    embedding : Embedding or None
        For a constrained fit, whose `coefficients` are the free ones.
    hidden_modes : bool
        Whether the likelihood may have far modes for which no start is known.
    is_concave : bool
        Whether it is known to be.
    has_clear_maximum : bool
        Whether `maximum_with` is unlikely to gain on Newton's method, however few the rows.
    has_ridges : bool
        Whether it is bounded but has thin, curved ridges. Importance weights are then bounded
        too, yet look heavy-tailed.
    row_cost : float
        How many times the usual work a row takes.
    evidence_tolerance : float
        If positive, a sampled evidence may have this error, and is never refused. For a model
        that can hold little weight.
    own_information : bool
        Whether the default prior takes `information` anew at each point, since correlated rows
        change it by more than a factor.
    row_sum : RowSum or None
        The same function as a sum over independent rows, if it is one.
    size : float
        How many observations carry information, if that is known.
    tolerance, ridge : float
        In `maximise_within`: the gain at which Newton's method stops, and what it adds to the
        curvature.
    """

    coefficients: Coefficients
    blocks: Sequence[Block] = ()
    start: Array
    other_starts: Sequence[Array] = ()
    stored: Expansion | None = None
    separation: str | None = None
    completely_separated: bool = False
    embedding: Embedding | None = None
    hidden_modes: bool = False
    is_concave: bool = False
    has_clear_maximum: bool = False
    has_ridges: bool = False
    evidence_tolerance: float = 0.0
    row_cost: float = 1.0
    own_information: bool = False
    row_sum: RowSum | None = None
    size: float = 0.0
    tolerance, ridge = REGRESSION_GAIN, RIDGE
    _steps: Array | None = None

    def loglike(self, points: Array) -> Array:
        """The full log-likelihood at `points`, shape (draws, K); -inf outside the support.

        Points may lie far out in the tails. Memory must not grow as draws times rows: see
        `statsmodels_ic.numerics.blocks`.
        """
        raise NotImplementedError

    def expand(self, point: Array) -> Expansion:
        """The value, score and observed information at one point, or at each of a batch.

        Numerical by default.
        """
        if point.ndim > 1:
            return Expansion.stack(map(self.expand, point))
        self._steps = difference_steps(self.loglike, point, self._steps)
        return finite_expansion(self.loglike, point, self._steps)

    def remarks(self, point: Array) -> tuple[str, ...]:
        """Notes on the maximum at `point`. Raises `DegenerateFitError` if it cannot be scored."""
        return ()

    def separation_notes(self) -> tuple[str, ...]:
        """The note that names the separating terms, if there are any."""
        return (supremum_note(f"separation by {self.separation}"),) * bool(self.separation)

    @property
    def far_point(self) -> Array | None:
        """Under separation, a point so far out that the value has levelled off."""
        return None

    def with_coefficients(self, point: Array) -> Array:
        """`start`, with the coefficients of a `point` of a likelihood that shares them."""
        return np.append(point[: self.coefficients.size], self.start[self.coefficients.size :])

    def levels_off(self) -> bool:
        """Whether the value has a finite limit as the intercept goes to infinity."""
        return False

    def gradient(self, points: Array) -> tuple[Array, Array]:
        """The values at `points` and their gradients, shape (draws, K). Numerical by default."""
        size = points.shape[1]
        self._steps = difference_steps(self.loglike, self.start, self._steps)
        moves = np.vstack([np.zeros(size), np.diag(self._steps), -np.diag(self._steps)])
        moved = (points[:, None] + moves).reshape(len(points) * len(moves), size)
        values = self.loglike(moved).reshape(len(points), len(moves))
        return values[:, 0], (values[:, 1 : size + 1] - values[:, size + 1 :]) / (2 * self._steps)

    def information(self, point: Array) -> Array:
        """The coefficients' expected information at one point, or at each of a batch.

        It is taken under the model's own dispersion, at scale 1. The default is the observed one.
        """
        size = self.coefficients.size
        return self.expand(point).curvature[..., :size, :size]

    @cached_property
    def optimum(self) -> Optimum:
        """The maximum. By default, where Newton's method goes from `start`."""
        return maximise(
            self.loglike, self.expand, self.start, tolerance=NUMERICAL_GAIN, max_steps=40
        )

    @property
    def guess(self) -> Array:
        """A point well inside the parameter space, from which to look for a maximum."""
        return self.start

    def expand_within(self, points: Array, axes: Array | None) -> Expansion:
        """`expand`, whose curvatures need be right only along each sub-model's `axes`."""
        return self.expand(points)

    def guesses(self, axes: Array | None, count: int) -> Array:
        """A `guess` for each of `count` sub-models. See `maximise_within` for their `axes`."""
        return np.tile(self.guess, (count, 1))

    # These two take the likelihood first, and so serve as its methods.
    maximise_within = maximum.maximise_within
    leave_boundaries = maximum.leave_boundaries

    def restarts(self, points: Array, values: Array, errors: Array | None) -> Iterator[Restart]:
        """Where else to look, given maxima of this model or of some sub-models.

        `errors` are their standard errors, if a block may vanish; None if the maxima are rough.
        """
        return iter(())

    def profiles(self, basis: Array, always: Array) -> Callable[..., Restart] | None:
        """Any further `restarts` that depend on which columns of a `basis` each sub-model holds.

        The function takes those columns, and the points and values of the maxima. Every model
        holds the `always`.
        """
        return None

    @property
    def may_have_several(self) -> bool:
        """Whether its sub-models are likely to have several maxima."""
        return self.hidden_modes

    @property
    def needs_own_fits(self) -> bool:
        """Whether its sub-models' maxima lie too far apart to be found from one another."""
        return False

    def maximum_with(self, held: Array) -> Array | None:
        """The best point at which only the `held` ones of the coefficients' names are not zero.

        Only for a likelihood that has its own way to find the highest of several maxima.
        """
        return None

    def pointwise(self, points: Array) -> Array:
        """Each row's full log density at each of `points`, shape (draws, rows)."""
        return self._independent_rows().pointwise(points)

    def weighted(self, points: Array, weights: Array, order: int = 2) -> Expansion:
        """Expand at each of `points` to this `order`, with its own row of `weights` on the rows."""
        return self._independent_rows().evaluate(points, order, weights)

    def _independent_rows(self) -> RowSum:
        if self.row_sum is None:
            raise UnsupportedModelError("This model's likelihood is not a sum over its rows.")
        return self.row_sum

    def null_fit(self, flat: Array | None = None) -> NullFit | None:
        """The fit in which only the orthonormal working directions `flat` are free to move.

        By default they are the intercepts. None if this model has no default prior.
        """
        return None

    def slope_variance(self, null: NullFit) -> tuple[Array, LogDensity]:
        """The coefficients' information at the `null` means, under the model's own dispersion.

        That is a matrix, and a function that gives the log of its divisor at working points.
        """
        scales = [where.start for block, where in self.block_slices if block.is_scale]
        return null.information, partial(_sum_of, scales)

    def given_dispersion(self, point: Array) -> Likelihood | None:
        """The GLM that is left, if any, when the one parameter of the blocks is as in `point`."""
        return None

    def for_integration(self) -> Likelihood:
        """The same likelihood in working parameters in which the posterior is nearer a Gaussian."""
        return self

    def inward(self, points: Array) -> Array:
        """If this is some likelihood's `for_integration`, that one's coordinates of `points`."""
        return points

    def under_g_prior(self) -> Likelihood:
        """The same likelihood in working parameters that suit a g-prior better, if it has any.

        Its coefficients need not be a linear image of the user's, as long as `params` maps them.
        """
        return self

    def guide(self) -> Likelihood | None:
        """The same model, tilted to have modes where the posterior has mass but no mode, if any.

        The sampler draws around those as well.
        """
        return None

    def params(self, points: Array) -> Array:
        """Map working `points`, shape (draws, K), to the parameters in `names`."""
        coefficients = points[:, : self.coefficients.size] @ self.coefficients.to_user.T
        others = [block.to_user(points[:, where]) for block, where in self.block_slices]
        return np.concatenate([coefficients, *others], axis=1)

    @property
    def has_scale(self) -> bool:
        """Whether the last of the `names` is a scale."""
        return any(block.is_scale for block in self.blocks)

    @property
    def names(self) -> list[str]:
        """The user's names for all parameters."""
        others = (name for block, _ in self.block_slices for name in block.names)
        return [*self.coefficients.names, *others]

    @cached_property
    def block_slices(self) -> list[tuple[Block, slice]]:
        """Each block, under names that no coefficient has, with its place among the parameters."""
        located, stop = [], self.coefficients.size
        for block in self.blocks:
            start, stop = stop, stop + len(block.names)
            if not set(block.names).isdisjoint(self.coefficients.names):
                block = copy.copy(block)
                block.names = [unused_name(name, self.coefficients.names) for name in block.names]
            located.append((block, slice(start, stop)))
        return located


def supremum_note(cause: str) -> str:
    """The note on a maximum that lies at infinity."""
    return f"{cause}: llf is its supremum"


def unused_name(name: str, taken: Sequence[str]) -> str:
    """`name`, with underscores added if a predictor has it too."""
    while name in taken:
        name += "_"
    return name
