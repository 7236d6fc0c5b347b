"""The candidates of a ranking: given fits, subsets of terms, or a grid of orders."""

from __future__ import annotations

import difflib
from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..adapters.core.base import Adapter
from ..adapters.core.estimates import InformationRule
from ..bayes.evidence import evidence_terms
from ..errors import DegenerateFitError, ICError, UnknownNameError, UnsupportedModelError
from ..flags import FitFlag
from ..information import QUASI_CRITERIA
from ..numerics import Array
from ..numerics.tolerances import SMALLEST_PEARSON
from ..priors import ModelPrior, Prior, Uniform
from ..registry import adapter_for
from ..report.progress import with_progress
from .candidates import UNCHANGED, ResponseTransform
from .robust import Adjustment, NoReferenceError
from .scores import ModelMoments, Scores
from .scoring import Criterion, PriorOnModels, Scoring, is_size

PRINTED_ROWS = 20
"""How many rows of a table are printed."""
NEGLIGIBLE = 1e-3
"""A model without an evidence may be left out if it could not get more weight than this."""


class ModelSpace(ABC):
    """Models of the same observations. In an array of `models`, the first axis runs over them.

    Attributes
    ----------
    terms : Index
        What a model may hold: terms, orders or components.
    n : float
        The number of observations.
    responses : int
        How many series are modelled at once.
    quasi : str or None
        Why some or all of the models have only a quasi-likelihood, if so.
    is_dependent : bool
        Whether a fit has cluster, panel or HAC errors.
    default_prior : ModelPrior
        The prior on models under ``bic_laplace``, unless the user gives one.
    notes : tuple of str
        Remarks on the whole set, under any criterion.
    lists_evidence : bool
        Whether a table has ``bic_laplace`` when the models are ranked on something else.
    progress : bool or None
        As in `search`.
    """

    terms: pd.Index
    n: float
    responses: int = 1
    quasi: str | None = None
    is_dependent: bool = False
    default_prior: ModelPrior = Uniform()
    notes: tuple[str, ...] = ()
    lists_evidence = True
    progress: bool | None = None

    @abstractmethod
    def names(self, models: Array) -> pd.Index:
        """The models' names, as the index of a table."""

    @abstractmethod
    def find(self, names: Sequence[Any]) -> Array:
        """The models with these names, or `UnknownNameError`."""

    @abstractmethod
    def held(self, models: Array) -> Array:
        """Which of the `terms` (columns) each model (rows) holds."""

    @abstractmethod
    def log_prior(self, models: Array, prior: PriorOnModels) -> Array:
        """The models' log prior weights, up to one constant for the whole space."""

    @abstractmethod
    def score(self, models: Array, scoring: Scoring) -> Scores:
        """The models' final llf and k, and whatever else the criterion needs."""

    @abstractmethod
    def fit(self, model: Any) -> Any:
        """The statsmodels result of one model."""

    @abstractmethod
    def largest(self) -> tuple[str, Adapter]:
        """The model from which c-hat is estimated, with the words for it."""

    def adapter(self, model: Any) -> Adapter:
        """The adapter of one model's fit. A space may have it without making the fit."""
        return adapter_for(self.fit(model))

    def full_fit(self) -> Any:
        """The fit of which all are sub-models, if they come from a search."""
        return None

    def moments(
        self,
        models: Array,
        scoring: Scoring,
        c_hat: float | None = None,
        shares: Array | None = None,
        recoding: Array | None = None,
        meat: InformationRule | None = None,
        has_errors: bool = True,
    ) -> ModelMoments | None:
        """These models' estimates, if they can be had without fitting each one.

        One with a small part of the weight, by its entry in `shares`, may get less care. A
        `recoding` maps the parameters to those of other columns. With a `meat`, which takes the
        place of the information, the covariances are sandwiches. Unless it `has_errors`,
        they need not be those of the fits.
        """
        return None

    def size(self, models: Array) -> Array:
        """Each model's number of terms."""
        return self.held(models).sum(axis=1)

    def kept_terms(self) -> list[str]:
        """The terms that the user has kept in every model of a search."""
        return []

    def own_terms(self, model: Any) -> dict[str, str]:
        """A model's own name for each of the `terms` that it spells in another way."""
        return {}

    def needs(self) -> Array:
        """Entry (i, j) says whether term j is a margin or a lower power of term i."""
        return np.zeros((len(self.terms),) * 2, dtype=bool)

    def is_poisson(self) -> bool:
        """Whether all the models are Poisson regressions, whose variance is not estimated."""
        return False

    def default_criterion(self) -> str:
        """The criterion that suits the models, if the user's options imply none."""
        if self.is_dependent:
            with suppress(NoReferenceError):
                self.adjustment()
                return "qaic"
        return "qaicc" if self.quasi else "aicc"

    def criterion(self, scoring: Scoring) -> Criterion:
        """Estimate any c-hat, and refuse a criterion that the models do not have."""
        c_hat = units = None
        if self.adjusts(scoring):
            units = self.adjustment().units
        elif scoring.criterion in QUASI_CRITERIA:
            c_hat = scoring.c_hat or estimate_c_hat(self)
        elif self.quasi:
            raise UnsupportedModelError(
                f"There is only a quasi-likelihood ({self.quasi}), and so no "
                f"{scoring.criterion}. Rank on QAICc, with criterion='qaicc'."
            )
        return Criterion(scoring, self.n, self.responses, c_hat, units)

    def adjusts(self, scoring: Scoring) -> bool:
        """Whether the criterion reads `Scores.quasi_llf`."""
        return self.is_dependent and scoring.criterion in QUASI_CRITERIA and scoring.c_hat is None

    def adjustment(self) -> Adjustment:
        """Adjust the likelihoods for dependent rows, or refuse."""
        raise NoReferenceError("the models differ in more than their columns")

    def resolve_prior(self, prior: Prior) -> Prior:
        """The prior on parameters, with any defaults that depend on the set filled in."""
        return prior

    def nobs(self, models: Array) -> Array:
        """Each model's n."""
        return np.full(len(models), float(self.n))

    def is_quasi(self, models: Array) -> Array:
        """Which models have only a quasi-likelihood."""
        return np.full(len(models), bool(self.quasi))

    def prints_evidence(self, scoring: Scoring) -> bool:
        """Whether a summary shows ``bic_laplace`` unasked. It can cost more than a search."""
        return False

    def evidence_bound(self, models: Array, scores: Scores) -> Array:
        """A bound on the log evidence: an average of the likelihood cannot exceed its maximum."""
        return scores.llf

    def row_order(self, model: Any) -> Array | None:
        """Indices that line a model's entering rows up with the first's. None if they are."""
        return None

    def transform(self, model: Any) -> ResponseTransform:
        """How a model's response relates to the one on which the set is compared."""
        return UNCHANGED


