"""Weights that the user gives to the models of an average."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ..errors import ICError
from ..flags import FitFlag

if TYPE_CHECKING:
    from ..selection.ranking import Ranking


def given_log_weights(ranking: Ranking, weights: Any) -> pd.Series:
    """The logs of the positive `weights`, scaled to sum to 1, by name and heaviest first."""
    listed = ranking.listed.names
    by_name = isinstance(weights, Mapping | pd.Series)
    names = [name for name, _ in weights.items()] if by_name else list(listed)
    try:
        values = np.array([value for _, value in weights.items()] if by_name else weights, float)
    except (TypeError, ValueError):
        values = np.empty((0, 0))
    if values.shape != (len(names),):
        raise ICError(
            "weights= takes a dict or a Series of numbers by model name, or one number for each "
            f"of the {len(listed):,} rows of the table, in its order."
        )
    if not (np.isfinite(values).all() and (values >= 0).all() and values.any()):
        raise ICError(
            "weights= must be finite and not negative, and at least one must be positive."
        )
    index = ranking.space.names(ranking.find(names))
    if index.has_duplicates:
        raise ICError(f"weights= names {index[index.duplicated()][0]!r} twice. Name it once.")
    shares = pd.Series(values / values.max(), index)[values > 0]
    scores = ranking.space.score(ranking.find(list(shares.index)), ranking.scoring)
    if (failed := scores.has(FitFlag.FAILED)).any():
        raise ICError(
            f"weights= gives weight to {shares.index[failed][0]!r}, which has no valid fit: "
            f"{scores.refusal[failed.argmax()]}"
        )
    return np.log(shares / shares.sum()).sort_values(ascending=False, kind="stable")
