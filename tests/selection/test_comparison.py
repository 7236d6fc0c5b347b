"""The Comparison object, its options and its bad input."""

import copy
import pickle
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax

import statsmodels_ic as ic
from statsmodels_ic import priors
from statsmodels_ic.data.quiet import quietly
from statsmodels_ic.selection import given as given_module
from tests.datasets import load

FORMULAS = ["y ~ X1", "y ~ X1 + X2", "y ~ X1 + X2 + X4", "y ~ X3 + X4"]
SMALL, BEST, LARGE, OTHER = FORMULAS
COLUMNS = ["k", "n", "llf", "aic", "aicc", "bic", "bic_laplace", "delta", "weight", "cum_weight"]


@pytest.fixture(scope="module")
def fits():
    return {formula: smf.ols(formula, load("cement")).fit() for formula in FORMULAS}


def all_subsets(names):
    masks = range(2 ** len(names))
    return [" + ".join(n for i, n in enumerate(names) if mask >> i & 1) or "1" for mask in masks]


def test_all_subsets_of_cement_match_mumin():
    formulas = [f"y ~ {terms}" for terms in all_subsets(["X1", "X2", "X3", "X4"])]
    result = ic.compare(formulas, data=load("cement"))
    top = result.table.head(5)
    assert list(top.columns) == [*COLUMNS, "note"]
    assert list(top.aicc) == pytest.approx([69.31239, 72.43771, 72.47503, 72.63411, 73.19138])
    assert list(top.weight) == pytest.approx(
        [0.56571, 0.11856, 0.11637, 0.10747, 0.08134], abs=1e-5
    )
    summed = result.inclusion.sort_index()
    assert list(summed) == pytest.approx([0.99238, 0.81078, 0.20826, 0.31792], abs=1e-5)
    assert list(result.confidence_set(0.9).index) == list(top.index[:4])
    assert len(result.confidence_set(1)) == len(result) == result.n_models == 16
    assert not result.inclusion_error.any()


def test_the_table_agrees_with_each_fit(fits):
    result = fits[BEST].compare(fits[SMALL], [fits[LARGE]], {"other": fits[OTHER]})
    assert result.best is fits[BEST]
    assert list(result) == [BEST, LARGE, "other", SMALL]
    assert "other" in result
    assert OTHER not in result
    for name, row in result.table.iterrows():
        assert (row.aicc, row.bic_laplace) == pytest.approx(
            (result[name].aicc, result[name].bic_laplace)
        )
    assert BEST in repr(result)
    assert "<table" in result._repr_html_()


def test_bayes_factors_ignore_aicc_and_the_model_prior(fits):
    expected = fits[BEST].log_evidence - fits[LARGE].log_evidence
    result = ic.compare(fits)
    tilted = result.rank(model_prior=priors.Bernoulli(0.9))
    assert result.log_bayes_factor(BEST, LARGE) == pytest.approx(expected)
    assert tilted.log_bayes_factor(BEST, LARGE) == pytest.approx(expected)
    assert tilted.evidence_ratio(BEST, LARGE) == pytest.approx(np.exp(expected) / 9)
    assert tilted.table.index[0] == LARGE
    assert tilted.table.delta.iloc[0] == pytest.approx(2 * expected)
    by_bic = result.rank("bic").log_bayes_factor(BEST, LARGE)
    assert by_bic == pytest.approx((fits[LARGE].bic - fits[BEST].bic) / 2)


def test_model_priors(fits):
    evidence = np.array([fit.log_evidence for fit in fits.values()])
    stated = dict(zip(FORMULAS, [3, 0, 1, 4], strict=True))
    for prior, odds in [
        (stated, [3, 0, 1, 4]),
        (priors.BetaBinomial(), [1 / 4, 1 / 6, 1 / 4, 1 / 6]),
    ]:
        result = ic.compare(fits, model_prior=prior)
        expected = softmax(evidence) * odds
        assert result.criterion == "bic_laplace"
        assert list(result.weights[FORMULAS]) == pytest.approx(expected / expected.sum())


