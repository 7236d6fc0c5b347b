"""Evaluate formulas: one factor, the matrices of rows to fit, and a fitted design on new rows."""

from __future__ import annotations

import builtins
import difflib
from collections import ChainMap
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import combinations
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import patsy
import patsy.builtins
import statsmodels.formula

from .._compat import formulaic_matrices, max_response_columns, patsy_values
from ..errors import ICError
from ..numerics import Array
from . import r_syntax
from .formula import HAS_ENGINES, NO_COLUMNS, SPEC_NAMES
from .frames import missing_rows, same_values
from .syntax import (
    Factors,
    Parsed,
    expression,
    factor_code,
    functions,
    parse,
    readable,
    split_sides,
    term_factors,
    unquoted,
    variables,
    write,
)

if TYPE_CHECKING:
    from .model_data import ModelData


PATSY_BUILTINS = {name: getattr(patsy.builtins, name) for name in patsy.builtins.__all__}


class Matrices(NamedTuple):
    """The response and design of a formula on the rows of `data`, and the engine's record of it."""

    formula: str
    endog: pd.DataFrame
    exog: pd.DataFrame
    spec: Any
    data: ModelData

    def without(self, columns: Collection[str]) -> Matrices:
        """Drop columns, as ``from_formula(drop_cols=...)`` does."""
        dropped = [name for name in self.exog.columns if name in columns]
        if not dropped:
            return self
        names, slices = self.spec.column_names, self.spec.term_slices
        terms = [term for term, where in slices.items() if not set(names[where]) <= set(dropped)]
        return self._replace(exog=self.exog.drop(columns=dropped), spec=self.spec.subset(terms))


def transforms(engine: str) -> Mapping[str, Any]:
    """The functions that an engine gives to every formula."""
    if engine == "patsy":
        return PATSY_BUILTINS
    from formulaic.transforms import TRANSFORMS

    return TRANSFORMS


def require_python(factors: Iterable[str]) -> None:
    """Refuse R syntax that Python would evaluate as something else."""
    for code in factors:
        if ("^" in code or "|" in code) and (why := r_syntax.misread(expression(code))):
            raise ICError(f"The term {code!r} is not scored: {why}")


def factor_values(data: ModelData, code: str) -> Array:
    """The values of a factor, before any coding: one entry or row for each row of the frame."""
    frame = data.table
    try:
        with np.errstate(all="ignore"):  # rows that give NaN are reported as such
            values = frame[code] if _is_column(data, code) else _run(data, code)
    except Exception as error:  # the code is the user's
        raise ICError(_diagnose(data, code, error)) from error
    if np.shape(values)[:1] != (len(frame),):
        raise ICError(
            r_syntax.r_function(unquoted(code))
            or f"{code!r} is not a column of the data, and does not give one value for each of "
            f"its {len(frame)} rows. Check its name."
        )
    return np.asarray(values)


def is_number(data: ModelData, code: str) -> bool:
    """Whether a factor is known to give numbers, and not booleans or text."""
    values = _values_or_none(data, code)
    return values is not None and values.dtype.kind in "iuf"


def lacking_rows(data: ModelData, factors: Iterable[str]) -> dict[str, Array]:
    """The frame's rows that these factors lack, by the column or else the factor at fault."""
    lacking: dict[str, Array] = {}
    for code in factors:
        if _is_column(data, code) and not pd.isna(data.table[code].array).any():
            continue
        holes = {name: data.table[name].isna().to_numpy() for name in data.columns([code])}
        holes = {name: mask for name, mask in holes.items() if mask.any()}
        empty = np.any([np.zeros(len(data.table), bool), *holes.values()], axis=0)
        values = _values_or_none(data, code) if holes else factor_values(data, code)
        missing = None if values is None else missing_rows(values)
        if missing is None or (holes and missing.all()):  # one gap spoils a spline or a mean
            missing = empty
        causes = {name: mask & missing for name, mask in holes.items()}
        causes[code] = (missing & ~empty) | causes.get(code, False)
        for name, mask in causes.items():
            if mask.any():
                lacking[name] = mask | lacking.get(name, False)
    return lacking


