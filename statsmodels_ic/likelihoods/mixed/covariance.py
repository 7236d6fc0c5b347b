"""Covariance matrices of standardised random effects, in units of the residual variance."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from scipy.special import multigammaln

from ...numerics import Array
from ..base import Block
from ..links import LOGISTIC


@lru_cache
def lower(size: int, offset: int = 0) -> tuple[Array, Array]:
    """The indices of a lower triangle, row by row."""
    return np.tril_indices(size, offset)


class Covariance:
    """One set of correlated random effects, or one variance component.

    Its working values are the log variances, then Fisher's z of the partial correlations. Under
    its prior the shrinkage matrix ``inv(I + R)`` of the ratios R is uniform between 0 and I.

    Parameters
    ----------
    names : sequence of str
        The user's names for the lower triangle.
    to_user, from_user : ndarray
        The maps between standardised random effects and the user's.
    """

    def __init__(self, names: Sequence[str], to_user: Array, from_user: Array) -> None:
        self.names, self.to_user, self.from_user = names, to_user, from_user
        self.size = to_user.shape[1]
        self.triangle = lower(self.size)
        self.count = len(self.triangle[0])
        self._triangles = (slice(None), *self.triangle)
        self.diagonal = np.equal(*self.triangle)
        half = (self.size + 1) / 2
        self._log_norm = multigammaln(2 * half, self.size) - 2 * multigammaln(half, self.size)

    def block(self) -> Block:
        """The working values with their prior."""
        return Block(self.names, self._user_ratios, self._log_prior)

    def ratios(self, working: Array) -> Array:
        """The lower triangles for `working` values, shape (draws, count)."""
        return np.exp(working) if self.size == 1 else self._matrices(working)[self._triangles]

    def squared(self, roots: Array) -> Array:
        """The lower triangles of ``L L'``, from those of L. Zero is an ordinary point here."""
        factors = np.zeros((len(roots), self.size, self.size))
        factors[self._triangles] = roots
        return (factors @ np.swapaxes(factors, 1, 2))[self._triangles]

    def root(self, ratios: Array, ridge: float) -> Array:
        """The inverse of `squared` at one point, after adding `ridge` to the variances."""
        return self._factor(ratios, ridge)[self.triangle]

    def working(self, ratios: Array, ridge: float) -> Array:
        """The inverse of `ratios` at one point, after adding `ridge` to the variances."""
        factor = self._factor(ratios, ridge)
        left = np.cumsum(factor[:, ::-1] ** 2, axis=1)[:, ::-1]
        rows, columns = lower(self.size, -1)
        fisher = np.arcsinh(factor[rows, columns] / np.sqrt(left[rows, columns + 1]))
        return np.concatenate([np.log(left[:, 0]), fisher])

    def standardised(self, matrix: Array) -> Array:
        """The lower triangle for a `matrix` of ratios in the user's units."""
        return (self.from_user @ matrix @ self.from_user.T)[self.triangle]

    def in_user_units(self, ratios: Array) -> Array:
        """The inverse of `standardised`, moved just inside any boundary."""
        # statsmodels takes an eigenvalue below 1e-10, in the user's units, for an infinite one.
        ridge = np.clip(3e-10 * np.linalg.norm(self.from_user, 2) ** 2, 1e-8, 1e-3)
        factor = self.to_user @ self._factor(ratios, ridge)
        return factor @ factor.T

    def _factor(self, ratios: Array, ridge: float) -> Array:
        matrix = np.zeros((self.size, self.size))
        matrix[self.triangle] = ratios
        values, vectors = np.linalg.eigh(matrix)
        values = np.maximum(values, 1e-14 * values[-1]).clip(0) + ridge
        return np.linalg.cholesky(vectors * values @ vectors.T)

    def _matrices(self, working: Array) -> Array:
        left = np.exp(working[:, : self.size] / 2)
        factors = np.zeros((len(working), self.size, self.size))
        for fisher, i, j in zip(working.T[self.size :], *lower(self.size, -1), strict=True):
            factors[:, i, j] = left[:, i] * np.tanh(fisher)
            left[:, i] /= np.cosh(fisher)
        factors[:, range(self.size), range(self.size)] = left
        return factors @ np.swapaxes(factors, 1, 2)

    def _user_ratios(self, working: Array) -> Array:
        matrices = self.to_user @ self._matrices(working) @ self.to_user.T
        rows, columns = lower(len(self.to_user))
        return matrices[:, rows, columns]

    def _log_prior(self, working: Array) -> Array:
        size = self.size
        if size == 1:
            return LOGISTIC.log_pdf(working[:, 0])
        log_det = np.linalg.slogdet(np.eye(size) + self._matrices(working))[1]
        jacobian = (size + 1) / 2 * working[:, :size].sum(axis=1)
        jacobian -= np.log(np.cosh(working[:, size:])) @ (size - lower(size, -1)[1])
        return self._log_norm - (size + 1) * log_det + jacobian
