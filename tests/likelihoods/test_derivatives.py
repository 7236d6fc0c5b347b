"""Values and derivatives, against scipy.stats and statsmodels' own formulas."""

import functools
import pickle

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import special, stats
from statsmodels.discrete.conditional_models import ConditionalLogit, ConditionalPoisson
from statsmodels.tools.numdiff import approx_fprime, approx_hess3

import statsmodels_ic as ic
from statsmodels_ic.adapters.conditional import read_conditional
from statsmodels_ic.adapters.survival import read_cox
from statsmodels_ic.likelihoods.gaussian import LinearLikelihood
from statsmodels_ic.numerics import arrays

from . import cases
from .cases import CASES, OFFSET, N, X

pytestmark = pytest.mark.filterwarnings("ignore")
everyone = pytest.mark.parametrize("name", CASES)


@functools.cache
def prepared(name):
    """The likelihood, a batch of points near its maximum, and the independent densities."""
    make, density = CASES[name]
    likelihood = make()
    moves = np.random.default_rng(0).normal(0, 0.05, (16, len(likelihood.start)))
    return likelihood, likelihood.start + moves, lambda x: density(likelihood.params(x[None])[0])


def assert_expands(expansion, function, point):
    steps = np.full(len(point), 1e-3)
    assert expansion.value == pytest.approx(function(point), abs=1e-5)
    assert_allclose(
        expansion.gradient, approx_fprime(point, function, 1e-5, centered=True), atol=1e-3
    )
    assert_allclose(
        expansion.curvature, -approx_hess3(point, function, steps), atol=0.02, rtol=1e-3
    )


@everyone
def test_each_row_has_its_full_density(name):
    likelihood, points, density = prepared(name)
    expected = np.array([density(point) for point in points[:3]])
    assert_allclose(likelihood.pointwise(points[:3]), expected, atol=1e-6)
    assert_allclose(likelihood.loglike(points[:3]), expected.sum(axis=1), atol=1e-5)


@everyone
def test_derivatives_of_one_point_and_of_a_batch(name):
    likelihood, points, density = prepared(name)
    point, one = points[-1], likelihood.expand(points[-1])
    assert_expands(one, lambda x: density(x).sum(), point)
    for found, expected in zip(likelihood.expand(points).take(-1), one, strict=True):
        assert_allclose(found, expected, atol=1e-6)
    for found, expected in zip(likelihood.gradient(points), one, strict=False):
        assert_allclose(found[-1], expected, atol=1e-8)


@pytest.mark.parametrize("name", ["logit", "gamma", "hurdle", "ordered logit"])
def test_each_point_may_weigh_the_rows_in_its_own_way(name):
    likelihood, points, density = prepared(name)
    weights = np.random.default_rng(1).integers(3, size=(len(points), N)).astype(float)
    found = likelihood.weighted(points, weights).take(5)
    assert_expands(found, lambda x: density(x) @ weights[5], points[5])


@everyone
def test_neither_runs_of_rows_nor_a_pickle_change_anything(name, monkeypatch):
    likelihood, points, _ = prepared(name)
    expected, rows = likelihood.expand(points[:3]), likelihood.pointwise(points[:3])
    monkeypatch.setattr(arrays, "BLOCK_CELLS", 64)
    again = pickle.loads(pickle.dumps(likelihood))
    assert len(again.row_sum.parts) > len(again.row_sum.groups)
    assert_allclose(again.pointwise(points[:3]), rows)
    for found, own in zip(again.expand(points[:3]), expected, strict=True):
        assert_allclose(found, own, atol=1e-6)


@pytest.mark.parametrize("name", ["inflated", "ordered logit", "student"])
def test_coordinates_for_the_evidence_describe_the_same_model(name):
    warped, density = prepared(name)[0].for_integration(), CASES[name][1]
    point = warped.start + 0.05
    expansion = warped.expand(point)
    assert_expands(expansion, lambda x: density(warped.params(x[None])[0]).sum(), point)
    assert_allclose(warped.gradient(point[None])[1][0], expansion.gradient, atol=1e-5)


