import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_series_equal
from scipy import integrate, special, stats

import statsmodels_ic as ic
from statsmodels_ic.searching.subsets import SubsetSpace

from ..adapters.examples import EXAMPLES
from .helpers import compared, simulated, weighted

DATA, NEW = simulated(), simulated(6, seed=1)
LINKS = sm.families.links
SET = compared(["y ~ a", "y ~ a + f + flag", "y ~ a + np.log(t) + C(h)"], DATA)


def halve(values):
    return values / 2


@pytest.mark.parametrize(
    ("fit", "options"),
    [
        (smf.ols("y ~ a + f", DATA).fit(), {}),
        (smf.wls("y ~ a", DATA, weights=DATA["t"]).fit(), {"weights": NEW["t"].to_numpy()}),
        (smf.glm("event ~ a", DATA, family=sm.families.Binomial(LINKS.CLogLog())).fit(), {}),
        (smf.glm("y ~ a", DATA, family=sm.families.Gamma(LINKS.Log())).fit(cov_type="HC0"), {}),
        (
            smf.glm("count ~ a", DATA, family=sm.families.Poisson(), exposure=DATA["t"]).fit(),
            {"exposure": NEW["t"].to_numpy()},
        ),
    ],
)
def test_one_model_keeps_its_own_intervals(fit, options):
    found = ic.compare(fit).average().get_prediction(NEW, **options).summary_frame(0.1)
    assert_frame_equal(found, fit.get_prediction(NEW, **options).summary_frame(0.1))


def test_means_are_the_weighted_means():
    assert_series_equal(SET.average().predict(NEW), weighted(SET, lambda fit: fit.predict(NEW)))
    assert_series_equal(SET.average().predict(), weighted(SET, lambda fit: fit.fittedvalues))
    assert_series_equal(SET.average(conditional=True).predict(NEW), SET.average().predict(NEW))


def test_stateful_terms_and_the_callers_functions():
    fits = [
        smf.ols(f"y ~ {terms}", DATA).fit() for terms in ("bs(t, df=4)", "center(a) + halve(b)")
    ]
    comparison = ic.compare(fits)
    expected = weighted(comparison, lambda fit: fit.fittedvalues[:3])
    assert_series_equal(comparison.average().predict(DATA[:3]), expected)


def test_a_vector_of_the_callers_is_not_reused_for_new_rows():
    dose = DATA["t"].to_numpy()
    average = ic.compare(smf.ols("y ~ np.log(dose)", DATA).fit()).average()
    with pytest.raises(ic.ICError, match="no column 'dose'"):
        average.predict(DATA)
    assert_allclose(average.predict({"dose": dose[:2]}), average.predict()[:2])


@pytest.mark.parametrize("kind", ["logit", "poisson", "mnlogit"])
def test_a_light_model_does_not_stretch_the_interval_of_a_small_mean(kind):
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    y = np.digitize(1.5 * x + rng.logistic(size=200), [0, 1.5] if kind == "mnlogit" else [0])
    data, new = pd.DataFrame({"x": x, "y": y}), pd.DataFrame({"x": [-8.0, -12.0]})
    comparison = ic.compare([getattr(smf, kind)(f, data).fit(disp=0) for f in ("y ~ x", "y ~ 1")])
    average = comparison.average(weights={"y ~ x": 0.9995, "y ~ 1": 0.0005})
    prediction = average.get_prediction(new)
    ends, mean = prediction.conf_int(), prediction.predicted_mean
    own = comparison.subset(names="y ~ x").average().get_prediction(new).conf_int()
    assert ((ends[..., 0] <= mean) & (mean <= ends[..., 1])).all()
    small = mean < 0.01
    assert small.sum() >= 2
    assert (own[small, 1] < ends[small, 1]).all()
    assert (ends[small, 1] < 10 * np.maximum(own[small, 1], mean[small])).all()
    assert_allclose(average.get_prediction(new[:1]).conf_int(), ends[:1])


