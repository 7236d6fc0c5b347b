"""A `Comparison` as plots."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ..averaging.presentation import listing, plot_coefficients
from ..data.labels import Labels
from ..errors import ICError
from ..report import plots
from ..report.options import require_top
from ..report.table import HEADERS
from ..selection.sensitivity import sensitivity
from ..selection.stacked import CLEARLY
from .estimates import term_estimates

if TYPE_CHECKING:
    from .comparison import Comparison


def plot(comparison: Comparison, kind: str, ax: Any, labels: Any, options: dict[str, Any]) -> Any:
    """Draw one of `KINDS`, and return its Axes."""
    draw = KINDS.get("models" if kind == "map" else kind) if isinstance(kind, str) else None
    if draw is None:
        raise ICError(f"Unknown plot kind {kind!r}. Use one of {', '.join(KINDS)}.")
    known = list(inspect.signature(draw).parameters)[1:]
    if unknown := [name for name in options if name not in known]:
        raise ICError(f"The {kind} plot has no option {unknown[0]}=. It takes {', '.join(known)}.")
    require_top(options.get("top"))
    return draw(comparison, ax, Labels(labels), **options)


def by_model(comparison: Comparison, rows: Any, labels: Labels) -> tuple[Any, list[str]]:
    """The `rows` under the models' short names, and a note on what those leave out."""
    short = labels.models(rows.index, comparison._ranking.space.kept_terms())
    shared = {"Response": short.response, "In every model": listing(short.common, " + ")}
    notes = [f"{name}: {text}." for name, text in shared.items() if text]
    return rows.set_axis(short.names), notes


def _weights(comparison: Comparison, ax: Any, labels: Labels, top: int | None = 20) -> Any:
    ranking = comparison._ranking
    weights, notes = by_model(comparison, ranking.weights().iloc[:top], labels)
    label = _weight_label(comparison, labels)
    if (others := ranking.n_models - len(weights)) > 0:
        label += f"\n(the other {others:,} hold {max(1 - weights.sum(), 0.0):.1%})"
    title = _title(comparison, "Model weights")
    return plots.shares(weights, title, label, ax, most=weights.max(), notes=notes)


def _inclusion(comparison: Comparison, ax: Any, labels: Labels, top: int | None = None) -> Any:
    ranking, notes = comparison._ranking, []
    shares, kept = comparison.inclusion, ranking.space.kept_terms()
    if 0 < len(kept) < len(shares):
        shares, notes = shares.drop(kept), [_in_every_model(kept, labels)]
    shares = shares.iloc[:top]
    errors = ranking.inclusion_error()[shares.index] if ranking.how == "sampled" else None
    title, label = _title(comparison, "Inclusion of terms"), ranking.inclusion_name()
    shares, label = shares.set_axis(labels.terms(shares.index)), labels.given.get(label, label)
    return plots.shares(shares, title, label, ax, errors, notes=notes)


def _models(comparison: Comparison, ax: Any, labels: Labels, top: int | None = 30) -> Any:
    held, values, _, nuisance = term_estimates(comparison._ranking, top)
    terms = comparison.inclusion.index
    nuisance = nuisance if len(nuisance) < len(terms) else []
    signs = np.sign(values).fillna(0.0).where(held)[terms.drop(nuisance, errors="ignore")]
    return plots.model_map(
        signs.set_axis(labels.terms(signs.columns), axis=1),
        comparison.weights.iloc[:top].fillna(0.0),
        _title(comparison, "Terms of the best models"),
        labels.headers(terms).get("weight", "weight"),
        ax,
        [_in_every_model(nuisance, labels)] if nuisance else [],
    )


