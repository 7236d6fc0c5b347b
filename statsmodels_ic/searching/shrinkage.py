"""What a g-prior makes of many linear models at once, from their sizes and their 1 - R^2."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy.interpolate import CubicSpline

from ..bayes.linear import g_integrand, log_bayes_factor, shrinkage_moments
from ..bayes.mixture import sum_exp
from ..numerics import Array, blocks
from ..priors import G, GPrior

STEP = 0.05
"""The spacing of the splines' knots."""


class Shrinkage:
    """Integrals over g, by quadrature."""

    def __init__(self, prior: GPrior, n: float, intercept: bool) -> None:
        self.prior, self.n, self.intercept = prior, n, intercept
        self.df = n - intercept

    def log_factor(self, slopes: Array, unexplained: Array) -> Array:
        """The log Bayes factors against the null."""
        if isinstance(self.prior, G) and len(slopes):  # one node, whatever the size
            return g_integrand(*self._setting, slopes[:, None], unexplained)[1][:, 0]  # type: ignore[arg-type]
        factors = np.zeros(len(slopes))
        for size in np.unique(slopes[slopes > 0]).tolist():
            rows = slopes == size
            factors[rows] = log_bayes_factor(*self._setting, size, unexplained[rows])
        return factors

    def moments(self, slopes: Array, unexplained: Array) -> Array:
        """``E[s]``, ``E[s^2]``, ``E[s v]`` and ``E[v]``, as rows. See `shrinkage_moments`."""
        moments = np.empty((4, len(slopes)))
        if isinstance(self.prior, G):
            self._fill(moments, slice(None), self.prior.grid(self.n, 1, 1)[0], 1.0, unexplained)
            return moments
        for size in np.unique(slopes).tolist():
            places = np.flatnonzero(slopes == size)
            for rows in (places[part] for part in blocks(len(places), 128)):
                log_g, integrand = g_integrand(*self._setting, size, unexplained[rows])
                self._fill(moments, rows, log_g, sum_exp(integrand)[1], unexplained[rows])
        return moments

    def tabulated(self, most_slopes: int, least_unexplained: float) -> Shrinkage:
        """The same integrals for these ranges, at a few nanoseconds a model."""
        if isinstance(self.prior, G):
            return self
        return _Tabulated(self, most_slopes, least_unexplained)

    @property
    def _setting(self) -> tuple[GPrior, float, bool]:
        return self.prior, self.n, self.intercept

    def _fill(
        self, moments: Array, rows: Array | slice, log_g: Array, masses: Array | float, left: Array
    ) -> None:
        share, spread, *rest = shrinkage_moments(log_g, np.atleast_1d(masses), self.df, left)
        for row, values in zip(moments, (share, spread + share**2, *rest), strict=True):
            row[rows] = values


class _Tabulated(Shrinkage):
    """One cubic spline for each size, in the log of ``z = -log(1 - R^2)``."""

    def __init__(self, exact: Shrinkage, most_slopes: int, least_unexplained: float) -> None:
        super().__init__(*exact._setting)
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
