"""The held-out log densities of one fit, by the route that suits its likelihood."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from ..adapters.core.base import Adapter
from ..adapters.series.base import SeriesAdapter
from ..errors import DegenerateFitError, UnsupportedModelError
from ..likelihoods.base import Likelihood
from ..likelihoods.gaussian import LinearLikelihood
from ..likelihoods.mixed.likelihood import MixedLikelihood
from ..likelihoods.regression import RegressionLikelihood
from ..likelihoods.risk_sets import CoxLikelihood, WithinLikelihood
from ..likelihoods.series.base import SeriesLikelihood
from ..numerics import Array
from .folds import Folds
from .groups import held_out_units
from .linear import held_out_linear, require_informed
from .partial import held_out_partial
from .rows import RowValidation
from .series import held_out_by_refits, held_out_series, require_past
from .steps import no_estimate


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
        raise no_estimate(folds, folds.owner[np.isfinite(values).argmin()])
    return values


def _held_out(adapter: Adapter, likelihood: Likelihood | None, folds: Folds) -> Array:
    sample = adapter.sample()

    def check(members: Array | None = None) -> None:
        design = adapter.design()
        matrix, names = design.matrix[sample.index()], design.names
        if sample.kind != "full" or adapter.level_without_intercept() is not None:
            matrix, names = np.column_stack([matrix, np.ones(len(matrix))]), [*names, "the level"]
        if matrix.size and not adapter.restricted:
            require_informed(np.asarray(matrix, dtype=float), names, folds, members)

    if adapter.serial:
        require_past(folds)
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
        return RowValidation(likelihood, folds, check).run()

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
        point, rows = likelihood.optimum.point, likelihood.pointwise(likelihood.optimum.point[None])
        if rows.size != folds.size or not np.isclose(rows.sum(), likelihood.optimum.value):
            raise adapter.unsupported(
                "cross-validation without a likelihood of each row", "Define loglikeobs."
            )
        return held_out_units(likelihood.pointwise, point, folds)
    firsts = np.unique(folds.owner * folds.size + codes[folds.rows], return_index=True)[1]
    values[firsts] = _held_out_groups(likelihood, codes, folds, np.asarray(sample.response))
    return values


def _held_out_groups(likelihood: Likelihood, codes: Array, folds: Folds, response: Array) -> Array:
    if isinstance(likelihood, MixedLikelihood):

        def refit(fold: int) -> Array:
            found = likelihood.take(folds.train(fold)).maximum
            if not found.converged:
                raise no_estimate(folds, fold)
            return found.point

        point = likelihood.maximum.point
        return held_out_units(likelihood.group_loglike, point, folds.by_group(codes), refit)
    pointwise = partial(_of_all_groups, likelihood, codes, response)
    return held_out_units(pointwise, likelihood.optimum.point, folds.by_group(codes))


def _of_all_groups(likelihood: Likelihood, codes: Array, response: Array, points: Array) -> Array:
    """A conditional likelihood leaves out the groups whose response never varies."""
    first = response[np.unique(codes, return_index=True)[1]]
    values = np.zeros((len(points), len(first)))
    values[:, np.bincount(codes, response != first[codes]) > 0] = likelihood.pointwise(points)
    return values
