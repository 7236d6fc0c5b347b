"""What a `Comparison` needs from a set of weighed models, given or searched."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..priors import ModelPrior
from .scoring import Scoring


class CoefficientSums(NamedTuple):
    """Weighted sums over all the models, by coefficient name. An absent coefficient is zero.

    Each model gives its ML estimate and classical covariance, or under ``bic_laplace`` its
    posterior mean and covariance.

    Attributes
    ----------
    weight : Series
        The total weight of the models that hold the coefficient.
    first : Series
        The sum of ``w * b``.
    second : Series
        The sum of ``w * (var(b) + b**2)``.
    """

    weight: pd.Series
    first: pd.Series
    second: pd.Series


class ResponseTransform(NamedTuple):
    """A model's response as ``offset + factor * boxcox(y + shift, power)`` of the set's ``y``."""

    power: float = 1.0
    shift: float = 0.0
    factor: float = 1.0
    offset: float = 1.0


class Ranking(ABC):
    """Models weighed under one `Scoring`. Instances must survive pickling and copying.

    Attributes
    ----------
    scoring : Scoring
    model_prior : ModelPrior or mapping
        The one in force.
    c_hat : float or None
        The one in force, given or estimated.
    n_models : int
        How many models were weighed, listed or not.
    how : str
        ``"given"``, ``"enumerated"`` or ``"sampled"``.
    notes : tuple of str
        Remarks on the whole set.
    """

    scoring: Scoring
    model_prior: ModelPrior | Mapping[str, float]
    c_hat: float | None = None
    n_models: int
    how: str
    notes: tuple[str, ...] = ()

    @abstractmethod
    def weights(self) -> pd.Series:
        """The listed models' weights by name, best first, as shares of all the models."""

    @abstractmethod
    def scores(self) -> pd.DataFrame:
        """One row for each listed model, in the order of `weights`.

        The columns are ``k n llf aic aicc bic bic_laplace note``, and the chosen criterion if it
        is another. What cannot be had is NaN, with the reason in ``note``.
        """

    @abstractmethod
    def fit(self, name: str) -> Any:
        """The statsmodels result of a model, or `UnknownNameError`."""

    @abstractmethod
    def inclusion(self) -> pd.Series:
        """The total weight of the models that hold each term."""

    @abstractmethod
    def membership(self) -> pd.DataFrame:
        """Which terms (columns) each listed model (rows) holds, as booleans."""

    @abstractmethod
    def sizes(self) -> pd.DataFrame:
        """The ``prior`` and ``posterior`` weight of each number of terms."""

    @abstractmethod
    def rescored(self, scoring: Scoring) -> Ranking:
        """The same models under another scoring."""

    def heaviest(self, share: float) -> pd.Series:
        """The weights of the fewest best models that hold `share`, as far as they can be listed."""
        weights = self.weights()
        enough = int(np.searchsorted(weights.cumsum().to_numpy(), share - 1e-12)) + 1
        return weights.iloc[:enough][lambda kept: kept > 0]

    def inclusion_error(self) -> pd.Series:
        """The Monte Carlo standard error of `inclusion`: zero unless the models were sampled."""
        return self.inclusion() * 0.0

    def coefficient_sums(self) -> CoefficientSums | None:
        """Sums over all the models, if they can be had without fitting each one."""
        return None

    def combination_sums(self, rows: pd.DataFrame) -> CoefficientSums | None:
        """Like `coefficient_sums`, for the combinations of coefficients in the `rows`."""
        return None

    def transform(self, name: str) -> ResponseTransform:
        """How a model's response relates to the one on which the set is compared."""
        return ResponseTransform()
