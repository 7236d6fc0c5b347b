"""Robust errors of a search's average come without refits, and are those of plain fits."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import special, stats
from statsmodels.discrete.truncated_model import TruncatedLFPoisson
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel
from statsmodels.tools.numdiff import approx_fprime, approx_hess

import statsmodels_ic as ic
from statsmodels_ic.searching.subsets import SubsetSpace

from ..adapters.examples import EXAMPLES
from ..datasets import load

pytestmark = pytest.mark.filterwarnings("ignore")
N = 240
ROWS, PATIENT = np.arange(N), {"method": "bfgs", "maxiter": 500, "gtol": 1e-8, "disp": 0}
ERRORS = {
    "HC0": {},
    "cluster": {"groups": np.c_[ROWS // 6, ROWS % 23]},
    "HAC": {"maxlags": 2, "use_correction": True},
    "hac-panel": {"groups": ROWS // 6, "maxlags": 2},
    "hac-groupsum": {"time": ROWS % 40, "maxlags": 1},
}
MODELS = {
    "ols": (smf.ols, {}),
    "glm_poisson": (
        lambda f, d: smf.glm(f, d, family=sm.families.Poisson(), freq_weights=1 + ROWS % 3),
        {},
    ),
    "negative_binomial": (smf.negativebinomial, PATIENT),
    "truncated_poisson": (TruncatedLFPoisson.from_formula, PATIENT),
    "ordered_logit": (OrderedModel.from_formula, PATIENT),
    "beta": (BetaModel.from_formula, PATIENT),
}


def check(result, fit, monkeypatch, errors=lambda fit: fit.bse):
    """The two models differ in x3, and x1 is in both."""
    monkeypatch.setattr(SubsetSpace, "fit", None)
    fits, weights = [fit(name) for name in result.weights.index], result.weights.to_numpy()
    place = [own.model.exog_names.index("x1") for own in fits]
    mean, bse = (
        np.array([np.asarray(read(own))[i] for own, i in zip(fits, place, strict=True)])
        for read in (lambda own: own.params, errors)
    )
    expected = np.sqrt(weights @ (bse**2 + (mean - weights @ mean) ** 2))
    assert weights.min() > 0.02
    assert_allclose(result.average().bse["x1"], expected, rtol=1e-3)


@pytest.mark.parametrize("cov_type", ERRORS)
@pytest.mark.parametrize("kind", MODELS)
def test_each_covariance_of_each_family(monkeypatch, kind, cov_type):
    data, (model, options) = EXAMPLES[kind].data(N, 1), MODELS[kind]
    if kind == "truncated_poisson":
        data["y"] = data["y"].clip(1)

    def fit(formula):
        return model(formula, data).fit(**options, cov_type=cov_type, cov_kwds=ERRORS[cov_type])

    check(ic.search(fit("y ~ x1 + x3"), "aic", keep="x1"), fit, monkeypatch)


@pytest.mark.parametrize("ties", ["breslow", "efron"])
def test_a_clustered_cox_model(monkeypatch, ties):
    data = EXAMPLES["cox"].data(N, 1).assign(y=lambda d: 1 + d["y"].rank() // 8)
    options = {"status": 1 * (ROWS % 5 > 0), "strata": ROWS % 2, "ties": ties}

    def fit(formula):
        return smf.phreg(formula, data, **options).fit(groups=ROWS // 6)

    check(ic.search(fit("y ~ x1 + x3"), "aic", keep="x1"), fit, monkeypatch)


def test_the_sandwich_of_a_zero_inflated_poisson_model_has_the_whole_hessian(monkeypatch):
    rng, data = np.random.default_rng(0), EXAMPLES["poisson"].data(N, 1)
    data["y"] = rng.poisson(np.exp(0.5 * data["x1"])) * (rng.random(N) > 0.4)

    def fit(formula):
        return sm.ZeroInflatedPoisson.from_formula(formula, data).fit(**PATIENT, cov_type="HC0")

    def errors(own):
        scores = approx_fprime(params := own.params.to_numpy(), own.model.loglikeobs, centered=True)
        changes = scores @ np.linalg.inv(approx_hess(params, own.model.loglike))
        return pd.Series(np.linalg.norm(changes, axis=0), own.params.index)

    full = fit("y ~ x1 + x3")
    assert abs(full.bse / errors(full) - 1).max() > 0.1
    assert_allclose(ic.compare(full).average().bse[full.bse.index], errors(full), rtol=1e-3)
    check(ic.search(full, "aic", keep="x1"), fit, monkeypatch, errors)


def test_splitting_the_follow_up_changes_no_clustered_error():
    data = EXAMPLES["cox"].data(60, 1).assign(id=range(60), start=0.0, event=1)
    cuts = [(0, 0.98, 0), (0.98, 0.99, 0), (0.99, 1, 1)]  # most short rows hold no event time
    parts = (data.assign(start=a * data["y"] + 1e-12, y=b * data["y"], event=e) for a, b, e in cuts)
    split = pd.concat(parts, ignore_index=True)

    def fit(rows):
        model = smf.phreg("y ~ x1 + x3", rows, status=rows["event"], entry=rows["start"])
        return model.fit(groups=rows["id"].to_numpy())

    assert_allclose(ic.compare(fit(split)).average().bse, fit(data).bse, rtol=5e-3)
    assert_allclose(*(ic.search(fit(rows)).weights for rows in (split, data)), atol=5e-3)


def test_the_adjustment_beside_separated_fixed_effects_is_at_the_maximum():
    data = load("bacteria")
    options = {"cov_type": "cluster", "cov_kwds": {"groups": data["ID"].factorize()[0]}}
    full, small = (
        smf.glm(f"y ~ C(ID){more}", data, family=sm.families.Binomial()).fit(**options)
        for more in (" + week", "")
    )
    robust, classical = (fit.tvalues["week"] ** 2 for fit in (full, full.model.fit()))
    ratio = stats.chi2.isf(stats.f.sf(robust, 1, data["ID"].nunique() - 1), 1) / classical
    qaic = ic.compare({"full": full, "small": small}).table["qaic"]
    assert_allclose(qaic["small"] - qaic["full"] + 2, 2 * (full.llf - small.llf) * ratio, rtol=1e-3)


def test_a_singular_hessian_loses_no_model_and_a_boundary_has_no_narrow_interval():
    rng = np.random.default_rng(3)
    data = pd.DataFrame(rng.normal(size=(400, 2)), columns=["x1", "x2"])
    data["y"] = rng.binomial(6, special.expit(0.3 * data["x1"]))
    classical, robust = (
        sm.ZeroInflatedNegativeBinomialP.from_formula("y ~ x1 + x2", data)
        .fit(method="bfgs", maxiter=500, disp=0, cov_type=cov_type)
        .compare(". ~ x1")
        for cov_type in ("nonrobust", "HC0")
    )
    assert_allclose(robust.weights, classical.weights, atol=1e-3)
    assert robust.average().bse["inflate_const"] > 100


@pytest.mark.parametrize("cov_type", ["hac-panel", "HAC", "hac-groupsum"])
def test_rows_that_a_truncation_drops_count_nowhere(monkeypatch, cov_type):
    data = EXAMPLES["poisson"].data(N, 1)
    kept = data["y"] > 0
    options = {n: x[kept] if np.ndim(x) else x for n, x in ERRORS[cov_type].items()}
    fits = [
        TruncatedLFPoisson.from_formula("y ~ x1 + x3", rows).fit(
            disp=0, cov_type=cov_type, cov_kwds=options
        )
        for rows in (data, data[kept])
    ]
    monkeypatch.setattr(SubsetSpace, "fit", None)
    assert_allclose(*(ic.search(fit, "qbic").average().bse for fit in fits), rtol=1e-6)
    assert_allclose(*(ic.cross_validate(fit).iloc[-20:] for fit in fits), rtol=1e-4)


def test_clusters_of_weight_zero_are_not_counted():
    data = EXAMPLES["ols"].data(N, 1).assign(w=1.0 * (ROWS < 72))
    fit = smf.wls("y ~ x1", data, weights=data["w"])
    fit = fit.fit(cov_type="cluster", cov_kwds={"groups": ROWS // 6})
    assert "with 12 clusters" in ic.search(fit).notes[0]
