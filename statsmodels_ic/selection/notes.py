"""The remarks on a whole set of models, and on each one."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from scipy.special import chdtrc

from ..errors import DegenerateFitError, UnsupportedModelError
from ..flags import FitFlag
from ..numerics import Array
from .model_space import ModelSpace
from .scores import Scores
from .weights import Criterion, estimate_c_hat

ON_A_SET = {
    FitFlag.COLLINEAR: "collinear: k counts their rank, and each keeps its weight",
    FitFlag.SEPARATED: "separated: their llf is its supremum",
    FitFlag.FAILED: "given no weight, as their fit failed or did not converge",
    FitFlag.EXACT: "given no weight, as they fit exactly",
    FitFlag.NO_EVIDENCE: "without an evidence, but could hold no real weight",
}
NO_WEIGHT = FitFlag.FAILED | FitFlag.EXACT
OVERDISPERSED, BY_CHANCE = 2.0, 1e-3
"""A c-hat this large deserves a warning, unless chance gives it more often than that."""


def set_notes(counts: Mapping[FitFlag, int], total: int) -> dict[str, bool]:
    """How many of the models have each flag, and whether that deserves a warning."""
    return {
        f"{counts[flag]:,} of the {total:,} models are {words}.": bool(flag & NO_WEIGHT)
        for flag, words in ON_A_SET.items()
        if counts.get(flag)
    }


def criterion_notes(space: ModelSpace, criterion: Criterion) -> dict[str, bool]:
    """Remarks on how the criterion suits the models, and whether each deserves a warning."""
    scoring = criterion.scoring
    if criterion.units is not None:
        return space.adjustment().notes
    if criterion.c_hat is not None:
        origin = "as given" if scoring.c_hat else f"from {space.largest()[0]}"
        return {f"c-hat = {criterion.c_hat:.5g}, {origin}, counts as one more parameter.": False}
    if space.is_dependent:
        return {
            f"{scoring.criterion} takes the rows for independent, but the fits have clustered or "
            "autocorrelated errors, so its weights are overconfident. qaic, qaicc and qbic allow "
            "for that, among models of one kind that differ in their columns; cv does "
            "among any.": True
        }
    return _overdispersion(space) if scoring.criterion in ("aic", "aicc") else {}


def _overdispersion(space: ModelSpace) -> dict[str, bool]:
    if not space.is_poisson():
        return {}
    try:
        c_hat, (name, adapter) = estimate_c_hat(space), space.largest()
    except (DegenerateFitError, UnsupportedModelError):
        return {}
    spare = adapter.facts.n - adapter.facts.k
    if c_hat < OVERDISPERSED or chdtrc(spare, c_hat * spare) > BY_CHANCE:
        return {}
    return {
        f"The counts are overdispersed: c-hat = {c_hat:.3g} in {name}, so these weights favour "
        "models that are too large. Rank on QAICc, with criterion='qaicc', or fit negative "
        "binomial models.": True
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
