"""Criteria, refits and bad input for the time-series models."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, optimize, stats
from scipy.signal import lfilter
from statsmodels.tsa import api as tsa
from statsmodels.tsa.arima_process import arma_acovf
from statsmodels.tsa.deterministic import DeterministicProcess

import statsmodels_ic as ic
from statsmodels_ic.registry import adapter_for

from ...datasets import load
from ..examples import EXAMPLES

pytestmark = pytest.mark.filterwarnings("ignore")
R = json.loads((Path(__file__).parents[2] / "reference" / "series.json").read_text())
lh, www, presidents = (load(name)["y"].astype(float) for name in ("lh", "wwwusage", "presidents"))
passengers = load("airpassengers")["y"].astype(float)
cement, air = load("cement"), load("airquality")
weather, temp = air[["Temp", "Wind"]].astype(float), air["Temp"].astype(float)


def arima(y, order, exog=None, **options):
    return tsa.ARIMA(y, exog, order, **options).fit(method_kwargs={"maxiter": 500})


def ets(y, **options):
    return tsa.ETSModel(y, **options).fit(disp=0)


def simulated(seed=0, n=80):
    rng = np.random.default_rng(seed)
    exog = pd.DataFrame(rng.normal(size=(n, 2)), columns=["a", "b"])
    return (3 + 0.5 * exog["a"] + lfilter([1, 0.3], [1, -0.5], rng.normal(size=n))).rename(
        "y"
    ), exog


FITS = {
    "lh_ar3": lambda: arima(lh, (3, 0, 0)),
    "lh_arma": lambda: arima(lh, (1, 0, 1)),
    "lh_subset": lambda: arima(lh, ([1, 3], 0, 0)),
    "www_310": lambda: arima(www, (3, 1, 0)),
    "www_111": lambda: arima(www, (1, 1, 1)),
    "www_drift": lambda: tsa.SARIMAX(www, order=(1, 1, 0), trend="c").fit(disp=0),
    "presidents_ar1": lambda: arima(presidents, (1, 0, 0)),
    "presidents_seasonal": lambda: arima(presidents, (1, 0, 0), seasonal_order=(1, 0, 0, 4)),
    "presidents_differenced": lambda: arima(presidents, (1, 0, 0), seasonal_order=(0, 1, 1, 4)),
    "cement": lambda: arima(cement["y"], (0, 0, 0), cement[["X1", "X2"]]),
    "ozone": lambda: arima(air["Ozone"], (1, 0, 0), weather),
    "lh_autoreg": lambda: tsa.AutoReg(lh, 3).fit(),
    "var": lambda: tsa.VAR(weather).fit(2),
    "var_trend": lambda: tsa.VAR(weather).fit(1, trend="ct"),
    "vecm": lambda: tsa.VECM(weather, deterministic="co").fit(),
    "ets_level": lambda: ets(temp),
    "ets_relative": lambda: ets(temp, error="mul"),
    "ets_bound": lambda: ets(www),
    "ets_damped": lambda: ets(www, trend="add", damped_trend=True),
    "ets_seasonal": lambda: ets(temp, seasonal="add", seasonal_periods=7),
}
# R's simplex search stops short on these, so statsmodels' own likelihood is maximised instead.
R_STOPS_SHORT = ("ets_damped", "ets_seasonal")


@pytest.mark.parametrize("name", R)
def test_criteria_equal_r(name):
    fit = FITS[name]()
    found, expected = ic.criteria(fit), pd.Series(R[name])
    if name in R_STOPS_SHORT:
        best = fit.model.fit(fit.params, disp=0, factr=10, pgtol=1e-9).llf
        assert best > expected["llf"]
        expected[["llf", "aicc"]] += (best - expected["llf"]) * np.array([1, -2])
    assert_allclose(found[["llf", "k", "n"]], expected[["llf", "k", "n"]], atol=0.002)
    assert found["aicc"] == pytest.approx(expected["aicc"], abs=0.004)


@pytest.mark.parametrize("factor", [1e-4, 100, 1e5])
def test_differenced_likelihoods_are_free_of_units(factor):
    fit = tsa.ARIMA(www * factor, order=(1, 1, 1)).smooth([0.5, 0.5, 10 * factor**2])
    assert ic.criteria(fit).llf + 99 * np.log(factor) == pytest.approx(-254.1497, abs=1e-3)


def test_a_native_aicc_stays():
    fit = arima(www * 100, (1, 1, 1))
    assert fit.aicc == pytest.approx(-2 * fit.llf + 6 + 24 / 95)
    assert ic.criteria(fit).llf + 99 * np.log(100) == pytest.approx(-254.150, abs=0.002)


@given(
    order=st.tuples(*[st.integers(0, 2)] * 3),
    season=st.tuples(*[st.integers(0, 1)] * 3),
    trend=st.sampled_from(["n", "c", "t", "ct"]),
    stationary=st.booleans(),
    simple=st.booleans(),
    burn=st.integers(0, 20),
    seed=st.integers(0, 99),
)
def test_the_arima_likelihood_is_that_of_the_exactly_diffuse_filter(
    order, season, trend, stationary, simple, burn, seed
):
    y, exog = simulated(seed, 60)
    rng = np.random.default_rng(seed)
    y[rng.choice(np.arange(0 if stationary else 25, 60), seed % 6, replace=False)] = np.nan
    model = tsa.SARIMAX(
        y,
        exog,
        order,
        (*season, 4),
        trend,
        enforce_stationarity=stationary,
        simple_differencing=simple,
        use_exact_diffuse=True,
        loglikelihood_burn=burn,
    )
    # With small terms and no stationary start, the filter overlooks a faintly diffuse state.
    values = [-0.45, -0.1, 0.4] if stationary else [-0.9, -0.8]
    params = np.append(rng.choice(values, len(model.param_names) - 1), 1.3)
    fit = model.filter(params, cov_type="none")
    enters = ~np.isnan(model.endog[:, 0]) & (np.arange(model.nobs) >= burn)
    if fit.nobs_diffuse:
        enters &= fit.filter_results.forecasts_error_diffuse_cov[0, 0] < 1e-10
    adapter = adapter_for(fit)
    assert_array_equal(adapter.rows, np.flatnonzero(enters) + 60 - model.nobs)
    assert adapter.stored_llf() == pytest.approx(fit.llf_obs[enters].sum(), rel=1e-7)


def test_one_model_gives_one_answer_through_any_class():
    y, exog = simulated()
    design = sm.add_constant(exog)
    lagged = design.assign(lag=y.shift(), a1=exog["a"].shift(), b1=exog["b"].shift())[1:]
    time = np.arange(1.0, 81)
    frozen = {"smoothing_level": 1e-12, "smoothing_trend": 1e-24}
    groups = [
        [sm.OLS(y, design).fit(), arima(y, (0, 0, 0), exog), sm.GLSAR(y, design, 0).fit()],
        [
            sm.OLS(y[1:], lagged[["const", "a", "b", "lag"]]).fit(),
            tsa.AutoReg(y, 1, exog=exog).fit(),
        ],
        [sm.OLS(y[1:], lagged).fit(), tsa.ARDL(y, 1, exog, 1).fit(), tsa.UECM(y, 1, exog, 1).fit()],
        [
            arima(y, (1, 0, 1), exog),
            tsa.SARIMAX(y, exog, (1, 0, 1), trend="c").fit(disp=0),
            tsa.SARIMAX(y, design, (1, 0, 1), concentrate_scale=True).fit(disp=0),
            arima(y, (1, 0, 1), exog.assign(again=exog["a"] * 2)),
        ],
        [
            arima(y, (0, 1, 1), trend="t"),
            tsa.SARIMAX(y, None, (0, 1, 1), trend="c", simple_differencing=True).fit(disp=0),
            tsa.SARIMAX(y, None, (0, 1, 1), trend="c", use_exact_diffuse=True).fit(disp=0),
        ],
        [
            sm.GLSAR(y, design, 1).iterative_fit(),
            tsa.SARIMAX(y, design, (1, 0, 0), loglikelihood_burn=1).fit(disp=0),
        ],
        [
            sm.OLS(y, sm.add_constant(time)).fit(),
            tsa.ETSModel(y, trend="add").fit_constrained(frozen, disp=0),
        ],
    ]
    for first, *others in groups:
        for other in others:
            assert_allclose(ic.criteria(other), ic.criteria(first), atol=0.002)
            closed_form = first.evidence().mc_error == 0 and other.evidence().mc_error == 0
            assert other.log_evidence == pytest.approx(
                first.log_evidence, abs=1e-6 if closed_form else 0.1
            )


def test_uecm_reports_its_own_coefficients():
    y, exog = simulated(n=2000)
    fit = tsa.UECM(y, 2, exog, 1).fit()
    for prior in (None, ic.priors.Normal(0, sd=10)):
        assert_allclose(fit.evidence(prior).mode[fit.params.index], fit.params, atol=0.01)


def test_ardl_with_long_regressor_lags_counts_its_rows():
    y, exog = simulated()
    found = ic.criteria(tsa.ARDL(y, 1, exog, 4).fit())
    assert found.n == 76
    assert found.llf == pytest.approx(tsa.ARDL(y, 1, exog, 4, hold_back=4).fit().llf)


@pytest.mark.parametrize("method", ["yule_walker", "burg", "hannan_rissanen", "append"])
def test_estimates_that_are_not_ml_are_scored_at_the_maximum(method):
    if method == "append":
        fit = arima(www[:40], (3, 1, 0)).append(www[40:])
    else:
        fit = tsa.ARIMA(www, order=(3, 1, 0)).fit(method=method)
    assert ic.criteria(fit).llf == pytest.approx(R["www_310"]["llf"], abs=0.002)
    assert "its params miss by" in adapter_for(fit).facts.notes[0]


def test_a_fit_that_says_it_did_not_converge_gets_no_value():
    fit = tsa.ARIMA(www, order=(1, 1, 1)).fit([-0.5, 0, 90], method_kwargs={"maxiter": 1})
    with pytest.raises(ic.DegenerateFitError, match="converge"):
        ic.criteria(fit)


def test_glsar_counts_rho_only_if_it_was_estimated():
    y, exog = simulated()
    design = sm.add_constant(exog)
    model = sm.GLSAR(y, design, [0.2])
    known = model.fit()
    assert_allclose(ic.criteria(known)[["llf", "k", "n"]], [known.llf, 4, 79])
    best = optimize.minimize_scalar(lambda rho: -sm.GLSAR(y, design, [rho]).fit().llf, (0, 0.9))
    stale = model.fit()
    assert_allclose(ic.criteria(model.iterative_fit())[["llf", "k"]], [-best.fun, 5], atol=1e-4)
    with pytest.raises(ic.DegenerateFitError, match="changed afterwards"):
        ic.criteria(stale)


@pytest.mark.parametrize("start", ["estimated", "heuristic", "legacy-heuristic"])
def test_holt_winters_is_on_the_scale_of_ets(start):
    options = {"seasonal": "add", "seasonal_periods": 7}
    fit = tsa.ExponentialSmoothing(temp, initialization_method=start, **options).fit()
    assert_allclose(ic.criteria(fit), ic.criteria(ets(temp, **options)), atol=0.05)


@pytest.mark.parametrize("trend", ["add", "mul"])
def test_holt_winters_parameters_are_read_as_statsmodels_uses_them(trend):
    fit = tsa.ExponentialSmoothing(temp, trend, True, "mul", seasonal_periods=7).fit()
    adapter = adapter_for(fit)
    stored = stats.norm.logpdf(fit.resid, scale=np.sqrt(fit.sse / 153)).sum()
    assert adapter.llf - adapter.llf_gap == pytest.approx(stored)
    assert adapter.k == 4 + 2 + 6 + 1


def test_box_cox_gets_its_jacobian_and_an_estimated_power_counts():
    logged = ic.criteria(tsa.ExponentialSmoothing(np.log(temp)).fit())
    found = ic.criteria(tsa.ExponentialSmoothing(temp, use_boxcox=0.0).fit())
    assert found.llf == pytest.approx(logged.llf - np.log(temp).sum(), abs=0.002)
    assert (found.k, ic.criteria(tsa.ExponentialSmoothing(temp, use_boxcox=True).fit()).k) == (3, 4)


def test_given_smoothing_values_are_not_counted():
    known = ets(temp, initialization_method="known", initial_level=60.0)
    fixed = tsa.SimpleExpSmoothing(temp, "known", 60.0).fit(0.3, optimized=False)
    assert_allclose(ic.criteria(known)[["llf", "k"]], [known.llf, 2], atol=0.002)
    assert ic.criteria(fixed).k == 1
    assert_allclose(
        ic.criteria(ets(temp, initialization_method="heuristic")), ic.criteria(ets(temp))
    )


@pytest.mark.parametrize("factor", [1, 1000])
def test_a_local_level_is_an_integrated_moving_average(factor):
    y = temp * factor
    y[[0, 30, 31]] = np.nan
    fit = tsa.UnobservedComponents(y, "llevel").smooth([factor**2 * 9.0, factor**2 * 9.0])
    expected = ic.criteria(tsa.ARIMA(y, order=(0, 1, 1)).smooth([0.0, factor**2 * 9.0]))
    assert_allclose(ic.criteria(fit), expected, atol=0.002)
    assert expected.n == 149


@pytest.mark.parametrize(
    "name", ["varmax", "dynamic_factor", "markov_regression", "own_state_space"]
)
def test_other_models_keep_statsmodels_likelihood(name):
    fit = EXAMPLES[name].fit(EXAMPLES[name].data(), ["x1"])
    assert_allclose(ic.criteria(fit)[["llf", "k"]], [fit.llf, len(fit.params)], atol=0.01)


def test_a_pickled_state_space_fit_is_still_finished():
    draft = tsa.UnobservedComponents(temp, "llevel").smooth([30.0, 1.0])
    expected = ic.criteria(arima(temp, (0, 1, 1))).llf
    assert ic.criteria(pickle.loads(pickle.dumps(draft))).llf == pytest.approx(expected, abs=0.002)


CONSTANT = pd.Series(np.full(20, 7.3))
LINE = pd.Series(np.arange(1.0, 41))


@pytest.mark.parametrize(
    "make",
    [
        lambda: ets(CONSTANT),
        lambda: ets(LINE, trend="add"),
        lambda: tsa.ExponentialSmoothing(CONSTANT).fit(),
        lambda: tsa.AutoReg(CONSTANT, 1).fit(),
        lambda: arima(CONSTANT, (1, 0, 0)),
        lambda: arima(LINE, (1, 2, 0)),
        lambda: arima(LINE, (1, 1, 0)),
        lambda: tsa.ARIMA(np.sin(LINE), order=(2, 0, 0), trend="n").smooth([1.0, -0.9, 1.0]),
        lambda: tsa.UnobservedComponents(CONSTANT, "llevel").smooth([1.0, 1.0]),
        lambda: tsa.UnobservedComponents(LINE, "lltrend").smooth([1.0, 1.0, 1.0]),
        lambda: tsa.VAR(np.c_[temp, 2 * temp]).fit(1),
    ],
)
def test_an_exact_fit_is_degenerate(make):
    fit = make()
    with pytest.raises(ic.DegenerateFitError):
        ic.criteria(fit)
    assert not hasattr(fit, "bic_laplace")


@pytest.mark.parametrize("name", ["autoreg", "arima", "ets", "unobserved_components"])
def test_removed_data_are_named(name):
    fit = EXAMPLES[name].fit(EXAMPLES[name].data(40), [])
    fit.remove_data()
    with pytest.raises(ic.DegenerateFitError, match="remove_data"):
        ic.criteria(fit)


SERIAL = [name for name, case in EXAMPLES.items() if case.fit.__module__.endswith(".series")]


@pytest.mark.parametrize("name", SERIAL)
def test_a_refit_is_of_exactly_the_rows_asked_for(name):
    adapter = adapter_for(EXAMPLES[name].fit(EXAMPLES[name].data(60), ["x1", "x2"]))
    rows = adapter.sample().rows[3:]
    again = adapter_for(adapter.refit(rows))
    assert again.sample().serial
    assert_array_equal(again.source().labels[again.sample().rows], rows)
    assert_array_equal(again.sample().response, adapter.sample().response[3:])
    assert again.facts.k == adapter.facts.k
    if name in ("arima", "sarimax", "unobserved_components", "varmax", "ets", "markov_regression"):
        assert again.fit.llf == pytest.approx(again.facts.llf, abs=0.01)
    if adapter.design().names == ["x1", "x2"]:
        fewer = adapter_for(adapter.refit(columns=[1]))
        assert len(fewer.design().names) == 1
        assert fewer.facts.n == adapter.facts.n
        assert fewer.facts.llf < adapter.facts.llf


@pytest.mark.parametrize(
    "make",
    [
        lambda y: tsa.AutoReg(y[:, 0], 1).fit(),
        lambda y: tsa.ARDL(y[:, 0], 1, y[:, 1:], 1).fit(),
        lambda y: tsa.UECM(y[:, 0], 1, y[:, 1:], 1).fit(),
        lambda y: tsa.SARIMAX(y[:, 1], y[:, 0], (0, 1, 0), simple_differencing=True).fit(disp=0),
        lambda y: arima(y[:, 0], (1, 0, 0)),
        lambda y: ets(y[:, 0], error="mul"),
        lambda y: tsa.ExponentialSmoothing(y[:, 0]).fit(remove_bias=True),
        lambda y: tsa.VAR(y).fit(1),
        lambda y: tsa.VECM(y).fit(),
    ],
)
def test_data_edited_since_the_fit_give_the_old_value_or_an_error(make):
    series = np.array(weather, order="F")
    expected, fit = ic.criteria(make(series)), make(series)
    series[-1, 0] += 5
    try:
        found = ic.criteria(adapter_for(fit).refit()), ic.criteria(fit)
    except ic.DegenerateFitError as error:
        assert "changed after" in str(error)
    else:
        assert_allclose(found, [expected] * 2, atol=0.002)


def test_a_refit_is_not_trapped_at_a_poor_peak_of_the_fit():
    series = EXAMPLES["dynamic_factor"].data(80)[["y", "y2"]]
    trapped = tsa.DynamicFactor(series, 1, 1).smooth([0.0, 0.0, *(series**2).mean(), -0.8])
    plain = tsa.DynamicFactor(series[:70], 1, 1).fit([1, 1, 1, 1, 0.5], disp=0)
    assert adapter_for(trapped).refit(np.arange(70)).llf == pytest.approx(plain.llf, abs=0.01)


def test_a_refit_keeps_its_deterministic_terms():
    y, exog = simulated()
    terms = DeterministicProcess(y.index, constant=True, period=6, fourier=1)
    for options in (
        {"trend": "t", "seasonal": True, "period": 4},
        {"trend": "n", "deterministic": terms},
    ):
        fit = tsa.AutoReg(y, [1, 3], exog=exog, **options).fit()
        expected = tsa.AutoReg(y, [1, 3], exog=exog, hold_back=7, **options).fit()
        assert adapter_for(fit).refit(np.arange(7, 80)).llf == pytest.approx(expected.llf)


def test_gaps_are_skipped_by_a_filter_and_refused_by_a_lag_model():
    rows = np.delete(np.arange(2, 48), [10, 11])
    refitted = adapter_for(arima(lh, (1, 0, 0))).refit(rows)
    expected = tsa.SARIMAX(lh.mask(lh.index.isin([12, 13])), trend="c", loglikelihood_burn=2)
    assert refitted.llf == pytest.approx(expected.fit(disp=0).llf, abs=0.002)
    with pytest.raises(ic.NotComparableError, match="gaps"):
        adapter_for(tsa.AutoReg(lh, 1).fit()).refit(rows)


@pytest.mark.parametrize("factor", [1, 100])
def test_lags_are_compared_on_common_rows_in_any_units(factor):
    fits = {lags: tsa.AutoReg(lh * factor, lags).fit() for lags in range(1, 7)}
    with pytest.raises(ic.NotComparableError, match="held back"):
        ic.compare(fits)
    table = ic.compare(fits, rows="common").table
    assert (table["aic"].idxmin(), table["aicc"].idxmin()) == (3, 1)


def test_classes_and_orders_of_differencing_line_up_in_any_units():
    def table(y):
        fits = {
            "once": arima(y, (1, 1, 1)),
            "twice": arima(y, (1, 2, 1)),
            "lags": tsa.AutoReg(y, 3).fit(),
            "ets": ets(y, trend="add"),
            "trend": tsa.UnobservedComponents(y, "lltrend").fit(disp=0, maxiter=500),
            "glsar": sm.GLSAR(y, rho=2).iterative_fit(),
            "ols": sm.OLS(y, np.ones(100)).fit(),
        }
        with pytest.raises(ic.NotComparableError):
            ic.compare(fits["once"], fits["twice"])
        return ic.compare(fits, rows="common").table

    plain, scaled = table(www), table(www * 100)
    assert (plain["n"] == 97).all()
    assert_allclose(scaled["delta"][plain.index], plain["delta"], atol=0.01)
    assert_allclose(scaled["bic_laplace"] - 194 * np.log(100), plain["bic_laplace"], atol=0.1)


STOPPED = {
    "arima": lambda: tsa.ARIMA(temp, order=(2, 0, 2)).fit(method_kwargs={"maxiter": 1}),
    "sarimax": lambda: tsa.SARIMAX(temp, trend="c").fit([9, 0.5, 90], maxiter=1, disp=0),
    "components": lambda: tsa.UnobservedComponents(temp, "llevel").fit(maxiter=1, disp=0),
    "ets": lambda: tsa.ETSModel(temp, trend="add").fit(maxiter=1, disp=0),
    "holt": lambda: tsa.ExponentialSmoothing(temp, "add").fit(
        minimize_kwargs={"options": {"maxiter": 1}}
    ),
    "markov": lambda: tsa.MarkovRegression(temp, 2).fit(
        [0.6, 0.4, 70, 85, 60], maxiter=1, em_iter=0
    ),
}


@pytest.mark.parametrize("name", STOPPED)
@pytest.mark.parametrize("lags", [0, 2])
def test_a_fit_that_was_cut_short_gets_no_weight_even_on_common_rows(name, lags):
    fits = {"stopped": STOPPED[name](), "lags": tsa.AutoReg(temp, lags).fit()}
    row = ic.compare(fits, rows="common").table.loc["stopped"]
    assert row["weight"] == 0
    assert "did not converge" in row["note"]


def test_a_fit_that_runs_out_of_the_default_iterations_is_scored_at_the_maximum():
    flow = sm.datasets.nile.load_pandas().data["volume"]
    fit = tsa.SARIMAX(flow, order=(1, 0, 1), trend="c").fit(method="nm", disp=0)
    assert not fit.mle_retvals["converged"]
    assert ic.criteria(fit).llf == pytest.approx(arima(flow, (1, 0, 1)).llf, abs=0.002)
    assert adapter_for(fit).llf_gap == pytest.approx(ic.criteria(fit).llf - fit.llf)


def test_a_holt_winters_refit_is_at_the_maximum():
    fit = tsa.ExponentialSmoothing(passengers, "add", True, "mul", seasonal_periods=12).fit()
    again = adapter_for(fit).refit()
    own = stats.norm.logpdf(again.resid, scale=np.sqrt(again.sse / 144)).sum()
    assert again.sse < 0.95 * fit.sse
    assert_allclose(ic.criteria(fit)[["llf", "k"]], [own, ic.criteria(again).k], atol=0.01)


@pytest.mark.parametrize("trend", [None, "add", "mul"])
@pytest.mark.parametrize("seasonal", [None, "add", "mul"])
def test_the_smoothing_recursions_are_those_of_statsmodels(trend, seasonal):
    model = tsa.ETSModel(passengers, "mul", trend, bool(trend), seasonal, 4)
    fit = model.smooth(model.start_params)
    adapter = adapter_for(fit)
    assert adapter.stored_llf() == pytest.approx(fit.llf, abs=1e-8)
    assert_allclose(adapter.forecast_at(adapter.stored, np.empty((9, 0)))[0], fit.forecast(9))


def test_smoothing_finds_a_maximum_with_fast_moving_seasons():
    fit = ets(passengers, trend="add", damped_trend=True, seasonal="add", seasonal_periods=12)
    best = adapter_for(fit).refit()
    assert best.llf > -567.4
    assert ic.criteria(fit).llf == pytest.approx(best.llf, abs=0.002)


def test_without_a_stationary_start_the_likelihood_is_that_of_the_filtered_series():
    """A tiny last AR term defeats statsmodels' stand-in for a diffuse start, but not ours."""
    options = {"order": (1, 1, 1), "seasonal_order": (1, 0, 1, 4), "enforce_stationarity": False}
    fit = tsa.SARIMAX(temp, **options).filter([0.3, -0.6, 0.001, -0.9, 40.0])
    adapter = adapter_for(fit)
    filtered = lfilter(fit.polynomial_reduced_ar, 1, temp.diff()[1:])[5:]
    cov = linalg.toeplitz(arma_acovf([1], fit.polynomial_reduced_ma, len(filtered), 40.0))
    burnt = stats.norm.logpdf(filtered[0], scale=np.sqrt(cov[0, 0]))  # statsmodels burns one more
    expected = stats.multivariate_normal(cov=cov).logpdf(filtered) - burnt
    assert adapter.llf - adapter.llf_gap == pytest.approx(expected)
    assert adapter.n == fit.nobs_effective


