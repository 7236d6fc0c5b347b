"""Fits that are scored in one batch get the evidence that each has alone."""

import itertools

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import statsmodels_ic as ic
from statsmodels_ic.bayes.submodels import evidence_together
from statsmodels_ic.registry import adapter_for

pytestmark = pytest.mark.filterwarnings("ignore")
rng = np.random.default_rng(5)
DATA = pd.DataFrame(rng.normal(3, 1, (120, 3)), columns=list("abc")).assign(f=np.arange(120) % 3)
DATA["y"] = rng.poisson(np.exp(0.4 * DATA["a"] - 1.5))
DATA["hit"] = (DATA["y"] > 0).astype(int)
POISSON = sm.families.Poisson()
RIGHT = [" + ".join(pair) for pair in itertools.combinations(["a", "b", "c", "C(f)"], 2)]
# The union is collinear; the last three lack slopes, an explicit constant or full rank.
RIGHT += ["a + I(b + c)", "C(f, Sum)", "1", "0 + C(f)", "a + I(2 * a)"]


def counts(family):
    return [smf.glm(f"y ~ {x}", DATA, family=family, offset=DATA["b"] / 9).fit() for x in RIGHT]


@pytest.mark.parametrize(
    "make",
    [
        lambda: [
            m(f"hit ~ {x}", DATA).fit(method="bfgs") for m in (smf.logit, smf.probit) for x in RIGHT
        ],
        lambda: [*counts(POISSON), *counts(sm.families.NegativeBinomial(alpha=0.3))],
    ],
)
@pytest.mark.parametrize("prior", [ic.priors.ZellnerSiow(), ic.priors.G()])
def test_a_table_has_the_evidence_of_each_fit(make, prior):
    fits = dict(enumerate(make()))
    batched = evidence_together({key: adapter_for(fit) for key, fit in fits.items()}, prior)
    assert len(batched) == 2 * (len(RIGHT) - 3)
    table = ic.compare(fits, criterion="bic_laplace", prior=prior).table
    alone = [-2 * fit.evidence(prior).log_evidence for fit in fits.values()]
    assert_allclose(table["bic_laplace"].loc[list(fits)], alone, atol=1e-6)


@pytest.mark.parametrize("gap", [1e-4, 1e-6, 1e-7])
def test_a_nearly_dependent_column_has_the_evidence_of_what_it_adds(gap):
    def table(data):
        rights = [*RIGHT[:6], "a + b + last"]
        return ic.compare([smf.glm(f"y ~ {x}", data, family=POISSON).fit() for x in rights]).table

    near, apart = table(DATA.eval(f"last = a + b + {gap} * c")), table(DATA.eval("last = c"))
    assert_allclose(near["bic_laplace"], apart["bic_laplace"], atol=1e-3)


@pytest.mark.parametrize("method", ["newton", "bfgs"])
def test_a_table_has_the_facts_and_notes_of_each_fit(method):
    data = DATA.assign(rare=(np.arange(120) < 30) * DATA["hit"])  # which separates
    rights = [*RIGHT[:6], "1", "a + rare", "0 + a"]

    def fits():
        made = {x: smf.logit(f"hit ~ {x}", data).fit(method=method, disp=0) for x in rights}
        return made | {"cut short": smf.logit("hit ~ a + b + c", data).fit(maxiter=1, disp=0)}

    table = ic.compare(fits()).table
    assert "separation" in table["note"]["a + rare"] and table["weight"]["cut short"] == 0
    for name, fit in list(fits().items())[:-1]:
        alone = ic.compare({name: fit}).table.loc[name]
        assert table["note"][name] == alone["note"]
        columns = ["llf", "k", "n", "bic_laplace"]
        assert_allclose(table.loc[name, columns].tolist(), alone[columns].tolist(), atol=1e-5)
