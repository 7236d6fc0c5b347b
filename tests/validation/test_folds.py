"""Every way to give folds, and the bad ones."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.tsa import api as tsa

import statsmodels_ic as ic

from ..adapters.examples import EXAMPLES

DATA = EXAMPLES["ols"].data(36).assign(count=lambda d: np.floor(d["y"]).astype(int) - 2)
DATA["count"] = DATA["count"].clip(0)
OLS = smf.ols("y ~ x1", DATA).fit()
POISSON = smf.poisson("count ~ x1", DATA).fit(disp=0)
SERIES = EXAMPLES["arima"].data(50)["y"]


class Splitter:
    """As scikit-learn's are."""

    def __init__(self, *pairs):
        self.pairs = pairs

    def split(self, X, y=None, groups=None):
        assert len(X) == len(y)
        return iter(self.pairs)


def plain(fit, train, test):
    model = fit.model
    own = type(model)(model.endog[train], model.exog[train])
    if fit is POISSON:
        return stats.poisson.logpmf(model.endog[test], own.fit(disp=0).predict(model.exog[test]))
    own = own.fit()
    spread = np.sqrt(own.ssr / own.nobs)
    return stats.norm.logpdf(model.endog[test], own.predict(model.exog[test]), spread)


@pytest.mark.parametrize("fit", [OLS, POISSON])
def test_a_splitter_keeps_its_training_rows_and_repeats_are_averaged(fit):
    pairs = [(np.r_[0:20, 0:5], np.r_[22:26]), (np.r_[5:24], np.r_[24:28]), (np.r_[1:36], [0])]
    expected = pd.concat(pd.Series(plain(fit, *pair), pair[1]) for pair in pairs)
    expected = expected.groupby(level=0).mean()
    for cv in (Splitter(*pairs), pairs, iter(pairs)):
        found = ic.cross_validate(fit, cv)
        assert list(found.index) == [0, 22, 23, 24, 25, 26, 27]
        assert_allclose(found, expected, atol=1e-3)


def test_labels_follow_their_rows():
    data = DATA.set_axis([f"r{i}" for i in range(36)]).assign(site=lambda d: d["g"].map(str).array)
    data.iloc[3, 0] = np.nan
    fit, complete = smf.ols("y ~ x1", data).fit(), data.dropna()
    expected = ic.cross_validate(smf.ols("y ~ x1", complete).fit(), complete["g"].to_numpy())
    assert list(expected.index) == list(complete.index)
    given = ("site", data["g"][::-1], list(data["g"]), complete["g"], pd.Categorical(data["site"]))
    for cv in given:
        assert_allclose(ic.cross_validate(fit, cv), expected)


def test_rows_of_no_weight_are_not_listed():
    weights = (DATA.index != 4) * DATA["w"]
    found = ic.cross_validate(smf.wls("y ~ x1", DATA, weights=weights).fit(), DATA["g"])
    rest = DATA.drop(4)
    pd.testing.assert_series_equal(
        found, ic.cross_validate(smf.wls("y ~ x1", rest, weights=rest["w"]).fit(), "g")
    )


def test_random_folds_follow_the_seed_and_keep_clusters_whole():
    assert ic.cross_validate(OLS, 4, seed=1).equals(ic.cross_validate(OLS, 4, seed=1))
    assert not ic.cross_validate(OLS, 4, seed=1).equals(ic.cross_validate(OLS, 4))
    assert_allclose(ic.cross_validate(OLS, 36), ic.cross_validate(OLS, "loo"))
    clustered = OLS.model.fit(cov_type="cluster", cov_kwds={"groups": DATA["g"]})
    for cv in (None, 6):
        assert_allclose(ic.cross_validate(clustered, cv), ic.cross_validate(OLS, "g"))


@pytest.mark.parametrize("fit", [OLS, POISSON])
@pytest.mark.parametrize(("initial", "horizon"), [(None, None), (25, 3)])
def test_a_hac_fit_has_an_expanding_window(fit, initial, horizon):
    quiet = {"disp": 0} if fit is POISSON else {}
    hac = fit.model.fit(cov_type="HAC", cov_kwds={"maxlags": 2}, **quiet)
    ends, ahead = range(initial or 18, 37 - (horizon or 1)), (horizon or 1) - 1
    expected = [plain(fit, np.arange(end), [end + ahead])[0] for end in ends]
    found = ic.cross_validate(hac, initial=initial, horizon=horizon)
    assert list(found.index) == [end + ahead for end in ends]
    assert_allclose(found, expected, atol=1e-3)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("horizon", [1, 3])
