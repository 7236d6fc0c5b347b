"""One given model, with its numbers on the scale of the whole set."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf, log, nan
from numbers import Real
from typing import Any

from ..adapters.core.base import Adapter
from ..adapters.core.native import native_aicc
from ..errors import DegenerateFitError, ICError, not_at_maximum
from ..information import aicc
from ..numerics import Array
from ..registry import adapter_for
from .model_space import require_model_name
from .records import UNCHANGED, ResponseTransform


@dataclass(frozen=True, eq=False)
class Candidate:
    """A named fit, or the reason why it gets no weight.

    Attributes
    ----------
    fit : results or None
        None if statsmodels could not fit the model.
    llf, k, n : float
        With any Jacobian and overrides. NaN if there is a `problem`.
    evidence_shift : float
        What the Jacobian and any further parameters add to the fit's own log evidence.
    transform, row_order
        See `Ranking`.
    """

    name: Any
    fit: Any
    llf: float = nan
    k: float = nan
    n: float = nan
    notes: tuple[str, ...] = ()
    quasi: str | None = None
    problem: str | None = None
    evidence_shift: float = 0.0
    transform: ResponseTransform = UNCHANGED
    row_order: Array | None = None

    @classmethod
    def read(cls, name: Any, adapter: Adapter) -> Candidate:
        """Score a fit. A degenerate one becomes a candidate with a `problem`."""
        try:
            llf, k, n, notes, quasi, _ = adapter.facts
            if adapter.gave_up:
                raise not_at_maximum(adapter.llf_gap)
        except DegenerateFitError as error:
            return cls(name, adapter.fit, problem=str(error))._reading(adapter)
        return cls(name, adapter.fit, llf, k, n, notes, quasi)._reading(adapter)

    @cached_property
    def adapter(self) -> Adapter:
        return adapter_for(self.fit)

    def changed(self, *notes: str, **fields: Any) -> Candidate:
        """A copy with more notes and other fields."""
        return replace(self, notes=(*self.notes, *notes), **fields)._reading(self.adapter)

    def transformed(
        self, transform: ResponseTransform, log_jacobian: float, note: str
    ) -> Candidate:
        """The same model as a density of the untransformed response."""
        llf, shift = self.llf + log_jacobian, self.evidence_shift + log_jacobian
        return self.changed(note, llf=llf, evidence_shift=shift, transform=transform)

    def with_k(self, k: float, note: str) -> Candidate:
        """The same model with `k` parameters. Each further one costs the evidence what BIC asks."""
        shift = self.evidence_shift - (k - self.k) * log(self.n) / 2
        return self.changed(note, k=float(k), evidence_shift=shift)

    def _reading(self, adapter: Adapter) -> Candidate:
        vars(self)["adapter"] = adapter  # it holds the likelihood, which the evidence reuses
        return self


def note_native_aicc(candidates: Sequence[Candidate]) -> tuple[list[Candidate], list[str]]:
    """Say once that statsmodels' own AICc differs: on the one model, or in a note on the set."""
    differing = {}
    for c in candidates:
        native = None if c.problem else native_aicc(c.adapter.results)
        if native is not None:
            facts = c.adapter.facts
            if abs(native - aicc(facts.llf, facts.k, facts.n, c.adapter.responses)) > 0.01:
                differing[c] = f"statsmodels' own aicc is {native:.3f}, by another definition"
        if len(differing) > 1:
            return list(candidates), ["statsmodels' own aicc follows another definition."]
    return [c.changed(differing[c]) if c in differing else c for c in candidates], []


def override(candidates: Sequence[Candidate], k: Any, n: Any) -> list[Candidate]:
    """Apply the user's ``k=`` and ``n=``: one number for all the models, or numbers by name."""
    names = [candidate.name for candidate in candidates]
    ks, ns = _by_name("k", k, names), _by_name("n", n, names)
    result = []
    for candidate in candidates:
        name = candidate.name
        if name in ks and not candidate.problem:
            candidate = candidate.with_k(ks[name], f"k given, in place of {candidate.k:g}")
        if name in ns and not candidate.problem:
            candidate = candidate.changed(f"n given, in place of {candidate.n:g}", n=ns[name])
        result.append(candidate)
    return result


def _by_name(option: str, given: Any, names: list[Any]) -> dict[Any, float]:
    if given is None:
        return {}
    values = dict(given.items()) if hasattr(given, "items") else dict.fromkeys(names, given)
    for name, value in values.items():
        require_model_name(name, names)
        if not (isinstance(value, Real) and 0 <= float(value) < inf and (value or option == "k")):
            raise ICError(
                f"{option}= takes a positive number, or a dict of them by name, not {value!r}."
            )
    return {name: float(value) for name, value in values.items()}
