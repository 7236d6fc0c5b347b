"""Keep every model's score, and refine those of the models that hold the weight."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from functools import partial, reduce

import numpy as np

from ..bayes.mixture import sum_exp
from ..flags import FitFlag
from ..numerics import Array, stacks
from ..numerics.tolerances import UNCOUNTED
from ..selection.model_space import require_evidence
from ..selection.scores import Scores
from ..selection.scoring import Scoring
from .anchors import Shift, find_shift, needing_refits
from .engine import Engine
from .job import Job
from .space import Space
from .summary import MomentSums, Weighing, leading

BUDGET = 5e-4
"""How much weight the generous error bounds of the models not yet refined may add up to."""
EVIDENCE_BUDGET = 3e-3
"""The same for guessed evidences, whose bounds are ten times their errors or more."""
SMALL = 128
"""A space of up to this many models starts at tier 1."""


class ScoreTable(Weighing):
    """Distinct models, packed, with their scores.

    Attributes
    ----------
    shares : ndarray
        The share of the whole space's weight for which each model stands.
    shift : Shift or None
        What has been added to the evidences of tier 1.
    """

    shift: Shift | None = None

    def __init__(self, job: Job, packed: Array) -> None:
        self.job, self.packed, self.count = job, packed, len(packed)
        self.log_prior = np.concatenate([job.rule.log_prior(block) for _, block in self._blocks()])
        self.tiers = np.full(self.count, int(self.count <= SMALL), dtype=np.int8)
        self.scores = self._score(np.arange(self.count), int(self.tiers[0]))
        self._advance(self.scores, self.tiers, np.flatnonzero(np.isinf(self.scores.error)))

    @classmethod
    def of_all(cls, job: Job) -> ScoreTable:
        """Enumerate the space."""
        table = cls(job, np.concatenate(list(job.space.listing())))
        budget = EVIDENCE_BUDGET if job.rule.scoring.is_bayesian else BUDGET
        table.settle(0.0, budget * min(1.0, table.count / 4096) ** 2)
        return table

    @property
    def log_weights(self) -> Array:
        return self.job.rule.log_weights(self.log_prior, self.scores)

    def settle(self, log_factors: Array | float, budget: float) -> None:
        """Refine until the errors no longer matter to the weights times these factors."""
        most, engine = 256, self.job.engine
        settled = (
            engine.settled_error if self.count > self.job.top else engine.listed_error(self.count)
        )
        while True:
            logs = self.log_weights + log_factors
            self._require_evidence()
            if logs.max() == -np.inf:
                self.log_total = -np.inf
                return
            total, self.shares = sum_exp(logs)
            rough = np.flatnonzero(self.scores.error > settled * (self.tiers > 0))
            error = self.scores.error[rough]
            risk = np.exp(np.minimum(logs[rough] - total + error, 10)) * -np.expm1(-error)
            order = np.argsort(risk)
            if len(needed := order[np.cumsum(risk[order]) > budget]):
                self._advance(self.scores, self.tiers, np.sort(rough[needed[-most:]]))
                most *= 8
            elif not self._anchor():
                break
        self.log_total = float(total)
        self.inclusion = self.held_shares()
        self.flag_counts = +Counter(self.scores.counts())

    def held_shares(self) -> Array:
        return np.sum([self.shares[rows] @ block for rows, block in self._blocks()], axis=0)

    def leaders(self, count: int) -> tuple[Array, Scores]:
        scores, tiers = self.scores.take(np.arange(self.count)), self.tiers.copy()
        engine, scoring = self.job.engine, self.job.rule.scoring
        allowed = engine.listed_error(min(count, self.count))
        while True:
            error = np.where((scores.error <= allowed) & (tiers > 0), 0.0, scores.error)
            logs = self.job.rule.log_weights(self.log_prior, scores)
            best = _best(logs, count)
            if not error[best].any():
                best = _best(logs + error, count)
            if not len(rough := best[error[best] > 0]):
                rows = self._leading(scores, np.exp(logs - self.log_total))
                rough = needing_refits(engine, scoring, self.shift, scores, rows)
                rough = np.intersect1d(rough, best)
            if not len(rough):
                return self.job.space.unpack(self.packed[best]), scores.take(best)
            self._advance(scores, tiers, np.sort(rough))

    def heaviest(self, count: int) -> tuple[Array, Array]:
        best = _best(logs := self.log_weights, count)
        return self.job.space.unpack(self.packed[best]), logs[best]

    def population(self) -> tuple[Array, Array]:
        return self.packed, self.shares

    def sizes(self) -> Array:
        sizes = np.concatenate([block.sum(axis=1) for _, block in self._blocks()])
        return np.bincount(sizes, self.shares, self.job.space.largest + 1)

    def moments(self) -> MomentSums:
        return sum_moments(self.job, self.packed, self.shares, self.rarest())

    def _leading(self, scores: Scores, shares: Array) -> Array:
        """The models whose evidence is to be that of their own fits; none if it always is."""
        job = self.job
        if not (job.rule.scoring.is_bayesian and job.engine.settled_error):
            return np.empty(0, dtype=int)
        return leading(job.rule.log_weights(self.log_prior, scores), shares, job.top)

    def _anchor(self) -> bool:
        """Take one step towards a `shift`, and say whether any score has changed."""
        scores, tiers = self.scores, self.tiers
        engine, scoring = self.job.engine, self.job.rule.scoring
        rows = self._leading(scores, self.shares)
        rough = rows[tiers[rows] == 0]
        if self.shift is None and not len(rough):
            self.shift = find_shift(engine, scoring, scores, rows, partial(self._score, tier=2))
            if self.shift is not None:
                self.shift.apply(scores, tiers == 1)
                return True
        if self.count <= self.job.top and not len(rough):  # so that the table adds up to the sums
            rough = needing_refits(engine, scoring, self.shift, scores, rows)
        self._advance(scores, tiers, np.sort(rough))
        return bool(len(rough))

    def _advance(self, scores: Scores, tiers: Array, rows: Array) -> None:
        """Take these models up a tier, and further if that gives no bound on the error."""
        while len(rows):
            tiers[rows] += 1
            for tier in np.unique(tiers[rows]).tolist():
                group = rows[tiers[rows] == tier]
                scores.put(group, self._score(group, tier))
            rows = rows[np.isinf(scores.error[rows])]

    def _score(self, rows: Array, tier: int) -> Scores:
        job = self.job
        tasks = [self.packed[rows[run]] for run in _runs(job.engine, len(rows), tier)]
        work = partial(_score_packed, job.engine, job.space, job.rule.scoring, tier)
        scores = Scores.joined(list(job.run(work, tasks)))
        if self.shift is not None and tier == 1:
            self.shift.apply(scores)
        return scores

    def _blocks(self) -> Iterator[tuple[slice, Array]]:
        for rows in stacks.chunks(self.count, self.job.space.width):
            yield rows, self.job.space.unpack(self.packed[rows])

    def _require_evidence(self) -> None:
        if len(rows := np.flatnonzero(self.scores.has(FitFlag.NO_EVIDENCE))):
            models, best = self.job.space.unpack(self.packed[rows]), self.log_weights.max()
            scores, log_prior = self.scores.take(rows), self.log_prior[rows]
            require_evidence(self.job.problem, models, scores, log_prior, best)


def sum_moments(job: Job, packed: Array, shares: Array, rarest: float) -> MomentSums:
    """The sums over these models, with care enough for a term whose share is the `rarest`."""
    order, tails = np.argsort(shares), np.empty(len(shares))
    tails[order] = np.cumsum(shares[order])
    rows = np.flatnonzero(tails > UNCOUNTED * rarest)
    packed, shares, tails = packed[rows], shares[rows] / shares[rows].sum(), tails[rows] / rarest
    tasks = [(packed[run], shares[run], tails[run]) for run in _runs(job.engine, len(rows), 0)]
    work = partial(_sum_moments, job.engine, job.space, job.rule.scoring, job.rule.c_hat or 1.0)
    return reduce(lambda a, b: MomentSums(a[0] + b[0], a[1] + b[1]), job.run(work, tasks))


def _runs(engine: Engine, count: int, tier: int) -> list[slice]:
    step = max(8, engine.limits.block >> (0, 2, 6)[tier])
    return [slice(start, start + step) for start in range(0, count, step)]


def _best(logs: Array, count: int) -> Array:
    return np.argpartition(logs, -count)[-count:] if count < len(logs) else np.arange(len(logs))


def _score_packed(
    engine: Engine, space: Space, scoring: Scoring, tier: int, packed: Array
) -> Scores:
    return engine.score(space.unpack(packed), scoring, tier)


def _sum_moments(
    engine: Engine, space: Space, scoring: Scoring, dispersion: float, task: tuple[Array, ...]
) -> MomentSums:
    packed, shares, tails = task
    first = second = np.zeros(())
    for places, index, mean, cov, *_ in engine.estimates(space.unpack(packed), scoring, tails):
        width, share = engine.to_user.shape[1], shares[places, None]
        cells = (index[:, :, None] * width + index[:, None, :]).ravel()
        products = share[..., None] * (dispersion * cov + mean[:, :, None] * mean[:, None, :])
        first = first + np.bincount(index.ravel(), (share * mean).ravel(), width)
        second = second + np.bincount(cells, products.ravel(), width**2).reshape(width, width)
    return MomentSums(first, second)
