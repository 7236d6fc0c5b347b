"""Averages on the scale of the response, with exposures, reflections and bounded priors."""

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import special, stats
from statsmodels.discrete.truncated_model import TruncatedLFPoisson
from statsmodels.miscmodels.ordinal_model import OrderedModel

import statsmodels_ic as ic

from .helpers import simulated, weighted

DATA = simulated()


def curve(result, x="a"):
    return result.average().plot_effect(x, ax=Figure().subplots()).lines[0].get_xydata().T


@pytest.mark.parametrize("function", ["np.log", "np.sqrt"])
def test_a_reflected_response_is_predicted_as_the_response(function):
    result = smf.ols("y ~ a", DATA).fit().compare(f"{function}(12 - .) ~ .")
    fit, moved = result[name := f"{function}(12 - y) ~ a"], 12 - DATA["y"]
    slopes = 1 / moved if function == "np.log" else 0.5 / np.sqrt(moved)
    assert result.table["llf"][name] == pytest.approx(fit.llf + np.log(slopes).sum())
    found = result.average(weights={name: 1}).get_prediction(DATA[:3])
    own = fit.get_prediction(DATA[:3])
    centre, ends = own.predicted_mean, own.conf_int(obs=True)[:, ::-1]
    if function == "np.log":
        mean, ends = np.exp(centre + fit.scale / 2), np.exp(ends)
    else:
        mean, ends = centre**2 + fit.scale, ends**2
    assert_allclose(found.predicted_mean, 12 - mean)
    assert_allclose(found.conf_int(obs=True), 12 - ends, rtol=2e-3)


@pytest.mark.parametrize("other", ["count ~ a + np.log(t)", "count ~ a"])
def test_a_rate_is_not_averaged_with_a_count(other):
    fits = smf.poisson("count ~ a", DATA, exposure=DATA["t"]), smf.poisson(other, DATA)
    result = ic.compare({"rate": fits[0].fit(disp=0), "count": fits[1].fit(disp=0)})
    assert result.average().predict(DATA.assign(t=1.0), exposure=1).notna().all()
    if "log(t)" in other:
        with pytest.raises(ic.NotComparableError, match="exposure as a predictor"):
            result.average().predict(DATA, exposure=1)
    along, found = curve(result)
    new, exposure = {"a": along, "t": np.full(100, DATA["t"].mean())}, DATA["t"].mean()
    means = result["rate"].predict(new, exposure=exposure), result["count"].predict(new)
    assert_allclose(found, result.weights[["rate", "count"]].to_numpy() @ means)


def test_a_truncated_model_has_an_exposure_but_no_rate():
    data, options = DATA[DATA["count"] > 0], {"model": TruncatedLFPoisson.from_formula}
    result = ic.compare("count ~ a", data=data, exposure="t", **options)
    plain = TruncatedLFPoisson.from_formula("count ~ a", data, offset=np.log(data["t"])).fit(disp=0)
    assert result.best.llf == pytest.approx(plain.llf)
    along, found = curve(result)
    mean = np.exp(plain.params @ np.array([0 * along + 1, along])) * data["t"].mean()
    assert_allclose(found, mean / -np.expm1(-mean), rtol=1e-4)


def test_a_one_sided_prior_against_quadrature():
    data = DATA[:40].assign(y=lambda d: d["y"] - 6 - 0.5 * d["a"])
    fit, slopes = smf.ols("y ~ a", data).fit(), (np.arange(-600, 600) + 0.5) / 300
    assert 1.5 < fit.tvalues["a"] < 3
    errors = data["y"].to_numpy()[:, None] - np.outer(data["a"], slopes)
    levels = np.linspace(-2, 2, 200)
    logs = [-20 * np.log(np.sum((errors - level) ** 2, axis=0)) for level in levels]
    logs = np.array(logs) + stats.norm(0, 3).logpdf(levels)[:, None]
    priors = stats.halfnorm(0, 0.5), stats.norm(0, 0.5), stats.truncnorm(-np.inf, 0, 0, 0.5)
    exact = [special.logsumexp(logs + prior.logpdf(slopes)) for prior in priors]
    priors = [ic.priors.Independent({"Intercept": stats.norm(0, 3), "a": own}) for own in priors]
    found = [fit.evidence(prior).log_evidence for prior in priors]
    assert_allclose(np.diff(found), np.diff(exact), atol=0.03)
    chances = [ic.compare(fit, prior=prior).average().prob_positive["a"] for prior in priors]
    assert chances[::2] == [1, 0]


def test_codes_held_as_objects_are_levels_in_new_rows_too():
    data = DATA.assign(code=DATA["f"].map({"p": 1, "q": 2, "r": 5}).astype(object))
    result = ic.compare(smf.ols("y ~ a + code", data).fit())
    assert_allclose(result.average().predict(data), weighted(result, lambda fit: fit.fittedvalues))


