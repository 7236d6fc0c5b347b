"""Gram matrices swept on the columns of many models, one for each chain.

A swept matrix holds minus the inverse on the model's columns, and the residual products on the
others. Its diagonal blocks and its last row give the residual sum of squares of every model that
differs in one term, and one more sweep adds or drops a column.
"""

from __future__ import annotations

import numpy as np

from ..numerics import Array

BATCH = 16
"""How many sweeps wait as outer products before they are added to the matrices."""


class SweptMatrices:
    """One Gram matrix of columns and a response, swept on the terms of each of the `models`.

    Parameters
    ----------
    gram : ndarray
    owner : ndarray
        The term of each column. A term's columns are adjacent.
    models : ndarray
        It is changed in place by `flip`.
    """

    def __init__(self, gram: Array, owner: Array, models: Array) -> None:
        count, size = len(models), len(gram) + 1
        self.models, self._rows, self._waiting = models, np.arange(count), 0
        self.widths = np.bincount(owner, minlength=models.shape[1])
        self._first = np.unique(owner, return_index=True)[1]
        # One more column, which stands apart from the others, is for the chains that sit out.
        self._idle, self._response = size - 1, size - 2
        start = np.pad(gram, (0, 1))
        start[-1, -1] = 1.0
        self._pairs = left, right = np.nonzero(np.tril(owner == owner[:, None], -1))
        self._matrices = np.tile(start, (count, 1, 1))
        self._columns, self._scaled = np.empty((2, count, BATCH, size))
        # These entries are always up to date.
        self._diagonal = np.tile(start.diagonal(), (count, 1))
        self._last = np.tile(start[self._response], (count, 1))
        self._within = np.tile(start[left, right], (count, 1))

        slots = np.diag(np.arange(size))
        slots[self._response, : self._response] = size + np.arange(self._response)
        slots[left, right] = 2 * size + np.arange(len(left))
        slots += np.tril(slots, -1).T
        self._blocks = []
        for width in np.unique(self.widths[self.widths > 1]):
            terms = np.flatnonzero(self.widths == width)
            own = self._first[terms] + np.arange(width + 1)[:, None]
            own[-1] = self._response
            self._blocks.append((terms, slots[own[:, None], own]))

        held = models[:, owner]
        for columns in np.sort(np.where(held, np.arange(len(owner)), self._idle)).T:
            if (columns == self._idle).all():
                break
            self._sweep(columns, np.ones(count))

    def residuals(self) -> tuple[Array, Array]:
        """What is unexplained once each term is flipped, then as things are; and the least pivots.

        A pivot is what is left of a column that would enter, or the inverse if it would leave.
        """
        diagonal, last = self._diagonal, self._last
        unexplained = diagonal[:, -2:-1] - last * last / diagonal
        unexplained[:, -2] = diagonal[:, -2]
        if not self._blocks:
            return unexplained[:, :-1], diagonal[:, :-2]
        unexplained = unexplained[:, np.append(self._first, self._response)]
        entries, pivots = np.hstack([diagonal, last, self._within]).T, diagonal[:, self._first]
        for terms, slots in self._blocks:
            stack = entries[slots]
            for j in range(len(stack) - 1):
                rest = slice(j + 1, None)
                stack[rest, rest] -= stack[rest, j, None] * (stack[j, rest] / stack[j, j])
            unexplained[:, terms] = stack[-1, -1].T
            pivots[:, terms] = np.einsum("iitb->ibt", stack)[:-1].min(axis=0)
        return unexplained, pivots

    def flip(self, terms: Array) -> None:
        """Add or drop one term in each model."""
        signs = np.where(self.models[self._rows, terms], -1.0, 1.0)
        self._sweep(self._first[terms], signs)
        for place in range(1, self.widths[terms].max() if self._blocks else 0):
            columns = np.where(place < self.widths[terms], self._first[terms] + place, self._idle)
            self._sweep(columns, signs)
        self.models[self._rows, terms] ^= True

    def _sweep(self, pivots: Array, signs: Array) -> None:
        rows, waiting = self._rows, self._waiting
        columns, scaled = self._columns, self._scaled
        column = self._matrices[rows, pivots]
        column -= (scaled[rows, :waiting, pivots][:, None] @ columns[:, :waiting])[:, 0]
        inverse = 1 / column[rows, pivots]
        columns[:, waiting] = column
        share = np.multiply(column, inverse[:, None], out=scaled[:, waiting])
        self._diagonal -= column * share
        self._last -= column * share[:, -2:-1]

        # The pivot's own row is written, not updated: a difference there would lose its digits.
        own = share * signs[:, None]
        own[rows, pivots] = self._diagonal[rows, pivots] = -inverse
        self._last[rows, pivots] = own[:, -2]
        self._matrices[rows, pivots] = self._matrices[rows, :, pivots] = own
        if self._blocks:
            left, right = self._pairs
            self._within -= column[:, left] * share[:, right]
            for one, other in ((left, right), (right, left)):
                np.copyto(self._within, own[:, other], where=one == pivots[:, None])
        columns[rows, : waiting + 1, pivots] = scaled[rows, : waiting + 1, pivots] = 0.0
        self._waiting = (waiting + 1) % BATCH
        if not self._waiting:
            self._matrices -= columns.swapaxes(1, 2) @ scaled
