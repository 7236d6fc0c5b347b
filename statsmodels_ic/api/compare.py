"""Rank fits and formulas."""

from __future__ import annotations

import difflib
import inspect
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import starmap
from typing import Any

import numpy as np
import pandas as pd

from ..adapters.core.fitting import DEFAULT_MODEL, FormulaFitter
from ..adapters.core.native import model_traits, native_aicc
from ..adapters.core.refit import needs_formula_fit
from ..data.formula import caller, current_engine, formula_engine
from ..data.frames import as_frame
from ..data.syntax import expand_update, is_update
from ..errors import ICError, ICWarning
from ..information import OWN_AICC, aicc
from ..priors import ModelPrior, Prior
from ..registry import adapter_for
from ..selection.candidates import Candidate
from ..selection.comparability import assemble
from ..selection.given import GivenSpace
from ..selection.listed import listed_ranking
from ..selection.model_space import require_model_name
from ..selection.scoring import Scoring, is_size
from .comparison import Comparison, weigh
from .names import name_models

OPTIMISERS = ("newton", "nm", "bfgs", "lbfgs", "powell", "cg", "ncg", "IRLS", "pinv", "qr")
SAME_AICC = 0.01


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
    if not (candidates := _union(models)):
        raise ICError("There are no models to compare: the set is empty. Pass fits or formulas.")
    base = next((candidate for candidate in candidates if candidate.adapter), None)
    dropped = _fit_formulas(candidates, base, data, model, options, fit_options)
    name_models(candidates, base)
    _state_counts(candidates, k=k, n=n)
    remarks = list(filter(None, [dropped, assemble(candidates, base, rows == "common")]))
    space = GivenSpace(candidates, remarks + _note_native_aicc(candidates))
    scoring = Scoring.resolve(criterion, space.default_criterion, **choices)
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
    _candidate(None, formula)
    if data is None or is_update(formula, with_data=True):
        raise needs_formula_fit(formula)
    fitter = FormulaFitter.of(as_frame(data), model, options, fit_options)
    (outcome,), dropped = fitter.fit([formula])
    if isinstance(outcome, ICError):
        raise outcome
    if dropped:
        warnings.warn(dropped, ICWarning, stacklevel=caller()[1])
    return outcome.fit


def _union(items: Iterable[Any]) -> list[Candidate]:
    """The candidates of all the arguments. A model that several comparisons hold counts once."""
    candidates, earlier = [], set()
    for item in items:
        own = list(_candidates(item))
        if isinstance(item, Comparison):
            keys = [
                (c.name, round(c.adapter.facts.llf, 4), *model_traits(c.adapter).values())
                for c in own
            ]
            own = [c for c, key in zip(own, keys, strict=True) if key not in earlier]
            earlier.update(keys)
        candidates += own
    return candidates


def _candidates(item: Any) -> Iterator[Candidate]:
    """Those that one argument of `compare` stands for. A name is None unless it was given."""
    if isinstance(item, Comparison):
        space, (names, models, scores, _) = item._ranking.space, item._ranking.listed
        labels, counts = names.tolist(), {"k": scores.k, "n": space.nobs(models)}
        for row in np.flatnonzero(np.isfinite(item._ranking.listed_values)):
            candidate = _candidate(labels[row], space.fit(models[row]))
            for name, values in counts.items() if isinstance(space, GivenSpace) else ():
                if values[row] != getattr(candidate.adapter.facts, name):
                    candidate.stated[name] = values[row]
            yield candidate
    elif isinstance(item, Mapping | pd.Series):
        yield from starmap(_candidate, item.items())
    elif isinstance(item, Iterable) and not (isinstance(item, str) or hasattr(item, "columns")):
        yield from (_candidate(None, member) for member in item)
    else:
        yield _candidate(None, item)


def _candidate(name: Any, item: Any) -> Candidate:
    if hasattr(item, "columns"):
        raise ICError("A DataFrame is not a model. Pass it as data=.")
    if not isinstance(item, str):
        return Candidate(name, adapter_for(item))
    if "~" not in item:
        raise ICError(
            f"{item!r} is not a formula, such as 'y ~ x' or '. ~ . + x'. A criterion goes in "
            "criterion=."
        )
    return Candidate(name, formula=item)


