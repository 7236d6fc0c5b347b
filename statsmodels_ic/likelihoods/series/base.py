"""What the likelihoods of time series share, also with their compiled recursions."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...flags import FitFlag
from ...numerics import LOG_2PI, Array, Expansion
from ...numerics.newton import Optimum
from ..base import Likelihood

ENTERS, GIVEN, MISSING, ANCHOR = range(4)
"""What a row can be to the ARMA filter. An anchor fixes a level that an early gap left unknown."""
ALPHA, BETA, GAMMA, PHI, LEVEL, TREND, SEASONS = range(7)
"""The places of a smoother's parameters. The initial seasons run from the last place backwards."""


def optimum_at(params: Array, llf: float, flags: FitFlag | int = 0) -> Optimum:
    """A maximum in the model's own parameters. It often lies on a bound, so it has no expansion."""
    return Optimum(params, Expansion(float(llf), np.empty(0), np.empty((0, 0))), FitFlag(flags))


def standard_normal(working: Array) -> Array:
    """The log prior of the normal scores of uniform parameters, whose tails are light."""
    return -0.5 * np.sum(LOG_2PI + working**2, axis=1)


class SeriesLikelihood(Likelihood):
    """A likelihood that is a sum over time of densities given the past.

    Attributes
    ----------
    n : int
        The number of rows that enter.
    """

    n: Any

    def head(self, count: int) -> SeriesLikelihood:
        """The likelihood of the first `count` entering rows, in the same working parameters.

        Its `start` is its maximum, found from this one's.
        """
        raise NotImplementedError

    def predictive(self, points: Array, horizon: int = 1, rows: Any = slice(None)) -> Array:
        """The log density of each entering row, given the series up to `horizon` times before it.

        The shape is (draws, rows), and `rows` picks some by position. At the default horizon they
        sum to `loglike`.
        """
        raise NotImplementedError
