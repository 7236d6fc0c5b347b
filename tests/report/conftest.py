import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import statsmodels_ic as ic

ODD = [r"_a $b$ & 5% <i>c</i>", r"[x] | y~z \alpha #{1}^*", 'tab\tβé漢 "q" `k` --']


@pytest.fixture(scope="package")
def odd():
    """Three models whose names and columns hold every troublesome character."""
    rng = np.random.default_rng(0)
    design = sm.add_constant(pd.DataFrame(rng.normal(size=(40, 3)), columns=ODD))
    response = 0.4 * design[ODD[0]] + rng.normal(size=40)
    fits = {name: sm.OLS(response, design.iloc[:, : i + 2]).fit() for i, name in enumerate(ODD)}
    return ic.compare(fits)


@pytest.fixture(scope="package")
def wide():
    """Models of 40 terms with long names."""
    rng = np.random.default_rng(1)
    names = [f"MEAN_precipitation_of_the_warmest_quarter_{i}" * (1 + (i == 7)) for i in range(40)]
    data = pd.DataFrame(rng.normal(size=(400, 40)), columns=names)
    data["y"] = 0.3 * data[names[:30]].sum(axis=1) + rng.normal(size=400)
    formulas = [f"y ~ {' + '.join(names[:size])}" for size in range(29, 41)]
    return ic.compare(*formulas, data=data, criterion="bic_laplace")
