"""Weights for fits with cluster, panel or HAC errors, and for overdispersed counts."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import integrate, special, stats

import statsmodels_ic as ic
from statsmodels_ic.averaging.robust import RobustErrors
from statsmodels_ic.selection.robust import corrected_wald
from tests.datasets import load

UNITS, PERIODS = 24, 8


def panel():
    rng = np.random.default_rng(4)
    data = pd.DataFrame({"unit": np.repeat(np.arange(UNITS), PERIODS)})
    data["time"] = np.tile(np.arange(PERIODS), UNITS)
    for name in ("x", "z", "w", "error"):
        data[name] = rng.normal(size=UNITS)[data.unit] + rng.normal(size=len(data))
    data["f"], data["h"] = rng.choice(list("abc"), len(data)), rng.choice(list("uv"), len(data))
    data["y"] = 0.3 * data.x + data.error
    data["count"] = rng.poisson(np.exp(data.y / 2))
    data["positive"], data["binary"] = np.exp(data.y / 3), (data.y > 0).astype(int)
    data["level"] = pd.qcut(data.y, 3, labels=False)
    data["rare"] = (data.unit < 4) * (data.time > 3) * 1.0
    return data


DATA = panel()
CLUSTER = {"cov_type": "cluster", "cov_kwds": {"groups": DATA.unit.to_numpy()}}
GAMMA = sm.families.Gamma(sm.families.links.Log())
BUILDERS = {
    "y": lambda f: smf.ols(f, DATA),
    "count": lambda f: smf.poisson(f, DATA),
    "binary": lambda f: smf.glm(f, DATA, family=sm.families.Binomial()),
    "level": lambda f: smf.mnlogit(f, DATA),
}


def fit(formula, **options):
    model = BUILDERS[formula.split()[0]](formula)
    return model.fit(**options) if formula[0] == "y" else model.fit(disp=0, **options)


def by_definition(small, large, lacking, options=CLUSTER, units=UNITS):
    """QAIC from statsmodels' own covariances."""
    robust, plain, reduced = fit(large, **options), fit(large), fit(small)
    names = np.tile(plain.model.exog_names, plain.params.size // len(plain.model.exog_names))
    tested, linear = np.isin(names, lacking), small[0] == "y"
    b, q = np.ravel(plain.params, "F")[tested], tested.sum()
    wald, classical = (
        b @ np.linalg.solve(np.asarray(result.cov_params())[np.ix_(tested, tested)], b)
        for result in (robust, plain)
    )
    classical *= plain.nobs / plain.df_resid if linear else 1
    wald = stats.chi2.isf(stats.f.sf(wald * (units - q) / (q * (units - 1)), q, units - q), q)
    deviance = 2 * (plain.llf - reduced.llf) * wald / classical
    return deviance - 2 * plain.llf + 2 * (reduced.params.size + linear)


@pytest.mark.parametrize("response", BUILDERS)
def test_clustered_fits_default_to_the_adjusted_qaic(response):
    small, large = f"{response} ~ x", f"{response} ~ x + z + w"
    result = ic.compare(fit(small, **CLUSTER), fit(large, **CLUSTER))
    assert (result.criterion, result.c_hat) == ("qaic", None)
    table = result.table
    assert table.qaic[small] == pytest.approx(by_definition(small, large, ["z", "w"]), abs=1e-4)
    assert table.qaic[large] == pytest.approx(table.aic[large])
    assert table.llf[small] == pytest.approx(fit(small).llf)
    qbic = result.rank("qbic")
    pd.testing.assert_series_equal(
        qbic.table.qbic[table.index], table.qaic + table.k * (np.log(UNITS) - 2), check_names=False
    )
    assert qbic.log_bayes_factor(small, large) == pytest.approx(
        np.log(qbic.evidence_ratio(small, large))
    )
    assert "24 clusters" in repr(result)
    assert list(result.sensitivity()) == ["qaic", "qaicc", "qbic"]


def test_models_that_are_not_nested_are_measured_against_their_union():
    shuffled = DATA.sample(frac=1, random_state=0)
    other = smf.ols("y ~ z + w", shuffled).fit(
        cov_type="cluster", cov_kwds={"groups": shuffled.unit + 100}
    )
    table = ic.compare(fit("y ~ x", **CLUSTER), other).table
    assert table.qaic["y ~ x"] == pytest.approx(by_definition("y ~ x", "y ~ x + z + w", ["z", "w"]))
    assert table.qaic["y ~ z + w"] == pytest.approx(
        by_definition("y ~ z + w", "y ~ x + z + w", "x")
    )


def test_the_coding_of_a_model_does_not_matter():
    table = fit("y ~ f + x + z", **CLUSTER).compare("y ~ 0 + f + I(1e6 * x + 5)").table
    assert table.qaic.iloc[:2].to_dict()["y ~ 0 + f + I(1e6 * x + 5)"] == pytest.approx(
        by_definition("y ~ f + x", "y ~ f + x + z", "z")
    )


@pytest.mark.parametrize(
    ("options", "independent", "units"),
    [
        ({"cov_type": "HAC", "cov_kwds": {"maxlags": 1}}, len(DATA) / 2, len(DATA)),
        ({"cov_type": "hac-panel", "cov_kwds": {"maxlags": 2, "groups": DATA.unit}}, UNITS, UNITS),
        (
            {"cov_type": "hac-groupsum", "cov_kwds": {"maxlags": 1, "time": DATA.time.to_numpy()}},
            PERIODS / 2,
            PERIODS,
        ),
        (
            {"cov_type": "cluster", "cov_kwds": {"groups": DATA[["unit", "time"]].to_numpy()}},
            PERIODS,
            PERIODS,
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:Some tested columns")
def test_panel_hac_and_two_way_errors(options, independent, units):
    result = fit("y ~ x + z", **options).compare("y ~ x")
    expected = by_definition("y ~ x", "y ~ x + z", "z", options, independent)
    assert result.table.qaic["y ~ x"] == pytest.approx(expected)
    assert result.rank("qbic").table.qbic["y ~ x"] == pytest.approx(
        expected + 3 * np.log(units) - 6
    )


@pytest.mark.parametrize(("wald", "size", "units"), [(1e-9, 3, 30), (4e3, 4, 900), (1e5, 1, 5e3)])
def test_the_corrected_statistic_keeps_the_p_value_in_far_tails(wald, size, units):
    half = corrected_wald(np.array([wald]), size, units)[0] / 2
    a, b, x = (units - size) / 2, size / 2, (units - 1) / (units - 1 + wald)
    if wald < 1:
        expected = stats.f.cdf(wald * (units - size) / (size * (units - 1)), size, units - size)
        assert stats.chi2.cdf(2 * half, size) == pytest.approx(expected, rel=1e-6)
        return
    beta = integrate.quad(lambda t: np.exp(-t) * (1 - x * np.exp(-t / a)) ** (b - 1), 0, 60)[0]
    gamma = integrate.quad(lambda t: np.exp(-t) * (half + t) ** (b - 1), 0, 60)[0]
    log_p = a * np.log(x) + np.log(beta / a) - special.betaln(a, b)
    assert np.log(gamma) - half - special.gammaln(b) == pytest.approx(log_p, abs=1e-3)


def test_other_criteria_keep_their_values_with_a_warning():
    fits = [fit(f, **CLUSTER) for f in ("count ~ x", "count ~ x + z")]
    plain = [fit(f) for f in ("count ~ x", "count ~ x + z")]
    with pytest.warns(ic.ICWarning, match="qaic, qaicc and qbic"):
        weights = ic.compare(fits, criterion="bic").weights
    pd.testing.assert_series_equal(weights, ic.compare(plain, criterion="bic").weights)
    table = ic.compare(fits, criterion="qbic", c_hat=2).table
    assert list(table.qbic) == pytest.approx(list((table.k + 1) * np.log(len(DATA)) - table.llf))
    assert fit("y ~ x", cov_type="HC3").compare("y ~ 1").criterion == "aicc"


def test_a_set_of_two_classes_has_no_reference():
    fits = [m("binary ~ x", DATA).fit(disp=0, **CLUSTER) for m in (smf.logit, smf.probit)]
    assert ic.compare(fits).criterion == "cv"
    with pytest.warns(ic.ICWarning, match="overconfident"):
        ic.compare(fits, criterion="aicc")
    with pytest.raises(ic.ICError, match="differ in their class"):
        ic.compare(fits, criterion="qaic")


def test_bad_clusters():
    def by(groups):
        return {"cov_type": "cluster", "cov_kwds": {"groups": groups.to_numpy()}}

    for large, options, message in [
        (fit("y ~ x", **CLUSTER), by(DATA.time), "differ in their clusters"),
        (fit("y ~ x", **CLUSTER), {}, "differ in their cov_type"),
        (fit("y ~ x + z + w", **by(DATA.unit % 3)), by(DATA.unit % 3), "too few clusters"),
        (fit("y ~ C(unit)", **CLUSTER), CLUSTER, "singular.*keep="),
    ]:
        with pytest.raises(ic.ICError, match=message):
            ic.compare(large, fit("y ~ 1", **options))
    with pytest.warns(ic.ICWarning, match=r"fewer than 10 clusters \(rare in 4\)"):
        fit("y ~ x + rare", **CLUSTER).compare("y ~ x")


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x * h + z",
        "y ~ 0 + f + h + x",
        "y ~ x + I(2 * x) + z",
        "count ~ x + f",
        "level ~ x + z",
    ],
)
def test_a_search_adjusts_each_row_as_compare_does(formula):
    full = fit(formula, **CLUSTER)
    result = ic.search(full)
    names = [name for name in result if not name.endswith("~ 0")]
    expected = ic.compare({name: fit(name, **CLUSTER) for name in names}).table.qaic
    assert result.criterion == "qaic"
    np.testing.assert_allclose(result.table.qaic[expected.index], expected, atol=1e-3)
    assert result.best.cov_type == "cluster"
    near = result.subset(delta=3)
    assert near.table.qaic.to_dict() == pytest.approx(dict(result.table.qaic.iloc[: len(near)]))


@pytest.mark.parametrize("response", ["y", "count", "binary"])
@pytest.mark.parametrize("options", [CLUSTER, {"cov_type": "HC0"}])
def test_the_origin_of_a_squared_year_does_not_matter(monkeypatch, response, options):
    monkeypatch.setattr(RobustErrors, "_refit", None)  # a search's errors come in batches

    def searched_and_compared(origin):
        data = DATA.assign(year=DATA.time + origin)
        family = sm.families.Poisson() if response == "count" else sm.families.Binomial()
        model = smf.ols if response == "y" else partial(smf.glm, family=family)
        formulas = [f"{response} ~ {terms}" for terms in ("year + I(year**2) + x", "year", "x")]
        fits = [model(formula, data).fit(**options) for formula in formulas]
        for found in (ic.search(fits[0]), ic.compare(fits)):
            average = found.average()
            errors = average.get_prediction(data[:8]).se_mean
            yield np.r_[found.inclusion.sort_index(), average.bse["I(year ** 2)"], errors]

    for found, expected in zip(searched_and_compared(2010), searched_and_compared(0), strict=True):
        assert found == pytest.approx(expected, rel=2e-3)


def test_a_sampled_search_agrees_with_the_enumeration():
    full = fit("y ~ x * h + z + w + f", **CLUSTER)
    sampled = ic.search(full, "qbic", how="sample", draws=20_000)
    gaps = abs(sampled.inclusion - ic.search(full, "qbic").inclusion)
    assert gaps.le(4 * sampled.inclusion_error).all()
    assert sampled.inclusion_error.max() < 0.02


def test_a_clustered_cox_model_and_a_family_with_a_scale():
    def cox(formula):
        return smf.phreg(formula, DATA, status=np.ones(len(DATA))).fit(groups=DATA.unit.to_numpy())

    def gamma(formula):
        return smf.glm(formula, DATA, family=GAMMA).fit(**CLUSTER)

    for make in (cox, gamma):
        large, small = make("positive ~ x + z"), make("positive ~ x")
        table = ic.search(large).table
        z = np.asarray(large.tvalues)[-1]  # a weak term's deviance is near its Wald statistic
        gap = table.qaic["positive ~ x"] - table.qaic["positive ~ x + z"] + 2
        assert gap == pytest.approx(stats.chi2.isf(2 * stats.t.sf(abs(z), UNITS - 1), 1), rel=0.02)
        assert ic.compare(small, large).table.qaic.to_dict() == pytest.approx(
            table.qaic[["positive ~ x", "positive ~ x + z"]].to_dict(), abs=1e-3
        )


def test_placebo_laws_on_the_guns_panel_seldom_win():
    data, rng = load("guns"), np.random.default_rng(0)
    effects = pd.get_dummies(data[["state", "year"]].astype(str), drop_first=True, dtype=float)
    design, wins = sm.add_constant(effects), {"qaic": 0, "aic": 0}
    options = {"cov_type": "cluster", "cov_kwds": {"groups": data.state.to_numpy()}}
    without = sm.OLS(np.log(data.violent), design).fit(**options)
    for _ in range(30):
        starts = np.where(rng.permutation(51) < 25, rng.integers(1980, 1997, 51), 3000)
        law = 1.0 * (data.year >= starts[data.state])
        placebo = sm.OLS(np.log(data.violent), design.assign(law=law)).fit(**options)
        result = ic.compare({"without": without, "placebo": placebo})
        wins["qaic"] += result.weights["placebo"] > 0.95
        wins["aic"] += without.aic - placebo.aic > 2 * np.log(19)
    assert wins["qaic"] <= 1 < 4 <= wins["aic"]
    found = ic.search(placebo, keep=list(effects))
    assert found.inclusion["law"] == pytest.approx(result.weights["placebo"])
    with pytest.raises(ic.DegenerateFitError, match=r"too few clusters.*keep="):
        ic.search(placebo)


def test_overdispersed_counts_get_a_warning():
    data, formulas = load("quine"), ("Days ~ Eth", "Days ~ Eth + Age")
    with pytest.warns(ic.ICWarning, match="QAICc.*negative binomial"):
        poisson = ic.compare(*formulas, data=data, model=smf.poisson)
    with pytest.warns(ic.ICWarning, match="overdispersed"):
        ic.search(poisson.best)
    with warnings.catch_warnings():
        warnings.simplefilter("error", ic.ICWarning)
        ic.search(poisson.best, c_hat=13)
        poisson.rank("qaicc")
        ic.compare(poisson.best, smf.negativebinomial(formulas[0], data).fit(disp=0))
        ic.compare("carb ~ wt", "carb ~ hp", data=load("mtcars"), model=smf.poisson)


def test_a_bayes_factor_allows_for_the_clusters_by_default():
    names = "y ~ x + z", "y ~ x"
    result = ic.compare([fit(name, **CLUSTER) for name in names])
    qbic = result.rank("qbic").table["qbic"]
    assert result.criterion == "qaic"
    assert result.log_bayes_factor(*names) == pytest.approx((qbic[names[1]] - qbic[names[0]]) / 2)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("response", ["y", "binary"])
def test_a_sum_in_single_precision_is_tested_like_a_less_exact_one(response):
    def deltas(unit):
        full = fit(f"{response} ~ x + z + I(x + z + {unit} * w)", **CLUSTER)
        result = ic.search(full)
        given = ic.compare(full, f"{response} ~ x")
        return [np.sort(x.table["delta"]) for x in (result, given)]

    for found, expected in zip(deltas(3e-8), deltas(1e-4), strict=True):
        assert found == pytest.approx(expected, abs=0.005)
