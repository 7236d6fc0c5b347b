"""Each row is the plain fit of the formula that names it."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax
from scipy.stats import poisson
from statsmodels.genmod import families
from statsmodels.genmod.families import links

import statsmodels_ic as ic

from .plain import assert_rows_are_plain_fits, quietly, simulate, subsets

DATA = simulate(80).assign(
    twice=lambda d: 2 * d.x,
    five=5.0,
    failures=lambda d: 8 - d.successes,
    sparse=lambda d: d["count"] * (d.g != "k"),
    rain=lambda d: d.positive * (d["count"] > 1),
    **{"odd + name": lambda d: d.u},
)
TERMS = ["x", "z", "f", "h", "x:f", "x:h", "f:h", "x:z", "I(x ** 2)", "x:f:h", "f:g"]
RESPONSES = {"y": families.Gaussian, "count": families.Poisson, "binary": families.Binomial}


def ols(formula):
    return smf.ols(formula, DATA).fit()


def glm(family, **options):
    return lambda formula: smf.glm(formula, DATA, family=family, **options).fit()


@settings(max_examples=20)
@given(
    terms=st.lists(st.sampled_from(TERMS), min_size=1, max_size=4, unique=True),
    intercept=st.sampled_from(["1", "1", "0"]),
    response=st.sampled_from(list(RESPONSES)),
    criterion=st.sampled_from(["aicc", "bic_laplace"]),
)
def test_random_formulas(terms, intercept, response, criterion):
    make = ols if response == "y" else glm(RESPONSES[response]())
    fit = quietly(make, f"{response} ~ {' + '.join([intercept, *terms])}")
    assert_rows_are_plain_fits(ic.search(fit, criterion), make)


@pytest.mark.parametrize(
    ("right", "count"),
    [
        ("0 + f + h + x", 8),
        ("x:f + x:h + z", 8),
        ("f:h + f:g", 4),
        ("f / x + z", 6),
        ("x + z - 1", 4),
        ("(x + z) ** 2 + 0", 5),
        ("x + I(x**2) + np.power(x, 3)", 4),
        ("x + f + I(x**2) + x:f + I(x**2):f", 9),
        ("bs(x, df=4) * h", 5),
        ("Q('odd + name') + I(Q('odd + name') ** 2) + x", 6),
        ("C(f, Sum) * x", 5),
        ("1", 1),
    ],
)
def test_coding_traps(right, count):
    result = ic.search(ols(f"y ~ {right}"))
    assert result.n_models == len(result.table) == count
    assert not any("collinear" in note for note in result.notes)
    assert_rows_are_plain_fits(result, ols, 1e-6)
    assert result.best.llf == pytest.approx(result.table.llf.iloc[0])


@pytest.mark.parametrize(
    ("response", "make"), [("y", ols), ("count", glm(families.Poisson()))], ids=["ols", "glm"]
)
def test_collinear_models_are_scored_by_their_rank_and_counted(response, make):
    result = ic.search(quietly(make, f"{response} ~ x + twice + five + z"))
    assert "10 of the 16 models are collinear" in result.notes[0]
    assert result.table.note.str.contains("collinear").sum() == 10
    assert_rows_are_plain_fits(result, make)


@pytest.mark.parametrize(
    ("response", "make"),
    [
        ("y", lambda f: smf.wls(f, DATA, weights=DATA.w - 1).fit()),
        ("y", lambda f: smf.gls(f, DATA, sigma=0.5 ** abs(np.arange(80) - np.c_[:80])).fit()),
        ("y", glm(families.Gaussian(), freq_weights=DATA.w, offset=DATA.u)),
        ("y", lambda f: smf.glm(f, DATA).fit(scale=2.0)),
        ("count", glm(families.Poisson(), exposure=DATA.w, freq_weights=DATA.w - 1)),
        ("count", glm(families.Poisson(links.Sqrt()))),
        ("count", glm(families.NegativeBinomial(alpha=0.3), exposure=DATA.w)),
        ("count", lambda f: smf.poisson(f, DATA, offset=DATA.u / 5).fit(disp=0)),
        ("binary", lambda f: smf.probit(f, DATA).fit(disp=0)),
        ("successes + failures", glm(families.Binomial(links.CLogLog()))),
        ("positive", glm(families.Gamma(links.Log()), var_weights=DATA.w)),
        ("positive", glm(families.InverseGaussian(links.Log()))),
        ("rain", glm(families.Tweedie(var_power=1.5))),
    ],
)
def test_families_weights_and_offsets(response, make):
    result = ic.search(quietly(make, f"{response} ~ x + z + u + v + a + f"), "bic_laplace", top=4)
    assert result.n_models == 64
    assert_rows_are_plain_fits(result, make)


def test_a_maximum_on_the_edge_of_the_range_is_scored():
    data = DATA.assign(count=np.random.default_rng(0).poisson(np.maximum(0.8 + DATA.x, 0)))
    family = families.Poisson(links.Identity())
    result = ic.search(quietly(lambda: smf.glm("count ~ x", data, family=family).fit()))
    # The best line is zero at the least x, and its means add up to the counts.
    rise = data.x - data.x.min()
    llf = poisson.logpmf(data["count"], rise * data["count"].sum() / rise.sum()).sum()
    assert result.table.llf["count ~ x"] == pytest.approx(llf, abs=1e-5)
    assert result.best.llf == pytest.approx(llf, abs=1e-4)
    assert result.inclusion["x"] > 0.999


@pytest.mark.parametrize("least", [0, 1])
def test_a_glm_that_runs_out_of_iterations_keeps_its_kind_of_errors(monkeypatch, least):
    weights = np.maximum(np.arange(len(DATA)) % 4, least)
    options = {"family": families.Gamma(links.Log()), "freq_weights": weights}
    plain = smf.glm("positive ~ x", DATA, **options).fit()
    full = smf.glm("positive ~ x + z", DATA, **options).fit()
    # Rounding error in the deviance can keep IRLS from ever reporting success.
    stopping_rule = "statsmodels.genmod.generalized_linear_model._check_convergence"
    monkeypatch.setattr(stopping_rule, lambda *args: False)
    for result in ic.search(full), ic.compare("positive ~ x", data=DATA, model=smf.glm, **options):
        np.testing.assert_allclose(result["positive ~ x"].bse, plain.bse, rtol=1e-4)


def test_an_offset_edited_after_the_search_is_refused():
    offset = np.linspace(0, 1, len(DATA))
    fit = smf.glm("count ~ x + z", DATA, family=families.Poisson(), offset=offset).fit()
    result = ic.search(fit)
    fit.model.offset[0] += 1  # as a write to the user's array does, where the two share memory
    with pytest.raises(ic.ICError, match="edited"):
        result["count ~ x"]
    with pytest.raises(ic.ICError, match="edited"):
        result.rank("bic")


def test_quasi_separation_is_counted_and_scored():
    make = glm(families.Poisson())
    result = ic.search(quietly(make, "sparse ~ g + x + z + u + v + a"), "bic_laplace", top=3)
    assert "32 of the 64 models are separated" in result.notes[0]
    assert_rows_are_plain_fits(result, make)


@pytest.mark.parametrize(
    ("formula", "make"),
    [
        ("count ~ x + f", lambda f: smf.negativebinomial(f, DATA).fit(disp=0)),
        ("y ~ x + h", lambda f: smf.mixedlm(f, DATA, groups="g").fit()),
        ("w ~ x + h", lambda f: smf.mnlogit(f, DATA).fit(disp=0)),
    ],
    ids=["negative binomial", "mixed", "multinomial"],
)
def test_other_classes_are_refitted(formula, make):
    result = ic.search(quietly(make, formula))
    assert result.n_models == 4
    assert_rows_are_plain_fits(result, make, 0.01)


def test_other_priors_are_refitted():
    make = glm(families.Binomial())
    result = ic.search(make("binary ~ x + f"), prior=ic.priors.Normal(0, sd=2))
    assert_rows_are_plain_fits(result, make)
    assert_rows_are_plain_fits(result.rank("bic"), make)


def test_every_model_uses_the_rows_and_knots_of_the_full_fit():
    data = DATA.assign(u=DATA.u.where(DATA.x < 1)).set_axis(range(80, 0, -1))
    fit = smf.ols("y ~ bs(x, df=5) + u", data).fit()
    result = ic.search(fit)
    assert (result.table.n == fit.nobs).all()
    assert result.table.llf.max() == pytest.approx(fit.llf)
    for name, llf in result.table.llf.items():
        assert result[name].llf == pytest.approx(llf)


@pytest.mark.parametrize("constant", [None, 0, 2])
@pytest.mark.parametrize("criterion", ["bic", "bic_laplace"])
def test_arrays_are_searched_by_column(constant, criterion):
    """The dummies span the constant only when all three are in."""
    exog = np.column_stack([DATA.x, pd.get_dummies(DATA.f)]).astype(float)
    if constant is not None:
        exog = np.insert(exog[:, :3], constant, 3.0, axis=1)
    fit = sm.OLS(DATA.y.to_numpy(), exog).fit()
    result = ic.search(fit, criterion)
    free = [column for column in range(4) if column != constant]
    models = [sorted([*held, *{constant} - {None}]) for held in subsets(free)]
    fits = [sm.OLS(fit.model.endog, exog[:, held]).fit() for held in models if held]
    if constant is None:  # statsmodels needs a column, even for the model with none
        fits.append(sm.OLS(fit.model.endog, np.zeros(len(exog))).fit())
    np.testing.assert_allclose(
        sorted(result.table.bic_laplace), sorted(f.bic_laplace for f in fits)
    )
    for name, llf in result.table.llf.items():
        assert result[name].llf == pytest.approx(llf)


def test_the_callers_functions_outlive_the_call():
    def search():
        def bend(values):
            return values**3

        return ic.search(smf.ols("y ~ 0 + f + h + bend(x)", DATA).fit())

    result = search()
    assert result["y ~ 0 + h + bend(x)"].llf == pytest.approx(ols("y ~ h + I(x**3)").llf)


def test_columns_may_have_any_names():
    exog = sm.add_constant(DATA[["x", "z", "u", "v"]].set_axis(["a + b", "a", "1", "a"], axis=1))
    result = ic.search(sm.OLS(DATA.y, exog).fit())
    assert set(result.inclusion.index) == {"a + b", "a", "1", "a #2"}
    assert result.table.index.is_unique
    for name, llf in result.table.llf.items():
        assert result[name].llf == pytest.approx(llf)


@pytest.mark.parametrize("criterion", ["aicc", "bic_laplace"])
@pytest.mark.parametrize("response", ["binary", "count"])
def test_rough_scores_do_not_show_in_a_large_glm_space(response, criterion):
    data = simulate(150, seed=4)
    fit = smf.glm(
        f"{response} ~ x + z + u + v + a + b + c + d + f + h", data, family=RESPONSES[response]()
    ).fit()
    few, every = (ic.search(fit, criterion, top=top) for top in (10, 1024))
    exact = every.table.weight @ every._ranking.membership().astype(float)
    np.testing.assert_allclose(few.inclusion[exact.index], exact, atol=1e-4)
    pd.testing.assert_series_equal(few.weights, every.weights.head(10), atol=1e-4)
    if criterion == "aicc":
        np.testing.assert_allclose(every.table.weight, softmax(-every.table.aicc / 2), rtol=1e-7)
