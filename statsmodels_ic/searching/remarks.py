"""The words for what a search met: notes on the whole space, and on one model."""

from __future__ import annotations

import warnings

from ..errors import ICWarning
from ..flags import FitFlag
from ..selection.compare import caller
from .engine import Scores
from .sampling import AGREEMENT
from .summary import Weighing

ON_THE_SPACE = {
    FitFlag.COLLINEAR: "collinear: k counts their rank, and each keeps its weight",
    FitFlag.SEPARATED: "separated: their llf is its supremum",
    FitFlag.FAILED: "given no weight, as their fit failed or did not converge",
    FitFlag.EXACT: "given no weight, as they fit exactly",
    FitFlag.NO_EVIDENCE: "without an evidence, but could hold no real weight",
}
ON_A_MODEL = {
    FitFlag.COLLINEAR: "collinear: k counts the rank",
    FitFlag.EXACT: "no weight: the fit is exact, so its likelihood is unbounded",
}


def space_notes(survey: Weighing) -> tuple[str, ...]:
    """The notes on a search. Those that call the result into doubt are also warnings."""
    job, notes, doubts = survey.job, [], []
    if survey.how == "sampled":
        verdict = "agree" if survey.disagreement <= AGREEMENT else "do not agree"
        notes.append(
            f"The models were sampled, with seed {job.rule.scoring.seed}, so weights and inclusion "
            f"are estimates. The chains {verdict} (largest R-hat {survey.disagreement:.3f})."
        )
        if survey.disagreement > AGREEMENT:
            notes[-1] += " Raise draws=, or narrow the search with keep= or max_terms=."
            doubts.append(notes[-1])
    if job.space.smallest:
        notes.append("The model with no columns is left out, as statsmodels cannot fit it.")
    if job.rule.c_hat is not None:
        origin = "as given" if job.rule.scoring.c_hat else "from the full model"
        notes.append(f"c-hat = {job.rule.c_hat:.5g}, {origin}, counts as one more parameter.")
    for flags, words in ON_THE_SPACE.items():
        if count := survey.troubles[flags]:
            notes.append(f"{count:,} of the {survey.count:,} models are {words}.")
            if flags in (FitFlag.FAILED, FitFlag.EXACT):
                doubts.append(notes[-1])
    for doubt in doubts:
        warnings.warn(doubt, ICWarning, stacklevel=caller()[1])
    return tuple(notes)


def model_notes(scores: Scores, n: float, quasi: bool) -> list[str]:
    """The ``note`` column."""
    column = []
    for note, flags, k, why in zip(
        scores.note, scores.flags.tolist(), scores.k, scores.refusal, strict=True
    ):
        notes = [words for kind, words in ON_A_MODEL.items() if flags & kind.value]
        notes += [note] * bool(note)
        if flags & FitFlag.SEPARATED.value and not note:
            notes.append("separation: llf is its supremum")
        notes += [f"no {'weight' if flags & FitFlag.FAILED else 'bic_laplace'}: {why}"] * bool(why)
        notes += ["quasi-likelihood: no AIC, AICc, BIC or evidence"] * quasi
        notes += ["AICc is infinite, as n <= k + 1"] * bool(n <= k + 1)
        column.append("; ".join(notes))
    return column
