"""Fit a model again on other rows, columns or terms, leaving the original untouched."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from ...errors import ICError
from ...numerics import Array
from .formula import current_engine, eval_environment, formula_engine, formula_namespace
from .matrices import build_matrices
from .scope import Scope, same_values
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
    """Follow the adapter's recipe. See `Adapter.refit`.

    Given `rows`, splines and the like learn from those rows alone; otherwise they stay as they
    are in the fit. Lags always reach back into the rows that are left out.
    """
    recipe, source, old = adapter.recipe(), adapter.source(), adapter.design().formula
    kept = np.arange(len(source.positions)) if rows is None else np.asarray(rows)
    options = dict(recipe.options)
    for name, values in recipe.row_options.items():
        if values is not None:
            options[name] = _take(
                values if isinstance(values, pd.DataFrame) else np.asarray(values), kept
            )
    with quietly():
        if old is not None and source.frame is not None and columns is None:
            scope, dropped = _verified_scope(adapter, namespace)
            request = _Request(formula or old, source.positions[kept], rows is not None, dropped)
            model = _from_formula(recipe, options, scope, request)
        elif formula is not None:
            raise needs_formula_fit(formula)
        else:
            model = recipe.from_arrays(*_arrays(adapter.model.data, kept, columns), **options)
        return recipe.fit(model, kept)


@contextmanager
def quietly() -> Iterator[None]:
    """Silence statsmodels' warnings: whoever scores a fit reports what went wrong with it."""
    with _WARNING_FILTERS, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def fit_scope(adapter: Adapter, namespace: Mapping[str, Any]) -> Scope:
    """The scope of a formula fit. The names that it captured come before the caller's."""
    frame = adapter.source().frame
    names = {"np": np, **namespace, **formula_namespace(adapter.model)}
    return Scope(frame, names, formula_engine(adapter.model))


def lacking_rows(
    adapter: Adapter, formulas: Sequence[str], namespace: Mapping[str, Any]
) -> dict[str, Array]:
    """Which rows of a formula fit the other formulas lack, by the column that is to blame."""
    source = adapter.source()
    if source.frame is None or adapter.design().formula is None:
        raise needs_formula_fit(formulas[0])
    with quietly():
        scope = _verified_scope(adapter, namespace)[0]
        factors = dict.fromkeys(code for f in formulas for code in parse(f, scope.engine).factors)
        lacking = scope.prepared(factors).incomplete(factors)
    return {name: own for name, mask in lacking.items() if (own := mask[source.positions]).any()}


def own_gaps(adapter: Adapter, namespace: Mapping[str, Any]) -> dict[str, Array]:
    """Which rows of its frame a fit's own formula lacks, as far as the frame still tells."""
    with quietly(), suppress(ICError):
        if found := _scope_with_dropped_rows(adapter, namespace):
            return found[0].incomplete(found[1])
    return {}


def learned_from_dropped_rows(adapter: Adapter, namespace: Mapping[str, Any]) -> bool:
    """Whether incomplete rows helped to place a fit's knots, centres or the like."""
    with quietly():
        scope, factors = _scope_with_dropped_rows(adapter, namespace) or (None, [])
        positions = adapter.source().positions
        return scope is not None and any(
            scope.learns_from_others(code, positions) and not scope.follows_order(code)
            for code in factors
        )


def _scope_with_dropped_rows(
    adapter: Adapter, namespace: Mapping[str, Any]
) -> tuple[Scope, list[str]] | None:
    source = adapter.source()
    if source.frame is None or not len(source.positions) < source.size == len(source.frame):
        return None
    formula, scope = adapter.design().formula, fit_scope(adapter, namespace)
    factors = [] if formula is None else parse(formula, scope.engine).factors
    return scope.prepared(factors), factors


def needs_formula_fit(formula: str) -> ICError:
    """The error for a formula with nothing to evaluate it on."""
    return ICError(f"{formula!r} needs data=, or a fit that was made from a formula and a frame.")


def edited_since(what: str = "frame") -> ICError:
    """The error for data that no longer give a fit's own response and design."""
    return ICError(
        f"The {what} behind this fit was edited or changed since the fit was made, so a refit "
        "would be of other data. Fit the model again on the data as they are now."
    )


class _Request(NamedTuple):
    formula: str
    positions: Array
    relearn: bool
    dropped: list[str]


def _verified_scope(adapter: Adapter, namespace: Mapping[str, Any]) -> tuple[Scope, list[str]]:
    """The scope of a fit that its frame still reproduces, and the columns that the fit dropped."""
    source, formula, data = adapter.source(), adapter.model.formula, adapter.model.data
    scope = fit_scope(adapter, namespace)
    if len(scope.frame) != source.size:
        raise edited_since()
    try:
        prepared = scope.prepared(parse(formula, scope.engine).factors)
        (now,) = build_matrices([formula], prepared, source.positions)
    except ICError as error:
        raise ICError(
            "The frame was edited since the fit was made, or a name that its formula uses is not "
            f"known where it is refitted. {error}"
        ) from error
    dropped = []
    if now.exog.shape[1] > data.orig_exog.shape[1]:
        dropped = [name for name in now.exog.columns if name not in data.orig_exog.columns]
    now = now.without(dropped)
    if not (same_values(now.endog, data.orig_endog) and same_values(now.exog, data.orig_exog)):
        raise edited_since()
    return scope, dropped


def _from_formula(recipe: Recipe, options: dict[str, Any], scope: Scope, request: _Request) -> Any:
    formula, positions, relearn, dropped = request
    factors = parse(formula, scope.engine).factors
    scope = scope.prepared(factors)
    needs_others = len(positions) < len(scope.frame) and any(
        scope.follows_order(code) if relearn else scope.learns_from_others(code, positions)
        for code in factors
    )
    if not needs_others:
        scope, positions = scope.on_rows(positions, factors, relearn), np.arange(len(positions))
    if needs_others or dropped or scope.engine != current_engine():
        matrices = build_matrices([formula], scope, positions)[0].without(dropped)
        return matrices.attach(recipe.from_arrays(matrices.endog, matrices.exog, **options))
    environment = eval_environment(scope.namespace)
    return recipe.from_formula(formula, scope.frame, eval_env=environment, **options)


def _arrays(data: Any, rows: Array, columns: Sequence[int] | None) -> tuple[Any, Any]:
    for given, stored in ((data.orig_endog, data.endog), (data.orig_exog, data.exog)):
        comparable = np.size(given) == np.size(stored) and np.asarray(stored).dtype.kind == "f"
        if comparable and not same_values(np.reshape(np.asarray(given), stored.shape), stored):
            raise edited_since("array or frame")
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
