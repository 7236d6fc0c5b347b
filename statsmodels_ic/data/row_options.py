"""Options with a value for each row of a frame, given as arrays, Series or column names."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..errors import ICError, UnknownNameError
from ..numerics import Array
from .scope import missing_rows, plain_column

NAMING_COLUMNS = (
    *("weights", "freq_weights", "var_weights", "offset", "exposure", "sigma", "groups", "time"),
    *("status", "entry", "strata", "exog_infl", "exog_precision"),
)


class RowOptions(NamedTuple):
    """Options split into `values`, which follow the rows, and the `others`."""

    values: dict[str, Any]
    others: dict[str, Any]
    column_names: dict[str, str]

    @classmethod
    def find(cls, options: Mapping[str, Any], frame: pd.DataFrame) -> RowOptions:
        """Sort the options. A Series goes by its labels, if they are those of the frame."""
        found = cls({}, {}, {})
        for name, given in options.items():
            value = _resolve(name, given, frame)
            if np.shape(value)[:1] == (len(frame),):
                found.values[name] = value
                if isinstance(given, str):
                    found.column_names[name] = given
            elif name in NAMING_COLUMNS and np.size(value) > 1:
                raise ICError(
                    f"{name}= has {len(value)} values, but the data have {len(frame)} rows. Give "
                    "one for each row, or the name of a column."
                )
            else:
                found.others[name] = given
        return found

    def take(self, rows: Array) -> RowOptions:
        """The options of some rows."""
        values = {name: value.take(rows, axis=0) for name, value in self.values.items()}
        if np.ndim(values.get("sigma", 0)) == 2:
            values["sigma"] = np.asarray(values["sigma"])[:, rows]
        return self._replace(values=values)

    def all(self, keep_name: str | None = None) -> dict[str, Any]:
        """All the options, as arguments. `keep_name` stays a column's name if it was one."""
        named = {name: column for name, column in self.column_names.items() if name == keep_name}
        return self.others | self.values | named

    def incomplete(self) -> dict[str, Array]:
        """The rows that lack a value, by option."""
        masks = {name: missing_rows(np.asarray(value)) for name, value in self.values.items()}
        return {self.column_names.get(name, name): m for name, m in masks.items() if m.any()}


def _resolve(name: str, value: Any, frame: pd.DataFrame) -> Any:
    if isinstance(value, str) and name in NAMING_COLUMNS:
        if value not in frame.columns:
            raise UnknownNameError(f"{name}={value!r} is not a column of the data. Check its name.")
        value = frame[[value] if name.startswith("exog_") else value]
    if isinstance(value, pd.Series | pd.DataFrame):
        value = _in_frame_order(name, value, frame.index)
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
