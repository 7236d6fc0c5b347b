"""Which rows of two models are the same observations.

Positions, labels and row order each propose a match, and each can mislead. A proposal stands
if the responses agree under it, and the variables that both models have do not prove another.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ..adapters.core.native import is_numbered
from ..errors import NotComparableError
from ..numerics import Array
from .observed import ALL, Observed
from .responses import Response, different_responses, related, same_groups

Places = Any
"""For each row of one model its row in the other, or -1. `ALL` if they are in the same order."""

Witness = tuple[Array, Array]
"""One variable in each of two models, as integer codes that are equal where its values are."""

MOST_WITNESSES = 12
TELLING_VALUES = 10
"""Two responses with this many distinct values do not have the same counts by accident."""


def match_rows(first: Observed, second: Observed) -> Places:
    """Find the rows of `first` in `second`, or raise `NotComparableError`."""
    witnesses, disjoint = None, False
    for certain, places in _proposals(first, second):
        if places is not ALL and places.max() < 0:
            disjoint = True
            if certain:
                break
        elif _responses_agree(first, second, places):
            if certain or _pinned(first, second, places):
                return places
            witnesses = _witnesses(first, second) if witnesses is None else witnesses
            if not _disproved(first, second, places, witnesses):
                return places
    else:
        witnesses = _witnesses(first, second) if witnesses is None else witnesses
        for places in _by_values(first, second, witnesses):
            enough = 2 * np.sum(places >= 0) >= min(first.size, second.size)
            if enough and _responses_agree(first, second, places):
                return places
    if disjoint:
        raise NotComparableError(
            f"{first.name!r} and {second.name!r} have no shared rows. Fit them to the same data."
        )
    raise different_responses([first, second])


def _proposals(first: Observed, second: Observed) -> Iterator[tuple[bool, Places]]:
    """Matches that need no values, the most trustworthy first, and whether each is beyond doubt."""
    same_size = first.source.size == second.source.size
    if same_size and first.frame is second.frame is not None:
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
    elif len(pd.unique(first.response.ravel())) >= TELLING_VALUES:  # a slice of the other array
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
    whole = first.size == second.size == first.source.size
    if whole or np.array_equal(first.positions, second.positions):
        return ALL
    places = np.full(second.source.size, -1)
    places[second.positions] = np.arange(second.size)
    return places[first.positions]


def _pairs(places: Places) -> tuple[Any, Any]:
    return (ALL, ALL) if places is ALL else (np.flatnonzero(places >= 0), places[places >= 0])


def _responses_agree(first: Observed, second: Observed, places: Places) -> bool:
    own, other = _pairs(places)
    return related(Response(first, own), Response(second, other))


def _pinned(first: Observed, second: Observed, places: Places) -> bool:
    """Whether the response, or else a regressor that both have, leaves no doubt about a match."""
    own, other = _pairs(places)
    if not _could_agree_by_chance(first.response[own]):
        return True
    starts = {column[other][0]: column for column in second.regressors.values()}
    for column in first.regressors.values():
        values = column[own]
        irregular = len(set(np.diff(values[:TELLING_VALUES]).round(9).tolist())) > 5  # no trend
        if irregular and values[0] in starts and np.array_equal(values, starts[values[0]][other]):
            return len(set(values[:TELLING_VALUES].tolist())) == TELLING_VALUES
    return False


def _could_agree_by_chance(response: Array) -> bool:
    """Whether two rows may well lie in one run of equal values, so that a shift would not show."""
    values = response.reshape(len(response), -1)[:, 0]
    changes = np.flatnonzero(values[1:] != values[:-1])
    runs = np.diff(changes, prepend=-1, append=len(values) - 1).astype(float)
    return len(values) < 5 or runs @ (runs - 1) > 1e-4 * len(values) ** 2


def _disproved(first: Observed, second: Observed, places: Places, witnesses: list[Witness]) -> bool:
    """Whether the shared variables pair more rows in another way, which the response bears out."""
    own, other = _pairs(places)
    moved = [(a, b) for a, b in witnesses if not _recoded(a[own], b[other])]
    if not moved:
        return False
    agreeing = np.all([a[own] == b[other] for a, b in moved], axis=0).sum()
    by_variables = np.sum(_join(moved) >= 0)
    with_response = np.sum(_join([*moved, _response_codes(first, second)[0]]) >= 0)
    return bool(with_response > agreeing and with_response >= by_variables)


def _recoded(a: Array, b: Array) -> bool:
    return np.array_equal(a, b) or (4 * len(pd.unique(a)) <= len(a) and same_groups(a, b))


def _by_values(first: Observed, second: Observed, witnesses: list[Witness]) -> Iterator[Array]:
    """Matches of rows that hold equal values, where those values can tell the rows apart."""
    if witnesses and all(np.array_equal(a, b) for a, b in witnesses):
        return  # the rows are in step, so that it is the response that differs
    if witnesses and not _ambiguous(witnesses):
        yield _join(witnesses)
    response, ranked = _response_codes(first, second)
    keys = [*witnesses, response]
    if (witnesses or _response_may_lead(first, second)) and not _ambiguous(keys):
        places = _join(keys)
        if not ranked or places.min() >= 0:  # ranks agree only between equal sets of rows
            yield places


def _response_may_lead(first: Observed, second: Observed) -> bool:
    """Whether equal sets of response values, and nothing else, show a change of row order."""
    if first.frame is second.frame is not None:
        return False
    if first.labels is not None and first.labels.equals(second.labels):
        was_reset = first.labels.equals(pd.RangeIndex(first.size))
        if not was_reset or first.response_name != second.response_name:
            return False
    return len(pd.unique(first.response.ravel())) >= min(TELLING_VALUES, max(first.size, 5))


def _ambiguous(witnesses: Sequence[Witness]) -> bool:
    """Whether one model has only some of the other's rows that look alike."""
    a, b = _keys(witnesses)
    own, other = (np.bincount(keys, minlength=max(a.max(), b.max()) + 1) for keys in (a, b))
    return bool(((own != other) & (own > 0) & (other > 0)).any())


