"""The models that an average draws on, each with its weight and its estimates.

They come as `Member` records: one for each fit, or one for a batch of a search's models.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from ..adapters.core.base import Adapter
from ..adapters.core.estimates import Moments
from ..adapters.core.orthogonal import (
    accurate_estimate,
    in_each_equation,
    orthogonal_basis,
)
from ..adapters.core.rows import FittedRows, null_space
from ..bayes.evidence import posterior_moments
from ..errors import NotComparableError, UnsupportedModelError
from ..flags import FitFlag
from ..numerics import Array, blocks
from ..numerics.tolerances import (
    LOST_VARIANCE,
    NEGLIGIBLE_MODELS,
    SLIGHT_WEIGHT,
)
from ..priors import Prior
from ..registry import adapter_for
from ..report.progress import with_progress
from ..selection.candidates import UNCHANGED, ResponseTransform
from ..selection.ranking import Ranking
from ..selection.scores import Weighed
from ..selection.scoring import PLAIN
from .robust import RobustErrors

EVERY = 1024
"""Up to this many searched models are all used, whatever the share."""
MOST_REFITS = 2048
"""The most models of a search that are refitted, or on which a correction is estimated."""
TYPICAL, LARGE_DF = 100, 250
"""From `LARGE_DF` on, t is so near z that `TYPICAL` models suffice to widen an interval."""
MOST_BATCHED = 65_536
"""The most models of a search whose estimates are taken in batches."""
BATCH_CELLS = 1 << 20
"""About how many predictions, or covariances, of a batch of models are held at once."""
KEPT_CELLS = 1 << 22
"""Batches with no more covariances than this in all are kept for the next call."""


class Member(NamedTuple):
    """Models whose estimates are over the parameters of one fit, and zero where absent.

    Attributes
    ----------
    name : hashable
        What a message calls them.
    chosen, moments, flags
        The models with their weights, and along the first axis what belongs to each.
    held : ndarray
        Which parameters each one holds.
    """

    name: Any
    fitted: FittedRows
    transform: ResponseTransform
    chosen: Weighed
    moments: Moments
    flags: Array
    held: Array


def open_pool(ranking: Ranking, share: float, given: Weighed | None) -> Pool:
    """The pool of a search's own estimates if it has them, and else that of the models' fits."""
    if (fit := ranking.space.full_fit()) is None:
        return Pool(ranking, share, given, None)
    searched = FittedRows(adapter := adapter_for(fit))
    searched.is_template, arguments = True, (ranking, share, given, searched)
    is_batched = not (adapter.serial and adapter.robust)
    return (is_batched and SearchPool.of(*arguments)) or Pool(*arguments)


class Pool:
    """The weighed models of a ranking, or those `given` by the user, each with a fit of its own.

    A large search gives the best that hold `share` or, if they are too many, a sample by weight.

    Attributes
    ----------
    searched : FittedRows or None
        The fit whose sub-models these are.
    is_whole : bool
        Whether there are so few models that all are taken one by one.
    is_subset : bool
        Whether the models were chosen from a search, and so may all lack some of its terms.
    needs_sums : bool
        Whether the `members` are only a sample of the models that are averaged: see `SearchPool`.
    coefficients : dict
        The averages that have been computed, by their options.
    for_errors : Pool or None
        See `orthogonal.for_errors`.
    """

    needs_sums = False
    for_errors: Pool | None = None

    def __init__(
        self, ranking: Ranking, share: float, given: Weighed | None, searched: FittedRows | None
    ) -> None:
        self.ranking, self.share, self.given, self.searched = ranking, share, given, searched
        self.is_whole = given is not None or ranking.how == "given" or ranking.n_models <= EVERY
        self.is_subset = searched is not None and ranking.how == "given"
        self.coefficients: dict[tuple[bool, bool], Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"coefficients": {}}  # a pickled prediction needs none

    @cached_property
    def heaviest(self) -> Weighed:
        """The models that are taken one by one, heaviest first."""
        ranking = self.ranking
        if self.given is not None:
            return self.given
        if ranking.how == "given":
            listed = ranking.listed
            return Weighed(listed.models, listed.log_shares)[listed.log_shares > -np.inf]
        chosen = ranking.representatives(1 if self.is_whole else self.share, self._most_models)
        return chosen[self.tails(chosen) > NEGLIGIBLE_MODELS]

    @cached_property
    def fits(self) -> list[Member]:
        """One member for each design: here the `heaviest` models."""
        space, chosen = self.ranking.space, self.heaviest
        names = with_progress(space.names(chosen.models), len(chosen), "average", space.progress)
        return [self._fit(name, chosen[i : i + 1]) for i, name in enumerate(names)]

    @property
    def designs(self) -> list[FittedRows]:
        """Those of the `fits`."""
        return [member.fitted for member in self.fits]

    def members(self, rows: int = 0, closely: bool = True, limit: int = 0) -> Iterable[Member]:
        """The models one by one, in batches that can predict `rows`.

        If the pool `needs_sums` they are only a sample; given a `limit`, one that stands for all
        the models. Unless `closely`, their errors are classical, and a sample may be one model.
        """
        return self.fits

    @cached_property
    def widest(self) -> FittedRows:
        """The model with the most columns."""
        return self.searched or max(self.designs, key=lambda fitted: len(fitted.design.names))

    @cached_property
    def lead(self) -> Member:
        """A fit whose response and rows are those of the set, and whose labels are used."""
        plain = [member for member in self.fits if member.transform == UNCHANGED]
        in_order = (m for m in plain if self.ranking.space.row_order(m.chosen.models[0]) is None)
        return next(in_order, (plain or self.fits)[0])

    @cached_property
    def robust(self) -> str | None:
        """The robust covariance type of the fits, if they have one."""
        return next(filter(None, (fitted.adapter.robust for fitted in self.designs)), None)

    @cached_property
    def interval_df(self) -> float:
        """The fewest degrees of freedom that an interval allows for. A posterior has no limit."""
        if self.ranking.scoring.is_bayesian and not self.robust:
            return np.inf
        return min(fitted.adapter.interval_df() for fitted in self.designs)

    @cached_property
    def predicting(self) -> Pool:
        """The same models as predictions need them: new rows may lack what no model holds."""
        ranking = self.ranking
        if self.is_subset and not ranking.space.held(ranking.listed.models).any(axis=0).all():
            return Pool(ranking, self.share, self.given, None)
        if (searched := self.searched) is None or not searched.adapter.serial:
            return self
        arguments = ranking, self.share, self.given, searched
        if getattr(searched.adapter, "forecasts_sub_models", False):
            return ForecastPool.of(*arguments) or Pool(*arguments)
        return Pool(*arguments) if isinstance(self, SearchPool) else self

    @cached_property
    def gives_rates(self) -> bool:
        """Whether the means are proportional to an exposure, but for models of no weight."""
        weights = np.array([positive_weights(x.chosen.log_weights).sum() for x in self.fits])
        is_rate = [x.offset is not None and x.adapter.scales_with_exposure for x in self.designs]
        return bool(weights @ np.logical_not(is_rate) <= SLIGHT_WEIGHT * weights.sum())

    def require_variances(self) -> None:
        """Raise unless every model has a covariance, and all are robust or none is."""
        for member in [] if isinstance(self, SearchPool) else self.fits:
            adapter, cov = member.fitted.adapter, member.moments.cov
            if self.robust and not adapter.robust:
                raise NotComparableError(
                    f"There are no averaged standard errors: {member.name!r} has classical ones, "
                    f"but other models use cov_type={self.robust!r}. Fit all with that cov_type."
                )
            if cov.size and math.isnan(cov[0, 0, 0]) and np.isnan(cov).all():
                raise UnsupportedModelError(
                    f"There are no averaged standard errors: {member.name!r} ({adapter.kind}) has "
                    "no covariance of its estimates. The averages themselves are still available."
                )

    @property
    def _most_models(self) -> int:
        return MOST_REFITS

    def _fit(self, name: Any, chosen: Weighed) -> Member:
        space, model = self.ranking.space, chosen.models[0]
        fitted = FittedRows(adapter := space.adapter(model), space.row_order(model))
        moments = self._moments(adapter, self.ranking.scoring.parameter_prior)
        flags, held = np.array([int(adapter.facts.flags)]), np.ones(moments.mean.shape, dtype=bool)
        return Member(name, fitted, space.transform(model), chosen, moments, flags, held)

    def _moments(self, adapter: Adapter, prior: Prior) -> Moments:
        if not (scoring := self.ranking.scoring).is_bayesian:
            return accurate_estimate(adapter, None if adapter.robust else self.ranking.c_hat)
        moments = posterior_moments(adapter, prior, *scoring.evidence_options[1:])
        mean, _, scale, _ = own = adapter.from_posterior(*moments)
        return (
            accurate_estimate(adapter)._replace(mean=mean, scale=scale) if adapter.robust else own
        )

    def tails(self, chosen: Weighed) -> Array:
        """The weight of each model and of all lighter ones, over that of the rarest term."""
        weights = positive_weights(chosen.log_weights - chosen.log_weights.max())
        terms, order = weights @ self.ranking.space.held(chosen.models), np.argsort(weights)
        tails = np.cumsum(weights[order])[np.argsort(order)]
        return tails / terms.min(initial=weights.sum(), where=terms > 0)


class SearchPool(Pool):
    """Sub-models whose estimates come from the search in batches, with classical covariances.

    If they are too many to take one by one, an average starts from the `sums` over all of them, or
    else from the `batched` ones. The `members` then show what robust errors and t would change.

    Parameters
    ----------
    places : list of int
        Where the adapter's parameters are among the search's.
    *arguments
        Those of `Pool`.
    recoding : ndarray, optional
        Maps the search's parameters to those of the searched fit's `FittedRows.basis`.
    """

    has_errors = True

    @classmethod
    def of(cls, ranking: Ranking, share: float, given: Any, searched: FittedRows) -> Any:
        """None if the search has no such estimates."""
        none = ranking.listed.models[:0]
        batch = ranking.space.moments(none, ranking.scoring, has_errors=cls.has_errors)
        with suppress(UnsupportedModelError):  # the likelihood may lack a parameter
            if batch is not None:
                places = searched.adapter.places_among(batch.names or searched.design.names)
                return cls(places, ranking, share, given, searched)
        return None

    def __init__(self, places: list[int], *arguments: Any, recoding: Array | None = None) -> None:
        super().__init__(*arguments)
        self.needs_sums = self.has_errors and not self.is_whole
        self.places, self._recoding = places, recoding
        self._batches: dict[tuple[bytes, bool], Member] = {}
        self._robust_errors = RobustErrors(self)
        self.widest.unidentified = self._unidentified()
        if self.widest.unidentified_params is not None:
            flags = (batch.flags & FitFlag.COLLINEAR.value for batch in self.batches(self.heaviest))
            if not any(map(np.any, flags)):
                self.widest.unidentified_params = None

    @cached_property
    def fits(self) -> list[Member]:
        """The best model, whose design is that of all."""
        return [self.fetch(Weighed(self.ranking.listed.models[:1], np.zeros(1)), np.ones(1))]

    @property
    def designs(self) -> list[FittedRows]:
        return [self.widest]

    @cached_property
    def batched(self) -> Weighed:
        """The models that are averaged where there are no `sums`."""
        return self.ranking.representatives(self.share, MOST_BATCHED)

    def best(self, limit: int) -> Weighed:
        """The models that cost least to find: the best of an enumeration, or a part of a sample."""
        if self.ranking.how == "sampled":
            return self.ranking.representatives(self.share, limit)
        return self.ranking.heaviest_models(self.share, limit)

    def members(self, rows: int = 0, closely: bool = True, limit: int = 0) -> Iterator[Member]:
        is_rough = self.needs_sums and not limit  # it only serves a ratio
        if is_rough and not self.robust:
            count = TYPICAL if self.interval_df >= LARGE_DF else MOST_REFITS
            chosen = self.best(count if closely else 1)
        elif 0 < limit < len(self.heaviest) and self.given is None and not self.is_subset:
            chosen = self.ranking.representatives(self.share, limit)
        else:
            chosen = self.heaviest
        return self.batches(chosen, rows, is_rough, bool(closely and self.robust))

    def batches(
        self, chosen: Weighed, rows: int = 0, is_rough: bool = False, robust: bool = False
    ) -> Iterator[Member]:
        """These models with classical or `robust` errors, and with little care if `is_rough`."""
        tails = np.zeros(len(chosen)) if is_rough else self.tails(chosen)
        key, cells = chosen.models.tobytes() + tails.tobytes(), len(self.places) ** 2
        if (key, False) not in self._batches and len(chosen) * cells <= KEPT_CELLS:
            self._batches[key, False] = self.fetch(chosen, tails)
        if (key, robust) not in self._batches and (key, False) in self._batches:
            self._batches[key, True] = self._robust_errors(self._batches[key, False])
        for part in blocks(len(chosen), max(rows, cells), BATCH_CELLS):
            if (kept := self._batches.get((key, robust))) is None:
                batch = self.fetch(chosen[part], tails[part])
                yield self._robust_errors(batch) if robust else batch
            else:
                moments = Moments(*(values[part] for values in kept.moments))
                own = chosen[part], moments, kept.flags[part], kept.held[part]
                yield Member(kept.name, kept.fitted, kept.transform, *own)

    def sums(self, rows: Array, of: Any = None) -> tuple[Array, Array, Array] | None:
        """Over all the models: the weight, mean and variance of combinations of the parameters.

        The combinations are the `rows`. Each may be over only the models that hold the parameter
        at its place in `of`. None if the search has no sums, or if they cannot give the variance.
        """
        is_plain = self.widest.adapter.keeps_params and self._recoding is None
        if not is_plain or (sums := self.ranking.moment_sums()) is None:
            return None
        weight = np.ones(len(rows)) if of is None else sums.weight[self.places][of]
        working = rows @ sums.to_user[self.places[: rows.shape[1]]]
        with np.errstate(all="ignore"):
            mean = working @ sums.first / weight
            variance = np.sum(working @ sums.second * working, axis=1) / weight - mean**2
        # It is a difference of squares, which a large mean turns into rounding error.
        is_lost = (variance < LOST_VARIANCE * mean**2).any()
        return None if is_lost else (weight, mean + working @ sums.origin, variance)

    def on_orthogonal_columns(self) -> SearchPool | None:
        """The same models with estimates for such columns; None if only refits can give those."""
        ranking, searched, places = self.ranking, copy.copy(self.widest), self.places
        moments = partial(ranking.space.moments, ranking.listed.models[:0], ranking.scoring)
        searched.basis, upper = orthogonal_basis(np.asarray(searched.design.matrix, dtype=float))
        plain: Any = moments()
        recoding = in_each_equation(searched.adapter, upper, places, plain.mean.shape[1])
        if self.robust or moments(recoding=recoding) is None:
            return None
        return SearchPool(places, ranking, self.share, self.given, searched, recoding=recoding)

    @property
    def _most_models(self) -> int:
        """Few, where each needs a refit and serves only the ratio of robust to classical errors."""
        is_dear = self.needs_sums and self.robust and not self._robust_errors.is_batched
        return TYPICAL if is_dear else MOST_REFITS

    def fetch(self, chosen: Weighed, tails: Array, meat: Any = None) -> Member:
        """One batch from the search. With a `meat`, its ML estimates and their sandwiches."""
        ranking, adapter, places = self.ranking, self.widest.adapter, self.places
        options = (PLAIN, None) if meat else (ranking.scoring, ranking.c_hat)
        batch = ranking.space.moments(
            chosen.models, *options, tails, self._recoding, meat, self.has_errors
        )
        assert batch is not None
        # Predictions read one triangle, and nearly collinear columns magnify any asymmetry.
        mean, cov, held = batch.mean, (batch.cov + batch.cov.swapaxes(1, 2)) / 2, batch.held
        if places != list(range(mean.shape[1])):
            mean, cov, held = mean[:, places], cov[:, places][:, :, places], held[:, places]
        df = np.where(self.interval_df < np.inf, batch.df, np.inf)
        moments = adapter.from_params(Moments(mean, cov, batch.scale, df))
        name, flags = ranking.listed.names[0], np.broadcast_to(batch.flags, len(chosen))
        return Member(name, self.widest, UNCHANGED, chosen, moments, flags, held)

    def _unidentified(self) -> Array | None:
        """The combinations of coefficients that any of the heaviest models leaves open."""
        matrix = self.widest.informative
        if (null := null_space(matrix)) is None:
            return None
        place_of = {
            column: place
            for group in reversed(self.widest.adapter.param_groups())
            if group.matrix is None and group.term.columns
            for column, place in zip(group.term.columns, group.places, strict=True)
        }
        involved, found = np.flatnonzero(null.any(axis=1)), []
        places = [place_of[column] for column in involved.tolist()]
        held = np.vstack([batch.held[:, places] for batch in self.batches(self.heaviest)])
        for pattern in np.unique(held, axis=0):
            if (own := null_space(matrix[:, involved[pattern]])) is not None:
                found.append(np.zeros((len(null), own.shape[1])))
                found[-1][involved[pattern]] = own
        return np.unique(np.hstack(found), axis=1) if found else None


class ForecastPool(SearchPool):
    """Sub-models of a series, which take their parameters as known. Forecasts have no `sums`."""

    has_errors, robust = False, None


def positive_weights(log_weights: Array) -> Array:
    """The weights, of which none underflows to zero."""
    return np.exp(np.maximum(log_weights, -700.0))
