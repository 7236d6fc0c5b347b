"""A GLM with many coefficients and one dispersion: quadrature over that, and no random points.

Sampling is slow in many dimensions. At a fixed dispersion the corrections of a GLM apply.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ..numerics import Array
from .corrections import correct
from .g_posterior import GPosterior
from .mixture import sum_exp
from .next_term import has_next_term
from .posterior import Mode, blocks_log_prior, weighted_moments

LEAST_WIDTH = 24
"""With fewer parameters, sampling is as fast."""
STEP, DROP, MAX_NODES = 1.3, 6.0, 40
"""Nodes lie so many posterior widths apart, until the log integrand has dropped by so much."""


def integrate_slices(
    posterior: GPosterior, mode: Mode
) -> tuple[float, Callable[[], tuple[Array, Array]]] | None:
    """The log evidence and a way to the moments; None if a slice cannot be trusted."""
    likelihood, prior, place = posterior.likelihood, posterior.slope_prior, posterior.extras.start
    if posterior.first != place + 1 or len(mode.point) < LEAST_WIDTH:
        return None
    step = STEP * np.linalg.norm(mode.root[place])
    axes = np.delete(posterior.axes[:, :-1], place, axis=2)
    values, slices = [], []
    for side in (1, -1):
        start = np.delete(mode.point, place)[None]
        for number in range(side < 0, MAX_NODES):
            point = posterior.working(
                np.insert(start, place, mode.point[place] + side * number * step, 1)
            )
            glm = likelihood.given_dispersion(point[0])
            if glm is None or not has_next_term(glm):
                return None
            fixed = prior.given_dispersion(glm, point[0])
            modes = GPosterior(fixed, axes, posterior.count).find_modes(start, MAX_NODES)
            start, root = modes.point, axes[0] @ modes.root[0]
            point[0, :-1] = fixed.origin + axes[0] @ start[0]
            found = correct(glm, modes, point[:, :-1], root[None])
            if found.error[0]:
                return None
            values.append(found.log_evidence[0] + blocks_log_prior(likelihood, point)[0])
            (mean,), (cov,) = found.moments()
            point[0, :-1] += root @ mean
            slices.append((point[0], root @ cov @ root.T))
            if values[-1] < max(values) - DROP:
                break
        else:
            return None
    value, weights = sum_exp(np.array(values))

    def moments() -> tuple[Array, Array]:
        points, covs = map(np.array, zip(*slices, strict=True))
        mean, cov = weighted_moments(likelihood.params(points), weights)
        to_user = likelihood.coefficients.to_user
        cov[:-1, :-1] += to_user @ np.tensordot(weights, covs, 1) @ to_user.T
        return mean, cov

    return float(value) + math.log(step), moments
