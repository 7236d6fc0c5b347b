"""Log-likelihoods with exact derivatives, as functions of standardised coefficients."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..numerics import Array, Expansion, blocks, finite
from ..numerics.arrays import Gram, weighted_sum
from ..numerics.jets import Jet, Value

TEMPORARIES = 2
"""A pass takes so many times fewer points by rows than one array in the cache could hold."""

Terms = tuple[Array, dict[int, Array], dict[tuple[int, int], Array]]
"""For a batch of points: the totals, and each row's scores and curvatures in its predictors."""


class Objective:
    """A function of a batch of points. A subclass defines `evaluate` and `along`."""

    def evaluate(self, points: Array, order: int) -> Expansion:
        """The values at `points`, shape (count, K), and their derivatives up to this `order`."""
        raise NotImplementedError

    def along(self, axes: Array) -> Objective:
        """The same function of the coordinates ``z`` of the points ``axes @ z``."""
        raise NotImplementedError

    def values(self, points: Array) -> Array:
        """The value at each of `points`; -inf outside the support."""
        return finite(self.evaluate(points, 0).value)

    def expand(self, points: Array) -> Expansion:
        """The value, score and observed information at one point, or at each of a batch."""
        if points.ndim > 1:
            return self.evaluate(points, 2)
        return self.evaluate(points[None], 2).take(0)


def zero_expansions(points: Array, order: int) -> Expansion:
    """Totals to add to, for a batch of `points`. Those beyond this `order` are empty."""
    count, size = points.shape
    first, second = size * (order > 0), size * (order > 1)
    return Expansion(np.zeros(count), np.zeros((count, first)), np.zeros((count, second, second)))


class Index(NamedTuple):
    """A linear predictor. `columns` may have one row, which then stands for all rows."""

    columns: Array
    where: slice
    offset: Any = 0.0

    @classmethod
    def of(cls, columns: Array, start: int = 0, offset: Any = 0.0) -> Index:
        """The predictor whose coefficients are the coordinates from `start` on."""
        where = slice(start, start + columns.shape[1])
        return cls(columns, where, offset if np.count_nonzero(offset) else 0.0)

    @classmethod
    def scalar(cls, position: int) -> Index:
        """One parameter that all rows share."""
        return cls(np.ones((1, 1)), slice(position, position + 1))

    @classmethod
    def fixed(cls, values: Array) -> Index:
        """A predictor with no parameter."""
        return cls.of(np.empty((1, 0)), offset=values)

    @property
    def has_offset(self) -> bool:
        return isinstance(self.offset, np.ndarray)

    def on(self, rows: Array | slice) -> Index:
        """The same predictor for some of the rows."""
        columns = self.columns if len(self.columns) == 1 else self.columns[rows]
        if not isinstance(rows, slice):  # a copy, which products with weights read by column
            columns = np.asfortranarray(columns)
        return Index(columns, self.where, self.offset[rows] if self.has_offset else 0.0)

    def along(self, axes: Array) -> Index:
        """See `Objective.along`."""
        used = np.flatnonzero(axes[self.where].any(axis=0))
        start, stop = (used[0], used[-1] + 1) if len(used) else (0, 0)
        columns = self.columns @ axes[self.where, start:stop]
        is_shared = (columns == columns[0]).all()
        return Index.of(columns[:1] if is_shared else columns, start, self.offset)

    def at(self, points: Array) -> Array:
        """The predictor, with rows on the last axis."""
        values = points[..., self.where] @ self.columns.T
        return values + self.offset if self.has_offset else values


