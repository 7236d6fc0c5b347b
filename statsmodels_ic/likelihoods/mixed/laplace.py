"""Generalised linear mixed models, whose random effects are integrated out numerically."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from ...flags import FitFlag
from ...numerics import Array, Expansion, blocks
from ...numerics.arrays import weighted_gram
from ...numerics.newton import Optimum, newton_step
from ...numerics.tolerances import DRAW_MODE_STEP, EXACT_MODE_STEP, FURTHER_START_GAIN, MODE_STEP
from ..base import Likelihood
from ..links import LOGISTIC, MAXIMUM, MINIMUM, NORMAL
from .covariance import InLogs, from_roots, root_slopes
from .design import Effects, RandomDesign
from .equations import Equations, Roots
from .integral import EffectsIntegral, Given, Linearised
from .likelihood import MixedLikelihood
from .maximum import by_differences, quasi_newton, require_bounded
from .profiles import WorkingModel
from .responses import ConditionalResponse, OverdispersedResponse

MAX_NODES = 100
CHECK_NODES = 15
"""With how many nodes Laplace's approximation is checked. Quadrature is, with thrice its own."""
NOTABLE_GAP = 1.0
"""A change in llf, from Laplace's approximation to quadrature, that the user is told of."""
VAST_ROOT = 30.0
"""A larger standard deviation means that the response hardly varies within the groups."""
LATENT_VARIANCES = {LOGISTIC: math.pi**2 / 3, NORMAL: 1.0} | dict.fromkeys(
    [MINIMUM, MAXIMUM], math.pi**2 / 6
)


