"""Fit a model again on other rows, columns or terms, leaving the original untouched."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from statsmodels.base.model import Model

from ...data.evaluation import (
    Matrices,
    build_matrices,
    from_matrices,
    reads_other_rows,
    with_a_column,
)
from ...data.formula import (
    column_names,
    current_engine,
    eval_environment,
)
from ...data.frames import same_values, take
from ...data.model_data import edited_since
from ...data.quiet import quietly
from ...data.syntax import factors_of, has_bars, parse, readable
from ...errors import ICError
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
    needs_column : bool
        Whether a model with no columns must be given one of zeros, as most classes must.
    """

    from_arrays: Callable[..., Any]
    from_formula: Callable[..., Any]
    fit: Callable[[Any, Array], Any]
    options: Mapping[str, Any] = field(default_factory=dict)
    row_options: Mapping[str, Any] = field(default_factory=dict)
    needs_column: bool = True


Builder = Callable[[Recipe, dict[str, Any]], Any]
"""Makes the new model from the recipe and the model's options."""


def refit(
    adapter: Adapter,
    rows: Array | None,
    columns: Sequence[int] | None,
    formula: str | None,
    namespace: Mapping[str, Any] | None,
) -> Any:
    """Follow the adapter's recipe. See `Adapter.refit`.

    Given `rows`, splines and the like learn from those rows alone; otherwise they stay as they
    are in the fit. Lags always reach back into the rows that are left out.
    """
    data = adapter.data
    if columns is None and data.formula is not None:
        return formula_refits(adapter, [formula or data.formula], rows, namespace)[0]()
    if formula is not None:
        raise needs_formula_fit(formula, adapter)
    adapter.require_unedited()
    (endog, exog), kept = given_arrays(adapter), slice(None) if rows is None else np.asarray(rows)
    return _refit_arrays(adapter, rows, take(endog, kept), take(exog, kept, columns))


def refit_with_design(adapter: Adapter, design: Array) -> Any:
    """Fit the same kind of model to the same rows, with any columns."""
    adapter.require_unedited()
    return _refit_arrays(adapter, None, given_arrays(adapter)[0], design)


def _refit_arrays(adapter: Adapter, rows: Array | None, endog: Any, exog: Any) -> Any:
    def build(recipe: Recipe, options: dict[str, Any]) -> Any:
        columns = with_a_column(exog) if recipe.needs_column else exog
        return recipe.from_arrays(endog, columns, **options)

    return _follow_recipe(adapter, rows, build)


def formula_refits(
    adapter: Adapter,
    formulas: Sequence[str],
    rows: Array | None,
    namespace: Mapping[str, Any] | None = None,
) -> list[Callable[[], Any]]:
    """For each formula a call that refits it. The terms that they share are evaluated once."""
    adapter.require_unedited()
    with quietly():
        builders = _builders(adapter, formulas, rows, namespace)
    return [partial(_follow_recipe, adapter, rows, builders[f]) for f in formulas]


def needs_formula_fit(formula: str, adapter: Adapter | None = None) -> ICError:
    """The error for a formula with nothing to evaluate it on."""
    if adapter is not None and not adapter.refittable:
        return adapter.unsupported("refit", f"Fit {formula!r} yourself, and pass the result.")
    return ICError(f"{formula!r} needs data=, or a fit that was made from a formula and a frame.")


def is_plain(from_formula: Any) -> bool:
    """Whether a ``from_formula`` does no more than hand the two matrices to its class."""
    return getattr(from_formula, "__func__", None) is Model.from_formula.__func__


def takes_bars(cls: Any) -> bool:
    """Whether a model class reads random effects from its formula."""
    return bool(getattr(cls, "reads_bars", False))


def covariance_options(results: Any, rows: Array) -> dict[str, Any]:
    """The arguments of ``fit`` that repeat the covariance type of `results` on `rows`."""
    cov_type = getattr(results, "cov_type", "nonrobust")
    if cov_type == "nonrobust":
        return {}
    stored = getattr(results, "cov_kwds", {})
    keywords = {
        name: stored[name]
        for name in ("weights_func", "use_correction", "scale", "scaling_factor")
        if stored.get(name) is not None
    }
    if "maxlags" in stored:  # None asks for automatic lags
        keywords["maxlags"] = stored["maxlags"]
    for name in ("groups", "time"):
        if stored.get(name) is not None:
            values = stored[name]
            values = np.column_stack(values) if isinstance(values, tuple) else np.asarray(values)
            keywords[name] = values[rows]
    if "adjust_df" in stored and not cov_type.upper().startswith("HC"):
        keywords["df_correction"] = stored["adjust_df"]
    return {"cov_type": cov_type, "cov_kwds": keywords, "use_t": results.use_t}


