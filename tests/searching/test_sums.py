"""What averaging takes from a search covers all the models, not only those listed."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import statsmodels_ic as ic
from statsmodels_ic.bayes.evidence import posterior_moments
from statsmodels_ic.registry import adapter_for
from statsmodels_ic.searching import tree, walk

from .plain import coefficient_sums, model_moments, plain_fit, simulate

DATA = simulate(70)
MAKERS = {
    "linear": lambda formula: smf.wls(formula, DATA, weights=DATA.w).fit(),
    "poisson": lambda formula: smf.poisson(formula, DATA).fit(disp=0),
}


def heaviest(ranking, share, limit=None):
    chosen = ranking.heaviest_models(share, limit)
    return pd.Series(np.exp(chosen.log_weights), ranking.space.names(chosen.models))


def own_moments(fit, result, names):
    if result.criterion == "bic_laplace":
        mean, cov = posterior_moments(adapter_for(fit), result.prior)
    else:
        mean, cov = fit.params, fit.cov_params()
    cov = cov.reindex(index=names, columns=names).fillna(0.0)
    return mean.reindex(names).fillna(0.0).to_numpy(), cov.to_numpy()


@pytest.mark.parametrize("options", [{}, {"criterion": "bic_laplace"}, {"prior": ic.priors.G()}])
@pytest.mark.parametrize(
    ("kind", "formula", "keep"),
    [
        ("linear", "y ~ x * f + z + I(z ** 2)", "z"),
        ("linear", "y ~ 0 + x + z + u", None),
        ("poisson", "count ~ x * h + z", None),
    ],
)
def test_sums_are_those_of_the_plain_fits(kind, formula, keep, options):
    full = MAKERS[kind](formula)
    result = ic.search(full, keep=keep, top=2, **options)
    ranking, names = result._ranking, list(full.params.index)
    weights = heaviest(ranking, 1.0)
    assert len(weights) == result.n_models
    fits = [plain_fit(MAKERS[kind], name) for name in weights.index]
    means, covs = map(np.array, zip(*(own_moments(f, result, names) for f in fits), strict=True))
    close = {"rtol": 1e-7, "atol": 1e-9} if kind == "linear" else {"rtol": 1e-3, "atol": 1e-5}

    moments = model_moments(ranking, ranking.space.find(list(weights.index)))
    np.testing.assert_allclose(moments.mean, means, **close)
    np.testing.assert_allclose(moments.cov, covs, **close)
    np.testing.assert_array_equal(moments.held, means != 0)
    np.testing.assert_allclose(moments.df, [fit.df_resid for fit in fits])
    np.testing.assert_allclose(coefficient_sums(ranking).weight, weights @ (means != 0), **close)
    rows = pd.DataFrame(full.model.exog[:3], columns=names)
    for sums, matrix in (
        (coefficient_sums(ranking), np.eye(len(names))),
        (coefficient_sums(ranking, rows.to_numpy()), rows.to_numpy()),
    ):
        values, variances = means @ matrix.T, np.einsum("ri,mij,rj->mr", matrix, covs, matrix)
        np.testing.assert_allclose(sums["mean"], weights @ values, **close)
        np.testing.assert_allclose(sums.second, weights @ (variances + values**2), **close)


def test_there_are_no_sums_where_a_column_changes_its_meaning():
    ranking = ic.search(smf.ols("y ~ 0 + f + h", DATA).fit())._ranking
    assert coefficient_sums(ranking) is None
    assert model_moments(ranking, ranking.space.find(list(ranking.weights().index))) is None


@pytest.mark.parametrize("prior", [ic.priors.ZellnerSiow(), ic.priors.HyperG()])
@pytest.mark.parametrize("noise", [1.0, 1e-6])
def test_stacks_tasks_and_splines_change_nothing(monkeypatch, prior, noise):
    data = DATA.assign(y=DATA.x + noise * DATA.y)
    fit = smf.ols("y ~ x * f + z + u + v + a + b + h", data).fit()
    options = {"prior": prior, "exclude": [("u", "v")], "max_terms": 7, "top": 7}
    whole = ic.search(fit, **options)
    expected = coefficient_sums(whole._ranking), whole._ranking.sizes()
    monkeypatch.setattr(walk, "STACK_CELLS", 200)
    monkeypatch.setattr(tree, "TASK_MODELS", 40)
    monkeypatch.setattr(tree, "TABLE_FROM", 0)
    split = ic.search(fit, **options)
    pd.testing.assert_frame_equal(split.table, whole.table, rtol=1e-6)
    np.testing.assert_allclose(split.inclusion, whole.inclusion, rtol=1e-6)
    np.testing.assert_allclose(coefficient_sums(split._ranking), expected[0], rtol=1e-5, atol=1e-16)
    np.testing.assert_allclose(split._ranking.sizes(), expected[1], rtol=1e-5, atol=1e-100)


@pytest.mark.parametrize("criterion", ["bic", "bic_laplace"])
def test_the_sums_stay_exact_for_a_term_with_almost_no_weight(criterion):
    data = DATA.assign(y=DATA.y + 4 * DATA.x)
    ranking = ic.search(smf.ols("y ~ x + u", data).fit(), criterion, max_terms=1)._ranking
    sums, alone = coefficient_sums(ranking), model_moments(ranking, ranking.space.find(["y ~ u"]))
    assert 0 < sums.weight["u"] < 1e-30
    assert sums["mean"]["u"] / sums.weight["u"] == pytest.approx(alone.mean[0, 2])


def test_rank_and_sensitivity_weigh_all_the_models():
    fit = smf.ols("y ~ x + z + u + v + f", DATA).fit()
    result, bic = ic.search(fit, top=3), ic.search(fit, "bic")
    pd.testing.assert_series_equal(result.rank("bic").inclusion, bic.inclusion)
    np.testing.assert_allclose(result.sensitivity()["bic"], bic.weights[result.table.index])


def test_heaviest_stops_at_the_share_or_the_limit():
    fit = smf.ols("y ~ x + z + u + v + a + b", DATA).fit()
    every, ranking = ic.search(fit).weights, ic.search(fit, top=2)._ranking
    enough = int((every.cumsum() < 0.9).sum()) + 1
    pd.testing.assert_series_equal(heaviest(ranking, 0.9), every.head(enough), check_names=False)
    assert list(heaviest(ranking, 0.999, limit=5).index) == list(every.index[:5])


@pytest.mark.parametrize("how", ["enumerate", "sample"])
@pytest.mark.parametrize(
    "family", [sm.families.Gaussian(), sm.families.Binomial(sm.families.links.Probit())]
)
def test_a_result_survives_pickling(family, how):
    fit = smf.glm("binary ~ x + f", DATA, family=family).fit()
    result = ic.search(fit, "bic_laplace", how=how, draws=20_000 if how == "sample" else None)
    for twin in (pickle.loads(pickle.dumps(result)), copy.deepcopy(result)):
        pd.testing.assert_frame_equal(twin.table, result.table)
        pd.testing.assert_series_equal(twin.best.params, result.best.params)


def test_posterior_moments_of_separated_models_are_those_of_their_plain_fits():
    data, poisson = DATA.assign(count=DATA["count"] * (DATA.h == "p")), sm.families.Poisson()
    full = smf.glm("count ~ h + x", data, family=poisson).fit()
    result = ic.search(full, prior=ic.priors.G())
    moments = model_moments(result._ranking, result._ranking.space.find(["count ~ h + x"]))
    mean, cov = own_moments(full, result, list(full.params.index))
    np.testing.assert_allclose(moments.mean[0], mean, rtol=1e-3)
    np.testing.assert_allclose(moments.cov[0], cov, rtol=1e-2)


@pytest.mark.parametrize(
    ("kind", "how", "population"),
    [
        ("linear", "enumerate", 4096),
        ("linear", "enumerate", 100),
        ("linear", "sample", 0),
        ("poisson", "enumerate", 0),
    ],
)
def test_representatives_stand_for_all_the_models(monkeypatch, kind, how, population):
    monkeypatch.setattr(walk, "POPULATION", population)
    fit = MAKERS[kind]("count ~ x + z + u + v + a + b + c + d + f + h + g + binary")
    result = ic.search(fit, top=1, how=how)
    assert heaviest(result._ranking, 0.99, 300).sum() < 0.95
    chosen = result._ranking.representatives(0.99, 300)
    assert len(chosen) <= 300
    assert chosen.share == pytest.approx(1)
    names = result._ranking.space.names(chosen.models)
    for term, share in result.inclusion.items():
        held = [term in name.split() for name in names]
        assert np.exp(chosen.log_weights[held]).sum() == pytest.approx(share, abs=0.05)


def test_log_odds_need_no_new_weighing():
    fit = MAKERS["poisson"]("count ~ x + z + u")
    bayes = ic.search(fit, "bic_laplace")
    odds = (
        ic.search(fit, top=1)
        ._ranking.rescored(bayes._ranking.scoring)
        .log_odds(bayes._ranking.listed.models)
    )
    np.testing.assert_allclose(np.diff(odds), np.diff(np.log(bayes.weights)))


@pytest.mark.parametrize("criterion", ["aicc", "bic_laplace"])
def test_a_size_limit_gives_the_same_sums_in_the_tree_as_in_batches(monkeypatch, criterion):
    """The tree is cut into uneven tasks, and its nodes that are full finish early."""
    fit = smf.ols("y ~ x * f + z + I(z ** 2) + u * h + v + a + b + c + g", DATA).fit()
    options = {"keep": "v", "exclude": [("a", "u"), ("b", "c")], "max_terms": 5, "top": 3}
    monkeypatch.setattr(tree, "TASK_MODELS", 1 << 8)
    first = ic.search(fit, criterion, **options)
    monkeypatch.setattr(tree, "BATCH_COST", 0)
    second = ic.search(fit, criterion, **options)
    assert type(first._ranking._weighing) is not type(second._ranking._weighing)
    pd.testing.assert_frame_equal(first.table, second.table, rtol=1e-7)
    pd.testing.assert_series_equal(first.inclusion, second.inclusion, rtol=1e-7)
    pd.testing.assert_frame_equal(first.by_size(), second.by_size(), rtol=1e-7)
    for part in (type(first._ranking).sizes, coefficient_sums):
        found = (part(result._ranking) for result in (first, second))
        np.testing.assert_allclose(*found, rtol=1e-6, atol=1e-9)
