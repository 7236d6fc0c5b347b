"""The cost of averaging, against the search and against MuMIn, and of each export and plot.

Run as ``python -m benchmarks.averaging``. It needs R with MuMIn.
"""

from benchmarks.harness import peak_bytes, run_r, seconds, show  # isort: skip

import io
import itertools

import matplotlib
import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from matplotlib import pyplot
from statsmodels.discrete.truncated_model import HurdleCountModel
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel

import statsmodels_ic as ic
from statsmodels_ic.api.figures import KINDS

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


def every_family(n=1000, terms=10):
    """The average with its summary over the search, on data with weak effects."""
    data, names = simulate(n, terms)
    rng, signal = np.random.default_rng(1), data["y"] / 2
    data = data.assign(
        binary=1 * (signal > 0),
        count=rng.poisson(2 * np.exp(signal)) * (rng.random(n) > 0.2),
        positive=np.exp(signal),
        share=1 / (1 + np.exp(-signal)),
        grade=np.digitize(signal, [-0.3, 0.3]),
        status=rng.binomial(1, 0.7, n),
        group=np.arange(n) // 10,
    )
    data["empty"] = data["count"] * (data["x1"] < 1.5)
    right, quiet = " + ".join(names), {"disp": 0}
    gamma = {"family": sm.families.Gamma(sm.families.links.Log())}
    clusters = {"cov_type": "cluster", "cov_kwds": {"groups": data["group"]}}
    cases = {
        "linear": (smf.ols, "y ~", {}, {}),
        "linear, HC3": (smf.ols, "y ~", {}, {"cov_type": "HC3"}),
        "logit": (smf.logit, "binary ~", {}, quiet),
        "logit, clustered": (smf.logit, "binary ~", {}, quiet | clusters),
        "Poisson, separated": (
            smf.glm,
            "empty ~ I(x1 < 1.5) +",
            {"family": sm.families.Poisson()},
            {},
        ),
        "Gamma": (smf.glm, "positive ~", gamma, {}),
        "negative binomial": (smf.negativebinomial, "count ~", {}, quiet),
        "zero-inflated": (sm.ZeroInflatedPoisson.from_formula, "count ~", {}, quiet),
        "hurdle": (HurdleCountModel.from_formula, "count ~", {}, quiet),
        "ordered": (OrderedModel.from_formula, "grade ~", {}, quiet | {"method": "bfgs"}),
        "multinomial": (smf.mnlogit, "grade ~", {}, quiet),
        "beta": (BetaModel.from_formula, "share ~", {}, {}),
        "Cox": (smf.phreg, "positive ~", {"status": "status"}, {}),
        "mixed": (smf.mixedlm, "y ~", {"groups": "group"}, {"reml": False}),
    }
    for name, (model, left, options, fit_options) in cases.items():
        fit = model(f"{left} {right}", data, **options).fit(**fit_options)

        def search(fit=fit):
            models = ic.search(fit)
            _ = models.inclusion, models.weights
            return models

        base = seconds(search, repeats=2)
        took = seconds(lambda models: models.average().summary(), search, repeats=2)
        yield {"family": name, "search ms": 1e3 * base, "ms": 1e3 * took, "/ search": took / base}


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
    for kind in (kind for kind in KINDS if kind != "cv"):
        yield {
            "work": f"plot({kind!r}), saved",
            "ms": 1e3 * seconds(lambda k=kind: draw(k), repeats=2),
        }


if __name__ == "__main__":
    print("After a linear search of 20 terms (target for params and bse: at most 2)")
    show(list(after_a_search()))
    print("\nThe average with its summary, 10 terms (target: at most 2)")
    show(list(every_family()))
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
