"""From what the user gave to candidates that are likelihoods of the same observations."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..adapters.core.base import Adapter
from ..adapters.core.formula_fits import attempt
from ..adapters.core.native import require_data
from ..adapters.core.origin import Origin, needs_formula_fit
from ..adapters.core.scope import describe_gaps
from ..errors import DegenerateFitError, NotComparableError
from ..numerics import Array
from ..registry import adapter_for
from .candidates import Candidate
from .comparability import REPAIR, Alignment
from .duplicates import note_duplicates
from .observed import Observed


@dataclass(eq=False)
class Entry:
    """One model on its way into a comparison.

    Attributes
    ----------
    formula : str or None
        If it was given as one. Its rows are then ours to choose.
    adapter : Adapter or None
        None before a formula is fitted, and if the fit failed.
    """

    name: Any
    formula: str | None = None
    adapter: Adapter | None = None
    failure: str | None = None
    observed: Observed | None = field(default=None, repr=False)

    def hold(self, result: Any) -> None:
        """Take a fit, or the error that stands in its place."""
        failed = isinstance(result, DegenerateFitError)
        self.failure = str(result) if failed else None
        self.adapter, self.observed = None if failed else adapter_for(result), None

    def observe(self) -> bool:
        """Read the model's rows. A fit with broken data has none to check, and gets no weight."""
        if self.adapter is not None and self.observed is None:
            require_data(self.adapter.model, self.name)
            try:
                self.adapter.check_once()
                self.observed = Observed(self.name, self.adapter)
            except DegenerateFitError as error:
                self.failure = str(error)
        return self.observed is not None

    def refit(self, origin: Any, rows: Array | None, namespace: Mapping[str, Any]) -> None:
        """Become a fit with the options of the adapter `origin`."""
        formula = None if origin is self.adapter else self.formula
        self.hold(attempt(lambda: origin.refit(rows, formula=formula, namespace=namespace)))

    def candidate(self) -> Candidate:
        if self.adapter is None or self.failure:
            return Candidate(self.name, self.adapter and self.adapter.fit, problem=self.failure)
        return Candidate.read(self.name, self.adapter)


def assemble(
    entries: Sequence[Entry], base: Entry | None, common: bool, namespace: Mapping[str, Any]
) -> tuple[list[Candidate], str | None]:
    """Check the entries and bring them to the same rows.

    Formulas that are not yet fitted take the rows and options of `base`.

    Returns
    -------
    candidates : list of Candidate
    remark : str or None
        Says so if rows were dropped.
    """
    waiting = [entry for entry in entries if entry.adapter is None and not entry.failure]
    checked, alignment = _align(entries)
    if waiting and base is not None and base not in checked:
        raise DegenerateFitError(f"{base.name!r} cannot be refitted. {base.failure}")
    if alignment is None:
        return [entry.candidate() for entry in entries], None

    if waiting and base is not None:
        formulas = [str(entry.formula) for entry in waiting]
        _exclude_gaps(alignment, checked.index(base), formulas, common, namespace)
    oversized, remark = alignment.oversized(), None
    if not common and any(checked[i].formula is None for i in oversized):
        raise alignment.different_rows(namespace)
    if oversized:
        remark = f"Models were refitted on the {len(alignment.shared_rows(0))} rows that all share."
    if waiting and base is not None:
        rows = alignment.shared_rows(checked.index(base)) if common else None
        for entry in waiting:
            entry.refit(base.adapter, rows, namespace)
    for i, (entry, model) in enumerate(zip(checked, alignment.models, strict=True)):
        origin = Origin.of(model.adapter, namespace) if common else None
        if i in oversized or (origin and origin.learned_from_dropped_rows()):
            entry.refit(model.adapter, alignment.shared_rows(i), namespace)
    if waiting or any(entry.observed is None for entry in checked):
        checked, alignment = _align(entries)

    candidates = {entry: entry.candidate() for entry in entries}
    if alignment is not None:
        if alignment.oversized():
            raise alignment.different_rows(namespace)
        settled = alignment.settle([candidates[entry] for entry in checked])
        candidates.update(zip(checked, settled, strict=True))
    return note_duplicates(list(candidates.values())), remark


def _align(entries: Sequence[Entry]) -> tuple[list[Entry], Alignment | None]:
    checked = [entry for entry in entries if entry.observe()]
    models = [entry.observed for entry in checked if entry.observed]
    return checked, Alignment(models) if models else None


def _exclude_gaps(
    alignment: Alignment,
    index: int,
    formulas: Sequence[str],
    common: bool,
    namespace: Mapping[str, Any],
) -> None:
    """Stop sharing those rows of one fit that the formulas lack, or refuse the formulas."""
    base = alignment.models[index]
    origin = Origin.of(base.adapter, namespace)
    if origin is None:
        raise needs_formula_fit(formulas[0])
    lacking = origin.lacking_rows(formulas)
    if not lacking:
        return
    gaps = np.any(list(lacking.values()), axis=0)[base.entering]
    if gaps.any() and not common:
        raise NotComparableError(
            f"The models would be fitted to different rows: {base.name!r} uses {base.size} rows, "
            f"of which the formulas share {np.sum(~gaps)} (missing {describe_gaps(lacking)}). "
            + ("They have no shared rows." if gaps.all() else REPAIR)
        )
    alignment.exclude(index, gaps)
