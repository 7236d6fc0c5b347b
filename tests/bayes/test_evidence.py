"""The default prior, against quadrature and published values."""

import copy
import dataclasses
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special, stats

import statsmodels_ic as ic
from statsmodels_ic.bayes.evidence import posterior_moments
from statsmodels_ic.priors import G, HyperG, ZellnerSiow
from statsmodels_ic.registry import adapter_for

from ..adapters.examples import EXAMPLES
from ..adapters.integrals import cauchy, flat, log_integral
from ..datasets import load, pima, uscrime

pytestmark = pytest.mark.filterwarnings("ignore")
families, links = sm.families, sm.families.links


def bundled(name):
    return getattr(sm.datasets, name).load_pandas().data


def log_bayes_factor(model, formula, data, options=None, **how):
    full, null = (
        model(text, data, **(options or {})).fit(maxiter=300, disp=0).evidence(**how).log_evidence
        for text in (formula, formula.split("~")[0] + "~ 1")
    )
    return full - null


TRUE_VALUES = [
    (smf.logit, "vote ~ selfLR + PID + age + educ + income", bundled("anes96"), 377.85, 0.02),
    (smf.logit, "type ~ npreg + glu + bmi + ped + age", pima(), 90.92, 0.02),
    (smf.logit, "GRADE ~ GPA + TUCE + PSI", bundled("spector"), 2.93, 0.06),
    (smf.poisson, "EXECUTIONS ~ INCOME + PERPOVERTY + SOUTH", bundled("cpunish"), 22.23, 0.02),
    (smf.logit, "am ~ wt + hp", load("mtcars"), 12.91, 0.1),
]


@pytest.mark.parametrize(("model", "formula", "data", "truth", "tolerance"), TRUE_VALUES)
def test_known_log_bayes_factors(model, formula, data, truth, tolerance):
    assert log_bayes_factor(model, formula, data) == pytest.approx(truth, abs=tolerance)
    sampled = log_bayes_factor(model, formula, data, method="importance")
    assert sampled == pytest.approx(truth, abs=0.015)


def test_uscrime_matches_bayesfactor():
    formula = "y ~ M + Ed + Po1 + NW + U2 + Ineq + Prob + Time"
    assert log_bayes_factor(smf.ols, formula, uscrime()) == pytest.approx(23.86818, abs=1e-5)


@pytest.mark.parametrize("noise", [30, 1, 1e-2, 1e-5, 1e-8])
@pytest.mark.parametrize(("n", "slopes"), [(5, 3), (12, 1), (200, 6), (300, 120)])
@pytest.mark.parametrize("prior", [ZellnerSiow(), ZellnerSiow(0.2), HyperG(3), HyperG(2.2)])
def test_linear_evidence_equals_quadrature(prior, n, slopes, noise):
    rng = np.random.default_rng(n)
    x = rng.normal(size=(n, slopes))
    y = x.sum(axis=1) + noise * rng.normal(size=n)
    fit, null = sm.OLS(y, sm.add_constant(x)).fit(), sm.OLS(y, np.ones(n)).fit()
    unexplained = fit.ssr / fit.centered_tss
    if isinstance(prior, HyperG):
        mixing = stats.lomax(prior.a / 2 - 1)
    else:
        mixing = stats.invgamma(0.5, scale=n * prior.r**2 / 2)
    log_g = np.linspace(-40, 160, 20001)
    g = np.exp(log_g)
    factor = (n - 1 - slopes) / 2 * np.log1p(g) - (n - 1) / 2 * np.log1p(g * unexplained)
    expected = special.logsumexp(factor + mixing.logpdf(g) + log_g) + np.log(0.01)
    found = fit.evidence(prior).log_evidence - null.evidence(prior).log_evidence
    assert found == pytest.approx(expected, abs=1e-6 if noise > 1e-8 else 1e-4)


