"""For every adapter: each row of a search, and each estimate, is that of its plain refit."""

from functools import partial

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from statsmodels.duration.hazard_regression import PHRegResults

import statsmodels_ic as ic
from statsmodels_ic.flags import FitFlag
from statsmodels_ic.registry import adapter_for
from statsmodels_ic.searching.batched import LikelihoodEngine
from statsmodels_ic.searching.refits import RefitEngine
from tests import datasets
from tests.adapters.examples import EXAMPLES

from .plain import coefficient_sums, model_moments, quietly, simulate

UNSEARCHED = {
    *("lasso", "gam", "logit_gam", "constrained_poisson", "own_state_space", "varmax"),
    *("dynamic_factor", "ets", "ets_multiplicative", "holt_winters", "holt", "simple_smoothing"),
    "markov_autoregression",
}
"""These have no regressors, or cannot be refitted."""
REFITTED = {
    *("l1_logit", "uecm", "sarimax_with_noise", "unobserved_components", "var", "vecm"),
    "markov_regression",
}
"""Their sub-models are not known to be restrictions of one likelihood, so each is refitted."""


def assert_rows_equal_refits(result):
    table, membership = result.table, result._ranking.membership()
    for name, row in table.iterrows():
        facts = adapter_for(result[name]).facts
        assert (row.k, row.n) == (facts.k, facts.n), name
        assert row.llf == pytest.approx(facts.llf, abs=1e-3), name
    held, llf = membership.to_numpy(), table.llf.to_numpy()
    nested = (held[:, None] <= held).all(axis=2)
    assert not (nested & (llf[:, None] > llf + 1e-6)).any()


def assert_estimates_equal_refits(result, full, errors_too):
    batch = model_moments(result._ranking, result._ranking.space.find(result.table.index))
    places = full.places_among(result._ranking._job.engine.names)
    for row, name in enumerate(result.table.index):
        if not batch.held[row].any():
            continue
        own = adapter_for(result[name]).estimate()
        mean, cov = batch.mean[None, row, places], batch.cov[None, row, places][..., places]
        ours = full.from_params(own._replace(mean=mean, cov=cov))
        held = batch.held[row, places]
        errors = np.sqrt(own.cov[0].diagonal())
        assert (abs(ours.mean[0, held] - own.mean[0]) < 0.01 * errors).all(), name
        assert not ours.mean[0, ~held].any()
        if errors_too:
            np.testing.assert_allclose(ours.cov[0].diagonal()[held] ** 0.5, errors, rtol=2e-3)


@pytest.mark.parametrize("name", [name for name in EXAMPLES if name not in UNSEARCHED | REFITTED])
def test_batches_equal_refits(name):
    example = EXAMPLES[name]
    fit = quietly(example.fit, example.data(), ["x1", "x2"])
    result = ic.search(fit)
    engine = result._ranking.space.engine(result._ranking.scoring)
    assert not isinstance(engine, RefitEngine)
    assert_rows_equal_refits(result)
    if engine.has_estimates(result._ranking.scoring):
        # statsmodels' Hessian of the negative binomial is wrong unless p is 1 or 2.
        errors_too = not adapter_for(fit).robust and name != "negative_binomial_p"
        assert_estimates_equal_refits(result, adapter_for(fit), errors_too)


@pytest.mark.parametrize(
    "name", ["mixed_intercept", "mixed_slope", "glsar", "arima", "sarimax", "sarimax_with_noise"]
)
def test_large_units_change_no_weight_and_no_error(name):
    example, found = EXAMPLES[name], []
    for unit in (1.0, 1e9):
        data = example.data().assign(y=lambda d, unit=unit: d.y * unit)
        result = ic.search(quietly(example.fit, data, ["x1", "x2"]))
        average = quietly(result.average)
        found.append([*result.table.delta.sort_index(), *np.log(average.bse[["x1", "x2"]] / unit)])
    np.testing.assert_allclose(*found, atol=2e-3)


HARD = simulate(120, seed=5).assign(
    strong=lambda d: np.random.default_rng(1).poisson(np.exp(1 + d.x)),
    empty=lambda d: d["count"] * (d.g != "k"),
    grade=lambda d: np.where(d.g == "k", d.w % 2, d.w - 1),
    twice=lambda d: 2 * d.x,
    place=np.arange(120) // 6,
    level=lambda d: np.sin(d.place),
)
BFGS = {"method": "bfgs", "maxiter": 300, "disp": 0}


