"""The slow way: fit each sub-model with statsmodels, and read its attributes."""

import itertools
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import statsmodels_ic as ic


def quietly(function, *args, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return function(*args, **options)


def plain_fit(make, formula):
    """statsmodels needs a column, so the model with none gets one of zeros."""
    return quietly(make, formula + " + I(0 * x)" * formula.endswith("~ 0"))


def subsets(terms):
    sizes = range(len(terms) + 1)
    return [list(held) for size in sizes for held in itertools.combinations(terms, size)]


def simulate(rows=60, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(rows, 8)), columns=list("xzuvabcd"))
    data["z"] = 3 + 0.6 * data.x + data.z
    for name, levels in (("f", "abc"), ("h", "pq"), ("g", "klm")):
        data[name] = rng.permutation(np.resize(list(levels), rows))
    eta = 0.3 + 0.5 * data.x - 0.2 * (data.z - 3) + 0.4 * (data.f == "b")
    return data.assign(
        y=eta + rng.normal(size=rows),
        count=rng.poisson(np.exp(eta + 1)),
        binary=rng.binomial(1, 1 / (1 + np.exp(-eta))),
        successes=rng.binomial(8, 1 / (1 + np.exp(-eta))),
        positive=rng.gamma(8, np.exp(eta / 2) / 8),
        w=rng.integers(1, 4, rows),
    )


def coefficient_sums(ranking, rows=None):
    """By parameter, or for the combinations in `rows`: the sums of w, w b and w (var + b^2)."""
    if (sums := ranking.moment_sums()) is None:
        return None
    names = ranking.space.engine(ranking.scoring).names if rows is None else None
    rows, weight = (np.diag(sums.weight > 0), sums.weight) if rows is None else (rows, 1.0)
    working = rows @ sums.to_user
    level, mean = working @ sums.origin, working @ sums.first
    second = np.sum(working @ sums.second * working, axis=1) + level * (level + 2 * mean)
    return pd.DataFrame({"weight": weight, "mean": level + mean, "second": second}, names)


def model_moments(ranking, models):
    return ranking.space.moments(models, ranking.scoring, ranking.c_hat)


def assert_rows_are_plain_fits(result, make, evidence=1e-3, rows=None):
    """Each row against `make(formula)`; if all are listed, the weights and inclusion too."""
    table = result.table
    for name, row in table.iloc[:rows].iterrows():
        fit = plain_fit(make, name)
        facts = ic.criteria(fit)
        assert (row.k, row.n) == (facts.k, facts.n), name
        assert row.llf == pytest.approx(facts.llf, abs=1e-6), name
        assert row.aicc == pytest.approx(fit.aicc, abs=1e-5), name
        try:
            expected = ic.evidence(fit, result.prior).bic_laplace
        except ic.ICError:
            expected = np.nan
        assert row.bic_laplace == pytest.approx(expected, abs=evidence, nan_ok=True), name
    if len(table) == result.n_models:
        held = result._ranking.membership()
        np.testing.assert_allclose(
            result.inclusion[held.columns], table.weight @ held.astype(float), atol=1e-6
        )
        if result.criterion != "bic_laplace":
            np.testing.assert_allclose(table.weight, softmax(-table[result.criterion] / 2), 1e-7)