def _join(witnesses: Sequence[Witness]) -> Array:
    """Pair rows with equal values. Ties are paired in their order."""
    a, b = _keys(witnesses)
    span = max(len(a), len(b))
    a, b = (keys * span + pd.Series(keys).groupby(keys).cumcount().to_numpy() for keys in (a, b))
    return pd.Index(b).get_indexer(a)


def _keys(witnesses: Sequence[Witness]) -> Witness:
    a, b = witnesses[0]
    for more_a, more_b in witnesses[1:]:
        span = max(more_a.max(), more_b.max()) + 1
        a, b = _codes(a * span + more_a, b * span + more_b)
    return a, b


def _codes(a: Array, b: Array) -> Witness:
    codes = pd.factorize(np.concatenate([a, b]), use_na_sentinel=False)[0].astype(np.int64)
    return codes[: len(a)], codes[len(a) :]


def _response_codes(first: Observed, second: Observed) -> tuple[Witness, bool]:
    """Codes of the responses, and whether they are ranks, as for a transform of the other."""
    a, b = (model.response.reshape(model.size, -1)[:, 0] for model in (first, second))
    codes = _codes(a, b)
    if _overlap(codes):
        return codes, False
    return (np.unique(a, return_inverse=True)[1], np.unique(b, return_inverse=True)[1]), True


def _overlap(codes: Witness) -> bool:
    """Whether two columns share most of their values, and so are one variable in one coding."""
    a, b = codes
    shared = np.sum(np.unique(b) <= a.max())  # codes are given in order of first appearance
    return bool(2 * shared > min(a.max() + 1, len(pd.unique(b))))


def _witnesses(first: Observed, second: Observed) -> list[Witness]:
    """The variables that both models have, other than the response."""
    found = []
    for a, b in _shared_columns(first, second):
        if np.array_equal(a, first.response) or np.array_equal(b, second.response):
            continue
        codes = _codes(a, b)
        if codes[0].any() and _overlap(codes):
            found.append(codes)
        if len(found) == MOST_WITNESSES:
            break
    return found


def _shared_columns(first: Observed, second: Observed) -> Iterator[tuple[Array, Array]]:
    a, b = first.frame, second.frame
    if a is not None and b is not None and a is not b:
        for name in a.columns.intersection(b.columns):
            if a[name].ndim == b[name].ndim == 1:
                yield _plain(a[name])[first.positions], _plain(b[name])[second.positions]
        return
    step = max(first.size // 200, 1)
    probes = {name: set(column[::step].tolist()) for name, column in first.regressors.items()}
    wanted = np.array(list(set().union(*probes.values())))
    present = [set(c[pd.Index(c).isin(wanted)].tolist()) for c in second.regressors.values()]
    for name, values in probes.items():
        if len(values) >= TELLING_VALUES:
            pairs = zip(second.regressors.values(), present, strict=True)
            twin = next((c for c, held in pairs if 2 * len(values & held) > len(values)), None)
        elif is_numbered(name):  # so few values could be any variable's
            equal = partial(np.array_equal, first.regressors[name])
            twin = next(filter(equal, second.regressors.values()), None)
        else:
            twin = second.regressors.get(name)
        if twin is not None:
            yield first.regressors[name], twin


def _plain(column: pd.Series) -> Array:
    if column.dtype.kind in "biuf":
        return column.to_numpy(dtype=float, na_value=np.nan)
    return column.astype(object).astype(str).where(column.notna()).to_numpy(dtype=object)
