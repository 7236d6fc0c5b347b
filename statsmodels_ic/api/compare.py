"""Rank fits and formulas."""

from __future__ import annotations

import difflib
import inspect
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..adapters.core.fitting import DEFAULT_MODEL, FormulaFitter
from ..adapters.core.native import model_traits
from ..adapters.core.refit import needs_formula_fit
from ..data.formula import caller, current_engine, formula_engine
from ..data.frames import as_frame
from ..data.syntax import expand_update, is_update
from ..errors import ICError, ICWarning
from ..priors import ModelPrior, Prior
from ..registry import adapter_for
from ..selection.assembly import Entry, assemble
from ..selection.candidates import note_native_aicc, override
from ..selection.given import GivenSpace
from ..selection.scoring import Scoring
from ..selection.stacked import listed_ranking
from .comparison import Comparison, weigh

OPTIMISERS = ("newton", "nm", "bfgs", "lbfgs", "powell", "cg", "ncg", "IRLS", "pinv", "qr")


def compare(
    *models: Any,
    criterion: str | None = None,
    data: Any = None,
    model: Any = None,
    rows: str | None = None,
    prior: Prior | None = None,
    model_prior: ModelPrior | Mapping[str, float] | None = None,
    c_hat: float | None = None,
    method: str | None = None,
    seed: int = 0,
    cv: Any = None,
    initial: int | None = None,
    horizon: int | None = None,
    k: float | Mapping[str, float] | None = None,
    n: float | Mapping[str, float] | None = None,
    fit_options: Mapping[str, Any] | None = None,
    **options: Any,
) -> Comparison:
    """Rank and weigh models of the same observations.

    Parameters
    ----------
    *models : results, str, list or dict
        Fitted results, a `Comparison` for those in its table, formulas, or updates
        such as ``". ~ . - x"``. A dict names them. Without `data`, formulas take the rows and
        options of the first fit; its updates always do.
    criterion : {"aic", "aicc", "bic", "hqic", "qaic", "qaicc", "qbic", "bic_laplace", "cv"}
        ``"aicc"`` if left out; but ``"qaicc"`` for quasi-likelihood fits or with `c_hat`,
        ``"qaic"`` for fits with cluster, panel or HAC errors (``"cv"`` if no one model
        encompasses them), ``"bic_laplace"`` with `prior`, `model_prior` or `method`, and ``"cv"``
        with `cv`, `initial` or `horizon`.
    data : pandas, polars or Arrow frame, optional
        The data for the formulas. They are all fitted to the rows that none of them lacks. With
        it, ``"y ~ ."`` stands for every other column.
    model : callable or class, optional
        Builds a model from a formula and `data`, as ``smf.glm`` does. The default is ``smf.ols``.
    rows : {"common"}, optional
        Refit the fits on the rows that they share. Otherwise different rows are refused.
    prior : Prior, optional
        The prior on parameters. The default is ``ZellnerSiow()``.
    model_prior : ModelPrior or dict, optional
        The prior on models, or probabilities by name. The default is ``Uniform()``.
    c_hat : float, optional
        The overdispersion for QAIC, QAICc and QBIC. If left out, that of the largest model.
    method : {"laplace", "importance", "stored"}, optional
        How the evidence is computed. See `statsmodels_ic.evidence`.
    seed : int
        Seeds any sampling, and random folds.
    cv, initial, horizon : optional
        The folds that all the models share. See `statsmodels_ic.cross_validate`.
    k, n : float or dict, optional
        Override the number of parameters or observations, for every model or by name.
    fit_options : dict, optional
        Arguments of ``fit``, for the formulas.
    **options
        Arguments of `model`, such as ``family``, ``groups`` or ``weights``. Those with a value
        for each row may be arrays, Series or names of columns.

    Returns
    -------
    Comparison

    Raises
    ------
    NotComparableError
        If the models are not likelihoods of the same observations.

    Warns
    -----
    ICWarning
        If formulas lost rows, or a model gets no weight.
    """
    choices: dict[str, Any] = {"prior": prior, "model_prior": model_prior, "c_hat": c_hat}
    choices |= {"method": method, "seed": seed, "initial": initial, "horizon": horizon}
    if method in OPTIMISERS:
        raise ICError(
            "method= says how the evidence is computed: 'laplace' or 'importance'. Choose an "
            f"optimiser with fit_options={{'method': {method!r}}}."
        )
    choices["cv"] = Scoring.resolve(criterion, cv=cv, **choices).cv  # before any fitting
    if not (rows is None or (isinstance(rows, str) and rows == "common")):
        raise ICError(f"rows must be 'common' or left out, not {rows!r}.")
    entries = [_entry(key, item) for key, item in _flatten(models)]
    base = next((entry for entry in entries if entry.adapter), None)
    on_data = [] if data is None and model is None else _on_data(entries, base, data, model)
    if not on_data:
        _refuse_unused({"model": model, "fit_options": fit_options, **options})
    if all(entry.formula is None for entry in entries):
        _refuse_unused({"data": data})
    fitter = FormulaFitter.of(_frame(data, base), model, options, fit_options) if on_data else None
    _expand_updates(entries, base, on_data, fitter, with_data=data is not None)
    dropped = None
    if fitter:
        outcomes, dropped = fitter.fit([str(entry.formula) for entry in on_data])
        for entry, outcome in zip(on_data, outcomes, strict=True):
            entry.hold(outcome)
    _name(entries, base)

    counts = _stated_counts(models, entries)
    candidates, refitted = assemble(entries, base, rows == "common")
    candidates, native = note_native_aicc(override(override(candidates, *counts), k, n))
    remarks = [remark for remark in (dropped, refitted) if remark]
    space = GivenSpace(candidates, remarks + native)
    scoring = Scoring.resolve(criterion, default=space.default_criterion, **choices)
    if remarks and rows is None:
        warnings.warn(" ".join(remarks), ICWarning, stacklevel=caller()[1])
    return weigh(listed_ranking(space, scoring))


