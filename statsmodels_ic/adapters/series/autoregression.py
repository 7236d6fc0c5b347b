"""AutoReg, ARDL and UECM: least squares on lagged columns."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd
from statsmodels.regression.linear_model import OLS
from statsmodels.stats.sandwich_covariance import weights_bartlett, weights_uniform
from statsmodels.tsa.ar_model import AutoReg, AutoRegResults
from statsmodels.tsa.ardl.model import ARDL, UECM, ARDLResults, UECMResults
from statsmodels.tsa.stattools import acovf

from ..._compat import ardl_response, deterministic_terms, lag_regression
from ...data.formula import Term
from ...data.frames import take
from ...data.quiet import quietly
from ...likelihoods.base import Embedding, Likelihood
from ...likelihoods.gaussian import LinearLikelihood
from ...numerics import Array
from ...numerics.tolerances import SAME_COVARIANCE
from ...registry import adapts, unwrap
from ..core.estimates import Group, InformationRule, Moments, observed_information
from ..core.rows import null_space
from .base import SeriesAdapter, moments_of, single_group

CLASSICAL = {"cov_type": "nonrobust"}


class LaggedAdapter(SeriesAdapter):
    """A regression on the past, conditional on the first observations."""

    linear: LinearLikelihood

    @property
    def llf(self) -> float:
        return self.linear.llf

    @property
    def k(self) -> float:
        return self.linear.k

    def likelihood(self) -> Likelihood:
        return self.linear

    def unidentified_params(self) -> Array | None:
        """Regressors may repeat the deterministic terms, or each other's lags."""
        null = null_space(self.linear.design)
        return None if null is None else np.kron(np.eye(self.responses), null)


