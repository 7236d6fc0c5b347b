"""Sampling, against enumeration of the same space."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import statsmodels_ic as ic
from statsmodels_ic.searching import sampling

from .plain import coefficient_sums, quietly, simulate

DATA = simulate(90, seed=2)
PLAIN = "x + z + u + v + a + b + c + d + h"


@pytest.mark.parametrize(
    ("fit", "options"),
    [
        (smf.ols(f"y ~ {PLAIN}", DATA).fit(), {"keep": "z"}),
        (smf.ols(f"y ~ {PLAIN}", DATA).fit(), {"criterion": "bic_laplace"}),
        (smf.ols(f"y ~ {PLAIN}", DATA).fit(), {"max_terms": 3, "exclude": [("x", "z")]}),
        (smf.ols("y ~ (x + z + f + h) ** 2 + x:z:h + u", DATA).fit(), {"criterion": "aic"}),
        (smf.ols("y ~ 0 + u + v + f", DATA).fit(), {}),
        (smf.logit(f"binary ~ {PLAIN} + f", DATA).fit(disp=0), {"criterion": "bic_laplace"}),
        (smf.phreg(f"positive ~ {PLAIN} + f * h", DATA).fit(), {"criterion": "aic"}),
    ],
    ids=["informed", "informed evidence", "limits", "margins", "no intercept", "logit", "cox"],
)
def test_sampling_agrees_with_enumeration_within_its_stated_error(fit, options):
    exact = ic.search(fit, top=5, **options)
    sampled = ic.search(fit, top=5, how="sample", draws=60_000, **options)
    assert (exact.how, sampled.how) == ("enumerated", "sampled")
    assert (exact.inclusion_error == 0).all()
    assert sampled.inclusion_error.max() < 0.02
    assert abs(sampled.inclusion - exact.inclusion).le(4 * sampled.inclusion_error + 1e-4).all()
    pd.testing.assert_series_equal(sampled.weights, exact.weights, rtol=0.03)
    np.testing.assert_allclose(sampled._ranking.sizes(), exact._ranking.sizes(), atol=0.03)
    if (sums := coefficient_sums(exact._ranking)) is not None:
        np.testing.assert_allclose(coefficient_sums(sampled._ranking), sums, atol=0.04)


def test_the_average_rests_on_the_reported_inclusion():
    sampled = ic.search(smf.ols(f"y ~ {PLAIN}", DATA).fit(), how="sample", draws=20_000)
    weight = coefficient_sums(sampled._ranking).weight
    np.testing.assert_allclose(weight[list("xzuvabcd")], sampled.inclusion[list("xzuvabcd")], 1e-9)


def test_tempering_joins_the_modes_of_nearly_collinear_columns():
    """Each of three pairs explains the response only as a pair, and each as well as the others."""
    rng = np.random.default_rng(0)
    base, signal = rng.normal(size=(60, 3)), rng.normal(size=(60, 1))
    exog = np.hstack([base, base + (signal + 0.1 * rng.normal(size=(60, 3))) / 100])
    fit = sm.OLS(0.65 * signal[:, 0] + rng.normal(size=60), sm.add_constant(exog)).fit()
    job = ic.search(fit, "bic_laplace", how="sample", draws=20_000)._ranking._job
    tempered = sampling._run(job, sampling._informed_chains(job), is_repeat=True)
    exact = ic.search(fit, "bic_laplace")._ranking.inclusion()
    assert (abs(tempered.inclusion - exact) < 4 * tempered.inclusion_error).all()
    assert tempered.inclusion_error.max() < 0.02


@pytest.mark.parametrize("how", ["enumerate", "sample"])
def test_a_sensitivity_from_one_set_of_weights_equals_fresh_searches(how):
    fit = smf.logit(f"binary ~ {PLAIN}", DATA).fit(disp=0)
    options = {"model_prior": ic.priors.Uniform(), "top": 5}
    table = ic.search(fit, how=how, **options).sensitivity(of="inclusion")
    for label, scale in list(table.attrs["scales"].items())[::4]:
        fresh = ic.search(fit, prior=ic.priors.ZellnerSiow(scale), **options).inclusion
        assert abs(table[label] - fresh).max() < (0.04 if how == "sample" else 0.005)


def test_the_seed_fixes_the_result():
    fit = smf.ols(f"y ~ {PLAIN}", DATA).fit()
    first, again, other = (
        ic.search(fit, how="sample", draws=20_000, seed=seed).inclusion for seed in (1, 1, 2)
    )
    assert first.equals(again)
    assert not first.equals(other)


def test_more_terms_than_rows():
    rng = np.random.default_rng(5)
    exog = rng.normal(size=(40, 80))
    endog = 2 * exog[:, 1] - 2 * exog[:, 75] + rng.normal(size=40)
    result = ic.search(sm.OLS(endog, sm.add_constant(exog)).fit(), "bic_laplace", draws=100_000)
    assert (result.how, result.table.index[0]) == ("sampled", "y ~ x2 + x76")
    assert set(result.inclusion[result.inclusion > 0.5].index) == {"x2", "x76"}
    assert result.table.bic_laplace.iloc[0] == pytest.approx(result.best.bic_laplace)


def test_chains_that_are_stuck_apart_give_a_warning():
    """Either pair explains the response, but no single term does, and only two may enter."""
    data = DATA.assign(
        z=DATA.x + DATA.y / 100 + DATA.a / 1000, v=DATA.u + DATA.y / 100 + DATA.b / 1000
    )
    fit = smf.ols("y ~ x + z + u + v", data).fit()
    with pytest.warns(ic.ICWarning, match="do not agree"):
        result = ic.search(fit, max_terms=2, how="sample", draws=20_000)
    assert result.inclusion_error.max() > 0.02


def test_models_without_an_evidence_are_not_passed_over():
    data = DATA.assign(binary=(DATA.x + DATA.u > 0).astype(int))
    fit = quietly(smf.glm("binary ~ x + u + v", data, family=sm.families.Binomial()).fit)
    with pytest.raises(ic.DegenerateFitError, match="could hold real weight"):
        ic.search(fit, "bic_laplace", how="sample", draws=2000)


def test_exact_models_that_the_chains_meet_are_counted():
    fit = smf.ols("y ~ x + u + v", DATA.assign(y=DATA.x + DATA.u)).fit()
    with pytest.warns(ic.ICWarning) as caught:
        result = ic.search(fit, how="sample", draws=20_000)
    assert any("fit exactly" in str(warning.message) for warning in caught)
    assert (result.table.weight[result.table.note != ""] == 0).all()


@pytest.mark.parametrize("gap", [1e-3, 1e-4])
def test_near_copies_are_sampled_without_rounding_building_up(gap):
    rng = np.random.default_rng(1)
    base = rng.normal(size=(100, 4))
    exog = np.tile(base, 2) + gap * rng.normal(size=(100, 8))
    fit = sm.OLS(base @ [3, 1, 0.3, 0] + rng.normal(size=100), sm.add_constant(exog)).fit()
    sampled = ic.search(fit, how="sample", draws=100_000)
    assert abs(sampled.inclusion - ic.search(fit).inclusion).lt(4 * sampled.inclusion_error).all()
    assert sampled.inclusion_error.max() < 0.01


@pytest.mark.parametrize("effect", [28, 45])
def test_a_pair_that_only_matters_together_is_sampled_without_bias(effect):
    rng = np.random.default_rng(3)
    exog = rng.normal(size=(200, 10))
    exog[:, 1] = exog[:, 0] + 0.01 * rng.normal(size=200)
    endog = effect * (exog[:, 0] - exog[:, 1]) + rng.normal(size=200)
    fit = sm.OLS(endog, sm.add_constant(exog)).fit()
    sampled = ic.search(fit, "bic_laplace", how="sample")
    gaps = abs(sampled.inclusion - ic.search(fit, "bic_laplace").inclusion)
    assert gaps.lt(3 * sampled.inclusion_error).all()


def test_a_term_that_no_chain_holds_gets_the_weight_of_its_neighbours():
    data = DATA.assign(many=np.arange(len(DATA)) % 15)
    fit = smf.ols(f"y ~ {PLAIN} + C(many)", data).fit()
    exact, sampled = (ic.search(fit, "bic", how=how).inclusion for how in ("enumerate", "sample"))
    assert exact["C(many)"] < 1e-6
    assert sampled["C(many)"] == pytest.approx(exact["C(many)"], rel=0.5)


def test_inclusion_odds_of_a_sample_follow_a_stated_prior_on_models():
    fit = smf.ols("y ~ a + b + c", DATA).fit()
    stated = {name: 9 if " a" in name else 1 for name in ic.search(fit)}
    exact, sampled = (
        ic.search(fit, "bic_laplace", model_prior=stated, how=how).inclusion_table()
        for how in ("enumerate", "sample")
    )
    np.testing.assert_allclose(sampled["prior"][["a", "b", "c"]], [0.9, 0.5, 0.5])
    pd.testing.assert_frame_equal(sampled.loc[exact.index], exact, atol=0.05)