def test_a_separated_model_claims_no_certainty():
    data = DATA.assign(event=(DATA["a"] > 0).astype(int))
    average = compared(["event ~ a"], data, smf.glm, family=sm.families.Binomial()).average()
    assert_allclose(average.get_prediction({"a": [2.0]}).conf_int(), [[0, 1]], atol=1e-9)
    assert "arbitrarily large" in " ".join(str(average).split())
    fit = smf.glm("event ~ a", data, family=sm.families.Binomial()).fit()
    posterior = ic.search(fit, "bic_laplace", prior=ic.priors.G()).average()
    assert "only the prior bounds" in " ".join(str(posterior).split())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("link", [LINKS.Logit(), LINKS.CLogLog(), LINKS.LogLog()])
def test_probabilities_far_in_the_tails_come_without_warnings(link):
    a = np.linspace(-3, 3, 4000)
    event = np.random.default_rng(0).random(len(a)) < special.expit(a)
    fit = sm.GLM(event * 1.0, sm.add_constant(a), sm.families.Binomial(link)).fit()
    prediction = ic.compare(fit).average().get_prediction([[1, -1500], [1, 1500]])
    assert_allclose(prediction.predicted_mean, [0, 1], atol=1e-12)
    assert_allclose(prediction.se_mean, 0, atol=1e-12)


def test_a_term_that_depends_on_the_other_rows_is_refused():
    average = compared(["y ~ I(a - a.mean())"], DATA).average()
    with pytest.raises(ic.ICError, match="depends on the other rows"):
        average.predict(NEW)


@pytest.mark.parametrize(
    "change",
    [
        lambda new: new.convert_dtypes(),
        lambda new: new.convert_dtypes(dtype_backend="pyarrow"),
        lambda new: new.astype({"f": pd.CategoricalDtype(["z", "r", "q", "p"]), "h": "category"}),
        lambda new: new.astype(object),
        lambda new: new.astype({"flag": int}),
        lambda new: new.set_axis([7] * len(new)),
        lambda new: new.set_index(["f", "h"], drop=False),
        lambda new: new.assign(y=np.nan)[new.columns[::-1]],
        lambda new: new.to_records(),
        lambda new: new.to_dict("list"),
        lambda new: new.to_dict("records"),
    ],
)
def test_data_as_people_hold_it(change):
    new = change(NEW.copy())
    predicted = SET.average().predict(new)
    assert_allclose(predicted, SET.average().predict(NEW))
    assert predicted.index.equals(pd.DataFrame(new).index)


def test_one_row_and_no_rows():
    expected = SET.average().predict(NEW)[2]
    for row in (NEW.iloc[2], NEW.iloc[2].rename("Ohio"), NEW.iloc[2].to_dict(), NEW[2:3]):
        assert_allclose(SET.average().predict(row), [expected])
    assert SET.average().predict(NEW[:0]).empty


def test_a_missing_cell_blanks_only_its_row():
    new = NEW.convert_dtypes().set_axis([0] * 6)
    for row, name in enumerate(["a", "f", "flag", "c"]):
        new.iloc[row, new.columns.get_loc(name)] = pd.NA
    new.iloc[5, new.columns.get_loc("t")] = -1  # its log is NaN
    frame = SET.average().get_prediction(new).summary_frame()
    assert frame.iloc[[0, 1, 2, 5]].isna().all(axis=None)
    assert_allclose(frame[3:5], SET.average().get_prediction(NEW).summary_frame()[3:5])


@pytest.mark.parametrize(
    ("new", "message"),
    [
        (NEW.drop(columns="t"), "no column 't'"),
        (pd.concat([NEW, NEW["a"]], axis=1), "several columns 'a'"),
        (NEW.assign(f="z"), "unseen level.*z"),
        (NEW.assign(h="z"), "unseen level.*z"),
        (NEW.assign(flag=2), "unseen level.*2"),
        (NEW.assign(a="text"), "'a' must hold numbers"),
        (np.ones((2, 3)), "DataFrame"),
        (5, "forecast"),
    ],
)
def test_bad_new_data(new, message):
    with pytest.raises(ic.ICError, match=message):
        SET.average().predict(new)


