"""The evidence of a GLM's sub-models beside very many flat coefficients, such as fixed effects.

What those add is smooth in a model's llf and size, and constant for a Poisson. So it is found for
a few models, and each other model integrates only over its slopes.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from ..numerics import Array, solve, weighted_gram
from ..numerics.tolerances import FLAT_LOADING
from .g_posterior import diagonalised
from .mixture import Spectrum, equal_runs
from .null import SlopePrior
from .paired import SETTLED_ERROR

WIDE_NULL = 100
"""With so many flat coefficients, a mode for each model is slow."""
WIDE_WORK = 4e9
"""If a batch's modes take so many products, what those add is interpolated even where it varies."""
MOST_KNOTS, LEAST_GAIN, LEAST_CHANGE = 4, 0.08, 0.3
"""So many more models may be taken. Each lies this share of the full model's gain from all the
others, and over that distance the log evidence must change by so much."""
CURVE_RIDGE = 1e-3
"""Shrinks what a few models cannot tell of that curve."""


class WideNull:
    """See `SubModelEvidence` for `basis`, `held` and `points`. The slopes are the last directions.

    Parameters
    ----------
    information, moves : ndarray
        For the slopes: J, and their working directions as the flat coefficients follow them.
    exact : callable
        Gives the log evidences and errors of some models, from `held`, `points` and tolerances.
    """

    def __init__(
        self,
        prior: SlopePrior,
        basis: Array,
        information: Array,
        moves: Array,
        exact: Callable[[Array, Array, Array], tuple[Array, Array]],
    ) -> None:
        likelihood: Any = prior.likelihood
        self.prior, self.basis, self.information, self.exact = prior, basis, information, exact
        self.slopes = slice(len(basis) - len(information), None)
        self.likelihood, self.columns = likelihood, likelihood.basis.columns @ moves

    @cached_property
    def ends(self) -> tuple[Array, Array] | None:
        """For the null and the full model: llf, and what the flat coefficients add.

        None if that is not known, or if a slope is separated and so has no maximum to expand at.
        """
        optimum, size = self.likelihood.optimum, len(self.basis)
        if optimum.flat.size:
            flat = np.linalg.qr(self.basis[:, : self.slopes.start])[0]
            if np.linalg.norm(optimum.flat - flat @ (flat.T @ optimum.flat)) > FLAT_LOADING:
                return None
        held = np.arange(size) < np.array([[self.slopes.start], [size]])
        working = np.array([self.prior.null.point, optimum.point])
        points = np.linalg.solve(self.basis, working.T).T * held
        values, errors = self.exact(held, points, np.zeros(2))
        gaps = values - self._profiled(held, points)[0]
        return None if errors.any() else (self.likelihood.loglike(working), gaps)

    def log_evidences(self, held: Array, points: Array, rough: Any) -> tuple[Array, Array] | None:
        """With their errors; None if each model is to have its own mode.

        Unless the values may be `rough`, they do wherever that is affordable.
        """
        is_dear = len(held) * len(self.columns) * len(self.basis) ** 2 > WIDE_WORK
        if len(held) < 4 or not (is_dear or rough) or self.ends is None:
            return None
        if is_dear:
            return self._interpolated(held, points, *self.ends)
        gaps = self.ends[1]
        if (error := 0.002 + np.ptp(gaps) / 2) > SETTLED_ERROR:
            return None
        return gaps.mean() + self._profiled(held, points)[0], np.full(len(held), error)

    def _interpolated(
        self, held: Array, points: Array, ends: Array, gaps: Array
    ) -> tuple[Array, Array] | None:
        """Through the null, the full, the best and some models far from those.

        The values are final: in so many dimensions, a model's own corrections are as rough.
        """
        profiled, llf = self._profiled(held, points)
        gains = (llf - ends[0]) / max(np.ptp(ends), 1.0)
        rows = [np.argmax(profiled + gains * (gaps[1] - gaps[0]))]
        for _ in range(MOST_KNOTS):
            distances = abs(gains[:, None] - [0, 1, *gains[rows]]).min(axis=1)
            if distances.max() > LEAST_GAIN and distances.max() * np.ptp(gaps) > LEAST_CHANGE:
                rows.append(distances.argmax())
        values, errors = self.exact(held[rows], points[rows], np.zeros(len(rows)))
        if errors.any():
            return None
        sizes = held[:, self.slopes].mean(axis=1)
        columns = np.column_stack([np.ones(len(held)), gains, gains * (1 - gains), sizes])
        known = np.vstack([[1, 0, 0, 0], [1, min(np.ptp(ends), 1.0), 0, 1], columns[rows]])
        ridge = np.diag([0, CURVE_RIDGE**2, CURVE_RIDGE if len(rows) > 1 else 1, CURVE_RIDGE])
        slopes = solve(
            known.T @ known + ridge, (gaps := np.append(gaps, values - profiled[rows])) @ known
        )
        # What the curve misses is interpolated too. The best model stands in for the full one.
        knots = np.append(0, np.arange(2, len(known)))
        knots = knots[np.argsort(known[knots, 1], kind="stable")]
        misses = np.interp(gains, known[knots, 1], (gaps - known @ slopes)[knots])
        value = profiled + columns @ slopes + misses
        return value + values[0] - value[rows[0]], np.zeros(len(held))

    def _profiled(self, held: Array, points: Array) -> tuple[Array, Array]:
        """The log evidences at the maxima, without what the flat coefficients add; and llf."""
        likelihood, prior = self.likelihood, self.prior
        own, slopes, working = held[:, self.slopes], points[:, self.slopes], points @ self.basis.T
        llf = likelihood.loglike(working)
        value = llf.copy()
        for count, run in equal_runs(own.sum(axis=1), len(self.columns) // 16):
            index = np.nonzero(own[run])[1].reshape(len(run), count)
            models, pairs = np.arange(len(run))[:, None], (index[:, :, None], index[:, None])
            weights = likelihood.family.derivatives(likelihood.predictor(working[run]))[1]
            curvature = weighted_gram(self.columns, weights / likelihood.scale)
            root = np.linalg.cholesky(self.information[pairs])
            _, values, vectors = diagonalised(curvature[(models[..., None], *pairs)], root)
            position = (slopes[run][models, index][:, None] @ root @ vectors)[:, 0]
            spectrum = Spectrum(position, 0 * position, values)
            value[run] += spectrum.integrate(prior.on_g, prior.null.size).log_integral
        return value, llf
