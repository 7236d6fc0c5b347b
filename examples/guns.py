"""A clustered panel: violent crime and right-to-carry laws in the states of the US."""

from pathlib import Path

import numpy as np  # noqa: F401 (the formula uses it)
import pandas as pd
import statsmodels.formula.api as smf

import statsmodels_ic as ic

data = pd.read_csv(Path(__file__).parent / "data" / "guns.csv").eval("income = income / 1000")
labels = {"violent": "Violent crime", "law": "Carry law", "state": "State", "year": "Year"}
labels |= {"prisoners": "Prisoners", "density": "Density", "income": "Income", "male": "Young men"}
terms = "law + np.log(prisoners) + np.log(density) + income + male + C(state) + C(year)"
model = smf.ols(f"np.log(violent) ~ {terms}", data)
fit = model.fit(cov_type="cluster", cov_kwds={"groups": pd.factorize(data["state"])[0]})
models = ic.search(fit, keep=["C(state)", "C(year)"])

table = models.summary(style="terms", top=10, labels=labels, digits=2)
Path("guns.tex").write_text(table.as_latex("Models of violent crime.", "tab:guns"), "utf-8")
models.plot("coefficients", labels=labels).figure.savefig("guns.pdf")
