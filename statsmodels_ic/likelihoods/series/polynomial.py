"""One AR or MA factor: its working parameters and their default prior."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.stats import qmc

from ...errors import DegenerateFitError
from ...numerics import Array
from ..base import Block
from .base import standard_normal

STRETCH = 4.0
"""Working values of a factor with gaps are its coefficients times this."""


class Factor:
    """A lag polynomial, ``1 - sum(a B^lag)`` for AR and ``1 + sum(a B^lag)`` for MA.

    Where the free lags are ``s, 2s, ...`` and no other is in use, the working values are the
    normal scores of the partial autocorrelations, which have a uniform prior. With gaps or fixed
    terms they are the coefficients, with a prior that fades towards the same region's edge.

    Parameters
    ----------
    names : sequence of str
    lags, estimate, free : ndarray
        For each coefficient: its lag, its stored value, and whether it was estimated.
    is_ar : bool
    """

    def __init__(
        self, names: Sequence[str], lags: Array, estimate: Array, free: Array, is_ar: bool
    ) -> None:
        self.names = [name for name, is_free in zip(names, free, strict=True) if is_free]
        self.is_ar, self.sign = is_ar, 1.0 if is_ar else -1.0
        self.lags, self.estimate = lags[free], estimate[free]
        self.fixed = np.zeros(lags[free | (estimate != 0)].max(initial=0) + 1)
        self.fixed[0] = 1.0
        held = ~free & (estimate != 0)
        self.fixed[lags[held]] = -self.sign * estimate[held]
        self.step = int(np.gcd.reduce(lags[free | held])) or 1
        self.size = len(self.names)
        self.complete = self.size == (len(self.fixed) - 1) // self.step

    def polynomial(self, coefficients: Array) -> Array:
        """The whole polynomial for each row of the user's free `coefficients`."""
        polynomial = np.tile(self.fixed, (len(coefficients), 1))
        polynomial[:, self.lags] = -self.sign * coefficients
        return polynomial

    def to_user(self, working: Array) -> Array:
        """The user's coefficients."""
        if not self.complete:
            return working / STRETCH
        return self.sign * _convert(special.erf(working / np.sqrt(2)), False)

    def partials(self, coefficients: Array) -> Array:
        """The partial autocorrelations: all inside (-1, 1) just if the roots are outside."""
        return _convert(-self.polynomial(coefficients)[:, self.step :: self.step], True)

    def is_stable(self, coefficients: Array, limit: float = 1.0) -> Array:
        """Whether each row gives a stationary (or invertible) polynomial."""
        return np.abs(self.partials(coefficients)).max(axis=1, initial=0) < limit

    def inverse_roots(self, coefficients: Array) -> Array:
        """The reciprocals of one polynomial's roots in ``B^step``, with a zero for a lag unused."""
        polynomial = self.fixed.copy()
        polynomial[self.lags] = -self.sign * coefficients
        last = -polynomial[self.step :: self.step]
        if not last[1:].any():
            return last
        companion = np.eye(len(last), k=-1)
        companion[0] = last
        return np.linalg.eigvals(companion)

    def reflected(self, coefficients: Array) -> tuple[Array, float]:
        """The same autocorrelations with no root inside the unit circle, if the lags allow.

        With them comes the largest modulus of the `inverse_roots`.
        """
        roots = self.inverse_roots(coefficients)
        largest = np.abs(roots).max(initial=0)
        if largest <= 1 or not self.complete:
            return coefficients, largest
        roots = roots / np.maximum(np.abs(roots), 1) ** 2
        return -self.sign * np.poly(roots).real[1:], np.abs(roots).max()

    def to_working(self, coefficients: Array, limit: float) -> Array:
        """The working values nearest to `coefficients` whose partials stay below `limit`."""
        if not self.size:
            return coefficients
        if not self.is_stable(coefficients[None], limit)[0]:
            shares = np.geomspace(1e-8, 1, 60)[:, None]
            if self.complete:
                path = self.reflected(coefficients)[0] * (1 - shares) ** (self.lags // self.step)
            else:
                path = coefficients + shares * (self._region[1] - coefficients)
            inside = self.is_stable(path, limit)
            coefficients = path[np.argmax(inside) if inside.any() else -1]
        if self.complete:
            return np.sqrt(2) * special.erfinv(self.partials(coefficients[None])[0])
        return coefficients * STRETCH

    def log_prior(self, working: Array) -> Array:
        """The default prior of the working values."""
        if self.complete:
            return standard_normal(working)
        if not self.size:
            return np.zeros(len(working))
        return self._log_fade(working / STRETCH) - self._region[0] - self.size * np.log(STRETCH)

    def block(self) -> Block:
        """The factor's place in a likelihood."""
        return Block(self.names, self.to_user, self.log_prior)

    def _log_fade(self, coefficients: Array) -> Array:
        """``log prod sqrt(1 - r^2)`` over the partial autocorrelations; -inf outside."""
        room = np.nan_to_num(1 - self.partials(coefficients) ** 2, nan=0.0, neginf=0.0)
        return 0.5 * np.log(np.maximum(room, 0.0)).sum(axis=1)

    @cached_property
    def _region(self) -> tuple[float, Array]:
        """The log integral of the fade, by quasi-Monte Carlo, and the point where it is highest."""
        uniforms = qmc.Sobol(self.size, seed=0).random(4096) + 2.0**-31
        width = 0.35 / np.sqrt(self.size)
        points = width * special.logit(uniforms)
        fade = self._log_fade(points)
        if not np.isfinite(fade).any():
            raise DegenerateFitError(
                f"With its fixed terms, no values of {self.names} make the process stationary "
                "and invertible. Difference the series, or rank on AICc or BIC."
            )
        log_weights = fade - np.log(uniforms * (1 - uniforms) / width).sum(axis=1)
        return float(special.logsumexp(log_weights) - np.log(len(points))), points[fade.argmax()]


class FactorTable(NamedTuple):
    """Several factors, as the compiled filter reads them.

    Attributes
    ----------
    fixed, signs : ndarray
        For each factor: its polynomial without the free terms, and 1 for AR or -1 for MA.
    factors, lags : ndarray
        For each free coefficient: its factor and its lag.
    mapped : ndarray
        The first and the stop place of each run of coefficients that is kept stationary.
    """

    fixed: Array
    signs: Array
    factors: Array
    lags: Array
    mapped: Array

    @classmethod
    def of(cls, factors: Sequence[Factor], stationary: bool = True) -> FactorTable:
        fixed = np.zeros((len(factors), max((len(f.fixed) for f in factors), default=1)))
        owners: list[int] = []
        mapped = []
        for which, factor in enumerate(factors):
            fixed[which, : len(factor.fixed)] = factor.fixed
            if stationary and factor.is_ar and factor.complete:
                mapped.append((len(owners), len(owners) + factor.size))
            owners += [which] * factor.size
        lags = [lag for factor in factors for lag in factor.lags]
        return cls(
            fixed,
            np.array([factor.sign for factor in factors], dtype=float),
            np.array(owners, dtype=np.intp),
            np.array(lags, dtype=np.intp),
            np.array(mapped, dtype=np.intp).reshape(-1, 2),
        )


def _convert(values: Array, to_partials: bool) -> Array:
    from .arma_filter import convert

    values = np.array(values, dtype=float, order="C")
    convert(values, to_partials)
    return values
