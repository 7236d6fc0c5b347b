"""Choose from a ranking: its models under another criterion, a subset of them, the median one."""

from __future__ import annotations

from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np

from ..errors import ICError, UnknownNameError, UnsupportedModelError
from ..numerics import Array
from ..numerics.tolerances import LISTED_SHARE, SAME_SCORE
from .listed import ListedRanking, StackedRanking, listed_ranking
from .ranking import Ranking
from .scoring import Scoring, is_size

MOST_CHOSEN = 1 << 14
"""The most models in a subset. Each keeps its name and scores."""


def reranked(ranking: Ranking, scoring: Scoring) -> Ranking:
    """The same models under another scoring. Of a search, ``cv`` takes the listed ones."""
    if not scoring.is_validated:
        return ranking.rescored(scoring)
    if isinstance(ranking, ListedRanking) and ranking.how == "given":
        return StackedRanking(ranking.space, scoring, ranking.models, ranking.choices)
    models = ranking.listed.models[ranking.listed.log_shares > -np.inf]
    note = (
        f"These are the best {len(models):,} of {ranking.n_models:,} models by "
        f"{ranking.scoring.criterion}. They were chosen on the rows that now test them, so their "
        "cv is somewhat too low."
    )
    if len(models) == ranking.n_models:
        note = f"These are all the {len(models):,} models of a search."
    return StackedRanking(ranking.space, scoring, models, [note])


def require_probabilities(ranking: Ranking, what: str) -> None:
    """Refuse something that would read stacking weights as probabilities."""
    if ranking.scoring.is_validated:
        raise UnsupportedModelError(
            f"There is no {what} under cv: stacking weights say how to mix predictions, and are "
            "not probabilities. Read delta beside cv_se, or use .rank('bic_laplace')."
        )


def subset(ranking: Ranking, delta: Any, level: Any, names: Any) -> Ranking:
    """See `Comparison.subset`."""
    if sum(value is not None for value in (delta, level, names)) != 1:
        raise ICError("subset takes exactly one of delta=, level= and names=.")
    if names is not None:
        is_one = isinstance(names, str) or not isinstance(names, Iterable)
        if not (names := [names] if is_one else list(names)):
            raise ICError("names= is empty. Name at least one model.")
        models, how = np.unique(ranking.find(names), axis=0), "that were named"
    elif level is not None:
        models, held = holding(ranking, level, MOST_CHOSEN, "subset by level=")
        if held < level - LISTED_SHARE:
            raise _over_limit(f"The best {len(models):,} models hold {held:.3g} of the weight")
        how = f"that hold {level:.4g} of the weight"
    else:
        models, how = _within(ranking, delta), f"with a delta of at most {delta:g}"
    note = f"These are the {len(models):,} of {ranking.n_models:,} models {how}, weighed afresh."
    part = listed_ranking(ranking.space, ranking.asked, models, [*ranking.choices, note])
    if isinstance(ranking, StackedRanking) and isinstance(part, StackedRanking):
        places, densities = ranking.places(models), ranking.held_out  # they keep their folds
        part.all_scores = ranking.all_scores.take(places)
        part.held_out = densities._replace(values=densities.values[:, places])
    return part


def holding(ranking: Ranking, level: Any, limit: int, what: str) -> tuple[Array, float]:
    """The fewest best models, up to `limit`, that hold `level`; and the weight that they hold."""
    require_probabilities(ranking, what)
    if not (is_size(level) and 0 < level <= 1):
        raise ICError(f"level must be a share above 0 and at most 1, not {level!r}.")
    chosen = ranking.heaviest_models(level, limit)
    return chosen.models, np.exp(chosen.log_weights).sum()


def _within(ranking: Ranking, delta: Any) -> Array:
    if not (isinstance(delta, Real) and float(delta) >= 0):
        raise ICError(f"delta must be a number that is not negative, not {delta!r}.")
    highest = np.nanmin(ranking.listed_values) + delta
    # The least weight of such a model, less a margin for scores that are not yet final.
    floor = ranking.lowest_log_prior() - highest / 2 - ranking.totals.log_total - 1.0
    for limit in (len(ranking.listed.models), MOST_CHOSEN // 16, MOST_CHOSEN + 1):
        models, log_shares = ranking.best_models(1.0, limit)
        if log_shares[-1] < floor or len(models) == ranking.n_models:
            break
    _, models, scores, _ = ranking.listing(models[log_shares >= floor])
    models = models[ranking.values(models, scores) <= highest + SAME_SCORE]
    if len(models) > MOST_CHOSEN:
        raise _over_limit(f"More models than that have a delta of at most {delta:g}")
    return models


def _over_limit(what: str) -> ICError:
    return ICError(
        f"A subset holds at most {MOST_CHOSEN:,} of the models found. {what}. Choose fewer, or "
        "use all the models: the weights, inclusion and averages of a search cover them."
    )


def median_model(ranking: Ranking) -> Any:
    """See `Comparison.median_model`."""
    require_probabilities(ranking, "median model")
    wanted = (ranking.inclusion() > 0.5).to_numpy()
    if (name := ranking.name_holding(wanted)) is None:
        raise UnknownNameError(
            f"No model holds just the terms above one half, {list(ranking.space.terms[wanted])}. "
            "Add that model to the set, or search with fewer constraints."
        )
    return name
