"""Separation: directions in which the estimate runs to infinity, and the terms behind them."""

from __future__ import annotations

import numpy as np

from ..numerics import Array, eigen, weighted_gram
from .base import Coefficients
from .families import Family


def informative_rows(family: Family, predictor: Array, scale: float) -> Array:
    """Which rows are not fitted perfectly by a mean at the edge of its range."""
    score = family.derivatives(predictor)[0]
    return ~(family.on_boundary() & (np.abs(score) < 1e-7 * scale))


def free_directions(columns: Array, informative: Array) -> Array:
    """The moves of standardised `columns` that no informative row resists, one to a column."""
    values, vectors = eigen(weighted_gram(columns, informative) / len(columns))
    return vectors[:, values < 1e-13]


def separating_terms(coefficients: Coefficients, directions: Array) -> str:
    """Name the columns that move along working `directions`, shape (coefficients, count)."""
    spread = np.linalg.norm(coefficients.from_user[coefficients.intercepts :], axis=0)
    movement = np.linalg.norm(coefficients.to_user @ directions, axis=1) * spread
    moving = np.flatnonzero(movement > 1e-3 * movement.max()).tolist()
    return ", ".join(coefficients.names[column] for column in moving) or "the intercept"
