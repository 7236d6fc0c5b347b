"""Averages over searches, above all those so long that most models follow the heaviest."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from statsmodels.discrete.truncated_model import TruncatedLFNegativeBinomialP

import statsmodels_ic as ic
from statsmodels_ic.report import progress as bars

from ..adapters.examples import EXAMPLES

pytestmark = pytest.mark.filterwarnings("ignore")
TERMS = ["x1", "x2", "x3", "z0", "z1", "z2"]


def with_noise(name, rows):
    noise = pd.DataFrame(np.random.default_rng(1).normal(size=(rows, 3))).add_prefix("z")
    return EXAMPLES[name].data(rows).join(noise)


@pytest.mark.parametrize("name", ["ordered_logit", "multinomial", "glmm_counts", "mixed_slope"])
def test_predictions_ignore_the_origin_of_the_predictors(name):
    def predicted(data):
        fit = EXAMPLES[name].fit(data, TERMS)
        return ic.search(fit, "bic_laplace").average().get_prediction(data[:10])

    data = with_noise(name, 90)
    centred, shifted = predicted(data), predicted(data.assign(**data[TERMS] + 100))
    assert_allclose(
        (shifted.predicted_mean - centred.predicted_mean) / centred.se_mean, 0, atol=0.02
    )
    assert_allclose(shifted.se_mean, centred.se_mean, rtol=0.02)


@pytest.mark.parametrize(("name", "tolerance"), [("mixed_intercept", 0.01), ("gamma", 0.04)])
def test_predictions_are_those_of_the_fits(name, tolerance):
    """The predictors are far from zero, nearly collinear or skewed."""
    data = with_noise(name, 48).eval("z0 = x1 + z0 / 20 + 50\nz1 = exp(z1)")
    result = ic.search(EXAMPLES[name].fit(data, TERMS), "bic_laplace")
    weights = result.weights[result.weights > 1e-3]
    fits = ic.compare({model: result[model] for model in weights.index}, criterion="bic_laplace")
    found, expected = result.average().get_prediction(data), fits.average(weights=weights)
    expected = expected.get_prediction(data)
    gaps = (found.predicted_mean - expected.predicted_mean) / expected.se_mean
    assert_allclose(gaps, 0, atol=2 * tolerance)
    assert_allclose(found.se_mean, expected.se_mean, rtol=tolerance)


@pytest.mark.parametrize("progress", [True, False])
def test_models_that_are_sampled_alone_show_their_progress(monkeypatch, capsys, progress):
    data = with_noise("logit", 40).assign(y=lambda data: 1 * (data["x1"] > 0))
    fit = smf.logit("y ~ x1 + x2 + x3", data).fit(method="bfgs", disp=0)
    result = ic.search(fit, "bic_laplace", prior=ic.priors.G(), progress=progress)
    monkeypatch.setattr(bars, "QUIET_SECONDS", 0.0)
    assert result.average().params["x1"] > 0
    assert ("average" in capsys.readouterr().err) == progress


def test_a_nearly_exact_mixed_model_has_the_errors_of_its_fit():
    data = with_noise("mixed_intercept", 60)
    data["y"] = data.eval("x1 + x2 + sin(g) + z0 / 1e6")
    result = ic.search(EXAMPLES["mixed_intercept"].fit(data, TERMS[:3]), "bic_laplace")
    model = result.weights.index[-1]
    expected = ic.compare(result[model], criterion="bic_laplace").average().bse
    assert_allclose(result.average(weights={model: 1}).bse[expected.index], expected, rtol=0.01)


def inverse_gaussian(data, random):
    data["y"] = random.wald(np.exp(2 + 0.3 * data["x"]), 12)
    family = sm.families.InverseGaussian(sm.families.links.Log())
    return smf.glm("y ~ x + z + rare", data, family=family).fit()


def truncated_counts(data, random):
    data["y"] = random.poisson(random.gamma(np.exp(0.8 + 0.5 * data["x"]) / 0.6, 0.6))
    model = TruncatedLFNegativeBinomialP.from_formula("y ~ x + z + rare", data.query("y > 0"), p=1)
    return model.fit(disp=0, maxiter=300)


@pytest.mark.parametrize(("model", "seed"), [(inverse_gaussian, 0), (truncated_counts, 5)])
def test_a_light_model_keeps_the_tail_of_a_coefficient_that_can_reach_a_plateau(model, seed):
    """The likelihood of four rows stays finite as their mean grows, or vanishes."""
    random = np.random.default_rng(seed)
    data = pd.DataFrame(random.normal(size=(400, 2)), columns=["x", "z"])
    data["rare"] = 1 * (data.index < 4)
    result = ic.search(model(data, random), "bic_laplace")
    weights = result.weights[result.weights > 1e-6]
    fits = ic.compare({model: result[model] for model in weights.index}, criterion="bic_laplace")
    assert_allclose(result.average().bse, fits.average(weights=weights).bse, rtol=0.1)


@pytest.mark.parametrize("criterion", ["aicc", "bic_laplace"])
@pytest.mark.parametrize("name", ["logit", "ordered_logit", "cox", "glmm_counts"])
def test_a_sum_that_was_rounded_to_single_precision(name, criterion):
    """Beside both its parts, it stands for its rounding error."""
    data, terms, unit = with_noise(name, 150), ["x1", "x2", "z0"], 3e-8
    expected = ic.compare(EXAMPLES[name].fit(data, terms), criterion=criterion)
    data["z0"] = data["x1"] + data["x2"] + unit * data["z0"]
    result = ic.search(EXAMPLES[name].fit(data, terms), criterion)
    full = result.table["k"].idxmax()
    assert result.table["llf"][full] == pytest.approx(expected.table["llf"].iloc[0], abs=1e-4)
    found, expected = result.average(weights={full: 1}), expected.average()
    assert unit * found.params["z0"] == pytest.approx(expected.params["z0"], abs=0.002)
    assert unit * found.bse["z0"] == pytest.approx(expected.bse["z0"], rel=0.01)
