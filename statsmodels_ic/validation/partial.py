"""The cross-validated partial likelihood of a Cox model."""

from __future__ import annotations

import numpy as np

from ..likelihoods.mixed.likelihood import by_differences
from ..likelihoods.risk_sets import CoxLikelihood
from ..numerics import Array, Expansion
from ..numerics.newton import maximise, maximise_batch
from ..numerics.tolerances import REGRESSION_GAIN
from .folds import Folds, batches
from .groups import is_regular_maximum
from .steps import no_estimate


def held_out_partial(likelihood: CoxLikelihood, folds: Folds) -> Array:
    """For each fold, the partial likelihood of its rows and its training rows, less the latter's.

    Both are at the training estimate. Its steps keep the fit's curvature for as long as they can.
    """
    point, whole = likelihood.optimum.point, likelihood.optimum.curvature
    values = np.empty(len(folds))
    for batch in batches(np.arange(len(folds)), 8 * folds.size):
        weights = folds.weights(batch)
        curvatures = weights.mean(axis=1)[:, None, None] * whole

        def expand(points: Array, own: Array, weights: Array = weights, bend: Array = curvatures):  # type: ignore[no-untyped-def]
            return Expansion(*likelihood.among(points, weights[own]), bend[own])

        starts = np.tile(point, (len(batch), 1))
        # An entry's error is of first order in that of the estimate, but its slope is small.
        found = maximise_batch(None, expand, starts, tolerance=10 * REGRESSION_GAIN, max_steps=6)
        points, trained = found.point, found.value
        for place in np.flatnonzero(~found.converged):

            def exact(at: Array, own: Array = weights[place : place + 1]) -> Expansion:
                return by_differences(lambda near: likelihood.among(near, own), at[None]).take(0)

            alone = maximise(None, exact, points[place], tolerance=REGRESSION_GAIN, max_steps=40)
            if not is_regular_maximum(alone, whole):
                raise no_estimate(folds, batch[place])
            points[place], trained[place] = alone.point, alone.value
        if folds.training is None:
            values[batch] = likelihood.loglike(points) - trained
        else:
            places, owner = folds.places(batch)
            weights[owner, folds.rows[places]] = 1.0
            values[batch] = likelihood.among(points, weights)[0] - trained
    return values
