"""Zero-inflated and hurdle models."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import block_diag
from statsmodels.discrete import count_model, truncated_model

from .._compat import altered, has_default_inflation
from ..data.formula import Design, SecondPart, column_terms
from ..likelihoods.counts import HurdleLikelihood, InflatedLikelihood
from ..likelihoods.links import LOGISTIC, NORMAL
from ..numerics import Array
from ..registry import adapts, unwrap
from .core.estimates import Group, Moments, inverse_information
from .core.regression import as_floats, exog_names, model_arrays
from .core.rows import NewRows, leaves_span
from .counts import CountAdapter, count_distribution, distribution_name


def read_inflated(model: Any) -> InflatedLikelihood:
    """Of a zero-inflated model."""
    zero = as_floats(model.exog_infl), LOGISTIC if model.inflation == "logit" else NORMAL
    return InflatedLikelihood(
        *model_arrays(model), exog_names(model), count_distribution(model.model_main), *zero
    )


def read_hurdle(model: Any) -> HurdleLikelihood:
    """Of a hurdle model."""
    names = [*(f"zm_{name}" for name in exog_names(model.model1)), *exog_names(model.model2)]
    first, second = (count_distribution(part.model_main) for part in (model.model1, model.model2))
    response, design, offset = model_arrays(model)
    zero, counts = (design * used for used in hurdle_columns(model))
    return HurdleLikelihood(response, counts, offset, names, second, first, zero)


def hurdle_columns(model: Any) -> list[Array]:
    """Which columns a hurdle model's zero part uses, and its count part."""
    parts = (model.model1, slice(None)), (model.model2, np.asarray(model.endog) > 0)
    return [part.exog.any(axis=0) | ~model.exog[rows].any(axis=0) for part, rows in parts]


class TwoPartAdapter(CountAdapter):
    """Counts whose zeros have a regression of their own, with its parameters first."""

    mean_link = None

    def design(self) -> Design:
        """Unlabelled columns are named after their own coefficients."""
        design = super().design()
        if hasattr(self.model.data.orig_exog, "columns"):
            return design
        return Design.of(design.matrix, list(self.regression.coefficients.names))


@adapts(
    count_model.ZeroInflatedPoissonResults,
    count_model.ZeroInflatedNegativeBinomialResults,
    count_model.ZeroInflatedGeneralizedPoissonResults,
)
class InflatedAdapter(TwoPartAdapter):
    """Zero-inflated counts. The terms are those of the counts; the inflation is the second part."""

    models = (
        count_model.ZeroInflatedPoisson,
        count_model.ZeroInflatedNegativeBinomialP,
        count_model.ZeroInflatedGeneralizedPoisson,
    )
    describe = read_inflated
    by_row = ("offset", "exposure", "exog_infl")
    known_options = ("inflation", *by_row)
    meaning = "effects on the log mean of the counts that are not structural zeros"
    second_option, traits = "exog_infl", ("k_inflate",)

    def options(self) -> Mapping[str, Any]:
        return {**super().options(), "inflation": self.model.inflation}

    def row_options(self) -> dict[str, Any]:
        is_default = has_default_inflation(self.model)  # only then does predict() supply it
        frame = None if is_default else self.second_part().frame()
        return super().row_options() | {"exog_infl": frame}

    def second_part(self) -> SecondPart:
        matrix = np.asarray(self.model.exog_infl, dtype=float)
        return SecondPart.of_columns("inflate", matrix, self._inflation_names)

    def param_groups(self) -> list[Group]:
        model, part = self.model, f"inflation ({self.model.inflation})"
        matrix = np.asarray(model.exog_infl, dtype=float)
        terms = column_terms(matrix, self.param_names[: model.k_inflate])
        inflation = [Group(term, (term.name,), term.columns, part, matrix) for term in terms]
        return inflation + self._count_groups(model.k_inflate, model.model_main)

    def unidentified_params(self) -> Array | None:
        return self._null_among(as_floats(self.model.exog_infl), np.arange(self.model.k_inflate))

    def means(self, params: Array, rows: NewRows) -> Array:
        model, first = self.model, self.model.k_inflate
        columns = rows.side_matrix("exog_infl", self._inflation_names, model.exog_infl)
        eta = self._predictors(params, first, rows, self.regression.distribution)[0]
        if (null := rows.fitted.unidentified_params) is not None:
            eta = rows.data.unless(leaves_span(columns, null[:first]), eta)
        return np.exp(self.regression.latent.log_sf(params[:, :first] @ columns.T) + eta)

    @property
    def _inflation_names(self) -> list[str]:
        return [name.removeprefix("inflate_") for name in self.param_names[: self.model.k_inflate]]


