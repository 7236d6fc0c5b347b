"""Partial and conditional likelihoods, in which each outcome competes with a set of rows."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special

from ..errors import DegenerateFitError
from ..numerics import Array, Expansion, blocks, finite
from ..numerics.arrays import Gram
from ..numerics.tolerances import NO_VARIATION
from .base import Coefficients
from .basis import standardise
from .objective import Objective, zero_expansions
from .regression import RegressionLikelihood


class WithinObjective(Objective):
    """A function of one linear predictor, which only differences within `groups` can change.

    Attributes
    ----------
    groups : ndarray
        Each row's code, from 0, in ascending order.
    columns : ndarray
        Set by `on`.
    """

    groups: Array
    columns: Array

    def on(self, columns: Array) -> WithinObjective:
        """The same function of the coefficients of these `columns`."""
        twin = copy.copy(self)
        twin.columns = columns
        return twin

    def along(self, axes: Array) -> WithinObjective:
        return self.on(self.columns @ axes)

    def by_group(self, points: Array) -> tuple[Array, Array]:
        """Each group's value, and each row's outcome less its expectation; `points` come last."""
        raise NotImplementedError

    @property
    def starts(self) -> Array:
        """Each group's first row."""
        return np.flatnonzero(np.diff(self.groups, prepend=-1))


class WithinLikelihood(RegressionLikelihood):
    """Slopes that act only through differences within groups, so that there is no intercept.

    `size` is N of the default prior. Only the groups are independent, so `pointwise` has one
    entry for each group that carries information.
    """

    objective: WithinObjective
    guess_is_null = True

    def __init__(
        self, objective: WithinObjective, design: Array, names: Sequence[str], size: int
    ) -> None:
        basis, sizes = standardise(design), np.bincount(objective.groups)
        means = np.add.reduceat(basis.columns, np.cumsum(sizes) - sizes) / sizes[:, None]
        objective = objective.on(basis.columns - means[objective.groups])

        # Directions that the null's information misses leave the likelihood unchanged everywhere.
        information = objective.expand(np.zeros(basis.rank)).curvature
        values, vectors = np.linalg.eigh(information / size)
        kept = values > NO_VARIATION
        root, vectors = np.sqrt(values[kept]), vectors[:, kept]
        to_user, from_user = basis.to_user @ vectors / root, (vectors * root).T @ basis.from_user
        self.coefficients = Coefficients(names, to_user, from_user)
        self.coefficient_guess, self.size = np.zeros(len(root)), size
        self.objective = objective.along(vectors / root)

    def information(self, point: Array) -> Array:
        if point.ndim > 1 or point.any():
            return super().information(point)
        return self.size * np.eye(len(point))

    def pointwise(self, points: Array) -> Array:
        tiles = blocks(len(points), len(self.objective.groups))
        return finite(np.vstack([self.objective.by_group(points[tile])[0].T for tile in tiles]))


class RiskSets(WithinObjective):
    """``outcomes @ eta - repeats @ log(sums @ exp(eta))``, where `sums` is ``outer @ inner``.

    Parameters
    ----------
    outcomes, offset, groups : ndarray
        One for each row. No set spans two groups.
    outer, inner : sparse matrix
    repeats : ndarray
        How many outcomes compete with each set.
    constants : ndarray or float
        What is added to the value of each group.
    """

    def __init__(
        self,
        outcomes: Array,
        offset: Array,
        groups: Array,
        outer: Any,
        inner: Any,
        repeats: Array,
        constants: Any = 0.0,
    ) -> None:
        self.outcomes, self.offset, self.groups = outcomes, offset, groups
        self.outer, self.inner, self.repeats = outer, inner, repeats
        self.constants, self.transposes = constants, (inner.T, outer.T)

    def evaluate(self, points: Array, order: int) -> Expansion:
        total = zero_expansions(points, order)
        gram = Gram(self.columns, self.columns, len(points)) if order > 1 else None
        for tile in blocks(len(points), 2 * len(self.offset)):
            eta, risks, sums = self.risks(points[tile])
            total.value[tile] = (
                self.outcomes @ eta - self.repeats @ np.log(sums) + np.sum(self.constants)
            )
            if not order:
                continue
            expected = self._expected(risks, sums)
            total.gradient[tile] = self.outcomes @ self.columns - expected.T @ self.columns
            if gram is not None:
                total.curvature[tile] = gram(expected.T) - self._spread_of_means(risks, sums)
        return total

    def by_group(self, points: Array) -> tuple[Array, Array]:
        eta, risks, sums = self.risks(points)
        values = np.add.reduceat(self.outcomes[:, None] * eta, self.starts)
        total, count = (self.outer @ (self.inner @ x) for x in (self.groups, np.ones(len(eta))))
        np.subtract.at(
            values, np.rint(total / count).astype(int), self.repeats[:, None] * np.log(sums)
        )
        return (values.T + self.constants).T, self.outcomes[:, None] - self._expected(risks, sums)

    def risks(self, points: Array) -> tuple[Array, Array, Array]:
        """The predictors, their exponentials and each set's sum, with `points` on the last axis."""
        eta = self.columns @ points.T
        if self.offset.any():
            eta += self.offset[:, None]
        if not np.abs(eta).max(initial=0.0) < 100:
            eta -= np.maximum.reduceat(eta, self.starts)[self.groups]
        risks = np.exp(eta)
        sums = self.outer @ (self.inner @ risks)
        return eta, risks, np.where(sums > 1e-290, sums, np.nan)  # else its digits are lost

    def _spread_of_means(self, risks: Array, sums: Array) -> Array:
        """For each point, the sum over outcomes of the outer product of their set's means."""
        width, inner = self.columns.shape[1], self.inner.copy()
        columns, weights = np.ascontiguousarray(self.columns), np.sqrt(self.repeats) / sums.T
        spreads = np.empty((len(weights), width, width))
        for spread, own, weight in zip(spreads, risks.T, weights, strict=True):
            np.multiply(self.inner.data, own[inner.indices], out=inner.data)
            means = self.outer @ (inner @ columns)
            means *= weight[:, None]
            np.matmul(means.T, means, out=spread)
        return spreads

    def _expected(self, risks: Array, sums: Array) -> Array:
        inner, outer = self.transposes
        return risks * (inner @ (outer @ (self.repeats[:, None] / sums)))