def reads_other_rows(data: ModelData, code: str, by_order: bool) -> bool:
    """Whether a factor reads the rows of the frame that `data` leaves out, as a spline does.

    With `by_order`, whether it reads rows by their place, as a lag does.
    """
    rows, size = data.positions, len(data.table)
    values = None if len(rows) == size or _is_column(data, code) else _values_or_none(data, code)
    if values is None or (not by_order and missing_rows(values[rows]).any()):
        return False
    rows = np.random.default_rng(0).permutation(size) if by_order else rows
    moved = _values_or_none(data.on(data.table[data.columns([code])].take(rows)), code)
    return moved is None or not same_values(moved, values[rows])


def build_matrices(data: ModelData, formulas: Sequence[str]) -> list[Matrices]:
    """Evaluate formulas, less their bars, on the whole frame and keep the rows of `data`.

    The terms that they share are evaluated once.
    """
    build = _with_patsy if data.engine == "patsy" else _with_formulaic
    try:
        with np.errstate(all="ignore"):
            built = build(data, formulas) if formulas else []
    except Exception as error:  # the formulas run the user's code
        for formula in formulas if len(formulas) > 1 else ():
            build_matrices(data, [formula])  # to name the one at fault
        raise ICError(f"The formula {formulas[0]!r} cannot be evaluated: {error}") from error
    return [Matrices._make([f, *parts, data]) for f, parts in zip(formulas, built, strict=True)]


def from_matrices(
    built: Matrices, cls: type, make: Callable[[Any, Any], Any], needs_column: bool = True
) -> Any:
    """The model ``make(endog, exog)`` of class `cls`, with all that ``from_formula`` would add."""
    formula, endog, exog, spec, source = built
    if endog.shape[1] > max_response_columns(cls):
        raise ICError(
            f"The response of {formula!r} gives {endog.shape[1]} columns, which {cls.__name__} "
            "cannot fit. Make it one numeric column."
        )
    if (infinite := np.isinf(exog.to_numpy(dtype=float)).any(axis=0)).any():
        raise ICError(
            f"{exog.columns[infinite][0]!r} in {formula!r} has infinite values, as the log of 0 "
            "is. Change the term, or drop those rows."
        )
    model = make(endog, with_a_column(exog) if needs_column else exog)
    data = model.data
    model.formula = data.formula = readable(formula, source.engine)
    data.frame = source.frame
    data.missing_row_idx = np.delete(np.arange(source.size), source.positions).tolist()
    setattr(data, SPEC_NAMES[HAS_ENGINES], spec)
    source.keep_names(model)
    return model


def with_a_column(exog: Any) -> Any:
    """The design, or a column of zeros for one that is empty, which statsmodels cannot take."""
    if exog is None or np.size(exog):
        return exog
    zeros = np.zeros((len(exog), 1))
    return pd.DataFrame(zeros, exog.index, [NO_COLUMNS]) if hasattr(exog, "iloc") else zeros


def apply_spec(data: ModelData, spec: Any, formula: str) -> Array:
    """The columns of a fitted formula, with the levels and knots that it learned, on `data`."""
    rows = None if len(data.positions) == len(data.table) else data.positions
    if data.engine == "patsy":
        known = {factor: info.categories for factor, info in spec.factor_infos.items()}
    else:  # it would warn of an unseen level, and give zeros
        known = {factor: coding.levels for factor, coding in spec.factor_contrasts.items()}
    for factor, levels in known.items():
        code = factor_code(factor)
        if levels is not None and (values := _values_or_none(data, code)) is not None:
            require_levels(code, values[data.positions], levels)
    try:
        with np.errstate(all="ignore"):
            if data.engine == "patsy":
                (built,) = patsy.build_design_matrices([spec], data.table, _KeepRows(rows))
            else:
                built = spec.get_model_matrix(data.table, context=data.names, na_action="ignore")
                built = np.asarray(built)[data.positions]
    except Exception as error:  # the formula runs the user's own code
        reason = " ".join(str(getattr(error, "message", error)).split())
        if origin := getattr(error, "origin", None):
            reason = f"in {origin.relevant_code()}, {reason}"
        raise ICError(f"{formula!r} cannot be evaluated on the new data: {reason}") from error
    return np.asarray(built, dtype=float)


