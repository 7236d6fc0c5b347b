"""How the information for the slopes moves with a dispersion, from a few rows that stand for all.

The matrix is exact at the estimate of the dispersion. Elsewhere the rows' weights change nearly in
proportion, exactly so if the null means are equal, and their mean change divides the matrix.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from ..numerics import Array, LogDensity
from ..numerics.tolerances import SAME_PREDICTOR

TYPICAL_ROWS = 16


def typical_values(values: Array, weights: Array) -> Array:
    """Evenly spaced weighted quantiles, or the one value that all rows share."""
    if values.max() - values.min() < SAME_PREDICTOR:
        return values[:1]
    order, shares = np.argsort(values), (np.arange(TYPICAL_ROWS) + 0.5) / TYPICAL_ROWS
    return values[order[np.searchsorted(np.cumsum(weights[order]), shares * weights.sum())]]


def log_divisor(log_information: Callable[[Array], Array], point: Array) -> LogDensity:
    """From the typical rows' log information at working points, the divisor of that at `point`."""
    return partial(_log_divisor, log_information, log_information(point[None]))


def _log_divisor(log_information: Callable[[Array], Array], own: Array, points: Array) -> Array:
    changes = log_information(points) - own
    return -(changes[:, 0] if own.size == 1 else np.log(np.exp(changes).mean(axis=1)))
