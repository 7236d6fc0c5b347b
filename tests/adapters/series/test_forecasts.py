"""A time-series model forecasts, and is averaged, at the maximum at which it is scored."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, signal, stats
from statsmodels.tsa import api as tsa

import statsmodels_ic as ic
from statsmodels_ic.registry import adapter_for

from ...datasets import load
from ..examples import EXAMPLES
from .test_criteria import passengers, simulated, temp

pytestmark = pytest.mark.filterwarnings("ignore")
nile = sm.datasets.nile.load_pandas().data["volume"]


def alone(fit, steps, exog=None):
    return ic.compare(fit, criterion="aic").average().get_forecast(steps, exog)


def test_seasonal_smoothers_forecast_near_their_own_fits():
    wine = load("wineind")["y"].astype(float)
    fits = {s: tsa.ETSModel(wine, "mul", "add", False, s, 12).fit(disp=0) for s in ("add", "mul")}
    ranked = ic.compare(fits)
    each = {name: adapter_for(fit).refit().forecast(1).iloc[0] for name, fit in fits.items()}
    found = ranked.average().forecast(1).iloc[0]
    assert found == pytest.approx(ranked.weights @ pd.Series(each), rel=1e-3)
    assert 22_000 < found < 26_000


@pytest.mark.parametrize(("error", "season"), list(product(["add", "mul"], [None, "add", "mul"])))
def test_a_smoother_forecasts_from_its_maximum(error, season):
    y = passengers.groupby(np.arange(144) // 3).sum()
    for trend, damped in [(None, False), ("add", False), ("add", True)]:
        model = tsa.ETSModel(y, error, trend, damped, season, 4)
        fit = model.smooth(model.start_params)
        best, found = adapter_for(fit).refit(), alone(fit, 6)
        assert best.llf == pytest.approx(ic.criteria(fit).llf, abs=1e-6)
        assert_allclose(found.predicted_mean, best.forecast(6))
    errors = np.random.default_rng(1).normal(0, np.sqrt(best.mse), (6, 20_000))
    expected = best.get_prediction(48, 53, simulate_repetitions=20_000, random_errors=errors)
    assert_allclose(found.se_obs**2, expected.forecast_variance, rtol=0.08)


def test_a_trend_is_forecast_at_the_maximum():
    found = alone(tsa.ETSModel(nile, trend="add").fit(disp=0), 3).predicted_mean
    assert_allclose(found, [803.3, 800.1, 796.9], atol=0.1)


def test_a_smoother_of_an_array_keeps_its_components():
    co2 = sm.datasets.co2.load_pandas().data["co2"].resample("QS").mean().dropna()
    fit = tsa.ETSModel(co2.to_numpy(), trend="add", seasonal="add", seasonal_periods=4).fit(disp=0)
    assert_allclose(alone(fit, 3).predicted_mean, [372.8, 375.0, 371.4], atol=0.1)


def test_simple_differencing_forecasts_the_levels_with_their_trend():
    y = passengers.set_axis(pd.period_range("1949-01", periods=144, freq="M"))
    options = {"seasonal_order": (0, 1, 0, 12), "trend": "ct"}
    fit = tsa.SARIMAX(y, simple_differencing=True, **options).fit(disp=0, maxiter=200)
    found, changes = alone(fit, 12), adapter_for(fit).refit().get_forecast(12)
    assert_allclose(found.predicted_mean, y[-12:].to_numpy() + changes.predicted_mean, rtol=1e-4)
    assert_allclose(found.se_obs, changes.se_mean, rtol=1e-3)
    assert found.predicted_mean.index.equals(pd.period_range("1961-01", periods=12, freq="M"))


@pytest.mark.parametrize("build", [tsa.ARIMA, tsa.SARIMAX])
@pytest.mark.parametrize(
    "options",
    [{}, {"concentrate_scale": True}, {"enforce_stationarity": False}, {"trend": [0, 0, 0, 1]}],
)
def test_arima_forecasts_are_those_of_statsmodels(build, options):
    y, exog = simulated(n=90)
    y[[40, 41, 78]] = np.nan
    model = build(y[:80], exog[:80], (1, 1, 1), (0, 1, 1, 4), **options)
    fit = adapter_for(model.smooth(model.start_params)).refit()
    found, expected = alone(fit, 10, exog[80:]), fit.get_forecast(10, exog=exog[80:])
    assert_allclose(found.predicted_mean, expected.predicted_mean, rtol=1e-4, atol=1e-4)
    assert_allclose(found.se_obs, expected.se_mean, rtol=1e-3)
    assert found.predicted_mean.index.equals(expected.predicted_mean.index)


def test_a_trend_goes_on_from_its_offset():
    plain, moved = (tsa.ARIMA(temp, order=(1, 0, 0), trend="ct", trend_offset=t) for t in (1, 900))
    assert_allclose(alone(moved.fit(), 3).predicted_mean, plain.fit().forecast(3), atol=0.05)


def test_appended_rows_move_the_estimate_that_is_averaged():
    fit, whole = tsa.AutoReg(nile[:25], 1).fit().append(nile[25:]), tsa.AutoReg(nile, 1).fit()
    ranked = ic.compare(fit)
    assert "params miss" in ranked.table["note"].iloc[0]
    assert ranked.average().forecast(1).iloc[0] == pytest.approx(826.0, abs=0.05)
    assert_allclose(ranked.average().bse, whole.bse)
    robust = tsa.AutoReg(nile[:25], 1).fit("HC0").append(nile[25:])
    assert_allclose(alone(robust, 2).se_obs, whole.get_prediction(100, 101).se_mean)


@pytest.mark.parametrize("order", [None, {"a": [1, 3], "b": 0}])
def test_lag_models_forecast_as_statsmodels_does(order):
    y, exog = simulated(n=90)
    options = {"trend": "ct", "seasonal": True, "period": 4, "hold_back": 5, "exog": exog[:80]}
    model = (
        tsa.ARDL(y[:80], [2], order=order, **options)
        if order
        else tsa.AutoReg(y[:80], 2, **options)
    )
    fit = model.fit()
    found, expected = alone(fit, 10, exog[80:]), fit.get_prediction(80, 89, exog_oos=exog[80:])
    assert_allclose(found.predicted_mean, expected.predicted_mean)
    assert_allclose(found.se_obs, expected.se_mean)


def test_no_arima_model_scores_below_one_nested_in_it():
    y = load("white_noise")["y"]
    fits = {q: tsa.ARIMA(y, order=(1, 1, q)).fit() for q in (1, 2)}
    assert_allclose(ic.compare(fits).table["llf"][[1, 2]], [-109.189, -108.771], atol=0.002)
    assert adapter_for(fits[2]).refit().llf == pytest.approx(-108.771, abs=0.002)


def test_glsar_is_averaged_and_forecast_at_its_best_rho():
    y, exog = simulated(n=25)
    y, design = y + np.sin(np.arange(25) / 2) * 2, sm.add_constant(exog)
    fit = sm.GLSAR(y[:22], design[:22], 1).iterative_fit(2)
    best = optimize.minimize_scalar(lambda rho: sm.GLSAR(y[:22], design[:22], [rho]).fit().ssr)
    plain, average = sm.GLSAR(y[:22], design[:22], [best.x]).fit(), ic.compare(fit).average()
    assert plain.llf > fit.llf + 0.01
    assert_allclose(average.params, plain.params, atol=1e-3)
    expected = plain.predict(design[22:]) + plain.resid.iloc[-1] * best.x ** np.arange(1, 4)
    assert_allclose(average.forecast(3, design[22:]), expected, atol=1e-3)


@pytest.mark.parametrize(
    "options", [{}, {"use_boxcox": 0.5}, {"initialization_method": "heuristic"}]
)
def test_holt_winters_forecasts_from_its_maximum(options):
    model = tsa.ExponentialSmoothing(passengers, "add", True, "mul", seasonal_periods=12, **options)
    fit = model.fit(remove_bias=True)
    found = ic.compare(fit).average().forecast(13)
    assert_allclose(found, adapter_for(fit).refit().forecast(13), rtol=2e-3)


def test_a_markov_refit_keeps_its_robust_errors():
    y, exog = simulated()
    y += 4 * (np.arange(80) // 9 % 2)
    fit = tsa.MarkovRegression(y, 2, exog=exog, switching_exog=False).fit(cov_type="robust")
    plain = tsa.MarkovRegression(y, 2, exog=exog[["a"]], switching_exog=False).fit(
        cov_type="robust"
    )
    assert_allclose(adapter_for(fit).refit(columns=[0]).bse, plain.bse, rtol=1e-3)


def test_aicc_finds_the_order_of_a_small_var():
    rng, found = np.random.default_rng(0), []
    for _ in range(10):
        y = rng.normal(size=(110, 4))
        for time in range(2, 110):
            y[time] += 0.5 * y[time - 1] - 0.6 * y[time - 2]
        fits = {lags: tsa.VAR(y[50 - lags :]).fit(lags) for lags in (1, 2, 3)}
        found.append(min(fits, key=lambda lags: fits[lags].aicc))
    assert found == [2] * 10
    expected = -2 * fits[2].llf + 2 * 60 * (4 * 9 + 10) / (60 - 9 - 4 - 1)
    values = fits[2].aicc, ic.criteria(fits[2]).aicc, ic.compare(fits[2]).table["aicc"].iloc[0]
    assert_allclose(values, expected)


@pytest.mark.parametrize("kind", ["arima", "ets"])
def test_densities_by_time_are_those_of_forecasts_from_the_first_rows(kind):
    def build(y):
        return tsa.ETSModel(y, trend="add") if kind == "ets" else tsa.ARIMA(y, order=(1, 1, 1))

    def best(y):
        return adapter_for(build(y).smooth(build(y).start_params)).refit()

    likelihood, lost = adapter_for(best(temp)).likelihood(), int(kind == "arima")
    start = likelihood.start[None]
    assert likelihood.predictive(start).sum() == pytest.approx(likelihood.loglike(start)[0])
    head, plain = likelihood.head(100 - lost), best(temp[:100])
    assert head.loglike(head.start[None])[0] == pytest.approx(plain.llf, abs=0.002)
    frame = plain.get_prediction(102, 102).summary_frame()
    mean, upper = frame.iloc[0, [0, -1]]
    expected = stats.norm.logpdf(temp[102], mean, (upper - mean) / stats.norm.ppf(0.975))
    found = likelihood.predictive(head.start[None], 3, np.array([102 - lost]))
    assert found[0, 0] == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize("order", [0, 1])
def test_a_markov_model_is_cross_validated_by_a_mixture_of_its_regimes(order):
    y = EXAMPLES["markov_regression"].data(50)["y"].to_numpy()
    options = {"order": 1, "switching_ar": False} if order else {}
    build = tsa.MarkovAutoregression if order else tsa.MarkovRegression
    whole, expected = build(y, 2, **options).fit([0.9, 0.1, 0, 4, 1, 0.1][: 5 + order]), []
    for end in (48, 49):
        own = build(y[:end], 2, **options).fit(whole.params, em_iter=0)
        # The chance of each next regime (rows) with each last one (columns).
        chances = own.regime_transition[..., 0] * own.filtered_marginal_probabilities[-1]
        levels, variance, phi = own.params[2:4], own.params[4], own.params[5] if order else 0
        means = levels[:, None] + phi * (y[end - 1] - levels)
        expected.append(np.log(np.sum(chances * stats.norm.pdf(y[end], means, np.sqrt(variance)))))
    assert_allclose(ic.cross_validate(whole, initial=48), expected, atol=0.005)


def test_a_probability_near_1_does_not_hold_a_refit_at_its_start():
    y = EXAMPLES["markov_regression"].data(50)["y"].to_numpy()
    whole, head = (tsa.MarkovAutoregression(y[:n], 2, 1, switching_ar=False) for n in (50, 48))
    params = np.array([0.5819, 0.9999947, 1.5449, 3.5999, 2.5677, 0.7097])
    refit = adapter_for(whole.smooth(params)).refit(np.arange(1, 48))
    assert refit.llf > head.fit(params, em_iter=0).llf - 0.002 > head.loglike(params) + 0.02


def test_varmax_is_cross_validated_by_the_joint_density_of_its_forecast():
    y = EXAMPLES["varmax"].data(40)[["y", "y2"]].to_numpy()
    whole, *heads = (tsa.VARMAX(y[:end], order=(1, 0)).fit(disp=0) for end in (40, 38, 39))
    expected = [
        stats.multivariate_normal.logpdf(row, ahead.predicted_mean[0], ahead.var_pred_mean[0])
        for row, ahead in zip(y[38:], (fit.get_forecast(1) for fit in heads), strict=True)
    ]
    assert_allclose(ic.cross_validate(whole, initial=38), expected, atol=0.005)


@pytest.mark.parametrize("factor", [1, 1e5])
def test_errors_at_a_maximum_that_the_fit_missed_are_free_of_units(factor):
    y, exog = simulated()
    best = tsa.ARIMA(y, exog, (1, 0, 1)).fit(method_kwargs={"pgtol": 1e-9, "factr": 10})
    poor = tsa.ARIMA(y * factor, exog, (1, 0, 1)).smooth([0, 0, 0, 0.1, 0.1, factor**2])
    units = [factor, factor, factor, 1, 1]
    assert_allclose(ic.compare(poor).average().bse / units, best.bse[:-1], rtol=0.005)


def test_differencing_stands_for_the_intercept_of_standardised_regressors():
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(5, 3, size=(60, 2)), columns=["a", "b"])
    fit = sm.tsa.ARIMA(x.a + rng.normal(size=60).cumsum(), x, order=(1, 1, 0)).fit()
    result = ic.search(fit)
    expected = result.average().params[["a", "b"]] * x[1:].std()
    assert_allclose(result.average(standardize=True).params[["a", "b"]], expected)


TRAPS = {
    "dummies and a constant": ("a b c", lambda y, x: tsa.ARIMA(y, x, (1, 0, 0)).fit(), ["const"]),
    "a seasonal difference": ("a", lambda y, x: tsa.ARIMA(y, x, (1, 0, 0), (0, 1, 0, 3)).fit(), []),
    "a drift": ("t", lambda y, x: tsa.ARIMA(y, x, (1, 1, 0), trend="t").fit(), ["trend.1"]),
    "seasonal means": (
        "a",
        lambda y, x: tsa.AutoReg(y, 1, "n", True, x, period=3).fit(),
        ["s(1,3)"],
    ),
}


@pytest.mark.parametrize("weigh", [ic.compare, ic.search])
@pytest.mark.parametrize("trap", TRAPS)
def test_a_regressor_that_repeats_a_deterministic_term_has_no_averaged_coefficient(trap, weigh):
    rng, (columns, fit, others) = np.random.default_rng(0), TRAPS[trap]
    data = pd.DataFrame(np.eye(3)[np.arange(90) % 3], columns=list("abc"))
    data = data.assign(t=np.arange(90.0), x=rng.normal(size=90))
    y = data["a"] + data["x"] + rng.normal(size=90)
    params = weigh(fit(y, data[[*columns.split(), "x"]])).average().params
    assert set(params.index[params.isna()]) == {*columns.split(), *others}


WITH_REGRESSORS = {
    "ARIMA": lambda y, x: tsa.ARIMA(y, x, (1, 0, 0)).fit(),
    "noisy": lambda y, x: tsa.SARIMAX(y, x, measurement_error=True).fit(disp=0),
    "in the state": lambda y, x: tsa.SARIMAX(y, x, mle_regression=False).fit(disp=0),
    "level": lambda y, x: tsa.UnobservedComponents(y, "llevel", exog=x).fit(disp=0),
    "AutoReg": lambda y, x: tsa.AutoReg(y, 1, exog=x).fit(),
    "VAR": lambda y, x: tsa.VAR(pd.DataFrame({"y": y, "z": np.sin(y)}), x).fit(1),
}


def with_regressors(unit=1.0):
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"x": rng.normal(size=60), "event": 0.0, "one": 1.0})
    return unit * (data["x"] + rng.normal(size=60) + 0.2 * rng.normal(size=60).cumsum()), data


@pytest.mark.parametrize("unit", [1.0, 1e4])
@pytest.mark.parametrize("kind", WITH_REGRESSORS)
def test_an_event_that_never_happened_has_no_forecast(kind, unit):
    (y, data), future = with_regressors(unit), pd.DataFrame({"x": 0.5, "event": [0, 0, 1]})
    fit, plain = (WITH_REGRESSORS[kind](y, data[names]) for names in (["x", "event"], ["x"]))
    with pytest.warns(ic.ICWarning, match="predicted as NaN"):
        found = np.asarray(alone(fit, 3, future).predicted_mean)
    assert np.isnan(found[2]).all()
    assert_allclose(found[:2], alone(plain, 3, future).predicted_mean[:2], atol=0.01 * unit)


@pytest.mark.parametrize(
    "fit",
    [
        WITH_REGRESSORS["level"],
        lambda y, x: tsa.SARIMAX(y, x, (0, 1, 0), measurement_error=True).fit(disp=0),
        lambda y, x: tsa.MarkovRegression(y, 2, exog=x).fit(disp=0),
    ],
)
def test_a_regressor_that_repeats_the_level_is_not_counted(fit):
    y, data = with_regressors()
    with_it, without = (adapter_for(fit(y, data[names])) for names in (["x", "one"], ["x"]))
    assert with_it.k == without.k


SEARCHED = {
    "ARIMA": lambda y, x: tsa.ARIMA(y, x, (1, 0, 1), trend="ct").fit(),
    "drift": lambda y, x: tsa.SARIMAX(y.cumsum(), x, (1, 1, 0), trend="c").fit(disp=0),
    "Hessian": lambda y, x: tsa.SARIMAX(y, x).fit(disp=0, cov_type="approx"),
    "concentrated": lambda y, x: tsa.SARIMAX(y, x, concentrate_scale=True).fit(disp=0),
    "AutoReg": lambda y, x: tsa.AutoReg(y, [1, 3], "ct", True, x, period=4).fit(),
    "ARDL": lambda y, x: tsa.ARDL(y, 2, x, {"a": 0, "b": 2, "c": [1]}).fit(),
}


@pytest.mark.parametrize("criterion", ["aicc", "bic_laplace"])
@pytest.mark.parametrize("kind", SEARCHED)
def test_a_search_averages_and_forecasts_as_its_models_own_fits_do(kind, criterion):
    rng = np.random.default_rng(5)
    x = pd.DataFrame(rng.normal(size=(124, 3)), columns=list("abc"))
    y = signal.lfilter([1, 0.4], [1, -0.5], rng.normal(size=120)) + 0.2 * x["a"][:120]
    result = ic.search(SEARCHED[kind](y, x[:120]), criterion)
    fits = {name: result[name] for name in result.table.index}
    own = ic.compare(fits, criterion=criterion).average(weights=result.weights)
    found, slack = result.average(), 1e-3 if criterion == "aicc" else 0.05
    assert (abs(found.params - own.params) <= slack * own.bse).all()
    assert_allclose(found.bse, own.bse[found.bse.index], rtol=2 * slack)
    found, own = (average.get_forecast(4, x[120:]) for average in (found, own))
    assert_allclose(found.predicted_mean, own.predicted_mean, atol=slack / 2)
    assert_allclose(found.se_mean, own.se_mean, rtol=slack / 2)
