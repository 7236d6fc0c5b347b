"""Changes of several coordinates at once, which make a curved ridge of the posterior straight."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..numerics import Array
from .extras import Extra

REACH = 2.0
"""How many standard deviations out the rows lie that hold most of a rare inflation."""


class Coupling(Extra):
    """A likelihood's last extras as one, in other coordinates. Their prior stays as it is."""

    def __init__(self, parts: Sequence[Extra]) -> None:
        self.parts, self.vanishes = parts, parts[0].vanishes
        self.names = [name for part in parts for name in part.names]
        self.guess = self.from_parts(np.concatenate([part.guess for part in parts]))
        self._edges = np.cumsum([len(part.guess) for part in parts[:-1]], dtype=int)

    def to_parts(self, values: Array) -> tuple[Array, Array | float]:
        """The parts' own coordinates for each row of `values`, and the log Jacobian."""
        raise NotImplementedError

    def from_parts(self, point: Array) -> Array:
        """The inverse of `to_parts`, at one point."""
        raise NotImplementedError

    def to_user(self, values: Array) -> Array:
        shares = np.split(self.to_parts(values)[0], self._edges, axis=1)
        return np.hstack([x.to_user(own) for x, own in zip(self.parts, shares, strict=True)])

    @property
    def free(self) -> Array:
        starts = np.cumsum([0, *(len(part.names) for part in self.parts[:-1])])
        return np.concatenate([at + x.free for at, x in zip(starts, self.parts, strict=True)])

    def log_prior(self, values: Array) -> Array:
        plain, total = self.to_parts(values)
        for part, own in zip(self.parts, np.split(plain, self._edges, axis=1), strict=True):
            total = total + part.log_prior(own)
        return np.asarray(total)


class HurdleCoupling(Coupling):
    """Log alpha, then the coefficients of the Poisson zero model that is locally the same.

    The zeros say little about alpha, and the NB2 coefficients that fit them grow along with it.
    """

    def to_parts(self, values: Array) -> tuple[Array, Array]:
        log_alpha, slopes = values[:, :1], values[:, 2:]
        excess = np.exp(log_alpha + values[:, 1:2])  # log(1 + alpha * mean)
        stretch = excess / -np.expm1(-excess)
        intercept = values[:, 1:2] + excess - np.log(stretch)
        log_jacobian = (1 + slopes.shape[1]) * np.log(stretch[:, 0])
        return np.hstack([log_alpha, intercept, slopes * stretch]), log_jacobian

    def from_parts(self, point: Array) -> Array:
        excess = np.logaddexp(0, point[0] + point[1])
        slopes = point[2:] * -np.expm1(-excess) / excess
        return np.concatenate([[point[0], np.log(excess) - point[0]], slopes])


class InflationCoupling(Coupling):
    """Roughly the predictor that gives the mean share of inflation, then the slopes.

    Where there is no inflation, steeper slopes need a lower intercept to keep that share small.
    `width` is about the standard deviation of the link's latent distribution.
    """

    def __init__(self, inflation: Extra, width: float) -> None:
        self.width = width
        super().__init__([inflation])

    def to_parts(self, values: Array) -> tuple[Array, float]:
        return np.column_stack([values[:, 0] - self._intercept_shift(values), values[:, 1:]]), 0.0

    def from_parts(self, point: Array) -> Array:
        return np.append(point[0] + self._intercept_shift(point), point[1:])

    def _intercept_shift(self, values: Array) -> Array:
        spread = np.linalg.norm(values[..., 1:], axis=-1)
        return REACH * (np.hypot(self.width, spread) - self.width)
