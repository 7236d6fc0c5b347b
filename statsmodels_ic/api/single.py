"""The information criteria and the held-out log densities of one fit."""

from __future__ import annotations

from typing import Any

import pandas as pd

from ..bayes.evidence import full_facts
from ..errors import ICError
from ..information import CRITERIA, score
from ..registry import adapter_for
from ..selection.scoring import Scoring
from ..selection.splitting import ModelRows, Split


def criteria(fit: Any, *, n: float | None = None, k: float | None = None) -> pd.Series:
    """Compute the information criteria of a fit, by one definition for every model.

    Parameters
    ----------
    fit : results
        A fitted statsmodels result.
    n : float, optional
        Overrides the number of observations.
    k : float, optional
        Overrides the number of parameters, say to count one that was estimated beforehand.

    Returns
    -------
    Series
        ``llf``, ``k``, ``n``, ``aic``, ``aicc``, ``bic`` and ``hqic``. k counts the scale, so
        these can differ from statsmodels' own.
    """
    facts = full_facts(adapter := adapter_for(fit))
    n, k = facts.n if n is None else n, facts.k if k is None else k
    if not (0 < n < float("inf") and 0 <= k < float("inf")):
        raise ICError(f"n must be positive and k not negative, but they are {n!r} and {k!r}.")
    values = {
        name: float(score(name, facts.llf, k, n, None, adapter.responses)) for name in CRITERIA
    }
    return pd.Series({"llf": facts.llf, "k": float(k), "n": float(n), **values})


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
    split = Split([model], scoring)
    return pd.Series(split.densities(model), split.index, name="log_density")
