"""Pickles: the present format, that of release 0.1.0, and files of other kinds."""

import io
import json
import pickle
import pickletools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats
from statsmodels.discrete.truncated_model import TruncatedLFPoisson
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel

import statsmodels_ic as ic
from statsmodels_ic import priors, storage
from statsmodels_ic.data.formula import HAS_ENGINES, current_engine
from statsmodels_ic.searching import ranking as search_ranking
from tests.adapters.examples import EXAMPLES
from tests.datasets import load

OLD = Path(__file__).parent / "data" / "format_1"
ANSWERS = json.loads((OLD / "answers.json").read_text())
SECOND = OLD.with_name("format_2")
SECOND_ANSWERS = json.loads((SECOND / "answers.json").read_text())
APPROXIMATE = ("sampled", "independent")  # by Monte Carlo, and by Laplace's method
CARS = load("mtcars").assign(twice=lambda cars: 2 * cars.mpg)
FULL = "mpg ~ wt * am + hp + qsec"
COV = pd.DataFrame(np.diag([900.0, 9.0]), *[["Intercept", "wt"]] * 2)
CLUSTERS = {"cov_type": "cluster", "cov_kwds": {"groups": np.arange(32) // 2}}
RESULTS = {
    "given": lambda: ic.compare("mpg ~ wt", "np.log(mpg) ~ hp", "mpg ~ twice", data=CARS, n=30),
    "normal": lambda: ic.compare("mpg ~ wt", "mpg ~ 1", data=CARS, prior=priors.Normal(0, cov=COV)),
    "conjugate": lambda: ic.compare("mpg ~ wt", data=CARS, prior=priors.NormalGamma(0, 0.1, 1, 2)),
    "independent": lambda: ic.compare(
        "mpg ~ 1", data=CARS, prior=priors.Independent({"Intercept": stats.norm(20, 9)})
    ),
    "search": lambda: ic.search(FULL, data=CARS, keep="qsec", exclude=[("hp", "am")], top=3),
    "sampled": lambda: ic.search(FULL, data=CARS, prior=priors.HyperG(4), how="sample", draws=2000),
    "subset": lambda: ic.search(FULL, data=CARS, model_prior=priors.Bernoulli(0.2)).subset(delta=4),
    "clustered": lambda: ic.search(smf.ols("mpg ~ wt + hp", CARS).fit(**CLUSTERS)),
    "orders": lambda: ic.search_orders(sm.tsa.ARIMA(load("lh").iloc[:, -1], order=(1, 0, 1))),
}

pytestmark = pytest.mark.filterwarnings("ignore::statsmodels_ic.ICWarning")


def reloaded(value):
    saved = pickle.dumps(value)
    words = [word for _, word, _ in pickletools.genops(saved) if isinstance(word, str)]
    assert {word for word in words if word.startswith("statsmodels_ic")} == {"statsmodels_ic"}
    return ic.load(io.BytesIO(saved))


@pytest.mark.parametrize("name", RESULTS)
def test_a_pickle_names_nothing_internal_and_opens_whole(name):
    result = RESULTS[name]()
    for _ in range(2):  # before its table is made, and after
        twin = reloaded(result)
        pd.testing.assert_frame_equal(twin.table, result.table)
    assert repr(twin) == repr(result)
    pd.testing.assert_series_equal(twin.inclusion_error, result.inclusion_error)
    pd.testing.assert_series_equal(twin.rank("bic").weights, result.rank("bic").weights)
    np.testing.assert_allclose(twin.best.params, result.best.params)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["conditional_logit", "ordered_logit", "beta", "student"])
def test_fits_that_statsmodels_cannot_pickle_open_whole(name):
    data = EXAMPLES[name].data(60)
    fit = EXAMPLES[name].fit(data, ["x1", "x2"])
    for result in (fit.compare(EXAMPLES[name].fit(data, ["x1"])), ic.search(fit)):
        twin = reloaded(result)
        pd.testing.assert_series_equal(twin.rank("bic").weights, result.rank("bic").weights)
        pd.testing.assert_series_equal(twin.average().params, result.average().params)
        np.testing.assert_allclose(twin.best.params, result.best.params)
    if name != "conditional_logit":
        np.testing.assert_allclose(twin.best.predict(data), result.best.predict(data))


@pytest.mark.skipif(current_engine() != "patsy", reason="formulaic can store its terms")
def test_terms_that_cannot_be_stored_are_named_as_the_cause():
    fit = EXAMPLES["gam"].fit(EXAMPLES["gam"].data(60), ["x1"])
    with pytest.raises(ic.ICError, match=r"GLMGam cannot be pickled.*patsy"):
        pickle.dumps(ic.compare(fit))


def test_an_average_keeps_its_options():
    average = RESULTS["search"]().average(conditional=True, standardize=True)
    pd.testing.assert_series_equal(reloaded(average).params, average.params)


def test_a_loaded_search_is_not_run_again_for_its_table(monkeypatch, tmp_path):
    result, path = RESULTS["search"](), tmp_path / "search.pickle"
    path.write_bytes(pickle.dumps(result))
    monkeypatch.setattr(search_ranking, "weigh_space", None)
    assert repr(ic.load(path)) == repr(result)


@pytest.mark.parametrize("name", ANSWERS)
def test_pickles_of_the_first_release_open(name):
    result, answer = ic.load(OLD / f"{name}.pickle"), ANSWERS[name]
    expected = pd.DataFrame(answer["table"], dtype=float)
    assert (result.how, result.n_models) == (answer["how"], answer["n_models"])
    assert set(result) == set(expected.index)
    found = result.table.loc[expected.index, expected.columns]
    np.testing.assert_allclose(found, expected, atol=0.01 if name in APPROXIMATE else 1e-4)
    assert result.best.model.formula
    assert np.isfinite(result.average().predict()).all()
    pd.testing.assert_frame_equal(reloaded(result).table, result.table)


def test_an_average_of_the_first_release_opens():
    expected = ic.load(OLD / "constrained.pickle").average(conditional=True).params
    pd.testing.assert_series_equal(ic.load(OLD / "average.pickle").params, expected)


@pytest.mark.parametrize("opened", [ic.load, lambda path: pickle.loads(path.read_bytes())])
@pytest.mark.parametrize("name", SECOND_ANSWERS)
def test_pickles_of_format_2_open_whole(name, opened):
    result, answer = opened(SECOND / f"{name}.pickle"), SECOND_ANSWERS[name]
    if name == "average":
        assert result.params.to_dict() == pytest.approx(answer, nan_ok=True)
        return
    expected = pd.DataFrame(answer["table"], dtype=float)
    assert [result.criterion, result.how, result.n_models, list(result.notes)] == answer["facts"]
    assert list(result) == list(expected.index)
    np.testing.assert_allclose(result.table.drop(columns="note"), expected, atol=1e-4)
    assert result.inclusion.to_dict() == pytest.approx(answer["inclusion"])
    assert np.isfinite(
        result.average().forecast() if name == "orders" else result.average().predict()
    ).all()
    pd.testing.assert_frame_equal(reloaded(result).table, result.table)


def test_other_files_and_newer_formats_are_refused(monkeypatch):
    result = RESULTS["normal"]()
    whole = pickle.dumps(result)
    with monkeypatch.context() as patch:
        patch.setattr(storage, "FORMAT", 3)
        newer = pickle.dumps(result)
    for saved, message in [
        (newer, "format 3.*Upgrade"),
        (pickle.dumps(result.best), "holds a RegressionResultsWrapper"),
        (pickle.dumps({"a": 1}), "holds a dict"),
        (b"y,x\n1,2\n", "cannot be read"),
        (b"", "cannot be read"),
        (whole[:-200], "cannot be read"),
    ]:
        with pytest.raises(ic.ICError, match=message):
            ic.load(io.BytesIO(saved))


@pytest.mark.parametrize("weigh", [ic.compare, ic.search])
def test_the_variables_of_a_formula_are_saved_with_it(weigh):
    def analyse(cut, knots):
        result = weigh("mpg ~ I(hp > cut) + bs(wt, knots=knots)", data=CARS)
        return pickle.dumps(result), result.average().predict(CARS[:9])

    saved, expected = analyse(120, [3.0])
    np.testing.assert_allclose(ic.load(io.BytesIO(saved)).average().predict(CARS[:9]), expected)


@pytest.mark.parametrize(
    ("column", "edit", "is_refused"),
    [
        ("size", lambda size: pd.Categorical(size, ["large", "small"][::-1]), True),
        ("wt", lambda wt: wt + 1, True),
        ("hp", lambda hp: hp + 1, False),
    ],
)
def test_a_frame_that_would_teach_the_formula_another_coding_is_not_saved(column, edit, is_refused):
    cars = CARS.assign(size=np.where(CARS["cyl"] > 4, "large", "small"))
    result = smf.ols("mpg ~ size + center(wt) + hp", cars).fit().compare(". ~ . - hp")
    expected, new = result.average().predict(cars), cars.copy()
    cars[column] = edit(cars[column])
    if is_refused:
        with pytest.raises(ic.ICError, match="edited"):
            pickle.dumps(result)
    else:
        loaded = pickle.loads(pickle.dumps(result))
        np.testing.assert_allclose(loaded.average().predict(new), expected)


SEES_LOCALS = pytest.mark.skipif(not HAS_ENGINES, reason="in 0.14 these classes see no variable")


def with_gaps():
    return CARS.assign(gappy=CARS["hp"].mask(CARS["qsec"] > 20), count=CARS["carb"] - 1)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("model", "formula"),
    [
        (sm.OLS, "mpg ~ I(hp > cut) + module.log(wt)"),
        (sm.OLS, "I(mpg / cut) ~ wt + drat"),
        (sm.OLS, "mpg ~ gappy + I(wt * cut)"),
        (TruncatedLFPoisson, "count ~ np.log(gappy) + I(hp > cut)"),
        pytest.param(OrderedModel, "gear ~ wt + I(hp > cut)", marks=SEES_LOCALS),
        pytest.param(BetaModel, "I(mpg / 40) ~ wt + I(hp > cut)", marks=SEES_LOCALS),
    ],
)
def test_a_formula_is_loaded_where_its_names_are_unknown(model, formula):
    def analyse(cut, module):
        result = ic.search(model.from_formula(formula, with_gaps()).fit(disp=0, maxiter=999))
        return pickle.dumps(result), result.average().predict(with_gaps()[:3]), result.best.llf

    saved, expected, llf = analyse(120, np.emath)
    loaded = ic.load(io.BytesIO(saved))
    np.testing.assert_allclose(loaded.average().predict(with_gaps()[:3]), expected, rtol=1e-5)
    assert loaded.best.llf == pytest.approx(llf)


