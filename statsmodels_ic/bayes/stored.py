"""The textbook Laplace formula, from a fit's stored estimate and stored Hessian."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import linalg

from ..adapters.core.base import Adapter
from ..errors import DegenerateFitError
from ..likelihoods.base import Likelihood
from ..numerics import LOG_2PI, Array, central_slopes, log_determinant
from ..numerics.newton import maximise_numerically
from ..numerics.tolerances import EPSILON, ROUNDING, STORED_POINT
from .posterior import Posterior
from .record import Terms

STEP = 1e-5
"""For the Jacobian of the user's parameters, relative to the size of a working one."""


def stored_terms(adapter: Adapter, posterior: Posterior, order: Any = None) -> Terms:
    """The log-likelihood and the log prior at the stored estimate, and the stored volume.

    What the fit leaves out of its Hessian, as most do the scale, is at its best value and adds
    its own curvature. `order` puts the ``params`` in the likelihood's order, if that is known.
    """
    likelihood = posterior.likelihood
    if cause := likelihood.separation:
        raise _no_value(f"The data are separated by {cause}, so the estimate is arbitrary")
    if adapter.stored_covariance(1.0) is None:
        raise adapter.unsupported(
            "stored Hessian",
            "It was skipped or is singular, or a robust covariance took its place. Use the "
            "default method, which needs none.",
        )
    estimate = np.asarray(adapter.results.params, dtype=float).ravel("F")
    own, places = _match(adapter, likelihood, len(estimate), order)
    if (embedding := likelihood.embedding) is not None:
        estimate = estimate - np.pad(embedding.shift, (0, len(estimate) - len(embedding.shift)))
    start = posterior.coordinates(likelihood.start)
    moving = _linearised(posterior, start, places)[1].any(axis=1)  # not for a column of zeros
    own, places = own[moving], places[moving]
    point, jacobian = _locate(posterior, start, places, estimate[own])

    others = linalg.null_space(jacobian) if jacobian.size else np.eye(len(point))

    def loglike(moves: Array) -> Array:
        return likelihood.loglike(posterior.working(point + moves @ others.T))

    best = maximise_numerically(loglike, np.zeros(others.shape[1]), 1e-3, 1e-12)
    points = point + best.point[None] @ others.T
    params = likelihood.params(posterior.working(points))[0]
    scale = getattr(likelihood, "known_scale", None) or 1.0
    for block, where in likelihood.block_slices:
        if block.is_scale and where.start not in places:
            scale = params[where.start]
    log_volume = _log_volume(np.asarray(adapter.stored_covariance(scale))[np.ix_(own, own)])
    log_volume += (others.shape[1] * LOG_2PI - log_determinant(best.curvature)) / 2
    moves = np.hstack([np.linalg.pinv(jacobian), others])
    log_prior = float(posterior.log_prior(points)[0]) + log_determinant(moves)
    numbers = float(best.value), log_prior, log_volume
    if not math.isfinite(sum(numbers)):
        raise _no_value("The prior or the likelihood has no density at the stored estimate")
    return Terms(sum(numbers), *numbers, params, likelihood.names, "stored")


def _linearised(posterior: Posterior, point: Array, places: Array) -> tuple[Array, Array]:
    """The user's parameters at these `places` and their Jacobian in the coordinates."""

    def params(points: Array) -> Array:
        return posterior.likelihood.params(posterior.working(points))[:, places]

    steps = STEP * np.maximum(np.abs(point), 1.0)
    return params(point[None])[0], central_slopes(params, point, np.eye(len(point)), steps).T


def _locate(posterior: Posterior, point: Array, places: Array, goal: Array) -> tuple[Array, Array]:
    """From `point` to where the parameters at `places` equal the `goal`; with their Jacobian."""
    for number in range(60):
        values, jacobian = _linearised(posterior, point, places)
        lengths = np.linalg.norm(jacobian, axis=1)
        if not (np.isfinite(lengths).all() and lengths.all()):
            break
        scaled, gap = jacobian / lengths[:, None], (goal - values) / lengths
        step, _, rank, _ = np.linalg.lstsq(scaled, gap, rcond=ROUNDING)
        if rank < len(gap) and not number:
            raise _no_value("The design is rank-deficient, so the stored Hessian is singular")
        if rank < len(gap):
            break
        if (np.abs(step) <= STORED_POINT * np.maximum(np.abs(point), 1.0)).all():
            return point + step, jacobian
        here, there = posterior.working(np.array([point, point + step]))
        others = (there - here)[posterior.likelihood.coefficients.size :]
        point = point + step / np.abs(others).max(initial=1.0)  # those are of order 1
    raise _no_value("The stored estimate lies on the edge of its range, or outside the prior's")


def _log_volume(covariance: Array) -> float:
    """``(1/2) log |2 pi V|`` for a stored `covariance` V."""
    unit = np.sqrt(covariance.diagonal())
    values = np.linalg.eigvalsh(np.nan_to_num(covariance / unit / unit[:, None]))
    if not (values > EPSILON).all():
        raise _no_value("The stored Hessian is not that of a maximum, as on a boundary")
    return float(np.log(unit).sum() + np.log(2 * np.pi * values).sum() / 2)


def _match(adapter: Adapter, likelihood: Likelihood, count: int, order: Any) -> tuple[Array, Array]:
    """Which of the fit's `count` params the likelihood has, and where among its names."""
    own, names = np.arange(count), likelihood.names
    labels = [*map(str, getattr(adapter.model, "param_names", None) or ())]
    if likelihood.embedding is not None:
        labels, order = list(likelihood.embedding.names), None
    is_named = len(set(labels)) == count and set(labels) >= {*likelihood.coefficients.names}
    if order is None and is_named:
        own = own[np.isin(labels, names)]
        return own, np.array([names.index(labels[place]) for place in own], dtype=int)
    if count > len(names):
        raise _no_value("Some parameters repeat others, so the stored Hessian is singular")
    return own[slice(None) if order is None else order], own


def _no_value(cause: str) -> DegenerateFitError:
    return DegenerateFitError(f"{cause}, and method='stored' has no value. Use the default method.")
