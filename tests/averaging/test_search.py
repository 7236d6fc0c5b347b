"""After a search an average covers every model, whatever the table's length."""

import pickle
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_series_equal
from statsmodels.discrete.truncated_model import HurdleCountModel
from statsmodels.miscmodels.ordinal_model import OrderedModel

import statsmodels_ic as ic
from statsmodels_ic.averaging import pool
from statsmodels_ic.searching.batched import LikelihoodEngine
from statsmodels_ic.searching.subsets import SubsetSpace

from ..adapters.examples import EXAMPLES
from .helpers import compared, simulated, subsets

DATA, NEW = simulated(), simulated(5, seed=1)
TERMS = ["f", "a", "b"]
POISSON = {"family": sm.families.Poisson(), "exposure": DATA["t"]}
CLUSTERS = {"cov_type": "cluster", "cov_kwds": {"groups": DATA.index // 5}}


def check_alike(found, expected, rtol=1e-6, **options):
    for conditional in (False, True):
        a, b = (comparison.average(conditional=conditional) for comparison in (found, expected))
        assert_series_equal(a.bse, b.bse[a.bse.index], rtol=rtol)
        assert_frame_equal(a.conf_int(), b.conf_int(), rtol=rtol, atol=rtol, check_like=True)
    assert_series_equal(a.predict(NEW, **options), b.predict(NEW, **options), rtol=rtol)
    frames = (average.get_prediction(NEW, **options).summary_frame() for average in (a, b))
    assert_frame_equal(*frames, rtol=rtol)


@pytest.mark.parametrize(
    ("response", "model", "options", "fit", "criterion", "new"),
    [
        ("y", smf.ols, {}, {}, "bic", {}),
        ("y", smf.ols, {}, {}, "bic_laplace", {}),
        ("y", smf.ols, {}, {"cov_type": "HC3"}, "aicc", {}),
        ("y", smf.ols, {}, CLUSTERS, "bic_laplace", {}),
        ("y", smf.wls, {"weights": DATA["t"]}, {}, "aicc", {"weights": "t"}),
        ("y", smf.glm, {"offset": DATA["c"]}, {}, "aicc", {"offset": "c"}),
        ("y", smf.glm, {"family": sm.families.Gamma(sm.families.links.Log())}, {}, "aicc", {}),
        ("count", smf.glm, POISSON, {}, "aicc", {"exposure": "t"}),
        ("count", smf.glm, POISSON, CLUSTERS, "aicc", {"exposure": "t"}),
        ("count", smf.glm, POISSON, {"scale": "X2"}, "qaicc", {"exposure": "t"}),
        ("event", smf.probit, {}, {"disp": 0}, "aic", {}),
        ("event", smf.logit, {}, {"disp": 0}, "bic_laplace", {}),
    ],
)
def test_a_search_equals_its_models_compared(response, model, options, fit, criterion, new):
    formulas = subsets(response, TERMS)
    expected = compared(formulas, DATA, model, fit, criterion, **options)
    uniform = {"model_prior": ic.priors.Uniform()} if criterion == "bic_laplace" else {}
    found = ic.search(expected[formulas[-1]], top=1, criterion=criterion, **uniform)
    check_alike(found, expected, 2e-2 if uniform and response == "event" else 1e-4, **new)


@pytest.mark.parametrize("fit", [{}, {"cov_type": "HC1"}])
def test_a_large_search_is_exact_but_for_small_corrections(monkeypatch, fit):
    formulas = subsets("y", ["a", "b", "c", "t", "h"])
    expected = compared(formulas, DATA, fit=fit)
    found = ic.search(expected[formulas[-1]], top=1)
    monkeypatch.setattr(pool, "EVERY", 4)
    monkeypatch.setattr(pool, "MOST_REFITS", 8)
    check_alike(found, expected, rtol=0.05 if fit else 0.01)
    average = found.average()
    assert_allclose(average.params, expected.average().params[average.params.index])
    assert_allclose(average.get_prediction(NEW).predicted_mean, expected.average().predict(NEW))
    assert average.share == average.get_prediction(NEW).share == 1
    assert ("8 models that stand for all" in " ".join(str(average).split())) == bool(fit)


@pytest.mark.parametrize(
    "fit",
    [
        {"cov_type": "HC2"},
        {"cov_type": "cluster", "cov_kwds": {"groups": np.c_[DATA.index // 5, DATA.index % 9]}},
        {"cov_type": "HAC", "cov_kwds": {"maxlags": 2, "use_correction": True}, "use_t": True},
    ],
)
@pytest.mark.parametrize(
    ("model", "options"),
    [(smf.wls, {"weights": DATA["t"]}), (smf.glm, {"family": sm.families.Poisson()})],
)
@pytest.mark.parametrize("criterion", ["aic", "bic_laplace"])
def test_robust_errors_need_no_refits(monkeypatch, model, options, fit, criterion):
    formulas = subsets("count", ["a", "b"])
    expected = compared(formulas, DATA, model, fit, criterion, **options).average()
    uniform = {"model_prior": ic.priors.Uniform()} if criterion == "bic_laplace" else {}
    found = ic.search(model(formulas[-1], DATA, **options).fit(**fit), criterion, **uniform)
    found = found.average()
    interval = expected.conf_int()
    monkeypatch.setattr(SubsetSpace, "fit", None)
    assert_frame_equal(found.conf_int(), interval, rtol=1e-5, check_like=True)


@pytest.mark.parametrize("order", [(1, 0, 1), (0, 1, 1)])
def test_a_search_of_regressors_with_arma_errors(order):
    data = DATA.assign(y=DATA["y"] + DATA["c"].ewm(alpha=0.4).mean() * 5)
    fit = sm.tsa.ARIMA(data["y"], data[["a", "b"]], order).fit()
    found = ic.search(fit)
    expected = ic.compare({name: found[name] for name in found.table.index}).average()
    assert_series_equal(found.average().params, expected.params, atol=2e-3, check_like=True)
    assert_series_equal(found.average().bse, expected.bse, rtol=0.01, check_like=True)
    assert_allclose(found.average().forecast(5, NEW), expected.forecast(5, NEW))


def test_a_nonlinear_prediction_reports_the_share_that_it_used(monkeypatch):
    found = ic.search(smf.logit("event ~ a + b + c + t", DATA).fit(disp=0))
    monkeypatch.setattr(pool, "EVERY", 4)
    used = found.table["weight"][: np.searchsorted(found.table["cum_weight"], 0.8) + 1]
    expected = sum(weight * found[name].predict(NEW) for name, weight in used.items()) / used.sum()
    average = found.average(share=0.8)
    assert_allclose(average.predict(NEW), expected, rtol=1e-5)
    assert average.predict(NEW).attrs["share"] == pytest.approx(used.sum())
    assert average.get_prediction(NEW).share == pytest.approx(used.sum())


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC1"])
@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame])
def test_a_search_over_columns(convert, cov_type):
    design, new = (convert(sm.add_constant(data[["a", "b", "c"]])) for data in (DATA, NEW))
    found = ic.search(sm.OLS(DATA["y"], design).fit(cov_type=cov_type), top=1).average()
    expected = compared(subsets("y", ["a", "b", "c"]), DATA, fit={"cov_type": cov_type}).average()
    assert_allclose(found.bse, expected.bse)
    assert_allclose(found.get_prediction(new).se_mean, expected.get_prediction(NEW).se_mean)


def test_refits_of_a_bare_array_keep_its_names():
    design = sm.add_constant(DATA[["c", "b", "a"]].to_numpy())
    model = smf.negativebinomial("count ~ c + b + a", DATA)
    found, expected = (
        ic.search(model.fit(disp=0, maxiter=200), max_terms=1).average()
        for model in (sm.NegativeBinomial(DATA["count"].to_numpy(), design), model)
    )
    assert list(found.params.index) == ["const", "x1", "x2", "x3", "alpha"]
    assert_allclose(found.params, expected.params[model.exog_names], rtol=1e-5)
    assert_allclose(found.predict(design), expected.predict(DATA), rtol=1e-5)


def test_a_term_that_no_refitted_model_holds_is_still_listed(monkeypatch):
    monkeypatch.setattr(pool, "EVERY", 1)
    monkeypatch.setattr(LikelihoodEngine, "has_estimates", lambda *_: False)
    fit = smf.negativebinomial("count ~ a + h", DATA).fit(disp=0)
    average = ic.search(fit, criterion="bic").average(share=0.5)
    assert list(average.params.index) == list(fit.params.index)
    assert average.params["h[T.v]"] == average.weight["h[T.v]"] == 0


@pytest.mark.parametrize("how", ["sample", "enumerate"])
def test_a_few_models_stand_for_a_diffuse_search(monkeypatch, how):
    rng = np.random.default_rng(0)
    design = sm.add_constant(rng.normal(size=(150, 11)))
    fit = sm.Poisson(rng.poisson(20, 150), design).fit(disp=0)
    models = ic.search(fit, how=how, draws=3000 if how == "sample" else None, top=1)
    exact = ic.search(fit).average(share=1).get_prediction(design)
    monkeypatch.setattr(pool, "EVERY", 4)
    monkeypatch.setattr(pool, "MOST_BATCHED", 150)
    found = models.average().get_prediction(design)
    assert np.std((found.predicted_mean - exact.predicted_mean) / exact.se_mean) < 0.06
    assert np.mean(found.se_mean / exact.se_mean) == pytest.approx(1, abs=0.03)


def test_more_columns_than_rows():
    data = DATA[:5]
    found = ic.search(smf.ols("y ~ a + b + c + t + count", data).fit(), max_terms=1)
    expected = compared(found.table.index, data)
    assert_allclose(found.average().predict(NEW), expected.average().predict(NEW))
    assert "n = 5" in str(found.average())


def test_collinear_sub_models():
    found = ic.search(smf.ols("y ~ a + b + I(a + b) + c", DATA).fit())
    expected = sum(weight * found[name].predict(NEW) for name, weight in found.weights.items())
    assert_allclose(found.average().predict(NEW), expected)
    assert list(found.average().params.dropna().index) == ["Intercept", "c"]


@pytest.mark.filterwarnings("ignore")
def test_a_redundant_column_of_the_inflation_is_not_estimable_and_changes_nothing_else():
    def average(inflation):
        data = sm.add_constant(EXAMPLES["inflated_negative_binomial"].data(200, 1).eval("s = 2*x1"))
        arrays = data["y"], data[["const", "x1", "x2"]], data[["const", *inflation]]
        fit = sm.ZeroInflatedNegativeBinomialP(*arrays).fit(maxiter=500, disp=0)
        return ic.search(fit).average()

    found, plain = average(["x3", "x1", "s"]), average(["x3", "x1"])
    assert list(found.params.index[found.params.isna()]) == ["inflate_x1", "inflate_s"]
    assert_series_equal(found.bse.dropna(), plain.bse.drop("inflate_x1"), rtol=1e-4)
    assert_allclose(found.get_prediction().se_mean, plain.get_prediction().se_mean, rtol=1e-4)
    new = pd.DataFrame({"x1": 1.0, "x2": 0.0, "x3": 0.0, "s": [2.0, 3.0]})
    assert_allclose(found.predict(new), [plain.predict(new)[0], np.nan], rtol=1e-4)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("weigh", [ic.compare, ic.search])
def test_columns_that_only_the_zeros_tell_apart_have_no_coefficients_for_the_counts(weigh):
    fits = []
    for seed in range(6):  # by its rounding, statsmodels may find the Hessian singular
        data = EXAMPLES["hurdle"].data(150, seed)
        data["u"] = np.where(data["y"] > 0, data["x1"] / 3, data["x3"])
        with suppress(np.linalg.LinAlgError):
            model = HurdleCountModel.from_formula("y ~ x1 + u", data)
            fits.append(model.fit(method="bfgs", maxiter=300, disp=0))
    params = weigh(fits[0]).average().params
    assert list(params.index[params.isna()]) == ["x1", "u"]


def test_a_search_that_excludes_the_collinear_models_has_every_coefficient():
    data = DATA.assign(high=1.0 * (DATA["a"] > 0), low=1.0 * (DATA["a"] <= 0))
    fit = sm.tsa.ARIMA(data["y"].to_numpy(), data[["high", "low"]], (1, 0, 0)).fit()
    assert ic.search(fit, exclude=[["high", "low"]]).average().params.notna().all()


@pytest.mark.parametrize("criterion", ["aic", "bic_laplace"])
@pytest.mark.parametrize(
    ("model", "options"), [(smf.ols, {}), (smf.glm, {"family": sm.families.Poisson()})]
)
def test_a_redundant_column_leaves_robust_errors_as_they_are(
    monkeypatch, model, options, criterion
):
    data = DATA.eval("q = b / 3 + c / 7")
    plain = model("count ~ b + c + a", data, **options).fit(cov_type="HC0")
    found = ic.search(
        model("count ~ b + c + q + a", data, **options).fit(cov_type="HC0"), criterion
    )
    if options:  # statsmodels inverts a GLM's singular Hessian, and may fail
        monkeypatch.setattr(SubsetSpace, "fit", None)
    average = found.average(weights={"count ~ b + c + q + a": 1})
    assert average.bse["a"] == pytest.approx(plain.bse["a"], rel=1e-5)
    errors = plain.get_prediction(data[:3]).se_mean
    rtol = 1e-5 if criterion == "aic" else 0.2  # a posterior mean is shrunk
    assert_allclose(average.get_prediction(data[:3]).se_mean, errors, rtol=rtol)


def test_columns_that_differ_by_rounding_leave_the_errors_of_a_mean():
    pay = 5e4 + 1e4 * DATA["a"]
    data = DATA.assign(pay=pay, tax=(0.0765 * pay).round(2), pension=(0.1447 * pay).round(2))
    formula, family = "count ~ f + pay + tax + pension", sm.families.Poisson()
    found = ic.search(fit := smf.glm(formula, data, family=family).fit())
    smaller = smf.glm("count ~ pay + tax + pension", data, family=family).fit()
    errors, means = np.zeros((2, 2, len(data)))
    for row, own in enumerate((fit, smaller)):
        plain = sm.GLM(data["count"], np.linalg.qr(own.model.exog)[0], family).fit()
        errors[row], means[row] = plain.get_prediction().se_mean, plain.fittedvalues
    average = found.average(weights={formula: 1, smaller.model.formula: 1})
    expected = np.sqrt(np.mean(errors**2, axis=0) + means.var(axis=0))
    assert_allclose(average.get_prediction().se_mean, expected, rtol=0.03)


def test_sub_models_that_recode_a_factor_still_predict():
    found = ic.search(smf.ols("y ~ 0 + f + h", DATA).fit())
    with pytest.raises(ic.NotComparableError, match="cannot be averaged"):
        _ = found.average().params
    held = found.weights[found.weights > 1e-12]
    expected = sum(weight * found[name].predict(NEW) for name, weight in held.items())
    assert_allclose(found.average().predict(NEW), expected)


def test_a_large_mean_does_not_drown_the_errors(monkeypatch):
    monkeypatch.setattr(pool, "EVERY", 4)
    found, expected = (
        ic.search(smf.ols("y ~ a + b + c", DATA.assign(y=DATA["y"] + level)).fit()).average(share=1)
        for level in (1e8, 0)
    )
    assert_allclose(found.bse, expected.bse, rtol=1e-5)
    assert_allclose(*(a.get_prediction(NEW).se_mean for a in (found, expected)), rtol=1e-5)


def test_the_average_of_a_search_pickles():
    average = ic.search(smf.ols("y ~ a + f", DATA).fit(), top=1).average()
    before = average.conf_int()
    assert_frame_equal(pickle.loads(pickle.dumps(average)).conf_int(), before)


def test_a_mixed_search_has_the_posterior_errors_of_its_fits():
    groups = DATA.index // 8
    effects = np.random.default_rng(0).normal(size=(2, 10))[:, groups]
    data = DATA.assign(y=DATA["y"] + effects[0], c=effects[1], g=groups)
    fit = smf.mixedlm("y ~ a + c", data, groups="g").fit(reml=False)
    found = ic.search(fit, "bic_laplace", model_prior=ic.priors.Uniform())
    expected = ic.compare({name: found[name] for name in found}, criterion="bic_laplace")
    assert_allclose(found.average().bse, expected.average().bse, rtol=0.05)


@pytest.mark.parametrize("response", ["event", "count"])
def test_shared_curvatures_give_the_errors_of_each_models_own(response):
    noise = pd.DataFrame(np.random.default_rng(2).normal(size=(80, 6))).add_prefix("x")
    model = smf.logit if response == "event" else smf.negativebinomial
    fit = model(f"{response} ~ a + b + c + {' + '.join(noise)}", DATA.join(noise)).fit(disp=0)
    found = ic.search(fit, top=512)
    ranking, weights = found._ranking, found.weights.to_numpy()
    own = ranking.space.moments(ranking.listed.models, ranking.scoring)
    variances = own.cov.diagonal(0, 1, 2) + (own.mean - weights @ own.mean) ** 2
    assert_allclose(found.average().bse[:10], np.sqrt(weights @ variances)[:10], rtol=5e-4)


def test_a_prediction_of_a_large_search_pickles(monkeypatch):
    monkeypatch.setattr(pool, "EVERY", 1)
    average = ic.search(smf.ols("y ~ a + f", DATA).fit()).average()
    assert average.share == 1
    prediction = average.get_prediction(NEW)
    assert_allclose(pickle.loads(pickle.dumps(prediction)).conf_int(), prediction.conf_int())


@pytest.mark.parametrize(
    ("response", "model", "options"),
    [
        ("y", smf.glm, {"family": sm.families.Gamma(sm.families.links.Log())}),
        ("count", smf.glm, POISSON),
        ("wide", smf.negativebinomial, {}),
    ],
)
def test_intervals_for_many_observations_are_those_for_a_few(response, model, options):
    data = DATA.assign(wide=np.random.default_rng(0).negative_binomial(4, 0.02, len(DATA)))
    average = ic.search(
        f"{response} ~ a + b + c + f + h", data=data, model=model, **options
    ).average()
    new = simulated(400, seed=2)
    new.loc[:4, ["b", "c"]] *= 30  # the models disagree there
    few = average.get_prediction(new[:20]).conf_int(obs=True)
    many = average.get_prediction(new).conf_int(obs=True)
    assert_allclose(many[:20], few, rtol=0.01, atol=1.0 * (response != "y"))


def test_a_sample_of_refits_gives_the_robust_errors_of_a_large_search(monkeypatch):
    fit = smf.ols("count ~ a + b + c + t + h", DATA).fit(cov_type="fixed scale")
    expected = ic.search(fit).average().bse
    monkeypatch.setattr(pool, "EVERY", 4)
    monkeypatch.setattr(pool, "TYPICAL", 12)
    average = ic.search(fit).average()
    assert_series_equal(average.bse, expected, rtol=0.05)
    assert 0 < len(average._pool._robust_errors._refits) <= 12


def test_the_lightest_model_of_a_short_search_has_its_own_errors():
    """One of them predicts so much, far from the data, that it moves the error there."""
    rng = np.random.default_rng(2)
    data = pd.DataFrame({"a": rng.normal(size=60)})
    data["b"] = data["a"] + rng.normal(0, 0.7, 60)
    data["c"] = rng.normal(size=60)
    data["y"] = rng.poisson(np.exp(data["a"]) * rng.gamma(3, 1, 60))
    result = ic.search(smf.negativebinomial("y ~ a + b + c", data).fit(disp=0, maxiter=200))
    new = pd.DataFrame({"a": [-3.0], "b": [12.0], "c": [0.0]})
    found, expected = (x.average().get_prediction(new).se for x in (result, ic.compare(result)))
    assert_allclose(found, expected, rtol=1e-3)


def test_a_large_ordered_search_keeps_the_weight_of_its_weak_terms(monkeypatch):
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(500, 7))).add_prefix("x")
    grades = np.digitize(x["x0"] + rng.logistic(size=500), [-1, 1])
    result = ic.search(OrderedModel(grades, x, distr="logit").fit(method="bfgs", disp=0), "bic")
    monkeypatch.setattr(pool, "EVERY", 4)
    assert_allclose(result.average().weight[x.columns], result.inclusion[x.columns], rtol=5e-3)
