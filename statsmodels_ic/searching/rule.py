"""The rule for weights, with a prior on subsets of terms, in a form that workers can hold."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ..numerics import Array
from ..selection.scoring import Criterion
from .space import keys, pack


@dataclass(frozen=True)
class Rule(Criterion):
    """Turns the scores of subsets into log weights.

    Attributes
    ----------
    by_size : ndarray
        The log prior of one model with each number of free terms.
    by_model : mapping, optional
        The log prior of each packed model, if the user stated them.
    """

    by_size: Array
    by_model: Mapping[bytes, float] | None

    def log_prior(self, models: Array) -> Array:
        return subset_log_prior(models, self.by_size, self.by_model)


def subset_log_prior(
    models: Array, by_size: Array, by_model: Mapping[bytes, float] | None
) -> Array:
    """Look the models up in the tables of a `Rule`."""
    if by_model is None:
        return by_size[models.sum(axis=1)]
    return np.array([by_model[key] for key in keys(pack(models)).tolist()])
