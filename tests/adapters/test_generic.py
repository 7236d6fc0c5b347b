import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from statsmodels.base._penalized import PenalizedMixin
from statsmodels.base._penalties import L2
from statsmodels.base.model import GenericLikelihoodModel
from statsmodels.miscmodels.count import PoissonGMLE, PoissonOffsetGMLE, PoissonZiGMLE
from statsmodels.miscmodels.tmodel import TLinearModel

import statsmodels_ic as ic
from statsmodels_ic.registry import adapter_for

from .examples.generic import OwnPoisson

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def data():
    rng = np.random.default_rng(1)
    x, z = rng.normal(size=(2, 100))
    return pd.DataFrame(
        {
            "x": x,
            "z": z,
            "count": rng.poisson(np.exp(1 + 0.4 * x)),
            "large": rng.poisson(np.exp(7 + 0.4 * x)),
            "binary": rng.binomial(1, special.expit(x)),
            "real": 1 + x + rng.standard_t(3, 100),
            "positive": rng.gamma(0.8, np.exp(0.3 * x)),
            "share": rng.beta(2, 3, 100),
        }
    )


def own(log_density, formula, data, start, **options):
    """Fit a model with ``log_density(y, predictor, *extra parameters)``."""

    class Own(GenericLikelihoodModel):
        def nloglikeobs(self, params):
            width = self.exog.shape[1]
            return -log_density(self.endog, self.exog @ params[:width], *params[width:])

    return Own.from_formula(formula, data).fit(np.array(start, dtype=float), disp=0, **options)


def normal(y, mean, sd):
    return stats.norm.logpdf(y, mean, abs(sd))


def poisson(y, eta):
    return y * eta - np.exp(eta) - special.gammaln(y + 1)


def test_own_models_tie_with_their_twins(data):
    fit = own(normal, "real ~ 0 + x", data, [0, 1])
    assert_allclose(ic.criteria(fit), ic.criteria(smf.ols("real ~ 0 + x", data).fit()), atol=1e-4)
    expected = ic.criteria(smf.poisson("count ~ x + z", data).fit(disp=0))
    for model in (OwnPoisson, PoissonGMLE):
        fit = model.from_formula("count ~ x + I(2 * x) + z", data).fit(disp=0, maxiter=2000)
        assert_allclose(ic.criteria(fit), expected, atol=1e-4)


def test_statsmodels_own_generic_count_models(data):
    y, x, offset = data["count"], sm.add_constant(data[["x"]]), data["z"].to_numpy() / 5
    fit = PoissonOffsetGMLE(y, x, offset=offset).fit(disp=0)
    rows = np.arange(20, 90)
    expected = sm.Poisson(y.iloc[rows], x.iloc[rows], offset=offset[rows]).fit(disp=0)
    assert adapter_for(fit).refit(rows).aicc == pytest.approx(expected.aicc, abs=1e-4)
    y = y * (data["z"] > -0.7)
    inflated = PoissonZiGMLE(y, x).fit(disp=0)
    assert inflated.aicc == pytest.approx(sm.ZeroInflatedPoisson(y, x).fit(disp=0).aicc, abs=1e-4)
    assert adapter_for(inflated).sample().measure == "probability"


@pytest.mark.parametrize(
    ("log_density", "response", "start", "measure"),
    [
        (poisson, "count", [1, 0], "probability"),
        (poisson, "large", [7, 0.4], "probability"),
        (poisson, "binary", [0, 0], "probability"),
        (normal, "count", [3, 1, 2], "density"),
        (normal, "large", [1200, 400, 150], "density"),
        (normal, "real", [1, 1, 2], "density"),
        (lambda y, eta: stats.cauchy.logpdf(y, eta), "real", [1, 1], "density"),
        (lambda y, eta: y * eta - np.logaddexp(0, eta), "binary", [0, 1], "categories"),
        (lambda y, eta: -eta - y * np.exp(-eta), "positive", [0, 0], "density"),
        (
            lambda y, eta, a: stats.gamma.logpdf(y, a, 0, np.exp(eta)),
            "large",
            [3, 0, 50],
            "density",
        ),
        (lambda y, eta, b: stats.beta.logpdf(y, np.exp(eta), b), "share", [1, 0, 3], "density"),
    ],
)
def test_the_measure_is_found_by_summing_and_integrating(
    data, log_density, response, start, measure
):
    fit = own(log_density, f"{response} ~ x", data, start)
    before = fit.model.endog.copy()
    sample = adapter_for(fit).sample()
    assert (sample.measure, sample.conditions) == (measure, {})
    assert_allclose(fit.model.endog, before)


