"""State-space and Markov switching models, scored by statsmodels' filter on a private copy."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import cached_property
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
from statsmodels.tsa.statespace.dynamic_factor import DynamicFactor, DynamicFactorResults
from statsmodels.tsa.statespace.mlemodel import MLEModel, MLEResults
from statsmodels.tsa.statespace.structural import (
    UnobservedComponents,
    UnobservedComponentsResults,
)
from statsmodels.tsa.statespace.varmax import VARMAX, VARMAXResults

from ..._compat import (
    fresh_start,
    known_regime_probabilities,
    state_space_copy,
    state_space_options,
)
from ...data.frames import take
from ...data.quiet import quietly
from ...data.sample import Sample
from ...errors import DegenerateFitError, exact_fit
from ...likelihoods.base import Likelihood
from ...likelihoods.basis import standardise
from ...likelihoods.series.transformed import TransformedLikelihood
from ...numerics import Array
from ...numerics.newton import Optimum
from ...numerics.tolerances import (
    DIFFUSE_VARIANCE,
    EXACT_REGIME,
    EXACT_SMOOTHING,
    LLF_TOLERANCE,
    SMALLEST_VARIANCE,
)
from ...registry import adapts
from ..core.estimates import ModelPrediction, Moments
from ..core.rows import NewRows, leaves_span, null_space, redundant_places
from .base import IterativeAdapter, after_trend
from .diffuse import diffuse_effects, diffuse_span, require_settled, start_blocks, state_recoding


@adapts(MLEResults)
class StateSpaceAdapter(IterativeAdapter):
    """Any `MLEModel` that keeps the Kalman filter's likelihood.

    statsmodels stands a variance of a million in for an unknown initial state, whatever the
    units. Here that state is diffuse, and the rows that settle it are only conditioned on.

    Attributes
    ----------
    lost_options : dict
        The options that statsmodels does not record with the others.
    """

    evidence_support, skips_gaps = "none", True
    why_no_evidence = "Its parameters need not be identified, or have no known roles"
    lost_options: Any = {}  # noqa: RUF012

    @classmethod
    def knows_model(cls, results: Any) -> bool:
        return super().knows_model(results) and type(results.model).loglike is MLEModel.loglike

    def traces(self) -> list[tuple[Array, Array]]:
        return [] if self._trimmed else [(self.series, self.model.endog)]

    @property
    def held_back(self) -> int:
        return self._trimmed + self._entering[1]

    @property
    def rows(self) -> Array:
        return self._trimmed + self._entering[0]

    @property
    def k(self) -> float:
        redundant = 0 if self._null is None else self._null.shape[1]
        return self.free.sum() + self.model.ssm.filter_concentrated - redundant

    def unidentified_params(self) -> Array | None:
        return self._null

    @cached_property
    def _null(self) -> Array | None:
        """Regressors may repeat each other, the constant, or a diffuse level, trend or season."""
        model, count = self.model, len(self.main_design.names)
        if not (count and getattr(model, "mle_regression", True)):  # else they have states
            return None
        observed = ~np.isnan(model.endog).all(axis=1)
        states = diffuse_span(self._filter(self.stored), observed)
        design, found = model.exog[observed, -count:], []
        places = self._regressor_places.reshape(model.k_endog, count)
        constants = np.flatnonzero(np.char.startswith(self.param_names, "intercept"))
        is_drift = getattr(model, "k_diff", 0) or getattr(model, "k_seasonal_diff", 0)
        if len(constants) == model.k_endog and not is_drift:
            design, places = np.insert(design, 0, 1.0, axis=1), np.column_stack([constants, places])
        for own in places:
            null = null_space(np.hstack([states, design[:, (free := self.free[own])]]))
            if null is not None:
                found.append(np.eye(len(self.free))[:, own[free]] @ null[states.shape[1] :])
        return np.hstack(found) if found else None

    @property
    def _regressor_places(self) -> Array:
        """Those of their coefficients, series by series."""
        return np.flatnonzero(np.char.startswith(self.param_names, "beta."))

    @cached_property
    def free(self) -> Array:
        """Which parameters were estimated."""
        fixed = self.results.fixed_params
        return np.array([name not in fixed for name in self.param_names], dtype=bool)

    def sample(self) -> Sample:
        sample = super().sample()
        gaps = np.isnan(sample.response)
        if not gaps.any():
            return sample
        pattern = {"missing cells": gaps @ 2.0 ** np.arange(gaps.shape[1])}
        return replace(sample, response=np.nan_to_num(sample.response), conditions=pattern)

    def find_maximum(self) -> Optimum:
        maximum = self._maximum_from(self.stored)
        if maximum.value > self.stored_llf() + LLF_TOLERANCE and self.model.k_endog == 1:
            # The optimiser stopped short, so the nearest maximum may be an accident of the units.
            start = np.where(self.free, self._private.start_params, self.stored)
            with suppress(DegenerateFitError):
                maximum = max(maximum, self._maximum_from(start), key=lambda found: found.value)
        variances = self._filter(maximum.point).forecasts_error_cov.diagonal()[self._entering[0]]
        least = max(SMALLEST_VARIANCE, EXACT_SMOOTHING * np.nanvar(self.series, 0).min())
        if not variances[~np.isnan(self.model.endog[self._entering[0]])].min() > least:
            raise DegenerateFitError(
                "A forecast variance is too small for statsmodels' filter: the fit is exact, and "
                "so degenerate, or the series is in tiny units and should be rescaled."
            )
        return maximum

    def stored_llf(self) -> float:
        return self._loglike(self.stored)

    def forecast(self, moments: Moments, rows: NewRows) -> ModelPrediction:
        found = super().forecast(moments, rows)
        if getattr(self.model, "mle_regression", True) or not self.main_design.names:
            return found
        output, exog = self._filter(moments.mean[0]), np.vstack([self.model.exog, rows.matrix])
        loadings = output.design[0, :, :1].repeat(len(exog), axis=1)
        loadings[-exog.shape[1] :] = exog.T
        past, future = np.split(diffuse_effects(output, loadings), [len(self.model.exog)])
        if (null := null_space(past[~np.isnan(self.model.endog[:, 0])])) is None:
            return found
        return found._replace(mean=rows.data.unless(leaves_span(future, null), found.mean))

    def forecast_at(self, params: Array, exog: Array, **options: Any) -> tuple[Array, Array | str]:
        model = state_space_copy(self._private)
        with quietly():  # statsmodels warned about the index at the fit
            results = model.filter(params, includes_fixed=True, cov_type="none")
            labels, exog = np.arange(len(exog)), self._recoded(exog)
            options |= {"exog": exog if exog.size else None, "index": labels}
            found = results.get_forecast(len(exog), **options)
        return np.asarray(found.predicted_mean), np.asarray(found.se_mean) ** 2

    def densities_given_past(self, window: Any) -> Array:
        """For each row of the series, its log density at the maximum of a refit's adapter."""
        densities = self._private.loglikeobs(window.maximum.point, includes_fixed=True)
        return np.pad(densities, (self._trimmed, 0))

    def refit_rows(self, rows: Array, columns: Sequence[int] | None) -> Any:
        first, is_to_end = int(rows[0]), rows[-1] == self.rows[-1]  # of which the last may be gaps
        endog, exog = self.arrays(slice(None if is_to_end else int(rows[-1]) + 1), columns)
        unwanted = np.setdiff1d(self.rows[(self.rows > first) & (self.rows < len(endog))], rows)
        if len(unwanted):
            endog = endog.astype(float)
            getattr(endog, "iloc", endog)[unwanted] = np.nan
        whole = len(endog) == len(self.series) and not len(unwanted) and columns is None
        model = state_space_copy(self.model) if whole else self._rebuild(endog, exog)
        has_fewer_states = model.k_states < self.model.k_states  # so fewer rows would settle them
        is_later = first > self.rows[0] or has_fewer_states
        model.loglikelihood_burn = first - self._trimmed if is_later else self._burn
        names = (name for name in self.results.fixed_params if name in model.param_names)
        fixed = {name: self.stored[self.param_names.index(name)] for name in names}
        with model.fix_params(fixed) if fixed else nullcontext():
            best = self.maximum if whole and first == self.rows[0] else self._maximum_of(model)
            # With no maximum to go to, whoever scores the result reports why.
            params = best.point if best else self._carried_over(model)
            result = self.hold(model, params, self.results.cov_type)
        if not np.array_equal((refitted := type(self)(result)).rows, rows):
            raise self.cannot_cover("it would lose other rows to the gaps among them")
        if best:
            refitted.remember("maximum", lambda: best)
        return result

    def hold(self, model: Any, params: Array, cov_type: str | None) -> Any:
        """The results of a new `model` at these `params`."""
        return model.smooth(params, includes_fixed=True, cov_type=cov_type)

    def other_starts(self, model: Any) -> list[Array]:
        """For a new `model`: a plain fit's estimate, in case this one's is at a poor maximum."""
        return [MLEModel.fit(model, disp=False, maxiter=200, return_params=True)]

    def _carried_over(self, model: Any) -> Array:
        """The maximum, as the parameters of a `model` like it."""
        stored = dict(zip(self.param_names, self.maximum.point, strict=True))
        return np.array([stored.get(name, 0.0) for name in model.param_names])

    def _maximum_of(self, model: Any) -> Optimum | None:
        """That of the likelihood that will be scored, which is not quite statsmodels' own."""
        found = []
        for start in [self._carried_over(model), *self.other_starts(model)]:
            draft = model.filter(start, includes_fixed=True, cov_type="none")
            with suppress(DegenerateFitError):
                found.append(type(self)(draft).maximum)
        return max(found, key=lambda maximum: maximum.value, default=None)

    def _rebuild(self, endog: Any, exog: Any) -> Any:
        old = self.model
        if type(old).clone is MLEModel.clone:
            raise self.unsupported("refit on other data", "Fit each model on the same rows.")
        if exog is None and self.regressors is not None:  # `clone` would insist on them
            model = type(old)(endog, **state_space_options(old) | self.lost_options)
        else:
            model = old.clone(endog, exog=exog, **self.lost_options)
        if model.k_states == old.k_states and old.ssm.initialization is not None:
            model.ssm.initialization = fresh_start(copy.deepcopy(old.ssm.initialization))
        return model

    @property
    def _burn(self) -> int:
        return int(self.results.loglikelihood_burn)

    @property
    def _trimmed(self) -> int:
        """How many rows the model differenced away before it began."""
        return len(self.series) - len(self.model.endog)

    @cached_property
    def _private(self) -> Any:
        model = state_space_copy(self.model)
        model.loglikelihood_burn = self._burn
        model.ssm.tolerance = 0.0  # the test for a steady state depends on the units
        for part, _ in start_blocks(model.ssm.initialization):
            if part.initialization_type == "approximate_diffuse":
                part.initialization_type = "diffuse"
                part.constant = np.zeros_like(part.constant)
        if self._recoding is not None:
            design = np.array(model.ssm["design"])
            design[0, -model.k_exog :] = self._recoded(model.exog).T
            model.ssm["design"] = design
        return model

    @cached_property
    def _recoding(self) -> Array | None:
        return state_recoding(self.model, bool(self._trimmed))

    def _recoded(self, exog: Array) -> Array:
        matrix = self._recoding
        return exog if matrix is None else matrix[0] + exog @ matrix[1:]

    def _filter(self, params: Array) -> Any:
        return self._private.filter(params, includes_fixed=True, return_ssm=True)

    @cached_property
    def _entering(self) -> tuple[Array, int]:
        """The model's own rows that enter, and how many lead them."""
        return self.remember("entering", self._find_entering)

    def _find_entering(self) -> tuple[Array, int]:
        output, observed = self._filter(self.results.params), ~np.isnan(self.model.endog)
        settling = np.zeros(len(observed), dtype=bool)
        if output.nobs_diffuse:
            is_diffuse = output.forecasts_error_diffuse_cov.diagonal() > DIFFUSE_VARIANCE
            settling = (is_diffuse & observed).any(axis=1)
            if output.k_endog == 1 and output.design.shape[2] > 1:
                require_settled(output, settling, observed[:, 0])
        settling[: self._burn] = True
        rows = np.flatnonzero(observed.any(axis=1) & ~settling)
        if not len(rows):
            raise DegenerateFitError("The series is too short for this model. Use fewer states.")
        return rows, int(settling[: rows[0]].sum())

    def _loglike(self, params: Array) -> float:
        return float(self._private.loglikeobs(params, includes_fixed=True)[self._entering[0]].sum())

    def _maximum_from(self, start: Array) -> Optimum:
        """Redundant coefficients stay as they start: differences along them are all rounding."""
        free = self.free.copy()
        if (null := self._null) is not None:
            free[redundant_places(null)] = False
        return TransformedLikelihood(self._private, self._loglike, start, free).maximum()