def _state_counts(candidates: Sequence[Candidate], **options: Any) -> None:
    """Record the user's ``k=`` and ``n=``: one number for all the models, or numbers by name."""
    named = {candidate.name: candidate for candidate in candidates}
    for option, given in options.items():
        values = given if hasattr(given, "items") else dict.fromkeys(named, given)
        for name, value in () if given is None else values.items():
            require_model_name(name, named)
            if not (is_size(value) and (value or option == "k")):
                raise ICError(
                    f"{option}= takes a positive number, or a dict of them by name, not {value!r}."
                )
            named[name].stated[option] = float(value)


def _note_native_aicc(candidates: Sequence[Candidate]) -> list[str]:
    """Say once that statsmodels' own AICc differs: on the one model, or in a note on the set."""
    differing = {}
    for c in candidates:
        if not c.problem and (native := native_aicc(c.adapter.results)) is not None:
            llf, k, n = c.adapter.facts[:3]
            if abs(native - aicc(llf, k, n, c.adapter.responses)) > SAME_AICC:
                differing[c] = f"statsmodels' own aicc is {native:.3f}, by another definition"
            if len(differing) > 1:
                return [OWN_AICC]
    for candidate, note in differing.items():
        candidate.notes += (note,)
    return []


def _fit_formulas(
    candidates: Sequence[Candidate],
    base: Candidate | None,
    data: Any,
    model: Any,
    options: Mapping[str, Any],
    fit_options: Mapping[str, Any] | None,
) -> str | None:
    """Write out the updates, and fit the formulas that go with `data`; say if rows were dropped.

    The other formulas wait for the rows and options of `base`, the first fit.
    """
    formulas = [candidate for candidate in candidates if candidate.formula]
    on_data = [] if data is None and model is None else formulas
    if on_data and model is None and base is candidates[0]:
        on_data = _apart_from_fit(formulas, base.adapter.model, data)
    origin = getattr(base and base.adapter.model, "formula", None)
    if not on_data:
        given = {"model": model, "fit_options": fit_options, **options}
        _refuse_unused(given | {"data": None if formulas else data})
        if base is None:
            raise needs_formula_fit(formulas[0].formula)
        _expand_updates(formulas, origin, base, on_data, data is not None)
        return None
    frame = as_frame(base.adapter.data.frame if data is None and base else data)
    fitter = FormulaFitter.of(frame, model, options, fit_options)
    origin = candidates[0].formula or origin
    if data is not None and isinstance(origin, str) and not is_update(origin, with_data=True):
        origin = fitter.written_out(origin)
    _expand_updates(formulas, origin, base, on_data, data is not None)
    outcomes, dropped = fitter.fit([candidate.formula for candidate in on_data])
    for candidate, outcome in zip(on_data, outcomes, strict=True):
        candidate.hold(outcome)
    return dropped


def _apart_from_fit(formulas: list[Candidate], model: Any, data: Any) -> list[Candidate]:
    """The formulas to fit to `data`, without the updates that follow the fit of `model`."""
    full = [c for c in formulas if not is_update(c.formula, with_data=True)]
    if data is getattr(getattr(model, "data", None), "frame", None):
        return full
    if len(full) < len(formulas) and type(model) is not DEFAULT_MODEL:
        raise ICError(
            "An update keeps the rows and options of its fit, and data= is not that fit's frame. "
            "Leave data= out, or say which model to fit with model=."
        )
    return formulas


def _expand_updates(
    formulas: list[Candidate], origin: Any, base: Any, on_data: list[Candidate], with_data: bool
) -> None:
    """Write out each update, with its dots standing for the sides of `origin`."""
    for c in (c for c in formulas if is_update(c.formula, with_data)):
        if origin is None and not base.adapter.refittable:
            raise needs_formula_fit(c.formula, base.adapter)
        if not isinstance(origin, str) or is_update(origin):
            raise ICError(
                f"{c.formula!r} is an update, but there is no formula for its dots to stand for. "
                "Give a full formula, or a fit made from one, first."
            )
        engine = current_engine() if c in on_data else formula_engine(base.adapter.model)
        c.formula = expand_update(c.formula, origin, engine)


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
