"""Make fits on the user's behalf: each ends at its maximum, or with the reason why not."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from statsmodels.tools.sm_exceptions import PerfectSeparationError

from ...errors import DegenerateFitError, ICError
from ...numerics import Array
from ...numerics.tolerances import LLF_TOLERANCE
from ...registry import adapter_for
from .base import Adapter
from .refit import formula_refits

Outcome = Adapter | DegenerateFitError
"""A fit's adapter, or why statsmodels gave no fit."""


def fit_to_maximum(model: Any, options: Mapping[str, Any]) -> Outcome:
    """Fit without output. Where the default optimiser fails, try BFGS with many steps."""
    if not hasattr(model, "fit"):
        raise ICError("model= must build a model that is not yet fitted, as smf.ols does.")
    parameters = inspect.signature(model.fit).parameters
    options = {"reml": False, **options} if "reml" in parameters else options  # ML is scored
    iterative = "disp" in parameters
    options = {"disp": 0, **options} if iterative else options
    try:
        outcome = _attempt(partial(model.fit, **options))
    except (TypeError, KeyError) as error:
        raise ICError(f"The model cannot be fitted with {dict(options)}: {error!r}") from error
    unscored = _llf_gap(outcome) == np.inf
    if unscored and "maxiter" in options:  # the user's own limit
        return outcome
    by_default = not {"method", "maxiter"} & options.keys()
    failed = isinstance(outcome, ICError) or (iterative and (unscored or _reports_failure(outcome)))
    if by_default and failed:
        outcome = _fit_by_bfgs(model, options) or outcome
    return _finished(outcome)


def refit_rows(adapter: Adapter, rows: Array) -> Outcome:
    """Fit the same model to some of its rows."""
    return _finished(_attempt(partial(adapter.refit, rows)))


def refit_each(adapter: Adapter, formulas: Sequence[str], rows: Array | None) -> list[Outcome]:
    """Fit other formulas with the options of a fit."""
    if type(adapter).refit is Adapter.refit:
        refits = formula_refits(adapter, formulas, rows)
    else:
        refits = [partial(adapter.refit, rows, formula=f) for f in formulas]
    return [_finished(_attempt(refit)) for refit in refits]


def _fit_by_bfgs(model: Any, options: Mapping[str, Any]) -> Adapter | None:
    """A redundant column breaks Newton's method, from which some models also take their start."""
    for start in ({}, {"start_params": np.full(len(model.exog_names or ()), 1e-3)}):
        with suppress(TypeError):  # the model has no such options
            settings = {"method": "bfgs", "maxiter": 2000, **start, **options}
            if isinstance(outcome := _attempt(partial(model.fit, **settings)), Adapter):
                return outcome
    return None


def _attempt(fit: Callable[[], Any]) -> Outcome:
    try:
        result = fit()
    except (np.linalg.LinAlgError, PerfectSeparationError, ArithmeticError, ValueError) as error:
        if isinstance(error, ICError) and not isinstance(error, DegenerateFitError):
            raise
        return DegenerateFitError(f"statsmodels could not fit it: {error}")
    return adapter_for(result)


def _finished(outcome: Outcome) -> Outcome:
    """Replace a fit that stopped short by a refit, which starts where its adapter says."""
    if isinstance(outcome, Adapter) and _llf_gap(outcome) > LLF_TOLERANCE:
        with suppress(ICError):
            refitted = _attempt(outcome.refit)
            if _llf_gap(refitted) < _llf_gap(outcome):
                return refitted
    return outcome


def _llf_gap(outcome: Outcome) -> float:
    """How far a fit is below its maximum: infinitely, if it cannot be scored."""
    with suppress(DegenerateFitError):
        if isinstance(outcome, Adapter) and outcome.facts:
            return outcome.llf_gap
    return np.inf


def _reports_failure(adapter: Adapter) -> bool:
    if getattr(adapter.fit, "method", None) == "IRLS":
        return False  # its own refit finishes it, and keeps its kind of standard errors
    report = getattr(adapter.fit, "mle_retvals", {})
    return not np.all(report.get("converged", getattr(adapter.fit, "converged", True)))
