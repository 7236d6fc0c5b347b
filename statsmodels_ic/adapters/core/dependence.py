"""Robust errors: what a ``cov_type`` declares about the rows, and its sandwich for sub-models."""

from __future__ import annotations

from functools import cached_property
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from statsmodels.base.covtype import get_robustcov_results

from ...numerics import Array, blocks
from ...numerics.arrays import Gram, weighted_gram
from .prediction import quadratic_forms

if TYPE_CHECKING:
    from .base import Adapter

SANDWICHES = ("hc0", "hc1", "hc2", "hc3", "cluster", "hac", "hac-panel", "hac-groupsum")
"""The values of ``cov_type`` that need only the rows' scores and the Hessian."""


class Dependence(NamedTuple):
    """Dependence between a fit's rows.

    Attributes
    ----------
    cov_type : str
        In lower case.
    clusters : ndarray
        One row for each of the model's, and one column of codes for each way of clustering.
        It has no column under plain HAC.
    lags : int or None
        The width of any HAC window.
    units : float
        The number of clusters or periods; under plain HAC, of rows. QBIC takes its log.
    independent : float
        G: one more than the degrees of freedom of the robust covariance.
    """

    cov_type: str
    clusters: Array
    lags: int | None
    units: float
    independent: float


def read_dependence(adapter: Adapter) -> Dependence | None:
    """The fit's dependence; None if it declares none, or does not record its options."""
    if not adapter.declares_dependence:
        return None
    results = adapter.results  # a Cox model takes its clusters as groups=
    groups = getattr(results, "groups", getattr(adapter.model, "groups", None))
    options = getattr(results, "cov_kwds", None) or {"groups": groups}
    if all(options.get(name) is None for name in ("groups", "time", "weights_func")):
        return None
    cov_type, rows = str(adapter.robust).lower(), len(adapter.design().matrix)
    labels = options.get("time" if cov_type == "hac-groupsum" else "groups")
    if cov_type == "hac-panel":  # statsmodels takes each run of rows for a panel
        runs = np.asarray(options["time"] if labels is None else labels)
        starts = runs[1:] < runs[:-1] if labels is None else runs[1:] != runs[:-1]
        labels = np.cumsum(np.append(False, starts))
    clusters = np.empty((rows, 0), dtype=int) if labels is None else cluster_codes(labels)
    index = adapter.sample().index()
    if len(clusters) < rows:  # a truncated model has labels only for the rows that enter
        given, clusters = clusters, np.zeros((rows, clusters.shape[1]), dtype=int)
        clusters[index] = given
    counts = (len(np.unique(way)) for way in clusters[index].T)
    units = independent = float(min(counts, default=len(clusters[index])))
    lags = options.get("maxlags")
    if cov_type in ("hac", "hac-groupsum"):
        lags = hac_lags(lags, units)
        # Each stretch of the series as long as the window counts as one cluster.
        independent = units / (2 * float(np.sum(options["weights_func"](lags))) - 1)
    return Dependence(cov_type, clusters, lags, units, independent)


def cluster_codes(labels: Any) -> Array:
    """One column of codes for each way of clustering."""
    ways = labels if isinstance(labels, tuple) else np.asarray(labels).reshape(len(labels), -1).T
    return np.column_stack([pd.factorize(np.asarray(way))[0] for way in ways])


def hac_lags(given: int | None, periods: float) -> int:
    """``maxlags``, or statsmodels' choice if it is None."""
    return int(4 * (periods / 100) ** (2 / 9)) if given is None else given


def informative_clusters(column: Array, clusters: Array) -> int:
    """In how many clusters a column varies; if in none, how many have an unusual value."""
    ranges = pd.Series(column).groupby(clusters).agg(["min", "max"])
    if within := int((ranges["max"] > ranges["min"]).sum()):
        return within
    return len(ranges) - int(ranges["min"].value_counts().max())


class RowDerivatives(NamedTuple):
    """Each row's score and observed information in its linear predictor, for each model.

    Attributes
    ----------
    design : ndarray
    scores, weights : ndarray
        Shape (models, rows). `weights` is None for least squares, where all are 1.
    """

    design: Array
    scores: Array
    weights: Array | None


