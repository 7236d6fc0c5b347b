"""What a fit's ``cov_type`` declares about its rows: clusters, panels or autocorrelation."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from ...numerics import Array

if TYPE_CHECKING:
    from .base import Adapter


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


def declares_dependence(adapter: Adapter) -> bool:
    """Whether the fit has cluster, panel or HAC errors. HC0 to HC3 leave the rows independent."""
    return (adapter.robust or "").lower().startswith(("cluster", "hac"))


def read_dependence(adapter: Adapter) -> Dependence | None:
    """The fit's dependence; None if it declares none, or does not record its options."""
    if not declares_dependence(adapter):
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
    clusters = np.empty((rows, 0), dtype=int) if labels is None else cluster_codes(labels, rows)
    units = independent = float(min((len(np.unique(way)) for way in clusters.T), default=rows))
    lags = options.get("maxlags")
    if cov_type in ("hac", "hac-groupsum"):
        lags = hac_lags(lags, units)
        # Each stretch of the series as long as the window counts as one cluster.
        independent = units / (2 * float(np.sum(options["weights_func"](lags))) - 1)
    return Dependence(cov_type, clusters, lags, units, independent)


def cluster_codes(labels: Any, rows: int) -> Array:
    """One column of codes for each way of clustering."""
    ways = labels if isinstance(labels, tuple) else np.asarray(labels).reshape(rows, -1).T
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