class ListedSpace(ModelSpace):
    """Models that are few enough to name beforehand. A model is its place in the list.

    A subclass gives `fit` and `membership`.

    Attributes
    ----------
    labels : list
        The names.
    scores : Scores
        llf, k, flags and notes. `Scores.fail` takes away a model's weight.
    how : str
        As in `Comparison`.
    top : int or None
        How many models the table lists; None for all.
    set_aside : ndarray
        Which models get no weight by a rule of the space, which its own notes explain.
    """

    how = "enumerated"
    top: int | None = None

    def __init__(self, names: Sequence[Any], scores: Scores, n: float) -> None:
        self.labels = list(names)
        self.scores, self.n, self.set_aside = scores, n, np.zeros(len(names), dtype=bool)
        self._places = {name: place for place, name in enumerate(names)}

    @property
    @abstractmethod
    def membership(self) -> pd.DataFrame:
        """Which terms (columns) each model (rows) holds, as booleans."""

    @property
    def terms(self) -> pd.Index:
        return self.membership.columns

    def names(self, models: Array) -> pd.Index:
        labels = [self.labels[model] for model in np.asarray(models).tolist()]
        return pd.Index(labels, name="model", tupleize_cols=False)

    @cached_property
    def index(self) -> pd.Index:
        """All the names."""
        return self.names(np.arange(len(self.labels)))

    def find(self, names: Sequence[Any]) -> Array:
        for name in names:
            require_model_name(name, self._places)
        return np.array([self._places[name] for name in names], dtype=int)

    def held(self, models: Array) -> Array:
        return self.membership.to_numpy(dtype=bool)[models]

    def size(self, models: Array) -> Array:
        return self.sizes()[0][models]

    def sizes(self) -> tuple[Array, Array, int]:
        """Each model's number of terms, the same for those in question, and how many those are."""
        held, failed = self.membership.to_numpy(dtype=bool), self.scores.has(FitFlag.FAILED)
        free = held[~failed].any(axis=0) & ~held[~failed].all(axis=0)
        return held.sum(axis=1), held[:, free].sum(axis=1), int(free.sum())

    def log_prior(self, models: Array, prior: PriorOnModels) -> Array:
        failed = self.scores.has(FitFlag.FAILED)
        if isinstance(prior, Mapping):
            logs = stated_log_prior(prior, self._places)
        elif isinstance(prior, Uniform):
            logs = np.zeros(len(failed))
        else:
            logs = prior.log_weight(*self.sizes()[1:])
        return np.where(failed, -np.inf, logs)[models]

    def score(self, models: Array, scoring: Scoring) -> Scores:
        scores = self.scores.take(models)
        rows = np.flatnonzero(~scores.has(FitFlag.FAILED) & scoring.is_bayesian)
        for row in with_progress(rows, len(rows), "evidence", self.progress):
            with scores.refusing_evidence(row):
                terms = evidence_terms(self.adapter(models[row]), *scoring.evidence_options)
                scores.log_evidence[row] = terms.log_evidence
        return scores

    def largest(self) -> tuple[str, Adapter]:
        scored = np.flatnonzero(~self.scores.has(FitFlag.FAILED))
        model = max(scored, key=lambda i: (self.scores.k[i], self.scores.llf[i]))
        return str(self.labels[model]), self.adapter(model)


