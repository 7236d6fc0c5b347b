import json
import pickle
import pickletools
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import statsmodels_ic as ic

from ..datasets import load

R = json.loads((Path(__file__).parents[1] / "reference" / "glmm.json").read_text())
TICKS = load("grouseticks").assign(height=lambda d: (d["altitude"] - 450) / 100)
SLEEP, BACTERIA, CBPP = load("sleepstudy"), load("bacteria"), load("cbpp")
LINKS = sm.families.links
MODELS = {
    "cbpp": ("incidence + I(size - incidence) ~ C(period) + (1 | herd)", CBPP, "binomial"),
    "exposure": ("incidence ~ period + (1 | herd)", CBPP, "poisson"),
    "poisson": ("ticks ~ C(year) + height + (1 | brood)", TICKS, "poisson"),
    "negative_binomial": ("ticks ~ C(year) + height + (1 | brood)", TICKS, "negativebinomial"),
    "nested": ("ticks ~ C(year) + height + (1 | location/brood) + (1 | chick)", TICKS, "poisson"),
    "slope": ("Reaction ~ Days + (Days | Subject)", SLEEP, "gaussian"),
    "uncorrelated": ("Reaction ~ Days + (Days || Subject)", SLEEP, "gaussian"),
    "gamma": ("Reaction ~ Days + (Days | Subject)", SLEEP, "gamma"),
    "crossed": ("diameter ~ 1 + (1 | plate) + (1 | sample)", load("penicillin"), "gaussian"),
    "probit": ("y ~ trt + week + (1 | ID)", BACTERIA, sm.families.Binomial(LINKS.Probit())),
    "cloglog": ("y ~ trt + week + (1 | ID)", BACTERIA, sm.families.Binomial(LINKS.CLogLog())),
}


def glmm(formula, data, family="gaussian", n_quad=1, **options):
    return ic.GLMM.from_formula(formula, data, family=family, **options).fit(n_quad)


@cache
def fitted(name):
    return glmm(*MODELS[name], **({"exposure": "size"} if name == "exposure" else {}))


