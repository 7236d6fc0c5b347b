"""What a g-prior makes of many linear models at once, from their sizes and their 1 - R^2."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

import numpy as np
from scipy.interpolate import CubicSpline

from ..numerics import Array, blocks
from ..priors import G, GPrior
from .linear import given_g_factor, linear_over_g, shrinkage_moments
from .mixture import OverG

STEP = 0.05
"""The spacing of the splines' knots."""


class Shrinkage:
    """Integrals over g, by quadrature. Sizes and R^2 are counted beyond the `flat` columns."""

    def __init__(self, prior: GPrior, n: float, flat: int) -> None:
        self.prior, self.n, self.flat, self.df = prior, n, flat, n - flat

    def log_factor(self, slopes: Array, unexplained: Array) -> Array:
        """The log Bayes factors against the null."""
        if isinstance(self.prior, G):  # one node, whatever the size
            g = np.exp(self.prior.grid(self.n, 1, 1)[0])
            return given_g_factor(g, self.df, slopes, unexplained)
        factors = np.empty(len(slopes))
        for rows, mixture in self._mixtures(slopes, unexplained):
            factors[rows] = mixture.log_integral
        return factors

    def moments(self, slopes: Array, unexplained: Array) -> Array:
        """``E[s]``, ``E[s^2]``, ``E[s v]`` and ``E[v]``, as rows. See `shrinkage_moments`."""
        moments = np.empty((4, len(slopes)))
        mixtures: Iterable[tuple[Array | slice, OverG]] = self._mixtures(slopes, unexplained)
        if isinstance(self.prior, G):
            mixtures = [(slice(None), linear_over_g(self.prior, self.n, self.df, 1, np.ones(1)))]
        for rows, (_, log_g, weights) in mixtures:
            share, spread, *rest = shrinkage_moments(log_g, weights, self.df, unexplained[rows])
            for row, values in zip(moments, (share, spread + share**2, *rest), strict=True):
                row[rows] = values
        return moments

    def tabulated(self, most_slopes: int, least_unexplained: float) -> Shrinkage:
        """The same integrals for these ranges, at a few nanoseconds a model."""
        if isinstance(self.prior, G):
            return self
        return _Tabulated(self, most_slopes, least_unexplained)

    def _mixtures(self, slopes: Array, unexplained: Array) -> Iterator[tuple[Array, OverG]]:
        for size in np.unique(slopes).tolist():
            places = np.flatnonzero(slopes == size)
            for rows in (places[part] for part in blocks(len(places), 128)):
                yield (
                    rows,
                    linear_over_g(self.prior, self.n, self.df, size, unexplained[rows, None]),
                )


class _Tabulated(Shrinkage):
    """One cubic spline for each size, in the log of ``z = -log(1 - R^2)``."""

    def __init__(self, exact: Shrinkage, most_slopes: int, least_unexplained: float) -> None:
        super().__init__(exact.prior, exact.n, exact.flat)
        self.exact, self.sizes = exact, np.arange(most_slopes + 1)
        self.shift = 0.5 / self.n
        self.low = np.log(self.shift)
        high = np.log(self.shift - np.log(min(least_unexplained, 0.9)))
        self.knots = np.arange(max(int((high - self.low) / STEP) + 3, 4))
        self.z = np.exp(self.low + STEP * self.knots) - self.shift
        self.factors = self._splines(
            lambda slopes, z: exact.log_factor(slopes, np.exp(-z))[None] - self.df / 2 * z
        )

    def log_factor(self, slopes: Array, unexplained: Array) -> Array:
        z = -np.log(unexplained)
        factors = _read(self.factors[0], *self._locate(slopes, z))
        z *= self.df / 2
        return np.add(factors, z, out=factors)

    def moments(self, slopes: Array, unexplained: Array) -> Array:
        where = self._locate(slopes, -np.log(unexplained))
        moments = np.empty((4, len(slopes)))
        for table, row in zip(self._moments, moments, strict=False):
            _read(table, *where, row)
        # Given g, the mean of v is linear in s, so these two moments give the others.
        np.multiply(unexplained - 1, moments[1::-1], out=moments[2:])
        moments[2] += moments[0]
        moments[3] += 1
        moments[2:] *= 1 / (self.df - 2) if self.df > 2 else np.nan
        return moments

    @cached_property
    def _moments(self) -> Array:
        return self._splines(lambda slopes, z: self.exact.moments(slopes, np.exp(-z))[:2])

    def _splines(self, functions: Callable[[Array, Array], Array]) -> Array:
        """Coefficients, shape (functions, 4, sizes times intervals)."""
        values = functions(self.sizes.repeat(len(self.z)), np.tile(self.z, len(self.sizes)))
        values = values.reshape(len(values), len(self.sizes), -1)
        pieces = CubicSpline(self.knots, values, axis=2).c.transpose(2, 0, 3, 1)
        return np.ascontiguousarray(pieces).reshape(len(values), 4, -1)

    def _locate(self, slopes: Array, z: Array) -> tuple[Array, Array]:
        position = z + self.shift
        np.log(position, out=position)
        position -= self.low
        position *= 1 / STEP
        interval = position.astype(np.intp)
        position -= interval
        interval += slopes * (len(self.knots) - 1)
        return interval, position


def _read(table: Array, interval: Array, position: Array, out: Array | None = None) -> Array:
    values = table[0].take(interval, out=out, mode="clip")
    for coefficients in table[1:]:
        values *= position
        values += coefficients.take(interval, mode="clip")
    return values
