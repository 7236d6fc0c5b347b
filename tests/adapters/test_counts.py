import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats
from statsmodels.discrete import truncated_model as truncated

import statsmodels_ic as ic
from statsmodels_ic.likelihoods import count_distributions
from statsmodels_ic.registry import adapter_for

from .examples import EXAMPLES
from .integrals import cauchy, centred_gram, flat, log_integral

pytestmark = pytest.mark.filterwarnings("ignore")
OPTIONS = {"disp": 0, "maxiter": 300}


def sample(mean=3.0, slope=0.4, alpha=0.0, zeros=0.0, n=100, seed=0):
    rng = np.random.default_rng(seed)
    design = sm.add_constant(rng.normal(size=(n, 2)))
    means = mean * np.exp(slope * design[:, 1])
    if alpha:
        means *= rng.gamma(1 / alpha, alpha, n)
    return rng.poisson(means) * (rng.random(n) >= zeros), design


def underdispersed():
    design = sample()[1]
    return np.random.default_rng(0).binomial(10, special.expit(0.3 * design[:, 1])), design


def mean_prior(params, counts, design, rows=slice(None), ratio=1.0):
    """The Poisson null's prior on an intercept and two slopes, for this variance over mean."""
    columns = design[rows, 1:]
    scaled = (params[1:3] / np.sqrt(ratio)).T
    slopes = cauchy(scaled, counts.mean() * centred_gram(columns), len(columns)) - np.log(ratio)
    return flat(counts.mean()) + slopes


def negative_binomial_prior(point, counts, design, power):
    ratio = 1 + np.exp(point[3]) * counts.mean() ** (power - 1)
    return mean_prior(point, counts, design, ratio=ratio) + alpha_prior(point[3], counts, power)


def typical(counts):
    return max(np.sqrt(np.mean(counts * (counts - 1.0))), counts.mean())


def alpha_prior(log_alpha, counts, power):
    log_excess = log_alpha + (power - 1) * np.log(typical(counts))
    return stats.logistic.logpdf(log_excess, np.log(4 * np.pi) / 2)


def exp_last(point):
    return np.append(point[:-1], np.exp(point[-1]))


@pytest.mark.parametrize(
    ("power", "data"),
    [
        (2, sample(alpha=0.5)),
        (1, sample(alpha=0.5)),
        (2, underdispersed()),
        (2, sample(mean=5000, slope=2, alpha=0.1)),
        (2, sample(mean=5000, slope=0, alpha=0.1)),
    ],
)
def test_negative_binomial_evidence_equals_an_independent_integral(power, data):
    fit = sm.NegativeBinomial(*data, loglike_method=f"nb{power}").fit(**OPTIONS)
    expected = log_integral(
        lambda point: fit.model.loglike(exp_last(point)),
        lambda point: negative_binomial_prior(point, *data, power),
        np.append(fit.params[:3], -2),
        draws=8192 if data[0].mean() > 1000 else 2048,
    )
    assert fit.log_evidence == pytest.approx(expected, abs=0.15)


@pytest.mark.parametrize("n", [8, 40, 3000])
@pytest.mark.parametrize("mean", [1, 30])
@pytest.mark.parametrize("cls", [sm.NegativeBinomial, sm.ZeroInflatedPoisson])
def test_evidence_near_a_boundary_equals_quadrature(cls, mean, n):
    counts = sample(mean, slope=0, n=n)[0]
    values, repeats = np.unique(counts, return_counts=True)
    etas = np.log(counts.mean()) + np.linspace(-12, 20, 120) / np.sqrt(min(counts.sum(), 3 * n))
    logs = np.linspace(-17, 8, 100)
    means, ratios = np.exp(etas)[:, None, None], np.exp(logs)[:, None]
    if cls is sm.NegativeBinomial:
        rows = stats.nbinom.logpmf(values, 1 / ratios, 1 / (1 + ratios * means))
        prior = alpha_prior(logs, counts, 2)
    else:
        rows = np.log((ratios * (values == 0) + stats.poisson.pmf(values, means)) / (1 + ratios))
        prior = stats.logistic.logpdf(logs)
    cell = (etas[1] - etas[0]) * (logs[1] - logs[0])
    expected = special.logsumexp(rows @ repeats + prior, b=cell) + flat(counts.mean())
    fit = cls(counts, np.ones((n, 1))).fit(**OPTIONS)
    assert fit.log_evidence == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("data", [sample(alpha=0.5), underdispersed()])
