"""One pass over the rows for many GLMs at once."""

from __future__ import annotations

from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from ..likelihoods.families import Family, LogitBinomial, LogPoisson
from ..numerics import Array, blocks
from . import stacks

PART_ROWS = 2048


class Expansions(NamedTuple):
    """The kernels of a stack of models to second order. The last axis runs over the models."""

    value: Array
    gradient: Array
    curvature: Array


class Rows:
    """A run of rows. Its last column is zero, for the places where an index is filled up."""

    def __init__(self, family: Family, columns: Array, offset: Array) -> None:
        self.family, self.columns = family, np.vstack([columns, np.zeros(len(offset))])
        self.offset = offset if offset.any() else None

    def predictor(self, coefficients: Array) -> Array:
        eta = coefficients @ self.columns
        return eta if self.offset is None else np.add(eta, self.offset, out=eta)

    def expand(self, coefficients: Array, curved: bool) -> tuple[Array, Array, Array]:
        """The kernels, their gradients and, if `curved`, each row's observed information."""
        eta = self.predictor(coefficients)
        score, observed = self.family.derivatives(eta)
        return self.family.kernel(eta), score @ self.columns.T, observed


class CanonicalRows(Rows):
    """The logit and Poisson models, worked in place with one exponential for each cell."""

    def __init__(self, family: Family, columns: Array, offset: Array) -> None:
        super().__init__(family, columns, offset)
        self.weighted = np.ascontiguousarray((self.columns * family.weights).T)
        self.sufficient = family.response @ self.weighted
        self.fixed = family.response * family.weights @ offset
        self.is_weighted = bool((family.weights != 1).any())

    def expand(self, coefficients: Array, curved: bool) -> tuple[Array, Array, Array]:
        eta, weights = self.predictor(coefficients), self.family.weights
        if isinstance(self.family, LogPoisson):
            mean = observed = np.exp(eta, out=eta)
            cumulant = mean @ weights
        else:
            odds = np.exp(eta, out=eta)
            total = odds + 1
            mean = np.divide(odds, total, out=odds)
            observed = mean / total if curved else mean
            cumulant = np.log(total, out=total) @ weights
        value = coefficients @ self.sufficient + self.fixed - cumulant
        gradient = self.sufficient - mean @ self.weighted
        if isinstance(self.family, LogitBinomial) and not np.isfinite(value).all():
            return super().expand(coefficients, curved)  # the odds overflowed
        return value, gradient, observed * weights if curved and self.is_weighted else observed


class Passes:
    """A family and its working columns, shape (columns, rows)."""

    def __init__(self, family: Family, columns: Array, offset: Array) -> None:
        self.family, self.columns, self.offset, self.width = family, columns, offset, len(columns)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "parts"}

    @cached_property
    def parts(self) -> list[Rows]:
        family, offset = self.family, self.offset
        kind = CanonicalRows if isinstance(family, LogitBinomial | LogPoisson) else Rows
        runs = [slice(start, start + PART_ROWS) for start in range(0, len(offset), PART_ROWS)]
        return [kind(family.part(rows), self.columns[:, rows], offset[rows]) for rows in runs]

    def dense(self, index: Array, point: Array) -> Array:
        """Coefficients for all the columns, one row for each model."""
        coefficients = np.zeros((index.shape[1], self.width + 1))
        coefficients[np.arange(index.shape[1]), index] = point
        return coefficients

    def expand(self, index: Array, point: Array, curved: bool = True) -> Expansions:
        """Expand each model at its `point`. Both arrays have the shape (columns, models)."""
        size, count = index.shape
        coefficients = self.dense(index, point)
        value, gradient = np.zeros(count), np.zeros_like(coefficients)
        # One product with the columns' pairwise products gives every model's Hessian.
        paired = curved and count >= 24 and self.width <= min(4 * size, 64)
        first, second = _pairs(self.width * paired)
        sums = np.zeros((count, len(first) + 1) if paired else (count * curved, size, size))
        for part in self.parts:
            pairs = (part.columns[first] * part.columns[second]).T
            rows = part.columns.shape[1]
            for tile in blocks(count, rows * size if curved and not paired else rows * 2):
                kernel, score, observed = part.expand(coefficients[tile], curved)
                value[tile] += kernel
                gradient[tile] += score
                if paired:
                    sums[tile, :-1] += observed @ pairs
                elif curved:
                    own = part.columns[index[:, tile].T]
                    sums[tile] += own * observed[:, None] @ own.swapaxes(1, 2)
        if paired:
            slot = np.full((self.width + 1,) * 2, len(first))
            slot[first, second] = slot[second, first] = np.arange(len(first))
            slots = slot.take(index[:, None] * len(slot) + index)
            curvature = sums.take(slots + np.arange(count) * sums.shape[1])
        else:
            curvature = np.ascontiguousarray(sums.transpose(1, 2, 0))
        if curved:
            stacks.fill_diagonal(curvature, index == self.width)
        return Expansions(value, gradient[np.arange(count), index], curvature)


@cache
def _pairs(width: int) -> tuple[Array, ...]:
    return np.triu_indices(width)
