"""The time of each public call in this checkout, over its time in another.

    python -m benchmarks.against_release PATH [FAMILY ...]

Each checkout has its own process. They take turns, call by call, and the least CPU time counts.
"""

from benchmarks.harness import seconds, show  # isort: skip

import copy
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy.special import expit
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.miscmodels.tmodel import TLinearModel
from statsmodels.othermod.betareg import BetaModel

TERMS = ["x0", "x1", "x2", "x3"]
GAMMA = sm.families.Gamma(sm.families.links.Log())
QUIET = {"disp": 0, "maxiter": 200}

# For each family: the large number of rows, and the fit of a right side to some data.
FAMILIES = {
    "ols": (50_000, lambda x, d: smf.ols(f"y ~ {x}", d).fit()),
    "logit": (20_000, lambda x, d: smf.logit(f"hit ~ {x}", d).fit(disp=0)),
    "poisson": (
        20_000,
        lambda x, d: smf.glm(f"count ~ {x}", d, family=sm.families.Poisson()).fit(),
    ),
    "gamma": (5_000, lambda x, d: smf.glm(f"size ~ {x}", d, family=GAMMA).fit()),
    "negbin": (3_000, lambda x, d: smf.negativebinomial(f"spread ~ {x}", d).fit(**QUIET)),
    "inflated": (
        2_000,
        lambda x, d: sm.ZeroInflatedPoisson.from_formula(f"zeros ~ {x}", d).fit(**QUIET),
    ),
    "multinomial": (3_000, lambda x, d: smf.mnlogit(f"level ~ {x}", d).fit(disp=0)),
    "ordered": (
        2_000,
        lambda x, d: OrderedModel.from_formula(f"level ~ {x}", d, distr="logit").fit(
            method="bfgs", **QUIET
        ),
    ),
    "beta": (2_000, lambda x, d: BetaModel.from_formula(f"share ~ {x}", d).fit(**QUIET)),
    "student": (
        2_000,
        lambda x, d: TLinearModel.from_formula(f"heavy ~ {x}", d).fit(method="bfgs", **QUIET),
    ),
    "cox": (600, lambda x, d: smf.phreg(f"size ~ {x}", d, status=d.hit.to_numpy()).fit()),
    "mixed": (1_000, lambda x, d: smf.mixedlm(f"grouped ~ {x}", d, groups="g").fit(reml=False)),
    "arima": (1_000, lambda x, d: sm.tsa.ARIMA(d.y, d[x.split(" + ")], order=(1, 0, 1)).fit()),
}
SMALL = 200
ROUNDS = 20
ROUND_TIME, CALL_TIME = 0.004, 0.04  # seconds for one call: in a round, and in all of them
CLEAR = 0.5  # a lower ratio needs no further round
SLOW = 0.15  # seconds


@cache
def simulate(n):
    rng = np.random.default_rng(n)
    data = pd.DataFrame(rng.normal(size=(n, len(TERMS))), columns=TERMS)
    signal, groups = 0.3 + 0.5 * data.x0 - 0.3 * data.x1, np.arange(n) // 10
    mean, chance = np.exp(signal), expit(signal)
    return data.assign(
        y=signal + rng.normal(size=n),
        hit=rng.binomial(1, chance),
        count=rng.poisson(mean),
        size=mean * rng.gamma(3, 1 / 3, n),
        spread=rng.poisson(2 * mean * rng.gamma(2, 1 / 2, n)),
        zeros=rng.poisson(2 * mean) * rng.binomial(1, 0.7, n),
        level=np.digitize(signal + rng.logistic(size=n), [-0.5, 1]),
        share=rng.beta(10 * chance, 10 * (1 - chance)),
        heavy=signal + rng.standard_t(4, n),
        grouped=signal + rng.normal(size=n)[groups] + rng.normal(size=n),
        g=groups,
    )


@cache
def fitted(family, n):
    return [FAMILIES[family][1](" + ".join(TERMS[:size]), simulate(n)) for size in (4, 2, 1)]


def unread(fit):
    """A copy of `fit` about which the package remembers nothing."""
    return type(fit)(copy.copy(fit._results)) if hasattr(fit, "_results") else copy.copy(fit)


def calls(family, n):
    """For each name, the call to time and what makes its argument."""
    ic, data = import_module("statsmodels_ic"), simulate(n)

    def one():
        return unread(fitted(family, n)[0])

    def three():
        return [unread(fit) for fit in fitted(family, n)]

    def ranked():
        return ic.compare(three())

    def predict(models):
        if family == "arima":
            return models.average().forecast(10, exog=data[TERMS][:10])
        return models.average().predict(data)

    return {
        "aicc": (lambda fit: ic.criteria(fit) if family == "arima" else fit.aicc, one),
        "bic_laplace": (lambda fit: fit.bic_laplace, one),
        "compare": (lambda fits: ic.compare(fits).weights, three),
        "table": (lambda fits: ic.compare(fits).table, three),
        "search": (lambda fit: ic.search(fit).inclusion, one),
        "best": (lambda fit: ic.search(fit).best, one),
        "average": (lambda models: models.average().bse, ranked),
        "predict": (predict, ranked),
    }


def use_checkout(path):
    sys.path.insert(0, path)
    sys.stdout = None  # some classes print as they fit
    assert Path(import_module("statsmodels_ic").__file__).is_relative_to(path)


def call_names():
    return list(calls("ols", SMALL))


def time_call(family, n, name):
    """The least CPU time of one round, or NaN for a refusal."""
    try:
        return seconds(*calls(family, n)[name], repeats=15, budget=ROUND_TIME)
    except import_module("statsmodels_ic").ICError:
        return np.nan


def ratios(workers, family, n):
    row = {"family": family, "n": n}
    for name in workers[0].submit(call_names).result():
        least = np.full(2, np.nan)
        for done in range(ROUNDS):
            spent, is_clear = done * least.max(), least[0] < CLEAR * least[1]
            is_warm = done > 1 or (is_clear and spent > SLOW)  # a first call may import modules
            if not (is_warm and (is_clear or spent > CALL_TIME)):
                times = [worker.submit(time_call, family, n, name).result() for worker in workers]
                least = np.fmin(least, times)
        row[name] = least[0] / least[1]
    return row


if __name__ == "__main__":
    other, *chosen = sys.argv[1:]
    paths = [str(path.resolve()) for path in (Path(__file__).parents[1], Path(other))]
    spawn = multiprocessing.get_context("spawn")
    with (
        ProcessPoolExecutor(1, spawn, use_checkout, paths[:1]) as ours,
        ProcessPoolExecutor(1, spawn, use_checkout, paths[1:]) as theirs,
    ):
        cases = [(name, n) for name in chosen or FAMILIES for n in (SMALL, FAMILIES[name][0])]
        show([ratios([ours, theirs], *case) for case in cases])
