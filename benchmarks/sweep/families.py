"""For each family: the response that it takes, its plain fit, and that fit's log-likelihood."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import optimize
from statsmodels.discrete.conditional_models import ConditionalLogit
from statsmodels.discrete.truncated_model import HurdleCountModel
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel

import statsmodels_ic as ic

LOG = sm.families.links.Log()
PATIENT = {"method": "bfgs", "maxiter": 500, "disp": 0}


class Family(NamedTuple):
    """`fit(formula, data)` may use the groups in ``data["g"]``.

    `exact` says whether statsmodels' optimiser can be trusted to reach the maximum.
    """

    response: str
    fit: Callable
    llf: Callable = lambda fit: fit.llf
    exact: bool = False
    grouped: bool = False
    predicts: bool = True


def ml_scale_llf(fit):
    def deviance(log_scale):
        return -fit.llf_scaled(np.exp(log_scale))

    return -optimize.minimize_scalar(deviance, np.log(fit.scale) + np.array([-1, 0])).fun


def glm(family):
    return lambda formula, data: smf.glm(formula, data, family=family()).fit()


def by_bfgs(model, **options):
    return lambda formula, data: model.from_formula(formula, data, **options).fit(**PATIENT)


def weighted(formula, data):
    return smf.wls(formula, data, weights=1.0 + np.arange(len(data)) % 3).fit()


def clustered(formula, data):
    groups = pd.factorize(data["g"])[0]
    return smf.ols(formula, data).fit(cov_type="cluster", cov_kwds={"groups": groups})


def cox(formula, data):
    return smf.phreg(formula, data, status=np.arange(len(data)) % 5 > 0, ties="efron").fit()


def conditional(formula, data):
    return ConditionalLogit.from_formula(f"{formula} - 1", data, groups=data["g"]).fit(disp=0)


def mixed(formula, data):
    return smf.mixedlm(formula, data, groups="g").fit(reml=False)


def with_bars(family):
    """statsmodels has no such fit, so a sub-model is checked against a fit of its own formula."""

    def fit(formula, data):
        formula = formula if "|" in formula else f"{formula} + (1 | g)"
        return ic.GLMM.from_formula(formula, data, family=family).fit()

    return fit


FAMILIES = {
    "ols": Family("continuous", lambda formula, data: smf.ols(formula, data).fit(), exact=True),
    "wls": Family("continuous", weighted, exact=True),
    "clustered": Family("continuous", clustered, exact=True, grouped=True),
    "logit": Family("binary", by_bfgs(sm.Logit)),
    "probit": Family("binary", by_bfgs(sm.Probit)),
    "binomial": Family("binary", glm(sm.families.Binomial), exact=True),
    "poisson": Family("count", glm(sm.families.Poisson), exact=True),
    "gamma": Family("positive", glm(lambda: sm.families.Gamma(LOG)), ml_scale_llf),
    "inverse gaussian": Family(
        "positive", glm(lambda: sm.families.InverseGaussian(LOG)), ml_scale_llf
    ),
    "negative binomial": Family("count", by_bfgs(sm.NegativeBinomial)),
    "zero-inflated": Family("count", by_bfgs(sm.ZeroInflatedPoisson)),
    "hurdle": Family("count", by_bfgs(HurdleCountModel)),
    "multinomial": Family("grade", by_bfgs(sm.MNLogit)),
    "ordered": Family("grade", by_bfgs(OrderedModel, distr="logit")),
    "beta": Family("share", by_bfgs(BetaModel)),
    "cox": Family("positive", cox, predicts=False),
    "conditional logit": Family("binary", conditional, grouped=True, predicts=False),
    "mixed": Family("continuous", mixed, grouped=True),
    "mixed logit": Family("binary", with_bars("binomial"), exact=True, grouped=True),
    "mixed counts": Family("count", with_bars("negativebinomial"), exact=True, grouped=True),
}
