"""The ranking of a fit's sub-models, which are too many to keep a fit of each."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from math import log
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logsumexp, softmax

from ..bayes.evidence import require_known_names
from ..errors import ICError
from ..numerics import Array
from ..numerics.tolerances import CERTAIN_INCLUSION, REACHED_SHARE, SAME_SCORE, SAME_SHARE
from ..selection.ranking import Listed, Ranking, Totals
from ..selection.scores import ModelSums, Weighed, no_weights, set_notes
from .batched import LikelihoodEngine, below_nested
from .engine import LISTED_ERROR, Job
from .linear import LinearEngine
from .sampling import SampledWeighing, sample
from .score_table import SMALL, ScoreTable, Weighing
from .space import Space, pack, term_counts
from .subsets import SubsetSpace
from .tree import tree_limits
from .walk import TreeWeighing

MOST_LISTED = 1 << 20
"""The most models in a table."""
MOST_GATHERED = 1 << 17
"""The most models of an enumeration that are held at once to answer a question."""
RESTARTS = 4
"""How often a search is repeated because some of its models have higher maxima."""


class SearchRanking(Ranking):
    """Every admissible sub-model of one fit, enumerated or sampled."""

    space: SubsetSpace

    @cached_property
    def totals(self) -> Totals:
        weighing, short = self._settled
        notes = weighing.notes() if isinstance(weighing, SampledWeighing) else {}
        notes |= set_notes(weighing.flag_counts, weighing.count)
        if len(short):
            reason = "so its maximum was not found and its weight is too low."
            name = self.space.names(short)[0]
            notes[f"{name!r} scores below a model that is nested in it, {reason}"] = True
        return Totals(weighing.how, weighing.count, weighing.log_total, notes)

    @cached_property
    def listed(self) -> Listed:
        packed, scores = self._weighing.listed()
        models, logs = self._job.space.unpack(packed), self._job.log_weights(packed, scores)
        # Models that tie but for rounding go smallest first, then in the order of their terms.
        order = np.lexsort((*~models.T[::-1], models.sum(axis=1), np.round(logs.max() - logs, 9)))
        log_total = np.logaddexp.reduce(logs)
        if len(logs) < self.n_models or self.how == "sampled":
            log_total = max(log_total, self.totals.log_total)
        shares = np.minimum.accumulate(logs[order] - log_total)
        return Listed(self.space.names(models[order]), models[order], scores.take(order), shares)

    def best_models(self, share: float, limit: int | None) -> tuple[Array, Array]:
        limit = min(limit or MOST_LISTED, MOST_LISTED, self.n_models)
        _, models, _, logs = self.listed
        while len(logs) < limit and (share >= 1 or np.exp(logs).sum() < share - REACHED_SHARE):
            models, logs = self._heaviest(min(limit, max(64 * len(logs), 1 << 14)))
        return models, logs

    def every_model(self) -> tuple[Array, Array] | None:
        is_too_large = self.how == "sampled" or self.n_models > MOST_GATHERED
        return None if is_too_large else self._heaviest(self.n_models)

    def representatives(self, share: float, limit: int) -> Weighed:
        """At most `limit` models that stand for the space, and the weight each stands for.

        They are the heaviest if those hold `share`, and a systematic sample if not.
        """
        if self.how != "sampled":
            heaviest = self.heaviest_models(share, limit)
            if heaviest.share >= share - SAME_SHARE or self.n_models <= limit:
                return heaviest
        packed, shares = self._weighing.population()
        rows, shares = _thinned(shares, limit)
        return Weighed(self._job.space.unpack(packed[rows]), np.log(shares))

    def best_by_size(self) -> Array:
        """In a sampled space, they are the best that adding and dropping terms leads to."""
        job = self._job
        best = np.zeros((job.space.largest + 1, job.space.width), dtype=bool)
        logs, models = np.full(len(best), -np.inf), job.space.unpack(self._weighing.contenders())
        while len(models):
            packed, sizes = pack(models), models.sum(axis=1)
            values = job.log_weights(packed, job.score(packed, LISTED_ERROR))
            order = np.argsort(-values, kind="stable")
            rows = order[np.unique(sizes[order], return_index=True)[1]]
            rows = rows[values[rows] > logs[sizes[rows]] + SAME_SCORE]
            best[sizes[rows]], logs[sizes[rows]] = models[rows], values[rows]
            models = job.space.neighbours(models[rows]) if self.how == "sampled" else best[:0]
        return best[logs > -np.inf]

    def lowest_log_prior(self) -> float:
        by_size, by_model = self._job.prior
        logs = by_size if by_model is None else np.array(list(by_model.values()))
        return float(logs[logs > -np.inf].min())

    def name_holding(self, terms: Array) -> Any:
        model = terms[None, self.space.term_set.free]
        return self.space.names(model)[0] if self._job.space.admits(model)[0] else None

    @cached_property
    def free_inclusion(self) -> Array:
        """Two rows: the inclusion of each free term, and its Monte Carlo error."""
        rows = np.empty((2, self._job.space.width))
        rows[0], rows[1] = self._weighing.inclusion, self._weighing.inclusion_error
        return rows

    def inclusion(self) -> pd.Series:
        shares = self.space.held(np.minimum(self.free_inclusion[:1], 1.0))[0]
        return pd.Series(shares, self.space.terms, name="inclusion", copy=False)

    def inclusion_beside(self, others: Iterable[Any]) -> pd.Series:
        if "free_inclusion" not in vars(self):
            weighings = (x._weighing for x in others if "_settled" in vars(x))
            found = (weighing.reweighed(self._job) for weighing in weighings)
            if (shares := next((own for own in found if own is not None), None)) is not None:
                self.free_inclusion = shares[None]
            elif (self._job.space.count or np.inf) <= SMALL:  # spare the refits of a short table
                self._job = replace(self._job, options=replace(self._job.options, top=1))
        return self.inclusion()

    def inclusion_error(self) -> pd.Series:
        errors = super().inclusion_error()
        errors.iloc[self.space.term_set.free] = self.free_inclusion[1]
        return errors

    def log_inclusion(self) -> tuple[Array, Array]:
        job, weighing = self._job, self._weighing
        prior, posterior = sides = np.zeros((2, 2, len(self.space.terms)))
        sides[:, 1] = -np.inf  # no model lacks a kept term
        total = logsumexp(self._log_prior_by_size(job.space))
        for term, place in enumerate(self.space.term_set.free):
            share = np.clip(weighing.inclusion[term], 0.0, 1.0)
            if job.space.is_tied or job.prior.by_model is not None or not term:
                log_lacking = logsumexp(self._log_prior_by_size(job.space.without(term))) - total
            with np.errstate(divide="ignore"):
                prior[:, place] = np.log(-np.expm1(log_lacking)), log_lacking
                posterior[:, place] = np.log([share, 1 - share])
            if 1 - share < CERTAIN_INCLUSION:
                others = weigh_space(replace(job, space=job.space.without(term)))
                posterior[1, place] = others.log_total - weighing.log_total
        return prior, posterior

    def sizes(self) -> pd.DataFrame:
        space = self._job.space
        prior = softmax(self._log_prior_by_size(space))
        index = pd.Index(np.arange(len(prior)) + self.space.term_set.kept.sum(), name="terms")
        table = pd.DataFrame({"prior": prior, "posterior": self._weighing.sizes()}, index=index)
        return table if space.counts is None else table[[count > 0 for count in space.counts]]

    def moment_sums(self) -> ModelSums | None:
        return self._moment_sums

    @cached_property
    def _moment_sums(self) -> ModelSums | None:
        if not (engine := self._job.engine).has_estimates(self.scoring):
            return None
        weight = np.minimum(engine.held_names(self._weighing.inclusion[None])[0], 1.0)
        sums = self._weighing.moments()
        return ModelSums(weight, sums[-1, :-1], sums[:-1, :-1], engine.to_user, engine.origin)

    @cached_property
    def _job(self) -> Job:
        space = self.space
        if getattr(self.scoring.prior, "named", ()):
            require_known_names(self.scoring.prior, space.full.likelihood().names)
        scorer, prior = space.scorer(self.scoring), space.subset_prior(self.model_prior)
        return Job(**vars(scorer), criterion=self.criterion, prior=prior, subsets=space)

    @property
    def _weighing(self) -> Weighing:
        return self._settled[0]

    @cached_property
    def _settled(self) -> tuple[Weighing, Array]:
        """The weighing, and those of its listed models that are left below a nested one."""
        self.space.full.require_unedited()
        job = self._job
        for tries_left in range(RESTARTS, -1, -1):
            weighing = weigh_space(job)
            if weighing.log_total == -np.inf:
                raise no_weights(self.scoring.criterion, weighing.listed()[1])
            if not isinstance(job.engine, LikelihoodEngine):
                return weighing, np.empty(0)
            packed, scores = weighing.listed()
            models, logs = job.space.unpack(packed), weighing.heaviest(len(packed))[1]
            short, nested = below_nested(models, scores.llf)
            shares = np.exp(logs - weighing.log_total)
            if not (tries_left and job.engine.look_further(models, shares, short, nested)):
                break
        return weighing, short

    def _heaviest(self, count: int) -> tuple[Array, Array]:
        packed, logs = self._weighing.heaviest(count)
        return self._job.space.unpack(packed), logs - self.totals.log_total

    def _log_prior_by_size(self, space: Space) -> Array:
        """The log of the total prior weight of each size; NaN if the models cannot be counted."""
        if space.counts is None:
            return np.full(space.largest + 1, np.nan)
        if self._job.prior.by_model is not None:
            packed, logs = space.listing(), np.full(space.largest + 1, -np.inf)
            np.logaddexp.at(logs, term_counts(packed), self._job.prior.of(packed))
            return logs
        return self._job.prior.by_size + [log(n) if n else -np.inf for n in space.counts]


def weigh_space(job: Job) -> Weighing:
    """Enumerate or sample the space, or refuse at once if that is asked too much."""
    count, how, top = job.space.count, job.options.how, job.options.top
    if min(top, count or top) > MOST_LISTED:
        raise ICError(
            f"top={top:,} is too many: a table lists at most {MOST_LISTED:,} models. The "
            "weights, inclusion and averages cover every model, listed or not."
        )
    walked = isinstance(job.engine, LinearEngine) and tree_limits(job, job.engine)
    chosen, allowed = walked or job.engine.limits[:2]
    if how == "enumerate" and (count is None or count > allowed):
        amount = "too many models to count" if count is None else f"{_digits(count)} models"
        raise ICError(
            f"There are {amount}, and at most {allowed:,} of this kind can be enumerated. Use "
            "how='sample', or narrow the search with keep=, exclude= or max_terms=."
        )
    if count != 1 and (how == "sample" or (how == "auto" and (count or np.inf) > chosen)):
        return sample(job)
    return TreeWeighing(job) if walked else ScoreTable.of_all(job)


def _digits(count: int) -> str:
    return f"{count:,}" if count < 10**24 else f"about 2^{(count - 1).bit_length()}"


def _thinned(shares: Array, limit: int) -> tuple[Array, Array]:
    """At most `limit` places and their new shares, largest first, with unbiased averages.

    Large shares stay as they are. The rest are resampled systematically, in their given order.
    """
    order = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)]
    if len(order) <= limit:
        return order, shares[order]
    steps = np.cumsum(shares[order][::-1])[::-1][:limit] / np.arange(limit, 0, -1)
    large = int(np.argmax(shares[order[:limit]] <= steps))
    small = np.sort(order[large:])
    points = (np.arange(limit - large) + 0.5) * steps[large]
    drawn, times = np.unique(np.searchsorted(np.cumsum(shares[small]), points), return_counts=True)
    places = np.append(order[:large], small[drawn])
    return places, np.append(shares[order[:large]], times * steps[large])
