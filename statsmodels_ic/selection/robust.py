"""Likelihoods adjusted for clustered or autocorrelated errors, behind QAIC, QAICc and QBIC.

A model's deviance above a reference, in which it is nested, is multiplied by the robust over the
classical Wald statistic for what it lacks.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg, special

from ..adapters.core.base import Adapter
from ..adapters.core.dependence import Dependence, informative_clusters, read_dependence
from ..adapters.core.native import model_traits
from ..adapters.core.orthogonal import (
    accurate_estimate,
    design_places,
    is_nearly_collinear,
    orthogonal_refit,
)
from ..adapters.core.refit import refit_with_design
from ..errors import DegenerateFitError, ICError, NotComparableError
from ..flags import FitFlag
from ..numerics import TINY, Array
from ..numerics.linalg import scaled_pinv
from ..numerics.tolerances import IN_SPAN, ROUNDING, SINGULAR_VARIANCE, WHOLE_NUMBER
from ..registry import adapter_for
from .candidates import Candidate
from .responses import same_numbers

LEAST_CLUSTERS = 10
"""The robust variance of a column that varies in fewer clusters is far too small."""
SMALLEST_P = 1e-250
"""Smaller p-values are handled by their logs."""


class NoReferenceError(ICError):
    """No one model can be fitted in which all the others are nested."""

    def __str__(self) -> str:
        return (
            "The likelihoods cannot be adjusted for the clustered or autocorrelated errors, as no "
            f"one model encompasses the set: {self.args[0]}. Compare models of one kind that "
            "differ in their columns, pass c_hat=, or name a criterion that ignores the dependence."
        )


class Adjustment(NamedTuple):
    """The units that QBIC counts, and remarks with whether each deserves a warning."""

    units: float
    notes: dict[str, bool]


class Contrasts(NamedTuple):
    """Estimates that are zero in a smaller model, with their two covariances; or a batch.

    If they are nearly collinear, these are of other combinations, which `frame` maps to them.
    """

    estimate: Array
    robust: Array
    classical: Array
    frame: Array | None = None

    def combined(self, rows: Array) -> Contrasts:
        """These linear combinations of them. A leading axis of `rows` makes a batch."""
        columns, frame = rows.swapaxes(-1, -2), None
        if self.frame is not None:
            columns, upper = np.linalg.qr(self.frame.T @ columns)
            rows, frame = columns.swapaxes(-1, -2), upper.swapaxes(-1, -2)
        robust, classical = (rows @ cov @ columns for cov in (self.robust, self.classical))
        return Contrasts(rows @ self.estimate, robust, classical, frame)

    def ratio(self, independent: float) -> Array:
        """The robust Wald statistic, corrected for G `independent` units, over the classical."""
        estimate, size = self.estimate[..., None], self.estimate.shape[-1]
        if not size:
            return np.ones(self.estimate.shape[:-1])
        robust, classical = (
            np.sum(estimate * np.linalg.solve(cov, estimate), axis=(-1, -2))
            for cov in (self.robust, self.classical)
        )
        return corrected_wald(robust, size, independent) / np.maximum(classical, TINY)


class Reference:
    """The fit in which every model is nested.

    Attributes
    ----------
    contrasts : Contrasts
        Of the design's coefficients: all those of one equation, then those of the next.
    tested : ndarray
        Which of the design's columns some model lacks, as far as `restrictions` has seen.
    """

    def __init__(self, adapter: Adapter, dependence: Dependence, entering: Array | slice) -> None:
        adapter = adapter.at_maximum()
        design, self.dependence = adapter.design(), dependence
        self.llf, self.k, self.names = adapter.facts.llf, adapter.facts.k, design.names
        self.matrix, self.clusters = design.matrix[entering], dependence.clusters[entering]
        self.tested = np.zeros(len(self.names), dtype=bool)
        self._separated = FitFlag.SEPARATED in adapter.facts.flags
        if adapter.serial or adapter.restricted:
            raise NoReferenceError("the models have lags, a penalty or a constraint")
        places, frame = design_places(adapter), None
        self.equations, block = len(places), np.ix_(places.ravel(), places.ravel())
        if is_nearly_collinear(adapter):
            adapter, basis = orthogonal_refit(adapter)
            frame = np.kron(np.eye(self.equations), basis)
        fitted = accurate_estimate(adapter)
        self.contrasts = Contrasts(
            fitted.mean[0, places.ravel()], fitted.cov[0][block], _classical(adapter)[block], frame
        )

    def restrictions(self, matrix: Array, k: float | None = None) -> Array:
        """Rows R with ``R b = 0`` where the design times b lies in the span of `matrix`.

        Given the `k` of the model that has this matrix, its being nested is checked.
        """
        known = {column.tobytes() for column in matrix.T}
        lacking = np.array([column.tobytes() not in known for column in self.matrix.T], dtype=bool)
        rows = np.eye(len(lacking))[lacking] * column_lengths(self.matrix[:, lacking])[:, None]
        is_slice = np.sum(~lacking) == matrix.shape[1]
        is_counted = k is not None and self.k - k == len(rows) * self.equations
        if not (is_slice and (is_counted or self.contrasts.frame is not None)):  # if independent
            outside = _residuals(self.matrix[:, lacking], matrix)
            _, sizes, axes = np.linalg.svd(outside, full_matrices=False)
            rows = axes[sizes > IN_SPAN] @ rows
            lacking[lacking] = np.linalg.norm(outside, axis=0) > IN_SPAN
        if k is not None and abs(self.k - k - len(rows) * self.equations) > WHOLE_NUMBER:
            raise NoReferenceError("the models differ in more than their columns")
        self.tested |= lacking
        return rows

    def test(self, restrictions: Array, name: str) -> Contrasts:
        """What the model called `name` sets to zero, if the robust covariance can test it."""
        contrasts = self.contrasts.combined(np.kron(np.eye(self.equations), restrictions))
        size, dependence = len(contrasts.estimate), self.dependence
        way_out = (
            "Keep any fixed effects of the clusters in every model (keep= in a search), test "
            "fewer columns, or name a criterion that ignores the dependence, such as 'aic'."
        )
        if size and size >= dependence.independent:
            units = f"{dependence.independent:g} clusters"
            if dependence.independent != dependence.units:
                units = f"about {dependence.independent:.0f} independent stretches of the series"
            raise DegenerateFitError(
                f"There are too few clusters: {name} lacks {size} coefficients, and a robust "
                f"covariance from {units} can test only fewer than that. {way_out}"
            )
        if np.isnan(contrasts.robust).any():
            raise DegenerateFitError(
                "The robust covariance of the largest model is NaN, as statsmodels' is beside rows "
                "of weight zero. Drop those rows, or name a criterion such as 'aic'."
            )
        if size and not _smallest_ratio(contrasts) > SINGULAR_VARIANCE:
            cause = " The largest model is separated." * self._separated
            raise DegenerateFitError(
                f"The robust covariance of the {size} coefficients that {name} lacks is singular, "
                f"so they cannot be tested.{cause} {way_out}"
            )
        return contrasts

    def adjustment(self) -> Adjustment:
        """What was done, and a warning on any tested column that few clusters inform."""
        dependence = self.dependence
        units = "periods" if dependence.cov_type == "hac-groupsum" else "clusters"
        counted = f", with {dependence.units:g} {units}" * bool(self.clusters.size)
        notes = {
            f"The likelihoods are adjusted for {dependence.cov_type}-robust errors{counted}.": False
        }
        ways = self.clusters.T if units == "clusters" else ()
        counts = {
            self.names[column]: min(
                informative_clusters(self.matrix[:, column], way) for way in ways
            )
            for column in np.flatnonzero(self.tested & bool(len(ways)))
        }
        if sparse := [f"{name} in {n}" for name, n in counts.items() if 0 < n < LEAST_CLUSTERS]:
            listed = ", ".join(sparse[:5]) + f" and {len(sparse) - 5} more" * (len(sparse) > 5)
            notes[
                f"Some tested columns vary in fewer than {LEAST_CLUSTERS} clusters ({listed}), so "
                "their robust errors are too small and their weights too large."
            ] = True
        return Adjustment(dependence.units, notes)


def quasi_llf(reference_llf: float, llf: Array, ratio: Array) -> Array:
    """The adjusted log-likelihood of models with these ratios of Wald statistics."""
    return reference_llf - ratio * np.maximum(reference_llf - llf, 0.0)


def _residuals(columns: Array, span: Array) -> Array:
    """What lies outside the span of some columns, of others that are scaled to length 1."""
    columns = columns / column_lengths(columns)
    if not (span.size and columns.size):
        return columns
    span = span / column_lengths(span)
    return columns - span @ np.linalg.lstsq(span, columns, rcond=ROUNDING)[0]


def corrected_wald(wald: Array, size: int, clusters: float) -> Array:
    """The chi-square(q) with the p-value of ``W (G - q) / (q (G - 1))`` under F(q, G - q)."""
    wald = np.maximum(np.asarray(wald, dtype=float), 0.0)
    a, b, x = (clusters - size) / 2, size / 2, (clusters - 1) / (clusters - 1 + wald)
    p = special.betainc(a, b, x)
    result = np.array(2 * special.gammainccinv(b, np.maximum(p, SMALLEST_P)))
    if (near := p > 0.99).any():  # p is too close to 1 to keep its digits
        lower = special.betainc(b, a, wald[near] / (clusters - 1 + wald[near]))
        result[near] = 2 * special.gammaincinv(b, lower)
    if (far := p < SMALLEST_P).any():  # the leading terms of both tails
        x, half = x[far], result[far] / 2
        log_p = a * np.log(x) + b * np.log1p(-x) - np.log(a) - special.betaln(a, b)
        log_p -= np.log1p(-x * (a + b) / (a + 1))
        for _ in range(20):
            half = (b - 1) * np.log(half) - np.log1p((1 - b) / half) - special.gammaln(b) - log_p
        result[far] = 2 * half
    return result


def column_lengths(matrix: Array) -> Array:
    """What scales each column to length 1; 1 for a column of zeros."""
    lengths = np.linalg.norm(matrix, axis=0)
    return np.where(lengths > 0, lengths, 1.0)


def _smallest_ratio(contrasts: Contrasts) -> float:
    """The least share of the classical variance that the robust one has in any direction."""
    try:
        root = np.linalg.cholesky(contrasts.classical)
        whitened = np.linalg.solve(root, np.linalg.solve(root, contrasts.robust).T)
        return float(np.linalg.eigvalsh(whitened)[0])
    except np.linalg.LinAlgError:
        return 0.0


def _classical(adapter: Adapter) -> Array:
    """The coefficients' inverse information at the scale of llf, laid out as `Adapter.estimate`."""
    likelihood = adapter.likelihood()
    to_user, names = likelihood.coefficients.to_user, likelihood.names
    curvature = likelihood.optimum.curvature
    inverse = scaled_pinv(curvature, hermitian=True)
    cov, (size, rank) = np.eye(len(names)), to_user.shape
    cov[:size, :size] = to_user @ inverse[:rank, :rank] @ to_user.T
    mean = pd.Series(likelihood.params(likelihood.optimum.point[None])[0], names)
    return adapter.from_posterior(mean, pd.DataFrame(cov, names, names)).cov[0]


