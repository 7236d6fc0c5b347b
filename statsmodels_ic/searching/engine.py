"""What every engine offers, and the rule that turns its scores into weights."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..numerics import Array
from ..selection.scores import Scores
from ..selection.scoring import Scoring
from .rule import Rule


class Estimates(NamedTuple):
    """The working coefficients of a run of equally wide models; the first axis runs over those.

    Attributes
    ----------
    places : ndarray
        Where the models are among those asked for.
    columns : ndarray
        Their columns of `Engine.to_user`.
    scale, df : ndarray
        The error variance or dispersion, and the residual degrees of freedom.
    flags : ndarray
    """

    places: Array
    columns: Array
    mean: Array
    cov: Array
    scale: Array
    df: Array
    flags: Array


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


@dataclass(frozen=True)
class LeastSquaresWeights:
    """Log weights as a function of what a model leaves unexplained in a regression.

    Attributes
    ----------
    gram : ndarray
        Of the free terms' columns, each of length 1, and then of the response.
    owner : ndarray
        The term of each of those columns.
    rows : float
        The degrees of freedom that those columns can take up.
    by_size, by_columns : ndarray
        What the number of terms adds, and the number of columns.
    log_fit : callable
        What the fit adds, given the number of columns and the unexplained sum of squares.
    by_term : ndarray or None
        What each term adds, if these weights only approximate the engine's.
    may_be_singular : bool
        Whether some model may be collinear or exact.
    """

    gram: Array
    owner: Array
    rows: float
    by_size: Array
    by_columns: Array
    log_fit: Callable[[Array, Array], Array]
    by_term: Array | None = None
    may_be_singular: bool = False


class Engine:
    """Scores sub-models. Tier 0 is the quickest, and each higher one leaves a smaller error.

    Attributes
    ----------
    names : list of str
        The parameters of `estimates`, as the full model's likelihood names them.
    to_user : ndarray
        Maps working coefficients to those.
    settled_error : float
        Past tier 0, an error this small is left in the weights, but not in the listed models.
    start : callable or None
        Gives the parameters from which a model's refit is to start as well.
    restart : callable or None
        If a sub-model may have several maxima: from then on, start each of some models also at the
        maximum of another that is nested in it.
    """

    n: float
    limits: Limits
    names: list[str]
    to_user: Array
    settled_error = 0.0
    start: Callable[[Array], Array] | None = None
    restart: Callable[[Array, Array], None] | None = None

    def score(self, models: Array, scoring: Scoring, tier: int) -> Scores:
        """The models' llf and k, and under ``bic_laplace`` their evidence."""
        raise NotImplementedError

    def listed_error(self, rows: int) -> float:
        """The error that may be left, past tier 0, in a table of so many `rows`."""
        return 0.0

    def exact_error(self, scoring: Scoring) -> float:
        """A log evidence with no larger error counts as that of the model's own fit."""
        return 0.0

    def finds_higher_maxima(self, models: Array) -> bool:
        """Whether a slower search gains on any of these. If so, it serves from then on."""
        return False

    def has_estimates(self, scoring: Scoring) -> bool:
        """Whether `estimates` works. If not, an average refits the models."""
        return False

    def estimates(
        self, models: Array, scoring: Scoring, tails: Array | None = None
    ) -> Iterator[Estimates]:
        """ML estimates and classical covariances, or under ``bic_laplace`` posterior moments.

        A column that depends on a model's earlier ones gets zero. In an average, a model gets
        less care if its tail is small: the share of it and all lighter ones, over a rare term's.
        """
        raise NotImplementedError

    def held_names(self, models: Array) -> Array:
        """Which of `names` each model holds, or with what share several do."""
        raise NotImplementedError

    def least_squares_weights(self, rule: Rule) -> LeastSquaresWeights | None:
        """The weights, or an approximation, in the form that informed chains need."""
        return None

    def score_within(self, models: Array, scoring: Scoring, error: float, tier: int = 1) -> Scores:
        """Score at `tier`, and at higher ones wherever more than `error` is left."""
        scores = self.score(models, scoring, tier)
        if len(rough := np.flatnonzero(scores.error > error)):
            scores.put(rough, self.score_within(models[rough], scoring, error, tier + 1))
        return scores
