"""The integral over g. Leading axes may run over models, or over covariances of one model."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ..numerics import TINY, Array, blocks
from ..numerics.stacks import by_size
from ..priors import GPrior

LARGEST_SIGNAL = 1e60
"""Keeps the grid finite where a curvature or a residual is lost in rounding."""


class OverG(NamedTuple):
    """An integral over g, and the posterior of g on the nodes `log_g` (the last axis)."""

    log_integral: Array
    log_g: Array
    weights: Array

    @property
    def best(self) -> Array:
        """The g at which log g is likeliest, from a parabola through the three highest nodes."""
        log_g, weights = self.log_g, self.weights
        if len(log_g) == 1:
            return np.full(weights.shape[:-1], np.exp(log_g[0]))
        if weights.size == len(log_g):  # plain numbers are faster than arrays of one
            top = at = weights.flat[1:-1].argmax() + 1
        else:
            top = weights[..., 1:-1].argmax(axis=-1) + 1
            at = top + np.arange(0, weights.size, len(log_g)).reshape(top.shape)
        before, middle, after = np.log(weights.take([at - 1, at, at + 1]) + TINY)
        rise, fall = middle - before, middle - after
        shift = (rise - fall) / (2 * (abs(rise) + abs(fall)) + TINY)
        return np.exp(log_g[top] + shift * (log_g[1] - log_g[0])).reshape(weights.shape[:-1])


def over_g(
    prior: GPrior, size: float, slopes: int, signal: Array, log_factor: Callable[[Array], Array]
) -> OverG:
    """Integrate ``exp(log_factor(g))`` over the prior of g.

    Parameters
    ----------
    prior : GPrior
    size, slopes
        N, and the number of coefficients that share g.
    signal : ndarray
        For each model, about the largest g that its slopes call for.
    log_factor : callable
        Maps the nodes to values, with the nodes as the last axis.
    """
    log_g = log_mass = np.zeros(1)
    if slopes:
        largest = float(np.fmax.reduce(signal, axis=None, initial=0.0))
        log_g, log_mass = prior.grid(size, slopes, min(largest, LARGEST_SIGNAL))
    log_integral, weights = sum_exp(log_mass + log_factor(np.exp(log_g)))
    return OverG(log_integral, log_g, weights)


class Spectrum(NamedTuple):
    """A quadratic in the slopes, in axes where it is diagonal and their prior is Normal(0, g).

    Attributes
    ----------
    position, gradient, curvature : ndarray
        The point of expansion, and the slope and curvature there, along each axis (last).
    """

    position: Array
    gradient: Array
    curvature: Array

    def integrate(self, prior: GPrior, size: float, repeats: int = 1) -> OverG:
        """Over the slopes and g, relative to the value at `position`.

        Each axis stands for `repeats` equal ones.
        """
        position, gradient, curvature = self
        linear = (position * position * curvature + 2 * position * gradient)[..., None]
        square = (gradient * gradient)[..., None]

        def log_factor(g: Array) -> Array:
            growth = 1 + curvature[..., None] * g
            return repeats / 2 * ((square * g - linear) / growth - np.log(growth)).sum(axis=-2)

        estimate = position + gradient / curvature
        signal = repeats * (estimate * estimate + 1 / curvature).sum(axis=-1)
        return over_g(prior, size, repeats * self.position.shape[-1], signal, log_factor)

    def step(self, g: Array) -> tuple[Array, Array]:
        """The move to the posterior mode at `g`, and the posterior precision, along each axis."""
        precision = self.curvature + 1 / g
        return (self.gradient - self.position / g) / precision, precision


def equal_runs(sizes: Array, cells: int) -> Iterator[tuple[int, Array]]:
    """Each size with the places of its models, in runs that fit the cache at `cells` a model."""
    for size, places in by_size(sizes):
        yield from ((size, places[run]) for run in blocks(len(places), cells))


def sum_exp(values: Array) -> tuple[Array, Array]:
    """The log of the sum of ``exp(values)`` along the last axis, and each entry's share."""
    top = values.max(axis=-1, keepdims=True)
    shares = np.exp(values - top)
    total = shares.sum(axis=-1, keepdims=True)
    return (top + np.log(total))[..., 0], shares / total
