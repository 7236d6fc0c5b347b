"""Averaged predictions and forecasts, with their intervals."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import numpy as np
import pandas as pd

from ...errors import UnsupportedModelError
from ...numerics import Array
from .mixture import normal_quantile
from .pool import Member
from .predicting import Predictions
from .response import observation_cdf


class Prediction:
    """Averaged predictions with their uncertainty, as `Average.get_prediction` gives them.

    Attributes
    ----------
    predicted_mean : ndarray
        Shape (rows,), or (rows, outcomes) for categories or several series.
    se_mean : ndarray
        The standard error of the mean, with the variance between the models. For a forecast, as
        in statsmodels, it is the standard deviation of the future value.
    share : float
        The weight of the models that were averaged.
    row_labels : Index
    """

    def __init__(self, predictions: Predictions) -> None:
        self._predictions = predictions
        self._moments, self.share = predictions.moments()
        self.predicted_mean: Array = self._moments.mean
        index = predictions.index
        self.row_labels = pd.RangeIndex(len(self.predicted_mean)) if index is None else index

    @cached_property
    def se_mean(self) -> Array:
        if not self._predictions.ahead:
            return np.sqrt(self._moments.variance())
        return self.se_obs

    @property
    def se(self) -> Array:
        """The same as `se_mean`."""
        return self.se_mean

    @cached_property
    def se_obs(self) -> Array:
        """The standard deviation of a new observation, for models with Gaussian errors."""
        for member, reason, _ in self._predictions.errors:
            if reason:
                raise _no_interval(member, reason)
        return np.sqrt(self._moments.variance() + self._moments.noise())

    def conf_int(self, obs: bool = False, alpha: float = 0.05) -> Array:
        """Compute intervals for the means, or for new observations.

        Parameters
        ----------
        obs : bool
            Whether they are for new observations. Those of a forecast always are.
        alpha : float
            The probability that an interval leaves out.

        Returns
        -------
        ndarray
            The lower and upper ends, along a last axis.
        """
        z, mean = normal_quantile(alpha), self.predicted_mean
        variance, link = self._moments.variance(alpha), self._predictions.link
        if obs or self._predictions.ahead:
            if any(reason or special for _, reason, special in self._predictions.errors):
                return self._quantiles(alpha)
            variance, link = variance + self._moments.noise(alpha), None
        half = z * np.sqrt(variance)[..., None] * [-1, 1]
        if link is None:
            return mean[..., None] + half
        with np.errstate(all="ignore"):
            return link.inverse(link(mean)[..., None] + half * link.deriv(mean)[..., None])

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
            ends = self.conf_int(kind == "obs", alpha)
            columns |= {f"{kind}_ci_lower": ends[..., 0], f"{kind}_ci_upper": ends[..., 1]}
        index, outcomes = self.row_labels, self._predictions.first.outcomes
        if outcomes is not None:
            index = pd.MultiIndex.from_product([index.to_flat_index(), outcomes])
        return pd.DataFrame({name: values.ravel() for name, values in columns.items()}, index=index)

    def __repr__(self) -> str:
        return f"{self.summary_frame()}\nAveraged over models with {self.share:.1%} of the weight"

    def _quantiles(self, alpha: float) -> Array:
        """The ends of the central interval of the mixture of the models' distributions."""
        parts = []
        if self._predictions.pool.ranking.c_hat is not None:
            raise UnsupportedModelError(
                "There is no interval for a new observation under QAIC or QAICc: c-hat gives its "
                "variance, but no distribution. Compare negative binomial models by AICc instead."
            )
        for member, outlook in self._predictions.outlooks():
            if (cdf := observation_cdf(outlook, member)) is None:
                raise _no_interval(member, str(outlook.noise))
            parts.append((member.weights, cdf))
        total = sum(weights.sum() for weights, _ in parts)

        def below(values: Array) -> Array:
            return np.sum([np.tensordot(w, cdf(values), 1) for w, cdf in parts], axis=0) / total

        counts = self._predictions.first.adapter.sample().measure == "probability"
        ends = [_solve(below, p, self.predicted_mean, counts) for p in (alpha / 2, 1 - alpha / 2)]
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
        while (high - low > (0.5 if whole else 0.0) + 1e-11 * width).any():
            middle = (low + high) / 2
            reached = cdf(middle) >= level
            low, high = np.where(reached, low, middle), np.where(reached, middle, high)
        return np.where(np.isnan(cdf(high)), np.nan, np.floor(high) if whole else high)


def _no_interval(member: Member, reason: str) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"{member.name!r} gives no interval for a new observation: {reason.rstrip('.')}."
    )
