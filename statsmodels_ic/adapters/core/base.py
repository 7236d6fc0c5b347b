"""The protocol between a fitted result and the rest of the package."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from ...data.formula import Design, read_design
from ...data.sample import Measure, Sample, Source
from ...errors import DegenerateFitError, UnsupportedModelError
from ...likelihoods.base import Likelihood
from ...numerics import Array
from ...numerics.checks import require_finite
from ...numerics.tolerances import LLF_TOLERANCE
from ...registry import unwrap
from .refit import Recipe, refit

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


class Adapter:
    """Reads facts from one fitted result. Subclass it to support a model.

    `llf`, `k` and `n` give the information criteria. `sample` lets `compare` check the data,
    `likelihood` adds the evidence, and `recipe` adds refits and search. An adapter computes no
    criterion and never changes the fit.

    Parameters
    ----------
    fit : results
        The fitted result, wrapped or not.

    Attributes
    ----------
    fit, results, model
        The result as given, the same without its pandas wrapper, and its model.
    models : tuple of type
        The exact model classes whose likelihood this adapter knows. Empty means any.
    measure : str
        ``"density"``, ``"probability"`` or ``"categories"``, for the default `sample`.
    evidence_support : str
        Which priors give an evidence, in a few words, for the table of supported models.
    """

    models: ClassVar[tuple[type, ...]] = ()
    measure: ClassVar[Measure] = "density"
    evidence_support: ClassVar[str] = "default prior"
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
    def gave_up(self) -> bool:
        """Whether the optimiser reported failure, short of a maximum that it could have reached.

        `llf` is still the maximum, but the fit itself is not fit to be chosen.
        """
        converged = (getattr(self.fit, "mle_retvals", None) or {}).get("converged", True)
        return not np.all(converged) and self.llf_gap > LLF_TOLERANCE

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
        """Run `check`, unless it has already passed for this adapter."""
        if not self._checked:
            self.check()
            self._checked = True

    def sample(self) -> Sample:
        """The observations that enter the likelihood."""
        return Sample(np.asarray(self._endog("sample()")), self.measure)

    def source(self) -> Source:
        """Where the model's rows sit in the user's data."""
        data = getattr(self.model, "data", None)
        dropped = np.asarray(getattr(data, "missing_row_idx", ()), dtype=int)
        endog = getattr(self.model, "endog", None)
        size = len(self.sample().response if endog is None else endog) + len(dropped)
        frame = getattr(data, "frame", None)
        return Source(
            np.delete(np.arange(size), dropped) if len(dropped) else np.arange(size),
            size,
            getattr(data, "row_labels", None),
            frame if frame is None or isinstance(frame, pd.DataFrame) else pd.DataFrame(frame),
        )

    def likelihood(self) -> Likelihood:
        """The likelihood as a function of its parameters, with their roles."""
        raise self.unsupported("evidence", "Rank on AICc or BIC instead.")

    def design(self) -> Design:
        """The regressors and the terms that they form."""
        if not hasattr(self.model, "endog"):
            return Design(np.empty((self.source().size, 0)), [], [], None)
        return read_design(self.model)

    @property
    def refittable(self) -> bool:
        """Whether `refit` can work. It cannot if the fit does not record how it was made."""
        return type(self).recipe is not Adapter.recipe or type(self).refit is not Adapter.refit

    def recipe(self) -> Recipe:
        """The options with which to build and fit the same kind of model again."""
        raise self.unsupported("refit", "Fit each model yourself, on the same rows.")

    def refit(
        self,
        rows: Array | None = None,
        *,
        columns: Sequence[int] | None = None,
        formula: str | None = None,
        namespace: Mapping[str, Any] | None = None,
    ) -> Any:
        """Fit a new model with every option of this one.

        Parameters
        ----------
        rows : ndarray, optional
            The model's rows, by ascending position, that are to enter the likelihood. A serial
            model still conditions on the rows before them.
        columns : sequence of int, optional
            The columns of `design` to keep.
        formula : str, optional
            Another formula, for a fit that was made from one.
        namespace : mapping, optional
            The caller's variables and functions, for names that the formula uses.

        Returns
        -------
        results
            An ordinary statsmodels result.
        """
        return refit(self, rows, columns, formula, namespace or {})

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
        name = type(self.results if self.model is None else self.model).__name__
        return UnsupportedModelError(f"No {what} is available for {name}. {way_out}")

    def _endog(self, member: str) -> Any:
        if not hasattr(self.model, "endog"):
            raise self.unsupported("response", f"Define {member} on its adapter.")
        return self.model.endog

    def _read_facts(self) -> Facts:
        self.check_once()
        with np.errstate(all="ignore"):
            facts = Facts(float(self.llf), float(self.k), float(self.n), self.notes, self.quasi)
        if not np.isfinite(facts.llf):
            raise DegenerateFitError(
                f"The log-likelihood of this fit is {facts.llf}. Check that the response is in "
                "the model's range, or refit from other starting values."
            )
        return facts


def is_restricted(results: Any) -> bool:
    """Whether an ordinary results class holds a constrained or a regularized fit."""
    return hasattr(results, "k_constr") or bool(getattr(results, "regularized", False))


def require_data(model: Any, name: Any = None) -> None:
    """Raise `DegenerateFitError` if the model, called `name` in a set, has lost its data."""
    if getattr(model, "endog", ()) is None:
        fit = "this fit" if name is None else repr(name)
        raise DegenerateFitError(
            f"The data were removed from {fit} (remove_data), and its likelihood needs "
            "them. Refit the model, or save it without remove_data=True."
        )
