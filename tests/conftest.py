import os

# Small matrices run fastest on one thread, and pytest-xdist already fills the cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "Agg")

import pytest
import statsmodels.formula
from hypothesis import HealthCheck, settings

from statsmodels_ic.data.formula import HAS_ENGINES
from statsmodels_ic.registry import load_adapters

load_adapters()  # some tests read the registry directly

settings.register_profile(
    "quick",
    max_examples=15,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture(params=["patsy", "formulaic"][: 1 + HAS_ENGINES])
def engine(request, monkeypatch):
    if HAS_ENGINES:
        monkeypatch.setattr(statsmodels.formula.options, "formula_engine", request.param)
    return request.param
