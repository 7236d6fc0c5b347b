"""A cheap check of the Gaussian: compare it with the posterior at a few mirrored points."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.stats import qmc

from ..numerics import LOG_2PI, Array, LogDensity


class Stage(NamedTuple):
    """Accept after this many pairs if the error and the largest log ratio are this small."""

    pairs: int
    error: float
    excess: float


STAGES = (Stage(8, 0.004, 0.3), Stage(64, 0.015, 1.5), Stage(256, 0.025, 2.5))


def probe(
    density: LogDensity, size: int, seed: int, precision: float
) -> tuple[float, float] | None:
    """The log integral of a nearly standard normal `density` and its error; None if it is not.

    Mirrored points cancel the skew to first order, so their mean ratio to the Gaussian
    estimates the next term of the expansion.
    """
    draw = _seeded_points if isinstance(seed, int) else _normal_points
    points, ratios, done = draw(size, seed), np.empty((2, STAGES[-1].pairs)), 0
    for stage in STAGES:
        new, run, done = points[done : stage.pairs], slice(done, stage.pairs), stage.pairs
        gaussian = -0.5 * (size * LOG_2PI + (new * new).sum(axis=1))
        ratios[:, run] = density(np.concatenate([new, -new])).reshape(2, -1) - gaussian
        top = ratios[:, :done].max()
        pairs = np.exp(ratios[:, :done] - top).sum(axis=0) / 2
        gaps = pairs / (mean := pairs.sum() / done) - 1
        error, excess = float(gaps @ gaps / (done * (done - 1))) ** 0.5, -float(np.log(mean))
        if error <= min(stage.error, precision) and excess <= stage.excess:
            return float(top) - excess, error
        if stage.pairs > STAGES[0].pairs and not error <= 2.5 * precision:
            break
    return None


def mean_shift(density: LogDensity, size: int) -> Array:
    """Where the mean of a nearly standard normal `density` lies; zero if that is not clear.

    To first order it is the slope of the log ratio to the Gaussian.
    """
    points = _seeded_points(size, 0)
    up, down = density(np.vstack([points, -points])).reshape(2, -1)
    odd = (up - down) / 2
    if not np.isfinite(odd).all() or 2 * size > len(points):
        return np.zeros(size)
    slope = np.linalg.lstsq(points, odd, rcond=None)[0]
    clear = np.sum((points @ slope) ** 2) > 0.6 * (odd @ odd) and slope @ slope < size / 2
    return slope if clear else np.zeros(size)


def _normal_points(size: int, seed: int) -> Array:
    return special.ndtri(qmc.Sobol(size, seed=seed).random(STAGES[-1].pairs) + 2.0**-31)


_seeded_points = lru_cache(maxsize=64)(_normal_points)
