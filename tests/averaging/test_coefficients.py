import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_series_equal

import statsmodels_ic as ic

from .helpers import by_hand, compared, simulated, subsets

DATA = simulated()


@pytest.mark.parametrize(
    "fit",
    [
        smf.ols("y ~ a + f", DATA).fit(),
        smf.ols("y ~ a", DATA).fit(
            cov_type="cluster", cov_kwds={"groups": DATA.index // 8}, use_t=True
        ),
        smf.glm("y ~ a", DATA, family=sm.families.Gamma(sm.families.links.Log())).fit(),
        smf.logit("event ~ a", DATA).fit(disp=0),
    ],
)
def test_one_model_is_its_own_average(fit):
    average = ic.compare(fit).average()
    assert_series_equal(average.params, fit.params)
    assert_series_equal(average.bse, fit.bse)
    assert_frame_equal(average.conf_int(0.1), fit.conf_int(0.1))


@given(st.lists(st.sampled_from(subsets("y", ["a", "b", "f", "h"])), min_size=1, unique=True))
def test_any_set_equals_the_weighted_fits(formulas):
    comparison = compared(formulas[:5], DATA)
    average = comparison.average()
    mean, spread = by_hand(comparison, average.params.index)
    assert_allclose(average.params, mean)
    assert_allclose(average.bse, spread)
    assert_allclose(comparison.average(conditional=True).params * average.weight, mean)


@pytest.mark.parametrize(
    ("plain", "respelled"),
    [
        ("a*b", "b*a"),
        ("f*h", "h*f"),
        ("a*b*t", "t*b*a"),
        ("f", "C(f)"),
        ("a + I(a**2)", "np.power(a, 2) + Q('a')"),
    ],
)
def test_spelling_does_not_matter(plain, respelled):
    expected = compared([f"y ~ {plain} + c", f"y ~ {plain}"], DATA).average()
    found = compared([f"y ~ {plain} + c", f"y ~ {respelled}"], DATA).average()
    assert_series_equal(found.params, expected.params)
    assert_series_equal(found.bse, expected.bse)


@pytest.mark.parametrize(
    ("first", "second", "reason"),
    [
        ("y ~ f", "y ~ C(f, Sum) + a", "contrasts"),
        ("y ~ f", "y ~ C(f, Treatment('q')) + a", "reference"),
        ("y ~ flag", "y ~ C(flag, Treatment(True)) + a", "reference"),
        ("y ~ f", "y ~ 0 + f + a", "contrasts"),
        ("y ~ a", "y ~ 0 + f + a", "overall level"),
        ("y ~ 0 + h", "y ~ 0 + f", "overall level"),
        ("y ~ a + a:f", "y ~ a:f + b", "contrasts"),
        ("y ~ a", "y ~ center(a) + b", "centring"),
        ("y ~ bs(a, df=4)", "y ~ bs(a, df=5)", "bases"),
        ("y ~ a", "np.log(y) ~ a", "transforms"),
        ("y ~ a", "I(10 * y) ~ a + b", "transforms"),
    ],
)
def test_other_meanings_are_refused(first, second, reason):
    average = compared([first, second], DATA).average()
    for read in (lambda: average.params, lambda: average.bse, average.conf_int, average.summary):
        with pytest.raises(ic.NotComparableError, match=reason):
            read()
    assert "cannot be averaged" in repr(average)
    assert np.isfinite(average.predict(DATA[:3])).all()


def test_one_name_over_other_data_is_refused():
    recoded = DATA.assign(f=pd.Categorical(DATA["f"], ["q", "p", "r"]), a=100 * DATA["a"])
    for term in ("f", "a"):
        fits = [smf.ols(f"y ~ {term}", DATA).fit(), smf.ols(f"y ~ {term} + b", recoded).fit()]
        with pytest.raises(ic.NotComparableError, match=f"'{term}' has other columns"):
            _ = ic.compare(fits).average().params


def test_dummies_made_by_hand_with_other_reference_levels_are_refused():
    dummies = sm.add_constant(pd.get_dummies(DATA["f"], dtype=float).assign(a=DATA["a"]))
    fits = [sm.OLS(DATA["y"], dummies.drop(columns=out)).fit() for out in (["p"], ["q", "a"])]
    with pytest.raises(ic.NotComparableError, match="reference"):
        _ = ic.compare(fits).average().params


def test_one_column_inside_two_terms_is_refused():
    fit = smf.ols("y ~ f", DATA).fit()
    design = pd.DataFrame(fit.model.exog, columns=fit.params.index).assign(a=DATA["a"])
    with pytest.raises(ic.NotComparableError, match="two names"):
        _ = ic.compare(fit, sm.OLS(DATA["y"], design).fit()).average().params


def test_a_level_that_never_occurs_changes_nothing():
    padded = DATA.astype({"f": pd.CategoricalDtype(["p", "q", "r", "s"])})
    found, expected = (
        ic.compare(smf.ols("y ~ f", data).fit(), smf.ols("y ~ f + a", DATA).fit()).average()
        for data in (padded, DATA)
    )
    assert_frame_equal(found.conf_int(), expected.conf_int())


def test_swapped_labels_and_other_offsets_are_refused():
    swapped = compared(["event ~ a", "I(1 - event) ~ a + b"], DATA, smf.logit, {"disp": 0})
    with pytest.raises(ic.NotComparableError, match="codings of the response"):
        _ = swapped.average().params
    fits = [smf.poisson("count ~ a", DATA, exposure=t).fit(disp=0) for t in (None, DATA["t"])]
    with pytest.raises(ic.NotComparableError, match="offsets"):
        _ = ic.compare(fits).average().params


def test_classes_with_one_meaning_are_averaged_together():
    fits = [
        smf.glm("count ~ a", DATA, family=sm.families.Poisson(), offset=np.log(DATA["t"])).fit(),
        smf.negativebinomial("count ~ a + b", DATA, exposure=DATA["t"]).fit(disp=0, maxiter=200),
    ]
    comparison = ic.compare(fits)
    average = comparison.average()
    assert_series_equal(average.params, by_hand(comparison, ["Intercept", "a", "b"])[0])
    assert "lack them: alpha" in str(average)


def test_unnamed_columns_are_matched_by_their_values():
    design = sm.add_constant(DATA[["a", "b", "c"]].to_numpy())
    fits = [
        sm.OLS(DATA["y"].to_numpy(), design[:, c]).fit() for c in ([0, 2], [3, 1, 0], [0, 1, 2, 3])
    ]
    expected = compared(["y ~ b", "y ~ c + a", "y ~ a + b + c"], DATA).average()
    average = ic.compare(fits).average()
    assert list(average.params.index) == ["const", "x1", "x2", "x3"]
    assert_allclose(average.params, expected.params)
    assert_allclose(average.predict(design[:4]), expected.predict(DATA[:4]))
    with pytest.raises(ic.ICError, match="3 columns"):
        average.predict(design[:4, 1:])


@pytest.mark.parametrize("reset", [False, True])
def test_row_order_does_not_matter(reset):
    shuffled = DATA.sample(frac=1, random_state=0)
    shuffled = shuffled.reset_index(drop=True) if reset else shuffled
    first = smf.logit("event ~ a + f", DATA).fit(disp=0)
    expected, found = (
        ic.compare(first, smf.logit("event ~ a + f + b", data).fit(disp=0)).average()
        for data in (DATA, shuffled)
    )
    assert_series_equal(found.params, expected.params)
    assert_series_equal(found.predict(), expected.predict())


def test_collinear_coefficients_are_nan_and_the_rest_stand():
    data = DATA.assign(twice=2 * DATA["b"])
    average = compared(["y ~ a", "y ~ a + b + twice"], data).average()
    expected = compared(["y ~ a", "y ~ a + b"], data).average()
    assert list(average.params.index[average.params.isna()]) == ["b", "twice"]
    assert_allclose(average.bse[["Intercept", "a"]], expected.bse[["Intercept", "a"]])
    assert "not estimable" in str(average)
    new = data[:2].assign(twice=[2 * data["b"][0], 9.0])
    with pytest.warns(ic.ICWarning, match="NaN"):
        assert_allclose(average.predict(new), [expected.predict(new)[0], np.nan])


def test_a_badly_scaled_column_keeps_its_coefficient():
    expected = compared(["y ~ a", "y ~ a + b"], DATA).average()
    average = compared(["y ~ a", "y ~ a + b"], DATA.assign(b=1e17 * DATA["b"])).average()
    assert_allclose(average.params * [1, 1, 1e17], expected.params)
    assert_allclose(average.bse * [1, 1, 1e17], expected.bse)


def test_rows_of_weight_zero_do_not_count():
    formulas, weights = ["y ~ a", "y ~ a + b"], DATA["t"].where(DATA.index >= 20, 0)
    found = compared(formulas, DATA, smf.wls, weights=weights).average()
    expected = compared(formulas, DATA[20:], smf.wls, weights=weights[20:]).average()
    assert_frame_equal(found.conf_int(), expected.conf_int())


def test_a_model_whose_weight_underflows_still_gives_a_conditional_average():
    data = DATA.assign(y=DATA["a"] + 1e-9 * DATA["y"])
    comparison = compared(["y ~ a", "y ~ b"], data)
    assert comparison.average().params["b"] == 0
    assert comparison.average(conditional=True).params["b"] == pytest.approx(
        comparison["y ~ b"].params["b"]
    )


def test_robust_errors_are_used_and_never_mixed_with_classical_ones():
    comparison = compared(["y ~ a", "y ~ a + b"], DATA, fit={"cov_type": "HC3"})
    assert_allclose(comparison.average().bse, by_hand(comparison, ["Intercept", "a", "b"])[1])
    assert "HC3" in str(comparison.average())
    alone = ic.compare(comparison.best, criterion="bic_laplace").average()
    assert_allclose(alone.bse, comparison.best.bse)
    mixed = ic.compare(comparison["y ~ a"], smf.ols("y ~ a + b", DATA).fit()).average()
    assert_allclose(mixed.params, comparison.average().params)
    for read in (lambda: mixed.bse, lambda: mixed.get_prediction(DATA)):
        with pytest.raises(ic.NotComparableError, match="classical"):
            read()


def test_posterior_means_shrink_by_g():
    fit = smf.ols("y ~ a + b", DATA).fit()
    average = ic.compare(fit, prior=ic.priors.G(3.0)).average()
    assert_allclose(average.params[1:], 0.75 * fit.params[1:])
    assert "G(g=3" in str(average)


def test_an_average_survives_pickling_and_edits_of_what_it_returns():
    average = compared(["y ~ a", "y ~ a + f"], DATA).average(conditional=True)
    before, edited = average.params, average.params
    edited[:] = 0
    for twin in (average, pickle.loads(pickle.dumps(average)), copy.deepcopy(average)):
        assert_series_equal(twin.params, before)
        assert_series_equal(twin.predict(DATA[:2]), average.predict(DATA[:2]))


def test_bad_options_are_named():
    comparison = compared(["y ~ a"], DATA)
    for name, call in {
        "conditional": lambda: comparison.average(conditional="yes"),
        "share": lambda: comparison.average(share=0),
        "alpha": lambda: comparison.average().conf_int(95),
    }.items():
        with pytest.raises(ic.ICError, match=name):
            call()


@pytest.mark.parametrize("model", [smf.ols, smf.glm])
def test_c_hat_multiplies_an_estimated_scale(model):
    fit = model("y ~ a", DATA).fit()
    assert_allclose(ic.compare(fit, c_hat=4.0).average().bse, 2 * fit.bse)