@pytest.mark.parametrize(
    "make",
    [
        lambda y: tsa.AutoReg(y, 2).fit(),
        lambda y: tsa.ARIMA(y, order=(1, 0, 1)).fit(),
        lambda y: tsa.ARIMA(y, order=(0, 1, 0)).fit(),
        lambda y: tsa.ETSModel(y.cumsum() - 5 * y.index).fit(disp=0),
    ],
)
def test_series_against_forecasts_of_refits(make, horizon):
    fit, expected = make(SERIES), []
    for end in range(46, 51 - horizon):
        time = end + horizon - 1
        forecast = make(SERIES[:end]).get_prediction(end, time)
        variance = getattr(forecast, "forecast_variance", None)
        variance = forecast.var_pred_mean if variance is None else variance
        error = np.ravel(fit.model.data.orig_endog)[time] - np.ravel(forecast.predicted_mean)[-1]
        expected.append(stats.norm.logpdf(error, scale=np.sqrt(np.ravel(variance)[-1])))
    assert_allclose(ic.cross_validate(fit, initial=46, horizon=horizon), expected, atol=0.01)


@pytest.mark.filterwarnings("ignore")
def test_simple_differencing_is_validated_on_the_levels():
    fits = [
        tsa.SARIMAX(SERIES, order=(1, 1, 0), simple_differencing=simple).fit(disp=0)
        for simple in (True, False)
    ]
    assert_allclose(*(ic.cross_validate(fit, initial=46, horizon=3) for fit in fits), atol=1e-4)


def test_a_var_has_the_joint_density_of_its_series():
    data = EXAMPLES["var"].data(30)[["y", "y2"]].to_numpy()
    expected = []
    for end in range(15, 30):
        own = tsa.VAR(data[:end]).fit(1)
        mean = own.forecast(data[:end], 1)[0]
        expected.append(stats.multivariate_normal.logpdf(data[end], mean, own.sigma_u_mle))
    assert_allclose(ic.cross_validate(tsa.VAR(data).fit(1)), expected)


@pytest.mark.filterwarnings("ignore")
def test_a_state_space_model_is_refitted():
    y = EXAMPLES["unobserved_components"].data(40)["y"]
    fit = tsa.UnobservedComponents(y, "llevel").fit(disp=0)
    own = tsa.UnobservedComponents(y[:39], "llevel").fit(disp=0)
    expected = own.append(y[39:]).llf_obs[-1]
    assert_allclose(ic.cross_validate(fit, initial=39), expected, atol=0.01)


@pytest.mark.parametrize(("terms", "seasons"), [("n", 0), ("cili", 0), ("colo", 4)])
def test_a_vecm_is_refitted(terms, seasons):
    data = EXAMPLES["vecm"].data(40)[["y", "y2"]].to_numpy()
    whole, own = (
        tsa.VECM(y, deterministic=terms, seasons=seasons).fit() for y in (data, data[:39])
    )
    expected = stats.multivariate_normal.logpdf(data[39], own.predict(1)[0], own.sigma_u)
    assert_allclose(ic.cross_validate(whole, initial=39), expected)


@pytest.mark.filterwarnings("ignore")
def test_holt_winters_is_a_density_of_the_series_itself():
    y = EXAMPLES["holt_winters"].data(40)["y"]
    options = {"seasonal": "add", "seasonal_periods": 4}
    own = tsa.ExponentialSmoothing(10 * np.log(y[:39]), **options).fit()
    expected = stats.norm.logpdf(10 * np.log(y[39]), own.forecast(1), np.sqrt(own.sse / 39))
    fit = tsa.ExponentialSmoothing(y, use_boxcox=0.0, **options).fit()
    assert_allclose(ic.cross_validate(fit, initial=39), expected + np.log(10 / y[39]), atol=0.02)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cv": 1}, "one fold"),
        ({"cv": 37}, "Give 2 to 36"),
        ({"cv": True}, "no number of folds"),
        ({"cv": 2.5}, "whole number of folds"),
        ({"cv": np.zeros(36)}, "only one fold"),
        ({"cv": np.arange(35)}, "35 labels, but the model has 36 rows"),
        ({"cv": [None, *range(35)]}, "missing label"),
        ({"cv": "site"}, "nor a column"),
        ({"cv": [([0, 1, 2, 3], [3])]}, "trains on it"),
        ({"cv": [([0, 1, 2, 3], [36])]}, "positions among"),
        ({"cv": [([0, 1], [5])]}, "is exact"),
        ({"cv": 3, "horizon": 2}, "Drop one"),
        ({"horizon": 0}, "positive whole number"),
        ({"initial": 36}, "no row to hold out"),
        ({"cv": 3, "seed": -1}, "seed"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ic.ICError, match=message):
        ic.cross_validate(OLS, **options)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("size", [36, 200])
