"""The search of each family against MuMIn's dredge and model.avg, each on one core.

Run ``python -m benchmarks.search_families [family ...] [--terms 12] [--rows 1000] [--no-r]``.
R searches 5 of the terms, with as many others kept as make its mean model as wide as ours, and the
times are compared per model. model.avg is not linear in the models and hardly depends on the
family, so it is timed on all the terms of a linear model.
"""

from benchmarks.harness import run_r, seconds, show  # isort: skip

import argparse
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy.signal import lfilter
from scipy.special import expit
from statsmodels.discrete.conditional_models import ConditionalLogit
from statsmodels.discrete.truncated_model import HurdleCountModel
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel

import statsmodels_ic as ic

R_TERMS = 5
PATIENT = {"method": "bfgs", "maxiter": 500, "disp": 0}


class Case(NamedTuple):
    """`response(eta, data, rng)` simulates y. `r` is the R call, with %s for the terms."""

    response: Callable
    fit: Callable
    r: str
    target: int


def dispersed(eta, data, rng):
    return rng.poisson(np.exp(1 + eta) * rng.gamma(2, 0.5, len(eta)))


def inflated(eta, data, rng):
    return rng.poisson(np.exp(1 + eta)) * (rng.random(len(eta)) > 0.25)


def grades(eta, data, rng):
    return np.digitize(2 * eta + rng.logistic(size=len(eta)), [-1, 0, 1])


def binary(eta, data, rng):
    return rng.binomial(1, expit(2 * eta))


def shared(data, rng, by="g"):
    return rng.normal(size=data[by].max() + 1)[data[by]]


def clustered(eta, data, rng):
    slope = 0.5 * shared(data, rng) * data.t
    return eta + shared(data, rng) + slope + shared(data, rng, "h") / 2 + rng.normal(size=len(eta))


def glm(family):
    return lambda f, d: smf.glm(f, d, family=family).fit()


def glmm(bars, family):
    return lambda f, d: ic.GLMM.from_formula(f"{f} + {bars}", d, family=family).fit()


CASES = {
    "logit": Case(binary, glm(sm.families.Binomial()), "glm(y ~ %s, binomial, d)", 100),
    "poisson": Case(
        lambda eta, d, rng: rng.poisson(np.exp(eta)),
        glm(sm.families.Poisson()),
        "glm(y ~ %s, poisson, d)",
        100,
    ),
    "gamma": Case(
        lambda eta, d, rng: rng.gamma(2, np.exp(eta)),
        glm(sm.families.Gamma(sm.families.links.Log())),
        'glm(y ~ %s, Gamma("log"), d)',
        100,
    ),
    "negbin": Case(
        dispersed,
        lambda f, d: smf.negativebinomial(f, d).fit(**PATIENT),
        "MASS::glm.nb(y ~ %s, d)",
        100,
    ),
    "inflated": Case(
        inflated,
        lambda f, d: sm.ZeroInflatedPoisson.from_formula(f, d).fit(**PATIENT),
        "zeroinfl(y ~ %s | 1, d)",
        100,
    ),
    "hurdle": Case(
        inflated,
        lambda f, d: HurdleCountModel.from_formula(f, d).fit(**PATIENT),
        'hurdle(y ~ %s | KEPT, d, zero.dist = "poisson")',
        100,
    ),
    "ordered": Case(
        grades,
        lambda f, d: OrderedModel.from_formula(f, d, distr="logit").fit(**PATIENT),
        "polr(factor(y) ~ %s, d, Hess = TRUE)",
        100,
    ),
    "multinomial": Case(
        grades,
        lambda f, d: smf.mnlogit(f, d).fit(disp=0),
        "multinom(factor(y) ~ %s, d, trace = FALSE)",
        100,
    ),
    "beta": Case(
        lambda eta, d, rng: rng.beta(5 * expit(eta), 5 * expit(-eta)).clip(1e-6, 1 - 1e-6),
        lambda f, d: BetaModel.from_formula(f, d).fit(**PATIENT),
        "betareg(y ~ %s, d)",
        100,
    ),
    "cox": Case(
        lambda eta, d, rng: np.ceil(200 * rng.exponential(np.exp(-eta))),
        lambda f, d: smf.phreg(f, d, status="status", ties="efron").fit(),
        "coxph(Surv(y, status) ~ %s, d)",
        50,
    ),
    "clogit": Case(
        binary,
        lambda f, d: ConditionalLogit.from_formula(f + " - 1", d, groups="set").fit(),
        'coxph(Surv(rep(1, nrow(d)), y) ~ %s + strata(set), d, method = "exact")',
        50,
    ),
    "arma": Case(
        lambda eta, d, rng: eta + lfilter([1, 0.3], [1, -0.6], rng.normal(size=len(eta))),
        lambda f, d: sm.tsa.ARIMA(d.y, d.filter(like="x"), (1, 0, 1)).fit(),
        "arima(%s)",
        50,
    ),
    "lmm": Case(
        clustered,
        lambda f, d: smf.mixedlm(f, d, groups="g").fit(reml=False),
        "lmer(y ~ %s + (1 | g), d, REML = FALSE)",
        300,
    ),
    "lmm_slope": Case(
        clustered,
        lambda f, d: smf.mixedlm(f, d, groups="g", re_formula="~t").fit(reml=False),
        "lmer(y ~ %s + (t | g), d, REML = FALSE)",
        50,
    ),
    "lmm_crossed": Case(
        clustered,
        glmm("(1 | g) + (1 | h)", "gaussian"),
        "lmer(y ~ %s + (1 | g) + (1 | h), d, REML = FALSE)",
        50,
    ),
    "glmm": Case(
        lambda eta, d, rng: binary(eta + shared(d, rng) / 2, d, rng),
        glmm("(1 | g)", "binomial"),
        "glmer(y ~ %s + (1 | g), d, binomial)",
        100,
    ),
}

