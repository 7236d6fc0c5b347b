"""Journal headers, the grid of terms, and labels."""

import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from statsmodels.discrete.truncated_model import HurdleCountModel

import statsmodels_ic as ic
from statsmodels_ic.data.labels import Labels
from statsmodels_ic.searching.subsets import SubsetSpace
from tests import datasets

from .conftest import ODD, check_layout, labels

pytestmark = pytest.mark.filterwarnings("ignore:Glyph")
CARS, QUINE = datasets.load("mtcars"), datasets.load("quine")
THREE = ic.compare("mpg ~ wt", "mpg ~ wt * hp", "mpg ~ 1", data=CARS)
KEPT = ic.search(smf.ols("mpg ~ wt + hp + C(carb)", CARS).fit(), keep=["C(carb)", "hp"])


def cells(summary, table=0):
    root = ElementTree.fromstring(summary.as_html().replace("<br>", "<br/>"))
    return [[cell.text or "" for cell in row] for row in root.findall("table")[table].iter("tr")]


def texts(ax):
    return " ".join(" ".join(text.get_text().split()) for text in ax.texts)


def test_exports_have_a_journals_headers_and_state_the_response_once():
    summary = THREE.summary(columns=["k", "llf", "aicc", "delta", "weight"])
    header, *rows = cells(summary)
    assert header == ["model", "k", "log L", "AICc", "ΔAICc", "weight"]
    assert [row[0] for row in rows] == ["wt * hp", "wt", "Intercept only"]
    assert r"$k$ & $\log L$ & AICc & $\Delta$AICc & weight" in summary.as_latex()
    assert [text.count("mpg") for text in (summary.as_latex(), summary.as_markdown())] == [1, 1]
    assert list(summary.tables[0]) == ["k", "llf", "aicc", "delta", "weight", "note"]
    assert list(summary.tables[0].index) == list(THREE)
    assert cells(THREE.average().summary())[0][1:5] == ["estimate", "SE", "z", "p"]


def test_responses_that_differ_stay_in_their_rows():
    models = ic.compare("mpg ~ wt", "np.log(mpg) ~ wt", data=CARS)
    assert [row[0] for row in cells(models.summary())[1:]] == list(models)
    assert [row[0] for row in cells(models.summary(style="terms"))[1:]] == list(models)


def test_kept_terms_are_stated_once():
    summary = KEPT.summary()
    assert [row[0] for row in cells(summary)[1:]] == ["wt", "No other terms"]
    assert [row[0] for row in cells(summary, 1)[1:]] == ["wt"]
    assert "In every model: C(carb) + hp" in summary.as_html()
    assert cells(KEPT.summary(style="terms"))[0][:4] == ["model", "wt", "hp", "k"]


@pytest.mark.parametrize("criterion", ["aicc", "bic_laplace"])
@pytest.mark.parametrize(
    ("model", "formula", "data"),
    [
        (smf.ols, "mpg ~ wt * hp + C(am)", CARS),
        (smf.negativebinomial, "Days ~ x + Sex", QUINE.assign(x=np.sin(np.arange(146)))),
    ],
)
def test_the_grid_holds_each_models_estimates(model, formula, data, criterion, monkeypatch):
    found = ic.search(model(formula, data).fit(), criterion=criterion)
    fits = {name: found[name] for name in found}
    found._ranking.space._fits.clear()
    monkeypatch.delattr(SubsetSpace, "_fit_as_scored")  # a search needs no fit for its grid
    factor = formula.split(" + ")[-1]
    for models in (
        found,
        found.subset(names=list(found)[:3]),
        ic.compare(fits, criterion=criterion),
    ):
        grid = models.summary(style="terms", columns=["k"]).tables[0].drop(columns=["k", "note"])
        assert list(grid.pop(factor) == "+") == [factor in name for name in models]
        expected = [fits[name].params.reindex(grid.columns) for name in models]
        assert_allclose(grid, expected, rtol=1e-4)


@pytest.mark.parametrize("part", ["inflate", "zero"])
def test_the_grid_holds_the_estimates_of_a_second_part(part):
    data = sm.datasets.randhie.load_pandas().data.iloc[::40]
    columns = sm.add_constant(data[["disea"]])
    if part == "zero":
        model = HurdleCountModel(data["mdvis"], columns)
    else:
        model = sm.ZeroInflatedPoisson(data["mdvis"], columns, columns)
    fit = model.fit(disp=0, maxiter=500, gtol=1e-8)
    grid = ic.search(fit, both_parts=True).summary(style="terms").tables[0]
    full = grid.loc[grid["k"].idxmax(), ["disea", f"{part}(disea)"]].astype(float)
    assert_allclose(full, np.asarray(fit.params)[[3, 1]], rtol=1e-3)


