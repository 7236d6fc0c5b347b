"""The part of an adapter that a ranking needs: the likelihood of a fit, and its checked data."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Hashable, Mapping
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from ..._compat import given_options
from ...data.formula import Design, read_design
from ...data.model_data import (
    ModelData,
    require_data,
    require_python_formula,
)
from ...data.sample import Measure, Sample
from ...errors import DegenerateFitError, UnsupportedModelError
from ...flags import FitFlag
from ...likelihoods.base import Likelihood
from ...numerics import Array
from ...numerics.arrays import require_finite
from ...numerics.tolerances import ESTIMATE_GAP, LLF_TOLERANCE
from ...registry import unwrap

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
    """The base of `Adapter`, which documents the attributes that a user's subclass may set.

    Attributes
    ----------
    evidence_support : str
        Which priors give an evidence, in a few words, for the table of supported models.
    by_row : tuple of str
        The `known_options` that hold a value for each row. With a formula they may name a column.
    traits : tuple of str
        The model's attributes that tell two fits apart, beside `options`; the most telling first.
    mixed_families : mapping
        For those of `models` that have a version with random effects, its family in `GLMM`.
    llf_gap : float
        How far the stored ``params`` are below `llf`, where a `refit` would reach it.
    has_scale : bool
        Whether `k` counts a scale that is not among the ``params``.
    responses : int
        How many series the model describes together.
    serial : bool
        Whether the model is of a time series, and so forecasts.
    restricted : bool
        Whether a penalty or a constraint decides the coefficients of collinear columns.
    """

    models: ClassVar[tuple[type, ...]] = ()
    measure: ClassVar[Measure] = "density"
    evidence_support: ClassVar[str] = "default prior"
    mixed_families: ClassVar[Mapping[type, Any]] = {}
    serial: ClassVar[bool] = False
    restricted: ClassVar[bool] = False

    # A subclass may make any of these a property.
    notes: Any = ()
    """Short remarks for a table's ``note`` column."""
    quasi: Any = None
    """Why the fit has only a quasi-likelihood, if so. `llf` is then at scale 1."""
    known_options: Any = None
    by_row: Any = ()
    traits: Any = ()
    llf_gap: Any = 0.0
    has_scale: Any = False
    responses: Any = 1
    _checked = False

    def __init__(self, fit: Any) -> None:
        self.fit, self.results = fit, unwrap(fit)
        self.model: Any = getattr(self.results, "model", None)

    @classmethod
    def accepts(cls, results: Any) -> bool:
        """Whether this adapter knows the likelihood of `results`."""
        is_restricted = hasattr(results, "k_constr") or getattr(results, "regularized", False)
        return cls.knows_model(results) and not is_restricted

    @classmethod
    def knows_model(cls, results: Any) -> bool:
        """Whether the model behind `results` is one of `models`."""
        return not cls.models or type(results.model) in cls.models

    @property
    def kind(self) -> str:
        """The name of the model's class."""
        return type(self.results if self.model is None else self.model).__name__

    @cached_property
    def params(self) -> Array:
        """The fit's estimate, as floats."""
        return np.asarray(self.results.params, dtype=float)

    def unsupported(self, what: str, way_out: str) -> UnsupportedModelError:
        """The error for something that this kind of model does not offer."""
        return UnsupportedModelError(f"No {what} is available for {self.kind}. {way_out}")

    def remember(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Keep a small value for as long as the result lives. It must not refer to the result."""
        if (identity := id(self.results)) not in _MEMOS:
            weakref.finalize(self.results, _MEMOS.pop, identity, None)
        memo = _MEMOS.setdefault(identity, {})
        if (type(self), key) not in memo:
            memo[type(self), key] = compute()
        return memo[type(self), key]

    # The likelihood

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

    @cached_property
    def facts(self) -> Facts:
        """The checked llf, k and n, computed once for each result."""
        return self.remember("facts", self._read_facts)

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

    def pearson_chi2(self) -> float:
        """Pearson's statistic at scale 1, from which c-hat is estimated."""
        raise self.unsupported("Pearson statistic", "Pass c_hat=, or rank on AICc.")

    def likelihood(self) -> Likelihood:
        """The likelihood as a function of its parameters, with their roles."""
        raise self.unsupported("evidence", "Rank on AICc or BIC instead.")

    def unverified_likelihood(self) -> Likelihood:
        """`likelihood`, even if the fit's own estimate is of no use. A search needs no estimate."""
        return self.likelihood()

    # The data

    def sample(self) -> Sample:
        """The observations that enter the likelihood."""
        return Sample(np.asarray(self._endog("sample()")), self.measure)

    def _endog(self, member: str) -> Any:
        if not hasattr(self.model, "endog"):
            raise self.unsupported("response", f"Define {member} on its adapter.")
        return self.model.endog

    def source(self) -> ModelData:
        """Where the model's rows sit in the user's data."""
        endog = getattr(self.model, "endog", None)
        return ModelData.of(self.model, len(self.sample().response if endog is None else endog))

    @property
    def data(self) -> ModelData:
        """The `source`, read once."""
        require_data(self.model)
        if "_source" not in vars(self):
            self._source = self.source()
        return self._source

    def design(self) -> Design:
        """The regressors and the terms that they form."""
        if not hasattr(self.model, "endog"):
            return Design(np.empty((self.data.size, 0)), [], [], None)
        return read_design(self.model)

    def check(self) -> None:
        """Raise `DegenerateFitError` if the data behind the fit are gone or not finite."""
        require_data(self.model)
        for name in ("endog", "exog"):
            if (values := getattr(self.model, name, None)) is not None:
                require_finite(values, name)

    def check_once(self) -> None:
        """Refuse unknown options and run `check`, unless this adapter has already passed."""
        if self._checked:
            return
        known = self.known_options
        for name in () if known is None else given_options(self.model):
            if name not in known:
                raise ignored_option(self.kind, name)
        require_python_formula(self.model)
        self.check()
        self._checked = True


def ignored_option(kind: str, name: str) -> UnsupportedModelError:
    """The error for a keyword argument that a model of this `kind` does not use."""
    return UnsupportedModelError(
        f"This {kind} was given {name}=, which is no known option of that class: statsmodels keeps "
        "such a keyword, but a fit would ignore it. Check its spelling, drop it, or use a class "
        "that takes it, such as GLM or WLS."
    )
