"""What is kept of a set of weighed models, whatever their number."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..flags import FitFlag
from ..numerics import Array
from ..selection.model_space import PRINTED_ROWS
from .engine import Scores
from .job import Job

REAL_SHARE = 0.01
"""A model with more of the weight gets the care that a printed one gets."""


@dataclass
class WeightTotals:
    """Weighted sums and the best models of a block. Summaries of blocks merge into the whole's.

    Attributes
    ----------
    top : int
        How many of the best models are kept.
    shift : float
        The `sums` are of weights divided by ``exp(shift)``.
    sums : dict of ndarray
    flag_counts : Counter
        How many models have each `FitFlag`.
    """

    top: int
    shift: float = -1e300
    sums: dict[str, Array] = field(default_factory=dict)
    flag_counts: Counter[FitFlag] = field(default_factory=Counter)
    codes: Array = field(default_factory=lambda: np.empty(0, dtype=np.int64))
    log_weights: Array = field(default_factory=lambda: np.empty(0))

    def raise_shift(self, shift: float) -> None:
        if shift > self.shift:
            factor, self.shift = np.exp(self.shift - shift), shift
            self.sums = {name: total * factor for name, total in self.sums.items()}

    def add(self, name: str, amount: Array) -> None:
        self.sums[name] = self.sums.get(name, 0.0) + amount

    def offer(self, codes: Array, log_weights: Array) -> None:
        """Keep these models if they are among the best."""
        if len(self.codes) == self.top:
            better = np.flatnonzero(log_weights > self.log_weights.min())
            codes, log_weights = codes[better], log_weights[better]
        codes, log_weights = np.append(self.codes, codes), np.append(self.log_weights, log_weights)
        if len(codes) > self.top:
            best = np.argpartition(log_weights, -self.top)[-self.top :]
            codes, log_weights = codes[best], log_weights[best]
        self.codes, self.log_weights = codes, log_weights

    def merge(self, other: WeightTotals) -> WeightTotals:
        self.raise_shift(other.shift)
        for name, total in other.sums.items():
            self.add(name, total * np.exp(other.shift - self.shift))
        self.flag_counts += other.flag_counts
        if self.top:
            self.offer(other.codes, other.log_weights)
        return self


class MomentSums(NamedTuple):
    """The weighted sums of the working coefficients, and of their second-moment matrices."""

    first: Array
    second: Array


class Weighing(ABC):
    """The outcome of weighing a space. Shares are of the whole space.

    Attributes
    ----------
    count : int
        How many models were scored.
    log_total : float
        The log of the sum of all the weights.
    inclusion, inclusion_error : ndarray
        For each free term.
    flag_counts : Counter
    disagreement : float
        The largest R-hat among sampled chains.
    """

    how = "enumerated"
    job: Job
    count: int
    log_total: float
    inclusion: Array
    inclusion_error: Array | float = 0.0
    flag_counts: Counter[FitFlag]
    disagreement = 1.0

    def held_shares(self) -> Array:
        """For each free term, the share behind `moments` of the models that hold it."""
        return self.inclusion

    def rarest(self) -> float:
        """The least share of any term that some model holds."""
        shares = self.held_shares()
        return float(shares.min(initial=1.0, where=shares > 0))

    @abstractmethod
    def leaders(self, count: int) -> tuple[Array, Scores]:
        """The best models, in any order, with their final scores."""

    @abstractmethod
    def heaviest(self, count: int) -> tuple[Array, Array]:
        """The best models, in any order, with the log weights that went into the sums."""

    @abstractmethod
    def population(self) -> tuple[Array, Array]:
        """Packed models, and the shares of the whole space for which they stand."""

    @abstractmethod
    def sizes(self) -> Array:
        """The share of each number of free terms."""

    @abstractmethod
    def moments(self) -> MomentSums:
        """The sums over all the models, if the engine has estimates."""


def leading(logs: Array, shares: Array, top: int) -> Array:
    """The models that are printed or hold real weight, best first."""
    count = max(min(top, PRINTED_ROWS), int(np.sum(shares > REAL_SHARE)))
    count = min(count, int(np.isfinite(logs).sum()))
    rows = np.argpartition(logs, -count)[len(logs) - count :]
    return rows[np.argsort(-logs[rows], kind="stable")]


def thinned(shares: Array, limit: int) -> tuple[Array, Array]:
    """At most `limit` places and their new shares, largest first, with unbiased averages.

    Large shares stay as they are. The rest are resampled systematically, in their given order.
    """
    order = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)]
    if len(order) <= limit:
        return order, shares[order]
    steps = np.cumsum(shares[order][::-1])[::-1][:limit] / np.arange(limit, 0, -1)
    large = int(np.argmax(shares[order[:limit]] <= steps))
    small = np.sort(order[large:])
    points = (np.arange(limit - large) + 0.5) * steps[large]
    drawn, times = np.unique(np.searchsorted(np.cumsum(shares[small]), points), return_counts=True)
    places = np.append(order[:large], small[drawn])
    return places, np.append(shares[order[:large]], times * steps[large])
