"""Offsets, exposures and weights for new rows, from the column that gave them to the fit."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import pandas as pd

from ..errors import ICError
from ..numerics import Array
from .formula_rows import as_numbers


def from_column(name: str, fitted: Array, old: pd.DataFrame, new: pd.DataFrame) -> Array | None:
    """The option `name` for the `new` rows, if they hold the column of `old` that gave `fitted`.

    The column is known by its values. A name would mislead: ``np.log(data["t"])`` keeps it.
    """
    found = {}
    shared = new.columns.drop_duplicates(keep=False).intersection(
        old.columns.drop_duplicates(keep=False)
    )
    with np.errstate(all="ignore"):
        for label in shared:
            if old[label].dtype.kind in "iuf":
                convert = _conversion(as_numbers(old[label], label), fitted, name == "offset")
                if convert is not None:
                    found[label] = convert(as_numbers(new[label], label))
    if not found:
        return None
    values, *others = found.values()
    if not all(np.allclose(values, other, equal_nan=True) for other in others):
        raise ICError(
            f"The fitted {name} follows each of the columns {list(found)}, but they disagree in "
            f"the new data. Pass {name}= with the name of one, or with its values."
        )
    return values


def _conversion(column: Array, fitted: Array, may_log: bool) -> Callable[[Array], Array] | None:
    """What turns `column` into `fitted`: a change of units, or its log after one."""
    largest = np.abs(column).argmax()
    varies = np.ptp(column) > 0  # any constant is any other in some units
    factor = fitted[largest] / column[largest] if varies else 1.0
    level = fitted[largest] - np.log(column[largest]) if varies else 0.0
    conversions = (lambda values: factor * values, lambda values: level + np.log(values))
    for convert in conversions[: 1 + may_log]:
        if np.abs(convert(column) - fitted).max() <= 1e-6 * np.abs(fitted).max():
            return convert
    return None
