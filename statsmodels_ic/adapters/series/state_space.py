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

from ...data.sample import Sample
from ...errors import DegenerateFitError
from ...likelihoods.base import Likelihood
from ...likelihoods.basis import standardise
from ...numerics import Array
from ...numerics.checks import require_finite
from ...numerics.tolerances import LLF_TOLERANCE
from ...registry import adapts
from ..core.base import Adapter
from .base import IterativeAdapter, Maximum, as_floats
from .transformed import LogVarianceLikelihood, TransformedLikelihood

COMPILED = (
    "_representations",
    "_statespaces",
    "_kalman_filters",
    "_kalman_smoothers",
    "_simulators",
)
SMALLEST_VARIANCE = 1e-9
"""statsmodels' filter passes over an observation whose forecast variance is a tenth of this."""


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
        if self.model.endog is None:
            Adapter.check(self)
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

    def find_maximum(self) -> Maximum:
        likelihood = self._transformed(TransformedLikelihood)
        maximum = likelihood.maximum()
        if maximum.llf_gap > LLF_TOLERANCE and self.model.k_endog == 1:
            # The optimiser went astray, so the nearest peak may be an accident of the units.
            likelihood.move_start(as_floats(self._private.start_params))
            with suppress(DegenerateFitError):
                maximum = max(maximum, likelihood.maximum(), key=lambda top: top.llf)
        variances = self._filter(maximum.params).forecasts_error_cov.diagonal()
        variances = variances[self._entering[0]][~np.isnan(self.model.endog[self._entering[0]])]
        if not variances.min() > max(SMALLEST_VARIANCE, 1e-14 * np.nanvar(self.series, 0).min()):
            raise DegenerateFitError(
                "A forecast variance is too small for statsmodels' filter: the fit is exact, and "
                "so degenerate, or the series is in tiny units and should be rescaled."
            )
        return maximum

    def likelihood(self) -> Likelihood:
        raise self.unsupported(
            "evidence",
            "Its parameters need not be identified, or have no known roles. Rank on AICc or BIC.",
        )

    def refit_rows(self, rows: Array, columns: Sequence[int] | None) -> Any:
        model, first = self.model, int(rows[0])
        endog, exog = self.series_and_regressors(slice(int(rows[-1]) + 1), columns)
        unwanted = np.setdiff1d(self.rows[(self.rows > first) & (self.rows < len(endog))], rows)
        if len(unwanted):
            endog = endog.astype(float)
            getattr(endog, "iloc", endog)[unwanted] = np.nan
        whole = len(endog) == len(self.series) and not len(unwanted) and columns is None
        model = private_copy(model) if whole else self._rebuild(endog, exog)
        burn = first - self._trimmed if first > self.rows[0] else self.results.loglikelihood_burn
        model.loglikelihood_burn = burn
        fixed = self.results._fixed_params or {}
        fixed = {name: value for name, value in fixed.items() if name in model.param_names}
        with model.fix_params(fixed) if fixed else nullcontext():
            result = self._estimate(model)
        if not np.array_equal(type(self)(result).rows, rows):
            raise self.cannot_cover("it would lose other rows to the gaps among them")
        return result

    def _starts(self, model: Any) -> list[Array]:
        """The stored estimate, and that of a plain fit, in case the first is at a poor peak."""
        plain = MLEModel.fit(model, disp=False, maxiter=200, return_params=True)
        return [self._carried_over(model), plain]

    def _carried_over(self, model: Any) -> Array:
        stored = dict(zip(self.model.param_names, self.maximum.params, strict=True))
        return np.array([stored.get(name, 0.0) for name in model.param_names])

    def _estimate(self, model: Any) -> Any:
        """Climb the likelihood that will be scored, which is not quite statsmodels' own."""
        tops = []
        for start in self._starts(model):
            draft = model.filter(start, includes_fixed=True, cov_type="none")
            with suppress(DegenerateFitError):
                tops.append(type(self)(draft).maximum)
        # With no peak to go to, whoever scores the result reports why.
        params = max(tops, key=lambda top: top.llf).params if tops else start
        cov_type = self.results.cov_type
        return model.smooth(
            params, includes_fixed=True, cov_type=None if cov_type == "custom" else cov_type
        )

    def _rebuild(self, endog: Any, exog: Any) -> Any:
        old = self.model
        if type(old).clone is MLEModel.clone:
            raise self.unsupported("refit on other data", "Fit each model on the same rows.")
        if exog is None and self.regressors is not None:  # `clone` would insist on them
            model = type(old)(endog, **{**old._get_init_kwds(), **self._lost_options})
        else:
            model = old.clone(endog, exog=exog, **self._lost_options)
        if model.k_states == old.k_states and old.ssm.initialization is not None:
            model.ssm.initialization = _fresh_start(copy.deepcopy(old.ssm.initialization))
        return model

    @property
    def _lost_options(self) -> dict[str, Any]:
        """The options that statsmodels does not record with the others."""
        return {}

    @property
    def _trimmed(self) -> int:
        """How many rows the model differenced away before it began."""
        return len(self.series) - len(self.model.endog)

    @cached_property
    def _private(self) -> Any:
        model = private_copy(self.model)
        model.loglikelihood_burn = self.results.loglikelihood_burn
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
            settling = ((output.forecasts_error_diffuse_cov.diagonal() > 1e-10) & observed).any(1)
        settling[: self.results.loglikelihood_burn] = True
        rows = np.flatnonzero(observed.any(axis=1) & ~settling)
        if not len(rows):
            raise DegenerateFitError("The series is too short for this model. Use fewer states.")
        return rows, int(settling[: rows[0]].sum())

    def _transformed(self, kind: type[TransformedLikelihood]) -> TransformedLikelihood:
        model, rows = self._private, self._entering[0]

        def loglike(params: Array) -> float:
            return float(model.loglikeobs(params, includes_fixed=True)[rows].sum())

        return kind(model, loglike, as_floats(self.results.params), self.free)


