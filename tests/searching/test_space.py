"""Which models are admissible, and what is refused."""

import itertools

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st

import statsmodels_ic as ic
from statsmodels_ic.data.formula import Term
from statsmodels_ic.data.margins import needs_matrix

from .plain import simulate, subsets

DATA = simulate(80)
TERMS = ["x", "z", "h", "u", "x:z", "x:h", "z:h", "x:z:h"]
FULL = {
    "linear": smf.ols("y ~ " + " + ".join(TERMS), DATA).fit(),
    "poisson": smf.poisson("count ~ " + " + ".join(TERMS), DATA).fit(disp=0),
}


def factors(term):
    return frozenset(term.split(":"))


def wide_fit(rows, columns, seed=0):
    rng = np.random.default_rng(seed)
    exog = rng.normal(size=(rows, columns))
    return sm.OLS(exog[:, -1] + exog[:, 3] + rng.normal(0, 0.5, rows), sm.add_constant(exog)).fit()


@settings(max_examples=40)
@given(
    kind=st.sampled_from(list(FULL)),
    keep=st.lists(st.sampled_from(TERMS[:-1]), max_size=2),
    exclude=st.lists(st.sampled_from(list(itertools.combinations(TERMS, 2))), max_size=3),
    max_terms=st.none() | st.integers(0, 8),
)
def test_the_space_is_every_subset_that_obeys_the_rules(kind, keep, exclude, max_terms):
    expected = {
        frozenset(map(factors, held))
        for held in subsets(TERMS)
        if all(low in held for up in held for low in TERMS if factors(low) < factors(up))
        and set(keep) <= set(held)
        and not any(set(pair) <= set(held) for pair in exclude)
        and len(held) <= (8 if max_terms is None else max_terms)
    }
    options = {"keep": keep, "exclude": exclude, "max_terms": max_terms}
    if not expected:
        with pytest.raises(ic.ICError, match="No model is admissible"):
            ic.search(FULL[kind], **options)
        return
    result = ic.search(FULL[kind], "bic_laplace", **options)
    held = result._ranking.membership()
    found = [frozenset(map(factors, held.columns[row])) for row in held.to_numpy()]
    assert result.n_models == len(found) == len(expected)
    assert set(found) == expected
    np.testing.assert_allclose(
        result.inclusion[held.columns], result.weights @ held.astype(float), atol=1e-9
    )
    sizes = result._ranking.sizes()
    assert sizes["prior"].sum() == pytest.approx(1)
    by_size = result.weights.groupby(held.sum(axis=1)).sum()
    np.testing.assert_allclose(sizes["posterior"], by_size, atol=1e-9)


@pytest.mark.parametrize(
    ("upper", "lower", "needed"),
    [
        ("I(x ** 2)", "x", True),
        ("I(x * x * x)", "np.square(x)", True),
        ("pow(x, 3.0)", "I(x ** 2)", True),
        ("I((x - x.mean()) ** 2)", "center(x)", True),
        ("I(np.log(x) ** 2)", "np.log(x)", True),
        ("I((1 - x) ** 2)", "x", True),
        ("I(-x ** 2 / 10 ** 3)", "x", True),
        ("I(x * z)", "z", True),
        ("{`a b` ** 2}", "`a b`", True),
        ("I(np.log(x) ** 2)", "x", False),
        ("I(x ** 0.5)", "x", False),
        ("I(x / z ** 2)", "z", False),
        ("I(x2 ** 2)", "x", False),
        ("x", "I(x ** 2)", False),
    ],
)
def test_lower_powers(upper, lower, needed):
    terms = [Term(code, frozenset([code]), ()) for code in (upper, lower)]
    assert needs_matrix(terms)[0, 1] == needed


