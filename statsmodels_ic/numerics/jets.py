"""Arrays that carry first and second derivatives, so that each density is written only once.

Every function here takes a plain array as well as a `Jet`, and then computes no derivative.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from ..likelihoods.links import LOGISTIC, Latent
from . import Array

Value = Any
"""A number, an array or a `Jet`."""


class Jet:
    """A value with its non-zero derivatives: `first` by variable, `second` by ordered pair."""

    __slots__ = ("first", "second", "value")
    __array_ufunc__ = None  # makes `array + jet` call our own operator

    def __init__(self, value: Any, first: dict[int, Any], second: dict[Any, Any]) -> None:
        self.value, self.first, self.second = value, first, second

    @classmethod
    def variable(cls, value: Array, number: int) -> Jet:
        """The variable with this `number`, at `value`."""
        return cls(value, {number: 1.0}, {})

    def map(self, linear: Callable[[Any], Any]) -> Jet:
        """Apply a linear function."""
        first = {key: linear(term) for key, term in self.first.items()}
        second = {key: linear(term) for key, term in self.second.items()}
        return Jet(linear(self.value), first, second)

    def chain(self, value: Array, slope: Array, bend: Array) -> Jet:
        """Apply a function, given its value and two derivatives here."""
        second = {key: slope * term for key, term in self.second.items()}
        for i, left in self.first.items():
            scaled = bend * left
            for j, right in self.first.items():
                if i <= j:
                    _add(second, (i, j), scaled * right)
        return Jet(value, {key: slope * term for key, term in self.first.items()}, second)

    def __add__(self, other: Value) -> Jet:
        if not isinstance(other, Jet):
            return Jet(self.value + other, self.first, self.second)
        first, second = dict(self.first), dict(self.second)
        for total, terms in ((first, other.first), (second, other.second)):
            for key, term in terms.items():
                _add(total, key, term)
        return Jet(self.value + other.value, first, second)

    def __mul__(self, other: Value) -> Jet:
        if not isinstance(other, Jet):
            return self.map(lambda term: term * other)
        product = self * other.value + Jet(0.0, other.first, other.second) * self.value
        for i, left in self.first.items():
            for j, right in other.first.items():
                term = left * right
                _add(product.second, (min(i, j), max(i, j)), 2 * term if i == j else term)
        return product

    def __neg__(self) -> Jet:
        return self.map(lambda term: -term)

    def __sub__(self, other: Value) -> Jet:
        return self + -other

    def __rsub__(self, other: Value) -> Jet:
        return -self + other

    __radd__ = __add__
    __rmul__ = __mul__


def _add(terms: dict[Any, Any], key: Any, term: Any) -> None:
    terms[key] = terms[key] + term if key in terms else term


def plain(x: Value) -> Any:
    """The value without its derivatives."""
    return x.value if isinstance(x, Jet) else x


def where(condition: Array, chosen: Value, other: Value) -> Value:
    """Like `numpy.where`."""
    if not isinstance(chosen, Jet):
        return np.where(condition, chosen, other)
    rest = (
        other.map(lambda term: np.where(condition, 0.0, term)) if isinstance(other, Jet) else None
    )
    kept = chosen.map(lambda term: np.where(condition, term, 0.0))
    return kept + (np.where(condition, 0.0, other) if rest is None else rest)


def take(x: Value, index: Array) -> Value:
    """Index the last axis."""
    if not isinstance(x, Jet):
        return x.take(index, axis=-1)
    return x.map(lambda term: np.broadcast_to(term, x.value.shape).take(index, axis=-1))


def smooth(
    function: Callable[[Array], Array], derivatives: Callable[[Array, Array], tuple[Any, Any]]
) -> Callable[[Value], Value]:
    """Extend `function` to jets. `derivatives` takes its argument and its value."""

    def extended(x: Value) -> Value:
        if not isinstance(x, Jet):
            return function(x)
        value = function(x.value)
        return x.chain(value, *derivatives(x.value, value))

    return extended


def trigamma(x: Array) -> Array:
    """The second derivative of log gamma to 1e-8, many times faster than scipy's."""
    inverse = 1 / (x + 4)
    square = inverse * inverse
    series = 1 / 6 - square * (1 / 30 - square * (1 / 42 - square / 30))
    return (
        sum(1 / (x + step) ** 2 for step in range(4)) + inverse + square * (0.5 + inverse * series)
    )


def _log_slopes(x: Array, _: Array) -> tuple[Array, Array]:
    inverse = 1 / x
    return inverse, -inverse * inverse


def _softplus(x: Array) -> Array:
    if np.max(x, initial=0.0) < 700:
        return np.log1p(np.exp(x))
    return np.logaddexp(0.0, x)


def _softplus_slopes(x: Array, value: Array) -> tuple[Array, Array]:
    slope = np.exp(x - value)
    return slope, slope * np.exp(-value)


def _complement_slopes(x: Array, value: Array) -> tuple[Array, Array]:
    odds = np.exp(x - value)
    return -odds, -odds * (1 + odds)


exp = smooth(np.exp, lambda _, value: (value, value))
log = smooth(np.log, _log_slopes)
log1p = smooth(np.log1p, lambda x, value: _log_slopes(1 + x, value))
log_gamma = smooth(special.gammaln, lambda x, _: (special.digamma(x), trigamma(x)))
softplus = smooth(_softplus, _softplus_slopes)
log_complement = smooth(lambda x: np.log(-np.expm1(x)), _complement_slopes)
"""``log(1 - p)`` from ``log p``."""


def log_cdf(latent: Latent, x: Value) -> Value:
    """The log probability below `x`."""
    return -softplus(-x) if latent is LOGISTIC else _log_tail(latent, latent.log_cdf, 1.0, x)


def log_sf(latent: Latent, x: Value) -> Value:
    """The log probability above `x`."""
    return -softplus(x) if latent is LOGISTIC else _log_tail(latent, latent.log_sf, -1.0, x)


def _log_tail(latent: Latent, tail: Callable[[Array], Array], sign: float, x: Value) -> Value:
    def slopes(point: Array, value: Array) -> tuple[Array, Array]:
        hazard = sign * np.exp(latent.log_pdf(point) - value)
        return hazard, hazard * (latent.log_pdf_slope(point) - hazard)

    return smooth(tail, slopes)(x)
