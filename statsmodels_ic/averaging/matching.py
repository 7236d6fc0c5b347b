"""Which coefficients of different models are the same one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np

from ..adapters.core.estimates import Group
from ..adapters.core.rows import FittedRows
from ..data.frames import find_column, fingerprints, same_values
from ..data.syntax import term_key
from ..errors import NotComparableError
from ..likelihoods.basis import standardise
from ..numerics import Array
from ..numerics.tolerances import CONSTANT_SUM
from .member import Member, outcome_order


@dataclass(eq=False)
class SharedTerm:
    """A term as any number of models hold it.

    Attributes
    ----------
    named : bool
        Whether its name is the user's, rather than the number of a column.
    values : ndarray or None
        Its columns in the design.
    variables : frozenset
        The data from which they are built.
    slots : list of int
        Its places among the averaged coefficients.
    holders : set of int
        The models that hold it.
    """

    name: str
    model: Hashable
    part: str
    lag: str
    named: bool
    factors: frozenset[str]
    variables: frozenset[str]
    values: Array | None
    slots: list[int]
    holders: set[int] = field(default_factory=set)


class Matching:
    """One slot for each coefficient of a set of fits, or a refusal if their meanings differ.

    Terms are matched by their columns' values, so that their spelling does not matter.

    Parameters
    ----------
    members : sequence of Member
    full : FittedRows, optional
        A model of which they are sub-models, and whose names they are to take.

    Attributes
    ----------
    labels : list of str
        The name of each slot.
    places, slots : list of list of int
        For each model, the positions of its parameters and the slots that they go to.
    terms : list of SharedTerm
    left_out : list of str
        The parameters of parts that some models lack, and which are not zero there.
    """

    def __init__(self, members: Sequence[Member], full: FittedRows | None = None) -> None:
        meaning = members[0].adapter.meaning
        for member in members[1:]:
            _require_one_meaning(member, members[0], meaning)
        self.labels: list[str] = []
        self.terms: list[SharedTerm] = []
        self._seen: dict[Hashable, tuple[SharedTerm, list[int]]] = {}

        groups = [member.groups() for member in members]
        # A model with no columns has every part that the design serves, with all its terms absent.
        served = {g.part for held in groups for g in held if g.matrix is None and g.term.columns}
        own = (
            {"", *(group.part for group in held), *(() if member.fitted.design.terms else served)}
            for member, held in zip(members, groups, strict=True)
        )
        parts = set.intersection(*own)
        lacking = (group for held in groups for group in held if group.part not in parts)
        self.left_out = list(dict.fromkeys(label for group in lacking for label in group.labels))
        self.places: list[list[int]] = [[] for _ in members]
        self.slots: list[list[int]] = [[] for _ in members]
        if full is not None:
            self._name_after(members[0]._replace(name=full.design.formula, fitted=full), parts)
        # The largest model goes first, to give its order and its names to the slots.
        for i in sorted(range(len(members)), key=lambda i: -len(groups[i])):
            for group in groups[i]:
                if group.part in parts:
                    term, slots = self._match(group, members[i], i)
                    term.holders.add(i)
                    self.places[i] += group.places
                    self.slots[i] += slots
        by_part = defaultdict(list)
        for term in self.terms:
            if term.values is not None and term.holders:
                by_part[term.part].append(term)
        for terms in by_part.values():
            _require_one_coding(terms)
            _require_distinct_columns(terms)

    def _name_after(self, full: Member, parts: set[str]) -> None:
        for group in full.groups():
            if group.part in parts:
                self._find(group, full, -1)[0].holders.add(-1)
        for term in self.terms:
            term.holders.clear()

    def _match(self, group: Group, member: Member, model: int) -> tuple[SharedTerm, list[int]]:
        rows = member.fitted
        prints = rows.prints if group.matrix is None else fingerprints(rows.aligned(group.matrix))
        key = (group.part, group.lag, group.term.factors, *[prints[i] for i in group.term.columns])
        if key not in self._seen or model in self._seen[key][0].holders:
            self._seen[key] = self._find(group, member, model)
        return self._seen[key]

    def _find(self, group: Group, member: Member, model: int) -> tuple[SharedTerm, list[int]]:
        fitted, term = member.fitted, group.term
        values = fitted.values(group)
        factors, variables = term_key(term.factors), fitted.variables(group)
        named = member.adapter.has_named_columns or values is None or not factors
        for known in self.terms:
            if (known.part, known.lag) != (group.part, group.lag) or model in known.holders:
                continue
            by_name = named and known.named
            alike = by_name and known.factors == factors
            if alike or not by_name or known.variables == variables:
                order = _column_order(values, known.values, alike)
                if order is not None:
                    return known, [known.slots[place] for place in order]
            if alike:
                raise _refusal(
                    f"the term {term.name!r} has other columns in {member.name!r} than in "
                    f"{known.model!r} (other contrasts, levels, knots or data)",
                    "Code it alike in every model",
                )
        slots = list(range(len(self.labels), len(self.labels) + len(group.labels)))
        self.labels += [f"{n} of {member.name}" if n in self.labels else n for n in group.labels]
        shared = SharedTerm(
            term.name, member.name, group.part, group.lag, named, factors, variables, values, slots
        )
        self.terms.append(shared)
        return shared, slots


def _require_one_coding(terms: list[SharedTerm]) -> None:
    """Refuse terms that say the same thing in different ways: neither is zero in the other."""
    levels = [term for term in terms if _sums_to_constant(term.values)]
    if len(levels) > 1 and not _held_together(levels):
        raise _refusal(
            f"{levels[0].name!r} carries the overall level in {levels[0].model!r}, but "
            f"{levels[-1].name!r} does in {levels[-1].model!r}",
            "Give every model an intercept",
        )
    terms = [term for term in terms if term.factors]
    for variables in dict.fromkeys(term.variables for term in terms):
        related = [term for term in terms if term.variables <= variables]
        if _held_together(related):
            continue
        separate = sum(_slopes([term]) for term in related)
        if _slopes(related) < separate:
            names = " and ".join(f"{term.name!r} in {term.model!r}" for term in related[:4])
            raise _refusal(
                f"{names} code the same variation in different ways (other contrasts, "
                "reference levels, centring or bases)",
                "Code it alike in every model",
            )


def _require_distinct_columns(terms: list[SharedTerm]) -> None:
    """Refuse a column that different models hold within different terms."""
    owners: dict[Hashable, SharedTerm] = {}
    for term in terms:
        assert term.values is not None
        for column in term.values.T:
            owner = owners.setdefault((term.lag, hash(column.tobytes())), term)
            if not owner.holders & term.holders:
                raise _refusal(
                    f"{owner.name!r} in {owner.model!r} and {term.name!r} in {term.model!r} hold "
                    "the same column under two names",
                    "Name it alike in every model",
                )


def _require_one_meaning(member: Member, first: Member, meaning: str) -> None:
    mine, theirs, pair = member.fitted, first.fitted, f"{member.name!r} and {first.name!r}"
    order = outcome_order(member, first)
    if member.transform != first.transform or (order and order != sorted(order)):
        raise _refusal(f"{pair} model different transforms or codings of the response")
    if mine.adapter.meaning != meaning:
        raise _refusal(
            f"those of {member.name!r} are {mine.adapter.meaning}, but those of {first.name!r} are "
            f"{meaning}"
        )
    if mine.offset is not theirs.offset and not same_values(mine.offset, theirs.offset):
        raise _refusal(f"{pair} have different offsets or exposures")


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


def _sums_to_constant(values: Array | None) -> bool:
    assert values is not None
    total = values.sum(axis=1)
    return bool(np.ptp(total) < CONSTANT_SUM * abs(total[0]))


def _slopes(terms: list[SharedTerm]) -> int:
    """How many dimensions the terms add to a constant."""
    columns = [term.values for term in terms if term.values is not None]
    return standardise(np.column_stack([np.ones(len(columns[0])), *columns])).rank - 1
