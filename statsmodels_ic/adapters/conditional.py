"""Conditional logit and Poisson models, which condition on each group's total."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, special
from statsmodels.discrete import conditional_models as conditional

from ..data.formula import column_names
from ..data.sample import Measure, Sample
from ..errors import DegenerateFitError
from ..likelihoods.count_distributions import why_not_counts
from ..likelihoods.risk_sets import RiskSets, WithinProblem, marks
from ..numerics import Array, Expansion, blocks, finite
from ..registry import REFUSALS, adapts, dotted_name
from .core.glm_data import total_offset
from .core.problem_adapter import ProblemAdapter

NEVER = -1e30
"""Stands for the log of zero, without the NaN of ``inf - inf``."""

REFUSALS[dotted_name(conditional.ConditionalMNLogit)] = (
    "its conditional likelihood sums over every permutation of each group, which is too costly to "
    "verify or integrate. Use ConditionalLogit for two categories, or MNLogit."
)


class Bucket(NamedTuple):
    """Groups of about one size: their rows, padded with -1, and how many cases each has."""

    members: Array
    cases: Array


class Subsets:
    """The probability of each group's cases among all subsets of as many of its rows.

    The sum over subsets is built up one member at a time, for many groups at once.
    """

    def __init__(self, outcomes: Array, offset: Array, groups: Array, columns: Array) -> None:
        sizes, cases = np.bincount(groups), np.bincount(groups, outcomes).astype(int)
        # Choosing the controls with all signs reversed is the same, and shorter if they are fewer.
        flipped = (2 * cases > sizes)[groups]
        signs, cases = np.where(flipped, -1.0, 1.0), np.minimum(cases, sizes - cases)
        self.outcomes = np.append(np.where(flipped, 1 - outcomes, outcomes), 0.0)
        self.offset = np.append(offset * signs, NEVER)
        self.columns = np.vstack([columns * signs[:, None], np.zeros(columns.shape[1])])
        starts, classes = np.cumsum(sizes) - sizes, np.ceil(2 * np.log2(sizes))
        self.buckets = []
        for chosen in (classes == value for value in np.unique(classes)):
            places = np.arange(sizes[chosen].max())[:, None]
            members = np.where(places < sizes[chosen], starts[chosen] + places, -1)
            self.buckets.append(Bucket(members, cases[chosen]))

    def values(self, points: Array) -> Array:
        values = np.empty(len(points))
        for draws in blocks(len(points), len(self.offset)):
            eta = self.columns @ points[draws].T + self.offset[:, None]
            values[draws] = self.outcomes @ eta
            for members, cases in self.buckets:
                sums = _empty_sums(cases, eta.shape[1])
                for seen, member in enumerate(members, 1):
                    top = min(seen, len(sums) - 1)
                    sums[1 : top + 1] = _log_add(sums[1 : top + 1], sums[:top] + eta[member])
                values[draws] -= sums[cases, np.arange(len(cases))].sum(axis=0)
        return finite(values)

    def expand(self, point: Array) -> Expansion:
        eta, width = self.columns @ point + self.offset, len(point)
        value, gradient = self.outcomes @ eta, self.outcomes @ self.columns
        curvature = np.zeros((width, width))
        for members, cases in self._small_buckets(width):
            # The mean and covariance of a random subset's column sums, for each number of cases.
            sums = _empty_sums(cases)
            means, covs = np.zeros((*sums.shape, width)), np.zeros((*sums.shape, width, width))
            for member in members:
                joined = sums[:-1] + eta[member]
                chance = special.expit(joined - sums[1:])[..., None]
                change = means[:-1] + self.columns[member] - means[1:]
                spread = ((1 - chance) * change)[..., None] * change[..., None, :]
                covs[1:] += chance[..., None] * (covs[:-1] - covs[1:] + spread)
                means[1:] += chance * change
                sums[1:] = _log_add(sums[1:], joined)
            own = cases, np.arange(len(cases))
            value -= sums[own].sum()
            gradient -= means[own].sum(axis=0)
            curvature += covs[own].sum(axis=0)
        return Expansion(float(value), gradient, curvature)

    def _small_buckets(self, width: int) -> Iterator[Bucket]:
        for members, cases in self.buckets:
            for part in blocks(len(cases), (cases.max() + 1) * width**2):
                yield Bucket(members[:, part], cases[part])


def _empty_sums(cases: Array, *draws: int) -> Array:
    """The log sums over subsets of 0, 1, ... members, before any member has been seen."""
    sums = np.full((cases.max() + 1, len(cases), *draws), NEVER)
    sums[0] = 0.0
    return sums


def _log_add(left: Array, right: Array) -> Array:
    """`numpy.logaddexp`, from functions that are vectorised."""
    return np.maximum(left, right) + np.log(1 + np.exp(-np.minimum(np.abs(left - right), 40.0)))


def _groups(model: Any) -> Array:
    return pd.factorize(np.asarray(model.groups))[0]


def conditional_problem(model: Any) -> WithinProblem:
    """The conditional likelihood of the groups whose response varies: statsmodels fits no other."""
    response, groups = np.asarray(model.endog, dtype=float), _groups(model)
    if groups.min() < 0:
        raise DegenerateFitError("Some rows have no group. Drop them, or give them one.")
    varies = pd.Series(response).groupby(groups).nunique().to_numpy() > 1
    rows = np.flatnonzero(varies[groups])
    rows = rows[np.argsort(groups[rows], kind="stable")]
    outcomes, groups = response[rows], np.unique(groups[rows], return_inverse=True)[1]
    data, totals = (outcomes, total_offset(model)[rows], groups), np.bincount(groups, outcomes)
    surface: Any
    if isinstance(model, conditional.ConditionalLogit):
        size = int(np.minimum(totals, np.bincount(groups) - totals).sum())
        surface = partial(Subsets, *data)
    else:  # given its total, a group's counts are multinomial
        size = len(rows)
        sums = sparse.eye_array(len(totals)), marks(groups, np.arange(size), len(totals), size)
        orderings = special.gammaln(totals + 1).sum() - special.gammaln(outcomes + 1).sum()
        surface = partial(RiskSets, *data, *sums, totals, orderings)
    design = np.asarray(model.exog, dtype=float)[rows]
    return WithinProblem(surface, design, column_names(model), groups, size)


@adapts(conditional.ConditionalResults)
class ConditionalLogitAdapter(ProblemAdapter):
    """The conditional logit. n counts the cases, as for the stratified Cox model that it is."""

    models: ClassVar[tuple[type, ...]] = (conditional.ConditionalLogit,)
    measure: ClassVar[Measure] = "categories"
    describe = conditional_problem

    @property
    def n(self) -> float:
        return float(np.sum(self.model.endog))

    def sample(self) -> Sample:
        response, partitions = np.asarray(self.model.endog), {"groups": _groups(self.model)}
        return Sample(response, self.measure, kind="conditional", partitions=partitions)

    def options(self) -> Mapping[str, Any]:
        return {"hasconst": False}  # the search for a constant fails if there are no regressors

    def row_options(self) -> Mapping[str, Any]:
        return {**super().row_options(), "groups": self.model.groups}

    def fit_from(self, model: Any, start: Array, rows: Array, **options: Any) -> Any:
        if len(start):
            return model.fit(start_params=start, **options)
        return conditional.ConditionalResults(model, start, np.empty((0, 0)), 1)


@adapts(conditional.ConditionalResults)
class ConditionalPoissonAdapter(ConditionalLogitAdapter):
    """The conditional Poisson model, with the multinomial coefficients that statsmodels omits."""

    models = (conditional.ConditionalPoisson,)
    measure = "probability"

    @property
    def n(self) -> float:
        return self.problem.size

    @property
    def quasi(self) -> str | None:
        return why_not_counts(self.model.endog)
