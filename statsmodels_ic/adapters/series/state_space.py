"""State-space models in general, scored on a private copy with an exactly diffuse start."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from statsmodels.tsa.statespace.dynamic_factor import DynamicFactor, DynamicFactorResults
from statsmodels.tsa.statespace.mlemodel import MLEModel, MLEResults
from statsmodels.tsa.statespace.structural import (
    UnobservedComponents,
    UnobservedComponentsResults,
)
from statsmodels.tsa.statespace.varmax import VARMAX, VARMAXResults

from ..._compat import fresh_start, state_space_copy, state_space_options
from ...data.model_data import require_data
from ...data.quiet import quietly
from ...data.sample import Sample
from ...errors import DegenerateFitError
from ...likelihoods.base import Likelihood
from ...likelihoods.basis import standardise
from ...numerics import Array
from ...numerics.arrays import require_finite
from ...numerics.newton import Optimum
from ...numerics.tolerances import (
    DIFFUSE_VARIANCE,
    EXACT_SMOOTHING,
    LLF_TOLERANCE,
    SMALLEST_VARIANCE,
)
from ...registry import adapts
from .base import IterativeAdapter
from .transformed import LogVarianceLikelihood, TransformedLikelihood


@adapts(MLEResults)
class StateSpaceAdapter(IterativeAdapter):
    """Any `MLEModel` that keeps the Kalman filter's likelihood.

    statsmodels stands a variance of a million in for an unknown initial state, whatever the
    units. Here that state is diffuse, and the rows that settle it are only conditioned on.
    """

    evidence_support = "none"

    @classmethod
    def knows_model(cls, results: Any) -> bool:
        return super().knows_model(results) and type(results.model).loglike is MLEModel.loglike

    def check(self) -> None:
        require_data(self.model)
        require_finite(self.series[~np.isnan(self.series)], "endog")
        self.require_unedited()
        self.require_variation()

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
        matrix = self.design().matrix
        redundant = matrix.shape[1] - standardise(matrix).rank
        if not getattr(self.model, "mle_regression", True):
            redundant = 0  # the coefficients are states
        return self.free.sum() + self.model.ssm.filter_concentrated - redundant * self.model.k_endog

    @cached_property
    def free(self) -> Array:
        """Which parameters were estimated."""
        fixed = self.results.fixed_params
        return np.array([name not in fixed for name in self.model.param_names], dtype=bool)

    def sample(self) -> Sample:
        sample = super().sample()
        gaps = np.isnan(sample.response)
        if not gaps.any():
            return sample
        pattern = {"missing cells": gaps @ 2.0 ** np.arange(gaps.shape[1])}
        return replace(sample, response=np.nan_to_num(sample.response), conditions=pattern)

    def find_maximum(self) -> Optimum:
        likelihood = self._transformed(TransformedLikelihood)
        maximum = likelihood.maximum()
        if maximum.value > self.stored_llf() + LLF_TOLERANCE and self.model.k_endog == 1:
            # The optimiser stopped short, so the nearest maximum may be an accident of the units.
            likelihood.move_start(np.asarray(self._private.start_params, dtype=float))
            with suppress(DegenerateFitError):
                maximum = max(maximum, likelihood.maximum(), key=lambda found: found.value)
        variances = self._filter(maximum.point).forecasts_error_cov.diagonal()
        variances = variances[self._entering[0]][~np.isnan(self.model.endog[self._entering[0]])]
        if not variances.min() > max(
            SMALLEST_VARIANCE, EXACT_SMOOTHING * np.nanvar(self.series, 0).min()
        ):
            raise DegenerateFitError(
                "A forecast variance is too small for statsmodels' filter: the fit is exact, and "
                "so degenerate, or the series is in tiny units and should be rescaled."
            )
        return maximum

    def stored_llf(self) -> float:
        return self._loglike(self.stored)

    def likelihood(self) -> Likelihood:
        raise self.unsupported(
            "evidence",
            "Its parameters need not be identified, or have no known roles. Rank on AICc or BIC.",
        )

    def forecast_at(self, params: Array, exog: Array) -> tuple[Array, Array | str]:
        model = state_space_copy(self._private)
        with quietly():  # statsmodels warned about the index at the fit
            results = model.filter(params, includes_fixed=True, cov_type="none")
            labels = np.arange(len(exog))
            found = results.get_forecast(len(exog), exog=exog if exog.size else None, index=labels)
        return np.asarray(found.predicted_mean), np.asarray(found.se_mean) ** 2

    def densities_given_past(self, window: Any) -> Array:
        """For each row of the series, its log density at the maximum of a refit's adapter."""
        densities = self._private.loglikeobs(window.maximum.point, includes_fixed=True)
        return np.pad(densities, (self._trimmed, 0))

    def refit_rows(self, rows: Array, columns: Sequence[int] | None) -> Any:
        first = int(rows[0])
        endog, exog = self.arrays(slice(int(rows[-1]) + 1), columns)
        unwanted = np.setdiff1d(self.rows[(self.rows > first) & (self.rows < len(endog))], rows)
        if len(unwanted):
            endog = endog.astype(float)
            getattr(endog, "iloc", endog)[unwanted] = np.nan
        whole = len(endog) == len(self.series) and not len(unwanted) and columns is None
        model = state_space_copy(self.model) if whole else self._rebuild(endog, exog)
        model.loglikelihood_burn = first - self._trimmed if first > self.rows[0] else self._burn
        fixed = dict(zip(self.param_names, self.stored, strict=True))
        fixed = {
            name: fixed[name] for name in self.results.fixed_params if name in model.param_names
        }
        with model.fix_params(fixed) if fixed else nullcontext():
            found = [self.maximum] if whole and first == self.rows[0] else self._maxima(model)
            # With no maximum to go to, whoever scores the result reports why.
            best = max(found, key=lambda maximum: maximum.value, default=None)
            params = best.point if best else self.carried_over(model)
            result = self.hold(model, params, self.results.cov_type)
        if not np.array_equal((refitted := type(self)(result)).rows, rows):
            raise self.cannot_cover("it would lose other rows to the gaps among them")
        if best:
            refitted.remember("maximum", lambda: best)
        return result

    def hold(self, model: Any, params: Array, cov_type: str | None) -> Any:
        """The results of a new `model` at these `params`."""
        return model.smooth(params, includes_fixed=True, cov_type=cov_type)

    def starts(self, model: Any) -> list[Array]:
        """The stored estimate, and that of a plain fit, in case the first is a poor maximum."""
        plain = MLEModel.fit(model, disp=False, maxiter=200, return_params=True)
        return [self.carried_over(model), plain]

    def carried_over(self, model: Any) -> Array:
        """The maximum, as the parameters of a `model` like it."""
        stored = dict(zip(self.param_names, self.maximum.point, strict=True))
        return np.array([stored.get(name, 0.0) for name in model.param_names])

    @property
    def lost_options(self) -> dict[str, Any]:
        """The options that statsmodels does not record with the others."""
        return {}

    def _maxima(self, model: Any) -> list[Optimum]:
        """Those of the likelihood that will be scored, which is not quite statsmodels' own."""
        found = []
        for start in self.starts(model):
            draft = model.filter(start, includes_fixed=True, cov_type="none")
            with suppress(DegenerateFitError):
                found.append(type(self)(draft).maximum)
        return found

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
        return model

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
            settling = (
                (output.forecasts_error_diffuse_cov.diagonal() > DIFFUSE_VARIANCE) & observed
            ).any(1)
        settling[: self._burn] = True
        rows = np.flatnonzero(observed.any(axis=1) & ~settling)
        if not len(rows):
            raise DegenerateFitError("The series is too short for this model. Use fewer states.")
        return rows, int(settling[: rows[0]].sum())

    def _loglike(self, params: Array) -> float:
        return float(self._private.loglikeobs(params, includes_fixed=True)[self._entering[0]].sum())

    def _transformed(self, kind: type[TransformedLikelihood]) -> TransformedLikelihood:
        return kind(self._private, self._loglike, self.stored, self.free)