@pytest.mark.parametrize("name", ["ols", "glm_poisson", "cox", "beta", "own_poisson"])
def test_a_level_that_only_the_held_out_row_informs(name, size):
    data = EXAMPLES[name].data(size)
    row = data["y"][data.get("status", data["w"]) > 0].sort_values().index[size // 2]
    fit = EXAMPLES[name].fit(data.assign(rare=1.0 * (data.index == row)), ["x1", "rare"])
    with pytest.raises(ic.ICError, match=rf"row {row}: .*\(rare\).*leverage of 1"):
        ic.cross_validate(fit)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("size", [30, 300])
def test_separation(size):
    x = np.linspace(-1, 1, size)
    y = (x > 0) * 1.0

    def validate(y, *columns):
        design = np.column_stack([np.ones(size), *columns])
        return ic.cross_validate(sm.GLM(y, design, sm.families.Binomial()).fit())

    with pytest.raises(ic.DegenerateFitError, match="completely separated"):
        validate(y, x)
    y[2] = 1
    with pytest.raises(ic.DegenerateFitError, match=r"row 2 give it no density.*separated"):
        validate(y, x)
    y, empty = np.where(np.arange(size) < 3, 0, np.arange(size) % 3 == 0), np.arange(size) < 3
    found = validate(y * 1.0, empty)  # a level of three zeros is predicted perfectly
    shares = (y[3:].sum() - y[3:]) / (size - 4)
    assert_allclose(found, [0, 0, 0, *stats.bernoulli.logpmf(y[3:], shares)], atol=2e-3)


@pytest.mark.parametrize("groups", [12, 40])
def test_a_mixed_model_whose_training_groups_are_separated(groups):
    rng, rows = np.random.default_rng(0), np.arange(10 * groups)
    treated, hit = (
        rows % 10 == 0,
        rng.normal(size=groups)[rows // 10] > rng.logistic(size=len(rows)),
    )
    data = pd.DataFrame({"y": np.where(treated, rows == 0, hit), "t": treated, "g": rows // 10})
    fit = ic.GLMM.from_formula("y ~ t + (1 | g)", data, family="binomial").fit()
    with pytest.raises(ic.DegenerateFitError, match=r"group 0 give it no density.*separated"):
        ic.cross_validate(fit)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["multinomial", "ordered_logit"])
def test_a_category_that_only_the_held_out_row_has(name):
    data = EXAMPLES[name].data(60)
    data.loc[data["x1"].abs().idxmin(), "y"] = 4
    with pytest.raises(ic.DegenerateFitError, match="lack its category"):
        ic.cross_validate(EXAMPLES[name].fit(data, ["x1"]))


def test_fits_without_held_out_densities():
    quasi = smf.glm("count ~ x1", DATA, family=sm.families.Poisson()).fit(scale="X2")
    correlated = smf.gls("y ~ x1", DATA, sigma=0.5 ** abs(np.subtract.outer(*[range(36)] * 2)))
    for fit, message in [(quasi, "quasi-likelihood"), (correlated.fit(), "sigma=")]:
        with pytest.raises(ic.UnsupportedModelError, match=message):
            ic.cross_validate(fit)
    with pytest.raises(ic.ICError, match="predicted from its past"):
        ic.cross_validate(tsa.AutoReg(SERIES, 1).fit(), "loo")
    with pytest.raises(ic.ICError, match="too short"):
        ic.cross_validate(tsa.ARIMA(SERIES, order=(1, 0, 1)).fit(), initial=3)
