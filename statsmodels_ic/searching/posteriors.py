"""The posterior moments of a batch of sub-models of any likelihood.

They start from each model's mode. Skew moves a parameter's mean and width by about as many of its
standard deviations in every model. So where the mode is in doubt, the heaviest models are
integrated closely, and the others follow what that changed, for as long as those changes agree.
"""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from ..bayes.next_term import has_next_term
from ..bayes.submodels import SubModelEvidence
from ..errors import DegenerateFitError
from ..numerics import Array
from ..selection.scoring import Scoring
from .engine import LIGHT_TAIL, SHORT_TABLE
from .levels import LevelsEvidence

if TYPE_CHECKING:
    from .batched import LikelihoodEngine

LEAST_MODELS = 3
"""A parameter's change is taken from at least so many models."""
LARGEST_ERROR = 0.05
"""What the spread of those changes may leave in an average, in standard deviations."""
FIRST_ROUND = 8
"""Beyond those, models are integrated in rounds of this size, then of twice as many."""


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
        self.shares = _own_shares(tails)
        self.mean, self.cov, trusted = self._at_modes(np.arange(len(models)), closely=False)
        self._improve(np.flatnonzero(~trusted)[np.argsort(-tails[~trusted], kind="stable")])
        is_lost = np.isnan(self.mean).any(axis=1)  # a model with no evidence has no weight
        self.mean[is_lost], self.cov[is_lost] = 0.0, 0.0

    @property
    def scale(self) -> Array:
        """The posterior mean of each model's scale, or 1 if the family has none."""
        return self.mean[:, -1] if self.engine.likelihood.has_scale else np.ones(len(self.mean))

    def _improve(self, rows: Array) -> None:
        """The models in `rows` are in doubt, and the heaviest comes first."""
        first, sd = self.mean[rows], _deviations(self.cov[rows])
        tails, shares, has = self.tails[rows], self.shares[rows], sd > 0
        is_heavy, is_done = tails >= LIGHT_TAIL, np.zeros(len(rows), dtype=bool)
        most = self.engine.limits.modes
        is_due = (has & (has.cumsum(axis=0) <= (LEAST_MODELS if most > SHORT_TABLE else 1))).any(1)
        is_due = is_heavy & (is_due | (len(self.models) <= min(SHORT_TABLE, most)))
        is_due |= ~np.isfinite(first + sd).all(axis=1)
        count, usual = FIRST_ROUND, np.zeros((2, sd.shape[1]))
        while is_due.any():
            self._integrate(rows[is_due])
            is_done |= is_due
            own = rows[is_done]
            shifts = (self.mean[own] - first[is_done]) / sd[is_done]
            changes = np.ma.masked_invalid([shifts, _deviations(self.cov[own]) / sd[is_done] - 1])
            usual, spread = changes.mean(axis=1).filled(0.0), changes.std(axis=1, ddof=1)
            spread = has * spread.filled(np.inf).max(axis=0).clip(max=1 / LIGHT_TAIL)
            # The error of the usual change is shared by all the rest; a model's own is not.
            reach = tails[:, None] / np.sqrt(changes[0].count(axis=0).clip(1)) + shares[:, None]
            is_due = is_heavy & ~is_done & (spread * reach > LARGEST_ERROR).any(axis=1)
            is_due &= is_due.cumsum() <= min(count, most - is_done.sum())
            count *= 2
        rest = rows[~is_done]
        self.mean[rest] += usual[0] * sd[~is_done]
        self.cov[rest] *= np.outer(1 + usual[1], 1 + usual[1])

    def _integrate(self, rows: Array) -> None:
        """With the corrections that a batch has, or else as each model's own fit would."""
        engine = self.engine
        self.mean[rows], self.cov[rows], trusted = self._at_modes(rows, closely=True)
        for row in rows[~trusted]:
            names, model = engine.held_names(self.models[[row]])[0], self.models[row]
            with suppress(DegenerateFitError):
                own = engine.own_likelihood(model)
                mean, cov = engine.integrate(own, model, self.scoring, self.shares[row]).moments()
                used = cov.diagonal() != 0 if len(mean) > names.sum() else slice(None)
                used = names if len(mean) == len(names) and engine.levels else used
                self.mean[row], self.cov[row] = 0.0, 0.0
                self.mean[row, names] = mean[used]
                self.cov[row][np.ix_(names, names)] = np.nan_to_num(cov[used][:, used])

    def _at_modes(self, rows: Array, closely: bool) -> tuple[Array, Array, Array]:
        """As `SubModelEvidence.moments`, of the user's parameters."""
        engine, key = self.engine, (self.scoring.parameter_prior, self.scoring.seed)
        evidence, held = engine.evidence(self.scoring), self.held[rows]
        assert evidence is not None
        own = evidence.likelihood
        # A guess takes any blocks as independent of the coefficients. A GLM's modes are cheap.
        is_sound = own.own_information or not own.blocks
        most = min(np.inf if has_next_term(own) else SHORT_TABLE, engine.limits.modes)
        is_guessed = is_sound and len(rows) > most and not closely
        if isinstance(evidence, LevelsEvidence):
            return evidence.user_moments(held, closely, is_guessed)
        if is_guessed:
            centre, spread, trusted = evidence.guessed_moments(held, self.points[rows])
        else:
            centre, spread, trusted = evidence.moments(held, self.points[rows], closely)
        if own.own_information:
            if key not in engine.widenings:
                engine.widenings[key] = _widening(engine, self.scoring)
            spread *= engine.widenings[key]
        index = np.broadcast_to(np.arange(held.shape[1]), held.shape)
        mean, slopes = engine.subspaces.params(
            engine.likelihood, centre, index, _deviations(spread)
        )
        return mean, slopes.swapaxes(1, 2) @ spread @ slopes, trusted


def _deviations(cov: Array) -> Array:
    return np.sqrt(cov.diagonal(axis1=1, axis2=2))


def _own_shares(tails: Array) -> Array:
    """Each model's part of the weight of these and all lighter ones; 1 if that is not known."""
    order, shares = np.argsort(tails, kind="stable"), np.empty(len(tails))
    shares[order] = np.diff(tails[order], prepend=0.0) / tails.max(initial=0.0)
    return np.where(np.isfinite(tails), np.nan_to_num(shares), 1.0)


def _widening(engine: LikelihoodEngine, scoring: Scoring) -> Array:
    """The factors from a covariance at the mode to that of the posterior, in the full model.

    Where rows are correlated, a coefficient's variance grows with parameters that few groups leave
    vague, and so its mean exceeds its value at their mode.
    """
    subspaces, evidence = engine.subspaces, engine.evidence(scoring)
    every = np.ones(len(engine.refits.term_set.free), dtype=bool)
    held = subspaces.independent(every[None])[0]
    ratios, size = np.ones(held.shape[1]), subspaces.coefficients
    with suppress(DegenerateFitError):
        assert isinstance(evidence, SubModelEvidence)
        at_mode = evidence.moments(held, engine.maximise(held).points, False)[1][0].diagonal()
        cov = np.nan_to_num(
            engine.integrate(engine.likelihood, every, scoring, 1 / LEAST_MODELS).moments()[1]
        )
        own = engine.likelihood.coefficients  # collinear columns share only their working values
        axes, count = subspaces.basis[: own.size, :size] * held[:, :size], len(own.names)
        back = np.linalg.pinv(axes) @ own.from_user
        ratios[:size] = np.sqrt(np.sum(back @ cov[:count, :count] * back, axis=1) / at_mode[:size])
    ratios[~np.isfinite(ratios) | (ratios == 0)] = 1.0
    return np.outer(ratios, ratios)
