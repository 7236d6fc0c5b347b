"""Make fits on the user's behalf: each ends at its maximum, or with the reason why not."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.genmod.generalized_linear_model import GLM
from statsmodels.regression.linear_model import OLS, WLS
from statsmodels.regression.mixed_linear_model import MixedLM
from statsmodels.tools.sm_exceptions import PerfectSeparationError

from ...data.evaluation import build_matrices, from_matrices, reads_other_rows
from ...data.formula import caller, current_engine, eval_environment
from ...data.frames import describe_gaps, row_values
from ...data.model_data import ModelData
from ...data.quiet import quietly
from ...data.syntax import expand_columns, factors_of, has_bars, has_dot, parse, readable
from ...errors import DegenerateFitError, ICError, NotComparableError
from ...models.glmm import GLMM
from ...numerics import Array
from ...numerics.tolerances import LLF_TOLERANCE
from ...registry import adapter_for, ordinary_adapters
from .base import CLASSICAL, Adapter
from .convergence import claims_convergence
from .dependence import cluster_codes
from .reader import ignored_option
from .refit import formula_refits, is_plain, takes_bars

Outcome = Adapter | DegenerateFitError
"""A fit's adapter, or why statsmodels gave no fit."""
DEFAULT_MODEL = OLS
FIT_OPTIONS = ("cov_type", "cov_kwds", "use_t", "scale", "reml", "maxiter", "disp", "n_quad")
"""Options that go to ``fit`` even if they are given beside the model's."""
FORMULA_OPTIONS = ("re_formula", "vc_formula", "exog_precision_formula")
CLUSTERS = "cov_kwds: "
"""Marks the values for each row that belong to the fit's covariance."""
GLMM_OPTIONS = ("offset", "exposure", "var_weights", "missing", "subset", "eval_env")
QUADRATIC_VARIANCE = {"loglike_method": "nb2", "p": 2}
"""The options that make a negative binomial model the one that `GLMM` has."""


def fit_to_maximum(model: Any, options: Mapping[str, Any]) -> Outcome:
    """Fit without output. Where the default optimiser fails, try BFGS with many steps."""
    if not hasattr(model, "fit"):
        raise ICError("model= must build a model that is not yet fitted, as smf.ols does.")
    parameters = inspect.signature(model.fit).parameters
    defaults = {"reml": False, "disp": 0}  # ML is what is scored
    options = {name: defaults[name] for name in defaults if name in parameters} | {**options}
    try:
        outcome = _attempt(partial(model.fit, **options))
    except (TypeError, KeyError, AttributeError) as error:
        raise ICError(f"The model cannot be fitted with {list(options)}: {error!r}") from error
    for name in options.keys() & {"scale", "alpha", "L1_wt", *_by_row()} - parameters.keys():
        raise ignored_option(f"{type(model).__name__}.fit", name)
    is_robust = str(options.get("cov_type", "nonrobust")).lower() not in CLASSICAL
    if options.get("cov_kwds") and "cov_type" not in options:
        raise ICError("cov_kwds= would be ignored without cov_type=, such as cov_type='cluster'.")
    if is_robust and isinstance(outcome, Adapter) and not outcome.robust:
        raise ignored_option(type(model).__name__, "cov_type")
    unscored = _llf_gap(outcome) == np.inf
    if unscored and "maxiter" in options:  # the user's own limit
        return outcome
    stopped = "disp" in parameters and (unscored or _reports_failure(outcome))
    if (stopped or isinstance(outcome, ICError)) and not {"method", "maxiter"} & options.keys():
        outcome = _fit_by_bfgs(model, options) or outcome
    if isinstance(outcome, ICError) and options.keys() <= {"disp"}:
        outcome = _fit_by_adapter(model) or outcome
    return _finished(outcome)


def refit_rows(adapter: Adapter, rows: Array) -> Outcome:
    """Fit the same model to some of its rows."""
    return _finished(_attempt(partial(adapter.refit, rows)))


def _fit_by_bfgs(model: Any, options: Mapping[str, Any]) -> Adapter | None:
    """A redundant column breaks Newton's method, from which some models also take their start."""
    for start in ({}, {"start_params": np.full(len(model.exog_names or ()), 1e-3)}):
        with suppress(TypeError):  # the model has no such options
            settings = {"method": "bfgs", "maxiter": 2000, **start, **options}
            if isinstance(outcome := _attempt(partial(model.fit, **settings)), Adapter):
                return outcome
    return None


