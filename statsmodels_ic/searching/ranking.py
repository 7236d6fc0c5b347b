"""The ranking of a fit's sub-models, which are too many to keep a fit of each."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from ..bayes.evidence import require_known_names
from ..numerics import Array
from ..numerics.tolerances import REACHED_SHARE, SAME_SHARE
from ..selection.ranking import Listed, Ranking, Totals
from ..selection.records import CoefficientSums, ModelSums, Weighed
from ..selection.scores import Scores, no_weights, set_notes
from . import restricted
from .job import Job
from .planning import MOST_LISTED, weigh_space
from .rule import Rule
from .sampling import AGREEMENT
from .space import below_nested
from .subsets import SubsetSpace
from .summary import MomentSums, Weighing, leading, thinned

MOST_GATHERED = 1 << 17
"""The most models of an enumeration that are held at once to answer a question."""
RESTARTS = 3
"""How often a search is repeated because a model scored below one that is nested in it."""


class SearchRanking(Ranking):
    """Every admissible sub-model of one fit, enumerated or sampled."""

    space: SubsetSpace

    @cached_property
    def totals(self) -> Totals:
        weighing, notes = self._weighing, {}
        if weighing.how == "sampled":
            agree = weighing.disagreement <= AGREEMENT
            note = (
                f"The models were sampled, with seed {self.scoring.seed}, so weights and inclusion "
                f"are estimates. The chains {'agree' if agree else 'do not agree'} (largest R-hat "
                f"{weighing.disagreement:.3f})."
            )
            way_out = " Raise draws=, or narrow the search with keep= or max_terms=."
            notes[note if agree else note + way_out] = not agree
        notes |= set_notes(weighing.flag_counts, weighing.count)
        if self._job.engine.restart and len(short := self._settled[2]):
            notes[
                f"{self.space.names(short)[0]!r} scores below a model that is nested in it, so its "
                "maximum was not found and its weight is too low."
            ] = True
        return Totals(weighing.how, weighing.count, weighing.log_total, notes)

    @cached_property
    def listed(self) -> Listed:
        rule = self._job.rule
        models, scores = self._settled[1] or self._weighing.leaders(self._job.top)
        logs = rule.log_weights(rule.log_prior(models), scores)
        # Models that tie but for rounding go smallest first, then in the order of their terms.
        order = np.lexsort((*~models.T[::-1], models.sum(axis=1), np.round(logs.max() - logs, 9)))
        log_total = np.logaddexp.reduce(logs)
        if len(logs) < self.n_models or self.how == "sampled":
            log_total = max(log_total, self.totals.log_total)
        shares = np.minimum.accumulate(logs[order] - log_total)
        return Listed(self.space.names(models[order]), models[order], scores.take(order), shares)

    def representatives(self, share: float, limit: int) -> Weighed:
        """At most `limit` models that stand for the space, and the weight each stands for.

        They are the heaviest if those hold `share`, and a systematic sample if not.
        """
        if self.how != "sampled":
            heaviest = self.heaviest_models(share, limit)
            if heaviest.share >= share - SAME_SHARE or self.n_models <= limit:
                return heaviest
        packed, shares = self._weighing.population()
        rows, shares = thinned(shares, limit)
        return Weighed(self._job.space.unpack(packed[rows]), np.log(shares))

    def every_model(self) -> tuple[Array, Array] | None:
        if self.how == "sampled" or self.n_models > MOST_GATHERED:
            return None
        models, logs = self._weighing.heaviest(self.n_models)
        return models, logs - self.totals.log_total

    def lowest_log_prior(self) -> float:
        rule = self._job.rule
        logs = rule.by_size if rule.by_model is None else np.array(list(rule.by_model.values()))
        return float(logs[logs > -np.inf].min())

    def name_holding(self, terms: Array) -> Any:
        model = terms[None, self.space.term_set.free]
        return self.space.names(model)[0] if self.space.space.admits(model)[0] else None

    def log_inclusion(self) -> tuple[Array, Array]:
        sides = np.zeros((2, 2, len(self.space.terms)))
        sides[:, 1] = -np.inf  # no model lacks a kept term
        sides[..., self.space.term_set.free] = restricted.log_inclusion(self._weighing)
        return sides[0], sides[1]

    def best_by_size(self) -> Array:
        if self.how == "enumerated" and self.n_models <= MOST_GATHERED:
            return super().best_by_size()
        return restricted.best_by_size(self._weighing, self.listed.models)

    @cached_property
    def free_inclusion(self) -> Array:
        """Two rows: the inclusion of each free term, and its Monte Carlo error."""
        weighing = None
        if self.space.is_restarted and "_settled" not in vars(self):  # as for a sensitivity
            weighing = weigh_space(self._job)  # which spares the final scores of a table
        if weighing is None or weighing.log_total == -np.inf:
            weighing = self._weighing
        return np.array(np.broadcast_arrays(weighing.inclusion, weighing.inclusion_error))

    def inclusion(self) -> pd.Series:
        shares = self.space.held(np.minimum(self.free_inclusion[0], 1.0)[None])[0]
        return pd.Series(shares, self.space.terms, name="inclusion")

    def inclusion_error(self) -> pd.Series:
        errors = super().inclusion_error()
        errors.iloc[self.space.term_set.free] = self.free_inclusion[1]
        return errors

    def sizes(self) -> pd.DataFrame:
        rule, space = self._job.rule, self._job.space
        prior = np.full(space.largest + 1, np.nan)
        if rule.by_model is not None:
            sizes = [int.from_bytes(key, "big").bit_count() for key in rule.by_model]
            prior = np.bincount(sizes, softmax(list(rule.by_model.values())), len(prior))
        elif space.counts is not None:
            prior = softmax(restricted.log_prior_by_size(self._job, space))
        index = pd.Index(np.arange(len(prior)) + self.space.term_set.kept.sum(), name="terms")
        table = pd.DataFrame({"prior": prior, "posterior": self._sizes}, index=index)
        return table if space.counts is None else table[[count > 0 for count in space.counts]]

    def moment_sums(self) -> ModelSums | None:
        if (sums := self._moments) is None:
            return None
        engine = self._job.engine
        weight = engine.held_names(self._weighing.held_shares()[None])[0]
        return ModelSums(weight, *sums, engine.to_user, np.zeros(len(sums.first)))

    def coefficient_sums(self) -> CoefficientSums | None:
        if self._moments is None:
            return None
        names = self._job.engine.names
        weight = self._job.engine.held_names(self._weighing.held_shares()[None])[0]
        sums = self._combine(np.diag(weight > 0), pd.Index(names))
        return sums._replace(weight=pd.Series(np.minimum(weight, 1.0), index=names))

    def combination_sums(self, rows: pd.DataFrame) -> CoefficientSums | None:
        if self._moments is None:
            return None
        names = self._job.engine.names
        ordered = rows if list(rows.columns) == names else rows[names]
        return self._combine(ordered.to_numpy(dtype=float), rows.index)

    def best_models(self, share: float, limit: int | None) -> tuple[Array, Array]:
        limit = min(limit or MOST_LISTED, MOST_LISTED, self.n_models)
        _, models, _, log_shares = self.listed
        count = len(models)
        while count < limit and (share >= 1 or np.exp(log_shares).sum() < share - REACHED_SHARE):
            count = min(limit, max(64 * count, 1 << 14))
            models, logs = self._weighing.heaviest(count)
            order = np.argsort(-logs, kind="stable")
            models, log_shares = models[order], logs[order] - self.totals.log_total
        return models, log_shares

    @cached_property
    def _job(self) -> Job:
        if getattr(self.scoring.prior, "named", ()):
            require_known_names(self.scoring.prior, self.space.full.likelihood().names)
        by_size, by_model = self.space.prior_tables(self.model_prior)
        return Job(self.space, Rule(**vars(self.criterion), by_size=by_size, by_model=by_model))

    @property
    def _weighing(self) -> Weighing:
        return self._settled[0]

    @cached_property
    def _settled(self) -> tuple[Weighing, tuple[Array, Scores] | None, Array]:
        """The weighing, its best models if they were checked, and those left below a nested one."""
        self.space.full.require_unedited()
        job = self._job
        for tries_left in range(RESTARTS, -1, -1):
            weighing = weigh_space(job)
            if weighing.log_total == -np.inf:
                raise no_weights(self.scoring.criterion, weighing.leaders(3)[1])
            if job.engine.restart is None:
                return weighing, None, np.empty(0)
            best = weighing.leaders(job.top)
            logs = job.rule.log_weights(job.rule.log_prior(best[0]), best[1])
            heavy = leading(logs, np.exp(logs - weighing.log_total), 1)
            if job.engine.finds_higher_maxima(best[0][heavy]):
                best = (weighing := weigh_space(job)).leaders(job.top)
            short, nested = below_nested(best[0], best[1].llf)
            if not (len(short) and tries_left):
                break
            job.engine.restart(short, nested)
        self.space.is_restarted = True
        return weighing, best, short

    @cached_property
    def _sizes(self) -> Array:
        return self._weighing.sizes()

    @cached_property
    def _moments(self) -> MomentSums | None:
        return self._weighing.moments() if self._job.engine.has_estimates(self.scoring) else None

    def _combine(self, rows: Array, index: pd.Index) -> CoefficientSums:
        assert self._moments is not None
        working = rows @ self._job.engine.to_user
        second = np.sum(working @ self._moments.second * working, axis=1)
        sums = np.ones(len(rows)), working @ self._moments.first, second
        return CoefficientSums(*(pd.Series(values, index=index) for values in sums))