def test_generalized_poisson_evidence_equals_an_independent_integral(data):
    fit = sm.GeneralizedPoisson(*data).fit(**OPTIONS)
    expected = log_integral(  # the last coordinate is the log of variance over mean
        lambda point: fit.model.loglike(np.append(point[:3], np.expm1(point[3] / 2))),
        lambda point: (
            mean_prior(point, *data, ratio=np.exp(point[3])) + stats.logistic.logpdf(point[3])
        ),
        np.append(fit.params[:3], 2 * np.log1p(fit.params[3])),
    )
    assert fit.log_evidence == pytest.approx(expected, abs=0.15)


@pytest.mark.parametrize("zeros", [0.0, 0.3])
@pytest.mark.parametrize(("link", "latent"), [("logit", stats.logistic), ("probit", stats.norm)])
def test_inflated_evidence_equals_an_independent_integral(zeros, link, latent):
    counts, design = sample(zeros=zeros)
    inflation = sm.add_constant(stats.zscore(design[:, 2]))
    fit = sm.ZeroInflatedPoisson(counts, design, inflation, inflation=link).fit(**OPTIONS)

    def log_prior(point):
        slope = stats.norm.logpdf(point[1], scale=0.5 / latent.pdf(0))
        return latent.logpdf(point[0]) + slope + mean_prior(point[2:], counts, design)

    expected = log_integral(fit.model.loglike, log_prior, [-1, 0, 1, 0, 0])
    assert fit.log_evidence == pytest.approx(expected, abs=0.15)


def test_hurdle_evidence_equals_an_independent_integral():
    counts, design = sample(zeros=0.3)
    fit = truncated.HurdleCountModel(counts, design).fit(**OPTIONS)
    hurdle = stats.multivariate_normal(cov=np.linalg.inv(centred_gram(design[:, 1:]) / 100 * 0.48))

    def loglike(point):
        zero_means, means = np.exp(design @ point[:3]), np.exp(design @ point[3:])
        positive = counts * np.log(means) - special.gammaln(counts + 1) - np.log(np.expm1(means))
        return np.where(counts, np.log(-np.expm1(-zero_means)) + positive, -zero_means).sum()

    def log_prior(point):
        zero = stats.logistic.logpdf(design.mean(axis=0) @ point[:3]) + hurdle.logpdf(point[1:3].T)
        return zero + mean_prior(point[3:], counts, design, counts > 0)

    assert fit.log_evidence == pytest.approx(log_integral(loglike, log_prior, fit.params), abs=0.15)


def test_a_negative_binomial_hurdle_has_the_evidence_of_its_two_parts():
    counts, design = sample(mean=1.2, alpha=0.5, zeros=0.3, n=500, seed=3)
    design, x = design[:, :2], stats.zscore(design[:, 1])

    def zero_part(log_alpha):
        """Given alpha, the coefficients have a regular posterior."""
        alpha = np.exp(log_alpha)

        def loglike(point):
            log_zero = -np.logaddexp(0, log_alpha + point[0] + point[1] * x) / alpha
            return np.where(counts, np.log(-np.expm1(log_zero)), log_zero).sum()

        def log_prior(point):
            return stats.logistic.logpdf(point[0]) + stats.norm.logpdf(point[1], 0, 1 / np.log(2))

        return log_integral(loglike, log_prior, [0.0, 0.0], draws=256)

    levels = np.arange(-6, 4.1, 0.75)
    weights = 0.75 * stats.logistic.pdf(levels)
    expected = special.logsumexp([zero_part(level) for level in levels], b=weights) - zero_part(-12)
    free, poisson = (
        truncated.HurdleCountModel(counts, design, zerodist=name).fit(disp=0)
        for name in ("negbin", "poisson")
    )
    assert free.log_evidence - poisson.log_evidence == pytest.approx(expected, abs=0.12)


def test_a_refit_with_the_default_inflation_predicts_new_rows():
    counts, design = sample(zeros=0.3)
    fit = sm.ZeroInflatedPoisson(counts, design).fit(**OPTIONS)
    assert_allclose(adapter_for(fit).refit().predict(design[:5]), fit.predict()[:5], rtol=1e-3)