@adapts(AutoRegResults)
class AutoRegAdapter(LaggedAdapter):
    """Autoregression with deterministic terms and regressors."""

    models: tuple[type, ...] = (AutoReg,)  # type: ignore[misc]
    has_scale = forecasts_sub_models = True
    columns: Any = slice(None)  # of the model's design

    @cached_property
    def lags(self) -> list[list[int]]:
        """Those of the series itself, then those of each regressor."""
        return [list(self.model.ar_lags or ()), *[[0]] * len(self.main_design.names)]

    @cached_property
    def param_names(self) -> list[str]:
        return [str(name) for name in self.model.exog_names or ()]

    @cached_property
    def linear(self) -> LinearLikelihood:  # type: ignore[override]
        design = lag_regression(self.model)[1][:, self.columns]
        return LinearLikelihood(self.series[self.held_back :], design, self.param_names)

    @property
    def held_back(self) -> int:
        return int(self.model.hold_back)

    @property
    def llf_gap(self) -> float:
        """``append`` and ``apply`` keep the estimates from other data."""
        return self.linear.llf_gap(np.asarray(self.results.params, dtype=float))

    @property
    def notes(self) -> tuple[str, ...]:
        if np.isnan(self.results.cov_params_default).any():
            return ("no standard errors: a refit can repeat only HC and HAC covariances",)
        return super().notes

    def traces(self) -> list[tuple[Array, Array]]:
        response, design = lag_regression(self.model)
        traces = [(self.series[self.held_back :], response)]
        if (exog := self.main_design.matrix[self.held_back :]).size:
            traces.append((exog, design[:, -exog.shape[1] :]))
        return traces

    def refit_rows(self, rows: Array, columns: Sequence[int] | None) -> Any:
        model, kept = self.model, slice(self.window(rows).stop)
        endog, exog = self.arrays(kept, columns)
        deterministic = model.deterministic
        if deterministic is not None and len(endog) < len(self.series):
            deterministic = deterministic.apply(deterministic.index[kept])
        options = {name: getattr(model, name) for name in ("trend", "seasonal", "period")}
        options |= {"deterministic": deterministic, "hold_back": int(rows[0])}
        lags = self.lags[1:] if columns is None else [self.lags[1 + column] for column in columns]
        result = self._build(endog, exog, lags, options).fit(**self.fit_options or {})
        if self.fit_options is None:  # classical errors must not pass for robust ones
            unwrap(result).cov_params_default = unwrap(result).cov_params_default * np.nan
        return result

    @cached_property
    def fit_options(self) -> dict[str, Any] | None:
        """Those that give this kind of covariance, which the results do not record."""
        cov, plain = np.asarray(self.results.cov_params_default), self.results.normalized_cov_params
        # After `append` the covariance is of other rows, but a classical one keeps its shape.
        is_classical = not cov.size or (
            np.ndim(plain) and np.allclose(cov * plain[0, 0], plain * cov[0, 0], SAME_COVARIANCE, 0)
        )
        found = CLASSICAL if is_classical else _recognise(OLS(*lag_regression(self.model)), cov)
        return found and found | {"use_t": self.results.use_t}

    @property
    def robust(self) -> str | None:
        cov_type = (self.fit_options or {}).get("cov_type", "custom")
        return None if cov_type == "nonrobust" else cov_type

    @property
    def meaning(self) -> str:
        levels = self.model.seasonal and "const" not in self.param_names
        season = " and a mean for each season" if levels else ""
        return f"effects given the earlier values of the series{season}"

    def param_groups(self) -> list[Group]:
        groups = [single_group(name, place) for place, name in enumerate(self.param_names)]
        for place, (column, lag) in enumerate(self.lagged, self.first_lag):
            name = self.param_names[place]
            own = Group(Term(name, frozenset([f"own lag {lag}"]), ()), (name,), (place,))
            groups[place] = self.regressor(name, place, column - 1, lag) if column else own
        return groups

    def deterministic(self) -> dict[str, Array]:
        return dict(zip(self.param_names[: self.first_lag], self.linear.design.T, strict=False))

    def estimate(self, c_hat: float | None = None) -> Moments:
        solution = self.linear.solution
        if self.robust or not self.fit_options:
            return super().estimate(c_hat)._replace(mean=solution.params.T)
        scale = solution.rss[0, 0] / (self.n - solution.rank * self.fit_options["use_t"])
        cov = (c_hat or 1.0) * scale * solution.inverse_gram
        return moments_of(solution.params[:, 0], cov, self.dispersion())

    def dispersion(self) -> float:
        return float(self.linear.solution.rss[0, 0] / self.n)

    @property
    def information_rule(self) -> InformationRule | None:
        if self.robust:
            return None
        return _unbiased_information if self.results.use_t else observed_information

    def forecast_each(self, moments: Moments, exog: Array) -> tuple[Array, Array | str]:
        steps, first, params = len(exog), self.first_lag, moments.mean
        if first + len(self.lagged) < params.shape[1]:
            raise self.unsupported("averaged forecast with fixed=", "Put every regressor in exog.")
        with quietly():  # statsmodels warned about the index at the fit
            terms = np.asarray(deterministic_terms(self.model, steps), float)
        n, back = len(self.series), self.held_back
        exog, forcing = np.vstack([self.main_design.matrix, exog]), params[:, :first] @ terms.T
        weights = np.zeros((len(params), back))  # of the last values, in the order of time
        for values, (column, lag) in zip(params.T[first:], self.lagged, strict=True):
            if column:
                forcing += np.outer(values, exog[n - lag : n + steps - lag, column - 1])
            else:
                weights[:, -lag] = values
        paths = np.zeros((2, len(params), back + steps))  # the means, and the response to a shock
        paths[0, :, :back], paths[0, :, back:] = self.series[n - back :], forcing
        paths[1, :, back] = 1.0
        for step in range(steps):
            paths[..., back + step] += np.sum(weights * paths[..., step : back + step], axis=2)
        mean, response = paths[..., back:]
        return mean, moments.scale[:, None] * np.cumsum(response**2, axis=1)

    @property
    def lagged(self) -> list[tuple[int, int]]:
        """For each column after the deterministic terms: its number in `lags`, and its lag."""
        return [(column, lag) for column, lags in enumerate(self.lags) for lag in lags]

    @cached_property
    def first_lag(self) -> int:
        """The number of deterministic terms."""
        return deterministic_terms(self.model).shape[1]

    def _build(self, endog: Any, exog: Any, lags: list[list[int]], options: dict[str, Any]) -> Any:
        return AutoReg(endog, self.lags[0] or None, exog=exog, **options)


