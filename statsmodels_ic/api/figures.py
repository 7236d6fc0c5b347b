"""A `Comparison` as plots."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..averaging.average import Average
from ..averaging.presentation import listing, plot_coefficients
from ..data.labels import Labels
from ..errors import ICError
from ..report import plots
from ..report.options import require_top
from ..report.table import HEADERS, percent
from ..selection.listed import CLEARLY
from ..selection.ranking import Ranking
from ..selection.sensitivity import sensitivity
from .estimates import term_estimates
from .tables import shared_facts

KINDS = ("weights", "inclusion", "models", "coefficients", "size", "sensitivity", "cv")


class Figures(NamedTuple):
    """One method for each of the `KINDS`. Its arguments are that plot's options."""

    ranking: Ranking
    ax: Any
    labels: Labels
    average: Callable[..., Average]

    def draw(self, kind: str, options: dict[str, Any]) -> Any:
        """Draw one of the plots, and return its Axes."""
        if not (isinstance(kind, str) and kind in (*KINDS, "map")):
            raise ICError(f"Unknown plot kind {kind!r}. Use one of {', '.join(KINDS)}.")
        draw = getattr(self, "models" if kind == "map" else kind)
        known = ["ax", "labels", *inspect.signature(draw).parameters]
        if unknown := [name for name in options if name not in known]:
            raise ICError(
                f"The {kind} plot has no option {unknown[0]}=. It takes {', '.join(known)}."
            )
        require_top(options.get("top"))
        return draw(**options)

    def weights(self, top: int | None = 20) -> Any:
        weights, notes = self._by_model(self.ranking.weights().iloc[:top])
        title, label = self._title("Model weights"), self._weight_label()
        if (others := self.ranking.n_models - len(weights)) > 0:
            label += f"\n(the other {others:,} hold {percent(1 - weights.sum())})"
        return plots.shares(weights, title, label, self.ax, most=weights.max(), notes=notes)

    def inclusion(self, top: int | None = None) -> Any:
        ranking, ax, labels, _ = self
        shares, notes = self._without(ranking.sorted_inclusion(), ranking.space.kept_terms())
        shares = shares.iloc[:top]
        errors = ranking.inclusion_error()[shares.index] if ranking.how == "sampled" else None
        title, label = self._title("Inclusion of terms"), self._word(ranking.inclusion_name())
        return plots.shares(shares.rename(labels.term), title, label, ax, errors, notes=notes)

    def models(self, top: int | None = 30) -> Any:
        ranking, ax, labels, _ = self
        held, values, _, nuisance = term_estimates(ranking, top)
        shares, notes = self._without(ranking.sorted_inclusion(), nuisance)
        signs = np.sign(values).fillna(0.0).where(held)[shares.index].rename(columns=labels.term)
        weights, title = ranking.weights().iloc[:top], self._title("Terms of the best models")
        label = labels.headers(held.columns).get("weight", "weight")
        return plots.model_map(signs, weights, title, label, ax, notes)

    def coefficients(
        self,
        conditional: bool = False,
        alpha: float = 0.05,
        names: Sequence[str] | None = None,
        kept: bool = False,
        standardize: bool = False,
        exp: bool = False,
    ) -> Any:
        mean = self.average(conditional, standardize=standardize)
        title = self._title(f"{'Conditional' if conditional else 'Full'} averages")
        return plot_coefficients(mean, self.ax, self.labels, title, alpha, names, kept, exp)

    def size(self) -> Any:
        sizes, label = self.ranking.sizes()[["prior", "posterior"]], "probability"
        if not self.ranking.scoring.is_bayesian:
            sizes.columns, label = ["share of the models", self._weight_label()], "share"
        texts = self._title("Model size"), self._word("number of terms"), self._word(label)
        return plots.sizes(sizes.rename(columns=self._word), *texts, self.ax)

    def sensitivity(self, top: int | None = 10, of: str = "weights") -> Any:
        ranking, ax, labels, _ = self
        # Shares of all the sampled models would take a new search for each column.
        is_relative = of == "weights" and ranking.how == "sampled"
        weights = sensitivity(ranking, ranking.listed.names[:top] if is_relative else None, of)
        if of == "weights":
            title = "Weights among these models" if is_relative else "Model weights"
            weights, notes = self._by_model(weights.iloc[:top])
        else:
            weights = weights.drop(ranking.space.kept_terms()).iloc[:top].rename(labels.term)
            title, notes = "Inclusion of terms", []
        title += ", by criterion"
        if ranking.c_hat is not None:
            title += " and c-hat"
        elif not ranking.criterion.units:
            title += f" and prior\n{HEADERS['bic_laplace'].text} is under {ranking.scoring.prior}"
        headers = {name: header.text for name, header in HEADERS.items()} | labels.given
        return plots.weight_grid(pd.DataFrame(weights).rename(columns=headers), title, ax, notes)

    def cv(self, top: int | None = 20) -> Any:
        if not self.ranking.scoring.is_validated:
            raise ICError("Only cv has standard errors of delta. Use .rank('cv').plot('cv').")
        table = self.ranking.table(top, evidence=False).dropna(subset="delta")
        delta, reach = table["delta"], CLEARLY * table["cv_se"]
        ends = {"estimate": delta, "lower": delta - reach, "upper": delta + reach}
        rows, notes = self._by_model(pd.DataFrame(ends))
        label = self.labels.given.get(
            "delta", "distance from the lowest CV, with two standard errors"
        )
        title = self._title("Prediction of held-out rows")
        return plots.intervals(rows, title, label, self.ax, notes)

    def _by_model(self, rows: Any) -> tuple[Any, list[str]]:
        """The `rows` under the models' short names, and notes on what those leave out."""
        short = self.labels.models(rows.index, self.ranking.space.kept_terms())
        return rows.set_axis(short.names), [f"{x}: {y}." for x, y in shared_facts(short).items()]

    def _without(self, shares: pd.Series, common: Sequence[str]) -> tuple[pd.Series, list[str]]:
        """The shares less those of the `common` terms, if any others are left; and a note."""
        if not 0 < len(common) < len(shares):
            return shares, []
        note = f"In every model: {listing(self.labels.terms(common))}."
        return shares.drop(common, errors="ignore"), [note]

    def _word(self, text: str) -> str:
        return self.labels.given.get(text, text)

    def _weight_label(self) -> str:
        name, words = self.ranking.weight_name(), self.labels.given
        if "weight" in words:
            words = self.labels.headers(self.ranking.space.terms)
        return words.get(name, words.get("weight", name))

    def _title(self, what: str) -> str:
        count, criterion = self.ranking.n_models, HEADERS[self.ranking.scoring.criterion].text
        first = f"{what}: {criterion}, {count:,} model{'s' * (count != 1)}"
        return "\n".join([first, *self.ranking.prior_names()])
