"""Time search_orders against exhaustive auto.arima, ets and statsforecast."""

from benchmarks.harness import seconds, show  # isort: skip

from functools import partial

import numpy as np
from scipy.signal import lfilter
from statsmodels.tsa.api import ARIMA, ETSModel

import statsmodels_ic as ic
from benchmarks.orders_peers import from_r, from_statsforecast

ARIMA_SIZES = {1: (50, 100, 500, 5000), 4: (50, 500, 5000), 12: (50, 144)}
ETS_SIZES = {1: (50, 500, 5000), 4: (50, 500), 12: (144, 1000)}


def simulated(n, period):
    """A positive series with a wandering level, ARMA noise and, given a period, a season."""
    rng = np.random.default_rng(n + period)
    y = lfilter([1, 0.4], [1, -0.6, 0.2], rng.normal(size=n)).cumsum()
    if period > 1:
        season = np.zeros(period + 1)
        season[[0, -1]] = 1, -1
        y += lfilter([1], season, rng.normal(size=n) * 0.3) + np.resize(rng.normal(0, 4, period), n)
    y = (y - y.min() + 100).round(4).tolist()
    return {"y": y, "period": period, "h": 2, "d": 1, "D": int(period > 1)}


def largest_arima(y, period, d, D):
    """The grid of auto.arima, given max_order=5. statsmodels allows no AR lag in two factors."""
    most = 5 if period == 1 else min(5, period - 1)
    seasonal = (2, D, 2, period) if period > 1 else (0, 0, 0, 0)
    return ARIMA(y, None, (most, d, most), seasonal, trend={0: "c", 1: "t"}.get(d + D, "n"))


def largest_ets(y, period):
    seasonal = {"seasonal": "add", "seasonal_periods": period} if period > 1 else {}
    return ETSModel(y, trend="add", damped_trend=True, **seasonal)


def compare(kind, sizes, largest, **options):
    series = [simulated(n, period) for period, own in sizes.items() for n in own]
    ic.search_orders(largest(series[0]), **options)  # loads the compiled code
    repeats = 3 if kind == "ets" else 1
    asked = series[:1] + series * repeats  # R's first call loads its code too
    times = [
        np.reshape([answer["seconds"] for answer in ask(kind, asked, False)[1:]], (repeats, -1))
        for ask in (from_r, from_statsforecast)
    ]
    rows = []
    for one, r, statsforecast in zip(series, *np.min(times, axis=1), strict=True):
        search = partial(ic.search_orders, largest(one), **options)
        ours = seconds(search, repeats=20, budget=1)
        row = {"period": one["period"], "n": len(one["y"]), "seconds": ours}
        rows.append(row | {"x R": r / ours, "x statsforecast": statsforecast / ours})
    show(rows)


if __name__ == "__main__":
    compare("ets", ETS_SIZES, lambda s: largest_ets(np.array(s["y"]), s["period"]))
    compare(
        "exhaustive",
        ARIMA_SIZES,
        lambda s: largest_arima(np.array(s["y"]), s["period"], s["d"], s["D"]),
        max_order=5,
    )
