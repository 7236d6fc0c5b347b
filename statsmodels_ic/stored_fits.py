"""Fits inside a pickle: what statsmodels cannot store, or could not read again, is added here."""

from __future__ import annotations

import importlib
import io
import pickle
from contextlib import suppress
from dataclasses import replace
from types import ModuleType
from typing import Any

import numpy as np

from ._compat import restore_formula
from .adapters.core.base import Adapter
from .adapters.core.refit import takes_bars
from .data.evaluation import build_matrices, transforms
from .data.formula import HAS_ENGINES, SPEC_NAMES, caller, formula_spec
from .data.frames import same_values
from .data.model_data import ModelData, changed_names
from .data.syntax import factors_of
from .errors import ICError
from .registry import adapter_for

FORMULA = "stored_formula"
"""Under this key, the data of a stored fit hold the arguments of `_evaluate_formula`."""


def storable(adapter: Adapter) -> Any:
    """The fit, or a stand-in if pickle refuses a part of it or its formula needs variables."""
    model, names = adapter.model, {}
    values = getattr(model, "__dict__", {}).values()
    kinds = {type(v[0] if isinstance(v, list) and v else v).__name__ for v in values}
    if getattr(model, "endog", None) is not None and adapter.data.formula:
        adapter.data.require_same_coding()  # the formula is evaluated again on loading
        if not takes_bars(type(model)):  # which stores its own
            data = adapter.data.with_names()
            used = data.names_in(factors_of([str(data.formula)], data.engine)).items()
            known = {"np": np, **transforms(data.engine)}
            names = {name: value for name, value in used if value is not known.get(name, ...)}
    is_plain = not (names or kinds & {"DesignInfo", "flatiter"} or _inner_data(adapter))
    return adapter.fit if is_plain else _FitPickler(adapter, names)


def stored_adapter(fit: Any) -> Any:
    """That of any unpickled fit, with the terms of its formula, whichever statsmodels wrote it."""
    try:
        restore_formula(model := getattr(fit, "model", None))
        if stored := getattr(getattr(model, "data", None), "__dict__", {}).pop(FORMULA, None):
            _evaluate_formula(model, **stored)
    except Exception as error:  # each formula engine has its own errors
        raise ICError(
            f"The formula {fit.model.formula!r} cannot be evaluated again ({error}). Define its "
            "functions first, and load the file with the version of statsmodels that wrote it."
        ) from error
    return None if fit is None else adapter_for(fit)


def _evaluate_formula(model: Any, engine: str, names: dict[str, Any], holders: list[str]) -> None:
    """Give the data, and the model's attributes among the `holders`, their terms again."""
    factors, fitted = factors_of([model.formula], engine), model.data.orig_exog
    known = {**caller()[0], "np": np, **transforms(engine), **names}
    data = replace(ModelData.of(model, len(fitted)), names=known, engine=engine)
    data = data.prepared(factors)
    (built,) = build_matrices(data, [data.evaluable(model.formula)])
    built = built.without(built.exog.columns.difference(fitted.columns))
    unsaved = [name for name in data.changeable(factors) if name not in names]
    if unsaved and not same_values(built.exog, fitted):
        raise changed_names(model.formula, unsaved)
    setattr(model.data, SPEC_NAMES[HAS_ENGINES], built.spec)
    data.keep_names(model, always=True)
    vars(model).update(dict.fromkeys(holders, built.spec))


def _inner_data(adapter: Adapter) -> Any:
    """Those of the reduced fit inside a constrained one, which have a formula but no frame."""
    inner = getattr(adapter.results, "results_constrained", None)
    return inner and inner.model.data


class _Pickler(pickle.Pickler):
    """Stores a module by its name."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, ModuleType):
            return importlib.import_module, (value.__name__,)
        return NotImplemented


class _FitPickler(_Pickler):
    """Pickles a fit that holds patsy's terms or NumPy's iterators, and is unpickled as that fit."""

    def __init__(self, adapter: Adapter, names: dict[str, Any]) -> None:
        self.adapter, self.names, self.file = adapter, names, io.BytesIO()
        self.spec, self.inner = formula_spec(adapter.model), _inner_data(adapter)
        super().__init__(self.file)
        self.dump(adapter.fit)

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (self.file.getvalue(),)

    def reducer_override(self, value: Any) -> Any:
        data = self.adapter.model.data
        if isinstance(value, np.flatiter):
            return getattr, (value.base, "flat")
        if (self.names and value is data) or (self.inner and value is self.inner):
            state = {name: own for name, own in vars(value).items() if name not in SPEC_NAMES}
            extra = {FORMULA: self._formula()} if value is data else {}
            return object.__new__, (type(value),), state | extra
        if type(value).__name__ != "DesignInfo":
            return super().reducer_override(value)
        if self.names and value is self.spec:
            return type(None), ()
        for name, own in vars(data).items():
            if own is value:  # the data evaluate their formula again as they are unpickled
                return getattr, (data, name)
        raise ICError(
            f"This {self.adapter.kind} cannot be pickled: it keeps terms of a formula that patsy "
            "can neither store nor rebuild. Fit it from arrays or with formulaic, or save .table."
        )

    def _formula(self) -> dict[str, Any]:
        """What pickle refuses, such as a lambda, is left for the program that loads the file."""
        model, names = self.adapter.model, {}
        for name, value in self.names.items():
            with suppress(pickle.PicklingError, AttributeError, TypeError, NotImplementedError):
                _Pickler(io.BytesIO()).dump(value)
                names[name] = value
        holders = [name for name, own in vars(model).items() if own is self.spec]
        return {"engine": self.adapter.data.engine, "names": names, "holders": holders}
