"""Published and frozen answers."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats
from statsmodels.discrete.truncated_model import HurdleCountModel

import statsmodels_ic as ic
from statsmodels_ic.priors import BetaBinomial, G, HyperG, Uniform
from statsmodels_ic.searching.batched import LikelihoodEngine
from tests import datasets
from tests.adapters.examples import EXAMPLES

from .plain import assert_rows_are_plain_fits, quietly

USCRIME = {
    "default": ".8498 .2704 .9735 .6643 .4477 .1988 .2016 .3653 .6882 .2485 .6089 .3546 .9964"
    " .8955 .3657",
    "g": ".8504 .2307 .9776 .6655 .4216 .1567 .1603 .3302 .6793 .2083 .5996 .3125 .9975"
    " .8963 .3333",
    "hyper": ".8429 .2953 .9670 .6625 .4655 .2261 .2279 .3848 .6862 .2725 .6075 .3770 .9946"
    " .8889 .3815",
    "bic": ".9094 .2286 .9920 .6873 .4037 .1607 .1677 .3591 .7758 .2263 .6959 .3635 .9992"
    " .9462 .4085",
}


@pytest.fixture(scope="module")
def cement():
    return smf.ols("y ~ X1 + X2 + X3 + X4", datasets.load("cement")).fit()


def test_cement_agrees_with_mumin(cement):
    result = ic.search(cement)
    best = result.table.head(5)
    assert (result.how, result.n_models, best.index[0]) == ("enumerated", 16, "y ~ X1 + X2")
    aicc = [69.31239, 72.43771, 72.47503, 72.63411, 73.19138]
    np.testing.assert_allclose(best.aicc, aicc, atol=1e-5)
    np.testing.assert_allclose(
        best.weight, [0.56571, 0.11856, 0.11637, 0.10747, 0.08134], atol=1e-5
    )
    np.testing.assert_allclose(
        result.inclusion.sort_index(), [0.99238, 0.81078, 0.20826, 0.31792], atol=1e-5
    )
    assert list(result.best.params.index) == ["Intercept", "X1", "X2"]


def test_the_model_prior_is_over_the_free_terms(cement):
    result = ic.search(cement, "bic_laplace", keep=["X1", "X2"])
    assert result.model_prior == BetaBinomial(1, 1)
    table = result.table.sort_values("k")
    prior = table.weight * np.exp((table.bic_laplace - table.bic_laplace.min()) / 2)
    np.testing.assert_allclose(prior / prior.sum(), [1 / 3, 1 / 6, 1 / 6, 1 / 3])
    np.testing.assert_allclose(result._ranking.sizes()["prior"], [1 / 3] * 3)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("default", {"model_prior": Uniform()}),
        ("g", {"model_prior": Uniform(), "prior": G()}),
        ("hyper", {"model_prior": Uniform(), "prior": HyperG(3)}),
        ("bic", {"criterion": "bic"}),
    ],
)
def test_uscrime_inclusion_covers_all_models(name, options):
    data = datasets.uscrime()
    result = ic.search(smf.ols("y ~ " + " + ".join(data.columns[:-1]), data).fit(), **options)
    assert (result.n_models, len(result.table)) == (32768, 100)
    np.testing.assert_allclose(
        result._ranking.inclusion(), np.array(USCRIME[name].split(), float), atol=6e-5
    )


def test_fls_is_sampled_and_agrees_with_bms():
    data = datasets.load("fls")
    fit = sm.OLS(data["y"], sm.add_constant(data.drop(columns="y"))).fit()
    result = ic.search(fit, prior=G(1681), model_prior=Uniform())
    expected = pd.Series(
        {"GDP60": 0.999, "Confucian": 0.99, "LifeExp": 0.94, "EquipInv": 0.92, "SubSahara": 0.72}
    )
    assert result.how == "sampled"
    assert "chains agree" in result.notes[0]
    np.testing.assert_allclose(result.inclusion[expected.index], expected, atol=0.03)
    assert 0 < result.inclusion_error.max() < 0.02


def test_longley():
    data = sm.datasets.longley.load_pandas().data
    fit = smf.ols("TOTEMP ~ GNPDEFL + GNP + UNEMP + ARMED + POP + YEAR", data).fit()
    result = ic.search(fit, model_prior=Uniform())
    assert result.table.index[0] == "TOTEMP ~ UNEMP + ARMED + YEAR"
    assert ic.search(fit, prior=G(), model_prior=Uniform()).table.index[0] == "TOTEMP ~ GNP"
    assert_rows_are_plain_fits(result, lambda name: smf.ols(name, data).fit(), 1e-6, rows=20)
    # NIST's certified residual sum of squares for the full model.
    llf = -8 * (np.log(2 * np.pi * 836424.055505915 / 16) + 1)
    assert result.table.llf.max() == pytest.approx(llf, abs=1e-9)


def test_a_raw_polynomial_of_degree_8_ties_with_an_orthogonal_one():
    rng = np.random.default_rng(1)
    x = np.linspace(10, 30, 200)
    data = pd.DataFrame({"x": x, "y": np.sin(x / 2) + rng.normal(0, 0.01, 200)})
    formula = "y ~ x + " + " + ".join(f"I(x ** {power})" for power in range(2, 9))
    result = ic.search(smf.ols(formula, data).fit())
    basis = np.polynomial.legendre.legvander((x - 20) / 10, 8)
    fits = [sm.OLS(data.y, basis[:, : degree + 1]).fit() for degree in range(9)]
    table = result.table.sort_values("k")
    np.testing.assert_allclose(table.llf, [fit.llf for fit in fits], atol=1e-5)
    np.testing.assert_allclose(table.bic_laplace, [fit.bic_laplace for fit in fits], atol=1e-4)
    assert result._ranking.inclusion().is_monotonic_decreasing


def test_separated_models_keep_their_weight():
    data = datasets.load("mtcars")
    fit = quietly(smf.glm("am ~ wt + qsec + gear", data, family=sm.families.Binomial()).fit)
    result = ic.search(fit)
    np.testing.assert_allclose(result.inclusion[["qsec", "gear"]], 0.56, atol=0.005)
    assert "5 of the 8 models are separated" in result.notes[0]
    assert "separation by" in result.table.note.iloc[0]
    with pytest.raises(ic.DegenerateFitError, match=r"real weight.*G\(\)"):
        ic.search(fit, "bic_laplace")
    assert_rows_are_plain_fits(
        ic.search(fit, prior=G()),
        lambda name: smf.glm(name, data, family=sm.families.Binomial()).fit(),
    )


def test_a_quasi_likelihood_takes_c_hat_from_the_full_model():
    data, poisson = datasets.load("quine"), sm.families.Poisson()
    fit = smf.glm("Days ~ Eth + Age + Sex + Lrn", data, family=poisson).fit(scale="X2")
    result = ic.search(fit)
    assert (result.criterion, result.c_hat) == ("qaicc", pytest.approx(13.167, abs=1e-3))
    assert result.table[["aic", "aicc", "bic", "bic_laplace"]].isna().all(axis=None)
    names = [f"Days ~ {right}" for right in ("1", "Eth", "Eth + Age", "Eth + Age + Sex + Lrn")]
    qaic = result.rank("qaic").table.qaic[names]
    np.testing.assert_allclose(qaic, [206.18, 194.39, 189.52, 189.56], atol=0.01)
    with pytest.raises(ic.UnsupportedModelError, match="qaicc"):
        ic.search(fit, "aicc")


@pytest.mark.filterwarnings("ignore")
def test_no_model_scores_below_one_that_is_nested_in_it(monkeypatch):
    rng = np.random.default_rng(1)  # its ARMA errors give the likelihood several maxima
    exog = pd.DataFrame(rng.standard_t(3, size=(35, 4)), columns=list("abcd"))
    full = sm.tsa.ARIMA(exog.a + rng.standard_t(1.5, 35), exog, order=(1, 0, 1)).fit()
    result = ic.search(full)
    held, llf = result._ranking.membership().to_numpy(), result._ranking.listed.scores.llf
    nested = (held[:, None] <= held[None]).all(axis=2)
    assert (llf[:, None] - llf[None])[nested].max() < 1e-3
    assert [result[name].llf for name in result] == pytest.approx(list(llf), abs=0.01)
    monkeypatch.setattr("statsmodels_ic.searching.ranking.RESTARTS", 0)
    monkeypatch.setattr(LikelihoodEngine, "_has_own_maxima", False)  # one start for each model
    with pytest.warns(ic.ICWarning, match="scores below a model that is nested in it"):
        ic.search(full)


def test_rows_with_a_maximum_at_a_zero_variance_and_one_inside_take_the_higher():
    data = datasets.load("cps")
    formula = "exper ~ union + y85fem + married + year + (1 | educ)"
    result = ic.search(ic.GLMM.from_formula(formula, data, family="negativebinomial").fit())
    for name, llf in result.summary(columns=["llf"]).tables[0]["llf"].items():
        plain = smf.negativebinomial(name.removesuffix(" + (1 | educ)"), data).fit(disp=0)
        own = ic.GLMM.from_formula(name, data, family="negativebinomial").fit()
        assert llf > plain.llf - 1e-3
        assert llf == pytest.approx(own.llf, abs=1e-3)


def test_no_row_stalls_where_the_likelihood_levels_off():
    data, family = datasets.load("swiss"), sm.families.InverseGaussian(sm.families.links.Log())
    fit = smf.glm("Agriculture ~ Examination * Fertility + Education", data, family=family).fit()
    y = data["Agriculture"]
    scale = np.mean(1 / y - 1 / y.mean())
    null = stats.invgauss.logpdf(y, y.mean() * scale, scale=1 / scale).sum()
    llf = ic.search(fit).table["llf"]
    assert llf["Agriculture ~ 1"] == pytest.approx(null, abs=1e-3)
    assert llf.idxmin() == "Agriculture ~ 1"


def test_a_row_of_a_likelihood_that_is_not_concave_has_its_highest_maximum():
    data = datasets.load("illiteracy")
    family = sm.families.InverseGaussian(sm.families.links.Log())
    formula = "nwhite ~ pop_il + fpwhite_il + nwhite_il + fbwhite"
    result = ic.search(smf.glm(formula, data, family=family).fit())
    name, y = "nwhite ~ pop_il + nwhite_il + fbwhite", data["nwhite"]
    means = result[name].fittedvalues
    scale = np.mean((y / means - 1) ** 2 / y)
    llf = stats.invgauss.logpdf(y, means * scale, scale=1 / scale).sum()
    assert result.table["llf"][name] == pytest.approx(llf, abs=1e-3)
    assert llf > -715.4  # another maximum is at -715.70


@pytest.mark.filterwarnings("ignore")
def test_a_hurdle_model_whose_zeros_are_separated_reaches_its_supremum():
    data = datasets.load("baumann")
    result = ic.search("post2 ~ pre1 * pre2 + post1", data=data, model=HurdleCountModel)
    name = "post2 ~ pre1 + pre2"
    positive = sm.TruncatedLFPoisson.from_formula(name, data[data["post2"] > 0]).fit(disp=0)
    assert result.weights.index[0] == name
    assert ic.criteria(result.best)["llf"] == pytest.approx(positive.llf, abs=1e-3)


@pytest.mark.filterwarnings("ignore")
def test_a_factor_with_one_level_does_not_stop_a_prediction():
    data = datasets.load("mtcars").assign(site="north")
    new = data.iloc[:3]
    average = ic.search(smf.ols("mpg ~ wt + C(cyl) + site", data).fit()).average()
    without = ic.search(smf.ols("mpg ~ wt + C(cyl)", data).fit()).average()
    assert average.predict(new).to_numpy() == pytest.approx(without.predict(new).to_numpy())


@pytest.mark.filterwarnings("ignore")  # statsmodels' own fit overflows
def test_a_cox_search_beside_the_cube_of_a_year():
    def table(origin):
        data = EXAMPLES["cox"].data(120, 1).eval(f"x1 = 6 * x1 + {origin}\nt2 = x1**2\nt3 = x1**3")
        fit = EXAMPLES["cox"].fit(data, ["x1", "t2", "t3", "x2"])
        return ic.search(fit, keep=["x1", "t2", "t3"]).table[["k", "llf", "bic_laplace"]]

    np.testing.assert_allclose(table(2000), table(0), atol=0.05)


@pytest.mark.filterwarnings("ignore")
def test_the_rows_of_a_hurdle_search_say_whose_zero_part_is_separated():
    data = EXAMPLES["hurdle"].data(120, 1)
    data["y"] = np.where(data["x1"] < -1, 0, data["y"] + 1)
    notes = ic.search(EXAMPLES["hurdle"].fit(data, ["x1", "x2", "x3"])).table["note"]
    is_noted = notes.str.contains("the zero model has no finite estimate")
    assert list(is_noted) == ["x1" in model for model in notes.index]
