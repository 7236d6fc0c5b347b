"""Importance sampling on randomised Sobol' points, from a heavy-tailed mixture that adapts."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.stats import qmc

from ..errors import DegenerateFitError
from ..numerics import Array, LogDensity
from ..numerics.tolerances import LIGHT_NODE
from .mixture import sum_exp

PRECISION = 0.0015
"""The Monte Carlo error at which ``method="importance"`` stops."""
RELAXED_AFTER, RELAXED_PRECISION = 1 << 14, 0.005
"""After this many draws from one proposal, it settles for this error."""
MAX_DRAWS, ROUGH_DRAWS = 1 << 18, 1 << 14
MAX_ERROR, MAX_PARETO_K = 0.05, 0.7
"""A value with a larger error or heavier-tailed weights is refused."""
RIDGE_PARETO_K = 1.0
"""The limit under the default method for a likelihood with ridges, whose weights are bounded."""
DEFENSIVE_SHARE = 0.06
"""The share of draws with Cauchy tails, which bounds the weights where the rest falls short."""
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
) -> Sampled:
    """Integrate `density`, adapting `proposal` and doubling the draws until `precision` is met.

    A `rough` value is never refused, and starts no further round after `ROUGH_DRAWS`.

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


class Component(NamedTuple):
    """An elliptical distribution whose radius is log-logistic, so that its tails are polynomial.

    Attributes
    ----------
    share : float
    centre : ndarray
    root : ndarray
        Maps the unit sphere to the ellipsoid that holds half of the mass.
    tail : float
        The mass beyond a radius r falls as ``r ** -tail``.
    """

    share: float
    centre: Array
    root: Array
    tail: float

    @classmethod
    def like_normal(cls, share: float, centre: Array, root: Array) -> Component:
        """The component nearest to a normal distribution with covariance ``root @ root.T``."""
        size = len(centre)
        median = math.sqrt(2 * special.gammaincinv(size / 2, 0.5))
        return cls(share, centre, root * median, min(size, 2.2 * math.sqrt(size)))

    def log_radius(self, points: Array) -> Array:
        whitened = (points - self.centre) @ np.linalg.inv(self.root).T
        return 0.5 * np.log(np.einsum("dk,dk->d", whitened, whitened) + 1e-300)

    def log_density(self, points: Array) -> Array:
        """Includes the share."""
        size, log_radius = len(self.centre), self.log_radius(points)
        log_sphere = math.log(2) + size / 2 * math.log(math.pi) - math.lgamma(size / 2)
        constant = math.log(self.share * self.tail) - log_sphere - np.linalg.slogdet(self.root)[1]
        logit = self.tail * log_radius
        return constant + logit - 2 * np.logaddexp(0, logit) - size * log_radius


class Proposal:
    """A mixture of `components`, plus a defensive copy of the first with Cauchy tails."""

    def __init__(self, components: Sequence[Component]) -> None:
        total = sum(part.share for part in components) / (1 - DEFENSIVE_SHARE)
        self.main = [part._replace(share=part.share / total) for part in components]
        first = max(self.main, key=lambda part: part.share)
        self.components = [*self.main, Component(DEFENSIVE_SHARE, first.centre, 2 * first.root, 1)]

    def draw(self, uniforms: Array) -> Array:
        """Map uniforms, shape (pairs, K + 1), to mirrored pairs of draws, shape (2, pairs, K)."""
        directions = special.ndtri(uniforms[:, 1:])
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        draws = np.empty((2, *directions.shape))
        # The first coordinate picks the component, and what is left of it the radius.
        edges = np.cumsum([0.0] + [part.share for part in self.components])
        picks = np.searchsorted(edges[1:-1], uniforms[:, 0])
        for index, part in enumerate(self.components):
            mine = picks == index
            quantile = np.clip((uniforms[mine, 0] - edges[index]) / part.share, 1e-12, 1 - 1e-12)
            radius = np.exp(special.logit(quantile) / part.tail)
            move = radius[:, None] * directions[mine] @ part.root.T
            draws[:, mine] = part.centre + move, part.centre - move
        return draws

    def log_density(self, points: Array) -> Array:
        return sum_exp(_log_densities(self.components, points))[0]

    def adapted(self, points: Array, log_weights: Array, split: bool) -> Proposal:
        """Move towards the weighted draws, after splitting the largest component if asked."""
        size = points.shape[1]
        weights = _tempered(log_weights, min(5.0 * size + 20, len(points) / 8))
        points, weights = points[weights > LIGHT_NODE], weights[weights > LIGHT_NODE]
        components = _split(self.main, points, weights) if split else self.main
        for _ in range(4):
            shares = sum_exp(_log_densities(components, points))[1] * weights[:, None]
            components = [
                _refitted(part, points, mine)
                for part, mine in zip(components, shares.T, strict=True)
                if mine.sum() > 0.005
            ]
        return Proposal(components)


def effective_size(weights: Array) -> float:
    """How many equally weighted draws these weights are worth."""
    return float(weights.sum() ** 2 / (weights @ weights))


def _log_densities(components: Sequence[Component], points: Array) -> Array:
    return np.column_stack([part.log_density(points) for part in components])


def _tempered(log_weights: Array, wanted: float) -> Array:
    """Normalised weights, flattened until they are worth `wanted` draws."""
    for power in 0.7 ** np.arange(30):
        weights = sum_exp(power * log_weights)[1]
        if effective_size(weights) >= wanted:
            break
    return weights


def _split(components: Sequence[Component], points: Array, weights: Array) -> list[Component]:
    """Cut the largest component in two, along the direction in which its draws are skewed."""
    *others, largest = sorted(components, key=lambda part: part.share)
    whitened = (points - largest.centre) @ np.linalg.inv(largest.root).T
    skew = (weights * np.tanh(largest.log_radius(points))) @ np.tanh(whitened)
    move = 0.3 * largest.root @ (skew / max(np.linalg.norm(skew), 1e-300))
    halves = [
        Component(
            largest.share / 2, largest.centre + side * move, largest.root * width, largest.tail
        )
        for side, width in ((1, 1.2), (-1, 0.85))
    ]
    return [*others, *halves]


def _refitted(old: Component, points: Array, shares: Array) -> Component:
    """One robust EM step, shrunk towards the old shape where the draws are few."""
    size, weights, count = len(old.centre), shares / shares.sum(), effective_size(shares)
    trust = count / (count + size + 2)
    robust = weights / (4 + size * np.exp(2 * old.log_radius(points)))
    robust /= robust.sum()
    centre = old.centre + trust * (robust @ points - old.centre)
    whitened = (points - centre) @ np.linalg.inv(old.root).T
    values, vectors = np.linalg.eigh(size * (whitened.T * robust) @ whitened)
    stretch = vectors * np.sqrt(_without_noise(values, size / count)) @ vectors.T
    shaped = Component(shares.sum(), centre, old.root @ stretch, old.tail)
    log_radius = shaped.log_radius(points)
    middle = weights @ log_radius
    tail = 1.5 / math.sqrt(weights @ (log_radius - middle) ** 2 + 1e-12)
    tail = float(np.clip(tail, 1.0, min(size, 2.2 * math.sqrt(size))))
    return shaped._replace(root=shaped.root * math.exp(trust * middle + 0.03), tail=tail)


def _without_noise(values: Array, ratio: float) -> Array:
    """Shrink to 1 the eigenvalues that noise explains, at this `ratio` of dimensions to draws."""
    excess = values - 1 - ratio
    signal = np.sign(excess) * np.sqrt(np.maximum(excess**2 - 4 * ratio, 0.0))
    return np.maximum(1 + signal, 0.25)
