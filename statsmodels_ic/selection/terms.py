"""Which terms the given models hold."""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from ..adapters.core.native import is_numbered
from ..data.formula import Term
from ..data.model_data import require_data
from ..data.syntax import canonical, term_key
from .candidates import Candidate


def membership(
    candidates: Sequence[Candidate],
) -> tuple[pd.DataFrame, list[Term], list[dict[str, str]]]:
    """Which terms (columns) each model (rows) holds, those terms, and each model's names for them.

    ``a:b`` is ``b:a``.
    """
    held = [_terms(candidate) for candidate in candidates]
    labels: dict[Hashable, str] = {}
    found = []
    for candidate, terms in zip(candidates, held, strict=True):
        for key, term in terms.items():
            if key not in labels:
                name = term.name
                found.append(term)
                labels[key] = f"{name} of {candidate.name}" if name in labels.values() else name
    table = pd.DataFrame(
        np.array([[key in terms for key in labels] for terms in held], dtype=bool),
        index=pd.Index([c.name for c in candidates], name="model", tupleize_cols=False),
        columns=pd.Index(list(labels.values()), name="term"),
    )
    return table, found, [{labels[key]: term.name for key, term in own.items()} for own in held]


def _terms(candidate: Candidate) -> dict[Hashable, Term]:
    """A model's terms, by a key that is the same in every model."""
    if candidate.fit is None:
        return {}
    require_data(candidate.adapter.model, candidate.name)
    design = candidate.adapter.design()
    terms: dict[Hashable, Term] = {}
    for term in design.terms:
        if design.formula is None and is_numbered(term.name):
            # statsmodels numbers unnamed columns, so that only their values identify them.
            key: Hashable = hash(design.matrix[:, term.columns].tobytes())
        else:
            first_column = design.names[term.columns[0]]
            key = term_key(_as_levels(code, first_column) for code in term.factors)
        if term.factors:
            terms[key] = term
    return terms


def _as_levels(code: str, column: str) -> str:
    """A categorical variable in one spelling, whether or not ``C`` names it and its contrasts."""
    if coded := re.fullmatch(r"C\(\s*(\w+|Q\([^)]*\)|`[^`]*`)\s*(,.*)?\)", code):
        return f"levels of {canonical(coded[1])}"
    has_levels = any(part.startswith(f"{code.strip('`')}[") for part in column.split(":"))
    return f"levels of {canonical(code)}" if has_levels else code
