"""A `Comparison` as tables and plots."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ..errors import ICError, UnknownNameError
from ..information import QUASI_CRITERIA
from ..priors import Uniform
from ..report import plots
from ..report.summary import Summary
from ..report.table import Style, Table
from . import captions
from .sensitivity import sensitivity

if TYPE_CHECKING:
    from .comparison import Comparison

_STYLES: dict[str, Style] = {"k": "count", "n": "count", "weight": "share", "cum_weight": "share"}


def summarise(
    comparison: Comparison,
    top: int | None = None,
    digits: int = 3,
    columns: Sequence[str] | None = None,
) -> Summary:
    """The `top` rows and chosen `columns` of the table, and after a search the terms' weights."""
    ranking = comparison._ranking
    _head(ranking.weights(), top)
    evidence = (
        "bic_laplace" in columns if columns else ranking.space.prints_evidence(ranking.scoring)
    )
    rows = ranking.table(top, evidence)
    shown = rows[_columns(comparison, rows, columns)].rename_axis("model")
    facts = captions.facts(ranking)
    if "bic_laplace" in shown and not ranking.scoring.is_bayesian:
        facts["Prior"] = f"{ranking.scoring.parameter_prior}, for the bic_laplace column only"
    if len(shown) < ranking.n_models:
        held = rows["weight"].sum()
        facts["Shown"] = f"the best {len(shown):,}, with {held:.1%} of the weight"
    tables = [Table(shown, _STYLES, rows.index[~np.isfinite(rows["delta"])])]
    if ranking.how != "given" and len(ranking.inclusion()):
        terms = ranking.inclusion().to_frame(captions.inclusion_name(ranking)).rename_axis("term")
        if ranking.how == "sampled":
            terms["Monte Carlo error"] = ranking.inclusion_error()
        tables.append(Table(terms, {terms.columns[0]: "share"}))
    title = f"Models ranked by {captions.criterion_name(ranking)}"
    notes = list(ranking.notes)
    if "delta" in shown and ranking.model_prior != Uniform():
        notes.append("The weights and the order include the prior on models; delta does not.")
    return Summary(title, facts, tables, notes, digits)


def plot(comparison: Comparison, kind: str = "weights", ax: Any = None, **options: Any) -> Any:
    """Draw one of `KINDS`, and return its Axes."""
    draw = KINDS.get("models" if kind == "map" else kind) if isinstance(kind, str) else None
    if draw is None:
        raise ICError(f"Unknown plot kind {kind!r}. Use one of {', '.join(KINDS)}.")
    known = ["ax", *list(inspect.signature(draw).parameters)[2:]]
    if unknown := [name for name in options if name not in known]:
        raise ICError(f"The {kind} plot has no option {unknown[0]}=. It takes {', '.join(known)}.")
    return draw(comparison, ax, **options)


def _weights(comparison: Comparison, ax: Any, top: int | None = 20) -> Any:
    ranking = comparison._ranking
    weights = _head(ranking.weights(), top)
    label = captions.weight_name(ranking)
    if (others := ranking.n_models - len(weights)) > 0:
        label += f"\n(the other {others:,} hold {max(1 - weights.sum(), 0.0):.1%})"
    return plots.shares(weights, _title(comparison, "Model weights"), label, ax, most=weights.max())


def _inclusion(comparison: Comparison, ax: Any, top: int | None = None) -> Any:
    ranking = comparison._ranking
    shares = _head(_by_inclusion(comparison), top)
    errors = ranking.inclusion_error()[shares.index] if ranking.how == "sampled" else None
    title = _title(comparison, "Inclusion of terms")
    return plots.shares(shares, title, captions.inclusion_name(ranking), ax, errors)


def _models(comparison: Comparison, ax: Any, top: int | None = 30) -> Any:
    ranking = comparison._ranking
    weights = _head(ranking.weights(), top).fillna(0.0)
    held = ranking.membership().loc[weights.index, _by_inclusion(comparison).index]
    title = _title(comparison, "Terms of the best models")
    return plots.model_map(held, weights, title, captions.weight_name(ranking), ax)


def _coefficients(
    comparison: Comparison,
    ax: Any,
    conditional: bool = False,
    alpha: float = 0.05,
    names: Sequence[str] | None = None,
) -> Any:
    average = comparison.average(conditional=conditional)
    estimates = average.conf_int(alpha).set_axis(["lower", "upper"], axis=1)
    estimates["estimate"] = average.params
    if names is None:  # the intercept is on another scale, and would squeeze the rest
        names = [name for name in estimates.index if name not in ("Intercept", "const")]
    shown = estimates.loc[_known(names, estimates.index, "coefficient") or estimates.index]
    title = _title(comparison, f"{'Conditional' if conditional else 'Full'} averages")
    return plots.intervals(shown, title, f"coefficient, with {100 * (1 - alpha):g}% interval", ax)


def _size(comparison: Comparison, ax: Any) -> Any:
    ranking = comparison._ranking
    sizes, label = ranking.sizes()[["prior", "posterior"]], "probability"
    if not ranking.scoring.is_bayesian:
        sizes = sizes.set_axis(["share of the models", captions.weight_name(ranking)], axis=1)
        label = "share"
    return plots.sizes(sizes, _title(comparison, "Model size"), label, ax)


def _sensitivity(comparison: Comparison, ax: Any, top: int | None = 10) -> Any:
    ranking, what = comparison._ranking, "Model weights"
    if ranking.how == "sampled":  # shares of the whole would take a new search for each column
        weights = sensitivity(ranking, among=_head(ranking.weights(), top).index)
        what = "Weights among these models"
    else:
        weights = _head(comparison.sensitivity(), top)
    title = f"{what}, by criterion and c-hat"
    if ranking.criterion.units:
        title = f"{what}, by criterion"
    elif ranking.c_hat is None:
        prior = ranking.scoring.parameter_prior
        title = f"{what}, by criterion and prior\nbic_laplace is under {prior}"
    return plots.weight_grid(weights, title, ax)


KINDS: dict[str, Callable[..., Any]] = {
    "weights": _weights,
    "inclusion": _inclusion,
    "models": _models,
    "coefficients": _coefficients,
    "size": _size,
    "sensitivity": _sensitivity,
}


def _columns(comparison: Comparison, table: pd.DataFrame, asked: Sequence[str] | None) -> list[str]:
    if asked is None:
        usual = ["aicc", "bic", "bic_laplace"] * (comparison.criterion not in QUASI_CRITERIA)
        criteria = [name for name in usual if table[name].notna().any()]
        asked = ["k", "llf", *criteria, comparison.criterion, "delta", "weight"]
    return list(dict.fromkeys([*_known(asked, table.columns, "column"), "note"]))


def _known(names: Sequence[str], known: pd.Index, what: str) -> list[str]:
    names = [names] if isinstance(names, str) else list(names)
    if unknown := [name for name in names if name not in known]:
        raise UnknownNameError(f"Unknown {what} {unknown[0]!r}. Choose from {list(known)}.")
    return names


def _head(rows: Any, top: int | None) -> Any:
    if top is not None and not (isinstance(top, int | np.integer) and top > 0):
        raise ICError(f"top must be a positive whole number or None, not {top!r}.")
    return rows.iloc[:top]


def _by_inclusion(comparison: Comparison) -> pd.Series:
    return comparison.inclusion.sort_values(ascending=False, kind="stable")


def _title(comparison: Comparison, what: str) -> str:
    return f"{what}: {captions.subtitle(comparison._ranking)}"
