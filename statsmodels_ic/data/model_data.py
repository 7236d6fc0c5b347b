"""What a model is fitted to: some rows of the user's data, and the names that its formula uses."""

from __future__ import annotations

import builtins
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from numbers import Real
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from .._compat import patsy_namespace
from ..errors import DegenerateFitError, ICError
from ..numerics import Array
from ..numerics.tolerances import SAME_AS_RECORDED, SAME_VALUE
from .evaluation import (
    apply_spec,
    build_matrices,
    lacking_rows,
    require_python,
    transforms,
)
from .formula import (
    caller,
    data_removed,
    formula_engine,
    formula_spec,
    model_formula,
    spec_engine,
    spec_factors,
)
from .frames import (
    as_frame,
    as_numbers,
    checksum,
    in_frame_order,
    missing_rows,
    plain_column,
    same_values,
    take,
    widened,
)
from .syntax import factors_of, functions, parse, split_sides, variables_of

BY_POSITION = ("values", "array", "to_numpy", "tolist", "to_list", "reset_index")
FRACTIONS = ("decimal", "floating", "mixed-integer-float")

# formulaic does not keep the caller's names, nor does a fit that is loaded. They are kept here, by
# statsmodels' data object, so that its pickles stay as they are.
_NAMES: WeakKeyDictionary[Any, dict[str, Any]] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class ModelData:
    """The rows of a model, where they sit in the user's data, and what belongs to each.

    Attributes
    ----------
    positions : ndarray
        For each row of the model, its position before incomplete rows were dropped.
    size : int
        The number of rows before any were dropped.
    labels : Index or None
        For each row of the model, its pandas label.
    frame : DataFrame or None
        For formulas. It may be the user's own, live frame: never write to it.
    values : mapping
        Weights, offsets and the like, with one entry for each row of the model.
    names : mapping
        The variables and functions that formulas may use.
    engine : str
        ``"patsy"`` or ``"formulaic"``.
    model : statsmodels model or None
        The one whose data these are, if it has been built.
    """

    positions: Array
    size: int
    labels: pd.Index | None = None
    frame: pd.DataFrame | None = None
    values: Mapping[str, Any] = field(default_factory=dict)
    names: Mapping[str, Any] = field(default_factory=dict)
    engine: str = "patsy"
    model: Any = None
    _cache: dict[str, Any] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, model: Any, length: int) -> ModelData:
        """The data of a statsmodels model that has `length` rows."""
        data: Any = getattr(model, "data", None)
        dropped = np.asarray(getattr(data, "missing_row_idx", ()), dtype=int)
        size, frame = length + len(dropped), None
        positions = np.delete(np.arange(size), dropped) if len(dropped) else np.arange(size)
        with suppress(ICError):  # it may be a dict that does not form a table
            frame = as_frame(data.frame) if hasattr(data, "frame") else None
        labels = getattr(data, "row_labels", None)
        return cls(positions, size, labels, frame, engine=formula_engine(model), model=model)

    @property
    def table(self) -> pd.DataFrame:
        """The frame, or an empty one if there is none."""
        return pd.DataFrame() if self.frame is None else self.frame

    @property
    def formula(self) -> str | None:
        """The model's formula, if it also has a frame on which to evaluate others."""
        return None if self.frame is None else model_formula(self.model)

    # Rows

    def take(self, rows: Array | None) -> ModelData:
        """Some of the model's rows; None is all. The frame stays whole, for lags to reach into."""
        if rows is None:
            return self
        values = {name: take(value, rows) for name, value in self.values.items()}
        if np.ndim(values.get("sigma", 0)) == 2:  # a matrix of rows by rows
            values["sigma"] = np.asarray(values["sigma"])[:, rows]
        labels = take(self.labels, rows)
        return replace(self, positions=self.positions[rows], labels=labels, values=values)

    def on(self, frame: pd.DataFrame) -> ModelData:
        """The same names and values with another frame, all of whose rows are the model's."""
        return replace(self, positions=np.arange(len(frame)), size=len(frame), frame=frame)

    def alone(self, factors: Iterable[str], drop_levels: bool) -> ModelData:
        """The model's rows as if the frame had never had others."""
        rows, frame = self.positions, self.table
        whole = len(rows) == len(frame) and (np.diff(rows) == 1).all()
        if not whole:  # refits on the same rows share the columns that they do not read
            taken = self._cache.get("taken")
            if taken is None or not np.array_equal(taken[0], rows):
                taken = self._cache["taken"] = rows, frame.take(rows)
            frame = taken[1]
        frame, factors = frame.copy(deep=False), list(factors)
        numbered = self.columns(code for code in factors if ".codes" in code)
        for name in self.columns(factors):
            column = self.table[name] if whole else self.table[name].take(rows)
            if (
                drop_levels
                and name not in numbered
                and isinstance(column.dtype, pd.CategoricalDtype)
            ):
                column = column.cat.remove_unused_categories()
            elif column.dtype == object and pd.api.types.infer_dtype(column, False) == "boolean":
                column = column.astype(bool)
            elif whole:
                continue
            frame[name] = column.set_axis(frame.index)
        return self.on(frame)

    def gaps(self, factors: Iterable[str]) -> dict[str, Array]:
        """The model's rows that the factors or the `values` lack, by the name of the cause."""
        lacking = {name: mask[self.positions] for name, mask in lacking_rows(self, factors).items()}
        lacking |= {name: missing_rows(np.asarray(value)) for name, value in self.values.items()}
        return {name: mask for name, mask in lacking.items() if mask.any()}

    # Formulas

    def columns(self, factors: Iterable[str]) -> list[str]:
        """The frame's columns that these factors read."""
        return [name for name in variables_of(factors) if name in self.table.columns]

    def prepared(self, factors: Sequence[str]) -> ModelData:
        """These data with the names that the factors use, and columns that both engines read.

        The caller's full-length vectors become columns, so that they follow any choice of rows.
        """
        require_python(factors)
        frame, names = self.table.copy(deep=False), self.names_in(factors)
        for name in variables_of(factors):
            if getattr(names.get(name), "shape", None) == (len(frame),):
                value = names.pop(name)
                if isinstance(value, pd.Series) and not _drops_labels(name, factors):
                    value = in_frame_order(name, value, frame.index)
                frame[name] = getattr(value, "array", np.asarray(value))
            if name in frame.columns:
                if (column := frame[name]).ndim > 1:
                    raise ICError(f"The frame has several columns named {name!r}. Rename them.")
                if (plain := plain_column(column)) is not column:
                    frame[name] = plain
        for name in variables_of(filter(_is_arithmetic, factors)):
            if name in frame.columns:
                frame[name] = widened(frame[name])
        return replace(self, frame=frame, names=names)

    def for_fitting(
        self, formulas: Sequence[str], factors: Sequence[str], subset: Any
    ) -> ModelData:
        """`prepared`, with a boolean response as 0 and 1, on the rows that `subset` picks.

        Decimals and floats that are held as objects become numbers, and not a factor's levels.
        """
        data, lefts = self.prepared(factors), (parse(f, self.engine).left for f in formulas)
        for name in data.columns(left[0][0] for left in lefts if len(left) == 1):
            if pd.api.types.infer_dtype(data.table[name]) == "boolean":  # else it makes two columns
                data.table[name] = data.table[name].astype(float)  # `prepared` made a copy
        computed = data.columns(filter(_is_arithmetic, factors))  # in double precision
        for name in data.columns(factors):
            column = data.table[name]
            is_due = column.dtype == object or name in computed
            if is_due and pd.api.types.infer_dtype(column) in FRACTIONS:
                data.table[name] = column.astype(float)
        if subset is None:
            return data
        try:
            rows = subset(self.table) if callable(subset) else subset
            chosen = pd.Series(range(self.size), self.table.index).loc[rows].to_numpy()
        except (KeyError, IndexError) as error:
            raise ICError(f"subset= takes a mask or labels of the rows: {error!r}") from error
        return replace(data.take(chosen).alone(factors, drop_levels=False), _cache={})

    def names_in(self, factors: Sequence[str]) -> dict[str, Any]:
        """The names that the factors use. A variable never hides a function like ``center``."""
        called = [name for code in factors for name in functions(code)]
        read = (name for name in variables_of(factors) if name not in self.table.columns)
        used = {name: self.names[name] for name in (*read, *called) if name in self.names}
        return {name: used[name] for name in used if name not in called or callable(used[name])}

    def constants(self) -> dict[str, float]:
        """The single numbers that a fit's formula names, such as a centre."""
        factors = factors_of([self.formula], self.engine) if self.formula else []
        if set(variables_of(factors)) <= set(self.table.columns):
            return {}
        self.record_names()
        used = self.with_names().names_in(factors) if self.knows_names else {}
        return {name: float(value) for name, value in used.items() if isinstance(value, Real)}

    def evaluable(self, formula: str) -> str:
        """The `formula`, with 1 for a response that uses an unknown name. patsy keeps none."""
        codes = [code for term in parse(formula, self.engine).left for code in term]
        used = {*variables_of(codes), *(name for code in codes for name in functions(code))}
        known = {*self.table.columns, *self.names, *transforms(self.engine), *vars(builtins)}
        return formula if used <= known else f"1 ~ {split_sides(formula)[1]}"

    def changeable(self, factors: Sequence[str]) -> list[str]:
        """The user's variables and functions among the names that the factors use."""
        builtin, used = transforms(self.engine), self.names_in(factors).items()
        return [n for n, v in used if not (isinstance(v, ModuleType) or v is builtin.get(n, ...))]

    def with_names(self, namespace: Mapping[str, Any] | None = None, spec: Any = None) -> ModelData:
        """A fit's data with the names that it was made with, then `namespace` or the caller's."""
        spec = formula_spec(self.model) if spec is None else spec
        if (engine := spec_engine(spec)) == "patsy":
            own = patsy_namespace(spec)
        else:
            used = spec.variables_by_source.get("transforms", ())
            own = {name: value for name, value in transforms(engine).items() if name in used}
        if hasattr(self.model, "data"):
            own |= _NAMES.get(self.model.data, {})
        return replace(self, names={"np": np, **(namespace or caller()[0]), **own}, engine=engine)

    def verified(self, namespace: Mapping[str, Any] | None = None) -> tuple[ModelData, list[str]]:
        """The data of a formula fit with its names, if the frame and the names still give the fit.

        Also returns the columns of the formula that the fit dropped.
        """
        data, formula, model = self.with_names(namespace), str(self.formula), self.model
        if len(self.table) != self.size:
            raise edited_since()
        factors = factors_of([formula], self.engine)
        ready = data.prepared(factors)
        columns = [ready.table[name] for name in ready.columns(factors)]
        state = checksum([*columns, *(getattr(x.dtype, "categories", ()) for x in columns)])
        if self._cache.get("verified", [None])[0] != state:
            try:
                (now,) = build_matrices(ready, [formula])
            except ICError as error:
                raise edited_since(f"Or its formula lacks a name here. {error}") from error
            fitted, dropped = model.data.orig_exog, []
            if now.exog.shape[1] > fitted.shape[1]:
                dropped = [name for name in now.exog.columns if name not in fitted.columns]
            same = not now.exog.size or same_values(now.without(dropped).exog, fitted)
            if not (same and same_values(now.endog, model.data.orig_endog)):
                computed = self.columns(filter(_is_arithmetic, factors))
                if whole := [name for name in computed if self.table[name].dtype.kind in "iu"]:
                    raise edited_since(f"Or the integers in {whole} overflowed: make them floats.")
                raise changed_names(formula, ready.changeable(factors))
            replace(data, names=data.names_in(factors)).keep_names(model)
            self._cache["verified"] = state, dropped
        return data, self._cache["verified"][1]

    def require_same_coding(self) -> None:
        """Refuse a frame so edited that the formula would learn other levels, knots or centres."""
        formula = (data := self.with_names()).evaluable(str(self.formula))
        factors, spec = factors_of([formula], data.engine), formula_spec(self.model)
        kinds = self.table.dtypes
        if all(getattr(kinds.get(code), "kind", "O") in "iuf" for code in factors):
            return
        data = replace(data.on(self.table), labels=None).prepared(factors)
        with suppress(ICError):
            gaps = [np.zeros(data.size, bool), *data.gaps(factors).values()]
            data = data.take(np.flatnonzero(~np.any(gaps, axis=0)))
            now = build_matrices(data, [formula])[0].spec
            # Cox and ordered models have dropped the intercept.
            learned = pd.DataFrame(apply_spec(data, now, formula), columns=now.column_names)
            learned = learned.reindex(columns=spec.column_names)
            if same_values(apply_spec(data, spec, formula), learned):
                return
        raise edited_since()

    def record_names(self) -> None:
        """Remember the caller's names, if they give the fit, for refits and predictions."""
        if not self.knows_names and self.formula is not None:
            with suppress(ICError):
                used = self.with_names().names_in(factors_of([self.formula], self.engine))
                if used.keys() - {"np", *transforms(self.engine)}:
                    self.verified()

    def keep_names(self, model: Any, always: bool = False) -> None:
        """Remember that `model` was built with these names; `always`, even if its engine does."""
        if (always or self.engine != "patsy") and hasattr(model, "data"):
            _NAMES[model.data] = dict(self.names)

    @property
    def knows_names(self) -> bool:
        """Whether the names with which the fit was made are on record."""
        return self.engine == "patsy" or self.model.data in _NAMES


