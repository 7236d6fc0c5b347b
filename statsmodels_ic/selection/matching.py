"""Which rows of two models are the same observations.

Positions, labels and row order each propose a match, and each can mislead. A proposal stands
if the responses agree under it, and the variables that both models have do not prove another.
Failing all proposals, the rows are paired by the values of those variables.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from ..adapters.core.native import is_numbered
from ..errors import NotComparableError
from ..numerics import Array
from ..numerics.tolerances import SORTED_RUNS
from .candidates import ALL, Observed
from .responses import different_responses, related, same_groups

Places = Any
"""For each row of one model its row in the other, or -1. `ALL` if they are in the same order."""
SharedColumn = tuple[Array, Array]
"""One variable in each of two models, as integer codes that are equal where its values are."""

MOST_COLUMNS = 12
"""So many shared variables are enough to tell rows apart."""
DISTINCT_VALUES = 10
"""Two variables with this many distinct values do not have the same ones by accident."""


def match_rows(first: Observed, second: Observed) -> Places:
    """Find the rows of `first` in `second`, or raise `NotComparableError`."""
    is_disjoint = False
    for is_certain, places in _proposals(first, second):
        if places is not ALL and places.max() < 0:
            is_disjoint = True
            if is_certain:
                break
        elif related(*(pair := _paired(first, second, places))) and (
            is_certain or _leaves_no_doubt(*pair) or not _disproved(first, second, places)
        ):
            return places
    else:
        for places in _by_values(first, second):
            enough = places is not None and 2 * np.sum(places >= 0) >= min(first.size, second.size)
            if enough and related(*_paired(first, second, places)):
                return places
    if not is_disjoint:
        raise different_responses([first, second])
    raise NotComparableError(
        f"{first.name!r} and {second.name!r} have no shared rows. Fit them to the same data."
    )


def _paired(first: Observed, second: Observed, places: Places) -> tuple[Observed, Observed]:
    """Both models on the rows that a match pairs."""
    if places is ALL or places.min() >= 0:
        return first, second.on(places)
    return first.on(np.flatnonzero(places >= 0)), second.on(places[places >= 0])


# Matches by position and by label


def _proposals(first: Observed, second: Observed) -> Iterator[tuple[bool, Places]]:
    """Matches that need no values, the most trustworthy first, and whether each is beyond doubt."""
    same_size = first.data.size == second.data.size
    if same_size and _given_frame(first) is _given_frame(second) is not None:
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


def _given_frame(model: Observed) -> Any:
    """The frame as the user passed it, of which `Observed.frame` may be a copy in pandas."""
    frame = model.frame
    return None if frame is None else getattr(model.adapter.model.data, "frame", frame)


def _leaves_no_doubt(first: Observed, second: Observed) -> bool:
    """Whether the response, or else a regressor that both have, proves that the rows match."""
    response = first.response.reshape(first.size, -1)[:, 0]
    changes = np.flatnonzero(response[1:] != response[:-1])
    runs = np.diff(changes, prepend=-1, append=first.size - 1).astype(float)
    if first.size >= 5 and runs @ (runs - 1) <= SORTED_RUNS * first.size**2:
        return True  # the runs of equal values are so short that a shift would show
    starts = {column[0]: column for column in second.regressors.values()}
    for values in first.regressors.values():
        irregular = len(set(np.diff(values[:DISTINCT_VALUES]).round(9).tolist())) > 5  # no trend
        if irregular and values[0] in starts and np.array_equal(values, starts[values[0]]):
            return len(set(values[:DISTINCT_VALUES].tolist())) == DISTINCT_VALUES
    return False


def _disproved(first: Observed, second: Observed, places: Places) -> bool:
    """Whether the shared variables pair more rows in another way, which the response bears out."""
    own, other = (model.order for model in _paired(first, second, places))
    moved = [(a, b) for a, b in _shared_variables(first, second) if not _recoded(a[own], b[other])]
    if not moved:
        return False
    agreeing = np.all([a[own] == b[other] for a, b in moved], axis=0).sum()
    with_response = _count_pairs([*moved, _response_codes(first, second)[0]])
    return bool(with_response > agreeing and with_response >= _count_pairs(moved))


def _recoded(a: Array, b: Array) -> bool:
    return np.array_equal(a, b) or (4 * len(pd.unique(a)) <= len(a) and same_groups(a, b))


# Matches by value


def _by_values(first: Observed, second: Observed) -> Iterator[Array | None]:
    """Matches of rows that hold equal values. None where the values cannot tell the rows apart."""
    shared, (response, ranked) = _shared_variables(first, second), _response_codes(first, second)
    if shared:
        if all(np.array_equal(a, b) for a, b in shared):
            return  # the rows are in step, so that it is the response that differs
        yield _pair_rows(shared)
        if _response_differs(shared, response):
            return
    places = _pair_rows([*shared, response])
    if places is None or (ranked and places.min() < 0):  # ranks agree only between equal sets
        return
    if shared or _response_suffices(first, second, is_reordered(places)):
        yield places


def is_reordered(places: Array) -> bool:
    """Whether a match changes the order of the rows."""
    return bool((np.diff(places[places >= 0]) < 0).any())


def _response_differs(shared: list[SharedColumn], response: SharedColumn) -> bool:
    """Whether the response and the variables contradict each other more than lost rows explain."""
    together = _count_pairs([*shared, response])
    for part in (shared, [response]):
        if _identify_rows(part):
            return together < _count_pairs(part)
    return together < 0.9 * _count_pairs(shared)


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


def _pair_rows(shared: Sequence[SharedColumn]) -> Array | None:
    """For each row of the first model, the row of the second with equal values, or -1.

    Rows that look alike are paired in their order. If one model has only some of them, their
    neighbours must show which. None means that the values cannot tell which rows were lost.
    """
    keys = _keys(shared)
    if _ambiguous(keys):
        keys = _keys([keys, _stretches(keys)])
        if _ambiguous(keys) or _count_pairs([keys]) < _count_pairs(shared) - len(keys[0]) / 20:
            return None
    span = max(map(len, keys))
    if _count_pairs([keys]) < span and not _identify_rows([keys], share=0.5):
        return None  # each model may have lost another of two rows that look alike
    a, b = (key * span + pd.Series(key).groupby(key).cumcount().to_numpy() for key in keys)
    return pd.Index(b).get_indexer(a)


def _count_pairs(shared: Sequence[SharedColumn]) -> int:
    """The most rows that can be paired with one that holds equal values."""
    return int(np.minimum(*_counts(_keys(shared))).sum())


def _identify_rows(shared: Sequence[SharedColumn], share: float = 0.9) -> bool:
    """Whether that share of each model's rows hold values that no other row of it holds."""
    return all(np.sum(counts == 1) >= share * counts.sum() for counts in _counts(_keys(shared)))


