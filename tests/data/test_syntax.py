"""R's syntax, dots, and models with no columns."""

import pickle

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import statsmodels_ic as ic
from statsmodels_ic.data.formula import current_engine
from statsmodels_ic.data.syntax import parse
from tests.datasets import load


@pytest.mark.parametrize(
    ("formula", "spelling"),
    [
        ("y ~ I(time^2)", r"I\(x\*\*2\)"),
        ("y ~ I(x^2)", r"I\(x\*\*2\)"),
        ("I(time^2) ~ x", r"I\(x\*\*2\)"),
        ("count ~ x + offset(np.log(time))", "offset="),
        ("cbind(count, time) ~ x", r"successes \+ failures"),
        ("y ~ factor(time)", r"C\(x\)"),
        ("y ~ as.factor(time)", r"C\(x\)"),
        ("y ~ x | time", r"\(1 \| "),
        ("y ~ x + 1 | time", r"\(1 \| "),
    ],
)
def test_r_syntax_is_refused_with_its_python_spelling(data, engine, formula, spelling):
    offset = np.log(data.time)  # noqa: F841
    for call in (
        lambda: ic.compare("y ~ 1", formula, data=data),
        lambda: ic.search(formula, data=data),
        lambda: smf.ols("y ~ x", data).fit().compare(formula),
    ):
        with pytest.raises(ic.ICError, match=spelling):
            call()


@pytest.mark.parametrize(
    ("formula", "spelling"),
    [
        ("y ~ poly(x, 2)", r"I\(x\*\*2\)"),
        ("y ~ (x + z)^2", r"\(a \+ b\)\*\*2"),
        ("y ~ log(time)", "np.log"),
    ],
)
def test_r_syntax_that_only_formulaic_knows(data, engine, formula, spelling):
    if engine == "formulaic":
        assert ic.compare(formula, data=data).best.llf == pytest.approx(
            smf.ols(formula, data).fit().llf
        )
        return
    with pytest.raises(ic.ICError, match=spelling):
        ic.compare(formula, data=data)


def test_a_fit_of_misread_syntax_is_never_scored(engine):
    sleep = load("sleepstudy")
    cases = {"Reaction ~ I(Days^2)": r"I\(x\*\*2\)"}
    if engine == "patsy":  # formulaic refuses a bar itself
        cases["Reaction ~ Days + (1 | Subject)"] = "GLMM"
    for formula, spelling in cases.items():
        fit = smf.ols(formula, sleep).fit()
        for call in (ic.compare, ic.search, ic.criteria, ic.evidence, lambda fit: fit.aicc):
            with pytest.raises(ic.ICError, match=spelling):
                call(fit)


def test_misread_syntax_is_known_by_a_column_name(data):
    fit = sm.OLS(*patsy.dmatrices("y ~ x:I(time^2)", data)).fit()
    with pytest.raises(ic.ICError, match="not a power"):
        ic.compare(fit)
    own = sm.OLS(data.y, (data.time**2).rename("time ^ 2")).fit()
    assert ic.compare(own).table.llf.iloc[0] == pytest.approx(own.llf)


def test_logical_operators_keep_their_meaning(data, engine):
    formula = "y ~ I((x > 0) | (z > 0)) + I((x > 1) ^ (z > 0)) + Q('a^b|c')"
    data["a^b|c"] = data.time
    assert ic.compare(formula, data=data).best.llf == pytest.approx(
        smf.ols(formula, data).fit().llf
    )


SUMMANDS = st.sampled_from(["a", "b", "a:b", "b:a", "a*c", "(a+c)**2", "0", "1"])


@given(st.lists(st.tuples(st.sampled_from("+-"), SUMMANDS), min_size=1, max_size=6))
def test_a_sum_is_read_as_patsy_reads_it(summands):
    side = "c " + " ".join(f"{sign} {text}" for sign, text in summands)
    expected = [
        {f.code for f in term.factors} for term in patsy.ModelDesc.from_formula(side).rhs_termlist
    ]
    assert list(map(set, parse(side, "patsy").right)) == expected