def fit_formula(
    formula: Any,
    data: Any,
    model: Any,
    options: Mapping[str, Any],
    fit_options: Mapping[str, Any] | None,
    function: Callable[..., Any],
) -> Any:
    """Fit a formula that was given to `function`, as `compare` does. A fit is returned as it is."""
    if not isinstance(formula, str):
        given = {"data": data, "model": model, "fit_options": fit_options, **options}
        _refuse_unused(given, function)
        return formula
    _entry(None, formula)
    if data is None or is_update(formula, with_data=True):
        raise needs_formula_fit(formula)
    fitter = FormulaFitter.of(as_frame(data), model, options, fit_options)
    (outcome,), dropped = fitter.fit([formula])
    if isinstance(outcome, ICError):
        raise outcome
    if dropped:
        warnings.warn(dropped, ICWarning, stacklevel=caller()[1])
    return outcome.fit


def _flatten(models: Iterable[Any]) -> list[tuple[Any, Any]]:
    """The models with their names, which are None where none was given."""
    given: list[tuple[Any, Any]] = []
    for item in models:
        if isinstance(item, Comparison):
            given += [
                (name, item[name])
                for name in item.weights.index[np.isfinite(item._ranking.listed_values)]
            ]
        elif isinstance(item, Mapping | pd.Series):
            given += item.items()
        elif isinstance(item, Iterable) and not (isinstance(item, str) or hasattr(item, "columns")):
            given += [(None, member) for member in item]
        else:
            given.append((None, item))
    if not given:
        raise ICError("There are no models to compare: the set is empty. Pass fits or formulas.")
    return given


def _stated_counts(models: Sequence[Any], entries: Sequence[Entry]) -> list[dict[Any, float]]:
    """By name, the k and the n that a `Comparison` among the models has in place of a fit's own."""
    counts: list[dict[Any, float]] = [{}, {}]
    names = {id(entry.adapter.fit): entry.name for entry in entries if entry.adapter}
    for item in models:
        if isinstance(item, Comparison) and item.how == "given":
            table = item._ranking.table(evidence=False)
            for name in table.index[np.isfinite(item._ranking.listed_values)]:
                adapter = item._ranking.space.adapter(item._ranking.find([name])[0])
                for stated, count in zip(counts, "kn", strict=True):
                    if table[count][name] != getattr(adapter.facts, count):
                        stated[names[id(adapter.fit)]] = table[count][name]
    return counts


def _entry(name: Any, item: Any) -> Entry:
    if hasattr(item, "columns"):
        raise ICError("A DataFrame is not a model. Pass it as data=.")
    if not isinstance(item, str):
        return Entry(name, adapter=adapter_for(item))
    if "~" not in item:
        raise ICError(
            f"{item!r} is not a formula, such as 'y ~ x' or '. ~ . + x'. A criterion goes in "
            "criterion=."
        )
    return Entry(name, formula=item)


def _on_data(entries: Sequence[Entry], base: Entry | None, data: Any, model: Any) -> list[Entry]:
    """The formulas to fit with ``model=``. The others are updates that follow their fit."""
    formulas = [entry for entry in entries if entry.formula is not None]
    if model is not None or base is not entries[0] or base.adapter is None:
        return formulas
    full = [entry for entry in formulas if not is_update(str(entry.formula), with_data=True)]
    if data is getattr(getattr(base.adapter.model, "data", None), "frame", None):
        return full
    if len(full) < len(formulas) and type(base.adapter.model) is not DEFAULT_MODEL:
        raise ICError(
            "An update keeps the rows and options of its fit, and data= is not that fit's frame. "
            "Leave data= out, or say which model to fit with model=."
        )
    return formulas


