"""Subsets, the median model, the best of each size, and the evidence for each term."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy.special import softmax

import statsmodels_ic as ic
from statsmodels_ic import priors
from statsmodels_ic.searching import ranking as search_ranking
from tests.datasets import load, pima

R = json.loads((Path(__file__).parents[1] / "reference" / "inclusion.json").read_text())
CARS = load("mtcars")
FULL = smf.ols("mpg ~ wt + hp + qsec + am + drat", CARS).fit()


@pytest.mark.parametrize("kind", ["all", "matched"])
def test_inclusion_bayes_factors_equal_bayestestr(kind):
    some = [f"mpg ~ {t}" for t in ("1", "wt", "am", "wt + am", "am * wt", "wt + qsec")]
    results = {
        "every": ic.search("mpg ~ am * vs * wt + qsec", "bic", data=CARS, top=3),
        "some": ic.compare(some, data=CARS, criterion="bic"),
    }
    for name, result in results.items():
        expected = pd.DataFrame(R[name][kind]).set_index("term")
        table = result.inclusion_table(matched=kind == "matched")
        np.testing.assert_allclose(table.loc[expected.index], expected, rtol=1e-7)


def test_a_certain_term_keeps_a_finite_bayes_factor_in_any_search(monkeypatch):
    rng = np.random.default_rng(1)
    data = pd.DataFrame(rng.normal(size=(300, 5)), columns=list("abcde"))
    data["y"] = 2 * data.a + 0.2 * data.b + rng.normal(size=300)
    full = smf.ols("y ~ a + b + c * d + e", data).fit()
    result = ic.search(full, "bic_laplace", keep="e", top=10**4)
    evidence, held = -result.table.bic_laplace / 2, result._ranking.membership()
    log_prior = np.log(result.weights) - evidence
    odds = [
        np.logaddexp.reduce(x[held.a]) - np.logaddexp.reduce(x[~held.a])
        for x in (evidence + log_prior, log_prior)
    ]
    table, sizes = result.inclusion_table(), result.by_size()
    assert table.log_bayes_factor["a"] == pytest.approx(odds[0] - odds[1])
    assert table.loc["e"].tolist() == pytest.approx([1, 1, np.nan], nan_ok=True)
    pd.testing.assert_frame_equal(result.rank("aicc").inclusion_table(), table)

    monkeypatch.setattr(search_ranking, "MOST_GATHERED", 1)
    large = ic.search(full, "bic_laplace", keep="e", top=1)
    pd.testing.assert_frame_equal(large.inclusion_table(), table, atol=1e-4)
    pd.testing.assert_frame_equal(large.by_size(), sizes, atol=1e-6)
    with pytest.raises(ic.ICError, match="needs every model"):
        large.inclusion_table(matched=True)


@pytest.mark.parametrize("top", [1, 100])
def test_a_subset_equals_mumins(top):
    near = ic.search(FULL, top=top).subset(delta=2)
    assert list(near.weights) == pytest.approx(R["subset"]["weight"])
    expected = pd.Series(R["subset"]["coefficients"]).rename({"(Intercept)": "Intercept"})
    np.testing.assert_allclose(near.average().params[expected.index], expected)
    assert near.n_models == len(near)
    assert "weighed afresh" in repr(near)


def test_a_subset_keeps_priors_and_c_hat():
    bayes = ic.search(FULL, "bic_laplace")
    counts = ic.search("Days ~ Eth + Sex + Age", "qaicc", data=load("quine"), model=smf.poisson)
    given = ic.compare(list(bayes)[:6], data=CARS, model_prior=priors.Bernoulli(0.2))
    for whole in (bayes, counts, given):
        table, names = whole.table, list(whole)[1:4]
        for part, expected in [
            (whole.subset(level=0.6), whole.confidence_set(0.6)),
            (whole.subset(delta=3), table[table.delta <= 3]),
            (whole.subset(names=names[::-1]), table.loc[names]),
        ]:
            pd.testing.assert_series_equal(part.weights, expected.weight / expected.weight.sum())
            assert part.c_hat == whole.c_hat
    pair = given.subset(names=names[:2]).rank("aic")
    assert list(pair.weights) == pytest.approx(softmax([-pair[name].aic / 2 for name in pair]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "exactly one"),
        ({"delta": 2, "level": 0.9}, "exactly one"),
        ({"delta": -1}, "not negative"),
        ({"level": 95}, "share"),
        ({"names": []}, "empty"),
        ({"names": "mpg ~ cyl"}, "No model is named"),
    ],
)
def test_bad_subsets(options, message):
    with pytest.raises(ic.ICError, match=message):
        ic.search(FULL).subset(**options)


def test_the_median_model_and_the_best_of_each_size():
    full = smf.logit("type ~ npreg + glu + bp + bmi + ped", pima()).fit(disp=0)
    every, result = ic.search(full, "bic"), ic.search(full, "bic", top=1)
    assert result.inclusion.is_monotonic_decreasing
    above = set(result.inclusion.index[result.inclusion > 0.5])
    assert set(result[result.median_model].params.index[1:]) == above
    best = every.table.groupby("k", as_index=False).head(1).sort_values("k")
    expected = best.drop(columns="cum_weight")
    pd.testing.assert_frame_equal(result.by_size().drop(columns="terms"), expected, rtol=1e-3)
    assert list(result.by_size().terms) == list(range(6))

    given = ic.compare("mpg ~ wt", "mpg ~ wt + hp", "mpg ~ wt + qsec", data=CARS)
    assert list(given.by_size().index) == ["mpg ~ wt", given.weights.index[0]]
    assert given.median_model == "mpg ~ wt + hp"
    tied = ic.compare("mpg ~ wt", "mpg ~ I(2 * wt)", "mpg ~ I(3 * wt)", data=CARS)
    with pytest.raises(ic.UnknownNameError, match="above one half"):
        _ = tied.median_model


def test_the_size_of_a_series_model_is_the_sum_of_its_orders():
    found = ic.search_orders(sm.tsa.ARIMA(load("lh").iloc[:, -1], order=(2, 0, 1)))
    best = found.table.dropna(subset="delta").groupby("k").head(1).sort_values("k")
    assert list(found.by_size().index) == list(best.index)
    assert list(found.by_size().terms) == list(best.k - 1)


def test_a_subset_knows_only_its_own_models():
    part = ic.search(FULL).subset(delta=1)
    for call in (lambda: part["mpg ~ 1"], lambda: part.average(weights={"mpg ~ 1": 1})):
        with pytest.raises(ic.UnknownNameError, match="No model is named"):
            call()
    odds = dict(zip(part, range(1, len(part) + 1), strict=True))
    expected = softmax([part[name].log_evidence + np.log(odd) for name, odd in odds.items()])
    assert list(part.rank(model_prior=odds).weights[list(odds)]) == pytest.approx(expected)


def test_sensitivity_holds_one_model_prior():
    bayes, plain = ic.search(FULL, "bic_laplace"), ic.search(FULL)
    table = bayes.table
    expected = softmax(np.log(table.weight) + (table.bic_laplace - table.bic) / 2)
    np.testing.assert_allclose(bayes.sensitivity().bic, expected, rtol=1e-6)
    uniform = softmax(-plain.table.bic_laplace / 2)
    np.testing.assert_allclose(plain.sensitivity().bic_laplace, uniform, rtol=1e-6)
    by_term = bayes.sensitivity(of="inclusion")
    pd.testing.assert_series_equal(by_term.bic_laplace, bayes.inclusion, check_names=False)
    wide = bayes.rank(prior=priors.ZellnerSiow(4)).inclusion[by_term.index]
    np.testing.assert_allclose(by_term.iloc[:, -1], wide)
    with pytest.raises(ic.ICError, match="'weights' or 'inclusion'"):
        bayes.sensitivity(of="terms")


def test_sensitivity_equals_fresh_searches():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 8))
    fit = sm.Poisson(rng.poisson(np.exp(x[:, 0] / 4)), sm.add_constant(x)).fit(disp=0)
    table = ic.search(fit).sensitivity(of="inclusion")
    for criterion, options in {"bic": {}, "bic_laplace": {"model_prior": priors.Uniform()}}.items():
        fresh = ic.search(fit, criterion, **options).inclusion[table.index]
        np.testing.assert_allclose(table[criterion], fresh, rtol=1e-9)


def test_comparisons_go_into_compare_with_their_counts():
    given = ic.compare("mpg ~ disp", "mpg ~ carb", data=CARS, k={"mpg ~ disp": 6})
    found = ic.search(FULL, top=4)
    expected = pd.concat([given.table.aicc, found.table.aicc]).sort_values()
    pd.testing.assert_series_equal(ic.compare(given, found).table.aicc, expected)


def test_a_series_without_regressors_has_nothing_to_search():
    with pytest.raises(ic.ICError, match="search_orders"):
        ic.search(sm.tsa.ARIMA(load("lh").iloc[:, -1], order=(1, 0, 1)).fit())


@pytest.mark.filterwarnings("ignore")
def test_a_separated_search_prints():
    data = load("separated").dropna().rename(columns={"b": "y"})
    full = sm.Logit(data.y, sm.add_constant(data.drop(columns="y"))).fit(disp=0, method="bfgs")
    result = ic.search(full, top=5)
    assert "separat" in repr(result)
    assert np.isfinite(result.table.aicc).all()


def test_printing_a_search_computes_no_evidence_that_it_does_not_show(monkeypatch):
    result = ic.search("type ~ glu + bp + bmi", data=pima(), model=smf.logit)
    with monkeypatch.context() as patch:
        patch.setattr(result._ranking, "_with_evidence", None)
        assert "bic_laplace" not in repr(result)
    shown = result.summary(top=1, columns=["bic_laplace"]).as_text()
    assert f"{result.best.bic_laplace:.3f}" in shown


@pytest.mark.parametrize("limit", [{"exclude": [("wt", "qsec")]}, {"max_terms": 1}])
def test_a_matched_model_lacks_a_term_only_if_the_search_could_add_it(limit):
    fit = smf.ols("mpg ~ wt + qsec", load("mtcars")).fit()
    result = ic.search(fit, "bic_laplace", model_prior=ic.priors.Uniform(), **limit)
    evidence = -result.table["bic_laplace"] / 2
    found = result.inclusion_table(matched=True)["log_bayes_factor"]["qsec"]
    assert found == pytest.approx(evidence["mpg ~ qsec"] - evidence["mpg ~ 1"])
