"""The Gaussian linear model, which a few sums of squares describe completely."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._compat import altered
from ..errors import exact_fit
from ..numerics import LOG_2PI, Array, Expansion, eigen, log_determinant, solve
from ..numerics.newton import Optimum
from ..numerics.tolerances import (
    CANCELLED_SQUARES,
    EXACT_RESIDUAL,
    NEAR_CONSTANT,
    ROUNDED_SQUARES,
    SOLVED_SQUARES,
)
from .base import Coefficients, Likelihood, NullFit, flat_height, log_scale
from .basis import Basis, standardise

Names = Sequence[str] | Callable[[], Sequence[str]]


class Whitened(NamedTuple):
    """The entering rows of a Gaussian linear model. See `LinearLikelihood` for the fields."""

    response: Array
    design: Array
    constant: Array
    n: float
    log_jacobian: float

    def likelihood(
        self, names: Names, stored: tuple[Array, Array] | None = None
    ) -> LinearLikelihood:
        """Solve the model with all of the columns."""
        response, design, constant, n, log_jacobian = self
        return LinearLikelihood(response, design, names, constant, n, log_jacobian, stored)


class LeastSquares(NamedTuple):
    """A least-squares solution in the user's coefficients.

    Attributes
    ----------
    params : ndarray
        Shape (columns, responses).
    inverse_gram : ndarray
        A generalised inverse of ``X'X``.
    ones : ndarray or None
        The coefficients that give the constant, if the design spans it.
    rank : int
    rss : ndarray
        The residuals' sums of squares and products, shape (responses, responses).
    """

    params: Array
    inverse_gram: Array
    ones: Array | None
    rank: int
    rss: Array


def gaussian_llf(log_det_rss: Array | float, n: float, responses: int = 1) -> Array | float:
    """The log-likelihood of whitened Gaussian data at the ML (co)variance."""
    return -0.5 * n * (log_det_rss + responses * (LOG_2PI + 1 - np.log(n)))


def gaussian_null(
    gram: Array, estimate: Array, rss: float, n: float, flat: Array, scale: float | None = None
) -> NullFit:
    """The null fit of least squares, from the whole model's. `scale` is given if it is known."""
    own = flat.T @ gram @ flat
    null = flat @ solve(own, flat.T @ gram @ estimate)
    scale = scale or (rss + (estimate - null) @ gram @ (estimate - null)) / n
    height = flat_height(own / (n * scale))
    return NullFit(np.append(null, np.log(scale)), gram, n, height, flat[:, :0])


