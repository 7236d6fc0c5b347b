"""The engine for any likelihood, in batches.

A rough score stops once little is left to gain, and guesses the evidence. A batch finds the
maximum, and the evidence by Laplace's method. What is then still in doubt is refitted.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..bayes.evidence import UNASKED_DRAWS, draws_allowed, integrate_levels, integrate_likelihood
from ..bayes.null import NullTerms
from ..bayes.paired import LIGHT_ERROR, DrawLimits
from ..bayes.record import Integral
from ..errors import DegenerateFitError, UnsupportedModelError
from ..flags import FitFlag
from ..likelihoods.base import Likelihood, supremum_note
from ..likelihoods.function import FunctionLikelihood
from ..likelihoods.levels import LevelsLikelihood, without_levels
from ..likelihoods.maximum import BOUNDARY
from ..likelihoods.regression import RegressionLikelihood
from ..likelihoods.single_index import SingleIndexLikelihood
from ..numerics import Array, blocks, stacks
from ..numerics.tolerances import DEPENDENT_COLUMN, LLF_TOLERANCE, NEARLY_DEPENDENT, STALLED_GAIN
from ..priors import GPrior, Prior
from ..selection.scores import Scores
from ..selection.scoring import PLAIN, Criterion, Scoring
from .columns import Coding
from .engine import Engine, Estimates, LeastSquaresWeights, Limits, Tier
from .estimates import estimate, gives_fits_errors
from .evidences import LevelsEvidence, WholeEvidence
from .maxima import Maxima, Maximiser
from .refits import RefitEngine
from .space import any_of
from .subspaces import Subspaces, find_equations

SHORT_SERIES = 300
"""With more rows, a likelihood's own search for a maximum is used only if a trial gains from it."""
SAMPLED_ROWS = 1 << 30
"""How many rows of a GLM a batch may evaluate at random points. A dearer likelihood gets fewer."""
MODE_WORK = 1.5e10
"""Rows times squared parameters, summed over the evidences of a table not ranked on them."""
TRIAL_SHARE = 0.01
"""The best model, and each with more of the weight, is part of that trial."""
MOST_CHECKED = 2048
"""The most models that are checked pair by pair against those nested in them."""


def likelihood_engine(refits: RefitEngine, coding: Coding, projected: Array) -> Engine:
    """The engine for a fit whose llf is the maximum of a known likelihood; else `refits`."""
    adapter, term_set, design = refits.adapter, refits.term_set, refits.adapter.design()
    try:
        likelihood = adapter.unverified_likelihood()
    except (UnsupportedModelError, DegenerateFitError):
        return refits
    if likelihood.embedding is not None or likelihood.needs_own_fits:
        return refits
    with suppress(DegenerateFitError), np.errstate(all="ignore"):  # sub-models may be sound
        facts, optimum = adapter.facts, likelihood.optimum
        if facts.k != len(optimum.point) or not abs(facts.llf - optimum.value) < LLF_TOLERANCE:
            return refits
    if (equations := find_equations(adapter, likelihood, design)) is None:
        return refits
    subspaces = Subspaces(likelihood, equations, design, coding, term_set, projected)
    engine = LikelihoodEngine(likelihood, subspaces, refits, len(design.matrix))
    engine.by_columns = not (coding.extra.size or term_set.second)
    if isinstance(likelihood, FunctionLikelihood):  # only the names say what its parameters do
        half = term_set.needs[None, term_set.free].sum(axis=2) == 0
        half[:, ::2] = False
        ours, plain = (x.score(half, PLAIN, Tier.BATCH, np.zeros(1)) for x in (engine, refits))
        if not (abs(ours.llf - plain.llf) < LLF_TOLERANCE and ours.k == plain.k):
            return refits
    return engine


