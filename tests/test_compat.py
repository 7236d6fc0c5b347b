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


def test_category_labels():
    assert _compat.category_labels(sm.MNLogit(FRAME["f"], np.ones(5))) == ["a", "b"]


def test_has_default_inflation():
    y, ones = FRAME["y"], np.ones((5, 1))
    assert _compat.has_default_inflation(sm.ZeroInflatedPoisson(y, ones))
    assert not _compat.has_default_inflation(sm.ZeroInflatedPoisson(y, ones, exog_infl=ones))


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