def test_a_level_that_was_declared_but_never_seen_has_no_prediction():
    data = DATA.astype({"f": pd.CategoricalDtype(["p", "q", "r", "s"])})
    average = compared(["y ~ f"], data).average()
    with pytest.warns(ic.ICWarning, match="empty cell"):
        predicted = average.predict({"f": ["p", "s"]})
    assert_allclose(predicted, [data["y"][data["f"] == "p"].mean(), np.nan])


def test_exposure_goes_only_to_the_models_that_had_it():
    rate = smf.poisson("count ~ a", DATA, exposure=DATA["t"]).fit(disp=0)
    comparison = ic.compare({"rate": rate, "free": smf.poisson("count ~ a + t", DATA).fit(disp=0)})
    weights, average = comparison.weights, comparison.average()
    expected = weights["rate"] * rate.predict(NEW, exposure=NEW["t"])
    expected += weights["free"] * comparison["free"].predict(NEW)
    assert_allclose(average.predict(NEW, exposure="t"), expected)
    assert_allclose(average.predict(), weighted(comparison, lambda fit: fit.predict()))
    for options, message in [
        ({"exposure": [1, 2]}, "6 rows"),
        ({"exposure": -1}, "positive"),
        ({"exposure": "t", "offset": 1}, "offset=.*ignored"),
        ({"exposur": 1}, "Unknown option"),
    ]:
        with pytest.raises(ic.ICError, match=message):
            average.predict(NEW, **options)


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("exposure", lambda data: data["t"]),
        ("exposure", lambda data: data["t"].to_numpy() / 1000),
        ("offset", lambda data: np.log(data["t"])),  # it is still named "t"
        ("offset", lambda data: np.log(data["t"] / 1000)),
        ("offset", lambda data: data["c"] / 10),
    ],
)
def test_an_offset_is_read_from_the_column_that_gave_it(name, source):
    data = DATA.assign(a=DATA["a"].mask(DATA.index == 3))
    fit = smf.glm("count ~ a", data, family=sm.families.Poisson(), **{name: source(data)}).fit()
    average = ic.search(fit, keep=["a"]).average()
    assert_allclose(average.predict(NEW), fit.predict(NEW, **{name: source(NEW)}))
    assert_allclose(average.predict(NEW, **{name: 1}), fit.predict(NEW, **{name: 1}))
    with pytest.raises(ic.ICError, match=f"Pass {name}="):
        average.predict(NEW[["a"]])
    assert_allclose(average.predict(NEW[["a"]], exposure=1), fit.predict(NEW))


def test_each_model_reads_its_own_exposure():
    data, new = (frame.assign(u=np.exp(frame["c"] / 4)) for frame in (DATA, NEW))
    fits = {c: smf.poisson("count ~ a", data, exposure=data[c]).fit(disp=0) for c in "tu"}
    comparison = ic.compare(fits)
    expected = sum(comparison.weights[c] * fits[c].predict(new, exposure=new[c]) for c in fits)
    assert_allclose(comparison.average().predict(new), expected)


def test_two_columns_that_could_give_the_offset_must_agree():
    data = DATA.assign(logged=np.log(DATA["t"]))
    fit = smf.poisson("count ~ a", data, offset=data["logged"]).fit(disp=0)
    assert_allclose(ic.compare(fit).average().predict(data), fit.predict())
    with pytest.raises(ic.ICError, match="disagree"):
        ic.compare(fit).average().predict(data.assign(t=1.0))


def test_a_column_that_left_the_fitted_frame_is_still_read_from_new_data():
    data = DATA.copy()
    fit = smf.ols("y ~ np.log(t) + f", data).fit()
    average = ic.compare(fit).average()
    del data["t"]
    assert_allclose(average.predict(NEW), fit.predict(NEW))


def test_a_prediction_pickles():
    prediction = SET.average().get_prediction(NEW)
    twin = pickle.loads(pickle.dumps(prediction))
    assert_frame_equal(twin.summary_frame(), prediction.summary_frame())


