"""The models that an average draws on, each with its weight and its estimates."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..adapters.core.base import Adapter
from ..adapters.core.estimates import Group, Moments
from ..adapters.core.fitted_rows import FittedRows
from ..adapters.prediction import with_forecasts
from ..bayes.evidence import posterior_moments
from ..errors import NotComparableError, UnsupportedModelError
from ..numerics import Array
from ..registry import adapter_for
from ..selection.ranking import CoefficientSums, Ranking, ResponseTransform

EVERY = 1024
"""Up to this many searched models are all used, whatever the share."""
FEW = 2048
"""The most models of a search that are refitted, or on which a correction is estimated."""
TYPICAL, LARGE_DF = 100, 250
"""From `LARGE_DF` on, t is so near z that `TYPICAL` models suffice to widen an interval."""
MANY = 65_536
"""The most models of a search whose predictions are averaged one by one."""
BATCH_CELLS = 1 << 20
"""About how many predictions, or covariances, of a batch of models are held at once."""


class Member(NamedTuple):
    """One fitted model, or a batch of a search's models over the columns of its full design.

    Attributes
    ----------
    held : ndarray or None
        For a batch, the columns that each model holds.
    """

    name: Any
    fitted: FittedRows
    log_weights: Array
    moments: Moments
    transform: ResponseTransform = ResponseTransform()
    held: Array | None = None

    @property
    def adapter(self) -> Adapter:
        return self.fitted.adapter

    def groups(self) -> list[Group]:
        """The parameters to average. A level that never occurs has no estimate."""
        groups, prints = self.adapter.param_groups(), self.fitted.prints
        if 0.0 not in prints:
            return groups
        kept = []
        for group in groups:
            if group.matrix is None and group.term.columns:
                found = zip(group.term.columns, group.labels, group.places, strict=True)
                if not (used := [entry for entry in found if prints[entry[0]]]):
                    continue
                columns, labels, places = zip(*used, strict=True)
                group = Group(replace(group.term, columns=columns), labels, places, *group[3:])
            kept.append(group)
        return kept

    def identified_mean(self) -> Array:
        """One fit's estimate, with NaN for the parameters that the data do not determine."""
        mean, null = self.moments.mean[0].copy(), self.fitted.unidentified
        for group in () if null is None else self.groups():
            if group.matrix is None and group.term.columns:
                mean[np.array(group.places)[null[list(group.term.columns)].any(axis=1)]] = np.nan
        return mean

    @property
    def weights(self) -> Array:
        return np.exp(np.maximum(self.log_weights, -700.0))