def simulated(groups=15, size=8, seed=0):
    rng, row = np.random.default_rng(seed), np.arange(groups * size)
    x, z, noise = rng.normal(size=(3, len(row)))
    eta = 0.3 + 0.4 * x + 0.8 * rng.normal(size=groups)[row // size]
    data = {"g": row // size, "h": row % 4, "row": row, "x": x, "z": z, "y": eta + noise}
    return pd.DataFrame(data).assign(count=rng.poisson(np.exp(eta)), hit=2 * eta > noise)


DATA = simulated()


@pytest.mark.parametrize("name", MODELS)
def test_fits_equal_glmmtmb(name):
    fit, expected = fitted(name), R["fits"][name]
    assert ic.criteria(fit).k == expected["k"]
    assert_allclose([fit.llf, fit.aicc], [expected["llf"], expected["aicc"]], atol=1e-4)
    assert_allclose(fit.params, expected["params"], 1e-3, 1e-4)
    assert_allclose(fit.bse, expected["bse"], 1e-3)
    assert_allclose(np.sort(fit.variance_components["sd"]), expected["sd"], 2e-3)
    assert (1 / fit.alpha if fit.alpha else fit.scale**0.5) == pytest.approx(
        expected["sigma"], 1e-3
    )
    first = MODELS[name][1][:6]
    assert_allclose(fit.predict(first), expected["typical"], 1e-3)
    assert_allclose(fit.predict(first, group="known"), expected["known"], 1e-3)
    assert_allclose(fit.fittedvalues[:6], expected["known"], 1e-3)


def test_weights_and_averages_equal_mumins():
    models = ic.search(glmm("ticks ~ C(year) * height + (1 | brood)", TICKS, "negativebinomial"))
    expected, average = R["search"], models.average()
    assert_allclose(models.weights, expected["weights"], 1e-3, 1e-8)
    for ours, theirs in {"height": "height", "C(year)[T.1997]": "year1997"}.items():
        assert average.params[ours] == pytest.approx(expected["params"][theirs], 1e-3)
        assert average.bse[ours] == pytest.approx(expected["bse"][theirs], 2e-3)


def test_r_squared_equals_mumins():
    logit = glmm("y ~ trt + week + (1 | ID)", BACTERIA, "binomial", n_quad=25)
    for name, fit in {"slope": fitted("slope"), "logit": logit}.items():
        assert_allclose([fit.rsquared_marginal, fit.rsquared_conditional], R["r2"][name], 2e-3)


def test_quadrature_equals_lme4():
    fit = glmm("y ~ trt + week + (1 | ID)", BACTERIA, "binomial", n_quad=25)
    assert fit.llf == pytest.approx(R["quadrature"]["llf"], abs=1e-4)
    assert_allclose(fit.params, R["quadrature"]["params"], 2e-3)


def test_quadrature_equals_a_plain_integral():
    data = DATA.assign(count=DATA["count"] * (1 + DATA["row"] % 3))
    fit = glmm("count ~ x + (0 + x | h)", data, "negativebinomial", n_quad=30)
    effects, sd = np.linspace(-8, 8, 2001)[:, None], fit.variance_components["sd"].item()
    mean = np.exp(fit.predict(which="linear").to_numpy() + sd * effects * data["x"].to_numpy())
    rows = stats.nbinom.logpmf(data["count"], 1 / fit.alpha, 1 / (1 + fit.alpha * mean))
    joint = np.exp(pd.DataFrame(rows.T).groupby(data["h"]).sum()) * stats.norm.pdf(effects.T)
    assert sd > 0.05
    assert fit.llf == pytest.approx(np.log(integrate.trapezoid(joint, effects.T)).sum(), abs=1e-6)


def test_a_poor_approximation_is_noted_and_not_mixed_with_quadrature():
    data, formula = simulated(150, 2), "hit ~ x + (1 | g)"
    laplace, exact = (glmm(formula, data, "binomial", nodes) for nodes in (1, 15))
    assert exact.llf > laplace.llf + 1
    assert "n_quad=" in laplace.notes[0]
    assert exact.notes == ()
    with pytest.raises(ic.NotComparableError, match="n_quad="):
        ic.compare(laplace, exact)
    assert ic.compare(exact, ". ~ . - x - (1 | g)").best.llf == exact.llf


@pytest.mark.parametrize("groups", [4, 12])
def test_the_evidence_equals_a_grid_over_the_stated_prior(groups):
    data = simulated(groups, 6)
    fit, y, x = glmm("count ~ x + (1 | g)", data, "poisson"), data["count"], data["x"].to_numpy()
    levels = np.sinh(np.linspace(-3.5, 3.5, 61)) * 0.3 + fit.params.iloc[0]
    slopes = np.linspace(-7, 7, 29) * fit.bse.iloc[1] + fit.params.iloc[1]
    same, values = np.equal.outer(*[data["g"].to_numpy()] * 2), []
    eta = (levels[:, None, None] + slopes[:, None] * x).reshape(61, 29, groups, 6)
    counts = y.to_numpy().reshape(groups, 6)
    for share in (np.arange(40) + 0.5) / 40:
        variance, rate, total = share / (1 - share), np.exp(eta).sum(-1), counts.sum(-1)
        mode = variance * total - special.wrightomega(np.log(variance * rate) + variance * total)
        llf = stats.poisson.logpmf(counts, np.exp(eta + mode[..., None])).sum(-1)
        llf -= mode**2 / (2 * variance) + np.log1p(variance * rate * np.exp(mode)) / 2
        design = sm.add_constant(x)
        information = design.T @ np.linalg.solve(
            np.eye(len(y)) / y.mean() + variance * same, design
        )
        prior = stats.cauchy.pdf(slopes, scale=np.sqrt(len(y) * np.linalg.inv(information)[1, 1]))
        values.append(
            integrate.trapezoid(integrate.trapezoid(np.exp(llf.sum(-1)) * prior, slopes), levels)
        )
    expected = np.log(np.mean(values)) + np.log(y.mean() / (2 * np.pi)) / 2
    assert fit.log_evidence == pytest.approx(expected, abs=0.08)


@pytest.mark.parametrize(
    ("formula", "family", "plain"),
    [
        ("Reaction ~ Days", "gaussian", lambda f: smf.ols(f, SLEEP).fit()),
        (
            "ticks ~ height",
            "negativebinomial",
            lambda f: smf.negativebinomial(f, TICKS).fit(disp=0),
        ),
    ],
)
def test_without_bars_it_is_the_plain_model(formula, family, plain):
    theirs = plain(formula)
    ours = glmm(formula, theirs.model.data.frame, family)
    assert_allclose(ic.criteria(ours), ic.criteria(theirs), atol=1e-4)
    assert ours.log_evidence == pytest.approx(theirs.log_evidence, abs=0.03)


def test_it_ties_with_mixedlm_and_with_a_bayesian_fit():
    theirs = smf.mixedlm("Reaction ~ Days", SLEEP, groups="Subject", re_formula="~Days").fit()
    assert fitted("slope").log_evidence == pytest.approx(theirs.log_evidence, abs=1e-3)
    model = sm.PoissonBayesMixedGLM.from_formula("count ~ x + z", {"g": "0 + C(g)"}, DATA)
    ours, theirs = glmm("count ~ x + z + (1 | g)", DATA, "poisson"), model.fit_map()
    assert "rescored by ML" in ic.compare(theirs, criterion="aic").table["note"].item()
    assert_allclose(ic.search(theirs).weights, ic.search(ours).weights, 1e-4)
    assert_allclose(ic.search(theirs).best.fe_mean, ic.search(ours).best.params, 1e-3)


def test_weights_equal_rows_that_are_scaled():
    w = 1 + DATA["row"] % 3
    scaled = DATA.assign(**{name: DATA[name] * w**0.5 for name in "xy"}, one=w**0.5)
    weighted = glmm("y ~ x + (x | g)", DATA, var_weights=w)
    plain = glmm("y ~ 0 + one + x + (0 + one + x | g)", scaled)
    assert weighted.llf == pytest.approx(plain.llf + np.log(w).sum() / 2, abs=1e-6)
    assert_allclose(weighted.cov_re["g"], plain.cov_re["g"], atol=1e-3)


@pytest.mark.parametrize(("formula", "family"), [("count", "poisson"), ("hit", "binomial")])
def test_the_population_mean_averages_over_the_effects(formula, family):
    fit, new = glmm(f"{formula} ~ x + (x | g)", DATA, family), pd.DataFrame({"x": [1.5]})
    spread = np.sqrt([1, 1.5] @ fit.cov_re["g"].to_numpy() @ [1, 1.5])
    normal = stats.norm(fit.predict(new, which="linear").item(), spread)
    found = fit.predict(new, group="population")
    assert "population" in found.name
    assert found.item() == pytest.approx(
        normal.expect(fit.model.family.link.inverse, lb=-40, ub=40)
    )


def test_an_interval_covers_an_observation_in_a_new_group():
    fit, new = fitted("slope"), pd.DataFrame({"Days": [9.0]})
    frame = ic.compare(fit).average().get_prediction(new).summary_frame()
    variance = fit.scale + [1, 9] @ (fit.cov_re["Subject"] + fit.cov_params()).to_numpy() @ [1, 9]
    half = frame["obs_ci_upper"] - frame["mean"]
    assert half.item() == pytest.approx(stats.norm.ppf(0.975) * variance**0.5, 1e-3)


@pytest.mark.parametrize("name", ["poisson", "negative_binomial"])
def test_so_it_does_for_counts(name):
    fit, new, rng = (
        fitted(name),
        pd.DataFrame({"year": [1996], "height": -0.3}),
        np.random.default_rng(0),
    )
    prediction = ic.compare(fit, criterion="aic").average().get_prediction(new)
    row = np.array([1, 1, 0, -0.3])
    spread = np.sqrt(fit.variance_components["variance"].item() + row @ fit.cov_params() @ row)
    mean = np.exp(rng.normal(row @ fit.params, spread, 100_000))
    counts = rng.poisson(
        mean * rng.gamma(1 / fit.alpha, fit.alpha, len(mean)) if fit.alpha else mean
    )
    assert_allclose(
        np.ravel(prediction.conf_int(obs=True, alpha=0.2)), np.quantile(counts, [0.1, 0.9]), atol=1
    )


@pytest.mark.parametrize(
    ("formula", "family", "note"),
    [
        ("z ~ C(h) + (1 | h)", "gaussian", "h Var is zero"),
        ("count ~ x + (z | g)", "poisson", "correlation is 1"),
        ("hit ~ x + (1 | g)", "negativebinomial", "alpha is on its boundary"),
        ("I(count * (h > 0)) ~ C(h) + (1 | g)", "poisson", "separation by"),
    ],
)
def test_a_boundary_is_a_maximum_with_a_note_and_an_evidence(formula, family, note):
    fit = glmm(formula, DATA, family)
    assert note in ic.compare(fit).table["note"].item()
    assert note in str(fit.summary())
    assert abs(fit.bic_laplace - fit.bic) < 15


def test_a_separating_coefficient_stops_where_the_likelihood_has_levelled_off():
    data = simulated(50, 20)
    data["rare"] = 1.0 * (data["hit"] & (data["row"] % 25 == 0))
    fit = glmm("hit ~ x + z + rare + (1 | g)", data, "binomial")
    others = glmm("hit ~ x + z + (1 | g)", data[data["rare"] == 0], "binomial")
    assert fit.llf == pytest.approx(others.llf, abs=1e-6)
    assert 10 < fit.params["rare"] < 50


def test_sub_models_leave_a_boundary_of_the_full_model():
    means = DATA.groupby("g")["count"].transform("mean")
    data = DATA.assign(level=np.log(means + 0.1))
    full = glmm("count ~ x + level + (1 | g)", data, "poisson")
    assert full.notes == ("g Var is zero",)
    for name, llf in ic.search(full).table["llf"].items():
        assert llf == pytest.approx(glmm(name, data, "poisson").llf, abs=1e-4)


@pytest.mark.parametrize(
    ("formula", "options", "cause"),
    [
        ("y ~ x + (1 | I(0 * g))", {}, "1 level"),
        ("y ~ x + (1 | row)", {}, "one row in each group"),
        ("hit ~ x + (1 | row)", {"family": "binomial"}, "one row in each group"),
        ("y ~ (x + z | I(row // 2))", {}, "more than 120 rows can identify"),
        ("y ~ x + (1 | g) + (x | g)", {}, "cannot identify"),
        ("y ~ (I(g % 2) | g)", {}, "cannot identify"),
        ("y ~ (x + I(2 * x) | g)", {}, "collinear"),
        ("I(g % 2) ~ x + (1 | g)", {"family": "binomial"}, "separates"),
        ("g ~ x + (1 | g)", {}, "exact"),
        ("I(g + 1) ~ x + (1 | g)", {"family": "gamma"}, "exact"),
        ("y ~ x + (0 | g)", {}, "no effect"),
        ("y ~ x + (1 | site)", {}, "'site' is neither"),
        ("y ~ x + 1 | g", {}, "malformed"),
        ("y ~ x + (1 | g)", {"family": "poisson"}, "outside the range"),
        ("I(count / 2) ~ (1 | g)", {"family": "poisson"}, "whole counts"),
        ("y ~ x + (1 | g)", {"family": "beta"}, "no family"),
        ("hit ~ (1 | g)", {"family": sm.families.Binomial(LINKS.Cauchy())}, "Cauchy"),
        ("y ~ x", {"groups": "g"}, "takes no groups="),
        ("y ~ x + (1 | g)", {"exposure": 2.0}, "log link"),
        ("count ~ (x | g)", {"family": "poisson", "n_quad": 5}, "one scalar"),
        ("count ~ (1 | g)", {"family": "poisson", "n_quad": 0}, "n_quad="),
    ],
)
def test_bad_input_names_its_cause(formula, options, cause):
    with pytest.raises(ic.ICError, match=cause):
        glmm(formula, DATA, **options)


def test_a_dense_block_past_the_limit_is_refused():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.integers(5100, size=(40_000, 3)), columns=["y", "a", "b"])
    with pytest.raises(ic.ICError, match="the limit is 5,000"):
        glmm("y ~ (1 | a) + (1 | b)", data)


def test_a_fit_that_was_cut_short_warns_and_is_not_scored():
    with pytest.warns(ic.ICWarning, match="did not converge"):
        fit = ic.GLMM.from_formula("count ~ x + (1 | g)", DATA, family="poisson").fit(maxiter=0)
    with pytest.raises(ic.DegenerateFitError, match="did not converge"):
        ic.criteria(fit)


def test_new_rows_need_known_groups_and_their_exposure():
    fit, new = fitted("exposure"), CBPP[:2]
    with pytest.raises(ic.ICError, match="unseen group: herd is 99"):
        fit.predict(new.assign(herd=99), group="known")
    with pytest.raises(ic.ICError, match="exposure="):
        fit.predict(new[["period"]])
    assert_allclose(fit.predict(new[["period"]], exposure=1) * new["size"], fit.predict(new))
    assert_allclose(fit.predict(exposure="size"), fit.predict())
    assert fit.predict(new.assign(herd=[1, None]), group="known").isna().tolist() == [False, True]


def test_data_as_people_hold_them_give_the_clean_fit():
    formula = "count ~ x + (x || g) + (1 | h)"
    clean = glmm(formula, DATA.drop([3, 7]), "poisson")
    held = DATA.assign(
        x=(DATA["x"] * 1e6).mask(DATA["row"] == 3), g="site " + DATA["g"].astype(str)
    )
    held = (
        held.assign(g=held["g"].mask(held["row"] == 7)).convert_dtypes().astype({"h": "category"})
    )
    fit = glmm(formula, held.set_axis([0] * len(held)), "poisson")
    assert_allclose(ic.criteria(fit), ic.criteria(clean), atol=1e-5)
    assert_allclose(fit.fittedvalues, clean.fittedvalues, 1e-3)


def test_groups_may_differ_far_more_than_their_rows():
    plain = glmm("y ~ x + C(g)", DATA)
    fit = glmm("y ~ x + (1 | g)", DATA.assign(y=DATA["y"] + 1e4 * DATA["g"]))
    assert fit.params["x"] == pytest.approx(plain.params["x"], 1e-6)
    assert fit.scale == pytest.approx(plain.scale * 120 / 105, 1e-4)


def test_a_pickle_names_no_internal_module_and_still_predicts():
    fit = glmm("count ~ np.exp(x / 2) + (center(x) | g)", DATA, "poisson")
    stored = pickle.dumps(fit)
    names = {text for _, text, _ in pickletools.genops(stored) if "statsmodels_ic" in str(text)}
    assert names == {"statsmodels_ic"}
    loaded = pickle.loads(stored)
    assert_allclose(loaded.predict(DATA[:3], "known"), fit.fittedvalues[:3], 1e-4)
    assert loaded.aicc == pytest.approx(fit.aicc)
    text = str(fit.summary())
    fit.remove_data()
    assert str(pickle.loads(pickle.dumps(fit)).summary()) == text
    with pytest.raises(ic.DegenerateFitError, match="removed"):
        fit.predict()
