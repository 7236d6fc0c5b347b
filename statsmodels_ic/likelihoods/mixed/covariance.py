"""The covariance matrices of random effects, on standardised columns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache

import numpy as np
from scipy.special import multigammaln

from ...errors import DegenerateFitError
from ...numerics import Array
from ..base import Block
from ..basis import standardise
from ..links import LOGISTIC
from .design import Effects

ROOT_UNIT = 0.1
"""The coordinates are linear in Cholesky factors below this size, and logarithmic above it."""


@lru_cache
def lower(size: int, offset: int = 0) -> tuple[Array, Array]:
    """The indices of a lower triangle, row by row."""
    return np.tril_indices(size, offset)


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

    For integration its values are the log variances, then Fisher's z of the partial correlations.
    Under its prior the shrinkage matrix ``inv(I + R)`` is uniform between 0 and I.

    Parameters
    ----------
    names : sequence of str
        The user's names for the lower triangle.
    to_user, from_user : ndarray
        The maps between standardised random effects and the user's.
    """

    def __init__(self, names: Sequence[str], to_user: Array, from_user: Array) -> None:
        self.names, self.to_user, self.from_user = names, to_user, from_user
        self.size = len(to_user)
        self.triangle = lower(self.size)
        self.diagonal = np.equal(*self.triangle)

    def factors(self, roots: Array) -> Array:
        """The Cholesky factors whose lower triangles are the rows of `roots`."""
        factors = np.zeros((len(roots), self.size, self.size))
        factors[:, self.triangle[0], self.triangle[1]] = roots
        return factors

    def matrices(self, roots: Array) -> Array:
        """The covariance matrices, in the user's units."""
        factors = self.to_user @ self.factors(roots)
        return factors @ factors.swapaxes(1, 2)

    def values(self, roots: Array) -> Array:
        """Their lower triangles."""
        return self.matrices(roots)[:, self.triangle[0], self.triangle[1]]

    def roots_of(self, matrix: Array) -> Array:
        """The inverse of `matrices` for one, which may be singular."""
        return self._factor(self.from_user @ matrix @ self.from_user.T, 1e-18)[self.triangle]

    def widened(self, roots: Array, ridge: float) -> Array:
        """The roots of one matrix after adding `ridge` to its variances."""
        factor = self.factors(roots[None])[0]
        return self._factor(factor @ factor.T, ridge)[self.triangle]

    def from_logs(self, logs: Array) -> Array:
        """The roots for the values of integration, shape (draws, count)."""
        left = np.exp(logs[:, : self.size] / 2)
        if self.size == 1:
            return left
        factors = np.zeros((len(logs), self.size, self.size))
        for fisher, i, j in zip(logs.T[self.size :], *lower(self.size, -1), strict=True):
            factors[:, i, j] = left[:, i] * np.tanh(fisher)
            left[:, i] /= np.cosh(fisher)
        factors[:, range(self.size), range(self.size)] = left
        return factors[:, self.triangle[0], self.triangle[1]]

    def to_logs(self, roots: Array) -> Array:
        """The inverse of `from_logs`, at one point with a positive diagonal."""
        factor = self.factors(roots[None])[0]
        left = np.cumsum(factor[:, ::-1] ** 2, axis=1)[:, ::-1]
        rows, columns = lower(self.size, -1)
        fisher = np.arcsinh(factor[rows, columns] / np.sqrt(left[rows, columns + 1]))
        return np.concatenate([np.log(left[:, 0]), fisher])

    def block(self) -> Block:
        """The coordinates for finding the maximum."""
        return Block(self.names, self._from_coordinates, None)

    def log_block(self) -> Block:
        """The values of integration, with their prior."""
        return Block(self.names, self._from_log_values, self._log_prior)

    def _from_coordinates(self, coordinates: Array) -> Array:
        return self.values(to_roots(coordinates))

    def _from_log_values(self, logs: Array) -> Array:
        return self.values(self.from_logs(logs))

    @staticmethod
    def _factor(matrix: Array, ridge: float) -> Array:
        values, vectors = np.linalg.eigh(matrix)
        values = np.maximum(values, 1e-14 * values[-1]).clip(0) + ridge
        return np.linalg.cholesky(vectors * values @ vectors.T)

    @cached_property
    def _log_norm(self) -> float:
        half = (self.size + 1) / 2
        return multigammaln(2 * half, self.size) - 2 * multigammaln(half, self.size)

    def _log_prior(self, logs: Array) -> Array:
        size = self.size
        if size == 1:
            return LOGISTIC.log_pdf(logs[:, 0])
        jacobian = (size + 1) / 2 * logs[:, :size].sum(axis=1)
        jacobian -= np.log(np.cosh(logs[:, size:])) @ (size - lower(size, -1)[1])
        factors = self.factors(self.from_logs(logs))
        log_det = np.linalg.slogdet(np.eye(size) + factors @ factors.swapaxes(1, 2))[1]
        return self._log_norm - (size + 1) * log_det + jacobian


class Covariances(list[Covariance]):
    """Several covariances, whose lower triangles follow each other in one vector."""

    @cached_property
    def places(self) -> list[slice]:
        edges = np.cumsum([0, *(len(covariance.names) for covariance in self)]).tolist()
        return list(map(slice, edges[:-1], edges[1:]))

    @cached_property
    def diagonal(self) -> Array:
        """Which entries of the vector are on a diagonal."""
        return np.concatenate([np.empty(0, bool), *(covariance.diagonal for covariance in self)])

    def each(self, method: Callable[..., Array], values: Array, *arguments: float) -> Array:
        """Apply a `method` of each covariance to its share of the last axis of `values`."""
        pairs = zip(self, self.places, strict=True)
        parts = [method(covariance, values[..., place], *arguments) for covariance, place in pairs]
        return np.concatenate([values[..., :0], *parts], axis=-1)


def standardised(
    effects: Effects, names: Sequence[str], unit: float, weights: Array | None = None
) -> tuple[Effects, Covariance]:
    """The effects on orthogonal columns whose root mean square is `unit`, and their covariance.

    The rows are first multiplied by any `weights`.
    """
    columns = effects.columns if weights is None else effects.columns * weights[:, None, None]
    if effects.size == 1:
        size = np.sqrt(np.einsum("nsk,nsk->", columns, columns) / len(columns))
        rank, from_user = int(size > 0), np.full((1, 1), size)
    else:
        basis = standardise(columns[:, 0], weights)
        rank, from_user = basis.rank, basis.from_user.copy()
        if weights is not None and basis.has_constant:
            from_user[0] *= np.sqrt(np.mean(weights**2))
    if rank < effects.size:
        raise DegenerateFitError(
            f"The columns of the random effects behind {list(names)} are collinear or zero, so "
            "their covariance is not defined. Drop the redundant one."
        )
    to_user = np.linalg.inv(from_user) * unit
    return effects._replace(columns=columns @ to_user), Covariance(names, to_user, from_user / unit)
