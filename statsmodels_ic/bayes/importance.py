"""Importance sampling on randomised Sobol' points, from a heavy-tailed mixture that adapts."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.stats import qmc

from ..errors import DegenerateFitError
from ..numerics import Array, LogDensity
from .mixture import sum_exp
from .proposal import Plateau, Proposal, effective_size

PRECISION = 0.0015
"""The Monte Carlo error at which ``method="importance"`` stops."""
RELAXED_AFTER, RELAXED_PRECISION = 1 << 14, 0.005
"""After this many draws from one proposal, it settles for this error."""
MAX_DRAWS, ROUGH_DRAWS = 1 << 18, 1 << 14
MAX_ERROR, MAX_PARETO_K = 0.05, 0.7
"""A value with a larger error or heavier-tailed weights is refused."""
RIDGE_PARETO_K = 1.0
"""The limit under the default method for a likelihood with ridges, whose weights are bounded."""
REPLICATES = 16
_BITS = 30


class Sampled(NamedTuple):
    """A sampled log integral, its diagnostics, and the draws with their normalised weights."""

    log_integral: float
    mc_error: float
    pareto_k: float
    points: Array
    weights: Array


def sample(
    density: LogDensity,
    proposal: Proposal,
    precision: float,
    seed: int,
    max_k: float = MAX_PARETO_K,
    rough: bool = False,
    plateau_at: Callable[[Array], Plateau | None] | None = None,
) -> Sampled:
    """Integrate `density`, adapting `proposal` and doubling the draws until `precision` is met.

    A `rough` value is never refused, and starts no further round after `ROUGH_DRAWS`. If the
    weights are heavy-tailed, `plateau_at` is asked whether the heaviest draw lies on one.

    Raises
    ------
    DegenerateFitError
        If the diagnostics still reject the value after `MAX_DRAWS`.
    """
    generator = np.random.default_rng(seed)
    size = len(proposal.main[0].centre)
    # Adapting takes more draws than a rough value does, from a proposal that is already good.
    enough = 1 << math.ceil(math.log2(max(2 * size, 64 if precision < 0.01 else 16)))
    pairs = enough if precision < 0.01 else min(enough, max(32, enough // 4))
    spent = adaptations = 0
    draws = _Draws(density, proposal, generator)
    while True:
        spent += draws.extend(pairs)
        result = draws.estimate()
        efficiency = effective_size(result.weights) / len(result.weights)
        goal = (
            precision if len(result.weights) < RELAXED_AFTER else max(precision, RELAXED_PRECISION)
        )
        sound = result.pareto_k <= max_k
        if rough and (spent >= ROUGH_DRAWS or result.mc_error <= precision / 2):
            return result
        if sound and result.mc_error <= goal and (efficiency > 0.3 or adaptations >= 3):
            return result
        if spent >= MAX_DRAWS:
            break
        wanted = 0.6 if adaptations < 2 else 0.4 if adaptations < 5 else 0.1
        may_adapt = enough <= spent / (2 * REPLICATES) and spent < MAX_DRAWS / 3 and adaptations < 9
        if may_adapt and not (sound and efficiency > wanted):
            adaptations += 1
            room = min(6, efficiency * len(result.weights) / (4 * size))
            split = adaptations >= 2 and len(proposal.main) < room
            proposal = proposal.adapted(result.points, draws.log_weights.ravel(), split)
            if plateau_at and not (sound or proposal.plateau):
                heaviest = result.points[result.weights.argmax()]
                proposal = Proposal(proposal.main, plateau_at(heaviest))
            pairs = min(draws.pairs * (2 if adaptations % 2 == 0 else 1), 512)
            draws = _Draws(density, proposal, generator)
        else:
            pairs = draws.pairs
    if sound and result.mc_error <= MAX_ERROR:
        return result
    raise _rejection(
        f"after {spent} draws the Monte Carlo error is {result.mc_error:.2g} and Pareto k is "
        f"{result.pareto_k:.2f}"
    )


def pareto_k(weights: Array) -> float:
    """The shape of a generalised Pareto fit to the largest weights (Zhang and Stephens, 2009).

    That fit ignores the weights' level, so it can find a heavy tail in tiny differences between
    nearly equal weights. Where none is large, Hill's estimate, which does not, caps it.
    """
    count = int(min(len(weights) / 5, 3 * math.sqrt(len(weights))))
    top = np.sort(np.partition(weights, -count - 1)[-count - 1 :])
    excess = top[1:] - top[0]
    quartile = excess[count // 4]
    if not quartile > 0:
        return math.inf if excess[-1] > top[0] else 0.0
    nodes = 30 + int(math.sqrt(count))
    rates = 1 / excess[-1] + (1 - np.sqrt(nodes / (np.arange(nodes) + 0.5))) / (3 * quartile)
    shapes = np.log1p(-rates[:, None] * excess).mean(axis=1)
    rate = sum_exp(count * (np.log(-rates / shapes) - shapes - 1))[1] @ rates
    shape = float(np.log1p(-rate * excess).mean())
    if top[-1] < 10 * weights.mean():
        return min(shape, float(np.log(top[1:] / top[0]).mean()))
    return shape


class _Draws:
    """Replicates of one scrambled Sobol' sequence, each under its own digital shift."""

    def __init__(self, density: LogDensity, proposal: Proposal, generator: np.random.Generator):
        self.density, self.proposal = density, proposal
        size = len(proposal.main[0].centre)
        self.sequence = qmc.Sobol(size + 1, bits=_BITS, seed=int(generator.integers(1 << 62)))
        self.shifts = generator.integers(1 << _BITS, size=(REPLICATES, size + 1))
        self.points = np.empty((0, size))
        self.log_weights = np.empty((0, REPLICATES))

    @property
    def pairs(self) -> int:
        return len(self.log_weights) // 2

    def extend(self, pairs: int) -> int:
        """Add mirrored pairs to each replicate, and return the number of new draws."""
        digits = (self.sequence.random(pairs) * (1 << _BITS)).astype(np.int64)
        uniforms = ((digits[:, None] ^ self.shifts) + 0.5) / (1 << _BITS)
        points = self.proposal.draw(uniforms.reshape(pairs * REPLICATES, -1))
        points = points.reshape(-1, points.shape[-1])
        log_weights = self.density(points) - self.proposal.log_density(points)
        self.points = np.vstack([self.points, points])
        self.log_weights = np.vstack([self.log_weights, log_weights.reshape(-1, REPLICATES)])
        return len(points)

    def estimate(self) -> Sampled:
        if not abs(self.log_weights.max()) < 1e14:  # beyond this, rounding makes them all equal
            raise _rejection("no draw fell where the posterior has mass")
        total, weights = sum_exp(self.log_weights.ravel())
        replicates = weights.reshape(-1, REPLICATES).sum(axis=0)
        error = float(replicates.std(ddof=1) * math.sqrt(REPLICATES))
        log_integral = float(total) - math.log(len(weights))
        return Sampled(log_integral, error, pareto_k(weights), self.points, weights)


def _rejection(reason: str) -> DegenerateFitError:
    return DegenerateFitError(
        f"The posterior is too far from Gaussian for an evidence that can be trusted: {reason}. "
        "Use a prior with lighter tails, such as priors.G() or priors.Normal(0, sd=...), use "
        "fewer terms, or rank on AICc or BIC."
    )
