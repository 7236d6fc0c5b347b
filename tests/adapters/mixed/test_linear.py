import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats
from statsmodels.base._penalties import L2, PSD
from statsmodels.regression.mixed_linear_model import MixedLMParams

import statsmodels_ic as ic
from statsmodels_ic.bayes import laplace
from statsmodels_ic.bayes.evidence import joint_posterior, posterior_moments
from statsmodels_ic.bayes.null import INTERCEPT
from statsmodels_ic.registry import adapter_for

from ...datasets import load

pytestmark = pytest.mark.filterwarnings("ignore")
LME4 = json.loads((Path(__file__).parents[2] / "reference" / "mixed.json").read_text())


def sleep(data=None, terms="Days", **random):
    data = load("sleepstudy") if data is None else data
    return smf.mixedlm(f"Reaction ~ {terms}", data, groups="Subject", **random)


def trial(response="y", groups="g", **random):
    data = pd.DataFrame(LME4["trial"]).assign(everyone=1)
    return smf.mixedlm(f"{response} ~ x", data, groups=groups, **random)


def pattern(mask):
    return MixedLMParams.from_components(np.ones(2), np.array(mask, dtype=float))


def clustered(groups, size, spread, seed=0):
    rng = np.random.default_rng(seed)
    g = np.repeat(np.arange(groups), size)
    x, u = rng.normal(size=len(g)), rng.normal(size=groups)[g]
    y = 2 + x + spread * rng.normal(size=groups)[g] + rng.normal(size=len(g))
    return pd.DataFrame({"g": g, "x": x, "u": u, "y": y})


ARRAYS = ("endog", "exog", "groups")
CROSSED = {"groups": "everyone", "vc_formula": {"g": "0 + C(g)", "b": "0 + C(b)"}}
NESTED = {"re_formula": "~x", "vc_formula": {"a": "0 + C(a)"}}
FITS = {
    "intercept": lambda: sleep(use_sqrt=False).fit(),
    "slope": lambda: sleep(re_formula="~Days").fit(reml=False),
    "slope_only": lambda: sleep(re_formula="0 + Days").fit(),
    "uncorrelated": lambda: sleep(re_formula="~Days").fit(free=pattern(np.eye(2))),
    "two_slopes": lambda: trial(re_formula="~x + z").fit(),
    "two_sets": lambda: trial(re_formula="~x + z").fit(
        free=pattern([[1, 1, 0], [1, 1, 0], [0, 0, 1]])
    ),
    "nested": lambda: trial(**NESTED).fit(),
    "crossed": lambda: trial(**CROSSED, use_sparse=True).fit(),
    "singular": lambda: trial("noise", re_formula="~z").fit(reml=False),
}


@pytest.mark.parametrize("name", FITS)
def test_criteria_and_ml_estimates_equal_lme4(name):
    fit, expected = FITS[name](), LME4["answers"][name]
    found = ic.criteria(fit)
    assert found.k == expected["k"]
    assert_allclose([found.llf, fit.aicc], [expected["llf"], expected["aicc"]], atol=2e-4)
    moments = adapter_for(fit).estimate()
    params, scale = moments.mean[0, :2], moments.scale[0]
    assert_allclose(params, expected["params"], rtol=1e-3, atol=1e-4)
    assert scale == pytest.approx(expected["scale"], 1e-3)
    if name != "singular":  # lme4 takes the variances as known; statsmodels does not
        plain = adapter_for(fit).refit()
        assert_allclose(np.sqrt(moments.cov[0].diagonal()[:2]), plain.bse_fe, 1e-3)
        assert_allclose(plain.bse_fe, expected["bse"], 0.1)
    assert np.isfinite(fit.log_evidence)
    assert ic.criteria(adapter_for(fit).refit()).llf == pytest.approx(found.llf, abs=1e-5)


def dense_evidence(y, x, covariance, draws):
    """Average, over draws from the prior of the covariance, the evidence of a dense GLS."""
    n, count = x.shape
    log_g = np.linspace(0, 22, 45)
    log_mass = stats.invgamma(0.5, scale=n / 2).logpdf(np.exp(log_g)) + log_g + np.log(0.5)
    values = []
    for draw in draws:
        cov = covariance(draw)
        root = np.linalg.cholesky(cov / cov.diagonal().mean())
        white = np.linalg.solve(root, np.column_stack([np.ones(n), x, y]))
        squares = np.linalg.qr(white, mode="r") ** 2
        rss = squares[-1, -1] + squares[1:-1, -1].sum() / (1 + np.exp(log_g))
        log_det = 2 * np.log(root.diagonal()).sum() + np.log(squares[0, 0])
        log_det += count * np.logaddexp(0, log_g)
        values.append(special.logsumexp(log_mass - (log_det + (n - 1) * np.log(np.pi * rss)) / 2))
    heights = -np.log(2 * np.pi * y.var()) / 2 - np.log(4 * np.pi) / 2
    return special.logsumexp(values, b=1 / len(values)) + special.gammaln((n - 1) / 2) + heights


