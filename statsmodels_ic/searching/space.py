"""The admissible sub-models. A model is a row of booleans, one for each free term."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from math import comb
from typing import Any, NamedTuple

import numpy as np

from ..numerics import Array, blocks

COUNTING_WORK = 200_000
"""How many terms a count of the models may visit. The problem is hard in general."""
REMEMBERED = 1 << 16
"""The most models for which `remembered` keeps a value."""
_BITS = np.array([byte.bit_count() for byte in range(256)], dtype=np.uint8)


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
        if not self.is_tied:
            return [comb(self.width, size) for size in range(self.largest + 1)]
        try:
            counts = _Counter(self).count(_bit_mask(~self.clashes.diagonal()), self.largest)
        except RecursionError:
            return None
        return counts + [0] * (self.largest + 1 - len(counts))

    @property
    def count(self) -> int | None:
        return None if self.counts is None else sum(self.counts)

    def without(self, term: int) -> Space:
        """The models that lack a term."""
        clashes, barred = self.clashes.copy(), np.append(np.flatnonzero(self.needs[:, term]), term)
        clashes[barred, barred] = True
        return Space(self.needs, clashes, self.largest)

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
        return models & ~any_of(models, self.needs) if self.is_tied else models

    def neighbours(self, models: Array) -> Array:
        """The admissible models that differ from one of the `models` in one term."""
        rows, terms = np.nonzero(self.addable(models) | self.droppable(models))
        found = models[rows]
        found[np.arange(len(rows)), terms] ^= True
        return found

    def listing(self) -> Array:
        """Every model, packed, one size after another."""
        place = np.argsort(np.argsort(self.needs.sum(axis=1), kind="stable"))  # margins first
        single, step = pack(np.eye(self.width, dtype=bool)), 1 + (1 << 20) // (self.width + 1)
        runs = [(pack(np.zeros((1, self.width), dtype=bool)), np.array([-1]))]
        for packed, last in runs:  # each run adds those of its models with one later term
            rows, terms = np.nonzero(self.addable(self.unpack(packed)) & (place > last[:, None]))
            for part in blocks(len(rows), 1, step):
                runs.append((packed[rows[part]] | single[terms[part]], place[terms[part]]))
        return np.concatenate([packed for packed, _ in runs])

    def unpack(self, packed: Array) -> Array:
        """Undo `pack`."""
        return np.unpackbits(packed, axis=1, count=self.width).view(bool)

    def _blocked(self, models: Array) -> Array:
        missing = any_of(~models, self.needs.T)
        return missing | any_of(models, self.clashes) | self.clashes.diagonal()


class SubsetPrior(NamedTuple):
    """A prior on models.

    Attributes
    ----------
    by_size : ndarray
        The log prior of one model with each number of free terms.
    by_model : mapping or None
        The log prior of each packed model, if the user stated them.
    """

    by_size: Array
    by_model: Mapping[bytes, float] | None = None

    def of(self, packed: Array) -> Array:
        """The log prior of these models."""
        if self.by_model is None:
            return self.by_size[term_counts(packed)]
        return np.array([self.by_model[key] for key in keys(packed).tolist()])


def pack(models: Array) -> Array:
    """Models at one bit a term, in at least one byte."""
    return np.packbits(models, axis=1) if models.shape[1] else np.zeros((len(models), 1), np.uint8)


def term_counts(packed: Array) -> Array:
    """The size of each packed model."""
    return _BITS[packed].sum(axis=1, dtype=np.intp)


def keys(packed: Array) -> Array:
    """One sortable value for each packed model."""
    return np.ascontiguousarray(packed).view(f"V{packed.shape[1]}")[:, 0]


def remembered(known: dict[bytes, Any], models: Array, compute: Callable[[Array], Any]) -> Array:
    """The value of each model. `compute` gives those of the models that are not yet `known`."""
    if len(known) > REMEMBERED:
        known.clear()
    names = keys(pack(models)).tolist()
    if new := {name: row for row, name in enumerate(names) if name not in known}:
        known.update(zip(new, values := compute(models[list(new.values())]), strict=True))
        if len(new) == len(names):
            return np.array(values)
    return np.array([known[name] for name in names])


def any_of(models: Array, relation: Array) -> Array:
    """The boolean product: whether any term of a model has this `relation` to each column."""
    return models.astype(np.float32) @ relation.astype(np.float32) > 0


def set_bits(mask: int) -> Iterator[int]:
    """The positions of the ones in `mask`."""
    while mask:
        yield (mask & -mask).bit_length() - 1
        mask &= mask - 1


def _bit_mask(flags: Array) -> int:
    return int.from_bytes(np.packbits(flags, bitorder="little").tobytes(), "little")


class _Counter:
    """Counts models by size. It splits sets of terms, held as bits, into unrelated groups."""

    def __init__(self, space: Space) -> None:
        needs, clashes = space.needs, space.clashes
        self.needs, self.needed_by = list(map(_bit_mask, needs)), list(map(_bit_mask, needs.T))
        self.clashes = list(map(_bit_mask, clashes))
        self.ties = list(map(_bit_mask, needs | needs.T | clashes))
        self.known: dict[tuple[int, int], list[int]] = {}
        self.visits = -space.width

    def count(self, terms: int, room: int) -> list[int]:
        if room <= 0:
            return [1] * (room + 1)
        self.visits += terms.bit_count()
        if self.visits > COUNTING_WORK:
            raise RecursionError  # as when the rules are nested too deeply
        groups = list(self._groups(terms))
        loose = sum(group.bit_count() == 1 for group in groups)
        counts = [comb(loose, size) for size in range(min(loose, room) + 1)]
        for group in (group for group in groups if group.bit_count() > 1):
            own = self._split(group, min(room, group.bit_count()))
            counts = np.convolve(np.array(counts, object), np.array(own, object)).tolist()
            del counts[room + 1 :]
        return counts

    def _groups(self, terms: int) -> Iterator[int]:
        while terms:
            group = new = terms & -terms
            while new:
                reached = 0
                for term in set_bits(new):
                    reached |= self.ties[term]
                new = reached & terms & ~group
                group |= new
            yield group
            terms &= ~group

    def _split(self, group: int, room: int) -> list[int]:
        """Count without the group's most tied term, and with it."""
        if (group, room) not in self.known:
            roots = (term for term in set_bits(group) if not self.needs[term] & group)
            term = max(roots, key=lambda root: (self.ties[root] & group).bit_count())
            rest, counts = group & ~(1 << term), [0] * (room + 1)
            for added, barred in enumerate((self.needed_by[term], self.clashes[term])):
                for size, count in enumerate(self.count(rest & ~barred, room - added), added):
                    counts[size] += count
            self.known[group, room] = counts
        return self.known[group, room]
