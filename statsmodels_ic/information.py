"""Information criteria as functions of llf, k and n. All of them broadcast over arrays."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

Values = Any  # a float or an array of floats


def aic(llf: Values, k: Values, n: Values) -> Values:
    """Akaike's criterion, ``2k - 2 llf``."""
    return 2 * k - 2 * llf


def aicc(llf: Values, k: Values, n: Values, responses: Values = 1) -> Values:
    """AIC plus ``2k(k + 1) / (n - k - 1)``, and +inf where ``n <= k + 1``.

    For K `responses` with m coefficients each, the whole penalty is ``2nk / (n - m - K - 1)``
    (Bedrick and Tsai, 1994). That is the same at K = 1.
    """
    used = np.divide(k, responses) + np.add(responses, 1) / 2
    spare = n - used
    penalty = np.where(spare <= 0, np.inf, 2 * k * used / np.where(spare <= 0, 1.0, spare))
    return aic(llf, k, n) + penalty


def bic(llf: Values, k: Values, n: Values) -> Values:
    """Schwarz's criterion, ``k log n - 2 llf``."""
    return k * np.log(n) - 2 * llf


def hqic(llf: Values, k: Values, n: Values) -> Values:
    """Hannan and Quinn's criterion, ``2k log log n - 2 llf``."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return 2 * k * np.log(np.log(n)) - 2 * llf


CRITERIA: dict[str, Callable[[Values, Values, Values], Values]] = {
    "aic": aic,
    "aicc": aicc,
    "bic": bic,
    "hqic": hqic,
}
QUASI_CRITERIA = {"qaic": aic, "qaicc": aicc, "qbic": bic}


def score(
    criterion: str,
    llf: Values,
    k: Values,
    n: Values,
    c_hat: float | None = None,
    responses: Values = 1,
) -> Values:
    """Evaluate a criterion by name. Quasi-criteria divide llf by `c_hat` and count it in k."""
    if criterion in QUASI_CRITERIA:
        return QUASI_CRITERIA[criterion](llf / c_hat, k + 1, n)
    return aicc(llf, k, n, responses) if criterion == "aicc" else CRITERIA[criterion](llf, k, n)


OWN_AICC = "statsmodels' own aicc follows another definition."
"""A note for the analyst, who may see both values."""