def _fit_by_adapter(model: Any) -> Adapter | None:
    """As a refit does it. Cox and conditional models raise wherever their Hessian is singular."""
    unfitted = SimpleNamespace(model=model, params=np.nan, normalized_cov_params=None, groups=None)
    for cls in ordinary_adapters():
        if type(model) in cls.models and hasattr(cls, "describe"):
            adapter: Any = cls(unfitted)
            outcome = _attempt(partial(adapter.fit_new, model, np.arange(len(model.endog))))
            return outcome if isinstance(outcome, Adapter) else None
    return None


def _reports_failure(outcome: Any) -> bool:
    """IRLS does not count: its own refit finishes it, and keeps its kind of standard errors."""
    is_irls = getattr(outcome.fit, "method", None) == "IRLS"
    return not (is_irls or claims_convergence(outcome.fit, unknown=True))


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


class FormulaFitter(NamedTuple):
    """Builds and fits ``make(formula, frame, **options)``. Make one with `of`."""

    frame: pd.DataFrame
    make: Any
    options: dict[str, Any]
    fit_options: dict[str, Any]

    @classmethod
    def of(
        cls, frame: pd.DataFrame, model: Any, options: Mapping[str, Any], fit_options: Any
    ) -> FormulaFitter:
        """Sort the options, as `compare` takes them, into those of the model and of its fit."""
        if model is None:
            model = GLM if "family" in options else DEFAULT_MODEL
        if isinstance(model, partial) and not model.args:  # its options may have a value by row
            model, options = model.func, {**model.keywords, **options}
        if not callable(model):
            raise ICError(f"model= takes a function or class, such as smf.glm, not {model!r}.")
        if frame.columns.nlevels == 1 and not all(isinstance(c, str) for c in frame.columns):
            frame = frame.rename(columns=str)
        make = getattr(model, "from_formula", model)
        names = [*FIT_OPTIONS, *["groups"] * (getattr(make, "__self__", None) is PHReg)]
        for_fit = {n: options[n] for n in options if n in names} | {**(fit_options or {})}
        fitter = cls(frame, make, own := _without(options, *names), for_fit)
        return fitter.mixed("family=") if isinstance(own.get("family"), str) else fitter

    @property
    def model_class(self) -> Any:
        """The class whose ``from_formula`` is `make`, or else that function itself."""
        return getattr(self.make, "__self__", self.make)

    def written_out(self, formula: str) -> str:
        """The formula with every other column in place of a dot."""
        if not has_dot(formula):
            return formula
        if self.frame.columns.nlevels > 1:
            raise ICError("A dot needs columns with one level of names. Flatten them first.")
        given = [*map(self.options.get, _by_row()), *self._cluster_options.values()]
        given += [name for names in given if isinstance(names, list | tuple) for name in names]
        used = [name for name in given if isinstance(name, str)]
        return expand_columns(formula, list(self.frame.columns), used, current_engine())

    def fit(self, formulas: Sequence[str]) -> tuple[list[Outcome], str | None]:
        """Fit the formulas to the rows that none lacks, and say which rows were left out."""
        formulas, engine = [self.written_out(formula) for formula in formulas], current_engine()
        factors = factors_of([*formulas, *_option_formulas(self.options)], engine)
        data = self._data(formulas, factors)
        lacking = {self._label(name): mask for name, mask in data.gaps(factors).items()}
        shared = np.flatnonzero(~np.any([np.zeros(data.size, bool), *lacking.values()], axis=0))
        gaps = f"Missing values: {describe_gaps(lacking)}." if lacking else "The frame is empty."
        if not len(shared):
            raise NotComparableError(f"The formulas have no shared rows. {gaps} Use other columns.")
        if lacking and self.options.get("missing") == "raise":
            raise ICError(f"{gaps} Drop those rows, or leave out missing='raise'.")

        # Formulas with lags are evaluated on the whole frame, the others on the shared rows.
        kept = data.take(shared)
        fits: dict[str, Outcome] = {}
        with quietly():
            lags = {code for code in factors if reads_other_rows(kept, code, by_order=True)}
            alone = kept.alone(factors, drop_levels=True)
            for fitter, own in self._by_kind(formulas):
                lagged = [f for f in own if lags.intersection(parse(f, engine).factors)]
                fits |= fitter.fit_on(lagged, kept, data)
                fits |= fitter.fit_on([f for f in own if f not in lagged], alone, alone)
        remark = f"All formulas use the {len(shared)} of {data.size} rows that they share. {gaps}"
        return [fits[formula] for formula in formulas], remark if lacking else None

    def fit_on(
        self, formulas: Sequence[str], rows: ModelData, whole: ModelData
    ) -> dict[str, Outcome]:
        """The models are built on `rows`, or on the `whole` frame if their class reads it."""
        if not is_plain(self.make) or "drop_cols" in self.options:
            return {f: self._fit(self._from_formula(f, whole), rows) for f in formulas}
        cls, options, fits = self.model_class, self._model_options(rows), {}
        for built in build_matrices(rows, formulas):
            model = from_matrices(built, cls, partial(_build, built.formula, cls, options))
            fits[built.formula] = self._fit(model, rows)
        return fits

    def mixed(self, cause: str) -> FormulaFitter:
        """The fitter of the same models with random effects, which `cause` has asked for."""
        if takes_bars(cls := self.model_class):
            return self
        families = {m: f for known in ordinary_adapters() for m, f in known.mixed_families.items()}
        if cls not in families:
            raise ICError(
                f"{cause!r} has random effects, and {getattr(cls, '__name__', cls)} has no mixed "
                "version. Use smf.ols, wls, glm, logit, probit, poisson or negativebinomial."
            )
        options = {"family": families[cls]}
        for name, value in self.options.items():
            if name in GLMM_OPTIONS or (name, cls) in (("family", GLM), ("weights", WLS)):
                options["var_weights" if name == "weights" else name] = value
            elif not (name in QUADRATIC_VARIANCE and value == QUADRATIC_VARIANCE[name]):
                raise ICError(
                    f"{cause!r} has random effects, and the mixed version of {cls.__name__} takes "
                    f"no {name}=. Leave it out; bars say which groups and random effects there are."
                )
        fit_options = _without(self.fit_options, "disp", "reml")
        return FormulaFitter(self.frame, GLMM.from_formula, options, fit_options)

    def _by_kind(self, formulas: Sequence[str]) -> list[tuple[FormulaFitter, Sequence[str]]]:
        """The formulas without bars and those with them, each with their fitter."""
        mixed = list(filter(has_bars, formulas))
        if not mixed or takes_bars(self.model_class):
            return [(self, formulas)]
        if self.model_class is MixedLM:  # it would need groups=
            return [(self.mixed(mixed[0]), formulas)]
        plain = self._replace(fit_options=_without(self.fit_options, "n_quad"))
        return [(plain, [f for f in formulas if f not in mixed]), (self.mixed(mixed[0]), mixed)]

    @property
    def _cluster_options(self) -> Mapping[str, Any]:
        """Those that may name clusters. A Cox model's ``fit`` takes ``groups`` itself."""
        own = {name: value for name, value in self.fit_options.items() if name == "groups"}
        return self.fit_options.get("cov_kwds") or own

    def _data(self, formulas: Sequence[str], factors: Sequence[str]) -> ModelData:
        frame, size, names = self.frame, len(self.frame), {"np": np, **caller()[0]}
        clusters = row_values(self._cluster_options, frame, ("groups", "time"))
        values = row_values(_without(self.options, "subset"), frame, _by_row())
        values |= {CLUSTERS + name: labels for name, labels in clusters.items()}
        data = ModelData(np.arange(size), size, None, frame, values, names, current_engine())
        return data.for_fitting(formulas, factors, self.options.get("subset"))

    def _label(self, name: str) -> str:
        """The column that gave an option's values, or else the name itself."""
        options = self._cluster_options if name.startswith(CLUSTERS) else self.options
        given = options.get(name.removeprefix(CLUSTERS))
        return given if isinstance(given, str) else name.removeprefix(CLUSTERS)

    def _model_options(self, data: ModelData) -> dict[str, Any]:
        options = _without(self.options, "missing", "subset")
        values = {"var_weights": data.values.get("weights"), **data.values}  # as GLMM names them
        return options | {name: values[name] for name in options if values.get(name) is not None}

    def _from_formula(self, formula: str, data: ModelData) -> Any:
        options, frame = self._model_options(data), data.table
        if isinstance(self.options.get("groups"), str):  # its name labels the random effects
            options["groups"] = self.options["groups"]
        parameters = inspect.signature(self.make).parameters
        if "eval_env" in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
            options.setdefault("eval_env", eval_environment(data.names))
        if "vc_formula" in options and not frame.index.is_unique:  # MixedLM selects by label
            frame = frame.reset_index(drop=True)
        written = readable(formula, data.engine)
        if "data" in parameters:
            model = _build(formula, self.make, {"data": frame, **options}, written)
        else:
            model = _build(formula, self.make, options, written, frame)
        data.keep_names(model)
        return model

    def _fit(self, model: Any, data: ModelData) -> Outcome:
        options = self.fit_options
        clusters = {n.removeprefix(CLUSTERS): v for n, v in data.values.items() if CLUSTERS in n}
        if np.ndim(clusters.get("groups", 0)) == 2:  # statsmodels needs codes for two ways
            clusters["groups"] = cluster_codes(clusters["groups"])
        if options.get("cov_kwds"):
            clusters = {"cov_kwds": {**options["cov_kwds"], **clusters}}
        outcome = fit_to_maximum(model, options | clusters)
        if isinstance(outcome, ICError) or len(model.endog) <= len(data.positions):
            return outcome
        # A formula with lags, which kept rows that others lack.
        return refit_rows(outcome, np.flatnonzero(np.isin(outcome.data.positions, data.positions)))


