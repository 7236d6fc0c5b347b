"""The maxima of ARMA models, each found from those of the models nested in it.

A nested model is named by a key: how many of each factor's terms it keeps, then 1 or 0 for each
trend term. Its coefficients keep their places in the largest model, with zeros for the rest.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from itertools import product

import numpy as np

from ...errors import DegenerateFitError
from ...flags import FitFlag
from ...numerics import Array
from ...numerics.newton import Optimum
from ...numerics.tolerances import LLF_TOLERANCE
from ..gaussian import gaussian_llf
from .arma import ArmaRegression
from .base import optimum_at
from .polynomial import Factor

Key = tuple[int, ...]
ROOT_MARGIN = 1.01
"""A maximum with a root of smaller modulus is on the boundary, and is often spurious."""
SHARED_ROOTS = (-0.9, 0.9)
"""Where to look for further maxima, along the ridge on which an AR and an MA root cancel."""
MAX_NESTED = 150
"""How many of the nested models, the nearest ones, are fitted to check one model."""


def arma_maximum(regression: ArmaRegression, stored: float, trend: Sequence[int] = ()) -> Optimum:
    """The maximum, whose point is the free terms of the mean and of ARMA, then the scale.

    A stored estimate at a local maximum is trusted, as in R, unless a nested model beats it. From
    any other, the nearest maximum would be an accident of the optimiser and of the series' units.
    `stored` is its llf, and `trend` has the places of those terms of the mean that a nested
    model may lack.
    """
    own = (*(factor.size for factor in regression.factors), *[1] * len(trend))
    best = _best(regression, own, [regression.estimate], -np.inf)
    if any(factor.size and not factor.is_ar for factor in regression.factors):
        keys = sorted(product(*(range(count + 1) for count in own)), key=sum)[-MAX_NESTED:]

        @cache
        def keeping(kept: Key) -> ArmaRegression:
            mean = regression.mean.without([i for i, k in zip(trend, kept, strict=True) if not k])
            others = regression.factors, regression.process, regression.known_scale
            return regression if all(kept) else ArmaRegression(regression.levels, mean, *others)

        found = nested_maxima(keys, lambda key: keeping(key[len(regression.factors) :]))
        floor = max(found[key].value for key in keys[:-1])
        if not max(floor, best.value) - stored <= LLF_TOLERANCE:
            best = max(best, found[own], key=lambda optimum: optimum.value)
    if best.value == -np.inf:
        return best
    return optimum_at(regression.params(best.point), best.value, best.flags)


def nested_maxima(
    keys: Iterable[Key], regression_of: Callable[[Key], ArmaRegression]
) -> dict[Key, Optimum]:
    """The maximum of each model, which is at least as high as any nested in it.

    Of its local maxima the highest is taken, but one clear of the boundary is preferred.
    """
    found: dict[Key, Optimum] = {}
    for key in sorted(keys, key=sum):
        try:
            regression = regression_of(key)
        except DegenerateFitError:
            found[key] = optimum_at(np.empty(0), -np.inf, FitFlag.EXACT)
            continue
        nested = [found.get(_less(key, place)) for place in range(len(key))]
        usable = [optimum for optimum in nested if optimum and optimum.value > -np.inf]
        starts = [np.zeros(len(regression.estimate)), *(optimum.point for optimum in usable)]
        if not any(key[i] for i, factor in enumerate(regression.factors) if not factor.is_ar):
            starts = starts[-1:]  # an autoregression has one maximum
        starts += _with_shared_roots(regression, key, found)
        floor = max((optimum.value for optimum in usable), default=-np.inf)
        found[key] = _best(regression, key, starts, floor)
    return found


def cancelling_pairs(factors: Sequence[Factor]) -> list[tuple[int, int]]:
    """The numbers of each AR factor and MA factor whose roots are free to cancel."""
    whole = [(number, f) for number, f in enumerate(factors) if f.complete and f.size]
    return [
        (first, second)
        for (first, ar), (second, ma) in product(whole, whole)
        if ar.is_ar and not ma.is_ar and ar.step == ma.step
    ]


def _less(key: Key, *places: int) -> Key:
    return tuple([count - (place in places) for place, count in enumerate(key)])


def _with_shared_roots(
    regression: ArmaRegression, key: Key, found: Mapping[Key, Optimum]
) -> list[Array]:
    """The model with an AR and an MA term fewer, with one more root on both sides."""
    starts = []
    for pair in cancelling_pairs(regression.factors):
        smaller = found.get(_less(key, *pair))
        for root in SHARED_ROOTS if smaller and smaller.value > -np.inf else ():
            starts.append(start := smaller.point.copy())  # type: ignore[union-attr]
            for factor, place in (regression.located[number] for number in pair):
                start[place] -= root * np.append(-factor.sign, start[place][:-1])
    return starts


def _best(regression: ArmaRegression, key: Key, starts: Sequence[Array], floor: float) -> Optimum:
    """The highest maximum that is clear of the boundary and above `floor`, or else the highest."""
    spans = [
        (place.start, count) for (_, place), count in zip(regression.located, key, strict=False)
    ]
    moving = np.array([first + i for first, count in spans for i in range(count)], dtype=np.intp)
    points, llf = regression.maximise(np.array(starts), moving)
    if llf.max() > gaussian_llf(np.log(1e-10 * regression.null_rss), regression.n):
        return optimum_at(points[llf.argmax()], -np.inf, FitFlag.EXACT)
    order, seen = np.argsort(-llf), np.inf
    if llf[order[0]] == -np.inf:
        return optimum_at(points[0], -np.inf, FitFlag.FAILED)
    for place in order:
        if llf[place] < min(floor - LLF_TOLERANCE / 10, llf[order[0]]) or llf[place] == -np.inf:
            break
        if llf[place] < seen - LLF_TOLERANCE / 10 and _is_clear(regression, points[place]):
            return optimum_at(points[place], llf[place])
        seen = llf[place]
    return optimum_at(points[order[0]], llf[order[0]], FitFlag.BOUNDARY)


def _is_clear(regression: ArmaRegression, point: Array) -> bool:
    """Whether every root is clear of the unit circle. The MA terms are made invertible."""
    clear = True
    for factor, place in regression.located:
        if point[place].any():
            reflected, largest = factor.reflected(point[place])
            if not factor.is_ar and regression.known_scale is None:
                point[place] = reflected
            clear &= largest * ROOT_MARGIN**factor.step < 1
    return clear
