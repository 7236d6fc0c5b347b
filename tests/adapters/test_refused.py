import importlib
import inspect
import pkgutil

import numpy as np
import pandas as pd
import pytest
import statsmodels
import statsmodels.api as sm
import statsmodels.formula.api as smf
from statsmodels.base.model import Results
from statsmodels.base.wrapper import ResultsWrapper
from statsmodels.regression.rolling import RollingOLS
from statsmodels.sandbox.regression import gmm
from statsmodels.tsa.forecasting.theta import ThetaModel

import statsmodels_ic as ic
from statsmodels_ic.registry import ADAPTERS, REFUSALS, dotted_name

pytestmark = pytest.mark.filterwarnings("ignore")

# No fit returns these: they are only inherited from, or are stubs of removed models.
NEVER_RETURNED = {
    "base.model": "Results LikelihoodModelResults",
    "discrete.count_model": "ZeroInflatedResults",
    "discrete.discrete_model": "DiscreteResults BinaryResults L1CountResults OrderedResults",
    "discrete.truncated_model": "TruncatedLFGenericResults",
    "miscmodels.nonlinls": "Results",
    "tsa.ar_model": "ARResults",
    "tsa.arima_model": "ARMAResults ARIMAResults",
    "tsa.base.tsa_model": "TimeSeriesModelResults",
    "tsa.exponential_smoothing.base": "StateSpaceMLEResults",
    "tsa.regime_switching.markov_switching": "MarkovSwitchingResults",
}
# Tests, predictions, filter output and the like, unless they inherit from Results.
NOT_FITS = ("Test", "Prediction", "Filter", "Smooth", "Order", "Rank", "News", "Screening")
NOT_FITS += (".stats.", ".graphics.", ".treatment.", "_diagnostics")


def results_classes():
    names = ["statsmodels.sandbox.regression.gmm"]
    folders = [(statsmodels.__path__[0], "statsmodels.")]
    for folder, prefix in folders:
        for module in pkgutil.iter_modules([folder]):
            if module.name in ("tests", "sandbox", "examples", "datasets", "conftest"):
                continue
            if module.ispkg:
                folders.append((f"{folder}/{module.name}", f"{prefix}{module.name}."))
            elif (origin := module.module_finder.find_spec(module.name).origin).endswith(".py"):
                with open(origin, encoding="utf-8") as source:
                    if any(line.startswith("class ") and "Results" in line for line in source):
                        names.append(prefix + module.name)
    for name in names:
        for _, cls in inspect.getmembers(importlib.import_module(name), inspect.isclass):
            if cls.__module__ != name or issubclass(cls, ResultsWrapper | tuple):
                continue
            named = cls.__name__.endswith("Results")
            if issubclass(cls, Results) or (named and not any(w in str(cls) for w in NOT_FITS)):
                yield cls


def test_every_results_class_is_supported_or_refused_by_name():
    bases = {f"statsmodels.{m}.{n}" for m, names in NEVER_RETURNED.items() for n in names.split()}
    classes = {dotted_name(cls): cls for cls in results_classes()}
    assert len(classes) > 70
    unknown = [
        name
        for name, cls in classes.items()
        if not (ADAPTERS.get(cls) or name in bases)
        and not any(dotted_name(base) in REFUSALS for base in cls.__mro__)
    ]
    assert unknown == []
    newer = {"MultivariateLSResults", "LocalProjectionsResults"}  # from statsmodels 0.15
    for name in REFUSALS:
        if name.rpartition(".")[2] not in newer:
            assert dotted_name(pkgutil.resolve_name(name)) == name


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    x, z, noise = rng.normal(size=(3, 48))
    return pd.DataFrame({"x": x + z, "z": z, "y": 10 + x + noise, "g": np.arange(48) // 4})


def instrumented(model, data):
    return model(data["y"], sm.add_constant(data[["x"]]), sm.add_constant(data[["z"]]))


@pytest.mark.parametrize(
    ("make", "advice"),
    [
        (lambda d: smf.gee("y ~ x", "g", d).fit(), r"qic\(\)"),
        (lambda d: smf.rlm("y ~ x", d).fit(), "TLinearModel"),
        (lambda d: smf.quantreg("y ~ x", d).fit(), "prsquared"),
        (lambda d: instrumented(gmm.IV2SLS, d).fit(), "spec_hausman"),
        (lambda d: instrumented(gmm.LinearIVGMM, d).fit(optim_args={"disp": 0}), "compare_j"),
        (lambda d: RollingOLS.from_formula("y ~ x", d, window=20).fit(), "window"),
        (lambda d: sm.RecursiveLS.from_formula("y ~ x", d).fit(), "OLS"),
        (lambda d: ThetaModel(d["y"], period=4).fit(), "ETSModel"),
        (lambda d: sm.tsa.STLForecast(d["y"], sm.tsa.ARIMA, period=4).fit(), "SARIMAX"),
    ],
)
def test_a_refusal_names_what_to_use_instead(data, make, advice):
    fit = make(data)
    assert not hasattr(fit, "bic_laplace")
    for ask in (lambda: fit.log_evidence, fit.evidence, lambda: ic.criteria(fit)):
        with pytest.raises(ic.UnsupportedModelError, match=advice):
            ask()