def test_priors_and_sampling_reach_the_evidence():
    data = load("mtcars")
    logits = [smf.logit(f, data).fit(disp=0) for f in ("am ~ wt", "am ~ wt + drat")]
    options = {"prior": priors.Normal(0, sd=5), "method": "importance", "seed": 3}
    result = ic.compare(logits, **options).rank("aic").rank("bic_laplace")
    for fit in logits:
        assert result.table.bic_laplace[fit.model.formula] == fit.evidence(**options).bic_laplace


def test_a_prior_may_name_what_only_some_models_have(fits):
    sds = {"Intercept": 100, "X1": 2, "X2": 2, "X3": 2, "X4": 2}
    assert ic.compare(fits, prior=priors.Normal(0, sd=sds)).weights.sum() == pytest.approx(1)
    with pytest.raises(ic.UnknownNameError, match="X9"):
        ic.compare(fits, prior=priors.Normal(0, sd=sds | {"X9": 1}))


@pytest.mark.parametrize(
    ("prior", "widest"),
    [
        (None, priors.ZellnerSiow(4)),
        (priors.Normal(0, cov=np.eye(3) * 900), priors.Normal(0, sd=120)),
    ],
)
def test_sensitivity(fits, prior, widest):
    pair = [fits[BEST], fits[OTHER]]
    table = ic.compare(pair, prior=prior).sensitivity()
    assert list(table.columns[:5]) == ["aic", "aicc", "bic", "hqic", "bic_laplace"]
    assert list(table.attrs["scales"].values()) == [0.25, 0.5, 1, 2, 4]
    expected = softmax([fit.evidence(widest).log_evidence for fit in pair])
    assert list(table.iloc[:, -1][[BEST, OTHER]]) == pytest.approx(expected, rel=1e-3)
    assert table.aic[OTHER] == pytest.approx(softmax([-fit.aic / 2 for fit in pair])[1])


def test_overdispersion_on_quine():
    data, poisson = load("quine"), sm.families.Poisson()
    formulas = [f"Days ~ {terms}" for terms in ("1", "Eth", "Eth + Age", "Eth + Age + Sex + Lrn")]
    quasi = [smf.glm(formula, data, family=poisson).fit(scale="X2") for formula in formulas]
    result = ic.compare(quasi)
    assert (result.criterion, result.c_hat) == ("qaicc", pytest.approx(13.167, abs=1e-3))
    assert result.table[["aic", "aicc", "bic", "bic_laplace"]].isna().all().all()
    assert result.sensitivity().sum().to_numpy() == pytest.approx(1)
    plain = ic.compare(formulas, data=data, model=smf.poisson, c_hat=result.c_hat)
    for ranked in (result.rank("qaic"), plain.rank("qaic")):
        assert list(ranked.table.qaic[formulas]) == pytest.approx(
            [206.18, 194.39, 189.52, 189.56], abs=0.006
        )
    with pytest.raises(ic.UnsupportedModelError, match="QAICc"):
        result.rank("aicc")
    for ranked in (result, plain):  # the evidence would ignore the overdispersion
        gain = (quasi[1].family.loglike(data.Days, quasi[1].mu) - plain["Days ~ 1"].llf) / 13.167
        factor = ranked.log_bayes_factor("Days ~ Eth", "Days ~ 1")
        assert factor == pytest.approx(gain - np.log(len(data)) / 2, abs=1e-3)
        column = ranked.summary(columns=["log_bf"]).tables[0].log_bf
        assert column["Days ~ Eth"] == pytest.approx(factor)


