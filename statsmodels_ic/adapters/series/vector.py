"""VAR and VECM."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from statsmodels.tsa.vector_ar.var_model import VAR, VARResults
from statsmodels.tsa.vector_ar.vecm import VECM, VECMResults

from ...likelihoods.base import Likelihood
from ...likelihoods.basis import standardise
from ...likelihoods.gaussian import LinearLikelihood
from ...numerics import Array
from ...registry import adapts
from .autoregression import LaggedAdapter
from .base import SeriesAdapter, take


@adapts(VARResults)
class VARAdapter(LaggedAdapter):
    """Several series regressed on their joint past, with a free error covariance."""

    models = (VAR,)
    evidence_support = "g-priors"

    @property
    def held_back(self) -> int:
        return int(self.results.k_ar)

    def traces(self) -> list[tuple[Array, Array]]:
        results = self.results
        residuals = self.series[self.held_back :] - results.endog_lagged @ results.params
        spread = np.sqrt(results.sigma_u.diagonal() * results.df_resid)
        return [(np.linalg.norm(residuals, axis=0), spread)] if results.df_resid else []

    def refit_rows(self, rows: Array, columns: Sequence[int] | None) -> Any:
        model = VAR(*self.series_and_regressors(self.window(rows), columns))
        return model.fit(self.held_back, trend=self.results.trend)

    @cached_property
    def _likelihood(self) -> LinearLikelihood:  # type: ignore[override]
        results = self.results
        names = [f"{term}.{series}" for series in results.names for term in results.exog_names]
        return LinearLikelihood(self.series[self.held_back :], results.endog_lagged, names)


@adapts(VECMResults)
class VECMAdapter(SeriesAdapter):
    """A VAR in differences whose matrix of lagged levels has a reduced rank."""

    models = (VECM,)
    evidence_support = "none"

    @property
    def held_back(self) -> int:
        return int(self.results.k_ar)

    @property
    def llf(self) -> float:
        """Johansen's maximum: the model of full rank, less the unused canonical correlations."""
        short, full = self._regressions
        root = np.linalg.inv(np.linalg.cholesky(short.solution.rss))
        unexplained = np.linalg.eigvalsh(root @ full.solution.rss @ root.T)
        return short.llf - self.n / 2 * float(np.log(unexplained[: self.results.coint_rank]).sum())

    @property
    def k(self) -> float:
        short, full = self._regressions
        levels = full.solution.rank - short.solution.rank
        rank = min(self.results.coint_rank, levels, short.responses)
        return short.k + rank * (short.responses + levels - rank)

    def traces(self) -> list[tuple[Array, Array]]:
        return [(np.diff(self.series.T)[:, self.held_back - 1 :], self.results._delta_y_1_T)]

    def likelihood(self) -> Likelihood:
        raise self.unsupported(
            "evidence",
            "Its cointegrating vectors are identified only up to a rotation. Rank on AICc or "
            "BIC, or fit a VAR.",
        )

    def refit_rows(self, rows: Array, columns: Sequence[int] | None) -> Any:
        model, window = self.model, self.window(rows)
        terms = model.deterministic
        has_origin = "co" not in terms and ("lo" in terms or terms == "li")
        if window.start and has_origin:
            raise self.cannot_cover("a later start would move its trend, which has no constant")
        return VECM(
            *self.series_and_regressors(window, columns),
            exog_coint=take(model.exog_coint, window),
            k_ar_diff=model.k_ar_diff,
            coint_rank=self.results.coint_rank,
            deterministic=terms,
            seasons=model.seasons,
            first_season=model.first_season + window.start,
        ).fit()

    @cached_property
    def _regressions(self) -> tuple[LinearLikelihood, LinearLikelihood]:
        """The changes on the short-run terms, and on those with the lagged levels."""
        results = self.results
        changes, short_run = results._delta_y_1_T.T, results._delta_x.T
        both = standardise(np.hstack([short_run, results._y_lag1.T])).columns
        return LinearLikelihood(changes, short_run, ()), LinearLikelihood(changes, both, ())
