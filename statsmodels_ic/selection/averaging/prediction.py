"""Averaged predictions and forecasts, with their intervals."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ...adapters.core.prediction.base import Outlook
from ...adapters.core.prediction.regression import LOG, LOGIT
from ...adapters.core.prediction.rows import NewData
from ...errors import ICWarning, UnsupportedModelError
from ...numerics import Array
from ..ranking import ResponseTransform
from .mixture import Anchored, Mixture, normal_quantile
from .pool import Member, Pool, held_share, outcome_order
from .response import observation_cdf, on_response_scale


class Predictions:
    """What the models of a pool predict for some rows, on the scale of the response.

    Attributes
    ----------
    index : Index or None
        The rows' labels, or the times of a forecast.
    """

    def __init__(self, pool: Pool, data: NewData, ahead: bool = False) -> None:
        self.pool, self.data, self.ahead = pool, data, ahead
        self.first = pool.lead.predictor if pool.full is None else pool.full
        self.index = None if ahead else self.first.labels if data.new is None else data.index
        if data.new is not None and not ahead:
            data.matrix(pool.widest)  # its columns serve most of the others

    def labelled_mean(self) -> Any:
        """The averaged means alone, in pandas if the rows have labels."""
        pool, data = self.pool, self.data
        if self._is_linear and pool.sums is not None:
            mean = data.matrix(self.first) @ pool.sums.first.to_numpy() + data.shift(self.first)
            share = 1.0
        else:
            mean = self._mixture(self._members(pool.many), variances=False).mean
            share = held_share(pool.many)
        self._finish()
        if self.index is None:
            return mean
        outcomes = self.first.outcomes
        labelled = (
            pd.Series(mean, self.index)
            if outcomes is None
            else pd.DataFrame(mean, self.index, outcomes)
        )
        labelled.attrs["share"] = share
        return labelled

    def moments(self) -> tuple[Mixture | Anchored, float]:
        """The averaged means with their variances, and the weight of the models behind them."""
        pool = self.pool
        pool.require_variances()
        if (exact := self._exact()) is not None:
            moments: Any = Anchored(*exact, self._heaviest, bool(pool.robust))
        else:
            moments = self._mixture(self._members(pool.many))
            if pool.robust and pool.full is not None:
                moments = Anchored(moments.mean, moments.variance(), self._heaviest, True)
        self._finish()
        return moments, 1.0 if exact else held_share(pool.many)

    @cached_property
    def link(self) -> Any:
        """The scale on which an interval for the mean is symmetric; None for the response's own."""
        if self.pool.full is not None:
            return self.pool.full.link
        links = [_link(member) for member in self.pool.fits]
        kinds = {type(link) for link in links}
        if len(kinds) == 1:
            return links[0]
        return None if None in links else LOG if type(LOG) in kinds else LOGIT

    @cached_property
    def errors(self) -> list[tuple[Member, str | None, bool]]:
        """For each kind of model: why its errors are not Gaussian, and if its cdf is special."""
        members = self._members(self.pool.few.iloc[:1])
        return [
            (member, o.noise if isinstance(o.noise, str) else None, o.cdf is not None)
            for member, o in self._outlooks(members)
        ]

    def outlooks(self) -> Iterator[tuple[Member, Outlook]]:
        """The heaviest models' predictions, with the fits' own kind of variance."""
        pool = self.pool
        return self._outlooks(pool.fits if pool.robust else self._members(pool.few))

    @property
    def _is_linear(self) -> bool:
        return self.pool.full is not None and self.pool.full.is_linear

    def _finish(self) -> None:
        self.data.require_options_used()
        if self.data.inestimable:
            warnings.warn(
                f"{self.data.inestimable} rows are predicted as NaN: a model has collinear columns "
                "or an empty cell, and the data say nothing about those rows.",
                ICWarning,
                stacklevel=4,
            )

    def _members(self, log_weights: pd.Series) -> Iterable[Member]:
        if self.pool.full is None:
            return self.pool.fits
        return self.pool.batches(log_weights, self.data.size)

    def _exact(self) -> tuple[Array, Array] | None:
        """The mean and variance over every model of a large linear search."""
        if not self._is_linear or self.pool.is_whole:
            return None
        matrix = self.data.matrix(self.first)
        complete = ~np.isnan(matrix).any(axis=1)
        rows = pd.DataFrame(np.nan_to_num(matrix), columns=self.first.names)
        if (sums := self.pool.ranking.combination_sums(rows)) is None:
            return None
        first, second = (np.where(complete, values, np.nan) for values in sums[1:])
        return first + self.data.shift(self.first), np.maximum(second - first**2, 0)

    def _heaviest(self) -> tuple[Mixture, Mixture]:
        classical = self._mixture(self._members(self.pool.few))
        return self._mixture(self.pool.fits) if self.pool.robust else classical, classical

    def _mixture(self, members: Iterable[Member], variances: bool = True) -> Mixture:
        mixture = Mixture()
        for member, outlook in self._outlooks(members):
            variance, noise = None, None
            if variances:
                variance, noise = outlook.variance(), outlook.noise
            noise = None if isinstance(noise, str) else noise
            mixture.add(member.weights, outlook.mean, member.moments.df, variance, noise)
        return mixture

    def _outlooks(self, members: Iterable[Member]) -> Iterator[tuple[Member, Outlook]]:
        for member in members:
            order = outcome_order(member, self.pool.lead) if self.pool.full is None else None
            predict = member.predictor.forecast if self.ahead else member.predictor.predict
            outlook = predict(member.moments, self.data)
            if self.index is None:
                self.index = outlook.times
            if order is not None and order != sorted(order):
                outlook = _reordered(outlook, order)
            yield member, on_response_scale(outlook, member)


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


def _link(member: Member) -> Any:
    link, transform = member.predictor.link, member.transform
    if transform == ResponseTransform() or member.predictor.outcomes is not None:
        return link
    if transform.power != 1:
        return LOG if transform.shift == 0 else None
    if link is None or link is LOG:
        return link if transform.offset == transform.factor * (1 - transform.shift) else None
    return LOGIT  # swapped labels


def _reordered(outlook: Outlook, order: list[int]) -> Outlook:
    noise = outlook.noise if isinstance(outlook.noise, str) else outlook.noise[..., order]
    return outlook._replace(
        mean=outlook.mean[..., order], variance=lambda: outlook.variance()[..., order], noise=noise
    )


def _no_interval(member: Member, reason: str) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"{member.name!r} gives no interval for a new observation: {reason.rstrip('.')}."
    )