def _drops_labels(name: str, factors: Sequence[str]) -> bool:
    """Whether a factor takes the bare values of this Series, and so asks for them by position."""
    bare = rf"\b{re.escape(name)}\.({'|'.join(BY_POSITION)})\b|(array|list)\(\s*{re.escape(name)}\b"
    return any(re.search(bare, code) for code in factors)


def _is_arithmetic(code: str) -> bool:
    """Whether a factor is such as ``I(x ** 2)``, with no other function."""
    return set(functions(code)) - {"Q"} == {"I"} and not re.search(r"\.\w+\(", code)


def require_data(model: Any, name: Any = None) -> None:
    """Raise `DegenerateFitError` if the model, called `name` in a set, has lost its data."""
    if getattr(model, "endog", ()) is None:
        raise data_removed(name)


def require_python_formula(model: Any) -> None:
    """Refuse a model whose formula holds R syntax that Python has evaluated as something else."""
    formula, data = model_formula(model), getattr(model, "data", None)
    if formula and ("^" in formula or "|" in formula):
        require_python([split_sides(formula)[0], *spec_factors(formula_spec(model))])
    # Other formulas, as for random slopes or ``patsy.dmatrices``, leave only their columns' names.
    names = list(getattr(data, "exog_re_names", None) or ())
    if not formula and type(getattr(data, "orig_exog", None)) is not np.ndarray:
        names += getattr(data, "xnames", None) or ()  # numbering a bare array would take a pass
    for name in map(str, names):
        if " ^ " in name:
            require_python(part for part in name.split(":") if part.startswith("I("))


