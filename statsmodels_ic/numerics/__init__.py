"""Newton's method and finite differences for log densities that take many points at once."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

Array = NDArray[Any]
LogDensity = Callable[[Array], Array]
"""Maps points, shape (draws, K), to values, shape (draws,); -inf outside the support."""

LOG_2PI = float(np.log(2 * np.pi))
BLOCK_CELLS = 1 << 16
"""Size of a temporary array that stays in the processor's cache."""


class Expansion(NamedTuple):
    """A log density to second order. `curvature` is minus the Hessian."""

    value: float
    gradient: Array
    curvature: Array

    def plus(self, other: Expansion) -> Expansion:
        return Expansion(self[0] + other[0], self[1] + other[1], self[2] + other[2])

    def is_finite(self) -> bool:
        return math.isfinite(self.value + self.gradient.sum() + self.curvature.sum())


class Peak(NamedTuple):
    """Where Newton's method stopped."""

    point: Array
    expansion: Expansion
    converged: bool


def blocks(count: int, width: int) -> Iterator[slice]:
    """Cut `count` items of `width` cells each into slices of about `BLOCK_CELLS` cells."""
    step = max(1, BLOCK_CELLS // max(width, 1))
    return (slice(start, start + step) for start in range(0, count, step))


def finite(values: Array) -> Array:
    """Log densities, with -inf wherever they overflowed or left the support."""
    return np.where(np.isfinite(values), values, -np.inf)


def row_runs(rows: int, width: int) -> Iterator[slice]:
    """Like `blocks`, but short enough for several temporaries to be small beside the design."""
    return blocks(rows, max(min(width, 32), BLOCK_CELLS // max(rows // 8, 1024)))


def weighted_gram(columns: Array, weights: Array) -> Array:
    """``columns.T @ diag(weights) @ columns``, without a full-size temporary."""
    gram = np.zeros((columns.shape[1],) * 2)
    for rows in blocks(len(columns), min(columns.shape[1], 64)):
        gram += (columns[rows].T * weights[rows]) @ columns[rows]
    return gram


# On the small matrices of one fit, numpy.linalg spends longer on checks than LAPACK on the work.


def eigen(matrix: Array) -> tuple[Array, Array]:
    """The ascending eigenvalues of one symmetric matrix, and its eigenvectors."""
    if not matrix.size:
        return np.zeros(0), matrix
    values, vectors, failed = lapack.dsyevd(matrix, lower=True)
    if failed:
        raise np.linalg.LinAlgError("Eigenvalues did not converge")
    return values, vectors


def solve(matrix: Array, right: Array) -> Array:
    """``numpy.linalg.solve`` for one matrix."""
    if not right.size:
        return np.zeros(right.shape)
    _, _, solution, failed = lapack.dgesv(matrix, right)
    if failed:
        raise np.linalg.LinAlgError("Singular matrix")
    return solution


def cholesky(matrix: Array) -> Array:
    """``numpy.linalg.cholesky`` for one matrix."""
    root, failed = lapack.dpotrf(matrix, lower=True) if matrix.size else (matrix, False)
    if failed:
        raise np.linalg.LinAlgError("Matrix is not positive definite")
    return root


def log_determinant(matrix: Array) -> float:
    """The log of the absolute determinant of one matrix."""
    return float(np.log(abs(lapack.dgetrf(matrix)[0].diagonal())).sum()) if matrix.size else 0.0


def positive_definite(matrix: Array) -> Array:
    """`matrix` if it is positive definite, else with its eigenvalues reflected and floored."""
    if matrix.size == 0:
        return matrix
    factor, failed = lapack.dpotrf(matrix)
    if not failed and (factor.diagonal() ** 2 > 1e-13 * matrix.diagonal()).all():
        return matrix
    unit = np.sqrt(np.abs(matrix.diagonal()))
    unit[unit == 0] = 1.0
    scale = np.outer(unit, unit)
    values, vectors = np.linalg.eigh(matrix / scale)
    return (vectors * np.maximum(np.abs(values), 1e-12)) @ vectors.T * scale


def newton_step(expansion: Expansion) -> tuple[Array, float]:
    """The step to the top of a quadratic, and the gain that it promises."""
    step = solve(positive_definite(expansion.curvature), expansion.gradient)
    return step, 0.5 * float(expansion.gradient @ step)


def backtrack(density: LogDensity, point: Array, value: float, step: Array) -> Array | None:
    """Shorten `step` until it raises `density` above `value`; None if no length does."""
    for halvings in range(0, 40):
        trial = point + step * 0.5 ** (halvings if halvings < 8 else 2 * halvings - 8)
        if density(trial[None])[0] > value:
            return trial
    return None


def maximise(
    density: LogDensity,
    expand: Callable[[Array], Expansion],
    start: Array,
    *,
    tolerance: float = 1e-9,
    max_steps: int = 200,
) -> Peak:
    """Climb `density` by damped Newton steps until the next promises less than `tolerance`."""
    point, expansion = start, expand(start)
    for _ in range(max_steps):
        if not expansion.is_finite():
            break
        step, gain = newton_step(expansion)
        if gain < tolerance:
            return Peak(point, expansion, True)
        better = backtrack(density, point, expansion.value, step)
        if better is None:  # at a wall of the support, or within rounding of the top
            return Peak(point, expansion, gain < 1e-4)
        point, expansion = better, expand(better)
    return Peak(point, expansion, False)


def maximise_numerically(density: LogDensity, start: Array, step: float, tolerance: float) -> Peak:
    """`maximise` by central differences of one `step`, for coordinates of order 1."""
    steps = np.full(len(start), step)
    return maximise(
        density, lambda point: finite_expansion(density, point, steps), start, tolerance=tolerance
    )


def difference_steps(density: LogDensity, point: Array, guess: Array | None = None) -> Array:
    """Steps of about a fiftieth of the density's width along each axis, whatever its units."""
    steps = 1e-3 * np.where(point == 0, 1.0, np.abs(point)) if guess is None else guess
    for _ in range(30):
        values = density(np.vstack([point, point + np.diag(steps), point - np.diag(steps)]))
        with np.errstate(invalid="ignore"):
            drop = np.abs(2 * values[0] - values[1:].reshape(2, -1).sum(axis=0))
        factor = np.sqrt(4e-4 / np.clip(np.nan_to_num(drop, nan=np.inf), 4e-8, 4.0))
        steps = steps * factor
        if (np.abs(np.log(factor)) < 2).all():
            break
    return steps


def finite_expansion(density: LogDensity, point: Array, steps: Array) -> Expansion:
    """Expand `density` by central differences, from one call on ``K^2 + K + 1`` points."""
    size = len(point)
    axes = np.diag(steps)
    first, second = np.triu_indices(size, 1)
    moves = np.vstack([axes, axes[first] + axes[second]])
    values = density(np.vstack([point, point + moves, point - moves]))
    up, down = values[1:].reshape(2, -1)
    with np.errstate(invalid="ignore"):
        drop = 2 * values[0] - up - down
        curvature = np.diag(drop[:size])
        curvature[first, second] = (drop[size:] - drop[first] - drop[second]) / 2
        gradient = (up - down)[:size] / (2 * steps)
    curvature[second, first] = curvature[first, second]
    return Expansion(float(values[0]), gradient, curvature / np.outer(steps, steps))
