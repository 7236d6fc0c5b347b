"""From the kernels of many GLMs to their log-likelihoods, each at its own ML scale."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from numpy.polynomial import Chebyshev

from ..likelihoods.families import Family
from ..likelihoods.scale_families import ScaleFamily
from ..numerics import Array


class Profile:
    """A family with its scale: the known one, or None if it is estimated."""

    def __init__(self, family: Family, known_scale: float | None) -> None:
        self.family, self.known_scale = family, known_scale

    def rough_scale(self, kernel: Array) -> Array:
        """The known scale, or the mean deviance."""
        if self.known_scale is None:
            return -2 * kernel / self.family.size
        return np.full(len(kernel), self.known_scale)

    def llf(self, kernel: Array) -> Array:
        if self.known_scale is not None:
            return kernel / self.known_scale + self._constant
        if len(kernel) > 32:
            logs = np.log(-kernel)  # a scale may take a search, but llf is smooth in these
            domain = logs.min() - 0.01, logs.max() + 0.01
            degree = min(7 + 3 * int(domain[1] - domain[0] + 0.5), 31)
            return Chebyshev.interpolate(lambda at: self.llf(-np.exp(at)), degree, domain)(logs)
        assert isinstance(self.family, ScaleFamily)
        scale = np.array([self.family.best_scale(value) for value in kernel])
        constants = [self.family.constant(one)[0] for one in scale[:, None]]
        return kernel / scale + constants

    @cached_property
    def _constant(self) -> float:
        return float(self.family.constant(np.array([self.known_scale]))[0])
