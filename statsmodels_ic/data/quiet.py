"""Warning filters that are safe while other threads run.

``warnings.catch_warnings`` swaps the one global list of filters. That silences the other threads
too, and for good if one of them saves and restores the list meanwhile, as pandas often does.
"""

from __future__ import annotations

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_EDITING = threading.Lock()
_FITTING = threading.RLock()


class _OneThread(type):
    """The type of a category that matches every warning from one thread."""

    thread: int

    def __subclasscheck__(cls, subclass: type) -> bool:
        return threading.get_ident() == cls.thread


@contextmanager
def filtered(action: Any, message: str = "") -> Iterator[None]:
    """Apply a filter, as ``warnings.filterwarnings`` takes it, to this thread alone."""
    category: Any = _OneThread("ThreadWarning", (Warning,), {"thread": threading.get_ident()})
    with _EDITING:
        warnings.filterwarnings(action, message, category)
        filters = warnings.filters
    try:
        yield
    finally:
        with _EDITING:
            lists: list[Any] = [filters, warnings.filters]  # they differ if one was swapped in
            for held in lists:
                held[:] = [entry for entry in held if entry[2] is not category]


@contextmanager
def quietly() -> Iterator[None]:
    """Silence statsmodels' warnings: whoever scores a fit reports what went wrong with it.

    Threads take turns, because statsmodels swaps the filters while it fits.
    """
    with _FITTING, filtered("ignore"):
        yield
