"""What a set of weighed models hands to an average."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..numerics import Array
from ..numerics.tolerances import SAME_SHARE


@dataclass(frozen=True, eq=False)
class Weighed:
    """Some models of a space, along the first axis, with the logs of their weights."""

    models: Array
    log_weights: Array

    def __len__(self) -> int:
        return len(self.log_weights)

    def __getitem__(self, part: slice | Array) -> Weighed:
        return Weighed(self.models[part], self.log_weights[part])

    @property
    def share(self) -> float:
        """Their total weight, rounded to 1 if they are all."""
        total = float(np.exp(self.log_weights).sum())
        return 1.0 if total > 1 - SAME_SHARE else total


class CoefficientSums(NamedTuple):
    """Weighted sums over all the models, by coefficient name. An absent coefficient is zero.

    Each model gives its ML estimate and classical covariance, or under ``bic_laplace`` its
    posterior mean and covariance.

    Attributes
    ----------
    weight : Series
        The total weight of the models that hold the coefficient.
    first : Series
        The sum of ``w * b``.
    second : Series
        The sum of ``w * (var(b) + b**2)``.
    """

    weight: pd.Series
    first: pd.Series
    second: pd.Series


class ModelSums(NamedTuple):
    """Weighted sums over all the models of a search. An absent coefficient is zero.

    Attributes
    ----------
    weight : ndarray
        For each parameter of `ModelMoments`, the weight of the models that hold it.
    first, second : ndarray
        The sums of ``w * b`` and of ``w * (cov(b) + b b')``, for well-conditioned coefficients b.
    to_user : ndarray
        Maps those to the parameters.
    origin : ndarray
        What was taken from b before the sums, so that a large mean does not drown the variance. It
        is zero for a coefficient that some model lacks.
    """

    weight: Array
    first: Array
    second: Array
    to_user: Array
    origin: Array


class ModelMoments(NamedTuple):
    """Several models' estimates, over the columns of the searched design; zero where absent.

    The conventions are those of `CoefficientSums`. The first axis runs over the models.

    Attributes
    ----------
    mean, cov : ndarray
        The coefficients and their covariance, times c-hat under QAIC(c).
    held : ndarray
        Which columns each model holds.
    scale : ndarray
        As in the covariance, or its posterior mean. 1 if the family has none.
    df : ndarray
        The residual degrees of freedom.
    names : sequence of str
        The parameters, as the full fit's likelihood names them. By default the design's columns.
    flags : ndarray or int
        Each model's `FitFlag`.
    """

    mean: Array
    cov: Array
    held: Array
    scale: Array
    df: Array
    names: Sequence[str] = ()
    flags: Array | int = 0


class ResponseTransform(NamedTuple):
    """A model's response as ``offset + factor * boxcox(y + shift, power)`` of the set's ``y``.

    `factor` is NaN where no such form holds: for recoded categories, or several series.
    """

    power: float = 1.0
    shift: float = 0.0
    factor: float = 1.0
    offset: float = 1.0


UNCHANGED = ResponseTransform()
