"""Linear algebra on small matrices. On one, numpy.linalg spends longer on checks than on work."""

from __future__ import annotations

from contextlib import suppress

import numpy as np
from scipy.linalg import lapack

from . import stacks
from .arrays import TINY, Array
from .tolerances import LEAST_PIVOT, NO_VARIATION


def eigen(matrix: Array) -> tuple[Array, Array]:
    """The ascending eigenvalues of a symmetric matrix, or of each of a stack, and the vectors."""
    if matrix.ndim > 2:
        if len(matrix) > 1:
            return tuple(np.linalg.eigh(matrix))  # type: ignore[return-value]
        values, vectors = eigen(matrix[0])
        return values[None], vectors[None]
    if not matrix.size:
        return np.zeros(0), matrix
    values, vectors, failed = lapack.dsyevd(matrix, lower=True)
    if failed:
        raise np.linalg.LinAlgError("Eigenvalues did not converge")
    return values, vectors


def solve(matrix: Array, right: Array) -> Array:
    """``numpy.linalg.solve``."""
    if matrix.ndim > 2:
        return np.linalg.solve(matrix, right)
    if not right.size:
        return np.zeros(right.shape)
    _, _, solution, failed = lapack.dgesv(matrix, right)
    if failed:
        raise np.linalg.LinAlgError("Singular matrix")
    return solution


def cholesky(matrix: Array) -> Array:
    """``numpy.linalg.cholesky``."""
    if matrix.ndim > 2:
        return np.linalg.cholesky(matrix) if len(matrix) > 1 else cholesky(matrix[0])[None]
    root, failed = lapack.dpotrf(matrix, lower=True) if matrix.size else (matrix, False)
    if failed:
        raise np.linalg.LinAlgError("Matrix is not positive definite")
    return root


def invert_root(root: Array) -> Array:
    """The inverse of a `cholesky` factor, or of each of a stack."""
    if root.ndim > 2:
        return np.linalg.inv(root) if len(root) > 1 else invert_root(root[0])[None]
    return lapack.dtrtri(root, lower=True)[0] if root.size else root


def triangle(matrix: Array) -> Array:
    """R of the QR decomposition, with no negative diagonal. `matrix` may be overwritten."""
    size = min(matrix.shape)
    if not size:
        return np.zeros((0, matrix.shape[1]))
    upper = np.triu(lapack.dgeqrt(min(size, 32), matrix, overwrite_a=True)[0][:size])
    return upper * np.where(upper.diagonal() < 0, -1.0, 1.0)[:, None]


def scaled_pinv(matrix: Array, hermitian: bool = False) -> Array:
    """The pseudo-inverse at a unit diagonal, so that the units do not decide the rank."""
    units = np.sqrt(np.abs(np.outer(matrix.diagonal(), matrix.diagonal()))) + TINY
    return np.linalg.pinv(matrix / units, hermitian=hermitian) / units


def block_diagonal(*parts: Array) -> Array:
    """``scipy.linalg.block_diag`` of matrices."""
    whole = np.zeros((sum(map(len, parts)), sum(part.shape[1] for part in parts)))
    row = column = 0
    for part in parts:
        whole[row : (row := row + len(part)), column : (column := column + part.shape[1])] = part
    return whole


def log_determinant(matrix: Array) -> float:
    """The log of the absolute determinant of one matrix."""
    return float(np.log(abs(lapack.dgetrf(matrix)[0].diagonal())).sum()) if matrix.size else 0.0


def log_diagonals(stack: Array) -> Array:
    """The log determinant of each of a stack of triangular matrices."""
    return np.log(stack.diagonal(axis1=1, axis2=2)).sum(axis=1)


def positive_definite(matrix: Array) -> Array:
    """`matrix` if it is positive definite, else with its eigenvalues reflected and floored.

    It may be a stack.
    """
    if matrix.size == 0:
        return matrix
    if matrix.ndim > 2:
        if len(matrix) == 1:
            return positive_definite(matrix[0])[None]
        with suppress(np.linalg.LinAlgError):
            np.linalg.cholesky(matrix)
            return matrix
        return np.array([positive_definite(one) for one in matrix])
    factor, failed = lapack.dpotrf(matrix)
    clear = factor.diagonal() ** 2 > LEAST_PIVOT * matrix.diagonal()
    if not failed and np.count_nonzero(clear) == len(clear):
        return matrix
    unit = np.sqrt(np.abs(matrix.diagonal()))
    unit[unit == 0] = 1.0
    scale = np.outer(unit, unit)
    values, vectors = np.linalg.eigh(matrix / scale)
    return (vectors * np.maximum(np.abs(values), NO_VARIATION)) @ vectors.T * scale


def cholesky_solve(matrices: Array, right: Array) -> tuple[Array, Array]:
    """Solve a stack of symmetric systems, and say which are clearly positive definite.

    For a large stack of small matrices this is several times faster than one LAPACK call each.
    """
    factor = np.array(matrices.T, order="C")
    with np.errstate(all="ignore"):
        regular = stacks.cholesky(factor) > LEAST_PIVOT
        return stacks.solve(factor, right.T).T, regular
