"""Chains for linear models that see every one-term flip at each step.

Each chain keeps the Gram matrix swept on its terms, whose diagonal and last column give the
residual sum of squares of all its neighbours. It is a Gibbs sampler that skips the steps on
which it would stand still, and weighs each visit by the time that it would have stayed. Inclusion
averages the terms' conditional probabilities.
"""

from __future__ import annotations

import numpy as np

from ..numerics import Array
from .chains import Trace, burn_in, pick, recorded_steps, scattered
from .columns import triangle
from .engine import Engine, Rule
from .linear import LinearEngine
from .space import Space, pack

MOST_TERMS = 200
BATCH = 16
"""How many sweeps wait as outer products before they are added to the matrices."""
LEAST_SINGULAR = 5e-3
"""Rounding in repeated sweeps grows as the inverse sixth power of the least singular value."""


def suits(engine: Engine, space: Space) -> bool:
    """Whether every term is one free column, and the Gram matrix is safe to sweep."""
    return (
        isinstance(engine, LinearEngine)
        and not (space.is_tied or engine.hides_constant)
        and space.largest == space.width == np.sum(engine.columns.owner >= 0) <= MOST_TERMS
        and engine.n > engine.shared + engine.width + 3
        and engine.columns.least > LEAST_SINGULAR
        and engine.columns.least**2 * engine.least_unexplained > 1e-13 * engine.n
    )


class Informed:
    """A group of informed chains."""

    def __init__(
        self, engine: LinearEngine, space: Space, rule: Rule, chains: int, steps: int
    ) -> None:
        self.engine, self.space, self.chains, self.steps = engine, space, chains, steps
        self.kept = kept = engine.width - space.width
        rest = triangle(engine.root[:, : engine.width + 1].copy())[kept:, kept:]
        self.gram = rest.T @ rest
        slopes = kept + np.arange(space.width + 1)
        self.shrinkage, self.slope = None, -engine.n / 2 / (rule.c_hat or 1.0)
        if rule.scoring.is_bayesian:
            self.base = rule.by_size + engine.null_evidence
            exact = engine.shrinkage(rule.scoring)
            self.shrinkage = exact.tabulated(engine.width, engine.least_unexplained)
        else:
            self.base = rule.by_size + rule.log_fit(engine.llf(1.0), slopes + engine.shared + 1)

    def __call__(self, seed: np.random.SeedSequence) -> Trace:
        rng, width, rows = np.random.default_rng(seed), self.space.width, np.arange(self.chains)
        models = scattered(self.space, self.engine.n - self.kept, self.chains, rng)
        inclusion, total = np.zeros(models.shape), np.zeros(self.chains)
        recorded, states, densities = recorded_steps(self.steps), [], []
        columns, scaled = np.empty((2, self.chains, BATCH, width + 1))
        for step in range(self.steps):
            waiting = step % BATCH
            if step % (32 * BATCH) == 0:  # start afresh before rounding builds up
                swept = self._swept(models)
                diagonal, last = swept.diagonal(axis1=1, axis2=2).copy(), swept[:, -1].copy()
            elif not waiting:
                swept -= columns.swapaxes(1, 2) @ scaled
            here, ratios = self._neighbours(models, diagonal, last)
            flip = ratios / (1 + ratios)
            terms, rate = pick(flip, rng)
            if step >= burn_in(self.steps):
                total += 1 / rate
                inclusion += np.abs(models - flip) / rate[:, None]
                if step in recorded:
                    states.append(pack(models))
                    densities.append(here + np.log(rate))

            column = swept[rows, terms]
            column -= (scaled[rows, :waiting, terms][:, None] @ columns[:, :waiting])[:, 0]
            pivot = column[rows, terms]
            # The sweep, or its reverse, is one outer product and a correction to the pivot.
            column[rows, terms] -= np.where(models[rows, terms], -1.0, 1.0)
            columns[:, waiting] = column
            share = np.divide(column, pivot[:, None], out=scaled[:, waiting])
            correction = np.where(models[rows, terms], 2.0, -2.0)
            swept[rows, terms, terms] += correction
            diagonal -= column * share
            diagonal[rows, terms] += correction
            last -= column * share[:, -1:]
            models[rows, terms] ^= True
        tally = np.column_stack([inclusion, total])
        return Trace(np.stack(states, axis=1), np.stack(densities, axis=1), tally, [])

    def _neighbours(self, models: Array, diagonal: Array, last: Array) -> tuple[Array, Array]:
        """Each chain's log weight, and its neighbours' weights over its own."""
        unexplained = diagonal[:, -1:] - last * last / diagonal
        unexplained[:, -1] = diagonal[:, -1]
        np.clip(unexplained, self.engine.least_unexplained, 1.0, out=unexplained)
        sizes = np.zeros(unexplained.shape, dtype=np.intp)
        sizes[:, :-1] = 1 - 2 * models.view(np.int8)
        sizes += models.sum(axis=1)[:, None]
        logs = self.base.take(sizes)
        if self.shrinkage:
            factors = self.shrinkage.log_factor(sizes.ravel() + self.kept, unexplained.ravel())
            logs += factors.reshape(logs.shape)
        else:
            logs += self.slope * np.log(unexplained)
        return logs[:, -1], np.exp(np.clip(logs[:, :-1] - logs[:, -1:], -200, 200))

    def _swept(self, models: Array) -> Array:
        """Minus the inverse on a model's terms, the residual products on the others."""
        held = np.column_stack([models, np.zeros(len(models), dtype=bool)])
        both = held[:, :, None] & held[:, None, :]
        identity = np.eye(held.shape[1])
        inverse = np.linalg.inv(np.where(both, self.gram, identity)) * both
        across = self.gram * ~held[:, None, :] - identity * held[:, None, :]
        outside = self.gram * (~held[:, :, None] & ~held[:, None, :])
        return outside - across.swapaxes(1, 2) @ inverse @ across
