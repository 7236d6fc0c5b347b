"""What statsmodels itself says about a fit: its own AICc, and the options that tell it apart."""

from __future__ import annotations

import contextlib
import re
from typing import Any

import numpy as np

from ..._compat import with_own_cache

OPTIONS = (
    *("order", "seasonal_order", "ar_lags", "dl_lags", "k_ar_diff", "coint_rank", "k_factors"),
    *("factor_order", "k_regimes", "trend", "trend_specification", "error", "seasonal"),
    *("seasonal_periods", "damped_trend", "deterministic", "loglike_method", "parameterization"),
    *("k_inflate", "inflation", "ties", "k_re", "k_vc"),
)
FAMILY_OPTIONS = ("alpha", "var_power")
ROW_OPTIONS = ("weights", "freq_weights", "var_weights", "offset", "exposure", "sigma")
TRAITS = ("class", "family", "link", *FAMILY_OPTIONS, *OPTIONS, "k_ar", *ROW_OPTIONS, "cov_type")
"""The keys of `model_traits`, the most telling first."""


def native_aicc(results: Any) -> float | None:
    """The AICc that the results class defines for itself, if any. The fit is left as it is."""
    owners = (vars(owner) for owner in (results, *type(results).__mro__))
    member = next((members["aicc"] for members in owners if "aicc" in members), None)
    if member is None or type(member).__module__.startswith(__name__.partition(".")[0]):
        return None
    twin = with_own_cache(results)
    with contextlib.suppress(Exception), np.errstate(all="ignore"):  # it may divide by zero
        return float(twin.aicc)
    return None


def model_traits(results: Any) -> dict[str, str]:
    """Short phrases for the options of a fit."""
    model = getattr(results, "model", results)
    traits = {"class": type(model).__name__}
    family = getattr(model, "family", None)
    if family is not None:
        traits["family"] = type(family).__name__
    link = getattr(family or model, "link", None) or getattr(model, "distr", None)
    if link is not None and (family is not None or "Model" in traits["class"]):
        traits["link"] = str(getattr(link, "name", type(link).__name__))
    for owner, names in ((family, FAMILY_OPTIONS), (model, OPTIONS), (results, ["k_ar"])):
        for name in names:
            value = getattr(owner, name, None)
            if isinstance(value, str | int | float | tuple | list | dict):
                traits[name] = f"{name}={_abridged(value)}"
    for name in ROW_OPTIONS:
        if np.ndim(values := getattr(model, name, 0)) and np.ptp(np.asarray(values)) > 0:
            traits[name] = name
    return traits | {"cov_type": str(getattr(results, "cov_type", ""))}


def _abridged(value: Any) -> str:
    """A run of lags as ``1..12``, and anything else as it prints."""
    if isinstance(value, list) and len(value) > 2 and value == list(range(1, len(value) + 1)):
        return f"1..{len(value)}"
    return str(value)


def response_name(model: Any) -> str:
    """What statsmodels calls a model's response."""
    return str(getattr(getattr(model, "data", None), "ynames", "y"))


def is_numbered(name: str) -> bool:
    """Whether a column's name is of the kind that statsmodels gives to unnamed ones."""
    return re.fullmatch(r"x\d+", name) is not None
