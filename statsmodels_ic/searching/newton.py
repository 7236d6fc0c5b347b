"""Newton's method for a stack of GLMs."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..numerics import Array
from . import stacks
from .passes import Passes

MOST_STEPS = 60
SETTLED = 1e-10
"""The gain in llf at which a climb has reached the maximum."""


class Peaks(NamedTuple):
    """Where each model stopped. The last axis runs over the models.

    Attributes
    ----------
    value : ndarray
        The kernel at `point`.
    step, gain : ndarray
        The step not taken, and what it promises. The gain is inf if the climb failed.
    """

    point: Array
    value: Array
    step: Array
    gain: Array


class Start(NamedTuple):
    """A safe point with its kernel, and a bolder one to try first."""

    point: Array
    value: float
    guess: Array


def climb(
    passes: Passes,
    index: Array,
    start: Start,
    tolerance: Callable[[Array], Array | float],
    fixed: Array | None = None,
    fixed_steps: int = 0,
) -> Peaks:
    """Climb until each model's next step promises less than ``tolerance(kernel)``.

    The first `fixed_steps` use the Cholesky factors in `fixed`, not the models' own Hessians.
    """
    count = index.shape[1]
    point, step = start.point.copy(), start.guess - start.point
    value, gain, active = np.full(count, start.value), np.full(count, np.inf), np.arange(count)
    for number in range(MOST_STEPS):
        trial, curved = point[:, active] + step[:, active], number >= fixed_steps
        there, gradient, factor = passes.expand(index[:, active], trial, curved)
        sound = np.isfinite(there) & (there >= value[active] - 1e-12 * (1 + np.abs(there)))
        concave = stacks.cholesky(factor) > -1e-6 if curved else True
        if fixed is not None and not curved:
            factor = fixed if len(active) == count else fixed.take(active, axis=2)
        move = stacks.solve(factor, gradient)
        promise = 0.5 * np.einsum("kb,kb->b", move, gradient)
        sound &= concave & np.isfinite(promise)

        moved, stuck = active[sound], active[~sound]
        point[:, moved], value[moved], step[:, moved] = (
            trial[:, sound],
            there[sound],
            move[:, sound],
        )
        done = sound & (promise < tolerance(there))
        gain[active[done]] = promise[done]
        done |= ~sound & ~step[:, active].any(axis=0)
        step[:, stuck] *= 0.3 if number else 0.0
        if not len(active := active[~done]):
            break
    return Peaks(point, value, step, gain)


def fit_null(passes: Passes, intercepts: int) -> tuple[Array, float]:
    """The bordered coefficients with all slopes at zero, and the kernel there."""
    family, null = passes.family, np.zeros(passes.width + 1)
    never_varies = np.ptp(family.response) == 0 and family.on_boundary()[0]
    if intercepts:
        mean = 0.5 if never_varies else family.weights @ family.response / family.weights.sum()
        null[0] = family.link(np.array([mean]))[0] - passes.offset.mean()
    index, point = np.zeros((intercepts, 1), dtype=int), null[:intercepts, None]
    value = float(np.fmax(passes.expand(index, point, False).value[0], -np.inf))
    if intercepts and np.ptp(passes.offset) > 0 and not never_varies:
        unit = abs(value) / family.size if family.has_scale else 1.0
        peaks = climb(passes, index, Start(point, value, point), lambda _: SETTLED * unit)
        null[0], value = peaks.point[0, 0] + peaks.step[0, 0], float(peaks.value[0])
    return null, value
