"""Same data, checked row by row; kinds of likelihood; series."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from statsmodels.tsa.api import VAR, AutoReg

import statsmodels_ic as ic
from statsmodels_ic.data.formula import current_engine
from tests.datasets import load


def simulate(seed=0, n=60):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(n, 3)), columns=["a", "b", "c"])
    return data.assign(
        f=rng.choice(list("uvw"), n),
        y=data.a + rng.normal(size=n),
        hit=(data.a + rng.logistic(size=n) > 0).astype(int),
    )


def knock_out(data, **rows):
    data = data.copy()
    for name, positions in rows.items():
        data.iloc[positions, data.columns.get_loc(name)] = np.nan
    return data


def fit(formula, data):
    if formula.startswith("hit"):
        return smf.logit(formula, data).fit(disp=0)
    return smf.ols(formula, data).fit()


def from_arrays(data, response, columns):
    model = sm.Logit if response == "hit" else sm.OLS
    design = sm.add_constant(data[list(columns)].to_numpy())
    return model(data[response].to_numpy(), design).fit(
        **({"disp": 0} if response == "hit" else {})
    )


def assert_llfs(result, fits):
    assert sorted(result.table.llf) == pytest.approx(sorted(each.llf for each in fits))


def refuse(models, message):
    for order in (models, models[::-1]):
        with pytest.raises(ic.NotComparableError, match=message):
            ic.compare(order)


def test_airquality():
    data = load("airquality")
    formulas = ["Ozone ~ Temp + Wind", "Ozone ~ Temp + Wind + Q('Solar.R')"]
    small, large = (fit(formula, data) for formula in formulas)
    refuse([small, large], r"111 rows \(missing Ozone \(37\), Solar.R \(7\)\).*common")
    with pytest.raises(ic.NotComparableError, match=r"116 rows.*111.*Solar.R \(5\)"):
        small.compare(formulas[1])
    with pytest.warns(ic.ICWarning, match=r"111 of 153.*Solar.R \(7\)") as caught:
        on_data = ic.compare(*formulas, data=data)
    assert len(caught) == 1
    with pytest.warns(ic.ICWarning, match="111 rows"):
        mixed = large.compare(formulas[0], data=data)
    repaired = small.compare(large, rows="common")
    for result in (on_data, mixed, repaired, small.compare(formulas[1], rows="common")):
        assert result.rank("aic").table.delta.iloc[1] == pytest.approx(4.699, abs=1e-3)
    assert repaired.best is large
    assert small.nobs == 116


def test_equal_counts_are_not_equal_rows():
    data = knock_out(load("mtcars").astype({"hp": float}), wt=[0, 1], hp=[18, 19])
    fits = [fit("mpg ~ wt", data), fit("mpg ~ hp", data)]
    refuse(fits, r"30 rows \(missing wt \(2\)\).*share 28")
    weights = ic.compare(fits, rows="common", criterion="aic").weights
    assert weights["mpg ~ wt"] == pytest.approx(0.9982, abs=1e-4)


REARRANGED = {
    "shuffled": lambda data: data.sample(frac=1, random_state=1),
    "shuffled and reset": lambda data: data.sample(frac=1, random_state=1, ignore_index=True),
    "reset": lambda data: data.reset_index(drop=True),
    "relabelled": lambda data: data.set_axis(pd.date_range("2000", periods=len(data))),
    "duplicate labels": lambda data: data.set_axis(np.arange(len(data)) % 7).sort_values("c"),
}


@pytest.mark.parametrize("how", REARRANGED)
@pytest.mark.parametrize("response", ["y", "hit"])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_rearranged_rows_are_matched(how, response, is_sorted):
    data = simulate().sort_values("hit", ignore_index=True) if is_sorted else simulate()
    data = knock_out(data, a=[50, 53])
    first = fit(f"{response} ~ a", data)
    same = fit(f"{response} ~ b", REARRANGED[how](data.dropna()))
    assert_llfs(ic.compare(first, same), [first, same])

    other = fit(f"{response} ~ b", REARRANGED[how](data.drop(index=[45, 57])))
    refuse([first, other], "different rows")
    shared = data.dropna().drop(index=[45, 57])
    expected = [fit(f"{response} ~ {name}", shared) for name in "ab"]
    assert_llfs(ic.compare(first, other, rows="common"), expected)


@pytest.mark.parametrize("response", ["y", "hit"])
def test_arrays_without_labels(response):
    data = simulate().sort_values("hit")
    first = from_arrays(data, response, "a")
    shuffled = from_arrays(data.sample(frac=1, random_state=0), response, "ba")
    assert_llfs(ic.compare(first, shuffled), [first, shuffled])
    assert (
        len(ic.compare(first, from_arrays(data, response, "b"), fit(f"{response} ~ c", data))) == 3
    )

    lost = data.index[[40, 55]]
    fits = [from_arrays(data.drop(i), response, x) for i, x in zip(lost, ["a", "ba"], strict=True)]
    refuse(fits, "different rows")
    expected = [from_arrays(data.drop(lost), response, columns) for columns in ("a", "ba")]
    assert_llfs(ic.compare(fits, rows="common"), expected)


@pytest.mark.parametrize("response", ["y", "hit"])
def test_a_permuted_response_is_another_response(response):
    data = simulate()
    other = data.assign(**{response: np.random.default_rng(1).permutation(data[response])})
    both = data.assign(**{f"{response}2": other[response]})
    refuse([fit(f"{response} ~ a", both), fit(f"{response}2 ~ b", both)], "different responses")
    refuse([fit(f"{response} ~ a", data), fit(f"{response} ~ b", other)], "different responses")
    arrays = [from_arrays(data, response, "a"), from_arrays(other, response, "ab")]
    refuse(arrays, "different responses")
    data, other = (frame.assign(a=1.0 * (frame.a > 0)) for frame in (data, other))
    dummies = [from_arrays(data, response, "a"), from_arrays(other, response, "ba")]
    refuse(dummies, "different responses")


def from_series(data, response, columns):
    design = data[list(columns)].assign(const=1.0)
    return sm.GLM(
        data[response], design, sm.families.Binomial() if response == "hit" else None
    ).fit()


def test_labels_tell_a_shuffle_from_a_permuted_response():
    data = simulate()
    first, shuffled = from_series(data, "y", "a"), data.sample(frac=1, random_state=0)
    assert len(ic.compare(first, from_series(shuffled, "y", "b"))) == 2
    assert len(ic.compare(first, from_series(shuffled.reset_index(), "y", ""))) == 2
    permuted = data.assign(y=shuffled.y.to_numpy())
    refuse([first, from_series(permuted, "y", "b")], "different responses")


def test_a_permuted_binary_response_is_not_repaired():
    data = simulate()
    other = data.sample(frac=1, random_state=0, ignore_index=True)
    other["hit"] = np.random.default_rng(1).permutation(other.hit)
    with pytest.raises(ic.NotComparableError, match="different responses"):
        ic.compare(fit("hit ~ a", data), fit("hit ~ b", other), rows="common")


def test_an_unnamed_dummy_witnesses_a_shuffle():
    data = simulate().eval("a = 1.0 * (a > 0.4)")
    shuffled = data.sample(frac=1, random_state=0)
    assert len(ic.compare(from_arrays(data, "hit", "a"), from_arrays(shuffled, "hit", "ba"))) == 2
    permuted = shuffled.assign(y=np.random.default_rng(1).permutation(data.y))
    refuse([from_arrays(data, "y", "a"), from_arrays(permuted, "y", "ba")], "different responses")


def test_neighbours_show_which_of_two_tied_rows_was_lost():
    data = load("mtcars")
    lost = {"wt": [0, 1], "hp": [18, 19]}  # rows 18 and 27 have the same mpg
    fits = [from_arrays(data.drop(data.index[rows]), "mpg", [x]) for x, rows in lost.items()]
    weights = ic.compare(fits, rows="common", criterion="aic").weights
    assert weights.iloc[0] == pytest.approx(0.9982, abs=1e-4)


def test_binary_arrays_with_equal_counts_and_nothing_else_in_common():
    data = simulate()
    other = data.assign(hit=data.hit.to_numpy()[::-1])
    refuse([from_arrays(data, "hit", "a"), from_arrays(other, "hit", "b")], "different responses")


@pytest.mark.parametrize(
    "change",
    [
        lambda data: data.assign(a=data.a.clip(-1, 1)),
        lambda data: data.assign(a=np.roll(data.a, 1)),
        lambda data: data.assign(a=3 * data.a, f=data.f.map({"u": "v", "v": "u", "w": "w"})),
    ],
)
def test_changed_predictors_do_not_make_other_rows(change):
    data = simulate()
    assert len(ic.compare(fit("hit ~ a + f", data), fit("hit ~ a + f", change(data)))) == 2
    assert (
        len(ic.compare(from_arrays(data, "hit", "a"), from_arrays(change(data), "hit", "a"))) == 2
    )


def test_no_shared_rows():
    data = simulate()
    halves = knock_out(data, a=range(30), b=range(30, 60))
    for models, options in [
        ([fit("y ~ a", data[:30]), fit("y ~ a", data[30:])], {}),
        ([fit("y ~ a", halves), fit("y ~ b", halves)], {}),
        ([fit("y ~ a", halves), "y ~ b"], {}),
        (["y ~ a", "y ~ b"], {"data": halves}),
    ]:
        with pytest.raises(ic.NotComparableError, match="no shared rows"):
            ic.compare(models, rows="common", **options)


def test_weights():
    data, poisson = load("mtcars"), sm.families.Poisson()
    zero = smf.wls("mpg ~ wt", data, weights=np.arange(32).clip(0, 1)).fit()
    refuse([zero, fit("mpg ~ hp", data)], "no weight")
    expected = [fit(formula, data[1:]) for formula in ("mpg ~ wt", "mpg ~ hp")]
    assert_llfs(zero.compare(fit("mpg ~ hp", data), rows="common"), expected)
    weighted = [
        smf.glm("carb ~ wt", data, family=poisson, freq_weights=w).fit() for w in (None, data.gear)
    ]
    refuse(weighted, "frequency weights")


def test_kinds_of_likelihood():
    data, binomial = load("mtcars"), sm.families.Binomial()
    logit = smf.logit("am ~ wt", data).fit(disp=0)
    refuse([logit, fit("am ~ wt", data)], "probability.*density|density.*probability")
    refuse([logit, smf.conditional_logit("am ~ 0 + wt", data, groups="vs").fit()], "conditional")
    refuse([logit, smf.glm("am + I(2 - am) ~ wt", data, family=binomial).fit()], "grouped")
    grouped = [smf.glm(f"carb + I({n} - carb) ~ wt", data, family=binomial).fit() for n in (9, 10)]
    refuse(grouped, "trials")
    tweedie = sm.families.Tweedie(var_power=1.5)
    refuse(
        [smf.glm("I(carb - 1) ~ wt", data, family=f).fit() for f in (tweedie, None)], "mass at zero"
    )
    assert len(logit.compare(smf.poisson("am ~ wt", data).fit(disp=0))) == 2


def test_cox_fits_must_share_their_risk_sets():
    data = load("mtcars")

    def cox(**options):
        return smf.phreg("mpg ~ wt", data, **({"status": "am"} | options)).fit()

    for options, reason in [
        ({"strata": "vs"}, "strata"),
        ({"ties": "efron"}, "tie"),
        ({"status": "vs"}, "status"),
        ({"entry": 0.9 * data.mpg}, "entry"),
    ]:
        refuse([cox(), cox(**options)], reason)
    assert len(ic.compare(cox(strata="vs"), cox(strata=5 - data.vs))) == 2


@pytest.mark.parametrize("units", [1, 100])
def test_autoregressions_on_lh(units):
    series = load("lh").iloc[:, -1] * units
    fits = {lags: AutoReg(series, lags).fit() for lags in range(1, 7)}
    with pytest.raises(ic.NotComparableError, match="held back"):
        ic.compare(fits)
    result = ic.compare(fits, rows="common")
    assert (next(iter(result)), next(iter(result.rank("aic")))) == (1, 3)
    assert_llfs(result, [AutoReg(series, lags, hold_back=6).fit() for lags in fits])


def test_slices_of_a_rounded_series():
    series = load("lh").iloc[:, -1].to_numpy()
    fits = [AutoReg(series[2:], 1).fit(), AutoReg(series, 2).fit()]
    expected = [AutoReg(series, lags, hold_back=3).fit() for lags in (1, 2)]
    assert_llfs(ic.compare(fits, rows="common"), expected)


def test_differencing_and_the_order_of_a_series():
    series = load("wwwusage").iloc[:, -1]
    fits = [sm.tsa.ARIMA(series, order=(1, d, 1)).fit() for d in (1, 2)]
    refuse(fits, "differencing")
    assert list(ic.compare(fits, rows="common").table.n) == [98, 98]
    series = simulate().y.to_numpy()
    refuse([AutoReg(values, 0).fit() for values in (series, series[::-1])], "different order")


def test_several_series_in_any_order_and_units():
    data = simulate()[["y", "a"]]
    fits = [VAR(data).fit(1), VAR(data[["a", "y"]]).fit(1), VAR(data * [10, 1]).fit(1)]
    assert list(ic.compare(fits).table.llf) == pytest.approx([fits[0].llf] * 3)


@settings(max_examples=8)
@given(st.integers(0, 10**6), st.sampled_from(["y", "hit"]), st.booleans())
def test_common_rows_equal_plain_fits_on_the_complete_rows(seed, response, duplicate_labels):
    data, rng = simulate(seed, 120), np.random.default_rng(seed)
    data = knock_out(data, **{name: rng.choice(120, rng.integers(0, 9)) for name in "abf"})
    if duplicate_labels and current_engine() == "patsy":  # formulaic cannot make the plain fits
        data = data.set_axis(np.arange(120) % 9)
    formulas = [
        f"{response} ~ {t}" for t in ("a", "b + I(c > np.median(c))", "a * f + b + bs(c, df=4)")
    ]
    expected = [fit(formula, data.dropna()) for formula in formulas]
    assert_llfs(ic.compare([fit(formula, data) for formula in formulas], rows="common"), expected)
    model = smf.logit if response == "hit" else smf.ols
    assert_llfs(ic.compare(formulas, data=data, model=model, rows="common"), expected)


@pytest.mark.parametrize("as_given", [np.asarray, pd.DataFrame])
@pytest.mark.parametrize("columns", [("abc", "a"), ("ab", "ba"), ("a", "bc")])
def test_whole_numbers_in_one_range_are_not_one_variable(as_given, columns):
    data = simulate(n=160)
    design = (3 * data[["a", "b", "c"]]).round()
    fits = [
        sm.Logit(data.hit, as_given(sm.add_constant(design[list(own)]))).fit(disp=0)
        for own in columns
    ]
    assert_llfs(ic.compare(fits), fits)
