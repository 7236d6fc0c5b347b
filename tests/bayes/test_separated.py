"""Posteriors that keep the prior's tails in a few directions, against integrals over g."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import special, stats
from statsmodels.miscmodels.ordinal_model import OrderedModel

import statsmodels_ic as ic
from statsmodels_ic.bayes.paired import DrawLimits
from statsmodels_ic.bayes.submodels import SubModelEvidence
from statsmodels_ic.registry import adapter_for

pytestmark = pytest.mark.filterwarnings("ignore")


def log_zellner_siow(log_g, rows):
    return stats.invgamma(0.5, scale=rows / 2).logpdf(np.exp(log_g)) + log_g


@pytest.mark.parametrize("prior", [ic.priors.ZellnerSiow(), ic.priors.G()], ids=repr)
@pytest.mark.parametrize(("levels", "empty"), [(4, 2), (5, 3), (6, 4), (8, 3), (14, 9)])
def test_empty_levels_fall_together(prior, levels, empty):
    """Given g and a flat mean, balanced levels are independent normals."""
    level = np.arange(4 * levels) // 4
    y = np.random.default_rng(levels).poisson(2, len(level)) * (level >= empty)
    fit = sm.GLM(y, np.eye(levels)[level], family=sm.families.Poisson()).fit()
    is_fixed = isinstance(prior, ic.priors.G)
    log_g = np.log([len(y)]) if is_fixed else np.arange(0, 22, 0.4)
    eta, given_g = np.arange(-16, 4, 0.04), []
    filled = stats.poisson.pmf(y[4 * empty :, None], np.exp(eta)).reshape(-1, 4, len(eta)).prod(1)
    for spread in np.sqrt(np.exp(log_g) / (4 * y.mean())):
        means = (step := spread / 10) * np.arange(-80, 50)[:, None]
        normal = stats.norm.pdf(eta, means, spread) * 0.04
        zeros = normal @ np.exp(-4 * np.exp(eta)) + stats.norm.cdf(-16.02, means[:, 0], spread)
        given_g.append(np.log((normal @ filled.T).prod(axis=1) @ zeros**empty * step))
    masses = 0.0 if is_fixed else log_zellner_siow(log_g, len(y)) + np.log(0.4)
    expected = special.logsumexp(np.add(given_g, masses)) + np.log(y.mean() / (2 * np.pi)) / 2
    assert fit.evidence(prior).log_evidence == pytest.approx(expected, abs=0.07)


def multinomial(data):
    y = np.where(data["rare"], data["y"] // 3 * 3, data["y"])
    return sm.MNLogit(y, sm.add_constant(data[["rare"]])).fit(disp=0, method="bfgs", maxiter=300)


def ordered(data):
    y = np.where(data["rare"], 0, data["y"])
    return OrderedModel(y, data[["rare", "x"]], distr="logit").fit(disp=0, method="bfgs")


def ordered_with_a_free_threshold(data, terms=("rare", "x")):
    y = np.where(data["rare"], 0, 1 + data["y"] // 2)
    return OrderedModel(y, data[list(terms)], distr="logit").fit(disp=0, method="bfgs")


@pytest.fixture(scope="module")
def data():
    random = np.random.default_rng(5)
    columns = {"y": random.integers(4, size=80), "x": random.normal(size=80)}
    return pd.DataFrame({**columns, "rare": 1.0 * (np.arange(80) < 5)})


@pytest.mark.parametrize("model", [multinomial, ordered, ordered_with_a_free_threshold])
def test_the_sampler_reaches_the_tail(data, model):
    """At a fixed g the tails are light."""
    fit, log_g = model(data), np.arange(1.5, 18, 1.0)
    given_g = [
        np.mean([fit.evidence(ic.priors.G(g), seed=seed).log_evidence for seed in range(3)])
        for g in np.exp(log_g)
    ]
    expected = special.logsumexp(given_g + log_zellner_siow(log_g, len(data)))
    found = [fit.evidence(seed=seed).log_evidence for seed in range(6)]
    assert np.mean(found) == pytest.approx(expected, abs=0.04)


def test_a_free_threshold_beside_one_slope_has_an_infinite_integral(data):
    fit = ordered_with_a_free_threshold(data, ["rare"])
    with pytest.raises(ic.DegenerateFitError, match="completely separated by rare"):
        fit.evidence()
    assert np.isfinite(fit.evidence(ic.priors.G()).log_evidence)


@pytest.mark.parametrize("model", [sm.Logit, sm.Probit])
def test_light_models_are_sampled_in_their_batch(model):
    rng = np.random.default_rng(3)
    x = np.column_stack([np.ones(60), rng.normal(size=(60, 3)), np.arange(60) < 9])
    y = np.where(x[:, 4], 1, rng.random(60) < special.expit(x[:, 1]))
    whole = adapter_for(model(y, x).fit(method="bfgs", disp=0)).likelihood()
    axes = whole.coefficients.from_user
    held, points = np.ones((3, 5), dtype=bool), np.zeros((3, 5))
    held[1, 1:3] = held[2, 3] = False
    fits = [model(y, x[:, own]).fit(method="bfgs", disp=0) for own in held]
    for point, own, fit in zip(points, held, fits, strict=True):
        point[own] = adapter_for(fit).likelihood().params(adapter_for(fit).optimum.point[None])[0]
    batch = SubModelEvidence(whole, ic.priors.ZellnerSiow(), axes, flat=1)
    values, errors = batch.laplace(held, points, np.full(3, 0.15), limits=DrawLimits(others=1e6))
    own = [fit.evidence(method="importance").log_evidence for fit in fits]
    assert (errors <= 0.15).all() and (abs(values - own) < 1.5 * errors + 0.01).all()
