"""The search over orders, against R's answers and plain statsmodels fits."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.signal import lfilter
from scipy.stats import norm
from statsmodels.tsa import api as tsa
from statsmodels.tsa.ar_model import ar_select_order

import statsmodels_ic as ic

from ..adapters.series.test_criteria import (
    LINE,
    lh,
    passengers,
    presidents,
    simulated,
    weather,
    www,
)
from ..datasets import load

pytestmark = pytest.mark.filterwarnings("ignore")
MONTHLY = passengers.set_axis(pd.date_range("1949", periods=144, freq="MS"))
QUARTERLY = MONTHLY.resample("QS").sum()
Y, EXOG = simulated(n=86)
FUTURE, EXOG, Y = EXOG[80:], EXOG[:80], Y[:80]
LARGEST = {
    "arima": lambda: tsa.ARIMA(Y, EXOG, (2, 0, 1), trend="ct"),
    "arrays": lambda: tsa.ARIMA(Y.to_numpy(), EXOG.to_numpy(), ([1, 3], 1, 1), trend="t"),
    "gaps": lambda: tsa.SARIMAX(presidents, None, (1, 0, 1), (0, 1, 1, 4), "c"),
    "differenced first": lambda: tsa.SARIMAX(www, None, (2, 1, 1), simple_differencing=True),
    "concentrated": lambda: tsa.SARIMAX(lh, None, (1, 0, 1), trend="c", concentrate_scale=True),
    "large units": lambda: tsa.ARIMA(www * 1e4, order=(2, 1, 1)),
    "small units": lambda: tsa.ARIMA(www.mask(www.index == 0) * 1e-4, order=(2, 1, 1)),
    "ets": lambda: tsa.ETSModel(QUARTERLY, seasonal="add"),
    "bounded": lambda: tsa.ETSModel(www, trend="add", bounds={"smoothing_level": (0.1, 0.6)}),
    "autoreg": lambda: tsa.AutoReg(Y, 3, "ct", exog=EXOG),
    "ardl": lambda: tsa.ARDL(Y, 1, EXOG, {"a": 2, "b": [1]}, hold_back=2),
    "var": lambda: tsa.VAR(weather).fit(3, trend="ct"),
}


@pytest.mark.parametrize(
    ("model", "name", "aicc"),
    [
        (tsa.ARIMA(load("lakehuron")["y"], order=(5, 1, 5), trend="t"), "ARIMA(2,1,1)", 213.506),
        (tsa.ARIMA(www, order=(5, 1, 5), trend="t"), "ARIMA(3,1,0)", 512.420),
        (
            tsa.ARIMA(np.log(MONTHLY), None, (5, 1, 5), (2, 1, 2, 12)),
            "ARIMA(0,1,1)(0,1,1)[12]",
            -483.21,
        ),
    ],
)
def test_the_best_model_is_that_of_exhaustive_auto_arima(model, name, aicc):
    found = ic.search_orders(model, max_order=5)
    assert found.n_models == (96 if model.seasonal_periods else 42)
    assert found.table.index[0] == name
    assert found.table["aicc"].iloc[0] == pytest.approx(aicc, abs=0.01)
    assert found.best.aicc == pytest.approx(aicc, abs=0.01)


@pytest.mark.parametrize("case", LARGEST)
def test_rows_fits_and_forecasts_are_of_one_maximum(case):
    found = ic.search_orders(LARGEST[case]())
    table, means = found.table.query("weight > 0"), []
    exog = FUTURE if case in ("arima", "arrays", "autoreg", "ardl") else None
    for name, row in table.iterrows():
        fit = pickle.loads(pickle.dumps(found[name]))  # a copy is scored afresh
        if case != "gaps":  # after an early gap, statsmodels counts a row of unknown level
            assert fit.llf == pytest.approx(row["llf"], abs=2e-3)
        assert_allclose(
            ic.criteria(fit)[["llf", "k", "n", "aicc"]],
            [*row[["llf", "k", "n", "aicc"]]],
            atol=2e-3,
        )
        if case == "var":
            mean = fit.forecast(fit.endog[-3:], 6) if fit.k_ar else 0  # VAR(0) has no real weight
        else:
            own = exog if getattr(fit.model, "exog", None) is not None else None
            key = "exog_oos" if case in ("autoreg", "ardl") else "exog"
            size = len(fit.model.endog)
            own = (
                own[list(fit.model.dl_lags)]
                if case == "ardl" and own.shape[1] > fit.model.exog.shape[1]
                else own
            )
            mean = fit.predict(size, size + 5, **{} if own is None else {key: own})
        means.append(row["weight"] * np.asarray(mean))
    expected = sum(means)
    if case == "differenced first":
        expected = www.iloc[-1] + expected.cumsum()
    exog = FUTURE.to_numpy() if case == "arrays" else exog
    assert_allclose(found.average().forecast(6, exog), expected, rtol=1e-4, atol=1e-4)
    assert np.isfinite(found.average().get_forecast(6, exog).summary_frame()).all(axis=None)


@pytest.mark.parametrize("case", ["arima", "gaps", "autoreg", "ardl"])
def test_averaged_errors_and_evidence_are_those_of_the_fits(case):
    found = ic.search_orders(LARGEST[case]())
    fits = ic.compare(found)
    assert_allclose(fits.weights, found.weights[fits.weights.index], atol=1e-6)
    assert_allclose(found.average().bse, fits.average().bse[found.average().bse.index], rtol=2e-3)
    ranked = found.rank("bic_laplace")
    assert ranked.table["bic_laplace"].iloc[0] == pytest.approx(ranked.best.bic_laplace, abs=0.1)


def test_no_model_is_below_statsmodels_own_fit_or_one_nested_in_it():
    y = load("white_noise")["y"]
    found = ic.search_orders(tsa.ARIMA(y, order=(2, 1, 2)))
    llf = np.array([[found[f"ARIMA({p},1,{q})"].llf for q in range(3)] for p in range(3)])
    assert (np.diff(llf, axis=0) > -1e-3).all()
    assert (np.diff(llf, axis=1) > -1e-3).all()
    assert llf[1, 2] == pytest.approx(-108.771, abs=0.002)
    assert llf[2, 2] > tsa.ARIMA(y, order=(2, 1, 2)).fit().llf - 1e-3


def test_a_root_on_the_unit_circle_leaves_a_row_with_no_weight_and_no_warning(recwarn):
    found = ic.search_orders(tsa.ARIMA(load("white_noise")["y"], order=(0, 1, 1)))
    row = found.table.loc["ARIMA(0,1,1)"]
    assert (row["weight"], "unit circle" in row["note"]) == (0, True)
    assert np.abs(found["ARIMA(0,1,1)"].maroots).min() < 1.01
    assert found.table["delta"].iloc[0] == 0
    assert "less differencing" in found.notes[0]
    assert not [warning for warning in recwarn if warning.category is ic.ICWarning]


def test_a_series_that_needs_an_ar_unit_root_keeps_it():
    walk = np.random.default_rng(1).normal(size=2000).cumsum()
    found = ic.search_orders(tsa.ARIMA(walk, order=(1, 0, 2)))
    assert found.inclusion["p=1"] > 0.999
    assert "may need differencing" in str(found)


def test_orders_of_differencing_are_conditioned_on_the_same_rows():
    tables = [
        ic.search_orders(tsa.ARIMA(y, order=(1, 1, 0)), d=[0, 1, 2]).table for y in (www, 1e3 * www)
    ]
    assert (tables[0]["n"] == 98).all()
    assert_allclose(tables[0]["weight"], tables[1]["weight"][tables[0].index], atol=1e-3)
    plain = tsa.SARIMAX(www, order=(1, 1, 0), loglikelihood_burn=2).fit(disp=0)
    assert tables[0].loc["ARIMA(1,1,0)", "llf"] == pytest.approx(plain.llf, abs=0.002)
    assert "ARIMA(0,0,0) with non-zero mean" in tables[0].index
    with pytest.raises(ic.ICError, match="d=1"):
        _ = ic.search_orders(tsa.ARIMA(lh, order=(1, 1, 0)), d=[0, 1]).average().params


def test_without_a_stationary_start_all_models_share_the_largest_ones_rows():
    found = ic.search_orders(
        tsa.SARIMAX(lh, order=(3, 0, 0), trend="c", enforce_stationarity=False)
    )
    plain = tsa.AutoReg(lh, 1, hold_back=3).fit()
    assert found.table.loc["ARIMA(1,0,0) with non-zero mean", "llf"] == pytest.approx(plain.llf)
    assert_allclose(ic.criteria(found.best)[["llf", "n"]], [found.table["llf"].iloc[0], 45])


def test_ets_forms_are_named_and_beat_statsmodels_own_fits():
    found = ic.search_orders(
        tsa.ETSModel(QUARTERLY, trend="add", damped_trend=True, seasonal="add")
    )
    assert found.n_models == 30
    plain = tsa.ETSModel(QUARTERLY, "mul", "add", True, "mul").fit(disp=0)
    assert plain.llf - 1e-3 < found.table.loc["ETS(M,Ad,M)", "llf"] < plain.llf + 5
    expected = found.weights[found.weights.index.str.endswith(",M)")].sum()
    assert found.inclusion["seasonal=M"] == pytest.approx(expected)
    assert len(re.findall("own aicc", str(found) + "".join(found.table["note"]))) == 1
    assert found.average().forecast(2).index.equals(pd.date_range("1961", periods=2, freq="QS"))


def test_lag_lengths_are_those_that_statsmodels_selects():
    spots = sm.datasets.sunspots.load_pandas().data["SUNACTIVITY"]
    expected = ar_select_order(spots, 12, "bic").ar_lags
    assert ic.search_orders(tsa.AutoReg(spots, 12), "bic").best.model.ar_lags == expected
    found = ic.search_orders(tsa.VAR(weather), "aic", max_order=6)
    assert found.best.k_ar == tsa.VAR(weather).select_order(6).aic
    assert found.n_models == 7


def test_a_fit_lends_its_covariance_type():
    options = {"cov_type": "HAC", "cov_kwds": {"maxlags": 3}}
    found = ic.search_orders(tsa.AutoReg(lh, 3).fit(**options))
    assert_allclose(found["AR(1)"].bse, tsa.AutoReg(lh, 1, hold_back=3).fit(**options).bse)
    assert (
        ic.search_orders(tsa.ARIMA(lh, order=(1, 0, 0)).fit(cov_type="robust")).best.cov_type
        == "robust"
    )


def test_two_searches_go_into_one_table():
    arima, ets = (ic.search_orders(m) for m in (tsa.ARIMA(www, order=(1, 1, 1)), tsa.ETSModel(www)))
    both = ic.compare(arima, ets, rows="common")
    assert set(both) == {*arima, *ets}
    assert (both.table["n"] == 99).all()
    assert both.table.loc["ARIMA(1,1,1)", "llf"] == pytest.approx(
        arima.table["llf"]["ARIMA(1,1,1)"]
    )


def test_hopeless_models_go_without_an_evidence():
    y = lfilter([1], [1, -0.7], np.random.default_rng(3).normal(size=600))
    found = ic.search_orders(tsa.ARIMA(y, order=(3, 0, 2), trend="n"), "bic_laplace")
    skipped = found.table["note"].str.contains("no real weight")
    assert found.table.index[0] == "ARIMA(1,0,0) with zero mean"
    assert skipped.any()
    assert found.log_bayes_factor(found.table.index[0], skipped.idxmax()) > np.log(1000)


def test_the_search_keeps_its_own_data_and_makes_no_fit_unasked(monkeypatch):
    y = www.to_numpy().copy()
    found = ic.search_orders(tsa.ARIMA(y, order=(2, 1, 1)))
    y[:50] = 0
    with monkeypatch.context() as patch:
        patch.setattr(tsa.ARIMA, "smooth", None)
        assert "ARIMA(1,1,1)" in found.summary().as_latex() + str(found.average().get_forecast(3))
    assert found.best.llf == pytest.approx(found.table["llf"].iloc[0], abs=1e-3)
    assert_allclose(pickle.loads(pickle.dumps(found)).weights, found.weights)


def test_workers_change_nothing():
    import joblib

    with joblib.parallel_config("threading"):
        found = ic.search_orders(LARGEST["arima"](), n_jobs=2)
    pd.testing.assert_frame_equal(found.table, ic.search_orders(LARGEST["arima"]()).table)


def test_a_short_series_drops_what_it_cannot_fit():
    found = ic.search_orders(tsa.ARIMA(lh[:9], order=(4, 0, 4)))
    assert found.table["k"].max() == 7
    assert "too short" in " ".join(found.notes)
    found = ic.search_orders(tsa.ARIMA(MONTHLY[:20], None, (1, 0, 0), (1, 0, 1, 12)))
    assert not found.table.index.str.contains("[12]", regex=False).any()


def test_zeros_leave_the_additive_forms():
    found = ic.search_orders(tsa.ETSModel(www - www.min(), trend="add"))
    assert set(found) == {"ETS(A,N,N)", "ETS(A,A,N)"}
    assert "not all positive" in found.notes[0]


@pytest.mark.parametrize(("slope", "d"), [(0, 0), (1e6, [0, 1])])
def test_a_level_or_trend_far_above_the_noise_is_no_exact_fit(slope, d, recwarn):
    y = 1e7 + slope * np.arange(48) + lh
    found = ic.search_orders(tsa.ARIMA(y, order=(2, int(slope > 0), 0), trend="ct"[slope > 0]), d=d)
    assert found.average().forecast(1).iloc[0] == pytest.approx(1e7 + slope * 48 + 2.5, abs=1)
    assert not [warning for warning in recwarn if warning.category is ic.ICWarning]


def test_an_exact_candidate_stays_visible():
    model = tsa.ETSModel(np.resize([-1.0, 3, 2, 5], 10), seasonal="add", seasonal_periods=4)
    with pytest.warns(ic.ICWarning, match="exactly"):
        found = ic.search_orders(model)
    assert found.weights.to_dict() == {"ETS(A,N,N)": 1, "ETS(A,N,A)": 0}


@pytest.mark.parametrize(
    ("make", "options", "words"),
    [
        (lambda: tsa.ARIMA(np.full(30, 2.0), order=(1, 0, 1)), {}, "constant"),
        (lambda: tsa.ETSModel(np.full(30, 2.0)), {}, "constant"),
        (lambda: tsa.ARIMA(LINE, order=(1, 1, 1), trend="t"), {}, "drift fits the series exactly"),
        (lambda: tsa.ETSModel(LINE, trend="add"), {}, "exactly"),
        (lambda: tsa.AutoReg(LINE, 1), {}, "exactly"),
        (lambda: tsa.ETSModel(presidents), {}, "endog"),
        (lambda: tsa.ARIMA(MONTHLY[:14], None, (1, 1, 0), (0, 1, 0, 12)), {}, "too short"),
        (lambda: tsa.ARIMA(www, order=(30, 0, 30)), {}, "limit"),
        (lambda: tsa.ARDL(Y, 5, np.random.default_rng(0).normal(size=(80, 8)), 4), {}, "limit"),
        (lambda: tsa.ARIMA(www, order=(1, 1, 1)), {"D": [0, 1]}, "season"),
        (lambda: tsa.ARIMA(www, order=(1, 1, 1)), {"d": [-1]}, "differencing"),
        (lambda: tsa.ARIMA(www, order=(1, 1, 1)), {"max_order": 1.5}, "max_order"),
        (lambda: tsa.ARIMA(www, order=(1, 1, 1)), {"criterion": "qaicc"}, "variance"),
        (lambda: tsa.AutoReg(www, 2), {"d": [0, 1]}, "d="),
        (lambda: tsa.SARIMAX(www, measurement_error=True), {}, "measurement_error"),
        (lambda: tsa.ARIMA(lh, order=(1, 0, 0)).fit_constrained({"const": 2}), {}, "const"),
        (lambda: tsa.ETSModel(www, initialization_method="known", initial_level=9), {}, "initial"),
        (lambda: sm.OLS(Y, EXOG).fit(), {}, "use search"),
        (lambda: www, {}, "not Series"),
    ],
)
def test_bad_input_is_named(make, options, words):
    model = make()
    with pytest.raises(ic.ICError, match=words):
        ic.search_orders(model, **options)


@pytest.mark.parametrize("kind", [tsa.ARIMA, tsa.SARIMAX])
def test_an_autoregression_is_not_held_at_the_unit_root_of_the_one_with_no_mean(kind):
    y = 50 + lfilter([1], [1, -0.7], np.random.default_rng(0).normal(size=60))
    table = ic.search_orders(kind(y, order=(1, 1, 0)), d=[0, 1]).table
    given_first_row = sm.OLS(y[1:], sm.add_constant(y[:-1])).fit()
    assert table.llf["ARIMA(1,0,0) with non-zero mean"] == pytest.approx(given_first_row.llf)


def test_white_noise_is_cross_validated_past_one_step():
    y = np.asarray(lh, dtype=float)
    found = ic.search_orders(tsa.ARIMA(y, order=(1, 0, 0)), initial=45, horizon=2)
    expected = [norm.logpdf(y[end + 1], y[:end].mean(), y[:end].std()) for end in (45, 46)]
    assert_allclose(found.pointwise["ARIMA(0,0,0) with non-zero mean"], expected, atol=1e-6)


def test_lags_with_hac_errors_are_ranked_as_compare_ranks_them():
    options = {"cov_type": "HAC", "cov_kwds": {"maxlags": 2}}
    fits = [tsa.AutoReg(Y, lags, hold_back=2).fit(**options) for lags in range(3)]
    found = ic.search_orders(fits[-1])
    assert_allclose(found.table["cv"], ic.compare(*fits).table["cv"])
    with pytest.warns(ic.ICWarning, match="takes the rows for independent"):
        ic.search_orders(fits[-1], "aicc")


def test_splits_may_be_an_iterator_where_errors_are_dependent():
    fit = tsa.AutoReg(np.asarray(lh), 2).fit(cov_type="HAC", cov_kwds={"maxlags": 2})
    splits = [(np.arange(end), np.array([end])) for end in range(30, 40)]
    once, listed = (ic.search_orders(fit, cv=cv).weights for cv in (iter(splits), splits))
    pd.testing.assert_series_equal(once, listed)
