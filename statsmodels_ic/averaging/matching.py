"""Which coefficients of different models are the same one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..adapters.core.estimates import Group
from ..adapters.core.rows import FittedRows
from ..data.frames import find_column, fingerprints, same_values
from ..data.syntax import term_key
from ..errors import NotComparableError
from ..likelihoods.basis import standardise
from ..numerics import Array
from ..numerics.tolerances import CONSTANT_SUM
from .pool import Member
from .response import outcome_order

CODE_ALIKE = "Code it alike in every model"


class SharedTerm(NamedTuple):
    """A term as any number of models hold it.

    Attributes
    ----------
    group, model
        As the first of them has it, but with its places among the averaged coefficients.
    key : frozenset or None
        Its factors, however they are spelled. None if it is known only by a column's number.
    variables : frozenset
        The data from which it is built.
    values : ndarray or None
        Its columns in the design.
    holders : set of int
        The models that hold it.
    """

    group: Group
    model: Hashable
    key: frozenset[str] | None
    variables: frozenset[str]
    values: Any
    holders: set[int]

    def __str__(self) -> str:
        return f"{self.group.term.name!r} in {self.model!r}"


class Matching:
    """One slot for each coefficient of a set of fits, or a refusal if their meanings differ.

    Terms are matched by their columns' values, so that their spelling does not matter.

    Parameters
    ----------
    members, groups
        The fits, and the parameters of each that are to be averaged.
    full : tuple or None
        A fit of which they are sub-models, and its groups, whose names they are to take.

    Attributes
    ----------
    labels : list of str
        The name of each slot.
    places, slots : list of list of int
        For each model, the positions of its parameters and the slots that they go to.
    terms : list of SharedTerm
    left_out : list of str
        The parameters that some models lack though they are not zero there, or count otherwise.
    """

    def __init__(
        self,
        members: Sequence[Member],
        groups: Sequence[list[Group]],
        full: tuple[FittedRows, list[Group]] | None,
    ) -> None:
        _require_one_meaning(members)
        self.labels: list[str] = []
        self.terms: list[SharedTerm] = []
        self.places: list[list[int]] = [[] for _ in members]
        self.slots: list[list[int]] = [[] for _ in members]
        self._seen: dict[Hashable, tuple[SharedTerm, list[int]]] = {}
        parts = _shared_parts(members, groups)
        unlike = {label for member in members for label in member.fitted.adapter.unreported()}
        unlike |= _of_other_origins(members)

        def is_shared(group: Group) -> bool:
            return group.part in parts and unlike.isdisjoint(group.labels)

        lacking = (group for held in groups for group in held if not is_shared(group))
        self.left_out = list(dict.fromkeys(label for group in lacking for label in group.labels))
        if full is not None:
            for group in filter(is_shared, full[1]):
                self._match(group, full[0], full[0].design.formula, -1)
            for term in self.terms:
                term.holders.clear()
        # The largest model goes first, to give its order and its names to the slots.
        for i in sorted(range(len(members)), key=lambda i: -len(groups[i])):
            for group in filter(is_shared, groups[i]):
                self.places[i] += group.places
                self.slots[i] += self._match(group, members[i].fitted, members[i].name, i)
        by_part = defaultdict(list)
        for term in self.terms:
            if term.values is not None and term.holders:
                by_part[term.group.part].append(term)
        for terms in by_part.values():
            _require_one_coding(terms)
            _require_distinct_columns(terms)

    def _match(self, group: Group, fitted: FittedRows, name: Hashable, model: int) -> list[int]:
        """The slots of a model's group. Columns that were seen before need no search."""
        matrix = group.matrix
        prints = fitted.prints if matrix is None else fingerprints(fitted.aligned(matrix))
        key = (group.part, group.lag, group.term.factors, *[prints[i] for i in group.term.columns])
        if key not in self._seen or model in self._seen[key][0].holders:
            self._seen[key] = self._find(group, fitted, name, model)
        term, slots = self._seen[key]
        term.holders.add(model)
        return slots

    def _find(
        self, group: Group, fitted: FittedRows, name: Hashable, model: int
    ) -> tuple[SharedTerm, list[int]]:
        values, variables = fitted.values(group), fitted.variables(group)
        factors = group.term.factors
        is_named = fitted.adapter.has_named_columns or values is None or not factors
        key = term_key(factors) if is_named else None
        for known in self.terms:
            first = known.group
            if (first.part, first.lag) != (group.part, group.lag) or model in known.holders:
                continue
            alike = is_named and known.key == key
            may_match = alike or None in (key, known.key) or known.variables == variables
            if may_match and (order := _column_order(values, known.values, alike)) is not None:
                return known, [first.places[place] for place in order]
            if alike:
                raise _refusal(
                    f"the term {group.term.name!r} has other columns in {name!r} than in "
                    f"{known.model!r} (other contrasts, levels, knots or data)",
                    CODE_ALIKE,
                )
        labels = tuple(f"{own} of {name}" if own in self.labels else own for own in group.labels)
        slots = range(len(self.labels), len(self.labels) + len(labels))
        shared = group._replace(labels=labels, places=tuple(slots))
        self.labels += labels
        self.terms.append(SharedTerm(shared, name, key, variables, values, set()))
        return self.terms[-1], list(slots)


