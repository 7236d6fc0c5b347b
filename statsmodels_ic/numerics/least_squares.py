"""Bounded nonlinear least squares inside compiled code, for the recursions of time series.

This is the one solver beside `newton`, and it stays for its measured gain. One evaluation of such a
model takes microseconds, far less than a step of a solver in Python. With `newton.maximise_batch`
on the same compiled residuals, a search of 42 ARIMA orders took 110 times as long at n = 50 and 50
times at n = 500, and ended lower for several of them.

Import this module, and those that use it, only when they are needed: it loads numba. numba renews
its cache when a caller's file changes, so touch those files after editing this one. The cache also
names the classes of the arguments: delete the ``*.nbi`` files after moving one of those.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import njit

from . import Array
from .arrays import TINY
from .tolerances import FORWARD_STEP, LEAST_SQUARES_GAIN, ON_BOUND, SECANT_ANGLE

MAX_STEPS = 200
OPTIONS = {"error_model": "numpy", "fastmath": {"reassoc", "contract"}}
compiled: Any = njit(cache=True, nogil=True, **OPTIONS)  # type: ignore[call-overload]
"""Decorates a function that Python calls."""
inner: Any = njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **OPTIONS)  # type: ignore[call-overload]
"""Decorates a function that only compiled code may call."""
inlined: Any = njit(inline="always", **OPTIONS)  # type: ignore[call-overload]
"""The same for a large one with few callers, each of which would otherwise compile it again."""


@inner
def dot(first: Array, second: Array) -> float:
    """The inner product, over the length of `first`."""
    total = 0.0
    for i in range(len(first)):
        total += first[i] * second[i]
    return total


@inlined
def least_squares(
    residuals: Any,
    problem: Any,
    point: Array,
    moving: Array,
    bounds: Array,
    shape: tuple[int, int],
    damping: float,
    max_steps: int = MAX_STEPS,
) -> tuple[float, float]:
    """Move `point` to a minimum of a sum of squares, by damped Gauss-Newton steps.

    The residuals are not small, so secants correct the curvature where that predicts better.

    Parameters
    ----------
    residuals : callable
        ``(problem, points, out)`` fills a row of `out` for each point; NaN outside the support.
    point : ndarray
        In coordinates of order 1.
    moving : ndarray of int
        The coordinates that may change.
    bounds : ndarray
        The lowest and the highest values, shape (2, coordinates).
    shape : tuple of int
        The number of residuals, and of those that are observations.
    damping : float
        What is added to the curvature of the log-likelihood at the first step.

    Returns
    -------
    squares : float
        Infinite if the start is outside the support.
    log_det : float
        Of ``J'J``, with its damping, at the last step.
    """
    size, n = len(moving), shape[1]
    points, values = np.empty((size + 1, len(point))), np.empty((size + 1, shape[0]))
    gauss, secant, factor = np.zeros((size, size)), np.zeros((size, size)), np.zeros((size, size))
    gradient, change, step = np.zeros(size), np.zeros(size), np.zeros(size)
    room = np.empty((2, size))
    for i in range(len(point)):
        points[0, i] = point[i]
    residuals(problem, points[:1], values[:1])
    squares, log_det, share, stalls = dot(values[0], values[0]), 0.0, 0.0, 0
    if not squares < np.inf:
        return np.inf, log_det
    for count in range(max_steps if size and squares > 0 else 0):
        for i in range(size):
            change[i] = gradient[i]
            room[0, i] = min(bounds[0, moving[i]] - point[moving[i]], 0.0)
            room[1, i] = max(bounds[1, moving[i]] - point[moving[i]], 0.0)
            for j in range(len(point)):
                points[i + 1, j] = point[j]
            length = FORWARD_STEP * (1 + abs(point[moving[i]]))
            points[i + 1, moving[i]] += length if length < room[1, i] else -length
        residuals(problem, points[1:], values[1:])
        _linearise(points, values, moving, n / squares, gradient, gauss)
        if count:
            for i in range(size):
                change[i] -= gradient[i] + dot(gauss[i], step)
            _update_secant(secant, step, change)
        while True:
            log_det = _bounded_step(gauss, secant, share, damping, gradient, room, factor, step)
            log_det += size * np.log(squares / n)
            if log_det == log_det:
                rise, correction = dot(gradient, step), _quadratic(secant, step) / 2
                plain = rise - _quadratic(gauss, step) / 2
                promised = plain - share * correction
                if 0 <= promised < LEAST_SQUARES_GAIN / (1 + damping):
                    return squares, log_det
                for i in range(size):
                    points[0, moving[i]] = point[moving[i]] + step[i]
                residuals(problem, points[:1], values[:1])
                reached = dot(values[0], values[0])
                gain = n / 2 * np.log(squares / reached)
                if gain > 0:
                    break
                damping = max(damping, abs(rise) / (dot(step, step) + TINY) / 4)
            damping = 4 * damping + 1e-3
            if not damping < 1e14:
                return squares, log_det
        for i in range(size):
            point[moving[i]] = points[0, moving[i]]
        squares = reached
        damping *= 0.2 if gain > 0.7 * promised else 1.0 if gain > 0.25 * promised else 3.0
        share = 1.0 if abs(plain - correction - gain) < abs(plain - gain) else 0.0
        stalls = stalls + 1 if gain < LEAST_SQUARES_GAIN else 0
        if stalls == 3 or squares == 0:
            break
    return squares, log_det


@inner
def _linearise(
    points: Array, values: Array, moving: Array, precision: float, gradient: Array, gauss: Array
) -> None:
    """The log-likelihood's gradient and Gauss-Newton curvature at the first of `points`."""
    for i in range(len(moving)):
        slopes, per_unit = values[i + 1], 1 / (points[i + 1, moving[i]] - points[0, moving[i]])
        usable = dot(slopes, slopes) < np.inf
        for row in range(len(slopes)):
            slopes[row] = (slopes[row] - values[0, row]) * per_unit if usable else 0.0
        gradient[i] = -precision * dot(slopes, values[0])
        for j in range(i + 1):
            gauss[i, j] = gauss[j, i] = precision * dot(slopes, values[j + 1])


