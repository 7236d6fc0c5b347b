"""Partial and conditional likelihoods."""

import itertools

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats
from statsmodels.discrete import conditional_models as conditional

import statsmodels_ic as ic
from statsmodels_ic.adapters.conditional import read_conditional
from statsmodels_ic.adapters.survival import read_cox
from statsmodels_ic.registry import adapter_for

from .examples import EXAMPLES
from .integrals import cauchy, log_integral

pytestmark = pytest.mark.filterwarnings("ignore")
DATA = EXAMPLES["cox"].data(96)
X, GROUPS = DATA[["x1", "x2"]].to_numpy(), DATA["g"].to_numpy()
CASES = EXAMPLES["conditional_logit"].data(96)["y"].to_numpy()


def cox(exog=X, times=DATA["y"], **options):
    return sm.PHReg(np.asarray(times), exog, **{"status": DATA["status"].to_numpy(), **options})


@given(st.integers(0, 1000), st.sampled_from(["breslow", "efron"]), st.integers(1, 9))
def test_the_partial_likelihood_is_that_of_statsmodels(seed, ties, strata):
    rng = np.random.default_rng(seed)
    times = rng.integers(1, 12, 96)
    options = {"strata": rng.integers(strata, size=96), "offset": rng.normal(size=96), "ties": ties}
    model, params = cox(times=times, entry=rng.integers(times + 1), **options), rng.normal(size=2)
    assert read_cox(model).loglike_at(params) == pytest.approx(model.loglike(params))


@given(st.integers(0, 1000), st.integers(3, 30))
def test_the_conditional_likelihood_is_that_of_statsmodels(seed, groups):
    rng = np.random.default_rng(seed)
    options = {"groups": rng.integers(groups, size=96), "offset": rng.normal(size=96)}
    model, params = conditional.ConditionalLogit(CASES, X, **options), rng.normal(size=2)
    assert read_conditional(model).loglike_at(params) == pytest.approx(model.loglike(params))


def test_risk_sets_stay_exact_when_risks_differ_hugely():
    times, entry = DATA["y"].to_numpy(), DATA["entry"].to_numpy()
    eta = X @ [40.0, 0.0]
    events = np.flatnonzero(DATA["status"])
    sets = [(entry <= time) & (time <= times) for time in times[events]]
    expected = eta[events].sum() - sum(special.logsumexp(eta[rows]) for rows in sets)
    assert read_cox(cox(entry=entry)).loglike_at(np.array([40.0, 0.0])) == pytest.approx(expected)


@pytest.mark.parametrize("slope", [1.0, 40.0, 5000.0])
def test_sums_over_subsets_stay_exact_when_risks_differ_hugely(slope):
    groups, cases, eta = np.arange(96) % 11, np.asarray(CASES) == 1, X @ [slope, 0.0]
    expected = eta[cases].sum()
    for own in (groups == group for group in range(11)):
        subsets = itertools.combinations(eta[own], cases[own].sum())
        expected -= special.logsumexp([sum(subset) for subset in subsets])
    likelihood = read_conditional(conditional.ConditionalLogit(CASES, X, groups=groups))
    assert likelihood.loglike_at(np.array([slope, 0.0])) == pytest.approx(expected, rel=1e-10)


def test_cox_evidence_equals_an_independent_integral():
    fit = cox(ties="efron", strata=GROUPS % 2, times=np.ceil(DATA["y"] / 10)).fit()
    information, events = -fit.model.hessian(np.zeros(2)), DATA["status"].sum()
    expected = log_integral(
        fit.model.loglike, lambda point: cauchy(point.T, information, events), fit.params, 1024
    )
    assert fit.log_evidence == pytest.approx(expected, abs=0.1)


def test_conditional_logit_evidence_equals_an_independent_integral():
    fit = conditional.ConditionalLogit(CASES, X, groups=GROUPS).fit()
    cases = np.bincount(GROUPS, CASES)
    information, size = -fit.model.hessian(np.zeros(2)), np.minimum(cases, 6 - cases).sum()
    expected = log_integral(
        fit.model.loglike, lambda point: cauchy(point.T, information, size), fit.params, 1024
    )
    assert fit.log_evidence == pytest.approx(expected, abs=0.1)