def require_levels(name: str, values: Any, levels: Collection[Any]) -> None:
    """Refuse new values of a categorical variable that the fit did not have."""
    known = set(levels)
    if unseen := [v for v in pd.Series(values).unique() if v not in known and not pd.isna(v)]:
        raise ICError(
            f"The new data hold an unseen level: {name!r} is {unseen[0]!r}, but its levels are "
            f"{list(levels)}. Drop those rows, or recode them to a level that was fitted."
        )


class _KeepRows(patsy.NAAction):
    """Makes patsy keep given rows, all of which must be complete. None keeps every row."""

    def __init__(self, positions: Array | None) -> None:
        super().__init__(NA_types=[] if positions is None else ["None", "NaN"])
        self.positions = positions

    def handle_NA(self, values: list[Any], is_NAs: list[Array], origins: list[Any]) -> list[Any]:
        if self.positions is None or not values:
            return values
        if any(np.asarray(missing)[self.positions].any() for missing in is_NAs):
            raise ValueError("it has missing values in rows that are needed")
        if len(self.positions) == len(values[0]):
            return values
        return [value.take(self.positions, axis=0) for value in values]


class _WithCategories(patsy.EvalFactor):
    """Gives a categorical column the fitted categories. Else patsy refuses even unused others."""

    def __init__(self, code: str, categories: Mapping[str, pd.Index]) -> None:
        super().__init__(code)
        self.categories = categories

    def eval(self, memorize_state: Any, data: Any) -> Any:
        recoded = {}
        for name, known in self.categories.items():
            with suppress(KeyError):  # patsy names the missing column
                if hasattr(column := data[name], "cat") and column.dropna().isin(known).all():
                    recoded[name] = column.cat.set_categories(known)
        return super().eval(memorize_state, ChainMap(recoded, data))


def _patsy_factor(data: ModelData, code: str) -> patsy.EvalFactor:
    columns = {name: data.table[name] for name in data.columns([code])}
    categories = {name: own.cat.categories for name, own in columns.items() if hasattr(own, "cat")}
    return _WithCategories(code, categories) if categories else patsy.EvalFactor(code)


def _is_column(data: ModelData, code: str) -> bool:
    return code.isidentifier() and code in data.table.columns


def _run(data: ModelData, code: str) -> Any:
    columns = {name: data.table[name] for name in data.columns([code])}
    if data.engine == "patsy":
        return patsy_values(patsy.EvalEnvironment([columns, data.names, PATSY_BUILTINS]).eval(code))
    from formulaic import ModelSpec
    from formulaic.utils.layered_mapping import LayeredMapping
    from formulaic.utils.stateful_transforms import stateful_eval

    layers = (LayeredMapping(columns, name="data"), data.names, transforms(data.engine))
    values = stateful_eval(code.strip("{}"), LayeredMapping(*layers), {}, {}, ModelSpec([]))
    values = getattr(values, "__wrapped__", values)
    if isinstance(values, dict):  # the columns of a basis
        return np.column_stack([v for key, v in values.items() if not str(key).startswith("__")])
    return np.full(len(data.table), values) if np.isscalar(values) else values


def _values_or_none(data: ModelData, code: str) -> Array | None:
    try:
        return factor_values(data, code)
    except ICError:
        return None


def _diagnose(data: ModelData, code: str, error: Exception) -> str:
    columns = data.table.columns
    if code in columns:
        return f"The column {code!r} has no Python name. Write it as Q({code!r})."
    known = {*data.names, *transforms(data.engine), *vars(builtins)}
    if hint := r_syntax.r_function(unquoted(code), known):
        return f"The term {code!r} cannot be evaluated: {hint}"
    unknown = [name for name in variables(code) if name not in columns and name not in known]
    unknown += [name for name in functions(code) if name not in known]
    if not (unknown and isinstance(error, NameError | KeyError | patsy.PatsyError)):
        return f"The term {code!r} cannot be evaluated: {error!r}"
    missing = getattr(error.__cause__ or error, "name", None)  # patsy wraps a NameError
    name = missing if missing in unknown else unknown[0]
    close = difflib.get_close_matches(name, list(map(str, columns)), n=1)
    hint = f"Did you mean {close[0]!r}?" if close else "Check its spelling, or define it."
    return f"{name!r} is neither a column of the data nor a name that the caller has. {hint}"


