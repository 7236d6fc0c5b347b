"""Partial and conditional likelihoods, in which each outcome competes with a set of rows."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse, special

from ..errors import DegenerateFitError
from ..numerics import Array, Expansion, blocks, finite
from ..numerics.arrays import Gram
from ..numerics.tolerances import NO_VARIATION
from .base import Coefficients
from .basis import Basis, standardise
from .objective import Objective, zero_expansions
from .regression import RegressionLikelihood

SURE_CASE = 300.0
"""A row whose predictor leads by so much is a case in effect, and one that trails so is none."""
LARGE_PREDICTOR = 100.0
"""Beyond this size, the predictors are measured from the largest of their group."""
LEAST_SUM = 1e-290
"""A smaller sum of risks has lost its digits."""


class WithinObjective(Objective):
    """``outcomes @ eta - repeats @ log(sums)``, with one sum for each set of rows in a group.

    Only differences within a group change it. Rows and sets come first on every axis, then points.

    Attributes
    ----------
    outcomes, offset, groups : ndarray
        One for each row. The groups are codes from 0, in ascending order.
    owners, repeats : ndarray
        Each set's group, and how many outcomes compete with it.
    constants : ndarray
        What is added to the value of each group.
    columns : ndarray
        Set by `WithinLikelihood`.
    """

    columns: Array
    repeats: Array

    def __init__(self, outcomes: Array, offset: Array, groups: Array) -> None:
        self.outcomes, self.offset, self.groups = outcomes, offset, groups
        self.starts = np.flatnonzero(np.diff(groups, prepend=-1))
        self.owners, self.repeats = np.arange(len(self.starts)), np.ones(len(self.starts))
        self.constants = np.zeros(len(self.starts))

    def log_sums(self, eta: Array, order: int, gram: Gram) -> tuple[Array, Any, Any]:
        """The logs of the sums; to this `order`, the expected outcomes and the curvatures."""
        raise NotImplementedError

    def predictors(self, points: Array) -> Array:
        """The linear predictors, with `points` on the last axis."""
        eta = self.columns @ points.T
        if self.offset.any():
            eta += self.offset[:, None]
        if not np.abs(eta).max(initial=0.0) < LARGE_PREDICTOR:
            eta -= np.maximum.reduceat(eta, self.starts)[self.groups]
        return eta

    def evaluate(self, points: Array, order: int) -> Expansion:
        total, columns = zero_expansions(points, order), self.columns
        gram = Gram(columns, columns, len(points) * (order > 1))
        for tile in blocks(len(points), len(columns) * (8 if order > 1 else 2)):
            eta = self.predictors(points[tile])
            logs, expected, curvatures = self.log_sums(eta, order, gram)
            total.value[tile] = self.outcomes @ eta - self.repeats @ logs + self.constants.sum()
            if order:
                total.gradient[tile] = self.outcomes @ columns - expected.T @ columns
            if order > 1:
                total.curvature[tile] = curvatures
        return total

    def by_group(self, points: Array) -> Array:
        """Each group's value, shape (points, groups)."""
        eta, gram = self.predictors(points), Gram(self.columns, self.columns, 0)
        values = np.add.reduceat(self.outcomes[:, None] * eta, self.starts)
        np.subtract.at(values, self.owners, self.repeats[:, None] * self.log_sums(eta, 0, gram)[0])
        return values.T + self.constants

    def along(self, axes: Array) -> WithinObjective:
        moved = copy.copy(self)
        moved.columns = self.columns @ axes
        return moved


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
        # Without a constant beside them, the powers of a year would be taken to span one.
        columns, to_user, from_user, _ = standardise(np.insert(design, 0, 1.0, axis=1))
        basis = Basis(columns[:, 1:], to_user[1:, 1:], from_user[1:, 1:], False)
        sizes = np.bincount(objective.groups)
        means = np.add.reduceat(basis.columns, objective.starts) / sizes[:, None]
        objective.columns = basis.columns - means[objective.groups]

        # Directions that the null's information misses leave the likelihood unchanged everywhere.
        if not (null := objective.expand(np.zeros(basis.rank))).is_finite():
            raise DegenerateFitError(
                "The offset varies so widely that the likelihood cannot be computed. It is added "
                "to the linear predictor: give the log of an exposure."
            )
        values, vectors = np.linalg.eigh(null.curvature / size)
        root, vectors = np.sqrt(values[values > NO_VARIATION]), vectors[:, values > NO_VARIATION]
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
        return finite(np.vstack([self.objective.by_group(points[tile]) for tile in tiles]))


