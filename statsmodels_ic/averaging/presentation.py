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
from ..numerics.tolerances import WHOLE_SHARE
from ..report import plots
from ..report.options import known_names, require_switches
from ..report.summary import Summary
from ..report.table import Header, Table
from .mixture import normal_quantile
from .pool import Pool

if TYPE_CHECKING:
    from .average import Average

LEAST_DUMMIES = 6
"""A factor with this many columns that every model holds counts as kept, as fixed effects are."""
NAMED = 6
"""A note names at most this many terms."""


def has_levels(term: Term, first_label: str) -> bool:
    """Whether a term has levels or basis functions, which both engines put in square brackets."""
    return first_label.count("[") > term.name.count("[")


def nuisance_terms(
    terms: Iterable[tuple[Term, str]],
    kept: Collection[str],
    everywhere: Collection[str],
    design: Design,
) -> list[str]:
    """The names of the kept terms that are dummies, among `terms` with their first labels.

    `everywhere` names those that every model holds, and `design` is any model's.
    """
    factors, by_hand = [], []
    columns = {term.name: term.columns for term in design.terms}
    for term, label in terms:
        name = term.name
        if has_levels(term, label):
            if name in kept or (name in everywhere and len(term.columns) >= LEAST_DUMMIES):
                factors.append(name)
        elif name in everywhere and name in columns:
            values = design.matrix[:, columns[name]]
            by_hand += [name] * bool(np.all((values == 0) | (values == 1)))
    if len(by_hand := list(dict.fromkeys(by_hand))) < LEAST_DUMMIES:
        by_hand = []  # a few columns of 0 and 1 are predictors of their own
    return list(dict.fromkeys(factors + by_hand))


def listing(names: Sequence[str], separator: str = ", ") -> str:
    """The first few names, and how many more there are."""
    more = [f"{len(names) - NAMED + 1:,} more"]
    return separator.join(names if len(names) <= NAMED else [*names[: NAMED - 1], *more])


def summarise(
    average: Average, alpha: float, digits: int, exp: bool, kept: bool, labels: Labels
) -> Summary:
    """See `Average.summary`."""
    require_switches(exp=exp, kept=kept)
    normal_quantile(alpha)
    pool, coefficients = average._pool, average._coefficients
    ranking, ends = pool.ranking, [f"{50 * alpha:g}%", f"{100 - 50 * alpha:g}%"]
    columns, notes = {"coef": average.params}, [*coefficients.notes, *ranking.notes]
    held = ranking.inclusion_name() if pool.given is None else "summed weight"
    try:
        columns["std err"] = average.bse
    except ICError as error:
        notes.insert(0, str(error))
    else:
        if ranking.scoring.is_bayesian:
            columns["P(> 0)"] = average.prob_positive
        else:
            columns |= {"z": average.tvalues, "P>|z|": average.pvalues}
        columns |= dict(zip(ends, (end for _, end in average.conf_int(alpha).items()), strict=True))
    frame = pd.DataFrame(columns | {held: average.weight})
    frame["note"] = [coefficients.marks.get(name, "") for name in frame.index]
    styles: Any = dict.fromkeys(["coef", "std err", *ends], "estimate")
    styles |= dict.fromkeys([held, "P>|z|", "P(> 0)"], "share")
    shown = coefficients.is_effect | (not exp)
    if not kept:
        dummies, note = _dummies(average, labels)
        shown, notes = shown & ~dummies, [*note, *notes]
        shown &= _is_slope(average) | ~coefficients.is_effect | (not note)
    frame = frame[shown]
    if exp:
        ratio = pool.widest.adapter.ratio_name
        frame = frame.drop(columns="std err", errors="ignore")
        logs = frame.columns.intersection(["coef", *ends])
        with np.errstate(over="ignore"):
            frame[logs] = np.exp(frame[logs])
        frame = frame.rename(columns={"coef": ratio})
        styles[ratio] = "estimate"
    words = labels.headers(term.name for term in coefficients.terms)
    table = Table(
        frame, styles, names=labels.terms(frame.index), headers={"": Header("term")}, labels=words
    )
    facts = ranking.caption_facts() | _methods(average)
    response = labels.models(ranking.listed.names).response
    shared = {"Response": response} if response else {}
    return Summary(
        "Model-averaged coefficients", facts, [table], notes, digits, shared, ranking.advice
    )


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
    coefficients, notes = average._coefficients, []
    estimates = average.conf_int(alpha).set_axis(["lower", "upper"], axis=1)
    estimates["estimate"] = average.params
    if names is not None:
        if kept:
            raise ICError("names= chooses the coefficients, so kept= would be ignored. Drop one.")
        estimates = estimates.loc[_chosen(names, estimates.index, average)]
    else:  # intercepts and dispersions are on other scales, and would squeeze the rest
        shown = _is_slope(average)
        if not kept and (shown & ~(found := _dummies(average, labels))[0]).any():
            shown, notes = shown & ~found[0], found[1]
        estimates = estimates[shown] if shown.any() else estimates
    marks = [coefficients.marks.get(name, "") for name in estimates.index]
    signs = dict(
        zip(dict.fromkeys(filter(None, marks)), "\N{DAGGER}\N{DOUBLE DAGGER}", strict=False)
    )
    rows = zip(labels.terms(estimates.index), marks, strict=True)
    estimates.index = pd.Index([f"{name} {signs[mark]}" if mark else name for name, mark in rows])
    notes = [*(f"{sign} {mark[0].upper()}{mark[1:]}." for mark, sign in signs.items()), *notes]
    label = labels.given.get("coef", "coefficient")
    if exp:
        label = average._pool.widest.adapter.ratio_name
        label, estimates = labels.given.get(label, label), np.exp(estimates.clip(-100, 100))
    notes += ["Numeric predictors have mean 0 and standard deviation 1."] * average.standardize
    label += f", with {100 * (1 - alpha):g}% interval"
    return plots.intervals(estimates, title, label, ax, [*notes, *coefficients.notes], exp)