R_CODE = """suppressMessages({{library(MuMIn); library(MASS); library(nnet); library(pscl)
    library(betareg); library(survival); library(lme4)}}); options(na.action = "na.fail")
    if ({arma}) {{  # dredge cannot vary the regressors of arima, so time its fits alone
        sets <- expand.grid(rep(list(c(FALSE, TRUE)), {free})); x <- as.matrix(d[, c({columns})])
        took <- seconds(for (i in seq_len(nrow(sets))) arima(d$y, c(1, 0, 1), method = "ML",
            xreg = x[, c(unlist(sets[i, ]), rep(TRUE, ncol(x) - {free}))]), 1)
        cat(took / nrow(sets))
    }} else {{
        full <- {call}; terms <- getAllTerms(full)
        kept <- terms[!grepl("^(count_)?x[0-{last}]$", terms)]
        took <- seconds(r <- suppressMessages(dredge(full, fixed = kept)), 1)
        cat(took / nrow(r))
    }}"""


def simulate(case, terms, rows, effect=0.15, seed=20):
    """Predictors correlated 0.5^|i-j|, a third of them active; groups g and h, and sets of 5."""
    rng = np.random.default_rng([seed, terms])
    places, order = np.arange(terms), np.arange(rows)
    x = rng.normal(size=(rows, terms)) @ np.linalg.cholesky(0.5 ** abs(places - places[:, None])).T
    data = pd.DataFrame(x, columns=[f"x{place}" for place in places])
    data = data.assign(g=rng.integers(rows // 20, size=rows), h=order % 15, set=order // 5)
    data = data.assign(t=rng.normal(size=rows), status=rng.binomial(1, 0.7, rows))
    eta = x @ (effect * rng.choice([-1, 1], terms) * (places % 3 == 0))
    return data.assign(y=case.response(eta, data, rng))


def r_seconds(name, data, terms):
    """The seconds a model of dredge."""
    names = [f"x{place}" for place in range((terms + R_TERMS) // 2)]
    kept = " + ".join(names[R_TERMS - 2 :])  # as wide as the mean zero part of ours
    call = (CASES[name].r % " + ".join(names)).replace("KEPT", kept)
    options = {"arma": str(name == "arma").upper(), "columns": str(names)[1:-1]}
    return run_r(R_CODE.format(call=call, free=R_TERMS, last=R_TERMS - 1, **options), d=data)


@cache
def r_average_seconds(terms):
    """Of model.avg with its summary."""
    code = """suppressMessages(library(MuMIn)); options(na.action = "na.fail")
        r <- suppressMessages(dredge(lm(y ~ ., d))); cat(seconds(summary(model.avg(r))))"""
    return run_r(code, d=simulate(CASES["lmm"], terms, 200).filter(regex="^[xy]"))[0]


def measure(name, terms, rows, effect, with_r):
    case, count = CASES[name], 2**terms
    data = simulate(case, terms, rows, effect)
    full = case.fit("y ~ " + " + ".join(data.columns[:terms]), data)

    def search(criterion=None):
        return ic.search(full, criterion, progress=False)

    def summary(result):
        return str(result.average().summary())

    summary(ic.search(full, max_terms=1))  # loads what the family needs
    took = seconds(search, repeats=2, budget=0.3)
    averaged = seconds(summary, search, 2, budget=0.3)
    bayes = seconds(lambda: search("bic_laplace"), repeats=2, budget=0.3)
    posterior = seconds(summary, lambda: search("bic_laplace"), 1)
    row = {"family": name, "us a model": took / count * 1e6}
    if with_r:
        (dredge,) = r_seconds(name, data, terms)
        row |= {"dredge": dredge * 1e6, "ratio": dredge * count / took, "target": case.target}
        row |= {"model.avg ratio": r_average_seconds(terms) / averaged}
    return row | {
        "average / search": averaged / took,
        "print / search": seconds(str, search, 1) / took,
        "table / search": seconds(lambda result: result.table, search, 1) / took,
        "posterior average / its search": posterior / bayes,
        "bic_laplace / search": bayes / took,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("families", nargs="*", default=list(CASES))
    parser.add_argument("--terms", type=int, default=12)
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--effect", type=float, default=0.15)
    parser.add_argument("--no-r", action="store_true")
    given = parser.parse_args()
    sizes = given.terms, given.rows, given.effect
    for name in given.families:
        show([measure(name, *sizes, not given.no_r)])
