"""The rows and columns to which a model was fitted."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from ..numerics import Array
from .fingerprint import fingerprints
from .formula import Design
from .formula_rows import columns_used

if TYPE_CHECKING:
    from ..adapters.core.base import Adapter
    from ..adapters.prediction.records import Group


class FittedRows:
    """A fit's regressors, on the rows that enter its likelihood and in the order of its set.

    Parameters
    ----------
    adapter : Adapter
    order : ndarray, optional
        What lines the entering rows up with those of the other models.

    Attributes
    ----------
    serial : bool
        Whether the model is of a time series, and so forecasts.
    is_template : bool
        Whether it only lends its columns to sub-models, and may itself be exact or collinear.
    """

    serial: ClassVar[bool] = False
    is_template = False

    def __init__(self, adapter: Adapter, order: Array | None = None) -> None:
        self.adapter, self._order = adapter, order
        self.results, self.model = adapter.results, adapter.model
        self.kind = type(self.results if self.model is None else self.model).__name__

    @cached_property
    def named(self) -> bool:
        """Whether the user named the columns. statsmodels numbers those of a bare array."""
        exog = getattr(getattr(self.model, "data", None), "orig_exog", None)
        return self.design.formula is not None or not isinstance(exog, np.ndarray | list)

    @cached_property
    def formula_model(self) -> Any:
        """The object that holds the formula of `design`."""
        return self.model

    @cached_property
    def design(self) -> Design:
        return self.adapter.design()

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
        labels = self.adapter.source().labels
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
    def offset(self) -> Array | None:
        """What the model adds to its linear predictor, if anything."""
        given = [self.row_values(name) for name in ("offset", "exposure")]  # stored as its log
        present = [values for values in given if values is not None]
        return np.sum(present, axis=0) if present else None

    @cached_property
    def response_total(self) -> float:
        """The response's total size in the units of the prediction: counts, say, or shares."""
        return float(np.abs(self.aligned(np.asarray(self.model.endog))).sum())

    def frame(self) -> pd.DataFrame:
        """The user's data on the rows of `order`, if the model still has them."""
        source = self.adapter.source()
        if source.frame is None or len(source.frame) != source.size:
            return pd.DataFrame()
        return source.frame.iloc[self.aligned(source.positions)]

    def aligned(self, values: Array) -> Array:
        """`values`, one for each of the model's rows, on the rows of `order`."""
        return values if self.order is None else values[self.order]

    def row_values(self, name: str, neutral: float = 0.0) -> Array | None:
        """The model's option `name` for each row, or None if it makes no difference."""
        values = getattr(self.model, name, None)
        if values is None or not np.any((values := np.asarray(values, dtype=float)) != neutral):
            return None
        return self.aligned(np.broadcast_to(values, len(self.model.endog)))

    def variables(self, group: Group) -> frozenset[str]:
        """The data from which a group's columns are built."""
        factors = group.term.factors
        if self.design.formula is not None and group.matrix is self.matrix:
            frame = self.adapter.source().frame
            return frozenset(
                columns_used(factors, () if frame is None else frame.columns) or factors
            )
        columns = list(group.term.columns)
        by_hand = group.matrix is not None and np.isin(group.matrix[:, columns], (-1, 0, 1)).all()
        if by_hand and factors and not self.serial:
            return frozenset(["dummies, which may all be of one factor"])
        return factors
