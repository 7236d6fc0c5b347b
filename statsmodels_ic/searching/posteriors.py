"""The posterior moments of a batch of sub-models of any likelihood.

They start from each model's mode. Skew moves a mean and a width by about as many standard
deviations in every model. So where the mode is in doubt, the heaviest models are integrated
closely, and the others follow what that changed, for as long as those changes agree.
"""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ..bayes.laplace import LEAST_SHARE
from ..bayes.next_term import has_next_term
from ..bayes.submodels import Care
from ..errors import DegenerateFitError
from ..numerics import Array, cholesky, invert_root, positive_definite
from ..numerics.tolerances import RIDGE
from ..report.progress import with_progress
from ..selection.scoring import Scoring
from .engine import LIGHT_TAIL, SHORT_TABLE

if TYPE_CHECKING:
    from .batched import LikelihoodEngine
    from .evidences import WholeEvidence

LEAST_MODELS = 3
"""A parameter's change is taken from at least so many models."""
LARGEST_ERROR = 0.05
"""What the spread of those changes may leave in an average, in standard deviations."""
FIRST_ROUND = 8
"""Beyond those, models are integrated in rounds of this size, then of twice as many."""
MOST_ALONE = 48
"""No further round starts once so many have needed their own likelihoods."""


class Posteriors:
    """Some models' posterior `mean` and `cov`. See `Engine.estimates` for their `tails`."""

    @np.errstate(all="ignore")
    def __init__(
        self,
        engine: LikelihoodEngine,
        scoring: Scoring,
        models: Array,
        held: Array,
        points: Array,
        tails: Array,
    ) -> None:
        self.engine, self.scoring, self.models = engine, scoring, models
        self.held, self.points, self.tails = held, points, np.minimum(tails, 1.0)
        self.shares, self._count_alone = _own_shares(tails), 0
        self.evidence = cast("WholeEvidence", engine.evidence(scoring))
        # A guess takes any blocks as independent of the coefficients. A GLM's modes are cheap.
        own = self.evidence.likelihood
        most = min(np.inf if has_next_term(own) else SHORT_TABLE, engine.limits.modes)
        is_guessed = len(models) > most and (own.own_information or not own.blocks)
        care = Care.GUESS if is_guessed else Care.MODE
        self.mean, self.cov, trusted = self._in_batch(np.arange(len(models)), care)
        self._improve(np.flatnonzero(~trusted)[np.argsort(-tails[~trusted], kind="stable")])
        is_lost = np.isnan(self.mean).any(axis=1)  # a model with no evidence has no weight
        self.mean[is_lost], self.cov[is_lost] = 0.0, 0.0

    @property
    def scale(self) -> Array:
        """The posterior mean of each model's scale, or 1 if the family has none."""
        return self.mean[:, -1] if self.engine.likelihood.has_scale else np.ones(len(self.mean))

    def _improve(self, rows: Array) -> None:
        """The models in `rows` are in doubt, and the heaviest comes first."""
        first = self._whitened(self.mean[rows], self.cov[rows])
        tails, shares, has = self.tails[rows], self.shares[rows], first.has
        is_heavy, is_done = tails >= LIGHT_TAIL, np.zeros(len(rows), dtype=bool)
        # Over a factor's levels an integral is dear, so none is taken for a rare parameter's sake.
        most, is_dear = self.engine.limits.modes, self.engine.levels is not None
        least, covered = LEAST_MODELS if most > SHORT_TABLE else 1, has | is_dear
        is_due = (covered & (covered.cumsum(axis=0) <= least)).any(axis=1)
        is_due = is_heavy & (is_due | (len(self.models) <= min(SHORT_TABLE, most)))
        is_due |= ~first.is_finite
        count, usual = FIRST_ROUND, np.zeros((2, has.shape[1]))
        found = np.full((2, *has.shape), np.nan)
        while is_due.any():
            self._integrate(own := rows[is_due])
            if (is_done := is_done | is_due).all():
                return
            found[:, is_due] = first.changes(is_due, self.mean[own], self.cov[own])
            changes = np.ma.masked_invalid(found[:, is_done])
            usual, spread = changes.mean(axis=1).filled(0.0), changes.std(axis=1, ddof=1)
            if self._count_alone >= MOST_ALONE:
                break
            unknown = 0.0 if is_dear and is_done.sum() > 1 else np.inf
            spread = has * spread.filled(unknown).max(axis=0).clip(max=1 / LIGHT_TAIL)
            # The error of the usual change is shared by all the rest; a model's own is not.
            reach = tails[:, None] / np.sqrt(changes[0].count(axis=0).clip(1)) + shares[:, None]
            is_due = is_heavy & ~is_done & (spread * reach > LARGEST_ERROR).any(axis=1)
            is_due &= is_due.cumsum() <= min(count, most - is_done.sum())
            count *= 2
        if usual.any():
            self.mean[rows[~is_done]], self.cov[rows[~is_done]] = first.changed(~is_done, *usual)

    def _integrate(self, rows: Array) -> None:
        """With the corrections that a batch has, or else as each model's own fit would."""
        self.mean[rows], self.cov[rows], trusted = self._in_batch(rows, Care.CLOSE)
        alone, progress = rows[~trusted], self.engine.refits.progress
        self._count_alone += len(alone)
        for row in with_progress(alone, len(alone), "average", progress):
            with suppress(DegenerateFitError):
                self.mean[row], self.cov[row] = self._alone(self.models[row], self.shares[row])

    def _alone(self, model: Array, share: float) -> tuple[Array, Array]:
        """The `share` is rounded, so that later batches can use the same integral."""
        share = 4.0 ** np.round(np.log(np.clip(share, LEAST_SHARE, 1.0)) / np.log(4.0))
        key = model.tobytes(), repr(self.scoring.evidence_options), share
        if key not in (known := self.engine.moments):
            known[key] = self._own_moments(model, share)
        return known[key]

    def _own_moments(self, model: Array, share: float) -> tuple[Array, Array]:
        engine, names = self.engine, self.engine.held_names(model[None])[0]
        own = engine.own_likelihood(model)
        mean, cov = engine.integrate(own, model, self.scoring, share).moments()
        used = cov.diagonal() != 0 if len(mean) > names.sum() else slice(None)
        used = names if len(mean) == len(names) and engine.levels else used
        place = engine.subspaces.from_own_fit(model)[:, names]
        return place @ mean[used], place @ np.nan_to_num(cov[used][:, used]) @ place.T

    def _in_batch(self, rows: Array, care: Care) -> tuple[Array, Array, Array]:
        """The means and covariances, and which can be trusted."""
        mean, cov, trusted = self._moments(self.held[rows], self.points[rows], care)
        if self.evidence.is_narrow:
            mean, cov = self._whitened(mean, cov).changed(slice(None), 0.0, self._widening())
        names = self.engine.held_names(self.models[rows])
        return mean * names, cov * (names[:, None] & names[..., None]), trusted

    def _moments(self, held: Array, points: Array, care: Care) -> tuple[Array, Array, Array]:
        """The evidence's; but NaN where the columns are too nearly dependent for a batch."""
        mean, cov, trusted = self.evidence.user_moments(held, points, care)
        is_lost = self.engine.subspaces.nearly_dependent(held)
        mean[is_lost] = np.nan
        return mean, cov, trusted & ~is_lost

    def _widening(self) -> Array:
        """The heaviest model's `_growth`; and the full one's for the parameters that it lacks."""
        heaviest = self.models[self.tails.argmax()]
        own, full = self._growth(heaviest), self._growth(np.ones_like(heaviest))
        return np.nan_to_num(np.where(np.isnan(own), full, own))

    def _growth(self, model: Array) -> Array:
        """What a model's posterior adds to the widths at its mode."""
        engine, key = self.engine, (model.tobytes(), repr(self.scoring.evidence_options))
        if key not in engine.growths:
            engine.growths[key] = np.full(len(engine.names), np.nan)
            held = engine.subspaces.independent(model[None])
            at_mode = self._moments(held, engine.maximise(held).points, Care.MODE)
            with suppress(DegenerateFitError):
                mean, cov = self._alone(model, 1 / LEAST_MODELS)
                changes = self._whitened(*at_mode[:2]).changes([0], mean[None], cov[None])
                engine.growths[key] = changes[1, 0]
        return engine.growths[key]

    def _whitened(self, mean: Array, cov: Array) -> _WhitenedMoments:
        """The slopes come first, from the last; then the flat coefficients, then any others."""
        subspaces = self.engine.subspaces
        keys = -np.arange(mean.shape[1]), subspaces.is_flat, ~subspaces.is_linear
        return _WhitenedMoments(mean, cov, np.lexsort(keys))


