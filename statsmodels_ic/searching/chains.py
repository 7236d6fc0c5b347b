"""Markov chains over models, many advanced together. Those of Metropolis suit any engine."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from ..numerics import Array
from .engine import Job, Tier
from .space import Space, pack, remembered

ROUGH_ERROR = 10.0
"""The error in a log weight up to which a Metropolis chain moves on it. Reweighting mends it."""
TRIES = 8
"""How many terms such a chain draws at once, in search of one that it may add."""


class Schedule(NamedTuple):
    """How many chains run together, how many steps they take, and how many states each records."""

    chains: int
    steps: int
    records: int

    @property
    def burn_in(self) -> int:
        """How many of the first steps do not count."""
        return self.steps // 4

    def recorded(self) -> set[int]:
        """The steps at which the states are recorded."""
        return set(np.linspace(self.burn_in, self.steps - 1, self.records).astype(int).tolist())


class Trace(NamedTuple):
    """What a group of chains saw. The first axis runs over the chains.

    Attributes
    ----------
    states : ndarray
        The recorded models, packed, shape (chains, records, bytes).
    log_density : ndarray
        The log density, up to a constant, from which each record was drawn.
    times : ndarray
        How long each record would have lasted.
    tally : ndarray
        The time that each informed chain spent with each term, then its whole time.
    unweighed : ndarray
        The packed models that were proposed but could be given no weight.
    """

    states: Array
    log_density: Array
    times: Array
    tally: Array
    unweighed: Array


@np.errstate(divide="ignore", invalid="ignore")
def metropolis(job: Job, schedule: Schedule, seed: np.random.SeedSequence) -> Trace:
    """Chains for any engine. They add, drop and swap terms, and move interactions with margins.

    During burn-in they learn together which terms are worth adding and dropping.
    """
    rng, space, unweighed = np.random.default_rng(seed), job.space, []

    def weigh(models: Array) -> Array:
        scores = job.score(packed := pack(models), ROUGH_ERROR, Tier.ROUGH)
        logs = job.log_weights(packed, scores)
        unweighed.append(packed[(scores.flags > 0) & np.isinf(logs)])
        return logs

    log_weights = partial(remembered, {}, compute=weigh)
    current = log_weights(models := scattered(space, job.engine.n, schedule.chains, rng))
    share, recorded, records = np.full(space.width, 0.5), schedule.recorded(), []
    interactions = np.flatnonzero(space.needs.any(axis=1))
    for step in range(schedule.steps):
        if step % 4 == 3 and len(interactions):
            proposed, log_ratio = _with_margins(space, models, interactions, rng)
        else:
            proposed, log_ratio = _swap(
                space, models, np.sqrt((share + 0.01) / (1.01 - share)), rng
            )
        moving = np.flatnonzero(np.isfinite(log_ratio) & space.admits(proposed))
        values = log_weights(proposed[moving])
        rise = np.nan_to_num(values - current[moving] + log_ratio[moving])
        accepted = rise > -rng.standard_exponential(len(moving))
        models[moving[accepted]] = proposed[moving[accepted]]
        current[moving[accepted]] = values[accepted]
        if step < schedule.burn_in:
            share += (models.mean(axis=0) - share) * min(1.0, 5 / (step + 1))
        elif step in recorded:
            records.append((pack(models), current.copy()))
    states, densities = (np.stack(part, axis=1) for part in zip(*records, strict=True))
    return Trace(states, densities, np.ones(densities.shape), np.empty(0), np.vstack(unweighed))


def _swap(
    space: Space, models: Array, odds: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Drop a term, add one, or both; and the log ratio of the reverse move's chance to this."""
    rows, kind, proposed = np.arange(len(models)), rng.integers(3, size=len(models)), models.copy()
    drops, adds = kind != 0, kind != 1
    leaving = _pick_of_short_list(droppable := space.droppable(models), 1 / odds, rng)
    proposed[rows[drops], leaving[drops]] = False
    entering = _pick_of_long_list(addable := space.addable(proposed), odds, rng)
    proposed[rows[adds], entering[adds]] = True
    out_total, in_total = droppable @ (1 / odds), addable @ odds
    back_total = space.droppable(proposed) @ (1 / odds)
    dropping = np.log(odds[leaving] ** 2 * out_total / in_total)
    adding = np.log(in_total / (odds[entering] ** 2 * back_total))
    return proposed, np.where(drops, dropping, 0.0) + np.where(adds, adding, 0.0)


def _with_margins(
    space: Space, models: Array, interactions: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Add a term with all that it needs, or drop it with a random part of that."""
    rows, terms = np.arange(len(models)), rng.choice(interactions, len(models))
    margins, leaves = space.needs[terms], models[rows, terms]
    lost = margins & leaves[:, None] & (rng.random(models.shape) < 0.5)
    proposed = (models | margins) & ~lost
    proposed[rows, terms] = ~leaves
    return proposed, np.where(leaves, 1, -1) * np.log(2) * margins.sum(axis=1)


def scattered(space: Space, n: float, count: int, rng: np.random.Generator) -> Array:
    """Random admissible models of all sizes up to a third of the rows."""
    models, most = np.zeros((count, space.width), dtype=bool), min(space.largest, int(n) // 3, 40)
    sizes = rng.integers(most + 1, size=count)
    for size in range(most):
        terms, open_terms = pick(space.addable(models), rng)
        growing = np.flatnonzero((sizes > size) & (open_terms > 0))
        models[growing, terms[growing]] = True
    return models


def pick(weights: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Draw a column for each row in proportion to its weights; also give the rows' totals."""
    sums = np.cumsum(weights, axis=1)
    drawn = (sums <= rng.random((len(sums), 1)) * sums[:, -1:]).sum(axis=1)
    return np.minimum(drawn, sums.shape[1] - 1), sums[:, -1]


def _pick_of_short_list(allowed: Array, weights: Array, rng: np.random.Generator) -> Array:
    """As ``pick(allowed * weights, rng)[0]``, but quicker if few columns are allowed."""
    rows, columns = np.divmod(np.flatnonzero(allowed), len(weights))
    sums = np.append(0.0, np.cumsum(weights[columns]))
    bounds = sums[np.searchsorted(rows, np.arange(len(allowed) + 1))]
    points = bounds[:-1] + rng.random(len(allowed)) * np.diff(bounds)
    return np.append(columns, 0)[np.searchsorted(sums, points, side="right") - 1]


def _pick_of_long_list(allowed: Array, weights: Array, rng: np.random.Generator) -> Array:
    """The same if most columns are allowed: the first allowed one among a few tries."""
    rows, sums = np.arange(len(allowed)), np.cumsum(weights)
    tries = np.searchsorted(sums, rng.random((len(rows), TRIES)) * sums[-1])
    drawn = tries[rows, allowed[rows[:, None], tries].argmax(axis=1)]
    if (missed := ~allowed[rows, drawn]).any():
        drawn[missed] = pick(allowed[missed] * weights, rng)[0]
    return drawn
