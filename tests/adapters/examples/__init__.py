"""Simulated fits for every adapter, used by the shared tests and by the benchmarks.

Each module of this package lists its own with the `example` decorator.
"""

import importlib
import pkgutil
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd


class Example(NamedTuple):
    """`simulate(data, rng)` gives the response columns; `fit(data, terms)` gives a result.

    `terms` is a list of predictor names. `evidence` says whether the default prior applies, and
    `continuous` whether the response may be rescaled.
    """

    simulate: Callable
    fit: Callable
    evidence: bool
    continuous: bool

    def data(self, n=120, seed=0):
        """Predictors x1 to x3, a positive `w`, groups `g` of 6 rows, and the response."""
        rng = np.random.default_rng(seed)
        data = pd.DataFrame(rng.normal(size=(n, 3)), columns=["x1", "x2", "x3"])
        data = data.assign(w=rng.uniform(0.5, 2, n), g=np.arange(n) // 6)
        return data.assign(**self.simulate(data, rng))


EXAMPLES = {}


def example(simulate, *, evidence=True, continuous=False):
    """Register the decorated `fit(data, terms)` under its name. Responses are `y`, `y2`, ..."""

    def add(fit):
        EXAMPLES[fit.__name__] = Example(simulate, fit, evidence, continuous)
        return fit

    return add


def formula(terms, response="y"):
    return f"{response} ~ {' + '.join(terms) or '1'}"


def signal(data):
    return 0.3 + 0.5 * data["x1"] - 0.3 * data["x2"]


for module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{module.name}")
