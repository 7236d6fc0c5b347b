"""Sets of series models that must not be averaged as if they were alike, and hard forecasts."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.tsa import api as tsa

import statsmodels_ic as ic
from statsmodels_ic.searching.subsets import SubsetSpace

from ...datasets import load
from .test_forecasts import alone

pytestmark = pytest.mark.filterwarnings("ignore")
MACRO = sm.datasets.macrodata.load_pandas().data[-85:-5]
MACRO = MACRO.set_axis(pd.period_range("1988Q3", periods=80, freq="Q"))
Y, X = 10 * np.log(MACRO["realinv"]), MACRO[["unemp", "tbilrate"]]
GROWTH = 100 * np.log(MACRO[["realgdp", "realcons"]]).diff().fillna(0.005)


def evenly(first, second):
    return ic.compare({"a": first, "b": second}, rows="common").average(weights=[0.5, 0.5])


def smoothers(number, criterion=None):
    series = load("m3").query("series == @number")["y"].to_numpy(dtype=float)
    return ic.search_orders(tsa.ETSModel(series, "add", "add", True, "add", 12), criterion)


@pytest.mark.parametrize("number", [1465, 1972])
def test_light_forms_that_explode_leave_the_interval_near_that_of_simulated_paths(number):
    result, paths, rng = smoothers(number), [], np.random.default_rng(0)
    for name, count in (4000 * result.weights).round().astype(int).items():
        if count > 1:
            errors = rng.normal(0, np.sqrt(result[name].mse), (18, count))
            paths += [*np.asarray(result[name].simulate(18, "end", count, errors))[-1]]
    low, high = np.nanquantile(paths, [0.025, 0.975])
    ends = np.asarray(result.average().get_forecast(18).conf_int())[-1]
    assert_allclose(ends, [low, high], atol=0.3 * (high - low))


def test_a_mode_with_no_curvature_does_not_stop_a_search_of_smoothers():
    assert np.isfinite(smoothers(1433, "bic_laplace").average().forecast(2)).all()


def test_one_new_column_cannot_be_a_variable_and_its_log():
    arima = evenly(*(tsa.ARIMA(Y, x, (1, 0, 0)).fit() for x in (X, np.log(X))))
    with pytest.raises(ic.NotComparableError, match="different values of 'unemp'"):
        arima.forecast(2, X[:2])
    ols = evenly(*(smf.ols("y ~ unemp", x.assign(y=Y)).fit() for x in (X, np.log(X))))
    with pytest.raises(ic.NotComparableError, match="different values of 'unemp'"):
        ols.predict(X[:2])


def test_a_search_forecasts_from_after_the_last_missing_value():
    fit = tsa.UnobservedComponents(Y.mask(np.arange(80) > 77), "llevel", exog=X[["unemp"]])
    result = ic.search(fit := fit.fit(disp=0))
    found, plain = result.average().forecast(2, X[-2:]), fit.forecast(2, exog=X[["unemp"]][-2:])
    assert found.index.equals(plain.index)
    assert result.best.model.data.row_labels.equals(Y.index)


def test_refits_of_varmax_keep_the_offset_of_the_trend():
    def fit(exog):
        return tsa.VARMAX(GROWTH, exog, (1, 0), "t", trend_offset=300).fit(disp=0, maxiter=500)

    assert ic.search(fit(X[["unemp"]]))["y ~ 1"].model.trend_offset == 300


def test_an_extended_arima_continues_its_trend():
    first = tsa.ARIMA(Y[:41], order=(1, 0, 0), trend="ct").fit()
    later = ic.compare(first.extend(Y[41:]))
    const, slope, ar = later.average().params
    trend = const + slope * np.arange(80, 83)
    expected = trend[1:] + ar ** np.arange(1, 3) * (Y.iloc[-1] - trend[0])
    assert_allclose(later.average().forecast(2), expected)


def test_dummies_beside_the_intercept_of_a_recursion_have_a_forecast():
    dummies = np.tile(np.eye(4), (21, 1))
    fits = (tsa.SARIMAX(GROWTH["realgdp"], dummies[:80], trend=t).fit(disp=0) for t in "cn")
    assert_allclose(*(alone(fit, 4, dummies[80:]).predicted_mean for fit in fits), atol=1e-3)


def test_unnamed_regressors_of_a_var_are_matched_by_value():
    fits = [tsa.VAR(GROWTH, X[name].to_numpy()).fit(1) for name in X]
    found = evenly(*fits).params.filter(like="realgdp: exog")
    assert_allclose(sorted(found), sorted(fit.params.iloc[1, 0] / 2 for fit in fits))


def test_the_rho_of_glsar_does_not_count_as_zero():
    glsar = sm.GLSAR(Y, sm.add_constant(X), 1).iterative_fit(100)
    average = evenly(glsar, tsa.ARIMA(Y, X, (1, 0, 0)).fit())
    assert list(average.params.index) == ["const", *X]
    assert alone(glsar, 2, X[-2:]).predicted_mean.index[0] == Y.index[-1] + 1


@pytest.mark.parametrize(
    ("fit", "averaged"),
    [
        (lambda y: tsa.AutoReg(y, 1, seasonal=True).fit(), ["realinv.L1"]),
        (lambda y: tsa.AutoReg(y, 1, "ct").fit(), ["trend", "realinv.L1"]),
        (lambda y: tsa.ARIMA(y, order=(1, 0, 0), trend=[1, 1, 1]).fit(), ["ar.L1"]),
        (lambda y: tsa.AutoReg(y, 1).fit(), ["const", "realinv.L1"]),
        (lambda y: tsa.ARIMA(y, order=(1, 0, 0), trend="ct").fit(), ["trend.1", "ar.L1"]),
    ],
)
def test_what_depends_on_where_time_starts_is_not_averaged(fit, averaged):
    assert list(evenly(fit(Y), fit(Y[5:])).params.index) == averaged


def test_seasonal_differences_over_two_periods_are_not_averaged():
    fits = (tsa.ARIMA(Y, None, (1, 0, 0), (0, 1, 0, period)).fit() for period in (4, 12))
    with pytest.raises(ic.NotComparableError, match="over 12 rows"):
        _ = evenly(*fits).params


def test_orders_with_a_concentrated_scale_include_one_with_no_parameter():
    found, plain = (
        ic.search_orders(tsa.ARIMA(Y, order=(1, 1, 0), concentrate_scale=is_concentrated))
        for is_concentrated in (True, False)
    )
    assert_allclose(found.average().forecast(2), plain.average().forecast(2))


def test_a_forecast_is_numbered_from_the_start_of_the_longest_series():
    series = Y.set_axis(np.arange(80.0))
    average = evenly(tsa.ETSModel(series).fit(disp=0), tsa.AutoReg(series, 3).fit())
    assert list(average.forecast(2).index) == [80, 81]


def test_a_search_with_coefficients_in_an_exactly_diffuse_state():
    options = {"exog": X, "mle_regression": False}
    exact, usual = (
        tsa.UnobservedComponents(Y, "llevel", use_exact_diffuse=is_exact, **options).fit(disp=0)
        for is_exact in (True, False)
    )
    assert_allclose(ic.search(exact).table["llf"], ic.search(usual).table["llf"], atol=0.01)


def test_glsar_with_white_errors_is_validated_as_least_squares_is():
    design = sm.add_constant(X)
    found = ic.cross_validate(sm.GLSAR(Y, design, 1).fit(), initial=77, horizon=2)
    plain = sm.OLS(Y[1:78], design[1:78]).fit()
    mean, spread = plain.predict(design[79:]).iloc[0], np.sqrt(plain.ssr / 77)
    assert_allclose(found.iloc[-1], stats.norm.logpdf(Y.iloc[-1], mean, spread))


@pytest.mark.parametrize("criterion", ["aicc", "bic_laplace"])
def test_an_intercept_in_the_recursion_ignores_the_origin_of_the_regressors(criterion):
    level = load("lakehuron").iloc[:, -1].to_numpy()
    x = pd.DataFrame({"year": np.arange(104.0), "w": np.sin(np.arange(104.0) ** 2)})
    results = [
        ic.search(tsa.SARIMAX(level, own[:98], trend="c").fit(disp=0), criterion)
        for own in (x + 1875, x - 50)
    ]
    assert_allclose(*(result.table["llf"] for result in results), atol=2e-3)
    assert not any(results[0].table["note"])
    raw, centred = (
        result.average().get_forecast(6, own[98:]).summary_frame()
        for result, own in zip(results, (x + 1875, x - 50), strict=True)
    )
    assert_allclose(raw, centred, atol=0.02)


def test_the_steps_of_a_decimal_year_are_a_drift():
    series = np.log(load("airpassengers").iloc[:, -1].to_numpy())
    year = pd.DataFrame({"year": 1949 + np.arange(144) / 12})
    table = ic.search(tsa.SARIMAX(series, year, (0, 1, 1), trend="c").fit(disp=0)).table
    assert list(table["k"]) == [3, 3]
    assert table["llf"].iloc[0] == pytest.approx(table["llf"].iloc[1])


def test_an_event_seen_only_in_a_gap_has_no_forecast_from_the_state():
    event = 1.0 * (np.arange(83) % 41 == 40)
    options = {"exog": event[:80], "mle_regression": False}
    fit = tsa.UnobservedComponents(Y.mask(event[:80] > 0), "llevel", **options).fit(disp=0)
    assert list(alone(fit, 3, event[80:]).predicted_mean.isna()) == [False, True, False]


def test_dummies_beside_the_constant_of_varmax_are_counted_once():
    dummies = np.tile(np.eye(2), (40, 1))
    fits = (tsa.VARMAX(GROWTH, x, (1, 0)).fit(disp=0) for x in (dummies, dummies[:, :1]))
    assert ic.compare(dict(zip("ab", fits, strict=True))).table["k"].tolist() == [11, 11]


def test_dummies_beside_series_in_unlike_units_have_forecasts():
    dummies, units = np.tile(np.eye(4), (22, 1)), [1e13, 1.0]
    large, plain = (
        alone(tsa.VAR(series, dummies[:80]).fit(2), 8, dummies[80:]).predicted_mean
        for series in (GROWTH * units, GROWTH)
    )
    assert_allclose(large / units, plain, rtol=1e-5)


@pytest.mark.parametrize("cov_type", ["robust", "oim"])
def test_a_forecast_needs_no_refit_whatever_the_errors(monkeypatch, cov_type):
    usual, other = (
        ic.search(tsa.ARIMA(Y, X, (1, 0, 0)).fit(cov_type=own)) for own in ("opg", cov_type)
    )
    monkeypatch.setattr(SubsetSpace, "fit", None)
    assert_allclose(other.average().forecast(2, X[-2:]), usual.average().forecast(2, X[-2:]))


def weighted_forecast(result, new):
    fits = {name: result[name] for name in result.weights.index}
    held = {name: [x for x in new if x in fit.params] for name, fit in fits.items()}
    own = (
        fit.forecast(len(new), exog=new[held[x]] if held[x] else None) for x, fit in fits.items()
    )
    return result.weights.to_numpy() @ np.array(list(own))


@pytest.mark.filterwarnings("ignore")
def test_a_search_averages_the_maxima_that_it_scored():
    data = sm.datasets.macrodata.load_pandas().data[120:].reset_index(drop=True)
    exog = data[["unemp", "realgovt"]]
    result = ic.search(tsa.ARIMA(data["infl"][:-3], exog[:-3], (1, 0, 1)).fit())
    lags = np.array([result[name].params["ar.L1"] for name in result.weights.index])
    assert lags.min() < -0.5 and lags.max() > 0.5
    assert result.average().params["ar.L1"] == pytest.approx(result.weights @ lags, abs=1e-3)
    found = result.average().forecast(3, exog=exog[-3:])
    assert_allclose(found, weighted_forecast(result, exog[-3:]), atol=1e-3)


@pytest.mark.filterwarnings("ignore")
def test_a_search_of_regressors_that_add_up_to_the_intercept_of_a_recursion():
    series, time = np.log(load("airpassengers").iloc[:60, -1].to_numpy()), np.arange(63)
    exog = pd.DataFrame({"time": time, "year": 1949 + time / 12})
    result = ic.search(tsa.SARIMAX(series, exog[:60], (1, 0, 0), trend="c").fit(disp=0))
    found = result.average().forecast(3, exog=exog[60:])
    assert_allclose(found, weighted_forecast(result, exog[60:]), atol=1e-3)


@pytest.mark.filterwarnings("ignore")
def test_a_decimal_year_beside_a_drift_gives_the_fit_of_the_drift():
    series = np.log(load("airpassengers").iloc[:, -1].to_numpy())
    year, options = pd.DataFrame({"year": 1949 + np.arange(144) / 12}), {"order": (1, 1, 0)}
    result = ic.search(tsa.ARIMA(series, year, trend="t", **options).fit())
    plain = tsa.ARIMA(series, trend="t", **options).fit()
    assert result["y ~ year"].llf == pytest.approx(plain.llf, abs=1e-2)
    assert result.average().params["ar.L1"] == pytest.approx(plain.params[1], abs=1e-2)


def test_a_fit_of_arrays_reads_a_frame_by_the_names_of_the_widest_model():
    data = sm.datasets.macrodata.load_pandas().data[1:]
    exog, series = data[["unemp", "tbilrate"]].reset_index(drop=True), data["infl"].to_numpy()
    bare = tsa.AutoReg(series, 1, exog=exog.to_numpy()).fit()
    named = sm.GLSAR(pd.Series(series), sm.add_constant(exog), 1).iterative_fit(20)
    average = ic.compare({"bare": bare, "named": named}, rows="common").average(
        weights={"bare": 1, "named": 1e-9}
    )
    found = average.forecast(3, exog=exog[:3].assign(const=1.0))
    assert_allclose(found, bare.forecast(3, exog=exog[:3].to_numpy()), rtol=1e-6)


def test_a_searched_formula_of_glsar_forecasts_dates(engine):
    data = sm.datasets.macrodata.load_pandas().data
    dates = pd.date_range("1959", periods=len(data), freq="QS")
    fit = smf.glsar("infl ~ np.log(unemp)", data.set_axis(dates)[:-2], rho=1).iterative_fit(20)
    assert list(ic.search(fit).average().forecast(2, exog=data[-2:]).index) == list(dates[-2:])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("step", [1 / 12, 1 / 52])
@pytest.mark.parametrize("seed", range(3))
def test_the_rounding_of_a_decimal_year_takes_nothing_from_another_regressor(seed, step):
    x, errors = np.random.default_rng(seed).normal(size=(2, 70))
    series, exog = x + errors.cumsum(), pd.DataFrame({"x": x, "year": 1990 + step * np.arange(70)})
    full, plain = (
        tsa.ARIMA(series, own, (1, 1, 0), trend="t").fit() for own in (exog, exog[["x"]])
    )
    llf = ic.search(full).table["llf"]
    assert_allclose(llf[["y ~ x", "y ~ x + year"]], plain.llf, atol=2e-3)
