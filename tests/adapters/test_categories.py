import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel
from statsmodels.tools.numdiff import approx_fprime

import statsmodels_ic as ic
from statsmodels_ic.registry import adapter_for
from tests.adapters.examples import EXAMPLES

from .integrals import cauchy, centred_gram, flat, log_integral

pytestmark = pytest.mark.filterwarnings("ignore")
links = sm.families.links
BFGS = {"method": "bfgs", "maxiter": 500, "disp": 0}
RNG = np.random.default_rng(0)
X = RNG.normal(size=(100, 2))
DESIGN = sm.add_constant(X)
LATENT = X[:, 0] + RNG.logistic(size=100)
GRADES = np.digitize(LATENT, [-1, 0.5])
MEANS = special.expit(0.5 + 0.5 * X[:, 0])
SHARES = RNG.beta(10 * MEANS, 10 * (1 - MEANS))


def test_multinomial_evidence_equals_an_independent_integral():
    fit = sm.MNLogit(GRADES, DESIGN).fit(disp=0)
    shares = np.bincount(GRADES)[1:] / 100
    unit = np.diag(shares) - np.outer(shares, shares)
    information = np.kron(unit, centred_gram(X))
    expected = log_integral(
        fit.model.loglike,
        lambda point: flat(unit) + cauchy(point[[1, 2, 4, 5]].T, information, 100),
        fit.params.ravel(order="F"),
    )
    evidence = fit.evidence()
    assert evidence.log_evidence == pytest.approx(expected, abs=0.15)
    assert_allclose(evidence.mode, fit.params.ravel(order="F"), atol=0.25)


@pytest.mark.parametrize("offset", [np.zeros(100), X[:, 0] ** 2])
def test_ordered_evidence_equals_an_independent_integral(offset):
    fit = OrderedModel(GRADES, X, offset, "logit").fit(**BFGS)
    first, log_gap = OrderedModel(GRADES, None, offset, "logit").fit(**BFGS).params

    def shares(point):  # the slopes, then both thresholds
        below = special.expit(point[2:] - (X @ point[:2] + offset)[:, None])
        return np.diff(below, prepend=0, append=1).ravel()

    null = np.array([0, 0, first, first + np.exp(log_gap)])
    slopes = approx_fprime(null, shares, centered=True)
    information = slopes.T / shares(null) @ slopes
    projected = np.linalg.inv(np.linalg.inv(information)[:2, :2])
    expected = log_integral(
        fit.model.loglike,
        lambda point: (
            flat(information[2:, 2:] / 100) + point[3] + cauchy(point[:2].T, projected, 100)
        ),
        fit.params,
    )
    assert fit.log_evidence == pytest.approx(expected, abs=0.1)


def test_beta_evidence_equals_an_independent_integral():
    fit = BetaModel(SHARES, DESIGN, sm.add_constant(stats.zscore(X[:, 1]))).fit()
    null = BetaModel(SHARES, np.ones((100, 1))).fit()
    unit = -null.model.hessian(null.params) / 100

    def log_prior(point):
        if point.ndim > 1:
            return np.array([log_prior(one) for one in point.T])
        precision, mean = (
            np.exp(fit.model.exog_precision @ point[3:]),
            special.expit(null.params[0]),
        )
        spread = special.polygamma(1, np.outer([mean, 1 - mean], precision)).sum(axis=0)
        information = DESIGN.T * (precision * mean * (1 - mean)) ** 2 * spread @ DESIGN
        slopes = cauchy(point[1:3], np.linalg.inv(np.linalg.inv(information)[1:, 1:]), 100)
        return flat(unit) + slopes + stats.norm.logpdf(point[4], scale=np.sqrt(2))

    expected = log_integral(fit.model.loglike, log_prior, fit.params, draws=512)
    assert fit.log_evidence == pytest.approx(expected, abs=0.1)


def test_two_categories_tie_with_logit_and_probit():
    binary, offset = GRADES // 2, X[:, 1] ** 2
    pairs = [
        (sm.MNLogit(binary, DESIGN), sm.Logit(binary, DESIGN)),
        (OrderedModel(binary, X, offset, "logit"), sm.Logit(binary, DESIGN, offset=offset)),
        (OrderedModel(binary, X), sm.Probit(binary, DESIGN)),
    ]
    for ours, theirs in ((model.fit(**BFGS) for model in pair) for pair in pairs):
        assert_allclose(ic.criteria(ours), ic.criteria(theirs), atol=1e-5)
        assert ours.log_evidence == pytest.approx(theirs.log_evidence, abs=1e-3)
    ordered = OrderedModel(binary, X, distr=stats.gumbel_r).fit(**BFGS)
    cloglog = sm.GLM(binary, DESIGN, sm.families.Binomial(links.CLogLog())).fit()
    assert ordered.log_evidence == pytest.approx(cloglog.log_evidence, abs=0.03)


@given(st.permutations(["a", "b", "c"]), st.booleans())
def test_the_base_category_does_not_matter(labels, intercept):
    design = DESIGN if intercept else X
    relabelled = sm.MNLogit(np.array(labels)[GRADES], design).fit(disp=0)
    expected = sm.MNLogit(GRADES, design).fit(disp=0)
    assert relabelled.aicc == pytest.approx(expected.aicc)
    assert relabelled.log_evidence == pytest.approx(expected.log_evidence, abs=1e-3)