def stratified_cox(formula, data):
    """statsmodels cannot fit a term that is constant within the strata, so start at zero."""
    model = smf.phreg(formula, data, strata="place")
    model.fit = lambda **_: PHRegResults(model, np.zeros(2), np.eye(2))
    return model


@pytest.mark.parametrize(
    ("model", "formula", "flag", "count"),
    [
        # Given x the counts are Poisson; without it they are overdispersed.
        (smf.negativebinomial, "strong ~ x + u + v", FitFlag.BOUNDARY, 4),
        (sm.ZeroInflatedPoisson.from_formula, "strong ~ x + u + v", FitFlag.BOUNDARY, None),
        (smf.negativebinomial, "empty ~ g + x + u", FitFlag.SEPARATED, 4),
        (smf.mnlogit, "grade ~ g + x + u", FitFlag.SEPARATED, 4),
        (smf.mnlogit, "w ~ x + twice + u", FitFlag.COLLINEAR, 2),
        (stratified_cox, "positive ~ x + level", FitFlag.COLLINEAR, 2),
        (smf.negativebinomial, "count ~ 0 + f + x", FitFlag.COLLINEAR, 0),
        (smf.mnlogit, "w ~ 0 + f + h + x", FitFlag.COLLINEAR, 0),
    ],
)
def test_boundaries_separation_collinearity_and_no_columns(model, formula, flag, count):
    result = ic.search(quietly(model(formula, HARD).fit, **BFGS))
    assert_rows_equal_refits(result)
    flagged = result._ranking.listed.scores.has(flag)
    assert (result.table.note[flagged] != "").all()
    assert flagged.sum() == count if count is not None else 0 < flagged.sum() < len(flagged)


def test_a_second_regression_with_collinear_columns_is_searched_by_its_rank():
    def search(columns):
        inflation = sm.add_constant(HARD[columns])
        model = sm.ZeroInflatedNegativeBinomialP.from_formula(
            "empty ~ z", HARD, exog_infl=inflation
        )
        return ic.search(quietly(model.fit, **BFGS))

    result, plain = search(["x", "twice"]), search(["x"])
    np.testing.assert_allclose(result.table.aicc, plain.table.aicc, atol=1e-4)
    np.testing.assert_allclose(result.average().params["z"], plain.average().params["z"], rtol=1e-3)
    assert_rows_equal_refits(result)


def test_a_long_table_refits_only_its_best_rows_for_an_evidence_not_ranked_on():
    fit = quietly(smf.negativebinomial("empty ~ g + x + u + v + a + b", HARD).fit, **BFGS)
    table = ic.search(fit).table
    lacking = table.bic_laplace.isna()
    assert lacking.any() and not lacking.iloc[:10].any()
    assert table.note[lacking].str.contains("result.name..bic_laplace").all()
    assert table.aicc.notna().all()


def test_the_rows_of_a_long_table_have_their_own_fits_evidence():
    gamma = sm.families.Gamma(sm.families.links.Log())
    fit = smf.glm("positive ~ x + z + u + v + a + b + c", HARD, family=gamma).fit()
    result, by_aicc = ic.search(fit, "bic_laplace", model_prior=ic.priors.Uniform()), ic.search(fit)
    table = result.table.iloc[np.r_[:20, 20:100:16]]
    own = np.array([ic.evidence(result[name], result.prior).bic_laplace for name in table.index])
    gaps = abs(table.bic_laplace - own)
    assert gaps.iloc[0] < 1e-6 and gaps.iloc[:20].max() < 0.02 and gaps.max() < 0.1
    assert np.nanmax(abs(by_aicc.table.bic_laplace.reindex(table.index) - own)) < 0.1
    assert np.ptp(np.log(table.weight) + table.bic_laplace / 2) < 1e-9
    every = ic.search(fit, "bic_laplace", model_prior=ic.priors.Uniform(), top=128)
    assert result.weights.iloc[0] == pytest.approx(every.weights.iloc[0], rel=0.01)


def listed_llf(result):
    return result._ranking.table(evidence=False).llf