@pytest.mark.parametrize(
    ("response", "inverse"),
    [
        ("np.log(y)", np.exp),
        ("np.log10(y)", lambda z: 10**z),
        ("np.log1p(y)", np.expm1),
        ("np.sqrt(y)", np.square),
        ("I(3 - 10 * y)", lambda z: (3 - z) / 10),
        ("I((y**0.3 - 1) / 0.3)", lambda z: special.inv_boxcox(z, 0.3)),
    ],
)
def test_a_transformed_response_gives_means_and_quantiles_of_the_response(response, inverse):
    plain, moved = fits = [smf.ols(f"{left} ~ a", DATA).fit() for left in ("y", response)]
    comparison = ic.compare({"plain": plain, "moved": moved})
    weights, row = comparison.weights[["plain", "moved"]], NEW[:1]
    law = stats.norm(moved.predict(row)[0], np.sqrt(moved.scale))
    mean = integrate.quad(lambda z: inverse(z) * law.pdf(z), *law.interval(1 - 1e-12))[0]
    prediction = comparison.average().get_prediction(row)
    assert_allclose(prediction.predicted_mean, weights @ [plain.predict(row)[0], mean])

    rng, draws = np.random.default_rng(0), []
    for fit, weight, back in zip(fits, weights, (np.positive, inverse), strict=True):
        own = fit.get_prediction(row)
        errors = own.se_obs * rng.standard_t(fit.df_resid, int(4e5 * weight))
        draws.append(back(own.predicted_mean + errors))
    expected = np.quantile(np.concatenate(draws), [0.05, 0.95])
    assert_allclose(prediction.conf_int(obs=True, alpha=0.1)[0], expected, atol=0.02)


def test_the_error_of_a_lognormal_mean_includes_that_of_its_variance():
    data = DATA.assign(y=np.exp(2 * DATA["y"]))
    comparison = compared(["y ~ a", "np.log(y) ~ a"], data)
    fit = comparison.best
    own = fit.get_prediction(NEW)
    mean = np.exp(own.predicted_mean + fit.scale / 2)
    expected = mean * np.sqrt(own.se_mean**2 + fit.scale**2 / (2 * fit.df_resid))
    assert_allclose(comparison.average().get_prediction(NEW).se_mean, expected, rtol=1e-6)


def test_a_reciprocal_response_has_no_mean():
    with pytest.raises(ic.UnsupportedModelError, match="none exists"):
        compared(["y ~ a", "I(1 / y) ~ a"], DATA).average().predict(NEW)


def test_counts_are_not_averaged_with_proportions():
    data = DATA.assign(rest=30 - DATA["count"])
    grouped = smf.glm("count + rest ~ a", data, family=sm.families.Binomial()).fit()
    comparison = ic.compare(grouped, smf.poisson("count ~ a", data).fit(disp=0))
    with pytest.raises(ic.NotComparableError, match="counts and proportions"):
        comparison.average().predict(NEW)


def test_swapped_labels_are_swapped_back():
    found, expected = (
        compared(["event ~ a", f"{left} ~ a + b"], DATA, smf.logit, {"disp": 0}).average()
        for left in ("I(1 - event)", "event")
    )
    assert_frame_equal(*(a.get_prediction(NEW).summary_frame() for a in (found, expected)))


@pytest.mark.parametrize(
    ("response", "family", "draw"),
    [
        ("count", sm.families.Poisson(), lambda rng, mean, _: rng.poisson(mean)),
        (
            "count",
            sm.families.NegativeBinomial(alpha=0.5),
            lambda rng, mean, _: rng.poisson(rng.gamma(2, mean / 2)),
        ),
        ("y", sm.families.Gamma(LINKS.Log()), lambda rng, mean, s: rng.gamma(1 / s, mean * s)),
        ("y", sm.families.InverseGaussian(LINKS.Log()), lambda rng, mean, s: rng.wald(mean, 1 / s)),
    ],
)
def test_new_observations_match_a_simulation(response, family, draw):
    comparison = compared([f"{response} ~ a", f"{response} ~ a + b"], DATA, smf.glm, family=family)
    rng, row, draws = np.random.default_rng(0), pd.DataFrame({"a": [2.0], "b": [3.0]}), []
    for name, weight in comparison.weights.items():
        fit = comparison[name]
        params = rng.multivariate_normal(fit.params, fit.cov_params(), int(4e5 * weight))
        draws.append(draw(rng, np.exp(params @ [1, 2, 3][: len(fit.params)]), fit.scale))
    ends = comparison.average().get_prediction(row).conf_int(obs=True, alpha=0.2)
    assert_allclose(ends[0], np.quantile(np.concatenate(draws), [0.1, 0.9]), atol=0.02)


