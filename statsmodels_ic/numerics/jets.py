"""Arrays that carry first and second derivatives, so that each density is written only once.

Every function here takes a plain array as well as a `Jet`, and then computes no derivative.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import neg
from typing import Any

import numpy as np
from scipy import special

from .arrays import LOG_2PI, Array

Value = Any
"""A number, an array or a `Jet`."""

Derivatives = dict[Any, Any]

_ONE, _MINUS_ONE = 1.0, -1.0
"""Derivatives that are known by identity, and spare a product."""
LARGEST_EXPONENT = 700.0
"""Not far above it, an exponential overflows."""


class Jet:
    """A value with its non-zero derivatives: `first` by variable, `second` by ordered pair.

    `second` is None if only first derivatives are wanted.
    """

    __slots__ = ("first", "second", "value")
    __array_ufunc__ = None  # makes `array + jet` call our own operator

    def __init__(self, value: Any, first: Derivatives, second: Derivatives | None) -> None:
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
        return compose(value, [self], [slope], {(0, 0): second_derivative})

    def __add__(self, other: Value) -> Jet:
        if not isinstance(other, Jet):
            return Jet(self.value + other, self.first, self.second)
        return compose(self.value + other.value, [self, other], [_ONE, _ONE], {})

    def __sub__(self, other: Value) -> Jet:
        if not isinstance(other, Jet):
            return Jet(self.value - other, self.first, self.second)
        return compose(self.value - other.value, [self, other], [_ONE, _MINUS_ONE], {})

    def __rsub__(self, other: Value) -> Jet:
        return compose(other - self.value, [self], [_MINUS_ONE], {})

    def __mul__(self, other: Value) -> Jet:
        factor = plain(other)
        return compose(self.value * factor, [self, other], [factor, self.value], {(0, 1): _ONE})

    def __neg__(self) -> Jet:
        return self.map(neg)

    __radd__ = __add__
    __rmul__ = __mul__


def compose(
    value: Any, arguments: Sequence[Value], slopes: Sequence[Any], seconds: Derivatives
) -> Jet:
    """The chain rule, for a function of `arguments` of which at least one is a jet.

    `slopes` has its derivative in each of them, and `seconds` in ordered pairs of their places.
    """
    first: Derivatives = {}
    second: Derivatives | None = None
    for argument, slope in zip(arguments, slopes, strict=True):
        if isinstance(argument, Jet):
            _add_multiple(first, argument.first, slope)
            if argument.second is not None:
                second = _add_multiple(second or {}, argument.second, slope)
    if second is None:
        return Jet(value, first, None)
    for (a, b), factor in seconds.items():
        if isinstance(arguments[a], Jet) and isinstance(arguments[b], Jet):
            for i, left in _add_multiple({}, arguments[a].first, factor).items():
                terms = {
                    (i, j) if i < j else (j, i): 2 * right if i == j and a != b else right
                    for j, right in arguments[b].first.items()
                    if i <= j or a != b
                }
                _add_multiple(second, terms, left)
    return Jet(value, first, second)


def _add_multiple(totals: Derivatives, terms: Derivatives, factor: Any) -> Derivatives:
    """Add `factor` times each of the `terms` to the total with its key."""
    for key, term in terms.items():
        if factor is _MINUS_ONE and key in totals:
            totals[key] = totals[key] - term
        else:
            product = factor if term is _ONE else term if factor is _ONE else term * factor
            totals[key] = totals[key] + product if key in totals else product
    return totals


def order_of(*values: Value) -> int:
    """The highest order of derivatives that any of `values` carries."""
    return max((1 + (x.second is not None) for x in values if isinstance(x, Jet)), default=0)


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
    shape = x.value.shape
    return x.map(lambda y: (y if np.shape(y) == shape else np.full(shape, y)).take(index, axis=-1))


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


# On long arrays, Stirling's series a few steps further on is several times as fast as scipy.


def gammaln(x: Array) -> Array:
    """The log of the gamma function to 1e-11, for positive `x`."""
    if np.size(x) < 1000:
        return special.gammaln(x)
    shifted, product = x + 6, x * (x + 5)
    series = _series(shifted, (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188)) * shifted
    steps = np.log(product * (product + 4) * (product + 6))  # from x to x + 5
    return (shifted - 0.5) * np.log(shifted) - shifted + (series - steps + LOG_2PI / 2)


def digamma(x: Array) -> Array:
    """Its derivative, to 2e-9."""
    if np.size(x) < 1000:
        return special.digamma(x)
    shifted, product = x + 4, x * (x + 3)
    series = _series(shifted, (1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132))
    steps = (4 * x + 6) * (product + 1) / (product * (product + 2))  # 1 / x to 1 / (x + 3)
    return np.log(shifted) - 0.5 / shifted - series - steps


def trigamma(x: Array) -> Array:
    """Its second derivative, to 1e-8."""
    if np.size(x) < 50:
        return special.zeta(2, x)
    shifted, steps = x + 4, sum(1 / (x + step) ** 2 for step in range(4))
    series = _series(shifted, (1 / 6, -1 / 30, 1 / 42, -1 / 30))
    return steps + (1 + 0.5 / shifted + series) / shifted


def _series(x: Array, factors: Sequence[float]) -> Array:
    """The sum of the `factors` over ``x^2, x^4, ...``."""
    square = 1 / (x * x)
    total = factors[-1] * square
    for factor in factors[-2::-1]:
        total += factor
        total *= square
    return total


def _softplus(x: Array) -> Array:
    if np.maximum.reduce(x, axis=None, initial=0.0) < LARGEST_EXPONENT:
        return np.log1p(np.exp(x))
    return np.logaddexp(0.0, x)


exp = smooth(np.exp, lambda _, value: value, lambda _, value, __: value)
log = smooth(np.log, lambda x, _: 1 / x, lambda _, __, slope: -slope * slope)
log1p = smooth(np.log1p, lambda x, _: 1 / (1 + x), lambda _, __, slope: -slope * slope)
log_gamma = smooth(gammaln, lambda x, _: digamma(x), lambda x, *_: trigamma(x))
softplus = smooth(
    _softplus, lambda x, value: np.exp(x - value), lambda _, value, slope: slope * np.exp(-value)
)
log_complement = smooth(
    lambda x: np.log(-np.expm1(x)),
    lambda x, value: -np.exp(x - value),
    lambda _, __, slope: slope * (1 - slope),
)
"""``log(1 - p)`` from ``log p``."""
