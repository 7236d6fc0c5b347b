"""Chains that see every one-term flip at each step, for weights that a Gram matrix gives.

Each is a Gibbs sampler that skips the steps on which it would stand still, and weighs each visit by
the time that it would have stayed. Inclusion averages the terms' conditional probabilities.
"""

from __future__ import annotations

import numpy as np

from ..numerics import Array
from ..numerics.tolerances import LEAST_PIVOT
from .chains import Trace, burn_in, pick, recorded_steps, scattered
from .engine import LeastSquaresWeights
from .space import Space, pack
from .sweeps import SweptMatrices

MOST_COLUMNS = 200
STEEPEST = 600.0
"""The largest change in log weight whose exponential is safe to hold."""
RESTART = 512
"""The steps after which the matrices are swept afresh, before rounding builds up."""


class Informed:
    """A group of informed chains. It gives None if it meets a collinear or an exact model."""

    def __init__(
        self, weights: LeastSquaresWeights, space: Space, chains: int, steps: int, records: int
    ) -> None:
        self.weights, self.space = weights, space
        self.chains, self.steps, self.records = chains, steps, records
        self.is_wide, self.by_size = len(weights.owner) > space.width, weights.by_size
        if not self.is_wide:
            self.by_size = self.by_size + weights.by_columns[: len(self.by_size)]
        self.is_bounded = space.is_tied or space.largest < space.width

    def __call__(self, seed: np.random.SeedSequence) -> Trace | None:
        rng, weights = np.random.default_rng(seed), self.weights
        models = scattered(self.space, weights.rows, self.chains, rng)
        inclusion, total = np.zeros(models.shape), np.zeros(self.chains)
        recorded, records = recorded_steps(self.steps, self.records), []
        for step in range(self.steps):
            with np.errstate(all="ignore"):
                if step % RESTART == 0:
                    swept = SweptMatrices(weights.gram, weights.owner, models)
                if (found := self._flips(swept)) is None:
                    return None
            here, flip = found
            terms, rate = pick(flip, rng)
            if step >= burn_in(self.steps):
                total += 1 / rate
                inclusion += np.abs(models - flip) / rate[:, None]
                if step in recorded:
                    records.append((pack(models), here + np.log(rate), 1 / rate))
            swept.flip(terms)
        states, densities, times = (np.stack(part, axis=1) for part in zip(*records, strict=True))
        if not (np.isfinite(densities).all() and total.max() < np.exp(STEEPEST - 10)):
            return None
        return Trace(states, densities, [], times, np.column_stack([inclusion, total]))

    def _flips(self, swept: SweptMatrices) -> tuple[Array, Array] | None:
        """Each chain's log weight, and each term's conditional probability of being flipped."""
        weights, models = self.weights, swept.models
        unexplained, pivots = swept.residuals()
        changes = np.zeros(unexplained.shape, dtype=np.intp)
        changes[:, :-1] = 1 - 2 * models.view(np.int8)
        if self.is_bounded:
            changes[:, :-1] *= self.space.addable(models) | self.space.droppable(models)
        sizes = columns = changes + models.sum(axis=1)[:, None]
        logs = self.by_size.take(sizes)
        if self.is_wide:
            columns = changes * np.append(swept.widths, 0) + (models @ swept.widths)[:, None]
            logs += weights.by_columns.take(columns)
        if weights.may_be_singular:
            entering = (changes[:, :-1] > 0) & (logs[:, :-1] > -np.inf)
            sound = (pivots > LEAST_PIVOT) & (unexplained[:, :-1] > LEAST_PIVOT)
            if (entering & ~sound).any():
                return None
            unexplained = np.nan_to_num(unexplained)
        logs += weights.log_fit(columns, unexplained)
        if weights.by_term is not None:
            logs[:, :-1] += changes[:, :-1] * weights.by_term
            logs += (models @ weights.by_term)[:, None]
        here, rise = logs[:, -1], logs[:, :-1] - logs[:, -1:]
        ratios = np.exp(np.clip(rise, -STEEPEST, STEEPEST))
        if self.is_bounded:
            ratios *= changes[:, :-1] != 0
        return here, ratios / (1 + ratios)