def test_a_local_function_must_be_defined_again_as_it_was():
    def load_with(saved, curve):
        return ic.load(io.BytesIO(saved))

    curve = lambda x: x**2  # noqa: E731
    result = ic.search("mpg ~ curve(wt) + hp", data=CARS)
    saved, expected = pickle.dumps(result), result.average().predict(CARS)
    np.testing.assert_allclose(load_with(saved, curve).average().predict(CARS), expected)
    with pytest.raises(ic.ICError, match="'curve' has changed"):
        load_with(saved, np.sqrt)


def test_a_formula_that_names_its_frame_is_saved(engine):
    cars = with_gaps()
    result = ic.compare(smf.ols("mpg ~ np.log(cars['wt']) + gappy", cars).fit())
    assert ic.load(io.BytesIO(pickle.dumps(result))).best.llf == result.best.llf


def test_a_constrained_fit_is_loaded():
    model = smf.glm("carb ~ wt + am + vs", CARS, family=sm.families.Poisson())
    loaded = ic.load(io.BytesIO(pickle.dumps(ic.compare(fit := model.fit_constrained("am = vs")))))
    np.testing.assert_allclose(loaded.average().predict(CARS), fit.predict(CARS))


def test_a_fit_is_saved_where_the_variable_of_its_response_is_unknown():
    def fit(shift):
        return smf.ols("np.log(mpg + shift) ~ center(wt)", CARS).fit()

    def load_with(saved, shift):
        return ic.load(io.BytesIO(saved))

    saved = pickle.dumps(ic.compare({"a": (plain := fit(1.0))}))
    np.testing.assert_allclose(load_with(saved, 1.0).best.predict(CARS), plain.predict(CARS))
