"""Which adapter reads which results class."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable
from functools import cache
from operator import attrgetter
from typing import TYPE_CHECKING, Any, TypeVar

from statsmodels.base.model import Results
from statsmodels.base.wrapper import ResultsWrapper
from statsmodels.genmod.bayes_mixed_glm import BayesMixedGLMResults
from statsmodels.multivariate.factor import FactorResults
from statsmodels.regression.rolling import RollingRegressionResults
from statsmodels.tsa.forecasting.stl import STLForecastResults
from statsmodels.tsa.forecasting.theta import ThetaModelResults
from statsmodels.tsa.vector_ar.var_model import VARResults
from statsmodels.tsa.vector_ar.vecm import VECMResults

from ._compat import inner_results, multivariate_results_class
from .errors import UnsupportedModelError

if TYPE_CHECKING:
    from .adapters.core.base import Adapter


AdapterClass = TypeVar("AdapterClass", bound="type[Adapter]")

# Keyed by exact class: inheriting from a results class does not mean sharing its likelihood.
ADAPTERS: dict[type, list[type[Adapter]]] = {}
# Keyed by dotted name, so that refusing a class does not import it.
REFUSALS: dict[str, str] = {}
# The classes from which all of statsmodels' fitted results descend.
ROOTS = (
    Results,
    BayesMixedGLMResults,
    FactorResults,
    RollingRegressionResults,
    STLForecastResults,
    ThetaModelResults,
    VARResults,
    VECMResults,
    multivariate_results_class(),
)


def dotted_name(cls: type) -> str:
    """The key of a class in `REFUSALS`."""
    return f"{cls.__module__}.{cls.__qualname__}"


def unwrap(fit: Any) -> Any:
    """The results object behind statsmodels' pandas wrapper."""
    while isinstance(fit, ResultsWrapper):
        fit = inner_results(fit)
    return fit


def adapts(*results_classes: type) -> Callable[[AdapterClass], AdapterClass]:
    """Class decorator that registers an adapter. The latest one that accepts a fit reads it.

    Those of penalised and constrained fits, which are rare, are asked last.
    """

    def add(adapter: AdapterClass) -> AdapterClass:
        for results_class in results_classes:
            others = [known for known in ADAPTERS.get(results_class, []) if known is not adapter]
            ADAPTERS[results_class] = sorted([adapter, *others], key=attrgetter("restricted"))
        return adapter

    return add


@cache
def load_adapters() -> None:
    """Import the package's own adapters. That waits for the first use, to keep the import cheap."""
    package = importlib.import_module(".adapters", __package__)
    for module in pkgutil.iter_modules(package.__path__):
        importlib.import_module(f"{package.__name__}.{module.name}")


def ordinary_adapters() -> list[type[Adapter]]:
    """The registered adapters, but for those of penalised and constrained fits."""
    load_adapters()
    return [known for each in ADAPTERS.values() for known in each if not known.restricted]


def adapter_for(fit: Any) -> Adapter:
    """Make the adapter that reads `fit`, or raise `UnsupportedModelError`."""
    load_adapters()
    results = unwrap(fit)
    for adapter in ADAPTERS.get(type(results), []):
        if adapter.accepts(results):
            return adapter(fit)
    raise UnsupportedModelError(_refusal(results))


def _refusal(results: Any) -> str:
    name = type(results).__name__
    model_class = type(getattr(results, "model", None))
    if dotted_name(model_class) in REFUSALS:
        return f"{model_class.__name__} is not supported: {REFUSALS[dotted_name(model_class)]}"
    for cls in type(results).__mro__:
        if dotted_name(cls) in REFUSALS:
            return f"{name} is not supported: {REFUSALS[dotted_name(cls)]}"
    if not hasattr(results, "model") and hasattr(results, "fit"):
        return f"This {name} is a model, not a fitted result. Call .fit() on it first."
    if type(results) in ADAPTERS:
        name = f"{name} from a {type(results.model).__name__} model"
    return (
        f"No adapter knows the likelihood of this {name}. Pass a fitted result of a supported "
        "class, or describe this one with statsmodels_ic.register(results_class, adapter)."
    )
