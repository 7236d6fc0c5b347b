"""The kernel of a GLM as a function of its coefficients, and the climb to its maximum."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np

from ..errors import not_at_maximum
from ..numerics import Array, Expansion, Peak, blocks, eigen, maximise, newton_step, row_runs
from .families import Family


class Part(NamedTuple):
    """A run of rows short enough for its temporaries to stay in the processor's cache."""

    family: Family
    columns: Array
    offset: Array

    def predictor(self, coefficients: Array) -> Array:
        return coefficients @ self.columns.T + self.offset


class Kernel:
    """`Family.kernel` over the coefficients of standardised `columns`.

    `known_scale` is None if the scale is estimated.
    """

    def __init__(
        self, family: Family, columns: Array, offset: Array, known_scale: float | None
    ) -> None:
        self.family, self.columns, self.offset = family, columns, offset
        self.known_scale = known_scale
        self.parts = [
            Part(family.part(rows), columns[rows], offset[rows])
            for rows in row_runs(len(offset), columns.shape[1])
        ]

    def values(self, coefficients: Array) -> Array:
        """The kernel at each row of `coefficients`."""
        total = np.zeros(len(coefficients))
        for part in self.parts:
            for draws in blocks(len(coefficients), len(part.offset)):
                total[draws] += part.family.kernel(part.predictor(coefficients[draws]))
        return total

    def expand(self, coefficients: Array, width: int | None = None) -> Expansion:
        """Given `width`, the curvature is that of so many leading coefficients only."""
        pieces = []
        for part in self.parts:
            eta, leading = part.predictor(coefficients), part.columns[:, :width]
            score, observed = part.family.derivatives(eta)
            value = float(part.family.kernel(eta))
            pieces.append(Expansion(value, score @ part.columns, leading.T * observed @ leading))
        return reduce(Expansion.plus, pieces)

    def climb(self, start: Array, first: Expansion, null: Callable[[], Array]) -> tuple[Peak, bool]:
        """Find the maximum, and say whether some direction is flat there.

        `first` is the expansion at `start`. Far out in a tail the kernel is flat too, and
        Newton's method stalls. So wherever the top is in doubt, a climb from the `null` estimate
        is preferred unless it ends lower.
        """
        peak = self._ascend(start, first)
        near = peak.expansion.value - first.value < self._rough_scale(peak.expansion)
        if peak.converged and near and self._is_curved(peak.expansion):
            return peak, False
        peak = self._preferred(self._ascend(null(), self.expand(null())), peak)
        if not (peak.converged or self.family.unbounded) and self.family.on_boundary().any():
            peak = self._preferred(self._approach_wall(null()), peak)
        if not np.isfinite(peak.expansion.value):
            raise not_at_maximum()
        return peak, peak.expansion.is_finite() and not self._is_curved(peak.expansion)

    def _ascend(self, start: Array, first: Expansion) -> Peak:
        tolerance = 1e-9 * self._rough_scale(first)
        if first.is_finite() and newton_step(first)[1] < tolerance:
            return Peak(start, first, True)
        return maximise(self.values, self.expand, start, tolerance=tolerance)

    def _approach_wall(self, point: Array) -> Peak:
        """Reach a maximum where a mean is at the edge of its range, and Newton's method jams.

        Responses that are moved off that edge act as a log barrier, which is then faded out.
        """
        for share in 10.0 ** -np.arange(1, 10):
            soft = Kernel(self.family.softened(share), self.columns, self.offset, self.known_scale)
            point, _, converged = soft._ascend(point, soft.expand(point))
        return Peak(point, self.expand(point), converged)

    def _preferred(self, new: Peak, old: Peak) -> Peak:
        """The higher peak, or the new one if it has converged and they are about level."""
        slack = 1e-6 * self._rough_scale(new.expansion) if new.converged else 0.0
        return new if new.expansion.value + slack > old.expansion.value else old

    def _rough_scale(self, kernel: Expansion) -> float:
        """About the change in the kernel that moves the log-likelihood by 1."""
        scale = self.known_scale or -2 * kernel.value / self.family.size
        return scale if 0 < scale < np.inf else 1.0

    def _is_curved(self, peak: Expansion) -> bool:
        """Whether the kernel bends clearly in every direction, as it does at a regular maximum."""
        if not peak.curvature.size:
            return True
        lowest, highest = eigen(peak.curvature)[0][[0, -1]]
        if self.family.has_scale:
            return bool(lowest > 1e-6 * highest)  # the kernel has the units of the response
        return bool(lowest > 1e-5 * self.family.weights.sum() and lowest > 1e-12 * highest)
