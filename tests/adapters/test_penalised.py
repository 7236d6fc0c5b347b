import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from statsmodels.base._penalized import PenalizedMixin
from statsmodels.base._penalties import SCADSmoothed
from statsmodels.discrete import truncated_model
from statsmodels.discrete.conditional_models import ConditionalLogit
from statsmodels.gam.api import BSplines, GLMGam

import statsmodels_ic as ic
from statsmodels_ic.bayes.evidence import posterior_moments
from statsmodels_ic.registry import adapter_for

from ..datasets import load

pytestmark = pytest.mark.filterwarnings("ignore")
TERMS = "a + b + c + d + e"
POISSON = {"family": sm.families.Poisson()}


def simulate(seed=0, n=120):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(n, 5)), columns=list("abcde"))
    signal = 0.9 + 0.6 * data["a"] - 0.4 * data["b"] + 0.25 * data["c"]
    return data.assign(
        y=2 * signal + rng.normal(size=n),
        count=rng.poisson(rng.gamma(3, np.exp(signal) / 3)),
        binary=rng.binomial(1, special.expit(2 * signal - 1.5)),
        positive=rng.gamma(4, np.exp(signal) / 4),
        w=rng.uniform(0.5, 2, n),
    )


@pytest.fixture
def data():
    return simulate()


def gaussian_llf(residuals, weights=1.0):
    variance = np.mean(weights * residuals**2) / weights
    return stats.norm.logpdf(residuals, 0, np.sqrt(variance)).sum()


@given(st.integers(0, 1000), st.floats(0.01, 2.5), st.booleans())
def test_a_lasso_counts_its_non_zero_coefficients(seed, alpha, free_intercept):
    model = smf.ols(f"y ~ {TERMS}", simulate(seed))
    fit = model.fit_regularized(alpha=alpha * np.array([not free_intercept, 1, 1, 1, 1, 1]))
    found = ic.criteria(fit)
    assert found.k == np.count_nonzero(fit.params) + 1
    assert found.llf == pytest.approx(gaussian_llf(model.endog - fit.fittedvalues))


def test_a_lasso_with_more_columns_than_rows():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(30, 50))
    fit = sm.OLS(x[:, :3].sum(axis=1) + rng.normal(size=30), x).fit_regularized(alpha=0.4)
    assert ic.criteria(fit).k == np.count_nonzero(fit.params) + 1


def test_lasso_through_wls_gls_and_glm(data):
    formula = f"y ~ {TERMS}"
    for model in (
        smf.wls(formula, data, weights=data["w"]),
        smf.gls(formula, data, sigma=1 / data["w"].to_numpy()),
    ):
        fit = model.fit_regularized(alpha=0.15)
        llf = gaussian_llf(data["y"] - fit.fittedvalues, data["w"])
        assert_allclose(ic.criteria(fit)[["llf", "k"]], [llf, np.count_nonzero(fit.params) + 1])
    twins = [make(formula, data).fit_regularized(alpha=0.15) for make in (smf.ols, smf.glm)]
    assert_allclose(*map(ic.criteria, twins), atol=1e-4)
    model = smf.glm(f"count ~ {TERMS}", data, exposure=data["w"], **POISSON)
    fit = model.fit_regularized(alpha=0.3, maxiter=500)
    llf = stats.poisson.logpmf(data["count"], data["w"] * np.exp(model.exog @ fit.params)).sum()
    assert_allclose(ic.criteria(fit)[["llf", "k"]], [llf, np.count_nonzero(fit.params)])


@pytest.mark.parametrize(("make", "response"), [(smf.ols, "y"), (smf.glm, "y"), (smf.wls, "y")])
def test_a_refitted_lasso_ties_with_the_columns_that_it_kept(data, make, response):
    fit = make(f"{response} ~ {TERMS}", data).fit_regularized(alpha=0.25, refit=True)
    assert np.count_nonzero(fit.params) == 4
    assert_allclose(ic.criteria(fit), ic.criteria(smf.ols("y ~ a + b + c", data).fit()))


@pytest.mark.parametrize("weight", [0.0, 0.4])
@pytest.mark.parametrize("intercept", [0, 1])
def test_ridge_and_elastic_net_have_steins_degrees_of_freedom(data, weight, intercept):
    x, y = sm.add_constant(data[list("abcde")].to_numpy()[:40]), data["y"].to_numpy()[:40]

    def fit(response):
        alpha = 0.4 * np.array([intercept, 1, 1, 1, 1, 1])
        return sm.OLS(response, x).fit_regularized(alpha=alpha, L1_wt=weight)

    # The estimate is linear in the response nearby, so only the design's span adds to the trace.
    base, axes = fit(y), np.linalg.qr(x)[0].T
    trace = sum(axis @ x @ (fit(y + 0.01 * axis).params - base.params) / 0.01 for axis in axes)
    assert ic.criteria(base).k == pytest.approx(trace + 1, abs=2e-3)


