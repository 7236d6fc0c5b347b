"""Profiles of a mixed likelihood along its variances, which show where else it has a maximum.

Slopes may differ within groups and between them. One maximum then fits the slopes between the
groups with a small variance, and another those within them with a large one, however many groups
there are. No test at fixed slopes finds the one from the other.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...numerics import Array, blocks, finite, stacks
from ...numerics.linalg import block_diagonal
from ...numerics.tolerances import LEAST_PIVOT, NEAR_MAXIMA, NEAR_ZERO_LOSS, SMALL_ROOT
from ..maximum import Restart
from .covariance import Covariances

RATIOS = np.append(0.0, 2.0 ** np.arange(-3, 11))
"""The standard deviations of the effects, over that of a row, at which a profile is taken."""
SAME_MODE = 3
"""A profile's mode stands for the nearest maximum, if that is within so many of the `RATIOS`."""
CONFLICT = 0.125
"""The gain in llf from other slopes, for each level of a factor, that may make a second mode."""


class WorkingModel(NamedTuple):
    """A linear mixed model that is, or stands in for, a likelihood with a dispersion.

    Attributes
    ----------
    centre : ndarray
        The coefficients whose residual is the last column of the data D.
    cross_products : callable
        Maps ratios, which are its roots, to ``log det V`` and ``D' inv(V) D``.
    ratios : callable
        Maps points of the likelihood to ratios.
    others : callable
        Maps ratios and its scales to the coordinates that follow the likelihood's coefficients.
    constant : float
        If it is the likelihood itself, what that adds to a profile.
    """

    centre: Array
    cross_products: Callable[[Array], tuple[Array, Array]]
    ratios: Callable[[Array], Array]
    others: Callable[[Array, Array], Array]
    constant: float = -np.inf


class Profiles:
    """Along some `rays` of the covariances. The others stay as they are at a `point`.

    Parameters
    ----------
    basis : ndarray
        Maps coordinates, of which each sub-model holds some, to the working parameters.
    always : ndarray
        The coordinates that every sub-model holds.
    """

    def __init__(self, likelihood: Any, point: Array, basis: Array, always: Array) -> None:
        self.working = working = likelihood.working_model(point)
        self.moving, directions = rays(likelihood.covariances)
        self.lengths, self.rows = np.sum(directions**2, axis=1), likelihood.size
        width = likelihood.design.width
        self.slack = NEAR_ZERO_LOSS + width / 2  # a mode lies between two ratios
        own = working.ratios(point[None])[0]
        grid = np.where(self.moving[:, None], RATIOS[:, None] * directions[:, None], own)
        self.grid, self.diagonal = grid.reshape(-1, len(own)), likelihood.covariances.diagonal

        basis = basis[: len(working.centre)]
        self.free, kept = basis.any(axis=0) & ~always, basis[:, basis.any(axis=0) & always]
        self.origin = kept @ np.linalg.solve(kept.T @ kept, working.centre @ kept)
        self.axes = np.hstack([kept, basis[:, self.free]])
        axes = block_diagonal(self.axes, np.ones((1, 1)))
        axes[:-1, -1] = working.centre - self.origin
        runs = blocks(len(self.grid), likelihood.design.cells + len(axes) * (width + len(axes)))
        parts = [self._without_kept(self.grid[run], axes, kept.shape[1]) for run in runs]
        self.log_det, self.on_kept, self.gram = map(np.concatenate, zip(*parts, strict=True))

    def __call__(self, held: Array, points: Array, heights: Array) -> Restart:
        """Starts at the modes of some models' profiles, but for those of the maxima at `points`."""
        held = held[:, self.free]
        values = self._values(held).reshape(len(held), len(self.moving), len(RATIOS))
        rises = np.diff(values, prepend=-np.inf, append=-np.inf) > 0
        is_mode = rises[..., :-1] & ~rises[..., 1:]
        own = np.sqrt(self.working.ratios(points) ** 2 @ self.moving.T / self.lengths)
        gaps = np.abs(np.interp(own, RATIOS, range(len(RATIOS)))[..., None] - range(len(RATIOS)))
        is_other = gaps > np.min(gaps, axis=2, where=is_mode, initial=SAME_MODE, keepdims=True)
        is_higher = values + self.working.constant > heights[:, None, None] + NEAR_MAXIMA
        is_mode &= is_other | is_higher
        is_mode &= values > values.max(axis=(1, 2), keepdims=True) - self.slack
        members, places = np.nonzero(is_mode.reshape(len(held), -1))
        return members, self._starts(held[members], places) if len(members) else points[:0]

    def _without_kept(self, ratios: Array, axes: Array, count: int) -> tuple[Array, Array, Array]:
        """Regress the free columns and the response on the first `count` of the `axes`."""
        log_det, gram = self.working.cross_products(ratios)
        gram = axes.T @ gram @ axes * (1 + LEAST_PIVOT * np.eye(axes.shape[1]))
        slopes = np.linalg.solve(gram[:, :count, :count], gram[:, :count, count:])
        return log_det, slopes, gram[:, count:, count:] - gram[:, count:, :count] @ slopes

    def _values(self, held: Array) -> Array:
        """The profiles but for a constant, shape (models, points of the grid)."""
        count, width = self.gram.shape[:2]
        gram, squares = self.gram.transpose(1, 2, 0).copy(), np.empty((len(held), count))
        with_response = np.column_stack([held, np.ones(len(held), dtype=bool)])
        for rows, index in stacks.by_width(with_response, count * width):
            stack = gram[index.T[:, None], index.T]
            pivots = stacks.squared_pivots(stack.reshape(*stack.shape[:2], -1))
            squares[rows] = pivots[-1].reshape(len(rows), count)
        return finite(-(self.rows * np.log(squares) + self.log_det) / 2)

    def _starts(self, held: Array, places: Array) -> Array:
        """The best point of each model at its place on the grid, where its roots can move."""
        gram, both = self.gram[places], held[:, None] & held[..., None]
        pull = gram[:, :-1, -1:] * held[..., None]
        slopes = np.linalg.solve(np.where(both, gram[:, :-1, :-1], np.eye(held.shape[1])), pull)
        scales = (gram[:, -1, -1] - np.sum(slopes * pull, axis=(1, 2))) / self.rows
        kept = self.on_kept[places, :, -1:] - self.on_kept[places, :, :-1] @ slopes
        fixed = self.origin + np.hstack([kept, slopes])[..., 0] @ self.axes.T
        ratios = self.grid[places]
        ratios += SMALL_ROOT * self.diagonal * (ratios == 0) * ratios.any(axis=1, keepdims=True)
        return np.hstack([fixed, self.working.others(ratios, scales[:, None])])


