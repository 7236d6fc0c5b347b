"""AICc of a REML fit, against lme4's ML refit with MuMIn; and the evidence against the fit."""

from benchmarks import harness  # isort: skip

import warnings
from functools import partial

import statsmodels.formula.api as smf

from statsmodels_ic.registry import adapter_for
from tests.adapters.examples import EXAMPLES

RANDOM = {"1": "(1 | g)", "~x3": "(x3 | g)"}


def measure(n, re_formula):
    data = EXAMPLES["mixed_slope"].data(n, seed=7)
    model = smf.mixedlm("y ~ x1 + x2", data, groups="g", re_formula=re_formula)
    fitting = harness.seconds(model.fit, repeats=2)
    fresh = adapter_for(model.fit()).refit  # values are kept for each result
    ours, evidence = (
        harness.seconds(partial(lambda name, fit: getattr(fit, name), name), fresh, repeats=3)
        for name in ("aicc", "bic_laplace")
    )
    code = f"""library(lme4); fit <- lmer(y ~ x1 + x2 + {RANDOM[re_formula]}, data)
        cat(seconds(for (i in 1:5) MuMIn::AICc(refitML(fit))) / 5)"""
    (peer,) = harness.run_r(code, data=data)
    return {
        "n": n,
        "random": re_formula,
        "lme4 / ours": peer / ours,
        "evidence / fit": evidence / fitting,
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    harness.show([measure(n, re_formula) for n in (100, 10_000) for re_formula in RANDOM])