def cox(**options):
    times, status = np.ceil(4 * cases.POSITIVE), np.arange(N) % 4 > 0
    return sm.PHReg(times, X[:, 1:], status, offset=OFFSET, **options), read_cox


def conditional(model, response, size):
    return model(response, X[:, 1:], groups=np.arange(N) // size), read_conditional


@pytest.mark.parametrize(
    "make",
    [
        cox,
        lambda: cox(ties="efron", strata=np.arange(N) % 3, entry=np.arange(N) % 2 / 2),
        lambda: conditional(ConditionalLogit, cases.BINARY, 3),
        lambda: conditional(ConditionalLogit, cases.BINARY, 8),
        lambda: conditional(ConditionalPoisson, cases.COUNTS, 5),
    ],
)
def test_partial_and_conditional_derivatives_are_those_of_statsmodels(make):
    model, read = make()
    likelihood, params = read(model), np.array([[0.3, -0.1], [-0.2, 0.15]])
    from_user = likelihood.coefficients.from_user
    values, gradients, curvatures = likelihood.expand(params @ from_user.T)
    assert values[1] - values[0] == pytest.approx(
        model.loglike(params[1]) - model.loglike(params[0])
    )
    assert_allclose(gradients[1] @ from_user, model.score(params[1]))
    assert_allclose(likelihood.gradient(params @ from_user.T)[1], gradients)
    assert_allclose(from_user.T @ curvatures[1] @ from_user, -model.hessian(params[1]), rtol=1e-4)
    with pytest.raises(ic.UnsupportedModelError, match="not a sum over its rows"):
        likelihood.weighted(params, np.ones((2, N)))


@pytest.mark.parametrize("size", [3, 8])
def test_a_conditional_logit_has_a_density_for_each_group(size):
    model, read = conditional(ConditionalLogit, cases.BINARY, size)
    likelihood, params = read(model), np.array([0.3, -0.1])
    point, groups = likelihood.to_point(params), range(likelihood.objective.groups.max() + 1)
    assert_allclose(
        likelihood.pointwise(point[None])[0], [model.loglike_grp(g, params) for g in groups]
    )


def test_each_stratum_of_a_cox_model_has_its_own_partial_likelihood():
    model, read = cox(ties="efron", strata=np.arange(N) % 3)
    likelihood, params = read(model), np.array([0.3, -0.1])
    parts = [
        sm.PHReg(
            model.endog[i::3], X[i::3, 1:], model.status[i::3], offset=OFFSET[i::3], ties="efron"
        )
        for i in range(3)
    ]
    found = likelihood.pointwise(likelihood.to_point(params)[None])[0]
    assert_allclose(found, [part.loglike(params) for part in parts])


def test_the_linear_model_is_the_sum_of_normal_densities():
    likelihood = LinearLikelihood(cases.HEAVY, X, "abc")

    def llf(point):
        *slopes, scale = likelihood.params(point[None])[0]
        return stats.norm.logpdf(cases.HEAVY, X @ slopes, np.sqrt(scale)).sum()

    points = likelihood.start + np.array([[0, 0, 0, 0], [5, -3, 4, 0.3]])
    assert_expands(likelihood.expand(points).take(1), llf, points[1])
    assert likelihood.optimum.value == pytest.approx(sm.OLS(cases.HEAVY, X).fit().llf)


def test_a_logit_stays_exact_where_its_odds_overflow():
    likelihood = prepared("logit")[0]
    point = np.array([0.0, 900.0, 0.0])
    eta = X @ likelihood.params(point[None])[0] + OFFSET
    values, gradients = likelihood.gradient(point[None])
    assert values[0] == pytest.approx(
        cases.WEIGHTS @ special.log_expit((2 * cases.BINARY - 1) * eta)
    )
    score = cases.WEIGHTS * (cases.BINARY - special.expit(eta)) @ X
    assert_allclose(gradients[0] @ likelihood.coefficients.from_user, score)
