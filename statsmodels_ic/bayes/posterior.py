"""A likelihood joined to a prior, and the Gaussian fitted at its mode."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..errors import UnsupportedModelError
from ..likelihoods.base import Block, Likelihood
from ..numerics import (
    LOG_2PI,
    Array,
    Expansion,
    LogDensity,
    finite,
    finite_expansion,
    log_determinant,
)


class Mode(NamedTuple):
    """Laplace's approximation at one mode, in working parameters.

    Attributes
    ----------
    point, gradient, curvature : ndarray
        The mode, what is left of the log posterior's slope there, and minus its Hessian.
    log_likelihood, log_prior : float
    log_integral : float
        The approximate evidence, after any integral over g.
    converged : bool
    moments : callable
        Gives the approximate posterior mean and covariance.
    """

    point: Array
    gradient: Array
    curvature: Array
    log_likelihood: float
    log_prior: float
    log_integral: float
    converged: bool
    moments: Callable[[], tuple[Array, Array]]


def log_volume(curvature: Array) -> float:
    """``(K/2) log 2 pi - (1/2) log |A|``."""
    return 0.5 * (len(curvature) * LOG_2PI - log_determinant(curvature))


class Posterior:
    """An unnormalised posterior over a likelihood's working parameters.

    Attributes
    ----------
    likelihood : Likelihood
    gaussian_prior : bool
        Whether the coefficients' prior adds no skew of its own.
    log_units : float
        What turns the working log prior into that of the user's coefficients.
    """

    likelihood: Likelihood
    gaussian_prior = True
    log_units = 0.0

    def log_prior(self, points: Array) -> Array:
        """The exact log prior at `points`, shape (draws, K)."""
        raise NotImplementedError

    def find_mode(self, start: Array) -> Mode:
        """Climb from `start`."""
        raise NotImplementedError

    def exact(self) -> float | None:
        """The log evidence, if it has a closed form."""
        return None

    def frame(self, mode: Mode) -> Array:
        """Axes (columns) in which to place sample points."""
        return np.eye(len(mode.point))

    def log_density(self, points: Array) -> Array:
        """The log of likelihood times prior; -inf wherever either is not finite."""
        return finite(self.likelihood.loglike(points) + self.log_prior(points))


def default_prior(block: Block) -> LogDensity:
    """The default prior of a block of parameters, or a refusal if it has none."""
    if block.log_prior is None:
        raise no_default_prior(list(block.names))
    return block.log_prior


def expand_block_prior(block: Block, values: Array) -> Expansion:
    """Expand a block's default prior at its working `values`, which are of order 1."""
    return finite_expansion(default_prior(block), values, np.full(len(values), 1e-3))


def no_default_prior(names: list[str]) -> UnsupportedModelError:
    """The error for parameters whose role is unknown."""
    return UnsupportedModelError(
        f"This model has no default prior for {names}, so it has no default evidence. State one "
        "with evidence(prior=priors.Independent({name: distribution})), or rank on AICc or BIC."
    )
