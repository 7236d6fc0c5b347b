"""Markov switching regression and autoregression."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
from statsmodels.tsa.regime_switching.markov_autoregression import (
    MarkovAutoregression,
    MarkovAutoregressionResults,
)
from statsmodels.tsa.regime_switching.markov_regression import (
    MarkovRegression,
    MarkovRegressionResults,
)

from ..._compat import known_regime_probabilities
from ...data.frames import take
from ...errors import exact_fit
from ...likelihoods.base import Likelihood
from ...numerics import Array
from ...numerics.newton import Optimum
from ...numerics.tolerances import EXACT_REGIME
from ...registry import adapts
from .base import IterativeAdapter
from .transformed import TransformedLikelihood


@adapts(MarkovRegressionResults, MarkovAutoregressionResults)
class MarkovAdapter(IterativeAdapter):
    """Scored at the maximum that the fit found: the likelihood has several."""

    models = (MarkovRegression, MarkovAutoregression)
    evidence_support = "none"

    @property
    def held_back(self) -> int:
        return len(self.series) - len(self.model.endog)

    @property
    def k(self) -> float:
        return len(self.results.params)

    @property
    def regressors(self) -> Any:
        model = self.model
        if not model.k_exog:
            return None
        return take(
            model.data.orig_exog, slice(None), range(model.k_trend, model.k_trend + model.k_exog)
        )

    def stored_llf(self) -> float:
        return float(copy.deepcopy(self.model).loglike(self.stored))

    def find_maximum(self) -> Optimum:
        model, free = copy.deepcopy(self.model), np.ones(len(self.stored), dtype=bool)
        maximum = TransformedLikelihood(model, model.loglike, self.stored, free).maximum()
        if maximum.point[model.parameters["variance"]].min() < EXACT_REGIME * self.series.var():
            raise exact_fit()  # a regime has closed in on a few points
        return maximum

    def likelihood(self) -> Likelihood:
        raise self.unsupported(
            "evidence",
            "Its regimes can be relabelled or left empty, so no one mode stands for the "
            "posterior. Rank on AICc or BIC.",
        )

    def densities_given_past(self, window: Any) -> Array:
        """For each row of the series, its log density at the maximum of a refit's adapter."""
        densities = copy.deepcopy(self.model).loglikeobs(window.maximum.point)
        return np.pad(densities, (self.held_back, 0))

    def refit_rows(self, rows: Array, columns: Sequence[int] | None) -> Any:
        old, window = self.model, self.window(rows)
        if window.start and "t" in old.trend and old.switching_trend not in ([1, 1], [0, 0]):
            raise self.cannot_cover("a later start would move its trend")
        endog, exog = self.arrays(window, columns)
        kept = range(old.k_exog) if columns is None else columns
        names = ("k_regimes", "order", "trend", "switching_trend", "switching_variance")
        options = {name: getattr(old, name) for name in names}
        if type(old) is MarkovAutoregression:
            options["switching_ar"] = old.switching_ar
        model = type(old)(
            endog,
            exog=exog,
            exog_tvtp=take(old.exog_tvtp, window),
            switching_exog=[old.switching_exog[column] for column in kept],
            **options,
        )
        if (first := known_regime_probabilities(old)) is not None:
            model.initialize_known(first)
        start = self.maximum.point
        if columns is not None:
            start = model.fit(maxiter=500, disp=False, return_params=True)
        draft = MarkovAdapter(model.filter(start, cov_type="none"))
        return model.smooth(draft.maximum.point, cov_type=self.results.cov_type)