def test_truncated_evidence_equals_an_independent_integral():
    counts, design = sample(mean=5, alpha=0.3)
    fit = truncated.TruncatedLFNegativeBinomialP(counts, design, truncation=1).fit(**OPTIONS)
    counts, design = counts[counts > 1], design[counts > 1]

    def loglike(point):
        size = np.exp(-point[3])
        chance = size / (size + np.exp(design @ point[:3]))
        return np.sum(
            stats.nbinom.logpmf(counts, size, chance) - stats.nbinom.logsf(1, size, chance)
        )

    expected = log_integral(
        loglike,
        lambda point: negative_binomial_prior(point, counts, design, 2),
        np.append(fit.params[:3], -1),
    )
    assert ic.criteria(fit).n == len(counts)
    assert fit.log_evidence == pytest.approx(expected, abs=0.15)


@pytest.mark.parametrize(
    "cls",
    [
        sm.NegativeBinomial,
        sm.NegativeBinomialP,
        sm.ZeroInflatedPoisson,
        sm.ZeroInflatedNegativeBinomialP,
    ],
)
def test_a_boundary_fit_keeps_the_poisson_llf_and_loses_to_it(cls):
    data = underdispersed()
    fit, poisson = cls(*data).fit(disp=0), sm.Poisson(*data).fit(disp=0)
    for found in (fit, adapter_for(fit).refit()):
        assert ic.criteria(found).llf == pytest.approx(poisson.llf, abs=1e-5)
        assert "boundary" in adapter_for(found).facts.notes[0]
        assert -12 < found.log_evidence - poisson.log_evidence < -1


@pytest.mark.parametrize("mean", [1, 5000])
@pytest.mark.parametrize("slope", [0.2, 2])
@pytest.mark.parametrize("truth", [{}, {"alpha": 1.0}, {"zeros": 0.5}])
def test_the_true_count_model_has_the_most_evidence(mean, slope, truth):
    data = sample(mean, slope, n=300, **truth)
    start = sm.GLM(*data, sm.families.Poisson()).fit().params
    fits = {
        (): sm.Poisson(*data).fit(start, disp=0),
        ("alpha",): sm.NegativeBinomial(*data).fit(np.append(start, 0.5), **OPTIONS),
        ("zeros",): sm.ZeroInflatedPoisson(*data).fit(np.append(0, start), **OPTIONS),
    }
    assert max(fits, key=lambda name: fits[name].log_evidence) == tuple(truth)


@given(st.floats(-3, 8), st.floats(-30, 4), st.sampled_from([1, 1.5, 2]), st.integers(0, 6))
def test_truncated_probabilities_sum_to_one(eta, dispersion, power, limit):
    law, point = (
        count_distributions.NegativeBinomial(power, np.exp(eta)),
        np.array([[eta], [dispersion]]),
    )
    counts = count_distributions.Counts(np.arange(limit + 1.0, 20000))
    total = special.logsumexp(law.log_pmf(counts, *point) - law.log_above(limit, *point))
    assert total == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(
    "name",
    [name for name, example in EXAMPLES.items() if example.fit.__module__.endswith("counts")],
)
def test_llf_and_refits_agree_with_statsmodels(name):
    example = EXAMPLES[name]
    data = example.data(150, seed=3)
    fit = example.fit(data, ["x1", "x2"])
    assert ic.criteria(fit).llf == pytest.approx(fit.llf, abs=1e-3)
    assert ic.criteria(fit).k == len(fit.params)
    smaller = example.fit(data.iloc[20:], ["x1"])
    for how in ({"formula": "y ~ x1"}, {"columns": [0, 1]}):
        refit = adapter_for(fit).refit(np.arange(20, 150), **how)
        pd.testing.assert_series_equal(refit.params, smaller.params, atol=2e-3)


def test_one_model_gives_one_answer_through_any_class():
    data = sample(alpha=0.5)
    pairs = [
        (sm.NegativeBinomial(*data, "nb1"), sm.NegativeBinomialP(*data, p=1)),
        (sm.NegativeBinomial(*data), truncated.TruncatedLFNegativeBinomialP(*data, truncation=-1)),
        (sm.NegativeBinomial(*data, "geometric"), sm.GLM(*data, sm.families.NegativeBinomial())),
    ]
    for first, second in ((model.fit(**OPTIONS) for model in pair) for pair in pairs):
        assert_allclose(ic.criteria(first), ic.criteria(second), atol=1e-4)
        assert first.log_evidence == pytest.approx(second.log_evidence, abs=0.005)


