"""Every class of model is averaged rightly, or refused by name."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from statsmodels.gam.api import BSplines, GLMGam
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.tools.numdiff import approx_hess

import statsmodels_ic as ic
from statsmodels_ic.data.model_data import ModelData
from statsmodels_ic.registry import ADAPTERS
from tests.adapters.examples import EXAMPLES

from .helpers import compared, simulated, weighted

pytestmark = pytest.mark.filterwarnings("ignore")
DATA, NEW = simulated(200), simulated(5, seed=1)


@pytest.mark.parametrize(
    "name", ["multinomial", "ordered_logit", "hurdle", "inflated_negative_binomial", "var", "arima"]
)
def test_posterior_moments_line_up_with_the_estimates(name):
    example = EXAMPLES[name]
    comparison = ic.compare(example.fit(example.data(300), ["x1", "x2"]))
    classical, posterior = comparison.average(), comparison.rank("bic_laplace").average()
    assert (abs(posterior.params - classical.params) < 0.6 * classical.bse).all()
    assert_allclose(posterior.bse, classical.bse, rtol=0.35)


def test_count_models_of_several_classes():
    data = DATA.assign(count=DATA["count"] * (DATA["c"] > -1))
    options = {"disp": 0, "maxiter": 500}
    inflated = sm.ZeroInflatedPoisson.from_formula("count ~ a", data, exog_infl=data[["t"]])
    fits = [inflated.fit(**options), smf.negativebinomial("count ~ a + f", data).fit(**options)]
    comparison = ic.compare(dict(enumerate(fits)))
    own = [fits[0].get_prediction(NEW, exog_infl=NEW[["t"]]), fits[1].get_prediction(NEW)]
    expected = sum(comparison.weights[i] * own[i].predicted for i in (0, 1))
    assert_allclose(comparison.average().predict(NEW), expected, rtol=1e-4)
    assert_allclose(ic.compare(fits[1]).average().get_prediction(NEW).se_mean, own[1].se, rtol=1e-4)
    with pytest.raises(ic.NotComparableError, match="structural zeros"):
        _ = comparison.average().params
    # statsmodels' own standard errors for this model rest on an incomplete Hessian.
    cov = np.linalg.inv(-approx_hess(fits[0].params.to_numpy(), inflated.loglike))
    assert_allclose(ic.compare(fits[0]).average().bse, np.sqrt(cov.diagonal()), rtol=1e-3)


@pytest.mark.parametrize("model", [smf.poisson, smf.negativebinomial])
def test_a_fit_that_stopped_early_gives_the_maximum_at_which_it_was_weighed(model):
    loose = model("count ~ a + b", DATA).fit(
        [0.3, 0, 0, 0.5][: 3 + (model != smf.poisson)], method="bfgs", gtol=0.1, disp=0
    )
    tight = model("count ~ a + b", DATA).fit(method="bfgs", gtol=1e-9, maxiter=500, disp=0)
    assert tight.llf - loose.llf > 0.05
    assert_allclose(ic.compare(loose).average().params, tight.params, rtol=1e-3)


def test_the_delta_method_agrees_with_a_simulation():
    example = EXAMPLES["hurdle"]
    data = example.data(1000)
    fit = example.fit(data, ["x1"])
    draws = np.random.default_rng(0).multivariate_normal(fit.params, fit.cov_params(), 1000)
    spread = np.std([fit.model.predict(params, fit.model.exog[:4]) for params in draws], axis=0)
    assert_allclose(ic.compare(fit).average().get_prediction(data[:4]).se_mean, spread, rtol=0.06)


def test_categories_are_matched_whatever_their_codes():
    data = DATA.assign(k=np.digitize(DATA["y"], [5.5, 6.5]))
    data["other"] = (data["k"] + 1) % 3
    found, expected = (
        compared(["k ~ a", f"{left} ~ a + b"], data, smf.mnlogit, {"disp": 0})
        for left in ("other", "k")
    )
    means = weighted(expected, lambda fit: fit.predict(NEW))
    assert_allclose(expected.average().predict(NEW), means)
    assert_allclose(found.average().predict(NEW), means)
    assert expected.average().params["2: b"] == pytest.approx(
        expected.weights["k ~ a + b"] * expected["k ~ a + b"].params.loc["b", 1]
    )
    with pytest.raises(ic.NotComparableError, match="codings"):
        _ = found.average().params

    ordered = OrderedModel.from_formula("k ~ a", data).fit(method="bfgs", disp=0)
    both = ic.compare(ordered, expected["k ~ a"])
    frame = both.average().get_prediction(NEW).summary_frame()
    assert_allclose(frame["mean"], np.ravel(weighted(both, lambda f: np.asarray(f.predict(NEW)))))
    assert frame["mean_ci_lower"].min() > 0


def test_a_mixed_model_predicts_for_a_new_group():
    data = DATA.assign(g=DATA.index // 10)
    data["y"] += np.random.default_rng(0).normal(size=20)[data["g"]] * (1 + data["a"])
    fit = smf.mixedlm("y ~ a", data, groups="g", re_formula="1 + a").fit(reml=False)
    found = ic.compare(fit).average().get_prediction(NEW)
    rows = sm.add_constant(NEW["a"]).to_numpy()
    noise = fit.scale + np.diag(rows @ fit.cov_re.to_numpy() @ rows.T)
    assert_allclose(found.se_obs**2 - found.se_mean**2, noise, rtol=1e-3)


@pytest.mark.parametrize("reml", [False, True])
def test_a_mixed_fit_that_stopped_short_predicts_from_its_maximum(reml):
    data = DATA.assign(g=DATA.index // 10, half=DATA.index // 5)
    effects = np.random.default_rng(0).normal(size=60)
    data["y"] += effects[data["g"]] * (1 + data["a"]) + effects[20 + data["half"]]
    options = {"groups": "g", "re_formula": "0 + a", "vc_formula": {"half": "0 + C(half)"}}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        fit = smf.mixedlm("y ~ a", data, **options).fit(reml=False, method="bfgs", gtol=1e-8)
        short = smf.mixedlm("y ~ a", data, **options).fit(reml=reml, method="bfgs", gtol=np.inf)
    assert abs(short.scale / fit.scale - 1) > 0.01
    found = ic.compare(short).average().get_prediction(NEW)
    noise = fit.scale + fit.vcomp[0] + fit.cov_re.iloc[0, 0] * NEW["a"] ** 2
    assert_allclose(found.se_obs**2 - found.se_mean**2, noise, rtol=1e-3)


def test_smooths_are_evaluated_on_new_rows():
    smoother = BSplines(DATA[["t"]], df=[6], degree=[3])
    fit = GLMGam.from_formula("y ~ a + f", DATA, smoother=smoother, alpha=1.0).fit()
    average, new = ic.compare(fit).average(), DATA[:5]
    assert_allclose(average.predict(new), fit.fittedvalues[:5])
    assert_allclose(average.params, fit.params[:4])
    with pytest.raises(ic.ICError, match="beyond the range"):
        average.predict(new.assign(t=9.0))


def test_a_lasso_has_averages_but_no_standard_errors():
    model = smf.ols("y ~ a + b + c", DATA)
    comparison = ic.compare([model.fit_regularized(alpha=alpha) for alpha in (0.01, 0.1)])
    average = comparison.average()
    assert_allclose(average.params, weighted(comparison, lambda fit: fit.params))
    assert_allclose(average.predict(NEW), weighted(comparison, lambda fit: fit.predict(NEW)))
    with pytest.raises(ic.UnsupportedModelError, match="no covariance"):
        _ = average.bse
    assert "no covariance" in " ".join(str(average).split())


def test_a_registered_class_without_a_model_is_refused_by_name(monkeypatch):
    class Lifetimes:
        params = np.ones(2)

    class Adapter(ic.Adapter):
        llf, k, n = -10.0, 2, 20

        def sample(self):
            return ic.Sample(np.arange(20.0), "density")

        def source(self):
            return ModelData(np.arange(20), 20, None, None)

    monkeypatch.setitem(ADAPTERS, Lifetimes, [Adapter])
    average = ic.compare({"one": Lifetimes()}).average()
    for read in (lambda: average.params, average.predict):
        with pytest.raises(ic.UnsupportedModelError, match="No average is available for Lifetimes"):
            read()


@pytest.mark.parametrize("origin", [0, 2000])
def test_cox_risks_are_relative_to_the_mean_row(origin):
    data = DATA.assign(b=DATA["b"] + origin, c=DATA["c"] + 3, q=1.0 * (DATA["f"] != "p"))

    def fitted(formula):
        return smf.phreg(formula, data, status="event", offset="c").fit()

    def risks(fit):
        logs = fit.model.exog @ fit.params + data["c"]
        return np.exp(logs - logs.mean())[:5]

    fits = [fitted(f"t ~ {terms}") for terms in ("a", "b", "a + b")]
    found = ic.search(fits[-1]).subset(names=[fit.model.formula for fit in fits])
    for models in (ic.compare(fits), found):
        assert_allclose(models.average().predict(data[:5]), weighted(models, risks), rtol=1e-5)
    rows = (fits[-1].model.exog - fits[-1].model.exog.mean(axis=0))[:5]
    errors = risks(fits[-1]) * np.sqrt(np.diag(rows @ fits[-1].cov_params() @ rows.T))
    assert_allclose(ic.compare(fits[-1]).average().get_prediction().se_mean[:5], errors, rtol=1e-5)
    collinear = ic.search(fitted("t ~ f + I(1 - q)")).average(weights={"t ~ f + I(1 - q)": 1})
    assert_allclose(collinear.predict(data[:5]), risks(fitted("t ~ f")), rtol=1e-5)


def test_clustered_cox_errors_are_kept():
    fit = smf.phreg("t ~ a + b", DATA).fit(groups=DATA.index.to_numpy() // 4)
    for criterion in ("aicc", "bic_laplace"):
        assert_allclose(ic.compare(fit, criterion=criterion).average().bse, fit.bse)


def series(n=90):
    rng = np.random.default_rng(2)
    exog = pd.DataFrame(
        rng.normal(size=(n + 4, 2)), pd.period_range("2001Q1", periods=n + 4, freq="Q"), ["u", "v"]
    )
    noise = sm.tsa.arma_generate_sample([1, -0.5], [1], n, distrvs=rng.standard_normal)
    return (20 + 0.3 * exog["u"][:n] + noise).rename("y"), exog[:n], exog[n:]


Y, EXOG, FUTURE = series()


def test_forecasts_hold_the_variance_between_models():
    fits = {
        "ar": sm.tsa.ARIMA(Y, order=(1, 0, 0)).fit(),
        "arma": sm.tsa.ARIMA(Y, EXOG[["u"]], order=(1, 0, 1)).fit(),
        "ma": sm.tsa.ARIMA(Y, EXOG[["v", "u"]], order=(0, 0, 2)).fit(),
    }
    comparison = ic.compare(fits)
    before = pickle.dumps(fits["ar"].model.data)
    found = comparison.average().get_forecast(4, FUTURE)
    assert pickle.dumps(fits["ar"].model.data) == before

    def own(fit):
        names = [name for name in fit.params.index if name in FUTURE]
        return fit.get_forecast(4, exog=FUTURE[names] if names else None)

    mean = weighted(comparison, lambda fit: own(fit).predicted_mean)
    variance = weighted(
        comparison, lambda f: own(f).var_pred_mean + (own(f).predicted_mean - mean) ** 2
    )
    assert_allclose(found.predicted_mean, mean)
    assert_allclose(found.se_mean**2, variance)
    assert comparison.average().forecast(4, FUTURE).index.equals(FUTURE.index)
    names = comparison.average().params.index
    assert set(names) == {"const", "u", "v", "ar.L1", "ma.L1", "ma.L2"}
    expected = weighted(comparison, lambda fit: fit.params.reindex(names, fill_value=0))
    assert_allclose(comparison.average().params, expected)
    alone = ic.compare(fits["ar"]).average().get_forecast(4).summary_frame()
    assert_frame_equal(alone, own(fits["ar"]).summary_frame(), check_names=False)


def test_a_forecast_is_labelled_as_in_statsmodels():
    for fit in (sm.tsa.ARIMA(Y, order=(1, 0, 0)).fit(), sm.tsa.VARMAX(EXOG).fit(disp=0)):
        found, own = ic.compare(fit).average().get_forecast(3), fit.get_forecast(3)
        assert_frame_equal(found.conf_int(0.2), own.conf_int(alpha=0.2), rtol=1e-3)
        assert found.predicted_mean.index.equals(own.predicted_mean.index)


def test_a_logged_series_is_forecast_by_its_mean():
    plain, logged = (sm.tsa.ARIMA(y, order=(1, 0, 0)).fit() for y in (Y, np.log(Y)))
    comparison = ic.compare({"plain": plain, "logged": logged})
    weights, own = comparison.weights, logged.get_forecast(3)
    expected = weights["logged"] * np.exp(own.predicted_mean + own.var_pred_mean / 2)
    expected += weights["plain"] * plain.forecast(3)
    assert_allclose(comparison.average().forecast(3), expected, rtol=1e-5)
    ends = comparison.average().get_forecast(3).conf_int()
    assert_allclose(ends, plain.get_forecast(3).conf_int(), rtol=0.01)


def test_the_constants_of_autoreg_and_arima_are_not_one_coefficient():
    fits = [sm.tsa.AutoReg(Y, 1).fit(), sm.tsa.ARIMA(Y, order=(1, 0, 0)).fit()]
    comparison = ic.compare(fits, rows="common")
    with pytest.raises(ic.NotComparableError, match="earlier values"):
        _ = comparison.average().params
    expected = weighted(comparison, lambda fit: fit.forecast(2))
    assert_allclose(comparison.average().forecast(2), expected, rtol=1e-4)


@pytest.mark.parametrize("criterion", ["aicc", "bic_laplace"])
def test_a_robust_autoregression_keeps_its_errors(criterion):
    fit = sm.tsa.AutoReg(Y, 2).fit(cov_type="HC0")
    average = ic.compare(fit, criterion=criterion).average()
    assert_allclose(average.bse, fit.bse)
    assert "HC0" in str(average)


@pytest.mark.parametrize(
    ("name", "left", "model"), [("scale", "y", smf.ols), ("alpha", "count", smf.negativebinomial)]
)
def test_a_predictor_may_be_named_like_another_parameter(name, left, model):
    found, expected = (
        ic.compare(
            f"{left} ~ {x}", data=DATA.eval(f"{x} = a"), model=model, criterion="bic_laplace"
        ).average()
        for x in (name, "x")
    )
    assert_allclose(found.params, expected.params)
    assert_allclose(*(a.get_prediction().conf_int(obs=True) for a in (found, expected)))


def test_a_posterior_forecast_uses_the_posterior_means():
    average = ic.compare(sm.tsa.AutoReg(Y, 1).fit(), prior=ic.priors.G(2.0)).average()
    assert average.forecast(1).iloc[0] == pytest.approx(average.params @ [1, Y.iloc[-1]])


def test_regression_with_autoregressive_errors_forecasts_them():
    fit = sm.GLSAR(Y, sm.add_constant(EXOG), rho=2).iterative_fit(20)
    twin = sm.tsa.ARIMA(Y, EXOG, order=(2, 0, 0)).filter([*fit.params, *fit.model.rho, fit.scale])
    found, expected = (
        ic.compare(fit).average().get_forecast(4, FUTURE),
        twin.get_forecast(4, exog=FUTURE),
    )
    assert_allclose(found.predicted_mean, expected.predicted_mean)
    assert_allclose(found.se_mean, expected.se_mean)


def test_a_series_that_was_differenced_beforehand_is_forecast_in_levels():
    fit = sm.tsa.SARIMAX(Y, EXOG, order=(1, 1, 0), simple_differencing=True).fit(disp=0)
    explained = (pd.concat([EXOG, FUTURE]).diff() @ fit.params[["u", "v"]]).to_numpy()
    error = Y.diff().iloc[-1] - explained[-5]
    changes = explained[-4:] + error * fit.params["ar.L1"] ** np.arange(1, 5)
    assert_allclose(ic.compare(fit).average().forecast(4, FUTURE), Y.iloc[-1] + changes.cumsum())


def test_forecasts_from_different_origins_are_refused():
    padded = Y.reindex(Y.index.append(FUTURE.index))
    fits = [sm.tsa.ARIMA(y, order=(p, 0, 0)).fit() for y, p in ((Y, 1), (padded, 2))]
    with pytest.raises(ic.NotComparableError, match="end at different times"):
        ic.compare(fits).average().forecast(2)


def test_bad_forecasts_are_named():
    average = ic.compare(sm.tsa.ARIMA(Y, EXOG, order=(1, 0, 0)).fit()).average()
    for call, message in [
        (lambda: average.forecast(0, FUTURE), "steps"),
        (lambda: average.forecast(4), "pass exog="),
        (lambda: average.forecast(3, FUTURE), "4 rows"),
        (lambda: average.forecast(4, FUTURE[["u"]]), "no column 'v'"),
        (lambda: average.forecast(4, FUTURE.shift()), "missing cell"),
        (lambda: average.predict(FUTURE), "forecast"),
        (lambda: compared(["y ~ a"], DATA).average().forecast(2), "predict"),
    ]:
        with pytest.raises(ic.ICError, match=message):
            call()


def test_a_state_space_model_forecasts_rightly_away_from_its_stored_params():
    flow = sm.datasets.nile.load_pandas().data["volume"]

    def model():
        return sm.tsa.ARIMA(flow, order=(1, 0, 1))

    finished = ic.compare([model().smooth([900, 0.3, 0.0, 2e4])]).average()
    assert_allclose(finished.forecast(4), model().fit().forecast(4), atol=1)
    bayesian = ic.compare([model().fit()], criterion="bic_laplace").average()
    at_mean = model().smooth([*bayesian.params, 2e4])
    assert_allclose(bayesian.forecast(4), at_mean.forecast(4))


@pytest.mark.parametrize("index", [np.arange(1871, 1971), np.arange(100) ** 2])
@pytest.mark.parametrize(
    "make",
    [
        lambda y: sm.tsa.ARIMA(y, order=(1, 0, 0)).fit(),
        lambda y: sm.tsa.SARIMAX(y, order=(0, 1, 1), simple_differencing=True).fit(disp=0),
        lambda y: sm.tsa.AutoReg(y, 2).fit(),
        lambda y: sm.tsa.ETSModel(y).fit(disp=0),
        lambda y: sm.tsa.ExponentialSmoothing(y).fit(),
        lambda y: sm.tsa.VAR(y.to_frame().assign(other=y.to_numpy()[::-1])).fit(1),
    ],
)
def test_labels_that_cannot_be_continued_do_not_stop_a_forecast(make, index):
    flow = sm.datasets.nile.load_pandas().data["volume"]
    found, expected = (
        ic.compare([make(y)]).average().forecast(3) for y in (flow.set_axis(index), flow)
    )
    assert_allclose(found, expected)


@pytest.mark.filterwarnings("ignore")
def test_a_mixed_model_on_a_boundary_is_averaged_without_warnings():
    data = simulated(120, seed=9).assign(g=np.arange(120) // 8)
    fit = smf.mixedlm("y ~ a", data, groups="g", re_formula="1 + a").fit()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert np.isfinite(ic.compare(fit).average().get_prediction(NEW).se_obs).all()


def test_a_forecast_takes_the_regressors_of_models_with_no_weight():
    y, exog, future = series()
    plain, full = (sm.tsa.ARIMA(y, given, (1, 0, 0)).fit() for given in (None, exog))
    found = ic.search(full)
    smallest = found.by_size().index[0]
    for models, name in ((ic.compare({"plain": plain, "full": full}), "plain"), (found, smallest)):
        average = models.average(weights={name: 1})
        assert_allclose(average.forecast(4, future), plain.forecast(4), rtol=1e-4)
    with pytest.raises(ic.ICError, match="exog= would be ignored"):
        ic.compare(plain).average().forecast(4, future)


@pytest.mark.parametrize(("criterion", "error"), [("aicc", 1e-4), ("bic_laplace", 0.02)])
def test_a_model_with_no_level_averages_the_contrasts_of_its_factors(criterion, error):
    fits = (smf.phreg(formula, DATA).fit() for formula in ("t ~ 0 + f + h", "t ~ f + h"))
    found, expected = (ic.search(fit, criterion) for fit in fits)
    assert_frame_equal(found.average().conf_int(), expected.average().conf_int(), atol=error)
    alone = ic.compare(found, criterion=criterion).average(weights=found.weights)
    assert_frame_equal(alone.conf_int(), expected.average().conf_int(), atol=error)


def test_what_is_constant_within_groups_has_no_conditional_estimate():
    data = DATA.assign(g=DATA.index // 5).eval("k = g % 3")
    fit = smf.phreg("t ~ a + k", data, strata="g").fit()
    for models in (ic.compare(fit), ic.search(fit)):
        assert models.average().params.isna().tolist() == [False, True]


def test_an_interval_in_levels_is_named_after_the_series():
    fit = sm.tsa.SARIMAX(series()[0], order=(1, 1, 0), simple_differencing=True).fit(disp=0)
    assert list(ic.compare(fit).average().get_forecast(2).conf_int()) == ["lower y", "upper y"]


@pytest.mark.parametrize("trend", ["c", "ct"])
@pytest.mark.parametrize("memory", [0.2, 0.97])
def test_a_posterior_forecast_given_the_first_values_is_near_least_squares(trend, memory):
    noise = np.random.default_rng(0).standard_normal
    y = (
        50
        + 0.05 * np.arange(60)
        + sm.tsa.arma_generate_sample([1, -memory], [1], 60, distrvs=noise)
    )
    fits = {
        d: sm.tsa.ARIMA(y, order=(1 - d, d, 0), trend="n" if d else trend).fit() for d in (0, 1)
    }
    average = ic.compare(fits, rows="common", criterion="bic_laplace").average(weights={0: 1})
    plain = sm.tsa.AutoReg(y, 1, trend).fit()
    assert_allclose(average.forecast(2), plain.forecast(2), atol=0.3 * np.sqrt(plain.sigma2))
    assert average.bse["const"] < 100


@pytest.mark.parametrize(
    ("name", "unit", "origin"),
    [("ordered_logit", 1e4, 8e5), ("beta", 1e4, 8e5), ("student", 1e5, 0)],
)
def test_errors_are_right_where_large_units_spoil_statsmodels_own(name, unit, origin):
    data = EXAMPLES[name].data(150, 3)
    plain = EXAMPLES[name].fit(data, ["x1", "x2"])
    fit = EXAMPLES[name].fit(data.assign(x1=data["x1"] * unit + origin), ["x1", "x2"])
    expected = np.asarray(plain.bse)[plain.model.exog_names.index("x1")]
    assert ic.compare(fit).average().bse["x1"] * unit == pytest.approx(expected, rel=1e-3)


def test_a_robust_error_of_an_ordered_model_ignores_large_units():
    def fit(unit):
        data = EXAMPLES["ordered_logit"].data(150, 3).eval(f"x1 = {unit} * x1")
        return OrderedModel.from_formula("y ~ x1 + x2", data).fit(cov_type="HC0", **options)

    options = {"method": "bfgs", "disp": 0}
    plain = fit(1)
    options["start_params"] = plain.params / [1e6, *[1] * (len(plain.params) - 1)]
    found = ic.compare(fit(1e6)).average().bse["x1"]
    assert found * 1e6 == pytest.approx(plain.bse["x1"], rel=1e-3)
