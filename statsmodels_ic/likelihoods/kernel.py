"""The kernel of a GLM as a function of its coefficients, and the log-likelihood that it gives."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property, reduce

import numpy as np

from ..numerics import Array, Expansion, row_runs
from .families import SCALE_STEP, Family
from .objective import Objective, Rows, RowSum, Terms


class KernelRows(Rows):
    """`Family.kernel` as a function of the coefficients, in the family's own fast pass."""

    temporaries = 2

    @property
    def family(self) -> Family:
        return self.data

    @property
    def columns(self) -> Array:
        return self.indices[0].columns

    def predictor(self, coefficients: Array) -> Array:
        return self.indices[0].at(coefficients)

    def runs(self) -> Iterator[slice]:
        return row_runs(*self.columns.shape)

    def terms(self, points: Array, order: int, weights: Array | None = None) -> Terms:
        value, *derivatives = self.data.expand(self.predictor(points), order)
        return value, dict(zip([0], derivatives)), dict(zip([(0, 0)], derivatives[1:]))  # noqa: B905


class Kernel(RowSum):
    """The kernel of a family as a function of its coefficients, in `KernelRows`."""

    def expand(self, points: Array, width: int | None = None) -> Expansion:
        """Given `width`, the curvature at one point is that of so many leading coefficients."""
        if points.ndim > 1:
            return super().expand(points)
        pieces = []
        for part in self.parts:  # as for a batch, but in a third of the calls
            value, score, observed = part.family.expand(part.predictor(points), 2)
            leading = part.columns[:, :width]
            if leading.shape[1] > 64 and observed.min() >= 0:  # a symmetric product takes half
                weighted = leading = leading * np.sqrt(observed)[:, None]
            else:
                weighted = leading * observed[:, None]
            pieces.append(Expansion(value, score @ part.columns, weighted.T @ leading))
        return reduce(Expansion.plus, pieces)


class ScaledKernel(Objective):
    """``kernel / scale + constant(scale)``. An unknown scale is the last coordinate, as a log."""

    def __init__(self, kernel: Kernel, family: Family, known_scale: float | None) -> None:
        self.kernel, self.family, self.known_scale = kernel, family, known_scale
        self.floor = -np.inf

    def evaluate(self, points: Array, order: int) -> Expansion:
        kernel = self.kernel.evaluate(points if self.known_scale else points[:, :-1], order)
        kernel.value[kernel.value <= self.floor] = -np.inf
        return self.scaled(kernel, points, order)

    def expand(self, points: Array) -> Expansion:
        return self.scaled(
            self.kernel.expand(points if self.known_scale else points[..., :-1]), points
        )

    def scaled(self, kernel: Expansion, points: Array, order: int = 2) -> Expansion:
        """Turn an expansion of the kernel, or a batch, into that of the log-likelihood."""
        if self.known_scale:
            fit = (
                kernel
                if self.known_scale == 1
                else Expansion(*(x / self.known_scale for x in kernel))
            )
            return fit._replace(value=fit.value + self._constant)
        scale, steps = (
            np.exp(points[..., -1:]),
            SCALE_STEP * np.array([0, -1, 1][: 3 if order else 1]),
        )
        scales = scale * np.exp(steps)
        middle, *sides = self.family.constant(scales.ravel()).reshape(scales.shape).T
        value, gradient, curvature = (
            kernel.value / scale[..., 0],
            kernel.gradient / scale,
            kernel.curvature,
        )
        if order:
            slope = (sides[1] - sides[0]) / (2 * SCALE_STEP) - value
            gradient = np.concatenate([gradient, slope[..., None]], axis=-1)
        if order > 1:
            curvature = np.empty((*points.shape, points.shape[-1]))
            curvature[..., :-1, :-1] = kernel.curvature / scale[..., None]
            curvature[..., -1, :] = curvature[..., -1] = gradient
            curvature[..., -1, -1] = (2 * middle - sides[0] - sides[1]) / SCALE_STEP**2 - value
        return Expansion(value + middle, gradient, curvature)

    @cached_property
    def _constant(self) -> float:
        return float(self.family.constant(np.array([self.known_scale]))[0])
