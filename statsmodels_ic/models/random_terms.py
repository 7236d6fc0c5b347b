"""The bars of a formula, evaluated: groups, their labels, and named columns."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ..data.evaluation import Matrices, build_matrices, factor_values
from ..data.formula import Design, Term, caller, current_engine
from ..data.frames import as_frame, describe_gaps, new_column, row_values
from ..data.model_data import ModelData
from ..data.new_design import new_design
from ..data.syntax import Bar, parse, split_sides
from ..errors import ICError
from ..likelihoods.mixed.design import Effects, lower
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

    def effects(self) -> list[Effects]:
        """Each of the `sets`, with the names of its variances and covariances."""
        group, found = self.group, []
        for own in self.sets:
            names = self.names[own]
            labels = [group if name == INTERCEPT else f"{group} {name}" for name in names]
            triangle = [
                f"{labels[i]} Var" if i == j else f"{labels[j]} x {names[i]} Cov"
                for i, j in zip(*lower(len(names)), strict=True)
            ]
            found.append(Effects(self.codes[:, None], self.columns[:, None, own], triangle))
        return found

    def new_columns(self, data: ModelData, new: Any) -> Array:
        """The `columns` for the `new` rows, given the fit's `data`. None is the fitted rows."""
        if new is None or self.spec is None:
            return self.columns if new is None else np.ones((len(new), 1))
        factors = frozenset(parse(self.bar.effects, data.engine).factors)
        terms = [Term(self.bar.effects, factors, tuple(range(len(self.names))))]
        design = Design(self.columns, self.names, terms, self.bar.text)
        return new_design(data, design, self.spec, pd.DataFrame(new))

    def new_codes(self, data: ModelData, new: Any) -> Array:
        """Likewise the `codes`; -1 for a row that lacks its group."""
        if new is None:
            return self.codes
        if data.frame is None:
            labels = pd.Index(new_column(pd.DataFrame(new), self.group, "group='known'"))
        else:
            rows = data.with_names().on(pd.DataFrame(new)).prepared(self.bar.groups)
            labels = _as_index([factor_values(rows, code) for code in self.bar.groups], self.bar)
        codes = self.levels.get_indexer(labels)
        if (unseen := (codes < 0) & labels.to_frame().notna().all(axis=1).to_numpy()).any():
            raise ICError(
                f"The new data hold an unseen group: {self.group} is {labels[unseen].tolist()[0]!r}"
                ", which has no estimated effect. Predict it with group='typical' or 'population'."
            )
        return codes


def complete_rows(
    formula: str, data: Any, subset: Any, eval_env: Any, missing: str, options: Mapping[str, Any]
) -> ModelData:
    """The rows that neither the formula nor the `options` with a value for each row lack."""
    if not (isinstance(formula, str) and split_sides(formula)[0]):
        raise ICError(f"{formula!r} is not a formula, such as 'y ~ x + (1 | site)'.")
    if missing not in ("drop", "raise"):
        raise ICError(f"missing= takes 'drop' or 'raise', not {missing!r}.")
    given = eval_env if isinstance(eval_env, Mapping) else getattr(eval_env, "namespace", None)
    names = ChainMap(caller()[0] if given is None else given, {"np": np})  # type: ignore[arg-type]
    frame, engine = as_frame(data), current_engine()
    factors, values = parse(formula, engine).factors, row_values(options, frame, options)
    source = ModelData(np.arange(len(frame)), len(frame), None, frame, values, names, engine)
    source = source.for_fitting([formula], factors, subset)
    if lacking := source.gaps(factors):
        if missing == "raise":
            raise ICError(f"Missing values: {describe_gaps(lacking)}. Drop those rows.")
        source = source.take(np.flatnonzero(~np.any(list(lacking.values()), axis=0)))
    if not len(source.positions):
        raise ICError(f"{formula!r} has no complete row. {describe_gaps(lacking)}".strip())
    return source


def evaluate(
    formula: str, source: ModelData, known: Sequence[RandomTerm] = ()
) -> tuple[Matrices, list[RandomTerm]]:
    """The fixed part and the random terms. Those that are `known` for these rows are kept."""
    bars, terms = parse(formula, source.engine).bars, {term.bar.key: term for term in known}
    fixed, slopes = build_columns(formula, source, [bar for bar in bars if bar.key not in terms])
    for bar, built in slopes.items():
        labels = [factor_values(source, code)[source.positions] for code in bar.groups]
        terms[bar.key] = RandomTerm.of(bar, labels, built)
    return fixed, [terms[bar.key] for bar in bars]


def build_columns(
    formula: str, source: ModelData, bars: Sequence[Bar]
) -> tuple[Matrices, dict[Bar, Matrices | None]]:
    """The fixed part, and the columns of each bar that has more than an intercept."""
    sloped = [bar for bar in bars if bar.effects != "1"]
    sides = [f"{split_sides(formula)[0]} ~ {bar.effects}" for bar in sloped]
    fixed, *slopes = build_matrices(source, [formula, *sides])
    return fixed, dict.fromkeys(bars) | dict(zip(sloped, slopes, strict=True))


def _number_groups(labels: Sequence[Array], bar: Bar) -> tuple[Array, pd.Index]:
    """Each row's group, and the groups' labels in order."""
    factors = (pd.factorize(_as_index([own], bar), sort=True) for own in labels)
    codes, levels = zip(*factors, strict=True)
    if min(own.min() for own in codes) < 0:
        raise ICError(f"The groups of {bar.text} have missing values. Drop those rows.")
    if len(labels) == 1:
        return codes[0], levels[0].rename(bar.groups[0])
    joint = codes[0]
    for own in codes[1:]:
        _, first, joint = np.unique(joint * len(own) + own, return_index=True, return_inverse=True)
    firsts = [own[first] for own in codes]
    return joint, pd.MultiIndex(levels, firsts, names=bar.groups, verify_integrity=False)


def _as_index(labels: Sequence[Array], bar: Bar) -> pd.Index:
    if any(np.ndim(own) != 1 for own in labels):
        raise ICError(f"The groups of {bar.text} must be one label for each row.")
    return pd.Index(labels[0]) if len(labels) == 1 else pd.MultiIndex.from_arrays(labels)
