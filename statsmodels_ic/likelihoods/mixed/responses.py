"""A response given its random effects, with the derivatives that Laplace's method needs.

`eta` has the shape (batch, rows). `extra` holds the coordinate of any dispersion: (batch, 0 or 1).
"""

from __future__ import annotations

import copy
from collections.abc import Sequence

import numpy as np

from ...numerics import Array, jets
from ...numerics.tolerances import LEAST_EXCESS, ROUNDING
from ..base import Block
from ..count_distributions import OVERDISPERSION_SCALE, Counts, NegativeBinomial
from ..counts import typical_count
from ..extras import Overdispersion
from ..families import SCALE_STEP, Family
from .covariance import from_roots, root_slopes, to_roots

PREDICTOR_STEP = 1e-4
"""For the third derivative of a family that has no formula for it, in units of the predictor."""


class ConditionalResponse:
    """An exponential family. If it has a scale, `extra` is its log.

    Attributes
    ----------
    family : Family
    unit : float
        A change in the predictor that changes the mean by about its own size.
    """

    def __init__(self, family: Family) -> None:
        self.family, self.unit = family, family.unit
        self._constants, self._counts = family.row_constants(1.0), Counts(family.response)

    def take(self, rows: Array) -> ConditionalResponse:
        """The same response in some of the rows."""
        part = copy.copy(self)
        part.family, part._counts = self.family.part(rows), self._counts[rows]
        part._constants = self._constants[rows]
        return part

    def guess(self, eta: Array) -> Array:
        """A rough `extra`, for one predictor."""
        return np.log([-2 * self.family.kernel(eta) / len(eta)] if self.family.has_scale else [])

    def expand(self, eta: Array, extra: Array) -> Sequence[Array]:
        """The sum of the `kernels`, then each row's score and observed information."""
        kernel, score, observed = self.family.expand(eta.copy(), 2)
        kernel, score, observed = (_scaled(x, extra) for x in (kernel[:, None], score, observed))
        return kernel[:, 0], score, observed

    def kernels(self, eta: Array, extra: Array) -> Array:
        """Each row's log density, less `constants`."""
        return _scaled(self.family.row_kernel(eta), extra)

    def constants(self, extra: Array) -> Array:
        """What each row's log density adds to its kernel."""
        if not extra.size:
            return self._constants
        if self.family.is_weighted:
            return self.family.row_constants(np.exp(extra))
        first = self.family.part(slice(1))  # the scale changes every row's constant alike
        return self._constants + (first.row_constants(np.exp(extra)) - self._constants[0])

    def third(self, eta: Array, extra: Array, observed: Array) -> Array:
        """Each row's third derivative."""
        return _scaled(self.family.higher_derivatives(eta, PREDICTOR_STEP * self.unit)[0], extra)

    def information(self, eta: Array, extra: Array) -> Array:
        """Each row's expected information."""
        return _scaled(self.family.information(eta), extra)

    def factored_information(self, eta: Array, extra: Array) -> tuple[Array, Array] | None:
        """`information` at one predictor as weights times a factor for each `extra`, if it is."""
        return self.family.information(eta), _scaled(np.ones((len(extra), 1)), extra)

    def density_slopes(self, eta: Array, extra: Array) -> Array:
        """The derivative in `extra` of each row's log density."""
        change = self.constants(extra + SCALE_STEP) - self.constants(extra - SCALE_STEP)
        return change / (2 * SCALE_STEP) - self.kernels(eta, extra)

    def log_slopes(self, eta: Array, extra: Array) -> tuple[Array | float, Array | float]:
        """The derivatives in `extra` of each row's score and observed information, over those."""
        return -1.0, -1.0


def _scaled(values: Array, extra: Array) -> Array:
    return values * np.exp(-extra) if extra.size else values


class OverdispersedResponse(ConditionalResponse):
    """Negative binomial counts with the log link and an unknown alpha. `family` is their Poisson.

    `extra` is the stretched root of alpha times a typical count, so zero is an ordinary point.
    """

    distribution = NegativeBinomial(2)

    def __init__(self, family: Family) -> None:
        super().__init__(family)
        self.typical = typical_count(family.response) or 1.0
        self.block = Block(["alpha"], self.alpha, None)
        self.log_block = Overdispersion("alpha", self.typical, OVERDISPERSION_SCALE, 1.0)

    def alpha(self, extra: Array) -> Array:
        """The variance is ``mean + alpha * mean**2``."""
        return (LEAST_EXCESS + to_roots(extra) ** 2) / self.typical

    def from_alpha(self, alpha: Array) -> Array:
        """The inverse of `alpha`."""
        return from_roots(np.sqrt(np.maximum(alpha * self.typical - LEAST_EXCESS, 0.0)))

    def guess(self, eta: Array) -> Array:
        mean = np.exp(eta)
        alpha = np.sum((self.family.response - mean) ** 2 - mean) / (mean @ mean)
        return self.from_alpha(np.fmax([min(alpha / 2, 2.0)], 0.1 / self.typical))

    def expand(self, eta: Array, extra: Array) -> Sequence[Array]:
        counts, alpha, mean = self.family.response, self.alpha(extra), np.exp(eta)
        spread, kernel = 1 + alpha * mean, self.kernels(eta, extra).sum(axis=1)
        return kernel, (counts - mean) / spread, mean / spread * (1 + alpha * counts) / spread

    def kernels(self, eta: Array, extra: Array) -> Array:
        return self.distribution.kernel(self.family.response, eta, np.log(self.alpha(extra)))

    def constants(self, extra: Array) -> Array:
        return self.distribution.constant(self._counts, np.log(self.alpha(extra)))

    def third(self, eta: Array, extra: Array, observed: Array) -> Array:
        return observed * (2 * self.alpha(extra) * self.information(eta, extra) - 1)

    def information(self, eta: Array, extra: Array) -> Array:
        return 1 / (np.exp(-eta) + self.alpha(extra))

    def factored_information(self, eta: Array, extra: Array) -> tuple[Array, Array] | None:
        is_level = np.ptp(eta) < ROUNDING
        return (np.ones(eta.shape), self.information(eta[:, :1], extra)) if is_level else None

    def density_slopes(self, eta: Array, extra: Array) -> Array:
        alpha = self.alpha(extra)
        found = self.distribution.log_pmf(self._counts, eta, jets.Jet.variable(np.log(alpha), 0, 1))
        return found.first[0] * (self._alpha_slope(extra) / alpha)

    def log_slopes(self, eta: Array, extra: Array) -> tuple[Array, Array]:
        counts, information = self.family.response, self.information(eta, extra)
        by_observed = counts / (1 + self.alpha(extra) * counts) - 2 * information
        return -self._alpha_slope(extra) * information, self._alpha_slope(extra) * by_observed

    def _alpha_slope(self, extra: Array) -> Array:
        return 2 * to_roots(extra) * root_slopes(extra) / self.typical
