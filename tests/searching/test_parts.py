"""Searching the second regression of zero-inflated, hurdle and beta models."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from patsy import dmatrix
from scipy.special import expit
from statsmodels.discrete.truncated_model import HurdleCountModel, TruncatedLFPoisson
from statsmodels.othermod.betareg import BetaModel

import statsmodels_ic as ic

from .plain import quietly, simulate

RNG = np.random.default_rng(3)
DATA = simulate(300, seed=3).assign(
    zeros=lambda d: d["count"] * (RNG.random(300) > expit(d.u - 0.5)),
    share=lambda d: RNG.beta(*(np.exp(2 + d.u / 3) * expit(s * d.x / 2) for s in (1, -1))),
)
PATIENT = {"method": "bfgs", "maxiter": 500, "gtol": 1e-8, "disp": 0}


def inflated(first, second):
    columns = dmatrix(second, DATA, return_type="dataframe")
    model = sm.ZeroInflatedPoisson.from_formula(f"zeros ~ {first}", DATA, exog_infl=columns)
    return quietly(model.fit, **PATIENT)


def beta(first, second):
    columns = dmatrix(second, DATA, return_type="dataframe")
    model = BetaModel.from_formula(f"share ~ {first}", DATA, exog_precision=columns)
    return quietly(model.fit, **PATIENT)


def sides(name, label):
    """The right-hand sides of the two parts of a model."""
    terms = name.split(" ~ ")[1].split(" + ")
    second = [term[len(label) + 1 : -1] for term in terms if term.startswith(label)]
    first = [term for term in terms if not term.startswith(label)]
    return (" + ".join(part) or "1" for part in (first, second))


@pytest.mark.parametrize(("make", "label"), [(inflated, "inflate"), (beta, "precision")])
def test_rows_are_plain_fits_of_both_parts(make, label):
    result = ic.search(make("x", "u + f"), both_parts=True)
    assert set(result.inclusion.index) == {"x", f"{label}(f)", f"{label}(u)"}
    fits = {name: make(*sides(name, label)) for name in result.table.index}
    for name, fit in fits.items():
        row = result.table.loc[name]
        assert [row.llf, row.k] == pytest.approx([fit.llf, len(fit.params)], abs=1e-5)
    name = result.table.index[3]
    np.testing.assert_allclose(result[name].params, fits[name].params, atol=1e-4)
    found, expected = result.average(), ic.compare(fits).average()
    np.testing.assert_allclose(found.params, expected.params[found.params.index], atol=1e-4)
    np.testing.assert_allclose(found.bse, expected.bse[found.params.index], rtol=1e-3)


def test_the_parts_of_a_hurdle_model_are_two_separate_fits():
    full = quietly(HurdleCountModel.from_formula("zeros ~ x + u", DATA).fit, **PATIENT)
    result = ic.search(full, both_parts=True)
    assert result.n_models == 16
    crossed = DATA.assign(crossed=1.0 * (DATA.zeros > 0))
    family = sm.families.Binomial(sm.families.links.CLogLog())
    for name, row in result.table.iloc[::3].iterrows():
        first, second = sides(name, "zero")
        zero = smf.glm(f"crossed ~ {second}", crossed, family=family).fit(method="newton")
        counts = quietly(TruncatedLFPoisson.from_formula(f"zeros ~ {first}", DATA).fit, **PATIENT)
        assert row.llf == pytest.approx(zero.llf + counts.llf, abs=1e-5)
        assert row.k == len(zero.params) + len(counts.params)
        own = result[name]
        assert [own.llf, own.aicc] == pytest.approx([row.llf, row.aicc], abs=1e-5)
        used = own.params.to_numpy() != 0
        np.testing.assert_allclose(own.params[used], [*zero.params, *counts.params], atol=1e-4)
        np.testing.assert_allclose(own.bse[used], [*zero.bse, *counts.bse], rtol=1e-3)
    means = [result[name].predict(DATA.head()) for name in result.weights.index]
    np.testing.assert_allclose(result.average().predict(DATA.head()), result.weights @ means, 1e-5)


def test_constraints_evidence_and_pickles_know_the_second_terms():
    result = ic.search(
        inflated("x + z", "u * v"), "bic_laplace", both_parts=True, keep=["x", "inflate(u)"]
    )
    assert result.n_models == 2 * 3
    plain = inflated("x", "u").evidence(result.prior).bic_laplace
    assert result.table.bic_laplace["zeros ~ x + inflate(u)"] == pytest.approx(plain, abs=0.01)
    assert np.isfinite(result.average().bse).all()
    again = pickle.loads(pickle.dumps(result))
    assert again.rank("aicc").n_models == 6


def test_a_model_with_one_part_is_refused():
    with pytest.raises(ic.ICError, match="zero-inflated, hurdle or beta"):
        ic.search(smf.ols("y ~ x", DATA).fit(), both_parts=True)


def test_fits_of_a_hurdle_search_have_its_posterior_average():
    full = quietly(HurdleCountModel.from_formula("zeros ~ x + u", DATA).fit, **PATIENT)
    result = ic.search(full, "bic_laplace", both_parts=True)
    fits = {name: result[name] for name in result}
    given = ic.compare(fits, criterion="bic_laplace").average(weights=result.weights.to_dict())
    np.testing.assert_allclose(given.predict(), result.average().predict(), rtol=0.02)


def test_the_posterior_average_of_a_hurdle_with_a_redundant_column():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(200, 2)), columns=["a", "b"])
    data = data.assign(copy=np.pi * data.b, y=rng.poisson(np.exp(0.5 + 0.4 * data.a)))
    plain = HurdleCountModel.from_formula("y ~ a + b", data).fit(disp=0)
    wider = plain.compare(". ~ . + copy")["y ~ a + b + copy"]  # statsmodels' own start fails
    found, expected = (ic.search(fit, "bic_laplace").average() for fit in (wider, plain))
    assert np.allclose(found.params[["zm_a", "a"]], expected.params[["zm_a", "a"]], atol=0.01)
    assert found.params[["zm_copy", "copy"]].isna().all()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("coding", ["0 + f", "C(f, Sum)"])
def test_a_factor_of_an_inflation_enters_whole_under_any_coding(coding):
    result = ic.search(inflated("x", coding), both_parts=True)
    assert result.n_models == 4
    assert_allclose([result[name].llf for name in result.weights.index], result.table["llf"])


def test_unnamed_columns_of_a_second_regression_are_warned_of():
    model = BetaModel.from_formula("share ~ x", DATA, exog_precision_formula="f")
    with pytest.warns(ic.ICWarning, match="no names"):
        ic.search(quietly(model.fit, **PATIENT), both_parts=True)


@pytest.mark.filterwarnings("ignore")
def test_hurdles_whose_alpha_is_on_its_boundary_are_refitted_and_averaged():
    data = DATA.assign(even=(DATA["zeros"] > 0) * (2 + (DATA["x"] > 0) + np.arange(300) % 2))
    full = HurdleCountModel.from_formula("even ~ x + u", data, dist="negbin").fit(**PATIENT)
    result = ic.search(full, both_parts=True)
    assert result.table["note"].str.contains("boundary").all()
    fits = {name: result[name] for name in result.weights.index}
    assert_allclose([fit.llf for fit in fits.values()], result.table["llf"], atol=1e-3)
    names = ["zm_x", "zm_u", "x", "u"]
    assert_allclose(ic.compare(fits).average().bse[names], result.average().bse[names], rtol=0.02)


@pytest.mark.filterwarnings("ignore")
def test_an_average_says_that_an_inflation_is_on_its_boundary():
    data = DATA.assign(few=np.arange(300) % 3 + (DATA["x"] > 0))
    result = ic.search(sm.ZeroInflatedPoisson.from_formula("few ~ x", data).fit(**PATIENT))
    assert "on its boundary" in " ".join(str(result.average().summary()).split())