def test_the_null_evidence_has_unit_information_heights():
    y = load("cement")["y"].to_numpy()

    def likelihood(mean, log_variance):
        return np.exp(stats.norm.logpdf(y, mean, np.exp(log_variance / 2)).sum() + 55)

    means, log_variances = np.linspace(30, 160, 131), np.linspace(2, 10, 81)
    grid = np.vectorize(likelihood)(means[:, None], log_variances)
    mass = integrate.trapezoid(integrate.trapezoid(grid, log_variances), means)
    heights = np.sqrt(1 / y.var() / (2 * np.pi)) * np.sqrt(0.5 / (2 * np.pi))
    expected = np.log(mass * heights) - 55
    assert sm.OLS(y, np.ones(13)).fit().log_evidence == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("formula", ["mpg ~ wt + hp", "mpg ~ 0 + wt + hp", "mpg ~ 1"])
@pytest.mark.parametrize("prior", [ZellnerSiow(), G(), HyperG()])
def test_closed_form_and_sampling_agree_term_by_term(formula, prior):
    fit = smf.ols(formula, load("mtcars")).fit()
    exact, sampled = fit.evidence(prior), fit.evidence(prior, "importance")
    assert sampled.log_evidence == pytest.approx(exact.log_evidence, abs=0.01)
    assert_allclose(sampled.terms["Laplace"], exact.terms["Laplace"], atol=0.2)
    closed, drawn = (
        posterior_moments(adapter_for(fit), prior, m) for m in ("laplace", "importance")
    )
    errors = np.sqrt(np.diag(closed[1])[:-1])
    assert_allclose((closed[0] - drawn[0]).iloc[:-1] / errors, 0, atol=0.03)
    assert_allclose(np.sqrt(np.diag(drawn[1])[:-1]), errors, rtol=0.03)


def logit_by_quadrature(x, y):
    """The default prior written out again for one slope, on grids that reach far into the tails."""
    n, share = len(y), y.mean()
    cauchy_scale = np.sqrt(n / (share * (1 - share) * np.sum((x - x.mean()) ** 2)))
    pivot = (x[y == 0].max() + x[y == 1].min()) / 2
    u, v = np.arange(-14, 18, 0.1), np.arange(-12, 12, 0.05)
    eta = np.sinh(v)[:, None, None] + cauchy_scale * np.sinh(u)[:, None] * (x - pivot)
    loglike = special.log_expit((2 * y - 1) * eta).sum(axis=-1)
    measure = np.log(0.1 * 0.05 * np.cosh(v)[:, None] / (np.pi * np.cosh(u)))
    return special.logsumexp(loglike + measure) + np.log(share * (1 - share) / (2 * np.pi)) / 2


@pytest.mark.parametrize(("n", "zeros"), [(8, 4), (14, 7), (14, 2), (35, 17), (35, 32)])
@pytest.mark.parametrize("overlap", [0.3, 0.003])
def test_nearly_separated_data_are_not_far_off(n, zeros, overlap):
    x = np.sort(np.random.default_rng(n).normal(size=n))
    y = (np.arange(n) >= zeros).astype(float)
    x[zeros] = x[zeros - 1] - overlap
    fit = sm.GLM(y, sm.add_constant(x), family=families.Binomial()).fit()
    truth = logit_by_quadrature(x, y)
    assert fit.log_evidence == pytest.approx(truth, abs=0.2)
    assert fit.evidence(method="importance").log_evidence == pytest.approx(truth, abs=0.02)


def test_a_group_with_no_failures_has_an_evidence():
    x, y = np.repeat([0.0, 1.0], 12), np.r_[np.arange(12) % 3 == 0, np.ones(12)]
    fit = sm.GLM(y, sm.add_constant(x), family=families.Binomial()).fit()
    assert fit.log_evidence == pytest.approx(logit_by_quadrature(x, y), abs=0.15)


def test_complete_separation_names_its_terms_and_a_prior_that_works():
    fit = smf.glm("am ~ wt + qsec + gear", load("mtcars"), family=families.Binomial()).fit()
    with pytest.raises(ic.DegenerateFitError, match=r"wt, qsec, gear.*G\(\)"):
        fit.evidence()
    sampled = fit.evidence(G(), "importance")
    assert fit.evidence(G()).log_evidence == pytest.approx(sampled.log_evidence, abs=0.1)


