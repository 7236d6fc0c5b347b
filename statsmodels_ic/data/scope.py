"""What a formula's factors evaluate to, and how that depends on the rows of the frame."""

from __future__ import annotations

import difflib
from collections import ChainMap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import patsy.builtins
from pandas.api import types

from ..errors import ICError
from ..numerics import Array
from .syntax import variables

PATSY_BUILTINS = {name: getattr(patsy.builtins, name) for name in patsy.builtins.__all__}


@dataclass(frozen=True)
class Scope:
    """A frame, the caller's names and the engine: all that a formula needs.

    Attributes
    ----------
    frame : DataFrame
        Never written to.
    namespace : mapping
    engine : str
        ``"patsy"`` or ``"formulaic"``.
    """

    frame: pd.DataFrame
    namespace: Mapping[str, Any]
    engine: str

    def columns(self, factors: Iterable[str]) -> list[str]:
        """The frame's columns that these factors read."""
        names = dict.fromkeys(name for code in factors for name in variables(code))
        return [name for name in names if name in self.frame.columns]

    def prepared(self, factors: Iterable[str]) -> Scope:
        """A scope whose frame holds these factors' variables in types that both engines read.

        The caller's full-length vectors become columns, so that they follow any choice of rows.
        """
        frame = self.frame.copy(deep=False)
        for name in dict.fromkeys(name for code in factors for name in variables(code)):
            value = self.namespace.get(name)
            if name not in frame.columns:
                if getattr(value, "shape", None) != (len(frame),):
                    continue
                frame[name] = value.array if isinstance(value, pd.Series) else value
            column = frame[name]
            if column.ndim > 1:
                raise ICError(f"The frame has several columns named {name!r}. Rename them.")
            if (plain := plain_column(column)) is not column:
                frame[name] = plain
        return replace(self, frame=frame)

    def on_rows(
        self,
        positions: Array,
        factors: Iterable[str],
        drop_levels: bool,
        rest: pd.DataFrame | None = None,
    ) -> Scope:
        """The scope of some rows, as if the others had never been there.

        `rest` holds those rows of the columns that the factors do not read, if they are at hand.
        """
        whole = len(positions) == len(self.frame) and (np.diff(positions) == 1).all()
        if whole or rest is None:
            rest = self.frame if whole else self.frame.take(positions)
        frame = rest.copy(deep=False)
        for name in self.columns(factors):
            column = self.frame[name] if whole else self.frame[name].take(positions)
            if drop_levels and isinstance(column.dtype, pd.CategoricalDtype):
                column = column.cat.remove_unused_categories()
            elif column.dtype == object and types.infer_dtype(column, skipna=False) == "boolean":
                column = column.astype(bool)
            elif whole:
                continue
            frame[name] = column.set_axis(frame.index)
        return replace(self, frame=frame)

    def incomplete(self, factors: Iterable[str]) -> dict[str, Array]:
        """The rows that these factors lack, by the column or else the factor that is to blame."""
        lacking: dict[str, Array] = {}
        for code in factors:
            holes = {name: self.frame[name].isna().to_numpy() for name in self.columns([code])}
            holes = {name: mask for name, mask in holes.items() if mask.any()}
            empty = np.any([np.zeros(len(self.frame), bool), *holes.values()], axis=0)
            values = self._try(code) if holes else self.evaluate(code)
            missing = None if values is None else missing_rows(values)
            if missing is None or (holes and missing.all()):  # one gap spoils a spline or a mean
                missing = empty
            blamed = {name: mask & missing for name, mask in holes.items()}
            blamed[code] = (missing & ~empty) | blamed.get(code, False)
            for name, mask in blamed.items():
                if mask.any():
                    lacking[name] = mask | lacking.get(name, False)
        return lacking

    def follows_order(self, code: str) -> bool:
        """Whether a factor reads other rows by their place, as a lag does."""
        values = None if self._is_column(code) else self._try(code)
        if values is None:
            return False
        return not self._agrees(code, values, np.random.default_rng(0).permutation(len(values)))

    def learns_from_others(self, code: str, positions: Array) -> bool:
        """Whether a factor would change on these rows without the others, as a spline does."""
        values = None if self._is_column(code) else self._try(code)
        if values is None or missing_rows(values[positions]).any():
            return False
        return not self._agrees(code, values, positions)

    def evaluate(self, code: str) -> Array:
        """The values of a factor, before any coding: one entry or row for each row of the frame."""
        try:
            with np.errstate(all="ignore"):  # rows that give NaN are reported as such
                values = self.frame[code] if self._is_column(code) else self._run(code)
        except Exception as error:  # the code is the user's
            raise ICError(self._diagnose(code, error)) from error
        if np.shape(values)[:1] != (len(self.frame),):
            raise ICError(
                f"{code!r} is not a column of the data, and does not give one value for each of "
                f"its {len(self.frame)} rows. Check its name."
            )
        return np.asarray(values)

    def _is_column(self, code: str) -> bool:
        return code.isidentifier() and code in self.frame.columns

    def _run(self, code: str) -> Any:
        columns = {name: self.frame[name] for name in self.columns([code])}
        if self.engine == "patsy":
            names = [columns, self.namespace, PATSY_BUILTINS]
            values = patsy.EvalEnvironment(names).eval(code)
            return values.data if isinstance(values, patsy.categorical._CategoricalBox) else values
        from formulaic import ModelSpec
        from formulaic.transforms import TRANSFORMS
        from formulaic.utils.layered_mapping import LayeredMapping
        from formulaic.utils.stateful_transforms import stateful_eval

        layers = LayeredMapping(LayeredMapping(columns, name="data"), self.namespace, TRANSFORMS)
        values = stateful_eval(code.strip("{}"), layers, {}, {}, ModelSpec([]))
        values = getattr(values, "__wrapped__", values)
        if isinstance(values, dict):  # the columns of a basis
            return np.column_stack(
                [v for key, v in values.items() if not str(key).startswith("__")]
            )
        return np.full(len(self.frame), values) if np.isscalar(values) else values

    def _try(self, code: str) -> Array | None:
        try:
            return self.evaluate(code)
        except ICError:
            return None

    def _agrees(self, code: str, values: Array, positions: Array) -> bool:
        frame = self.frame[self.columns([code])].take(positions)
        others = replace(self, frame=frame)._try(code)
        return others is not None and same_values(others, values[positions])

    def _diagnose(self, code: str, error: Exception) -> str:
        if code in self.frame.columns:
            return f"The column {code!r} has no Python name. Write it as Q({code!r})."
        known = ChainMap(dict.fromkeys(self.frame.columns), dict(self.namespace), PATSY_BUILTINS)
        unknown = [name for name in variables(code) if name not in known]
        if not (unknown and isinstance(error, NameError | KeyError | patsy.PatsyError)):
            return f"The term {code!r} cannot be evaluated: {error!r}"
        name = next((name for name in unknown if repr(name) in str(error)), unknown[0])
        close = difflib.get_close_matches(name, list(map(str, self.frame.columns)), n=1)
        hint = f"Did you mean {close[0]!r}?" if close else "Check its spelling, or define it."
        return f"{name!r} is neither a column of the data nor a name that the caller has. {hint}"


