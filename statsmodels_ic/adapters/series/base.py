"""What the time-series adapters share: rows in time order, refits and finished maxima."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ...data.formula import Design, column_terms
from ...data.model_data import ModelData, require_same
from ...data.quiet import quietly
from ...data.sample import Sample
from ...errors import NotComparableError, exact_fit, not_at_maximum
from ...numerics import LOG_2PI, Array, Expansion, LogDensity, Peak, maximise
from ...numerics.tolerances import LLF_TOLERANCE
from ..core.base import Adapter, Facts
from ..core.convergence import LEAST_MAXITER, llf_gap_notes, was_cut_short


class SeriesAdapter(Adapter):
    """A model of one or several series. Its rows are those of the user's whole series."""

    @cached_property
    def series(self) -> Array:
        """The whole series in levels: shape (rows,), or (rows, series) for several."""
        values = as_floats(self.model.data.orig_endog)
        return values[:, 0] if values.shape[1:] == (1,) else values

    @property
    def held_back(self) -> int:
        """How many leading rows are only conditioned on."""
        return 0

    @property
    def rows(self) -> Array:
        """The rows that enter the likelihood."""
        return np.arange(self.held_back, len(self.series))

    @property
    def n(self) -> float:
        return len(self.rows)

    @property
    def regressors(self) -> Any:
        """The exogenous regressors as the user gave them, or None."""
        return self.model.data.orig_exog

    def check(self) -> None:
        super().check()
        self.require_unedited()

    def require_unedited(self) -> None:
        """Raise `DegenerateFitError` if the user's data, which the model shares, have changed."""
        for now, then in self.traces():
            require_same(now, then)

    def traces(self) -> list[tuple[Array, Array]]:
        """Values that follow from the data as they are now, each with the fit's own record."""
        return []

    def sample(self) -> Sample:
        rows = self.rows
        return Sample(self.series[rows], "density", rows, serial=True, held_back=self.held_back)

    def source(self) -> ModelData:
        given, data = self.model.data.orig_endog, ModelData.of(self.model, len(self.series))
        return replace(data, labels=given.index if _is_pandas(given) else None, frame=None)

    def design(self) -> Design:
        if self.regressors is None:
            return Design(np.empty((len(self.series), 0)), [], [], None)
        matrix = as_floats(self.regressors).reshape(len(self.series), -1)
        if _is_pandas(self.regressors):
            names = [str(name) for name in pd.DataFrame(self.regressors).columns]
        else:
            names = [f"x{column + 1}" for column in range(matrix.shape[1])]
        return Design(matrix, names, column_terms(matrix, names), None)

    def refit(
        self,
        rows: Array | None = None,
        *,
        columns: Sequence[int] | None = None,
        formula: str | None = None,
        namespace: Mapping[str, Any] | None = None,
    ) -> Any:
        if formula is not None:
            raise self.unsupported("refit from a formula", "Fit that model yourself, and pass it.")
        self.check_once()
        rows = self.entering(rows)
        with quietly(), np.errstate(all="ignore"):
            try:
                return self.refit_rows(rows, columns)
            except ValueError as error:  # statsmodels' answer to a series that is too short
                if type(error) is not ValueError:
                    raise
                raise self.cannot_cover(str(error).rstrip(".")) from error

    def refit_rows(self, rows: Array, columns: Sequence[int] | None) -> Any:
        """Fit a new model whose likelihood is of `rows`, with these `columns` of `design`."""
        raise NotImplementedError

    def entering(self, rows: Array | None) -> Array:
        """The `rows` that a refit is asked for, checked; by default this fit's own."""
        rows = self.rows if rows is None else np.asarray(rows)
        if not len(rows) or not np.isin(rows, self.rows).all():
            raise self.cannot_cover("it has no likelihood for some of them")
        return rows

    def window(self, rows: Array) -> slice:
        """`rows` with the `held_back` before them, for a model that cannot skip a time point."""
        if rows[-1] - rows[0] >= len(rows):
            raise self.cannot_cover("they have gaps, and it cannot skip a time point")
        return slice(int(rows[0]) - self.held_back, int(rows[-1]) + 1)

    def series_and_regressors(
        self, rows: slice, columns: Sequence[int] | None = None
    ) -> tuple[Any, Any]:
        """Copies of the user's series and regressors."""
        return take(self.model.data.orig_endog, rows), take(self.regressors, rows, columns)

    def cannot_cover(self, reason: str) -> NotComparableError:
        """The error for rows on which this model cannot be fitted."""
        return NotComparableError(
            f"{type(self.model).__name__} cannot be refitted on the shared rows: {reason}. Fit "
            "every model to one unbroken stretch of the series, or leave this one out."
        )


