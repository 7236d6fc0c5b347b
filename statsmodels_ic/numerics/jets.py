"""Arrays that carry first and second derivatives, so that each density is written only once.

Every function here takes a plain array as well as a `Jet`, and then computes no derivative.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from .arrays import Array

Value = Any
"""A number, an array or a `Jet`."""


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
        return cls(value, {number: 1.0}, {} if order > 1 else None)

    def map(self, linear: Callable[[Any], Any]) -> Jet:
        """Apply a linear function."""
        return Jet(linear(self.value), *self._mapped(linear))

    def chain(self, value: Array, slope: Array, bend: Array | None) -> Jet:
        """Apply a function, given its value and two derivatives here."""
        first, second = self._mapped(lambda term: _times(term, slope))
        if second is not None:
            for i, left in self.first.items():
                scaled = _times(left, bend)
                for j, right in self.first.items():
                    if i <= j:
                        _add(second, (i, j), _times(right, scaled))
        return Jet(value, first, second)

    def __add__(self, other: Value) -> Jet:
        if not isinstance(other, Jet):
            return Jet(self.value + other, self.first, self.second)
        return self._joined(other, _add, self.value + other.value)

    def __sub__(self, other: Value) -> Jet:
        if not isinstance(other, Jet):
            return Jet(self.value - other, self.first, self.second)
        return self._joined(other, _subtract, self.value - other.value)

    def __mul__(self, other: Value) -> Jet:
        if not isinstance(other, Jet):
            return self.map(lambda term: _times(term, other))
        mirror = Jet(None, *other._mapped(lambda term: _times(term, self.value)))
        product = self * other.value
        product = product._joined(mirror, _add, product.value)
        if product.second is not None:
            for i, left in self.first.items():
                for j, right in other.first.items():
                    term = _times(left, right)
                    _add(product.second, (min(i, j), max(i, j)), 2 * term if i == j else term)
        return product

    def __neg__(self) -> Jet:
        return self.map(lambda term: -term)

    def __rsub__(self, other: Value) -> Jet:
        return Jet(other - self.value, *self._mapped(lambda term: -term))

    __radd__ = __add__
    __rmul__ = __mul__

    def _mapped(self, linear: Callable[[Any], Any]) -> tuple[dict[int, Any], dict[Any, Any] | None]:
        first = {key: linear(term) for key, term in self.first.items()}
        if self.second is None:
            return first, None
        return first, {key: linear(term) for key, term in self.second.items()}

    def _joined(self, other: Jet, join: Callable[..., None], value: Any) -> Jet:
        first, second = dict(self.first), None if self.second is None else dict(self.second)
        for total, terms in ((first, other.first), (second, other.second or {})):
            for key, term in terms.items():
                join(total, key, term)
        return Jet(value, first, second)


def _times(term: Any, factor: Any) -> Any:
    return factor if type(term) is float and term == 1.0 else term * factor


def _add(terms: dict[Any, Any], key: Any, term: Any) -> None:
    terms[key] = terms[key] + term if key in terms else term


def _subtract(terms: dict[Any, Any], key: Any, term: Any) -> None:
    terms[key] = terms[key] - term if key in terms else -term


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
    bend: Callable[[Array, Array, Array], Any],
) -> Callable[[Value], Value]:
    """Extend `function` to jets. `slope` takes its argument and value; `bend` also the slope."""

    def extended(x: Value) -> Value:
        if not isinstance(x, Jet):
            return function(x)
        value = function(x.value)
        first = slope(x.value, value)
        return x.chain(value, first, None if x.second is None else bend(x.value, value, first))

    return extended


def trigamma(x: Array) -> Array:
    """The second derivative of log gamma to 1e-8, many times faster than scipy's."""
    inverse = 1 / (x + 4)
    square = inverse * inverse
    series = 1 / 6 - square * (1 / 30 - square * (1 / 42 - square / 30))
    return (
        sum(1 / (x + step) ** 2 for step in range(4)) + inverse + square * (0.5 + inverse * series)
    )


def _softplus(x: Array) -> Array:
    if np.max(x, initial=0.0) < 700:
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
