"""One search: the fit with its engines, the rule in force, and the workers."""

from __future__ import annotations

import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, TypeVar

import numpy as np

from ..adapters.core.base import Adapter
from ..data.origin import edited_since
from ..errors import UnsupportedModelError
from ..registry import adapter_for
from ..selection.scoring import Scoring
from .choice import Engines
from .engine import Engine, Rule
from .space import Space
from .term_set import TermSet

Result = TypeVar("Result")

QUIET_SECONDS = 3.0
"""A run shows its progress once it has taken this long."""


class SearchProblem:
    """A fit and its space of sub-models. The engines are rebuilt after unpickling."""

    def __init__(self, adapter: Adapter, keep: Any, exclude: Any, max_terms: int | None) -> None:
        self.fit, self.adapter, self.design = adapter.fit, adapter, adapter.design()
        self.term_set = TermSet(self.design, adapter.model, keep)
        self.engines = Engines(adapter, self.design, self.term_set)
        self.space = self.term_set.space(exclude, max_terms, self.engines.scores_empty_model)
        self.checksums = self._row_checksums()

    def __getstate__(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in ("fit", "term_set", "space", "checksums")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.adapter = adapter_for(self.fit)
        self.design = self.adapter.design()
        self.engines = Engines(self.adapter, self.design, self.term_set)

    def require_unedited(self) -> None:
        """Raise `ICError` if an offset or weight that shares the user's memory has changed."""
        if self._row_checksums() != self.checksums:
            raise edited_since()

    def _row_checksums(self) -> list[int]:
        try:
            options = map(np.ascontiguousarray, self.adapter.recipe().row_options.values())
        except UnsupportedModelError:  # a class that refits in its own way
            return []
        return [zlib.crc32(values.data) for values in options if values.dtype.kind in "fiu"]

    def engine(self, scoring: Scoring) -> Engine:
        return self.engines.choose(scoring)

    @property
    def quasi(self) -> str | None:
        return self.adapter.quasi


@dataclass(frozen=True)
class SearchOptions:
    """The options of `search` that say how the work is done."""

    top: int
    how: str
    draws: int | None
    n_jobs: int | None
    progress: bool


@dataclass(frozen=True)
class Job:
    """A problem under one rule."""

    problem: SearchProblem
    rule: Rule
    options: SearchOptions

    @property
    def engine(self) -> Engine:
        return self.problem.engine(self.rule.scoring)

    @property
    def space(self) -> Space:
        return self.problem.space

    @property
    def top(self) -> int:
        return self.options.top

    def run(self, work: Callable[[Any], Result], tasks: Sequence[Any]) -> Iterator[Result]:
        """The results in the order of the tasks, which never depend on the number of workers."""
        work = partial(_do, work)
        results: Iterator[Result] = map(work, tasks)
        if len(tasks) > 1 and self.options.n_jobs != 1:
            from joblib import Parallel, delayed

            workers = Parallel(self.options.n_jobs, return_as="generator", batch_size=1)
            results = workers(map(delayed(work), tasks))
        start = time.monotonic()
        for done, result in enumerate(results, 1):
            yield result
            late = time.monotonic() - start > QUIET_SECONDS
            if late and self.options.progress and done < len(tasks):
                from tqdm.auto import tqdm

                yield from tqdm(results, "search", len(tasks), False, initial=done, unit="block")


def _do(work: Callable[[Any], Result], task: Any) -> Result:
    _keep_heap()
    return work(task)


@cache
def _keep_heap() -> None:
    """Free one large array, after which glibc reuses smaller ones instead of mapping new pages.

    Page faults on the temporaries would otherwise take longer than the arithmetic.
    """
    np.empty(1 << 24, dtype=np.uint8)
