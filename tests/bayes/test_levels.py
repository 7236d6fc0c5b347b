"""The evidence of a GLM with a factor, flat or tested, whose levels are integrated out."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import special, stats

import statsmodels_ic as ic
from statsmodels_ic.bayes import laplace
from statsmodels_ic.bayes.evidence import posterior_moments
from statsmodels_ic.likelihoods import levels
from statsmodels_ic.likelihoods.dummies import largest_factor
from statsmodels_ic.numerics import finite_expansion
from statsmodels_ic.registry import adapter_for

pytestmark = pytest.mark.filterwarnings("ignore")
FAMILIES, LINKS = sm.families, sm.families.links


def panel(count, rows, seed=0):
    rng, n = np.random.default_rng(seed), count * rows
    data = pd.DataFrame(rng.normal(size=(n, 6)), columns=list("abcdef"))
    data = data.assign(g=np.arange(n) // rows, t=np.arange(n) % rows, w=rng.integers(1, 4, n))
    eta = 0.8 * data.a + 0.6 * rng.normal(size=count)[data.g]
    return data.assign(
        y=1 * (eta > rng.logistic(size=n)),
        hits=rng.binomial(data.w, special.expit(eta)),
        k=rng.poisson(np.exp(eta - 0.5)),
        between=np.sin(data.g),
    )


def plain_integral(data, rows):
    """For the slope of `a` in a logit: the log Bayes factor, and its posterior mean and sd."""
    x, y = (data[name].to_numpy().reshape(-1, rows) for name in "ay")
    x, y = x[y.std(axis=1) > 0], y[y.std(axis=1) > 0]
    x, share = x - x.mean(axis=1, keepdims=True), y.mean(axis=1, keepdims=True)
    scale = np.sqrt(y.size / np.sum(share * (1 - share) * x**2))

    def llf(slope):
        eta = (slope * x)[..., None] + np.arange(-40, 40, 0.5)
        rows = y[..., None] * eta - np.logaddexp(0, eta)
        return special.logsumexp(rows.sum(axis=1), axis=1).sum()

    slopes = np.arange(-1, 9, 0.05)
    logs = np.array(list(map(llf, slopes))) - llf(0.0) + stats.cauchy.logpdf(slopes, scale=scale)
    mean = (weights := special.softmax(logs)) @ slopes
    return special.logsumexp(logs) + np.log(0.05), mean, np.sqrt(weights @ (slopes - mean) ** 2)


@pytest.mark.parametrize(("count", "rows"), [(150, 2), (100, 3)])
def test_a_short_logit_panel_equals_a_plain_integral(count, rows):
    data = panel(count, rows)
    fit = smf.glm("y ~ C(g) + a", data, family=FAMILIES.Binomial()).fit()
    result = ic.search(fit, "bic_laplace", keep="C(g)")
    expected, mean, sd = plain_integral(data, rows)
    assert np.ptp(result.table["bic_laplace"]) / 2 == pytest.approx(expected, abs=0.03)
    average = result.average()
    assert average.params["a"] == pytest.approx(mean, abs=0.05 * sd)
    assert average.bse["a"] == pytest.approx(sd, rel=0.05)


SMALL = panel(10, 12, seed=1).sample(frac=1, random_state=0)
SMALL = SMALL.assign(few=SMALL.k * (SMALL.g % 4 != 1), always=SMALL.y | (SMALL.g == 3))
CASES = {
    "exposure": ("k ~ C(g) + a + b", "C(g)", FAMILIES.Poisson(), {"exposure": SMALL.w}),
    "no events": ("few ~ C(g) + a", "C(g)", FAMILIES.Poisson(), {}),
    "only events": ("always ~ 0 + C(g) + a", "0 + C(g)", FAMILIES.Binomial(), {}),
    "no slope": ("y ~ C(g)", "C(g)", FAMILIES.Binomial(), {}),
    "two factors": ("y ~ C(t % 3) + C(g) + a + b", "C(t % 3) + C(g) + b", FAMILIES.Binomial(), {}),
    "collinear": ("k ~ C(g) + a + between", "C(g)", FAMILIES.Poisson(), {"var_weights": SMALL.w}),
    "probit": (
        "y ~ C(g) + a",
        "C(g)",
        FAMILIES.Binomial(LINKS.Probit()),
        {"freq_weights": SMALL.w},
    ),
    "trials": ("hits + I(w - hits) ~ C(g) + a", "C(g)", FAMILIES.Binomial(LINKS.CLogLog()), {}),
}


def assert_same_posterior(*found, tolerance):
    """Each is an evidence, a mean and a covariance."""
    (ours, mean, cov), (sampled, sampled_mean, sampled_cov) = found
    assert 0 < abs(ours.log_evidence - sampled.log_evidence) < tolerance
    assert ours.log_likelihood == pytest.approx(sampled.log_likelihood, abs=0.1)
    assert ours.mode.index.equals(sampled.mode.index)
    sd = np.sqrt(sampled_cov.diagonal())
    is_finite = sd < 100
    assert (is_finite == (cov.diagonal() < 100**2)).all()
    assert_allclose(((mean - sampled_mean) / sd)[is_finite], 0, atol=0.08)
    gaps = (cov - sampled_cov) / np.outer(sd, sd)
    assert_allclose(gaps[np.ix_(is_finite, is_finite)], 0, atol=0.15)  # the sample errs so


@pytest.mark.parametrize("case", CASES)
def test_it_equals_a_sample_of_all_the_coefficients(monkeypatch, case):
    (formula, null, family, options), found = CASES[case], []
    prior = ic.priors.ZellnerSiow(null=null)
    for least in (0.0, np.inf):
        monkeypatch.setattr(levels, "LEAST_SKEW", least)
        fit = smf.glm(formula, SMALL, family=family, **options).fit()
        moments = posterior_moments(adapter_for(fit), prior, "importance")
        found.append((fit.evidence(prior, "importance"), *map(np.asarray, moments)))
    assert_same_posterior(*found, tolerance=0.01)


@pytest.mark.parametrize(
    ("case", "prior"),
    [
        *product(["exposure", "no events", "only events", "collinear", "probit"], [None]),
        ("no slope", ic.priors.HyperG()),
        ("two factors", ic.priors.G()),
    ],
)
def test_so_does_that_of_a_tested_factor(monkeypatch, case, prior):
    monkeypatch.setattr(laplace, "_expanded", lambda *_: None)
    (formula, _, family, options), found = CASES[case], []
    fit = smf.glm(formula, SMALL, family=family, **options).fit()
    for method in ("laplace", "importance"):
        moments = posterior_moments(adapter_for(fit), prior, method)
        found.append((fit.evidence(prior, method), *map(np.asarray, moments)))
    assert found[0][0].method == "laplace"
    assert_same_posterior(*found, tolerance=0.07)


def test_the_default_evidence_of_a_short_logit_panel_equals_a_grid():
    """In balanced data the prior makes the levels' means normal around a flat common mean."""
    data = panel(200, 3).assign(a=lambda d: d.a - d.groupby("g").a.transform("mean"))
    x, y = (data[name].to_numpy().reshape(-1, 3, 1) for name in "ay")
    weight, values = y.mean() * (1 - y.mean()), np.arange(-20, 20, 0.25)
    slopes, means, log_gs = np.arange(0, 3, 0.05), np.arange(-1, 1, 0.05), np.arange(-2, 3, 0.04)
    etas = slopes[:, None, None, None] * x + values
    masses, logs = np.exp(np.sum(y * etas - np.logaddexp(0, etas), axis=2)) * 0.25, []
    for g in np.exp(log_gs):
        rows = np.log(masses @ stats.norm.pdf(values[:, None], means, np.sqrt(g / (3 * weight))))
        prior = stats.norm.logpdf(slopes, 0, np.sqrt(g / (weight * np.sum(x**2))))
        prior += stats.invgamma.logpdf(g, 0.5, scale=300) + np.log(g)
        logs.append(rows.sum(axis=1) + prior[:, None])
    expected = special.logsumexp(logs) + np.log(0.05**2 * 0.04 * np.sqrt(weight / (2 * np.pi)))
    fit = smf.glm("y ~ C(g) + a", data, family=FAMILIES.Binomial()).fit()
    assert fit.log_evidence == pytest.approx(expected, abs=0.03)
    table = ic.search(fit, "bic_laplace").table
    assert table["bic_laplace"]["y ~ C(g) + a"] == pytest.approx(-2 * expected, abs=0.06)


