import sys

import numpy as np
import pytest
import statsmodels.formula.api as smf
from matplotlib import pyplot
from numpy.testing import assert_allclose

import statsmodels_ic as ic
from statsmodels_ic.api.figures import KINDS
from tests import datasets

from .conftest import ODD, check_layout, labels

pytestmark = pytest.mark.filterwarnings("ignore:Glyph")
SEARCH = ic.search(smf.ols("y ~ X1 + X2 + X3 + X4", datasets.load("cement")).fit(), top=5)


@pytest.mark.parametrize("kind", KINDS)
def test_nothing_overlaps_or_is_cut_off(odd, wide, kind):
    for comparison in (odd, wide):
        check_layout((comparison.rank("cv") if kind == "cv" else comparison).plot(kind))


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "size"])
def test_names_stay_text_on_the_given_axes(odd, kind):
    ax = pyplot.subplots()[1]
    assert (odd.rank("cv") if kind == "cv" else odd).plot(kind, ax=ax) is ax
    assert set(ODD[:2]) <= set(labels(ax))
    assert not any(label.get_parse_math() for label in ax.get_yticklabels())


def test_weights_add_up_with_the_models_not_shown():
    ax, table = SEARCH.plot("weights", top=3), SEARCH.table
    assert_allclose([bar.get_width() for bar in ax.patches], table["weight"][:3])
    assert f"other 13 hold {1 - table['cum_weight'].iloc[2]:.1%}" in ax.get_xlabel()


def test_inclusion_is_sorted_and_is_not_called_a_probability():
    ax = SEARCH.plot("inclusion")
    assert labels(ax) == ["X1", "X2", "X4", "X3"]
    assert_allclose([bar.get_width() for bar in ax.patches], SEARCH.inclusion[labels(ax)])
    assert ax.get_xlabel() == "summed AICc weight"


def test_the_map_shows_the_sign_of_each_term_under_the_weights():
    ax = SEARCH.plot("map")
    signs = [np.sign(SEARCH[name].params).reindex(labels(ax)) for name in SEARCH]
    assert_allclose(ax.collections[0].get_array().filled(np.nan), np.transpose(signs))
    heights = np.array([bar.get_height() for bar in ax.patches])
    assert_allclose(heights / heights[0], SEARCH.weights / SEARCH.weights.max())


def test_coefficients_are_drawn_with_their_intervals():
    ax = SEARCH.plot("coefficients", conditional=True, alpha=0.1)
    ends = np.array(ax.collections[0].get_segments())[:, :, 0]
    assert labels(ax) == ["X1", "X2", "X3", "X4"]
    assert_allclose(ends, SEARCH.average(conditional=True).conf_int(0.1)[1:])


def test_sizes_set_the_prior_beside_the_posterior():
    ax = SEARCH.rank("bic_laplace").plot("size")
    prior, posterior = ([bar.get_height() for bar in bars] for bars in ax.containers)
    assert_allclose(prior, 0.2)
    assert np.arange(5) @ posterior == pytest.approx(SEARCH.rank("bic_laplace").inclusion.sum())


def test_sensitivity_after_sampling_is_among_the_models_shown():
    sampled = ic.search(SEARCH["y ~ X1 + X2 + X3 + X4"], how="sample", draws=1000)
    ax = sampled.plot("sensitivity", top=3)
    exact = SEARCH.sensitivity()[:3]
    assert_allclose(ax.collections[0].get_array(), exact / exact.sum())
    assert "among these models" in ax.get_title()


def test_an_evidence_is_drawn_beside_bic():
    evidence = SEARCH.best.evidence()
    ax = evidence.plot()
    check_layout(ax)
    widths = [[bar.get_width() for bar in bars] for bars in ax.containers]
    assert_allclose(widths + evidence.llf * np.array([1, 0, 0, 0, 1]), evidence.terms.T)
    assert f"{evidence.log_evidence:.2f}" in ax.get_title()
    assert "ZellnerSiow" in ax.get_title()


def test_bad_requests_are_named():
    with pytest.raises(ic.ICError, match="weights, inclusion, models, coefficients, size, sens"):
        SEARCH.plot("pie")
    with pytest.raises(ic.ICError, match="no option colour="):
        SEARCH.plot("weights", colour="red")
    with pytest.raises(ic.ICError, match="one matplotlib Axes"):
        SEARCH.plot("weights", ax=pyplot.figure())


def test_without_matplotlib_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.axes", None)
    with pytest.raises(ImportError, match="plot extra"):
        SEARCH.plot("weights")