def refit_formulas(adapter: Adapter, formulas: Sequence[str], rows: Array | None) -> list[Outcome]:
    """Fit other formulas with the rows and options of a fit, or of its mixed version."""
    mixed = [] if takes_bars(type(adapter.model)) else list(filter(has_bars, formulas))
    plain = [formula for formula in formulas if formula not in mixed]
    if type(adapter).refit is Adapter.refit:
        refits = formula_refits(adapter, plain, rows)
    else:
        refits = [partial(adapter.refit, rows, formula=formula) for formula in plain]
    fits = {f: _finished(_attempt(refit)) for f, refit in zip(plain, refits, strict=True)}
    fits |= _refit_mixed(adapter, mixed, rows) if mixed else {}
    return [fits[formula] for formula in formulas]


def _refit_mixed(adapter: Adapter, formulas: list[str], rows: Array | None) -> dict[str, Outcome]:
    data, dropped = adapter.data.verified()
    may_scale = getattr(getattr(adapter, "family", None), "has_scale", False)
    options = {
        "groups=": type(adapter.model) is MixedLM,
        "a penalty or constraint": adapter.restricted,
        "a fixed scale": may_scale and not adapter.has_scale,
        "drop_cols=": dropped and adapter.level_without_intercept() is None,
    }
    if own := adapter.robust or adapter.quasi or next(filter(options.get, options), None):
        raise ICError(
            f"{formulas[0]!r} has random effects, so it cannot keep all the options of the first "
            f"fit ({own}). Give it with data=, or fit it with GLMM."
        )
    recipe = adapter.recipe()
    values = {name: value for name, value in recipe.row_options.items() if value is not None}
    factors = factors_of(formulas, data.engine)
    data = replace(data, values=values).prepared(factors).take(rows)
    data = data.alone(factors, drop_levels=rows is not None)
    fitter = FormulaFitter.of(data.table, type(adapter.model), {**recipe.options, **values}, None)
    with quietly():
        return fitter.mixed(formulas[0]).fit_on(formulas, data, data)


def _without(options: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name not in names}


def _build(formula: str, make: Any, options: Mapping[str, Any], *arguments: Any) -> Any:
    if "family" in options:  # a binomial family stores the trials of the last model to use it
        options = {**options, "family": copy.copy(options["family"])}
    try:
        model = make(*arguments, **options)
    except Exception as error:  # the model and its options are the user's
        raise ICError(f"No model can be built from {formula!r}: {error}") from error
    if type(model) is OLS and np.any(model.weights != 1):  # the one option that leaves no record
        raise ignored_option("OLS", "weights")
    return model


def _by_row() -> set[str]:
    """The options that hold a value for each row in some class, since ``model=`` may build any."""
    return {name for adapter in ordinary_adapters() for name in adapter.by_row}


def _option_formulas(options: Mapping[str, Any]) -> list[str]:
    given = [options[name] for name in FORMULA_OPTIONS if options.get(name) is not None]
    return [f for value in given for f in (value.values() if hasattr(value, "values") else [value])]
