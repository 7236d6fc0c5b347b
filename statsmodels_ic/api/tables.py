"""A `Comparison` as tables."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..averaging.presentation import listing
from ..data.labels import Labels, ShortNames
from ..errors import ICError
from ..information import CRITERIA
from ..numerics import Array
from ..priors import Uniform
from ..report.options import known_names, require_switches, require_top
from ..report.summary import Summary
from ..report.table import HEADERS, Style, Table, delta_header, percent
from ..selection.bayes_factors import log_evidence, on_bayes_factors
from ..selection.listed import ListedRanking
from ..selection.ranking import Ranking
from ..selection.scores import NO_WEIGHT
from .estimates import term_estimates
from .r_squared import R2_NOTES, r_squared

_STYLES: dict[str, Style] = {"k": "count", "n": "count", "weight": "share", "cum_weight": "share"}
INTERCEPT, MARK = "Intercept", "+"


def summarise(
    ranking: Ranking, top: Any, digits: int, columns: Any, style: str, labels: Labels, terms: bool
) -> Summary:
    """See `Comparison.summary`, whose ``inclusion`` is `terms` here."""
    if style not in ("models", "terms"):
        raise ICError(f"style must be 'models' or 'terms', not {style!r}.")
    require_top(top)
    require_switches(inclusion=terms)
    rows, columns, notes = _numbers(ranking, top, columns, style, labels)
    frame, facts = rows[columns], ranking.caption_facts()
    if "bic_laplace" in columns and not ranking.scoring.is_bayesian:
        facts["Prior"] = f"{ranking.scoring.prior}, for the bic_laplace column only"
    if len(rows) < ranking.n_models:
        facts["Shown"] = (
            f"the best {len(rows):,}, with {percent(rows['weight'].sum())} of the weight"
        )
    if "delta" in columns and ranking.model_prior != Uniform():
        notes.append("The weights and the order include the prior on models; delta does not.")

    names = list(map(labels.model, rows.index))
    short = labels.models(rows.index, ranking.space.kept_terms())
    words = labels.headers(ranking.space.terms) if labels.given else {}
    term_labels: dict[str, str] = {}
    if style == "terms":
        grid, term_labels, left_out, note = _grid(ranking, top, labels, columns)
        frame, notes = pd.concat([grid, frame], axis=1), [note, *notes] if note else notes
        common = dict.fromkeys([*labels.terms(left_out), *short.common])
        short = short._replace(common=[t for t in common if t not in term_labels.values()])
        if not ranking.membership().duplicated().any() and labels.say_only_terms(rows.index):
            short = short._replace(names=(names := [str(i + 1) for i in range(len(rows))]))
        facts = shared_facts(short) | facts
    styles: Any = _STYLES | dict.fromkeys(term_labels, "term")
    unweighed = rows.index[~np.isfinite(rows["delta"])]
    headers = {"delta": delta_header(ranking.scoring.criterion)}
    tables = [Table(frame, styles, unweighed, names, short.names, headers, words | term_labels)]
    if terms and ranking.how != "given" and len(ranking.space.terms):
        tables.append(_inclusion(ranking, labels, words))
    title, notes = f"Models ranked by {ranking.criterion_name()}", [*notes, *ranking.notes]
    return Summary(title, facts, tables, notes, digits, shared_facts(short), ranking.advice)


def shared_facts(short: ShortNames) -> dict[str, str]:
    """What the models' short names leave out."""
    shared = {"Response": short.response, "In every model": listing(short.common, " + ")}
    return {name: text for name, text in shared.items() if text}