def test_the_grid_follows_a_term_through_its_spellings():
    x = CARS[["wt", "hp"]].to_numpy()
    fits = {
        "a": sm.OLS(CARS["mpg"].to_numpy(), x).fit(),
        "b": sm.OLS(CARS["mpg"].to_numpy(), x[:, 1:]).fit(),
    }
    grid = ic.compare(fits).summary(style="terms").tables[0]
    assert_allclose(grid.loc["b", ["x1", "x2"]].astype(float), [np.nan, fits["b"].params[0]])
    models = ic.compare("mpg ~ wt:hp", "mpg ~ hp:wt + am", data=CARS)
    grid = models.summary(style="terms").tables[0]
    assert grid.loc["mpg ~ hp:wt + am", "wt:hp"] == pytest.approx(
        models["mpg ~ hp:wt + am"].params["hp:wt"]
    )


def test_a_variable_called_weight_is_not_taken_for_the_header():
    models = ic.compare("mpg ~ weight", "mpg ~ 1", data=CARS.rename(columns={"wt": "weight"}))
    options = {"style": "terms", "columns": ["weight"]}
    assert cells(models.summary(**options))[0][2:] == ["weight (term)", "weight"]
    assert cells(models.summary(labels={"weight": "Mass"}, **options))[0][2:] == ["Mass", "weight"]


def test_a_wide_grid_fits_the_terminal_and_loses_no_term(wide):
    text = wide.summary(style="terms").as_text()
    assert max(map(len, text.splitlines())) <= 100
    assert all(term in text for term in wide.inclusion.index)


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("y ~ x * g + (1 + x | g)", "Y ~ X * G + (1 + X | G)"),
        ("np.log(y) ~ I(x ** 2) + xx + x:C(g, Sum)", "log(Y) ~ X² + xx + X \u00d7 G"),
        ("y ~ Q('a b') + `a b` - 1 [Poisson] #2", "Y ~ AB + AB - 1 [Poisson] #2"),
        ("y ~ bs(x, df=3)", "Y ~ bs(x, df=3)"),
        ("ARIMA(1,0,0)", "ARIMA(1,0,0)"),
    ],
)
def test_a_variables_label_serves_its_expressions(name, shown):
    assert Labels({"y": "Y", "x": "X", "g": "G", "a b": "AB"}).model(name) == shown


@pytest.mark.parametrize("criterion", ["aicc", "bic_laplace", "cv"])
def test_any_header_name_or_level_may_have_a_label(criterion):
    data = CARS.assign(kind=np.where(CARS.am, "manual", "automatic")).rename_axis("car")
    found = ic.search("carb ~ kind + np.log(wt)", criterion, data=data, model=smf.poisson)
    summaries = found.summary(), found.summary(style="terms"), found.average().summary(exp=True)
    keys = [cell for summary in summaries for cell in cells(summary)[0]]
    keys += [name for summary in summaries for t in summary.tables for name in (*t, *t.index)]
    keys += [*found.table, *found.sensitivity(), "automatic", "qsec", "car", "rate", "ΔBIC"]
    assert "renamed" in found.summary(labels=dict.fromkeys(keys, "renamed")).as_text()


def test_labels_rename_terms_models_and_headers_everywhere():
    words = {
        "wt": ODD[0],
        "mpg ~ 1": ODD[1],
        "llf": "$L$",
        "ΔAICc": "gap",
        "coef": "b",
        "carb": "C",
    }
    summary = THREE.summary(labels=words)
    header, *rows = cells(summary)
    assert {"$L$", "gap"} <= set(header)
    assert [row[0] for row in rows] == [f"{ODD[0]} * hp", ODD[0], ODD[1]]
    assert r"\$L\$" in summary.as_latex()
    assert re.search(r"\$L\$ .* gap", summary.as_text())
    assert summary.tables[0].equals(THREE.summary().tables[0])
    header, *rows = cells(KEPT.average().summary(labels=words))
    assert header[1] == "b"
    assert {ODD[0], "C: 2"} <= {row[0] for row in rows}
    for kind in ("weights", "inclusion", "models", "coefficients", "sensitivity"):
        assert any(text.startswith(ODD[0]) for text in labels(THREE.plot(kind, labels=words)))