# The reference of given fits: the one that encompasses the others, or their union


def adjust(candidates: Sequence[Candidate]) -> tuple[Reference, Array]:
    """The reference of candidates that all have a score, and the adjusted llf of each."""
    designs = {candidate: candidate.adapter.design() for candidate in candidates}
    widest = max(candidates, key=lambda c: (c.adapter.facts.k, len(designs[c].names)))
    if other := next(
        (c for c in candidates if c is not widest and not _is_same_kind(widest, c)), None
    ):
        raise NoReferenceError(
            f"{widest.name!r} and {other.name!r} differ in their class, family, response, "
            "weights, offset or other parts"
        )
    dependence = _shared_dependence(candidates)[widest]
    matrices = {candidate: design.matrix[candidate.rows] for candidate, design in designs.items()}
    columns = (
        pair for c in candidates for pair in zip(designs[c].names, matrices[c].T, strict=True)
    )
    names, extra = _further_columns(matrices[widest], columns)
    reference = Reference(
        _union(widest, extra) if names else widest.adapter, dependence, widest.rows
    )
    reference.names, values = [*designs[widest].names, *names], []
    for candidate, matrix in matrices.items():
        llf, k = candidate.adapter.facts[:2]
        contrasts = reference.test(reference.restrictions(matrix, k), repr(candidate.name))
        adjusted = quasi_llf(reference.llf, llf, contrasts.ratio(dependence.independent))
        values.append(adjusted + candidate.llf - llf)  # with any Jacobian
    return reference, np.array(values)


