"""A family that is added as CONTRIBUTING.md says: one likelihood and one adapter, and no more."""

from itertools import compress, product

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.base.model import GenericLikelihoodModel, GenericLikelihoodModelResults

import statsmodels_ic as ic
from statsmodels_ic import registry
from statsmodels_ic.adapters.core.prediction import LOG
from statsmodels_ic.adapters.core.regression import RegressionAdapter, model_arrays
from statsmodels_ic.data.formula import column_names
from statsmodels_ic.likelihoods.basis import standardise
from statsmodels_ic.likelihoods.extras import Extra
from statsmodels_ic.likelihoods.objective import Index, Rows, RowSum
from statsmodels_ic.likelihoods.regression import DispersedLikelihood
from statsmodels_ic.numerics import jets

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(RNG.normal(size=(150, 3)), columns=["a", "b", "c"])
DATA["y"] = RNG.wald(np.exp(1 + 0.4 * DATA["a"] + 0.1 * DATA["b"]), 12)
FORMULAS = [
    "y ~ " + (" + ".join(compress("abc", held)) or "1") for held in product((0, 1), repeat=3)
]


def log_pdf(y, log_mean, log_variance):
    """A log-normal response, from scipy."""
    variance = np.exp(log_variance)
    return stats.lognorm.logpdf(y, np.sqrt(variance), scale=np.exp(log_mean - variance / 2))


class LogNormal(GenericLikelihoodModel):
    """Stands for a class that statsmodels might gain."""

    fits = 0

    def __init__(self, endog, exog, **options):
        super().__init__(endog, exog, extra_params_names=["log_variance"], **options)

    def loglikeobs(self, params):
        return log_pdf(self.endog, self.exog @ params[:-1], params[-1])

    def fit(self, start_params=None, method="bfgs", disp=0, **options):
        LogNormal.fits += 1
        start = np.zeros(len(self.exog_names)) if start_params is None else start_params
        return super().fit(start, method=method, disp=disp, **options)


# The likelihood


class LogVariance(Extra):
    def to_user(self, values):
        return values

    def from_params(self, params):
        return params

    def log_prior(self, values):
        return stats.logistic.logpdf(values[:, 0])


def row_density(logs, eta, zeta):
    variance = jets.exp(zeta)
    error = logs - eta + variance * 0.5
    return (error * error * jets.exp(-zeta) + zeta + np.log(2 * np.pi)) * -0.5 - logs


class LogNormalLikelihood(DispersedLikelihood):
    discrete = False

    def __init__(self, response, design, offset, names):
        logs, self.size, self.basis = np.log(response), len(response), standardise(design)
        self.coefficients = self.basis.coefficients(names)
        self.coefficient_guess = (logs - offset) @ self.basis.columns / self.size
        self.blocks = [LogVariance(["log_variance"], [np.log(logs.var())])]
        self.indices = [Index.of(self.basis.columns, 0, offset), Index.scalar(self.basis.rank)]
        self.objective = RowSum(Rows(row_density, logs, self.indices, np.arange(self.size)))

    def row_information(self, eta, zeta):
        return np.exp(-zeta) + 0 * eta


# The adapter


def read_log_normal(model):
    return LogNormalLikelihood(*model_arrays(model), column_names(model))


class LogNormalAdapter(RegressionAdapter):
    __module__ = "statsmodels_ic.adapters.log_normal"

    models = (LogNormal,)
    describe = read_log_normal
    known_options = ("extra_params_names",)
    mean_link = interval_link = LOG


@pytest.fixture
def fit(monkeypatch):
    registry.load_adapters()
    monkeypatch.setattr(registry, "ADAPTERS", dict(registry.ADAPTERS))
    registry.adapts(GenericLikelihoodModelResults)(LogNormalAdapter)
    return LogNormal.from_formula(FORMULAS[-1], DATA).fit()


def of_logs(formula, data=DATA):
    """The same model by least squares. Its llf is higher by the sum of the logs."""
    return smf.ols(formula, data.assign(y=np.log(data["y"]))).fit()


def test_criteria_and_refits(fit):
    table = fit.compare(". ~ . - c").table
    for formula, row in table.iterrows():
        plain = of_logs(formula)
        assert row["llf"] == pytest.approx(plain.llf - plain.model.endog.sum(), abs=1e-6)
        assert row["k"] == len(plain.params) + 1


def test_a_bayes_factor_is_that_of_least_squares_but_for_the_prior_of_the_variance(fit):
    def expected(formula):
        plain = of_logs(formula)
        return plain.log_evidence + stats.logistic.logpdf(np.log(plain.scale))

    found = fit.log_evidence - LogNormal.from_formula("y ~ b", DATA).fit().log_evidence
    assert found == pytest.approx(expected(FORMULAS[-1]) - expected("y ~ b"), abs=0.02)


def test_batched_search_average_and_prediction(fit):
    LogNormal.fits = 0
    search, new = ic.search(fit), DATA.head(3)
    weights, average = search.weights, search.average()
    slopes, means = average.params[["a", "b", "c"]], average.predict(new)
    assert LogNormal.fits == 0

    plain = {formula: of_logs(formula) for formula in FORMULAS}
    expected = ic.compare(plain)
    assert_allclose(weights, expected.weights[weights.index], atol=1e-6)
    assert_allclose(slopes, expected.average().params[slopes.index], atol=1e-5)
    each = {f: np.exp(own.predict(new) + own.ssr / own.nobs / 2) for f, own in plain.items()}
    assert_allclose(means, pd.DataFrame(each) @ weights, rtol=1e-5)
    assert_allclose(search.best.params[1:-1], expected.best.params[1:], atol=1e-6)


def test_cross_validation(fit):
    folds, expected = np.arange(len(DATA)) % 5, pd.Series(np.nan, DATA.index)
    for fold, held_out in DATA.groupby(folds):
        plain = of_logs(FORMULAS[-1], DATA[folds != fold])
        sd, median = np.sqrt(plain.ssr / plain.nobs), np.exp(plain.predict(held_out))
        expected[held_out.index] = stats.lognorm.logpdf(held_out["y"], sd, scale=median)
    assert_allclose(ic.cross_validate(fit, folds), expected, atol=2e-3)
