"""Counts with a random effect: ticks on the heads of red grouse chicks."""

from pathlib import Path

import pandas as pd

import statsmodels_ic as ic

data = pd.read_csv(Path(__file__).parent / "data" / "ticks.csv")
labels = {"ticks": "Ticks per chick", "altitude": "Altitude (m)", "year": "Year", "brood": "Brood"}
formula = "ticks ~ altitude * C(year) + (1 | brood)"
models = ic.search(ic.GLMM.from_formula(formula, data, family="negativebinomial").fit())

table = models.summary(labels=labels, digits=2, columns=["k", "llf", "delta", "weight", "r2"])
Path("ticks.tex").write_text(table.as_latex("Models of tick counts.", "tab:ticks"), "utf-8")
models.average().plot_effect("altitude", by="year", labels=labels).figure.savefig("ticks.pdf")
