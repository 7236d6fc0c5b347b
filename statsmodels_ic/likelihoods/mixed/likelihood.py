"""What all likelihoods with random effects share: their coordinates, and how to find a maximum."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg

from ...errors import ICError
from ...flags import FitFlag
from ...numerics import Array, Expansion, blocks, eigen, finite, positive_definite
from ...numerics.newton import Optimum, best_optimum, maximise
from ...numerics.tolerances import (
    BOUNDARY_CURVATURE,
    CONFOUNDED,
    FURTHER_START_GAIN,
    NEAR_ZERO_LOSS,
    REGRESSION_GAIN,
    RIDGE,
    SMALL_ROOT,
    ZERO_ROOT_LOSS,
    ZERO_START,
)
from ..base import Block, Likelihood, NullFit
from .covariance import Covariance, Covariances, from_roots, to_roots
from .design import RandomDesign, RowMatrix
from .equations import Roots

STEP = 1e-5
"""For differences of exact gradients, in coordinates of order 1."""
CHEAP_CELLS = 8000
"""A batch of this many numbers costs little more than one point does."""
PROBES = np.array([0.0, 0.25, 4.0, 16.0])
"""At these multiples of each covariance's roots, a maximum is tested for a higher one."""
ENOUGH_LEVELS = 20
"""With as many levels of every factor, that test is spared."""
ENOUGH_ROWS = 5000
"""With fewer rows, a maximum with no random effects is sought too: see `NEAR_ZERO_LOSS`."""

Gradient = Callable[[Array], tuple[Array, Array]]


