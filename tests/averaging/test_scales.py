"""Averages on the scale of the response, with exposures, reflections and bounded priors."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import special, stats
from statsmodels.discrete.truncated_model import TruncatedLFPoisson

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
