"""Markov chains over models, many advanced together."""

from __future__ import annotations

from itertools import compress
from typing import NamedTuple

import numpy as np

from ..numerics import Array
from .engine import Engine, Rule
from .space import Space, keys, pack

RECORDS = 200
"""How many of its states each chain records."""
REMEMBERED = 200_000
TRIES = 8
ROUGH = 10.0
"""The error in a log weight up to which a chain moves on it. Reweighting mends the rest."""


class Trace(NamedTuple):
    """What a group of chains saw. The first axis runs over the chains.

    Attributes
    ----------
    states : ndarray
        The recorded models, packed, shape (chains, records, bytes).
    log_density : ndarray
        The log density, up to a constant, from which each record was drawn.
    unweighed : list of bytes
        The packed models that were proposed but could be given no weight.
    times : ndarray or None
        For informed chains, how long each record would have lasted.
    tally : ndarray or None
        For those, the time that each chain spent with each term, then its whole time.
    """

    states: Array
    log_density: Array
    unweighed: list[bytes]
    times: Array | None = None
    tally: Array | None = None


class _Memory(NamedTuple):
    log_weights: dict[bytes, float]
    unweighed: set[bytes]


def burn_in(steps: int) -> int:
    """How many of a chain's first steps do not count."""
    return steps // 4


def recorded_steps(steps: int, records: int = RECORDS) -> set[int]:
    """The steps at which the states are recorded."""
    return set(np.linspace(burn_in(steps), steps - 1, records).astype(int).tolist())


def pick(weights: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Draw a column for each row in proportion to its weights; also give the rows' totals."""
    sums = np.cumsum(weights, axis=1)
    drawn = (sums <= rng.random((len(sums), 1)) * sums[:, -1:]).sum(axis=1)
    return np.minimum(drawn, sums.shape[1] - 1), sums[:, -1]


def pick_of_short_list(allowed: Array, weights: Array, rng: np.random.Generator) -> Array:
    """As ``pick(allowed * weights, rng)[0]``, but quicker if few columns are allowed."""
    rows, columns = np.divmod(np.flatnonzero(allowed), len(weights))
    sums = np.append(0.0, np.cumsum(weights[columns]))
    bounds = sums[np.searchsorted(rows, np.arange(len(allowed) + 1))]
    points = bounds[:-1] + rng.random(len(allowed)) * np.diff(bounds)
    return np.append(columns, 0)[np.searchsorted(sums, points, side="right") - 1]


def pick_of_long_list(allowed: Array, weights: Array, rng: np.random.Generator) -> Array:
    """The same if most columns are allowed: the first allowed one among a few tries."""
    rows, sums = np.arange(len(allowed)), np.cumsum(weights)
    tries = np.searchsorted(sums, rng.random((len(rows), TRIES)) * sums[-1])
    drawn = tries[rows, allowed[rows[:, None], tries].argmax(axis=1)]
    if (missed := ~allowed[rows, drawn]).any():
        drawn[missed] = pick(allowed[missed] * weights, rng)[0]
    return drawn


def scattered(space: Space, n: float, count: int, rng: np.random.Generator) -> Array:
    """Random admissible models of all sizes up to a third of the rows."""
    models = np.zeros((count, space.width), dtype=bool)
    most = min(space.largest, int(n) // 3, 40)
    sizes = rng.integers(most + 1, size=count)
    for size in range(most):
        terms, open_terms = pick(space.addable(models), rng)
        growing = np.flatnonzero((sizes > size) & (open_terms > 0))
        models[growing, terms[growing]] = True
    return models


class Metropolis:
    """Adds, drops and swaps terms, and moves interactions with their margins. It suits any engine.

    During burn-in the chains learn together which terms are worth adding and dropping.
    """

    def __init__(self, engine: Engine, space: Space, rule: Rule, chains: int, steps: int) -> None:
        self.engine, self.space, self.rule = engine, space, rule
        self.chains, self.steps = chains, steps

    def __call__(self, seed: np.random.SeedSequence) -> Trace:
        rng, space = np.random.default_rng(seed), self.space
        known = _Memory({}, set())
        models = scattered(space, self.engine.n, self.chains, rng)
        current = self._log_weights(models, known)
        share, recorded = np.full(space.width, 0.5), recorded_steps(self.steps)
        states, densities, has_margins = [], [], space.needs.any()
        for step in range(self.steps):
            if step % 4 == 3 and has_margins:
                proposed, log_ratio = self._with_margins(models, rng)
            else:
                odds = np.sqrt((share + 0.01) / (1.01 - share))
                proposed, log_ratio = self._exchange(models, odds, rng)
            moving = np.flatnonzero(np.isfinite(log_ratio) & space.admits(proposed))
            values = self._log_weights(proposed[moving], known)
            with np.errstate(invalid="ignore"):
                rise = np.nan_to_num(values - current[moving] + log_ratio[moving])
            accepted = rise > -rng.standard_exponential(len(moving))
            models[moving[accepted]] = proposed[moving[accepted]]
            current[moving[accepted]] = values[accepted]
            if step < burn_in(self.steps):
                share += (models.mean(axis=0) - share) * min(1.0, 5 / (step + 1))
            elif step in recorded:
                states.append(pack(models))
                densities.append(current.copy())
        return Trace(np.stack(states, axis=1), np.stack(densities, axis=1), sorted(known.unweighed))

    def _exchange(
        self, models: Array, odds: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Drop a term, add one, or both; and the log ratio of the reverse move's chance to this."""
        space, rows = self.space, np.arange(len(models))
        kind = rng.integers(3, size=len(models))
        drops, adds = kind != 0, kind != 1
        proposed = models.copy()
        droppable = space.droppable(models)
        leaving = pick_of_short_list(droppable, 1 / odds, rng)
        proposed[rows[drops], leaving[drops]] = False
        addable = space.addable(proposed)
        entering = pick_of_long_list(addable, odds, rng)
        proposed[rows[adds], entering[adds]] = True
        out_total, in_total = droppable @ (1 / odds), addable @ odds
        back_total = space.droppable(proposed) @ (1 / odds)
        with np.errstate(divide="ignore", invalid="ignore"):
            dropping = np.log(odds[leaving] ** 2 * out_total / in_total)
            adding = np.log(in_total / (odds[entering] ** 2 * back_total))
            return proposed, np.where(drops, dropping, 0.0) + np.where(adds, adding, 0.0)

    def _with_margins(self, models: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Add a term with all that it needs, or drop it with a random part of that."""
        rows = np.arange(len(models))
        terms = rng.choice(np.flatnonzero(self.space.needs.any(axis=1)), len(models))
        margins, leaves = self.space.needs[terms], models[rows, terms]
        lost = margins & leaves[:, None] & (rng.random(models.shape) < 0.5)
        proposed = (models | margins) & ~lost
        proposed[rows, terms] = ~leaves
        return proposed, np.where(leaves, 1, -1) * np.log(2) * margins.sum(axis=1)

    def _log_weights(self, models: Array, memory: _Memory) -> Array:
        known = memory.log_weights
        if len(known) > REMEMBERED:
            known.clear()
        names = keys(pack(models)).tolist()
        if new := {name: row for row, name in enumerate(names) if name not in known}:
            fresh = models[list(new.values())]
            scores = self.engine.score_within(fresh, self.rule.scoring, ROUGH, 0)
            logs = self.rule.log_weights(self.rule.log_prior(fresh), scores)
            known.update(zip(new, logs.tolist(), strict=True))
            memory.unweighed.update(compress(new, (scores.flags > 0) & np.isinf(logs)))
        return np.array([known[name] for name in names], dtype=float)
