"""The weights of a space that is too large to enumerate, from a sample."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import logit

from ..errors import DegenerateFitError
from ..numerics import TINY, Array
from ..numerics.tolerances import CALIBRATED, SURE_INCLUSION
from ..selection.scores import Scores
from .chains import Schedule, Trace, metropolis
from .engine import Job, Tier
from .informed import Informed
from .refits import RefitEngine
from .score_table import ScoreTable
from .space import keys, pack

GROUPS = 2
"""The tasks into which the default number of chains is cut."""
RECORDS = 200
"""How many of its states each chain records, at most."""
INFORMED_CHAINS, MOST_COLUMNS = 128, 200
"""How many informed chains run, and the most columns for which they suit."""
AGREEMENT = 1.1
"""The largest R-hat at which chains count as agreeing."""
STRETCH, POWERS = 6, (1.0, 0.9, 0.8, 0.7)
"""If they do not, they run again so many times as long, and informed ones are tempered."""
BUDGET = 5e-3
"""As for an enumeration, but beside a Monte Carlo error."""
UNSEEN = 3
"""Models worth this many records may be missed by every chain, which leaves no spread."""
ROUNDS = 20
"""The most steps from a recorded model to a better neighbour, and in a calibration."""
NEIGHBOURS = 8192
"""About how many neighbours of the best models are scored in each such step."""
PILOTS = 2
"""The short runs on which approximate weights are corrected."""
LEAST_EFFICIENCY = 0.05
"""Approximate weights are given up if reweighting leaves a smaller share of the sample."""


class SampledWeighing(ScoreTable):
    """The models that seeded chains recorded, each standing for its share of the visits.

    Attributes
    ----------
    disagreement : float
        The largest R-hat.
    efficiency : float
        The share of the sample that is left once it has been reweighted.
    """

    how, least_overlap = "sampled", 0.1

    def __init__(self, job: Job, trace: Trace) -> None:
        drawn_from, seen = trace.log_density, np.isfinite(trace.log_density)
        met = np.vstack([trace.states.reshape(seen.size, -1), trace.unweighed])
        _, first, which = np.unique(keys(met), return_index=True, return_inverse=True)
        super().__init__(job, met[first])
        which = which[: seen.size].reshape(seen.shape)
        # A record counts as its final weight over the density from which it was drawn.
        log_factors = np.full(self.count, -np.inf)
        np.logaddexp.at(log_factors, which[seen], -drawn_from[seen])
        self.settle(log_factors, BUDGET)
        if self.log_total == -np.inf:
            raise DegenerateFitError(
                "The chains found no model that can be weighed. Limit the size with max_terms=."
            )
        visits = np.exp(
            self.log_weights[which] - np.where(seen, drawn_from, np.inf) - self.log_total
        )
        self.log_total = self._estimate_total(which, visits)
        self._compare_chains(trace, visits)

    def notes(self) -> dict[str, bool]:
        """The remark on the sample, and whether it deserves a warning."""
        agree = self.disagreement <= AGREEMENT
        note = (
            f"The models were sampled, with seed {self.job.scoring.seed}, so weights and inclusion "
            f"are estimates. The chains {'agree' if agree else 'do not agree'} (largest R-hat "
            f"{self.disagreement:.3f})."
        )
        way_out = " Raise draws=, or narrow the search with keep= or max_terms=."
        return {note if agree else note + way_out: not agree}

    def add_neighbours(self, leaders: int) -> None:
        """Score the neighbours of so many best models, so that the table misses none of those."""
        space = self.job.space
        known, expanded = set(keys(self.packed).tolist()), set[bytes]()
        for _ in range(ROUNDS):
            best = self.heaviest(leaders)[0]
            near = pack(space.neighbours(space.unpack(_unseen(best, expanded))))
            if not len(new := _unseen(near, known)):
                break
            more = ScoreTable(self.job, new)
            self.scores = Scores.joined([self.scores, more.scores])
            for name in ("packed", "log_weights", "is_rough"):
                setattr(self, name, np.concatenate([getattr(self, name), getattr(more, name)]))
            self.shares, self.count = np.pad(self.shares, (0, len(new))), self.count + len(new)
        while self.refine_listed():
            pass
        self.log_total = max(self.log_total, float(np.logaddexp.reduce(self.log_weights)))

    def calibrate(self) -> None:
        """Tilt the shares until they add up to the inclusion, which the tallies know better.

        Averages then rest on the very numbers that are reported, and gain their precision.
        """
        # A term that no record holds, or none lacks, finds its share among the neighbours.
        held, is_seen = self.job.space.unpack(self.packed), self.shares > 0
        is_constant = (held[is_seen] == (usual := held[is_seen.argmax()])).all(axis=0)
        is_alone = (held[:, is_constant] != usual[is_constant]).any(axis=1)
        unseen = np.where(is_alone, 1.0, 1e-3) * np.exp(self.log_weights - self.log_total)
        shares, models = np.where(is_seen, self.shares, unseen), held.astype(np.float32)
        wanted, least = logit(np.clip(self.inclusion, 1e-12, 1 - 1e-12)), np.inf
        for _ in range(ROUNDS):
            shares = shares / shares.sum()
            centred = models - (held := shares.astype(np.float32) @ models)
            if (miss := np.abs(held - self.inclusion).max()) < least:
                self.shares, least = shares, miss
            if miss < CALIBRATED or miss > 2 * least:
                break
            weighted = centred * np.sqrt(shares, dtype=np.float32)[:, None]
            cov = (weighted.T @ weighted).astype(float)
            spread = np.maximum(cov.diagonal(), 1e-30)
            change = (wanted - logit(np.clip(held, 1e-6, 1 - 1e-6))) * (spread > SURE_INCLUSION)
            tilt = np.linalg.solve(cov + np.diag(1e-4 * spread), np.clip(change, -2, 2) * spread)
            shares = shares * np.exp(centred @ np.clip(tilt, -3, 3).astype(np.float32))
        self.inclusion = self.held_shares()

    def _estimate_total(self, which: Array, visits: Array) -> float:
        """The known weight of the models that half the chains found, over the other half's share.

        Models found by the same chains would make the share too large.
        """
        best = self.log_weights.max()
        weights, known, share = np.exp(self.log_weights - best), 0.0, 0.0
        for half in (0, 1):
            found = np.bincount(which[half::2].ravel(), minlength=self.count) > 0
            others, their_visits = which[1 - half :: 2], visits[1 - half :: 2]
            known += weights[found].sum()
            share += their_visits[found[others]].sum() / (their_visits.sum() + TINY)
        return float(best + np.log(max(known / max(share, 1 / visits.size), weights.sum())))

    def _compare_chains(self, trace: Trace, visits: Array) -> None:
        """Pool the chains, and take the Monte Carlo error and R-hat from their spread."""
        stays, unpack = trace.times / trace.times.sum(), self.job.space.unpack
        self.efficiency = float(1 / np.sum(visits * (visits / (stays + TINY))))
        if trace.tally.size:  # the records only correct the tallies, for the errors in the weights
            visits, tally = visits - stays, trace.tally / trace.tally[:, -1].sum()
        else:
            tally = np.zeros((1, 1))
        held = [own @ unpack(packed) for own, packed in zip(visits, trace.states, strict=True)]
        totals = np.column_stack([held, visits.sum(axis=1)]) + tally
        sums, times = totals[:, :-1], np.maximum(totals[:, -1:], TINY)
        # A mean of the chains' own ratios would keep their bias, however many chains there are.
        self.inclusion = np.clip(sums.sum(axis=0) / times.sum(), 0, 1)
        others = 1 - np.eye(len(times))
        jackknife = np.std(others @ sums / (others @ times), axis=0) * np.sqrt(len(times) - 1)
        self.inclusion_error = np.hypot(jackknife, UNSEEN / visits.size)
        by_chain = np.clip(sums / times, 0, 1)[times[:, 0] > TINY]
        between, within = by_chain.var(axis=0), np.mean(by_chain * (1 - by_chain), axis=0)
        self.disagreement = float(np.sqrt(1 + between / (within + 0.01)).max(initial=1.0))


def sample(job: Job) -> SampledWeighing:
    """Run the chains: informed ones if they suit. If they disagree, try harder where that helps."""
    refits, informed = isinstance(job.engine, RefitEngine), _informed_chains(job)
    weighing = informed and _run(job, informed)
    if not weighing or weighing.efficiency < LEAST_EFFICIENCY:
        informed, weighing = None, _run(job, None)
    assert weighing is not None
    can_do_more = informed or not (job.options.draws or refits)
    if weighing.disagreement > AGREEMENT and can_do_more and not _is_hopeless(job):
        weighing = _run(job, informed, is_repeat=True) or weighing
    neighbours = 0 if refits else NEIGHBOURS // 8 if _is_hopeless(job) else NEIGHBOURS
    weighing.add_neighbours(min(job.options.top, 1 + neighbours // job.space.width))
    if informed:
        weighing.calibrate()
    return weighing


def _is_hopeless(job: Job) -> bool:
    """Given as many terms as rows, AIC and the like have more maxima than a run would cover."""
    return job.space.largest >= job.engine.n and not job.scoring.is_bayesian


def _run(job: Job, informed: Informed | None, is_repeat: bool = False) -> SampledWeighing | None:
    """A sample from these informed chains, or else from Metropolis chains."""
    chains, steps = job.engine.limits.chains, job.engine.limits.steps
    records, groups = RECORDS, GROUPS
    if informed:
        chains = INFORMED_CHAINS
        if not informed.weights.is_exact:  # each record costs a fit
            steps, records = 0, RECORDS if is_repeat else RECORDS // 8
    elif job.space.width > 150:  # each step then costs more, and the chains are longer
        chains = max(chains // 2, 8)
    steps = max(steps, 20 * job.space.width)
    if job.options.draws:  # more draws make the chains longer and, for the workers, more
        growth = job.options.draws / (chains * steps * 0.75)
        groups *= max(1, int(np.sqrt(growth)))
        steps = max(8, int(steps * growth * GROUPS / groups))
        records = int(np.clip(records * growth, records, RECORDS))
    elif _is_hopeless(job):
        chains, steps, records = max(chains // 8, 8), steps // 4, RECORDS // 4
    if is_repeat:
        chains, steps = chains // (2 * len(POWERS)) if informed else chains, STRETCH * steps
    group: Callable[[np.random.SeedSequence], Trace | None]
    schedule = Schedule(chains // GROUPS, steps, records)
    if informed:
        group = replace(informed, schedule=schedule, powers=POWERS if is_repeat else (1.0,))
    else:
        alone = replace(job.options, n_jobs=1, progress=False)
        group = partial(metropolis, replace(job, options=alone), schedule)
    traces = list(job.options.run(group, np.random.SeedSequence(job.scoring.seed).spawn(groups)))
    if None in traces:
        return None
    return SampledWeighing(job, Trace(*map(np.concatenate, zip(*traces, strict=True))))


def _informed_chains(job: Job) -> Informed | None:
    """Those on the engine's weights, if they suit. Pilot runs correct approximate weights."""
    space = job.space
    if job.prior.by_model is not None or space.width > MOST_COLUMNS:
        return None
    weights = (job.tests or job.engine).least_squares_weights(job.criterion)
    if weights is None or len(weights.owner) > MOST_COLUMNS:
        return None
    pilot = Schedule(64, 3 * space.width + 8, 8)
    informed = Informed(weights, space, job.prior.by_size, np.zeros(space.width), pilot)
    for number in range(0 if weights.is_exact else PILOTS):
        if (trace := informed(np.random.SeedSequence([job.scoring.seed, number + 1]))) is None:
            return None
        packed = trace.states.reshape(trace.times.size, -1)
        packed = packed[first := np.unique(keys(packed), return_index=True)[1]]
        misses = job.log_weights(packed, job.score_once(packed, Tier.ROUGH))
        misses -= (trace.log_density + np.log(trace.times)).ravel()[first]
        if not len(models := space.unpack(packed[known := np.isfinite(misses)])):
            return None
        centred = models - models.mean(axis=0)
        ridged = centred.T @ centred + 0.1 * np.eye(space.width)
        informed.by_term[:] += np.linalg.solve(ridged, misses[known] @ centred)
    return informed


def _unseen(packed: Array, seen: set[bytes]) -> Array:
    """Each of the models that is not in `seen`, once. They are added to it."""
    new = {key: row for row, key in enumerate(keys(packed).tolist()) if key not in seen}
    seen.update(new)
    return packed[list(new.values())]
