"""What is not under test gets a flat prior, and J follows each model's own dispersion."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import special, stats

import statsmodels_ic as ic
from statsmodels_ic.priors import G, HyperG, ZellnerSiow

from ..adapters.examples import EXAMPLES
from ..adapters.integrals import log_integral
from ..datasets import load

pytestmark = pytest.mark.filterwarnings("ignore")
R = json.loads((Path(__file__).parents[1] / "reference" / "bayes_factors.json").read_text())
POISSON = sm.families.Poisson


def panel(units=40, length=6, seed=0):
    """Four noise columns and one real one, beside strong unit effects."""
    rng, unit = np.random.default_rng(seed), np.arange(units * length) // length
    data = pd.DataFrame(rng.normal(size=(len(unit), 5)), columns=["x", "a", "b", "c", "d"])
    level = rng.normal(size=units)[unit]
    y = 5 * level + 0.4 * data["x"] + rng.normal(size=len(unit))
    return data.assign(unit=unit, y=y, count=rng.poisson(np.exp(level - 0.7 + 0.3 * data["x"])))


def log_bayes_factor(larger, smaller, prior=None):
    return larger.evidence(prior).log_evidence - smaller.evidence(prior).log_evidence


@pytest.mark.parametrize("name", R["one_sample"])
def test_a_mean_against_none_equals_bayesfactor(name):
    data = pd.DataFrame({"d": R["one_sample"][name]["values"]})
    for r, expected in zip(R["scales"], R["one_sample"][name]["log_bf"], strict=True):
        result = ic.compare("d ~ 1", "d ~ 0", data=data, prior=ZellnerSiow(r))
        assert result.prior == ZellnerSiow(r, null="0")
        assert result.log_bayes_factor("d ~ 1", "d ~ 0") == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("name", R["two_samples"])
def test_two_samples_equal_bayesfactor(name):
    answer = R["two_samples"][name]
    data = pd.DataFrame({"y": answer["y"], "g": answer["g"]})
    factor = np.sqrt(data["g"].value_counts().prod()) / len(data)
    for r, expected in zip(R["scales"], answer["log_bf"], strict=True):
        result = ic.compare("y ~ g", "y ~ 1", data=data, prior=ZellnerSiow(r * factor))
        assert result.log_bayes_factor("y ~ g", "y ~ 1") == pytest.approx(expected, abs=1e-4)


def test_the_paired_sleep_data_and_a_wider_set():
    data = pd.DataFrame({"d": R["one_sample"]["sleep"]["values"], "x": np.arange(10.0)})
    pair = ic.compare("d ~ 1", "d ~ 0", data=data)
    assert np.exp(pair.log_bayes_factor("d ~ 1", "d ~ 0")) == pytest.approx(18.415, abs=1e-3)
    assert pair.best.evidence(pair.prior).bic_laplace == pair.table["bic_laplace"].iloc[0]
    wider = ic.compare("d ~ 1", "d ~ 0", "d ~ x", data=data)
    assert wider.prior.null == "1"
    assert_allclose(
        wider.table["bic_laplace"], [wider[name].bic_laplace for name in wider.table.index]
    )


def test_a_share_against_one_half_equals_quadrature():
    data, logits = pd.DataFrame({"y": 1 * (np.arange(40) < 28)}), np.arange(-6, 8, 0.01)
    result = ic.compare("y ~ 1", "y ~ 0", data=data, model=smf.logit, criterion="bic_laplace")
    ratio = 28 * special.log_expit(logits) + 12 * special.log_expit(-logits) + 40 * np.log(2)
    expected = special.logsumexp(ratio + stats.cauchy.logpdf(logits, scale=2), b=0.01)
    assert result.log_bayes_factor("y ~ 1", "y ~ 0") == pytest.approx(expected, abs=0.01)


def test_regressions_equal_bayesfactor():
    full = smf.ols("mpg ~ wt + hp + qsec + drat", load("mtcars")).fit()
    for r, expected in zip(R["scales"], R["regression"], strict=True):
        result = ic.search(full, prior=ZellnerSiow(r))
        found = [result.log_bayes_factor(f"mpg ~ {terms}", "mpg ~ 1") for terms in expected]
        assert_allclose(found, list(expected.values()), atol=1e-4)


@pytest.mark.parametrize("spread", [0, 10, 1000])
def test_better_pairing_does_not_weaken_a_paired_effect(spread):
    boy = np.tile(np.arange(10), 2)
    wear = np.r_[R["shoes"]["A"], R["shoes"]["B"]] + spread * np.cos(boy)
    data = pd.DataFrame({"wear": wear, "boy": boy, "material": np.repeat(["A", "B"], 10)})
    fits = [smf.mixedlm(f"wear ~ {terms}", data, groups="boy").fit() for terms in ("material", "1")]
    factor = np.exp(log_bayes_factor(*fits))
    assert factor == pytest.approx(3.19, abs=0.01) if not spread else factor > 3.1


def test_kept_dummies_leave_the_g_prior():
    data = panel()
    full = smf.ols("y ~ C(unit) + x + a + b + c + d", data).fit()
    result = ic.search(full, "bic_laplace", keep="C(unit)")
    assert result.prior == ZellnerSiow(null="C(unit)")
    assert (result.inclusion[["a", "b", "c", "d"]] < 0.12).all()
    average = result.average()
    assert average.params["x"] == pytest.approx(full.params["x"], rel=0.05)

    small, large = (smf.ols(f"y ~ C(unit){more}", data).fit() for more in ("", " + x + a"))
    g = np.exp(np.arange(0, 30, 0.02))
    given_g = (small.df_resid - 2) * np.log1p(g) - small.df_resid * np.log1p(
        g * large.ssr / small.ssr
    )
    expected = special.logsumexp(given_g / 2 + stats.invgamma(0.5, scale=120).logpdf(g), b=0.02 * g)
    assert log_bayes_factor(large, small, result.prior) == pytest.approx(expected, abs=1e-6)
    found = result.log_bayes_factor("y ~ C(unit) + x + a", "y ~ C(unit)")
    assert found == pytest.approx(expected, abs=1e-6)
    assert result.sensitivity().iloc[0, -3] == pytest.approx(result.weights.iloc[0])


def test_units_with_no_events_drop_out_and_the_rest_are_conditioned_on():
    data, prior = panel(), ZellnerSiow(null="C(unit)")
    totals = data.groupby("unit")["count"].transform("sum")
    rest = data[totals > 0]
    assert len(rest) < len(data)
    # Flat unit effects integrate out exactly, and leave a multinomial likelihood in each unit.
    x, counts = (rest[name].to_numpy().reshape(-1, 6) for name in ("x", "count"))
    slopes = np.arange(-0.3, 1, 0.002)
    shares = special.log_softmax(slopes[:, None, None] * x, axis=2) + np.log(6)
    information = counts.sum(axis=1) @ x.var(axis=1)
    log_prior = stats.cauchy.logpdf(slopes, scale=np.sqrt(len(rest) / information))
    expected = special.logsumexp((counts * shares).sum(axis=(1, 2)) + log_prior, b=0.002)
    for rows in (data, rest):
        fits = [smf.glm(f"count ~ C(unit){x}", rows, family=POISSON()).fit() for x in (" + x", "")]
        assert log_bayes_factor(*fits, prior) == pytest.approx(expected, abs=0.05)
        result = ic.search(fits[0], "bic_laplace", keep="C(unit)")
        found = result.log_bayes_factor("count ~ C(unit) + x", "count ~ C(unit)")
        assert found == pytest.approx(expected, abs=0.05)


def test_the_effect_of_a_unit_with_no_events_has_no_usable_error():
    data = panel(15)
    totals = data.groupby("unit")["count"].sum()
    fit = smf.glm("count ~ C(unit) + x", data, family=POISSON()).fit()
    prior, rows = ZellnerSiow(null="C(unit)"), data[data["unit"] == totals.idxmax()]
    for result in (ic.search(fit, prior=prior, keep="C(unit)"), ic.compare(fit, prior=prior)):
        average = result.average()
        assert totals.min() == 0 and average.bse[f"C(unit)[T.{totals[1:].idxmin()}]"] > 100
        found = average.get_prediction(rows).summary_frame()["mean_se"]
        assert (found < 2 * fit.get_prediction(rows).se_mean).all()


def test_a_negative_binomial_with_null_terms_equals_an_independent_integral():
    rng = np.random.default_rng(0)
    design, exposure = sm.add_constant(rng.normal(size=(80, 2))), rng.lognormal(size=80)
    y = rng.poisson(exposure * np.exp(design @ [1, 0.8, 0.3]) * rng.gamma(3, 1 / 3, 80))
    fit = sm.NegativeBinomial(y, design, exposure=exposure).fit(disp=0)
    means = sm.Poisson(y, design[:, :2], exposure=exposure).fit(disp=0).predict()
    height = np.linalg.slogdet(design[:, :2].T * means @ design[:, :2] / (160 * np.pi))[1] / 2
    typical = np.log(np.mean(y * (y - 1))) / 2

    def log_prior(point):
        weights = means / (1 + np.exp(point[3])[..., None] * means)
        variance = np.linalg.inv(design.T * weights[..., None, :] @ design)[..., 2, 2]
        alpha = stats.logistic.logpdf(point[3] + typical, np.log(4 * np.pi) / 2)
        return height + alpha + stats.cauchy.logpdf(point[2], scale=np.sqrt(80 * variance))

    def loglike(point):
        return fit.model.loglike(np.append(point[:3], np.exp(point[3])))

    expected = log_integral(loglike, log_prior, np.append(fit.params[:3], -1))
    for null in ("x1", ["x1"], ["const", "x1"]):
        assert fit.evidence(ZellnerSiow(null=null)).log_evidence == pytest.approx(
            expected, abs=0.07
        )


@pytest.mark.parametrize("mean", [100, 10_000])
def test_noise_in_large_overdispersed_counts_is_rejected_as_by_bic(mean):
    rng = np.random.default_rng(mean)
    data = pd.DataFrame({"y": rng.poisson(rng.gamma(2, mean / 2, 100)), "x": rng.normal(size=100)})
    family = sm.families.NegativeBinomial(alpha=0.5)
    for options in ({"model": smf.negativebinomial}, {"model": smf.glm, "family": family}):
        table = ic.compare("y ~ 1", "y ~ x", data=data, **options).table
        assert np.ptp(table["bic_laplace"] - table["bic"]) < 1


@pytest.mark.parametrize(
    "name", ["gamma", "multinomial", "ordered_logit", "hurdle", "cox", "mixed_intercept", "arima"]
)
@pytest.mark.parametrize("kind", [ZellnerSiow, HyperG])
def test_a_search_gives_each_fits_own_value_under_its_prior(name, kind):
    result = ic.search(
        EXAMPLES[name].fit(EXAMPLES[name].data(), ["x1", "x2"]), prior=kind(), keep="x1"
    )
    own = [result[model].evidence(result.prior).bic_laplace for model in result.table.index]
    assert_allclose(result.table["bic_laplace"], own, atol=0.1)
    assert_allclose(result.weights, special.softmax(-np.array(own) / 2), atol=0.015)


def test_a_dominant_kept_slope_does_not_move_the_others():
    data = panel(seed=1).assign(y=lambda rows: 0.2 * rows["x"] + rows["a"])
    found = [
        ic.search(
            smf.ols("y ~ b + x + c", data.assign(y=data["y"] + size * data["b"])).fit(),
            prior=G(),
            keep="b",
        )
        for size in (0, 1e4)
    ]
    assert_allclose(found[0].inclusion, found[1].inclusion, atol=1e-7)


def test_a_null_that_a_model_lacks_is_named():
    data, prior = panel(5), ZellnerSiow(null="a")
    fit = smf.ols("y ~ x + a", data).fit()
    with pytest.raises(ic.ICError, match="null has the term 'a'"):
        ic.compare("y ~ x", "y ~ x + a", data=data, prior=prior)
    with pytest.raises(ic.ICError, match="keep="):
        ic.search(fit, prior=prior)
    with pytest.raises(ic.ICError, match="column 'z'"):
        fit.evidence(G(null=["z"]))
    for bad in ("y ~ a", "", 1, [1]):
        with pytest.raises(ic.ICError, match="right side of a formula"):
            HyperG(null=bad)
