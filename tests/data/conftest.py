import numpy as np
import pandas as pd
import pytest
import statsmodels.formula

from statsmodels_ic.data.formula import HAS_ENGINES


@pytest.fixture(params=["patsy", "formulaic"][: 1 + HAS_ENGINES])
def engine(request, monkeypatch):
    if HAS_ENGINES:
        monkeypatch.setattr(statsmodels.formula.options, "formula_engine", request.param)
    return request.param


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, 60))
    time = rng.integers(1, 6, 60)
    return pd.DataFrame(
        {
            "y": 1 + x + np.maximum(x, 0) + 0.3 * z + rng.normal(size=60),
            "count": rng.poisson(time * np.exp(0.3 * x)),
            "x": x,
            "z": z,
            "f": rng.choice(list("uvw"), 60),
            "time": time,
        }
    )
