"""Each call that prepares a table or a figure, against the search behind it.

A call gets a fresh search, whose weights have been read. Plots are put on Axes but not rendered.
Give the names of some cases to run only those.
"""

from benchmarks.harness import seconds, show  # isort: skip

import sys

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from matplotlib.figure import Figure

import statsmodels_ic as ic

ALLOWED = 0.2
"""A call may take this many seconds, or as long as its search."""


def simulate(n, terms):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(n, terms))).add_prefix("x")
    group = np.arange(n) % 40
    eta = data.iloc[:, :3].to_numpy() @ [6, -4, 2] / np.sqrt(n) + 0.3 * rng.normal(size=40)[group]
    right = " + ".join(data)
    data = data.assign(g=group, y=eta + rng.normal(size=n), event=rng.logistic(eta) > 0)
    return data.assign(event=data["event"] * 1, count=rng.poisson(np.exp(eta + 1))), right


def regression(model, response, n, terms, extra="", fit=None, **options):
    data, right = simulate(n, terms)
    full = model(f"{response} ~ {right}{extra}", data).fit(**(fit(data) if fit else {}))
    return lambda: ic.search(full, **options)


def given(n):
    data, right = simulate(n, 6)
    found = ic.search(smf.logit(f"event ~ {right}", data).fit(disp=0), top=40)
    return lambda: ic.compare(*found, data=data, model=smf.logit)


def orders(n):
    series = sm.tsa.ArmaProcess([1, -0.6], [1, 0.3]).generate_sample(
        n, distrvs=np.random.default_rng(0).standard_normal
    )
    return lambda: ic.search_orders(sm.tsa.ARIMA(series, order=(3, 0, 3)))


def quiet(data):
    return {"disp": 0}


def clustered(data):
    return {"cov_type": "cluster", "cov_kwds": {"groups": data["g"]}}


def mixed(formula, data):
    return ic.GLMM.from_formula(formula, data, family="poisson")


CASES = {
    "linear 5": lambda: regression(smf.ols, "y", 100, 5),
    "linear 22": lambda: regression(smf.ols, "y", 1000, 22),
    "sampled 40": lambda: regression(smf.ols, "y", 1000, 40, criterion="bic_laplace"),
    "logit 5": lambda: regression(smf.logit, "event", 200, 5, fit=quiet),
    "logit 15": lambda: regression(smf.logit, "event", 1000, 15, fit=quiet),
    "logit long": lambda: regression(smf.logit, "event", 100_000, 8, fit=quiet),
    "negbin 10": lambda: regression(smf.negativebinomial, "count", 600, 10, fit=quiet),
    "mixed 8": lambda: regression(mixed, "count", 600, 8, " + (1 | g)"),
    "panel 10": lambda: regression(smf.ols, "y", 2000, 10, " + C(g)", clustered, keep=["C(g)"]),
    "given 40": lambda: given(1000),
    "arma": lambda: orders(200),
}


def curve(models, ax):
    if "x0" in models.inclusion:
        return models.average().plot_effect("x0", by="x1", ax=ax)
    return models.average().plot_forecast(12, ax=ax)


CALLS = {
    "subset": lambda m, ax: m.subset(delta=2).weights,
    "subset average": lambda m, ax: m.subset(delta=2).average().params,
    "median": lambda m, ax: m.median_model,
    "by_size": lambda m, ax: m.by_size(),
    "grid": lambda m, ax: m.summary(style="terms", labels={m.inclusion.index[0]: "Age"}).as_latex(),
    "r2": lambda m, ax: m.summary(columns=["r2"]),
    "log_bf": lambda m, ax: m.summary(columns=["log_bf"]),
    "sensitivity": lambda m, ax: m.sensitivity(of="inclusion"),
    "standardize": lambda m, ax: m.average(standardize=True).params,
    "weights": lambda m, ax: m.average(weights=dict.fromkeys(list(m)[:10], 1)).params,
    "exp": lambda m, ax: m.average().summary(exp=True),
    "curve": curve,
}


def measure(search):
    def fresh():
        models = search()
        _ = models.weights
        return models, Figure().subplots()

    curve(*fresh())  # compiles and imports
    times = {"search": seconds(lambda: search().weights, repeats=2, budget=0.2)}
    for name, call in CALLS.items():
        try:
            times[name] = seconds(lambda pair, call=call: call(*pair), fresh, 1)
        except ic.ICError:  # as ARMA coefficients, which are not averaged
            times[name] = np.nan
    return times


def main():
    columns = {}
    for name in sys.argv[1:] or CASES:
        columns[name] = times = measure(CASES[name]())
        print(f"{name}, ms:", *(f"{call} {1e3 * t:.0f}," for call, t in times.items()), flush=True)
    table = pd.DataFrame(columns)
    shares = table.drop("search") / np.maximum(table.loc["search"], ALLOWED)
    print(f"\nOver the search or {ALLOWED} s, whichever is more")
    show(shares.rename_axis("call").reset_index().round(2).to_dict("records"))


if __name__ == "__main__":
    main()
