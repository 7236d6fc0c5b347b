"""The search against BMS and MuMIn, each on one core.

Run ``python -m benchmarks.search [section ...]``; the sections are listed in `SECTIONS`. R is
timed on smaller spaces where it would take minutes, and the times are compared per model.
"""

from benchmarks.harness import peak_bytes, run_r, seconds, show  # isort: skip

import sys
import time

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf

import statsmodels_ic as ic
from tests import datasets

FAMILIES = {"logit": sm.families.Binomial, "poisson": sm.families.Poisson}
R_MODELS = {
    "linear": "lm(y ~ ., d, na.action = na.fail)",
    "logit": "glm(y ~ ., binomial, d, na.action = na.fail)",
    "poisson": "glm(y ~ ., poisson, d, na.action = na.fail)",
}


def simulate(kind, terms, rows=1000, effect=0.15, seed=20):
    """Predictors correlated 0.5^|i-j|, a third of them active."""
    rng = np.random.default_rng([seed, terms])
    places = np.arange(terms)
    root = np.linalg.cholesky(0.5 ** np.abs(places - places[:, None]))
    x = rng.normal(size=(rows, terms)) @ root.T
    eta = x @ (effect * rng.choice([-1, 1], terms) * (places % 3 == 0))
    y = {
        "linear": lambda: eta + rng.normal(size=rows),
        "logit": lambda: rng.binomial(1, 1 / (1 + np.exp(-2 * eta))),
        "poisson": lambda: rng.poisson(np.exp(eta)),
    }[kind]()
    return pd.DataFrame({"y": y, **{f"x{i}": x[:, i] for i in places}})


def fit(kind, data, formula=None):
    formula = formula or "y ~ " + " + ".join(data.columns[1:])
    if kind == "linear":
        return smf.ols(formula, data).fit()
    return smf.glm(formula, data, family=FAMILIES[kind]()).fit()


def search_seconds(full, criterion=None, **options):
    return seconds(lambda: ic.search(full, criterion, progress=False, **options).inclusion)


def dredge_seconds(kind, data, model=None, repeats=2):
    code = f"""suppressMessages(library(MuMIn)); full <- {model or R_MODELS[kind]}
        cat(seconds(r <- suppressMessages(dredge(full)), {repeats}), nrow(r))"""
    return run_r(code, d=data)


def linear():
    code = """library(BMS)
        cat(seconds(bms(d, mcmc = "enumerate", g = "UIP", nmodel = 100, user.int = FALSE), 2))"""
    bms = run_r(code, d=simulate("linear", 17))[0] / 2**17
    rows = []
    for effect in (0.15, 0.0):
        full = fit("linear", simulate("linear", 24, effect=effect))
        for criterion, target in (("aicc", 1000), ("bic", 1000), ("bic_laplace", 500)):
            each = search_seconds(full, criterion) / 2**24
            row = {"24 terms": criterion, "effect": effect, "ns a model": each * 1e9}
            rows.append(row | {"BMS (17 terms)": bms * 1e9, "ratio": bms / each, "target": target})
    show(rows)


def glm():
    rows = []
    for kind in FAMILIES:
        total, count = dredge_seconds(kind, simulate(kind, 15).iloc[:, :11], repeats=1)
        for effect in (0.0, 0.15, 0.5):
            full = fit(kind, simulate(kind, 15, effect=effect))
            for criterion, target in (("aicc", 100), ("bic_laplace", 30)):
                each, mumin = search_seconds(full, criterion) / 2**15, total / count
                row = {"15 terms": kind, "effect": effect, "criterion": criterion}
                row |= {"us a model": each * 1e6, "MuMIn (10 terms)": mumin * 1e6}
                rows.append(row | {"ratio": mumin / each, "target": target})
    show(rows)


def sampling(runs=8):
    """Both sides' errors are measured against one run of ours that is 20 times as long."""
    data = datasets.load("fls")
    full = sm.OLS(data["y"], sm.add_constant(data.drop(columns="y"))).fit()
    options = {"prior": ic.priors.G(1681), "model_prior": ic.priors.Uniform(), "progress": False}
    terms = full.params.index[1:]
    truth = ic.search(full, draws=3_000_000, seed=99, **options).inclusion[terms].to_numpy()
    start = time.process_time()
    ours = np.array(
        [ic.search(full, seed=seed, **options).inclusion[terms] for seed in range(runs)]
    )
    our_time = (time.process_time() - start) / runs
    code = f"""library(BMS); found <- c()
        for (seed in 1:{runs}) {{
            took <- seconds(m <- bms(d, burn = 10000, iter = 100000, g = 1681, mprior = "uniform",
                nmodel = 100, user.int = FALSE), 1)
            found <- c(found, took, coef(m, order.by.pip = FALSE)[, "PIP"]) }}
        cat(found)"""
    theirs = np.reshape(run_r(code, d=data[["y", *full.params.index[1:]]]), (runs, -1))
    rows = [
        {"fls": name, "seconds": took, "squared error": np.mean((found - truth) ** 2)}
        for name, took, found in (
            ("ours", our_time, ours),
            ("BMS", theirs[:, 0].mean(), theirs[:, 1:]),
        )
    ]
    costs = [row["seconds"] * row["squared error"] for row in rows]
    show(
        [
            row | {"ratio": costs[1] / cost, "target": 20}
            for row, cost in zip(rows, costs, strict=True)
        ]
    )