def rays(covariances: Covariances) -> tuple[Array, Array]:
    """Which roots move along each ray, and in what direction.

    All the variances grow together; then those of each covariance alone; and for a correlated pair
    of effects, that of each of the two, of their sum and of their difference.
    """
    owner, diagonal = covariances.owner, covariances.diagonal
    moving = list(np.unique([*(owner == np.unique(owner)[:, None]), owner >= 0], axis=0))
    directions = [1.0 * (own & diagonal) for own in moving]
    for number in (number for number, own in enumerate(covariances) if own.size == 2):
        for roots in ([1, 0, 0], [0, 0, 1], [1, 1, 0], [1, -1, 0]):
            moving.append(owner == number)
            directions.append(np.zeros(len(owner)))
            directions[-1][owner == number] = roots
    return np.array(moving), np.array(directions)


def slopes_conflict(likelihood: Any, point: Array) -> bool:
    """Whether other slopes than a `point`'s fit far better if variances are zero, or vast.

    That is asked of all of them at once, and only then of each covariance.
    """
    working, covariances = likelihood.working_model(point), likelihood.covariances
    residual = np.append(working.centre - point[: len(working.centre)], 1.0)
    ends, own = RATIOS[[0, -1], None, None] * covariances.diagonal, working.ratios(point[None])

    def gains(moving: Array) -> Array:
        gram = working.cross_products(np.concatenate(np.where(moving, ends, own)))[1]
        squares = residual @ gram @ residual
        least = stacks.squared_pivots(gram.transpose(1, 2, 0).copy())[-1]
        return likelihood.size / 2 * np.log(squares / least).reshape(2, -1)

    limits = CONFLICT * np.array([term.levels for term in likelihood.design.terms])
    each = covariances.owner == np.arange(len(covariances))[:, None]
    if (gains(each.any(axis=0, keepdims=True)) < limits.min()).all():
        return False
    return len(each) == 1 or not (gains(each) < limits).all()