def _is_same_kind(*pair: Candidate) -> bool:
    """Whether two models can differ in nothing but their columns."""
    first, second = pair
    if first.transform is not second.transform and first.transform != second.transform:
        return False
    by_row, (own, other) = {*first.adapter.by_row}, (model_traits(c.adapter) for c in pair)
    if any(own[name] != other.get(name) for name in own.keys() - by_row - {"cov_type"}):
        return False
    for name in by_row - {"groups", "strata"}:  # labels, which the samples have compared
        a, b = (_row_values(candidate, name) for candidate in pair)
        if a.shape[1:] != b.shape[1:] or not same_numbers(*np.broadcast_arrays(a, b)):
            return False
    return True


def _row_values(candidate: Candidate, name: str) -> Array:
    given = candidate.adapter.row_options().get(name)
    is_factor = "weights" in name or name == "exposure"
    values = getattr(candidate.adapter.model, name, None) if given is None else given
    values = np.asarray(is_factor if values is None else values, dtype=float)
    return values[candidate.rows] if values.size > 1 else values.reshape(1)


def _shared_dependence(candidates: Sequence[Candidate]) -> dict[Candidate, Any]:
    """Each fit's dependence, if all declare the same."""
    first = next(c for c in candidates if c.adapter.declares_dependence)
    found = {candidate: read_dependence(candidate.adapter) for candidate in candidates}
    if (model := found[first]) is None:
        raise NoReferenceError(f"{first.name!r} does not record the options of its cov_type")

    def codes(candidate: Candidate, dependence: Dependence) -> list[bytes]:
        ways = dependence.clusters[candidate.rows].T
        return sorted(pd.factorize(way)[0].tobytes() for way in ways)

    clusters = codes(first, model)
    for candidate, own in found.items():
        if own is None or own.cov_type != model.cov_type:
            what = f"cov_type ({model.cov_type!r} and {candidate.adapter.robust or 'nonrobust'!r})"
        elif own.lags != model.lags or codes(candidate, own) != clusters:
            what = "clusters" if own.lags == model.lags else "maxlags"
        else:
            continue
        raise NotComparableError(
            f"{first.name!r} and {candidate.name!r} differ in their {what}, so no one adjustment "
            "suits both. Fit all the models with the same clusters and cov_type."
        )
    return found