def has_poisson_variance(adapter: Adapter) -> bool:
    """Whether a fit is a Poisson regression, discrete or as a GLM."""
    return type(getattr(adapter.model, "family", adapter.model)).__name__ == "Poisson"


def require_model_name(name: Any, names: Collection[Any]) -> None:
    """Raise `UnknownNameError`, with the nearest names, unless `name` is among `names`."""
    if not isinstance(name, Hashable) or name not in names:
        nearest = difflib.get_close_matches(str(name), list(map(str, names)), n=5, cutoff=0)
        raise UnknownNameError(
            f"No model is named {name!r}. The nearest names are {nearest}; all are in .table.index."
        )


def stated_log_prior(probabilities: Mapping[str, float], names: Collection[Any]) -> Array:
    """Check a dict of prior probabilities, and give their logs in the order of `names`."""
    for name, value in probabilities.items():
        require_model_name(name, names)
        if not is_size(value):
            raise ICError(
                f"model_prior gives {name!r} the probability {value!r}. Each must be a finite "
                "number that is not negative."
            )
    if missing := [name for name in names if name not in probabilities]:
        raise ICError(f"model_prior is missing {missing}. Give a probability for every model.")
    if not any(probabilities.values()):
        raise ICError("model_prior gives every model the probability 0. Make one positive.")
    with np.errstate(divide="ignore"):
        return np.log([float(probabilities[name]) for name in names])


def estimate_c_hat(space: ModelSpace) -> float:
    """Pearson's statistic of the largest model, over its residual degrees of freedom."""
    name, adapter = space.largest()
    facts, chi2 = adapter.facts, adapter.pearson_chi2()
    if facts.n <= facts.k or not SMALLEST_PEARSON < chi2 < np.inf:
        raise DegenerateFitError(
            f"c-hat cannot be estimated from {name}, which leaves no residual variation. Pass "
            "c_hat=, or use smaller models."
        )
    return chi2 / (facts.n - facts.k)


def require_evidence(
    space: ModelSpace, models: Array, scores: Scores, log_prior: Array, best: float
) -> None:
    """Refuse the weights if a model has no evidence, and could come near the `best` log weight."""
    bounds = log_prior + space.evidence_bound(models, scores)
    bounds = np.where(scores.has(FitFlag.NO_EVIDENCE), bounds, -np.inf)
    if bounds.max(initial=-np.inf) > best + np.log(NEGLIGIBLE):
        worst = bounds.argmax()
        name, error = space.names(models[[worst]])[0], scores.refusal[worst]
        raise type(error)(
            f"There are no weights under bic_laplace: {name!r} could hold real weight, but has "
            f"no evidence. {error}"
        )
