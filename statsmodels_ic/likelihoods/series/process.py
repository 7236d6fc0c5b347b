"""An ARIMA process: the roles of its rows, and its AR and MA factors with their default prior."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import special
from scipy.stats import qmc

from ...errors import DegenerateFitError
from ...numerics import Array
from .base import ANCHOR, ENTERS, GIVEN, MISSING, standard_normal

STRETCH = 4.0
"""Working values of a factor with gaps are its coefficients times this."""
ROOT_MARGIN = 1.01
"""A maximum with a root of smaller modulus is on the boundary, and is often spurious."""
LONGEST_SEASON = 12
"""The roots of a longer season are judged as if it had this length."""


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
    def of(cls, levels: Array, spans: Sequence[int], diffuse: int = 0, burn: int = 0) -> Process:
        """For a series that is differenced over each of the `spans`.

        At least its first `burn` rows are only conditioned on.
        """
        observed, difference, order = ~np.isnan(levels), np.ones(1), sum(spans)
        for span in spans:
            difference = np.convolve(difference, [1.0, *np.zeros(span - 1), -1.0])
        roles = np.where(observed, ENTERS, MISSING).astype(np.int8)
        roles[:burn][observed[:burn]] = GIVEN
        if len(gaps := np.flatnonzero(~observed[:order])):
            roles[_anchors(observed, difference)] = ANCHOR
        return cls(difference, int(diffuse), roles[order + diffuse :], gaps)

    @property
    def lost(self) -> int:
        """How many rows come before the `roles`."""
        return len(self.difference) - 1 + self.diffuse

    @property
    def rows(self) -> Array:
        """The rows whose density is given, conditional on the other observed ones."""
        return self.lost + np.flatnonzero(self.roles == ENTERS)


def _anchors(observed: Array, difference: Array) -> list[int]:
    """The first observed rows that fix the levels which differencing leaves free."""
    order, found = len(difference) - 1, list[int]()
    recent, span = np.eye(order), np.empty((0, order))
    for row in range(len(observed)):
        wider = np.vstack([span, recent[0]])
        if observed[row] and np.linalg.matrix_rank(wider) > len(span):
            found, span = [*found, row], wider
        if len(found) == order:
            return found
        recent = np.vstack([recent[1:], -difference[:0:-1] @ recent])
    raise DegenerateFitError(
        "Too many values are missing to difference this series: a season is never observed. "
        "Drop the seasonal differencing."
    )


class Factor:
    """A lag polynomial, ``1 - sum(a B^lag)`` for AR and ``1 + sum(a B^lag)`` for MA.

    Where the free lags are ``s, 2s, ...`` and no other is in use, the factor is `complete`. Its
    working values are then the normal scores of the partial autocorrelations, which have a uniform
    prior. With gaps or fixed terms they are the coefficients, with a prior that fades towards the
    same region's edge.

    Parameters
    ----------
    lags, stored, free : ndarray
        For each coefficient: its lag, its stored value, and whether it was estimated.
    is_ar : bool
    first : int
        How many free coefficients the factors before it have.
    """

    def __init__(self, lags: Any, stored: Array, free: Array, is_ar: bool, first: int) -> None:
        lags, used = np.array(lags, dtype=np.intp), free | (stored != 0)
        self.is_ar, self.sign, self.lags = is_ar, 1.0 if is_ar else -1.0, lags[free]
        self.size, self.place = len(self.lags), slice(first, first + len(self.lags))
        self.stored = np.bincount([0, *lags[used]], [1.0, *(-self.sign * stored[used])])
        self.step = int(np.gcd.reduce(lags[used])) or 1
        self.complete = self.size == (len(self.stored) - 1) // self.step

    def polynomial(self, coefficients: Array) -> Array:
        """The whole polynomial for each row of the user's free `coefficients`."""
        polynomial = np.repeat(self.stored[None], len(coefficients), axis=0)
        polynomial[:, self.lags] = -self.sign * coefficients
        return polynomial

    def partials(self, coefficients: Array, radius: float = 1.0) -> Array:
        """The partial autocorrelations, once the roots in ``B^step`` are divided by `radius`.

        They are all inside (-1, 1) just if those roots are outside the unit circle.
        """
        terms = -self.polynomial(coefficients)[:, self.step :: self.step]
        return _convert(terms * radius ** np.arange(1, terms.shape[1] + 1), to_partials=True)

    def is_near_unit_root(self, coefficients: Array) -> bool:
        """Whether one polynomial has a root of modulus below the `ROOT_MARGIN`."""
        radius = ROOT_MARGIN ** min(self.step, LONGEST_SEASON)
        return not (np.abs(self.partials(coefficients[None], radius)) < 1).all()

    def reflected(self, coefficients: Array) -> Array:
        """The same autocorrelations with no root inside the unit circle, if the lags allow."""
        if not self.complete or (np.abs(self.partials(coefficients[None])) < 1).all():
            return coefficients
        inverse_roots = np.roots([1.0, *(-self.sign * coefficients)])
        inverse_roots /= np.maximum(np.abs(inverse_roots), 1) ** 2
        return -self.sign * np.poly(inverse_roots).real[1:]

    def to_user(self, working: Array) -> Array:
        """The user's coefficients."""
        if not self.complete:
            return working / STRETCH
        return self.sign * _convert(special.erf(working / np.sqrt(2)), to_partials=False)

    def to_working(self, coefficients: Array, limit: float) -> Array:
        """The working values nearest to `coefficients` whose partials stay below `limit`."""
        if not (np.abs(self.partials(coefficients[None])) < limit).all():
            shares = np.geomspace(1e-8, 1, 60)[:, None]
            if self.complete:
                path = self.reflected(coefficients) * (1 - shares) ** (self.lags // self.step)
            else:
                path = coefficients + shares * (self._region[1] - coefficients)
            inside = (np.abs(self.partials(path)) < limit).all(axis=1)
            coefficients = path[np.argmax(inside) if inside.any() else -1]
        if self.complete:
            return np.sqrt(2) * special.erfinv(self.partials(coefficients[None])[0])
        return coefficients * STRETCH

    def log_prior(self, working: Array) -> Array:
        """The default prior of the working values."""
        if self.complete:
            return standard_normal(working)
        return self._log_fade(working / STRETCH) - self._region[0] - self.size * np.log(STRETCH)

    def _log_fade(self, coefficients: Array) -> Array:
        """``log prod sqrt(1 - r^2)`` over the partial autocorrelations; -inf outside."""
        return 0.5 * np.log(np.fmax(1 - self.partials(coefficients) ** 2, 0.0)).sum(axis=1)

    @cached_property
    def _region(self) -> tuple[float, Array]:
        """The log integral of the fade, by quasi-Monte Carlo, and the point where it is highest."""
        uniforms = qmc.Sobol(self.size, seed=0).random(4096) + 2.0**-31
        width = 0.35 / np.sqrt(self.size)
        fade = self._log_fade(points := width * special.logit(uniforms))
        if not np.isfinite(fade).any():
            raise DegenerateFitError(
                f"With its fixed terms, no values at the lags {self.lags.tolist()} make the "
                "process stationary and invertible. Difference the series, or rank on AICc or BIC."
            )
        log_weights = fade - np.log(uniforms * (1 - uniforms) / width).sum(axis=1)
        return float(special.logsumexp(log_weights) - np.log(len(points))), points[fade.argmax()]


class Recursion(NamedTuple):
    """The terms of the ARMA recursion, as the filter reads them.

    Attributes
    ----------
    polynomials : ndarray
        A row for each factor as it is stored: AR, MA, seasonal AR and seasonal MA.
    places : ndarray
        For each free coefficient, its row and its lag there.
    mapped : ndarray
        The `spans_of` the factors whose roots are kept outside the unit circle.
    drive : ndarray
        A row for each term of the mean that enters the recursion itself, as SARIMAX's trend does.
    by_mean : ndarray
        Whether such a term is multiplied by the AR polynomial's sum, so that it measures the mean.
    """

    polynomials: Array
    places: Array
    mapped: Array
    drive: Array
    by_mean: Array

    @classmethod
    def of(cls, factors: Sequence[Factor], drive: Array, process: Process) -> Recursion:
        polynomials = np.zeros((len(factors), max(len(factor.stored) for factor in factors)))
        for row, factor in zip(polynomials, factors, strict=True):
            row[: len(factor.stored)] = factor.stored
        places = np.array([(i, lag) for i, f in enumerate(factors) for lag in f.lags], np.intp)
        mapped, drive = spans_of(() if process.diffuse else factors[::2]), drive.copy(order="C")
        return cls(polynomials, places.reshape(-1, 2), mapped, drive, np.zeros(len(drive), bool))


def spans_of(factors: Sequence[Factor]) -> Array:
    """The first and the stop place of each that is complete."""
    spans = [(f.place.start, f.place.stop) for f in factors if f.complete]
    return np.array(spans, dtype=np.intp).reshape(-1, 2)


def _convert(values: Array, to_partials: bool) -> Array:
    from .arma_filter import convert

    return convert(np.ascontiguousarray(values), to_partials)