def test_links_on_beetle_get_telling_names():
    data, links = load("beetle").set_axis(["dose", "tested", "killed"], axis=1), sm.families.links
    family = [sm.families.Binomial(link()) for link in (links.Logit, links.Probit, links.CLogLog)]
    formula = "killed + I(tested - killed) ~ dose"
    table = ic.compare([smf.glm(formula, data, family=f).fit() for f in family]).table
    assert list(table.index) == [f"{formula} [{link}]" for link in ("CLogLog", "Probit", "Logit")]
    assert list(table.aic) == pytest.approx([33.83604, 37.54547, 38.61272], abs=1e-4)


def test_huge_gaps_do_not_overflow():
    data = sm.datasets.randhie.load_pandas().data
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        result = ic.compare("mdvis ~ disea", ". ~ 1", data=data, model=smf.poisson, criterion="bic")
        assert result.log_bayes_factor(*result) == pytest.approx(2824.09, abs=0.01)
        assert list(result.table.weight) == [1, 0]
        assert result.evidence_ratio(*result) == np.inf
        assert result.evidence_ratio("mdvis ~ 1", "mdvis ~ 1") == 1


def test_separated_models_keep_their_weight():
    formulas = [f"am ~ {terms}" for terms in all_subsets(["wt", "qsec", "gear"])]
    result = ic.compare(formulas, data=load("mtcars"), model=smf.logit)
    assert list(result.inclusion[["qsec", "gear"]]) == pytest.approx([0.56, 0.56], abs=0.005)


def test_failures_stay_in_the_table_with_one_warning():
    data = load("mtcars").assign(copy=lambda frame: 2 * frame.carb)
    good = smf.glm("carb ~ wt", data, family=sm.families.Poisson()).fit()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        early = smf.poisson("carb ~ hp", data).fit(method="nm", maxiter=1, disp=0)
    exact = smf.ols("carb ~ copy", data).fit()
    for models in ([good, early], [smf.ols("carb ~ wt", data).fit(), exact]):
        with pytest.warns(ic.ICWarning, match="no weight") as caught:
            table = ic.compare(models).table
        assert [warning.filename for warning in caught] == [__file__]
        assert list(table.weight) == [1, 0]
        assert "converge" in table.note.iloc[1] or "exact" in table.note.iloc[1]
    with pytest.raises(ic.DegenerateFitError, match="No model can be weighed"):
        ic.compare(exact)


def test_the_evidence_is_lazy_and_its_refusal_matters_only_with_weight(fits, monkeypatch):
    real, refused, calls = given_module.evidence_terms, [], []

    def evidence_terms(adapter, *arguments):
        calls.append(adapter)
        if adapter.fit in refused:
            raise ic.DegenerateFitError("It cannot be trusted.")
        return real(adapter, *arguments)

    monkeypatch.setattr(given_module, "evidence_terms", evidence_terms)
    result = ic.compare(fits)
    assert result.best is fits[BEST]
    assert not calls
    refused[:] = [fits[SMALL]]
    assert "cannot be trusted" in result.rank("bic_laplace").table.note[SMALL]
    refused[:] = [fits[LARGE]]
    assert np.isnan(result.table.bic_laplace[LARGE])
    with pytest.raises(ic.DegenerateFitError, match=r"real weight.*cannot be trusted"):
        result.rank("bic_laplace")
    with pytest.raises(ic.DegenerateFitError, match="cannot be trusted"):
        result.log_bayes_factor(BEST, LARGE)


def test_duplicates_are_noted_and_accidental_ties_are_not():
    data = load("mtcars")
    table = ic.compare("mpg ~ C(cyl)", "mpg ~ 0 + C(cyl)", "mpg ~ wt", "mpg ~ wt", data=data).table
    assert table.note.str.contains("same model").all()
    assert table.index.is_unique
    data = pd.DataFrame({"y": [1.0, 2, 2, 4] * 3, "a": [0, 0, 1, 1] * 3, "b": [0, 1, 0, 1] * 3})
    table = ic.compare("y ~ a", "y ~ b", data=data).table
    assert table.llf.iloc[0] == pytest.approx(table.llf.iloc[1])
    assert list(table.note) == ["", ""]


