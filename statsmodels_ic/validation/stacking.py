"""Stacking weights, and the standard errors of differences between models."""

from __future__ import annotations

import numpy as np
from scipy import optimize

from ..numerics import Array
from ..numerics.tolerances import SAME_DENSITY, STACKING_GAP, STACKING_STEP_GAIN


def stacking_weights(log_densities: Array, counts: Array | None = None) -> Array:
    """The weights of the columns whose mixture has the highest log density, summed over rows.

    Row i stands for ``counts[i]`` observations. Each step maximises the quadratic expansion over
    all weights that sum to 1, which is a non-negative least-squares problem.
    """
    counts = np.ones(len(log_densities)) if counts is None else counts
    logs, shares = log_densities / counts[:, None], counts / counts.sum()
    twins = _first_twins(logs)
    distinct, twins = np.unique(twins, return_inverse=True)
    densities = np.exp(logs[:, distinct] - logs.max(axis=1, keepdims=True))
    weights = np.full(len(distinct), 1 / len(distinct))
    for step in range(200):
        ratios = densities / (densities @ weights)[:, None]
        if step and (shares @ ratios).max() - 1 < STACKING_GAP:
            break
        triangle = np.linalg.qr((ratios - 2) * np.sqrt(shares)[:, None], mode="r")
        system, target = np.vstack([triangle, np.ones(len(weights))]), np.zeros(len(triangle) + 1)
        target[-1] = 1.0
        best = optimize.lsq_linear(
            system, target, (0, np.inf), "bvls", tol=STACKING_STEP_GAIN
        ).x.clip(0)
        best /= best.sum()
        # No step may take nearly all of a row's density: the expansion cannot see its log fall.
        gains = ratios @ best - 1
        lengths = 0.5 ** np.arange(40)
        lengths = lengths[lengths * gains.min() > -0.9]
        length = next((x for x in lengths if shares @ np.log1p(x * gains) > 0), None)
        if length is None:
            break
        weights = (1 - length) * weights + length * best
    return (weights / np.bincount(twins))[twins]


def _first_twins(logs: Array) -> Array:
    """For each column, the first that equals it."""
    twins, means = np.arange(logs.shape[1]), logs.mean(axis=0)
    for column in range(len(twins)):
        for other in np.flatnonzero(np.abs(means[:column] - means[column]) < SAME_DENSITY):
            if np.abs(logs[:, other] - logs[:, column]).max() < SAME_DENSITY:
                twins[column] = twins[other]
                break
    return twins


def total_errors(differences: Array, units: Array | None, lags: int = 0) -> Array:
    """The standard error of each column's sum, if the `units` of its rows are independent.

    Forecasts of several steps overlap. The rows that are up to `lags` apart then count as
    correlated, with Bartlett's weights over twice that width.
    """
    if units is not None:
        differences = np.column_stack([np.bincount(units, own) for own in differences.T])
    if (count := len(differences)) < 2:
        return np.full(differences.shape[1], np.nan)
    centred = differences - differences.mean(axis=0)
    squares = np.sum(centred**2, axis=0)
    for lag in range(1, min(2 * lags + 1, count)):
        squares += 2 * (1 - lag / (2 * lags + 1)) * np.sum(centred[lag:] * centred[:-lag], axis=0)
    return np.sqrt(squares.clip(0) * count / (count - 1))