class EventTimes(NamedTuple):
    """The risk sets of a Cox model, before any rule for ties.

    Attributes
    ----------
    rows : ndarray
        The model's rows that are ever at risk, in the order of the objective.
    outer, inner : sparse matrix
        Their product marks which of those are at risk at each time.
    events, when : ndarray
        Which of them have an event, and at which time, in ascending order.
    efron : bool
        Whether Efron's rule applies.
    """

    rows: Array
    outer: Any
    inner: Any
    events: Array
    when: Array
    efron: bool


class CoxLikelihood(WithinLikelihood):
    """A partial likelihood, which can also be taken among some of its rows."""

    objective: RiskSets
    times: EventTimes

    def among(self, points: Array, weights: Array) -> tuple[Array, Array]:
        """The value and gradient at each of `points`, with its own row of 0 or 1 `weights`."""
        rows, outer, inner, events, when, efron = self.times
        (eta, risks, _), present = self.objective.risks(points), weights.T[rows]
        risks, counted = risks * present, present[events]
        sums, firsts = (outer @ (inner @ risks))[when], np.flatnonzero(np.diff(when, prepend=-1))
        if efron:
            before = counted.cumsum(axis=0) - counted
            ties = np.add.reduceat(counted, firsts).clip(1)
            shares = (before - before[firsts][when]) / ties[when]
            sums -= shares * np.add.reduceat(risks[events], firsts)[when]
        sums = np.where(counted > 0, sums, 1.0)
        inverse = counted / sums
        residuals = -risks * (inner.T @ (outer.T @ np.add.reduceat(inverse, firsts)))
        residuals[events] += counted
        if efron:
            residuals[events] += risks[events] * np.add.reduceat(inverse * shares, firsts)[when]
        values = np.sum(counted * (eta[events] - np.log(sums)), axis=0)
        return finite(values), residuals.T @ self.objective.columns


def cox_likelihood(
    time: Array,
    status: Array,
    entry: Array,
    strata: Array,
    design: Array,
    offset: Array,
    names: Sequence[str],
    efron: bool,
) -> CoxLikelihood:
    """The partial likelihood. A row is at risk from its `entry` to its `time`, both included."""
    if not (np.isin(status, (0, 1)).all() and status.any()):
        raise DegenerateFitError(
            "status must be 1 for an event and 0 for a censored time, with at least one event. "
            "Recode it."
        )
    # One integer clock runs through the strata in turn.
    moments, ranks = np.unique(np.concatenate([entry, time]), return_inverse=True)
    entered, left = ranks.reshape(2, -1) + strata * len(moments)
    times, ties = np.unique(left[status == 1], return_counts=True)
    first, stop = np.searchsorted(times, entered), np.searchsorted(times, left, side="right")
    rows = np.flatnonzero(first < stop)
    rows = rows[np.argsort(stop[rows], kind="stable")]
    first, stop, status = first[rows], stop[rows], status[rows]

    outer, inner = interval_sums(first, stop, len(times))
    repeats, events = ties.astype(float), np.flatnonzero(status)
    when = stop[events] - 1
    times_of = EventTimes(rows, outer, inner, events, when, efron and ties.max() > 1)
    if efron and ties.max() > 1:
        # The j-th of d tied events competes with the risk set less j/d of those events' risks.
        shares = (np.arange(len(events)) - (np.cumsum(ties) - ties)[when]) / ties[when]
        discounts = marks(np.arange(len(events)), when, len(events), len(times), -shares)
        outer = sparse.hstack([outer[when], discounts], format="csr")
        inner = sparse.vstack([inner, marks(when, events, len(times), len(rows))], format="csr")
        repeats = np.ones(len(events))
    groups = np.unique(strata[rows], return_inverse=True)[1]
    objective = RiskSets(status, offset[rows], groups, outer, inner, repeats)
    likelihood = CoxLikelihood(objective, design[rows], names, int(status.sum()))
    likelihood.times = times_of
    return likelihood


