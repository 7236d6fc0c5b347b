"""What the adapters of all models with random effects share."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from ...errors import ICError, not_at_maximum
from ...flags import FitFlag
from ...likelihoods.mixed.design import Effects, lower
from ...likelihoods.mixed.linear import LinearMixedLikelihood
from ...likelihoods.mixed.maximum import STEP
from ...numerics import Array, central_slopes
from ...numerics.arrays import require_finite
from ..core.base import Adapter
from ..core.estimates import Group, ModelPrediction, Moments
from ..core.rows import NewRows

LAPLACE = "Laplace's method"


class RandomEffectsAdapter(Adapter):
    """Scores, averages and predicts at the ML estimate, with the random effects integrated out.

    A prediction is for a typical group. The variances are among the `param_names` because the
    distribution of a new observation needs them, but they are not averaged.
    """

    def likelihood(self) -> Any:
        raise NotImplementedError

    def unit_variances(self, rows: NewRows) -> list[Array]:
        """For each covariance, what each of its values adds to each row's variance."""
        raise ICError(f"a {self.kind} does not say how to build its effects for new rows")

    @property
    def llf(self) -> float:
        if not (maximum := self.likelihood().maximum).converged:
            raise not_at_maximum()
        return float(maximum.value)

    @property
    def k(self) -> float:
        return len(self.likelihood().maximum.point)

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(self.likelihood().notes())

    @property
    def flags(self) -> FitFlag:
        return super().flags | self.likelihood().maximum.flags

    @cached_property
    def param_names(self) -> list[str]:
        return self.likelihood().names

    @property
    def has_redundant_params(self) -> bool:
        coefficients = self.likelihood().coefficients
        return coefficients.size < len(coefficients.names)

    def param_groups(self) -> list[Group]:
        return self.term_groups()

    def estimate(self, c_hat: float | None = None) -> Moments:
        likelihood = self.likelihood()
        point, size = likelihood.maximum.point, likelihood.coefficients.size
        slopes = central_slopes(likelihood.params, point, np.eye(len(point)), STEP)
        slopes[:size, : len(likelihood.coefficients.names)] = likelihood.coefficients.to_user.T
        cov = slopes.T @ likelihood.cov @ slopes
        mean, scale = likelihood.params(point[None]), np.array([self.dispersion()])
        return Moments(mean, cov[None] * (c_hat or 1.0), scale, np.array([np.inf]))

    def dispersion(self) -> float:
        return float(np.exp(self.likelihood().maximum.point[-1])) if self.has_scale else 1.0

    def predict(self, moments: Moments, rows: NewRows) -> ModelPrediction:
        if isinstance((found := super().predict(moments, rows)).noise, str):
            return found
        ratios = np.asarray(self.group_variance(moments, rows))
        return found._replace(between=ratios * moments.scale[:, None])

    def noise(self, moments: Moments, rows: NewRows) -> Array | str:
        """The variance of a Gaussian observation in a new group."""
        if not isinstance(self.likelihood(), LinearMixedLikelihood):
            return super().noise(moments, rows)
        residual = rows.over_weights(moments.scale, getattr(self.model, "var_weights", None))
        if isinstance(residual, str):
            return residual
        ratios = self.group_variance(moments, rows)
        return ratios if isinstance(ratios, str) else residual + ratios * moments.scale[:, None]

    def group_variance(self, moments: Moments, rows: NewRows) -> Array | str:
        """The variance that a new group gives each row's linear predictor, or why it is unknown."""
        try:
            units = np.vstack([np.empty((0, rows.size)), *self.unit_variances(rows)])
        except ICError as error:
            return str(error)
        first = len(self.likelihood().coefficients.names)
        return moments.mean[:, first : first + len(units)] @ units

    @property
    def kept(self) -> dict[str, Array]:
        """An option by row, which tells a refit which rows of the random effects to take."""
        return {"kept": np.arange(len(self.model.endog))}


def unit_variances(columns: Array) -> Array:
    """For correlated effects of these `columns`, each row's share of each entry of a triangle."""
    first, second = lower(columns.shape[1])
    return (columns[:, first] * columns[:, second] * np.where(first == second, 1, 2)).T


def component_effects(matrix: Any, name: str, spare: Array | int = 0) -> Effects:
    """A variance component, whose sparse `matrix` has a column for each effect.

    `spare` is a column for each row's empty slots.
    """
    matrix = sparse.csr_array(matrix, dtype=float, copy=True)
    require_finite(matrix.data, "exog_vc")
    matrix.eliminate_zeros()
    counts = np.diff(matrix.indptr)
    filled = np.arange(max(counts.max(), 1)) < counts[:, None]
    codes, values = np.full(filled.shape, np.reshape(spare, (-1, 1))), np.zeros(filled.shape)
    codes[filled], values[filled] = matrix.indices, matrix.data
    return Effects(codes, values[:, :, None], [f"{name} Var"]).take(np.arange(len(codes)))
