"""The maximum is never below that of a nested model, and says where it lies at infinity."""

import numpy as np
import pytest
import statsmodels.api as sm
from statsmodels.discrete.truncated_model import HurdleCountModel
from statsmodels.genmod.families import links

import statsmodels_ic as ic
from statsmodels_ic.adapters.categories import read_multinomial
from statsmodels_ic.adapters.excess_zeros import read_hurdle, read_inflated
from statsmodels_ic.data.glm_data import GLMData
from statsmodels_ic.flags import FitFlag

from . import cases
from .cases import CASES, N, X

pytestmark = pytest.mark.filterwarnings("ignore")


def small_counts(seed):
    rng = np.random.default_rng(seed)
    n = rng.choice([30, 60, 150])
    design = np.column_stack(
        [np.ones(n), rng.normal(size=n), rng.exponential(size=n), rng.random(n) < 0.3]
    )
    mean = np.exp(0.7 + design @ (rng.normal(size=4) * [1, 0.5, 0.3, 0.5]))
    size = rng.choice([0.5, 2, 50])
    counts = rng.negative_binomial(size, size / (size + mean))
    return counts * (rng.random(n) > rng.choice([0, 0.1, 0.4])), design


def test_a_maximum_on_the_boundary_is_found_beside_one_inside():
    counts, design = small_counts(11)
    poisson = HurdleCountModel(counts, design[:, :3]).fit(disp=0, method="newton")
    optimum = read_hurdle(HurdleCountModel(counts, design[:, :3], dist="negbin")).optimum
    assert optimum.value == pytest.approx(poisson.llf, abs=1e-4)
    assert optimum.flags == FitFlag.BOUNDARY


@pytest.mark.parametrize(
    ("seed", "kind", "column"),
    [(38, sm.ZeroInflatedNegativeBinomialP, 2), (40, sm.ZeroInflatedPoisson, 3)],
)
def test_a_slope_never_lowers_the_maximum_of_a_vague_inflation(seed, kind, column):
    counts, design = small_counts(seed)
    null, wider = (
        read_inflated(kind(counts, design[:, own], design[:, :2])).optimum.value
        for own in ([0], [0, column])
    )
    assert wider >= null - 1e-3


def test_a_regular_maximum_is_not_given_up_for_a_step_over_a_few_zeros():
    rng = np.random.default_rng(170)
    design = sm.add_constant(rng.normal(size=60))
    counts = rng.poisson(np.exp(0.8 + 0.3 * design[:, 1])) * (rng.uniform(size=60) > 0.2)
    fit = sm.ZeroInflatedPoisson(counts, design, design).fit(disp=0, maxiter=200)
    rest = design[:, 1] >= design[counts > 0, 1].min()
    assert sm.Poisson(counts[rest], design[rest]).fit(disp=0).llf > fit.llf  # the step's supremum
    assert ic.criteria(fit)["llf"] == pytest.approx(fit.llf, abs=1e-4)


@pytest.mark.parametrize(("power", "unit"), [(1, 1e7), (-1, 1e-7)])
def test_the_sub_models_of_a_power_link_do_not_depend_on_units(power, unit):
    family = sm.families.Gamma(links.Identity() if power == 1 else links.InversePower())
    design = np.column_stack([X, np.random.default_rng(0).normal(size=(N, 3))])
    fits = (sm.GLM(x * (1 + cases.SHARES), design, family).fit() for x in (1, unit))
    plain, scaled = (ic.search(fit).average().bse for fit in fits)
    np.testing.assert_allclose(scaled, plain * unit**power, rtol=1e-4)


@pytest.mark.parametrize("name", CASES)
def test_no_step_from_the_maximum_raises_the_independent_likelihood(name):
    make, density = CASES[name]
    likelihood = make()
    optimum = likelihood.optimum
    moves = 0.01 * np.eye(len(optimum.point))
    points = optimum.point + np.vstack([0 * moves[0], moves, -moves])
    top, *others = (density(params).sum() for params in likelihood.params(points))
    assert optimum.converged
    assert optimum.value == pytest.approx(top, abs=1e-5)
    assert max(others) < top + 1e-6


def test_separation_names_its_term_and_leaves_the_supremum():
    unit = np.arange(N) < 9
    design, response = np.column_stack([X, unit]), np.where(unit, 1.0, cases.BINARY)
    rest = sm.Logit(response[~unit], X[~unit]).fit(disp=0)
    model = sm.GLM(response, design, family=sm.families.Binomial())
    glm = GLMData(model, model.family).likelihood(None, None, 1.0)
    for likelihood in glm, read_multinomial(sm.MNLogit(response, design)):
        assert likelihood.optimum.flags == FitFlag.SEPARATED
        assert likelihood.optimum.value == pytest.approx(rest.llf, abs=1e-6)
        assert likelihood.separation in ("x3", "x3[1]")
        assert not likelihood.completely_separated
        assert np.array_equal(likelihood.informative_rows(likelihood.optimum.point), ~unit)


@pytest.mark.parametrize("link", [links.Logit(), links.Probit(), links.CLogLog()])
@pytest.mark.parametrize("miss", [1.5e-6, 1e-7, 1.8e-9])
def test_one_separated_row_is_seen_wherever_the_fit_stopped(link, miss):
    family, response = sm.families.Binomial(link), np.tile(cases.BINARY, 2)
    design, row = np.tile(X, (2, 1)), response.argmax()
    rest = sm.GLM(np.delete(response, row), np.delete(design, row, 0), family).fit(tol=1e-13)
    params = np.append(rest.params, link(np.array([1 - miss])) - design[row] @ rest.params)
    model = sm.GLM(response, np.column_stack([design, np.arange(2 * N) == row]), family)
    likelihood = GLMData(model, family).likelihood(params, None, 1.0)
    assert likelihood.separation == "x3"
