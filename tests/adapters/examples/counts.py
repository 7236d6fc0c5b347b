import numpy as np
import statsmodels.api as sm
import statsmodels.formula.api as smf
from statsmodels.discrete import truncated_model as truncated

from . import example, formula, signal

OPTIONS = {"disp": 0, "maxiter": 300}
NEWTON = {"disp": 0, "method": "newton"}  # BFGS overflows in truncated models


def overdispersed(data, rng):
    return {"y": rng.poisson(3 * np.exp(signal(data)) * rng.gamma(3, 1 / 3, len(data)))}


def inflated(data, rng):
    return {"y": overdispersed(data, rng)["y"] * (rng.logistic(size=len(data)) > data["x3"] - 1)}


@example(overdispersed)
def negative_binomial(data, terms):
    return smf.negativebinomial(formula(terms), data, exposure=data["w"]).fit(**OPTIONS)


@example(overdispersed)
def negative_binomial_nb1(data, terms):
    return smf.negativebinomial(formula(terms), data, loglike_method="nb1").fit(**OPTIONS)


@example(overdispersed)
def geometric(data, terms):
    return smf.negativebinomial(
        formula(terms), data, loglike_method="geometric", exposure=data["w"], offset=data["x3"] / 9
    ).fit(**OPTIONS)


@example(overdispersed)
def negative_binomial_p(data, terms):
    return sm.NegativeBinomialP.from_formula(
        formula(terms), data, p=1.5, offset=data["x3"] / 9
    ).fit(**OPTIONS)


@example(overdispersed)
def generalized_poisson(data, terms):
    return sm.GeneralizedPoisson.from_formula(formula(terms), data).fit(**OPTIONS)


@example(inflated)
def inflated_poisson(data, terms):
    inflation = sm.add_constant(data[["x3"]])
    model = sm.ZeroInflatedPoisson.from_formula(formula(terms), data, exog_infl=inflation)
    return model.fit(**OPTIONS)


@example(inflated)
def inflated_negative_binomial(data, terms):
    model = sm.ZeroInflatedNegativeBinomialP.from_formula(
        formula(terms), data, inflation="probit", exposure=data["w"], offset=data["x3"] / 9
    )
    return model.fit(**OPTIONS)


@example(inflated)
def inflated_generalized_poisson(data, terms):
    return sm.ZeroInflatedGeneralizedPoisson.from_formula(formula(terms), data).fit(**OPTIONS)


@example(overdispersed)
def truncated_poisson(data, terms):
    offset = np.log(data["w"])
    model = truncated.TruncatedLFPoisson.from_formula(
        formula(terms), data, truncation=1, offset=offset
    )
    return model.fit(**NEWTON)


@example(overdispersed)
def truncated_negative_binomial(data, terms):
    return truncated.TruncatedLFNegativeBinomialP.from_formula(formula(terms), data).fit(**NEWTON)


@example(overdispersed)
def truncated_generalized_poisson(data, terms):
    model = truncated.TruncatedLFGeneralizedPoisson.from_formula(formula(terms), data, p=1)
    return model.fit(**NEWTON)


@example(inflated)
def hurdle(data, terms):
    model = truncated.HurdleCountModel.from_formula(formula(terms), data, dist="negbin")
    return model.fit(**NEWTON)
