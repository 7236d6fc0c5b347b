"""Which rows each fold holds out, and which it trains on."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..errors import ICError
from ..numerics import BLOCK_CELLS, Array

LARGE_FOLD = 64
"""Folds with more rows than this, on average, are multiplied one by one."""


@dataclass(frozen=True, eq=False)
class Folds:
    """Folds of the rows that enter a likelihood.

    Attributes
    ----------
    size : int
        The number of those rows.
    rows : ndarray
        The held-out rows, fold after fold.
    starts : ndarray
        Where each fold begins in `rows`, and where the last ends.
    describe : callable
        From a fold's number to the words for it, such as ``"row 5"``.
    training : sequence of ndarray or None
        Each fold's training rows. None if they are all that it does not hold out.
    is_window : bool
        Whether each of those begins with the one before it.
    horizon : int
        How many steps ahead a time series is predicted.
    """

    size: int
    rows: Array
    starts: Array
    describe: Callable[[int], str]
    training: Sequence[Array] | None = None
    is_window: bool = False
    horizon: int = 1

    @classmethod
    def of_codes(cls, codes: Array, describe: Callable[[int], str]) -> Folds:
        """A fold for each code, all of which occur from 0 on."""
        starts = np.append(0, np.cumsum(np.bincount(codes)))
        return cls(len(codes), np.argsort(codes, kind="stable"), starts, describe)

    @classmethod
    def of_rows(cls, size: int, describe: Callable[[int], str]) -> Folds:
        """A fold for each row."""
        return cls(size, np.arange(size), np.arange(size + 1), describe)

    @classmethod
    def of_pairs(cls, size: int, pairs: Iterable[tuple[Array, Array]]) -> Folds:
        """From each fold's training rows and held-out rows."""
        tests, training = [], []
        for number, (train, test) in enumerate(pairs, 1):
            counts = np.bincount(train, minlength=size)
            if not len(train) or counts[test].any() or len(np.unique(test)) < len(test):
                fault = "holds out a row twice, or trains on it" if len(train) else "trains on none"
                raise ICError(f"Split {number} of cv= {fault}. Keep the two sets of rows apart.")
            if len(test):
                counts[test] = 1
                tests.append(np.sort(test))
                training.append(None if (counts == 1).all() else np.sort(train))
        if not tests:
            raise ICError("cv= holds out no row that enters the likelihood. Use other splits.")
        starts = np.cumsum([0, *map(len, tests)])
        folds = cls(size, np.concatenate(tests), starts, lambda fold: f"split {fold + 1}")
        if all(own is None for own in training):
            return folds
        whole = [folds.train(fold) if own is None else own for fold, own in enumerate(training)]
        return replace(folds, training=whole)

    @classmethod
    def of_window(
        cls, times: Array, initial: int, horizon: int, describe: Callable[[int], str]
    ) -> Folds:
        """A fold for each time after the `initial` ones, trained up to `horizon` times before."""
        order = np.argsort(times, kind="stable")
        held = order[times[order] >= initial + horizon - 1]
        moments, starts = np.unique(times[held], return_index=True)
        ends = np.searchsorted(times[order], moments - horizon, side="right")
        if not (len(ends) and ends[0]):
            raise ICError(
                f"A first window of {initial} and a horizon of {horizon} leave no row to "
                f"{'train on' if len(ends) else 'hold out'}: the likelihood is of times "
                f"{times.min() + 1} to {times.max() + 1}. Change initial= or horizon=."
            )
        training, starts = [order[:end] for end in ends], np.append(starts, len(held))
        return cls(
            len(times), held, starts, lambda f: describe(held[starts[f]]), training, True, horizon
        )

    def __len__(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def sizes(self) -> Array:
        """How many rows each fold holds out."""
        return self.starts[1:] - self.starts[:-1]

    @cached_property
    def owner(self) -> Array:
        """The fold of each of the `rows`."""
        return np.repeat(np.arange(len(self)), self.sizes)

    @property
    def is_by_row(self) -> bool:
        """Whether each fold leaves out just one row."""
        return self.training is None and len(self) == len(self.rows)

    def span(self, fold: int) -> slice:
        """The place of one fold in `rows`."""
        return slice(self.starts[fold], self.starts[fold + 1])

    def places(self, members: Array) -> tuple[Array, Array]:
        """The places in `rows` of some folds, and to which of the `members` each belongs."""
        if len(members) == len(self) and (members[1:] > members[:-1]).all():
            return np.arange(len(self.rows)), self.owner
        sizes = self.sizes[members]
        owner = np.repeat(np.arange(len(members)), sizes)
        shifts = self.starts[members] + sizes - sizes.cumsum()
        return np.arange(len(owner)) + shifts.repeat(sizes), owner

    def train(self, fold: int) -> Array:
        """The training rows of one fold."""
        if self.training is not None:
            return self.training[fold]
        return np.delete(np.arange(self.size), self.rows[self.span(fold)])

    def weights(self, members: Array) -> Array:
        """How often each of some folds trains on each row, shape (members, size)."""
        if self.training is not None:
            own = [np.bincount(self.training[fold], minlength=self.size) for fold in members]
            return np.array(own, dtype=float)
        weights, (places, owner) = np.ones((len(members), self.size)), self.places(members)
        weights[owner, self.rows[places]] = 0.0
        return weights

    def renumbered(self, numbers: Array | None) -> Folds:
        """The same folds for a model whose row ``numbers[i]`` is row i here."""
        if numbers is None:
            return self
        training = self.training
        if training is not None and self.is_window:
            last = numbers[training[-1]]
            training = [last[: len(own)] for own in training]
        elif training is not None:
            training = [numbers[own] for own in training]
        return replace(self, rows=numbers[self.rows], training=training)

    def by_group(self, codes: Array) -> Folds:
        """The same folds, of groups in place of rows. `codes` gives each row's group."""
        sizes = np.bincount(codes)
        keys, counts = np.unique(self.owner * len(sizes) + codes[self.rows], return_counts=True)
        owner, groups = np.divmod(keys, len(sizes))
        cut, training = list(owner[counts != sizes[groups]]), None
        if self.training is not None:
            training = [np.unique(codes[own]) for own in self.training]
            for fold, own in enumerate(self.training):
                if not sizes[training[fold]].sum() == len(np.unique(own)) == len(own):
                    cut.append(fold)
        if cut:
            raise ICError(
                f"cv= cuts through a group, at {self.describe(cut[0])}. The rows of a group have "
                "only a joint density: give a number of folds, or folds that are whole groups."
            )
        starts = np.searchsorted(owner, np.arange(len(self) + 1))
        return Folds(len(sizes), groups, starts, self.describe, training)


def batches(members: Array, cells: Any) -> Iterator[Array]:
    """Runs of `members` that each take a few megabytes, given the `cells` of each or of all."""
    totals = np.full(len(members), cells).cumsum() // (8 * BLOCK_CELLS)
    if len(members) and totals[0] == totals[-1]:
        return iter([members])
    return iter(np.split(members, np.flatnonzero(np.diff(totals)) + 1) if len(members) else ())


def products_by_fold(left: Array, right: Array, owner: Array, count: int) -> Array:
    """``left.T @ right`` over the rows of each of `count` folds. `owner` is in ascending order."""
    starts = owner.searchsorted(np.arange(count + 1))
    sizes = starts[1:] - starts[:-1]
    if len(owner) and (sizes == sizes[0]).all():
        shape = count, sizes[0]
        left, right = left.reshape(*shape, left.shape[1]), right.reshape(*shape, right.shape[1])
        return left.swapaxes(1, 2) @ right
    products = np.zeros((count, left.shape[1], right.shape[1]))
    if len(owner) > LARGE_FOLD * count:
        for product, own in zip(products, map(slice, starts, starts[1:]), strict=True):
            np.matmul(left[own].T, right[own], out=product)
        return products
    for size in set(sizes.tolist()):
        folds = np.flatnonzero(sizes == size)
        rows = starts[folds, None] + np.arange(size)
        products[folds] = left[rows].swapaxes(1, 2) @ right[rows]
    return products


def times_by_fold(rows: Array, matrices: Array, owner: Array) -> Array:
    """Each of the `rows` times the matrix of its fold. `owner` is in ascending order."""
    if len(owner) <= LARGE_FOLD * (owner[-1] - owner[0] + 1):
        return np.einsum("nk,nkr->nr", rows, matrices[owner])
    folds = np.arange(owner[0], owner[-1] + 1)
    starts = np.searchsorted(owner, np.append(folds, owner[-1] + 1))
    parts = zip(folds, map(slice, starts, starts[1:]), strict=True)
    return np.concatenate([rows[own] @ matrices[fold] for fold, own in parts])


def exceeds(matrices: Array, floor: float) -> Array:
    """Which of a stack of symmetric matrices have all their eigenvalues above `floor`."""
    is_finite = np.isfinite(matrices.sum(axis=(1, 2)))
    reduced = np.where(is_finite[:, None, None], matrices, 0.0) - floor * np.eye(matrices.shape[1])
    try:
        np.linalg.cholesky(reduced)
    except np.linalg.LinAlgError:
        return is_finite & (np.linalg.eigvalsh(reduced)[:, 0] > 0)
    return is_finite