def interval_sums(first: Array, stop: Array, length: int) -> tuple[Any, Any]:
    """Sparse factors of the matrix that marks which intervals hold each of `length` places.

    Each interval is cut into aligned blocks of 2^j places. Unlike a difference of running
    totals, the sums then only ever add, and stay exact when risks differ by many powers of ten.
    """
    count, base = len(first), 0
    rows, places = np.arange(count), np.arange(length)
    blocks_of, intervals, covering = [], [], []
    while (unfinished := first < stop).any():
        rows, first, stop = rows[unfinished], first[unfinished], stop[unfinished]
        for edge, block in ((first, first), (stop, stop - 1)):
            odd = edge % 2 == 1
            blocks_of.append(base + block[odd])
            intervals.append(rows[odd])
        covering.append(base + places)
        base += places[-1] + 1
        first, stop, places = (first + 1) // 2, stop // 2, places // 2
    outer = marks(np.tile(np.arange(length), len(covering)), np.concatenate(covering), length, base)
    return outer, marks(np.concatenate(blocks_of), np.concatenate(intervals), base, count)


def marks(rows: Array, columns: Array, height: int, width: int, values: Any = 1.0) -> Any:
    """A sparse matrix with `values` at the given places."""
    entries = np.broadcast_to(values, len(rows))
    return sparse.csr_array((entries, (rows, columns)), shape=(height, width))


NEVER = -1e30
"""Stands for the log of zero, without the NaN of ``inf - inf``."""


class Bucket(NamedTuple):
    """Groups of about one size: their rows, padded with -1, and how many cases each has."""

    members: Array
    cases: Array


class Subsets(WithinObjective):
    """The probability of each group's cases among all subsets of as many of its rows.

    The sum over subsets is built up one member at a time, for many groups at once.
    """

    def __init__(self, outcomes: Array, offset: Array, groups: Array) -> None:
        self.outcomes, self.offset, self.groups = outcomes, offset, groups
        sizes, cases = np.bincount(groups), np.bincount(groups, outcomes).astype(int)
        starts, classes = np.cumsum(sizes) - sizes, np.ceil(2 * np.log2(sizes))
        self.buckets = []
        for chosen in (classes == value for value in np.unique(classes)):
            places = np.arange(sizes[chosen].max())[:, None]
            members = np.where(places < sizes[chosen], starts[chosen] + places, -1)
            self.buckets.append(Bucket(members, cases[chosen]))

    def evaluate(self, points: Array, order: int) -> Expansion:
        total = zero_expansions(points, order)
        for tile in blocks(len(points), 2 * len(self.offset)):
            values, residuals = self.by_group(points[tile], order > 0)
            total.value[tile] = values.sum(axis=0)
            if order:
                total.gradient[tile] = residuals.T @ self.columns
        for point, curvature in zip(points, total.curvature, strict=True) if order > 1 else ():
            curvature += self._covariance(np.append(self.columns @ point + self.offset, NEVER))
        return total

    def by_group(self, points: Array, with_residuals: bool = True) -> tuple[Array, Array]:
        eta = self.columns @ points.T + self.offset[:, None]
        values = np.add.reduceat(self.outcomes[:, None] * eta, self.starts)
        eta = np.vstack([eta, np.full(len(points), NEVER)])  # for the padding
        expected = np.zeros_like(eta)
        for bucket in self.buckets:
            sums = _log_sums(bucket, eta, expected if with_residuals else None)
            values[self.groups[bucket.members[0]]] -= sums
        return values, self.outcomes[:, None] - expected[:-1]

    def _covariance(self, eta: Array) -> Array:
        """The covariance of the column sums of a random subset in each group."""
        width = self.columns.shape[1]
        columns, curvature = np.vstack([self.columns, np.zeros(width)]), np.zeros((width, width))
        for members, cases in self._small_buckets(width):
            # The means and covariances for each number of cases.
            sums = _empty_sums(cases)
            means, covs = np.zeros((*sums.shape, width)), np.zeros((*sums.shape, width, width))
            for member in members:
                joined = sums[:-1] + eta[member]
                chance = special.expit(joined - sums[1:])[..., None]
                change = means[:-1] + columns[member] - means[1:]
                spread = ((1 - chance) * change)[..., None] * change[..., None, :]
                covs[1:] += chance[..., None] * (covs[:-1] - covs[1:] + spread)
                means[1:] += chance * change
                sums[1:] = _log_add(sums[1:], joined)
            curvature += covs[cases, np.arange(len(cases))].sum(axis=0)
        return curvature

    def _small_buckets(self, width: int) -> Iterator[Bucket]:
        for members, cases in self.buckets:
            for part in blocks(len(cases), (cases.max() + 1) * width**2):
                yield Bucket(members[:, part], cases[part])