class Maximum(NamedTuple):
    """The top of a likelihood, and how far below it the stored estimate is."""

    llf: float
    params: Array
    llf_gap: float


class IterativeAdapter(SeriesAdapter):
    """A model whose estimate comes from an optimiser or a shortcut, and is finished here."""

    def find_maximum(self) -> Maximum:
        """Climb from the stored estimate."""
        raise NotImplementedError

    @property
    def maximum(self) -> Maximum:
        with np.errstate(all="ignore"):
            return self.remember("maximum", self.find_maximum)

    @property
    def llf(self) -> float:
        return self.maximum.llf

    @property
    def llf_gap(self) -> float:
        return self.maximum.llf_gap

    @property
    def notes(self) -> tuple[str, ...]:
        return llf_gap_notes(self.maximum.llf_gap)

    @cached_property
    def facts(self) -> Facts:
        facts = super().facts
        self.require_fair_budget()
        return facts

    def require_fair_budget(self) -> None:
        """Raise `DegenerateFitError` if the user stopped the optimiser below the maximum."""
        # Some versions keep the report on the wrapper alone, so this verdict is not remembered.
        if _was_stopped(self.fit) and self.maximum.llf_gap > LLF_TOLERANCE:
            raise not_at_maximum(self.maximum.llf_gap)

    def entering(self, rows: Array | None) -> Array:
        self.require_fair_budget()  # a refit would be stopped in the same way
        return super().entering(rows)

    def check(self) -> None:
        super().check()
        self.require_variation()

    def require_variation(self) -> None:
        """Raise `DegenerateFitError` if a series never changes."""
        if not (np.nanmax(self.series, axis=0) > np.nanmin(self.series, axis=0)).all():
            raise exact_fit()


def _was_stopped(fit: Any) -> bool:
    """Whether the optimiser ran out of a smaller ``maxiter`` than the default."""
    if hasattr(fit, "mle_settings"):
        return was_cut_short(fit)
    report = getattr(fit, "mle_retvals", None) or {}  # Holt-Winters keeps only scipy's report
    ran_out = "iteration" in str(report.get("message")).lower() and not report.get("success")
    return ran_out and report.get("nit", 0) < LEAST_MAXITER


def climb(
    density: LogDensity, expand: Callable[[Array], Expansion], start: Array
) -> tuple[Array, float]:
    """The top of `density` above `start`, which may lie on a ridge or at infinity."""
    if not len(start):
        return start, float(density(start[None])[0])
    point, expansion = start, expand(start)

    def expand_once(at: Array) -> Expansion:
        return expansion if at is point else expand(at)

    for _ in range(30):
        peak = maximise(density, expand_once, point, tolerance=1e-6, max_steps=4)
        if peak.converged or not peak.expansion.value - expansion.value > LLF_TOLERANCE / 20:
            higher = _off_saddle(density, peak)
            if higher is None:
                return peak.point, peak.expansion.value
            peak = Peak(higher, expand(higher), False)
        point, expansion = peak.point, peak.expansion
    raise not_at_maximum()


def _off_saddle(density: LogDensity, peak: Peak) -> Array | None:
    """A higher point along the direction that curves up most, if there is one.

    statsmodels squares its variances, so that zero is level ground even where it is no peak.
    """
    value, _, curvature = peak.expansion
    if not peak.expansion.is_finite():
        return None
    unit = np.sqrt(np.abs(curvature.diagonal())) + 1e-150
    values, vectors = np.linalg.eigh(curvature / np.outer(unit, unit))
    if values[0] > -1e-3:
        return None
    trials = peak.point + np.outer([-1, -0.2, 0.2, 1], vectors[:, 0] / unit)
    gains = density(trials) - value
    return trials[gains.argmax()] if gains.max() > LLF_TOLERANCE / 20 else None


def standard_normal(working: Array) -> Array:
    """The log prior of the normal scores of uniform parameters, whose tails are light."""
    return -0.5 * np.sum(LOG_2PI + working**2, axis=1)


def take(values: Any, rows: slice, columns: Sequence[int] | None = None) -> Any:
    """A copy of part of an array or a pandas object; None if no column is left."""
    if values is None or (columns is not None and not len(columns)):
        return None
    part = values.iloc[rows] if _is_pandas(values) else np.asarray(values)[rows]
    if columns is not None and part.ndim > 1:
        part = getattr(part, "iloc", part)[:, list(columns)]
    return part.copy()


def as_floats(values: Any) -> Array:
    """Any numeric container as floats, with NaN for what is missing."""
    if _is_pandas(values):
        return values.to_numpy(dtype=float, na_value=np.nan)
    return np.asarray(values, dtype=float)


def _is_pandas(values: Any) -> bool:
    return isinstance(values, pd.Series | pd.DataFrame)