def _further_columns(
    widest: Array, columns: Iterable[tuple[str, Array]]
) -> tuple[list[str], Array]:
    """The fewest of the named `columns` that extend the span of `widest` to that of them all."""
    distinct = {column.tobytes(): (name, column) for name, column in columns}
    known = {column.tobytes() for column in widest.T}
    if not (new := [entry for key, entry in distinct.items() if key not in known]):
        return [], widest[:, :0]
    matrix = np.column_stack([column for _, column in new])
    triangle, order = linalg.qr(_residuals(matrix, widest), mode="r", pivoting=True)
    chosen = np.sort(order[: np.sum(np.abs(triangle.diagonal()) > IN_SPAN)])
    return [new[place][0] for place in chosen], matrix[:, chosen]


def _union(widest: Candidate, extra: Array) -> Any:
    """The adapter of the widest model with `extra` columns, which are in the set's row order."""
    design = widest.adapter.design()
    if not widest.adapter.refittable:
        raise NoReferenceError(f"{widest.name!r} cannot be refitted with the others' columns")
    added = np.zeros((len(design.matrix), extra.shape[1]))
    added[widest.rows] = extra
    try:
        adapter = adapter_for(refit_with_design(widest.adapter, np.hstack([design.matrix, added])))
        return adapter.at_maximum()
    except (DegenerateFitError, np.linalg.LinAlgError) as error:
        raise NoReferenceError(f"the model with all their columns failed ({error})") from error