def _ambiguous(keys: SharedColumn) -> bool:
    own, other = _counts(keys)
    return bool(((own != other) & (own > 0) & (other > 0)).any())


def _stretches(keys: SharedColumn) -> SharedColumn:
    """For each row, how many sure pairs precede it. All 0 unless those are in the same order."""
    (a, b), (own, other) = keys, _counts(keys)
    sure = (own == 1) & (other == 1)
    in_order = sure.sum() >= DISTINCT_VALUES and np.array_equal(a[sure[a]], b[sure[b]])
    return np.cumsum(sure[a]) * in_order, np.cumsum(sure[b]) * in_order


def _counts(keys: SharedColumn) -> SharedColumn:
    size = max(keys[0].max(), keys[1].max()) + 1
    return np.bincount(keys[0], minlength=size), np.bincount(keys[1], minlength=size)


def _keys(shared: Sequence[SharedColumn]) -> SharedColumn:
    """Codes for the combinations of the columns' values."""
    a, b = shared[0]
    for more_a, more_b in shared[1:]:
        span = max(more_a.max(), more_b.max()) + 1
        a, b = _codes(a * span + more_a, b * span + more_b)
    return a, b


def _codes(a: Array, b: Array) -> SharedColumn:
    codes = pd.factorize(np.concatenate([a, b]), use_na_sentinel=False)[0].astype(np.int64)
    return codes[: len(a)], codes[len(a) :]


