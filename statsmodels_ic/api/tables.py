"""A `Comparison` as tables."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..averaging.presentation import listing
from ..data.labels import Labels
from ..errors import ICError
from ..information import CRITERIA
from ..numerics import Array
from ..priors import Uniform
from ..report.options import known_names, require_switches, require_top
from ..report.summary import Summary
from ..report.table import HEADERS, Style, Table, delta_header
from ..selection.listed import ListedRanking
from ..selection.ranking import Ranking
from ..selection.scores import NO_WEIGHT
from ..selection.views import log_evidence, on_bayes_factors
from .estimates import INTERCEPT, R2_KINDS, R2_NOTES, r_squared, term_estimates

_STYLES: dict[str, Style] = {"k": "count", "n": "count", "weight": "share", "cum_weight": "share"}
MARK = "+"


def summarise(
    ranking: Ranking,
    top: Any,
    digits: int,
    columns: Any,
    style: str,
    given_labels: Any,
    inclusion: bool,
) -> Summary:
    """See `Comparison.summary`."""
    if style not in ("models", "terms"):
        raise ICError(f"style must be 'models' or 'terms', not {style!r}.")
    require_top(top)
    require_switches(inclusion=inclusion)
    labels, kept = Labels(given_labels), ranking.space.kept_terms()
    rows, shown, notes = _numbers(ranking, top, columns, style, labels)
    facts = ranking.caption_facts()
    if "bic_laplace" in shown and not ranking.scoring.is_bayesian:
        facts["Prior"] = f"{ranking.scoring.parameter_prior}, for the bic_laplace column only"
    if len(shown) < ranking.n_models:
        facts["Shown"] = f"the best {len(shown):,}, with {rows['weight'].sum():.1%} of the weight"
    if "delta" in shown and ranking.model_prior != Uniform():
        notes.append("The weights and the order include the prior on models; delta does not.")

    short, words = (
        labels.models(shown.index, kept),
        labels.headers(ranking.space.terms if labels.given else ()),
    )
    shared = {"Response": short.response, "In every model": listing(short.common, " + ")}
    layout: dict[str, Any] = {
        "frame": shown,
        "styles": _STYLES,
        "names": list(map(labels.model, shown.index)),
        "exported_names": short.names,
        "labels": words,
    }
    if style == "terms":
        grid, term_labels, left_out, note = _grid(ranking, top, labels, shown.columns)
        layout["frame"] = pd.concat([grid, shown], axis=1).rename_axis("model")
        layout["styles"] = _STYLES | dict.fromkeys(grid.columns, "term")
        layout["labels"], notes = words | term_labels, [note, *notes] if note else notes
        is_plain = not ranking.membership().duplicated().any()
        if is_plain and labels.say_only_terms(shown.index):
            layout["names"] = layout["exported_names"] = [str(i + 1) for i in range(len(shown))]
        common = dict.fromkeys([*labels.terms(left_out), *short.common])
        shared["In every model"] = listing(
            [t for t in common if t not in term_labels.values()], " + "
        )
        facts = {name: text for name, text in shared.items() if text} | facts
    headers = {"delta": delta_header(ranking.scoring.criterion)}
    tables = [Table(unweighed=rows.index[~np.isfinite(rows["delta"])], headers=headers, **layout)]
    if inclusion and ranking.how != "given" and len(ranking.inclusion()):
        tables.append(_inclusion(ranking, labels, words))
    title = f"Models ranked by {ranking.criterion_name()}"
    stated = {name: text for name, text in shared.items() if text}
    if "Prior" in facts:
        stated["Prior"] = facts["Prior"].replace("bic_laplace", HEADERS["bic_laplace"].text)
    return Summary(title, facts, tables, [*notes, *ranking.notes], digits, stated, ranking.advice)


def _numbers(
    ranking: Ranking, top: int | None, asked: Any, style: str, labels: Labels
) -> tuple[pd.DataFrame, pd.DataFrame, list[str]]:
    """The rows of the table, the columns that are shown, and the notes that define any new ones."""
    criterion, notes = ranking.scoring.criterion, []
    if asked is None:
        evidence = style == "models" and ranking.space.prints_evidence(ranking.scoring)
        rows = ranking.table(top, evidence)
        usual = ["aicc", "bic", "bic_laplace"] * (criterion in (*CRITERIA, "bic_laplace"))
        others = [name for name in usual if style == "models" and rows[name].notna().any()]
        asked = ["k", "llf", *others, criterion, "delta", *{"cv_se"} & set(rows), "weight"]
    else:
        asked = (
            list(asked)
            if isinstance(asked, Iterable) and not isinstance(asked, str | dict)
            else asked
        )
        rows = ranking.table(top, isinstance(asked, str | list) and "bic_laplace" in asked)
    asked = known_names(asked, [*rows.columns, *R2_KINDS, "log_bf"], "columns", "column")
    if "log_bf" in asked:
        rows["log_bf"], note = _log_bayes_factors(ranking, top, labels)
        notes.append(note)
    if any(name in R2_KINDS for name in asked):
        rows = rows.assign(**r_squared(ranking, top))
        kinds = [k for k in ("r2", "r2_marginal", "r2_conditional") if rows[k].notna().any()]
        asked = [kind for name in asked for kind in (name == "r2" and kinds) or [name]]
        for kind in filter(asked.__contains__, R2_KINDS):
            lacking = f"These models have no {HEADERS[kind].text}."
            notes.append(R2_NOTES[kind] if rows[kind].notna().any() else lacking)
    return rows, rows[list(dict.fromkeys([*asked, "note"]))].rename_axis("model"), notes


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
        columns[key] = (
            values[term].astype(object).mask(marked, MARK) if marked.any() else values[term]
        )
        headers[key] = key if labels.term(term) == term else labels.term(term)
    notes = ["The coefficients are each model's ML estimates."] * int(values.notna().any().any())
    if any(column.dtype == object for column in columns.values()):
        what = "a term with no single coefficient, such as a factor" if notes else "a model's terms"
        notes.append(f"A {MARK} marks {what}.")
    return pd.DataFrame(columns, held.index), headers, nuisance, " ".join(notes)


def _inclusion(ranking: Ranking, labels: Labels, words: dict[str, str]) -> Table:
    shares = ranking.inclusion().sort_values(ascending=False, kind="stable")
    terms = shares.to_frame(ranking.inclusion_name()).rename_axis("term")
    if ranking.how == "sampled":
        terms["Monte Carlo error"] = ranking.inclusion_error()
    names, kept = labels.terms(terms.index), terms.index.isin(ranking.space.kept_terms())
    free = [None if is_kept else name for name, is_kept in zip(names, kept, strict=True)]
    return Table(terms, {terms.columns[0]: "share"}, (), names, free, labels=words)
