"""The reference of a set of given fits: the one that encompasses the others, or their union."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg

from ..adapters.core.dependence import Dependence, read_dependence
from ..adapters.core.native import model_traits
from ..adapters.core.refit import refit_with_design
from ..errors import DegenerateFitError, NotComparableError
from ..numerics import Array
from ..numerics.tolerances import IN_SPAN
from ..registry import adapter_for
from .candidates import Candidate
from .robust import NoReferenceError, Reference, quasi_llf, residuals
from .transforms import same_numbers


def adjust(candidates: Sequence[Candidate]) -> tuple[Reference, Array]:
    """The reference of candidates that all have a score, and the adjusted llf of each."""
    widest = max(candidates, key=lambda c: (c.adapter.facts.k, len(c.adapter.design().names)))
    for candidate in candidates:
        if not is_same_kind(widest, candidate):
            raise NoReferenceError(
                f"{widest.name!r} and {candidate.name!r} differ in their class, family, response, "
                "weights, offset or other parts"
            )
    dependence = _shared_dependence(candidates)[candidates.index(widest)]
    matrices = [aligned(c, c.adapter.design().matrix) for c in candidates]
    adapter, rows = widest.adapter, _rows(widest)
    columns = {
        column.tobytes(): (name, column)
        for candidate, matrix in zip(candidates, matrices, strict=True)
        for name, column in zip(candidate.adapter.design().names, matrix.T, strict=True)
    }
    labels, extra = _further_columns(matrices[candidates.index(widest)], columns)
    if labels:
        adapter = _union(widest, extra)
    reference, ratios = Reference(adapter, dependence, rows), []
    reference.names = [*widest.adapter.design().names, *labels]
    for candidate, matrix in zip(candidates, matrices, strict=True):
        restrictions = reference.restrictions(matrix, candidate.adapter.facts.k)
        contrasts = reference.test(restrictions, repr(candidate.name))
        ratios.append(contrasts.ratio(dependence.independent))
    own = np.array([candidate.adapter.facts.llf for candidate in candidates])
    jacobians = np.array([candidate.llf for candidate in candidates]) - own
    return reference, quasi_llf(reference.llf, own, np.array(ratios)) + jacobians


def is_same_kind(first: Candidate, second: Candidate) -> bool:
    """Whether two models can differ in nothing but their columns."""
    if first is second:
        return True
    if first.transform is not second.transform and first.transform != second.transform:
        return False
    adapter, traits = first.adapter, [model_traits(c.adapter) for c in (first, second)]
    if any(traits[0][n] != traits[1].get(n) for n in {*traits[0]} - {"cov_type", *adapter.by_row}):
        return False
    names = {*adapter.by_row} - {"groups", "strata"}  # labels, which the samples have compared
    pairs = ((_row_values(first, name), _row_values(second, name)) for name in names)
    return all(
        a.shape[1:] == b.shape[1:] and same_numbers(*np.broadcast_arrays(a, b)) for a, b in pairs
    )


def aligned(candidate: Candidate, values: Array) -> Array:
    """Values for each of a model's rows, cut to those that enter and put in the set's order."""
    return values[_rows(candidate)]


def _rows(candidate: Candidate) -> Any:
    return candidate.adapter.sample().index(candidate.row_order)


def _row_values(candidate: Candidate, name: str) -> Array:
    values = getattr(candidate.adapter.model, name, None)
    values = np.asarray(float("weights" in name) if values is None else values, dtype=float)
    return aligned(candidate, values) if values.size > 1 else values.reshape(1)


def _shared_dependence(candidates: Sequence[Candidate]) -> list[Dependence]:
    """Each fit's dependence, if all declare the same."""
    first = next(c for c in candidates if c.adapter.declares_dependence)
    found = [read_dependence(candidate.adapter) for candidate in candidates]
    if (model := found[candidates.index(first)]) is None:
        raise NoReferenceError(f"{first.name!r} does not record the options of its cov_type")

    def codes(candidate: Candidate, dependence: Dependence) -> list[bytes]:
        return sorted(
            pd.factorize(way)[0].tobytes() for way in aligned(candidate, dependence.clusters).T
        )

    expected = codes(first, model)
    for candidate, own in zip(candidates, found, strict=True):
        if own is None or own.cov_type != model.cov_type:
            difference = (
                f"cov_type ({model.cov_type!r} and {candidate.adapter.robust or 'nonrobust'!r})"
            )
        elif own.lags != model.lags:
            difference = "maxlags"
        elif codes(candidate, own) != expected:
            difference = "clusters"
        else:
            continue
        raise NotComparableError(
            f"{first.name!r} and {candidate.name!r} differ in their {difference}, so no one "
            "adjustment suits both. Fit all the models with the same clusters and cov_type."
        )
    return [own for own in found if own]


def _further_columns(
    widest: Array, columns: dict[bytes, tuple[str, Array]]
) -> tuple[list[str], Array]:
    """The fewest of the named `columns` that extend the span of `widest` to that of them all."""
    known = {column.tobytes() for column in widest.T}
    if not (new := [entry for key, entry in columns.items() if key not in known]):
        return [], widest[:, :0]
    matrix = np.column_stack([column for _, column in new])
    triangle, order = linalg.qr(residuals(matrix, widest), mode="r", pivoting=True)
    chosen = np.sort(order[: np.sum(np.abs(triangle.diagonal()) > IN_SPAN)])
    return [new[place][0] for place in chosen], matrix[:, chosen]


def _union(widest: Candidate, extra: Array) -> Any:
    """The adapter of the widest model with `extra` columns, which are in the set's row order."""
    design = widest.adapter.design()
    if not widest.adapter.refittable:
        raise NoReferenceError(f"{widest.name!r} cannot be refitted with the others' columns")
    added = np.zeros((len(design.matrix), extra.shape[1]))
    added[_rows(widest)] = extra
    try:
        adapter = adapter_for(refit_with_design(widest.adapter, np.hstack([design.matrix, added])))
        return adapter.at_maximum()
    except (DegenerateFitError, np.linalg.LinAlgError) as error:
        raise NoReferenceError(f"the model with all their columns failed ({error})") from error