def edited_since(more: str = "") -> ICError:
    """The error for data that no longer give a fit's own response and design."""
    return ICError(
        "The frame or array behind this fit was edited: its data were changed afterwards. Fit the "
        f"model again on the data as they are now. {more}".strip()
    )


def changed_names(formula: str, names: Sequence[str]) -> ICError:
    """The error for a formula that uses these `names`, and no longer gives its fit's columns."""
    if not names:
        return edited_since()
    return ICError(
        f"{formula!r} does not give the columns that were fitted: {' or '.join(map(repr, names))} "
        "has changed since the fit, or the frame was edited. Write the value into the formula, as "
        "f'I(x - {knot})' does, or compute the column beforehand."
    )


def require_same(current: Any, recorded: Any) -> None:
    """Refuse values that follow from a fit's data as they are now, and differ from its record."""
    then = as_numbers(recorded, "the fit's record")
    now = as_numbers(current, "the data").reshape(then.shape)
    known = np.isfinite(then)
    is_same, values = np.array_equal(known, np.isfinite(now)), then[known]
    if is_same and values.size:
        allowed = 10 * SAME_VALUE * np.abs(values) + SAME_AS_RECORDED * values.std()
        is_same = bool((np.abs(now[known] - values) <= allowed).all())
    if not is_same:
        raise DegenerateFitError(str(edited_since()))
