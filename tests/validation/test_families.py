"""Held-out densities against one statsmodels refit a fold, for every family."""

import json

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import special, stats

import statsmodels_ic as ic
from statsmodels_ic.validation import rows

from ..adapters.examples import EXAMPLES
from ..reference.cross_validation import CASES, NAMES, PATH, TERMS, case

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning:statsmodels", "ignore::UserWarning")
REFITS = json.loads(PATH.read_text(encoding="utf-8"))


def by_fold(densities, folds):
    if len(densities) == folds.nunique():
        return densities
    return densities.groupby(folds).sum()


@pytest.mark.parametrize("label", CASES)
@pytest.mark.parametrize("name", NAMES)
def test_against_refits(name, label, monkeypatch):
    data, folds = case(name, label)
    fit, expected = EXAMPLES[name].fit(data, TERMS), REFITS[f"{name}: {label}"]
    has_steps = label != "30 rows" and not name.startswith(("mixed", "con", "cox", "inflated_"))
    for limit in (rows.SMALL_SAMPLE, 0)[: 1 + has_steps]:  # exactly, then by steps
        monkeypatch.setattr(rows, "SMALL_SAMPLE", limit)
        found = by_fold(ic.cross_validate(fit, folds), folds).reindex(folds.unique(), fill_value=0)
        assert found.sum() == pytest.approx(sum(expected), abs=0.05)
        assert_allclose(found, expected, atol=0.03)


def test_penalised_fits_are_refused():
    for name in ("lasso", "l1_logit", "gam"):
        with pytest.raises(ic.UnsupportedModelError, match="penalised"):
            ic.cross_validate(EXAMPLES[name].fit(EXAMPLES[name].data(60), TERMS))


@pytest.mark.parametrize("name", ["logit", "gamma", "inflated_poisson"])
@pytest.mark.parametrize("cv", [None, "g", 10])
def test_steps_agree_with_exact_solutions_on_more_rows(name, cv, monkeypatch):
    data = EXAMPLES[name].data(300, seed=2)
    data.loc[data["y"].idxmax(), "x1"] = -4.0
    fit = EXAMPLES[name].fit(data, [*TERMS, "C(g // 10)"])
    stepped = ic.cross_validate(fit, cv)
    monkeypatch.setattr(rows, "SMALL_SAMPLE", 300)
    assert stepped.sum() == pytest.approx(ic.cross_validate(fit, cv).sum(), abs=0.04)


def test_a_fold_may_move_alpha_off_its_boundary(monkeypatch):
    y = np.array([3] * 19 + [0, 6] * 5 + [2, 4])
    # the variance is just below the mean, and above it without a 3
    fit, expected = sm.NegativeBinomial(y, np.ones(len(y))).fit(disp=0), []
    for row in range(len(y)):
        rest, sizes = np.delete(y, row), np.geomspace(1, 1e6, 2000)
        chances = sizes / (sizes + rest.mean())
        best = stats.nbinom.logpmf(rest[:, None], sizes, chances).sum(axis=0).argmax()
        expected.append(stats.nbinom.logpmf(y[row], sizes[best], chances[best]))
    assert y.var() < y.mean() < y[1:].var()
    for limit in (150, 0):
        monkeypatch.setattr(rows, "SMALL_SAMPLE", limit)
        assert_allclose(ic.cross_validate(fit), expected, atol=2e-3)


def test_frequency_weights_in_least_squares():
    data = EXAMPLES["ols"].data(30).assign(f=lambda d: 1 + d["g"] % 3)
    fit, expected = smf.glm("y ~ x1", data, freq_weights=data["f"], var_weights=data["w"]).fit(), []
    for row in data.itertuples():
        rest = data.drop(row.Index)
        own = sm.WLS(rest["y"], sm.add_constant(rest["x1"]), rest["f"] * rest["w"]).fit()
        spread = np.sqrt(own.ssr / rest["f"].sum() / row.w)
        expected.append(row.f * stats.norm.logpdf(row.y, own.params @ [1, row.x1], spread))
    assert_allclose(ic.cross_validate(fit), expected)


def test_an_outlier_that_holds_nearly_all_the_variance():
    y = np.append(np.random.default_rng(0).normal(size=19), 1e9)
    found = ic.cross_validate(sm.OLS(y, np.ones(20)).fit())
    assert found[19] == pytest.approx(stats.norm.logpdf(1e9, y[:19].mean(), y[:19].std()), rel=1e-5)


def test_a_glmm_against_refits_and_quadrature():
    data = EXAMPLES["glmm_counts"].data(36)
    nodes, masses = np.polynomial.hermite_e.hermegauss(80)

    def fit(rows):
        return ic.GLMM.from_formula("y ~ x1 + (1 | g)", rows, family="poisson").fit(n_quad=15)

    expected = []
    for group, held in data.groupby("g"):
        own = fit(data[data["g"] != group])
        (intercept, slope), variance = own.params, own.cov_re["g"].iloc[0, 0]
        means = np.exp(intercept + slope * held["x1"].to_numpy() + variance**0.5 * nodes[:, None])
        logs = stats.poisson.logpmf(held["y"], means).sum(axis=1)
        expected.append(special.logsumexp(logs, b=masses / masses.sum()))
    assert_allclose(ic.cross_validate(fit(data)), expected, atol=0.01)


@pytest.mark.parametrize("name", ["glmm_linear", "conditional_logit"])
def test_steps_for_many_groups_agree_with_exact_solutions(name):
    data = EXAMPLES[name].data(300)
    fit, groups = EXAMPLES[name].fit(data, ["x1"]), data["g"].to_numpy()
    halves = [
        [(np.flatnonzero(groups != g), np.flatnonzero(groups == g)) for g in range(start, 50, 2)]
        for start in (0, 1)
    ]  # so few folds are solved exactly
    exact = sum(ic.cross_validate(fit, pairs).sum() for pairs in halves)
    assert ic.cross_validate(fit).sum() == pytest.approx(exact, abs=0.04)


@pytest.mark.parametrize("name", ["logit", "inflated_poisson"])
@pytest.mark.parametrize("cv", [None, 100])
def test_first_steps_do_not_depend_on_their_runs(name, cv, monkeypatch):
    fit = EXAMPLES[name].fit(EXAMPLES[name].data(300, seed=2), TERMS)
    whole = ic.cross_validate(fit, cv)
    monkeypatch.setattr(rows, "STEP_ROWS", 70)
    assert_allclose(
        ic.cross_validate(EXAMPLES[name].fit(EXAMPLES[name].data(300, seed=2), TERMS), cv),
        whole,
        atol=1e-9,
    )
