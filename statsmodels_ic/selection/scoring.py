"""The choice of criterion and priors, shared by `compare` and `search`."""

from __future__ import annotations

import copy
import difflib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from ..bayes.evidence import DEFAULT_PRIOR, check_options
from ..errors import ICError
from ..information import CRITERIA, QUASI_CRITERIA, score
from ..numerics import Array
from ..priors import Flat, ModelPrior, Prior, Uniform
from .scores import Scores

CRITERION_NAMES = (*CRITERIA, *QUASI_CRITERIA, "bic_laplace", "cv")
OPTIONS = ("prior", "model_prior", "c_hat", "method", "seed", "cv", "initial", "horizon")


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
    model_prior: ModelPrior | Mapping[str, float] | None = None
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
        cls,
        criterion: str | None = None,
        *,
        prior: Prior | None = None,
        model_prior: ModelPrior | Mapping[str, float] | None = None,
        c_hat: float | None = None,
        method: str | None = None,
        seed: int = 0,
        cv: Any = None,
        initial: int | None = None,
        horizon: int | None = None,
        default: Callable[[], str] = lambda: "aicc",
    ) -> Scoring:
        """Take the criterion that the options imply, or the `default`; refuse what it ignores."""
        bayesian = {"prior": prior, "model_prior": model_prior, "method": method}
        given = [name for name, value in bayesian.items() if value is not None]
        folds = _fold_options(cv, initial, horizon)
        if criterion is None and folds:
            criterion = "cv"
        if criterion is None:
            criterion = "bic_laplace" if given else default() if c_hat is None else "qaicc"
        if criterion not in CRITERION_NAMES:
            close = difflib.get_close_matches(str(criterion).lower(), CRITERION_NAMES, n=1)
            hint = f" Did you mean {close[0]!r}?" if close else ""
            raise ICError(
                f"Unknown criterion {criterion!r}.{hint} Use one of {', '.join(CRITERION_NAMES)}."
            )
        if given and criterion != "bic_laplace":
            raise ICError(
                f"{criterion} would ignore {given[0]}=. Drop it, or use criterion='bic_laplace'."
            )
        if folds and criterion != "cv":
            raise ICError(
                f"{criterion} would ignore {next(iter(folds))}=. Drop it, or use criterion='cv'."
            )
        if c_hat is not None and criterion not in QUASI_CRITERIA:
            raise ICError(f"{criterion} would ignore c_hat=. Drop it, or use criterion='qaicc'.")
        if c_hat is not None and not (isinstance(c_hat, Real) and 0 < c_hat < float("inf")):
            raise ICError(f"c_hat must be a positive number, not {c_hat!r}.")
        check_options(prior, method or "laplace", seed)
        if isinstance(prior, Flat):
            raise ICError(
                "Flat() gives no weights: its Bayes factors depend on the units of the "
                "predictors. Use the default prior or another proper one."
            )
        if model_prior is not None and not isinstance(model_prior, ModelPrior | Mapping):
            raise ICError(
                "model_prior must be Uniform(), Bernoulli(p), BetaBinomial(a, b) or a dict of "
                f"probabilities by name, not {model_prior!r}."
            )
        if isinstance(model_prior, Mapping):
            model_prior = dict(model_prior)
        return cls(criterion, prior, model_prior, c_hat, method, seed, **folds)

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

    def model_prior_or(self, default: ModelPrior) -> ModelPrior | Mapping[str, float]:
        """The model prior in force: uniform unless the criterion is ``bic_laplace``."""
        if not (self.is_bayesian or self.keeps_model_prior):
            return Uniform()
        return default if self.model_prior is None else self.model_prior


def _fold_options(cv: Any, initial: Any, horizon: Any) -> dict[str, Any]:
    """Those that were given, checked, and safe from the user's later edits."""
    window = {"initial": initial, "horizon": horizon}
    window = {name: value for name, value in window.items() if value is not None}
    for name, value in window.items():
        if isinstance(value, bool) or not (isinstance(value, Integral) and int(value) > 0):
            raise ICError(f"{name} must be a positive whole number of rows, not {value!r}.")
        if cv is not None:
            raise ICError(f"{name}= shapes the expanding window, which cv= replaces. Drop one.")
    if cv is None:
        return window
    return {"cv": list(cv) if isinstance(cv, Iterator) else copy.deepcopy(cv)}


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
