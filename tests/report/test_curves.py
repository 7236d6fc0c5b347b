"""The plots of an average, against the weighted predictions of statsmodels' own fits."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from patsy import dmatrix

import statsmodels_ic as ic
from tests import datasets

from .conftest import ODD, check_layout

pytestmark = pytest.mark.filterwarnings("ignore:Glyph")
CARS = datasets.load("mtcars")
MODELS = ic.search(smf.ols("mpg ~ wt * C(cyl) + np.log(hp)", CARS).fit())
LAKE = pd.Series(datasets.load("lakehuron").iloc[:, -1].to_numpy(), range(1875, 1973), name="level")


def weighted(models, call):
    return sum(weight * np.asarray(call(models[name])) for name, weight in models.weights.items())


def band(collection):
    """The lower and upper ends of a filled band, from left to right."""
    ends = pd.DataFrame(collection.get_paths()[0].vertices).groupby(0)[1]
    return np.column_stack([ends.min(), ends.max()])


def test_the_curve_is_the_average_at_typical_values_over_the_data():
    ax = MODELS.average().plot_effect("hp", alpha=0.1)
    x, y = ax.lines[0].get_data()
    new = pd.DataFrame({"hp": x, "wt": CARS["wt"].mean(), "cyl": 8})
    assert (x.min(), x.max()) == (CARS["hp"].min(), CARS["hp"].max())
    assert_allclose(y, weighted(MODELS, lambda fit: fit.predict(new)))
    assert_allclose(ax.collections[0].get_offsets(), CARS[["hp", "mpg"]])
    assert_allclose(
        band(ax.collections[1]), MODELS.average().get_prediction(new).conf_int(alpha=0.1)
    )
    assert "cyl = 8" in ax.texts[0].get_text().replace("\n", " ")
    check_layout(ax)


def test_by_gives_a_curve_for_each_level_and_at_moves_the_rest():
    words = {"cyl": ODD[0], "4": "_four", "wt": "$w$"}
    ax = MODELS.average().plot_effect("wt", "cyl", at={"hp": 100}, labels=words)
    for line, level in zip(ax.lines, (4, 6, 8), strict=True):
        new = pd.DataFrame({"wt": line.get_xdata(), "hp": 100, "cyl": level})
        assert_allclose(line.get_ydata(), weighted(MODELS, lambda fit, new=new: fit.predict(new)))
    legend = ax.get_legend()
    assert [text.get_text() for text in legend.get_texts()] == ["_four", "6", "8"]
    assert not any(text.get_parse_math() for text in (legend.get_title(), ax.xaxis.label))
    check_layout(ax)


def test_a_factor_gets_points_and_a_numeric_by_its_quantiles():
    ax = MODELS.average().plot_effect("cyl", by="wt", data=False)
    for line, value in zip(ax.lines, CARS["wt"].quantile([0.1, 0.5, 0.9]), strict=True):
        new = pd.DataFrame({"cyl": [4, 6, 8], "hp": CARS["hp"].mean(), "wt": value})
        assert_allclose(line.get_ydata(), weighted(MODELS, lambda fit, new=new: fit.predict(new)))


@pytest.mark.parametrize("options", [{"exposure": CARS["hp"]}, {"offset": np.log(CARS["hp"])}])
def test_counts_with_an_exposure_are_shown_as_rates(options):
    models = ic.search(smf.poisson("carb ~ wt", CARS, **options).fit(disp=0))
    ax = models.average().plot_effect("wt")
    x, y = ax.lines[0].get_data()
    rates = weighted(models, lambda fit: np.exp(fit.params.iloc[0] + fit.params.get("wt", 0) * x))
    assert_allclose(y, rates, rtol=1e-6)
    assert_allclose(ax.collections[0].get_offsets()[:, 1], CARS["carb"] / CARS["hp"])


def test_a_risk_is_relative_to_the_middle_of_the_curve():
    fit = smf.phreg("mpg ~ wt + qsec", CARS, status=CARS["am"]).fit()
    ax = ic.compare(fit).average().plot_effect("wt")
    x, y = ax.lines[0].get_data()
    gaps = x - x[np.abs(x - CARS["wt"].mean()).argmin()]
    assert_allclose(y, np.exp(fit.params[0] * gaps), rtol=1e-5)
    ends = np.sort(np.exp(np.outer(gaps, fit.conf_int()[0])), axis=1)
    assert_allclose(band(ax.collections[0]), ends, rtol=1e-4)


@pytest.mark.parametrize("named", [True, False])
def test_fits_from_arrays(named):
    design = sm.add_constant(CARS[["wt", "hp"]])
    fit = sm.OLS(CARS["mpg"], design if named else design.to_numpy()).fit()
    x, y = ic.compare(fit).average().plot_effect("wt" if named else "x1").lines[0].get_data()
    assert_allclose(y, np.asarray(fit.params) @ [x**0, x, x**0 * CARS["hp"].mean()])


def test_untidy_data_give_the_same_curve():
    data = CARS.assign(gearbox=np.where(CARS["am"], "manual", "auto"))
    untidy = data.astype({"gearbox": "category", "wt": "Float64"}).set_axis([0, 1] * 16)
    untidy = pd.concat([untidy, untidy[:1].assign(mpg=np.nan)])
    first, second = (
        ic.compare("mpg ~ wt * gearbox", "mpg ~ wt", data=frame)
        .average()
        .plot_effect("wt", "gearbox")
        for frame in (data, untidy)
    )
    assert_allclose(*([line.get_xydata() for line in ax.lines] for ax in (first, second)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"x": "qsec"}, "Unknown predictor 'qsec'"),
        ({"x": "wt", "by": "wt"}, "second predictor"),
        ({"x": "wt", "at": {"cyl": 5}}, r"one of \[4, 6, 8\]"),
        ({"x": "wt", "at": {"hp": [1, 2]}}, "several values"),
        ({"x": "wt", "at": {"wt": 2}}, "a range"),
        ({"x": "wt", "alpha": 2}, "alpha"),
    ],
)
def test_bad_requests_for_an_effect_are_named(options, message):
    with pytest.raises(ic.ICError, match=message):
        MODELS.average().plot_effect(**options)


def test_the_fan_continues_the_series():
    models = ic.compare(*(sm.tsa.AutoReg(LAKE, lags, hold_back=2).fit() for lags in (1, 2)))
    ax = models.average().plot_forecast(5, levels=[0.5, 0.9], history=30)
    assert_allclose(ax.lines[0].get_xydata(), LAKE[-30:].reset_index())
    assert_allclose(ax.lines[1].get_xdata(), range(1973, 1978))
    assert_allclose(ax.lines[1].get_ydata(), weighted(models, lambda fit: fit.forecast(5)))
    for collection, alpha in zip(ax.collections, (0.1, 0.5), strict=True):
        assert_allclose(band(collection), models.average().get_forecast(5).conf_int(alpha=alpha))
    assert [text.get_text() for text in ax.get_legend().get_texts()][2:] == ["50%", "90%"]
    check_layout(ax)
    with pytest.raises(ic.ICError, match="plot_forecast"):
        models.average().plot_effect("x")
    with pytest.raises(ic.ICError, match="levels="):
        models.average().plot_forecast(5, levels=95)


def test_several_dated_series_get_a_panel_each():
    data = sm.datasets.macrodata.load_pandas().data[["unemp", "infl"]]
    data.index = pd.date_range("1959-01-01", periods=len(data), freq="QS")
    fit = sm.tsa.VAR(data).fit(2)
    axes = ic.compare(fit).average().plot_forecast(4, levels=0.95)
    mean = fit.forecast(data.to_numpy(), 4)
    for place, (ax, name) in enumerate(zip(axes, data, strict=True)):
        assert ax.get_ylabel() == name
        assert_allclose(ax.lines[1].get_ydata(), mean[:, place])
        assert_allclose(band(ax.collections[0]).mean(axis=1), mean[:, place])
        assert ax.lines[0].get_xdata()[-1] == data.index[-1]


def test_a_response_of_text_names_the_level_that_is_modelled():
    data = CARS.assign(manual=np.where(CARS["am"] == 1, "yes", "no"))
    fit = smf.glm("manual ~ wt", data, family=sm.families.Binomial()).fit()
    ax = ic.compare(fit).average().plot_effect("wt")
    assert ax.get_ylabel() == "probability of manual[no]"


@pytest.mark.parametrize("other", ["np.sqrt(mpg)", "mpg"])
def test_transformed_responses_are_drawn_and_named_as_they_are_predicted(other):
    models = ic.compare("np.log(mpg) ~ wt", f"{other} ~ wt", data=CARS)
    ax = models.average(weights={"np.log(mpg) ~ wt": 1}).plot_effect("wt", labels={"mpg": "Miles"})
    fit, (x, y) = models["np.log(mpg) ~ wt"], ax.lines[0].get_data()
    assert_allclose(y, np.exp(fit.predict(pd.DataFrame({"wt": x})) + fit.scale / 2), rtol=2e-3)
    assert_allclose(ax.collections[0].get_offsets(), CARS[["wt", "mpg"]])
    assert ax.get_ylabel() == "Miles"


def test_the_past_of_a_transformed_series_is_on_the_scale_of_its_forecast():
    series = LAKE.reset_index(drop=True) - 570
    fits = {"log": np.log(series), "plain": series}
    models = ic.compare({name: sm.tsa.AutoReg(y, 1).fit() for name, y in fits.items()})
    ax = models.average(weights={"log": 1}).plot_forecast(3)
    assert_allclose(ax.lines[0].get_ydata(), series)
    assert_allclose(ax.lines[1].get_ydata(), np.exp(models["log"].forecast(3)), rtol=0.02)
    assert ax.get_ylabel() == "level, transformed back"


def inflated(inflation, arrays=False):
    rng = np.random.default_rng(3)
    data = pd.DataFrame({"x": rng.uniform(1, 5, 400), "g": rng.choice(["a", "b"], 400)})
    is_zero = rng.random(400) < 0.1 * data["x"] + 0.3 * (data["g"] == "b")
    data["y"] = rng.poisson(2 + data["x"]) * ~is_zero
    columns = dmatrix(inflation, data, return_type="dataframe")
    model = sm.ZeroInflatedPoisson.from_formula("y ~ g + np.log(x)", data, exog_infl=columns)
    if arrays:
        model = sm.ZeroInflatedPoisson(model.endog, model.exog, columns.to_numpy())
    return model.fit(disp=0, maxiter=500, gtol=1e-8)


@pytest.mark.parametrize("arrays", [False, True])
def test_an_inflation_follows_the_curve(arrays):
    fit = inflated("g + np.log(x)", arrays)
    ax = ic.compare(fit).average().plot_effect(*(("x2", "x1") if arrays else ("x", "g")))
    for level, line in enumerate(ax.lines):
        x, y = line.get_data()
        rows = np.column_stack([np.ones(len(x)), [level] * len(x), x if arrays else np.log(x)])
        zeros, counts = np.reshape(np.asarray(fit.params), (2, 3)) @ rows.T
        assert_allclose(y, np.exp(counts) / (1 + np.exp(zeros)), rtol=1e-5)
    assert len(ax.lines) == 2


def test_an_inflation_that_cannot_follow_the_curve_is_refused():
    average = ic.compare(inflated("np.sqrt(x)")).average()
    with pytest.raises(ic.ICError, match="cannot follow 'x'"):
        average.plot_effect("x")


def test_a_forecast_in_levels_is_not_named_after_the_differences():
    series = LAKE.reset_index(drop=True)
    fit = sm.tsa.SARIMAX(series, order=(1, 1, 0), simple_differencing=True).fit(disp=0)
    ax = ic.compare(fit).average().plot_forecast(2)
    assert_allclose(ax.lines[0].get_ydata(), series)
    assert ax.get_ylabel() == "level"
