"""The admissible sub-models. A model is a row of booleans, one for each free term."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..numerics import Array
from ..numerics.tolerances import LLF_TOLERANCE
from .counting import count_by_size

MOST_CHECKED = 2048
"""The most models that are checked pair by pair."""


@dataclass(frozen=True, eq=False)
class Space:
    """The rules that the free terms of a model obey.

    Attributes
    ----------
    needs : ndarray
        Entry (i, j) says whether term i needs term j, directly or not.
    clashes : ndarray
        Whether two terms must not meet. A term that can never enter clashes with itself.
    largest : int
        The bound on the number of free terms.
    """

    needs: Array
    clashes: Array
    largest: int

    @property
    def width(self) -> int:
        """The number of free terms."""
        return len(self.needs)

    @cached_property
    def is_tied(self) -> bool:
        """Whether any term depends on another."""
        return bool(self.needs.any() or self.clashes.any())

    @cached_property
    def counts(self) -> list[int] | None:
        """The number of models of each size, or None if the rules are too complex for that."""
        return count_by_size(self.needs, self.clashes, self.largest)

    @property
    def count(self) -> int | None:
        return None if self.counts is None else sum(self.counts)

    def admits(self, models: Array) -> Array:
        """Which of the `models` obey the rules."""
        fits = models.sum(axis=1) <= self.largest
        return fits & ~(models & self._blocked(models)).any(axis=1) if self.is_tied else fits

    def addable(self, models: Array) -> Array:
        """For each model, the terms that may enter it singly."""
        free = ~models & (models.sum(axis=1) < self.largest)[:, None]
        return free & ~self._blocked(models) if self.is_tied else free

    def droppable(self, models: Array) -> Array:
        """For each model, the terms that no other of its terms needs."""
        return models & ~_any_of(models, self.needs) if self.is_tied else models

    def neighbours(self, models: Array) -> Array:
        """The admissible models that differ from one of the `models` in one term."""
        rows, terms = np.nonzero(self.addable(models) | self.droppable(models))
        found = models[rows]
        found[np.arange(len(rows)), terms] ^= True
        return found

    def listing(self) -> Iterator[Array]:
        """Every model, packed, one size after another."""
        place = np.argsort(np.argsort(self.needs.sum(axis=1), kind="stable"))  # margins first
        packed, last = pack(np.zeros((1, self.width), dtype=bool)), np.array([-1])
        step = 1 + (1 << 20) // (self.width + 1)
        for size in range(self.largest + 1):
            yield packed
            grown, places = [], []
            for start in range(0, len(packed) if size < self.largest else 0, step):
                parents = packed[start : start + step]
                later = place > last[start : start + step, None]
                rows, terms = np.nonzero(self.addable(self.unpack(parents)) & later)
                children = parents[rows]
                children[np.arange(len(rows)), terms // 8] |= (128 >> terms % 8).astype(np.uint8)
                grown.append(children)
                places.append(place[terms])
            if not grown:
                return
            packed, last = np.concatenate(grown), np.concatenate(places)

    def unpack(self, packed: Array) -> Array:
        """Undo `pack`."""
        return np.unpackbits(packed, axis=1, count=self.width).view(bool)

    def _blocked(self, models: Array) -> Array:
        missing = _any_of(~models, self.needs.T)
        return missing | _any_of(models, self.clashes) | self.clashes.diagonal()


def below_nested(models: Array, llf: Array) -> tuple[Array, Array]:
    """The models whose llf is below that of one nested in them, and for each the best such one."""
    rows = np.argsort(-llf)[: min(MOST_CHECKED, np.isfinite(llf).sum())]
    models, llf = models[rows], llf[rows]
    nested = ~_any_of(~models, models.T) & (llf[None] > llf[:, None] + LLF_TOLERANCE / 10)
    short = nested.any(axis=1)
    return models[short], models[nested[short].argmax(axis=1)] if short.any() else models[:0]


def pack(models: Array) -> Array:
    """Models at one bit a term, in at least one byte."""
    return np.packbits(models, axis=1) if models.shape[1] else np.zeros((len(models), 1), np.uint8)


def keys(packed: Array) -> Array:
    """One sortable value for each packed model."""
    return np.ascontiguousarray(packed).view(f"V{packed.shape[1]}")[:, 0]


def _any_of(models: Array, relation: Array) -> Array:
    return models.astype(np.float32) @ relation.astype(np.float32) > 0
