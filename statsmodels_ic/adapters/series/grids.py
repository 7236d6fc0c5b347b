"""Grids of models that have a maximum but no statsmodels fit: what they share, lags, and ETS."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import islice, product
from typing import Any, ClassVar, NamedTuple

import numpy as np
from statsmodels.tsa.ardl.model import ARDL
from statsmodels.tsa.vector_ar.var_model import VAR

from ...data.model_data import require_same
from ...data.quiet import quietly
from ...errors import DegenerateFitError, ICError, UnsupportedModelError
from ...flags import FitFlag
from ...likelihoods.base import Likelihood
from ...likelihoods.gaussian import LinearLikelihood
from ...likelihoods.series.base import BETA, GAMMA, LEVEL, SEASONS, TREND
from ...likelihoods.series.smoother import SmoothingForm
from ...numerics import Array
from ...numerics.newton import Optimum
from ...registry import adapter_for, unwrap
from ..core.base import Adapter
from .autoregression import CLASSICAL, ARDLAdapter, AutoRegAdapter
from .base import SeriesAdapter
from .smoothing import WEIGHTS, ETSAdapter

MAX_MODELS = 10_000
LETTERS = {None: "N", "add": "A", "mul": "M"}
FIRST_SHARES = (0.5, 0.1, 0.1, 0.6)
"""Where in its range each smoothing weight starts."""
COMPONENTS: Any = (
    ({"trend": None, "damped_trend": False}, [BETA, TREND]),
    ({"seasonal": None}, [GAMMA, SEASONS]),
)
"""What a form without a component has in its place, and where that leaves zeros in a point."""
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


class AutoRegCandidate(Unfitted, AutoRegAdapter):
    """Some `lags`, which are some `columns` of the largest model's design."""


class ARDLCandidate(Unfitted, ARDLAdapter):
    """The same with lags of the regressors."""


class LagGrid(Grid):
    """Every length of the series' own lags, and of each regressor's."""

    def __init__(self, model: Any, options: Any, max_order: int | None) -> None:
        self.is_ardl = type(model) is ARDL
        options = None if options is None else CLASSICAL | {"use_t": self.is_ardl} | options
        largest = (ARDLCandidate if self.is_ardl else AutoRegCandidate)(model, fit_options=options)
        super().__init__(largest, options, max_order)
        for now, then in largest.traces():
            require_same(now, then)
        self.n, self.is_dependent = len(largest.rows), largest.declares_dependence
        spare = [len(lags) - (0 in lags) for lags in largest.lags]
        fixed = len(largest.param_names) - sum(spare)
        self.keep(self.counts_up_to(spare), lambda counts: self.n > fixed + sum(counts) + 2)

    def orders(self, run: Run) -> Iterator[Order]:
        labels = ["p", *self.largest.main_design.names * self.is_ardl]
        for counts in self.candidates:
            pairs = zip(self.largest.lags, counts, strict=True)
            lags = [own[: count + (0 in own)] for own, count in pairs]
            lengths = [*map(describe_lags, lags[: len(labels)])]
            name = f"{'ARDL' if self.is_ardl else 'AR'}({','.join(lengths)})"
            traits = tuple(map("{}={}".format, labels, lengths))
            adapter = partial(self._candidate, lags)
            yield Order(name, traits, counts, adapter, *_solved(adapter().likelihood))

    def _candidate(self, lags: list[list[int]]) -> AutoRegAdapter:
        largest = self.largest
        lagged = enumerate(largest.lagged, largest.first_lag)
        dropped = {place for place, (column, lag) in lagged if lag not in lags[column]}
        columns = [place for place in range(len(largest.param_names)) if place not in dropped]
        known = {name: getattr(largest, name) for name in ("series", "main_design", "first_lag")}
        known |= {"param_names": [largest.param_names[place] for place in columns], "lags": lags}
        return type(largest)(self.model, columns=columns, fit_options=self.options, **known)


