"""The textbook Laplace formula, from a fit's stored estimate and stored Hessian."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import linalg

from ..adapters.core.base import Adapter
from ..errors import DegenerateFitError
from ..likelihoods.base import Likelihood
from ..numerics import LOG_2PI, Array, log_determinant
from ..numerics.newton import maximise_numerically
from ..numerics.tolerances import ROUNDING, STORED_EIGENVALUE, STORED_POINT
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
    if likelihood.separation:
        raise _no_value(
            f"The data are separated by {likelihood.separation}, so the estimate is arbitrary"
        )
    stored = _Stored(adapter, posterior, order)
    point, jacobian = stored.locate()
    others, log_volume = linalg.null_space(jacobian) if jacobian.size else np.eye(len(point)), 0.0
    if others.size:

        def loglike(moves: Array) -> Array:
            return likelihood.loglike(posterior.working(point + moves @ others.T))

        best = maximise_numerically(loglike, np.zeros(others.shape[1]), 1e-3, 1e-12)
        point = point + others @ best.point
        log_volume = (others.shape[1] * LOG_2PI - log_determinant(best.curvature)) / 2
    params = likelihood.params(posterior.working(point[None]))[0]
    log_volume += stored.log_volume(params)
    moves = np.hstack([np.linalg.pinv(jacobian), others])
    log_prior = float(posterior.log_prior(point[None])[0]) + log_determinant(moves)
    log_likelihood = float(likelihood.loglike(posterior.working(point[None]))[0])
    total = log_likelihood + log_prior + log_volume
    if not math.isfinite(total):
        raise _no_value("The prior or the likelihood has no density at the stored estimate")
    return Terms(total, log_likelihood, log_prior, log_volume, params, likelihood.names, "stored")


class _Stored:
    """The fit's ``params`` that are free, with their places among the likelihood's."""

    def __init__(self, adapter: Adapter, posterior: Posterior, order: Any) -> None:
        self.adapter, self.posterior, likelihood = adapter, posterior, posterior.likelihood
        if adapter.stored_covariance(1.0) is None:
            raise adapter.unsupported(
                "stored Hessian",
                "It was skipped or is singular, or a robust covariance took its place. Use the "
                "default method, which needs none.",
            )
        self.estimate = np.asarray(adapter.results.params, dtype=float).ravel("F")
        self.own, self.places = _match(adapter, likelihood, len(self.estimate), order)
        self.shift = np.zeros(len(likelihood.names))
        if (embedding := likelihood.embedding) is not None:
            free = [embedding.names.index(name) for name in likelihood.coefficients.names]
            self.shift[: len(free)] = embedding.shift[free]

    def locate(self) -> tuple[Array, Array]:
        """The posterior's coordinates of the estimate, and the Jacobian of the estimate there."""
        point = self.posterior.coordinates(self.posterior.likelihood.start)
        for number in range(60):
            steps = STEP * np.maximum(np.abs(point), 1.0)
            values = self._params(
                np.vstack([point, point + np.diag(steps), point - np.diag(steps)])
            )
            jacobian = np.subtract(*np.split(values[1:], 2)).T / (2 * steps)
            if not (np.isfinite(jacobian).all() and (jacobian.any(axis=1).all() or not number)):
                break
            if not (moving := jacobian.any(axis=1)).all():  # the coefficient of a column of zeros
                self.own, self.places = self.own[moving], self.places[moving]
                continue
            lengths = np.linalg.norm(jacobian, axis=1)
            gap = self.estimate[self.own] - values[0]
            step, _, rank, _ = np.linalg.lstsq(
                jacobian / lengths[:, None], gap / lengths, rcond=ROUNDING
            )
            if rank < len(gap) and number:
                break
            if rank < len(gap):
                raise _no_value("The design is rank-deficient, so the stored Hessian is singular")
            if (np.abs(step) <= STORED_POINT * np.maximum(np.abs(point), 1.0)).all():
                return point + step, jacobian
            ends = self.posterior.working(np.array([point, point + step]))
            others = (ends[1] - ends[0])[self.posterior.likelihood.coefficients.size :]
            point = point + step / np.abs(others).max(initial=1.0)  # those are of order 1
        raise _no_value("The stored estimate lies on the edge of its range, or outside the prior's")

    def log_volume(self, params: Array) -> float:
        """``(1/2) log |2 pi V|`` for the stored covariance V, at the scale of `params`."""
        likelihood = self.posterior.likelihood
        scale = getattr(likelihood, "known_scale", None) or 1.0
        for block, where in likelihood.block_slices:
            if block.is_scale and where.start not in self.places:
                scale = params[where.start]
        covariance: Any = self.adapter.stored_covariance(scale)
        covariance = np.asarray(covariance)[np.ix_(self.own, self.own)]
        unit = np.sqrt(covariance.diagonal())
        values = np.linalg.eigvalsh(np.nan_to_num(covariance / unit / unit[:, None]))
        if not (values > STORED_EIGENVALUE).all():
            raise _no_value("The stored Hessian is not that of a maximum, as on a boundary")
        return float(np.log(unit).sum() + np.log(2 * np.pi * values).sum() / 2)

    def _params(self, points: Array) -> Array:
        posterior = self.posterior
        return (posterior.likelihood.params(posterior.working(points)) + self.shift)[:, self.places]


def _match(adapter: Adapter, likelihood: Likelihood, count: int, order: Any) -> tuple[Array, Array]:
    """Which of the fit's `count` params the likelihood has, and where among its names."""
    own, names = np.arange(count), likelihood.names
    labels = [*map(str, getattr(adapter.model, "param_names", None) or ())]
    if likelihood.embedding is not None:
        labels, order = list(likelihood.embedding.names), None
    if (
        order is None
        and len(set(labels)) == count
        and set(labels) >= {*likelihood.coefficients.names}
    ):
        own = own[np.isin(labels, names)]
        return own, np.array([names.index(labels[place]) for place in own], dtype=int)
    if count > len(names):
        raise _no_value("Some parameters repeat others, so the stored Hessian is singular")
    return own[slice(None) if order is None else order], own


def _no_value(cause: str) -> DegenerateFitError:
    return DegenerateFitError(f"{cause}, and method='stored' has no value. Use the default method.")
