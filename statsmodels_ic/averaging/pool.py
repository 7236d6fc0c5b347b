"""The models that an average draws on, each with its weight and its estimates."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ..adapters.core.base import Adapter
from ..adapters.core.dependence import sandwich
from ..adapters.core.estimates import Moments, observed_information
from ..adapters.core.rows import FittedRows, null_space
from ..bayes.evidence import posterior_moments
from ..errors import NotComparableError, UnsupportedModelError
from ..flags import FitFlag
from ..numerics import Array
from ..numerics.tolerances import NEGLIGIBLE_MODELS, SAME_SANDWICH
from ..registry import adapter_for
from ..report.progress import with_progress
from ..selection.records import UNCHANGED, ModelMoments, Weighed
from .member import Member

if TYPE_CHECKING:
    from ..selection.ranking import Ranking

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


class Pool:
    """The weighed models of a ranking, or those to which the user has `given` log weights.

    A large search gives the best that hold `share` or, if they are too many, a sample by weight.
    """

    def __init__(self, ranking: Ranking, share: float, given: pd.Series | None = None) -> None:
        self.ranking, self.share, self.given = ranking, share, given
        self.searched = ranking.full_fit()
        self._kept: list[tuple[Weighed, Member]] = []

    @property
    def is_whole(self) -> bool:
        """Whether there are so few models that all are taken one by one."""
        ranking = self.ranking
        return self.given is not None or ranking.how == "given" or ranking.n_models <= EVERY

    @property
    def is_subset(self) -> bool:
        """Whether the models were chosen from a search, and so may all lack some of its terms."""
        return self.searched is not None and self.ranking.how == "given"

    @cached_property
    def heaviest(self) -> Weighed:
        """The models that are taken one by one, heaviest first."""
        ranking = self.ranking
        if self.given is not None:
            return Weighed(ranking.space.find(list(self.given.index)), self.given.to_numpy())
        if ranking.how != "given":
            chosen = ranking.representatives(1 if self.is_whole else self.share, MOST_REFITS)
            return chosen[self._tails(chosen) > NEGLIGIBLE_MODELS]
        _, models, _, logs = ranking.listed
        return Weighed(models[logs > -np.inf], logs[logs > -np.inf])

    def correctors(self, closely: bool) -> Weighed:
        """The models from which `CorrectedMixture` takes its corrections."""
        if closely or self.is_whole or self.ranking.how == "sampled":
            return self.heaviest
        large = self.widest.adapter.interval_df() >= LARGE_DF
        return self.ranking.heaviest_models(self.share, TYPICAL if large else MOST_REFITS)

    @cached_property
    def batched(self) -> Weighed:
        """The models that are taken in batches."""
        if self.full is None or self.is_whole:
            return self.heaviest
        return self.ranking.representatives(self.share, MOST_BATCHED)

    @cached_property
    def widest(self) -> FittedRows:
        """The model with the most columns."""
        if self.searched is None:
            return max((member.fitted for member in self.fits), key=lambda f: len(f.design.names))
        template = FittedRows(adapter_for(self.searched))
        template.is_template = True
        return template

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
        classical = bool(self.robust) or not self.ranking.scoring.is_bayesian
        return classical and self.full.adapter.interval_df() < np.inf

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

    # One fit for each model

    @cached_property
    def fits(self) -> list[Member]:
        """The `heaviest` models, each with its own adapter."""
        space, chosen, members = self.ranking.space, self.heaviest, []
        entries = zip(space.names(chosen.models), chosen.models, chosen.log_weights, strict=True)
        for name, model, log in with_progress(entries, len(chosen), "average", space.progress):
            fitted = FittedRows(space.adapter(model), space.row_order(model))
            moments = self._estimate(fitted.adapter)
            members.append(Member(name, fitted, np.array([log]), moments, space.transform(model)))
        return members

    @cached_property
    def predicting(self) -> Pool:
        """The same models as predictions need them.

        A time series forecasts from its own fit, and new rows may lack what no model holds.
        """
        is_narrower = self.is_subset and not self.ranking.membership().any().all()
        if not is_narrower and (self.full is None or not self.full.adapter.serial):
            return self
        refitted = Pool(self.ranking, self.share, self.given)
        refitted.full, refitted.searched = None, None if is_narrower else self.searched
        return refitted

    @cached_property
    def lead(self) -> Member:
        """A fit whose response and rows are those of the set, and whose labels are used."""
        plain = [member for member in self.fits if member.transform == UNCHANGED]
        in_order = (member for member in plain if self.ranking.row_order(member.name) is None)
        return next(in_order, (plain or self.fits)[0])

    def _estimate(self, adapter: Adapter) -> Moments:
        scoring = self.ranking.scoring
        if not scoring.is_bayesian:
            return adapter.estimate(self.ranking.c_hat)
        moments = adapter.from_posterior(*posterior_moments(adapter, *scoring.evidence_options))
        if adapter.robust:
            sandwich = adapter.estimate()
            return moments._replace(cov=sandwich.cov, df=sandwich.df)
        return moments

    # A search's own estimates

    @cached_property
    def full(self) -> FittedRows | None:
        """The searched fit, if its sub-models' estimates can be had without fitting them."""
        if self.searched is None:
            return None
        adapter = self.widest.adapter  # a time series must say which errors its fits have
        if (adapter.serial and adapter.information_rule is observed_information) or not self._first:
            return None
        try:
            _ = self._places
        except UnsupportedModelError:  # the likelihood lacks a parameter, as of an empty category
            return None
        self.widest.unidentified = self._unidentified()
        return self.widest

    @cached_property
    def best(self) -> Member:
        """A batch of the best model alone."""
        assert self._first is not None
        return self._member(Weighed(self.ranking.listed.models[:1], np.zeros(1)), self._first)

    @property
    def lacks_robust(self) -> bool:
        """Whether the search's covariances are classical, but the fit's are robust."""
        return self.full is not None and bool(self.robust)

    def batches(self, chosen: Weighed, rows: int = 0) -> Iterator[Member]:
        """These models of a search, in batches of a size that can predict `rows`."""
        cells = len(self.widest.adapter.param_names) ** 2
        size = min(MOST_REFITS, BATCH_CELLS // max(rows, cells, 1) + 1)
        whole = next((batch for known, batch in self._kept if known is chosen), None)
        if whole is None and len(chosen) * cells <= KEPT_CELLS:
            whole = self._fetch(chosen)
            self._kept = [*self._kept[-1:], (chosen, whole)]
        for start in range(0, len(chosen), size):
            part = slice(start, start + size)
            yield self._fetch(chosen[part]) if whole is None else whole.take(part)

    @cached_property
    def has_sandwich(self) -> bool:
        """Whether batches can be given robust errors: the formulas must give the fit's own."""
        adapter = self.widest.adapter
        if self.ranking.scoring.is_bayesian or self.widest.unidentified is not None:
            return False
        params = np.asarray(adapter.results.params, dtype=float).reshape(1, -1)
        with suppress(np.linalg.LinAlgError, ValueError), np.errstate(all="ignore"):
            rows = adapter.row_derivatives(params)
            cov = rows and sandwich(adapter.results, rows, np.ones(params.shape, dtype=bool))
            own = np.diagonal(adapter.covariance())  # type: ignore[arg-type]
            return cov is not None and np.allclose(
                cov[0].diagonal(), own, rtol=SAME_SANDWICH, atol=0
            )
        return False

    def robust_members(self, rows: int = 0) -> Iterator[Member]:
        """The `heaviest` models of a search with the fit's robust errors: batches, or refits."""
        if not self.has_sandwich:
            yield from self.fits
            return
        adapter = self.widest.adapter
        for batch in self.batches(self.heaviest, max(rows, len(self.widest.matrix))):
            derivatives, df = adapter.row_derivatives(batch.moments.mean), batch.moments.df
            assert derivatives is not None and batch.held is not None
            cov = sandwich(adapter.results, derivatives, batch.held)
            assert cov is not None
            if getattr(adapter.results, "df_resid_inference", None):  # it counts the clusters
                df = np.full(len(df), adapter.interval_df())
            yield batch._replace(moments=batch.moments._replace(cov=cov, df=df))

    def sums(self, combinations: Array | None = None) -> tuple[Array, Array, Array] | None:
        """The `CoefficientSums` of the parameters, or of `combinations` of them, as arrays.

        None unless the search has them for the parameters as they are averaged.
        """
        if self.given is not None or not self.widest.adapter.keeps_params:
            return None
        if (sums := self.ranking.coefficient_sums()) is None:
            return None
        weight, first, second = (values.to_numpy(dtype=float)[self._places] for values in sums)
        if combinations is None:
            return weight, first, second
        rows = np.zeros((len(combinations), len(sums.first)))
        rows[:, self._places[: combinations.shape[1]]] = combinations
        if (
            sums := self.ranking.combination_sums(pd.DataFrame(rows, None, sums.first.index))
        ) is None:
            return None
        return weight, sums.first.to_numpy(), sums.second.to_numpy()

    @cached_property
    def _first(self) -> ModelMoments | None:
        return self.ranking.model_moments(self.ranking.listed.models[:1])

    @cached_property
    def _places(self) -> list[int]:
        """Where the adapter's parameters are among the search's."""
        assert self._first is not None
        return self.widest.adapter.places_among(self._first.names or self.widest.design.names)

    def _fetch(self, chosen: Weighed) -> Member:
        batch = self.ranking.model_moments(chosen.models, self._tails(chosen))
        assert batch is not None
        return self._member(chosen, batch)

    def _tails(self, chosen: Weighed) -> Array:
        """The weight of each model and of all lighter ones, over that of the rarest term."""
        weights = np.exp(np.maximum(chosen.log_weights - chosen.log_weights.max(), -700.0))
        terms, order = weights @ self.ranking.space.held(chosen.models), np.argsort(weights)
        tails = np.cumsum(weights[order])[np.argsort(order)]
        return tails / terms.min(initial=weights.sum(), where=terms > 0)

    def _member(self, chosen: Weighed, batch: ModelMoments) -> Member:
        adapter, places = self.widest.adapter, self._places
        mean, cov, held = batch.mean, batch.cov, batch.held
        if places != list(range(mean.shape[1])):
            mean, cov, held = mean[:, places], cov[:, places][:, :, places], held[:, places]
        uses_t = adapter.interval_df() < np.inf and not self.ranking.scoring.is_bayesian
        df = np.asarray(batch.df, dtype=float) if uses_t else np.full(len(chosen), np.inf)
        moments = adapter.from_params(Moments(mean, cov, batch.scale, df))
        named = [0, *np.flatnonzero(batch.flags & int(FitFlag.SEPARATED))[:3]]
        name, *separated = self.ranking.space.names(chosen.models[named])
        return Member(name, self.widest, chosen.log_weights, moments, UNCHANGED, held, separated)

    def _unidentified(self) -> Array | None:
        """The combinations of coefficients that any of the heaviest models leaves open."""
        matrix = self.widest.matrix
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
        held = np.vstack([batch.held[:, places] for batch in self.batches(self.heaviest)])  # type: ignore[index]
        for pattern in np.unique(held, axis=0):
            if (own := null_space(matrix[:, involved[pattern]])) is not None:
                found.append(np.zeros((len(null), own.shape[1])))
                found[-1][involved[pattern]] = own
        return np.unique(np.hstack(found), axis=1) if found else None
