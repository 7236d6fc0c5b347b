"""The heavy-tailed mixture that importance sampling draws from, and how it adapts to its draws."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from ..numerics import TINY, Array, log_determinant
from ..numerics.tolerances import LIGHT_NODE
from .mixture import sum_exp

DEFENSIVE_SHARE = 0.06
"""The share of draws with Cauchy tails, which bounds the weights where the rest falls short."""
PLATEAU_SHARE, STRETCHES = 0.2, 3.0 ** np.arange(1, 7)
"""The share of draws that follow a `Plateau`, and how many times as far they reach in turn."""
HALF_NORMAL_MEAN = 1.3
"""In its standard deviations."""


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

    def whitened(self, points: Array) -> Array:
        """In the coordinates in which the ellipsoid is the unit sphere."""
        return (points - self.centre) @ np.linalg.inv(self.root).T

    def log_radius(self, points: Array) -> Array:
        whitened = self.whitened(points)
        return 0.5 * np.log(np.einsum("dk,dk->d", whitened, whitened) + TINY)

    def log_density(self, points: Array) -> Array:
        """Includes the share."""
        size, log_radius = len(self.centre), self.log_radius(points)
        log_sphere = math.log(2) + size / 2 * math.log(math.pi) - math.lgamma(size / 2)
        constant = math.log(self.share * self.tail) - log_sphere - log_determinant(self.root)
        logit = self.tail * log_radius
        return constant + logit - 2 * np.logaddexp(0, logit) - size * log_radius


class Plateau(NamedTuple):
    """The likelihood is level at a far `point` in some `directions` (columns).

    In those the posterior has the prior's tails. It stays narrow in all others, so that an
    elliptical tail would seldom hit it.
    """

    point: Array
    directions: Array

    def copies(self, part: Component) -> list[Component]:
        """Of `part`, stretched in those directions alone, and moved towards the point."""
        inverse = np.linalg.inv(part.root)
        axes = np.linalg.qr(inverse @ self.directions)[0]
        along, outward = part.root @ axes, inverse @ (self.point - part.centre) @ axes
        length = HALF_NORMAL_MEAN * math.sqrt(len(outward) / len(axes))
        move, stretch = along @ outward * length / np.linalg.norm(outward), along @ axes.T
        shares = STRETCHES**-0.7  # the mass itself falls at least as their inverse
        return [
            Component(share, part.centre + more * move, part.root + more * stretch, part.tail)
            for share, more in np.column_stack(
                [PLATEAU_SHARE * shares / shares.sum(), STRETCHES - 1]
            )
        ]


class Proposal:
    """A mixture of `components`, and copies of the largest: with Cauchy tails, on a `plateau`."""

    def __init__(self, components: Sequence[Component], plateau: Plateau | None = None) -> None:
        first, self.plateau = max(components, key=lambda part: part.share), plateau
        copies = [Component(DEFENSIVE_SHARE, first.centre, 2 * first.root, 1)]
        copies += plateau.copies(first) if plateau else []
        total = sum(part.share for part in components) / (1 - sum(part.share for part in copies))
        self.main = [part._replace(share=part.share / total) for part in components]
        self.components = [*self.main, *copies]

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
        return Proposal(components, self.plateau)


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
    whitened = largest.whitened(points)
    skew = (weights * np.tanh(largest.log_radius(points))) @ np.tanh(whitened)
    move = 0.3 * largest.root @ (skew / max(np.linalg.norm(skew), TINY))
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
    whitened = old._replace(centre=centre).whitened(points)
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
