"""The sparse equations against dense algebra, and the exact derivatives against differences."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import statsmodels_ic as ic
from statsmodels_ic.likelihoods.mixed.design import Effects, RandomDesign
from statsmodels_ic.likelihoods.mixed.equations import Equations, Roots, multiply
from statsmodels_ic.numerics import finite_expansion

RNG, N = np.random.default_rng(0), 240
OUTER, SPARSE, DENSE = RNG.geometric(0.15, N), RNG.integers(90, size=N), RNG.integers(20, size=N)
INNER = 5 * OUTER + RNG.integers(5, size=N)
LAYOUTS = {
    "one factor": [(OUTER, 3), (OUTER, 1)],
    "nested": [(OUTER, 2), (INNER, 1)],
    "three levels": [(OUTER, 1), (INNER, 2), (np.arange(N), 1)],
    "sparsely crossed": [(DENSE, 2), (SPARSE, 2), (OUTER, 1)],
    "fully crossed": [(DENSE % 3, 2), (DENSE, 2)],
    "several levels in a row": [(RNG.integers(30, size=(N, 10)), 1)],
}


@pytest.mark.parametrize(("points", "weightings"), [(1, 1), (4, 1), (30, 30)])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_equations_equal_dense_algebra(layout, points, weightings):
    rng, terms = np.random.default_rng(1), []
    for labels, size in LAYOUTS[layout]:
        codes = np.unique(labels, return_inverse=True)[1].reshape(N, -1)
        terms.append(Effects(codes, rng.normal(size=(*codes.shape, size))))
    design = RandomDesign(terms, N)
    z, units = np.zeros((N, design.width)), []
    for term, places in zip(terms, design.places, strict=True):
        np.add.at(z, (np.arange(N)[:, None, None], places[term.codes]), term.columns)
        for i, j in zip(*np.tril_indices(term.size), strict=True):
            units.append(np.zeros((design.width,) * 2))
            units[-1][places[:, i], places[:, j]] = 1.0
    weights, values = rng.uniform(0.5, 2, (weightings, N)), rng.normal(size=(points, len(units)))
    right = rng.normal(size=(points, 2, design.width)) * z.any(axis=0)

    products = design.cross_products(weights)
    found = Equations(Roots(design, values), products)
    root, gram = np.tensordot(values[-1], units, 1), z.T * weights[-1] @ z
    inverse = np.linalg.inv(np.eye(design.width) + root.T @ gram @ root)
    assert found.log_det[-1] == pytest.approx(-np.linalg.slogdet(inverse)[1])
    assert_allclose(found.solve(right)[-1], right[-1] @ inverse, atol=1e-10)
    assert_allclose(multiply(design, products, right)[-1], right[-1] @ gram, atol=1e-10)
    assert_allclose(
        found.log_det_slopes()[-1], np.tensordot(units, 2 * gram @ root @ inverse), 1e-8
    )
    assert_allclose(found.variances()[-1], np.sum(z @ root @ inverse * (z @ root), axis=1), 1e-8)


def likelihood_of(family, bars, n_quad=1):
    rng = np.random.default_rng(2)
    x, eta = rng.normal(size=N), 0.5 * rng.normal(size=60)[OUTER]
    positive = np.exp(eta) * rng.gamma(3, 1 / 3, N)
    y = rng.poisson(2 * positive) if family in ("poisson", "negativebinomial") else positive
    y = 1 * (y > 1) if isinstance(family, sm.families.Binomial) else y
    data = pd.DataFrame({"y": y, "x": x, "a": OUTER, "b": INNER, "c": DENSE})
    weights = 1 + np.arange(N) % 2 if family in ("gaussian", "gamma") else None
    model = ic.GLMM.from_formula(f"y ~ x + {bars}", data, family=family, var_weights=weights)
    return model, model.likelihood(n_quad)


PROBIT = sm.families.Binomial(sm.families.links.Probit())
CASES = [
    ("gaussian", "(x | a) + (1 | b)", 1),
    ("poisson", "(1 | a) + (x | b)", 1),
    ("negativebinomial", "(x || a)", 1),
    ("negativebinomial", "(1 | a)", 4),
    ("gamma", "(1 | a) + (1 | b)", 1),
    ("gamma", "(0 + x | a)", 3),
    (PROBIT, "(1 | a)", 5),
]


@pytest.mark.parametrize("case", [*CASES, (PROBIT, "(1 | a) + (1 | c)", 1)])
def test_derivatives_equal_differences_of_the_values(case):
    likelihood = likelihood_of(*case)[1]
    point = likelihood.start + 0.3
    found = likelihood.expand(point)
    expected = finite_expansion(likelihood.loglike, point, np.full(len(point), 4e-3))
    assert_allclose(likelihood.gradient(point[None])[1][0], expected.gradient, 1e-3, 1e-3)
    assert_allclose(found.curvature, expected.curvature, 0.01, 0.1)


@pytest.mark.parametrize("case", CASES)
def test_the_groups_add_up_and_can_be_left_out(case):
    model, likelihood = likelihood_of(*case)
    points = likelihood.start + np.array([[0.0], [0.2]])
    assert (pd.Series(likelihood.groups).groupby(OUTER).nunique() == 1).all()
    by_group, kept = likelihood.group_loglike(points), np.flatnonzero(likelihood.groups != 2)
    assert_allclose(by_group.sum(axis=1), likelihood.loglike(points), atol=1e-5)
    others = likelihood.take(kept)
    assert_allclose(others.loglike(points), np.delete(by_group, 2, axis=1).sum(axis=1), atol=1e-5)
    options = {"family": model.given_family, "var_weights": model.row_options["var_weights"]}
    refit = ic.GLMM.from_formula(model.formula, model.data.frame, kept, **options).fit(case[2])
    assert others.maximum.value == pytest.approx(refit.llf, abs=1e-5)


def test_a_gaussian_group_has_its_multivariate_normal_density():
    model, _ = likelihood_of("gaussian", "(x | a)")
    fit, rows = model.fit(), OUTER[0] == OUTER
    cov = model.exog[rows] @ fit.cov_re["a"].to_numpy() @ model.exog[rows].T
    normal = stats.multivariate_normal(
        fit.predict()[rows], cov + np.diag(fit.scale / model.var_weights[rows])
    )
    found = fit.likelihood.group_loglike(fit.likelihood.maximum.point[None])
    assert found[0, fit.likelihood.groups[0]] == pytest.approx(normal.logpdf(model.endog[rows]))


def test_crossed_effects_have_no_independent_groups():
    with pytest.raises(ic.ICError, match="crossed"):
        likelihood_of("gaussian", "(1 | a) + (1 | c)")[1].group_loglike(np.zeros((1, 5)))
