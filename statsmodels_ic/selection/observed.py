"""One model's observations, as the checks for comparability see them."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..adapters.core.base import Adapter
from ..adapters.core.native import response_name
from ..data.syntax import split_sides, variables
from ..numerics import Array

ALL: Any = slice(None)


class Observed:
    """The rows that enter a model's likelihood. Every array here has one entry for each."""

    def __init__(self, name: Any, adapter: Adapter) -> None:
        self.name, self.adapter = name, adapter
        self.sample, self.data = adapter.sample(), adapter.data
        response = np.asarray(self.sample.response)
        self.response = response[:, 0] if response.shape[1:] == (1,) else response
        self.size = len(response)
        self.entering = ALL if self.sample.rows is None else self.sample.rows

    @cached_property
    def positions(self) -> Array:
        return self.data.positions[self.entering]

    @cached_property
    def labels(self) -> pd.Index | None:
        labels = self.data.labels
        return labels if labels is None or self.entering is ALL else labels[self.entering]

    @cached_property
    def response_name(self) -> str:
        return response_name(self.adapter.model)

    @cached_property
    def frame(self) -> pd.DataFrame | None:
        """The user's frame, unless it has gained or lost rows since the fit."""
        frame = self.data.frame
        return frame if frame is not None and len(frame) == self.data.size else None

    @property
    def given_frame(self) -> Any:
        """The frame as the user passed it, of which `frame` may be a copy in pandas."""
        return None if self.frame is None else getattr(self.adapter.model.data, "frame", self.frame)

    @cached_property
    def raw_response(self) -> Array | None:
        """The one column of the frame from which the formula computes the response, if any."""
        if self.frame is None or (formula := self.data.formula) is None:
            return None
        code = split_sides(formula)[0]
        names = [name for name in variables(code) if name in self.frame and name != code]
        if len(names) != 1 or self.frame[names[0]].ndim > 1:
            return None
        if self.frame[names[0]].dtype.kind not in "iuf":
            return None
        return self.frame[names[0]].to_numpy(dtype=float, na_value=np.nan)[self.positions]

    @cached_property
    def regressors(self) -> dict[str, Array]:
        """The design's columns, by name."""
        design = self.adapter.design()
        return dict(zip(design.names, design.matrix[self.entering].T, strict=True))

    def model_rows(self, chosen: Array) -> Array:
        """The model's own row numbers, ascending, for some of the entering rows."""
        return np.sort(chosen if self.sample.rows is None else self.sample.rows[chosen])
