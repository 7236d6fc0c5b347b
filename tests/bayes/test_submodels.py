"""Batched evidence: the weights of a search against those of each sub-model's own fit."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import special

import statsmodels_ic as ic
from statsmodels_ic.bayes import submodels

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
