"""A GLM under a g-prior that tests a factor, with the factor's levels integrated out.

Given g and their common mean, that prior makes the levels independent normals, each with the
variance of g over its information. The other slopes are then tested within the levels.
"""

from __future__ import annotations

import numpy as np

from ..likelihoods.base import Block, Likelihood
from ..likelihoods.dummies import largest_factor
from ..likelihoods.levels import LevelPrior, LevelsLikelihood
from ..numerics import LOG_2PI, Array, blocks, finite, log_determinant, weighted_gram
from ..numerics.newton import maximise_numerically
from ..numerics.tolerances import ALONG_AXIS, MODE_GAIN
from ..priors import G
from .g_posterior import GPosterior
from .posterior import Mode, Moments, Posterior, weighted_moments

STEP = 0.01
"""For differences in its coordinates, which are of order 1."""
MODE_DRAWS = 30
"""Its mode counts as so many random points, times its squared number of coordinates."""


def tested_levels(posterior: Posterior, mode: Mode, max_draws: float) -> LevelsPosterior | None:
    """The marginal of one model's `posterior`, if only the intercept is flat beside a factor."""
    if not isinstance(posterior, GPosterior):
        return None
    prior, whole = posterior.prior, posterior.likelihood
    is_usual = prior.flat.shape[1] == whole.coefficients.intercepts == 1
    is_usual = is_usual and abs(prior.flat[0, 0]) > 1 - ALONG_AXIS
    if not (is_usual and (factor := largest_factor(whole, True, range(len(whole.names))))):
        return None
    if MODE_DRAWS * (len(whole.names) - len(factor.places) + 2) ** 2 > max_draws:
        return None
    return LevelsPosterior(posterior, mode, LevelsLikelihood.of_all(whole, factor, prior.null))


class _Hierarchy(Likelihood):
    """In the other coefficients, the levels' common mean, and log g unless that is fixed."""

    def __init__(self, levels: LevelsLikelihood, start: Array, fixed_g: float | None) -> None:
        self.levels, self.start, self.fixed_g = levels, start, fixed_g
        self.coefficients = levels.coefficients
        self.blocks = [Block(["mean", "log g"][: 1 if fixed_g else 2], np.asarray, None)]

    def split(self, points: Array) -> tuple[Array, LevelPrior]:
        """The coefficients, and the prior of the levels."""
        size = self.coefficients.size
        return points[:, :size], LevelPrior(points[:, size], self.g(points))

    def g(self, points: Array) -> Array:
        return np.full(len(points), self.fixed_g) if self.fixed_g else np.exp(points[:, -1])

    def loglike(self, points: Array) -> Array:
        runs = blocks(len(points), int(self.levels.row_cost * len(self.levels.offset)))
        values = [self.levels.given(*self.split(points[run])).value for run in runs]
        return finite(np.concatenate(values) + self.levels.constant)


class LevelsPosterior(Posterior):
    """What is left of a `joint` posterior, which has this `mode`, without the `levels`."""

    likelihood: _Hierarchy
    holds_coefficients = False

    def __init__(self, joint: GPosterior, mode: Mode, levels: LevelsLikelihood) -> None:
        self.prior, self.levels = joint.prior, levels
        self.information = weighted_gram(levels.columns.T, levels.weights)
        point, g = joint.working(mode.point)[0], float(mode.g[0])
        slopes = levels.coefficients.from_user @ levels.whole.to_params(point)[levels.others]
        is_fixed = isinstance(self.prior.on_g, G)
        start = np.append(slopes, [point[0], np.log(g)][: 1 if is_fixed else 2])
        self.likelihood = _Hierarchy(levels, start, g if is_fixed else None)

    def log_prior(self, points: Array) -> Array:
        slopes, g = points[:, : len(self.information)], self.likelihood.g(points)
        distance, null = np.sum(slopes @ self.information * slopes, axis=1), self.prior.null
        value = log_determinant(self.information) - distance / g
        value = null.log_height + (value - slopes.shape[1] * (LOG_2PI + np.log(g))) / 2
        if self.likelihood.fixed_g:
            return value
        return value + self.prior.on_g.log_density(np.log(g), null.size)

    def find_mode(self, start: Array) -> Mode:
        return Mode.at(maximise_numerically(self.log_density, start, STEP, MODE_GAIN), 0.0)

    def moments(self, points: Array, weights: Array) -> Moments:
        """Of all the coefficients. The levels' means are smooth in these coordinates."""
        mean, cov = weighted_moments(points, weights)
        root = np.linalg.cholesky(cov) * np.sqrt(len(mean))
        nodes = mean + np.vstack([root.T, -root.T])  # they have that mean and covariance
        mean, cov = self.levels.mixed_moments(*self.likelihood.split(nodes))
        matrix = self.levels.whole.coefficients.projection  # collinear columns share
        return matrix @ mean, matrix @ cov @ matrix.T
