"""The held-out log densities of one fit, by the route that suits its likelihood."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np

from ..adapters.core.base import Adapter
from ..adapters.series.base import SeriesAdapter
from ..errors import DegenerateFitError, ICError, UnsupportedModelError
from ..likelihoods.base import Likelihood
from ..likelihoods.gaussian import LinearLikelihood
from ..likelihoods.mixed.likelihood import MixedLikelihood
from ..likelihoods.regression import RegressionLikelihood
from ..likelihoods.risk_sets import CoxLikelihood, WithinLikelihood, varying_groups
from ..likelihoods.series.base import SeriesLikelihood
from ..numerics import Array, normal_log_density
from ..registry import adapter_for
from .folds import Folds
from .linear import held_out_linear, require_informed
from .refits import held_out_mixed, held_out_partial, held_out_units
from .rows import RowValidation


def read_likelihood(adapter: Adapter) -> Likelihood | None:
    """The likelihood to validate, or a refusal. None for a time series that is refitted."""
    way_out = "Rank on AICc or BIC."
    if adapter.facts.quasi:
        raise UnsupportedModelError(
            f"There is only a quasi-likelihood ({adapter.facts.quasi}), and so no density of a "
            "held-out row. Rank on QAICc, or fit a full likelihood such as the negative binomial."
        )
    if isinstance(adapter, SeriesAdapter):
        with suppress(UnsupportedModelError):
            return adapter.likelihood()
        return None
    if adapter.serial or adapter.sample().serial:
        raise adapter.unsupported("expanding window", way_out)
    sigma = getattr(adapter.model, "sigma", None)
    if np.ndim(sigma) == 2 and np.count_nonzero(sigma) > len(sigma):  # type: ignore[arg-type]
        raise adapter.unsupported("cross-validation of rows that sigma= correlates", way_out)
    try:
        return adapter.likelihood()
    except UnsupportedModelError:
        what = "of a penalised fit" if adapter.restricted else "without a likelihood of each row"
        raise adapter.unsupported(f"cross-validation {what}", way_out) from None


def joint_groups(likelihood: Likelihood | None, partitions: Any) -> Array | None:
    """Each row's group, from 0, if the rows of a group have only a joint density."""
    if isinstance(likelihood, MixedLikelihood):
        return likelihood.groups
    is_conditional = isinstance(likelihood, WithinLikelihood) and "groups" in partitions
    return partitions["groups"] if is_conditional else None


def held_out(adapter: Adapter, likelihood: Likelihood | None, folds: Folds) -> Array:
    """The log density of each of ``folds.rows``.

    A joint density, of a group or of a Cox model's fold, is given to the first of its rows.
    """
    with np.errstate(all="ignore"):
        values = _held_out(adapter, likelihood, folds)
    if not np.isfinite(values).all():
        raise folds.no_estimate(folds.owner[np.isfinite(values).argmin()])
    return values


