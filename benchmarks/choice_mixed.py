"""How often bic_laplace and BIC pick the true model, between OLS and mixed models."""

from benchmarks import harness  # isort: skip

import warnings

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf

import statsmodels_ic as ic

GROUPS, SIZE, RUNS = 20, 5, 30
# The true model, its rival, and the standard deviations of the random intercept and slope.
CASES = [
    ("ols", "intercept", 0.0, 0.0),
    ("intercept", "ols", 0.5, 0.0),
    ("intercept", "ols", 1.0, 0.0),
    ("intercept", "slope", 1.0, 0.0),
    ("slope", "intercept", 1.0, 0.7),
]
SLOPES = {"weak": (0.2, 0.2), "strong within groups": (100, 0.2), "strong between": (0.2, 100)}


def simulate(rng, slopes, intercept_sd, slope_sd):
    g = np.repeat(np.arange(GROUPS), SIZE)
    x, noise = rng.normal(size=(2, len(g)))
    u, level, tilt = rng.normal(size=(3, GROUPS))[:, g]
    y = slopes[0] * x + slopes[1] * u + intercept_sd * level + slope_sd * tilt * x + noise
    return pd.DataFrame({"g": g, "x": x, "u": u, "y": y})


def scores(name, data):
    if name == "ols":
        fit = smf.ols("y ~ x + u", data).fit()
    else:
        model = smf.mixedlm(
            "y ~ x + u", data, groups="g", re_formula="x" if name == "slope" else "1"
        )
        fit = model.fit(method="bfgs", maxiter=2)  # the criteria find the maximum themselves
    return np.array([fit.bic_laplace, ic.criteria(fit).bic])


def main():
    warnings.simplefilter("ignore")  # importing statsmodels turns its own back on
    rows = []
    for truth, rival, *spreads in CASES:
        for label, slopes in SLOPES.items():
            rng = np.random.default_rng(0)
            samples = (simulate(rng, slopes, *spreads) for _ in range(RUNS))
            right = np.mean([scores(truth, d) < scores(rival, d) for d in samples], axis=0)
            case = {"truth": truth, "rival": rival, "sds": spreads, "slopes": label}
            rows.append({**case, "bic_laplace": right[0], "bic": right[1]})
    harness.show(rows)


if __name__ == "__main__":
    main()
