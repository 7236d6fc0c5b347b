"""What the adapters of all models with random effects share."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from ...errors import not_at_maximum
from ...flags import FitFlag
from ...likelihoods.mixed.likelihood import STEP, MixedLikelihood
from ...likelihoods.mixed.linear import LinearMixedLikelihood
from ...likelihoods.mixed.remarks import remarks
from ...numerics import Array
from ..core.base import Adapter
from ..core.estimates import Group, Moments
from ..core.rows import NewRows

LAPLACE = "Laplace's method"


class RandomEffectsAdapter(Adapter):
    """Scores, averages and predicts at the ML estimate, with the random effects integrated out.

    A prediction is for a typical group. The variances are among the `param_names` because the
    distribution of a new observation needs them, but they are not averaged.
    """

    def likelihood(self) -> MixedLikelihood:
        raise NotImplementedError

    def unit_variances(self, rows: NewRows) -> Array | str:
        """What each variance and covariance adds to each row's, or why that is not known."""
        raise NotImplementedError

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
        return remarks(self.likelihood())

    @property
    def flags(self) -> FitFlag:
        return super().flags | self.likelihood().maximum.flags

    @cached_property
    def param_names(self) -> list[str]:
        return self.likelihood().names

    def param_groups(self) -> list[Group]:
        return self.term_groups()

    def estimate(self, c_hat: float | None = None) -> Moments:
        likelihood = self.likelihood()
        point, size = likelihood.maximum.point, likelihood.coefficients.size
        moves = STEP * np.eye(len(point))
        slopes = (likelihood.params(point + moves) - likelihood.params(point - moves)) / (2 * STEP)
        slopes[:size, : len(likelihood.coefficients.names)] = likelihood.coefficients.to_user.T
        cov = slopes.T @ likelihood.cov @ slopes
        mean, scale = likelihood.params(point[None]), np.array([self.dispersion()])
        return Moments(mean, cov[None] * (c_hat or 1.0), scale, np.array([np.inf]))

    def dispersion(self) -> float:
        return float(np.exp(self.likelihood().maximum.point[-1])) if self.has_scale else 1.0

    def group_variance(self, moments: Moments, rows: NewRows) -> Array | str:
        """The variance that the effects of a new group give each row's linear predictor."""
        if isinstance(units := self.unit_variances(rows), str):
            return units
        first = len(self.likelihood().coefficients.names)
        variance = moments.mean[:, first : first + len(units)] @ units
        is_relative = isinstance(self.likelihood(), LinearMixedLikelihood)
        return variance * moments.scale[:, None] if is_relative else variance


def unit_variances(columns: Array) -> Array:
    """For correlated effects of these `columns`, each row's share of each entry of a triangle."""
    first, second = np.tril_indices(columns.shape[1])
    return (columns[:, first] * columns[:, second] * np.where(first == second, 1, 2)).T
