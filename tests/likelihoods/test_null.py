"""The expected information and the null fit, against statsmodels and sums over the outcomes."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import linalg, special, stats
from statsmodels.genmod import families
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel
from statsmodels.tools.numdiff import approx_fprime

from statsmodels_ic.adapters.beta import read_beta
from statsmodels_ic.adapters.categories import read_multinomial, read_ordered
from statsmodels_ic.adapters.counts import read_counts
from statsmodels_ic.data.glm_data import GLMData

from . import cases
from .cases import CASES, OFFSET, N, X

pytestmark = pytest.mark.filterwarnings("ignore")


def in_user_units(likelihood, information):
    return likelihood.coefficients.from_user.T @ information @ likelihood.coefficients.from_user


def span(likelihood, columns):
    return linalg.orth(likelihood.coefficients.from_user[:, columns])


@pytest.mark.parametrize("name", ["nb2", "inflated"])
def test_count_information_is_that_of_the_glm_with_the_same_alpha(name):
    likelihood = CASES[name][0]()
    params = likelihood.params(likelihood.start[None])[0]
    family = families.NegativeBinomial(alpha=params[3])
    model = sm.GLM(cases.COUNTS, X, family=family, offset=OFFSET * (name == "nb2"))
    expected = -model.hessian(params[:3], observed=False)
    assert_allclose(in_user_units(likelihood, likelihood.information(likelihood.start)), expected)
    batch = likelihood.information(np.tile(likelihood.start, (20, 1)))
    assert_allclose(in_user_units(likelihood, batch[-1]), expected)


def test_beta_information_is_the_variance_of_the_score():
    likelihood = read_beta(BetaModel(cases.SHARES, X, X[:, :2]))
    params = likelihood.to_params(likelihood.start)
    share, precision = special.expit(X @ params[:3]), np.exp(X[:, :2] @ params[3:])
    # The score is linear in logit(y), whose variance is the sum of two trigammas.
    variance = special.polygamma(1, share * precision) + special.polygamma(
        1, (1 - share) * precision
    )
    expected = X.T * (precision * share * (1 - share)) ** 2 * variance @ X
    found = likelihood.information(likelihood.start)
    assert_allclose(in_user_units(likelihood, found), expected, rtol=1e-6)


def test_ordered_information_is_the_variance_of_the_score_given_the_thresholds():
    model = OrderedModel(cases.GRADES, X[:, 1:], OFFSET, "probit")
    likelihood = read_ordered(model)

    def shares(point):
        return model.predict(likelihood.to_params(point)).ravel()

    slopes = approx_fprime(likelihood.start, shares, centered=True)
    joint = slopes.T / shares(likelihood.start) @ slopes
    expected = np.linalg.inv(np.linalg.inv(joint)[:3, :3])
    assert_allclose(likelihood.information(likelihood.start), expected, atol=1e-5)


@pytest.mark.parametrize("name", ["poisson", "nb2"])
@pytest.mark.parametrize("columns", [[0], [0, 2], [1]])
def test_the_null_of_a_count_model_is_the_poisson_fit_of_its_columns(name, columns):
    likelihood = CASES[name][0]()
    null = likelihood.null_fit(span(likelihood, columns))
    fit = sm.Poisson(cases.COUNTS, X[:, columns], offset=OFFSET).fit(disp=0)
    params = np.zeros(3)
    params[columns] = fit.params
    assert_allclose(likelihood.params(null.point[None])[0, :3], params, atol=1e-5)
    expected = -sm.Poisson(cases.COUNTS, X, offset=OFFSET).hessian(params)
    assert_allclose(in_user_units(likelihood, null.information), expected, rtol=1e-4)
    own = span(likelihood, columns).T @ null.information @ span(likelihood, columns)
    height = stats.multivariate_normal(cov=N * np.linalg.inv(own)).logpdf(np.zeros(len(own)))
    assert (null.size, null.log_height) == (N, pytest.approx(height))


@pytest.mark.parametrize(
    ("name", "columns", "fit"),
    [
        ("multinomial", [0, 1, 3, 4, 6, 7], lambda: sm.MNLogit(cases.GRADES, X[:, :2]).fit()),
        (
            "ordered logit",
            [0, 2],
            lambda: OrderedModel(cases.GRADES, X[:, [1]], OFFSET, "logit").fit(method="bfgs"),
        ),
    ],
)
def test_the_null_of_categories_is_the_fit_of_its_columns(name, columns, fit):
    likelihood = CASES[name][0]()
    point = likelihood.null_fit(span(likelihood, columns)).point
    assert likelihood.loglike(point[None])[0] == pytest.approx(fit().llf, abs=1e-5)


def test_rows_that_the_null_terms_predict_perfectly_do_not_count():
    unit = np.arange(N) < 12
    design, counts = np.column_stack([X, unit]), np.where(unit, 0, cases.COUNTS)
    model = sm.GLM(counts, design, family=families.Poisson())
    likelihood = GLMData(model, model.family).likelihood(None, None, 1.0)
    null = likelihood.null_fit(span(likelihood, [0, 3]))
    assert null.size == N - 12
    assert_allclose(likelihood.informative_rows(null.point), ~unit)
    move = likelihood.coefficients.to_user @ null.free[:, 0]
    assert_allclose(move[:3], 0, atol=1e-8)
    expected = counts[~unit].mean() * X[~unit].T @ X[~unit]
    assert_allclose(in_user_units(likelihood, null.information)[:3, :3], expected, rtol=1e-5)
    assert np.isfinite(null.log_height)


def test_a_design_of_rank_zero_has_a_maximum_and_a_null():
    nothing = np.zeros((N, 1))
    multinomial = read_multinomial(sm.MNLogit(cases.GRADES, nothing))
    assert multinomial.optimum.value == pytest.approx(-N * np.log(4))
    counts = read_counts(sm.NegativeBinomial(cases.COUNTS, nothing))
    alphas = np.geomspace(0.5, 20, 3000)[:, None]
    highest = cases.nbinom(1.0, alphas).logpmf(cases.COUNTS).sum(axis=1).max()
    assert counts.optimum.value == pytest.approx(highest, abs=1e-4)
    assert counts.null_fit().log_height == multinomial.null_fit().log_height == 0
