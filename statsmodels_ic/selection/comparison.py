"""The result of `compare` and of `search`."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import pandas as pd

from .ranking import Ranking

SCORE_COLUMNS = ["k", "n", "llf", "aic", "aicc", "bic", "bic_laplace"]


class Comparison:
    """Models of the same observations, ranked and weighed."""

    def __init__(self, ranking: Ranking) -> None:
        self._ranking = ranking

    @property
    def criterion(self) -> str:
        """The criterion on which the models are ranked."""
        return self._ranking.scoring.criterion

    @property
    def table(self) -> pd.DataFrame:
        """One row a model, best first, at full precision."""
        return self._table.copy()

    @property
    def best(self) -> Any:
        """The fitted result with the most weight."""
        return self[self._ranking.weights().index[0]]

    def __getitem__(self, name: str) -> Any:
        return self._ranking.fit(name)

    @property
    def inclusion(self) -> pd.Series:
        """By term: the posterior inclusion probability, or the summed weight."""
        return self._ranking.inclusion().copy()

    @cached_property
    def _table(self) -> pd.DataFrame:
        scores, weights = self._ranking.scores(), self._ranking.weights()
        table = scores[list(dict.fromkeys([*SCORE_COLUMNS, self.criterion]))].copy()
        table["delta"] = scores[self.criterion] - scores[self.criterion].min()
        table["weight"] = weights
        table["cum_weight"] = weights.cumsum()
        table["note"] = scores["note"]
        return table
