"""The weights of a space that is too large to enumerate, from a sample."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.special import logit

from ..errors import DegenerateFitError
from ..numerics import Array
from ..numerics.tolerances import CALIBRATED, SURE_INCLUSION
from .chains import RECORDS, Metropolis, Trace, burn_in
from .engine import LeastSquaresWeights, Scores
from .informed import MOST_COLUMNS, Informed
from .job import Job
from .refits import RefitEngine
from .score_table import ScoreTable
from .space import keys, pack

GROUPS = 2
"""The tasks into which the default number of chains is cut."""
INFORMED_CHAINS = 128
STRETCH = 6
"""How many times as long the chains are in a second try."""
AGREEMENT = 1.1
"""The largest R-hat at which chains count as agreeing."""
BUDGET = 5e-3
"""As for an enumeration, but beside a Monte Carlo error."""
UNSEEN = 3
"""Models worth this many records may be missed by every chain, which leaves no spread."""
ROUNDS = 20
"""The most steps from a recorded model to a better neighbour, and in a calibration."""
PILOTS = 2
"""The short runs on which approximate weights are corrected."""
LEAST_EFFICIENCY = 0.05
"""Approximate weights are given up if reweighting leaves a smaller share of the sample."""


class SampledWeighing(ScoreTable):
    """The models that seeded chains recorded, each standing for its share of the visits."""

    how = "sampled"
    efficiency = 1.0

    def __init__(self, job: Job, traces: list[Trace]) -> None:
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
        informed = traces[0].tally is not None
        unpack, shares = self.job.space.unpack, visits[:, None]
        if informed:
            stays = np.concatenate([trace.times for trace in traces])
            stays /= stays.sum()
            self.efficiency = float(1 / np.sum(visits * (visits / (stays + 1e-300))))
            shares = np.stack([visits, stays], axis=1)
        held = np.array([own @ unpack(models) for own, models in zip(shares, states, strict=True)])
        totals = np.concatenate([held, shares.sum(axis=2, keepdims=True)], axis=2)
        if informed:  # the records only correct the tallies, for the errors in the chains' weights
            tally = np.concatenate([trace.tally for trace in traces])
            totals[:, 0] += tally / tally[:, -1].sum() - totals[:, 1]
        sums, times = totals[:, 0, :-1], np.maximum(totals[:, 0, -1:], 1e-300)
        # A mean of the chains' own ratios would keep their bias, however many chains there are.
        self.inclusion = np.clip(sums.sum(axis=0) / times.sum(), 0, 1)
        others = 1 - np.eye(len(times))
        jackknife = np.std(others @ sums / (others @ times), axis=0) * np.sqrt(len(times) - 1)
        self.inclusion_error = np.hypot(jackknife, UNSEEN / visits.size)
        by_chain = np.clip(sums / times, 0, 1)[times[:, 0] > 1e-300]
        between, within = by_chain.var(axis=0), np.mean(by_chain * (1 - by_chain), axis=0)
        self.disagreement = float(np.sqrt(1 + between / (within + 0.01)).max(initial=1.0))

    def add_neighbours(self) -> None:
        """Score the best models' neighbours, so that the table misses none of those."""
        job, expanded = self.job, np.zeros(self.count, dtype=bool)
        leaders = (
            1 if isinstance(job.engine, RefitEngine) else min(job.top, 1 + 8192 // job.space.width)
        )
        for _ in range(ROUNDS):
            best = np.argsort(-self.log_weights, kind="stable")[:leaders]
            near = pack(job.space.neighbours(job.space.unpack(self.packed[best[~expanded[best]]])))
            names, first = np.unique(keys(near), return_index=True)
            new = near[first[~np.isin(names, keys(self.packed))]]
            if not len(new):
                break
            more, expanded[best] = ScoreTable(job, new), True
            if self.shift is not None:
                self.shift.apply(more.scores, more.tiers == 1)
            self.scores = Scores.joined([self.scores, more.scores])
            for name in ("packed", "log_prior", "tiers"):
                setattr(self, name, np.concatenate([getattr(self, name), getattr(more, name)]))
            self.shares, expanded = (np.pad(old, (0, len(new))) for old in (self.shares, expanded))
            self.count += len(new)
        self.log_total = max(self.log_total, float(np.logaddexp.reduce(self.log_weights)))

    def calibrate(self) -> None:
        """Tilt the shares until they add up to the inclusion, which the tallies know better.

        Averages then rest on the very numbers that are reported, and gain their precision.
        """
        # A term that no record holds, or none lacks, finds its share among the neighbours.
        unseen = 1e-3 * np.exp(self.log_weights - self.log_total)
        shares = np.where(self.shares > 0, self.shares, unseen)
        models = self.job.space.unpack(self.packed).astype(np.float32)
        wanted, least = logit(np.clip(self.inclusion, 1e-12, 1 - 1e-12)), np.inf
        for _ in range(ROUNDS):
            shares = shares / shares.sum()
            centred = models - (held := shares.astype(np.float32) @ models)
            if (miss := np.abs(held - self.inclusion).max()) < least:
                self.shares, least = shares, miss
            weighted = centred * np.sqrt(shares, dtype=np.float32)[:, None]
            cov = (weighted.T @ weighted).astype(float)
            spread = np.maximum(cov.diagonal(), 1e-30)
            change = np.where(
                spread > SURE_INCLUSION, wanted - logit(np.clip(held, 1e-6, 1 - 1e-6)), 0.0
            )
            if miss < CALIBRATED or miss > 2 * least:
                break
            tilt = np.linalg.solve(cov + np.diag(1e-4 * spread), np.clip(change, -2, 2) * spread)
            shares = shares * np.exp(centred @ np.clip(tilt, -3, 3).astype(np.float32))
        self.inclusion = self.held_shares()


def sample(job: Job) -> SampledWeighing:
    """Run the chains. Unless their length was given, run longer ones if they disagree."""
    fixed = job.options.draws is not None or isinstance(job.engine, RefitEngine)
    weights = _informed_weights(job)
    weighing = weights and _run(job, weights, 1)
    if not weighing or weighing.efficiency < LEAST_EFFICIENCY:
        weights, weighing = None, _run(job, None, 1)
    assert weighing is not None
    if weighing.disagreement > AGREEMENT and not (fixed or _is_hopeless(job)):
        weighing = _run(job, weights, STRETCH) or weighing
    weighing.add_neighbours()
    if weights is not None:
        weighing.calibrate()
    return weighing


def _is_hopeless(job: Job) -> bool:
    """Given as many terms as rows, AIC and the like have more maxima than a run would cover."""
    return job.space.largest >= job.engine.n and not job.rule.scoring.is_bayesian


def _run(job: Job, weights: LeastSquaresWeights | None, stretch: int) -> SampledWeighing | None:
    """Informed chains on these `weights`, or else Metropolis chains on the engine's."""
    engine, space, draws = job.engine, job.space, job.options.draws
    chains, steps, records = engine.limits.chains, engine.limits.steps, RECORDS
    if weights is not None:
        chains = INFORMED_CHAINS
        if weights.by_term is not None:  # each record costs a fit
            steps, records = 0, RECORDS // 8
    elif space.width > 150:  # each step then costs more, and the chains are longer
        chains = max(chains // 2, 8)
    steps, groups = stretch * max(steps, 20 * space.width), GROUPS
    if draws is not None:  # more draws make the chains longer and, for the workers, more
        growth = draws / (chains * (steps - burn_in(steps)))
        groups *= max(1, int(np.sqrt(growth)))
        steps = max(8, int(steps * growth * GROUPS / groups))
        records = int(np.clip(records * growth, records, RECORDS))
    elif _is_hopeless(job):
        chains, steps, records = max(chains // 8, 8), steps // 4, RECORDS // 4
    group: Callable[[np.random.SeedSequence], Trace | None]
    if weights is None:
        group = Metropolis(engine, space, job.rule, chains // GROUPS, steps)
    else:
        group = Informed(weights, space, chains // GROUPS, steps, min(stretch * records, RECORDS))
    traces = list(job.run(group, np.random.SeedSequence(job.rule.scoring.seed).spawn(groups)))
    complete = [trace for trace in traces if trace is not None]
    return SampledWeighing(job, complete) if len(complete) == len(traces) else None


def _informed_weights(job: Job) -> LeastSquaresWeights | None:
    """The engine's weights for informed chains; approximate ones are corrected by pilot runs."""
    space, rule = job.space, job.rule
    if rule.by_model is not None or space.width > MOST_COLUMNS:
        return None
    weights = job.engine.least_squares_weights(rule)
    if weights is None or len(weights.owner) > MOST_COLUMNS:
        return None
    for number in range(PILOTS if weights.by_term is not None else 0):
        seed = np.random.SeedSequence([rule.scoring.seed, number + 1])
        if (trace := Informed(weights, space, 64, 3 * space.width + 8, 8)(seed)) is None:
            return None
        assert trace.times is not None and weights.by_term is not None
        packed = trace.states.reshape(trace.times.size, -1)
        first = np.unique(keys(packed), return_index=True)[1]
        models = space.unpack(packed[first])
        scores = job.engine.score(models, rule.scoring, 0)
        misses = rule.log_weights(rule.log_prior(models), scores)
        misses -= (trace.log_density + np.log(trace.times)).ravel()[first]
        if not (known := np.isfinite(misses)).any():
            return None
        centred = models[known] - models[known].mean(axis=0)
        ridged = centred.T @ centred + 0.1 * np.eye(space.width)
        change = np.linalg.solve(ridged, misses[known] @ centred)
        weights = replace(weights, by_term=weights.by_term + change)
    return weights
