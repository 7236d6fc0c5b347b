"""The choice of criterion and priors, and the one rule that turns scores into weights."""

from __future__ import annotations

import copy
import difflib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np

from ..bayes.evidence import DEFAULT_PRIOR, check_options
from ..errors import ICError
from ..information import CRITERIA, QUASI_CRITERIA, score
from ..numerics import Array
from ..priors import Flat, ModelPrior, Prior, Uniform
from ..report.options import require_top
from .scores import Scores

CRITERION_NAMES = (*CRITERIA, *QUASI_CRITERIA, "bic_laplace", "cv")
READ_BY = {
    **dict.fromkeys(["cv", "initial", "horizon"], ("cv",)),
    **dict.fromkeys(["prior", "model_prior", "method"], ("bic_laplace",)),
    "c_hat": ("qaicc", "qaic", "qbic"),
}
"""The criteria that read each option. Given alone, an option implies the first of them."""
OPTIONS = (*READ_BY, "seed")
PriorOnModels = ModelPrior | Mapping[str, float]


@dataclass(frozen=True)
class Scoring:
    """How models are scored. Options that the user left out are None.

    After `revised` it may hold options that its criterion does not use.

    Attributes
    ----------
    criterion : str
    prior : Prior or None
        On parameters.
    model_prior : ModelPrior, mapping or None
        On models.
    c_hat : float or None
    method : str or None
    seed : int
    keeps_model_prior : bool
        Whether `model_prior` applies under every criterion, and not only under ``bic_laplace``.
    asks_evidence : bool
        False if the evidence only fills a column, so that its work is limited.
    cv, initial, horizon
        As in `cross_validate`.
    """

    criterion: str
    prior: Prior | None = None
    model_prior: PriorOnModels | None = None
    c_hat: float | None = None
    method: str | None = None
    seed: int = 0
    keeps_model_prior: bool = False
    asks_evidence: bool = True
    cv: Any = field(default=None, compare=False)
    initial: int | None = None
    horizon: int | None = None

    @classmethod
    def resolve(
        cls, criterion: str | None, default: Callable[[], str] = lambda: "aicc", **options: Any
    ) -> Scoring:
        """Take the criterion that the options imply, or the `default`; refuse what it ignores."""
        given = [name for name in READ_BY if options.get(name) is not None]
        if criterion is None:
            criterion = READ_BY[given[0]][0] if given else default()
        if criterion not in CRITERION_NAMES:
            close = difflib.get_close_matches(str(criterion).lower(), CRITERION_NAMES, n=1)
            hint = f" Did you mean {close[0]!r}?" if close else ""
            raise ICError(
                f"Unknown criterion {criterion!r}.{hint} Use one of {', '.join(CRITERION_NAMES)}."
            )
        for name in given:
            if criterion not in READ_BY[name]:
                way_out = f"Drop it, or use criterion={READ_BY[name][0]!r}."
                raise ICError(f"{criterion} would ignore {name}=. {way_out}")
        # Copies, which are safe from the user's later edits.
        if isinstance(options.get("model_prior"), Mapping):
            options["model_prior"] = dict(options["model_prior"])
        if (cv := options.get("cv")) is not None:
            options["cv"] = list(cv) if isinstance(cv, Iterator) else copy.deepcopy(cv)
        (scoring := cls(criterion, **options))._check()
        return scoring

    def revised(self, criterion: str | None, options: Mapping[str, Any]) -> Scoring:
        """A copy with another criterion or other options. The rest keep their values."""
        if unknown := [name for name in options if name not in OPTIONS]:
            raise ICError(f"Unknown option {unknown[0]}=. The options are {', '.join(OPTIONS)}.")
        if criterion is None and all(options[name] is None for name in options.keys() - {"seed"}):
            criterion = self.criterion
        new, names = self.resolve(criterion, **options), list(options)
        if new.cv is not None:  # given folds and a window exclude each other
            names += ["initial", "horizon"]
        elif new.initial or new.horizon:
            names += ["cv"]
        return replace(self, **{name: getattr(new, name) for name in ("criterion", *names)})

    @property
    def is_validated(self) -> bool:
        return self.criterion == "cv"

    @property
    def is_bayesian(self) -> bool:
        return self.criterion == "bic_laplace"

    @property
    def parameter_prior(self) -> Prior:
        """The prior behind the ``bic_laplace`` column."""
        return self.prior or DEFAULT_PRIOR

    @property
    def evidence_options(self) -> tuple[Prior | None, str, int, bool]:
        """The prior, method and seed of `evidence`, and whether it was asked for."""
        return self.prior, self.method or "laplace", self.seed, self.asks_evidence

    def model_prior_or(self, default: ModelPrior) -> PriorOnModels:
        """The model prior in force: uniform unless the criterion is ``bic_laplace``."""
        if not (self.is_bayesian or self.keeps_model_prior):
            return Uniform()
        return default if self.model_prior is None else self.model_prior

    def _check(self) -> None:
        check_options(self.prior, self.method or "laplace", self.seed)
        if isinstance(self.prior, Flat):
            raise ICError(
                "Flat() gives no weights: its Bayes factors depend on the units of the "
                "predictors. Use the default prior or another proper one."
            )
        if not isinstance(self.model_prior, ModelPrior | dict | None):
            raise ICError(
                "model_prior must be Uniform(), Bernoulli(p), BetaBinomial(a, b) or a dict of "
                f"probabilities by name, not {self.model_prior!r}."
            )
        if self.c_hat is not None and not (is_size(self.c_hat) and self.c_hat):
            raise ICError(f"c_hat must be a positive number, not {self.c_hat!r}.")
        for name, rows in {"initial": self.initial, "horizon": self.horizon}.items():
            require_top(rows, name)
            if rows and self.cv is not None:
                raise ICError(f"{name}= shapes the expanding window, which cv= replaces. Drop one.")


def is_size(value: Any) -> bool:
    """Whether an option's value is a finite number that is not negative."""
    return isinstance(value, Real) and 0 <= float(value) < np.inf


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


PLAIN = Scoring("aic")
"""A scoring that asks only for llf and k."""