class ComponentsAdapter(StateSpaceAdapter):
    """A model of one series whose parameters are identified, so that a stated prior works."""

    evidence_support = "Independent"

    @property
    def lost_options(self) -> dict[str, Any]:
        return {"use_exact_diffuse": self.model.use_exact_diffuse}

    def likelihood(self) -> Likelihood:
        if getattr(self.model, "cycle", False) or self.model.ssm.filter_concentrated:
            raise self.unsupported("evidence with a cycle or a concentrated scale", "Rank on AICc.")
        arguments = self._private, self._loglike, self.maximum.point, self.free
        return TransformedLikelihood(*arguments, log_variances=True)


@adapts(UnobservedComponentsResults)
class UnobservedComponentsAdapter(ComponentsAdapter):
    """Level, trend, season, cycle and regression."""

    models = (UnobservedComponents,)


@adapts(VARMAXResults, DynamicFactorResults)
class MultivariateAdapter(StateSpaceAdapter):
    """Several series. A time point counts once, however many of its cells are observed."""

    models = (VARMAX, DynamicFactor)

    @property
    def lost_options(self) -> dict[str, Any]:
        return {"trend_offset": self.model.trend_offset} if type(self.model) is VARMAX else {}


@adapts(MarkovRegressionResults, MarkovAutoregressionResults)
class MarkovAdapter(IterativeAdapter):
    """Scored at the maximum that the fit found: the likelihood has several."""

    models = (MarkovRegression, MarkovAutoregression)
    evidence_support = "none"
    why_no_evidence = "Its regimes can be relabelled or left empty, so no one mode stands for them"

    @property
    def held_back(self) -> int:
        return len(self.series) - len(self.model.endog)

    @property
    def k(self) -> float:
        """Less the coefficients of redundant columns, of which those that switch have several."""
        model, k = self.model, len(self.results.params)
        if model.exog is None:
            return k
        matrix, switches = model.exog, np.array(model.switching_coeffs, dtype=bool)
        every, switching = (x.shape[1] - standardise(x).rank for x in (matrix, matrix[:, switches]))
        return k - every - (model.k_regimes - 1) * switching

    @property
    def regressors(self) -> Any:
        return after_trend(self.model)

    def stored_llf(self) -> float:
        return float(copy.deepcopy(self.model).loglike(self.stored))

    def find_maximum(self) -> Optimum:
        model, free = copy.deepcopy(self.model), np.ones(len(self.stored), dtype=bool)
        maximum = TransformedLikelihood(model, model.loglike, self.stored, free).maximum()
        if maximum.point[model.parameters["variance"]].min() < EXACT_REGIME * self.series.var():
            raise exact_fit()  # a regime has closed in on a few points
        return maximum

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
        options["switching_exog"] = [old.switching_exog[column] for column in kept]
        model = type(old)(endog, exog=exog, exog_tvtp=take(old.exog_tvtp, window), **options)
        if (first := known_regime_probabilities(old)) is not None:
            model.initialize_known(first)
        start = self.maximum.point
        if columns is not None:
            try:
                start = model.fit(maxiter=500, disp=False, return_params=True)
            except RuntimeError as error:
                raise DegenerateFitError(f"statsmodels cannot fit it. {error}") from error
        draft = MarkovAdapter(model.filter(start, cov_type="none"))
        return model.smooth(draft.maximum.point, cov_type=self.results.cov_type)
