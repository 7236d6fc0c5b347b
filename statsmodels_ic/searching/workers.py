"""How a search's work is done: its options, and its workers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any, TypeVar

import numpy as np

from ..errors import ICError
from ..report.progress import with_progress

Result = TypeVar("Result")

WAYS = ("auto", "enumerate", "sample")


@dataclass(frozen=True)
class SearchOptions:
    """The options of `search` that say how the work is done. Making them checks them."""

    top: int = 100
    how: str = "auto"
    draws: int | None = None
    n_jobs: int | None = None
    progress: bool | None = None

    def __post_init__(self) -> None:
        if self.how not in WAYS:
            raise ICError(f"how must be 'auto', 'enumerate' or 'sample', not {self.how!r}.")
        require_whole("top", self.top, 1)
        if self.draws is not None:
            if self.how == "enumerate":
                raise ICError("An enumeration would ignore draws=. Drop it, or use how='sample'.")
            require_whole("draws", self.draws, 1000)
        if self.n_jobs is not None and not (isinstance(self.n_jobs, Integral) and self.n_jobs):
            raise ICError(
                f"n_jobs must be a number of workers, or -1 for all, not {self.n_jobs!r}."
            )

    def run(self, work: Callable[[Any], Result], tasks: Sequence[Any]) -> Iterator[Result]:
        """The results in the order of the tasks, which never depend on the number of workers."""
        work = partial(_work_on_kept_memory, work)
        results: Iterator[Result] = map(work, tasks)
        if len(tasks) > 1 and self.n_jobs != 1:
            from joblib import Parallel, delayed

            workers = Parallel(self.n_jobs, return_as="generator", batch_size=1)
            results = workers(map(delayed(work), tasks))
        return with_progress(results, len(tasks), "search", self.progress)


def _work_on_kept_memory(work: Callable[[Any], Result], task: Any) -> Result:
    """Free one large array first, after which glibc reuses smaller ones and maps no new pages.

    In a new process, page faults otherwise make a linear search of 23 terms take 0.46 s for
    0.14 s. Any program that frees such an array has the same effect.
    """
    np.empty(1 << 24, dtype=np.uint8)
    return work(task)


def require_whole(name: str, value: Any, least: int) -> None:
    """Raise `ICError` unless the option `name` is a whole number, `least` or more."""
    if isinstance(value, bool) or not isinstance(value, Integral) or value < least:
        raise ICError(f"{name} must be a whole number, {least} or more, not {value!r}.")
