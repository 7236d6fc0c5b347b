"""The variables that two models both have, and the pairing of rows by their values."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from ..adapters.core.native import is_numbered
from ..numerics import Array
from .observed import Observed

SharedColumn = tuple[Array, Array]
"""One variable in each of two models, as integer codes that are equal where its values are."""

MOST_COLUMNS = 12
DISTINCT_VALUES = 10
"""Two variables with this many distinct values do not have the same ones by accident."""


def shared_variables(first: Observed, second: Observed) -> list[SharedColumn]:
    """The variables that both models have, other than the response."""
    found = []
    for a, b in _shared_columns(first, second):
        if np.array_equal(a, first.response) or np.array_equal(b, second.response):
            continue
        codes = _codes(a, b)
        if codes[0].any() and _overlap(codes):
            found.append(codes)
        if len(found) == MOST_COLUMNS:
            break
    return found


def response_codes(first: Observed, second: Observed) -> tuple[SharedColumn, bool]:
    """Codes of the responses, and whether they are ranks, as for a transform of the other."""
    a, b = (model.response.reshape(model.size, -1)[:, 0] for model in (first, second))
    codes = _codes(a, b)
    if _overlap(codes):
        return codes, False
    return (np.unique(a, return_inverse=True)[1], np.unique(b, return_inverse=True)[1]), True


def count_pairs(shared: Sequence[SharedColumn]) -> int:
    """The most rows that can be paired with one that holds equal values."""
    return int(np.minimum(*_counts(_keys(shared))).sum())


def identify_rows(shared: Sequence[SharedColumn], share: float = 0.9) -> bool:
    """Whether that share of each model's rows hold values that no other row of it holds."""
    return all(np.sum(counts == 1) >= share * counts.sum() for counts in _counts(_keys(shared)))


def pair_rows(shared: Sequence[SharedColumn]) -> Array | None:
    """For each row of the first model, the row of the second with equal values, or -1.

    Rows that look alike are paired in their order. If one model has only some of them, their
    neighbours must show which. None means that the values cannot tell which rows were lost.
    """
    keys = _keys(shared)
    if _ambiguous(keys):
        keys = _keys([keys, _stretches(keys)])
        if _ambiguous(keys) or count_pairs([keys]) < count_pairs(shared) - len(keys[0]) / 20:
            return None
    span = max(map(len, keys))
    if count_pairs([keys]) < span and not identify_rows([keys], share=0.5):
        return None  # each model may have lost another of two rows that look alike
    a, b = (key * span + pd.Series(key).groupby(key).cumcount().to_numpy() for key in keys)
    return pd.Index(b).get_indexer(a)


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
    """Columns with many values are known by them, the others by their names or their counts."""
    probes = {name: set(c[:: max(len(c) // 200, 1)].tolist()) for name, c in first.items()}
    wanted = np.array(list(set().union(*probes.values())))
    present = [set(c[pd.Index(c).isin(wanted)].tolist()) for c in second.values()]
    for name, values in probes.items():
        if len(values) >= DISTINCT_VALUES:
            pairs = zip(second.values(), present, strict=True)
            twin = next((c for c, held in pairs if 2 * len(values & held) > len(values)), None)
        elif is_numbered(name):
            twin = _unnamed_twin(first[name], list(first.values()), list(second.values()))
        else:
            twin = second.get(name)
        if twin is not None:
            yield first[name], twin


def _unnamed_twin(column: Array, own: list[Array], others: list[Array]) -> Array | None:
    """An equal column, or else the only one in which each value is as frequent."""
    for other in others:
        if np.array_equal(column, other):
            return other
    ordered = np.sort(column)
    here, there = ([c for c in cs if np.array_equal(np.sort(c), ordered)] for cs in (own, others))
    balanced = np.ptp(np.unique(ordered, return_counts=True)[1]) == 0  # as any factor may be
    return there[0] if len(here) == len(there) == 1 and not balanced else None


def _plain(column: pd.Series) -> Array:
    if column.dtype.kind in "biuf":
        return column.to_numpy(dtype=float, na_value=np.nan)
    return column.astype(object).astype(str).where(column.notna()).to_numpy(dtype=object)