def _numbers(
    ranking: Ranking, top: int | None, asked: Any, style: str, labels: Labels
) -> tuple[pd.DataFrame, list[str], list[str]]:
    """The rows of the table, the columns that are shown, and the notes that define any new ones."""
    criterion, notes = ranking.scoring.criterion, []
    has_others = asked is None and style == "models" and criterion in (*CRITERIA, "bic_laplace")
    rows = ranking.table(top, has_others and ranking.space.prints_evidence(ranking.scoring))
    if asked is None:
        others = [x for x in ("aicc", "bic", "bic_laplace") if has_others and rows[x].notna().any()]
        asked = ["k", "llf", *others, criterion, "delta", *{"cv_se"} & set(rows), "weight"]
    else:
        asked = known_names(asked, [*rows.columns, *R2_NOTES, "log_bf"], "columns", "column")
        rows = ranking.table(top) if "bic_laplace" in asked else rows
    if "log_bf" in asked:
        rows["log_bf"], note = _log_bayes_factors(ranking, top, labels)
        notes.append(note)
    if R2_NOTES.keys() & asked:
        rows = rows.assign(**r_squared(ranking, top))
        found = [kind for kind in R2_NOTES if rows[kind].notna().any()]
        usual = [kind for kind in found if kind != "r2_nagelkerke"] or ["r2"]
        asked = [kind for name in asked for kind in (usual if name == "r2" else [name])]
        for kind in filter(asked.__contains__, R2_NOTES):
            lacking = f"These models have no {HEADERS[kind].text}."
            notes.append(R2_NOTES[kind] if kind in found else lacking)
    return rows, list(dict.fromkeys([*asked, "note"])), notes


def _log_bayes_factors(ranking: Ranking, top: int | None, labels: Labels) -> tuple[Array, str]:
    """Against the model with the fewest parameters, whether or not the table lists it."""
    other, (names, models, scores, _) = on_bayes_factors(ranking), ranking.listed
    if isinstance(ranking, ListedRanking):
        every = ranking.all_scores
        sizes = np.where(every.has(NO_WEIGHT), np.nan, every.k)
        name = ranking.names[np.lexsort((-every.llf, sizes))[0]]
    else:
        name = ranking.space.names(np.zeros_like(models[:1]))[0]
    models, scores = models[:top], scores.take(slice(top))
    scores = scores if other is ranking else other.space.score(models, other.scoring)
    logs = -other.values(models, scores) / 2
    listed = logs[names[:top] == name]
    base = listed[0] if np.isfinite(listed).any() else log_evidence(other, name)
    source = f"from {other.criterion_name()}"
    if other.scoring.is_bayesian:
        source = f"under the prior {other.scoring.prior}"
    return logs - base, f"log BF is the log Bayes factor against {labels.model(name)}, {source}."


def _grid(
    ranking: Ranking, top: int | None, labels: Labels, taken: Sequence[str]
) -> tuple[pd.DataFrame, dict[str, str], list[str], str]:
    """The terms' columns, their headers, the terms that are left out, and a note."""
    held, values, intercept, nuisance = term_estimates(ranking, top)
    columns, headers = {}, {}
    if intercept.notna().any() and not nuisance and INTERCEPT not in held:
        columns[INTERCEPT], headers[INTERCEPT] = intercept, labels.term(INTERCEPT)
    for term in held.columns[held.any() & ~held.columns.isin(nuisance)]:
        key = f"{term} (term)" if term in (*taken, "model") else term
        marked = held[term] & values[term].isna()
        columns[key] = values[term]
        if marked.any():
            columns[key] = values[term].astype(object).mask(marked, MARK)
        headers[key] = key if labels.term(term) == term else labels.term(term)
    notes = ["The coefficients are each model's ML estimates."] * int(values.notna().any().any())
    if any(column.dtype == object for column in columns.values()):
        what = "a term with no single coefficient, such as a factor" if notes else "a model's terms"
        notes.append(f"A {MARK} marks {what}.")
    return pd.DataFrame(columns, held.index), headers, nuisance, " ".join(notes)


def _inclusion(ranking: Ranking, labels: Labels, words: dict[str, str]) -> Table:
    shares = ranking.sorted_inclusion()
    terms = shares.to_frame(ranking.inclusion_name()).rename_axis("term")
    if ranking.how == "sampled":
        terms["Monte Carlo error"] = ranking.inclusion_error()
    names, kept = labels.terms(terms.index), terms.index.isin(ranking.space.kept_terms())
    free = [None if is_kept else name for name, is_kept in zip(names, kept, strict=True)]
    return Table(terms, {terms.columns[0]: "share"}, (), names, free, labels=words)
