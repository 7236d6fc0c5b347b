"""Priors of the user's choice, and sampled evidence."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import special, stats

import statsmodels_ic as ic
from statsmodels_ic.bayes import importance
from statsmodels_ic.bayes.proposal import Component, Proposal
from statsmodels_ic.priors import (
    Bernoulli,
    BetaBinomial,
    Flat,
    G,
    HyperG,
    Independent,
    Normal,
    NormalGamma,
    Uniform,
    ZellnerSiow,
)

from ..datasets import load, pima

pytestmark = pytest.mark.filterwarnings("ignore")


def pima_fit(extra=""):
    data = pima()
    columns = data.columns.drop("type")
    data[columns] = (data[columns] - data[columns].mean()) / data[columns].std()
    return smf.logit("type ~ npreg + glu + bmi + ped" + extra, data).fit(disp=0)


@pytest.fixture
def line():
    return smf.ols("mpg ~ wt", load("mtcars")).fit()


@pytest.mark.parametrize(
    ("sd", "extra", "laplace", "truth"),
    [
        (10, "", -257.2516, -257.233),
        (10, " + age", -259.8858, -259.858),
        (1, "", -247.3215, -247.302),
        (1, " + age", -247.5893, -247.564),
    ],
)
def test_pima_benchmark(sd, extra, laplace, truth):
    fit, prior = pima_fit(extra), Normal(0, sd=sd)
    record = fit.evidence(prior)
    assert record.log_evidence - record.correction == pytest.approx(laplace, abs=2e-4)
    assert record.log_prior == pytest.approx(stats.norm.logpdf(record.mode, 0, sd).sum())
    assert record.log_evidence == pytest.approx(truth, abs=0.002)
    assert fit.evidence(prior, "importance").log_evidence == pytest.approx(truth, abs=0.006)


@pytest.mark.parametrize("formula", ["mpg ~ wt", "mpg ~ wt + I(2 * wt)"])
def test_normal_gamma_gives_a_multivariate_t(formula):
    fit = smf.ols(formula, load("mtcars")).fit()
    x, y = fit.model.exog, fit.model.endog
    mean, precision = np.array([30, -4, 0])[: x.shape[1]], 0.1 * np.eye(x.shape[1]) + 0.02
    shape = 20 / 3 * (np.eye(32) + x @ np.linalg.solve(precision, x.T))
    expected = stats.multivariate_t(x @ mean, shape, df=6).logpdf(y)
    prior = NormalGamma(mean, precision, 3, 20)
    assert fit.evidence(prior).log_evidence == pytest.approx(expected, abs=1e-8)
    assert fit.evidence(prior, "importance").log_evidence == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("sd", [0.1, 3, 100])
def test_a_normal_prior_on_a_linear_model_equals_quadrature(line, sd):
    x, y = line.model.exog, line.model.endog
    logs = np.arange(0, 9, 0.1)
    values = [
        stats.multivariate_normal(np.zeros(32), np.exp(s) * np.eye(32) + sd**2 * x @ x.T).logpdf(y)
        for s in logs
    ]
    expected = special.logsumexp(values) + np.log(0.1) - np.log(4 * np.pi) / 2
    assert line.evidence(Normal(0, sd=sd)).log_evidence == pytest.approx(expected, abs=1e-6)


def test_one_prior_however_it_is_written():
    fit = smf.logit("vs ~ mpg", load("mtcars")).fit(disp=0)
    cov = pd.DataFrame(
        np.diag([1.0, 100]), index=["mpg", "Intercept"], columns=["mpg", "Intercept"]
    )
    priors = [
        Normal([-2, 0.1], sd=[10, 1]),
        Normal({"mpg": 0.1, "Intercept": -2}, cov=cov),
        Independent({"mpg": stats.norm(0.1, 1), "Intercept": stats.norm(-2, 10)}),
    ]
    assert np.ptp([fit.evidence(prior).log_evidence for prior in priors]) < 1e-6


@pytest.mark.parametrize(
    "slope",
    [
        stats.cauchy(0, 2.5),
        stats.laplace(0, 0.1),
        stats.expon(),
        stats.uniform(-1, 1.3),
        stats.weibull_max(2, 0.2),
    ],
)
def test_independent_priors_equal_quadrature(slope):
    data = load("mtcars")
    x, y = (data["mpg"] - 20).to_numpy(), data["vs"].to_numpy()
    fit = sm.Logit(y, sm.add_constant(x)).fit(disp=0)
    a, b = np.meshgrid(np.arange(-4, 4, 0.1), np.arange(-0.4975, 2, 0.005))
    loglike = special.log_expit((2 * y - 1) * (a[..., None] + b[..., None] * x)).sum(axis=-1)
    expected = special.logsumexp(loglike + stats.t.logpdf(a, 3) + slope.logpdf(b)) + np.log(5e-4)
    prior = Independent({"const": stats.t(3), "x1": slope})
    assert fit.evidence(prior).log_evidence == pytest.approx(expected, abs=0.1)
    assert fit.evidence(prior, "importance").log_evidence == pytest.approx(expected, abs=0.01)


def test_a_prior_on_the_scale_carries_its_jacobian():
    y = load("cement")["y"].to_numpy()
    mean, variance = np.meshgrid(np.arange(60, 130, 0.5), np.arange(20, 2000, 5.0))
    priors = {"const": stats.norm(90, 20), "scale": stats.gamma(2, scale=150)}
    density = stats.norm.logpdf(y, mean[..., None], np.sqrt(variance)[..., None]).sum(axis=-1)
    density += priors["const"].logpdf(mean) + priors["scale"].logpdf(variance)
    found = sm.OLS(y, np.ones(13)).fit().evidence(Independent(priors), "importance")
    assert found.log_evidence == pytest.approx(special.logsumexp(density) + np.log(2.5), abs=0.01)


def test_flat_is_the_textbook_formula(line):
    fit = pima_fit()
    record = fit.evidence(Flat())
    textbook = fit.llf + np.linalg.slogdet(2 * np.pi * fit.cov_params())[1] / 2
    assert record.log_evidence - record.correction == pytest.approx(textbook, abs=1e-6)
    sampled = line.evidence(Flat(), "importance").log_evidence
    assert line.evidence(Flat()).log_evidence == pytest.approx(sampled, abs=0.01)


def test_a_fixed_g_has_its_closed_form(line):
    null = smf.ols("mpg ~ 1", load("mtcars")).fit()
    for prior, g in ((G(), 32), (G(5), 5)):
        expected = 15 * np.log1p(g) - 15.5 * np.log1p(g * (1 - line.rsquared))
        assert line.evidence(prior).log_evidence - null.log_evidence == pytest.approx(expected)


def test_the_monte_carlo_error_matches_the_spread_over_seeds():
    fit = smf.logit("am ~ wt + hp", load("mtcars")).fit(disp=0)
    records = [fit.evidence(method="importance", seed=seed) for seed in range(30)]
    spread = np.std([record.log_evidence for record in records], ddof=1)
    assert 0.6 < spread / np.mean([record.mc_error for record in records]) < 1.6
    assert all(record.pareto_k <= 0.7 for record in records)
    again = smf.logit("am ~ wt + hp", load("mtcars")).fit(disp=0).evidence(method="importance")
    assert again.log_evidence == records[0].log_evidence


@pytest.mark.parametrize("shape", [0.1, 0.5, 1.0])
def test_pareto_k_recovers_a_known_tail(shape):
    weights = stats.genpareto(shape).rvs(100_000, random_state=0)
    assert importance.pareto_k(weights) == pytest.approx(shape, abs=0.12)


def test_nearly_equal_weights_have_no_heavy_tail():
    weights = 1 + 1e-7 * stats.genpareto(1.0).rvs(10_000, random_state=0)
    assert importance.pareto_k(weights) < 0.01


def test_sampling_refuses_what_its_diagnostics_reject():
    def improper(points):
        return -0.5 * np.log1p(np.sum(points**2, axis=1))

    proposal = Proposal([Component.like_normal(1.0, np.zeros(2), np.eye(2))])
    with pytest.raises(ic.DegenerateFitError, match="Pareto k"):
        importance.sample(improper, proposal, 0.01, seed=0)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Normal([0, 0, 0], sd=1), "size 3.*2 coefficients"),
        (lambda: Normal(0, cov=[[1, 2], [2, 1]]), "positive definite"),
        (lambda: Normal(0, sd=-1), "positive sd"),
        (lambda: Normal(0), "sd= or cov="),
        (lambda: Normal(np.nan, sd=1), "finite"),
        (lambda: Normal({"Intercept": 0, "wt": 0, "wgt": 0}, sd=1), "unknown.*wgt"),
        (lambda: NormalGamma(0, 1, 0, 1), "shape"),
        (lambda: Independent({"Intercept": stats.norm(30, 9)}), "no distribution for.*wt"),
        (lambda: Independent({"Intercept": stats.norm(30, 9), "wt": stats.expon()}), "no mass"),
        (lambda: Independent({"wt": stats.norm}), "frozen"),
        (lambda: Independent({"wt": stats.poisson(1)}), "continuous"),
        (lambda: ZellnerSiow(0), "positive"),
        (lambda: G(-1), "positive"),
        (lambda: HyperG(2), "above 2"),
        (lambda: Bernoulli(1), "below 1"),
        (lambda: BetaBinomial(0, 1), "positive"),
        (Uniform, "model_prior="),
    ],
)
def test_bad_priors_name_their_cause(line, make, cause):
    with pytest.raises(ic.ICError, match=cause):
        line.evidence(make())


def test_other_bad_requests(line):
    with pytest.raises(ic.ICError, match="Unknown method"):
        line.evidence(method="mcmc")
    with pytest.raises(ic.UnsupportedModelError, match="Gaussian linear"):
        pima_fit().evidence(NormalGamma(0, 1, 1, 1))


def test_a_predictor_named_scale_is_not_taken_for_the_variance():
    data = load("mtcars").assign(scale=lambda d: d["wt"])
    named, plain = (smf.ols(f"mpg ~ {name}", data).fit() for name in ("scale", "wt"))
    assert list(named.evidence().mode.index) == ["Intercept", "scale", "scale_"]
    found, expected = (
        fit.evidence(Independent({"Intercept": stats.t(3, 30), name: stats.t(3)}))
        for fit, name in ((named, "scale"), (plain, "wt"))
    )
    assert found.log_evidence == pytest.approx(expected.log_evidence)
    with pytest.raises(ic.ICError, match="only the coefficients"):
        plain.evidence(Normal({"Intercept": 0, "wt": 0, "scale": 1}, sd=1))


def test_a_point_prior_gives_the_likelihood_there():
    fit = smf.logit("am ~ wt", load("mtcars")).fit(disp=0)
    found = fit.evidence(Normal([3, -1], sd=1e-10)).log_evidence
    assert found == pytest.approx(fit.model.loglike(np.array([3.0, -1.0])), abs=1e-5)


@pytest.mark.parametrize("make", [lambda: Normal(0, sd=1e200), lambda: ZellnerSiow(1e-200)])
def test_a_scale_beyond_floating_point_is_named(make):
    with pytest.raises(ic.ICError, match="between"):
        make()


@pytest.mark.parametrize("seed", [-1, 1.5, "a", [1]])
def test_a_bad_seed_is_named(seed):
    with pytest.raises(ic.ICError, match="seed"):
        smf.ols("mpg ~ wt", load("mtcars")).fit().evidence(seed=seed)
