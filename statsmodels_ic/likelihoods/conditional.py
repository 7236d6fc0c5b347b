"""The conditional logit."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from ..numerics import Array, Expansion, blocks, finite

NEVER = -1e30
"""Stands for the log of zero, without the NaN of ``inf - inf``."""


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
