"""Write the pickles of format 1 in tests/data/format_1.

Run it with release 0.1.0 (commit 7a94e8a) on the path, and with the oldest supported dependencies,
whose pickles the newer ones read: python format_1.py FOLDER
"""

import json
import pickle
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats

import statsmodels_ic as ic

rng = np.random.default_rng(0)
data = pd.DataFrame(rng.normal(size=(24, 4)).round(2), columns=list("abcd"))
data["y"] = np.exp(data.a / 2 + rng.normal(size=24) / 3).round(2)
data["count"] = rng.poisson(2 * data.y)
data["copy"] = 2 * data.y
warnings.simplefilter("ignore")
full = smf.ols("y ~ a * b + c + d", data).fit()
counts = smf.glm("count ~ a + b + c", data, family=sm.families.Poisson()).fit()
priors = ic.priors
results = {
    "given": ic.compare(
        {"plain": "y ~ a", "log": "np.log(y) ~ a + b", "exact": "y ~ copy"},
        data=data,
        k={"log": 5},
        n=20,
    ),
    "normal": ic.compare(
        {"a": "y ~ a", "both": "y ~ a + b"},
        data=data,
        prior=priors.Normal(0, sd={"Intercept": 5, "a": 1, "b": 2}),
        model_prior={"a": 1, "both": 3},
    ),
    "independent": ic.compare(
        "count ~ a",
        "count ~ 1",
        data=data,
        model=smf.poisson,
        prior=priors.Independent({"Intercept": stats.norm(0, 3), "a": stats.t(3)}),
    ),
    "constrained": ic.search(full, "bic", keep="c", exclude=[("b", "d")], max_terms=3, top=4),
    "bayes": ic.search(full, prior=priors.G(times=2), model_prior=priors.Bernoulli(0.3)),
    "quasi": ic.search(counts, c_hat=1.5),
    "sampled": ic.search(full, "aic", how="sample", draws=20_000, seed=3),
}
folder, answers = Path(sys.argv[1]), {}
for name, result in results.items():
    table = result.table[["k", "n", "llf", result.criterion, "weight"]]
    answers[name] = {
        "how": result.how,
        "n_models": result.n_models,
        "table": json.loads(table.to_json(double_precision=12)),
    }
    (folder / f"{name}.pickle").write_bytes(pickle.dumps(result))
(folder / "average.pickle").write_bytes(pickle.dumps(results["constrained"].average(True)))
(folder / "answers.json").write_text(json.dumps(answers))