def _shared_parts(members: Sequence[Member], groups: Sequence[list[Group]]) -> set[str]:
    """A model with no columns has every part that the design serves, with all its terms absent."""
    served = {g.part for held in groups for g in held if g.matrix is None and g.term.columns}
    own = (
        {"", *(group.part for group in held), *(() if member.fitted.design.terms else served)}
        for member, held in zip(members, groups, strict=True)
    )
    return set.intersection(*own)


def _of_other_origins(members: Sequence[Member]) -> set[str]:
    """The deterministic terms that depend on where time starts, if the models differ in that."""
    known: dict[str, Array] = {}
    moved, is_linear = set(), True  # if only by a constant, the slope is the same
    for member in members:
        for label, column in member.fitted.adapter.deterministic().items():
            if not same_values(first := known.setdefault(label, column), column):
                moved.add(label)
                is_linear &= same_values(first - first[0], column - column[0])
    return known.keys() - (moved if is_linear else set()) if moved else set()


def _require_one_meaning(members: Sequence[Member]) -> None:
    first, meaning = members[0], members[0].fitted.adapter.meaning
    for member in members[1:]:
        mine, theirs, pair = member.fitted, first.fitted, f"{member.name!r} and {first.name!r}"
        if outcome_order(member, first) or member.transform != first.transform:
            raise _refusal(f"{pair} model different transforms or codings of the response")
        if mine.adapter.meaning != meaning:
            raise _refusal(
                f"those of {member.name!r} are {mine.adapter.meaning}, but those of {first.name!r} "
                f"are {meaning}"
            )
        if mine.offset is not theirs.offset and not same_values(mine.offset, theirs.offset):
            raise _refusal(f"{pair} have different offsets or exposures")


def _require_one_coding(terms: list[SharedTerm]) -> None:
    """Refuse terms that say the same thing in different ways: neither is zero in the other."""
    levels = [term for term in terms if _is_constant(term.values.sum(axis=1))]
    if len(levels) > 1 and not _held_together(levels):
        cause = f"{levels[0]} carries the overall level, and so does {levels[-1]}"
        raise _refusal(cause, "Give every model an intercept")
    terms = [term for term in terms if term.group.term.factors]
    for variables in dict.fromkeys(term.variables for term in terms):
        related = [term for term in terms if term.variables <= variables]
        if not _held_together(related) and _slopes(*related) < sum(map(_slopes, related)):
            raise _refusal(
                f"{' and '.join(map(str, related[:4]))} code the same variation in different ways "
                "(other contrasts, reference levels, centring or bases)",
                CODE_ALIKE,
            )


def _require_distinct_columns(terms: list[SharedTerm]) -> None:
    """Refuse a column that different models hold within different terms."""
    owners: dict[Hashable, SharedTerm] = {}
    for term in terms:
        for column in term.values.T:
            owner = owners.setdefault((term.group.lag, hash(column.tobytes())), term)
            if not owner.holders & term.holders:
                cause = f"{owner} and {term} hold the same column under two names"
                raise _refusal(cause, "Name it alike in every model")


def _refusal(cause: str, way_out: str = "Compare one kind of model") -> NotComparableError:
    return NotComparableError(
        f"The coefficients cannot be averaged: {cause}. {way_out}, or average the predictions "
        "instead, with predict() or forecast()."
    )


def _column_order(values: Array | None, known: Array | None, alike: bool) -> list[int] | None:
    """Where each column of `values` is in `known`, if they are the same columns."""
    if values is None or known is None:
        return [0] if alike else None
    if same_values(values, known):
        return list(range(values.shape[1]))
    order: list[int] = []
    for column in values.T:
        free = [place for place in range(known.shape[1]) if place not in order]
        if (found := find_column(column, known[:, free])) is None:
            return None
        order.append(free[found])
    return order if len(order) == known.shape[1] else None


def _held_together(terms: list[SharedTerm]) -> bool:
    return bool(set.intersection(*(term.holders for term in terms)))


def _is_constant(values: Array) -> bool:
    return bool(np.ptp(values) < CONSTANT_SUM * abs(values[0]))


def _slopes(*terms: SharedTerm) -> int:
    """How many dimensions the terms add to a constant."""
    columns = [np.ones(len(terms[0].values)), *(term.values for term in terms)]
    return standardise(np.column_stack(columns)).rank - 1
