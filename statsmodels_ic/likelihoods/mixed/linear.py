"""The linear mixed model. Laplace's method is exact here, and needs no pass over the rows."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ...numerics import LOG_2PI, Array, blocks
from ...numerics.newton import Optimum
from ...numerics.tolerances import LEVEL_RIDGE, SMALL_ROOT
from ..base import Likelihood, log_scale
from ..gaussian import CorrelatedLikelihood, LinearLikelihood, gaussian_llf
from .covariance import InLogs, from_roots, root_slopes, to_roots
from .design import Effects
from .equations import Equations, Roots, invert_each, multiply
from .likelihood import MixedLikelihood
from .maximum import STEP, UNBOUNDED, quasi_newton, require_bounded
from .profiles import WorkingModel

LARGE = 1_000_000
"""From this many cells on, it pays to guess the first curvature."""


class _Solved(NamedTuple):
    """The penalised regressions on Z of some combinations of the columns of D."""

    equations: Equations
    modes: Array  # u
    gaps: Array  # B - L u
    scores: Array  # Z' inv(V) D
    gram: Array  # D' inv(V) D

    def combined(self, weights: Array) -> _Solved:
        """Those of further combinations."""
        modes, gaps, scores, half = (weights @ part for part in self[1:])
        return _Solved(self.equations, modes, gaps, scores, half @ weights.swapaxes(1, 2))


class LinearMixedLikelihood(MixedLikelihood):
    """The covariances are in units of the residual variance, whose log is the last coordinate.

    The `data` D are the fixed columns and then the OLS residual. They are held as ``Z B + R``,
    where B is nearly their fit to the first factor alone: sums of squares that are built from these
    keep their digits where the groups differ hugely.

    Parameters
    ----------
    independent : LinearLikelihood
        Its `constant` holds the roots of any weights.
    terms : sequence of Effects
    """

    def __init__(self, independent: LinearLikelihood, terms: Sequence[Effects]) -> None:
        independent = independent.in_residual_units()
        self.root_weights, columns = independent.constant, independent.basis.columns.T
        is_weighted = (self.root_weights != 1).any()
        super().__init__(independent, terms, 1.0, self.root_weights if is_weighted else None)
        self.centre, self.blocks = independent.start[:-1], [*self.blocks, log_scale()]
        self.data = np.vstack([columns, independent.response[:, 0] - self.centre @ columns])
        self.keep_rows(slice(None))

    def keep_rows(self, rows: Array | slice) -> None:
        self.data, self.root_weights, design = (
            self.data[:, rows],
            self.root_weights[rows],
            self.design,
        )
        self.cells, self.log_jacobian = design.cells + design.width, np.log(self.root_weights).sum()
        self._products = design.cross_products(np.ones((1, design.n)))
        inverse = self._products.first + LEVEL_RIDGE * np.eye(design.size)[:, :, None]
        invert_each(inverse)
        pull, fit = design.matrix.from_rows(self.data), np.zeros((len(self.data), design.width))
        first = pull[:, : design.split].reshape(len(pull), design.size, -1)
        fit[:, : design.split] = np.einsum("ijg,rjg->rig", inverse[0], first).reshape(len(pull), -1)
        rest = self.data - design.matrix.to_rows(fit)
        self._by_effect = pull, fit, design.matrix.from_rows(rest)  # Z'D, B, Z'R
        self._within = rest @ rest.T

    def evaluate(self, points: Array, order: int) -> Sequence[Array]:
        return self._evaluate(
            points, self._solve(self.roots(points), self._residual(points)), order
        )

    def expansions(self, points: Array) -> Sequence[Array]:
        """Exact but along the roots, where it takes differences of the exact gradient."""
        roots, size, solved = self.root_slice, points.shape[1], self._solve(self.roots(points))
        values, gradients = self._evaluate(points, solved.combined(self._residual(points)), 1)
        moved = points[:, None] + STEP * np.eye(size)[roots]
        moved = self.gradient(moved.reshape(-1, size))[1].reshape(moved.shape)
        curvatures, fixed = np.empty((len(points), size, size)), slice(roots.start)
        curvatures[:, fixed, fixed] = solved.gram[:, :-1, :-1] * np.exp(-points[:, -1:, None])
        curvatures[:, -1] = curvatures[:, :, -1] = gradients + self.size / 2 * np.eye(size)[-1]
        curvatures[:, roots] = (gradients[:, None] - moved) / STEP
        curvatures[:, :, roots] = curvatures[:, roots].swapaxes(1, 2)
        return values, gradients, (curvatures + curvatures.swapaxes(1, 2)) / 2

    def cross_products(self, roots: Array) -> tuple[Array, Array]:
        """``log det V`` and ``D' inv(V) D`` for each row of `roots`."""
        log_det, gram = np.empty(len(roots)), np.empty((len(roots), *self._within.shape))
        for run in blocks(len(roots), self.design.cells + self.design.width * len(self.data)):
            solved = self._solve(roots[run])
            log_det[run], gram[run] = solved.equations.log_det, solved.gram
        return log_det, gram

    def information(self, point: Array) -> Array:
        gram = self.cross_products(self.roots(np.atleast_2d(point)))[1][:, :-1, :-1]
        return gram if point.ndim > 1 else gram[0]

    def for_integration(self) -> Likelihood:
        return LinearInLogs(self) if self.covariances else self.independent

    def conditional(self, points: Array) -> tuple[Array, Array, Array]:
        residual, precision = self._residual(points), np.exp(-points[:, -1:])
        equations, modes, *_ = self._solve(self.roots(points), residual)
        effects = equations.roots.times(modes)[:, 0]
        errors = residual[:, 0] @ self.data - self.design.matrix.to_rows(effects)
        rows = np.log(self.root_weights) - (LOG_2PI + points[:, -1:] + errors**2 * precision) / 2
        return effects, rows, -(modes[:, 0] ** 2 * precision + equations.log_pivots) / 2

    def variances(self, point: Array) -> tuple[float, float, float]:
        fixed = point[: self.coefficients.size] @ self.data[:-1] / self.root_weights
        ratio, scale = (
            np.mean(self.random_variances(point) / self.root_weights**2),
            np.exp(point[-1]),
        )
        return fixed.var(ddof=1), ratio * scale, scale

    def first_roots(self) -> Array:
        scores = self.data[-1] / np.sqrt(self.data[-1] @ self.data[-1] / self.size)
        shares = self.moment_variances(scores, np.ones(self.size)).clip(0.01, 1)
        shares *= self.covariances.diagonal
        return np.sqrt(shares / max(1 - shares.sum(), 0.05))

    def maximise_from(self, roots: Array, tolerance: float, near: Array | None = None) -> Optimum:
        """The fixed effects and the scale are profiled out."""
        start, profile = from_roots(roots), partial(self.in_parts, self._profile)
        found, (point,) = quasi_newton(
            self, profile, start, tolerance, rough=self._rough_curvature(roots)
        )
        require_bounded(self.roots(point))
        return found._replace(point=point)

    def working_model(self, point: Array) -> WorkingModel:
        constant = float(gaussian_llf(0.0, self.size)) + self.log_jacobian
        return WorkingModel(self.centre, self.cross_products, self.roots, _others, constant)

    def best_values(self, points: Array) -> Array:
        if not points[:, self.root_slice].any():  # least squares
            return (
                gaussian_llf(np.log(self.data[-1:] @ self.data[-1]), self.size) + self.log_jacobian
            )
        return self.in_parts(partial(self._profile, order=0), points[:, self.root_slice])[0]

    def llf_at(self, coefficients: Array, roots: Array) -> float:
        """The log-likelihood at the user's `coefficients` and these `roots`, at the best scale."""
        point = np.r_[self.coefficients.from_user @ coefficients, from_roots(roots), 0.0][None]
        solved = self._solve(roots[None], self._residual(point))
        point[0, -1] = np.log(solved.gram[0, 0, 0] / self.size)
        return float(self._evaluate(point, solved, 0)[0][0])

    def _residual(self, points: Array) -> Array:
        """The combination of the data's columns that is the residual at each point."""
        residual = np.ones((len(points), 1, len(self.data)))
        residual[:, 0, :-1] = self.centre - points[:, : self.coefficients.size]
        return residual

    def _solve(self, roots: Array, residual: Array | None = None) -> _Solved:
        """For each point's `residual`, or else for every column of the data."""
        equations, within = Equations(Roots(self.design, roots), self._products), self._within
        equations.log_det[np.einsum("bt,bt->b", roots, roots) > 1e3 * UNBOUNDED] = np.nan
        if residual is None:
            pull, fit, rest_pull = (part[None] for part in self._by_effect)
        else:
            pull, fit, rest_pull = ((residual[:, 0] @ part)[:, None] for part in self._by_effect)
            within = (residual[:, 0] @ within)[:, None] @ residual.swapaxes(1, 2)
        modes = equations.solve(equations.roots.times(pull, transposed=True))
        gaps = fit - equations.roots.times(modes)
        scores = multiply(self.design, self._products, gaps) + rest_pull
        gram = gaps @ scores.swapaxes(1, 2) + rest_pull @ gaps.swapaxes(1, 2)
        return _Solved(equations, modes, gaps, scores, within + gram + modes @ modes.swapaxes(1, 2))

    def _evaluate(self, points: Array, solved: _Solved, order: int) -> Sequence[Array]:
        """The values and gradients, from the regressions of the points' residuals."""
        (equations, modes, gaps, scores, gram), precision = solved, np.exp(-points[:, -1:])
        squares = gram[:, 0] * precision
        deviance = self.size * (LOG_2PI + points[:, -1]) + equations.log_det + squares[:, 0]
        if not order:
            return [self.log_jacobian - deviance / 2]
        _, fit, rest_pull = self._by_effect
        fixed = self._residual(points)[:, 0] @ self._within
        fixed += gaps[:, 0] @ rest_pull.T + scores[:, 0] @ fit.T
        roots = equations.roots.slopes(scores, modes) * precision - equations.log_det_slopes() / 2
        roots *= root_slopes(points[:, self.root_slice])
        gradients = np.hstack([fixed[:, :-1] * precision, roots, (squares - self.size) / 2])
        return self.log_jacobian - deviance / 2, gradients

    def _profile(self, coordinates: Array, order: int = 1) -> Sequence[Array]:
        """The values and gradients in the roots' coordinates, and the whole points."""
        solved = self._solve(to_roots(coordinates))
        gram, residual = solved.gram, np.ones((len(coordinates), 1, len(self.data)))
        valid = np.isfinite(gram.sum(axis=(1, 2))) & (np.linalg.slogdet(gram[:, :-1, :-1])[0] > 0)
        gram[~valid], solved.equations.log_det[~valid] = np.eye(len(self.data)), np.nan
        residual[:, 0, :-1] = -np.linalg.solve(gram[:, :-1, :-1], gram[:, :-1, -1:])[:, :, 0]
        solved = solved.combined(residual)
        log_scales = np.log(solved.gram[:, 0] / self.size)
        points = np.hstack([self.centre - residual[:, 0, :-1], coordinates, log_scales])
        values, *gradients = self._evaluate(points, solved, order)
        return values, *(own[:, self.root_slice] for own in gradients), points

    def _rough_curvature(self, roots: Array) -> Array | None:
        """For large models of clearly positive variances, that of each variance by itself."""
        if (
            self.cells < LARGE
            or len(roots) > len(self.covariances)
            or roots.min(initial=1) < 3 * SMALL_ROOT
        ):
            return None
        sizes, pairs = (
            self.design.diagonal(np.ones(self.size)),
            zip(roots, self.design.places, strict=True),
        )
        information = [2 * np.sum((root / (root**2 + 1 / sizes[own])) ** 2) for root, own in pairs]
        return np.diag(information * root_slopes(from_roots(roots)) ** 2)


class LinearInLogs(CorrelatedLikelihood, InLogs):
    """Its scale is the total variance: the residual one plus the effects' mean over the rows."""

    def __init__(self, inner: LinearMixedLikelihood) -> None:
        super().__init__(inner)
        self.n, self.centre = inner.size, inner.centre
        self.start[-1] += _log_inflation(self.roots(self.start[None, inner.root_slice]))[0]

    def change(self, points: Array) -> Array:
        moved = super().change(points)
        moved[:, -1] -= _log_inflation(self.inner.roots(moved))
        return moved

    def cross_products(self, shapes: Array) -> tuple[Array, Array]:
        roots = self.roots(shapes)
        (log_det, gram), inflation = self.inner.cross_products(roots), _log_inflation(roots)
        log_det -= self.n * inflation + 2 * self.inner.log_jacobian
        return log_det, gram * np.exp(inflation)[:, None, None]


def _others(roots: Array, scales: Array) -> Array:
    return np.hstack([from_roots(roots), np.log(scales)])


def _log_inflation(roots: Array) -> Array:
    return np.log1p(np.sum(roots**2, axis=1))
