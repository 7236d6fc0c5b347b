"""Checks of the arrays that a likelihood is made from."""

from __future__ import annotations

import numpy as np

from ..errors import DegenerateFitError
from . import Array


def require_finite(values: Array, name: str) -> None:
    """Raise `DegenerateFitError` if numeric `values` hold NaN or inf."""
    values = np.asarray(values)
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise DegenerateFitError(
            f"The model's {name} holds {np.sum(~np.isfinite(values))} missing (NaN) or infinite "
            "values. Drop those rows, or build the model with missing='drop'."
        )


def require_weights(weights: Array) -> None:
    """Raise `DegenerateFitError` unless `weights` are finite, none negative and some positive."""
    require_finite(weights, "weights")
    if weights.min() < 0 or not weights.any():
        raise DegenerateFitError("Weights must not be negative or all zero. Fix them.")
