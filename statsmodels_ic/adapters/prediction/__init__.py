"""The forecasts of the time-series adapters."""

from __future__ import annotations

from functools import cache

from ..core.base import Adapter
from . import series


def with_forecasts(adapter: Adapter) -> Adapter:
    """The same adapter with the members that forecast, if its model is of a time series."""
    classes = [cls for cls in vars(series).values() if isinstance(cls, type)]
    known = {name: cls for cls in classes for name in vars(cls).get("reads", ())}
    for cls in type(adapter.model).__mro__:
        if cls.__name__ in known and not adapter.serial:
            return _joined(known[cls.__name__], type(adapter))(adapter.fit)
    return adapter


@cache
def _joined(first: type, second: type) -> type:
    return type(second.__name__, (first, second), {})
