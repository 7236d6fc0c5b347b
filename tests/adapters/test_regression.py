"""llf, k and n of least squares, GLMs and their discrete twins."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import statsmodels_ic as ic
from statsmodels_ic.likelihoods.links import LOG
from statsmodels_ic.likelihoods.scale_families import Tweedie
from statsmodels_ic.registry import adapter_for
from tests.datasets import load

from .examples import EXAMPLES

pytestmark = pytest.mark.filterwarnings("ignore")
families, links = sm.families, sm.families.links


@pytest.fixture
def mtcars():
    return load("mtcars")


def assert_same_model(first, second, atol=1e-5):
    assert_allclose(ic.criteria(first), ic.criteria(second), atol=atol)
    assert first.log_evidence == pytest.approx(second.log_evidence, abs=max(atol, 1e-4))


@pytest.mark.parametrize("model", [smf.ols, smf.wls, smf.gls, smf.glm])
def test_cement_matches_r_through_every_class(model):
    fit = model("y ~ X1 + X2", load("cement")).fit()
    assert_allclose(ic.criteria(fit)[["k", "llf", "aicc"]], [4, -28.15620, 69.31239], atol=1e-5)
    assert fit.aicc == ic.criteria(fit).aicc


def test_the_scale_is_at_its_ml_value(mtcars):
    log_link = smf.glm("mpg ~ C(cyl)", mtcars, family=families.Gaussian(links.Log())).fit()
    assert ic.criteria(log_link).llf == pytest.approx(-81.282, abs=1e-3)
    cpunish = sm.datasets.cpunish.load_pandas().data
    gamma = smf.glm("EXECUTIONS ~ INCOME + SOUTH", cpunish, family=families.Gamma(links.Log()))
    assert_allclose(ic.criteria(gamma.fit())[["llf", "k"]], [-36.657, 4], atol=1e-3)


@pytest.mark.parametrize("name", ["gamma", "inverse_gaussian", "tweedie", "gaussian_log"])
def test_llf_is_the_maximum_of_statsmodels_own_over_the_scale(name):
    fit = EXAMPLES[name].fit(EXAMPLES[name].data(), ["x1", "x2"])
    best = optimize.minimize_scalar(lambda s: -fit.llf_scaled(np.exp(s)), bounds=(-3, 2))
    assert ic.criteria(fit).llf == pytest.approx(-best.fun, abs=1e-6)


@pytest.mark.parametrize(
    "family",
    [families.Binomial(link()) for link in (links.Probit, links.LogLog, links.Cauchy, links.Log)]
    + [families.Binomial(links.CDFLink(stats.t(5)))]
    + [families.Poisson(link) for link in (links.Identity(), links.Sqrt())]
    + [families.NegativeBinomial(alpha=0.4), families.NegativeBinomial(links.Power(0.5), 2.0)],
)
def test_other_links_keep_the_native_llf_and_have_an_accurate_evidence(family):
    data = EXAMPLES["logit"].data(300)
    data["y"] = np.random.default_rng(1).binomial(1, 0.3 + 0.1 * np.tanh(data["x1"]))
    fit = smf.glm("y ~ x1 + x3", data, family=family).fit()
    assert ic.criteria(fit).llf == pytest.approx(fit.llf, abs=1e-5)
    assert fit.log_evidence == pytest.approx(
        fit.evidence(method="importance").log_evidence, abs=0.03
    )


@pytest.mark.parametrize("power", [1.05, 1.2, 1.5, 1.8, 1.97])
def test_the_tweedie_constant_equals_a_sum_over_jumps(power):
    y, precision = np.array([0, 0.003, 0.4, 1.3, 7.0, 45.0]), np.linspace(0.5, 2, 6)
    family = Tweedie(y, LOG, precision, np.ones(6), power)
    jumps, positive = np.arange(1, 40_000)[:, None], y[1:]
    for scale in (0.02, 0.7, 30.0, 1e12):
        spread = scale / precision[1:]
        rate = positive ** (2 - power) / (spread * (2 - power))
        size = spread * (power - 1) * positive ** (power - 1)
        terms = stats.gamma.logpdf(positive, jumps * (2 - power) / (power - 1), scale=size)
        expected = special.logsumexp(terms + stats.poisson.logpmf(jumps, rate), axis=0).sum()
        assert family.constant(np.array([scale]))[0] == pytest.approx(expected, abs=1e-5)


def test_a_fixed_scale_is_not_a_parameter(mtcars):
    fit = smf.glm("mpg ~ wt", mtcars, family=families.Gamma(links.Log())).fit(scale=1.0)
    exponential = stats.expon.logpdf(mtcars["mpg"], scale=fit.mu).sum()
    assert_allclose(ic.criteria(fit)[["llf", "k"]], [exponential, 2])
    assert_same_model(fit, adapter_for(fit).refit())


def test_proportions_counts_and_binary_rows():
    beetle = load("beetle").set_axis(["dose", "tested", "killed"], axis=1)
    binomial = {"data": beetle, "family": families.Binomial()}

    def shares(terms):
        return smf.glm(
            f"I(killed / tested) ~ {terms}", var_weights=beetle["tested"], **binomial
        ).fit()

    counts = smf.glm("killed + I(tested - killed) ~ dose", beetle, family=families.Binomial()).fit()
    assert ic.criteria(shares("dose")).aic == pytest.approx(38.61272, abs=1e-5)
    assert_same_model(shares("dose"), counts)

    rows = beetle.loc[beetle.index.repeat(beetle["tested"])]
    rows = rows.assign(y=(rows.groupby(level=0).cumcount() < rows["killed"]).astype(int))
    full, null = (smf.logit(formula, rows).fit(disp=0) for formula in ("y ~ dose", "y ~ 1"))
    grouped = shares("dose").log_evidence - shares("1").log_evidence
    assert grouped == pytest.approx(full.log_evidence - null.log_evidence, abs=1e-4)


def test_a_shared_binomial_family_corrupts_nothing():
    family, data = families.Binomial(), EXAMPLES["grouped_cloglog"].data()
    fit = smf.glm("y + y2 ~ x1", data, family=family).fit()
    smf.glm("y + I(3 * y2 + 1) ~ x1", data, family=family)
    assert ic.criteria(fit).llf == pytest.approx(stats.binom.logpmf(data["y"], 8, fit.mu).sum())


@pytest.mark.parametrize("family", [families.Poisson, families.Gaussian, families.Gamma])
def test_frequency_weights_equal_repeated_rows(mtcars, family):
    weights = np.arange(32) % 4
    weighted = smf.glm("carb ~ wt", mtcars, family=family(), freq_weights=weights).fit()
    repeated = smf.glm("carb ~ wt", mtcars.loc[mtcars.index.repeat(weights)], family=family()).fit()
    assert_same_model(weighted, repeated)


def test_frequency_weights_count_in_n(mtcars):
    fit = smf.glm("carb ~ wt", mtcars, family=families.Poisson(), freq_weights=np.full(32, 3)).fit()
    assert_allclose(ic.criteria(fit)[["n", "aicc"]], [96, 338.113], atol=1e-3)


def test_rates_with_weights_equal_counts_with_exposure():
    data = EXAMPLES["poisson"].data()
    rates = smf.glm("I(y / w) ~ x1", data, family=families.Poisson(), var_weights=data["w"]).fit()
    assert_same_model(rates, EXAMPLES["poisson"].fit(data, ["x1"]))


def test_a_zero_weight_drops_its_row(mtcars):
    weights = np.r_[0.0, np.ones(31)]
    without = smf.ols("mpg ~ wt", mtcars.iloc[1:]).fit()
    assert_same_model(smf.wls("mpg ~ wt", mtcars, weights=weights).fit(), without)
    assert_same_model(smf.glm("mpg ~ wt", mtcars, var_weights=weights).fit(), without)


def test_weights_give_one_answer_through_every_class_at_any_size(mtcars):
    wls = smf.wls("mpg ~ wt", mtcars, weights=mtcars["hp"]).fit()
    assert ic.criteria(wls).llf == pytest.approx(wls.llf)
    assert_same_model(wls, smf.glm("mpg ~ wt", mtcars, var_weights=7 * mtcars["hp"]).fit())
    assert_same_model(wls, smf.gls("mpg ~ wt", mtcars, sigma=np.diag(1 / mtcars["hp"])).fit())


def test_gls_with_a_correlation_matrix(mtcars):
    sigma = 0.5 ** np.abs(np.subtract.outer(np.arange(32), np.arange(32)))
    fit = smf.gls("mpg ~ wt", mtcars, sigma=sigma).fit()
    assert ic.criteria(fit).llf == pytest.approx(fit.llf)
    fewer = smf.gls("mpg ~ wt", mtcars.iloc[::2], sigma=sigma[::2, ::2]).fit()
    assert_same_model(adapter_for(fit).refit(np.arange(0, 32, 2)), fewer)


@pytest.mark.parametrize("method", ["bfgs", "lbfgs", "nm", "powell", "cg", "ncg"])
@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0"])
def test_neither_optimiser_nor_covariance_matters(method, cov_type):
    model = smf.logit("y ~ x1 + x2", EXAMPLES["logit"].data())
    fit = model.fit(method=method, maxiter=2000, cov_type=cov_type, disp=0)
    assert_same_model(fit, model.fit(disp=0))


@pytest.mark.parametrize("family", [None, families.Poisson, families.Gamma, families.Gaussian])
@pytest.mark.parametrize("extra", ["I(2 * wt - hp)", "I(0 * wt)", "I(0 * wt + 3)"])
def test_a_redundant_column_changes_nothing(mtcars, family, extra):
    def fit(formula):
        if family is None:
            return smf.ols(formula, mtcars).fit()
        return smf.glm(formula, mtcars, family=family(links.Log())).fit()

    assert_same_model(fit(f"carb ~ wt + hp + {extra}"), fit("carb ~ wt + hp"), atol=1e-3)


@pytest.mark.parametrize("column", ["I(1e16 * wt)", "I(1e-16 * wt)", "I(wt + 1e9)"])
def test_a_badly_scaled_column_is_kept(mtcars, column):
    assert_same_model(smf.ols(f"mpg ~ {column}", mtcars).fit(), smf.ols("mpg ~ wt", mtcars).fit())


def test_a_raw_polynomial_equals_an_orthogonal_one():
    x = np.linspace(5, 25, 60)
    y = np.sin(x / 3) + np.random.default_rng(0).normal(0, 0.05, 60)
    orthogonal = np.polynomial.legendre.legvander((x - 15) / 10, 8)
    assert_same_model(sm.OLS(y, np.vander(x, 9)).fit(), sm.OLS(y, orthogonal).fit())


@pytest.mark.parametrize("unit", [1e-9, 1e-4, 1e9])
@pytest.mark.parametrize("name", ["gaussian_log", "gamma", "inverse_gaussian", "tweedie"])
def test_the_responses_unit_only_adds_its_jacobian(name, unit):
    data = EXAMPLES[name].data()
    plain, scaled = (EXAMPLES[name].fit(data.assign(y=data["y"] * u), ["x1"]) for u in (1, unit))
    jacobian = np.count_nonzero(data["y"]) * np.log(unit)
    assert ic.criteria(scaled).llf + jacobian == pytest.approx(ic.criteria(plain).llf, abs=1e-5)
    assert scaled.log_evidence + jacobian == pytest.approx(plain.log_evidence, abs=1e-3)


@pytest.mark.parametrize("model", [sm.OLS, sm.GLM, sm.Poisson])
@pytest.mark.parametrize("dtype", [np.float32, np.int16])
def test_narrow_types_give_the_same_values(mtcars, model, dtype):
    y, x = mtcars["carb"], sm.add_constant(mtcars[["cyl", "gear"]])
    assert_same_model(model(y.astype(dtype), x.astype(dtype)).fit(), model(y, x).fit())


def test_overrides(mtcars):
    fit = smf.ols("mpg ~ wt", mtcars).fit()
    assert ic.criteria(fit, n=10, k=4).aicc == pytest.approx(8 - 2 * fit.llf + 8)
    with pytest.raises(ic.ICError, match="positive"):
        ic.criteria(fit, n=0)


def test_separation_keeps_the_supremum(mtcars):
    complete = smf.logit("am ~ wt + qsec + gear", mtcars).fit(method="bfgs", disp=0)
    assert ic.criteria(complete).llf == pytest.approx(0, abs=1e-6)
    partial = smf.glm("am ~ C(gear)", mtcars, family=families.Binomial()).fit(maxiter=5)
    assert ic.criteria(partial).llf == pytest.approx(8 * np.log(2 / 3) + 4 * np.log(1 / 3))
    assert "separation by C(gear)" in adapter_for(partial).facts.notes[0]


def test_a_strong_but_finite_estimate_is_not_separation(mtcars):
    assert adapter_for(smf.logit("am ~ wt + hp", mtcars).fit(disp=0)).facts.notes == ()


def removed(fit):
    fit.remove_data()
    return fit


def edited(make):
    y, x = np.array([1.0, 0, 2, 5, 3, 8, 6, 9]), sm.add_constant(np.arange(8.0))
    fit = make(y, x).fit()
    y[0] += 6
    return fit


LINE = pd.DataFrame(
    {"x": np.arange(10.0) / 3, "y": 1 + 2 * np.arange(10.0), "z": np.arange(10) % 4}
)
BAD_FITS = {
    "NaN": lambda: sm.OLS(np.r_[np.nan, LINE["z"][1:]], LINE[["x"]]).fit(),
    "removed": lambda: removed(smf.ols("z ~ x", LINE).fit()),
    "were removed": lambda: removed(smf.glm("z ~ x", LINE, family=families.Poisson()).fit()),
    "exact": lambda: smf.ols("y ~ x", LINE).fit(),
    "is exact": lambda: smf.ols("I(0 * y + 3) ~ z", LINE).fit(),
    "fit is exact": lambda: smf.glm("y ~ x", LINE, family=families.Gamma(links.Identity())).fit(),
    "converge": lambda: smf.logit("am ~ wt", load("mtcars")).fit(maxiter=1, disp=0),
    "changed": lambda: edited(sm.OLS),
    "were changed": lambda: edited(sm.Poisson),
    "QAICc": lambda: smf.glm("z ~ x", LINE, family=families.Poisson()).fit(scale="X2"),
    "whole counts": lambda: smf.glm("x ~ z", LINE, family=families.Poisson()).fit(),
    "var_weights": lambda: smf.logit("I(z / 4) ~ x", LINE).fit(disp=0),
    "Tweedie": lambda: smf.glm("y ~ z", LINE, family=families.Tweedie(var_power=2.5)).fit(),
}


@pytest.mark.parametrize("cause", BAD_FITS)
def test_bad_fits_are_refused_with_their_cause(cause):
    fit = BAD_FITS[cause]()
    for name in ("aicc", "bic_laplace"):
        assert not hasattr(fit, name)
        with pytest.raises(ic.ICError, match=cause):
            getattr(fit, name)


EARLY_STOPS = {
    "bfgs": lambda d: smf.logit("am ~ wt + hp", d).fit(method="bfgs", gtol=0.5, disp=0),
    "simplex": lambda d: smf.poisson("carb ~ wt + hp + qsec", d).fit(method="nm", disp=0),
    "irls": lambda d: smf.glm("am ~ wt + hp", d, family=families.Binomial()).fit(tol=3),
    "gamma": lambda d: smf.glm("hp ~ wt", d, family=families.Gamma()).fit(tol=1e9),
    "gaussian": lambda d: smf.glm("mpg ~ wt + hp", d).fit([0, 0, 0], method="cg", gtol=9, disp=0),
}


@pytest.mark.parametrize("name", EARLY_STOPS)
def test_an_early_stop_is_finished_noted_and_refitted_to_the_maximum(mtcars, name):
    fit = EARLY_STOPS[name](mtcars)
    best = fit.model.fit(disp=0)
    assert_same_model(fit, best)
    adapter = adapter_for(fit)
    assert adapter.llf_gap > 0.01
    assert "params miss by" in adapter.facts.notes[0]
    assert_allclose(adapter.refit().params, best.params, rtol=1e-3)


@pytest.mark.parametrize("link", [links.CLogLog, links.Cauchy, links.Logit])
def test_an_estimate_lost_in_a_tail_is_not_taken_for_the_maximum(mtcars, link):
    model = smf.glm("am ~ wt", mtcars, family=families.Binomial(link()))
    lost = model.fit([1e15, -1e14], method="bfgs", gtol=np.inf, disp=0)
    assert ic.criteria(lost).llf == pytest.approx(model.fit().llf, abs=1e-5)


@pytest.mark.parametrize("copies", [1, 2000])
def test_a_wrong_stored_hessian_hides_no_separation(copies):
    x = np.tile([0.094, -0.063, 1.054, -0.687, -0.509, -0.8], copies)
    fit = sm.GLM(x > 1, sm.add_constant(x), families.Binomial()).fit(method="bfgs", disp=0)
    with pytest.raises(ic.DegenerateFitError, match="completely separated"):
        fit.evidence()


def test_means_outside_the_range_are_named(mtcars):
    fit = smf.glm("am ~ wt", mtcars, family=families.Binomial(links.Identity())).fit()
    with pytest.raises(ic.DegenerateFitError, match="outside the family's range"):
        ic.criteria(fit)


def test_a_design_of_rank_zero_has_its_likelihood_as_evidence(mtcars):
    fit = smf.glm("am ~ 0 + I(0 * wt)", mtcars, family=families.Binomial()).fit(method="bfgs")
    assert fit.log_evidence == pytest.approx(32 * np.log(0.5))


def test_a_maximum_with_a_mean_of_zero_is_reached():
    x = np.linspace(0, 1, 40)
    y = np.random.default_rng(0).poisson(8 * np.maximum(x - 0.3, 0))
    model = sm.GLM(y, sm.add_constant(x), families.Poisson(links.Identity()))
    early = model.fit([y.mean(), 0], method="bfgs", gtol=np.inf, disp=0)
    through_zero = stats.poisson.logpmf(y, x * y.sum() / x.sum()).sum()
    assert ic.criteria(early).llf == pytest.approx(through_zero, abs=1e-5)