def test_a_label_serves_equations_parts_and_lags():
    names = ["2: g[T.b]", "y: L1.x", "x.L2", "inflate_x:g[T.b]", "zm_x", "ar.L1"]
    shown = ["2: G: b", "Y: X, lag 1", "X, lag 2", "inflate(X \u00d7 G: b)", "zero(X)", "ar.L1"]
    assert Labels({"x": "X", "y": "Y", "g": "G"}).terms(names) == shown


def test_the_coefficient_plot_leaves_out_dispersions_and_kept_dummies():
    assert labels(KEPT.plot("coefficients")) == ["wt", "hp"]
    assert "not shown: C(carb)" in texts(KEPT.plot("coefficients"))
    assert len(labels(KEPT.plot("coefficients", kept=True))) == 7
    assert len(labels(KEPT.plot("coefficients", names="C(carb)"))) == 5
    assert list(KEPT.average().summary(kept=False).tables[0].index) == ["wt", "hp"]
    counts = ic.search(smf.negativebinomial("Days ~ Eth", QUINE).fit(disp=0))
    ax = counts.plot("coefficients", exp=True)
    assert labels(ax) == ["Eth[T.N]"]
    assert_allclose(ax.lines[-1].get_xdata(), np.exp(counts.average().params["Eth[T.N]"]))
    check_layout(ax)


def test_fixed_effects_are_left_out_of_given_fits_and_of_arrays():
    data = CARS.assign(unit=np.arange(32) // 4)
    given = ic.compare("mpg ~ C(unit)", "mpg ~ C(unit) + wt", data=data)
    assert labels(given.plot("coefficients")) == ["wt"]
    dummies = pd.get_dummies(data["unit"], prefix="unit", dtype=float)
    found = ic.search(
        sm.OLS(data["mpg"], dummies.join(data[["wt", "am"]])).fit(), keep=list(dummies)
    )
    assert labels(found.plot("coefficients")) == labels(found.plot("models")) == ["wt", "am"]


def test_the_coefficient_plot_warns_of_interactions():
    ax = THREE.plot("coefficients")
    assert labels(ax)[0] == "wt †"
    assert "† Averaged over models with and without its interaction" in texts(ax)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: THREE.plot("coefficients", names={"wt": "Weight"}), "use labels="),
        (lambda: THREE.plot("coefficients", names=[]), "names= is empty"),
        (lambda: THREE.plot("coefficients", names=["wt"], kept=True), "would be ignored"),
        (lambda: THREE.plot("size", top=3), "no option top="),
        (lambda: THREE.plot("weights", top=True), "top must be"),
        (lambda: THREE.plot("weights", labels=["a"]), "labels= takes a dict"),
        (lambda: THREE.summary(labels={"Wt": "Mass"}), "ignore the key 'Wt'"),
        (lambda: THREE.plot(labels={"mpg ~ hpp": "Power"}), "Did you mean 'hp'"),
        (lambda: THREE.average().summary(labels={"wieght": "w"}), "Did you mean 'weight'"),
        (lambda: THREE.summary(labels={"wt": 1}), "must be a string"),
        (lambda: THREE.summary(columns={"llf": "L"}), "use labels="),
        (lambda: THREE.summary(style="grid"), "style must be"),
        (lambda: THREE.summary().as_latex(label="a"), "needs a caption"),
        (lambda: THREE.summary().as_latex("A", r"a}\b"), "such as 'tab:models'"),
    ],
)
def test_an_option_that_would_be_ignored_is_an_error(call, message):
    with pytest.raises(ic.ICError, match=message):
        call()


def test_a_subset_of_a_search_is_averaged_as_its_fits_are():
    found = ic.search(smf.poisson("carb ~ wt + hp + qsec + am", CARS).fit(disp=0))
    names = ["carb ~ hp", "carb ~ hp + qsec"]
    plain = ic.compare(*names, data=CARS, model=smf.poisson).average()
    average = found.subset(names=names).average()
    pd.testing.assert_frame_equal(average.summary().tables[0], plain.summary().tables[0], rtol=1e-4)
    assert_allclose(average.predict(CARS[["hp", "qsec"]]), plain.predict(CARS), rtol=1e-6)
