"""Choose the orders, components or lags of a time-series model."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..adapters.core.base import Adapter
from ..adapters.series.orders import grid_within
from ..flags import FitFlag
from ..information import bic
from ..likelihoods.series.process import ROOT_MARGIN
from ..numerics import Array
from ..priors import GPrior
from ..report.progress import with_progress
from ..selection.model_space import NEGLIGIBLE, ListedSpace
from ..selection.scores import Scores
from ..selection.scoring import Scoring
from .workers import SearchOptions

ROUGH_ERROR, ROUGH_SHARE = 0.1, 0.15
"""A log evidence may have this Monte Carlo error while its weight is below this share."""


class OrderSpace(ListedSpace):
    """The candidates within the `largest` statsmodels model, which are fitted when it is made."""

    def __init__(
        self, largest: Any, fit_options: Any, limits: dict[str, Any], options: SearchOptions
    ) -> None:
        self.arguments = largest, fit_options, limits, options
        self.top, self.progress = options.top, options.progress
        run = map if options.n_jobs is None else replace(options, progress=False).run
        with np.errstate(all="ignore"):
            grid = grid_within(largest, fit_options, **limits)
            orders = with_progress(grid.orders(run), len(grid.candidates), "search", self.progress)
            self.orders = grid.settle(list(orders))
        scores = Scores.blank(len(self.orders))
        for row, order in enumerate(self.orders):
            scores.k[row], scores.flags[row] = order.k, order.flags
            if order.flags & FitFlag.FAILED:
                scores.fail(row, "its likelihood could not be evaluated")
            elif order.flags & FitFlag.BOUNDARY:
                scores.fail(row, f"a root is within {ROOT_MARGIN} of the unit circle")
            elif not order.flags & FitFlag.EXACT:
                scores.llf[row] = order.llf
        super().__init__([order.name for order in self.orders], scores, grid.n)
        self.responses, self.slack = grid.largest.responses, grid.evidence_slack
        self.is_dependent = grid.is_dependent
        self.lists_evidence = self.slack is None
        self.set_aside = scores.has(FitFlag.BOUNDARY)
        self.notes = tuple(grid.notes)
        if count := self.set_aside.sum():
            self.notes += (
                f"{count:,} of the {len(self.orders):,} models get no weight: a root is within "
                f"{ROOT_MARGIN} of the unit circle, where a maximum is often spurious.",
            )
        self._adapters: dict[int, Adapter] = {}

    @cached_property
    def membership(self) -> pd.DataFrame:
        traits = dict.fromkeys(trait for order in self.orders for trait in order.traits)
        kinds = ["p", "d", "q", "P", "D", "Q", *(trait.partition("=")[0] for trait in traits)]

        def place(trait: str) -> tuple[int, int]:
            kind, _, value = trait.partition("=")
            return kinds.index(kind), int(max(re.findall(r"\d+", value), key=int, default=0))

        columns = pd.Index(sorted(traits, key=place), name="term")
        held = [[trait in order.traits for trait in columns] for order in self.orders]
        return pd.DataFrame(held, self.index, columns, dtype=bool)

    def sizes(self) -> tuple[Array, Array, int]:
        sizes = self._counts.sum(axis=1)
        return sizes, sizes, int(self._counts[:, self._counts.min(axis=0) >= 0].max(axis=0).sum())

    def adapter(self, model: Any) -> Adapter:
        if model not in self._adapters:
            self._adapters[model] = self.orders[model].adapter()
        return self._adapters[model]

    def fit(self, model: Any) -> Any:
        return self.adapter(model).fit

    def score(self, models: Array, scoring: Scoring) -> Scores:
        """The likeliest models come first, so that the work on an evidence can suit its weight."""
        if not scoring.is_bayesian or self.slack is None:
            return super().score(models, scoring)
        scores, total = self.scores.take(models), -np.inf
        log_prior = self.log_prior(models, scoring.model_prior_or(self.default_prior))
        rows = np.argsort(bic(scores.llf, scores.k, self.n))[: np.isfinite(scores.llf).sum()]
        is_default, best = isinstance(scoring.parameter_prior, GPrior), -np.inf
        bounds = scores.llf
        for row in with_progress(rows, len(rows), "evidence", self.progress):
            if bounds[row] + log_prior[row] < best + np.log(NEGLIGIBLE):
                scores.refuse_evidence(row, "it could hold no real weight")
                continue
            may_be_rough = best > -np.inf and scoring.method in (None, "laplace")
            for tolerance in [ROUGH_ERROR] * may_be_rough + [0.0]:
                self.adapter(models[row]).evidence_tolerance = tolerance  # type: ignore[attr-defined]
                scores.put([row], super().score(models[[row]], scoring))
                log_weight = np.nan_to_num(scores.log_evidence[row], nan=-np.inf) + log_prior[row]
                if log_weight < total + np.log(ROUGH_SHARE):
                    break
            best, total = max(best, log_weight), np.logaddexp(total, log_weight)
            bounds = self.evidence_bound(models, scores) if is_default else scores.llf
        return scores

    def evidence_bound(self, models: Array, scores: Scores) -> Array:
        """That of a nested model, with the gain in llf and half of BIC's charge for what is added.

        Where roots cancel, a pair of terms costs no more than one does elsewhere.
        """
        known, counts = np.isfinite(scores.log_evidence), self._counts[models]
        if self.slack is None or not known.any():
            return scores.llf
        own = scores.llf - scores.k * np.log(self.n * 2 / np.pi) / 4
        nested = (counts[known] <= counts[:, None]).all(axis=2)
        excess = np.where(nested, (scores.log_evidence - own)[known], np.inf).min(axis=1)
        return np.minimum(scores.llf, own + excess + self.slack)

    @cached_property
    def _counts(self) -> Array:
        return np.array([order.counts for order in self.orders], dtype=int)
