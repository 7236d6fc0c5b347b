"""A likelihood joined to a prior, and the Gaussian fitted at its mode."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..errors import UnsupportedModelError
from ..likelihoods.base import Block, Likelihood
from ..numerics import (
    LOG_2PI,
    Array,
    LogDensity,
    cholesky,
    finite,
    log_determinant,
    positive_definite,
    solve,
)
from ..numerics.newton import Optimum
from .record import Terms


class GivenG(NamedTuple):
    """The Gaussian at each node in g, in a mode's whitened coordinates, where all are diagonal.

    Attributes
    ----------
    weights, ratios : ndarray
        The nodes' posterior masses, and their g over the mode's. Shape (..., nodes).
    means, variances : ndarray
        Shape (..., nodes, K).
    """

    weights: Array
    ratios: Array
    means: Array
    variances: Array

    def moments(self) -> tuple[Array, Array]:
        """The mean and covariance over all g."""
        weights = self.weights[..., None, :]
        mean = weights @ self.means
        gaps = self.means - mean
        within = weights @ self.variances * np.eye(mean.shape[-1])
        return mean[..., 0, :], gaps.swapaxes(-1, -2) * weights @ gaps + within


class Mode(NamedTuple):
    """Laplace's approximation, in a posterior's own coordinates. A leading axis runs over a batch.

    Attributes
    ----------
    point : ndarray
    root : ndarray
        Maps whitened coordinates to moves from `point`: ``root @ root.T`` inverts the curvature.
    step : ndarray
        The Newton step that was left untaken, whitened.
    log_likelihood, log_prior : float
    log_integral : float
        The approximate evidence, after any integral over g.
    converged : bool
    given_g : callable
    """

    point: Array
    root: Array
    step: Array
    log_likelihood: Any
    log_prior: Any
    log_integral: Any
    converged: Any
    given_g: Callable[[], GivenG]

    @classmethod
    def at(cls, optimum: Optimum, log_prior: float) -> Mode:
        """From the maximum of a log posterior in which there is no g."""
        value, gradient, curvature = optimum.expansion
        size = len(gradient)
        root = solve(cholesky(positive_definite(curvature)), np.eye(size)).T
        given = GivenG(np.ones(1), np.ones(1), np.zeros((1, size)), np.ones((1, size)))
        log_integral = value + float(np.log(root.diagonal()).sum()) + size / 2 * LOG_2PI
        numbers = value - log_prior, log_prior, log_integral, optimum.converged
        return cls(optimum.point, root, gradient @ root, *numbers, lambda: given)

    def take(self, member: int) -> Mode:
        """One member of a batch."""
        fields = (field[member] for field in self[:-1])
        return Mode(*fields, lambda: GivenG(*(part[member] for part in self.given_g())))  # type: ignore[call-arg]

    def unwhitened(self, mean: Array, cov: Array) -> tuple[Array, Array]:
        """Whitened moments in the posterior's coordinates."""
        root = self.root
        return self.point + (root @ mean[..., None])[..., 0], root @ cov @ root.swapaxes(-1, -2)


class Posterior:
    """An unnormalised posterior. Its coordinates are the working parameters, unless it says so.

    Attributes
    ----------
    likelihood : Likelihood
    gaussian_prior : bool
        Whether the coefficients' prior adds no skew of its own.
    log_units : float
        What turns the log prior of the coordinates into that of the user's coefficients.
    precision : float
        The Monte Carlo error at which sampling stops when it stands in for a failed expansion.
    """

    likelihood: Likelihood
    gaussian_prior = True
    log_units = 0.0
    precision = 0.03

    def log_prior(self, points: Array) -> Array:
        """The exact log prior at `points`, shape (draws, K)."""
        raise NotImplementedError

    def find_mode(self, start: Array) -> Mode:
        """Maximise from the working parameters `start`."""
        raise NotImplementedError

    def exact(self) -> float | None:
        """The log evidence, if it has a closed form."""
        return None

    def nodes(self, mode: Mode) -> tuple[float, Array, Array] | None:
        """The log evidence by quadrature, with the points and their shares, if there is a rule."""
        return None

    def frame(self, mode: Mode) -> Array:
        """Orthonormal whitened axes (columns) in which to place sample points."""
        return np.eye(len(mode.point))

    def working(self, points: Array) -> Array:
        """The likelihood's working parameters at `points`."""
        return points

    def coordinates(self, working: Array) -> Array:
        """The inverse of `working`."""
        return working

    def working_moves(self, moves: Array) -> Array:
        """As `working` for moves, which are the columns of a matrix."""
        return moves

    def log_density(self, points: Array) -> Array:
        """The log of likelihood times prior; -inf wherever either is not finite."""
        return finite(self.likelihood.loglike(self.working(points)) + self.log_prior(points))

    def moments(self, points: Array, weights: Array) -> tuple[Array, Array]:
        """The mean and covariance of the user's parameters, from weighted draws."""
        return weighted_moments(self.likelihood.params(self.working(points)), weights)

    def terms(self, mode: Mode, log_evidence: float) -> Terms:
        """The record of an evidence, with Laplace's terms at `mode`."""
        return Terms(
            log_evidence,
            float(mode.log_likelihood),
            float(mode.log_prior + self.log_units),
            log_volume(mode.root) - self.log_units,
            self.likelihood.params(self.working(mode.point[None]))[0],
            self.likelihood.names,
        )


def log_volume(root: Array) -> float:
    """``(K/2) log 2 pi - (1/2) log |A|``, where ``root @ root.T`` is the inverse of A."""
    return len(root) / 2 * LOG_2PI + log_determinant(root)


def weighted_moments(values: Array, weights: Array) -> tuple[Array, Array]:
    """The mean and covariance of the rows of `values`, for weights that sum to 1."""
    mean = weights @ values
    return mean, (values - mean).T * weights @ (values - mean)


def default_prior(block: Block) -> LogDensity:
    """The default prior of a block of parameters, or a refusal if it has none."""
    if block.log_prior is None:
        raise no_default_prior(list(block.names))
    return block.log_prior


def blocks_log_prior(likelihood: Likelihood, points: Array) -> Array:
    """The default log prior of all that is not a coefficient, at working `points`."""
    parts = (default_prior(block)(points[:, where]) for block, where in likelihood.block_slices)
    return sum(parts, np.zeros(len(points)))


def no_default_prior(names: list[str]) -> UnsupportedModelError:
    """The error for parameters whose role is unknown."""
    return UnsupportedModelError(
        f"This model has no default prior for {names}, so it has no default evidence. State one "
        "with evidence(prior=priors.Independent({name: distribution})), or rank on AICc or BIC."
    )
