"""Separation: directions in which the estimate runs to infinity, and the terms behind them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.linalg import lapack

from ..numerics import Array, eigen
from ..numerics.linalg import cholesky_solve
from ..numerics.tolerances import FLAT_CURVATURE

if TYPE_CHECKING:
    from .base import Coefficients


def is_flat(curvature: Array, size: float) -> Any:
    """Whether a log-likelihood of `size` observations has almost no curvature in some direction.

    `curvature` is in standardised coordinates, and may be a stack. Where Newton's method has
    converged on separated data it is flat, so a model that is not flat is not separated.
    """
    reduced = curvature - _least_curvature(size) * np.eye(curvature.shape[-1])
    if curvature.ndim > 2:
        return ~cholesky_solve(reduced, np.zeros(curvature.shape[:-1]))[1]
    return bool(curvature.size and lapack.dpotrf(reduced)[1])


def flat_directions(curvature: Array, size: float) -> Array:
    """The directions in which `is_flat` holds, as orthonormal columns."""
    if not (is_flat(curvature, size) and np.isfinite(curvature).all()):
        return np.empty((len(curvature), 0))
    values, vectors = eigen(curvature)
    return vectors[:, values < _least_curvature(size)]


def separating_terms(coefficients: Coefficients, directions: Array) -> str:
    """Name the columns that move along working `directions`, shape (coefficients, count)."""
    spread = np.linalg.norm(coefficients.from_user[coefficients.intercepts :], axis=0)
    movement = np.linalg.norm(coefficients.to_user @ directions, axis=1) * spread
    moving = np.flatnonzero(movement > 1e-3 * movement.max()).tolist()
    return ", ".join(coefficients.names[column] for column in moving) or "the intercept"


def _least_curvature(size: float) -> float:
    return FLAT_CURVATURE * max(size, 100)
