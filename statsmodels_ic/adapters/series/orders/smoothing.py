"""The forms within an ETS model."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property, partial
from itertools import product
from typing import Any

import numpy as np

from ....errors import ICError, UnsupportedModelError
from ....likelihoods.series.places import BETA, GAMMA, LEVEL, SEASONS, TREND
from ....likelihoods.series.smoother import Smoother
from ....numerics import Array
from ....numerics.newton import Optimum
from ..base import require_found
from ..smoothing import NAMES, ETSAdapter, SmoothingForm
from .base import Grid, Order, Run, Unfitted, require_varying

LETTERS = {None: "N", "add": "A", "mul": "M"}
FIRST_SHARES = (0.5, 0.1, 0.1, 0.6)
"""Where in its range each weight starts."""


class SmoothingCandidate(Unfitted, ETSAdapter):
    """One `form`, with the maximum that was `found` among its smoother's points."""

    found: Optimum
    bounds: dict[str, Any] = {}  # noqa: RUF012
    fixed = ()  # type: ignore[assignment]

    @cached_property
    def smoother(self) -> Smoother:  # type: ignore[override]
        return self.bounded()

    @property
    def stored(self) -> Array:
        return self.maximum.point

    def find_maximum(self) -> Optimum:
        return self.found._replace(
            point=self.smoother.params(require_found(self.found).point[None])[0]
        )


class SmoothingGrid(Grid):
    """Each of the model's components in or out, additive or multiplicative, and damped if it is."""

    evidence_slack = 5.0

    def __init__(self, model: Any, options: Any, max_order: int | None, **differences: Any) -> None:
        super().__init__(model, options, max_order, **differences)
        if max_order is not None:
            raise ICError("An ETS model has no orders for max_order= to cap. Leave it out.")
        self.model, self.bounds, self.notes = model, options.get("bounds", dict(model.bounds)), []
        if model.initialization_method == "known" or self.bounds.keys() - NAMES[:LEVEL]:
            raise UnsupportedModelError(
                "Known or bounded initial states belong to one form of ETS model, so its other "
                "forms cannot be searched. Let the initial states be estimated."
            )
        largest = SmoothingCandidate(model)
        self.series, own = largest.series, largest.form
        require_varying(self.series)
        self.n, kinds = len(self.series), ["add", "mul"]
        if self.series.min() <= 0:
            kinds.pop()
            self.notes.append("Multiplicative forms are left out: the series is not all positive.")
        trends = [(None, False)]
        if own.trend:
            trends += product(kinds, [False, True][: 1 + own.damped_trend])  # type: ignore[arg-type]
        forms = [
            SmoothingForm(error, *trend, season, own.seasonal_periods)
            for season, trend, error in product([None, *kinds * bool(own.seasonal)], trends, kinds)
        ]
        self.candidates = self.keep([*map(self._candidate, forms)], lambda c: self.n > c.k + 1)
        if any(candidate.form.seasonal for candidate in self.candidates):
            self.notes.append(
                "statsmodels' own aicc of the seasonal models differs: it counts the season that "
                "the level makes redundant."
            )

    @staticmethod
    def options_of(adapter: Any) -> dict[str, Any]:
        return {"bounds": adapter.bounds}

    def orders(self, run: Run) -> Iterator[Order]:
        found: dict[SmoothingForm, Optimum] = {}
        for candidate in self.candidates:
            form, smoother = candidate.form, candidate.smoother
            start = np.zeros(len(smoother.free))
            start[:LEVEL], start[LEVEL] = FIRST_SHARES, self.series[0] / smoother.units[LEVEL]
            if (simpler := found.get(_simpler(form))) and simpler.value > -np.inf:
                start[: len(simpler.point)] = simpler.point
            nested = []
            for lacking, places in (
                (form._replace(trend=None, damped_trend=False), [BETA, TREND]),
                (form._replace(seasonal=None), [GAMMA, SEASONS]),
            ):
                if lacking in found:
                    point = np.zeros(len(start))
                    point[: len(found[lacking].point)] = found[lacking].point
                    point[places] = 0.0
                    nested.append(found[lacking]._replace(point=point))
            candidate.found = found[form] = best = smoother.maximum(start[None], nested)
            letters = {
                "error": LETTERS[form.error],
                "trend": LETTERS[form.trend] + "d" * form.damped_trend,
                "seasonal": LETTERS[form.seasonal],
            }
            traits = tuple(f"{part}={letter}" for part, letter in letters.items())
            counts = (bool(form.trend), form.damped_trend, bool(form.seasonal))
            name = f"ETS({','.join(letters.values())})"
            yield Order(
                name, traits, counts, best.value, candidate.k, partial(_same, candidate), best.flags
            )

    def _candidate(self, form: SmoothingForm) -> SmoothingCandidate:
        used = dict(zip(NAMES, (True, form.trend, form.seasonal, form.damped_trend), strict=False))
        bounds = {name: ends for name, ends in self.bounds.items() if used[name]}
        return SmoothingCandidate(self.model, form=form, series=self.series, bounds=bounds)


def _simpler(form: SmoothingForm) -> SmoothingForm:
    """The form, one step simpler, from whose maximum this one starts."""
    if form.error == "mul":
        return form._replace(error="add")
    if form.trend == "mul":
        return form._replace(trend="add")
    if form.trend:
        return form._replace(trend="add" if form.damped_trend else None, damped_trend=False)
    return form._replace(seasonal="add" if form.seasonal == "mul" else None)


def _same(candidate: SmoothingCandidate) -> SmoothingCandidate:
    return candidate
