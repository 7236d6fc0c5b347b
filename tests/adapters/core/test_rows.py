"""The columns of a fit: those of a second design among new data, and redundant ones."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from patsy import dmatrix
from scipy.special import expit

import statsmodels_ic as ic

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(RNG.normal(size=(300, 3)), columns=["x1", "x2", "z"])
DATA = DATA.assign(f=RNG.choice(list("uvw"), 300), g=RNG.integers(3, size=300))
DATA["y"] = RNG.poisson(np.exp(1 + 0.4 * DATA["x1"])) * RNG.binomial(1, expit(1 - DATA["z"]))


def inflated(formula, inflation):
    if isinstance(inflation, str):
        inflation = dmatrix(inflation, DATA, return_type="dataframe")
    model = sm.ZeroInflatedPoisson.from_formula(formula, DATA, exog_infl=inflation)
    return model.fit(method="bfgs", maxiter=500, gtol=1e-7, disp=0)


@pytest.mark.parametrize(
    ("formula", "inflation"),
    [
        ("y ~ x1 + f", "z + f"),
        ("y ~ x1", "z + f + C(g)"),
        ("y ~ x1", "0 + C(f, Treatment('v'))"),
        ("y ~ x1 + np.exp(z)", "np.exp(z)"),
        ("y ~ x1 + z", sm.add_constant(DATA[["z"]].to_numpy())),  # it is called x1
    ],
)
def test_they_are_found_by_their_values(formula, inflation):
    fit = inflated(formula, inflation)
    assert_allclose(ic.compare(fit).average().predict(DATA[5:9]), fit.predict()[5:9], rtol=1e-5)


@pytest.mark.parametrize("formula", ["y ~ x1", "y ~ x2"])
@pytest.mark.parametrize("inflation", [DATA[["z"]].to_numpy(), 5 * DATA[["z"]] + 3])
def test_another_column_of_the_same_name_is_not_taken(formula, inflation):
    fit = inflated(formula, inflation := sm.add_constant(inflation))
    average = ic.compare(fit).average()
    with pytest.raises(ic.ICError, match="Pass exog_infl="):
        average.predict(DATA[:4])
    assert_allclose(average.predict(DATA[:4], exog_infl=inflation[:4]), fit.predict()[:4], 1e-5)


def test_a_level_that_is_missing_or_unseen():
    average = ic.search(inflated("y ~ x1 + x2", "f")).average()
    assert average.predict(DATA[:2].assign(f=["u", None])).isna().tolist() == [False, True]
    with pytest.raises(ic.ICError, match="unseen level"):
        average.predict(DATA[:2].assign(f="t"))


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_variances_do_not_hide_a_redundant_column(family):
    data = DATA.assign(twice=2 * DATA["x1"], site=DATA.index // 10)
    redundant, plain = (
        ic.GLMM.from_formula(f"y ~ z + {terms} + (1 | site)", data, family=family).fit()
        for terms in ("x1 + twice", "x1")
    )
    params = ic.compare(redundant).average().params
    assert params[["x1", "twice"]].isna().all()
    assert params["z"] == pytest.approx(plain.params["z"], rel=1e-4)
