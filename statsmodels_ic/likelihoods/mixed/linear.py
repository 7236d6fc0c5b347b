"""The linear mixed model. Laplace's method is exact here, and needs no pass over the rows."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...errors import exact_fit
from ...numerics import LOG_2PI, Array, Expansion, blocks
from ...numerics.newton import Optimum
from ...numerics.tolerances import SMALL_ROOT
from ..base import Likelihood, log_scale
from ..gaussian import LinearLikelihood, gaussian_llf
from .covariance import Covariances, from_roots, root_slopes, standardised, to_roots
from .design import CrossProducts, Effects, RandomDesign
from .equations import Equations, Roots, invert_each, multiply
from .integration import LinearInLogs
from .likelihood import STEP, MixedLikelihood, moment_variances

UNBOUNDED = 1e12
"""A variance ratio above this means that the residual variance is rounding error."""
LARGE = 1_000_000
"""From this many cells on, it pays to guess the first curvature."""


class _Reduced(NamedTuple):
    """The data D as ``Z B + R``, where B is nearly their fit to the first factor alone.

    Sums of squares built from these keep their digits where the groups differ hugely.
    """

    products: CrossProducts  # Z'Z
    pull: Array  # Z'D
    fit: Array  # B
    rest_pull: Array  # Z'R
    within: Array  # R'R


class _Solved(NamedTuple):
    """The penalised regressions on Z of some combinations of the data's columns."""

    modes: Array  # u
    gaps: Array  # B - L u
    scores: Array  # Z' inv(V) D
    gram: Array  # D' inv(V) D


