"""Each private name that the package uses still means what it did.

If one of these fails after an upgrade, mend the function of that name in `_compat`.
"""

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.api as sm
import statsmodels.formula
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

from statsmodels_ic import _compat
from statsmodels_ic.data.formula import formula_spec

FRAME = pd.DataFrame({"y": [1.0, 3, 2, 5, 4], "x": [0.0, 1, np.nan, 3, 5], "f": list("ababa")})
formulaic_only = pytest.mark.skipif(
    not hasattr(statsmodels.formula, "options"), reason="needs statsmodels 0.15"
)


def test_inner_results():
    fit = smf.ols("y ~ x", FRAME).fit()
    assert type(_compat.inner_results(fit)) is sm.regression.linear_model.OLSResults


def test_given_options():
    model = smf.poisson("y ~ f", FRAME, exposure=FRAME["y"])
    assert _compat.given_options(model) == ["exposure"]


def test_keyword_names():
    assert "exposure" in _compat.keyword_names(smf.poisson("y ~ f", FRAME, exposure=FRAME["y"]))


def test_is_penalised():
    smoother = sm.gam.BSplines(np.arange(5.0), df=[4], degree=[3])
    assert _compat.is_penalised(sm.gam.GLMGam(FRAME["y"], smoother=smoother))
    assert not _compat.is_penalised(smf.glm("y ~ f", FRAME))


def test_multivariate_results_class():
    assert hasattr(_compat.multivariate_results_class(), "mv_test")


def test_category_labels():
    assert _compat.category_labels(sm.MNLogit(FRAME["f"], np.ones(5))) == ["a", "b"]


def test_has_default_inflation():
    y, ones = FRAME["y"], np.ones((5, 1))
    assert _compat.has_default_inflation(sm.ZeroInflatedPoisson(y, ones))
    assert not _compat.has_default_inflation(sm.ZeroInflatedPoisson(y, ones, exog_infl=ones))


