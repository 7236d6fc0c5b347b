"""The textbook formula, against the same written out from statsmodels' own numbers."""

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats
from statsmodels.tsa.arima.model import ARIMA

import statsmodels_ic as ic
from statsmodels_ic.priors import Independent, Normal

from ..adapters.examples import EXAMPLES
from ..adapters.integrals import cauchy, centred_gram, flat
from ..datasets import load, pima

pytestmark = pytest.mark.filterwarnings("ignore")
NO_VALUE = {"mixed_intercept", "mixed_components", "cox_efron", "ets", "ets_multiplicative"}
NO_VALUE |= {"bayes_mixed_counts", "bayes_mixed_binary"}  # they store no Hessian of the likelihood


def log_volume(cov):
    return np.linalg.slogdet(2 * np.pi * np.asarray(cov))[1] / 2


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC1"])
def test_a_logit_under_the_default_prior_and_a_normal_one(cov_type):
    model = smf.logit("type ~ glu + bmi", pima())
    plain, fit, share = model.fit(disp=0), model.fit(disp=0, cov_type=cov_type), model.endog.mean()
    base, unit = plain.llf + log_volume(plain.cov_params()), share * (1 - share)
    default = flat(unit) + cauchy(fit.params[1:], unit * centred_gram(model.exog[:, 1:]), fit.nobs)
    record = fit.evidence(method="stored")
    assert (record.method, record.correction) == ("stored", pytest.approx(0, abs=1e-10))
    assert record.log_evidence == pytest.approx(base + default, abs=1e-6)
    normal = stats.norm.logpdf(fit.params, 0, 5).sum()
    assert fit.evidence(Normal(0, sd=5), "stored").log_evidence == pytest.approx(
        base + normal, abs=1e-6
    )


def test_least_squares_adds_the_scale_at_its_ml_value():
    fit = smf.ols("mpg ~ wt + hp", load("mtcars")).fit(cov_type="HC3")
    scale, y = fit.ssr / 32, fit.model.endog
    prior = cauchy(fit.params[1:], centred_gram(fit.model.exog[:, 1:]) / scale, 32)
    prior += flat(1 / y.var()) + flat(0.5)
    volume = log_volume(fit.normalized_cov_params * scale) + log_volume([[2 / 32]])
    assert fit.evidence(method="stored").log_evidence == pytest.approx(
        fit.llf + prior + volume, abs=1e-5
    )


def test_a_state_space_fit_gives_its_hessian_and_not_its_default_covariance():
    fit = ARIMA(load("lh").iloc[:, -1].to_numpy(), order=(1, 0, 0)).fit()
    given = {"const": stats.norm(2, 3), "ar.L1": stats.uniform(-1, 2), "sigma2": stats.expon()}
    prior = sum(law.logpdf(value) for law, value in zip(given.values(), fit.params, strict=True))
    expected = fit.llf + prior + log_volume(fit.cov_params_approx)
    assert fit.evidence(Independent(given), "stored").log_evidence == pytest.approx(
        expected, abs=1e-5
    )


@pytest.mark.parametrize(
    "name", [n for n, e in EXAMPLES.items() if e.evidence and n not in NO_VALUE]
)
def test_every_class_is_near_its_corrected_value(name):
    fit = EXAMPLES[name].fit(EXAMPLES[name].data(300), ["x1", "x2"])
    if getattr(fit, "reml", False):
        fit = fit.model.fit(reml=False)
    assert fit.evidence(method="stored").log_evidence == pytest.approx(fit.log_evidence, abs=0.25)


def test_compare_and_search_use_it():
    full = smf.logit("type ~ glu + bmi", pima()).fit(disp=0)
    for result in (ic.search(full, method="stored"), full.compare(". ~ . - bmi", method="stored")):
        own = [result[name].evidence(method="stored").bic_laplace for name in result.table.index]
        np.testing.assert_allclose(result.table["bic_laplace"], own)
        assert own[0] != pytest.approx(result.best.bic_laplace, abs=1e-3)
        assert np.isfinite(result.average().bse).all()


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (
            lambda d: smf.logit("am ~ wt", d).fit(method="bfgs", disp=0, skip_hessian=True),
            "No stored Hessian",
        ),
        (lambda d: smf.mixedlm("mpg ~ wt", d, groups="cyl").fit(), "REML"),
        (lambda d: smf.phreg("mpg ~ wt", d).fit(groups=d["carb"].to_numpy()), "robust"),
        (lambda d: smf.ols("mpg ~ wt + I(2 * wt)", d).fit(), "rank-deficient"),
        (lambda d: smf.glm("am ~ C(gear)", d, family=sm.families.Binomial()).fit(), "separated"),
    ],
)
def test_no_usable_hessian_is_named(make, cause):
    with pytest.raises(ic.ICError, match=cause):
        make(load("mtcars")).evidence(method="stored")
