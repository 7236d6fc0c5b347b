"""The progress bar of a long step."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")

QUIET_SECONDS = 3.0
"""A step shows its progress once it has taken this long."""


def with_progress(
    items: Iterable[Item], total: int, label: str, shown: bool | None = None
) -> Iterator[Item]:
    """Yield the `items`. If `shown` is None, the bar appears only in a terminal or a notebook."""
    items, start = iter(items), time.monotonic()
    for done, item in enumerate(items, 1):
        yield item
        if shown is not False and done < total and time.monotonic() - start > QUIET_SECONDS:
            from tqdm.auto import tqdm  # slow to import, and seldom needed

            hidden = None if shown is None else False
            yield from tqdm(items, label, total, leave=False, initial=done, disable=hidden)