def test_many_separated_cells_equal_an_integral_cell_by_cell():
    cells = np.repeat(np.arange(40), 5)
    rng = np.random.default_rng(0)
    y = rng.poisson(np.exp(rng.normal(-0.5, 1, 40))[cells])
    fit = sm.GLM(y, np.eye(40)[cells], family=families.Poisson()).fit()
    eta = np.arange(-12, 6, 0.02)
    by_cell = stats.poisson.logpmf(y[:, None], np.exp(eta)).reshape(40, 5, -1).sum(axis=1)
    expected = special.logsumexp(by_cell + stats.norm.logpdf(eta, 0, 1.5), axis=1) + np.log(0.02)
    found = fit.evidence(ic.priors.Normal(0, sd=1.5))
    assert found.log_evidence == pytest.approx(expected.sum(), abs=0.1)


def test_a_gamma_model_equals_quadrature():
    data = EXAMPLES["gamma"].data(25)
    x, y = (data["x1"] - data["x1"].mean()).to_numpy(), data["y"].to_numpy()
    fit = sm.GLM(y, sm.add_constant(x), family=families.Gamma(links.Log())).fit()
    a, b, s = np.meshgrid(
        *(
            np.linspace(c - w, c + w, 41)
            for c, w in zip([*fit.params, np.log(fit.scale)], [0.7, 0.8, 2], strict=True)
        )
    )
    shape = np.exp(-s)[..., None]
    mean = np.exp(a[..., None] + b[..., None] * x)
    loglike = stats.gamma.logpdf(y, shape, scale=mean / shape).sum(axis=-1)
    prior = stats.cauchy.logpdf(b, scale=np.sqrt(np.exp(s) * 25 / (x @ x)))
    null = optimize.minimize_scalar(
        lambda k: -stats.gamma.logpdf(y, k, scale=y.mean() / k).sum(), bounds=(0.1, 50)
    ).x
    heights = np.log(null * null**2 * (special.polygamma(1, null) - 1 / null)) / 2 - np.log(
        2 * np.pi
    )
    expected = special.logsumexp(loglike + prior) + np.log(0.035 * 0.04 * 0.1) + heights
    assert fit.log_evidence == pytest.approx(expected, abs=0.06)
    assert fit.evidence(method="importance").log_evidence == pytest.approx(expected, abs=0.01)


def test_a_negative_binomial_glm_is_built_on_the_poisson_null():
    y = np.random.default_rng(0).negative_binomial(2, 0.05, 40)
    fit = sm.GLM(y, np.ones(40), family=families.NegativeBinomial(alpha=0.5)).fit()
    levels = np.arange(2, 5, 0.01)
    loglike = stats.nbinom.logpmf(y, 2, 2 / (2 + np.exp(levels)[:, None])).sum(axis=1)
    expected = special.logsumexp(loglike) + np.log(0.01) + np.log(y.mean() / (2 * np.pi)) / 2
    assert fit.log_evidence == pytest.approx(expected, abs=1e-3)


def test_a_plateau_near_the_peak_is_refused():
    y = np.random.default_rng(0).normal(0.5, 1, 30)
    fit = sm.GLM(y, np.ones(30), family=families.Gaussian(links.Log())).fit(start_params=[0.0])
    with pytest.raises(ic.DegenerateFitError, match="levels off"):
        fit.evidence()


def test_a_constant_binary_response_has_no_default_prior():
    fit = sm.GLM(np.zeros(9), sm.add_constant(np.arange(9.0)), family=families.Binomial()).fit()
    with pytest.raises(ic.DegenerateFitError, match="never varies"):
        fit.evidence()


def test_large_data_agree_with_sampling():
    fit = EXAMPLES["logit"].fit(EXAMPLES["logit"].data(30_000), ["x1", "x2", "x3"])
    sampled = fit.evidence(method="importance")
    assert fit.log_evidence == pytest.approx(sampled.log_evidence, abs=0.005)


