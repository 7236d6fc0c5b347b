"""The one rule that turns scores into weights, with its c-hat and its refusals."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import DegenerateFitError, UnsupportedModelError
from ..flags import FitFlag
from ..information import QUASI_CRITERIA, score
from ..numerics import Array
from ..numerics.tolerances import SMALLEST_PEARSON
from .model_space import ModelSpace
from .scores import Scores
from .scoring import Scoring

NEGLIGIBLE = 1e-3
"""A model without an evidence may be left out if it could not get more weight than this."""


@dataclass(frozen=True)
class Criterion:
    """A scoring, with what it takes from the data.

    Attributes
    ----------
    n : float or ndarray
        The number of observations, for all the models or for each.
    c_hat : float or None
        The one in force, given or estimated.
    units : float or None
        If the likelihoods are adjusted for dependent rows, the units that QBIC counts.
    """

    scoring: Scoring
    n: Any
    responses: int
    c_hat: float | None
    units: float | None

    @classmethod
    def settle(cls, space: ModelSpace, scoring: Scoring) -> Criterion:
        """Estimate any c-hat, and refuse a criterion that the models do not have."""
        c_hat = units = None
        if space.adjusts(scoring):
            units = space.adjustment().units
        elif scoring.criterion in QUASI_CRITERIA:
            c_hat = scoring.c_hat or estimate_c_hat(space)
        elif space.quasi:
            raise UnsupportedModelError(
                f"There is only a quasi-likelihood ({space.quasi}), and so no "
                f"{scoring.criterion}. Rank on QAICc, with criterion='qaicc'."
            )
        return cls(scoring, space.n, space.responses, c_hat, units)

    def values(self, name: str, scores: Scores) -> Array:
        """The criterion called `name`, for each model. Lower is better."""
        if name == "bic_laplace":
            return -2 * scores.log_evidence
        is_adjusted = name in QUASI_CRITERIA and self.units is not None
        return self._score(name, scores.quasi_llf if is_adjusted else scores.llf, scores.k)

    def log_fit(self, llf: Any, k: Any) -> Array:
        """Minus half the information criterion on which the models are ranked."""
        return -self._score(self.scoring.criterion, llf, k) / 2

    def _score(self, name: str, llf: Any, k: Any) -> Array:
        if name in QUASI_CRITERIA and self.units is not None:
            return QUASI_CRITERIA[name](llf, k, self.units if name == "qbic" else self.n)
        return score(name, llf, k, self.n, self.c_hat, self.responses)

    def log_weights(self, log_prior: Array, scores: Scores) -> Array:
        """Up to one constant for the whole space. A model with no value gets no weight."""
        values = self.values(self.scoring.criterion, scores)
        return np.where(np.isfinite(values), log_prior - values / 2, -np.inf)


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
        way_out = " Use a prior with light tails, such as prior=priors.G(), or rank on BIC."
        raise type(error)(
            f"There are no weights under bic_laplace: {name!r} could hold real weight, but has "
            f"no evidence. {error}{way_out * isinstance(error, DegenerateFitError)}"
        )


def no_weights(criterion: str, scores: Scores) -> DegenerateFitError:
    """The error for a set in which no model has weight, with the reasons of some of them."""
    reasons = list(dict.fromkeys(map(str, filter(None, scores.refusal))))[:3]
    return DegenerateFitError(
        f"No model can be weighed: each is exact, failed, or lacks a finite {criterion} or a prior "
        "probability. "
        + (" ".join(reasons) or "AICc needs n > k + 1; use smaller models or another criterion.")
    )
