"""The covariance matrices of random effects, and the coordinates in which they are held."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import multigammaln

from ...errors import DegenerateFitError
from ...numerics import Array
from ...numerics.tolerances import LEAST_EIGENVALUE
from ..base import Block
from ..basis import standardise
from ..warped import ChangedLikelihood
from .design import Effects, lower

ROOT_UNIT = 0.1
"""The coordinates are linear in Cholesky factors below this size, and logarithmic above it."""
LEAST_VARIANCE = 0.02
"""Added to the ML variances, to start inside the parameter space."""


def to_roots(coordinates: Array) -> Array:
    """Entries of Cholesky factors. In these coordinates a zero variance is an ordinary point."""
    return ROOT_UNIT * np.sinh(coordinates)


def from_roots(roots: Array) -> Array:
    """The inverse of `to_roots`."""
    return np.arcsinh(roots / ROOT_UNIT)


def root_slopes(coordinates: Array) -> Array:
    """The derivative of `to_roots`."""
    return ROOT_UNIT * np.cosh(coordinates)


class Covariance:
    """The covariance R of one set of correlated random effects, or one variance component.

    Its roots are the lower triangle of its Cholesky factor, and its values the lower triangle of R
    in the user's units. Its logs, for integration, are the log variances and then Fisher's z of the
    partial correlations. Under its prior the shrinkage ``inv(I + R)`` is uniform between 0 and I.

    Parameters
    ----------
    effects : Effects
    unit : float
        The root mean square of the standardised columns.
    weights : ndarray, optional
        The rows are first multiplied by these.

    Attributes
    ----------
    effects : Effects
        On orthogonal, standardised columns.
    to_user, from_user : ndarray
        The maps between the standardised random effects and the user's.
    """

    def __init__(self, effects: Effects, unit: float, weights: Array | None = None) -> None:
        self.names, self.size, self.triangle = effects.names, effects.size, lower(effects.size)
        columns = effects.columns if weights is None else effects.columns * weights[:, None, None]
        if self.size == 1:
            from_user = np.full((1, 1), np.linalg.norm(columns) / len(columns) ** 0.5)
        else:
            basis = standardise(columns[:, 0], weights)
            from_user = basis.from_user.copy()
            if weights is not None and basis.has_constant:
                from_user[0] *= np.sqrt(np.mean(weights**2))
        if len(from_user) < self.size or not from_user.any():
            raise DegenerateFitError(
                f"The columns of the random effects behind {list(self.names)} are collinear or "
                "zero, so their covariance is not defined. Drop the redundant one."
            )
        self.from_user, self.to_user = from_user / unit, np.linalg.inv(from_user) * unit
        self.effects = effects._replace(columns=columns @ self.to_user)

    def factors(self, roots: Array) -> Array:
        """The matrices whose lower triangles are on the last axis of `roots`."""
        factors = np.zeros((*roots.shape[:-1], self.size, self.size))
        factors[(..., *self.triangle)] = roots
        return factors

    def matrices(self, roots: Array) -> Array:
        """The covariance matrices, in the user's units."""
        factors = self.to_user @ self.factors(roots)
        return factors @ factors.swapaxes(-1, -2)

    def values(self, roots: Array) -> Array:
        """Their lower triangles."""
        return self.matrices(roots)[(..., *self.triangle)]

    def from_values(self, values: Array) -> Array:
        """The inverse of `values` for one matrix, which may be singular."""
        matrix = self.factors(values) + np.tril(self.factors(values), -1).T
        return self._roots(self.from_user @ matrix @ self.from_user.T, LEAST_EIGENVALUE / 1e4)

    def widened(self, roots: Array, ridge: float) -> Array:
        """The roots of one matrix after adding `ridge` to its variances."""
        return self._roots(self.factors(roots) @ self.factors(roots).T, ridge)

    def from_logs(self, logs: Array) -> Array:
        """The roots for each row of `logs`."""
        left = np.exp(logs[:, : self.size] / 2)  # of each effect's sd, what is not yet explained
        factors = np.zeros((len(logs), self.size, self.size))
        for fisher, i, j in zip(logs.T[self.size :], *lower(self.size, -1), strict=True):
            factors[:, i, j] = left[:, i] * np.tanh(fisher)
            left[:, i] /= np.cosh(fisher)
        np.einsum("bii->bi", factors)[...] = left
        return factors[(..., *self.triangle)]

    def to_logs(self, roots: Array) -> Array:
        """The inverse of `from_logs`, at one point with a positive diagonal."""
        factor, (rows, columns) = self.factors(roots), lower(self.size, -1)
        left = np.cumsum(factor[:, ::-1] ** 2, axis=1)[:, ::-1]
        fisher = np.arcsinh(factor[rows, columns] / np.sqrt(left[rows, columns + 1]))
        return np.concatenate([np.log(left[:, 0]), fisher])

    def block(self) -> Block:
        """The coordinates for finding the maximum."""
        return Block(self.names, self._values_at_coordinates, None)

    def log_block(self) -> Block:
        """The logs, with their prior."""
        return Block(self.names, self._values_at_logs, self._log_prior)

    def _values_at_coordinates(self, coordinates: Array) -> Array:
        return self.values(to_roots(coordinates))

    def _values_at_logs(self, logs: Array) -> Array:
        return self.values(self.from_logs(logs))

    def _roots(self, matrix: Array, ridge: float) -> Array:
        if self.size == 1:
            return np.sqrt(np.maximum(matrix[0], 0.0) + ridge)
        values, vectors = np.linalg.eigh(matrix)
        values = np.maximum(values, LEAST_EIGENVALUE * values[-1]).clip(0) + ridge
        return np.linalg.cholesky(vectors * values @ vectors.T)[self.triangle]

    @cached_property
    def _log_norm(self) -> float:
        return multigammaln(self.size + 1, self.size) - 2 * multigammaln(
            (self.size + 1) / 2, self.size
        )

    def _log_prior(self, logs: Array) -> Array:
        size = self.size
        if size == 1:
            return logs[:, 0] - 2 * np.logaddexp(0.0, logs[:, 0])
        jacobian = (size + 1) / 2 * logs[:, :size].sum(axis=1)
        jacobian -= np.log(np.cosh(logs[:, size:])) @ (size - lower(size, -1)[1])
        factors = self.factors(self.from_logs(logs))
        log_det = np.linalg.slogdet(np.eye(size) + factors @ factors.swapaxes(1, 2))[1]
        return self._log_norm - (size + 1) * log_det + jacobian


