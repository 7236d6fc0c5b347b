"""What all Newton steps away from a fit share: their coordinates, and which to improve."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ..errors import DegenerateFitError
from ..numerics import Array, eigen
from ..numerics.tolerances import CV_ERROR, CV_RISK
from .folds import Folds

FIRST_BATCH = 16
"""How many folds are improved before the errors of the others are judged from theirs."""


def whitening(curvature: Array) -> Array:
    """Axes, as columns, along which a curvature is the identity, but for its flat directions."""
    diagonal = np.abs(curvature.diagonal())
    unit = np.sqrt(np.maximum(diagonal, 1e-300))
    values, vectors = eigen(curvature / unit / unit[:, None])
    return vectors / unit[:, None] / np.sqrt(np.maximum(np.abs(values), 1e-14))


def risk(drop: Array, leverage: Array) -> Array:
    """The order of a step's error, from the `drop` that it gives the held-out log density.

    The error is the third derivative along the step, which is large where few rows inform it.
    """
    drop = np.abs(drop)
    risks = drop * np.sqrt(drop * (drop + np.abs(leverage)))
    return np.where(np.isfinite(risks), risks, np.inf)


def improve_riskiest(risks: Array, improve: Callable[[Array], Array]) -> None:
    """Improve the folds, riskiest first, until the errors so far show that the rest is small.

    `improve` takes some folds, and gives the change in the total of each.
    """
    if risks.sum() < CV_RISK:
        return
    order, done = np.argsort(-risks), int(np.isinf(risks).sum())
    left, size = np.append(np.cumsum(risks[order][::-1])[::-1], 0.0), FIRST_BATCH
    first = 0
    while first < len(order):
        changes = improve(order[first : done + size])[done - first :]
        own, first = risks[order[done : done + size]], min(done + size, len(order))
        done, size = first, 2 * size
        if left[done] < CV_RISK / 2:
            return
        ratios = changes / own  # not of their sums, which one outlier would decide
        bound = abs(ratios.mean()) + 2 * ratios.std() / np.sqrt(len(ratios))
        if bound * left[done] < 2 * CV_ERROR:
            return


def no_estimate(folds: Folds, fold: int) -> DegenerateFitError:
    """The error for a fold whose training rows give no density to its held-out rows."""
    return DegenerateFitError(
        f"The rows that predict {folds.describe(fold)} give it no density: they are separated, "
        "lack its category, have no maximum, or put its mean out of range. Merge rare levels, use "
        "fewer terms, or choose other folds."
    )
