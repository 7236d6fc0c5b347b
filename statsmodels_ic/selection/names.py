"""Names for the models that the user did not name."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from ..adapters.core.native import TRAITS, model_traits
from ..registry import unwrap

ORDERS = ("order", "seasonal_order", "ar_lags", "dl_lags", "k_ar")
MOST_COLUMNS = 8


def default_name(fit: Any) -> str:
    """The formula of a fit, else its class with its orders and columns."""
    model: Any = getattr(unwrap(fit), "model", None)
    if isinstance(formula := getattr(model, "formula", None), str):
        return formula
    traits = model_traits(unwrap(fit))
    orders = [name for name in ORDERS if re.search("[1-9]", traits.get(name, ""))]
    parts = [traits[name] for name in orders if name != "k_ar" or len(orders) == 1]
    exog = getattr(getattr(model, "data", None), "orig_exog", None)
    if exog is not None:
        columns = list(getattr(exog, "columns", ())) or ([] if parts else model.exog_names or [])
        parts += map(str, columns[:MOST_COLUMNS])
        if len(columns) > MOST_COLUMNS:
            parts.append(f"{len(columns) - MOST_COLUMNS} more")
    return f"{traits['class']}({', '.join(parts)})" if parts else traits["class"]


def unique_names(names: Sequence[Any], fits: Sequence[Any]) -> list[Any]:
    """Tell equal names apart by the options in which their fits differ, else by a number."""
    names = list(names)
    for clash in [name for name, count in Counter(names).items() if count > 1]:
        traits = {i: model_traits(unwrap(fits[i])) for i, name in enumerate(names) if name == clash}
        differing = _differing_traits(list(traits.values()))
        for i, own in traits.items():
            if phrases := [own[key] for key in differing if own.get(key)]:
                names[i] = f"{clash} [{', '.join(phrases)}]"
    taken: set[Any] = set()
    for i, name in enumerate(names):
        number = 1
        while names[i] in taken:
            number += 1
            names[i] = f"{name} #{number}"
        taken.add(names[i])
    return names


def _differing_traits(traits: list[dict[str, str]]) -> list[str]:
    """The traits of which each splits the fits further than those before it."""
    chosen: list[str] = []
    groups = 1
    for key in TRAITS:
        split = len({tuple(own.get(name) for name in (*chosen, key)) for own in traits})
        if split > groups:
            chosen, groups = [*chosen, key], split
    return chosen
