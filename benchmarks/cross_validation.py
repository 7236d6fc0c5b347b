"""The cost of cross-validation, and how well each kind of weight predicts real data.

python -m benchmarks.cross_validation [speed] [study]
"""

from .harness import peak_bytes, seconds, show

# isort: split

import sys

import numpy as np
import statsmodels.api as sm
from scipy import special

import statsmodels_ic as ic

COLUMNS = 6
GAMMA = sm.families.Gamma(sm.families.links.Log())
FAMILIES = {
    "OLS": (lambda eta, rng: rng.normal(eta), lambda y, x: sm.OLS(y, x).fit()),
    "Logit": (
        lambda eta, rng: rng.binomial(1, special.expit(eta)),
        lambda y, x: sm.Logit(y, x).fit(disp=0),
    ),
    "Poisson GLM": (
        lambda eta, rng: rng.poisson(np.exp(eta)),
        lambda y, x: sm.GLM(y, x, sm.families.Poisson()).fit(),
    ),
    "Gamma GLM": (
        lambda eta, rng: rng.gamma(4, np.exp(eta) / 4),
        lambda y, x: sm.GLM(y, x, GAMMA).fit(),
    ),
    "Negative binomial": (
        lambda eta, rng: rng.poisson(np.exp(eta) * rng.gamma(2, 0.5, len(eta))),
        lambda y, x: sm.NegativeBinomial(y, x).fit(disp=0),
    ),
}


def cost(family, n):
    """Each call is the first on a new fit. The loop refits and predicts, and computes no density."""
    (draw, fit), rng = FAMILIES[family], np.random.default_rng(0)
    x = sm.add_constant(rng.normal(size=(n, COLUMNS - 1)))
    y, fold = draw(x @ np.linspace(0.4, -0.3, COLUMNS), rng), np.arange(n) % 10
    limits = {"repeats": 30, "budget": 0.5}

    def loop():
        for held in (fold == number for number in range(10)):
            fit(y[~held], x[~held]).predict(x[held])

    def new():
        return fit(y, x)

    limits["repeats"] = max(2, 30_000 // n)
    ten = seconds(lambda own: ic.cross_validate(own, 10), new, **limits) if n < 10**6 else np.nan
    fitted = new()
    return {
        "family": family,
        "n": n,
        "leave-one-out / fit": seconds(ic.cross_validate, new, **limits) / seconds(new, **limits),
        "bytes a row": peak_bytes(lambda: ic.cross_validate(fitted)) / n,
        "loop / ten folds": seconds(loop, **limits) / ten if n < 10**6 else np.nan,
    }


def speed():
    show([cost(family, n) for family in FAMILIES for n in (10**3, 10**4, 10**5, 10**6)])


if __name__ == "__main__":
    for part in sys.argv[1:] or ["speed", "study"]:
        {"speed": speed, "study": study}[part]()