def _overlap(codes: SharedColumn) -> bool:
    """Whether two columns share most of their values, and so are one variable in one coding."""
    own, other = (counts > 0 for counts in _counts(codes))
    return bool(2 * np.sum(own & other) > min(own.sum(), other.sum()))


# The variables that two models share


def _shared_variables(first: Observed, second: Observed) -> list[SharedColumn]:
    """The variables that both models have, other than the response."""
    others = (
        _codes(a, b)
        for a, b in _shared_columns(first, second)
        if not (np.array_equal(a, first.response) or np.array_equal(b, second.response))
    )
    return list(islice((c for c in others if c[0].any() and _overlap(c)), MOST_COLUMNS))


def _response_codes(first: Observed, second: Observed) -> tuple[SharedColumn, bool]:
    """Codes of the responses, and whether they are ranks, as for a transform of the other."""
    a, b = (model.response.reshape(model.size, -1)[:, 0] for model in (first, second))
    codes = _codes(a, b)
    if _overlap(codes):
        return codes, False
    return (np.unique(a, return_inverse=True)[1], np.unique(b, return_inverse=True)[1]), True


def _shared_columns(first: Observed, second: Observed) -> Iterator[tuple[Array, Array]]:
    a, b = first.frame, second.frame
    if a is None or b is None or a is b:
        yield from _shared_regressors(first.regressors, second.regressors)
        return
    for name in a.columns.intersection(b.columns):
        if a[name].ndim == b[name].ndim == 1:
            yield _plain(a[name])[first.positions], _plain(b[name])[second.positions]


def _shared_regressors(
    first: dict[str, Array], second: dict[str, Array]
) -> Iterator[tuple[Array, Array]]:
    """Columns are known by their names, or else by their values. Each has at most one twin."""
    first, second = dict(first), dict(second)
    for name, column in list(first.items()):
        equal = (key for key, other in second.items() if np.array_equal(column, other))
        key = name if name in second and not is_numbered(name) else next(equal, None)
        if key is not None:
            yield first.pop(name), second.pop(key)
    probes = {name: c[:: max(len(c) // 200, 1)] for name, c in first.items()}
    wanted = np.concatenate([[], *probes.values()])
    present = {key: set(c[pd.Index(c).isin(wanted)].tolist()) for key, c in second.items()}
    for name, probe in probes.items():
        column, values = first[name], set(probe.tolist())
        is_rounded = 2 * len(values) < len(probe)  # so that other variables have its values too
        twin = None
        if len(values) >= DISTINCT_VALUES and (is_numbered(name) or not is_rounded):
            alike = [key for key, held in present.items() if 2 * len(values & held) > len(values)]
            if pairs := {key: _count_pairs([_codes(column, second[key])]) for key in alike}:
                key = max(pairs, key=pairs.__getitem__)
                if not is_rounded or pairs[key] >= 0.9 * min(len(column), len(second[key])):
                    twin = second[key]
                    del present[key]
        elif len(values) >= DISTINCT_VALUES or is_numbered(name):
            twin = _unnamed_twin(column, list(first.values()), list(second.values()))
        if twin is not None:
            yield column, twin


def _unnamed_twin(column: Array, own: list[Array], others: list[Array]) -> Array | None:
    """The only column in which each value is as frequent."""
    ordered = np.sort(column)
    here, there = ([c for c in cs if np.array_equal(np.sort(c), ordered)] for cs in (own, others))
    balanced = np.ptp(np.unique(ordered, return_counts=True)[1]) == 0  # as any factor may be
    return there[0] if len(here) == len(there) == 1 and not balanced else None


def _plain(column: pd.Series) -> Array:
    if column.dtype.kind in "biuf":
        return column.to_numpy(dtype=float, na_value=np.nan)
    return column.astype(object).astype(str).where(column.notna()).to_numpy(dtype=object)
