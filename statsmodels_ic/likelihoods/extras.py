"""Parameters beside the main coefficients: their coordinates and their default priors."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np
from scipy import linalg

from ..numerics import LOG_2PI, Array, LogDensity
from .basis import Basis
from .links import LOGISTIC, Latent
from .surface import Index

BOUNDARY = -32.0
"""A log ratio at which a parameter that may vanish is zero for all purposes."""


class Extra:
    """A run of coordinates of a surface. The base class leaves the user's values as they are.

    Attributes
    ----------
    names : sequence of str
        The user's names.
    guess : ndarray
        Where to start when nothing better is known.
    log_prior : callable or None
        The default prior of the coordinates, shape (draws, size).
    remark : str
        What to tell the user if the maximum lies at infinity in these coordinates.
    vanishes : bool
        Whether the first coordinate is the log of something that may well be zero.
    positive : bool
        Whether the coordinates must be above zero.
    """

    names: Sequence[str]
    guess: Array
    log_prior: LogDensity | None
    remark = ""
    vanishes = False
    positive = False

    def to_user(self, values: Array) -> Array:
        """Map coordinates, on the last axis, to the user's parameters."""
        return values

    def from_user(self, params: Array) -> Array:
        """Map the user's parameters to coordinates."""
        return params

    @property
    def free(self) -> Array:
        """Which of `names` stand for the coordinates, one for each."""
        return np.arange(len(self.names))


class Overdispersion(Extra):
    """The negative binomial's alpha, as the log of ``alpha * unit``: variance over mean, less 1.

    The prior makes ``d / (d + scale)`` uniform. Its density at d = 0 is then ``1 / scale``.
    """

    vanishes = True

    def __init__(self, name: str, unit: float, scale: float, guess: float) -> None:
        self.names, self.unit = [name], unit
        self.guess = np.array([math.log(max(guess * unit, 0.1))])
        self.log_prior = lambda values: LOGISTIC.log_pdf(values[:, 0] - math.log(scale))
        self.remark = f"{name} is on its boundary"

    def to_user(self, values: Array) -> Array:
        return np.exp(values) / self.unit

    def from_user(self, params: Array) -> Array:
        return np.log(np.maximum(params * self.unit, math.exp(BOUNDARY)))


class Dispersion(Extra):
    """The generalised Poisson's alpha, as half the log of variance over mean.

    The prior makes ``variance / (variance + mean)`` uniform.
    """

    def __init__(self, name: str, unit: float, guess: float) -> None:
        self.names, self.unit = [name], unit
        self.guess = np.array([0.5 * math.log1p(max(guess * unit, 0.0))])
        self.log_prior = lambda values: LOGISTIC.log_pdf(2 * values[:, 0]) + math.log(2)
        self.remark = f"{name} is on its boundary"

    def to_user(self, values: Array) -> Array:
        return np.expm1(values) / self.unit

    def from_user(self, params: Array) -> Array:
        return np.log1p(params * self.unit)


class Gaps(Extra):
    """The distances between ordinal thresholds. They are flat, like the thresholds themselves."""

    positive = True

    def __init__(self, names: Sequence[str], guess: Array) -> None:
        self.names, self.guess = names, guess
        self.log_prior = lambda values: np.zeros(len(values))

    def to_user(self, values: Array) -> Array:
        return np.log(values)

    def from_user(self, params: Array) -> Array:
        return np.exp(params)


class Regression(Extra):
    """The coefficients of a second linear predictor, on standardised columns.

    Parameters
    ----------
    names : sequence of str
    basis : Basis
    level : float
        A guess of the intercept.
    intercept_prior : callable
        The log prior of the predictor at the regressors' means.
    information : float
        One observation's information about the predictor. The slopes get the normal prior that
        holds as much.
    """

    def __init__(
        self,
        names: Sequence[str],
        basis: Basis,
        level: float,
        intercept_prior: Callable[[Array], Array],
        information: float,
    ) -> None:
        self.names, self.basis = names, basis
        intercepts = int(basis.has_constant)
        self.guess = np.where(np.arange(basis.rank) < intercepts, level, 0.0)

        def log_prior(values: Array) -> Array:
            slopes = math.log(information) - LOG_2PI - information * values[:, intercepts:] ** 2
            return intercept_prior(values[:, :intercepts]).sum(axis=1) + slopes.sum(axis=1) / 2

        self.log_prior = log_prior

    def index(self, start: int) -> Index:
        """The predictor, if its coordinates begin at `start`."""
        basis = self.basis
        columns = basis.columns[:1] if basis.has_constant and basis.rank == 1 else basis.columns
        return Index(columns, start + np.arange(basis.rank))

    def to_user(self, values: Array) -> Array:
        params = np.zeros((*values.shape[:-1], len(self.names)))
        free = self.free
        params[..., free] = np.linalg.solve(self.basis.from_user[:, free], values.T).T
        return params

    def from_user(self, params: Array) -> Array:
        return self.basis.from_user @ params

    @property
    def free(self) -> Array:
        loadings = self.basis.from_user
        if self.basis.rank == len(self.names):
            return np.arange(len(self.names))
        scaled = loadings / (np.linalg.norm(loadings, axis=0) + 1e-300)
        return np.sort(linalg.qr(scaled, mode="r", pivoting=True)[1][: self.basis.rank])


def binary_information(latent: Latent, median: float = 0.0) -> float:
    """The information in one binary observation whose outcomes are equally likely."""
    return 4 * math.exp(2 * float(latent.log_pdf(np.array(median))))