class Covariances(list[Covariance]):
    """Several covariances, whose lower triangles follow each other in one vector."""

    @cached_property
    def owner(self) -> Array:
        """The covariance to which each entry of the vector belongs."""
        return np.arange(len(self)).repeat([len(covariance.names) for covariance in self])

    @cached_property
    def diagonal(self) -> Array:
        """Which entries of the vector are on a diagonal."""
        return np.concatenate([np.empty(0, bool), *(np.equal(*own.triangle) for own in self)])

    def shares(self, values: Array) -> list[tuple[Covariance, Array]]:
        """Each covariance with its share of the last axis of `values`."""
        return [(own, values[..., self.owner == number]) for number, own in enumerate(self)]

    def each(self, method: Callable[..., Array], values: Array, *arguments: float) -> Array:
        """Apply a `method` of each covariance to its share of `values`, and join the results."""
        parts = [method(*pair, *arguments) for pair in self.shares(values)]
        return np.concatenate([values[..., :0], *parts], axis=-1)


class InLogs(ChangedLikelihood):
    """A mixed likelihood in the logs of each `Covariance` and of any dispersion, to integrate."""

    own_information = True

    def __init__(self, inner: Any) -> None:
        super().__init__(inner)
        covariances, self.start = inner.covariances, inner.start.copy()
        self.moving = slice(inner.root_slice.start, len(self.start))
        roots = inner.widened(inner.roots(self.start), LEAST_VARIANCE)
        self.start[inner.root_slice] = covariances.each(Covariance.to_logs, roots)
        self.blocks = [*map(Covariance.log_block, covariances), *inner.blocks[len(covariances) :]]
        if inner.has_alpha:
            self.start[-1] = np.log(to_roots(self.start[-1]) ** 2)
            self.blocks[-1] = inner.response.log_block

    def roots(self, logs: Array) -> Array:
        """The roots for these logs of the covariances."""
        return self.inner.covariances.each(Covariance.from_logs, logs)

    def change(self, points: Array) -> Array:
        moved, places = points.copy(), self.inner.root_slice
        moved[:, places] = from_roots(self.roots(points[:, places]))
        if self.inner.has_alpha:
            moved[:, -1] = from_roots(np.exp(points[:, -1] / 2))
        return moved

    def loglike(self, points: Array) -> Array:
        return self.inner.loglike_of_draws(self.change(points))

    def params(self, points: Array) -> Array:
        return self.inner.params(self.change(points))
