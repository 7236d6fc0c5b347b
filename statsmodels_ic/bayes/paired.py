"""The evidences of many sub-models that need random points.

Most of their skew lies in parameters that all of them hold, such as a variance. So one model is
integrated as its own fit would be, and the others are probed at the same points as that anchor.
The errors then cancel in the ratio of their evidences, and the probes show whether they have.
"""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ..errors import DegenerateFitError
from ..numerics import LOG_2PI, Array, cholesky, positive_definite
from ..numerics.linalg import log_diagonals
from .g_posterior import GPosterior
from .laplace import STAGES, mirrored, probe, sample_near, seeded_points
from .mixture import sum_exp
from .posterior import Mode

SETTLED_ERROR = 0.03
"""An evidence with no larger error is as good as that of one fit, which may be sampled."""
LIGHT_ERROR = 0.15
"""The error that may be left in the log weight of a model that no table lists."""
MOST_DRAWS = 1 << 14
"""A model that needs more draws is left to its own fit."""
FIRST_DRAWS, LEAST_MODELS = 64, 8
"""Anchors are tried if so many probes leave so many models open."""
PAIRED_STAGES = (32, 0.011), (128, 0.018)
"""After so many pairs of probes, the Monte Carlo error to accept in a ratio to the anchor."""
LARGEST_MISS = 0.3
"""If an anchor's probes miss its log evidence by more, too much lies where they do not reach."""
LEAST_SETTLED, MOST_FAILURES = 2, 2
"""Anchors are given up once so many in a row have each settled fewer models."""


class SameWidth(NamedTuple):
    """Equally wide models.

    Attributes
    ----------
    members : ndarray
        Their places in the batch, ascending. An earlier one matters more.
    directions : ndarray
        For each of a model's coordinates, a number that it has in every model.
    """

    members: Array
    directions: Array
    posterior: GPosterior
    modes: Mode

    def take(self, chosen: Array) -> SameWidth:
        """Those that are marked."""
        own = np.flatnonzero(chosen)
        parts = self.members[own], self.directions[own]
        return SameWidth(*parts, self.posterior.take(own), self.modes.take(own))


class DrawLimits(NamedTuple):
    """The most random points: probes of each model, draws for an anchor, and other draws in all."""

    probes: float = np.inf
    anchor: float = 0.0
    others: float = 0.0


class RandomPoints:
    """Fills in the log evidence (`value`) and `error` of each member of the `groups`.

    A model is sampled only if probes leave a larger error than its tolerance.
    """

    def __init__(
        self, groups: list[SameWidth], value: Array, error: Array, limits: DrawLimits
    ) -> None:
        self.groups, self.value, self.error, self.limits = groups, value, error, limits
        self.is_open = np.zeros(len(value), dtype=bool)
        self._ratios = np.empty((len(value), 2, PAIRED_STAGES[-1][0]))
        self._pairs = np.zeros(len(value), dtype=int)  # how many of those each model has
        for group in groups:
            self.is_open[group.members] = True

    def settle(self, tolerances: Array) -> None:
        """By the cheapest route that is accurate."""
        limits, left = self.limits, self.limits.others
        if limits.anchor and self.is_open.sum() >= LEAST_MODELS:
            self._probe(self.is_open, FIRST_DRAWS)
            self._pair()
        self._probe(self.is_open, limits.probes)
        for member in np.flatnonzero(self.is_open & (self.error > tolerances)).tolist():
            if left > 0:
                left -= self._sample(member, left)

    def _among(self, chosen: Array) -> list[SameWidth]:
        marks = ((group, chosen[group.members]) for group in self.groups)
        return [group.take(own) for group, own in marks if own.any()]

    def _probe(self, chosen: Array, max_draws: float) -> None:
        for members, _, posterior, modes in self._among(chosen):
            self.value[members], spread, accepted = probe(posterior, modes, max_draws=max_draws)
            settled = np.minimum(2 * spread, SETTLED_ERROR)
            self.error[members] = np.where(accepted, settled, 4 * spread + 0.1)
            self.is_open[members] = ~accepted

    def _sample(self, member: int, max_draws: float) -> float:
        """Returns about how many draws it took."""
        (own,), limit = self._among(self._only(member)), min(max_draws, MOST_DRAWS)
        with suppress(DegenerateFitError):
            draws = sample_near(own.posterior, own.modes, limit)
            self.value[member], self.is_open[member] = draws.log_integral, False
            self.error[member] = min(2 * draws.mc_error, SETTLED_ERROR)
            return 2 * len(draws.weights)
        return limit

    def _only(self, member: int) -> Array:
        return np.arange(len(self.value)) == member

    def _pair(self) -> None:
        """Take the first open model as the anchor, for as long as that pays."""
        failures = 0
        while failures < MOST_FAILURES and self.is_open.sum() >= LEAST_MODELS // 2:
            self._probe(self._only(anchor := int(self.is_open.argmax())), STAGES[-1][0] * 2)
            if self.is_open[anchor]:
                self._sample(anchor, self.limits.anchor)
            if self.is_open[anchor]:
                return
            before = self.is_open.sum()
            self._compare(anchor)
            failures = failures + 1 if before - self.is_open.sum() < LEAST_SETTLED else 0

    def _compare(self, anchor: int) -> None:
        """Settle the open models whose probes differ from the `anchor`'s by nearly a constant."""
        rows = np.append(anchor, np.flatnonzero(self.is_open))
        for pairs, most_error in PAIRED_STAGES:
            if len(rows) == 1 or 2 * pairs > max(self.limits.probes, FIRST_DRAWS):
                return
            self._extend(rows, pairs)
            totals, shares = sum_exp(self._ratios[rows, :, :pairs].reshape(len(rows), -1))
            miss = self.value[anchor] - (totals := totals - np.log(2 * pairs))[0]
            gaps = (shares - shares[0]).reshape(len(rows), 2, pairs).sum(axis=1)
            errors = np.sqrt((gaps * gaps).sum(axis=1))
            is_done = (errors <= most_error) & (abs(miss) <= LARGEST_MISS) & self.is_open[rows]
            done = rows[is_done]
            self.value[done], self.is_open[done] = totals[is_done] + miss, False
            self.error[done] = np.minimum(self.error[anchor] + errors[is_done], SETTLED_ERROR)
            last_pairs, last_error = PAIRED_STAGES[-1]
            rows = rows[~is_done & (errors <= last_error * np.sqrt(last_pairs / pairs))]

    def _extend(self, rows: Array, pairs: int) -> None:
        """Find the log ratios of posterior to Gaussian, at points that all the models share."""
        is_due = np.isin(np.arange(len(self.value)), rows) & (self._pairs < pairs)
        size = max(group.directions.max() for group in self.groups) + 1
        for members, directions, posterior, modes in self._among(is_due):
            done = self._pairs[members].min()
            normal = seeded_points(size, 0)[done:pairs]
            centre, root = posterior.gaussian(modes)
            # In a triangular root, a shared parameter moves alike whatever else a model holds.
            order = np.argsort(directions[0])
            lower = cholesky(positive_definite(root[:, order] @ root[:, order].swapaxes(1, 2)))
            picks = np.eye(size)[directions[:, order]]
            ratios = mirrored(posterior, centre, lower[:, np.argsort(order)] @ picks, normal)
            ratios += (picks.sum(axis=1) @ normal.T**2 + len(order) * LOG_2PI)[:, None] / 2
            ratios += log_diagonals(lower)[:, None, None]
            self._ratios[members, :, done:pairs], self._pairs[members] = ratios, pairs
