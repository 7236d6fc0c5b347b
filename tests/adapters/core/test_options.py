"""Fits that statsmodels gets wrong, and options that it keeps badly or not at all."""

from contextlib import suppress
from functools import partial

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.discrete.conditional_models import ConditionalLogit
from statsmodels.discrete.truncated_model import TruncatedLFPoisson
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel

import statsmodels_ic as ic
from statsmodels_ic.registry import adapter_for
from tests.adapters.examples import EXAMPLES
from tests.averaging.helpers import simulated
from tests.datasets import load

pytestmark = pytest.mark.filterwarnings("ignore")
families, links = sm.families, sm.families.links
DATA = simulated(150)


def yearly():
    rng = np.random.default_rng(0)
    year = np.repeat(np.arange(1990.0, 2021), 3)
    z = (year - 2005) / 9
    data = pd.DataFrame({"year": year, "z": z, "time": 1.6e9 + 2e5 * z})
    return data.assign(
        y=z**3 - z + rng.normal(size=len(z)), count=rng.poisson(np.exp(2 + 0.3 * z - 0.5 * z**2))
    )


@pytest.mark.parametrize(
    ("model", "formula", "raw", "options"),
    [
        (smf.ols, "y ~ {0} + I({0}**2) + I({0}**3)", "year", {}),
        (smf.glm, "y ~ {0} + I({0}**2) + I({0}**3)", "year", {}),
        (smf.glm, "count ~ {0} + I({0}**2)", "time", {"family": families.Poisson()}),
    ],
)
def test_a_raw_polynomial_is_the_standardised_one(model, formula, raw, options):
    data = yearly()
    plain = model(formula.format("z"), data, **options).fit()
    models = ic.search(model(formula.format(raw), data, **options).fit())
    assert models.table["llf"].iloc[0] == pytest.approx(plain.llf, abs=1e-4)
    assert models.best.llf == pytest.approx(plain.llf, abs=1e-4)
    assert models.best.df_resid == plain.df_resid
    assert models.best.tvalues.iloc[-1] == pytest.approx(plain.tvalues.iloc[-1], rel=1e-3)
    assert_allclose(models.best.predict(data), plain.predict(data), atol=1e-4)
    alone = ic.compare(formula.format(raw), data=data, model=model, **options).average()
    assert_allclose(alone.predict(data), plain.predict(data), atol=1e-4)


def test_a_refit_keeps_its_means_in_range():
    formula = "white ~ non_white + black + force_size + all"
    models = ic.search(smf.glm(formula, load("residency"), family=families.Gamma()).fit())
    (name,) = [n for n in models.table.index if n.endswith("~ non_white + all")]
    assert models.table.loc[name, "llf"] == pytest.approx(36.96, abs=0.01)
    assert ic.criteria(models[name]).llf == pytest.approx(36.96, abs=0.01)
    assert (models[name].fittedvalues > 0).all()


def test_a_model_that_statsmodels_cannot_fit_does_not_stop_an_average():
    data, family = load("nitrogen"), families.Gamma(links.Log())
    models = ic.search(smf.glm("y ~ loc + rep + site + nitro", data, family=family).fit())
    for name, llf in models.table["llf"].items():
        assert ic.criteria(models[name]).llf == pytest.approx(llf, abs=1e-3)
    slopes = [models[name].params.get("nitro", 0.0) for name in models.table.index]
    assert models.average().params["nitro"] == pytest.approx(models.table["weight"] @ slopes, 1e-3)


def test_a_replaced_variance_is_refused():
    family = families.Poisson()
    family.variance = families.varfuncs.mu_squared
    with pytest.raises(ic.UnsupportedModelError, match="variance was replaced"):
        ic.compare(smf.glm("count ~ a", DATA, family=family).fit())


def test_a_variance_of_another_alpha_is_refused():
    family = families.NegativeBinomial(alpha=0.3)
    family.variance = families.varfuncs.nbinom  # its alpha is 1
    with pytest.raises(ic.UnsupportedModelError, match="variance was replaced"):
        ic.compare(smf.glm("count ~ a", DATA, family=family).fit())
    with pytest.raises(ic.UnsupportedModelError, match="with its own variance"):
        ic.GLMM.from_formula(
            "count ~ a + (1 | k)", DATA.assign(k=np.arange(len(DATA)) % 5), family=family
        )


@pytest.mark.parametrize(
    ("model", "formula", "option"),
    [
        (smf.ols, "y ~ a", "offset"),
        (BetaModel.from_formula, "I(y / 20) ~ a", "offset"),
        (smf.logit, "event ~ a", "exposure"),
        (smf.mnlogit, "event ~ a", "offset"),
        (smf.poisson, "count ~ a", "freq_weights"),
    ],
)
def test_an_option_that_statsmodels_ignores_is_refused_by_name(model, formula, option):
    fit = model(formula, DATA, **{option: DATA["t"]}).fit(disp=0)
    with pytest.raises(ic.UnsupportedModelError, match=f"{option}="):
        ic.compare(fit)


