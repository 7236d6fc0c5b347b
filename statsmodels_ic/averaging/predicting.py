"""Each model's predictions for some rows, and their running average."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..adapters.core.estimates import ModelPrediction
from ..adapters.core.prediction import LOG, LOGIT
from ..adapters.core.rows import NewData, NewRows
from ..data.glm_data import read_link
from ..errors import NotComparableError
from ..numerics import Array
from ..selection.records import UNCHANGED, Weighed
from .member import Member, outcome_order
from .mixture import CorrectedMixture, Mixture
from .pool import Pool
from .response import on_response_scale


class Predictions:
    """What the models of a pool predict for some rows, on the scale of the response.

    Attributes
    ----------
    index : Index or None
        The rows' labels, or the times of a forecast.
    """

    def __init__(self, pool: Pool, data: NewData, ahead: bool = False) -> None:
        self.pool, self.data, self.ahead = pool, data, ahead
        self.first = pool.lead.fitted if pool.full is None else pool.full
        self.index = None if ahead else self.first.labels if data.new is None else data.index
        if ahead and len({member.fitted.trailing for member in pool.fits}) > 1:
            raise NotComparableError(
                "The models' series end at different times, so their forecasts are not of the same "
                "periods. Drop the missing values at the end, and fit them again."
            )
        if data.new is not None and not ahead:
            data.matrix(pool.widest)  # its columns serve most of the others

    def labelled_mean(self) -> Any:
        """The averaged means alone, in pandas if the rows have labels."""
        pool, data = self.pool, self.data
        if self._is_linear and not pool.is_whole and (sums := pool.sums()) is not None:
            matrix = data.matrix(self.first)
            mean = matrix @ sums[1][: matrix.shape[1]] + data.shift(self.first)
            share = 1.0
        else:
            mean = self._mixture(self._members(pool.batched), variances=False).mean
            share = pool.batched.share
        data.finish()
        labelled = self.labelled(mean)
        if self.index is not None:
            labelled.attrs["share"] = share
        return labelled

    def labelled(self, values: Array) -> Any:
        """`values` in pandas, if the rows have labels."""
        if self.index is None:
            return values
        if self.first.adapter.outcomes is None:
            return pd.Series(values, self.index)
        return pd.DataFrame(values, self.index, self.first.adapter.outcomes)

    def moments(self) -> tuple[Mixture | CorrectedMixture, float]:
        """The averaged means with their variances, and the weight of the models behind them."""
        pool = self.pool
        # A time series forecasts with its parameters taken as known.
        if not (self.ahead and all(member.adapter.serial for member in pool.fits)):
            pool.require_variances()
        if (exact := self._exact()) is not None:
            moments: Any = CorrectedMixture(*exact, self._heaviest, pool.lacks_robust, pool.uses_t)
        else:
            moments = self._mixture(self._members(pool.batched))
            if pool.lacks_robust:
                moments = CorrectedMixture(
                    moments.mean, moments.variance(), self._heaviest, True, pool.uses_t
                )
        self.data.finish()
        return moments, 1.0 if exact else pool.batched.share

    @cached_property
    def link(self) -> Any:
        """The scale on which an interval for the mean is symmetric; None for the response's own."""
        if self.pool.full is not None:
            return self.pool.full.adapter.interval_link
        links = [_link(member) for member in self.pool.fits]
        kinds = {type(link) for link in links}
        if len(kinds) == 1:
            return links[0]
        return None if None in links else LOG if type(LOG) in kinds else LOGIT

    @cached_property
    def on_link_scale(self) -> Mixture:
        """The moments of the models' means after each has been taken through the `link`."""
        pool, link, mixture = self.pool, self.link, Mixture()
        models = (
            self.by_model() if pool.lacks_robust else self._by_model(self._members(pool.batched))
        )
        for member, predicted in models:
            variance = predicted.variance() * link.deriv(predicted.mean) ** 2
            mixture.add(member.weights, link(predicted.mean), member.moments.df, variance)
        return mixture

    @cached_property
    def errors(self) -> list[tuple[Member, str | None, bool]]:
        """For each kind of model: why its errors are not Gaussian, and if its cdf is special."""
        members = self.pool.fits if self.pool.full is None else [self.pool.best]
        return [
            (member, o.noise if isinstance(o.noise, str) else None, o.cdf is not None)
            for member, o in self._by_model(members)
        ]

    def by_model(self) -> Iterator[tuple[Member, ModelPrediction]]:
        """The heaviest models' predictions, with the fits' own kind of variance."""
        pool = self.pool
        robust = pool.robust_members(self.data.size)
        return self._by_model(robust if pool.lacks_robust else self._members(pool.heaviest))

    @property
    def _is_linear(self) -> bool:
        link = self.pool.full and self.pool.full.adapter.mean_link
        return link is not None and read_link(link).power == 1

    def _members(self, chosen: Weighed) -> Iterable[Member]:
        if self.pool.full is None:
            return self.pool.fits
        return self.pool.batches(chosen, self.data.size)

    def _exact(self) -> tuple[Array, Array] | None:
        """The mean and variance over every model of a large linear search."""
        if not self._is_linear or self.pool.is_whole:
            return None
        matrix = self.data.matrix(self.first)
        complete = ~np.isnan(matrix).any(axis=1)
        if (sums := self.pool.sums(np.nan_to_num(matrix))) is None:
            return None
        first, second = (np.where(complete, values, np.nan) for values in sums[1:])
        return first + self.data.shift(self.first), np.maximum(second - first**2, 0)

    def _heaviest(self, closely: bool) -> tuple[Mixture, Mixture]:
        classical = self._mixture(self._members(self.pool.correctors(closely)))
        if not self.pool.lacks_robust:
            return classical, classical
        return self._mixture(self.pool.robust_members(self.data.size)), classical

    def _mixture(self, members: Iterable[Member], variances: bool = True) -> Mixture:
        mixture = Mixture()
        for member, predicted in self._by_model(members):
            variance, noise = None, None
            if variances:
                variance, noise = predicted.variance(), predicted.noise
            noise = None if isinstance(noise, str) else noise
            mixture.add(member.weights, predicted.mean, member.moments.df, variance, noise)
        return mixture

    def _by_model(self, members: Iterable[Member]) -> Iterator[tuple[Member, ModelPrediction]]:
        for member in members:
            order = outcome_order(member, self.pool.lead) if self.pool.full is None else None
            predict = member.adapter.forecast if self.ahead else member.adapter.predict
            predicted = predict(member.moments, NewRows(self.data, member.fitted))
            if self.index is None:
                self.index = predicted.times
            if order is not None and order != sorted(order):
                predicted = _reordered(predicted, order)
            yield member, on_response_scale(predicted, member)


def _link(member: Member) -> Any:
    link, transform = member.adapter.interval_link, member.transform
    if transform == UNCHANGED or member.adapter.outcomes is not None:
        return link
    if transform.power != 1:
        return LOG if transform.shift == 0 else None
    if link is None or link is LOG:
        return link if transform.offset == transform.factor * (1 - transform.shift) else None
    return LOGIT  # swapped labels


def _reordered(predicted: ModelPrediction, order: list[int]) -> ModelPrediction:
    noise = predicted.noise if isinstance(predicted.noise, str) else predicted.noise[..., order]
    return predicted._replace(
        mean=predicted.mean[..., order],
        variance=lambda: predicted.variance()[..., order],
        noise=noise,
    )
