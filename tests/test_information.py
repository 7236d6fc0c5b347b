import numpy as np
import pytest
from numpy.testing import assert_allclose

from statsmodels_ic import information


def test_each_criterion_on_numbers_worked_by_hand():
    assert information.aic(-10, 3, 20) == 26
    assert information.aicc(-10, 3, 20) == 27.5
    assert information.bic(-10, 3, 20) == pytest.approx(28.987197)
    assert information.hqic(-10, 3, 20) == pytest.approx(26.583132)
    assert information.score("qaic", -10, 3, 20, c_hat=2) == 18
    assert information.score("qaicc", -10, 3, 25, c_hat=2) == 20


@pytest.mark.filterwarnings("error")
def test_aicc_is_infinite_without_spare_observations():
    assert_allclose(information.aicc(0.0, 3, np.array([2, 3, 4, 5])), [np.inf] * 3 + [30])


def test_aicc_of_several_series_has_the_multivariate_penalty():
    series, coefficients, n = 4, 9, 58
    k = series * coefficients + series * (series + 1) // 2
    expected = 20 + 2 * n * k / (n - coefficients - series - 1)
    assert information.score("aicc", -10.0, k, n, responses=series) == pytest.approx(expected)