units = st.floats(-4, 4).map(lambda power: 10.0**power)


@pytest.mark.parametrize("name", ["ols", "logit", "glm_negative_binomial", "gamma"])
@given(seed=st.integers(0, 999), unit=units, shift=st.floats(-100, 100))
def test_units_centring_order_and_coding_change_nothing(name, seed, unit, shift):
    example = EXAMPLES[name]
    data = example.data(90, seed).assign(f=np.arange(90) % 3)
    expected = example.fit(data, ["x1", "x2", "C(f)"]).log_evidence
    moved = data.assign(x1=(data["x1"] + shift) * unit, x2=-data["x2"])
    for terms in (["C(f, Sum)", "x2", "x1"], ["0", "C(f)", "x1", "x2"]):
        assert example.fit(moved, terms).log_evidence == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("name", "family"),
    [
        ("ols", families.Gaussian()),
        ("logit", families.Binomial()),
        ("probit", families.Binomial(links.Probit())),
    ],
)
@given(seed=st.integers(0, 999), n=st.integers(40, 300))
def test_one_model_gives_one_answer_through_any_class(name, family, seed, n):
    data = EXAMPLES[name].data(n, seed)
    own = getattr(smf, name)("y ~ x1 + x3", data).fit(disp=0)
    glm = smf.glm("y ~ x1 + x3", data, family=family).fit()
    assert own.aicc == pytest.approx(glm.aicc, abs=1e-6)
    assert own.log_evidence == pytest.approx(glm.log_evidence, abs=1e-4)


def test_the_record_adds_up_prints_and_travels():
    fit = smf.logit("type ~ glu + bmi", pima()).fit(disp=0)
    record = fit.evidence()
    # The terms again, from statsmodels' Hessian, on centred columns that have the identity as J.
    model, mode, share = fit.model, record.mode.to_numpy(), fit.model.endog.mean()
    centred = model.exog[:, 1:] - model.exog[:, 1:].mean(axis=0)
    to_slopes = np.linalg.inv(np.linalg.cholesky(centred.T @ centred / len(centred))).T
    to_user = np.block(
        [[np.ones(1), -model.exog[:, 1:].mean(axis=0) @ to_slopes], [np.zeros((2, 1)), to_slopes]]
    )
    slopes, score = np.linalg.solve(to_slopes, mode[1:]), model.score(mode) @ to_user
    variance = slopes @ slopes / (score[1:] @ slopes)  # at the mode, the prior balances the score
    curvature = np.diag([0, 1, 1]) / variance - to_user.T @ model.hessian(mode) @ to_user
    log_prior = stats.norm.logpdf(slopes, 0, np.sqrt(variance)).sum() + flat(share * (1 - share))
    assert record.log_prior == pytest.approx(log_prior, abs=0.01)
    assert record.log_volume == pytest.approx(
        -np.linalg.slogdet(curvature / (2 * np.pi))[1] / 2, abs=1e-3
    )
    information = share * (1 - share) * centred.T @ centred
    truth = log_integral(
        model.loglike,
        lambda point: flat(share * (1 - share)) + cauchy(point[1:].T, information, len(centred)),
        mode,
    )
    parts = record.log_likelihood + record.log_prior + record.log_volume
    assert record.correction == pytest.approx(truth - parts, abs=0.03)
    assert fit.bic_laplace == record.bic_laplace == -2 * record.log_evidence
    assert record.log_likelihood == pytest.approx(fit.model.loglike(record.mode))
    assert record.terms.loc["log evidence", "BIC"] == pytest.approx(-fit.bic / 2)
    assert all(word in str(record) for word in ("ZellnerSiow", "BIC", "log volume", "correction"))
    with pytest.raises(dataclasses.FrozenInstanceError):
        record.log_evidence = 0
    for twin in (pickle.loads(pickle.dumps(record)), copy.deepcopy(record)):
        assert str(twin) == str(record)
        pd.testing.assert_series_equal(twin.mode, record.mode)
    record.mode.iloc[0] = 0
    assert fit.evidence().mode.iloc[0] != 0
