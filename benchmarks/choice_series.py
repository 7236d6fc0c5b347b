"""Independent against AR(1) errors: how often each criterion picks the true model.

Run as ``python -m benchmarks.choice_series``.
"""

from benchmarks.harness import show  # isort: skip

from itertools import product

import numpy as np
import statsmodels.api as sm
from statsmodels.tsa.arima.model import ARIMA
from statsmodels.tsa.arima_process import arma_generate_sample

import statsmodels_ic as ic

REPEATS = 40
SLOPES = {"weak": 0.2, "very strong": 200.0}


def choices(n, slope, phi, rng):
    """Whether bic_laplace and BIC prefer AR(1) errors on one simulated series."""
    exog = rng.normal(size=(n, 3))
    errors = arma_generate_sample([1, -phi], [1], n, distrvs=rng.standard_normal, burnin=100)
    y = 1 + exog @ [slope, slope / 2, 0] + errors
    plain = sm.OLS(y, sm.add_constant(exog)).fit()
    serial = ARIMA(y, exog, order=(1, 0, 0)).fit(method_kwargs={"maxiter": 200})
    return serial.bic_laplace < plain.bic_laplace, ic.criteria(serial).bic < ic.criteria(plain).bic


def main():
    rows = []
    for n, (label, slope), phi in product((30, 100, 300), SLOPES.items(), (0.0, 0.3, 0.6)):
        rng = np.random.default_rng(n)
        serial = np.mean([choices(n, slope, phi, rng) for _ in range(REPEATS)], axis=0)
        laplace, bic = serial if phi else 1 - serial
        truth = f"AR(1), {phi}" if phi else "OLS"
        rows.append({"n": n, "slopes": label, "truth": truth, "bic_laplace": laplace, "bic": bic})
    show(rows)


if __name__ == "__main__":
    main()
