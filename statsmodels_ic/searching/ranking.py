"""The ranking of a fit's sub-models. All but the survey is worked out when it is asked for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from math import log
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import softmax

from ..errors import DegenerateFitError, UnsupportedModelError
from ..information import CRITERIA, score
from ..numerics import Array
from ..selection.ranking import CoefficientSums, ModelMoments, Ranking
from ..selection.scoring import Scoring
from .engine import NoEstimatesError, Rule, Scores
from .job import Job, SearchOptions, SearchProblem
from .planning import make_rule, model_prior_of, survey
from .refits import fit_model
from .remarks import model_notes, space_notes
from .summary import Moments, thinned

MOST_LISTED = 1 << 20


class Listed(NamedTuple):
    """The table's models, best first, with the logs of their shares."""

    names: pd.Index
    models: Array
    scores: Scores
    log_shares: Array


class SearchRanking(Ranking):
    """Every admissible sub-model of one fit, under one scoring."""

    def __init__(self, problem: SearchProblem, scoring: Scoring, options: SearchOptions) -> None:
        self._job = Job(problem, make_rule(problem, scoring), options)
        self._survey = survey(self._job)
        if self._survey.log_total == -np.inf:
            reasons = " ".join(
                dict.fromkeys(map(str, filter(None, self._survey.leaders(3)[1].refusal)))
            )
            raise DegenerateFitError(
                f"No model can be weighed: each is exact, failed or has no finite "
                f"{scoring.criterion}. AICc needs n > k + 1; keep fewer terms, or use another "
                f"criterion. {reasons}".strip()
            )
        self.scoring, self.c_hat, self.model_prior = (
            scoring,
            self._job.rule.c_hat,
            model_prior_of(scoring),
        )
        self.n_models, self.how = self._survey.count, self._survey.how
        self.notes = space_notes(self._survey)
        self._problem, self._words = problem, problem.term_set

    def weights(self) -> pd.Series:
        return pd.Series(np.exp(self._listed.log_shares), index=self._listed.names)

    def log_weights(self, names: Sequence[str]) -> Array:
        return self._log_odds(names, self._job.rule) - self._survey.log_total

    def log_odds(self, names: Sequence[str], scoring: Scoring) -> Array:
        """These models' log weights under any scoring, up to a constant, with no new survey."""
        return self._log_odds(names, make_rule(self._problem, scoring))

    def representatives(self, share: float, limit: int) -> pd.Series:
        """At most `limit` models that stand for the space, and the weight each stands for.

        They are the heaviest if those hold `share`, and a systematic sample if not.
        """
        if self.how != "sampled":
            heaviest = self.heaviest(share, limit)
            if heaviest.sum() >= share - 1e-9 or self.n_models <= limit:
                return heaviest
        packed, shares = self._survey.population()
        rows, shares = thinned(shares, limit)
        return pd.Series(shares, index=self._index(self._problem.space.unpack(packed[rows])))

    def heaviest(self, share: float, limit: int | None = None) -> pd.Series:
        limit, weights = min(limit or MOST_LISTED, MOST_LISTED, self.n_models), self.weights()
        count, log_shares, models = len(weights), self._listed.log_shares, None
        while count < limit and (share >= 1 or np.exp(log_shares).sum() < share - 1e-12):
            count = min(limit, max(64 * count, 1 << 14))
            models, logs = self._survey.heaviest(count)
            order = np.argsort(-logs, kind="stable")
            models, log_shares = models[order], logs[order] - self._survey.log_total
        if models is None:
            return super().heaviest(share, limit)
        shares = np.exp(log_shares)
        enough = np.searchsorted(shares.cumsum(), share - 1e-12) + 1 if share < 1 else count
        kept = np.flatnonzero(shares[:enough])
        return pd.Series(shares[kept], index=self._index(models[kept]))

    def scores(self) -> pd.DataFrame:
        index, models, scores, _ = self._listed
        n, quasi = self._job.rule.n, bool(self._problem.quasi)
        evidence = self._with_evidence(models, scores)
        columns = {"k": scores.k, "n": np.full(len(index), float(n)), "llf": scores.llf}
        for name in dict.fromkeys(["aic", "aicc", "bic", "bic_laplace", self.scoring.criterion]):
            if name == "bic_laplace":
                columns[name] = -2 * evidence.log_evidence
            else:
                hidden = np.nan if quasi and name in CRITERIA else 0.0
                columns[name] = score(name, scores.llf, scores.k, n, self.c_hat) + hidden
        columns["note"] = np.array(model_notes(evidence, n, quasi), dtype=object)
        return pd.DataFrame(columns, index=index)

    def score(self, name: str, criterion: str) -> float:
        models = self._parse([name])
        scores = self._final(models, self.scoring)
        if criterion != "bic_laplace":
            return float(score(criterion, scores.llf, scores.k, self._job.rule.n, self.c_hat)[0])
        scores = self._with_evidence(models, scores)
        if np.isnan(scores.log_evidence[0]):
            reason = model_notes(scores, np.inf, bool(self._problem.quasi))[0]
            raise DegenerateFitError(f"{name!r} has no evidence: {reason}")
        return -2 * float(scores.log_evidence[0])

    def fit(self, name: str) -> Any:
        model = self._parse([name])[0]
        if model.tobytes() not in self._fits:
            self._problem.require_unedited()
            if len(self._fits) >= 16:
                self._fits.pop(next(iter(self._fits)))
            self._fits[model.tobytes()] = fit_model(self._problem.adapter, self._words, model)
        return self._fits[model.tobytes()]

    def full_fit(self) -> Any:
        return self._problem.fit

    def inclusion(self) -> pd.Series:
        shares = self._words.held(np.minimum(self._survey.inclusion, 1.0)[None])[0]
        return pd.Series(shares, self._terms, name="inclusion")

    def inclusion_error(self) -> pd.Series:
        errors = np.zeros(len(self._terms))
        errors[self._words.free] = self._survey.inclusion_error
        return pd.Series(errors, index=self._terms, name="inclusion_error")

    def membership(self) -> pd.DataFrame:
        held = self._words.held(self._listed.models)
        return pd.DataFrame(held, index=self._listed.names, columns=self._terms)

    def sizes(self) -> pd.DataFrame:
        rule, space = self._job.rule, self._problem.space
        prior = np.full(space.largest + 1, np.nan)
        if rule.by_model is not None:
            sizes = [int.from_bytes(key, "big").bit_count() for key in rule.by_model]
            prior = np.bincount(sizes, softmax(list(rule.by_model.values())), len(prior))
        elif space.counts is not None:
            prior = softmax(rule.by_size + [log(c) if c else -np.inf for c in space.counts])
        index = pd.Index(np.arange(len(prior)) + self._words.kept.sum(), name="terms")
        table = pd.DataFrame({"prior": prior, "posterior": self._sizes}, index=index)
        return table if space.counts is None else table[[count > 0 for count in space.counts]]

    def rescored(self, scoring: Scoring) -> Ranking:
        self._problem.require_unedited()
        return SearchRanking(self._problem, scoring, self._job.options)

    def coefficient_sums(self) -> CoefficientSums | None:
        if self._moments is None:
            return None
        names, columns = self._problem.design.names, self._job.engine.columns
        weight = np.ones(len(names))
        weight[columns.source] = np.append(self._survey.held_shares(), 1.0)[columns.owner]
        sums = self._combine(np.diag(weight > 0), pd.Index(names))
        return sums._replace(weight=pd.Series(np.minimum(weight, 1.0), index=names))

    def combination_sums(self, rows: pd.DataFrame) -> CoefficientSums | None:
        if self._moments is None:
            return None
        names = self._problem.design.names
        ordered = rows if list(rows.columns) == names else rows[names]
        return self._combine(ordered.to_numpy(dtype=float), rows.index)

    def model_moments(self, names: Sequence[str]) -> ModelMoments | None:
        models, engine = self._parse(names), self._job.engine
        try:
            runs = list(engine.estimates(models, self.scoring))
        except NoEstimatesError:
            return None
        to_user = engine.columns.to_user
        mean, scale = np.zeros((len(models), len(to_user))), np.ones(len(models))
        cov = np.zeros((len(models), len(to_user), len(to_user)))
        for run in runs:
            own = to_user.T[run.columns]
            mean[run.places], scale[run.places] = (run.mean[:, None] @ own)[:, 0], run.scale
            cov[run.places] = own.swapaxes(1, 2) @ run.cov @ own * (self.c_hat or 1.0)
        held = engine.columns.user_columns(engine.columns.held(models))
        return ModelMoments(mean, cov, held, scale, engine.n - held.sum(axis=1))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_fits"}

    @cached_property
    def _fits(self) -> dict[bytes, Any]:
        return {}

    @cached_property
    def _terms(self) -> pd.Index:
        return pd.Index(self._words.names, name="term")

    @cached_property
    def _sizes(self) -> Array:
        return self._survey.sizes()

    @cached_property
    def _moments(self) -> Moments | None:
        try:
            return self._survey.moments()
        except NoEstimatesError:
            return None

    @cached_property
    def _listed(self) -> Listed:
        rule = self._job.rule
        models, scores = self._survey.leaders(self._job.top)
        logs = rule.log_weights(rule.log_prior(models), scores)
        # Models that tie but for rounding go smallest first, then in the order of their terms.
        order = np.lexsort((*~models.T[::-1], models.sum(axis=1), np.round(logs.max() - logs, 9)))
        log_total = np.logaddexp.reduce(logs)
        if len(logs) < self.n_models or self.how == "sampled":
            log_total = max(log_total, self._survey.log_total)
        shares = np.minimum.accumulate(logs[order] - log_total)
        return Listed(self._index(models[order]), models[order], scores.take(order), shares)

    def _index(self, models: Array) -> pd.Index:
        return pd.Index(self._words.model_names(models), name="model")

    def _parse(self, names: Sequence[str]) -> Array:
        return self._words.parse(list(names), self._problem.space)

    def _log_odds(self, names: Sequence[str], rule: Rule) -> Array:
        models = self._parse(names)
        return rule.log_weights(rule.log_prior(models), self._final(models, rule.scoring))

    def _final(self, models: Array, scoring: Scoring) -> Scores:
        return self._problem.engine(scoring).score_within(models, scoring, 0.0)

    def _with_evidence(self, models: Array, scores: Scores) -> Scores:
        """The scores of the same models with their evidence, or the reason why there is none."""
        if self.scoring.is_bayesian or self._problem.quasi:
            return scores
        try:
            return self._final(models, replace(self.scoring, criterion="bic_laplace"))
        except UnsupportedModelError as error:
            refused = scores.take(np.arange(len(models)))
            for row in range(len(models)):
                refused.refuse_evidence(row, error)
            return refused

    def _combine(self, rows: Array, index: pd.Index) -> CoefficientSums:
        assert self._moments is not None
        working = rows @ self._job.engine.columns.to_user
        second = np.sum(working @ self._moments.second * working, axis=1)
        sums = np.ones(len(rows)), working @ self._moments.first, second
        return CoefficientSums(*(pd.Series(values, index=index) for values in sums))
