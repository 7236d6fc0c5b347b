"""Formulas, updates and refits, against plain statsmodels fits."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula
import statsmodels.formula.api as smf
from statsmodels.miscmodels.ordinal_model import OrderedModel

import statsmodels_ic as ic
from statsmodels_ic.data.formula import HAS_ENGINES, current_engine
from statsmodels_ic.data.syntax import expand_update
from statsmodels_ic.registry import adapter_for
from tests.datasets import load

pytestmark = pytest.mark.filterwarnings("ignore::statsmodels_ic.ICWarning")
GAPS = [3, 17, 40, 41]


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(80, 3)), np.arange(80)[::-1] + 5, ["a", "b", "gappy"])
    frame.iloc[GAPS, 2] = np.nan
    return frame.assign(
        f=rng.choice(list("uvw"), 80),
        g=np.arange(80) // 8,
        t=np.arange(80) % 8,
        w=rng.integers(1, 4, 80),
        y=np.exp(0.3 * frame.a + 0.3 * rng.normal(size=80) + 0.6 * np.sin(np.arange(80) // 8)),
        count=rng.poisson(np.exp(1 + 0.3 * frame.a)),
        flag=frame.a + rng.normal(size=80) > 0,
    )


def assert_same_fit(fit, expected):
    assert np.asarray(fit.params) == pytest.approx(np.asarray(expected.params), rel=1e-4, abs=1e-6)
    assert np.asarray(fit.bse) == pytest.approx(np.asarray(expected.bse), rel=1e-3)
    assert fit.model.exog_names == expected.model.exog_names


@pytest.mark.parametrize(
    ("update", "base", "expected"),
    [
        (". ~ . - a", "y ~ a + b", "y ~ b"),
        (". ~ . + a:b", "y ~ a + b", "y ~ a + b + a:b"),
        ("~ . - b:a", "y ~ a * b", "y ~ a + b"),
        (".~.-a", "y ~ a", "y ~ 1"),
        (". ~ . + a", "y ~ 1", "y ~ a"),
        (". ~ . + b", "y ~ a - 1", "y ~ 0 + a + b"),
        (". ~ . + 1", "y ~ 0 + a", "y ~ a"),
        (". ~ . - 1", "y ~ a", "y ~ 0 + a"),
        (". ~ . * f", "y ~ a + b", "y ~ a + b + f + a:f + b:f"),
        ("np.log(.) ~ .", "y ~ a", "np.log(y) ~ a"),
        (". ~ . - I(a**2) + I(b - .5)", "y ~ a + I(a ** 2)", "y ~ a + I(b - 0.5)"),
        (". ~ . - a", "Q('y ~ .') ~ a + Q('b + .')", "Q('y ~ .') ~ Q('b + .')"),
    ],
)
def test_updates(update, base, expected, engine):
    assert expand_update(update, base, engine).replace(" .5", " 0.5") == expected


def test_formulas_as_people_write_them(data, engine):
    def wiggle(values):
        return np.sin(values * frequency)

    frequency, outside = 2.0, np.cos(np.arange(80))
    data = data.assign(**{"odd name": data.b**2})
    formulas = [
        "y ~ C(f, Treatment('v')) * a + I(a ** 2)",
        "y ~ 0 + f + wiggle(b) + Q('odd name')",
        "y ~ bs(a, df=5) + a:f",
        "y ~ bs(gappy, df=4) + center(a)",
        "y ~ np.multiply(outside, 2)",
    ]
    if engine == "formulaic":
        formulas += ["y ~ scale(b) + poly(a, 2)"]
    before = data.copy()
    result = ic.compare(formulas, data=data)
    updated = result[formulas[1]].compare(". ~ . - f + 1")
    pd.testing.assert_frame_equal(data, before)
    complete = data.assign(outside=outside).dropna()
    for comparison in (result, updated):
        for formula in comparison:
            expected = smf.ols(formula, complete).fit()
            assert_same_fit(comparison[formula], expected)
            if engine == "formulaic" and "wiggle" in formula:
                continue  # it predicts without the caller's names
            assert list(comparison[formula].predict(complete[:9])) == pytest.approx(
                expected.fittedvalues[:9]
            )
    restored = pickle.loads(pickle.dumps(result[formulas[2]]))
    assert list(restored.predict(complete)) == pytest.approx(result[formulas[2]].fittedvalues)


@pytest.mark.parametrize("route", ["data", "refit", "update", "callable"])
def test_lags_and_outside_arrays_reach_past_dropped_rows(data, engine, route):
    outside = np.cos(np.arange(160.0) ** 2).reshape(80, 2)
    formula = "y ~ y.shift(1) + outside[:, 0]"
    models, options = {
        "data": (["y ~ gappy", formula], {"data": data}),
        "callable": (
            ["y ~ gappy", formula],
            {"data": data, "model": lambda *a, **k: smf.ols(*a, **k)},
        ),
        "refit": ([smf.ols("y ~ gappy", data).fit(), smf.ols(formula, data).fit()], {}),
        "update": ([smf.ols("y ~ gappy", data).fit(), formula], {}),
    }[route]
    fit = ic.compare(models, rows="common", **options)[formula]
    complete = data.assign(lag=data.y.shift(1), z=outside[:, 0]).dropna()
    expected = smf.ols("y ~ lag + z", complete).fit()
    assert list(fit.params) == pytest.approx(expected.params)
    if engine == "patsy":  # formulaic predicts without the caller's names
        assert list(fit.predict(data)[complete.index]) == pytest.approx(expected.fittedvalues)
    smaller = fit.compare(". ~ . - outside[:, 0]")["y ~ y.shift(1)"]
    assert smaller.llf == pytest.approx(smf.ols("y ~ lag", complete).fit().llf)


def test_an_update_keeps_the_rows_and_knots_of_its_base(data, engine):
    base = smf.ols("y ~ bs(a, df=6) + gappy", data).fit()
    fit = base.compare(". ~ . - gappy")["y ~ bs(a, df=6)"]
    assert fit.model.exog == pytest.approx(base.model.exog[:, :-1])
    assert list(fit.predict(data.dropna())) == pytest.approx(fit.fittedvalues)


def test_levels_that_lose_all_their_rows_are_dropped(data, engine):
    data["f"] = pd.Categorical(data.f.where(data.gappy.notna(), "lost"))
    result = ic.compare("flag ~ f", "flag ~ gappy", data=data, model=smf.logit)
    complete = data.dropna().astype({"f": str, "flag": int})
    assert_same_fit(result["flag ~ f"], smf.logit("flag ~ f", complete).fit(disp=0))


@pytest.mark.parametrize("term", ["f", "C(f, Sum)"])
def test_a_fit_predicts_from_a_column_with_unused_categories(data, term):
    plain = data.astype({"f": str})
    data["f"] = pd.Categorical(plain.f, ["unused", *sorted(set(plain.f))])
    fit = ic.compare(f"y ~ a + {term}", "y ~ a", data=data)[f"y ~ a + {term}"]
    expected = smf.ols("y ~ a + f", plain).fit().predict(plain[:5])
    np.testing.assert_allclose(fit.predict(data[:5]), expected)
    np.testing.assert_allclose(fit.predict(plain[:1].astype({"f": "category"})), expected[:1])


@pytest.mark.skipif(not HAS_ENGINES, reason="statsmodels 0.14 has one engine")
def test_refits_use_the_engine_of_their_fit(data, engine, monkeypatch):
    term = {"patsy": "standardize(a)", "formulaic": "poly(a, 2)"}[engine]
    base, expected = smf.ols(f"y ~ {term} + b", data).fit(), smf.ols(f"y ~ {term}", data).fit()
    other = "patsy" if engine == "formulaic" else "formulaic"
    monkeypatch.setattr(statsmodels.formula.options, "formula_engine", other)
    assert_same_fit(base.compare(". ~ . - b")[f"y ~ {term}"], expected)
    assert current_engine() == other


MODELS = {
    "wls": ("y", smf.wls, lambda d: {"weights": d.w}),
    "gls": (
        "y",
        smf.gls,
        lambda d: {"sigma": 0.5 ** np.abs(np.subtract.outer(*[d.index.values] * 2))},
    ),
    "exposure": ("count", smf.poisson, lambda d: {"exposure": d.w.to_numpy(), "offset": d.b}),
    "binomial": ("count + w", smf.glm, lambda d: {"family": sm.families.Binomial()}),
    "frequencies": (
        "count",
        smf.glm,
        lambda d: {"family": sm.families.Poisson(), "freq_weights": d.w},
    ),
    "mixed": ("y", smf.mixedlm, lambda d: {"groups": d.g}),
    "cox": (
        "y",
        smf.phreg,
        lambda d: {"status": d.flag.astype(int), "strata": d.w, "ties": "efron"},
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_model_options_follow_the_rows(data, name, capsys):
    response, model, options = MODELS[name]
    formulas = [f"{response} ~ a", f"{response} ~ gappy"]
    complete = data.dropna()
    by_ml = {"reml": False} if name == "mixed" else {}  # a refit holds the estimate that is scored
    expected = model(formulas[0], complete, **options(complete)).fit(**by_ml)
    fits = [
        model(f, d, **options(d)).fit() for f, d in zip(formulas, [data, complete], strict=True)
    ]
    capsys.readouterr()
    assert_same_fit(
        ic.compare(formulas, data=data, model=model, **options(data))[formulas[0]], expected
    )
    assert_same_fit(ic.compare(fits, rows="common")[formulas[0]], expected)
    assert_same_fit(fits[1].compare(". ~ . - gappy + a")[formulas[0]], expected)
    assert capsys.readouterr().out == ""


def test_per_row_options_in_any_form(data):
    data["w"] = data.w.astype("Int64").mask(data.gappy.isna())
    complete = data.dropna()
    expected = smf.wls("y ~ a", complete, weights=complete.w.astype(float)).fit()
    for weights in ("w", data.w, data.w.sort_index(), data.w.astype(float).tolist()):
        assert_same_fit(
            ic.compare("y ~ a", data=data, model=sm.WLS, weights=weights).best, expected
        )
    subset = ic.compare("y ~ a", data=data, model=smf.wls, weights="w", subset=data.g > 1).best
    assert subset.nobs == (complete.g > 1).sum()


def test_random_slopes_with_gaps(data):
    options = {"groups": "g", "re_formula": "0 + gappy"}
    result = ic.compare("y ~ a", data=data, model=smf.mixedlm, reml=False, **options)
    assert result.best.llf == pytest.approx(
        smf.mixedlm("y ~ a", data.dropna(), **options).fit(reml=False).llf
    )


COVARIANCES = {
    "HC3": lambda d: {},
    "HAC": lambda d: {"maxlags": 3, "kernel": "uniform", "use_correction": True},
    "cluster": lambda d: {"groups": d.g, "df_correction": False},
    "Cluster": lambda d: {"groups": (d.g, d.t), "use_correction": False},
    "hac-panel": lambda d: {"groups": d.g, "maxlags": 2},
    "hac-groupsum": lambda d: {"time": d.t.to_numpy(), "maxlags": 2},
}


@pytest.mark.parametrize("cov_type", COVARIANCES)
@pytest.mark.parametrize("model", [smf.ols, smf.glm])
def test_covariance_options_carry_over(data, cov_type, model):
    def options(frame):
        return {"cov_type": cov_type, "cov_kwds": COVARIANCES[cov_type](frame), "use_t": True}

    expected = model("y ~ a", data.dropna()).fit(**options(data.dropna()))
    base = model("y ~ a", data).fit(**options(data))
    for result in (
        base.compare("y ~ gappy", rows="common"),
        ic.compare("y ~ a", "y ~ gappy", data=data, model=model, fit_options=options(data)),
    ):
        assert list(result["y ~ a"].pvalues) == pytest.approx(expected.pvalues, rel=1e-6, abs=0)


def test_a_default_optimiser_that_gives_up_is_replaced():
    data = load("mtcars")
    options = {"data": data, "model": smf.conditional_logit, "groups": "vs"}
    expected = smf.conditional_logit("am ~ 0 + I(hp / 100)", data, groups="vs").fit()
    assert ic.compare("am ~ 0 + hp", **options).best.llf == pytest.approx(expected.llf)
    with pytest.raises(ic.DegenerateFitError, match="converge"):
        ic.compare("carb ~ hp", data=data, model=smf.poisson, maxiter=1)


def test_a_shared_binomial_family_is_left_alone(data):
    family = sm.families.Binomial()
    own = smf.glm("count + w ~ a", data, family=family).fit()
    expected = smf.glm("count + w ~ a", data, family=sm.families.Binomial()).fit().llf
    ic.compare("w + t ~ gappy", data=data, model=smf.glm, family=family)
    own.compare("count + w ~ gappy", rows="common")
    assert own.llf == pytest.approx(expected)


FRAMES = {
    "nullable": lambda d: d.convert_dtypes(),
    "arrow": lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
    "categorical": lambda d: d.astype({"f": "category"}),
    "None": lambda d: d.assign(f=d.f.astype(object).where(d.f.notna(), None)),
    "duplicate index": lambda d: d.set_axis(d.g.to_numpy()),
    "dates": lambda d: d.set_axis(pd.date_range("2020", periods=len(d))),
    "multi-level": lambda d: d.set_index(["g", "t"]),
    "other columns": lambda d: d.assign(lists=[[1]] * len(d)).rename(columns={"t": 7}),
    "dict": lambda d: d.to_dict("list"),
}


@pytest.mark.parametrize("kind", FRAMES)
def test_frames_as_people_hold_them(data, kind, engine):
    data = data.assign(
        f=data.f.mask(data.b > 1.5), flag=data.flag.astype(object).mask(data.b < -1.5)
    )
    formulas = ["count ~ f + flag", "count ~ np.exp(gappy) + C(w)"]
    complete = data.dropna().astype({"flag": bool})
    expected = [smf.poisson(formula, complete).fit(disp=0).llf for formula in formulas]
    result = ic.compare(formulas, data=FRAMES[kind](data), model=smf.poisson)
    assert list(result.table.llf[formulas]) == pytest.approx(expected)
    assert result[formulas[0]].compare(formulas[1]).table.llf[formulas[1]] == pytest.approx(
        expected[1]
    )


@pytest.mark.parametrize(
    "edit",
    [
        lambda frame: frame.update(frame[["a", "b"]].set_axis(frame.index[::-1])),
        lambda frame: frame.loc.__setitem__(999, frame.iloc[0]),
        lambda frame: frame.pop("b"),
        lambda frame: frame.update(frame.y[:1] * 1.01),
        lambda frame: frame.update(frame.b * 2),
    ],
)
def test_an_edited_frame_is_not_refitted(data, edit, engine):
    first, second = smf.ols("y ~ a + b", data).fit(), smf.ols("y ~ gappy", data).fit()
    first.compare(". ~ . - b")
    edit(data)
    for other in (". ~ . - b", second):
        with pytest.raises(ic.ICError, match="edited"):
            first.compare(other, rows="common")


def test_a_column_added_since_the_fit_can_be_used(data):
    base = smf.ols("y ~ a + f", data, drop_cols=["f[T.v]"]).fit()
    data["new"] = data.b**2
    expected = smf.ols("y ~ a + f + new", data, drop_cols=["f[T.v]"]).fit()
    assert_same_fit(adapter_for(base).refit(formula="y ~ a + f + new"), expected)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ gapy", {}, "'gapy' is neither.*Did you mean 'gappy'"),
        ("y ~ np.log(Q('no such'))", {}, "no such"),
        ("y ~ type", {}, "'type' is not a column"),
        ("y ~ a +", {}, "cannot be read"),
        (". ~ . - b", {}, "removes 'b'"),
        ("y ~ np.log(t)", {}, "infinite"),
        ("y ~ b", {"model": "glm"}, "function or class"),
        ("f ~ a", {}, "3 columns"),
        ("y ~ b", {"weights": "w"}, "would ignore"),
        ("y ~ b", {"criterio": "bic"}, "criterio"),
        ("y ~ b", {"model": smf.wls, "weights": "ww"}, "not a column"),
        ("y ~ b", {"cov_type": "HC9"}, "cov_type"),
        ("y ~ gappy", {"missing": "raise"}, r"gappy \(4\)"),
    ],
)
def test_bad_formulas(data, formula, options, message, engine):
    with pytest.raises(ic.ICError, match=message):
        ic.compare("y ~ a", formula, data=data, **options)


def test_shared_terms_give_the_designs_of_separate_builds(data, engine):
    terms = [
        "a",
        "f",
        "f * b",
        "b * f",
        "bs(b, df=4)",
        "C(w) * f",
        "a * b * flag",
        "a:f",
        "b:a",
        "0",
        "f:a",
    ]
    rng = np.random.default_rng(0)
    formulas = {f"y ~ {' + '.join(rng.choice(terms, 3, replace=False))}" for _ in range(14)}
    result = ic.compare(sorted(formulas), data=data)
    for formula in formulas:
        expected = smf.ols(formula, data)
        assert result[formula].model.exog_names == expected.exog_names
        assert np.array_equal(result[formula].model.exog, expected.exog)
        assert list(result[formula].predict(data[:3])) == pytest.approx(
            result[formula].fittedvalues[:3]
        )


def test_an_update_beside_data_keeps_the_options_of_its_fit(data):
    base = smf.wls("y ~ a", data, weights=data.w).fit(use_t=False)
    fit = base.compare(". ~ . + b", data=data)["y ~ a + b"]
    expected = smf.wls("y ~ a + b", data, weights=data.w).fit(use_t=False)
    assert list(fit.pvalues) == pytest.approx(expected.pvalues)
    with pytest.raises(ic.ICError, match="model="):
        base.compare(". ~ . + b", data=data.copy())


def test_options_of_another_length_go_by_label_or_are_refused(data):
    weights = data.w.drop(data.index[:4])  # as many as the complete rows, but other ones
    result = ic.compare("y ~ gappy", data=data, model=smf.wls, weights=weights)
    rows = data.loc[weights.index].dropna()
    assert result.best.llf == pytest.approx(smf.wls("y ~ gappy", rows, weights=rows.w).fit().llf)
    with pytest.raises(ic.ICError, match=r"76 values.*80 rows"):
        ic.compare("y ~ gappy", data=data, model=smf.wls, weights=weights.to_numpy())


def test_an_inflation_regressor_by_name():
    data, model = load("mtcars").eval("extra = carb - 1"), sm.ZeroInflatedPoisson
    expected = model.from_formula("extra ~ wt", data, exog_infl=data[["drat"]]).fit(disp=0)
    result = ic.compare("extra ~ wt", data=data, model=model, exog_infl="drat")
    assert list(result.best.params.index) == list(expected.params.index)
    assert result.best.llf == pytest.approx(expected.llf, abs=0.01)


@pytest.mark.parametrize(("model", "response"), [(smf.negativebinomial, "t"), (smf.phreg, "y")])
def test_an_empty_cell_gives_the_model_without_its_column(data, model, response):
    data = data.assign(h=(data.f != "u") * (data.t % 2))
    formulas = [f"{response} ~ f * h", f"{response} ~ f + h + I((f == 'v') * h)"]
    table = ic.compare(formulas, data=data, model=model).table
    assert list(table.weight) == pytest.approx([0.5, 0.5], abs=1e-3)


def test_a_model_may_be_a_partial_or_a_function(data):
    expected = smf.wls("y ~ gappy", data.dropna(), weights=data.dropna().w).fit().llf
    for model in (partial(smf.wls, weights=data.w), lambda f, df: smf.wls(f, df, weights=df.w)):
        assert ic.compare("y ~ gappy", data=data, model=model).best.llf == pytest.approx(expected)


def test_a_fit_that_stops_short_is_finished():
    data = load("quine")
    options = {"model": smf.negativebinomial, "fit_options": {"method": "bfgs", "gtol": 0.3}}
    short = smf.negativebinomial("Days ~ Eth + Age", data).fit(disp=0, **options["fit_options"])
    result = ic.compare("Days ~ Eth + Age", data=data, **options)
    assert short.aic > 1108
    assert result.best.aic == pytest.approx(1107.801, abs=1e-3)


def test_a_series_that_could_go_by_label_or_position_is_refused(data):
    shuffled = data.reset_index().sample(frac=1, random_state=0)
    with pytest.raises(ic.ICError, match="by label or by position"):
        ic.compare("y ~ a", data=shuffled, model=smf.wls, weights=pd.Series(data.w.to_numpy()))


def test_an_ordered_categorical_response(data):
    data["grade"] = pd.qcut(data.y, 3, labels=["low", "mid", "high"])
    base = OrderedModel.from_formula("grade ~ gappy", data).fit(method="bfgs", disp=0)
    expected = OrderedModel.from_formula("grade ~ a", data.dropna()).fit(method="bfgs", disp=0)
    for result in (
        base.compare("grade ~ a"),
        ic.compare("grade ~ a", "grade ~ gappy", data=data, model=OrderedModel),
    ):
        assert result.table.llf["grade ~ a"] == pytest.approx(expected.llf)


def test_formulas_need_data_or_a_formula_fit(data):
    for first in ("y ~ b", sm.OLS(data.y, data.a).fit()):
        with pytest.raises(ic.ICError, match="needs data="):
            ic.compare(first, "y ~ a")
    with pytest.raises(ic.ICError, match="is an update"):
        ic.compare(". ~ .", data=data)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (smf.poisson, {"scale": "X2"}),
        (smf.mixedlm, {"groups": "g", "cov_type": "HC0"}),
        (smf.phreg, {"cov_type": "HC0"}),
    ],
)
def test_an_option_that_the_fit_would_ignore_is_refused(data, model, options):
    with pytest.raises(ic.ICError, match=list(options)[-1]):
        ic.compare("t ~ a", data=data.assign(t=data["t"] + 1), model=model, **options)


def test_the_groups_of_a_cox_model_are_its_clusters(data):
    data = data.assign(t=np.exp(data["b"]))
    found = ic.compare("t ~ a", data=data, model=smf.phreg, groups="g")
    plain = smf.phreg("t ~ a", data).fit(groups=data["g"].to_numpy())
    assert found.criterion == "qaic"
    np.testing.assert_allclose(found.average().bse, plain.bse, rtol=1e-5)


def test_the_values_of_a_shuffled_series_are_taken_by_position(data):
    placebo = data["a"].sample(frac=1, random_state=0)
    plain = smf.ols("b ~ shuffled", data.assign(shuffled=placebo.to_numpy())).fit()
    assert ic.compare("b ~ np.asarray(placebo)", data=data).best.llf == pytest.approx(plain.llf)


@pytest.mark.parametrize(
    "fit",
    [
        lambda d: smf.glm("t ~ a + b", d, family=sm.families.Poisson()).fit_constrained("a = 0"),
        lambda d: smf.poisson("t ~ a + b", d).fit_regularized(alpha=5, disp=0),
        lambda d: smf.glm("t ~ a", d).fit(scale=4.0),
        lambda d: smf.ols("t ~ a + b", d, drop_cols=["a"]).fit(),
    ],
)
def test_a_bar_does_not_drop_the_restrictions_of_the_first_fit(data, fit):
    with pytest.raises(ic.ICError, match="cannot keep all the options"):
        fit(data).compare(". ~ . + (1 | g)")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"cov_kwds": {"groups": "g"}}, "without cov_type"),
        ({"fit_options": {"alpha": 9}}, "alpha="),
        ({"subset": "a > 0"}, "subset="),
    ],
)
def test_options_in_the_wrong_place_are_named(data, options, cause):
    with pytest.raises(ic.ICError, match=cause):
        ic.compare("t ~ a", data=data, **options)


def test_a_subset_may_be_a_function_of_the_frame(data):
    assert ic.compare("t ~ a", data=data, subset=lambda d: d["a"] > 0).best.nobs == sum(data.a > 0)


def test_a_dropped_column_does_not_come_back_under_another_coding(data):
    fit = smf.ols("t ~ 0 + C(g > 4) + f", data, drop_cols=["f[T.v]"]).fit()
    with pytest.raises(ic.ICError, match="drop_cols"):
        ic.search(fit)


def test_a_multinomial_fit_from_arrays_with_a_gap_is_refitted(data):
    fit = sm.MNLogit(data["t"] % 3, sm.add_constant(data[["gappy"]]), missing="drop").fit(disp=0)
    result = ic.search(fit)
    assert result.best.llf == pytest.approx(result.table["llf"].iloc[0])


@pytest.mark.filterwarnings("ignore")
def test_one_penalty_of_a_negative_binomial_model_serves_other_terms(data):
    def fit(formula):
        counts = data.assign(t=data["t"] ** 2)
        return smf.negativebinomial(formula, counts).fit_regularized(alpha=2, disp=0)

    found = fit("t ~ a + b").compare("t ~ a")["t ~ a"]
    np.testing.assert_allclose(found.params, fit("t ~ a").params, atol=1e-4)


def test_the_codes_of_a_categorical_count_its_unused_categories(data):
    first, *others = sorted(set(data.f))
    data["f"] = pd.Categorical(data.f, [first, "unused", *others])
    result = ic.compare("y ~ I(f.cat.codes)", data=data)
    assert result.best.llf == pytest.approx(smf.ols("y ~ I(f.cat.codes)", data).fit().llf)
