"""Informed chains, for weights that a Gram matrix gives: each step sees every one-term flip."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..numerics import Array
from ..numerics.tolerances import LEAST_PIVOT
from .chains import Schedule, Trace, pick, scattered
from .engine import LeastSquaresWeights
from .space import Space, pack

STEEPEST = 600.0
"""The largest change in log weight whose exponential is safe to hold."""
RESWEEP = 512
"""The steps after which the matrices are swept afresh, before rounding builds up."""
WAITING = 16
"""How many sweeps wait as outer products before they are added to the matrices."""
EXCHANGE = 4
"""The steps between two exchanges of powers among tempered chains."""


@dataclass(frozen=True)
class Informed:
    """A group of informed chains.

    Each is a Gibbs sampler that skips the steps on which it would stand still, and weighs each
    visit by the time that it would have stayed. Inclusion averages the terms' conditional
    probabilities. A call gives None if it meets a collinear or an exact model, or one that it
    would never leave.

    Attributes
    ----------
    by_size, by_term : ndarray
        What the number of terms adds to the `weights`, and each term if those are approximate.
    powers : tuple of float
        For parallel tempering: each chain that counts has helpers whose weights are raised to the
        further powers, and which therefore pass more easily between modes.
    """

    weights: LeastSquaresWeights
    space: Space
    by_size: Array
    by_term: Array
    schedule: Schedule
    powers: tuple[float, ...] = (1.0,)

    @np.errstate(all="ignore")
    def __call__(self, seed: np.random.SeedSequence) -> Trace | None:
        rng, schedule, weights = np.random.default_rng(seed), self.schedule, self.weights
        places = np.tile(np.arange(len(self.powers)), (schedule.chains, 1))  # among the powers
        models = scattered(self.space, weights.rows, places.size, rng)
        tally = np.zeros((schedule.chains, self.space.width + 1))
        recorded, records, cold = schedule.recorded(), [], slice(None)
        for step in range(schedule.steps):
            if step % RESWEEP == 0:
                swept = SweptMatrices(weights.gram, weights.owner, models)
            if (logs := self._log_weights(swept)) is None:
                return None
            if len(self.powers) == 1:
                chances = _flip_chances(logs)
            else:
                chances = self._temper(logs, places, step, rng)
                cold = np.flatnonzero(places == 0)  # type: ignore[assignment]
            terms, rates = pick(chances, rng)
            if not rates.min() > np.exp(-STEEPEST):
                return None
            if step >= schedule.burn_in:
                times = 1 / rates[cold]
                tally[:, -1] += times
                tally[:, :-1] += np.abs(models[cold] - chances[cold]) * times[:, None]
                if step in recorded:
                    records.append((pack(models[cold]), logs[cold, -1] - np.log(times), times))
            swept.flip(terms)
        states, densities, times = (np.stack(part, axis=1) for part in zip(*records, strict=True))
        return Trace(states, densities, times, tally, states[:0, 0])

    def _log_weights(self, swept: SweptMatrices) -> Array | None:
        """Those of each model once each term is flipped, and then as it is."""
        weights, space, models = self.weights, self.space, swept.models
        unexplained, pivots = swept.residuals()
        changes = np.zeros(unexplained.shape, dtype=np.intp)
        changes[:, :-1] = 1 - 2 * models.view(np.int8)
        if is_bounded := space.is_tied or space.largest < space.width:
            changes[:, :-1] *= (allowed := space.addable(models) | space.droppable(models))
        sizes = columns = changes + models.sum(axis=1)[:, None]
        if len(weights.owner) > space.width:
            columns = changes * np.append(swept.widths, 0) + (models @ swept.widths)[:, None]
            logs = self.by_size.take(sizes) + weights.by_columns.take(columns)
        else:
            logs = (self.by_size + weights.by_columns[: len(self.by_size)]).take(sizes)
        if weights.may_be_singular:
            entering = (changes[:, :-1] > 0) & (logs[:, :-1] > -np.inf)
            if (entering & ~(np.minimum(pivots, unexplained[:, :-1]) > LEAST_PIVOT)).any():
                return None
            unexplained = np.nan_to_num(unexplained)
        logs += weights.log_fit(columns, unexplained)
        if not weights.is_exact:
            logs[:, :-1] += changes[:, :-1] * self.by_term
            logs += (models @ self.by_term)[:, None]
        if is_bounded:
            logs[:, :-1][~allowed] = -np.inf
        return logs

    def _temper(self, logs: Array, places: Array, step: int, rng: np.random.Generator) -> Array:
        """The chances of the flips. At times, neighbouring powers first change `places`."""

        def at(places: Array) -> tuple[Array, Array]:
            chances = _flip_chances(raised := logs * np.take(self.powers, places).reshape(-1, 1))
            return chances, (raised[:, -1] + np.log(chances.sum(axis=1))).reshape(places.shape)

        chances, density = at(places)
        if step % EXCHANGE == 0:
            odd, ladders = step // EXCHANGE % 2, np.arange(len(places))[:, None]
            proposed = np.clip(((places + odd) ^ 1) - odd, 0, len(self.powers) - 1)
            other_chances, other_density = at(proposed)
            gain = other_density - density
            gain = gain + gain[ladders, np.argsort(places)[ladders, proposed]]
            slack = rng.standard_exponential(places.shape)[ladders, np.minimum(places, proposed)]
            moves = gain > -slack
            places[moves], chances[moves.ravel()] = proposed[moves], other_chances[moves.ravel()]
        return chances


class SweptMatrices:
    """One Gram matrix of columns and a response, swept on the terms of each of the `models`.

    A swept matrix holds minus the inverse on the model's columns, and the residual products on the
    others. Its diagonal blocks and its last row give the residual sum of squares of every model
    that differs in one term, and one more sweep adds or drops a column.
    """

    def __init__(self, gram: Array, owner: Array, models: Array) -> None:
        count, size = len(models), len(gram) + 1
        self.models, self._rows, self._waiting = models, np.arange(count), 0
        self.widths = np.bincount(owner, minlength=models.shape[1])
        self._first = np.unique(owner, return_index=True)[1]
        # One more column, which stands apart from the others, is for the chains that sit out.
        self._idle, self._response = size - 1, size - 2
        start = np.pad(gram, (0, 1))
        start[-1, -1] = 1.0
        self._pairs = left, right = np.nonzero(np.tril(owner == owner[:, None], -1))
        self._matrices = np.tile(start, (count, 1, 1))
        self._columns, self._scaled = np.empty((2, count, WAITING, size))
        # These entries are always up to date.
        self._diagonal = np.tile(start.diagonal(), (count, 1))
        self._last = np.tile(start[self._response], (count, 1))
        self._within = np.tile(start[left, right], (count, 1))

        slots = np.diag(np.arange(size))
        slots[self._response, : self._response] = size + np.arange(self._response)
        slots[left, right] = 2 * size + np.arange(len(left))
        slots += np.tril(slots, -1).T
        self._blocks = []
        for width in np.unique(self.widths[self.widths > 1]):
            terms = np.flatnonzero(self.widths == width)
            own = self._first[terms] + np.arange(width + 1)[:, None]
            own[-1] = self._response
            self._blocks.append((terms, slots[own[:, None], own]))

        held = models[:, owner]
        columns = np.sort(np.where(held, np.arange(len(owner)), self._idle))
        for pivots in columns.T[: held.sum(axis=1).max()]:
            self._sweep(pivots, np.ones(count))

    def residuals(self) -> tuple[Array, Array]:
        """What is unexplained once each term is flipped, then as things are; and the least pivots.

        A pivot is what is left of a column that would enter, or the inverse if it would leave.
        """
        diagonal, last = self._diagonal, self._last
        unexplained = diagonal[:, -2:-1] - last * last / diagonal
        unexplained[:, -2] = diagonal[:, -2]
        if not self._blocks:
            return unexplained[:, :-1], diagonal[:, :-2]
        unexplained = unexplained[:, np.append(self._first, self._response)]
        entries, pivots = np.hstack([diagonal, last, self._within]).T, diagonal[:, self._first]
        for terms, slots in self._blocks:
            stack = entries[slots]
            for j in range(len(stack) - 1):
                rest = slice(j + 1, None)
                stack[rest, rest] -= stack[rest, j, None] * (stack[j, rest] / stack[j, j])
            unexplained[:, terms] = stack[-1, -1].T
            pivots[:, terms] = np.einsum("iitb->ibt", stack)[:-1].min(axis=0)
        return unexplained, pivots

    def flip(self, terms: Array) -> None:
        """Add or drop one term in each model, in place."""
        signs = np.where(self.models[self._rows, terms], -1.0, 1.0)
        self._sweep(self._first[terms], signs)
        for place in range(1, self.widths[terms].max() if self._blocks else 0):
            columns = np.where(place < self.widths[terms], self._first[terms] + place, self._idle)
            self._sweep(columns, signs)
        self.models[self._rows, terms] ^= True

    def _sweep(self, pivots: Array, signs: Array) -> None:
        rows, waiting, columns, scaled = self._rows, self._waiting, self._columns, self._scaled
        column = self._matrices[rows, pivots]
        column -= (scaled[rows, :waiting, pivots][:, None] @ columns[:, :waiting])[:, 0]
        inverse = 1 / column[rows, pivots]
        columns[:, waiting] = column
        share = np.multiply(column, inverse[:, None], out=scaled[:, waiting])
        self._diagonal -= column * share
        self._last -= column * share[:, -2:-1]

        # The pivot's own row is written, not updated: a difference there would lose its digits.
        own = share * signs[:, None]
        own[rows, pivots] = self._diagonal[rows, pivots] = -inverse
        self._last[rows, pivots] = own[:, -2]
        self._matrices[rows, pivots] = self._matrices[rows, :, pivots] = own
        if self._blocks:
            left, right = self._pairs
            self._within -= column[:, left] * share[:, right]
            for one, other in ((left, right), (right, left)):
                np.copyto(self._within, own[:, other], where=one == pivots[:, None])
        columns[rows, : waiting + 1, pivots] = scaled[rows, : waiting + 1, pivots] = 0.0
        self._waiting = (waiting + 1) % WAITING
        if not self._waiting:
            self._matrices -= columns.swapaxes(1, 2) @ scaled


def _flip_chances(logs: Array) -> Array:
    """Each term's conditional probability of being flipped, from `Informed._log_weights`."""
    ratios = np.exp(np.minimum(logs[:, :-1] - logs[:, -1:], STEEPEST))
    return ratios / (1 + ratios)
