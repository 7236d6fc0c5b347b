"""Frames, columns and arrays as people hold them: convert, select and compare them."""

from __future__ import annotations

import zlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ..errors import ICError, UnknownNameError
from ..numerics import Array
from ..numerics.tolerances import SAME_VALUE


def to_pandas(value: Any) -> Any:
    """A polars, Arrow or similar frame or column in pandas. Anything else is returned as it is."""
    if value is None or isinstance(value, pd.DataFrame | pd.Series | np.ndarray | Mapping | list):
        return value
    import narwhals

    known = narwhals.from_native(value, pass_through=True, allow_series=True)
    if isinstance(known, narwhals.LazyFrame):
        known = known.collect()
    return known.to_pandas() if isinstance(known, narwhals.DataFrame | narwhals.Series) else value


def as_frame(data: Any) -> pd.DataFrame:
    """The data of a formula in pandas. A pandas frame is returned itself."""
    frame = to_pandas(data)
    if isinstance(frame, pd.DataFrame):
        return frame
    if not (isinstance(frame, Mapping) or getattr(getattr(frame, "dtype", None), "names", None)):
        raise ICError(
            f"Formulas need a pandas, polars or Arrow frame as data=, not {type(data).__name__}."
        )
    try:
        return pd.DataFrame(frame)
    except ValueError as error:
        raise ICError(f"The data do not form a table: {error}.") from None


def take(values: Any, rows: Array | slice, columns: Sequence[int] | None = None) -> Any:
    """A copy of some rows, and columns, of an array or a pandas object. None stays None."""
    if values is None:
        return None
    if not isinstance(values, pd.Series | pd.DataFrame | pd.Index):
        values = np.asarray(values)
    part = getattr(values, "iloc", values)[rows]
    if columns is not None:
        part = pd.DataFrame(part) if isinstance(part, pd.Series) else part
        return (part.iloc if hasattr(part, "iloc") else part.reshape(len(part), -1))[:, [*columns]]
    return part.copy() if isinstance(rows, slice) else part


def find_label(frame: pd.DataFrame, name: str) -> list[int]:
    """The places of the columns called `name`, whatever the type of their labels."""
    labels = frame.columns.tolist()
    if frame.columns.nlevels > 1:  # pandas takes ("x", "") for "x"
        labels = [own[0] if own[0] == name and not any(own[1:]) else own for own in labels]
    return [place for place, label in enumerate(labels) if str(label) == name]


def new_column(new: pd.DataFrame, name: str, user: str) -> pd.Series:
    """The one column of the new data that has this name. `user` says what needs it."""
    if len(places := find_label(new, name)) != 1:
        raise ICError(
            f"The new data have {'several columns' if places else 'no column'} {name!r}, which "
            f"{user} needs once. They have the columns {list(new.columns)}."
        )
    return new[new.columns[places[0]]]


def plain_column(column: pd.Series) -> pd.Series:
    """A nullable, string or Arrow-backed column in the NumPy type that it would otherwise have."""
    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype) or dtype.kind in "mM":
        return column
    if isinstance(dtype, np.dtype):
        holds_na = dtype.kind == "O" and column.hasnans
        return column.where(column.notna(), np.nan) if holds_na else column
    if dtype.kind in "biuf" and not column.hasnans:
        values = column.to_numpy(dtype=getattr(dtype, "numpy_dtype", float))
    else:
        values = column.to_numpy(dtype=float if dtype.kind in "iuf" else object, na_value=np.nan)
    return pd.Series(values, index=column.index, dtype=values.dtype)


def widened(column: pd.Series) -> pd.Series:
    """Integers in a type that holds their differences and fourth powers; NumPy's would wrap."""
    if column.dtype.kind not in "iu":
        return column
    return column.astype(np.int64 if column.between(-(2**15), 2**15).all() else float)


def as_numbers(values: Any, name: str) -> Array:
    """`values` as floats, with NaN for a missing cell of any kind."""
    values = to_pandas(values)
    try:
        if isinstance(values, pd.DataFrame):
            plain = values.to_numpy()
            values = plain if plain.dtype.kind in "biuf" else values.apply(plain_column)
        return np.asarray(plain_column(values) if isinstance(values, pd.Series) else values, float)
    except (TypeError, ValueError) as error:
        raise ICError(f"{name!r} must hold numbers, but {error}.") from None


def per_row(values: Any, name: str, size: int) -> Array:
    """The option `name`, a number or one for each of `size` rows, as an array of its own."""
    numbers = as_numbers(values, name)
    if numbers.shape not in ((), (size,)):
        raise ICError(f"{name}= has shape {numbers.shape}, but there are {size} rows.")
    return np.full(size, numbers)


def missing_rows(values: Array) -> Array:
    """Which rows hold a missing value."""
    return pd.isna(values).any(axis=tuple(range(1, values.ndim)))


