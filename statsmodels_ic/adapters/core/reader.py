"""The facts of one fitted result: all that the criteria and the evidence need."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from ..._compat import given_options
from ...data.formula import Design, read_design
from ...data.model_data import ModelData, require_data, require_python_formula
from ...data.sample import Measure, Sample
from ...errors import DegenerateFitError, UnsupportedModelError
from ...flags import FitFlag
from ...likelihoods.base import Likelihood
from ...numerics import Array
from ...numerics.arrays import require_finite
from ...numerics.tolerances import ESTIMATE_GAP, LLF_TOLERANCE
from ...registry import unwrap
from .estimates import InformationRule, observed_information

Value = TypeVar("Value")

# Kept beside the results, not on them, so that their pickles never mention this package.
_MEMOS: dict[int, dict[Any, Any]] = {}


class Facts(NamedTuple):
    """All that the information criteria need from a fit. See `Adapter` for the fields."""

    llf: float
    k: float
    n: float
    notes: tuple[str, ...]
    quasi: str | None
    flags: FitFlag


class FitReader:
    """The part of `Adapter` that reads a fit as it stands. The attributes are described there."""

    models: ClassVar[tuple[type, ...]] = ()
    measure: ClassVar[Measure] = "density"
    evidence_support: ClassVar[str] = "default prior"
    known_options: Any = None
    responses: Any = 1
    _checked = False

    def __init__(self, fit: Any) -> None:
        self.fit = fit
        self.results = unwrap(fit)
        self.model: Any = getattr(self.results, "model", None)

    @classmethod
    def accepts(cls, results: Any) -> bool:
        """Whether this adapter knows the likelihood of `results`."""
        return cls.knows_model(results) and not is_restricted(results)

    @classmethod
    def knows_model(cls, results: Any) -> bool:
        """Whether the model behind `results` is one of `models`."""
        return not cls.models or type(results.model) in cls.models

    @property
    def llf(self) -> float:
        """The full log-likelihood at its maximum, constants included."""
        raise self.unsupported("log-likelihood", "Define llf on its adapter.")

    @property
    def k(self) -> float:
        """The number of estimated parameters, the scale included."""
        raise self.unsupported("parameter count", "Define k on its adapter.")

    @property
    def n(self) -> float:
        """The number of observations that enter the likelihood."""
        return len(self._endog("n"))

    @property
    def notes(self) -> tuple[str, ...]:
        """Short remarks for a table's ``note`` column."""
        return ()

    @property
    def llf_gap(self) -> float:
        """How far the stored ``params`` are below `llf`, where a `refit` would reach it."""
        return 0.0

    @property
    def flags(self) -> FitFlag:
        """What is amiss with the fit. Logic reads these, and people read `notes`."""
        return FitFlag.BELOW_MAXIMUM if self.llf_gap > ESTIMATE_GAP else FitFlag(0)

    @property
    def gave_up(self) -> bool:
        """Whether the optimiser reported failure, short of a maximum that it could have reached.

        `llf` is still the maximum, but the fit itself is not fit to be chosen.
        """
        converged = (getattr(self.results, "mle_retvals", None) or {}).get("converged", True)
        return not (converged is True or np.all(converged)) and self.llf_gap > LLF_TOLERANCE

    @property
    def quasi(self) -> str | None:
        """Why the fit has only a quasi-likelihood, if so. `llf` is then at scale 1."""
        return None

    def pearson_chi2(self) -> float:
        """Pearson's statistic at scale 1, from which c-hat is estimated."""
        raise self.unsupported("Pearson statistic", "Pass c_hat=, or rank on AICc.")

    def check(self) -> None:
        """Raise `DegenerateFitError` if the data behind the fit are gone or not finite."""
        require_data(self.model)
        for name in ("endog", "exog"):
            values = getattr(self.model, name, None)
            if values is not None:
                require_finite(values, name)

    def check_once(self) -> None:
        """Refuse unknown options and run `check`, unless this adapter has already passed."""
        if not self._checked:
            self._require_known_options()
            require_python_formula(self.model)
            self.check()
            self._checked = True

    def sample(self) -> Sample:
        """The observations that enter the likelihood."""
        return Sample(np.asarray(self._endog("sample()")), self.measure)

    def source(self) -> ModelData:
        """Where the model's rows sit in the user's data."""
        endog = getattr(self.model, "endog", None)
        return ModelData.of(self.model, len(self.sample().response if endog is None else endog))

    def traces(self) -> list[tuple[Array, Array]]:
        """Values that follow from the data as they are now, each with the fit's own record."""
        return []

    def gives_recorded_objective(self) -> bool:
        """Whether the data still give the value at which an iterative fit ended."""
        return True

    def likelihood(self) -> Likelihood:
        """The likelihood as a function of its parameters, with their roles."""
        raise self.unsupported("evidence", "Rank on AICc or BIC instead.")

    def unverified_likelihood(self) -> Likelihood:
        """`likelihood`, even if the fit's own estimate is of no use. A search needs no estimate."""
        return self.likelihood()

    @property
    def information_rule(self) -> InformationRule | None:
        """How a search finds each sub-model's classical covariance; None if only by a refit."""
        return observed_information

    def design(self) -> Design:
        """The regressors and the terms that they form."""
        if not hasattr(self.model, "endog"):
            return Design(np.empty((self.source().size, 0)), [], [], None)
        return read_design(self.model)

    @property
    def kind(self) -> str:
        """The name of the model's class."""
        return type(self.results if self.model is None else self.model).__name__

    @cached_property
    def facts(self) -> Facts:
        """The checked llf, k and n, computed once for each result."""
        return self.remember("facts", self._read_facts)

    def remember(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Keep a small value for as long as the result lives. It must not refer to the result."""
        identity = id(self.results)
        if identity not in _MEMOS:
            weakref.finalize(self.results, _MEMOS.pop, identity, None)
        memo = _MEMOS.setdefault(identity, {})
        if (type(self), key) not in memo:
            memo[type(self), key] = compute()
        return memo[type(self), key]

    def unsupported(self, what: str, way_out: str) -> UnsupportedModelError:
        """The error for something that this kind of model does not offer."""
        return UnsupportedModelError(f"No {what} is available for {self.kind}. {way_out}")

    def _require_known_options(self) -> None:
        for name in () if self.known_options is None else given_options(self.model):
            if name not in self.known_options:
                raise UnsupportedModelError(
                    f"This {self.kind} was given {name}=, which is no known option of that class: "
                    "statsmodels keeps such a keyword, and fits as if it were not there. Drop it, "
                    "or use a class that takes it, such as GLM or WLS."
                )

    def _endog(self, member: str) -> Any:
        if not hasattr(self.model, "endog"):
            raise self.unsupported("response", f"Define {member} on its adapter.")
        return self.model.endog

    def _read_facts(self) -> Facts:
        self.check_once()
        with np.errstate(all="ignore"):
            numbers = float(self.llf), float(self.k), float(self.n)
            facts = Facts(*numbers, self.notes, self.quasi, self.flags)
        if not math.isfinite(facts.llf):
            raise DegenerateFitError(
                f"The log-likelihood of this fit is {facts.llf}. Check that the response is in "
                "the model's range, or refit from other starting values."
            )
        return facts


def is_restricted(results: Any) -> bool:
    """Whether an ordinary results class holds a constrained or a regularized fit."""
    return hasattr(results, "k_constr") or bool(getattr(results, "regularized", False))
