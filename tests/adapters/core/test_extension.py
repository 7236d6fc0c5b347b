"""A user's own adapter: one likelihood gives it every feature, whatever names it uses."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import special, stats
from statsmodels.base.model import GenericLikelihoodModel, GenericLikelihoodModelResults

import statsmodels_ic as ic
from statsmodels_ic import registry

from ...averaging.helpers import simulated

DATA = simulated().assign(one=1.0)
COLUMNS = ["one", "a", "b", "c", "t"]
PRIOR = ic.priors.Independent(dict.fromkeys(COLUMNS, stats.norm(0, 2)))
DOCUMENTED = {
    *("llf", "k", "n", "notes", "quasi", "pearson_chi2", "check", "sample", "source", "accepts"),
    *("likelihood", "design", "recipe", "refit", "models", "measure", "knows_model"),
}


class Rates:
    """A Poisson regression of which statsmodels knows nothing."""

    made = 0

    def __init__(self, counts, frame):
        Rates.made += 1
        self.y, self.x, self.names = np.asarray(counts), frame.to_numpy(), list(frame.columns)
        self.params = sm.Poisson(self.y, self.x).fit(disp=0).params

    def logpmf(self, params):
        eta = self.x @ params
        return self.y * eta - np.exp(eta) - special.gammaln(self.y + 1)


class WithoutRecipe(ic.Adapter):
    llf = property(lambda self: self.results.logpmf(self.results.params).sum())
    k = property(lambda self: len(self.results.params))
    n = property(lambda self: len(self.results.y))

    def sample(self):
        return ic.Sample(self.results.y, "probability")

    def likelihood(self):
        return ic.FunctionLikelihood(self.results.logpmf, self.results.params, self.results.names)

    def design(self):
        return ic.Design.of(self.results.x, self.results.names)

    def mean_response(self, params, exog):
        return np.exp(exog @ params)


class RatesAdapter(WithoutRecipe):
    def recipe(self):
        return ic.Recipe(Rates, None, lambda model, rows: model)


def with_own_names(base, how):
    """A subclass that gives its own meaning to every name that the manual does not list."""
    public = {name for name in dir(ic.Adapter) if not name.startswith("_")}
    names = (public - DOCUMENTED - {"mean_response"}) | {"mean", "original"}
    if how == "methods":
        return type("Own", (base,), dict.fromkeys(names, lambda self: "mine"))

    def __init__(self, fit):
        base.__init__(self, fit)
        for name in names:
            setattr(self, name, 7)
        assert self.data == self.kind == 7

    return type("Own", (base,), {"__init__": __init__})


@pytest.fixture
def register(monkeypatch):
    registry.load_adapters()
    monkeypatch.setattr(registry, "ADAPTERS", dict(registry.ADAPTERS))
    return ic.register


@pytest.fixture(params=["plain", "attributes", "methods"])
def fits(request, register):
    """The user's fit, and statsmodels' fit of the same model."""
    how = request.param
    register(Rates, RatesAdapter if how == "plain" else with_own_names(RatesAdapter, how))
    return Rates(DATA["count"], DATA[COLUMNS]), sm.Poisson(DATA["count"], DATA[COLUMNS]).fit(disp=0)


def test_criteria_and_evidence(fits):
    own, plain = fits
    assert own.aicc == pytest.approx(plain.aic + 2 * 5 * 6 / (len(DATA) - 6))
    expected = plain.evidence(PRIOR).log_evidence
    assert own.evidence(PRIOR).log_evidence == pytest.approx(expected, abs=0.01)
    assert_allclose(own.compare(plain).table["weight"], 0.5)


def test_batched_search_refits_and_prediction(fits):
    Rates.made = 0
    found, expected = map(ic.search, fits)
    assert_allclose(found.table["aicc"], expected.table["aicc"], atol=1e-4)
    assert Rates.made <= 2 < len(found.table)
    assert isinstance(found.best, Rates)
    assert_allclose(found.best.params, expected.best.params, rtol=1e-6)

    found, expected, new = found.average(), expected.average(), DATA[COLUMNS].head(3)
    assert_allclose(found.params, expected.params, rtol=1e-3)
    assert_allclose(found.bse, expected.bse, rtol=0.01)
    assert_allclose(found.predict(new), expected.predict(new), rtol=1e-4)
    assert_allclose(*(a.get_prediction(new).se_mean for a in (found, expected)), rtol=0.01)


def test_cross_validation(fits):
    for cv in (5, "loo"):
        found, expected = (ic.cross_validate(fit, cv) for fit in fits)
        assert_allclose(found, expected, atol=2e-3)


def test_given_fits_are_averaged_without_a_recipe(register):
    register(Rates, WithoutRecipe)
    frames = {"a": DATA[COLUMNS[:2]], "ab": DATA[COLUMNS[:3]]}
    found, expected = (
        ic.compare({name: fit(DATA["count"], frame) for name, frame in frames.items()}).average()
        for fit in (Rates, lambda *arrays: sm.Poisson(*arrays).fit(disp=0))
    )
    new = DATA.head(3)
    assert_allclose(found.params, expected.params, rtol=1e-6)
    assert_allclose(found.bse, expected.bse, rtol=1e-3)
    assert_allclose(found.predict(new), expected.predict(new), rtol=1e-6)
    assert_allclose(*(a.get_prediction(new).se_mean for a in (found, expected)), rtol=1e-3)


def test_its_own_refit_may_call_the_default_one(register):
    class Own(with_own_names(RatesAdapter, "attributes")):
        def refit(self, rows=None, **options):
            return super().refit(rows, **options)

    register(Rates, Own)
    best = ic.search(Rates(DATA["count"], DATA[COLUMNS[:3]])).best
    assert best.names == ["one", "a"]


@pytest.mark.parametrize("how", ["attributes", "methods"])
def test_a_subclass_of_the_generic_adapter(register, how):
    class Normal(GenericLikelihoodModel):
        def loglikeobs(self, params):
            errors = (self.endog - self.exog @ params[:-1]) / np.exp(params[-1])
            return -(errors**2 + np.log(2 * np.pi)) / 2 - params[-1]

    register(GenericLikelihoodModelResults, with_own_names(ic.GenericAdapter, how))
    model = Normal.from_formula("y ~ a + b", DATA, extra_params_names=["log_scale"])
    found = ic.search(model.fit(start_params=[6, 0, 0, 0], method="bfgs", disp=0)).table["aicc"]
    expected = ic.search(smf.ols("y ~ a + b", DATA).fit()).table["aicc"]
    pd.testing.assert_series_equal(found, expected, atol=1e-4)


def test_a_link_needs_a_design_and_then_gives_a_curve(register):
    class Linked(WithoutRecipe):
        mean_link = sm.families.links.Log()

    class WithoutDesign(Linked):
        design, param_names = ic.Adapter.design, property(lambda self: self.results.names)

    register(Rates, WithoutDesign)
    result = ic.compare(fit := Rates(DATA["count"], DATA[["one", "a"]]))
    with pytest.raises(ic.UnsupportedModelError, match=r"Define design\(\)"):
        result.average().predict(DATA)
    with pytest.raises(ic.UnsupportedModelError, match=r"Define design\(\)"):
        _ = result.average(standardize=True).params
    register(Rates, Linked)
    ax = ic.compare(fit).average().plot_effect("a", ax=Figure().subplots())
    along, found = ax.lines[0].get_xydata().T
    assert_allclose(found, np.exp(fit.params[0] + fit.params[1] * along))
