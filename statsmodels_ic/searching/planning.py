"""From a problem and a scoring to a survey: the rule, and the choice to enumerate or to sample."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from ..bayes.evidence import require_known_names
from ..errors import DegenerateFitError, ICError, UnsupportedModelError
from ..information import QUASI_CRITERIA
from ..priors import BetaBinomial, ModelPrior
from ..selection.scoring import Scoring
from ..selection.terms import stated_log_prior
from .engine import Rule
from .job import Job, SearchProblem
from .linear import LinearEngine
from .sampling import sample
from .score_table import ScoreTable
from .space import keys, pack
from .summary import Weighing
from .tree import MOST_TERMS, cost_of_a_model
from .walked import TreeWeighing

TREE_CHOSEN, TREE_ALLOWED = 1 << 30, 1 << 36
"""The most linear models that are enumerated by default, and on request."""
BATCH_COST = 40
"""What a model costs in batches from the Gram matrix, in the units of `cost_of_a_model`."""


def model_prior_of(scoring: Scoring) -> ModelPrior | Mapping[str, float]:
    """The model prior in force. A uniform one would let noise terms in under ``bic_laplace``."""
    return scoring.model_prior_or(BetaBinomial())


def make_rule(problem: SearchProblem, scoring: Scoring) -> Rule:
    """Settle c-hat and the model prior."""
    quasi, space = scoring.criterion in QUASI_CRITERIA, problem.space
    if problem.quasi and not quasi:
        raise UnsupportedModelError(
            f"This fit has only a quasi-likelihood ({problem.quasi}), so it has no "
            f"{scoring.criterion}. Search on QAICc, with criterion='qaicc'."
        )
    if getattr(scoring.prior, "named", ()):
        require_known_names(scoring.prior, problem.adapter.likelihood().names)
    c_hat = (scoring.c_hat or _estimate_c_hat(problem)) if quasi else None
    prior, sizes = model_prior_of(scoring), np.arange(space.largest + 1)
    by_model, by_size = None, np.zeros(len(sizes))
    if isinstance(prior, Mapping):
        by_model = _stated(problem, prior)
    else:
        by_size += prior.log_weight(sizes, space.width)
    by_size[: space.smallest] = -np.inf
    return Rule(scoring, problem.engine(scoring).n, c_hat, by_size, by_model)


def survey(job: Job) -> Weighing:
    """Weigh the space, or refuse at once if that is asked too much."""
    engine, count, how = job.engine, job.space.count, job.options.how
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


def _estimate_c_hat(problem: SearchProblem) -> float:
    facts, chi2 = problem.adapter.facts, problem.adapter.pearson_chi2()
    if facts.n <= facts.k or not 1e-8 < chi2 < np.inf:
        raise DegenerateFitError(
            "c-hat cannot be estimated: the full model leaves no residual variation. Pass c_hat=."
        )
    return chi2 / (facts.n - facts.k)


def _stated(problem: SearchProblem, probabilities: Mapping[str, float]) -> dict[bytes, float]:
    names, count = list(probabilities), problem.space.count
    models = keys(pack(problem.term_set.parse(names, problem.space))).tolist()
    if not len(set(models)) == len(names) == count:
        raise ICError(
            f"model_prior names {len(set(models))} different models in {len(names)} entries, but "
            f"the search has {count or 'more'}. Give each a probability once, or use Bernoulli(p) "
            "or BetaBinomial(a, b)."
        )
    return dict(zip(models, stated_log_prior(probabilities, names).tolist(), strict=True))