@adapts(truncated_model.HurdleCountResults)
class HurdleAdapter(TwoPartAdapter):
    """Hurdle models, whose two parts share their regressors.

    A search can leave a column out of one part. That part then holds zeros in its place.
    """

    models = (truncated_model.HurdleCountModel,)
    describe = read_hurdle
    known_options = by_row = ()
    meaning = "effects in the two parts of a hurdle model"

    @cached_property
    def param_names(self) -> list[str]:
        columns, model = self.main_design.names, self.model
        zero = [*columns, *["alpha"] * model.k_extra1]
        return [*(f"zm_{name}" for name in zero), *columns, *["alpha"] * model.k_extra2]

    @property
    def posterior_names(self) -> list[str]:
        return list(self.model.exog_names)

    def from_posterior(self, mean: pd.Series, cov: pd.DataFrame) -> Moments:
        """The likelihood has no coefficient for a column that the zero part lacks, or repeats."""
        zero = pd.Index(self.posterior_names[: len(self._used[0])])
        names = mean.index.append(zero.difference(mean.index))
        cov = cov.reindex(names, columns=names, fill_value=0.0)
        return super().from_posterior(mean.reindex(names, fill_value=0.0), cov)

    def covariance(self) -> Array | None:
        if self._used[0].all() or self.robust:
            return super().covariance()
        names = (likelihood := self.likelihood()).names
        cov = pd.DataFrame(inverse_information(likelihood), names, names)
        return self.from_posterior(pd.Series(0.0, names), cov).cov[0]

    def param_groups(self) -> list[Group]:
        zero, positive = self.model.model1.model_main, self.model.model2.model_main
        hurdle = self._count_groups(0, zero, f"hurdle ({distribution_name(zero)})")
        counts = self._count_groups(len(self.main_design.names) + zero.k_extra, positive)
        parts = zip((hurdle, counts), self._used, strict=True)
        return [g for groups, used in parts for g in groups if used[list(g.term.columns)].all()]

    def unidentified_params(self) -> Array | None:
        """Only the positive counts inform the second part."""
        (response, design, _), used = model_arrays(self.model), self._used[1]
        places = len(used) + self.model.k_extra1 + np.flatnonzero(used)
        return self._null_among(design[response > 0][:, used], places)

    def second_part(self) -> SecondPart:
        return SecondPart("zero", self.design(), is_shared=True)

    def with_parts(self, first: list[int], second: list[int]) -> HurdleAdapter:
        either = sorted({*first, *second})
        return altered(self, _used=[np.isin(either, own) for own in (second, first)])

    @cached_property
    def _used(self) -> list[Array]:
        """Which columns the zero part uses, and the count part."""
        return hurdle_columns(self.model)

    def read_new(self, model: Any) -> Any:
        """Blank first, in each part of the `model`, the columns that it does not use."""
        if not all(used.all() for used in self._used):
            if model.exog.shape[1] != len(self._used[0]):
                way_out = "Give the formula an intercept, or search without both_parts."
                raise self.unsupported("refit of parts with different terms", way_out)
            for name, used in zip(("model1", "model2"), self._used, strict=True):
                twin = type(model)(model.endog, model.exog * used, **self.options())
                getattr(twin, name).exog_names[:] = getattr(model, name).exog_names
                setattr(model, name, getattr(twin, name))
        return super().read_new(model)

    def fit_new(self, model: Any, rows: Array) -> Any:
        fit = super().fit_new(model, rows)
        if not (unused := sum(int(np.sum(~used)) for used in self._used)):
            return fit
        results, covariances = unwrap(fit), []
        for part in map(unwrap, (results.results_zero, results.results_count)):
            hessian = part.model.hessian(part.params)  # NaN for an alpha on its boundary
            part.normalized_cov_params = np.linalg.pinv(np.where(np.isfinite(hessian), -hessian, 0))
            covariances.append(part.normalized_cov_params)
        results.normalized_cov_params = block_diag(*covariances)
        results.df_model, results.df_resid = results.df_model - unused, results.df_resid + unused
        return fit

    def means(self, params: Array, rows: NewRows) -> Array:
        zero, counts = self.regression.zero_distribution, self.regression.distribution
        crossed = np.exp(zero.log_above(0, *self._predictors(params, 0, rows, zero)))
        start = rows.matrix.shape[1] + self.model.k_extra1
        return crossed * counts.moments_above(0, *self._predictors(params, start, rows, counts))[0]

    def options(self) -> Mapping[str, Any]:
        parts = {"dist": self.model.model2.model_main, "zerodist": self.model.model1.model_main}
        kinds = {name: "negbin" if part.k_extra else "poisson" for name, part in parts.items()}
        return {**kinds, **super().options()}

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


def _fit_part(part: Any, start: Array, **options: Any) -> Any:
    return type(part).fit(part, **{**options, "start_params": start})
