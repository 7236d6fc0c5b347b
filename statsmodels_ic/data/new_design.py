"""New rows as a fit would have read them: its formula's columns, and its options by row."""

from __future__ import annotations

import builtins
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from ..errors import ICError
from ..numerics import Array
from ..numerics.tolerances import SINGLE_PRECISION
from .evaluation import apply_spec, require_levels, transforms
from .formula import Design, spec_factors
from .frames import as_numbers, find_label, new_column, per_row, same_values
from .model_data import ModelData, changed_names
from .syntax import variables_of

POOLING = re.compile(r"(?<!\bnp)\.\w+\(|(mean|median|quantile|percentile|cut)\(")
"""A term with one of these may pool rows in a way that a few do not show, so all are used."""
TEST_ROWS = 5
"""How many fitted rows are used to test that a term does not depend on the other rows."""


def new_design(data: ModelData, design: Design, spec: Any, new: pd.DataFrame) -> Array:
    """The columns of a fit's `design` on the `new` rows; NaN in a row with a missing cell."""
    data, formula = data.with_names(spec=spec), str(design.formula)
    factors = spec_factors(spec)
    old, names = data.table, data.names_in(factors)
    # A vector of the caller's that stood in for a column must not keep its old values.
    vectors = {name for name, value in names.items() if getattr(value, "shape", 0) == (data.size,)}
    constants = {*names, *transforms(data.engine), *vars(builtins)} - {*vectors, *old, *factors}
    needed = [name for name in variables_of(factors) if name not in constants]
    given = {name: new_column(new, name, f"the model {formula!r}") for name in needed}
    rows = _typed_like(old, given, len(new)).dropna()
    matrix = np.full((len(new), len(design.names)), np.nan)
    if not len(rows):
        return matrix

    def build(*frames: pd.DataFrame) -> Array:
        # Booleans get their type back, now that their missing cells are gone.
        frame = pd.concat(frames, ignore_index=True)
        flags = [n for n in frame if infer_dtype(old.get(n, frame[n])) == "boolean"]
        frame = frame.astype(dict.fromkeys(flags, bool))
        built = apply_spec(replace(data.on(frame), names=names), spec, formula)
        return built[:, list(map(spec.column_names.index, design.names))]

    matrix[rows.index] = built = build(rows)
    changeable = [name for name in data.changeable(factors) if name not in needed]
    if vectors and len(old) == data.size:
        old = old.assign(**{name: np.asarray(names[name]) for name in vectors})
    if len(old) != data.size or not all(name in old for name in needed):
        if changeable and not data.knows_names:
            raise changed_names(formula, changeable)
    elif changeable or not all(code in old for code in factors):
        may_pool = any(map(POOLING.search, factors))
        step = 1 if changeable or may_pool else len(data.positions) // TEST_ROWS + 1
        tested = data.positions[::step]
        fitted = _typed_like(old, {name: old[name].iloc[tested] for name in needed}, len(tested))
        then, now = np.split(build(fitted, rows), [len(tested)])
        _require_independent_rows(design, built, now, then)
        if may_pool:
            _require_independent_rows(design, build(fitted), then, then)
        if changeable and not same_values(then, design.matrix):
            raise changed_names(formula, changeable)
    return matrix


def _require_independent_rows(design: Design, alone: Array, beside: Array, fitted: Array) -> None:
    """Refuse a term such as ``I(x - x.mean())``, which would be centred on the new rows."""
    # The fitted rows set the scale of the rounding.
    now, then = np.vstack([fitted, alone]).T, np.vstack([fitted, beside]).T
    if not all(steady := list(map(same_values, then, now))):
        raise ICError(
            f"{design.names[steady.index(False)]!r} depends on the other rows of the data, so "
            "new rows would change its meaning. Use center() or standardize() in the formula, or "
            "compute the column beforehand."
        )


def _typed_like(old: pd.DataFrame, columns: Mapping[str, pd.Series], size: int) -> pd.DataFrame:
    """New columns, by position, in plain types that a formula reads as it read the `old` ones."""
    typed = {}
    for name, column in columns.items():
        values = column.reset_index(drop=True)
        kind = old.get(name, values).dtype
        if kind.kind in "iuf":
            if not (isinstance(values.dtype, np.dtype) and values.dtype == kind):
                values = pd.Series(as_numbers(values, name))
        elif kind.kind not in "mM":
            values = values.astype(object)
        if isinstance(kind, pd.CategoricalDtype) or kind.kind == "b":
            levels = [False, True] if kind.kind == "b" else list(kind.categories)
            require_levels(name, values, levels)
            values = values if kind.kind == "b" else values.astype(kind)
        typed[name] = values
    return pd.DataFrame(typed, index=range(size))


def from_column(name: str, fitted: Array, old: pd.DataFrame, new: pd.DataFrame) -> Array | None:
    """The option `name` for the `new` rows, if they hold the column of `old` that gave `fitted`.

    The column is known by its values. A name would mislead: ``np.log(data["t"])`` keeps it.
    """
    found = {}
    ours, theirs = (frame.columns.drop_duplicates(keep=False) for frame in (new, old))
    with np.errstate(all="ignore"):
        for label in ours.intersection(theirs):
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


def from_label(label: str, fitted: Array, old: pd.DataFrame, new: pd.DataFrame) -> Array | None:
    """The `new` values of a column that a fit knows only by its `label`: a variable or a dummy.

    None if they are not there, or if the label does not give the `fitted` values on the `old` rows.
    """
    dummy = re.fullmatch(r"(?:C\()?(\w+)(?:\)|,.*\))?\[[^]]*\]", label)
    name = dummy[1] if dummy and not find_label(new, label) else label
    if not find_label(new, name):
        return None
    now, places = new_column(new, name, "a second design"), find_label(old, name)
    then = old.iloc[:, places[0]] if places else None
    if name == label:
        is_same = then is None or np.allclose(as_numbers(then, name), fitted, SINGLE_PRECISION, 0)
        return as_numbers(now, name) if is_same else None
    if then is None or not np.array_equal(then == (level := then.iloc[fitted.argmax()]), fitted):
        return None
    require_levels(name, now, then.unique())
    return np.where(now.isna(), np.nan, now.isin([level]))


def for_new_rows(name: str, values: Any, new: Any, size: int) -> Array:
    """The option `name` for `size` rows: a number, their values, or a column of the `new` data."""
    if isinstance(values, str) and isinstance(new, pd.DataFrame):
        values = new_column(new, values, f"{name}=")
    values = per_row(values, name, size)
    if name != "offset" and (values <= 0).any():
        raise ICError(f"{name}= must be positive.")
    return values


def not_given(name: str) -> ICError:
    """The error for an option by row that new data do not give."""
    rates = ", or exposure=1 for rates" if name in ("offset", "exposure") else ""
    return ICError(
        f"A model was fitted with {name}=, and the new data have no column that gives it. "
        f"Pass {name}= for the new rows{rates}."
    )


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
