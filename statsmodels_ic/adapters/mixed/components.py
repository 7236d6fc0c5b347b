"""Variance components, which statsmodels holds as matrices with one column for each effect."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from ...likelihoods.mixed.design import Effects
from ...numerics import Array
from ...numerics.arrays import require_finite


def component_effects(matrix: Any, spare: Array | int = 0) -> Effects:
    """The effects of a sparse `matrix`. `spare` is a column for each row's empty slots."""
    matrix = sparse.csr_array(matrix, dtype=float, copy=True)
    require_finite(matrix.data, "exog_vc")
    matrix.eliminate_zeros()
    counts = np.diff(matrix.indptr)
    filled = np.arange(max(counts.max(), 1)) < counts[:, None]
    codes, values = np.empty(filled.shape, dtype=int), np.zeros(filled.shape)
    codes[:] = np.reshape(spare, (-1, 1))
    codes[filled], values[filled] = matrix.indices, matrix.data
    return Effects(codes, values[:, :, None]).take(np.arange(len(codes)))