class RiskSets(WithinObjective):
    """Sums of ``exp(eta)``. The product of the sparse `factors` marks the rows of each set."""

    def __init__(self, outcomes: Array, offset: Array, groups: Array, *factors: Any) -> None:
        super().__init__(outcomes, offset, groups)
        self.factors, self.transposes = factors[::-1], [factor.T for factor in factors]

    def add_up(self, values: Array) -> Array:
        """For each set, the sum of its rows' `values`."""
        for factor in self.factors:
            values = factor @ values
        return values

    def hand_out(self, values: Array) -> Array:
        """For each row, the sum of its sets' `values`."""
        for transpose in self.transposes:
            values = transpose @ values
        return values

    def log_sums(self, eta: Array, order: int, gram: Gram) -> tuple[Array, Any, Any]:
        sums = self.add_up(risks := np.exp(eta))
        sums[sums < LEAST_SUM] = np.nan
        if not order:
            return np.log(sums), None, None
        expected, curvatures = risks * self.hand_out(self.repeats[:, None] / sums), None
        if order > 1:
            products = np.einsum("np,nk->npk", risks, self.columns, order="C")
            means = self.add_up(products.reshape(len(eta), -1)).reshape(*sums.shape, -1)
            means *= (np.sqrt(self.repeats)[:, None] / sums)[..., None]
            curvatures = gram(expected.T) - means.transpose(1, 2, 0) @ means.swapaxes(0, 1)
        return np.log(sums), expected, curvatures


class EventSets(RiskSets):
    """A set for each event of a Cox model: the rows at risk from time `first` to before `stop`.

    By Efron's rule, the j-th of d tied events competes with those less j/d of the tied events.
    """

    def __init__(
        self, status: Array, offset: Array, groups: Array, first: Array, stop: Array, efron: bool
    ) -> None:
        self.events = events = np.flatnonzero(status)
        self.when, times = stop[events] - 1, int(stop[-1])
        super().__init__(status, offset, groups, *_interval_sums(first, stop, self.when))
        self.owners, self.repeats = groups[events], np.ones(len(events))
        self.firsts, self.shares = np.flatnonzero(np.diff(self.when, prepend=-1)), None
        if efron and times < len(events):
            self.tied = _marks(self.when, events, times, len(status))
            self.shares = self.tied_shares(self.repeats[:, None])

    def tied_shares(self, counted: Array) -> Array:
        """The j/d of each event, if only those that are `counted` took place."""
        before, ties = counted.cumsum(axis=0) - counted, np.add.reduceat(counted, self.firsts)
        return (before - before[self.firsts][self.when]) / ties.clip(1)[self.when]

    def add_up(self, values: Array) -> Array:
        sums = super().add_up(values)
        return sums if self.shares is None else sums - self.shares * (self.tied @ values)[self.when]

    def hand_out(self, values: Array) -> Array:
        sums = super().hand_out(values)
        if self.shares is not None:
            sums[self.events] -= np.add.reduceat(self.shares * values, self.firsts)[self.when]
        return sums


