"""The forms within an ETS model."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property, partial
from itertools import product
from typing import Any

import numpy as np

from ....errors import ICError, UnsupportedModelError
from ....information import OWN_AICC
from ....likelihoods.series.base import BETA, GAMMA, LEVEL, SEASONS, TREND
from ....likelihoods.series.smoother import SmoothingForm
from ....numerics.newton import Optimum
from ..smoothing import WEIGHTS, ETSAdapter
from .base import Grid, Order, Run, Unfitted

LETTERS = {None: "N", "add": "A", "mul": "M"}
FIRST_SHARES = (0.5, 0.1, 0.1, 0.6)
"""Where in its range each smoothing weight starts."""
COMPONENTS: Any = (
    ({"trend": None, "damped_trend": False}, [BETA, TREND]),
    ({"seasonal": None}, [GAMMA, SEASONS]),
)
"""What a form without a component has in its place, and where that leaves zeros in a point."""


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
            self.notes.append(OWN_AICC)  # it counts the season that the level makes redundant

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
