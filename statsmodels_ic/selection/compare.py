"""Rank fits and formulas."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..errors import NotComparableError
from ..registry import adapter_for
from .candidates import Candidate, override
from .comparison import Comparison
from .given import GivenRanking
from .names import default_name, unique_names
from .scoring import Scoring


def compare(
    *models: Any, criterion: str | None = None, k: Any = None, n: Any = None, **options: Any
) -> Comparison:
    """Rank models of the same observations."""
    given = models[0] if len(models) == 1 and isinstance(models[0], Mapping | list) else models
    fits = list(given.values() if isinstance(given, Mapping) else given)
    names = list(given) if isinstance(given, Mapping) else list(map(default_name, fits))
    adapters = list(map(adapter_for, fits))
    responses = [adapter.sample().response for adapter in adapters]
    if not all(np.array_equal(response, responses[0], equal_nan=True) for response in responses):
        raise NotComparableError("The models were fitted to different rows or responses.")
    candidates = override(list(map(Candidate.read, unique_names(names, fits), adapters)), k, n)
    scoring = Scoring.resolve(criterion, quasi=any(c.quasi for c in candidates), **options)
    return Comparison(GivenRanking(candidates, scoring))
