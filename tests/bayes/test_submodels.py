"""Batched evidence: the weights of a search against those of each sub-model's own fit."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import special

import statsmodels_ic as ic
from statsmodels_ic.bayes import paired, submodels, wide_null

from ..adapters.examples import EXAMPLES

pytestmark = pytest.mark.filterwarnings("ignore")
NAMES = ["poisson", "negative_binomial", "multinomial", "student", "mixed_slope", "glsar"]


@pytest.mark.parametrize("name", NAMES)
def test_batched_log_bayes_factors_are_those_of_the_fits(name):
    data, rng = EXAMPLES[name].data(240), np.random.default_rng(1)
    noise = {f"z{i}": rng.normal(size=240) for i in range(5)}
    fit = EXAMPLES[name].fit(data.assign(**noise), ["x1", "x2", *noise])
    result = ic.search(fit, "bic_laplace", model_prior=ic.priors.Uniform(), top=4)
    own = np.array([result[model].log_evidence for model in result.table.index])
    assert_allclose(
        -result.table["bic_laplace"] / 2, own, atol=0.001 if name == "poisson" else 0.06
    )
    assert_allclose(result.weights / result.weights.sum(), special.softmax(own), atol=0.01)


def counts_in_a_small_sample():
    rng = np.random.default_rng(3)
    data = pd.DataFrame(rng.normal(size=(60, 8)), columns=list("abcdefgh"))
    data["y"] = rng.poisson(np.exp(1 + 0.3 * data["a"]) * rng.gamma(2, 0.5, 60))
    return smf.negativebinomial("y ~ a + b + c + d + e + f + g + h", data).fit(disp=0, maxiter=200)


@pytest.mark.parametrize("criterion", ["aicc", "bic_laplace"])
def test_skewed_posteriors_are_sampled_in_the_batch(criterion, monkeypatch):
    sampled, sample = [], paired.sample_near
    monkeypatch.setattr(paired, "sample_near", lambda *x: sampled.append(x) or sample(*x))
    result = ic.search(counts_in_a_small_sample(), criterion, top=256)
    table = result.table.sort_values("k")
    assert len(sampled) > 10 and table["bic_laplace"].notna().all()
    widest = table["bic_laplace"].iloc[-40::8]
    own = [result[name].evidence(method="importance").log_evidence for name in widest.index]
    assert_allclose(-widest / 2, own, atol=0.06)


def test_unlisted_models_keep_their_weight():
    fit, even = counts_in_a_small_sample(), ic.priors.Uniform()
    few, every = (ic.search(fit, "bic_laplace", model_prior=even, top=top) for top in (40, 256))
    assert few.weights.sum() < 0.95
    assert_allclose(few.inclusion[every.inclusion.index], every.inclusion, atol=0.003)


@pytest.mark.parametrize("name", ["arima", "mixed_slope", "inflated_poisson", "hurdle"])
def test_a_search_has_the_posterior_moments_of_its_fits(name):
    fit = EXAMPLES[name].fit(EXAMPLES[name].data(150, 11), ["x1", "x2"])
    result = ic.search(fit, "bic_laplace", model_prior=ic.priors.Uniform())
    found, expected = result.average(), ic.compare(result, criterion="bic_laplace").average()
    assert_allclose((found.params - expected.params) / expected.bse, 0, atol=0.2)
    assert_allclose(found.bse, expected.bse, rtol=0.1)


@pytest.mark.parametrize(("family", "tolerance"), [("Poisson", 0.03), ("Binomial", 0.001)])
def test_a_search_beside_many_kept_dummies(monkeypatch, family, tolerance):
    """They add a constant to a Poisson model's evidence, but not to a logit's."""
    monkeypatch.setattr(submodels, "WIDE_NULL", 12)
    rng, unit = np.random.default_rng(0), np.arange(240) // 20
    data = pd.DataFrame(rng.normal(size=(240, 6)), columns=list("abcdef")).assign(unit=unit)
    counts = rng.poisson(np.exp(rng.normal(0, 0.3, 12)[unit] + 0.4 * data["a"]))
    data["y"] = counts if family == "Poisson" else np.minimum(counts, 1)
    formula = "y ~ C(unit) + a + b + c + d + e + f"
    fit = smf.glm(formula, data, family=getattr(sm.families, family)()).fit()
    result = ic.search(fit, "bic_laplace", keep="C(unit)")
    rows = result.table["bic_laplace"].iloc[1::15]
    own = [result[name].evidence(result.prior).log_evidence for name in rows.index]
    assert_allclose(-rows / 2, own, atol=tolerance)
    assert family == "Binomial" or abs(rows / 2 + own).max() > 1e-6  # no model had its own mode


@pytest.mark.parametrize("family", ["Poisson", "Binomial"])
def test_what_very_many_kept_dummies_add_is_interpolated(monkeypatch, family):
    monkeypatch.setattr(submodels, "WIDE_NULL", 30)
    monkeypatch.setattr(wide_null, "WIDE_WORK", 0)
    rng, unit = np.random.default_rng(0), np.arange(900) // 30
    data = pd.DataFrame(rng.normal(size=(900, 4)), columns=list("abcd")).assign(unit=unit)
    counts = rng.poisson(np.exp(rng.normal(0, 0.3, 30)[unit] + 0.7 * data.a + 0.5 * data.b))
    data["y"] = counts if family == "Poisson" else np.minimum(counts, 1)
    fit = smf.glm("y ~ C(unit) + a + b + c + d", data, family=getattr(sm.families, family)()).fit()
    result = ic.search(fit, "bic_laplace", keep="C(unit)")
    rows = result.table["bic_laplace"]
    gaps = abs(rows / 2 + [result[name].evidence(result.prior).log_evidence for name in rows.index])
    assert gaps.iloc[0] < 0.002 and 1e-6 < gaps.max() < 0.06


def test_nothing_is_interpolated_beside_a_separating_slope(monkeypatch):
    monkeypatch.setattr(submodels, "WIDE_NULL", 10)
    monkeypatch.setattr(wide_null, "WIDE_WORK", 0)
    rng, unit = np.random.default_rng(0), np.arange(300) // 30
    data = pd.DataFrame(rng.normal(size=(300, 2)), columns=list("ab")).assign(unit=unit)
    data["rare"] = np.arange(300) % 75 == 0
    data["y"] = rng.poisson(np.exp(0.4 * data.a)) * ~data["rare"]
    fit = smf.glm("y ~ C(unit) + a + b + rare", data, family=sm.families.Poisson()).fit()
    result = ic.search(fit, "bic_laplace", keep="C(unit)")
    own = [result[name].evidence(result.prior).bic_laplace for name in result.table.index]
    assert_allclose(result.table["bic_laplace"], own, atol=0.01)


@pytest.mark.parametrize("name", ["mixed_slope", "glsar"])
def test_moments_without_a_mode_for_each_model_are_those_of_the_fits(name):
    rng = np.random.default_rng(1)
    noise = {f"z{i}": rng.normal(size=150) for i in range(4)}
    fit = EXAMPLES[name].fit(EXAMPLES[name].data(150, 11).assign(**noise), ["x1", "x2", *noise])
    result = ic.search(fit, "bic_laplace", model_prior=ic.priors.Uniform())
    found = result.average()
    expected = ic.compare(result.subset(delta=12), criterion="bic_laplace").average()
    names = ["x1", "x2", *noise]
    assert_allclose(((found.params - expected.params) / expected.bse)[names], 0, atol=0.05)
    assert_allclose(found.bse[names], expected.bse[names], rtol=0.06)


def test_the_posterior_mean_of_a_dispersion_near_zero():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(400, 2)), columns=["a", "b"])
    data["y"] = rng.binomial(12, special.expit(0.3 * data.a - 1))
    fit = smf.negativebinomial("y ~ a + b", data).fit(disp=0, maxiter=200)
    result = ic.search(fit, "bic_laplace")
    found = result.average()
    expected = ic.compare(result, criterion="bic_laplace", method="importance").average()
    assert abs(found.params - expected.params)["alpha"] < 0.08 * expected.bse["alpha"]


def test_the_posterior_average_of_a_multinomial_with_two_categories():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(150, 2)), columns=["a", "b"])
    data["y"] = rng.binomial(1, special.expit(data.a))
    found, expected = (
        ic.search(model("y ~ a + b", data).fit(disp=0), "bic_laplace").average()
        for model in (smf.mnlogit, smf.logit)
    )
    assert_allclose(np.ravel(found.params), expected.params, atol=0.01)
