"""The first read of `.bic_laplace` against the formula fit, its memory, and the import."""

from benchmarks.harness import peak_bytes, seconds, show  # isort: skip

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from scipy.special import expit

import statsmodels_ic  # noqa: F401

IMPORTS = """
import time
start = time.process_time()
import statsmodels.api
middle = time.process_time()
import statsmodels_ic
print((time.process_time() - middle) / (middle - start))
"""


def first_read(model, n, terms):
    rng = np.random.default_rng(n + terms)
    data = pd.DataFrame(rng.normal(size=(n, terms))).add_prefix("x")
    formula = "y ~ " + " + ".join(data)
    signal = data @ rng.normal(size=terms) / np.sqrt(terms)
    data["y"] = signal + rng.normal(size=n) if model == "ols" else rng.binomial(1, expit(signal))

    def fit():
        return getattr(smf, model)(formula, data).fit(disp=0)

    repeats = 30 if n < 10_000 else 3
    fit_time = seconds(fit, repeats=repeats)
    read_time = seconds(lambda result: result.bic_laplace, fit, repeats=repeats)
    result = fit()
    copies = peak_bytes(lambda: result.bic_laplace) / result.model.exog.nbytes
    return {
        "model": model,
        "n": n,
        "terms": terms,
        "fit ms": 1e3 * fit_time,
        "read / fit": read_time / fit_time,
        "design copies": copies,
    }


def import_share():
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    command = [sys.executable, "-c", IMPORTS]
    return np.median([float(subprocess.check_output(command, env=environment)) for _ in range(5)])


if __name__ == "__main__":
    sizes = [(200, 5), (2_000, 10), (20_000, 20), (200_000, 5), (200_000, 20)]
    show([first_read(model, *size) for model in ("ols", "logit") for size in sizes])
    print(f"import / import of statsmodels.api: {import_share():.3f}")
