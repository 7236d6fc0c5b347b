"""What every engine offers, and how a search puts one to work."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..bayes.paired import SETTLED_ERROR
from ..errors import WorkLimitError
from ..numerics import Array, blocks
from ..selection.model_space import PRINTED_ROWS, ModelSpace
from ..selection.scores import Scores
from ..selection.scoring import Criterion, Scoring
from .columns import held_by
from .space import Space, SubsetPrior
from .workers import SearchOptions

if TYPE_CHECKING:
    from .adjusted import SubsetTests

LISTED_ERROR = 0.05
"""The error that may be left in the log weight of a row far down a table."""
SHORT_TABLE = 32
"""Up to this many rows, each has the very evidence of its own fit, and not another as accurate."""
LIGHT_TAIL = 2e-3
"""In an average, the lightest models up to this share get only approximate covariances."""
UNASKED_WORK = 1000
"""In a long table, the best rows are scored alone for an evidence that is not ranked on, until
their squared numbers of parameters add up to this."""
CHEAP_DRAWS = 1 << 18
"""So many `Limits.draws` suffice for a table of models that are each sampled."""
LONG_SAMPLE, MODES_ALONE = 1 << 14, 4
"""Each of those counts as so many of the engine's `Limits.draws`, and of its modes."""


class Tier(IntEnum):
    """How models are scored: roughly, in a batch at their maxima, or by a fit of each."""

    ROUGH = 0
    BATCH = 1
    REFIT = 2


class Estimates(NamedTuple):
    """The working coefficients of a run of models; the first axis runs over those.

    Attributes
    ----------
    places : ndarray
        Where the models are among those asked for.
    columns : ndarray
        Their columns of `Engine.to_user`. One row may stand for all the models.
    scale, df : ndarray
        The error variance or dispersion, and the residual degrees of freedom.
    flags : ndarray
    loadings : ndarray or None
        If given, `cov` is of well-conditioned coordinates, each of which moves the columns so.
    """

    places: Array
    columns: Array
    mean: Array
    cov: Array
    scale: Array
    df: Array
    flags: Array
    loadings: Array | None = None

    def moments(self, to_user: Array | None = None) -> tuple[Array, Array]:
        """The means and covariances of the columns, or of what `to_user` maps them to."""
        mean, moves = self.mean, self.loadings
        if to_user is not None:
            own = to_user.T[self.columns]
            mean, moves = (mean[:, None] @ own)[:, 0], own if moves is None else moves @ own
        return mean, self.cov if moves is None else moves.swapaxes(1, 2) @ self.cov @ moves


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
    draws : float
        The random points that a batch may spend on evidences, in about two seconds.
    modes : float
        For how many models an evidence that is not ranked on may be sought at all.
    """

    chosen: int
    allowed: int
    block: int
    chains: int
    steps: int
    draws: float = np.inf
    modes: float = np.inf

    @property
    def pairs_models(self) -> bool:
        """Whether random points are too dear for each model to have those of its own fit."""
        return self.draws < CHEAP_DRAWS


class LeastSquaresWeights(NamedTuple):
    """Log weights, but for the prior, as a function of what a model leaves of a regression.

    Attributes
    ----------
    gram : ndarray
        Of the free terms' columns, each of length 1, and then of the response.
    owner : ndarray
        The term of each of those columns. A term's columns are adjacent.
    rows : float
        The degrees of freedom that those columns can take up.
    by_columns : ndarray
        What the number of columns adds.
    log_fit : callable
        What the fit adds, given the number of columns and the unexplained sum of squares.
    is_exact : bool
        Whether these are the engine's weights, and not an approximation.
    may_be_singular : bool
        Whether some model may be collinear or exact.
    """

    gram: Array
    owner: Array
    rows: float
    by_columns: Array
    log_fit: Callable[[Array, Array], Array]
    is_exact: bool = False
    may_be_singular: bool = False


class Engine:
    """Scores sub-models, and may estimate them.

    Attributes
    ----------
    names : list of str
        The parameters of `estimates`, as the full model's likelihood names them.
    owner : ndarray
        The free term of each, or -1 if every model holds it.
    to_user : ndarray
        Maps working coefficients to them.
    origin : ndarray
        Working coefficients near those of every model.
    has_exact_moments : bool
        Whether posterior moments come from closed forms.
    may_separate : bool
        Whether some models may be separated.
    """

    n: float
    limits: Limits
    names: list[str]
    owner: Array
    to_user: Array
    origin: Array
    has_exact_moments = may_separate = False

    def score(self, models: Array, scoring: Scoring, tier: Tier, tolerances: Array) -> Scores:
        """The models' llf and k, and under ``bic_laplace`` their evidence. A refit has no error.

        Those whose errors exceed their `tolerances` will go on to the next tier.
        """
        raise NotImplementedError

    def affordable(self, count: int, scoring: Scoring) -> int:
        """For how many of a table's `count` rows an evidence may be sought unasked."""
        return count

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
        return held_by(models, self.owner)

    def least_squares_weights(self, criterion: Criterion) -> LeastSquaresWeights | None:
        """The weights, or an approximation, in the form that informed chains need."""
        return None

    def start(self, model: Array) -> Array | None:
        """Where a model's refit is to start as well, if it may have several maxima."""
        return None


