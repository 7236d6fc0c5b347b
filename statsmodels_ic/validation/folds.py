"""Which rows each fold holds out, and which it trains on."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..errors import DegenerateFitError, ICError
from ..numerics import BLOCK_CELLS, Array, blocks

BATCH_CELLS = 8 * BLOCK_CELLS
"""About how many numbers a batch of folds may take: a few megabytes."""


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
        tests, training, is_rest = [], [], True
        for number, (train, test) in enumerate(pairs, 1):
            counts = np.bincount(train, minlength=size)
            if not len(train) or counts[test].any() or len(np.unique(test)) < len(test):
                fault = "holds out a row twice, or trains on it" if len(train) else "trains on none"
                raise ICError(f"Split {number} of cv= {fault}. Keep the two sets of rows apart.")
            if len(test):
                counts[test] = 1
                tests.append(np.sort(test))
                training.append(np.sort(train))
                is_rest &= bool((counts == 1).all())
        if not tests:
            raise ICError("cv= holds out no row that enters the likelihood. Use other splits.")
        rows, starts = np.concatenate(tests), np.cumsum([0, *map(len, tests)])
        return cls(size, rows, starts, lambda f: f"split {f + 1}", None if is_rest else training)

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
        firsts = held[starts[:-1]]
        return cls(len(times), held, starts, lambda f: describe(firsts[f]), training, True, horizon)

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

    def totals(self, values: Array) -> Array:
        """From values for the `rows`, on the last axis, to their sum in each fold."""
        is_single = len(self) == len(self.rows)
        return values if is_single else np.add.reduceat(values, self.starts[:-1], axis=-1)

    def by_row(self, values: Any) -> Array:
        """From values for the folds, on the last axis, to that of each of the `rows`."""
        is_single = len(self) == len(self.rows)
        return np.asarray(values) if is_single else np.repeat(values, self.sizes, axis=-1)

    def places(self, members: Array) -> Array:
        """The places in `rows` of some folds."""
        sizes = self.sizes[members]
        return np.arange(sizes.sum()) + (self.starts[members] + sizes - sizes.cumsum()).repeat(
            sizes
        )

    def take(self, members: Array | slice) -> Folds:
        """Some of the folds."""
        own = np.arange(*members.indices(len(self))) if isinstance(members, slice) else members
        rows, starts = self.rows[self.places(own)], np.append(0, self.sizes[own].cumsum())
        training = self.training and [self.training[fold] for fold in own.tolist()]
        return Folds(self.size, rows, starts, lambda fold: self.describe(own[fold]), training)

    def of_equal_size(self, width: int) -> Iterator[tuple[Array, Array]]:
        """Batches of such folds, for rows of this `width`, with a matrix of their places in `rows`.

        Windows stay in their order.
        """
        members = np.arange(len(self)) if self.is_window else self.sizes.argsort(kind="stable")
        sizes = self.sizes[members]
        for run in np.split(members, np.flatnonzero(sizes[1:] != sizes[:-1]) + 1):
            size = self.sizes[run[0]]
            for part in blocks(len(run), width * (width + size), BATCH_CELLS):
                yield run[part], self.starts[run[part], None] + np.arange(size)

    def held(self, fold: int) -> Array:
        """The rows that one fold holds out."""
        return self.rows[self.span(fold)]

    def train(self, fold: int) -> Array:
        """Those on which it trains."""
        if self.training is not None:
            return self.training[fold]
        return np.delete(np.arange(self.size), self.held(fold))

    def weights(self) -> Array:
        """How often each fold trains on each row, shape (folds, size)."""
        if self.training is not None:
            return np.array([np.bincount(own, minlength=self.size) for own in self.training], float)
        weights = np.ones((len(self), self.size))
        weights[self.owner, self.rows] = 0.0
        return weights

    def renumbered(self, numbers: Array) -> Folds:
        """The same folds for a model whose row ``numbers[i]`` is row i here."""
        training = self.training
        if training is not None:
            last = numbers[training[-1]]  # windows are views of the last
            training = [last[: len(own)] if self.is_window else numbers[own] for own in training]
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

    def no_estimate(self, fold: int) -> DegenerateFitError:
        """The error for a fold whose training rows give no density to its held-out rows."""
        return DegenerateFitError(
            f"The rows that predict {self.describe(fold)} give it no density: they are separated, "
            "lack its category, have no maximum, or put its mean out of range. Merge rare levels, "
            "use fewer terms, or choose other folds."
        )


def exceeds(matrices: Array, floor: float) -> Array:
    """Which of a stack of symmetric matrices have all their eigenvalues above `floor`."""
    is_finite = np.isfinite(matrices.sum(axis=(1, 2)))
    reduced = np.where(is_finite[:, None, None], matrices, 0.0) - floor * np.eye(matrices.shape[1])
    try:
        np.linalg.cholesky(reduced)
    except np.linalg.LinAlgError:
        return is_finite & (np.linalg.eigvalsh(reduced)[:, 0] > 0)
    return is_finite
