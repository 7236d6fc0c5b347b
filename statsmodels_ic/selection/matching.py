"""Which rows of two models are the same observations.

Positions, labels and row order each propose a match, and each can mislead. A proposal stands
if the responses agree under it, and the variables that both models have do not prove another.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from ..errors import NotComparableError
from ..numerics import Array
from ..numerics.tolerances import SORTED_RUNS
from .observed import ALL, Observed
from .responses import Response, different_responses, related, same_groups
from .shared_columns import (
    DISTINCT_VALUES,
    SharedColumn,
    count_pairs,
    identify_rows,
    pair_rows,
    response_codes,
    shared_variables,
)

Places = Any
"""For each row of one model its row in the other, or -1. `ALL` if they are in the same order."""


def match_rows(first: Observed, second: Observed) -> Places:
    """Find the rows of `first` in `second`, or raise `NotComparableError`."""
    shared = cache(lambda: shared_variables(first, second))
    no_shared_rows = NotComparableError(
        f"{first.name!r} and {second.name!r} have no shared rows. Fit them to the same data."
    )
    disjoint = False
    for certain, places in _proposals(first, second):
        if places is not ALL and places.max() < 0:
            if certain:
                raise no_shared_rows
            disjoint = True
        elif _responses_agree(first, second, places) and (
            certain
            or _is_certain(first, second, places)
            or not _disproved(first, second, places, shared())
        ):
            return places
    for places in _by_values(first, second, shared()):
        enough = places is not None and 2 * np.sum(places >= 0) >= min(first.size, second.size)
        if enough and _responses_agree(first, second, places):
            return places
    raise no_shared_rows if disjoint else different_responses([first, second])


def _proposals(first: Observed, second: Observed) -> Iterator[tuple[bool, Places]]:
    """Matches that need no values, the most trustworthy first, and whether each is beyond doubt."""
    same_size = first.data.size == second.data.size
    if same_size and first.given_frame is second.given_frame is not None:
        yield True, _by_position(first, second)
    a, b = first.labels, second.labels
    if a is not None and b is not None and a.nlevels == b.nlevels:
        if a.equals(b) and (a.is_unique or not same_size):
            yield False, ALL
        elif (places := _by_label(a, b)) is not None:
            yield False, places
    if same_size:
        yield False, _by_position(first, second)
    if first.size == second.size:
        yield False, ALL
    elif len(pd.unique(first.response.ravel())) >= DISTINCT_VALUES:  # a slice of the other array
        for start in (second.size - first.size, 0):
            places = np.arange(start, start + first.size)
            yield False, np.where((places >= 0) & (places < second.size), places, -1)


def _by_label(a: pd.Index, b: pd.Index) -> Array | None:
    """None if labels repeat. Looking up in a sorted index spares a hash table."""
    if not a.is_monotonic_increasing:
        return b.get_indexer(a) if a.is_unique and b.is_unique else None
    if not a.is_unique:
        return None
    back, places = a.get_indexer(b), np.full(len(a) + 1, -1)
    places[back] = np.arange(len(b))
    return places[:-1] if np.sum(places[:-1] >= 0) == np.sum(back >= 0) else None


def _by_position(first: Observed, second: Observed) -> Places:
    whole = first.size == second.size == first.data.size
    if whole or np.array_equal(first.positions, second.positions):
        return ALL
    places = np.full(second.data.size, -1)
    places[second.positions] = np.arange(second.size)
    return places[first.positions]


def _pairs(places: Places) -> tuple[Any, Any]:
    return (ALL, ALL) if places is ALL else (np.flatnonzero(places >= 0), places[places >= 0])


def _responses_agree(first: Observed, second: Observed, places: Places) -> bool:
    own, other = _pairs(places)
    return related(Response(first, own), Response(second, other))


def _is_certain(first: Observed, second: Observed, places: Places) -> bool:
    """Whether the response, or else a regressor that both have, leaves no doubt about a match."""
    own, other = _pairs(places)
    if not _could_agree_by_chance(first.response[own]):
        return True
    starts = {column[other][0]: column for column in second.regressors.values()}
    for column in first.regressors.values():
        values = column[own]
        irregular = len(set(np.diff(values[:DISTINCT_VALUES]).round(9).tolist())) > 5  # no trend
        if irregular and values[0] in starts and np.array_equal(values, starts[values[0]][other]):
            return len(set(values[:DISTINCT_VALUES].tolist())) == DISTINCT_VALUES
    return False


def _could_agree_by_chance(response: Array) -> bool:
    """Whether two rows may well lie in one run of equal values, so that a shift would not show."""
    values = response.reshape(len(response), -1)[:, 0]
    changes = np.flatnonzero(values[1:] != values[:-1])
    runs = np.diff(changes, prepend=-1, append=len(values) - 1).astype(float)
    return len(values) < 5 or runs @ (runs - 1) > SORTED_RUNS * len(values) ** 2


def _disproved(
    first: Observed, second: Observed, places: Places, shared: list[SharedColumn]
) -> bool:
    """Whether the shared variables pair more rows in another way, which the response bears out."""
    own, other = _pairs(places)
    moved = [(a, b) for a, b in shared if not _recoded(a[own], b[other])]
    if not moved:
        return False
    agreeing = np.all([a[own] == b[other] for a, b in moved], axis=0).sum()
    with_response = count_pairs([*moved, response_codes(first, second)[0]])
    return bool(with_response > agreeing and with_response >= count_pairs(moved))


def _recoded(a: Array, b: Array) -> bool:
    return np.array_equal(a, b) or (4 * len(pd.unique(a)) <= len(a) and same_groups(a, b))


def _by_values(
    first: Observed, second: Observed, shared: list[SharedColumn]
) -> Iterator[Array | None]:
    """Matches of rows that hold equal values. None where the values cannot tell the rows apart."""
    response, ranked = response_codes(first, second)
    if shared:
        if all(np.array_equal(a, b) for a, b in shared):
            return  # the rows are in step, so that it is the response that differs
        yield pair_rows(shared)
        if _response_differs(shared, response):
            return
    places = pair_rows([*shared, response])
    if places is None:
        return
    reordered = bool((np.diff(places[places >= 0]) < 0).any())
    if not shared and not _response_suffices(first, second, reordered):
        return
    if not ranked or places.min() >= 0:  # ranks agree only between equal sets of rows
        yield places


def _response_differs(shared: list[SharedColumn], response: SharedColumn) -> bool:
    """Whether the response and the variables contradict each other more than lost rows explain."""
    together = count_pairs([*shared, response])
    for part in (shared, [response]):
        if identify_rows(part):
            return together < count_pairs(part)
    return together < 0.9 * count_pairs(shared)


def _response_suffices(first: Observed, second: Observed, reordered: bool) -> bool:
    """Whether the response's values alone may match the rows.

    They cannot tell a change of row order from a permuted response. Labels could have shown the
    former, so only bare arrays get the benefit of the doubt, and models without regressors.
    """
    if reordered and first.labels is not None and second.labels is not None:
        empty = any(all(np.ptp(c) == 0 for c in m.regressors.values()) for m in (first, second))
        if not empty or first.response_name != second.response_name:
            return False
    return len(pd.unique(first.response.ravel())) >= min(DISTINCT_VALUES, max(first.size, 5))
