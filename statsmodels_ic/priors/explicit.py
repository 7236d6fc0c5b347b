"""Priors that the user states in the parameters' own units."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..errors import ICError, UnknownNameError
from ..numerics import Array
from .checks import finite_array, require_moderate, require_positive, require_positive_definite


class Prior:
    """Base of the priors on parameters."""

    def scaled(self, factor: float) -> Prior | None:
        """The same prior `factor` times as wide, or None if it has no scale."""
        return None


@dataclass(frozen=True)
class Flat(Prior):
    """Density 1 for every coefficient. It depends on units, so `compare` gives no weights."""


class _NamedPriors:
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
        self.values = finite_array(prior, name, value)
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
            missing = [name for name in names if name not in self.labels]
            if missing:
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
        if self.values.ndim == 2:
            require_positive_definite(self.prior, self.name, self.values)
        elif not (self.values > 0).all():
            raise ICError(f"{self.prior} needs a positive {self.name}, not {self!r}.")
        else:
            require_moderate(self.prior, self.name, self.values)

    def times(self, factor: float) -> _NamedPriors:
        scaled = copy.copy(self)
        scaled.values = np.asarray(self.values * factor)
        return scaled

    def matrix(self, names: Sequence[str]) -> Array:
        values = self.select(names)
        return values if values.ndim == 2 else np.diag(values)


class Normal(Prior):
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
        self._mean = _NamedPriors("Normal", "mean", mean, 1)
        self._spread = (
            _NamedPriors("Normal", "sd", sd, 1)
            if cov is None
            else _NamedPriors("Normal", "cov", cov, 2)
        )
        self._spread.require_spread()

    def __repr__(self) -> str:
        return f"Normal(mean={self._mean!r}, {self._spread.name}={self._spread!r})"

    def scaled(self, factor: float) -> Prior:
        prior = copy.copy(self)
        prior._spread = self._spread.times(factor if self._spread.name == "sd" else factor**2)
        return prior

    @property
    def named(self) -> list[str]:
        """The parameter names that this prior mentions."""
        return [*(self._mean.labels or ()), *(self._spread.labels or ())]

    def moments(self, names: Sequence[str]) -> tuple[Array, Array]:
        """The mean and covariance of the coefficients `names`."""
        spread = self._spread.matrix(names)
        return self._mean.select(names), spread**2 if self._spread.name == "sd" else spread


class NormalGamma(Prior):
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
        self._mean = _NamedPriors("NormalGamma", "mean", mean, 1)
        self._precision = _NamedPriors("NormalGamma", "precision", precision, 2)
        self._precision.require_spread()
        self.shape, self.rate = float(shape), float(rate)

    def __repr__(self) -> str:
        return (
            f"NormalGamma(mean={self._mean!r}, precision={self._precision!r}, "
            f"shape={self.shape!r}, rate={self.rate!r})"
        )

    def scaled(self, factor: float) -> Prior:
        prior = copy.copy(self)
        prior._precision = self._precision.times(factor**-2)
        return prior

    @property
    def named(self) -> list[str]:
        """The parameter names that this prior mentions."""
        return [*(self._mean.labels or ()), *(self._precision.labels or ())]

    def moments(self, names: Sequence[str]) -> tuple[Array, Array]:
        """The mean and covariance of the coefficients `names`, at error variance 1."""
        return self._mean.select(names), np.linalg.inv(self._precision.matrix(names))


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
        """The parameter names that this prior mentions."""
        return list(self.distributions)
