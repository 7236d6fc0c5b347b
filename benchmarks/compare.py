"""`compare` against MuMIn, against a loop of statsmodels fits, and against the fits it checks."""

from benchmarks.harness import run_r, seconds, show  # isort: skip

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf

import statsmodels_ic as ic
from statsmodels_ic.registry import adapter_for
from statsmodels_ic.selection.candidates import Candidate
from statsmodels_ic.selection.comparability import assemble

NUMERIC = [f"x{i}" for i in range(8)]
MIXED = ["x0", "x1", "np.log(w)", "I(x2 ** 2)", "f", "C(g)", "bs(x3, df=4)", "x0:x4"]


def simulate(n):
    rng = np.random.default_rng(n)
    data = pd.DataFrame(rng.normal(size=(n, 8)), columns=NUMERIC)
    signal = 0.4 * data.x0 - 0.2 * data.x1
    return data.assign(
        w=rng.uniform(1, 2, n),
        f=rng.choice(list("abcd"), n),
        g=rng.integers(5, size=n),
        y=np.exp(0.3 * (signal + rng.normal(size=n))),
        hit=(signal + rng.logistic(size=n) > 0).astype(int),
    )


def fifty(response, terms):
    masks = np.random.default_rng(0).choice(np.arange(1, 256), 50, replace=False)
    chosen = [[term for i, term in enumerate(terms) if mask >> i & 1] for mask in masks]
    return [f"{response} ~ {' + '.join(held)}" for held in chosen]


def loop(model, formulas, data):
    options = {"disp": 0} if model == smf.logit else {}
    return [model(formula, data).fit(**options) for formula in formulas]


def formulas_against_a_loop():
    for model, response, terms, n in [
        (smf.ols, "y", NUMERIC, 200),
        (smf.ols, "y", MIXED, 200),
        (smf.ols, "y", NUMERIC, 20_000),
        (smf.ols, "y", MIXED, 20_000),
        (smf.logit, "hit", NUMERIC, 500),
        (smf.logit, "hit", MIXED, 500),
        (smf.glm, "y", NUMERIC, 500),
    ]:
        data, formulas = simulate(n), fifty(response, terms)

        def compare(formulas=formulas, data=data, model=model):
            return ic.compare(formulas, data=data, model=model)

        peer = seconds(lambda m=model, f=formulas, d=data: [fit.aic for fit in loop(m, f, d)])
        (base,) = loop(model, formulas[:1], data)
        yield {
            "model": model.__self__.__name__,
            "terms": "numeric" if terms is NUMERIC else "mixed",
            "n": n,
            "loop s": peer,
            "speed-up": peer / seconds(compare),
            "with the evidence": peer / seconds(lambda compare=compare: compare().table),
            "from a fit": peer / seconds(lambda b=base, f=formulas: b.compare(f[1:])),
        }


def checks_against_the_fits():
    def check(fits):
        models = [Candidate(str(i), adapter_for(fit)) for i, fit in enumerate(fits)]
        for model in models:
            model.read = lambda: None  # scoring a fit is no check
        assemble(models, None, False)

    for n in (100_000, 1_000_000):
        data = simulate(n)[[*NUMERIC, "y", "hit"]]
        gappy = data.assign(x0=data.x0.mask(data.x7 > 2))
        shuffled, design = data.sample(frac=1), sm.add_constant(data[NUMERIC].to_numpy())
        small, large = "~ x0 + x1 + x2", "~ x0 + x3 + x4 + x5 + x6"
        cases = {
            "one frame": [(smf.ols, f"y {small}", data), (smf.ols, f"y {large}", data)],
            "incomplete rows": [(smf.ols, f"y {small}", gappy), (smf.ols, f"y {large}", gappy)],
            "binary": [(smf.logit, f"hit {small}", data), (smf.logit, f"hit {large}", data)],
            "logged": [(smf.ols, f"y {small}", data), (smf.ols, f"np.log(y) {large}", data)],
            "shuffled": [(smf.ols, f"y {small}", data), (smf.ols, f"y {large}", shuffled)],
            "arrays": [(sm.OLS, data.y.to_numpy(), design[:, :k]) for k in (4, 6)],
        }
        for name, pair in cases.items():
            fits = []

            def fit(pair=pair, fits=fits):
                fits[:] = [loop(model, [first], second)[0] for model, first, second in pair]

            fitting = seconds(fit, repeats=1)
            checking = seconds(lambda fits=fits: check(fits), repeats=3)
            yield {"case": name, "n": n, "checks s": checking, "of the fits": checking / fitting}


def ranking_against_mumin():
    for model, response, call in [
        (smf.ols, "y", "lm(as.formula(f), data)"),
        (smf.logit, "hit", "glm(as.formula(f), binomial, data)"),
    ]:
        for n in (200, 2000):
            data, formulas = simulate(n), fifty(response, NUMERIC)
            (peer,) = run_r(
                f"""suppressMessages(library(MuMIn))
                fits <- lapply(as.character(formulas$f), function(f) {call})
                cat(seconds(model.sel(fits), 5))""",
                data=data,
                formulas=pd.DataFrame({"f": formulas}),
            )
            ours = seconds(
                lambda fits: ic.compare(fits).table,
                setup=lambda m=model, f=formulas, d=data: loop(m, f, d),
            )
            name = model.__self__.__name__
            yield {
                "model": name,
                "n": n,
                "model.sel s": peer,
                "ours s": ours,
                "speed-up": peer / ours,
            }


if __name__ == "__main__":
    print("50 formulas with data=, against a loop of statsmodels fits (goal: 2x)")
    show(list(formulas_against_a_loop()))
    print("\nThe comparability checks, against the two fits (goal: a tenth)")
    show(list(checks_against_the_fits()))
    print("\nRanking 50 fits, the evidence included, against MuMIn's model.sel (goal: 2x)")
    show(list(ranking_against_mumin()))
