"""What every engine offers, and the rule that turns its scores into weights."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..information import score
from ..numerics import Array
from ..selection.scores import Scores
from ..selection.scoring import Scoring
from .columns import Columns
from .space import keys, pack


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


@dataclass(frozen=True)
class Rule:
    """Turns scores into log weights, up to one constant for the whole space.

    Attributes
    ----------
    by_size : ndarray
        The log prior of one model with each number of free terms.
    by_model : mapping, optional
        The log prior of each packed model, if the user stated them.
    """

    scoring: Scoring
    n: float
    c_hat: float | None
    by_size: Array
    by_model: Mapping[bytes, float] | None = None

    def log_prior(self, models: Array) -> Array:
        if self.by_model is None:
            return self.by_size[models.sum(axis=1)]
        return np.array([self.by_model[key] for key in keys(pack(models)).tolist()])

    def log_fit(self, llf: Any, k: Any) -> Array:
        """Minus half an information criterion."""
        return -score(self.scoring.criterion, llf, k, self.n, self.c_hat) / 2

    def log_weights(self, log_prior: Array, scores: Scores) -> Array:
        bayesian = self.scoring.is_bayesian
        values = scores.log_evidence if bayesian else self.log_fit(scores.llf, scores.k)
        return np.where(np.isnan(values), -np.inf, values + log_prior)
