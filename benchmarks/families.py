"""Every public call on one or two fits, as a multiple of the fit's own time, for each family.

Name examples to run only those.
"""

from benchmarks.harness import seconds, show  # isort: skip

import sys

import statsmodels_ic as ic
from tests.adapters.examples import EXAMPLES

SIZES = (100, 1_000, 10_000)


def ratios(name, example, n):
    data = example.data(n, seed=7)

    def fit(terms=("x1", "x2", "x3")):
        return example.fit(data, list(terms))

    unit = seconds(fit, repeats=3, budget=0.3)
    repeats = 3 if unit < 0.1 else 1

    def cost(call, setup, fits=1):
        try:
            return seconds(call, setup, repeats, budget=0.3) / (fits * unit)
        except ic.ICError:
            return float("nan")

    return {
        "example": name,
        "n": n,
        "fit ms": 1e3 * unit,
        "criteria": cost(ic.criteria, fit),
        "evidence": cost(ic.evidence, fit),
        "compare": cost(lambda fits: ic.compare(fits).table, lambda: [fit(), fit(["x1"])], 2),
    }


if __name__ == "__main__":
    names = sys.argv[1:] or EXAMPLES
    show([ratios(name, EXAMPLES[name], n) for name in names for n in SIZES])
