"""The evidence of many GLMs under a g-prior. It follows `GPosterior`, with models first."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..bayes.mixture import Spectrum, best_log_g, sum_exp
from ..bayes.next_term import TRUSTED, next_term
from ..numerics import Array, blocks
from ..priors import GPrior
from . import stacks
from .passes import Passes
from .shrinkage import Shrinkage

SETTLED = 1e-8
MANY_ROWS = 10_000
"""Past this, batches save little, and the next term is left to the code for one model."""


class _Modes(NamedTuple):
    """Laplace's method at each model's mode, without the constant of the likelihood.

    Attributes
    ----------
    root : ndarray
        Maps standard normal coordinates to working ones, at the best g.
    mean, cov : ndarray
        Over all g.
    """

    point: Array
    value: Array
    gain: Array
    step: Array
    root: Array
    mean: Array
    cov: Array


class BatchEvidence:
    """Each model's J is a part of the information at the null, where the rows have `weights`."""

    def __init__(self, passes: Passes, weights: Array, intercepts: int) -> None:
        self.passes, self.first, self.size = passes, intercepts, passes.family.size
        self.information = stacks.bordered(passes.columns * weights @ passes.columns.T)
        self.flat = float(self.information[0, 0]) if intercepts else 1.0
        cross = self.information[:intercepts]
        self.projected = self.information - cross.T @ cross / self.flat
        self.log_height = 0.5 * intercepts * np.log(self.flat / self.size)
        self.events = self.size if passes.family.has_scale else min(self.size, 4 * weights.sum())

    def guess(self, prior: GPrior, index: Array, point: Array, ratio: Array) -> tuple[Array, Array]:
        """A rough log evidence from the ML `point`, as if the Hessian were a multiple of J.

        It is relative to the llf; with a scale, to the null's llf, by way of the deviance
        `ratio`. Here alone the models run along the last axis. Also returns the error.
        """
        slopes = (index < self.passes.width).sum(axis=0) - self.first
        curvature, null = (
            self.passes.expand(index, point).curvature,
            stacks.submatrices(self.information, index),
        )
        logs = []
        for stack in (curvature, null):
            stacks.cholesky(stack)
            logs.append(2 * np.log(stacks.diagonals(stack)))
        volume = logs[0] - logs[1]
        gap = -0.5 * (volume[: self.first].sum(axis=0) + self.first * np.log(self.size))
        volume = volume[self.first :].sum(axis=0)
        error = 0.2 + 2 * (slopes + 1) ** 2 / self.events
        if self.passes.family.has_scale:
            shrinkage = Shrinkage(prior, self.size, bool(self.first))
            factor = shrinkage.log_factor(slopes, np.clip(np.nan_to_num(ratio), 1e-30, 1.0))
            return gap + factor - (volume + np.log(self.size)) / 2, 1 + 3 * error + abs(volume) / 4
        dense = self.passes.dense(index, point)
        distance = np.sum(dense @ self.projected * dense, axis=1)
        for count in np.unique(slopes[slopes > 0]):
            rows = np.flatnonzero((slopes == count) & np.isfinite(volume + distance))
            for part in (rows[run] for run in blocks(len(rows), count * 64)):
                parts = (
                    np.sqrt(np.abs(distance[part]) / count),
                    0 * part,
                    np.exp(volume[part] / count),
                )
                spectrum = Spectrum(*(values[:, None].repeat(count, axis=1) for values in parts))
                log_g, integrand = spectrum.nodes(prior, self.size)
                gap[part] += sum_exp(integrand)[0]
                # Where the prior pulls hard, the mode is far from the estimate.
                pull = distance[part] / np.exp(best_log_g(log_g, integrand))
                error[part] += np.maximum(pull - 2 * count, 0) / 4
        return gap, np.where(np.isfinite(distance), error, np.inf) + abs(volume) / 10

    def laplace(self, prior: GPrior, index: Array, start: Array) -> tuple[Array, Array]:
        """The log evidence less the likelihood's constant, and its error (0 if it is final)."""
        modes = self._modes(prior, index, start, False)
        if len(self.passes.offset) > MANY_ROWS:
            value, error = np.zeros(()), 2 * (index.shape[1] + 1) ** 2 / self.events + 1e-3
        else:
            value, size, _ = self._next_term(index, modes)
            error = np.where(size <= 0.999 * TRUSTED, 0.0, 0.1 + np.minimum(size, 6) / 2)
            value = np.clip(value, -1, 1)
        return modes.value + value, np.where(modes.gain < SETTLED, error, np.inf)

    def moments(self, prior: GPrior, index: Array, start: Array) -> tuple[Array, Array, Array]:
        """The posterior means and covariances, and which of them can be trusted."""
        modes = self._modes(prior, index, start, True)
        _, size, shift = self._next_term(index, modes)
        mean = modes.mean + (modes.root @ shift[..., None])[..., 0]
        return mean, modes.cov, (size <= TRUSTED) & (modes.gain < SETTLED)

    def _modes(self, prior: GPrior, index: Array, start: Array, spread: bool) -> _Modes:
        slopes = index[:, self.first :]
        values, vectors = np.linalg.eigh(self.projected[slopes[:, :, None], slopes[:, None, :]])
        lengths = np.sqrt(np.maximum(values, 1e-300))[:, None, :]
        root, inverse = vectors * lengths, vectors / lengths
        modes = self._expand(prior, index, start.copy(), root, inverse, spread)
        for _ in range(30):
            if not len(active := np.flatnonzero(modes.gain >= SETTLED)):
                break
            point = modes.point[active] + modes.step[active]
            found = self._expand(prior, index[active], point, root[active], inverse[active], spread)
            for field, new in zip(modes, found, strict=True):
                field[active] = new
        return modes

    def _expand(
        self, prior: GPrior, index: Array, point: Array, root: Array, inverse: Array, spread: bool
    ) -> _Modes:
        """One step towards the mode: integrate the intercept out, and diagonalise against J."""
        first, (count, width) = self.first, index.shape
        value, gradient, curvature = self.passes.expand(index.T, point.T)
        gradient, curvature = gradient.T, curvature.transpose(2, 0, 1).copy()
        lost = ~np.isfinite(value + gradient.sum(axis=1) + curvature.sum(axis=(1, 2)))
        gradient[lost], curvature[lost], point[lost] = 0.0, np.eye(width), 0.0

        flat = curvature[:, :first, 0] if width else np.empty((count, 0))
        axes = np.hstack([-curvature[:, :first, first:] @ inverse / flat[..., None], inverse])
        values, vectors = np.linalg.eigh(np.nan_to_num(axes.swapaxes(1, 2) @ curvature @ axes))
        axes = axes @ vectors
        position = (point[:, None, first:] @ root @ vectors)[:, 0]
        spectrum = Spectrum(position, (gradient[:, None] @ axes)[:, 0], np.maximum(values, 1e-8))
        log_g, integrand = np.zeros(1), np.zeros((count, 1))
        if width > first:
            log_g, integrand = spectrum.nodes(prior, self.size)
        over_g, weights = sum_exp(integrand)
        move, precision = spectrum.step(np.exp(best_log_g(log_g, integrand))[:, None])

        level = np.zeros((count, width, first))
        level[:, :first, :first] = flat[..., None] ** -0.5
        pull = gradient[:, :first] * level[:, :first, :first].sum(axis=2)
        whitener = np.concatenate([level, axes / np.sqrt(precision)[:, None]], axis=2)
        whitened = np.hstack([pull, move * np.sqrt(precision)])
        gain = np.where(lost, np.nan, 0.5 * np.sum(whitened**2, axis=1))
        step = (whitener @ whitened[..., None])[..., 0]
        value = value + over_g + self.log_height + 0.5 * np.sum(pull**2 - np.log(flat), axis=1)
        mean = cov = np.empty((count, 0))
        if spread:
            nodes = Spectrum(*(part[..., None] for part in spectrum))
            moves, precisions = nodes.step(np.exp(log_g))
            centre = moves @ weights[..., None]
            inner = (moves - centre) * weights[:, None] @ (moves - centre).swapaxes(1, 2)
            inner += (1 / precisions) @ weights[..., None] * np.eye(width - first)
            mean = point + (level @ pull[..., None] + axes @ centre)[..., 0]
            cov = axes @ inner @ axes.swapaxes(1, 2) + level @ level.swapaxes(1, 2)
        return _Modes(point, value, gain, step, whitener, mean, cov)

    def _next_term(self, index: Array, modes: _Modes) -> tuple[Array, ...]:
        passes, terms = self.passes, []
        if not index.size:
            return np.zeros(len(index)), np.zeros(len(index)), modes.point
        for part in blocks(len(index), index.shape[1] * len(passes.offset)):
            own = passes.columns[index[part]]
            eta = (modes.point[part, None] @ own)[:, 0] + passes.offset
            rows = modes.root[part].swapaxes(1, 2) @ own
            steps = 0.01 * np.sqrt(np.einsum("bkn,bkn->bn", rows, rows)) + 1e-100
            terms.append(next_term(rows, *passes.family.higher_derivatives(eta, steps)))
        return tuple(map(np.concatenate, zip(*terms, strict=True)))
