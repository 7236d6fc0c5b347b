"""The survey of a space too large to enumerate."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..errors import DegenerateFitError
from ..numerics import Array
from . import informed
from .chains import Metropolis, Trace, burn_in
from .engine import Scores
from .job import Job
from .refits import RefitEngine
from .score_table import ScoreTable
from .space import keys, pack

GROUPS = 2
"""The tasks into which the default number of chains is cut."""
STRETCH = 6
"""How many times as long the chains are in a second try."""
AGREEMENT = 1.1
"""The largest R-hat at which chains count as agreeing."""
BUDGET = 5e-3
"""As for an enumeration, but beside a Monte Carlo error."""
UNSEEN = 3
"""Models worth this many records may be missed by every chain, which leaves no spread."""
CLIMBS = 20


class SampledWeighing(ScoreTable):
    """The models that seeded chains recorded, each standing for its share of the visits."""

    how = "sampled"

    def __init__(self, job: Job, stretch: int = 1) -> None:
        traces = _run_chains(job, stretch)
        states = np.concatenate([trace.states for trace in traces])
        drawn_from = np.concatenate([trace.log_density for trace in traces])
        unweighed = b"".join(model for trace in traces for model in trace.unweighed)
        met = np.append(states, np.frombuffer(unweighed, np.uint8)).reshape(-1, states.shape[2])
        _, first, which = np.unique(keys(met), return_index=True, return_inverse=True)
        super().__init__(job, met[first])
        which = which[: drawn_from.size].reshape(drawn_from.shape)
        # A record counts as its final weight over the density from which it was drawn.
        log_factors = np.full(self.count, -np.inf)
        seen = np.isfinite(drawn_from)
        np.logaddexp.at(log_factors, which[seen], -drawn_from[seen])
        self.settle(log_factors, BUDGET)
        if self.log_total == -np.inf:
            raise DegenerateFitError(
                "The chains found no model that can be weighed. Limit the size with max_terms=."
            )
        logs = np.where(seen, self.log_weights[which] - np.where(seen, drawn_from, 0), -np.inf)
        visits = np.exp(logs - self.log_total)
        self.log_total = self._estimate_total(which, visits)
        self._compare_chains(traces, states, visits)

    def _estimate_total(self, which: Array, visits: Array) -> float:
        """The known weight of the models that half the chains found, over the other half's share.

        Models found by the same chains would make the share too large.
        """
        logs = self.log_weights
        weights, known, share = np.exp(logs - logs.max()), 0.0, 0.0
        for finders, others in (
            (slice(0, None, 2), slice(1, None, 2)),
            (slice(1, None, 2), slice(0, None, 2)),
        ):
            found = np.bincount(which[finders].ravel(), minlength=self.count) > 0
            known += weights[found].sum()
            share += visits[others][found[which[others]]].sum() / (visits[others].sum() + 1e-300)
        return float(logs.max() + np.log(max(known / max(share, 1 / visits.size), weights.sum())))

    def _compare_chains(self, traces: list[Trace], states: Array, visits: Array) -> None:
        """Pool the chains, and take the Monte Carlo error and R-hat from their spread."""
        if traces[0].tally is None:
            unpack, times = self.job.space.unpack, visits.sum(axis=1, keepdims=True) + 1e-300
            sums = np.array([v @ unpack(own) for v, own in zip(visits, states, strict=True)])
        else:
            sums, times = np.hsplit(np.concatenate([trace.tally for trace in traces]), [-1])
        # A mean of the chains' own ratios would keep their bias, however many chains there are.
        self.inclusion = sums.sum(axis=0) / times.sum()
        others = 1 - np.eye(len(times))
        jackknife = np.std(others @ sums / (others @ times), axis=0) * np.sqrt(len(times) - 1)
        self.inclusion_error = np.hypot(jackknife, UNSEEN / visits.size)
        by_chain = (sums / times)[times[:, 0] > 1e-300]
        between, within = by_chain.var(axis=0), np.mean(by_chain * (1 - by_chain), axis=0)
        self.disagreement = float(np.sqrt(1 + between / (within + 0.01)).max(initial=1.0))

    def add_neighbours(self) -> None:
        """Climb from the best models, so that the table misses none that lies next to them."""
        job, expanded = self.job, np.zeros(self.count, dtype=bool)
        leaders = (
            1 if isinstance(job.engine, RefitEngine) else min(job.top, 1 + 8192 // job.space.width)
        )
        for _ in range(CLIMBS):
            best = np.argsort(-self.log_weights, kind="stable")[:leaders]
            near = pack(job.space.neighbours(job.space.unpack(self.packed[best[~expanded[best]]])))
            names, first = np.unique(keys(near), return_index=True)
            new = near[first[~np.isin(names, keys(self.packed))]]
            if not len(new):
                break
            more, expanded[best] = ScoreTable(job, new), True
            self.scores = Scores.joined([self.scores, more.scores])
            for name in ("packed", "log_prior", "tiers"):
                setattr(self, name, np.concatenate([getattr(self, name), getattr(more, name)]))
            self.shares, expanded = (np.pad(old, (0, len(new))) for old in (self.shares, expanded))
            self.count += len(new)
        self.log_total = max(self.log_total, float(np.logaddexp.reduce(self.log_weights)))


def sample(job: Job) -> SampledWeighing:
    """Run the chains. Unless their length was given, run longer ones if they disagree."""
    survey = SampledWeighing(job)
    fixed = job.options.draws is not None or isinstance(job.engine, RefitEngine)
    # Given as many terms as rows, AIC and its kin have countless peaks that no run would cover.
    hopeless = job.space.largest >= job.engine.n and not job.rule.scoring.is_bayesian
    if survey.disagreement > AGREEMENT and not (fixed or hopeless):
        survey = SampledWeighing(job, STRETCH)
    survey.add_neighbours()
    return survey


def _run_chains(job: Job, stretch: int) -> list[Trace]:
    engine, space, draws = job.engine, job.space, job.options.draws
    chains, steps = engine.limits.chains, engine.limits.steps
    is_informed = informed.suits(engine, space) and job.rule.by_model is None
    kind: type[Any] = informed.Informed if is_informed else Metropolis
    if is_informed or space.width > 150:  # each step then costs more, and the chains are longer
        chains = max(chains // 2, 8)
    steps, groups = stretch * max(steps, 20 * space.width), GROUPS
    if draws is not None:  # more draws make the chains longer and, for the workers, more
        growth = draws / (chains * (steps - burn_in(steps)))
        groups *= max(1, int(np.sqrt(growth)))
        steps = max(8, int(steps * growth * GROUPS / groups))
    group = kind(engine, space, job.rule, chains // GROUPS, steps)
    return list(job.run(group, np.random.SeedSequence(job.rule.scoring.seed).spawn(groups)))
