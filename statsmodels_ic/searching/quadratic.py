"""One quadratic approximation of a likelihood, from which all its sub-models are maximised.

Each model starts at the approximation's maximum within its own subspace. It then steps with that
fixed Hessian, which the secant updates of limited-memory BFGS adapt to it, so that a step costs one
gradient.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from ..likelihoods.base import Likelihood
from ..numerics import Array, Expansion, cholesky, invert_root, positive_definite, stacks
from ..numerics.newton import newton_step
from ..numerics.tolerances import LEVEL_GAIN, REGRESSION_GAIN, RIDGE, ROUGH_GAIN
from .subspaces import Subspaces

SECANT_STEPS = 12
"""The most steps before a model is handed to Newton's method."""
KEPT_NUMBERS = 1 << 20
"""Rough maxima are kept until their points hold this many numbers, since they are the same under
every criterion and prior."""
KEPT_BATCH = 32
"""Those of a smaller batch are not kept."""


class Maxima(NamedTuple):
    """One entry for each model.

    Attributes
    ----------
    points : ndarray
        In the coordinates of `Subspaces`, after the last step.
    values : ndarray
        The log-likelihood that this step promises; NaN if the model failed.
    errors : ndarray
        A generous bound on the error of that.
    flags : ndarray
    """

    points: Array
    values: Array
    errors: Array
    flags: Array

    def put(self, rows: Array, other: Maxima) -> None:
        for field, values in zip(self, other, strict=True):
            field[rows] = values