def test_a_fit_without_a_covariance_gets_that_of_its_likelihood():
    model = smf.negativebinomial("count ~ a", DATA.assign(count=DATA["count"] ** 2))
    plain, bare = (model.fit(disp=0, skip_hessian=skip) for skip in (False, True))
    assert_allclose(ic.compare(bare).average().bse, plain.bse, rtol=1e-3)


def test_a_lasso_keeps_its_robust_errors():
    fit = smf.logit("event ~ a + b", DATA).fit_regularized(alpha=0.1, disp=0, cov_type="HC0")
    assert_allclose(adapter_for(fit).refit().bse, fit.bse, rtol=1e-4)


def test_links_are_told_apart_by_their_function():
    def fit(formula, distribution):
        return smf.glm(formula, DATA, family=families.Binomial(links.CDFLink(distribution))).fit()

    fits = {"a": fit("event ~ a", stats.t(5)), "b": fit("event ~ a + b", stats.t(5))}
    models = ic.compare(fits)
    expected = sum(models.weights[name] * fits[name].params["a"] for name in fits)
    assert models.average().params["a"] == pytest.approx(expected)
    with pytest.raises(ic.NotComparableError, match="link"):
        _ = ic.compare(fits["a"], fit("event ~ a + b", stats.t(3))).average().params


