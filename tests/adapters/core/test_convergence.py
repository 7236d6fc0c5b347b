"""Fits below their maximum: one rule and one note for every class."""

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from statsmodels.discrete.truncated_model import HurdleCountModel, TruncatedLFNegativeBinomialP
from statsmodels.miscmodels.count import PoissonGMLE
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.miscmodels.tmodel import TLinearModel

import statsmodels_ic as ic
from statsmodels_ic.errors import not_at_maximum
from statsmodels_ic.registry import adapter_for

from ...datasets import load

pytestmark = pytest.mark.filterwarnings("ignore")
DAYS = "Days ~ Eth + Age + Sex"


def votes():
    data = sm.datasets.anes96.load_pandas().data[::4]
    return OrderedModel.from_formula("PID ~ selfLR + age + educ", data)


def visits():
    data = sm.datasets.randhie.load_pandas().data.sample(600, random_state=1)
    return HurdleCountModel.from_formula(
        "mdvis ~ disea + lncoins + physlm + lpi", data, dist="negbin"
    )


def require_finished(fit, best, gave_up=False):
    adapter = adapter_for(fit)
    assert ic.criteria(fit).llf == pytest.approx(best, abs=1e-3)
    assert adapter.llf_gap == pytest.approx(best - fit.llf, abs=1e-3)
    refit = adapter.refit()
    assert refit.llf == pytest.approx(best, abs=1e-3)
    row = ic.compare({"fit": fit, "refit": refit}).table.loc["fit"]
    assert row["weight"] == pytest.approx(0 if gave_up else 0.5, abs=1e-3)
    assert ("did not converge" if gave_up else "its params miss by") in row["note"]
    assert f"{adapter.llf_gap:.3g}" in row["note"]


def test_a_default_ordered_fit_is_finished():
    require_finished(votes().fit(disp=0), votes().fit(method="bfgs", disp=0).llf, gave_up=True)


def test_a_default_hurdle_fit_is_finished():
    require_finished(visits().fit(disp=0), visits().fit(method="newton", disp=0).llf, gave_up=True)


def test_a_default_fit_that_ran_out_of_the_parameter_space_is_finished():
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    counts = 1 + rng.negative_binomial(2, 1 / (1 + np.exp(1 + x / 2)))
    raw, scaled = (sm.add_constant(3 * unit + unit * x) for unit in (1000, 1))
    fit = TruncatedLFNegativeBinomialP(counts, raw).fit(disp=0)
    best = TruncatedLFNegativeBinomialP(counts, scaled).fit(method="newton", disp=0).llf
    assert not fit.llf > best - 1
    assert ic.criteria(fit).llf == pytest.approx(best, abs=1e-3)


def test_a_loose_negative_binomial_fit_is_finished():
    model = smf.negativebinomial(DAYS, load("quine"))
    require_finished(model.fit(gtol=0.05, disp=0), model.fit(disp=0).llf)


def test_a_default_generic_fit_is_finished():
    fit = PoissonGMLE.from_formula(DAYS, load("quine")).fit(disp=0)
    require_finished(fit, smf.poisson(DAYS, load("quine")).fit(disp=0).llf)


def test_a_mixed_fit_is_always_finished():
    model = smf.mixedlm("Reaction ~ Days", load("sleepstudy"), groups="Subject", re_formula="~Days")
    require_finished(model.fit(reml=False, maxiter=1), -875.9697)  # from lme4


@pytest.mark.parametrize(
    "make",
    [
        votes,
        visits,
        lambda: smf.negativebinomial(DAYS, load("quine")),
        lambda: smf.negativebinomial("carb ~ hp + wt", load("mtcars")),  # alpha is zero
        lambda: sm.ZeroInflatedPoisson.from_formula(DAYS, load("quine")),
        lambda: TLinearModel.from_formula("mpg ~ wt + hp", load("mtcars")),
    ],
)
def test_a_fit_that_was_cut_short_has_no_weight(make):
    short, full = make().fit(maxiter=2, disp=0), adapter_for(make().fit(disp=0)).refit()
    with pytest.warns(UserWarning, match="short"):
        table = ic.compare({"short": short, "full": full}).table
    assert table.loc["full", "weight"] == 1
    assert "did not converge" in table.loc["short", "note"]


def test_counts_that_were_edited_after_the_fit_are_refused():
    rng = np.random.default_rng(0)
    counts = rng.negative_binomial(2, 0.3, 100).astype(float)
    fit = sm.NegativeBinomial(counts, np.ones((100, 1))).fit(disp=0)
    counts[:20] += 7
    with pytest.raises(ic.DegenerateFitError, match="changed afterwards"):
        ic.criteria(fit)


@pytest.mark.parametrize(("llf_gap", "stated"), [(2.5, True), (np.inf, False), (np.nan, False)])
def test_only_a_finite_shortfall_is_stated(llf_gap, stated):
    assert ("too low" in str(not_at_maximum(llf_gap))) is stated