def _log_sums(bucket: Bucket, eta: Array, expected: Array | None) -> Array:
    """The groups' log sums over subsets. Each row's chance of being a case goes in `expected`."""
    members, cases = bucket
    sums, own, chances = _empty_sums(cases, eta.shape[1]), (cases, np.arange(len(cases))), []
    for seen, member in enumerate(members, 1):
        top = min(seen, len(sums) - 1)
        joined = sums[:top] + eta[member]
        sums[1 : top + 1] = _log_add(sums[1 : top + 1], joined)
        if expected is not None:
            chances.append(np.exp(joined - sums[1 : top + 1]))
    if expected is not None:  # go back through the members, with the chances of each number left
        left = np.zeros_like(sums)
        left[own] = 1.0
        for member, chance in zip(members[::-1], chances[::-1], strict=True):
            taken = left[1 : len(chance) + 1] * chance
            expected[member] = taken.sum(axis=0)
            left[1 : len(chance) + 1] -= taken
            left[: len(chance)] += taken
    return sums[own]


def _empty_sums(cases: Array, *draws: int) -> Array:
    """The log sums over subsets of 0, 1, ... members, before any member has been seen."""
    sums = np.full((cases.max() + 1, len(cases), *draws), NEVER)
    sums[0] = 0.0
    return sums


def _log_add(left: Array, right: Array) -> Array:
    """`numpy.logaddexp`, from functions that are vectorised."""
    return np.maximum(left, right) + np.log(1 + np.exp(-np.minimum(np.abs(left - right), 40.0)))


def conditional_likelihood(
    response: Array, groups: Array, design: Array, offset: Array, names: Sequence[str], binary: bool
) -> WithinLikelihood:
    """The likelihood of the groups whose response varies: statsmodels fits no other.

    `groups` are codes from 0. The responses are counts unless they are `binary`.
    """
    if groups.min() < 0:
        raise DegenerateFitError("Some rows have no group. Drop them, or give them one.")
    first = response[np.unique(groups, return_index=True)[1]]
    rows = np.flatnonzero(np.bincount(groups, response != first[groups])[groups])
    if not len(rows):
        raise DegenerateFitError(
            "No row has an event to be compared with others, so the likelihood is constant. "
            "Check the response and the groups."
        )
    rows = rows[np.argsort(groups[rows], kind="stable")]
    outcomes, design, offset = response[rows], design[rows], offset[rows]
    groups, size = np.unique(groups[rows], return_inverse=True)[1], len(rows)
    if binary:
        # Choosing the controls with all signs reversed is the same, and shorter if they are fewer.
        flipped = (2 * np.bincount(groups, outcomes) > np.bincount(groups))[groups]
        signs, outcomes = np.where(flipped, -1.0, 1.0), np.where(flipped, 1 - outcomes, outcomes)
        design, offset, size = design * signs[:, None], offset * signs, int(outcomes.sum())
    totals = np.bincount(groups, outcomes)
    if binary and totals.max() > 1:
        return WithinLikelihood(Subsets(outcomes, offset, groups), design, names, size)
    # Given its total, a group's counts are multinomial.
    sums = (
        sparse.eye_array(len(totals)),
        marks(groups, np.arange(len(rows)), len(totals), len(rows)),
    )
    orderings = special.gammaln(totals + 1) - np.bincount(groups, special.gammaln(outcomes + 1))
    objective = RiskSets(outcomes, offset, groups, *sums, totals, orderings)
    return WithinLikelihood(objective, design, names, size)
