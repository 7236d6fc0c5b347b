"""One model of an average, or a batch of a search's models."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..adapters.core.base import Adapter
from ..adapters.core.estimates import Group, Moments
from ..adapters.core.rows import FittedRows
from ..errors import NotComparableError
from ..numerics import Array
from ..numerics.tolerances import SAME_TOTAL
from ..selection.records import UNCHANGED, ResponseTransform


class Member(NamedTuple):
    """One fitted model, or a batch of a search's models over the parameters of the full one.

    Attributes
    ----------
    held : ndarray or None
        For a batch, the parameters that each model holds.
    separated : sequence
        For a batch, the names of its first few models whose estimate is at infinity.
    """

    name: Any
    fitted: FittedRows
    log_weights: Array
    moments: Moments
    transform: ResponseTransform = UNCHANGED
    held: Array | None = None
    separated: Sequence[Any] = ()

    @property
    def adapter(self) -> Adapter:
        return self.fitted.adapter

    def take(self, part: slice) -> Member:
        """Some of the models of a batch."""
        assert self.held is not None
        moments = Moments(*(values[part] for values in self.moments))
        return self._replace(
            log_weights=self.log_weights[part], moments=moments, held=self.held[part]
        )

    def groups(self) -> list[Group]:
        """The parameters to average. A level that never occurs has no estimate."""
        groups, prints = self.adapter.param_groups(), self.fitted.prints
        if 0.0 not in prints:
            return groups
        kept = []
        for group in groups:
            if group.matrix is None and group.term.columns:
                found = zip(group.term.columns, group.labels, group.places, strict=True)
                if not (used := [entry for entry in found if prints[entry[0]]]):
                    continue
                columns, labels, places = zip(*used, strict=True)
                group = Group(replace(group.term, columns=columns), labels, places, *group[3:])
            kept.append(group)
        return kept

    def undetermined(self) -> Array:
        """Which parameters the data do not determine."""
        unknown, null = np.zeros(self.moments.mean.shape[1], dtype=bool), self.fitted.unidentified
        if null is None:
            return unknown
        for group in self.groups():
            if group.matrix is None and group.term.columns:
                unknown[list(group.places)] = null[list(group.term.columns)].any(axis=1)
        return unknown

    @property
    def weights(self) -> Array:
        return np.exp(np.maximum(self.log_weights, -700.0))


def outcome_order(member: Member, lead: Member) -> list[int] | None:
    """For each category or series of the `lead` model, its place among those of `member`.

    Raises `NotComparableError` unless the two predict the same thing.
    """
    mine, theirs = member.fitted, lead.fitted
    if mine is theirs:
        return None
    if mine.adapter.outcomes is not None or theirs.adapter.outcomes is not None:
        if (order := _matched_outcomes(mine, theirs)) is not None:
            return order
    elif (
        member.transform != lead.transform
        or mine.adapter.serial
        or theirs.adapter.serial
        or math.isclose(mine.response_total, theirs.response_total, rel_tol=SAME_TOTAL)
    ):
        return None
    raise NotComparableError(
        f"{member.name!r} and {lead.name!r} cannot be averaged: they predict different things, "
        "such as counts and proportions, or other categories. Fit them with one kind of response."
    )


def _matched_outcomes(mine: FittedRows, theirs: FittedRows) -> list[int] | None:
    first, second = mine.adapter, theirs.adapter
    if first.outcomes is None or second.outcomes is None or first.serial != second.serial:
        return None
    if first.serial:  # a series is known by its last values
        own, other = (np.nan_to_num(rows.model.endog[-10:]).T.tolist() for rows in (mine, theirs))
        return [own.index(series) for series in other] if sorted(own) == sorted(other) else None
    lead, own = (rows.aligned(np.asarray(rows.model.endog, dtype=int)) for rows in (theirs, mine))
    pairs = np.flatnonzero(np.bincount(lead * (count := own.max() + 1) + own)) % count
    return pairs.tolist() if len(pairs) == len(first.outcomes) == len(second.outcomes) else None
