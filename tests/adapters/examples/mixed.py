import numpy as np
import statsmodels.formula.api as smf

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