def plain_column(column: pd.Series) -> pd.Series:
    """A nullable, string or Arrow-backed column in the NumPy type that it would otherwise have."""
    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return column
    if isinstance(dtype, np.dtype):
        holds_na = dtype.kind == "O" and column.hasnans
        return column.where(column.notna(), np.nan) if holds_na else column
    if dtype.kind in "biuf" and not column.hasnans:
        values = column.to_numpy(dtype=getattr(dtype, "numpy_dtype", float))
    elif dtype.kind in "mM":
        return column
    else:
        values = column.to_numpy(dtype=float if dtype.kind in "iuf" else object, na_value=np.nan)
    return pd.Series(values, index=column.index, dtype=values.dtype)


def same_values(first: Any, second: Any) -> bool:
    """Whether two arrays agree, up to rounding, with their gaps in the same places."""
    first, second = np.asarray(first), np.asarray(second)
    if first.shape != second.shape:
        return False
    if first.dtype.kind == second.dtype.kind == "f" and not np.array_equal(first, second):
        size = np.abs(first).max(axis=0, where=np.isfinite(first), initial=0)
        with np.errstate(invalid="ignore"):
            close = (first == second) | (np.abs(first - second) <= 1e-10 * size)
        return bool((close | np.isnan(first) & np.isnan(second)).all())
    present = ~pd.isna(first)
    return np.array_equal(present, ~pd.isna(second)) and bool(
        (first[present] == second[present]).all()
    )


def describe_gaps(lacking: Mapping[str, Array]) -> str:
    """The result of `Scope.incomplete`, for a message."""
    return ", ".join(f"{name} ({mask.sum()})" for name, mask in lacking.items())


def missing_rows(values: Array) -> Array:
    """Which rows hold a missing value."""
    return pd.isna(values).any(axis=tuple(range(1, values.ndim)))