def test_glm_ridge(data):
    model = smf.glm(f"count ~ {TERMS}", data, **POISSON)
    fit = model.fit_regularized(alpha=0.5, L1_wt=0)
    information = -model.hessian(np.asarray(fit.params))
    trace = np.trace(np.linalg.solve(information + 0.5 * len(data) * np.eye(6), information))
    assert ic.criteria(fit).k == pytest.approx(trace, abs=1e-3)


@pytest.mark.parametrize("alpha", [0.01, 0.1, 0.5, 5])
@pytest.mark.parametrize(
    ("name", "formula"),
    [
        ("mtcars", "mpg ~ wt + hp + qsec"),
        ("mtcars", "mpg ~ wt + hp"),
        ("cement", "y ~ X1+X2+X3+X4"),
    ],
)
def test_a_default_lasso_of_raw_columns_is_scored_as_it_stands(name, formula, alpha):
    model = smf.ols(formula, load(name))
    fit = model.fit_regularized(alpha=alpha)
    expected = [gaussian_llf(model.endog - fit.fittedvalues), np.count_nonzero(fit.params) + 1]
    assert_allclose(ic.criteria(fit)[["llf", "k"]], expected)


def test_a_lasso_that_did_not_converge_says_so():
    fit = smf.ols("mpg ~ wt + hp + qsec", load("mtcars")).fit_regularized(alpha=0.1)
    assert "did not converge" in ic.compare(fit).table["note"].item()


@pytest.mark.parametrize(("make", "alpha"), [(smf.ols, np.arange(4) / 10), (smf.wls, 1e-3)])
def test_an_uneven_or_slight_ridge_is_still_a_ridge(make, alpha):
    model = make("mpg ~ wt + hp + qsec", load("mtcars"))
    gram = model.exog.T @ model.exog
    trace = np.trace(np.linalg.solve(gram + 32 * alpha * np.eye(4), gram))
    assert ic.criteria(model.fit_regularized(alpha=alpha, L1_wt=0)).k == pytest.approx(trace + 1)


def test_cox_ridge(data):
    model = sm.PHReg(data["positive"].to_numpy(), data[list("abc")].to_numpy())
    fit = model.fit_regularized(alpha=0.5, L1_wt=0)
    information = -model.hessian(fit.params)
    trace = np.trace(np.linalg.solve(information + 0.5 * len(data) * np.eye(3), information))
    assert ic.criteria(fit).k == pytest.approx(trace, abs=1e-3)


