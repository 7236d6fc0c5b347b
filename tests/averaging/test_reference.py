"""Frozen answers of MuMIn and BMS, through `compare` and through `search`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import integrate

import statsmodels_ic as ic
from tests import datasets

from .helpers import compared, subsets

R = json.loads((Path(__file__).parents[1] / "reference" / "averaging.json").read_text())
R_NAMES = {"Intercept": "(Intercept)", "I(Days ** 2)": "I(Days^2)"}
ROUTES = pytest.mark.parametrize("route", ["compare", "search"])


def in_r_order(values, names):
    def spell(name):
        return R_NAMES.get(name, name.replace("C(cyl)", "cyl").replace("[T.", "").replace("]", ""))

    assert len(values) == len(names)
    return values.rename(index=spell).loc[names]


def check_coefficients(comparison, answer, intervals=True, rtol=1e-6):
    for kind in ("full", "conditional"):
        average, expected = comparison.average(conditional=kind == "conditional"), answer[kind]
        found = {"params": average.params, "bse": average.bse}
        if intervals:
            found["lower"], found["upper"] = (average.conf_int()[end] for end in (0, 1))
        for name, values in found.items():
            assert_allclose(in_r_order(values, expected["names"]), expected[name], rtol=rtol)


def check_predictions(comparison, answer, new):
    prediction = comparison.average().get_prediction(new)
    assert_allclose(comparison.average().predict(new), answer["mean"], rtol=1e-6)
    assert_allclose(prediction.predicted_mean, answer["mean"], rtol=1e-6)
    assert_allclose(prediction.se_mean, answer["se"], rtol=1e-6)
    assert prediction.share == 1


def all_subsets(route, formulas, data, model=smf.ols, **fit):
    if route == "search":
        return ic.search(model(formulas[-1], data).fit(**fit), top=2)
    return compared(formulas, data, model, fit)


@ROUTES
def test_cement(route):
    data = datasets.load("cement")
    comparison = all_subsets(route, subsets("y", ["X1", "X2", "X3", "X4"]), data)
    check_coefficients(comparison, R["cement"])
    check_predictions(comparison, R["cement"], data[:4])
    full, conditional = comparison.average(), comparison.average(conditional=True)
    assert_allclose([full.params["X1"], full.bse["X1"]], [1.44498, 0.24234], atol=1e-5)
    assert_allclose(
        [conditional.params["X1"], conditional.bse["X1"]], [1.45608, 0.20742], atol=1e-5
    )
    assert_allclose([full.params["X4"], conditional.params["X4"]], [-0.158, -0.498], atol=1e-3)


@ROUTES
def test_factor_with_interaction(route):
    data = datasets.load("mtcars")
    formulas = [
        *subsets("mpg", ["C(cyl)", "wt", "hp"]),
        "mpg ~ wt * C(cyl)",
        "mpg ~ C(cyl)*wt + hp",
    ]
    comparison = all_subsets(route, formulas, data)
    check_coefficients(comparison, R["mtcars"])
    check_predictions(comparison, R["mtcars"], data[:5])
    notes = comparison.average().summary().tables[0]["note"]
    assert set(notes.index[notes != ""]) == {"C(cyl)[T.6]", "C(cyl)[T.8]", "wt"}


@ROUTES
def test_logit(route):
    data = datasets.pima()
    formulas = subsets("type", ["npreg", "bp", "skin", "age"])
    comparison = all_subsets(route, formulas, data, smf.logit, disp=0)
    check_coefficients(comparison, R["pima"], intervals=False)  # MuMIn uses t for a logit too
    check_predictions(comparison, R["pima"], data[:4])


def test_links_average_predictions_but_not_coefficients():
    data = datasets.load("beetle").rename(columns={"n.killed": "dead"})
    data["alive"] = data["n.tested"] - data["dead"]
    links = sm.families.links
    fits = [
        smf.glm("dead + alive ~ dose", data, family=sm.families.Binomial(link())).fit(tol=1e-13)
        for link in (links.Logit, links.Probit, links.CLogLog)
    ]
    comparison, new = ic.compare(fits, criterion="aic"), pd.DataFrame({"dose": [40, 60]})
    check_predictions(comparison, R["beetle"], new)
    assert comparison.average().predict(new)[0] == pytest.approx(0.025686, abs=1e-6)
    ends = comparison.average().get_prediction(new).conf_int(alpha=0.001)
    assert ((ends > 0) & (ends < 1)).all()
    with pytest.raises(ic.NotComparableError, match=r"cloglog link.*predict"):
        _ = comparison.average().params


@pytest.mark.parametrize("scale", [None, "X2"])
def test_overdispersed_errors_use_one_c_hat(scale):
    formulas = [f"Days ~ {terms}" for terms in ("1", "Eth", "Eth + Age", "Eth + Age + Sex + Lrn")]
    options, family = {"scale": scale, "tol": 1e-13}, sm.families.Poisson()
    comparison = compared(formulas, datasets.load("quine"), smf.glm, options, "qaic", family=family)
    check_coefficients(comparison, R["quine"], intervals=False)


def test_reml_fits_give_ml_estimates():
    data = datasets.load("sleepstudy")
    formulas = ["Reaction ~ Days", "Reaction ~ Days + I(Days ** 2)"]
    comparison = compared(formulas, data, smf.mixedlm, groups=data["Subject"])
    check_coefficients(comparison, R["sleepstudy"], intervals=False, rtol=1e-5)


def check_posterior(comparison, answer, names, bse_rtol=1e-6):
    average = comparison.average()
    assert_allclose(average.params[names], answer["params"], rtol=1e-6)
    assert_allclose(average.bse[names], answer["bse"], rtol=bse_rtol)
    assert_allclose(average.params["Intercept"], answer["intercept"], rtol=1e-6)
    conditional = comparison.average(conditional=True).params[names]
    assert_allclose(conditional, answer["conditional"], rtol=1e-6)


@ROUTES
@pytest.mark.parametrize(
    ("key", "prior"), [("bms_six", ic.priors.G()), ("bms_hyper", ic.priors.HyperG(3))]
)
def test_posterior_moments(route, key, prior):
    data, names = datasets.uscrime(), R[key]["names"]
    formulas, options = subsets("y", names), {"prior": prior, "model_prior": ic.priors.Uniform()}
    if route == "search":
        comparison = ic.search(smf.ols(formulas[-1], data).fit(), top=2, **options)
    else:
        comparison = ic.compare(*formulas, data=data, **options)
    # BMS's variances under hyper-g are up to 2% off the integral, which the next test takes.
    check_posterior(comparison, R[key], names, 0.02 if key == "bms_hyper" else 1e-6)
    assert_allclose(comparison.average().predict(data[:4]), R[key]["mean"], rtol=1e-7)


def test_hyper_g_variances_equal_the_integral_over_g():
    fit = smf.ols("y ~ M + Ed + Po1", datasets.uscrime()).fit()
    n, slopes, unit = fit.nobs, fit.params[1:], np.diag(fit.normalized_cov_params)[1:]

    def moments(s):  # s = g / (1 + g), whose prior density is proportional to (1 - s)^(-1/2)
        left = 1 - s * fit.rsquared
        variance = s * fit.centered_tss * left / (n - 3) * unit
        mass = (1 - s) ** (3 / 2 - 1 / 2) * left ** (-(n - 1) / 2)
        return mass * np.array([np.ones(3), s * slopes, variance + (s * slopes) ** 2])

    total, first, second = integrate.quad_vec(moments, 0, 1)[0]
    average = ic.compare(fit, prior=ic.priors.HyperG(3)).average()
    assert_allclose(average.bse[1:] ** 2, second / total - (first / total) ** 2, rtol=1e-6)


def test_posterior_moments_of_all_32768_models():
    names = [name.replace(".", "") for name in R["bms_all"]["names"]]
    fit = smf.ols(f"y ~ {' + '.join(names)}", datasets.uscrime()).fit()
    comparison = ic.search(fit, top=1, prior=ic.priors.G(), model_prior=ic.priors.Uniform())
    check_posterior(comparison, R["bms_all"], names)
    assert np.isfinite(comparison.average().conf_int()).all(axis=None)
