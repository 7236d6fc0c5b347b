"""Which rows of an ARIMA series are observed, differenced away or conditioned on."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

from ...errors import DegenerateFitError
from ...numerics import Array

ENTERS, GIVEN, MISSING, ANCHOR = range(4)
"""What a row can be to the filter. An anchor fixes a level that an early gap left unknown."""


class Process(NamedTuple):
    """The rows as the filter reads them.

    Attributes
    ----------
    difference : ndarray
        The differencing polynomial. The levels that it needs have a flat prior.
    diffuse : int
        How many further rows settle an ARMA state of flat prior; 0 for a stationary start.
        These rows and those before them must be observed.
    roles : ndarray
        The role of each row after all of those.
    early_gaps : ndarray
        The missing rows among the levels that differencing needs.
    """

    difference: Array
    diffuse: int
    roles: Array
    early_gaps: Array

    @classmethod
    def of(cls, observed: Array, difference: Array, diffuse: int = 0, burn: int = 0) -> Process:
        """For the `observed` rows, of which at least the first `burn` are only conditioned on."""
        order = len(difference) - 1
        roles = np.where(observed, ENTERS, MISSING).astype(np.int8)
        roles[:burn][observed[:burn]] = GIVEN
        roles[_anchors(observed, difference)] = ANCHOR
        gaps = np.flatnonzero(~observed[:order])
        return cls(np.array(difference, dtype=float), int(diffuse), roles[order + diffuse :], gaps)

    @property
    def order(self) -> int:
        return len(self.difference) - 1

    @property
    def lost(self) -> int:
        """How many rows come before the `roles`."""
        return self.order + self.diffuse

    @property
    def rows(self) -> Array:
        """The rows whose density is given, conditional on the other observed ones."""
        return self.lost + np.flatnonzero(self.roles == ENTERS)

    @property
    def conditional(self) -> bool:
        """Whether more is conditioned on than differencing needs."""
        return bool(self.diffuse or (self.roles == GIVEN).any())

    def differences(self, levels: Array) -> Array:
        """Difference the last axis."""
        return lfilter(self.difference, [1.0, 0.0], levels)[..., self.order :]


def differencing(order: int, seasonal_order: int, period: int) -> Array:
    """The polynomial ``(1 - B)^order (1 - B^period)^seasonal_order``."""
    polynomial = np.ones(1)
    for lag in [1] * order + [period] * seasonal_order:
        polynomial = np.convolve(polynomial, [1.0, *np.zeros(lag - 1), -1.0])
    return polynomial


def _anchors(observed: Array, difference: Array) -> Array:
    """The first observed rows that fix the levels which differencing leaves free."""
    order = len(difference) - 1
    if observed[:order].all():
        return np.arange(min(order, len(observed)))
    recent, found, span = np.eye(order), [], np.empty((0, order))
    for row in range(len(observed)):
        if observed[row] and np.linalg.matrix_rank(np.vstack([span, recent[0]])) > len(span):
            found.append(row)
            span = np.vstack([span, recent[0]])
            if len(span) == order:
                return np.array(found)
        recent = np.vstack([recent[1:], -difference[:0:-1] @ recent])
    raise DegenerateFitError(
        "Too many values are missing to difference this series: a season is never observed. "
        "Drop the seasonal differencing."
    )
