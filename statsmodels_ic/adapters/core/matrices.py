"""Design matrices for chosen rows, and the ordinary formula models that hold them."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import patsy

from ...errors import ICError
from ...numerics import Array
from .formula import HAS_ENGINES
from .scope import Scope
from .syntax import parse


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


def build_matrices(formulas: Sequence[str], scope: Scope, positions: Array) -> list[Matrices]:
    """Evaluate formulas on a frame. With patsy, each factor that they share is evaluated once."""
    build = _with_patsy if scope.engine == "patsy" else _with_formulaic
    try:
        with np.errstate(all="ignore"):
            built = build(formulas, scope, positions)
    except Exception as error:  # the formulas run the user's code
        for formula in formulas[: len(formulas) * (len(formulas) > 1)]:
            build_matrices([formula], scope, positions)  # to name the one at fault
        raise ICError(f"The formula {formulas[0]!r} cannot be evaluated: {error}") from error
    return [
        Matrices(formula, *parts, scope.frame, positions)
        for formula, parts in zip(formulas, built, strict=True)
    ]


def _with_patsy(formulas: Sequence[str], scope: Scope, positions: Array) -> list[tuple[Any, ...]]:
    parsed = [parse(formula, "patsy") for formula in formulas]
    sides = list(dict.fromkeys(side for both in parsed for side in both))
    codes = {code for side in sides for term in side for code in term}
    factors = {code: patsy.EvalFactor(code) for code in codes}
    terms = [[patsy.Term([factors[code] for code in term]) for term in side] for side in sides]
    data = {name: scope.frame[name] for name in scope.columns(codes)}
    environment = patsy.EvalEnvironment([scope.namespace])
    keep = _KeepRows(positions)
    specs = patsy.design_matrix_builders(terms, lambda: iter([data]), environment, keep)
    index, tables = scope.frame.index[positions], {}
    for side, matrix in zip(sides, patsy.build_design_matrices(specs, data, keep), strict=True):
        spec = matrix.design_info
        tables[side] = pd.DataFrame(np.asarray(matrix), index, spec.column_names, copy=False), spec
    return [(tables[left][0], *tables[right]) for left, right in parsed]


def _with_formulaic(
    formulas: Sequence[str], scope: Scope, positions: Array
) -> list[tuple[Any, ...]]:
    from statsmodels.formula._manager import FormulaManager

    frame, index = scope.frame.reset_index(drop=True), scope.frame.index[positions]
    built = []
    for formula in formulas:
        manager = FormulaManager(engine="formulaic")
        sides = manager.get_matrices(formula, frame, dict(scope.namespace), na_action="drop")
        endog, exog = (pd.DataFrame(side.loc[positions]).set_axis(index) for side in sides)
        built.append((endog, exog, manager.spec))
    return built
