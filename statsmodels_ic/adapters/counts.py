"""Negative binomial, generalised Poisson, zero-inflated, truncated and hurdle models."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np
from scipy.linalg import block_diag
from statsmodels.discrete import count_model, truncated_model
from statsmodels.discrete import discrete_model as discrete
from statsmodels.genmod import families

from .._compat import altered, has_default_inflation
from ..data.formula import Design, column_terms
from ..data.model_data import ModelData
from ..data.new_data import NewRows
from ..data.sample import Sample
from ..errors import DegenerateFitError
from ..likelihoods.count_distributions import why_not_counts
from ..numerics import Array
from ..numerics.checks import require_finite
from ..registry import adapts, unwrap
from .core.estimates import Group, Moments
from .core.prediction import LOG, ResponseCdf
from .core.readers import hurdle_columns, read_counts, read_hurdle, read_inflated, read_truncated
from .core.refit import Recipe
from .core.regression import RegressionAdapter
from .core.second_part import SecondPart, with_columns
from .glm import DiscreteAdapter


@adapts(discrete.CountResults)
class GeometricAdapter(DiscreteAdapter):
    """The geometric model, which is the negative binomial GLM with alpha fixed at 1."""

    models = (discrete.NegativeBinomial,)  # type: ignore[assignment]

    def recipe(self) -> Recipe:
        return dataclasses.replace(super().recipe(), options={"loglike_method": "geometric"})

    @cached_property
    def _native_family(self) -> Any:
        return families.NegativeBinomial(alpha=1.0)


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
    known_options: Any = ("offset", "exposure", "loglike_method")
    mean_link: Any = LOG
    interval_link = LOG

    @property
    def quasi(self) -> str | None:
        return why_not_counts(self.regression.response)

    def pearson_chi2(self) -> float:
        with np.errstate(all="ignore"):
            mean, square = self.regression.moments(self.optimum.point)
        variance = np.maximum(square - mean**2, 1e-12 * square + 1e-300)
        return float(np.sum((self.regression.response - mean) ** 2 / variance))

    def options(self) -> Mapping[str, Any]:
        if isinstance(self.model, discrete.NegativeBinomial):
            return {"loglike_method": self.model.loglike_method}
        return {"p": self.regression.distribution.power} if self.regression.dispersed else {}

    def row_options(self) -> Mapping[str, Any]:
        exposure = getattr(self.model, "exposure", None)
        return {**super().row_options(), "exposure": None if exposure is None else np.exp(exposure)}

    @cached_property
    def param_names(self) -> list[str]:
        return [str(name) for name in self.model.exog_names]

    def param_groups(self) -> list[Group]:
        return self._count_groups(0, getattr(self.model, "model_main", self.model))

    def covariance(self) -> Array | None:
        """None where statsmodels' Hessian is wrong, so that the likelihood's own is used."""
        kind = type(self.model)
        odd_power = kind is discrete.NegativeBinomialP and _power(self.model) not in (1, 2)
        is_wrong = odd_power or kind is count_model.ZeroInflatedPoisson
        return None if is_wrong and not self.robust else super().covariance()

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
        part = part or f"dispersion ({_describe(counts)})"
        return [*groups, Group.single(self.param_names[last], last, part)]


@adapts(
    count_model.ZeroInflatedPoissonResults,
    count_model.ZeroInflatedNegativeBinomialResults,
    count_model.ZeroInflatedGeneralizedPoissonResults,
)
class InflatedAdapter(CountAdapter):
    """Zero-inflated counts. The terms are those of the counts; the inflation is the second part."""

    models = (
        count_model.ZeroInflatedPoisson,
        count_model.ZeroInflatedNegativeBinomialP,
        count_model.ZeroInflatedGeneralizedPoisson,
    )
    describe = read_inflated
    known_options = ("offset", "exposure", "exog_infl", "inflation")
    mean_link = None
    meaning = "effects on the log mean of the counts that are not structural zeros"
    _second: list[int] | None = None

    def check(self) -> None:
        super().check()
        require_finite(self.model.exog_infl, "exog_infl")

    def design(self) -> Design:
        return _renamed(super().design(), self)

    def options(self) -> Mapping[str, Any]:
        return {**super().options(), "inflation": self.model.inflation}

    def row_options(self) -> Mapping[str, Any]:
        if has_default_inflation(self.model):  # only then does predict() supply the constant
            return super().row_options()
        return {**super().row_options(), "exog_infl": self.second_part().frame()}

    def second_part(self) -> SecondPart:
        matrix = np.asarray(self.model.exog_infl, dtype=float)
        return SecondPart.of_columns("inflate", matrix, self._inflation_names)

    def with_parts(self, first: list[int], second: list[int]) -> InflatedAdapter:
        return altered(self, _second=second)

    def recipe(self) -> Recipe:
        return with_columns(super().recipe(), "exog_infl", self._second)

    def param_groups(self) -> list[Group]:
        model, part = self.model, f"inflation ({self.model.inflation})"
        matrix = np.asarray(model.exog_infl, dtype=float)
        terms = column_terms(matrix, self.param_names[: model.k_inflate])
        inflation = [Group(term, (term.name,), term.columns, part, matrix) for term in terms]
        return inflation + self._count_groups(model.k_inflate, model.model_main)

    def means(self, params: Array, rows: NewRows) -> Array:
        model, first = self.model, self.model.k_inflate
        columns = rows.side_matrix("exog_infl", self._inflation_names, model.exog_infl)
        eta = self._predictors(params, first, rows, self.regression.distribution)[0]
        return np.exp(self.regression.latent.log_sf(params[:, :first] @ columns.T) + eta)

    @property
    def _inflation_names(self) -> list[str]:
        return [name.removeprefix("inflate_") for name in self.param_names[: self.model.k_inflate]]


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
    mean_link, ratio_name = None, "rate ratio"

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

    def row_options(self) -> Mapping[str, Any]:
        if getattr(self.model, "offset", None) is None:
            return {}
        offset = np.zeros(len(self._kept))
        offset[self._kept] = self.model.offset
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


@adapts(truncated_model.HurdleCountResults)
class HurdleAdapter(CountAdapter):
    """Hurdle models, whose two parts share their regressors.

    A search can leave a column out of one part. That part then holds zeros in its place.
    """

    models = (truncated_model.HurdleCountModel,)
    describe = read_hurdle
    known_options, mean_link = (), None
    meaning = "effects in the two parts of a hurdle model"

    @cached_property
    def param_names(self) -> list[str]:
        columns, model = self.main_design.names, self.model
        zero = [*columns, *["alpha"] * model.k_extra1]
        return [*(f"zm_{name}" for name in zero), *columns, *["alpha"] * model.k_extra2]

    @property
    def posterior_names(self) -> list[str]:
        return list(self.model.exog_names)

    def param_groups(self) -> list[Group]:
        zero, positive = self.model.model1.model_main, self.model.model2.model_main
        hurdle = self._count_groups(0, zero, f"hurdle ({_describe(zero)})")
        counts = self._count_groups(len(self.main_design.names) + zero.k_extra, positive)
        parts = zip((hurdle, counts), self._used, strict=True)
        return [g for groups, used in parts for g in groups if used[list(g.term.columns)].all()]

    def second_part(self) -> SecondPart:
        return SecondPart("zero", self.design(), is_shared=True)

    def with_parts(self, first: list[int], second: list[int]) -> HurdleAdapter:
        either = sorted({*first, *second})
        return altered(self, _used=[np.isin(either, own) for own in (second, first)])

    def recipe(self) -> Recipe:
        return dataclasses.replace(super().recipe(), fit=self._fit_parts)

    @cached_property
    def _used(self) -> list[Array]:
        """Which columns the zero part uses, and the count part."""
        return hurdle_columns(self.model)

    def _fit_parts(self, model: Any, rows: Array) -> Any:
        if all(used.all() for used in self._used):
            return self._fit(model, rows)
        if model.exog.shape[1] != len(self._used[0]):
            raise self.unsupported("refit of parts with different terms", "Search the full model.")
        for name, used in zip(("model1", "model2"), self._used, strict=True):
            twin = type(model)(model.endog, model.exog * used, **self.options())
            getattr(twin, name).exog_names[:] = getattr(model, name).exog_names
            setattr(model, name, getattr(twin, name))
        fit = self._fit(model, rows)
        results, covariances = unwrap(fit), []
        for part in map(unwrap, (results.results_zero, results.results_count)):
            part.normalized_cov_params = np.linalg.pinv(-part.model.hessian(part.params))
            covariances.append(part.normalized_cov_params)
        results.normalized_cov_params = block_diag(*covariances)
        unused = sum(int(np.sum(~used)) for used in self._used)
        results.df_model, results.df_resid = results.df_model - unused, results.df_resid + unused
        return fit

    def means(self, params: Array, rows: NewRows) -> Array:
        zero, counts = self.regression.zero_distribution, self.regression.distribution
        crossed = np.exp(zero.log_above(0, *self._predictors(params, 0, rows, zero)))
        start = rows.matrix.shape[1] + self.model.k_extra1
        return crossed * counts.moments_above(0, *self._predictors(params, start, rows, counts))[0]

    def design(self) -> Design:
        return _renamed(super().design(), self)

    def options(self) -> Mapping[str, Any]:
        zero, count = self.model.model1.model_main, self.model.model2.model_main
        return {
            "dist": "negbin" if count.k_extra else "poisson",
            "zerodist": "negbin" if zero.k_extra else "poisson",
            **super().options(),
        }

    def fit_from(self, model: Any, start: Array, rows: Array, **options: Any) -> Any:
        # statsmodels 0.14 would hand the same start to both parts.
        parts = (model.model1, model.model2)
        starts = np.split(start, [model.exog.shape[1] + model.model1.model_main.k_extra])
        for part, own in zip(parts, starts, strict=True):
            part.fit = partial(_fit_part, part, own)
        try:
            return model.fit(**options)
        finally:
            for part in parts:
                del part.fit


def _power(counts: Any) -> float:
    """Statsmodels' p of a plain model with a dispersion."""
    if isinstance(counts, discrete.NegativeBinomial):
        return 1 if counts.loglike_method == "nb1" else 2
    return counts.parameterization + isinstance(counts, discrete.GeneralizedPoisson)


def _describe(counts: Any) -> str:
    if isinstance(counts, discrete.Poisson):
        return "Poisson"
    generalised = isinstance(counts, discrete.GeneralizedPoisson)
    return (
        f"{'generalised Poisson' if generalised else 'negative binomial'}, p = {_power(counts):g}"
    )


def _fit_part(part: Any, start: Array, **options: Any) -> Any:
    return type(part).fit(part, **{**options, "start_params": start})


def _renamed(design: Design, adapter: CountAdapter) -> Design:
    """Name unlabelled columns after their own coefficients, which do not come first."""
    if hasattr(adapter.model.data.orig_exog, "columns"):
        return design
    names = list(adapter.regression.coefficients.names)
    return Design.of(design.matrix, names)