@pytest.mark.parametrize(("groups", "size", "spread"), [(16, 5, 0), (16, 5, 1), (3, 25, 2)])
def test_evidence_of_a_random_intercept_against_quadrature(groups, size, spread):
    data = clustered(groups, size, spread)
    same = np.equal.outer(*[data["g"].to_numpy()] * 2)
    expected = dense_evidence(
        data["y"].to_numpy(),
        data[["x", "u"]].to_numpy(),
        lambda icc: icc * same + (1 - icc) * np.eye(len(data)),
        (np.arange(100) + 0.5) / 100,
    )
    fit = smf.mixedlm("y ~ x + u", data, groups="g").fit()
    assert fit.log_evidence == pytest.approx(expected, abs=0.005)


def test_evidence_of_a_random_slope_against_draws_from_its_prior():
    data = clustered(6, 6, 0.7)
    same, x = np.equal.outer(*[data["g"].to_numpy()] * 2), data["x"].to_numpy()
    z = np.column_stack([np.ones(len(x)), stats.zscore(x)])
    a, b, c = stats.qmc.Sobol(3, seed=0).random(4096).T
    shrinkage = np.array([[a, c - 0.5], [c - 0.5, b]]).transpose(2, 0, 1)
    values = np.linalg.eigvalsh(shrinkage)
    expected = dense_evidence(
        data["y"].to_numpy(),
        x[:, None],
        lambda u: np.eye(len(x)) + same * (z @ (np.linalg.inv(u) - np.eye(2)) @ z.T),
        shrinkage[(values[:, 0] > 0) & (values[:, 1] < 1)],
    )
    fit = smf.mixedlm("y ~ x", data, groups="g", re_formula="~x").fit()
    assert fit.log_evidence == pytest.approx(expected, abs=0.06)


@pytest.mark.parametrize("name", ["intercept", "nested"])
@pytest.mark.parametrize("prior", [ic.priors.ZellnerSiow(), ic.priors.G(20.0)])
def test_exact_integration_agrees_with_sampling_every_parameter(name, prior):
    adapter = adapter_for(FITS[name]())
    with np.errstate(all="ignore"):
        joint = joint_posterior(adapter.likelihood().for_integration(), prior, INTERCEPT)
        runs = [laplace.integrate(joint, None, "laplace", seed, np.inf) for seed in range(3)]
        # One run's variances are themselves up to 10% off.
        mean, cov = (
            np.mean(each, axis=0) for each in zip(*(run.moments() for run in runs), strict=True)
        )
    found = ic.evidence(adapter.fit, prior)
    assert found.log_evidence == pytest.approx(runs[0].terms.log_evidence, abs=0.1)
    ours, our_cov = posterior_moments(adapter, prior)
    assert_allclose((ours - mean) / np.sqrt(cov.diagonal()), 0, atol=0.1)
    assert_allclose(np.diag(our_cov)[:2], cov.diagonal()[:2], rtol=0.1)


def test_the_prior_of_three_correlated_effects_has_mass_one():
    block = adapter_for(FITS["two_slopes"]()).likelihood().for_integration().blocks[0]
    proposal = stats.logistic(np.repeat([1.2, 0.0], 3), np.repeat([1.0, 0.6], 3))
    draws = proposal.ppf(stats.qmc.Sobol(6, seed=0).random(1 << 16))
    mass = np.exp(block.log_prior(draws) - proposal.logpdf(draws).sum(axis=1))
    assert mass.mean() == pytest.approx(1, abs=0.05)


def test_groups_of_one_row_tie_with_ols():
    data = clustered(40, 1, 0)
    mixed, ols = smf.mixedlm("y ~ x", data, groups="g").fit(), smf.ols("y ~ x", data).fit()
    assert_allclose(ic.criteria(mixed), ic.criteria(ols), atol=1e-6)
    assert mixed.log_evidence == pytest.approx(ols.log_evidence, abs=1e-4)


def test_a_few_large_groups_have_an_evidence():
    fit = smf.mixedlm("y ~ x + u", clustered(5, 1000, 1), groups="g").fit()
    sampled = fit.evidence(method="importance")
    assert fit.log_evidence == pytest.approx(sampled.log_evidence, abs=0.01)


def test_one_model_written_two_ways_ties():
    component = sleep(re_formula="1", vc_formula={"d": "0 + Days"}).fit()
    masked = FITS["uncorrelated"]()
    assert_allclose(ic.criteria(component), ic.criteria(masked), atol=1e-6)
    assert component.log_evidence == pytest.approx(masked.log_evidence, abs=1e-3)


@given(st.floats(-3, 3), st.floats(-20, 20))
def test_units_and_centring_of_a_random_slope_change_nothing(power, shift):
    data = load("sleepstudy").iloc[:80]
    fits = [
        sleep(data.assign(Days=days), re_formula="~Days").fit(method="lbfgs", maxiter=3)
        for days in (data["Days"], (data["Days"] + shift) * 10**power)
    ]
    assert fits[1].aicc == pytest.approx(fits[0].aicc, abs=1e-4)
    assert fits[1].log_evidence == pytest.approx(fits[0].log_evidence, abs=0.05)


