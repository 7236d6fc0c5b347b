import numpy as np
import pandas as pd
import pytest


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
