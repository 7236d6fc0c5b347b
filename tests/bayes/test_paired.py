"""Evidences of sub-models that are probed beside an anchor, and the limits on random points."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import special

import statsmodels_ic as ic
from statsmodels_ic.bayes import evidence, importance
from statsmodels_ic.numerics import blocks
from statsmodels_ic.searching import batched, engine

from ..adapters.examples import EXAMPLES

pytestmark = pytest.mark.filterwarnings("ignore")
TERMS = list("abcdef")


@pytest.fixture
def samples(monkeypatch):
    """One entry for each model that is sampled."""
    calls, sample = [], importance.sample
    monkeypatch.setattr(importance, "sample", lambda *x: calls.append(x) or sample(*x))
    return calls


def counts_in_six_groups():
    """The variance is vague, and the intercept's width depends on it."""
    rng = np.random.default_rng(2)
    data = pd.DataFrame(rng.normal(size=(120, 6)), columns=TERMS).assign(g=np.arange(120) % 6)
    data["y"] = rng.poisson(np.exp(1 + 0.3 * data.a + rng.normal(0, 0.3, 6)[data.g]))
    return ic.GLMM.from_formula(f"y ~ {'+'.join(TERMS)} + (1 | g)", data, family="poisson").fit()


def test_a_skew_that_all_models_share_is_sampled_in_a_few(samples):
    result = ic.search(counts_in_six_groups(), "bic_laplace")
    rows = result.table["bic_laplace"].iloc[::13]
    assert 0 < len(samples) <= 8
    own = [result[name].evidence(method="importance").log_evidence for name in rows.index]
    assert_allclose(-rows / 2, own, atol=0.1)


def test_a_table_that_is_not_ranked_on_evidence_stops_at_its_limit(monkeypatch, samples):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(40, 6)), columns=TERMS)
    data["y"] = np.digitize(3 * data.a + rng.logistic(size=40), [-2, 2])
    fit = smf.mnlogit(f"y ~ {'+'.join(TERMS)}", data).fit(disp=0)
    whole, unlimited = ic.search(fit).table, len(samples)
    monkeypatch.setattr(batched, "SAMPLED_ROWS", 1 << 22)
    monkeypatch.setattr(evidence, "UNASKED_ROWS", 1 << 16)
    table = ic.search(fit).table
    lacking = table["bic_laplace"].isna()
    assert len(samples) - unlimited < unlimited / 4 and lacking.sum() > 20
    assert table["note"][lacking].str.contains("bic_laplace").all()
    assert_allclose(table["llf"], whole["llf"], atol=1e-6)
    assert_allclose(table["bic_laplace"][~lacking], whole["bic_laplace"][~lacking], atol=0.3)


@pytest.mark.parametrize("terms", [3, 6])
def test_a_wide_table_has_evidence_in_as_many_rows_as_its_work_allows(monkeypatch, terms):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(200, 6)), columns=TERMS).assign(y=rng.poisson(2, 200))
    fit = smf.poisson(f"y ~ {'+'.join(TERMS[:terms])}", data).fit(disp=0)
    monkeypatch.setattr(batched, "MODE_WORK", 3.5 * 200 * (terms + 1) ** 2)
    result = ic.search(fit)
    is_known = result.table["bic_laplace"].notna()
    assert is_known.iloc[:3].all() and not is_known.iloc[3:].any()
    assert result.rank("bic_laplace").table["bic_laplace"].notna().all()


def test_the_limit_on_a_wide_table_holds_across_its_tasks(monkeypatch):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(200, 6)), columns=TERMS).assign(y=rng.poisson(2, 200))
    fit = smf.poisson(f"y ~ {'+'.join(TERMS)}", data).fit(disp=0)
    monkeypatch.setattr(batched, "MODE_WORK", 20.5 * 200 * 7**2)
    monkeypatch.setattr(engine.Scorer, "runs", lambda _, count, tier: list(blocks(count, 1, 8)))
    is_known = ic.search(fit).table["bic_laplace"].notna()
    assert is_known.iloc[:20].all() and not is_known.iloc[25:].any()


def test_an_average_does_not_depend_on_the_seeds_that_came_before():
    fit = EXAMPLES["mixed_slope"].fit(EXAMPLES["mixed_slope"].data(240), ["x1", "x2"])
    first = ic.search(fit, "bic_laplace")
    assert first.average().bse.notna().all()
    fresh = ic.search(fit, "bic_laplace", seed=1)
    assert_allclose(first.rank(seed=1).average().bse, fresh.average().bse, rtol=1e-6)


def test_a_search_that_must_be_refused_is_refused_early(monkeypatch):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(60, 6)), columns=TERMS)
    data["y"] = (data.a > 0).astype(int)
    fit = smf.glm(f"y ~ {'+'.join(TERMS)}", data, family=sm.families.Binomial()).fit()
    calls, integrate = [], batched.integrate_likelihood
    monkeypatch.setattr(
        batched, "integrate_likelihood", lambda *x: calls.append(x) or integrate(*x)
    )
    with pytest.raises(ic.DegenerateFitError, match="completely separated"):
        ic.search(fit, "bic_laplace")
    assert len(calls) <= 2


def test_the_light_models_of_an_average_follow_the_skew_of_the_heavy_ones(samples):
    rng = np.random.default_rng(5)
    data = pd.DataFrame(rng.normal(size=(300, 6)), columns=TERMS)
    data["y"] = rng.binomial(1, special.expit(data.a - 3.8))
    fit = smf.logit(f"y ~ {'+'.join(TERMS)}", data).fit(disp=0)
    result = ic.search(fit, "bic_laplace", model_prior=ic.priors.Uniform())
    samples.clear()
    found = result.average(conditional=True)
    assert found.bse.notna().all() and 0 < len(samples) < 24
    expected = ic.compare(result, criterion="bic_laplace").average(conditional=True)
    assert_allclose((found.params - expected.params) / expected.bse, 0, atol=0.06)
    assert_allclose(found.bse, expected.bse, rtol=0.06)
