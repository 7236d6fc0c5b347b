"""Averaged predictions and forecasts, with their intervals."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ..adapters.core.estimates import ModelPrediction, Moments
from ..adapters.core.prediction import predict_through_link
from ..adapters.core.rows import FittedRows, NewData, NewRows
from ..bayes.posterior import weighted_moments
from ..data.glm_data import read_link
from ..errors import NotComparableError, UnsupportedModelError
from ..numerics import Array
from ..numerics.tolerances import NEGLIGIBLE_MODELS, QUANTILE_WIDTH
from ..selection.candidates import UNCHANGED
from .mixture import CorrectedMixture, Mixture, normal_quantile
from .orthogonal import for_errors
from .pool import MOST_REFITS, Member, Pool, SearchPool, positive_weights
from .response import Cdf, normal_cdf, observation_cdf, on_response_scale, shared_link

LINEAR_SPREAD = 0.25
"""The delta method gives a mean's interval while the models' means have at most this standard
deviation on the scale of the link, over which the link is nearly linear.

From twice as much, the ends are quantiles of the mixture of the models' own distributions on that
scale. In between, the two are blended.
"""
WIDER_FORECAST = 1.5
"""A normal interval may be so many times as wide as that of the mixture of the models' forecasts.
Over the next unit of this ratio, its ends move to the mixture's."""
QUANTILE_LEVEL = 4e-3
"""A bisection ends once its interval holds this part of the probability beyond the quantile."""
MOST_CELLS = 4096
"""With more models times rows, the models of a search may be merged for a new observation."""
SLIGHT_ERROR = 0.3
"""They are, in a row whose mean has an error of at most this part of an observation's."""
MOST_MIXED = 256
"""The most models of a search in the mixture for a mean."""


