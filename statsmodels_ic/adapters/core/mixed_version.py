"""The mixed model that a formula with bars asks for, given the class that fits those without."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from statsmodels.discrete import discrete_model as discrete
from statsmodels.genmod import families
from statsmodels.genmod.generalized_linear_model import GLM
from statsmodels.regression.linear_model import OLS, WLS
from statsmodels.regression.mixed_linear_model import MixedLM

from ...errors import ICError

FAMILIES = {
    OLS: "gaussian",
    WLS: "gaussian",
    MixedLM: "gaussian",
    GLM: "gaussian",
    discrete.Logit: "binomial",
    discrete.Probit: families.Binomial(families.links.Probit()),
    discrete.Poisson: "poisson",
    discrete.NegativeBinomial: "negativebinomial",
    discrete.NegativeBinomialP: "negativebinomial",
}
QUADRATIC_VARIANCE = {"loglike_method": "nb2", "p": 2}
"""The options that make a negative binomial model the one that `GLMM` has."""
SHARED_OPTIONS = ("offset", "exposure", "var_weights", "missing", "subset", "eval_env")


def mixed_options(cls: Any, options: Mapping[str, Any], formula: str) -> dict[str, Any]:
    """The options of `GLMM` for the mixed version of a class with these `options`."""
    if cls not in FAMILIES:
        raise ICError(
            f"{formula!r} has random effects, and {getattr(cls, '__name__', cls)} has no mixed "
            "version. Use smf.ols, wls, glm, logit, probit, poisson or negativebinomial."
        )
    mixed = {"family": FAMILIES[cls]}
    for name, value in options.items():
        if name in SHARED_OPTIONS or (name == "family" and cls is GLM):
            mixed[name] = value
        elif name == "weights" and cls is WLS:
            mixed["var_weights"] = value
        elif not (name in QUADRATIC_VARIANCE and value == QUADRATIC_VARIANCE[name]):
            raise ICError(
                f"{formula!r} has random effects, and the mixed version of {cls.__name__} takes no "
                f"{name}=. Leave it out; bars say which groups and random effects there are."
            )
    return mixed
