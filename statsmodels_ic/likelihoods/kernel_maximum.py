"""The maximum of a GLM's kernel, which does not depend on the scale."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain

import numpy as np

from ..errors import not_at_maximum
from ..numerics import Array, Expansion
from ..numerics.newton import Optimum, best_optimum, maximise
from ..numerics.tolerances import NEWTON_GAIN
from .families import Family
from .kernel import Kernel, KernelRows
from .maximum import flat_directions
from .objective import Index

FLAT_MARGIN = 10
"""The test for flat directions is so much wider here, since the rows then confirm them."""


class KernelMaximiser:
    """Newton's method on the `kernel` of a family, as a function of the `index`'s coefficients."""

    def __init__(self, family: Family, index: Index, known_scale: float | None) -> None:
        self.family, self.index, self.known_scale = family, index, known_scale
        rows = range(len(family.response))
        self.kernel = Kernel(KernelRows(Family.kernel, family, [index], rows))

    def near(self, start: Array, first: Expansion | None = None) -> Optimum:
        """Where the method goes from `start`, at which the expansion is `first`."""
        kernel = self.kernel
        first = first or kernel.expand(start)
        tolerance = NEWTON_GAIN * self._rough_scale(first.value)
        return maximise(kernel.values, kernel.expand, start, tolerance=tolerance, first=first)

    def is_regular(self, optimum: Optimum, first: Expansion) -> bool:
        """Whether it is a clear maximum near its start, and not a flat tail."""
        close = optimum.value - first.value < self._rough_scale(optimum.value)
        return optimum.converged and close and not self._flat(optimum.expansion).size

    def best(self, guess: Array, known: Optimum | None) -> Optimum:
        """Start again from `guess`, and give the highest maximum with its flat directions."""
        fresh = self.near(guess)
        optimum = best_optimum(
            chain([fresh] if known is None else [known, fresh], self._boundary_optima(guess)),
            lambda best: best is fresh and best.converged,
            self._rough_scale(fresh.value),
        )
        if not np.isfinite(optimum.value):
            raise not_at_maximum()
        return optimum._replace(flat=self._flat(optimum.expansion))

    def _boundary_optima(self, point: Array) -> Iterator[Optimum]:
        """A maximum where a mean is at the edge of its range, which plain steps cannot reach.

        Responses that are moved off that edge act as a log barrier, which is then reduced to none.
        """
        if not self.family.unbounded and self.family.on_boundary().any():
            for share in 10.0 ** -np.arange(1, 10):
                barrier = KernelMaximiser(self.family.softened(share), self.index, self.known_scale)
                point, _, flags, _ = barrier.near(point)
            yield Optimum(point, self.kernel.expand(point), flags)

    def _rough_scale(self, kernel: float) -> float:
        """About the change in the kernel that moves the log-likelihood by 1."""
        scale = self.known_scale or -2 * kernel / self.family.size
        return scale if 0 < scale < np.inf else 1.0

    def _flat(self, kernel: Expansion) -> Array:
        curvature, size = kernel.curvature, self.family.weights.sum()
        if self.family.has_scale and curvature.size:  # the kernel has the units of the response
            curvature = curvature * size / np.abs(curvature.diagonal()).max()
        return flat_directions(curvature, FLAT_MARGIN * size)
