"""Bring a batch's evidences into line with those of the models' own fits.

Outside GLMs, a batch borrows the full model's correction to Laplace's value. What that misses is
nearly a function of a model's size, so a few refits measure it for all the models.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..numerics import Array
from ..selection.scores import Scores
from ..selection.scoring import Scoring
from .engine import Engine

TRIALS, TRIAL_MISS = 5, 0.004
"""If a line in k misses none of so many refits by more than this, it stands for further ones."""


class Shift(NamedTuple):
    """What own fits add to a batch's log evidences, at some values of k.

    Attributes
    ----------
    largest_error : float
        A value with a larger error is wrong for other reasons, and is not shifted.
    is_close : bool
        Whether a shifted value is as good as a refit, for models like those that were tried.
    """

    k: Array
    gaps: Array
    largest_error: float
    is_close: bool

    def apply(self, scores: Scores, eligible: Array | bool = True) -> None:
        """Shift those of the `eligible` scores that borrowed their correction."""
        rows = eligible & (scores.error > 0) & (scores.error <= self.largest_error)
        scores.log_evidence[rows] += np.interp(scores.k[rows], self.k, self.gaps)


def find_shift(
    engine: Engine, scoring: Scoring, scores: Scores, rows: Array, refit: Callable[[Array], Scores]
) -> Shift | None:
    """Refit the first of the `rows` and a few others of all sizes, in place of their `scores`.

    None if no row needs it.
    """
    error = scores.error[rows]
    rows = rows[(error > engine.exact_error(scoring)) & (error <= engine.settled_error)]
    if not len(rows):
        return None
    others = rows[1:][np.argsort(scores.k[rows[1:]], kind="stable")]
    spread = np.linspace(0, len(others) - 1, min(TRIALS - 1, len(others))).round().astype(int)
    batch = scores.take(tried := np.append(rows[0], others[spread]))
    scores.put(tried, refit(tried))
    gaps = scores.log_evidence[tried] - batch.log_evidence
    if not (known := np.isfinite(gaps)).any():
        return Shift(np.zeros(1), np.zeros(1), engine.settled_error, False)
    k, gaps = batch.k[known], gaps[known]
    centred = k - k.mean()
    line = gaps.mean() + centred * (centred @ gaps) / max(centred @ centred, 1.0)
    is_close = bool(len(k) == TRIALS and np.abs(gaps - line).max() <= TRIAL_MISS)
    knots, first = np.unique(k, return_index=True)
    line = line[first]
    if knots[-1] < len(engine.names):  # the full model has its own correction
        knots, line = np.append(knots, len(engine.names)), np.append(line, 0.0)
    return Shift(knots, line, engine.settled_error, is_close)


def needing_refits(
    engine: Engine, scoring: Scoring, shift: Shift | None, scores: Scores, rows: Array
) -> Array:
    """Those of the `rows` whose evidence may yet differ from that of their own fits."""
    allowed = shift.largest_error if shift and shift.is_close else engine.exact_error(scoring)
    return rows[scores.error[rows] > allowed]
