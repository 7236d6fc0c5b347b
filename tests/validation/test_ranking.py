"""Sets of models under criterion="cv"."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import special
from statsmodels.tsa import api as tsa

import statsmodels_ic as ic
from statsmodels_ic.validation.stacking import stacking_weights

from ..adapters.examples import EXAMPLES

DATA = EXAMPLES["gamma"].data(60)
GROUPED = EXAMPLES["mixed_intercept"].data(60).assign(site=lambda d: "s" + d["g"].astype(str))
FORMULAS = ["y ~ x1", "y ~ x2", "y ~ x1 + x3", "y ~ 1"]
LOO = json.loads((Path(__file__).parents[1] / "reference" / "stacking.json").read_text())


@pytest.fixture(scope="module")
def result():
    return ic.compare(FORMULAS, data=DATA, criterion="cv")


def objective(densities, weights):
    return special.logsumexp(densities, b=np.asarray(weights), axis=1).sum()


@pytest.mark.parametrize("case", LOO)
def test_stacking_reaches_the_objective_of_loo(case):
    densities = np.array(case["densities"])
    weights = stacking_weights(densities)
    assert objective(densities, weights) >= objective(densities, case["weights"]) - 1e-8
    assert weights.min() >= 0 and weights.sum() == pytest.approx(1)


@pytest.mark.parametrize("spread", [1e-3, 1, 300])
def test_no_model_could_raise_the_stack(spread):
    densities = spread * np.random.default_rng(0).normal(size=(25, 40)) - 1000
    weights = stacking_weights(densities)
    mixture = special.logsumexp(densities, b=weights, axis=1, keepdims=True)
    assert weights.min() >= 0 and weights.sum() == pytest.approx(1)
    assert np.exp(densities - mixture).mean(axis=0).max() < 1 + 1e-6


def test_a_frequency_counts_as_repeated_rows_and_twins_share():
    rng = np.random.default_rng(0)
    densities, counts = rng.normal(size=(20, 3))[:, [0, 1, 2, 0]], rng.integers(1, 5, 20)
    weights = stacking_weights(densities * counts[:, None], counts)
    assert_allclose(weights, stacking_weights(densities.repeat(counts, axis=0)), atol=1e-5)
    assert weights[0] == weights[3] > 0


def test_the_table(result):
    table, pointwise = result.table, result.pointwise
    assert list(pointwise.columns) == list(table.index) and table["cv"].is_monotonic_increasing
    for name in FORMULAS:
        assert_allclose(pointwise[name], ic.cross_validate(result[name]))
    differences = -2 * pointwise.sub(pointwise.iloc[:, 0], axis=0)
    assert_allclose(table["cv"], -2 * pointwise.sum())
    assert_allclose(table["delta"], differences.sum(), atol=1e-9)
    assert_allclose(table["cv_se"], differences.std() * np.sqrt(60))
    assert_allclose(table["weight"], stacking_weights(pointwise.to_numpy()), atol=1e-5)
    assert result.best is result[table.index[0]]
    assert "not clearly ahead" in str(result.summary())
    clear = ic.compare("y ~ 1", "y ~ 0 + x3", data=DATA, criterion="cv")
    assert "not clearly ahead" not in str(clear)
    assert_allclose(result.plot("cv").lines[-1].get_xdata(), table["delta"])


def test_errors_go_by_group():
    grouped = ic.compare(FORMULAS, data=DATA, cv="g")
    sums = grouped.pointwise.groupby(DATA["g"]).sum()
    expected = 2 * sums.sub(sums.iloc[:, 0], axis=0).std() * np.sqrt(10)
    assert_allclose(grouped.table["cv_se"], expected)


@pytest.mark.parametrize("options", [{"cv": 5, "seed": 3}, {"cv": "g"}, {"initial": 40}])
def test_folds_are_shared_across_row_orders_and_jacobians_are_added(options):
    shuffled = DATA.sample(frac=1, random_state=0)
    fits = {
        "plain": smf.ols("y ~ x1", DATA).fit(),
        "shuffled": smf.glm("y ~ x1", shuffled).fit(),
        "log": smf.ols("np.log(y) ~ x1", shuffled).fit(),
        "root": smf.ols("np.sqrt(y) ~ x1", DATA).fit(),
    }
    found = ic.compare(fits, **options).pointwise
    assert_allclose(found["plain"], ic.cross_validate(fits["plain"], **options))
    assert_allclose(found["shuffled"], found["plain"])
    y = DATA["y"][found.index]
    log = ic.cross_validate(smf.ols("np.log(y) ~ x1", DATA).fit(), **options)
    assert_allclose(found["log"], log - np.log(y))
    root = ic.cross_validate(fits["root"], **options)
    assert_allclose(found["root"], root - np.log(2 * np.sqrt(y)))


def test_stacking_weights_predict_and_are_not_probabilities(result):
    new = DATA.head()
    expected = sum(weight * result[name].predict(new) for name, weight in result.weights.items())
    assert_allclose(result.average().predict(new), expected)
    for call in (
        result.confidence_set,
        lambda: result.evidence_ratio(*FORMULAS[:2]),
        lambda: result.median_model,
        lambda: result.subset(level=0.9),
        lambda: result.average().bse,
    ):
        with pytest.raises(ic.ICError, match="not probabilities"):
            call()
    assert result.inclusion.name == "summed stacking weight"
    with pytest.raises(ic.ICError, match="Only cv"):
        _ = result.rank("aicc").pointwise
    with pytest.raises(ic.ICError, match="would ignore cv="):
        ic.compare(FORMULAS, data=DATA, criterion="aicc", cv=5)


def test_a_search_its_subset_and_their_pickles():
    fit = smf.ols("y ~ x1 + x2 + x3", DATA).fit()
    search = ic.search(fit, top=5)
    result = search.rank("cv", cv=6)
    assert set(result) == set(search) and result.weights.sum() == pytest.approx(1)
    expected = ic.compare(list(search), data=DATA, cv=6).table
    assert_allclose(result.table[["cv", "weight"]], expected[["cv", "weight"]], atol=1e-6)
    assert ic.search(fit, top=5, cv=6).weights.equals(result.weights)
    near = result.subset(delta=result.table["delta"].iloc[2])
    assert near.pointwise.equals(result.pointwise.iloc[:, :3])
    for own in (result, near):
        data = pickle.dumps(own)
        assert b"statsmodels_ic." not in data
        assert pickle.loads(data).table.equals(own.table)
        assert pickle.loads(data).pointwise.equals(own.pointwise)


def test_a_model_with_a_separated_fold_gets_no_weight():
    x = np.linspace(-1, 1, 30)
    data = DATA.head(30).assign(x=x, b=((x > 0) | (x == x[2])) * 1.0)
    with pytest.warns(ic.ICWarning, match="row 2 give it no density"):
        result = ic.compare("b ~ x", "b ~ 1", data=data, model=smf.logit, criterion="cv")
    assert list(result.weights) == [1, 0] and np.isnan(result.table["cv"]["b ~ x"])
    assert "separated" in str(result)


def test_random_effects_score_the_whole_set_by_group():
    result = ic.compare("y ~ x1", "y ~ x1 + (1 | site)", data=GROUPED, criterion="cv")
    by_row = ic.cross_validate(result["y ~ x1"], "site")
    expected = by_row.groupby(GROUPED["site"]).sum()
    assert list(result.pointwise.index) == list(expected.index)
    assert_allclose(result.pointwise["y ~ x1"], expected)
    assert next(iter(result)) == "y ~ x1 + (1 | site)"
    assert len(result.rank(cv=3).pointwise) == 10


@pytest.mark.parametrize(
    ("formulas", "cv", "message"),
    [
        (["y ~ x1 + C(g)", "y ~ x1 + (1 | g)"], None, "nested in the folds"),
        (["y ~ x1 + (1 | g) + (1 | h)"], None, "crossed"),
        (["y ~ x1 + (1 | g)", "y ~ x1 + (1 | h)"], None, "crossed"),
        (["y ~ x1 + (1 | g)"], "h", "cuts through a group"),
    ],
)
def test_groups_that_cannot_be_held_out(formulas, cv, message):
    with pytest.raises(ic.ICError, match=message):
        ic.compare(formulas, data=GROUPED.assign(h=np.arange(60) % 6), criterion="cv", cv=cv)


def test_clustered_fits_of_two_classes_default_to_their_clusters():
    options = {"cov_type": "cluster", "cov_kwds": {"groups": DATA["g"]}}
    gamma = smf.glm("y ~ x1", DATA, family=sm.families.Gamma(sm.families.links.Log()))
    result = ic.compare(
        {"ols": smf.ols("y ~ x1", DATA).fit(**options), "gamma": gamma.fit(**options)}
    )
    assert_allclose(result.pointwise["gamma"], ic.cross_validate(gamma.fit(), "g"))
    with pytest.warns(ic.ICWarning, match="declare dependent"):
        result.rank(cv="loo")


def test_stacked_forecasts():
    y = EXAMPLES["arima"].data(50)["y"]
    fits = {"ar": tsa.ARIMA(y, order=(1, 0, 0)).fit(), "ma": tsa.ARIMA(y, order=(0, 0, 1)).fit()}
    result = ic.compare(fits, criterion="cv")
    assert list(result.pointwise.index) == list(range(25, 50))
    expected = sum(weight * fits[name].forecast(2) for name, weight in result.weights.items())
    assert_allclose(result.average().forecast(2), expected, rtol=1e-3)
    orders = ic.search_orders(tsa.AutoReg(y, 2), "cv")
    assert list(orders.pointwise.index) == list(range(25, 50))


def test_lags_too_long_for_the_first_window_get_no_weight():
    values = np.random.default_rng(0).normal(size=(22, 2))
    fits = {lags: sm.tsa.VAR(values).fit(lags) for lags in (1, 5)}
    with pytest.warns(ic.ICWarning, match="too short for 11 parameters"):
        found = ic.compare(fits, criterion="cv", initial=12, rows="common")
    assert found.weights.to_dict() == {1: 1.0, 5: 0.0}


def test_the_clusters_of_several_fits_count_under_given_splits():
    options = {"cov_type": "cluster", "cov_kwds": {"groups": DATA["g"]}}
    fits = {formula: smf.ols(formula, DATA).fit(**options) for formula in FORMULAS[:2]}

    class ByGroup:
        def split(self, design, response, groups):
            return [(groups != group, groups == group) for group in np.unique(groups)]

    expected = ic.compare(fits, criterion="cv").table[["cv", "cv_se"]]
    for cv in (ByGroup(), ByGroup().split(None, None, DATA["g"].to_numpy())):
        assert_allclose(ic.compare(fits, cv=cv).table[["cv", "cv_se"]], expected)
