"""Levels with few events or none, against integrals level by level."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import special, stats

import statsmodels_ic as ic
from statsmodels_ic.bayes import evidence as evidence_module

pytestmark = pytest.mark.filterwarnings("ignore")
POISSON = sm.families.Poisson


def test_many_sparse_levels_need_no_sampling():
    rng, level = np.random.default_rng(0), np.arange(400) // 5
    y = rng.poisson(np.exp(rng.normal(-0.5, 1, 80))[level])
    fit = sm.GLM(y, np.eye(80)[level], family=POISSON()).fit()
    # In a balanced design the levels are independent normals about a flat mean, given g.
    eta, means, log_g = np.arange(-14, 5, 0.05), np.arange(-2, 1, 0.04), np.arange(0, 4, 0.05)
    by_level = np.exp(stats.poisson.logpmf(y[:, None], np.exp(eta)).reshape(80, 5, -1).sum(axis=1))
    spread = np.sqrt(np.exp(log_g) / (5 * y.mean()))[:, None, None]
    joint = np.log(stats.norm.pdf(eta, means[:, None], spread) @ by_level.T * 0.05).sum(axis=2)
    joint += (stats.invgamma(0.5, scale=200).logpdf(np.exp(log_g)) + log_g)[:, None]
    expected = special.logsumexp(joint, b=0.04 * 0.05) + np.log(y.mean() / (2 * np.pi)) / 2
    record = fit.evidence()
    assert (y.reshape(80, 5).sum(axis=1) == 0).sum() > 5 and record.mc_error is None
    assert record.log_evidence == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("levels", [6, 12])
def test_the_posterior_of_a_level_whose_one_count_is_zero(levels):
    rng = np.random.default_rng(levels)
    level = np.r_[np.arange(20 * (levels - 1)) // 20, levels - 1]
    y = np.append(rng.poisson(np.exp(rng.normal(0.7, 0.5, levels))[level[:-1]]), 0)
    fit = smf.glm("y ~ C(level)", pd.DataFrame({"y": y, "level": level}), family=POISSON()).fit()
    # Given g, each level is normal about a flat mean, with a variance inverse to its rows.
    rows, totals = np.bincount(level), np.bincount(level, y)
    log_g, means = np.arange(1, 16, 0.25), np.arange(-4, 5, 0.1)
    others, mass = np.arange(-1.5, 2.5, 0.03), np.zeros((len(log_g), len(means), 3))
    for g, at_g in zip(np.exp(log_g), mass, strict=True):
        spreads = np.sqrt(g / (rows * y.mean()))
        own = spreads[-1] * np.arange(-7, 3, 0.01)
        kernels = totals[:-1, None] * others - 20 * np.exp(others)
        rest = (
            stats.norm.pdf(others, means[:, None], spreads[0]) @ special.softmax(kernels, axis=1).T
        )
        last = stats.norm.pdf(own, means[:, None], spreads[-1]) * np.exp(-np.exp(own.clip(max=9)))
        at_g[:] = rest.prod(axis=1)[:, None] * (last @ np.vander(own, 3, True)) * spreads[-1]
        at_g *= stats.invgamma(0.5, scale=len(y) / 2).pdf(g) * g
    total, first, second = mass.sum(axis=(0, 1))
    expected = np.sqrt(second / total - (first / total) ** 2 + 1 / totals[0])
    name = f"C(level)[T.{levels - 1}]"
    for result in (ic.compare(fit, criterion="bic_laplace"), ic.search(fit, "bic_laplace")):
        assert result.average(conditional=True).bse[name] == pytest.approx(expected, rel=0.1)


def test_a_dispersion_beside_many_levels_is_integrated_by_quadrature():
    rng, level = np.random.default_rng(1), np.arange(250) // 10
    y = rng.poisson(np.exp(rng.normal(-0.7, 1, 25))[level] * rng.gamma(2, 0.5, 250))
    fit = sm.NegativeBinomial(y, np.eye(25)[level]).fit(disp=0, maxiter=500)
    eta, log_alpha = np.arange(-9, 5, 0.1), np.arange(-9, 2, 0.2)[:, None, None]
    size = np.exp(-log_alpha)
    rows = stats.nbinom.logpmf(y[:, None], size, size / (size + np.exp(eta)))
    by_level = special.logsumexp(
        rows.reshape(-1, 25, 10, len(eta)).sum(2) + stats.norm.logpdf(eta, 0, 1.5), 2, 0.1
    )
    prior = stats.logistic.logpdf(log_alpha.ravel(), np.log(4 * np.pi / np.mean(y * (y - 1))) / 2)
    record = fit.evidence(ic.priors.Normal(0, sd=1.5))
    assert record.log_evidence == pytest.approx(
        special.logsumexp(by_level.sum(1) + prior, b=0.2), abs=0.1
    )
    assert fit.evidence().mc_error is None
    assert fit.log_evidence == pytest.approx(
        fit.evidence(method="importance").log_evidence, abs=0.05
    )


def test_a_column_that_is_not_ranked_on_has_a_limit_of_work(monkeypatch):
    monkeypatch.setattr(evidence_module, "UNASKED_ROWS", 1000)
    data = pd.DataFrame({"x": np.arange(12.0), "y": [0, 0, 0, 0, 0, 1, 0, 1, 1, 1, 1, 1]})
    data["z"] = np.cos(data["x"])
    result = ic.compare("y ~ 1", "y ~ x + z", data=data, model=smf.logit)
    row = result.table.loc["y ~ x + z"]
    assert np.isnan(row["bic_laplace"]) and "criterion='bic_laplace'" in row["note"]
    assert np.isfinite(result.rank("bic_laplace").table["bic_laplace"]).all()


@pytest.mark.parametrize("seed", range(4))
def test_separation_counts_though_the_mode_has_a_small_g(seed):
    """Under the hyper-g prior the mode is near the null, and much of the mass is not."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.normal(size=34), "rare": np.arange(34) < 3})
    data["y"] = rng.integers(2, size=34) * ~data["rare"]
    fit = smf.glm("y ~ x + rare", data, family=sm.families.Binomial()).fit()
    found, sampled = (fit.evidence(ic.priors.HyperG(), x) for x in ("laplace", "importance"))
    assert found.log_evidence == pytest.approx(sampled.log_evidence, abs=0.04)


