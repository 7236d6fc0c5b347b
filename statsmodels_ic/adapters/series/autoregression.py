"""AutoReg, ARDL and UECM: least squares on lagged columns."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.tsa.ar_model import AutoReg, AutoRegResults
from statsmodels.tsa.ardl.model import ARDL, UECM, ARDLResults, UECMResults

from ...likelihoods.base import Embedding
from ...likelihoods.gaussian import LinearLikelihood
from ...numerics import Array
from ...registry import adapts, unwrap
from .base import SeriesAdapter, take
from .sandwich import recognise_covariance


class LaggedAdapter(SeriesAdapter):
    """A regression on the past, conditional on the first observations."""

    _likelihood: LinearLikelihood

    @property
    def llf(self) -> float:
        return self._likelihood.llf

    @property
    def k(self) -> float:
        return self._likelihood.k

    def likelihood(self) -> LinearLikelihood:
        return self._likelihood


@adapts(AutoRegResults)
class AutoRegAdapter(LaggedAdapter):
    """Autoregression with deterministic terms and regressors."""

    models: tuple[type, ...] = (AutoReg,)  # type: ignore[misc]

    @property
    def held_back(self) -> int:
        return int(self.model.hold_back)

    def refit_rows(self, rows: Array, columns: Sequence[int] | None) -> Any:
        model, kept = self.model, slice(self.window(rows).stop)
        endog, exog = self.series_and_regressors(kept, columns)
        deterministic = model.deterministic
        if deterministic is not None and len(endog) < len(self.series):
            deterministic = deterministic.apply(deterministic.index[kept])
        options = {
            "trend": model.trend,
            "seasonal": model.seasonal,
            "period": model.period,
            "deterministic": deterministic,
            "hold_back": int(rows[0]),
        }
        model, covariance = self._build(endog, exog, columns, options), self._covariance
        result = model.fit(use_t=self.results.use_t, **covariance or {})
        if covariance is None:  # classical errors must not pass for robust ones
            unwrap(result).cov_params_default = unwrap(result).cov_params_default * np.nan
        return result

    @property
    def cov_type(self) -> str:
        """The kind of covariance, which these results do not record."""
        return (self._covariance or {}).get("cov_type", "custom")

    @property
    def notes(self) -> tuple[str, ...]:
        if np.isnan(self.results.cov_params_default).any():
            return ("no standard errors: a refit can repeat only HC and HAC covariances",)
        return ()

    @cached_property
    def _covariance(self) -> dict[str, Any] | None:
        model, cov = self.model, np.asarray(self.results.cov_params_default)
        return recognise_covariance(model._y, model._x, cov)

    def _build(
        self, endog: Any, exog: Any, columns: Sequence[int] | None, options: dict[str, Any]
    ) -> Any:
        return AutoReg(endog, self.model.ar_lags, exog=exog, **options)

    def traces(self) -> list[tuple[Array, Array]]:
        model = self.model
        traces = [(self.series[self.held_back :], model._y)]
        if (exog := self.design().matrix[self.held_back :]).size:
            traces.append((exog, model._x[:, -exog.shape[1] :]))
        return traces

    @property
    def _names(self) -> list[str]:
        return [str(name) for name in self.model.exog_names or ()]

    @cached_property
    def _likelihood(self) -> LinearLikelihood:  # type: ignore[override]
        return LinearLikelihood(self.series[self.held_back :], self.model._x, self._names)


@adapts(ARDLResults)
class ARDLAdapter(AutoRegAdapter):
    """Autoregression with lags of the regressors, each of which is one term with all its lags."""

    models: tuple[type, ...] = (ARDL,)  # type: ignore[misc]

    @property
    def regressors(self) -> Any:
        exog, keys = self.model.data.orig_exog, list(self.model.dl_lags)
        if not keys:
            return None
        if isinstance(exog, pd.DataFrame):
            return exog[keys]
        return np.asarray(exog).reshape(len(exog), -1)[:, keys]

    def traces(self) -> list[tuple[Array, Array]]:
        return [(self.series, self.model._endog)]

    def _build(
        self, endog: Any, exog: Any, columns: Sequence[int] | None, options: dict[str, Any]
    ) -> Any:
        lags = list(self.model.dl_lags.values())
        lags = lags if columns is None else [lags[column] for column in columns]
        order = dict(zip(getattr(exog, "columns", range(len(lags))), lags, strict=True))
        options["fixed"] = take(self.model.fixed, slice(len(endog)))
        return self._with_order(endog, exog, order, options)

    def _with_order(
        self, endog: Any, exog: Any, order: dict[Any, list[int]], options: dict[str, Any]
    ) -> Any:
        return ARDL(endog, self.model.ar_lags, exog, order or 0, **options)


class _Changes(LinearLikelihood):
    """A regression of changes on the lagged level, whose null is that of the levels."""

    levels: LinearLikelihood

    def under_g_prior(self) -> LinearLikelihood:
        return self.levels


@adapts(UECMResults)
class UECMAdapter(ARDLAdapter):
    """An ARDL model written in differences. It is scored in levels, so that the two tie."""

    models: tuple[type, ...] = (UECM,)  # type: ignore[misc]

    def traces(self) -> list[tuple[Array, Array]]:
        return [(np.diff(self.series), self.model._endog[1:])]

    def likelihood(self) -> LinearLikelihood:
        levels, names = self._likelihood, self._names
        shift = -np.eye(len(names))[self.model._deterministic_reg.shape[1]]
        levels.embedding = Embedding(names, np.eye(len(names)), shift)
        changes = _Changes(levels.response[:, 0] + levels.design @ shift, levels.design, names)
        changes.levels = levels
        return changes

    def _with_order(
        self, endog: Any, exog: Any, order: dict[Any, list[int]], options: dict[str, Any]
    ) -> Any:
        lags = max(self.model.ar_lags or [1])
        if not order:  # UECM insists on a regressor
            return ARDL(endog, lags, **options)
        longest = {key: max(values) for key, values in order.items()}
        return UECM(endog, lags, exog, longest, causal=self.model.causal, **options)