class LaplaceLikelihood(MixedLikelihood):
    """Laplace's approximation with the observed curvature, and its exact gradient.

    Parameters
    ----------
    independent : Likelihood
        That of a GLM.
    terms : sequence of Effects
    has_alpha : bool
        Whether a Poisson family stands for the negative binomial with an unknown alpha.

    Attributes
    ----------
    nodes : int
        If above 1, adaptive Gauss-Hermite quadrature corrects the approximation. That needs a
        model which `is_scalar`.
    """

    nodes = 1

    def __init__(self, independent: Any, terms: Sequence[Effects], has_alpha: bool = False) -> None:
        kind: Any = OverdispersedResponse if has_alpha else ConditionalResponse
        self.response = kind(independent.family)
        super().__init__(independent, terms, self.response.unit)
        self.blocks = [*self.blocks, *([self.response.block] if has_alpha else independent.blocks)]
        self.columns, self.offset = independent.basis.columns, independent.offset
        self.has_alpha = has_alpha
        self.is_scalar = self.design.root_count == 1 and not self.design.blocks
        self._first_extra = self.response.guess(self._predictor(independent.estimate[None])[0])
        self.keep_rows(slice(None))
        flat = independent.optimum.flat[: self.coefficients.size]
        self._flat = np.eye(self.root_slice.stop + len(self._first_extra), len(flat)) @ flat

    def keep_rows(self, rows: Array | slice) -> None:
        self.response, self.cells = self.response.take(rows), self.design.cells + 2 * self.size
        self.columns, self.offset = self.columns[rows], self.offset[rows]
        self._highest = -np.inf
        self._best: Linearised | None = None

    def evaluate(
        self, points: Array, order: int, tolerance: float = MODE_STEP, start: Array | None = None
    ) -> Sequence[Array]:
        """Also gives the modes, which are found to this `tolerance` from any `start`."""
        given, integral = self._given(points), self._integral
        modes = (
            self._modes(given, tolerance)
            if start is None
            else integral.modes(given, start, tolerance)
        )
        if not order:
            return integral.evaluate(given, modes, 0)
        values, by_eta, by_roots, by_extra = integral.evaluate(given, modes, 1)
        by_roots *= root_slopes(points[:, self.root_slice])
        return values, np.hstack([by_eta @ self.columns, by_roots, by_extra]), modes

    def loglike_of_draws(self, points: Array) -> Array:
        return self.in_parts(partial(self.evaluate, order=0, tolerance=DRAW_MODE_STEP), points)[0]

    def expansions(self, points: Array, axes: Array | None = None) -> Sequence[Array]:
        gradient = partial(self._exact_gradient, (points if axes is None else axes).shape[-1] + 1)
        return by_differences(gradient, points, self._directions(axes))[:3]

    def expand_within(self, points: Array, axes: Array | None) -> Expansion:
        if axes is None:
            return self.expand(points)
        return Expansion(*self.in_parts(self.expansions, points, axes))

    def information(self, point: Array) -> Array:
        """``X' inv(V) X``, for the covariance V of the working response at the fixed means."""
        points, design = np.atleast_2d(point), self.design
        size, roots = self.coefficients.size, self.roots(points)
        extra = points[:, self.root_slice.stop :]
        found: list[Array] = []
        shared = None  # weights that differ only by a factor need one pass over the rows
        if (points[:, :size] == points[0, :size]).all():
            shared = self.response.factored_information(self._predictor(points[:1]), extra)

        once = _WeightedData(design, self.columns, shared[0]) if shared else None
        factors = shared[1] if shared else np.ones((len(points), 1))
        width = size * (design.width if shared else design.n)
        for run in blocks(len(points), design.cells + width):
            data = once or _WeightedData(
                design,
                self.columns,
                self.response.information(self._predictor(points[run]), extra[run]),
            )
            found.append(data.cross_products(roots[run] * np.sqrt(factors[run]))[1])
        information = np.concatenate(found) * factors[:, None]
        if self.response.family.has_scale:
            information *= np.exp(extra[:, None])
        information[~(information.diagonal(0, 1, 2) > 1e-100).all(axis=1)] = np.nan  # far out
        return information if point.ndim > 1 else information[0]

    def for_integration(self) -> Likelihood:
        return InLogs(self) if self.covariances or self.has_alpha else self.independent

    def to_dispersion(self, values: Array) -> Array:
        return self.response.from_alpha(values) if self.has_alpha else np.log(values)

    def conditional(self, points: Array) -> tuple[Array, Array, Array]:
        given = self._given(points)
        return self._integral.terms(given, self._modes(given, EXACT_MODE_STEP))

    def first_roots(self) -> Array:
        eta, extra = self._predictor(self.independent.estimate[None]), self._first_extra[None]
        score, weights = self.response.expand(eta, extra)[1], self.response.information(eta, extra)
        variances = self.moment_variances(score[0], weights[0]).clip(0.01, 20)
        return np.sqrt(np.log1p(variances)) * self.covariances.diagonal

    def maximise_from(self, roots: Array, tolerance: float, near: Array | None = None) -> Optimum:
        def gradient(points: Array) -> Sequence[Array]:
            values, gradients, modes = self._exact_gradient(len(points), points)
            if values[0] > self._highest:
                self._highest = values[0]
                self._best = self._integral.linearised(self._given(points[:1]), modes[:1])
            return values, gradients

        options: Any = {"axes": self._directions(), "roots": self.root_slice}
        plain = np.concatenate([self.independent.estimate, roots, self._first_extra])
        start = plain if near is None else near.copy()
        start[self.root_slice] = from_roots(roots)
        found = quasi_newton(self, gradient, start, tolerance, **options)[0]
        if tolerance < FURTHER_START_GAIN and not self.is_cheap(len(start)):
            found = quasi_newton(self, gradient, found.point, tolerance, **options)[
                0
            ]  # the true curvature
        if self.response.family.has_scale:
            point, response = found.point[None], self.response
            weights = response.information(self._predictor(point), point[:, self.root_slice.stop :])
            require_bounded(self.roots(point) * np.sqrt(np.median(weights)) * response.unit)
        flags = found.flags | (FitFlag.SEPARATED if self._flat.size else 0)
        return found._replace(flags=flags, flat=self._flat)

    def working_model(self, point: Array) -> WorkingModel:
        """Linearised at the response, which is accurate at a maximum with a small dispersion."""
        response, centre, stop = self.response, self.independent.estimate, self.root_slice.stop
        fitted, extra = self._predictor(centre[None]), point[None, stop:]
        eta = response.family.link(response.family.response)[None]
        eta = np.where(np.isfinite(eta), eta, fitted)
        weights = response.information(eta, extra)
        residual = eta - fitted + response.expand(eta, extra)[1] / weights
        middle = np.argpartition(weights[0], self.size // 2)[[self.size // 2]]
        typical = response.take(middle)

        def precision(points: Array) -> Array:
            return typical.information(eta[:, middle], points[:, stop:]) * response.unit**2

        def ratios(points: Array) -> Array:
            return self.roots(points) * np.sqrt(precision(points))

        def others(ratios: Array, scales: Array) -> Array:
            extras = self.to_dispersion(self.params(point[None])[:, -1:] * scales * own)
            return np.hstack([from_roots(ratios * np.sqrt(scales)), extras])

        own, columns = precision(point[None]), np.hstack([self.columns, residual.T])
        data = _WeightedData(self.design, columns, weights / own)
        return WorkingModel(centre, data.cross_products, ratios, others)

    @property
    def needs_own_fits(self) -> bool:
        return bool(np.abs(self.roots(self.maximum.point)).max(initial=0.0) > VAST_ROOT)

    def guesses(self, axes: Array | None, count: int) -> Array:
        """Under separation each GLM's maximum, whose long way to infinity is far cheaper."""
        points, size = super().guesses(axes, count), self.coefficients.size
        if self.separation and axes is not None:
            own = axes[:, :size, : axes.shape[2] - (points.shape[1] - size)]
            points[:, :size] = self.independent.maximise_within(own, points[:, :size], False).point
        return points

    def notes(self) -> Iterator[str]:
        """Also on about how far the maximum would move up with more nodes."""
        yield from super().notes()
        if self.is_scalar:
            optimum, finer = self.optimum, copy.copy(self)
            finer.nodes = min(max(CHECK_NODES, 3 * self.nodes), MAX_NODES)
            (value,), (gradient,) = finer.gradient(optimum.point[None])
            gain = newton_step(optimum.expansion._replace(gradient=gradient))[1]
            gap = value + np.nan_to_num(gain) * (not optimum.flags) - optimum.value
            if abs(gap) > NOTABLE_GAP:
                yield f"quadrature with n_quad={finer.nodes} would move llf by about {gap:+.1f}"

    def variances(self, point: Array) -> tuple[float, float, float]:
        """The residual variance is the latent one for binomial data.

        Under the log link it is that of a lognormal with the same mean and variance, and else it
        is by the delta method.
        """
        family, power = self.response.family, self.response.family.link.power
        fixed = np.var(self.columns @ point[: self.coefficients.size], ddof=1)
        random = self.random_variances(point).mean()
        if family.link.latent in LATENT_VARIANCES:
            return fixed, random, LATENT_VARIANCES[family.link.latent] / family.precision.mean()
        eta = family.link(np.array([[np.average(family.response, weights=family.weights)]]))
        if power == 0 and not family.has_scale and self._null_log_mean is not None:
            eta = self._null_log_mean
        residual = 1 / self.response.information(eta, point[None, self.root_slice.stop :]).mean()
        return fixed, random, np.log1p(residual) if power == 0 else residual

    @cached_property
    def _null_log_mean(self) -> Array | None:
        """The log of the mean count in the model without slopes, if that has a maximum."""
        point, main = self.maximum.point, self.coefficients
        free = np.delete(np.eye(len(point)), range(main.intercepts, main.size), axis=0)

        def gradient(values: Array) -> tuple[Array, Array]:
            value, slopes = self.gradient(values @ free)
            return value, slopes @ free.T

        found = quasi_newton(self, gradient, free @ point, FURTHER_START_GAIN / 1000)[0]
        typical = np.exp(self._predictor(found.point[None] @ free)).mean(keepdims=True)
        log_mean = np.log(typical) + self.random_variances(found.point @ free).mean() / 2
        return log_mean if main.intercepts and found.converged else None

    def _predictor(self, points: Array) -> Array:
        """The linear predictor without the random effects."""
        return points[:, : self.coefficients.size] @ self.columns.T + self.offset

    def _given(self, points: Array) -> Given:
        return Given(self._predictor(points), self.roots(points), points[:, self.root_slice.stop :])

    def _modes(self, given: Given, tolerance: float) -> Array:
        """All points start from what the highest so far predicts, whichever came before them."""
        integral = self._integral
        start = integral.predicted_modes(given, self._best) if self._best else np.zeros(1)
        return integral.modes(given, start, tolerance)

    @property
    def _integral(self) -> EffectsIntegral:
        return EffectsIntegral(self.design, self.response, self.nodes)

    def _directions(self, axes: Array | None = None) -> Array:
        """As rows, those of the differences within these `axes`, by default all the coordinates.

        Differences along a direction of separation keep its tiny curvature free of their error.
        """
        rows = np.eye(len(self._flat)) if axes is None else axes.swapaxes(1, 2)
        if not self._flat.size:
            return rows
        return np.linalg.qr(rows @ self._flat, "complete")[0].swapaxes(-1, -2) @ rows

    def _exact_gradient(self, run: int, points: Array) -> list[Array]:
        """In each `run` of close points, the modes of the first start those of the rest."""
        if run == 1 or self.is_cheap(len(points) - 1):
            return self.in_parts(partial(self.evaluate, order=1, tolerance=EXACT_MODE_STEP), points)
        firsts = self._modes(self._given(points[::run]), MODE_STEP)
        owners = np.arange(len(points)) // run
        return self.in_parts(lambda x, own: self.evaluate(x, 1, start=firsts[own]), points, owners)


class _WeightedData:
    """Some columns D with each row of `weights`, as the data of a linear mixed model."""

    def __init__(self, design: RandomDesign, columns: Array, weights: Array) -> None:
        self.design, self.products = design, design.cross_products(weights)
        self.gram = weighted_gram(columns, weights) * (1 + 1e-12)
        self.pull = design.matrix.from_rows(weights[:, None] * columns.T)

    def cross_products(self, roots: Array) -> tuple[Array, Array]:
        """``log det V`` but for the weights, and ``D' inv(V) D``."""
        equations = Equations(Roots(self.design, roots), self.products)
        right = equations.roots.times(self.pull, transposed=True)
        return equations.log_det, self.gram - right @ equations.solve(right).swapaxes(1, 2)
