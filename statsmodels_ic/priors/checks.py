"""Checks of the numbers that users give to priors."""

from __future__ import annotations

from numbers import Real
from typing import Any

import numpy as np

from ..errors import ICError
from ..numerics import Array
from ..numerics.tolerances import PRIOR_EIGENVALUE


def require_positive(prior: str, **values: Any) -> None:
    """Raise `ICError` unless each value is a positive, finite number."""
    for name, value in values.items():
        if not (isinstance(value, Real) and 0 < float(value) < np.inf):
            raise ICError(f"{prior} needs a positive, finite number for {name}, not {value!r}.")
        require_moderate(prior, name, float(value))


def require_moderate(prior: str, name: str, values: Array | float) -> None:
    """Raise `ICError` if the squares of positive `values` could overflow or underflow."""
    moderate = (values > 1e-100) & (values < 1e100)
    if not (moderate if isinstance(moderate, bool) else moderate.all()):
        raise ICError(f"{prior} needs {name} between 1e-100 and 1e100.")


def finite_array(prior: str, name: str, value: Any) -> Array:
    """`value` as a new array of finite floats."""
    try:
        array = np.array(value, dtype=float)
    except (TypeError, ValueError) as error:
        raise ICError(f"{prior} needs numbers for {name}, not {value!r}.") from error
    if not np.isfinite(array).all():
        raise ICError(f"{prior} needs finite numbers for {name}, not {value!r}.")
    return array


def require_positive_definite(prior: str, name: str, matrix: Array) -> None:
    """Raise `ICError` unless `matrix` is symmetric and positive definite."""
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ICError(f"{prior} needs a square matrix for {name}, not shape {matrix.shape}.")
    if (matrix.diagonal() > 0).all():
        unit = np.sqrt(matrix.diagonal())
        correlation = matrix / np.outer(unit, unit)
        if (
            np.allclose(correlation, correlation.T)
            and np.linalg.eigvalsh(correlation)[0] > PRIOR_EIGENVALUE
        ):
            return
    raise ICError(f"{prior} needs a symmetric, positive definite matrix for {name}.")
