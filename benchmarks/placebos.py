"""How often a placebo wins when errors are clustered or autocorrelated, and a real effect is found.

Panels have fixed effects for units and periods and AR(0.8) errors; each law starts at a random
time in about half of the units. Series have AR(1) errors and regressors, and HAC errors.
"""

from benchmarks import harness  # isort: skip

import sys

import numpy as np
import statsmodels.api as sm
from scipy.signal import lfilter

import statsmodels_ic as ic

PERIODS = 10


def autoregressive(rng, rho, shape):
    draws = rng.normal(size=(shape[0] + 50, *shape[1:]))
    return lfilter([np.sqrt(1 - rho**2)], [1, -rho], draws, axis=0)[50:]


def panel(rng, units, columns):
    """The kept columns, the tested ones, the errors and the options of the fit."""
    unit, period = np.divmod(np.arange(units * PERIODS), PERIODS)
    treated = rng.random((units, columns)) < 0.5
    starts = np.where(treated, rng.integers(2, PERIODS - 1, (units, columns)), PERIODS)
    kept = np.hstack([np.eye(units)[unit], np.eye(PERIODS)[period, 1:]])
    errors = autoregressive(rng, 0.8, (PERIODS, units)).T.ravel()
    options = {"cov_type": "cluster", "cov_kwds": {"groups": unit}}
    return kept, 1.0 * (period[:, None] >= starts[unit]), errors, options


def series(rng, rows, columns):
    draws = autoregressive(rng, 0.5, (rows, columns + 1))
    options = {"cov_type": "HAC", "cov_kwds": {"maxlags": int(4 * (rows / 100) ** (2 / 9))}}
    return np.ones((rows, 1)), draws[:, 1:], draws[:, 0], options


def one_run(simulate, rng, size, columns, effect):
    kept, tested, errors, options = simulate(rng, size, columns)
    response = errors + effect * tested[:, 0]
    small = sm.OLS(response, kept).fit(**options)
    large = sm.OLS(response, np.hstack([kept, tested])).fit(**options)
    result = ic.compare({"small": small, "large": large})
    weight = result.weights["large"]
    test = large.f_test(np.eye(len(large.params))[-columns:])
    return {
        "AIC > 0.95": small.aic - large.aic > 2 * np.log(19),
        "qaic > 0.95": weight > 0.95,
        "qbic > 0.95": result.rank("qbic").weights["large"] > 0.95,
        "qaic > 0.5": weight > 0.5,
        "robust p < 0.05": test.pvalue < 0.05,
        "robust p < 0.005": test.pvalue < 0.005,
    }


def main(runs=400):
    rng, rows = np.random.default_rng(0), []
    cases = [(panel, 30, q, 0.0) for q in (1, 3, 10)] + [(panel, 50, 10, 0.0)]
    cases += [(series, n, q, 0.0) for n in (100, 400) for q in (1, 3, 10)]
    cases += [(panel, 30, 1, 0.7), (series, 400, 1, 0.2)]
    for simulate, size, columns, effect in cases:
        outcomes = [one_run(simulate, rng, size, columns, effect) for _ in range(runs)]
        case = {"data": f"{simulate.__name__} of {size}", "columns": columns, "effect": effect}
        rows.append(case | {key: np.mean([o[key] for o in outcomes]) for key in outcomes[0]})
    print(f"Shares of {runs} runs (goal: a placebo's qaic weight above 0.95 in at most 0.03)")
    harness.show(rows)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
