"""A response given its random effects, with the derivatives that Laplace's method needs.

`eta` has the shape (batch, rows). `extra` holds the coordinate of any dispersion, (batch, 1).
"""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ...numerics import Array, jets
from ...numerics.tolerances import LEAST_EXCESS
from ..base import Block
from ..count_distributions import OVERDISPERSION_SCALE, Counts, NegativeBinomial
from ..counts import typical_count
from ..extras import Overdispersion
from ..families import SCALE_STEP, Family
from .covariance import from_roots, root_slopes, to_roots

PREDICTOR_STEP = 1e-4
"""For the third derivative of a family that has no formula for it, in units of the predictor."""


class ConditionalResponse:
    """A family with no dispersion to estimate.

    Attributes
    ----------
    family : Family
    unit : float
        A change in the predictor that changes the mean by about its own size.
    """

    def __init__(self, family: Family) -> None:
        self.family, power = family, family.link.power
        self.unit = abs(power * np.abs(family.response).mean() ** power) if power else 1.0

    def take(self, rows: Array) -> ConditionalResponse:
        """The same response in some of the rows."""
        part = copy.copy(self)
        part.family = self.family.part(rows)
        for name in ("_constants", "_counts"):
            vars(part).pop(name, None)
        return part

    def guess(self, eta: Array) -> Array:
        """A rough `extra`, for one predictor."""
        return np.empty(0)

    def expand(self, eta: Array, extra: Array) -> Sequence[Array]:
        """The log density less `constants`, then each row's score and observed information."""
        return self.family.expand(eta.copy(), 2)

    def constants(self, extra: Array) -> Array:
        """What each row's log density adds to its kernel."""
        return self._constants

    def kernels(self, eta: Array, extra: Array) -> Array:
        """Each row's log density, less `constants`."""
        return self.family.row_kernel(eta)

    def third(self, eta: Array, extra: Array, observed: Array) -> Array:
        """Each row's third derivative."""
        return self.family.higher_derivatives(eta, PREDICTOR_STEP * self.unit)[0]

    def information(self, eta: Array, extra: Array) -> Array:
        """Each row's expected information."""
        return self.family.information(eta)

    def density_slopes(self, eta: Array, extra: Array) -> Array:
        """The derivative in `extra` of each row's log density."""
        raise NotImplementedError

    def slopes(
        self, eta: Array, extra: Array, score: Array, observed: Array
    ) -> tuple[Array, Array]:
        """The derivatives in `extra` of each row's score and observed information."""
        raise NotImplementedError

    def scale(self, extra: Array) -> Array:
        """What multiplies the variance function."""
        return np.ones((len(extra), 1))

    @cached_property
    def _constants(self) -> Array:
        return self.family.row_constants(1.0)


class ScaledResponse(ConditionalResponse):
    """A family with a scale, whose log is `extra`."""

    def guess(self, eta: Array) -> Array:
        return np.log([-2 * self.family.kernel(eta) / len(eta)])

    def expand(self, eta: Array, extra: Array) -> Sequence[Array]:
        (kernel, score, observed), scale = super().expand(eta, extra), self.scale(extra)
        return kernel / scale[:, 0], score / scale, observed / scale

    def constants(self, extra: Array) -> Array:
        family = self.family
        if family.is_weighted:
            return family.row_constants(self.scale(extra))
        first = family.part(slice(1))  # the scale changes every row's constant alike
        return self._constants + (first.row_constants(self.scale(extra)) - self._constants[0])

    def kernels(self, eta: Array, extra: Array) -> Array:
        return super().kernels(eta, extra) / self.scale(extra)

    def third(self, eta: Array, extra: Array, observed: Array) -> Array:
        return super().third(eta, extra, observed) / self.scale(extra)

    def information(self, eta: Array, extra: Array) -> Array:
        return super().information(eta, extra) / self.scale(extra)

    def density_slopes(self, eta: Array, extra: Array) -> Array:
        change = self.constants(extra + SCALE_STEP) - self.constants(extra - SCALE_STEP)
        return change / (2 * SCALE_STEP) - self.kernels(eta, extra)

    def slopes(
        self, eta: Array, extra: Array, score: Array, observed: Array
    ) -> tuple[Array, Array]:
        return -score, -observed

    def scale(self, extra: Array) -> Array:
        return np.exp(extra)


class OverdispersedResponse(ConditionalResponse):
    """Negative binomial counts with the log link and an unknown alpha. `family` is their Poisson.

    `extra` is the stretched root of alpha times a typical count, so zero is an ordinary point.
    """

    distribution = NegativeBinomial(2)

    def __init__(self, family: Family) -> None:
        super().__init__(family)
        self.typical = typical_count(family.response) or 1.0
        self.prior = Overdispersion("alpha", self.typical, OVERDISPERSION_SCALE, 1.0)

    def block(self) -> Block:
        """The coordinate of alpha."""
        return Block(["alpha"], self.alpha, None)

    def alpha(self, extra: Array) -> Array:
        """The variance is ``mean + alpha * mean**2``."""
        return (LEAST_EXCESS + to_roots(extra) ** 2) / self.typical

    def guess(self, eta: Array) -> Array:
        mean = np.exp(eta)
        alpha = np.sum((self.family.response - mean) ** 2 - mean) / (mean @ mean)
        excess = min(alpha / 2, 2.0) * self.typical
        return from_roots(np.array([math.sqrt(excess if excess > 0.1 else 0.1)]))

    def expand(self, eta: Array, extra: Array) -> Sequence[Array]:
        counts, alpha, mean = self.family.response, self.alpha(extra), np.exp(eta)
        spread = 1 + alpha * mean
        kernel = self.kernels(eta, extra).sum(axis=1)
        return kernel, (counts - mean) / spread, mean / spread * (1 + alpha * counts) / spread

    def constants(self, extra: Array) -> Array:
        return self.distribution.constant(self._counts, np.log(self.alpha(extra)))

    def kernels(self, eta: Array, extra: Array) -> Array:
        return self.distribution.kernel(self.family.response, eta, np.log(self.alpha(extra)))

    def third(self, eta: Array, extra: Array, observed: Array) -> Array:
        return observed * (2 * self._share(eta, extra) - 1)

    def information(self, eta: Array, extra: Array) -> Array:
        return 1 / (np.exp(-eta) + self.alpha(extra))

    def density_slopes(self, eta: Array, extra: Array) -> Array:
        log_alpha = jets.Jet.variable(np.log(self.alpha(extra)), 0, 1)
        return self.distribution.log_pmf(self._counts, eta, log_alpha).first[0] * self._stretch(
            extra
        )

    def slopes(
        self, eta: Array, extra: Array, score: Array, observed: Array
    ) -> tuple[Array, Array]:
        share, stretch = self._share(eta, extra), self._stretch(extra)
        excess = self.alpha(extra) * self.family.response
        return -stretch * share * score, stretch * (excess / (1 + excess) - 2 * share) * observed

    @cached_property
    def _counts(self) -> Counts:
        return Counts(self.family.response)

    def _share(self, eta: Array, extra: Array) -> Array:
        """The share of the variance that is beyond the Poisson's."""
        return 1 / (1 + np.exp(-eta) / self.alpha(extra))

    def _stretch(self, extra: Array) -> Array:
        """The derivative of log alpha."""
        return 2 * to_roots(extra) * root_slopes(extra) / (self.alpha(extra) * self.typical)