class Rows:
    """Observations whose log densities are ``function(data, *predictors)``.

    Parameters
    ----------
    function : callable
        Written with `jets`, so that it also gives its derivatives.
    data : object
        What the function needs of the responses; ``data[rows]`` takes some. It may be None.
    indices : sequence of Index
    places : ndarray or range
        Which of the likelihood's rows these are.
    """

    def __init__(
        self, function: Callable[..., Value], data: Any, indices: Sequence[Index], places: Any
    ) -> None:
        self.function, self.data, self.indices, self.places = function, data, indices, places

    def take(self, rows: Array | slice) -> Rows:
        """Some of these rows."""
        data = None if self.data is None else self.data[rows]
        indices = [index.on(rows) for index in self.indices]
        return type(self)(self.function, data, indices, self.places[rows])

    @property
    def span(self) -> Any:
        """The `places`, as a slice if they follow each other."""
        first, last = self.places[0], self.places[-1]
        return slice(first, last + 1) if last - first + 1 == len(self.places) else self.places

    def runs(self) -> Iterator[slice]:
        """Runs of rows short enough for the temporaries of one point to stay in the cache."""
        return blocks(len(self.places), TEMPORARIES)

    def densities(self, points: Array, order: int = 0) -> Value:
        """Each row's log density at one point, or at each of some; a `Jet` unless `order` is 0."""
        predictors = [index.at(points) for index in self.indices]
        # Arithmetic on a number is many times faster than on an array of one.
        values: list[Value] = [eta[0] if eta.shape == (1,) else eta for eta in predictors]
        if order:
            values = [Jet.variable(eta, i, order) for i, eta in enumerate(values)]
        return self.function(self.data, *values)

    def terms(self, points: Array, order: int, weights: Array | None) -> Terms:
        """Evaluate one point, or a few. `weights` has a row for each."""
        shape = (*points.shape[:-1], len(self.places))

        def full(term: Any) -> Array:
            term = term if weights is None else term * weights
            return term if getattr(term, "shape", None) == shape else np.full(shape, term)

        rows = self.densities(points, order)
        if not order:
            return full(rows).sum(axis=-1), {}, {}
        scores = {i: full(term) for i, term in rows.first.items()}
        curvatures = {pair: full(-term) for pair, term in (rows.second or {}).items()}
        return full(rows.value).sum(axis=-1), scores, curvatures

    def add_to(self, total: Expansion, points: Array, order: int, weights: Array | None) -> None:
        """Add these rows' expansions. Derivatives in the predictors become Gram products."""
        grams: dict[tuple[int, int], Gram] = {}
        count, cells = len(points), TEMPORARIES * len(self.places)
        for tile in [0] if count == 1 else blocks(count, cells):
            own = None if weights is None else weights[tile].take(self.places, axis=-1)
            value, scores, curvatures = self.terms(points[tile], order, own)
            total.value[tile] += value
            for i, score in scores.items():
                columns, where, _ = self.indices[i]
                total.gradient[tile, where] += weighted_sum(columns, score)
            for (i, j), curvature in curvatures.items():
                left, right = self.indices[i], self.indices[j]
                if (key := (id(left.columns), id(right.columns))) not in grams:
                    grams[key] = Gram(left.columns, right.columns, count)
                gram = grams[key](curvature)
                total.curvature[tile, left.where, right.where] += gram
                if i != j:
                    total.curvature[tile, right.where, left.where] += gram.swapaxes(-1, -2)


class RowSum(Objective):
    """A sum over independent rows, in `groups` of one kind each. A row may be in several."""

    def __init__(self, *groups: Rows) -> None:
        self.groups = [group for group in groups if len(group.places)]
        self.parts: list[Any] = []
        for group in self.groups:
            runs = list(group.runs())
            self.parts += [group] if len(runs) == 1 else map(group.take, runs)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(self.groups)  # the parts are views, which a pickle would copy

    @property
    def size(self) -> int:
        """The number of rows."""
        return max(int(group.places[-1]) + 1 for group in self.groups)

    def evaluate(self, points: Array, order: int, weights: Array | None = None) -> Expansion:
        """`weights`, shape (points, rows), multiply each row's log density."""
        total = zero_expansions(points, order)
        for part in self.parts:
            part.add_to(total, points, order, weights)
        return total

    def along(self, axes: Array) -> RowSum:
        groups = [copy.copy(group) for group in self.groups]
        for group in groups:
            group.indices = [index.along(axes) for index in group.indices]
        return RowSum(*groups)

    def scores(self, jets: Iterable[Any], shape: tuple[int, int]) -> Array:
        """Each row's gradient, shape (parameters, rows), from the `Rows.densities` of the parts."""
        scores = np.zeros(shape)
        for part, jet in zip(self.parts, jets, strict=True):
            for i, score in jet.first.items():
                scores[part.indices[i].where, part.span] += part.indices[i].columns.T * score
        return scores

    def pointwise(self, points: Array) -> Array:
        """See `Likelihood.pointwise`."""
        values = np.zeros((len(points), self.size))
        for part in self.parts:
            for tile in blocks(len(points), TEMPORARIES * len(part.places)):
                values[tile, part.places] += part.densities(points[tile])
        return finite(values)
