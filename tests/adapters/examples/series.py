import numpy as np
import statsmodels.formula.api as smf
from scipy.signal import lfilter
from statsmodels.tsa import api as tsa
from statsmodels.tsa.statespace.mlemodel import MLEModel

from . import example, formula, signal


def persistent(data, rng):
    return {"y": 5 + signal(data) + lfilter([1, 0.3], [1, -0.5], rng.normal(size=len(data)))}


def wandering(data, rng):
    n = len(data)
    level = np.cumsum(rng.normal(size=n)) * 0.7
    return {"y": 50 + 3 * np.sqrt(n) + signal(data) + level + rng.normal(size=n)}


def seasonal(data, rng):
    return {"y": wandering(data, rng)["y"] + np.resize([2, -1, 1, -2], len(data))}


def gappy(data, rng):
    return {"y": np.where(np.arange(len(data)) % 17 == 9, np.nan, seasonal(data, rng)["y"])}


def pair(data, rng):
    common = lfilter([1], [1, -0.6], rng.normal(size=len(data)))
    return {name: signal(data) + common + rng.normal(size=len(data)) for name in ("y", "y2")}


def regimes(data, rng):
    return {"y": signal(data) + 4 * (np.arange(len(data)) // 9 % 2) + rng.normal(size=len(data))}


def exog(data, terms):
    return data[terms] if terms else None


class LocalLevel(MLEModel):
    """A state-space model as users write their own."""

    param_names = ("noise", "drift")
    start_params = (1.0, 1.0)

    def __init__(self, endog):
        super().__init__(endog, 1, initialization="approximate_diffuse", loglikelihood_burn=1)
        self["design", 0, 0] = self["transition", 0, 0] = self["selection", 0, 0] = 1.0

    def transform_params(self, unconstrained):
        return np.square(unconstrained)

    def untransform_params(self, constrained):
        return np.sqrt(constrained)

    def update(self, params, **options):
        self["obs_cov", 0, 0], self["state_cov", 0, 0] = super().update(params, **options)


@example(persistent, continuous=True)
def autoreg(data, terms):
    return tsa.AutoReg(data["y"], 2, exog=exog(data, terms)).fit()


@example(persistent, continuous=True)
def ardl(data, terms):
    return tsa.ARDL(data["y"], 1, exog(data, terms), 2 if terms else 0).fit()


@example(persistent, continuous=True)
def uecm(data, terms):
    return tsa.UECM(data["y"], 2, data[terms or ["x3"]], 1).fit()


@example(persistent, continuous=True)
def glsar(data, terms):
    return smf.glsar(formula(terms), data, rho=1).iterative_fit(10)


@example(persistent, continuous=True)
def arima(data, terms):
    return tsa.ARIMA(data["y"], exog(data, terms), (1, 0, 1)).fit()


@example(gappy, continuous=True)
def sarimax(data, terms):
    orders = {"order": (0, 1, 1), "seasonal_order": (1, 0, 0, 4), "trend": "c"}
    return tsa.SARIMAX(data["y"], exog(data, terms), **orders).fit(disp=0, maxiter=200)


@example(wandering, evidence=False, continuous=True)
def sarimax_with_noise(data, terms):
    model = tsa.SARIMAX(data["y"], exog(data, terms), (0, 1, 0), measurement_error=True)
    return model.fit(disp=0)


@example(wandering, evidence=False, continuous=True)
def unobserved_components(data, terms):
    return tsa.UnobservedComponents(data["y"], "llevel", exog=exog(data, terms)).fit(disp=0)


@example(wandering, evidence=False, continuous=True)
def own_state_space(data, terms):
    return LocalLevel(data["y"]).fit(disp=0)


@example(pair, evidence=False, continuous=True)
def varmax(data, terms):
    return tsa.VARMAX(data[["y", "y2"]], order=(1, 0), trend="n").fit(disp=0)


@example(pair, evidence=False, continuous=True)
def dynamic_factor(data, terms):
    return tsa.DynamicFactor(data[["y", "y2"]], 1, 1).fit(disp=0)


@example(pair, continuous=True)
def var(data, terms):
    return tsa.VAR(data[["y", "y2"]], exog(data, terms)).fit(2)


@example(pair, evidence=False, continuous=True)
def vecm(data, terms):
    return tsa.VECM(data[["y", "y2"]], exog(data, terms), deterministic="ci").fit()


@example(wandering, continuous=True)
def ets(data, terms):
    """It takes no regressors, so the first of them stands for the trend."""
    return tsa.ETSModel(data["y"], trend="add" if "x1" in terms else None).fit(disp=0)


@example(seasonal, continuous=True)
def ets_multiplicative(data, terms):
    season = {"seasonal": "mul", "seasonal_periods": 4} if "x1" in terms else {}
    return tsa.ETSModel(data["y"], error="mul", **season).fit(disp=0)


@example(seasonal, evidence=False, continuous=True)
def holt_winters(data, terms):
    return tsa.ExponentialSmoothing(data["y"], seasonal="add", seasonal_periods=4).fit()


@example(wandering, evidence=False, continuous=True)
def holt(data, terms):
    return tsa.Holt(data["y"], initialization_method="estimated").fit()


@example(wandering, evidence=False, continuous=True)
def simple_smoothing(data, terms):
    return tsa.SimpleExpSmoothing(data["y"], initialization_method="heuristic").fit()


@example(regimes, evidence=False, continuous=True)
def markov_regression(data, terms):
    return tsa.MarkovRegression(data["y"], 2, exog=exog(data, terms), switching_exog=False).fit()


@example(regimes, evidence=False, continuous=True)
def markov_autoregression(data, terms):
    return tsa.MarkovAutoregression(data["y"], 2, 1, switching_ar=False).fit()
