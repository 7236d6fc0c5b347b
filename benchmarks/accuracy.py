"""The error of BIC, Laplace and sampling in the log Bayes factor of two slopes against none.

The true value comes from a plain integrator that shares only the log density with the package:
Sobol' points under a Student t, refitted to its own weighted draws. Name examples to run a few.
"""

from benchmarks.harness import show  # isort: skip

import sys

import numpy as np
import pandas as pd

import statsmodels_ic as ic
from statsmodels_ic.bayes.evidence import joint_posterior
from statsmodels_ic.bayes.null import INTERCEPT
from statsmodels_ic.registry import adapter_for
from tests.adapters.examples import EXAMPLES
from tests.adapters.integrals import refitted_t_integral

FAMILIES = sys.argv[1:] or [
    *("ols", "logit", "probit", "poisson", "gamma", "negative_binomial", "inflated_poisson"),
    *("multinomial", "ordered_logit", "beta", "cox", "mixed_intercept", "arima", "ets"),
]
SIZES = {20: (5, 14), 100: (5, 13), 1_000: (3, 12)}  # data sets, log2 draws


def true_log_evidence(fit, log2_draws):
    likelihood = adapter_for(fit).likelihood().for_integration().under_g_prior()
    if not len(likelihood.start):
        return fit.log_evidence
    posterior = joint_posterior(likelihood, ic.priors.ZellnerSiow(), INTERCEPT)
    (centre,), (root,) = posterior.gaussian(posterior.find_mode(likelihood.start))
    return refitted_t_integral(posterior.log_density, centre, root @ root.T, log2_draws)


def errors(example, n, seed, log2_draws):
    """None if statsmodels cannot fit the data; NaN where the evidence is refused."""
    data = example.data(n, seed)
    try:
        fits = [example.fit(data, terms) for terms in (["x1", "x2"], [])]
        bic = [-ic.criteria(fit).bic / 2 for fit in fits]
    except ValueError:
        return None
    try:
        records = [fit.evidence() for fit in fits]
        sampled = [fit.evidence(method="importance").log_evidence for fit in fits]
    except ic.ICError:
        return {"Laplace": np.nan}
    with np.errstate(all="ignore"):
        truth = [true_log_evidence(fit, log2_draws) for fit in fits]
    values = {"BIC": bic, "Laplace": [r.log_evidence for r in records], "sampling": sampled}
    return {name: abs(np.subtract(pair, truth) @ [1, -1]) for name, pair in values.items()}


def summary(table):
    median = table[["BIC", "Laplace", "sampling"]].median()
    worst, refused = table["Laplace"].max(), table["Laplace"].isna().sum()
    return {
        **median,
        "BIC / Laplace": median.BIC / median.Laplace,
        "worst": worst,
        "refused": refused,
    }


if __name__ == "__main__":
    results = pd.DataFrame(
        {"family": name, "n": n, **row}
        for name in FAMILIES
        for n, (count, log2_draws) in SIZES.items()
        for seed in range(count)
        if (row := errors(EXAMPLES[name], n, 1000 + seed, log2_draws))
    )
    print("Median absolute errors, by n")
    show([{"n": n, "cases": len(part), **summary(part)} for n, part in results.groupby("n")])
    for title, rows in (("n = 20", results["n"] < 100), ("n >= 100", results["n"] >= 100)):
        print(f"\nBy family, {title}")
        groups = results[rows].groupby("family", sort=False)
        show([{"family": name, **summary(part)} for name, part in groups])
