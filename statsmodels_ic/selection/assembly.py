"""From what the user gave to candidates that are likelihoods of the same observations."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..adapters.core.base import Adapter
from ..adapters.core.fitting import Outcome, refit_formulas, refit_rows
from ..adapters.core.refit import needs_formula_fit
from ..adapters.glm_sets import read_together
from ..data.evaluation import reads_other_rows
from ..data.frames import describe_gaps
from ..data.model_data import require_data
from ..data.syntax import factors_of
from ..errors import DegenerateFitError, NotComparableError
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

    def hold(self, outcome: Outcome) -> None:
        """Take a fit that was made here, or the error that stands in its place."""
        self.adapter = outcome if isinstance(outcome, Adapter) else None
        self.failure = None if isinstance(outcome, Adapter) else str(outcome)
        self.observed = None

    def observe(self) -> bool:
        """Read the model's rows. A fit with broken data has none to check, and gets no weight."""
        if self.adapter is not None and self.observed is None:
            require_data(self.adapter.model, self.name)
            try:
                self.adapter.check_once()
                observed = Observed(self.name, self.adapter)
                observed.data.record_names()
                self.observed = observed
            except DegenerateFitError as error:
                self.failure = str(error)
        return self.observed is not None

    def candidate(self) -> Candidate:
        if self.adapter is None or self.failure:
            return Candidate(self.name, self.adapter and self.adapter.fit, problem=self.failure)
        return Candidate.read(self.name, self.adapter)


def assemble(
    entries: Sequence[Entry], base: Entry | None, common: bool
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

    refits = None
    if waiting and base is not None:
        refits = _Refits(waiting, alignment, checked.index(base))
        refits.exclude_gaps(common)
    oversized, remark = alignment.oversized(), None
    if not common and any(checked[i].formula is None for i in oversized):
        raise alignment.different_rows()
    if oversized:
        remark = f"Models were refitted on the {len(alignment.shared_rows(0))} rows that all share."
    if refits:
        refits.fit(common)
    for i, (entry, model) in enumerate(zip(checked, alignment.models, strict=True)):
        if i in oversized or (common and _learned_from_dropped_rows(model.adapter)):
            entry.hold(refit_rows(model.adapter, alignment.shared_rows(i)))
    if waiting or any(entry.observed is None for entry in checked):
        checked, alignment = _align(entries)

    read_together({i: entry.adapter for i, entry in enumerate(checked) if entry.adapter})
    candidates = {entry: entry.candidate() for entry in entries}
    if alignment is not None:
        if alignment.oversized():
            raise alignment.different_rows()
        settled = alignment.settle([candidates[entry] for entry in checked])
        candidates.update(zip(checked, settled, strict=True))
    return note_duplicates(list(candidates.values())), remark


def _learned_from_dropped_rows(adapter: Adapter) -> bool:
    """Whether incomplete rows helped to place the fit's knots, centres or the like."""
    data = adapter.data
    if data.formula is None or not len(data.positions) < data.size == len(data.table):
        return False
    factors = factors_of([data.formula], data.engine)
    ready = data.with_names().prepared(factors)
    return any(
        reads_other_rows(ready, code, by_order=False) and not reads_other_rows(ready, code, True)
        for code in factors
    )


def _align(entries: Sequence[Entry]) -> tuple[list[Entry], Alignment | None]:
    checked = [entry for entry in entries if entry.observe()]
    models = [entry.observed for entry in checked if entry.observed]
    return checked, Alignment(models) if models else None


class _Refits:
    """Formulas that take the rows and options of the fit at `place` in an alignment."""

    def __init__(self, entries: list[Entry], alignment: Alignment, place: int) -> None:
        self.entries, self.alignment, self.place = entries, alignment, place
        self.formulas = [str(entry.formula) for entry in entries]
        self.base = alignment.models[place]
        if self.base.data.formula is None:
            raise needs_formula_fit(self.formulas[0], self.base.adapter)

    def exclude_gaps(self, common: bool) -> None:
        """Stop sharing those rows of the fit that the formulas lack, or refuse the formulas."""
        base, factors = self.base, factors_of(self.formulas, self.base.data.engine)
        lacking = base.data.verified()[0].prepared(factors).gaps(factors)
        if not lacking:
            return
        gaps = np.any(list(lacking.values()), axis=0)[base.entering]
        if gaps.any() and not common:
            raise NotComparableError(
                f"The models would be fitted to different rows: {base.name!r} uses {base.size} "
                f"rows, of which the formulas share {np.sum(~gaps)} (missing "
                f"{describe_gaps(lacking)}). "
                + ("They have no shared rows." if gaps.all() else REPAIR)
            )
        self.alignment.exclude(self.place, gaps)

    def fit(self, common: bool) -> None:
        """Give each entry its fit."""
        rows = self.alignment.shared_rows(self.place) if common else None
        outcomes = refit_formulas(self.base.adapter, self.formulas, rows)
        for entry, outcome in zip(self.entries, outcomes, strict=True):
            entry.hold(outcome)
