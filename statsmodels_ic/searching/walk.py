"""The weights of a linear space, from walks through its tree in constant memory.

A stack of nodes is halved whenever it would outgrow the cache. On the way back each node sums its
children's weights, or the moments of their coefficients.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any

import numpy as np

from ..flags import FitFlag
from ..numerics import Array
from ..selection.scores import Scores
from .engine import Job
from .sampling import sample
from .score_table import Weighing
from .space import pack
from .tree import MOST_TERMS, ROOT, Level, Nodes, Tree, extend_sums, leave_out

COLLINEAR_BIT = 1 << MOST_TERMS
STACK_CELLS = 1 << 17
SMALL_FACTOR = 3
"""With no more columns than this left, a full node gains nothing by finishing early."""
KEPT_MODELS = 2048
"""The first walk keeps at least so many of the best models, since averages ask for them."""
POPULATION = 1 << 17
"""If this many models do not hold nearly all of the weight, a sample stands for them."""

Visit = tuple[int, Array, Nodes]


class TreeWeighing(Weighing):
    """Keeps only sums. Sizes, moments and longer lists each take another walk."""

    def __init__(self, job: Job) -> None:
        self.job, self.count, self._tree = job, job.space.count or 0, Tree(job)
        self._best = found = self._walk("inclusion", max(job.options.top, KEPT_MODELS))
        total, is_weighed = found.sums["total"], found.log_weights.max() > -np.inf
        self.log_total = found.shift + float(np.log(total)) if is_weighed else -np.inf
        self.inclusion, self.flag_counts = found.sums["inclusion"][:-1] / total, found.flag_counts
        self.inclusion[self.inclusion < 1e-100] = 0.0  # the walk rounds smaller weights up

    def listed(self) -> tuple[Array, Scores]:
        packed = self.heaviest(self.job.options.top)[0]
        return packed, self.job.score(packed, 0.0)

    def heaviest(self, count: int) -> tuple[Array, Array]:
        if self._best.top < min(count, self.count):
            self._best = self._walk("inclusion", count)
        order = np.lexsort((self._best.codes, -self._best.log_weights))[:count]
        return self._packed(self._best.codes[order]), self._best.log_weights[order]

    def population(self) -> tuple[Array, Array]:
        packed, logs = self.heaviest(POPULATION)
        shares = np.exp(logs - self.log_total)
        return (packed, shares) if shares.sum() > 0.999 else sample(self.job).population()

    def contenders(self) -> Array:
        return self._packed(np.unique(self._walk("contenders", self.count).codes))

    def sizes(self) -> Array:
        sizes = self._walk("sizes").sums["sizes"]
        return sizes / sizes.sum()

    def moments(self) -> Array:
        tree, engine = self._tree, self._tree.engine
        if engine.columns.tolerance:  # the walk cannot solve for the coefficients of these
            return super().moments()
        sums = self._walk("moments").sums
        back, spread = np.argsort(tree.order), np.sqrt(engine.tss)
        moments, slopes = np.zeros((len(engine.origin) + 1,) * 2), slice(engine.shared, -1)
        np.fill_diagonal(moments, sums["scale"] * engine.tss)
        moments[slopes, slopes] = sums["second"][np.ix_(back, back)] * engine.tss
        moments[-1, slopes] = moments[slopes, -1] = -sums["first"][back] * spread
        moments[-1, -1] = sums["total"]
        return moments / sums["total"]

    def _walk(self, wanted: str, top: int = 0) -> WalkTotals:
        walk = partial(_walk_subtree, self._tree, wanted, top)
        return reduce(WalkTotals.merge, self.job.options.run(walk, list(self._tree.tasks())))

    def _packed(self, codes: Array) -> Array:
        octets, width = codes.astype("<i8").view(np.uint8).reshape(-1, 8), self.job.space.width
        return pack(np.unpackbits(octets, axis=1, count=width, bitorder="little"))


@dataclass
class WalkTotals:
    """The weighted sums and the best models of a subtree.

    Attributes
    ----------
    top : int
        How many of the best models are kept.
    shift : float
        The `sums` are of weights divided by ``exp(shift)``.
    """

    top: int
    shift: float = -1e300
    sums: dict[str, Array] = field(default_factory=dict)
    flag_counts: Counter[FitFlag] = field(default_factory=Counter)
    codes: Array = field(default_factory=lambda: np.empty(0, dtype=np.int64))
    log_weights: Array = field(default_factory=lambda: np.empty(0))

    def raise_shift(self, shift: float) -> None:
        if shift > self.shift:
            factor, self.shift = np.exp(self.shift - shift), shift
            self.sums = {name: total * factor for name, total in self.sums.items()}

    def add(self, name: str, amount: Array) -> None:
        self.sums[name] = self.sums.get(name, 0.0) + amount

    def offer(self, codes: Array, logs: Array) -> None:
        """Keep these models if they are among the best."""
        if len(self.codes) == self.top:
            better = np.flatnonzero(logs > self.log_weights.min(initial=np.inf))
            codes, logs = codes[better], logs[better]
        codes, logs = np.concatenate([self.codes, codes]), np.concatenate([self.log_weights, logs])
        best = np.argpartition(logs, -self.top)[-self.top :] if len(logs) > self.top else ...
        self.codes, self.log_weights = codes[best], logs[best]

    def merge(self, other: WalkTotals) -> WalkTotals:
        self.raise_shift(other.shift)
        for name, total in other.sums.items():
            self.add(name, total * np.exp(other.shift - self.shift))
        self.flag_counts += other.flag_counts
        self.offer(other.codes, other.log_weights)
        return self


def _walk_subtree(tree: Tree, wanted: str, top: int, task: tuple[int, int]) -> WalkTotals:
    """Find the ``"inclusion"``, ``"sizes"``, ``"moments"`` or ``"contenders"`` of one subtree."""
    # Once a large array has been freed, glibc reuses smaller ones and maps no new pages. In a new
    # process, page faults otherwise make a search of 23 terms take 0.44 s for 0.12 s.
    np.empty(min(1 << 24, (tree.space.count or 0) << 6), dtype=np.uint8)
    walk = _Walk(tree, task, WalkTotals(top), wanted)
    with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
        sums, totals = walk.visit(0, tree.factor, ROOT), walk.totals
    if wanted == "moments":
        totals.add("second", sums[1][:, :, 0])
        totals.add("first", sums[2][:, 0] if tree.shrinkage else sums[1][-1, :, 0])
    elif wanted == "inclusion":
        totals.add("total", sums[0][0])
    return totals


class _Walk:
    """One pass over a subtree. All sums are relative to the running shift of the `totals`."""

    def __init__(self, tree: Tree, task: tuple[int, int], totals: WalkTotals, wanted: str) -> None:
        self.tree, self.totals, self.wanted = tree, totals, wanted
        self.depth, self.path = task
        self.least = np.full(len(tree.base), np.inf)
        totals.add("inclusion", np.zeros(tree.space.width + 1))

    def visit(self, depth: int, factor: Array, nodes: Nodes) -> list[Array]:
        """For each node the total weight below it, or the sums that `extend_sums` takes."""
        tree, count = self.tree, len(nodes.code)
        if depth == len(tree.levels):
            return self._leaves(np.square(factor[0, 0]), nodes)
        level = tree.levels[depth]
        size = len(factor) - level.width
        if count > 1 and size > SMALL_FACTOR and not level.is_free:
            is_full = nodes.key % tree.stride == tree.space.largest
            if (finished := is_full & (nodes.code & level.undecided == 0))[1:].any():
                return self._finish_early(depth, factor, nodes, finished)
        if count > 1 and count * (size * size + 3) > STACK_CELLS:
            runs = slice(count // 2), slice(count // 2, None)
            halves = ((depth, factor[..., run], nodes.take(run)) for run in runs)
            return [np.concatenate(pair, axis=-1) for pair in self._visit_both(*halves)]
        leaving, taking, taken = tree.branch(level, nodes)
        if depth < self.depth and level.term >= 0:  # above the subtree, follow its path
            if self.path >> level.term & 1:
                leaving = slice(0)
            else:
                taking, taken = slice(0), taken.take(slice(0))
        without, within = _select(factor, leaving), _select(factor, taking)
        split = without.shape[2]
        below = np.empty((size, size, split + within.shape[2]))
        if split:
            leave_out(without, level.width, below[:, :, :split])
        below[:, :, split:] = self._take(within, level, taken)
        if not (sums := self.visit(depth + 1, below, nodes.take(leaving).join(taken))):
            return []

        lacking, holding = sums[0][:split], sums[0][split:]
        folded = [_spread(lacking, leaving, count) + _spread(holding, taking, count)]
        if self.wanted == "inclusion":
            self.totals.sums["inclusion"][level.term] += holding.sum()
            return folded
        extended = extend_sums(within, level.width, *(part[..., split:] for part in sums))
        for whole, part in zip(extended, sums[1:], strict=True):
            folded.append(_spread(whole, taking, count))
            rest = (slice(level.width, None),) * (part.ndim - 1)
            folded[-1][(*rest, leaving)] += part[..., :split]
        return folded

    def _finish_early(
        self, depth: int, factor: Array, nodes: Nodes, finished: Array
    ) -> list[Array]:
        """Send the nodes that can take no more terms straight to the leaves."""
        finished[0] = False  # one node goes on, to give the sums their shape
        done, rest = np.flatnonzero(finished), np.flatnonzero(~finished)
        residual = np.linalg.norm(factor[:, -1, done], axis=0)[None, None]
        ending, sums = (len(self.tree.levels), residual, nodes.take(done)), []
        going = depth, _select(factor, rest), nodes.take(rest)
        for leaves, below in self._visit_both(ending, going):
            sums.append(_spread(below, rest, len(finished)))
            response = sums[-1][(-1,) * (below.ndim - 1)]  # they have no coefficients left to add
            response[done] = leaves.ravel()
        return sums

    def _visit_both(self, first: Visit, second: Visit) -> list[tuple[Array, Array]]:
        """Each sum of two visits, on the same shift."""
        earlier, shift = self.visit(*first), self.totals.shift
        later = self.visit(*second)
        if shift < self.totals.shift:
            earlier = [part * np.exp(shift - self.totals.shift) for part in earlier]
        return list(zip(earlier, later, strict=True))

    def _take(self, factor: Array, level: Level, taken: Nodes) -> Array:
        """The factor given the term. A dependent column is left out, and noted in `taken`."""
        if not (tolerance := self.tree.engine.columns.tolerance):
            return factor[level.width :, level.width :]
        for _ in range(level.width):
            rest = factor[1:, 1:].copy()
            if len(dependent := np.flatnonzero(factor[0, 0] <= tolerance)):
                without = np.empty((*rest.shape[:2], len(dependent)))
                rest[:, :, dependent] = leave_out(_select(factor, dependent), 1, without)
                taken.code[dependent] |= COLLINEAR_BIT
                taken.key[dependent] -= self.tree.stride
            factor = rest
        return factor

    def _leaves(self, unexplained: Array, nodes: Nodes) -> list[Array]:
        tree, totals, engine = self.tree, self.totals, self.tree.engine
        if self.wanted == "contenders":
            return self._offer_contenders(unexplained, nodes)
        logs = tree.base.take(nodes.key, mode="clip")
        if tree.may_be_exact or tree.shrinkage:
            slopes = tree.ranks.take(nodes.key, mode="clip")
        if tree.may_be_exact:
            exact = engine.is_exact(unexplained, slopes)
            logs[exact], unexplained[exact], slopes[exact] = -np.inf, 1.0, 0
            totals.flag_counts[FitFlag.EXACT] += int(exact.sum())
        if engine.columns.redundant:
            totals.flag_counts[FitFlag.COLLINEAR] += len(logs)
        elif engine.columns.tolerance and not engine.coding.overlaps:
            totals.flag_counts[FitFlag.COLLINEAR] += int(np.sum(nodes.code >= COLLINEAR_BIT))
        if tree.shrinkage:
            logs += tree.shrinkage.log_factor(slopes, unexplained)
        else:
            logs += np.multiply(fit := np.log(unexplained), tree.slope, out=fit)

        totals.raise_shift(best := logs.max())
        if len(totals.codes) < totals.top or best > totals.log_weights.min(initial=np.inf):
            totals.offer(nodes.code, logs)
        logs -= totals.shift
        weights = np.exp(np.maximum(logs, -300.0, out=logs), out=logs)  # underflow is slow
        if self.wanted == "inclusion":
            return [weights]
        if self.wanted == "sizes":
            totals.add("sizes", np.bincount(nodes.key % tree.stride, weights, tree.stride))
            return []
        totals.add("total", weights.sum())
        if not tree.shrinkage:
            noise = tree.variances.take(nodes.key, mode="clip") * unexplained * weights
            totals.add("scale", noise.sum())
            return [noise, weights[None, None]]
        moments = tree.shrinkage.moments(slopes, unexplained)
        totals.add("scale", moments[3] @ weights)
        moments[:3] *= weights
        return [moments[2], moments[None, None, 1], moments[None, 0]]

    def _offer_contenders(self, unexplained: Array, nodes: Nodes) -> list[Array]:
        """Of the models of one size and rank, the best leaves the least unexplained."""
        rows = np.flatnonzero(unexplained < self.least.take(nodes.key, mode="clip"))
        rows = rows[unexplained[rows] > self.tree.engine.floor]
        np.minimum.at(self.least, nodes.key[rows], unexplained[rows])
        rows = rows[unexplained[rows] == self.least[nodes.key[rows]]]
        self.totals.offer(nodes.code[rows], unexplained[rows])
        return []


def _select(stack: Array, which: Any) -> Array:
    return stack[..., which] if isinstance(which, slice) else stack.take(which, axis=-1)


def _spread(values: Array, which: Any, count: int) -> Array:
    """Place `values` among `count` nodes, with zeros for the others."""
    if values.shape[-1] == count:
        return values
    spread = np.zeros((*values.shape[:-1], count))
    spread[..., which] = values
    return spread