def test_intervals_for_observations_are_refused_where_they_would_be_guesses():
    binary = compared(["event ~ a"], DATA, smf.logit, {"disp": 0})
    unweighed = compared(["y ~ a"], DATA, smf.wls, weights=DATA["t"] + 1)
    dispersed = compared(["count ~ a"], DATA, smf.poisson, {"disp": 0}, "qaic")
    for comparison, message in (
        (binary, "0 or 1"),
        (unweighed, "Pass weights="),
        (dispersed, "c-hat"),
    ):
        prediction = comparison.average().get_prediction(NEW)
        assert "obs_ci_lower" not in prediction.summary_frame()
        with pytest.raises(ic.UnsupportedModelError, match=message):
            prediction.conf_int(obs=True)


def test_models_that_disagree_give_the_quantiles_of_their_mixture():
    comparison = compared(["count ~ a", "count ~ 1"], DATA, smf.poisson, {"disp": 0})
    weights, new = {"count ~ a": 0.9, "count ~ 1": 0.1}, pd.DataFrame({"a": [-8.0]})
    ends = comparison.average(weights=weights).get_prediction(new).conf_int(alpha=0.1)[0]
    below = 0
    for name, weight in weights.items():
        own = comparison[name].get_prediction(new, which="linear")
        below += weight * stats.norm.cdf(np.log(ends), own.predicted, own.se)
    assert_allclose(below, [0.05, 0.95], rtol=1e-4)


@pytest.mark.parametrize("criterion", ["aicc", "bic_laplace"])
@pytest.mark.parametrize("name", ["wls", "grouped_cloglog", "glmm_linear"])
def test_errors_beside_the_cube_of_a_year_are_those_of_centred_years(name, criterion):
    def averages(origin):
        data = EXAMPLES[name].data(200, 1).eval(f"x1 = 6 * x1 + {origin}\nt2 = x1**2\nt3 = x1**3")
        fit = EXAMPLES[name].fit(data, ["x1", "t2", "t3", "x2"])
        search = ic.search(fit, criterion, keep=["x1", "t2", "t3"])
        prior = search.prior if criterion == "bic_laplace" else None
        fits = ic.compare({own: search[own] for own in search}, criterion=criterion, prior=prior)
        found = search.average(), fits.average()
        return [[x.bse["t3"], *x.get_prediction(data[:20]).se_mean] for x in found]

    assert_allclose(averages(2000), averages(0), rtol=0.005)


@pytest.mark.parametrize("name", ["ols", "gamma", "multinomial", "mixed_intercept"])
def test_a_search_gives_errors_beside_a_nearly_dependent_column_without_refits(name, monkeypatch):
    data = EXAMPLES[name].data(150, 1).eval("near = x1 + x2 + 1e-7 * x3")
    search = ic.search(EXAMPLES[name].fit(data, ["x1", "x2", "near"]))
    own = ic.compare({model: search[model] for model in search}).average().get_prediction()
    monkeypatch.delattr(SubsetSpace, "fit")
    assert_allclose(search.average().get_prediction().se_mean, own.se_mean, rtol=1e-3)


def test_errors_of_a_hurdle_with_a_vague_zero_part_ignore_the_origin():
    def errors(data):
        return ic.search(EXAMPLES["hurdle"].fit(data, ["x1", "x2"])).average().get_prediction().se

    data = EXAMPLES["hurdle"].data(120, 1)
    data["y"] = np.where(data["x1"] + data["x3"] / 20 < -1, 0, data["y"] + 1)
    assert_allclose(errors(data.assign(x1=data["x1"] + 300)), errors(data), rtol=0.001)