def test_describe_groups():
    model = sm.ConditionalLogit(FRAME["y"] % 2, FRAME[["x"]].fillna(2), groups=np.arange(5) // 3)
    plain = _compat.inner_results(model.fit())
    results = type(plain)(model, plain.params, plain.normalized_cov_params, 1)
    _compat.describe_groups(results)
    counts = vars(plain).keys() - {"method", "params", "normalized_cov_params"}
    assert {n: vars(results)[n] for n in counts} == {n: vars(plain)[n] for n in counts}


def test_altered():
    results = _compat.inner_results(smf.ols("y ~ x", FRAME).fit())
    before = results.fittedvalues
    assert_allclose(_compat.altered(results, params=2 * results.params).fittedvalues, 2 * before)
    assert results.fittedvalues is before


def test_with_own_cache():
    results = _compat.inner_results(smf.ols("y ~ x", FRAME).fit())
    before = results.fittedvalues
    twin = _compat.with_own_cache(results)
    assert twin.fittedvalues is before
    assert twin.resid is not results.resid


def test_max_response_columns():
    limits = [_compat.max_response_columns(cls) for cls in (sm.OLS, sm.GLM)]
    assert limits == [1, 2]


def test_two_column_response():
    model = _compat.two_column_response(type("Wide", (sm.OLS,), {}))
    assert model.from_formula("f ~ y", FRAME).endog.shape == (5, 2)


def test_label_attributes():
    fit = smf.ols("y ~ f", FRAME).fit()
    wrapper = type("Wrapper", (type(fit),), {})
    _compat.label_attributes(wrapper, {"doubled": "columns"})
    results = _compat.altered(_compat.inner_results(fit), doubled=2 * fit.params.to_numpy())
    pd.testing.assert_series_equal(wrapper(results).doubled, 2 * fit.params)


def test_patsy_namespace():
    spec = patsy.dmatrix("I(x - knot)", FRAME, patsy.EvalEnvironment([{"knot": 2}])).design_info
    assert _compat.patsy_namespace(spec)["knot"] == 2


def test_patsy_values():
    column = FRAME["f"]
    assert _compat.patsy_values(patsy.builtins.C(column)) is _compat.patsy_values(column) is column


@formulaic_only
def test_formulaic_terms():
    assert list(map(str, _compat.formulaic_terms("a:b + c"))) == ["1", "a:b", "c"]


@formulaic_only
def test_formulaic_matrices():
    response, design, spec = _compat.formulaic_matrices("y ~ I(x * k) + f", FRAME, {"k": 2})
    assert list(response.index) == [0, 1, 3, 4]
    assert list(spec.column_names) == list(design) == ["Intercept", "f[T.b]", "I(x * k)"]
    assert_allclose(design["I(x * k)"], [0, 2, 6, 10])


SERIES = pd.Series(np.random.default_rng(0).normal(size=40).cumsum() + 50)
OTHER = pd.DataFrame({"x": np.random.default_rng(1).normal(size=40)})


def test_time_index():
    dates = pd.date_range("2001", periods=40, freq="QS")
    assert _compat.time_index(sm.tsa.ETSModel(SERIES.to_numpy(), dates=dates)).equals(dates)
    assert _compat.time_index(sm.tsa.ETSModel(SERIES.to_numpy())) is None


def test_arima_trend_offset():
    model = sm.tsa.ARIMA(SERIES, trend="t", trend_offset=7)
    assert _compat.arima_trend_offset(model) == model.exog[0, 0] == 7


def test_state_space_options():
    assert _compat.state_space_options(sm.tsa.SARIMAX(SERIES, trend="c"))["trend"] == "c"


def test_state_space_copy():
    model = sm.tsa.SARIMAX(SERIES)
    expected = model.loglike([0.5, 1.0]), model.loglike([0.9, 2.0])
    assert _compat.state_space_copy(model).loglike([0.5, 1.0]) == expected[0]
    assert model.ssm.loglike() == expected[1]


def test_fresh_start():
    model = sm.tsa.SARIMAX(SERIES, order=(1, 1, 0))
    expected = model.loglike([0.5, 1.0])
    assert {"_representations", "_initializations"} <= vars(model.ssm.initialization).keys()
    assert _compat.fresh_start(model.ssm.initialization) is model.ssm.initialization
    assert model.loglike([0.5, 1.0]) == expected


def test_lag_regression():
    fit = sm.tsa.AutoReg(SERIES, 2, exog=OTHER).fit()
    assert_allclose(sm.OLS(*_compat.lag_regression(fit.model)).fit().params, fit.params)


def test_ardl_response():
    assert_allclose(_compat.ardl_response(sm.tsa.ARDL(SERIES, 1, OTHER, 1)).ravel(), SERIES)


def test_deterministic_terms():
    model = sm.tsa.AutoReg(SERIES, 1, trend="ct")
    assert _compat.deterministic_terms(model).shape == (40, 2)
    assert_allclose(_compat.deterministic_terms(model, 2), [[1, 41], [1, 42]])


def test_vecm_regression():
    both = np.column_stack([SERIES, OTHER])
    changes, short_run, levels = _compat.vecm_regression(sm.tsa.VECM(both).fit())
    assert_allclose(changes, np.diff(both, axis=0)[1:])
    assert_allclose(short_run, np.diff(both, axis=0)[:-1])
    assert_allclose(levels, both[1:-1])


def test_known_regime_probabilities():
    model = sm.tsa.MarkovRegression(SERIES, 2)
    assert _compat.known_regime_probabilities(model) is None
    model.initialize_known([0.3, 0.7])
    assert_allclose(_compat.known_regime_probabilities(model), [0.3, 0.7])


def test_holt_winters_options():
    model = sm.tsa.ExponentialSmoothing(SERIES, initialization_method="known", initial_level=5)
    assert _compat.holt_winters_options(model)["initial_level"] == 5


def test_holt_winters_bounds():
    model = sm.tsa.ExponentialSmoothing(SERIES, bounds={"smoothing_level": (0.2, 0.4)})
    assert _compat.holt_winters_bounds(model)["smoothing_level"] == (0.2, 0.4)


@pytest.mark.parametrize("mark", ["restore_design_info", "restore_model_spec"])
def test_restore_formula(mark):
    model = smf.ols("y ~ f", FRAME)
    state = model.data.__getstate__()
    (own,) = (name for name in state if name.startswith("restore_"))
    state[mark] = state.pop(own)
    model.data = object.__new__(type(model.data))
    model.data.__setstate__(state)
    _compat.restore_formula(model)
    assert list(formula_spec(model).column_names) == ["Intercept", "f[T.b]"]
