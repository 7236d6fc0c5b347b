"""Whether a user's likelihood is a probability or a density, by summing and integrating it."""

from __future__ import annotations

import copy
from contextlib import suppress
from typing import Any

import numpy as np
from scipy.special import expit, logit

from ...data.sample import Measure
from ...numerics import Array

STRETCH = np.linspace(-11.0, 11.0, 251)
"""Their sinh gives nodes that are dense near zero and reach far, for a mode of any width."""
SUPPORTS = ((np.positive, np.positive), (np.log, np.exp), (logit, expit))
"""Maps to and from the line, for a density on the line, above zero, and between 0 and 1."""


def likely_measure(response: Array) -> Measure:
    """What a likelihood of these values usually is."""
    if np.isin(response, (0, 1)).all():
        return "categories"
    return "probability" if ((response >= 0) & (response % 1 == 0)).all() else "density"


def verified_measure(model: Any, params: Array) -> Measure | None:
    """The measure under which ``model.loglikeobs`` has total mass 1, or None if there is none."""
    probe, likely = _Probe(model, params), likely_measure(model.endog)
    if likely == "categories" and probe.sums_to_one(np.array([[0.0], [1.0]])):
        return likely
    counts = likely != "density" and probe.is_probability()
    # A wide density also sums to 1 over the integers, but it does not stop short at zero.
    at_zero, below_zero = probe.values(np.array([[0.0], [-1.0]]))
    if counts and np.isfinite(at_zero).all() and not np.isfinite(below_zero).any():
        return "probability"
    if any(probe.is_density(*maps) for maps in SUPPORTS):
        return "density"
    return "probability" if counts else None


class _Probe:
    """The likelihood of the least, the median and the greatest response, at other values."""

    def __init__(self, model: Any, params: Array) -> None:
        self.model, self.params, self.response = copy.copy(model), params, model.endog
        self.rows = np.unique(np.argsort(self.response)[[0, len(self.response) // 2, -1]])

    def values(self, responses: Array) -> Array:
        """The log-likelihoods, with the shape (values, rows); -inf wherever they fail."""
        found = np.full((len(responses), len(self.rows)), -np.inf)
        for place, values in enumerate(responses):
            self.model.endog = self.response.astype(np.result_type(self.response, values))
            self.model.endog[self.rows] = values
            with suppress(ValueError, ArithmeticError, LookupError, TypeError):
                found[place] = np.ravel(self.model.loglikeobs(self.params.copy()))[self.rows]
        return np.where(np.isnan(found), -np.inf, found)

    def sums_to_one(self, responses: Array, widths: Array | float = 1.0) -> bool:
        mass = np.nansum(np.exp(self.values(responses)) * widths, axis=0)
        return bool((np.abs(mass - 1) < 0.02).all())

    def is_probability(self) -> bool:
        """Over the counts from 0 or from the least, or over the values that were seen."""
        seen = np.unique(self.response).astype(int)
        reach = np.geomspace(1, 100 * seen[-1] + 100, 300)
        around = np.add.outer(self.response[self.rows], np.sinh(np.linspace(-9, 9, 91)))
        counts = np.unique(np.concatenate([[0], reach, around.ravel().clip(0)]).astype(int))
        widths = np.gradient(counts)
        return any(
            self.sums_to_one(counts[counts >= least, None], widths[counts >= least, None])
            for least in {0, min(seen[0], 1)}
        ) or (len(seen) <= 30 and self.sums_to_one(seen[:, None]))

    def is_density(self, to_line: Any, from_line: Any) -> bool:
        line = to_line(self.response.astype(float))
        if not np.isfinite(line).all():
            return False
        step, unit = STRETCH[1] - STRETCH[0], 2e-3 * np.ptp(line)
        below, nodes, above = (
            from_line(line[self.rows] + unit * np.sinh(STRETCH[:, None] + move * step))
            for move in (-5e-4, 0.0, 5e-4)
        )
        return self.sums_to_one(nodes, 1e3 * (above - below))
