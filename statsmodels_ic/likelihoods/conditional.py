"""The conditional logit and Poisson models, which condition on each group's total."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from ..errors import DegenerateFitError
from ..numerics import Array, Expansion, blocks
from .objective import zero_expansions
from .risk_sets import RiskSets, WithinLikelihood, WithinObjective, marks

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
