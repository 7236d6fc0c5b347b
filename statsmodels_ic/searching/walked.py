"""The weights of a linear space from its tree, in constant memory."""

from __future__ import annotations

from functools import partial, reduce

import numpy as np

from ..numerics import Array
from ..numerics.tolerances import UNCOUNTED
from .engine import Scores
from .job import Job
from .linear import LinearEngine
from .sampling import sample
from .score_table import sum_moments
from .space import pack
from .summary import MomentSums, Weighing, WeightTotals
from .tree import Tree

POPULATION = 1 << 17
"""If this many models do not hold nearly all of the weight, a sample stands for them."""


class TreeWeighing(Weighing):
    """Keeps only a summary. Sizes, moments and longer lists each take another walk."""

    def __init__(self, job: Job) -> None:
        self.job, self.count = job, job.space.count or 0
        assert isinstance(job.engine, LinearEngine)
        self._tree = Tree(job.engine, job.space, job.rule)
        self._best = summary = self._walk(job.top, "inclusion")
        total = summary.sums["total"]
        weighed = summary.log_weights.max() > -np.inf
        self.log_total = summary.shift + float(np.log(total)) if weighed else -np.inf
        self.inclusion = summary.sums["inclusion"][:-1] / total
        self.inclusion[self.inclusion < 1e-100] = 0.0  # the walk rounds smaller weights up
        self.flag_counts = +summary.flag_counts

    def leaders(self, count: int) -> tuple[Array, Scores]:
        models = self.heaviest(count)[0]
        return models, self.job.engine.score(models, self.job.rule.scoring, 1)

    def heaviest(self, count: int) -> tuple[Array, Array]:
        if self._best.top < min(count, self.count):
            self._best = self._walk(count, "inclusion")
        codes, logs, space = self._best.codes, self._best.log_weights, self.job.space
        order = np.lexsort((codes, -logs))[:count]
        octets = codes[order].astype("<i8").view(np.uint8).reshape(-1, 8)
        models = np.unpackbits(octets, axis=1, count=space.width, bitorder="little").view(bool)
        return models, logs[order]

    def population(self) -> tuple[Array, Array]:
        models, logs = self.heaviest(min(self.count, POPULATION))
        shares = np.exp(logs - self.log_total)
        return (pack(models), shares) if shares.sum() > 0.999 else sample(self.job).population()

    def sizes(self) -> Array:
        sums = self._walk(0, "sizes").sums
        return sums["sizes"] / sums["total"]

    def moments(self) -> MomentSums:
        tree, engine = self._tree, self._tree.engine
        if engine.columns.tolerance:  # the walk cannot solve for the coefficients of these
            return sum_moments(self.job, *self.population(), self.rarest())
        sums = self._walk(0, "moments", UNCOUNTED * self.rarest() / self.count).sums
        back, total, first = np.argsort(tree.order), sums["total"], engine.shared
        slopes = -sums["first"][back] * np.sqrt(engine.tss) / total
        mean = np.append(engine.columns.levels[:, 0], slopes)
        second = np.outer(mean, mean)
        second[first:, first:] = sums["second"][np.ix_(back, back)] * engine.tss / total
        second[range(first), range(first)] += sums["scale"] / total * engine.tss
        return MomentSums(mean, second)

    def _walk(self, top: int, wanted: str, floor: float = 0.0) -> WeightTotals:
        walk = partial(self._tree.walk, top=top, wanted=wanted, floor=floor)
        return reduce(WeightTotals.merge, self.job.run(walk, list(self._tree.tasks())))
