"""A rough search for the modes of a density, from many starts that climb together."""

from __future__ import annotations

import numpy as np
from scipy import special
from scipy.stats import qmc

from . import Array, LogDensity

LENGTHS = np.array([2.0, 1.0, 0.3, 0.05])
"""The multiples of each quasi-Newton step that are tried."""


def scout(density: LogDensity, size: int, starts: int, n: int) -> Array:
    """The distinct peaks found, best first, for standard normal priors and `n` observations."""
    points = special.ndtri(qmc.Sobol(size, seed=0).random(starts))
    values, gradients = _with_gradients(density, points)
    inverses = np.tile(np.eye(size) / n, (starts, 1, 1))
    active, stalls = np.flatnonzero(np.isfinite(values)), np.zeros(starts)
    for _ in range(80):
        if not len(active):
            break
        steps = (inverses[active] @ gradients[active, :, None])[..., 0]
        steps /= np.maximum(np.linalg.norm(steps, axis=1, keepdims=True), 1.0)
        trials = points[active, None] + LENGTHS[:, None] * steps[:, None]
        best = density(trials.reshape(-1, size)).reshape(len(active), -1).argmax(axis=1)
        moves = LENGTHS[best, None] * steps
        reached, slopes = _with_gradients(density, points[active] + moves)
        inverses[active] = _updated(inverses[active], moves, gradients[active] - slopes)
        gains = reached - values[active]
        moved = active[gains > 0]
        points[moved] += moves[gains > 0]
        values[moved], gradients[moved] = reached[gains > 0], slopes[gains > 0]
        stalls[active] = np.where(gains > 0.01, 0, stalls[active] + 1)
        active = active[stalls[active] < 3]
    peaks: list[Array] = []
    for index in np.argsort(-values):
        apart = all(np.abs(points[index] - peak).max() > 0.3 for peak in peaks)
        if apart and values[index] > values.max() - 6:
            peaks.append(points[index])
    return np.reshape(peaks[:6], (-1, size))


def _with_gradients(density: LogDensity, points: Array) -> tuple[Array, Array]:
    size, step = points.shape[1], 1e-5
    stencil = points[:, None] + step * np.eye(size + 1, size, -1)
    values = density(stencil.reshape(-1, size)).reshape(len(points), -1)
    gradients = (values[:, 1:] - values[:, :1]) / step
    return values[:, 0], np.where(np.isfinite(gradients), gradients, 0.0)


def _updated(inverses: Array, moves: Array, changes: Array) -> Array:
    """The BFGS update of each inverse curvature, skipped where the density is not concave."""
    products = np.sum(moves * changes, axis=1)
    scaled = (moves / np.where(products > 1e-12, products, np.inf)[:, None])[:, :, None]
    turn = np.eye(moves.shape[1]) - scaled * changes[:, None]
    return turn @ inverses @ turn.transpose(0, 2, 1) + scaled * moves[:, None]