def test_matched_sets_tie_with_the_stratified_cox_model():
    cases = (np.arange(96) % 6 == 0) * 1
    matched = conditional.ConditionalLogit(cases, X, groups=GROUPS).fit()
    stratified = cox(times=np.ones(96), status=cases, strata=GROUPS).fit()
    assert_allclose(ic.criteria(matched), ic.criteria(stratified), atol=1e-6)
    assert matched.log_evidence == pytest.approx(stratified.log_evidence, abs=0.01)


def test_the_conditional_poisson_likelihood_is_multinomial():
    counts = np.random.default_rng(0).poisson(3 * np.exp(X[:, 0] / 2))
    fit = conditional.ConditionalPoisson(counts, X, groups=GROUPS).fit()
    shares, table = special.softmax((X @ fit.params).reshape(-1, 6), axis=1), counts.reshape(-1, 6)
    expected = stats.multinomial.logpmf(table, table.sum(axis=1), shares).sum()
    assert ic.criteria(fit).llf == pytest.approx(expected)


@pytest.mark.parametrize("name", ["cox_efron", "conditional_logit"])
def test_the_model_without_regressors_can_be_scored(name):
    fit = EXAMPLES[name].fit(EXAMPLES[name].data(), ["x1", "x2"])
    null, expected = adapter_for(fit).refit(columns=[]), fit.model.loglike(np.zeros(2))
    assert ic.criteria(null).k == 0
    assert_allclose([null.llf, ic.criteria(null).llf, null.log_evidence], expected)
    table = ic.search(fit).table
    assert table.loc[table["k"] == 0, "llf"].item() == pytest.approx(expected)


def test_a_regressor_that_is_constant_within_strata_is_not_counted():
    strata = GROUPS % 3
    padded = cox(np.column_stack([X, strata / 7]), strata=strata).fit(
        method="bfgs", maxiter=0, cov_params_func=lambda *_: np.eye(3)
    )
    refit, expected = adapter_for(padded).refit(), cox(strata=strata).fit()
    assert_allclose(ic.criteria(refit), ic.criteria(expected))
    assert refit.log_evidence == pytest.approx(expected.log_evidence, abs=0.01)


@pytest.mark.parametrize("clustered", [False, True])
def test_a_refit_keeps_every_option(clustered):
    def fit(rows):
        options = {"status": DATA["status"], "entry": DATA["entry"], "offset": DATA["w"]}
        options = {name: values.to_numpy()[rows] for name, values in options.items()}
        model = cox(X[rows], DATA["y"][rows], strata=GROUPS[rows] % 2, ties="efron", **options)
        return model.fit(GROUPS[rows] if clustered else None)

    refit, expected = adapter_for(fit(np.arange(96))).refit(np.arange(70)), fit(np.arange(70))
    assert_allclose([refit.params, refit.bse], [expected.params, expected.bse], atol=1e-4)


def test_a_level_without_events_is_separation():
    level = (DATA["status"] == 0) & (GROUPS < 4)
    fit = cox(np.column_stack([X, level])).fit()
    rest = cox(X[~level], DATA["y"][~level], status=DATA["status"][~level].to_numpy()).fit()
    assert ic.criteria(fit).llf == pytest.approx(rest.llf, abs=1e-5)
    assert adapter_for(fit).facts.notes[0].startswith("separation by x3:")


@pytest.mark.parametrize(
    ("cause", "options"),
    [
        ("strata", {"strata": GROUPS % 2}),
        ("entry times", {"entry": DATA["entry"].to_numpy()}),
        ("event status", {"status": np.ones(96)}),
        ("tie rule", {"ties": "efron"}),
    ],
)
def test_cox_fits_that_condition_on_other_things_are_not_comparable(cause, options):
    with pytest.raises(ic.NotComparableError, match=cause):
        ic.compare(cox().fit(), cox(X[:, :1], **options).fit())


