"""Fit a model again on other rows, columns or terms, leaving the original untouched."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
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
    current_engine,
    eval_environment,
)
from ...data.frames import same_values, take
from ...data.model_data import edited_since
from ...data.quiet import quietly
from ...data.syntax import factors_of, has_bars, parse, readable, term_key
from ...errors import DegenerateFitError, ICError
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
    from_formula : callable or None
        ``(formula, frame, eval_env=..., **options)`` to a model. It is used only if the model
        class has a ``from_formula`` of its own; otherwise, and for None, `from_arrays` gets the two
        matrices.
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
    from_formula: Any
    fit: Callable[[Any, Array], Any]
    options: Mapping[str, Any] = field(default_factory=dict)
    row_options: Mapping[str, Any] = field(default_factory=dict)
    needs_column: bool = True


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
    if columns is None and (own := adapter.data.formula) is not None:
        return formula_refits(adapter, [formula or own], rows, namespace)[0]()
    if formula is not None:
        raise needs_formula_fit(formula, adapter)
    return _follow_recipe(adapter, rows, _arrays(adapter, rows, columns))


def unfitted(adapter: Adapter, columns: Sequence[int]) -> Any:
    """The model that `refit` would fit to these columns."""
    kept = np.arange(len(adapter.data.positions))
    return _build(adapter, adapter.recipe(), kept, _arrays(adapter, None, columns))


def refit_with_design(adapter: Adapter, design: Array) -> Any:
    """Fit the same kind of model to the same rows, with any columns."""
    return _follow_recipe(adapter, None, (_given_arrays(adapter)[0], design))


def formula_refits(
    adapter: Adapter,
    formulas: Sequence[str],
    rows: Array | None,
    namespace: Mapping[str, Any] | None = None,
) -> list[Callable[[], Any]]:
    """For each formula a call that refits it. The terms that they share are evaluated once."""
    adapter.require_unedited()
    cls, engine, relearn = type(adapter.model), adapter.data.engine, rows is not None
    if not takes_bars(cls) and (mixed := list(filter(has_bars, formulas))):
        raise ICError(f"{cls.__name__} cannot fit the random effects of {mixed[0]!r}. Use GLMM.")
    with quietly():
        (data, dropped), factors = adapter.data.verified(namespace), factors_of(formulas, engine)
        whole = data.prepared(factors).take(rows)
        alone = whole.alone(factors, drop_levels=relearn)
        reaching = {code for code in factors if reads_other_rows(whole, code, by_order=relearn)}
        has_own = adapter.recipe().from_formula and not is_plain(cls.from_formula)
        is_direct = dropped or not has_own or engine != current_engine()
        on_whole, on_alone = [], []
        for formula in formulas:
            parsed = parse(formula, engine)
            if parsed.bars != parse(str(data.formula), engine).bars:
                continue  # the matrices say nothing of random effects
            if reaching.intersection(parsed.factors):
                on_whole.append(formula)
            elif is_direct or not (parsed.right or parsed.bars):
                on_alone.append(formula)
        built = build_matrices(whole, on_whole) + build_matrices(alone, on_alone)
    sources = {matrices.formula: matrices.without(dropped) for matrices in built}
    if set(dropped) - {"Intercept"}:
        _require_same_columns(adapter, sources)
    return [partial(_follow_recipe, adapter, rows, sources.get(f, (f, alone))) for f in formulas]


def _require_same_columns(adapter: Adapter, sources: Mapping[str, Matrices]) -> None:
    """Without a margin a factor has other columns, among which a dropped one may come back."""
    own, engine = adapter.main_design, adapter.data.engine
    terms = set(map(term_key, parse(str(own.formula), engine).right))
    for formula, matrices in sources.items():
        is_smaller = terms.issuperset(map(term_key, parse(formula, engine).right))
        if is_smaller and not set(matrices.exog.columns) <= set(own.names):
            raise ICError(
                f"{formula!r} codes a factor with other columns than the first fit, so its "
                "drop_cols= does not apply. Build the columns that you want, and fit those."
            )


@contextmanager
def refusing_singular(adapter: Adapter) -> Iterator[None]:
    """Name the cause if a new model like the adapter's meets a singular matrix."""
    try:
        yield
    except (np.linalg.LinAlgError, ArithmeticError) as error:
        raise DegenerateFitError(
            f"This {adapter.kind} cannot be refitted, as its Hessian is singular: its columns "
            "are collinear, or they separate the data. Drop the redundant term."
        ) from error


def _follow_recipe(adapter: Adapter, rows: Array | None, source: Any) -> Any:
    recipe = adapter.recipe()
    kept = np.arange(len(adapter.data.positions)) if rows is None else np.asarray(rows)
    model = _build(adapter, recipe, kept, source)
    with refusing_singular(adapter), quietly():
        result = recipe.fit(model, kept)
    if getattr(unwrap(result), "use_t", None) != getattr(adapter.results, "use_t", None):
        unwrap(result).use_t = getattr(adapter.results, "use_t", False)
    return result


def _build(adapter: Adapter, recipe: Recipe, kept: Array, source: Any) -> Any:
    """The model of `Matrices`, of a formula with its `ModelData`, or of a response and a design."""
    values = {
        name: value if isinstance(value, pd.DataFrame) else np.asarray(value)
        for name, value in recipe.row_options.items()
        if value is not None
    }
    options = {**recipe.options, **replace(adapter.data, values=values).take(kept).values}
    make = partial(recipe.from_arrays, **options)
    with quietly():
        match source:
            case Matrices():
                model = from_matrices(source, type(adapter.model), make, recipe.needs_column)
            case str(formula), own:
                options["eval_env"] = eval_environment(own.names)
                model = recipe.from_formula(readable(formula, own.engine), own.frame, **options)
                own.keep_names(model)
            case endog, exog:
                model = make(endog, with_a_column(exog) if recipe.needs_column else exog)
    return model


def _arrays(adapter: Adapter, rows: Array | None, columns: Sequence[int] | None) -> tuple[Any, Any]:
    (endog, exog), kept = _given_arrays(adapter), slice(None) if rows is None else np.asarray(rows)
    return take(endog, kept), take(exog, kept, columns)


def _given_arrays(adapter: Adapter) -> tuple[Any, Any]:
    """The fit's response and design in the form in which they were given."""
    adapter.require_unedited()
    data: Any = getattr(adapter.model, "data", None)
    if not hasattr(data, "orig_endog"):  # not a statsmodels model
        design = adapter.design()
        return adapter.sample().response, pd.DataFrame(design.matrix, columns=design.names)
    endog, exog = data.orig_endog, data.orig_exog
    if isinstance(exog, pd.DataFrame) and np.ndim(data.exog) == 2:
        exog = exog.iloc[:, : data.exog.shape[1]]  # the user's frame may have gained columns
    if len(endog) > len(data.endog):  # MNLogit keeps the rows that it dropped
        endog = take(endog, adapter.data.positions)
    pairs = [(exog, data.exog)]
    if np.size(endog) == np.size(data.endog):  # MNLogit stores indicators in its place
        pairs.append((endog, data.endog))
    for given, stored in pairs:
        is_float = np.asarray(stored).dtype.kind == "f"
        if is_float and not same_values(np.squeeze(np.asarray(given)), np.squeeze(stored)):
            raise edited_since()
    return endog, exog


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


def covariance_options(results: Any, rows: Array | slice) -> dict[str, Any]:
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
