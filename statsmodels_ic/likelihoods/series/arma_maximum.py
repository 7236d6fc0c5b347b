"""The maxima of ARMA models, each found from those of the models nested in it.

A nested model is named by a *key*: how many terms of each of the four factors it keeps, then 1 or 0
for each free trend term. Its coefficients keep their places, with zeros for the rest.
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

Key = tuple[int, ...]
NEAR_PAIRS = (
    *(((1, -0.8 * sign), (1, -0.98 * sign)) for sign in (1, -1)),
    *(tuple((1, -2 * r * np.cos(angle), r * r) for r in (0.85, 0.97)) for angle in (0.5, 1.6, 2.6)),
)
"""AR and MA factors that nearly cancel. Further maxima lie near a smaller model times one pair."""
MAX_NESTED = 150
"""How many of the nested models, the nearest ones, are fitted to check one model."""


def arma_maximum(model: ArmaRegression, estimate: Array, trusted_llf: float = -np.inf) -> Optimum:
    """The maximum, whose point is the free ARMA coefficients.

    If `estimate` is a local maximum with the `trusted_llf`, it stands, as in R, unless a nested
    model beats it. From any other, the nearest maximum would be an accident of the optimiser
    and of the series' units.
    """
    trend = np.flatnonzero(model.free[: model.trends])
    own = (*model.orders, *[1] * len(trend))
    best = highest_maximum(model, own, [estimate])
    if not (own[1] or own[3]):  # an autoregression has one maximum
        return best
    keys = sorted(product(*(range(count + 1) for count in own)), key=sum)[-MAX_NESTED:-1]
    keeping = cache(lambda kept: model.without(trend[np.equal(kept, 0)]))
    found = dict(nested_maxima(keys, lambda key: keeping(key[4:])))
    if max(one.value for one in (best, *found.values())) - trusted_llf <= LLF_TOLERANCE:
        return best
    other = highest_maximum(model, own, _starts(model, own, found))
    return other if other.value > best.value else best


def _starts(model: ArmaRegression, key: Key, found: Mapping[Key, Optimum]) -> list[Array]:
    """White noise, each model with a term fewer, and smaller ones times the `NEAR_PAIRS`."""
    nested = [found[less] for place in range(len(key)) if (less := _less(key, place)) in found]
    starts = [np.zeros(len(model.estimate))]
    starts += [optimum.point for optimum in sorted(nested, key=lambda optimum: optimum.value)]
    if not (key[1] or key[3]):
        # An autoregression has one maximum, but a start on the unit circle cannot leave it.
        return [starts[0], starts[-1]] if near_unit_root(model, starts[-1], True) else starts[-1:]
    for pair, added in product(model.cancelling_pairs(), NEAR_PAIRS):
        if (less := _less(key, *pair * (len(added[0]) - 1))) in found:
            starts.append(start := found[less].point.copy())
            for number, polynomial in zip(pair, added, strict=True):
                factor = model.factors[number]
                own = np.convolve([-factor.sign, *start[factor.place]], polynomial)
                start[factor.place] = own[1 : factor.size + 1]
    return starts


def highest_maximum(model: ArmaRegression, key: Key, starts: Sequence[Array]) -> Optimum:
    """The highest of one nested model's maxima above `starts`. MA roots are put outside."""
    distinct = {start.tobytes(): start for start in starts}.values()
    points, values = model.maximise(np.array([*distinct]), places_of(model, key))
    point, llf = points[values.argmax()], values.max()
    if llf > gaussian_llf(np.log(EXACT_ARMA * model.null_rss), model.n):
        return optimum_at(point, -np.inf, FitFlag.EXACT)
    if llf == -np.inf:
        return optimum_at(point, llf, FitFlag.FAILED)
    if (is_near := near_unit_root(model, point, False)) and model.known_scale is None:
        for factor in (factor for factor in model.factors[1::2] if factor.size):
            point[factor.place] = factor.reflected(point[factor.place])
        is_near = near_unit_root(model, point, False)
    return optimum_at(point, llf, FitFlag.BOUNDARY * is_near)


def places_of(model: ArmaRegression, key: Key) -> Array:
    """Those of a nested model's ARMA coefficients."""
    spans = zip(model.factors, key, strict=False)
    return np.array([f.place.start + i for f, count in spans for i in range(count)], np.intp)


def near_unit_root(model: ArmaRegression, point: Array, ar: bool) -> bool:
    """Whether an estimated AR factor, or else an MA one, has a root near the unit circle."""
    factors = (f for f in model.factors if f.is_ar == ar and f.size and point[f.place].any())
    return any(factor.is_near_unit_root(point[factor.place]) for factor in factors)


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


def _highest(task: tuple[ArmaRegression, Key, Sequence[Array]]) -> Optimum:
    return highest_maximum(*task)


def _less(key: Key, *places: int) -> Key:
    return tuple([count - places.count(place) for place, count in enumerate(key)])
