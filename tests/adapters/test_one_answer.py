"""The model that is scored is the one that is returned, averaged and predicted from.

Every adapter takes part through its examples, and plain statsmodels gives the answers.
"""

from collections import defaultdict

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize_scalar
from statsmodels.tools.numdiff import approx_fprime, approx_hess

import statsmodels_ic as ic
from statsmodels_ic._compat import given_options
from statsmodels_ic.registry import adapter_for

from .examples import EXAMPLES

pytestmark = pytest.mark.filterwarnings("ignore")
TERMS, N = ["x1", "x2"], 120
NO_MEAN = {"ConditionalLogit", "ConditionalPoisson", "UECM", "OwnPoisson"}
NO_MEAN |= {"MarkovRegression", "MarkovAutoregression"}
FIT_OPTIONS = {
    "HC0": {"cov_type": "HC0", "use_t": True},
    "cluster": {"cov_type": "cluster", "cov_kwds": {"groups": np.arange(N) // 4}},
    "automatic lags": {"cov_type": "HAC", "cov_kwds": {"maxlags": None}},
    "expected information": {"cov_type": "eim", "method": "bfgs", "gtol": 1e-9, "maxiter": 999},
    "scale": {"scale": "dev"},
}
LOOSE = {"method": "lbfgs", "factr": 1e14, "maxiter": 1000}


def make(name):
    return EXAMPLES[name].fit(EXAMPLES[name].data(N), TERMS)


FITS = {name: make(name) for name in EXAMPLES}  # tests only read these
ADAPTERS = {name: adapter_for(fit) for name, fit in FITS.items()}
# The costlier tests take the first example of each adapter, and a GLM with a scale.
LEADERS = sorted({*{type(ADAPTERS[name]): name for name in reversed(EXAMPLES)}.values(), "gamma"})
SERIES = [name for name in LEADERS if ADAPTERS[name].sample().serial]
PLAIN = [name for name in LEADERS if not ADAPTERS[name].restricted]


def fitted_with(name, options):
    """The example's model fitted with other options, and then once more without them."""
    model = make(name).model
    options = options | ({"reml": False} if hasattr(model, "reml") else {})  # refits are by ML
    try:
        fit = model.fit(disp=0, **options)
        _ = fit.llf, fit.bse
        model.fit(disp=0)
    except (TypeError, ValueError, AttributeError, NotImplementedError, KeyError):
        pytest.skip("statsmodels does not take these options for this class")
    return fit


def plain_estimates(fit):
    """The params as one vector, with their standard errors if there are any."""
    kind, params = type(fit.model).__name__, np.ravel(fit.params, order="F")
    if kind == "OrderedModel":

        def with_thresholds(values):
            return np.append(values[:2], fit.model.transform_threshold_params(values)[1:-1])

        slopes = approx_fprime(params, with_thresholds, centered=True)
        cov = slopes @ np.asarray(fit.cov_params()) @ slopes.T
        return with_thresholds(params), np.sqrt(cov.diagonal())
    wrong_hessian = kind in ("ZeroInflatedPoisson", "NegativeBinomialP")
    if wrong_hessian and fit.cov_type == "nonrobust":
        return params, np.sqrt(np.linalg.inv(-approx_hess(params, fit.model.loglike)).diagonal())
    return params, np.ravel(getattr(fit, "bse", np.nan * params), order="F")


def plain_forecast(fit, exog):
    kind = type(fit.model).__name__
    if kind == "VAR":
        return fit.forecast(fit.endog[-fit.k_ar :], 3, np.asarray(exog))
    if kind == "VECM":
        return fit.predict(3, exog_fc=np.asarray(exog))
    if kind == "GLSAR":
        last = fit.model.endog[-1] - fit.model.exog[-1] @ np.asarray(fit.params)
        return fit.predict(exog) + last * fit.model.rho ** np.arange(1, 4)
    return fit.forecast(3, **{} if exog is None else {"exog": exog})


def assert_average_is(average, plain, exog, errors=True, rtol=5e-3):
    """The `average` of one model has the coefficients, errors and means of the `plain` fit."""
    if getattr(plain, "reml", False):
        plain = plain.model.fit(reml=False)
    if hasattr(plain, "fe_mean"):  # statsmodels has no ML fit of these
        plain = ic.GLMM(
            plain.model.endog, plain.model.data.orig_exog, np.arange(N) // 6, plain.model.family
        ).fit()
    if type(model := plain.model).__name__ == "GLSAR":  # feasible least squares stops short

        def given(rho):
            return model.from_formula(model.formula, model.data.frame, rho=[rho]).fit()

        plain = given(minimize_scalar(lambda rho: given(rho).ssr, (0, 0.5), tol=1e-4).x)
    adapter, kind = adapter_for(plain), type(plain.model).__name__
    serial = adapter.sample().serial
    try:
        found = average.params
    except ic.UnsupportedModelError:
        assert serial  # only a time series may have no coefficients to average
    else:
        params, bse = plain_estimates(plain)
        places = [adapter.param_names.index(name) for name in found.index]
        assert len(places) or kind == "LogitGam"
        assert_allclose(found, params[places], rtol=rtol, atol=rtol)
        if errors and adapter.evidence_support != "none":
            assert_allclose(average.bse, bse[places], rtol=0.02)

    exog = exog if adapter.design().names else None
    if kind in NO_MEAN:
        with pytest.raises(ic.UnsupportedModelError, match=kind):
            average.forecast(3, exog) if serial else average.predict()
    elif serial:
        assert_allclose(average.forecast(3, exog), plain_forecast(plain, exog), 0.01, 0.01)
    elif kind == "PHReg":
        logs = plain.predict(pred_type="lhr").predicted_values
        assert_allclose(average.predict(), np.exp(logs - logs.mean()), rtol)
    else:
        assert_allclose(average.predict(), plain.model.predict(np.asarray(plain.params)), rtol)


def future(name):
    return EXAMPLES[name].data(N)[TERMS][:3]


def test_every_known_option_has_an_example():
    known, used = set(), defaultdict(set)
    for adapter in ADAPTERS.values():
        if not adapter.restricted and not adapter.serial:
            known |= {(adapter.kind, option) for option in adapter.known_options or ()}
            used[adapter.kind] |= set(given_options(adapter.model))
    anywhere = set().union(*used.values())
    assert {option for _, option in known} - anywhere <= {"fix_df"}


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_average_of_one_model_is_that_model(name):
    fit = FITS[name]
    assert_average_is(ic.compare(fit, criterion="aic").average(), fit, future(name))


class Arrays:
    """A frame whose columns come as NumPy arrays."""

    def __init__(self, frame):
        self.frame = frame

    def __getitem__(self, key):
        return self.frame[key].to_numpy()


@pytest.mark.parametrize("name", [n for n in SERIES if ADAPTERS[n].design().formula is None])
def test_so_it_is_for_a_series_in_an_array(name):
    fit = EXAMPLES[name].fit(Arrays(EXAMPLES[name].data(N)), TERMS)
    assert_average_is(ic.compare(fit, criterion="aic").average(), fit, future(name).to_numpy())


@pytest.mark.parametrize("convert", [np.asarray, lambda values: values], ids=["arrays", "pandas"])
@pytest.mark.parametrize("name", [name for name in PLAIN if name not in SERIES])
def test_so_it_is_without_a_formula(name, convert):
    recipe, data = ADAPTERS[name].recipe(), ADAPTERS[name].model.data
    by_row = {key: convert(v) for key, v in recipe.row_options.items() if v is not None}
    arrays = convert(data.orig_endog.squeeze()), convert(data.orig_exog)
    fit = recipe.fit(recipe.from_arrays(*arrays, **recipe.options, **by_row), np.arange(N))
    assert ic.criteria(fit).llf == pytest.approx(ic.criteria(FITS[name]).llf, abs=2e-3)
    assert_average_is(ic.compare(fit, criterion="aic").average(), fit, None)


@pytest.mark.parametrize("option", FIT_OPTIONS)
@pytest.mark.parametrize("name", [name for name in PLAIN if name not in SERIES])
def test_options_of_fit_are_honoured_or_refused(name, option):
    fit = fitted_with(name, FIT_OPTIONS[option])
    try:
        again = adapter_for(fit).refit()
    except ic.ICError as error:
        assert "cov_type" in str(error) or "converge" in str(error)
        return
    if adapter_for(fit).llf_gap < 1e-3:
        assert_allclose(again.bse, fit.bse, rtol=0.01)
    assert again.use_t == fit.use_t


@pytest.mark.parametrize("name", PLAIN)
def test_a_fit_that_stopped_short_is_averaged_at_the_maximum(name):
    fit, plain = fitted_with(name, LOOSE), FITS[name]
    try:
        comparison = ic.compare(fit, criterion="aic")
    except ic.ICError as error:
        assert "converge" in str(error)
        return
    assert comparison.table["llf"].iloc[0] == pytest.approx(ic.criteria(plain).llf, abs=5e-3)
    same_errors = getattr(plain, "cov_type", None) == getattr(fit, "cov_type", None)
    errors = same_errors and getattr(plain, "method", "") != "IRLS"
    assert_average_is(comparison.average(), plain, future(name), errors, rtol=0.01)


@pytest.mark.parametrize(
    "name", [n for n in LEADERS if ADAPTERS[n].refittable and ADAPTERS[n].design().names]
)
def test_a_searched_model_has_the_llf_of_its_row(name):
    models = ic.search(FITS[name], keep=["x1", "np.log(w)"][: 1 + ("constrained" in name)])
    for label, llf in models.table["llf"].items():
        found = adapter_for(models[label])
        assert found.facts.llf == pytest.approx(llf, abs=2e-3)
        assert found.llf_gap < 2e-3
