"""The record of which observations a likelihood is of."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from ..numerics import Array

Measure = Literal["density", "probability", "categories", "density with a mass at zero"]
"""``"categories"`` is a probability whose response values are mere labels (binary included)."""


@dataclass(frozen=True)
class Sample:
    """The observations that enter a likelihood.

    Attributes
    ----------
    response : ndarray
        One value (or one row, for several series) per entering row. Successes for grouped
        binomial data, levels for a differenced series.
    measure : str
        What the likelihood is of: see `Measure`.
    rows : ndarray or None
        Which of the model's rows enter, in ascending order. None means all.
    weights : ndarray or None
        The power to which each entering row's likelihood is raised. None means 1.
    kind : str
        ``"full"``, ``"partial"`` or ``"conditional"``.
    conditions : mapping
        What else the likelihood takes as given, by a name fit for a message (``"trials"``,
        ``"tie rule"``): a scalar, or one value per entering row.
    partitions : mapping
        Like `conditions`, for labels of which only the grouping matters (``"strata"``).
    serial : bool
        Whether each row is conditioned on the ones before it, so that their order matters.
    held_back : int
        How many leading rows are only conditioned on: lags, differencing, burn-in.
    approximation : str or None
        How random effects are integrated out, unless exactly. A set takes only one way.
    """

    response: Array
    measure: Measure
    rows: Array | None = None
    weights: Array | None = None
    kind: Literal["full", "partial", "conditional"] = "full"
    conditions: Mapping[str, Any] = field(default_factory=dict)
    partitions: Mapping[str, Array] = field(default_factory=dict)
    serial: bool = False
    held_back: int = 0
    approximation: str | None = None

    def index(self, order: Array | None = None) -> Any:
        """What picks the entering rows from all the model's, and puts them in any `order`."""
        if self.rows is None:
            return slice(None) if order is None else order
        return self.rows if order is None else self.rows[order]
