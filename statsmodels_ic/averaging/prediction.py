"""Averaged predictions and forecasts, with their intervals."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from ..data.glm_data import read_link
from ..errors import UnsupportedModelError
from ..numerics import Array
from ..numerics.tolerances import QUANTILE_WIDTH
from .member import Member
from .mixture import normal_quantile
from .predicting import Predictions
from .response import observation_cdf

TRUSTED_REACH = 1.0
"""Up to this distance on the scale of the link, an end by the delta method stands as it is.

Near a mean of 0, a light model that predicts far more can make the standard error many times the
mean. The delta method would then carry the interval beyond what any model allows."""
LINK_MARGIN = 1.25
"""Further out, an end stays within the interval of the models' averaged links, widened so much."""


class Prediction:
    """Averaged predictions with their uncertainty, as `Average.get_prediction` gives them.

    Values have the shape (rows,), or (rows, outcomes) for categories or several series. As in
    statsmodels they are arrays, except that a forecast of a pandas series is in pandas.

    Attributes
    ----------
    share : float
        The weight of the models that were averaged.
    row_labels : Index
    """

    def __init__(self, predictions: Predictions) -> None:
        self._predictions = predictions
        self._moments, self.share = predictions.moments()
        index = predictions.index
        self.row_labels = pd.RangeIndex(len(self._moments.mean)) if index is None else index

    @property
    def predicted_mean(self) -> Any:
        """The averaged means."""
        return self._dated(self._moments.mean)

    @property
    def se_mean(self) -> Any:
        """Their standard errors. For a forecast, the standard deviations of the future values."""
        return self.se_obs if self._predictions.ahead else np.sqrt(self._moments.variance())

    predicted, se = predicted_mean, se_mean  # the names in statsmodels' discrete models

    @property
    def se_obs(self) -> Any:
        """The standard deviation of a new observation, for models with Gaussian errors."""
        for member, reason, _ in self._predictions.errors:
            if reason:
                raise _no_interval(member, reason)
        return self._dated(np.sqrt(self._moments.variance() + self._moments.noise()))

    def conf_int(self, obs: bool = False, alpha: float = 0.05) -> Any:
        """Compute intervals for the means, or for new observations.

        Parameters
        ----------
        obs : bool
            Whether they are for new observations. Those of a forecast always are.
        alpha : float
            The probability that an interval leaves out. It may also be the only argument.

        Returns
        -------
        ndarray or DataFrame
            The lower and upper ends, along a last axis.
        """
        if isinstance(obs, float):  # statsmodels' forecasts take alpha first
            obs, alpha = False, obs
        ends, predictions = self._ends(obs, alpha), self._predictions
        if not predictions.ahead or predictions.index is None:
            return ends
        names = predictions.first.adapter.outcomes or [predictions.first.model.endog_names]
        columns = [f"{end} {name}" for end in ("lower", "upper") for name in names]
        return pd.DataFrame(ends.reshape(len(ends), -1, order="F"), predictions.index, columns)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Tabulate the means, their standard errors and intervals.

        Parameters
        ----------
        alpha : float
            The probability that an interval leaves out.

        Returns
        -------
        DataFrame
            With statsmodels' columns. Models with Gaussian errors add intervals for new
            observations. There is one row for each row and outcome.
        """
        columns = {"mean": self.predicted_mean, "mean_se": self.se_mean}
        gaussian = not any(reason for _, reason, _ in self._predictions.errors)
        for kind in ("mean", "obs")[: 1 + (gaussian and not self._predictions.ahead)]:
            ends = self._ends(kind == "obs", alpha)
            columns |= {f"{kind}_ci_lower": ends[..., 0], f"{kind}_ci_upper": ends[..., 1]}
        index, outcomes = self.row_labels, self._predictions.first.adapter.outcomes
        if outcomes is not None:
            index = pd.MultiIndex.from_product([index.to_flat_index(), outcomes])
        return pd.DataFrame(
            {name: np.ravel(values) for name, values in columns.items()}, index=index
        )

    def __repr__(self) -> str:
        return f"{self.summary_frame()}\nAveraged over models with {self.share:.1%} of the weight"

    def _dated(self, values: Array) -> Any:
        return self._predictions.labelled(values) if self._predictions.ahead else values

    def _ends(self, obs: bool, alpha: float) -> Array:
        z, mean = normal_quantile(alpha), self._moments.mean
        variance, link = self._moments.variance(alpha), self._predictions.link
        if obs or self._predictions.ahead:
            if any(reason or special for _, reason, special in self._predictions.errors):
                return self._quantiles(alpha)
            variance, link = variance + self._moments.noise(alpha), None
        half = z * np.sqrt(variance)[..., None] * [-1, 1]
        if link is None:
            return mean[..., None] + half
        with np.errstate(all="ignore"):
            centre, half = link(mean)[..., None], half * link.deriv(mean)[..., None]
            if read_link(link).power in (None, 0) and (np.abs(half) > TRUSTED_REACH).any():
                linked = self._predictions.on_link_scale
                reach = LINK_MARGIN * z * np.sqrt(linked.variance(alpha))[..., None] * [-1, 1]
                most = (linked.mean[..., None] + reach - centre) * [-1, 1]
                most = np.maximum(most, TRUSTED_REACH)
                half = np.where(np.abs(half) > most, np.sign(half) * most, half)
            return link.inverse(centre + half)

    def _quantiles(self, alpha: float) -> Array:
        """The ends of the central interval of the mixture of the models' distributions."""
        parts = []
        if self._predictions.pool.ranking.c_hat is not None:
            raise UnsupportedModelError(
                "There is no interval for a new observation under QAIC or QAICc: c-hat gives its "
                "variance, but no distribution. Compare negative binomial models by AICc instead."
            )
        for member, predicted in self._predictions.by_model():
            if (cdf := observation_cdf(predicted, member)) is None:
                raise _no_interval(member, str(predicted.noise))
            parts.append((member.weights, cdf))
        total = sum(weights.sum() for weights, _ in parts)

        def below(values: Array) -> Array:
            return np.sum([np.tensordot(w, cdf(values), 1) for w, cdf in parts], axis=0) / total

        counts = self._predictions.first.adapter.sample().measure == "probability"
        ends = [_solve(below, p, self._moments.mean, counts) for p in (alpha / 2, 1 - alpha / 2)]
        return np.stack(ends, axis=-1)


def _solve(cdf: Callable[[Array], Array], level: float, start: Array, whole: bool) -> Array:
    """The least value at which `cdf` reaches `level`, by bisection."""
    width = np.abs(start) + whole + 1e-30
    with np.errstate(all="ignore"):
        for _ in range(100):
            low, high = start - width, start + width
            if not (short := (cdf(low) >= level) | (cdf(high) < level)).any():
                break
            width = np.where(short, 4 * width, width)
        while (high - low > (0.5 if whole else 0.0) + QUANTILE_WIDTH * width).any():
            middle = (low + high) / 2
            reached = cdf(middle) >= level
            low, high = np.where(reached, low, middle), np.where(reached, middle, high)
        return np.where(np.isnan(cdf(high)), np.nan, np.floor(high) if whole else high)


def _no_interval(member: Member, reason: str) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"{member.name!r} gives no interval for a new observation: {reason.rstrip('.')}."
    )
