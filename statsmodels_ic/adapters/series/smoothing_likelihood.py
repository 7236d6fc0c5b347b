"""The likelihood of an ETS model, in working parameters."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import special

from ...numerics import LOG_2PI, Array, blocks
from ..core.basis import standardise
from ..core.likelihood import Block, Coefficients, Likelihood, NullModel, log_scale
from .smoother import LEVEL, SEASONS, Smoother


class SmoothingLikelihood(Likelihood):
    """The initial states, the logit of each weight's share of its range, then the log variance.

    Parameters
    ----------
    smoother : Smoother
    estimate : ndarray
        The vector of parameters at the maximum.
    names : sequence of str
        One for each place in that vector.
    """

    def __init__(self, smoother: Smoother, estimate: Array, names: Sequence[str]) -> None:
        self.smoother, self.estimate, self.place_names = smoother, estimate, names
        self.n, count = len(smoother.series), len(smoother.states)
        self.level = float(np.abs(smoother.series.mean()))
        self.weights = slice(count, count + len(smoother.weights))
        self._set_coefficients([names[place] for place in smoother.states])
        scale = log_scale()
        # The variance of relative errors is put in the series' units, like that of plain ones.
        self.log_unit = 2 * np.log(self.level) if smoother.relative else 0.0
        self.blocks = [Block(scale.names, self._variance, scale.log_prior, is_scale=True)]
        if len(smoother.weights):
            weights = [names[place] for place in smoother.weights]
            self.blocks.insert(0, Block(weights, self._user_weights, _uniform_shares))

        edge = min(0.05, 2 / self.n)
        shares = np.clip(smoother.shares(estimate), edge, 1 - edge)
        variance = np.mean(smoother.errors(estimate[None])[0] ** 2)
        states = self.coefficients.from_user @ (
            (estimate[smoother.states] - self.origin) / self.unit
        )
        self.start = np.r_[states, special.logit(shares), np.log(variance) + self.log_unit]

    def under_g_prior(self) -> Likelihood:
        return LinearisedLikelihood(self.smoother, self.estimate, self.place_names)

    def loglike(self, points: Array) -> Array:
        values = np.empty(len(points))
        params = self.smoother.params(special.expit(points[:, self.weights]), self._states(points))
        log_variance = points[:, -1] - self.log_unit
        for part in blocks(len(points), self.n // 8):
            errors, log_unit = self.smoother.errors(params[part])
            squares = np.einsum("dn,dn->d", errors, errors) * np.exp(-log_variance[part])
            values[part] = -0.5 * (squares + self.n * (LOG_2PI + log_variance[part] + 2 * log_unit))
        return np.where(np.isfinite(values), values, -np.inf)

    def params(self, points: Array) -> Array:
        params = super().params(points)
        params[:, : self.weights.start] = self._states(points)
        return params

    def _set_coefficients(self, names: list[str]) -> None:
        self.coefficients = Coefficients.plain(names)
        self.origin, self.unit = np.zeros(len(names)), np.ones(len(names))

    def _states(self, points: Array) -> Array:
        linear = points[:, : self.weights.start] @ self.coefficients.to_user.T
        return self.origin + self.unit * linear

    def _user_weights(self, working: Array) -> Array:
        smoother = self.smoother
        params = smoother.params(special.expit(working), self.estimate[smoother.states])
        return params[:, smoother.weights]

    def _variance(self, working: Array) -> Array:
        return np.exp(working - self.log_unit)


class LinearisedLikelihood(SmoothingLikelihood):
    """The form for g-priors: with no smoothing, the initial states are regression coefficients.

    The level is the intercept, and the trend and seasons are slopes on time and on dummies. A
    ratio r stands for the additive effect ``(r - 1) * mean``.
    """

    def under_g_prior(self) -> Likelihood:
        return self

    def null_model(self) -> NullModel:
        information = self.n * np.eye(self.coefficients.size)
        scale = float(self.smoother.series.var())
        return NullModel.from_information(information, self.coefficients.intercepts, self.n, scale)

    def _set_coefficients(self, names: list[str]) -> None:
        smoother, time = self.smoother, np.arange(self.n)
        period = len(smoother.estimate) - SEASONS
        seasons = time[:, None] % period == np.arange(period)[::-1]  # the last acts first
        design = np.column_stack([np.ones(self.n), time + 1, seasons])
        self.coefficients = standardise(design[:, smoother.states - LEVEL]).coefficients(names)
        ratio = smoother.ratio[smoother.states]
        self.origin, self.unit = 1.0 * ratio, np.where(ratio, 1 / self.level, 1.0)


def _uniform_shares(working: Array) -> Array:
    return -np.sum(np.logaddexp(0, working) + np.logaddexp(0, -working), axis=1)
