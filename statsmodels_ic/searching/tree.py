"""Score every linear model by walking a binary tree of triangular factors.

A node holds the factor of the undecided columns and the response, given the terms taken so far.
Taking the next term is a slice; leaving it out folds its rows into the rest by reflections. No
Gram matrix is formed, so the walk is as accurate as a QR fit. Nodes travel in stacks, last axis
over nodes, that are halved whenever they would outgrow the cache. On the way back each node sums
its children's weights, and on request the moments of their coefficients.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..flags import FitFlag
from ..numerics import Array
from .columns import triangle
from .counting import bit_mask, count_by_size, set_bits
from .engine import Rule
from .factors import extend_sums, leave_out
from .linear import LinearEngine
from .space import Space
from .summary import WeightTotals

MOST_TERMS = 62
COLLINEAR_BIT = 1 << MOST_TERMS
STACK_CELLS = 1 << 17
TASK_MODELS = 1 << 23
TABLE_FROM = 1 << 12
SMALL_FACTOR = 3
"""With no more columns than this left, a full node gains nothing by finishing early."""
EVERY = slice(None)


class Level(NamedTuple):
    """One decision. A term is decided before those that it needs, which it brings with it.

    Attributes
    ----------
    term : int
        -1 for the kept columns.
    brings, clashes : int
        Bit masks of terms.
    undecided : int
        The bit mask of this term and the later ones.
    is_free : bool
        Whether both choices are open to every node.
    """

    term: int
    width: int
    brings: int
    clashes: int
    undecided: int
    is_free: bool


class Nodes(NamedTuple):
    """The terms taken (as bits), and ``rank * stride + size``."""

    code: Array
    key: Array

    def take(self, which: Any) -> Nodes:
        return Nodes(self.code[which], self.key[which])


ROOT = Nodes(np.zeros(1, np.int64), np.zeros(1, np.intp))
Visit = tuple[int, Array, Nodes]


def cost_of_a_model(engine: LinearEngine, space: Space) -> int:
    """Roughly, as a multiple of the cost when every term is one column and any size is allowed."""
    columns = int(np.sum(engine.columns.owner >= 0))
    # The work goes with the square of the columns still undecided when a model takes its last term.
    undecided = columns / max(min(space.width, space.largest + 3), 1)
    return max(1, round(undecided)) ** 2


class Tree:
    """The walk for one engine, space and rule."""

    def __init__(self, engine: LinearEngine, space: Space, rule: Rule) -> None:
        self.engine, self.space, self.stride = engine, space, space.largest + 1
        self.task_models = max(1, TASK_MODELS // cost_of_a_model(engine, space))
        owner, dispersion = engine.columns.owner, rule.c_hat or 1.0
        widths = np.bincount(owner + 1, minlength=space.width + 1)
        tied = (space.needs | space.needs.T | space.clashes).sum(axis=0) > 0
        # Most nodes are near the leaves, so the cheap decisions come last.
        terms = np.lexsort((-widths[1:], space.needs.sum(axis=0), ~tied)).tolist()
        self.levels = [Level(-1, int(widths[0]), 0, 0, 0, False)] * bool(widths[0])
        for place, t in enumerate(terms):
            brings, clashes = bit_mask(space.needs[t]) | 1 << t, bit_mask(space.clashes[t])
            is_free = space.largest == space.width and not tied[t]
            undecided = sum(1 << later for later in terms[place:])
            self.levels.append(Level(t, int(widths[t + 1]), brings, clashes, undecided, is_free))
        self.order = np.argsort(np.argsort([-1, *terms])[owner + 1], kind="stable")
        upper = triangle(engine.root[:, [*self.order, engine.width]])
        self.factor = np.zeros((engine.width + 1, engine.width + 1, 1))
        self.factor[: len(upper), :, 0] = upper
        np.einsum("iib->ib", self.factor)[...] += 1e-100

        self.ranks, sizes = np.divmod(np.arange((engine.width + 1) * self.stride), self.stride)
        self.base, self.shrinkage = rule.by_size[sizes], None
        if rule.scoring.is_bayesian:
            self.base = self.base + engine.null_evidence
            self.shrinkage = engine.shrinkage(rule.scoring)
            if (space.count or 0) > TABLE_FROM:
                most = widths[0] + np.sort(widths[1:])[::-1][: space.largest].sum()
                most = int(min(most, engine.n - engine.shared - 1))
                self.shrinkage = self.shrinkage.tabulated(most, engine.least_unexplained)
        else:  # every criterion is linear in llf
            k = self.ranks + engine.shared + 1
            self.base = self.base + rule.log_fit(engine.llf(1.0), k)
            self.slope = -engine.n / 2 / dispersion
            self.variances = engine.multipliers(None, self.ranks, np.array(dispersion))[2]
        self.may_be_exact = bool(
            engine.is_exact(np.array(engine.least_unexplained), np.array(engine.width))
        )

    def tasks(self, depth: int = 0, node: Nodes = ROOT) -> Iterator[tuple[int, int]]:
        """Subtrees of bounded work, each as a depth and the terms taken above it."""
        count = self._count_below(depth, node) if depth else self.space.count
        if count is not None and count <= self.task_models:
            yield depth, int(node.code[0])
            return
        children = _children(node, *self.branch(self.levels[depth], node))
        for child in range(len(children.code)):
            yield from self.tasks(depth + 1, children.take([child]))

    def _count_below(self, depth: int, node: Nodes) -> int | None:
        space, code = self.space, int(node.code[0])
        terms = [
            level.term
            for level in self.levels[depth:]
            if not code & (1 << level.term | level.clashes)
        ]
        among, room = np.ix_(terms, terms), space.largest - code.bit_count()
        counts = count_by_size(space.needs[among], space.clashes[among], room)
        return None if counts is None else sum(counts)

    def branch(self, level: Level, nodes: Nodes) -> tuple[Any, Any, Nodes]:
        """Which nodes may leave the term out, which may take it, and what those become."""
        code, key = nodes
        if level.is_free:
            return EVERY, EVERY, Nodes(code + level.brings, key + (1 + level.width * self.stride))
        added = sum(~code >> term & 1 for term in set_bits(level.brings))
        fits = (key % self.stride + added < self.stride) & (code & level.clashes == 0)
        taking = np.flatnonzero(fits & (level.brings & level.clashes == 0))
        leaving = np.flatnonzero(~code >> level.term & 1) if level.term >= 0 else taking[:0]
        taken = Nodes(code | level.brings, key + added + level.width * self.stride)
        return leaving, taking, taken.take(taking)

    def walk(self, task: tuple[int, int], top: int, wanted: str, floor: float) -> WeightTotals:
        """Sum the ``"inclusion"``, the ``"sizes"`` or the ``"moments"`` of one subtree.

        Posterior moments may skip the models with a share below `floor`.
        """
        walk = _Walk(self, task, WeightTotals(top), wanted, floor)
        with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
            sums = walk.visit(0, self.factor, ROOT)
        summary = walk.summary
        if wanted == "moments":
            summary.add("second", sums[1][:, :, 0])
            summary.add("first", sums[2][:, 0] if self.shrinkage else sums[1][-1, :, 0])
        else:
            summary.add("total", sums[0][0])
        return summary


class _Walk:
    """One pass over a subtree. All sums are relative to the summary's running shift."""

    def __init__(
        self, tree: Tree, task: tuple[int, int], summary: WeightTotals, wanted: str, floor: float
    ) -> None:
        self.tree, self.summary, self.wanted, self.floor = tree, summary, wanted, floor
        self.depth, self.path = task
        summary.add("inclusion", np.zeros(tree.space.width + 1))

    def visit(self, depth: int, factor: Array, nodes: Nodes) -> list[Array]:
        """For each node the total weight below it, or else the sums that `extend_sums` takes."""
        if depth == len(self.tree.levels):
            return self._leaves(np.square(factor[0, 0]), nodes)
        level, count = self.tree.levels[depth], len(nodes.code)
        size = len(factor) - level.width
        if count > 1 and size > SMALL_FACTOR and not level.is_free:
            is_full = nodes.key % self.tree.stride == self.tree.space.largest
            finished = is_full & (nodes.code & level.undecided == 0)
            if finished[1:].any():
                return self._finish_early(depth, factor, nodes, finished)
        if count > 1 and count * (size * size + 3) > STACK_CELLS:
            return self._halves(depth, factor, nodes)
        leaving, taking, taken = self.tree.branch(level, nodes)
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
        below[:, :, split:] = self._take(within, level.width, taken)

        sums = self.visit(depth + 1, below, _children(nodes, leaving, taking, taken))
        folded = [
            _spread(sums[0][:split], leaving, count) + _spread(sums[0][split:], taking, count)
        ]
        if self.wanted != "moments":
            self.summary.sums["inclusion"][level.term] += sums[0][split:].sum()
            return folded
        extended = extend_sums(within, level.width, *(part[..., split:] for part in sums))
        for whole, part in zip(extended, sums[1:], strict=True):
            folded.append(_spread(whole, taking, count))
            rest = (slice(level.width, None),) * (part.ndim - 1)
            folded[-1][(*rest, leaving)] += part[..., :split]
        return folded

    def _halves(self, depth: int, factor: Array, nodes: Nodes) -> list[Array]:
        half = len(nodes.code) // 2
        parts = [(depth, factor[..., run], nodes.take(run)) for run in np.s_[:half, half:]]
        return [np.concatenate(pair, axis=-1) for pair in self._visit_both(*parts)]

    def _finish_early(
        self, depth: int, factor: Array, nodes: Nodes, finished: Array
    ) -> list[Array]:
        """Send the nodes that can take no more terms straight to the leaves."""
        finished[0] = False  # one node goes on, to give the sums their shape
        done, rest = np.flatnonzero(finished), np.flatnonzero(~finished)
        residual = np.linalg.norm(factor[:, -1, done], axis=0)[None, None]
        sums = []
        for leaves, below in self._visit_both(
            (len(self.tree.levels), residual, nodes.take(done)),
            (depth, _select(factor, rest), nodes.take(rest)),
        ):
            sums.append(_spread(below, rest, len(finished)))
            response = sums[-1][(-1,) * (below.ndim - 1)]  # they have no coefficients left to add
            response[done] = leaves.ravel()
        return sums

    def _visit_both(self, first: Visit, second: Visit) -> list[tuple[Array, Array]]:
        """Each sum of two visits, on the same shift."""
        earlier, shift = self.visit(*first), self.summary.shift
        later = self.visit(*second)
        if shift < self.summary.shift:
            earlier = [part * np.exp(shift - self.summary.shift) for part in earlier]
        return list(zip(earlier, later, strict=True))

    def _take(self, factor: Array, width: int, taken: Nodes) -> Array:
        """The factor given the term. A dependent column is left out, and noted in `taken`."""
        tolerance = self.tree.engine.columns.tolerance
        if not tolerance:
            return factor[width:, width:]
        for _ in range(width):
            dependent = np.flatnonzero(factor[0, 0] <= tolerance)
            rest = factor[1:, 1:].copy()
            if len(dependent):
                without = np.empty((*rest.shape[:2], len(dependent)))
                rest[:, :, dependent] = leave_out(_select(factor, dependent), 1, without)
                taken.code[dependent] |= COLLINEAR_BIT
                taken.key[dependent] -= self.tree.stride
            factor = rest
        return factor

    def _leaves(self, unexplained: Array, nodes: Nodes) -> list[Array]:
        tree, summary, engine = self.tree, self.summary, self.tree.engine
        logs = tree.base.take(nodes.key, mode="clip")
        if tree.may_be_exact or tree.shrinkage:
            slopes = tree.ranks.take(nodes.key, mode="clip")
        if tree.may_be_exact:
            exact = engine.is_exact(unexplained, slopes)
            logs[exact], unexplained[exact], slopes[exact] = -np.inf, 1.0, 0
            summary.flag_counts[FitFlag.EXACT] += int(exact.sum())
        if engine.columns.redundant:
            summary.flag_counts[FitFlag.COLLINEAR] += len(logs)
        elif engine.columns.tolerance and not engine.coding.overlaps:
            summary.flag_counts[FitFlag.COLLINEAR] += int(
                np.count_nonzero(nodes.code & COLLINEAR_BIT)
            )
        if tree.shrinkage:
            logs += tree.shrinkage.log_factor(slopes, unexplained)
        else:
            fit = np.log(unexplained)
            logs += np.multiply(fit, tree.slope, out=fit)

        best = logs.max()
        summary.raise_shift(best)
        if len(summary.codes) < summary.top or best > summary.log_weights.min(initial=np.inf):
            summary.offer(nodes.code, logs)
        logs -= summary.shift
        weights = np.exp(np.maximum(logs, -300.0, out=logs), out=logs)  # underflow is slow
        if self.wanted == "sizes":
            summary.add("sizes", np.bincount(nodes.key % tree.stride, weights, tree.stride))
        if self.wanted != "moments":
            return [weights]
        summary.add("total", weights.sum())
        if not tree.shrinkage:
            noise = tree.variances.take(nodes.key, mode="clip") * unexplained * weights
            summary.add("scale", noise.sum())
            return [noise, weights[None, None]]
        if 2 * np.count_nonzero(heavy := weights > self.floor) > len(heavy):
            moments = tree.shrinkage.moments(slopes, unexplained)
        else:
            moments, rows = np.zeros((4, len(weights))), np.flatnonzero(heavy)
            moments[:, rows] = tree.shrinkage.moments(slopes[rows], unexplained[rows])
        summary.add("scale", moments[3] @ weights)
        moments[:3] *= weights
        return [moments[2], moments[None, None, 1], moments[None, 0]]


def _select(stack: Array, which: Any) -> Array:
    return stack[..., which] if isinstance(which, slice) else stack.take(which, axis=-1)


def _children(nodes: Nodes, leaving: Any, _: Any, taken: Nodes) -> Nodes:
    return Nodes(*map(np.concatenate, zip(nodes.take(leaving), taken, strict=True)))


def _spread(values: Array, which: Any, count: int) -> Array:
    """Place `values` among `count` nodes, with zeros for the others."""
    if values.shape[-1] == count:
        return values
    spread = np.zeros((*values.shape[:-1], count))
    spread[..., which] = values
    return spread
