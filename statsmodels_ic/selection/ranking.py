"""A space of models, weighed under one scoring: all that a `Comparison` reads."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from ..adapters.core.base import Adapter
from ..errors import DegenerateFitError, UnsupportedModelError
from ..flags import FitFlag
from ..information import CRITERIA
from ..numerics import Array
from ..numerics.tolerances import REACHED_SHARE
from . import captions
from .model_space import ModelSpace, estimate_c_hat
from .records import CoefficientSums, ModelMoments, ResponseTransform, Weighed
from .scores import Scores, model_notes
from .scoring import Criterion, Scoring

CONTENDERS = 8
"""The best model by its final score is among this many best by their rough ones."""


class Totals(NamedTuple):
    """What is known of all the models together.

    Attributes
    ----------
    how : str
        ``"given"``, ``"enumerated"`` or ``"sampled"``.
    log_total : float
        The log of the sum of the weights, on the scale of `Criterion.log_weights`.
    notes : dict
        Remarks on the set, and whether each deserves a warning.
    """

    how: str
    n_models: int
    log_total: float
    notes: dict[str, bool]


class Listed(NamedTuple):
    """The table's models, best first, with the logs of their shares."""

    names: pd.Index
    models: Array
    scores: Scores
    log_shares: Array


class Ranking(ABC):
    """Models weighed under one `Scoring`. A subclass says how the sums over all of them are had.

    Attributes
    ----------
    asked, scoring : Scoring
        As the user gave it, and with the prior on parameters resolved.
    model_prior : ModelPrior or mapping
        The one in force.
    c_hat : float or None
        The one in force, given or estimated.
    averages : dict
        What averages have computed so far, by their ``share``.
    advice : tuple of str
        The `notes` that speak to the analyst, and which an export leaves out.
    """

    advice: tuple[str, ...] = ()

    def __init__(self, space: ModelSpace, scoring: Scoring) -> None:
        self.space, self.asked = space, scoring
        self.scoring = replace(scoring, prior=space.resolve_prior(scoring.parameter_prior))
        self.criterion = space.criterion(self.scoring)
        self.c_hat = self.criterion.c_hat
        self.model_prior = scoring.model_prior_or(space.default_prior)
        self.averages: dict[float, dict[Any, Any]] = {}

    @property
    @abstractmethod
    def totals(self) -> Totals:
        """Weigh the models, or refuse."""

    @property
    @abstractmethod
    def listed(self) -> Listed:
        """The models of the table."""

    @abstractmethod
    def inclusion(self) -> pd.Series:
        """The total weight of the models that hold each term."""

    @abstractmethod
    def sizes(self) -> pd.DataFrame:
        """The ``prior`` and ``posterior`` weight of each number of terms."""

    @abstractmethod
    def every_model(self) -> tuple[Array, Array] | None:
        """All the models, with log shares that may be rough; None if they cannot be listed."""

    @abstractmethod
    def lowest_log_prior(self) -> float:
        """The least that `ModelSpace.log_prior` gives a possible model."""

    @abstractmethod
    def name_holding(self, terms: Array) -> Any:
        """The name of the best model that holds just these of the terms, or None."""

    def log_inclusion(self) -> tuple[Array, Array]:
        """Where `every_model` is None: the log prior and posterior with and without each term."""
        raise NotImplementedError

    def best_by_size(self) -> Array:
        """The model with the most weight for each number of terms, smallest first."""
        every = self.every_model()
        assert every is not None
        models, logs = every
        sizes = self.space.held(models).sum(axis=1)
        best = []
        for size in np.unique(sizes[logs > -np.inf]):
            rows = np.flatnonzero(sizes == size)
            rows = rows[np.argsort(-logs[rows], kind="stable")[:CONTENDERS]]
            best.append(rows[self.final_log_shares(models[rows]).argmax()])
        return models[best]

    def listing(self, models: Array) -> Listed:
        """Any models as the rows of a table, in their given order."""
        scores = self.space.score(models, self.scoring)
        return Listed(self.space.names(models), models, scores, self.final_log_shares(models))

    @property
    def how(self) -> str:
        return self.totals.how

    @property
    def n_models(self) -> int:
        return self.totals.n_models

    @property
    def notes(self) -> tuple[str, ...]:
        """Remarks on the whole set."""
        return (*self.space.notes, *self.totals.notes, *self._criterion_notes)

    def doubts(self) -> list[str]:
        """The remarks of which the user is warned."""
        notes = self.totals.notes | self._criterion_notes
        return [note for note, is_doubt in notes.items() if is_doubt]

    def caption_facts(self) -> dict[str, str]:
        """See `captions.facts`."""
        return captions.facts(self)

    def inclusion_name(self) -> str:
        """See `captions.inclusion_name`."""
        return captions.inclusion_name(self)

    def rescored(self, scoring: Scoring) -> Ranking:
        """The same models under another scoring."""
        return type(self)(self.space, scoring)

    def weights(self) -> pd.Series:
        """The listed models' weights by name, best first, as shares of all the models."""
        return pd.Series(np.exp(self.listed.log_shares), self.listed.names, name="weight")

    def weighed_names(self) -> pd.Index:
        """The names of the listed models that have a weight, however small."""
        return self.listed.names[self.listed.log_shares > -np.inf]

    def log_weights(self, names: Sequence[str]) -> Array:
        """The log weights of any models, listed or not."""
        return self.final_log_shares(self.space.find(names))

    def log_odds(self, names: Sequence[str]) -> Array:
        """The same up to a constant, which spares weighing the other models."""
        return self._log_odds(self.space.find(names))

    def final_log_shares(self, models: Array) -> Array:
        """The log weights of these models, from their final scores."""
        return self._log_odds(models) - self.totals.log_total

    def values(self, models: Array | None = None) -> Array:
        """The ranking criterion of some models, or of the listed ones; NaN if a model failed."""
        scores = self.listed.scores if models is None else self.space.score(models, self.scoring)
        criterion = self._for(self.listed.models if models is None else models)
        values = criterion.values(self.scoring.criterion, scores)
        return np.where(scores.has(FitFlag.FAILED), np.nan, values)

    def table(
        self, top: int | None = None, evidence: bool = True, listed: Listed | None = None
    ) -> pd.DataFrame:
        """The `top` rows of `Comparison.table`, or the same for other `listed` models.

        What cannot be had is NaN, with the reason in ``note``. Without `evidence`, so is
        ``bic_laplace``, unless the models are ranked on it.
        """
        names, models, scores, log_shares = listed or self.listed
        if top is not None:
            names, models, scores = names[:top], models[:top], scores.take(slice(top))
        criterion, quasi = self._for(models), self.space.is_quasi(models)
        columns = {"k": scores.k, "n": criterion.n, "llf": scores.llf}
        for name in dict.fromkeys(["aic", "aicc", "bic", "bic_laplace", self.scoring.criterion]):
            columns[name] = np.where(
                quasi & (name in CRITERIA), np.nan, criterion.values(name, scores)
            )
        values = np.where(scores.has(FitFlag.FAILED), np.nan, columns[self.scoring.criterion])
        columns["delta"] = values - np.fmin.reduce(np.append(values, self.values()))
        weights = np.exp(log_shares[:top])
        columns |= {"weight": weights, "cum_weight": weights.cumsum()}
        if evidence and self.space.lists_evidence and not self.scoring.is_bayesian:
            scores = self._evidence(models, asked=False)
            columns["bic_laplace"] = criterion.values("bic_laplace", scores)
        aicc = criterion.values("aicc", scores)
        columns["note"] = np.array(model_notes(scores, aicc, quasi), dtype=object)
        return pd.DataFrame(columns, index=names)

    def score(self, name: str, criterion: str) -> float:
        """The ``bic_laplace`` or ranking criterion of any model, or the reason why it has none."""
        models, bayesian = self.space.find([name]), criterion == "bic_laplace"
        scores = self._evidence(models) if bayesian else self.space.score(models, self.scoring)
        value = float(self._for(models).values(criterion, scores)[0])
        if np.isnan(value):
            reason = model_notes(scores, np.zeros(1), self.space.is_quasi(models))[0]
            unsupported = isinstance(scores.refusal[0], UnsupportedModelError)
            kind = UnsupportedModelError if unsupported else DegenerateFitError
            raise kind(f"{name!r} has no {'evidence' if bayesian else criterion}: {reason}")
        return value

    def find(self, names: Sequence[Any]) -> Array:
        """The models with these names, or `UnknownNameError`."""
        return self.space.find(names)

    def fit(self, name: str) -> Any:
        """The statsmodels result of a model."""
        return self.space.fit(self.space.find([name])[0])

    def adapter(self, name: str) -> Adapter:
        """See `ModelSpace.adapter`."""
        return self.space.adapter(self.space.find([name])[0])

    def row_order(self, name: str) -> Array | None:
        """See `ModelSpace.row_order`."""
        return self.space.row_order(self.space.find([name])[0])

    def transform(self, name: str) -> ResponseTransform:
        """See `ModelSpace.transform`."""
        return self.space.transform(self.space.find([name])[0])

    def membership(self) -> pd.DataFrame:
        """Which terms (columns) each listed model (rows) holds, as booleans."""
        held = self.space.held(self.listed.models)
        return pd.DataFrame(held, index=self.listed.names, columns=self.space.terms)

    def heaviest(self, share: float, limit: int | None = None) -> pd.Series:
        """The weights of `heaviest_models`, by name."""
        chosen = self.heaviest_models(share, limit)
        return pd.Series(np.exp(chosen.log_weights), index=self.space.names(chosen.models))

    def heaviest_models(self, share: float, limit: int | None = None) -> Weighed:
        """The fewest best models that hold `share`, but at most `limit`."""
        models, log_shares = self.best_models(share, limit)
        shares = np.exp(log_shares)
        enough = np.searchsorted(shares.cumsum(), share - REACHED_SHARE) + 1 if share < 1 else None
        kept = np.flatnonzero(shares[:enough][:limit])
        return Weighed(models[kept], log_shares[kept])

    def representatives(self, share: float, limit: int) -> Weighed:
        """At most `limit` models that stand for the whole set, with the weight each stands for."""
        return self.heaviest_models(share, limit)

    def inclusion_error(self) -> pd.Series:
        """The Monte Carlo standard error of `inclusion`: zero unless the models were sampled."""
        return pd.Series(0.0, index=self.space.terms, name="inclusion_error")

    def coefficient_sums(self) -> CoefficientSums | None:
        """Sums over all the models, if they can be had without fitting each one."""
        return None

    def combination_sums(self, rows: pd.DataFrame) -> CoefficientSums | None:
        """Like `coefficient_sums`, for the combinations of coefficients in the `rows`."""
        return None

    def model_moments(self, models: Array, shares: Array | None = None) -> ModelMoments | None:
        """These models' estimates, if they can be had without fitting each one.

        One with a small share of the weight may be estimated with less care.
        """
        return self.space.moments(models, self.scoring, self.c_hat, shares)

    def full_fit(self) -> Any:
        """The fit whose sub-models were searched, if any."""
        return self.space.full_fit()

    @abstractmethod
    def best_models(self, share: float, limit: int | None) -> tuple[Array, Array]:
        """At least the models that `heaviest` gives, best first, with their log shares."""

    @cached_property
    def _criterion_notes(self) -> dict[str, bool]:
        return criterion_notes(self.space, self.criterion)

    def _log_odds(self, models: Array) -> Array:
        log_prior = self.space.log_prior(models, self.model_prior)
        return self._for(models).log_weights(log_prior, self.space.score(models, self.scoring))

    def _for(self, models: Array) -> Criterion:
        return replace(self.criterion, n=self.space.nobs(models))

    def _evidence(self, models: Array, asked: bool = True) -> Scores:
        """These models' scores with their evidence, or the reason why there is none."""
        if self.space.is_quasi(models).all():
            return self.space.score(models, self.scoring)
        try:
            scoring = replace(self.scoring, criterion="bic_laplace", asks_evidence=asked)
            return self.space.score(models, scoring)
        except UnsupportedModelError as error:
            scores = self.space.score(models, self.scoring)
            for row in np.flatnonzero(np.isfinite(scores.llf)):
                scores.refuse_evidence(row, error)
            return scores