def test_a_maximum_that_the_trial_on_a_long_series_misses(monkeypatch):
    rng = np.random.default_rng(4)  # the errors are independent, so the AR and MA roots cancel
    exog = rng.normal(size=(340, 4))
    full = quietly(sm.tsa.ARIMA(exog[:, 0] / 2 + rng.normal(size=340), exog, (1, 0, 1)).fit)
    right = listed_llf(ic.search(full))
    monkeypatch.setattr(LikelihoodEngine, "own_search_gain", 0.0)
    monkeypatch.setattr(LikelihoodEngine, "_gain", lambda *_: 0.0)
    unchecked = quietly(ic.search, full)
    name = (right - listed_llf(unchecked)).idxmax()
    with pytest.warns(ic.ICWarning, match="several maxima"):
        assert ic.criteria(unchecked[name]).llf == pytest.approx(right[name], abs=1e-3)
    monkeypatch.undo()
    monkeypatch.setattr(LikelihoodEngine, "own_search_gain", 0.0)
    heavy = listed_llf(result := ic.search(full))[result.weights > 0.01]
    np.testing.assert_allclose(heavy, right[heavy.index], atol=1e-3)
    assert (heavy - listed_llf(unchecked)).max() > 0.01


def test_arma_errors_whose_sub_models_have_several_maxima():
    """Regressors stand in for a season, which the ARMA terms take up in their own ways."""
    passengers = np.log(datasets.load("airpassengers").iloc[:72, -1].to_numpy())
    time = np.arange(72)
    exog = np.column_stack([time / 72, np.cos(np.pi * time / 6), np.sin(np.pi * time / 3)])
    assert_rows_equal_refits(ic.search(quietly(sm.tsa.ARIMA(passengers, exog, (2, 0, 1)).fit)))


@pytest.mark.parametrize("name", ["negative_binomial", "gamma", "ordered_logit", "cox"])
def test_rough_scores_and_light_models_do_not_show_in_a_large_space(name):
    example, rng = EXAMPLES[name], np.random.default_rng(0)
    noise = {f"z{place}": rng.normal(size=200) for place in range(8)}
    fit = quietly(example.fit, example.data(200).assign(**noise), ["x1", "x2", "x3", *noise])
    few, every = ic.search(fit, top=5), ic.search(fit, top=2048)
    weights, models = every.weights.to_numpy(), every._ranking.listed.models
    np.testing.assert_allclose(few.inclusion[few._ranking.space.terms], weights @ models, atol=1e-4)
    batch, sums = model_moments(every._ranking, models), coefficient_sums(few._ranking)
    mean = weights @ batch.mean
    variance = weights @ (batch.cov.diagonal(axis1=1, axis2=2) + (batch.mean - mean) ** 2)
    assert (abs(sums["mean"] - mean) < 1e-3 * variance**0.5).all()
    np.testing.assert_allclose(sums.second - sums["mean"] ** 2, variance, rtol=2e-3)


def test_an_average_computes_few_hessians_and_keeps_its_errors(monkeypatch):
    rng, sizes = np.random.default_rng(0), []
    exog = rng.normal(size=(600, 10))
    fit = sm.PHReg(rng.exponential(np.exp(exog[:, 0] / 5)), exog).fit()
    likelihood = type(adapter_for(fit).likelihood())
    result, expand = ic.search(fit), likelihood.expand
    with monkeypatch.context() as patch:
        patch.setattr(
            likelihood, "expand", lambda own, at: sizes.append(len(at)) or expand(own, at)
        )
        errors = result.average().bse
    assert 0 < sum(sizes) < 256
    monkeypatch.setattr("statsmodels_ic.searching.estimates.SAMPLE", 1024)
    np.testing.assert_allclose(errors, ic.search(fit).average().bse, rtol=3e-4)


@pytest.mark.parametrize("make", [smf.ols, partial(smf.glm, family=sm.families.Poisson())])
def test_many_kept_dummies_even_if_redundant_or_without_events(make):
    data = HARD.assign(count=HARD["count"] * (HARD.place > 1))
    fit = quietly(
        make("count ~ C(place) + level + x + u", data).fit, maxiter=15
    )  # more can overflow
    result = ic.search(fit, keep=["C(place)", "level"])
    for name, row in result.table.iterrows():
        plain = quietly(make(name, data).fit, maxiter=15)
        assert row.llf == pytest.approx(plain.llf, abs=1e-4)
        assert row.k == np.linalg.matrix_rank(plain.model.exog) + (make is smf.ols)
