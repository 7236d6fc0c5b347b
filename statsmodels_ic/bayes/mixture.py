"""The integral over g of a quadratic log-likelihood. Leading axes may run over models."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..numerics import Array
from ..priors import GPrior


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

    def nodes(self, prior: GPrior, size: float) -> tuple[Array, Array]:
        """Nodes in log g, and at each the log of prior mass times the integral over the slopes.

        The integral is relative to the likelihood at the point of expansion.
        """
        peak = self.position + self.gradient / self.curvature
        signal = float((peak * peak + 1 / self.curvature).sum(axis=-1).max())
        log_g, log_mass = prior.grid(size, self.position.shape[-1], min(signal, 1e60))
        inverse = np.exp(-log_g)
        position, gradient, curvature = (part[..., None] for part in self)
        precision = curvature + inverse
        axes = (gradient - position * inverse) ** 2 / precision - np.log(precision / inverse)
        return log_g, log_mass + 0.5 * (axes - position**2 * inverse).sum(axis=-2)

    def step(self, g: Array | float) -> tuple[Array, Array]:
        """The move to the posterior mode at `g`, and the posterior precision, along each axis."""
        precision = self.curvature + 1 / g
        return (self.gradient - self.position / g) / precision, precision


def sum_exp(values: Array) -> tuple[Array, Array]:
    """The log of the sum of ``exp(values)`` along the last axis, and each entry's share."""
    top = values.max(axis=-1, keepdims=True)
    shares = np.exp(values - top)
    total = shares.sum(axis=-1, keepdims=True)
    return (top + np.log(total))[..., 0], shares / total


def best_log_g(log_g: Array, integrand: Array) -> Array:
    """The mode in log g, from a parabola through the three highest nodes."""
    if len(log_g) == 1:
        return np.full(integrand.shape[:-1], log_g[0])
    top = integrand[..., 1:-1].argmax(axis=-1) + 1
    values = integrand.ravel()
    at = top + np.arange(0, len(values), len(log_g)).reshape(top.shape)
    rise, fall = values[at] - values[at - 1], values[at] - values[at + 1]
    shift = (rise - fall) / (2 * (abs(rise) + abs(fall)) + 1e-300)
    return log_g[top] + shift * (log_g[1] - log_g[0])
