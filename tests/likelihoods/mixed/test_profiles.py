"""Slopes that differ within groups and between them give a mixed likelihood two maxima."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import optimize, stats

import statsmodels_ic as ic

from ...searching.plain import quietly


def conflicting(noise, groups=40, rows=4, seed=0):
    """The slope of x is 1 between the groups and -1 within them. The others are unrelated."""
    rng, g = np.random.default_rng(seed), np.arange(groups * rows) // rows
    level, change = rng.normal(size=groups)[g], 0.1 * rng.normal(size=len(g))
    y = level - change + noise * rng.normal(size=len(g))
    others = dict(zip("uv", rng.normal(size=(2, len(g))), strict=True))
    return pd.DataFrame({"y": y, "x": level + change, "g": g, **others})


def dense_profile(data, terms):
    """The llf on a grid of variance ratios, from generalised least squares, and its maximum."""
    design = np.column_stack([np.ones(len(data)), data[terms]])
    same = np.equal.outer(data.g.to_numpy(), data.g.to_numpy())

    def llf(log_ratio):
        root = np.linalg.cholesky(np.eye(len(data)) + np.exp(log_ratio) * same)
        white = np.linalg.solve(root, np.column_stack([design, data.y]))
        scale = np.linalg.lstsq(white[:, :-1], white[:, -1], rcond=None)[1][0] / len(data)
        return -len(data) / 2 * np.log(2 * np.pi * np.e * scale) - np.log(root.diagonal()).sum()

    grid = np.append(-30.0, np.arange(-6.0, 14.0))
    values = np.array(list(map(llf, grid)))
    near = grid[values.argmax()] + np.array([-1, 1])
    return values, -optimize.minimize_scalar(lambda x: -llf(x), bounds=near, method="bounded").fun


@pytest.mark.parametrize("noise", [0.02, 0.05, 0.1])
def test_a_linear_fit_and_its_search_reach_the_higher_maximum(noise):
    data = conflicting(noise)
    values, highest = dense_profile(data, ["x", "u", "v"])
    assert values[:6].max() > values[8] < values[10:].max()
    fit = ic.GLMM.from_formula("y ~ x + u + v + (1 | g)", data).fit()
    assert fit.llf == pytest.approx(highest, abs=1e-5)
    native = quietly(smf.mixedlm("y ~ x + u + v", data, groups="g").fit)
    assert native.aicc == pytest.approx(fit.aicc, abs=1e-4)
    for name, llf in ic.search(fit).table.llf.items():
        terms = [term for term in "xuv" if term in name]
        assert llf == pytest.approx(dense_profile(data, terms)[1], abs=1e-3), name


def test_a_sub_model_may_have_its_maximum_at_the_other_mode():
    data = conflicting(0.1)
    data["u"] = data.y - data.groupby("g").y.transform("mean") + data.x + 0.02 * data.v
    data["u"] -= data.groupby("g").u.transform("mean")
    result = ic.search(ic.GLMM.from_formula("y ~ x + u + (1 | g)", data).fit())
    assert result["y ~ x + (1 | g)"].params["x"] > 0.9 > -0.9 > result.best.params["x"]
    expected = dense_profile(data, ["x"])[1]
    assert result.table.llf["y ~ x + (1 | g)"] == pytest.approx(expected, abs=1e-3)


def test_a_gamma_fit_is_near_the_linear_fit_of_its_logs():
    data = conflicting(0.02)
    fit = ic.GLMM.from_formula("np.exp(y) ~ x + (1 | g)", data, family="gamma").fit()
    assert fit.llf == pytest.approx(dense_profile(data, ["x"])[1] - data.y.sum(), abs=0.2)


def test_a_negative_binomial_fit_of_large_counts_is_too():
    data = conflicting(0.02)
    data["count"] = stats.poisson.rvs(np.exp(16 + data.y), random_state=0)
    fit = ic.GLMM.from_formula("count ~ x + (1 | g)", data, family="negativebinomial").fit()
    logs = data.assign(y=np.log(data["count"]))
    assert fit.llf == pytest.approx(dense_profile(logs, ["x"])[1] - logs.y.sum(), abs=1.0)
