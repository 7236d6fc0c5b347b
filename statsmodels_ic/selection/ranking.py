"""A space of models, weighed under one scoring: all that a `Comparison` reads."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from ..errors import DegenerateFitError, UnsupportedModelError
from ..flags import FitFlag
from ..numerics import Array
from ..numerics.tolerances import REACHED_SHARE
from ..report.table import HEADERS, format_number
from .model_space import ModelSpace, estimate_c_hat
from .scores import ModelSums, Scores, Weighed, model_notes
from .scoring import Criterion, Scoring

OVERDISPERSED, BY_CHANCE = 2.0, 1e-3
"""A c-hat this large deserves a warning, unless chance gives it more often than that."""
OVERCONFIDENT = (
    "takes the rows for independent, but the fits have clustered or autocorrelated errors, so its "
    "weights are overconfident. qaic, qaicc and qbic allow for that, among models of one kind that "
    "differ in their columns; cv does among any."
)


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
    choices : tuple of str
        For a subset, how it was chosen from the space: one note for each step.
    """

    advice: tuple[str, ...] = ()
    choices: tuple[str, ...] = ()

    def __init__(self, space: ModelSpace, scoring: Scoring) -> None:
        self.space, self.asked = space, scoring
        self.scoring = replace(scoring, prior=space.resolve_prior(scoring.parameter_prior))
        self.criterion = space.criterion(self.scoring)
        self.c_hat = self.criterion.c_hat
        self.model_prior = scoring.model_prior_or(space.default_prior)
        self.averages: dict[float, dict[Any, Any]] = {}

    # Sums and maxima over all the models

    @property
    @abstractmethod
    def totals(self) -> Totals:
        """Weigh the models, or refuse."""

    @property
    @abstractmethod
    def listed(self) -> Listed:
        """The models of the table."""

    @abstractmethod
    def best_models(self, share: float, limit: int | None) -> tuple[Array, Array]:
        """At least the `heaviest_models`, best first, with their log shares."""

    @abstractmethod
    def every_model(self) -> tuple[Array, Array] | None:
        """All the models, with log shares that may be rough; None if they cannot be listed."""

    @abstractmethod
    def inclusion(self) -> pd.Series:
        """The total weight of the models that hold each term."""

    @abstractmethod
    def sizes(self) -> pd.DataFrame:
        """The ``prior`` and ``posterior`` weight of each number of terms."""

    @abstractmethod
    def name_holding(self, terms: Array) -> Any:
        """The name of the best model that holds just these of the terms, or None."""

    @abstractmethod
    def best_by_size(self) -> Array:
        """The best model with each number of terms, smallest first."""

    def lowest_log_prior(self) -> float:
        """A bound below the `log_prior` of any possible model."""
        return -np.inf

    def log_inclusion(self) -> tuple[Array, Array]:
        """Where `every_model` is None: the log prior and posterior with and without each term."""
        raise NotImplementedError

    def inclusion_beside(self, others: Iterable[Ranking]) -> pd.Series:
        """`inclusion`, where nothing else is wanted. Other rankings of the space may help."""
        return self.inclusion()

    def inclusion_error(self) -> pd.Series:
        """The Monte Carlo standard error of `inclusion`: zero unless the models were sampled."""
        return pd.Series(0.0, index=self.space.terms, name="inclusion_error")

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

    def moment_sums(self) -> ModelSums | None:
        """Sums over all the models, if they can be had without fitting each one."""
        return None

    # Any models

    def rescored(self, scoring: Scoring) -> Ranking:
        """The same models under another criterion than ``cv``, or other priors."""
        return type(self)(self.space, scoring)

    def find(self, names: Sequence[Any]) -> Array:
        """The models with these names, or `UnknownNameError`."""
        return self.space.find(names)

    def log_prior(self, models: Array) -> Array:
        """The models' log prior weights, up to one constant."""
        return self.space.log_prior(models, self.model_prior)

    def listing(self, models: Array) -> Listed:
        """Any models as the rows of a table, in their given order, with their final scores."""
        scores = self.space.score(models, self.scoring)
        logs = self.log_odds(models, scores) - self.totals.log_total
        return Listed(self.space.names(models), models, scores, logs)

    def final_log_shares(self, models: Array) -> Array:
        """The log weights of these models, from their final scores."""
        return self.listing(models).log_shares

    def log_odds(self, models: Array, scores: Scores | None = None) -> Array:
        """The same up to a constant, which spares weighing the other models."""
        scores = self.space.score(models, self.scoring) if scores is None else scores
        return self._for(models).log_weights(self.log_prior(models), scores)

    def values(self, models: Array, scores: Scores) -> Array:
        """The ranking criterion of these models; NaN if a model failed."""
        values = self._for(models).values(self.scoring.criterion, scores)
        return np.where(scores.has(FitFlag.FAILED), np.nan, values)

    # The table

    @cached_property
    def listed_values(self) -> Array:
        """The `values` of the `listed` models."""
        return self.values(self.listed.models, self.listed.scores)

    def weights(self) -> pd.Series:
        """The listed models' weights by name, best first, as shares of all the models."""
        return pd.Series(np.exp(self.listed.log_shares), self.listed.names, name="weight")

    def sorted_inclusion(self) -> pd.Series:
        """`inclusion`, highest first."""
        shares = self.inclusion()
        order = np.argsort(-(values := shares.to_numpy()), kind="stable")
        return pd.Series(values[order], shares.index.take(order), name=shares.name)

    def membership(self) -> pd.DataFrame:
        """Which terms (columns) each listed model (rows) holds, as booleans."""
        held = self.space.held(self.listed.models)
        return pd.DataFrame(held, index=self.listed.names, columns=self.space.terms)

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
        plain = {name: criterion.values(name, scores) for name in ("aic", "aicc", "bic")}
        values, weights = self.values(models, scores), np.exp(log_shares[:top])
        columns = {"k": scores.k, "n": criterion.n, "llf": scores.llf}
        columns |= {name: np.where(quasi, np.nan, column) for name, column in plain.items()}
        if evidence and self.space.lists_evidence and not self.scoring.is_bayesian:
            scores = self._with_evidence(models, scores)
        columns["bic_laplace"] = criterion.values("bic_laplace", scores)
        columns.setdefault(self.scoring.criterion, values)
        columns["delta"] = values - np.fmin.reduce(np.append(values, self.listed_values))
        columns |= {"weight": weights, "cum_weight": weights.cumsum()}
        columns["note"] = model_notes(scores, plain["aicc"], quasi)
        return pd.DataFrame(columns, index=names)

    def _with_evidence(self, models: Array, scores: Scores) -> Scores:
        """The models' `scores` with their evidence, or the reason why there is none."""
        if self.space.is_quasi(models).all():
            return scores
        scoring = replace(self.scoring, criterion="bic_laplace", asks_evidence=False)
        try:
            return self.space.score(models, scoring)
        except UnsupportedModelError as error:
            scores = scores.take(np.arange(len(models)))
            for row in np.flatnonzero(np.isfinite(scores.llf)):
                scores.refuse_evidence(row, error)
            return scores

    def _for(self, models: Array) -> Criterion:
        return replace(self.criterion, n=self.space.nobs(models))

    # Words

    @property
    def how(self) -> str:
        return self.totals.how

    @property
    def n_models(self) -> int:
        return self.totals.n_models

    @property
    def notes(self) -> tuple[str, ...]:
        """Remarks on the whole set."""
        return (*self.space.notes, *self.choices, *self.totals.notes, *self.criterion_notes)

    def doubts(self) -> list[str]:
        """The remarks of which the user is warned."""
        notes = self.totals.notes | self.criterion_notes
        return [note for note, is_doubt in notes.items() if is_doubt]

    @cached_property
    def criterion_notes(self) -> dict[str, bool]:
        """Remarks on how the criterion suits the models, and whether each deserves a warning."""
        space, name = self.space, self.scoring.criterion
        if self.criterion.units is not None:
            return space.adjustment().notes
        if self.c_hat is not None:
            origin = "as given" if self.scoring.c_hat else f"from {space.largest()[0]}"
            return {f"c-hat = {self.c_hat:.5g}, {origin}, counts as one more parameter.": False}
        if space.is_dependent:
            return {f"{name} {OVERCONFIDENT}": True}
        return _overdispersion(space) if name in ("aic", "aicc") and space.is_poisson() else {}

    def criterion_name(self) -> str:
        """The criterion as it is written in prose."""
        criterion = self.scoring.criterion
        return criterion if self.scoring.is_bayesian else HEADERS[criterion].text

    def weight_name(self) -> str:
        """What a model's weight is. Only under ``bic_laplace`` is it called a probability."""
        special = {"bic_laplace": "posterior probability", "cv": "stacking weight"}
        return special.get(self.scoring.criterion, f"{self.criterion_name()} weight")

    def inclusion_name(self) -> str:
        """What the total weight of the models that hold a term is."""
        is_bayesian = self.scoring.is_bayesian
        return "inclusion probability" if is_bayesian else f"summed {self.weight_name()}"

    def prior_names(self) -> list[str]:
        """The priors on parameters and on models, if the weights rest on them."""
        on_models = "given probabilities" if type(self.model_prior) is dict else self.model_prior
        priors = [f"{self.scoring.prior} on parameters", f"{on_models} on models"]
        return priors if self.scoring.is_bayesian else []

    def caption_facts(self) -> dict[str, str]:
        """The criterion, its priors or c-hat, and the numbers of observations and of models."""
        stated = {"Criterion": self.criterion_name()}
        if self.c_hat is not None:
            stated["Criterion"] += f", c-hat = {self.c_hat:.4g}"
        if self.scoring.method == "importance":
            stated["Criterion"] += ", by importance sampling"
        if priors := self.prior_names():
            stated["Prior"] = ", ".join(priors)
        how = {"enumerated": " (all, enumerated)", "sampled": " (sampled)"}.get(self.how, "")
        stated["Observations"] = f"n = {format_number(self.space.n, 'count', 0)}"
        return stated | {"Models weighed": f"{self.n_models:,}{how}"}


def _overdispersion(space: ModelSpace) -> dict[str, bool]:
    with suppress(DegenerateFitError, UnsupportedModelError):
        c_hat, (name, adapter) = estimate_c_hat(space), space.largest()
        spare = adapter.facts.n - adapter.facts.k
        if c_hat >= OVERDISPERSED and chdtrc(spare, c_hat * spare) <= BY_CHANCE:
            return {
                f"The counts are overdispersed: c-hat = {c_hat:.3g} in {name}, so these weights "
                "favour models that are too large. Rank on QAICc, with criterion='qaicc', or fit "
                "negative binomial models.": True
            }
    return {}
