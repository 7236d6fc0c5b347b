"""The frame and names from which a formula fit was made, and whether they still give it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from ..errors import ICError
from ..numerics import Array
from .formula import formula_engine, formula_namespace
from .matrices import build_matrices
from .scope import Scope, same_values
from .syntax import parse

if TYPE_CHECKING:
    from ..adapters.core.base import Adapter


@dataclass
class _Verified:
    """What many refits through one adapter need only once."""

    values: list[Array]
    dropped: list[str]
    taken: tuple[Array, pd.DataFrame] | None = None


_VERIFIED: WeakKeyDictionary[Any, _Verified] = WeakKeyDictionary()


class Origin:
    """A fit's formula, with its scope. The names that the fit captured come before the caller's."""

    def __init__(self, adapter: Adapter, namespace: Mapping[str, Any]) -> None:
        self.adapter, self.source = adapter, adapter.source()
        names = {"np": np, **namespace, **formula_namespace(adapter.model)}
        self.scope = Scope(self.source.frame, names, formula_engine(adapter.model))
        self.formula = str(adapter.design().formula)
        self.factors = parse(self.formula, self.scope.engine).factors

    @classmethod
    def of(cls, adapter: Adapter, namespace: Mapping[str, Any]) -> Origin | None:
        """None unless the fit was made from a formula and a frame."""
        if adapter.source().frame is None or adapter.design().formula is None:
            return None
        return cls(adapter, namespace)

    def verify(self) -> list[str]:
        """Refuse a frame that no longer gives the fit. Return the columns that the fit dropped."""
        if len(self.scope.frame) != self.source.size:
            raise edited_since()
        scope = self.scope.prepared(self.factors)
        values = [np.array(scope.frame[name]) for name in scope.columns(self.factors)]
        known = _VERIFIED.get(self.adapter)
        if not (
            known
            and len(values) == len(known.values)
            and all(map(same_values, values, known.values))
        ):
            known = _VERIFIED[self.adapter] = _Verified(values, self._reproduce(scope))
        return known.dropped

    def shared_copy(self, positions: Array) -> pd.DataFrame:
        """Some rows of the verified frame. Refits on the same rows share one copy of them."""
        if len(positions) == len(self.scope.frame):
            return self.scope.frame
        known = _VERIFIED[self.adapter]
        taken = known.taken
        if taken is None or not np.array_equal(taken[0], positions):
            taken = known.taken = positions, self.scope.frame.take(positions)
        return taken[1]

    def lacking_rows(self, formulas: Sequence[str]) -> dict[str, Array]:
        """Which of the fit's rows other formulas lack, by the column that is to blame."""
        self.verify()
        parsed = [parse(formula, self.scope.engine) for formula in formulas]
        factors = dict.fromkeys(code for sides in parsed for code in sides.factors)
        lacking = self.scope.prepared(factors).incomplete(factors)
        own = {name: mask[self.source.positions] for name, mask in lacking.items()}
        return {name: mask for name, mask in own.items() if mask.any()}

    def gaps(self) -> dict[str, Array]:
        """Which rows of the frame the fit's own formula lacks, as far as the frame still tells."""
        with suppress(ICError):
            if self._dropped_rows:
                return self.scope.prepared(self.factors).incomplete(self.factors)
        return {}

    def learned_from_dropped_rows(self) -> bool:
        """Whether incomplete rows helped to place the fit's knots, centres or the like."""
        scope = self.scope.prepared(self.factors)
        return self._dropped_rows and any(
            scope.learns_from_others(code, self.source.positions) and not scope.follows_order(code)
            for code in self.factors
        )

    @property
    def _dropped_rows(self) -> bool:
        return len(self.source.positions) < self.source.size == len(self.scope.frame)

    def _reproduce(self, scope: Scope) -> list[str]:
        data = self.adapter.model.data
        try:
            (now,) = build_matrices([self.formula], scope, self.source.positions)
        except ICError as error:
            raise ICError(
                "The frame was edited since the fit was made, or a name that its formula uses is "
                f"not known where it is refitted. {error}"
            ) from error
        dropped = []
        if now.exog.shape[1] > data.orig_exog.shape[1]:
            dropped = [name for name in now.exog.columns if name not in data.orig_exog.columns]
        now = now.without(dropped)
        if not (same_values(now.endog, data.orig_endog) and same_values(now.exog, data.orig_exog)):
            raise edited_since()
        return dropped


def needs_formula_fit(formula: str, adapter: Adapter | None = None) -> ICError:
    """The error for a formula with nothing to evaluate it on."""
    if adapter is not None and not adapter.refittable:
        return adapter.unsupported("refit", f"Fit {formula!r} yourself, and pass the result.")
    return ICError(f"{formula!r} needs data=, or a fit that was made from a formula and a frame.")


def edited_since() -> ICError:
    """The error for data that no longer give a fit's own response and design."""
    return ICError(
        "The frame or array behind this fit was edited or changed since the fit was made, so a "
        "refit would be of other data. Fit the model again on the data as they are now."
    )