class CentredData(NewData):
    """Rows less the mean of the fitted ones, for Cox models.

    Those have no level. From any other origin, each model's risks would have a factor of their own.
    """

    def matrix(self, model: FittedRows) -> Array:
        return super().matrix(model) - model.matrix.mean(axis=0)

    def shift(self, model: FittedRows) -> Array | float:
        return super().shift(model) - (0.0 if model.offset is None else model.offset.mean())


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

    def __init__(self, pool: Pool, data: NewData, ahead: bool, has_errors: bool = True) -> None:
        pool = for_errors(pool) if has_errors else pool
        self._pool, self._data, self._ahead, self._has_errors = pool, data, ahead, has_errors
        self._lead = lead = pool.widest if isinstance(pool, SearchPool) else pool.lead.fitted
        self._index = None if ahead else lead.labels if data.new is None else data.index
        self._not_gaussian: str | None = None  # why a new observation has no variance
        self._has_own_cdf = False
        self._forecasts: list[tuple[Member, Array, Array]] = []  # with their means and errors
        if ahead and len({fitted.trailing for fitted in pool.designs}) > 1:
            raise NotComparableError(
                "The models' series end at different times, so their forecasts are not of the same "
                "periods. Drop the missing values at the end, and fit them again."
            )
        if data.options.keys() & {"offset", "exposure"} and not pool.gives_rates:
            data.require_one_exposure(pool.designs)
        # A time series forecasts with its parameters taken as known.
        if has_errors and not (ahead and all(fitted.adapter.serial for fitted in pool.designs)):
            pool.require_variances()
        if data.new is not None and not ahead:
            data.matrix(pool.widest)  # its columns serve most of the others
        is_needed = has_errors or not pool.needs_sums
        self._sample = self._mixture(pool.members(data.size, has_errors) if is_needed else [])
        self._moments, self.share = self._average()
        data.finish()
        self.row_labels = pd.RangeIndex(data.size) if self._index is None else self._index

    @property
    def predicted_mean(self) -> Any:
        """The averaged means."""
        return self._shown(self._moments.mean)

    @property
    def se_mean(self) -> Any:
        """Their standard errors. For a forecast, the standard deviations of the future values."""
        return self.se_obs if self._ahead else np.sqrt(self._moments.variance())

    predicted, se = predicted_mean, se_mean  # the names in statsmodels' discrete models

    @property
    def se_obs(self) -> Any:
        """The standard deviation of a new observation, for models with Gaussian errors."""
        if self._not_gaussian:
            raise UnsupportedModelError(self._not_gaussian)
        return self._shown(np.sqrt(self._moments.variance() + self._sample.noise()))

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
        ends = self._of_observations(alpha) if obs or self._ahead else self._of_means(alpha)
        if not self._ahead or self._index is None:
            return ends
        names = self._lead.adapter.outcomes or [self._lead.model.data.ynames]
        columns = [f"{end} {name}" for end in ("lower", "upper") for name in names]
        return pd.DataFrame(ends.reshape(len(ends), -1, order="F"), self._index, columns)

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
        intervals = {"mean": self._of_observations if self._ahead else self._of_means}
        if not (self._not_gaussian or self._ahead):
            intervals["obs"] = self._of_observations
        for kind, interval in intervals.items():
            ends = interval(alpha)
            columns |= {f"{kind}_ci_lower": ends[..., 0], f"{kind}_ci_upper": ends[..., 1]}
        index, outcomes = self.row_labels, self._lead.adapter.outcomes
        if outcomes is not None:
            index = pd.MultiIndex.from_product([index.to_flat_index(), outcomes])
        return pd.DataFrame({name: np.ravel(values) for name, values in columns.items()}, index)

    def __repr__(self) -> str:
        return f"{self.summary_frame()}\nAveraged over models with {self.share:.1%} of the weight"

    def _shown(self, values: Array) -> Any:
        """In pandas where statsmodels has it so: for a forecast, and for means alone."""
        outcomes = self._lead.adapter.outcomes
        if self._index is None or (self._has_errors and not self._ahead):
            return values
        shown = pd.Series if outcomes is None else partial(pd.DataFrame, columns=outcomes)
        labelled = shown(values, self._index)
        labelled.attrs = {} if self._has_errors else {"share": self.share}
        return labelled

    def _average(self) -> tuple[Mixture | CorrectedMixture, float]:
        """The moments of the models' means, and the weight of the models behind them."""
        pool, data, lead = self._pool, self._data, self._lead
        if not (isinstance(pool, SearchPool) and pool.needs_sums):
            return self._sample, pool.heaviest.share
        is_linear = (link := lead.adapter.mean_link) is not None and read_link(link).power == 1
        if is_linear and (sums := pool.sums(data.matrix(lead))):
            mean, variance, share = sums[1] + data.shift(lead), sums[2], 1.0
        else:
            whole = self._mixture(pool.batches(pool.batched, data.size))
            mean, variance, share = whole.mean, whole.variance(), pool.batched.share
        classical = self._sample
        if pool.robust and self._has_errors:
            classical = self._mixture(pool.members(data.size, closely=False))
        return CorrectedMixture(mean, variance, self._sample, classical), share

    def _mixture(self, members: Iterable[Member]) -> Mixture:
        mixture = Mixture()
        for member, predicted in self._by_model(members):
            variance, noise = None, None
            if self._has_errors:
                variance, noise = predicted.variance(), predicted.noise
            if isinstance(noise, str):
                self._not_gaussian, noise = self._not_gaussian or _no_interval(member, noise), None
            self._has_own_cdf |= predicted.cdf is not None
            if self._ahead and noise is not None:
                self._forecasts.append((member, predicted.mean, np.sqrt(variance + noise)))
            weights = positive_weights(member.chosen.log_weights)
            mixture.add(weights, predicted.mean, member.moments.df, variance, noise)
        return mixture

    def _by_model(self, members: Iterable[Member]) -> Iterator[tuple[Member, ModelPrediction]]:
        for member in members:
            adapter = member.fitted.adapter
            predict = adapter.forecast if self._ahead else adapter.predict
            if self._ahead and member.chosen.log_weights.max() < np.log(NEGLIGIBLE_MODELS):
                continue  # its forecast may explode
            is_plugged = self._ahead and self._pool.ranking.scoring.is_bayesian
            moments = adapter.plug_in(member.moments) if is_plugged else member.moments
            predicted = predict(moments, NewRows(self._data, member.fitted))
            if self._ahead:
                self._index = max(self._index, predicted.times, key=_preference)
            if member.fitted is not self._lead or member.transform != UNCHANGED:
                predicted = on_response_scale(predicted, member, self._pool.lead)
            yield member, predicted

    @np.errstate(all="ignore")
    def _of_means(self, alpha: float) -> Array:
        """Symmetric on the scale of the link, so that the ends stay in the range of the mean."""
        mean, link = self._moments.mean, shared_link(self._pool.fits)
        half = normal_quantile(alpha) * np.sqrt(self._moments.variance(alpha))
        if link is None:
            return mean[..., None] + half[..., None] * [-1, 1]
        centre, half = link(mean), half * link.deriv(mean)
        ends = centre[..., None] + half[..., None] * [-1, 1]
        between = np.sqrt(self._moments.variance() - self._sample.within()) * link.deriv(mean)
        if read_link(link).power not in (None, 0) or not (far := between > LINEAR_SPREAD).any():
            return link.inverse(ends)
        parts = []
        for member, own in self._by_model(self._pool.members(len(mean), limit=MOST_MIXED)):
            means = own.mean[:, far]
            errors = np.sqrt(own.variance()[:, far]) * link.deriv(means)
            parts.append((member, normal_cdf(link(means), errors, member.moments.df)))
        quantiles = _central_interval(parts, alpha, centre[far], np.minimum(half[far], 8.0))
        blend = np.minimum(between[far] / LINEAR_SPREAD - 1, 1)[:, None]
        ends[far] = blend * quantiles + np.where(blend < 1, (1 - blend) * ends[far], 0.0)
        # A very light model can carry the mean past a quantile.
        lower, upper = np.moveaxis(link.inverse(ends), -1, 0)
        return np.stack([np.minimum(lower, mean), np.maximum(upper, mean)], axis=-1)

    def _of_observations(self, alpha: float) -> Array:
        """Normal if every model is Gaussian, and else from the mixture of their distributions."""
        z, moments = normal_quantile(alpha), self._moments
        if not (self._not_gaussian or self._has_own_cdf):
            half = z * np.sqrt(moments.variance(alpha) + self._sample.noise(alpha))
            ends = moments.mean[..., None] + half[..., None] * [-1, 1]
            return self._without_outliers(ends, half, alpha) if self._forecasts else ends
        if self._pool.ranking.c_hat is not None:
            raise UnsupportedModelError(
                "There is no interval for a new observation under QAIC or QAICc: c-hat gives its "
                "variance, but no distribution. Compare negative binomial models by AICc instead."
            )
        members = list(self._pool.members(self._data.size, limit=MOST_REFITS))
        counts = self._lead.adapter.sample().measure == "probability"
        if isinstance(self._pool, SearchPool) and self._may_merge(members):
            return self._of_merged_models(members, alpha, counts)
        parts = []
        for member, own in self._by_model(members):
            if (cdf := observation_cdf(own, member)) is None:
                raise UnsupportedModelError(_no_interval(member, str(own.noise)))
            parts.append((member, cdf))
        return _central_interval(parts, alpha, moments.mean, abs(moments.mean) + counts, counts)

    def _without_outliers(self, ends: Array, half: Array, alpha: float) -> Array:
        """A light model that explodes may carry the variance, but moves no quantile."""
        parts = [(x, normal_cdf(mean, sd, x.moments.df)) for x, mean, sd in self._forecasts]
        width = 4 * np.min([sd.min(axis=0) for *_, sd in self._forecasts], axis=0)
        quantiles = _central_interval(parts, alpha, self._moments.mean, width)
        blend = np.clip(2 * half / np.ptp(quantiles, axis=-1) - WIDER_FORECAST, 0, 1)[..., None]
        return np.where(blend > 0, blend * quantiles + (1 - blend) * ends, ends)

    def _may_merge(self, members: list[Member]) -> bool:
        adapter, count = self._lead.adapter, sum(len(member.chosen) for member in members)
        if count * self._data.size <= MOST_CELLS or not adapter.response_cdf(members[0].moments):
            return False
        return read_link(adapter.mean_link).power == 0

    def _of_merged_models(self, members: list[Member], alpha: float, counts: bool) -> Array:
        """Where the noise dwarfs the error of the mean, the `_merged` models serve."""
        adapter, mean = self._lead.adapter, self._moments.mean
        matrix = (rows := NewRows(self._data, self._lead)).matrix
        shift = np.broadcast_to(rows.shift, len(mean))

        def predict(member: Member, chosen: Any) -> Any:
            own = matrix[chosen], shift[chosen], "", adapter.response_cdf(member.moments)
            return predict_through_link(adapter.mean_link, member.moments, *own)

        def interval(mixed: list[Member], chosen: Any) -> Array:
            parts = [(member, predict(member, chosen).cdf) for member in mixed]
            return _central_interval(parts, alpha, mean[chosen], mean[chosen] + counts, counts)

        ends = interval([merged := _merged(members)], slice(None))
        spread = (np.ptp(ends, axis=1) + counts) / (2 * normal_quantile(alpha))
        errors = np.sqrt((whole := predict(merged, slice(None))).variance()[0])
        far = errors > np.minimum(SLIGHT_ERROR * spread, LINEAR_SPREAD * whole.mean[0])
        if far.any():
            ends[far] = interval(members, far)
        return ends