def _follow_recipe(adapter: Adapter, rows: Array | None, build: Builder) -> Any:
    recipe, data = adapter.recipe(), adapter.data
    kept = np.arange(len(data.positions)) if rows is None else np.asarray(rows)
    values = {
        name: value if isinstance(value, pd.DataFrame) else np.asarray(value)
        for name, value in recipe.row_options.items()
        if value is not None
    }
    options = {**recipe.options, **replace(data, values=values).take(kept).values}
    with quietly():
        result = recipe.fit(build(recipe, options), kept)
    if getattr(unwrap(result), "use_t", None) != getattr(adapter.results, "use_t", None):
        unwrap(result).use_t = getattr(adapter.results, "use_t", False)
    return result


def _builders(
    adapter: Adapter,
    formulas: Sequence[str],
    rows: Array | None,
    namespace: Mapping[str, Any] | None,
) -> dict[str, Builder]:
    """Evaluate on the kept rows alone all the formulas that do not need the others."""
    data, dropped = adapter.data.verified(namespace)
    cls, engine, relearn = type(adapter.model), data.engine, rows is not None
    if not takes_bars(cls) and (mixed := list(filter(has_bars, formulas))):
        raise ICError(f"{cls.__name__} cannot fit the random effects of {mixed[0]!r}. Use GLMM.")
    factors = factors_of(formulas, engine)
    whole = data.prepared(factors).take(rows)
    alone = whole.alone(factors, drop_levels=relearn)
    reaching = {code for code in factors if reads_other_rows(whole, code, by_order=relearn)}

    def by_matrices(built: Matrices, recipe: Recipe, options: dict[str, Any]) -> Any:
        make = partial(recipe.from_arrays, **options)
        return from_matrices(built.without(dropped), cls, make, recipe.needs_column)

    def by_formula(formula: str, recipe: Recipe, options: dict[str, Any]) -> Any:
        # A model with no columns cannot be built from its formula.
        if has_bars(formula) or any(term or not dropped for term in parse(formula, engine).right):
            environment = eval_environment(alone.names)
            written = readable(formula, engine)
            model = recipe.from_formula(written, alone.frame, eval_env=environment, **options)
            if not set(dropped) & set(column_names(model)):
                alone.keep_names(model)
                return model
        return by_matrices(build_matrices(alone, [formula])[0], recipe, options)

    # The matrices say nothing of random effects, so other bars than the fit's need the formula.
    bars = parse(str(adapter.data.formula), engine).bars
    alike = [formula for formula in formulas if parse(formula, engine).bars == bars]
    on_whole = [f for f in alike if reaching.intersection(parse(f, engine).factors)]
    built = build_matrices(whole, on_whole)
    if is_plain(cls.from_formula) or engine != current_engine():
        built += build_matrices(alone, [f for f in alike if f not in on_whole])
    builders: dict[str, Builder] = {formula: partial(by_formula, formula) for formula in formulas}
    return builders | {matrices.formula: partial(by_matrices, matrices) for matrices in built}


def given_arrays(adapter: Adapter) -> tuple[Any, Any]:
    """The fit's response and design in the form in which they were given, for a refit."""
    data: Any = getattr(adapter.model, "data", None)
    if not hasattr(data, "orig_endog"):  # not a statsmodels model
        design = adapter.design()
        return adapter.sample().response, pd.DataFrame(design.matrix, columns=design.names)
    endog, exog = data.orig_endog, data.orig_exog
    if isinstance(exog, pd.DataFrame) and np.ndim(data.exog) == 2:
        exog = exog.iloc[:, : data.exog.shape[1]]  # the user's frame may have gained columns
    pairs = [(exog, data.exog)]
    if np.size(endog) == np.size(data.endog):  # MNLogit stores indicators in its place
        pairs.append((endog, data.endog))
    for given, stored in pairs:
        if np.asarray(stored).dtype.kind == "f" and not (
            np.size(given) == stored.size
            and same_values(np.reshape(np.asarray(given), stored.shape), stored)
        ):
            raise edited_since()
    return endog, exog
