"""A grid of orders, and models that have a maximum but no statsmodels results until asked."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import Any, ClassVar, NamedTuple

from ....errors import DegenerateFitError, ICError
from ....flags import FitFlag
from ....likelihoods.base import Likelihood
from ....numerics import Array
from ....registry import unwrap
from ...core.base import Adapter
from ..base import SeriesAdapter

MAX_MODELS = 10_000
Run = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]
"""Maps a function over tasks, in their order."""


class Order(NamedTuple):
    """One candidate at its maximum.

    Attributes
    ----------
    traits : tuple of str
        Its orders or components, such as ``"p=2"``.
    counts : tuple of int
        How many terms of each kind it has. A model nested in it has no more of any.
    adapter : callable
        Makes its adapter.
    flags : FitFlag
        BOUNDARY marks a maximum that is not to be trusted.
    """

    name: str
    traits: tuple[str, ...]
    counts: tuple[int, ...]
    adapter: Callable[[], Adapter]
    llf: float
    k: float
    flags: FitFlag


class Unfitted(SeriesAdapter):
    """The adapter of a candidate, which makes its `fit` when that is first asked for.

    Its `model` is a private copy of the largest one, and gives the data. Whatever tells it apart is
    given as `known` values of the adapter's cached properties.
    """

    llf_gap, gave_up, notes, _checked = 0.0, False, (), True
    evidence_tolerance = 0.0
    _memo: dict[Hashable, Any]

    def __init__(self, model: Any, **known: Any) -> None:
        vars(self).update(known, model=model, _memo={})

    @cached_property
    def fit(self) -> Any:
        return self.refit()

    @property
    def results(self) -> Any:
        return unwrap(self.fit)

    @property
    def scored(self: Any) -> Array:
        return self.maximum.point

    def likelihood(self) -> Likelihood:
        likelihood = super().likelihood()
        likelihood.evidence_tolerance = self.evidence_tolerance
        return likelihood

    def require_unedited(self) -> None:
        """The user cannot reach its data."""

    def require_fair_budget(self) -> None:
        """No optimiser of the user's was involved."""

    def remember(self, key: Hashable, compute: Callable[[], Any]) -> Any:
        if (key := (key, self.evidence_tolerance)) not in self._memo:
            self._memo[key] = compute()
        return self._memo[key]


class Grid:
    """The candidates within one model. Making it checks the input, and `orders` fits them.

    Parameters
    ----------
    options : dict or None
        What the candidates take from the model's fit; empty if it had none.

    Attributes
    ----------
    largest : Unfitted
        Reads the model.
    candidates : list
        Those that are to be fitted, in a form of the grid's own.
    n : int
        The number of observations.
    notes : list of str
        Remarks on the whole set.
    is_dependent : bool
        Whether the fit has HAC errors.
    evidence_slack : float or None
        By how much a candidate's log evidence may exceed what that of a nested one suggests. None
        if the evidence is in closed form, and so worth computing for every model.
    """

    evidence_slack: ClassVar[float | None] = None
    is_dependent = False
    n: int

    def __init__(self, largest: Any, options: Any, max_order: int | None) -> None:
        self.largest, self.model, self.options = largest, largest.model, options
        self.max_order, self.notes = max_order, list[str]()
        largest.require_usable_values()

    def orders(self, run: Run) -> Iterator[Order]:
        """Each candidate in turn."""
        raise NotImplementedError

    def settle(self, orders: list[Order]) -> list[Order]:
        """The candidates, with whatever depends on all of them.

        AR terms for two rows in three can fit exactly by chance, and get no weight. If a smaller
        model does, the series has no noise, and any model with weight would forecast it wrongly.
        """
        for order in orders:
            if order.flags & FitFlag.EXACT and not 1.5 * order.k >= self.n:  # k may be unknown
                raise DegenerateFitError(
                    f"{order.name} fits the series exactly, so there is no noise by which to weigh "
                    "the models. Continue that pattern as the forecast."
                )
        return orders

    def keep(self, everything: Sequence[Any], has_room: Callable[[Any], bool]) -> None:
        """Take as `candidates` those for which the series is long enough, and note the others."""
        self.candidates = list(filter(has_room, everything))
        if not self.candidates:
            raise DegenerateFitError(
                f"The series is too short for any of these models: only {self.n} values enter "
                "their likelihood. Use less differencing, fewer lags or fewer regressors."
            )
        if dropped := len(everything) - len(self.candidates):
            self.notes.append(
                f"{dropped:,} of the {len(everything):,} models are dropped: with {self.n} values, "
                "the series is too short for them."
            )

    def counts_up_to(self, largest: Sequence[int], copies: int = 1) -> list[tuple[int, ...]]:
        """Every tuple up to `largest` whose sum is within `max_order`, for `copies` models each."""
        found: list[tuple[int, ...]] = [()]
        total = sum(largest) if self.max_order is None else self.max_order
        for most in largest:
            longer = ((*part, i) for part in found for i in range(min(most, total - sum(part)) + 1))
            if len(found := list(islice(longer, MAX_MODELS + 1))) * copies > MAX_MODELS:
                raise ICError(
                    f"This grid has more than {MAX_MODELS:,} models, which is the limit. Lower the "
                    "orders, or cap their sum with max_order=."
                )
        return found


def as_order(lags: Sequence[int], step: int = 1) -> int | list[int]:
    """Lags in units of `step`, as statsmodels takes them: a whole run by its last, else a list."""
    own = [lag // step for lag in lags]
    return last if len(own) - (0 in own) == (last := max(own, default=0)) else own


def describe_lags(lags: Sequence[int], step: int = 1) -> str:
    """The same within a name."""
    return str(as_order(lags, step)).replace(" ", "")