def _refuse_unused(options: Mapping[str, Any], function: Callable[..., Any] = compare) -> None:
    unused = [name for name, value in options.items() if value is not None]
    if unused:
        own = list(inspect.signature(function).parameters)[1:-1]
        close = difflib.get_close_matches(unused[0], [name for name in own if name != unused[0]], 1)
        raise ICError(
            f"{function.__name__} would ignore {unused[0]}=: the options of a model apply only to "
            "formulas that are given with data=, and fits keep their own. "
            + (f"Did you mean {close[0]}=?" if close else "Leave it out.")
        )


def _expand_updates(
    entries: Sequence[Entry],
    base: Entry | None,
    on_data: Sequence[Entry],
    fitter: FormulaFitter | None,
    with_data: bool,
) -> None:
    """Write out the updates, from the first model."""
    model = base.adapter.model if base and base.adapter else None
    origin = entries[0].formula if entries[0] in on_data else getattr(model, "formula", None)
    if fitter and with_data and isinstance(origin, str) and not is_update(origin, with_data):
        origin = fitter.written_out(origin)
    for entry in entries:
        if entry.formula is None:
            continue
        if base is None and not on_data:
            raise needs_formula_fit(entry.formula)
        if is_update(entry.formula, with_data):
            if origin is None and base and base.adapter and not base.adapter.refittable:
                raise needs_formula_fit(entry.formula, base.adapter)
            if not isinstance(origin, str) or is_update(origin):
                raise ICError(
                    f"{entry.formula!r} is an update, but there is no formula for its dots to "
                    "stand for. Give a full formula, or a fit made from one, first."
                )
            engine = current_engine() if entry in on_data else formula_engine(model)
            entry.formula = expand_update(entry.formula, origin, engine)


def _frame(data: Any, base: Entry | None) -> pd.DataFrame:
    if data is None and base is not None and base.adapter is not None:
        data = base.adapter.data.frame
    return as_frame(data)


def _name(entries: Sequence[Entry], base: Entry | None) -> None:
    adapters = [entry.adapter or (base.adapter if base else None) for entry in entries]
    names = [
        (entry.formula or default_name(adapter)) if entry.name is None else entry.name
        for entry, adapter in zip(entries, adapters, strict=True)
    ]
    for entry, name in zip(entries, unique_names(names, adapters), strict=True):
        entry.name = name


ORDERS = ("order", "seasonal_order", "ar_lags", "dl_lags", "k_ar")

MOST_COLUMNS = 8


def default_name(adapter: Any) -> str:
    """The formula of a fit, else its class with its orders and columns."""
    model: Any = adapter.model
    if isinstance(formula := getattr(model, "formula", None), str):
        return formula
    traits = model_traits(adapter)
    orders = [name for name in ORDERS if re.search("[1-9]", traits.get(name, ""))]
    parts = [traits[name] for name in orders if name != "k_ar" or len(orders) == 1]
    exog = getattr(getattr(model, "data", None), "orig_exog", None)
    if exog is not None:
        columns = list(getattr(exog, "columns", ())) or ([] if parts else model.exog_names or [])
        parts += map(str, columns[:MOST_COLUMNS])
        if len(columns) > MOST_COLUMNS:
            parts.append(f"{len(columns) - MOST_COLUMNS} more")
    return f"{traits['class']}({', '.join(parts)})" if parts else traits["class"]


def unique_names(names: Sequence[Any], adapters: Sequence[Any]) -> list[Any]:
    """Tell equal names apart by the options in which their fits differ, else by a number."""
    names = list(names)
    for clash in [name for name, count in Counter(names).items() if count > 1]:
        traits = {
            i: model_traits(a) if a else {} for i, a in enumerate(adapters) if names[i] == clash
        }
        differing = _differing_traits(list(traits.values()))
        for i, own in traits.items():
            if phrases := [own[key] for key in differing if own.get(key)]:
                names[i] = f"{clash} [{', '.join(phrases)}]"
    taken: set[Any] = set()
    for i, name in enumerate(names):
        number = 1
        while names[i] in taken:
            number += 1
            names[i] = f"{name} #{number}"
        taken.add(names[i])
    return names


def _differing_traits(traits: list[dict[str, str]]) -> list[str]:
    """The traits of which each splits the fits further than those before it."""
    chosen: list[str] = []
    groups = 1
    for key in dict.fromkeys(key for own in traits for key in own):
        split = len({tuple(own.get(name, "") for name in (*chosen, key)) for own in traits})
        if split > groups:
            chosen, groups = [*chosen, key], split
    return chosen