def test_redundant_columns_change_nothing():
    counts, design = sample(zeros=0.3)
    doubled = np.column_stack([design, design[:, 1] * 2])
    plain = sm.ZeroInflatedPoisson(counts, design, design).fit(**OPTIONS)
    redundant = sm.ZeroInflatedPoisson(counts, doubled, doubled).fit(**OPTIONS)
    assert_allclose(ic.criteria(redundant), ic.criteria(plain), atol=1e-4)
    assert redundant.log_evidence == pytest.approx(plain.log_evidence, abs=0.08)


def test_a_level_with_only_zeros_is_separation():
    counts, design = sample(alpha=0.5)
    level = np.arange(100) < 10
    exog = pd.DataFrame({"const": 1.0, "x": design[:, 1], "level": level * 1.0})
    fit = sm.NegativeBinomial(counts * ~level, exog).fit(**OPTIONS)
    rest = sm.NegativeBinomial(counts[~level], design[~level, :2]).fit(**OPTIONS)
    assert ic.criteria(fit).llf == pytest.approx(rest.llf, abs=1e-4)
    assert adapter_for(fit).facts.notes[0].startswith("separation by level:")
    assert np.isfinite(fit.log_evidence)


def test_refits_keep_cluster_labels_of_the_kept_rows():
    counts, design = sample()
    groups, rows = np.arange(100) // 5, np.arange(30, 100)

    def fit(rows):
        kept = groups[rows][counts[rows] > 0]
        model = truncated.TruncatedLFPoisson(counts[rows], design[rows])
        return model.fit(cov_type="cluster", cov_kwds={"groups": kept}, **OPTIONS)

    assert_allclose(adapter_for(fit(slice(None))).refit(rows).bse, fit(rows).bse, rtol=1e-3)


def test_a_hurdle_refit_keeps_both_distributions():
    options = {"dist": "negbin", "zerodist": "negbin", "p": 1}
    fit = truncated.HurdleCountModel(*sample(alpha=0.5, n=300), **options).fit(**OPTIONS)
    refit = adapter_for(fit).refit()
    assert refit.model.model2.model_main.parameterization == 1
    assert ic.criteria(fit).k == len(refit.params) == 8
    assert ic.criteria(fit).llf == pytest.approx(refit.llf, abs=2e-3)


def test_truncation_points_are_not_comparable():
    counts, design = sample()
    zero, one = (truncated.TruncatedLFPoisson(counts, design, truncation=t) for t in (0, 1))
    for other in (one, sm.Poisson(counts, design)):
        with pytest.raises(ic.NotComparableError):
            ic.compare(zero.fit(disp=0), other.fit(disp=0))
    positive = counts[counts > 0], design[counts > 0]
    fits = [cls(*positive).fit(disp=0) for cls in (sm.Poisson, truncated.TruncatedLFPoisson)]
    assert ic.compare(fits).table["weight"].notna().all()


def test_what_cannot_be_scored_is_named():
    counts, design = sample(alpha=0.5)
    exposure = np.linspace(3, 9, 100)
    cases = {
        "did not converge": sm.NegativeBinomial(counts, design).fit(
            [0, 0, 0, 1], maxiter=1, disp=0
        ),
        "offset=np.log": truncated.TruncatedLFPoisson(counts, design, None, exposure).fit(disp=0),
        "QAICc": sm.NegativeBinomial(counts + 0.5, design).fit(disp=0),
        "no longer sum to 1": sm.GeneralizedPoisson(1.0 * (counts > 2), design).fit(disp=0),
    }
    for cause, fit in cases.items():
        with pytest.raises(ic.ICError, match=cause):
            ic.criteria(fit)
        assert not hasattr(fit, "aicc")


def test_a_plateau_in_the_intercept_refuses_only_the_default_evidence():
    data = sample(mean=1, slope=0.3, alpha=1)
    fit = truncated.TruncatedLFNegativeBinomialP(*data, p=1).fit(**OPTIONS)
    assert np.isfinite(fit.aicc + fit.evidence(ic.priors.Normal(0, sd=2)).log_evidence)
    with pytest.raises(ic.DegenerateFitError, match="levels off"):
        fit.evidence()
