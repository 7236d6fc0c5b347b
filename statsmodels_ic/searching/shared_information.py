"""The information matrices of the many models of an average, from those of a few.

The models that hold weight have maxima within a few standard errors of each other. Over so short a
range the information is nearly linear in the point, so a regression on a sample predicts it.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ..numerics import Array

LIGHT_TAIL = 2e-3
"""In an average, the lightest models up to this share get only approximate covariances."""
TAIL_ERROR = 2e-3
"""The most that a tail times its models' relative error may be. Those errors mostly cancel."""
SAMPLE = 4
"""How many models are computed for each coefficient of the regression."""

Information = tuple[Array, Array]
"""Matrices and scales, as an `InformationRule` gives them."""


def shared_information(
    exact: Callable[[Array], Information], points: Array, tails: Array, is_regular: Array
) -> Information:
    """For models at these working `points`. `exact` computes some, given their rows.

    `tails` are as in `Engine.estimates`. A model that is not regular is always computed.
    """
    count, size = points.shape
    information, scale, source = np.empty((count, size, size)), np.empty(count), np.arange(count)
    if len(light := np.flatnonzero((tails < LIGHT_TAIL) & is_regular)):
        source[light] = light[tails[light].argmax()]
    is_open, rows = source == np.arange(count), np.flatnonzero((tails >= LIGHT_TAIL) & is_regular)
    if len(rows) > 2 * (wanted := SAMPLE * (size + 2)):
        rows = rows[np.argsort(tails[rows], kind="stable")]
        sample = rows[np.linspace(0, len(rows) - 1, wanted).astype(int)]
        information[sample], scale[sample] = known = exact(sample)
        is_open[sample] = False
        rows = rows[is_open[rows]]
        information[rows], scale[rows], errors = _predict(points[sample], known, points[rows])
        is_open[rows] = ~(tails[rows] * errors < TAIL_ERROR)
    if len(rows := np.flatnonzero(is_open)):
        information[rows], scale[rows] = exact(rows)
    return information[source], scale[source]


def _predict(sample: Array, known: Information, points: Array) -> tuple[Array, Array, Array]:
    """The information and scale at `points`, and their relative error; inf if it is unknown."""
    (matrices, scales), centre = known, sample.mean(axis=0)
    values, vectors = np.linalg.eigh(np.nan_to_num(matrices.mean(axis=0)))
    if not (values[0] > 0 and np.isfinite(matrices).all() and np.isfinite(scales).all()):
        return matrices[0], scales[0], np.full(len(points), np.inf)

    def columns(at: Array) -> Array:
        moves = (at - centre) @ vectors * np.sqrt(values)  # in standard errors
        return np.column_stack([np.ones(len(at)), moves, np.sum(moves**2, axis=1)])

    own, others = columns(sample), columns(points)
    gram = own.T @ own
    inverse = np.linalg.inv(gram + np.diag(1e-10 * (gram.diagonal() + 1)))
    targets = np.column_stack([matrices.reshape(len(sample), -1), scales])
    slopes = inverse @ (own.T @ targets)
    # Each sampled model's miss, had it been left out.
    misses = (targets - own @ slopes) / (1 - np.sum(own @ inverse * own, axis=1))[:, None]
    whiten = vectors / np.sqrt(values)
    relative = whiten.T @ misses[:, :-1].reshape(matrices.shape) @ whiten
    error = np.abs(relative).max(axis=(1, 2)).mean() + np.abs(misses[:, -1] / scales).mean()
    is_among_sample = (np.sum(others @ inverse * others, axis=1) < 1) & (error < 0.05)
    found = others @ slopes
    errors = np.where(is_among_sample, error, np.inf)
    return found[:, :-1].reshape(-1, *matrices.shape[1:]), found[:, -1], errors
