import numpy as np
import statsmodels.formula.api as smf
from scipy.special import expit
from statsmodels.discrete.conditional_models import ConditionalLogit, ConditionalPoisson
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel

from . import example, formula, signal
from .regression import binary, counts


def grades(data, rng):
    return {"y": np.digitize(2 * signal(data) + rng.logistic(size=len(data)), [-0.5, 0.5, 1.5])}


def shares(data, rng):
    mean = expit(signal(data))
    return {"y": rng.beta(12 * mean, 12 * (1 - mean))}


@example(grades)
def multinomial(data, terms):
    return smf.mnlogit(formula(terms), data).fit(disp=0)


@example(grades)
def ordered_logit(data, terms):
    model = OrderedModel.from_formula(formula(terms), data, distr="logit", offset=data["w"])
    return model.fit(method="bfgs", disp=0)


@example(shares)
def beta(data, terms):
    return BetaModel.from_formula(formula(terms), data, exog_precision_formula="x3").fit()


@example(binary)
def conditional_logit(data, terms):
    return ConditionalLogit.from_formula(
        formula(["0", *terms]), data, groups="g", offset=data["x3"] / 9
    ).fit()


@example(counts)
def conditional_poisson(data, terms):
    offset = np.log(data["w"])
    model = ConditionalPoisson.from_formula(formula(["0", *terms]), data, groups="g", offset=offset)
    return model.fit()
