"""Rank fits and formulas."""

from __future__ import annotations

import difflib
import inspect
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..adapters.core.formula_fits import DEFAULT_MODEL, fit_formulas
from ..data.formula import current_engine, formula_engine
from ..data.origin import needs_formula_fit
from ..data.scope import Scope
from ..data.syntax import expand_update, is_update
from ..errors import ICError, ICWarning
from ..priors import ModelPrior, Prior
from ..registry import adapter_for
from .assembly import Entry, assemble
from .candidates import override
from .comparison import Comparison, weigh
from .given import GivenSpace
from .names import default_name, unique_names
from .ranking import ListedRanking
from .scoring import Scoring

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
    k: float | Mapping[str, float] | None = None,
    n: float | Mapping[str, float] | None = None,
    fit_options: Mapping[str, Any] | None = None,
    **options: Any,
) -> Comparison:
    """Rank and weigh models of the same observations.

    Parameters
    ----------
    *models : results, str, list or dict
        Fitted results, formulas, or updates such as ``". ~ . - x"``. A dict names them. Without
        `data`, formulas take the rows and options of the first fit; its updates always do.
    criterion : {"aic", "aicc", "bic", "hqic", "qaic", "qaicc", "bic_laplace"}, optional
        ``"aicc"`` if left out; but ``"qaicc"`` for quasi-likelihood fits or with `c_hat`, and
        ``"bic_laplace"`` with `prior`, `model_prior` or `method`.
    data : DataFrame, optional
        The data for the formulas. They are all fitted to the rows that none of them lacks.
    model : callable or class, optional
        Builds a model from a formula and `data`, as ``smf.glm`` does. The default is ``smf.ols``.
    rows : {"common"}, optional
        Refit the fits on the rows that they share. Otherwise different rows are refused.
    prior : Prior, optional
        The prior on parameters. The default is ``ZellnerSiow()``.
    model_prior : ModelPrior or dict, optional
        The prior on models, or probabilities by name. The default is ``Uniform()``.
    c_hat : float, optional
        The overdispersion for QAIC and QAICc. If left out, that of the largest model.
    method : {"laplace", "importance"}, optional
        How the evidence is computed. See `statsmodels_ic.evidence`.
    seed : int
        Seeds any sampling.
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
    choices |= {"method": method, "seed": seed}
    if method in OPTIMISERS:
        raise ICError(
            "method= says how the evidence is computed: 'laplace' or 'importance'. Choose an "
            f"optimiser with fit_options={{'method': {method!r}}}."
        )
    Scoring.resolve(criterion, **choices)  # before any fitting
    if not (rows is None or (isinstance(rows, str) and rows == "common")):
        raise ICError(f"rows must be 'common' or left out, not {rows!r}.")
    namespace, depth = caller()
    entries = [_entry(key, item) for key, item in _flatten(models)]
    base = next((entry for entry in entries if entry.adapter), None)
    on_data = [] if data is None and model is None else _on_data(entries, base, data, model)
    if not on_data:
        _refuse_unused({"model": model, "fit_options": fit_options, **options})
    if all(entry.formula is None for entry in entries):
        _refuse_unused({"data": data})
    _expand_updates(entries, base, on_data)
    dropped = None
    if on_data:
        scope = Scope(_frame(data, base), {"np": np, **namespace}, current_engine())
        written = [str(entry.formula) for entry in on_data]
        outcomes, dropped = fit_formulas(written, scope, model, options, fit_options or {})
        for entry, outcome in zip(on_data, outcomes, strict=True):
            entry.hold(outcome)
    _name(entries, base)

    candidates, refitted = assemble(entries, base, rows == "common", namespace)
    candidates = override(candidates, k, n)
    scoring = Scoring.resolve(criterion, quasi=any(c.quasi for c in candidates), **choices)
    remarks = [remark for remark in (dropped, refitted) if remark]
    ranking = ListedRanking(GivenSpace(candidates, remarks), scoring)
    if remarks and rows is None:
        warnings.warn(" ".join(remarks), ICWarning, stacklevel=depth)
    return weigh(ranking, depth)


def caller() -> tuple[dict[str, Any], int]:
    """The names that the user's code can see, and its ``stacklevel`` from the calling function."""
    package = __name__.partition(".")[0]
    frame, depth = inspect.currentframe(), 0
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == package:
        frame, depth = frame.f_back, depth + 1
    return ({**frame.f_globals, **frame.f_locals} if frame else {}), depth


def _flatten(models: Iterable[Any]) -> list[tuple[Any, Any]]:
    """The models with their names, which are None where none was given."""
    given: list[tuple[Any, Any]] = []
    for item in models:
        if isinstance(item, Comparison):
            given += [(name, item[name]) for name in item._ranking.weighed_names()]
        elif isinstance(item, Mapping | pd.Series):
            given += item.items()
        elif isinstance(item, Iterable) and not isinstance(item, str | pd.DataFrame):
            given += [(None, member) for member in item]
        else:
            given.append((None, item))
    if not given:
        raise ICError("There are no models to compare: the set is empty. Pass fits or formulas.")
    return given


def _entry(name: Any, item: Any) -> Entry:
    if isinstance(item, pd.DataFrame):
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
    full = [entry for entry in formulas if not is_update(str(entry.formula))]
    if data is base.adapter.source().frame:
        return full
    if len(full) < len(formulas) and type(base.adapter.model) is not DEFAULT_MODEL:
        raise ICError(
            "An update keeps the rows and options of its fit, and data= is not that fit's frame. "
            "Leave data= out, or say which model to fit with model=."
        )
    return formulas


def _refuse_unused(options: Mapping[str, Any]) -> None:
    unused = [name for name, value in options.items() if value is not None]
    if unused:
        own = list(inspect.signature(compare).parameters)[1:-1]
        close = difflib.get_close_matches(unused[0], [name for name in own if name != unused[0]], 1)
        raise ICError(
            f"compare would ignore {unused[0]}=: the options of a model apply only to formulas "
            "that are given with data=, and fits keep their own. "
            + (f"Did you mean {close[0]}=?" if close else "Leave it out.")
        )


def _expand_updates(entries: Sequence[Entry], base: Entry | None, on_data: Sequence[Entry]) -> None:
    """Write out the updates, from the first model."""
    model = base.adapter.model if base and base.adapter else None
    origin = entries[0].formula if entries[0] in on_data else getattr(model, "formula", None)
    for entry in entries:
        if entry.formula is None:
            continue
        if base is None and not on_data:
            raise needs_formula_fit(entry.formula)
        if is_update(entry.formula):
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
        data = base.adapter.source().frame
    if not isinstance(data, pd.DataFrame | Mapping):
        raise ICError(f"Formulas need a pandas DataFrame as data=, not {type(data).__name__}.")
    return data if isinstance(data, pd.DataFrame) else pd.DataFrame(data)


def _name(entries: Sequence[Entry], base: Entry | None) -> None:
    adapters = [entry.adapter or (base.adapter if base else None) for entry in entries]
    fits = [adapter and adapter.fit for adapter in adapters]
    names = [
        (entry.formula or default_name(fit)) if entry.name is None else entry.name
        for entry, fit in zip(entries, fits, strict=True)
    ]
    for entry, name in zip(entries, unique_names(names, fits), strict=True):
        entry.name = name
