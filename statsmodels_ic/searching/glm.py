"""The engine for generalised linear models, in batches.

Tier 0 takes a few steps with the full model's Hessian, and guesses the evidence. Tier 1 finds the
maximum, and the evidence by Laplace's method with its next term. Tier 2 hands one model at a time
to the code behind the attributes.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..adapters.glm import GLMAdapter
from ..bayes import laplace
from ..bayes.record import Integral
from ..errors import DegenerateFitError, not_at_maximum
from ..flags import FitFlag
from ..likelihoods.single_index import SingleIndexLikelihood
from ..numerics import Array
from ..priors import GPrior
from ..selection.scoring import Scoring
from . import stacks
from .columns import Coding, Columns
from .engine import Engine, Estimates, Limits, Scores
from .glm_evidence import BatchEvidence
from .newton import SETTLED, Peaks, Start, climb, fit_null
from .passes import Passes
from .profile import Profile
from .term_set import TermSet

FEW_TERMS = 5
"""Up to this many free terms, fitting the full model first does not pay."""
MOST_SAMPLED = 256
"""How many models' posterior moments one call may find by sampling."""


class Reference(NamedTuple):
    """The full model's maximum, and its bordered Hessian and Hessian times estimate."""

    value: float
    curvature: Array
    pull: Array