@pytest.mark.parametrize("gaps", [[0], [1, 4, 50]])
def test_without_a_stationary_start_the_series_begins_after_its_early_gaps(gaps):
    y, first = temp.mask(temp.index.isin(gaps)), max(gap for gap in gaps if gap < 9) + 1
    whole, later = (
        tsa.SARIMAX(y[start:], air["Wind"][start:], (2, 1, 1), enforce_stationarity=False).fit(
            disp=0
        )
        for start in (0, first)
    )
    assert_allclose(ic.criteria(whole), ic.criteria(later), atol=0.002)
    table = ic.compare({"free": whole, "plain": arima(y, (0, 1, 1))}, rows="common").table
    assert (table["n"] == ic.criteria(later).n).all()


@pytest.mark.parametrize("build", [tsa.AutoReg, tsa.ARDL, tsa.UECM])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"use_t": True},
        {"cov_type": "HC0"},
        {"cov_type": "HC3"},
        {"cov_type": "HAC", "cov_kwds": {"maxlags": 5}},
        {"cov_type": "HAC", "cov_kwds": {"maxlags": 2, "kernel": "uniform", "use_correction": 1}},
    ],
)
def test_a_refit_of_a_lag_model_keeps_its_covariance(build, options):
    y, exog = simulated()
    order = {} if build is tsa.AutoReg else {"order": 1}
    fit = build(y, 2, exog=exog, **order).fit(**options)
    expected = build(y, 2, exog=exog[["a"]], hold_back=6, **order).fit(**options)
    assert_allclose(adapter_for(fit).refit(np.arange(6, 80), columns=[0]).bse, expected.bse)


def test_a_covariance_that_cannot_be_repeated_is_not_replaced_by_the_classical_one():
    y, exog = simulated()
    fit = tsa.AutoReg(y, 1, exog=exog).fit("cluster", {"groups": np.arange(79) // 5})
    ranked = ic.compare({"one": fit, "two": tsa.AutoReg(y, 2).fit()}, rows="common")
    assert ranked["one"].bse.isna().all()
    assert "no standard errors" in ranked.table.loc["one", "note"]


def test_glsar_can_lose_all_its_columns():
    y, exog = simulated()
    table = ic.search(sm.GLSAR(y, exog, 1).iterative_fit()).table
    expected = ic.criteria(tsa.AutoReg(y, 1, trend="n").fit())
    assert_allclose(table.loc["y ~ 1", ["k", "llf"]].astype(float), expected[["k", "llf"]])


def test_a_fit_that_was_cut_short_is_refused_on_every_read():
    adapter = adapter_for(STOPPED["sarimax"]())
    for _ in range(2):
        with pytest.raises(ic.DegenerateFitError, match="did not converge"):
            _ = adapter.facts
