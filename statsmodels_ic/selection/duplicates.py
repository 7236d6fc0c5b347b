"""Find a model that was given twice, or in two codings."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..likelihoods.basis import standardise
from ..numerics.tolerances import DUPLICATE_LLF, EQUAL_MAXIMA
from .candidates import Candidate


def note_duplicates(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Note on each model the others that are the same model."""
    scored = sorted((c for c in candidates if not c.problem), key=lambda c: (c.k, c.llf))
    groups = {candidate.name: [candidate.name] for candidate in candidates}
    tied: list[Candidate] = []  # one of each model among those with the present k and llf
    for candidate in scored:
        lowest = candidate.llf - EQUAL_MAXIMA - DUPLICATE_LLF * abs(candidate.llf)
        tied = [other for other in tied if other.k == candidate.k and other.llf >= lowest]
        twin = next((other for other in tied if _same_span(other, candidate)), None)
        if twin is None:
            tied.append(candidate)
        else:
            groups[twin.name].append(candidate.name)
            groups[candidate.name] = groups[twin.name]
    noted = []
    for candidate in candidates:
        twins = sorted(str(name) for name in groups[candidate.name] if name != candidate.name)
        note = f"the same model as {', '.join(twins)} (a duplicate or recoded), so it counts again"
        noted.append(candidate.changed(note) if twins else candidate)
    return noted


def _same_span(first: Candidate, second: Candidate) -> bool:
    """False if equal likelihoods are an accident, as they can be with discrete data."""
    designs = []
    for candidate in (first, second):
        adapter = candidate.adapter
        matrix = adapter.design().matrix[adapter.sample().index(candidate.row_order)]
        designs.append(np.column_stack([np.ones(len(matrix)), matrix]))
    if len(designs[0]) != len(designs[1]) or not all(np.isfinite(d).all() for d in designs):
        return True
    a, b = sorted((standardise(design).columns for design in designs), key=np.shape)
    return bool(np.allclose(np.sum((b.T @ a / len(a)) ** 2, axis=0), 1))
