"""Data, and averages worked out from plain statsmodels fits."""

import itertools

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf

import statsmodels_ic as ic


def simulated(n=80, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(n, 3)), columns=["a", "b", "c"])
    data["f"] = np.resize(["p", "q", "r"], n)
    data["h"] = rng.choice(["u", "v", "w"], n)
    data["flag"] = rng.random(n) < 0.5
    data["t"] = rng.uniform(1, 3, n)
    signal = 0.4 * data["a"] + 0.15 * data["b"] + 0.2 * (data["f"] == "q")
    data["y"] = 6 + signal + rng.normal(size=n)
    data["count"] = rng.poisson(data["t"] * np.exp(signal))
    data["event"] = (signal + rng.logistic(size=n) > 0).astype(int)
    return data


def subsets(response, terms):
    chosen = (c for size in range(len(terms) + 1) for c in itertools.combinations(terms, size))
    return [f"{response} ~ {' + '.join(c) or '1'}" for c in chosen]


def compared(formulas, data, model=smf.ols, fit=None, criterion=None, **options):
    fits = {formula: model(formula, data, **options).fit(**fit or {}) for formula in formulas}
    return ic.compare(fits, criterion=criterion)


def weighted(comparison, value):
    """The weighted sum of `value(fit)` over the table."""
    weights = comparison.table["weight"]
    return sum(weight * value(comparison[name]) for name, weight in weights.items())


def by_hand(comparison, names):
    """Full averages and their standard errors, with coefficients matched by name."""

    def column(values):
        return values.reindex(names, fill_value=0.0)

    mean = weighted(comparison, lambda fit: column(fit.params))
    spread = weighted(
        comparison, lambda fit: column(fit.bse) ** 2 + (column(fit.params) - mean) ** 2
    )
    return mean, np.sqrt(spread)