class ComponentsAdapter(StateSpaceAdapter):
    """A model of one series whose parameters are identified, so that a stated prior works."""

    evidence_support = "Independent"

    @property
    def _lost_options(self) -> dict[str, Any]:
        return {"use_exact_diffuse": self.model.use_exact_diffuse}

    def likelihood(self) -> Likelihood:
        if getattr(self.model, "cycle", False) or self.model.ssm.filter_concentrated:
            raise self.unsupported(
                "evidence with a cycle or a concentrated scale", "Rank on AICc or BIC."
            )
        likelihood = self._transformed(LogVarianceLikelihood)
        likelihood.move_start(self.maximum.params)
        return likelihood


@adapts(UnobservedComponentsResults)
class UnobservedComponentsAdapter(ComponentsAdapter):
    """Level, trend, season, cycle and regression."""

    models = (UnobservedComponents,)


@adapts(VARMAXResults, DynamicFactorResults)
class MultivariateAdapter(StateSpaceAdapter):
    """Several series. A time point counts once, however many of its cells are observed."""

    models = (VARMAX, DynamicFactor)


def private_copy(model: Any) -> Any:
    """A state-space model that can be updated without touching the user's."""
    # Copied, the compiled filters would no longer see the matrices that an update writes to.
    memo: dict[int, Any] = {id(getattr(model.ssm, name)): {} for name in COMPILED}
    twin = copy.deepcopy(model, memo)
    _fresh_start(twin.ssm.initialization)
    return twin


def _fresh_start(initialization: Any) -> Any:
    for part, _ in start_blocks(initialization):
        part._representations, part._initializations = {}, {}
    return initialization


def start_blocks(initialization: Any, first: int = 0) -> Iterator[tuple[Any, int]]:
    """Each part of an initial state that has one type, with the position of its first state."""
    if initialization is None:
        return
    if initialization.initialization_type is not None:
        yield initialization, first
    for states, part in initialization.blocks.items():
        yield from start_blocks(part, first + states[0])
