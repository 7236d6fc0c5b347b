"""The words for the flags of a whole set, and of one model."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from ..flags import FitFlag
from ..numerics import Array
from .scores import Scores

ON_A_SET = {
    FitFlag.COLLINEAR: "collinear: k counts their rank, and each keeps its weight",
    FitFlag.SEPARATED: "separated: their llf is its supremum",
    FitFlag.FAILED: "given no weight, as their fit failed or did not converge",
    FitFlag.EXACT: "given no weight, as they fit exactly",
    FitFlag.NO_EVIDENCE: "without an evidence, but could hold no real weight",
}
NO_WEIGHT = FitFlag.FAILED | FitFlag.EXACT


def set_notes(counts: Mapping[FitFlag, int], total: int) -> dict[str, bool]:
    """How many of the models have each flag, and whether that deserves a warning."""
    return {
        f"{counts[flag]:,} of the {total:,} models are {words}.": bool(flag & NO_WEIGHT)
        for flag, words in ON_A_SET.items()
        if counts.get(flag)
    }


def model_notes(scores: Scores, aicc: Array, quasi: Array) -> list[str]:
    """The ``note`` column."""
    failed = scores.has(FitFlag.FAILED)
    remarks = {
        "collinear: k counts the rank": scores.has(FitFlag.COLLINEAR),
        "no weight: the fit is exact, so its likelihood is unbounded": scores.has(FitFlag.EXACT),
        "separation: llf is its supremum": scores.has(FitFlag.SEPARATED) & (scores.note == ""),
        "quasi-likelihood: no AIC, AICc, BIC or evidence": quasi,
        "AICc is infinite, as n <= k + 1": aicc == np.inf,
    }
    column = []
    for row, (note, refusal) in enumerate(zip(scores.note, scores.refusal, strict=True)):
        notes = [note, *(words for words, applies in remarks.items() if applies[row])]
        notes.append(refusal and f"no {'weight' if failed[row] else 'bic_laplace'}: {refusal}")
        column.append("; ".join(filter(None, notes)))
    return column
