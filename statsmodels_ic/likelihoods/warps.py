"""Changes of one coordinate that bring a posterior nearer to a Gaussian."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from ..numerics import Array
from .links import NORMAL


class Warp(NamedTuple):
    """`forward` gives the plain coordinate and its two derivatives; `inverse` undoes it."""

    forward: Callable[[Array], tuple[Array, Array, Array]]
    inverse: Callable[[Array], Array]


def exponential_warp(log_mean: Array | float) -> Warp:
    """Make the log of an exponential variable standard normal.

    The posterior of a parameter that may be zero is roughly exponential, so its log has a long
    left tail.
    """

    def forward(working: Array) -> tuple[Array, Array, Array]:
        size = -special.log_ndtr(-working)
        hazard = np.exp(NORMAL.log_pdf(working) + size)
        slope = hazard / size
        return log_mean + np.log(size), slope, slope * (hazard - working - slope)

    return Warp(forward, lambda value: -special.ndtri_exp(-np.exp(value - log_mean)))


def gamma_warp(modes: Array) -> Warp:
    """For positive coordinates, not their logs. Near `modes` it acts like the cube root."""
    logs = exponential_warp(np.log(modes))

    def forward(working: Array) -> tuple[Array, Array, Array]:
        log_value, slope, second = logs.forward(working)
        value = np.exp(log_value)
        return value, value * slope, value * (second + slope**2)

    return Warp(forward, lambda value: logs.inverse(np.log(value)))


def truncated_normal_warp(slope: float, curvature: float) -> Warp:
    """Make log d standard normal, if d > 0 has log density ``slope d - curvature d^2 / 2``."""
    width = 1 / math.sqrt(curvature)
    if slope * width < -10:  # as good as exponential, and the formulas below would cancel
        return exponential_warp(-math.log(-slope))
    centre = slope * width
    log_mass = special.log_ndtr(centre)

    def forward(working: Array) -> tuple[Array, Array, Array]:
        score = -special.ndtri_exp(special.log_ndtr(-working) + log_mass)
        stretch = np.exp(log_mass + (score**2 - working**2) / 2)
        rate = stretch / (centre + score)
        return np.log(width * (centre + score)), rate, rate * (score * stretch - working - rate)

    def inverse(value: Array) -> Array:
        return -special.ndtri_exp(special.log_ndtr(centre - np.exp(value) / width) - log_mass)

    return Warp(forward, inverse)
