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
    """

    places: Array
    codes: Array
    has_base: bool

    @classmethod
    def largest(cls, design: Array, among: Sequence[int], constant: bool) -> Dummies | None:
        """The longest run of exclusive indicators `among` some columns. See `largest_factor`."""
        ones, counts = design == 1, np.count_nonzero(design, axis=0)
        is_indicator = ones.sum(axis=0) == counts
        is_constant = is_indicator & (counts == len(design))
        runs: list[list[int]] = [[]]
        taken = np.zeros(len(design), dtype=bool)
        for place in (own for own in among if is_indicator[own] and not is_constant[own]):
            if (taken & ones[:, place]).any():
                runs, taken = [*runs, []], np.zeros_like(taken)
            runs[-1].append(place)
            taken |= ones[:, place]
        places = [place for place in max(runs, key=len) if counts[place]]
        own = ones[:, places]
        if has_base := not own.any(axis=1).all():
            bases = [place for place in np.flatnonzero(is_constant) if constant or place in among]
            if not bases:
                return None
            places, own = [int(bases[0]), *places], np.column_stack([~own.any(axis=1), own])
        return cls(np.array(places), own.argmax(axis=1), has_base)

    def coefficients(self, values: Array) -> Array:
        """From the levels' `values`, on the first axis."""
        return np.concatenate([values[:1], values[1:] - values[:1] * self.has_base])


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