@adapts(ARDLResults)
class ARDLAdapter(AutoRegAdapter):
    """Autoregression with lags of the regressors, each of which is one term with all its lags."""

    models: tuple[type, ...] = (ARDL,)  # type: ignore[misc]

    @cached_property
    def lags(self) -> list[list[int]]:
        return [list(lags) for lags in (self.model.ar_lags or (), *self.model.dl_lags.values())]

    @cached_property
    def regressors(self) -> Any:
        exog, keys = self.model.data.orig_exog, list(self.model.dl_lags)
        if not keys:
            return None
        return exog[keys] if isinstance(exog, pd.DataFrame) else take(exog, slice(None), keys)

    def traces(self) -> list[tuple[Array, Array]]:
        design, times = lag_regression(self.model)[1], self.rows
        values = np.column_stack([self.series, self.main_design.matrix])
        columns, lags = np.array(self.lagged, dtype=int).reshape(-1, 2).T
        lagged = values[times[:, None] - lags, columns]
        recorded = design[:, self.first_lag : self.first_lag + len(lags)]
        return [(lagged, recorded), (self.series, ardl_response(self.model))]

    def stored_covariance(self, scale: float) -> Array | None:
        """Its only stored matrix is the covariance, at the unbiased variance."""
        unbiased = scale * self.n / (self.n - self.k + 1)
        return None if self.robust else np.asarray(self.results.cov_params()) * scale / unbiased

    def _build(self, endog: Any, exog: Any, lags: list[list[int]], options: dict[str, Any]) -> Any:
        order = dict(zip(getattr(exog, "columns", range(len(lags))), lags, strict=True))
        order = {key: lags for key, lags in order.items() if lags}
        options["fixed"] = take(self.model.fixed, slice(len(endog)))
        if type(self.model) is ARDL:
            return ARDL(endog, self.lags[0] or None, exog if order else None, order or 0, **options)
        own, longest = max(self.lags[0] or [1]), {key: max(lags) for key, lags in order.items()}
        if not order:  # UECM insists on a regressor
            return ARDL(endog, own, **options)
        return UECM(endog, own, exog, longest, causal=self.model.causal, **options)


class _Changes(LinearLikelihood):
    """A regression of changes on the lagged level, whose null is that of the levels."""

    levels: LinearLikelihood

    def under_g_prior(self) -> LinearLikelihood:
        return self.levels


@adapts(UECMResults)
class UECMAdapter(ARDLAdapter):
    """An ARDL model written in differences. It is scored in levels, so that the two tie."""

    models: tuple[type, ...] = (UECM,)  # type: ignore[misc]
    param_groups = SeriesAdapter.param_groups
    estimate = SeriesAdapter.estimate

    @property
    def llf_gap(self) -> float:
        return self.likelihood().llf_gap(np.asarray(self.results.params, dtype=float))

    def traces(self) -> list[tuple[Array, Array]]:
        return [(np.diff(self.series), ardl_response(self.model)[1:])]

    def likelihood(self) -> LinearLikelihood:
        levels, names = self.linear, self.param_names
        shift = -np.eye(len(names))[self.first_lag]
        levels.embedding = Embedding(names, np.eye(len(names)), shift)
        changes = _Changes(levels.response[:, 0] + levels.design @ shift, levels.design, names)
        changes.levels = levels
        return changes

    def forecast_each(self, moments: Moments, exog: Array) -> tuple[Array, Array | str]:
        raise self.unsupported("averaged forecast", "Fit the same model with ARDL.")


def _unbiased_information(likelihood: Likelihood, points: Array, df: Array) -> tuple[Array, Array]:
    """At the unbiased variance. Forecasts keep the one that maximises the likelihood."""
    information, scale = observed_information(likelihood, points, df)
    return information * (df / cast(LinearLikelihood, likelihood).n)[:, None, None], scale


def _recognise(model: OLS, cov: Array) -> dict[str, Any] | None:
    """The options of ``fit`` that give `cov`; None unless it is classical, HC or HAC."""
    plain, unit = model.fit(), np.sqrt(np.abs(np.outer(cov.diagonal(), cov.diagonal())))

    def matches(other: Array) -> bool:
        return bool((np.abs(other - cov) <= SAME_COVARIANCE * unit).all())

    if matches(plain.cov_params()) or matches(plain.cov_params(scale=plain.ssr / plain.nobs)):
        return CLASSICAL
    return next((o for o in _sandwiches(plain, cov) if matches(model.fit(**o).cov_params())), None)


def _sandwiches(plain: Any, cov: Array) -> Iterator[dict[str, Any]]:
    """Each HC type, then the HAC options that give the largest variance in `cov`."""
    yield from ({"cov_type": f"HC{kind}"} for kind in range(4))
    rows, columns = plain.model.exog.shape
    place = int(cov.diagonal().argmax())
    products = rows * acovf(plain.model.pinv_wexog[place] * plain.resid, demean=False)
    uniform = 2 * np.cumsum(products) - products[0]  # by the longest lag
    bartlett = np.cumsum(uniform) / np.arange(1, rows + 1)
    for kernel, variances in ((weights_bartlett, bartlett), (weights_uniform, uniform)):
        for corrected, factor in ((False, 1.0), (True, rows / max(rows - columns, 1))):
            is_same = np.isclose(factor * variances, cov[place, place], SAME_COVARIANCE, 0)
            for lags in np.flatnonzero(is_same):
                keywords = {"maxlags": int(lags), "kernel": kernel, "use_correction": corrected}
                yield {"cov_type": "HAC", "cov_kwds": keywords}