def test_lasso_of_partial_and_conditional_likelihoods(data):
    x = data[list("abcde")].to_numpy()
    for model in (
        sm.PHReg(data["positive"].to_numpy(), x),
        ConditionalLogit(data["binary"].to_numpy(), x, groups=np.arange(120) // 6),
    ):
        fit = model.fit_regularized(alpha=0.06)
        expected = [model.loglike(fit.params), np.count_nonzero(fit.params)]
        assert_allclose(ic.criteria(fit)[["llf", "k"]], expected)


@pytest.mark.parametrize(
    ("make", "response", "options"),
    [
        (sm.Logit, "binary", {}),
        (sm.Probit, "binary", {}),
        (sm.Poisson, "count", {}),
        (sm.NegativeBinomial, "count", {}),
        (sm.NegativeBinomial, "count", {"loglike_method": "geometric"}),
        (sm.NegativeBinomialP, "count", {"p": 1}),
        (sm.GeneralizedPoisson, "count", {}),
        (sm.ZeroInflatedPoisson, "count", {}),
        (truncated_model.TruncatedLFPoisson, "count", {}),
        (sm.MNLogit, "np.minimum(count, 2)", {}),
    ],
)
def test_l1_fits_of_discrete_models(data, make, response, options):
    model = make.from_formula(f"{response} ~ {TERMS}", data, **options)
    fit = model.fit_regularized(alpha=25.0 if response == "count" else 6.0, disp=0)
    count = np.sum(np.abs(np.asarray(fit.params)) > 1e-8)
    assert count < np.size(fit.params)
    assert_allclose(ic.criteria(fit)[["llf", "k", "n"]], [fit.llf, count, fit.nobs])
    assert adapter_for(fit).refit().aicc == pytest.approx(fit.aicc, abs=1e-3)
    assert len(fit.compare(model.fit(disp=0, maxiter=200)).table) == 2


def smooth(data, response, alpha, **options):
    splines = BSplines(data[["a"]], df=[8], degree=[3])
    return GLMGam.from_formula(f"{response} ~ b", data, smoother=splines, alpha=alpha, **options)


@pytest.mark.parametrize("method", ["pirls", "newton"])
def test_a_smooth_counts_its_effective_degrees_of_freedom(data, method):
    fit = smooth(data, "count", 30.0, **POISSON).fit(method=method)
    assert_allclose(ic.criteria(fit)[["llf", "k"]], [fit.llf, fit.edf.sum()], rtol=1e-6)
    fit = smooth(data, "y", 30.0).fit(method=method)
    expected = [gaussian_llf(fit.resid_response), fit.edf.sum() + 1]
    assert_allclose(ic.criteria(fit)[["llf", "k"]], expected, rtol=1e-5)


def test_an_unpenalised_smooth_ties_with_its_glm(data):
    family = sm.families.Gamma(sm.families.links.Log())
    fit = smooth(data, "positive", 0.0, family=family).fit()
    twin = sm.GLM(fit.model.endog, fit.model.exog, family=family).fit()
    assert_allclose(ic.criteria(fit), ic.criteria(twin), atol=1e-4)


def test_a_smooth_that_ignored_its_weights_is_refused(data):
    fit = smooth(data, "count", 30.0, var_weights=3 * data["w"], **POISSON).fit()
    with pytest.raises(ic.DegenerateFitError, match="weights"):
        ic.criteria(fit)


def test_other_penalised_models_are_refused(data):
    class Sparse(PenalizedMixin, sm.Poisson):
        pass

    fit = Sparse.from_formula("count ~ a", data, penal=SCADSmoothed(0.1, c0=1e-4)).fit(disp=0)
    with pytest.raises(ic.UnsupportedModelError, match="penalty"):
        ic.criteria(fit)


GAMMA = {"family": sm.families.Gamma(sm.families.links.Log())}
CONSTRAINED = [
    (smf.glm, "y", {}, {}),
    (smf.glm, "positive", GAMMA, {"method": "newton", "max_start_irls": 1}),
    (smf.glm, "count + I(binary + 2)", {"family": sm.families.Binomial()}, {}),
    (smf.poisson, "count", {"exposure": simulate()["w"].to_numpy()}, {"disp": 0}),
    (smf.logit, "binary", {}, {"disp": 0}),
]


@pytest.mark.parametrize(("make", "response", "options", "quiet"), CONSTRAINED)
def test_a_constraint_ties_with_the_model_that_it_leaves(data, make, response, options, quiet):
    for constraint, terms, offset in [
        ("b = 0", "a + c", {}),
        ("a = c", "I(a + c) + b", {}),
        ("a = 0.5, c = 0", "b", {"offset": 0.5 * data["a"].to_numpy()}),
        ("Intercept = 0", "0 + a + b + c", {}),
    ]:
        fit = make(f"{response} ~ a + b + c", data, **options).fit_constrained(constraint, **quiet)
        twin = make(f"{response} ~ {terms}", data, **options, **offset).fit(**quiet)
        assert_allclose(ic.criteria(fit), ic.criteria(twin), atol=1e-5)
        assert fit.log_evidence == pytest.approx(twin.log_evidence, abs=2e-3)
        assert adapter_for(fit).refit().aicc == pytest.approx(fit.aicc)


def test_constrained_evidence_ignores_the_order_and_units_of_columns(data):
    first = smf.poisson("count ~ a + c", data).fit_constrained("a + c = 1", disp=0)
    scaled = data.assign(a=1000 * data["a"] + 50)
    second = smf.poisson("count ~ c + a", scaled).fit_constrained("1000 * a + c = 1", disp=0)
    assert first.log_evidence == pytest.approx(second.log_evidence, abs=1e-3)
    mean, cov = posterior_moments(adapter_for(first))
    assert_allclose(mean, first.params, atol=0.01)
    assert cov.loc[["a", "c"], ["a", "c"]].to_numpy().sum() == pytest.approx(0, abs=1e-12)


def test_a_stated_prior_is_on_the_free_coefficients(data):
    fit = smf.poisson("count ~ 0 + a + c", data).fit_constrained("a + c = 1", disp=0)

    def log_density(a):
        mean = np.exp(a * data["a"] + (1 - a) * data["c"])
        return stats.poisson.logpmf(data["count"], mean).sum() + stats.norm.logpdf(a, 0, 0.3)

    grid = optimize.minimize_scalar(lambda a: -log_density(a)).x + np.linspace(-0.3, 0.3, 61)
    expected = special.logsumexp([log_density(a) for a in grid], b=0.01)
    found = fit.evidence(ic.priors.Normal(0, sd=0.3)).log_evidence
    assert found == pytest.approx(expected, abs=0.01)


def test_constrained_refits_keep_their_options_and_need_their_terms(data):
    model = smf.glm("count ~ a + b + c", data, **POISSON)
    adapter = adapter_for(model.fit_constrained("a = c", scale="X2"))
    again = adapter.refit(formula="count ~ c + a")
    assert again.params["a"] == pytest.approx(again.params["c"])
    assert adapter.facts.quasi and adapter_for(again).facts.quasi
    with pytest.raises(ic.ICError, match="must keep"):
        adapter.refit(formula="count ~ a + b")
