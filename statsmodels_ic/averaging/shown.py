"""Which coefficients a reader wants to see."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

import numpy as np

from ..data.formula import Design, Term

LEAST_DUMMIES = 6
"""A factor with this many columns that every model holds counts as kept, as fixed effects are."""
NAMED = 6
"""A note names at most this many terms."""


def has_levels(term: Term, first_label: str) -> bool:
    """Whether a term has levels or basis functions, which both engines put in square brackets."""
    return first_label.count("[") > term.name.count("[")


def nuisance_terms(
    terms: Iterable[tuple[Term, str]],
    kept: Collection[str],
    everywhere: Collection[str],
    design: Design,
) -> list[str]:
    """The names of the kept terms that are dummies, among `terms` with their first labels.

    `everywhere` names those that every model holds, and `design` is any model's.
    """
    factors, by_hand = [], []
    columns = {term.name: term.columns for term in design.terms}
    for term, label in terms:
        name = term.name
        if has_levels(term, label):
            if name in kept or (name in everywhere and len(term.columns) >= LEAST_DUMMIES):
                factors.append(name)
        elif name in everywhere and name in columns:
            values = design.matrix[:, columns[name]]
            by_hand += [name] * bool(np.all((values == 0) | (values == 1)))
    if len(by_hand := list(dict.fromkeys(by_hand))) < LEAST_DUMMIES:
        by_hand = []  # a few columns of 0 and 1 are predictors of their own
    return list(dict.fromkeys(factors + by_hand))


def listing(names: Sequence[str], separator: str = ", ") -> str:
    """The first few names, and how many more there are."""
    more = [f"{len(names) - NAMED + 1:,} more"]
    return separator.join(names if len(names) <= NAMED else [*names[: NAMED - 1], *more])
