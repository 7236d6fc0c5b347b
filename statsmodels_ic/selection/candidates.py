"""One given model: its numbers on the scale of the whole set, and the rows that they are of."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from math import log, nan
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..adapters.core.base import Adapter
from ..adapters.core.fitting import Outcome
from ..adapters.core.native import response_name
from ..data.sample import Sample
from ..data.syntax import split_sides, variables
from ..errors import DegenerateFitError, ICError, not_at_maximum
from ..numerics import Array

ALL: Any = slice(None)
"""Every row, in its own order."""


class ResponseTransform(NamedTuple):
    """A model's response: ``offset + factor * boxcox(sign * y + shift, power)`` of the set's ``y``.

    `factor` is NaN where no such form holds: for recoded categories, or several series.
    """

    power: float = 1.0
    shift: float = 0.0
    factor: float = 1.0
    offset: float = 1.0
    sign: float = 1.0


UNCHANGED = ResponseTransform()


@dataclass(eq=False)
class Candidate:
    """A named fit, or the reason why it gets no weight. `assemble` fills it in.

    Attributes
    ----------
    adapter : Adapter or None
        None before a formula is fitted, and if statsmodels could not fit it.
    formula : str
        Empty unless it was given as one. Its rows are then ours to choose.
    llf, k, n : float
        With any Jacobian and overrides. NaN if there is a `problem`.
    evidence_shift : float
        What the Jacobian and any further parameters add to the fit's own log evidence.
    transform, row_order
        See `ModelSpace`.
    stated : dict
        Any ``"k"`` or ``"n"`` that the user gave in place of the fit's own.
    """

    name: Any
    adapter: Any = None
    formula: str = ""
    llf: float = nan
    k: float = nan
    n: float = nan
    notes: tuple[str, ...] = ()
    quasi: str | None = None
    problem: str | None = None
    evidence_shift: float = 0.0
    transform: ResponseTransform = UNCHANGED
    row_order: Array | None = None
    stated: dict[str, float] = field(default_factory=dict)

    def hold(self, outcome: Outcome) -> None:
        """Take a fit that was made here, or the error that stands in its place."""
        failed = isinstance(outcome, ICError)
        self.adapter, self.problem = (None, str(outcome)) if failed else (outcome, None)

    def read(self) -> None:
        """Score the fit. A degenerate one gets a `problem`."""
        try:
            facts = self.adapter.facts
            if self.adapter.gave_up:
                raise not_at_maximum(self.adapter.llf_gap)
            self.llf, self.k, self.n, self.notes, self.quasi, _ = facts
        except DegenerateFitError as error:
            self.problem = str(error)

    def set_k(self, k: float, note: str) -> None:
        """Count `k` parameters. Each further one costs the evidence what BIC asks."""
        self.evidence_shift -= (k - self.k) * log(self.n) / 2
        self.k, self.notes = k, (*self.notes, note)

    def take_stated(self) -> None:
        """Put the `stated` k and n in place of the fit's own."""
        if "k" in self.stated:
            self.set_k(self.stated["k"], f"k given, in place of {self.k:g}")
        if "n" in self.stated:
            self.n, self.notes = self.stated["n"], (*self.notes, f"n given, in place of {self.n:g}")

    @cached_property
    def rows(self) -> Any:
        """What picks the entering rows from all the model's, in the order of the set."""
        return self.adapter.sample().index(self.row_order)


class Observed:
    """The rows that enter a model's likelihood, or some of them in a given `order`.

    Every array here has one entry for each. `rows` picks them from all the model's.
    """

    def __init__(
        self, name: Any, adapter: Adapter, order: Any = ALL, sample: Sample | None = None
    ) -> None:
        self.name, self.adapter, self.order = name, adapter, order
        self.sample, self.data = sample or adapter.sample(), adapter.data
        self.rows = order if self.sample.rows is None else self.sample.rows[order]
        response = self.take(self.sample.response)
        self.response = response[:, 0] if response.shape[1:] == (1,) else response
        self.size = len(response)

    def on(self, order: Any) -> Observed:
        """The same model on these of its entering rows."""
        return self if order is ALL else Observed(self.name, self.adapter, order, self.sample)

    def take(self, values: Any) -> Any:
        """From one value for each entering row to one for each of these. A scalar stays."""
        return np.asarray(values)[self.order] if np.ndim(values) else values

    @cached_property
    def row_numbers(self) -> Array:
        """`rows` as an array."""
        return np.arange(self.size) if self.rows is ALL else self.rows

    @cached_property
    def positions(self) -> Array:
        """Where the rows stand in the user's data."""
        return self.data.positions[self.rows]

    @cached_property
    def labels(self) -> pd.Index | None:
        labels = self.data.labels
        return labels if labels is None or self.rows is ALL else labels[self.rows]

    @property
    def response_name(self) -> str:
        return response_name(self.adapter.model)

    @property
    def frame(self) -> pd.DataFrame | None:
        """The user's frame, unless it has gained or lost rows since the fit."""
        frame = self.data.frame
        return frame if frame is not None and len(frame) == self.data.size else None

    @cached_property
    def regressors(self) -> dict[str, Array]:
        """The design's columns, by name."""
        design = self.adapter.design()
        return dict(zip(design.names, design.matrix[self.rows].T, strict=True))

    def raw_response(self) -> Array | None:
        """The one column of the frame from which the formula computes the response, if any."""
        if (frame := self.frame) is None or self.data.formula is None:
            return None
        code = split_sides(self.data.formula)[0]
        columns = [frame[name] for name in variables(code) if name in frame and name != code]
        if len(columns) != 1 or columns[0].ndim > 1 or columns[0].dtype.kind not in "iuf":
            return None
        return columns[0].to_numpy(dtype=float, na_value=np.nan)[self.positions]
