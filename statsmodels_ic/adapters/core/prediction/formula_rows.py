"""A fitted formula's design, evaluated on new data."""

from __future__ import annotations

import ast
import warnings
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
import patsy

from ....errors import ICError
from ....numerics import Array
from ..formula import Design, formula_namespace, formula_spec


@lru_cache(maxsize=1024)
def mentioned(code: str) -> frozenset[str]:
    """Every name and quoted string in a factor's code, any of which may be a column."""
    try:
        nodes = list(ast.walk(ast.parse(code.replace("`", "'"), mode="eval")))
    except (SyntaxError, ValueError):  # a column's name need not be Python
        return frozenset([code])
    called = {id(node.func) for node in nodes if isinstance(node, ast.Call)}
    names = {n.id for n in nodes if isinstance(n, ast.Name) and id(n) not in called}
    strings = {n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str)}
    return frozenset({code} | names | strings)


def variables(factors: Iterable[str], columns: Collection[Any]) -> set[str]:
    """The data columns that `factors` use. A bare name is one even if it is not in `columns`."""
    return {
        name
        for code in factors
        for name in mentioned(code)
        if name in columns or (name == code and code.isidentifier())
    }


def evaluate(
    model: Any, design: Design, training: pd.DataFrame, new: pd.DataFrame, names: Mapping[str, Any]
) -> Array:
    """The columns of `design` for the rows of `new`; NaN in a row that has a missing cell.

    `training` holds some of the rows that were fitted, and `names` the caller's variables.
    """
    factors = {code for term in design.terms for code in term.factors}
    if not factors:
        return np.ones((len(new), len(design.names)))
    needed = sorted(variables(factors, training.columns))
    require_columns(needed, new, f"the model {design.formula!r}")
    clean = pd.DataFrame({name: _like(training.get(name), new, name) for name in needed})
    clean = clean.dropna() if needed else pd.DataFrame(index=range(len(new)))
    if clean.empty and needed:
        return np.full((len(new), len(design.names)), np.nan)

    def build(frame: pd.DataFrame) -> Array:
        return _build(model, design, frame, names).reindex(range(len(new))).to_numpy(dtype=float)

    matrix = build(clean)
    if any("(" in code for code in factors) and set(needed) <= set(training.columns):
        # A term such as I(x - x.mean()) would silently be centred on the new rows instead.
        extra = pd.DataFrame({name: _like(training[name], training, name) for name in needed})
        again = build(pd.concat([extra.set_axis(-1 - extra.index), clean]))
        steady = np.isclose(matrix, again, rtol=1e-9, atol=0, equal_nan=True).all(axis=0)
        if not steady.all():
            raise ICError(
                f"{design.names[int(np.argmin(steady))]!r} depends on the other rows of the data, "
                "so new rows would change its meaning. Use center() or standardize() in the "
                "formula, or compute the column beforehand."
            )
    return matrix


def require_columns(needed: Iterable[str], new: pd.DataFrame, user: str) -> None:
    """Raise `ICError` unless `new` has exactly one column of each name."""
    for name in needed:
        if (count := list(new.columns).count(name)) != 1:
            what = "several columns" if count else "no column"
            raise ICError(
                f"The new data have {what} {name!r}, which {user} needs once. They have the "
                f"columns {list(new.columns)}."
            )


def as_numbers(values: Any, name: str) -> Array:
    """`values` as floats, with NaN for a missing cell of any kind."""
    try:
        if isinstance(values, pd.Series | pd.DataFrame):
            values = values.astype(object).where(values.notna(), np.nan)
        return np.asarray(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise ICError(f"{name!r} must hold numbers in the new data, but {error}.") from None


def _like(old: pd.Series | None, new: pd.DataFrame, name: str) -> pd.Series:
    """The new column, by position, in a plain type that the formula reads as it read the old."""
    values = new[name].reset_index(drop=True)
    kind = (values if old is None else old).dtype
    if isinstance(values.dtype, np.dtype) and values.dtype.kind in "iuf" and kind.kind in "iuf":
        return values if values.dtype == kind or values.dtype.kind == "f" else values.astype(float)
    if kind.kind in "iuf":
        return pd.Series(as_numbers(values, name))
    if kind.kind in "mM":
        return values
    values = values.astype(object)
    if isinstance(kind, pd.CategoricalDtype) or kind.kind == "b":
        levels = [False, True] if kind.kind == "b" else list(kind.categories)
        if unseen := [value for value in values.dropna().unique() if value not in levels]:
            raise _unseen_level(f"{name!r} is {unseen[0]!r}, but its levels are {levels}")
        if kind.kind != "b":
            return values.astype(kind)
        return values if values.isna().any() else values.astype(bool)
    return values


def _build(model: Any, design: Design, frame: pd.DataFrame, names: Mapping[str, Any]) -> Any:
    spec = formula_spec(model)
    frame = frame.infer_objects()  # booleans, now that their missing cells are gone
    try:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.filterwarnings("error", ".*categories outside")  # formulaic would give zeros
            if isinstance(spec, patsy.DesignInfo):
                built = patsy.build_design_matrices([spec], frame, return_type="dataframe")[0]
            else:
                context = {**names, **formula_namespace(model)}
                built = spec.get_model_matrix(
                    frame, context=context, output="pandas", na_action="drop"
                )
    except Exception as error:  # the formula runs the user's own code
        reason = " ".join(str(getattr(error, "message", error)).split())
        if origin := getattr(error, "origin", None):
            reason = f"in {origin.relevant_code()}, {reason}"
        if "expected levels" in reason or "categories outside" in reason:
            raise _unseen_level(f"{reason} (model {design.formula!r})") from None
        raise ICError(
            f"{design.formula!r} cannot be evaluated on the new data: {reason}"
        ) from error
    return built[design.names]


def _unseen_level(detail: str) -> ICError:
    return ICError(
        f"The new data hold an unseen level: {detail}. Drop those rows, or recode them to a level "
        "that was fitted."
    )