class LikelihoodEngine(Engine):
    """Scores sub-models as restrictions of the full model's likelihood.

    Parameters
    ----------
    refits : RefitEngine
        For the models that a batch cannot settle.
    rows : int
        The length of a pass over the data.

    Attributes
    ----------
    by_columns : bool
        Whether each sub-model is some of the full one's columns, so that a refit needs no formula.
    """

    by_columns = False

    def __init__(
        self, likelihood: Likelihood, subspaces: Subspaces, refits: RefitEngine, rows: int
    ) -> None:
        self.likelihood, self.subspaces, self.refits = likelihood, subspaces, refits
        self.n, self.names, self.owner = refits.n, subspaces.names, subspaces.user_owner
        self.to_user, self.origin = np.eye(len(self.names)), np.zeros(len(self.names))
        self.maximise = Maximiser(likelihood, subspaces)
        self.may_separate = self.maximise.may_separate
        self._own_maxima: dict[bytes, Array | None] = {}
        self._alone: dict[tuple[bytes, str], Scores] = {}
        self._evidences: dict[Prior, WholeEvidence | LevelsEvidence | None] = {}
        self.growths: dict[tuple[bytes, str], Array] = {}  # see `Posteriors._growth`
        self.moments: dict[tuple[bytes, str, float], tuple[Array, Array]] = {}  # and `_alone`
        # A GLM's pass is the cheapest, and one with correlated rows or by differences the slowest.
        power = 15 if not isinstance(likelihood, RegressionLikelihood) else 18
        power = 20 if isinstance(likelihood, SingleIndexLikelihood) else power
        chosen, block = (4096 << power) // max(rows, 4096), min(max((1 << 25) // rows, 64), 4096)
        flat = np.flatnonzero(subspaces.is_flat).tolist()
        self.levels = without_levels(likelihood, True, flat) if self.maximise.optimum else None
        cost, work = likelihood.row_cost, (likelihood.row_cost * len(self.names)) ** 2
        if levels := self.levels:  # the probes cost as much as a mode of 16 parameters
            cost, work = levels.row_cost, levels.row_cost * max(len(levels.others), 16) ** 2
        draws = (SAMPLED_ROWS >> (20 - power)) / max(rows * cost, 256)
        modes = MODE_WORK / (rows * work)
        self.limits = Limits(
            chosen, 1 << 22, block, chains=64, steps=1500, draws=draws, modes=modes
        )

    # Scores

    def score(self, models: Array, scoring: Scoring, tier: Tier, tolerances: Array) -> Scores:
        if tier == Tier.REFIT:
            scores = self._score_alone(models, scoring, tolerances)
        else:
            scores, owner = Scores.blank(len(models)), self.subspaces.owner
            for part in stacks.by_similar_width(models[:, owner[owner >= 0]].sum(axis=1)):
                scores.put(
                    part, self._score(models[part], scoring, tier == Tier.ROUGH, tolerances[part])
                )
        scores.flag(self.subspaces.is_collinear(models, scores.k), FitFlag.COLLINEAR)
        return scores

    @np.errstate(all="ignore")
    def _score(self, models: Array, scoring: Scoring, rough: bool, tolerances: Array) -> Scores:
        scores, held = Scores.blank(len(models)), self.subspaces.independent(models)
        points, values, errors, flags = found = self.maximise(held, rough)
        if rough:
            scores.error[:] = errors + 2 * self.own_search_gain + 1e-9
        else:
            if self.uses_own_maxima:
                self.take_own_maxima(models, held, found)
            scores.error[:] = errors * (errors > STALLED_GAIN)
            self._add_notes(scores, found)
        scores.llf[:], scores.k[:], scores.flags[:] = values, held.sum(axis=1), flags
        evidence = self.evidence(scoring) if scoring.is_bayesian else None
        # Only its own fit can tell a model's rank, or its evidence, if its columns are too alike.
        least = NEARLY_DEPENDENT if scoring.is_bayesian else DEPENDENT_COLUMN
        doubtful = self.subspaces.nearly_dependent(held, least)
        scores.error[doubtful | np.isnan(values) | (scoring.is_bayesian and not evidence)] = np.inf
        if evidence and len(rows := np.flatnonzero(scores.error < np.inf)):
            if rough:
                value, error = evidence.rough(held[rows], points[rows], values[rows])
            else:
                own = held[rows], points[rows], tolerances[rows]
                separated = scores.has(FitFlag.SEPARATED)[rows]
                value, error = evidence.laplace(
                    *own, separated, self._draw_limits(scoring, len(rows))
                )
            scores.log_evidence[rows] = value
            scores.error[rows] = np.maximum(scores.error[rows], error)
        return scores

    def affordable(self, count: int, scoring: Scoring) -> int:
        if count <= self.limits.modes:
            return count
        most, evidence = int(self.limits.modes), self.evidence(scoring)
        return count if most and evidence and evidence.shares_work else most

    def _draw_limits(self, scoring: Scoring, count: int) -> DrawLimits:
        """What a batch leaves open is scored alone, which shows its progress, or else is NaN."""
        draws, each = self.limits.draws, draws_allowed(self.n, scoring.asks_evidence)
        probes = np.inf if scoring.asks_evidence else max(draws / count, UNASKED_DRAWS)
        return DrawLimits(probes, each if self.limits.pairs_models else 0.0, draws)

    def _score_alone(self, models: Array, scoring: Scoring, tolerances: Array) -> Scores:
        """Where only the evidence is in doubt, a model's own likelihood saves its refit."""
        scores, is_due = Scores.blank(len(models)), np.ones(len(models), dtype=bool)
        if scoring.is_bayesian and self.has_estimates(scoring):
            scores = self._score(models, PLAIN, False, np.zeros(len(models)))
            is_due = scores.error > 0
        for row in np.flatnonzero(~is_due):
            key = models[row].tobytes(), repr(scoring.evidence_options)
            if key not in self._alone or self._alone[key].error[0] > tolerances[row]:
                with scores.refusing_evidence(row):
                    own = self.own_likelihood(models[row])
                    for note in own.separation_notes():
                        scores.add_note(row, note)
                    tolerance = LIGHT_ERROR * (tolerances[row] >= LIGHT_ERROR)
                    terms = self.integrate(own, models[row], scoring, tolerance=tolerance).terms
                    scores.log_evidence[row] = terms.log_evidence
                    scores.error[row] = min(2 * (terms.mc_error or 0.0), tolerance)
                self._alone[key] = scores.take([row])
            scores.put([row], self._alone[key])
        refits = self.refits.score_from(models[is_due], scoring, self.start, self.by_columns)
        scores.put(is_due, refits)
        return scores

    def own_likelihood(self, model: Array) -> Likelihood:
        """That which one model's own fit integrates."""
        if self.levels and self.subspaces.is_sliced:
            return self.levels.sub_model(self.held_names(model[None])[0])
        return self.likelihood if model.all() else self.refits.likelihood(model, self.start(model))

    def integrate(
        self,
        own: Likelihood,
        model: Array,
        scoring: Scoring,
        share: float | None = None,
        tolerance: float = 0.0,
    ) -> Integral:
        """The posterior of a `model` with its `own` likelihood. See `integrate_likelihood`."""
        names = self.held_names(model[None])[0]
        null = NullTerms(True, tuple(np.flatnonzero(self.subspaces.is_flat[names]).tolist()))
        prior = scoring.parameter_prior
        limits = draws_allowed(self.n, scoring.asks_evidence), share, tolerance
        if isinstance(own, LevelsLikelihood):
            flat = np.flatnonzero(self.subspaces.is_flat).tolist()
            return integrate_levels(own, prior, "laplace", scoring.seed, flat, *limits)
        return integrate_likelihood(own, prior, "laplace", scoring.seed, null, *limits)

    def _add_notes(self, scores: Scores, found: Maxima) -> None:
        """What each model's own fit would remark. A model that it would refuse is refitted."""
        points, is_open = found.points, found.flags & FitFlag.BOUNDARY.value > 0
        causes = [(x, points @ loadings < BOUNDARY / 2) for x, loadings in self.maximise.vanishing]
        for block, is_cause in [*causes, *((x, is_open) for x in self.maximise.unbounded)]:
            for row in np.flatnonzero(is_cause & bool(block.remark)).tolist():
                scores.add_note(row, supremum_note(block.remark))
            is_open &= ~is_cause
        if remarks := getattr(self.likelihood, "remarks", None):
            for row, point in enumerate(points @ self.subspaces.basis.T):
                try:
                    for remark in remarks(point):
                        scores.add_note(row, remark)
                except DegenerateFitError:
                    scores.error[row] = np.inf

    def evidence(self, scoring: Scoring) -> WholeEvidence | LevelsEvidence | None:
        """None if only each model's own fit can give its evidence, or say why it has none."""
        prior, subspaces = scoring.parameter_prior, self.subspaces
        if prior not in self._evidences and not subspaces.hides_constant:
            assert isinstance(prior, GPrior)
            self._evidences[prior] = None
            with suppress(DegenerateFitError):
                self._evidences[prior] = (
                    LevelsEvidence(self.levels, prior, subspaces)
                    if self.levels
                    else WholeEvidence(self.likelihood, prior, subspaces)
                )
        return self._evidences.get(prior)

    def least_squares_weights(self, criterion: Criterion) -> LeastSquaresWeights | None:
        """Those of the quadratic approximation, with BIC standing in for the evidence."""
        if (quadratic := self.maximise.quadratic) is None or not self.subspaces.is_regular:
            return None
        order = np.argsort(owner := self.subspaces.owner[quadratic.free], kind="stable")
        lengths = np.sqrt(quadratic.gram.diagonal()[order])
        gram = stacks.bordered(quadratic.gram[np.ix_(order, order)] / lengths / lengths[:, None])
        gram[-1, :-1] = gram[:-1, -1] = quadratic.pull[order] / lengths
        k, is_bayesian = quadratic.count + np.arange(len(owner) + 1), criterion.scoring.is_bayesian
        by_columns = -k * np.log(self.n) / 2 if is_bayesian else criterion.log_fit(0.0, k)
        log_fit = partial(_wald_fit, criterion.c_hat or 1.0)
        return LeastSquaresWeights(gram, owner[order], self.n, by_columns, log_fit)

    # Several maxima

    def look_further(self, models: Array, shares: Array, short: Array, nested: Array) -> bool:
        """Check the best `models` of a search, and say whether it is to be repeated.

        Those that are `short` of a `nested` one start from then on at its maximum too. If the
        likelihood's own search gains on a weighty model, it serves from then on.
        """
        if len(short):
            self.maximise.start_also(*(self.subspaces.independent(x) for x in (short, nested)))
        if not self._has_own_maxima or self.uses_own_maxima:
            return bool(len(short))
        self.own_search_gain = self._gain(models[shares >= min(TRIAL_SHARE, shares.max())])
        return bool(len(short) or self.own_search_gain)

    @np.errstate(all="ignore")
    def take_own_maxima(
        self, models: Array, held: Array, found: Maxima, wanted: Array | bool = True
    ) -> None:
        """Where the likelihood's own search for a model's maximum ends higher, take that.

        It is run for the `wanted` models. The others take only what it has found before.
        """
        likelihood, count = self.likelihood, len(self.likelihood.coefficients.names)
        for row, is_wanted in enumerate(
            np.full(len(models), wanted) if self._has_own_maxima else ()
        ):
            if (key := models[row].tobytes()) not in self._own_maxima and is_wanted:
                self._own_maxima[key], names = None, self.held_names(models[[row]])[0, :count]
                with suppress(DegenerateFitError):
                    self._own_maxima[key] = likelihood.maximum_with(names)
            if (point := self._own_maxima.get(key)) is not None:
                value = likelihood.loglike(point[None])[0]
                # A narrow ridge may pass for separation, which the full model would show too.
                is_false = found.flags[row] & FitFlag.SEPARATED.value and not likelihood.separation
                if not value < found.values[row] + (-STALLED_GAIN if is_false else STALLED_GAIN):
                    found.put(row, Maxima(self.subspaces.nearest(point, held[row]), value, 0.0, 0))

    @cached_property
    def own_search_gain(self) -> float:
        """The most that the likelihood's own search adds, for a few models of all sizes."""
        if not self._has_own_maxima:
            return 0.0
        chances = np.random.default_rng(0).random((8, len(self.refits.term_set.free)))
        return self._gain(chances < np.linspace(0, 0.9, len(chances))[:, None])

    def start(self, model: Array) -> Array | None:
        has_several = self.maximise.vanishing or self.maximise.further_starts
        if not ((has_several and self.subspaces.is_sliced) or self._has_own_maxima):
            return None
        found = self.maximise(held := self.subspaces.independent(model[None]))
        self.take_own_maxima(model[None], held, found)
        params = self.subspaces.params(self.likelihood, found.points, stacks.padded_index(held).T)
        return params[0][self.held_names(model[None])]

    @property
    def uses_own_maxima(self) -> bool:
        """Whether the scores come from `take_own_maxima`, and so must the estimates."""
        is_short = self.n <= SHORT_SERIES and not self.likelihood.has_clear_maximum
        return is_short or bool(self.own_search_gain)

    @property
    def _has_own_maxima(self) -> bool:
        overrides = type(self.likelihood).maximum_with is not Likelihood.maximum_with
        return overrides and self.subspaces.is_sliced

    def _gain(self, models: Array) -> float:
        found = self.maximise(held := self.subspaces.independent(models))
        before = found.values.copy()
        self.take_own_maxima(models, held, found)
        return float(np.nan_to_num(found.values - before, nan=1.0).max())

    # Estimates

    def has_estimates(self, scoring: Scoring) -> bool:
        if scoring.is_bayesian:
            return self.subspaces.is_sliced and bool(self.evidence(scoring))
        return not self.subspaces.is_recoded and self._gives_fits_errors

    def estimates(
        self, models: Array, scoring: Scoring, tails: Array | None = None, meat: Any = None
    ) -> Iterator[Estimates]:
        tails = np.full(len(models), np.inf) if tails is None else tails
        for part in blocks(len(models), len(self.names) ** 2, 16 * stacks.CHUNK_CELLS):
            for run in estimate(self, models[part], scoring, tails[part], meat):
                yield run._replace(places=run.places + part.start)

    @cached_property
    def _gives_fits_errors(self) -> bool:
        return gives_fits_errors(self)


def below_nested(models: Array, llf: Array) -> tuple[Array, Array]:
    """The models whose llf is below that of one nested in them, and for each the best such one."""
    rows = np.argsort(-llf)[: min(MOST_CHECKED, np.isfinite(llf).sum())]
    models, llf = models[rows], llf[rows]
    nested = ~any_of(~models, models.T) & (llf[None] > llf[:, None] + LLF_TOLERANCE / 10)
    short = nested.any(axis=1)
    return models[short], models[nested[short].argmax(axis=1)] if short.any() else models[:0]


def _wald_fit(c_hat: float, columns: Array, unexplained: Array) -> Array:
    return unexplained * (-0.5 / c_hat)
