"""The scores and estimates of a batch of models, whatever made them, and notes on their flags."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..errors import DegenerateFitError, ICError, UnsupportedModelError
from ..flags import FitFlag
from ..numerics import Array
from ..numerics.tolerances import SAME_SHARE

Row = int | np.integer
ON_A_SET = {
    FitFlag.COLLINEAR: "collinear: k counts their rank, and each keeps its weight",
    FitFlag.SEPARATED: "separated: their llf is its supremum",
    FitFlag.FAILED: "given no weight, as their fit failed or did not converge",
    FitFlag.EXACT: "given no weight, as they fit exactly",
    FitFlag.NO_EVIDENCE: "without an evidence, but could hold no real weight",
}
"""What a note on a set says of the models that have each flag."""
NO_WEIGHT = FitFlag.FAILED | FitFlag.EXACT


class Scores(NamedTuple):
    """One entry for each model. What cannot be had, or was not asked for, is NaN.

    Attributes
    ----------
    quasi_llf : ndarray
        llf adjusted for clustered or autocorrelated errors.
    error : ndarray
        A generous bound on the error of `log_evidence` if that was asked for, else of `llf`.
        It is 0 once a higher tier has nothing to add.
    flags : ndarray
        Sums of `FitFlag` flags.
    note : ndarray
        A remark for the reader, or the empty string.
    refusal : ndarray
        The `ICError` that says why a model has no weight or no evidence, or None.
    """

    llf: Array
    k: Array
    log_evidence: Array
    quasi_llf: Array
    error: Array
    flags: Array
    note: Array
    refusal: Array

    @classmethod
    def blank(cls, count: int) -> Scores:
        """Scores of `count` models, of which nothing is known."""
        llf, k, log_evidence, quasi_llf = np.full((4, count), np.nan)
        flags, note = np.zeros(count, dtype=np.int32), np.empty(count, dtype=object)
        note.fill("")
        refusal = np.empty(count, dtype=object)
        return cls(llf, k, log_evidence, quasi_llf, np.zeros(count), flags, note, refusal)

    @classmethod
    def joined(cls, parts: list[Scores]) -> Scores:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, rows: Any) -> Scores:
        return Scores(*(field[rows] for field in self))

    def put(self, rows: Any, other: Scores) -> None:
        for field, values in zip(self, other, strict=True):
            field[rows] = values

    def has(self, flags: FitFlag) -> Array:
        return self.flags & int(flags) > 0

    def counts(self) -> dict[FitFlag, int]:
        """How many of the models have each flag."""
        return {flag: int(self.has(flag).sum()) for flag in FitFlag}

    def flag(self, rows: Any, flags: FitFlag) -> None:
        self.flags[rows] |= flags.value

    def add_note(self, row: Row, note: str) -> None:
        self.note[row] = "; ".join(filter(None, [self.note[row], note]))

    def fail(self, row: Row, reason: object, flag: FitFlag = FitFlag.FAILED) -> None:
        """Record why a model gets no weight."""
        self.flag(row, flag)
        kind = type(reason) if isinstance(reason, ICError) else DegenerateFitError
        self.refusal[row] = kind(str(reason))  # a new error holds no traceback, and so no arrays

    def refuse_evidence(self, row: Row, reason: object) -> None:
        """Record why a model has no evidence."""
        self.fail(row, reason, FitFlag.NO_EVIDENCE)

    @contextmanager
    def refusing_evidence(self, row: Row) -> Iterator[None]:
        """Record a refusal in this block as the reason why a model has no evidence."""
        try:
            yield
        except (UnsupportedModelError, DegenerateFitError) as error:
            self.log_evidence[row] = np.nan
            self.refuse_evidence(row, error)


@dataclass(frozen=True, eq=False)
class Weighed:
    """Some models of a space, along the first axis, with the logs of their weights."""

    models: Array
    log_weights: Array

    def __len__(self) -> int:
        return len(self.log_weights)

    def __getitem__(self, part: slice | Array) -> Weighed:
        return Weighed(self.models[part], self.log_weights[part])

    @property
    def share(self) -> float:
        """Their total weight, rounded to 1 if they are all."""
        total = float(np.exp(self.log_weights).sum())
        return 1.0 if total > 1 - SAME_SHARE else total


class ModelMoments(NamedTuple):
    """Several models' estimates, over the columns of the searched design; zero where absent.

    The first axis runs over the models. Each gives its ML estimate and classical covariance, or
    under ``bic_laplace`` its posterior mean and covariance.

    Attributes
    ----------
    mean, cov : ndarray
        The coefficients and their covariance, times c-hat under QAIC(c).
    held : ndarray
        Which columns each model holds.
    scale : ndarray
        As in the covariance, or its posterior mean. 1 if the family has none.
    df : ndarray
        The residual degrees of freedom.
    names : sequence of str
        The parameters, as the full fit's likelihood names them. By default the design's columns.
    flags : ndarray or int
        Each model's `FitFlag`.
    """

    mean: Array
    cov: Array
    held: Array
    scale: Array
    df: Array
    names: Sequence[str] = ()
    flags: Array | int = 0


class ModelSums(NamedTuple):
    """Weighted sums over all the models of a search. An absent coefficient is zero.

    Attributes
    ----------
    weight : ndarray
        For each parameter of `ModelMoments`, the weight of the models that hold it.
    first, second : ndarray
        The sums of ``w * b`` and of ``w * (cov(b) + b b')``, for well-conditioned coefficients b.
    to_user : ndarray
        Maps those to the parameters.
    origin : ndarray
        What was taken from b before the sums, so that a large mean does not drown the variance. It
        is zero for a coefficient that some model lacks.
    """

    weight: Array
    first: Array
    second: Array
    to_user: Array
    origin: Array


def no_weights(criterion: str, scores: Scores) -> DegenerateFitError:
    """The error for a set in which no model has weight, with the reasons of some of them."""
    reasons = list(dict.fromkeys(map(str, filter(None, scores.refusal))))[:3]
    return DegenerateFitError(
        f"No model can be weighed: each is exact, failed, or lacks a finite {criterion} or a prior "
        "probability. "
        + (" ".join(reasons) or "AICc needs n > k + 1; use smaller models or another criterion.")
    )


def set_notes(counts: Mapping[FitFlag, int], total: int) -> dict[str, bool]:
    """How many of the models have each flag, and whether that deserves a warning."""
    return {
        f"{counts[flag]:,} of the {total:,} models are {words}.": bool(flag & NO_WEIGHT)
        for flag, words in ON_A_SET.items()
        if counts.get(flag)
    }


def model_notes(scores: Scores, aicc: Array, quasi: Array) -> Array:
    """The ``note`` column."""
    failed, noted = scores.has(FitFlag.FAILED), scores._replace(note=scores.note.copy())
    remarks = {
        "collinear: k counts the rank": scores.has(FitFlag.COLLINEAR),
        "no weight: the fit is exact, so its likelihood is unbounded": scores.has(FitFlag.EXACT),
        "separation: llf is its supremum": scores.has(FitFlag.SEPARATED) & (scores.note == ""),
        "quasi-likelihood: no AIC, AICc, BIC or evidence": quasi,
        "AICc is infinite, as n <= k + 1": aicc == np.inf,
    }
    for words, applies in remarks.items():
        for row in applies.nonzero()[0]:
            noted.add_note(row, words)
    for row in scores.refusal.nonzero()[0]:
        lacking = "weight" if failed[row] else "bic_laplace"
        noted.add_note(row, f"no {lacking}: {scores.refusal[row]}")
    return noted.note
