"""The rows and columns to which a model was fitted."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ...data.frames import fingerprints
from ...likelihoods.basis import standardise
from ...numerics import Array
from ...numerics.tolerances import NULL_LOADING

if TYPE_CHECKING:
    from .base import Adapter
    from .estimates import Group


class FittedRows:
    """A fit's regressors, on the rows that enter its likelihood and in the order of its set.

    Parameters
    ----------
    adapter : Adapter
    order : ndarray, optional
        What lines the entering rows up with those of the other models.

    Attributes
    ----------
    is_template : bool
        Whether it only gives its columns to sub-models, and may itself be exact or collinear.
    """

    is_template = False

    def __init__(self, adapter: Adapter, order: Array | None = None) -> None:
        adapter.data.require_unedited()
        self.adapter, self._order = adapter, order
        self.model, self.design = adapter.model, adapter.main_design

    @cached_property
    def order(self) -> Array | None:
        """The rows that enter the likelihood, in the order of the set. None is all, as they are."""
        whole = not self.is_template and self.adapter.facts.n == len(self.design.matrix)
        rows = None if whole else self.adapter.sample().rows
        if rows is None or self._order is None:
            return self._order if rows is None else rows
        return rows[self._order]

    @cached_property
    def matrix(self) -> Array:
        """The design, on the rows of `order`."""
        return self.aligned(np.asarray(self.design.matrix, dtype=float))

    @property
    def labels(self) -> pd.Index | None:
        """The pandas labels of those rows."""
        labels = self.adapter.data.labels
        return None if labels is None else self.aligned(labels)

    @property
    def trailing(self) -> int:
        """How many rows, such as missing times, follow the last that enters the likelihood."""
        return 0 if self.order is None else len(self.design.matrix) - 1 - int(self.order.max())

    @cached_property
    def prints(self) -> list[float]:
        """For each column of the design, a number that tells it from others of its name."""
        return fingerprints(self.matrix)

    @cached_property
    def unidentified(self) -> Array | None:
        """Columns that span the combinations of coefficients about which the data say nothing."""
        adapter = self.adapter
        if self.is_template or adapter.restricted or not self.design.names:
            return None
        if adapter.facts.k - adapter.has_scale >= np.size(adapter.results.params):
            return None
        return null_space(self.matrix)

    @cached_property
    def offset(self) -> Array | None:
        """What the model adds to its linear predictor, if anything."""
        given = [self.row_values(name) for name in ("offset", "exposure")]  # stored as its log
        present = [values for values in given if values is not None]
        return np.sum(present, axis=0) if present else None

    @cached_property
    def response_total(self) -> float:
        """The response's total size in the units of the prediction: counts, say, or shares."""
        if not hasattr(self.model, "endog"):
            return float(np.abs(self.adapter.sample().response).sum())
        return float(np.abs(self.aligned(np.asarray(self.model.endog))).sum())

    def frame(self) -> pd.DataFrame:
        """The user's data on the rows of `order`, if the model still has them."""
        data = self.adapter.data
        intact = len(data.table) == data.size
        return data.table.iloc[self.aligned(data.positions)] if intact else pd.DataFrame()

    def aligned(self, values: Array) -> Array:
        """`values`, one for each of the model's rows, on the rows of `order`."""
        if self.order is None:
            return values
        if len(values) == len(self.design.matrix):
            return values[self.order]
        return values[np.searchsorted(np.sort(self.order), self.order)]  # only the entering rows

    def row_values(self, name: str, neutral: float = 0.0) -> Array | None:
        """The model's option `name` for each row, or None if it makes no difference."""
        values = getattr(self.model, name, None)
        if values is None or not np.any((values := np.asarray(values, dtype=float)) != neutral):
            return None
        return self.aligned(np.broadcast_to(values, len(self.model.endog)))

    def values(self, group: Group) -> Array | None:
        """The columns that a group's parameters multiply, if any, on the rows of `order`."""
        matrix = self.matrix if group.matrix is None else self.aligned(group.matrix)
        return matrix[:, list(group.term.columns)] if group.term.columns else None

    def variables(self, group: Group) -> frozenset[str]:
        """The data from which a group's columns are built."""
        factors = group.term.factors
        if self.design.formula is not None and group.matrix is None and group.term.columns:
            return frozenset(self.adapter.data.columns(factors) or factors)
        values = self.values(group)
        by_hand = values is not None and np.isin(values, (-1, 0, 1)).all()
        if by_hand and factors and not self.adapter.serial:
            return frozenset(["dummies, which may all be of one factor"])
        return factors


def null_space(matrix: Array) -> Array | None:
    """Columns that span the combinations of the matrix's that are zero, if there are any."""
    if not matrix.size:
        return None
    basis, units = standardise(matrix), np.linalg.norm(matrix, axis=0)
    if basis.rank == len(units):
        return None
    units[units == 0] = 1.0
    null = np.linalg.svd(basis.from_user / units)[2][basis.rank :].T
    return np.where(np.abs(null) > NULL_LOADING, null, 0.0) / units[:, None]
