"""One model's likelihood surface, the meaning of its coordinates, and its maximum."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..numerics import Array, Expansion, Peak
from .base import Coefficients, Likelihood, NullModel
from .coupling import Coupling
from .extras import BOUNDARY, Extra
from .separation import separating_terms
from .surface import Surface, climb

LEVELS = np.array([BOUNDARY, -9.0, -7.0, -5.0, -3.5, -2.0, -0.5])
"""Values to try for the log of a parameter that may be zero."""


class Summit(NamedTuple):
    """The maximum of a surface, or a point where it has levelled off towards its supremum.

    `flat` holds, as columns, the directions in which the maximum lies at infinity.
    """

    point: Array
    expansion: Expansion
    converged: bool
    flat: Array

    def is_flat(self, where: slice) -> bool:
        """Whether any of these coordinates runs off to infinity."""
        return bool(np.linalg.norm(self.flat[where]) > 0.05)


class Problem:
    """A model's likelihood, read from its data alone: no fit is needed.

    The coordinates are the standardised `coefficients`, then each of the `extras`.

    Attributes
    ----------
    surface : Surface
    coefficients : Coefficients
    extras : sequence of Extra
    coefficient_guess : ndarray
    size : int
        How many observations carry information.
    order : ndarray or slice
        Where the parameters of `coefficients` and `extras` sit in statsmodels' ``params``.
    discrete : bool
        Whether the likelihood is a probability, so that a log-likelihood of 0 is a perfect fit.
    """

    surface: Surface
    coefficients: Coefficients
    extras: Sequence[Extra] = ()
    coefficient_guess: Array
    size: int
    order: Array | slice = slice(None)
    discrete = True

    def null_model(self) -> NullModel | None:
        """What the default prior needs."""
        raise NotImplementedError

    def plateau(self) -> float:
        """The log-likelihood's limit as the intercept runs away, if that is finite."""
        return -np.inf

    def coupling(self) -> Coupling | None:
        """Better coordinates for the last extras, for use where the first of them is vague."""
        return None

    def as_binary(self, point: Array) -> Likelihood | None:
        """The same model as a binary GLM, if it is one."""
        return None

    def remarks(self, point: Array) -> tuple[str, ...]:
        """Notes on the maximum at `point`. Raises `DegenerateFitError` if it cannot be scored."""
        return ()

    @property
    def guess(self) -> Array:
        """A rough estimate inside the parameter space."""
        return np.concatenate([self.coefficient_guess, *(extra.guess for extra in self.extras)])

    @cached_property
    def located(self) -> list[tuple[Extra, slice]]:
        """Each extra with its place among the coordinates."""
        stops = np.cumsum([self.coefficients.size, *(len(extra.guess) for extra in self.extras)])
        return [(x, slice(stops[i], stops[i + 1])) for i, x in enumerate(self.extras)]

    def to_point(self, params: Array) -> Array:
        """The coordinates of statsmodels' ``params``."""
        sizes = [len(self.coefficients.names), *(len(extra.names) for extra in self.extras)]
        main, *others = np.split(params[self.order], np.cumsum(sizes)[:-1])
        extras = (extra.from_user(part) for extra, part in zip(self.extras, others, strict=True))
        return np.concatenate([self.coefficients.from_user @ main, *extras])

    def to_params(self, point: Array) -> Array:
        """The ``params`` that statsmodels would store for these coordinates."""
        main = self.coefficients.to_user @ point[: self.coefficients.size]
        ordered = np.concatenate([main, *(x.to_user(point[where]) for x, where in self.located)])
        params = np.empty(len(ordered))
        params[self.order] = ordered
        return params

    def loglike_at(self, params: Array) -> float:
        """The log-likelihood at statsmodels' ``params``."""
        return float(self.surface.values(self.to_point(params)[None])[0])

    def summit(self, start: Array) -> Summit:
        """Climb from `start`.

        Newton's method crawls towards a boundary and cannot leave one, so between climbs each
        parameter that may be zero is tried at several levels.
        """
        summit = self._survey(climb(self.surface, start, max_steps=4))
        for _ in range(4):
            if summit.converged and not summit.flat.size:
                break
            point = summit.point
            for extra, where in self.located:
                if extra.vanishes:
                    point = self._best_level(point, where)
            if summit.converged and point is summit.point:
                break
            previous, summit = summit, self._survey(climb(self.surface, point, max_steps=100))
            gain = summit.expansion.value - previous.expansion.value
            if not gain > 1e-4:  # if it has not converged, it is creeping along a ridge or stuck
                creeping = gain > 0 and summit.flat.size > 0
                return summit._replace(converged=summit.converged or creeping)
        return summit

    def is_settled(self, summit: Summit) -> bool:
        """Whether `summit` is a true maximum rather than, perhaps, a plateau far below it."""
        unsure = (
            not (x.vanishes and len(x.guess) == 1) and summit.is_flat(where)
            for x, where in self.located
        )
        flat = summit.is_flat(slice(self.coefficients.size)) or any(unsure)
        return summit.converged and not flat

    def separation(self, summit: Summit) -> str | None:
        """The names of the slopes that run off to infinity, if any do."""
        main = self.coefficients
        if not summit.is_flat(slice(main.intercepts, main.size)):
            return None
        return separating_terms(main, summit.flat[: main.size])

    def _best_level(self, point: Array, where: slice) -> Array:
        # With slopes beside it, an intercept sent to the boundary would never come back.
        levels = LEVELS if where.stop - where.start == 1 else LEVELS[1:]
        trials = np.tile(point, (len(levels) + 1, 1))
        trials[1:, where.start] = levels
        values = self.surface.values(trials)
        best = np.argmax(values)
        return trials[best] if values[best] > values[0] + 1e-7 else point

    def _survey(self, peak: Peak) -> Summit:
        flat = np.empty((len(peak.point), 0))
        if peak.expansion.is_finite():
            values, vectors = np.linalg.eigh(peak.expansion.curvature)
            flat = vectors[:, values < 1e-6 * max(self.size, 100)]
        return Summit(*peak, flat)
