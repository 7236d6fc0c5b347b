"""What every engine offers, and the rule that turns its scores into weights."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..numerics import Array
from ..selection.scores import Scores
from ..selection.scoring import Scoring
from .columns import Columns
from .rule import Rule  # noqa: F401


class Estimates(NamedTuple):
    """The working coefficients of a run of equally wide models; the first axis runs over those.

    Attributes
    ----------
    places : ndarray
        Where the models are among those asked for.
    columns : ndarray
        Their columns of `Columns.to_user`.
    """

    places: Array
    columns: Array
    mean: Array
    cov: Array
    scale: Array


class NoEstimatesError(Exception):
    """An engine cannot give these models' coefficients, so that they must be refitted."""


class Limits(NamedTuple):
    """How much work suits an engine.

    Attributes
    ----------
    chosen, allowed : int
        The most models that are enumerated by default, and on request.
    block : int
        The models in one task.
    chains, steps : int
        The default options of sampling.
    """

    chosen: int
    allowed: int
    block: int
    chains: int
    steps: int


class Engine:
    """Scores sub-models. Tier 0 is the quickest, and each higher one leaves a smaller error."""

    n: float
    limits: Limits
    columns: Columns

    def score(self, models: Array, scoring: Scoring, tier: int) -> Scores:
        """The models' llf and k, and under ``bic_laplace`` their evidence."""
        raise NotImplementedError

    def estimates(self, models: Array, scoring: Scoring) -> Iterator[Estimates]:
        """ML estimates and classical covariances, or under ``bic_laplace`` posterior moments."""
        raise NoEstimatesError

    def score_within(self, models: Array, scoring: Scoring, error: float, tier: int = 1) -> Scores:
        """Score at `tier`, and at higher ones wherever more than `error` is left."""
        scores = self.score(models, scoring, tier)
        if len(rough := np.flatnonzero(scores.error > error)):
            scores.put(rough, self.score_within(models[rough], scoring, error, tier + 1))
        return scores
