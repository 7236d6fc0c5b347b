"""Standardised coefficients, the user's weights, ratios, p-values and signs."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.miscmodels.ordinal_model import OrderedModel

import statsmodels_ic as ic
from statsmodels_ic.averaging import pool
from tests.datasets import load

from .helpers import compared, simulated, subsets

pytestmark = pytest.mark.filterwarnings("ignore")
R = json.loads((Path(__file__).parents[1] / "reference" / "averaging_paper.json").read_text())
DATA, NEW = simulated(150), simulated(5, seed=1)
DATA = DATA.assign(a=3 + 2 * DATA["a"], grade=np.digitize(DATA["y"], [5.5, 6.5]))


def scaled(values):
    return (values - values.mean()) / values.std()


SCALED = DATA.assign(**{name: scaled(DATA[name]) for name in ("a", "b", "c")})


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("conditional", [False, True])
@pytest.mark.parametrize("standardize", [False, True])
def test_against_mumin(monkeypatch, standardize, conditional, large):
    if large:
        monkeypatch.setattr(pool, "EVERY", 1)
    models = ic.search(smf.ols("mpg ~ wt * hp + qsec", load("mtcars")).fit(), criterion="aicc")
    average = models.average(conditional, share=1, standardize=standardize)
    expected = R["scaled" if standardize else "raw"]["subset" if conditional else "full"]
    names = [{"(Intercept)": "Intercept", "hp:wt": "wt:hp"}.get(n, n) for n in expected["names"]]
    assert_allclose(average.params[names], expected["coef"], rtol=1e-7)
    assert_allclose(average.bse[names], expected["se"], rtol=1e-7)
    assert_allclose(average.tvalues.abs()[names], expected["z"], rtol=1e-7)
    assert_allclose(average.pvalues[names], expected["p"], atol=1e-7)  # MuMIn rounds them


@pytest.mark.parametrize(
    ("model", "formula", "options"),
    [
        (smf.ols, "y ~ I(a**3) + I(a**2) + a + f * b + flag", {}),
        (smf.ols, "y ~ f + f:a + b * c", {}),
        (smf.ols, "y ~ 0 + f + a", {}),
        (smf.negativebinomial, "count ~ a * b", {}),
        (smf.mnlogit, "grade ~ a + b", {}),
        (OrderedModel.from_formula, "grade ~ a * f", {}),
        (smf.phreg, "t ~ a * b", {"status": "event"}),
    ],
)
def test_standardised_coefficients_are_those_of_a_refit(model, formula, options):
    def average(data, **more):
        return ic.compare(formula, data=data, model=model, **options).average(**more)

    found, expected = average(DATA, standardize=True), average(SCALED)
    assert_allclose(found.params, expected.params, atol=2e-3)
    assert_allclose(found.bse, expected.bse, rtol=0.01)
    assert_allclose(found.predict(DATA), average(DATA).predict(DATA))


def test_a_transformed_predictor_is_standardised_after_its_transform():
    found = ic.compare("y ~ np.log(t) * f", data=DATA).average(standardize=True)
    expected = smf.ols("y ~ u * f", DATA.assign(u=scaled(np.log(DATA["t"])))).fit()
    assert_allclose(np.sort(found.params), np.sort(expected.params))


def test_columns_of_an_array_are_standardised():
    found, expected = (
        sm.OLS(DATA["y"], sm.add_constant(data[["a", "b"]].to_numpy())).fit()
        for data in (DATA, SCALED)
    )
    assert_allclose(ic.compare(found).average(standardize=True).bse, expected.bse)


@pytest.mark.parametrize("formula", ["y ~ 0 + a", "y ~ a + a:t", "y ~ I(a**2)"])
def test_centring_must_not_change_the_model(formula):
    with pytest.raises(ic.ICError, match="another model"):
        _ = ic.compare(formula, data=DATA).average(standardize=True).params


@pytest.mark.parametrize("searched", [False, True])
def test_given_weights(searched):
    models = compared(subsets("count", ["a", "b"]), DATA, smf.poisson, {"disp": 0})
    fits = models["count ~ a"], models["count ~ a + b"]
    if searched:
        models = ic.search(fits[1], top=1)
    average = models.average(weights={"count ~ a": 3, "count ~ a + b": 1, "count ~ 1": 0})
    slopes = np.array([fit.params["a"] for fit in fits])
    variances = np.array([fit.bse["a"] for fit in fits]) ** 2 + (slopes - average.params["a"]) ** 2
    assert average.params["a"] == pytest.approx(slopes @ [0.75, 0.25])
    assert average.bse["a"] ** 2 == pytest.approx(variances @ [0.75, 0.25], rel=1e-4)
    assert average.weight["b"] == pytest.approx(0.25)
    expected = 0.75 * fits[0].predict(NEW) + 0.25 * fits[1].predict(NEW)
    assert_allclose(average.predict(NEW), expected, rtol=1e-6)
    assert "as given" in str(average)


def test_weights_in_the_order_of_the_table_and_bad_ones():
    models = compared(subsets("y", ["a", "b"]), DATA)
    assert_allclose(models.average(weights=models.weights.tolist()).bse, models.average().bse)
    for bad in ([1, 2], [1, 1, -1, 1], [0, 0, 0, 0], {"y ~ c": 1}, "equal", [1, 1, np.nan, 1]):
        with pytest.raises(ic.ICError, match=r"weights=|No model is named"):
            models.average(weights=bad)


@pytest.mark.parametrize(
    ("model", "formula", "options", "header"),
    [
        (smf.logit, "event ~ a", {}, "odds ratio"),
        (smf.negativebinomial, "count ~ a", {}, "rate ratio"),
        (smf.phreg, "t ~ a", {"status": "event"}, "hazard ratio"),
        (smf.probit, "event ~ a", {}, "exp(coef)"),
    ],
)
def test_ratios(model, formula, options, header):
    models = ic.compare(formula, data=DATA, model=model, **options)
    fit, text = models.best, models.average().summary(exp=True).as_text()
    slope = fit.model.exog_names.index("a")
    assert header in text
    assert "alpha" not in text
    for value in (np.asarray(fit.params)[slope], *np.asarray(fit.conf_int())[slope]):
        assert f"{np.exp(value):.4f}" in text


def test_the_probability_of_a_positive_sign():
    n, g = len(DATA), 50
    models = ic.search(smf.ols("y ~ c", DATA).fit(), prior=ic.priors.G(g), criterion="bic_laplace")
    fit, shrink = smf.ols("y ~ c", DATA).fit(), g / (1 + g)
    # Given the model, the slope is a t variable (Zellner's g-prior with a flat intercept).
    spread = fit.centered_tss * (1 - shrink * fit.rsquared) / (n - 1)
    scale = np.sqrt(shrink * spread * fit.normalized_cov_params.loc["c", "c"])
    expected = stats.t.cdf(shrink * fit.params["c"] / scale, n - 1)
    assert models.average().prob_positive["c"] == pytest.approx(expected, abs=3e-3)
    assert "P(> 0)" in str(models.average())
    with pytest.raises(ic.ICError, match="bic_laplace"):
        _ = models.rank("aicc").average().prob_positive


def test_an_average_is_computed_once(monkeypatch):
    models = ic.search(smf.poisson("count ~ a + b", DATA).fit(disp=0))
    first = models.average().bse
    monkeypatch.setattr(pool.SearchPool, "batches", None)
    monkeypatch.setattr(pool.SearchPool, "sums", None)
    pd.testing.assert_series_equal(models.average().bse, first)


def test_frequency_weights_count_as_rows_written_out():
    counts = 1 + 3 * (DATA["a"] > 3).to_numpy()
    found, expected = (
        ic.search(smf.glm("count ~ a * b", data, family=sm.families.Poisson(), **options).fit())
        for data, options in (
            (DATA, {"freq_weights": counts}),
            (DATA.loc[DATA.index.repeat(counts)], {}),
        )
    )
    ends = (models.average(standardize=True).conf_int() for models in (found, expected))
    assert_allclose(*ends, rtol=1e-6)
    curves = (
        models.average().plot_effect("b", ax=Figure().subplots()) for models in (found, expected)
    )
    assert_allclose(*(ax.lines[0].get_xydata() for ax in curves), rtol=1e-6)


def test_a_product_of_collinear_variables_is_standardised_by_both():
    found = ic.compare("y ~ a * months", data=DATA.assign(months=12 * DATA["a"] + 30))
    expected = smf.ols("y ~ a + I(a**2)", SCALED).fit().params.iloc[-1]
    assert found.average(standardize=True).params["a:months"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("written", "standard"),
    [
        ("center(a) * center(t)", "a * t"),
        ("standardize(a) * standardize(t)", "a * t"),
        ("I(t / 10) * I(a + 5)", "t * a"),
        ("I(t - 14) + I((t - 14)**2)", "t + I(t**2)"),
        ("t + I((t - 14)**2) + I((t - 1)**3)", "t + I(t**2) + I(t**3)"),
        ("t + I(t**2 / 100) + I(t**3)", "t + I(t**2) + I(t**3)"),
        ("I(20 - t) * a", "I(-t) * a"),
        ("a + t + I((a - 1) * t / 10)", "a + t + I(a * t)"),
        ("C(code) * t", "C(code) * t"),
        ("C(code, Sum) * t", "C(code, Sum) * t"),
        ("C(code) / t", "C(code) / t"),
        ("f / I(t / 10)", "f / t"),
        ("f / (t + I(t**2))", "f / (t + I(t**2))"),
        ("f / t + I(t**2)", "f / t + I(t**2)"),
        ("t * flag_t", "t * flag_t"),
        ("C(f, Poly) * t", "C(f, Poly) * t"),
        ("f / (a * t)", "f / (a * t)"),
        ("f * a * I(2 * t)", "f * a * t"),
        ("C(code) + t + I(t * (code == 2))", "C(code) + t + I(t * (code == 2))"),
    ],
)
def test_standardised_products_ignore_the_origins_and_units_of_their_factors(written, standard):
    data = DATA.assign(code=1 + DATA["flag"], flag_t=DATA["h"])
    fit = smf.ols(f"y ~ {written}", data).fit()
    plain = smf.ols(f"y ~ {standard}", data.assign(a=scaled(data["a"]), t=scaled(data["t"]))).fit()
    found = ic.compare(fit).average(standardize=True).params[fit.params.index]
    assert_allclose(found, plain.params, atol=1e-6)


def test_a_function_of_three_doses_is_no_square():
    data = DATA.assign(dose=2.0 ** (DATA.index % 3))
    found = ic.compare("y ~ dose + np.log(dose)", data=data).average(standardize=True).params
    standard = data.assign(dose=scaled(data["dose"]), log=scaled(np.log(data["dose"])))
    assert_allclose(found, smf.ols("y ~ dose + log", standard).fit().params)


@pytest.mark.filterwarnings("ignore")
def test_products_and_powers_of_an_inflation_are_those_of_standardised_predictors():
    def average(data, **options):
        inflation = smf.ols("y ~ flag * t + I(t**2)", data).data.orig_exog
        model = sm.ZeroInflatedPoisson.from_formula("count ~ a", data, exog_infl=inflation)
        return ic.compare(model.fit(maxiter=500, disp=0)).average(**options)

    data = simulated(400).assign(count=lambda d: 2 * d["count"] * (d.index % 3 > 0))
    expected = average(data.assign(a=scaled(data["a"]), t=scaled(data["t"])))
    assert_allclose(average(data, standardize=True).params, expected.params, atol=5e-3)


@pytest.mark.parametrize(
    "change",
    [
        lambda data: data.astype({"a": "float32", "t": "float32"}),
        lambda data: data.assign(a=np.sign(data["a"].round()), t=1 * (data["t"] > 2)),
        lambda data: data.assign(y=data["y"].mask(data.index < 3)),
    ],
)
def test_products_of_single_precision_dummies_and_rows_with_gaps_are_standardised(change):
    formula, data = "y ~ a + t + I(a**2) + I(a * t) + np.exp(b)", change(DATA)
    found = ic.compare(smf.ols(formula, data).fit()).average(standardize=True).params
    data = data.dropna().assign(e=lambda rows: np.exp(rows["b"]))
    data = data.assign(**{name: scaled(data[name].astype(float)) for name in "ate"})
    assert_allclose(found, smf.ols(formula.replace("np.exp(b)", "e"), data).fit().params, atol=1e-4)


def test_a_term_has_one_standardised_meaning_in_a_set():
    square = "y ~ I(np.log(t)**2)"
    with pytest.raises(ic.ICError, match="another model"):
        _ = ic.compare(square, f"{square} + np.log(t)", data=DATA).average(standardize=True).params
    found = ic.compare("y ~ a + I(1 / t) + I(a / t)", data=DATA).average(standardize=True).params
    data = SCALED.assign(u=scaled(1 / DATA["t"]), v=scaled(DATA["a"] / DATA["t"]))
    assert_allclose(found, smf.ols("y ~ a + u + v", data).fit().params)


@pytest.mark.filterwarnings("ignore")
def test_a_standardised_error_that_rounding_spoils_is_nan():
    data, formula = DATA.assign(year=1990 + DATA.index / 4), "y ~ year + I(year**2) + I(year**3)"
    found = ic.compare(smf.ols(formula, data).fit()).average(standardize=True).bse
    expected = smf.ols(formula, data.assign(year=scaled(data["year"]))).fit().bse
    assert_allclose(found, [np.nan, *expected[1:]], rtol=0.01)