@dataclass(frozen=True)
class Scorer:
    """An engine at work on the packed models of a space, under one scoring.

    Attributes
    ----------
    tests : SubsetTests or None
        What adjusts the scores, if the criterion allows for dependent rows.
    """

    engine: Engine
    scoring: Scoring
    tests: SubsetTests | None
    space: Space
    options: SearchOptions

    def score(self, packed: Array, tolerance: Array | float, tier: Tier = Tier.BATCH) -> Scores:
        """Score at `tier`, and at higher ones wherever the error exceeds the `tolerance`."""
        scores = self.score_once(packed, tier, tolerance)
        if len(rows := np.flatnonzero(scores.error > tolerance)):
            own = np.broadcast_to(tolerance, len(packed))[rows]
            scores.put(rows, self.score(packed[rows], own, Tier(tier + 1)))
        return scores

    def score_unasked(self, packed: Array, tolerances: Array, is_short: bool) -> Scores:
        """`score` for an evidence that only fills a column. Some errors may stay too large.

        Models are scored alone from the top, until a run of them needs too many random points.
        """
        scores = Scores.blank(len(packed))._replace(error=np.full(len(packed), np.inf))
        top = slice(self.engine.affordable(len(packed), self.scoring))
        scores.put(top, self.score_once(packed[top], Tier.BATCH, 0.0 if is_short else LISTED_ERROR))
        rows = np.flatnonzero(scores.error[top] > tolerances[top])
        rows = rows[np.arange(1, len(rows) + 1) * MODES_ALONE <= self.engine.limits.modes]
        if not is_short and self.engine.limits.draws < np.inf:
            rows = rows[np.cumsum(scores.k[rows] ** 2) <= UNASKED_WORK]
            rows = rows[np.arange(len(rows)) * LONG_SAMPLE <= self.engine.limits.draws]
        for run in filter(len, np.split(rows, [2, 6, 14, 30, 62])):
            scores.put(run, found := self.score(packed[run], 0.0, Tier.REFIT))
            if 2 * sum(isinstance(x, WorkLimitError) for x in found.refusal) > len(run):
                break
        return scores

    def score_once(self, packed: Array, tier: Tier, tolerance: Array | float = np.inf) -> Scores:
        """`Engine.score`, in tasks for the workers."""
        tolerances = np.full(len(packed), tolerance)
        tasks = [(packed[run], tolerances[run]) for run in self.runs(len(packed), tier)]
        parts = list(self.options.run(partial(self._score_task, tier), tasks))
        return parts[0] if len(parts) == 1 else Scores.joined([Scores.blank(0), *parts])

    def runs(self, count: int, tier: Tier) -> list[slice]:
        """Cut `count` models into tasks."""
        step = max(8, self.engine.limits.block >> (0, 2, 9)[tier])
        return list(blocks(count, 1, step))

    def _score_task(self, tier: Tier, task: tuple[Array, Array]) -> Scores:
        scores = self.engine.score(
            models := self.space.unpack(task[0]), self.scoring, tier, task[1]
        )
        return scores if self.tests is None else self.tests.adjusted(models, scores)


@dataclass(frozen=True)
class Job(Scorer):
    """One search: a scorer, and what turns its scores into weights.

    Attributes
    ----------
    subsets : ModelSpace
        What names the models in a refusal. Workers do not get it.
    """

    criterion: Criterion
    prior: SubsetPrior
    subsets: ModelSpace

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"subsets": None}

    def log_weights(self, packed: Array, scores: Scores) -> Array:
        """Those of models with these `scores`, up to one constant for the whole space."""
        return self.criterion.log_weights(self.prior.of(packed), scores)


def listed_tolerances(count: int) -> Array:
    """The error that may be left in each row of a table."""
    tolerances = np.zeros(count)
    if count > SHORT_TABLE:
        tolerances[1:PRINTED_ROWS], tolerances[PRINTED_ROWS:] = SETTLED_ERROR, LISTED_ERROR
    return tolerances