class Quadratic:
    """A likelihood to second order, with what every model holds taken out once.

    Parameters
    ----------
    highest : float or None
        The full model's maximum, if the `expansion` is at or near it.

    Attributes
    ----------
    axes : ndarray
        Maps new coordinates to those of the subspaces. The first `count` are in every model, have
        the identity as their curvature, and are uncorrelated with the free ones.
    gram, pull : ndarray
        For the free coordinates, `stacks.bordered`: the curvature, and the gradient at zero.
    centre : ndarray
        The best values of the first coordinates.
    explained : float
        Twice the rise from the model with no free terms to the full one.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        subspaces: Subspaces,
        point: Array,
        expansion: Expansion,
        highest: float | None,
    ) -> None:
        self.likelihood, self.highest, self.always = likelihood, highest, subspaces.always
        scales = (subspaces.first[at.start] for x, at in likelihood.block_slices if x.is_scale)
        self.scale = None if highest is None else next(scales, None)
        basis, self.free = subspaces.basis, np.flatnonzero(subspaces.owner >= 0)
        always = np.flatnonzero(subspaces.always)
        curvature = positive_definite(expansion.curvature + RIDGE * np.eye(len(point)))
        bent = curvature @ basis
        own, pull = basis.T @ bent, point @ bent + expansion.gradient @ basis
        self.count = count = len(always)
        inverse = invert_root(cholesky(positive_definite(own[always][:, always])))
        cross = inverse @ own[always][:, self.free]
        self.axes = np.zeros((len(own), count + len(self.free)))
        self.axes[always] = np.hstack([inverse.T, -inverse.T @ cross])
        self.axes[self.free, count:] = np.eye(len(self.free))
        self.basis, self.centre = basis @ self.axes, inverse @ pull[always]
        self.gram = stacks.bordered(own[self.free][:, self.free] - cross.T @ cross)
        self.pull = stacks.bordered(pull[self.free] - self.centre @ cross)
        whole = newton_step(Expansion(0.0, curvature @ point + expansion.gradient, curvature))[1]
        self.explained = max(2 * whole - self.centre @ self.centre, 0.0)
        self.is_coefficient = np.append(always, self.free) < subspaces.coefficients
        self.curvatures = own.diagonal()
        self._kept: dict[bytes, Maxima] = {}
        self._room = KEPT_NUMBERS

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_kept": {}, "_room": 0}  # a worker's copy serves one task

    def maximise(self, held: Array, rough: bool, tails: Array | None) -> Maxima:
        """Step as `Maximiser` asks. A model that does not settle has an infinite error."""
        if not rough or tails is not None or len(held) < KEPT_BATCH:
            return self._maximise(held, rough, tails)
        if (found := self._kept.get(key := held.tobytes())) is None:
            found = self._maximise(held, rough, tails)
            if held.size <= self._room:
                self._kept[key], self._room = found, self._room - held.size
        return Maxima(*(field.copy() for field in found))

    def _maximise(self, held: Array, rough: bool, tails: Array | None) -> Maxima:
        count = len(held)  # from here on the models run along the last axis
        values, errors = np.full(count, -np.inf), np.full(count, np.inf)
        index, first = stacks.padded_index(held[:, self.free]), self.count
        factor = stacks.submatrices(self.gram, index)
        stacks.cholesky(factor)
        slopes = stacks.solve(factor, self.pull[index])
        point = np.concatenate([self.centre[:, None].repeat(count, axis=1), slopes])
        places = np.concatenate([np.arange(first)[:, None].repeat(count, axis=1), index + first])
        lost = self.explained - np.einsum("kb,kb->b", slopes, self.pull[index])
        spread, promise = self._rescale(point, places, np.maximum(lost, 0.0) / 2)
        last = np.full(count, np.inf if self.highest is None else self.highest)

        is_plain = self.is_coefficient.all()  # a dispersion can absorb a gap of any size
        tolerance = np.full(count, ROUGH_GAIN if rough else REGRESSION_GAIN)
        if self.highest is None:  # no separated model comes this near in `SECANT_STEPS`
            tolerance /= 100
        elif tails is not None:
            tolerance = np.clip(REGRESSION_GAIN / tails**2, tolerance, 1e-3)
        width, found = self.axes.shape[1], point.copy()
        active, own, value = np.arange(count), places, values.copy()
        step = gradient = np.zeros_like(point)
        pairs: list[tuple[Array, Array, Array]] = []
        for number in range(SECANT_STEPS):
            trial = stacks.scattered(own, point + step, width) @ self.basis.T
            there, slope = self.likelihood.gradient(trial)
            slope = stacks.gathered(own, slope @ self.basis)
            better = (there >= value - LEVEL_GAIN) & np.isfinite(there + slope.sum(axis=0))
            change = np.where(better, gradient - slope, 0.0)
            if number:
                bend = np.einsum("kb,kb->b", step, change)
                pairs.append((step, change, np.where(bend > 0, 1 / bend, 0.0)))
            is_steady = is_plain | (np.abs(there - last - promise) < np.abs(promise) / 2)
            point, value = point + step * better, np.where(better, there, value)
            gradient = np.where(better, slope, gradient)
            move = _secant_step(gradient, pairs, factor, spread)
            gain = 0.5 * np.einsum("kb,kb->b", move, gradient)
            step = np.where(better, move, step / 4)
            last, promise = value, np.where(better, gain, 0.0)
            allowed = tolerance[active]
            if rough:  # a promise is believed only if the last one came true
                allowed = np.where(is_steady, self._rough_tolerance(value), allowed)
            done = better & (gain < allowed)
            found[:, active], values[active] = point + step * done, value + np.where(done, gain, 0)
            errors[active[done]] = gain[done] * (4 if is_plain else 32)
            if not len(going := np.flatnonzero(~done & (value > -np.inf))):
                break
            if len(going) < len(active):
                active, own, value, promise, point, step, gradient, factor, spread = (
                    part.take(going, axis=-1)
                    for part in (active, own, value, promise, point, step, gradient, factor, spread)
                )
                last, pairs = value, [(s[:, going], y[:, going], rho[going]) for s, y, rho in pairs]
        points = stacks.scattered(places, found, width) @ self.axes.T
        return Maxima(points, values, errors, np.zeros(count, dtype=np.int32))

    def _rescale(self, point: Array, places: Array, lost: Array) -> tuple[Array, Array]:
        """Let a scale grow, in `point`, with what each model has `lost` on the quadratic.

        Gives the factors by which the standard errors grow, and the change in the log-likelihood
        from the full model. For a Gaussian these are exact.
        """
        if self.scale is None:
            return np.ones((1, len(lost))), -lost
        ratio = 1 + lost / self.curvatures[self.scale]
        always, first = self.always, self.count
        move = linalg.solve_triangular(
            self.axes[always, :first], np.flatnonzero(always) == self.scale
        )
        point[:first] += move[:, None] * np.log(ratio)
        spread = np.where(np.append(self.is_coefficient, True)[places], np.sqrt(ratio), 1.0)
        return spread, -self.curvatures[self.scale] * np.log(ratio)

    def _rough_tolerance(self, values: Array) -> Array:
        assert self.highest is not None
        gap = np.abs(self.highest - values)
        return np.minimum(ROUGH_GAIN * np.exp(gap / 2), ROUGH_GAIN + 0.02 * gap)


def _secant_step(
    gradient: Array, pairs: list[tuple[Array, Array, Array]], factor: Array, spread: Array
) -> Array:
    """The two-loop recursion. The first curvature is the identity, then ``factor factor'``."""
    step, shares = gradient.copy(), []
    for move, change, inverse in reversed(pairs):
        shares.append(inverse * np.einsum("kb,kb->b", move, step))
        step -= shares[-1] * change
    step *= spread
    step[len(step) - len(factor) :] = stacks.solve(factor, step[len(step) - len(factor) :])
    step *= spread
    for (move, change, inverse), share in zip(pairs, reversed(shares), strict=True):
        step += (share - inverse * np.einsum("kb,kb->b", change, step)) * move
    return step
