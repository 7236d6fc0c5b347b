"""Standardised, full-rank columns that span the same space as a design."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg

from ..numerics import TINY, Array, blocks, eigen, row_runs
from ..numerics.tolerances import GRAM_CONDITION, ROUNDING, SPANS_CONSTANT
from .base import Coefficients


class Basis(NamedTuple):
    """Orthogonal columns with mean square 1, after the constant if the design spans it.

    Attributes
    ----------
    columns : ndarray
        Shape (rows, rank).
    to_user, from_user : ndarray
        ``columns = design @ to_user`` and ``design = columns @ from_user``.
    has_constant : bool
        Whether the first column is the constant. The others are then centred.
    """

    columns: Array
    to_user: Array
    from_user: Array
    has_constant: bool

    @property
    def rank(self) -> int:
        return self.columns.shape[1]

    def scaled(self, unit: float) -> Basis:
        """The columns times `unit`, so that their coefficients are measured in it."""
        if unit == 1:
            return self
        columns, to_user, from_user, has_constant = self
        return Basis(columns * unit, to_user * unit, from_user / unit, has_constant)

    def coefficients(self, names: Sequence[str]) -> Coefficients:
        """The roles of the coefficients of these columns."""
        return Coefficients(names, self.to_user, self.from_user, int(self.has_constant))


def standardise(design: Array, constant: Array | None = None) -> Basis:
    """Find the `Basis` of `design`, whatever the units, centring or redundancy of its columns.

    `constant` is what a column of ones has become if the rows were whitened.
    """
    rows, width = design.shape
    constant = np.ones(rows) if constant is None else constant
    norm = float(constant @ constant) / rows
    means = constant @ design / (rows * norm)
    # One buffer, a column wider than the design, becomes the basis in place.
    buffer = np.empty((rows, width + 1), order="F")
    work = buffer[:, 1:]
    for part in row_runs(rows, width):
        np.subtract(design[part].T, means[:, None] * constant[part], out=work[part].T)
    offsets = np.abs(means) * norm**0.5
    whiten, restore, null, sizes = _orthogonalise(work, offsets)

    # A combination that centring sends to zero is either redundant or the constant.
    levels = means @ null
    strength = np.abs(levels) * norm**0.5 / np.maximum(sizes @ np.abs(null), TINY)
    has_constant = bool((strength > SPANS_CONSTANT).any())
    if not has_constant:
        work[:] = design
        whiten, restore, _, _ = _orthogonalise(work, np.zeros(width))
    rank = whiten.shape[1]
    for part in row_runs(rows, width):
        work[part, :rank] = (whiten.T @ work[part].T).T
    if not has_constant:
        return Basis(work[:, :rank], whiten, restore, False)
    buffer[:, 0] = constant
    best = strength.argmax()
    ones = null[:, best, None] / levels[best]
    to_user = np.concatenate([ones, whiten - ones * (means @ whiten)], axis=1)
    return Basis(buffer[:, : rank + 1], to_user, np.concatenate([means[None], restore]), True)


def _orthogonalise(columns: Array, offsets: Array) -> tuple[Array, Array, Array, Array]:
    """Whitening matrix, its left inverse, null space and column sizes before centring."""
    rows, width = columns.shape
    gram = columns.T @ columns / rows
    spread = np.sqrt(gram.diagonal())
    sizes = np.hypot(spread, offsets)
    varies = spread > ROUNDING * sizes
    live, unit = varies.nonzero()[0], spread[varies]
    values, vectors = eigen(gram.take(live, 0).take(live, 1) / unit / unit[:, None])
    if len(live) and values[0] < GRAM_CONDITION:
        triangle = np.zeros((len(live), len(live)))
        for part in blocks(rows, min(width, 16)):
            stacked = np.vstack([triangle, columns[part, live] / unit])
            triangle = linalg.qr(stacked, mode="r")[0][: len(live)]
        _, singular, transposed = np.linalg.svd(triangle / np.sqrt(rows))
        vectors = transposed.T
    else:
        singular = np.sqrt(values)
    kept = singular > ROUNDING * ((sizes[live] / unit) @ np.abs(vectors))

    axes = np.eye(width)
    moves, lengths = axes.take(live, 1), singular[kept]
    directions, loadings = moves / unit @ vectors, moves * unit @ vectors.compress(kept, 1)
    null = np.concatenate([axes.compress(~varies, 1), directions.compress(~kept, 1)], axis=1)
    return directions.compress(kept, 1) / lengths, (loadings * lengths).T, null, sizes