def test_a_search_of_an_ordered_model_holds_the_null():
    data = EXAMPLES["ordered_logit"].data()
    fit = OrderedModel.from_formula("y ~ x1", data).fit(method="bfgs", disp=0)
    result = ic.search(fit)
    null = result[result.table["k"].idxmin()]
    assert result.n_models == 2
    assert null.llf == pytest.approx(fit.llnull, abs=1e-5)


def test_without_slopes_ordered_and_multinomial_models_are_one():
    ordered, multinomial = OrderedModel(GRADES, X).fit(**BFGS), sm.MNLogit(GRADES, DESIGN).fit()
    ordered, multinomial = (
        adapter_for(ordered).refit(columns=[]),
        adapter_for(multinomial).refit(columns=[0]),
    )
    assert ordered.aicc == pytest.approx(multinomial.aicc)
    assert ordered.log_evidence == pytest.approx(multinomial.log_evidence, abs=0.05)


@pytest.mark.parametrize("absent", [0, 1, 3])
@pytest.mark.parametrize(
    "build",
    [
        lambda data: sm.MNLogit(data["y"], sm.add_constant(data[["x"]])),
        lambda data: OrderedModel(data["y"], data[["x"]]),
        lambda data: OrderedModel.from_formula("y ~ x", data),
    ],
)
def test_a_category_that_a_refit_loses_is_not_counted(build, absent):
    grades = np.digitize(LATENT, [-1, 0, 1])
    data = pd.DataFrame({"y": pd.Categorical(grades, ordered=True), "x": X[:, 0]})
    rows = np.flatnonzero(grades != absent)
    refit = adapter_for(build(data).fit(**BFGS)).refit(rows)
    expected = build(data.assign(y=grades).iloc[rows]).fit(**BFGS)
    assert_allclose(ic.criteria(refit), ic.criteria(expected), atol=1e-4)
    assert refit.llf == pytest.approx(expected.llf, abs=1e-4)
    assert refit.log_evidence == pytest.approx(expected.log_evidence, abs=0.01)


def test_a_formula_with_ordered_labels_can_be_searched():
    grades = pd.Categorical.from_codes(GRADES, ["low", "middle", "high"], ordered=True)
    data = pd.DataFrame({"y": grades, "a": X[:, 0], "b": X[:, 1]})
    best = ic.search(OrderedModel.from_formula("y ~ a + b", data).fit(**BFGS)).best
    expected = OrderedModel.from_formula("y ~ a", data).fit(**BFGS)
    pd.testing.assert_series_equal(best.params, expected.params, atol=1e-3)
    assert best.compare(". ~ . + b").table["k"].tolist() == [3, 4]


def test_completely_separated_categories_keep_their_criteria():
    fit = OrderedModel(np.digitize(X[:, 0], [-0.5, 0.5]), X, distr="logit").fit(**BFGS)
    assert ic.criteria(fit).llf == pytest.approx(0, abs=1e-4)
    assert "separation by x1" in adapter_for(fit).facts.notes[0]
    with pytest.raises(ic.DegenerateFitError, match="completely separated"):
        fit.evidence()
    assert np.isfinite(fit.evidence(ic.priors.G()).log_evidence)


def test_a_loose_optimiser_is_finished_or_refused():
    model = OrderedModel(GRADES, X)
    loose = model.fit(method="bfgs", gtol=0.05, disp=0)
    assert ic.criteria(loose).llf == pytest.approx(model.fit(**BFGS).llf, abs=1e-5)
    assert "its params miss" in adapter_for(loose).facts.notes[0]
    with pytest.raises(ic.DegenerateFitError, match="did not converge"):
        ic.criteria(model.fit(maxiter=3, disp=0))


def test_rows_of_shares_are_not_categories():
    shares = special.softmax(DESIGN, axis=1)
    with pytest.raises(ic.DegenerateFitError, match="exactly one category"):
        ic.criteria(sm.MNLogit(shares, DESIGN).fit(disp=0))


def test_the_link_of_a_constant_precision_does_not_matter():
    expected = BetaModel(SHARES, DESIGN).fit()
    fit = BetaModel(SHARES, DESIGN, link_precision=links.Identity()).fit()
    assert fit.aicc == pytest.approx(expected.aicc)
    assert fit.log_evidence == pytest.approx(expected.log_evidence, abs=1e-3)
    assert_allclose(adapter_for(fit).refit().params, fit.params, atol=0.01)
    varying = BetaModel(SHARES, DESIGN, DESIGN, link_precision=links.Sqrt()).fit()
    with pytest.raises(ic.UnsupportedModelError, match="no default prior"):
        varying.evidence()


def test_precise_shares_are_on_the_scale_of_a_gaussian_model():
    shares = np.random.default_rng(0).beta(1e6 * np.full(100, 0.4), 1e6 * 0.6)
    beta, gaussian = BetaModel(shares, DESIGN).fit(), sm.OLS(shares, DESIGN).fit()
    assert adapter_for(beta).refit().log_evidence == pytest.approx(gaussian.log_evidence, abs=0.1)


def test_an_exact_beta_fit_is_degenerate():
    with pytest.raises(ic.DegenerateFitError, match="exact"):
        ic.criteria(BetaModel(MEANS, DESIGN).fit(np.array([0.5, 0.5, 0, 10])))
