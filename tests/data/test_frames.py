"""polars and Arrow frames, odd column labels and tiny units, against plain statsmodels fits."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import statsmodels_ic as ic
from statsmodels_ic.data.formula import HAS_ENGINES, current_engine


def to_polars(frame):
    return pl.DataFrame(frame.to_dict("list"), nan_to_null=True)


KINDS = {
    "polars": to_polars,
    "lazy": lambda frame: to_polars(frame).lazy(),
    "arrow": lambda frame: pa.table(frame.to_dict("list")),
}


@pytest.fixture(params=KINDS)
def convert(request):
    return KINDS[request.param]


def test_new_columns_are_matched_by_name(data, convert):
    new = convert(data[["f", "z", "x"]])
    for fit in (sm.OLS(data.y, data[["x", "z"]]).fit(), smf.ols("y ~ f * x + z", data).fit()):
        assert_allclose(ic.compare(fit).average().predict(new), fit.fittedvalues)


def test_frames_as_data(data, convert, engine):
    data.loc[3, "z"] = np.nan
    options = {"model": smf.poisson, "exposure": "time", "rows": "common"}
    result = ic.compare("count ~ f + x", ". ~ . + z", data=convert(data), **options)
    rows = data.dropna()
    for formula in result:
        expected = smf.poisson(formula, rows, exposure=rows.time).fit(disp=0)
        assert result.table.llf[formula] == pytest.approx(expected.llf)


def test_a_column_as_an_option_goes_by_position(data):
    data = data.set_axis(data.index[::-1])
    for weights in (pl.Series(data.time.to_numpy()), pa.chunked_array([data.time.to_numpy()])):
        fit = ic.compare("y ~ x", data=data, model=smf.wls, weights=weights).best
        assert fit.llf == pytest.approx(smf.wls("y ~ x", data, weights=data.time).fit().llf)


@pytest.mark.skipif(not HAS_ENGINES, reason="statsmodels 0.14 does not take polars")
def test_a_fit_on_a_polars_frame(data, engine):
    data.loc[3, "z"] = np.nan
    results = []
    for frame in (data, to_polars(data)):
        fit = smf.ols("y ~ f + center(x) + z", frame).fit()
        given = fit.compare(". ~ . - z", smf.ols("y ~ x", frame).fit(), rows="common")
        searched = ic.search(fit)
        predictions = [result.average().predict(frame) for result in (given, searched)]
        results.append([*given.weights, searched.best.llf, *np.ravel(predictions)])
    assert_allclose(*results)


@pytest.mark.skipif(current_engine() != "patsy", reason="formulaic needs a table")
def test_a_dict_that_is_no_table(data):
    given = {"y": data.y.to_numpy(), "X": data[["x", "z"]].to_numpy()}
    fit = smf.ols("y ~ X", given).fit()
    assert ic.compare(fit).table.llf.iloc[0] == pytest.approx(fit.llf)


def test_regressors_of_a_forecast(data, convert):
    fit = sm.tsa.AutoReg(data.y, 1, exog=data[["x", "z"]]).fit()
    forecast = ic.compare(fit).average().forecast(3, exog=convert(data[["z", "x"]][:3]))
    assert_allclose(forecast, fit.forecast(3, exog=data[["x", "z"]][:3]))


def test_columns_with_several_levels(data):
    wide = pd.concat({"a": data[["x", "z"]], "b": data[["time"]]}, axis=1)
    fit = sm.OLS(data.y, wide).fit()
    assert_allclose(ic.compare(fit).average().predict(wide.iloc[:, ::-1]), fit.fittedvalues)
    fit = smf.ols("y ~ np.exp(x)", data).fit()
    new = pd.DataFrame({("x", ""): data.x, ("z", "mean"): data.z})
    assert_allclose(ic.compare(fit).average().predict(new), fit.fittedvalues)


@pytest.mark.parametrize("unit", [1e-15, 1e-60, 1e15])
def test_the_unit_of_a_predictor_changes_no_prediction(data, unit):
    def predictions(frame):
        given = ic.compare("y ~ x + z", "y ~ center(x)", data=frame)
        searched = ic.search(smf.ols("y ~ x + z", frame).fit())
        return [result.average().predict(frame[:4]) for result in (given, searched)]

    scaled = data.assign(x=data.x * unit)
    assert_allclose(predictions(scaled), predictions(data), rtol=1e-6)
    with pytest.raises(ic.ICError, match="depends on the other rows"):
        ic.compare("y ~ I(x - x.mean())", data=scaled).average().predict(scaled[:4])


@pytest.mark.parametrize("name", ["offset", "exposure"])
def test_a_prediction_assumes_no_offset(data, name):
    size = data.time * np.exp(data.z / 5)
    given = {name: np.log(size) if name == "offset" else size}
    fit = smf.poisson("count ~ x", data, **given).fit(disp=0)
    average = ic.compare(fit).average()
    with pytest.raises(ic.ICError, match=f"{name}=.*exposure=1"):
        average.predict(data)
    assert_allclose(average.predict(data, **given), fit.predict())
    assert_allclose(average.predict(data, exposure=1), fit.predict() / size)


def test_a_series_of_the_caller_follows_the_rows_by_label(data, engine):
    shuffled = data.z.sample(frac=1, random_state=0)  # noqa: F841
    table = ic.compare("y ~ shuffled", data=data).table
    assert table["llf"].iloc[0] == pytest.approx(smf.ols("y ~ z", data).fit().llf)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "Int8"])
def test_short_integers_do_not_overflow(data, dtype):
    data["age"] = 20 + np.arange(len(data)) % 40
    short, formula = data.astype({"age": dtype}), "y ~ age + I(age ** 2)"
    expected = smf.ols(formula, data).fit()
    update = smf.ols("y ~ age", short).fit().compare(". ~ . + I(age ** 2)")
    for result in (ic.compare(formula, data=short), update):
        assert_allclose(result[formula].params, expected.params)
        assert_allclose(result.average(weights={formula: 1}).predict(short), expected.fittedvalues)
    with pytest.raises(ic.ICError, match="overflowed"):
        smf.ols(formula, short).fit().compare(". ~ . + x")


@pytest.mark.parametrize("dtype", ["int64", "float32"])
def test_cubes_of_large_numbers_keep_their_digits(data, dtype):
    data["people"] = (10**5 * (20 + np.arange(len(data)) % 40)).astype(dtype)
    found = ic.compare("y ~ I(people ** 3)", data=data).table.llf.iloc[0]
    expected = smf.ols("y ~ I((people / 1e6) ** 3)", data.astype({"people": float})).fit()
    assert found == pytest.approx(expected.llf, rel=1e-12)


def test_the_log_of_short_integers_stays_as_it_was_fitted(data):
    data["age"] = (20 + np.arange(len(data)) % 40).astype("int16")
    fit = smf.ols("y ~ np.log(age) + I(np.log(age) ** 2)", data).fit()
    assert fit.compare(". ~ . + x").n_models == 2


@pytest.mark.parametrize("number", [Decimal, float])
def test_numbers_that_are_held_as_objects_are_no_factor(data, number):
    held = data.assign(x=data.x.map(number).astype(object))
    average, expected = ic.compare("y ~ x", data=held).average(), smf.ols("y ~ x", data).fit()
    assert_allclose(average.params, expected.params)
    assert_allclose(average.predict(held), expected.fittedvalues)


def test_clusters_may_be_text_and_are_not_among_the_dots(data):
    codes = np.column_stack(np.divmod(np.arange(len(data)), 5))
    panel = data[["y", "x"]].assign(firm=[f"firm {i}" for i in codes[:, 0]], year=codes[:, 1])
    options = {"cov_type": "cluster", "cov_kwds": {"groups": ["firm", "year"]}}
    found = ic.compare("y ~ .", data=panel, **options).best
    expected = smf.ols("y ~ x", data).fit(cov_type="cluster", cov_kwds={"groups": codes})
    assert_allclose(found.bse, expected.bse)