def test_a_cox_fit_keeps_its_own_errors_when_its_model_is_fitted_again():
    model = smf.phreg("t ~ a + b", DATA, status="event")
    fits = {"large": model.fit(), "small": smf.phreg("t ~ a", DATA, status="event").fit()}
    before = ic.compare(fits).average().bse
    model.fit(groups=np.arange(len(DATA)) // 5)
    assert_allclose(ic.compare(fits).average().bse, before)


def test_ordinal_thresholds_are_averaged_as_thresholds():
    data = DATA.assign(grade=np.digitize(DATA["y"], [5.3, 6, 7]))
    fits = {
        right: OrderedModel.from_formula(f"grade ~ {right}", data).fit(method="newton", disp=0)
        for right in ("a", "a + b")
    }
    models = ic.compare(fits)
    expected = sum(
        models.weights[name] * fit.model.transform_threshold_params(fit.params)[1:-1]
        for name, fit in fits.items()
    )
    assert_allclose(models.average().params.iloc[-3:], expected, rtol=1e-6)


def test_a_refusal_names_two_models_that_differ():
    models = ic.search(smf.ols("y ~ 0 + f + h + a", DATA).fit())
    with pytest.raises(ic.NotComparableError) as caught:
        _ = models.average().params
    first, second = (models[name] for name in str(caught.value).split("'") if "~" in name)
    assert set(first.params.filter(like="h[").index) != set(second.params.filter(like="h[").index)


def responses():
    rng = np.random.default_rng(1)
    data = pd.DataFrame(rng.normal(size=(200, 3)), columns=["a", "b", "c"])
    return data.assign(
        hit=1 * (data.a + data.c > rng.logistic(size=200)),
        count=rng.poisson(np.exp(0.3 * data.a + 0.3 * data.c) * rng.gamma(2, 0.5, 200)),
        wait=rng.exponential(np.exp(data.c)),
        site=np.arange(200) // 5,
    )


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0"])
@pytest.mark.parametrize(
    ("model", "response"),
    [(smf.logit, "hit"), (smf.negativebinomial, "count"), (smf.mnlogit, "hit")],
)
def test_a_redundant_column_does_not_spoil_the_other_errors(model, response, cov_type):
    data, options = responses(), {"method": "bfgs", "maxiter": 500, "disp": 0, "cov_type": cov_type}

    def fitted():
        for more in [f"+ I({share} * a + 0.7 * b)" for share in np.arange(3, 20) / 10]:
            with suppress(np.linalg.LinAlgError):  # if rounding leaves it exactly singular
                yield model(f"{response} ~ c + a + b {more}", data).fit(**options)

    fits = next(fitted()), model(f"{response} ~ c + a + b", data).fit(**options)
    redundant, plain = (ic.compare(fit, criterion="aic").average() for fit in fits)
    assert redundant.bse.iloc[1] == pytest.approx(np.ravel(fits[1].bse)[1], rel=2e-3)
    errors = (average.get_prediction(data[:5]).se_mean for average in (redundant, plain))
    assert_allclose(*errors, rtol=2e-3)


@pytest.mark.parametrize(
    ("model", "left", "options"),
    [(smf.phreg, "wait ~", {}), (ConditionalLogit, "hit ~ 0 +", {"groups": "site"})],
)
def test_a_formula_is_fitted_even_if_its_hessian_is_singular(model, left, options):
    data = responses().assign(none=0.0)
    formulas = [f"{left} a + c", f"{left} a + c + none"]
    table = ic.compare(formulas, data=data, model=model, criterion="aic", **options).table
    assert_allclose(table["llf"], table["llf"].iloc[0])
    assert list(table["k"]) == [2, 2]


def clustered(groups):
    return {"cov_type": "cluster", "cov_kwds": {"groups": groups}, "maxiter": 300, "disp": 0}


def test_an_option_of_the_model_tells_clustered_fits_apart():
    data, make = responses(), sm.ZeroInflatedNegativeBinomialP.from_formula
    fits = [make("count ~ a", data, p=p).fit(**clustered(data.site)) for p in (1, 2)]
    result = ic.compare(fits)
    assert result.criterion == "cv"  # neither is nested in the other
    assert set(result.table.index) == {"count ~ a [p=1]", "count ~ a [p=2]"}


def test_clusters_of_a_truncated_model_cover_the_rows_that_enter():
    data = responses()

    def fits(rows):
        options, offset = (
            clustered(rows.site[rows["count"] > 0].to_numpy()),
            0.1 * rows.b.to_numpy(),
        )
        make = partial(TruncatedLFPoisson.from_formula, data=rows, offset=offset)
        return [make(formula).fit(**options) for formula in ("count ~ a + c", "count ~ a")]

    whole, positive = fits(data), fits(data[data["count"] > 0])
    assert_allclose(ic.compare(whole).table["qaic"], ic.compare(positive).table["qaic"])
    assert_allclose(ic.search(whole[0]).table["qaic"], ic.search(positive[0]).table["qaic"])
    assert_allclose(ic.cross_validate(whole[0]), ic.cross_validate(positive[0]))


def test_the_scale_of_diverging_irls_steps_is_not_taken():
    data = EXAMPLES["gaussian_log"].data(150, seed=3)
    data["mix"] = 0.3 * data.x1 + 0.7 * data.x2
    redundant, plain = (
        EXAMPLES["gaussian_log"].fit(data, ["x1", "x2", "x3", *more]) for more in (["mix"], [])
    )
    redundant._results.converged, redundant._results.scale = False, 318.0  # as rounding can have it
    redundant._results.params = np.append(plain.params, 0.0)
    assert ic.compare(redundant).average().bse["x3"] == pytest.approx(plain.bse["x3"], rel=1e-3)


@pytest.mark.parametrize(
    ("formula", "family", "scale"),
    [("wait ~ a", families.Gamma(links.Log()), None), ("count ~ a", families.Poisson(), "X2")],
)
def test_rows_of_weight_zero_do_not_shrink_the_errors_of_a_glm(formula, family, scale):
    data = responses().assign(w=np.arange(200) % 3, f=1 + np.arange(200) % 2)
    whole, used = (
        smf.glm(formula, rows, family=family, var_weights=rows.w, freq_weights=rows.f).fit(
            scale=scale
        )
        for rows in (data, data[data.w > 0])
    )
    found, expected = (ic.compare(fit).average().bse for fit in (whole, used))
    assert_allclose(found, expected, rtol=1e-5)
    if scale is None:
        assert whole.aicc == pytest.approx(used.aicc)
        assert_allclose(found, used.bse, rtol=1e-5)


def test_gls_that_dropped_rows_after_factoring_sigma_is_refused():
    data = responses()[:40]
    sigma = 0.5 ** np.abs(np.subtract.outer(range(40), range(40)))
    gappy = sm.add_constant(data.a.mask(data.index == 7))
    with pytest.raises(ic.DegenerateFitError, match="factors sigma"):
        ic.criteria(sm.GLS(data.c, gappy, sigma, missing="drop").fit())
    independent = sm.GLS(data.c, gappy, np.diag(1 + data.wait), missing="drop").fit()
    assert ic.criteria(independent).llf == pytest.approx(independent.llf)


@pytest.mark.parametrize("is_matrix", [False, True])
def test_an_edit_of_sigma_is_found(is_matrix):
    data = responses()[:40]
    sigma = 0.5 ** np.abs(np.subtract.outer(range(40), range(40))) if is_matrix else np.ones(40)
    fit = sm.GLS(data.c, sm.add_constant(data.a), sigma).fit()
    result = ic.search(fit)
    sigma.flat[0] = 2.0
    with pytest.raises(ic.ICError, match="edited"):
        [result[name] for name in result.table.index]