class LinearMixedLikelihood(MixedLikelihood):
    """The covariances are in units of the residual variance, whose log is the last coordinate.

    Parameters
    ----------
    independent : LinearLikelihood
        Its `constant` holds the roots of any weights.
    terms : sequence of (Effects, sequence of str)
        The random effects, each with the names of its variances and covariances.
    """

    def __init__(
        self, independent: LinearLikelihood, terms: Sequence[tuple[Effects, Sequence[str]]]
    ) -> None:
        self.root_weights = independent.constant
        weights = self.root_weights if (self.root_weights != 1).any() else None
        pairs = [standardised(effects, names, 1.0, weights) for effects, names in terms]
        design = RandomDesign([effects for effects, _ in pairs], len(self.root_weights))
        super().__init__(independent, design, Covariances(covariance for _, covariance in pairs))
        self.centre, self.dispersion_blocks = independent.start[:-1], [log_scale()]
        columns = independent.basis.columns.T
        self.data = np.vstack([columns, independent.response[:, 0] - self.centre @ columns])

    @property
    def cells(self) -> int:
        return self.design.cells + self.design.width

    def evaluate(self, points: Array, order: int) -> tuple[Array, Array]:
        equations, residual = self._equations(self.roots(points)), self._residual(points)
        solved = self._solve(equations, residual)
        rss, log_scale = solved.gram[:, 0, 0], points[:, -1]
        values = self._value(equations.log_det, rss, log_scale)
        if not order:
            return values, points[:, :0]
        precision, reduced = np.exp(-log_scale)[:, None], self._reduced
        score = residual[:, 0] @ reduced.within[:, :-1]
        score += (
            solved.gaps[:, 0] @ reduced.rest_pull[:-1].T + solved.scores[:, 0] @ reduced.fit[:-1].T
        )
        pull = equations.roots.slopes(solved.scores, solved.modes) * precision
        slopes = (pull - equations.log_det_slopes() / 2) * root_slopes(points[:, self.root_slice])
        return values, np.hstack(
            [score * precision, slopes, (rss[:, None] * precision - self.size) / 2]
        )

    def expand(self, point: Array) -> Expansion:
        """Exact but for the roots, in which it takes differences of the exact gradient."""
        parts = self.in_parts(self._expand, np.atleast_2d(point))
        return Expansion(*parts) if point.ndim > 1 else Expansion(*parts).take(0)

    def cross_products(self, roots: Array) -> tuple[Array, Array]:
        """``log det V`` and ``D' inv(V) D``, where D is the design and then the OLS residual."""
        log_det, gram = np.empty(len(roots)), np.empty((len(roots), *self._reduced.within.shape))
        for run in blocks(len(roots), self.design.cells + self.design.width * len(self.data)):
            equations = self._equations(roots[run])
            log_det[run], gram[run] = equations.log_det, self._solve(equations).gram
        return log_det, gram

    def information(self, point: Array) -> Array:
        gram = self.cross_products(self.roots(np.atleast_2d(point)))[1][:, :-1, :-1]
        return gram if point.ndim > 1 else gram[0]

    def for_integration(self) -> Likelihood:
        return LinearInLogs(self) if self.covariances else self.independent

    def effects(self, point: Array) -> Array:
        equations = self._equations(self.roots(point[None]))
        return equations.roots.times(self._solve(equations, self._residual(point[None])).modes)[
            0, 0
        ]

    def group_terms(self, points: Array) -> tuple[Array, Array]:
        equations, residual = self._equations(self.roots(points)), self._residual(points)
        modes, precision = self._solve(equations, residual).modes, np.exp(-points[:, -1:])
        errors = (residual @ self.data - self.design.matrix.to_rows(equations.roots.times(modes)))[
            :, 0
        ]
        rows = np.log(self.root_weights) - (LOG_2PI + points[:, -1:] + errors**2 * precision) / 2
        return rows, -(modes[:, 0] ** 2 * precision + equations.log_pivots) / 2

    def keep_rows(self, rows: Array) -> None:
        self.data, self.root_weights = self.data[:, rows], self.root_weights[rows]

    def first_roots(self) -> Array:
        residual, diagonal = self.data[-1], self.covariances.diagonal
        scores = residual / np.sqrt(residual @ residual / self.size)
        shares = moment_variances(self.design, scores, np.ones(self.size)).clip(0.01, 1) * diagonal
        return np.sqrt(shares / max(1 - shares.sum(), 0.05))

    def maximise_from(self, roots: Array, tolerance: float) -> Optimum:
        """The fixed effects and the scale are profiled out."""
        best = [-np.inf, np.concatenate([self.centre, from_roots(roots), [0.0]])]

        def profile(coordinates: Array) -> tuple[Array, Array]:
            values, gradients, points = self.in_parts(self._profile, coordinates)
            if values[0] > best[0]:
                best[:] = values[0], points[0]
            return values, gradients

        found = self.newton(profile, from_roots(roots), tolerance, self._rough_curvature(roots))
        point = np.asarray(best[1])
        if not np.abs(self.roots(point)).max(initial=0) ** 2 < UNBOUNDED:
            raise exact_fit()
        return Optimum(point, Expansion(best[0], point[:0], np.empty((0, 0))), found.flags)

    def best_values(self, points: Array) -> Array:
        return self.in_parts(self._profile, points[:, self.root_slice])[0]

    def llf_at(self, coefficients: Array, roots: Array) -> float:
        """The log-likelihood at the user's `coefficients` and these `roots`, at the best scale."""
        equations = self._equations(roots[None])
        residual = self._residual((self.coefficients.from_user @ coefficients)[None])
        rss = self._solve(equations, residual).gram[0, 0, 0]
        return float(self._value(equations.log_det[0], rss, np.log(rss / self.size)))

    @cached_property
    def _reduced(self) -> _Reduced:
        design = self.design
        products, pull = (
            design.cross_products(np.ones((1, design.n))),
            design.matrix.from_rows(self.data),
        )
        inverse = products.first + 1e-4 * np.eye(design.size)[:, :, None]
        invert_each(inverse)
        first = pull[:, : design.split].reshape(len(pull), design.size, -1)
        fit = np.zeros_like(pull)
        fit[:, : design.split] = np.einsum("ijg,rjg->rig", inverse[0], first).reshape(len(pull), -1)
        rest = self.data - design.matrix.to_rows(fit)
        return _Reduced(products, pull, fit, design.matrix.from_rows(rest), rest @ rest.T)

    @cached_property
    def _log_jacobian(self) -> float:
        return float(np.log(self.root_weights).sum())

    def _rough_curvature(self, roots: Array) -> Array | None:
        """For large models of clearly positive variances, that of each variance by itself."""
        design = self.design
        if self.cells < LARGE or len(roots) != len(design.terms) or (roots < 3 * SMALL_ROOT).any():
            return None
        sizes = design.matrix.squared_from_rows(np.ones(design.n))
        pairs = zip(roots, design.places, strict=True)
        information = [2 * np.sum((root / (root**2 + 1 / sizes[own])) ** 2) for root, own in pairs]
        return np.diag(information * root_slopes(from_roots(roots)) ** 2)

    def _equations(self, roots: Array) -> Equations:
        equations = Equations(Roots(self.design, roots), self._reduced.products)
        equations.log_det[np.einsum("bt,bt->b", roots, roots) > 1e3 * UNBOUNDED] = np.nan
        return equations

    def _residual(self, points: Array) -> Array:
        """The combination of the data's columns that is the residual at each point."""
        residual = np.ones((len(points), 1, len(self.data)))
        residual[:, 0, :-1] = self.centre - points[:, : self.coefficients.size]
        return residual

    def _solve(self, equations: Equations, residual: Array | None = None) -> _Solved:
        """For each point's `residual`, or else for every column of the data."""
        products, *parts, within = self._reduced
        if residual is None:
            pull, fit, rest_pull = (part[None] for part in parts)
        else:
            pull, fit, rest_pull = ((residual[:, 0] @ part)[:, None] for part in parts)
            within = (residual[:, 0] @ within)[:, None] @ residual.swapaxes(1, 2)
        modes = equations.solve(equations.roots.times(pull, transposed=True))
        gaps = fit - equations.roots.times(modes)
        scores = multiply(self.design, products, gaps) + rest_pull
        gram = gaps @ scores.swapaxes(1, 2) + rest_pull @ gaps.swapaxes(1, 2)
        return _Solved(modes, gaps, scores, within + gram + modes @ modes.swapaxes(1, 2))

    def _value(self, log_det: Array, rss: Array, log_scale: Array) -> Array:
        deviance = self.size * (LOG_2PI + log_scale) + log_det + rss * np.exp(-log_scale)
        return self._log_jacobian - deviance / 2

    def _profile(self, coordinates: Array) -> tuple[Array, Array, Array]:
        """The values and gradients in the roots' coordinates, and the whole points."""
        equations = self._equations(to_roots(coordinates))
        modes, _, scores, gram = self._solve(equations)
        valid = np.isfinite(gram.sum(axis=(1, 2))) & (np.linalg.slogdet(gram[:, :-1, :-1])[0] > 0)
        gram[~valid] = np.eye(len(self.data))
        residual = np.ones((len(gram), 1, len(self.data)))
        residual[:, 0, :-1] = -np.linalg.solve(gram[:, :-1, :-1], gram[:, :-1, -1:])[:, :, 0]
        rss = np.where(valid, (residual @ gram[:, :, -1:])[:, 0, 0], np.nan)
        values = gaussian_llf(np.log(rss), self.size) + self._log_jacobian - equations.log_det / 2
        scale = rss[:, None] / self.size
        pull = equations.roots.slopes(residual @ scores, residual @ modes) / scale
        slopes = (pull - equations.log_det_slopes() / 2) * root_slopes(coordinates)
        return (
            values,
            slopes,
            np.hstack([self.centre - residual[:, 0, :-1], coordinates, np.log(scale)]),
        )

    def _expand(self, points: Array) -> Expansion:
        count, size, roots = len(points), self.coefficients.size, self.root_slice
        moves = STEP * np.eye(points.shape[1])[roots]
        moved = self.gradient((points[:, None] + moves).reshape(-1, points.shape[1]))[1]
        equations, residual = self._equations(self.roots(points)), self._residual(points)
        modes, _, scores, gram = self._solve(equations)
        precision, stretch = np.exp(-points[:, -1:]), root_slopes(points[:, roots])
        score = (residual @ gram)[:, 0]
        rss = np.einsum("bk,bk->b", score, residual[:, 0])
        pull = equations.roots.slopes(residual @ scores, residual @ modes) * stretch
        by_scale = np.hstack([score[:, :-1], pull, rss[:, None] / 2]) * precision
        gradient = by_scale.copy()
        gradient[:, roots] -= equations.log_det_slopes() * stretch / 2
        gradient[:, -1] -= self.size / 2

        curvature = np.empty((count, *(points.shape[1],) * 2))
        curvature[:, :size, :size] = gram[:, :-1, :-1] * precision[:, None]
        curvature[:, roots] = (gradient[:, None] - moved.reshape(count, *moves.shape)) / STEP
        curvature[:, :size, roots] = curvature[:, roots, :size].swapaxes(1, 2)
        curvature[:, -1] = curvature[:, :, -1] = by_scale
        values = self._value(equations.log_det, rss, points[:, -1])
        return Expansion(values, gradient, (curvature + curvature.swapaxes(1, 2)) / 2)
