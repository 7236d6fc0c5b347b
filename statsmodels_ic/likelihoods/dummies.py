"""The factor of a GLM whose levels can be integrated out, as the columns of its design show it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..numerics import Array
from .base import Likelihood
from .single_index import SingleIndexLikelihood

LEAST_LEVELS = 8
"""A factor with fewer levels is left to the usual routes."""
MOST_OTHERS = 48
"""More other columns than this are too many for the random points that they would need."""


class Dummies(NamedTuple):
    """Columns of a design that indicate the levels of a factor.

    Attributes
    ----------
    places : ndarray
        Each level's column. If `has_base`, the first level has the constant's.
    codes : ndarray
        Each row's level.
    sums_to_zero : bool
        Whether that first level has -1 in all the columns.
    """

    places: Array
    codes: Array
    has_base: bool
    sums_to_zero: bool

    @classmethod
    def largest(cls, design: Array, among: Sequence[int], constant: bool) -> Dummies | None:
        """The longest run of exclusive indicators `among` some columns. See `largest_factor`."""
        ones, minus, counts = design == 1, design == -1, np.count_nonzero(design, axis=0)
        is_indicator = (ones | minus).sum(axis=0) == counts
        is_constant = ones.all(axis=0)
        runs: list[list[int]] = [[]]
        taken = base = np.zeros(len(design), dtype=bool)
        for place in (own for own in among if is_indicator[own] and not is_constant[own]):
            if (taken & ones[:, place] | (base != minus[:, place])).any():
                runs, taken, base = [*runs, []], np.zeros_like(taken), minus[:, place]
            runs[-1].append(place)
            taken = taken | ones[:, place]
        places = [place for place in max(runs, key=len) if counts[place]]
        own, base = ones[:, places], minus[:, places].any(axis=1)
        if base.any() and not (own.any(axis=0).all() and (base | own.any(axis=1)).all()):
            return None
        if has_base := not own.any(axis=1).all():
            bases = [place for place in np.flatnonzero(is_constant) if constant or place in among]
            if not bases:
                return None
            places, own = [int(bases[0]), *places], np.column_stack([~own.any(axis=1), own])
        return cls(np.array(places), own.argmax(axis=1), has_base, bool(base.any()))

    def coefficients(self, values: Array) -> Array:
        """From the levels' `values`, on the first axis."""
        first = values.mean(axis=0, keepdims=True) if self.sums_to_zero else values[:1]
        return np.concatenate([first, values[1:] - first * self.has_base])


def largest_factor(likelihood: Likelihood, constant: bool, places: Sequence[int]) -> Dummies | None:
    """Among these columns and, with `constant`, any column of ones."""
    if len(places) < LEAST_LEVELS or not isinstance(likelihood, SingleIndexLikelihood):
        return None
    design, family = likelihood.design, likelihood.family
    is_plain = likelihood.known_scale == 1 and family.null_family() is family
    if design is None or not (is_plain and likelihood.is_concave):
        return None
    factor = Dummies.largest(design, places, constant)
    is_large = factor and len(factor.places) >= max(LEAST_LEVELS, design.shape[1] - MOST_OTHERS)
    return factor if is_large else None
