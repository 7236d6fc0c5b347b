"""Laplace's value and moments for a batch of GLMs, corrected with no random points."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..likelihoods.single_index import SingleIndexLikelihood
from ..numerics import Array
from .next_term import TRUSTED, next_term
from .posterior import GivenG, Mode
from .skewed import integrate_separately

SKEW_ERROR, SKEW_ERROR_EACH = 0.01, 0.006
"""The skewed directions count as independent up to this `Separately.error`, plus so much for each
parameter. The true error grows more slowly, and so does the error of sampling instead."""


class Corrected(NamedTuple):
    """Log evidences, a bound on the error of each (0 if it is trusted), and whitened moments."""

    log_evidence: Array
    error: Array
    moments: Callable[[], tuple[Array, Array]]


def correct(
    likelihood: SingleIndexLikelihood, modes: Mode, points: Array, roots: Array
) -> Corrected:
    """Add the next term, or treat the skewed directions apart.

    `points` and `roots` are those of `modes`, in working parameters.
    """
    term = next_term(likelihood, points, roots)
    # The curvature changes, to first order, over the Newton step that was left untaken.
    value = modes.log_integral + term.value + (modes.step * term.shift).sum(axis=1)
    # Nearly all outcomes are predicted perfectly if the likelihood is this close to 1.
    is_wide = term.is_wide | (modes.log_likelihood > -2 * roots.shape[2])
    is_large, error, apart = ~(term.size <= TRUSTED), np.zeros(len(value)), {}
    if np.count_nonzero(is_wide | is_large | ~modes.converged):
        error = np.where(is_large, 0.1 + np.minimum(term.size, 6) / 2, 0.0) + 0.3 * is_wide
        given, limit = modes.given_g(), SKEW_ERROR + SKEW_ERROR_EACH * roots.shape[2]
        for member in np.flatnonzero((error > 0) & modes.converged):
            own = GivenG(*(part[member] for part in given))
            found = integrate_separately(likelihood, points[member], roots[member], own)
            if found.error <= limit and np.isfinite(found.value):
                apart[member], error[member] = found, 0.0
                value[member] += found.value
        error[~modes.converged] = np.inf
        value = np.where(error > 0, modes.log_integral + np.clip(term.value, -1, 1), value)

    def moments() -> tuple[Array, Array]:
        mean, cov = modes.given_g().moments()
        for member, found in apart.items():
            mean[member], cov[member] = found.mean, found.cov
        return mean + term.shift, cov

    return Corrected(value, error, moments)
