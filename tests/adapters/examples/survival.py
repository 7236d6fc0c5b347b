import numpy as np
import statsmodels.formula.api as smf

from . import example, formula, signal


def lifetimes(data, rng):
    times = np.ceil(20 * rng.exponential(np.exp(-signal(data))))
    entry = np.where(rng.random(len(data)) < 0.3, np.floor(times / 3) + 0.5, 0)
    return {"y": times, "status": rng.binomial(1, 0.7, len(data)), "entry": entry}


@example(lifetimes)
def cox(data, terms):
    return smf.phreg(formula(terms), data, status="status", offset=data["x3"] / 9).fit()


@example(lifetimes)
def cox_efron(data, terms):
    options = {"status": "status", "entry": "entry", "strata": data["g"] % 3, "ties": "efron"}
    return smf.phreg(formula(terms), data, **options).fit(groups=data["g"])
