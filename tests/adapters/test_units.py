"""Columns whose units or origin defeat statsmodels' own arithmetic, as a timestamp's do."""

import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import statsmodels_ic as ic

from .examples import EXAMPLES

pytestmark = pytest.mark.filterwarnings("ignore")


def fits(name, origin, unit, column="x1", seed=2):
    """A fit in plain units, and the same with the column moved and scaled."""
    data = EXAMPLES[name].data(132, seed)
    moved = data.assign(**{column: origin + unit * data[column]})
    return [EXAMPLES[name].fit(each, ["x1", "x2", "x3"]) for each in (data, moved)]


@pytest.mark.parametrize("name", ["glm_poisson", "gamma", "var"])
def test_a_column_that_statsmodels_loses_is_scored_searched_and_averaged(name):
    def numbers(fit, unit):
        search = ic.search(fit)
        own = search.average().params.filter(like="x1"), search.average().bse.filter(like="x1")
        return [*search.table["aicc"], *own[0] * unit, *own[1] * unit]

    plain, moved = fits(name, 1.7e12, 1e9)
    assert_allclose(numbers(moved, 1e9), numbers(plain, 1), rtol=1e-4)
    assert ic.criteria(moved).aicc == pytest.approx(ic.criteria(plain).aicc)


def test_a_var_forecasts_from_its_maximum():
    def forecast(fit):
        found = ic.compare(fit).average().get_forecast(3, fit.model.exog[:3])
        return found.predicted_mean, found.se_mean

    assert_allclose(*map(forecast, fits("var", 1.7e12, 1e9)), rtol=1e-5)


def test_errors_of_a_multinomial_model_ignore_its_units():
    def errors(large, small):
        data = EXAMPLES["multinomial"].data(132, 2).eval(f"x1 = x1 * {large}\nx2 = x2 * {small}")
        best = ic.search(EXAMPLES["multinomial"].fit(data, ["x1", "x2"]), keep=["x1", "x2"]).best
        return ic.compare(best).average().bse.filter(like="x2") * small

    assert_allclose(errors(1e7, 1e-7), errors(1, 1), rtol=1e-4)


def test_errors_of_a_cox_model_ignore_the_origin_of_a_cubic():
    def errors(origin):
        data = EXAMPLES["cox"].data(132, 2).eval(f"x1 = 6 * x1 + {origin}\nt2 = x1**2\nt3 = x1**3")
        model = smf.phreg("y ~ x1 + t2 + t3", data, status="status", offset=data["x3"] / 9)
        fit = model.fit(method="bfgs")  # statsmodels' Newton step may meet a singular matrix
        average = ic.compare(ic.search(fit, keep=["x1", "t2", "t3"]).best).average()
        return [average.bse["t3"], *average.get_prediction(data[:20]).se_mean]

    assert_allclose(errors(2000), errors(0), rtol=0.002)


def test_a_random_slope_on_a_timestamp_is_scored_and_its_refit_names_the_cause():
    plain, moved = fits("mixed_slope", 1.7e12, 1e9, "x3", seed=0)
    assert moved.aicc == pytest.approx(plain.aicc)
    with pytest.raises(ic.ICError, match="Centre and scale"):
        ic.search(moved).best  # noqa: B018


def test_a_cox_offset_that_is_no_log_is_refused():
    with pytest.raises(ic.DegenerateFitError, match="log of an exposure"):
        ic.criteria(fits("cox", 0, 1e6, "x3")[1])
