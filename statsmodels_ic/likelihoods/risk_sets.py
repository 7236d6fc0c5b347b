"""Partial and conditional likelihoods, in which each outcome competes with a set of rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from ..errors import DegenerateFitError
from ..numerics import Array, Expansion, blocks, finite, weighted_gram
from .base import Coefficients, NullModel
from .basis import standardise
from .problem import Problem
from .surface import Surface


class WithinProblem(Problem):
    """Slopes that act only through differences within groups, so that there is no intercept.

    Parameters
    ----------
    surface : callable
        Makes the surface from columns that are centred within the groups.
    design : ndarray
    names : sequence of str
    groups : ndarray
        Codes from 0, in ascending order.
    size : int
        N of the default prior.
    """

    def __init__(
        self,
        surface: Callable[[Array], Surface],
        design: Array,
        names: Sequence[str],
        groups: Array,
        size: int,
    ) -> None:
        if not size:
            raise DegenerateFitError(
                "No row has an event to be compared with others, so the likelihood is constant. "
                "Check the status or the response, and the groups."
            )
        basis, sizes = standardise(design), np.bincount(groups)
        means = np.add.reduceat(basis.columns, np.cumsum(sizes) - sizes) / sizes[:, None]
        columns = basis.columns - means[groups]

        # Directions that the null's information misses leave the likelihood unchanged everywhere.
        information = surface(columns).expand(np.zeros(basis.rank)).curvature
        values, vectors = np.linalg.eigh(information / size)
        kept = values > 1e-12
        root, vectors = np.sqrt(values[kept]), vectors[:, kept]
        to_user, from_user = basis.to_user @ vectors / root, (vectors * root).T @ basis.from_user
        self.coefficients = Coefficients(names, to_user, from_user)
        self.coefficient_guess, self.size = np.zeros(len(root)), size
        self.surface = surface(columns @ vectors / root)

    def null_model(self) -> NullModel:
        return NullModel(self.size * np.eye(self.coefficients.size), self.size)


class RiskSets:
    """``outcomes @ eta - repeats @ log(sums @ exp(eta))``, where `sums` is ``outer @ inner``.

    Parameters
    ----------
    outcomes, offset, groups : ndarray
        One for each row, with `groups` as for `WithinProblem`. No set spans two groups.
    outer, inner : sparse matrix
    repeats : ndarray
        How many outcomes compete with each set.
    constant : float
    columns : ndarray
    """

    def __init__(
        self,
        outcomes: Array,
        offset: Array,
        groups: Array,
        outer: Any,
        inner: Any,
        repeats: Array,
        constant: float,
        columns: Array,
    ) -> None:
        self.outcomes, self.offset, self.groups = outcomes, offset, groups
        self.outer, self.inner, self.repeats = outer, inner, repeats
        self.constant, self.columns = constant, columns
        self.starts = np.flatnonzero(np.diff(groups, prepend=-1))

    def values(self, points: Array) -> Array:
        parts = blocks(len(points), len(self.offset))
        return finite(np.concatenate([self._evaluate(points[part])[0] for part in parts]))

    def expand(self, point: Array) -> Expansion:
        value, risks, totals = (array[..., 0] for array in self._evaluate(point[None]))
        expected = risks * (self.inner.T @ (self.outer.T @ (self.repeats / totals)))
        means = self.outer @ (self.inner @ (self.columns * risks[:, None])) / totals[:, None]
        curvature = weighted_gram(self.columns, expected) - weighted_gram(means, self.repeats)
        return Expansion(float(value), (self.outcomes - expected) @ self.columns, curvature)

    def _evaluate(self, points: Array) -> tuple[Array, Array, Array]:
        """The values, each row's risk and each set's total, with draws on the last axis."""
        eta = self.columns @ points.T + self.offset[:, None]
        eta -= np.maximum.reduceat(eta, self.starts)[self.groups]
        risks = np.exp(eta)
        totals = self.outer @ (self.inner @ risks)
        logs = np.log(np.where(totals > 1e-290, totals, np.nan))  # else its digits are lost
        return self.outcomes @ eta - self.repeats @ logs + self.constant, risks, totals


def interval_sums(first: Array, stop: Array, length: int) -> tuple[Any, Any]:
    """Sparse factors of the matrix that marks which intervals hold each of `length` places.

    Each interval is cut into aligned blocks of 2^j places. Unlike a difference of running
    totals, the sums then only ever add, and stay exact when risks differ by many powers of ten.
    """
    count, base = len(first), 0
    rows, places = np.arange(count), np.arange(length)
    blocks_of, intervals, covering = [], [], []
    while (unfinished := first < stop).any():
        rows, first, stop = rows[unfinished], first[unfinished], stop[unfinished]
        for edge, block in ((first, first), (stop, stop - 1)):
            odd = edge % 2 == 1
            blocks_of.append(base + block[odd])
            intervals.append(rows[odd])
        covering.append(base + places)
        base += places[-1] + 1
        first, stop, places = (first + 1) // 2, stop // 2, places // 2
    outer = marks(np.tile(np.arange(length), len(covering)), np.concatenate(covering), length, base)
    return outer, marks(np.concatenate(blocks_of), np.concatenate(intervals), base, count)


def marks(rows: Array, columns: Array, height: int, width: int, values: Any = 1.0) -> Any:
    """A sparse matrix with `values` at the given places."""
    entries = np.broadcast_to(values, len(rows))
    return sparse.csr_array((entries, (rows, columns)), shape=(height, width))