def test_overrides_by_name():
    data = load("quine")
    full = smf.negativebinomial("Days ~ Eth + Age", data).fit(disp=0, maxiter=200)
    family = sm.families.NegativeBinomial(alpha=full.params["alpha"])
    models = {"full": full, "glm": smf.glm("Days ~ Eth + Age", data, family=family).fit()}
    table = ic.compare(models, k={"glm": 6}, n=100).table
    assert list(table.aic) == pytest.approx([1107.801] * 2, abs=1e-3)
    assert list(table.bic - table.aic) == pytest.approx([6 * (np.log(100) - 2)] * 2)


def test_a_native_aicc_is_noted_and_left_alone():
    series = load("presidents").iloc[:, -1]
    fit = sm.tsa.ARIMA(series, order=(1, 0, 0)).fit()
    table = ic.compare(fit).table
    assert "aicc" not in fit._results._cache
    assert f"{fit.aicc:.3f}" in table.note.iloc[0]
    assert table.aicc["ARIMA(order=(1, 0, 0))"] == pytest.approx(840.003, abs=2e-3)


def test_a_native_aicc_is_noted_once_for_a_table():
    series = load("presidents").iloc[:, -1]
    result = ic.compare([sm.tsa.ARIMA(series, order=(p, 0, 0)).fit() for p in (0, 1, 2)])
    assert repr(result).count("own aicc") == 1
    assert "own aicc" not in result.summary().as_latex()


def test_terms_are_matched_by_meaning():
    data = load("cement")
    assert len(ic.compare("y ~ X1:X2", "y ~ X2:X1 + X3", data=data).inclusion) == 2
    arrays = [sm.OLS(data.y.values, sm.add_constant(data[[c]].values)).fit() for c in ("X1", "X2")]
    result = ic.compare(arrays)
    assert sorted(result.inclusion) == pytest.approx(sorted(result.weights))


def test_a_higher_maximum_than_the_fits_is_noted():
    series = sm.datasets.sunspots.load_pandas().data.SUNACTIVITY
    table = ic.compare(sm.tsa.ARIMA(series, order=(3, 0, 2)).fit()).table
    assert "its params miss by 20" in table.note.iloc[0]


def test_a_factor_is_one_term_in_any_coding():
    data = load("mtcars").assign(kind=lambda cars: cars.gear.astype(str))
    formulas = ["mpg ~ kind", "mpg ~ C(kind, Sum) + wt", "mpg ~ C(cyl) + wt", "mpg ~ cyl + wt"]
    result = ic.compare(formulas, data=data)
    weights = result.weights[formulas].to_numpy()
    expected = {"kind": weights[:2].sum(), "C(cyl)": weights[2], "cyl": weights[3]}
    assert result.inclusion.drop("wt").to_dict() == pytest.approx(expected)


def test_fits_that_statsmodels_cannot_copy_are_shared():
    def cube(x):
        return x**3

    result = ic.compare("mpg ~ wt", "mpg ~ cube(wt)", data=load("mtcars"))
    pd.testing.assert_frame_equal(copy.deepcopy(result).table, result.table)


def test_silencing_a_refit_leaves_other_threads_alone():
    entered, done = threading.Event(), threading.Event()

    def refit():
        with quietly():
            entered.set()
            done.wait()
            warnings.warn("unseen", stacklevel=1)

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        before, thread = list(warnings.filters), threading.Thread(target=refit)
        thread.start()
        entered.wait()
        warnings.warn("seen", stacklevel=1)
        with warnings.catch_warnings():  # it ends after the refit, and restores what it saved
            done.set()
            thread.join()
        assert warnings.filters == before
    assert [str(warning.message) for warning in caught] == ["seen"]


