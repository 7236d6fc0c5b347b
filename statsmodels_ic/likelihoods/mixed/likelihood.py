"""What all likelihoods with random effects share: their coordinates, groups and estimates."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ...errors import ICError
from ...flags import FitFlag
from ...numerics import TINY, Array, Expansion, blocks, eigen, finite, positive_definite
from ...numerics.linalg import block_diagonal
from ...numerics.newton import Optimum
from ...numerics.tolerances import (
    BOUNDARY_CURVATURE,
    CONFOUNDED,
    NEAR_ZERO_LOSS,
    SMALL_ROOT,
)
from ..base import Likelihood, NullFit
from ..maximum import Restart
from .covariance import LEAST_VARIANCE, Covariance, Covariances, from_roots, to_roots
from .design import Effects, RandomDesign, RowMatrix
from .equations import Roots
from .maximum import highest_maximum, trial_factors, wide_roots
from .profiles import Profiles, WorkingModel

CHEAP_CELLS = 8000
"""A batch of this many numbers costs little more than one point does."""


class MixedLikelihood(Likelihood):
    """The coordinates: fixed effects, the stretched roots of each covariance, any dispersion.

    `LinearMixedLikelihood` and `LaplaceLikelihood` each define the `Likelihood` methods and:

    ``cells``
        About how many numbers one point needs at a time.
    ``evaluate(points, order)``
        The values at a few points, and with an order of 1 their gradients.
    ``expansions(points)``
        Likewise with their curvatures.
    ``first_roots()``
        A rough estimate of the roots.
    ``maximise_from(roots, tolerance, near)``
        A maximum near these roots, and the other coordinates of any point `near`. Of its
        expansion, only the value need be filled in.
    ``working_model(point)``
        If there is a dispersion, the `WorkingModel` near a point.
    ``conditional(points)``
        At a few points: the modes of the standardised random effects given the data, and the
        log-likelihood split into a term a row and a term an effect.
    ``keep_rows(rows)``
        Cut all but the `design` down to these rows.
    ``variances(point)``
        On the scale of the link, those due to the fixed effects, the random ones, and the residual.

    Attributes
    ----------
    independent : Likelihood
        The same fixed effects with no random ones.
    design : RandomDesign
        On standardised columns.
    covariances : Covariances
    has_alpha : bool
        Whether the last coordinate is the root of a negative binomial's alpha, which may be zero.
    known_roots : ndarray or None
        An earlier estimate, from which to look for the maximum.
    max_steps : int
        Of each run of Newton's method.
    """

    size: int
    cells: int
    evaluate: Callable[[Array, int], Sequence[Array]]
    expansions: Callable[[Array], Sequence[Array]]
    first_roots: Callable[[], Array]
    maximise_from: Callable[..., Optimum]
    working_model: Callable[[Array], WorkingModel]
    conditional: Callable[[Array], tuple[Array, Array, Array]]
    keep_rows: Callable[[Array], None]
    variances: Callable[[Array], tuple[float, float, float]]
    has_alpha = False
    known_roots: Array | None = None
    max_steps = 100

    def __init__(
        self, independent: Any, terms: Sequence[Effects], unit: float, weights: Array | None = None
    ) -> None:
        self.independent, self.coefficients = independent, independent.coefficients
        self.covariances = Covariances(Covariance(term, unit, weights) for term in terms)
        self.size, first = len(independent.basis.columns), self.coefficients.size
        self.design = RandomDesign([own.effects for own in self.covariances], self.size)
        self.root_slice = slice(first, first + self.design.root_count)
        self.blocks = [covariance.block() for covariance in self.covariances]

    def loglike(self, points: Array) -> Array:
        return self.in_parts(lambda part: self.evaluate(part, 0), points)[0]

    def loglike_of_draws(self, points: Array) -> Array:
        """`loglike`, with an error that is small beside that of sampling."""
        return self.loglike(points)

    def gradient(self, points: Array) -> tuple[Array, Array]:
        values, gradients, *_ = self.in_parts(lambda part: self.evaluate(part, 1), points)
        return values, gradients

    def expand(self, point: Array) -> Expansion:
        found = Expansion(*self.in_parts(self.expansions, np.atleast_2d(point)))
        return found if point.ndim > 1 else found.take(0)

    def in_parts(self, method: Callable[..., Any], points: Array, *others: Array) -> list[Array]:
        """Apply a `method` that gives log densities and more to few points at a time."""
        if not len(points):
            return [np.empty(0), np.empty(points.shape), np.empty((0, *points.shape[1:] * 2))]
        with np.errstate(all="ignore"):  # a point too far out has no likelihood
            runs = blocks(len(points), self.cells)
            parts = [method(points[run], *(other[run] for other in others)) for run in runs]
        found = parts[0] if len(parts) == 1 else list(map(np.concatenate, zip(*parts, strict=True)))
        return [finite(found[0]), *found[1:]]

    def roots(self, points: Array) -> Array:
        """The lower triangles of the Cholesky factors."""
        return to_roots(points[..., self.root_slice])

    def to_point(self, params: Array) -> Array:
        """The coordinates of the user's parameters, in the order of `names`."""
        fixed, others = np.split(params, [len(self.coefficients.names)])
        values, scale = np.split(others, [self.design.root_count])
        roots = self.covariances.each(Covariance.from_values, values)
        dispersion = self.to_dispersion(scale)
        return np.concatenate([self.coefficients.from_user @ fixed, from_roots(roots), dispersion])

    def to_dispersion(self, values: Array) -> Array:
        """The coordinate of any scale or alpha."""
        return np.log(values)

    @property
    def separation(self) -> str | None:  # type: ignore[override]
        """Random effects that have a proper distribution neither cause nor cure it."""
        return self.independent.separation

    @property
    def completely_separated(self) -> bool:  # type: ignore[override]
        return self.independent.completely_separated

    @property
    def far_point(self) -> Array | None:
        return self.with_coefficients(self.independent.optimum.point) if self.separation else None

    def null_fit(self, flat: Array | None = None) -> NullFit:
        null = self.independent.null_fit(flat)
        return null._replace(point=self.with_coefficients(null.point))

    @cached_property
    def groups(self) -> Array:
        """For each row, its group of the outermost factor, numbered from 0."""
        groups, terms = self.design.groups, self.design.terms
        if terms and groups.max() + 1 < min(term.levels for term in terms):
            raise ICError(
                "The random effects are crossed, so no group is independent of the others. Rank "
                "on AICc, BIC or bic_laplace."
            )
        return groups if terms else np.arange(self.size)

    def group_loglike(self, points: Array) -> Array:
        """The joint log density of each of the `groups`, shape (draws, groups)."""
        codes = np.append(self.groups, self.design.effect_groups)
        add_up = RowMatrix.adding(codes, codes.max() + 1).from_rows
        found = self.in_parts(lambda part: [add_up(np.hstack(self.conditional(part)[1:]))], points)
        return found[0]

    def take(self, rows: Array) -> MixedLikelihood:
        """The likelihood of some rows in the same coordinates, for its values and its maximum."""
        part = copy.copy(self)
        for name in vars(self):
            if isinstance(getattr(type(self), name, None), cached_property):
                delattr(part, name)
        part.design, part.size = self.design.take(rows), len(rows)
        part.known_roots = self.roots(self.start)
        part.keep_rows(rows)
        return part

    @cached_property
    def maximum(self) -> Optimum:
        """The `optimum`, perhaps without its derivatives."""
        with np.errstate(all="ignore"):
            return highest_maximum(self)

    @cached_property
    def optimum(self) -> Optimum:
        found = self.maximum
        is_whole = found.expansion.gradient.shape == found.point.shape
        return found if is_whole else found._replace(expansion=self.expand(found.point))

    @cached_property
    def start(self) -> Array:  # type: ignore[override]
        """The maximum, moved off any boundary: there the gradient is zero whatever the data."""
        point, size = self.maximum.point.copy(), self.coefficients.size
        if self.maximum.flags & FitFlag.BOUNDARY:
            point[self.root_slice] = from_roots(self.widened(self.roots(point), LEAST_VARIANCE))
        if self.separation:
            point[:size] = self.independent.start[:size]
        if self.has_alpha:
            point[-1] = max(abs(point[-1]), 1.0)
        return point

    def restarts(self, points: Array, values: Array, errors: Array | None) -> Iterator[Restart]:
        """A sub-model may have a higher maximum at the full model's zero variances, or at others.

        With few levels it may also have one at far larger variances.
        """

        def nearly_as_high(members: Array, trials: Array) -> Restart:
            is_near = self.loglike(trials) > values[members] - NEAR_ZERO_LOSS
            return members[is_near], trials[is_near]

        full, size, roots = self.maximum.point, self.coefficients.size, self.root_slice
        has_left = np.abs(points[:, self.vanishing[full[self.vanishing] == 0]]) > SMALL_ROOT
        trials = points[members := np.flatnonzero(has_left.any(axis=1))]
        trials[:, size:] = full[size:]
        yield nearly_as_high(members, trials)
        if errors is None or not self.covariances:
            return
        for factors in trial_factors(self, [0.0] * (len(self.covariances) > 1)):
            trials = points.copy()
            trials[:, roots] *= factors
            members = np.flatnonzero(np.abs(trials - points).max(axis=1) > SMALL_ROOT)
            yield nearly_as_high(members, trials[members])
        for wide in wide_roots(self):
            trials = points.copy()
            trials[:, roots] = from_roots(wide)
            yield np.arange(len(points)), trials
            if self.has_alpha:  # which may take up all that the groups did
                members = np.flatnonzero(np.abs(points[:, roots]).max(axis=1) > SMALL_ROOT)
                trials = points[members]
                trials[:, roots], trials[:, -1] = 0.0, np.maximum(np.abs(trials[:, -1]), 1.0)
                yield members, trials

    def profiles(self, basis: Array, always: Array, point: Array | None = None) -> Profiles | None:
        """Through a `point`, by default the maximum."""
        point = self.maximum.point if point is None else point
        return Profiles(self, point, basis, always) if self.has_profiles else None

    @property
    def has_profiles(self) -> bool:
        """Without a dispersion to take up what the groups leave, they would have one mode."""
        return 0 < len(self.covariances) < len(self.blocks)

    def widened(self, roots: Array, ridge: float) -> Array:
        """The roots after adding `ridge` to every variance."""
        return self.covariances.each(Covariance.widened, roots, ridge)

    def best_values(self, points: Array) -> Array:
        """What shows cheaply whether the roots of `points` are promising."""
        return self.loglike(points)

    def is_cheap(self, count: int) -> bool:
        """Whether so many more points in a batch add little to the cost of one."""
        return self.cells * count <= CHEAP_CELLS

    def moment_variances(self, scores: Array, weights: Array) -> Array:
        """Each effect's variance by moments, from the rows' scores and their variances."""
        design, variances = self.design, np.zeros(self.design.root_count)
        pull, information = design.matrix.from_rows(scores), design.diagonal(weights)
        excess = np.divide(pull**2, information, out=np.ones_like(pull), where=information > 0) - 1
        by_effect = (places for term in design.places for places in term.T)
        variances[self.covariances.diagonal] = [
            excess[places].sum() / information[places].sum() for places in by_effect
        ]
        return np.nan_to_num(variances)

    @cached_property
    def vanishing(self) -> Array:
        """The coordinates at whose zero the parameter space ends."""
        is_edge = np.append(self.covariances.diagonal, self.has_alpha)
        return self.root_slice.start + np.flatnonzero(is_edge)

    @cached_property
    def cov(self) -> Array:
        """The inverse of the observed information at the maximum."""
        curvature, size = self.optimum.curvature, self.coefficients.size
        values, vectors = eigen(curvature[size:, size:])
        bent = values > BOUNDARY_CURVATURE  # on a boundary, some moves of the roots change nothing
        axes = block_diagonal(np.eye(size), vectors[:, bent])
        return axes @ np.linalg.inv(positive_definite(axes.T @ curvature @ axes)) @ axes.T

    @property
    def coefficient_cov(self) -> Array:
        """The part of `cov` for the user's coefficients."""
        to_user, size = self.coefficients.to_user, self.coefficients.size
        return to_user @ self.cov[:size, :size] @ to_user.T

    def user_effects(self) -> list[Array]:
        """For each covariance the modes of its effects, shape (levels, effects)."""
        with np.errstate(all="ignore"):
            effects = self.conditional(self.maximum.point[None])[0][0]
        pairs = zip(self.covariances, self.design.places, strict=True)
        return [effects[places] @ covariance.to_user.T for covariance, places in pairs]

    def notes(self) -> Iterator[str]:
        """On the maximum: separation, and boundaries."""
        yield from self.separation_notes()
        for covariance, roots in self.covariances.shares(self.roots(self.maximum.point)):
            diagonal = np.equal(*covariance.triangle)
            names = ", ".join(np.array(covariance.names)[diagonal])
            if not roots[diagonal].all():
                singular = f"singular fit: of {names}, one is zero or a correlation is 1 or -1"
                yield singular if covariance.size > 1 else f"{names} is zero"
        if self.has_alpha and self.maximum.point[-1] == 0:
            yield "alpha is on its boundary"

    def remarks(self, point: Array) -> tuple[str, ...]:
        """Notes on a sub-model's maximum, whose roots come near zero but are not set to it."""
        is_singular = (np.abs(to_roots(point[self.vanishing])) < SMALL_ROOT / 100).any()
        return ("singular fit: a variance is zero, or a correlation is 1 or -1",) * int(is_singular)

    def variance_shares(self, point: Array | None = None) -> Array:
        """The marginal and conditional R^2, at the maximum or another `point`.

        On the scale of the link they are the shares of the fixed effects, and of those with the
        random ones.
        """
        totals = np.cumsum(self.variances(self.maximum.point if point is None else point))
        return totals[:2] / totals[2]

    def random_variances(self, point: Array) -> Array:
        """The variance that the standardised random effects give each row's linear predictor."""
        shares = self.covariances.shares(self.roots(point))
        loads = (own.effects.columns @ own.factors(roots) for own, roots in shares)
        return sum((np.sum(load**2, axis=(1, 2)) for load in loads), np.zeros(self.size))

    def identified(self, beside_scale: bool) -> int:
        """How many variances and covariances the design can tell apart, and from a scale.

        Each multiplies one matrix in the covariance of the data. Those matrices are linearly
        independent if their products with a few random vectors are.
        """
        design = self.design
        if not design.terms:
            return 0
        columns = design.terms[0].columns
        is_scalar = design.root_count == columns.shape[1] == 1
        if is_scalar and np.count_nonzero(columns) > design.levels:  # two rows share an effect
            return 1
        width = max(term.size for term in design.terms)
        vectors = np.random.default_rng(0).standard_normal((1, width, design.n))
        pulled, roots = design.matrix.from_rows(vectors), Roots(design, np.eye(design.root_count))
        images = design.matrix.to_rows(roots.times(pulled) + roots.times(pulled, transposed=True))
        flat = np.concatenate([images, vectors[:beside_scale]]).reshape(-1, vectors.size)
        gram = flat @ flat.T
        sizes = np.sqrt(np.maximum(gram.diagonal(), TINY))
        return int(np.sum(eigen(gram / np.outer(sizes, sizes))[0] > CONFOUNDED)) - beside_scale