class MixedLikelihood(Likelihood):
    """The coordinates: fixed effects, the stretched roots of each covariance, any dispersion.

    Attributes
    ----------
    independent : Likelihood
        The same fixed effects with no random ones.
    design : RandomDesign
        On standardised columns.
    covariances : Covariances
    dispersion_blocks : sequence of Block
        The scale or alpha, if there is one.
    known_roots : ndarray or None
        An earlier estimate, from which to look for the maximum.
    max_steps : int
        Of each run of Newton's method.
    """

    dispersion_blocks: Sequence[Block]
    known_roots: Array | None = None
    max_steps = 100

    def __init__(self, independent: Any, design: RandomDesign, covariances: Covariances) -> None:
        self.independent, self.design, self.covariances = independent, design, covariances
        self.coefficients, self.size = independent.coefficients, design.n
        self.root_slice = slice(self.coefficients.size, self.coefficients.size + design.root_count)

    # For subclasses

    @property
    def cells(self) -> int:
        """About how many numbers one point needs at a time."""
        raise NotImplementedError

    def evaluate(self, points: Array, order: int) -> tuple[Array, Array]:
        """The values at a few `points`, and with an `order` of 1 their gradients."""
        raise NotImplementedError

    def maximise_from(self, roots: Array, tolerance: float) -> Optimum:
        """A maximum near these `roots`. Of its expansion, only the value need be filled in."""
        raise NotImplementedError

    def first_roots(self) -> Array:
        """A rough estimate of the roots."""
        raise NotImplementedError

    def effects(self, point: Array) -> Array:
        """The modes of the standardised random effects, given the data."""
        raise NotImplementedError

    def group_terms(self, points: Array) -> tuple[Array, Array]:
        """The log-likelihood at a few `points`, split into a term a row and a term an effect."""
        raise NotImplementedError

    def keep_rows(self, rows: Array) -> None:
        """Cut all but the `design` down to these rows."""
        raise NotImplementedError

    # Values

    def loglike(self, points: Array) -> Array:
        return self.in_parts(self.evaluate, points, 0)[0]

    def gradient(self, points: Array) -> tuple[Array, Array]:
        values, gradients = self.in_parts(self.evaluate, points, 1)
        return values, gradients

    def in_parts(self, method: Callable[..., Any], points: Array, *arguments: Any) -> list[Array]:
        """Apply a `method` that gives log densities and more to few points at a time."""
        with np.errstate(all="ignore"):  # a point too far out has no likelihood
            runs = blocks(len(points), self.cells) if len(points) else ()
            parts = [method(points[run], *arguments) for run in runs]
        if not parts:
            return [np.empty(0), np.empty(points.shape)]
        values, *others = (
            parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
        )
        return [finite(values), *others]

    def roots(self, points: Array) -> Array:
        """The lower triangles of the Cholesky factors."""
        return to_roots(points[..., self.root_slice])

    # Groups

    @cached_property
    def groups(self) -> Array:
        """For each row, its group of the outermost factor, numbered from 0."""
        groups, terms = self.design.groups, self.design.terms
        if not terms:
            return np.arange(self.design.n)
        if groups.max() + 1 < min(term.levels for term in terms):
            raise ICError(
                "The random effects are crossed, so no group is independent of the others. Rank "
                "on AICc, BIC or bic_laplace."
            )
        return groups

    def group_loglike(self, points: Array) -> Array:
        """The joint log density of each of the `groups`, shape (draws, groups)."""
        count = int(self.groups.max()) + 1
        adders = [
            RowMatrix(own[:, None], np.ones((len(own), 1)), count)
            for own in (self.groups, self.design.effect_groups)
        ]

        def add_up(part: Array) -> tuple[Array]:
            rows, effects = self.group_terms(part)
            return (adders[0].from_rows(rows) + adders[1].from_rows(effects),)

        return self.in_parts(add_up, points)[0]

    def take(self, rows: Array) -> MixedLikelihood:
        """The likelihood of some rows in the same coordinates, for its values and its maximum."""
        part = copy.copy(self)
        part.known_roots = self.roots(self.start)
        for name in list(vars(part)):
            if isinstance(getattr(type(part), name, None), cached_property):
                delattr(part, name)
        part.design, part.size = self.design.take(rows), len(rows)
        part.keep_rows(rows)
        return part

    # The maximum

    @cached_property
    def maximum(self) -> Optimum:
        """The `optimum`, perhaps without its derivatives."""
        with np.errstate(all="ignore"):
            start = self.first_roots() if self.known_roots is None else self.known_roots
            best = self.maximise_from(start, REGRESSION_GAIN)
            for roots in self._further_starts(best):
                rough = self.maximise_from(roots, FURTHER_START_GAIN)
                if not best.converged or rough.value > best.value + FURTHER_START_GAIN:
                    near = self.roots(rough.point)
                    if not near.any():
                        near = self.covariances.each(Covariance.widened, near, ZERO_START)
                    further = self.maximise_from(near, REGRESSION_GAIN)
                    best = best_optimum([best, further], lambda _: False)
            return self._on_boundary(best)

    @cached_property
    def optimum(self) -> Optimum:
        found = self.maximum
        if found.expansion.gradient.shape == found.point.shape:
            return found
        return found._replace(expansion=self.expand(found.point))

    @cached_property
    def start(self) -> Array:  # type: ignore[override]
        """The maximum, moved off any boundary: there the gradient is zero whatever the data."""
        return self._off_boundary()

    def _off_boundary(self) -> Array:
        point = self.maximum.point.copy()
        if self.maximum.flags & FitFlag.BOUNDARY:
            roots = self.covariances.each(Covariance.widened, self.roots(point), 0.02)
            point[self.root_slice] = from_roots(roots)
        return point

    @cached_property
    def cov(self) -> Array:
        """The inverse of the observed information at the maximum."""
        curvature, size = self.optimum.curvature, self.coefficients.size
        values, vectors = eigen(curvature[size:, size:])
        bent = values > BOUNDARY_CURVATURE  # on a boundary, some moves of the roots change nothing
        axes = linalg.block_diag(np.eye(size), vectors[:, bent]).reshape(len(curvature), -1)
        return axes @ np.linalg.inv(positive_definite(axes.T @ curvature @ axes)) @ axes.T

    @property
    def coefficient_cov(self) -> Array:
        """The part of `cov` for the user's coefficients."""
        to_user, size = self.coefficients.to_user, self.coefficients.size
        return to_user @ self.cov[:size, :size] @ to_user.T

    def user_effects(self, point: Array) -> list[Array]:
        """For each covariance the modes of its effects, shape (levels, effects)."""
        effects, pairs = self.effects(point), zip(self.covariances, self.design.places, strict=True)
        return [effects[places] @ covariance.to_user.T for covariance, places in pairs]

    def singular(self, point: Array) -> list[bool]:
        """For each covariance, whether it has a variance of zero or a perfect correlation."""
        zero = (self.roots(point) == 0) & self.covariances.diagonal
        return [bool(zero[place].any()) for place in self.covariances.places]

    def remarks(self, point: Array) -> tuple[str, ...]:
        """Notes on a sub-model's maximum, whose roots come near zero but are not set to it."""
        is_singular = (np.abs(to_roots(point[self._vanishing()])) < SMALL_ROOT / 100).any()
        return ("singular fit: a variance is zero, or a correlation is 1 or -1",) * int(is_singular)

    def best_values(self, points: Array) -> Array:
        """What shows cheaply whether the roots of `points` are promising."""
        return self.loglike(points)

    def _further_starts(self, first: Optimum) -> Iterator[Array]:
        """Small or unbalanced data may have maxima both on a boundary and inside it."""
        roots, covariances = self.roots(first.point), self.covariances
        if not first.converged or (np.abs(roots[covariances.diagonal]) < SMALL_ROOT).any():
            yield 3 * self.first_roots()
        if first.converged and self.size < ENOUGH_ROWS and (np.abs(roots) >= ZERO_START).any():
            without = first.point.copy()
            without[self.root_slice] = 0.0
            if self.best_values(without[None])[0] > first.value - NEAR_ZERO_LOSS:
                yield 0 * roots  # no step leaves it, so it is quickly judged
        if not first.converged:
            yield self.first_roots() / 5
        elif min(
            (term.levels for term in self.design.terms), default=ENOUGH_LEVELS
        ) < ENOUGH_LEVELS and self.is_cheap(1):
            trials = np.tile(first.point, (len(covariances), len(PROBES), 1))
            for own, place in zip(trials, covariances.places, strict=True):
                own[:, self.root_slice][:, place] = from_roots(np.outer(PROBES, roots[place]))
            values = self.best_values(trials := trials.reshape(-1, len(first.point)))
            if values.max() > first.value + FURTHER_START_GAIN:
                best = self.roots(trials[values.argmax()])
                yield covariances.each(Covariance.widened, best, ZERO_START)

    def _vanishing(self) -> Array:
        """The coordinates at whose zero the parameter space ends."""
        return self.root_slice.start + np.flatnonzero(self.covariances.diagonal)

    def _on_boundary(self, found: Optimum) -> Optimum:
        """Set to zero each root that the data cannot tell from it."""
        point, places = found.point, self._vanishing()
        for place in places[np.abs(to_roots(point[places])) < SMALL_ROOT]:
            trial = np.where(np.arange(len(point)) == place, 0.0, point)
            if self.loglike(trial[None])[0] > found.value - ZERO_ROOT_LOSS:
                point = trial
        if point is found.point:
            return found
        return found._replace(point=point, flags=found.flags | FitFlag.BOUNDARY)

    def is_cheap(self, count: int) -> bool:
        """Whether so many more points in a batch add little to the cost of one."""
        return self.cells * count <= CHEAP_CELLS

    def newton(
        self, gradient: Gradient, start: Array, tolerance: float, rough: Array | None = None
    ) -> Optimum:
        """Maximise a function that has exact gradients, from any `rough` first curvature."""
        expand = _Secant(gradient, 0 if self.is_cheap(len(start)) else len(start) + 6, rough)
        return maximise(None, expand, start, tolerance=tolerance, max_steps=self.max_steps)

    # Parameters

    @property
    def blocks(self) -> Sequence[Block]:  # type: ignore[override]
        return [*(covariance.block() for covariance in self.covariances), *self.dispersion_blocks]

    def null_fit(self, flat: Array | None = None) -> NullFit:
        null, size = self.independent.null_fit(flat), self.coefficients.size
        return null._replace(point=np.append(null.point[:size], self.start[size:]))

    def identified(self, beside_scale: bool) -> int:
        """How many variances and covariances the design can tell apart, and from a scale.

        Each multiplies one matrix in the covariance of the data. Those matrices are linearly
        independent if their products with a few random vectors are.
        """
        design = self.design
        if not design.terms:
            return 0
        width = max(term.size for term in design.terms)
        probes = np.random.default_rng(0).standard_normal((1, width, design.n))
        pulled, roots = design.matrix.from_rows(probes), Roots(design, np.eye(design.root_count))
        images = design.matrix.to_rows(roots.times(pulled) + roots.times(pulled, transposed=True))
        flat = np.concatenate([images, probes[:beside_scale]]).reshape(-1, probes.size)
        gram = flat @ flat.T
        sizes = np.sqrt(np.maximum(gram.diagonal(), 1e-300))
        return int(np.sum(eigen(gram / np.outer(sizes, sizes))[0] > CONFOUNDED)) - beside_scale


