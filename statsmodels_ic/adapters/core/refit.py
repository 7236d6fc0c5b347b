"""Fit a model again on other rows, columns or terms, leaving the original untouched."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ...data.formula import column_names, current_engine, eval_environment
from ...data.matrices import Matrices, build_matrices, is_plain
from ...data.origin import Origin, edited_since, needs_formula_fit
from ...data.quiet import quietly
from ...data.scope import same_values
from ...data.syntax import parse
from ...numerics import Array
from ...registry import unwrap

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


Builder = Callable[[Recipe, dict[str, Any]], Any]
"""Makes the new model from the recipe and the model's options."""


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
    origin = Origin.of(adapter, namespace) if columns is None else None
    if origin is not None:
        return formula_refits(origin, [formula or origin.formula], rows)[0]()
    if formula is not None:
        raise needs_formula_fit(formula, adapter)

    def build(recipe: Recipe, options: dict[str, Any]) -> Any:
        arrays = _arrays(adapter.model.data, _kept(adapter, rows), columns)
        return recipe.from_arrays(*arrays, **options)

    return _follow_recipe(adapter, rows, build)


def formula_refits(
    origin: Origin, formulas: Sequence[str], rows: Array | None
) -> list[Callable[[], Any]]:
    """For each formula a call that refits it. The terms that they share are evaluated once."""
    with quietly():
        builders = _builders(origin, formulas, rows)
    return [partial(_follow_recipe, origin.adapter, rows, builders[f]) for f in formulas]


def _kept(adapter: Adapter, rows: Array | None) -> Array:
    return np.arange(len(adapter.source().positions)) if rows is None else np.asarray(rows)


def _follow_recipe(adapter: Adapter, rows: Array | None, build: Builder) -> Any:
    recipe, kept = adapter.recipe(), _kept(adapter, rows)
    options = dict(recipe.options)
    for name, values in recipe.row_options.items():
        if values is not None:
            named = isinstance(values, pd.DataFrame)
            options[name] = _take(values if named else np.asarray(values), kept)
    with quietly():
        result = recipe.fit(build(recipe, options), kept)
    if getattr(unwrap(result), "use_t", None) != getattr(adapter.results, "use_t", None):
        unwrap(result).use_t = getattr(adapter.results, "use_t", False)
    return result


def _builders(origin: Origin, formulas: Sequence[str], rows: Array | None) -> dict[str, Builder]:
    """Evaluate on the kept rows alone all the formulas that do not need the others."""
    dropped, relearn, cls = origin.verify(), rows is not None, type(origin.adapter.model)
    positions = origin.source.positions if rows is None else origin.source.positions[rows]
    factors = {formula: parse(formula, origin.scope.engine).factors for formula in formulas}
    codes = list(dict.fromkeys(chain.from_iterable(factors.values())))
    whole = origin.scope.prepared(codes)

    def needs_others(code: str) -> bool:
        return whole.follows_order(code) if relearn else whole.learns_from_others(code, positions)

    reaching = set(filter(needs_others, codes)) if len(positions) < len(whole.frame) else set()
    on_whole = [formula for formula in factors if reaching.intersection(factors[formula])]
    on_cut = [formula for formula in factors if formula not in on_whole]
    cut = whole.on_rows(positions, codes, relearn, origin.shared_copy(positions))
    cut_rows = np.arange(len(positions))

    def from_matrices(matrices: Matrices, recipe: Recipe, options: dict[str, Any]) -> Any:
        matrices = matrices.without(dropped)
        matrices.require_fit_for(cls)
        return matrices.attach(recipe.from_arrays(matrices.endog, matrices.exog, **options))

    def from_formula(formula: str, recipe: Recipe, options: dict[str, Any]) -> Any:
        # With its intercept dropped, "y ~ 1" has no columns, which only the recipe can build.
        if not (dropped and formula.partition("~")[2].strip() == "1"):
            environment = eval_environment(cut.namespace)
            model = recipe.from_formula(formula, cut.frame, eval_env=environment, **options)
            if not set(dropped) & set(column_names(model)):
                return model
        return from_matrices(build_matrices([formula], cut, cut_rows)[0], recipe, options)

    builders: dict[str, Builder] = {}
    built = build_matrices(on_whole, whole, positions)
    if is_plain(cls.from_formula) or whole.engine != current_engine():
        built += build_matrices(on_cut, cut, cut_rows)
    else:
        builders = {formula: partial(from_formula, formula) for formula in on_cut}
    return builders | {matrices.formula: partial(from_matrices, matrices) for matrices in built}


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
