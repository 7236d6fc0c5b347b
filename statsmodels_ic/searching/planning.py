"""The choice to enumerate or to sample."""

from __future__ import annotations

import numpy as np

from ..errors import ICError
from .job import Job
from .linear import LinearEngine
from .sampling import sample
from .score_table import ScoreTable
from .summary import Weighing
from .tree import MOST_TERMS, cost_of_a_model
from .walked import TreeWeighing

TREE_CHOSEN, TREE_ALLOWED = 1 << 30, 1 << 36
"""The most linear models that are enumerated by default, and on request."""
MOST_LISTED = 1 << 20
"""The most models in a table."""
BATCH_COST = 40
"""What a model costs in batches from the Gram matrix, in the units of `cost_of_a_model`."""


def weigh_space(job: Job) -> Weighing:
    """Weigh the space, or refuse at once if that is asked too much."""
    engine, count, how = job.engine, job.space.count, job.options.how
    if min(job.top, count or job.top) > MOST_LISTED:
        raise ICError(
            f"top={job.top:,} is too many: a table lists at most {MOST_LISTED:,} models. The "
            "weights, inclusion and averages cover every model, listed or not."
        )
    walked = _tree_limits(job)
    chosen, allowed = walked or engine.limits[:2]
    if how == "enumerate" and (count is None or count > allowed):
        amount = "too many models to count" if count is None else f"{_digits(count)} models"
        raise ICError(
            f"There are {amount}, and at most {allowed:,} of this kind can be enumerated. Use "
            "how='sample', or narrow the search with keep=, exclude= or max_terms=."
        )
    if count != 1 and (how == "sample" or (how == "auto" and (count or np.inf) > chosen)):
        return sample(job)
    return TreeWeighing(job) if walked else ScoreTable.of_all(job)


def _tree_limits(job: Job) -> tuple[int, int] | None:
    """The most models that the tree takes by default and on request; None if it does not suit."""
    engine, space, rule = job.engine, job.space, job.rule
    if not isinstance(engine, LinearEngine) or space.width > MOST_TERMS or rule.by_model:
        return None
    if rule.scoring.is_bayesian and engine.hides_constant:
        return None
    cost = cost_of_a_model(engine, space)
    if cost > BATCH_COST and (space.count or np.inf) <= engine.limits.chosen:
        return None
    return TREE_CHOSEN // min(cost, 64), TREE_ALLOWED


def _digits(count: int) -> str:
    return f"{count:,}" if count < 10**24 else f"about 2^{(count - 1).bit_length()}"
