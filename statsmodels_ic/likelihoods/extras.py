"""Parameters beside the main coefficients: their coordinates and their default priors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy import linalg

from ..numerics import LOG_2PI, Array, solve
from .base import Block, Coefficients
from .basis import Basis
from .links import LOGISTIC, Latent
from .objective import Index

BOUNDARY = -32.0
"""A log ratio at which a parameter that may vanish is zero for all purposes."""


class Extra:
    """A run of coordinates of a likelihood. The base class leaves the user's values as they are.

    Attributes
    ----------
    names : sequence of str
        The user's names.
    guess : ndarray
        Where to start when nothing better is known.
    has_prior : bool
        Whether `log_prior` holds; if not, the user must give a prior.
    is_scale, vanishes, remark, coefficients
        As for `Block`.
    positive : bool
        Whether the coordinates must be above zero.
    """

    names: Sequence[str]
    guess: Array
    has_prior = True
    remark = ""
    vanishes = False
    positive = False
    is_scale = False
    coefficients: Coefficients | None = None

    def log_prior(self, values: Array) -> Array:
        """The default prior of the coordinates, shape (draws, size). The base class's is flat."""
        return np.zeros(len(values))

    def block(self) -> Block:
        """These coordinates as a likelihood describes them."""
        free = self.free
        return Block(
            [self.names[i] for i in free],
            partial(_free_params, self, free),
            self.log_prior if self.has_prior else None,
            is_scale=self.is_scale,
            vanishes=self.vanishes,
            remark=self.remark,
            coefficients=self.coefficients,
        )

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


def _free_params(extra: Extra, free: Array, values: Array) -> Array:
    return extra.to_user(values)[:, free]


class Overdispersion(Extra):
    """The negative binomial's alpha, as the log of ``alpha * unit``: variance over mean, less 1.

    The prior makes ``d / (d + scale)`` uniform. Its density at d = 0 is then ``1 / scale``.
    """

    vanishes = True

    def __init__(self, name: str, unit: float, scale: float, guess: float) -> None:
        self.names, self.unit = [name], unit
        self.guess = np.array([math.log(max(guess * unit, 0.1))])
        self.remark, self.scale = f"{name} is on its boundary", scale

    def log_prior(self, values: Array) -> Array:
        return LOGISTIC.log_pdf(values[:, 0] - math.log(self.scale))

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
        self.remark = f"{name} is on its boundary"

    def log_prior(self, values: Array) -> Array:
        return LOGISTIC.log_pdf(2 * values[:, 0]) + math.log(2)

    def to_user(self, values: Array) -> Array:
        return np.expm1(values) / self.unit

    def from_user(self, params: Array) -> Array:
        return np.log1p(params * self.unit)


class Gaps(Extra):
    """The distances between ordinal thresholds. They are flat, like the thresholds themselves."""

    positive = True

    def __init__(self, names: Sequence[str], guess: Array) -> None:
        self.names, self.guess = names, guess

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
        self.names, self.basis, self.coefficients = names, basis, basis.coefficients(names)
        self.intercept_prior, self.information = intercept_prior, information
        self.guess = np.zeros(basis.rank)
        self.guess[: int(basis.has_constant)] = level

    def log_prior(self, values: Array) -> Array:
        slopes, total = values[:, int(self.basis.has_constant) :], np.zeros(len(values))
        if slopes.size:
            logs = math.log(self.information) - LOG_2PI - self.information * slopes**2
            total = logs.sum(axis=1) / 2
        if self.intercept_prior is None or not self.basis.has_constant:
            return total
        return total + self.intercept_prior.log_pdf(values[:, 0])

    def index(self, start: int) -> Index:
        """The predictor, if its coordinates begin at `start`."""
        basis = self.basis
        columns = basis.columns[:1] if basis.has_constant and basis.rank == 1 else basis.columns
        return Index.of(columns, start)

    def to_user(self, values: Array) -> Array:
        params = np.zeros((*values.shape[:-1], len(self.names)))
        free = self.free
        params[..., free] = solve(self.basis.from_user[:, free], values.T).T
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
