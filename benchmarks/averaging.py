"""The cost of averaging, against the search and against MuMIn, and of each export and plot.

Run as ``python -m benchmarks.averaging``. It needs R with MuMIn.
"""

from benchmarks.harness import peak_bytes, run_r, seconds, show  # isort: skip

import io
import itertools

import matplotlib
import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from matplotlib import pyplot

import statsmodels_ic as ic
from statsmodels_ic.selection.presentation import KINDS

# MuMIn is timed on fits that already exist; `refit` is what it needs to get them from dredge.
MUMIN = """
suppressMessages(library(MuMIn)); options(na.action = "na.fail")
table <- suppressMessages(dredge(%s))
refit <- seconds(fits <- get.models(table, subset = TRUE), 1)
average <- seconds(averaged <- model.avg(fits))
means <- seconds(predict(averaged, new, type = "response"))
errors <- seconds(predict(averaged, new, type = "response", se.fit = TRUE))
cat(refit, average, means, errors)
"""


def simulate(n, terms, binary=False, seed=0):
    rng = np.random.default_rng(seed)
    names = [f"x{i}" for i in range(terms)]
    cov = 0.5 ** np.abs(np.subtract.outer(range(terms), range(terms)))
    data = pd.DataFrame(rng.multivariate_normal(np.zeros(terms), cov, n), columns=names)
    signal = data[names[::3]].sum(axis=1) * 4 / np.sqrt(n)
    latent = signal + (rng.logistic if binary else rng.normal)(size=n)
    return data.assign(y=(latent > 0).astype(int) if binary else latent), names


def formula(names):
    return f"y ~ {' + '.join(names) or '1'}"


def after_a_search():
    data, names = simulate(1000, 20)
    fit = smf.ols(formula(names), data).fit()
    for criterion in ("aicc", "bic_laplace"):

        def search(criterion=criterion):
            models = ic.search(fit, criterion=criterion)
            _ = models.inclusion
            return models

        base = seconds(search)
        for what, call in {
            "params, bse": lambda models: models.average().bse,
            "summary": lambda models: models.average().summary(),
            "get_prediction": lambda models: models.average().get_prediction(data).summary_frame(),
        }.items():
            took = seconds(call, search, repeats=3)
            yield {"criterion": criterion, "work": what, "ms": 1e3 * took, "/ search": took / base}


def against_mumin(n, binary):
    (data, names), (new, _) = simulate(n, 8, binary), simulate(n, 8, binary, seed=1)
    code = "glm(y ~ ., binomial, data)" if binary else "lm(y ~ ., data)"
    refit, average, means, errors = run_r(MUMIN % code, data=data, new=new)
    model, options = (smf.logit, {"disp": 0}) if binary else (smf.ols, {})
    chosen = (c for size in range(9) for c in itertools.combinations(names, size))
    fits = [model(formula(terms), data).fit(**options) for terms in chosen]
    routes = {"search": lambda: ic.search(fits[-1]), "compare": lambda: ic.compare(fits)}

    def run(models, predict):
        averaged = models.average()
        return averaged.bse, predict(averaged)

    for route, setup in routes.items():
        row = {"model": "logit" if binary else "linear", "n": n, "from": route}
        for what, theirs, predict in (
            ("average", average, lambda averaged: None),
            ("+ means", average + means, lambda averaged: averaged.predict(new)),
            ("+ errors", average + errors, lambda averaged: averaged.get_prediction(new).se_mean),
        ):
            ours = seconds(lambda models, predict=predict: run(models, predict), setup, repeats=3)
            row |= {f"{what} ms": 1e3 * ours, f"{what} x": theirs / ours}
        yield row | {"MuMIn's refits ms": 1e3 * refit}


def memory():
    data, names = simulate(1000, 13, binary=True)
    average = ic.search(smf.logit(formula(names), data).fit(disp=0)).average(share=1)
    for rows in (1000, 10_000):
        new = simulate(rows, 13, seed=1)[0]
        peak = peak_bytes(lambda new=new: average.get_prediction(new))
        yield {"logit models": 2**13, "rows predicted": rows, "peak MB": peak / 1e6}


def reports():
    matplotlib.use("Agg")
    data, names = simulate(1000, 15)
    models = ic.search(smf.ols(formula(names), data).fit())

    def draw(kind):
        models.plot(kind).figure.savefig(io.BytesIO())
        pyplot.close("all")

    for method in ("as_text", "as_html", "as_latex", "as_markdown"):
        took = seconds(lambda method=method: getattr(models.summary(), method)())
        yield {"work": f"summary().{method}()", "ms": 1e3 * took}
    for kind in KINDS:
        yield {
            "work": f"plot({kind!r}), saved",
            "ms": 1e3 * seconds(lambda k=kind: draw(k), repeats=2),
        }


if __name__ == "__main__":
    print("After a linear search of 20 terms (target for params and bse: at most 2)")
    show(list(after_a_search()))
    print("\n256 models, times as fast as MuMIn's model.avg and predict (target: at least 10)")
    show(
        [
            row
            for case in [(100, False), (1000, False), (1000, True)]
            for row in against_mumin(*case)
        ]
    )
    print()
    show(list(memory()))
    print("\nA table of 100 models")
    show(list(reports()))
