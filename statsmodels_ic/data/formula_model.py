"""Build a statsmodels model from evaluated matrices, as its ``from_formula`` would."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from .._compat import max_response_columns
from ..errors import ICError
from .evaluation import Matrices
from .formula import HAS_ENGINES, NO_COLUMNS
from .syntax import readable


def from_matrices(
    built: Matrices, cls: type, make: Callable[[Any, Any], Any], needs_column: bool = True
) -> Any:
    """The model ``make(endog, exog)`` of class `cls`, with all that ``from_formula`` would add."""
    formula, endog, exog, spec, source = built
    if endog.shape[1] > max_response_columns(cls):
        raise ICError(
            f"The response of {formula!r} gives {endog.shape[1]} columns, which {cls.__name__} "
            "cannot fit. Make it one numeric column."
        )
    if (infinite := np.isinf(exog.to_numpy(dtype=float)).any(axis=0)).any():
        raise ICError(
            f"{exog.columns[infinite][0]!r} in {formula!r} has infinite values, as the log of 0 "
            "is. Change the term, or drop those rows."
        )
    model = make(endog, with_a_column(exog) if needs_column else exog)
    data = model.data
    model.formula = data.formula = readable(formula, source.engine)
    setattr(data, "model_spec" if HAS_ENGINES else "design_info", spec)
    data.frame = source.frame
    data.missing_row_idx = np.delete(np.arange(source.size), source.positions).tolist()
    source.keep_names(model)
    return model


def with_a_column(exog: Any) -> Any:
    """The design, or a column of zeros for one that is empty, which statsmodels cannot take."""
    if exog is None or np.size(exog):
        return exog
    zeros = np.zeros((len(exog), 1))
    return pd.DataFrame(zeros, exog.index, [NO_COLUMNS]) if hasattr(exog, "iloc") else zeros