def describe_gaps(lacking: Mapping[str, Array]) -> str:
    """How many rows each column lacks, for a message."""
    return ", ".join(f"{name} ({mask.sum()})" for name, mask in lacking.items())


def same_values(first: Any, second: Any) -> bool:
    """Whether two arrays agree, up to rounding, with their gaps in the same places."""
    first, second = np.asarray(first), np.asarray(second)
    if first.shape != second.shape:
        return False
    if first.dtype.kind == second.dtype.kind == "f" and not np.array_equal(first, second):
        size = np.abs(first).max(axis=0, where=np.isfinite(first), initial=0)
        with np.errstate(invalid="ignore"):
            close = (first == second) | (np.abs(first - second) <= SAME_VALUE * size)
        return bool((close | np.isnan(first) & np.isnan(second)).all())
    gaps = pd.isna(first)
    return np.array_equal(gaps, pd.isna(second)) and bool((first[~gaps] == second[~gaps]).all())


def find_column(column: Array, matrix: Array) -> int | None:
    """The first column of `matrix` that has the same values, if any."""
    return next((i for i, other in enumerate(matrix.T) if same_values(other, column)), None)


def checksum(arrays: Iterable[Any]) -> int:
    """A number that changes with any edit of these arrays."""
    total = 0
    for array in arrays:
        values = np.asarray(array).ravel(order="K")
        if values.dtype.kind == "O":
            values = pd.util.hash_array(values)
        total = zlib.crc32(values.view(np.uint8).data, total)
    return total


def fingerprints(matrix: Array) -> list[float]:
    """One number a column, by which to look it up. It changes with the values and their order.

    Equal columns give equal numbers but for rare rounding: settle a mismatch with `same_values`.
    """
    if not len(matrix):
        return [0.0] * matrix.shape[1]
    first = matrix[0]  # taken out, so that a large mean does not hide the variation
    digits, exponent = np.frexp(_random_weights(len(matrix)) @ (matrix - first))
    return (np.ldexp(digits.round(7), exponent) + first * 0.6180339887).tolist()


@lru_cache(maxsize=2)
def _random_weights(rows: int) -> Array:
    return np.random.default_rng(0).normal(size=rows)


# Options with a value for each row, such as weights and offsets


def row_values(
    options: Mapping[str, Any], frame: pd.DataFrame, by_row: Collection[str]
) -> dict[str, Any]:
    """The options that follow the rows. A Series goes by its labels, if they are the frame's.

    Those `by_row` must follow them, and may also be a list or the name of a column.
    """
    found = {}
    for name, given in options.items():
        value = _resolve(name, given, frame) if name in by_row else _plain(name, given, frame)
        if np.shape(value)[:1] == (len(frame),):
            found[name] = value
        elif name in by_row and np.size(value) > 1:
            raise ICError(
                f"{name}= has {len(value)} values, but the data have {len(frame)} rows. Give one "
                "for each row, or the name of a column."
            )
    return found


def _resolve(name: str, value: Any, frame: pd.DataFrame) -> Any:
    if isinstance(value, str):
        if value not in frame.columns:
            raise UnknownNameError(f"{name}={value!r} is not a column of the data. Check its name.")
        value = frame[[value] if name.startswith("exog_") else value]
    if not isinstance(value, list | tuple):
        return _plain(name, value, frame)
    if len(value) == len(frame) or all(isinstance(part, Real) for part in value):
        return np.asarray(value)
    return np.column_stack([_resolve(name, part, frame) for part in value])  # two-way clusters


def _plain(name: str, value: Any, frame: pd.DataFrame) -> Any:
    """An array or frame of plain types, in the order of the rows. Anything else stays as it is."""
    if isinstance(table := to_pandas(value), pd.Series | pd.DataFrame):
        value = in_frame_order(name, table, frame.index) if table is value else table
        value = plain_column(value) if value.ndim == 1 else value.apply(plain_column)
    is_array = isinstance(value, np.ndarray | pd.Series | pd.Index | pd.Categorical)
    return np.asarray(value) if is_array else value


def in_frame_order(name: str, value: Any, index: pd.Index) -> Any:
    """A Series or frame by its labels, if they are those of the data; else by position."""
    labels = value.index
    if labels.equals(index) or not labels.is_unique:
        return value
    if not index.isin(labels).all():  # the rows that it lacks are missing, unless it was reset
        is_part = labels.isin(index).all() and not labels.equals(pd.RangeIndex(len(labels)))
        return value.reindex(index) if is_part else value
    if labels.equals(pd.RangeIndex(len(index))):
        raise ICError(
            f"The index of {name}= is not that of the data, so it could follow the rows by label "
            "or by position. Pass a column's name, or an array in the order of the rows."
        )
    return value.loc[index]
