"""A forecast: the quarterly rate of unemployment in the US."""

from pathlib import Path

import pandas as pd
import statsmodels.api as sm

import statsmodels_ic as ic

data = sm.datasets.macrodata.load_pandas().data
series = data["unemp"].set_axis(pd.period_range("1959Q1", periods=len(data), freq="Q"))
labels = {"unemp": "Unemployment (%)"}
models = ic.search_orders(sm.tsa.ARIMA(series, order=(3, 0, 2)))

columns = ["k", "llf", "aicc", "delta", "weight"]
table = models.summary(top=8, digits=2, columns=columns, inclusion=False)
Path("unemployment.tex").write_text(table.as_latex("Models of unemployment.", "tab:arma"), "utf-8")
models.average().plot_forecast(12, labels=labels).figure.savefig("unemployment.pdf")