OVERDISPERSED, BY_CHANCE = 2.0, 1e-3
"""A c-hat this large deserves a warning, unless chance gives it more often than that."""


def criterion_notes(space: ModelSpace, criterion: Criterion) -> dict[str, bool]:
    """Remarks on how the criterion suits the models, and whether each deserves a warning."""
    scoring = criterion.scoring
    if criterion.units is not None:
        return space.adjustment().notes
    if criterion.c_hat is not None:
        origin = "as given" if scoring.c_hat else f"from {space.largest()[0]}"
        return {f"c-hat = {criterion.c_hat:.5g}, {origin}, counts as one more parameter.": False}
    if space.is_dependent:
        return {
            f"{scoring.criterion} takes the rows for independent, but the fits have clustered or "
            "autocorrelated errors, so its weights are overconfident. qaic, qaicc and qbic allow "
            "for that, among models of one kind that differ in their columns; cv does "
            "among any.": True
        }
    return _overdispersion(space) if scoring.criterion in ("aic", "aicc") else {}


def _overdispersion(space: ModelSpace) -> dict[str, bool]:
    if not space.is_poisson():
        return {}
    try:
        c_hat, (name, adapter) = estimate_c_hat(space), space.largest()
    except (DegenerateFitError, UnsupportedModelError):
        return {}
    spare = adapter.facts.n - adapter.facts.k
    if c_hat < OVERDISPERSED or chdtrc(spare, c_hat * spare) > BY_CHANCE:
        return {}
    return {
        f"The counts are overdispersed: c-hat = {c_hat:.3g} in {name}, so these weights favour "
        "models that are too large. Rank on QAICc, with criterion='qaicc', or fit negative "
        "binomial models.": True
    }
