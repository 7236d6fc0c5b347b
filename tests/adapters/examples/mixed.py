import numpy as np
import statsmodels.api as sm
import statsmodels.formula.api as smf

import statsmodels_ic as ic

from . import example, formula, signal


def clustered(data, rng):
    level, slope = rng.normal(size=(2, data["g"].max() + 1))[:, data["g"]]
    noise = level + 0.7 * slope * data["x3"] + rng.normal(size=len(data))
    return {"y": 5 + signal(data) + noise}


def nested(data, rng):
    pair = np.arange(len(data)) // 2
    return {"y": clustered(data, rng)["y"] + rng.normal(size=len(data))[pair], "pair": pair % 3}


@example(clustered, continuous=True)
def mixed_intercept(data, terms):
    return smf.mixedlm(formula(terms), data, groups="g").fit()


@example(clustered, continuous=True)
def mixed_slope(data, terms):
    return smf.mixedlm(formula(terms), data, groups="g", re_formula="~x3").fit(reml=False)


@example(nested, continuous=True)
def mixed_components(data, terms):
    random = {"re_formula": "1", "vc_formula": {"pair": "0 + C(pair)"}}
    return smf.mixedlm(formula(terms), data, groups="g", **random).fit()


def counted(data, rng):
    level = rng.normal(size=data["g"].max() + 1)[data["g"]]
    mean = data["w"] * np.exp(signal(data) + 0.6 * level)
    return {"y": rng.poisson(mean * rng.gamma(3, 1 / 3, len(data)))}


def binary(data, rng):
    level = rng.normal(size=data["g"].max() + 1)[data["g"]]
    return {"y": (signal(data) + level > rng.logistic(size=len(data))).astype(float)}


def glmm(data, terms, bars="(1 | g)", **options):
    return ic.GLMM.from_formula(f"{formula(terms)} + {bars}", data, **options).fit()


@example(counted)
def glmm_counts(data, terms):
    return glmm(data, terms, family="negativebinomial", exposure="w")


@example(clustered, continuous=True)
def glmm_linear(data, terms):
    return glmm(data, terms, var_weights="w")


@example(counted)
def bayes_mixed_counts(data, terms):
    model = sm.PoissonBayesMixedGLM.from_formula(formula(terms), {"g": "0 + C(g)"}, data)
    return model.fit_vb(minim_opts={"maxiter": 1})


@example(binary)
def bayes_mixed_binary(data, terms):
    model = sm.BinomialBayesMixedGLM.from_formula(formula(terms), {"g": "0 + C(g)"}, data)
    return model.fit_vb(minim_opts={"maxiter": 1})
