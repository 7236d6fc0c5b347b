"""The maxima of ARMA models, each found from those of the models nested in it.

A nested model is named by a key: how many of each factor's terms it keeps, then 1 or 0 for each
trend term. Its coefficients keep their places in the largest model, with zeros for the rest.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import groupby, product
from typing import Any

import numpy as np

from ...errors import DegenerateFitError
from ...flags import FitFlag
from ...numerics import Array
from ...numerics.newton import Optimum
from ...numerics.tolerances import EXACT_ARMA, LLF_TOLERANCE
from ..gaussian import gaussian_llf
from .arma import ArmaRegression
from .base import optimum_at
from .polynomial import Factor

Key = tuple[int, ...]
ROOT_MARGIN = 1.01
"""A maximum with a root of smaller modulus is on the boundary, and is often spurious."""
LONGEST_SEASON = 12
"""The roots of a longer season are judged as if it had this length."""
NEAR_PAIRS = (
    *(((1, -0.8 * sign), (1, -0.98 * sign)) for sign in (1, -1)),
    *(tuple((1, -2 * r * np.cos(angle), r * r) for r in (0.85, 0.97)) for angle in (0.5, 1.6, 2.6)),
)
"""AR and MA factors that nearly cancel. Further maxima lie near a smaller model times one pair."""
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
    best = _highest((regression, own, [regression.estimate]))
    if any(factor.size and not factor.is_ar for factor in regression.factors):
        keys = sorted(product(*(range(count + 1) for count in own)), key=sum)[-MAX_NESTED:]

        @cache
        def keeping(kept: Key) -> ArmaRegression:
            mean = regression.mean.without([i for i, k in zip(trend, kept, strict=True) if not k])
            others = regression.factors, regression.process, regression.known_scale
            return regression if all(kept) else ArmaRegression(regression.levels, mean, *others)

        found = dict(nested_maxima(keys[:-1], lambda key: keeping(key[len(regression.factors) :])))
        if not max(o.value for o in (best, *found.values())) - stored <= LLF_TOLERANCE:
            other = _highest((regression, own, _starts(regression, own, found)))
            best = max(best, other, key=lambda optimum: optimum.value)
    if best.value == -np.inf:
        return best
    return optimum_at(regression.params(best.point), best.value, best.flags)


def nested_maxima(
    keys: Iterable[Key], regression_of: Callable[[Key], ArmaRegression], run: Any = map
) -> Iterator[tuple[Key, Optimum]]:
    """The maximum of each model, which is at least as high as any nested in it.

    The models of one size do not depend on each other, and `run` maps a function over them.
    """
    found: dict[Key, Optimum] = {}
    for _, same_size in groupby(sorted(keys, key=sum), key=sum):
        tasks = []
        for key in same_size:
            try:
                regression = regression_of(key)
                tasks.append((regression, key, _starts(regression, key, found)))
            except DegenerateFitError:
                yield key, optimum_at(np.empty(0), -np.inf, FitFlag.EXACT)
        for (_, key, _), optimum in zip(tasks, run(_highest, tasks), strict=True):
            if optimum.value > -np.inf:
                found[key] = optimum
            yield key, optimum


def near_unit_root(regression: ArmaRegression, point: Array, ar: bool) -> bool:
    """Whether an AR root, or else an MA one, is near the unit circle. MA roots are put outside."""
    near = False
    for factor, place in regression.located:
        if factor.is_ar == ar and point[place].any():
            reflected, largest = factor.reflected(point[place])
            if not ar and regression.known_scale is None:
                point[place] = reflected
            near |= largest * ROOT_MARGIN ** min(factor.step, LONGEST_SEASON) > 1
    return near


def cancelling_pairs(factors: Sequence[Factor]) -> list[tuple[int, int]]:
    """The numbers of each AR factor and MA factor whose roots are free to cancel."""
    free = [(number, factor) for number, factor in enumerate(factors) if factor.size]
    return [
        (first, second)
        for (first, ar), (second, ma) in product(free, free)
        if ar.is_ar and not ma.is_ar and ar.lags[0] == ma.lags[0]
    ]


def _less(key: Key, *places: int) -> Key:
    return tuple([count - places.count(place) for place, count in enumerate(key)])


def _starts(regression: ArmaRegression, key: Key, found: Mapping[Key, Optimum]) -> list[Array]:
    """White noise, each model with a term fewer, and smaller ones times the `NEAR_PAIRS`."""
    nested = [found[less] for place in range(len(key)) if (less := _less(key, place)) in found]
    starts = [np.zeros(len(regression.estimate))]
    starts += [optimum.point for optimum in sorted(nested, key=lambda optimum: optimum.value)]
    if not any(key[i] for i, factor in enumerate(regression.factors) if not factor.is_ar):
        # An autoregression has one maximum, but a start on the unit circle cannot leave it.
        is_stuck = near_unit_root(regression, starts[-1], ar=True)
        return [starts[0], starts[-1]] if is_stuck else starts[-1:]
    for pair, added in product(cancelling_pairs(regression.factors), NEAR_PAIRS):
        if (less := _less(key, *pair * (len(added[0]) - 1))) in found:
            starts.append(start := found[less].point.copy())
            for number, polynomial in zip(pair, added, strict=True):
                factor, place = regression.located[number]
                own = np.convolve([-factor.sign, *start[place]], polynomial)
                start[place] = own[1 : factor.size + 1]
    return starts


def _highest(task: tuple[ArmaRegression, Key, Sequence[Array]]) -> Optimum:
    """The highest of the maxima above some starts."""
    regression, key, starts = task
    spans = zip(regression.located, key, strict=False)
    moving = [place.start + i for (_, place), count in spans for i in range(count)]
    points, llf = regression.maximise(np.array(starts), np.array(moving, dtype=np.intp))
    point, value = points[llf.argmax()], llf.max()
    if value > gaussian_llf(np.log(EXACT_ARMA * regression.null_rss), regression.n):
        return optimum_at(point, -np.inf, FitFlag.EXACT)
    if value == -np.inf:
        return optimum_at(point, value, FitFlag.FAILED)
    return optimum_at(point, value, FitFlag.BOUNDARY * near_unit_root(regression, point, ar=False))
