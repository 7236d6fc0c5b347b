"""Rank fits and formulas."""

from __future__ import annotations

from typing import Any

from .comparison import Comparison


def compare(*models: Any, **options: Any) -> Comparison:
    """Rank models of the same observations."""
    raise NotImplementedError