def moment_variances(design: RandomDesign, scores: Array, weights: Array) -> Array:
    """Each effect's variance by moments, on the diagonals, from the rows' unit-variance scores."""
    pull = design.matrix.from_rows(scores)
    information = design.matrix.squared_from_rows(weights)
    excess = np.divide(pull**2, information, out=np.ones_like(pull), where=information > 0) - 1
    parts = [np.empty(0)]
    for places in design.places:
        variances = excess[places].sum(axis=0) / (information[places].sum(axis=0) + 1e-300)
        parts.append(np.diag(variances)[np.tril_indices(len(variances))])
    return np.concatenate(parts)


def by_differences(gradient: Gradient, points: Array) -> Expansion:
    """Expand at each of `points`, by forward differences of exact gradients."""
    count, size = points.shape
    moved = points[:, None] + STEP * np.eye(size + 1, size, -1)
    values, gradients = gradient(moved.reshape(count * (size + 1), size))
    gradients = gradients.reshape(count, size + 1, size)
    curvature = (gradients[:, :1] - gradients[:, 1:]) / (2 * STEP)
    return Expansion(values[:: size + 1], gradients[:, 0], curvature + curvature.swapaxes(1, 2))


class _Secant:
    """Expands by differences, and in between so many times by the BFGS update."""

    def __init__(self, gradient: Gradient, updates: int, rough: Array | None) -> None:
        self.gradient, self.updates, self.rough, self.left = gradient, updates, rough, 0

    def __call__(self, point: Array) -> Expansion:
        found = self._update(point) if self.left else None
        if self.rough is not None:
            (value,), (gradient,) = self.gradient(point[None])
            found, self.rough, self.left = (
                Expansion(value, gradient, self.rough),
                None,
                self.updates,
            )
        elif found is None:
            found, self.left = by_differences(self.gradient, point[None]).take(0), self.updates
            found.curvature[:] += RIDGE * np.eye(len(point))
        if found.is_finite() and self.updates:
            self.last = point, found
        elif not hasattr(self, "last"):
            self.left = 0
        return found

    def _update(self, point: Array) -> Expansion | None:
        (value,), (gradient,) = self.gradient(point[None])
        before, last = self.last
        if not value > last.value:  # the solver takes this step back
            return Expansion(value, np.full_like(point, np.nan), last.curvature)
        move, change, self.left = point - before, last.gradient - gradient, self.left - 1
        if not move @ change > 0:
            return None
        curvature = positive_definite(last.curvature)
        pull = curvature @ move
        update = np.outer(change, change) / (move @ change) - np.outer(pull, pull) / (move @ pull)
        return Expansion(value, gradient, curvature + update)