def test_copies_pickles_and_threads_agree():
    data = load("mtcars")
    result = ic.compare("mpg ~ wt", "np.log(mpg) ~ wt + C(cyl)", data=data)
    twins = [pickle.loads(pickle.dumps(result)), copy.deepcopy(result), copy.copy(result)]
    with ThreadPoolExecutor(4) as pool:
        tables = list(pool.map(lambda twin: twin.table, [result] * 4 + twins))
    for table in tables:
        pd.testing.assert_frame_equal(table, tables[0])
    assert list(twins[0].best.predict(data)) == pytest.approx(result.best.fittedvalues)
    tables[0]["weight"] = 0
    assert result.table.weight.sum() == pytest.approx(1)


@settings(max_examples=6)
@given(st.permutations(["mpg ~ wt", "np.log(mpg) ~ hp", "np.sqrt(mpg) ~ wt", "I(1 / mpg) ~ wt"]))
def test_the_order_of_the_models_changes_nothing(formulas):
    data = load("mtcars")
    first, second = (ic.compare(order, data=data).table for order in (formulas, sorted(formulas)))
    pd.testing.assert_frame_equal(first, second)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"criterion": "AICC"}, "Did you mean 'aicc'"),
        ({"criterio": "aic"}, "criterio="),
        ({"criterion": "aic", "prior": priors.G()}, "ignore prior"),
        ({"criterion": "bic", "c_hat": 2}, "ignore c_hat"),
        ({"rows": "shared"}, "'common'"),
        ({"prior": priors.Flat()}, "no weights"),
        ({"prior": priors.Normal([0, 0], sd=1)}, "size 2"),
        ({"model_prior": {SMALL: 1}}, "missing"),
        ({"model_prior": dict.fromkeys(FORMULAS, -1)}, "negative"),
        ({"model_prior": dict.fromkeys(FORMULAS, 0)}, "probability 0"),
        ({"model_prior": dict.fromkeys([*FORMULAS, "z"], 1)}, "No model is named 'z'"),
        ({"k": {"z": 3}}, "No model is named 'z'"),
        ({"n": -1}, "positive"),
        ({"data": pd.DataFrame()}, "ignore data"),
        ({"criterion": "qaic"}, "c_hat="),
    ],
)
def test_bad_options(fits, options, message):
    with pytest.raises(ic.ICError, match=message):
        ic.compare(fits, **options)


def test_other_bad_input(fits):
    result = ic.compare(fits)
    for call, message in [
        (lambda: ic.compare([]), "empty"),
        (lambda: ic.compare(fits, "bic"), "not a formula"),
        (lambda: ic.compare(fits[BEST].model), r"\.fit\(\)"),
        (lambda: result["y~X1"], "nearest names are \\['y ~ X1'"),
        (lambda: result.evidence_ratio(BEST, "z"), "No model is named"),
        (lambda: result.confidence_set(95), "level"),
        (lambda: result.rank("bic", rows="common"), "Unknown option"),
    ]:
        with pytest.raises(ic.ICError, match=message):
            call()


def test_a_fit_without_its_data_is_refused(fits):
    stripped = smf.ols(SMALL, load("cement")).fit()
    assert np.isfinite(stripped.aicc)
    stripped.remove_data()
    with pytest.raises(ic.DegenerateFitError, match="remove_data"):
        fits[BEST].compare(stripped)


def test_data_removed_after_the_comparison_cost_only_the_evidence():
    result = ic.compare(SMALL, BEST, data=load("cement"))
    result.best.remove_data()
    assert result.table.aicc[BEST] == pytest.approx(69.31239)
    assert "remove_data" in result.table.note[BEST]


def test_a_model_that_two_searches_hold_counts_once():
    data = load("cement")
    searches = [ic.search(formula, data=data) for formula in (BEST, "y ~ X1 + X3")]
    names = {name for result in searches for name in result.table.index}
    found, expected = ic.compare(*searches).weights, ic.compare(names, data=data).weights
    pd.testing.assert_series_equal(found, expected)
