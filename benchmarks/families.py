"""Every public call, for each family, as a multiple of the time of the fits that it stands for.

`compare` and what follows it are on two fits, and `search` is over eight. NaN is a refusal, or a
call left out because the fit alone is slow. Name examples to run only those.
"""

from benchmarks.harness import seconds, show  # isort: skip

import contextlib
import io
import sys

import statsmodels_ic as ic
from statsmodels_ic.registry import adapter_for
from tests.adapters.examples import EXAMPLES

SIZES = (100, 1_000, 10_000)
SLOW = 0.25  # seconds for one fit


def ratios(name, example, n):
    data = example.data(n, seed=7)

    def fit(terms=("x1", "x2", "x3")):
        return example.fit(data, list(terms))

    def pair():
        return [fit(), fit(["x1", "x2"])]

    def ranked():
        return ic.compare(pair(), rows="common")

    def predict(models):
        if adapter_for(models.best).sample().serial:
            return models.average().forecast(10, exog=data.iloc[:10])
        return models.average().predict(data)

    def export(models):
        summary = models.summary(columns=["k", "aicc", "weight"])
        return summary.as_text(), summary.as_html(), summary.as_latex(), summary.as_markdown()

    unit = seconds(fit, repeats=3, budget=0.1)
    calls = {
        "criteria": (ic.criteria, fit, 1),
        "evidence": (ic.evidence, fit, 1),
        "compare": (lambda fits: ic.compare(fits, rows="common").weights, pair, 2),
        "search": (lambda full: ic.search(full).inclusion, fit, 8),
        "average": (lambda models: models.average().bse, ranked, 2),
        "predict": (predict, ranked, 2),
        "sensitivity": (lambda models: models.sensitivity(), ranked, 2),
        "exports": (export, ranked, 2),
    }
    row = {"example": name, "n": n, "fit ms": 1e3 * unit}
    for label, (call, setup, fits) in calls.items():
        if unit < SLOW or fits == 1:
            with contextlib.suppress(ic.ICError):
                row[label] = seconds(call, setup, 2 if unit < 0.02 else 1, 0.2) / (fits * unit)
    return row


if __name__ == "__main__":
    with contextlib.redirect_stdout(io.StringIO()):  # some classes print as they fit
        rows = [ratios(name, EXAMPLES[name], n) for name in sys.argv[1:] or EXAMPLES for n in SIZES]
    show(rows)
