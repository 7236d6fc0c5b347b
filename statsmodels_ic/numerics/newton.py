"""Newton's method, for one problem or a batch of them, and the record of where it stopped."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..flags import FitFlag
from .arrays import Array, LogDensity, finite
from .expansions import Expansion, finite_expansion
from .linalg import cholesky_solve, positive_definite, solve
from .tolerances import FLAT_LOADING, NEAR_MAXIMA, NEWTON_GAIN, STALLED_GAIN

LENGTHS = 0.5 ** np.append(np.arange(8), np.arange(8, 72, 2))
"""The fractions of a step that are tried in turn."""
LENGTH_GROUPS = np.split(LENGTHS, [1, 4, 16])
"""Those that a density is given in one call."""
TAIL_RATIOS, TAIL_GAIN, TAIL_LENGTH = (0.3, 0.45), 0.02, 8.0
"""Towards a supremum at infinity, each step promises about 1/e of what the last did. Below this
gain, such a step is taken so many times over."""


class Optimum(NamedTuple):
    """A maximum, or a point at which the function has levelled off towards its supremum.

    For a batch, `point`, `expansion` and `flags` have a leading axis that runs over it.

    Attributes
    ----------
    point : ndarray
    expansion : Expansion
        At `point`.
    flags : FitFlag, or an array of their values
    flat : ndarray
        As columns, the directions in which the maximum lies at infinity. The solver leaves this
        empty; `Likelihood.optimum` fills it in.
    """

    point: Array
    expansion: Expansion
    flags: Any = FitFlag(0)
    flat: Array = np.empty((0, 0))

    @property
    def value(self) -> Any:
        return self.expansion.value

    @property
    def curvature(self) -> Array:
        return self.expansion.curvature

    @property
    def converged(self) -> Any:
        flags = self.flags if isinstance(self.flags, np.ndarray) else int(self.flags)
        return flags & FitFlag.UNCONVERGED.value == 0

    @property
    def rank(self) -> Any:
        """What maxima are compared on: of two about level, one that has converged is better."""
        return finite(self.value) + NEAR_MAXIMA * self.converged

    def is_flat(self, where: slice) -> bool:
        """Whether any of these coordinates runs off to infinity."""
        return bool(self.flat.size and np.linalg.norm(self.flat[where]) > FLAT_LOADING)

    def take(self, member: int) -> Optimum:
        """One member of a batch."""
        value, gradient, curvature = self.expansion.take(member)
        expansion = Expansion(float(value), gradient, curvature)
        return Optimum(self.point[member], expansion, FitFlag(int(self.flags[member])))

    def put(self, members: Array, new: Optimum, chosen: Any = slice(None)) -> None:
        """Replace some members of a batch in place, by the `chosen` ones of another."""
        self.point[members], self.flags[members] = new.point[chosen], new.flags[chosen]
        self.expansion.put(members, new.expansion.take(chosen))


BatchDensity = Callable[[Array, Array], Array]
BatchExpand = Callable[[Array, Array], Expansion]


def newton_step(expansion: Expansion) -> tuple[Array, Any]:
    """The step to the maximum of a quadratic, or of each of a batch, and the gain it promises.

    Where the quadratic is not concave, the step still leads upwards.
    """
    _, gradient, curvature = expansion
    if gradient.ndim == 1:
        step = solve(positive_definite(curvature), gradient)
        return step, 0.5 * float(gradient @ step)
    steps, regular = np.empty_like(gradient), np.zeros(len(gradient), dtype=bool)
    if len(gradient) > max(gradient.shape[1], 1):
        steps, regular = cholesky_solve(curvature, gradient)
    for member in np.flatnonzero(~regular):
        steps[member] = solve(positive_definite(curvature[member]), gradient[member])
    return steps, 0.5 * (gradient * steps).sum(axis=1)


def best_optimum(*found: Optimum) -> Optimum:
    """The one of the highest `rank`."""
    return max(found, key=lambda optimum: optimum.rank)


def maximise_batch(
    density: BatchDensity | None,
    expand: BatchExpand,
    starts: Array,
    *,
    tolerance: float = NEWTON_GAIN,
    max_steps: int = 200,
    first: Expansion | None = None,
    eager: bool = False,
) -> Optimum:
    """Take damped Newton steps until each member's next step promises less than `tolerance`.

    Parameters
    ----------
    density, expand : callable
        Each takes points, shape (count, K), and the numbers of the members that they belong to.
        `expand` may give any approximation to the curvature. Without a `density`, every trial
        point is expanded.
    starts : ndarray
        Shape (members, K).
    tolerance : float
    max_steps : int
    first : Expansion, optional
        The expansions at `starts`, if they are known.
    eager : bool
        Whether each full step is expanded at once, so that `density` serves only to shorten it.
        Steps towards a supremum at infinity are then lengthened.
    """
    points, members = np.array(starts, dtype=float), np.arange(len(starts))
    state = Expansion(*map(np.array, first or expand(points, members)))
    found = Optimum(points, state, np.full(len(points), FitFlag.UNCONVERGED.value))
    active, last = members[state.is_finite()], np.zeros(len(points))
    for remaining in range(max_steps, -1, -1):
        steps, gains = newton_step(state if len(active) == len(points) else state.take(active))
        found.flags[active[gains < tolerance]], going = 0, gains >= tolerance
        if not (remaining and len(active := active[going])):
            break
        steps, gains = steps[going], gains[going]
        if eager:
            low, high = np.multiply.outer(TAIL_RATIOS, last[active])
            steps[(low < gains) & (gains < np.minimum(high, TAIL_GAIN))] *= TAIL_LENGTH
            last[active] = gains
        stuck = _advance(density, expand, found, active, steps, eager)
        # That is at the edge of the support, or within rounding of the maximum.
        found.flags[active[stuck & (gains < STALLED_GAIN)]] = 0
        active = active[~stuck & state.is_finite()[active]]
    return found


def maximise(
    density: LogDensity | None,
    expand: Callable[[Array], Expansion],
    start: Array,
    *,
    tolerance: float = NEWTON_GAIN,
    max_steps: int = 200,
    first: Expansion | None = None,
) -> Optimum:
    """`maximise_batch` for one problem, whose `expand` takes one point."""
    first = first or expand(start)
    if first.is_finite() and newton_step(first)[1] < tolerance:  # as for most stored estimates
        return Optimum(start, first)
    return maximise_batch(
        density and (lambda points, _: density(points)),
        lambda points, _: expand(points[0].copy()).as_batch(),
        start[None],
        tolerance=tolerance,
        max_steps=max_steps,
        first=first.as_batch(),
    ).take(0)


def maximise_numerically(
    density: LogDensity, start: Array, step: float, tolerance: float
) -> Optimum:
    """`maximise` by central differences of one `step`, for coordinates of order 1."""
    steps = np.full(len(start), step)
    return maximise(
        density, lambda point: finite_expansion(density, point, steps), start, tolerance=tolerance
    )


def _advance(
    density: BatchDensity | None,
    expand: BatchExpand,
    found: Optimum,
    active: Array,
    steps: Array,
    eager: bool,
) -> Array:
    """Move the `active` members up along their steps, in place. Give those that cannot move."""
    (points, state), stuck = found[:2], np.ones(len(active), dtype=bool)
    for length in LENGTHS[: None if density is None else int(eager)]:
        members = active[stuck]
        trials = points[members] + length * steps[stuck]
        there = expand(trials, members)
        better = there.is_finite() & (there.value > state.value[members])
        state.put(members[better], there.take(better))
        points[members[better]], stuck[stuck] = trials[better], ~better
        if better.all():
            return stuck
    if density is None:
        return stuck
    waiting = stuck.copy()
    for lengths in LENGTH_GROUPS[eager:]:
        members = active[stuck]
        trials = points[members, None] + lengths[:, None] * steps[stuck, None]
        values = density(np.concatenate(trials), members.repeat(len(lengths)))
        rises = values.reshape(len(members), -1) > state.value[members, None]
        better = rises.any(axis=1)
        points[members[better]], stuck[stuck] = (
            trials[better, rises[better].argmax(axis=1)],
            ~better,
        )
        if better.all():
            break
    if len(moved := active[waiting & ~stuck]):
        state.put(moved, expand(points[moved], moved))
    return stuck