def _coefficients(
    comparison: Comparison,
    ax: Any,
    labels: Labels,
    conditional: bool = False,
    alpha: float = 0.05,
    names: Sequence[str] | None = None,
    kept: bool = False,
    standardize: bool = False,
    exp: bool = False,
) -> Any:
    average = comparison.average(conditional=conditional, standardize=standardize)
    title = _title(comparison, f"{'Conditional' if conditional else 'Full'} averages")
    return plot_coefficients(average, ax, labels, title, alpha, names, kept, exp)


def _size(comparison: Comparison, ax: Any, labels: Labels) -> Any:
    ranking = comparison._ranking
    sizes, label = ranking.sizes()[["prior", "posterior"]], "probability"
    if not ranking.scoring.is_bayesian:
        sizes = sizes.set_axis(["share of the models", _weight_label(comparison, labels)], axis=1)
        label = "share"
    xlabel, ylabel = (labels.given.get(text, text) for text in ("number of terms", label))
    title = _title(comparison, "Model size")
    return plots.sizes(sizes.rename(columns=labels.given), title, xlabel, ylabel, ax)


def _sensitivity(
    comparison: Comparison, ax: Any, labels: Labels, top: int | None = 10, of: str = "weights"
) -> Any:
    ranking, what, notes = comparison._ranking, "Model weights", []  # type: ignore[var-annotated]
    if of != "weights":
        weights = comparison.sensitivity(of).drop(ranking.space.kept_terms()).iloc[:top]
        weights, what = weights.set_axis(labels.terms(weights.index)), "Inclusion of terms"
    elif ranking.how == "sampled":  # shares of the whole would take a new search for each column
        weights = sensitivity(ranking, among=ranking.weights().index[:top])
        (weights, notes), what = by_model(comparison, weights, labels), "Weights among these models"
    else:
        weights, notes = by_model(comparison, comparison.sensitivity().iloc[:top], labels)
    title = f"{what}, by criterion and c-hat"
    if ranking.criterion.units:
        title = f"{what}, by criterion"
    elif ranking.c_hat is None:
        prior = ranking.scoring.parameter_prior
        title = f"{what}, by criterion and prior\n{HEADERS['bic_laplace'].text} is under {prior}"
    headers = {name: header.text for name, header in HEADERS.items()} | labels.given
    return plots.weight_grid(pd.DataFrame(weights).rename(columns=headers), title, ax, notes)


def _cv(comparison: Comparison, ax: Any, labels: Labels, top: int | None = 20) -> Any:
    if comparison.criterion != "cv":
        raise ICError("Only cv has standard errors of delta. Use .rank('cv').plot('cv').")
    table = comparison._ranking.table(top, evidence=False).dropna(subset="delta")
    delta, reach = table["delta"], CLEARLY * table["cv_se"]
    rows = pd.DataFrame({"estimate": delta, "lower": delta - reach, "upper": delta + reach})
    rows, notes = by_model(comparison, rows, labels)
    label = "distance from the lowest CV, with two standard errors"
    title = _title(comparison, "Prediction of held-out rows")
    return plots.intervals(rows, title, labels.given.get("delta", label), ax, notes)


KINDS: dict[str, Callable[..., Any]] = {
    "weights": _weights,
    "inclusion": _inclusion,
    "models": _models,
    "coefficients": _coefficients,
    "size": _size,
    "sensitivity": _sensitivity,
    "cv": _cv,
}


def _weight_label(comparison: Comparison, labels: Labels) -> str:
    name, words = comparison._ranking.weight_name(), labels.given
    if "weight" in words:
        words = labels.headers(comparison._ranking.space.terms)
    return words.get(name, words.get("weight", name))


def _in_every_model(terms: Sequence[str], labels: Labels) -> str:
    return f"In every model: {listing(labels.terms(terms))}."


def _title(comparison: Comparison, what: str) -> str:
    ranking = comparison._ranking
    models = f"{ranking.n_models:,} model{'s' * (ranking.n_models != 1)}"
    first = f"{what}: {HEADERS[ranking.scoring.criterion].text}, {models}"
    return "\n".join([first, *ranking.prior_names()])
