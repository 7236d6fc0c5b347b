"""VAR and VECM."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import special
from statsmodels.tsa.vector_ar.var_model import VAR, VARResults
from statsmodels.tsa.vector_ar.vecm import VECM, VECMResults

from ..._compat import altered, vecm_regression
from ...data.frames import take
from ...likelihoods.basis import standardise
from ...likelihoods.gaussian import LinearLikelihood
from ...numerics import Array, invert_root, normal_log_density
from ...registry import adapts
from ..core.estimates import Group, Moments
from .autoregression import LaggedAdapter
from .base import SeriesAdapter, moments_of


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
        window = self.window(rows)
        model = VAR(*self.arrays(window, columns), dates=self.dates(window))
        return model.fit(self.held_back, trend=self.results.trend)

    @cached_property
    def linear(self) -> LinearLikelihood:  # type: ignore[override]
        results = self.results
        names = [f"{term}.{series}" for series in results.names for term in results.exog_names]
        return LinearLikelihood(self.series[self.held_back :], results.endog_lagged, names)

    @cached_property
    def param_names(self) -> list[str]:
        """Equation by equation."""
        return [f"{y}: {x}" for y in self.results.names for x in self.results.exog_names]

    def param_groups(self) -> list[Group]:
        groups, width = [], len(self.results.exog_names)
        for place, name in enumerate(self.param_names):
            equation, column = self.results.names[place // width], place % width
            if 0 <= (column := column - self.results.k_trend) < len(self.main_design.names):
                groups.append(self.regressor(name, place, column)._replace(part=str(equation)))
            else:
                groups.append(Group.single(name, place))
        return groups

    def deterministic(self) -> dict[str, Array]:
        results = self.results
        terms = zip(results.exog_names[: results.k_trend], results.endog_lagged.T, strict=False)
        return {f"{y}: {x}": column for x, column in terms for y in results.names}

    def from_posterior(self, mean: pd.Series, cov: pd.DataFrame) -> Moments:
        size = len(self.param_names)
        return moments_of(mean.to_numpy()[:size], cov.to_numpy()[:size, :size])

    def estimate(self, c_hat: float | None = None) -> Moments:
        """Not the fit's own, which loses a column beside series in very different units."""
        solution = self.linear.solution
        cov = (c_hat or 1.0) * np.kron(self._error_cov, solution.inverse_gram)
        return moments_of(solution.params.ravel("F"), cov)

    @property
    def _error_cov(self) -> Array:
        return self.linear.solution.rss / (self.n - self.linear.solution.rank)

    def forecast_at(self, params: Array, exog: Array) -> tuple[Array, Array | str]:
        results, steps = self.results, len(exog)
        table = params.reshape(results.params.shape, order="F")
        fixed = len(table) - results.k_ar * results.neqs
        lags = table[fixed:].reshape(results.coefs.shape).swapaxes(1, 2)
        if not results.k_ar:  # statsmodels needs a lag to forecast
            lags = np.zeros((1, results.neqs, results.neqs))
        moved = altered(results, coefs=lags, coefs_exog=table[:fixed].T, sigma_u=self._error_cov)
        mean = moved.forecast(self.series[-len(lags) :], steps, exog if exog.size else None)
        return mean, moved.mse(steps).diagonal(0, 1, 2)


@adapts(VECMResults)
class VECMAdapter(SeriesAdapter):
    """A VAR in differences whose matrix of lagged levels has a reduced rank."""

    models = (VECM,)
    evidence_support = "none"
    why_no_evidence = "Unlike a VAR, it has parameters that are identified only up to a rotation"

    @property
    def held_back(self) -> int:
        return int(self.results.k_ar)

    @property
    def llf(self) -> float:
        """Johansen's maximum: the model of full rank, less the unused canonical correlations."""
        short, full = self._regressions
        root = invert_root(np.linalg.cholesky(short.solution.rss))
        unexplained = np.linalg.eigvalsh(root @ full.solution.rss @ root.T)
        return short.llf - self.n / 2 * float(np.log(unexplained[: self.results.coint_rank]).sum())

    @property
    def k(self) -> float:
        short, full = self._regressions
        levels = full.solution.rank - short.solution.rank
        rank = min(self.results.coint_rank, levels, short.responses)
        return short.k + rank * (short.responses + levels - rank)

    def traces(self) -> list[tuple[Array, Array]]:
        changes = np.diff(self.series, axis=0)[self.held_back - 1 :]
        return [(changes, vecm_regression(self.results)[0])]

    def refit_rows(self, rows: Array, columns: Sequence[int] | None) -> Any:
        model, window = self.model, self.window(rows)
        terms = model.deterministic
        has_origin = "co" not in terms and ("lo" in terms or terms == "li")
        if window.start and has_origin:
            raise self.cannot_cover("a later start would move its trend, which has no constant")
        return VECM(
            *self.arrays(window, columns),
            dates=self.dates(window),
            exog_coint=take(model.exog_coint, window),
            k_ar_diff=model.k_ar_diff,
            coint_rank=self.results.coint_rank,
            deterministic=terms,
            seasons=model.seasons,
            first_season=model.first_season + window.start,
        ).fit()

    def estimate(self, c_hat: float | None = None) -> Moments:
        return moments_of(np.empty(0))

    def forecast_at(self, params: Array, exog: Array) -> tuple[Array, Array | str]:
        if self.results.exog_coint is not None:
            raise self.unsupported("averaged forecast with exog_coint", "Forecast from each fit.")
        future = exog if exog.size else None
        mean, _, upper = altered(self.results).predict(len(exog), alpha=0.05, exog_fc=future)
        return mean, ((upper - mean) / special.ndtri(0.975)) ** 2

    def densities_given_past(self, window: Any) -> Array:
        """For each row of the series, its log density at the maximum of a refit's adapter."""
        (changes, short_run, levels), fit = vecm_regression(self.results), window.results
        errors = changes - levels @ np.vstack([fit.beta, fit.det_coef_coint]) @ fit.alpha.T
        errors -= short_run @ np.hstack([fit.gamma, fit.det_coef]).T
        root = np.linalg.cholesky(fit.sigma_u)
        white = np.linalg.solve(root, errors.T).T * root.diagonal()
        densities = normal_log_density(white, root.diagonal() ** 2).sum(axis=1)
        return np.pad(densities, (self.held_back, 0))

    @cached_property
    def _regressions(self) -> tuple[LinearLikelihood, LinearLikelihood]:
        """The changes on the short-run terms, and on those with the lagged levels."""
        changes, short_run, levels = vecm_regression(self.results)
        both = standardise(np.hstack([short_run, levels])).columns
        return LinearLikelihood(changes, short_run, ()), LinearLikelihood(changes, both, ())
