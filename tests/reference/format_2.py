"""Write the pickles of format 2 in tests/data/format_2.

Run it with commit 25dffb0 on the path, and with the oldest supported dependencies, whose pickles
the newer ones read: python format_2.py FOLDER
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

import statsmodels_ic as ic

rng = np.random.default_rng(0)
data = pd.DataFrame(rng.normal(size=(24, 3)).round(2), columns=list("abc"))
data["y"] = np.exp(data.a / 2 + rng.normal(size=24) / 3).round(2)
data["copy"] = 2 * data.y
warnings.simplefilter("ignore")
full = smf.ols("y ~ a * b + c", data).fit()
shuffled = smf.ols("np.log(y) ~ a + b", data.sample(frac=1, random_state=0)).fit()
given = {"plain": smf.ols("y ~ a", data).fit(), "log": shuffled, "exact": "y ~ copy"}
priors = ic.priors
search = ic.search(full, prior=priors.G(times=2), keep="a", exclude=[("b", "c")], top=3)
results = {
    "compare": ic.compare(given, k={"log": 5}, n=20),
    "search": search,
    "orders": ic.search_orders(sm.tsa.ARIMA(data.y.to_numpy(), order=(1, 0, 1))),
    "cv": ic.search(full, top=4).rank(cv=4, seed=1),
    "subset": ic.search(full, model_prior=priors.Bernoulli(0.3)).subset(delta=9).subset(level=0.99),
}
_ = search.table  # one that was computed is stored
average = search.average(True, standardize=True, weights=[3, 2, 1])
folder, answers = Path(sys.argv[1]), {}
for name, result in {**results, "average": average}.items():
    (folder / f"{name}.pickle").write_bytes(pickle.dumps(result))
for name, result in results.items():
    answers[name] = {
        "facts": [result.criterion, result.how, result.n_models, list(result.notes)],
        "table": json.loads(result.table.drop(columns="note").to_json(double_precision=12)),
        "inclusion": result.inclusion.to_dict(),
    }
answers["average"] = average.params.to_dict()
(folder / "answers.json").write_text(json.dumps(answers))