class VectorGrid(Grid):
    """Every lag length of a VAR. An unfitted one has no lags, and gets the usual most."""

    def __init__(self, model: Any, options: Any, max_order: int | None) -> None:
        super().__init__(Unfitted(model), options, max_order)
        (size, width), self.trend = self.largest.series.shape, options.get("trend", "c")
        trend = np.arange(1.0, size + 1)[:, None] ** np.arange(len(self.trend.strip("n")))
        self.fixed = np.hstack([trend, self.largest.main_design.matrix])
        needed = self.fixed.shape[1] + width + 1  # and one row for each lagged column
        wanted = round(12 * (size / 100) ** 0.25) if max_order is None else max_order
        self.first = options.get("maxlags", min(wanted, max((size - needed - 1) // (width + 1), 0)))
        self.n, longest = size - self.first, options.get("maxlags", max_order or self.first)
        most = min(self.first, (self.n - needed - 1) // width)
        self.keep(self.counts_up_to([longest]), lambda counts: counts[0] <= most)

    def orders(self, run: Run) -> Iterator[Order]:
        series, first = self.largest.series, self.first
        for (lags,) in self.candidates:
            lagged = (series[first - lag : -lag] for lag in range(1, lags + 1))
            design, adapter = np.hstack([self.fixed[first:], *lagged]), partial(self._fitted, lags)
            solve = partial(LinearLikelihood, series[first:], design, ())
            yield Order(f"VAR({lags})", (f"p={lags}",), (lags,), adapter, *_solved(solve))

    def _fitted(self, lags: int) -> Adapter:
        window = slice(self.first - lags, None)
        with quietly():
            model = VAR(*self.largest.arrays(window), dates=self.largest.dates(window))
            return adapter_for(model.fit(lags, trend=self.trend))


def _solved(solve: Callable[[], Any]) -> tuple[float, float, FitFlag]:
    """The llf, k and flags of a least-squares model."""
    try:
        linear = solve()
    except DegenerateFitError:
        return -np.inf, np.nan, FitFlag.EXACT
    is_collinear = linear.solution.rank < linear.design.shape[1]
    return linear.llf, linear.k, FitFlag(FitFlag.COLLINEAR * is_collinear)


class SmoothingCandidate(Unfitted, ETSAdapter):
    """One `form`, with its `bounds` and the maximum that was `found`."""

    fixed, smoother = (), cached_property(ETSAdapter.bounded)  # type: ignore[assignment]


class SmoothingGrid(Grid):
    """Each of the model's components in or out, additive or multiplicative, and damped if it is."""

    evidence_slack = 5.0

    def __init__(self, model: Any, options: Any, max_order: int | None) -> None:
        if max_order is not None:
            raise ICError("An ETS model has no orders for max_order= to cap. Leave it out.")
        self.bounds = options.get("bounds", dict(model.bounds))
        if model.initialization_method == "known" or self.bounds.keys() - WEIGHTS:
            raise UnsupportedModelError(
                "Known or bounded initial states belong to one form of ETS model, so its other "
                "forms cannot be searched. Let the initial states be estimated."
            )
        super().__init__(SmoothingCandidate(model), options, max_order)
        self.n, own, kinds = len(self.largest.series), self.largest.form, ["add", "mul"]
        if self.largest.series.min() <= 0:
            kinds.pop()
            self.notes.append("Multiplicative forms are left out: the series is not all positive.")
        damped = [False, True] if own.damped_trend else [False]
        trends = [(None, False), *product(kinds * bool(own.trend), damped)]
        parts = product([None, *kinds * bool(own.seasonal)], trends, kinds)
        forms = (SmoothingForm(error, *trend, season, own[-1]) for season, trend, error in parts)
        self.keep([*map(self._candidate, forms)], lambda candidate: self.n > candidate.k + 1)
        if any(candidate.form.seasonal for candidate in self.candidates):
            self.notes.append(
                "statsmodels' own aicc of the seasonal models differs: it counts the season that "
                "the level makes redundant."
            )

    def orders(self, run: Run) -> Iterator[Order]:
        found: dict[SmoothingForm, Optimum] = {}
        for candidate in self.candidates:
            form, smoother = candidate.form, candidate.smoother
            start: Any = [*FIRST_SHARES, smoother.series[0] / smoother.units[LEVEL]]
            if (simpler := found.get(_simpler(form))) and simpler.value > -np.inf:
                start = simpler.point
            nested = []
            for lacking, places in COMPONENTS:
                if less := found.get(form._replace(**lacking)):
                    nested.append((less.value, smoother.widened(less.point, places)))
            best = found[form] = smoother.maximum(smoother.widened(start), nested)
            trend = LETTERS[form.trend] + "d" * form.damped_trend
            letters = LETTERS[form.error], trend, LETTERS[form.seasonal]
            traits = tuple(map("{}={}".format, ("error", "trend", "seasonal"), letters))
            counts = (bool(form.trend), form.damped_trend, bool(form.seasonal))
            name, adapter = f"ETS({','.join(letters)})", partial(self._candidate, form, found=best)
            yield Order(name, traits, counts, adapter, best.value, candidate.k, best.flags)

    def _candidate(self, form: SmoothingForm, **known: Any) -> SmoothingCandidate:
        used = dict(zip(WEIGHTS, (True, form.trend, form.seasonal, form.damped_trend), strict=True))
        known |= {"bounds": {name: ends for name, ends in self.bounds.items() if used[name]}}
        return SmoothingCandidate(self.model, form=form, series=self.largest.series, **known)


def _simpler(form: SmoothingForm) -> SmoothingForm:
    """The form, one step simpler, from whose maximum this one starts."""
    if form.error == "mul":
        return form._replace(error="add")
    if form.trend:
        is_plain = form.trend == "add" and not form.damped_trend
        damped = form.damped_trend and form.trend == "mul"
        return form._replace(trend=None if is_plain else "add", damped_trend=damped)
    return form._replace(seasonal="add" if form.seasonal == "mul" else None)
