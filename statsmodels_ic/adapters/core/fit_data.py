"""The data of a fit, and the one check that they have not been edited since it was made."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ...data.evaluation import (
    build_matrices,
    transforms,
)
from ...data.frames import (
    as_numbers,
    checksum,
    same_values,
)
from ...data.model_data import ModelData, changed_names, edited_since, require_data
from ...data.syntax import factors_of
from ...errors import DegenerateFitError, ICError, UnsupportedModelError
from ...numerics.tolerances import SAME_AS_RECORDED, SAME_VALUE


@dataclass(frozen=True, eq=False)
class FitData(ModelData):
    """A model's data together with the `adapter` of its fit."""

    adapter: Any = None

    @property
    def formula(self) -> str | None:
        """The fit's formula, if it also has a frame on which to evaluate others."""
        return None if self.frame is None else self.adapter.design().formula

    def require_unedited(self) -> None:
        """Refuse a fit whose arrays, which may be the user's own, have changed since it was made.

        The first call checks them against what the fit recorded, and later ones against a checksum.
        """
        adapter, model = self.adapter, self.model
        require_data(model)
        own = () if self.formula else ("endog", "exog")  # a formula makes arrays of its own
        arrays = [getattr(model, name, None) for name in own]
        with suppress(UnsupportedModelError):  # a class that refits in its own way
            arrays += adapter.recipe().row_options.values()
        now = checksum(values for values in arrays if values is not None)

        def first() -> int:
            for current, recorded in adapter.traces():
                require_same(current, recorded)
            if not adapter.gives_recorded_objective():
                try:  # that record is rough near a maximum at infinity, so ask for a second sign
                    type(adapter)(adapter.fit).likelihood()
                except DegenerateFitError as error:
                    raise DegenerateFitError(str(edited_since())) from error
            self.record_names()
            return now

        if adapter.remember("checksum", first) != now:
            raise edited_since()

    def verified(self, namespace: Mapping[str, Any] | None = None) -> tuple[ModelData, list[str]]:
        """The data of a formula fit with its names, if the frame and the names still give the fit.

        Also returns the columns of the formula that the fit dropped.
        """
        data, formula, model = self.with_names(namespace), str(self.formula), self.model
        if len(self.table) != self.size:
            raise edited_since()
        factors = factors_of([formula], self.engine)
        ready = data.prepared(factors)
        state = checksum(ready.table[name] for name in ready.columns(factors))
        if self._cache.get("verified", [None])[0] != state:
            try:
                (now,) = build_matrices(ready, [formula])
            except ICError as error:
                raise edited_since(f"Or its formula lacks a name here. {error}") from error
            fitted, dropped = model.data.orig_exog, []
            if now.exog.shape[1] > fitted.shape[1]:
                dropped = [name for name in now.exog.columns if name not in fitted.columns]
            same = not now.exog.size or same_values(now.without(dropped).exog, fitted)
            if not (same and same_values(now.endog, model.data.orig_endog)):
                raise changed_names(formula, ready.changeable(factors))
            replace(data, names=data.names_in(factors)).keep_names(model)
            self._cache["verified"] = state, dropped
        return data, self._cache["verified"][1]

    def arrays(self) -> tuple[Any, Any]:
        """The fit's response and design in the form in which they were given, for a refit."""
        data: Any = getattr(self.model, "data", None)
        if not hasattr(data, "orig_endog"):  # not a statsmodels model
            design = self.adapter.design()
            return self.adapter.sample().response, pd.DataFrame(design.matrix, columns=design.names)
        endog, exog = data.orig_endog, data.orig_exog
        if isinstance(exog, pd.DataFrame) and np.ndim(data.exog) == 2:
            exog = exog.iloc[:, : data.exog.shape[1]]  # the user's frame may have gained columns
        pairs = [(exog, data.exog)]
        if np.size(endog) == np.size(data.endog):  # MNLogit stores indicators in its place
            pairs.append((endog, data.endog))
        for given, stored in pairs:
            if np.asarray(stored).dtype.kind == "f" and not (
                np.size(given) == stored.size
                and same_values(np.reshape(np.asarray(given), stored.shape), stored)
            ):
                raise edited_since()
        return endog, exog

    def record_names(self) -> None:
        """Remember the caller's names, if they give the fit, for refits and predictions."""
        if not self.knows_names and self.formula is not None:
            with suppress(ICError):
                used = self.with_names().names_in(factors_of([self.formula], self.engine))
                if used.keys() - {"np", *transforms(self.engine)}:
                    self.verified()


def require_same(current: Any, recorded: Any) -> None:
    """Refuse values that follow from a fit's data as they are now, and differ from its record."""
    then = as_numbers(recorded, "the fit's record")
    now = as_numbers(current, "the data").reshape(then.shape)
    spread = np.nanstd(then) if then.size else 0.0
    if not np.allclose(now, then, 10 * SAME_VALUE, SAME_AS_RECORDED * spread, equal_nan=True):
        raise DegenerateFitError(str(edited_since()))