def test_what_leaves_the_partial_likelihood_alone_is_comparable():
    times, labels = DATA["y"] + DATA["w"] / 10, np.array(["b", "a"])[GROUPS % 2]
    first = cox(times=times, strata=GROUPS % 2).fit()
    second = cox(X[:, :1], times, strata=labels, entry=np.zeros(96), ties="efron").fit()
    assert ic.compare(first, second).table["weight"].notna().all()


@pytest.mark.parametrize("name", ["conditional_logit", "conditional_poisson"])
def test_a_conditional_refit_is_a_plain_one_without_its_numerical_hessian(name, monkeypatch):
    example = EXAMPLES[name]
    data = example.data().drop([0, 1, 7])
    full, plain = (example.fit(data, terms) for terms in (["x1", "x2", "x3"], ["x1", "x2"]))
    monkeypatch.setattr(type(full.model), "hessian", None)
    refit = ic.search(full)[plain.model.formula]

    assert type(refit) is type(plain)
    assert vars(refit._results).keys() == vars(plain._results).keys()
    pd.testing.assert_series_equal(refit.params, plain.params, atol=1e-3)
    pd.testing.assert_frame_equal(refit.cov_params(), plain.cov_params(), rtol=2e-3)
    tops = [
        [row for row in fit.summary().tables[0].data if "Time" not in row[0]]
        for fit in (refit, plain)
    ]
    assert tops[0] == tops[1]


def test_a_row_censored_before_the_first_event_spoils_no_clustered_error():
    """statsmodels' errors are then NaN. The row is in no risk set, so it may as well be dropped."""
    data = EXAMPLES["cox_efron"].data()
    data = data.assign(y=data["y"].rank(method="first"))
    data["event"] = (data["y"] > 2) & (data.index % 5 > 0)

    def fit(rows):
        model = sm.PHReg.from_formula("y ~ x1 + x2 + x3", rows, status=rows["event"].to_numpy())
        return model.fit(groups=rows["g"].to_numpy())

    whole, at_risk = fit(data), fit(data[data["y"] >= data["y"][data["event"]].min()])
    assert np.isnan(whole.bse).all()
    assert_allclose(ic.compare(whole, criterion="aic").average().bse, at_risk.bse)
    found, expected = ic.search(whole), ic.search(at_risk)
    assert_allclose(found.weights, expected.weights, atol=1e-6)
    assert_allclose(found["y ~ x1"].bse, expected["y ~ x1"].bse)


def test_conditional_fits_compare_only_within_the_same_groups():
    fit = conditional.ConditionalLogit(CASES, X, groups=GROUPS).fit()
    with pytest.raises(ic.NotComparableError, match="groups"):
        ic.compare(fit, conditional.ConditionalLogit(CASES, X, groups=GROUPS // 2).fit())
    with pytest.raises(ic.NotComparableError, match="conditional"):
        ic.compare(fit, sm.Logit(CASES, X).fit(disp=0))


def test_what_cannot_be_scored_is_named():
    with pytest.raises(ic.DegenerateFitError, match="did not converge"):
        ic.criteria(cox().fit(start_params=[1.0, 1.0], maxiter=1))
    with pytest.raises(ic.DegenerateFitError, match="status must be 1"):
        ic.criteria(cox(status=DATA["status"].to_numpy() + 1).fit())
    model = conditional.ConditionalMNLogit(CASES[:24], X[:24], groups=np.arange(24) // 3)
    with pytest.raises(ic.UnsupportedModelError, match="permutation"):
        ic.criteria(model.fit(np.zeros(2)))


@pytest.mark.parametrize("groups", ["g", DATA["g"][::-1]], ids=["name", "series"])
def test_the_clusters_of_a_cox_formula_follow_its_rows(groups):
    gappy, rest = DATA.assign(x2=DATA["x2"].mask(DATA.index < 3)), DATA[3:]
    options = {"model": sm.PHReg, "status": "status", "fit_options": {"groups": groups}}
    found = ic.compare("y ~ x1 + x2", "y ~ x1", data=gappy, **options)["y ~ x1 + x2"]
    plain = cox(X[3:], rest["y"], status=rest["status"].to_numpy()).fit(groups=GROUPS[3:])
    assert_allclose(found.bse, plain.bse, rtol=1e-5)
