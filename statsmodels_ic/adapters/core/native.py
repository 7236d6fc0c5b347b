"""What statsmodels itself says about a fit: its own AICc, and the options that tell it apart."""

from __future__ import annotations

import contextlib
import re
from typing import Any

import numpy as np
from statsmodels.genmod.families.links import Link

from ..._compat import with_own_cache
from .base import Adapter
from .extension import is_builtin


def native_aicc(results: Any) -> float | None:
    """The AICc that the results class defines for itself, if any. The fit is left as it is."""
    owners = (vars(owner) for owner in (results, *type(results).__mro__))
    member = next((members["aicc"] for members in owners if "aicc" in members), None)
    if member is not None and not is_builtin(type(member)):
        with contextlib.suppress(Exception), np.errstate(all="ignore"):  # it may divide by zero
            return float(with_own_cache(results).aicc)
    return None


def model_traits(adapter: Adapter) -> dict[str, str]:
    """Short phrases for the options of a fit, the most telling first; empty if it lacks one."""
    model = adapter.model
    family = getattr(model, "family", None)
    link = getattr(family or model, "link", None) or getattr(model, "distr", None)
    traits = {"class": adapter.kind, "family": type(family).__name__ if family else "", "link": ""}
    if link is not None and (family is not None or "Model" in adapter.kind):
        traits["link"] = str(getattr(link, "name", type(link).__name__))
    values = {name: getattr(family, name, None) for name in ("alpha", "var_power")}
    values |= {name: getattr(model, name, None) for name in adapter.traits}
    values |= {**adapter.options(), "k_ar": getattr(adapter.results, "k_ar", None)}
    traits |= {name: _phrase(name, value) for name, value in values.items() if name not in traits}
    for name in adapter.by_row:
        rows = np.asarray(getattr(model, name, None))
        traits[name] = name if rows.ndim and (rows != rows.flat[0]).any() else ""
    return traits | {"cov_type": str(getattr(adapter.results, "cov_type", ""))}


def _phrase(name: str, value: Any) -> str:
    """A run of lags as ``1..12``, a link by its class, and any plain value as it prints."""
    if isinstance(value, list) and len(value) > 2 and value == list(range(1, len(value) + 1)):
        value = f"1..{len(value)}"
    value = type(value).__name__ if isinstance(value, Link) else value
    return f"{name}={value}" if isinstance(value, str | int | float | tuple | list | dict) else ""


def response_name(model: Any) -> str:
    """What statsmodels calls a model's response."""
    return str(getattr(getattr(model, "data", None), "ynames", "y"))


def is_numbered(name: str) -> bool:
    """Whether a column's name is of the kind that statsmodels gives to unnamed ones."""
    return re.fullmatch(r"x\d+", name) is not None