def _preference(times: pd.Index | None) -> float:
    """Dates come first, and then the positions in the longest series: a refit may start later."""
    return -np.inf if times is None else times[0] if isinstance(times, pd.RangeIndex) else np.inf


def _merged(members: list[Member]) -> Member:
    """One model whose parameters have the mean and covariance of the mixture of them all."""
    weights = np.concatenate([positive_weights(member.chosen.log_weights) for member in members])
    means, covs, scales, _ = map(np.concatenate, zip(*(m.moments for m in members), strict=True))
    weights /= weights.sum()
    mean, between = weighted_moments(means, weights)
    cov = np.tensordot(weights, covs, 1) + between
    moments = Moments(mean[None], cov[None], weights[None] @ scales, np.full(1, np.inf))
    return members[0]._replace(chosen=members[0].chosen[:1], moments=moments)


@np.errstate(all="ignore")
def _central_interval(
    parts: list[tuple[Member, Cdf]], alpha: float, start: Array, width: Array, whole: bool = False
) -> Array:
    """Of the members' mixed distributions; sought first within `width` of `start`."""
    weights = [positive_weights(member.chosen.log_weights) for member, _ in parts]
    total = sum(map(np.sum, weights))

    def cdf(values: Array) -> Array:
        below = (own(values) for _, own in parts)
        return sum(map(partial(np.tensordot, axes=1), weights, below), np.zeros(())) / total

    ends = [_quantile(cdf, p, start, width + 1e-30, whole) for p in (alpha / 2, 1 - alpha / 2)]
    return np.stack(ends, axis=-1)


def _quantile(cdf: Cdf, level: float, start: Array, width: Array, whole: bool) -> Array:
    """The least value at which `cdf` reaches `level`: by bisection, and a last linear step."""
    for _ in range(100):
        low, high = start - width, start + width
        below, above = cdf(low), cdf(high)
        if not (short := (below >= level) | (above < level)).any():
            break
        width = np.where(short, 4 * width, width)
    least = 0.0 if whole else QUANTILE_LEVEL * min(level, 1 - level)
    while (
        wide := (high - low > whole / 2 + QUANTILE_WIDTH * width) & (above - below > least)
    ).any():
        middle = (low + high) / 2
        reached = (there := cdf(middle)) >= level
        high, above = np.where(wide & reached, (middle, there), (high, above))
        low, below = np.where(wide & ~reached, (middle, there), (low, below))
    found = np.floor(high) if whole else low + (high - low) * (level - below) / (above - below)
    return np.where(np.isnan(above), np.nan, found)


def _no_interval(member: Member, reason: str) -> str:
    return f"{member.name!r} gives no interval for a new observation: {reason.rstrip('.')}."