def test_levels_of_numbers_and_text_are_plotted():
    data = DATA.assign(children=DATA["f"].map({"p": 1, "q": 2, "r": "3+"}))
    found = curve(ic.compare("y ~ C(children)", data=data), "children")[1]
    assert_allclose(found, DATA.groupby("f")["y"].mean())


@pytest.mark.parametrize(
    "call",
    [
        curve,
        lambda result: result.average(standardize=True).params,
        lambda result: result.rank("cv", cv="f").weights,
    ],
)
def test_a_frame_that_was_sorted_since_is_not_read(call):
    result = ic.compare(smf.ols("y ~ a + np.log(t)", data := DATA.copy()).fit())
    data[:] = data.sort_values("y").reset_index(drop=True)
    with pytest.raises(ic.ICError, match="edited"):
        call(result)


@pytest.mark.parametrize(
    ("model", "response"), [(smf.ols, "y"), (smf.phreg, "t"), (OrderedModel.from_formula, "count")]
)
def test_gaps_or_a_dropped_intercept_are_not_taken_for_an_edit(model, response):
    data = DATA.assign(count=DATA["count"].clip(1, 3), y=DATA["y"].mask(DATA.index < 2))
    options = {"method": "bfgs", "disp": 0} if response == "count" else {}
    result = ic.compare(model(f"{response} ~ f + np.exp(b) + a", data).fit(**options))
    assert np.isfinite(curve(result)).all()
    assert result.average(standardize=True).params.notna().all()


def test_a_mixed_model_of_the_log_predicts_for_a_typical_group():
    data = DATA.assign(g=DATA.index // 8, y=np.exp(DATA["y"] / 3 + DATA.index // 8 % 3))
    result = ic.compare("y ~ a + (1 | g)", "np.log(y) ~ a + (1 | g)", data=data)
    expected = np.exp(result.best.predict(data[:3]) + result.best.scale / 2)
    assert_allclose(result.average().predict(data[:3]), expected, rtol=1e-5)


def test_rates_in_two_units_are_not_averaged():
    offsets = {"a": np.log(DATA["t"]), "b": np.log(DATA["t"] / 1000)}
    fits = {n: smf.poisson("count ~ a", DATA, offset=x).fit(disp=0) for n, x in offsets.items()}
    with pytest.raises(ic.ICError, match="different values of exposure"):
        ic.compare(fits).average().predict(DATA, exposure=1)


@pytest.mark.parametrize("term", ["I(t > t.median())", "I(t - t.groupby(pair).transform('mean'))"])
def test_a_row_alone_is_not_compared_with_itself(term):
    data = DATA.assign(pair=DATA.index // 2)
    average = ic.compare(smf.ols(f"y ~ {term}", data).fit()).average()
    for row in data.index[data["t"] > data["t"].median()]:
        with pytest.raises(ic.ICError, match="other rows"):
            average.predict(data.loc[[row]])


@pytest.mark.filterwarnings("ignore")
def test_a_product_in_the_inflation_follows_its_factors_along_a_curve():
    data = simulated(400).assign(count=lambda d: 2 * d["count"] * (d.index % 3 > 0))
    inflation = smf.ols("y ~ flag * t", data).data.orig_exog
    model = sm.ZeroInflatedPoisson.from_formula("count ~ flag + t", data, exog_infl=inflation)
    average = ic.compare(model.fit(maxiter=500, disp=0)).average()
    along, found = (
        average.plot_effect("t", at={"flag": False}, ax=Figure().subplots()).lines[0].get_xydata().T
    )
    params = average.params
    kept = special.expit(-params["inflate_Intercept"] - params["inflate_t"] * along)
    assert_allclose(found, kept * np.exp(params["Intercept"] + params["t"] * along))


def test_an_exposure_follows_its_log_where_that_is_a_predictor():
    data = DATA.assign(log_t=np.log(DATA["t"]))
    rate = smf.poisson("count ~ a", data, exposure=data["t"]).fit(disp=0)
    count = smf.poisson("count ~ a + log_t", data).fit(disp=0)
    result = ic.compare({"rate": rate, "count": count})
    along, found = curve(result)
    new = {"a": along, "log_t": np.full(100, data["log_t"].mean())}
    means = rate.predict(new, exposure=np.exp(new["log_t"])), count.predict(new)
    assert_allclose(found, result.weights[["rate", "count"]].to_numpy() @ means)
    rounded = result.average().predict(data.round(4), exposure=data["t"])
    assert_allclose(rounded, result.average().predict(), rtol=1e-3)


def test_a_predictor_whose_gaps_the_formula_fills_is_standardised():
    data = DATA.assign(gappy=DATA["a"].mask(np.arange(len(DATA)) % 9 == 0))
    found = ic.compare("y ~ gappy.fillna(0)", data=data).average(standardize=True).params
    plain = sm.OLS(data["y"], sm.add_constant(stats.zscore(data["gappy"].fillna(0), ddof=1)))
    assert_allclose(found, plain.fit().params)
