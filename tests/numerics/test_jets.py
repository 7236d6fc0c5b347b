"""The series for long arrays, and the chain rule, against scipy and closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from statsmodels_ic.numerics import jets


@pytest.mark.parametrize(
    ("function", "exact", "error"),
    [
        (jets.gammaln, special.gammaln, 1e-11),
        (jets.digamma, special.digamma, 2e-9),
        (jets.trigamma, lambda x: special.polygamma(1, x), 2e-8),
    ],
)
def test_the_series_equal_the_special_functions(function, exact, error):
    x = np.geomspace(1e-12, 1e14, 3000)
    assert_allclose(function(x), exact(x), rtol=1e-14, atol=error)


def test_a_product_of_jets_that_share_variables():
    a, b = 0.7, -1.3
    x, y = jets.Jet.variable(a, 0), jets.Jet.variable(b, 1)
    found = (x - y) * (2 - x * y)  # 2x - 2y - xxy + xyy
    assert found.first == pytest.approx({0: 2 - 2 * a * b + b * b, 1: -2 - a * a + 2 * a * b})
    assert found.second == pytest.approx({(0, 0): -2 * b, (0, 1): 2 * (b - a), (1, 1): 2 * a})
