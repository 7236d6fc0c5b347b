"""A rough search for the modes of a density, from many starts at once."""

from __future__ import annotations

import numpy as np
from scipy import special
from scipy.stats import qmc

from .arrays import Array, LogDensity, finite
from .expansions import Expansion
from .newton import maximise_batch

STEP = 1e-3


def find_modes(density: LogDensity, size: int, starts: int) -> Array:
    """The distinct modes found, best first, of a posterior whose priors are standard normal."""
    axes = STEP * np.eye(size + 1, size, -1)
    first, second = np.triu_indices(size + 1)

    def expand(points: Array, _: Array) -> Expansion:
        """By forward differences, with the curvature of the prior as the least."""
        moved = points[:, None] + axes[first] + axes[second]
        values = np.empty((len(points), size + 1, size + 1))
        values[:, first, second] = density(np.concatenate(moved)).reshape(len(points), -1)
        values[:, second, first] = values[:, first, second]
        slopes = (values[:, 1:] - values[:, :1]) / STEP
        curvature = np.nan_to_num((slopes[:, :, :1] - slopes[:, :, 1:]) / STEP, posinf=0, neginf=0)
        gradient = slopes[:, :, 0] + STEP / 2 * np.einsum("bii->bi", curvature)
        sizes, vectors = np.linalg.eigh(curvature)
        curvature = vectors * np.maximum(np.abs(sizes), 1.0)[:, None] @ vectors.swapaxes(1, 2)
        return Expansion(values[:, 0, 0], gradient, curvature)

    points = special.ndtri(qmc.Sobol(size, seed=0).random(starts))
    found = maximise_batch(lambda at, _: density(at), expand, points, tolerance=0.003, max_steps=30)
    values, modes = finite(found.value), np.empty((0, size))
    for point, value in zip(found.point[np.argsort(-values)], -np.sort(-values), strict=True):
        if value > values.max() - 6 and (np.abs(modes - point).max(axis=1) > 0.3).all():
            modes = np.vstack([modes, point])
    return modes[:6]