class ComponentsAdapter(StateSpaceAdapter):
    """A model of one series whose parameters are identified, so that a stated prior works."""

    evidence_support = "Independent"

    @property
    def lost_options(self) -> dict[str, Any]:
        return {"use_exact_diffuse": self.model.use_exact_diffuse}

    def likelihood(self) -> Likelihood:
        if getattr(self.model, "cycle", False) or self.model.ssm.filter_concentrated:
            raise self.unsupported(
                "evidence with a cycle or a concentrated scale", "Rank on AICc or BIC."
            )
        likelihood = self._transformed(LogVarianceLikelihood)
        likelihood.move_start(self.maximum.point)
        return likelihood


@adapts(UnobservedComponentsResults)
class UnobservedComponentsAdapter(ComponentsAdapter):
    """Level, trend, season, cycle and regression."""

    models = (UnobservedComponents,)


@adapts(VARMAXResults, DynamicFactorResults)
class MultivariateAdapter(StateSpaceAdapter):
    """Several series. A time point counts once, however many of its cells are observed."""

    models = (VARMAX, DynamicFactor)


def start_blocks(initialization: Any, first: int = 0) -> Iterator[tuple[Any, int]]:
    """Each part of an initial state that has one type, with the position of its first state."""
    if initialization is None:
        return
    if initialization.initialization_type is not None:
        yield initialization, first
    for states, part in initialization.blocks.items():
        yield from start_blocks(part, first + states[0])
