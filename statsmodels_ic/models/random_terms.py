"""The random effects of a model in the user's terms: groups, their labels, and named columns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ..data.evaluation import Matrices, factor_values
from ..data.formula import Design, Term
from ..data.model_data import ModelData
from ..data.new_design import new_design
from ..data.syntax import Bar, parse
from ..errors import ICError
from ..likelihoods.mixed.covariance import lower
from ..likelihoods.mixed.design import Effects
from ..numerics import Array

INTERCEPT = "Intercept"


@dataclass(frozen=True, eq=False)
class RandomTerm:
    """The random effects of one bar.

    Attributes
    ----------
    bar : Bar
    codes : ndarray
        Each row's place among the `levels`, all of which occur.
    levels : Index
    columns : ndarray
        What the effects multiply, shape (rows, effects).
    names : list of str
        The names of those columns.
    spec : object or None
        The formula engine's record of them. None for a random intercept.
    """

    bar: Bar
    codes: Array
    levels: pd.Index
    columns: Array
    names: list[str]
    spec: Any = None

    @classmethod
    def of(cls, bar: Bar, labels: Sequence[Array], built: Matrices | None = None) -> RandomTerm:
        """From the values of each grouping variable, and any columns beside an intercept."""
        codes, levels = _number_groups(labels, bar)
        if built is None:
            return cls(bar, codes, levels, np.ones((len(codes), 1)), [INTERCEPT])
        columns = built.exog.to_numpy(dtype=float)
        if not (columns.size and np.isfinite(columns).all()):
            what = "infinite values" if columns.size else "no effect"
            raise ICError(f"The random effect {bar.text} has {what}. Change it, or drop it.")
        return cls(bar, codes, levels, columns, list(built.exog.columns), built.spec)

    @property
    def group(self) -> str:
        """The name of the grouping factor."""
        return ":".join(self.bar.groups)

    @property
    def sets(self) -> list[slice]:
        """The columns that may be correlated with each other."""
        size = len(self.names)
        return [slice(0, size)] if self.bar.correlated else [slice(i, i + 1) for i in range(size)]

    def take(self, rows: Array | None) -> RandomTerm:
        """The same term on some of the rows; None is all."""
        if rows is None:
            return self
        kept, codes = np.unique(self.codes[rows], return_inverse=True)
        return replace(self, codes=codes, levels=self.levels[kept], columns=self.columns[rows])

    def effects(self) -> list[tuple[Effects, list[str]]]:
        """Each of the `sets`, with the names of its variances and covariances."""
        labels = [
            self.group if name == INTERCEPT else f"{self.group} {name}" for name in self.names
        ]
        found = []
        for own in self.sets:
            effects = Effects(self.codes[:, None], self.columns[:, None, own])
            pairs = zip(*(index + own.start for index in lower(effects.size)), strict=True)
            names = [
                f"{labels[i]} Var" if i == j else f"{labels[j]} x {self.names[i]} Cov"
                for i, j in pairs
            ]
            found.append((effects, names))
        return found

    def new_columns(self, data: ModelData, new: pd.DataFrame) -> Array:
        """The `columns` for the `new` rows, given the fit's `data`."""
        if self.spec is None:
            return np.ones((len(new), 1))
        factors = frozenset(parse(self.bar.effects, data.engine).factors)
        terms = [Term(self.bar.effects, factors, tuple(range(len(self.names))))]
        return new_design(
            data, Design(self.columns, self.names, terms, self.bar.text), self.spec, new
        )

    def new_labels(self, new: ModelData) -> pd.Index:
        """The group of each row of `new`."""
        new = new.prepared(self.bar.groups)
        return _as_index([factor_values(new, code) for code in self.bar.groups], self.bar)


def _number_groups(labels: Sequence[Array], bar: Bar) -> tuple[Array, pd.Index]:
    """Each row's group, and the groups' labels in order."""
    factors = [pd.factorize(_as_index([own], bar), sort=True) for own in labels]
    if any((codes < 0).any() for codes, _ in factors):
        raise ICError(f"The groups of {bar.text} have missing values. Drop those rows.")
    (codes, levels), *others = factors
    if not others:
        return codes, levels.rename(bar.groups[0])
    for own, inner in others:
        _, first, codes = np.unique(
            codes * len(inner) + own, return_index=True, return_inverse=True
        )
    parts = [levels for _, levels in factors], [own[first] for own, _ in factors]
    return codes, pd.MultiIndex(*parts, names=bar.groups, verify_integrity=False)


def _as_index(labels: Sequence[Array], bar: Bar) -> pd.Index:
    if any(np.ndim(own) != 1 for own in labels):
        raise ICError(f"The groups of {bar.text} must be one label for each row.")
    return pd.Index(labels[0]) if len(labels) == 1 else pd.MultiIndex.from_arrays(labels)
