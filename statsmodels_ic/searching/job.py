"""One search: the sub-models of a fit under one rule."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from .engine import Engine
from .rule import Rule
from .space import Space
from .subsets import SubsetSpace
from .workers import Result, SearchOptions


@dataclass(frozen=True)
class Job:
    """What an enumeration or a sample works from."""

    problem: SubsetSpace
    rule: Rule

    @property
    def engine(self) -> Engine:
        return self.problem.engine(self.rule.scoring)

    @property
    def space(self) -> Space:
        return self.problem.space

    @property
    def options(self) -> SearchOptions:
        return self.problem.options

    @property
    def top(self) -> int:
        return self.options.top

    def run(self, work: Callable[[Any], Result], tasks: Sequence[Any]) -> Iterator[Result]:
        """See `SearchOptions.run`."""
        return self.options.run(work, tasks)
