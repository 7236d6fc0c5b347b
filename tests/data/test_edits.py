"""A result is of the data and variables that were fitted, or it is refused."""

import pickle

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import statsmodels_ic as ic

HINGE = "y ~ x + np.maximum(x - knot, 0)"


def hinge_fits(data, knots):
    return [smf.ols(f"y ~ x + np.maximum(x - {knot}, 0)", data).fit() for knot in knots]


def test_fits_from_a_loop_predict_with_their_own_variables(data, engine):
    fits = {}
    for knot in (-0.5, 0.0, 1.5):
        fits[knot] = smf.ols(HINGE, data).fit()
    result = ic.compare(fits)
    if engine == "formulaic":  # it does not keep them
        with pytest.raises(ic.ICError, match="'knot' has changed"):
            result.average().predict(data)
        return
    expected = result.weights[list(fits)] @ [fit.fittedvalues for fit in hinge_fits(data, fits)]
    assert_allclose(result.average().predict(data), expected)


def test_a_variable_is_kept_once_it_was_seen(data, engine):
    knot = 0.2
    made, searched = ic.compare(HINGE, data=data), ic.search(smf.ols(HINGE, data).fit())
    before = ic.search(hinge_fits(data, [knot])[0])
    knot = 9.0
    assert_allclose(made.average().predict(data), hinge_fits(data, [0.2])[0].fittedvalues)
    assert_allclose(searched.average().predict(data), before.average().predict(data))
    assert searched[HINGE].llf == pytest.approx(made.best.llf)


def test_a_function_that_has_changed_is_refused(data, engine):
    def hinge(values):
        return np.maximum(values - knot, 0)

    knot = 0.2
    result = ic.compare("y ~ hinge(x)", data=data)
    knot = 2.0
    for call in (lambda: result.average().predict(data), lambda: result.best.compare(". ~ . + z")):
        with pytest.raises(ic.ICError, match="'hinge' has changed"):
            call()


@pytest.mark.parametrize("other", [3.0, np.tanh])
def test_a_later_name_does_not_hide_a_transform(data, engine, other):
    fit, smaller = (smf.ols(f"y ~ center(x) {more}", data).fit() for more in ("+ z", ""))
    center = other  # noqa: F841
    new = data.assign(center="north")[:5]
    assert_allclose(ic.compare(fit).average().predict(new), fit.fittedvalues[:5])
    assert_allclose(fit.compare(". ~ . - z")["y ~ center(x)"].params, smaller.params)


def double_a_column(y, design):
    design[:, 1] *= 2


def swap_two_rows(y, design):
    design[[0, 1]] = design[[1, 0]]


def change_the_response(y, design):
    y[5] += 1


@pytest.mark.parametrize("edit", [double_a_column, swap_two_rows, change_the_response])
@pytest.mark.parametrize("kind", ["ols", "glm", "poisson"])
def test_edited_arrays_are_refused(data, edit, kind):
    def make():
        y, design = np.array(data["count"], float), np.column_stack([data.time**0, data.x, data.z])
        if kind == "glm":
            return sm.GLM(y, design, sm.families.Poisson()).fit(), y, design
        fit = sm.OLS(y, design).fit() if kind == "ols" else sm.Poisson(y, design).fit(disp=0)
        return fit, y, design

    fit, *arrays = make()
    edit(*arrays)
    with pytest.raises(ic.ICError, match="edited"):
        ic.search(fit)
    fit, *arrays = make()
    searched, given = ic.search(fit), ic.compare(fit)
    edit(*arrays)
    for call in (
        lambda: searched.best,
        lambda: searched.rank("bic").table,
        lambda: searched.average().predict(),
        lambda: given.rank("bic_laplace").table,
        lambda: given.average().predict(),
    ):
        with pytest.raises(ic.ICError, match="edited"):
            call()


def test_a_recoded_response_is_no_edit(data):
    y, design = data.time.to_numpy(), sm.add_constant(data.x.to_numpy())
    result = ic.search(sm.MNLogit(y, design).fit(disp=0))
    assert result["y ~ 1"].llf == pytest.approx(sm.MNLogit(y, design[:, :1]).fit(disp=0).llf)


def test_a_frame_may_gain_a_column_after_an_array_fit(data):
    design = data[["x"]].assign(const=1.0)
    first = sm.OLS(data.y, design).fit()
    expected = sm.OLS(data.y[1:], design[1:]).fit().llf
    design["z"] = data.z.shift()
    second = sm.OLS(data.y, design, missing="drop").fit()
    assert ic.compare({1: first, 2: second}, rows="common")[1].llf == pytest.approx(expected)


@pytest.mark.parametrize("model", [smf.ols, smf.glm, smf.poisson, smf.negativebinomial])
@pytest.mark.parametrize("run", [ic.compare, ic.search])
def test_removed_data_give_a_value_or_the_named_refusal(data, model, run):
    calls = [
        lambda result: result.best.llf,
        lambda result: len(str(result)),
        lambda result: result.rank("bic_laplace").weights.iloc[0],
        lambda result: result.average().params.iloc[0],
        lambda result: result.average().predict(data).iloc[0],
        lambda result: result.average().predict().iloc[0],
        lambda result: result.inclusion.iloc[0],
        lambda result: pickle.loads(pickle.dumps(result)).weights.iloc[0],
    ]
    fit = ic.compare("count ~ x", data=data, model=model).best
    results = [run(fit) for _ in calls]
    assert np.isfinite(fit.llf)
    fit.remove_data()
    for call, result in zip(calls[run is ic.compare :], results, strict=False):
        try:
            assert np.isfinite(call(result))
        except ic.DegenerateFitError as error:
            assert "remove_data" in str(error)
