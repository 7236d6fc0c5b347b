"""How often bic_laplace and BIC pick the true one of Poisson, negative binomial and zero-inflated.

Each cell fits all three models to the same seeded samples. The alternatives are set near the edge
of what n rows can detect, since any criterion finds gross ones.
"""

from benchmarks import harness  # isort: skip

import itertools
import warnings

import numpy as np
import statsmodels.api as sm

import statsmodels_ic as ic

MODELS = {
    "Poisson": sm.Poisson,
    "negative binomial": sm.NegativeBinomial,
    "zero-inflated": sm.ZeroInflatedPoisson,
}
SLOPES = {"weak": 0.2, "very strong": 2.0}
MEDIAN_COUNTS = (0.5, 4, 5000)
ROWS, SAMPLES = 100, 40


def simulate(truth, means, rng):
    if truth == "negative binomial":  # variance about twice the mean at a typical row
        alpha = 1 / np.sqrt(np.mean(means**2))
        return rng.poisson(means * rng.gamma(1 / alpha, alpha, len(means)))
    if truth == "zero-inflated":  # more are needed where chance zeros hide them
        share = 0.05 + 0.5 * np.exp(-means).mean()
        return rng.poisson(means) * (rng.random(len(means)) > share)
    return rng.poisson(means)


def choices(response, design):
    """The names that the two criteria choose; None if a fit could not be scored."""
    start = sm.GLM(response, design, sm.families.Poisson()).fit().params
    starts = [start, np.append(start, 1 / response.mean()), np.append(-2.0, start)]
    try:
        fits = {
            name: model(response, design).fit(own, maxiter=200, disp=0)
            for (name, model), own in zip(MODELS.items(), starts, strict=True)
        }
        laplace = min(fits, key=lambda name: fits[name].bic_laplace)
        return laplace, min(fits, key=lambda name: ic.criteria(fits[name]).bic)
    except ic.ICError:
        return None


def cell(truth, slope, median):
    rng, picked = np.random.default_rng(0), []
    for _ in range(SAMPLES):
        design = sm.add_constant(rng.normal(size=(ROWS, 2)))
        means = median * np.exp(SLOPES[slope] * design[:, 1])
        picked.append(choices(simulate(truth, means, rng), design))
    scored = np.array([pair for pair in picked if pair])
    laplace, bic = (scored == truth).mean(axis=0)
    return {"bic_laplace": laplace, "bic": bic, "unscored": SAMPLES - len(scored)}


def main():
    warnings.simplefilter("ignore")
    rows = [
        {"truth": truth, "slope": slope, "median count": median, **cell(truth, slope, median)}
        for truth, slope, median in itertools.product(MODELS, SLOPES, MEDIAN_COUNTS)
    ]
    harness.show(rows)
    harness.show([{name: np.mean([row[name] for row in rows]) for name in ("bic_laplace", "bic")}])


if __name__ == "__main__":
    main()