def test_a_table_that_is_not_ranked_on_it_bounds_that_work(monkeypatch):
    fit = smf.glm("y ~ C(g) + a", panel(200, 3), family=FAMILIES.Binomial()).fit()
    monkeypatch.setattr("statsmodels_ic.bayes.evidence.UNASKED_ROWS", 0)
    assert ic.compare(fit).table["bic_laplace"].isna().all()
    assert np.isfinite(fit.bic_laplace)


@pytest.mark.parametrize("case", ["exposure", "two factors", "trials"])
def test_its_derivatives_equal_differences(monkeypatch, case):
    monkeypatch.setattr(levels, "LEAST_SKEW", 0.0)
    formula, _, family, options = CASES[case]
    whole = adapter_for(smf.glm(formula, SMALL, family=family, **options).fit()).likelihood()
    flat = [place for place, name in enumerate(whole.names) if "C(g)" in name]
    own = levels.without_levels(whole, True, flat)
    point = own.start + 0.2
    expected = finite_expansion(own.loglike, point, np.full(len(point), 0.003))
    for exact, numerical in zip(own.expand(point), expected, strict=True):
        assert_allclose(exact, numerical, rtol=2e-3, atol=0.02)


@pytest.mark.parametrize(
    ("slope", "link"),
    [*product([3.0, 20.0, -40.0], [LINKS.Logit, LINKS.Probit]), (300, LINKS.Logit)],
)
def test_steep_slopes_leave_flat_tops_that_the_quadrature_resolves(slope, link):
    data = panel(60, 3).groupby("g").filter(lambda own: own.y.std() > 0)
    fit = smf.glm("y ~ C(g) + a", data, family=FAMILIES.Binomial(link())).fit()
    whole = adapter_for(fit).likelihood()
    own = levels.without_levels(whole, True, range(1, len(whole.names) - 1))
    x, signs = data.a.to_numpy().reshape(-1, 3, 1), 2 * data.y.to_numpy().reshape(-1, 3, 1) - 1
    log_cdf = special.log_expit if link is LINKS.Logit else special.log_ndtr
    logs = log_cdf(signs * (slope * x + np.arange(-1200, 1200, 0.25))).sum(axis=1)
    expected = np.sum(special.logsumexp(logs, axis=1) + np.log(0.25))
    point = own.coefficients.from_user @ [slope]
    assert own.loglike(point[None])[0] == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(("response", "family"), [("y", "Binomial"), ("k", "Poisson")])
