"""Every linear model as a leaf of a binary tree of triangular factors.

A node holds the factor of the undecided columns and the response, given the terms taken so far.
Taking the next term is a slice; leaving it out folds its rows into the rest by reflections. No
Gram matrix is formed, so a walk is as accurate as a QR fit. Nodes travel in stacks, whose last axis
runs over them.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..numerics import Array
from ..numerics.linalg import triangle
from .engine import Job
from .linear import LinearEngine
from .space import Space, set_bits

MOST_TERMS = 62
TREE_CHOSEN, TREE_ALLOWED = 1 << 30, 1 << 36
"""The most models that are enumerated by default, and on request."""
BATCH_COST = 40
"""What a model costs in batches from the Gram matrix, in the units of `_cost_of_a_model`."""
TASK_MODELS = 1 << 23
TABLE_FROM = 1 << 12
"""In a larger space the integral over g is read from splines."""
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
    brings: int = 0
    clashes: int = 0
    undecided: int = 0
    is_free: bool = False


class Nodes(NamedTuple):
    """The terms taken (as bits), and ``rank * stride + size``."""

    code: Array
    key: Array

    def take(self, which: Any) -> Nodes:
        return Nodes(self.code[which], self.key[which])

    def join(self, other: Nodes) -> Nodes:
        return Nodes(np.concatenate([self.code, other.code]), np.concatenate([self.key, other.key]))


ROOT = Nodes(np.zeros(1, np.int64), np.zeros(1, np.intp))


def tree_limits(job: Job, engine: LinearEngine) -> tuple[int, int] | None:
    """The most models that the tree takes by default and on request; None if it does not suit."""
    space, has_two_nulls = job.space, job.scoring.is_bayesian and engine.hides_constant
    if space.width > MOST_TERMS or job.prior.by_model or job.tests or has_two_nulls:
        return None
    cost = _cost_of_a_model(engine, space)
    if cost > BATCH_COST and (space.count or np.inf) <= engine.limits.chosen:
        return None
    return TREE_CHOSEN // min(cost, 64), TREE_ALLOWED


class Tree:
    """The decisions of one search, and the weights of its leaves.

    Attributes
    ----------
    order : ndarray
        The engine's working columns, in the order in which they are decided.
    factor : ndarray
        That of the root.
    ranks, base : ndarray
        By a leaf's key: its number of slopes, and its log weight but for what the fit adds.
    shrinkage : Shrinkage or None
        What gives the latter under ``bic_laplace``. Otherwise it is `slope` times the log of what
        the leaf leaves unexplained, and its error variance is `variances` times that.
    """

    def __init__(self, job: Job) -> None:
        engine = job.engine
        assert isinstance(engine, LinearEngine)
        self.engine, self.space, self.stride = engine, job.space, job.space.largest + 1
        widths = np.bincount(engine.columns.owner + 1, minlength=job.space.width + 1)
        self.levels = _levels(job.space, widths)
        place = np.empty(len(widths), dtype=int)
        place[[level.term for level in self.levels]] = range(len(self.levels))
        self.order = np.argsort(place[engine.columns.owner], kind="stable")
        upper = triangle(engine.root[:, [*self.order, engine.width]])
        self.factor = 1e-100 * np.eye(engine.width + 1)[..., None]
        self.factor[: len(upper), :, 0] += upper

        self.ranks, sizes = np.divmod(np.arange((engine.width + 1) * self.stride), self.stride)
        self.base, self.shrinkage = job.prior.by_size[sizes], None
        if job.scoring.is_bayesian:
            self.base += engine.null_evidence
            most = widths[0] + np.sort(widths[1:])[::-1][: job.space.largest].sum()
            is_large = (job.space.count or 0) > TABLE_FROM
            self.shrinkage = engine.shrinkage(job.scoring, int(most) if is_large else None)
        else:  # every criterion is linear in llf
            dispersion = job.criterion.c_hat or 1.0
            self.base += job.criterion.log_fit(engine.llf(1.0), self.ranks + engine.shared + 1)
            self.slope = -engine.n / 2 / dispersion
            self.variances = dispersion / engine.residual_df(self.ranks)
        self.may_be_exact = engine.is_exact(engine.least_unexplained, engine.width)

    def tasks(self, depth: int = 0, node: Nodes = ROOT) -> Iterator[tuple[int, int]]:
        """Subtrees of bounded work, each as a depth and the terms taken above it."""
        space, code = self.space, int(node.code[0])
        if depth:
            later = self.levels[depth:]
            terms = [level.term for level in later if not code & (1 << level.term | level.clashes)]
            among, room = np.ix_(terms, terms), space.largest - code.bit_count()
            space = Space(space.needs[among], space.clashes[among], room)
        most = max(1, TASK_MODELS // _cost_of_a_model(self.engine, self.space))
        if space.count is not None and space.count <= most:
            yield depth, code
            return
        leaving, _, taken = self.branch(self.levels[depth], node)
        children = node.take(leaving).join(taken)
        for child in range(len(children.code)):
            yield from self.tasks(depth + 1, children.take([child]))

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


def leave_out(factor: Array, width: int, out: Array) -> Array:
    """Write to `out` the triangular factors without their first `width` columns."""
    loose = factor[:width, width:]
    for j in range(len(out)):
        row, head, loose = factor[width + j, width + j :], loose[:, 0], loose[:, 1:]
        squares = head[0] * head[0] if width == 1 else np.einsum("cb,cb->b", head, head)
        squares += row[0] * row[0]
        length = np.sqrt(squares, out=out[j, j])
        if j + 1 == len(out):
            break
        cosine, sine = row[0] / length, head / length
        new = np.multiply(cosine, row[1:], out=out[j, j + 1 :])
        if width == 1:
            new += sine * loose[0]
            loose = cosine * loose
            loose -= sine * row[1:]
        else:
            new += np.einsum("cb,ckb->kb", sine, loose)
            loose = loose - (sine / (1 + cosine))[:, None] * (row[1:] + new)
    return out


def extend_sums(
    factor: Array, width: int, noise: Array, second: Array, *first: Array
) -> list[Array]:
    """Add a term's coefficients to the sums of moments, by back-substitution.

    The sums are of vectors ``(-coefficients, 1)``, which each row of the factor sends to noise.
    Only shrunken coefficients need `first`: otherwise it is the last row of `second`.
    """
    size, _, count = factor.shape
    seconds, firsts = np.empty((size, size, count)), np.empty((len(first), size, count))
    seconds[width:, width:] = second
    for whole, part in zip(firsts, first, strict=True):
        whole[width:] = part
    for j in reversed(range(width)):
        inverse, rest = -1 / factor[j, j], slice(j + 1, None)
        row = factor[j, rest] * inverse
        for whole in firsts:
            np.einsum("kb,kb->b", row, whole[rest], out=whole[j])
        seconds[rest, j] = np.einsum("ikb,kb->ib", seconds[rest, rest], row, out=seconds[j, rest])
        np.einsum("kb,kb->b", row, seconds[j, rest], out=seconds[j, j])
        inverse *= inverse
        seconds[j, j] += np.multiply(inverse, noise, out=inverse)
    return [seconds, *firsts]


def _levels(space: Space, widths: Array) -> list[Level]:
    """The decisions, given the number of kept columns and then of each term's."""
    tied = (space.needs | space.needs.T | space.clashes).sum(axis=0) > 0
    # Most nodes are near the leaves, so the cheap decisions come last.
    terms = np.lexsort((-widths[1:], space.needs.sum(axis=0), ~tied)).tolist()
    bits, undecided = 1 << np.arange(space.width, dtype=np.int64), (1 << space.width) - 1
    brings, clashes = (space.needs @ bits + bits).tolist(), (space.clashes @ bits).tolist()
    levels = [Level(-1, int(widths[0]))] if widths[0] else []
    for t in terms:
        is_free = space.largest == space.width and not tied[t]
        levels.append(Level(t, int(widths[t + 1]), brings[t], clashes[t], undecided, is_free))
        undecided -= 1 << t
    return levels


def _cost_of_a_model(engine: LinearEngine, space: Space) -> int:
    """Roughly, as a multiple of the cost when every term is one column and any size is allowed."""
    columns = np.count_nonzero(engine.columns.owner >= 0)
    # The work goes with the square of the columns still undecided when a model takes its last term.
    return max(1, round(columns / max(min(space.width, space.largest + 3), 1))) ** 2
