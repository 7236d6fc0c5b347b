"""Count the admissible models by size, without listing them."""

from __future__ import annotations

from collections.abc import Iterator
from math import comb

import numpy as np

from ..numerics import Array

BUDGET = 200_000
"""How many terms the count may visit. The problem is hard in general."""


class _TooTangledError(Exception):
    pass


def count_by_size(needs: Array, clashes: Array, largest: int) -> list[int] | None:
    """The number of admissible models with 0 to `largest` terms; None if it takes too long."""
    counter = _Counter(needs, clashes)
    try:
        counts = counter.count(bit_mask(~clashes.diagonal()), largest)
    except (_TooTangledError, RecursionError):
        return None
    return counts + [0] * (largest + 1 - len(counts))


def bit_mask(flags: Array) -> int:
    """The integer whose bit i is ``flags[i]``."""
    return int.from_bytes(np.packbits(flags, bitorder="little").tobytes(), "little")


def set_bits(mask: int) -> Iterator[int]:
    """The positions of the ones in `mask`."""
    while mask:
        yield (mask & -mask).bit_length() - 1
        mask &= mask - 1


class _Counter:
    """Splits the open terms into unrelated groups, and each group on its most tied term."""

    def __init__(self, needs: Array, clashes: Array) -> None:
        self.needs, self.needed_by = list(map(bit_mask, needs)), list(map(bit_mask, needs.T))
        self.clashes = list(map(bit_mask, clashes))
        self.ties = list(map(bit_mask, needs | needs.T | clashes))
        self.known: dict[tuple[int, int], list[int]] = {}
        self.visits = -len(needs)

    def count(self, terms: int, room: int) -> list[int]:
        if room <= 0:
            return [1] * (room + 1)
        self.visits += terms.bit_count()
        if self.visits > BUDGET:
            raise _TooTangledError
        groups = list(self._groups(terms))
        loose = sum(group.bit_count() == 1 for group in groups)
        counts = [comb(loose, size) for size in range(min(loose, room) + 1)]
        for group in groups:
            if group.bit_count() > 1:
                counts = _product(counts, self._split(group, min(room, group.bit_count())), room)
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
        if (group, room) not in self.known:
            roots = (term for term in set_bits(group) if not self.needs[term] & group)
            term = max(roots, key=lambda root: (self.ties[root] & group).bit_count())
            rest = group & ~(1 << term)
            counts = [0] * (room + 1)
            for added, barred in enumerate((self.needed_by[term], self.clashes[term])):
                for size, count in enumerate(self.count(rest & ~barred, room - added), added):
                    counts[size] += count
            self.known[group, room] = counts
        return self.known[group, room]


def _product(first: list[int], second: list[int], room: int) -> list[int]:
    return np.convolve(np.array(first, object), np.array(second, object))[: room + 1].tolist()
