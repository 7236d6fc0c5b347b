"""The blocks of a regression's other parameters: their coordinates and their default priors."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from scipy import linalg

from ..numerics import LOG_2PI, TINY, Array, solve
from .base import Block
from .basis import Basis
from .links import LOGISTIC, Latent
from .maximum import BOUNDARY
from .objective import Index

NATIVE_FLOOR = -14.0
"""The least log overdispersion at which statsmodels' own formulas keep their digits."""


class Extra(Block):
    """A block that defines `to_user` and `log_prior` as methods, and maps statsmodels' ``params``.

    Attributes
    ----------
    guess : ndarray
        Where to start when nothing better is known.
    param_names : sequence of str
        Its part of ``params``. Only `names` stand for coordinates; any others are redundant.
    """

    def __init__(self, names: Sequence[str], guess: Array | list[float]) -> None:
        self.names = self.param_names = names
        self.guess = np.asarray(guess)

    def from_params(self, params: Array) -> Array:
        """The coordinates of the values in ``params``."""
        raise NotImplementedError

    def to_params(self, point: Array) -> Array:
        """What statsmodels would store for these coordinates."""
        return self.to_user(point)


class Overdispersion(Extra):
    """The negative binomial's alpha, as the log of ``alpha * unit``: variance over mean, less 1.

    The prior makes ``d / (d + scale)`` uniform. Its density at d = 0 is then ``1 / scale``.
    """

    vanishes = True

    def __init__(self, name: str, unit: float, scale: float, guess: float) -> None:
        super().__init__([name], [math.log(max(guess * unit, 0.1))])
        self.unit, self.scale, self.remark = unit, scale, f"{name} is on its boundary"

    def log_prior(self, values: Array) -> Array:
        return LOGISTIC.log_pdf(values[:, 0] - math.log(self.scale))

    def to_user(self, values: Array) -> Array:
        return np.exp(values) / self.unit

    def from_params(self, params: Array) -> Array:
        return np.log(np.maximum(params * self.unit, math.exp(BOUNDARY)))

    def to_params(self, point: Array) -> Array:
        return self.to_user(np.maximum(point, NATIVE_FLOOR))


class Dispersion(Extra):
    """The generalised Poisson's alpha, as half the log of variance over mean.

    The prior makes ``variance / (variance + mean)`` uniform.
    """

    def __init__(self, name: str, unit: float, guess: float) -> None:
        super().__init__([name], [0.5 * math.log1p(max(guess * unit, 0.0))])
        self.unit, self.remark = unit, f"{name} is on its boundary"

    def log_prior(self, values: Array) -> Array:
        return LOGISTIC.log_pdf(2 * values[:, 0]) + math.log(2)

    def to_user(self, values: Array) -> Array:
        return np.expm1(values) / self.unit

    def from_params(self, params: Array) -> Array:
        return np.log1p(params * self.unit)


class Gaps(Extra):
    """The distances between ordinal thresholds. They are flat, like the thresholds themselves."""

    def log_prior(self, values: Array) -> Array:
        return np.zeros(len(values))

    def to_user(self, values: Array) -> Array:
        return np.log(values)

    def from_params(self, params: Array) -> Array:
        return np.exp(params)


class Regression(Extra):
    """The coefficients of a second linear predictor, on standardised columns.

    Parameters
    ----------
    names : sequence of str
    basis : Basis
    level : float
        A guess of the intercept.
    intercept_prior : Latent or None
        The prior of the predictor at the regressors' means; None is flat.
    information : float
        One observation's information about the predictor. The slopes get the normal prior that
        holds as much.
    """

    def __init__(
        self,
        names: Sequence[str],
        basis: Basis,
        level: float,
        intercept_prior: Latent | None,
        information: float,
    ) -> None:
        super().__init__(names, np.eye(1, basis.rank)[0] * level * basis.has_constant)
        self.basis, self.coefficients = basis, basis.coefficients(names)
        self.intercept_prior, self.information = intercept_prior, information
        self._free = np.arange(len(names))
        if basis.rank < len(names):
            scaled = basis.from_user / (np.linalg.norm(basis.from_user, axis=0) + TINY)
            self._free = np.sort(linalg.qr(scaled, mode="r", pivoting=True)[1][: basis.rank])
            self.names = [names[place] for place in self._free.tolist()]

    def log_prior(self, values: Array) -> Array:
        slopes = values[:, int(self.basis.has_constant) :]
        height = slopes.shape[1] * (math.log(self.information) - LOG_2PI)
        total = (height - self.information * np.square(slopes).sum(axis=1)) / 2
        if self.intercept_prior is None or not self.basis.has_constant:
            return total
        return total + self.intercept_prior.log_pdf(values[:, 0])

    def index(self, start: int) -> Index:
        """The predictor, if its coordinates begin at `start`."""
        is_constant = self.basis.has_constant and self.basis.rank == 1
        return Index.of(self.basis.columns[: 1 if is_constant else None], start)

    def to_user(self, values: Array) -> Array:
        return solve(self.basis.from_user[:, self._free], values.T).T

    def from_params(self, params: Array) -> Array:
        return self.basis.from_user @ params

    def to_params(self, point: Array) -> Array:
        params = np.zeros(len(self.param_names))
        params[self._free] = self.to_user(point)
        return params


def binary_information(latent: Latent, median: float = 0.0) -> float:
    """The information in one binary observation whose outcomes are equally likely."""
    return 4 * math.exp(2 * float(latent.log_pdf(np.array(median))))
