"""Fit a model again on other rows, columns or terms, leaving the original untouched."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ...errors import ICError
from ...numerics import Array
from .formula import eval_environment, formula_namespace

if TYPE_CHECKING:
    from .base import Adapter


@dataclass(frozen=True)
class Recipe:
    """How to build and fit a model like an existing one.

    Attributes
    ----------
    from_arrays : callable
        ``(endog, exog, **options)`` to a model; usually the model class.
    from_formula : callable
        ``(formula, frame, eval_env=..., **options)`` to a model.
    options : mapping
        Model options that do not depend on the rows. They must be safe to hand to a new model.
    row_options : mapping
        Model options with one entry for each of the model's rows. None values are left out.
    fit : callable
        ``(model, rows)`` to a result, where `rows` are the old model's rows that were kept.
    """

    from_arrays: Callable[..., Any]
    from_formula: Callable[..., Any]
    fit: Callable[[Any, Array], Any]
    options: Mapping[str, Any] = field(default_factory=dict)
    row_options: Mapping[str, Any] = field(default_factory=dict)


def refit(
    adapter: Adapter,
    rows: Array | None,
    columns: Sequence[int] | None,
    formula: str | None,
    namespace: Mapping[str, Any],
) -> Any:
    """Follow the adapter's recipe. See `Adapter.refit`."""
    recipe, source, design = adapter.recipe(), adapter.source(), adapter.design()
    rows = np.arange(len(source.positions)) if rows is None else rows
    options = dict(recipe.options)
    for name, values in recipe.row_options.items():
        if values is not None:
            options[name] = np.asarray(values)[rows]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # whoever scores the refit reports what went wrong
        if design.formula is not None and source.frame is not None and columns is None:
            names = {**namespace, **formula_namespace(adapter.model)}
            frame = source.frame.iloc[source.positions[rows]]
            model = recipe.from_formula(
                formula or design.formula, frame, eval_env=eval_environment(names), **options
            )
        elif formula is not None:
            raise ICError(f"{formula!r} needs a fit that was made from a formula and a frame.")
        else:
            data = adapter.model.data
            exog = _take(data.orig_exog, rows)
            if columns is not None:
                exog = getattr(exog, "iloc", exog)[:, list(columns)]
            model = recipe.from_arrays(_take(data.orig_endog, rows), exog, **options)
        return recipe.fit(model, rows)


def covariance_options(results: Any, rows: Array) -> dict[str, Any]:
    """The arguments of ``fit`` that repeat the covariance type of `results` on `rows`."""
    cov_type = getattr(results, "cov_type", "nonrobust")
    if cov_type == "nonrobust":
        return {}
    stored = results.cov_kwds
    keywords = {
        name: stored[name]
        for name in ("maxlags", "weights_func", "use_correction", "scale", "scaling_factor")
        if stored.get(name) is not None
    }
    for name in ("groups", "time"):
        if stored.get(name) is not None:
            values = stored[name]
            values = np.column_stack(values) if isinstance(values, tuple) else np.asarray(values)
            keywords[name] = values[rows]
    if "adjust_df" in stored and not cov_type.upper().startswith("HC"):
        keywords["df_correction"] = stored["adjust_df"]
    return {"cov_type": cov_type, "cov_kwds": keywords, "use_t": results.use_t}


def _take(values: Any, rows: Array) -> Any:
    if isinstance(values, pd.Series | pd.DataFrame):
        return values.iloc[rows]
    return np.asarray(values)[rows]