def _chosen(names: Any, index: pd.Index, average: Average) -> list[str]:
    """The coefficients with these `names`. A term stands for all of its own."""
    members: dict[str, list[str]] = {}
    for label, term in zip(index, average._coefficients.terms, strict=True):
        members.setdefault(term.name, []).append(label)
    members |= {label: [label] for label in index}
    chosen = known_names(names, members, "names", "coefficient")
    return list(dict.fromkeys(label for name in chosen for label in members[name]))


def _is_slope(average: Average) -> Array:
    coefficients = average._coefficients
    return coefficients.is_effect & np.array([bool(t.factors) for t in coefficients.terms], bool)


def _dummies(average: Average, labels: Labels) -> tuple[Array, list[str]]:
    """Which coefficients are the dummies of kept terms, and a note that says so."""
    pool, coefficients = average._pool, average._coefficients
    terms, weight = coefficients.terms, coefficients.weight
    everywhere = {
        term.name for term, share in zip(terms, weight, strict=True) if share > 1 - WHOLE_SHARE
    }
    if pool.searched is not None:
        everywhere = set(pool.ranking.space.kept_terms())
    kept, design = pool.ranking.space.kept_terms(), pool.widest.design
    nuisance = nuisance_terms(zip(terms, weight.index, strict=True), kept, everywhere, design)
    note = f"In every model, and not shown: {listing(labels.terms(nuisance))}."
    return np.isin([term.name for term in terms], nuisance), [note] if nuisance else []


def _methods(average: Average) -> dict[str, str]:
    pool, conditional = average._pool, average.conditional
    estimates = "posterior means" if pool.ranking.scoring.is_bayesian else "ML estimates"
    absent = "only the models that hold each" if conditional else "zero where absent"
    methods = {"Average": f"{'conditional' if conditional else 'full'}, of {estimates} ({absent})"}
    if pool.given is not None:
        methods["Weights"] = f"as given, to {len(pool.given):,} of the models"
    if average.standardize:
        methods["Predictors"] = "numeric ones centred, and scaled to standard deviation 1"
    if pool.ranking.scoring.is_bayesian:
        methods["P(> 0)"] = "given that the coefficient is in the model"
    if pool.full is None and not pool.is_whole:
        methods["Averaged"] = _refits(pool)
    if pool.given is None and pool.ranking.scoring.is_validated:
        return methods | {"Weights": "by stacking"}
    errors = "within and between the models"
    if pool.robust:
        errors += f", from cov_type={pool.robust!r}"
        if pool.lacks_robust and not pool.is_whole:
            errors += f" in {_refits(pool)}"
    elif pool.ranking.c_hat is not None:
        errors += ", scaled by c-hat"
    intervals = "normal" + (", with each model's variance widened to its t" if pool.uses_t else "")
    return methods | {"Standard errors": errors, "Intervals": intervals}


def _refits(pool: Pool) -> str:
    count, share = len(pool.heaviest), pool.heaviest.share
    if share < 1:
        return f"the best {count:,} models, with {share:.1%} of the weight"
    return f"{count:,} models that stand for all"