@pytest.mark.parametrize("term", ["I((x - centre) ** 2)", "I((x / centre) ** power)"])
def test_a_named_number_counts_as_its_value(term):
    centre, power = DATA.x.mean(), 2  # noqa: F841
    result = ic.search(smf.ols(f"y ~ x + {term}", DATA).fit())
    assert set(result.table.index) == {"y ~ 1", "y ~ x", f"y ~ x + {term}"}


def test_any_admissible_model_can_be_named():
    result = ic.search(FULL["linear"], top=1, keep="x", exclude=("u", "h"))
    fit = result["y~ z : x+z + x"]
    assert fit.llf == pytest.approx(smf.ols("y ~ x * z", DATA).fit().llf)
    assert result["y ~ x * z"] is fit
    small = smf.ols("y ~ x", DATA).fit()
    assert result.evidence_ratio("y ~ x + z + x:z", "y ~ x") == pytest.approx(
        np.exp((small.aicc - fit.aicc) / 2)
    )
    assert result.log_bayes_factor("y ~ x + z + x:z", "y ~ x") == pytest.approx(
        fit.evidence(result.prior).log_evidence - small.evidence(result.prior).log_evidence
    )
    for name in ("y ~ z", "y ~ x + x:z", "y ~ x + u + h", "y ~ x + w", "w ~ x", "y ~ 0 + x", 3):
        with pytest.raises(ic.UnknownNameError):
            result[name]


@pytest.mark.parametrize(
    ("keep", "kept"),
    [
        ("x + u", ["x", "u"]),
        ("z*x", ["x", "z", "x:z"]),
        (["1 + h : x", "u"], ["x", "h", "u", "x:h"]),
    ],
)
def test_keep_takes_the_right_side_of_a_formula(keep, kept):
    result = ic.search(FULL["linear"], "bic_laplace", keep=keep)
    pd.testing.assert_frame_equal(
        result.table, ic.search(FULL["linear"], "bic_laplace", keep=kept).table
    )
    assert ic.search(wide_fit(20, 5), keep="x1 + x3").n_models == 8


