"""The lag lengths within an AutoReg, ARDL or VAR model, all on one sample."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from statsmodels.tsa.ardl.model import ARDL
from statsmodels.tsa.vector_ar.var_model import VAR

from ....data.model_data import require_same
from ....data.quiet import quietly
from ....errors import DegenerateFitError
from ....flags import FitFlag
from ....likelihoods.gaussian import LinearLikelihood
from ....registry import adapter_for
from ...core.base import Adapter
from ..autoregression import CLASSICAL, ARDLAdapter, AutoRegAdapter
from .base import Grid, Order, Run, Unfitted, describe_lags


class AutoRegCandidate(Unfitted, AutoRegAdapter):
    """Some `lags`, which are some `columns` of the largest model's design."""


class ARDLCandidate(Unfitted, ARDLAdapter):
    """The same with lags of the regressors."""


class LagGrid(Grid):
    """Every length of the series' own lags, and of each regressor's."""

    def __init__(self, model: Any, options: Any, max_order: int | None) -> None:
        self.is_ardl = type(model) is ARDL
        options = None if options is None else CLASSICAL | {"use_t": self.is_ardl} | options
        largest = (ARDLCandidate if self.is_ardl else AutoRegCandidate)(model, fit_options=options)
        super().__init__(largest, options, max_order)
        for now, then in largest.traces():
            require_same(now, then)
        self.n, self.is_dependent = len(largest.rows), largest.declares_dependence
        spare = [len(lags) - (0 in lags) for lags in largest.lags]
        fixed = len(largest.param_names) - sum(spare)
        self.keep(self.counts_up_to(spare), lambda counts: self.n > fixed + sum(counts) + 2)

    def orders(self, run: Run) -> Iterator[Order]:
        labels = ["p", *self.largest.main_design.names * self.is_ardl]
        for counts in self.candidates:
            pairs = zip(self.largest.lags, counts, strict=True)
            lags = [own[: count + (0 in own)] for own, count in pairs]
            lengths = [*map(describe_lags, lags[: len(labels)])]
            name = f"{'ARDL' if self.is_ardl else 'AR'}({','.join(lengths)})"
            traits = tuple(map("{}={}".format, labels, lengths))
            adapter = partial(self._candidate, lags)
            yield Order(name, traits, counts, adapter, *_solved(adapter().likelihood))

    def _candidate(self, lags: list[list[int]]) -> AutoRegAdapter:
        largest = self.largest
        lagged = enumerate(largest.lagged, largest.first_lag)
        dropped = {place for place, (column, lag) in lagged if lag not in lags[column]}
        columns = [place for place in range(len(largest.param_names)) if place not in dropped]
        known = {name: getattr(largest, name) for name in ("series", "main_design", "first_lag")}
        known |= {"param_names": [largest.param_names[place] for place in columns], "lags": lags}
        return type(largest)(self.model, columns=columns, fit_options=self.options, **known)


class VectorGrid(Grid):
    """Every lag length of a VAR. An unfitted one has no lags, and gets the usual most."""

    def __init__(self, model: Any, options: Any, max_order: int | None) -> None:
        super().__init__(Unfitted(model), options, max_order)
        (size, width), self.trend = self.largest.series.shape, options.get("trend", "c")
        trend = np.arange(1.0, size + 1)[:, None] ** np.arange(len(self.trend.strip("n")))
        self.fixed = np.hstack([trend, self.largest.main_design.matrix])
        needed = self.fixed.shape[1] + width + 1  # and one row for each lagged column
        wanted = round(12 * (size / 100) ** 0.25) if max_order is None else max_order
        self.first = options.get("maxlags", min(wanted, max((size - needed - 1) // (width + 1), 0)))
        self.n, longest = size - self.first, options.get("maxlags", max_order or self.first)
        most = min(self.first, (self.n - needed - 1) // width)
        self.keep(self.counts_up_to([longest]), lambda counts: counts[0] <= most)

    def orders(self, run: Run) -> Iterator[Order]:
        series, first = self.largest.series, self.first
        for (lags,) in self.candidates:
            lagged = (series[first - lag : -lag] for lag in range(1, lags + 1))
            design, adapter = np.hstack([self.fixed[first:], *lagged]), partial(self._fitted, lags)
            solve = partial(LinearLikelihood, series[first:], design, ())
            yield Order(f"VAR({lags})", (f"p={lags}",), (lags,), adapter, *_solved(solve))

    def _fitted(self, lags: int) -> Adapter:
        window = slice(self.first - lags, None)
        with quietly():
            model = VAR(*self.largest.arrays(window), dates=self.largest.dates(window))
            return adapter_for(model.fit(lags, trend=self.trend))


def _solved(solve: Callable[[], Any]) -> tuple[float, float, FitFlag]:
    """The llf, k and flags of a least-squares model."""
    try:
        linear = solve()
    except DegenerateFitError:
        return -np.inf, np.nan, FitFlag.EXACT
    is_collinear = linear.solution.rank < linear.design.shape[1]
    return linear.llf, linear.k, FitFlag(FitFlag.COLLINEAR * is_collinear)
