"""A model's second regression, such as that of its zeros or its precision."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import pandas as pd

from ...data.formula import NO_COLUMNS, Design, Term, column_terms
from ...numerics import Array
from .refit import Recipe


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
                columns.setdefault(re.sub(r"\[T\.[^]]*\]", "", term.name), []).extend(term.columns)
        terms = [Term(name, frozenset(name.split(":")), (*own,)) for name, own in columns.items()]
        constants = [term for term in singles if not term.factors]
        return cls(label, Design(matrix, names, [*constants, *terms], None))


def with_columns(recipe: Recipe, option: str | None, columns: list[int] | None) -> Recipe:
    """The recipe whose models get only these columns of a row `option`; None stands for all."""
    if option is None or columns is None or option not in recipe.row_options:
        return recipe

    def build(make: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        frame = options[option].iloc[:, columns]
        options[option] = frame if columns else frame.assign(**{NO_COLUMNS: 0.0})
        return make(*arguments, **options)

    from_arrays, from_formula = (
        partial(build, recipe.from_arrays),
        partial(build, recipe.from_formula),
    )
    return replace(recipe, from_arrays=from_arrays, from_formula=from_formula)