def test_a_likelihood_without_its_constants_compares_only_within_its_class(data):
    class Bare(GenericLikelihoodModel):
        def loglikeobs(self, params):
            return self.endog * (self.exog @ params) - np.exp(self.exog @ params)

    fit = Bare.from_formula("count ~ x", data).fit(disp=0)
    with pytest.raises(ic.NotComparableError, match="does not sum or integrate to 1"):
        fit.compare(smf.poisson("count ~ x", data).fit(disp=0))
    expected = ic.compare("count ~ x", "count ~ z", data=data, model=smf.poisson).table["delta"]
    assert_allclose(fit.compare("count ~ z").table["delta"], expected, atol=1e-3)


def test_a_measure_that_cannot_be_checked_is_noted_unless_declared(data):
    class Total(GenericLikelihoodModel):
        def loglike(self, params):
            return normal(self.endog, self.exog @ params, 2.0).sum()

    fit = Total.from_formula("count ~ x", data).fit(disp=0)
    assert "unchecked, for a probability" in adapter_for(fit).facts.notes[0]
    Total.measure = "density"
    adapter = adapter_for(Total.from_formula("count ~ x", data).fit(disp=0))
    assert (adapter.sample().measure, adapter.facts.notes) == ("density", ())


def test_a_fit_that_was_cut_short_is_refused_and_a_loose_one_finished(data):
    with pytest.raises(ic.DegenerateFitError, match="converge"):
        ic.criteria(own(poisson, "count ~ x", data, [0, 0], maxiter=3))
    loose = own(poisson, "count ~ x", data, [0, 0], method="bfgs", gtol=0.3)
    best = smf.poisson("count ~ x", data).fit(disp=0).llf
    assert loose.llf < best - 0.01
    assert ic.criteria(loose).llf == pytest.approx(best, abs=1e-5)


def test_the_optimisers_bounds_are_kept(data):
    fit = own(poisson, "count ~ x", data, [0, 0], method="lbfgs", bounds=[(None, None), (0, 0.1)])
    assert ic.criteria(fit).llf == pytest.approx(fit.llf, abs=0.01)


def test_a_penalised_model_is_refused(data):
    class Shrunk(PenalizedMixin, OwnPoisson):
        def loglike(self, params):
            return OwnPoisson.loglikeobs(self, params).sum() - params @ params

        score, hessian = OwnPoisson.score, OwnPoisson.hessian

    fit = Shrunk.from_formula("count ~ x", data, penal=L2()).fit(disp=0)
    with pytest.raises(ic.UnsupportedModelError, match="penalised"):
        ic.criteria(fit)


def test_parameters_that_do_not_follow_the_columns_are_not_refitted(data):
    class SpreadFirst(GenericLikelihoodModel):
        def loglikeobs(self, params):
            return normal(self.endog, self.exog @ params[1:], params[0])

    fit = SpreadFirst.from_formula("real ~ x", data).fit(np.ones(3), disp=0)
    with pytest.raises(ic.UnsupportedModelError, match="Fit each model yourself"):
        adapter_for(fit).refit(formula="real ~ z")


def test_evidence_needs_a_prior_and_then_equals_the_twins(data):
    fit, prior = own(poisson, "count ~ x", data, [1, 0]), ic.priors.Normal(0, sd=2)
    with pytest.raises(ic.UnsupportedModelError, match="prior="):
        fit.evidence()
    expected = smf.poisson("count ~ x", data).fit(disp=0).evidence(prior).log_evidence
    assert fit.evidence(prior).log_evidence == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("spread", [stats.norm(0, 3), stats.halfnorm(0, 3)])
def test_evidence_counts_both_signs_of_a_scale(data, spread):
    fit = own(normal, "real ~ 1", data, [1, 2])
    mean, sd = np.meshgrid(np.linspace(-1, 3, 81), np.linspace(1, 4, 61))
    values = normal(data["real"].to_numpy()[:, None, None], mean, sd).sum(axis=0)
    values += stats.norm(0, 3).logpdf(mean) + stats.halfnorm(0, 3).logpdf(sd)
    prior = ic.priors.Independent({"Intercept": stats.norm(0, 3), "par0": spread})
    expected = special.logsumexp(values, b=0.05**2)
    assert fit.evidence(prior).log_evidence == pytest.approx(expected, abs=0.06)