def _with_patsy(data: ModelData, formulas: Sequence[str]) -> list[tuple[Any, ...]]:
    parsed = [parse(formula, "patsy")[:2] for formula in formulas]
    sides = list(dict.fromkeys(side for both in parsed for side in both))
    codes = {code for side in sides for term in side for code in term}
    factors = {code: _patsy_factor(data, code) for code in codes}
    terms = [[patsy.Term([factors[code] for code in term]) for term in side] for side in sides]
    columns = {name: data.table[name] for name in data.columns(codes)}
    for name in _bare_numbers(data, codes) - {*data.columns(codes - columns.keys())}:
        columns[name] = columns[name].to_numpy()  # patsy takes several times as long over a Series
    environment, keep = patsy.EvalEnvironment([data.names]), _KeepRows(data.positions)
    specs = patsy.design_matrix_builders(terms, lambda: iter([columns]), environment, keep)
    matrices = patsy.build_design_matrices(specs, columns, keep)
    index, tables = data.table.index.take(data.positions), {}
    for side, spec in zip(sides, specs, strict=True):
        values = np.asfortranarray(matrices.pop(0))  # statsmodels works down the columns
        tables[side] = pd.DataFrame(values, index, spec.column_names, copy=False), spec
    return [(tables[left][0], *tables[right]) for left, right in parsed]


def _with_formulaic(data: ModelData, formulas: Sequence[str]) -> list[tuple[Any, ...]]:
    """Formulas in which the terms have their margins code each term alike: slice their union."""
    frame, index = data.table.reset_index(drop=True), data.table.index.take(data.positions)
    parsed = {formula: parse(formula, "formulaic") for formula in formulas}

    def evaluate(formula: str) -> tuple[Any, ...]:
        if (own := parse(formula, "formulaic")).bars:
            formula = write(split_sides(formula)[0], own.right)
        *sides, spec = formulaic_matrices(readable(formula, "formulaic"), frame, data.names)
        return *(pd.DataFrame(side.loc[data.positions]).set_axis(index) for side in sides), spec

    numbers = _bare_numbers(data, {code for sides in parsed.values() for code in sides.factors})
    regular = [formula for formula, sides in parsed.items() if _has_margins(sides, numbers)]
    built = {}
    if len(regular) > 2 and statsmodels.formula.options.ordering == "legacy":
        regular = [f for f in regular if parsed[f].left == parsed[regular[0]].left]
        terms = list(dict.fromkeys(term for formula in regular for term in parsed[formula].right))
        endog, exog, spec = evaluate(write(split_sides(regular[0])[0], terms))
        known = {term_factors(term): term for term in spec.terms}
        categorical = set(map(factor_code, spec.factor_contrasts))
        for formula in regular:
            order = _legacy_order(parsed[formula].right, categorical)
            if all(term in known for term in order):  # else the union spells a:b as b:a
                own = spec.subset([known[term] for term in order], ordering="none")
                built[formula] = endog, exog[list(own.column_names)], own
    return [built.get(formula) or evaluate(formula) for formula in formulas]


def _bare_numbers(data: ModelData, codes: set[str]) -> set[str]:
    """The factors that are just a numeric column's name."""
    names = (name for name in data.columns(codes) if name in codes)
    return {name for name in names if data.table[name].dtype.kind in "iuf"}


def _has_margins(parsed: Parsed, numbers: set[str]) -> bool:
    """Whether every term that may need coding has its margins, the intercept included."""
    held = set(map(frozenset, parsed.right))
    coded = [term for term in held if not term <= numbers]
    margins = (set(less) for term in coded for less in combinations(term, len(term) - 1))
    return frozenset() in held and all(margin in held for margin in margins)


def _legacy_order(terms: Sequence[Factors], categorical: set[str]) -> list[Factors]:
    """The order that statsmodels gives formulaic's terms: by their numeric factors, then degree."""
    numeric = {term: frozenset(term) - categorical for term in terms}
    groups = list(dict.fromkeys([frozenset(), *numeric.values()]))
    return sorted(terms, key=lambda term: (groups.index(numeric[term]), len(term)))
