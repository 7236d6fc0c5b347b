"""Transformed and relabelled responses."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import statsmodels_ic as ic
from tests.datasets import load

TRANSFORMS = {
    "log": (np.log, 0),
    "log10": (np.log10, 0),
    "percent log": (lambda y: 100 * np.log(y), 0),
    "log1p": (np.log1p, 0),
    "shifted log": (lambda y: np.log(y + 0.37), 0),
    "log less a floor": (lambda y: np.log2(y - 0.2), 0),
    "sqrt": (np.sqrt, 0),
    "Anscombe": (lambda y: 2 * np.sqrt(y + 3 / 8), 0),
    "reciprocal": (lambda y: -1 / y, 0),
    "square": (np.square, 0),
    "Fahrenheit": (lambda y: 32 + 1.8 * y, 0),
    "Box-Cox, named": (lambda y: special.boxcox(y, -0.5), 0),
    "Box-Cox": (lambda y: special.boxcox(y, 0.31), 1),
    "Box-Cox near log": (lambda y: special.boxcox(y, -0.002), 1),
    "Box-Cox of 1 + y": (lambda y: special.boxcox1p(y, 1.7), 1),
}


def simulate(seed=0, n=50):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    return sm.add_constant(x), np.round(0.5 + np.exp(1 + 0.4 * x + 0.5 * rng.normal(size=n)), 3)


def log_jacobian(transform, y):
    return np.log(np.abs(transform(y + 1e-6) - transform(y - 1e-6)) / 2e-6)


def test_mtcars_logged_in_the_formula_or_beforehand():
    data = load("mtcars").assign(logged=lambda frame: np.log(frame.mpg))
    data["single"] = data.logged.astype("float32")
    for response in ("np.log(mpg)", "logged", "single"):
        table = ic.compare(f"{response} ~ wt", "mpg ~ wt", data=data).table
        assert list(table.aic) == pytest.approx([156.432, 166.029], abs=1e-3)
        assert ["Jacobian" in note for note in table.note] == [True, False]
    alone = ic.compare("np.log(mpg) ~ wt", "logged ~ hp", data=data)
    assert alone.table.llf.iloc[0] == pytest.approx(alone.best.llf)


@pytest.mark.parametrize("name", TRANSFORMS)
def test_jacobians_from_the_values_alone(name):
    (design, y), (transform, extra) = simulate(), TRANSFORMS[name]
    fits = {"new": sm.OLS(transform(y), design).fit(), "raw": sm.OLS(y, design).fit()}
    result, jacobian = ic.compare(fits), log_jacobian(transform, y).sum()
    row = result.table.loc["new"]
    assert result.table.llf["raw"] == pytest.approx(fits["raw"].llf)
    assert (row.llf, row.k) == pytest.approx((fits["new"].llf + jacobian, 3 + extra))
    expected = fits["new"].bic_laplace - 2 * jacobian + extra * np.log(50)
    assert row.bic_laplace == pytest.approx(expected)
    power, shift, factor, offset, _ = result._ranking.space.transform(0)
    assert offset + factor * special.boxcox(y + shift, power) == pytest.approx(transform(y))


@pytest.mark.parametrize("names", [("log", "sqrt"), ("log", "Box-Cox"), ("sqrt", "Box-Cox")])
def test_no_model_needs_the_raw_response(names):
    design, y = simulate()
    fits = {name: sm.OLS(TRANSFORMS[name][0](y), design).fit() for name in names}
    table = ic.compare(fits).table
    for name, fit in fits.items():
        transform, extra = TRANSFORMS[name]
        expected = fit.llf + log_jacobian(transform, y).sum(), 3 + extra
        assert (table.llf[name], table.k[name]) == pytest.approx(expected)


def test_two_box_cox_powers_of_a_column():
    data = load("mtcars")
    table = ic.compare([f"special.boxcox(mpg, {p}) ~ 1" for p in (0.2, 0.7)], data=data).table
    constant = -16 * (np.log(2 * np.pi) + 1)
    expected = [stats.boxcox_llf(power, data.mpg.to_numpy()) + constant for power in (0.2, 0.7)]
    assert list(table.llf) == pytest.approx(expected)


@given(st.floats(-8, 8), st.floats(-100, 100), st.integers(0, 100))
def test_a_rescaled_response_ties(log_factor, level, seed):
    design, y = simulate(seed)
    scaled = (y + level) * 10**log_factor
    table = ic.compare(sm.OLS(y, design).fit(), sm.OLS(scaled, design).fit()).table
    for column in ("llf", "aicc", "bic", "bic_laplace"):
        assert table[column].iloc[0] == pytest.approx(table[column].iloc[1], abs=1e-4)


def test_a_rescaled_gamma_or_tweedie_response_ties():
    (design, y), log = simulate(), sm.families.links.Log()
    for family, values in [
        (sm.families.Gamma(log), y),
        (sm.families.Tweedie(log, var_power=1.5), y * (y > 2)),
    ]:
        fits = [sm.GLM(values * factor, design, family=family).fit() for factor in (1, 1000)]
        table = ic.compare(fits).table
        assert np.ptp(table[["llf", "bic_laplace"]].to_numpy(), axis=0) == pytest.approx(
            0, abs=0.02
        )


def test_jacobians_respect_frequency_weights_and_row_order():
    (design, y), counts = simulate(), np.arange(50) % 3
    order = np.random.default_rng(0).permutation(50)
    raw = sm.GLM(y, design, freq_weights=counts).fit()
    logged = sm.GLM(np.log(y)[order], design[order], freq_weights=counts[order]).fit()
    design, y = design.repeat(counts, axis=0), y.repeat(counts)
    expected = sm.OLS(np.log(y), design).fit().llf - np.log(y).sum()
    assert ic.compare({"raw": raw, "log": logged}).table.llf["log"] == pytest.approx(expected)


@pytest.mark.parametrize(
    "change",
    [
        stats.rankdata,
        np.round,
        lambda y: np.minimum(y, np.sort(y)[-2]),
        lambda y: np.log(y) + (np.arange(len(y)) == 1001) * 0.01,
        lambda y: y + np.sin(y) / 1000,
        np.arctan,
    ],
)
def test_other_changes_are_refused(change):
    design, y = simulate(n=2000)
    with pytest.raises(ic.NotComparableError, match="different responses"):
        ic.compare(sm.OLS(y, design).fit(), sm.OLS(change(y), design).fit())


def test_transforms_that_have_no_jacobian():
    data = load("quine")
    with pytest.raises(ic.NotComparableError, match="zeros"):
        ic.compare("Days ~ Eth", "np.sqrt(Days) ~ Eth", data=data)
    with pytest.raises(ic.NotComparableError, match="different responses"):
        ic.compare("Days ~ Eth", "I(2 * Days) ~ Eth", data=data, model=smf.poisson)


def test_labels_may_be_swapped():
    data, binomial = load("mtcars"), sm.families.Binomial()
    data["gears"] = pd.factorize(data.gear)[0]
    for formulas, options in [
        (["am ~ wt", "I(1 - am) ~ wt"], {"model": smf.logit}),
        (["gear ~ wt", "gears ~ wt"], {"model": smf.mnlogit}),
        (["carb + cyl ~ wt", "cyl + carb ~ wt"], {"model": smf.glm, "family": binomial}),
    ]:
        table = ic.compare(formulas, data=data, **options).table
        assert list(table.weight) == pytest.approx([0.5, 0.5])
        assert table.note.str.contains("labels").sum() == 1
