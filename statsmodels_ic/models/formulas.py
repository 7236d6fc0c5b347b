"""Evaluate a formula with bars: its complete rows, its fixed part and its random terms."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..data.evaluation import Matrices, build_matrices, factor_values
from ..data.formula import caller, current_engine
from ..data.frames import as_frame, describe_gaps, row_values
from ..data.model_data import ModelData
from ..data.syntax import Bar, parse, split_sides
from ..errors import ICError
from .random_terms import RandomTerm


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
    parsed, size = parse(formula, engine), len(frame)
    source = ModelData(
        np.arange(size), size, None, frame, row_values(options, frame, options), names, engine
    )
    source = source.for_fitting([formula], parsed.factors, subset)
    lacking = source.gaps(parsed.factors)
    if lacking and missing == "raise":
        raise ICError(f"Missing values: {describe_gaps(lacking)}. Drop those rows.")
    if lacking:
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