@pytest.mark.parametrize(("slope", "mean", "g"), [(1, 0, 1), (2, 1, 100), (9, -8, 2000)])
def test_so_it_does_the_tails_of_a_wide_prior(response, family, slope, mean, g):
    data = panel(60, 3).assign(a=lambda d: d.a - d.groupby("g").a.transform("mean"))
    fit = smf.glm(f"{response} ~ C(g) + a", data, family=getattr(FAMILIES, family)()).fit()
    whole = adapter_for(fit).likelihood()
    factor = largest_factor(whole, True, range(len(whole.names)))
    own = levels.LevelsLikelihood.of_all(whole, factor, whole.null_fit())
    x, y = (data[name].to_numpy().reshape(-1, 3, 1) for name in ("a", response))
    eta = slope * x + (values := np.arange(-400, 400, 0.1))
    logs = np.sum(y * eta - (np.logaddexp(0, eta) if response == "y" else np.exp(eta)), axis=1)
    logs += stats.norm.logpdf(values, mean, np.sqrt(g / (3 * fit.family.variance(y.mean()))))
    expected = np.sum(special.logsumexp(logs, axis=1) + np.log(0.1))
    prior = levels.LevelPrior(np.array([mean]), np.array([g]))
    found = own.given((own.coefficients.from_user @ [slope])[None], prior).value[0]
    assert found == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize(
    ("formula", "family"),
    [("y ~ C(g) + a + b + c", "Binomial"), ("k ~ C(g) + a + b + c + d + e + f", "Poisson")],
)
def test_a_search_has_the_evidence_and_moments_of_its_fits(formula, family):
    fit = smf.glm(formula, panel(50, 4), family=getattr(FAMILIES, family)()).fit()
    result = ic.search(fit, "bic_laplace", keep="C(g)", model_prior=ic.priors.Uniform())
    assert result._ranking._job.engine.levels
    rows = result.table["bic_laplace"].iloc[::7]
    own = [result[name].evidence(result.prior).bic_laplace for name in rows.index]
    assert_allclose(rows, own, atol=0.1)
    fits = result.subset(delta=25)
    expected = ic.compare(fits, criterion="bic_laplace", prior=result.prior).average()
    found = result.average()
    is_finite = expected.bse < 100
    assert_allclose(((found.params - expected.params) / expected.bse)[is_finite], 0, atol=0.1)
    assert_allclose((found.bse / expected.bse)[is_finite], 1, atol=0.08)


@pytest.mark.parametrize("is_kept", [True, False])
def test_levels_that_sum_to_zero_give_the_evidence_and_predictions_of_dummies(is_kept):
    def results(factor):
        fit = smf.glm(f"y ~ {factor} + a", data, family=FAMILIES.Binomial()).fit()
        prior = ic.priors.ZellnerSiow(null=factor if is_kept else "1")
        mean = ic.compare(fit, criterion="bic_laplace", prior=prior).average().get_prediction(new)
        return [fit.evidence(prior).log_evidence, *mean.predicted_mean, *mean.se_mean]

    data = panel(100, 4)
    new = data[data.groupby("g")["y"].transform("std") > 0][::40]
    np.testing.assert_allclose(
        results("C(g, Sum)"), results("C(g)"), atol=0.001 if is_kept else 0.04
    )
