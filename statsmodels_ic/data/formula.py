"""A model's design and its terms, read alike from patsy and formulaic."""

from __future__ import annotations

import inspect
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
import patsy
import statsmodels.formula

from ..errors import DegenerateFitError
from ..numerics import Array
from .syntax import term_factors

HAS_ENGINES = hasattr(statsmodels.formula, "options")  # statsmodels 0.15
LEVEL = re.compile(r"""\[(T\.[^]]*|[^]'"]*)\]""")
"""In a column's name: a factor's level under any coding, or the number of a basis function."""
SPEC_NAMES = "design_info", "model_spec"
"""Where a model's data hold their `formula_spec`, in statsmodels 0.14 and in 0.15."""
NO_COLUMNS = "(none)"
"""The column of zeros in a model without coefficients, which statsmodels cannot build."""
_LAYOUTS: WeakKeyDictionary[Any, tuple[list[str], list[Term]]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Term:
    """A group of columns that enters or leaves a model whole.

    Attributes
    ----------
    name : str
        As written in a formula, or the column's name for a fit from arrays.
    factors : frozenset of str
        The expressions that it multiplies. Empty for the intercept.
    columns : tuple of int
        Its columns in the design.
    """

    name: str
    factors: frozenset[str]
    columns: tuple[int, ...]


@dataclass(frozen=True)
class Design:
    """A model's regressors.

    Attributes
    ----------
    matrix : ndarray
        One row for each row of the model. Never write to it.
    names : list of str
        The columns' names.
    terms : list of Term
        The intercept included, if there is one.
    formula : str or None
        None for a fit from arrays.
    """

    matrix: Array
    names: list[str]
    terms: list[Term]
    formula: str | None

    @classmethod
    def of(cls, matrix: Array, names: list[str]) -> Design:
        """The design in which each of the named columns is a term."""
        return cls(matrix, names, column_terms(matrix, names), None)


class SecondPart(NamedTuple):
    """Its regressors, and the `label` in which a search wraps the names of its terms.

    Attributes
    ----------
    is_shared : bool
        Whether the two parts have one design, of which each may use some of the columns.
    """

    label: str
    design: Design
    is_shared: bool = False

    @property
    def has_unnamed_columns(self) -> bool:
        """Whether statsmodels has numbered several that vary."""
        names = [term.name for term in self.design.terms if term.factors and not self.is_shared]
        return len(names) > 1 and all(re.fullmatch(r"x?\d+", name) for name in names)

    def frame(self) -> pd.DataFrame:
        """Its columns under their names."""
        return pd.DataFrame(self.design.matrix, columns=self.design.names)

    @classmethod
    def of_columns(cls, label: str, matrix: Array, names: list[str]) -> SecondPart:
        """Statsmodels keeps only the columns' names. Those that a formula gave show their terms."""
        columns: dict[str, list[int]] = {}
        singles = column_terms(matrix, names)
        for term in singles:
            if term.factors:
                columns.setdefault(LEVEL.sub("", term.name), []).extend(term.columns)
        terms = [Term(name, frozenset(name.split(":")), (*own,)) for name, own in columns.items()]
        constants = [term for term in singles if not term.factors]
        return cls(label, Design(matrix, names, [*constants, *terms], None))


# A model's formula and design


def formula_spec(model: Any) -> Any:
    """The patsy ``DesignInfo`` or formulaic ``ModelSpec`` of a model, or None."""
    data = getattr(model, "data", None)
    spec = getattr(data, "model_spec", None)  # statsmodels 0.15
    return getattr(data, "design_info", None) if spec is None else spec


def model_formula(model: Any) -> str | None:
    """The formula from which a model was built, if any."""
    formula = getattr(model, "formula", None)
    return formula if isinstance(formula, str) and formula_spec(model) is not None else None


def spec_factors(spec: Any) -> list[str]:
    """The code of the factors in a `formula_spec`, even those that give no column."""
    return [code for term in spec.terms for code in term_factors(term)]


def column_names(model: Any) -> list[str]:
    """The names of the columns of ``model.exog``, without the extra parameters some models add."""
    width = model.exog.shape[1]
    if model_formula(model) and len(names := list(formula_spec(model).column_names)) == width:
        return names  # as in the frame, whose labels are slower to read
    labels = getattr(model.data.orig_exog, "columns", None)
    return [str(name) for name in (model.exog_names if labels is None else labels.tolist())[:width]]


def data_removed(name: object = None) -> DegenerateFitError:
    """The error for a fit, called `name` in a set, that has lost its data."""
    return DegenerateFitError(
        f"The data were removed from {'this fit' if name is None else repr(name)} (remove_data), "
        "and its likelihood needs them. Refit the model, or save it without remove_data=True."
    )


def read_design(model: Any) -> Design:
    """Group the columns of ``model.exog`` into terms."""
    if model.endog is None:
        raise data_removed()
    if getattr(model, "exog", None) is None:
        return Design(np.empty((len(model.endog), 0)), [], [], None)
    matrix = np.asarray(model.exog)
    if (formula := model_formula(model)) is None:
        return Design.of(matrix, column_names(model))
    if model not in _LAYOUTS:
        names = column_names(model)
        _LAYOUTS[model] = names, spec_terms(formula_spec(model), names)
    names, terms = _LAYOUTS[model]
    return Design(matrix, list(names), list(terms), formula)


def spec_terms(spec: Any, names: list[str]) -> list[Term]:
    """The terms of a `formula_spec` that have columns among these `names`."""
    spec_names, place = list(spec.column_names), {name: i for i, name in enumerate(names)}
    terms = []
    for term, where in spec.term_slices.items():
        if columns := tuple([place[name] for name in spec_names[where] if name in place]):
            factors = term_factors(term)
            terms.append(Term(":".join(factors) or "Intercept", frozenset(factors), columns))
    return terms


def column_terms(matrix: Array, names: list[str]) -> list[Term]:
    """One term for each column. A constant column is the intercept."""
    constant = (matrix == matrix[0]).all(axis=0) & (matrix[0] != 0)
    return [
        Term(name, frozenset() if constant[column] else frozenset([name]), (column,))
        for column, name in enumerate(names)
        if name != NO_COLUMNS
    ]


# The engines, and the names that they see


def caller() -> tuple[dict[str, Any], int]:
    """The names that the user's code can see, and its ``stacklevel`` from the calling function."""
    own = (__name__.partition(".")[0], "functools")  # a cached property runs in functools
    frame, depth = inspect.currentframe(), 0
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in own:
        frame, depth = frame.f_back, depth + 1
    return ({**frame.f_globals, **frame.f_locals} if frame else {}), depth


def eval_environment(namespace: Mapping[str, Any]) -> Any:
    """`namespace` in the form that ``from_formula(eval_env=...)`` takes."""
    return dict(namespace) if HAS_ENGINES else patsy.EvalEnvironment([dict(namespace)])


def current_engine() -> str:
    """The engine with which statsmodels now reads formulas."""
    return str(statsmodels.formula.options.formula_engine) if HAS_ENGINES else "patsy"


def formula_engine(model: Any) -> str:
    """The engine that read a model's formula."""
    return spec_engine(formula_spec(model))


def spec_engine(spec: Any) -> str:
    """The engine to which a `formula_spec` belongs."""
    return "patsy" if spec is None or isinstance(spec, patsy.DesignInfo) else "formulaic"
