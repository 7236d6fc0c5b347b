"""The default names of the models in a set, each different from the others."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, count

from ..adapters.core.base import Adapter
from ..adapters.core.native import model_traits
from ..selection.candidates import Candidate

ORDERS = ("order", "seasonal_order", "ar_lags", "dl_lags", "k_ar")
NAMED_COLUMNS = 8
"""A model's default name lists at most this many of its columns."""


def name_models(candidates: Sequence[Candidate], base: Candidate | None) -> None:
    """Give each a name. Equal ones gain the options in which their fits differ, else a number."""
    namesakes = defaultdict(list)
    for c in candidates:
        c.name = (c.formula or _default_name(c.adapter)) if c.name is None else c.name
        namesakes[c.name].append(c)
    for group in (group for group in namesakes.values() if len(group) > 1):
        adapters = [c.adapter or (base and base.adapter) for c in group]
        traits = [model_traits(adapter) if adapter else {} for adapter in adapters]
        telling = _telling_traits(traits)
        for candidate, own in zip(group, traits, strict=True):
            if phrases := [own[key] for key in telling if own.get(key)]:
                candidate.name = f"{candidate.name} [{', '.join(phrases)}]"
    taken = set()
    for candidate in candidates:
        numbered = chain([candidate.name], (f"{candidate.name} #{i}" for i in count(2)))
        candidate.name = next(name for name in numbered if name not in taken)
        taken.add(candidate.name)


def _default_name(adapter: Adapter) -> str:
    """The formula of a fit, else its class with its orders and columns."""
    model = adapter.model
    if isinstance(formula := getattr(model, "formula", None), str):
        return formula
    traits = model_traits(adapter)
    orders = [name for name in ORDERS if re.search("[1-9]", traits.get(name, ""))]
    parts = [traits[name] for name in orders if name != "k_ar" or len(orders) == 1]
    if (exog := getattr(getattr(model, "data", None), "orig_exog", None)) is not None:
        columns = list(getattr(exog, "columns", ())) or ([] if parts else model.exog_names or [])
        parts += map(str, columns[:NAMED_COLUMNS])
        if len(columns) > NAMED_COLUMNS:
            parts.append(f"{len(columns) - NAMED_COLUMNS} more")
    return f"{traits['class']}({', '.join(parts)})" if parts else traits["class"]


def _telling_traits(traits: list[dict[str, str]]) -> list[str]:
    """The traits of which each splits the fits further than those before it."""
    chosen: list[str] = []
    groups = 1
    for key in dict.fromkeys(chain(*traits)):
        split = len({tuple(own.get(name, "") for name in (*chosen, key)) for own in traits})
        if split > groups:
            chosen, groups = [*chosen, key], split
    return chosen
