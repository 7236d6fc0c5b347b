"""The information criteria of one fit."""

from __future__ import annotations

from typing import Any

import pandas as pd

from ..bayes.evidence import full_facts
from ..errors import ICError
from ..information import CRITERIA, score
from ..registry import adapter_for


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
