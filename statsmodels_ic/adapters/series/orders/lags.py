"""The lag lengths within an AutoReg, ARDL or VAR model, all on one sample."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np
from statsmodels.tsa.ardl.model import ARDL
from statsmodels.tsa.vector_ar.var_model import VAR

from ...._compat import lag_regression
from ....data.quiet import quietly
from ....errors import DegenerateFitError
from ....flags import FitFlag
from ....likelihoods.gaussian import LinearLikelihood
from ....numerics.arrays import require_finite
from ....registry import adapter_for
from ...core.base import Adapter
from ...core.estimates import Moments
from ..autoregression import ARDLAdapter, AutoRegAdapter
from ..base import SeriesAdapter, known
from .base import (
    Grid,
    Order,
    Run,
    Unfitted,
    counts_up_to,
    describe_lags,
    require_unedited,
    require_varying,
)


class AutoRegCandidate(Unfitted, AutoRegAdapter):  # type: ignore[misc]
    """Some `lags`, which are these `columns` of the largest model's design."""

    columns: list[int]

    @cached_property
    def linear(self) -> LinearLikelihood:  # type: ignore[override]
        design = lag_regression(self.model)[1][:, self.columns]
        return LinearLikelihood(self.series[self.held_back :], design, self.param_names)

    def estimate(self, c_hat: float | None = None) -> Moments:
        if self.robust or not self.fit_options:
            return super().estimate(c_hat)
        solution = self.linear.solution
        scale = solution.rss[0, 0] / (self.n - solution.rank * self.fit_options["use_t"])
        return known(solution.params[:, 0])._replace(cov=scale * solution.inverse_gram[None])


class ARDLCandidate(AutoRegCandidate, ARDLAdapter):  # type: ignore[misc]
    """The same with lags of the regressors."""


class LagGrid(Grid):
    """Every length of the series' own lags, and of each regressor's."""

    def __init__(self, model: Any, options: Any, max_order: int | None, **differences: Any) -> None:
        super().__init__(model, options, max_order, **differences)
        self.kind = ARDLCandidate if type(model) is ARDL else AutoRegCandidate
        defaults = {"cov_type": "nonrobust", "use_t": type(model) is ARDL}
        self.fit_options, self.notes = None if options is None else defaults | options, []
        self.largest = largest = self.kind(model)
        require_varying(largest.series)
        require_finite(design := lag_regression(model)[1], "exog")
        require_unedited((ARDLAdapter if type(model) is ARDL else AutoRegAdapter).traces(largest))
        self.n, self.least = len(largest.rows), [int(0 in lags) for lags in largest.lags]
        spare = [len(lags) - least for lags, least in zip(largest.lags, self.least, strict=True)]
        fixed = design.shape[1] - sum(spare)
        everything = counts_up_to(spare, max_order)
        self.candidates = self.keep(everything, lambda counts: self.n > fixed + sum(counts) + 2)
        self.is_dependent = self._candidate(largest.lags).declares_dependence

    @staticmethod
    def options_of(adapter: Any) -> dict[str, Any] | None:
        return adapter.fit_options

    def orders(self, run: Run) -> Iterator[Order]:
        largest, is_ardl = self.largest, self.kind is ARDLCandidate
        for counts in self.candidates:
            lags = [
                own[: a + b] for own, a, b in zip(largest.lags, counts, self.least, strict=True)
            ]
            lengths = [
                describe_lags(own, first=1 - zero)
                for own, zero in zip(lags, self.least, strict=True)
            ]
            labels = ["p", *largest.main_design.names * is_ardl]
            traits = tuple(
                f"{label}={length}" for label, length in zip(labels, lengths, strict=False)
            )
            name = f"ARDL({','.join(lengths)})" if is_ardl else f"AR({lengths[0]})"
            adapter = partial(self._candidate, lags)
            yield _order(name, traits, counts, lambda make=adapter: make().linear, adapter)  # type: ignore[misc]

    def _candidate(self, lags: list[list[int]]) -> AutoRegCandidate:
        largest = self.largest
        lagged = enumerate(largest.lagged, largest.first_lag)
        dropped = {place for place, (column, lag) in lagged if lag not in lags[column]}
        columns = [place for place in range(len(largest.param_names)) if place not in dropped]
        shared = {name: getattr(largest, name) for name in ("series", "main_design", "first_lag")}
        shared |= {"param_names": [largest.param_names[place] for place in columns]}
        return self.kind(
            largest.model, lags=lags, columns=columns, fit_options=self.fit_options, **shared
        )


class _Data(Unfitted, SeriesAdapter):
    """Reads the series and the regressors of a model."""


class VectorGrid(Grid):
    """Every lag length of a VAR. An unfitted one has no lags, and gets the usual most."""

    def __init__(self, model: Any, options: Any, max_order: int | None, **differences: Any) -> None:
        super().__init__(model, options, max_order, **differences)
        self.data, self.trend, self.notes = _Data(model), options.get("trend", "c"), []
        series, exog = self.data.series, self.data.main_design.matrix
        require_varying(series)
        require_finite(exog, "exog")
        size, self.responses = series.shape
        powers = np.arange(0 if self.trend == "n" else len(self.trend))
        self.fixed = np.hstack([np.arange(1.0, size + 1)[:, None] ** powers, exog])
        needed = self.fixed.shape[1] + self.responses + 1  # and one row for each lagged column
        most = max((size - needed - 1) // (self.responses + 1), 0)
        wanted = round(12 * (size / 100) ** 0.25) if max_order is None else max_order
        self.first = options.get("maxlags", min(wanted, most))
        self.n, longest = size - self.first, options.get("maxlags", max_order or self.first)
        everything = counts_up_to([longest], max_order)
        self.candidates = self.keep(
            everything,
            lambda own: self.n > needed + own[0] * self.responses and own[0] <= self.first,
        )

    @staticmethod
    def options_of(adapter: Any) -> dict[str, Any]:
        return {"maxlags": adapter.results.k_ar, "trend": adapter.results.trend}

    def orders(self, run: Run) -> Iterator[Order]:
        series, first = self.data.series, self.first
        lagged = (series[first - lag : len(series) - lag] for lag in range(1, first + 1))
        design = np.hstack([self.fixed[first:], *lagged])
        for (lags,) in self.candidates:
            columns = design[:, : self.fixed.shape[1] + lags * self.responses]
            linear = partial(LinearLikelihood, series[first:], columns, ())
            yield _order(f"VAR({lags})", (f"p={lags}",), (lags,), linear, partial(self._fit, lags))

    def _fit(self, lags: int) -> Adapter:
        with quietly():
            window = slice(self.first - lags, None)
            model = VAR(*self.data.arrays(window), dates=self.data.dates(window))
            return adapter_for(model.fit(lags, trend=self.trend))


def _order(
    name: str,
    traits: tuple[str, ...],
    counts: tuple[int, ...],
    solve: Callable[[], LinearLikelihood],
    adapter: Callable[[], Adapter],
) -> Order:
    try:
        linear = solve()
    except DegenerateFitError:
        return Order(name, traits, counts, -np.inf, np.nan, adapter, FitFlag.EXACT)
    collinear = FitFlag.COLLINEAR * (linear.solution.rank < linear.design.shape[1])
    return Order(name, traits, counts, linear.llf, linear.k, adapter, FitFlag(collinear))
