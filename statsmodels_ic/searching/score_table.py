"""The outcome of weighing a space; and the weighing that keeps the scores of all its models."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property, partial

import numpy as np

from ..bayes.mixture import sum_exp
from ..bayes.paired import LIGHT_ERROR, SETTLED_ERROR
from ..flags import FitFlag
from ..numerics import Array, stacks
from ..numerics.tolerances import FAINT_TAIL, RIDGE, UNCOUNTED
from ..selection.model_space import require_evidence
from ..selection.scores import Scores
from .engine import LISTED_ERROR, Job, Tier, listed_tolerances
from .space import term_counts

BUDGET = 5e-4
"""How much weight the generous error bounds of the models not yet refined may add up to."""
EVIDENCE_BUDGET = 3e-3
"""The same for guessed evidences, whose bounds are ten times their errors or more."""
SMALL = 128
"""Up to this many models, rough scores save nothing."""
SMALL_GUESSED = 8
"""The same where the best guess shows which evidence is to anchor the others, or is refused."""
REAL_SHARE = 0.01
"""A model with more of the weight gets the care that a printed one gets."""
CONTENDERS = 8
"""The best model of a size is among this many best by their rough scores."""
CANCELLED_ERROR = 0.3
"""Up to this bound on rough evidences, their changes with the prior give inclusion to 0.003."""
ANY_BOUND = np.finfo(float).max
"""The tolerance of a score whose error need only be known."""


class Weighing(ABC):
    """The weights of a space. Shares are of the whole space.

    Attributes
    ----------
    count : int
        How many models were scored.
    log_total : float
        The log of the sum of all the weights.
    inclusion, inclusion_error : ndarray
        For each free term.
    flag_counts : mapping
        How many models have each `FitFlag`.
    """

    how = "enumerated"
    job: Job
    count: int
    log_total: float
    inclusion: Array
    inclusion_error: Array | float = 0.0
    flag_counts: Mapping[FitFlag, int]

    @abstractmethod
    def listed(self) -> tuple[Array, Scores]:
        """The models of the table, packed, with their final scores."""

    @abstractmethod
    def heaviest(self, count: int) -> tuple[Array, Array]:
        """The best models, packed and best first, with the log weights that went into the sums."""

    @abstractmethod
    def population(self) -> tuple[Array, Array]:
        """Packed models, and the shares of the whole space for which they stand."""

    @abstractmethod
    def contenders(self) -> Array:
        """Packed models among which is the best of each size."""

    def sizes(self) -> Array:
        """The share of each number of free terms."""
        packed, shares = self.population()
        return np.bincount(term_counts(packed), shares, self.job.space.largest + 1)

    def moments(self) -> Array:
        """The average of ``E[b b']``, for b the working coefficients less the origin, and 1."""
        packed, shares = self.population()
        rarest = self.inclusion.min(initial=1.0, where=self.inclusion > 0)
        order, tails = np.argsort(shares), np.empty(len(shares))
        tails[order] = np.cumsum(shares[order]) / rarest
        is_rough = self.job.scoring.is_bayesian and not self.job.engine.has_exact_moments
        rows = order[tails[order] > (FAINT_TAIL if is_rough else UNCOUNTED)]
        runs = (rows[run] for run in self.job.runs(len(rows), Tier.ROUGH))  # the light share runs
        tasks = [(packed[run], shares[run], tails[run]) for run in runs]
        sums = sum(self.job.options.run(partial(_sum_moments, self.job), tasks), np.zeros(()))
        return sums / sums[-1, -1]

    def reweighed(self, job: Job) -> Array | None:
        """The inclusion under another scoring, if these weights are near enough to give it."""
        return None


class ScoreTable(Weighing):
    """Distinct models, packed, with scores that are refined wherever their errors could matter.

    Attributes
    ----------
    is_rough : ndarray
        Which models have not been refined.
    shares : ndarray
        The share of the whole space's weight for which each model stands.
    least_overlap : float
        The weights are carried over to another scoring if that leaves this share of them effective.
    """

    least_overlap = 0.01

    def __init__(self, job: Job, packed: Array) -> None:
        self.job, self.packed, self.count = job, packed, len(packed)
        largest, engine = max(SMALL, job.options.top), job.engine
        if job.scoring.is_bayesian and (engine.limits.pairs_models or engine.may_separate):
            largest = SMALL_GUESSED
        self.is_rough = np.full(self.count, self.count > largest)
        if self.is_rough[0]:
            self.scores = job.score(packed, ANY_BOUND, Tier.ROUGH)
        elif self.count > job.options.top:
            self.scores = job.score(packed, LISTED_ERROR)
        else:
            self.scores = job.score(packed, listed_tolerances(self.count)[-1])
        self.log_weights = job.log_weights(packed, self.scores)

    @classmethod
    def of_all(cls, job: Job) -> ScoreTable:
        """Enumerate the space."""
        table = cls(job, job.space.listing())
        budget, size = (EVIDENCE_BUDGET, 2048) if job.scoring.is_bayesian else (BUDGET, 4096)
        table.settle(0.0, budget * min(1.0, table.count / size) ** 2)  # a small one costs little
        return table

    def settle(self, log_factors: Array | float, budget: float) -> None:
        """Refine until the errors no longer matter to the weights times these factors."""
        is_guessed, self.log_total = self.job.scoring.is_bayesian, -np.inf
        guesses = self.log_weights.copy(), self.scores.error.copy()
        most, growth = (64, 3) if is_guessed else (256, 8)
        if is_guessed:  # the table needs these anyway, and they show how to correct the others
            rows = _best(self.log_weights, self.job.options.top * 11 // 10)
            rows = rows[self.is_rough[rows] & (self.scores.error[rows] > 0)]
            cuts = [2, 10] if self.job.engine.may_separate else []  # a refusal is to come early
            for run in filter(len, np.split(rows, cuts)):
                self._refine(run, SETTLED_ERROR)
                self._require_evidence()
        while True:
            self._require_evidence()
            if is_guessed and self.is_rough.any():
                self._correct(*guesses)
            if (logs := self.log_weights + log_factors).max() == -np.inf:
                return
            total, self.shares = sum_exp(logs)
            if not self.scores.error.any():
                break
            rows = np.flatnonzero(self.is_rough)
            error = self.scores.error[rows]
            risk = np.exp(np.minimum(logs[rows] - total + error, 10)) * -np.expm1(-error)
            # Refined evidences have Monte Carlo errors of their own, which no refining removes.
            noise = self.shares[~self.is_rough] @ self.scores.error[~self.is_rough] * 1.5
            order, allowed = np.argsort(risk), max(budget, noise * is_guessed)
            if len(rows := rows[order[np.cumsum(risk[order]) > allowed][::-1][:most]]):
                self._refine(
                    rows, np.where(self.shares[rows] > REAL_SHARE, SETTLED_ERROR, LIGHT_ERROR)
                )
                most *= growth
            elif not self.refine_listed():
                break
        self.log_total, self.flag_counts = float(total), self.scores.counts()
        self.inclusion = self.held_shares()

    def refine_listed(self) -> bool:
        """Refine the models that may belong in the table, or else its rows; say if any were."""
        logs, error, top = self.log_weights, self.scores.error, self.job.options.top
        rows, is_open = _best(logs, top), self.is_rough & (error > 0)
        if 2 * is_open[rows].sum() <= len(rows):  # the table's last weight is then nearly known
            rows = np.flatnonzero(logs + error >= logs[rows[-1]])
        if len(rows := rows[is_open[rows]]):
            self._refine(rows, LISTED_ERROR)
            return True
        tolerances = listed_tolerances(len(rows := _best(logs, top)))
        if (due := error[rows] > tolerances).any():
            self._refine(rows[due], 0.0, Tier.REFIT)
        return bool(due.any())

    def held_shares(self) -> Array:
        """For each free term, the sum of the `shares` of the models that hold it."""
        space = self.job.space
        runs = stacks.chunks(self.count, space.width)
        return np.sum([self.shares[run] @ space.unpack(self.packed[run]) for run in runs], axis=0)

    def listed(self) -> tuple[Array, Scores]:
        rows = _best(self.log_weights, self.job.options.top)
        return self.packed[rows], self.scores.take(rows)

    def heaviest(self, count: int) -> tuple[Array, Array]:
        rows = _best(self.log_weights, count)
        return self.packed[rows], self.log_weights[rows]

    def population(self) -> tuple[Array, Array]:
        return self.packed, self.shares

    def contenders(self) -> Array:
        found = []
        for _, rows in stacks.by_size(term_counts(self.packed)):
            logs, error = self.log_weights[rows], self.scores.error[rows]
            best = _best(logs, CONTENDERS)
            found.append(rows[best[logs[best] + error[best] >= np.max(logs - error)]])
        return self.packed[np.concatenate(found)]

    def reweighed(self, job: Job) -> Array | None:
        """Rough scores give the change in each weight, in which their errors cancel.

        That serves a sample, or evidences that are not exact anyway under a prior of another scale.
        """
        is_rescaled = job.scoring.is_bayesian and self.job.scoring.is_bayesian
        if not (self.how == "sampled" or (is_rescaled and self.scores.error.any())):
            return None
        packed, shares, before = self._rough_weights
        scores = job.score(packed, ANY_BOUND, Tier.ROUGH)
        after = sum_exp(np.log(shares) + job.log_weights(packed, scores) - before)[1]
        is_near = after @ (after / shares) < 1 / self.least_overlap
        is_accurate = self.how == "sampled" or after @ scores.error < CANCELLED_ERROR
        return after @ job.space.unpack(packed) if is_near and is_accurate else None

    @cached_property
    def _rough_weights(self) -> tuple[Array, Array, Array]:
        """The models that hold weight, their shares, and their log weights by rough scores."""
        packed = self.packed[rows := self.shares > UNCOUNTED / 100]
        scores = self.job.score(packed, ANY_BOUND, Tier.ROUGH)
        return packed, self.shares[rows], self.job.log_weights(packed, scores)

    def _refine(self, rows: Array, tolerance: Array | float, tier: Tier = Tier.BATCH) -> None:
        self.scores.put(rows, scores := self.job.score(self.packed[rows], tolerance, tier))
        self.log_weights[rows] = self.job.log_weights(self.packed[rows], scores)
        self.is_rough[rows] = False

    def _correct(self, guesses: Array, bounds: Array) -> None:
        """Add to the rough log weights what refining added to others, by regression on the terms.

        A rough error is nearly a sum over a model's terms, and its size goes with its bound.
        """
        space = self.job.space
        rows = np.flatnonzero(np.isfinite(guesses) & (bounds > UNCOUNTED) & (bounds < np.inf))
        known = rows[~self.is_rough[rows] & np.isfinite(self.log_weights[rows])]
        if len(known) < 3 * (space.width + 3):
            return

        def columns(rows: Array) -> Array:
            models = space.unpack(self.packed[rows])
            return np.column_stack(
                [models, models.sum(axis=1) ** 2, guesses[rows] - guesses.max(), np.ones(len(rows))]
            )

        own = columns(known) / bounds[known, None]
        changes = (self.log_weights[known] - guesses[known]) / bounds[known]
        inverse = np.linalg.inv(own.T @ own + RIDGE**0.5 * np.eye(own.shape[1]))
        slopes = inverse @ (changes @ own)
        misses = (changes - own @ slopes) / (1 - np.sum(own @ inverse * own, axis=1))  # if left out
        spread, rows = np.sqrt(np.mean(misses**2)), rows[self.is_rough[rows]]
        for run in (rows[part] for part in stacks.chunks(len(rows), space.width)):
            own = columns(run)
            error = 3 * spread * np.sqrt(bounds[run] ** 2 + 4 * np.sum(own @ inverse * own, axis=1))
            self.log_weights[run] = guesses[run] + own @ slopes * (error < bounds[run])
            self.scores.error[run] = np.minimum(error, bounds[run])

    def _require_evidence(self) -> None:
        if len(rows := np.flatnonzero(self.scores.has(FitFlag.NO_EVIDENCE))):
            job, packed, scores = self.job, self.packed[rows], self.scores.take(rows)
            models, best = job.space.unpack(packed), self.log_weights.max()
            require_evidence(job.subsets, models, scores, job.prior.of(packed), best)


def _best(logs: Array, count: int) -> Array:
    """The places of the `count` largest, largest first."""
    rows = np.argpartition(logs, -count)[-count:] if count < len(logs) else np.arange(len(logs))
    return rows[np.argsort(-logs[rows], kind="stable")]


def _sum_moments(job: Job, task: tuple[Array, Array, Array]) -> Array:
    (packed, shares, tails), engine = task, job.engine
    width = len(engine.origin) + 1
    sums = np.zeros(width**2)
    for run in engine.estimates(job.space.unpack(packed), job.scoring, tails):
        # Models with the same columns are summed first.
        own, size = shares[run.places].reshape(len(run.columns), 1, -1), run.columns.shape[1]
        index = np.column_stack([run.columns, np.full(len(own), width - 1)])
        mean, cov = run.moments()
        mean = np.column_stack([mean - engine.origin[run.columns], np.ones(own.size)])
        mean = mean.reshape(len(own), -1, size + 1)
        products = mean.swapaxes(1, 2) * own @ mean
        cov = own * (job.criterion.c_hat or 1.0) @ cov.reshape(len(own), own.shape[2], size**2)
        products[:, :-1, :-1] += cov.reshape(len(own), size, size)
        cells = index[:, :, None] * width + index[:, None, :]
        sums += np.bincount(cells.ravel(), products.ravel(), width**2)
    return sums.reshape(width, width)
