"""Forecasts of 300 series from the M3 competition: search_orders against R and statsforecast.

ARIMA orders are searched at the differencing that auto.arima chose. MASE divides the mean absolute
error by that of the seasonal naive forecast within the sample.
"""

from benchmarks.harness import show  # isort: skip

import time
from collections import defaultdict

import numpy as np
import pandas as pd

import statsmodels_ic as ic
from benchmarks.orders import largest_arima, largest_ets
from benchmarks.orders_peers import from_r, from_statsforecast, m3_series


def forecast(average, steps):
    found = average.get_forecast(steps)
    answer = {"mean": found.predicted_mean}
    for level in (80, 95):
        answer[f"lo{level}"], answer[f"hi{level}"] = found.conf_int(alpha=1 - level / 100).T
    return answer


def accuracy(series, answer):
    y, future, period = np.array(series["y"]), np.array(series["future"]), series["period"]
    assert np.isfinite([answer[key] for key in ("mean", "lo80", "hi80", "lo95", "hi95")]).all()
    row = {"MASE": np.abs(future - answer["mean"]).mean() / np.abs(y[period:] - y[:-period]).mean()}
    for level in (80, 95):
        inside = (answer[f"lo{level}"] <= future) & (future <= answer[f"hi{level}"])
        row[f"in {level}%"] = inside.mean()
    return row


def main():
    series = m3_series()
    answers = {
        "auto.arima": from_r("exhaustive", series),
        "ets": from_r("ets", series),
        "AutoARIMA": from_statsforecast("stepwise", series),
        "AutoETS": from_statsforecast("ets", series),
    }
    answers, gaps = defaultdict(list, answers), []
    for one, r in zip(series, answers["auto.arima"], strict=True):
        y, period = np.array(one["y"], dtype=float), one["period"]
        for kind in ("ARIMA", "ETS"):
            start = time.process_time()
            if kind == "ARIMA":
                found = ic.search_orders(largest_arima(y, period, *r["arma"][5:]), max_order=5)
                gaps.append(found.table["aicc"].iloc[0] - r["aicc"])
                if gaps[-1] > 0.02:
                    print(one["name"], r["model"], r["aicc"], found.table.iloc[0, :5].to_dict())
            else:
                found = ic.search_orders(largest_ets(y, period))
            taken = {"seconds": time.process_time() - start}
            for label, part in (("best", found.subset(delta=0)), ("average", found)):
                answers[f"{kind}, {label}"].append(forecast(part.average(), one["h"]) | taken)
    gaps = np.array(gaps)
    print(f"AICc against auto.arima: {np.sum(gaps > 0.02)} worse, {np.sum(gaps < -0.02)} better")
    pairs = zip(answers["auto.arima"], answers["AutoARIMA"], strict=True)
    same = [first["arma"][5:] == second["arma"][5:] for first, second in pairs]
    print(f"auto.arima and AutoARIMA difference {sum(same)} series alike")
    rows = []
    for method, own in answers.items():
        table = pd.DataFrame(map(accuracy, series, own))
        by_period = table["MASE"].groupby([one["period"] for one in series]).mean()
        seconds = sum(answer["seconds"] for answer in own)
        rows.append(
            {
                "method": method,
                **table.mean(),
                **by_period,
                "if alike": table["MASE"][same].mean(),
                "seconds": seconds,
            }
        )
    show(pd.DataFrame(rows).round(3).astype(str).to_dict("records"))


if __name__ == "__main__":
    main()
