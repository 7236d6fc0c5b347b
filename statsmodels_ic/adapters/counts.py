"""Negative binomial, generalised Poisson and truncated models."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np
from statsmodels.discrete import discrete_model as discrete
from statsmodels.discrete import truncated_model
from statsmodels.genmod import families

from ..data.formula import Design
from ..data.glm_data import total_offset
from ..data.model_data import ModelData
from ..data.sample import Sample
from ..errors import DegenerateFitError
from ..likelihoods.count_distributions import (
    CountDistribution,
    GeneralizedPoisson,
    NegativeBinomial,
    why_not_counts,
)
from ..likelihoods.counts import CountLikelihood, Distribution
from ..numerics import TINY, Array
from ..registry import adapts
from .core.estimates import Group, Moments
from .core.prediction import LOG, ResponseCdf
from .core.regression import RegressionAdapter, exog_names, model_arrays
from .core.rows import NewRows
from .glm import SingleIndexAdapter


def count_distribution(model: Any) -> Distribution:
    """That of a plain count model."""
    if isinstance(model, discrete.Poisson):
        return partial(CountDistribution, 1.0)
    generalised = isinstance(model, discrete.GeneralizedPoisson)
    return partial(GeneralizedPoisson if generalised else NegativeBinomial, _power(model))


def read_counts(model: Any) -> CountLikelihood:
    """Of a negative binomial or generalised Poisson model."""
    return CountLikelihood(*model_arrays(model), exog_names(model), count_distribution(model))


def read_truncated(model: Any) -> CountLikelihood:
    """Of counts that are seen only above a truncation point."""
    distribution, limit = count_distribution(model.model_main), math.floor(model.trunc)
    return CountLikelihood(*model_arrays(model), exog_names(model), distribution, limit)


@adapts(discrete.CountResults)
class GeometricAdapter(SingleIndexAdapter):
    """The geometric model, which is the negative binomial GLM with alpha fixed at 1."""

    models = (discrete.NegativeBinomial,)
    native_family = families.NegativeBinomial(alpha=1.0)
    by_row = ("offset", "exposure")
    known_options = ("loglike_method", *by_row)

    def options(self) -> Mapping[str, Any]:
        return {"loglike_method": "geometric"}


@adapts(
    discrete.NegativeBinomialResults,
    discrete.NegativeBinomialPResults,
    discrete.GeneralizedPoissonResults,
)
class CountAdapter(RegressionAdapter):
    """Counts with an estimated dispersion."""

    models: ClassVar[tuple[type, ...]] = (
        discrete.NegativeBinomial,
        discrete.NegativeBinomialP,
        discrete.GeneralizedPoisson,
    )
    measure = "probability"
    describe = read_counts
    by_row: Any = ("offset", "exposure")
    known_options: Any = ("loglike_method", *by_row)
    mixed_families = dict.fromkeys(models[:2], "negativebinomial")
    mean_link: Any = LOG
    interval_link = LOG

    @property
    def quasi(self) -> str | None:
        return why_not_counts(self.regression.response)

    def pearson_chi2(self) -> float:
        with np.errstate(all="ignore"):
            mean, square = self.regression.moments(self.optimum.point)
        variance = np.maximum(square - mean**2, 1e-12 * square + TINY)
        return float(np.sum((self.regression.response - mean) ** 2 / variance))

    def options(self) -> Mapping[str, Any]:
        if isinstance(self.model, discrete.NegativeBinomial):
            return {"loglike_method": self.model.loglike_method}
        return {} if isinstance(self.counts, discrete.Poisson) else {"p": _power(self.counts)}

    @property
    def counts(self) -> Any:
        """The plain model of the counts, before any truncation or inflation."""
        return getattr(getattr(self.model, "model2", self.model), "model_main", self.model)

    @cached_property
    def param_names(self) -> list[str]:
        return exog_names(self.model)

    def param_groups(self) -> list[Group]:
        return self._count_groups(0, self.counts)

    def response_cdf(self, moments: Moments) -> ResponseCdf | None:
        if isinstance(self.model, discrete.GeneralizedPoisson):
            return None
        distribution = self.regression.distribution
        shape = distribution.shape(moments.mean[:, -1:])
        return lambda values, mean: distribution.cdf(values, np.log(mean), *shape)

    def _predictors(
        self, params: Array, start: int, rows: NewRows, distribution: Any
    ) -> list[Array]:
        """The log mean whose coefficients begin at `start`, and any dispersion after them."""
        stop = start + rows.matrix.shape[1]
        eta = params[:, start:stop] @ rows.matrix.T + rows.shift
        return [eta, *distribution.shape(params[:, stop : stop + 1])]

    def _count_groups(self, start: int, counts: Any, part: str = "") -> list[Group]:
        """The terms from `start` on, and any dispersion of the plain model `counts` after them."""
        groups, last = self.term_groups(start, part), start + len(self.main_design.names)
        if isinstance(counts, discrete.Poisson):
            return groups
        part = part or f"dispersion ({distribution_name(counts)})"
        return [*groups, Group.single(self.param_names[last], last, part)]


@adapts(truncated_model.TruncatedLFPoissonResults, truncated_model.TruncatedNegativeBinomialResults)
class TruncatedAdapter(CountAdapter):
    """Left-truncated counts. The model's rows include those that the truncation leaves out."""

    models = (
        truncated_model.TruncatedLFPoisson,
        truncated_model.TruncatedLFNegativeBinomialP,
        truncated_model.TruncatedLFGeneralizedPoisson,
    )
    describe = read_truncated
    known_options = ("offset", "exposure", "truncation")
    meaning = "effects on the log mean of the counts before truncation"
    mean_link, ratio_name, scales_with_exposure = None, "rate ratio", False

    def check(self) -> None:
        super().check()
        if getattr(self.model, "exposure", None) is not None:
            raise DegenerateFitError(
                "statsmodels takes the log of a truncated model's exposure twice, so this fit is "
                "not at its maximum. Refit it with offset=np.log(exposure) instead."
            )

    def sample(self) -> Sample:
        limit = self.regression.limit
        # Zero-truncated and plain models of positive counts are likelihoods of the same data.
        conditions = {} if limit <= 0 else {"truncation point": limit}
        rows = None if self._kept.all() else np.flatnonzero(self._kept)
        return Sample(self.regression.response, self.measure, rows, conditions=conditions)

    def source(self) -> ModelData:
        return ModelData.of(self.model, len(self._kept))

    def design(self) -> Design:
        return dataclasses.replace(super().design(), matrix=np.asarray(self.model.data.exog))

    def options(self) -> Mapping[str, Any]:
        return {**super().options(), "truncation": self.model.trunc}

    def row_options(self) -> dict[str, Any]:
        """An exposure joins the offset, which statsmodels reads rightly."""
        if all(getattr(self.model, name, None) is None for name in ("offset", "exposure")):
            return {}
        offset = np.zeros(len(self._kept))
        offset[self._kept] = total_offset(self.model)
        return {"offset": offset}

    def fit_from(self, model: Any, start: Array, rows: Array, **options: Any) -> Any:
        places = np.cumsum(self._kept) - 1  # cluster labels cover only the kept rows
        return super().fit_from(model, start, places[rows[self._kept[rows]]], **options)

    def means(self, params: Array, rows: NewRows) -> Array:
        counts, limit = self.regression.distribution, self.regression.limit
        return counts.moments_above(limit, *self._predictors(params, 0, rows, counts))[0]

    @cached_property
    def _kept(self) -> Array:
        return np.asarray(self.model.data.endog) > self.model.trunc


def _power(counts: Any) -> float:
    """Statsmodels' p of a plain model with a dispersion."""
    if isinstance(counts, discrete.NegativeBinomial):
        return 1 if counts.loglike_method == "nb1" else 2
    return counts.parameterization + isinstance(counts, discrete.GeneralizedPoisson)


def distribution_name(counts: Any) -> str:
    """That of a plain count model, for a label."""
    if isinstance(counts, discrete.Poisson):
        return "Poisson"
    generalised = isinstance(counts, discrete.GeneralizedPoisson)
    name = "generalised Poisson" if generalised else "negative binomial"
    return f"{name}, p = {_power(counts):g}"
