"""Questions about a space that is too large to list, answered by weighing a part of it."""

from __future__ import annotations

import copy
from dataclasses import replace
from math import log

import numpy as np
from scipy.special import logsumexp

from ..numerics import Array
from ..numerics.tolerances import CERTAIN_INCLUSION, SAME_SCORE
from .job import Job
from .planning import weigh_space
from .space import Space
from .summary import Weighing

TILTED_MODELS = 4096
"""How many models are kept of a search in which the best of each size have about equal weight."""


def log_prior_by_size(job: Job, space: Space) -> Array:
    """The log of the total prior weight of each size; NaN if the models cannot be counted."""
    if space.counts is None:
        return np.full(space.largest + 1, np.nan)
    return job.rule.by_size + [log(count) if count else -np.inf for count in space.counts]


def log_inclusion(weighing: Weighing) -> tuple[Array, Array]:
    """The log prior and log posterior (first axis) with and without (second) each free term."""
    job, inclusion = weighing.job, np.clip(weighing.inclusion, 0.0, 1.0)
    total, prior = logsumexp(log_prior_by_size(job, job.space)), np.empty(job.space.width)
    with np.errstate(divide="ignore"):
        posterior = np.log([inclusion, 1 - inclusion])
        for term in range(job.space.width):
            clashes = job.space.clashes.copy()
            barred = np.append(np.flatnonzero(job.space.needs[:, term]), term)
            clashes[barred, barred] = True
            space = replace(job.space, clashes=clashes)
            alike = term and not job.space.is_tied
            prior[term] = prior[0] if alike else logsumexp(log_prior_by_size(job, space)) - total
            if 1 - inclusion[term] < CERTAIN_INCLUSION:
                problem = copy.copy(job.problem)
                problem.space = space
                posterior[1, term] = (
                    weigh_space(Job(problem, job.rule)).log_total - weighing.log_total
                )
        return np.array([np.log(-np.expm1(prior)), prior]), posterior


def best_by_size(weighing: Weighing, models: Array) -> Array:
    """The best model of each size: by adding and dropping terms from `models`, then exactly.

    If the space was sampled, they are the best that are found.
    """
    job = weighing.job
    best = np.zeros((job.space.largest + 1, job.space.width), dtype=bool)
    logs = np.full(len(best), -np.inf)

    def offer(models: Array) -> Array:
        """Keep those that beat the best of their size, and return them."""
        scores = job.problem.score(models, job.rule.scoring)
        values, sizes = job.rule.log_weights(job.rule.log_prior(models), scores), models.sum(axis=1)
        order = np.argsort(-values, kind="stable")
        rows = order[np.unique(sizes[order], return_index=True)[1]]
        rows = rows[values[rows] > logs[sizes[rows]] + SAME_SCORE]
        best[sizes[rows]], logs[sizes[rows]] = models[rows], values[rows]
        return models[rows]

    while len(models):
        models = job.space.neighbours(offer(models))
    if weighing.how == "enumerated":
        # Each size's best then has a log weight of at least 0, and few others have.
        tilted = replace(
            job.rule, by_size=job.rule.by_size - np.where(logs > -np.inf, logs, np.inf)
        )
        models, values = weigh_space(Job(job.problem, tilted)).heaviest(TILTED_MODELS)
        offer(models[values >= min(-1e-3, values.max())])
    return best[logs > -np.inf]