class _WhitenedMoments:
    """Some models' moments, with each parameter in standard deviations given those before it.

    A change then moves no prediction by more standard errors than its own length. If slopes come
    before intercepts in the `order`, it means the same wherever a predictor has its origin.
    """

    def __init__(self, mean: Array, cov: Array, order: Array) -> None:
        self.mean, self.cov, self.order = mean, cov, order
        self.is_finite = np.isfinite(mean + cov.sum(axis=2)).all(axis=1)
        self.has = (cov.diagonal(0, 1, 2)[:, order] > 0) & self.is_finite[:, None]

    def changes(self, rows: Any, mean: Array, cov: Array) -> Array:
        """The shifts, and the growth of the widths, that lead to other moments; NaN if absent."""
        has, order = self.has[rows], self.order
        inverse = invert_root(self._roots(rows))
        shifts = inverse @ (mean - self.mean[rows])[:, order, None]
        gains = np.sum(inverse @ (cov - self.cov[rows])[:, order[:, None], order] * inverse, axis=2)
        return np.where(has, [shifts[..., 0], np.sqrt(np.maximum(1 + gains, 0)) - 1], np.nan)

    def changed(self, rows: Any, shifts: Any, growth: Array) -> tuple[Array, Array]:
        """The inverse of `changes`, for one change in all these `rows`."""
        roots = (self._roots(rows) * self.has[rows][:, None])[:, np.argsort(self.order)]
        added = roots * (growth * (2 + growth)) @ roots.swapaxes(1, 2)
        return self.mean[rows] + np.sum(roots * shifts, axis=2), self.cov[rows] + added

    def _roots(self, rows: Any) -> Array:
        cov = np.nan_to_num(self.cov[rows][:, self.order[:, None], self.order], copy=False)
        variances = np.einsum("bii->bi", cov)
        variances += np.where(self.has[rows], RIDGE / 1000 * variances, 1.0)
        return cholesky(positive_definite(cov))


def _own_shares(tails: Array) -> Array:
    """Each model's part of the weight of these and all lighter ones; 1 if that is not known."""
    order, shares = np.argsort(tails, kind="stable"), np.empty(len(tails))
    shares[order] = np.diff(tails[order], prepend=0.0) / tails.max(initial=0.0)
    return np.where(np.isfinite(tails), np.nan_to_num(shares), 1.0)
