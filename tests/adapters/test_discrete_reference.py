"""Counts, categories, shares and survival against MASS, pscl, nnet, betareg and survival."""

import json
from pathlib import Path

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats
from statsmodels.discrete import truncated_model as truncated
from statsmodels.discrete.conditional_models import ConditionalLogit
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel

import statsmodels_ic as ic
from statsmodels_ic.registry import adapter_for

from .. import datasets

pytestmark = pytest.mark.filterwarnings("ignore")
R = json.loads((Path(__file__).parents[1] / "reference" / "discrete.json").read_text())
links = sm.families.links
QUINE = datasets.load("quine")
PIMA = datasets.pima().assign(
    case=lambda data: data["type"],
    grade=lambda data: np.digitize(data["bmi"], [25, 30, 35]),
    share=lambda data: data["glu"] / 200,
    entry=lambda data: np.where(data["bp"] > 70, data["age"] - 10.5, 0),
    parous=lambda data: data["npreg"] > 2,
    set=lambda data: np.arange(len(data)) // 6,
)
BIRTHS, GRADES, SHARES = "npreg ~ I(age / 30) + ped", "grade ~ ped + parous", "share ~ ped + case"


def pima(cls, formula, **options):
    return cls.from_formula(formula, PIMA, **options)


MODELS = {
    "negative_binomial": lambda: smf.negativebinomial("Days ~ Eth + Age", QUINE),
    "negative_binomial_no_intercept": lambda: pima(sm.NegativeBinomialP, f"{BIRTHS} - 1"),
    "geometric": lambda: smf.negativebinomial(
        "Days ~ Eth + Age", QUINE, loglike_method="geometric"
    ),
    "inflated_poisson": lambda: pima(
        sm.ZeroInflatedPoisson, BIRTHS, exog_infl=sm.add_constant(PIMA[["ped"]])
    ),
    "inflated_probit": lambda: pima(
        sm.ZeroInflatedPoisson, "npreg ~ ped", exposure=PIMA["age"], inflation="probit"
    ),
    "inflated_negative_binomial": lambda: pima(sm.ZeroInflatedNegativeBinomialP, BIRTHS),
    "hurdle_poisson": lambda: pima(truncated.HurdleCountModel, BIRTHS),
    "hurdle_negative_binomial": lambda: pima(truncated.HurdleCountModel, BIRTHS, dist="negbin"),
    "truncated_poisson": lambda: pima(truncated.TruncatedLFPoisson, BIRTHS),
    "truncated_negative_binomial": lambda: pima(truncated.TruncatedLFNegativeBinomialP, BIRTHS),
    "multinomial": lambda: pima(sm.MNLogit, GRADES),
    "ordered_logit": lambda: pima(OrderedModel, GRADES, distr="logit"),
    "ordered_probit": lambda: pima(OrderedModel, "grade ~ ped", offset=PIMA["case"]),
    "ordered_cloglog": lambda: pima(OrderedModel, GRADES, distr=stats.gumbel_l),
    "beta": lambda: pima(BetaModel, SHARES),
    "beta_precision": lambda: pima(
        BetaModel, SHARES, exog_precision_formula="ped", link=links.Probit()
    ),
    "beta_root_precision": lambda: pima(
        BetaModel, SHARES, exog_precision_formula="ped", link_precision=links.Sqrt()
    ),
    "conditional_logit": lambda: pima(ConditionalLogit, "case ~ 0 + bmi + ped", groups="set"),
    "cox_breslow": lambda: pima(sm.PHReg, "age ~ bmi + ped", status="case"),
    "cox_efron": lambda: pima(sm.PHReg, "age ~ bmi + ped", status="case", ties="efron"),
    "cox_strata_entry": lambda: smf.phreg(
        "age ~ bmi", PIMA, status="case", entry="entry", strata="parous", offset="ped", ties="efron"
    ),
}
STARTS = {"beta_root_precision": np.array([0, 0, 0, 3.0, 0])}


@pytest.mark.parametrize("name", R)
def test_fits_and_their_refits_equal_r(name):
    fit = MODELS[name]().fit(start_params=STARTS.get(name), method="bfgs", maxiter=500, disp=0)
    refit = adapter_for(fit).refit()
    for found in (ic.criteria(fit), ic.criteria(refit)):
        assert found.k == R[name]["k"]
        assert found.llf == pytest.approx(R[name]["llf"], abs=0.001)
        assert found.aicc == pytest.approx(R[name]["aicc"], abs=0.002)
    assert refit.llf == pytest.approx(R[name]["llf"], abs=0.001)
    if "pearson" in R[name]:
        assert adapter_for(fit).pearson_chi2() == pytest.approx(R[name]["pearson"], rel=1e-4)
