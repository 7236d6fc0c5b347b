import numpy as np
import statsmodels.api as sm
import statsmodels.formula.api as smf
from statsmodels.gam.api import BSplines, GLMGam
from statsmodels.gam.generalized_additive_model import LogitGam

from . import example, formula
from .regression import binary, counts, normal


@example(normal, evidence=False)
def lasso(data, terms):
    return smf.ols(formula(terms), data).fit_regularized(alpha=0.1)


@example(binary, evidence=False)
def l1_logit(data, terms):
    return smf.logit(formula(terms), data).fit_regularized(alpha=2.0, disp=0)


@example(counts, evidence=False)
def gam(data, terms):
    smoother = BSplines(data[["w"]], df=[6], degree=[3])
    family = sm.families.Poisson()
    return GLMGam.from_formula(
        formula(terms), data, smoother=smoother, alpha=1, family=family
    ).fit()


@example(binary, evidence=False)
def logit_gam(data, terms):
    smoother = BSplines(data[terms], df=[5] * len(terms), degree=[3] * len(terms))
    return LogitGam(data["y"].to_numpy(), smoother, np.ones(len(terms))).fit(
        method="newton", disp=0
    )


@example(counts)
def constrained_poisson(data, terms):
    return smf.poisson(formula([*terms, "np.log(w)"]), data).fit_constrained(
        "np.log(w) = 1", disp=0
    )
