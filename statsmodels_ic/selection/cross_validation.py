"""The held-out log densities of one fit, or of a set that shares its folds."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from ..averaging.records import UNCHANGED, ResponseTransform
from ..errors import NotComparableError
from ..numerics import Array
from ..registry import adapter_for
from ..validation.densities import held_out
from .scoring import Scoring
from .splitting import ModelRows, Split, split_rows


def cross_validate(
    fit: Any,
    cv: Any = None,
    seed: int = 0,
    *,
    initial: int | None = None,
    horizon: int | None = None,
) -> pd.Series:
    """Compute held-out log densities, each at the ML estimate from the rows outside its fold.

    Parameters
    ----------
    fit : results
        A fitted statsmodels result.
    cv : "loo", int, labels, str, splitter or list of pairs, optional
        One row at a time; a number of random folds; a group label for each row, or the name of
        their column; a scikit-learn splitter; or the training and held-out positions of each
        fold. If left out: one row at a time, one group at a time for clustered, conditional and
        mixed fits, and an expanding window for time series and HAC fits.
    seed : int
        Seeds the random folds.
    initial : int, optional
        The length of the first expanding window. The default is half the series.
    horizon : int, optional
        How many steps past each window to predict. The default is 1.

    Returns
    -------
    Series
        By row; higher is better. A mixed or conditional model has one entry a group, and a Cox
        model one a fold.

    Raises
    ------
    ICError
        If a fold cannot be predicted from its training rows, or the fit has no full likelihood.
    """
    scoring = Scoring.resolve("cv", seed=seed, cv=cv, initial=initial, horizon=horizon)
    model = ModelRows(adapter_for(fit))
    entries = Entries.of(split_rows([model], scoring))
    return pd.Series(entries.densities(model), entries.index, name="log_density")


class Entries(NamedTuple):
    """What the held-out densities are listed by: rows, groups or folds.

    Attributes
    ----------
    codes : ndarray or None
        The entry to which each of the folds' rows adds. None if each is one, in order.
    repeats : ndarray or float
        How often each entry is held out.
    rows : ndarray
        One row of each entry.
    """

    split: Split
    index: pd.Index
    codes: Array | None
    repeats: Any
    rows: Array

    @classmethod
    def of(cls, split: Split) -> Entries:
        folds, joint, labels = split.folds, split.joint, split.lead.labels
        if split.lead.sample.kind == "partial":
            rows, index = folds.rows[folds.starts[:-1]], split.fold_labels
            if index is None:
                index = labels[rows] if folds.is_window else pd.RangeIndex(len(folds), name="fold")
            return cls(split, index, folds.owner, len(folds.rows) / len(set(folds.rows)), rows)
        if joint is None and split.fold_labels is labels:
            return cls(split, labels, None, 1.0, folds.rows)
        if joint is None and (np.bincount(folds.rows, minlength=folds.size) == 1).all():
            return cls(split, labels, folds.rows, 1.0, np.arange(folds.size))
        codes, labels = joint or (np.arange(folds.size), labels)
        counts = np.bincount(codes[folds.rows], minlength=len(labels))
        held, rows = np.flatnonzero(counts), np.empty(len(labels), dtype=int)
        rows[codes] = np.arange(folds.size)
        numbers, repeats = np.cumsum(counts > 0) - 1, (counts / np.bincount(codes))[held]
        index = labels if len(held) == len(labels) else labels[held]
        return cls(split, index, numbers[codes[folds.rows]], repeats, rows[held])

    def densities(self, model: ModelRows, transform: ResponseTransform = UNCHANGED) -> Array:
        """Those of one model, as densities of the response on which its set is compared."""
        folds = self.split.folds.renumbered(model.order)
        values = held_out(model.adapter, model.likelihood, folds)
        if transform != UNCHANGED and model.sample.measure.startswith("density"):
            values = values + _log_jacobians(model, transform)[folds.rows]
        return values if self.codes is None else np.bincount(self.codes, values) / self.repeats

    def counts(self) -> Array | None:
        """How many observations each entry stands for, if the rows have frequency weights."""
        lead = self.split.lead
        if lead.sample.weights is None or self.split.joint is not None:
            return None
        return lead.aligned(lead.sample.weights)[self.rows]

    def units(self) -> Array | None:
        """For each entry, the code of a set of entries that is independent of the others."""
        if self.split.units is None or self.split.lead.sample.kind == "partial":
            return None
        return np.unique(self.split.units[self.rows], return_inverse=True)[1]


def _log_jacobians(model: ModelRows, transform: ResponseTransform) -> Array:
    """For each entering row, the log slope of the model's response in that of the set."""
    power, _, factor, offset = transform
    if np.isnan(factor):
        raise NotComparableError(
            "Models of several series are cross-validated on one scale only. Transform the series "
            "alike in all of them."
        )
    sample, slopes = model.sample, np.full(len(model.rows), np.log(abs(factor)))
    response = np.ravel(sample.response)
    if power != 1:
        scaled = (response - offset) / factor
        slopes += (power - 1) * (special.log1p(power * scaled) / power if power else scaled)
    if sample.measure != "density":  # the zeros have a probability, which no transform changes
        slopes *= response != 0
    return slopes if sample.weights is None else slopes * sample.weights
