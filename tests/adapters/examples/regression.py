import numpy as np
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy.special import expit

from . import example, formula, signal

links = sm.families.links


def normal(data, rng):
    return {"y": 5 + signal(data) + rng.normal(size=len(data))}


def positive(data, rng):
    return {"y": rng.gamma(5, np.exp(signal(data) / 2) / 5)}


def binary(data, rng):
    return {"y": rng.binomial(1, expit(2 * signal(data)))}


def grouped(data, rng):
    successes = rng.binomial(8, expit(signal(data)))
    return {"y": successes, "y2": 8 - successes}


def counts(data, rng):
    return {"y": rng.poisson(data["w"] * np.exp(signal(data)))}


def compound(data, rng):
    return {"y": rng.gamma(2 * rng.poisson(2 * np.exp(signal(data) / 2)), 0.5)}


@example(normal, continuous=True)
def ols(data, terms):
    return smf.ols(formula(terms), data).fit()


@example(normal, continuous=True)
def wls(data, terms):
    return smf.wls(formula(terms), data, weights=data["w"]).fit(cov_type="HC3")


@example(normal, continuous=True)
def gls(data, terms):
    return smf.gls(formula(terms), data, sigma=data["w"].to_numpy()).fit()


@example(normal, continuous=True)
def gaussian_log(data, terms):
    return smf.glm(formula(terms), data, family=sm.families.Gaussian(links.Log())).fit()


@example(positive, continuous=True)
def gamma(data, terms):
    family = sm.families.Gamma(links.Log())
    return smf.glm(formula(terms), data, family=family, var_weights=data["w"]).fit()


@example(positive, continuous=True)
def inverse_gaussian(data, terms):
    return smf.glm(formula(terms), data, family=sm.families.InverseGaussian(links.Log())).fit()


@example(compound, continuous=True)
def tweedie(data, terms):
    return smf.glm(formula(terms), data, family=sm.families.Tweedie(var_power=1.4)).fit()


@example(grouped)
def grouped_cloglog(data, terms):
    family = sm.families.Binomial(links.CLogLog())
    return smf.glm(formula(terms, "y + y2"), data, family=family).fit()


@example(grouped)
def shares_of_trials(data, terms):
    options = {"family": sm.families.Binomial(), "n_trials": np.full(len(data), 8.0)}
    return smf.glm(formula(terms, "I(y / 8)"), data, **options).fit()


@example(counts)
def glm_poisson(data, terms):
    options = {"exposure": data["w"], "offset": data["x3"] / 9, "freq_weights": 1 + data["g"] % 2}
    return smf.glm(formula(terms), data, family=sm.families.Poisson(), **options).fit()


@example(counts)
def glm_negative_binomial(data, terms):
    return smf.glm(formula(terms), data, family=sm.families.NegativeBinomial(alpha=0.3)).fit()


@example(binary)
def logit(data, terms):
    return smf.logit(formula(terms), data).fit(disp=0)


@example(binary)
def probit(data, terms):
    return smf.probit(formula(terms), data, offset=data["x3"] / 9).fit(disp=0)


@example(counts)
def poisson(data, terms):
    return smf.poisson(formula(terms), data, exposure=data["w"]).fit(disp=0)