def test_a_class_with_no_statsmodels_base_joins_through_register(data):
    class Rate:
        def __init__(self, times):
            self.times, self.rate = times, 1 / times.mean()

        def loglike(self, params):
            return stats.expon.logpdf(self.times, scale=1 / params[0]).sum()

    class RateAdapter(ic.Adapter):
        llf = property(lambda self: self.results.loglike([self.results.rate]))
        k = 1
        n = property(lambda self: len(self.results.times))

        def sample(self):
            return ic.Sample(self.results.times, "density")

        def likelihood(self):
            return ic.FunctionLikelihood(self.results.loglike, [self.results.rate], ["rate"])

    ic.register(Rate, RateAdapter)
    try:
        fit, total = Rate(data["positive"].to_numpy()), data["positive"].sum()
        assert fit.aicc == pytest.approx(200 * (np.log(total / 100) + 1) + 2 + 4 / 98)
        found = fit.evidence(ic.priors.Independent({"rate": stats.gamma(2)})).log_evidence
        assert found == pytest.approx(special.gammaln(102) - 102 * np.log(1 + total), abs=0.01)
        gamma = smf.glm("positive ~ 1", data, family=sm.families.Gamma()).fit(scale=1.0)
        assert_allclose(fit.compare(gamma).table["weight"], 0.5, atol=1e-6)
        with pytest.raises(ic.NotComparableError):
            fit.compare(Rate(data["share"].to_numpy()))
    finally:
        del ic.registry.ADAPTERS[Rate]


def student(data, formula="real ~ x", **options):
    return TLinearModel.from_formula(formula, data, **options).fit(disp=0)


def test_student_llf_equals_scipys_maximum(data):
    def loss(p):
        return -stats.t.logpdf(data["real"], p[2], p[0] + p[1] * data["x"], p[3]).sum()

    found = ic.criteria(student(data))
    assert found.k == 4
    assert found.llf == pytest.approx(-optimize.minimize(loss, [1, 1, 4, 1]).fun, abs=1e-4)


def test_student_reaches_the_gaussian_limit(data):
    ols = smf.ols("share ~ x", data).fit()
    assert ic.criteria(student(data, "share ~ x")).llf == pytest.approx(ols.llf, abs=1e-4)
    fixed = student(data, "share ~ x", fix_df=1e6)
    assert_allclose(ic.criteria(fixed), ic.criteria(ols), atol=1e-3)
    assert fixed.log_evidence == pytest.approx(ols.log_evidence, abs=0.04)
    assert adapter_for(fixed).refit(formula="share ~ z").model.fix_df == 1e6


def test_student_evidence_against_quadrature(data):
    y, x = data["real"].to_numpy(), stats.zscore(data["x"].to_numpy())
    fit = student(data)
    centre = [fit.params[0] + fit.params[1] * data["x"].mean(), fit.params[1] * data["x"].std()]
    axes = [middle + np.linspace(-0.7, 0.7, 13) for middle in centre]
    axes += [np.log(fit.params[3] ** 2) + np.linspace(-1.2, 1.2, 17), (np.arange(16) + 0.5) / 16]
    level, slope, log_variance, inverse_df = (a[..., None] for a in np.ix_(*axes))
    sd = np.exp(log_variance / 2)
    values = stats.t.logpdf(y, 1 / inverse_df, level + slope * x, sd).sum(axis=-1, keepdims=True)
    values += stats.cauchy.logpdf(slope, 0, sd)
    cell = np.prod([axis[1] - axis[0] for axis in axes])
    heights = -np.log(2 * np.pi * y.var()) / 2 - np.log(4 * np.pi) / 2
    assert fit.log_evidence == pytest.approx(special.logsumexp(values, b=cell) + heights, abs=0.08)


def test_a_refit_calls_the_models_own_fit_once(data):
    class Named(GenericLikelihoodModel):
        def loglikeobs(self, params):
            return normal(self.endog, self.exog @ params[:-1], params[-1])

        def fit(self, start_params, **options):
            self.exog_names.append("sd")
            return super().fit(start_params, **options)

    fit = Named.from_formula("count ~ x", data).fit([2, 0, 2], disp=0)
    null = adapter_for(fit).refit(formula="count ~ 1")
    assert null.model.exog_names == ["Intercept", "sd"]
    assert_allclose(null.params, [data["count"].mean(), data["count"].std(ddof=0)], rtol=1e-3)
