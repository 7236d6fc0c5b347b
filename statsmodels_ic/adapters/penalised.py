"""Fits that depart from maximum likelihood, read through the adapter of the ordinary fit."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from statsmodels.discrete import count_model, truncated_model
from statsmodels.discrete import discrete_model as discrete

from .._compat import altered
from ..data.formula import column_names
from ..errors import DegenerateFitError, ICError, exact_fit, not_at_maximum
from ..likelihoods.base import Likelihood
from ..likelihoods.gaussian import gaussian_llf
from ..likelihoods.scale_families import ScaleFamily
from ..numerics import Array, weighted_gram
from ..numerics.tolerances import EXACT_RESIDUAL, ROUNDING, TRIMMED
from ..registry import AdapterClass, adapts, ordinary_adapters
from .core.base import Adapter
from .core.refit import Recipe, covariance_options
from .counts import CountAdapter, GeometricAdapter, TruncatedAdapter
from .excess_zeros import HurdleAdapter, InflatedAdapter
from .glm import DiscreteAdapter, SingleIndexAdapter
from .linear import LinearAdapter

LASSO = "lasso: k counts the non-zero coefficients"
ORDINARY = (DiscreteAdapter, CountAdapter, InflatedAdapter, TruncatedAdapter, HurdleAdapter)
"""The adapters of the models that have an L1 fit."""
SETTINGS = ("maxiter", "trim_mode", "auto_trim_tol", "size_trim_tol", "qc_tol")


class Point(NamedTuple):
    """A likelihood at a given estimate.

    Attributes
    ----------
    llf : float
        With any estimated scale at its best for this estimate.
    score, information : ndarray
        At scale 1. The information is the expected one.
    scale : float or None
        None if it is not estimated.
    """

    llf: float
    score: Array
    information: Array
    scale: float | None = None


def forwards(target: str, *members: str) -> Callable[[AdapterClass], AdapterClass]:
    """Class decorator that takes these `members` from the adapter in the attribute `target`."""

    def add(cls: AdapterClass) -> AdapterClass:
        for member in members:
            setattr(cls, member, property(attrgetter(f"{target}.{member}")))
        return cls

    return add


@forwards("plain", "known_options", "by_row", "options", "check", "sample", "source", "design")
@forwards("plain", "param_names", "param_groups", "meaning", "level_without_intercept", "quasi")
@forwards("plain", "mean_link", "interval_link", "outcomes", "has_scale", "dispersion")
@forwards("plain", "row_options", "idle_rows", "ratio_name", "predict")
class DerivedAdapter(Adapter):
    """Its data, and what its parameters mean and predict, are those of an ordinary fit."""

    restricted = True

    @cached_property
    def plain(self) -> Any:
        """The adapter that an ordinary fit of the same model has."""
        return plain_adapter(self.results)

    @property
    def n(self) -> float:
        if isinstance(self.plain, LinearAdapter):  # its own n would solve for every column
            return len(self.sample().response)
        return self.plain.n


class PenalisedAdapter(DerivedAdapter):
    """The llf is the unpenalised one at the shrunken estimate, and k its degrees of freedom."""

    evidence_support = "none"

    @property
    def llf(self) -> float:
        return self.point.llf

    def check(self) -> None:
        super().check()
        if not np.isfinite(self.params).all():
            raise not_at_maximum()

    @cached_property
    def point(self) -> Point:
        if isinstance(self.plain, LinearAdapter):
            return _linear_point(self.plain, self.params)
        if isinstance(self.plain, SingleIndexAdapter):
            return _glm_point(self.plain, self.params)
        likelihood = self.plain.regression
        llf, score, information = likelihood.expand(likelihood.to_point(self.params))
        from_user = likelihood.coefficients.from_user
        return Point(llf, score @ from_user, from_user.T @ information @ from_user)

    def pearson_chi2(self) -> float:
        plain = self.plain
        if not isinstance(plain, SingleIndexAdapter) or plain.family.has_scale:
            return super().pearson_chi2()
        with np.errstate(all="ignore"):
            return plain.family.pearson_chi2(plain.glm_data.predictor(self.params))

    def covariance(self) -> Array | None:
        return None

    def dispersion(self) -> float:
        if isinstance(self.plain, LinearAdapter):
            return (self.point.scale or 1.0) * self.n / (self.n - self.k + 1)
        return float(getattr(self.results, "scale", None) or self.point.scale or 1.0)

    def likelihood(self) -> Likelihood:
        raise self.unsupported(
            "evidence of a penalised fit",
            "Rank on AICc or BIC, or fit without the penalty and state it as a prior=.",
        )


def plain_adapter(results: Any, **changes: Any) -> Adapter:
    """The ordinary adapter of a model, on a copy of `results` with some attributes changed."""
    twin = altered(results, **{"scale": vars(results).get("scale", 1.0), **changes})
    if getattr(twin.model, "loglike_method", None) == "geometric":
        return GeometricAdapter(twin)
    others = (known for known in ordinary_adapters() if known is not GeometricAdapter)
    return next(known for known in others if type(twin.model) in known.models)(twin)


def not_converged() -> DegenerateFitError:
    """The error for a regularized fit that was cut short."""
    return DegenerateFitError(
        "The regularized fit did not converge. Standardise the predictors, or raise maxiter in "
        "fit_regularized."
    )


def effective_df(information: Array, penalty: Array) -> float:
    """The trace of the hat matrix under a quadratic penalty; with no penalty, the rank."""
    total = information + penalty
    unit = np.sqrt(total.diagonal()) + 1e-150
    inverse = np.linalg.pinv(total / np.outer(unit, unit), ROUNDING, hermitian=True)
    return float(np.sum(inverse * information / np.outer(unit, unit)))


def _linear_point(plain: LinearAdapter, params: Array) -> Point:
    response, design, _, n, log_jacobian = plain.whitened()
    residuals = response - design @ params
    rss = residuals @ residuals
    if rss <= EXACT_RESIDUAL**2 * (response @ response):
        raise exact_fit()
    llf = float(gaussian_llf(np.log(rss), n)) + log_jacobian
    return Point(llf, residuals @ design, design.T @ design, rss / n)


def _glm_point(plain: SingleIndexAdapter, params: Array) -> Point:
    family, design = plain.family, plain.glm_data.design
    predictor = plain.glm_data.predictor(params)
    kernel, estimated = float(family.kernel(predictor)), None
    if not np.isfinite(kernel):
        raise not_at_maximum()
    if isinstance(family, ScaleFamily) and plain.known_scale is None:
        family.require_residuals(kernel)
        estimated = family.best_scale(kernel)
    scale = estimated or plain.known_scale or 1.0
    llf = kernel / scale + float(family.constant(np.array([scale]))[0])
    information = weighted_gram(design, family.information(predictor))
    return Point(llf, family.derivatives(predictor)[0] @ design, information, estimated)


@adapts(
    discrete.L1BinaryResults,
    discrete.L1PoissonResults,
    discrete.L1NegativeBinomialResults,
    discrete.L1GeneralizedPoissonResults,
    discrete.L1MultinomialResults,
    count_model.L1ZeroInflatedPoissonResults,
    count_model.L1ZeroInflatedGeneralizedPoissonResults,
    count_model.L1ZeroInflatedNegativeBinomialResults,
    truncated_model.L1TruncatedLFGenericResults,
    truncated_model.L1HurdleCountResults,
)
class L1Adapter(PenalisedAdapter):
    """``fit_regularized`` of the discrete models."""

    models = (discrete.MNLogit, *(model for adapter in ORDINARY for model in adapter.models))
    notes = (LASSO,)

    @property
    def llf(self) -> float:
        if isinstance(self.plain, SingleIndexAdapter):
            return super().llf
        return self.plain.regression.loglike_at(self.params)

    @property
    def k(self) -> float:
        # When its check of the optimum fails, statsmodels leaves its zeros as rounding noise.
        size, alpha = np.abs(self.params.ravel(order="F")), self._alpha.ravel(order="F")
        return int(np.sum((alpha == 0) | (size * np.maximum(alpha, 1) > TRIMMED)))

    def check(self) -> None:
        super().check()
        if not np.all(self.results.mle_retvals["converged"]):
            raise not_converged()

    def recipe(self) -> Recipe:
        return replace(self.plain.recipe(), fit=self._fit)

    @property
    def _alpha(self) -> Array:
        return np.asarray(self.results.mle_settings["alpha"], dtype=float)

    def _fit(self, model: Any, rows: Array) -> Any:
        alpha, settings = self._alpha, self.results.mle_settings
        if column_names(model) != column_names(self.model):
            is_spared = alpha.size == self.model.exog.shape[1] + 1 and not alpha.flat[-1]
            if np.ptp(alpha.flat[: alpha.size - is_spared]) > 0:  # as one alpha spares a dispersion
                raise ICError(
                    "This fit has an alpha for each parameter, which says nothing about other "
                    "terms. Fit each model yourself."
                )
            alpha = alpha.flat[0]
        options = covariance_options(self.results, rows) | {n: settings[n] for n in SETTINGS}
        return model.fit_regularized(method=settings["optimizer"], alpha=alpha, disp=0, **options)