class CoxLikelihood(WithinLikelihood):
    """A partial likelihood. `rows` are the model's rows that are ever at risk, in its order."""

    objective: EventSets
    rows: Array

    def row_scores(self, point: Array, rows: int) -> Array:
        """The score residuals. As in statsmodels, they take ties by Breslow's rule."""
        sets, scores = copy.copy(self.objective), np.zeros((rows, len(point)))
        sets.shares, risks = None, np.exp(sets.predictors(point[None]))
        means = sets.add_up(risks * sets.columns) / (sums := sets.add_up(risks))
        own = risks * (sets.hand_out(means / sums) - sets.columns * sets.hand_out(1 / sums))
        own[sets.events] += sets.columns[sets.events] - means
        scores[self.rows] = own
        return scores

    def among(self, points: Array, weights: Array) -> tuple[Array, Array]:
        """The value and gradient at each of `points`, with its own row of 0 or 1 `weights`."""
        sets, present = copy.copy(self.objective), weights.T[self.rows]
        eta, counted = sets.predictors(points), present[sets.events]
        if sets.shares is not None:
            sets.shares = sets.tied_shares(counted)
        risks = np.exp(eta) * present
        sums = np.where(counted > 0, sets.add_up(risks), 1.0)
        residuals = sets.outcomes[:, None] * present - risks * sets.hand_out(counted / sums)
        values = np.sum(counted * (eta[sets.events] - np.log(sums)), axis=0)
        return finite(values), residuals.T @ sets.columns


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
    times = np.unique(left[status == 1])
    first, stop = np.searchsorted(times, entered), np.searchsorted(times, left, side="right")
    rows = np.flatnonzero(first < stop)
    rows = rows[np.argsort(stop[rows], kind="stable")]
    groups = np.unique(strata[rows], return_inverse=True)[1]
    sets = EventSets(status[rows], offset[rows], groups, first[rows], stop[rows], efron)
    likelihood = CoxLikelihood(sets, design[rows], names, len(sets.events))
    likelihood.rows = rows
    return likelihood


def _interval_sums(first: Array, stop: Array, places: Array) -> tuple[Any, Any]:
    """Sparse factors of the matrix that marks which intervals hold each of the ascending `places`.

    Each interval is cut into aligned blocks of 2^j places. Unlike a difference of running
    totals, the sums then only ever add, and stay exact when risks differ by many powers of ten.
    """
    rows, count, base = np.arange(len(first)), len(first), 0
    parts, intervals, covering = [], [], []
    while (unfinished := first < stop).any():
        rows, first, stop = rows[unfinished], first[unfinished], stop[unfinished]
        for edge, block in ((first, first), (stop, stop - 1)):
            odd = edge & 1 == 1
            parts.append(base + block[odd])
            intervals.append(rows[odd])
        covering.append(base + places)
        base += places[-1] + 1
        first, stop, places = (first + 1) >> 1, stop >> 1, places >> 1
    inner = _marks(np.concatenate(parts), np.concatenate(intervals), base, count)
    holding = np.transpose(covering)
    is_used = np.diff(inner.indptr)[holding] > 0
    return _marks(is_used.nonzero()[0], holding[is_used], len(places), base), inner


def _marks(rows: Array, columns: Array, height: int, width: int) -> Any:
    """A sparse matrix with ones at the given places."""
    return sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape=(height, width))


