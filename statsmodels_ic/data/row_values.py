"""Options with a value for each row, such as weights and offsets, for old rows and for new."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ..errors import ICError, UnknownNameError
from ..numerics import Array
from ..numerics.tolerances import SINGLE_PRECISION
from .frames import as_numbers, new_column, plain_column, to_pandas

NAMING_COLUMNS = (
    *("weights", "freq_weights", "var_weights", "offset", "exposure", "sigma", "groups", "time"),
    *("status", "entry", "strata", "exog_infl", "exog_precision"),
)
"""The options that may be given as the name of a column."""


def row_values(options: Mapping[str, Any], frame: pd.DataFrame) -> dict[str, Any]:
    """The options that follow the rows. A Series goes by its labels, if they are the frame's."""
    found = {}
    for name, given in options.items():
        value = _resolve(name, given, frame)
        if np.shape(value)[:1] == (len(frame),):
            found[name] = value
        elif name in NAMING_COLUMNS and np.size(value) > 1:
            raise ICError(
                f"{name}= has {len(value)} values, but the data have {len(frame)} rows. Give one "
                "for each row, or the name of a column."
            )
    return found


def named_columns(options: Mapping[str, Any]) -> list[str]:
    """The columns that these options name."""
    return [given for name in NAMING_COLUMNS if isinstance(given := options.get(name), str)]


def from_column(name: str, fitted: Array, old: pd.DataFrame, new: pd.DataFrame) -> Array | None:
    """The option `name` for the `new` rows, if they hold the column of `old` that gave `fitted`.

    The column is known by its values. A name would mislead: ``np.log(data["t"])`` keeps it.
    """
    found = {}
    shared = new.columns.drop_duplicates(keep=False).intersection(
        old.columns.drop_duplicates(keep=False)
    )
    with np.errstate(all="ignore"):
        for label in shared:
            if old[label].dtype.kind in "iuf":
                convert = _conversion(as_numbers(old[label], label), fitted, name == "offset")
                if convert is not None:
                    found[label] = convert(as_numbers(new[label], label))
    if not found:
        return None
    values, *others = found.values()
    if not all(np.allclose(values, other, equal_nan=True) for other in others):
        raise ICError(
            f"The fitted {name} follows each of the columns {list(found)}, but they disagree in "
            f"the new data. Pass {name}= with the name of one, or with its values."
        )
    return values


def for_new_rows(name: str, values: Any, new: Any, size: int) -> Array:
    """The option `name` for `size` rows: a number, their values, or a column of the `new` data."""
    if isinstance(values, str) and isinstance(new, pd.DataFrame):
        values = new_column(new, values, f"{name}=")
    values = as_numbers(values, name)
    if values.shape not in ((), (size,)):
        raise ICError(f"{name}= has shape {values.shape}, but there are {size} rows.")
    if name != "offset" and (values <= 0).any():
        raise ICError(f"{name}= must be positive.")
    return np.broadcast_to(values, size)


def not_given(name: str) -> ICError:
    """The error for an offset or exposure that new data do not give."""
    return ICError(
        f"A model was fitted with {name}=, and the new data have no column that gives it. "
        f"Pass {name}= with its values or a column's name, or exposure=1 for rates."
    )


def _resolve(name: str, value: Any, frame: pd.DataFrame) -> Any:
    if isinstance(value, str) and name in NAMING_COLUMNS:
        if value not in frame.columns:
            raise UnknownNameError(f"{name}={value!r} is not a column of the data. Check its name.")
        value = frame[[value] if name.startswith("exog_") else value]
    if isinstance(table := to_pandas(value), pd.Series | pd.DataFrame):
        value = _in_frame_order(name, table, frame.index) if table is value else table
        if isinstance(value, pd.Series):
            return np.asarray(plain_column(value))
        return value.apply(plain_column)
    if isinstance(value, list | tuple) and name in NAMING_COLUMNS:
        if len(value) == len(frame) or all(isinstance(part, Real) for part in value):
            return np.asarray(value)
        return np.column_stack([_resolve(name, part, frame) for part in value])  # two-way clusters
    return np.asarray(value) if isinstance(value, np.ndarray | pd.Index | pd.Categorical) else value


def _in_frame_order(name: str, value: Any, index: pd.Index) -> Any:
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


def _conversion(column: Array, fitted: Array, may_log: bool) -> Callable[[Array], Array] | None:
    """What turns `column` into `fitted`: a change of units, or its log after one."""
    largest = np.abs(column).argmax()
    varies = np.ptp(column) > 0  # any constant is any other in some units
    factor = fitted[largest] / column[largest] if varies else 1.0
    level = fitted[largest] - np.log(column[largest]) if varies else 0.0
    conversions = (lambda values: factor * values, lambda values: level + np.log(values))
    for convert in conversions[: 1 + may_log]:
        if np.abs(convert(column) - fitted).max() <= SINGLE_PRECISION * np.abs(fitted).max():
            return convert
    return None