class GLMEngine(Engine):
    """Any family and link of `GLMAdapter`, with its weights and offset."""

    def __init__(
        self, adapter: GLMAdapter, design: Array, coding: Coding, term_set: TermSet
    ) -> None:
        self.family, self.known_scale, self.n = adapter.family, adapter.known_scale, adapter.n
        rows, self.intercepts = len(adapter.offset), int(term_set.intercept is not None)
        self.design = design = coding.extended(adapter.entering(np.asarray(design, dtype=float)))
        none, ones = np.zeros_like(term_set.kept), np.ones((rows, 1))
        self.columns = columns = Columns(design, coding.terms, term_set, none, ones)
        self.coding, self.names = coding, adapter.design().names + ["?"] * coding.extra.shape[1]
        columns.to_user[:, : self.intercepts] *= np.sqrt(rows)
        working = np.ascontiguousarray((design @ columns.to_user).T)
        self.passes = Passes(self.family, working, np.array(adapter.offset))
        self.limits = Limits(
            chosen=min(1 << 20, (1 << 32) // rows),
            allowed=1 << 22,
            block=int(np.clip((1 << 25) // rows, 64, 4096)),
            chains=64,
            steps=1500,
        )
        self.profile = Profile(self.family, self.known_scale)
        miss = np.linalg.lstsq(design, ones, rcond=None)[0]
        self.hides_constant = not self.intercepts and np.allclose(design @ miss, 1, 0, 1e-9)
        with np.errstate(all="ignore"):
            self.null, self.null_value = fit_null(self.passes, self.intercepts)
            self.reference = self._fit_full() if len(term_set.free) > FEW_TERMS else None

    def score(self, models: Array, scoring: Scoring, tier: int) -> Scores:
        held, scores = self.columns.held(models), Scores.blank(len(models))
        with np.errstate(all="ignore"):
            if tier == 2:
                for row, slopes in enumerate(held):
                    scores.put([row], self._single(slopes, scoring))
            else:
                for part in stacks.by_similar_width(held.sum(axis=1)):
                    scores.put(part, self._batch(held[part], scoring, tier == 0))
        unreduced = held.sum(axis=1) + self.intercepts + (self.known_scale is None)
        scores.flag((scores.k < unreduced) & (not self.coding.overlaps), FitFlag.COLLINEAR)
        return scores

    @property
    def to_user(self) -> Array:  # type: ignore[override]
        return self.columns.to_user

    def held_names(self, models: Array) -> Array:
        return self.columns.user_columns(self.columns.held(models))

    def has_estimates(self, scoring: Scoring) -> bool:
        known = self._expands if scoring.is_bayesian else self.family.canonical
        return (
            known
            and not self.coding.extra.size
            and self.columns.least > 1e-5
            and (scoring.is_bayesian or self._regular)
        )

    @cached_property
    def _regular(self) -> bool:
        reference = self.reference
        with np.errstate(all="ignore"):
            regular, self.reference = self._fit_full() is not None, reference
        return regular

    def estimates(
        self, models: Array, scoring: Scoring, shares: Array | None = None
    ) -> Iterator[Estimates]:
        slopes = self.columns.held(models)
        with np.errstate(all="ignore"):
            widths = stacks.by_width(self._independent(slopes)[0], self.passes.width)
            runs = [self._estimate(places, index, scoring) for places, index in widths]
            for run, hard in runs:
                for row in np.flatnonzero(hard):
                    own = slopes[run.places[row]]
                    run.mean[row], run.cov[row] = self._single_moments(own, scoring)
        return (run for run, _ in runs)

    def _estimate(self, places: Array, index: Array, scoring: Scoring) -> tuple[Estimates, Array]:
        """The estimates of equally wide models, and which of them cannot be used."""
        peaks = self._climb(index.T)
        mean = peaks.point + peaks.step
        hard = self._separated(index.T, peaks) | np.isinf(peaks.gain)
        mean[:, hard] = self.null[index.T[:, hard]]
        if scoring.is_bayesian:
            mean, cov, trusted = self._evidence.moments(_prior(scoring), index, mean.T)
            hard |= ~trusted
        else:
            curvature = self.passes.expand(index.T, mean).curvature
            mean, cov = mean.T, np.linalg.inv(curvature.transpose(2, 0, 1))
        return Estimates(
            places,
            index,
            mean,
            cov,
            np.ones(len(places)),
            np.full(len(places), self.n - index.shape[1]),
            0 * places,
        ), hard

    def _batch(self, slopes: Array, scoring: Scoring, rough: bool) -> Scores:
        scores = Scores.blank(len(slopes))
        held, hard = self._independent(slopes)
        rank, index = held.sum(axis=1), stacks.padded_index(held)
        rough = rough and self.reference is not None
        peaks = self._climb(index, rough)
        kernel, scale = peaks.value + peaks.gain, self.profile.rough_scale(peaks.value)
        hard |= ~np.isfinite(kernel) | (scale <= self._exact_scale)
        separated = np.zeros_like(hard) if rough else self._separated(index, peaks)
        scores.flag(separated, FitFlag.SEPARATED)
        scores.llf[~hard] = self.profile.llf(kernel[~hard])
        scores.k[:] = rank + (self.known_scale is None)
        scores.error[:] = (4 * peaks.gain / scale + 1e-9) if rough else 0.0
        if scoring.is_bayesian:
            point = peaks.point + peaks.step
            point[:, separated] = self.null[index[:, separated]]
            hard |= self.hides_constant or (self.family.has_scale and self.known_scale is not None)
            if len(easy := np.flatnonzero(~hard)):
                part = scores.take(easy)
                self._add_evidence(part, held[easy], point[:, easy], kernel[easy], scoring, rough)
                scores.put(easy, part)
            hard |= np.isnan(scores.log_evidence + scores.error)
        scores.error[hard] = np.inf
        return scores

    def _add_evidence(
        self,
        scores: Scores,
        held: Array,
        point: Array,
        kernel: Array,
        scoring: Scoring,
        rough: bool,
    ) -> None:
        evidence, prior = self._evidence, _prior(scoring)
        separated = scores.has(FitFlag.SEPARATED)
        if rough or self.family.has_scale:
            index = stacks.padded_index(held)
            gap, error = evidence.guess(prior, index, point[: len(index)], kernel / self.null_value)
            null_llf = (
                self.profile.llf(np.array([self.null_value])) if self.family.has_scale else None
            )
            scores.log_evidence[:] = gap + (scores.llf if null_llf is None else null_llf)
            scores.error[:] += error + 6 * separated
            return
        for places, index in stacks.by_width(held, self.passes.width):
            value, error = evidence.laplace(prior, index, point[: index.shape[1], places].T)
            scores.log_evidence[places] = self.profile.llf(value)
            scores.error[places] = error + 5 * separated[places] + 0.5 * (not self._expands)

    def _single(self, slopes: Array, scoring: Scoring) -> Scores:
        scores = Scores.blank(1)
        try:
            likelihood = self._likelihood(slopes)
        except DegenerateFitError as error:
            scores.fail(0, error)
            return scores
        scores.llf[0], scores.k[0] = likelihood.llf, len(likelihood.start)
        if likelihood.separation:
            scores.flag(0, FitFlag.SEPARATED)
            scores.add_note(0, f"separation by {likelihood.separation}: llf is its supremum")
        if scoring.is_bayesian:
            try:
                scores.log_evidence[0] = _integrate(likelihood, scoring).terms.log_evidence
            except DegenerateFitError as error:
                scores.refuse_evidence(0, error)
        return scores

    def _likelihood(self, slopes: Array) -> SingleIndexLikelihood:
        columns = self.columns
        own = np.flatnonzero(columns.user_columns(slopes[None])[0])
        index = stacks.padded_index(self._independent(slopes[None])[0])
        peaks = self._climb(index)
        lost = self._separated(index, peaks)[0] or not np.isfinite(peaks.value[0])
        start = self.null if lost else self.passes.dense(index, peaks.point)[0]
        likelihood = SingleIndexLikelihood(
            self.family,
            self.design[:, own],
            self.passes.offset,
            [self.names[column] for column in own],
            (columns.to_user @ start[:-1])[own],
            known_scale=self.known_scale,
        )
        if not (likelihood.settled or likelihood.separation):
            raise not_at_maximum()
        return likelihood

    def _single_moments(self, slopes: Array, scoring: Scoring) -> tuple[Array, Array]:
        own = self.columns.user_columns(slopes[None])[0]
        mean, cov = _integrate(self._likelihood(slopes), scoring).moments()
        held = np.append([True] * self.intercepts, slopes).astype(bool)
        inverse = np.linalg.inv(self.columns.to_user[np.ix_(own, held)])
        return inverse @ mean, inverse @ cov @ inverse.T

    def _independent(self, slopes: Array) -> tuple[Array, Array]:
        """The columns less those that depend on others, and which models are nearly collinear."""
        columns, doubtful = self.columns, np.zeros(len(slopes), dtype=bool)
        if columns.least < 1e-5:
            index = stacks.padded_index(slopes)
            lengths = stacks.orthogonal_lengths(columns.root, index, columns.tolerance)
            kept = lengths > columns.tolerance
            slopes = self.passes.dense(index, kept)[:, : slopes.shape[1]] > 0
            doubtful |= (kept & (lengths < 1e-5)).any(axis=0)
        return np.hstack([np.ones((len(slopes), self.intercepts), dtype=bool), slopes]), doubtful

    def _climb(self, index: Array, rough: bool = False) -> Peaks:
        null = guess = self.null[index]
        if (reference := self.reference) is not None:
            factor = stacks.submatrices(reference.curvature, index)
            stacks.cholesky(factor)
            guess = stacks.solve(factor, reference.pull[index])
        start = Start(null, self.null_value, guess)
        if reference is None or not rough:
            return climb(
                self.passes, index, start, lambda value: SETTLED * self.profile.rough_scale(value)
            )

        def tolerance(value: Array) -> Array:
            """A model far below the full one can have little weight, and needs less care."""
            scale = self.profile.rough_scale(value)
            gap = np.abs(reference.value - value) / scale
            return scale * np.minimum(2e-6 * np.exp(gap / 2), 2e-6 + 0.02 * gap)

        return climb(self.passes, index, start, tolerance, factor, 3)

    def _separated(self, index: Array, peaks: Peaks) -> Array:
        """At a supremum, a step that gains nothing still moves some predictors far."""
        if not self.family.on_boundary().any():
            return np.zeros(index.shape[1], dtype=bool)
        step = self.passes.dense(index, peaks.step)[:, self.intercepts : -1]
        moved = np.sum((step @ self.columns.root.T) ** 2, axis=1)
        moved += len(self.passes.offset) * np.sum(peaks.step[: self.intercepts] ** 2, axis=0)
        return np.isfinite(peaks.gain) & (moved > 1e-4 * self._unit**2)

    def _fit_full(self) -> Reference | None:
        """None unless the full model has a finite maximum; then no sub-model is separated."""
        self.reference, width = None, self.passes.width
        if width >= len(self.passes.offset):
            return None
        held, doubtful = self._independent(np.ones((1, width - self.intercepts), dtype=bool))
        peaks = self._climb(index := stacks.padded_index(held))
        exact = self.profile.rough_scale(peaks.value)[0] <= self._exact_scale
        if doubtful[0] or exact or np.isinf(peaks.gain[0]) or self._separated(index, peaks)[0]:
            return None
        estimate = self.passes.dense(index, peaks.point)[0, :-1]
        curvature = self.passes.expand(np.arange(width)[:, None], estimate[:, None]).curvature
        parts = curvature[..., 0], curvature[..., 0] @ estimate
        return Reference(float(peaks.value[0]), *map(stacks.bordered, parts))

    @cached_property
    def _exact_scale(self) -> float:
        return 0.0 if self.known_scale else 1e-9 * -2 * self.null_value / self.family.size

    @cached_property
    def _unit(self) -> float:
        """A large move of a predictor."""
        return 1.0 if self.family.unbounded else abs(self.null[0]) or 1.0

    @cached_property
    def _evidence(self) -> BatchEvidence:
        passes, null = self.passes, self.null
        if (family := self.family.null_family()) is not self.family:
            null = fit_null(Passes(family, passes.columns, passes.offset), self.intercepts)[0]
        information = family.information(null[:-1] @ passes.columns + passes.offset)
        return BatchEvidence(passes, information, self.intercepts)

    @property
    def _expands(self) -> bool:
        """Whether the attributes use the next term of the expansion for this family."""
        return self.family.unbounded and not (self.family.has_scale or self.hides_constant)


def _prior(scoring: Scoring) -> GPrior:
    assert isinstance(scoring.parameter_prior, GPrior)
    return scoring.parameter_prior


def _integrate(likelihood: SingleIndexLikelihood, scoring: Scoring) -> Integral:
    return laplace.integrate(likelihood, scoring.parameter_prior, "laplace", scoring.seed)
