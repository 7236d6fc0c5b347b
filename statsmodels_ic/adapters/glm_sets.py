"""Many small GLMs of one response, read at once as sub-models of the union of their columns."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..flags import FitFlag
from ..likelihoods.single_index import SingleIndexLikelihood, are_regular_maxima
from ..numerics import Array
from .core.base import Adapter
from .core.reader import Facts
from .glm import SingleIndexAdapter

LEAST_FITS = 6
"""With fewer fits, setting up the batch costs more than it saves."""
MOST_ROWS, MOST_COLUMNS = 2500, 20
"""Beyond these, the arithmetic on the union costs more than the calls that the batch saves."""


class GLMSet(NamedTuple):
    """Fits that differ only in their columns, of which the constant is one.

    Attributes
    ----------
    adapters : dict
    union : SingleIndexLikelihood
        With the constant as its first column.
    held, params : ndarray
        Which of its columns each fit (row) has, and the fit's coefficients of them.
    """

    adapters: dict[int, SingleIndexAdapter]
    union: SingleIndexLikelihood
    held: Array
    params: Array


def glm_sets(adapters: Mapping[int, Adapter]) -> Iterator[GLMSet]:
    """The sets among these checked fits that are worth a batch."""
    kinds: list[Any] = []
    alike: dict[int, dict[int, SingleIndexAdapter]] = {}
    for key, adapter in adapters.items() if len(adapters) >= LEAST_FITS else ():
        if isinstance(adapter, SingleIndexAdapter) and (kind := _kind(adapter)):
            alike.setdefault(_place(kinds, kind), {})[key] = adapter
    for fits in alike.values():
        if len(fits) >= LEAST_FITS and (found := _as_set(fits)) and not found.union.hidden_modes:
            yield found


def read_together(adapters: Mapping[int, Adapter]) -> None:
    """Record the facts of those checked fits that a batch shows to be at a regular maximum."""
    for fits, union, held, params in glm_sets(adapters):
        if union.basis.rank < held.shape[1] or union.family.has_scale:
            continue
        axes, members = union.basis.from_user, list(fits.values())
        with np.errstate(all="ignore"):
            found = union.expand(params @ axes.T)
            regular = are_regular_maxima(found, axes, held, union.family.weights.sum())
        for member in np.flatnonzero(regular):
            adapter = members[member]
            numbers = float(found.value[member]), float(len(adapter.params)), adapter.n
            adapter.remember("facts", partial(Facts, *numbers, (), adapter.quasi, FitFlag(0)))


def _place(known: list[Any], item: Any) -> int:
    """Where `item` is in `known`, once added. Comparing long bytes is faster than hashing them."""
    known.append(item)
    if (place := known.index(item)) < len(known) - 1:
        known.pop()
    return place


def _kind(adapter: SingleIndexAdapter) -> tuple[Any, ...] | None:
    """All of a plain GLM but its columns; None if it is too large, or has no known scale."""
    endog = adapter.model.endog
    if endog is None or len(endog) > MOST_ROWS:
        return None
    family, scale = adapter.family, adapter.known_scale
    if scale is None or not family.unbounded:
        return None
    form = type(family), family.link.power, family.link.latent, getattr(family, "alpha", None)
    rows = family.response, adapter.glm_data.offset, family.precision, family.frequency
    return form, getattr(family, "power", None), scale, *(values.tobytes() for values in rows)


def _as_set(fits: dict[int, SingleIndexAdapter]) -> GLMSet | None:
    first = next(iter(fits.values()))
    offset = first.glm_data.offset
    members: dict[Any, Any] = {}
    columns = [np.ones(len(offset)).tobytes()]
    held, params = (np.zeros((len(fits), MOST_COLUMNS), dtype=kind) for kind in (bool, float))
    for key, adapter in fits.items():
        own = [_place(columns, column.tobytes()) for column in adapter.glm_data.design.T]
        if len(columns) > MOST_COLUMNS:
            return None
        if 0 in own and len(set(own)) == len(own):
            held[len(members)].put(own, True)
            params[len(members)].put(own, adapter.params)
            members[key] = adapter
    design, names = np.array([np.frombuffer(x) for x in columns]).T, [""] * len(columns)
    with np.errstate(all="ignore"):
        union = SingleIndexLikelihood(first.family, design, offset, names, first.known_scale)
    used = np.s_[: len(members), : len(columns)]
    return GLMSet(members, union, held[used], params[used]) if members else None
