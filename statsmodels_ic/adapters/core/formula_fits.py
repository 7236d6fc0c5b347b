"""Fit many formulas to the rows that they share, with one kind of model."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from statsmodels.regression.linear_model import OLS

from ...data.formula import eval_environment
from ...data.matrices import build_matrices, is_plain
from ...data.quiet import filtered, quietly
from ...data.row_options import RowOptions
from ...data.scope import Scope, describe_gaps
from ...data.syntax import Parsed, parse
from ...errors import ICError, NotComparableError
from ...numerics import Array
from .fitting import Outcome, fit_patiently, refit_rows

DEFAULT_MODEL = OLS
FIT_OPTIONS = ("cov_type", "cov_kwds", "use_t", "scale", "reml", "maxiter", "disp")
"""Options that go to ``fit`` even if they are given beside the model's."""
FORMULA_OPTIONS = ("re_formula", "vc_formula", "exog_precision_formula")


class FormulaFits(NamedTuple):
    """The outcome of each formula, and which rows were left out and why."""

    outcomes: list[Outcome]
    remark: str | None


def fit_formulas(
    formulas: Sequence[str],
    scope: Scope,
    model: Any,
    options: Mapping[str, Any],
    fit_options: Mapping[str, Any],
) -> FormulaFits:
    """Build and fit ``model(formula, frame, **options)`` on the rows that no formula lacks."""
    model = DEFAULT_MODEL if model is None else model
    if isinstance(model, partial) and not model.args:  # its options may have a value for each row
        model, options = model.func, {**model.keywords, **options}
    if not callable(model):
        raise ICError(f"model= takes a function or class, such as smf.glm, not {model!r}.")
    fit_options = {name: options[name] for name in FIT_OPTIONS if name in options} | {**fit_options}
    options = {name: value for name, value in options.items() if name not in FIT_OPTIONS}
    refuse_gaps, subset = options.pop("missing", None) == "raise", options.pop("subset", None)
    parsed = [parse(formula, scope.engine) for formula in formulas]
    sides = parsed + [parse(side, scope.engine) for side in _option_formulas(options)]
    factors = list(dict.fromkeys(code for side in sides for code in side.factors))
    scope = _numeric_responses(scope.prepared(factors), parsed)
    per_row = RowOptions.find(options, scope.frame)
    clusters = RowOptions.find(fit_options.get("cov_kwds") or {}, scope.frame)
    if subset is not None:
        chosen = pd.Series(range(len(scope.frame)), scope.frame.index).loc[subset].to_numpy()
        scope = scope.on_rows(chosen, factors, drop_levels=False)
        per_row, clusters = per_row.take(chosen), clusters.take(chosen)

    lacking = scope.incomplete(factors) | per_row.incomplete() | clusters.incomplete()
    size = len(scope.frame)
    positions = np.flatnonzero(~np.any([np.zeros(size, bool), *lacking.values()], axis=0))
    gaps = f"Missing values: {describe_gaps(lacking)}." if lacking else "The frame is empty."
    if not len(positions):
        raise NotComparableError(f"The formulas have no shared rows. {gaps} Use other columns.")
    if lacking and refuse_gaps:
        raise ICError(f"{gaps} Drop those rows, or leave out missing='raise'.")
    if clusters.values:
        fit_options["cov_kwds"] = clusters.take(positions).all()

    with quietly():
        builder = _Builder(getattr(model, "from_formula", model), scope, per_row, positions)
        fits = builder.fit_all(formulas, parsed, factors, fit_options)
    remark = f"All formulas use the {len(positions)} of {size} rows that they share. {gaps}"
    return FormulaFits(fits, remark if lacking else None)


class _Builder(NamedTuple):
    make: Any
    scope: Scope
    options: RowOptions
    positions: Array

    def fit_all(
        self,
        formulas: Sequence[str],
        parsed: Sequence[Parsed],
        factors: Sequence[str],
        fit_options: Mapping[str, Any],
    ) -> list[Outcome]:
        """Formulas with lags are evaluated on the whole frame, the others on the shared rows."""
        scope, positions = self.scope, self.positions
        lags = set()
        if len(positions) < len(scope.frame):
            lags = set(filter(scope.follows_order, factors))
        lagged = [f for f, side in zip(formulas, parsed, strict=True) if lags & {*side.factors}]
        shared = self._replace(
            scope=scope.on_rows(positions, factors, drop_levels=True),
            options=self.options.take(positions),
            positions=np.arange(len(positions)),
        )
        fits = {}
        for builder, group in ((self, lagged), (shared, [f for f in formulas if f not in lagged])):
            for formula, model in zip(group, builder._models(group), strict=True):
                fits[formula] = builder._fit(model, fit_options)
        return [fits[formula] for formula in formulas]

    def _models(self, formulas: Sequence[str]) -> list[Any]:
        if not is_plain(self.make) or "drop_cols" in self.options.others:
            return [self._from_formula(formula) for formula in formulas]
        cls, options = self.make.__self__, self.options.take(self.positions)
        models = []
        for built in build_matrices(formulas, self.scope, self.positions):
            built.require_fit_for(cls)
            model = _construct(built.formula, cls, (built.endog, built.exog), options.all())
            models.append(built.attach(model))
        return models

    def _from_formula(self, formula: str) -> Any:
        options, frame = self.options.all(keep_name="groups"), self.scope.frame
        parameters = inspect.signature(self.make).parameters
        if "eval_env" in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
            options.setdefault("eval_env", eval_environment(self.scope.namespace))
        if "vc_formula" in options and not frame.index.is_unique:  # MixedLM selects by label
            frame = frame.reset_index(drop=True)
        if "data" in parameters:
            return _construct(formula, self.make, (formula,), {"data": frame, **options})
        return _construct(formula, self.make, (formula, frame), options)

    def _fit(self, model: Any, options: Mapping[str, Any]) -> Outcome:
        outcome = fit_patiently(model, options, self.scope.namespace)
        if isinstance(outcome, ICError) or len(model.endog) <= len(self.positions):
            return outcome
        # A formula with lags, which kept rows that others lack.
        rows = np.flatnonzero(np.isin(outcome.source().positions, self.positions))
        return refit_rows(outcome, rows, self.scope.namespace)


def _construct(formula: str, make: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    if "family" in options:  # a binomial family stores the trials of the last model to use it
        options["family"] = copy.copy(options["family"])
    with filtered("error", "unknown kwargs|Weights are not supported"):
        try:
            return make(*arguments, **options)
        except Warning as error:
            raise ICError(
                f"The model would ignore an option ({error}). Check its spelling, or choose a "
                "model= that takes it, such as smf.wls or smf.glm."
            ) from None
        except Exception as error:  # the model and its options are the user's
            raise ICError(f"No model can be built from {formula!r}: {error}") from error


def _option_formulas(options: Mapping[str, Any]) -> list[str]:
    given = [options[name] for name in FORMULA_OPTIONS if options.get(name) is not None]
    return [f for value in given for f in (value.values() if hasattr(value, "values") else [value])]


def _numeric_responses(scope: Scope, parsed: Sequence[Parsed]) -> Scope:
    """Code a boolean response as 0 and 1, which the engines would make two columns."""
    frame = scope.frame.copy(deep=False)
    for name in scope.columns({side.left[0][0] for side in parsed if len(side.left) == 1}):
        if pd.api.types.infer_dtype(frame[name]) == "boolean":
            frame[name] = frame[name].astype(float)
    return replace(scope, frame=frame)