@pytest.mark.parametrize("family", [sm.families.Binomial, POISSON])
def test_an_outlier_that_is_predicted_perfectly_still_bounds_the_slope(family):
    """No derivative at the mode shows the row, which rules out slopes of the other sign."""
    rng = np.random.default_rng(0)
    x, y = np.append(rng.normal(size=200), -250), np.append(rng.integers(2, size=200), 0)
    x[:200] += (0.12 - np.polyfit(y[:200], x[:200], 1)[0]) * y[:200]
    fit, g = sm.GLM(y, sm.add_constant(x), family=family()).fit(), 2e5
    weight = family().variance(np.array([y.mean()]))[0]
    level, slope = np.arange(-2, 1.5, 0.02), np.arange(-0.05, 1, 0.001)
    eta = level[:, None, None] + slope[:, None] * x
    rows = y * eta - (np.exp(eta) if family is POISSON else np.logaddexp(0, eta))
    prior = stats.norm.logpdf(slope, 0, np.sqrt(g / (weight * len(x) * x.var())))
    expected = special.logsumexp(rows.sum(axis=2) + prior, b=0.02 * 0.001)
    expected += np.log(weight / (2 * np.pi)) / 2
    assert fit.evidence(ic.priors.G(g)).log_evidence == pytest.approx(expected, abs=0.04)


def test_a_skewed_probit_in_which_no_row_is_wide():
    rng = np.random.default_rng(124)
    x = rng.normal(size=(30, 2))
    fit = sm.Probit(1.0 * (x[:, 0] + rng.normal(size=30) > 0), sm.add_constant(x)).fit(disp=0)
    found, sampled = (fit.evidence(method=method) for method in ("laplace", "importance"))
    assert found.log_evidence == pytest.approx(sampled.log_evidence, abs=0.05)
