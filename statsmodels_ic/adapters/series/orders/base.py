"""A grid of orders, and models that have a maximum but no statsmodels results until asked."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ....data.model_data import require_same
from ....data.quiet import quietly
from ....errors import DegenerateFitError, ICError
from ....flags import FitFlag
from ....likelihoods.base import Likelihood
from ....numerics import Array
from ....numerics.arrays import require_finite
from ....registry import unwrap
from ...core.base import Adapter, Facts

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
    llf: float
    k: float
    adapter: Callable[[], Adapter]
    flags: FitFlag = FitFlag(0)


class Grid:
    """The candidates within one model. Making it checks the input, and `orders` fits them.

    Attributes
    ----------
    n, responses : int
        The numbers of observations and of series.
    size : int
        The number of candidates.
    notes : list of str
        Remarks on the whole set.
    is_dependent : bool
        Whether the fit has HAC errors.
    evidence_slack : float or None
        By how much a candidate's log evidence may exceed what that of a nested one suggests. None
        if the evidence is in closed form, and so worth computing for every model.
    """

    is_dependent: bool = False
    evidence_slack: ClassVar[float | None] = None
    responses = 1
    n: int
    size: int
    notes: list[str]

    def __init__(self, model: Any, options: Any, max_order: int | None, **differences: Any) -> None:
        if given := [name for name, value in differences.items() if value is not None]:
            raise ICError(
                f"{given[0]}= lists orders of differencing, which {type(model).__name__} does not "
                "have. Leave it out, or search an ARIMA model."
            )

    @staticmethod
    def options_of(adapter: Any) -> dict[str, Any] | None:
        """What the candidates take from a fit, and cannot read from its model."""
        return {}

    def orders(self, run: Run) -> Iterator[Order]:
        """Each candidate in turn."""
        raise NotImplementedError

    def settle(self, orders: list[Order]) -> list[Order]:
        """The candidates, with whatever depends on all of them."""
        return orders

    def keep(self, candidates: Sequence[Any], fits: Callable[[Any], bool]) -> list[Any]:
        """The `candidates` for which the series is long enough. The others are noted."""
        kept = [candidate for candidate in candidates if fits(candidate)]
        if not kept:
            raise DegenerateFitError(
                f"The series is too short for any of these models: only {self.n} values enter "
                "their likelihood. Use less differencing, fewer lags or fewer regressors."
            )
        if len(kept) < len(candidates):
            self.notes.append(
                f"{len(candidates) - len(kept):,} of the {len(candidates):,} models are dropped: "
                f"with {self.n} values, the series is too short for them."
            )
        self.size = len(kept)
        return kept


class Unfitted:
    """A mixin for the adapter of a candidate. Its `model` is the largest one, and gives the data.

    Whatever else tells it apart is given as `known` values of the adapter's cached properties.
    """

    llf_gap, gave_up, notes, _checked = 0.0, False, (), True
    evidence_tolerance = 0.0

    def __init__(self, model: Any, **known: Any) -> None:
        self.model = model
        self._memo: dict[Hashable, Any] = {}
        vars(self).update(known)

    def make_fit(self) -> Any:
        """The statsmodels results at the maximum."""
        return self.refit_rows(self.rows, None)  # type: ignore[attr-defined]

    @cached_property
    def fit(self) -> Any:
        with quietly(), np.errstate(all="ignore"):
            return self.make_fit()

    @property
    def results(self) -> Any:
        return unwrap(self.fit)

    @cached_property
    def facts(self) -> Facts:
        return self._read_facts()  # type: ignore[attr-defined]

    def likelihood(self) -> Likelihood:
        likelihood = super().likelihood()  # type: ignore[misc]
        likelihood.evidence_tolerance = self.evidence_tolerance
        return likelihood

    def traces(self) -> list[tuple[Array, Array]]:
        """None: its data are a private copy."""
        return []

    def require_fair_budget(self) -> None:
        """No optimiser of the user's was involved."""

    def remember(self, key: Hashable, compute: Callable[[], Any]) -> Any:
        key = key, self.evidence_tolerance
        if key not in self._memo:
            self._memo[key] = compute()
        return self._memo[key]


def counts_up_to(
    largest: Sequence[int], max_order: int | None, copies: int = 1
) -> list[tuple[int, ...]]:
    """Every tuple up to `largest` whose sum is within `max_order`, for `copies` models each."""
    found: list[tuple[int, ...]] = [()]
    for most in largest:
        room = [most if max_order is None else min(most, max_order - sum(part)) for part in found]
        if (sum(room) + len(room)) * copies > MAX_MODELS:
            raise ICError(
                f"This grid has more than {MAX_MODELS:,} models, which is the limit. Lower the "
                "orders, or cap their sum with max_order=."
            )
        found = [
            (*part, i) for part, last in zip(found, room, strict=True) for i in range(last + 1)
        ]
    return found


def describe_lags(lags: Sequence[int], step: int = 1, first: int = 1) -> str:
    """The longest of an unbroken run of lags, in units of `step`; any others as a list."""
    own = [lag // step for lag in lags]
    if own == list(range(first, first + len(own))):
        return str(max(own, default=0))
    return f"[{','.join(map(str, own))}]"


def require_unedited(traces: Iterable[tuple[Array, Array]]) -> None:
    """Refuse a model whose data have changed since it was built."""
    for now, then in traces:
        require_same(now, then)


def require_varying(series: Array, gaps: bool = False) -> None:
    """Refuse a series that is constant, or has infinite values or, unless allowed, `gaps`."""
    require_finite(series[~np.isnan(series)] if gaps else series, "endog")
    if not (
        np.nanmax(series, axis=0, initial=-np.inf) > np.nanmin(series, axis=0, initial=np.inf)
    ).all():
        raise DegenerateFitError(
            "The series is constant or all missing, so no model of it has a likelihood. A constant "
            "is its own forecast."
        )
