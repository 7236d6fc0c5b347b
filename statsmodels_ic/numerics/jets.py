"""Arrays that carry first and second derivatives, so that each density is written only once.

Every function here takes a plain array as well as a `Jet`, and then computes no derivative.
"""

from __future__ import annotations

from collections.abc import Callable
from operator import neg
from typing import Any

import numpy as np
from scipy import special

from .arrays import Array

Value = Any
"""A number, an array or a `Jet`."""

_ONE = 1.0
"""The derivative of a variable in itself. It is known by identity, and spares a product."""


class Jet:
    """A value with its non-zero derivatives: `first` by variable, `second` by ordered pair.

    `second` is None if only first derivatives are wanted.
    """

    __slots__ = ("first", "second", "value")
    __array_ufunc__ = None  # makes `array + jet` call our own operator

    def __init__(self, value: Any, first: dict[int, Any], second: dict[Any, Any] | None) -> None:
        self.value, self.first, self.second = value, first, second

    @classmethod
    def variable(cls, value: Array, number: int, order: int = 2) -> Jet:
        """The variable with this `number`, at `value`, with derivatives up to this `order`."""
        return cls(value, {number: _ONE}, {} if order > 1 else None)

    def map(self, linear: Callable[[Any], Any]) -> Jet:
        """Apply a linear function."""
        first = {key: linear(term) for key, term in self.first.items()}
        second = self.second and {key: linear(term) for key, term in self.second.items()}
        return Jet(linear(self.value), first, second)

    def chain(self, value: Array, slope: Array, second_derivative: Array | None) -> Jet:
        """Apply a function, given its value and two derivatives here."""
        first, second = _scaled(self.first, slope), _scaled(self.second, slope)
        if second is not None:
            for i, left in _scaled(self.first, second_derivative).items():
                for j, right in self.first.items():
                    if i <= j:
                        term = left if right is _ONE else left * right
                        second[i, j] = second[i, j] + term if (i, j) in second else term
        return Jet(value, first, second)

    def __add__(self, other: Value) -> Jet:
        if not isinstance(other, Jet):
            return Jet(self.value + other, self.first, self.second)
        first, second = _sum(self.first, other.first), _sum(self.second, other.second)
        return Jet(self.value + other.value, first, second)

    def __sub__(self, other: Value) -> Jet:
        if not isinstance(other, Jet):
            return Jet(self.value - other, self.first, self.second)
        first, second = _difference(self.first, other.first), _difference(self.second, other.second)
        return Jet(self.value - other.value, first, second)

    def __mul__(self, other: Value) -> Jet:
        if not isinstance(other, Jet):
            return Jet(self.value * other, _scaled(self.first, other), _scaled(self.second, other))
        first = _sum(_scaled(self.first, other.value), _scaled(other.first, self.value))
        second = _sum(_scaled(self.second, other.value), _scaled(other.second, self.value))
        if second is not None:
            for i, left in self.first.items():
                for j, term in _scaled(other.first, left).items():
                    pair, term = (i, j) if i < j else (j, i), 2 * term if i == j else term
                    second[pair] = second[pair] + term if pair in second else term
        return Jet(self.value * other.value, first, second)

    def __neg__(self) -> Jet:
        return self.map(neg)

    def __rsub__(self, other: Value) -> Jet:
        return Jet(other - self.value, _difference({}, self.first), _difference({}, self.second))

    __radd__ = __add__
    __rmul__ = __mul__


# Each of these takes derivatives by key, or None for those that are not wanted.


def _scaled(terms: Any, factor: Any) -> Any:
    if terms is None:
        return None
    return {key: factor if term is _ONE else term * factor for key, term in terms.items()}


def _sum(terms: Any, others: Any) -> Any:
    if terms is None or not others:
        return terms
    return terms | {key: terms[key] + x if key in terms else x for key, x in others.items()}


def _difference(terms: Any, others: Any) -> Any:
    if terms is None or others is None:
        return None
    return terms | {key: terms[key] - x if key in terms else -x for key, x in others.items()}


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
    function: Callable[[Array], Array],
    slope: Callable[[Array, Array], Any],
    second: Callable[[Array, Array, Array], Any],
) -> Callable[[Value], Value]:
    """Extend `function` to jets. `slope` takes its argument and value; `second` also the slope."""

    def extended(x: Value) -> Value:
        if not isinstance(x, Jet):
            return function(x)
        value = function(x.value)
        first = slope(x.value, value)
        return x.chain(value, first, None if x.second is None else second(x.value, value, first))

    return extended


def trigamma(x: Array) -> Array:
    """The second derivative of log gamma to 1e-8, many times faster than scipy's."""
    if np.size(x) <= 16:  # the series takes more calls than these values are worth
        return special.zeta(2, x)
    inverse = 1 / (x + 4)
    square = inverse * inverse
    series = 1 / 6 - square * (1 / 30 - square * (1 / 42 - square / 30))
    return (
        sum(1 / (x + step) ** 2 for step in range(4)) + inverse + square * (0.5 + inverse * series)
    )


def _softplus(x: Array) -> Array:
    if np.maximum.reduce(x, axis=None, initial=0.0) < 700:
        return np.log1p(np.exp(x))
    return np.logaddexp(0.0, x)


exp = smooth(np.exp, lambda _, value: value, lambda _, value, __: value)
log = smooth(np.log, lambda x, _: 1 / x, lambda _, __, slope: -slope * slope)
log1p = smooth(np.log1p, lambda x, _: 1 / (1 + x), lambda _, __, slope: -slope * slope)
log_gamma = smooth(special.gammaln, lambda x, _: special.digamma(x), lambda x, *_: trigamma(x))
softplus = smooth(
    _softplus, lambda x, value: np.exp(x - value), lambda _, value, slope: slope * np.exp(-value)
)
log_complement = smooth(
    lambda x: np.log(-np.expm1(x)),
    lambda x, value: -np.exp(x - value),
    lambda _, __, slope: slope * (1 - slope),
)
"""``log(1 - p)`` from ``log p``."""