@inner
def _update_secant(secant: Array, step: Array, change: Array) -> None:
    """Make `secant` map `step` to `change`, by a symmetric update of rank one."""
    shrink = min(1.0, abs(dot(step, change)) / (abs(_quadratic(secant, step)) + TINY))
    for i in range(len(step)):
        change[i] -= shrink * dot(secant[i], step)
    product = dot(step, change)
    weight = (
        1 / product if product**2 > SECANT_ANGLE * dot(step, step) * dot(change, change) else 0.0
    )
    for i in range(len(step)):
        for j in range(len(step)):
            secant[i, j] = shrink * secant[i, j] + weight * change[i] * change[j]


@inner
def _bounded_step(
    gauss: Array,
    secant: Array,
    share: float,
    damping: float,
    gradient: Array,
    room: Array,
    factor: Array,
    step: Array,
) -> float:
    """Fill in the Newton step, with coordinates held at any bound that they would cross.

    Returns the log determinant of the others' curvature, or NaN if that is not positive.
    """
    size = len(step)
    held = np.zeros(size)
    for i in range(size):
        step[i] = 0.0
        held[i] = room[1, i] < ON_BOUND if gradient[i] > 0 else room[0, i] > -ON_BOUND
    while True:
        log_det = 0.0
        for i in range(size):  # Cholesky's factor, and the forward substitution
            pull = gradient[i]
            for j in range(size):
                entry = gauss[i, j] + share * secant[i, j] + (damping if i == j else 0.0)
                pull -= held[j] * entry * step[j]
                if j <= i:
                    entry = (1.0 if i == j else 0.0) if held[i] or held[j] else entry
                    entry -= dot(factor[i, :j], factor[j])
                    factor[i, j] = np.sqrt(entry) if i == j else entry / factor[j, j]
            if not factor[i, i] > 0:
                return np.nan
            log_det += 2 * np.log(factor[i, i])
            if not held[i]:
                step[i] = (pull - dot(factor[i, :i], step)) / factor[i, i]
        for i in range(size - 1, -1, -1):
            step[i] /= factor[i, i]
            for j in range(i):
                step[j] -= factor[i, j] * step[i]
        first, reach = -1, 1.0
        for i in range(size):
            allowed = min(max(step[i], room[0, i]), room[1, i])
            if allowed != step[i] and allowed / step[i] < reach:
                first, reach = i, allowed / step[i]
        if first < 0:
            return log_det
        held[first], step[first] = 1.0, room[1 if step[first] > 0 else 0, first]


@inner
def _quadratic(matrix: Array, vector: Array) -> float:
    total = 0.0
    for i in range(len(vector)):
        total += vector[i] * dot(matrix[i], vector)
    return total
