"""The protocol between a fit and the rest of the package: refits, estimates and predictions."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from statsmodels.base.data import PandasData

from ...data.formula import Design, SecondPart, formula_spec
from ...data.frames import checksum
from ...data.model_data import (
    edited_since,
    require_same,
)
from ...errors import DegenerateFitError, UnsupportedModelError, not_at_maximum
from ...flags import FitFlag
from ...likelihoods.base import Likelihood
from ...numerics import Array
from ...numerics.tolerances import LLF_TOLERANCE
from ...registry import adapter_for
from .dependence import Meat, RowDerivatives
from .estimates import Group, ModelPrediction, Moments, inverse_information, observed_information
from .extension import allow_attributes, is_builtin, isolated
from .prediction import ResponseCdf, describe_link, predict_by_differences, predict_through_link
from .reader import FitReader
from .refit import Recipe, covariance_options, refit
from .rows import NewRows, null_space

CLASSICAL = ("nonrobust", "eim", "opg", "oim", "approx", "none")
"""The values of ``cov_type`` that trust the model's own variance."""


class Adapter(FitReader):
    """Reads facts from one fitted result. Subclass it to support a model.

    `llf`, `k` and `n` give the information criteria. `sample` lets `compare` check the data,
    `likelihood` adds the evidence, and `recipe` adds refits and search. The fit's ``params`` are
    averaged, and `mean_link` or `mean_response` adds predictions. An adapter computes no
    criterion and never changes the fit.

    Parameters
    ----------
    fit : results
        The fitted result, wrapped or not.

    Attributes
    ----------
    results : results
        The `fit` without its pandas wrapper.
    model : model or None
        The one that it holds.
    models : tuple of type
        The exact model classes whose likelihood this adapter knows. Empty means any.
    measure : str
        ``"density"``, ``"probability"`` or ``"categories"``, for the default `sample`.
    known_options : tuple of str or None
        The model's keyword arguments that this adapter honours. A fit with any other is refused.
        None leaves that to the model.
    mean_link : link or None
        If the mean is the inverse of a link of the design times the leading parameters, that link.
    """

    mean_link: Any = None
    interval_link: Any = None
    """The scale on which intervals for the mean are symmetric. None is the response's own."""
    outcomes: Any = None
    """The categories or series, if there is a prediction for each."""
    information_rule: Any = staticmethod(observed_information)
    """How a search finds each sub-model's classical covariance; None if only by a refit."""
    idle_rows: Any = 0
    """How many rows of weight zero statsmodels counts in the degrees of freedom of the scale."""
    scales_with_exposure: ClassVar[bool] = True
    """Whether the mean is proportional to any exposure."""
    keeps_params: ClassVar[bool] = True
    """Whether `from_params` leaves the values of the ``params`` as they are."""

    def __init_subclass__(cls) -> None:
        if not is_builtin(cls):
            allow_attributes(cls)

    def __reduce__(self) -> tuple[Any, ...]:
        return adapter_for, (self.fit,)

    # Refits

    @property
    def refittable(self) -> bool:
        """Whether `refit` can work. It cannot if the fit does not record how it was made."""
        return type(self).recipe is not Adapter.recipe or type(self).refit is not Adapter.refit

    def recipe(self) -> Recipe:
        """The options with which to build and fit the same kind of model again."""
        raise self.unsupported("refit", "Fit each model yourself, on the same rows.")

    def options(self) -> Mapping[str, Any]:
        """The model's options that do not depend on the rows, if they are known."""
        return {}

    def row_options(self) -> Mapping[str, Any]:
        """Those that hold a value for each row, as a new model takes them."""
        with suppress(UnsupportedModelError):  # a class that refits in its own way
            return self.recipe().row_options
        return {}

    def refit(
        self,
        rows: Array | None = None,
        *,
        columns: Sequence[int] | None = None,
        formula: str | None = None,
        namespace: Mapping[str, Any] | None = None,
    ) -> Any:
        """Fit a new model with every option of this one.

        Parameters
        ----------
        rows : ndarray, optional
            The model's rows, by ascending position, that are to enter the likelihood. A serial
            model still conditions on the rows before them.
        columns : sequence of int, optional
            The columns of `design` to keep.
        formula : str, optional
            Another formula, for a fit that was made from one.
        namespace : mapping, optional
            The caller's variables and functions, for names that the formula uses.

        Returns
        -------
        results
            An ordinary statsmodels result.
        """
        cls: Any = type(self)
        adapter = self if is_builtin(cls) else isolated(cls)(self.fit)
        return refit(adapter, rows, columns, formula, namespace)

    def sub_likelihood(self, columns: Sequence[int]) -> Likelihood:
        """That of the `refit` to these columns, which may need no fit by statsmodels."""
        return adapter_for(self.refit(columns=columns)).likelihood()

    def second_part(self) -> SecondPart | None:
        """The model's second regression, if it has one that a search can vary."""
        return None

    def with_parts(self, first: list[int], second: list[int]) -> Adapter:
        """An adapter whose `refit` uses only these columns of `design` and of `second_part`."""
        raise NotImplementedError

    def starting_at(self, params: Array) -> Adapter:
        """An adapter whose `refit` also tries these values of its likelihood's `names`."""
        return self

    def at_maximum(self) -> Adapter:
        """The adapter of a refit at the scored maximum, if the fit stopped short; else itself."""
        if FitFlag.BELOW_MAXIMUM not in self.facts.flags:
            return self
        unreachable = self.facts.flags & (FitFlag.SEPARATED | FitFlag.BOUNDARY)
        if (
            unreachable or self.serial or not self.refittable
        ) and 0 < self.llf_gap <= LLF_TOLERANCE:
            return self
        if not self.refittable:
            raise not_at_maximum(self.llf_gap)
        finished = adapter_for(self.refit())
        if not abs(finished.facts.llf - finished.llf_gap - self.facts.llf) <= 10 * LLF_TOLERANCE:
            raise DegenerateFitError(
                f"statsmodels' estimate is {self.llf_gap:.3g} below the maximum log-likelihood, "
                "and a refit does not reach it. Centre and scale the predictors, and drop any "
                "that nearly repeat others."
            )
        return finished

    def require_unedited(self) -> None:
        """Refuse a fit whose arrays, which may be the user's own, have changed since it was made.

        The first call checks them against what the fit recorded, and later ones against a checksum.
        """
        own = () if self.data.formula else ("endog", "exog")  # a formula makes arrays of its own
        arrays = [getattr(self.model, name, None) for name in own]
        arrays = [x for x in (*arrays, *self.row_options().values()) if x is not None]
        now = checksum(arrays)

        def first() -> int:
            for current, recorded in self.traces():
                require_same(current, recorded)
            if arrays and not self.gives_recorded_objective():
                try:  # that record is rough near a maximum at infinity, so ask for a second sign
                    type(self)(self.fit).likelihood()
                except DegenerateFitError as error:
                    raise DegenerateFitError(str(edited_since())) from error
            self.data.record_names()
            return now

        if self.remember("checksum", first) != now:
            raise edited_since()

    def traces(self) -> list[tuple[Array, Array]]:
        """Values that follow from the data as they are now, each with the fit's own record."""
        return []

    def gives_recorded_objective(self) -> bool:
        """Whether the data still give the value at which an iterative fit ended."""
        return True

    # What the parameters are

    @cached_property
    def main_design(self) -> Design:
        """The part of `design` that new rows must supply, and whose terms are averaged."""
        return self.design()

    @property
    def formula_spec(self) -> Any:
        """The formula engine's record of `main_design`."""
        return formula_spec(self.model)

    @property
    def has_named_columns(self) -> bool:
        """Whether the user named the columns. statsmodels numbers those of a bare array."""
        exog = getattr(getattr(self.model, "data", None), "orig_exog", None)
        return self.main_design.formula is not None or not isinstance(exog, np.ndarray | list)

    @cached_property
    def param_names(self) -> list[str]:
        """The names of the leading ``params``, which are averaged or predict."""
        columns = self.main_design.names
        if self.mean_link is not None:
            return columns
        params, data = getattr(self.results, "params", 0.0), getattr(self.model, "data", None)
        if np.ndim(params) != 1 or not (columns or hasattr(self.model, "endog")):
            raise self.unsupported("average", "Define param_names on its adapter.")
        labels = getattr(params, "index", getattr(self.model, "exog_names", None) or columns)
        if self.fit is not self.results and isinstance(data, PandasData):  # as the wrapper has them
            labels = data.param_names or labels
        size = np.size(params)
        return [*map(str, labels), *(f"par{i}" for i in range(len(labels), size))][:size]

    @property
    def has_redundant_params(self) -> bool:
        """Whether `k` leaves out some ``params``, as it does those of collinear columns."""
        return self.facts.k - self.has_scale < np.size(self.results.params)

    @property
    def posterior_names(self) -> list[str]:
        """What the likelihood calls them."""
        return self.param_names

    @property
    def meaning(self) -> str:
        """What the coefficients are, as a phrase. Only those with one meaning are averaged."""
        if self.mean_link is None:
            return f"parameters of {self.kind}"
        return f"effects on the mean through the {describe_link(self.mean_link)} link"

    @property
    def ratio_name(self) -> str:
        """What the exponential of a coefficient is called."""
        link = None if self.mean_link is None else describe_link(self.mean_link)
        measure = self.sample().measure
        if link == "log" and measure != "categories":
            is_rate = measure == "probability" and not self.sample().conditions
            return "rate ratio" if is_rate else "ratio of means"
        return {"logit": "odds ratio", "log": "risk ratio"}.get(link or "", "exp(coef)")

    def level_without_intercept(self) -> Array | None:
        """The change in the parameters that does what adding 1 to the linear predictor would."""
        return None

    def unidentified_params(self) -> Array | None:
        """As `FittedRows.unidentified`, over the `param_names`: what the design alone hides."""
        return None

    def deterministic(self) -> dict[str, Array]:
        """By label, the columns of a series' constant, trend and seasons, on the entering rows."""
        return {}

    def unreported(self) -> list[str]:
        """The labels of coefficients that the model has, but that are not among its `params`."""
        return []

    def _null_among(self, matrix: Array, places: Array) -> Array | None:
        """The `null_space` of a matrix whose columns have the parameters at these `places`."""
        null = null_space(matrix)
        return None if null is None else np.eye(len(self.param_names))[:, places] @ null

    def param_groups(self) -> list[Group]:
        """The parameters that are averaged: by term where they multiply columns, else by name."""
        names, columns = self.param_names, self.main_design.names
        size = len(columns) if names[: len(columns)] == columns else 0
        others = [Group.single(name, place, name) for place, name in enumerate(names[size:], size)]
        return (self.term_groups() if size else []) + others

    def term_groups(self, start: int = 0, part: str = "") -> list[Group]:
        """One group for each term, if the design's coefficients begin at `start`."""
        names, terms = self.param_names, self.main_design.terms
        places = [tuple([start + column for column in term.columns]) for term in terms]
        return [
            Group(term, tuple([names[place] for place in own]), own, part)
            for term, own in zip(terms, places, strict=True)
        ]

    # Their estimates

    def estimate(self, c_hat: float | None = None) -> Moments:
        """The scored maximum with the fit's own kind of covariance, inflated by any `c_hat`."""
        return self.at_maximum()._stored_estimate(c_hat)

    def _stored_estimate(self, c_hat: float | None = None) -> Moments:
        """The same at the fit's ``params``."""
        mean, cov = self.params.ravel("F"), self.covariance()
        cov = np.full((mean.size, mean.size), np.nan) if cov is None else np.asarray(cov)
        scale, df = self.dispersion(), self.interval_df()
        if not ((cov.diagonal() >= 0).all() or self.robust or self.serial or self.restricted):
            with suppress(UnsupportedModelError):  # the likelihood's own curvature stands in
                places = self.places_among(self.likelihood().names)
                cov = inverse_information(self.likelihood())[np.ix_(places, places)]
                cov *= scale if self.facts.quasi else 1.0
        if c_hat is not None and not self.robust:  # it replaces a quasi-likelihood's own scale
            cov = cov * (c_hat / (scale if self.facts.quasi else 1.0))
        return self.from_params(Moments(mean[None], cov[None], np.array([scale]), np.array([df])))

    def from_params(self, moments: Moments) -> Moments:
        """From the moments of a batch of ``params`` to those of the `param_names`."""
        size = len(self.param_names)
        return moments._replace(mean=moments.mean[:, :size], cov=moments.cov[:, :size, :size])

    def from_posterior(self, mean: pd.Series, cov: pd.DataFrame) -> Moments:
        """The same from the posterior moments of the likelihood's parameters."""
        places, known = self.places_among(mean.index), mean.index
        has_scale = self.has_scale and known[-1].rstrip("_") == "scale"
        scale = np.array([mean.iloc[-1] if has_scale else self.dispersion()])
        picked = mean.to_numpy()[None, places], cov.to_numpy()[np.ix_(places, places)][None]
        return self.from_params(Moments(*picked, scale, np.array([np.inf])))

    def places_among(self, known: Sequence[str]) -> list[int]:
        """Where the `param_names` are among the names of the likelihood's parameters."""
        names, known = self.posterior_names, list(known)
        # In the same order they need not be unique. A likelihood adds "_" to a name that is taken.
        if [n.rstrip("_") for n in known[: len(names)]] == [n.rstrip("_") for n in names]:
            return list(range(len(names)))
        if missing := [name for name in names if name not in known]:
            raise self.unsupported(f"posterior average of {missing[0]!r}", "Rank on BIC or AICc.")
        return [known.index(name) for name in names]

    def covariance(self) -> Array | None:
        """The covariance of the fit's ``params``, or None if it has none."""
        try:
            return self.results.cov_params() * (1.0 if self.robust else self.df_ratio)
        except (AttributeError, ValueError):  # it was fitted with skip_hessian, or is singular
            return None

    def stored_covariance(self, scale: float) -> Array | None:
        """The inverse of the Hessian that the fit stores, at the ML `scale`; never a robust one."""
        stored: Any = getattr(self.results, "normalized_cov_params", None)
        return np.asarray(stored) * scale if np.ndim(stored) == 2 else None

    def row_derivatives(self, params: Array) -> RowDerivatives | None:
        """For a batch of coefficients, what gives their robust errors without refits."""
        return None

    def meat(self) -> Meat:
        """That of its robust covariance."""
        return Meat(**covariance_options(self.results, slice(None)))

    @property
    def robust(self) -> str | None:
        """The covariance type, unless it is the model's own."""
        cov_type = str(getattr(self.results, "cov_type", "nonrobust"))
        return None if cov_type.lower() in CLASSICAL else cov_type

    @property
    def declares_dependence(self) -> bool:
        """Whether it has cluster, panel or HAC errors. HC0 to HC3 leave the rows independent."""
        return (self.robust or "").lower().startswith(("cluster", "hac"))

    def dispersion(self) -> float:
        """The estimated error variance or dispersion."""
        return 1.0

    def interval_df(self) -> float:
        """The degrees of freedom of the fit's own intervals; infinite for normal ones."""
        if not getattr(self.results, "use_t", False):
            return np.inf
        df = float(getattr(self.results, "df_resid_inference", None) or self.results.df_resid)
        return df if self.robust else df - self.idle_rows

    @property
    def df_ratio(self) -> float:
        """The factor by which `idle_rows` make the fit's scale too small."""
        return 1 / (1 - self.idle_rows / self.results.df_resid) if self.idle_rows else 1.0

    # Prediction

    def predict(self, moments: Moments, rows: NewRows) -> ModelPrediction:
        """The mean response in each of the `rows`, for each of a batch of estimates."""
        noise = self.noise(moments, rows)
        if self.mean_link is None:
            return predict_by_differences(lambda params: self.means(params, rows), moments, noise)
        if self.param_names and not (self.main_design.names or hasattr(self.model, "endog")):
            raise self.unsupported("prediction through a link", "Define design() on its adapter.")
        cdf = self.response_cdf(moments)
        return predict_through_link(self.mean_link, moments, rows.matrix, rows.shift, noise, cdf)

    def plug_in(self, moments: Moments) -> Moments:
        """From posterior moments, the parameters at which to forecast."""
        return moments

    def forecast(self, moments: Moments, rows: NewRows) -> ModelPrediction:
        """The mean response at the next times, one for each of the `rows`."""
        return self.predict(moments, rows)

    def mean_response(self, params: Array, exog: Array) -> Array:
        """The mean response for rows of the design. By default the model's own ``predict``."""
        return copy.copy(self.model).predict(params, exog)

    def means(self, params: Array, rows: NewRows) -> Array:
        """`mean_response` for a batch, shape (models, rows) or (models, rows, outcomes)."""
        try:
            means = np.array([self.mean_response(one, rows.matrix) for one in params], dtype=float)
        except (AttributeError, NotImplementedError):
            means = np.empty(0)
        if means.shape[1:] != (rows.size,) or rows.fitted.offset is not None:
            raise self.unsupported(
                "averaged prediction",
                "Give the model a method predict(params, exog) that returns the means, or its "
                "adapter a mean_link.",
            )
        return means + 0 * rows.shift

    def noise(self, moments: Moments, rows: NewRows) -> Array | str:
        """The variance of a Gaussian observation about its mean, or why there is none."""
        return f"the distribution of a new observation is not worked out for this {self.kind}"

    def response_cdf(self, moments: Moments) -> ResponseCdf | None:
        """The distribution of an observation that is not Gaussian, if it is known."""
        return None
