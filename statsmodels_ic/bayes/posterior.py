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
    Expansion,
    LogDensity,
    cholesky,
    finite,
    finite_expansion,
    invert_root,
    log_determinant,
    positive_definite,
)
from ..numerics.newton import Optimum
from .record import Terms

PRIOR_STEP = 1e-3
"""For differences of the prior in the working parameters of the blocks, which are of order 1."""
Moments = tuple[Array, Array]
"""A mean and a covariance."""


class Mode(NamedTuple):
    """Laplace's approximation for a batch of models (first axis), in their own coordinates.

    Attributes
    ----------
    point : ndarray
    root : ndarray
        Maps whitened coordinates to moves from `point`: ``root @ root.T`` inverts the curvature.
    step : ndarray
        The Newton step that was left untaken, whitened.
    log_likelihood, log_prior : ndarray
    log_integral : ndarray
        The approximate evidence, after any integral over g. NaN if there is no Gaussian.
    converged : ndarray
    g, spectrum : ndarray
        Under a g-prior: the best g, and the fields of the slopes' `Spectrum` (second axis).
    """

    point: Array
    root: Array
    step: Array
    log_likelihood: Array
    log_prior: Array
    log_integral: Array
    converged: Array
    g: Array
    spectrum: Array

    @classmethod
    def at(cls, optimum: Optimum, log_prior: float) -> Mode:
        """A batch of one, from the maximum of a log posterior in which there is no g."""
        value, gradient, curvature = optimum.expansion
        root = invert_root(cholesky(positive_definite(curvature))).T
        numbers = value - log_prior, log_prior, value + log_volume(root), optimum.converged
        fields = optimum.point, root, gradient @ root, *numbers, 1.0, ()
        return cls._make(np.array([field]) for field in fields)

    def take(self, members: Any) -> Mode:
        """Some members of the batch, by their ascending numbers."""
        return self if len(members) == len(self.g) else Mode(*(x[members] for x in self))

    def put(self, members: Any, new: Mode) -> None:
        """Replace some members, in place."""
        for field, values in zip(self, new, strict=True):
            field[members] = values

    def unwhitened(self, mean: Array, cov: Array) -> Moments:
        """Whitened moments in the posterior's coordinates."""
        root = self.root
        return self.point + (root @ mean[..., None])[..., 0], root @ cov @ root.swapaxes(1, 2)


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

    def moments(self) -> Moments:
        """The mean and covariance over all g."""
        weights = self.weights[..., None, :]
        mean = weights @ self.means
        gaps = self.means - mean
        within = weights @ self.variances * np.eye(mean.shape[-1])
        return mean[..., 0, :], gaps.swapaxes(-1, -2) * weights @ gaps + within


class Posterior:
    """An unnormalised posterior. Its coordinates are the working parameters, unless it says so.

    It may stand for a batch of models. Then `points`, shape (draws, K), has equally many rows for
    each model in turn.

    Attributes
    ----------
    likelihood : Likelihood
    holds_coefficients : bool
        Whether they are all among its coordinates, and none is integrated out.
    gaussian_prior : bool
        Whether the coefficients' prior adds no skew of its own.
    has_long_tails : bool
        Whether a coordinate is the log of a distance to a bound. Probes miss the mass near that.
    log_units : float
        What turns the log prior of the coordinates into that of the user's coefficients.
    precision : float
        The Monte Carlo error at which sampling stops when it stands in for a failed expansion.
    """

    likelihood: Likelihood
    holds_coefficients = gaussian_prior = True
    has_long_tails = False
    log_units = 0.0
    precision = 0.03

    def log_prior(self, points: Array) -> Array:
        """The exact log prior."""
        raise NotImplementedError

    def find_mode(self, start: Array) -> Mode:
        """Maximise one model from the working parameters `start`."""
        raise NotImplementedError

    def exact(self, mode: Mode) -> tuple[float, Callable[[], Moments] | None] | None:
        """The log evidence by a closed form or quadrature, if any; and perhaps the moments."""
        if mode.point.size:
            return None
        return mode.log_integral[0], lambda: self.moments(mode.point, np.ones(1))

    def take(self, members: Array) -> Posterior:
        """Some members of a batch, by their ascending numbers."""
        return self

    def working(self, points: Array) -> Array:
        """The likelihood's working parameters at `points`."""
        return points

    def working_moves(self, moves: Array) -> Array:
        """As `working`, for the columns of one matrix for each model."""
        return moves

    def coordinates(self, working: Array) -> Array:
        """The inverse of `working`, for one model."""
        return working

    def given_g(self, modes: Mode) -> GivenG:
        """Without a g, there is one node."""
        ones, shape = np.ones((len(modes.point), 1)), modes.point[:, None].shape
        return GivenG(ones, ones, np.zeros(shape), np.ones(shape))

    def widest(self, modes: Mode) -> Array | float:
        """The most by which a variance at the mode grows where g is larger."""
        return 1.0

    def gaussian(self, modes: Mode) -> tuple[Array, Array]:
        """The centres and the matrices that map standard normal points near to the posterior."""
        return modes.point, modes.root

    def log_density(self, points: Array) -> Array:
        """The log of likelihood times prior; -inf wherever either is not finite."""
        return finite(self.likelihood.loglike(self.working(points)) + self.log_prior(points))

    def moments(self, points: Array, weights: Array) -> Moments:
        """The mean and covariance of the user's parameters, from weighted draws."""
        return weighted_moments(self.likelihood.params(self.working(points)), weights)

    def terms(self, mode: Mode, log_evidence: float) -> Terms:
        """The record of one model's evidence, with Laplace's terms at its `mode`."""
        return Terms(
            log_evidence,
            float(mode.log_likelihood[0]),
            float(mode.log_prior[0] + self.log_units),
            log_volume(mode.root[0]) - self.log_units,
            self.likelihood.params(self.working(mode.point))[0],
            self.likelihood.names,
        )


def log_volume(root: Array) -> float:
    """``(K/2) log 2 pi - (1/2) log |A|``, where ``root @ root.T`` is the inverse of A."""
    return len(root) / 2 * LOG_2PI + log_determinant(root)


def weighted_moments(values: Array, weights: Array) -> Moments:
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


def expand_blocks_prior(likelihood: Likelihood, point: Array) -> Expansion:
    """`blocks_log_prior` to second order in those parameters, by differences."""
    size = likelihood.coefficients.size

    def log_prior(values: Array) -> Array:
        return blocks_log_prior(likelihood, np.pad(values, ((0, 0), (size, 0))))

    return finite_expansion(log_prior, point[size:], np.full(len(point) - size, PRIOR_STEP))


def no_default_prior(names: list[str]) -> UnsupportedModelError:
    """The error for parameters whose role is unknown."""
    return UnsupportedModelError(
        f"This model has no default prior for {names}, so it has no default evidence. State one "
        "with evidence(prior=priors.Independent({name: distribution})), or rank on AICc or BIC."
    )
