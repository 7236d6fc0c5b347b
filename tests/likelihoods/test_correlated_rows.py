"""The derivatives of the examples of time series and mixed models, against finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from statsmodels.tools.numdiff import approx_fprime, approx_hess3

from statsmodels_ic.registry import adapter_for

from ..adapters.examples import EXAMPLES

pytestmark = pytest.mark.filterwarnings("ignore")
NAMES = [
    name
    for name, example in EXAMPLES.items()
    if example.evidence and example.fit.__module__.endswith(("series", "mixed"))
    if name != "var"  # a closed form, with no derivatives
]


@pytest.mark.parametrize("name", NAMES)
def test_derivatives_equal_finite_differences(name):
    likelihood = adapter_for(EXAMPLES[name].fit(EXAMPLES[name].data(), ["x1", "x2"])).likelihood()
    # Half a standard error from the estimate, in units in which the curvature is of order 1.
    unit = 1 / np.sqrt(np.abs(likelihood.expand(likelihood.start).curvature.diagonal()) + 1)
    zero, moves = np.zeros(len(unit)), np.random.default_rng(0).normal(0, 0.5, (3, len(unit)))
    points = likelihood.start + moves * unit

    def value(step):
        return likelihood.loglike((points[-1] + step * unit)[None])[0]

    gradient = approx_fprime(zero, value, 1e-3, centered=True)
    values, gradients = likelihood.gradient(points)
    assert_allclose(values, likelihood.loglike(points), atol=1e-6)
    assert_allclose(gradients[-1] * unit, gradient, atol=2e-3)
    found = likelihood.expand(points[-1])
    assert found.value == pytest.approx(value(zero), abs=1e-6)
    assert_allclose(found.gradient * unit, gradient, atol=2e-3)
    curvature = -approx_hess3(zero, value, zero + 0.02)
    assert_allclose(found.curvature * np.outer(unit, unit), curvature, atol=5e-3)
