"""Priors that the user states in the parameters' own units."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ..errors import ICError, UnknownNameError
from ..numerics import Array
from ..numerics.tolerances import LEAST_EIGENVALUE

WIDTH_POWERS = {"sd": 1, "cov": 2, "precision": -2}
"""How each kind of spread grows with the width of a prior."""


def require_positive(prior: str, **values: Any) -> None:
    """Raise `ICError` unless each value is a positive number whose square cannot overflow."""
    for name, value in values.items():
        if not (isinstance(value, Real) and 0 < float(value) < np.inf):
            raise ICError(f"{prior} needs a positive, finite number for {name}, not {value!r}.")
        if not 1e-100 < float(value) < 1e100:
            raise ICError(f"{prior} needs {name} between 1e-100 and 1e100.")


class Prior:
    """Base of the priors on parameters."""

    @property
    def named(self) -> list[str]:
        """The parameter names that this prior mentions."""
        return []

    def scaled(self, factor: float) -> Prior | None:
        """The same prior `factor` times as wide, or None if it has no scale."""
        return None


@dataclass(frozen=True)
class Flat(Prior):
    """Density 1 for every coefficient. It depends on units, so `compare` gives no weights."""


class _ByCoefficient:
    """A number, vector or matrix over the coefficients, given by position or by name."""

    def __init__(self, prior: str, name: str, value: Any, ndim: int) -> None:
        self.prior, self.name = prior, name
        if isinstance(value, Mapping):
            value = pd.Series(value)
        if isinstance(value, pd.DataFrame) and set(value.index) == set(value.columns):
            value = value[value.index]
        labelled = isinstance(value, pd.Series | pd.DataFrame)
        named = labelled and not isinstance(value.index, pd.RangeIndex)
        self.labels = [str(label) for label in value.index] if named else None
        try:
            self.values = np.array(value, dtype=float)
        except (TypeError, ValueError) as error:
            raise ICError(f"{prior} needs numbers for {name}, not {value!r}.") from error
        if not np.isfinite(self.values).all():
            raise ICError(f"{prior} needs finite numbers for {name}, not {value!r}.")
        if self.values.ndim > ndim:
            raise ICError(f"{prior} got too many dimensions for {name}: {self.values.shape}.")

    def __repr__(self) -> str:
        if self.values.ndim == 2:
            return f"<{len(self.values)}x{len(self.values)} matrix>"
        values = self.values.tolist()
        return repr(dict(zip(self.labels, values, strict=True)) if self.labels else values)

    def select(self, names: Sequence[str]) -> Array:
        """The vector or matrix for the coefficients `names`."""
        if self.values.ndim == 0:
            return np.full(len(names), self.values)
        if self.labels is not None:
            if missing := [name for name in names if name not in self.labels]:
                raise UnknownNameError(
                    f"{self.prior} has no {self.name} for {missing}; it names {self.labels}. "
                    "Give one for every coefficient."
                )
            order = [self.labels.index(name) for name in names]
            return self.values[np.ix_(*[order] * self.values.ndim)]
        if len(self.values) != len(names):
            raise ICError(
                f"{self.prior} has a {self.name} of size {len(self.values)}, but the model has "
                f"{len(names)} coefficients: {list(names)}. Give one number, or one for each."
            )
        return self.values

    def require_spread(self) -> None:
        """Raise `ICError` unless these are valid standard deviations or a valid covariance."""
        prior, name, values = self.prior, self.name, self.values
        if values.ndim < 2:
            if not (values > 0).all():
                raise ICError(f"{prior} needs a positive {name}, not {self!r}.")
            for value in values.flat:
                require_positive(prior, **{name: value})
        elif values.shape[0] != values.shape[1]:
            raise ICError(f"{prior} needs a square matrix for {name}, not shape {values.shape}.")
        elif not _is_positive_definite(values):
            raise ICError(f"{prior} needs a symmetric, positive definite matrix for {name}.")


def _is_positive_definite(matrix: Array) -> bool:
    if not (matrix.diagonal() > 0).all():
        return False
    unit = np.sqrt(matrix.diagonal())
    scaled = matrix / np.outer(unit, unit)
    return np.allclose(scaled, scaled.T) and np.linalg.eigvalsh(scaled)[0] > LEAST_EIGENVALUE


class NormalCoefficients(Prior):
    """A mean and one kind of spread, from `WIDTH_POWERS`, for all the coefficients."""

    def __init__(self, mean: Any, kind: str, spread: Any) -> None:
        self._mean = _ByCoefficient(type(self).__name__, "mean", mean, 1)
        self._spread = _ByCoefficient(type(self).__name__, kind, spread, 1 if kind == "sd" else 2)
        self._spread.require_spread()

    def __repr__(self) -> str:
        settings = (f"{getattr(value, 'name', key)}={value!r}" for key, value in vars(self).items())
        return f"{type(self).__name__}({', '.join(settings)})"

    @property
    def named(self) -> list[str]:
        return [*(self._mean.labels or ()), *(self._spread.labels or ())]

    def scaled(self, factor: float) -> Prior:
        prior = copy.deepcopy(self)
        prior._spread.values *= factor ** WIDTH_POWERS[self._spread.name]
        return prior

    def moments(self, names: Sequence[str]) -> tuple[Array, Array]:
        """The mean and covariance of the coefficients `names`, at an error variance of 1."""
        spread, kind = self._spread.select(names), self._spread.name
        matrix = spread if spread.ndim == 2 else np.diag(spread**2 if kind == "sd" else spread)
        return self._mean.select(names), np.linalg.inv(matrix) if kind == "precision" else matrix


class Normal(NormalCoefficients):
    """A normal prior on all coefficients, the intercept included.

    Other parameters, such as the scale, keep their default priors.

    Parameters
    ----------
    mean : float, sequence, dict or Series
        One number for all coefficients, or one for each, in order or by name.
    sd : float, sequence, dict or Series, optional
        Standard deviations, given like `mean`.
    cov : array_like or DataFrame, optional
        The covariance matrix, in place of `sd`.
    """

    def __init__(self, mean: Any = 0.0, sd: Any = None, cov: Any = None) -> None:
        if (sd is None) == (cov is None):
            raise ICError("Normal needs either sd= or cov=, and not both.")
        kind, spread = ("sd", sd) if cov is None else ("cov", cov)
        super().__init__(mean, kind, spread)


class NormalGamma(NormalCoefficients):
    """The conjugate prior of a Gaussian linear model.

    The error precision is Gamma(`shape`, `rate`). Given it, the coefficients are normal, with
    `precision` times the error precision.

    Parameters
    ----------
    mean : float, sequence, dict or Series
        One number for all coefficients, or one for each, in order or by name.
    precision : float, sequence, array_like or DataFrame
        A matrix, or its diagonal.
    shape, rate : float
    """

    def __init__(self, mean: Any, precision: Any, shape: float, rate: float) -> None:
        require_positive("NormalGamma", shape=shape, rate=rate)
        super().__init__(mean, "precision", precision)
        self.shape, self.rate = float(shape), float(rate)


class Independent(Prior):
    """A separate distribution for each parameter.

    Parameters
    ----------
    distributions : mapping
        Frozen continuous `scipy.stats` distributions by parameter name. Every coefficient needs
        one. Other parameters (``"scale"``, ``"alpha"``) keep their default prior unless named.
    """

    def __init__(self, distributions: Mapping[str, Any]) -> None:
        if not isinstance(distributions, Mapping) or not distributions:
            raise ICError("Independent needs a dict of frozen scipy distributions by name.")
        for name, distribution in distributions.items():
            if not (hasattr(distribution, "dist") and hasattr(distribution.dist, "logpdf")):
                raise ICError(
                    "Independent needs a frozen continuous scipy distribution, such as "
                    f"scipy.stats.norm(0, 1), for {name!r}, not {distribution!r}."
                )
            median = distribution.median()
            if np.ndim(median) or not np.isfinite(median):
                raise ICError(f"The distribution for {name!r} needs valid, scalar arguments.")
        self.distributions = {str(name): value for name, value in distributions.items()}

    def __repr__(self) -> str:
        def describe(frozen: Any) -> str:
            keywords = (f"{name}={value}" for name, value in frozen.kwds.items())
            return f"{frozen.dist.name}({', '.join([*map(str, frozen.args), *keywords])})"

        entries = (f"{name!r}: {describe(value)}" for name, value in self.distributions.items())
        return f"Independent({{{', '.join(entries)}}})"

    @property
    def named(self) -> list[str]:
        return list(self.distributions)