def _held_out(adapter: Adapter, likelihood: Likelihood | None, folds: Folds) -> Array:
    sample = adapter.sample()

    def check(some: Folds = folds) -> None:
        design = adapter.design()
        matrix, names = design.matrix[sample.index()], design.names
        if sample.kind != "full" or adapter.level_without_intercept() is not None:
            matrix, names = np.column_stack([matrix, np.ones(len(matrix))]), [*names, "the level"]
        if matrix.size and not adapter.restricted:
            require_informed(np.asarray(matrix, dtype=float), names, some)

    if adapter.serial:
        require_past(folds)
        if isinstance(likelihood, LinearLikelihood):
            _require_enough(likelihood.solution.rank, len(folds.train(0)))
        if isinstance(likelihood, LinearLikelihood) and folds.horizon == 1:
            return held_out_linear(likelihood, None, folds)
        check()
        needs_levels = folds.horizon > 1 and getattr(adapter, "is_of_differences", False)
        if isinstance(likelihood, SeriesLikelihood) and not needs_levels:
            return held_out_series(likelihood, folds)
        return held_out_by_refits(adapter, folds)
    assert likelihood is not None
    if isinstance(likelihood, LinearLikelihood):
        return held_out_linear(likelihood, sample.weights, folds)
    if isinstance(likelihood, RegressionLikelihood) and likelihood.row_sum is not None:
        return RowValidation(likelihood, check).held_out(folds)

    if likelihood.separation:
        raise DegenerateFitError(
            f"The rows are separated by {likelihood.separation}, so no fold has a finite "
            "estimate. Merge rare levels, or drop the term."
        )
    check()
    values = np.zeros(len(folds.rows))
    if isinstance(likelihood, CoxLikelihood):
        values[folds.starts[:-1]] = held_out_partial(likelihood, folds)
        return values
    if (codes := joint_groups(likelihood, sample.partitions)) is None:
        rows = likelihood.pointwise(likelihood.optimum.point[None])
        if rows.size != folds.size or not np.isclose(rows.sum(), likelihood.optimum.value):
            raise adapter.unsupported(
                "cross-validation without a likelihood of each row", "Define loglikeobs."
            )
        return held_out_units(likelihood.pointwise, likelihood.optimum.point, folds)
    firsts = np.unique(folds.owner * folds.size + codes[folds.rows], return_index=True)[1]
    groups = folds.by_group(codes)
    if isinstance(likelihood, MixedLikelihood):
        values[firsts] = held_out_mixed(likelihood, groups)
        return values
    varies = varying_groups(np.asarray(sample.response), codes)

    def of_all_groups(points: Array) -> Array:
        """A conditional likelihood leaves out the groups whose response never varies."""
        densities = np.zeros((len(points), len(varies)))
        densities[:, varies] = likelihood.pointwise(points)
        return densities

    values[firsts] = held_out_units(of_all_groups, likelihood.optimum.point, groups)
    return values


def require_past(folds: Folds) -> None:
    """Refuse folds that train on anything but the start of the series."""
    for fold in () if folds.is_window else range(len(folds)):
        train = folds.train(fold)
        is_start = np.array_equal(train, np.arange(len(train)))
        if not (is_start and folds.held(fold).min() >= len(train)):
            raise ICError(
                "A time series is predicted from its past, so each fold must train on all the "
                "rows up to some time, and on no later one. Leave cv= out for an expanding "
                "window, which initial= and horizon= shape."
            )


def held_out_series(likelihood: SeriesLikelihood, folds: Folds) -> Array:
    """The log density of each of ``folds.rows``, at the maximum of its window."""
    values = np.empty(len(folds.rows))
    for fold in range(len(folds)):
        count, span = len(folds.train(fold)), folds.span(fold)
        _require_enough(len(likelihood.start), count)
        point = likelihood.head(count).start[None]
        values[span] = likelihood.predictive(point, folds.horizon, folds.rows[span])[0]
    return values


def held_out_by_refits(adapter: Any, folds: Folds) -> Array:
    """The same from a new fit to each window: its own densities, or its Gaussian forecasts."""
    rows, exog, values = adapter.rows, adapter.main_design.matrix, np.empty(len(folds.rows))
    for fold in range(len(folds)):
        train, span = rows[folds.train(fold)], folds.span(fold)
        _require_enough(adapter.facts.k / adapter.responses, len(train))
        window: Any = adapter_for(adapter.refit(train))
        times = rows[folds.rows[span]]
        if folds.horizon == 1 and hasattr(adapter, "densities_given_past"):
            values[span] = adapter.densities_given_past(window)[times]
            continue
        if adapter.responses > 1 or len(times) > 1:
            raise adapter.unsupported(
                "joint density of a forecast", "Use an expanding window with horizon=1, or AICc."
            )
        mean, variance = window.forecast_each(window.estimate(), exog[train[-1] + 1 : times[0] + 1])
        if isinstance(variance, str):
            raise adapter.unsupported("density of a forecast", f"{variance}.")
        error = adapter.series[times] - np.ravel(mean)[-1]
        values[span] = normal_log_density(error, np.ravel(variance)[-1])
    return values


def _require_enough(parameters: float, count: int) -> None:
    if count <= parameters:
        raise DegenerateFitError(
            f"A window of {count} rows is too short for {parameters:g} parameters. Raise "
            "initial=, or use a smaller model."
        )
