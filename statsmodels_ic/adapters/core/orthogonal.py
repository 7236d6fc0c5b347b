"""Refits on orthogonal columns, for fits whose own are nearly collinear, as a year's powers are."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import linalg

from ...numerics import TINY, Array
from ...numerics.linalg import triangle
from ...numerics.tolerances import COVARIANCE_CONDITION, SANDWICH_CONDITION
from ...registry import adapter_for
from .base import Adapter
from .estimates import Moments
from .refit import refit_with_design
from .rows import null_space


def accurate_estimate(adapter: Adapter, c_hat: float | None = None) -> Moments:
    """`Adapter.estimate`, whatever the centring and units of the columns.

    statsmodels' sandwich squares their condition number, so that a year and its square leave it no
    digit. With the cube, its classical covariance fails too.
    """
    moments = adapter.estimate(c_hat)
    limit = SANDWICH_CONDITION if adapter.robust else COVARIANCE_CONDITION
    if not is_nearly_collinear(adapter, limit):
        return moments
    refit, basis = orthogonal_refit(adapter)
    to_user = in_each_equation(adapter, basis, range(size := moments.mean.shape[1]), size)
    return moments._replace(cov=to_user @ refit.estimate(c_hat).cov @ to_user.T)


def is_nearly_collinear(adapter: Adapter, limit: float = COVARIANCE_CONDITION) -> bool:
    """Whether the columns are independent, exceed this `collinearity`, and can be replaced."""

    def measure() -> float:
        matrix = np.asarray(adapter.main_design.matrix, dtype=float)
        if adapter.level_without_intercept() is not None:
            matrix = np.column_stack([np.ones(len(matrix)), matrix])
        found = collinearity(matrix) if matrix.size else 1.0
        return found if found < SANDWICH_CONDITION or null_space(matrix) is None else np.nan

    is_plain = adapter.refittable and not (adapter.serial or adapter.restricted)
    return is_plain and adapter.remember("collinearity", measure) > limit


def orthogonal_refit(adapter: Adapter, first: Sequence[int] = ()) -> tuple[Adapter, Array]:
    """The refit, and its `orthogonal_basis`."""
    matrix = np.asarray(adapter.main_design.matrix, dtype=float)
    basis = orthogonal_basis(matrix, first)[0]
    return adapter_for(refit_with_design(adapter, matrix @ basis)), basis


def orthogonal_basis(matrix: Array, first: Sequence[int] = ()) -> tuple[Array, Array]:
    """The map to orthogonal columns, and back. The constant and the `first` keep their spans."""
    is_later = ~np.isin(np.arange(matrix.shape[1]), first)
    order = np.lexsort((is_later, np.ptp(matrix, axis=0) > 0))
    upper = triangle(matrix[:, order]) / np.sqrt(len(matrix))
    places = np.ix_(np.argsort(order), np.argsort(order))
    return linalg.solve_triangular(upper, np.eye(len(upper)))[places], upper[places]


def collinearity(matrix: Array) -> float:
    """The condition number of the products of the columns, each scaled to length 1."""
    gram = matrix.T @ matrix
    lengths = np.sqrt(gram.diagonal()) + TINY
    values = np.linalg.eigvalsh(gram / lengths / lengths[:, None])
    return float(values[-1] / max(values[0], TINY))


def design_places(adapter: Adapter) -> Array:
    """For each equation that the design serves (rows), the places of its columns' parameters."""
    groups = [g for g in adapter.param_groups() if g.matrix is None and g.term.columns]
    parts = list(dict.fromkeys(group.part for group in groups))
    places = np.zeros((len(parts), len(adapter.design().names)), dtype=int)
    for group in groups:
        places[parts.index(group.part), list(group.term.columns)] = group.places
    return places


def in_each_equation(adapter: Adapter, matrix: Array, places: Sequence[int], size: int) -> Array:
    """Extend a map of the design's coefficients to `size` parameters, the fit's at `places`."""
    whole = np.eye(size)
    for own in np.take(places, design_places(adapter)):
        whole[np.ix_(own, own)] = matrix
    return whole
