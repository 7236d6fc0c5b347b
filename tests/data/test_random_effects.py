"""Formulas with bars in `compare`, against lme4's and glmmTMB's values and direct fits."""

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import statsmodels_ic as ic
from tests.datasets import load

SLOPES = "Reaction ~ Days + (Days | Subject)"


@pytest.fixture
def grouped(data):
    site = np.arange(60) % 10
    return data.assign(
        site=site, count=data["count"] + 3 * (site % 3), y=data.y + site % 4, hit=(data.y > 1) * 1
    )


def test_bars_beside_a_formula_without_them(engine):
    formulas = ["Reaction ~ Days", "Reaction ~ Days + (1 | Subject)", SLOPES]
    result = ic.compare(formulas, data=load("sleepstudy"))
    assert list(result.table.llf[formulas]) == pytest.approx(
        [-950.147, -897.039, -875.970], abs=2e-3
    )
    assert result.table.aicc[formulas[1]] == pytest.approx(1802.3, abs=0.02)
    assert type(result[formulas[0]].model) is sm.OLS


def test_updates_add_and_drop_bars(engine):
    plain = smf.ols("Reaction ~ Days", load("sleepstudy")).fit()
    mixed = plain.compare(". ~ . + (Days | Subject)")[SLOPES]
    table = mixed.compare(
        ". ~ . - (Days|Subject)", ". ~ . - (1 + Days | Subject) + (Days || Subject)"
    ).table
    assert list(table.llf.sort_values()) == pytest.approx([-950.147, -876.002, -875.970], abs=2e-3)
    assert "Reaction ~ 1 + (Days | Subject)" in list(mixed.compare(". ~ . - Days"))


@pytest.mark.parametrize(
    ("response", "model", "options", "direct"),
    [
        ("count", smf.poisson, {"exposure": "time"}, {"family": "poisson", "exposure": "time"}),
        ("count", smf.negativebinomial, {}, {"family": "negativebinomial"}),
        ("count", smf.glm, {"family": sm.families.Poisson()}, {"family": "poisson"}),
        ("count", None, {"family": "poisson"}, {"family": "poisson"}),
        ("hit", smf.logit, {}, {"family": "binomial"}),
        ("y", smf.wls, {"weights": "time"}, {"var_weights": "time"}),
        ("y", smf.mixedlm, {}, {}),
    ],
)
def test_bars_give_the_mixed_version_of_the_model(grouped, response, model, options, direct):
    grouped.loc[3, "z"], grouped.loc[7, "site"] = np.nan, np.nan
    rows, formula = grouped.dropna(), f"{response} ~ x + (1 | site)"
    direct = {name: rows[v] if v == "time" else v for name, v in direct.items()}
    expected = ic.GLMM.from_formula(formula, rows, **direct).fit().llf
    plain = f"{response} ~ z"
    result = ic.compare(plain, formula, data=grouped, model=model, rows="common", **options)
    updated = result[plain].compare(formula)
    assert [result.table.llf[formula], updated.table.llf[formula]] == pytest.approx([expected] * 2)


def test_a_dot_leaves_out_the_grouping_factor(grouped):
    result = ic.search("y ~ . + (1 | site)", data=grouped[["y", "x", "z", "site"]])
    assert set(result) == {f"y ~ {terms} + (1 | site)" for terms in ("1", "x", "z", "x + z")}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": smf.phreg}, "no mixed version"),
        ({"model": smf.mixedlm, "groups": "f"}, "takes no groups="),
        ({"model": smf.negativebinomial, "loglike_method": "nb1"}, "takes no loglike_method="),
        ({"cov_type": "HC3"}, "cov_type"),
    ],
)
def test_options_without_a_mixed_version_are_refused(grouped, options, message):
    with pytest.raises(ic.ICError, match=message):
        ic.compare("count ~ x + (1 | site)", data=grouped, **options)


def test_an_update_drops_no_option_of_its_fit(grouped):
    robust = smf.ols("y ~ x", grouped).fit(cov_type="HC3")
    for fit, message in (
        (robust, "HC3"),
        (smf.mixedlm("y ~ x", grouped, groups="f").fit(), "groups"),
    ):
        with pytest.raises(ic.ICError, match=message):
            fit.compare(". ~ . + (1 | site)")
