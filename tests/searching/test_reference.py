"""Frozen weights and averages of MuMIn's dredge and model.avg, for families beyond the GLM."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from patsy import dmatrix
from statsmodels.discrete.truncated_model import HurdleCountModel
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel

import statsmodels_ic as ic
from tests import datasets

from .plain import quietly

R = json.loads((Path(__file__).parents[1] / "reference" / "search.json").read_text())
QUINE = datasets.load("quine").assign(age=lambda d: pd.Categorical(d.Age).codes)
CARS = datasets.load("mtcars").assign(share=lambda d: d.mpg / 40)
AIR = datasets.load("airquality").dropna()
PATIENT = {"method": "bfgs", "maxiter": 1000, "disp": 0}
INFLATION = dmatrix("Sex + Eth", QUINE, return_type="dataframe")

MODELS = {
    "negative_binomial": lambda: smf.negativebinomial("Days ~ Eth + Sex + Age + Lrn", QUINE),
    "inflated": lambda: sm.ZeroInflatedPoisson.from_formula(
        "Days ~ Eth + Lrn", QUINE, exog_infl=INFLATION
    ),
    "hurdle": lambda: HurdleCountModel.from_formula("Days ~ Eth + Sex", QUINE),
    "ordered": lambda: OrderedModel.from_formula(
        "age ~ Days + Eth + Sex + Lrn", QUINE, distr="logit"
    ),
    "multinomial": lambda: smf.mnlogit("age ~ Days + Eth + Sex", QUINE),
    "beta": lambda: BetaModel.from_formula("share ~ wt + hp + qsec + drat", CARS),
    "cox": lambda: smf.phreg("Ozone ~ Wind + Temp + Month + Day", AIR, ties="efron"),
    "mixed": lambda: smf.mixedlm("Ozone ~ Wind + Temp + Day", AIR, groups="Month"),
}
OPTIONS = {"cox": {}, "mixed": {"reml": False}}
OTHER_ERRORS = ("negative_binomial", "beta", "mixed")
"""R takes these from the expected information, and statsmodels from the observed."""


@pytest.mark.parametrize("family", list(MODELS))
def test_weights_and_averages_are_mumins(family):
    fit, expected = quietly(MODELS[family]().fit, **OPTIONS.get(family, PATIENT)), R[family]
    result = ic.search(fit, both_parts=family in ("inflated", "hurdle"))
    assert_allclose(result.weights, expected["weight"], atol=1e-5)
    assert_allclose(sorted(result.inclusion), sorted(expected["inclusion"].values()), atol=1e-5)
    assert_allclose(result.table.aicc, expected["aicc"], atol=1e-4)

    # The two spell the names differently, so each coefficient is found by its value.
    average = result.average()
    params, errors = average.params.to_numpy(), average.bse.to_numpy()
    for name, value in expected["params"].items():
        if name != "(phi)":  # statsmodels has its log
            place = np.abs(params - value).argmin()
            assert params[place] == pytest.approx(value, rel=1e-3), name
            if family not in OTHER_ERRORS:
                assert errors[place] == pytest.approx(expected["bse"][name], rel=2e-3), name