def small():
    rows = []
    for kind in R_MODELS:
        for terms in (4, 6, 8, 10):
            data = simulate(kind, terms, rows=200)
            full, mumin = (
                fit(kind, data),
                dredge_seconds(kind, data, repeats=3 if terms < 10 else 1)[0],
            )
            ours = search_seconds(full)
            table = seconds(lambda full=full: ic.search(full).table)
            row = {"n = 200": kind, "terms": terms, "ms": ours * 1e3, "MuMIn": mumin * 1e3}
            rows.append(
                row | {"ratio": mumin / ours, "target": 10, "ratio with table": mumin / table}
            )
    show(rows)


def memory():
    rows = []
    for terms in (20, 25, 30):
        full, start = fit("linear", simulate("linear", terms)), time.process_time()
        peak = peak_bytes(lambda full=full: ic.search(full, progress=False).inclusion)
        rows.append(
            {"terms": terms, "peak MB": peak / 1e6, "traced seconds": time.process_time() - start}
        )
    show(rows)


def factors():
    rows, rng = [], np.random.default_rng(3)
    for kind in ("linear", "logit"):
        data = simulate(kind, 10)
        data["f"], data["h"] = rng.choice(list("abcd"), 1000), rng.choice(list("uvw"), 1000)
        few = "y ~ (f + h + x0 + x1)^2 + x2"
        model = R_MODELS[kind].replace("y ~ .", few)
        total, count = dredge_seconds(kind, data, model, repeats=1)
        many = "y ~ (f + h + x0 + x1 + x2 + x3) ** 2" + " + x4 + x5 + x6 + x7" * (kind == "linear")
        for formula in (few.replace("^", " ** "), many):
            full = fit(kind, data, formula)
            models = ic.search(full, progress=False).n_models
            each, mumin = search_seconds(full) / models, total / count
            row = {"factors": kind, "models": models, "us a model": each * 1e6}
            rows.append(row | {f"MuMIn ({count:.0f} models)": mumin * 1e6, "ratio": mumin / each})
    show(rows)


def tall():
    rows = []
    for kind, terms in (("linear", 20), ("logit", 10), ("poisson", 10)):
        data = simulate(kind, terms, rows=100_000, effect=0.02)
        total, count = dredge_seconds(kind, data.iloc[:, :6], repeats=1)
        for criterion in ("aicc", "bic_laplace"):
            each = search_seconds(fit(kind, data), criterion) / 2**terms
            row = {"n = 100,000": kind, "terms": terms, "criterion": criterion}
            row |= {"us a model": each * 1e6, "MuMIn (5 terms)": total / count * 1e6}
            rows.append(row | {"ratio": total / count / each})
    show(rows)


def many():
    """Far more terms than any model holds."""
    rows = []
    for count, terms, most in ((300, 30, 7), (300, 60, 4), (300, 200, 3)):
        full = fit("linear", simulate("linear", terms, rows=count))
        start = time.process_time()
        result = ic.search(full, "bic_laplace", max_terms=most, progress=False)
        row = {"rows": count, "terms": terms, "max_terms": most, "how": result.how}
        rows.append(row | {"models": result.n_models, "seconds": time.process_time() - start})
    show(rows)


def sums():
    rows = []
    for effect in (0.15, 0.0):
        full = fit("linear", simulate("linear", 20, effect=effect))
        for criterion in ("aicc", "bic_laplace"):
            searched = search_seconds(full, criterion)
            averaged = seconds(
                lambda result: result.average().bse, lambda f=full, c=criterion: ic.search(f, c)
            )
            row = {"20 terms": criterion, "effect": effect, "search ms": searched * 1e3}
            rows.append(row | {"average over search": averaged / searched, "at most": 2})
    show(rows)


def workers():
    """Wall-clock time, once the workers have started."""
    rows = []
    for kind, terms in (("linear", 28), ("logit", 19), ("logit", 25)):  # the last is sampled
        full, row = fit(kind, simulate(kind, terms)), {"workers": kind, "terms": terms}
        ic.search(fit("linear", simulate("linear", 24)), n_jobs=2, progress=False)
        for n_jobs in (1, 2):
            start = time.perf_counter()
            ic.search(full, n_jobs=n_jobs, progress=False)
            row[f"seconds with {n_jobs}"] = time.perf_counter() - start
        rows.append(row | {"ratio": row["seconds with 1"] / row["seconds with 2"]})
    show(rows)


SECTIONS = {
    section.__name__: section
    for section in (linear, glm, sampling, small, memory, factors, tall, many, sums, workers)
}

if __name__ == "__main__":
    for name in sys.argv[1:] or SECTIONS:
        SECTIONS[name]()
