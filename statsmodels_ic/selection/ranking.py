"""What a `Comparison` needs from a set of weighed models, given or searched."""

from __future__ import annotations

import difflib
from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..errors import UnknownNameError
from ..numerics import Array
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


class ModelMoments(NamedTuple):
    """Several models' estimates, over the columns of the searched design; zero where absent.

    The conventions are those of `CoefficientSums`. The first axis runs over the models.

    Attributes
    ----------
    mean, cov : ndarray
        The coefficients and their covariance, times c-hat under QAIC(c).
    held : ndarray
        Which columns each model holds.
    scale : ndarray
        As in the covariance, or its posterior mean. 1 if the family has none.
    df : ndarray
        The residual degrees of freedom.
    """

    mean: Array
    cov: Array
    held: Array
    scale: Array
    df: Array


class ResponseTransform(NamedTuple):
    """A model's response as ``offset + factor * boxcox(y + shift, power)`` of the set's ``y``.

    `factor` is NaN where no such form holds: for recoded categories, or several series.
    """

    power: float = 1.0
    shift: float = 0.0
    factor: float = 1.0
    offset: float = 1.0


UNCHANGED = ResponseTransform()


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

    def log_weights(self, names: Sequence[str]) -> Array:
        """The log weights of these models. A search overrides this to reach unlisted ones."""
        with np.errstate(divide="ignore"):
            return np.log(self.weights().reindex(names).to_numpy())

    def score(self, name: str, criterion: str) -> float:
        """A model's ``bic`` or ``bic_laplace``. A search overrides this to reach unlisted ones."""
        scores = self.scores()
        require_model_name(name, scores.index)
        return float(scores.loc[name, criterion])

    def heaviest(self, share: float, limit: int | None = None) -> pd.Series:
        """The weights of the fewest best models that hold `share`, but of at most `limit`."""
        weights = self.weights()
        enough = int(np.searchsorted(weights.cumsum().to_numpy(), share - 1e-12)) + 1
        return weights.iloc[: enough if share < 1 else None].iloc[:limit][lambda kept: kept > 0]

    def representatives(self, share: float, limit: int) -> pd.Series:
        """At most `limit` models that stand for the whole set, with the weight each stands for."""
        return self.heaviest(share, limit)

    def log_odds(self, names: Sequence[str], scoring: Scoring) -> Array:
        """These models' log weights under another scoring, up to a constant."""
        return self.rescored(scoring).log_weights(names)

    def inclusion_error(self) -> pd.Series:
        """The Monte Carlo standard error of `inclusion`: zero unless the models were sampled."""
        return self.inclusion() * 0.0

    def coefficient_sums(self) -> CoefficientSums | None:
        """Sums over all the models, if they can be had without fitting each one."""
        return None

    def combination_sums(self, rows: pd.DataFrame) -> CoefficientSums | None:
        """Like `coefficient_sums`, for the combinations of coefficients in the `rows`."""
        return None

    def model_moments(self, names: Sequence[str]) -> ModelMoments | None:
        """These models' estimates, if they can be had without fitting each one."""
        return None

    def full_fit(self) -> Any:
        """The fit that was searched, if any."""
        return None

    def row_order(self, name: str) -> Array | None:
        """Indices that line a model's entering rows up with the first's. None if they are."""
        return None

    def transform(self, name: str) -> ResponseTransform:
        """How a model's response relates to the one on which the set is compared."""
        return UNCHANGED


def require_model_name(name: Any, names: Collection[Any]) -> None:
    """Raise `UnknownNameError`, with the nearest names, unless `name` is among `names`."""
    if not isinstance(name, Hashable) or name not in names:
        nearest = difflib.get_close_matches(str(name), list(map(str, names)), n=5, cutoff=0)
        raise UnknownNameError(
            f"No model is named {name!r}. The nearest names are {nearest}; all are in .table.index."
        )