def test_more_than_64_terms_are_enumerated_under_a_size_limit():
    fit = wide_fit(40, 70)
    result = ic.search(fit, "bic", max_terms=2, top=3)
    assert (result.how, result.n_models) == ("enumerated", 1 + 70 + 70 * 69 // 2)
    assert result.table.index[0] == "y ~ x4 + x70"
    assert result.table.llf.iloc[0] == pytest.approx(result.best.llf)
    assert result.inclusion["x70"] > 0.99


def test_exact_models_get_no_weight_and_are_counted():
    data = DATA.assign(y=DATA.x - 2 * DATA.z)
    with pytest.warns(ic.ICWarning, match="2 of the 8 models are given no weight"):
        result = ic.search(smf.ols("y ~ x + z + u", data).fit(), "bic_laplace")
    table = result.table
    assert set(table.index[-2:]) == {"y ~ x + z", "y ~ x + z + u"}
    assert (table.weight.iloc[-2:] == 0).all()
    assert table.note.iloc[-2:].str.contains("exact").all()
    assert table.weight.sum() == pytest.approx(1)


def test_a_fit_with_more_terms_than_rows_is_enumerated():
    fit = wide_fit(7, 8)
    with pytest.warns(ic.ICWarning, match="37 of the 256"):
        result = ic.search(fit, top=256)
    held = result._ranking.membership().astype(float)
    np.testing.assert_allclose(result.inclusion[held.columns], result.weights @ held, atol=1e-9)
    assert result.table.aicc.iloc[0] == pytest.approx(result.best.aicc)


def test_a_stated_model_prior():
    fit = smf.ols("y ~ x + u", DATA).fit()
    stated = {"y ~ 1": 0.1, "y ~ x": 0.2, "y ~ u": 0.0, "y ~ u + x": 0.7}
    result = ic.search(fit, model_prior=stated)
    expected = ic.compare(*stated, data=DATA, model_prior=stated).weights
    np.testing.assert_allclose(result.weights, expected, atol=1e-12)
    with pytest.raises(ic.ICError, match="the search has 4"):
        ic.search(fit, model_prior={"y ~ x": 1.0})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep": ["xx"]}, "Unknown term 'xx'. Did you mean 'x'"),
        ({"keep": "x + zz"}, "Unknown term 'zz'"),
        ({"exclude": [("x", "q")]}, "Unknown term 'q'"),
        ({"exclude": [("1", "x")]}, "cannot name the intercept"),
        ({"exclude": ["x", "z"]}, "pairs of terms"),
        ({"keep": 3}, "list of terms"),
        ({"keep": "x:z", "max_terms": 2}, "holds 3 terms"),
        ({"keep": "x:z", "exclude": [("x", "z")]}, "parts them"),
        ({"max_terms": 1.5}, "whole number"),
        ({"top": 0}, "top must"),
        ({"n_jobs": 0}, "n_jobs must"),
        ({"how": "all"}, "how must"),
        ({"how": "enumerate", "draws": 5000}, "ignore draws"),
        ({"criterion": "aicc", "model_prior": ic.priors.Uniform()}, "ignore model_prior"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ic.ICError, match=message):
        ic.search(FULL["linear"], **options)


def test_an_enumeration_past_the_limit_is_refused_with_its_count():
    with pytest.raises(ic.ICError, match=f"{2**45:,} models.*how='sample'"):
        ic.search(wide_fit(100, 45), how="enumerate")


def test_a_search_in_which_nothing_can_be_weighed_is_refused():
    data = pd.DataFrame({"y": [1.0, 3.0, 2.0], "x": [1.0, 2.0, 4.0]})
    with pytest.raises(ic.DegenerateFitError, match="No model can be weighed"):
        ic.search(smf.ols("y ~ x", data).fit())


def test_a_glm_whose_full_model_is_exact_still_weighs_the_others():
    data, gamma = DATA.assign(y=np.exp(1 + DATA.x)), sm.families.Gamma(sm.families.links.Log())
    with pytest.warns(ic.ICWarning, match="2 of the 4 models are given no weight"):
        result = ic.search(smf.glm("y ~ x + z", data, family=gamma).fit())
    plain = ic.compare("y ~ 1", "y ~ z", data=data, family=gamma).weights
    assert result.weights[plain.index].tolist() == pytest.approx(plain.tolist(), abs=1e-6)


@pytest.mark.filterwarnings("ignore")
def test_the_square_of_a_number_does_not_need_its_levels():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"h": np.arange(40) % 5, "y": rng.normal(size=40)})
    result = ic.search(smf.ols("y ~ C(h) + h + I(h**2)", data).fit(), exclude=[("h", "C(h)")])
    assert set(result.table["k"]) == {2, 3, 4, 6}


def test_arrays_with_no_constant_have_an_empty_model_with_no_intercept():
    data = pd.DataFrame(np.random.default_rng(0).normal(2, size=(40, 2)), columns=["y", "x"])
    result = ic.search(sm.OLS(data["y"], data[["x"]]).fit())
    empty = sm.OLS(data["y"], np.zeros(40)).loglike(np.zeros(1))
    assert result.table["llf"]["y ~ 0"] == pytest.approx(empty)
    assert result["y ~ 0"].llf == pytest.approx(empty)


@pytest.mark.parametrize("terms", ["C(on) + x + on:x", "on + x + C(on):x", "C(on) + x + I(on * x)"])
def test_an_interaction_needs_its_margin_however_that_is_written(terms):
    result = ic.search(smf.ols(f"y ~ {terms}", DATA.assign(on=np.arange(80) % 2)).fit())
    assert sorted(result.table["k"]) == [2, 3, 3, 4, 5]


def test_an_unrelated_variable_of_the_same_name_changes_no_margin(engine):
    def fit(power):
        return smf.ols("y ~ positive + I(positive ** power)", DATA).fit()

    power = 2  # noqa: F841
    assert ic.search(fit(0.5)).n_models == 4