def test_a_dot_is_every_other_column(data, engine):
    odd = data.rename(columns={"x": "body mass", "z": "class", "time": 7, "count": "a.b"})
    formulas = {
        "y ~ .": "y ~ count + x + z + f + time",
        "y ~ . - f - Q('body mass')": "y ~ count + z + time",
        ". ~ . - f": "y ~ count + x + z + time",
        "y ~ 0 + .:f - f": "y ~ 0 + (count + x + z + time):f",
    }
    table = ic.compare(dict(enumerate(formulas)), data=odd).table
    expected = [smf.ols(formula, data).fit().llf for formula in formulas.values()]
    assert_allclose(table.llf.sort_index(), expected)


def test_a_dot_leaves_out_the_response_and_named_options(data):
    fit = ic.compare("np.log1p(count) ~ .", data=data, model=smf.wls, weights="time").best
    assert fit.model.formula == "np.log1p(count) ~ y + x + z + f"
    with pytest.raises(ic.ICError, match="removes 'xx'"):
        ic.compare("y ~ . - xx", data=data)


def test_without_data_a_dot_is_an_update(data):
    assert set(smf.ols("y ~ x", data).fit().compare("y ~ . + z")) == {"y ~ x", "y ~ x + z"}


def test_five_hundred_columns():
    values = np.random.default_rng(0).normal(size=(520, 501))
    frame = pd.DataFrame(values, columns=["y", *(f"x {i}" for i in range(500))])
    fit = ic.compare("y ~ . - Q('x 0')", data=frame).best
    expected = sm.OLS(values[:, 0], sm.add_constant(values[:, 2:])).fit()
    assert fit.llf == pytest.approx(expected.llf)
    if current_engine() == "patsy":  # statsmodels reads the formula again, slowly under formulaic
        assert_allclose(pickle.loads(pickle.dumps(fit)).predict(frame), expected.fittedvalues)


def test_search_takes_a_formula(data):
    data.loc[3, "z"] = np.nan
    options = {"model": smf.glm, "family": sm.families.Poisson(), "exposure": "time"}
    with pytest.warns(ic.ICWarning, match="59 of 60"):
        result = ic.search("count ~ . - y", "bic", data=data, keep="x", **options)
    rows = data.dropna()
    full = smf.glm("count ~ x + z + f", rows, family=options["family"], exposure=rows.time).fit()
    pd.testing.assert_frame_equal(result.table, ic.search(full, "bic", keep="x").table)
    for arguments, message in [({"data": data}, "ignore data="), ({"kep": "x"}, "mean keep=")]:
        with pytest.raises(ic.ICError, match=message):
            ic.search(full, **arguments)
    with pytest.raises(ic.ICError, match="needs data="):
        ic.search("y ~ x")


@pytest.mark.parametrize(
    ("model", "response", "density", "k"),
    [
        (smf.ols, "y", lambda y: stats.norm.logpdf(y, 0, np.sqrt(np.mean(y**2))), 1),
        (smf.glm, "y", lambda y: stats.norm.logpdf(y, 0, np.sqrt(np.mean(y**2))), 1),
        (smf.poisson, "count", lambda y: stats.poisson.logpmf(y, 1), 0),
        (smf.mnlogit, "time", lambda y: np.full(len(y), -np.log(5)), 0),
    ],
)
def test_a_model_with_no_columns(data, engine, model, response, density, k):
    empty, llf = f"{response} ~ 0", density(data[response]).sum()
    given = ic.compare(f"{response} ~ 1", empty, data=data, model=model)
    full = ic.compare(f"{response} ~ 0 + x + z", data=data, model=model).best
    for result in (given, full.compare(". ~ . - x - z"), ic.search(full)):
        assert list(result.table.loc[empty, ["llf", "k"]]) == pytest.approx([llf, k])
        assert result[empty].llf == pytest.approx(llf, abs=0.01)
        assert np.isfinite(result.average().predict(data).to_numpy()).all()
        largest = result[result.table.k.idxmax()]
        assert len(result.average().params) == np.size(largest.params)
