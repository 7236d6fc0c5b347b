"""Write cross_validation.json: held-out log densities from one statsmodels refit a fold.

Run from the project's root: python -m tests.reference.cross_validation
"""

import json
import warnings
from pathlib import Path

import numpy as np
from scipy import optimize, special, stats
from statsmodels.discrete.conditional_models import ConditionalPoisson
from statsmodels.genmod.generalized_linear_model import GLM
from statsmodels.regression.linear_model import RegressionModel
from statsmodels.regression.mixed_linear_model import MixedLM
from statsmodels.tools.numdiff import approx_fprime, approx_hess

from ..adapters.examples import EXAMPLES

PATH = Path(__file__).with_suffix(".json")
TERMS = ["x1", "x2"]
MODULES = ("regression", "categories", "counts", "generic", "survival", "mixed")
NAMES = [
    name
    for name, example in EXAMPLES.items()
    if example.fit.__module__.endswith(MODULES) and not name.startswith(("glmm", "bayes"))
] + ["constrained_poisson"]
CASES = {"30 rows": (30, False, False), "outlier": (60, True, False), "groups": (60, True, True)}
SEEDS = {"negative_binomial_p": 0, "truncated_negative_binomial": 0, "student": 0}
SEEDS |= {"inflated_negative_binomial": 2, "hurdle": 2}
"""With the usual seed, some of statsmodels' refits to 29 rows fail at a boundary."""


def case(name, label):
    """The data and each row's fold. The outlier is a row whose x1 was moved far after the draw."""
    size, has_outlier, by_group = CASES[label]
    data = EXAMPLES[name].data(size, seed=SEEDS.get(name, 1) if size == 30 else 1)
    if has_outlier:
        data.loc[data["y"].idxmax(), "x1"] = (
            -2.0 if name == "inverse_gaussian" else -5.0
        )  # IRLS fails
    by_group |= name.startswith(("conditional", "mixed"))
    return data, data["g"] if by_group else data.index.to_series()


def at_maximum(model, params):
    """Finish the optimiser's work, on statsmodels' own likelihood."""
    if not np.abs(approx_fprime(params, model.loglike, centered=True)).max() < 0.1:
        options = {"xatol": 1e-5, "fatol": 1e-7, "maxfev": 5000}
        params = optimize.minimize(
            lambda x: -model.loglike(x), params, method="Nelder-Mead", options=options
        ).x
    for _ in range(3):
        score = approx_fprime(params, model.loglike, centered=True)
        if not np.isfinite(hessian := approx_hess(params, model.loglike)).all():
            break  # on a boundary
        trial = params + np.linalg.lstsq(-hessian, score, rcond=1e-7)[0]
        if not model.loglike(trial) > model.loglike(params) + 1e-9:
            break
        params = trial
    return params


def glm_llf(model, params, scale):
    mean = model.predict(params)
    if np.any(model.n_trials != 1):
        return stats.binom.logpmf(np.rint(model.endog * 8), 8, mean).sum()
    return (
        model.family.loglike_obs(model.endog, mean, model.var_weights, scale) @ model.freq_weights
    )


def mixed_llf(model, fit):
    total = 0.0
    for place in range(model.n_groups):
        columns, size = model.exog_re_li[place], len(model.endog_li[place])
        cov = fit.scale * np.eye(size) + columns @ np.asarray(fit.cov_re) @ columns.T
        for variance, parts in zip(fit.vcomp, model.exog_vc.mats, strict=True):
            cov += variance * parts[place] @ parts[place].T
        mean = model.exog_li[place] @ np.asarray(fit.fe_params)
        total += stats.multivariate_normal.logpdf(model.endog_li[place], mean, cov)
    return total


def log_likelihood(fit):
    """That of any model of this fit's kind, at this fit's ML estimate."""
    model, params = fit.model, np.ravel(fit.params, order="F")
    if isinstance(model, RegressionModel):

        def linear(other):
            spread = np.sqrt(fit.ssr / fit.nobs) / other.whiten(np.ones(len(other.endog)))
            return stats.norm.logpdf(other.endog, other.exog @ params, spread).sum()

        return linear
    if isinstance(model, GLM):
        scale = 1.0
        if fit.scale != 1:
            found = optimize.minimize_scalar(
                lambda x: -glm_llf(model, params, fit.scale * np.exp(x)), (-0.2, 0.1)
            )
            scale = fit.scale * np.exp(found.x)
        return lambda other: glm_llf(other, params, scale)
    if isinstance(model, MixedLM):
        fits = [model.fit(reml=False, method=method) for method in ("bfgs", "powell")]
        best = max(fits, key=lambda own: mixed_llf(model, own))
        best = model.fit(best.params_object, reml=False, method="nm", xtol=1e-6, maxiter=2000)
        return lambda other: mixed_llf(other, best)
    if not hasattr(fit, "constraints"):
        params = at_maximum(model, params)

    def plain(other):
        if not isinstance(other, ConditionalPoisson):
            return other.loglike(params)
        groups = map(
            np.array, other._endog_grp
        )  # statsmodels leaves out the multinomial coefficients
        orders = sum(special.gammaln(y.sum() + 1) - special.gammaln(y + 1).sum() for y in groups)
        return other.loglike(params) + orders

    return plain


def refitted(name, label):
    """For each fold, the likelihood of all rows less that of the training rows."""
    (data, folds), fit = case(name, label), EXAMPLES[name].fit
    whole, values = fit(data, TERMS).model, []
    for fold in np.unique(folds):
        trained = fit(data[folds != fold].reset_index(drop=True), TERMS)
        llf = log_likelihood(trained)
        values.append(round(float(llf(whole) - llf(trained.model)), 4))
    return values


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    lines = [
        f"{json.dumps(f'{name}: {label}')}: {json.dumps(refitted(name, label))}"
        for name in NAMES
        for label in CASES
    ]
    PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
