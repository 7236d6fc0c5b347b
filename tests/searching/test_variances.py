"""Sub-models of small mixed models, whose variances may have several maxima."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import statsmodels_ic as ic
from statsmodels_ic.likelihoods.mixed.likelihood import MixedLikelihood

from ..datasets import load

pytestmark = pytest.mark.filterwarnings("ignore")


def unbalanced(seed, family):
    """A few unequal groups, in which `a` acts otherwise between the groups than within them."""
    rng = np.random.default_rng(seed)
    levels = rng.choice([4, 6, 10, 20])
    n = levels * rng.integers(3, 9)
    g = rng.choice(levels, n, p=rng.dirichlet(np.ones(levels) * rng.choice([0.5, 5])))
    h = rng.integers(5, size=n)
    x = rng.normal(size=(n, 4)) + rng.normal(size=(levels, 4))[g] * rng.choice([0, 1, 3], 4)
    data = pd.DataFrame(x, columns=list("abcd")).assign(g=g, h=h, t=rng.normal(size=n))
    eta = 0.5 * data.a - 0.4 * data.groupby("g").a.transform("mean") * rng.integers(3)
    eta += 0.3 * data.b + rng.choice([0, 0.3, 1]) * rng.normal(size=levels)[g]
    if family == "Gaussian":
        return data.assign(y=eta + rng.normal(size=n))
    return data.assign(y=rng.poisson(np.exp(eta.clip(-3, 3) / 2 + 0.5)))


@pytest.mark.parametrize(
    ("seed", "family", "bars"),
    [
        (18, "Gaussian", "(t | g)"),
        (33, "Gaussian", "(1 | g) + (1 | h)"),
        (34, "Gaussian", "(t | g)"),
        (56, "Gaussian", "(1 | g)"),
        (81, "Gaussian", "(1 | g) + (1 | h)"),
        (95, "Poisson", "(1 | g)"),
        (184, "Gaussian", "(1 | g)"),
    ],
)
def test_rows_and_fits_reach_the_same_maximum(seed, family, bars):
    data, family = unbalanced(seed, family), getattr(sm.families, family)

    def fit(formula):
        return ic.GLMM.from_formula(formula, data, family=family()).fit()

    for name, llf in ic.search(fit(f"y ~ a + b + c + d + {bars}")).table["llf"].items():
        assert llf == pytest.approx(fit(name).llf, abs=1e-3)
        assert llf > smf.glm(name.split(" + (")[0], data, family=family()).fit().llf - 1e-3


def test_alpha_may_take_the_place_of_a_variance():
    data, terms = load("minimum_wage"), "lmincov + lprgnp + avgmin + kaitz + lprep_1 + lprunemp"
    fit = ic.GLMM.from_formula(f"y ~ {terms} + (1 | g)", data, family="negativebinomial").fit()
    table = ic.search(fit).summary(top=64, columns=["llf"]).tables[0]
    plain = smf.negativebinomial("y ~ lmincov + lprep_1", data).fit(maxiter=500, disp=0)
    assert table["llf"]["y ~ lmincov + lprep_1 + (1 | g)"] == pytest.approx(plain.llf, abs=1e-3)


def test_posterior_errors_beside_a_redundant_column_ignore_a_shift():
    data = unbalanced(3, "Poisson")

    def errors(frame):
        fit = ic.GLMM.from_formula("y ~ a + I(2 * a) + b + (1 | g)", frame, family="poisson").fit()
        return ic.search(fit, "bic_laplace").average().get_prediction(frame[:3]).se_mean

    shifted = data.assign(a=data.a + 300, b=data.b + 300)
    np.testing.assert_allclose(errors(shifted), errors(data), rtol=0.01)


def test_a_fit_at_another_maximum_is_given_with_a_warning(monkeypatch):
    """Twelve rows leave a random slope several maxima, and these refits try fewer starts."""
    fit = ic.GLMM.from_formula("y ~ a + b + c + d + (t | g)", unbalanced(34, "Gaussian")).fit()
    result = ic.search(fit, "bic")
    scored = result.table["llf"]
    monkeypatch.setattr(MixedLikelihood, "profiles", lambda *_: None)
    with pytest.warns(ic.ICWarning, match="several maxima") as caught:
        gaps = [result[name].llf - llf for name, llf in scored.items()]
    told = [str(own.message) for own in caught]
    assert (
        sum("below the search's" in text for text in told) == sum(gap < -0.01 for gap in gaps) > 0
    )


@pytest.mark.parametrize("is_complete", [True, False])
def test_separated_mixed_models_need_no_refit(monkeypatch, is_complete):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(200, 3)), columns=list("abc")).assign(
        g=np.arange(200) % 20
    )
    noise = rng.normal(size=20)[data.g] + rng.logistic(size=200)
    data["y"] = (data.a + noise * (not is_complete) > 0).astype(int)
    data["rare"] = (data.y == 0) & (data.index < 20)
    fit = ic.GLMM.from_formula("y ~ a + b + c + rare + (1 | g)", data, family="binomial").fit()
    with monkeypatch.context() as patch:
        patch.setattr(ic.GLMM, "fit", None)
        result = ic.search(fit)
        params = result.average().params
    fits = [result[name] for name in result.weights.index]
    assert np.allclose(result.table["llf"], [own.llf for own in fits], atol=1e-3)
    expected = result.weights.to_numpy() @ [own.params.get("b", 0.0) for own in fits]
    assert is_complete or params["b"] == pytest.approx(expected, abs=1e-3)


def test_a_response_that_hardly_varies_within_groups():
    rng, g = np.random.default_rng(0), np.arange(240) // 12
    data = pd.DataFrame(rng.normal(size=(240, 3)), columns=list("abc")).assign(g=g)
    data["y"] = (data.a + 6 * rng.normal(size=20)[g] > 0).astype(int)

    def fit(formula):
        return ic.GLMM.from_formula(formula, data, family="binomial").fit()

    result = ic.search(full := fit("y ~ a + b + c + (1 | g)"))
    assert full.cov_re["g"].iloc[0, 0] > 900
    llf = result.summary(columns=["llf"]).tables[0]["llf"]
    assert len(llf) == 8 and np.allclose(llf, [fit(name).llf for name in llf.index])
