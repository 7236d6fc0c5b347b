"""Design matrices for chosen rows, and the ordinary formula models that hold them."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import patsy
import statsmodels.formula
from statsmodels.base.model import Model

from ..errors import ICError
from ..numerics import Array
from .formula import HAS_ENGINES
from .scope import Scope
from .syntax import Factors, Parsed, factor_code, parse


class Matrices(NamedTuple):
    """A formula evaluated on all of `frame`, and then cut to the rows at `positions`."""

    formula: str
    endog: pd.DataFrame
    exog: pd.DataFrame
    spec: Any
    frame: pd.DataFrame
    positions: Array

    def without(self, columns: Collection[str]) -> Matrices:
        """Drop columns, as ``from_formula(drop_cols=...)`` does."""
        dropped = [name for name in self.exog.columns if name in columns]
        if not dropped:
            return self
        names, slices = self.spec.column_names, self.spec.term_slices
        terms = [term for term, where in slices.items() if not set(names[where]) <= set(dropped)]
        return self._replace(exog=self.exog.drop(columns=dropped), spec=self.spec.subset(terms))

    def require_fit_for(self, cls: Any) -> None:
        """Refuse infinite regressors, and a response of more columns than the class takes."""
        if self.endog.shape[1] > (cls._formula_max_endog or np.inf):
            raise ICError(
                f"The response of {self.formula!r} gives {self.endog.shape[1]} columns, which "
                f"{cls.__name__} cannot fit. Make it one numeric column."
            )
        infinite = np.isinf(self.exog.to_numpy(dtype=float)).any(axis=0)
        if infinite.any():
            raise ICError(
                f"{self.exog.columns[infinite][0]!r} in {self.formula!r} has infinite values, as "
                "the log of 0 is. Change the term, or drop those rows."
            )

    def attach(self, model: Any) -> Any:
        """Give a model built from these matrices what ``from_formula`` would have given it."""
        data = model.data
        model.formula = data.formula = self.formula
        setattr(data, "model_spec" if HAS_ENGINES else "design_info", self.spec)
        data.frame = self.frame
        data.missing_row_idx = np.delete(np.arange(len(self.frame)), self.positions).tolist()
        return model


class _KeepRows(patsy.NAAction):
    """Makes patsy keep given rows, all of which must be complete."""

    def __init__(self, positions: Array) -> None:
        super().__init__()
        self.positions = positions

    def handle_NA(self, values: list[Any], is_NAs: list[Array], origins: list[Any]) -> list[Any]:
        if any(np.asarray(missing)[self.positions].any() for missing in is_NAs):
            raise ValueError("it has missing values in rows that are needed")
        if len(self.positions) == len(values[0]):
            return values
        return [value.take(self.positions, axis=0) for value in values]


def is_plain(from_formula: Any) -> bool:
    """Whether a ``from_formula`` does no more than hand the two matrices to its class."""
    return getattr(from_formula, "__func__", None) is Model.from_formula.__func__


def build_matrices(formulas: Sequence[str], scope: Scope, positions: Array) -> list[Matrices]:
    """Evaluate formulas on a frame. With patsy, each factor that they share is evaluated once."""
    if not formulas:
        return []
    build = _with_patsy if scope.engine == "patsy" else _with_formulaic
    try:
        with np.errstate(all="ignore"):
            built = build(formulas, scope, positions)
    except Exception as error:  # the formulas run the user's code
        if len(formulas) > 1:
            for formula in formulas:
                build_matrices([formula], scope, positions)  # to name the one at fault
        raise ICError(f"The formula {formulas[0]!r} cannot be evaluated: {error}") from error
    return [
        Matrices(formula, endog, exog, spec, scope.frame, positions)
        for formula, (endog, exog, spec) in zip(formulas, built, strict=True)
    ]


def _with_patsy(formulas: Sequence[str], scope: Scope, positions: Array) -> list[tuple[Any, ...]]:
    parsed = [parse(formula, "patsy") for formula in formulas]
    sides = list(dict.fromkeys(side for both in parsed for side in both))
    codes = {code for side in sides for term in side for code in term}
    factors = {code: patsy.EvalFactor(code) for code in codes}
    terms = [[patsy.Term([factors[code] for code in term]) for term in side] for side in sides]
    data = {name: scope.frame[name] for name in scope.columns(codes)}
    for name in _bare_numbers(codes, scope) - {*scope.columns(codes - data.keys())}:
        data[name] = data[name].to_numpy()  # patsy takes several times as long over a Series
    environment = patsy.EvalEnvironment([scope.namespace])
    keep = _KeepRows(positions)
    specs = patsy.design_matrix_builders(terms, lambda: iter([data]), environment, keep)
    matrices = patsy.build_design_matrices(specs, data, keep)
    index, tables = scope.frame.index[positions], {}
    for side, spec in zip(sides, specs, strict=True):
        values = np.asfortranarray(matrices.pop(0))  # statsmodels works down the columns
        tables[side] = pd.DataFrame(values, index, spec.column_names, copy=False), spec
    return [(tables[left][0], *tables[right]) for left, right in parsed]


def _with_formulaic(
    formulas: Sequence[str], scope: Scope, positions: Array
) -> list[tuple[Any, ...]]:
    """Formulas in which the terms have their margins code each term alike: slice their union."""
    parsed = {formula: parse(formula, "formulaic") for formula in formulas}
    numbers = _bare_numbers({code for sides in parsed.values() for code in sides.factors}, scope)
    regular = [formula for formula, sides in parsed.items() if _has_margins(sides, numbers)]
    built = {}
    if len(regular) > 2 and statsmodels.formula.options.ordering == "legacy":
        left = parsed[regular[0]].left
        regular = [formula for formula in regular if parsed[formula].left == left]
        terms = dict.fromkeys(term for formula in regular for term in parsed[formula].right)
        union = " ~ ".join(" + ".join(":".join(t) or "1" for t in side) for side in (left, terms))
        endog, exog, spec = _evaluate(union, scope, positions)
        known = {tuple(map(factor_code, term.factors)): term for term in spec.terms}
        categorical = set(map(factor_code, spec.factor_contrasts))
        for formula in regular:
            order = [term or ("1",) for term in _legacy_order(parsed[formula].right, categorical)]
            if all(term in known for term in order):  # else the union spells a:b as b:a
                own = spec.subset([known[term] for term in order], ordering="none")
                built[formula] = endog, exog[list(own.column_names)], own
    return [built.get(formula) or _evaluate(formula, scope, positions) for formula in formulas]


def _evaluate(formula: str, scope: Scope, positions: Array) -> tuple[Any, ...]:
    from statsmodels.formula._manager import FormulaManager

    manager, frame = FormulaManager(engine="formulaic"), scope.frame.reset_index(drop=True)
    sides = manager.get_matrices(formula, frame, dict(scope.namespace), na_action="drop")
    index = scope.frame.index[positions]
    return *(pd.DataFrame(side.loc[positions]).set_axis(index) for side in sides), manager.spec


def _bare_numbers(codes: set[str], scope: Scope) -> set[str]:
    """The factors that are just a numeric column's name."""
    names = (name for name in scope.columns(codes) if name in codes)
    return {name for name in names if scope.frame[name].dtype.kind in "iuf"}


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