def test_fits_that_share_a_model_object_get_the_same_ml_score():
    model = sleep()
    first, second = model.fit(reml=False), model.fit()
    assert ic.criteria(first).llf == pytest.approx(-897.0393, abs=1e-4)
    assert second.aicc == pytest.approx(first.aicc)
    assert model.reml
    assert adapter_for(first).facts.notes == ()
    assert "REML" in adapter_for(second).facts.notes[0]


def test_a_fit_stuck_at_zero_variance_is_scored_at_the_true_maximum():
    start = MixedLMParams.from_components(np.zeros(2), np.array([[1e-20]]))
    fit = sleep().fit(start, reml=False, method="lbfgs")
    assert ic.criteria(fit).llf == pytest.approx(-897.0393, abs=1e-4)
    assert "params miss" in adapter_for(fit).facts.notes[0]


def test_an_infinite_native_llf_is_replaced_and_the_bad_estimate_noted():
    data = clustered(20, 6, 0, seed=22)
    fit = smf.mixedlm("y ~ x", data, groups="g").fit(np.zeros(1), reml=False)
    assert fit.llf == np.inf
    assert ic.criteria(fit).llf == pytest.approx(smf.ols("y ~ x", data).fit().llf)
    assert "params miss" in adapter_for(fit).facts.notes[0]


def test_zero_group_variance_gives_the_llf_of_ols():
    data = clustered(12, 5, 0)
    data["y"] -= 0.9 * (data["y"] - data["x"]).groupby(data["g"]).transform("mean")
    fit, ols = smf.mixedlm("y ~ x", data, groups="g").fit(reml=False), smf.ols("y ~ x", data).fit()
    assert ic.criteria(fit).llf == pytest.approx(ols.llf, abs=1e-6)
    assert 0.5 < ols.log_evidence - fit.log_evidence < 4


def test_a_response_that_is_constant_within_groups_is_degenerate():
    data = clustered(10, 4, 1).assign(y=lambda d: d["u"])
    fit = smf.mixedlm("y ~ 1", data, groups="g").fit(method="lbfgs", maxiter=2)
    with pytest.raises(ic.DegenerateFitError, match="exact"):
        ic.criteria(fit)


def test_a_redundant_fixed_column_is_not_counted():
    data = load("sleepstudy")
    fit = sleep(data, "Days + I(0.3 * Days + 0.7)").fit(reml=False)
    assert_allclose(ic.criteria(fit), ic.criteria(sleep().fit()), atol=1e-5)
    assert fit.log_evidence == pytest.approx(sleep().fit().log_evidence, abs=1e-4)


@pytest.mark.parametrize(
    "make",
    [
        lambda: sleep().fit(fe_pen=L2(), method="lbfgs", maxiter=2),
        lambda: sleep().fit(cov_pen=PSD(0.1), method="lbfgs", maxiter=2),
        lambda: sm.MixedLM(*(getattr(sleep(), name) for name in ARRAYS)).fit_regularized(alpha=0.1),
    ],
)
def test_penalised_fits_are_refused(make):
    with pytest.raises(ic.UnsupportedModelError, match="penalised"):
        ic.criteria(make())


def test_a_pattern_that_the_optimiser_ignored_is_refused():
    fit = sleep(re_formula="~Days").fit(free=pattern(np.eye(2)), method="nm")
    with pytest.raises(ic.UnsupportedModelError, match="free="):
        ic.criteria(fit)


def test_data_edited_after_the_fit_are_refused():
    data = clustered(10, 4, 1)
    y = data["y"].to_numpy().copy()
    fit = sm.MixedLM(y, sm.add_constant(data["x"].to_numpy()), data["g"].to_numpy()).fit()
    y[0] += 1
    with pytest.raises(ic.DegenerateFitError, match="changed"):
        ic.criteria(fit)


def test_refits_keep_the_random_effects():
    data = pd.DataFrame(LME4["trial"])
    fit, rows = trial(**NESTED).fit(), np.flatnonzero((data["g"] != 7) & (data["z"] < 1))
    direct = smf.mixedlm("y ~ z", data.iloc[rows], groups="g", **NESTED).fit(reml=False)
    again = adapter_for(fit).refit(rows, formula="y ~ z")
    assert not again.reml  # it holds the estimate that is scored
    assert_allclose(ic.criteria(again), ic.criteria(direct), atol=1e-5)
    pd.testing.assert_series_equal(again.params, direct.params, atol=0.01)
    assert list(again.random_effects) == list(direct.random_effects)
    null = adapter_for(fit).refit(columns=[0])
    assert null.aicc == pytest.approx(smf.mixedlm("y ~ 1", data, groups="g", **NESTED).fit().aicc)


def test_incomplete_rows_are_left_out():
    data = load("sleepstudy").astype({"Days": float})
    data.loc[[3, 50], "Days"] = np.nan
    fit = sleep(data, missing="drop", re_formula="~Days").fit()
    expected = ic.criteria(sleep(data.dropna(), re_formula="~Days").fit())
    assert_allclose(ic.criteria(fit), expected)
    assert_allclose(ic.criteria(adapter_for(fit).refit()), expected, atol=1e-5)