class Pool:
    """The weighed models of a ranking.

    A large search gives the best that hold `share` or, if they are too many, a sample by weight.
    """

    def __init__(self, ranking: Ranking, share: float) -> None:
        self.ranking, self.share = ranking, share

    @cached_property
    def sums(self) -> CoefficientSums | None:
        """The sums of the coefficients over every model of a search, if it has them."""
        return self.ranking.coefficient_sums()

    @cached_property
    def full(self) -> FittedRows | None:
        """The searched fit, if its sub-models' estimates can be had without fitting them."""
        return None if self.sums is None else self.widest

    @property
    def is_whole(self) -> bool:
        """Whether there are so few models that all are taken one by one."""
        return self.ranking.how == "given" or self.ranking.n_models <= EVERY

    @cached_property
    def widest(self) -> FittedRows:
        """The model with the most columns."""
        if (fit := self.ranking.full_fit()) is not None:
            template = FittedRows(with_forecasts(adapter_for(fit)))
            template.is_template = True
            return template
        return max((member.fitted for member in self.fits), key=lambda p: len(p.design.names))

    @cached_property
    def robust(self) -> str | None:
        """The robust covariance type of the fits, if they have one."""
        if self.full is not None:
            return self.full.adapter.robust
        return next(filter(None, (member.adapter.robust for member in self.fits)), None)

    @property
    def uses_t(self) -> bool:
        """Whether the intervals allow for finite degrees of freedom."""
        if self.full is None:
            return any(member.moments.df[0] < np.inf for member in self.fits)
        return self.full.adapter.interval_df() < np.inf and bool(
            self.robust or not self.ranking.scoring.is_bayesian
        )

    @cached_property
    def few(self) -> pd.Series:
        """The log weights of the models that are taken one by one."""
        if self.ranking.how != "given":
            return self._representatives(FEW)
        names = self.ranking.weights().index
        logs = pd.Series(self.ranking.log_weights(list(names)), index=names)
        return logs[logs > -np.inf]

    def correctors(self, closely: bool) -> pd.Series:
        """The log weights of the models from which `Anchored` takes its corrections."""
        if closely or self.is_whole or self.ranking.how == "sampled":
            return self.few
        limit = FEW if self.widest.adapter.interval_df() < LARGE_DF else TYPICAL
        return np.log(self.ranking.heaviest(self.share, limit))

    @cached_property
    def many(self) -> pd.Series:
        """The log weights of the models that are taken in batches."""
        return self.few if self.full is None or self.is_whole else self._representatives(MANY)

    @cached_property
    def fits(self) -> list[Member]:
        """The `few` models as statsmodels fits, heaviest first."""
        ranking, members = self.ranking, []
        for name, log_weight in self.few.items():
            fitted = FittedRows(
                with_forecasts(adapter_for(ranking.fit(name))), ranking.row_order(name)
            )
            moments, transform = self._estimate(fitted.adapter), ranking.transform(name)
            members.append(Member(name, fitted, np.array([log_weight]), moments, transform))
        return members

    @cached_property
    def lead(self) -> Member:
        """A fit whose response and rows are those of the set, and which so lends its labels."""
        plain = [member for member in self.fits if member.transform == ResponseTransform()]
        in_order = (member for member in plain if self.ranking.row_order(member.name) is None)
        return next(in_order, (plain or self.fits)[0])

    def batches(self, log_weights: pd.Series, rows: int = 0) -> Iterator[Member]:
        """These models of a search, with classical or posterior variances, to predict `rows`."""
        assert self.full is not None
        size = min(FEW, BATCH_CELLS // max(rows, len(self.full.adapter.param_names) ** 2, 1) + 1)
        uses_t = self.uses_t and not self.ranking.scoring.is_bayesian
        for start in range(0, len(log_weights), size):
            logs = log_weights.iloc[start : start + size]
            batch = self.ranking.model_moments(logs.index)
            assert batch is not None
            df = np.asarray(batch.df, dtype=float) if uses_t else np.full(len(logs), np.inf)
            moments = Moments(batch.mean, batch.cov, batch.scale, df)
            yield Member(logs.index[0], self.full, logs.to_numpy(), moments, held=batch.held)

    def require_variances(self) -> None:
        """Raise unless every model has a covariance, and all are robust or none is."""
        if self.full is not None:
            return
        for member in self.fits:
            if self.robust and not member.adapter.robust:
                raise NotComparableError(
                    f"There are no averaged standard errors: {member.name!r} has classical ones, "
                    f"but other models use cov_type={self.robust!r}. Fit all with that cov_type."
                )
            cov = member.moments.cov
            if cov.size and math.isnan(cov[0, 0, 0]) and np.isnan(cov).all():
                raise UnsupportedModelError(
                    f"There are no averaged standard errors: {member.name!r} "
                    f"({member.adapter.kind}) has no covariance of its estimates. The averaged "
                    "values themselves are still available."
                )

    def _representatives(self, limit: int) -> pd.Series:
        return np.log(self.ranking.representatives(1 if self.is_whole else self.share, limit))

    def _estimate(self, adapter: Adapter) -> Moments:
        scoring = self.ranking.scoring
        if not scoring.is_bayesian:
            return adapter.estimate(self.ranking.c_hat)
        options = scoring.prior, scoring.method or "laplace", scoring.seed
        moments = adapter.from_posterior(*posterior_moments(adapter, *options))
        if adapter.robust:
            sandwich = adapter.estimate()
            return moments._replace(cov=sandwich.cov, df=sandwich.df)
        return moments


def held_share(log_weights: pd.Series) -> float:
    """The total weight of some models, rounded to 1 if they are all."""
    total = float(np.exp(log_weights.to_numpy()).sum())
    return 1.0 if total > 1 - 1e-10 else total


def outcome_order(member: Member, lead: Member) -> list[int] | None:
    """For each category or series of the `lead` model, its place among those of `member`.

    Raises `NotComparableError` unless the two predict the same thing.
    """
    mine, theirs = member.fitted, lead.fitted
    if mine is theirs:
        return None
    if mine.adapter.outcomes is not None or theirs.adapter.outcomes is not None:
        if (order := _matched_outcomes(mine, theirs)) is not None:
            return order
    elif (
        member.transform != lead.transform
        or mine.adapter.serial
        or theirs.adapter.serial
        or math.isclose(mine.response_total, theirs.response_total, rel_tol=1e-6)
    ):
        return None
    raise NotComparableError(
        f"{member.name!r} and {lead.name!r} cannot be averaged: they predict different things, "
        "such as counts and proportions, or other categories. Fit them with one kind of response."
    )


def _matched_outcomes(mine: FittedRows, theirs: FittedRows) -> list[int] | None:
    first, second = mine.adapter, theirs.adapter
    if first.outcomes is None or second.outcomes is None or first.serial != second.serial:
        return None
    if first.serial:  # a series is known by its last values
        own, other = (np.nan_to_num(rows.model.endog[-10:]).T.tolist() for rows in (mine, theirs))
        return [own.index(series) for series in other] if sorted(own) == sorted(other) else None
    codes = [rows.aligned(np.asarray(rows.model.endog, dtype=int)) for rows in (theirs, mine)]
    pairs = np.unique(np.column_stack(codes), axis=0)
    return (
        pairs[:, 1].tolist() if len(pairs) == len(first.outcomes) == len(second.outcomes) else None
    )