class Subsets(WithinObjective):
    """The probability of each group's cases among all subsets of as many of its rows.

    The sum over subsets is built up one member at a time, for a bucket of groups of about one
    size. What is held is the ratio of the sums for k and for k - 1 cases, which cannot overflow.
    A bucket's table of members is filled up with -1. Its arrays run over k, groups and points.
    """

    def __init__(self, outcomes: Array, offset: Array, groups: Array) -> None:
        super().__init__(outcomes, offset, groups)
        sizes, self.cases = np.bincount(groups), np.bincount(groups, outcomes).astype(int)
        classes, self.buckets = np.ceil(2 * np.log2(sizes)), []
        for own in (np.flatnonzero(classes == value) for value in np.unique(classes)):
            places = np.arange(sizes[own].max())[:, None]
            self.buckets.append((own, np.where(places < sizes[own], self.starts[own] + places, -1)))

    def log_sums(self, eta: Array, order: int, gram: Gram) -> tuple[Array, Any, Any]:
        is_large, count = not max(eta.max(), -eta.min()) < LARGE_PREDICTOR, eta.shape[1]
        logs, expected = np.zeros((len(self.cases), count)), np.empty((len(eta) + 1, count))
        curvatures = 0.0
        for own, members in self.buckets:
            cases, groups, table = self.cases[own], np.arange(len(own)), eta[members]
            table[members < 0] = -np.inf if is_large else -SURE_CASE
            if is_large:  # a row far above the last likely case is in every subset that counts
                table -= (level := np.sort(table, axis=0)[-cases, groups])
                logs[own] = cases[:, None] * level + np.maximum(table - SURE_CASE, 0).sum(axis=0)
                table = table.clip(-SURE_CASE, SURE_CASE)
            ratios, chances, variances = np.zeros((cases.max(), len(own), count)), [], []
            for seen, risk in enumerate(np.exp(table, out=table), 1):
                joined = (before := ratios[:seen]) + risk
                if order:  # that the last member is a case, given how many there are so far
                    chances.append(risk / joined)
                before[1:] = before[:-1] / joined[:-1] * joined[1:]
                before[0] = joined[0]
            ratios[np.arange(len(ratios))[:, None] >= cases] = 1.0
            logs[own] += np.log(ratios, out=ratios).sum(axis=0)
            if not order:
                continue
            left = np.zeros((len(ratios) + 1, len(own), count))
            left[cases, groups] = 1.0  # going back: the chances of each number of cases left
            for member, chance in zip(members[::-1], chances[::-1], strict=True):
                taken = left[1 : len(chance) + 1] * chance
                expected[member] = taken.sum(axis=0)
                left[1 : len(chance) + 1] -= taken
                left[: len(chance)] += taken
                if order > 1:
                    variances.append(taken * (1 - chance))
            if order > 1:
                curvatures = curvatures + self._covariances(members, chances, variances[::-1])
        return logs, expected[:-1], curvatures

    def _covariances(self, members: Array, chances: list[Array], variances: list[Array]) -> Any:
        """Of the column sums of random subsets. Each choice adds the variance of their mean."""
        (most, groups, count), width = chances[-1].shape, self.columns.shape[1]
        means, total = np.zeros((count, width, most + 1, groups)), 0.0
        for member, *pair in zip(members, chances, variances, strict=True):
            chance, variance = (x.transpose(2, 0, 1)[:, None].copy() for x in pair)
            top = chance.shape[2]
            change = means[:, :, :top] - means[:, :, 1 : top + 1]
            change += self.columns[member].T.copy()[:, None]
            means[:, :, 1 : top + 1] += chance * change
            change = change.reshape(count, width, top * groups)
            total = total + (change * variance.reshape(count, 1, -1)) @ change.swapaxes(1, 2)
        return total


def varying_groups(response: Array, groups: Array) -> Array:
    """Whether the response varies within each of the `groups`, which are codes from 0."""
    first = response[np.unique(groups, return_index=True)[1]]
    return np.bincount(groups, response != first[groups]) > 0


def conditional_likelihood(
    response: Array, groups: Array, design: Array, offset: Array, names: Sequence[str], binary: bool
) -> WithinLikelihood:
    """The likelihood of the groups whose response varies: statsmodels fits no other.

    `groups` are codes from 0. The responses are counts unless they are `binary`.
    """
    if groups.min() < 0:
        raise DegenerateFitError("Some rows have no group. Drop them, or give them one.")
    rows = np.flatnonzero(varying_groups(response, groups)[groups])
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
        likelihood = WithinLikelihood(Subsets(outcomes, offset, groups), design, names, size)
        likelihood.row_cost = float(totals[groups].mean())
        return likelihood
    # Given its total, a group's counts are multinomial.
    members = _marks(groups, np.arange(len(rows)), len(totals), len(rows))
    sets = RiskSets(outcomes, offset, groups, members)
    factorials = np.bincount(groups, special.gammaln(outcomes + 1))
    sets.repeats, sets.constants = totals, special.gammaln(totals + 1) - factorials
    return WithinLikelihood(sets, design, names, size)