class Meat(NamedTuple):
    """The middle of a sandwich, by statsmodels' formulas for these arguments of ``fit``."""

    cov_type: str
    cov_kwds: dict[str, Any]
    use_t: bool = False

    def of(self, scores: Array) -> Array:
        """From the rows' scores, but without any `correction`."""
        size = scores.shape[1]
        model = SimpleNamespace(score_obs=lambda _: scores, hessian=lambda _: np.eye(size))
        results = SimpleNamespace(model=model, params=np.zeros(size))
        get_robustcov_results(results, self.cov_type, False, use_self=True, **self.cov_kwds)
        return results.cov_params_default / self.correction(len(scores), size)

    def correction(self, rows: int, size: Any) -> Any:
        """The factor for having estimated so many parameters."""
        return rows / (rows - size) if self.cov_kwds.get("use_correction") else 1.0


class Sandwich:
    """Robust covariances of the kind that a fit has, for sub-models of its one `design`."""

    def __init__(self, adapter: Adapter, design: Array) -> None:
        self.meat, self.design, self.gram = adapter.meat(), design, design.T @ design
        self.kind, self.options = self.meat.cov_type.lower(), self.meat.cov_kwds
        counts = getattr(adapter.model, "freq_weights", None)  # so many rows, in one cluster
        self.roots = None if counts is None or self.kind == "cluster" else np.sqrt(counts)

    def __call__(self, rows: RowDerivatives, held: Array) -> Array:
        """Those of the models that hold these columns."""
        design, scores, options, count = self.design, rows.scores, self.options, len(self.design)
        if self.roots is not None and (self.roots != 1).any():
            scores = scores / self.roots
        units = np.sqrt(self.gram.diagonal()) + 1e-150
        scaling = (held / units)[:, :, None] * (held / units)[:, None]
        gram = self.gram if rows.weights is None else weighted_gram(design, rows.weights)
        bread = np.linalg.inv(gram * scaling + ~held[:, None] * np.eye(len(units))) * scaling
        correction = count / (count - held.sum(axis=1))[:, None, None]
        is_corrected, factor = options.get("use_correction"), options.get("scaling_factor", 1.0)
        if self.kind.startswith("hac-"):
            meat, factor = np.array([self.meat.of(design * own[:, None]) for own in scores]), 1.0
        elif self.kind == "cluster":
            meat = np.zeros_like(bread)
            for weight, spread in self._ways:
                for part in blocks(len(scores), spread.shape[0]):
                    totals = np.ascontiguousarray((spread @ scores[part].T).T)
                    totals = totals.reshape(len(totals), -1, len(units))
                    meat[part] += weight * (totals.swapaxes(1, 2) @ totals)
        elif self.kind == "hac":
            lags = hac_lags(options["maxlags"], count)
            meat = _autocorrelated(design, scores, options["weights_func"](lags))
        else:
            power = int(self.kind[2]) if rows.weights is None else 0  # elsewhere all are HC0
            squares, is_corrected = scores**2, power == 1
            if power > 1:  # in place, since each array is of models by rows
                left = np.subtract(1, leverage := quadratic_forms(bread, design), out=leverage)
                squares /= left if power == 2 else np.square(left, out=left)
            meat = weighted_gram(design, squares)
        meat *= (correction if is_corrected else 1) * factor
        return bread @ meat @ bread

    @cached_property
    def _ways(self) -> list[tuple[float, Any]]:
        """For each way of clustering its factor, and the map from rows' scores to clusters'."""
        (count, width), (rows, columns) = self.design.shape, self.design.nonzero()
        codes, ways = list(cluster_codes(self.options["groups"]).T), []
        if len(codes) == 2:  # less what both ways count
            codes.append(pd.factorize(codes[0] * count + codes[1])[0])
        for sign, own in zip((1, 1, -1), codes, strict=False):
            clusters, entries = own.max() + 1, (own[rows] * width + columns, rows)
            factor = clusters / (clusters - 1) * (count - 1) / count
            spread = sparse.csr_array(
                (self.design[rows, columns], entries), (clusters * width, count)
            )
            ways.append((sign * factor if self.options.get("use_correction") else sign, spread))
        return ways


def _autocorrelated(design: Array, scores: Array, window: Array) -> Array:
    """The weighted sum of the scores' products at each lag."""
    meat = window[0] * weighted_gram(design, scores**2)
    for lag, weight in enumerate(window[1 : len(design)], 1):
        lagged = Gram(design[lag:], design[:-lag], len(scores))(scores[:, lag:] * scores[:, :-lag])
        meat += weight * (lagged + lagged.swapaxes(1, 2))
    return meat
