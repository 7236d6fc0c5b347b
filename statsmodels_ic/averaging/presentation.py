"""The coefficients of an `Average`, as a table and as a plot."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ..data.formula import Design, Term
from ..data.labels import Labels
from ..errors import ICError
from ..numerics import Array
from ..report import plots
from ..report.options import known_names, require_switches
from ..report.summary import Summary
from ..report.table import Header, Table, percent
from ..selection.scores import Weighed
from .coefficients import has_levels
from .mixture import normal_quantile
from .pool import SearchPool

if TYPE_CHECKING:
    from .average import Average

LEAST_DUMMIES = 6
"""A factor with this many columns that every model holds counts as kept, as fixed effects are."""
NAMED = 6
"""A note names at most this many terms."""


def summarise(
    average: Average, alpha: float, digits: int, exp: bool, kept: bool, labels: Labels
) -> Summary:
    """See `Average.summary`."""
    require_switches(exp=exp, kept=kept)
    normal_quantile(alpha)
    pool, ranking, coefficients = average._pool, average._ranking, average._averaged(closely=True)
    point = pool.widest.adapter.ratio_name if exp else "coef"
    ends = f"{50 * alpha:g}%", f"{100 - 50 * alpha:g}%"
    held = ranking.inclusion_name() if pool.given is None else "summed weight"
    columns: dict[str, Any] = {point: coefficients.mean(average.conditional)}
    notes = [*coefficients.notes, *ranking.notes]
    try:
        columns["std err"] = average._spread()
    except ICError as error:
        notes.insert(0, str(error))
    else:
        if ranking.scoring.is_bayesian:
            columns["P(> 0)"] = coefficients.positive()
        else:
            columns["z"], columns["P>|z|"] = average._tests()
        columns |= zip(ends, average._ends(alpha), strict=True)
    is_slope, is_effect = _kinds(average)
    shown = is_effect | (not exp)
    if not kept and (dummies := _dummies(average, labels)):
        shown, notes = shown & (is_slope & ~dummies[0] | ~is_effect), [dummies[1], *notes]
    if exp:
        columns.pop("std err", None)
        with np.errstate(over="ignore"):
            columns |= {name: np.exp(columns[name]) for name in (point, *ends) if name in columns}
    columns |= {held: coefficients.weight, "note": coefficients.marks}
    frame = pd.DataFrame(columns, coefficients.names)
    frame = frame if shown.all() else frame[shown]
    styles: Any = dict.fromkeys([point, "std err", *ends], "estimate")
    styles |= dict.fromkeys([held, "P>|z|", "P(> 0)"], "share")
    words = labels.headers(group.term.name for group in coefficients.groups)
    names, headers = labels.terms(frame.index), {"": Header("term")}
    table = Table(frame, styles, names=names, headers=headers, labels=words)
    response = labels.models(ranking.listed.names[: None if pool.searched is None else 1]).response
    facts, shared = ranking.caption_facts() | _methods(average), {"Response": response or ""}
    title = "Model-averaged coefficients"
    return Summary(title, facts, [table], notes, digits, shared, ranking.advice)


def plot_coefficients(
    average: Average,
    ax: Any,
    labels: Labels,
    title: str,
    alpha: float,
    names: Any,
    kept: bool,
    exp: bool,
) -> Any:
    """Points with intervals: for the `names`, or else for the slopes."""
    require_switches(exp=exp, kept=kept)
    coefficients, notes = average._averaged(closely=True), []
    rows = average.conf_int(alpha).set_axis(["lower", "upper"], axis=1)
    rows = rows.assign(estimate=average.params, mark=coefficients.marks)
    if names is not None:
        if kept:
            raise ICError("names= chooses the coefficients, so kept= would be ignored. Drop one.")
        members: dict[str, list[str]] = {}  # a term stands for all its coefficients
        for name, group in zip(coefficients.names, coefficients.groups, strict=True):
            members.setdefault(group.term.name, []).append(name)
        members |= {name: [name] for name in coefficients.names}
        chosen = known_names(names, members, "names", "coefficient")
        rows = rows.loc[list(dict.fromkeys(own for name in chosen for own in members[name]))]
    # Intercepts and dispersions are on other scales, and would squeeze the rest.
    elif (shown := _kinds(average)[0]).any():
        if not kept and (dummies := _dummies(average, labels)) and (shown & ~dummies[0]).any():
            shown, notes = shown & ~dummies[0], [dummies[1]]
        rows = rows[shown]
    marks = rows.pop("mark")
    signs = dict(zip(marks[marks != ""].unique(), "\N{DAGGER}\N{DOUBLE DAGGER}", strict=False))
    rows.index = [f"{labels.term(x)} {signs.get(mark, '')}".rstrip() for x, mark in marks.items()]
    notes = [*(f"{sign} {mark.capitalize()}." for mark, sign in signs.items()), *notes]
    label = labels.given.get("coef", "coefficient")
    if exp:
        label = average._pool.widest.adapter.ratio_name
        label, rows = labels.given.get(label, label), np.exp(rows.clip(-100, 100))
    notes += ["Numeric predictors have mean 0 and SD 1."] * average.standardize
    label += f", with {100 * (1 - alpha):g}% interval"
    return plots.intervals(rows, title, label, ax, [*notes, *coefficients.notes], exp)


def nuisance_terms(
    terms: Iterable[tuple[Term, str]],
    kept: Collection[str],
    everywhere: Collection[str],
    design: Design,
) -> list[str]:
    """The names of the kept terms that are dummies, among `terms` with their first labels.

    `everywhere` names those that every model holds, and `design` is any model's.
    """
    factors: dict[str, None] = {}
    by_hand: dict[str, None] = {}
    matrix, columns = design.matrix, {term.name: term.columns for term in design.terms}
    for term, label in terms:
        name, is_everywhere = term.name, term.name in everywhere
        if has_levels(term, label):
            if name in kept or (is_everywhere and len(term.columns) >= LEAST_DUMMIES):
                factors[name] = None
        elif is_everywhere and name in columns and np.isin(matrix[:, columns[name]], (0, 1)).all():
            by_hand[name] = None
    # A few columns of 0 and 1 are predictors of their own.
    return list(factors | by_hand if len(by_hand) >= LEAST_DUMMIES else factors)


def listing(names: Sequence[str], separator: str = ", ") -> str:
    """The first few names, and how many more there are."""
    more = [f"{len(names) - NAMED + 1:,} more"]
    return separator.join(names if len(names) <= NAMED else [*names[: NAMED - 1], *more])


def _kinds(average: Average) -> tuple[Array, Array]:
    """Which coefficients are slopes, and which are either those or intercepts."""
    groups = average._coefficients.groups
    is_effect = np.array([bool(group.term.columns) or not group.part for group in groups], bool)
    return is_effect & np.array([bool(group.term.factors) for group in groups], bool), is_effect


def _dummies(average: Average, labels: Labels) -> tuple[Array, str] | None:
    """Which coefficients are the dummies of kept terms, and a note that says so; if any are."""
    pool, coefficients = average._pool, average._coefficients
    terms, kept = [group.term for group in coefficients.groups], pool.ranking.space.kept_terms()
    names = np.array([term.name for term in terms], dtype=object)
    everywhere = set(kept if pool.searched is not None else names[coefficients.weight == 1])
    labelled = zip(terms, coefficients.names, strict=True)
    nuisance = nuisance_terms(labelled, kept, everywhere, pool.widest.design)
    note = f"In every model, and not shown: {listing(labels.terms(nuisance))}."
    return (np.isin(names, nuisance), note) if nuisance else None


def _methods(average: Average) -> dict[str, str]:
    pool, conditional, scoring = average._pool, average.conditional, average._ranking.scoring
    estimates = "posterior means" if scoring.is_bayesian else "ML estimates"
    absent = "only the models that hold each" if conditional else "zero where absent"
    methods = {"Average": f"{'conditional' if conditional else 'full'}, of {estimates} ({absent})"}
    if pool.given is not None:
        methods["Weights"] = f"as given, to {len(pool.given):,} of the models"
    if average.standardize:
        methods["Predictors"] = "numeric ones centred, and scaled to standard deviation 1"
    if scoring.is_bayesian:
        methods["P(> 0)"] = "given that the coefficient is in the model"
    if not (pool.is_whole or isinstance(pool, SearchPool)):
        methods["Averaged"] = _described(pool.heaviest)
    if pool.given is None and scoring.is_validated:
        return methods | {"Weights": "by stacking"}
    errors = "within and between the models"
    if pool.robust:
        errors += f", from cov_type={pool.robust!r}"
        errors += f" in {_described(pool.heaviest)}" if pool.needs_sums else ""
    elif pool.ranking.c_hat is not None:
        errors += ", scaled by c-hat"
    widening = ", with each model's variance widened to its t" * (pool.interval_df < np.inf)
    return methods | {"Standard errors": errors, "Intervals": f"normal{widening}"}


def _described(chosen: Weighed) -> str:
    if (share := chosen.share) < 1:
        return f"the best {len(chosen):,} models, with {percent(share)} of the weight"
    return f"{len(chosen):,} models that stand for all"