class LinearLikelihood(Likelihood):
    """Whitened regression with an unknown variance, or covariance for several responses.

    Parameters
    ----------
    response : ndarray
        Whitened, less any offset. Shape (rows,) or (rows, responses).
    design : ndarray
        Whitened.
    names : sequence of str, or callable
        The coefficients' names; for several responses, equation by equation. A function is called
        when they are first needed: statsmodels takes a pass over an array to name its columns.
    constant : ndarray, optional
        A whitened column of ones.
    n : float, optional
        The number of observations, if frequency weights make it differ from the rows.
    log_jacobian : float
        What whitening adds to the log-likelihood.
    stored : tuple of ndarray, optional
        The fit's coefficients and the inverse of ``X'X``, for a well-conditioned design. They
        spare a decomposition if they still solve the normal equations.
    """

    blocks = (log_scale(),)
    unit = 1.0

    def __init__(
        self,
        response: Array,
        design: Array,
        names: Names,
        constant: Array | None = None,
        n: float | None = None,
        log_jacobian: float = 0.0,
        stored: tuple[Array, Array] | None = None,
    ) -> None:
        self.response = np.asarray(response, dtype=float).reshape(len(design), -1)
        self.design = np.asarray(design, dtype=float)
        self._names = names
        self.constant = np.ones(len(design)) if constant is None else constant
        self.constant_norm = float(self.constant @ self.constant)
        self.n = float(len(design) if n is None else n)
        self.log_jacobian = log_jacobian
        self.responses = self.response.shape[1]

        self.squares = (self.response * self.response).sum(axis=0)
        self.level = self.constant @ self.response / self.constant_norm
        self.centred = self.response - self.constant[:, None] * self.level
        self.solution = (stored and self._confirm(*stored)) or self._solve()
        self.has_constant = self.solution.ones is not None
        null_residuals = self.centred if self.has_constant else self.response
        self.tss = null_residuals.T @ null_residuals
        self._require_residuals()

    @property
    def llf(self) -> float:
        """The maximum of the log-likelihood."""
        log_det = log_determinant(self.solution.rss)
        return float(gaussian_llf(log_det, self.n, self.responses)) + self.log_jacobian

    @property
    def k(self) -> int:
        """The number of coefficients and (co)variances."""
        return self.responses * self.solution.rank + self.responses * (self.responses + 1) // 2

    def llf_gap(self, params: Array) -> float:
        """How far the log-likelihood at the user's `params` is below `llf`, beyond rounding."""
        gap = self.design @ (params - self.solution.params[:, 0])
        rounding = ROUNDED_SQUARES ** (1.0 if params.dtype == np.float64 else 0.5)
        excess = max(gap @ gap - rounding * self.squares[0], 0.0)
        return self.n / 2 * float(np.log1p(excess / self.solution.rss[0, 0]))

    def in_residual_units(self) -> LinearLikelihood:
        """The same with working coefficients in a `unit` near the residuals' standard deviation.

        Their curvature is then of the order of n, as the tolerances of Newton's method suppose.
        """
        unit = 2.0 ** (math.frexp(self.solution.rss[0, 0] / self.n)[1] // 2)
        scaled = altered(self, unit=unit, basis=self.basis.scaled(unit / self.unit))
        for name in ("coefficients", "start", "optimum", "gram"):
            vars(scaled).pop(name, None)
        return scaled

    @cached_property
    def coefficient_names(self) -> Sequence[str]:
        return self._names() if callable(self._names) else self._names

    @cached_property
    def basis(self) -> Basis:
        return standardise(self.design, self.constant)

    @cached_property
    def coefficients(self) -> Coefficients:  # type: ignore[override]
        return self.basis.coefficients(self.coefficient_names)

    @cached_property
    def start(self) -> Array:  # type: ignore[override]
        estimate = self.basis.from_user @ self.solution.params[:, 0]
        return np.append(estimate, np.log(self.solution.rss[0, 0] / self.n))

    @cached_property
    def optimum(self) -> Optimum:
        curvature = np.diag(np.full(len(self.start), self.n / 2))
        curvature[:-1, :-1] = self.gram * (self.n / self.solution.rss[0, 0])
        return Optimum(self.start, Expansion(self.llf, np.zeros(len(curvature)), curvature))

    def loglike(self, points: Array) -> Array:
        return self.gradient(points)[0]

    def gradient(self, points: Array) -> tuple[Array, Array]:
        gap, precision = points[:, :-1] - self.start[:-1], np.exp(-points[:, -1])
        slopes = gap @ self.gram
        squares = precision * (self.solution.rss[0, 0] + np.sum(gap * slopes, axis=1))
        values = self.log_jacobian - (self.n * (LOG_2PI + points[:, -1]) + squares) / 2
        return values, np.column_stack([-precision[:, None] * slopes, (squares - self.n) / 2])

    def expand(self, point: Array) -> Expansion:
        points = np.atleast_2d(point)
        values, gradients = self.gradient(points)
        curvatures = np.empty((*points.shape, points.shape[1]))
        curvatures[:, :-1, :-1] = np.exp(-points[:, -1, None, None]) * self.gram
        curvatures[:, -1] = curvatures[:, :, -1] = gradients
        curvatures[:, -1, -1] += self.n / 2
        expansions = Expansion(values, gradients, curvatures)
        return expansions if point.ndim > 1 else expansions.take(0)

    def information(self, point: Array) -> Array:
        return np.broadcast_to(self.gram, point.shape[:-1] + self.gram.shape)

    def null_fit(self, flat: Array | None = None) -> NullFit:
        flat = np.eye(len(self.gram), int(self.has_constant)) if flat is None else flat
        return gaussian_null(self.gram, self.start[:-1], self.solution.rss[0, 0], self.n, flat)

    @cached_property
    def gram(self) -> Array:
        """The Gram matrix of `basis`."""
        return self.basis.columns.T @ self.basis.columns

    def _confirm(self, params: Array, inverse_gram: Array) -> LeastSquares | None:
        params = params.reshape(len(inverse_gram), -1)
        residuals = self.response - self.design @ params
        rss, score = residuals.T @ residuals, self.design.T @ residuals
        gains = (inverse_gram @ score * score).sum(axis=0)
        if not (gains <= SOLVED_SQUARES * rss.diagonal()).all():
            return None
        ones = inverse_gram @ (self.constant @ self.design)
        miss = self.constant - self.design @ ones
        distance = miss @ miss / self.constant_norm
        if ROUNDED_SQUARES < distance < NEAR_CONSTANT:  # too near to tell if it spans the constant
            return None
        is_spanned = distance <= ROUNDED_SQUARES
        return LeastSquares(params, inverse_gram, ones if is_spanned else None, len(params), rss)

    def _solve(self) -> LeastSquares:
        basis = self.basis
        target = self.centred if basis.has_constant else self.response
        inverse = solve(self.gram, np.eye(basis.rank))
        estimate = inverse @ (basis.columns.T @ target)
        residuals = target - basis.columns @ estimate
        ones = None
        if basis.has_constant:
            estimate[0] += self.level
            ones = basis.to_user[:, 0]
        inverse_gram = basis.to_user @ inverse @ basis.to_user.T
        params = basis.to_user @ estimate
        return LeastSquares(params, inverse_gram, ones, basis.rank, residuals.T @ residuals)

    def _require_residuals(self) -> None:
        size, rss = np.sqrt(self.squares), self.solution.rss
        if np.count_nonzero(rss.diagonal() < CANCELLED_SQUARES * self.squares):
            size = size + np.linalg.norm(self.design, axis=0) @ np.abs(self.solution.params) / 50
        spread = np.sqrt(rss.diagonal())
        if self.n <= self.solution.rank or np.count_nonzero(spread <= EXACT_RESIDUAL * size):
            raise exact_fit()
        if self.responses > 1 and eigen(rss / np.outer(spread, spread))[0][0] < EXACT_RESIDUAL:
            raise exact_fit()


class CorrelatedLikelihood(Likelihood):
    """Working parameters: coefficients, the parameters that shape the covariance, the log scale.

    Given the shape this is a linear model, so a g-prior leaves only the shape to integrate.

    Attributes
    ----------
    n : float
    centre : ndarray
        Working coefficients near the estimate.
    known_scale : float or None
        If the scale is known, it is not among the parameters.
    """

    n: float
    centre: Array
    known_scale: float | None = None
    own_information = True

    def cross_products(self, shapes: Array) -> tuple[Array, Array]:
        """``log det V`` and ``D' inv(V) D`` for each row of `shapes`; NaN where V is singular.

        V is the covariance at scale 1. D is the working design, then the residual at `centre`.
        """
        raise NotImplementedError

    def fixed_shape(self, params: Array) -> Array | None:
        """The shape of these `params`, if the coefficients have moments only given a shape."""
        return None

    @property
    def shape_slice(self) -> slice:
        """Where the shape is among the working parameters."""
        return slice(self.coefficients.size, len(self.start) - (self.known_scale is None))

    def information(self, point: Array) -> Array:
        gram = self.cross_products(np.atleast_2d(point)[:, self.shape_slice])[1][:, :-1, :-1]
        return (gram if point.ndim > 1 else gram[0]) / (self.known_scale or 1.0)
