"""Fit a model again on other rows, columns or terms, leaving the original untouched."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ...numerics import Array
from ...registry import unwrap
from .formula import column_names, current_engine, eval_environment
from .matrices import build_matrices, is_plain
from .origin import Origin, edited_since, needs_formula_fit
from .scope import same_values
from .syntax import parse

if TYPE_CHECKING:
    from .base import Adapter

_WARNING_FILTERS = threading.RLock()  # they are global, so that two threads would garble them


@dataclass(frozen=True)
class Recipe:
    """How to build and fit a model like an existing one.

    Attributes
    ----------
    from_arrays : callable
        ``(endog, exog, **options)`` to a model; usually the model class.
    from_formula : callable
        ``(formula, frame, eval_env=..., **options)`` to a model. It is used only if the model
        class has a ``from_formula`` of its own; otherwise `from_arrays` gets the two matrices.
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
    """Follow the adapter's recipe. See `Adapter.refit`.

    Given `rows`, splines and the like learn from those rows alone; otherwise they stay as they
    are in the fit. Lags always reach back into the rows that are left out.
    """
    recipe, origin = adapter.recipe(), Origin.of(adapter, namespace) if columns is None else None
    kept = np.arange(len(adapter.source().positions)) if rows is None else np.asarray(rows)
    options = dict(recipe.options)
    for name, values in recipe.row_options.items():
        if values is not None:
            named = isinstance(values, pd.DataFrame)
            options[name] = _take(values if named else np.asarray(values), kept)
    with quietly():
        if origin is not None:
            model = _from_formula(recipe, options, origin, formula or origin.formula, rows)
        elif formula is not None:
            raise needs_formula_fit(formula)
        else:
            model = recipe.from_arrays(*_arrays(adapter.model.data, kept, columns), **options)
        result = recipe.fit(model, kept)
    if getattr(unwrap(result), "use_t", None) != getattr(adapter.results, "use_t", None):
        unwrap(result).use_t = getattr(adapter.results, "use_t", False)
    return result


@contextmanager
def quietly() -> Iterator[None]:
    """Silence statsmodels' warnings: whoever scores a fit reports what went wrong with it."""
    with _WARNING_FILTERS, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def _from_formula(
    recipe: Recipe, options: dict[str, Any], origin: Origin, formula: str, rows: Array | None
) -> Any:
    dropped, relearn, cls = origin.verify(), rows is not None, type(origin.adapter.model)
    positions = origin.source.positions if rows is None else origin.source.positions[rows]
    factors = parse(formula, origin.scope.engine).factors
    scope = origin.scope.prepared(factors)
    needs_others = len(positions) < len(scope.frame) and any(
        scope.follows_order(code) if relearn else scope.learns_from_others(code, positions)
        for code in factors
    )
    if not needs_others:
        scope = scope.on_rows(positions, factors, relearn, origin.shared_copy(positions))
        positions = np.arange(len(positions))
        if not is_plain(cls.from_formula) and scope.engine == current_engine():
            environment = eval_environment(scope.namespace)
            model = recipe.from_formula(formula, scope.frame, eval_env=environment, **options)
            if not set(dropped) & set(column_names(model)):
                return model
    matrices = build_matrices([formula], scope, positions)[0].without(dropped)
    matrices.require_fit_for(cls)
    return matrices.attach(recipe.from_arrays(matrices.endog, matrices.exog, **options))


def _arrays(data: Any, rows: Array, columns: Sequence[int] | None) -> tuple[Any, Any]:
    for given, stored in ((data.orig_endog, data.endog), (data.orig_exog, data.exog)):
        comparable = np.size(given) == np.size(stored) and np.asarray(stored).dtype.kind == "f"
        if comparable and not same_values(np.reshape(np.asarray(given), stored.shape), stored):
            raise edited_since()
    exog = None if data.orig_exog is None else _take(data.orig_exog, rows)
    if columns is not None and exog is not None:
        table = pd.DataFrame(exog) if isinstance(exog, pd.Series) else exog
        exog = getattr(table, "iloc", np.reshape(np.asarray(table), (len(rows), -1)))
        exog = exog[:, list(columns)]
    return _take(data.orig_endog, rows), exog


def covariance_options(results: Any, rows: Array) -> dict[str, Any]:
    """The arguments of ``fit`` that repeat the covariance type of `results` on `rows`."""
    cov_type = getattr(results, "cov_type", "nonrobust")
    if cov_type == "nonrobust":
        return {}
    stored = getattr(results, "cov_kwds", {})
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
