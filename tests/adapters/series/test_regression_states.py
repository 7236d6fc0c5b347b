"""Coefficients that are states start diffuse, whatever their regressors' units and origins."""

import numpy as np
import pytest
import statsmodels.tsa.api as tsa
from numpy.testing import assert_allclose

import statsmodels_ic as ic

pytestmark = pytest.mark.filterwarnings("ignore")
RANDOM = np.random.default_rng(0)
EXOG = np.column_stack([np.linspace(-1, 1, 63), RANDOM.normal(size=63)])
ENDOG = (EXOG.sum(axis=1) + RANDOM.normal(size=63) + RANDOM.normal(0, 0.6, 63).cumsum())[:60]
MODELS = {
    "level": (tsa.UnobservedComponents, {"level": "llevel"}, 1980),
    "differenced": (tsa.SARIMAX, {"order": (0, 1, 1)}, 1980),
    "stationary": (tsa.SARIMAX, {"order": (1, 0, 0)}, 0),
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("unit", [1e-6, 1e5])
def test_the_likelihood_and_the_forecast_are_those_of_plain_regressors(name, unit):
    model, options, origin = MODELS[name]
    options = {**options, "mle_regression": False}
    plain = model(ENDOG, exog=EXOG[:60], use_exact_diffuse=True, **options).fit(disp=0)
    raw = EXOG * [30, unit] + [origin, 0]
    fit = model(ENDOG, exog=raw[:60], **options).fit(disp=0)
    found, entering = ic.criteria(fit), plain.llf_obs[plain.nobs_diffuse :]
    assert found["n"] == len(entering)
    assert found["llf"] == pytest.approx(entering.sum(), abs=1e-3)
    forecast = ic.compare(fit).average().forecast(3, exog=raw[60:])
    assert_allclose(forecast, plain.forecast(3, exog=EXOG[60:]), atol=5e-3)


def test_varying_coefficients_whose_start_is_lost_are_refused():
    options = {"order": (1, 0, 0), "mle_regression": False, "time_varying_regression": True}
    assert ic.criteria(tsa.SARIMAX(ENDOG, EXOG[:60], **options).fit(disp=0))["n"] == 58
    with pytest.raises(ic.DegenerateFitError, match="scale the regressors"):
        ic.criteria(tsa.SARIMAX(ENDOG, EXOG[:60] * [1, 1e-6], **options).fit(disp=0))
