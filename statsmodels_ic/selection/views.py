"""What follows from a ranking: another criterion, a subset, Bayes factors, known labels."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from ..adapters.core.native import response_name
from ..data.labels import Labels
from ..errors import DegenerateFitError, ICError, UnknownNameError, UnsupportedModelError
from ..information import QUASI_CRITERIA
from ..numerics import Array
from ..numerics.tolerances import LISTED_SHARE, SAME_SCORE
from ..report.options import require_switches
from ..report.table import HEADERS, LABELLED_WORDS
from .listed import ListedRanking, StackedRanking, listed_ranking
from .ranking import Ranking
from .scores import model_notes
from .scoring import Scoring, is_size

MOST_CHOSEN = 1 << 14
"""The most models in a subset. Each keeps its name and scores."""
EXACT_MODELS = 128
"""On each side of a Bayes factor, this many of the best models get their final scores."""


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


# Subsets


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


# Bayes factors


def on_bayes_factors(ranking: Ranking) -> Ranking:
    """The same models under a criterion that is -2 times a log evidence, or approximates it.

    The evidence ignores overdispersion and dependent rows, so QBIC stands in for it there.
    """
    criterion = ranking.scoring.criterion
    if criterion in ("bic", "qbic", "bic_laplace"):
        return ranking
    is_dependent = ranking.scoring.is_validated and ranking.space.is_dependent
    other = "qbic" if criterion in QUASI_CRITERIA or is_dependent else "bic_laplace"
    return ranking.rescored(replace(ranking.asked, criterion=other))


def log_evidence(ranking: Ranking, name: Any) -> float:
    """Minus half of one model's ranking criterion, or the reason why it has none."""
    models = ranking.find([name])
    scores = ranking.space.score(models, ranking.scoring)
    if np.isnan(value := ranking.values(models, scores)[0]):
        reason = model_notes(scores, np.zeros(1), np.zeros(1))[0]
        unsupported = isinstance(scores.refusal[0], UnsupportedModelError)
        kind = UnsupportedModelError if unsupported else DegenerateFitError
        what = "evidence" if ranking.scoring.is_bayesian else ranking.scoring.criterion
        raise kind(f"{name!r} has no {what}: {reason}")
    return -float(value) / 2


def inclusion_table(ranking: Ranking, matched: bool) -> pd.DataFrame:
    """See `Comparison.inclusion_table`."""
    require_switches(matched=matched)
    ranking = on_bayes_factors(ranking)
    needs = ranking.space.needs()
    needs = needs if matched else np.zeros_like(needs)
    if (every := ranking.every_model()) is not None:
        prior, posterior = _sum_sides(ranking, *every, needs)
    elif needs.any():
        raise ICError(
            "matched=True needs every model, and these are too many, or were sampled. Narrow the "
            "search with keep= or max_terms=, or leave matched out."
        )
    else:
        prior, posterior = ranking.log_inclusion()
    with np.errstate(invalid="ignore"):  # a term with no model on one side has no Bayes factor
        factor = (posterior[0] - posterior[1]) - (prior[0] - prior[1])
    columns = {"prior": np.exp(prior[0]), "posterior": np.exp(posterior[0])}
    table = pd.DataFrame(columns, index=ranking.space.terms).clip(upper=1.0)
    table["log_bayes_factor"] = factor
    return table.sort_values("log_bayes_factor", ascending=False, kind="stable")


def _sum_sides(ranking: Ranking, models: Array, logs: Array, needs: Array) -> tuple[Array, Array]:
    """The log prior and log posterior (first axis) with and without (second) each term."""
    held, sides = ranking.space.held(models), []
    for term, has_term in enumerate(held.T):
        matching = ~held[:, needs[:, term]].any(axis=1)
        margins = held[:, needs[term]].all(axis=1)
        sides += [matching & has_term, matching & margins & ~has_term]
    if ranking.how != "given":  # a search scores models of little weight only roughly
        order, logs = np.argsort(-logs), logs.copy()
        best = [order[side[order]][:EXACT_MODELS] for side in sides]
        rows = np.unique(np.concatenate([order[:1], *best]))
        logs[rows] = ranking.final_log_shares(models[rows])
    log_prior = ranking.log_prior(models)

    def shares(weights: Array) -> Array:
        sums = [logsumexp(weights[side]) if side.any() else -np.inf for side in sides]
        return np.reshape(sums, (-1, 2)).T - logsumexp(weights)

    return shares(np.where(logs > -np.inf, log_prior, -np.inf)), shares(logs)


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


# Labels


def checked_labels(ranking: Ranking, given: Any) -> Labels:
    """The user's ``labels=``. A key that no table or plot of these data could use is refused.

    One dict may serve them all, so a key need not apply to the one at hand. It is enough that
    each of its words occurs in a header, a model or the data.
    """
    labels, known = Labels(given), set()
    unknown = {word: key for key in labels.given for word in _words(key)}
    if not unknown:
        return labels
    for names in _label_sources(ranking):
        known |= _words(" ".join(map(str, names)))
        if known >= unknown.keys():
            return labels
    word = min(unknown.keys() - known)
    close = difflib.get_close_matches(word, known, 1)
    raise UnknownNameError(
        f"labels= would ignore the key {unknown[word]!r}: no variable, level, term, model or "
        f"header is called {word!r}. " + (f"Did you mean {close[0]!r}?" if close else "Drop it.")
    )


def _words(text: str) -> set[str]:
    return set(re.findall(r"[^\W\d\N{GREEK CAPITAL LETTER DELTA}]\w*", text))


def _label_sources(ranking: Ranking) -> Iterator[Iterable[Any]]:
    """All that a label can rename, the cheapest first."""
    space = ranking.space
    yield [LABELLED_WORDS, ranking.scoring.prior, *HEADERS, *(h.text for h in HEADERS.values())]
    yield [*getattr(space, "labels", ranking.listed.names), *space.terms]
    models = ranking.listed.models[np.isfinite(ranking.listed_values)]
    for adapter in [space.largest()[1]] if space.full_fit() else map(space.adapter, models):
        with suppress(ICError):
            data, labels = adapter.data, adapter.data.labels
            yield [response_name(adapter.model), *data.table, *getattr(labels, "names", ())]
            yield [*adapter.design().names, *(adapter.outcomes or ())]
            yield [label for group in adapter.param_groups() for label in group.labels]
            for _, column in data.table.select_dtypes(exclude="number").items():
                yield column.unique()
