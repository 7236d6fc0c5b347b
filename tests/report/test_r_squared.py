"""R^2 against MuMIn (tests/reference/r_squared.R) and plain refits; Bayes factors against fits."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from statsmodels.miscmodels.ordinal_model import OrderedModel

import statsmodels_ic as ic
from statsmodels_ic.searching.subsets import SubsetSpace
from tests import datasets

pytestmark = pytest.mark.filterwarnings("ignore")
ROOT = Path(__file__).parents[2]
MUMIN = json.loads((ROOT / "tests" / "reference" / "r_squared.json").read_text())
CARS, QUINE, SLEEP = map(datasets.load, ("mtcars", "quine", "sleepstudy"))
TICKS = pd.read_csv(ROOT / "examples" / "data" / "ticks.csv").eval("height = (altitude - 460) / 36")
TICKS["any"] = (TICKS["ticks"] > 0).astype(int)
LOG_GAMMA = sm.families.Gamma(sm.families.links.Log())
MODELS = {
    "linear": lambda: smf.wls("mpg ~ wt + hp", CARS, weights=CARS["qsec"]),
    "logit": lambda: smf.logit("vs ~ wt + drat", CARS),
    "poisson": lambda: smf.poisson("carb ~ wt + hp", CARS),
    "gamma": lambda: smf.glm("mpg ~ wt + hp", CARS, family=LOG_GAMMA),
    "negative_binomial": lambda: smf.negativebinomial("Days ~ Eth + Age", QUINE),
    "ordered": lambda: OrderedModel.from_formula("gear ~ wt + qsec", CARS, distr="logit"),
    "cox": lambda: smf.phreg("mpg ~ wt + qsec", CARS, status=CARS["am"]),
    "mixed_linear": lambda: smf.mixedlm("Reaction ~ Days", SLEEP, groups="Subject"),
    "mixed_slope": lambda: ic.GLMM.from_formula("Reaction ~ Days + (Days | Subject)", SLEEP),
    "mixed_logit": lambda: ic.GLMM.from_formula(
        "any ~ height + (1 | brood)", TICKS, family="binomial"
    ),
    "mixed_poisson": lambda: ic.GLMM.from_formula(
        "ticks ~ height + (1 | brood)", TICKS, family="poisson"
    ),
}
# R's gamma likelihood is not at the ML dispersion, and lme4 stops near the maximum.
TOLERANCES = {"gamma": 1e-4, "mixed_logit": 1e-3, "mixed_poisson": 1e-3}


def numbers(comparison, *columns):
    return comparison.summary(columns=columns).tables[0].drop(columns="note")


def by_terms(table):
    sides = (name.split(" ~ ")[1].split(" + (")[0] for name in table.index)
    return table.set_axis([" + ".join(sorted(side.split(" + "))) for side in sides])


@pytest.mark.parametrize("kind", MODELS)
def test_r_squared_equals_mumins(kind, monkeypatch):
    found, expected = ic.search(MODELS[kind]().fit()), pd.DataFrame(MUMIN[kind]).T
    given = ic.compare({name: found[name] for name in found})
    monkeypatch.delattr(SubsetSpace, "_fit_as_scored")  # a search needs no fit for its R^2
    found._ranking.space._fits.clear()
    has_two = kind not in ("linear", "gamma")  # Nagelkerke's is for probabilities
    columns = ["r2", *["r2_nagelkerke"] * (has_two and not kind.startswith("mixed"))]
    for comparison in (found, given):
        table = by_terms(numbers(comparison, *columns)).loc[expected.index]
        assert_allclose(table, expected.iloc[:, : 1 + has_two], atol=TOLERANCES.get(kind, 2e-5))


def test_the_null_model_keeps_the_offset_and_is_of_each_models_own_kind():
    options = {"exposure": np.linspace(1, 3, len(QUINE))}
    fits, nulls = (
        [
            model(formula, QUINE, **options).fit(disp=0)
            for model in (smf.poisson, smf.negativebinomial)
        ]
        for formula in ("Days ~ Eth", "Days ~ 1")
    )
    table = numbers(ic.compare(dict(zip("ab", fits, strict=True))), "r2").loc[["a", "b"]]
    gains = np.array([fit.llf - null.llf for fit, null in zip(fits, nulls, strict=True)])
    assert_allclose(table["r2"], 1 - np.exp(-2 * gains / len(QUINE)), atol=1e-6)


def test_a_transformed_response_has_its_own_r_squared_and_a_mixed_model_its_own_kinds():
    formulas = "Reaction ~ Days", "np.log(Reaction) ~ Days", "Reaction ~ Days + (1 | Subject)"
    models = ic.compare(*formulas, data=SLEEP)
    table = numbers(models, "r2").loc[list(formulas)]
    assert_allclose(table["r2"], [*(models[name].rsquared for name in formulas[:2]), np.nan])
    assert table["r2_conditional"].iloc[2] == pytest.approx(
        models[formulas[2]].rsquared_conditional
    )


def test_a_searched_negative_binomial_mixed_model_has_the_r_squared_of_its_fit():
    model = ic.GLMM.from_formula("ticks ~ height + (1 | brood)", TICKS, family="negativebinomial")
    found = ic.search(model.fit())
    fits = [(found[name].rsquared_marginal, found[name].rsquared_conditional) for name in found]
    assert_allclose(numbers(found, "r2"), fits, atol=1e-4)


def test_one_series_is_set_against_white_noise_and_several_have_none():
    series = datasets.load("lh").iloc[:, -1].to_numpy()
    fit = sm.OLS(series[1:], sm.add_constant(series[:-1])).fit()
    models = ic.compare({"ar": sm.tsa.AutoReg(series, 1).fit()})
    assert numbers(models, "r2").loc["ar", "r2"] == pytest.approx(fit.rsquared)
    models = ic.search_orders(sm.tsa.VAR(CARS[["wt", "hp"]].to_numpy()).fit(1))
    assert "These models have no R²." in str(models.summary(columns=["r2"]))


@pytest.mark.parametrize("criterion", ["aicc", "bic", "bic_laplace"])
def test_the_bayes_factor_is_against_the_smallest_model_though_it_is_not_listed(criterion):
    found = ic.search(smf.ols("mpg ~ wt + hp + qsec", CARS).fit(), criterion=criterion, top=3)
    fits = [smf.ols(name, CARS).fit() for name in ["mpg ~ 1", *found]]
    values = np.array([fit.bic if criterion == "bic" else fit.bic_laplace for fit in fits])
    assert_allclose(numbers(found, "log_bf")["log_bf"], (values[0] - values[1:]) / 2, atol=1e-5)
    assert "against mpg ~ 1" in str(found.summary(columns="log_bf"))


def test_the_bayes_factor_allows_for_overdispersion():
    formulas = ["Days ~ Eth", "Days ~ Eth + Sex"]
    models = ic.compare(*formulas, data=QUINE, model=smf.poisson, c_hat=10.0)
    gain = (models[formulas[1]].llf - models[formulas[0]].llf) / 10 - np.log(len(QUINE)) / 2
    assert_allclose(numbers(models, "log_bf").loc[formulas, "log_bf"], [0, gain], atol=1e-8)
