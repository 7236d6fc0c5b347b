"""A fitted formula's design, evaluated on new data."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import patsy

from ..errors import ICError
from ..numerics import Array
from .formula import Design, formula_namespace, formula_spec
from .quiet import filtered
from .scope import PATSY_BUILTINS, plain_column
from .syntax import variables


def columns_used(factors: Iterable[str], columns: Collection[Any]) -> set[str]:
    """The data columns that `factors` use. A bare name is one even if it is not in `columns`."""
    return {name for code in factors for name in variables(code) if name in columns or name == code}


def evaluate(
    model: Any,
    design: Design,
    training: pd.DataFrame,
    new: pd.DataFrame,
    names: Mapping[str, Any],
    size: int,
) -> Array:
    """The columns of `design` for the rows of `new`; NaN in a row that has a missing cell.

    `training` holds some of the `size` rows that were fitted, and `names` the caller's variables.
    """
    factors = {code for term in design.terms for code in term.factors}
    # A vector of the caller's that stood in for a column would keep its old values.
    known = ChainMap(formula_namespace(model), dict(names))
    used = {name for code in factors for name in variables(code)}
    vectors = {name for name in used if getattr(known.get(name), "shape", ()) == (size,)}
    # The fit holds the user's own frame, which may have lost a column since.
    lost = {name for name in new.columns if name not in known and name not in PATSY_BUILTINS}
    needed = sorted(columns_used(factors, {*training.columns, *vectors, *lost}))
    require_columns(needed, new, f"the model {design.formula!r}")
    clean = pd.DataFrame({name: _like(training.get(name), new, name) for name in needed})
    clean = clean.dropna() if needed else pd.DataFrame(index=range(len(new)))
    matrix = np.full((len(new), len(design.names)), np.nan)
    if not len(clean):
        return matrix
    built = _build(model, design, clean, names)
    if any("(" in code for code in factors) and set(needed) <= set(training.columns):
        # A term such as I(x - x.mean()) would silently be centred on the new rows instead.
        extra = pd.DataFrame({name: _like(training[name], training, name) for name in needed})
        again = _build(model, design, pd.concat([extra, clean]), names)[len(extra) :]
        steady = np.isclose(built, again, rtol=1e-9, atol=1e-12, equal_nan=True).all(axis=0)
        if not steady.all():
            raise ICError(
                f"{design.names[int(np.argmin(steady))]!r} depends on the other rows of the data, "
                "so new rows would change its meaning. Use center() or standardize() in the "
                "formula, or compute the column beforehand."
            )
    matrix[clean.index] = built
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
        if isinstance(values, pd.DataFrame):
            values = values.apply(plain_column)
        return np.asarray(plain_column(values) if isinstance(values, pd.Series) else values, float)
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


def _build(model: Any, design: Design, frame: pd.DataFrame, names: Mapping[str, Any]) -> Array:
    spec = formula_spec(model)
    # Booleans get their type back, now that their missing cells are gone.
    frame = frame.reset_index(drop=True).infer_objects()
    try:
        # For an unseen level, formulaic would warn and give zeros.
        with filtered("error", ".*categories outside"), np.errstate(all="ignore"):
            if isinstance(spec, patsy.DesignInfo):
                (built,) = patsy.build_design_matrices([spec], frame, patsy.NAAction(NA_types=[]))
            else:
                built = spec.get_model_matrix(frame, context=dict(names), na_action="ignore")
    except Exception as error:  # the formula runs the user's own code
        reason = " ".join(str(getattr(error, "message", error)).split())
        if origin := getattr(error, "origin", None):
            reason = f"in {origin.relevant_code()}, {reason}"
        if "expected levels" in reason or "categories outside" in reason:
            raise _unseen_level(f"{reason} (model {design.formula!r})") from None
        raise ICError(
            f"{design.formula!r} cannot be evaluated on the new data: {reason}"
        ) from error
    return np.asarray(built, dtype=float)[:, list(map(spec.column_names.index, design.names))]


def _unseen_level(detail: str) -> ICError:
    return ICError(
        f"The new data hold an unseen level: {detail}. Drop those rows, or recode them to a level "
        "that was fitted."
    )
